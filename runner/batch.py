"""The one loop that runs a plan: resume, verify, rehearse, one trial alone, then the rest."""

import fcntl
import os
import time
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import inf
from typing import Generic

from runner.configuration import ConfiguredHarness
from runner.context import RunContext
from runner.plan import Plan, Planned, Target, VerifiedTasks
from runner.process import first_done, job_threads
from runner.records.bundles import Bundle
from runner.records.errors import BadInput, CannotRun
from runner.records.outcomes import ENDING_RULES, Ending
from runner.records.store import load_runs
from runner.records.stored import StoredTrial
from runner.records.text import counted
from runner.trial import Executor, abandoned_attempts
from runner.verify import ensure_verified

MAX_UNFAIR_IN_A_ROW = 3
FIRST_WAIT_S = 5
WAIT_GROWTH = 6


@dataclass(frozen=True)
class Limits:
    """How many trials run at once, and when to start no more."""

    jobs: int = 1
    max_trials: int | None = None
    budget: float | None = None


@dataclass
class Batch:
    """The trials that one command ran, and why it stopped short, if it did."""

    trials: list[StoredTrial] = field(default_factory=list)
    stopped: str | None = None
    unfair: StoredTrial | None = None
    """The trial that kept it from its target."""


def run_batch(executor: Executor, plan: Plan[Planned], limits: Limits) -> Batch:
    """Runs the trials that the plan still wants, after the free steps that show them to be fair."""
    context = executor.context
    with _locked(context, plan.lock_names):
        resumed = resume_attempts(executor, plan.resumable)
        earlier = load_runs(context.lab).checked()
        for harness in plan.harnesses:
            harness.note_first_hashes()
        for note in plan.count(earlier):
            context.progress.note(note)
        if not plan.total_wanted:
            return Batch(resumed)
        for harness in plan.harnesses:
            _require_login(harness)
        with plan.opened(context):
            bundles = [target.bundle for target in plan.due]
            tasks = ensure_verified(executor, bundles, earlier, limits.jobs)
            if new := [target for target in plan.to_rehearse if target.can_rehearse]:
                plan.rehearse(executor, tasks, new, limits.jobs)
            rehearsed = {target.agent.harness.name for target in new}
            _preflight(executor, [t for t in plan.due if t.agent.harness.name not in rehearsed])
            context.progress.stage("run", plan.total_wanted)
            with job_threads(limits.jobs) as threads:
                batch = _BatchLoop(executor, plan, tasks, limits, threads).run()
    return Batch(resumed + batch.trials, batch.stopped, batch.unfair)


def rehearse_batch(executor: Executor, plan: Plan[Planned], jobs: int) -> Batch:
    """Verifies and rehearses all of a plan's tasks, and runs nothing that is paid for."""
    bundles = [target.bundle for target in plan.targets]
    if lacking := [bundle.id for bundle in bundles if not bundle.reference]:
        raise BadInput(
            f'A rehearsal applies the reference: {lacking[0]} has no "reference_artifact".'
        )
    earlier = load_runs(executor.context.lab, [bundle.id for bundle in bundles]).checked()
    with plan.opened(executor.context):
        tasks = ensure_verified(executor, bundles, earlier, jobs)
        return Batch(plan.rehearse(executor, tasks, plan.targets, jobs))


def resume_attempts(executor: Executor, bundles: Sequence[Bundle]) -> list[StoredTrial]:
    """Grades and stores the attempts at these tasks that an interrupted command left waiting."""
    lab, progress = executor.context.lab, executor.context.progress
    by_id = {bundle.id: bundle for bundle in bundles}
    trials = []
    for attempt in abandoned_attempts(lab, by_id):
        name = attempt.trial.task
        tasks = ensure_verified(executor, [by_id[name]], load_runs(lab, [name]).checked())
        progress.stage("resume", 1)
        progress.started(name)
        trials.append(executor.resume_trial(tasks[name], attempt))
        progress.finished(trials[-1])
    return trials


class _BatchLoop(Generic[Planned]):
    """Starts a plan's trials, retries what may pass by itself, and stops if more are unfair."""

    def __init__(
        self,
        executor: Executor,
        plan: Plan[Planned],
        tasks: VerifiedTasks,
        limits: Limits,
        threads: ThreadPoolExecutor,
    ) -> None:
        self._executor, self._plan, self._tasks = executor, plan, tasks
        self._limits, self._threads, self._progress = limits, threads, executor.context.progress
        self._batch = Batch()
        self._running: dict[Future[StoredTrial], tuple[Planned, int]] = {}
        """Each with the number of waits before it started."""
        self._alone = plan.starts_alone
        self._has_fair_trial = False
        self._unfair_in_a_row = 0
        self._unfair_endings: Counter[Ending] = Counter()
        self._not_before = 0.0
        self._waits = 0

    def run(self) -> Batch:
        while True:
            is_held_up = not self._start_trials()
            pause = self._not_before - time.monotonic()
            if self._running:
                for future in first_done(self._running, pause if pause > 0 else inf):
                    self._finish(future.result(), *self._running.pop(future))
            elif is_held_up or self._batch.stopped or not self._plan.total_wanted:
                return self._batch
            else:
                time.sleep(max(pause, 0))

    def _start_trials(self) -> bool:
        """Returns False if the plan has none to give until another trial has ended."""
        # Under a budget, one trial must first show that its cost is known.
        unpriced = self._limits.budget not in (None, inf) and not self._has_fair_trial
        jobs = 1 if self._alone or unpriced else self._limits.jobs
        while len(self._running) < jobs and self._plan.total_wanted and not self._batch.stopped:
            self._batch.stopped = self._limit_reached()
            if self._batch.stopped or time.monotonic() < self._not_before:
                break
            planned = self._plan.take()
            if planned is None:
                return False
            task = self._tasks[planned.bundle.id]
            self._progress.started(task.bundle.id)
            future = self._threads.submit(planned.run, self._executor, task)
            self._running[future] = planned, self._waits
        return True

    def _limit_reached(self) -> str | None:
        most, budget, batch = self._limits.max_trials, self._limits.budget, self._batch
        if self._plan.obstacle:
            return self._plan.obstacle
        if most is not None and len(batch.trials) + len(self._running) >= most:
            return f"Stopped after {counted(most, 'trial')} (--max-trials)."
        if budget is None or budget == inf:
            return None
        if (spent := self._plan.spent(batch.trials)) is None:
            return (
                "Stopped: a trial's cost is unknown, so the budget cannot be kept. "
                "Use --max-trials with --budget inf."
            )
        if spent >= budget:
            return f"Stopped at the budget: ${spent:.2f} spent of ${budget:.2f}."
        return None

    def _finish(self, trial: StoredTrial, planned: Planned, waits_before: int) -> None:
        self._batch.trials.append(trial)
        self._progress.finished(trial)
        rule = ENDING_RULES[trial.result.ending]
        if not rule.excluded_as:
            self._plan.finish(planned, trial)
            self._alone, self._has_fair_trial, self._unfair_in_a_row = False, True, 0
            return
        # Trials that fail in one outage share one wait, and count as one.
        same_outage = rule.retried and waits_before < self._waits
        if not same_outage:
            self._unfair_in_a_row += 1
            self._unfair_endings[trial.result.ending] += 1
        if rule.stops_batch or (self._alone and not rule.retried):
            self._stop(trial, f"Stopped: {rule.meaning}.")
        elif rule.stops_if_repeated and self._unfair_endings[trial.result.ending] > 1:
            self._stop(trial, f"Stopped, since it happened twice: {rule.meaning}.")
        elif self._unfair_in_a_row >= MAX_UNFAIR_IN_A_ROW:
            self._stop(trial, f"Stopped after three unfair trials in a row: {rule.meaning}.")
        elif not rule.retried:
            self._batch.unfair = self._batch.unfair or trial
        else:
            self._plan.give_back(planned)
            if not same_outage and not self._batch.stopped:
                self._back_off(trial)

    def _stop(self, trial: StoredTrial, why: str) -> None:
        """Starts no more trials. Those under way are paid for, so they finish."""
        if not (self._batch.stopped and self._batch.unfair):
            self._batch.stopped, self._batch.unfair = why, trial

    def _back_off(self, trial: StoredTrial) -> None:
        result = trial.result
        cause = f"{result.task}: {ENDING_RULES[result.ending].meaning}."
        if result.ending == "unknown_error" and result.errors:
            cause += f' It said: "{" ".join(result.errors[0].split())[:300]}"'
        first = float(os.environ.get("EVALLAB_RETRY_WAIT") or FIRST_WAIT_S)
        seconds = first * WAIT_GROWTH ** (self._unfair_in_a_row - 1)
        self._not_before, self._waits = time.monotonic() + seconds, self._waits + 1
        self._progress.note(f"{cause} Trying again in {seconds:g} s.")


def _require_login(harness: ConfiguredHarness) -> None:
    # Variables that the user passes may be a login that the adapter does not know.
    if harness.login.kind == "none" and not harness.passed_variables:
        raise CannotRun(
            f"{harness.name} has no login. {harness.login.detail}\n"
            "To try it without one, add --rehearse."
        )


def _preflight(executor: Executor, targets: Sequence[Target]) -> None:
    """Sends one command through the CLI, which may have been updated since the last rehearsal."""
    # Each image may hold another CLI.
    first = {(t.agent.harness.name, t.bundle.task.container): t for t in reversed(targets)}
    for target in (target for target in first.values() if target.can_rehearse):
        reading = executor.preflight(target.bundle, target.agent)
        if reading.ending != "finished":
            name, meaning = target.agent.harness.name, ENDING_RULES[reading.ending].meaning
            error = reading.error or ""
            raise CannotRun(f"{name} failed its preflight: {meaning}.\n{error}".strip())


@contextmanager
def _locked(context: RunContext, names: Sequence[str]) -> Iterator[None]:
    """Waits for any other run towards the same targets, since together they would overshoot.

    Shards of one target run side by side, but not beside a run of the whole.
    """
    shard = context.shard
    locks = {zlib.crc32(n.encode()): fcntl.LOCK_SH if shard else fcntl.LOCK_EX for n in names}
    if shard:
        locks |= {zlib.crc32(f"{whole} {shard}".encode()): fcntl.LOCK_EX for whole in locks}
    # A byte of one file for each name, since a file each could exhaust the descriptors.
    with (context.lab.state("locks") / "targets").open("w+b") as file:
        for offset, kind in sorted(locks.items()):
            try:
                fcntl.lockf(file, kind | fcntl.LOCK_NB, 1, offset)
            except (BlockingIOError, PermissionError):
                note = "Another run in this lab has the same target. Waiting for it."
                context.progress.note(note)
                fcntl.lockf(file, kind, 1, offset)
        yield
