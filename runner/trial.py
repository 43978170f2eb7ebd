"""A trial's life: attempt, grade, store. Agents, people, rehearsals and probes all go this way."""

import fcntl
import json
import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal
from zipfile import BadZipFile, ZipFile

from runner.actors import Actor, Role, preflight
from runner.agent import ActorOutput, Agent
from runner.configuration import ConfiguredHarness, configuration_fingerprint
from runner.context import RunContext
from runner.flags import flag_hosts, raise_flags, search_transcript
from runner.grading import GradingResult, Requirements, grade_change, grade_reference
from runner.harnesses.protocol import Reading
from runner.programs import split_runnable
from runner.records.bundles import Bundle
from runner.records.lab import KEPT_VARIANTS, Lab
from runner.records.outcomes import ENDING_RULES
from runner.records.redaction import Redactor
from runner.records.store import REDACTED_SUFFIX, read_record, write_trial
from runner.records.stored import DIFF, PASSED_TESTS, RESULT, TRANSCRIPT, StoredTrial
from runner.records.text import shorten
from runner.records.transcript import (
    count_tool_calls,
    cut_transcript,
    last_message,
    transcript_text,
)
from runner.records.trial import Conditions, Conversation, Fingerprints, Source, Trial, new_id
from runner.workspace.snapshots import Change
from runner.workspace.workspace import SetupFailed, Workspace

MAX_STORED_DIFF_BYTES = 4 * 1024 * 1024
_NEVER_REDACTED = {
    "id",
    "batch",
    "task",
    "suite",
    "harness",
    "fingerprints",
    "probe",
    "experiment",
    "verification",
}
_SAVED_CHANGE, _SAVED_PATCH = "change.json", "change.patch"


@dataclass(frozen=True)
class VerifiedTask:
    """A bundle, and what its verification demands of a trial. A draft may have none yet."""

    bundle: Bundle
    verification: str | None = None
    """The batch that verified it."""
    requirements: Requirements = field(default_factory=Requirements)
    original: Bundle | None = None
    """On a cluster's worker: the lab's own bundle, of which `bundle` is a copy."""

    @classmethod
    def by(cls, bundle: Bundle, *references: StoredTrial) -> "VerifiedTask":
        """Makes the task that passing trials of the reference have verified."""
        return cls(bundle, references[0].result.batch, Requirements.of(references))


@dataclass(frozen=True)
class Attempt:
    """A trial that lacks only its grading. The record and the files are already redacted."""

    trial: Trial
    files: dict[str, bytes]
    change: Change
    """Exactly as it was made."""
    secrets: Sequence[str] = ()
    """The login's values, to redact from the checks' output too. They are never saved."""


def run_trial(context: RunContext, task: VerifiedTask, actor: Actor) -> StoredTrial:
    """Lets the actor change a fresh workspace, grades its diff in a clean copy, and stores it."""
    try:
        with context.fresh_workspace(task.bundle) as workspace:
            attempt = make_attempt(context, task, actor, workspace)
            with saved_until_graded(context.lab, attempt):
                grading = grade_attempt(context, task, attempt, workspace)
                return store_trial(context.lab, attempt, grading)
    except SetupFailed as failure:
        attempt = unstarted_attempt(context, task, actor.role, failure)
        return store_trial(context.lab, attempt, GradingResult.unchecked(failure.ending))


def make_attempt(
    context: RunContext, task: VerifiedTask, actor: Actor, workspace: Workspace
) -> Attempt:
    """Lets the actor work, takes its diff, and returns a redacted record of both."""
    started = datetime.now(UTC)
    output = actor.act(workspace)
    change = output.change or workspace.change()
    redactor = context.redactor(task.bundle, workspace.root, output.secrets)
    attempt = _record(context, task, actor.role, started, output, change, redactor)
    if context.keep_workspaces and not actor.role.probe:
        workspace.keep(attempt.trial.id)
    return attempt


def grade_attempt(
    context: RunContext, task: VerifiedTask, attempt: Attempt, workspace: Workspace
) -> GradingResult:
    """Runs the task's checks on the attempt's diff, unless its ending has already decided."""
    if not ENDING_RULES[attempt.trial.ending].graded:
        return GradingResult.unchecked(attempt.trial.ending)
    redactor = context.redactor(task.bundle, workspace.root, attempt.secrets)
    if attempt.trial.kind == "reference":
        return grade_reference(workspace, attempt.change, redactor)
    result = grade_change(workspace, attempt.change, task.requirements, redactor)
    return result.after(attempt.trial.ending)


def store_trial(lab: Lab, attempt: Attempt, result: GradingResult) -> StoredTrial:
    """Joins an attempt and its grading, raises the flags, and writes the trial to `runs/`."""
    trial, grading = attempt.trial, result.grading
    update = dict(grading) | {
        "reason": ENDING_RULES[grading.ending].excluded_as,
        "errors": [*trial.errors, *result.errors],
        "flags": raise_flags(trial, result.flags),
    }
    files = attempt.files | result.files
    if any(result.passed_tests):
        files[PASSED_TESTS] = json.dumps(result.passed_tests, indent=0).encode() + b"\n"
    log = logging.getLogger("evallab")
    log.info("%s: %s %s %s", trial.task, trial.kind, trial.id, grading.outcome)
    return write_trial(lab, trial.model_copy(update=update), files)


def unstarted_attempt(
    context: RunContext,
    task: VerifiedTask,
    role: Role,
    failure: SetupFailed,
    conversation: Conversation | None = None,
) -> Attempt:
    """Makes the record of a trial whose workspace could not be prepared."""
    reading = Reading(ending=failure.ending, error=str(failure))
    output = ActorOutput(reading, files={"setup.log": failure.output}, conversation=conversation)
    redactor = context.redactor(task.bundle, None)
    return _record(context, task, role, datetime.now(UTC), output, Change(), redactor)


class Executor:
    """Runs trials on this machine. Its subclass in `cluster.py` runs them on Dask workers."""

    usual_jobs = 1
    """How many trials run at once if nobody says."""

    def __init__(self, context: RunContext) -> None:
        self.context = context

    def split_runnable(
        self, bundles: Sequence[Bundle], named: Collection[str]
    ) -> tuple[list[Bundle], dict[str, str]]:
        """Returns the tasks that can run, and why each other is skipped."""
        return split_runnable(bundles, named)

    def conditions(self, bundle: Bundle) -> Conditions:
        return self.context.conditions(bundle)

    def find_agent(self, harness: ConfiguredHarness, bundle: Bundle) -> Agent:
        return self.context.find_agent(harness, bundle)

    def forget_workspaces(self, bundle: Bundle) -> None:
        """Has the task prepared anew, so that a setup that has rotted is noticed."""
        self.context.workspaces.start_over(bundle)

    def preflight(self, bundle: Bundle, agent: Agent) -> Reading:
        with self.context.fresh_workspace(bundle) as workspace:
            return preflight(agent, workspace)

    def run_trial(self, task: VerifiedTask, actor: Actor) -> StoredTrial:
        return run_trial(self.context, task, actor)

    def grade(self, task: VerifiedTask, attempt: Attempt) -> GradingResult:
        """Grades an attempt that was made earlier, or elsewhere."""
        with self.context.fresh_workspace(task.bundle) as workspace:
            return grade_attempt(self.context, task, attempt, workspace)

    def run_and_report(self, task: VerifiedTask, actor: Actor) -> StoredTrial:
        """Runs a trial, and tells the command's progress of its start and its end."""
        self.context.progress.started(task.bundle.id)
        trial = self.run_trial(task, actor)
        self.context.progress.finished(trial)
        self.context.report_delivery(trial)
        return trial

    def resume_trial(self, task: VerifiedTask, attempt: Attempt) -> StoredTrial:
        """Grades and stores an attempt whose command was interrupted."""
        lab, bundle, fingerprints = self.context.lab, task.bundle, attempt.trial.fingerprints
        if fingerprints.task != bundle.task_fingerprint:
            return store_trial(lab, attempt, GradingResult.unchecked("task_changed"))
        fingerprints = fingerprints.model_copy(update={"grader": bundle.grader_fingerprint})
        trial = attempt.trial.model_copy(update={"fingerprints": fingerprints})
        return store_trial(lab, replace(attempt, trial=trial), self.grade(task, attempt))


def _record(
    context: RunContext,
    task: VerifiedTask,
    role: Role,
    started: datetime,
    output: ActorOutput,
    change: Change,
    redactor: Redactor,
) -> Attempt:
    reading = output.reading
    unredacted = cut_transcript(reading.events)
    events = [redactor.record(event) for event in unredacted]
    said = last_message(events)
    sees_calls = role.configuration and role.configuration.adapter not in ("command", "manual")
    copies = [task.original, task.bundle] if task.original else [task.bundle]
    diff, altered = _stored_diff(change.patch, redactor)
    ending = reading.ending
    if ending == "launch_failed" and (change.files or change.unusable):
        ending = "finished"  # Whoever changed something was launched.
    trial = Trial(
        **_identity(context, task, role),
        started_at=started,
        outcome="error",
        ending=ending,
        model=reading.model,
        effort=reading.effort,
        errors=[shorten(redactor.text(reading.error), 4000)] if reading.error else [],
        warnings=reading.warnings,
        changed_files=change.files,
        lines_added=None if change.unusable else change.lines_added,
        lines_deleted=None if change.unusable else change.lines_deleted,
        diff_altered=altered,
        duration_s=output.duration_s,
        tool_calls=count_tool_calls(unredacted) or (0 if sees_calls else None),
        usage=reading.usage,
        final_message=None if said is None else shorten(said, 8000),
        flags=[
            *search_transcript(copies, reading.events, unredacted),
            *flag_hosts(output.sought_hosts),
        ],
        refused_hosts=output.refused_hosts,
        loaded=reading.loaded,
        uses=role.variant.uses_in(reading.events),
        delivered=output.delivered,
        resets_at=reading.resets_at,
        conversation=output.conversation,
    )
    files = {name: redactor.file(content) for name, content in output.files.items()}
    files |= {name: _stored_diff(patch, redactor)[0] for name, patch in output.diffs.items()}
    files[DIFF] = diff
    files |= dict(_kept_version(*given, redactor) for given in role.variant.contents.items())
    if events:
        files[TRANSCRIPT] = transcript_text(events).encode()
    return Attempt(redactor.record(trial, keep=_NEVER_REDACTED), files, change, output.secrets)


def _identity(context: RunContext, verified: VerifiedTask, role: Role) -> dict[str, Any]:
    """Returns the fields of a record that say who ran which task, and under what conditions."""
    bundle = verified.bundle
    task, archive, configuration = bundle.task, bundle.task.archive, role.configuration
    return {
        "id": new_id(),
        "batch": context.batch,
        "kind": role.kind,
        "suite": task.suite,
        "eval_type": task.eval_type,
        "task": task.id,
        "harness": role.harness,
        "harness_version": role.version,
        "configuration": configuration,
        "probe": role.probe,
        "experiment": role.experiment,
        "fingerprints": Fingerprints(
            task=bundle.task_fingerprint,
            grader=bundle.grader_fingerprint,
            configuration=configuration_fingerprint(configuration) if configuration else None,
        ),
        **vars(context.conditions(bundle)),
        "shard": context.shard,
        "source": Source(
            repo=None if bundle.local_repo else task.repo,
            commit=task.commit,
            archive=f"{archive.registry} {archive.name} {archive.version}" if archive else None,
            sha256=archive.sha256 if archive else None,
        ),
        "verification": None if role.probe else verified.verification,
        "evallab_version": context.version,
    }


def _stored_diff(
    patch: bytes, redactor: Redactor
) -> tuple[bytes, Literal["redacted", "cut"] | None]:
    """Returns a diff as it may be stored, and how that differs from the real one."""
    head = patch[: 2 * MAX_STORED_DIFF_BYTES].decode(errors="surrogateescape")
    safe = redactor.secrets(head).encode(errors="surrogateescape")
    if len(patch) > MAX_STORED_DIFF_BYTES:
        kept = safe[:MAX_STORED_DIFF_BYTES].rpartition(b"\n")[0]
        return kept + f"\n[… {len(patch) - len(kept):,} bytes cut …]\n".encode(), "cut"
    return safe, None if safe == patch else "redacted"


def _kept_version(digest: str, content: bytes, redactor: Redactor) -> tuple[str, bytes]:
    """Returns a variant's file as the lab may keep it, with a name that says if it was redacted."""
    safe = redactor.secrets(content.decode(errors="surrogateescape")).encode(
        errors="surrogateescape"
    )
    return f"{KEPT_VARIANTS}/{digest}{'' if safe == content else REDACTED_SUFFIX}", safe


@contextmanager
def saved_until_graded(lab: Lab, attempt: Attempt) -> Iterator[None]:
    """Keeps an attempt that was paid for in `.evallab/pending/`, until the block has ended well."""
    if attempt.trial.kind != "agent":
        yield
        return
    path = lab.state("pending") / f"{attempt.trial.id}.zip"
    with path.open("wb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # Tells other commands that it is not abandoned.
        with ZipFile(file, "w") as archive:
            archive.writestr(RESULT, attempt.trial.model_dump_json())
            archive.writestr(_SAVED_CHANGE, json.dumps(asdict(attempt.change) | {"patch": None}))
            archive.writestr(_SAVED_PATCH, attempt.change.patch)
            for name, content in attempt.files.items():
                archive.writestr(name, content)
        file.flush()
        yield
        path.unlink()


def abandoned_attempts(lab: Lab, tasks: Collection[str]) -> Iterator[Attempt]:
    """Yields the saved attempts at these tasks that no running command holds.

    Each is locked while the caller has it, and deleted once the caller asks for the next.
    """
    for path in lab.pending_attempts():
        with suppress(FileNotFoundError, BlockingIOError), path.open("rb") as file:
            attempt = _read_saved(lab, path)
            # Passed over before it is locked, or a command that wants it would take it for held.
            if attempt and attempt.trial.task not in tasks:
                continue
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            attempt = attempt or _read_saved(lab, path)  # Its writer may have just died.
            if attempt is None:
                logging.getLogger("evallab").warning("%s was cut short.", path)
            elif attempt.trial.task not in tasks or not path.exists():
                continue
            elif not (lab.runs / attempt.trial.task / attempt.trial.id).exists():
                yield attempt
            path.unlink(missing_ok=True)


def _read_saved(lab: Lab, path: Path) -> Attempt | None:
    """Reads a saved attempt, or returns None if it was never written to its end."""
    try:
        with ZipFile(path) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
    except BadZipFile:
        return None
    trial = read_record(Trial, files.pop(RESULT), lab.relative(path), "Remove it.")
    change = Change(**json.loads(files.pop(_SAVED_CHANGE)) | {"patch": files.pop(_SAVED_PATCH)})
    return Attempt(trial, files, change)
