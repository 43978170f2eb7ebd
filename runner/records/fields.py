"""Dates that people type. A month or a year alone stands for its first or its last day."""

import hashlib
import json
import re
from contextlib import suppress
from datetime import UTC, date, datetime
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, model_validator

from runner.records.errors import BadInput


# ~ Base models and the field types that several files share.
class Authored(BaseModel):
    """Written by a person, so an unknown key is a typing mistake."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _blank_means_absent(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        blank = {key for key, value in data.items() if value is None and key in cls.model_fields}
        return {key: value for key, value in data.items() if key not in blank}


class Stored(BaseModel):
    """Written by the tool. Unknown keys are passed over, so later releases may add some."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)


def is_name(text: str) -> bool:
    """Whether text is safe as a folder name, a part of a URL and a word in a command."""
    return re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,119}", text) is not None


def check_name(text: str, what: str) -> None:
    """For a name typed on the command line."""
    try:
        _name(text)
    except ValueError as error:
        raise BadInput(f"{what}: {error}.") from error


def _name(text: str) -> str:
    if not is_name(text):
        raise ValueError(f'"{text}" must be at most 120 letters, digits, ".", "_" and "-"')
    return text


def _inside(text: str) -> str:
    path = PurePosixPath(text)
    if path.is_absolute() or ".." in path.parts or text.startswith("~"):
        raise ValueError(f'"{text}" leaves its folder: write it as "./a/b", with no ".."')
    return text


def _text(text: str) -> str:
    if not text.strip():
        raise ValueError("is empty")
    return text


def _variable(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", text):
        raise ValueError("must be the name of an environment variable, without a value")
    return text


def hex_digits(count: int) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(f"[0-9a-fA-F]{{{count}}}", text):
            raise ValueError(f'must be all {count} hex digits, not "{text}"')
        return text.lower()

    return AfterValidator(check)


AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
OneOrMany = BeforeValidator(lambda value: value if isinstance(value, list) else [value])

Text = Annotated[str, AfterValidator(_text)]
Name = Annotated[str, AfterValidator(_name)]
Variable = Annotated[str, AfterValidator(_variable)]
InnerPath = Annotated[Text, AfterValidator(_inside)]
Commit = Annotated[str, hex_digits(40)]
Texts = Annotated[list[Text], OneOrMany]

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


# ~ Hashes that tell whether two things are the same.
VERSION = 1


def fingerprint(values: object) -> str:
    """Stored in every trial: a change to this method or its inputs makes all of them stale."""
    canonical = json.dumps(values, sort_keys=True, separators=(",", ":"))
    return f"{VERSION}:{hashlib.sha256(canonical.encode()).hexdigest()[:32]}"


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


# ~ Dates that people type. A month or a year alone stands for its first or its last day.
def first_day(text: str) -> date:
    return _day(text, month=1, day=1)


def last_day(text: str) -> date:
    return _day(text, month=12, day=31)


def _day(text: str, month: int, day: int) -> date:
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


FirstDay = Annotated[date, BeforeValidator(lambda value: first_day(str(value)), str)]
LastDay = Annotated[date, BeforeValidator(lambda value: last_day(str(value)), str)]
