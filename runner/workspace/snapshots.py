"""Snapshots of a workspace: saving one, restoring it quickly, and taking a diff against it."""

import json
import os
import re
import shutil
import stat
import subprocess
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import TypeVar

from pathspec import GitIgnoreSpec
from pydantic import BaseModel

from runner.grading_rules import is_environment
from runner.records.patches import parse_patch
from runner.workspace.files import copy_entry, empty_folder, is_content, read_inside, remove, walk
from runner.workspace.git import GitFailed, git, nul_separated

MAX_CHANGED_BYTES = 32 * 1024 * 1024
MAX_CHANGED_FILES = 10_000
TOOL_CACHES = [
    *("__pycache__/", "*.py[co]", "*.egg-info/", ".venv/", ".tox/", ".nox/", ".hypothesis/"),
    *(".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".coverage", ".coverage.*"),
    *("node_modules/", ".nyc_output/", ".eslintcache", ".sass-cache/", ".DS_Store"),
]
_CACHE_PATTERNS = GitIgnoreSpec.from_lines(TOOL_CACHES)

_Stamp = tuple[int, ...]
_Record = TypeVar("_Record", bound=BaseModel)


@dataclass(frozen=True)
class Snapshot:
    """A workspace's files at one moment, unchanging. Its record is written last, removed first."""

    folder: Path

    @property
    def is_finished(self) -> bool:
        return self._record.is_file()

    def read(self, model: type[_Record]) -> _Record:
        return model.model_validate(json.loads(self._record.read_text()))

    def save(self, root: Path, record: BaseModel) -> None:
        empty_folder(self.folder)
        size = 0
        for name, status in walk(root):
            copy_entry(f"{root}/{name}", f"{self.folder}/{name}", status)
            size += status.st_size
        # Not pydantic's JSON, which refuses file names that are not UTF-8.
        self._finish(str(size), json.dumps(record.model_dump(), default=list))

    def link_from(self, other: "Snapshot") -> bool:
        """Shares another's files. Returns False if it has gone, or the disk has no links."""
        with suppress(OSError), other._record.open() as record:
            empty_folder(self.folder)
            for name, status in walk(other.folder):
                source, target = f"{other.folder}/{name}", f"{self.folder}/{name}"
                if stat.S_ISREG(status.st_mode):
                    os.link(source, target)
                else:
                    copy_entry(source, target, status)
            size = other.folder.with_suffix(".size").read_text()
            if os.fstat(record.fileno()).st_nlink:
                self._finish(size, record.read())
        return self.is_finished

    @property
    def _record(self) -> Path:
        return self.folder.with_suffix(".json")

    def _finish(self, size: str, record: str) -> None:
        self.folder.with_suffix(".size").write_text(size)
        draft = self.folder.with_suffix(".draft")
        draft.write_text(record)
        draft.replace(self._record)


class Mirror:
    """Keeps the folder `root` equal to a snapshot, copying only what has been touched."""

    def __init__(self, snapshot: Path, root: Path) -> None:
        self.snapshot, self.root = snapshot, root
        self._stamps: dict[str, _Stamp] = {}
        """The stamp of each of the snapshot's paths when last put in `root`, folders first."""
        self.parked = snapshot.with_suffix(".parked")
        self._parked_stamps = snapshot.with_suffix(".stamps")

    def restore(self) -> None:
        if not self._stamps or not self.stands:
            self._copy_all()
        self.root.chmod(0o755)
        intact: set[str] = set()
        for name, status in walk(self.root, descend=intact.__contains__):
            if self.is_untouched(name, status):
                intact.add(name)
            else:
                remove(self.root / name)
        missing = [name for name in self._stamps if name not in intact]
        for name in missing:
            self._stamps[name] = _stamp(self._copy(name))
        if missing:
            self._wait_for_the_clock()

    def adopt(self) -> None:
        """Takes `root` as equal to the snapshot, when one has just been copied from the other."""
        self._stamps = {
            name: _stamp(status) if _is_own_copy(status) else ()
            for name, status in walk(self.root)
            if is_content(status) or stat.S_ISDIR(status.st_mode)
        }
        self._wait_for_the_clock()

    def park(self) -> None:
        """Moves `root` beside the snapshot, so that the next command need not copy it all again."""
        if self.stands and self.root.stat().st_dev == self.snapshot.stat().st_dev:
            self.restore()
            remove(self.parked)
            self._parked_stamps.write_text(json.dumps(self._stamps))
            with suppress(OSError):  # Two mounts of one disk.
                self.root.rename(self.parked)

    def unpark(self) -> None:
        with suppress(OSError, ValueError):
            stamps = json.loads(self._parked_stamps.read_text())
            remove(self.root)
            self.parked.rename(self.root)
            self._stamps = {name: tuple(stamp) for name, stamp in stamps.items()}

    @property
    def stands(self) -> bool:
        """Whether `root` is still a real folder. An agent may have removed or replaced it."""
        return self.root.is_dir() and not self.root.is_symlink()

    def is_untouched(self, name: str, status: os.stat_result) -> bool:
        return self._stamps.get(name) == _stamp(status)

    def has_file(self, name: str) -> bool:
        path = self.snapshot / name
        return name in self._stamps and (path.is_symlink() or not path.is_dir())

    def _copy_all(self) -> None:
        """Copies with cp, which is quicker, holds up no other thread, and may share blocks."""
        empty_folder(self.root)
        argv = ["/bin/cp", "-pPR", f"{self.snapshot}/.", str(self.root)]
        if Path(argv[0]).exists() and not subprocess.run(argv, capture_output=True).returncode:
            self.adopt()
        else:  # File by file then, which also raises an error that names the cause.
            self._stamps = {name: () for name, _ in walk(self.snapshot)}

    def _copy(self, name: str) -> os.stat_result:
        source, target = f"{self.snapshot}/{name}", f"{self.root}/{name}"
        copy_entry(source, target, os.lstat(source))
        return os.lstat(target)

    def _wait_for_the_clock(self) -> None:
        """Waits for file times to tick, since a change within this tick would keep its stamp."""
        os.utime(self.root)
        first = self.root.stat().st_ctime_ns
        while self.root.stat().st_ctime_ns == first:
            time.sleep(0.0005)
            os.utime(self.root)


class ProjectFiles(BaseModel):
    """Which files of a workspace are the project's, and so belong in a diff."""

    files: set[str]
    """The files in the workspace's one commit. They count whatever the patterns say."""
    gitignores: dict[str, list[str]]
    """The lines of the source's `.gitignore` files, by folder."""
    made_folders: list[str] = []
    """The folders that setup or the baseline made."""

    @classmethod
    def of_source(cls, root: Path) -> "ProjectFiles":
        files = {name for name, status in walk(root) if is_content(status)}
        gitignores = {
            name.removesuffix(".gitignore"): _read_patterns(root / name)
            for name in files
            if Path(name).name == ".gitignore" and not (root / name).is_symlink()
        }
        return cls(files=files, gitignores=gitignores)

    def after_setup(self, root: Path, source_folders: set[str]) -> "ProjectFiles":
        listing = walk(root, descend=source_folders.__contains__)
        new = (name for name, status in listing if name not in source_folders)
        made = sorted(name for name in new if (root / name).is_dir() and name not in self.files)
        wider = ProjectFiles(files=self.files, gitignores=self.gitignores, made_folders=made)
        files = {name for name, _ in wider.present(root)}
        return ProjectFiles(files=files, gitignores=self.gitignores, made_folders=made)

    def present(self, root: Path) -> Iterator[tuple[str, os.stat_result]]:
        """Yields the files under `root` that count, old and new."""
        ignored_folders: set[str] = set()

        def counts(name: str, suffix: str) -> bool:
            parent = name.rpartition("/")[0]
            if parent in ignored_folders or self._is_made(root, name):
                return False
            return not self._ignores(name, suffix)

        def descend(name: str) -> bool:
            if not counts(name, "/"):
                ignored_folders.add(name)
            return name in self._folders or name not in ignored_folders

        for name, status in walk(root, descend):
            if is_content(status) and (name in self.files or counts(name, "")):
                yield name, status

    def among(self, root: Path, names: Iterable[str]) -> Iterator[tuple[str, os.stat_result]]:
        """Yields the named files, or a named folder's, that count if no `.gitignore` is heeded."""

        @cache
        def is_open(folder: str) -> bool:
            if folder in self._folders or not folder:
                return not (root / folder).is_symlink()
            return counts(folder, "/") and not (root / folder).is_symlink()

        def counts(name: str, suffix: str) -> bool:
            if not is_open(name.rpartition("/")[0]) or _CACHE_PATTERNS.match_file(name + suffix):
                return False
            return not self._is_made(root, name)

        for name in names:
            if name.endswith("/") and is_open(name[:-1]):  # How git lists a nested repository.
                yield from self.among(root, (name + inner for inner, _ in walk(root / name)))
            elif counts(name, "") and os.path.lexists(root / name):
                status = (root / name).lstat()
                if is_content(status):
                    yield name, status

    @property
    def exclude_file(self) -> str:
        """The content of `.git/info/exclude`, so that the agent's `git status` agrees with us."""
        made = map(exact_pattern, self.made_folders)
        return "".join(f"{line}\n" for line in [*TOOL_CACHES, *made])

    def _is_made(self, root: Path, name: str) -> bool:
        """Says whether git, setup or an installer made it. No `.gitignore` brings that back."""
        if name.rpartition("/")[2].lower() == ".git" or name in self.made_folders:
            return True
        return name not in self._folders and is_environment(root, name)

    def _ignores(self, name: str, suffix: str) -> bool:
        for folder, patterns in self._deepest_first:
            if name.startswith(folder):
                ignored = patterns.check_file(name.removeprefix(folder) + suffix).include
                if ignored is not None:
                    return ignored
        return _CACHE_PATTERNS.match_file(name + suffix)

    @cached_property
    def _deepest_first(self) -> list[tuple[str, GitIgnoreSpec]]:
        folders = sorted(self.gitignores, key=len, reverse=True)
        return [(folder, GitIgnoreSpec.from_lines(self.gitignores[folder])) for folder in folders]

    @cached_property
    def _folders(self) -> set[str]:
        return {str(folder) for name in self.files for folder in Path(name).parents}


@dataclass(frozen=True)
class Change:
    """What an actor changed in a workspace, as a patch and its size."""

    patch: bytes = b""
    files: list[str] = field(default_factory=list)
    """The changed paths. A renamed file is here under both its names."""
    lines_added: int = 0
    lines_deleted: int = 0
    unusable: str | None = None
    """Why there is no patch to grade."""

    @classmethod
    def of(cls, patch: bytes) -> "Change":
        """Makes the change that a diff describes."""
        parsed = parse_patch(patch)
        return cls(patch, parsed.changed_files, parsed.lines_added, parsed.lines_deleted)


def capture_change(
    mirror: Mirror,
    contents: ProjectFiles,
    is_output: Callable[[str], bool],
    scratch: Path,
    handed_in: Collection[str] = (),
) -> Change:
    """Takes a workspace's diff with the snapshot's git directory, which no agent can reach.

    A new file that the source ignores is in it if it was un-ignored, added to git or `handed_in`.
    One that only the agent ignores is in it unless the change would be too large.
    """
    try:
        present = dict(contents.present(mirror.root)) if mirror.stands else {}
        touched = {n: status for n, status in present.items() if not mirror.is_untouched(n, status)}
        gone = [name for name in contents.files - present.keys() if not is_output(name)]
        listed = set(handed_in)
        if _excess(mirror, contents, touched) or _has_told_git(mirror, [*touched, *gone]):
            listed |= listed_by_git(mirror.root, mirror.snapshot, scratch)
        kept = dict(contents.among(mirror.root, listed - contents.files))
    except OSError as error:
        return Change(unusable=f"the workspace cannot be read: {error.strerror}")
    # What setup left and the source ignores is in no commit, so no diff can change it.
    touched = {
        name: status
        for name, status in (touched | kept).items()
        if not is_output(name) and (name in contents.files or not mirror.has_file(name))
    }
    if _excess(mirror, contents, touched):
        touched = {n: status for n, status in touched.items() if n in contents.files or n in kept}
    if excess := _excess(mirror, contents, touched):
        return Change(unusable=f"it adds more than the limit of {excess}")
    if not touched and not gone:
        return Change()
    for name, status in touched.items():
        if stat.S_ISREG(status.st_mode) and not status.st_mode & stat.S_IRUSR:
            (mirror.root / name).chmod(status.st_mode | stat.S_IRUSR)
    try:
        return Change.of(_git_diff(mirror, list(touched), gone, scratch))
    except GitFailed as error:
        if "No space left" in str(error):
            raise
        return Change(unusable=f"git cannot record it: {error}")


def exact_pattern(name: str) -> str:
    """Returns the line of a `.gitignore` that matches this one path."""
    return "/" + re.sub(r"([][*?\\ ])", r"\\\1", name)


def listed_by_git(root: Path, snapshot: Path, scratch: Path) -> set[str]:
    """Lists the files that git tracks or would add in `root`, heeding none of its settings."""
    if root.is_symlink() or not root.is_dir():
        return set()
    empty_folder(scratch)
    env = {"GIT_DIR": str(snapshot / ".git"), "GIT_WORK_TREE": str(root)}
    env["GIT_INDEX_FILE"] = str(scratch / "index")
    # With no index yet, so that git also looks into folders that the source has as files.
    printed = git(root, "ls-files", "-z", "--others", "--exclude-standard", env=env)
    if index := read_inside(root, ".git/index", MAX_CHANGED_BYTES):
        (scratch / "index").write_bytes(index)
        with suppress(GitFailed):  # The agent may have left anything there.
            printed += git(root, "ls-files", "-z", "--cached", env=env)
    names = map(os.fsdecode, printed.split(b"\0"))
    return {name for name in names if name and name[0] != "/" and ".." not in name.split("/")}


def _has_told_git(mirror: Mirror, changed: Iterable[str]) -> bool:
    """Says whether the index or a `.gitignore` has changed, and with it which files git sees."""
    with suppress(OSError):
        if not mirror.is_untouched(".git/index", (mirror.root / ".git/index").lstat()):
            return True
    return any(name.rpartition("/")[2] == ".gitignore" for name in changed)


def _excess(mirror: Mirror, contents: ProjectFiles, touched: dict[str, os.stat_result]) -> str:
    """Names the limit that the files exceed, if they exceed one."""
    if len(touched.keys() - contents.files) > MAX_CHANGED_FILES:
        return f"{MAX_CHANGED_FILES:,} files"
    growth = sum(_growth(mirror, name, status) for name, status in touched.items())
    return "32 MiB" if growth > MAX_CHANGED_BYTES else ""


def _stamp(status: os.stat_result) -> _Stamp:
    """Sums up a file's state. A program can fake size and modification time, not change time."""
    if stat.S_ISDIR(status.st_mode):
        return (status.st_mode,)
    return (status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def _is_own_copy(status: os.stat_result) -> bool:
    """Says whether it is unshared. Installers link to the user's cache, which no agent may edit."""
    return status.st_uid == os.getuid() and (status.st_nlink == 1 or stat.S_ISDIR(status.st_mode))


def _read_patterns(gitignore: Path) -> list[str]:
    """Returns the well-formed lines. Git passes over others, where pathspec refuses the file."""
    patterns = []
    for line in gitignore.read_text("utf-8-sig", "replace").splitlines():
        with suppress(ValueError, re.error):
            GitIgnoreSpec.from_lines([line])
            patterns.append(line)
    return patterns


def _growth(mirror: Mirror, name: str, status: os.stat_result) -> int:
    before = mirror.snapshot / name
    return max(0, status.st_size - (before.lstat().st_size if before.is_file() else 0))


def _git_diff(mirror: Mirror, touched: list[str], gone: list[str], scratch: Path) -> bytes:
    base = mirror.snapshot / ".git"
    empty_folder(scratch)
    shutil.copyfile(base / "index", scratch / "index")
    env = {
        "GIT_DIR": str(base),
        "GIT_WORK_TREE": str(mirror.root if touched else scratch),
        # Its own index and objects, so that the snapshot stays as it is.
        "GIT_INDEX_FILE": str(scratch / "index"),
        "GIT_OBJECT_DIRECTORY": str(scratch),
        "GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{base}/objects"',
    }
    folder = Path(env["GIT_WORK_TREE"])
    for names, flags in ((gone, ["--force-remove"]), (touched, ["--add", "--replace"])):
        if names:
            update = ["update-index", *flags, "-z", "--stdin"]
            git(folder, *update, stdin=nul_separated(names), env=env)
    options = ["--cached", "--patch", "--binary", "--find-renames"]
    return git(folder, "diff-index", *options, "HEAD", "--", env=env)
