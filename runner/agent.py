"""One turn of an agent CLI, from its start to its exit."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from math import ceil
from pathlib import Path

from runner.configuration import ConfiguredHarness
from runner.confinement import Blame, Confinement, admitted_hosts, hosts_asked_by_agent
from runner.harnesses.protocol import (
    Harness,
    Job,
    Launch,
    Output,
    Reading,
    Resumable,
)
from runner.network import Proxy, Traffic, proxy_variables
from runner.process import EVENTS_LIMIT, CappedLog, Command, Exit, OutputSink
from runner.records.errors import CannotRun
from runner.records.stored import EVENTS
from runner.records.task import Task
from runner.records.text import last_lines
from runner.records.transcript import Event
from runner.records.trial import Configuration, Conversation, Usage
from runner.sandbox import Sandbox
from runner.view import HarnessNeeds, view_of
from runner.workspace.files import remove, work_root
from runner.workspace.snapshots import Change
from runner.workspace.workspace import Workspace

STDERR = "stderr.log"
# Some prices rise for one very long request. A trial's tokens are the sum of many shorter ones.
_TOKENS_PRICED_AT_ONCE = 100_000
_LINGER_S = 5
_OPEN_IT = "To run without it, set `agent_network: open` in evallab.yaml."


@dataclass(frozen=True)
class AgentFolders:
    """Where an agent CLI runs: its folders, and the environment and sandbox around it."""

    work: Path
    home: Path
    tmp: Path
    private: Path
    """For the runner's own files, which the agent cannot see."""
    environment: Mapping[str, str]
    sandbox: Sandbox
    read_only: bool = False
    """The agent may not write in `work`."""
    shared: Sequence[Path] = ()
    """Folders inside the others that a CLI's own sandbox must leave writable."""
    remembers: bool = False
    """The CLI's own memory in `home` is wanted."""
    workspace: Workspace | None = None
    """The task's workspace, if `work` is one."""

    @property
    def scripted_user_home(self) -> Path:
        """The folder that an adapter takes for the user's home in a scripted turn."""
        return self.home / "no-login"

    def has_edited(self) -> bool:
        """Says whether source was changed. A CLI's log, or its line in `.gitignore`, is none."""
        if self.workspace is None:
            return False
        changed = self.workspace.contents.files.intersection(self.workspace.change().files)
        return any(not name.startswith(".") for name in changed)

    @classmethod
    def of(cls, workspace: Workspace) -> "AgentFolders":
        shell = workspace.shell
        folders = (workspace.root, workspace.home, shell.tmp, workspace.private)
        return cls(*folders, shell.environment, shell.sandbox, workspace=workspace)


@dataclass(frozen=True)
class TurnInput:
    """What an agent is told in one turn, and how long it has."""

    prompt: str
    timeout: int
    network: bool = False
    session: str | None = None
    """The conversation to go on with."""

    @classmethod
    def of(cls, task: Task) -> "TurnInput":
        return cls(task.prompt, task.timeout, task.network)


@dataclass
class ActorOutput:
    """What an actor leaves besides the changed files. None of it is redacted yet."""

    reading: Reading = field(default_factory=Reading)
    duration_s: float | None = None
    files: dict[str, bytes] = field(default_factory=dict)
    secrets: Sequence[str] = ()
    """Values that must be redacted from all that is stored."""
    conversation: Conversation | None = None
    change: Change | None = None
    """The actor's own change, where the workspace holds its teammates' work too."""
    diffs: dict[str, bytes] = field(default_factory=dict)
    """Earlier states of the change, by the name of the file to store each in."""
    refused_hosts: list[str] = field(default_factory=list)
    sought_hosts: list[str] = field(default_factory=list)
    """Those of the refused hosts that the agent itself may have asked for."""
    delivered: list[str] = field(default_factory=list)
    """What of the variant a scripted turn's request held."""


@dataclass(frozen=True)
class Agent:
    """A harness that is ready to be started in a sandbox."""

    harness: ConfiguredHarness
    readable: Sequence[Path] = ()
    """What the CLI needs of the places that the sandbox hides."""
    timeout: int | None = None
    """Seconds for a turn, in place of the task's."""
    confinement: Confinement = field(default_factory=Confinement)

    @property
    def configuration(self) -> Configuration:
        held, configured = self.confinement, self.harness.configuration(self.timeout)
        in_fact = {
            "agent_network": "provider" if held.by_proxy else "open",
            "allow_hosts": self.harness.settings.allow_hosts if held.by_proxy else [],
            "why_network_open": held.why_open,
            "own_sandbox": held.own_sandbox,
        }
        return configured.model_copy(update=in_fact)

    def opening(self, task: Task) -> TurnInput:
        """Returns what the agent is told first: the task's prompt, and its variant's suffix."""
        return replace(TurnInput.of(task), prompt=self.harness.variant.with_suffix(task.prompt))

    def require_safety(self) -> None:
        """Raises CannotRun if a real model would get a shell with nothing around it."""
        if why := self.confinement.why_unsafe(self.harness.name):
            raise CannotRun(why)

    def try_program(self, folders: AgentFolders, arguments: Sequence[str]) -> str:
        """Starts the CLI where a turn would, and returns all that it printed if it failed."""
        launch = Launch([self.harness.executable, *arguments], {"HOME": str(folders.home)})
        log = folders.private / STDERR
        with CappedLog(log) as output:
            command = self._command(folders, TurnInput("", 60), launch, {})
            code = folders.sandbox.run(command, output).code
        return log.read_text("utf-8", "replace") if code else ""

    def take_turn(self, folders: AgentFolders, turn: TurnInput) -> ActorOutput:
        """Runs the CLI once on the user's login, and prices the tokens that it used."""
        self.require_safety()
        output = self._take_turn(folders, turn, os.environ, self.harness.passed_variables)
        subscription = self.harness.login.kind == "subscription"
        output.reading.usage = priced(output.reading.usage, output.reading.model, subscription)
        return output

    def take_scripted_turn(self, folders: AgentFolders, turn: TurnInput, url: str) -> ActorOutput:
        """Runs the CLI once against the scripted model at `url`, with no login and no cost."""
        no_login = folders.scripted_user_home
        no_login.mkdir(exist_ok=True)
        output = self._take_turn(folders, turn, {"HOME": str(no_login)}, {}, url)
        free = {"cost_usd": None, "cost_source": None}
        output.reading.usage = output.reading.usage.model_copy(update=free)
        return output

    def _take_turn(
        self,
        folders: AgentFolders,
        turn: TurnInput,
        user_environment: Mapping[str, str],
        passed: Mapping[str, str],
        scripted_url: str | None = None,
    ) -> ActorOutput:
        settings, variant = self.harness.settings, self.harness.variant
        if edited := self.harness.edited_file():
            return ActorOutput(Reading(ending="file_changed", error=edited))
        if folders.workspace:
            variant.lay_in(folders.workspace)
        if self.confinement.by_proxy:
            through = proxy_variables({**folders.environment, **passed}, settings.allow_hosts)
            folders = replace(folders, environment={**folders.environment, **through})
            passed = {name: value for name, value in passed.items() if name not in through}
        launch = self._launch(folders, turn, user_environment, scripted_url)
        command = self._command(folders, turn, launch, passed)
        hosts = [*admitted_hosts(settings, launch, passed), *filter(None, [scripted_url])]
        ended, traffic = self._run(folders, launch, command, hosts)

        events, stderr = folders.private / EVENTS, folders.private / STDERR
        output = Output(events, stderr, ended.code, folders.home, folders.tmp)
        reading = _read_output(self.harness.adapter, output)
        reading.events.insert(0, Event(type="prompt", text=turn.prompt))
        reading.model = reading.model or settings.model
        reading.effort = reading.effort or variant.effort
        # A CLI that spent its time retrying a provider's error keeps that ending.
        if ended.code is None and reading.ending == "finished":
            reading.ending = "machine_slept" if ended.slept else "timed_out"
        blame = Blame(self.harness, reading, ended.code, traffic, cache(folders.has_edited))
        blame.amend(command, folders.sandbox)
        if edited := self.harness.edited_file():
            reading.ending, reading.error = "file_changed", edited
        return ActorOutput(
            reading,
            ended.duration_s,
            files={EVENTS: events.read_bytes(), STDERR: stderr.read_bytes()},
            secrets=[*launch.secrets, *passed.values(), *variant.secret_values()],
            refused_hosts=traffic.refused,
            sought_hosts=hosts_asked_by_agent(traffic, reading, settings),
        )

    def _launch(
        self,
        folders: AgentFolders,
        turn: TurnInput,
        user_environment: Mapping[str, str],
        scripted_url: str | None,
    ) -> Launch:
        harness, prompt_file = self.harness, folders.tmp / "prompt.md"
        remove(prompt_file)  # An earlier turn may have left a link here.
        prompt_file.write_text(turn.prompt, encoding="utf-8")
        job = Job(
            executable=harness.executable,
            prompt_file=prompt_file,
            workspace=folders.work,
            home=folders.home,
            model=harness.settings.model,
            args=harness.settings.args,
            network=turn.network,
            environment=folders.environment,
            user_environment=user_environment,
            pass_env=harness.settings.pass_env,
            scripted_url=scripted_url,
            writable=folders.shared,
            remembers=folders.remembers,
            sandboxed=folders.sandbox.kind != "none",
            own_sandbox=self.confinement.own_sandbox,
            effort=harness.variant.effort,
            skills=list(harness.variant.descriptions),
            mcp_servers=harness.variant.servers_in(folders.home),
        )
        if turn.session and isinstance(harness.adapter, Resumable):
            return harness.adapter.resume(job, turn.session)
        return harness.adapter.launch(job)

    def _run(
        self, folders: AgentFolders, launch: Launch, command: Command, hosts: Sequence[str]
    ) -> tuple[Exit, Traffic]:
        """Runs the CLI in its confinement, and leaves its output in the private folder."""
        events, stderr = folders.private / EVENTS, folders.private / STDERR
        traffic = Traffic(has_started=True)
        with CappedLog(events, EVENTS_LIMIT) as log, CappedLog(stderr) as err, ExitStack() as stack:
            out = _LastWordWatch(log, launch.has_finished)
            command = replace(command, has_lingered=out.has_lingered)
            if self.confinement.by_proxy:
                proxy = stack.enter_context(Proxy(hosts, folders.private))
                command = proxy.around(command, in_image=folders.sandbox.kind == "container")
                traffic = proxy.traffic
            ended = folders.sandbox.run(command, out, err)
        if not traffic.has_started:
            said = last_lines(stderr.read_text("utf-8", "replace"), 5)
            raise CannotRun(f"The agent's own network cannot be set up here:\n{said}\n{_OPEN_IT}")
        if launch.output_file:
            _copy_capped(launch.output_file, events)
        if out.has_finished and ended.code is None:
            ended = replace(ended, code=0)
        return ended, traffic

    def _command(
        self, folders: AgentFolders, turn: TurnInput, launch: Launch, passed: Mapping[str, str]
    ) -> Command:
        harness, settings = self.harness, self.harness.settings
        listed = map(harness.path, settings.writable)
        writable = [folders.tmp, folders.home, *launch.writable, *listed]
        readable = list(self.readable)
        if folders.read_only:
            readable.append(folders.work)
        else:
            writable.insert(0, folders.work)
        environment = {**folders.environment, **passed, **launch.environment}
        timeout = self.timeout or turn.timeout
        named = [settings.command or "", *settings.args, *harness.variant.server_words]
        words = "\n".join([*named, *passed.values()])
        needs = HarnessNeeds(harness.executable, words, tuple(self.readable))
        view = view_of(folders.sandbox, needs, folders.workspace, folders.work, folders.environment)
        return Command(
            launch.argv,
            folders.work,
            environment,
            timeout,
            launch.stdin,
            writable,
            readable,
            shown=view.shown,
            stand_ins=view.stand_ins,
        )


class _LastWordWatch:
    """Passes a CLI's output on, and notes when a line of it says that the CLI has finished."""

    def __init__(self, sink: OutputSink, is_last_word: Callable[[bytes], bool] | None) -> None:
        self._sink, self._is_last_word = sink, is_last_word
        self._line = bytearray()
        self._finished_at: float | None = None

    def write(self, chunk: bytes) -> None:
        self._sink.write(chunk)
        if self._is_last_word and not self.has_finished:
            *ends, start = chunk.split(b"\n")
            for end in ends:
                if self._is_last_word(bytes(self._line + end)):
                    self._finished_at = time.monotonic()
                self._line.clear()
            if len(self._line) < EVENTS_LIMIT:
                self._line += start

    @property
    def has_finished(self) -> bool:
        return self._finished_at is not None

    def has_lingered(self) -> bool:
        return self._finished_at is not None and time.monotonic() > self._finished_at + _LINGER_S


@contextmanager
def empty_folders(sandbox: Sandbox, *, read_only: bool = False) -> Iterator[AgentFolders]:
    """Lends the folders for a turn that belongs to no task, laid out as a trial's are."""
    holder = Path(tempfile.mkdtemp(prefix="turn-", dir=work_root()))
    try:
        work, home, tmp, private = (holder / name for name in ("work", "home", "tmp", "private"))
        work.mkdir(mode=0o500 if read_only else 0o777)
        for own in (home, tmp, private):
            own.mkdir()
        environment = sandbox.environment | {"TMPDIR": str(tmp)}
        yield AgentFolders(work, home, tmp, private, environment, sandbox, read_only=read_only)
    finally:
        remove(holder)


def _read_output(adapter: Harness, output: Output) -> Reading:
    try:
        return adapter.read(output)
    except Exception as error:  # The attempt was paid for: its diff and raw events still stand.
        return Reading(error=f"The adapter could not read the CLI's output: {error!r}")


def _copy_capped(source: Path, target: Path) -> None:
    with CappedLog(target, EVENTS_LIMIT) as capture:
        # The agent could have put a link to something hidden in its place.
        if source.is_file() and source.resolve() == source:
            with source.open("rb") as file:
                while chunk := file.read(1 << 20):
                    capture.write(chunk)


def priced(usage: Usage, model: str | None, subscription: bool) -> Usage:
    """Adds a cost estimated from list prices, where the CLI reported none."""
    usage = usage.model_copy(update={"api_equivalent": subscription or usage.api_equivalent})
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
