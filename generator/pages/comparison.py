"""The page of a comparison that `evallab.yaml` names."""

from collections.abc import Iterator

from generator.analysis.capabilities import conditions
from generator.analysis.comparisons import Comparison, Pair
from generator.analysis.judges import ADVICE, Agreement, Status, mean_scores, scores_of
from generator.analysis.statistics import SCOPES
from generator.analysis.summaries import Total
from generator.analysis.votes import HOW_TO_READ_RANKING, BlindRanking, VoteCounts, left_out_note
from generator.analysis.wording import SCOPE_WORDS, p_value, percent, points, points_span, span
from generator.pages import addresses
from generator.pages.cells import (
    interval_cell,
    part_name,
    score,
    subject_marks,
    subject_notices,
    task_link,
)
from generator.pages.evidence import SiteEvidence
from generator.pages.tables import READING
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
from runner.records.opinions import CRITERIA, Judge, Place, place_of
from runner.records.text import counted

# ~ Blind review and judges' scores, on a comparison's page.
_TONES: dict[Status, Tone] = {
    "uncalibrated": "mixed",
    "agrees with ballots": "good",
    "agreement not shown": "mixed",
}


def second_opinions(evidence: SiteEvidence, comparison: Comparison) -> Iterator[b.Block]:
    yield from _blind_review(evidence, comparison)
    if panels := list(_judge_panels(evidence, comparison)):
        yield b.Heading("Judge", "judge")
        yield from panels
        yield b.Paragraph(f"Means, from 1 (worst) to 5, over tasks. {ADVICE}", "small")


def judge_title(judge: Judge, agreement: Agreement) -> Inline:
    badges = [Badge("model-labelled", "info"), Badge(agreement.status, _TONES[agreement.status])]
    return joined([f"{judge.name}, rubric {judge.rubric}", *badges], " ")


def _blind_review(evidence: SiteEvidence, comparison: Comparison) -> Iterator[b.Block]:
    ours, theirs = (set(map(place_of, side.fair)) for side in (comparison.a, comparison.b))
    found = [r for r in evidence.opinions.rankings if _ranks(r, ours) and _ranks(r, theirs)]
    if not found:
        return
    yield b.Heading("Blind review: which would you merge?", "blind-review")
    for ranking in found:
        yield b.Paragraph([Strong(ranking.sentence), " ", ranking.basis])
        yield _plot(evidence, ranking)
        if len(ranking.ranks) > 2:
            yield b.Paragraph(_head_to_head(ranking, comparison, ours, theirs))
    sides = (comparison.a, comparison.b)
    own = ours | theirs | {place_of(t) for side in sides for t in side.excluded + side.stale}
    if left_out := sum(not own.isdisjoint(places) for places in evidence.opinions.poll.left_out):
        yield b.Paragraph(left_out_note(left_out))
    yield b.Paragraph(HOW_TO_READ_RANKING, "small")


def _ranks(ranking: BlindRanking, places: set[Place]) -> bool:
    return any(vote.left.place in places or vote.right.place in places for vote in ranking.votes)


def _plot(evidence: SiteEvidence, ranking: BlindRanking) -> IntervalPlot:
    rows = []
    for rank in ranking.ranks:
        name, subject = rank.contestant
        label = joined([Link(name, evidence.harness_address(subject)), subject_marks(subject)], " ")
        cells: list[Inline] = [
            Strong(percent(rank.preference)),
            span(rank.interval),
            str(rank.tally),
        ]
        rows.append(Estimate(label, rank.preference, rank.interval, None, cells))
    return IntervalPlot("Blind ranking", ["Harness", "Preference", "95% interval", "Choices"], rows)


def _head_to_head(
    ranking: BlindRanking, comparison: Comparison, ours: set[Place], theirs: set[Place]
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


def _judge_panels(evidence: SiteEvidence, comparison: Comparison) -> Iterator[b.Panel]:
    for judge, scored in evidence.opinions.scores.items():
        tasks = [[scores_of(g, scored) for g in (p.a, p.b)] for p in comparison.pairs]
        if not (shared := [task for task in tasks if all(task)]):
            continue
        rows: list[list[Inline]] = []
        sides = ((comparison.a_name, comparison.a), (comparison.b_name, comparison.b))
        for (name, total), own in zip(sides, zip(*shared, strict=True), strict=True):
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
        yield b.Panel(judge_title(judge, agreement), blocks)


# ~ The page of a comparison that `evallab.yaml` names.
_QUESTIONS = {
    "these-tasks": "Would running them again show it again?",
    "tasks-like-these": "Would new tasks of the same kind show it?",
}


def comparison_page(evidence: SiteEvidence, address: str) -> b.Page:
    comparison = evidence.comparisons[address]
    trail = joined([Link("Harnesses", addresses.HARNESSES), "Comparison"], " › ")
    blocks = list(_comparison(evidence, comparison))
    return b.Page(address, _title(comparison), blocks, trail, comparison.sentence)


def comparison_links(evidence: SiteEvidence) -> Iterator[b.Block]:
    panels = []
    for address, comparison in evidence.comparisons.items():
        blocks: list[b.Block] = [b.Paragraph(comparison.sentence)]
        if comparison.notes:
            blocks.append(b.Paragraph(" ".join(comparison.notes), "small"))
        panels.append(b.Panel(Link(_title(comparison), address), blocks))
    if panels:
        yield b.Heading("Comparisons", "comparisons")
        yield b.Panels(panels, "stack")


def _title(comparison: Comparison) -> str:
    return f"{comparison.a_name} against {comparison.b_name}"


def _comparison(evidence: SiteEvidence, comparison: Comparison) -> Iterator[b.Block]:
    a, other = comparison.a, comparison.b
    yield b.Paragraph(comparison.sentence, "lead")
    yield from subject_notices([a.subject, other.subject])
    yield b.Heading(f"On the {counted(len(comparison.pairs), 'task')} that both ran", "rates")
    rows = [_side(evidence, comparison.a_name, a), _side(evidence, comparison.b_name, other)]
    yield IntervalPlot("Pass rates", ["Harness", "Passed", "95% interval", "Left out"], rows)
    yield b.Paragraph(READING, "small")
    yield b.Heading("The difference", "difference")
    order = f"The rate of {comparison.a_name} less that of {comparison.b_name}, in points."
    yield b.Paragraph(f"{order} Both tests are two-sided.", "small")
    yield _difference(comparison)
    for part in comparison.parts:
        yield b.Heading(part_name(part.a.suite, part.a.eval_type), level=3)
        yield b.Paragraph(part.sentence)
    if comparison.notes:
        yield b.Bullets(comparison.notes)
    yield from _tasks(evidence, comparison)
    yield from second_opinions(evidence, comparison)
    yield b.Heading("Conditions", "conditions")
    sides = ((comparison.a_name, a), (comparison.b_name, other))
    yield b.Panels([b.Panel(name, [b.Facts(conditions(t.fair))]) for name, t in sides], "columns")


def _side(evidence: SiteEvidence, name: str, total: Total) -> Estimate:
    link = Link(name, evidence.harness_address(total.subject))
    counts = Link(f"{total.passed:,} of {counted(total.trials, 'trial')}", "#tasks")
    cells: list[Inline] = [
        [Strong(percent(total.pass_rate)), Aside(counts)],
        interval_cell(total),
        "; ".join(total.left_out) or "none",
    ]
    label = joined([link, subject_marks(total.subject)], " ")
    return Estimate(label, total.pass_rate, total.interval, total.interval_these_tasks, cells)


def _difference(comparison: Comparison) -> b.Table:
    rows: list[list[Inline]] = [
        [
            [SCOPE_WORDS[scope].capitalize(), Aside(_QUESTIONS[scope])],
            points(comparison.difference),
            points_span(comparison.interval(scope)),
            p_value(comparison.p(scope)),
        ]
        for scope in SCOPES
    ]
    columns = ["Scope", "Points", "95% interval", "Test"]
    return b.Table("The difference", columns, rows, columns[1:])


def _tasks(evidence: SiteEvidence, comparison: Comparison) -> Iterator[b.Block]:
    columns = ["Task", comparison.a_name, comparison.b_name, "Difference in points"]

    def table(caption: str, pairs: list[Pair]) -> b.Table:
        rows = [
            [
                task_link(pair.a, titled=True),
                *([score(evidence, g), Aside(span(g.interval))] for g in (pair.a, pair.b)),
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
