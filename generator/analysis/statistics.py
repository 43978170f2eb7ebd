"""Rates, intervals, verdicts and paired tests. The manual's statistics page gives the method."""

from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import count
from math import comb, gcd, lcm, sqrt
from statistics import fmean
from typing import Literal, NamedTuple, TypeAlias, get_args

from runner.records.fields import Scope as Scope

Z = 1.959963984540054
ALPHA = 0.05
SCOPES: tuple[Scope, ...] = get_args(Scope)
Verdict = Literal["well", "poorly", "inconsistently", "unclear"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)


class Interval(NamedTuple):
    low: float
    high: float


class PassCount(NamedTuple):
    """How many fair trials of one task passed, and how many there are: at least one."""

    passed: int
    trials: int

    @property
    def rate(self) -> Fraction:
        return Fraction(self.passed, self.trials)


Paired: TypeAlias = Sequence[tuple[PassCount, PassCount]]
"""For each shared task, the counts of A and of B."""


def mean_rate(counts: Sequence[PassCount]) -> float:
    """Returns the mean of the tasks' pass rates, so that every task weighs the same."""
    # In integers, so that a rate of 0.8 meets a threshold of 0.8.
    scale = lcm(*{trials for _, trials in counts})
    return sum(passed * scale // trials for passed, trials in counts) / (scale * len(counts))


def rate_interval(counts: Sequence[PassCount], scope: Scope) -> Interval:
    """Returns the 95% interval of the mean rate, for these tasks or for tasks like these."""
    if scope == "these-tasks":
        return wilson(mean_rate(counts), len(counts) * trials_per_task(counts))
    return wilson(mean_rate(counts), effective_size(counts))


def wilson(rate: float, size: float) -> Interval:
    """Returns Wilson's 95% interval for a rate seen in `size` independent trials."""
    spread = Z * sqrt(rate * (1 - rate) / size + Z**2 / (4 * size**2))
    centre, scale = rate + Z**2 / (2 * size), 1 + Z**2 / size
    return Interval(
        0.0 if rate == 0 else (centre - spread) / scale,
        1.0 if rate == 1 else (centre + spread) / scale,
    )


def trials_per_task(counts: Sequence[PassCount]) -> float:
    """Returns the harmonic mean of the tasks' numbers of trials."""
    return 1 / fmean([1 / trials for _, trials in counts])


def effective_size(counts: Sequence[PassCount]) -> float:
    """Returns how many independent trials these are worth, as evidence about other tasks."""
    mean = mean_rate(counts)
    variance = fmean([(passed / trials - mean) ** 2 for passed, trials in counts])
    ratio = variance / (mean * (1 - mean)) if 0 < mean < 1 else 1.0
    # Few tasks on the rarer side say little about the spread, so lean towards the worst case.
    weight = len(counts) * min(mean, 1 - mean)
    leaned = (ratio * weight + 1) / (weight + 1)
    return len(counts) / min(max(leaned, 1 / trials_per_task(counts)), 1)


def tasks_at_k(counts: Sequence[PassCount]) -> dict[int, int]:
    """Counts the tasks with at least k trials, for each k that half the tasks or more reach."""
    sizes, left, found = Counter(count.trials for count in counts), len(counts), {}
    for k in count(1):
        if not left or 2 * left < len(counts):
            break
        found[k] = left
        left -= sizes[k]
    return found


def pass_hat_k(counts: Sequence[PassCount]) -> dict[int, float]:
    """Returns the chance that k trials of a task all pass, over the tasks that have k trials."""
    tasks = tasks_at_k(counts)
    sums = dict.fromkeys(tasks, 0.0)
    for (passed, trials), times in Counter(counts).items():
        chance = 1.0
        for k in range(1, min(trials, len(tasks)) + 1):
            chance *= max(passed - k + 1, 0) / (trials - k + 1)
            sums[k] += chance * times
    return {k: total / tasks[k] for k, total in sums.items()}


def pass_at_k(counts: Sequence[PassCount]) -> dict[int, float]:
    """Returns the chance that at least one of k trials of a task passes."""
    all_fail = pass_hat_k([PassCount(trials - passed, trials) for passed, trials in counts])
    # The subtraction leaves 0.19999999999999996 for 1 of 5.
    return {k: round(1 - chance, 15) for k, chance in all_fail.items()}


def task_verdict(passed: int, trials: int) -> Verdict:
    """Returns the verdict that one task's fair trials support."""
    verdict = settled_verdict(passed / trials, wilson(passed / trials, trials)) if trials else None
    return verdict or ("inconsistently" if 0 < passed < trials else "unclear")


def settled_verdict(rate: float, interval: Interval) -> Verdict | None:
    """Returns `well` or `poorly` if the rate and its interval earn it, else None."""
    if rate >= 0.8 and interval.low >= 0.5:
        return "well"
    if rate <= 0.2 and interval.high <= 0.5:
        return "poorly"
    return None


def trials_to_settle(passed: int, trials: int) -> int:
    """Returns the fewest further trials that could make a task's verdict `well` or `poorly`."""
    # The two verdicts mirror each other, so the commoner outcome can stand for passes.
    ahead = max(passed, trials - passed)
    return next(more for more in count() if task_verdict(ahead + more, trials + more) == "well")


def mean_difference(pairs: Paired) -> float:
    """Returns A's mean rate less B's."""
    gaps, scale = _gaps(pairs)
    return sum(gaps) / (scale * len(pairs))


def two_sided_p(pairs: Paired, scope: Scope) -> float:
    """Returns twice the tail on the mean difference's side, so a small p never opposes it."""
    difference = mean_difference(pairs)
    if difference == 0:
        return 1.0
    leader_first = pairs if difference > 0 else [(b, a) for a, b in pairs]
    tail = _stratified_tail if scope == "these-tasks" else _sign_flip_tail
    # Rounded, or the noise of floating point could take exactly 0.05 below the threshold.
    return min(1.0, float(f"{2 * tail(leader_first):.12g}"))


def difference_interval(pairs: Paired, scope: Scope) -> Interval:
    """Returns the 95% interval of the mean difference.

    It is normal, after adding one win and one loss, as Bonett and Price do for paired outcomes.
    """
    mean, tasks = mean_difference(pairs), len(pairs)
    if scope == "these-tasks":
        size = tasks * trials_per_task([count for pair in pairs for count in pair])
        squares = (size / tasks) ** 2 * sum(_rerun_variance(a, b) for a, b in pairs) + 2
    else:
        size = tasks
        squares = sum((a.passed / a.trials - b.passed / b.trials) ** 2 for a, b in pairs) + 2
        squares -= (size * mean) ** 2 / (size + 2)
    centre, spread = mean * size / (size + 2), Z * sqrt(squares) / (size + 2)
    ends = [centre - spread, centre + spread, mean]
    # It is approximate and the test is exact: it must not show what the test does not.
    if not min(ends) <= 0 <= max(ends) and two_sided_p(pairs, scope) >= ALPHA:
        ends.append(0.0)
    return Interval(max(min(ends), -1.0), min(max(ends), 1.0))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusts p-values so that the chance of any false finding among them is at most ALPHA."""
    adjusted, floor = [1.0] * len(p_values), 0.0
    for rank, at in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = max(floor, p_values[at] * (len(p_values) - rank))
        adjusted[at] = min(floor, 1.0)
    return adjusted


def corrected_p_values(tests: Sequence[Paired]) -> list[float]:
    """Tests each difference on these tasks, and corrects for all of them together.

    One whose trials are too few to reach ALPHA however they fall can give no false finding, so it
    costs the others nothing.
    """
    able = [at for at, pairs in enumerate(tests) if _least_p(pairs) < ALPHA]
    corrected = dict(
        zip(able, holm([two_sided_p(tests[at], "these-tasks") for at in able]), strict=True)
    )
    return [corrected.get(at, 1.0) for at in range(len(tests))]


def _least_p(pairs: Paired) -> float:
    """Returns the p-value that the tasks would give if all fell as far to one side as they can."""
    lowest = highest = 1.0
    for a, b in pairs:
        if 0 < (passes := a.passed + b.passed) < a.trials + b.trials:
            chances = _hypergeometric(a.trials, b.trials, passes)
            lowest, highest = lowest * chances[max(passes - b.trials, 0)], highest * chances[-1]
    return 2 * min(lowest, highest)


def _gaps(pairs: Paired) -> tuple[list[int], int]:
    """Returns each task's exact difference of rates: the numerators, and their denominator."""
    scale = lcm(*{count.trials for pair in pairs for count in pair})
    return [a.passed * scale // a.trials - b.passed * scale // b.trials for a, b in pairs], scale


def _stratified_tail(pairs: Paired) -> float:
    """Returns the chance of at least A's passes, were each task's passes shared out at random."""
    import numpy as np

    chances, observed = np.ones(1), 0
    for a, b in pairs:
        passes = a.passed + b.passed
        if 0 < passes < a.trials + b.trials:
            chances = np.convolve(chances, _hypergeometric(a.trials, b.trials, passes))
            observed += a.passed
    return float(chances[observed:].sum())


@lru_cache(maxsize=4096)
def _hypergeometric(a_trials: int, b_trials: int, passes: int) -> tuple[float, ...]:
    """Returns the chance of each share of the passes. SciPy's import outlasts a small build."""
    ways = comb(a_trials + b_trials, passes)
    shares = range(min(a_trials, passes) + 1)
    return tuple(comb(a_trials, n) * comb(b_trials, passes - n) / ways for n in shares)


def _sign_flip_tail(pairs: Paired) -> float:
    """Returns the chance of at least A's lead, were each task's sign a coin's toss."""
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
    """Scales the gaps to integers. Rounding, where the grid is too fine, keeps the test valid."""
    gaps = [gap for gap in _gaps(pairs)[0] if gap]
    unit, finest = gcd(*gaps), max(100, 100_000 // len(gaps))
    unit = max(unit, max(map(abs, gaps)) // finest)
    return [round(gap / unit) for gap in gaps]


def _rerun_variance(a: PassCount, b: PassCount) -> float:
    if min(a.trials, b.trials) == 1:
        # One trial shows no spread. The squared difference is on average at least the variance.
        return (a.passed / a.trials - b.passed / b.trials) ** 2
    return sum(c.passed * (c.trials - c.passed) / (c.trials**2 * (c.trials - 1)) for c in (a, b))
