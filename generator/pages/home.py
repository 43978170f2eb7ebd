"""The home page: what was evaluated and what was found, with the reports first."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC

from generator.analysis.comparisons import Leaderboard, leaderboards
from generator.analysis.wording import listed
from generator.pages import addresses
from generator.pages.cells import part_name, subject_notices
from generator.pages.comparison import comparison_links
from generator.pages.evidence import SiteEvidence
from generator.pages.reports import report_cards
from generator.pages.suite import standings, suites_table, totals_in
from generator.pages.tables import READING, Row, interval_plot
from generator.render import blocks as b
from generator.render.blocks import Aside, Code, Inline, Link, Strong, joined
from runner.records.stored import StoredTrial
from runner.records.text import counted

_MOST_REPORTS = 3
_MOST_BOARDS = 3
_MOST_UNRANKED = 5


def home_page(evidence: SiteEvidence) -> b.Page:
    return b.Page(addresses.HOME, "Overview", list(_home(evidence)), summary=extent(evidence))


def extent(evidence: SiteEvidence) -> str:
    """What was evaluated, in a sentence."""
    groups = [group for group in evidence.groups if not group.subject.tests_tasks]
    if not groups:
        held = counted(len(evidence.bundles), "task") if evidence.bundles else "no task"
        return f"No agent product has been evaluated here yet. The lab holds {held}."
    fair = [trial for group in groups for trial in group.fair]
    subjects = {group.subject for group in groups}
    names = sorted(evidence.names[subject] for subject in subjects)
    who = listed(names) if len(names) <= 3 else f"{len(names):,} pairings of harness and model"
    tasks = counted(len({group.place for group in groups}), "task")
    dates = _dates(fair)
    left_out = sum(len(group.excluded) + len(group.stale) for group in groups)
    text = f"{counted(len(fair), 'fair trial')} of {who} on {tasks}{f', {dates}' if dates else ''}."
    return text + (f" {left_out:,} more are excluded or stale." if left_out else "")


def _dates(trials: Sequence[StoredTrial]) -> str:
    """Empty unless every one is known."""
    times = [time for trial in trials if (time := trial.result.started_at)]
    if not times or len(times) < len(trials):
        return ""
    days = (str(time.astimezone(UTC).date()) for time in (min(times), max(times)))
    return " to ".join(dict.fromkeys(days))


def _home(evidence: SiteEvidence) -> Iterator[b.Block]:
    how = Link("How to read this site", addresses.METHOD)
    yield b.Paragraph([Strong(extent(evidence)), " ", how])
    if reports := evidence.listed_reports:
        yield b.Heading("Reports", "reports")
        yield report_cards(reports[:_MOST_REPORTS], most_claims=3 if len(reports) == 1 else 1)
        if len(reports) > _MOST_REPORTS:
            yield b.Paragraph(Link(f"All {len(reports)} reports", addresses.REPORTS))
    yield from _findings(evidence)
    yield from comparison_links(evidence)
    yield from _tests_of_tasks(evidence)
    if all(group.subject.tests_tasks for group in evidence.groups):
        yield from _next_steps(evidence)
    if evidence.suites:
        yield b.Heading("Suites", "suites")
        yield from suites_table(evidence)


def _findings(evidence: SiteEvidence) -> Iterator[b.Block]:
    groups = [group for group in evidence.groups if not group.subject.tests_tasks]
    boards = sorted(leaderboards(groups), key=_weight, reverse=True)
    if not boards:
        return
    yield b.Heading("What was found", "results")
    for board in boards[:_MOST_BOARDS]:
        yield b.Heading(part_name(board.suite, board.eval_type), level=3)
        yield from subject_notices(total.subject for total in totals_in(board))
        brief = _brief(board)
        yield from standings(evidence, brief)
        others = len(totals_in(board)) - len(totals_in(brief))
        more = f"{others:,} more that ran other tasks, and " * bool(others) + "results task by task"
        address = f"{addresses.suite_address(board.suite)}#{board.eval_type}"
        yield b.Paragraph(Link(more.capitalize(), address), "small")
    yield b.Paragraph(READING, "small")
    if len(boards) > _MOST_BOARDS:
        rest = f"These {_MOST_BOARDS} have the most trials. The other results are under "
        yield b.Paragraph([rest, Link("Suites", addresses.SUITES), "."])


def _brief(board: Leaderboard) -> Leaderboard:
    """The ranking on the most tasks, and the few others that ran as many."""
    least = max((ranking.tasks for ranking in board.rankings), default=0)
    others = sorted(board.unranked, key=lambda unranked: -unranked.total.trials)
    others = [unranked for unranked in others if unranked.total.tasks >= least]
    return replace(board, rankings=board.rankings[:1], unranked=others[:_MOST_UNRANKED])


def _weight(board: Leaderboard) -> tuple[bool, int]:
    totals = totals_in(board)
    return any(not t.subject.imported for t in totals), sum(total.trials for total in totals)


def _tests_of_tasks(evidence: SiteEvidence) -> Iterator[b.Block]:
    totals = [total for total in evidence.totals if total.subject.tests_tasks]
    if not totals:
        return
    yield b.Heading("Attempts that test the tasks", "attempts")
    yield from subject_notices(total.subject for total in totals)
    for capability in evidence.capabilities:
        if capability.subject.tests_tasks and (
            about := dict(capability.conditions).get("Description")
        ):
            yield b.Paragraph(f"{evidence.names[capability.subject]}: {about}", "small")
    rows: list[Row] = []
    for total in totals:
        suite = Link(part_name(total.suite, total.eval_type), addresses.suite_address(total.suite))
        who = Link(evidence.names[total.subject], evidence.harness_address(total.subject))
        rows.append(([suite, Aside(["attempts by ", who])], total, ()))
    yield interval_plot(evidence, "Suite", rows)
    yield b.Paragraph(READING, "small")


def _next_steps(evidence: SiteEvidence) -> Iterator[b.Block]:
    steps: list[Inline] = []
    if not evidence.bundles:
        new, verify = Code("evallab task new"), Code("evallab verify")
        steps.append(["Write a task with ", new, ", and prove its grader with ", verify, "."])
    runnable = [suite for suite in evidence.suites.values() if suite.bundles]
    suite = min(runnable, key=lambda s: (s.name != "smoke", s.task_count), default=None)
    run = f"evallab run {suite.name if suite else 'TASK'} --harness codex"
    steps += [
        ["See what this machine lacks: ", Code("evallab doctor --harness codex")],
        ["Rehearse with a scripted model, at no cost: ", Code(f"{run} --rehearse")],
        ["Run real trials on your own login: ", Code(f"{run} --trials 5")],
        ["Draft a report, then build again: ", Code("evallab report new NAME")],
    ]
    yield b.Heading("What to do next", "next")
    yield b.Bullets(steps, numbered=True)
    held = "If you already hold results from Harbor, Inspect AI, SWE-bench or a spreadsheet:"
    yield b.Paragraph(joined([held, Code("evallab import PATH")], " "))
