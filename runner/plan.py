"""Which trials are still wanted. It follows from the records alone, so any run can resume."""

import heapq
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from runner.agent import Agent, configuration_fingerprint
from runner.records.bundles import Bundle
from runner.records.errors import BadInput
from runner.records.stored import StoredTrial
from runner.records.trial import LOCAL, Trial

# ~ Splits the wanted trials among machines that cannot see each other's records.
MAX_SHARDS = 10_000


@dataclass(frozen=True)
class Shard:
    number: int
    """From 1."""
    of: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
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
        """How many of a task's missing trials are ours. `held` counts the fair ones by shard.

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


# ~ Which trials are still wanted. It follows from the records alone, so any run can resume.
@dataclass(frozen=True, eq=False)
class Assignment:
    """One task for one agent."""

    bundle: Bundle
    agent: Agent
    trials: int
    shard: Shard | None = None
    position: int = 0
    """Among all the lab's tasks, so that a shard's share does not depend on what is selected."""

    @cached_property
    def configuration(self) -> str:
        return configuration_fingerprint(self.agent.harness.configuration(self.agent.timeout))

    def same_setup(self, trial: StoredTrial) -> bool:
        """Whatever the task."""
        result = trial.result
        return (result.origin, result.harness, result.fingerprints.configuration) == (
            LOCAL,
            self.agent.harness.name,
            self.configuration,
        )


class Plan:
    def __init__(
        self, assignments: Sequence[Assignment], earlier: Iterable[StoredTrial], adding: bool
    ) -> None:
        """With `adding`, earlier trials do not count towards the assignments."""
        self.assignments, self._adding = assignments, adding
        self._by_task = {assignment.bundle.id: assignment for assignment in assignments}
        self._earlier: dict[str, list[Trial]] = {task: [] for task in self._by_task}
        """The fair ones."""
        self._taken: Counter[str] = Counter()
        self._latest: StoredTrial | None = None
        self._rehearsed: set[str] = set()
        for trial in earlier:
            self._read(trial)
        self.model: str | None = self._latest.result.model if self._latest else None
        self._count()
        self.must_learn_model = bool(self._latest) and self._cli_has_changed()
        # If each shard ran a trial only to learn the model, together they would overshoot.
        idle_shard = any(a.shard for a in assignments) and not any(self._due.values())
        self.leaves_model_unchecked = self.must_learn_model and idle_shard
        self.must_learn_model &= not idle_shard

    def is_new(self, assignment: Assignment) -> bool:
        """No fair trial has shown that this task, grader and configuration work together."""
        return not self._earlier[assignment.bundle.id]

    def needs_rehearsal(self, assignment: Assignment) -> bool:
        return self.is_new(assignment) and assignment.bundle.id not in self._rehearsed

    def held(self, assignment: Assignment) -> int:
        """Fair trials that count towards it."""
        return self._held[assignment.bundle.id]

    def wanted(self, assignment: Assignment) -> int:
        return max(0, self._due[assignment.bundle.id] - self._taken[assignment.bundle.id])

    @property
    def total_wanted(self) -> int:
        return max(sum(map(self.wanted, self.assignments)), self.must_learn_model)

    def take(self) -> Assignment | None:
        """Round-robin, so that a batch that stops early has covered its tasks evenly."""
        open_ones = [assignment for assignment in self.assignments if self.wanted(assignment)]
        candidates = open_ones or (self.assignments if self.must_learn_model else [])
        chosen = min(candidates, key=self._turn, default=None)
        if chosen:
            self._taken[chosen.bundle.id] += 1
        return chosen

    def give_back(self, assignment: Assignment) -> None:
        self._taken[assignment.bundle.id] -= 1

    def learn(self, trial: StoredTrial) -> None:
        """From a fair trial of this batch."""
        self.must_learn_model = False
        if trial.result.model not in (None, self.model):
            self.model = trial.result.model
            self._count()

    def _count(self) -> None:
        """A trial that never learnt its model counts for any."""
        self._held: dict[str, int] = {}
        self._due: dict[str, int] = {}
        for task, assignment in self._by_task.items():
            earlier = [] if self._adding else self._earlier[task]
            held = Counter(t.shard for t in earlier if t.model in (self.model, None))
            self._held[task], shard = held.total(), assignment.shard
            if shard:
                self._due[task] = shard.share(assignment.trials, held, assignment.position)
            else:
                self._due[task] = max(0, assignment.trials - held.total())

    def _turn(self, assignment: Assignment) -> tuple[int, bool]:
        count = self.held(assignment) + self._taken[assignment.bundle.id]
        return count, not self.is_new(assignment)

    def _read(self, trial: StoredTrial) -> None:
        result = trial.result
        assignment = self._by_task.get(result.task) or self.assignments[0]
        if not assignment.same_setup(trial):
            return
        if result.kind == "agent" and result.model and trial.outcome != "error":
            self._latest = trial
        if assignment.bundle.id != result.task:
            return
        if trial.standing(assignment.bundle) == "fair":
            self._earlier[result.task].append(result)
        elif result.kind == "rehearsal" and not trial.is_stale(assignment.bundle):
            (self._rehearsed.add if trial.outcome == "passed" else self._rehearsed.discard)(
                result.task
            )

    def _cli_has_changed(self) -> bool:
        harnesses = [assignment.agent.harness for assignment in self.assignments]
        was = self._latest.result.harness_version if self._latest else None
        return harnesses[0].settings.model is None and all(c.version != was for c in harnesses)
