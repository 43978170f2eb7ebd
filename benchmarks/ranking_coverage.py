"""How often the 95% interval of a blind ranking holds the true preference.

Run: python benchmarks/ranking_coverage.py [--rounds N]
Each pair has one choice on a task and no tie, which is the noisiest that a task can be.
"""

import argparse

import numpy as np
from scipy.special import expit
from scipy.stats import binom

from generator.analysis.votes import strengths

SEED = 1
TRUTHS = np.linspace(0.5, 0.95, 46)
FIELDS = [(0.0, 0.0, 0.0), (2.0, 0.0, -1.0)]
TASKS_FOR_THREE = 12
# Fewer than a ranking takes, for time. They make an interval's ends noisier.
DRAWS_FOR_THREE = 300


def two_sides(tasks: int) -> list[float]:
    """Exactly, over every number of wins, for each of TRUTHS."""
    intervals = {}
    for wins in range(tasks // 2 + 1):
        shares = np.array([[[0, t < wins], [t >= wins, 0]] for t in range(tasks)], float)
        intervals[wins], intervals[tasks - wins] = (each.interval for each in strengths(shares))
    return [
        sum(
            binom.pmf(wins, tasks, p) for wins, (low, high) in intervals.items() if low <= p <= high
        )
        for p in TRUTHS
    ]


def three_sides(logs: np.ndarray, rounds: int) -> float:
    """A diff's quality is drawn once for a task, so that its two choices are correlated."""
    random, held = np.random.default_rng(SEED), []
    truths = (expit(logs[:, None] - logs[None, :]).sum(axis=1) - 0.5) / 2
    for _ in range(rounds):
        quality = logs + random.gumbel(size=(TASKS_FOR_THREE, 3))
        found = strengths((quality[:, :, None] > quality[:, None, :]) * 1.0, DRAWS_FOR_THREE)
        held += [s.interval.low <= p <= s.interval.high for s, p in zip(found, truths, strict=True)]
    return float(np.mean(held))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=120)
    rounds = parser.parse_args().rounds
    for tasks in (6, 12, 30):
        held = two_sides(tasks)
        print(f"two sides, {tasks} tasks: mean {np.mean(held):.3f}, lowest {min(held):.3f}")
    for logs in FIELDS:
        print(f"three sides, log-strengths {logs}: {three_sides(np.array(logs), rounds):.3f}")


if __name__ == "__main__":
    main()
