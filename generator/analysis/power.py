"""What an experiment's plan can detect, simulated from earlier trials of its tasks."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from generator.analysis.sequential import Evidence, Look, Numbers, Pairs
from generator.analysis.statistics import PassCount
from generator.analysis.wording import listed
from runner.records.experiments import (
    DECISIONS,
    EFFORTS,
    SIDES,
    Design,
    Experiment,
    Measure,
    size_text,
)
from runner.records.stored import StoredTrial
from runner.records.text import counted

WANTED_POWER = 0.9
LEAST_POWER = 0.8
USUAL_NOISE = 0.4
"""The standard deviation of the logarithm of one task's efforts, where no trials show it."""
MOST_PLANNED_ROUNDS = 60

_HISTORIES = 1000
_WEIGHT_OF_USUAL = 4
# How much an effect differs from task to task, in the logarithm of a saving and of the odds.
_SAVING_SPREAD, _ODDS_SPREAD = 0.1, 1.0
_LARGEST_SHIFT = 12.0
_FURTHEST_ODDS = 1e-4
_MOST_TIMES_THE_TASKS = 64
_MOST_TASKS = 2000
_SAVING_TO_OFFER = 0.2


@dataclass(frozen=True)
class Assumptions:
    """What is expected of the control, task by task."""

    counts: Sequence[PassCount]
    """Earlier passes and trials. A task that was never tried has none of either."""
    noise: float = USUAL_NOISE
    whose: str = ""
    """The harnesses whose trials those are."""
    unrecorded: Collection[Measure] = ()
    """The efforts that a side's earlier passes never recorded."""

    @classmethod
    def of(
        cls,
        plan: Experiment,
        earlier: Sequence[StoredTrial],
        effort_of: Callable[[Measure, StoredTrial], float | None],
    ) -> "Assumptions":
        """Goes by the control's trials, or else the treatment's, or else anyone's."""
        named = [[t for t in earlier if t.result.harness == plan.harness(s)] for s in SIDES]
        chosen = next(filter(None, named), earlier)
        # Each harness as it was last configured.
        newest = {(t.result.harness, t.result.task): _setup_of(t) for t in chosen}
        by_task: dict[str, list[StoredTrial]] = {task: [] for task in plan.tasks}
        for trial in chosen:
            if newest[trial.result.harness, trial.result.task] == _setup_of(trial):
                by_task[trial.result.task].append(trial)
        counts, squares, freedom = [], _WEIGHT_OF_USUAL * USUAL_NOISE**2, _WEIGHT_OF_USUAL
        for trials in by_task.values():
            passes = [trial for trial in trials if trial.outcome == "passed"]
            counts.append(PassCount(len(passes), len(trials)))
            if efforts := [*filter(None, (effort_of(plan.measure, t) for t in passes))]:
                squares += float(np.var(np.log(efforts))) * len(efforts)
                freedom += len(efforts) - 1
        whose = listed(sorted({trial.result.harness for trial in chosen}))
        # The newest, as an agent may have begun to report its usage.
        last_passes = [t for own in named for t in [t for t in own if t.outcome == "passed"][-1:]]
        unrecorded = [m for m in EFFORTS if not all(effort_of(m, t) for t in last_passes)]
        return cls(counts, (squares / freedom) ** 0.5, whose, unrecorded)

    @property
    def sentence(self) -> str:
        passed, trials = map(sum, zip(*self.counts, strict=True))
        if not trials:
            return "No earlier trial is of these tasks, so that guesses a rate of about half."
        untried = sum(not count.trials for count in self.counts)
        gap = f", and none of {counted(untried, 'task')}" if untried else ""
        earlier = counted(trials, "earlier trial")
        return f"That rests on {earlier} of {self.whose} ({passed:,} passed){gap}."


class Prospects(NamedTuple):
    """How a plan fares if the effect is just as large as planned."""

    power: float
    """The chance that it finds the treatment better."""
    pairs: float
    """The mean number of pairs before it stops."""


class Remedy(NamedTuple):
    """A change to a plan, with the flags of `experiment new` that make it, if any do."""

    words: str
    flags: str = ""


def prospects(design: Design, assumed: Assumptions) -> Prospects:
    """Simulates a plan with its planned effect. The same plan gives the same figures."""
    if design.measure in assumed.unrecorded:
        return Prospects(0, 0)
    random, effect = np.random.default_rng(1), design.effect
    control = _likely_rates(design, assumed.counts, random)
    if design.measure == "pass":
        moved, saving = uneven(control, random), 0.0
        treatment = shifted(control, moved, effect, design.scope == "these-tasks")
    else:
        treatment, saving = control, effect
    decisions, pairs = np.zeros((2, _HISTORIES), dtype=int)
    for look in simulated_looks(design, (control, treatment), saving, assumed.noise, random):
        is_open = decisions == 0
        decisions[is_open], pairs[is_open] = look.decisions[is_open], look.pairs
        if decisions.all():
            break
    return Prospects(float(np.mean(decisions == DECISIONS.index("better"))), float(pairs.mean()))


def rounds_needed(design: Design, assumed: Assumptions) -> int | None:
    """Returns the fewest rounds that give the wanted power, or else the least that will do."""

    def power(rounds: int) -> float:
        return prospects(replace(design, rounds=rounds), assumed).power

    for wanted in (WANTED_POWER, LEAST_POWER):
        if rounds := _least(power, wanted, 1, MOST_PLANNED_ROUNDS):
            return rounds
    return None


def tasks_needed(design: Design, assumed: Assumptions) -> int | None:
    """Returns how many tasks like these would give enough power in the plan's rounds."""
    most = min(design.tasks * _MOST_TIMES_THE_TASKS, _MOST_TASKS)

    def power(tasks: int) -> float:
        return prospects(replace(design, tasks=tasks), assumed).power

    return _least(power, LEAST_POWER, design.tasks + 1, most)


def effect_needed(design: Design, assumed: Assumptions) -> float | None:
    """Returns the smallest effect, in steps of 0.05, that the plan has enough power for."""

    def power(steps: int) -> float:
        return prospects(replace(design, effect=steps / 20), assumed).power

    steps = _least(power, LEAST_POWER, int(design.effect * 20) + 1, 18)
    return steps / 20 if steps else None


def why_too_weak(plan: Experiment, assumed: Assumptions) -> str:
    """Says what most keeps a plan from enough power."""
    passed, trials = map(sum, zip(*assumed.counts, strict=True))
    record = f"{assumed.whose} passed {passed:,} of {counted(trials, 'earlier trial')}"
    if assumed.whose != plan.control:
        record = f"{plan.control} has no trials to go by, but {record}"
    if plan.measure in assumed.unrecorded:
        return f"a side's last pass recorded no {plan.measure} above 0"
    if plan.measure == "pass" and trials and passed / trials + plan.effect > 1:
        leaves = "leaves" if assumed.whose == plan.control else "may leave"
        return f"{record}, which {leaves} no room for a gain of {plan.effect_text}"
    if plan.measure != "pass" and 4 * passed < trials:
        return f"{record}, and only pairs in which both sides pass are measured"
    if plan.scope == "tasks-like-these" and not rounds_needed(plan.design, assumed):
        return "its tasks are too few to speak for others, and more rounds do not make more tasks"
    guard = f", and to rule out a fall in pass rate of {size_text(plan.guard)}"
    few = f"{2 * plan.design.pairs:,} trials are too few to show an effect of that size"
    return few if plan.measure == "pass" else few + guard


def remedies(plan: Experiment, assumed: Assumptions) -> Iterator[Remedy]:
    """Yields the changes to a plan with too little power that would each give it enough."""
    design = plan.design
    if (rounds := rounds_needed(design, assumed)) and rounds > design.rounds:
        yield Remedy(f"{rounds} rounds", f"--rounds {rounds}")
    if tasks := tasks_needed(design, assumed):
        yield Remedy(f"about {tasks:,} tasks like these in place of {design.tasks:,}")
    elif design.measure == "pass":
        yield Remedy(f"more tasks, and ones that {plan.control} passes about half the time")
    if effect := effect_needed(design, assumed):
        yield Remedy(f"an effect of {size_text(effect, design.measure)}", f"--effect {effect:g}")
    narrow = replace(design, scope="these-tasks")
    if design != narrow and (rounds := rounds_needed(narrow, assumed)):
        yield Remedy("an answer for these tasks alone", f"--scope these-tasks --rounds {rounds}")
    other = next((each for each in EFFORTS if each not in assumed.unrecorded), None)
    if other and design.measure in ("pass", *assumed.unrecorded):
        changed = replace(design, measure=other, effect=_SAVING_TO_OFFER)
        if rounds := rounds_needed(changed, assumed):
            flags = f"--measure {other} --effect {_SAVING_TO_OFFER} --rounds {rounds}"
            yield Remedy(f"asking whether it saves {_SAVING_TO_OFFER:.0%} in {other}", flags)


def uneven(rates: Numbers, random: np.random.Generator) -> Numbers:
    """Moves each task's odds at random, as a real change helps some tasks more than others."""
    odds = _odds(rates) * np.exp(random.normal(0, _ODDS_SPREAD, rates.shape))
    return odds / (1 + odds)


def shifted(control: Numbers, rates: Numbers, effect: float, each_history: bool) -> Numbers:
    """Multiplies the odds of all `rates` by one factor, to be `effect` above the control's mean.

    That holds in each history, or else over all of them. With too little room they rise less.
    """
    odds, axis = _odds(rates), 1 if each_history else None
    wanted = control.mean(axis, keepdims=True) + effect
    shift, step = np.zeros_like(wanted), _LARGEST_SHIFT / 2
    for _ in range(14):
        found: Numbers = 1 - 1 / (1 + odds * np.exp(shift))
        shift, step = shift + step * np.sign(wanted - found.mean(axis, keepdims=True)), step / 2
    return found


def simulated_looks(
    design: Design,
    rates: tuple[Numbers, Numbers],
    saving: float,
    noise: float,
    random: np.random.Generator,
) -> Iterator[Look]:
    """Yields each look of a plan. `rates` has each history's and task's, for each side."""
    histories = len(rates[0])
    evidence = Evidence(design, histories)
    gains = random.normal(0, _SAVING_SPREAD if saving else 0, rates[0].shape)
    if design.scope == "these-tasks":
        weights = rates[0] * rates[1] + 1e-12  # An effort counts where both sides pass.
        gains -= np.average(gains, 1, weights, keepdims=True)
    for start, end in pairwise([0, *design.looks]):
        tasks = np.arange(start, end) % design.tasks
        shape = (histories, len(tasks))
        control, treatment = (random.random(shape) < side[:, tasks] for side in rates)
        pairs = Pairs(tasks, control, treatment)
        if design.measure != "pass":
            ours, theirs = np.exp(random.normal(0, noise, (2, *shape)))
            theirs *= (1 - saving) * np.exp(gains[:, tasks])
            pairs = pairs._replace(control_effort=ours, treatment_effort=theirs)
        yield evidence.look_after(pairs)


def _setup_of(trial: StoredTrial) -> str | None:
    return trial.result.fingerprints.configuration


def _odds(rates: Numbers) -> Numbers:
    kept = np.clip(rates, _FURTHEST_ODDS, 1 - _FURTHEST_ODDS)
    return kept / (1 - kept)


def _likely_rates(
    design: Design, counts: Sequence[PassCount], random: np.random.Generator
) -> Numbers:
    """Draws each history's true pass rates, from each task's trials and the spread over tasks."""
    passed, trials = np.array(counts, dtype=float).T
    tried, repeated = trials > 0, trials > 1
    mean = ((passed[tried] / trials[tried]).sum() + 0.5) / (tried.sum() + 1)
    # The share of the variance that is within tasks. Few tasks lean on a half.
    within = (passed * (trials - passed))[repeated] / (trials * (trials - 1))[repeated]
    spread = mean * (1 - mean)
    share = np.clip((within.sum() + 0.125) / (spread * repeated.sum() + 0.25), 0.1, 0.9)
    weight, shape = share / (1 - share), (_HISTORIES, design.tasks)
    if design.scope == "these-tasks":
        chosen = random.permuted(np.resize(np.arange(design.tasks) % len(counts), shape), axis=1)
    else:
        chosen = random.integers(len(counts), size=shape)
    passes, failures = passed[chosen], (trials - passed)[chosen]
    return np.asarray(random.beta(passes + weight * mean, failures + weight * (1 - mean)))


def _least(power: Callable[[int], float], wanted: float, low: int, most: int) -> int | None:
    """Returns the least size from `low` to `most` that has the wanted power, if any has."""
    high = low
    while high > most or power(high) < wanted:
        if high >= most:
            return None
        low, high = high + 1, min(2 * high, most)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if power(middle) < wanted else (low, middle)
    return high
