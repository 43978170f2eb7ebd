"""Transcripts and diffs as a page shows them: cleaned, and cut to an allowance of characters."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from runner.records.patches import FilePatch, parse_patch
from runner.records.text import clean, shorten
from runner.records.transcript import Event

_MAX_FILES = 100
_LONGEST_LINE = 500
_MARKUP_PER_LINE = 50
_LONGEST_TEXT = 20_000
_SHORTEST_TEXT = 120
_SHORTEST_CITED_TEXT = 600
_MARKUP_PER_STEP = 130
_CONTROLS = bytes([*range(9), *range(11, 32), 127])

CitedLine = tuple[str, int]
"""A file's path and the number of a line in it, as a review cites them."""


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
    """A transcript that loses first the middles of its longest texts, then its middle steps."""

    events: Sequence[Event]
    allowance: int
    cited: Collection[int] = ()
    """Steps that a review or a flag points to, which are always kept, and long enough to read."""

    def steps(self, allowance: int) -> Iterator[tuple[int, ShownStep]]:
        """Yields the steps that fit, each as (how many are left out before it, the step)."""
        numbers = self._kept_numbers(allowance // (_MARKUP_PER_STEP + _SHORTEST_TEXT))
        steps = [self._whole_steps[number - 1] for number in numbers]
        sizes = [len(text) for step in steps for text in (step.text, step.output) if text]
        room = allowance - _MARKUP_PER_STEP * len(steps)
        common, before = common_size_limit(sizes, room, _LONGEST_TEXT), 0
        for step in steps:
            number, kind, name, text, output, lines, exit_code = step
            limit = max(common, _SHORTEST_CITED_TEXT if number in self.cited else _SHORTEST_TEXT)
            # What the agent said and did matters more than what it was shown.
            if len(text) > 2 * limit or len(output) > limit:
                text, output = shorten(text, 2 * limit), shorten(output, limit)
                step = ShownStep(number, kind, name, text, output, lines, exit_code)
            yield number - before - 1, step
            before = number

    @cached_property
    def _whole_steps(self) -> list[ShownStep]:
        steps = []
        for number, event in enumerate(self.events, 1):
            name = clean(event.name[:_SHORTEST_TEXT]) if event.name else ""
            text = _clean_quickly(event.text).strip("\n")
            output = _clean_quickly(event.output).strip("\n") if event.output else ""
            lines = output.count("\n") + 1
            steps.append(ShownStep(number, event.type, name, text, output, lines, event.exit_code))
        return steps

    def _kept_numbers(self, most: int) -> list[int]:
        numbers, half = range(1, len(self.events) + 1), max(most // 2, 1)
        return sorted({*numbers[:half], *numbers[-half:], *(n for n in self.cited if n in numbers)})


class ShownLine(NamedTuple):
    sign: str
    """`+`, `-`, a space, or `@` for a hunk's header."""
    old: int | None
    new: int | None
    text: str
    anchor: str = ""


@dataclass(frozen=True)
class DiffExcerpt:
    """The change to one file, with as many of its lines as fit."""

    path: str
    added: int
    deleted: int
    status: str
    lines: list[ShownLine]
    omitted: int


@lru_cache(maxsize=16)  # A reference is shown beside every trial of its task.
def diff_excerpts(
    patch: str, allowance: int, cited: tuple[CitedLine, ...] = ()
) -> list[DiffExcerpt]:
    """Returns the patch's files, cut to the allowance together; none if it is no unified diff.

    A cited line is always kept, and gets an anchor.
    """
    parsed = parse_patch(_clean_quickly(patch).encode())
    files = parsed.files[:_MAX_FILES] if parsed.is_whole else []
    anchors = {line: f"line-{number}" for number, line in enumerate(cited, 1)}
    diffs: dict[int, DiffExcerpt] = {}
    # Smallest first, so that one generated file cannot crowd out the real change.
    for index, file in sorted(enumerate(files), key=lambda pair: _line_count(pair[1])):
        share = room = allowance // (len(files) - len(diffs))
        kept, omitted = [], 0
        for line in _shown_lines(file, anchors):
            if room > 0 or line.anchor:
                kept.append(line)
                room -= len(line.text) + _MARKUP_PER_LINE
            else:
                omitted += 1
        allowance -= share - room
        diffs[index] = DiffExcerpt(
            clean(file.path), len(file.added), len(file.removed), _status(file), kept, omitted
        )
    return [diffs[index] for index in sorted(diffs)]


def files_left_out(patch: str, shown: Sequence[DiffExcerpt]) -> int:
    """Counts the files of a patch that `diff_excerpts` had no room for."""
    if len(shown) < _MAX_FILES:
        return 0
    return len(parse_patch(_clean_quickly(patch).encode()).files) - len(shown)


def common_size_limit(sizes: list[int], room: int, most: int) -> int:
    """Returns the greatest size, up to `most`, to which things can be cut so that all fit."""
    for done, size in enumerate(sorted(sizes)):
        share = room // (len(sizes) - done)
        if size > share:
            return min(share, most)
        room -= size
    return most


def _clean_quickly(text: str) -> str:
    """Does what `clean` does, several times faster on the plain ASCII that most output is."""
    if text.isascii() and len(text.encode().translate(None, _CONTROLS)) == len(text):
        return text
    return clean(text)


def _line_count(file: FilePatch) -> int:
    return sum(len(hunk.lines) for hunk in file.hunks)


def _shown_lines(file: FilePatch, anchors: dict[CitedLine, str]) -> Iterator[ShownLine]:
    path = file.path
    for hunk in file.hunks:
        old, new = f"{hunk.old_start},{hunk.old_count}", f"{hunk.new_start},{hunk.new_count}"
        yield ShownLine("@", None, None, f"@ -{old} +{new} @@ {hunk.heading}"[:_LONGEST_LINE])
        for sign, old_number, new_number, text in hunk.numbered_lines():
            if len(text) > _LONGEST_LINE:
                text = f"{text[:_LONGEST_LINE]} [… {len(text) - _LONGEST_LINE:,} characters cut]"
            number = new_number if file.new_path else old_number
            anchor = anchors.pop((path, number), "") if number else ""
            yield ShownLine(sign, old_number, new_number, text, anchor)


def _status(file: FilePatch) -> str:
    states = {
        "new": file.old_path is None or file.is_copy,
        "deleted": file.new_path is None,
        f"renamed from {clean(file.old_path or '')}": file.is_renamed,
        "binary": file.is_binary,
    }
    return ", ".join(state for state, holds in states.items() if holds)
