"""Ballots and judgements, as far as they concern the trials in some groups."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Literal

from generator.analysis.statistics import Count, Interval, interval, mean_rate
from generator.analysis.summaries import Group
from generator.analysis.votes import (
    BlindRanking,
    CountedVotes,
    Vote,
    VoteCounts,
    count_votes,
    rankings,
)
from generator.analysis.wording import percent, span
from runner.records.opinions import (
    CRITERIA,
    By,
    Judge,
    Judgement,
    Opinions,
    Place,
    Scores,
    place_of,
)
from runner.records.text import counted

# ~ Each judge's standing scores, and how far they agree with people's blind choices.
ENOUGH_PAIRS, ENOUGH_TASKS = 20, 5
ADVICE = (
    "A judge's scores are a model's advice. They never change an outcome, rate, verdict or claim."
)

Scored = Mapping[Place, Scores]
Status = Literal["uncalibrated", "agrees with ballots", "agreement not shown"]


@dataclass(frozen=True)
class Agreement:
    """Over the pairs that people decided, and of which the judge scored both sides."""

    counts: tuple[Count, ...]
    """For each task, the pairs on which they agree."""
    level: int
    """The pairs that the judge scored the same. They count as disagreement."""

    @property
    def pairs(self) -> int:
        return sum(count.trials for count in self.counts)

    @property
    def agreed(self) -> int:
        return sum(count.passed for count in self.counts)

    @property
    def rate(self) -> float | None:
        return mean_rate(self.counts) if self.counts else None

    @property
    def interval(self) -> Interval | None:
        return interval(self.counts, "tasks-like-these") if self.counts else None

    @property
    def status(self) -> Status:
        interval = self.interval
        if not interval or self.pairs < ENOUGH_PAIRS or len(self.counts) < ENOUGH_TASKS:
            return "uncalibrated"
        return "agrees with ballots" if interval.low > 0.5 else "agreement not shown"

    @property
    def sentence(self) -> str:
        needed = f"Calibration takes {ENOUGH_PAIRS} such pairs on {ENOUGH_TASKS} tasks."
        if not self.counts:
            return f"It has scored no pair that people decided in blind review. {needed}"
        level = f", and scored {self.level:,} level" if self.level else ""
        found = (
            f"It agreed with people's blind choices on {self.agreed:,} of "
            f"{counted(self.pairs, 'pair')}{level}: {percent(self.rate)} over "
            f"{counted(len(self.counts), 'task')}, 95% interval {span(self.interval)}."
        )
        if self.status == "agreement not shown":
            return f"{found} That is not shown to be better than a coin."
        return f"{found} {needed}" if self.status == "uncalibrated" else found


def latest(judgements: Iterable[Judgement]) -> list[Judgement]:
    """Each judge's last word on one trial."""
    return list({judgement.judge: judgement for judgement in judgements}.values())


def standing_scores(opinions: Opinions, groups: Sequence[Group]) -> dict[Judge, Scored]:
    """Of fair trials, held against their task's present reference."""
    found: dict[Judge, dict[Place, Scores]] = defaultdict(dict)
    for group in groups if opinions.judgements else ():
        for place in filter(opinions.judgements.__contains__, map(place_of, group.fair)):
            reference = group.bundle.reference if group.bundle else None
            for judgement in opinions.judgements[place]:
                if reference and judgement.reference == reference.content:
                    found[judgement.judge][place] = judgement.scores
    return dict(sorted(found.items(), key=lambda item: repr(item[0])))


def agreement(scored: Scored, votes: Iterable[Vote]) -> Agreement:
    """A pair counts once however many voted on it, for the side that most of them chose."""
    leads: dict[tuple[Place, Place], float] = defaultdict(float)
    for vote in votes:
        (first, share), (second, _) = sorted((side.place, share) for side, share in vote.shares)
        if vote.by == "person" and first in scored and second in scored:
            leads[first, second] += share - 0.5
    decided = [
        (first[0], lead * (scored[first].mean - scored[second].mean))
        for (first, second), lead in leads.items()
        if lead
    ]
    pairs = Counter(task for task, _ in decided)
    agreed = Counter(task for task, accord in decided if accord > 0)
    counts = tuple(Count(agreed[task], pairs[task]) for task in sorted(pairs))
    return Agreement(counts, sum(accord == 0 for _, accord in decided))


def scores_of(group: Group, scored: Scored) -> list[Scores]:
    return [scored[place] for place in map(place_of, group.fair) if place in scored]


def mean_scores(tasks: Sequence[Sequence[Scores]]) -> dict[str, float]:
    """By criterion. Every task weighs the same."""
    return {
        name: fmean(fmean(scores.marks[name].score for scores in task) for task in tasks)
        for name in CRITERIA
    }


# ~ Ballots and judgements, as far as they concern the trials in some groups.
class SecondOpinions:
    def __init__(self, opinions: Opinions, groups: Sequence[Group]) -> None:
        self._opinions, self._groups = opinions, groups

    def judgements(self, place: Place) -> list[Judgement]:
        return latest(self._opinions.judgements.get(place, ()))

    def agreement(self, judge: Judge) -> Agreement:
        return self._agreements.get(judge) or Agreement((), 0)

    @cached_property
    def poll(self) -> CountedVotes:
        return count_votes(self._opinions, self._groups)

    @cached_property
    def rankings(self) -> list[BlindRanking]:
        return rankings(self.poll.votes)

    @cached_property
    def scores(self) -> dict[Judge, Scored]:
        return standing_scores(self._opinions, self._groups)

    @cached_property
    def tallies(self) -> dict[Place, dict[By, VoteCounts]]:
        shares: dict[Place, dict[By, list[float]]] = defaultdict(lambda: defaultdict(list))
        for vote in self.poll.votes:
            for side, share in vote.shares:
                shares[side.place][vote.by].append(share)
        return {place: {by: VoteCounts.of(own[by]) for by in own} for place, own in shares.items()}

    @cached_property
    def _agreements(self) -> dict[Judge, Agreement]:
        return {j: agreement(scored, self.poll.votes) for j, scored in self.scores.items()}
