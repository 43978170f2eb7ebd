"""Finds out what a file is, and searches a folder for what can be imported."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from runner.importers.source import MIB
from runner.records.errors import Problem
from runner.records.lab import SETTINGS_FILE

FileKind = Literal[
    "harbor_job",
    "harbor_trial",
    "terminal_bench",
    "inspect",
    "predictions",
    "run_report",
    "instance_report",
    "transcript",
    "table",
    "unknown",
]
MAX_FOLDER_DEPTH = 32
SHEETS = (".csv", ".tsv", ".tab")
JSON_LINES = (".jsonl", ".ndjson")
_SEARCHED = (*SHEETS, *JSON_LINES, ".json", ".eval", ".traj")
_SKIPPED_FOLDERS = {"node_modules", "__pycache__", "__MACOSX"}
_LOOKED_AT = MIB // 4
# A key quoted inside a string has a backslash before its closing quote, so it does not match.
_KEY = re.compile(rb'"(\w{3,24})"\s*:')
_BY_KEYS: tuple[tuple[FileKind, set[str]], ...] = (
    ("inspect", {"eval", "created", "dataset"}),
    ("harbor_job", {"n_total_trials"}),
    ("terminal_bench", {"results", "is_resolved"}),
    ("harbor_trial", {"trial_name", "task_checksum"}),
    ("harbor_trial", {"trial_name", "trials_dir"}),
    ("harbor_trial", {"trial_name", "agent_info"}),
    ("transcript", {"schema_version", "steps"}),
    ("transcript", {"info", "model_stats"}),
    ("transcript", {"trajectory", "observation"}),
    ("predictions", {"model_patch"}),
    ("run_report", {"resolved_ids"}),
    ("run_report", {"resolved", "no_generation"}),
    ("instance_report", {"resolved", "patch_exists"}),
    ("transcript", {"role", "content"}),
    ("transcript", {"type", "thread_id"}),
    ("transcript", {"type", "session_id"}),
)


@dataclass
class Found:
    files: dict[FileKind, list[Path]] = field(default_factory=lambda: defaultdict(list))
    """For Harbor, the folders."""
    problems: list[Problem] = field(default_factory=list)


def kind_of(path: Path) -> FileKind:
    suffix = path.suffix.lower()
    if suffix == ".eval":
        return "inspect"
    if suffix in SHEETS:
        return "table"
    keys = _keys_in(path)
    fallback: FileKind = "table" if suffix in JSON_LINES else "unknown"
    return next((kind for kind, needed in _BY_KEYS if needed <= keys), fallback)


def search(folder: Path) -> Found:
    found = Found()
    if _is_harbor_trial(folder):
        found.files["harbor_trial"].append(folder)
    else:
        _search(folder, found, 0)
    return found


def _search(folder: Path, found: Found, depth: int) -> None:
    if depth > MAX_FOLDER_DEPTH:
        message = f"is nested deeper than the limit of {MAX_FOLDER_DEPTH} folders."
        found.problems.append(Problem(str(folder), message))
        return
    try:
        files, folders = entries(folder)
    except OSError as error:
        found.problems.append(Problem(str(folder), f"cannot be read: {error.strerror}."))
        return
    if _is_harbor_job(folder, folders):
        found.files["harbor_job"].append(folder)
        files = [path for path in files if path.name not in ("result.json", "config.json")]
        folders = [inner for inner in folders if not holds_harbor_files(inner)]
    elif (folder / SETTINGS_FILE).is_file():
        own = ("runs", "bundles", "site", "schemas")
        folders = [inner for inner in folders if inner.name not in own]
    kinds = {path: kind_of(path) for path in files if path.suffix.lower() in _SEARCHED}
    for path, kind in kinds.items():
        found.files["unknown" if kind.startswith("harbor") else kind].append(path)
    if "terminal_bench" not in kinds.values():
        for inner in folders:
            _search(inner, found, depth + 1)


def entries(folder: Path) -> tuple[list[Path], list[Path]]:
    """Its files and its folders. A linked folder could lead in a circle, and is left out."""
    with os.scandir(folder) as scan:
        shown = sorted((e for e in scan if not e.name.startswith(".")), key=lambda e: e.name)
    folders = [e.name for e in shown if e.is_dir(follow_symlinks=False)]
    files = [folder / entry.name for entry in shown if entry.is_file()]
    return files, [folder / name for name in folders if name not in _SKIPPED_FOLDERS]


def holds_harbor_files(folder: Path) -> bool:
    return any(map(os.path.isfile, (folder / "result.json", folder / "config.json")))


def _is_harbor_job(folder: Path, folders: list[Path]) -> bool:
    return kind_of(folder / "result.json") == "harbor_job" or any(map(_is_harbor_trial, folders))


def _is_harbor_trial(folder: Path) -> bool:
    return any(kind_of(folder / n) == "harbor_trial" for n in ("result.json", "config.json"))


def _keys_in(path: Path) -> set[str]:
    """The JSON keys near a file's start and end, at any depth."""
    try:
        if not path.is_file():
            return set()
        with path.open("rb") as file:
            start = file.read(_LOOKED_AT)
            file.seek(max(len(start), path.stat().st_size - _LOOKED_AT))
            return {key.decode() for key in set(_KEY.findall(start + file.read(_LOOKED_AT)))}
    except OSError:
        return set()
