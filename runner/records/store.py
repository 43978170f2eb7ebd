"""Adds to `runs/`. Everything is made elsewhere and then renamed in, so it is whole or absent."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError
from pydantic_core import to_json

from runner.records.errors import BadInput, Problem
from runner.records.fields import Reason, Stored
from runner.records.lab import Lab
from runner.records.outcomes import ENDING_RULES, CheckResult, Grading, Regrade
from runner.records.stored import REPORT, RESULT, Exclusion, Review, StoredTrial
from runner.records.text import last_lines, markdown_block, markdown_inline
from runner.records.trial import Trial, new_id

# ~ Finds and reads the trials in `runs/`.
MAX_RECORD_BYTES = 16 * 1024 * 1024
RESTORE = "Restore it with `git restore`, or remove the trial's folder."

Record = TypeVar("Record", Trial, Regrade, Exclusion, Review)
Addition = TypeVar("Addition", Regrade, Exclusion, Review)


@dataclass
class Runs:
    trials: list[StoredTrial] = field(default_factory=list)
    """The readable trials, oldest first."""
    problems: list[Problem] = field(default_factory=list)

    def checked(self) -> list[StoredTrial]:
        """The trials, or BadInput if any is unreadable: a rate without it would be wrong."""
        if self.problems:
            raise BadInput(problems=self.problems)
        return self.trials


def load_runs(lab: Lab, tasks: Iterable[str] | None = None) -> Runs:
    runs = Runs()
    for task in _subfolders(lab.runs) if tasks is None else tasks:
        for name in _subfolders(lab.runs / task):
            try:
                runs.trials.append(read_trial(lab, lab.runs / task / name))
            except BadInput as error:
                runs.problems += error.problems
    runs.trials.sort(key=lambda trial: trial.result.when)
    return runs


def read_trial(lab: Lab, folder: Path) -> StoredTrial:
    result = _read(Trial, lab, folder / RESULT)
    if (result.task, result.id) != (folder.parent.name, folder.name):
        message = f"belongs in runs/{result.task}/{result.id}/."
        fix = "Move it back, or remove it if it is a copy."
        raise BadInput(problems=[Problem(lab.relative(folder / RESULT), message, fix=fix)])
    names = os.listdir(folder)  # noqa: PTH208 (a Path for every file of every trial is slow)

    def added(model: type[Addition], prefix: str, inner: str = "") -> tuple[Addition, ...]:
        found = [_read(model, lab, folder / n / inner) for n in names if n.startswith(prefix)]
        return tuple(sorted(found, key=lambda addition: (addition.at, addition.id)))

    return StoredTrial(
        folder,
        result,
        added(Regrade, "regrade-", RESULT),
        added(Exclusion, "exclusion-"),
        added(Review, "review-"),
    )


def find_trial(trials: Iterable[StoredTrial], part: str) -> StoredTrial:
    """The one trial whose id holds `part`. A path into its folder will do too."""
    parts = Path(part).parts
    matches = [trial for trial in trials if part in trial.id or trial.id in parts]
    exact = [trial for trial in matches if trial.id == part]
    if len(exact or matches) == 1:
        return (exact or matches)[0]
    if not matches:
        raise BadInput(f'No trial\'s id holds "{part}". The ids are the folder names in runs/.')
    listed = ", ".join(trial.id for trial in matches[:5])
    raise BadInput(f'"{part}" is part of {len(matches)} ids, such as {listed}. Give more of it.')


def find_batch(trials: Iterable[StoredTrial], part: str) -> list[StoredTrial]:
    """The agent trials of the one batch whose id holds `part`."""
    attempts = [trial for trial in trials if trial.result.kind in ("agent", "step")]
    batches = list(dict.fromkeys(trial.result.batch for trial in attempts))
    matches = [part] if part in batches else [batch for batch in batches if part in batch]
    if len(matches) == 1:
        return [trial for trial in attempts if trial.result.batch == matches[0]]
    if matches:
        raise BadInput(f'"{part}" is part of {len(matches)} batch ids. Give more of it.')
    raise BadInput(f'No batch of agent trials has "{part}" in its id. See: evallab status')


def _subfolders(folder: Path) -> list[str]:
    if not folder.is_dir():
        return []
    with os.scandir(folder) as entries:
        return sorted(e.name for e in entries if e.is_dir() and not e.name.startswith("."))


def _read(model: type[Record], lab: Lab, path: Path) -> Record:
    fix = RESTORE
    try:
        if path.stat().st_size <= MAX_RECORD_BYTES:
            return model.model_validate_json(path.read_text("utf-8-sig"))
        message = "is larger than the limit of 16 MiB."
    except OSError as error:
        message = f"cannot be read: {error.strerror}."
    except UnicodeDecodeError:
        message = "is not UTF-8 text."
    except ValidationError as error:
        faults = [(".".join(map(str, e["loc"])), e["msg"]) for e in error.errors()]
        listed = "; ".join(f"{key}: {text}" if key else text for key, text in faults[:3])
        message = f"is not a valid record ({listed})."
        if any(key == "format" for key, _ in faults):
            message, fix = "has a format that this release cannot read.", "Upgrade evallab."
    raise BadInput(problems=[Problem(lab.relative(path), message, fix=fix)])


# ~ `report.md`: why a trial ended as it did, for someone reading it in an editor.
def why_not_passed(grading: Grading) -> str:
    """The cause in a line; empty for a pass."""
    if not ENDING_RULES[grading.ending].graded:
        return ENDING_RULES[grading.ending].meaning
    check = next((check for check in grading.checks if not check.passed), None)
    if check is None:
        return ""
    if check.failed_tests and check.tests:
        first = check.failed_tests[0]
        others = max(check.tests.failed + check.tests.missing, len(check.failed_tests)) - 1
        status = "" if first.status == "failed" else f" {first.status}"
        return f"{first.name}{status}{f' and {others} more' if others else ''}"
    return f"{check.name}: {check.detail}" if check.detail else check.name


def trial_report(trial: Trial, files: Mapping[str, bytes]) -> str:
    return "\n\n".join(_paragraphs(trial, files)) + "\n"


def _paragraphs(trial: Trial, files: Mapping[str, bytes]) -> Iterator[str]:
    yield f"# {trial.task}: {trial.outcome}"
    actor = (
        trial.probe.name if trial.probe else "/".join(filter(None, [trial.harness, trial.model]))
    )
    yield f"{trial.kind.capitalize()} trial {trial.id} ({markdown_inline(actor)}), as first graded."
    if trial.kind == "rehearsal":
        yield "A scripted model played this trial. It is no evidence of capability."
    if cause := why_not_passed(trial):
        yield f"Cause: {markdown_inline(cause)}."
    yield from map(markdown_block, trial.errors)
    for flag in trial.flags:
        yield f"Flagged for review: {markdown_inline(flag.detail)}"
    for check in trial.checks:
        yield from _check_paragraphs(check, files)
    yield "## Changed files"
    restored = dict.fromkeys(trial.restored_files, " (put back before grading)")
    listed = [f"- {markdown_inline(n)}{restored.get(n, '')}" for n in trial.changed_files[:200]]
    yield "\n".join(listed) or "None recorded."
    if trial.final_message:
        yield "## Final message"
        yield markdown_block(trial.final_message)


def _check_paragraphs(check: CheckResult, files: Mapping[str, bytes]) -> Iterator[str]:
    yield f"## Check {'passed' if check.passed else 'failed'}"
    yield markdown_block("\n".join(filter(None, [check.name, check.detail])))
    if check.failed_tests:
        yield markdown_block("\n".join(f"{t.status}: {t.name}" for t in check.failed_tests[:30]))
    if check.log and not check.passed and files.get(check.log):
        yield f"The end of {markdown_inline(check.log)}:"
        yield markdown_block(last_lines(files[check.log].decode(errors="replace"), 30))


# ~ Adds to `runs/`. Everything is made elsewhere and then renamed in, so it is whole or absent.
Files = Mapping[str, bytes]
_LEADING_KEYS = ("format", "id", "batch", "kind", "origin", "suite", "eval_type", "task", "harness")


def write_trial(lab: Lab, trial: Trial, files: Files, *, sync: bool = True) -> StoredTrial:
    """Stores a trial with `files`, their hashes and its report.

    Without `sync` a power cut may damage it, which suits only what can be made again.
    """
    files = {**files, REPORT: trial_report(trial, files).encode()}
    trial = trial.model_copy(update={"files": _hashes(files)})
    folder = lab.runs / trial.task / trial.id
    write_folder(lab, folder, {**files, RESULT: record_bytes(trial)}, sync=sync)
    return StoredTrial(folder, trial)


def write_regrade(lab: Lab, trial: StoredTrial, regrade: Regrade, files: Files) -> None:
    regrade = regrade.model_copy(update={"files": _hashes(files)})
    write_folder(lab, trial.folder_of(regrade), {**files, RESULT: record_bytes(regrade)})


def write_note(lab: Lab, trial: StoredTrial, note: Review | Exclusion) -> None:
    name = f"{type(note).__name__.lower()}-{note.id}.json"
    with _staged(lab, {name: record_bytes(note)}, sync=True) as staged:
        (staged / name).rename(trial.folder / name)


def write_exclusion(
    lab: Lab, trial: StoredTrial, reason: Reason | None, note: str, undo: bool = False
) -> None:
    at = now_after(trial.exclusions[-1].at if trial.exclusions else None)
    write_note(lab, trial, Exclusion(id=new_id(), at=at, undo=undo, reason=reason, note=note))


def now_after(latest: datetime | None) -> datetime:
    """Now, unless another machine's clock would let an older note stand."""
    now = datetime.now(UTC)
    return max(now, latest + timedelta(microseconds=1)) if latest else now


def write_folder(lab: Lab, folder: Path, files: Files, *, sync: bool = True) -> None:
    with _staged(lab, files, sync) as staged:
        folder.parent.mkdir(parents=True, exist_ok=True)
        staged.rename(folder)


def record_bytes(record: Stored) -> bytes:
    values = record.model_dump(mode="json")
    ordered = {key: values[key] for key in _LEADING_KEYS if key in values} | values
    return to_json(ordered, indent=2) + b"\n"


def _hashes(files: Files) -> dict[str, str]:
    return {name: sha256(content).hexdigest() for name, content in sorted(files.items())}


@contextmanager
def _staged(lab: Lab, files: Files, sync: bool) -> Iterator[Path]:
    holder = Path(tempfile.mkdtemp(dir=lab.state("staging")))
    try:
        for name, content in files.items():
            path = holder / "new" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                file.write(content)
                if sync:
                    file.flush()
                    os.fsync(file.fileno())
        yield holder / "new"
    finally:
        shutil.rmtree(holder, ignore_errors=True)
