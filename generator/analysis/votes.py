"""Contestants ranked by blind choices."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import NamedTuple, get_args

import choix
import numpy as np
from numpy.typing import NDArray

from generator.analysis.statistics import Interval
from generator.analysis.subjects import Subject, subject_names
from generator.analysis.summaries import Group
from generator.analysis.wording import percent, span
from runner.records.opinions import By, Entry, Opinions, Place, place_of
from runner.records.text import counted

# ~ The choices that count: each voter's latest, between two trials that are still fair.
_LEFT_SHARE = {"left": 1.0, "tie": 0.5, "right": 0.0}


class VotedSubject(NamedTuple):
    name: str
    subject: Subject


class Side(NamedTuple):
    place: Place
    contestant: VotedSubject


@dataclass(frozen=True)
class Vote:
    task: tuple[str, ...]
    left: Side
    right: Side
    share: float
    """The left side's: 1 for a win, 0.5 for a tie, 0 for a loss."""
    ballot: str
    by: By

    @property
    def shares(self) -> tuple[tuple[Side, float], tuple[Side, float]]:
        return (self.left, self.share), (self.right, 1 - self.share)


class VoteCounts(NamedTuple):
    wins: int
    ties: int
    losses: int

    @classmethod
    def of(cls, shares: Iterable[float]) -> "VoteCounts":
        times = Counter(shares)
        return cls(times[1.0], times[0.5], times[0.0])

    def __str__(self) -> str:
        return f"{self.wins:,} won, {self.ties:,} tied, {self.losses:,} lost"


@dataclass(frozen=True)
class CountedVotes:
    votes: Sequence[Vote]
    left_out: Sequence[tuple[Place, Place]]
    """The trials of each choice that no longer counts, since one is now excluded or stale."""


def count_votes(opinions: Opinions, groups: Sequence[Group]) -> CountedVotes:
    """A choice about a trial that is in none of the groups, such as a private one, is not seen."""
    if not opinions.ballots:
        return CountedVotes([], [])
    fair = {place_of(trial): group for group in groups for trial in group.fair}
    seen = {*fair, *(place_of(t) for group in groups for t in group.excluded + group.stale)}
    names = subject_names(group.subject for group in groups)
    votes, left_out = [], []
    for ballot in {(ballot.round, ballot.voter): ballot for ballot in opinions.ballots}.values():
        ballot_id = ballot.id
        for number, choice in sorted(ballot.choices.items()):
            pair = opinions.keys[ballot.round].pairs[number - 1]
            left, right = places = (pair.task, pair.left.trial), (pair.task, pair.right.trial)
            if left in fair and right in fair:
                sides = _side(left, pair.left, fair, names), _side(right, pair.right, fair, names)
                share = _LEFT_SHARE[choice]
                votes.append(Vote(fair[left].place, *sides, share, ballot_id, ballot.by))
            elif seen.issuperset(places):
                left_out.append(places)
    return CountedVotes(votes, left_out)


def left_out_note(count: int) -> str:
    return f"Left out: {counted(count, 'choice')} about a trial that is now excluded or stale."


def _side(
    place: Place, entry: Entry, fair: Mapping[Place, Group], names: Mapping[Subject, str]
) -> Side:
    subject = fair[place].subject
    name = f"{names[subject]}@{entry.version}" if entry.version else names[subject]
    return Side(place, VotedSubject(name, subject))


# ~ Strengths from choices between pairs. The manual's page on second opinions gives the method.
DRAWS = 2_000
Array = NDArray[np.float64]


class Strength(NamedTuple):
    log_strength: float
    preference: float
    """The chance of being chosen over another of the contestants, picked at random."""
    interval: Interval


def strengths(shares: Array, draws: int = DRAWS) -> list[Strength]:
    """`shares[t, i, j]` is i's share of the choices between i and j on task t, or 0 with none.

    Every contestant must be linked to every other, if only through third ones.
    """
    wins = shares.sum(axis=0)
    met = (wins + wins.T) > 0
    # Half a made-up win each way keeps a strength finite when one side wins everything.
    fitted = _fit(wins + met / 2)
    random = np.random.default_rng(0)
    drawn = []
    for _ in range(draws):
        # Whole tasks are weighted, since choices on one task are far from independent.
        weighted = np.tensordot(random.exponential(size=len(shares)), shares, axes=1)
        drawn.append(
            _preferences(_fit(weighted + met * random.exponential(size=met.shape), fitted))
        )
    lows, highs = np.quantile(drawn, [0.025, 0.975], axis=0)
    lows[wins.sum(axis=1) == 0], highs[wins.sum(axis=0) == 0] = 0, 1
    return [
        Strength(round(float(log), 4), round(float(preference), 4), _interval(low, high))
        for log, preference, low, high in zip(
            fitted, _preferences(fitted), lows, highs, strict=True
        )
    ]


def _fit(wins: Array, near: Array | None = None) -> Array:
    tolerance = 1e-8 if near is None else 1e-2
    return choix.ilsr_pairwise_dense(wins, initial_params=near, max_iter=10_000, tol=tolerance)


def _preferences(logs: Array) -> Array:
    chances = 1 / (1 + np.exp(logs[np.newaxis, :] - logs[:, np.newaxis]))
    preferences: Array = (chances.sum(axis=1) - 0.5) / (len(logs) - 1)
    return preferences


def _interval(low: float, high: float) -> Interval:
    return Interval(round(float(low), 4), round(float(high), 4))


# ~ Contestants ranked by blind choices.
CREDITS: dict[By, str] = {"person": "By people", "model": "Model-labelled"}
HOW_TO_READ_RANKING = (
    "Preference is the Bradley-Terry chance of being chosen over another harness in this ranking. "
    "Every task weighs the same, a tie is half a win, and the interval is for tasks like these. "
    "It reflects these voters' taste, and never changes a rate."
)


@dataclass(frozen=True)
class Rank:
    contestant: VotedSubject
    log_strength: float
    preference: float
    interval: Interval
    tally: VoteCounts


@dataclass(frozen=True)
class BlindRanking:
    votes: Sequence[Vote]
    """They link all their contestants, and are all by people or all by models."""

    @property
    def by(self) -> By:
        return self.votes[0].by

    @cached_property
    def tasks(self) -> list[tuple[str, ...]]:
        return sorted({vote.task for vote in self.votes})

    @property
    def ballots(self) -> int:
        return len({vote.ballot for vote in self.votes})

    @property
    def basis(self) -> str:
        choices, tasks = counted(len(self.votes), "choice"), counted(len(self.tasks), "task")
        return f"{CREDITS[self.by]}: {choices} on {tasks}, from {counted(self.ballots, 'ballot')}."

    @cached_property
    def ranks(self) -> list[Rank]:
        """The strongest first."""
        # Late, since choix brings scipy, and most labs have no ballots.
        import numpy as np

        own: dict[VotedSubject, list[float]] = defaultdict(list)
        cells = defaultdict(list)
        for vote in self.votes:
            for (side, share), other in zip(vote.shares, (vote.right, vote.left), strict=True):
                own[side.contestant].append(share)
                cells[vote.task, side.contestant, other.contestant].append(share)
        field = sorted(own, key=lambda contestant: contestant.name)
        rows = {task: row for row, task in enumerate(self.tasks)}
        shares = np.zeros((len(rows), len(field), len(field)))
        for (task, one, rival), found in cells.items():
            shares[rows[task], field.index(one), field.index(rival)] = fmean(found)
        ranks = [
            Rank(contestant, *strength, VoteCounts.of(own[contestant]))
            for contestant, strength in zip(field, strengths(shares), strict=True)
        ]
        return sorted(ranks, key=lambda rank: -rank.log_strength)

    @property
    def sentence(self) -> str:
        first, *others = self.ranks
        rival = max(others, key=lambda rank: rank.interval.high)
        name = first.contestant.name
        if rival.interval.high >= first.interval.low:
            return (
                f"Inconclusive: the blind choices cannot tell {name} from {rival.contestant.name} "
                f"({percent(first.preference)} against {percent(rival.preference)})."
            )
        figures = f"{percent(first.preference)}, {span(first.interval)}"
        return f"In blind review the changes of {name} were preferred ({figures})."


def rankings(votes: Sequence[Vote]) -> list[BlindRanking]:
    """Those who never met, even through a third, are ranked apart. So are people's and models'."""
    found = []
    for by in get_args(By):
        cast = [vote for vote in votes if vote.by == by]
        fields: list[set[VotedSubject]] = []
        for pair in ({vote.left.contestant, vote.right.contestant} for vote in cast):
            linked = pair.union(*(field for field in fields if field & pair))
            fields = [*(field for field in fields if not field & pair), linked]
        for field in sorted(fields, key=lambda field: min(c.name for c in field)):
            found.append(BlindRanking([vote for vote in cast if vote.left.contestant in field]))
    return found
