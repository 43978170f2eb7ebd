"""Hands out workspaces to the jobs of one command."""

import fcntl
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from runner.container import ContainerSandbox, find_image
from runner.process import end_marked
from runner.programs import required_programs
from runner.records.bundles import Bundle
from runner.records.errors import BadInput
from runner.records.fields import fingerprint
from runner.sandbox import Sandbox
from runner.workspace.files import cache_folder, cache_root, empty_folder, remove, work_root
from runner.workspace.snapshots import Mirror, ProjectFiles, Snapshot
from runner.workspace.workspace import CheckedOutSource, TaskShell, Workspace, finish_setup, set_up


# ~ A slot: one path at which a task is prepared once, and restored for every trial after.
def digest(*values: object) -> str:
    return fingerprint(values).partition(":")[2][:12]


def shares_setup(bundle: Bundle) -> bool:
    return bundle.suite.workspace is not None and bundle.suite.workspace.isolation == "shared"


class Slot:
    """Its snapshots stay in the cache. Its live folder lasts while it is held."""

    def __init__(self, name: str, lock: BaseFileLock) -> None:
        self.name, self._lock = name, lock
        self.live = work_root() / name
        self.cached = cache_folder("workspaces") / name
        self._loaded: tuple[Mirror, ProjectFiles] | None = None

    @classmethod
    def claim(cls, name: str) -> "Slot | None":
        """None if another job or command holds it."""
        lock = FileLock(cache_folder("locks") / name, blocking=False, thread_local=False)
        try:
            lock.acquire()
        except Timeout:
            return None
        slot = cls(name, lock)
        if slot.live.exists():  # Left by a runner that was killed.
            end_marked(str(slot.live / "workspace"))
            remove(slot.live)
        return slot

    def release(self) -> None:
        try:
            if self._loaded:
                with suppress(OSError):  # It only saves time.
                    self._loaded[0].park()
            remove(self.live)
        finally:
            self._lock.release()

    def forget(self) -> None:
        """The next workspace starts with setup."""
        self._loaded = None
        for record in self.cached.glob("*.json"):
            record.unlink()
        remove(self.cached)

    def workspace(self, bundle: Bundle, sandbox: Sandbox) -> Workspace:
        self.live.mkdir(exist_ok=True)
        shell = TaskShell(bundle.task, self.live / "workspace", self.live / "tmp", sandbox)
        snapshot = Snapshot(self.cached / digest(bundle.task.baseline))
        if not self._loaded or self._loaded[0].snapshot != snapshot.folder:
            self._loaded = None
            mirror = Mirror(snapshot.folder, shell.root)
            if snapshot.is_finished:
                mirror.unpark()
            else:
                self.cached.mkdir(exist_ok=True)
                remove(mirror.parked)
                self._provide(bundle, shell, snapshot, mirror)
            self._loaded = mirror, snapshot.read(ProjectFiles)
            self.cached.touch()
        workspace = Workspace(bundle, shell, *self._loaded)
        workspace.reset()
        return workspace

    def _provide(
        self, bundle: Bundle, shell: TaskShell, snapshot: Snapshot, mirror: Mirror
    ) -> None:
        """Where no command ran, no file holds the slot's path, so any slot's snapshot will do."""
        if not (bundle.task.setup or bundle.task.baseline):
            key = self.name.rpartition("-")[0]
            with (cache_folder("locks") / key).open("wb") as first:
                fcntl.flock(first, fcntl.LOCK_EX)
                records = self.cached.parent.glob(f"{key}-*/{snapshot.folder.name}.json")
                if (record := next(records, None)) is None:
                    return self._prepare(bundle, shell, snapshot, mirror)
            if snapshot.link_from(Snapshot(record.with_suffix(""))):
                return None
        return self._prepare(bundle, shell, snapshot, mirror)

    def _prepare(
        self, bundle: Bundle, shell: TaskShell, snapshot: Snapshot, mirror: Mirror
    ) -> None:
        empty_folder(shell.root)
        empty_folder(shell.tmp)
        log_file, after_setup = self.live / "prepare.log", Snapshot(self.cached / "setup")
        if after_setup.is_finished:
            Mirror(after_setup.folder, shell.root).restore()
            source = after_setup.read(CheckedOutSource)
        else:
            source = set_up(bundle, shell, log_file)
            if shares_setup(bundle):
                after_setup.save(shell.root, source)
        snapshot.save(shell.root, finish_setup(bundle, shell, source, log_file))
        mirror.adopt()


# ~ Keeps the prepared workspaces within a size. A slot that is in use is never touched.
DEFAULT_LIMIT_GB = 10


@dataclass(frozen=True)
class CacheEntry:
    name: str
    size: int
    last_used: float


def cache_limit_bytes() -> int:
    setting = os.environ.get("EVALLAB_CACHE_GB", DEFAULT_LIMIT_GB)
    try:
        return int(float(setting) * 1e9)
    except (ValueError, OverflowError):
        raise BadInput(f'EVALLAB_CACHE_GB must be a number, not "{setting}".') from None


def cache_entries() -> list[CacheEntry]:
    """Least recently used first."""
    found = []
    for folder in cache_folder("workspaces").iterdir():
        try:
            size = sum(map(_size, folder.glob("*.size")))
            found.append(CacheEntry(folder.name, size, folder.stat().st_mtime))
        except FileNotFoundError:  # Another command has just removed it.
            continue
    return sorted(found, key=lambda entry: entry.last_used)


def _size(note: Path) -> int:
    copies = 1 + note.with_suffix(".parked").exists()
    return copies * int(note.read_text() or 0)


def clear_cache(pattern: str) -> int:
    """How many were removed."""
    removed = 0
    for folder in cache_folder("workspaces").glob(pattern):
        if slot := Slot.claim(folder.name):
            slot.forget()
            slot.release()
            removed += 1
    return removed


def trim_cache() -> None:
    """Also clears away the live folders of runners that were killed."""
    found = cache_entries()
    surplus = sum(entry.size for entry in found) - cache_limit_bytes()
    for entry in found:
        if surplus > 0 and clear_cache(entry.name):
            surplus -= entry.size
    for lock in cache_folder("locks").iterdir():
        if (work_root() / lock.name).exists() and (slot := Slot.claim(lock.name)):
            slot.release()


# ~ Hands out workspaces to the jobs of one command.
LAYOUT = 1
"""Raise it when a snapshot that an earlier release made would no longer do."""
MAX_IDLE = 80


class WorkspacePool:
    def __init__(self, sandbox: Sandbox, hidden: Iterable[Path] = ()) -> None:
        self._hidden = list(hidden)
        self._sandboxes: dict[str | None, Sandbox] = {None: sandbox}
        self._idle: list[Slot] = []
        self._held: set[str] = set()
        self._lock = threading.Lock()
        self._places = [str(work_root()), str(cache_root())]
        self._prepared_anew: set[str] = set()

    def sandbox_for(self, bundle: Bundle) -> Sandbox:
        """Raises CannotRun if its engine or image is missing."""
        image = bundle.task.container
        if image and image not in self._sandboxes:
            self._sandboxes[image] = ContainerSandbox(find_image(image), self._hidden)
        return self._sandboxes[image]

    @contextmanager
    def fresh(self, bundle: Bundle) -> Iterator[Workspace]:
        """Raises Unprepared if the source, setup or the baseline fails."""
        slot = self._take(self._key(bundle))
        try:
            yield slot.workspace(bundle, self.sandbox_for(bundle))
        finally:
            with self._lock:
                self._idle.append(slot)
                if len(self._idle) > MAX_IDLE:
                    oldest = self._idle.pop(0)
                    self._held.remove(oldest.name)
                    oldest.release()

    def start_over(self, bundle: Bundle) -> None:
        """Drops what earlier commands prepared, so that a setup that has rotted is noticed."""
        key = self._key(bundle)
        with self._lock:
            if key not in self._prepared_anew:
                self._prepared_anew.add(key)
                clear_cache(f"{key}-*")

    def close(self) -> None:
        while self._idle:
            self._idle.pop().release()
        self._held.clear()
        trim_cache()

    def _take(self, key: str) -> Slot:
        with self._lock:
            for slot in reversed(self._idle):
                if slot.name.startswith(key):
                    self._idle.remove(slot)
                    return slot
            names = (f"{key}-{number}" for number in count())
            slot = next(filter(None, (Slot.claim(n) for n in names if n not in self._held)))
            self._held.add(slot.name)
            return slot

    def _key(self, bundle: Bundle) -> str:
        task = bundle.task
        owner = task.suite if shares_setup(bundle) else f"{task.suite}/{task.id}"
        programs = {name: str(found) for name, found in required_programs(task).items()}
        around = (
            find_image(task.container).record.id if task.container else self._sandboxes[None].kind
        )
        return digest(LAYOUT, owner, bundle.setup_fingerprint, programs, around, self._places)
