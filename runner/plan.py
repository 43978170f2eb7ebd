"""Which trials are still wanted. It follows from the records alone, so any run can resume."""

import heapq
import re
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, Protocol, TypeVar

from runner.actors import AgentActor, RehearsalActor
from runner.agent import Agent
from runner.configuration import ConfiguredHarness, configuration_fingerprint
from runner.context import RunContext
from runner.harnesses.protocol import Rehearsable
from runner.process import run_in_parallel
from runner.records.bundles import Bundle
from runner.records.errors import BadInput, CannotRun, Problem
from runner.records.lab import Lab
from runner.records.store import load_runs, why_not_passed
from runner.records.stored import REPORT, StoredTrial
from runner.records.text import counted
from runner.records.trial import LOCAL, Trial
from runner.trial import Executor, VerifiedTask

MAX_SHARDS = 10_000

VerifiedTasks = Mapping[str, VerifiedTask]


class PlannedTrial(Protocol):
    """One trial that a plan wants. A job's thread runs it."""

    @property
    def bundle(self) -> Bundle: ...

    def run(self, executor: Executor, task: VerifiedTask) -> StoredTrial: ...


Planned = TypeVar("Planned", bound=PlannedTrial)


@dataclass(frozen=True, eq=False)
class Target:
    """How many trials of one task are wanted of one agent."""

    bundle: Bundle
    agent: Agent
    trials: int

    @property
    def can_rehearse(self) -> bool:
        return isinstance(self.agent.harness.adapter, Rehearsable)

    @cached_property
    def configuration(self) -> str:
        return configuration_fingerprint(self.agent.configuration)

    def has_same_agent(self, trial: StoredTrial) -> bool:
        """Says whether a trial of any task was run here with this harness and configuration."""
        result = trial.result
        theirs = (result.origin, result.harness, result.fingerprints.configuration)
        return theirs == (LOCAL, self.agent.harness.name, self.configuration)

    def run(self, executor: Executor, task: VerifiedTask) -> StoredTrial:
        return executor.run_trial(task, AgentActor(self.agent))


class Plan(ABC, Generic[Planned]):
    """What the batch loop asks of whatever it runs. Call `count` before the methods below it."""

    def __init__(self, targets: Sequence[Target], adding: bool) -> None:
        """With `adding`, earlier trials do not count towards the targets."""
        self.targets, self.adding = targets, adding
        self.obstacle: str | None = None
        """Why it hands out no more trials, though some are wanted."""

    @property
    def harness(self) -> ConfiguredHarness:
        return self.targets[0].agent.harness

    @property
    def harnesses(self) -> list[ConfiguredHarness]:
        return [*{t.agent.harness.name: t.agent.harness for t in reversed(self.targets)}.values()]

    @property
    @abstractmethod
    def lock_names(self) -> list[str]:
        """Names what it fills up. A second command with one of these names waits for the first."""

    @property
    def resumable(self) -> list[Bundle]:
        """Lists the tasks whose interrupted attempts are graded before anything is counted."""
        return []

    def opened(self, context: RunContext) -> AbstractContextManager[None]:
        """Holds whatever its trials need while they run."""
        return nullcontext()

    @abstractmethod
    def rehearse(
        self, executor: Executor, tasks: VerifiedTasks, targets: Sequence[Target], jobs: int
    ) -> list[StoredTrial]:
        """Rehearses the targets, and raises CannotRun unless all goes well."""

    @abstractmethod
    def pooled_with(self, new: Sequence[StoredTrial]) -> list[StoredTrial]:
        """Reads the lab's trials that pool with a batch's new ones, those included."""

    @abstractmethod
    def count(self, earlier: Sequence[StoredTrial]) -> list[str]:
        """Works out from the lab's trials what is still wanted, and returns notes for the user."""

    def spent(self, new: Sequence[StoredTrial]) -> float | None:
        """Returns the dollars that count against a budget after these trials, if that is known."""
        if any(t.result.usage.cost_usd is None and t.outcome != "error" for t in new):
            return None
        return sum(trial.result.usage.cost_usd or 0 for trial in new)

    def held(self, target: Target) -> int:
        """Returns how many earlier fair trials count towards the target."""
        return 0

    @property
    def run_counts(self) -> dict[str, int]:
        """Counts its runs of several trials by their state, if it has any."""
        return {}

    @abstractmethod
    def wanted(self, target: Target) -> int:
        """Returns how many trials of the target's task are still to be started."""

    @property
    def total_wanted(self) -> int:
        return sum(map(self.wanted, self.targets))

    @property
    @abstractmethod
    def due(self) -> list[Target]:
        """Lists the targets whose tasks must be verified before the batch starts."""

    @property
    @abstractmethod
    def to_rehearse(self) -> list[Target]:
        """Lists the targets that no trial or rehearsal has yet shown to work."""

    @property
    @abstractmethod
    def starts_alone(self) -> bool:
        """Says whether one trial must end fairly before several run at once."""

    @abstractmethod
    def take(self) -> Planned | None:
        """Hands out the next trial, or None if none can start before another has ended."""

    @abstractmethod
    def give_back(self, planned: Planned) -> None:
        """Takes back a trial that was unfair, to hand it out again."""

    @abstractmethod
    def finish(self, planned: Planned, trial: StoredTrial) -> None:
        """Takes note of a trial that ended fairly."""


class TrialPlan(Plan[Target]):
    """The ordinary plan: a number of independent trials of each task."""

    def __init__(
        self,
        targets: Sequence[Target],
        adding: bool,
        shard: "Shard | None" = None,
        all_tasks: Sequence[str] = (),
        gated_batch: str | None = None,
    ) -> None:
        """A shard's share goes by a task's place in `all_tasks`, whatever else is selected.

        `gated_batch` is the batch's id if `--fail-under` will judge it. Earlier trials then count
        only if they are known to be of the installed version.
        """
        super().__init__(targets, adding)
        self._gated_batch, self._other_versions = gated_batch, 0
        self._shard, self._positions = shard, {task: at for at, task in enumerate(all_tasks)}
        self.model: str | None = None
        """The model that answered last. Trials of another do not count."""
        self.must_learn_model = False
        """The CLI has changed, so a trial must show whether its default model has too."""
        self._fair: dict[str, list[Trial]] = defaultdict(list)
        self._rehearsed: dict[str, bool] = {}
        self._held: Counter[str] = Counter()
        self._missing: Counter[str] = Counter()
        self._taken: Counter[str] = Counter()

    @property
    def lock_names(self) -> list[str]:
        names = [f"{self.harness.name} {t.configuration} {t.bundle.id}" for t in self.targets]
        return [] if self.adding else names

    @property
    def resumable(self) -> list[Bundle]:
        return [target.bundle for target in self.targets]

    def rehearse(
        self, executor: Executor, tasks: VerifiedTasks, targets: Sequence[Target], jobs: int
    ) -> list[StoredTrial]:
        def rehearse_one(target: Target) -> StoredTrial:
            return executor.run_and_report(tasks[target.bundle.id], RehearsalActor(target.agent))

        executor.context.progress.stage("rehearse", len(targets))
        trials = [rehearse_one(targets[0])]
        if trials[0].outcome == "passed":
            trials += run_in_parallel(jobs, rehearse_one, targets[1:])
        if failed := [trial for trial in trials if trial.outcome != "passed"]:
            raise rehearsal_failed(executor.context.lab, failed, "trial")
        return trials

    def pooled_with(self, new: Sequence[StoredTrial]) -> list[StoredTrial]:
        by_task = {target.bundle.id: target for target in self.targets}
        stored = load_runs(self.harness.lab, by_task).trials
        own = [trial for trial in stored if by_task[trial.result.task].has_same_agent(trial)]
        latest = next(filter(_names_its_model, reversed(own)), None)
        models = {
            None,
            self.model,
            *(t.result.answering_model for t in [*new, *filter(None, [latest])]),
        }
        return [trial for trial in own if trial.result.answering_model in models]

    def judged(self, pooled: Sequence[StoredTrial]) -> list[StoredTrial]:
        """Returns those of the pooled trials that `--fail-under` judges."""
        by_task = {target.bundle.id: target for target in self.targets}
        return [
            trial
            for trial in pooled
            if self._is_of_its_version(by_task[trial.result.task], trial.result)
            and (
                trial.result.answering_model in (None, self.model)
                or trial.result.batch == self._gated_batch
            )
        ]

    def count(self, earlier: Sequence[StoredTrial]) -> list[str]:
        latest = self._read(earlier)
        self.model = latest.model if latest else None
        self._count_missing()
        if self._gated_batch:
            # What counts is of the installed version, so it has shown that version's model.
            return [self._version_note()] if self._other_versions else []
        if latest is None or self.harness.settings.model is not None:
            return []
        if any(target.agent.harness.version == latest.harness_version for target in self.targets):
            return []
        # If each shard ran a trial only to learn the model, together they would overshoot.
        if self._shard and not self._missing.total():
            return [
                "The CLI's version has changed, and this shard has no trial that would show "
                "whether its default model has too. Name one with --model, or run without --shard."
            ]
        self.must_learn_model = True
        return []

    def held(self, target: Target) -> int:
        return self._held[target.bundle.id]

    def wanted(self, target: Target) -> int:
        return max(0, self._missing[target.bundle.id] - self._taken[target.bundle.id])

    @property
    def total_wanted(self) -> int:
        return max(super().total_wanted, 1 if self.must_learn_model else 0)

    @property
    def due(self) -> list[Target]:
        return [target for target in self.targets if self.wanted(target) or self.must_learn_model]

    @property
    def to_rehearse(self) -> list[Target]:
        new = (target for target in self.due if self._is_new(target) and target.bundle.reference)
        return [target for target in new if not self._rehearsed.get(target.bundle.id)]

    @property
    def starts_alone(self) -> bool:
        return self.must_learn_model or any(map(self._is_new, self.due))

    def take(self) -> Target | None:
        """Goes round the tasks, so that a batch that stops early has covered them evenly."""

        def turn(target: Target) -> tuple[int, bool]:
            return self.held(target) + self._taken[target.bundle.id], not self._is_new(target)

        candidates = [target for target in self.targets if self.wanted(target)] or self.due
        chosen = min(candidates, key=turn, default=None)
        if chosen:
            self._taken[chosen.bundle.id] += 1
        return chosen

    def give_back(self, planned: Target) -> None:
        self._taken[planned.bundle.id] -= 1

    def finish(self, planned: Target, trial: StoredTrial) -> None:
        self.must_learn_model = False
        if trial.result.answering_model not in (None, self.model):
            self.model = trial.result.answering_model
            self._count_missing()

    def _read(self, earlier: Sequence[StoredTrial]) -> Trial | None:
        """Gathers this agent's fair trials and rehearsals, and returns the last to name a model."""
        by_task, latest = {target.bundle.id: target for target in self.targets}, None
        for trial in earlier:
            result, target = trial.result, by_task.get(trial.result.task)
            if not (target or self.targets[0]).has_same_agent(trial):
                continue
            is_fair = target is not None and trial.standing(target.bundle) == "fair"
            if not self._is_of_its_version(target or self.targets[0], result):
                self._other_versions += is_fair
                continue
            if _names_its_model(trial):
                latest = result
            if is_fair:
                self._fair[result.task].append(result)
            elif target and result.kind == "rehearsal" and not trial.is_stale(target.bundle):
                self._rehearsed[result.task] = trial.outcome == "passed"
        return latest

    def _is_of_its_version(self, target: Target, trial: Trial) -> bool:
        """Says whether a trial's version lets it count. Without a gate, any does."""
        if self._gated_batch in (None, trial.batch):
            return True
        installed = target.agent.harness.version
        return installed is not None and trial.harness_version == installed

    def _version_note(self) -> str:
        name, aside = self.harness.name, counted(self._other_versions, "earlier trial")
        if all(target.agent.harness.version for target in self.targets):
            return f"--fail-under sets aside {aside} of other versions of {name}."
        note = f"The version of {name} is unknown, so --fail-under sets aside {aside}."
        if self.harness.settings.command:
            note += ' To have one version\'s trials count again, give it a "version_command".'
        return note

    def _count_missing(self) -> None:
        for target in self.targets:
            task = target.bundle.id
            earlier = [] if self.adding else self._fair[task]
            # A trial that never learnt its model counts for any.
            held = Counter(
                trial.shard for trial in earlier if trial.answering_model in (self.model, None)
            )
            self._held[task] = held.total()
            if self._shard:
                self._missing[task] = self._shard.share(target.trials, held, self._positions[task])
            else:
                self._missing[task] = max(0, target.trials - held.total())

    def _is_new(self, target: Target) -> bool:
        """Says that no fair trial has shown this task, grader and agent to work together."""
        return not self._fair[target.bundle.id]


@dataclass(frozen=True)
class Shard:
    """One of several machines that split the wanted trials, and cannot see each other's."""

    number: int
    """From 1."""
    of: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        """Reads the value of `--shard`, such as `2/4`."""
        found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
        if not found or not 1 <= int(found[1]) <= int(found[2]) <= MAX_SHARDS:
            raise BadInput(
                f"--shard must be I/N, as in 2/4, with I from 1 to N and N at most {MAX_SHARDS:,}, "
                f'not "{text}".'
            )
        return cls(int(found[1]), int(found[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"

    def share(self, target: int, held: Mapping[str | None, int], position: int) -> int:
        """Returns how many of a task's missing trials are ours. `held` counts fair ones by shard.

        They are dealt one at a time to the shard that has run fewest. A trial that a shard then
        runs only takes a place that was dealt to it, so every shard arrives at the same deal,
        whichever of the others' trials it has seen. Ties rotate with the task's `position`.
        """
        ran = [held.get(f"{number}/{self.of}", 0) for number in range(1, self.of + 1)]
        missing = target - sum(held.values())
        first = position * (missing + sum(ran))
        queue = [(count, (index - first) % self.of, index) for index, count in enumerate(ran)]
        heapq.heapify(queue)
        dealt: Counter[int] = Counter()
        for _ in range(missing):
            count, turn, index = queue[0]
            heapq.heapreplace(queue, (count + 1, turn, index))
            dealt[index] += 1
        return dealt[self.number - 1]


def _names_its_model(trial: StoredTrial) -> bool:
    return (
        trial.result.kind == "agent"
        and bool(trial.result.answering_model)
        and trial.outcome != "error"
    )


def rehearsal_failed(lab: Lab, failed: Sequence[StoredTrial], paid: str) -> CannotRun:
    """Makes the error that says why a paid "trial" or "sequence" is not started."""
    problems = [
        Problem(
            lab.relative(trial.folder / REPORT),
            "\n".join([f"{why_not_passed(trial.result)}.", *trial.result.errors]),
        )
        for trial in failed
    ]
    return CannotRun(f"The rehearsal failed, so a paid {paid} would be unfair.", problems)
