"""The page of a sequence, and the page of each run through it, which leads to every round."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from generator.analysis.sequences import (
    METRICS,
    Gain,
    SequenceCounts,
    SequenceGroup,
    Share,
    gains_of,
    pooled_share,
)
from generator.analysis.statistics import wilson
from generator.analysis.wording import percent, percent_span
from generator.cards import CONVENTION_COLUMNS, about_sequence, convention_rows
from generator.pages import addresses, cells, tables
from generator.pages.evidence import SiteEvidence
from generator.render import blocks as b
from generator.render.blocks import Aside, Badge, Code, Inline, Link, joined
from runner.records.sequence_runs import SequenceRun, step_of
from runner.records.store import why_not_passed
from runner.records.stored import StoredTrial
from runner.records.text import counted
from runner.records.trial import Round

_GAIN_TONES: dict[str, b.Tone] = {"helps": "good", "hurts": "bad", "inconclusive": "plain"}
_LIMITS = (
    "The order is fixed, so a slope mixes learning with how hard each task is: the difference "
    "between memory on and off is what removes that. It all holds for this sequence alone. Steps "
    "depend on each other, and enter no pass rate."
)
_WHY_LEFT_OUT = {
    "unfinished": "It has not reached its last task",
    "excluded": "One of its steps was excluded, and the later ones rest on it",
    "stale": "The sequence, a task or a grader has changed since",
}


def sequence_pages(evidence: SiteEvidence) -> dict[str, Callable[[SiteEvidence], b.Page]]:
    """Returns a function that makes the page of each sequence and each run, by its address."""
    makers: dict[str, Callable[[SiteEvidence], b.Page]] = {}
    for suite in [*evidence.sequence_keys, *(group.suite for group in evidence.sequences)]:
        makers[addresses.sequence_address(suite)] = partial(_sequence_page, suite=suite)
    for group in evidence.sequences:
        for run in group.runs:
            address = addresses.sequence_run_address(group.suite, run.about.run)
            makers[address] = partial(_run_page, group=group, run=run)
    return makers


def _sequence_page(evidence: SiteEvidence, suite: str) -> b.Page:
    groups = [group for group in evidence.sequences if group.suite == suite]
    fair, gains = [group for group in groups if group.fair], gains_of(groups)
    blocks = [
        *tables.gain_sentences(gains),
        *cells.subject_notices(group.subject for group in groups),
        *_curves(fair),
        *_figures(suite, groups),
        *_gains(gains),
        *_conventions(fair),
        *_team(fair),
        *_runs(groups),
        *_definition(evidence, suite),
    ]
    shown = evidence.suites.get(suite)
    parent: Inline = Link(suite, addresses.suite_address(suite)) if shown else suite
    complete = counted(sum(len(group.fair) for group in groups), "complete sequence")
    return b.Page(
        addresses.sequence_address(suite),
        f"Sequence: {shown.title if shown else suite}",
        blocks,
        cells.trail(Link("Suites", addresses.SUITES), parent, "Sequence"),
        summary=f"Learning from review in suite {suite}: {complete}.",
    )


def _run_page(evidence: SiteEvidence, group: SequenceGroup, run: SequenceRun) -> b.Page:
    suite, steps = run.about.suite, [step_of(trial) for trial in run.steps]
    approved, at_once = sum(s.approved for s in steps), sum(s.first_pass for s in steps)
    lead = f"{approved} of {counted(len(steps), 'step')} approved, {at_once} in the first round."
    blocks: list[b.Block] = [b.Paragraph(lead, "lead")]
    standing = group.runs[run]
    if standing in _WHY_LEFT_OUT:
        text = f"{_WHY_LEFT_OUT[standing]}, so it enters no figure."
        blocks.append(b.Notice(f"{standing.capitalize()}.", text, "mixed"))
    blocks += cells.subject_notices([group.subject])
    if run.steps:
        blocks.append(b.Table("Steps", ["Step", "Rounds"], list(map(_step_row, run.steps))))
    if others := [_uncounted_attempt(trial) for trial in run.trials if trial not in run.steps]:
        blocks += [b.Heading("Attempts that do not count", "others"), b.Bullets(others)]
    parents = Link("Suites", addresses.SUITES), Link(suite, addresses.sequence_address(suite))
    return b.Page(
        addresses.sequence_run_address(suite, run.about.run),
        f"{cells.sequence_group_name(group)}, through {suite}",
        blocks,
        cells.trail(*parents, f"Sequence {run.about.run}"),
    )


def _curves(groups: Sequence[SequenceGroup]) -> Iterator[b.Block]:
    """Yields the learning curves, and the same figures as a table."""
    if not groups:
        return
    shown = groups[: tables.MOST_SERIES]
    positions = list(shown[0].counts.first_pass)
    curves: dict[str, Callable[[SequenceCounts], Mapping[int, Share]]] = {
        "Approved in the first round": lambda counts: counts.first_pass,
        "Conventions kept in the first round": _conventions_kept,
    }
    panels = []
    rows: list[list[Inline]] = []
    for title, curve in curves.items():
        series = []
        for key, group in enumerate(shown):
            shares, name = curve(group.counts), cells.sequence_group_name(group)
            points = [b.Point(at, s.rate or 0, _share_text(s)) for at, s in sorted(shares.items())]
            if points:
                series.append(b.Series(name, key, points))
                # Several conventions of one step are not independent, so they get no interval.
                with_interval = shares is group.counts.first_pass
                figures = [_curve_cell(shares.get(at), with_interval) for at in positions]
                rows.append([[name, Aside(title)], *figures])
        if series:
            axis = b.counting_axis("position in the sequence", len(positions))
            panels.append(b.Panel("", [b.Chart(title, axis, series)]))
    yield b.Heading("Curves", "curves")
    yield b.Panels(panels, "columns")
    columns = [f"Task {position}" for position in positions]
    table = b.Table("The curves", ["Curve", *columns], rows, columns)
    yield b.Folded("These figures as a table, with 95% intervals", [table])
    if len(groups) > len(shown):
        yield b.Paragraph(f"The curves are of the first {len(shown)} rows.", "small")
    yield b.Paragraph(_LIMITS, "small")


def _conventions_kept(counts: SequenceCounts) -> dict[int, Share]:
    shares = {
        at: pooled_share(habit.kept[at] for habit in counts.habits.values() if at in habit.kept)
        for at in counts.first_pass
    }
    return {at: share for at, share in shares.items() if share.of}


def _share_text(share: Share) -> str:
    return f"{percent(share.rate)} ({share.count:,} of {share.of:,})"


def _curve_cell(share: Share | None, with_interval: bool) -> Inline:
    if share is None or share.rate is None:
        return "–"
    interval = Aside(percent_span(wilson(share.rate, share.of))) if with_interval else ""
    return [f"{share.count:,}/{share.of:,}", interval]


def _figures(suite: str, groups: Sequence[SequenceGroup]) -> Iterator[b.Block]:
    if groups:
        yield b.Heading("Figures", "figures")
        yield tables.sequence_table(groups)
        yield b.Folded("What they mean", [b.Facts([(m.title, m.meaning) for m in METRICS])])
    else:
        yield b.Paragraph("No agent has taken this sequence yet. To begin:", "lead")
        yield b.Verbatim(f"evallab run {suite} --harness codex --sequence --memory on", "command")


def _gains(gains: Sequence[Gain]) -> Iterator[b.Block]:
    if not gains:
        return
    rows: list[list[Inline]] = []
    for gain in gains:
        figures: list[Inline] = []
        for metric, found in gain.differences.items():
            text = metric.difference_text
            interval = Aside(" to ".join(map(text, found.interval))) if found.interval else ""
            badge = Aside(Badge(found.effect, _GAIN_TONES[found.effect]))
            figures.append("–" if found.gain is None else [text(found.gain), interval, badge])
        rows.append([gain.on.name, *figures])
    columns = [metric.title for metric in METRICS]
    yield b.Heading("GAIN from memory", "gain")
    yield b.Table("Memory on against memory off", ["Harness", *columns], rows, columns)
    yield b.Paragraph(
        "Positive means that memory helps. In points, but for Forgot, which is in events a "
        "sequence. The 95% intervals are over repeated sequences. First pass is the finding; the "
        "others describe it, and are not corrected for being several.",
        "small",
    )


def _conventions(groups: Sequence[SequenceGroup]) -> Iterator[b.Block]:
    rows: list[list[Inline]] = []
    for group in groups:
        for name, habit in group.counts.habits.items():
            figures = [cells.share_cell(habit.repeated), f"{habit.forgotten.count:,}"]
            figures += [cells.share_cell(habit.retained), cells.share_cell(habit.followed)]
            rows.append([cells.sequence_group_cell(group), Code(name), *figures])
    columns = ["Repeats", "Forgot", "Retention", "Followed a change"]
    if rows:
        yield b.Heading("Convention by convention", "conventions")
        table = b.Table("Each convention", ["Harness", "Convention", *columns], rows, columns)
        yield tables.without_empty_columns(table, ("–",))


def _team(groups: Sequence[SequenceGroup]) -> Iterator[b.Block]:
    rows = [
        [
            cells.sequence_group_cell(group),
            *map(cells.share_cell, (group.counts.updated, group.counts.resolved)),
        ]
        for group in groups
        if group.counts.updated.of
    ]
    columns = ["Up to date after new commits", "Conflicts resolved"]
    if rows:
        yield b.Heading("With a moving team", "team")
        yield b.Table("Keeping up with the team", ["Harness", *columns], rows, columns)


def _runs(groups: Sequence[SequenceGroup]) -> Iterator[b.Block]:
    rows: list[list[Inline]] = []
    for group in groups:
        for run, standing in group.runs.items():
            link = Link(run.about.run, addresses.sequence_run_address(group.suite, run.about.run))
            caveat: Inline = "" if standing == "fair" else [" ", Badge(standing, "mixed")]
            steps = [
                Link(cells.step_badge(step_of(t)), addresses.trial_address(t)) for t in run.steps
            ]
            rows.append([link, [cells.sequence_group_name(group), caveat], joined(steps, " ")])
    if rows:
        yield b.Heading("Each sequence", "sequences")
        yield b.Table("Each sequence", ["Sequence", "Harness", "Steps, in order"], rows)


def _definition(evidence: SiteEvidence, suite: str) -> Iterator[b.Block]:
    if not (keys := evidence.sequence_keys.get(suite)):
        return
    yield b.Heading("The sequence", "definition")
    yield b.Paragraph(about_sequence(keys))
    links = [Link(evidence.bundles[t].task.title, addresses.task_address(t)) for t in keys.order]
    yield b.Bullets(links, numbered=True)
    if "hidden_tests" in evidence.settings.withhold:
        yield cells.withheld_notice("the conventions' checks")
    elif rows := convention_rows(keys):
        coded: list[list[Inline]] = [[n, since, Code(run), text] for n, since, run, text in rows]
        yield b.Table("Conventions", CONVENTION_COLUMNS, coded)


def _step_row(trial: StoredTrial) -> list[Inline]:
    step, address = step_of(trial), addresses.trial_address(trial)
    rounds: list[Inline] = [
        Aside([Link(f"Round {number}", f"{address}#round-{number}"), ": ", _faults(each)])
        for number, each in enumerate(step.rounds, 1)
    ]
    if trial.result.ending == "timed_out":
        rounds.append(Aside("Its time ran out."))
    name = Link(f"{step.position}. {trial.result.task}", address)
    return [[name, Aside(cells.step_badge(step))], rounds]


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


def _uncounted_attempt(trial: StoredTrial) -> Inline:
    link = Link(f"{step_of(trial).position}. {trial.result.task}", addresses.trial_address(trial))
    cause = why_not_passed(trial.result) if trial.outcome == "error" else "out of turn"
    return [link, f": {cause}."]
