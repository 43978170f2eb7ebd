"""Blocks as HTML. Text is escaped here or by Jinja, and never passes through Markdown."""

from collections.abc import Iterable
from functools import cache, lru_cache
from html import escape
from itertools import starmap
from pathlib import Path
from typing import Any, cast

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from generator.render.blocks import (
    Aside,
    Badge,
    Block,
    Code,
    Figure,
    Heading,
    Inline,
    Link,
    Page,
    Score,
    Strong,
    Table,
    html_href,
    page_url,
    root_from,
)
from generator.render.excerpts import FileDiff, ShownStep, TranscriptExcerpt
from runner.records.text import clean, counted

# ~ Diffs and transcripts as HTML: most of a site's bytes, which Jinja writes five times slower.
# ~ Their text is already clean, and stands only between tags, never in an attribute.
_LINE_CLASSES = {"+": ' class="a"', "-": ' class="d"', "@": ' class="h"'}
_LONGEST_UNFOLDED = 1_500


def diff_html(diff: FileDiff) -> str:
    status = f' <span class="badge plain">{_text(diff.status)}</span>' if diff.status else ""
    sizes = f'<span class="added">+{diff.added}</span> <span class="deleted">−{diff.deleted}</span>'
    parts = [f"<summary><code>{_text(diff.path)}</code> {sizes}{status}</summary>"]
    for sign, old, new, text, anchor in diff.lines:
        attributes = _LINE_CLASSES.get(sign, "") + (anchor and f' id="{anchor}"')
        parts.append(f"<p{attributes}><i>{old or ''}</i><i>{new or ''}</i>{_text(sign + text)}</p>")
    if diff.omitted:
        parts.append(_omitted(diff.omitted, "more line"))
    return "\n".join(['<details class="diff" open>', *parts, "</details>"])


def transcript_html(transcript: TranscriptExcerpt) -> str:
    steps = starmap(_step, transcript.steps(transcript.allowance))
    return "\n".join(['<div class="steps">', *steps, "</div>"])


def _step(omitted: int, step: ShownStep) -> str:
    number, kind, name, text, output, lines, exit_code = step
    label = "" if kind == "command" else f"<b>{kind}{name and f' · {_text(name)}'}</b>"
    body = text and f"<pre>{_text(text)}</pre>"
    if len(text) > _LONGEST_UNFOLDED and kind != "message":
        body = f"<details><summary>{_text(text[:100])}…</summary>{body}</details>"
    result = ""
    if exit_code is not None:
        result = f'<span class="{"bad" if exit_code else "good"}">exit {exit_code}</span> '
    if output:
        summary = f"<summary>{result}{counted(lines, 'line')} of output</summary>"
        result = f"<details>{summary}<pre>{_text(output)}</pre></details>"
    elif result:
        result = f"<p>{result}</p>"
    opening = f'<div id="step-{number}" class="{kind}"><a href="#step-{number}">{number}</a>'
    return f"{_omitted(omitted, 'step') if omitted else ''}{opening}{label}{body}{result}</div>"


def _omitted(count: int, noun: str) -> str:
    return f'<div class="omitted">{counted(count, noun)} left out</div>'


def _text(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;")


# ~ Blocks as HTML. Text is escaped here or by Jinja, and never passes through Markdown.
TEMPLATES = Path(__file__).parent.parent / "templates"
_FEWEST_SECTIONS_TO_LIST = 4


def page_html(page: Page) -> str:
    sections = [b for b in page.blocks if isinstance(b, Heading) and b.level == 2 and b.anchor]
    if len(sections) < _FEWEST_SECTIONS_TO_LIST or not page.trail:
        sections = []
    root, parts = root_from(page_url(page.address)), macros("blocks.html")
    opening, rest = ([_block(b, root) for b in part] for part in (page.opening, page.sections))
    return "".join([parts.title(page, root), *opening, parts.contents(sections), *rest])


def blocks_html(blocks: Iterable[Block], root: str) -> Markup:
    return Markup("".join([_block(block, root) for block in blocks]))


@lru_cache(maxsize=4096)
def text_html(text: str) -> str:
    return escape(text if text.isprintable() else clean(text))


@cache
def macros(template: str) -> Any:
    return _environment().get_template(template).module


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "inline": lambda content, root: Markup(_inline(content, root)),
        "blocks": blocks_html,
        "rows": _rows,
        "href": html_href,
        "clean": clean,
        "percent": lambda rate: f"{100 * rate:.4g}%",
    }
    environment.globals["zip"] = zip
    return environment


def _block(block: Block, root: str) -> str:
    if isinstance(block, FileDiff):
        return diff_html(block)
    if isinstance(block, TranscriptExcerpt):
        return transcript_html(block)
    return cast(str, getattr(macros("blocks.html"), type(block).__name__)(block, root))


def _rows(table: Table, root: str) -> Markup:
    """Not a macro, which is several times slower over the thousands of rows in a large lab."""
    openings = ['<td class="n">' if figure else "<td>" for figure in table.figure_columns]
    lines = []
    for index, row in enumerate(table.rows):
        facets = f' data-facets="{escape(" ".join(table.facets[index]))}"' if table.facets else ""
        cells = [f"{td}{_inline(cell, root)}</td>" for td, cell in zip(openings, row, strict=True)]
        lines.append(f"<tr{facets}>{''.join(cells)}</tr>\n")
    return Markup("".join(lines))


def _inline(content: Inline, root: str) -> str:
    match content:
        case str():
            return text_html(content)
        case list():
            return "".join([_inline(part, root) for part in content])
        case Link():
            href = escape(html_href(content.target, root))
            return f'<a href="{href}">{_inline(content.content, root)}</a>'
        case Figure():
            value = "" if content.value is None else f"{content.value:.12g}"
            return f'<data value="{value}">{_inline(content.content, root)}</data>'
        case Badge():
            return f'<span class="badge {content.tone}">{text_html(content.text)}</span>'
        case Code():
            return f"<code>{text_html(content.text)}</code>"
        case Strong():
            return f"<strong>{_inline(content.content, root)}</strong>"
        case Aside():
            return f" <small>{_inline(content.content, root)}</small>"
        case Score():
            return _score(content)


@lru_cache(maxsize=4096)
def _score(score: Score) -> str:
    return str(macros("charts.html").score(score))
