"""A suite's page, with its leaderboards and its tasks by difficulty, and the list of suites."""

from collections.abc import Iterator, Sequence

from generator.analysis.ladder import (
    LADDER_METHOD,
    MARK_ADVICE,
    MARK_WORDS,
    DifficultyMark,
    TaskDifficulty,
    ladder,
)
from generator.analysis.leaderboards import LEADERBOARD_METHOD, Leaderboard, RankedEntries
from generator.analysis.sequences import gains_of
from generator.analysis.summaries import Group
from generator.analysis.wording import listed, percent, percent_span
from generator.pages import addresses, cells, tables
from generator.pages.evidence import ShownSuite, SiteEvidence, group_address
from generator.render import blocks as b
from generator.render.blocks import Aside, Badge, Figure, Inline, Link, Strong
from runner.records.text import counted

_MOST_COLUMNS_BESIDE_TITLES = 3
_MOST_UNFOLDED_TASKS = 30
_MARK_TONES: dict[DifficultyMark, b.Tone] = {
    "everyone_passes": "plain",
    "no_one_passes": "info",
    "stronger_fail_more": "mixed",
}


def suite_page(evidence: SiteEvidence, suite: ShownSuite) -> b.Page:
    """Returns the page that says how the harnesses did on one suite."""
    as_sequence = list(_as_sequence(evidence, suite.name))
    blocks = [*_introduction(suite), *as_sequence]
    if suite.bundles and not suite.groups and not as_sequence:
        blocks.append(b.Paragraph("No agent has tried these tasks yet. To begin:"))
        blocks.append(b.Verbatim(f"evallab run {suite.name} --harness codex --trials 5", "command"))
    for board in evidence.leaderboards_of(suite.groups):
        blocks += _leaderboard(evidence, suite, board)
    if suite.groups:
        blocks += [*_task_grid(evidence, suite.groups), *_difficulty(suite)]
    if suite.bundles:
        blocks += [b.Heading("Tasks", "tasks"), tables.bundles_table(evidence, suite.bundles)]
    address = addresses.suite_address(suite.name)
    summary = f"Suite {suite.name}: {_size_text(suite)}."
    steps = cells.trail(Link("Suites", addresses.SUITES), suite.name)
    return b.Page(address, suite.title, blocks, steps, summary, keywords=suite.description)


def suites_page(evidence: SiteEvidence) -> b.Page:
    """Returns the list of every suite."""
    lead = "A suite is a named set of tasks. Rates are never pooled across suites or eval types."
    blocks: list[b.Block] = [b.Paragraph(lead, "lead")]
    if evidence.suites:
        blocks += tables.suites_table(evidence)
    else:
        blocks.append(b.Paragraph("There is none yet."))
    return b.Page(addresses.SUITES, "Suites", blocks, summary="Every suite of tasks.")


def _introduction(suite: ShownSuite) -> Iterator[b.Block]:
    if suite.private:
        yield cells.preview_notice("private")
    for number, text in enumerate(filter(None, suite.description.strip().split("\n\n"))):
        yield b.Paragraph(text, "" if number else "lead")
    if not suite.description:
        yield b.Paragraph(f"{_size_text(suite)}.", "lead")
    yield from cells.subject_notices(group.subject for group in suite.groups)


def _size_text(suite: ShownSuite) -> str:
    fair = sum(group.trials for group in suite.groups)
    return f"{counted(suite.task_count, 'task')} and {counted(fair, 'fair trial')}"


def _as_sequence(evidence: SiteEvidence, suite: str) -> Iterator[b.Block]:
    groups = [group for group in evidence.sequences if group.suite == suite]
    if not groups and suite not in evidence.sequence_keys:
        return
    yield b.Heading("As a sequence", "sequence")
    yield from tables.gain_sentences(gains_of(groups))
    if groups:
        yield from cells.subject_notices(group.subject for group in groups)
        yield tables.sequence_table(groups)
    what = "The curves, and each step's rounds" if groups else "Its order and its conventions"
    yield b.Paragraph(Link(what, addresses.sequence_address(suite)))


def _leaderboard(
    evidence: SiteEvidence, suite: ShownSuite, board: Leaderboard
) -> Iterator[b.Block]:
    own = board.suite == suite.name
    facets = [] if own else [f"in:{suite.name}"]
    title = f"{board.eval_type.capitalize()} tasks{'' if own else f' from {board.suite}'}"
    yield b.Heading(title, board.eval_type if own else f"{board.suite}-{board.eval_type}")
    yield from tables.leaderboard_blocks(evidence, board, facets)
    totals = board.totals
    if testers := [total for total in totals if total.subject.tests_tasks]:
        yield tables.unranked_plot(evidence, testers, facets)
    yield tables.HOW_TO_READ_PLOT
    if board.rankings:
        tied = [_ties_table(evidence, ranking) for ranking in board.rankings]
        method = b.Paragraph(LEADERBOARD_METHOD, "small")
        yield b.Folded("Which cannot be told apart", [*tied, method])
    products = [total for total in totals if total.fair and not total.subject.tests_tasks]
    if len({frozenset(g.place for g in total.groups if g.fair) for total in products}) > 1:
        text = "Their fair trials are not all of the same tasks, so the charts below rank nothing."
        yield b.Notice("Not like for like.", text, "mixed")
    if len(products) > tables.MOST_SERIES:
        yield b.Paragraph(f"A chart shows at most {tables.MOST_SERIES} of them.", "small")
    curves = list(tables.pass_at_k_charts(products, lambda total: evidence.names[total.subject]))
    if curves:
        yield b.Heading("With several tries", level=3)
        yield from curves
    if products:
        yield b.Heading("Time and cost", level=3)
        yield from tables.effort_blocks(
            evidence, products, lambda t: cells.subject_link(evidence, t.subject), "Harness"
        )


def _ties_table(evidence: SiteEvidence, ranking: RankedEntries) -> b.Table:
    rows = [
        [
            cells.subject_link(evidence, entry.total.subject),
            entry.rank_text,
            listed((evidence.names[subject] for subject in entry.tied_with), 12) or "none",
            listed((evidence.names[s] for s in entry.tied_on_these_tasks), 12) or "none",
        ]
        for entry in ranking.entries
    ]
    columns = ["Harness", "Rank", "Cannot be told from, on tasks like these", "On these tasks"]
    return b.Table("Which cannot be told apart", columns, rows)


def _task_grid(evidence: SiteEvidence, groups: Sequence[Group]) -> Iterator[b.Block]:
    subjects = sorted({group.subject for group in groups}, key=lambda subject: subject.order)
    grid = {(group.place, group.subject): group for group in groups}
    tasks = {group.place: group for group in sorted(groups, key=lambda group: group.task)}
    titled = len(subjects) <= _MOST_COLUMNS_BESIDE_TITLES
    rows, facets = [], []
    for place, group in tasks.items():
        results = [grid.get((place, subject)) for subject in subjects]
        rows.append([cells.task_link(group, titled), *(_grid_cell(evidence, g) for g in results)])
        facets.append(_grid_facets({g.pass_rate for g in results if g and g.fair}))
    columns = ["Task", *(cells.subject_link(evidence, subject) for subject in subjects)]
    key = "Passes among fair trials. Green is well, red poorly, amber inconsistently, grey unclear."
    yield b.Heading("Task by task", "grid")
    yield b.Paragraph(f"{key} A cell leads to its trials and its interval.", "small")
    yield b.Table("Each task by each harness", columns, rows, style="grid", facets=facets)


def _grid_cell(evidence: SiteEvidence, group: Group | None) -> Inline:
    return cells.score_with_left_out(evidence, group) if group else Figure("–", None)


def _grid_facets(rates: set[float | None]) -> list[str]:
    holds = {"rates-differ": len(rates) > 1, "all-passed": rates == {1}, "all-failed": rates == {0}}
    return [facet for facet in holds if holds[facet]]


def _difficulty(suite: ShownSuite) -> Iterator[b.Block]:
    tasks = ladder(suite.groups)
    if len(tasks) < 2:
        return
    yield b.Heading("Difficulty ladder", "ladder")
    yield b.Paragraph(LADDER_METHOD, "small")
    columns = ["Task", "Passed", "95% interval", "Left out"]
    plot = b.IntervalPlot("Tasks by observed difficulty", columns, [*map(_difficulty_row, tasks)])
    is_long = len(tasks) > _MOST_UNFOLDED_TASKS
    yield b.Folded(f"All {len(tasks):,} tasks", [plot]) if is_long else plot
    legend: list[Inline] = []
    for mark, advice in MARK_ADVICE.items():
        if count := sum(task.mark == mark for task in tasks):
            legend.append([_mark_badge(mark), f" {counted(count, 'task')}. {advice}"])
    if legend:
        yield b.Bullets(legend, style="notes")


def _difficulty_row(task: TaskDifficulty) -> b.IntervalRow:
    passed, trials = task.total
    fair = addresses.filtered(group_address(task.groups[0]), "fair")
    basis = Aside(Link(f"{passed:,} of {counted(trials, 'trial')}", fair))
    label: Inline = [
        cells.task_link(task.groups[0]),
        [" ", _mark_badge(task.mark)] if task.mark else "",
        Aside(task.inversion.sentence) if task.inversion else "",
    ]
    rate = percent(task.pass_rate)
    note = "" if rate == percent(passed / trials) else " as a mean over harnesses"
    figures: list[Inline] = [
        [Strong(rate), note, basis],
        [percent_span(task.interval), Aside(f"for {task.tried_by}")],
        task.left_out or "none",
    ]
    return b.IntervalRow(label, task.pass_rate, task.interval, None, figures)


def _mark_badge(mark: DifficultyMark) -> Badge:
    return Badge(MARK_WORDS[mark], _MARK_TONES[mark])
