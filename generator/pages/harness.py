"""The capability page of one harness and model, its list of trials, and the list of harnesses."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from generator.analysis.capabilities import (
    EDIT_NAMES,
    Age,
    Capability,
    age_of,
    cutoff_of,
    edit_measures,
    fix_date,
)
from generator.analysis.statistics import VERDICTS, Verdict
from generator.analysis.summaries import Group, Measure, Total, total_of
from generator.analysis.wording import TESTS_TASKS
from generator.pages import addresses
from generator.pages.cells import (
    VERDICT_TONES,
    part_name,
    score,
    subject_link,
    subject_notices,
    task_link,
    total_trials_address,
    trial_links,
    withheld_notice,
)
from generator.pages.comparison import comparison_links
from generator.pages.evidence import SiteEvidence, trials_of
from generator.pages.tables import (
    READING,
    Row,
    effort,
    groups_table,
    interval_plot,
    trials_table,
    tries,
)
from generator.render import blocks as b
from generator.render.blocks import Aside, Code, Figure, Inline, Link, joined
from runner.records.stored import LABELS, StoredTrial
from runner.records.text import counted

# ~ The section of a capability page that sets apart tasks newer than the model's training data.
_LABELS: dict[Age, str] = {
    "after-cutoff": "After the cut-off",
    "before-cutoff": "Up to the cut-off",
    "undated": "Date unknown",
}


def by_cutoff(evidence: SiteEvidence, capability: Capability) -> Iterator[b.Block]:
    model = capability.subject.model
    dated = [group for group in capability.groups if fix_date(group)]
    if not model or not dated:
        return
    yield b.Heading("Before and after the training cut-off", "cutoff")
    cutoff = cutoff_of(model, evidence.settings.training_cutoffs)
    if cutoff is None:
        lacking = f"This lab gives no training cut-off for {model}. It goes in "
        yield b.Paragraph([lacking, Code("site.training_cutoffs"), " of evallab.yaml."], "small")
        return
    yield b.Paragraph(
        f"This lab gives {cutoff} as the end of {model}'s training data. A fix written later "
        "cannot be in it. The two sets are different tasks, so a gap between them does not by "
        "itself show that a fix was memorised."
    )
    rows: list[tuple[Inline, Total, list[str]]] = [
        ([label, Aside(part_name(total.suite, total.eval_type))], total_of(groups), [age])
        for total in capability.totals
        for age, label in _LABELS.items()
        if any(map(fix_date, total.groups))
        and (groups := [group for group in total.groups if age_of(group, cutoff) == age])
    ]
    yield interval_plot(evidence, "Date of the fix", rows)
    if newer := [group for group in dated if age_of(group, cutoff) == "after-cutoff"]:
        links = b.Paragraph(joined(map(task_link, newer)))
        yield b.Folded("The tasks after the cut-off", [links])


# ~ The lower sections of a capability page.
_MOST_CAUSES = 10


def breakdowns(evidence: SiteEvidence, capability: Capability) -> Iterator[b.Block]:
    if not any(capability.breakdowns.values()):
        return
    yield b.Heading("By language, category and tag", "kinds")
    yield b.Paragraph("A slice of few tasks says little about others: read its interval.", "small")
    for facet, slices in capability.breakdowns.items():
        rows: list[Row] = [
            ([part.name, Aside(_part(part.total))], part.total, [f"{facet}:{part.name}"])
            for part in slices
        ]
        if rows:
            plot = interval_plot(evidence, facet.capitalize(), rows)
            yield b.Folded(f"By {facet}", [plot], open=facet != "tag")


def failing_checks(evidence: SiteEvidence, capability: Capability) -> Iterator[b.Block]:
    # An imported trial that names no test has only its verdict, which tells nothing more.
    tallies = [
        tally
        for tally in capability.failing_checks
        if not capability.subject.imported or _names_a_cause(tally.trials[0])
    ]
    if not tallies:
        return
    yield b.Heading("What fails most", "failures")
    if "hidden_tests" in evidence.settings.withhold:
        yield withheld_notice("the names of hidden tests")
        return
    rows = []
    for tally in tallies[:_MOST_CAUSES]:
        group = evidence.group_of[id(tally.trials[0])]
        share = f"{len(tally.trials):,} of {group.trials:,}"
        links = trial_links(tally.trials, 3)
        rows.append([Code(tally.name[:300]), task_link(group), share, links])
    columns = ["Test, check or ending", "Task", "Failed", "Trials"]
    yield b.Table("What fails most", columns, rows, ["Failed"])
    if (more := len(tallies) - _MOST_CAUSES) > 0:
        yield b.Paragraph(f"{counted(more, 'other')} failed no more often than these.", "small")


def reviews(evidence: SiteEvidence, capability: Capability) -> Iterator[b.Block]:
    yield b.Heading("Reviews", "reviews")
    found = [trial.review for trial in capability.fair if trial.review]
    if not found:
        yield b.Paragraph("No fair trial has been reviewed: a pass is the grader's word alone.")
        return
    passed = sum(group.passed for group in capability.groups)
    accepted = sum(group.accepted for group in capability.groups)
    by_model = sum(review.by == "model" for review in found)
    credit = f", {by_model:,} of them model-labelled" if by_model else ""
    yield b.Paragraph(
        f"{passed:,} passed and {accepted:,} accepted on review (passed, and success_clean). "
        f"{len(found):,} of {counted(len(capability.fair), 'fair trial')} reviewed{credit}. "
        "A label never changes a rate."
    )
    page = addresses.trial_list_address(evidence.slugs[capability.subject])
    kinds = {"label": capability.labels, "also": capability.secondary_labels}
    counts = {(kind, t.name): len(t.trials) for kind, tallies in kinds.items() for t in tallies}

    def cell(kind: str, label: str) -> Inline:
        count = counts.get((kind, label))
        return Link(f"{count:,}", addresses.only(page, "fair", f"{kind}:{label}")) if count else "–"

    meanings = {str(label): meaning for label, meaning in LABELS.items()}
    rows: list[list[Inline]] = [
        [[label, Aside(meanings[label])], cell("label", label), cell("also", label)]
        for label in dict.fromkeys(label for _, label in counts)
    ]
    columns = ["Label", "As primary", "As secondary"]
    yield b.Table("Review labels", columns, rows, columns[1:])


def edit_size(evidence: SiteEvidence, capability: Capability) -> Iterator[b.Block]:
    measured = {t: edit_measures(t.fair, evidence.references) for t in capability.totals if t.fair}
    yield b.Heading("Edit size", "edits")
    if not any(found["files"].values for found in measured.values()):
        yield b.Paragraph("Unknown: no diff was recorded.")
        return
    rows = [
        [_part(total), *(_median(evidence, total, found[name]) for name in EDIT_NAMES)]
        for total, found in measured.items()
    ]
    yield b.Table("Edit size", ["Suite", *EDIT_NAMES.values()], rows)
    yield b.Paragraph("Medians over fair trials.", "small")


def _time_and_cost(evidence: SiteEvidence, capability: Capability) -> Iterator[b.Block]:
    yield b.Heading("Time and cost", "effort")
    yield from effort(evidence, capability.totals, _part, "Suite")


def conditions(evidence: SiteEvidence, capability: Capability) -> Iterator[b.Block]:
    yield b.Heading("Conditions", "conditions")
    yield b.Facts(capability.conditions)


def _part(total: Total) -> str:
    return part_name(total.suite, total.eval_type)


def _median(evidence: SiteEvidence, total: Total, measure: Measure) -> Inline:
    if measure.median is None:
        return "unknown"
    trials = total_trials_address(evidence, total, "fair")
    unknown = Aside(f"unknown for {counted(measure.unknown, 'trial')}") if measure.unknown else ""
    return [Link(f"{round(measure.median, 2):,g}", trials), unknown]


def _names_a_cause(trial: StoredTrial) -> bool:
    grading = trial.grading
    return grading.ending != "finished" or any(check.failed_tests for check in grading.checks)


# ~ The capability page of one harness and model, its list of trials, and the list of harnesses.
# A browser takes about a second to sort and filter this many rows.
_ROWS_PER_PAGE = 2_500
_TASKS_PER_CARD = 5
_CARDS: dict[Verdict, tuple[str, str]] = {
    "well": ("Did well", "Nearly always passed"),
    "poorly": ("Did poorly", "Nearly always failed"),
    "inconsistently": ("Inconsistent", "Passed and failed"),
    "unclear": ("Still unclear", "Too few attempts"),
}


def harness_page(evidence: SiteEvidence, capability: Capability) -> b.Page:
    subject = capability.subject
    name = evidence.names[subject]
    blocks = [
        b.Paragraph(headline(capability), "lead"),
        *subject_notices([subject]),
        b.Panels([_card(evidence, capability, verdict) for verdict in VERDICTS]),
        b.Paragraph(_conditions(capability), "small"),
        *(block for section in SECTIONS for block in section(evidence, capability)),
    ]
    trail = joined([Link("Harnesses", addresses.HARNESSES), name], " › ")
    caveats = ["Imported, not verified here."] * subject.imported
    summary = " ".join([headline(capability), *caveats, *[TESTS_TASKS] * subject.tests_tasks])
    return b.Page(evidence.harness_address(subject), name, blocks, trail, summary)


def headline(capability: Capability) -> str:
    if not capability.subject.tests_tasks:
        return capability.sentence
    passed = sum(group.passed for group in capability.groups)
    tried = (
        f"{counted(len(capability.fair), 'attempt')} at {counted(len(capability.groups), 'task')}"
    )
    return f"{tried}, of which the graders passed {passed:,}."


def trial_list_count(capability: Capability) -> int:
    return -(-len(_trials(capability)) // _ROWS_PER_PAGE)


def trial_list_page(evidence: SiteEvidence, capability: Capability, number: int) -> b.Page:
    subject, trials = capability.subject, _trials(capability)
    name, slug = evidence.names[subject], evidence.slugs[subject]
    blocks: list[b.Block] = [*subject_notices([subject])]
    if (count := trial_list_count(capability)) > 1:
        links = [
            str(n) if n == number else Link(str(n), addresses.trial_list_address(slug, n))
            for n in range(1, count + 1)
        ]
        split = f"{len(trials):,} trials are split over pages, and a filter sees one page: "
        blocks.append(b.Paragraph([split, joined(links, " · ")], "pages"))
    shown = trials[(number - 1) * _ROWS_PER_PAGE : number * _ROWS_PER_PAGE]
    blocks += [b.Heading("By task", "trials"), trials_table(evidence, shown, by_task=True)]
    steps = [Link("Harnesses", addresses.HARNESSES), Link(name, evidence.harness_address(subject))]
    trail = joined([*steps, "Trials"], " › ")
    return b.Page(addresses.trial_list_address(slug, number), f"Trials of {name}", blocks, trail)


def harnesses_page(evidence: SiteEvidence) -> b.Page:
    lead = "Each harness, model and configuration is measured apart, task by task."
    blocks: list[b.Block] = [b.Paragraph(lead, "lead")]
    if evidence.capabilities:
        unlike = "They may have run different tasks, so these counts rank nothing: see the "
        blocks += [b.Paragraph([unlike, Link("suites", addresses.SUITES), "."], "small")]
        blocks += [*subject_notices(evidence.names), _harnesses_table(evidence)]
    else:
        blocks.append(b.Paragraph("None has a trial yet."))
    blocks += comparison_links(evidence)
    return b.Page(addresses.HARNESSES, "Harnesses", blocks, summary="Every harness and model.")


def _harnesses_table(evidence: SiteEvidence) -> b.Table:
    rows: list[list[Inline]] = []
    for capability in evidence.capabilities:
        subject = capability.subject
        suites = ", ".join(sorted({group.suite for group in capability.groups}))
        counts = [len(capability.groups), *(len(capability.by_verdict[v]) for v in VERDICTS)]
        fair = len(capability.fair)
        trials = addresses.only(addresses.trial_list_address(evidence.slugs[subject]), "fair")
        rows.append(
            [
                [subject_link(evidence, subject), Aside(suites)],
                *(Figure(f"{count:,}", count) for count in counts),
                Figure(Link(f"{fair:,}", trials), fair),
            ]
        )
    columns = ["Harness", "Tasks", *(verdict.capitalize() for verdict in VERDICTS), "Fair trials"]
    return b.Table("Harnesses", columns, rows, columns[1:], "sortable")


def _trials(capability: Capability) -> Sequence[StoredTrial]:
    return [trial for group in capability.groups for trial in trials_of(group)]


def _card(evidence: SiteEvidence, capability: Capability, verdict: Verdict) -> b.Panel:
    groups = sorted(capability.by_verdict[verdict], key=lambda group: -group.trials)
    lines: list[Inline] = [
        [score(evidence, group), " ", task_link(group)] for group in groups[:_TASKS_PER_CARD]
    ]
    if (more := len(groups) - _TASKS_PER_CARD) > 0:
        page = evidence.harness_address(capability.subject)
        lines.append(Link(f"and {more:,} more", f"{page}?only={verdict}#tasks"))
    blocks: list[b.Block] = [b.Bullets(lines, style="rows")] if lines else []
    if verdict == "unclear" and groups:
        needed = counted(capability.trials_to_settle, "more trial")
        blocks.append(b.Paragraph(f"At least {needed} could settle these.", "small"))
    count = counted(len(groups), "task") if groups else "none"
    title = f"{_CARDS[verdict][capability.subject.tests_tasks]}: {count}"
    return b.Panel(title, blocks, VERDICT_TONES[verdict])


def _conditions(capability: Capability) -> Inline:
    brief = ("Description", "Version", "Model", "Platform", "Sandbox", "Dates")
    facts = [f"{name}: {text}" for name, text in capability.conditions if name in brief]
    return [" · ".join(facts), " · ", Link("What the verdicts mean", addresses.METHOD)]


def _rates(evidence: SiteEvidence, capability: Capability) -> Iterator[b.Block]:
    rows: list[Row] = [
        ([Link(t.suite, addresses.suite_address(t.suite)), Aside(f"{t.eval_type} tasks")], t, ())
        for t in capability.totals
    ]
    yield b.Heading("Pass rate", "rate")
    yield interval_plot(evidence, "Suite", rows)
    yield b.Paragraph(READING, "small")
    yield from tries(capability.totals, lambda t: part_name(t.suite, t.eval_type))


def _tasks(evidence: SiteEvidence, capability: Capability) -> Iterator[b.Block]:
    suites = len({group.suite for group in capability.groups}) > 1

    def label(group: Group) -> Inline:
        return [task_link(group, titled=True), Aside(group.suite) if suites else ""]

    every = addresses.trial_list_address(evidence.slugs[capability.subject])
    yield b.Heading("Task by task", "tasks")
    yield replace(
        groups_table(evidence, capability.groups, "Task", label),
        facets=[[group.verdict] for group in capability.groups],
    )
    yield b.Paragraph(Link(f"All {counted(len(_trials(capability)), 'trial')}", every))


SECTIONS = [
    _rates,
    by_cutoff,
    breakdowns,
    failing_checks,
    reviews,
    edit_size,
    _time_and_cost,
    _tasks,
    conditions,
]
