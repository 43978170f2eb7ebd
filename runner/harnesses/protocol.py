"""What an adapter provides. Processes, time limits, redaction and retries are the runner's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

from runner.records.outcomes import Ending
from runner.records.transcript import Event
from runner.records.trial import Usage


@dataclass(frozen=True)
class Job:
    """One start of an agent CLI."""

    executable: str
    prompt_file: Path
    workspace: Path
    home: Path
    """Writable, gone after the trial, and empty unless `Resumable` or `Remembering` need it."""
    model: str | None
    args: Sequence[str]
    """The user's further arguments."""
    network: bool
    """Whether the agent's commands need sockets."""
    environment: Mapping[str, str]
    """The task's environment. The agent's own shell must see it unchanged."""
    user_environment: Mapping[str, str]
    """Where to look for a login. In a rehearsal it holds only a throwaway HOME."""
    pass_env: Sequence[str]
    """Names that the runner adds for the CLI, to keep from the agent's commands where it can."""
    scripted_url: str | None = None
    """In a rehearsal: the only model to talk to, with a dummy key, whatever `args` say."""
    writable: Sequence[Path] = ()
    """In a sequence: folders that the agent must be able to write, whatever the CLI's defaults."""
    remembers: bool = False
    """In a sequence: the CLI's own memory is wanted."""


@dataclass(frozen=True)
class Launch:
    argv: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)
    """Added to the task's."""
    stdin: Path | None = None
    secrets: Sequence[str] = ()
    """Values to redact from everything that is stored."""
    writable: Sequence[Path] = ()
    """What the login needs outside `home`."""
    output_file: Path | None = None
    """Where the CLI writes its events, if not to standard output."""


@dataclass(frozen=True)
class Output:
    """What a CLI left behind. The files are already capped in size."""

    events: Path
    stderr: Path
    exit_code: int | None
    """None if the runner ended it."""
    home: Path


@dataclass
class Reading:
    events: list[Event] = field(default_factory=list)
    model: str | None = None
    usage: Usage = field(default_factory=Usage)
    ending: Ending = "finished"
    """Decided by the CLI's own error fields alone, never by what the agent wrote."""
    error: str | None = None
    """The CLI's words for what went wrong."""
    resets_at: str | None = None
    """When a usage limit ends, ready to print."""
    loaded: dict[str, list[str]] = field(default_factory=dict)
    """What the CLI says it loaded, such as plugins and skills."""
    session: str | None = None
    """The conversation's id, for `Resumable.resume`."""
    usage_is_cumulative: bool = False
    """`usage` includes the conversation's earlier turns."""


@dataclass(frozen=True)
class Login:
    kind: Literal["api_key", "subscription", "none", "unknown"]
    detail: str
    """Where it was found. For `none`, how to log in."""


class Harness(Protocol):
    program: str
    """Its name on PATH."""
    install: str
    """A command that installs it."""

    def launch(self, job: Job) -> Launch:
        """May write files into `job.home`."""

    def read(self, output: Output) -> Reading:
        """Unknown events and stray lines are kept, never fatal."""

    def login(self, environment: Mapping[str, str]) -> Login:
        """The login that `launch` would use. It calls no provider."""

    def private_paths(self, environment: Mapping[str, str]) -> list[Path]:
        """Where the CLI keeps earlier conversations. The sandbox hides them from every agent."""

    def version(self, run: Callable[[Sequence[str]], str]) -> str | None:
        """`run` starts the CLI with the given arguments, and returns what it printed."""


@runtime_checkable
class Resumable(Protocol):
    """A harness that can go on with a conversation. Any other is given the exchange so far."""

    def resume(self, job: Job, session: str) -> Launch:
        """`job.home` is as the last turn left it. `read` then gives the new events only."""


@runtime_checkable
class Remembering(Protocol):
    """A harness with a memory of its own."""

    memory_files: Sequence[str]
    """Patterns of the files in `job.home` that hold it. `*` matches slashes too."""


@dataclass(frozen=True)
class Step:
    """One reply of the scripted model: text, a tool call, or a failure."""

    text: str = ""
    reasoning: str = ""
    tool: str = ""
    input: Mapping[str, Any] | str = ""
    status: int = 200
    """Any other status sends `error` as the body."""
    error: Mapping[str, Any] | None = None
    ready: Callable[[], bool] | None = None
    """The reply waits for this, since some CLIs ask again while a command is still running."""


@runtime_checkable
class Rehearsable(Protocol):
    """A harness that can talk to the scripted model."""

    def shell_step(self, command: str) -> Step:
        """The reply that makes the CLI run a command in the agent's shell."""

    def last_step(self, message: str) -> Step:
        """The reply that makes the CLI finish."""
