"""Runs an experiment: its slots in order, a look at a time, for as long as nothing has changed."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from math import isnan
from statistics import fmean
from typing import Protocol

from runner.actors import AgentActor
from runner.batch import Batch, rehearse_batch, run_batch
from runner.configuration import ConfiguredHarness
from runner.context import Progress, RunContext
from runner.forecast import Expected
from runner.plan import Plan, Target, TrialPlan, VerifiedTasks
from runner.records.bundles import Bundle, Catalog, load_catalog
from runner.records.errors import BadInput, CannotRun, LabError
from runner.records.experiments import (
    SIDES,
    Experiment,
    KnownConditions,
    Ledger,
    Slot,
    changes_between,
    conditions_of,
    named_conditions,
    open_ledger,
)
from runner.records.lab import Lab
from runner.records.store import load_runs
from runner.records.stored import StoredTrial
from runner.records.trial import ExperimentSlot, Side
from runner.run import RunOptions, forecast_of, limits_of, open_executor, targets_of, why_unfair
from runner.trial import Executor, VerifiedTask

_AFTER_A_CHANGE = "Put that back to go on, or plan another experiment: evallab experiment new"


class Outlook(Protocol):
    """What the statistics make of the trials so far."""

    @property
    def open_pairs(self) -> int:
        """How many of the plan's first pairs may be run. It is 0 once there is a decision."""

    @property
    def obstacle(self) -> str | None:
        """Why further trials could not answer the question, if they could not."""


@dataclass(frozen=True)
class ExperimentOptions:
    """The flags of `evallab experiment run`, under the same names."""

    jobs: int | None = None
    max_trials: int | None = None
    budget: float | None = None
    rehearse: bool = False
    scheduler: str | None = None


@dataclass(frozen=True)
class ExperimentRun:
    batch: Batch
    obstacle: str | None = None
    """What has changed, or why else it cannot go on as it is."""
    why_unfair: str | None = None


def forecast_round(
    lab: Lab,
    catalog: Catalog,
    plan: Experiment,
    earlier: Sequence[StoredTrial],
    scheduler: str | None,
    progress: Progress,
) -> tuple[Expected, str]:
    """Checks that both sides can run, and returns what a round should take and how that is known.

    A side with no figures of its own is taken to be like the other.
    """
    with _opened(lab, catalog, plan, ExperimentOptions(scheduler=scheduler), progress) as (
        _,
        sides,
    ):
        ours, theirs = (forecast_of(side.targets, earlier, catalog) for side in sides.values())
    totals = [each.total(dict.fromkeys(plan.tasks, 1)) for each in (ours, theirs)]
    known = [[value for value in pair if value is not None] for pair in zip(*totals, strict=True)]
    whole = Expected(*(2 * fmean(values) if values else None for values in known))
    if totals[1] == (None, None) != totals[0]:
        return whole, f"{ours.basis} {plan.treatment} is taken to be alike."
    if ours.basis == theirs.basis:
        return whole, ours.basis
    return whole, f"{plan.control}: {ours.basis}\n{plan.treatment}: {theirs.basis}"


def run_experiment(
    lab: Lab,
    catalog: Catalog,
    ledger: Ledger,
    options: ExperimentOptions,
    outlook: Callable[[Ledger], Outlook],
    progress: Progress,
) -> ExperimentRun:
    """Runs the trials that the experiment still needs, until `outlook` says that none are."""
    plan = ledger.plan
    if gone := [task for task in plan.tasks if task not in catalog.bundles]:
        raise BadInput(f"{ledger.file} names {gone[0]}, which is no task of this lab.")
    if isnan(options.budget or 0):
        raise BadInput("--budget takes a number.")
    with _opened(lab, catalog, plan, options, progress) as (executor, sides):
        whole, flags = ExperimentPlan(executor, ledger, sides, outlook), _flags(plan, options)
        policies = (target.bundle.suite.run for target in whole.targets)
        budget = plan.budget if options.budget is None else options.budget
        limits = replace(limits_of(flags, policies, executor.usual_jobs), budget=budget)
        if not options.rehearse:
            batch = run_batch(executor, whole, limits)
            return ExperimentRun(batch, whole.obstacle, why_unfair(batch, flags, whole))
        if unable := [t.agent.harness.name for t in whole.targets if not t.can_rehearse]:
            raise BadInput(f"{unable[0]} cannot talk to the scripted model, so cannot rehearse.")
        return ExperimentRun(rehearse_batch(executor, whole, limits.jobs))


@contextmanager
def _opened(
    lab: Lab, catalog: Catalog, plan: Experiment, options: ExperimentOptions, progress: Progress
) -> Iterator[tuple[Executor, dict[Side, TrialPlan]]]:
    """Finds where the trials run, and makes each side the plan of one round."""
    harnesses = {side: ConfiguredHarness.named(lab, plan.harness(side)) for side in SIDES}
    if manual := [harness.name for harness in harnesses.values() if harness.is_manual]:
        raise BadInput(f"An experiment starts its trials itself, and {manual[0]} is manual.")
    bundles, flags = [catalog.bundles[task] for task in plan.tasks], _flags(plan, options)
    policies = {bundle.id: bundle.suite.run for bundle in bundles}
    with (
        RunContext(lab, catalog, progress) as context,
        open_executor(context, options.scheduler, harnesses["control"], bundles) as executor,
    ):
        executor.split_runnable(bundles, plan.tasks)  # Raises unless all can run.
        targets = {
            s: targets_of(executor, h, bundles, policies, flags) for s, h in harnesses.items()
        }
        yield executor, {side: TrialPlan(own, adding=True) for side, own in targets.items()}


def _flags(plan: Experiment, options: ExperimentOptions) -> RunOptions:
    return RunOptions(plan.tasks, plan.control, add=1, **vars(options))


@dataclass(frozen=True)
class _SlotTrial:
    slot: Slot
    mark: ExperimentSlot
    target: Target

    @property
    def bundle(self) -> Bundle:
        return self.target.bundle

    def run(self, executor: Executor, task: VerifiedTask) -> StoredTrial:
        return executor.run_trial(task, AgentActor(self.target.agent, self.mark))


class ExperimentPlan(Plan[_SlotTrial]):
    """Hands out an experiment's empty slots, but none beyond a look that is still to be taken.

    An unfair trial leaves its slot empty, so no look is taken until both sides have filled theirs.
    """

    def __init__(
        self,
        executor: Executor,
        ledger: Ledger,
        sides: dict[Side, TrialPlan],
        outlook: Callable[[Ledger], Outlook],
    ) -> None:
        super().__init__([target for plan in sides.values() for target in plan.targets], False)
        self._executor, self._ledger, self._sides = executor, ledger, sides
        self._outlook_of = outlook
        self._open_pairs = 0
        self._taken: set[Slot] = set()
        self._left: Counter[Target] = Counter()

    @property
    def lock_names(self) -> list[str]:
        return [f"experiment {self._ledger.name}"]

    @property
    def resumable(self) -> list[Bundle]:
        return self._sides["control"].resumable

    def rehearse(
        self, executor: Executor, tasks: VerifiedTasks, targets: Sequence[Target], jobs: int
    ) -> list[StoredTrial]:
        trials = []
        for plan in self._sides.values():
            if own := [target for target in targets if target in plan.targets]:
                trials += plan.rehearse(executor, tasks, own, jobs)
        return trials

    def pooled_with(self, new: Sequence[StoredTrial]) -> list[StoredTrial]:
        lab = self._executor.context.lab
        return [*open_ledger(lab, self._ledger.name, load_runs(lab).trials).trials]

    def count(self, earlier: Sequence[StoredTrial]) -> list[str]:
        ledger = open_ledger(self._executor.context.lab, self._ledger.name, earlier)
        if ledger.plan.terms != self._ledger.plan.terms:
            raise CannotRun(f"{ledger.file} has just been edited. Run the command again.")
        self._take_stock(ledger)
        if not self._open_pairs:
            return []
        now = {key: value for target in self.targets for key, value in _conditions(target).items()}
        self._stop_at(changes_between(ledger.conditions, now))
        if self.obstacle:
            raise CannotRun(self.obstacle)
        for plan in self._sides.values():
            plan.count(earlier)
        return []

    def spent(self, new: Sequence[StoredTrial]) -> float | None:
        """Counts earlier commands' trials too. One of unknown cost counts as the dearest."""
        every = {trial.id: trial for trial in [*self._ledger.trials, *new]}.values()
        known = [cost for trial in every if (cost := trial.result.usage.cost_usd) is not None]
        unknown = [t for t in every if t.result.usage.cost_usd is None and t.outcome != "error"]
        # A time-out may lose a trial's usage. One that finished shows that there is never any.
        priced = {t.result.harness for t in every if t.result.usage.cost_usd is not None}
        if any(t.result.ending != "timed_out" and t.result.harness not in priced for t in unknown):
            return None
        if not known and len(unknown) > len(SIDES):
            return None
        return sum(known) + len(unknown) * max(known, default=0)

    def wanted(self, target: Target) -> int:
        return self._left[target] if self._open_pairs else 0

    @property
    def due(self) -> list[Target]:
        return [target for target in self.targets if self.wanted(target)]

    @property
    def to_rehearse(self) -> list[Target]:
        return [target for plan in self._sides.values() for target in plan.to_rehearse]

    @property
    def starts_alone(self) -> bool:
        return any(plan.starts_alone for plan in self._sides.values())

    def take(self) -> _SlotTrial | None:
        slot = next(filter(self._is_free, self._ledger.slots[: 2 * self._open_pairs]), None)
        if slot is None:
            return None
        target = self._targets[slot.side, slot.task]
        self._stop_at(self._changes_on_disk(target))
        if self.obstacle:
            return None
        self._taken.add(slot)
        self._left[target] -= 1
        return _SlotTrial(slot, self._ledger.mark(slot), target)

    def give_back(self, planned: _SlotTrial) -> None:
        self._taken.remove(planned.slot)
        self._left[planned.target] += 1

    def finish(self, planned: _SlotTrial, trial: StoredTrial) -> None:
        self._stop_at(changes_between(self._ledger.conditions, conditions_of(trial)))
        self._take_stock(self._ledger.with_trial(trial))

    @cached_property
    def _targets(self) -> dict[tuple[Side, str], Target]:
        return {(side, t.bundle.id): t for side, plan in self._sides.items() for t in plan.targets}

    def _is_free(self, slot: Slot) -> bool:
        return slot not in self._taken and slot not in self._ledger.filled

    def _take_stock(self, ledger: Ledger) -> None:
        outlook = self._outlook_of(ledger)
        self._ledger, self._open_pairs = ledger, outlook.open_pairs
        self.obstacle = self.obstacle or outlook.obstacle
        free = filter(self._is_free, ledger.slots)
        self._left = Counter(self._targets[slot.side, slot.task] for slot in free)

    def _changes_on_disk(self, target: Target) -> list[str]:
        """Reads a target's task, settings and CLI again, as any may be edited or updated by now."""
        lab, task = Lab(self._executor.context.lab.root), target.bundle.id
        if (bundle := load_catalog(lab).bundles.get(task)) is None:
            return [f"the task {task} is gone or invalid"]
        name = target.agent.harness.name
        self._executor.context.forget_agents()
        try:
            agent = self._executor.find_agent(ConfiguredHarness.named(lab, name), bundle)
        except LabError as error:
            return [f"{name} can no longer be run ({str(error).rstrip('.')})"]
        now = Target(bundle, replace(agent, timeout=bundle.suite.run.timeout), target.trials)
        return changes_between(_conditions(target), _conditions(now))

    def _stop_at(self, changes: Sequence[str]) -> None:
        if changes and not self.obstacle:
            said = "; ".join(changes[:5]) + ("; and more" if changes[5:] else "")
            self.obstacle = f"Stopped: since the experiment began, {said}.\n{_AFTER_A_CHANGE}"


def _conditions(target: Target) -> KnownConditions:
    bundle, harness = target.bundle, target.agent.harness
    fingerprints = (bundle.task_fingerprint, bundle.grader_fingerprint, target.configuration)
    return named_conditions(
        bundle.id, harness.name, bundle.task.container, fingerprints, harness.version
    )
