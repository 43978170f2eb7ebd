"""The actor that is an agent CLI."""

import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import ceil
from pathlib import Path
from typing import Protocol

from runner.container import ContainerSandbox
from runner.harnesses.protocol import Harness, Job, Login, Output, Reading, Resumable
from runner.harnesses.registry import ShellCommand, load_adapter
from runner.process import EVENTS_LIMIT, CappedLog, Command, Exit, allowed_environment
from runner.programs import command_output
from runner.records.errors import CannotRun
from runner.records.fields import fingerprint
from runner.records.lab import HarnessSettings, Lab
from runner.records.stored import EVENTS
from runner.records.task import Task
from runner.records.text import last_lines
from runner.records.transcript import Event
from runner.records.trial import Configuration, Conversation, Kind, Probe, Usage
from runner.sandbox import Sandbox, installation
from runner.workspace.files import remove
from runner.workspace.workspace import Workspace


# ~ Who makes a change, and what they leave besides it.
@dataclass(frozen=True)
class Role:
    """How the actor appears in a record."""

    kind: Kind
    harness: str
    version: str | None = None
    configuration: Configuration | None = None
    probe: Probe | None = None


@dataclass
class Attempt:
    reading: Reading = field(default_factory=Reading)
    duration_s: float | None = None
    files: dict[str, bytes] = field(default_factory=dict)
    """Raw output, not yet redacted."""
    secrets: Sequence[str] = ()
    conversation: Conversation | None = None


class Actor(Protocol):
    @property
    def role(self) -> Role: ...

    def attempt(self, workspace: Workspace) -> Attempt:
        """Changes the workspace. Nothing that it started may still be running afterwards."""


# ~ A named harness configuration, as found on this machine.
def configuration_fingerprint(configuration: Configuration) -> str:
    counted = {"adapter", "model", "args", "command", "timeout"}
    return fingerprint(configuration.model_dump(include=counted, exclude_defaults=True))


@dataclass(frozen=True)
class ConfiguredHarness:
    lab: Lab
    name: str
    settings: HarnessSettings

    def configuration(self, timeout: int | None) -> Configuration:
        values = self.settings.model_dump(include=set(Configuration.model_fields))
        return Configuration(adapter=self.settings.use, timeout=timeout, **values)

    @cached_property
    def adapter(self) -> Harness:
        command = self.settings.command
        return ShellCommand(command) if command else load_adapter(self.settings.use)

    @cached_property
    def executable(self) -> str:
        named = self.settings.executable
        wanted = str(self.path(named)) if named and "/" in named else named
        if found := shutil.which(wanted or self.adapter.program):
            return str(Path(found).absolute())
        if named:
            raise CannotRun(
                f'evallab.yaml: the executable of {self.name}, "{named}", cannot be run.'
            )
        raise CannotRun(
            f"{self.adapter.program} is not on PATH. Install it with `{self.adapter.install}`, "
            'or set "executable" in evallab.yaml.'
        )

    @cached_property
    def version(self) -> str | None:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
            environment = allowed_environment() | {"HOME": home, "XDG_CONFIG_HOME": home}
            return self.adapter.version(
                lambda args: command_output([self.executable, *args], environment)
            )

    @cached_property
    def login(self) -> Login:
        return self.adapter.login(os.environ)

    @property
    def passed_variables(self) -> dict[str, str]:
        return {name: os.environ[name] for name in self.settings.pass_env if name in os.environ}

    def path(self, setting: str) -> Path:
        return self.lab.root / Path(setting).expanduser()

    @cached_property
    def named_paths(self) -> list[Path]:
        """What its command or arguments name by an absolute path."""
        text = self.settings.command or ""
        try:
            words = shlex.split(text)
        except ValueError:
            words = text.split()
        words += self.settings.args + re.findall(r"/[^\s;|&<>()'\"]+", text)
        # A word may be a whole script, too long to be a path: os.path forgives that.
        return [Path(w) for w in words if w.startswith("/") and os.path.exists(w)]  # noqa: PTH110


# ~ An agent CLI in a task's container: the image's own if it has one, or else this machine's.
_SYSTEM = {
    Path(prefix + folder)
    for prefix in ("/", "/usr/", "/usr/local/")
    for folder in ("", "bin", "sbin", "lib", "lib64", "libexec", "share")
} | {Path(name) for name in ("/etc", "/dev", "/proc", "/sys", "/run", "/var", "/opt", "/home")}


def belongs_to_the_image(path: Path) -> bool:
    """A command that names /usr/bin/python3 means the image's."""
    tops = ("bin", "sbin", "lib", "lib64", "usr", "etc", "dev", "proc", "sys", "run", "var")
    return path in _too_wide() or (path.parts[1] in tops and path.parts[1:3] != ("var", "folders"))


@dataclass(frozen=True)
class ContainerHarness(ConfiguredHarness):
    container: ContainerSandbox
    hidden: frozenset[Path]

    @cached_property
    def executable(self) -> str:
        return self._in_image or str(self._on_host)

    @cached_property
    def lent(self) -> list[Path]:
        """What of this machine the CLI needs. It never covers the image's own programs."""
        return [] if self._in_image else [*installation(self._on_host, self.hidden | _too_wide())]

    @cached_property
    def version(self) -> str | None:
        def printed(arguments: Sequence[str]) -> str:
            code, text = self.container.printed([self.executable, *arguments], self.lent)
            if code != 0:
                whose = "Its own" if self._in_image else "It has none, and this machine's"
                raise CannotRun(
                    f"{self.name} cannot run in {self.container.image.record.image}. {whose} "
                    f"{self.executable} failed:\n{last_lines(text, 5)}\n{self._advice}"
                )
            return text

        return self.adapter.version(printed)

    @cached_property
    def _in_image(self) -> str | None:
        wanted = self.settings.executable or self.adapter.program
        code, path = self.container.printed(["/bin/sh", "-c", 'command -v -- "$0"', wanted])
        return path.splitlines()[0] if code == 0 and path.startswith("/") else None

    @cached_property
    def _on_host(self) -> Path:
        try:
            return Path(ConfiguredHarness(self.lab, self.name, self.settings).executable).resolve()
        except CannotRun:
            raise CannotRun(
                f"{self.settings.executable or self.adapter.program} is neither in the image "
                f"{self.container.image.record.image} nor on this machine. {self._advice}"
            ) from None

    @property
    def _advice(self) -> str:
        return f"Install it in the image: {self.adapter.install}"


def _too_wide() -> set[Path]:
    home = Path.home().resolve()
    return _SYSTEM | {home, home / ".local", Path("/tmp")}


# ~ Where an agent CLI is started, and what it is told.
@dataclass(frozen=True)
class TurnInput:
    prompt: str
    timeout: int
    network: bool = False
    session: str | None = None
    """The conversation to go on with."""

    @classmethod
    def of(cls, task: Task) -> "TurnInput":
        return cls(task.prompt, task.timeout, task.network)


@dataclass(frozen=True)
class AgentFolders:
    folder: Path
    """The CLI's working folder."""
    home: Path
    tmp: Path
    private: Path
    """For the runner's own files."""
    environment: Mapping[str, str]
    sandbox: Sandbox
    read_only: bool = False
    shared: Sequence[Path] = ()
    """Folders inside the others that a CLI's own sandbox must leave writable."""
    remembers: bool = False

    @classmethod
    def at(cls, workspace: Workspace) -> "AgentFolders":
        shell = workspace.shell
        places = (workspace.root, workspace.home, shell.tmp, workspace.private)
        return cls(*places, shell.environment, shell.sandbox)

    @property
    def writable(self) -> list[Path]:
        return [self.tmp, self.home] if self.read_only else [self.folder, self.tmp, self.home]

    @property
    def readable(self) -> list[Path]:
        return [self.folder] if self.read_only else []


# ~ A trial's cost, where its CLI reports none.
# Some prices rise for one very long request. A trial's tokens are the sum of many shorter ones.
_TOKENS_PRICED_AT_ONCE = 100_000


def priced(usage: Usage, model: str | None, subscription: bool) -> Usage:
    usage = usage.model_copy(update={"api_equivalent": subscription})
    if usage.cost_usd is not None or not model or usage.input is None or usage.output is None:
        return usage
    import genai_prices

    read, written = usage.cache_read or 0, usage.cache_write or 0
    parts = max(1, ceil((usage.input + read + written) / _TOKENS_PRICED_AT_ONCE))
    part = genai_prices.Usage(
        input_tokens=(usage.input + read + written) // parts,
        cache_read_tokens=read // parts,
        cache_write_tokens=written // parts,
        output_tokens=usage.output // parts,
    )
    try:
        price = genai_prices.calc_price(part, model.rpartition("/")[2]).total_price
    except (LookupError, ValueError):
        return usage
    cost = round(float(price) * parts, 6)
    return usage.model_copy(update={"cost_usd": cost, "cost_source": "estimated"})


# ~ The actor that is an agent CLI.
STDERR = "stderr.log"


@dataclass(frozen=True)
class Agent:
    harness: ConfiguredHarness
    timeout: int | None = None
    """In place of the task's."""
    readable: Sequence[Path] = field(default=())

    @property
    def role(self) -> Role:
        harness = self.harness
        configuration = harness.configuration(self.timeout)
        return Role("agent", harness.name, harness.version, configuration)

    def attempt(self, workspace: Workspace) -> Attempt:
        return self.work(AgentFolders.at(workspace), TurnInput.of(workspace.bundle.task))

    def work(self, folders: AgentFolders, brief: TurnInput) -> Attempt:
        """With the user's login."""
        attempt = self.launch(folders, brief, os.environ, self.harness.passed_variables)
        subscription = self.harness.login.kind == "subscription"
        attempt.reading.usage = priced(attempt.reading.usage, attempt.reading.model, subscription)
        return attempt

    def launch(
        self,
        folders: AgentFolders,
        brief: TurnInput,
        user_environment: Mapping[str, str],
        passed: Mapping[str, str],
        scripted_url: str | None = None,
    ) -> Attempt:
        """One start of the CLI, which needs no task."""
        harness = self.harness
        prompt_file = folders.tmp / "prompt.md"
        remove(prompt_file)  # An earlier turn may have left a link here.
        prompt_file.write_text(brief.prompt, encoding="utf-8")
        job = Job(
            executable=harness.executable,
            prompt_file=prompt_file,
            workspace=folders.folder,
            home=folders.home,
            model=harness.settings.model,
            args=harness.settings.args,
            network=brief.network,
            environment=folders.environment,
            user_environment=user_environment,
            pass_env=harness.settings.pass_env,
            scripted_url=scripted_url,
            writable=folders.shared,
            remembers=folders.remembers,
        )
        if brief.session and isinstance(harness.adapter, Resumable):
            launch = harness.adapter.resume(job, brief.session)
        else:
            launch = harness.adapter.launch(job)
        writable = [*launch.writable, *map(harness.path, harness.settings.writable)]
        command = Command(
            launch.argv,
            folders.folder,
            {**folders.environment, **passed, **launch.environment},
            self.timeout or brief.timeout,
            launch.stdin,
            [*folders.writable, *writable],
            [*self.readable, *folders.readable],
        )
        events, stderr = folders.private / EVENTS, folders.private / STDERR
        with CappedLog(events, EVENTS_LIMIT) as out, CappedLog(stderr) as err:
            ended = folders.sandbox.run(command, out, err)
        if launch.output_file:
            _copy_capped(launch.output_file, events)
        reading = _read(harness.adapter, Output(events, stderr, ended.code, folders.home))
        reading.events.insert(0, Event(type="prompt", text=brief.prompt))
        reading.model = reading.model or harness.settings.model
        _judge_the_time(reading, ended)
        files = {EVENTS: events.read_bytes(), STDERR: stderr.read_bytes()}
        return Attempt(reading, ended.duration_s, files, [*launch.secrets, *passed.values()])


def _read(adapter: Harness, output: Output) -> Reading:
    try:
        return adapter.read(output)
    except Exception as error:  # The attempt was paid for: its diff and raw events still stand.
        return Reading(error=f"The adapter could not read the CLI's output: {error!r}")


def _judge_the_time(reading: Reading, ended: Exit) -> None:
    """A CLI that spent its time retrying a provider's error keeps that ending."""
    if ended.code is None and reading.ending == "finished":
        reading.ending = "machine_slept" if ended.slept else "timed_out"


def _copy_capped(source: Path, target: Path) -> None:
    with CappedLog(target, EVENTS_LIMIT) as capture:
        # The agent could have put a link to something hidden in its place.
        if source.is_file() and source.resolve() == source:
            with source.open("rb") as file:
                while chunk := file.read(1 << 20):
                    capture.write(chunk)
