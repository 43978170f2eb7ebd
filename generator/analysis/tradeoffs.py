"""Whether one subject is cheaper or faster than another, and how much worse it may be."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil, floor, inf, log10
from statistics import fmean
from typing import Literal, TypeAlias, get_args

from generator.analysis.comparisons import Comparison
from generator.analysis.statistics import (
    ALPHA,
    Interval,
    Paired,
    PassCount,
    Scope,
    holm,
    trials_per_task,
    two_sided_p,
    wilson,
)
from generator.analysis.summaries import EFFORT_NAMES, Group, effort_measures
from generator.analysis.wording import listed, p_value, percent, sentence_list
from runner.records.stored import StoredTrial
from runner.records.text import counted

PairedValues: TypeAlias = Sequence[tuple[Sequence[float], Sequence[float]]]
"""For each task, the values of A's trials and of B's: at least one of each."""
Decision = Literal["worse", "too_little_evidence", "inconclusive", "better"]
"""From the gravest."""
COMPARED_EFFORTS = ("cost_usd", "duration_s")
_SHUFFLES = 3_999
_MOST_KEYS_AT_ONCE = 1_000_000
_MOST_DECIMALS = 8


@dataclass(frozen=True)
class EffortComparison:
    """One effort of a comparison's fair trials, failures included. Each task weighs the same."""

    comparison: Comparison
    name: str
    """A key of EFFORT_NAMES."""
    scope: Scope

    @property
    def what(self) -> str:
        return EFFORT_NAMES[self.name].lower()

    @cached_property
    def values(self) -> PairedValues:
        """Returns the values of each task on which both recorded the effort."""
        return self._paired(with_excluded=False)

    @property
    def left_out(self) -> tuple[int, int]:
        """Counts A's and B's trials with no value, or on a task where the other has none."""
        return (
            self.comparison.a.trials - sum(len(a) for a, _ in self.values),
            self.comparison.b.trials - sum(len(b) for _, b in self.values),
        )

    @property
    def means(self) -> tuple[float, float]:
        """Returns what a trial of A and of B took. It needs at least one of `values`."""
        return _means(self.values)

    @property
    def per_trial(self) -> tuple[float | None, float | None]:
        """Returns `means`, or if no task has values of both, what each side recorded alone."""
        if self.values:
            return self.means
        a, b = (effort_measures(side.fair)[self.name] for _, side in self.comparison.sides)
        return a.per_trial, b.per_trial

    @property
    def ratio(self) -> float | None:
        """Returns A's mean divided by B's, if some task has values of both."""
        return self.means[0] / self.means[1] if self.values else None

    @property
    def bounded_interval(self) -> Interval | None:
        """Returns `interval`, unless the trials are too few to give it two ends."""
        is_bounded = self.values and self.interval.low > 0 and self.interval.high < inf
        return self.interval if is_bounded else None

    @cached_property
    def means_with_excluded(self) -> tuple[float, float] | None:
        """Returns the means with the excluded trials too, if any of those recorded the effort."""
        values = self._paired(with_excluded=True)
        return _means(values) if values != self.values else None

    @property
    def is_reversed_by_excluded(self) -> bool:
        means = self.means_with_excluded
        return means is not None and means[0] >= means[1]

    @cached_property
    def interval(self) -> Interval:
        """Returns the 95% interval of A's mean divided by B's."""
        return ratio_interval(self.values, self.scope)

    @property
    def left_out_text(self) -> str:
        """Says whose trials are not compared and why, or returns "" if all are."""
        return sentence_list(parts) if (parts := list(self._left_out_parts())) else ""

    @property
    def sentences(self) -> Iterator[str]:
        """Says what A saved, and what becomes of that if the excluded trials count."""
        without = f", without {self.left_out_text}" if any(self.left_out) else ""
        saving = _saving_text(self.means[0] / self.means[1], self.interval)
        yield f"Its mean {self.what} was {self.against(self.means)}, or {saving}{without}."
        if means := self.means_with_excluded:
            order = ", which reverses the order" if means[0] > means[1] else ""
            yield f"With the excluded trials it was {self.against(means)}{order}."

    def against(self, means: tuple[float, float]) -> str:
        """Writes two means in one unit, with as many digits as tell them apart."""
        is_cost = self.name == "cost_usd"
        scale, unit = (60, "min") if not is_cost and min(means) >= 120 else (1, "s")
        a, b = (mean / scale for mean in means)
        digits = min(max(2 if is_cost else 1, 1 - floor(log10(min(a, b)))), _MOST_DECIMALS)
        finer = range(digits, _MOST_DECIMALS)
        digits = next((each for each in finer if round(a, each) != round(b, each)), digits)
        kept = 2 if is_cost else 0
        ours, theirs = (_trimmed(mean, digits, kept) for mean in (a, b))
        if is_cost:
            return f"${ours} a trial against ${theirs}"
        return f"{ours} {unit} a trial against {theirs} {unit}"

    def _paired(self, with_excluded: bool) -> PairedValues:
        def values(group: Group) -> list[float]:
            return recorded(self.name, group.fair + (group.excluded if with_excluded else ()))

        theirs = {group.place: values(group) for group in self.comparison.b_groups}
        found = ((values(group), theirs.get(group.place)) for group in self.comparison.a_groups)
        return [(a, b) for a, b in found if a and b]

    def _left_out_parts(self) -> Iterator[str]:
        sides = self.comparison.sides
        for (name, total), (other, _), left in zip(sides, sides[::-1], self.left_out, strict=True):
            if blank := total.trials - len(recorded(self.name, total.fair)):
                yield f"{counted(blank, 'trial')} of {name} with no recorded {self.what}"
            if rest := left - blank:
                yield f"{counted(rest, 'trial')} of {name} on tasks where {other} recorded none"


@dataclass(frozen=True)
class WorseGate:
    """What `compare --fail-if-worse` makes of a comparison. A is judged, on these tasks.

    Each suite and eval type is tested apart, with Holm's correction for their number.
    """

    comparison: Comparison

    @cached_property
    def decisions(self) -> list[Decision]:
        """Returns the decision of each of the comparison's results."""
        return [self._decide(at, result) for at, result in enumerate(self.comparison.results)]

    @property
    def decision(self) -> Decision:
        """Returns the gravest of the decisions."""
        return min(self.decisions, key=get_args(Decision).index)

    @cached_property
    def p_values(self) -> list[float]:
        return holm([result.p("these-tasks") for result in self.comparison.results])

    @cached_property
    def shortfalls(self) -> list[float]:
        """Returns for each result how far A's pass rate may be below B's."""
        return [
            max(0, shortfall(result.counts, result.interval("these-tasks"), "these-tasks"))
            for result in self.comparison.results
        ]

    @property
    def sentences(self) -> Iterator[str]:
        """Says what was decided, and how little a pass may show."""
        whole = self.comparison
        for at, result in enumerate(whole.results):
            where = f" on {result.a.suite_words}" if whole.parts else ""
            yield f"--fail-if-worse{where}: {self._finding(at, result)}"
        if self.decision == "worse":
            return
        if whole.only_b:
            tasks = listed(group.task_name for group in whole.only_b)
            yield (
                f"Not judged: {counted(len(whole.only_b), 'task')} with fair trials of "
                f"{whole.b_name} and none of {whole.a_name} ({tasks})."
            )
        if excluded := sum(len(group.excluded) for group in whole.a_groups):
            yield f"Not judged: {counted(excluded, 'excluded trial')} of {whole.a_name}."

    def _decide(self, at: int, result: Comparison) -> Decision:
        if self.p_values[at] < ALPHA:
            return "worse" if result.difference < 0 else "better"
        all_failed = [(PassCount(0, a.trials), b) for a, b in result.counts]
        p_values = [each.p("these-tasks") for each in self.comparison.results]
        p_values[at] = two_sided_p(all_failed, "these-tasks")
        return "inconclusive" if holm(p_values)[at] < ALPHA else "too_little_evidence"

    def _finding(self, at: int, result: Comparison) -> str:
        a, b, decision = result.a_name, result.b_name, self.decisions[at]
        figures = f"{percent(result.a.pass_rate)} against {percent(result.b.pass_rate)}"
        figures += f", {p_value(self.p_values[at])}"
        if self.comparison.parts:
            figures += f" as one of {len(self.p_values)} tests"
        if decision in ("worse", "better"):
            return f"{a} is {decision} than {b} on these tasks ({figures})."
        trials = f"{result.a.trials:,} against {counted(result.b.trials, 'trial')}"
        if decision == "too_little_evidence":
            return (
                f"too little evidence. With {trials}, {a} would not be found worse than {b} "
                "even if it had failed every one. Run more trials of both."
            )
        return (
            f"inconclusive. {a} is not shown to be worse than {b} ({figures}), but with {trials} "
            f"it may be up to {ceil(round(100 * self.shortfalls[at], 6))} points worse."
        )


def recorded(name: str, trials: Sequence[StoredTrial]) -> list[float]:
    """Returns the trials' values of an effort. Tables write 0 for one that they do not know."""
    return [value for value in effort_measures(trials)[name].values if value > 0]


def worst_difference(comparison: Comparison) -> float:
    """Returns A's rate less B's, had every excluded trial and untried task gone against A."""
    ours, theirs = (
        {group.place: group.rate_bounds for group in side if group.fair or group.excluded}
        for side in (comparison.a_groups, comparison.b_groups)
    )
    return fmean(ours.get(at, (0, 1))[0] - theirs.get(at, (0, 1))[1] for at in ours | theirs)


def shortfall(pairs: Paired, interval: Interval, scope: Scope) -> float:
    """Returns how far A's pass rate may be below B's, for all that the trials show.

    It is the end of `interval`, the difference's, or more. That interval is too narrow where A
    seldom loses, so the share that it loses is given Wilson's interval too.
    """
    gaps = [float(a.rate - b.rate) for a, b in pairs]
    lost, won = (fmean(max(sign * gap, 0) for gap in gaps) for sign in (-1, 1))
    repeats = trials_per_task([count for pair in pairs for count in pair])
    size = len(gaps) * repeats if scope == "these-tasks" else len(gaps)
    return max(-interval.low, wilson(lost, size).high - won)


def ratio_interval(tasks: PairedValues, scope: Scope) -> Interval:
    """Returns the 95% interval of A's mean over tasks divided by B's.

    It holds each ratio r for which a permutation test cannot tell A's values from r times B's. For
    these tasks the test shuffles each task's trials, and for tasks like these its two means.
    """
    import numpy as np

    if scope == "tasks-like-these":
        tasks = [([fmean(a)], [fmean(b)]) for a, b in tasks]
    # NumPy keeps this generator's stream fixed, so a claim holds or fails alike on every machine.
    random = np.random.RandomState(0)
    given, taken = np.zeros(_SHUFFLES), np.zeros(_SHUFFLES)
    for a, b in tasks:
        size = min(len(a), len(b))
        ours, theirs = (_merged(random.permutation(sorted(side)).tolist(), size) for side in (a, b))
        step = max(1, _MOST_KEYS_AT_ONCE // size)
        for start in range(0, _SHUFFLES, step):
            keys = random.random_sample((min(step, _SHUFFLES - start), 2 * size))
            goes_to_a = keys.argsort(axis=1) < size
            given[start : start + step] += ~goes_to_a[:, :size] @ ours / size
            taken[start : start + step] += goes_to_a[:, size:] @ theirs / size
    # A shuffle leaves the difference as it was at one ratio: what A gave to what it took.
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = given / taken
    # One that moved nothing does so at every ratio, and counts against both ends.
    moved, tail = ~np.isnan(ratios), round((_SHUFFLES + 1) * ALPHA / 2)
    low = np.sort(np.where(moved, ratios, 0))[tail - 1]
    high = np.sort(np.where(moved, ratios, inf))[-tail]
    # Rounded, or the noise of floating point could take equal values for a saving.
    return Interval(float(f"{low:.12g}"), float(f"{high:.12g}"))


def _merged(values: list[float], size: int) -> list[float]:
    """Merges values into `size` with the same mean. Shuffling unequal sides finds too much."""
    import numpy as np

    edges, sums = np.linspace(0, len(values), size + 1), np.cumsum([0, *values])
    parts = np.diff(np.interp(edges, np.arange(len(values) + 1), sums))
    return [float(part) * size / len(values) for part in parts]


def _means(tasks: PairedValues) -> tuple[float, float]:
    ours, theirs = zip(*tasks, strict=True)
    return fmean(map(fmean, ours)), fmean(map(fmean, theirs))


def _trimmed(number: float, digits: int, kept: int) -> str:
    """Writes a number to `digits` decimals, without the final zeros beyond `kept` of them."""
    whole, _, decimals = f"{number:,.{digits}f}".partition(".")
    return f"{whole}.{decimals.rstrip('0').ljust(kept, '0')}".removesuffix(".")


def _saving_text(ratio: float, interval: Interval) -> str:
    """Writes a saving and its interval, rounded outwards. Neither reads as 0% or 100%."""
    saving, low, high = (round(100 * (1 - each), 9) for each in (ratio, *interval[::-1]))
    nearest = min(gap for gap in (saving, low, 100 - high, 100 - saving, 1) if gap > 0)
    digits = -floor(log10(nearest))
    found = f"{saving:.{digits}f}% less"
    if low <= 0:
        return f"{found} (its 95% interval reaches 0)"
    if low == high:
        return f"{found} (with too little spread for an interval)"
    step = 10**digits
    low, high = floor(round(low * step, 6)) / step, ceil(round(high * step, 6)) / step
    return f"{found} (95% interval {low:.{digits}f}–{high:.{digits}f}%)"
