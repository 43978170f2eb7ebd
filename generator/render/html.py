"""Blocks as HTML. Text is escaped here or by Jinja, and never passes through Markdown.

Diffs, transcripts and table rows have no macro: they are most of a site's bytes, and Jinja writes
them five times slower.
"""

import re
from collections.abc import Iterable
from functools import cache, lru_cache
from html import escape
from itertools import starmap
from pathlib import Path
from typing import Any, cast

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from generator.render import blocks as b
from generator.render.blocks import Aside, Badge, Code, Figure, Inline, Link, PassBar, Strong
from generator.render.excerpts import DiffExcerpt, ShownStep, TranscriptExcerpt
from runner.records.text import clean, counted

_TEMPLATES = Path(__file__).parent.parent / "templates"
_FEWEST_SECTIONS_TO_LIST = 4
_LINE_CLASSES = {"+": ' class="a"', "-": ' class="d"', "@": ' class="h"'}
_LONGEST_UNFOLDED = 1_500
_SECTION = re.compile(r'<h2 [^>]*?\bid="([^"]+)"[^>]*>(.*?)(?:<a class="headerlink"|</h2>)')


def page_html(page: b.Page) -> str:
    """Returns the page's title, contents and blocks, without the theme that surrounds them."""
    headings = [block for block in page.blocks if isinstance(block, b.Heading)]
    contents = [heading for heading in headings if heading.level == 2 and heading.anchor]
    if len(contents) < _FEWEST_SECTIONS_TO_LIST or not page.trail:
        contents = []
    root, parts = b.root_from(b.page_url(page.address)), macros("blocks.html")
    opening = [_block(block, root) for block in page.opening]
    sections = [_block(block, root) for block in page.sections]
    title = [_neighbours(page.neighbours, root) if page.neighbours else "", parts.title(page, root)]
    return "".join([*title, *opening, parts.contents(contents), *sections])


def with_contents(html: str) -> str:
    """Returns a hand-written page with links to its sections before the first, if it has many."""
    found = list(_SECTION.finditer(html))
    if len(found) < _FEWEST_SECTIONS_TO_LIST:
        return html
    sections = [b.Heading(Markup(one[2]).striptags(), Markup(one[1]).unescape()) for one in found]
    contents, start = macros("blocks.html").contents(sections), found[0].start()
    return f'{html[:start]}<div class="lab">{contents}</div>{html[start:]}'


def blocks_html(blocks: Iterable[b.Block], root: str) -> Markup:
    return Markup("".join([_block(block, root) for block in blocks]))


@lru_cache(maxsize=4096)
def text_html(text: str) -> str:
    return escape(text if text.isprintable() else clean(text))


@cache
def macros(template: str) -> Any:
    """Returns a template as a module, whose attributes are its macros."""
    return _environment().get_template(template).module


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "inline": lambda content, root: Markup(_inline(content, root)),
        "blocks": blocks_html,
        "rows": _rows,
        "href": b.html_href,
        "clean": clean,
        "percent": lambda rate: f"{100 * rate:.4g}%",
    }
    environment.globals["zip"] = zip
    return environment


def _neighbours(neighbours: b.Neighbours, root: str) -> str:
    def link(text: str, relation: str, address: str) -> str:
        href = f' href="{escape(b.html_href(address, root))}"' if address else ""
        return f'<a class="{relation}"{href}>{text}</a>'

    return (
        '<nav class="neighbours" aria-label="Other trials">'
        f"{link('← Previous', 'previous', neighbours.previous)}"
        f"<span>{_inline(neighbours.among, root)}</span>"
        f"{link('Next →', 'next', neighbours.next)}</nav>"
    )


def _block(block: b.Block, root: str) -> str:
    if isinstance(block, DiffExcerpt):
        return _diff(block)
    if isinstance(block, TranscriptExcerpt):
        return _transcript(block)
    return cast(str, getattr(macros("blocks.html"), type(block).__name__)(block, root))


def _diff(diff: DiffExcerpt) -> str:
    status = f' <span class="badge plain">{_escaped(diff.status)}</span>' if diff.status else ""
    sizes = f'<span class="added">+{diff.added}</span> <span class="deleted">−{diff.deleted}</span>'
    parts = [f"<summary><code>{_escaped(diff.path)}</code> {sizes}{status}</summary>"]
    for sign, old, new, text, anchor in diff.lines:
        attributes = _LINE_CLASSES.get(sign, "") + (f' id="{anchor}"' if anchor else "")
        parts.append(
            f"<p{attributes}><i>{old or ''}</i><i>{new or ''}</i>{_escaped(sign + text)}</p>"
        )
    if diff.omitted:
        parts.append(_omitted(diff.omitted, "more line"))
    return "\n".join(['<details class="diff" open>', *parts, "</details>"])


def _transcript(transcript: TranscriptExcerpt) -> str:
    steps = starmap(_step, transcript.steps(transcript.allowance))
    return "\n".join(['<div class="steps">', *steps, "</div>"])


def _step(omitted: int, step: ShownStep) -> str:
    number, kind, name, text, output, lines, exit_code = step
    title = f"{kind} · {_escaped(name)}" if name else kind
    label = "" if kind == "command" else f"<b>{title}</b>"
    body = f"<pre>{_escaped(text)}</pre>" if text else ""
    if len(text) > _LONGEST_UNFOLDED and kind != "message":
        body = f"<details><summary>{_escaped(text[:100])}…</summary>{body}</details>"
    result = ""
    if exit_code is not None:
        result = f'<span class="{"bad" if exit_code else "good"}">exit {exit_code}</span> '
    if output:
        summary = f"<summary>{result}{counted(lines, 'line')} of output</summary>"
        result = f"<details>{summary}<pre>{_escaped(output)}</pre></details>"
    elif result:
        result = f"<p>{result}</p>"
    opening = f'<div id="step-{number}" class="{kind}"><a href="#step-{number}">{number}</a>'
    gap = _omitted(omitted, "step", f' data-before="{number}"') if omitted else ""
    return f"{gap}{opening}{label}{body}{result}</div>"


def _omitted(count: int, noun: str, attributes: str = "") -> str:
    return f'<div class="omitted"{attributes}>{counted(count, noun)} left out</div>'


def _escaped(text: str) -> str:
    """Escapes text that is already clean and stands between tags, never in an attribute."""
    return text.replace("&", "&amp;").replace("<", "&lt;")


def _rows(table: b.Table, root: str) -> Markup:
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
            href = escape(b.html_href(content.target, root))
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
        case PassBar():
            return _pass_bar(content)


@lru_cache(maxsize=4096)
def _pass_bar(bar: PassBar) -> str:
    return str(macros("charts.html").PassBar(bar))
