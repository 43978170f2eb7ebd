"""`run --sequence`, step by step: verify, rehearse, one step alone, then the rest."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from runner.batch import (
    Batch,
    Limits,
    Scheduler,
    our_turn,
    preflight,
    require_login,
    require_references,
)
from runner.context import Progress
from runner.harnesses.protocol import Rehearsable
from runner.plan import Assignment, Plan
from runner.process import job_threads
from runner.records.bundles import Catalog
from runner.records.errors import CannotRun, Problem
from runner.records.sequence_runs import SequenceRun, sequence_runs
from runner.records.store import load_runs, why_not_passed
from runner.records.stored import REPORT, StoredTrial
from runner.records.text import counted
from runner.records.trial import Kind, new_id
from runner.sequences.step import Course, Due, is_saved, run_step
from runner.sequences.team import open_replay
from runner.verify import ensure_verified


# ~ Which steps are still wanted. It follows from the records and the saved memories.
@dataclass(eq=False)
class Pass:
    run: str = field(default_factory=new_id)
    steps: list[StoredTrial] = field(default_factory=list)


class SequencePlan(Plan):
    """Gives the scheduler one step of a pass at a time, so its limits and retries apply."""

    def __init__(
        self,
        course: Course,
        assignments: Sequence[Assignment],
        catalog: Catalog,
        earlier: Sequence[StoredTrial],
        adding: bool,
    ) -> None:
        """There is an assignment for each task, in order. Its `trials` is of whole passes."""
        super().__init__(assignments, [], adding)
        self._course, self._catalog = course, catalog
        alike = self._alike(earlier, "step")
        self._proven = any(run.steps for run in alike)
        model = next((run.steps[-1].result.model for run in reversed(alike) if run.steps), None)
        ours = [r for r in alike if r.about.memory == course.memory and r.model in (model, None)]
        begun = [run for run in ours if run.standing(catalog) == "unfinished"]
        self.complete = len(ours) - len(begun)
        self.lost = [run for run in begun if not self._can_resume(run)]
        """Unfinished, with a memory that is not on this machine."""
        begun = sorted((run for run in begun if run not in self.lost), key=lambda r: -len(r.steps))
        count = max(0, assignments[0].trials - (0 if adding else self.complete))
        self._idle = [Pass(run.about.run, list(run.steps)) for run in begun[:count]]
        self._idle += [Pass() for _ in range(count - len(self._idle))]
        self._busy: dict[Assignment, Pass] = {}
        self.rehearsed = any(map(self._is_whole_rehearsal, self._alike(earlier, "rehearsal")))

    @property
    def resumed(self) -> int:
        return sum(bool(each.steps) for each in self._idle)

    @property
    def steps_wanted(self) -> int:
        return sum(len(self.assignments) - len(each.steps) for each in self._idle)

    @property
    def total_wanted(self) -> int:
        """Those that could start now."""
        return len(self._idle)

    def is_new(self, assignment: Assignment) -> bool:
        return not self._proven

    def wanted(self, assignment: Assignment) -> int:
        position = self.assignments.index(assignment)
        return sum(len(each.steps) <= position for each in self._idle)

    def take(self) -> Assignment | None:
        """The furthest first, so that a batch that stops early leaves whole passes."""
        if not self._idle:
            return None
        self._idle.remove(chosen := max(self._idle, key=lambda each: len(each.steps)))
        model = self.assignments[len(chosen.steps)]
        self._busy[taken := Assignment(model.bundle, model.agent, 1)] = chosen
        return taken

    def due(self, taken: Assignment) -> Due:
        chosen = self._busy[taken]
        return Due(self._course, chosen.run, tuple(chosen.steps), taken.bundle, taken.agent)

    def give_back(self, assignment: Assignment) -> None:
        self._idle.append(self._busy.pop(assignment))

    def learn(self, trial: StoredTrial) -> None:
        run = trial.result.step and trial.result.step.run
        taken = next(taken for taken, each in self._busy.items() if each.run == run)
        (chosen := self._busy.pop(taken)).steps.append(trial)
        if len(chosen.steps) < len(self.assignments):
            self._idle.append(chosen)

    def _alike(self, trials: Sequence[StoredTrial], kind: Kind) -> list[SequenceRun]:
        return [
            run
            for run in sequence_runs(trials, kind)
            if run.about.suite == self._course.suite
            and self.assignments[0].same_setup(run.trials[0])
            and run.standing(self._catalog) in ("fair", "unfinished")
        ]

    def _can_resume(self, run: SequenceRun) -> bool:
        needs_memory = run.about.memory and run.steps
        return not needs_memory or is_saved(
            self._course.context.lab, run.about.run, run.steps[-1].id
        )

    def _is_whole_rehearsal(self, run: SequenceRun) -> bool:
        return run.standing(self._catalog) == "fair" and all(map(rehearsed_well, run.steps))


def rehearsed_well(trial: StoredTrial) -> bool:
    """Where the reference conflicts with the team's work, a script cannot be expected to pass."""
    rounds = trial.result.step.rounds if trial.result.step else []
    unproven = any(each.branch and not each.branch.proven for each in rounds)
    return trial.outcome == "passed" or (trial.outcome == "failed" and unproven)


# ~ `run --sequence`, step by step: verify, rehearse, one step alone, then the rest.
def run_sequence(
    course: Course,
    assignments: Sequence[Assignment],
    catalog: Catalog,
    adding: bool,
    limits: Limits,
    progress: Progress,
) -> Batch:
    context, first = course.context, assignments[0]
    harness = first.agent.harness
    target = f"{harness.name} {first.configuration} sequence {course.suite} {course.memory}"
    with our_turn(context.lab, [target], progress):
        earlier = load_runs(context.lab).checked()
        if not SequencePlan(course, assignments, catalog, earlier, adding).steps_wanted:
            return Batch()
        require_login(harness)
        with _ready(course, assignments, earlier, progress, limits.jobs) as course:
            plan = SequencePlan(course, assignments, catalog, earlier, adding)
            if plan.lost:
                lost = counted(len(plan.lost), "unfinished sequence")
                progress.note(f"{lost} cannot be resumed: the memory is not in .evallab/memory.")
            if isinstance(harness.adapter, Rehearsable):
                if plan.rehearsed or not all(a.bundle.reference for a in assignments):
                    preflight(context, first)
                else:
                    _rehearse(course, assignments, progress)
            progress.stage("run", plan.steps_wanted)
            with job_threads(limits.jobs) as threads:
                return Scheduler(
                    plan, limits, lambda taken: threads.submit(run_step, plan.due(taken)), progress
                ).run()


def rehearse_sequence(
    course: Course, assignments: Sequence[Assignment], progress: Progress, jobs: int
) -> Batch:
    require_references(assignments)
    earlier = load_runs(course.context.lab).checked()
    with _ready(course, assignments, earlier, progress, jobs) as ready:
        return Batch(_rehearse(ready, assignments, progress))


@contextmanager
def _ready(
    course: Course,
    assignments: Sequence[Assignment],
    earlier: Sequence[StoredTrial],
    progress: Progress,
    jobs: int,
) -> Iterator[Course]:
    """With its tasks verified, and its team's history at hand."""
    bundles = [assignment.bundle for assignment in assignments]
    with open_replay(course.context, course.suite, course.keys.team, bundles) as replay:
        ensure_verified(course.context, bundles, earlier, progress, jobs)
        yield replace(course, replay=replay)


def _rehearse(
    course: Course, assignments: Sequence[Assignment], progress: Progress
) -> list[StoredTrial]:
    course, run = replace(course, rehearsal=True), new_id()
    steps: list[StoredTrial] = []
    progress.stage("rehearse", len(assignments))
    for each in assignments:
        progress.started(each.bundle.id)
        steps.append(trial := run_step(Due(course, run, tuple(steps), each.bundle, each.agent)))
        progress.finished(trial)
        if not rehearsed_well(trial):
            cause = "\n".join([f"{why_not_passed(trial.result)}.", *trial.result.errors])
            problem = Problem(course.context.lab.relative(trial.folder / REPORT), cause)
            raise CannotRun("The rehearsal failed, so a paid sequence would be unfair.", [problem])
    return steps
