"""What the records are built from: two base models, checked types of field, and fingerprints."""

import hashlib
import json
import re
from contextlib import suppress
from datetime import UTC, date, datetime
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, model_validator

from runner.records.errors import BadInput

_FINGERPRINT_VERSION = 1

Scope = Literal["these-tasks", "tasks-like-these"]
EvalType = Literal["regression", "capability"]
Reason = Literal["setup", "dependency", "harness", "operator", "task_definition"]
Label = Literal[
    "success_clean",
    "success_messy",
    "context_miss",
    "spec_misread",
    "bad_local_fix",
    "test_gap",
    "over_edit",
    "resource_inefficient",
    "tool_misuse",
    "dependency_issue",
    "stuck_or_timeout",
    "unsafe_action",
    "valid_but_rejected",
]


class Authored(BaseModel):
    """The base of what a person writes. An unknown key is refused, as a typing mistake."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _blank_means_absent(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        blank = {key for key, value in data.items() if value is None and key in cls.model_fields}
        return {key: value for key, value in data.items() if key not in blank}


class Stored(BaseModel):
    """The base of what we write. Unknown keys are passed over, so later releases may add some."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


def fingerprint(values: object) -> str:
    """Hashes JSON values. Trials store it: a change here or in its inputs makes them all stale."""
    canonical = json.dumps(values, sort_keys=True, separators=(",", ":"))
    return f"{_FINGERPRINT_VERSION}:{hashlib.sha256(canonical.encode()).hexdigest()[:32]}"


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_name(text: str) -> bool:
    """Says whether text is safe as a folder name, a part of a URL and a word in a command."""
    return re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,119}", text) is not None


def check_name(text: str, what: str) -> None:
    """Raises BadInput unless a name typed on the command line is safe. `what` says which."""
    try:
        _check_safe_name(text)
    except ValueError as error:
        raise BadInput(f"{what}: {error}.") from error


def first_day(text: str) -> date:
    """Reads a date that a person typed. A month or a year alone stands for its first day."""
    return _parse_day(text, month=1, day=1)


def last_day(text: str) -> date:
    """Reads a date that a person typed. A month or a year alone stands for its last day."""
    return _parse_day(text, month=12, day=31)


def _parse_day(text: str, month: int, day: int) -> date:
    with suppress(ValueError):
        return date.fromisoformat(text)
    from dateutil import parser

    year_first = re.match(r"\s*\d{4}", text) is not None
    default = datetime(2000, month, day, tzinfo=UTC)
    try:
        readings = {
            parser.parse(text, default=default, ignoretz=True, dayfirst=day_first).date()
            for day_first in (False, not year_first)
        }
    except (ValueError, OverflowError):
        readings = set()
    if len(readings) > 1:
        raise ValueError(f'"{text}" could be {" or ".join(map(str, sorted(readings)))}: write one')
    if not readings or not re.search(r"\d{4}", text):
        raise ValueError(f'"{text}" must be a date, as in 2025-03-31 or 2025-03')
    return readings.pop()


def hex_digits(count: int) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(f"[0-9a-fA-F]{{{count}}}", text):
            raise ValueError(f'must be all {count} hex digits, not "{text}"')
        return text.lower()

    return AfterValidator(check)


def _check_not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("is empty")
    return text


def _check_safe_name(text: str) -> str:
    if not is_name(text):
        raise ValueError(f'"{text}" must be at most 120 letters, digits, ".", "_" and "-"')
    return text


def _check_variable(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", text):
        raise ValueError("must be the name of an environment variable, without a value")
    return text


def _check_inside(text: str) -> str:
    path = PurePosixPath(text)
    if path.is_absolute() or ".." in path.parts or text.startswith("~"):
        raise ValueError(f'"{text}" leaves its folder: write it as "./a/b", with no ".."')
    return text


AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
OneOrMany = BeforeValidator(lambda value: value if isinstance(value, list) else [value])

Text = Annotated[str, AfterValidator(_check_not_blank)]
Texts = Annotated[list[Text], OneOrMany]
Name = Annotated[str, AfterValidator(_check_safe_name)]
Variable = Annotated[str, AfterValidator(_check_variable)]
InnerPath = Annotated[Text, AfterValidator(_check_inside)]
CommitId = Annotated[str, hex_digits(40)]
FirstDay = Annotated[date, BeforeValidator(lambda value: first_day(str(value)), str)]
LastDay = Annotated[date, BeforeValidator(lambda value: last_day(str(value)), str)]


def points_as_share(value: object) -> object:
    """Reads "10%" or "10 points" as 0.1, and leaves any other value as it is."""
    written = re.fullmatch(r"(\d+\.?\d*) ?(?:%|points?)", str(value))
    return float(written[1]) / 100 if written else value
