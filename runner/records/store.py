"""Reads and writes `runs/`. Files are made elsewhere and renamed in, so are whole or absent."""

import json
import os
import shutil
import tempfile
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails, to_json

from runner.records.errors import BadInput, Problem, bad_file, collect_problems
from runner.records.fields import Reason, Stored, fingerprint
from runner.records.lab import KEPT_VARIANTS, Lab
from runner.records.outcomes import ENDING_RULES, CheckResult, Grading, Regrade
from runner.records.stored import (
    PREFIXES,
    REPORT,
    RESULT,
    Correction,
    Exclusion,
    Review,
    StoredTrial,
)
from runner.records.text import last_lines, markdown_block, markdown_inline
from runner.records.trial import Trial, new_id

REDACTED_SUFFIX = ".redacted"
_MIB = 1024 * 1024
_FIRST_READ = 64 * 1024  # Most records fit, and a buffer of the whole limit is slow to make.
_RESTORE = "Restore it with `git restore`, or remove the trial's folder."
_SEAL = "seal"
_LEADING_KEYS = ("format", "id", "batch", "kind", "origin", "suite", "eval_type", "task", "harness")

# Never reword this line: it is how we know that a file has the rules.
_GIT_RULES_MARK = (
    "# evallab: a clone needs these files as they are, whatever your own git settings say.\n"
)
COMMITTED_FOLDERS = ("bundles", "runs", "ballots", "schemas", "site_src")
GIT_RULES = {
    ".gitignore": _GIT_RULES_MARK
    + "!/.gitignore\n!/.gitattributes\n!/evallab.yaml\n!/mkdocs.yml\n"
    + "".join(f"!/{folder}/\n!/{folder}/**\n" for folder in COMMITTED_FOLDERS)
    + "# But not what tools leave among them.\n"
    + "__pycache__/\n.pytest_cache/\n.ruff_cache/\n.mypy_cache/\n.DS_Store\n.*.sw[op]\n*~\n",
    ".gitattributes": _GIT_RULES_MARK
    + "".join(f"{f}/** -text -filter -ident -working-tree-encoding\n" for f in COMMITTED_FOLDERS),
}
"""What a lab's own git files must say. They outrank the user's global excludes and attributes."""

_Files = Mapping[str, bytes]
_Record = TypeVar("_Record", bound=Stored)
_Addition = TypeVar("_Addition", Regrade, Exclusion, Review, Correction)
_Note = Review | Exclusion | Correction


@dataclass
class Runs:
    """What `load_runs` found: the trials that could be read, and problems with the others."""

    trials: list[StoredTrial] = field(default_factory=list)
    """The readable trials, oldest first."""
    problems: list[Problem] = field(default_factory=list)

    def checked(self) -> list[StoredTrial]:
        """Returns the trials, or raises BadInput if one is unreadable: rates would be wrong."""
        if self.problems:
            raise BadInput(problems=self.problems)
        return self.trials


def load_runs(lab: Lab, tasks: Iterable[str] | None = None) -> Runs:
    """Reads the lab's stored trials of every kind: all of them, or those of the given task ids.

    An unreadable trial is listed in `problems`. Call `checked()` to have that raise instead.
    """
    runs = Runs()
    for task in _subfolders(lab.runs) if tasks is None else tasks:
        for name in _subfolders(lab.runs / task):
            with collect_problems(runs.problems):
                runs.trials.append(read_trial(lab, lab.runs / task / name))
    runs.trials.sort(key=lambda trial: trial.result.when)
    return runs


def read_trial(lab: Lab, folder: Path) -> StoredTrial:
    """Reads one trial's folder, or raises BadInput if a record in it is unreadable or misplaced."""
    task = folder.parent.name
    shown = f"runs/{task}/{folder.name}"
    result = read_record(Trial, folder / RESULT, f"{shown}/{RESULT}", _RESTORE)
    if (result.task, result.id) != (task, folder.name):
        message = f"belongs in runs/{result.task}/{result.id}/."
        fix = "Move it back, or remove it if it is a copy."
        raise bad_file(lab.relative(folder / RESULT), message, fix=fix)
    names = os.listdir(folder)  # noqa: PTH208 (a Path for every file of every trial is slow)

    def read_added(model: type[_Addition], inner: str = "") -> tuple[_Addition, ...]:
        files = [name + inner for name in names if name.startswith(PREFIXES[model])]
        found = [read_record(model, folder / file, f"{shown}/{file}", _RESTORE) for file in files]
        return tuple(sorted(found, key=lambda addition: (addition.at, addition.id)))

    regrades, corrections = read_added(Regrade, f"/{RESULT}"), read_added(Correction)
    exclusions, reviews = read_added(Exclusion), read_added(Review)
    return StoredTrial(folder, result, regrades, exclusions, reviews, corrections)


def read_record(
    model: type[_Record],
    source: Path | bytes,
    shown: str,
    fix: str,
    *,
    what: str = "a valid record",
    max_mib: int = 16,
    utf16: bool = False,
) -> _Record:
    """Reads any stored JSON record from a file, or from its content. A byte order mark is allowed.

    Raises BadInput with one problem: that the file `shown` is not `what`, why, and the `fix`.
    UTF-16 is refused unless asked for: we write none, and git cannot show a change to it.
    """
    try:
        if isinstance(source, Path):
            with source.open("rb") as file:
                source = file.read(_FIRST_READ)
                if len(source) == _FIRST_READ:
                    source += file.read(max_mib * _MIB)
        if len(source) <= max_mib * _MIB:
            encoding = json.detect_encoding(source) if utf16 else "utf-8-sig"
            return model.model_validate_json(source.decode(encoding))
        message = f"is larger than the limit of {max_mib} MiB."
    except OSError as error:
        message = f"cannot be read: {error.strerror}."
    except UnicodeDecodeError:
        message = "is not UTF-8 text."
    except ValidationError as error:
        faults = error.errors()
        message = f"is not {what} ({'; '.join(map(_describe, faults[:3]))})."
        if any(fault["loc"] == ("format",) and isinstance(fault["input"], int) for fault in faults):
            message, fix = "has a format that this release cannot read.", "Upgrade evallab."
    raise bad_file(shown, message, fix=fix)


def find_trial(trials: Iterable[StoredTrial], part: str) -> StoredTrial:
    """Returns the one trial whose id holds `part`. A path into its folder will do too."""
    parts = Path(part).parts
    matches = [trial for trial in trials if part in trial.id or trial.id in parts]
    best = [trial for trial in matches if trial.id == part] or matches
    if len(best) == 1:
        return best[0]
    if not matches:
        raise BadInput(f'No trial\'s id holds "{part}". The ids are the folder names in runs/.')
    listed = ", ".join(trial.id for trial in matches[:5])
    raise BadInput(f'"{part}" is part of {len(matches)} ids, such as {listed}. Give more of it.')


def find_batch(trials: Iterable[StoredTrial], part: str) -> list[StoredTrial]:
    """Returns the agent trials and sequence steps of the one batch whose id holds `part`."""
    attempts = [trial for trial in trials if trial.result.kind in ("agent", "step")]
    batches = list(dict.fromkeys(trial.result.batch for trial in attempts))
    matches = [part] if part in batches else [batch for batch in batches if part in batch]
    if len(matches) == 1:
        return [trial for trial in attempts if trial.result.batch == matches[0]]
    if matches:
        raise BadInput(f'"{part}" is part of {len(matches)} batch ids. Give more of it.')
    raise BadInput(f'No batch of agent trials has "{part}" in its id. See: evallab status')


def write_trial(lab: Lab, trial: Trial, files: _Files, *, sync: bool = True) -> StoredTrial:
    """Stores a trial with `files`, their hashes and its report.

    Files under `_variants/` go to the lab's one folder of that name, which holds each once.
    Without `sync` a power cut may damage it, which suits only what can be made again.
    """
    shared = {name for name in files if name.startswith(f"{KEPT_VARIANTS}/")}
    for name in shared:
        if not (lab.runs / name).exists():
            lab.kept_variants.mkdir(parents=True, exist_ok=True)
            _write_whole(lab, lab.runs / name, files[name])
    trial, files = _with_report(trial, {name: files[name] for name in files if name not in shared})
    folder = lab.runs / trial.task / trial.id
    _add_git_rules_once(lab)
    _write_whole(lab, folder, {**files, RESULT: record_bytes(trial)}, sync=sync)
    return StoredTrial(folder, trial)


def read_kept_version(folder: Path, digest: str) -> bytes | None:
    """Returns a version of a variant's file from the lab's folder of them, if it is there."""
    for path in (folder / digest, folder / f"{digest}{REDACTED_SUFFIX}"):
        if path.is_file() and not path.is_symlink():
            return path.read_bytes()
    return None


def write_imported(lab: Lab, trial: Trial, files: _Files, notes: Iterable[_Note]) -> None:
    """Stores an imported trial, with the reviews and exclusions that came with it."""
    added = {note_file_name(note): record_bytes(note) for note in notes}
    trial, files = _with_report(trial, files)
    _add_git_rules_once(lab)
    whole = {**files, **added, RESULT: record_bytes(trial)}
    _write_whole(lab, lab.runs / trial.task / trial.id, whole, sync=False)


def rewrite_imported(
    lab: Lab, old: StoredTrial, trial: Trial, files: _Files, notes: Iterable[_Note]
) -> None:
    """Replaces an imported trial's record and evidence. Its batch and all added to it stay.

    The record goes last, so the next import finishes a rewrite that was cut short.
    """
    trial, files = _with_report(trial.model_copy(update={"batch": old.result.batch}), files)
    for name in old.result.files.keys() - files.keys():
        if not name.startswith(tuple(PREFIXES.values())):
            (old.folder / name).unlink(missing_ok=True)
    added = {note_file_name(note): record_bytes(note) for note in notes}
    for name, content in {**files, **added, RESULT: record_bytes(trial)}.items():
        write_file(lab, old.folder / name, content)


def write_regrade(lab: Lab, trial: StoredTrial, regrade: Regrade, files: _Files) -> None:
    regrade = regrade.model_copy(update={"files": _hashes(files)})
    _write_whole(lab, trial.folder_of(regrade), {**files, RESULT: record_bytes(regrade)})


def write_exclusion(
    lab: Lab, trial: StoredTrial, reason: Reason | None, note: str, undo: bool = False
) -> None:
    """Excludes a trial by hand or, with `undo`, takes that back."""
    at = now_after(trial.exclusions[-1].at if trial.exclusions else None)
    write_note(lab, trial, Exclusion(id=new_id(), at=at, undo=undo, reason=reason, note=note))


def write_note(lab: Lab, trial: StoredTrial, note: Review | Exclusion) -> None:
    write_record(lab, trial.folder / note_file_name(note), note)


def write_record(lab: Lab, path: Path, record: Stored) -> None:
    """Writes one record into an existing folder of the lab. It appears whole or not at all."""
    _write_whole(lab, path, record_bytes(record))


def write_file(lab: Lab, path: Path, content: bytes) -> None:
    """Replaces a file of the lab, or a link in its place. A reader sees the old one or the new."""
    _write_whole(lab, path, content, sync=False)


def add_git_rules(lab: Lab) -> list[str]:
    """Adds GIT_RULES to a lab in git that was made without them. Returns the files that changed."""
    written = []
    for name, rules in GIT_RULES.items() if lab.is_in_git() else ():
        path = lab.root / name
        own = path.read_bytes().removeprefix(BOM_UTF8) if path.is_file() else b""
        if _GIT_RULES_MARK.strip().encode() not in own:
            # First, so that what the lab's own lines keep out of git stays out.
            _write_whole(lab, path, rules.encode() + b"\n" + own)
            written.append(name)
    return written


_add_git_rules_once = cache(add_git_rules)


def note_file_name(note: _Note) -> str:
    return f"{PREFIXES[type(note)]}{note.id}.json"


def now_after(latest: datetime | None) -> datetime:
    """Returns now, or just after `latest` if a fast clock wrote that: the new note must stand."""
    now = datetime.now(UTC)
    return max(now, latest + timedelta(microseconds=1)) if latest else now


def record_bytes(record: Stored) -> bytes:
    """Returns a record as the JSON that is stored, with the keys that identify it first."""
    values = record.model_dump(mode="json")
    ordered = {key: values[key] for key in _LEADING_KEYS if key in values} | values
    if isinstance(record, Grading):
        ordered[_SEAL] = fingerprint(values)
    return to_json(ordered, indent=2) + b"\n"


def breaks_seal(content: bytes) -> bool:
    """Says whether a `result.json` differs from its seal, which is a hash of its other values."""
    values = json.loads(content)
    return _SEAL in values and values.pop(_SEAL) != fingerprint(values)


def agrees_with_report(trial: Trial, report: bytes) -> bool:
    """Says whether `report.md` gives the same task, outcome, kind, harness and model.

    Release 0.1.0 wrote no seal, so this is all that shows an edit to one of its records.
    """
    return report.startswith("\n\n".join(_report_opening(trial)).encode())


def why_not_passed(grading: Grading) -> str:
    """Says in a line why a trial did not pass. For a pass, the line is empty."""
    if not ENDING_RULES[grading.ending].graded:
        return ENDING_RULES[grading.ending].meaning
    check = next((check for check in grading.checks if not check.passed), None)
    if check is None:
        return ""
    if check.failed_tests and check.tests:
        first = check.failed_tests[0]
        others = check.tests_not_passed - 1
        status = "" if first.status == "failed" else f" {first.status}"
        more = f" and {others} more" if others else ""
        return f"{first.name}{status}{more}"
    return f"{check.name}: {check.detail}" if check.detail else check.name


def _subfolders(folder: Path) -> list[str]:
    if not folder.is_dir():
        return []
    with os.scandir(folder) as entries:
        return sorted(e.name for e in entries if e.is_dir() and not e.name.startswith("."))


def _describe(fault: ErrorDetails) -> str:
    if fault["type"] == "json_invalid":
        return f"it is not JSON: {fault['ctx']['error']}"
    key = ".".join(map(str, fault["loc"]))[:80]
    return f"{key}: {fault['msg']}" if key else fault["msg"]


def _with_report(trial: Trial, files: _Files) -> tuple[Trial, _Files]:
    """Adds `report.md` to a trial's files, and the hash of each file to its record."""
    report = "\n\n".join(_report_paragraphs(trial, files)) + "\n"
    files = {**files, REPORT: report.encode()}
    return trial.model_copy(update={"files": _hashes(files)}), files


def _report_paragraphs(trial: Trial, files: _Files) -> Iterator[str]:
    """Yields `report.md`: why a trial ended as it did, for someone reading it in an editor."""
    yield from _report_opening(trial)
    if trial.kind == "rehearsal":
        yield "A scripted model played this trial. It is no evidence of capability."
    if trial.delivered:
        yield f"The CLI's request held {markdown_inline('; '.join(trial.delivered))}."
    if trial.ending == "refused":
        yield f"{ENDING_RULES[trial.ending].meaning.capitalize()}."
    if cause := why_not_passed(trial):
        yield f"Cause: {markdown_inline(cause)}."
    yield from map(markdown_block, trial.errors)
    if trial.warnings:
        yield markdown_block("\n".join(trial.warnings))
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


def _report_opening(trial: Trial) -> Iterator[str]:
    # Never reword these: records that have no seal are checked against them.
    yield f"# {trial.task}: {trial.outcome}"
    harness = "/".join(filter(None, [trial.harness, trial.model]))
    actor = trial.probe.name if trial.probe else harness
    yield f"{trial.kind.capitalize()} trial {trial.id} ({markdown_inline(actor)}), as first graded."


def _check_paragraphs(check: CheckResult, files: _Files) -> Iterator[str]:
    yield f"## Check {'passed' if check.passed else 'failed'}"
    yield markdown_block("\n".join(filter(None, [check.name, check.detail])))
    if check.failed_tests:
        yield markdown_block("\n".join(f"{t.status}: {t.name}" for t in check.failed_tests[:30]))
    if check.log and not check.passed and files.get(check.log):
        yield f"The end of {markdown_inline(check.log)}:"
        yield markdown_block(last_lines(files[check.log].decode(errors="replace"), 30))


def _hashes(files: _Files) -> dict[str, str]:
    return {name: sha256(content).hexdigest() for name, content in sorted(files.items())}


def _write_whole(lab: Lab, target: Path, content: bytes | _Files, *, sync: bool = True) -> None:
    """Makes a file, or a folder of files, in a staging folder, and then renames it to `target`."""
    staged = Path(tempfile.mkdtemp(dir=lab.state("staging")), "new")
    files = {"": content} if isinstance(content, bytes) else content
    try:
        for name, data in files.items():
            path = staged / name
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                file.write(data)
                if sync:
                    file.flush()
                    os.fsync(file.fileno())
        if not isinstance(content, bytes):
            target.parent.mkdir(parents=True, exist_ok=True)
        staged.rename(target)
    finally:
        shutil.rmtree(staged.parent, ignore_errors=True)
