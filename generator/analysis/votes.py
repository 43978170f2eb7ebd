"""The blind choices that count, and the rankings of subjects that they give."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, get_args

from generator.analysis.statistics import Interval
from generator.analysis.subjects import Subject, subject_names
from generator.analysis.summaries import Group
from generator.analysis.wording import percent, percent_span
from runner.records.opinions import By, Entry, Opinions, TrialKey, trial_key
from runner.records.text import counted

# numpy and choix are imported late, since choix brings scipy, and most labs have no ballots.
if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

VOTER_LABELS: dict[By, str] = {"person": "By people", "model": "Model-labelled"}
HOW_TO_READ_RANKING = (
    "Preference is the Bradley-Terry chance of being chosen over another harness in this ranking. "
    "Every task weighs the same, a tie is half a win, and the interval is for tasks like these. "
    "It reflects these voters' taste, and never changes a rate."
)
_LEFT_SHARE = {"left": 1.0, "tie": 0.5, "right": 0.0}
_DRAWS = 2_000
_Array: TypeAlias = "NDArray[np.float64]"


class VotedSubject(NamedTuple):
    """A subject as it is ranked. Its name holds a version if a round's side was named by one."""

    name: str
    subject: Subject


class VoteSide(NamedTuple):
    place: TrialKey
    voted: VotedSubject


@dataclass(frozen=True)
class Vote:
    """One voter's choice between two trials of a task."""

    task: tuple[str, ...]
    left: VoteSide
    right: VoteSide
    share: float
    """The left side's: 1 for a win, 0.5 for a tie, 0 for a loss."""
    ballot: str
    by: By

    @property
    def shares(self) -> tuple[tuple[VoteSide, float], tuple[VoteSide, float]]:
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
    """The choices that count: each voter's latest, between two trials that are still fair."""

    votes: Sequence[Vote]
    left_out: Sequence[tuple[TrialKey, TrialKey]]
    """The trials of each choice that no longer counts, since one is now excluded or stale."""


class Strength(NamedTuple):
    log_strength: float
    preference: float
    """The chance of being chosen over another of the subjects, picked at random."""
    interval: Interval


@dataclass(frozen=True)
class BlindRank:
    """One subject's strength, and the choices that it won, tied and lost."""

    voted: VotedSubject
    log_strength: float
    preference: float
    interval: Interval
    counts: VoteCounts


@dataclass(frozen=True)
class BlindRanking:
    """Subjects ranked by blind choices."""

    votes: Sequence[Vote]
    """They link all their subjects, and are all by people or all by models."""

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
        ballots = counted(self.ballots, "ballot")
        return f"{VOTER_LABELS[self.by]}: {choices} on {tasks}, from {ballots}."

    @cached_property
    def ranks(self) -> list[BlindRank]:
        """Returns a rank for each subject, the strongest first."""
        import numpy as np

        own: dict[VotedSubject, list[float]] = defaultdict(list)
        cells = defaultdict(list)
        for vote in self.votes:
            for (side, share), other in zip(vote.shares, (vote.right, vote.left), strict=True):
                own[side.voted].append(share)
                cells[vote.task, side.voted, other.voted].append(share)
        field = sorted(own, key=lambda subject: subject.name)
        rows = {task: row for row, task in enumerate(self.tasks)}
        shares = np.zeros((len(rows), len(field), len(field)))
        for (task, one, rival), found in cells.items():
            shares[rows[task], field.index(one), field.index(rival)] = fmean(found)
        ranks = [
            BlindRank(subject, *strength, VoteCounts.of(own[subject]))
            for subject, strength in zip(field, strengths(shares), strict=True)
        ]
        return sorted(ranks, key=lambda rank: -rank.log_strength)

    @property
    def sentence(self) -> str:
        first, *others = self.ranks
        rival = max(others, key=lambda rank: rank.interval.high)
        name = first.voted.name
        if rival.interval.high >= first.interval.low:
            return (
                f"Inconclusive: the blind choices cannot tell {name} from {rival.voted.name} "
                f"({percent(first.preference)} against {percent(rival.preference)})."
            )
        figures = f"{percent(first.preference)}, {percent_span(first.interval)}"
        return f"In blind review the changes of {name} were preferred ({figures})."


def count_votes(opinions: Opinions, groups: Sequence[Group]) -> CountedVotes:
    """Counts the choices between the groups' trials. Others, such as private ones, aren't seen."""
    if not opinions.ballots:
        return CountedVotes([], [])
    fair = {trial_key(trial): group for group in groups for trial in group.fair}
    seen = {*fair, *(trial_key(t) for group in groups for t in group.excluded + group.stale)}
    names = subject_names(group.subject for group in groups)

    def side(place: TrialKey, entry: Entry) -> VoteSide:
        subject = fair[place].subject
        name = f"{names[subject]}@{entry.version}" if entry.version else names[subject]
        return VoteSide(place, VotedSubject(name, subject))

    votes, left_out = [], []
    latest = {(ballot.round, ballot.voter): ballot for ballot in opinions.ballots}
    for ballot in latest.values():
        ballot_id = ballot.id
        for number, choice in sorted(ballot.choices.items()):
            pair = opinions.keys[ballot.round].pairs[number - 1]
            left, right = (pair.task, pair.left.trial), (pair.task, pair.right.trial)
            if left in fair and right in fair:
                sides, share = (side(left, pair.left), side(right, pair.right)), _LEFT_SHARE[choice]
                votes.append(Vote(fair[left].place, *sides, share, ballot_id, ballot.by))
            elif left in seen and right in seen:
                left_out.append((left, right))
    return CountedVotes(votes, left_out)


def left_out_note(count: int) -> str:
    return f"Left out: {counted(count, 'choice')} about a trial that is now excluded or stale."


def blind_rankings(votes: Sequence[Vote]) -> list[BlindRanking]:
    """Returns a ranking for each linked set of subjects, people's votes apart from models'."""
    found = []
    for by in get_args(By):
        cast = [vote for vote in votes if vote.by == by]
        fields: list[set[VotedSubject]] = []
        for pair in ({vote.left.voted, vote.right.voted} for vote in cast):
            linked = pair.union(*(field for field in fields if field & pair))
            fields = [*(field for field in fields if not field & pair), linked]
        for field in sorted(fields, key=lambda field: min(c.name for c in field)):
            found.append(BlindRanking([vote for vote in cast if vote.left.voted in field]))
    return found


def strengths(shares: _Array, draws: int = _DRAWS) -> list[Strength]:
    """Fits each subject's strength. The manual's page on second opinions gives the method.

    `shares[t, i, j]` is i's share of the choices between i and j on task t, or 0 with none.
    Every subject must be linked to every other, if only through third ones.
    """
    import numpy as np

    wins = shares.sum(axis=0)
    met = (wins + wins.T) > 0
    # Half a made-up win each way keeps a strength finite when one side wins everything.
    fitted = _fit(wins + met / 2)
    random = np.random.default_rng(0)
    drawn = []
    for _ in range(draws):
        # Whole tasks are weighted, since choices on one task are far from independent.
        weighted = np.tensordot(random.exponential(size=len(shares)), shares, axes=1)
        weighted += met * random.exponential(size=met.shape)
        drawn.append(_preferences(_fit(weighted, near=fitted)))
    lows, highs = np.quantile(drawn, [0.025, 0.975], axis=0)
    lows[wins.sum(axis=1) == 0], highs[wins.sum(axis=0) == 0] = 0, 1
    found = []
    for figures in zip(fitted, _preferences(fitted), lows, highs, strict=True):
        log, preference, low, high = (round(float(figure), 4) for figure in figures)
        found.append(Strength(log, preference, Interval(low, high)))
    return found


def _fit(wins: _Array, near: "_Array | None" = None) -> _Array:
    import choix

    tolerance = 1e-8 if near is None else 1e-2
    return choix.ilsr_pairwise_dense(wins, initial_params=near, max_iter=10_000, tol=tolerance)


def _preferences(logs: _Array) -> _Array:
    import numpy as np

    chances = 1 / (1 + np.exp(logs[np.newaxis, :] - logs[:, np.newaxis]))
    preferences: _Array = (chances.sum(axis=1) - 0.5) / (len(logs) - 1)
    return preferences
