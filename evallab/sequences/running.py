"""`run --sequence`: from its flags to a batch of steps, and from those to the terminal."""

from collections.abc import Sequence
from dataclasses import replace

from evallab.cli.options import Memory
from evallab.cli.progress import showing
from evallab.cli.terminal import say, say_json, say_table, warn
from evallab.running.outcome import (
    NO_EVIDENCE,
    how_to_resume,
    report_of,
    sign_off,
    stopped_by,
    trial_document,
)
from evallab.running.request import Request
from evallab.sequences.table import print_sequences
from generator.analysis.sequences import group_sequences, sequence_document
from runner.agent import ConfiguredHarness
from runner.batch import Batch
from runner.context import RunContext
from runner.harnesses.protocol import Rehearsable
from runner.harnesses.registry import MANUAL
from runner.plan import Assignment
from runner.programs import split_runnable
from runner.records.bundles import Catalog
from runner.records.errors import BadInput, CannotRun, did_you_mean
from runner.records.sequence_runs import step_of
from runner.records.store import load_runs, why_not_passed
from runner.records.suite import SequenceKeys
from runner.records.text import counted
from runner.sequences.plan import SequencePlan, rehearse_sequence, run_sequence
from runner.sequences.step import Course
from runner.verify import unverified

_REFUSED = {
    "shard": "A sequence stays on the machine that holds its memory.",
    "scheduler": "A sequence stays on the machine that holds its memory.",
    "fail_under": "Steps enter no pass rate.",
}


def run_sequences(catalog: Catalog, harness: ConfiguredHarness, request: Request) -> None:
    name, keys = _sequence_named(catalog, request)
    _check(harness, request)
    policy = catalog.suites[name].run
    bundles, _ = split_runnable([catalog.bundles[task] for task in keys.order], keys.order)
    passes = request.add or request.trials or policy.trials or 1
    with RunContext(harness.lab, catalog, request.keep_workspace) as context:
        timeout = request.timeout or policy.timeout
        agents = [replace(context.agent(harness, bundle), timeout=timeout) for bundle in bundles]
        assignments = [Assignment(*pair, passes) for pair in zip(bundles, agents, strict=True)]
        course = Course(context, name, keys, memory=request.memory is not Memory.off)
        if request.dry_run:
            _show_plan(course, assignments, catalog, request)
            return
        limits = request.limits([policy])
        try:
            with showing(request.progress) as progress:
                if request.rehearse:
                    batch = rehearse_sequence(course, assignments, progress, limits.jobs)
                else:
                    adding = bool(request.add)
                    batch = run_sequence(course, assignments, catalog, adding, limits, progress)
        except KeyboardInterrupt:
            warn(f"Interrupted. Finished steps are kept. {how_to_resume(request)}")
            raise
    _conclude(course, assignments[0], batch, catalog, request)


def _sequence_named(catalog: Catalog, request: Request) -> tuple[str, SequenceKeys]:
    if not request.sequence:
        raise BadInput("--memory is for a sequence. Add --sequence, or leave it out.")
    known = {name: suite.sequence for name, suite in catalog.suites.items() if suite.sequence}
    name = request.select[0]
    if len(request.select) > 1:
        raise BadInput(f"--sequence takes one suite, and {len(request.select)} are named.")
    if name in catalog.suites and name not in known:
        raise BadInput(f'bundles/{name}/suite.yaml has no "sequence", which --sequence needs.')
    if name not in known:
        raise BadInput(f'No suite with a sequence is named "{name}". {did_you_mean(name, known)}')
    return name, known[name]


def _check(harness: ConfiguredHarness, request: Request) -> None:
    for flag, why in _REFUSED.items():
        if getattr(request, flag) is not None:
            raise BadInput(f"{why} Leave out --{flag.replace('_', '-')}.")
    if harness.settings.use == MANUAL:
        raise BadInput("A sequence needs an agent that a command can start, not a manual one.")


def _show_plan(
    course: Course, assignments: Sequence[Assignment], catalog: Catalog, request: Request
) -> None:
    earlier = load_runs(course.context.lab).checked()
    plan = SequencePlan(course, assignments, catalog, earlier, bool(request.add))
    total = 0 if request.rehearse else plan.steps_wanted
    can_rehearse = isinstance(assignments[0].agent.harness.adapter, Rehearsable)
    rehearses = request.rehearse or bool(total and can_rehearse and not plan.rehearsed)
    due = [a.bundle for a in assignments] if total or rehearses else []
    to_verify = unverified(course.context, due, earlier)
    wanted = {a.bundle.id: plan.wanted(a) if total else 0 for a in assignments}
    first = {
        a.bundle.id: ["verify"] * (a.bundle in to_verify) + ["rehearse"] * rehearses
        for a in assignments
    }
    total = total if request.max_trials is None else min(total, request.max_trials)
    if request.json:
        tasks = [{"task": task, "to_run": n, "first": first[task]} for task, n in wanted.items()]
        counts = {"to_run": total, "complete": plan.complete, "resumed": plan.resumed}
        say_json({"dry_run": True, "memory": course.memory, **counts, "tasks": tasks})
        return
    rows = [[task, str(count), ", ".join(first[task])] for task, count in wanted.items()]
    say_table(["task", "to run", "first"], rows, right=["to run"])
    say(
        f"Would run {counted(total, 'step')} of up to {counted(course.keys.rounds, 'round')} with "
        f"{request.harness}, memory {'on' if course.memory else 'off'}. "
        f"Sequences: {plan.complete} complete, {plan.resumed} to resume."
    )


def _conclude(
    course: Course, setup: Assignment, batch: Batch, catalog: Catalog, request: Request
) -> None:
    lab = course.context.lab
    alike = [] if request.rehearse else filter(setup.same_setup, load_runs(lab).checked())
    rows = [row for row in group_sequences(alike, catalog) if row.suite == course.suite]
    failure = _unfair(batch, request)
    if request.json:
        trials = [
            trial_document(lab, trial)
            | step_of(trial).model_dump(include={"run", "position"})
            | {"approved": step_of(trial).approved}
            for trial in batch.trials
        ]
        result = {"batch": course.context.batch, "trials": trials, "stopped": batch.stopped}
        say_json(result | sequence_document(rows), failure)
    elif request.rehearse:
        say(
            f"Rehearsed {counted(len(batch.trials), 'step')} with {request.harness}: all went well."
        )
        say(NO_EVIDENCE)
    else:
        print_sequences(rows)
        if not batch.trials and not batch.stopped:
            say("Nothing to run: the target is met. For more, raise --trials or use --add.")
    for trial in batch.trials:
        for flag in trial.result.flags:
            warn(f"Flagged: {report_of(lab, trial)}  ({flag.detail})")
    sign_off(lab, batch, request, failure)


def _unfair(batch: Batch, request: Request) -> CannotRun | None:
    if batch.unfair is None:
        return None
    cause = batch.stopped or f"A step was unfair: {why_not_passed(batch.unfair.result)}."
    return stopped_by(batch.unfair, cause, request)
