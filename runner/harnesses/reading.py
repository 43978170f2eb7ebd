"""What all readers share: stray lines, unknown events, and who is blamed for an ending."""

import io
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from runner.harnesses.protocol import Reading
from runner.records.outcomes import Ending
from runner.records.text import last_lines
from runner.records.transcript import OpenEvent, TranscriptBuilder
from runner.records.trial import Usage

# ~ JSON from a program that may change its output any day: a wrong shape reads as absent.
# Far above any real count or cost, and sums of them stay finite.
LARGEST_NUMBER = 10**15


class JsonValue:
    __slots__ = ("value",)

    def __init__(self, value: object = None) -> None:
        self.value = value

    @classmethod
    def parse(cls, text: str) -> "JsonValue":
        try:
            return cls(json.loads(text))
        except (ValueError, RecursionError):
            return cls()

    @classmethod
    def load(cls, path: Path) -> "JsonValue":
        try:
            return cls.parse(path.read_text(encoding="utf-8-sig", errors="replace"))
        except OSError:
            return cls()

    def __getitem__(self, key: str) -> "JsonValue":
        return JsonValue(self.value.get(key) if isinstance(self.value, dict) else None)

    def __iter__(self) -> Iterator["JsonValue"]:
        return map(JsonValue, self.value if isinstance(self.value, list) else ())

    def __bool__(self) -> bool:
        return bool(self.value)

    def fields(self) -> dict[str, "JsonValue"]:
        keys = self.value if isinstance(self.value, dict) else ()
        return {_encodable(key): self[key] for key in keys}

    @property
    def text(self) -> str:
        return _encodable(self.value) if isinstance(self.value, str) else ""

    @property
    def integer(self) -> int | None:
        value = self.value
        return value if type(value) is int and abs(value) < LARGEST_NUMBER else None

    @property
    def count(self) -> int | None:
        value = self.integer
        return value if value is not None and value >= 0 else None

    @property
    def amount(self) -> float | None:
        value = self.value
        return value if isinstance(value, float) and 0 <= value < LARGEST_NUMBER else self.count

    @property
    def shown(self) -> str:
        """Text as it is, and anything else as JSON."""
        if self.value is None or isinstance(self.value, str):
            return self.text
        try:
            return _encodable(json.dumps(self.value, ensure_ascii=False))
        except RecursionError:
            return "[nested too deeply to show]"


def _encodable(text: str) -> str:
    """JavaScript programs cut text in the middle of a surrogate pair."""
    return text if text.isascii() else text.encode(errors="replace").decode()


# ~ What a provider's error means. Only a CLI's error fields come here, never the agent's text.
_STATUS = re.compile(r'(?:status(?: code)?|code|API Error)\\?"?:? ?([45]\d\d)\b', re.IGNORECASE)
_OVERFLOW = r"context.?(?:window|length|overflow)|prompt is too long|input token count"
_SPENT = (
    r"usage.limit|hit your \w* ?limit|(?:hour|weekly|session) limit|insufficient.(?:quota|credit)"
    r"|quota exceeded\. check|exceeded your current quota|daily quota|quota will reset"
    r"|credit balance|out of credits|spend(?:ing)? (?:cap|limit)|billing.error"
)
_LOGIN = (
    r"unauthori[sz]ed|authentication|(?:invalid|incorrect|missing) (?:x-)?api.key|ProviderAuthError"
    r"|api key (?:not valid|expired|is missing)|not logged in|/login|(?:log|sign) in again"
    r"|refresh token|invalid_grant"
)
_BUSY = r"rate.?limit|too many requests|resource.exhausted"
_DOWN = (
    r"high demand|overloaded|at capacity|server.?error|service.?unavailable|bad.?gateway"
    r"|disconnected|connection|cannot connect|unable to connect|network|fetch failed|socket"
    r"|terminated|timed out|timeout|error sending request|ECONN|ENOTFOUND|EAI_AGAIN"
)
_BY_WORDS: tuple[tuple[str, Ending], ...] = (
    (_OVERFLOW, "finished"),
    (_SPENT, "usage_limit"),
    (_LOGIN, "login_failed"),
    (_BUSY, "rate_limited"),
    (_DOWN, "provider_error"),
)
# A refused request may be quoted back, the agent's words with it. So only whole phrases count.
_IN_A_REFUSAL: tuple[tuple[str, Ending], ...] = (
    (_OVERFLOW, "finished"),
    (r"your credit balance is too low|reached your specified API usage limits", "usage_limit"),
    (r"API key (?:not valid|expired)\. Please", "login_failed"),
)
_PER_MINUTE = r"per.?min|retry in [\d.]+m?s"
_RESET = re.compile(
    r"(?:try again|resets?|regain access) (?:at |on )?(.{1,60}?)(?:\.\s|\.?$)", re.M | re.I
)
EXAMINED = 2000


@dataclass(frozen=True)
class ProviderFailure:
    message: str
    status: int | None = None
    """HTTP's, where the CLI gives it apart from the message."""
    by_provider: bool = True

    def ending(self) -> Ending | None:
        """None if the provider is not to blame, or nothing says so."""
        if not self.by_provider:
            return None
        text = self.message[:EXAMINED]
        named = _STATUS.search(text)
        status = self.status or (int(named[1]) if named else None)
        if status is None:
            return _first(_BY_WORDS, text)
        if status in (402, 403, 429) and _says(_SPENT, text) and not _says(_PER_MINUTE, text):
            return "usage_limit"
        if status >= 500 or status == 408:
            return "provider_error"
        fixed: dict[int, Ending] = {
            401: "login_failed",
            402: "usage_limit",
            403: "login_failed",
            429: "rate_limited",
        }
        return fixed.get(status) or _first(_IN_A_REFUSAL, text)

    def resets_at(self) -> str | None:
        found = _RESET.search(self.message[:EXAMINED])
        return found[1] if found else None


def _says(pattern: str, text: str) -> bool:
    return re.search(pattern, text, re.IGNORECASE) is not None


def _first(rules: tuple[tuple[str, Ending], ...], text: str) -> Ending | None:
    return next((ending for pattern, ending in rules if _says(pattern, text)), None)


# ~ What all readers share: stray lines, unknown events, and who is blamed for an ending.
def lines_of(path: Path) -> Iterator[str]:
    """Nothing if there is no such file."""
    if path.is_file():
        with path.open(encoding="utf-8-sig", errors="replace", newline="\n") as file:
            yield from file


def last_words(stderr: Path) -> str:
    if not stderr.is_file():
        return ""
    with stderr.open("rb") as file:
        file.seek(max(0, stderr.stat().st_size - 20_000))
        return last_lines(file.read().decode(errors="replace"))


class StreamReader(ABC):
    """Reads one stream of JSON lines. A subclass knows one CLI's events."""

    def __init__(self) -> None:
        self.transcript = TranscriptBuilder()
        self.model: str | None = None
        self.usage = Usage()
        self.loaded: dict[str, list[str]] = {}
        self.worked = False
        """The model answered at least once."""
        self.failure: ProviderFailure | None = None
        """The last error, unless the model has answered since."""
        self.resets_at: str | None = None
        self.session: str | None = None
        self.usage_is_cumulative = False

    @abstractmethod
    def take(self, kind: str, event: JsonValue) -> bool:
        """Whether the event is a known one."""

    def answered(self, draft: OpenEvent | None = None, call_id: str = "") -> None:
        self.worked, self.failure = True, None
        if draft:
            self.transcript.add(draft, call_id)

    def failed(self, message: str, status: int | None = None) -> None:
        self.failure = ProviderFailure(message, status)
        self.transcript.add(OpenEvent("error", message))

    def stopped(self, message: str) -> None:
        """The CLI gave up for a reason of its own, whose wording may quote the agent."""
        self.failure = ProviderFailure(message, by_provider=False)
        self.transcript.add(OpenEvent("error", message))

    def feed(self, lines: Iterable[str]) -> None:
        stray = io.StringIO()
        for line in lines:
            event = JsonValue.parse(line) if '"type"' in line else None
            if event is None or not (kind := event["type"].text):
                stray.write(line if line.endswith("\n") else line + "\n")
                continue
            if stray.tell():
                self._keep(stray.getvalue())
                stray = io.StringIO()
            if not self.take(kind, event):
                self._keep(line, kind)
        self._keep(stray.getvalue())

    def _keep(self, text: str, name: str | None = None) -> None:
        if text := text.strip():
            self.transcript.add(OpenEvent("other", text, name))

    def reading(self, exit_code: int | None, stderr: str = "") -> Reading:
        """A time-out with no error reads as `finished`: the runner knows that time ran out."""
        reading = Reading(self.transcript.events(), self.model, self.usage, loaded=self.loaded)
        reading.session, reading.usage_is_cumulative = self.session, self.usage_is_cumulative
        if self.failure:
            reading.error = self.failure.message
            never_began = not self.worked and exit_code is not None
            reading.ending = self.failure.ending() or (
                "launch_failed" if never_began else "finished"
            )
            if reading.ending == "usage_limit":
                reading.resets_at = self.resets_at or self.failure.resets_at()
        elif exit_code:
            reading.error = stderr or f"exit status {exit_code}"
            if not self.worked:
                # The model never spoke, so none of this text is the agent's.
                refused = ProviderFailure(stderr).ending() == "login_failed"
                reading.ending = "login_failed" if refused else "launch_failed"
        return reading
