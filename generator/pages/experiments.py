"""The pages of experiments: the list of them all, and each one's decision with its evidence."""

from collections.abc import Iterator, Sequence
from math import ceil, isinf

from generator.analysis.capabilities import trial_conditions
from generator.analysis.comparisons import Comparison
from generator.analysis.experiments import (
    DECISION_TITLES,
    EFFORT_KEYS,
    MEASURE_WORDS,
    ExperimentResult,
    effort_of,
    others_note,
    plan_sentence,
    power_sentence,
    spending_sentence,
)
from generator.analysis.summaries import Group, effort_text
from generator.analysis.wording import SCOPE_WORDS, points
from generator.pages import addresses, cells, failures
from generator.pages.evidence import SiteEvidence
from generator.pages.reports import without_mark
from generator.pages.variants import variant_blocks
from generator.render import blocks as b
from generator.render.blocks import Aside, Badge, Code, Figure, Inline, Link, PassBar
from generator.render.markdown import blocks_markdown
from runner.records.experiments import SIDES, Decision, size_text
from runner.records.text import counted

_TONES: dict[Decision, b.Tone] = {
    "running": "plain",
    "better": "good",
    "worse": "bad",
    "no_difference": "info",
    "inconclusive": "mixed",
}
_MOST_ON_THE_OVERVIEW = 5


def experiments_page(evidence: SiteEvidence) -> b.Page:
    """Returns the list of every experiment, whatever it found."""
    lead = "Every experiment is listed, whatever it found. Each plan was fixed by its first trial."
    blocks: list[b.Block] = [b.Paragraph(lead, "lead"), _table(evidence.experiments)]
    if hidden := evidence.unpublished_experiments:
        kept = f"Not shown: {counted(hidden, 'experiment')} on tasks that are not published."
        blocks.append(b.Paragraph(kept, "small"))
    summary = "Every experiment, with its decision."
    return b.Page(addresses.EXPERIMENTS, "Experiments", blocks, summary=summary)


def newest_experiments(evidence: SiteEvidence) -> Iterator[b.Block]:
    """Yields the overview's section on experiments, if there are any."""
    if results := evidence.experiments:
        yield b.Heading("Experiments", "experiments")
        yield _table(results[:_MOST_ON_THE_OVERVIEW])
        if results[_MOST_ON_THE_OVERVIEW:]:
            yield b.Paragraph(Link(f"All {len(results):,} experiments", addresses.EXPERIMENTS))


def experiment_page(evidence: SiteEvidence, result: ExperimentResult) -> b.Page:
    """Returns the page that opens with an experiment's decision, its effect and its cost."""
    name, plan, comparison = result.ledger.name, result.ledger.plan, result.comparison
    blocks = [*_answer(result, others_note(result, evidence.experiments)), *_plan(evidence, result)]
    if comparison:
        blocks += variant_blocks(evidence, comparison, from_b=True)
        blocks += [b.Heading("The evidence by round", "rounds"), *_chart(result), *_looks(result)]
        blocks += [*_tasks(result, comparison), *failures.how_they_differ(evidence, comparison)]
        sides = [b.Panel(n, [b.Facts(trial_conditions(side.fair))]) for n, side in comparison.sides]
        blocks += [b.Heading("Conditions", "conditions"), b.Panels(sides, "columns")]
    if excluded := [trial for side in SIDES for trial in result.excluded(side)]:
        blocks.append(b.Paragraph(["Excluded: ", cells.trial_links(excluded, 200)], "small"))
    title = f"{name}: {plan.treatment} against {plan.control}"
    trail = cells.trail(Link("Experiments", addresses.EXPERIMENTS), name)
    return b.Page(addresses.experiment_address(name), title, blocks, trail, result.sentence)


def summary_markdown(result: ExperimentResult) -> str:
    """Returns the decision and its evidence as Markdown that links to nothing, for a CI job."""
    blocks = [b.Heading(f"Experiment {result.ledger.name}"), *_answer(result)]
    return blocks_markdown([*blocks, b.Paragraph(plan_sentence(result)), *_looks(result)], "./")


def _table(results: Sequence[ExperimentResult]) -> b.Table:
    rows: list[list[Inline]] = []
    for result in results:
        name, plan, effect = result.ledger.name, result.ledger.plan, result.effect
        sides = Aside(f"{plan.treatment} against {plan.control}")
        measured = f"{MEASURE_WORDS[plan.measure]}, for {SCOPE_WORDS[plan.scope]}"
        rows.append(
            [
                [Link(name, addresses.experiment_address(name)), sides],
                Badge(DECISION_TITLES[result.decision].lower(), _TONES[result.decision]),
                [str(effect or "–"), Aside(measured)],
                [f"{result.trials:,} of {result.planned_trials:,}"],
            ]
        )
    return b.Table("Experiments", ["Experiment", "Decision", "Difference", "Trials"], rows)


def _answer(result: ExperimentResult, others: str = "") -> Iterator[b.Block]:
    plan, effect, decision = result.ledger.plan, result.effect, result.decision
    yield b.Notice(f"{DECISION_TITLES[decision]}.", result.sentence, _TONES[decision], True)
    difference: Inline = [effect.figure, Aside(f"95% interval {effect.span}")] if effect else ""
    tiles: list[tuple[str, Inline]] = [
        (f"Difference in {MEASURE_WORDS[plan.measure]}", difference),
        ("Trials", [f"{result.trials:,}", Aside(f"of at most {result.planned_trials:,}")]),
    ]
    if result.ledger.trials:
        cost, _, gap = result.cost_text.partition(" (")
        tiles.append(("Cost", [cost, Aside(gap.removesuffix(")")) if gap else ""]))
        tiles.append(("The agents' time", effort_text("duration_s", result.duration_s)))
    yield b.Facts(tiles, "tiles")
    if notes := [*result.notes, *filter(None, [others])]:
        yield b.Bullets(notes, style="notes")


def _plan(evidence: SiteEvidence, result: ExperimentResult) -> Iterator[b.Block]:
    plan, comparison = result.ledger.plan, result.comparison
    yield b.Heading("The plan", "plan")
    names: list[Inline] = [plan.treatment, plan.control]
    if comparison:
        names = [cells.subject_link(evidence, side.subject, n) for n, side in comparison.sides]
    asked: Inline = [
        f"“{without_mark(plan.question or '')}”",
        Aside("the author's words, not checked"),
    ]
    guard = f"a fall in pass rate of {size_text(plan.guard)} must be ruled out"
    yield b.Facts(
        [
            ("Question", asked if plan.question else ""),
            ("Treatment", names[0]),
            ("Control", names[1]),
            ("Measure", MEASURE_WORDS[plan.measure]),
            ("Least that matters", plan.effect_text),
            ("Guard", "" if plan.measure == "pass" else guard),
            ("Speaks for", SCOPE_WORDS[plan.scope]),
            ("Size", plan_sentence(result)),
            ("Power", f"{power_sentence(result)} {result.assumptions.sentence}"),
            ("Spent", spending_sentence(result) if result.ledger.trials else ""),
            ("File", Code(result.ledger.file)),
        ]
    )


def _chart(result: ExperimentResult) -> Iterator[b.Block]:
    plan = result.ledger.plan
    looks = [(look, look.effect) for look in result.looks if look.effect]
    if not looks:
        return
    # Early intervals are wide, so the last one sets the scale and they are cut at its edge.
    last = looks[-1][1]
    figures = [*(effect.difference for _, effect in looks), *last.interval, plan.effect]
    reach = ceil(6 * max(abs(each) for each in figures if not isinf(each))) / 5
    reach = min(reach, 1) if last.is_rate else reach

    def height(value: float) -> float:
        return min(max((value + reach) / (2 * reach), 0), 1)

    marks = [
        b.Point(
            look.pairs / len(plan.tasks),
            height(effect.difference),
            f"{effect} after {2 * look.pairs:,} trials",
            (height(effect.interval.low), height(effect.interval.high)),
        )
        for look, effect in looks
    ]
    unit = "" if last.is_rate else "%"
    levels = [(height(n * reach / 2), f"{points(n * reach / 2)}{unit}") for n in range(-2, 3)]
    step = ceil(plan.rounds / 10)
    ticks = [*range(0, plan.rounds - step + 1, step), plan.rounds]
    what = "in points of pass rate" if last.is_rate else f"in {MEASURE_WORDS[plan.measure]}"
    yield b.Chart(
        f"The difference {what}, with its 95% interval",
        b.Axis("Round", [(number, str(number)) for number in ticks]),
        [b.Series(f"{plan.treatment} against {plan.control}", 0, marks)],
        levels,
    )


def _looks(result: ExperimentResult) -> Iterator[b.Block]:
    if not result.looks:
        return
    rows: list[list[Inline]] = [
        [
            result.round_text(look),
            f"{2 * look.pairs:,}",
            *([look.effect.figure, look.effect.span] if look.effect else ["–", "–"]),
            "go on" if look.decision == "running" else DECISION_TITLES[look.decision].lower(),
        ]
        for look in result.looks
    ]
    columns = ["Round", "Trials", "Difference", "95% interval", "Decision"]
    yield b.Table("The evidence by round", columns, rows, columns[1:4])
    caution = (
        "The intervals allow for looking again and again, so early ones are wide. An experiment "
        "that stops early tends to overstate its effect: go by the interval."
    )
    yield b.Paragraph(caution, "small")


def _tasks(result: ExperimentResult, comparison: Comparison) -> Iterator[b.Block]:
    measure = result.ledger.plan.measure

    def cell(group: Group) -> Inline:
        passed = [trial for trial in group.fair if trial.outcome == "passed"]
        failed = [trial for trial in group.fair if trial.outcome != "passed"]
        parts: list[Inline] = [PassBar(group.passed, group.trials, "info")]
        if efforts := [*filter(None, (effort_of(measure, trial) for trial in passed))]:
            mean = effort_text(EFFORT_KEYS[measure], sum(efforts) / len(efforts))
            parts.append(Aside(f"{mean} a pass"))
        for word, trials in (("passed", passed), ("failed", failed)):
            parts += [Aside([f"{word}: ", cells.trial_links(trials, 200)])] if trials else []
        return parts

    rows: list[list[Inline]] = [
        [
            cells.task_link(pair.a, titled=True),
            *map(cell, (pair.a, pair.b)),
            Figure(points(pair.difference), pair.difference),
        ]
        for pair in sorted(comparison.pairs, key=lambda pair: -abs(pair.difference))
    ]
    columns = ["Task", comparison.a_name, comparison.b_name, "Difference in points"]
    yield b.Heading("Task by task", "tasks")
    yield b.Table("Task by task", columns, rows, columns[3:], "sortable")
