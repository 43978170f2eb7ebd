"""The sandbox around the agent and the checks: bubblewrap where it works, else nothing."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import Protocol

from runner.process import (
    OWNER_VARIABLE,
    Command,
    Exit,
    OutputSink,
    allowed_environment,
    run_command,
    search_path,
)
from runner.records.trial import SandboxKind

_BUBBLEWRAP_ARGS = [
    *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL", "--die-with-parent"),
    # Root without capabilities breaks the sandboxes that agent CLIs start inside this one.
    *(("--uid", "1000", "--gid", "1000") if os.getuid() == 0 else ()),
]


class Sandbox(Protocol):
    """A place to run commands. `environment` is what a command there starts from."""

    kind: SandboxKind
    environment: dict[str, str]

    def run(self, command: Command, stdout: OutputSink, stderr: OutputSink | None = None) -> Exit:
        """Runs a command as `run_command` does, but inside the sandbox."""


def best_sandbox(hidden: Iterable[Path]) -> Sandbox:
    """Returns a sandbox that hides these paths or, if this machine has none, `Unsandboxed`."""
    return Unsandboxed() if why_no_sandbox() else _Bubblewrap(hidden)


@cache
def why_no_sandbox() -> str | None:
    """Returns why bubblewrap cannot be used here, or None if it can."""
    if os.environ.get("EVALLAB_SANDBOX") == "none":
        return "EVALLAB_SANDBOX is none"
    if sys.platform != "linux":
        return "bubblewrap is for Linux only"
    if not shutil.which("bwrap"):
        return "bubblewrap (bwrap) is not installed"
    argv = ["bwrap", *_BUBBLEWRAP_ARGS, "--", "true"]
    done = subprocess.run(argv, capture_output=True, text=True)
    return f"bubblewrap fails here: {done.stderr.strip()}" if done.returncode else None


class Unsandboxed:
    """Runs commands directly on this machine, with nothing hidden from them."""

    kind: SandboxKind = "none"

    def __init__(self) -> None:
        self.environment = allowed_environment()

    def run(self, command: Command, stdout: OutputSink, stderr: OutputSink | None = None) -> Exit:
        # The mark lets the next user of the workspace end what a killed runner left behind.
        environment = {**command.environment, OWNER_VARIABLE: str(command.folder)}
        return run_command(replace(command, environment=environment), stdout, stderr)


class Access(Enum):
    """What a sandbox lets a command do with a path."""

    HIDE = auto()
    READ = auto()
    WRITE = auto()


class _Bubblewrap:
    """Shows commands this machine read-only, less the hidden paths, and plus what they need."""

    kind: SandboxKind = "bubblewrap"

    def __init__(self, hidden: Iterable[Path]) -> None:
        self.environment = allowed_environment()
        self._bwrap = shutil.which("bwrap") or "bwrap"
        self._scratch = {Path("/tmp").resolve(), Path(tempfile.gettempdir()).resolve()}
        if os.getuid() == 0:
            # Inside root's sandbox a second one cannot mount /proc. Codex gets round that only
            # with the bubblewrap that it ships, which it uses when it finds no other.
            hidden = [*hidden, Path(self._bwrap)]
        self._hidden = {path.resolve() for path in hidden if path.exists()} | self._scratch
        self._programs = self._under_hidden(_installations_on_path(self._hidden))

    def run(self, command: Command, stdout: OutputSink, stderr: OutputSink | None = None) -> Exit:
        argv = [self._bwrap, *_BUBBLEWRAP_ARGS, *self._mount_args(command)]
        argv += ["--chdir", str(command.folder)]
        # With a shell as its first process, bubblewrap returns only once all others are gone.
        argv += ["--as-pid-1", "--", "/bin/sh", "-c", '"$@"; exit $?', "sh", *command.argv]
        return run_command(replace(command, argv=argv), stdout, stderr)

    def _under_hidden(self, paths: Iterable[Path]) -> set[Path]:
        points = mount_points(paths)
        return {p for p in points if not self._hidden.isdisjoint(p.parents) and p.exists()}

    def _mount_args(self, command: Command) -> list[str]:
        mounts = dict.fromkeys(self._programs | self._under_hidden(command.readable), Access.READ)
        mounts |= dict.fromkeys(self._hidden, Access.HIDE)
        mounts |= {path.resolve(): Access.WRITE for path in command.writable if path.exists()}
        args, sealed = [], []
        for path, access, around in mount_layers(mounts, outside=Access.READ):
            name = str(path)
            if access is Access.WRITE:
                args += ["--bind", name, name]
            elif access is Access.READ and around is Access.HIDE:
                args += ["--ro-bind", name, name]
            elif access is Access.HIDE and around is not Access.HIDE:
                if path.is_dir():
                    args += ["--tmpfs", name]
                    if path not in self._scratch and around is not Access.WRITE:
                        sealed += ["--remount-ro", name]
                elif path.exists():
                    args += ["--ro-bind", os.devnull, name]
        return args + sealed


def mount_points(paths: Iterable[Path]) -> list[Path]:
    """Returns each path's target and its own place, since a link in a hidden folder is gone."""
    return [point for p in paths for point in {p.resolve(), p.parent.resolve() / p.name}]


def mount_layers(
    mounts: Mapping[Path, Access], outside: Access
) -> Iterator[tuple[Path, Access, Access]]:
    """Yields each path, its access and that around it, outermost first so that the deepest wins."""
    above: list[tuple[tuple[str, ...], Access]] = [((), outside)]
    for path in sorted(mounts, key=lambda path: path.parts):
        while path.parts[: len(above[-1][0])] != above[-1][0]:
            above.pop()
        yield path, mounts[path], above[-1][1]
        above.append((path.parts, mounts[path]))


def installation_paths(program: Path, hidden: Collection[Path]) -> set[Path]:
    """Returns what must stay readable for a program to work, but none of `hidden` whole."""
    real = program.resolve()
    return {program, *_program_folders(program, hidden), *_program_folders(real, hidden)}


def _installations_on_path(hidden: Collection[Path]) -> set[Path]:
    needed: set[Path] = set()
    prefixes = tuple(f"{path}/" for path in hidden)
    for folder in filter(Path.is_dir, set(search_path())):
        with suppress(OSError):
            if folder.resolve() in hidden:
                needed.update(p for p in folder.iterdir() if p.is_file() and os.access(p, os.X_OK))
            else:
                needed.add(folder)
                needed.update(_program_folders(folder / "program", hidden))
            with os.scandir(folder) as entries:
                targets = [os.path.realpath(entry.path) for entry in entries if entry.is_symlink()]
            for target in targets:
                if target.startswith(prefixes):
                    needed.update(_program_folders(Path(target), hidden))
    return needed


def _program_folders(program: Path, hidden: Collection[Path]) -> Iterator[Path]:
    """Yields the widest folder that belongs to a program and is not hidden, then its Python's."""
    candidates = [folder for folder in program.parents[::-1] if folder.name == "node_modules"]
    if program.parent.name in ("bin", "sbin", "shims"):
        candidates.append(program.parent.parent)
    candidates.append(program.parent)
    yield next((path for path in candidates if path.resolve() not in hidden), program)
    # A script that pip or pipx installed names its Python, which may live elsewhere.
    with suppress(OSError), program.open("rb") as file:
        if named := re.match(rb"#! ?(/[^\s\0]+)", file.read(1024)):
            folder = Path(os.fsdecode(named[1])).parent
            if folder.name == "bin" and folder.parent not in hidden:
                yield folder.parent
