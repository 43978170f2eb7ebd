"""Runs commands and threads so that a time limit, Ctrl-C or a failure leaves no process behind."""

import os
import re
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import Protocol, Self, TypeVar

import psutil

EVENTS_LIMIT = 16 * 1024 * 1024
_LOG_LIMIT = 1024 * 1024
OWNER_VARIABLE = "EVALLAB_OWNER"
"""Marks a command's processes. They inherit it, also after they have left their parent's group."""
TICK_S = 0.2
_LONGEST_START_S = 600
_LONGEST_AWAKE_GAP_S = 5  # If the clock jumps further between two ticks, the machine was asleep.
_LONGEST_END_S = 5
_SHUTDOWN_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
_SHUTDOWN_GRACE_S = 1
_NETWORK_VARIABLES = re.compile(
    # Proxies and certificates.
    r"(HTTPS?|ALL|NO)_PROXY|(NIX_)?SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE"
    r"|NODE_EXTRA_CA_CERTS|GIT_SSL_CAINFO"
    # Package indexes.
    r"|(PIP|UV)_((EXTRA_|DEFAULT_|NO_)?INDEX(_URL)?|FIND_LINKS|CONFIG_FILE|CERT|CLIENT_CERT|PROXY"
    r"|TRUSTED_HOST|NATIVE_TLS|(DEFAULT_|HTTP_)?TIMEOUT|RETRIES)"
    r"|NPM_CONFIG_(REGISTRY|CAFILE|STRICT_SSL|(HTTPS_|NO)?PROXY|USERCONFIG)"
    r"|COREPACK_NPM_REGISTRY|GO(PROXY|SUMDB|PRIVATE)",
    re.IGNORECASE,
)
_MACHINE_VARIABLES = re.compile(
    r"HOME|USER|LOGNAME|SHELL|TZ|LANG|LC_\w+|XDG_CONFIG_(HOME|DIRS)"
    r"|(PIP|UV)_CACHE_DIR|NPM_CONFIG_CACHE"
    # Version managers, whose programs on PATH need these to find themselves.
    r"|(PYENV|RBENV|NODENV)_(ROOT|VERSION)|NVM_DIR|(ASDF|MISE)_DATA_DIR|ASDF_DIR"
    r"|(VOLTA|RUSTUP|CARGO|JAVA)_HOME|GOROOT|DEVELOPER_DIR|SDKROOT",
    re.IGNORECASE,
)
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

stopping = threading.Event()
"""Once set, every command in every thread ends with KeyboardInterrupt."""
called_off: ContextVar[Callable[[], bool]] = ContextVar("called_off", default=lambda: False)
"""Answers whether one thread's commands must end so, in a process that serves several runs."""


@dataclass(frozen=True)
class Command:
    """A program to run, with its time limit in seconds and what a sandbox must let it reach."""

    argv: Sequence[str]
    folder: Path
    environment: Mapping[str, str]
    timeout: float
    stdin: Path | None = None
    writable: Sequence[Path] = ()
    readable: Sequence[Path] = ()
    """Paths that it needs even where a sandbox would hide them."""
    network: bool = True
    """Only a container can take the network away."""
    own_network: bool = False
    """Whether any sandbox must give it a network that holds only a loopback."""
    shown: Collection[Path] | None = None
    """All else of this machine that it may read. None stands for everything that is not hidden."""
    stand_ins: Mapping[Path, Path | None] = field(default_factory=dict)
    """What it finds at a path in place of the real thing. None is an empty file or folder."""
    stop: Callable[[subprocess.Popen[bytes]], None] | None = None
    """Ends what a signal cannot reach, if the command has to be cut short."""
    has_begun: Callable[[], bool] | None = None
    """Until this is true the command is only being started, and its own time does not run."""
    has_lingered: Callable[[], bool] | None = None
    """Once this is true, it is ended as if its time had run out."""


@dataclass(frozen=True)
class Exit:
    """How a command ended. `code` is None if its time ran out."""

    code: int | None
    duration_s: float
    slept: bool = False
    """Whether the machine slept meanwhile, which `duration_s` leaves out."""


class OutputSink(Protocol):
    """Where a command's output goes, as it arrives."""

    def write(self, chunk: bytes) -> None: ...


class CappedLog:
    """A file for output of any size, which keeps the start and the end within `limit` bytes."""

    def __init__(self, path: Path, limit: int = _LOG_LIMIT) -> None:
        self._file = path.open("wb")
        self._tail_limit = limit // 4
        self._room = limit - self._tail_limit
        self._tail = bytearray()
        self._cut = 0

    def __enter__(self) -> Self:
        return self

    def write(self, chunk: bytes) -> None:
        written = self._file.write(chunk[: self._room])
        self._room -= written
        self._tail += chunk[written:]
        surplus = len(self._tail) - self._tail_limit
        if surplus > 0:
            del self._tail[:surplus]
            self._cut += surplus

    def __exit__(self, *_: object) -> None:
        with self._file:
            if self._cut:
                self._file.write(f"\n[… {self._cut:,} bytes cut …]\n".encode())
            self._file.write(self._tail)


def run_command(command: Command, stdout: OutputSink, stderr: OutputSink | None = None) -> Exit:
    """Runs a command to its end, its time limit or Ctrl-C. Nothing that it started outlives it.

    Without `stderr`, both streams go to `stdout`. A shutdown raises KeyboardInterrupt, even if it
    reaches the command first: how the command then ended says nothing of its work.
    """
    if stopping.is_set():
        raise KeyboardInterrupt
    # A command may catch a signal and exit as usual, or send one to itself. So an idle child stands
    # by, in a session of its own: only what signals all our processes ends it early.
    idle = ["/bin/sh", "-c", "read _"]
    with subprocess.Popen(idle, stdin=subprocess.PIPE, env={}, start_new_session=True) as witness:
        ended = _run_to_its_end(command, stdout, stderr)
        if was_stopped(ended.code) and stopping.wait(_SHUTDOWN_GRACE_S):
            raise KeyboardInterrupt
    if witness.returncode < 0:
        raise KeyboardInterrupt
    return ended


def was_stopped(code: int | None) -> bool:
    """Says whether an exit status tells of a signal that a shutdown sends, as a shell's may."""
    return any(code in (-number, 128 + number) for number in _SHUTDOWN_SIGNALS)


def _run_to_its_end(command: Command, stdout: OutputSink, stderr: OutputSink | None) -> Exit:
    with (command.stdin or Path(os.devnull)).open("rb") as stdin:
        try:
            process = subprocess.Popen(
                command.argv,
                cwd=command.folder,
                env=command.environment,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE if stderr else subprocess.STDOUT,
                start_new_session=True,
            )
        except (FileNotFoundError, PermissionError) as error:
            (stderr or stdout).write(f"{error}\n".encode())
            return Exit(127, 0)
    with process, selectors.PollSelector() as pipes:
        for pipe, sink in ((process.stdout, stdout), (process.stderr, stderr)):
            if pipe:
                pipes.register(pipe, selectors.EVENT_READ, sink)
        try:
            ended = _watch(process, pipes, command)
        finally:
            _end_command(process, command)
        give_up = time.monotonic() + 1
        while _copy_output(pipes, 0) and time.monotonic() < give_up:
            pass
    return ended


def _watch(
    process: subprocess.Popen[bytes], pipes: selectors.BaseSelector, command: Command
) -> Exit:
    starting_s, awake_s, slept, last_tick = 0.0, 0.0, False, time.time()
    while process.poll() is None and awake_s < command.timeout and starting_s < _LONGEST_START_S:
        has_begun = command.has_begun is None or command.has_begun()
        is_called_off = called_off.get()
        if stopping.is_set() or is_called_off():
            raise KeyboardInterrupt
        if command.has_lingered and command.has_lingered():
            break
        if pipes.get_map():
            _copy_output(pipes, TICK_S)
        else:
            with suppress(subprocess.TimeoutExpired):
                process.wait(TICK_S)
        now = time.time()
        gap_s, last_tick = max(now - last_tick, 0), now
        if gap_s > _LONGEST_AWAKE_GAP_S:
            slept = True
        elif has_begun:
            awake_s += gap_s
        else:
            starting_s += gap_s
    return Exit(process.poll(), round(awake_s, 3), slept)


def _copy_output(pipes: selectors.BaseSelector, wait_s: float) -> bool:
    """Copies what each pipe holds to its sink, and returns whether any pipe was ready."""
    ready = pipes.select(wait_s)
    for key, _ in ready:
        if chunk := os.read(key.fd, 1 << 16):
            key.data.write(chunk)
        else:
            pipes.unregister(key.fileobj)
    return bool(ready)


def _end_command(process: subprocess.Popen[bytes], command: Command) -> None:
    if command.stop and process.poll() is None:
        command.stop(process)
    descendants: list[psutil.Process] = []
    if process.poll() is None:
        with suppress(psutil.Error):
            descendants = psutil.Process(process.pid).children(recursive=True)
    # macOS answers "not permitted" when only zombies are left.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    _kill(descendants)
    if mark := command.environment.get(OWNER_VARIABLE):
        end_marked_processes(mark)
    process.wait()


def end_marked_processes(mark: str) -> None:
    """Kills every process whose `OWNER_VARIABLE` is `mark`."""
    give_up = time.monotonic() + _LONGEST_END_S
    # Until none is left, since one may start another while the list is being made.
    while (found := _marked_processes(mark)) and time.monotonic() < give_up:
        _kill(found)


def _marked_processes(mark: str) -> list[psutil.Process]:
    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.environ().get(OWNER_VARIABLE) == mark:
                found.append(process)
    return found


def _kill(processes: list[psutil.Process]) -> None:
    """Kills the processes, and returns once they can write no more."""
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    give_up = time.monotonic() + _LONGEST_END_S
    while any(map(_is_alive, processes)) and time.monotonic() < give_up:
        time.sleep(0.005)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def allowed_environment() -> dict[str, str]:
    """Returns the part of the user's environment that a task's commands get."""
    path = os.pathsep.join(map(str, search_path()))
    return _variables_matching(_MACHINE_VARIABLES) | network_variables() | {"PATH": path}


def network_variables() -> dict[str, str]:
    """Returns the user's proxies, certificates and indexes, which hold in a container too."""
    return _variables_matching(_NETWORK_VARIABLES)


def is_network_variable(name: str) -> bool:
    return _NETWORK_VARIABLES.fullmatch(name) is not None


def search_path() -> list[Path]:
    """Returns PATH less its relative entries, which in a workspace would be the agent's files."""
    return [folder for folder in map(Path, os.get_exec_path()) if folder.is_absolute()]


def _variables_matching(names: re.Pattern[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in os.environ if names.fullmatch(name)}


def run_in_parallel(
    jobs: int, work: Callable[[_Item], _Result], items: Iterable[_Item]
) -> list[_Result]:
    """Calls `work` on each item, `jobs` at a time, and returns the results in the items' order."""
    with job_threads(jobs) as threads:
        futures = [threads.submit(work, item) for item in items]
        pending = set(futures)
        while pending:
            for future in first_done(pending):
                pending.remove(future)
                future.result()  # So that the first failure stops the others.
    return [future.result() for future in futures]


def first_done(futures: Collection[Future[_Result]], seconds: float = inf) -> set[Future[_Result]]:
    """Waits for any of the futures, but no longer than `seconds`, and returns those that are done.

    It wakes at each tick, since a Ctrl-C that reaches another thread ends no wait in this one.
    """
    end = time.monotonic() + seconds
    while True:
        left = end - time.monotonic()
        done = wait(futures, min(max(left, 0), TICK_S), FIRST_COMPLETED).done
        if done or left <= TICK_S or not futures:
            return done


@contextmanager
def job_threads(jobs: int) -> Iterator[ThreadPoolExecutor]:
    """Opens a pool of threads, which Ctrl-C or a failure ends together with their commands."""
    threads = ThreadPoolExecutor(jobs)
    try:
        yield threads
    except BaseException:
        stopping.set()
        raise
    finally:
        threads.shutdown(cancel_futures=True)
