"""A lab: its root, its folders, and its settings in `evallab.yaml`."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator
from pydantic_core import SchemaError, SchemaValidator, core_schema

from runner.records.errors import BadInput
from runner.records.fields import (
    AnyCase,
    Authored,
    InnerPath,
    LastDay,
    Name,
    OneOrMany,
    Text,
    Texts,
    Variable,
)
from runner.records.yaml_file import Misreading, find_misreadings, read_yaml, validate

SETTINGS_FILE = "evallab.yaml"
KEPT_VARIANTS = "_variants"  # No task can have this name.
NO_INSTRUCTIONS = "none"
VARIANT_KEYS = ("instructions", "skills", "mcp", "files", "effort", "prompt_suffix")

Withheld = Literal["hidden_tests", "references", "diffs", "transcripts"]
AgentNetwork = Literal["open", "provider"]
BehaviourPlace = Literal["command", "output", "message", "path", "diff"]


def split_host(text: str) -> tuple[str, int | None]:
    """Reads `example.com`, `*.example.com`, `localhost:8000` or a URL, or raises ValueError.

    The port is None where any will do.
    """
    fault = f'"{text}" must be a host, as in api.example.com, "*.example.com" or localhost:8000'
    try:
        url = urlsplit(text.strip() if "://" in text else f"//{text.strip()}")
        host, port = (url.hostname or "").rstrip("."), url.port
    except ValueError:
        raise ValueError(fault) from None
    if not re.fullmatch(r"[\w*:][\w*:.-]*", host, re.ASCII) or not re.search(r"\w", host):
        raise ValueError(fault)
    return host, port or {"http": 80, "https": 443}.get(url.scheme)


def _check_host(text: str) -> str:
    split_host(text)
    return text


class HarnessSettings(Authored):
    """One named way to run an agent."""

    use: Annotated[Name, AnyCase]
    """The adapter: `codex`, `claude-code`, `command`, `manual`, or another that is installed."""
    model: Text | None = None
    args: Annotated[list[str], OneOrMany] = []
    """Further arguments for the agent CLI."""
    command: Text | None = None
    """For `use: command`: what sh runs in the workspace, with `{prompt_file}` replaced."""
    version_command: Text | None = None
    """For `use: command`: what prints the agent's version, so that versions can be told apart."""
    instructions: Text | None = None
    """A file that replaces the repository's AGENTS.md or its like. `none` removes those."""
    skills: Texts = []
    """Folders that each hold a SKILL.md."""
    mcp: Text | None = None
    """A JSON file of MCP servers, under `mcpServers`."""
    effort: Annotated[Text, AnyCase] | None = None
    """The reasoning effort, such as `low` or `high`."""
    files: dict[InnerPath, Text] = {}
    """Further files for the workspace: each one's place there, and its source in the lab."""
    prompt_suffix: Text | None = None
    """Words that follow every task's prompt."""
    executable: Text | None = None
    """The agent CLI, if it is not on PATH: absolute, or from the lab's root."""
    pass_env: Annotated[list[Variable], OneOrMany] = []
    """Variables that reach the agent CLI and nothing else. Their values are redacted."""
    readable: Texts = []
    """Paths that the sandbox would hide, and that the agent CLI needs."""
    writable: Texts = []
    """Paths outside the workspace that the agent CLI needs to write, such as its login."""
    agent_network: Annotated[AgentNetwork, AnyCase] | None = None
    """In place of the lab's `agent_network`."""
    allow_hosts: Annotated[list[Annotated[Text, AfterValidator(_check_host)]], OneOrMany] = []
    """Further hosts that it may reach under `agent_network: provider`."""
    description: str = ""
    """A few words on the harness, shown with its trials."""
    tests_tasks: bool = False
    """Whether its trials only test the tasks. The site then presents no finding about it."""

    @model_validator(mode="after")
    def _command_goes_with_its_adapter(self) -> Self:
        if (self.use == "command") != (self.command is not None):
            raise ValueError('"command" and "use: command" go together')
        if self.version_command and not self.command:
            raise ValueError('"version_command" is only for "use: command"')
        if self.use == "manual" and self.variant_keys:
            raise ValueError(f'"{self.variant_keys[0]}" needs an agent that evallab starts')
        return self

    @property
    def variant_keys(self) -> list[str]:
        """Names those of its settings that give the agent something."""
        return [key for key in VARIANT_KEYS if getattr(self, key)]


@cache
def pattern_test(pattern: str) -> Callable[[str], bool]:
    """Compiles a user's pattern into a test of whether a text holds it, or raises ValueError.

    Pydantic's engine takes time in proportion to the text, so no pattern can hang a build.
    """
    try:
        schema = core_schema.str_schema(pattern=f"(?m){pattern}", regex_engine="rust-regex")
        return SchemaValidator(schema).isinstance_python
    except SchemaError as error:
        why = str(error).rpartition("rror: ")[2].strip().rstrip(".")
        raise ValueError(f"is not a usable regular expression: {why}") from None


def _check_pattern(pattern: str) -> str:
    pattern = pattern.removesuffix("\n")  # A YAML block ends with one.
    if "\b" in pattern:
        raise ValueError("holds a backspace, as YAML reads \\b in double quotes: use single ones")
    if pattern_test(pattern)(""):
        raise ValueError("matches empty text, and so every trial")
    return pattern


class BehaviourSettings(Authored):
    """A behaviour of the lab's own: a pattern to find, or a question for `evallab scan`."""

    place: Annotated[BehaviourPlace, AnyCase] | None = Field(default=None, alias="in")
    """Where to look: commands, their output, the agent's messages, edited paths, or added lines."""
    match: Annotated[Text, Field(max_length=1000), AfterValidator(_check_pattern)] | None = None
    """A regular expression, without look-around or back-references. `(?i)` ignores case."""
    ask: Annotated[Text, Field(max_length=2000)] | None = None
    """A question about one transcript, to which "yes" means that the behaviour was seen."""

    @model_validator(mode="after")
    def _is_a_pattern_or_a_question(self) -> Self:
        if (bool(self.place), bool(self.match)) != (not self.ask, not self.ask):
            raise ValueError('give either "in" and "match", or "ask"')
        return self


class SiteSettings(Authored):
    """What the built site shows."""

    comparisons: list[tuple[Text, Text]] = []
    """Pairs that each get a page, named as for `evallab compare`: `- [codex, claude-code]`."""
    training_cutoffs: dict[Text, LastDay] = {}
    """By model name or pattern, the last day or month that its training data covers."""
    withhold: Annotated[list[Annotated[Withheld, AnyCase]], OneOrMany] = []
    """What to keep off the site. Outcomes and rates are still published."""
    files_url: str | None = Field(default=None, pattern=r"^https?://[^\s@]+$")
    """Where the lab's files can be browsed, as in `https://github.com/OWNER/LAB/blob/main`."""
    max_megabytes: int = Field(default=1000, gt=0)
    """Trial pages are cut so that the site fits. The default is GitHub Pages' limit."""


class Settings(Authored):
    """A lab's settings. The file marks the lab's root, and every key is optional."""

    agent_network: Annotated[AgentNetwork, AnyCase] | None = None
    """`provider` lets an agent reach its model and nothing else. Without the key it is `open`."""
    harnesses: dict[Name, HarnessSettings] = {}
    behaviours: dict[Name, BehaviourSettings] = {}
    """What to look for in trials, beside the built-in behaviours."""
    allow_secrets: Texts = []
    """SHA-256 hashes of text that looks like a secret and may be published."""
    site: SiteSettings = SiteSettings()


@dataclass(frozen=True)
class Lab:
    """A folder of tasks, trials and reports, marked by the `evallab.yaml` in its `root`.

    Open one with `Lab.find(Path.cwd())`, then read it with `load_catalog` and `load_runs`.
    """

    root: Path

    @classmethod
    def find(cls, start: Path) -> "Lab":
        """Returns the lab whose root is `start` or the nearest folder above, or raises BadInput."""
        start = start.resolve()
        if not start.is_dir():
            raise BadInput(f"{start} is not a folder. Make a lab with: evallab init DIR")
        for folder in (start, *start.parents):
            if (folder / SETTINGS_FILE).is_file():
                return cls(folder)
        raise BadInput(
            f"{start} is not in a lab: no {SETTINGS_FILE} here or above. "
            "Make one with `evallab init DIR`, or name one with `evallab --lab DIR`."
        )

    @property
    def bundles(self) -> Path:
        """The folder of task bundles, laid out as `<suite>/<task>/`."""
        return self.root / "bundles"

    @property
    def runs(self) -> Path:
        """The folder of stored trials, laid out as `<task>/<trial>/`."""
        return self.root / "runs"

    @property
    def kept_variants(self) -> Path:
        """The folder with each version of a file that an agent was given, named by its hash."""
        return self.runs / KEPT_VARIANTS

    @property
    def site_src(self) -> Path:
        """The folder of reports and other pages that people write."""
        return self.root / "site_src"

    @cached_property
    def settings(self) -> Settings:
        """The content of `evallab.yaml`, read once. Raises BadInput if it is invalid."""
        return validate(Settings, read_yaml(self.root / SETTINGS_FILE, SETTINGS_FILE))

    def state(self, name: str) -> Path:
        """Makes and returns a folder, unseen by git, for what is not evidence, such as logs."""
        folder = self.root / ".evallab" / name
        folder.mkdir(parents=True, exist_ok=True)
        ignore = folder.parent / ".gitignore"
        if not ignore.is_file() or not ignore.stat().st_size:
            ignore.write_text("*\n")
        return folder

    def pending_attempts(self) -> list[Path]:
        """Lists the saved attempts that were paid for and are not graded yet, oldest first."""
        return sorted((self.root / ".evallab" / "pending").glob("*.zip"))

    def misreadings(self) -> list[Misreading]:
        """Finds the texts of its settings, suites and tasks that YAML cuts or changes."""
        paths = [self.root / SETTINGS_FILE, *sorted(self.bundles.glob("[!._]*/suite.yaml"))]
        paths += sorted(self.bundles.glob("[!._]*/[!._]*/task.yaml"))
        found = []
        for path in paths:
            with suppress(OSError):  # Loading it says why.
                found += find_misreadings(path.read_bytes(), self.relative(path))
        return found

    def is_in_git(self) -> bool:
        """Says whether the lab is a git repository, or inside one."""
        marks = (folder / ".git" for folder in (self.root, *self.root.parents))
        return any(mark.is_file() or (mark / "HEAD").exists() for mark in marks)

    def relative(self, path: Path) -> str:
        """Returns a path inside the lab as messages show it: from the root, with `/`."""
        return path.relative_to(self.root).as_posix()


def starter_lab() -> Lab:
    """Returns the lab of the starter suite: a wheel's copy, or an editable install's checkout."""
    top = Path(__file__).resolve().parents[2]
    packaged = top / "evallab" / "starter"
    return Lab(packaged if packaged.is_dir() else top)
