"""The harness protocol: what an adapter provides so that the runner can use an agent CLI.

The runner gives a `Job` to `Harness.launch`, starts the `Launch` that comes back, and gives the
`Output` to `Harness.read` for a `Reading`. Processes, time limits, redaction and retries are the
runner's. An adapter inherits from nothing: it needs only the members of `Harness`, and may add
those of `Resumable`, `Remembering`, `Revised`, `SelfSandboxing`, `Varying`, `CheckingArgs`,
`Rehearsable`, `Deferring`, `Editing` and `Described`. Import all of these from `evallab.api`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

from runner.records.outcomes import Ending
from runner.records.transcript import Event
from runner.records.trial import Usage


@dataclass(frozen=True)
class McpServer:
    """An MCP server for the agent: a `command` that the CLI starts, or a `url` that it calls."""

    name: str
    command: str | None = None
    args: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    """It may hold secrets, as `headers` may, so keep both off the CLI's command line."""
    url: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    """What the runner asks for in one start of an agent CLI."""

    executable: str
    prompt_file: Path
    workspace: Path
    """The CLI's working folder, which holds the source that the agent is to change."""
    home: Path
    """A folder for the CLI's own files, deleted after the trial. It starts empty, but for what
    `Resumable` or `Remembering` keep."""
    model: str | None
    """The model that the user asked for. None leaves the choice to the CLI."""
    args: Sequence[str]
    """The user's further arguments for the CLI."""
    network: bool
    """Whether the agent's commands need sockets."""
    environment: Mapping[str, str]
    """The task's environment. The agent's own shell must see it unchanged."""
    user_environment: Mapping[str, str]
    """Where to look for a login. In a rehearsal it holds only a throwaway HOME."""
    pass_env: Sequence[str]
    """Variables that the runner adds for the CLI. Keep them from the agent's commands if it can."""
    scripted_url: str | None = None
    """In a rehearsal: the only model to talk to, with a dummy key, whatever `args` say."""
    writable: Sequence[Path] = ()
    """In a sequence: folders that the agent must be able to write, whatever the CLI's defaults."""
    remembers: bool = False
    """In a sequence: whether the CLI's own memory is wanted."""
    sandboxed: bool = False
    """Whether the runner's sandbox or a container keeps the CLI's writes inside the trial."""
    own_sandbox: bool = True
    """False if the CLI must not start a sandbox of its own, since none can start here."""
    effort: str | None = None
    """For a `Varying` harness: the reasoning effort to ask for, one of those that it lists."""
    skills: Sequence[str] = ()
    """The names of the skills that the runner has put in a `Varying` harness's `skills_folder`."""
    mcp_servers: Sequence[McpServer] = ()
    """For a `Varying` harness that takes them: the servers whose tools the agent is to have."""


@dataclass(frozen=True)
class Launch:
    """The command that starts an agent CLI, which the runner runs in the workspace."""

    argv: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)
    """Variables to add to the task's environment."""
    stdin: Path | None = None
    secrets: Sequence[str] = ()
    """Values to redact from everything that is stored."""
    writable: Sequence[Path] = ()
    """Paths outside `Job.home` that the CLI must be able to write, to refresh its login."""
    output_file: Path | None = None
    """Where the CLI writes its events, if not to standard output."""
    hosts: Sequence[str] = ()
    """What the CLI must reach for its model and its login: `api.example.com`, `*.example.com`, or
    a gateway's URL. The runner adds each URL in `environment` and in the user's settings."""
    has_finished: Callable[[bytes], bool] | None = None
    """Says whether a line of standard output is the CLI's last word. One that then lingers is
    ended, and has not timed out."""


@dataclass(frozen=True)
class Output:
    """What an agent CLI left behind. The files are already capped in size."""

    events: Path
    """Its standard output, or a copy of `Launch.output_file`."""
    stderr: Path
    exit_code: int | None
    """None if the runner ended it."""
    home: Path
    tmp: Path | None = None
    """The folder that holds `Job.prompt_file`, and that the CLI could write."""


@dataclass
class Reading:
    """What an adapter learnt from a CLI's output: the transcript, the usage and how it ended."""

    events: list[Event] = field(default_factory=list)
    model: str | None = None
    """The model that answered, if the CLI says."""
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
    """Whether `usage` includes the conversation's earlier turns."""
    effort: str | None = None
    """The reasoning effort, if the CLI says."""
    questions: list[str] = field(default_factory=list)
    """What the agent asked its user through a tool, and not in its last message."""
    warnings: list[str] = field(default_factory=list)
    """What of the CLI's output could not be read. They change no ending, and quote none of it."""


@dataclass(frozen=True)
class Login:
    """How the user is logged in to an agent CLI."""

    kind: Literal["api_key", "subscription", "none", "unknown"]
    detail: str
    """Where the login was found or, for `none`, how to log in. It is printed, so no secret."""


class Harness(Protocol):
    """An adapter, which knows how to start one agent CLI and how to read what it prints."""

    program: str
    """The CLI's name on PATH."""
    install: str
    """A shell command that installs the CLI, shown to a user who lacks it."""

    def launch(self, job: Job) -> Launch:
        """Returns the command that does the job, having written any files it needs in `home`."""

    def read(self, output: Output) -> Reading:
        """Returns what the output says. Unknown events and stray lines are kept, never fatal."""

    def login(self, environment: Mapping[str, str]) -> Login:
        """Returns the login that `launch` would use, without calling any provider."""

    def private_paths(self, environment: Mapping[str, str]) -> list[Path]:
        """Returns where the CLI keeps earlier conversations, to be hidden from every agent."""

    def version(self, run: Callable[[Sequence[str]], str]) -> str | None:
        """Returns the CLI's version. `run` starts it with some arguments and returns its output."""


@runtime_checkable
class Resumable(Protocol):
    """A harness that can go on with a conversation. Any other is given the exchange so far."""

    def resume(self, job: Job, session: str) -> Launch:
        """Returns the command that goes on with the conversation that `Reading.session` named.

        `job.home` is as the last turn left it. `read` must then give the new events only.
        """


@runtime_checkable
class Remembering(Protocol):
    """A harness with a memory of its own, which a sequence can carry from step to step."""

    memory_files: Sequence[str]
    """Patterns of the files in `Job.home` that hold the memory. `*` matches slashes too."""


@runtime_checkable
class SelfSandboxing(Protocol):
    """A harness whose CLI runs commands in a sandbox of its own, which some machines forbid."""

    def sandbox_fails(self, args: Sequence[str], run: Callable[[Sequence[str]], str]) -> bool:
        """Says whether the CLI would need its sandbox with the user's `args`, and cannot start it.

        `run` starts the CLI where a trial would, and returns all that it printed if it failed.
        """


@runtime_checkable
class Revised(Protocol):
    """A harness whose adapter has changed what reaches the agent since its first release."""

    revision: int
    """Goes into the configuration's fingerprint, so trials of two revisions never pool."""


@dataclass(frozen=True)
class VariantSupport:
    """Which settings of a variant a CLI can take. `files` and `prompt_suffix` suit every CLI."""

    instruction_files: Sequence[str] = ()
    """What it reads at a repository's root, as patterns. `instructions` becomes the first."""
    skills_folder: str | None = None
    """Where in a repository it looks for skills. The runner puts each skill's folder there."""
    mcp_tool_prefixes: Sequence[str] = ()
    """How the name of a `{server}`'s tool may begin, in a request or a transcript. With none,
    `mcp` is refused."""
    efforts: Sequence[str] = ()
    why_no_effort: str = "has no setting for it"
    """What follows the adapter's name in the refusal, if `efforts` is empty."""
    effort_as_budget: bool = False
    """Whether a request holds a budget of thinking tokens only when an effort was asked for."""


@runtime_checkable
class Varying(Protocol):
    """A harness that can give its CLI a variant. Any other is refused what it cannot do."""

    def variant_support(self, model: str | None) -> VariantSupport:
        """Returns what the CLI can take with this model. None stands for its default model."""


@runtime_checkable
class CheckingArgs(Protocol):
    """A harness whose CLI would pass over some mistakes in the user's `args` without a word."""

    def mistaken_arg(self, args: Sequence[str], printed: str) -> str | None:
        """Returns a sentence on an option that has no effect, with a suggestion, or None.

        `printed` is all that the CLI printed in a turn against the scripted model.
        """


@dataclass(frozen=True)
class Step:
    """One reply of the scripted model: text, a call of `tool` with `input`, or a failure."""

    text: str = ""
    reasoning: str = ""
    tool: str = ""
    input: Mapping[str, Any] | str = ""
    status: int = 200
    """The reply's HTTP status. Any but 200 sends `error` as the body."""
    error: Mapping[str, Any] | None = None
    ready: Callable[[], bool] | None = None
    """The reply waits for this, since some CLIs ask again while a command is still running."""
    refuses: bool = False
    """The reply is a refusal on grounds of safety, in the form that each API gives one."""


@runtime_checkable
class Rehearsable(Protocol):
    """A harness that can talk to the scripted model, at `Job.scripted_url`."""

    def shell_step(self, command: str) -> Step:
        """Returns the reply that makes the CLI run a command in the agent's shell."""

    def last_step(self, message: str) -> Step:
        """Returns the reply that makes the CLI finish with a message."""


@runtime_checkable
class Deferring(Protocol):
    """A harness whose CLI sends the model an MCP server's tools only once it looks for them."""

    def tool_search_step(self, server: str, request: Mapping[str, Any]) -> Step:
        """Returns the reply to this request's body that brings the server's tools into the next."""


@runtime_checkable
class Editing(Protocol):
    """A harness whose CLI has a tool for writing files, which the conformance test tries."""

    def write_step(self, path: Path, line: str) -> Step:
        """Returns the reply that makes that tool create a file of one line, at an absolute path."""


@dataclass(frozen=True)
class Traits:
    """What the conformance test cannot guess about an agent CLI."""

    model: str = "some-model"
    """The full name of a model to ask for. Best is one that the CLI could fall back from."""
    instruction_files: Sequence[str] = ()
    """The files of a repository that it reads, besides AGENTS.md, CLAUDE.md or GEMINI.md."""
    personal_files: Mapping[str, str] = field(default_factory=dict)
    """Files of the user's that it must not load: the text of each, by its path under HOME. Put
    `{mark}` where a model would be shown it, or have a hook run `touch {mark}`."""


@runtime_checkable
class Described(Protocol):
    """A harness that tells the conformance test about its CLI."""

    traits: Traits


ConformanceState = Literal["passed", "failed", "not_applicable"]
PATIENCE_S = 60
"""How long the conformance test lets a CLI run on after the model's last reply."""


@dataclass(frozen=True)
class ConformanceCheck:
    """What the conformance test found of one thing that every harness must do."""

    name: str
    state: ConformanceState
    detail: str
