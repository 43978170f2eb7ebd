"""`run`, step by step: verify, rehearse, one trial alone, then the rest."""

import fcntl
import os
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import inf

from runner.actors import Rehearsal, rehearsal_for
from runner.agent import ConfiguredHarness
from runner.context import Progress, RunContext
from runner.harnesses.protocol import Rehearsable
from runner.plan import Assignment, Plan
from runner.process import in_parallel, job_threads
from runner.records.bundles import Bundle
from runner.records.errors import BadInput, CannotRun, Problem
from runner.records.lab import Lab
from runner.records.outcomes import ENDING_RULES
from runner.records.store import load_runs, why_not_passed
from runner.records.stored import REPORT, StoredTrial
from runner.records.text import counted
from runner.trial import abandoned, finish_trial, pending_paths, pending_task, run_trial
from runner.verify import ensure_verified


# ~ Two runs towards the same target take turns, or together they would overshoot it.
@contextmanager
def our_turn(
    lab: Lab, targets: Iterable[str], progress: Progress, shard: str | None = None
) -> Iterator[None]:
    """Shards of one target run side by side, but not beside a run of the whole."""
    locks = {_offset(target): fcntl.LOCK_SH if shard else fcntl.LOCK_EX for target in targets}
    if shard:
        locks |= {_offset(f"{whole} {shard}"): fcntl.LOCK_EX for whole in locks}
    # A byte of one file for each target, since a file each could exhaust the descriptors.
    with (lab.state("locks") / "targets").open("w+b") as file:
        for offset, kind in sorted(locks.items()):
            try:
                fcntl.lockf(file, kind | fcntl.LOCK_NB, 1, offset)
            except (BlockingIOError, PermissionError):
                progress.note("Another run in this lab has the same target. Waiting for it.")
                fcntl.lockf(file, kind, 1, offset)
        yield


def _offset(target: str) -> int:
    return zlib.crc32(target.encode())


# ~ The free steps before a paid trial. Each raises if trials would be unfair.
def require_login(harness: ConfiguredHarness) -> None:
    """Variables that the user passes may be a login that the adapter does not know."""
    if harness.login.kind == "none" and not harness.passed_variables:
        raise CannotRun(
            f"{harness.name} has no login. {harness.login.detail}\n"
            "To try it without one, add --rehearse."
        )


def require_references(assignments: Sequence[Assignment]) -> None:
    if lacking := [each.bundle.id for each in assignments if not each.bundle.reference]:
        raise BadInput(
            f'A rehearsal applies the reference: {lacking[0]} has no "reference_artifact".'
        )


def rehearse(
    context: RunContext, assignments: Sequence[Assignment], progress: Progress, jobs: int
) -> list[StoredTrial]:
    def one(assignment: Assignment) -> StoredTrial:
        progress.started(assignment.bundle.id)
        actor = rehearsal_for(assignment.bundle, assignment.agent)
        trial = context.do(run_trial, assignment.bundle, actor)
        progress.finished(trial)
        return trial

    progress.stage("rehearse", len(assignments))
    trials = [one(assignments[0])]
    if trials[0].outcome == "passed":
        trials += in_parallel(jobs, one, assignments[1:])
    problems = [
        Problem(
            context.lab.relative(trial.folder / REPORT),
            "\n".join([f"{why_not_passed(trial.result)}.", *trial.result.errors]),
        )
        for trial in trials
        if trial.outcome != "passed"
    ]
    if problems:
        raise CannotRun("The rehearsal failed, so a paid trial would be unfair.", problems)
    return trials


def preflight(context: RunContext, assignment: Assignment) -> None:
    """One command through the CLI, which may have been updated since the last rehearsal."""
    context.do(_preflight, assignment.bundle, Rehearsal(assignment.agent))


def _preflight(context: RunContext, bundle: Bundle, rehearsal: Rehearsal) -> None:
    with context.workspaces.fresh(bundle) as workspace:
        reading = rehearsal.play(workspace, [": > preflight"]).reading
    if reading.ending != "finished":
        name, meaning = rehearsal.agent.harness.name, ENDING_RULES[reading.ending].meaning
        raise CannotRun(f"{name} failed its preflight: {meaning}.\n{reading.error or ''}".strip())


# ~ Grades the attempts that an interrupted command left waiting.
def grade_waiting(
    context: RunContext,
    bundles: Sequence[Bundle],
    earlier: Sequence[StoredTrial],
    progress: Progress,
) -> list[StoredTrial]:
    by_id = {bundle.id: bundle for bundle in bundles}
    finished = []
    for path in pending_paths(context.lab):
        if (task := pending_task(path)) and task not in by_id:
            continue
        with abandoned(context.lab, path) as attempt:
            if attempt and (bundle := by_id.get(attempt.trial.task)):
                if bundle.id not in context.references:
                    ensure_verified(context, [bundle], earlier, progress, jobs=1)
                progress.stage("resume", 1)
                progress.started(bundle.id)
                finished.append(context.do(finish_trial, bundle, attempt))
                progress.finished(finished[-1])
    return finished


# ~ Starts the wanted trials, retries what may pass by itself, and stops when going on is unfair.
MAX_UNFAIR_IN_A_ROW = 3
FIRST_WAIT_S = 5
WAIT_GROWTH = 6

Start = Callable[[Assignment], Future[StoredTrial]]


@dataclass(frozen=True)
class Limits:
    jobs: int = 1
    max_trials: int | None = None
    budget: float | None = None


@dataclass
class Batch:
    trials: list[StoredTrial] = field(default_factory=list)
    stopped: str | None = None
    """Why it ended before its target."""
    unfair: StoredTrial | None = None
    """The trial that kept it from its target."""

    @property
    def spent(self) -> float:
        return sum(trial.result.usage.cost_usd or 0 for trial in self.trials)


class Scheduler:
    def __init__(self, plan: Plan, limits: Limits, start: Start, progress: Progress) -> None:
        self._plan, self._limits, self._start, self._progress = plan, limits, start, progress
        self._batch = Batch()
        self._running: dict[Future[StoredTrial], tuple[Assignment, int]] = {}
        self._unfair_in_a_row = 0
        self._not_before = 0.0
        self._waits = 0
        """Trials that fail in one outage share one wait, and count as one."""
        is_new = any(plan.is_new(a) and plan.wanted(a) for a in plan.assignments)
        self._alone = is_new or plan.must_learn_model
        self._priced = False

    def run(self) -> Batch:
        while True:
            self._fill()
            pause = self._not_before - time.monotonic()
            if self._running:
                done = wait(self._running, pause if pause > 0 else None, FIRST_COMPLETED).done
                for future in done:
                    self._finished(future.result(), *self._running.pop(future))
            elif self._batch.stopped or not self._plan.total_wanted:
                return self._batch
            else:
                time.sleep(max(pause, 0))

    def _fill(self) -> None:
        unpriced = self._limits.budget not in (None, inf) and not self._priced
        jobs = 1 if self._alone or unpriced else self._limits.jobs
        while len(self._running) < jobs and self._plan.total_wanted and not self._batch.stopped:
            self._batch.stopped = self._limit_reached()
            if self._batch.stopped or time.monotonic() < self._not_before:
                return
            if assignment := self._plan.take():
                self._progress.started(assignment.bundle.id)
                self._running[self._start(assignment)] = assignment, self._waits

    def _limit_reached(self) -> str | None:
        most, budget, batch = self._limits.max_trials, self._limits.budget, self._batch
        if most is not None and len(batch.trials) + len(self._running) >= most:
            return f"Stopped after {counted(most, 'trial')} (--max-trials)."
        if budget is None or budget == inf:
            return None
        if any(t.result.usage.cost_usd is None and t.outcome != "error" for t in batch.trials):
            return (
                "Stopped: a trial's cost is unknown, so the budget cannot be kept. "
                "Use --max-trials with --budget inf."
            )
        reached = f"Stopped at the budget: ${batch.spent:.2f} spent of ${budget:.2f}."
        return reached if batch.spent >= budget else None

    def _finished(self, trial: StoredTrial, assignment: Assignment, waits_before: int) -> None:
        self._batch.trials.append(trial)
        self._progress.finished(trial)
        rule = ENDING_RULES[trial.result.ending]
        if not rule.excluded_as:
            self._plan.learn(trial)
            self._alone, self._priced, self._unfair_in_a_row = False, True, 0
            return
        same_outage = rule.retried and waits_before < self._waits
        self._unfair_in_a_row += not same_outage
        if rule.stops_batch or (self._alone and not rule.retried):
            self._stop(trial, f"Stopped: {rule.meaning}.")
        elif self._unfair_in_a_row >= MAX_UNFAIR_IN_A_ROW:
            self._stop(trial, f"Stopped after three unfair trials in a row: {rule.meaning}.")
        elif not rule.retried:
            self._batch.unfair = self._batch.unfair or trial
        else:
            self._plan.give_back(assignment)
            if not same_outage and not self._batch.stopped:
                self._back_off(f"{trial.result.task}: {rule.meaning}.")

    def _stop(self, trial: StoredTrial, why: str) -> None:
        """Trials that are under way are paid for, so they finish."""
        if not (self._batch.stopped and self._batch.unfair):
            self._batch.stopped, self._batch.unfair = why, trial

    def _back_off(self, cause: str) -> None:
        first = float(os.environ.get("EVALLAB_RETRY_WAIT") or FIRST_WAIT_S)
        seconds = first * WAIT_GROWTH ** (self._unfair_in_a_row - 1)
        self._not_before, self._waits = time.monotonic() + seconds, self._waits + 1
        self._progress.note(f"{cause} Trying again in {seconds:g} s.")


# ~ `run`, step by step: verify, rehearse, one trial alone, then the rest.
def run_batch(
    context: RunContext,
    assignments: Sequence[Assignment],
    adding: bool,
    limits: Limits,
    progress: Progress,
) -> Batch:
    harness = assignments[0].agent.harness
    targets = [f"{harness.name} {a.configuration} {a.bundle.id}" for a in assignments]
    with our_turn(context.lab, [] if adding else targets, progress, context.shard):
        earlier = load_runs(context.lab).checked()
        resumed = grade_waiting(context, [a.bundle for a in assignments], earlier, progress)
        plan = Plan(assignments, [*earlier, *resumed], adding)
        if plan.leaves_model_unchecked:
            progress.note(
                "The CLI's version has changed, and this shard has no trial that would show "
                "whether its default model has too. Name one with --model, or run without --shard."
            )
        if not plan.total_wanted:
            return Batch(resumed)
        require_login(harness)
        due = [a for a in assignments if plan.wanted(a) or plan.must_learn_model]
        unverified = [a.bundle for a in due if a.bundle.id not in context.references]
        ensure_verified(context, unverified, earlier, progress, limits.jobs)
        if isinstance(harness.adapter, Rehearsable):
            if new := [a for a in due if plan.needs_rehearsal(a) and a.bundle.reference]:
                rehearse(context, new, progress, limits.jobs)
            else:
                # Each image may hold another CLI.
                for assignment in {a.bundle.task.container: a for a in reversed(due)}.values():
                    preflight(context, assignment)
        progress.stage("run", plan.total_wanted)
        with job_threads(limits.jobs) as threads:
            batch = Scheduler(
                plan,
                limits,
                lambda a: threads.submit(context.do, run_trial, a.bundle, a.agent),
                progress,
            ).run()
    batch.trials[:0] = resumed
    return batch
