"""Whether two subjects differ on the tasks they share, and by how much."""

from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import count
from math import comb, gcd, lcm, sqrt
from statistics import fmean
from typing import Literal, NamedTuple, TypeAlias, get_args

# ~ Rates and their 95% intervals. The manual's page on statistics gives the method.
Z = 1.959963984540054
Scope = Literal["these-tasks", "tasks-like-these"]
SCOPES: tuple[Scope, ...] = get_args(Scope)


class Interval(NamedTuple):
    low: float
    high: float


class Count(NamedTuple):
    """The fair trials of one task. There is at least one."""

    passed: int
    trials: int

    @property
    def rate(self) -> Fraction:
        return Fraction(self.passed, self.trials)


def wilson(rate: float, size: float) -> Interval:
    spread = Z * sqrt(rate * (1 - rate) / size + Z**2 / (4 * size**2))
    centre, scale = rate + Z**2 / (2 * size), 1 + Z**2 / size
    return Interval(
        0.0 if rate == 0 else (centre - spread) / scale,
        1.0 if rate == 1 else (centre + spread) / scale,
    )


def mean_rate(counts: Sequence[Count]) -> float:
    """Every task weighs the same. In integers, so that a rate of 0.8 meets a threshold of 0.8."""
    scale = lcm(*{trials for _, trials in counts})
    return sum(passed * scale // trials for passed, trials in counts) / (scale * len(counts))


def trials_per_task(counts: Sequence[Count]) -> float:
    """Their harmonic mean."""
    return 1 / fmean([1 / trials for _, trials in counts])


def effective_size(counts: Sequence[Count]) -> float:
    """How many independent trials these are worth, as evidence about other tasks."""
    mean = mean_rate(counts)
    variance = fmean([(passed / trials - mean) ** 2 for passed, trials in counts])
    ratio = variance / (mean * (1 - mean)) if 0 < mean < 1 else 1.0
    # Few tasks on the rarer side say little about the spread, so lean towards the worst case.
    weight = len(counts) * min(mean, 1 - mean)
    leaned = (ratio * weight + 1) / (weight + 1)
    return len(counts) / min(max(leaned, 1 / trials_per_task(counts)), 1)


def interval(counts: Sequence[Count], scope: Scope) -> Interval:
    if scope == "these-tasks":
        return wilson(mean_rate(counts), len(counts) * trials_per_task(counts))
    return wilson(mean_rate(counts), effective_size(counts))


def pass_hat_k(counts: Sequence[Count]) -> dict[int, float]:
    """The chance that k trials of a task all pass, for each k that every task can answer."""
    sums = dict.fromkeys(range(1, min((count.trials for count in counts), default=0) + 1), 0.0)
    for (passed, trials), times in Counter(counts).items():
        chance = 1.0
        for k in sums:
            chance *= max(passed - k + 1, 0) / (trials - k + 1)
            sums[k] += chance * times
    return {k: total / len(counts) for k, total in sums.items()}


def pass_at_k(counts: Sequence[Count]) -> dict[int, float]:
    """The chance that at least one of k trials of a task passes."""
    all_fail = pass_hat_k([Count(trials - passed, trials) for passed, trials in counts])
    # The subtraction leaves 0.19999999999999996 for 1 of 5.
    return {k: round(1 - chance, 15) for k, chance in all_fail.items()}


# ~ The words that a rate earns.
Verdict = Literal["well", "poorly", "inconsistently", "unclear"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)


def settled(rate: float, interval: Interval) -> Verdict | None:
    if rate >= 0.8 and interval.low >= 0.5:
        return "well"
    if rate <= 0.2 and interval.high <= 0.5:
        return "poorly"
    return None


def task_verdict(passed: int, trials: int) -> Verdict:
    if trials and (verdict := settled(passed / trials, wilson(passed / trials, trials))):
        return verdict
    return "inconsistently" if 0 < passed < trials else "unclear"


def passes_until_well(passed: int, trials: int) -> int:
    """Given a task's failures in place of its passes, this is the failures until `poorly`."""
    return next(more for more in count() if task_verdict(passed + more, trials + more) == "well")


def trials_to_settle(passed: int, trials: int) -> int:
    """The fewest further trials that could make a task's verdict `well` or `poorly`."""
    return passes_until_well(max(passed, trials - passed), trials)


# ~ Whether two subjects differ on the tasks they share, and by how much.
ALPHA = 0.05
Paired: TypeAlias = Sequence[tuple[Count, Count]]
"""For each shared task, the counts of A and of B."""


def mean_difference(pairs: Paired) -> float:
    gaps, scale = _gaps(pairs)
    return sum(gaps) / (scale * len(pairs))


def two_sided_p(pairs: Paired, scope: Scope) -> float:
    """Twice the tail on the side of the mean difference, so a small p never points against it."""
    difference = mean_difference(pairs)
    if difference == 0:
        return 1.0
    leader_first = pairs if difference > 0 else [(b, a) for a, b in pairs]
    tail = _stratified_tail if scope == "these-tasks" else _sign_flip_tail
    # Rounded, or the noise of floating point could take exactly 0.05 below the threshold.
    return min(1.0, float(f"{2 * tail(leader_first):.12g}"))


def difference_interval(pairs: Paired, scope: Scope) -> Interval:
    """Normal, after adding one win and one loss, as Bonett and Price do for paired outcomes."""
    mean, tasks = mean_difference(pairs), len(pairs)
    if scope == "these-tasks":
        size = tasks * trials_per_task([count for pair in pairs for count in pair])
        squares = (size / tasks) ** 2 * sum(_rerun_variance(a, b) for a, b in pairs) + 2
    else:
        size = tasks
        squares = sum(_gap(a, b) ** 2 for a, b in pairs) + 2
        squares -= (size * mean) ** 2 / (size + 2)
    centre, spread = mean * size / (size + 2), Z * sqrt(squares) / (size + 2)
    ends = [centre - spread, centre + spread, mean]
    # It is approximate and the test is exact: it must not show what the test does not.
    if not min(ends) <= 0 <= max(ends) and two_sided_p(pairs, scope) >= ALPHA:
        ends.append(0.0)
    return Interval(max(min(ends), -1.0), min(max(ends), 1.0))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false finding among them all is at most ALPHA."""
    adjusted, floor = [1.0] * len(p_values), 0.0
    for rank, at in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = max(floor, p_values[at] * (len(p_values) - rank))
        adjusted[at] = min(floor, 1.0)
    return adjusted


def _gaps(pairs: Paired) -> tuple[list[int], int]:
    """Each task's difference of rates, exactly: as numerators, and their common denominator."""
    scale = lcm(*{count.trials for pair in pairs for count in pair})
    return [a.passed * scale // a.trials - b.passed * scale // b.trials for a, b in pairs], scale


def _gap(a: Count, b: Count) -> float:
    return a.passed / a.trials - b.passed / b.trials


def _rerun_variance(a: Count, b: Count) -> float:
    if min(a.trials, b.trials) == 1:
        # One trial shows no spread. The squared difference is on average at least the variance.
        return _gap(a, b) ** 2
    return sum(c.passed * (c.trials - c.passed) / (c.trials**2 * (c.trials - 1)) for c in (a, b))


def _stratified_tail(pairs: Paired) -> float:
    """The chance of A having at least its passes, were each task's passes dealt out at random."""
    import numpy as np

    chances, observed = np.ones(1), 0
    for a, b in pairs:
        passes = a.passed + b.passed
        if 0 < passes < a.trials + b.trials:
            chances = np.convolve(chances, _deals(a.trials, b.trials, passes))
            observed += a.passed
    return float(chances[observed:].sum())


@lru_cache(maxsize=4096)
def _deals(a_trials: int, b_trials: int, passes: int) -> tuple[float, ...]:
    """The hypergeometric distribution. Importing SciPy's would outlast a small lab's build."""
    ways = comb(a_trials + b_trials, passes)
    shares = range(min(a_trials, passes) + 1)
    return tuple(comb(a_trials, n) * comb(b_trials, passes - n) / ways for n in shares)


def _sign_flip_tail(pairs: Paired) -> float:
    """The chance of at least A's lead, were the sign of each task's difference a coin's toss."""
    import numpy as np

    steps = _whole_steps(pairs)
    chances, reach = np.zeros(sum(map(abs, steps)) + 1), 1
    chances[0] = 1
    for step in sorted(map(abs, steps)):
        half = chances[:reach] / 2
        chances[:reach] = half
        chances[step : step + reach] += half
        reach += step
    return float(chances[sum(step for step in steps if step > 0) :].sum())


def _whole_steps(pairs: Paired) -> list[int]:
    """Rounded only where uneven trial counts need too fine a grid. The test stays valid."""
    gaps = [gap for gap in _gaps(pairs)[0] if gap]
    unit, finest = gcd(*gaps), max(100, 100_000 // len(gaps))
    unit = max(unit, max(map(abs, gaps)) // finest)
    return [round(gap / unit) for gap in gaps]
