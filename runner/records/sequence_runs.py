"""Gathers steps into the passes through a sequence that they belong to."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from runner.records.bundles import Catalog
from runner.records.stored import StoredTrial
from runner.records.trial import Kind, SequenceStep

RunStanding = Literal["fair", "unfinished", "excluded", "stale"]


@dataclass(frozen=True, eq=False)
class SequenceRun:
    """One agent's pass through one sequence."""

    trials: tuple[StoredTrial, ...]
    """Its trials, oldest first, with those that could not be judged."""

    @cached_property
    def about(self) -> SequenceStep:
        return step_of(self.trials[0])

    @cached_property
    def steps(self) -> list[StoredTrial]:
        """The first judged trial at each position, as far as there is no gap."""
        judged = {step_of(t).position: t for t in reversed(self.trials) if t.outcome != "error"}
        steps: list[StoredTrial] = []
        while trial := judged.get(len(steps) + 1):
            steps.append(trial)
        return steps

    @cached_property
    def model(self) -> str | None:
        """The models that answered, joined by "+": a pass that changed model pools with neither."""
        models = [trial.result.model for trial in self.steps if trial.result.model]
        return "+".join(dict.fromkeys(models)) or None

    def standing(self, catalog: Catalog) -> RunStanding:
        """Says whether the pass counts. Steps build on each other, so one that can't spoils all."""
        suite = catalog.suites.get(self.about.suite)
        if any(trial.excluded for trial in self.steps):
            return "excluded"
        if not (suite and suite.sequence and suite.sequence.fingerprint == self.about.fingerprint):
            return "stale"
        if any(trial.is_stale(catalog.bundles.get(trial.result.task)) for trial in self.steps):
            return "stale"
        return "fair" if len(self.steps) == len(self.about.order) else "unfinished"


def step_of(trial: StoredTrial) -> SequenceStep:
    step = trial.result.step
    assert step, f"{trial.id} is no step of a sequence"
    return step


def sequence_runs(trials: Iterable[StoredTrial], kind: Kind = "step") -> list[SequenceRun]:
    """Groups the steps among these trials by the pass that they belong to."""
    found = defaultdict(list)
    for trial in trials:
        if trial.result.kind == kind and (step := trial.result.step):
            found[step.run].append(trial)
    return [SequenceRun(tuple(each)) for each in found.values()]
