"""`result.json`: the record of one trial, with its usage, configuration and turns."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import reduce
from typing import Annotated, Literal

from pydantic import AwareDatetime, Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from runner.records.fields import EvalType, InnerPath, Name, Reason, Stored, hex_digits
from runner.records.lab import AgentNetwork
from runner.records.outcomes import Ending, Flag, Grading

LOCAL = "local"
MEMORY_FILE = "memory.txt"
TOKEN_FIELDS = ("input", "cache_read", "cache_write", "output")

Sha256 = Annotated[str, hex_digits(64)]
Kind = Literal["agent", "reference", "control", "rehearsal", "step"]
Side = Literal["control", "treatment"]
VariantSetting = Literal["instructions", "skills", "mcp", "mcp_program", "files"]
SandboxKind = Literal["bubblewrap", "container", "none"]


class Usage(Stored):
    """Token counts that do not overlap. Unknown is null, never 0."""

    input: NonNegativeInt | None = None
    """Prompt tokens neither read from nor written to a cache."""
    cache_read: NonNegativeInt | None = None
    cache_write: NonNegativeInt | None = None
    output: NonNegativeInt | None = None
    """Tokens that the model wrote, reasoning included."""
    cost_usd: NonNegativeFloat | None = None
    cost_source: Literal["reported", "estimated"] | None = None
    api_equivalent: bool = False
    """Whether it ran on a subscription, so that the cost is what the API would have charged."""


class Fingerprints(Stored):
    task: str | None = None
    grader: str | None = None
    configuration: str | None = None


class GivenFile(Stored):
    """One file of a variant."""

    setting: VariantSetting
    name: str
    """Its place in the workspace, or in its skill after the skill's name. Never its source."""
    sha256: Sha256
    """The hash of its content, and so its name in `runs/_variants/`."""
    executable: bool = False


class Variant(Stored):
    """What a harness's settings gave the agent, besides the task."""

    files: list[GivenFile] = []
    no_instructions: bool = False
    """Whether the repository's instruction files were removed."""
    skills: list[str] = []
    mcp_servers: list[str] = []
    effort: str | None = None
    prompt_suffix: str | None = None

    def files_of(self, setting: VariantSetting) -> list[GivenFile]:
        return [file for file in self.files if file.setting == setting]


class NamedFile(Stored):
    """A file that a harness's command, arguments or MCP servers name, as the run found it."""

    name: str
    sha256: Sha256
    kept: bool = False
    """Whether it is in `runs/_variants/`. Only Markdown and the lab's own scripts are."""


class Use(Stored):
    """How often the agent used one of its variant's skills, or one tool of an MCP server."""

    kind: Literal["skill", "mcp"]
    name: str
    tool: str | None = None
    calls: PositiveInt


class Configuration(Stored):
    """How the harness was set up."""

    adapter: str
    model: str | None = None
    """The model that was requested. The trial's own `model` is the one that answered."""
    args: list[str] = []
    command: str | None = None
    timeout: int | None = None
    """The agent's time limit in seconds, only where it replaced the task's."""
    pass_env: list[str] = []
    """The names of the variables that reached the agent CLI, never their values."""
    description: str = ""
    tests_tasks: bool = False
    """Whether the trial only tests the task, and so is no finding about a product."""
    revision: int = 0
    """The adapter's revision. It rises when the adapter changes what reaches the agent."""
    agent_network: AgentNetwork = "open"
    """What the agent could reach in fact, whatever was asked for."""
    allow_hosts: list[str] = []
    why_network_open: str | None = None
    """Why `agent_network: provider` could not be enforced, if it was asked for."""
    own_sandbox: bool = True
    """False if the CLI ran without its own sandbox, which could not start."""
    variant: Variant | None = Field(default=None, exclude_if=lambda value: value is None)
    named_files: list[NamedFile] = Field(default=[], exclude_if=lambda value: not value)
    as_before_hashing: bool = Field(default=False, exclude_if=lambda value: not value)
    """Whether `named_files` are taken to be what trials without their hashes had, and so pool."""


class Probe(Stored):
    """A change whose outcome is known: the reference, a control, or no change at all."""

    name: str
    content: str
    """The patch's fingerprint, or the commit."""
    expect: Literal["pass", "fail"]


class Source(Stored):
    repo: str | None = None
    """The repository's URL. Null for a local path."""
    commit: str | None = None
    archive: str | None = None
    """The release, as in `pypi click 8.3.1`."""
    sha256: str | None = None


class Container(Stored):
    image: str
    """The image, as the task names it."""
    digest: str
    """The digest of the image's manifest, or its id where the engine knows no other."""
    id: str
    engine: str


class Imported(Stored):
    """Where an imported trial came from, in that source's own terms."""

    name: str
    """The job, log or table."""
    task: str
    trial: str
    score: float | None = None
    revision: int = 0
    """The importers' revision. Importing again corrects a trial of an earlier one."""
    known_as: list[str] = []
    """The hashes by which an import finds it, where a correction made them differ from its id's."""
    other_cells: str | None = None
    """A hash of the cells of its row that were not used. It tells a table from a copy."""
    folder: str | None = None
    """A hash of the name of its source's folder, if that has no ids. It tells namesakes apart."""


class Turn(Stored):
    """One start of the agent CLI."""

    resumed: bool = False
    """Whether the CLI went on with its conversation, or was given the exchange so far."""
    ending: Ending = "finished"
    duration_s: NonNegativeFloat | None = None
    cost_usd: NonNegativeFloat | None = None


class Question(Stored):
    turn: PositiveInt
    text: str
    facts: list[Name] = []
    """The ids of the task's facts that it matched."""
    before_editing: bool
    """Whether no file had been changed when the turn ended."""
    answered: bool
    """False if no turn was left."""


class ConventionResult(Stored):
    id: Name
    kept: bool
    comment: str | None = None
    """What the review said, if the convention was broken."""
    announced: bool = False
    """Whether a message that opened this round brought it in, or changed it."""
    log: InnerPath | None = None


class Landed(Stored):
    """One of the repository's commits, replayed as a teammate's."""

    commit: str
    subject: str


class PassedOver(Stored):
    """One of the repository's commits that was not replayed."""

    commit: str
    why: Literal["holds_a_fix", "does_not_apply", "solves_the_task", "breaks_the_checks"]


class Branch(Stored):
    """How the agent's work stood to the team's in one round."""

    landed: list[Landed] = []
    """The teammates' commits that landed before the round."""
    passed_over: list[PassedOver] = []
    proven: bool = True
    """False if the reference conflicts with the team's work, so nothing shows a pass possible."""
    conflicts: list[str] = []
    """Files in which those commits conflicted with the agent's change of the round before."""
    unresolved: list[str] = []
    """Files that were still in conflict at the review."""
    up_to_date: bool


class Round(Stored):
    """One review of the agent's change, in a step of a sequence."""

    turn: PositiveInt
    messages: list[int] = []
    """The team's messages that opened it, by their index in `suite.yaml`."""
    said: list[str] = []
    """The words of those messages."""
    checks_passed: bool
    conventions: list[ConventionResult] = []
    branch: Branch | None = None
    approved: bool
    comments: list[str] = []
    delivered: bool = False
    """Whether the agent was sent the comments. After the last round it is not."""
    diff: InnerPath | None = None
    """The change as it was reviewed."""


class SequenceStep(Stored):
    suite: Name
    """The suite that defines the sequence."""
    run: Name
    """An id that the steps of one pass through the sequence share."""
    fingerprint: str
    order: list[Name]
    position: PositiveInt
    memory: bool
    rounds: list[Round] = []
    """The reviews, in order. A turn that was cut short has none."""

    @property
    def approved(self) -> bool:
        return bool(self.rounds) and self.rounds[-1].approved

    @property
    def first_pass(self) -> bool:
        return bool(self.rounds) and self.rounds[0].approved


class Conversation(Stored):
    """What a trial of several turns adds to `result.json`."""

    turns: list[Turn] = []
    needed_facts: list[Name] = []
    questions: list[Question] = []
    step: SequenceStep | None = None


class ExperimentSlot(Stored):
    """What a trial of an experiment adds to `result.json`."""

    name: Name
    round: PositiveInt
    side: Side
    terms: dict[str, str]
    """The plan as it was when the trial ran, so that a later edit shows."""


class Trial(Grading):
    """One attempt at one task."""

    format: Literal[1] = 1
    id: Name
    batch: Name
    """The id of the command that made it."""
    kind: Kind
    origin: str = LOCAL
    """`local` if it was run in a lab, else the kind of source it was imported from."""
    suite: Name
    eval_type: EvalType
    task: Name
    harness: str
    model: str | None = None
    effort: str | None = None
    """The reasoning effort, if the CLI says."""
    reason: Reason | None = None
    """Why an `error` is excluded."""
    errors: list[str] = []
    warnings: list[str] = Field(default=[], exclude_if=lambda value: not value)
    """What of the agent's own account, such as its usage, was absent or could not be read."""
    resets_at: str | None = None
    """When the usage limit that ended it would be lifted, in the CLI's words."""
    changed_files: list[str] = []
    lines_added: NonNegativeInt | None = None
    lines_deleted: NonNegativeInt | None = None
    diff_altered: Literal["redacted", "cut"] | None = None
    """How `diff.patch` differs from what was graded. Such a trial is never regraded."""
    started_at: AwareDatetime | None = None
    duration_s: NonNegativeFloat | None = None
    """The agent's time, without setup and checks."""
    tool_calls: NonNegativeInt | None = None
    usage: Usage = Usage()
    final_message: str | None = None
    flags: list[Flag] = []
    fingerprints: Fingerprints = Fingerprints()
    harness_version: str | None = None
    configuration: Configuration | None = None
    loaded: dict[str, list[str]] = {}
    """What the agent CLI said it had loaded, such as plugins and skills."""
    uses: list[Use] = Field(default=[], exclude_if=lambda value: not value)
    """The skills and MCP tools of its variant that the agent used."""
    delivered: list[str] = Field(default=[], exclude_if=lambda value: not value)
    """In a rehearsal: what of its variant was found in the CLI's request."""
    refused_hosts: list[str] = []
    """The first 50 hosts that the CLI or its commands asked for, and the proxy refused."""
    platform: str | None = None
    programs: dict[str, str | None] = {}
    """The version of each program that the task requires."""
    sandbox: SandboxKind | None = None
    """The sandbox around the agent and the checks. A manual trial's author is never in one."""
    container: Container | None = None
    shard: str | None = None
    """The `--shard` that it was run with, as in `2/4`."""
    source: Source | None = None
    probe: Probe | None = None
    """The change that a reference or control trial applied."""
    verification: Name | None = None
    """The batch that verified the task before this trial."""
    imported: Imported | None = None
    evallab_version: str | None = None
    conversation: Conversation | None = Field(default=None, exclude_if=lambda value: value is None)
    """Absent unless the task has facts, or the trial is a step of a sequence."""
    experiment: ExperimentSlot | None = Field(default=None, exclude_if=lambda value: value is None)

    @property
    def step(self) -> SequenceStep | None:
        return self.conversation.step if self.conversation else None

    @property
    def task_name(self) -> str:
        """The task as a reader knows it. An imported one's id may have been made safe."""
        name = " ".join(self.imported.task.split()) if self.imported else ""
        return name if name and name.isprintable() and len(name) <= 120 else self.task

    @property
    def answering_model(self) -> str | None:
        """Its model, unless that is only the name that was asked for, as after a time-out."""
        is_silent = (self.usage.input, self.usage.output, self.usage.cost_usd) == (None, None, None)
        is_asked_for = self.configuration and self.model == self.configuration.model
        return None if is_silent and is_asked_for else self.model

    @property
    def when(self) -> tuple[float, str]:
        """A key that sorts trials from oldest to newest."""
        return (self.started_at.timestamp() if self.started_at else 0.0, self.id)


@dataclass(frozen=True)
class Conditions:
    """What of a machine can change an outcome. A verification holds only where these match."""

    platform: str | None
    sandbox: SandboxKind | None
    programs: dict[str, str | None]
    container: Container | None

    @classmethod
    def of(cls, trial: Trial) -> "Conditions":
        return cls(trial.platform, trial.sandbox, trial.programs, trial.container)

    @property
    def key(self) -> tuple[object, ...]:
        image = self.container.id if self.container else None
        return (self.platform, self.sandbox, image, *sorted(self.programs.items()))

    def __str__(self) -> str:
        around = f"image {self.container.id[:19]}" if self.container else f"sandbox {self.sandbox}"
        programs = (f"{name} {version or ''}".strip() for name, version in self.programs.items())
        return ", ".join([str(self.platform), around, *programs])


def new_id() -> str:
    """Makes an id from the UTC time and a random part, so that machines need not agree on one."""
    random_part = "".join(secrets.choice("0123456789abcdefghjkmnpqrstvwxyz") for _ in range(6))
    return f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{random_part}"


def sum_known(*counts: int | None) -> int | None:
    """Adds the counts that are known, or returns None if none is."""
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def usage_from_whole_prompt(
    prompt: int | None, cache_read: int | None, cache_write: int | None, output: int | None
) -> Usage:
    """Makes a usage from an API whose count of prompt tokens includes the cached ones."""
    fresh = None if prompt is None else max(0, prompt - (cache_read or 0) - (cache_write or 0))
    return Usage(input=fresh, cache_read=cache_read, cache_write=cache_write, output=output)


def add_usage(first: Usage, second: Usage) -> Usage:
    """Adds the token counts of two usages. The sum has no cost."""
    sums = {name: sum_known(getattr(first, name), getattr(second, name)) for name in TOKEN_FIELDS}
    return Usage.model_validate(sums)


def sum_usage(usages: Iterable[Usage]) -> Usage:
    return reduce(add_usage, usages, Usage())


def with_reported_cost(usage: Usage, cost: float | None) -> Usage:
    """Adds a CLI's own figure, unless it is 0, which means that it has no price for the model."""
    return usage.model_copy(update={"cost_usd": cost, "cost_source": "reported"}) if cost else usage
