"""A patch, file by file with line numbers, cut to an allowance."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from runner.records.patches import FilePatch, parse_patch
from runner.records.text import clean, shorten
from runner.records.transcript import Event

# ~ A transcript, cut to an allowance: first its longest texts, then its middle steps.
_LONGEST_TEXT = 20_000
_SHORTEST_TEXT = 120
_MARKUP_PER_STEP = 130
_CONTROLS = bytes([*range(9), *range(11, 32), 127])


class ShownStep(NamedTuple):
    number: int
    type: str
    name: str
    text: str
    output: str
    output_lines: int
    exit_code: int | None


@dataclass(frozen=True)
class TranscriptExcerpt:
    events: Sequence[Event]
    allowance: int
    cited: Collection[int] = ()
    """Steps that a review or a flag points to, which are always kept."""

    def steps(self, allowance: int) -> Iterator[tuple[int, ShownStep]]:
        """Each with the number of steps that are left out before it."""
        numbers = self._kept(allowance // (_MARKUP_PER_STEP + _SHORTEST_TEXT))
        steps = [self._whole[number - 1] for number in numbers]
        sizes = [len(text) for step in steps for text in (step.text, step.output) if text]
        room = allowance - _MARKUP_PER_STEP * len(steps)
        limit, before = max(level(sizes, room, _LONGEST_TEXT), _SHORTEST_TEXT), 0
        for step in steps:
            number, kind, name, text, output, lines, exit_code = step
            # What the agent said and did matters more than what it was shown.
            if len(text) > 2 * limit or len(output) > limit:
                text, output = shorten(text, 2 * limit), shorten(output, limit)
                step = ShownStep(number, kind, name, text, output, lines, exit_code)
            yield number - before - 1, step
            before = number

    @cached_property
    def _whole(self) -> list[ShownStep]:
        steps = []
        for number, event in enumerate(self.events, 1):
            name = clean(event.name[:_SHORTEST_TEXT]) if event.name else ""
            text = cleaned(event.text).strip("\n")
            output = cleaned(event.output).strip("\n") if event.output else ""
            lines = output.count("\n") + 1
            steps.append(ShownStep(number, event.type, name, text, output, lines, event.exit_code))
        return steps

    def _kept(self, most: int) -> list[int]:
        numbers, half = range(1, len(self.events) + 1), max(most // 2, 1)
        return sorted({*numbers[:half], *numbers[-half:], *(n for n in self.cited if n in numbers)})


def cleaned(text: str) -> str:
    """As `clean`, and several times faster on the plain ASCII that most output is."""
    if text.isascii() and len(text.encode().translate(None, _CONTROLS)) == len(text):
        return text
    return clean(text)


def level(sizes: list[int], room: int, most: int) -> int:
    """The greatest size, up to `most`, to which things of these sizes can be cut and still fit."""
    for done, size in enumerate(sorted(sizes)):
        share = room // (len(sizes) - done)
        if size > share:
            return min(share, most)
        room -= size
    return most


# ~ A patch, file by file with line numbers, cut to an allowance.
MAX_FILES = 100
_LONGEST_LINE = 500
_MARKUP_PER_LINE = 50


class Line(NamedTuple):
    sign: str
    """`+`, `-`, a space, or `@` for a hunk's header."""
    old: int | None
    new: int | None
    text: str
    anchor: str = ""


@dataclass(frozen=True)
class FileDiff:
    path: str
    added: int
    deleted: int
    status: str
    lines: list[Line]
    omitted: int


Place = tuple[str, int]


@lru_cache(maxsize=16)  # A reference is shown beside every trial of its task.
def file_diffs(patch: str, allowance: int, cited: tuple[Place, ...] = ()) -> list[FileDiff]:
    """Nothing if it is not a unified diff. A cited line is always kept, and gets an anchor."""
    parsed = parse_patch(cleaned(patch).encode())
    files = parsed.files[:MAX_FILES] if parsed.is_whole else []
    anchors = {place: f"line-{number}" for number, place in enumerate(cited, 1)}
    diffs: dict[int, FileDiff] = {}
    # Smallest first, so that one generated file cannot crowd out the real change.
    for index, file in sorted(enumerate(files), key=lambda pair: _length(pair[1])):
        share = room = allowance // (len(files) - len(diffs))
        kept, omitted = [], 0
        for line in _lines(file, anchors):
            if room > 0 or line.anchor:
                kept.append(line)
                room -= len(line.text) + _MARKUP_PER_LINE
            else:
                omitted += 1
        allowance -= share - room
        diffs[index] = FileDiff(
            clean(file.path), len(file.added), len(file.removed), _status(file), kept, omitted
        )
    return [diffs[index] for index in sorted(diffs)]


def _length(file: FilePatch) -> int:
    return sum(len(hunk.lines) for hunk in file.hunks)


def _lines(file: FilePatch, anchors: dict[Place, str]) -> Iterator[Line]:
    path = file.path
    for hunk in file.hunks:
        old, new = f"{hunk.old_start},{hunk.old_count}", f"{hunk.new_start},{hunk.new_count}"
        yield Line("@", None, None, f"@ -{old} +{new} @@ {hunk.heading}"[:_LONGEST_LINE])
        for sign, old_number, new_number, text in hunk.numbered_lines():
            if len(text) > _LONGEST_LINE:
                text = f"{text[:_LONGEST_LINE]} [… {len(text) - _LONGEST_LINE:,} characters cut]"
            number = new_number if file.new_path else old_number
            anchor = anchors.pop((path, number), "") if number else ""
            yield Line(sign, old_number, new_number, text, anchor)


def _status(file: FilePatch) -> str:
    states = {
        "new": file.old_path is None or file.is_copy,
        "deleted": file.new_path is None,
        f"renamed from {clean(file.old_path or '')}": file.is_renamed,
        "binary": file.is_binary,
    }
    return ", ".join(state for state, holds in states.items() if holds)
