"""The page of a comparison of two harnesses."""

from collections.abc import Iterator

from generator.analysis.capabilities import trial_conditions
from generator.analysis.comparisons import Comparison, GroupPair
from generator.analysis.judges import JUDGE_NOTE, mean_scores, scores_of
from generator.analysis.statistics import SCOPES
from generator.analysis.votes import HOW_TO_READ_RANKING, BlindRanking, VoteCounts, left_out_note
from generator.analysis.wording import (
    SCOPE_WORDS,
    percent,
    percent_span,
    points,
    points_span,
)
from generator.pages import addresses, cells, failures, tables, variants
from generator.pages.evidence import SiteEvidence
from generator.render import blocks as b
from generator.render.blocks import Aside, Figure, Inline, Link, Strong
from runner.records.opinions import CRITERIA, TrialKey, trial_key
from runner.records.text import counted

_SCOPE_QUESTIONS = {
    "these-tasks": "Would running them again show it again?",
    "tasks-like-these": "Would new tasks of the same kind show it?",
}


def comparison_page(evidence: SiteEvidence, address: str) -> b.Page:
    """Returns the page that says whether the trials tell two harnesses apart, and on what."""
    comparison = evidence.comparisons[address]
    blocks = [
        *(b.Paragraph(sentence, "lead") for sentence in comparison.sentences),
        *cells.subject_notices([comparison.a.subject, comparison.b.subject]),
        *tables.settings_blocks(evidence, [comparison.a.subject, comparison.b.subject]),
        *_rates(evidence, comparison),
        *_difference(comparison),
        *variants.variant_blocks(evidence, comparison),
        *failures.how_they_differ(evidence, comparison),
        *_tasks(evidence, comparison),
        *_blind_review(evidence, comparison),
        *_judges(evidence, comparison),
        *_conditions(comparison),
    ]
    steps = cells.trail(Link("Harnesses", addresses.HARNESSES), "Comparison")
    return b.Page(address, cells.comparison_title(comparison), blocks, steps, comparison.sentence)


def _rates(evidence: SiteEvidence, comparison: Comparison) -> Iterator[b.Block]:
    tasks = counted(len(comparison.pairs), "task")
    yield b.Heading(f"On the {tasks} with fair trials of both", "rates")
    for result in comparison.results:
        if comparison.parts:
            yield b.Heading(result.a.suite_words, level=3)
        rows = []
        for name, total in result.sides:
            counts = Link(total.counts_text, "#tasks")
            rate: Inline = [Strong(percent(total.pass_rate)), total.mean_note, Aside(counts)]
            left_out = cells.left_out_cell(total, cells.total_trials_address(evidence, total))
            label = cells.subject_link(evidence, total.subject, name)
            intervals = total.interval, total.interval_these_tasks
            figures = [rate, cells.interval_cell(total), left_out]
            rows.append(b.IntervalRow(label, total.pass_rate, *intervals, figures))
        yield b.IntervalPlot("Pass rates", ["Harness", "Passed", "95% interval", "Left out"], rows)
    yield tables.HOW_TO_READ_PLOT


def _difference(comparison: Comparison) -> Iterator[b.Block]:
    yield b.Heading("The difference", "difference")
    order = f"The rate of {comparison.a_name} less that of {comparison.b_name}, in points."
    basis = "Both tests are two-sided, and the intervals take this pair alone."
    yield b.Paragraph(f"{order} {basis}", "small")
    columns = ["Scope", "Points", "95% interval", "Test"]
    for result in comparison.results:
        if comparison.parts:
            yield b.Heading(result.a.suite_words, level=3)
        rows: list[list[Inline]] = [
            [
                [SCOPE_WORDS[scope].capitalize(), Aside(_SCOPE_QUESTIONS[scope])],
                points(result.difference),
                points_span(result.interval(scope)),
                result.p_text(scope),
            ]
            for scope in SCOPES
        ]
        yield b.Table("The difference", columns, rows, columns[1:])
        if note := result.interval_note(*SCOPES):
            yield b.Paragraph(note, "small")
    if comparison.notes:
        yield b.Bullets(comparison.notes)


def _tasks(evidence: SiteEvidence, comparison: Comparison) -> Iterator[b.Block]:
    columns = ["Task", comparison.a_name, comparison.b_name, "Difference in points"]
    several = bool(comparison.parts)

    def table(caption: str, pairs: list[GroupPair]) -> b.Table:
        rows: list[list[Inline]] = [
            [
                [cells.task_link(pair.a, titled=True), Aside(pair.a.suite) if several else ""],
                *(
                    [cells.score_with_left_out(evidence, g), Aside(percent_span(g.interval))]
                    for g in (pair.a, pair.b)
                ),
                Figure(points(pair.difference), pair.difference),
            ]
            for pair in pairs
        ]
        return b.Table(caption, columns, rows, columns[3:], "sortable")

    yield b.Heading("Tasks that differ", "tasks")
    differing = comparison.differing
    yield table("Tasks that differ", differing) if differing else b.Paragraph("None.")
    if alike := [pair for pair in comparison.pairs if not pair.difference]:
        title = f"{counted(len(alike), 'task')} with the same rate"
        yield b.Folded(title, [table(title, alike)])


def _blind_review(evidence: SiteEvidence, comparison: Comparison) -> Iterator[b.Block]:
    ours, theirs = (set(map(trial_key, side.fair)) for side in (comparison.a, comparison.b))
    rankings = evidence.opinions.rankings
    found = [r for r in rankings if _has_votes_on(r, ours) and _has_votes_on(r, theirs)]
    if not found:
        return
    yield b.Heading("Blind review: which would you merge?", "blind-review")
    for ranking in found:
        yield b.Paragraph([Strong(ranking.sentence), " ", ranking.basis])
        yield _ranking_plot(evidence, ranking)
        if len(ranking.ranks) > 2:
            yield b.Paragraph(_head_to_head(ranking, comparison, ours, theirs))
    sides = (comparison.a, comparison.b)
    own = ours | theirs | {trial_key(t) for side in sides for t in side.excluded + side.stale}
    if left_out := sum(
        not own.isdisjoint(places) for places in evidence.opinions.counted_votes.left_out
    ):
        yield b.Paragraph(left_out_note(left_out))
    yield b.Paragraph(HOW_TO_READ_RANKING, "small")


def _has_votes_on(ranking: BlindRanking, places: set[TrialKey]) -> bool:
    return any(vote.left.place in places or vote.right.place in places for vote in ranking.votes)


def _ranking_plot(evidence: SiteEvidence, ranking: BlindRanking) -> b.Block:
    rows = []
    for rank in ranking.ranks:
        name, subject = rank.voted
        label, preference = cells.subject_link(evidence, subject, name), percent(rank.preference)
        figures: list[Inline] = [Strong(preference), percent_span(rank.interval), str(rank.counts)]
        rows.append(b.IntervalRow(label, rank.preference, rank.interval, None, figures))
    columns = ["Harness", "Preference", "95% interval", "Choices"]
    return b.IntervalPlot("Blind ranking", columns, rows)


def _head_to_head(
    ranking: BlindRanking, comparison: Comparison, ours: set[TrialKey], theirs: set[TrialKey]
) -> str:
    shares = [
        share
        for vote in ranking.votes
        for (side, share), rival in zip(vote.shares, (vote.right, vote.left), strict=True)
        if side.place in ours and rival.place in theirs
    ]
    if not shares:
        return "These two were never shown side by side: other harnesses link them."
    return f"{comparison.a_name} directly against {comparison.b_name}: {VoteCounts.of(shares)}."


def _judges(evidence: SiteEvidence, comparison: Comparison) -> Iterator[b.Block]:
    if panels := list(_judge_panels(evidence, comparison)):
        yield b.Heading("Judge", "judge")
        yield from panels
        yield b.Paragraph(f"Means, from 1 (worst) to 5, over tasks. {JUDGE_NOTE}", "small")


def _judge_panels(evidence: SiteEvidence, comparison: Comparison) -> Iterator[b.Panel]:
    for judge, scored in evidence.opinions.scores.items():
        tasks = [[scores_of(g, scored) for g in (p.a, p.b)] for p in comparison.pairs]
        if not (shared := [task for task in tasks if all(task)]):
            continue
        rows: list[list[Inline]] = []
        for (name, total), own in zip(comparison.sides, zip(*shared, strict=True), strict=True):
            size = f"{sum(map(len, own)):,} of {counted(total.trials, 'trial')}"
            if judge.model and judge.model == total.subject.model:
                size += ", by the judge's own model"
            means = mean_scores(own)
            rows.append([[name, Aside(size)], *(f"{mean:.1f}" for mean in means.values())])
        columns, agreement = [c.capitalize() for c in CRITERIA], evidence.opinions.agreement(judge)
        caption = f"On the {counted(len(shared), 'task')} where it scored both"
        blocks: list[b.Block] = [
            b.Paragraph(agreement.sentence),
            b.Table(caption, [caption, *columns], rows, columns),
        ]
        yield b.Panel(cells.judge_title(judge, agreement), blocks)


def _conditions(comparison: Comparison) -> Iterator[b.Block]:
    yield b.Heading("Conditions", "conditions")
    panels = [
        b.Panel(name, [b.Facts(trial_conditions(side.fair))]) for name, side in comparison.sides
    ]
    yield b.Panels(panels, "columns")
