"""A suite's page, with its leaderboards, and the list of suites."""

from collections.abc import Iterator, Sequence
from textwrap import shorten

from generator.analysis.comparisons import (
    LEADERBOARD_METHOD,
    Leaderboard,
    LeaderboardEntry,
    RankedEntries,
)
from generator.analysis.ladder import (
    LADDER_METHOD,
    MARK_ADVICE,
    MARK_WORDS,
    Mark,
    TaskDifficulty,
    ladder,
)
from generator.analysis.summaries import Total
from generator.analysis.wording import listed, percent, span
from generator.pages import addresses
from generator.pages.cells import (
    IMPORTED,
    preview_notice,
    subject_link,
    subject_notices,
    task_link,
    verdict_counts,
)
from generator.pages.evidence import ShownSuite, SiteEvidence, group_address
from generator.pages.sequence import on_suite_page
from generator.pages.tables import (
    MOST_SERIES,
    READING,
    bundles_table,
    effort,
    interval_plot,
    task_grid,
    tries,
)
from generator.render import blocks as b
from generator.render.blocks import (
    Aside,
    Badge,
    Estimate,
    Figure,
    Inline,
    IntervalPlot,
    Link,
    Strong,
    Tone,
    joined,
)
from runner.records.text import counted

# ~ The section of a suite's page that orders its tasks by observed difficulty.
_TONES: dict[Mark, Tone] = {
    "everyone_passes": "plain",
    "no_one_passes": "info",
    "stronger_fail_more": "mixed",
}
_MOST_UNFOLDED = 30


def difficulty(suite: ShownSuite) -> Iterator[b.Block]:
    rungs = ladder(suite.groups)
    if len(rungs) < 2:
        return
    yield b.Heading("Difficulty ladder", "ladder")
    yield b.Paragraph(LADDER_METHOD, "small")
    columns = ["Task", "Passed", "95% interval", "Left out"]
    plot = IntervalPlot("Tasks by observed difficulty", columns, [*map(_estimate, rungs)])
    yield plot if len(rungs) <= _MOST_UNFOLDED else b.Folded(f"All {len(rungs):,} tasks", [plot])
    legend: list[Inline] = [
        [_badge(mark), f" {counted(count, 'task')}. {advice}"]
        for mark, advice in MARK_ADVICE.items()
        if (count := sum(rung.mark == mark for rung in rungs))
    ]
    if legend:
        yield b.Bullets(legend, style="notes")


def _estimate(rung: TaskDifficulty) -> Estimate:
    passed, trials = rung.total
    fair = addresses.only(group_address(rung.groups[0]), "fair")
    basis = Aside(Link(f"{passed:,} of {counted(trials, 'trial')}", fair))
    label: Inline = [
        task_link(rung.groups[0]),
        [" ", _badge(rung.mark)] if rung.mark else "",
        Aside(rung.inversion.sentence) if rung.inversion else "",
    ]
    cells: list[Inline] = [
        [Strong(percent(rung.pass_rate)), basis],
        [span(rung.interval), Aside(f"for {rung.tried_by}")],
        rung.left_out or "none",
    ]
    return Estimate(label, rung.pass_rate, rung.interval, None, cells)


def _badge(mark: Mark) -> Badge:
    return Badge(MARK_WORDS[mark], _TONES[mark])


# ~ A leaderboard as a page shows it: an order, and what the trials cannot tell apart.
def totals_in(board: Leaderboard) -> list[Total]:
    ranked = [entry.total for ranking in board.rankings for entry in ranking.entries]
    return ranked + [unranked.total for unranked in board.unranked]


def standings(
    evidence: SiteEvidence, board: Leaderboard, facets: Sequence[str] = ()
) -> Iterator[b.Block]:
    """Without those whose trials only test the tasks."""
    for ranking in board.rankings:
        yield b.Paragraph(ranking_sentence(evidence, ranking))
        rows = [(_ranked(evidence, entry), entry.total, facets) for entry in ranking.entries]
        yield interval_plot(evidence, "Harness", rows)
    others = [unranked for unranked in board.unranked if not unranked.total.subject.tests_tasks]
    if others:
        if len(others) > 1 or board.rankings:
            reasons = "; or ".join(sorted({unranked.why for unranked in others}))
            yield b.Paragraph([Strong("Not ranked,"), f" and in order of name: {reasons}."])
        totals = sorted((unranked.total for unranked in others), key=lambda t: t.subject.order)
        yield unranked_plot(evidence, totals, facets)


def unranked_plot(
    evidence: SiteEvidence, totals: Sequence[Total], facets: Sequence[str] = ()
) -> b.Block:
    return interval_plot(evidence, "Harness", [(_label(evidence, t), t, facets) for t in totals])


def ranking_sentence(evidence: SiteEvidence, ranking: RankedEntries) -> str:
    first, count = ranking.entries[0], len(ranking.entries)
    name = evidence.names[first.total.subject]
    ran = (
        f"{'Both' if count == 2 else f'All {count}'} ran the same {counted(ranking.tasks, 'task')}."
    )
    if all(len(entry.tied_with) == count - 1 for entry in ranking.entries):
        return f"{ran} The trials give no ground to rank them on tasks like these."
    if not first.tied_with:
        return (
            f"{ran} {name} passed most often, and its lead is likely to hold on tasks like these."
        )
    tied = listed(evidence.names[subject] for subject in first.tied_with)
    return f"{ran} {name} has the highest rate, but cannot be told from {tied} on tasks like these."


def rank_text(entry: LeaderboardEntry) -> str:
    return "–".join(dict.fromkeys([str(entry.best_rank), str(entry.worst_rank)]))


def ties(evidence: SiteEvidence, ranking: RankedEntries) -> b.Table:
    rows = [
        [
            subject_link(evidence, entry.total.subject),
            rank_text(entry),
            listed((evidence.names[subject] for subject in entry.tied_with), 12) or "none",
            listed((evidence.names[s] for s in entry.tied_on_these_tasks), 12) or "none",
        ]
        for entry in ranking.entries
    ]
    columns = ["Harness", "Rank", "Cannot be told from, on tasks like these", "On these tasks"]
    return b.Table("Which cannot be told apart", columns, rows)


def _ranked(evidence: SiteEvidence, entry: LeaderboardEntry) -> Inline:
    return [Badge(f"rank {rank_text(entry)}"), " ", _label(evidence, entry.total)]


def _label(evidence: SiteEvidence, total: Total) -> Inline:
    verdicts = verdict_counts(total)
    return [subject_link(evidence, total.subject), Aside(verdicts) if verdicts else ""]


# ~ A suite's page, with its leaderboards, and the list of suites.
def suite_page(evidence: SiteEvidence, suite: ShownSuite) -> b.Page:
    return b.Page(
        addresses.suite_address(suite.name),
        suite.title,
        list(_suite(evidence, suite)),
        joined([Link("Suites", addresses.SUITES), suite.name], " › "),
        summary=f"Suite {suite.name}: {_size(suite)}.",
        keywords=suite.description,
    )


def suites_page(evidence: SiteEvidence) -> b.Page:
    lead = "A suite is a named set of tasks. Rates are never pooled across suites or eval types."
    blocks: list[b.Block] = [b.Paragraph(lead, "lead")]
    blocks += suites_table(evidence) if evidence.suites else [b.Paragraph("There is none yet.")]
    return b.Page(addresses.SUITES, "Suites", blocks, summary="Every suite of tasks.")


def suites_table(evidence: SiteEvidence) -> Iterator[b.Block]:
    rows = []
    for suite in sorted(evidence.suites.values(), key=lambda suite: -suite.task_count):
        subjects = {group.subject for group in suite.groups}
        about = suite.description.strip().partition("\n\n")[0]
        name: Inline = [
            Link(suite.title, addresses.suite_address(suite.name)),
            [" ", IMPORTED] if any(subject.imported for subject in subjects) else "",
            " (private)" if suite.private else "",
            Aside(shorten(about, 400, placeholder=" …")) if about else "",
        ]
        counts = (suite.task_count, len(subjects), sum(group.trials for group in suite.groups))
        rows.append([name, *(Figure(f"{count:,}", count) for count in counts)])
    columns = ["Suite", "Tasks", "Harnesses", "Fair trials"]
    yield b.Table("Suites", columns, rows, columns[1:], "sortable")
    notes = ["Imported results were not verified here."] * any(s.imported for s in evidence.names)
    if any(subject.tests_tasks for subject in evidence.names):
        notes.append("The counts include attempts that only test the tasks.")
    if notes:
        yield b.Paragraph(" ".join(notes), "small")


def _size(suite: ShownSuite) -> str:
    fair = sum(group.trials for group in suite.groups)
    return f"{counted(suite.task_count, 'task')} and {counted(fair, 'fair trial')}"


def _suite(evidence: SiteEvidence, suite: ShownSuite) -> Iterator[b.Block]:
    if suite.private:
        yield preview_notice("private")
    for number, text in enumerate(filter(None, suite.description.strip().split("\n\n"))):
        yield b.Paragraph(text, "" if number else "lead")
    if not suite.description:
        yield b.Paragraph(f"{_size(suite)}.", "lead")
    yield from subject_notices(group.subject for group in suite.groups)
    yield from (as_sequence := list(on_suite_page(evidence, suite.name)))
    if not suite.groups and suite.bundles and not as_sequence:
        yield b.Paragraph("No agent has tried these tasks yet. To begin:")
        yield b.Verbatim(f"evallab run {suite.name} --harness codex --trials 5", "command")
    for board in suite.leaderboards:
        yield from _results(evidence, suite, board)
    if suite.groups:
        yield b.Heading("Task by task", "grid")
        yield from task_grid(evidence, suite.groups)
        yield from difficulty(suite)
    if suite.bundles:
        yield b.Heading("Tasks", "tasks")
        yield bundles_table(evidence, suite.bundles)


def _results(evidence: SiteEvidence, suite: ShownSuite, board: Leaderboard) -> Iterator[b.Block]:
    own = board.suite == suite.name
    facets = [] if own else [f"in:{suite.name}"]
    title = f"{board.eval_type.capitalize()} tasks{'' if own else f' from {board.suite}'}"
    yield b.Heading(title, board.eval_type if own else f"{board.suite}-{board.eval_type}")
    yield from standings(evidence, board, facets)
    totals = totals_in(board)
    if testers := [total for total in totals if total.subject.tests_tasks]:
        yield unranked_plot(evidence, testers, facets)
    yield b.Paragraph(READING, "small")
    if board.rankings:
        tables = [ties(evidence, ranking) for ranking in board.rankings]
        yield b.Folded(
            "Which cannot be told apart", [*tables, b.Paragraph(LEADERBOARD_METHOD, "small")]
        )
    products = [total for total in totals if total.fair and not total.subject.tests_tasks]
    if len({frozenset(g.place for g in total.groups if g.fair) for total in products}) > 1:
        text = "They did not all run the same tasks, so the charts below rank nothing."
        yield b.Notice("Not like for like.", text, "mixed")
    if len(products) > MOST_SERIES:
        yield b.Paragraph(f"A chart shows at most {MOST_SERIES} of them.", "small")
    if curves := list(tries(products, lambda total: evidence.names[total.subject])):
        yield b.Heading("With several tries", level=3)
        yield from curves
    if products:
        yield b.Heading("Time and cost", level=3)
        yield from effort(
            evidence, products, lambda t: subject_link(evidence, t.subject), "Harness"
        )
