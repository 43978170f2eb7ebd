"""What a finished batch prints, and its exit status."""

import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from evallab.cli.terminal import exit_on, say, say_json, warn
from evallab.results.summary_table import print_groups
from evallab.running.request import Request
from generator.analysis.documents import summary_document
from generator.analysis.summaries import Group, group_trials
from generator.analysis.wording import percent
from runner.batch import Batch
from runner.plan import Assignment, Plan
from runner.records.bundles import Catalog
from runner.records.errors import CannotRun, GateFailed, LabError
from runner.records.lab import Lab
from runner.records.outcomes import ENDING_RULES
from runner.records.store import load_runs, why_not_passed
from runner.records.stored import REPORT, StoredTrial
from runner.records.text import counted
from runner.workspace.files import kept_workspaces

NO_EVIDENCE = "A scripted model played, so this is no evidence of capability."


@dataclass(frozen=True)
class Outcome:
    lab: Lab
    catalog: Catalog
    batch_id: str
    batch: Batch
    assignments: Sequence[Assignment]
    skipped: Mapping[str, str]


def conclude(outcome: Outcome, request: Request) -> None:
    groups = [] if request.rehearse else _groups(outcome)
    failure = _unfair(outcome, request) or _below_the_bar(groups, request.fail_under)
    if request.json:
        say_json(_document(outcome, groups), failure)
    else:
        _print(outcome, groups, request)
    sign_off(outcome.lab, outcome.batch, request, failure)


def sign_off(lab: Lab, batch: Batch, request: Request, failure: LabError | None) -> None:
    """What follows the result on standard error, and then the exit status."""
    for trial in batch.trials:
        if trial.outcome == "error":
            warn(f"Excluded: {report_of(lab, trial)}  ({why_not_passed(trial.result)})")
        if (kept := kept_workspaces() / trial.id).exists():
            warn(f"Workspace kept: {kept}")
    if batch.stopped and not batch.unfair:
        warn(f"{batch.stopped}\n{how_to_resume(request)}")
    exit_on(failure)


def report_of(lab: Lab, trial: StoredTrial) -> str:
    return lab.relative(trial.folder / REPORT)


def trial_document(lab: Lab, trial: StoredTrial) -> dict[str, object]:
    fields = {"id", "task", "kind", "outcome", "ending", "model", "usage"}
    return trial.result.model_dump(include=fields) | {"report": report_of(lab, trial)}


def stopped_by(trial: StoredTrial, cause: str, request: Request) -> CannotRun:
    resets = trial.result.resets_at
    lines = [*trial.result.errors, cause, *([f"The limit resets: {resets}"] if resets else [])]
    return CannotRun("\n".join([*lines, how_to_resume(request)]))


def how_to_resume(request: Request) -> str:
    command = shlex.join(["evallab", *sys.argv[1:]])
    if request.add:
        return f"This would add {request.add} more, while --trials N fills up to N: {command}"
    return f"To resume: {command}"


def _groups(outcome: Outcome) -> list[Group]:
    """With the earlier trials that this batch pools with."""
    new, by_task = outcome.batch.trials, {a.bundle.id: a for a in outcome.assignments}
    stored = load_runs(outcome.lab, by_task or {trial.result.task for trial in new}).trials
    models: set[str | None] = {None, *(trial.result.model for trial in new)}
    if by_task:
        alike = [trial for trial in stored if by_task[trial.result.task].same_setup(trial)]
        models.add(Plan(outcome.assignments, alike, adding=False).model)
    else:
        setups = {(t.result.harness, t.result.fingerprints.configuration) for t in new}
        alike = [
            t for t in stored if (t.result.harness, t.result.fingerprints.configuration) in setups
        ]
    return group_trials([t for t in alike if t.result.model in models], outcome.catalog)


def _unfair(outcome: Outcome, request: Request) -> LabError | None:
    batch = outcome.batch
    errors = [trial for trial in batch.trials if trial.outcome == "error"]
    trial = batch.unfair or (errors[0] if errors and not outcome.assignments else None)
    if trial is None:
        return None
    cause = batch.stopped or f"A trial was unfair: {ENDING_RULES[trial.result.ending].meaning}."
    return stopped_by(trial, cause, request)


def _below_the_bar(groups: Sequence[Group], bar: float | None) -> LabError | None:
    if bar is None:
        return None
    rates = [group.pass_rate for group in groups if group.pass_rate is not None]
    if not rates:
        return GateFailed("No fair trial, so --fail-under is not met.")
    rate = sum(rates) / len(rates)
    below = f"The pass rate, {percent(rate)}, is under {percent(bar)} (--fail-under)."
    return GateFailed(below) if round(rate, 9) < bar else None


def _print(outcome: Outcome, groups: Sequence[Group], request: Request) -> None:
    lab, trials = outcome.lab, outcome.batch.trials
    if request.rehearse:
        say(f"Rehearsed {counted(len(trials), 'task')} with {request.harness}: all passed.")
        say(NO_EVIDENCE)
        return
    print_groups(groups)
    if not trials and not outcome.batch.stopped:
        met = "this shard has run its share" if request.shard else "the target is met"
        say(f"Nothing to run: {met}. For more, raise --trials or use --add.")
    lines = [
        f"Failed: {report_of(lab, trial)}  ({_in_brief(why_not_passed(trial.result))})"
        for trial in trials
        if trial.outcome == "failed"
    ]
    lines += [f"Flagged: {report_of(lab, t)}  ({f.detail})" for t in trials for f in t.result.flags]
    if lines:
        say("\n".join(["", *lines]))


def _in_brief(cause: str) -> str:
    """A test's own name is at the end of its long id."""
    cause = " ".join(cause.split())
    return cause if len(cause) <= 100 else f"…{cause[-99:]}"


def _document(outcome: Outcome, groups: Sequence[Group]) -> dict[str, object]:
    return {
        "batch": outcome.batch_id,
        "trials": [trial_document(outcome.lab, trial) for trial in outcome.batch.trials],
        "stopped": outcome.batch.stopped,
        "skipped": outcome.skipped,
        **summary_document(groups),
    }
