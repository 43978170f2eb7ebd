"""What the adapters share in reading a CLI's output: its JSON, and who is to blame for an error."""

import io
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from runner.harnesses.protocol import Output, Reading
from runner.records.outcomes import Ending
from runner.records.text import last_lines
from runner.records.transcript import OpenEvent, TranscriptBuilder

LARGEST_NUMBER = 10**15
"""Far above any real count or cost, and low enough that sums stay finite."""

_EXAMINED_CHARACTERS = 2000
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
_DOWN = (
    r"high demand|overloaded|at capacity|server.?error|service.?unavailable|bad.?gateway"
    r"|disconnected|connection|cannot connect|unable to connect|network|fetch failed|socket"
    r"|terminated|timed out|timeout|error sending request|ECONN|ENOTFOUND|EAI_AGAIN"
)
_ENDING_BY_STATUS: dict[int, Ending] = {
    401: "login_failed",
    402: "usage_limit",
    403: "login_failed",
    408: "provider_error",
    429: "rate_limited",
}
_ENDING_BY_WORDS: dict[str, Ending] = {
    _OVERFLOW: "finished",
    _SPENT: "usage_limit",
    _LOGIN: "login_failed",
    r"rate.?limit|too many requests|resource.exhausted": "rate_limited",
    _DOWN: "provider_error",
}
# A refused request may be quoted back, the agent's words with it. So only whole phrases count.
_ENDING_OF_REFUSAL: dict[str, Ending] = {
    _OVERFLOW: "finished",
    r"your credit balance is too low|reached your specified API usage limits": "usage_limit",
    r"API key (?:not valid|expired)\. Please": "login_failed",
}
_PER_MINUTE = r"per.?min|retry in [\d.]+m?s"
_RESET = re.compile(
    r"(?:try again|resets?|regain access) (?:at |on )?(.{1,60}?)(?:\.\s|\.?$)", re.M | re.I
)


class JsonValue:
    """JSON from a program that may change its output any day: a wrong shape reads as absent."""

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
        """Returns text as it is, and anything else as JSON."""
        if self.value is None or isinstance(self.value, str):
            return self.text
        try:
            return _encodable(json.dumps(self.value, ensure_ascii=False))
        except RecursionError:
            return "[nested too deeply to show]"


def _encodable(text: str) -> str:
    # JavaScript programs cut text in the middle of a surrogate pair.
    return text if text.isascii() else text.encode(errors="replace").decode()


class StreamReader(ABC):
    """Turns one stream of JSON lines into a `Reading`. A subclass knows one CLI's events."""

    def __init__(self) -> None:
        self.reading = Reading()
        self.transcript = TranscriptBuilder()
        self.has_answered = False
        self.failure: ReportedFailure | None = None
        """The last error, unless the model has answered since."""
        self.resets_at: str | None = None

    def read(self, output: Output) -> Reading:
        return self.read_stream(read_lines(output.events), output.exit_code, read_stderr(output))

    def read_stream(self, lines: Iterable[str], exit_code: int | None, stderr: str) -> Reading:
        """Reads lines of events. Stray lines and unknown events are kept in the transcript."""
        stray = io.StringIO()
        for line in lines:
            event = JsonValue.parse(line) if '"type"' in line else JsonValue()
            kind = event["type"].text
            if not kind:
                stray.write(line if line.endswith("\n") else line + "\n")
                continue
            if stray.tell():
                self._keep(stray.getvalue())
                stray = io.StringIO()
            if not self.take(kind, event):
                self._keep(line, kind)
        self._keep(stray.getvalue())
        return self.finish(exit_code, stderr)

    @abstractmethod
    def take(self, kind: str, event: JsonValue) -> bool:
        """Takes one event into the reading, and returns whether its kind is a known one."""

    def note_answer(self, event: OpenEvent | None = None, call_id: str = "") -> None:
        """Notes that the model answered, which means that any earlier error has passed."""
        self.has_answered, self.failure = True, None
        if event:
            self.transcript.add(event, call_id)

    def note_provider_error(self, message: str, status: int | None = None) -> None:
        self.failure = ReportedFailure(message, status)
        self.transcript.add(OpenEvent("error", message))

    def note_cli_error(self, message: str) -> None:
        """Notes that the CLI gave up for a reason of its own, whose wording may quote the agent."""
        self.failure = ReportedFailure(message, by_provider=False)
        self.transcript.add(OpenEvent("error", message))

    def finish(self, exit_code: int | None, stderr: str) -> Reading:
        """Returns the reading, with its ending. A time-out alone is left for the runner to name."""
        reading = self.reading
        reading.events = self.transcript.events()
        if self.failure:
            reading.error = self.failure.message
            if ending := self.failure.ending():
                reading.ending = ending
            elif not self.has_answered and exit_code is not None:
                reading.ending = "launch_failed"
            if ending == "usage_limit":
                reading.resets_at = self.resets_at or self.failure.resets_at()
        elif exit_code:
            reading.error = stderr or f"exit status {exit_code}"
            if not self.has_answered:
                # The model never spoke, so none of this text is the agent's.
                refused = ReportedFailure(stderr).ending() == "login_failed"
                reading.ending = "login_failed" if refused else "launch_failed"
        return reading

    def _keep(self, text: str, name: str | None = None) -> None:
        if text := text.strip():
            self.transcript.add(OpenEvent("other", text, name))


def read_lines(path: Path) -> Iterator[str]:
    """Yields a file's lines, or none if there is no such file."""
    if path.is_file():
        with path.open(encoding="utf-8-sig", errors="replace", newline="\n") as file:
            yield from file


def read_stderr(output: Output) -> str:
    """Returns the last lines of a CLI's standard error."""
    if not output.stderr.is_file():
        return ""
    with output.stderr.open("rb") as file:
        file.seek(max(0, output.stderr.stat().st_size - 20_000))
        return last_lines(file.read().decode(errors="replace"))


@dataclass(frozen=True)
class ReportedFailure:
    """An error that a CLI reported in its error fields. The agent's text never comes here."""

    message: str
    status: int | None = None
    """The HTTP status, where the CLI gives it apart from the message."""
    by_provider: bool = True

    def ending(self) -> Ending | None:
        """Returns the ending that the error means, or None if nothing blames the provider."""
        if not self.by_provider:
            return None
        text, status = self.message[:_EXAMINED_CHARACTERS], self.status
        if not status:
            named = _STATUS.search(text)
            if not named:
                return _first_match(_ENDING_BY_WORDS, text)
            status = int(named[1])
        if status in (402, 403, 429) and _says(_SPENT, text) and not _says(_PER_MINUTE, text):
            return "usage_limit"
        if status >= 500:
            return "provider_error"
        return _ENDING_BY_STATUS.get(status) or _first_match(_ENDING_OF_REFUSAL, text)

    def resets_at(self) -> str | None:
        """Returns when the message says that a usage limit ends, in its own words."""
        found = _RESET.search(self.message[:_EXAMINED_CHARACTERS])
        return found[1] if found else None


def _first_match(endings: dict[str, Ending], text: str) -> Ending | None:
    return next((ending for pattern, ending in endings.items() if _says(pattern, text)), None)


def _says(pattern: str, text: str) -> bool:
    return re.search(pattern, text, re.IGNORECASE) is not None
