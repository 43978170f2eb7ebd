"""How experiments fare on real pass rates, by seeded simulation of the code that decides them.

    python benchmarks/experiment_errors.py RATES.csv [--labs N]

The CSV has Terminal-Bench trials, as `task,model,passed`. It exits 1 if a target is missed.
"""

import argparse
import csv
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import product
from math import log1p, sqrt
from pathlib import Path
from typing import NamedTuple

import numpy as np

from generator.analysis.power import (
    USUAL_NOISE,
    Assumptions,
    prospects,
    rounds_needed,
    shifted,
    simulated_looks,
    uneven,
)
from generator.analysis.sequential import Numbers
from generator.analysis.statistics import ALPHA, SCOPES, PassCount
from runner.records.experiments import DECISIONS, Design

TASKS = (6, 12, 30, 89)
EFFECTS = (0.1, 0.2, 0.3, 0.4, 0.5)
HISTORIES = 500
EARLIER_TRIALS = 5
ROUNDS_WITHOUT_A_PLAN = 8


class Fared(NamedTuple):
    better: float
    worse: float
    no_difference: float
    covered: float
    share_of_trials: float


def real_rates(path: Path) -> Numbers:
    """Returns the tasks' pass rates for the two best models together, and then for each alone."""
    outcomes = defaultdict(lambda: defaultdict(list))
    with path.open() as file:
        for row in csv.DictReader(file):
            outcomes[row["model"]][row["task"]].append(int(row["passed"]))
    *_, second, best = sorted(outcomes.values(), key=lambda tasks: sum(map(sum, tasks.values())))
    rows = [[best[t] + second[t] for t in best], [best[t] for t in best], [second[t] for t in best]]
    # A little off 0 and 1, since a few trials do not show either.
    return np.array([[(sum(found) + 0.2) / (len(found) + 0.4) for found in row] for row in rows])


def fared(design: Design, rates: Numbers, effect: float, random: np.random.Generator) -> Fared:
    """Runs a plan on these tasks again and again or, for tasks like these, on new ones each time.

    With no effect, these tasks have one rate for both sides. For tasks like these the sides are
    two real models, moved to the same mean: they differ task by task, which rounds cannot undo.
    """
    control = treatment = np.tile(rates[0], (HISTORIES, 1))
    truth = effect if design.measure == "pass" else -log1p(-effect)
    if design.measure == "pass" and effect:
        treatment = shifted(control, uneven(control, random), effect, True)
        truth = (treatment - control).mean(1)
    elif design.measure == "pass" and design.scope == "tasks-like-these":
        control, other = (np.tile(row, (HISTORIES, 1)) for row in rates[1:])
        treatment = shifted(control, other, 0, True)
    chosen = random.permuted(np.tile(np.arange(rates.shape[1]), (HISTORIES, 1)), axis=1)
    if design.scope == "tasks-like-these":
        chosen = random.integers(rates.shape[1], size=(HISTORIES, design.tasks))
    decisions, pairs, covered = np.zeros((3, HISTORIES))
    sides = np.take_along_axis(control, chosen, 1), np.take_along_axis(treatment, chosen, 1)
    for look in simulated_looks(design, sides, effect, USUAL_NOISE, random):
        now, found = decisions == 0, look.measure
        decisions[now], pairs[now] = look.decisions[now], look.pairs
        covered[now] = ((found.low <= truth) & (truth <= found.high))[now]
    shares = [np.mean(decisions == DECISIONS.index(name)) for name in Fared._fields[:3]]
    return Fared(*shares, covered.mean(), pairs.mean() / design.pairs)


def cell(design: Design, rates: Numbers, labs: int) -> tuple[str, bool]:
    """Plans each lab from its own earlier trials, for the least effect that most can plan for."""
    random = np.random.default_rng(1)
    own = [random.choice(rates, design.tasks, replace=False, axis=1) for _ in range(labs)]
    earlier = [
        Assumptions(
            [PassCount(n, EARLIER_TRIALS) for n in random.binomial(EARLIER_TRIALS, tasks[0])]
        )
        for tasks in own
    ]
    for effect in EFFECTS:
        design = replace(design, effect=effect)
        rounds = [rounds_needed(design, assumed) for assumed in earlier]
        if can_plan := 2 * sum(map(bool, rounds)) > labs:
            break
    design = design if can_plan else replace(design, effect=EFFECTS[2])
    stated, none, real = [], [], []
    for tasks, assumed, number in zip(own, earlier, rounds, strict=True):
        if number or not can_plan:
            plan = replace(design, rounds=number if can_plan else ROUNDS_WITHOUT_A_PLAN)
            truth = tasks if design.scope == "these-tasks" else rates
            stated.append(prospects(plan, assumed).power)
            none.append(fared(plan, truth, 0, random))
            real.append(fared(plan, truth, plan.effect, random))
    equal, unequal = (Fared(*np.mean(found, axis=0)) for found in (none, real))
    false, power = equal.better + equal.worse, np.mean(stated)
    slack = 2 * sqrt(ALPHA * (1 - ALPHA) / (HISTORIES * len(none)))
    miss = np.mean(np.abs(np.array(stated) - [each.better for each in real]))
    text = (
        f"{design.measure}, {design.scope}, {design.tasks} tasks, effect {design.effect}"
        f"{'' if can_plan else ' (warned: too few)'}: false {false:.1%} between equals and "
        f"{unequal.worse + unequal.no_difference:.1%} otherwise; power {unequal.better:.0%}, "
        f"stated {power:.0%} (one lab's is off by {miss * 100:.0f}); covers {equal.covered:.1%} "
        f"and {unequal.covered:.1%}; trials {unequal.share_of_trials:.2f}, and "
        f"{equal.share_of_trials:.2f} between equals, {equal.no_difference:.0%} no_difference"
    )
    is_honest = max(false, unequal.worse + unequal.no_difference) <= ALPHA + slack
    is_honest &= min(equal.covered, unequal.covered) >= 1 - ALPHA - slack
    is_cheap = unequal.share_of_trials <= 0.75 or not can_plan
    return text, is_honest and is_cheap and abs(power - unequal.better) <= 0.05


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rates", type=Path)
    parser.add_argument("--labs", type=int, default=60)
    options = parser.parse_args()
    rates, missed = real_rates(options.rates), False
    kinds = product(("pass", "cost"), SCOPES, TASKS)
    designs = [Design(tasks, 1, measure, 0.1, scope, 0.1) for measure, scope, tasks in kinds]
    with ProcessPoolExecutor() as pool:
        for text, met in pool.map(partial(cell, rates=rates, labs=options.labs), designs):
            print(f"{'met   ' if met else 'MISSED'} {text}", flush=True)
            missed |= not met
    sys.exit(missed)


if __name__ == "__main__":
    main()
