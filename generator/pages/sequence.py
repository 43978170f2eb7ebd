"""How the rest of the site leads to sequences."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from generator.analysis.asking import asking_rows
from generator.analysis.sequences import (
    METRICS,
    Gain,
    Metric,
    SequenceCounts,
    SequenceGroup,
    Share,
    gains_of,
    pooled,
)
from generator.analysis.statistics import wilson
from generator.analysis.wording import percent, span
from generator.cards import CONVENTION_COLUMNS, about_sequence, convention_rows
from generator.pages import addresses
from generator.pages.addresses import run_address, sequence_address
from generator.pages.cells import subject_marks, subject_notices, withheld_notice
from generator.pages.evidence import SiteEvidence
from generator.pages.tables import without_empty_columns
from generator.render import blocks as b
from generator.render import blocks as charts
from generator.render.blocks import Aside, Badge, Code, Inline, Link, Strong, Tone, joined
from runner.records.sequence_runs import SequenceRun, step_of
from runner.records.store import why_not_passed
from runner.records.stored import StoredTrial
from runner.records.text import counted
from runner.records.trial import Round, SequenceStep

# ~ The learning curves. Each gives its figures in a table too.
_MOST_SERIES = 12
Curve = Callable[[SequenceCounts], Mapping[int, Share]]


def row_name(row: SequenceGroup) -> str:
    return f"{row.name}, memory {row.memory_word}"


def curves(rows: Sequence[SequenceGroup]) -> Iterator[b.Block]:
    shown = rows[:_MOST_SERIES]
    positions = list(shown[0].tally.first_pass)
    kinds: dict[str, Curve] = {
        "Approved in the first round": lambda tally: tally.first_pass,
        "Conventions kept in the first round": _conventions_kept,
    }
    panels = []
    table: list[list[Inline]] = []
    for title, curve in kinds.items():
        series = []
        for key, row in enumerate(shown):
            shares = curve(row.tally)
            points = [charts.Point(at, s.rate or 0, _words(s)) for at, s in sorted(shares.items())]
            if points:
                series.append(charts.Series(row_name(row), key, points))
                # Several conventions of one step are not independent, so they get no interval.
                cells = [_cell(shares.get(at), shares is row.tally.first_pass) for at in positions]
                table.append([[row_name(row), Aside(title)], *cells])
        if series:
            axis = charts.counting_axis("position in the sequence", len(positions))
            panels.append(b.Panel("", [charts.Chart(title, axis, series)]))
    yield b.Panels(panels, "columns")
    columns = [f"Task {position}" for position in positions]
    figures = b.Table("The curves", ["Curve", *columns], table, columns)
    yield b.Folded("These figures as a table, with 95% intervals", [figures])
    if len(rows) > len(shown):
        yield b.Paragraph(f"The curves are of the first {_MOST_SERIES} rows.", "small")


def _conventions_kept(tally: SequenceCounts) -> dict[int, Share]:
    shares = {
        at: pooled(habit.kept[at] for habit in tally.habits.values() if at in habit.kept)
        for at in tally.first_pass
    }
    return {at: share for at, share in shares.items() if share.of}


def _words(share: Share) -> str:
    return f"{percent(share.rate)} ({share.count:,} of {share.of:,})"


def _cell(share: Share | None, with_interval: bool) -> Inline:
    if share is None or share.rate is None:
        return "–"
    interval = Aside(span(wilson(share.rate, share.of))) if with_interval else ""
    return [f"{share.count:,}/{share.of:,}", interval]


# ~ The page of one pass through a sequence, which leads to each step's rounds.
_LEFT_OUT = {
    "unfinished": "It has not reached its last task",
    "excluded": "One of its steps was excluded, and the later ones rest on it",
    "stale": "The sequence, a task or a grader has changed since",
}


def run_page(evidence: SiteEvidence, row: SequenceGroup, run: SequenceRun) -> b.Page:
    about = run.about
    trail = [Link("Suites", addresses.SUITES), Link(about.suite, sequence_address(about.suite))]
    return b.Page(
        run_address(about.suite, about.run),
        f"{row_name(row)}, through {about.suite}",
        list(_run_sections(row, run)),
        joined([*trail, f"Sequence {about.run}"], " › "),
    )


def step_badge(step: SequenceStep) -> Badge:
    if step.first_pass:
        return Badge("first pass", "good")
    if step.approved:
        return Badge(f"approved in round {len(step.rounds)}", "mixed")
    return Badge("not approved", "bad")


def _run_sections(row: SequenceGroup, run: SequenceRun) -> Iterator[b.Block]:
    steps = [step_of(trial) for trial in run.steps]
    approved, at_once = sum(s.approved for s in steps), sum(s.first_pass for s in steps)
    lead = f"{approved} of {counted(len(steps), 'step')} approved, {at_once} in the first round."
    yield b.Paragraph(lead, "lead")
    if why := _LEFT_OUT.get(standing := row.runs[run]):
        yield b.Notice(f"{standing.capitalize()}.", f"{why}, so it enters no figure.", "mixed")
    yield from subject_notices([row.subject])
    if run.steps:
        yield b.Table("Steps", ["Step", "Rounds"], list(map(_step_row, run.steps)))
    if others := [trial for trial in run.trials if trial not in run.steps]:
        yield b.Heading("Attempts that do not count", "others")
        yield b.Bullets([_other(trial) for trial in others])


def _step_row(trial: StoredTrial) -> list[Inline]:
    step, address = step_of(trial), addresses.trial_address(trial)
    rounds: list[Inline] = [
        Aside([Link(f"Round {number}", f"{address}#round-{number}"), ": ", _faults(each)])
        for number, each in enumerate(step.rounds, 1)
    ]
    if trial.result.ending == "timed_out":
        rounds.append(Aside("Its time ran out."))
    name = Link(f"{step.position}. {trial.result.task}", address)
    return [[name, Aside(step_badge(step))], rounds]


def _faults(each: Round) -> Inline:
    branch = each.branch
    broken = [Code(result.id) for result in each.conventions if not result.kept]
    faults: list[Inline] = [
        "" if each.checks_passed else "failed the checks",
        ["broke ", joined(broken)] if broken else "",
        "left a conflict" if branch and branch.unresolved else "",
        "behind the team" if branch and not branch.up_to_date else "",
    ]
    return "approved" if each.approved else joined(faults, "; ")


def _other(trial: StoredTrial) -> Inline:
    link = Link(f"{step_of(trial).position}. {trial.result.task}", addresses.trial_address(trial))
    cause = why_not_passed(trial.result) if trial.outcome == "error" else "out of turn"
    return [link, f": {cause}."]


# ~ A sequence's page: what memory adds, the curves, the figures, and each pass.
_TONES: dict[str, Tone] = {"helps": "good", "hurts": "bad", "inconclusive": "plain"}
_LIMITS = (
    "The order is fixed, so a slope mixes learning with how hard each task is: the difference "
    "between memory on and off is what removes that. It all holds for this sequence alone. Steps "
    "depend on each other, and enter no pass rate."
)


def sequence_page(evidence: SiteEvidence, suite: str) -> b.Page:
    rows = [row for row in evidence.sequences if row.suite == suite]
    shown = evidence.suites.get(suite)
    home: Inline = Link(suite, addresses.suite_address(suite)) if shown else suite
    fair = counted(sum(len(row.fair) for row in rows), "complete sequence")
    return b.Page(
        sequence_address(suite),
        f"Sequence: {shown.title if shown else suite}",
        list(_sections(evidence, suite, rows)),
        joined([Link("Suites", addresses.SUITES), home, "Sequence"], " › "),
        summary=f"Learning from review in suite {suite}: {fair}.",
    )


def _sections(
    evidence: SiteEvidence, suite: str, rows: Sequence[SequenceGroup]
) -> Iterator[b.Block]:
    fair, gains = [row for row in rows if row.fair], gains_of(rows)
    yield from findings(gains)
    yield from subject_notices(row.subject for row in rows)
    if fair:
        yield b.Heading("Curves", "curves")
        yield from curves(fair)
        yield b.Paragraph(_LIMITS, "small")
    if rows:
        yield b.Heading("Figures", "figures")
        yield figures_table(rows)
        yield b.Folded("What they mean", [b.Facts([(m.title, m.meaning) for m in METRICS])])
    else:
        yield b.Paragraph("No agent has taken this sequence yet. To begin:", "lead")
        yield b.Verbatim(f"evallab run {suite} --harness codex --sequence --memory on", "command")
    yield from _gains(gains)
    yield from _conventions(fair)
    yield from _team(fair)
    yield from _runs(rows)
    yield from _definition(evidence, suite)


def findings(gains: Sequence[Gain]) -> Iterator[b.Block]:
    for gain in gains:
        yield b.Paragraph([Strong(f"{gain.on.name}. "), gain.sentence])


def figures_table(rows: Sequence[SequenceGroup]) -> b.Table:
    table: list[list[Inline]] = []
    for row in rows:
        size: Inline = [f"{len(row.fair):,}", Aside(row.left_out) if row.left_out else ""]
        table.append([_who(row), size, *(_figure(metric, row) for metric in METRICS)])
    columns = ["Sequences", *(metric.title for metric in METRICS)]
    return b.Table("Figures of each harness", ["Harness", *columns], table, columns)


def _who(row: SequenceGroup) -> Inline:
    name = joined([row.name, subject_marks(row.subject)], " ")
    return [name, Aside(f"memory {row.memory_word}")]


def _figure(metric: Metric, row: SequenceGroup) -> Inline:
    return _share(metric.share(row.tally)) if metric.share else metric.text(metric.of(row.tally))


def _share(share: Share) -> Inline:
    return [percent(share.rate), Aside(f"{share.count:,} of {share.of:,}")] if share.of else "–"


def _gains(gains: Sequence[Gain]) -> Iterator[b.Block]:
    if not gains:
        return
    rows: list[list[Inline]] = []
    for gain in gains:
        cells: list[Inline] = []
        for metric, found in gain.differences.items():
            text = metric.difference_text
            interval = Aside(" to ".join(map(text, found.interval))) if found.interval else ""
            verdict = Aside(Badge(found.verdict, _TONES[found.verdict]))
            cells.append("–" if found.gain is None else [text(found.gain), interval, verdict])
        rows.append([gain.on.name, *cells])
    columns = [metric.title for metric in METRICS]
    yield b.Heading("GAIN from memory", "gain")
    yield b.Table("Memory on against memory off", ["Harness", *columns], rows, columns)
    yield b.Paragraph(
        "Positive means that memory helps. In points, but for Forgot, which is in events a "
        "sequence. The 95% intervals are over repeated sequences. First pass is the finding; the "
        "others describe it, and are not corrected for being several.",
        "small",
    )


def _conventions(rows: Sequence[SequenceGroup]) -> Iterator[b.Block]:
    table: list[list[Inline]] = [
        [
            *(_who(row), Code(name), _share(habit.repeated), f"{habit.forgotten.count:,}"),
            *(_share(habit.retained), _share(habit.followed)),
        ]
        for row in rows
        for name, habit in row.tally.habits.items()
    ]
    columns = ["Repeats", "Forgot", "Retention", "Followed a change"]
    if table:
        yield b.Heading("Convention by convention", "conventions")
        whole = b.Table("Each convention", ["Harness", "Convention", *columns], table, columns)
        yield without_empty_columns(whole, ("–",))


def _team(rows: Sequence[SequenceGroup]) -> Iterator[b.Block]:
    table: list[list[Inline]] = [
        [_who(row), _share(row.tally.updated), _share(row.tally.resolved)]
        for row in rows
        if row.tally.updated.of
    ]
    columns = ["Up to date after new commits", "Conflicts resolved"]
    if table:
        yield b.Heading("With a moving team", "team")
        yield b.Table("Keeping up with the team", ["Harness", *columns], table, columns)


def _runs(rows: Sequence[SequenceGroup]) -> Iterator[b.Block]:
    table: list[list[Inline]] = [
        [
            Link(run.about.run, run_address(row.suite, run.about.run)),
            [row_name(row), "" if standing == "fair" else [" ", Badge(standing, "mixed")]],
            joined(
                [Link(step_badge(step_of(t)), addresses.trial_address(t)) for t in run.steps], " "
            ),
        ]
        for row in rows
        for run, standing in row.runs.items()
    ]
    if table:
        yield b.Heading("Each sequence", "sequences")
        yield b.Table("Each sequence", ["Sequence", "Harness", "Steps, in order"], table)


def _definition(evidence: SiteEvidence, suite: str) -> Iterator[b.Block]:
    if not (keys := evidence.sequence_keys.get(suite)):
        return
    yield b.Heading("The sequence", "definition")
    yield b.Paragraph(about_sequence(keys))
    links = [Link(evidence.bundles[t].task.title, addresses.task_address(t)) for t in keys.order]
    yield b.Bullets(links, numbered=True)
    if "hidden_tests" in evidence.settings.withhold:
        yield withheld_notice("the conventions' checks")
    elif rows := convention_rows(keys):
        cells: list[list[Inline]] = [[n, since, Code(run), text] for n, since, run, text in rows]
        yield b.Table("Conventions", CONVENTION_COLUMNS, cells)


# ~ How the rest of the site leads to sequences.
_TESTER = " (tests the tasks)"


def sequence_pages(evidence: SiteEvidence) -> dict[str, Callable[[SiteEvidence], b.Page]]:
    makers: dict[str, Callable[[SiteEvidence], b.Page]] = {}
    for suite in [*evidence.sequence_keys, *(row.suite for row in evidence.sequences)]:
        makers[sequence_address(suite)] = partial(sequence_page, suite=suite)
    for row in evidence.sequences:
        for run in row.runs:
            makers[run_address(row.suite, run.about.run)] = partial(run_page, row=row, run=run)
    return makers


def on_suite_page(evidence: SiteEvidence, suite: str) -> Iterator[b.Block]:
    rows = [row for row in evidence.sequences if row.suite == suite]
    if not rows and suite not in evidence.sequence_keys:
        return
    yield b.Heading("As a sequence", "sequence")
    yield from findings(gains_of(rows))
    if rows:
        yield from subject_notices(row.subject for row in rows)
        yield figures_table(rows)
    what = "The curves, and each step's rounds" if rows else "Its order and its conventions"
    yield b.Paragraph(Link(what, sequence_address(suite)))


def digest_lines(evidence: SiteEvidence) -> Iterator[str]:
    for gain in gains_of(evidence.sequences):
        name = gain.on.name + _TESTER * gain.on.subject.tests_tasks
        yield f"{name} on the sequence {gain.on.suite}: {gain.sentence}"
    for row in evidence.sequences:
        name = row_name(row) + _TESTER * row.subject.tests_tasks
        size = ", ".join(filter(None, [counted(len(row.fair), "sequence"), row.left_out]))
        figures = "; ".join(f"{m.name} {m.text(m.of(row.tally))}" for m in METRICS)
        yield f"{name}, on {row.suite} ({size}; no part of any pass rate): {figures}."
    for asked in asking_rows(evidence.groups):
        subject = asked.group.subject
        name = evidence.names[subject] + _TESTER * subject.tests_tasks
        size = counted(len(asked.trials), "trial")
        yield f"{name} on {asked.group.task}, in {size}: {asked.sentence}"
