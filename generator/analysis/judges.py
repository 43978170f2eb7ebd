"""Judges' scores, and how far they agree with people's blind choices."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, Literal

from generator.analysis.statistics import Interval, PassCount, mean_rate, rate_interval
from generator.analysis.subjects import subject_names
from generator.analysis.summaries import Group
from generator.analysis.votes import (
    BlindRanking,
    CountedVotes,
    Vote,
    VoteCounts,
    blind_rankings,
    count_votes,
)
from generator.analysis.wording import percent, percent_span
from runner.records.opinions import (
    CRITERIA,
    By,
    Judge,
    Judgement,
    Opinions,
    Scores,
    TrialKey,
    trial_key,
)
from runner.records.text import counted

JUDGE_NOTE = (
    "A judge's scores are a model's advice. They never change an outcome, rate, verdict or claim."
)
_ENOUGH_PAIRS, _ENOUGH_TASKS = 20, 5

ScoresByTrial = Mapping[TrialKey, Scores]
CalibrationStatus = Literal["uncalibrated", "agrees with ballots", "agreement not shown"]


@dataclass(frozen=True)
class Agreement:
    """How often a judge agreed with people, on pairs that they decided and it scored."""

    counts: tuple[PassCount, ...]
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
        return rate_interval(self.counts, "tasks-like-these") if self.counts else None

    @property
    def status(self) -> CalibrationStatus:
        interval = self.interval
        if not interval or self.pairs < _ENOUGH_PAIRS or len(self.counts) < _ENOUGH_TASKS:
            return "uncalibrated"
        return "agrees with ballots" if interval.low > 0.5 else "agreement not shown"

    @property
    def sentence(self) -> str:
        needed = f"Calibration takes {_ENOUGH_PAIRS} such pairs on {_ENOUGH_TASKS} tasks."
        if not self.counts:
            return f"It has scored no pair that people decided in blind review. {needed}"
        level = f", and scored {self.level:,} level" if self.level else ""
        found = (
            f"It agreed with people's blind choices on {self.agreed:,} of "
            f"{counted(self.pairs, 'pair')}{level}: {percent(self.rate)} over "
            f"{counted(len(self.counts), 'task')}, 95% interval {percent_span(self.interval)}."
        )
        if self.status == "agreement not shown":
            return f"{found} That is not shown to be better than a coin."
        return f"{found} {needed}" if self.status == "uncalibrated" else found


class SecondOpinions:
    """Ballots and judgements, as far as they concern the trials in some groups."""

    def __init__(self, opinions: Opinions, groups: Sequence[Group]) -> None:
        self._opinions, self._groups = opinions, groups
        self._agreements: dict[Judge, Agreement] = {}

    @cached_property
    def counted_votes(self) -> CountedVotes:
        return count_votes(self._opinions, self._groups)

    @cached_property
    def rankings(self) -> list[BlindRanking]:
        return blind_rankings(self.counted_votes.votes)

    @cached_property
    def vote_counts(self) -> dict[TrialKey, dict[By, VoteCounts]]:
        """Counts each trial's wins, ties and losses, by who voted."""
        shares: dict[TrialKey, dict[By, list[float]]] = defaultdict(lambda: defaultdict(list))
        for vote in self.counted_votes.votes:
            for side, share in vote.shares:
                shares[side.place][vote.by].append(share)
        return {place: {by: VoteCounts.of(own[by]) for by in own} for place, own in shares.items()}

    def judgements(self, place: TrialKey) -> list[Judgement]:
        """Returns each judge's latest judgement of one trial."""
        latest = {each.judge: each for each in self._opinions.judgements.get(place, ())}
        return list(latest.values())

    @cached_property
    def scores(self) -> dict[Judge, ScoresByTrial]:
        """Returns each judge's latest scores of fair trials, against the present reference."""
        if not self._opinions.judgements:
            return {}
        found: dict[Judge, dict[TrialKey, Scores]] = defaultdict(dict)
        for group in self._groups:
            reference = group.bundle.reference if group.bundle else None
            for place in map(trial_key, group.fair):
                for judgement in self._opinions.judgements.get(place, ()):
                    if reference and judgement.reference == reference.content:
                        found[judgement.judge][place] = judgement.scores
        return dict(sorted(found.items(), key=lambda item: repr(item[0])))

    def judges_like(self, judge: Judge) -> list[Judge]:
        """Returns the judges with scores that share its harness and configuration."""
        setup = (judge.harness, judge.configuration)
        return [other for other in self.scores if (other.harness, other.configuration) == setup]

    def subject_means(self, judge: Judge) -> list[dict[str, Any]]:
        """Returns a row for each subject that the judge scored, with its mean on each criterion."""
        names, tasks = subject_names(group.subject for group in self._groups), defaultdict(list)
        for group in self._groups:
            if scores := scores_of(group, self.scores[judge]):
                tasks[names[group.subject]].append(scores)
        return [
            {"name": name, "tasks": len(own), "trials": sum(map(len, own)), **mean_scores(own)}
            for name, own in sorted(tasks.items())
        ]

    def agreement(self, judge: Judge) -> Agreement:
        if judge not in self._agreements:
            self._agreements[judge] = agreement(
                self.scores.get(judge, {}), self.counted_votes.votes
            )
        return self._agreements[judge]


def agreement(scored: ScoresByTrial, votes: Iterable[Vote]) -> Agreement:
    """Compares scores with people's votes. A pair counts once, for the side that most chose."""
    leads: dict[tuple[TrialKey, TrialKey], float] = defaultdict(float)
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
    counts = tuple(PassCount(agreed[task], pairs[task]) for task in sorted(pairs))
    return Agreement(counts, sum(accord == 0 for _, accord in decided))


def scores_of(group: Group, scored: ScoresByTrial) -> list[Scores]:
    """Returns the scores of those of the group's fair trials that have any."""
    return [scored[place] for place in map(trial_key, group.fair) if place in scored]


def mean_scores(tasks: Sequence[Sequence[Scores]]) -> dict[str, float]:
    """Returns the mean score on each criterion. Every task weighs the same."""
    return {
        name: fmean(fmean(scores.marks[name].score for scores in task) for task in tasks)
        for name in CRITERIA
    }
