"""A transcript: one shape of event for every harness, and the limits within which it is stored."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from pydantic import Field, TypeAdapter

from runner.records.fields import Stored
from runner.records.text import shorten

TOOL_CALLS = ("command", "edit", "tool")
KEPT_AT_EACH_END = 2_500
MAX_CHARACTERS = 4_000_000
LONGEST_TEXT = 40_000
_READ_AT_ONCE = 256 * 1024
_MOST_UNANSWERED_CALLS = 10_000


class Event(Stored):
    """One step. Its number is its line, from 1."""

    type: Literal["prompt", "message", "reasoning", "command", "edit", "tool", "error", "other"]
    """`error` comes from the harness or provider; `other` is a stray line or unknown event."""
    text: str = ""
    """The words, the command line, the edited paths one to a line, or a tool's input."""
    name: str | None = None
    """The tool's name, or an unknown event's type."""
    output: str | None = None
    """What came back. For an edit, first what was written, if the CLI says."""
    exit_code: int | None = None


_EVENT = TypeAdapter(Event)


class _Gap(Event):
    """Stands where events were cut. It keeps their counts, so that a second cut can add to them."""

    events: int = Field(default=0, exclude=True)
    tool_calls: int = Field(default=0, exclude=True)


@dataclass(slots=True)
class OpenEvent:
    """An event whose output may arrive later."""

    type: str
    text: str = ""
    name: str | None = None
    output: str | None = None
    exit_code: int | None = None

    def add_output(self, output: str) -> None:
        if self.output and output:
            output = f"[result]\n{output}" if self.type == "edit" else output
            self.output += f"\n{output}"
        else:
            self.output = self.output or output


class TranscriptBuilder:
    """Collects events in bounded memory. Of too many, it keeps the first and the last."""

    def __init__(self) -> None:
        self._head: list[OpenEvent | Event] = []
        self._tail: deque[OpenEvent | Event] = deque()
        self._cut = self._cut_tool_calls = 0
        self._unanswered: dict[str, OpenEvent] = {}

    def add(self, event: OpenEvent | Event, call_id: str = "") -> None:
        """Appends an event. With a `call_id`, `take` or `revise` can find it again."""
        if len(self._head) < KEPT_AT_EACH_END:
            self._head.append(event)
        else:
            self._tail.append(event)
        if len(self._tail) > KEPT_AT_EACH_END:
            dropped = self._tail.popleft()
            self._cut += dropped.events if isinstance(dropped, _Gap) else 1
            self._cut_tool_calls += count_tool_calls([dropped])
        if call_id and isinstance(event, OpenEvent):
            if len(self._unanswered) >= _MOST_UNANSWERED_CALLS:
                self._unanswered.clear()
            self._unanswered[call_id] = event

    def take(self, call_id: str) -> OpenEvent | None:
        """Returns the call that a result belongs to, for the result to be written into."""
        return self._unanswered.pop(call_id, None)

    def revise(self, call_id: str, newer: OpenEvent, done: bool) -> bool:
        """Updates a call in the place where it started, and says whether it had started."""
        call = self.take(call_id) if done else self._unanswered.get(call_id)
        if call:
            call.text, call.output, call.exit_code = newer.text, newer.output, newer.exit_code
        return call is not None

    def events(self) -> list[Event]:
        """Returns what was kept, with one event in place of all that was cut."""
        kept = list(self._head)
        if self._cut:
            text = f"[… {self._cut:,} events cut …]"
            kept.append(
                _Gap(type="other", text=text, events=self._cut, tool_calls=self._cut_tool_calls)
            )
        kept += self._tail
        return [event if isinstance(event, Event) else Event(**asdict(event)) for event in kept]


def cut_transcript(events: Iterable[Event]) -> list[Event]:
    """Keeps a transcript to a size that a repository can hold, and marks every cut."""
    builder = TranscriptBuilder()
    for event in events:
        builder.add(event)
    kept = builder.events()
    lengths = [len(text or "") for event in kept for text in (event.text, event.output)]
    limit = LONGEST_TEXT
    while sum(min(length, limit) for length in lengths) > MAX_CHARACTERS:
        limit //= 2
    return [_shortened(event, limit) for event in kept]


def _shortened(event: Event, limit: int) -> Event:
    if max(len(event.text), len(event.output or "")) <= limit:
        return event
    output = event.output and shorten(event.output, limit)
    return event.model_copy(update={"text": shorten(event.text, limit), "output": output})


def count_tool_calls(events: Iterable[Event | OpenEvent]) -> int:
    """Counts the commands, edits and other tool calls, those that were cut included."""
    return sum(e.tool_calls if isinstance(e, _Gap) else e.type in TOOL_CALLS for e in events)


def last_message(events: Iterable[Event]) -> str | None:
    """Returns the last thing that the agent said, if it said anything."""
    messages = [event.text for event in events if event.type == "message"]
    return messages[-1] if messages else None


def read_transcript(path: Path) -> Iterator[Event]:
    """Yields the events of a `transcript.jsonl`, or none if there is no such file."""
    if path.is_file():
        with path.open("rb", buffering=_READ_AT_ONCE) as file:
            yield from map(_EVENT.validator.validate_json, file)


def transcript_text(events: Iterable[Event]) -> str:
    """Returns the content of a `transcript.jsonl`."""
    return "".join(event.model_dump_json(exclude_defaults=True) + "\n" for event in events)
