"""The home page: what was evaluated and what was found, with the reports first."""

from collections.abc import Iterator, Sequence
from datetime import UTC

from generator.analysis.leaderboards import Leaderboard
from generator.analysis.summaries import Total
from generator.analysis.wording import listed
from generator.pages import addresses, cells, failures, tables
from generator.pages.evidence import SiteEvidence, trials_of
from generator.pages.experiments import newest_experiments
from generator.pages.reports import report_cards
from generator.render import blocks as b
from generator.render.blocks import Aside, Code, Inline, Link, Strong, joined
from runner.records.stored import StoredTrial
from runner.records.text import counted

_MOST_REPORTS = 3
_MOST_LEADERBOARDS = 3


def home_page(evidence: SiteEvidence) -> b.Page:
    """Returns the overview. A lab that has measured no product yet is told what to do next."""
    summary = evaluated_sentence(evidence)
    blocks = [
        b.Paragraph([Strong(summary), " ", Link("How to read this site", addresses.METHOD)]),
        *_reports(evidence),
        *newest_experiments(evidence),
        *_findings(evidence),
        *failures.how_they_fail(evidence),
        *tables.comparisons_section(evidence.named_comparisons),
        *_tests_of_tasks(evidence),
    ]
    if all(group.subject.tests_tasks for group in evidence.groups):
        blocks += _next_steps(evidence)
    if evidence.suites:
        blocks += [b.Heading("Suites", "suites"), *tables.suites_table(evidence)]
    return b.Page(addresses.HOME, "Overview", blocks, summary=summary)


def evaluated_sentence(evidence: SiteEvidence) -> str:
    """Returns a sentence on what was evaluated: how many trials, of whom, on what and when."""
    groups = [group for group in evidence.groups if not group.subject.tests_tasks]
    if not groups:
        held = counted(len(evidence.bundles), "task") if evidence.bundles else "no task"
        return f"No agent product has been evaluated here yet. The lab holds {held}."
    fair = [trial for group in groups for trial in group.fair]
    subjects = {group.subject for group in groups}
    names = sorted(evidence.names[subject] for subject in subjects)
    who = listed(names) if len(names) <= 3 else f"{len(names):,} pairings of harness and model"
    tasks = counted(len({group.place for group in groups if group.fair}), "task")
    left_out = sum(len(group.excluded) + len(group.stale) for group in groups)
    text = f"{counted(len(fair), 'fair trial')} of {who} on {tasks}{_dates(fair)}."
    return text + (
        f" Left out as excluded or stale: {counted(left_out, 'trial')}." if left_out else ""
    )


def _dates(trials: Sequence[StoredTrial]) -> str:
    """Returns a clause with the trials' first and last day, or nothing if any day is unknown."""
    times = [time for trial in trials if (time := trial.result.started_at)]
    if not times or len(times) < len(trials):
        return ""
    days = (str(time.astimezone(UTC).date()) for time in (min(times), max(times)))
    return ", " + " to ".join(dict.fromkeys(days))


def _reports(evidence: SiteEvidence) -> Iterator[b.Block]:
    if reports := evidence.listed_reports:
        yield b.Heading("Reports", "reports")
        yield report_cards(reports[:_MOST_REPORTS], most_claims=3 if len(reports) == 1 else 1)
        if len(reports) > _MOST_REPORTS:
            yield b.Paragraph(Link(f"All {len(reports)} reports", addresses.REPORTS))


def _findings(evidence: SiteEvidence) -> Iterator[b.Block]:
    boards = sorted(filter(_products, evidence.leaderboards), key=_weight, reverse=True)
    if not boards:
        return
    yield b.Heading("What was found", "results")
    for board in boards[:_MOST_LEADERBOARDS]:
        yield b.Heading(board.suite_words, level=3)
        answer, *rest = tables.leaderboard_blocks(evidence, board)
        yield from [answer, *cells.subject_notices(t.subject for t in _products(board)), *rest]
        address = f"{addresses.suite_address(board.suite)}#{board.eval_type}"
        yield b.Paragraph(Link("Results task by task", address), "small")
    yield tables.HOW_TO_READ_PLOT
    if len(boards) > _MOST_LEADERBOARDS:
        others = f"These {_MOST_LEADERBOARDS} have the most trials. The other results are under "
        yield b.Paragraph([others, Link("Suites", addresses.SUITES), "."])


def _products(board: Leaderboard) -> list[Total]:
    return [total for total in board.totals if not total.subject.tests_tasks]


def _weight(board: Leaderboard) -> tuple[bool, int]:
    totals = _products(board)
    return any(not t.subject.imported for t in totals), sum(len(trials_of(t)) for t in totals)


def _tests_of_tasks(evidence: SiteEvidence) -> Iterator[b.Block]:
    totals = [total for total in evidence.totals if total.subject.tests_tasks]
    if not totals:
        return
    yield b.Heading("Attempts that test the tasks", "attempts")
    yield from cells.subject_notices(total.subject for total in totals)
    for capability in evidence.capabilities:
        if not capability.subject.tests_tasks:
            continue
        if about := dict(capability.conditions).get("Description"):
            yield b.Paragraph(f"{evidence.names[capability.subject]}: {about}", "small")
    rows: list[tables.TotalRow] = []
    for total in totals:
        suite = Link(total.suite_words, addresses.suite_address(total.suite))
        who = cells.harness_link(evidence, total.subject)
        rows.append(([suite, Aside(["attempts by ", who])], total, ()))
    yield tables.interval_plot(evidence, "Suite", rows)
    yield tables.HOW_TO_READ_PLOT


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
