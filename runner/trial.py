"""A trial's life. References, controls, rehearsals, people and agents all take this path."""

import fcntl
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, Literal
from zipfile import BadZipFile, ZipFile

from runner.agent import Actor, Attempt, Role, configuration_fingerprint
from runner.context import RunContext
from runner.flags import test_edit_flags, transcript_flags
from runner.grading import GradingResult, grade
from runner.harnesses.protocol import Reading
from runner.records.bundles import Bundle
from runner.records.lab import Lab
from runner.records.outcomes import ENDING_RULES, Ending
from runner.records.redaction import Redactor
from runner.records.store import write_trial
from runner.records.stored import DIFF, PASSED_TESTS, RESULT, TRANSCRIPT, StoredTrial
from runner.records.text import shorten
from runner.records.transcript import count_tool_calls, cut_transcript, transcript_text
from runner.records.trial import Fingerprints, Source, Trial, new_id
from runner.workspace.snapshots import Change
from runner.workspace.workspace import SetupFailed

# ~ Turns what happened into a record that is safe to publish.
MAX_STORED_DIFF_BYTES = 4 * 1024 * 1024
_ATTEMPTS = ("agent", "step")
_IDENTIFIERS = {"id", "batch", "task", "suite", "harness", "fingerprints", "probe", "verification"}


@dataclass(frozen=True)
class Ungraded:
    """An attempt that needs only its verdict. The change is exact; all else is redacted."""

    trial: Trial
    files: dict[str, bytes]
    change: Change


def ungraded(
    context: RunContext,
    bundle: Bundle,
    role: Role,
    started: datetime,
    attempt: Attempt,
    change: Change,
    redactor: Redactor,
) -> Ungraded:
    reading = attempt.reading
    unredacted = cut_transcript(reading.events)
    events = [redactor.record(event) for event in unredacted]
    messages = [event.text for event in events if event.type == "message"]
    calls = count_tool_calls(reading.events)
    sees_calls = role.configuration and role.configuration.adapter not in ("command", "manual")
    diff, altered = stored_diff(change.patch, redactor)
    trial = Trial(
        **_conditions(context, bundle, role),
        started_at=started,
        outcome="error",
        ending=_ending(reading.ending, change),
        model=reading.model,
        errors=[shorten(redactor.text(reading.error), 4000)] if reading.error else [],
        changed_files=change.files,
        lines_added=None if change.unusable else change.lines_added,
        lines_deleted=None if change.unusable else change.lines_deleted,
        diff_altered=altered,
        duration_s=attempt.duration_s,
        tool_calls=calls if sees_calls else None,
        usage=reading.usage,
        final_message=shorten(messages[-1], 8000) if messages else None,
        flags=[*transcript_flags(bundle, unredacted)] if role.kind in _ATTEMPTS else [],
        loaded=reading.loaded,
        resets_at=reading.resets_at,
        conversation=attempt.conversation,
    )
    files = {name: redactor.file(content) for name, content in attempt.files.items()}
    files |= {DIFF: diff} | ({TRANSCRIPT: transcript_text(events).encode()} if events else {})
    return Ungraded(redactor.record(trial, keep=_IDENTIFIERS), files, change)


def graded(waiting: Ungraded, verdict: GradingResult) -> tuple[Trial, dict[str, bytes]]:
    trial, grading = waiting.trial, verdict.grading
    flags = list(trial.flags)
    if trial.kind in _ATTEMPTS and grading.outcome == "passed":
        flags += test_edit_flags(waiting.files[DIFF], grading.restored_files)
    update = dict(grading) | {
        "reason": ENDING_RULES[grading.ending].excluded_as,
        "errors": [*trial.errors, *verdict.errors],
        "flags": flags,
    }
    files = waiting.files | verdict.files
    if trial.kind == "reference" and any(verdict.passed_tests):
        files[PASSED_TESTS] = json.dumps(verdict.passed_tests, indent=0).encode() + b"\n"
    return trial.model_copy(update=update), files


def _ending(ending: Ending, change: Change) -> Ending:
    """Whoever changed something was launched."""
    return "finished" if ending == "launch_failed" and (change.files or change.unusable) else ending


def _conditions(context: RunContext, bundle: Bundle, role: Role) -> dict[str, Any]:
    task, archive = bundle.task, bundle.task.archive
    reference = None if role.probe else context.references.get(task.id)
    return {
        "id": new_id(),
        "batch": context.batch,
        "kind": role.kind,
        "suite": task.suite,
        "eval_type": task.eval_type,
        "task": task.id,
        "harness": role.harness,
        "harness_version": role.version,
        "configuration": role.configuration,
        "probe": role.probe,
        "fingerprints": Fingerprints(
            task=bundle.task_fingerprint,
            grader=bundle.grader_fingerprint,
            configuration=role.configuration and configuration_fingerprint(role.configuration),
        ),
        **vars(context.conditions(bundle)),
        "shard": context.shard,
        "source": Source(
            repo=None if bundle.local_repo else task.repo,
            commit=task.commit,
            archive=archive and f"{archive.registry} {archive.name} {archive.version}",
            sha256=archive and archive.sha256,
        ),
        "verification": reference and reference.result.batch,
        "evallab_version": context.version,
    }


def stored_diff(
    patch: bytes, redactor: Redactor
) -> tuple[bytes, Literal["redacted", "cut"] | None]:
    head = patch[: 2 * MAX_STORED_DIFF_BYTES].decode(errors="surrogateescape")
    safe = redactor.secrets(head).encode(errors="surrogateescape")
    if len(patch) > MAX_STORED_DIFF_BYTES:
        kept = safe[:MAX_STORED_DIFF_BYTES].rpartition(b"\n")[0]
        return kept + f"\n[… {len(patch) - len(kept):,} bytes cut …]\n".encode(), "cut"
    return safe, None if safe == patch else "redacted"


# ~ Attempts that were paid for and have no verdict yet. They wait in `.evallab/pending/`.
_CHANGE, _PATCH = "change.json", "change.patch"


@contextmanager
def waiting(lab: Lab, attempt: Ungraded) -> Iterator[None]:
    """The attempt is dropped only if the block ends well. A lock tells others that it is ours."""
    if attempt.trial.kind != "agent":
        yield
        return
    path = lab.state("pending") / f"{attempt.trial.id}.zip"
    with path.open("wb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        with ZipFile(file, "w") as archive:
            archive.writestr(RESULT, attempt.trial.model_dump_json())
            archive.writestr(_CHANGE, json.dumps(asdict(attempt.change) | {"patch": None}))
            archive.writestr(_PATCH, attempt.change.patch)
            for name, content in attempt.files.items():
                archive.writestr(name, content)
        file.flush()
        yield
        path.unlink()


def pending_paths(lab: Lab) -> list[Path]:
    return sorted((lab.root / ".evallab/pending").glob("*.zip"))


def pending_task(path: Path) -> str | None:
    try:
        with ZipFile(path) as archive:
            return Trial.model_validate_json(archive.read(RESULT)).task
    except (OSError, BadZipFile, KeyError):
        return None


@contextmanager
def abandoned(lab: Lab, path: Path) -> Iterator[Ungraded | None]:
    """None if a running command has it, or it turns out to be stored already."""
    try:
        file = path.open("rb")
    except FileNotFoundError:
        yield None
        return
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield None
            return
        attempt = _read(file) if path.exists() else None
        stored = attempt and (lab.runs / attempt.trial.task / attempt.trial.id).exists()
        yield None if stored else attempt
        path.unlink(missing_ok=True)


def _read(file: IO[bytes]) -> Ungraded | None:
    try:
        with ZipFile(file) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
    except BadZipFile as error:
        logging.getLogger("evallab").warning("%s was cut short: %s", file.name, error)
        return None
    change = Change(**json.loads(files.pop(_CHANGE)) | {"patch": files.pop(_PATCH)})
    return Ungraded(Trial.model_validate_json(files.pop(RESULT)), files, change)


# ~ A trial's life. References, controls, rehearsals, people and agents all take this path.
def run_trial(context: RunContext, bundle: Bundle, actor: Actor) -> StoredTrial:
    started = datetime.now(UTC)
    try:
        with context.workspaces.fresh(bundle) as workspace:
            attempt = actor.attempt(workspace)
            change = workspace.change()
            redactor = context.redactor(bundle, workspace.root, attempt.secrets)
            record = ungraded(context, bundle, actor.role, started, attempt, change, redactor)
            with context.waiting(record):
                if context.keep_workspaces and not actor.role.probe:
                    workspace.keep(record.trial.id)
                required = () if actor.role.kind == "reference" else context.required_tests(bundle)
                verdict = grade(workspace, record.trial.ending, change, required, redactor)
                return _store(context, record, verdict)
    except SetupFailed as failure:
        attempt = Attempt(Reading(ending=failure.ending, error=str(failure)))
        attempt.files["setup.log"] = failure.output
        redactor = context.redactor(bundle, None)
        record = ungraded(context, bundle, actor.role, started, attempt, Change(), redactor)
        return _store(context, record, GradingResult.ungraded(failure.ending))


def finish_trial(context: RunContext, bundle: Bundle, record: Ungraded) -> StoredTrial:
    """Grades an attempt whose command was interrupted."""
    trial = record.trial
    if trial.fingerprints.task != bundle.task_fingerprint:
        return _store(context, record, GradingResult.ungraded("task_changed"))
    fingerprints = trial.fingerprints.model_copy(update={"grader": bundle.grader_fingerprint})
    record = replace(record, trial=trial.model_copy(update={"fingerprints": fingerprints}))
    with context.workspaces.fresh(bundle) as workspace:
        required, redactor = (
            context.required_tests(bundle),
            context.redactor(bundle, workspace.root),
        )
        verdict = grade(workspace, trial.ending, record.change, required, redactor)
    return _store(context, record, verdict)


def _store(context: RunContext, record: Ungraded, verdict: GradingResult) -> StoredTrial:
    trial, files = graded(record, verdict)
    logging.getLogger("evallab").info(
        "%s: %s %s %s", trial.task, trial.kind, trial.id, trial.outcome
    )
    return write_trial(context.lab, trial, files)
