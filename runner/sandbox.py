"""What stands around the agent and the checks: bubblewrap where it works, else nothing."""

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
    MARK,
    Command,
    Exit,
    OutputSink,
    allowed_environment,
    run_command,
    search_path,
)
from runner.records.trial import SandboxKind


# ~ What a sandbox shows, hides and lets be written, as mounts laid one over another.
class Access(Enum):
    HIDE = auto()
    READ = auto()
    WRITE = auto()


def mount_layers(
    mounts: Mapping[Path, Access], outside: Access
) -> Iterator[tuple[Path, Access, Access]]:
    """Each mount with the access around it. Outermost first, so that the deepest decides."""
    above: list[tuple[tuple[str, ...], Access]] = [((), outside)]
    for path in sorted(mounts, key=lambda path: path.parts):
        while path.parts[: len(above[-1][0])] != above[-1][0]:
            above.pop()
        yield path, mounts[path], above[-1][1]
        above.append((path.parts, mounts[path]))


def spellings(path: Path) -> set[Path]:
    """A link in a hidden folder is gone with the folder, so its target is put in its place."""
    return {path.resolve(), path.parent.resolve() / path.name}


# ~ What must stay readable in a sandbox for the programs on PATH to work.
_PROGRAM_FOLDERS = {"bin", "sbin", "shims"}


def installations(folders: Iterable[Path], hidden: Collection[Path]) -> set[Path]:
    """Of the programs in `folders`. None of `hidden` is given back whole."""
    needed: set[Path] = set()
    for folder in filter(Path.is_dir, set(folders)):
        with suppress(OSError):
            needed.update(_of_folder(folder, hidden))
    return needed


def installation(program: Path, hidden: Collection[Path]) -> set[Path]:
    real = program.resolve()
    return {program, *_around(program, hidden), *_around(real, hidden)}


def _of_folder(folder: Path, hidden: Collection[Path]) -> Iterator[Path]:
    if folder.resolve() in hidden:
        yield from (p for p in folder.iterdir() if p.is_file() and os.access(p, os.X_OK))
    else:
        yield folder
        yield from _around(folder / "program", hidden)
    prefixes = tuple(f"{path}/" for path in hidden)
    with os.scandir(folder) as entries:
        targets = [os.path.realpath(entry.path) for entry in entries if entry.is_symlink()]
    for target in targets:
        if target.startswith(prefixes):
            yield from _around(Path(target), hidden)


def _around(program: Path, hidden: Collection[Path]) -> Iterator[Path]:
    """The widest folder that belongs to the program and is not itself to be hidden."""
    packages = [folder for folder in program.parents[::-1] if folder.name == "node_modules"]
    prefix = [program.parent.parent] if program.parent.name in _PROGRAM_FOLDERS else []
    candidates = [*packages, *prefix, program.parent]
    widest = next((path for path in candidates if path.resolve() not in hidden), program)
    yield widest
    # A script that pip or pipx installed names its Python, which may live elsewhere.
    with suppress(OSError), program.open("rb") as file:
        named = re.match(rb"#! ?(/[^\s\0]+)", file.read(1024))
        if named and (interpreter := Path(os.fsdecode(named[1]))).parent.name == "bin":
            yield from {interpreter.parent.parent} - set(hidden)


# ~ What stands around the agent and the checks: bubblewrap where it works, else nothing.
_BASE = [
    *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL", "--die-with-parent"),
    # Root without capabilities breaks the sandboxes that agent CLIs start inside this one.
    *(("--uid", "1000", "--gid", "1000") if os.getuid() == 0 else ()),
]


class Sandbox(Protocol):
    kind: SandboxKind
    environment: dict[str, str]
    """What a command in it starts from."""

    def run(
        self, command: Command, stdout: OutputSink, stderr: OutputSink | None = None
    ) -> Exit: ...


class Unsandboxed:
    kind: SandboxKind = "none"

    def __init__(self) -> None:
        self.environment = allowed_environment()

    def run(self, command: Command, stdout: OutputSink, stderr: OutputSink | None = None) -> Exit:
        # The mark lets the next user of the workspace end what a killed runner left behind.
        environment = {**command.environment, MARK: str(command.folder)}
        return run_command(replace(command, environment=environment), stdout, stderr)


class Bubblewrap:
    kind: SandboxKind = "bubblewrap"

    def __init__(self, hidden: Iterable[Path]) -> None:
        self.environment = allowed_environment()
        self._program = shutil.which("bwrap") or "bwrap"
        self._scratch = {Path("/tmp").resolve(), Path(tempfile.gettempdir()).resolve()}
        if os.getuid() == 0:
            # Inside root's sandbox a second one cannot mount /proc. Codex gets round that only
            # with the bubblewrap that it ships, which it uses when it finds no other.
            hidden = [*hidden, Path(self._program)]
        self.hidden = {path.resolve() for path in hidden if path.exists()} | self._scratch
        self._programs = self._out_of_sight(installations(search_path(), self.hidden))

    def run(self, command: Command, stdout: OutputSink, stderr: OutputSink | None = None) -> Exit:
        mounts = dict.fromkeys(self._programs | self._out_of_sight(command.readable), Access.READ)
        mounts |= dict.fromkeys(self.hidden, Access.HIDE)
        mounts |= {path.resolve(): Access.WRITE for path in command.writable if path.exists()}
        argv = [self._program, *_BASE, *self._arguments(mounts), "--chdir", str(command.folder)]
        # With a shell as its first process, bubblewrap returns only once all others are gone.
        argv += ["--as-pid-1", "--", "/bin/sh", "-c", '"$@"; exit $?', "sh", *command.argv]
        return run_command(replace(command, argv=argv), stdout, stderr)

    def _out_of_sight(self, paths: Iterable[Path]) -> set[Path]:
        both = {form for path in paths for form in spellings(path)}
        return {p for p in both if not self.hidden.isdisjoint(p.parents) and p.exists()}

    def _arguments(self, mounts: dict[Path, Access]) -> list[str]:
        arguments, sealed = [], []
        for path, access, around in mount_layers(mounts, outside=Access.READ):
            name = str(path)
            if access is Access.WRITE:
                arguments += ["--bind", name, name]
            elif access is Access.READ and around is Access.HIDE:
                arguments += ["--ro-bind", name, name]
            elif access is Access.READ or around is Access.HIDE:
                continue
            elif path.is_dir():
                arguments += ["--tmpfs", name]
                if path not in self._scratch and around is not Access.WRITE:
                    sealed += ["--remount-ro", name]
            elif path.exists():
                arguments += ["--ro-bind", os.devnull, name]
        return arguments + sealed


@cache
def why_no_sandbox() -> str | None:
    if os.environ.get("EVALLAB_SANDBOX") == "none":
        return "EVALLAB_SANDBOX is none"
    if sys.platform != "linux":
        return "bubblewrap is for Linux only"
    if not shutil.which("bwrap"):
        return "bubblewrap (bwrap) is not installed"
    done = subprocess.run(["bwrap", *_BASE, "--", "true"], capture_output=True, text=True)
    return f"bubblewrap fails here: {done.stderr.strip()}" if done.returncode else None


def best_sandbox(hidden: Iterable[Path]) -> Sandbox:
    return Unsandboxed() if why_no_sandbox() else Bubblewrap(hidden)
