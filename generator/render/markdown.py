"""Blocks as Markdown, for twins. Text is escaped or fenced, so it cannot become markup."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from markdown_it import MarkdownIt

from generator.render import blocks as b
from generator.render.blocks import Aside, Badge, Code, Figure, Inline, Link, PassBar, Strong
from generator.render.excerpts import DiffExcerpt, TranscriptExcerpt
from runner.records.text import counted, markdown_block, markdown_inline

# A twin is read in an assistant's context, where long output costs more than it tells.
_SHARE_OF_TRANSCRIPT = 0.4
_MOST_OF_TRANSCRIPT = 25_000
_PLAIN = re.compile(r"(?![-+=](?!\d)|\d+[.)](?!\d))[A-Za-z0-9 ,.:;/%()'\"?@=+^·–−-]*")
# A backslash reads better, for the signs where every dialect of Markdown honours one.
_ENTITY = re.compile(f"&#({'|'.join(str(ord(sign)) for sign in '*_[]{}#!+-.)>$')});")
_FITS_BACKTICKS = re.compile(r"[^`|<>\\]+")


def page_markdown(page: b.Page) -> str:
    """Returns the page's twin."""
    root = b.root_from(page.address)
    opening = [f"# {_text(page.title)}", _inline(page.trail, root)]
    return "\n\n".join(filter(None, [*opening, blocks_markdown(page.blocks, root)])) + "\n"


def blocks_markdown(blocks: Iterable[b.Block], root: str) -> str:
    return "\n\n".join(filter(None, (_block(block, root) for block in blocks)))


def plain_text(markdown: str) -> str:
    """Returns the words of a line of hand-written Markdown, without their markup."""
    (line,) = MarkdownIt("commonmark", {"html": False}).parseInline(markdown)
    return "".join(token.content for token in line.children or ())


def _block(block: b.Block, root: str) -> str:  # noqa: C901 (one case for each kind of block)
    match block:
        case b.Heading():
            return f"{'#' * block.level} {_text(block.text)}"
        case b.Paragraph():
            return _inline(block.content, root).strip()
        case b.Notice():
            return f"> **{_text(block.title)}** {_inline(block.content, root)}".rstrip()
        case b.Bullets():
            mark = "1." if block.numbered else "-"
            return "\n".join(f"{mark} {_inline(item, root).strip()}" for item in block.items)
        case b.Facts():
            return "\n".join(f"- {_text(k)}: {_inline(v, root)}" for k, v in block.pairs if v)
        case b.Table():
            return _table(block.columns, block.rows, root)
        case b.IntervalPlot():
            return _table(block.columns, [[row.label, *row.cells] for row in block.rows], root)
        case b.Chart():
            return ""
        case b.Verbatim():
            return markdown_block(block.text)
        case b.Picture():
            return f"![{_text(block.description)}]({b.markdown_href(block.file, root)})"
        case b.Folded():
            return blocks_markdown([b.Paragraph(block.summary), *block.blocks], root)
        case b.Panel():
            title = [b.Paragraph(Strong(block.title))] if block.title else []
            return blocks_markdown([*title, *block.blocks], root)
        case b.Panels():
            return blocks_markdown(block.panels, root)
        case DiffExcerpt():
            return "\n\n".join(_file_diff(block))
        case TranscriptExcerpt():
            return "\n\n".join(_transcript(block))


def _table(columns: Sequence[Inline], rows: Iterable[Sequence[Inline]], root: str) -> str:
    header, *body = ([_inline(cell, root) for cell in row] for row in [columns, *rows])
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])


def _file_diff(diff: DiffExcerpt) -> Iterator[str]:
    status = f", {_text(diff.status)}" if diff.status else ""
    yield f"File {_code(diff.path)} (+{diff.added} −{diff.deleted}{status})"
    if diff.lines:
        yield _fenced("\n".join([line.sign + line.text for line in diff.lines]), "diff")
    if diff.omitted:
        yield f"*{counted(diff.omitted, 'more line')} left out.*"


def _transcript(transcript: TranscriptExcerpt) -> Iterator[str]:
    allowance = min(int(transcript.allowance * _SHARE_OF_TRANSCRIPT), _MOST_OF_TRANSCRIPT)
    for omitted, step in transcript.steps(allowance):
        if omitted:
            yield f"*{counted(omitted, 'step')} left out.*"
        name = f" {_text(step.name)}" if step.name else ""
        status = "" if step.exit_code is None else f", exit {step.exit_code}"
        yield f"Step {step.number}, {step.type}{name}{status}:"
        prompt = "$ " if step.type == "command" else ""
        yield _fenced(f"{prompt}{step.text}\n{step.output}".rstrip("\n"), "text")


def _fenced(text: str, language: str) -> str:
    """Returns a code block of text that is already clean."""
    return markdown_block(text, language) if "```" in text else f"```{language}\n{text}\n```"


def _inline(content: Inline, root: str) -> str:
    match content:
        case str():
            return _text(content)
        case list():
            return "".join([_inline(part, root) for part in content])
        case Link():
            text, href = _inline(content.content, root), b.markdown_href(content.target, root)
            return f"[{text}]({href})" if href else text
        case Figure():
            return _inline(content.content, root)
        case Badge():
            return _text(content.text)
        case Code():
            return _code(content.text)
        case Strong():
            return f"**{_inline(content.content, root).strip()}**"
        case Aside():
            return f" ({_inline(content.content, root)})"
        case PassBar():
            return f"{content.passed}/{content.trials}"


@lru_cache(maxsize=4096)
def _text(text: str) -> str:
    if _PLAIN.fullmatch(text):
        return text
    # It may be one part of a sentence, whose spaces at either end must stay.
    escaped = _ENTITY.sub(lambda entity: f"\\{chr(int(entity[1]))}", markdown_inline(text))
    before = " " if text.startswith(" ") else ""
    after = " " if text.endswith(" ") else ""
    return before + escaped + after


def _code(text: str) -> str:
    return f"`{text}`" if text.isprintable() and _FITS_BACKTICKS.fullmatch(text) else _text(text)
