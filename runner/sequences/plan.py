"""Which steps of a sequence are still wanted. It follows from the records and saved memories."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from zipfile import is_zipfile

from runner.context import RunContext
from runner.plan import Plan, Target, VerifiedTasks, rehearsal_failed
from runner.records.bundles import Catalog
from runner.records.sequence_runs import SequenceRun, sequence_runs
from runner.records.store import load_runs
from runner.records.stored import StoredTrial
from runner.records.text import counted
from runner.records.trial import Kind, new_id
from runner.sequences.step import PlannedStep, SequenceSetup, saved_memory
from runner.sequences.team import open_team_history
from runner.trial import Executor

_OpenRun = tuple[str, tuple[StoredTrial, ...]]
"""The id of an unfinished run through the sequence, and its steps so far."""


class SequencePlan(Plan[PlannedStep]):
    """Hands out one step of each run at a time, so that limits and retries apply to steps."""

    def __init__(
        self, setup: SequenceSetup, targets: Sequence[Target], catalog: Catalog, adding: bool
    ) -> None:
        """There is a target for each task, in order. Its `trials` counts whole runs."""
        super().__init__(targets, adding)
        self.setup, self._catalog = setup, catalog
        self._complete = 0
        """How many earlier runs reached the end."""
        self._waiting: list[_OpenRun] = []
        """The runs that are still wanted, and have no step under way."""
        self._has_fair_step = self._rehearsed = False

    @property
    def lock_names(self) -> list[str]:
        agent = f"{self.harness.name} {self.targets[0].configuration}"
        return [f"{agent} sequence {self.setup.suite} {self.setup.memory}"]

    @contextmanager
    def opened(self, context: RunContext) -> Iterator[None]:
        bundles = [target.bundle for target in self.targets]
        with open_team_history(context, self.setup.suite, self.setup.keys.team, bundles) as team:
            self.setup = replace(self.setup, team=team)
            yield

    def rehearse(
        self, executor: Executor, tasks: VerifiedTasks, targets: Sequence[Target], jobs: int
    ) -> list[StoredTrial]:
        context, run_id = executor.context, new_id()
        steps: list[StoredTrial] = []
        context.progress.stage("rehearse", len(targets))
        for target in targets:
            context.progress.started(target.bundle.id)
            step = PlannedStep(self.setup, run_id, tuple(steps), target.bundle, target.agent, True)
            trial = step.run(executor, tasks[target.bundle.id])
            context.progress.finished(trial)
            context.report_delivery(trial)
            if not _rehearsed_well(trial):
                raise rehearsal_failed(context.lab, [trial], "sequence")
            steps.append(trial)
        return steps

    def pooled_with(self, new: Sequence[StoredTrial]) -> list[StoredTrial]:
        own = filter(self.targets[0].has_same_agent, load_runs(self.harness.lab).checked())
        return [t for t in own if t.result.step and t.result.step.suite == self.setup.suite]

    def count(self, earlier: Sequence[StoredTrial]) -> list[str]:
        self._rehearsed = any(map(self._is_whole_rehearsal, self._own_runs(earlier, "rehearsal")))
        runs = self._own_runs(earlier, "step")
        self._has_fair_step = any(run.steps for run in runs)
        model = next((run.steps[-1].result.model for run in reversed(runs) if run.steps), None)
        runs = [r for r in runs if r.about.memory == self.setup.memory and r.model in (model, None)]
        unfinished = [run for run in runs if run.standing(self._catalog) == "unfinished"]
        self._complete = len(runs) - len(unfinished)

        resumable = sorted(filter(self._can_resume, unfinished), key=lambda run: -len(run.steps))
        missing = max(0, self.targets[0].trials - (0 if self.adding else self._complete))
        self._waiting = [(run.about.run, tuple(run.steps)) for run in resumable[:missing]]
        self._waiting += [(new_id(), ()) for _ in range(missing - len(self._waiting))]
        if not missing or len(resumable) == len(unfinished):
            return []
        lost = counted(len(unfinished) - len(resumable), "unfinished sequence")
        return [f"{lost} cannot be resumed: the memory is not in .evallab/memory."]

    @property
    def run_counts(self) -> dict[str, int]:
        resumed = sum(1 for _, steps in self._waiting if steps)
        return {"complete": self._complete, "resumed": resumed}

    def wanted(self, target: Target) -> int:
        index = self.targets.index(target)
        return sum(1 for _, steps in self._waiting if len(steps) <= index)

    @property
    def due(self) -> list[Target]:
        return list(self.targets) if self._waiting else []

    @property
    def to_rehearse(self) -> list[Target]:
        possible = all(target.bundle.reference for target in self.targets)
        return self.due if possible and not self._rehearsed else []

    @property
    def starts_alone(self) -> bool:
        return not self._has_fair_step

    def take(self) -> PlannedStep | None:
        """Goes on with the furthest run, so that a batch that stops early leaves whole ones."""
        if not self._waiting:
            return None
        run_id, steps = max(self._waiting, key=lambda run: len(run[1]))
        self._waiting.remove((run_id, steps))
        target = self.targets[len(steps)]
        return PlannedStep(self.setup, run_id, steps, target.bundle, target.agent)

    def give_back(self, planned: PlannedStep) -> None:
        self._waiting.append((planned.run_id, planned.earlier))

    def finish(self, planned: PlannedStep, trial: StoredTrial) -> None:
        if planned.position < len(self.targets):
            self._waiting.append((planned.run_id, (*planned.earlier, trial)))

    def _own_runs(self, trials: Sequence[StoredTrial], kind: Kind) -> list[SequenceRun]:
        """Lists this agent's runs through this sequence that are neither stale nor excluded."""
        return [
            run
            for run in sequence_runs(trials, kind)
            if run.about.suite == self.setup.suite
            and self.targets[0].has_same_agent(run.trials[0])
            and run.standing(self._catalog) in ("fair", "unfinished")
        ]

    def _can_resume(self, run: SequenceRun) -> bool:
        if not (run.about.memory and run.steps):
            return True
        return is_zipfile(saved_memory(self.harness.lab, run.about.run, run.steps[-1].id))

    def _is_whole_rehearsal(self, run: SequenceRun) -> bool:
        return run.standing(self._catalog) == "fair" and all(map(_rehearsed_well, run.steps))


def _rehearsed_well(trial: StoredTrial) -> bool:
    """Says whether it passed, or could not because the reference conflicts with the team's work."""
    rounds = trial.result.step.rounds if trial.result.step else []
    unproven = any(each.branch and not each.branch.proven for each in rounds)
    return trial.outcome == "passed" or (trial.outcome == "failed" and unproven)
