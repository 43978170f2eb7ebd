"""How agents learn over sequences, and whether memory helps. The page on turns has the terms."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import sqrt
from statistics import fmean, linear_regression, pvariance
from typing import Any, Literal

from generator.analysis.statistics import Interval, Z
from generator.analysis.subjects import Subject, subject_names, subjects_of
from generator.analysis.wording import percent, points
from runner.records.bundles import Catalog
from runner.records.sequence_runs import RunStanding, SequenceRun, sequence_runs, step_of
from runner.records.stored import StoredTrial
from runner.records.trial import Round, SequenceStep

# With three a side, even the most lopsided result turns up by chance one time in ten.
_FEWEST_TO_CONCLUDE = 4
MemoryEffect = Literal["helps", "hurts", "inconclusive"]


@dataclass
class Share:
    """How often something happened, out of the chances that it had."""

    count: int = 0
    of: int = 0

    def add(self, happened: bool) -> None:
        self.count += int(happened)
        self.of += 1

    @property
    def rate(self) -> float | None:
        return self.count / self.of if self.of else None


def pooled_share(shares: Iterable[Share]) -> Share:
    """Adds shares up into one."""
    every = list(shares)
    return Share(sum(share.count for share in every), sum(share.of for share in every))


@dataclass
class ConventionCounts:
    """How one convention was kept. All but `followed` count first rounds only."""

    kept: dict[int, Share] = field(default_factory=lambda: defaultdict(Share))
    """By position."""
    repeated: Share = field(default_factory=Share)
    """Broken, on the tasks after the agent was told."""
    forgotten: Share = field(default_factory=Share)
    """Broken, on the task after one where it was kept."""
    retained: Share = field(default_factory=Share)
    """Never broken after the agent was told. Counted once for each sequence."""
    followed: Share = field(default_factory=Share)
    """Kept in the round that opened with the team's change to it."""


@dataclass
class SequenceCounts:
    """The counts behind every figure of some sequences."""

    first_pass: dict[int, Share] = field(default_factory=lambda: defaultdict(Share))
    """By position."""
    approved: Share = field(default_factory=Share)
    habits: dict[str, ConventionCounts] = field(
        default_factory=lambda: defaultdict(ConventionCounts)
    )
    updated: Share = field(default_factory=Share)
    """Up to date, in the rounds before which commits landed."""
    resolved: Share = field(default_factory=Share)
    """Left no conflict, in the rounds before which conflicting commits landed."""
    sequences: int = 0

    @classmethod
    def of(cls, sequences: Iterable[Sequence[SequenceStep]]) -> "SequenceCounts":
        counts = cls()
        for steps in sequences:
            counts._add(steps)
        return counts

    @property
    def slope(self) -> float | None:
        """Returns the least-squares change in first passes from one position to the next."""
        if len(self.first_pass) < 2:
            return None
        # Every position has the same number of steps, so their means give the same line.
        rates = [share.rate or 0 for share in self.first_pass.values()]
        return round(linear_regression(list(self.first_pass), rates).slope, 12) + 0.0

    def over_conventions(self, name: str) -> Share:
        """Pools one field of ConventionCounts over all the conventions."""
        return pooled_share(getattr(habit, name) for habit in self.habits.values())

    def _add(self, steps: Sequence[SequenceStep]) -> None:
        self.sequences += 1
        told: set[str] = set()
        kept_last: set[str] = set()
        held: dict[str, bool] = {}
        for step in steps:
            self.first_pass[step.position].add(step.first_pass)
            self.approved.add(step.approved)
            first = step.rounds[0].conventions if step.rounds else []
            for result in first:
                habit = self.habits[result.id]
                habit.kept[step.position].add(result.kept)
                if result.announced:  # What went before was about another rule.
                    continue
                if result.id in told:
                    habit.repeated.add(not result.kept)
                    held[result.id] = held.get(result.id, True) and result.kept
                if result.id in kept_last:
                    habit.forgotten.add(not result.kept)
            changed = {r.id for each in step.rounds[1:] for r in each.conventions if r.announced}
            kept_last = {result.id for result in first if result.kept} - changed
            for each in step.rounds:
                told |= self._add_round(each)
        for name, always in held.items():
            self.habits[name].retained.add(always)

    def _add_round(self, each: Round) -> set[str]:
        """Counts a round, and returns the conventions that the agent was told of in it."""
        for result in each.conventions:
            if result.announced:
                self.habits[result.id].followed.add(result.kept)
        branch = each.branch
        if branch and branch.landed:
            self.updated.add(branch.up_to_date and not branch.unresolved)
            if branch.conflicts:
                self.resolved.add(not branch.unresolved)
        return {r.id for r in each.conventions if r.announced or (each.delivered and not r.kept)}


@dataclass(frozen=True)
class Metric:
    """One figure of a sequence: how it is found, how it is written, and which way is better."""

    name: str
    title: str
    meaning: str
    of: Callable[[SequenceCounts], float | None]
    text: Callable[[float | None], str] = percent
    share: Callable[[SequenceCounts], Share] | None = None
    sign: int = 1
    """−1 where less is better."""
    bounds: Callable[[SequenceCounts], tuple[float, float]] = lambda _: (0, 1)
    """What one sequence can score."""
    is_count: bool = False

    def difference_text(self, value: float) -> str:
        if not self.is_count:
            return points(value)
        return f"{value:+.1f}".replace("-", "−") if round(value, 1) else "0"


def _rate_metric(
    name: str, title: str, meaning: str, share: Callable[[SequenceCounts], Share], sign: int = 1
) -> Metric:
    return Metric(name, title, meaning, lambda counts: share(counts).rate, share=share, sign=sign)


def _steepest(counts: SequenceCounts) -> tuple[float, float]:
    """Returns the slopes of failing the first half and passing the second, and the reverse."""
    middle = (len(counts.first_pass) + 1) / 2
    offsets = [position - middle for position in counts.first_pass]
    slope = sum(offset for offset in offsets if offset > 0) / sum(offset**2 for offset in offsets)
    return -slope, slope


FIRST_PASS = _rate_metric(
    "first_pass_rate",
    "First pass",
    "Steps approved in their first round.",
    lambda counts: pooled_share(counts.first_pass.values()),
)
METRICS = [
    FIRST_PASS,
    Metric(
        "first_pass_slope",
        "Slope",
        "The least-squares change in first passes from one task to the next, in points.",
        lambda counts: counts.slope,
        lambda slope: "–" if slope is None else points(slope),
        bounds=_steepest,
    ),
    _rate_metric(
        "repeat_violation_rate",
        "Repeats",
        "Conventions broken in a first round, on the tasks after the agent was told of them.",
        lambda counts: counts.over_conventions("repeated"),
        sign=-1,
    ),
    Metric(
        "forgetting_events",
        "Forgot",
        "Times that a convention was kept in one task's first round, and broken in the next's.",
        lambda counts: counts.over_conventions("forgotten").count if counts.sequences else None,
        lambda count: "–" if count is None else f"{count:,.0f}",
        sign=-1,
        bounds=lambda counts: (0, len(counts.habits) * (len(counts.first_pass) // 2)),
        is_count=True,
    ),
    _rate_metric(
        "retention",
        "Retention",
        "Conventions kept in every first round after the agent was told of them.",
        lambda counts: counts.over_conventions("retained"),
    ),
    _rate_metric(
        "approval_rate", "Approved", "Steps approved in any round.", lambda counts: counts.approved
    ),
]


@dataclass(frozen=True, eq=False)
class SequenceGroup:
    """One subject's sequences of one suite, with memory either on or off."""

    suite: str
    subject: Subject
    name: str
    memory: bool
    runs: dict[SequenceRun, RunStanding]

    @cached_property
    def fair(self) -> list[SequenceRun]:
        return [run for run, standing in self.runs.items() if standing == "fair"]

    @cached_property
    def counts(self) -> SequenceCounts:
        return SequenceCounts.of([step_of(trial) for trial in run.steps] for run in self.fair)

    @cached_property
    def counts_by_run(self) -> list[SequenceCounts]:
        """Returns the counts of each fair sequence by itself."""
        return [SequenceCounts.of([[step_of(trial) for trial in run.steps]]) for run in self.fair]

    @property
    def standings(self) -> Counter[RunStanding]:
        return Counter(self.runs.values())

    @property
    def left_out(self) -> str:
        return ", ".join(f"{n:,} {why}" for why, n in self.standings.items() if why != "fair")

    @property
    def memory_word(self) -> str:
        return "on" if self.memory else "off"


@dataclass(frozen=True)
class MetricGain:
    """How much one metric gains from memory. Positive means that memory helps."""

    gain: float | None = None
    interval: Interval | None = None

    @property
    def effect(self) -> MemoryEffect:
        if self.interval and self.interval.low > 0:
            return "helps"
        return "hurts" if self.interval and self.interval.high < 0 else "inconclusive"


@dataclass(frozen=True)
class Gain:
    """One subject's sequences with memory against its sequences without."""

    on: SequenceGroup
    off: SequenceGroup

    @cached_property
    def differences(self) -> dict[Metric, MetricGain]:
        return {metric: self._difference(metric) for metric in METRICS}

    @property
    def sentence(self) -> str:
        found = self.differences[FIRST_PASS]
        text, counts = FIRST_PASS.difference_text, (len(self.on.fair), len(self.off.fair))
        span = f"95% interval {' to '.join(map(text, found.interval))}; " if found.interval else ""
        finding = "inconclusive" if found.effect == "inconclusive" else f"memory {found.effect}"
        sentence = (
            f"GAIN in first passes is {text(found.gain or 0)} points ({span}sequences: "
            f"{counts[0]:,} with memory, {counts[1]:,} without): {finding}."
        )
        if min(counts) < _FEWEST_TO_CONCLUDE:
            sentence += f" A finding takes at least {_FEWEST_TO_CONCLUDE} of each."
        return sentence

    def _difference(self, metric: Metric) -> MetricGain:
        on, off = (
            [value for value in map(metric.of, row.counts_by_run) if value is not None]
            for row in (self.on, self.off)
        )
        better, worse = (on, off) if metric.sign > 0 else (off, on)
        return difference(better, worse, metric.bounds(self.on.counts))


def group_sequences(trials: Iterable[StoredTrial], catalog: Catalog) -> list[SequenceGroup]:
    """Gathers the trials' sequences into groups, by suite, subject and memory."""
    runs = sequence_runs(trials)
    firsts = subjects_of([(run.steps or run.trials)[0] for run in runs])
    found: dict[tuple[str, Subject, bool], list[SequenceRun]] = defaultdict(list)
    for run, first in zip(runs, firsts, strict=True):
        subject = replace(first, model=run.model or first.model)
        found[run.about.suite, subject, run.about.memory].append(run)
    names = subject_names(subject for _, subject, _ in found)
    rows = []
    for (suite, subject, memory), own in found.items():
        standings = {run: run.standing(catalog) for run in own}
        rows.append(SequenceGroup(suite, subject, names[subject], memory, standings))
    return sorted(rows, key=lambda row: (row.suite, row.subject.order, not row.memory))


def selected_sequences(
    trials: Sequence[StoredTrial], chosen: Sequence[StoredTrial], catalog: Catalog
) -> list[SequenceGroup]:
    """Returns the groups that hold a chosen trial's suite, as a sequence is only shown whole."""
    suites = {trial.result.step.suite for trial in chosen if trial.result.step}
    return [row for row in group_sequences(trials, catalog) if row.suite in suites]


def gains_of(rows: Sequence[SequenceGroup]) -> list[Gain]:
    """Returns a gain wherever a subject has a fair sequence both with memory and without."""
    without = {(row.suite, row.subject): row for row in rows if row.fair and not row.memory}
    return [
        Gain(row, without[row.suite, row.subject])
        for row in rows
        if row.fair and row.memory and (row.suite, row.subject) in without
    ]


def difference(
    better: Sequence[float], worse: Sequence[float], bounds: tuple[float, float]
) -> MetricGain:
    """Returns the difference of two means, each value being one sequence's.

    Its interval is normal, after adding both bounds to each side, as Agresti and Caffo do for two
    proportions. So a few sequences that happen to agree do not pass for certainty.
    """
    if not better or not worse:
        return MetricGain()
    gain = round(fmean(better) - fmean(worse), 12) + 0.0
    fewest = min(len(better), len(worse))
    if fewest < 2:
        return MetricGain(gain)
    first, second = [*better, *bounds], [*worse, *bounds]
    centre = fmean(first) - fmean(second)
    spread = Z * sqrt(sum(pvariance(side) / len(side) for side in (first, second)))
    ends = [centre - spread, centre + spread, gain]
    if fewest < _FEWEST_TO_CONCLUDE:
        ends.append(0.0)
    widest = bounds[1] - bounds[0]
    return MetricGain(gain, Interval(max(min(ends), -widest), min(max(ends), widest)))


def sequence_document(rows: Sequence[SequenceGroup]) -> dict[str, Any]:
    """Returns the groups and their gains as JSON. Scripts rely on these names."""
    gains = [_gain_document(gain) for gain in gains_of(rows)]
    return {"sequences": [_group_document(row) for row in rows], "gains": gains}


def _group_document(row: SequenceGroup) -> dict[str, Any]:
    counts = row.counts
    return {
        **_subject_document(row),
        "memory": row.memory,
        "sequences": len(row.fair),
        **{why: row.standings[why] for why in ("unfinished", "excluded", "stale")},
        "steps": counts.approved.of,
        **{metric.name: metric.of(counts) for metric in METRICS},
        "first_pass_by_position": [share.rate for share in counts.first_pass.values()],
        "conventions": {name: _convention_document(habit) for name, habit in counts.habits.items()},
        "up_to_date_rate": counts.updated.rate,
        "conflicts": counts.resolved.of,
        "conflicts_resolved": counts.resolved.count,
        "change_followed_rate": counts.over_conventions("followed").rate,
        "runs": [run.about.run for run in row.fair],
    }


def _subject_document(row: SequenceGroup) -> dict[str, Any]:
    names = ("harness", "model", "configuration", "tests_tasks")
    return {"suite": row.suite, **{name: getattr(row.subject, name) for name in names}}


def _convention_document(habit: ConventionCounts) -> dict[str, Any]:
    return {
        "repeat_violation_rate": habit.repeated.rate,
        "repeat_violations": habit.repeated.count,
        "chances_to_repeat": habit.repeated.of,
        "forgetting_events": habit.forgotten.count,
        "retention": habit.retained.rate,
        "change_followed_rate": habit.followed.rate,
    }


def _gain_document(gain: Gain) -> dict[str, Any]:
    metrics = {
        metric.name: {"gain": found.gain, "interval": found.interval, "verdict": found.effect}
        for metric, found in gain.differences.items()
    }
    counts = {"sequences_on": len(gain.on.fair), "sequences_off": len(gain.off.fair)}
    headline = metrics[FIRST_PASS.name] | {"sentence": gain.sentence}
    return _subject_document(gain.on) | counts | headline | {"metrics": metrics}
