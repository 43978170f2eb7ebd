"""A hand-written page may introduce a generated one, but never take its address."""

import posixpath
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from html.parser import HTMLParser
from urllib.parse import unquote

from markdown import Markdown
from mkdocs.utils.meta import get_data

from generator.gates.findings import Findings, GateInput, markdown_paths, read_markdown
from generator.render.blocks import DIGEST, as_index, page_url
from runner.records.errors import BadInput, Problem, did_you_mean

# ~ Links in hand-written pages must lead somewhere. Web addresses are not followed.
# Those that decide what is a link or an anchor.
_EXTENSIONS = ["admonition", "attr_list", "footnotes", "md_in_html", "tables", "toc"]
_EXTENSIONS += ["pymdownx.superfences", "pymdownx.highlight", "pymdownx.details"]
_ELSEWHERE = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:|//|/(?!.*\.md\b)")


class _Markup(HTMLParser):
    def __init__(self, html: str) -> None:
        super().__init__()
        self.targets: list[str] = []
        self.anchors: set[str] = set()
        self.feed(html)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        for name, value in attrs:
            if value and name in ("href", "src"):
                self.targets.append(value)
            elif value and name in ("id", "name"):
                self.anchors.add(value)


@dataclass(frozen=True)
class _Page:
    text: str
    whole: _Markup
    raw: _Markup
    """What the author wrote as HTML, whose links the build leaves as they are."""

    def line_of(self, target: str) -> int | None:
        found = re.search(rf"""[(<"' ]{re.escape(target)}(?![\w#/-])""", self.text)
        return self.text.count("\n", 0, found.start()) + 1 if found else None


@dataclass(frozen=True)
class _Site:
    pages: Mapping[str, _Page]
    files: Collection[str]
    generated: Collection[str]

    @cached_property
    def by_url(self) -> dict[str, str]:
        return {posixpath.normpath(page_url(path)): path for path in (*self.files, *self.generated)}

    def why_dead(self, target: str, address: str) -> str:
        """Empty if the link leads somewhere."""
        path, _, anchor = target.partition("#")
        path = unquote(path.partition("?")[0])
        raw = target in self.pages[address].raw.targets
        folder = posixpath.dirname(page_url(address) if raw else address)
        goal = posixpath.normpath(posixpath.join(folder, path)) if path else address
        goal = self.by_url.get(goal, goal) if raw else goal
        if goal.startswith(("../", "/")):
            return "It leaves site_src/: give a path from this page, or a web address."
        if goal in self.generated:  # Its anchors are not known until it is built.
            return ""
        if goal not in self.files:
            hint = "A link in HTML starts from the page's address." if raw else ""
            return f"Nothing published has that path. {hint or self._nearest(path, folder, goal)}"
        if anchor and goal in self.pages:
            anchors = self.pages[goal].whole.anchors
            if unquote(anchor) not in anchors:
                return f"It has no such heading. {did_you_mean(anchor, anchors)}"
        return ""

    def _nearest(self, path: str, folder: str, goal: str) -> str:
        known = [self.by_url[goal]] if goal in self.by_url else self.pages
        hint = did_you_mean(path, [posixpath.relpath(f"/{page}", f"/{folder}") for page in known])
        return hint if hint.endswith("?") else "Mend or remove the link."


def dead_links(context: GateInput) -> Findings:
    lab, findings = context.lab, Findings()
    plain = {"pymdownx.highlight": {"use_pygments": False}}
    renderer = Markdown(extensions=_EXTENSIONS, extension_configs=plain)
    pages: dict[str, _Page] = {}
    for path in markdown_paths(lab):
        try:
            text = read_markdown(lab, path)
        except BadInput as error:
            findings.problems += error.problems
            continue
        whole = _Markup(renderer.reset().convert(get_data(text)[0]))
        raw = [html for html in renderer.htmlStash.rawHtmlBlocks if isinstance(html, str)]
        address = path.relative_to(lab.site_src).as_posix()
        pages[address] = _Page(text, whole, _Markup("".join(raw)))
    files = {p.relative_to(lab.site_src).as_posix() for p in lab.site_src.rglob("*") if p.is_file()}
    site = _Site(pages, files, context.generated)
    for address, page in pages.items():
        for target in dict.fromkeys(page.whole.targets):
            if not _ELSEWHERE.match(target) and (why := site.why_dead(target, address)):
                message, line = f'dead link "{target}".', page.line_of(target)
                findings.problems.append(Problem(f"site_src/{address}", message, line, why))
    return findings


# ~ A hand-written page may introduce a generated one, but never take its address.
def clashing_pages(context: GateInput) -> Findings:
    lab, findings = context.lab, Findings()
    taken = {page_url(path) for path in context.generated}
    for path in markdown_paths(lab):
        address = path.relative_to(lab.site_src).as_posix()
        introduces = as_index(address) in context.generated and address != DIGEST
        if address.startswith("trials/") or (page_url(address) in taken and not introduces):
            message = "has the address of a generated page."
            findings.problems.append(Problem(lab.relative(path), message, fix="Rename it."))
    return findings
