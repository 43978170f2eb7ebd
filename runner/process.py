"""Threads for trials, which Ctrl-C or a failure ends together with their processes."""

import os
import re
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self, TypeVar

import psutil

# ~ The part of the user's environment that a task's commands get.
_NETWORK = re.compile(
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
_THIS_MACHINE = re.compile(
    r"HOME|USER|LOGNAME|SHELL|TZ|LANG|LC_\w+|XDG_CONFIG_(HOME|DIRS)"
    r"|(PIP|UV)_CACHE_DIR|NPM_CONFIG_CACHE"
    # Version managers, whose programs on PATH need these to find themselves.
    r"|(PYENV|RBENV|NODENV)_(ROOT|VERSION)|NVM_DIR|(ASDF|MISE)_DATA_DIR|ASDF_DIR"
    r"|(VOLTA|RUSTUP|CARGO|JAVA)_HOME|GOROOT|DEVELOPER_DIR|SDKROOT",
    re.IGNORECASE,
)


def allowed_environment() -> dict[str, str]:
    path = os.pathsep.join(map(str, search_path()))
    return _matching(_THIS_MACHINE) | network_settings() | {"PATH": path}


def network_settings() -> dict[str, str]:
    """The part that holds in a container too."""
    return _matching(_NETWORK)


def search_path() -> list[Path]:
    """Less its relative entries, which in a workspace would mean the agent's own files."""
    return [folder for folder in map(Path, os.get_exec_path()) if folder.is_absolute()]


def _matching(names: re.Pattern[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in os.environ if names.fullmatch(name)}


# ~ Output of any size, streamed to a file that keeps its start and its end.
MIB = 1024 * 1024
LOG_LIMIT = MIB
EVENTS_LIMIT = 16 * MIB


class OutputSink(Protocol):
    def write(self, chunk: bytes) -> None: ...


class CappedLog:
    def __init__(self, path: Path, limit: int = LOG_LIMIT) -> None:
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
        if (surplus := len(self._tail) - self._tail_limit) > 0:
            del self._tail[:surplus]
            self._cut += surplus

    def __exit__(self, *_: object) -> None:
        with self._file:
            if self._cut:
                self._file.write(f"\n[… {self._cut:,} bytes cut …]\n".encode())
            self._file.write(self._tail)


# ~ Ends everything that a command started.
MARK = "EVALLAB_OWNER"
"""A variable that children inherit, also after they have left their parent's group."""
_PATIENCE_S = 5


def descendants(pid: int) -> list[psutil.Process]:
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return []


def end_group(leader: int) -> None:
    # macOS answers "not permitted" when only zombies are left.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def end_marked(mark: str) -> None:
    """Until none is left, since one may start another while the list is being made."""
    give_up = time.monotonic() + _PATIENCE_S
    while (found := _marked(mark)) and time.monotonic() < give_up:
        end_all(found)


def end_all(processes: Iterable[psutil.Process]) -> None:
    """Returns once they can write no more."""
    processes = list(processes)
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    give_up = time.monotonic() + _PATIENCE_S
    while any(map(_alive, processes)) and time.monotonic() < give_up:
        time.sleep(0.005)


def _alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _marked(mark: str) -> list[psutil.Process]:
    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.environ().get(MARK) == mark:
                found.append(process)
    return found


# ~ Runs one command to its end, its time limit, or the user's Ctrl-C.
TICK_S = 0.2
LONGEST_START_S = 600
LONGEST_AWAKE_GAP_S = 5
"""If the clock jumps further between two ticks, the machine was asleep."""

stopping = threading.Event()
"""Once set, every command in every thread ends with KeyboardInterrupt."""
called_off: ContextVar[Callable[[], bool]] = ContextVar("called_off", default=lambda: False)
"""The same for one thread, in a process that serves several runs."""


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    folder: Path
    environment: Mapping[str, str]
    timeout: float
    stdin: Path | None = None
    writable: Sequence[Path] = ()
    readable: Sequence[Path] = ()
    """Needed even where a sandbox would hide them."""
    network: bool = True
    """Only a container can take it away."""
    stop: Callable[[subprocess.Popen[bytes]], None] | None = None
    """Ends what a signal cannot reach, if the command has to be cut short."""
    has_begun: Callable[[], bool] | None = None
    """Until then it is only being started, and its own time does not run."""


@dataclass(frozen=True)
class Exit:
    code: int | None
    """None if its time ran out."""
    duration_s: float
    slept: bool = False


def run_command(command: Command, stdout: OutputSink, stderr: OutputSink | None = None) -> Exit:
    """Without `stderr`, both streams go to `stdout`. Nothing that it started outlives it."""
    if stopping.is_set():
        raise KeyboardInterrupt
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
        for pipe, capture in ((process.stdout, stdout), (process.stderr, stderr)):
            if pipe:
                pipes.register(pipe, selectors.EVENT_READ, capture)
        try:
            ended = _watch(process, pipes, command)
        finally:
            _end(process, command)
        give_up = time.monotonic() + 1
        while _pump(pipes, 0) and time.monotonic() < give_up:
            pass
    return ended


def _watch(
    process: subprocess.Popen[bytes], pipes: selectors.BaseSelector, command: Command
) -> Exit:
    starting, awake, slept, last = 0.0, 0.0, False, time.time()
    while process.poll() is None and awake < command.timeout and starting < LONGEST_START_S:
        has_begun = command.has_begun is None or command.has_begun()
        if stopping.is_set() or called_off.get()():
            raise KeyboardInterrupt
        if pipes.get_map():
            _pump(pipes, TICK_S)
        else:
            with suppress(subprocess.TimeoutExpired):
                process.wait(TICK_S)
        gap, last = (now := time.time()) - last, now
        if gap > LONGEST_AWAKE_GAP_S:
            slept = True
        elif has_begun:
            awake += max(gap, 0)
        else:
            starting += max(gap, 0)
    return Exit(process.poll(), round(awake, 3), slept)


def _pump(pipes: selectors.BaseSelector, wait_s: float) -> bool:
    ready = pipes.select(wait_s)
    for key, _ in ready:
        if chunk := os.read(key.fd, 1 << 16):
            key.data.write(chunk)
        else:
            pipes.unregister(key.fileobj)
    return bool(ready)


def _end(process: subprocess.Popen[bytes], command: Command) -> None:
    if command.stop and process.poll() is None:
        command.stop(process)
    children: list[psutil.Process] = []
    if process.poll() is None:
        children = descendants(process.pid)
    end_group(process.pid)
    end_all(children)
    if mark := command.environment.get(MARK):
        end_marked(mark)
    process.wait()


# ~ Threads for trials, which Ctrl-C or a failure ends together with their processes.
Item = TypeVar("Item")
Result = TypeVar("Result")


@contextmanager
def job_threads(jobs: int) -> Iterator[ThreadPoolExecutor]:
    threads = ThreadPoolExecutor(jobs)
    try:
        yield threads
    except BaseException:
        stopping.set()
        raise
    finally:
        threads.shutdown(cancel_futures=True)


def in_parallel(jobs: int, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """In the order of `items`."""
    with job_threads(jobs) as threads:
        futures = [threads.submit(work, item) for item in items]
        for future in as_completed(futures):
            future.result()
    return [future.result() for future in futures]
