"""A page as data: its blocks, the inline content that fills them, and where its links lead."""

import math
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from string import ascii_uppercase
from typing import Literal, NamedTuple, TypeAlias
from urllib.parse import quote

from generator.render.excerpts import DiffExcerpt, TranscriptExcerpt

DIGEST = "digest.md"
"""The one Markdown file that is no page's twin."""
_END_OF_PATH = re.compile("[?#]")
# The room that a letter takes, in percent of a chart on the narrowest screen.
_LETTER_WIDTH, _LETTER_HEIGHT = 7, 9

Tone = Literal["good", "bad", "mixed", "info", "plain"]


@dataclass(frozen=True, slots=True)
class Link:
    content: "Inline"
    target: str
    """A twin's or a file's path from the site's root, an `#anchor`, or a web address."""


@dataclass(frozen=True, slots=True)
class Code:
    text: str


@dataclass(frozen=True, slots=True)
class Strong:
    content: "Inline"


@dataclass(frozen=True, slots=True)
class Aside:
    """A quieter line beneath what it follows."""

    content: "Inline"


@dataclass(frozen=True, slots=True)
class Badge:
    text: str
    tone: Tone = "plain"


@dataclass(frozen=True, slots=True)
class Figure:
    """A cell that sorts by its value rather than its wording. An unknown value sorts last."""

    content: "Inline"
    value: float | None


@dataclass(frozen=True, slots=True)
class PassBar:
    """Passes among trials, or any other part of them, drawn as a bar."""

    passed: int
    trials: int
    tone: Tone


Inline: TypeAlias = "str | Link | Code | Strong | Aside | Badge | Figure | PassBar | list[Inline]"
"""What a sentence or a table cell is made of."""


def joined(parts: Iterable[Inline], separator: str = ", ") -> Inline:
    """Returns the parts that are not empty, with the separator between them."""
    pieces: list[Inline] = []
    for part in filter(None, parts):
        pieces += [separator, part]
    return pieces[1:]


@dataclass(frozen=True)
class Heading:
    text: str
    anchor: str = ""
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    content: Inline
    style: Literal["", "lead", "small", "pages"] = ""


@dataclass(frozen=True)
class Notice:
    """A coloured box that the reader should not miss."""

    title: str
    content: Inline
    tone: Tone = "info"
    headline: bool = False
    """It is the page's answer, rather than a caveat."""


@dataclass(frozen=True)
class Bullets:
    items: Sequence[Inline]
    numbered: bool = False
    style: Literal["", "rows", "notes"] = ""


@dataclass(frozen=True)
class Facts:
    """Names with their values. An empty value is left out."""

    pairs: Sequence[tuple[str, Inline]]
    style: Literal["list", "tiles"] = "list"


@dataclass(frozen=True)
class Table:
    caption: str
    columns: Sequence[Inline]
    rows: Sequence[Sequence[Inline]]
    figures: Collection[str] = ()
    """The columns to align right."""
    style: Literal["", "sortable", "grid", "bars", "shares", "sides"] = ""
    facets: Sequence[Sequence[str]] = ()
    """For each row, the values of `?only=` in the page's address that keep it."""

    @property
    def figure_columns(self) -> list[bool]:
        return [isinstance(column, str) and column in self.figures for column in self.columns]


@dataclass(frozen=True)
class Verbatim:
    text: str
    style: Literal["output", "prose", "typed", "command"] = "output"


@dataclass(frozen=True)
class Picture:
    file: str
    """Its path from the site's root."""
    description: str


@dataclass(frozen=True)
class Folded:
    """Blocks that the reader opens by clicking on their summary."""

    summary: Inline
    blocks: Sequence["Block"]
    open: bool = False


@dataclass(frozen=True)
class Panel:
    title: Inline
    blocks: Sequence["Block"]
    tone: Tone = "plain"


@dataclass(frozen=True)
class Panels:
    """Panels that stand side by side where there is room."""

    panels: Sequence[Panel]
    style: Literal["cards", "columns", "stack"] = "cards"


@dataclass(frozen=True)
class IntervalRow:
    """One rate of an `IntervalPlot`, with its interval."""

    label: Inline
    rate: float | None
    interval: tuple[float, float] | None
    inner: tuple[float, float] | None
    """A narrower scope's interval, drawn thicker."""
    cells: Sequence[Inline]
    """The same figures in words."""


@dataclass(frozen=True)
class IntervalPlot:
    """A table with a plot down its middle."""

    caption: str
    columns: Sequence[str]
    rows: Sequence[IntervalRow]
    narrow: Sequence[str] = ()
    """The columns that hold little."""


class Point(NamedTuple):
    x: float
    rate: float
    description: str
    interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Series:
    """One line of a chart."""

    name: str
    key: int
    """Its place among its peers, from 0, so that it looks the same in every chart of a page."""
    points: Sequence[Point]

    @property
    def mark(self) -> str:
        """Returns its letter, so that colour alone does not tell it from the others."""
        return ascii_uppercase[self.key] if self.key < len(ascii_uppercase) else str(self.key + 1)


class SeriesLetter(NamedTuple):
    """Where a chart draws the letter of a series."""

    series: Series
    point: Point
    x: float
    """In percent. Beside its point, if another letter stands there."""
    moved: bool


@dataclass(frozen=True)
class Axis:
    title: str
    ticks: Sequence[tuple[float, str]]

    def place(self, value: float) -> float:
        """Returns a percentage, so that a chart fits any width and its text keeps its size."""
        first, last = self.ticks[0][0], self.ticks[-1][0]
        return round(100 * (value - first) / (last - first), 1)


@dataclass(frozen=True)
class Chart:
    """A plot of rates against something. The page gives the same figures in a table."""

    caption: str
    axis: Axis
    series: Sequence[Series]
    levels: Sequence[tuple[float, str]] = tuple((n / 4, f"{25 * n}%") for n in range(5))
    """Its rules and their labels. Other labels let a point's `rate` be the height of anything."""

    @property
    def letters(self) -> list[SeriesLetter]:
        """Returns a letter for each series, as near its last point as the others allow."""
        placed: list[SeriesLetter] = []
        shifts = sorted((steps * _LETTER_WIDTH for steps in range(-14, 15)), key=abs)
        for series in self.series:
            options = [
                SeriesLetter(series, point, round(self.axis.place(point.x) + shift, 1), shift != 0)
                for shift in shifts
                for point in reversed(series.points)
            ]
            options = [letter for letter in options if 0 <= letter.x <= 100]
            free = (new for new in options if not any(_overlap(new, old) for old in placed))
            placed.append(next(free, options[0]))
        return placed


def _overlap(first: SeriesLetter, second: SeriesLetter) -> bool:
    apart = 100 * abs(first.point.rate - second.point.rate)
    return round(abs(first.x - second.x), 1) < _LETTER_WIDTH and apart < _LETTER_HEIGHT


def axis_from_zero(title: str, largest: float, label: Callable[[float], str]) -> Axis:
    """Returns an axis of at most five round steps that reach past `largest`."""
    reach = largest * 1.05 or 1
    unit = 10 ** math.floor(math.log10(reach / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 5 >= reach)
    return Axis(title, [(n * step, label(n * step)) for n in range(math.ceil(reach / step) + 1)])


def counting_axis(title: str, last: int) -> Axis:
    """Returns an axis of whole numbers from 1 to `last`."""
    step = math.ceil(last / 10)
    return Axis(title, [(k, str(k)) for k in [*range(1, last - step + 1, step), last]])


Block: TypeAlias = (
    Heading
    | Paragraph
    | Notice
    | Bullets
    | Facts
    | Table
    | Verbatim
    | Picture
    | Folded
    | Panel
    | Panels
    | DiffExcerpt
    | TranscriptExcerpt
    | IntervalPlot
    | Chart
)
"""What a page is made of. Most are drawn in HTML by the macro that has their class's name."""


class Neighbours(NamedTuple):
    """The addresses of the pages before and after one in a list. Either is "" at an end."""

    among: Link
    previous: str
    next: str


@dataclass(frozen=True)
class Page:
    """All that one page says, ready to be rendered as HTML and as its twin."""

    address: str
    """Its twin's path from the site's root. The HTML is `index.html` beside it."""
    title: str
    blocks: Sequence[Block]
    trail: Inline = ""
    """Where it stands in the site, shown above the title."""
    summary: str = ""
    """A line for search results and `llms.txt`."""
    keywords: str = ""
    """Further text that search finds it by."""
    attachments: Sequence[tuple[str, Path]] = ()
    """Files to publish beside it, by name."""
    neighbours: Neighbours | None = None

    @property
    def opening(self) -> Sequence[Block]:
        """Returns the blocks before the first heading."""
        return list(takewhile(lambda block: not isinstance(block, Heading), self.blocks))

    @property
    def sections(self) -> Sequence[Block]:
        return self.blocks[len(self.opening) :]


def page_url(address: str) -> str:
    """Returns a page's URL: `a/` for `a/index.md` or `a.md`. Any other file keeps its path."""
    folder, name = posixpath.split(address)
    if address == DIGEST:
        return address
    if name in ("index.md", "README.md"):
        return f"{folder}/" if folder else ""
    stem, suffix = posixpath.splitext(address)
    return f"{stem}/" if suffix in (".md", ".markdown", ".mdown", ".mkdn", ".mkd") else address


def as_index(address: str) -> str:
    """Returns the address with `index.md` in place of `README.md`, which stands for it."""
    folder, name = posixpath.split(address)
    return posixpath.join(folder, "index.md") if name == "README.md" else address


def root_from(path: str) -> str:
    """Returns the way up from a URL or a file to the site's root."""
    return "../" * path.count("/") or "./"


def is_web_address(target: str) -> bool:
    return target.startswith(("https://", "http://"))


@lru_cache(maxsize=16_384)
def html_href(target: str, root: str) -> str:
    """Returns where a link leads in HTML, from a page whose way to the site's root is `root`."""
    if target.startswith("#") or is_web_address(target):
        return target
    path = _END_OF_PATH.split(target, 1)[0]
    return root + quote(page_url(path)) + target.removeprefix(path)


@lru_cache(maxsize=16_384)
def markdown_href(target: str, root: str) -> str:
    """Returns where a link leads in a twin: to a whole page, as twins have no anchors."""
    if is_web_address(target):
        return quote(target, safe=":/?#=&%@+")
    path = _END_OF_PATH.split(target, 1)[0]
    return root.removeprefix("./") + quote(path) if path else ""
