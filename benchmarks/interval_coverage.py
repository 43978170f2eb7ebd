"""How often each 95% interval holds the truth, by seeded beta-binomial simulation.

Run: python benchmarks/interval_coverage.py [--draws N] [--differences N]
It exits 1 if any of our intervals covers less than 93% in any cell.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import product
from math import sqrt
from statistics import pstdev

import numpy as np

from generator.analysis.statistics import (
    SCOPES,
    Interval,
    PassCount,
    Z,
    difference_interval,
    mean_rate,
    rate_interval,
    wilson,
)

SEED = 1
LEAST_COVERAGE = 0.93
# Tasks, trials of each, mean rate, and the correlation between two trials of one task.
GRID = list(product([6, 12, 30, 100], [1, 5], [0.5, 0.8, 0.95], [0.1, 0.5, 0.9]))
OURS = "Wilson, effective n (ours)"


def normal(counts: Sequence[PassCount], error: float) -> Interval:
    mean = mean_rate(counts)
    return Interval(max(mean - Z * error, 0), min(mean + Z * error, 1))


def pooled_normal(counts: Sequence[PassCount]) -> Interval:
    mean = mean_rate(counts)
    return normal(counts, sqrt(mean * (1 - mean) / sum(count.trials for count in counts)))


def clustered_normal(counts: Sequence[PassCount]) -> Interval:
    return normal(counts, pstdev(c.passed / c.trials for c in counts) / sqrt(len(counts) - 1))


METHODS: dict[str, Callable[[Sequence[PassCount]], Interval]] = {
    "normal, pooled trials": pooled_normal,
    "normal, clustered by task": clustered_normal,
    "Wilson, pooled trials": lambda counts: rate_interval(counts, "these-tasks"),
    "Wilson, n = T": lambda counts: wilson(mean_rate(counts), len(counts)),
    OURS: lambda counts: rate_interval(counts, "tasks-like-these"),
}


def task_rates(
    random: np.random.Generator, mean: float, correlation: float, shape: tuple[int, int]
) -> np.ndarray:
    weight = 1 / correlation - 1
    return random.beta(mean * weight, (1 - mean) * weight, shape)


def rates(random: np.random.Generator, draws: int) -> float:
    """Prints the table for a total's interval, and returns our lowest coverage."""
    coverage: dict[str, dict[tuple[float, ...], float]] = {name: {} for name in METHODS}
    widths: dict[str, list[float]] = {name: [] for name in METHODS}
    for cell in GRID:
        tasks, trials, mean, correlation = cell
        passes = random.binomial(trials, task_rates(random, mean, correlation, (draws, tasks)))
        # The order of tasks is of no account, and many draws are then the same.
        labs = Counter(map(tuple, np.sort(passes).tolist()))
        counts = [PassCount(passed, trials) for passed in range(trials + 1)]
        for name, method in METHODS.items():
            found = [(method([counts[p] for p in lab]), times) for lab, times in labs.items()]
            coverage[name][cell] = sum(n for (a, b), n in found if a <= mean <= b) / draws
            if (tasks, trials) == (12, 5):
                widths[name].append(sum((b - a) * n for (a, b), n in found) / draws)
    print("| method | lowest coverage | lowest at 12 tasks × 5 | mean width there |")
    print("|---|---|---|---|")
    for name, cells in coverage.items():
        typical = min(share for cell, share in cells.items() if cell[:2] == (12, 5))
        print(
            f"| {name} | {min(cells.values()):.3f} | {typical:.3f} | {np.mean(widths[name]):.2f} |"
        )
    return min(coverage[OURS].values())


def differences(random: np.random.Generator, draws: int) -> float:
    """The same for a comparison. B equals A, is 20% worse on every task, or has its own rates."""
    coverage: dict[str, list[float]] = {scope: [] for scope in SCOPES}
    for (tasks, trials, mean, correlation), rival in product(GRID, ["equal", "worse", "unrelated"]):
        a, other = (task_rates(random, mean, correlation, (draws, tasks)) for _ in range(2))
        b = {"equal": a, "worse": 0.8 * a, "unrelated": other}[rival]
        counts = [PassCount(passed, trials) for passed in range(trials + 1)]
        passes = zip(*(random.binomial(trials, side).tolist() for side in (a, b)), strict=True)
        labs = [[(counts[x], counts[y]) for x, y in zip(*lab, strict=True)] for lab in passes]
        truths = {
            "these-tasks": (a - b).mean(axis=1),
            "tasks-like-these": np.full(draws, 0.2 * mean if rival == "worse" else 0),
        }
        for scope in SCOPES:
            low, high = np.transpose([difference_interval(lab, scope) for lab in labs])
            coverage[scope].append(np.mean((low <= truths[scope]) & (truths[scope] <= high)))
    print("\n| difference, for | lowest coverage |")
    print("|---|---|")
    for scope in SCOPES:
        print(f"| {scope} | {min(coverage[scope]):.3f} |")
    return min(min(shares) for shares in coverage.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=4000, help="labs drawn in each cell")
    parser.add_argument("--differences", type=int, default=1000, help="the same, for comparisons")
    options, random = parser.parse_args(), np.random.default_rng(SEED)
    lowest = rates(random, options.draws)
    if options.differences:
        lowest = min(lowest, differences(random, options.differences))
    sys.exit(int(lowest < LEAST_COVERAGE))


if __name__ == "__main__":
    main()
