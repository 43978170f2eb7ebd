"""The sandbox that is a container: a new one for each command, with the same paths as outside."""

import csv
import io
import json
import os
import secrets
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO

from runner.process import CappedLog, Command, Exit, OutputSink, network_settings, run_command
from runner.records.errors import BadInput, CannotRun
from runner.records.text import last_lines
from runner.records.trial import Container, SandboxKind
from runner.sandbox import Access, mount_layers, spellings

# ~ Container images, as podman or Docker holds them on this machine.
ENGINES = ("podman", "docker")
USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_INSPECT_LIMIT_S = 120


@dataclass(frozen=True)
class Image:
    record: Container
    environment: dict[str, str]
    """What the image itself sets."""

    def engine(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        return _call(self.record.engine, *arguments)


@cache
def find_image(name: str) -> Image:
    """It is never pulled: which image a tag names must not change unasked."""
    engine = _engine()
    done = _call(engine, "image", "inspect", name)
    if done.returncode:
        raise CannotRun(
            f"{engine} cannot find the image {name}: {last_lines(done.stderr, 3).strip()}\n"
            f"Build it, or get it with: {engine} pull {name}"
        )
    found = json.loads(done.stdout)[0]
    image_id = f"sha256:{found['Id'].removeprefix('sha256:')}"
    # Docker knows no digest of an image that never came from a registry.
    pulled = [named.partition("@")[2] for named in found.get("RepoDigests") or []]
    digest = name.partition("@")[2] or found.get("Digest") or next(iter(pulled), image_id)
    pairs = (pair.partition("=") for pair in (found.get("Config") or {}).get("Env") or [])
    environment = {"PATH": USUAL_PATH} | {key: value for key, _, value in pairs}
    return Image(Container(image=name, digest=digest, id=image_id, engine=engine), environment)


@cache
def user_options(engine: str) -> list[str]:
    """Whoever the image's own user is, what a command writes must belong to ours."""
    ours = ["--user", f"{os.getuid()}:{os.getgid()}"]
    if os.getuid() == 0:
        return ours
    if engine == "podman":
        return ["--userns", "keep-id", *ours]
    # Under rootless Docker, the container's root is our user.
    rootless = "rootless" in _call(engine, "info", "--format", "{{.SecurityOptions}}").stdout
    return ["--user", "0:0"] if rootless else ours


def _engine() -> str:
    chosen = os.environ.get("EVALLAB_ENGINE", "").lower()
    if chosen and chosen not in ENGINES:
        raise BadInput(f'EVALLAB_ENGINE must be podman or docker, not "{chosen}".')
    wanted = [chosen] if chosen else ENGINES
    if found := next(filter(shutil.which, wanted), None):
        return found
    raise CannotRun(f"A task with a container needs {' or '.join(wanted)} on PATH.")


def _call(*argv: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_INSPECT_LIMIT_S,
            # A second Ctrl-C must not keep a container from being removed.
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        raise CannotRun(f"`{' '.join(argv[:2])}` did not answer in {_INSPECT_LIMIT_S} s.") from None


# ~ The sandbox that is a container: a new one for each command, with the same paths as outside.
HOME = "/home/evallab"
# Values go by one variable, since any user can read a command's arguments.
_EXPORTS = "EVALLAB_EXPORTS"
_ENTER = f'eval "${_EXPORTS}"; unset {_EXPORTS}; '
_STARTED = b"evallab: the container has started\n"
# Standard input is a pipe from the runner. However the runner ends, the container ends too.
_SUPERVISE = (
    f"echo {_STARTED.decode().strip()}; exec 3<&0; (read _ <&3; kill -9 -1) & "
    f'{_ENTER}"$@" <"$0" 3<&-; exit $?'
)
_PATIENCE_S = 2
_REMOVALS = 30


class ContainerSandbox:
    kind: SandboxKind = "container"

    def __init__(self, image: Image, hidden: Iterable[Path] = ()) -> None:
        self.image = image
        self._hidden = {path.resolve() for path in hidden if path.exists()}
        settings = network_settings()
        # Certificates and configuration files that those settings name.
        named = (Path(value) for value in settings.values() if value.startswith("/"))
        self._named = [path for path in named if path.exists()]
        self.environment = {"HOME": HOME} | image.environment | settings

    def run(self, command: Command, stdout: OutputSink, stderr: OutputSink | None = None) -> Exit:
        name, gate = f"evallab-{secrets.token_hex(6)}", _Gate(stdout)
        ends = os.pipe()
        with (
            os.fdopen(ends[0], "rb") as theirs,
            os.fdopen(ends[1], "wb") as lifeline,
            tempfile.TemporaryDirectory() as empty,
        ):
            script = [_SUPERVISE, str(command.stdin or os.devnull), *command.argv]
            outside = replace(
                command,
                argv=self._argv(command, ["--name", name], script, Path(empty)),
                environment={**os.environ, _EXPORTS: _exports(command.environment)},
                stdin=Path(f"/dev/fd/{theirs.fileno()}"),
                stop=partial(self._remove, name, lifeline),
                has_begun=lambda: gate.is_open,
            )
            ended = run_command(outside, gate, stderr and _Both(stderr, gate))
        # Otherwise the engine's exit status would pass for the command's.
        if not gate.is_open:
            record, said = self.image.record, last_lines(gate.before.decode(errors="replace"), 8)
            raise CannotRun(f"{record.engine} cannot start sh in {record.image}:\n{said}".strip())
        return ended

    def printed(self, argv: Sequence[str], readable: Sequence[Path] = ()) -> tuple[int | None, str]:
        """The exit status and the output of a quick command."""
        with tempfile.NamedTemporaryFile() as file:
            command = Command(argv, Path("/"), self.environment, 120, None, (), readable, False)
            with CappedLog(Path(file.name)) as output:
                code = self.run(command, output).code
            return code, file.read().decode(errors="replace")

    def shell_line(self, command: Command) -> str:
        """What a person types to run the command in the container, from their terminal."""
        script = [f'{_ENTER}exec "$@"', "sh", *command.argv]
        argv = ContainerSandbox(self.image)._argv(command, ["--tty"], script, Path(os.devnull))
        return f"{_EXPORTS}={shlex.quote(_exports(command.environment))} {shlex.join(argv)}"

    def _argv(
        self, command: Command, options: list[str], script: list[str], empty: Path
    ) -> list[str]:
        engine = self.image.record.engine
        return [
            *(engine, "run", "--rm", "--interactive", "--pull", "never", *options),
            *("--network", "host" if command.network else "none", *user_options(engine)),
            *("--security-opt", "no-new-privileges", "--security-opt", "label=disable"),
            *("--log-driver", "none", "--stop-timeout", "0", "--label", "evallab"),
            *("--tmpfs", f"{HOME}:exec,mode=1777", *self._mounts(command, empty)),
            *("--workdir", str(command.folder), "--env", _EXPORTS, "--entrypoint", "/bin/sh"),
            *(self.image.record.id, "-c", *script),
        ]

    def _mounts(self, command: Command, empty: Path) -> Iterable[str]:
        shown = (form for path in [*self._named, *command.readable] for form in spellings(path))
        mounts = dict.fromkeys(filter(Path.exists, shown), Access.READ)
        mounts |= dict.fromkeys(filter(Path.exists, self._hidden), Access.HIDE)
        mounts |= {path.resolve(): Access.WRITE for path in command.writable if path.exists()}
        for path, access, around in mount_layers(mounts, outside=Access.HIDE):
            if access is Access.WRITE:
                yield from _bind(path, path)
            elif access is Access.READ and around is Access.HIDE:
                yield from _bind(path, path, "readonly")
            elif access is Access.HIDE and around is not Access.HIDE:
                # Not a tmpfs, which podman fills with a copy of what it covers.
                cover = Path(tempfile.mkdtemp(dir=empty)) if path.is_dir() else Path(os.devnull)
                yield from _bind(cover, path)

    def _remove(self, name: str, lifeline: BinaryIO, client: subprocess.Popen[bytes]) -> None:
        """The engine's client outlives its container, so it is waited for and not killed."""
        lifeline.close()
        for _ in range(_REMOVALS):
            with suppress(subprocess.TimeoutExpired):
                client.wait(_PATIENCE_S)
                return
            self.image.engine("rm", "--force", name)


class _Gate:
    """Holds back what the engine prints before the container has started."""

    def __init__(self, sink: OutputSink) -> None:
        self._sink, self.before, self.is_open = sink, b"", False

    def write(self, chunk: bytes) -> None:
        if not self.is_open:
            self.before, mark, chunk = (self.before + chunk).partition(_STARTED)
            self.is_open = bool(mark)
        self._sink.write(chunk)


class _Both:
    """Standard error, of which the gate keeps the engine's part for its message."""

    def __init__(self, sink: OutputSink, gate: _Gate) -> None:
        self._sink, self._gate = sink, gate

    def write(self, chunk: bytes) -> None:
        self._sink.write(chunk)
        if not self._gate.is_open:
            self._gate.before = chunk + self._gate.before


def _exports(environment: Mapping[str, str]) -> str:
    named = {name: value for name, value in environment.items() if name.isidentifier()}
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in named.items())


def _bind(source: Path, target: Path, *options: str) -> list[str]:
    """Both engines read the value as a row of CSV, so a path may hold commas and colons."""
    row = io.StringIO()
    fields = ["type=bind", f"source={source}", f"target={target}", *options]
    csv.writer(row, lineterminator="").writerow(fields)
    return ["--mount", row.getvalue()]
