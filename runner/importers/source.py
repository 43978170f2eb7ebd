"""What an importer hands over, and the means to read another tool's files within limits."""

import io
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import Literal

from runner.harnesses.protocol import Reading
from runner.harnesses.reading import LARGEST_NUMBER, JsonValue
from runner.records.errors import Problem, bad_file
from runner.records.fields import EvalType, Label, Reason
from runner.records.outcomes import Ending, FailedTest, Flag, Tally
from runner.records.trial import Kind, Usage

MIB = 1024 * 1024
MAX_FILE_BYTES = 256 * MIB
_MAX_DEPTH = 200
NO_USAGE = Usage()
_PLAIN_WORDS = re.compile(r"(result|report|log|output|evaluation|eval|run)s?|summary|final", re.I)
# Where a model is served and how to log in are no part of what is compared, and may be secret.
_ACCESS = re.compile(
    r"(^|[_-]|api)(key|key_id|token|url|base|endpoint|auth|authorization|cookie)$"
    r"|secret|password|credential|bearer",
    re.IGNORECASE,
)
_OF_A_PROVIDER = re.compile(
    r"(x-)?(openai|anthropic|claude|codex|gemini|google|vertex\w*|azure|aws|openrouter|(lite)?llm"
    r"|mswea|deepseek|mistral|groq|together\w*|fireworks|xai|moonshot|dashscope|(hosted_)?vllm"
    r"|ollama|api|base|authorization)(\b|_)",
    re.IGNORECASE,
)
_MAY_HOLD_SECRETS = re.compile(r"(^|_)(env|headers)$", re.I)
_HARMLESS = re.compile(r"\d{1,6}|true|false|low|medium|x?high|max", re.I)


@dataclass(frozen=True)
class ImportOptions:
    """The flags of `import`."""

    suite: str | None = None
    harness: str | None = None
    """For trials whose source names none. So is `model`."""
    model: str | None = None
    threshold: float | None = None
    score: str | None = None
    """The reward or scorer that decides, where there are several."""
    instances: Path | None = None
    """A file that lists a SWE-bench data set's instances."""
    not_a_copy: bool = False
    """Whether a source without ids is another run, even if it looks like one that is here."""


@dataclass
class IncomingEvidence:
    """The bulky part of a trial, read only when the trial may have to be written."""

    reading: Reading = field(default_factory=Reading)
    raw_stream: str = ""
    harness: str | None = None
    harness_version: str | None = None
    patch: str | None = None
    log: str = ""
    tests: Tally | None = None
    failed_tests: list[FailedTest] = field(default_factory=list)
    newly_passed: int | None = None
    ending_voids_score: bool = False
    """Whether an ending in the transcript that excludes a trial does so even if it has a score."""
    problems: list[Problem] = field(default_factory=list)
    """Files that could not be read. The outcome stands without them."""
    unread: list[Path] = field(default_factory=list)
    """The trial's files of which nothing is kept. The import names them, grouped."""


@dataclass(slots=True)
class IncomingTrial:
    """One trial in its source's own terms, before it is stored."""

    keys: tuple[str, ...]
    """With `task`, they make the trial's id, so neither may change from release to release."""
    task: str
    trial: str
    suite: str
    harness: str | None
    model: str | None
    score: float | None
    """None if the source gave no score."""
    check: str
    """What the source calls the score."""
    ending: Ending = "finished"
    score_is_ours: bool = False
    """Whether `score` is our 0 for an attempt that the agent lost before its source scored it."""
    reason: Reason | None = None
    """Why it is excluded. With a score, someone excluded it by hand."""
    errors: tuple[str, ...] = ()
    flags: tuple[Flag, ...] = ()
    kind: Kind | None = None
    """None leaves it to the agent's name."""
    eval_type: EvalType = "capability"
    started_at: datetime | None = None
    duration_s: float | None = None
    usage: Usage = NO_USAGE
    harness_version: str | None = None
    platform: str | None = None
    settings: Mapping[str, str] = field(default_factory=dict)
    """What sets it apart from other trials of this harness and model."""
    settings_of_task: frozenset[str] = frozenset()
    """The names of those that turned out to belong to its task, and so set nothing apart."""
    configuration: str | None = None
    """A fingerprint that the source already holds."""
    tests_tasks: bool = False
    label: Label | None = None
    label_by: Literal["person", "model"] = "person"
    group: str = ""
    """Which of the source's own figures count it."""
    evidence: Callable[[], IncomingEvidence] = IncomingEvidence
    former_keys: tuple[str, ...] = ()
    """What an import that knew less of it may have stored it under."""
    shared_keys: tuple[str, ...] = ()
    """What an earlier revision may have given to other runs' trials too."""
    other_cells: str | None = None
    """A hash of what its row holds besides."""

    @property
    def excluded_by_hand(self) -> bool:
        return self.reason is not None and self.score is not None


@dataclass(frozen=True)
class StatedFigure:
    """A figure that the source gives for itself, which the import sets beside our count."""

    name: str
    measure: Literal["trials", "graded", "passed", "failed", "excluded", "mean", "pass_at_k"]
    value: float
    k: int = 1
    group: str | None = None
    """None if it covers every trial."""
    gap: tuple[int, str] | None = None
    """By how much the importer knows it to exceed our count, and why."""
    why: str | None = None
    """Why ours may differ. It is shown if ours does, and no way of counting gives this value."""


@dataclass
class ImportSource:
    """One job, log, run or table."""

    path: Path
    origin: str
    """The tool's name. Trials of different origins never pool."""
    name: str
    trials: list[IncomingTrial] = field(default_factory=list)
    stated: list[StatedFigure] = field(default_factory=list)
    """Of those that differ from ours, the first rate, or else the first count, opens the output."""
    unread: list[Path] = field(default_factory=list)
    """Its files that belong to no one trial, and of which nothing is kept."""
    used: list[Path] = field(default_factory=list)
    """Files beside `path` that were read for it, and so are not reported as holding no results."""
    has_ids: bool = True
    """False if it gives trials no ids of their own, so that another run may have the same keys."""
    is_known_by_name: bool = False
    """Whether its keys rest on its name alone, which another agent's run may have too."""
    rivals: list[str] = field(default_factory=list)
    """The names of runs that have its predictions, but other verdicts."""
    without_predictions: "Callable[[], ImportSource] | None" = None
    rekey: Callable[[int, str, str | None], IncomingTrial] | None = None
    """For a table, whose keys rest on its name: gives a row with the keys of a name and suite."""
    notes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    @property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent


def read_json(path: Path) -> JsonValue:
    return parse_json(read_text(path), path)


def read_text(path: Path) -> str:
    return decode_text(_read_bytes(path), path)


def read_log(path: Path) -> str:
    """Reads a program's output, in which stray bytes are no fault."""
    return _read_bytes(path).decode("utf-8-sig", errors="replace")


def decode_text(content: bytes, place: Path | str) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        message = 'is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, "CSV UTF-8").'
        raise bad_file(place, message, line) from None


def parse_json(text: str, place: Path | str, line: int | None = None) -> JsonValue:
    try:
        value = json.loads(text)
        if text.count("{") + text.count("[") <= _MAX_DEPTH or not _too_deep(value):
            return JsonValue(value)
    except json.JSONDecodeError as error:
        raise bad_file(place, f"is not valid JSON ({error.msg}).", line or error.lineno) from None
    except ValueError:
        raise bad_file(place, "holds a number with thousands of digits.", line) from None
    except RecursionError:
        pass
    raise bad_file(place, f"is nested deeper than the limit of {_MAX_DEPTH} levels.", line)


def json_lines(text: str, place: Path) -> Iterator[tuple[int, JsonValue]]:
    """Yields the number and the JSON of each line that is not blank."""
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.strip():
            yield number, parse_json(line, place, number)


def file_within(folder: Path, name: str) -> Path | None:
    """Returns the file `name` if it exists and is truly inside `folder`.

    An agent writes its own log folder, so a link that leads out of it is never followed.
    """
    path = folder / name
    try:
        return path if path.is_file() and path.resolve().is_relative_to(folder.resolve()) else None
    except OSError:
        return None


def folder_within(folder: Path, name: str) -> bool:
    """Says whether `name` is a folder truly inside `folder`."""
    with suppress(OSError):
        return (folder / name).is_dir() and folder.resolve() in (folder / name).resolve().parents
    return False


def files_under(folder: Path) -> list[Path]:
    """Lists the files at any depth that are neither hidden nor empty, to tell which are unread."""
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            with suppress(OSError):
                if path.lstat().st_size:
                    found.append(path)
    return found


def number_in(node: JsonValue) -> float | None:
    value = node.value
    return float(value) if isinstance(value, int | float) and abs(value) < LARGEST_NUMBER else None


def time_in(node: JsonValue) -> datetime | None:
    """Returns the ISO time that `node` holds, if any. A time with no zone is taken as UTC."""
    try:
        parsed = datetime.fromisoformat(node.text)
        return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


def seconds_between(start: JsonValue, end: JsonValue) -> float | None:
    first, last = time_in(start), time_in(end)
    return (last - first).total_seconds() if first and last and last >= first else None


def version_in(node: JsonValue) -> str | None:
    """Returns the last line of a version, since some agents print a banner first."""
    lines = node.text.strip().splitlines()
    return lines[-1][:100] if lines and lines[-1] != "unknown" else None


def settings_in(node: JsonValue, prefix: str = "") -> dict[str, str]:
    """Flattens nested settings into dotted names, without those that give access to a model."""
    settings: dict[str, str] = {}
    for name, value in node.fields().items():
        if value.value is None or (_ACCESS.search(name) and not isinstance(value.value, bool)):
            continue
        if _MAY_HOLD_SECRETS.search(name) or (name == "args" and node["command"]):
            named = value.fields().items()
            shown = ((key, each) for key, each in named if not _is_for_the_model(key))
            settings |= {f"{prefix}{name}.{key}": _veiled(key, each) for key, each in shown}
            if value and not named:
                settings[prefix + name] = _veiled(name, value)
        elif isinstance(value.value, dict):
            settings |= settings_in(value, f"{prefix}{name}.")
        elif any(isinstance(item.value, dict | list) for item in value):
            numbered = {str(number): item.value for number, item in enumerate(value, 1)}
            settings |= settings_in(JsonValue(numbered), f"{prefix}{name}.")
        else:
            settings[prefix + name] = value.shown
    return settings


def is_plain_name(name: str) -> bool:
    """Says whether a name could be any run's, as `results`, `run-2` and `final_report` could."""
    return re.fullmatch(r"[-_.]*\d{0,3}", _PLAIN_WORDS.sub("", name)) is not None


def run_name(folder: Path) -> str:
    """Names a run by its folder, and by those around it as long as the name says nothing."""
    parts = list(folder.resolve().parts[1:])
    name = parts[-1:]
    while len(name) < min(len(parts), 3) and is_plain_name(name[0]):
        name.insert(0, parts[-len(name) - 1])
    return "/".join(name)


def told_apart(paths: Sequence[Path]) -> list[str]:
    """Returns the ends of the paths, all as short as they can be while they differ."""
    whole = [path.resolve().parts[1:] for path in paths]
    length = 1
    while len({parts[-length:] for parts in whole}) < len(set(whole)):
        length += 1
    return ["/".join(parts[-length:]) for parts in whole]


def _is_for_the_model(variable: str) -> bool:
    """Says whether a variable gives access to a model. Any other key may switch on a tool."""
    return bool(_ACCESS.search(variable) and _OF_A_PROVIDER.match(variable))


def _veiled(name: str, value: JsonValue) -> str:
    """Tells a variable's values apart without showing one that could be a secret."""
    if _ACCESS.search(name):
        return "set"
    return value.shown if _HARMLESS.fullmatch(value.shown) else f"#{digest(value.shown)[:6]}"


def digest(*parts: object) -> str:
    """Hashes its arguments. Imported trials' ids rest on it, so it must never change."""
    return sha256(ascii(parts).encode()).hexdigest()


def _read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise bad_file(path, f"is larger than the limit of {MAX_FILE_BYTES // MIB} MiB.")
        return path.read_bytes()
    except OSError as error:
        raise bad_file(path, f"cannot be read: {error.strerror}.") from None


def _too_deep(value: object) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(_MAX_DEPTH):
        members = (inner.values() if isinstance(inner, dict) else inner for inner in level)
        level = [item for items in members for item in items if isinstance(item, dict | list)]
        if not level:
            return False
    return True
