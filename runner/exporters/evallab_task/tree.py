"""Which files of the workspace count, and how they are moved. No link is followed."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Patterns = list[tuple[str, bool]]
"""The lines of a `.gitignore`: each a regular expression, and whether it is not negated."""


def matches(patterns: Patterns, name: str) -> bool | None:
    """The last line that names the file itself decides, and then the last that names a folder."""
    by_folder = None
    for pattern, included in reversed(patterns):
        if found := re.search(pattern, name):
            if not any(found.groupdict().values()):
                return included
            by_folder = included if by_folder is None else by_folder
    return by_folder


def present(root: Path, contents: dict[str, Any]) -> set[str]:
    """The known files that are still there, and the new ones that nothing ignores."""
    known = {name for name in contents["files"] if is_file(root, name)}
    return known | set(_not_ignored(root, "", contents))


def _not_ignored(root: Path, prefix: str, contents: dict[str, Any]) -> Iterator[str]:
    for entry in list(os.scandir(root / prefix)):
        name = prefix + entry.name
        suffix = "/" if entry.is_dir(follow_symlinks=False) else ""
        if entry.name.lower() == ".git" or name in contents["made_folders"]:
            continue
        verdicts = (
            matches(patterns, name.removeprefix(folder) + suffix)
            for folder, patterns in contents["ignores"]
            if name.startswith(folder)
        )
        if next((verdict for verdict in verdicts if verdict is not None), False):
            continue
        if suffix:
            yield from _not_ignored(root, name + suffix, contents)
        elif entry.is_symlink() or entry.is_file():
            yield name


def is_file(root: Path, name: str) -> bool:
    path = root / name
    return path.parent.resolve() == path.parent and (path.is_symlink() or path.is_file())


def content(root: Path, name: str) -> tuple[object, bytes] | None:
    """All that git would record of a file."""
    path = root / name
    if not is_file(root, name):
        return None
    if path.is_symlink():
        return "link", os.fsencode(path.readlink())
    return path.stat().st_mode & 0o100, path.read_bytes()


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        subprocess.run(["chmod", "-R", "u+rwx", path], check=False)
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def clear_way(root: Path, name: str) -> Path:
    """A vacant place for a file, truly at that path under `root`."""
    folder = root
    for part in Path(name).parent.parts:
        folder /= part
        if folder.is_symlink() or not folder.is_dir():
            remove(folder)
            folder.mkdir()
    remove(root / name)
    return root / name


def copy(name: str, source: Path, target: Path) -> None:
    shutil.copy(source / name, clear_way(target, name), follow_symlinks=False)


def unpack(archive: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
