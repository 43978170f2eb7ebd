"""The gates on hand-written pages: their links, their addresses, and the tasks that they name."""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from html.parser import HTMLParser
from urllib.parse import unquote

from markdown import Markdown
from mkdocs.config.base import ValidationError
from mkdocs.config.config_options import PathSpec
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import MkDocsException
from mkdocs.structure.files import File, InclusionLevel, set_exclusions
from mkdocs.utils.meta import get_data
from mkdocs.utils.yaml import get_yaml_loader, yaml_load

from generator.analysis.privacy import Privacy
from generator.gates.findings import Findings, GateInput, markdown_paths, read_markdown
from generator.render.blocks import DIGEST, as_index, page_url
from runner.records.bundles import Catalog
from runner.records.errors import BadInput, Problem, did_you_mean
from runner.records.lab import Lab

# The Markdown extensions that decide what is a link or an anchor.
_EXTENSIONS = ["admonition", "attr_list", "footnotes", "md_in_html", "tables", "toc"]
_EXTENSIONS += ["pymdownx.superfences", "pymdownx.highlight", "pymdownx.details"]
_ELSEWHERE = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:|//|/(?!.*\.md\b)")


def live_links(context: GateInput) -> Findings:
    """Requires that each link leads somewhere. Web addresses are not followed."""
    lab, findings = context.lab, Findings()
    plain = {"pymdownx.highlight": {"use_pygments": False}}
    renderer = Markdown(extensions=_EXTENSIONS, extension_configs=plain)
    pages: dict[str, _LinkedPage] = {}
    for path in markdown_paths(lab):
        try:
            text = read_markdown(lab, path)
        except BadInput as error:
            findings.problems += error.problems
            continue
        whole = _HtmlLinks(renderer.reset().convert(get_data(text)[0]))
        raw = [html for html in renderer.htmlStash.rawHtmlBlocks if isinstance(html, str)]
        address = path.relative_to(lab.site_src).as_posix()
        pages[address] = _LinkedPage(text, whole, _HtmlLinks("".join(raw)))
    files = {p.relative_to(lab.site_src).as_posix() for p in lab.site_src.rglob("*") if p.is_file()}
    published = set(filter(context.privacy.publishes_file, _without_drafts(lab, files)))
    pages = {address: page for address, page in pages.items() if address in published}
    checker = _LinkChecker(pages, published, files - published, context.generated)
    for address, page in pages.items():
        for target in dict.fromkeys(page.whole.targets):
            if why := checker.why_dead(target, address):
                message, line = f'dead link "{target}".', page.line_of(target)
                findings.problems.append(Problem(f"site_src/{address}", message, line, why))
    return findings


def no_clashing_pages(context: GateInput) -> Findings:
    """Lets a hand-written page introduce a generated one, but never take its address."""
    lab, findings = context.lab, Findings()
    taken = {page_url(path) for path in context.generated}
    for path in markdown_paths(lab):
        address = path.relative_to(lab.site_src).as_posix()
        introduces = as_index(address) in context.generated and address != DIGEST
        if address.startswith("trials/") or (page_url(address) in taken and not introduces):
            message = "has the address of a generated page."
            findings.problems.append(Problem(lab.relative(path), message, fix="Rename it."))
    return findings


def unpublished_names(context: GateInput) -> Findings:
    """Warns where an author's published words name a private or draft task, or a private suite."""
    findings, names = Findings(), _unpublished_names(context.catalog, context.privacy)
    if not names:
        return findings
    anywhere = re.compile("|".join(map(_mention_of, names)))
    for file, text in _published_texts(context):
        first_places: dict[str, int] = {}
        for found in anywhere.finditer(text):
            first_places.setdefault(found[0], found.start())
        for name, start in first_places.items():
            message, line = f'publishes "{name}", {names[name]}.', text.count("\n", 0, start) + 1
            fix = "Your own words are published as they are: reword them if it must stay unknown."
            findings.warnings.append(Problem(file, message, line, fix))
    return findings


def _without_drafts(lab: Lab, paths: Iterable[str]) -> list[str]:
    """Returns the paths that `draft_docs` and `exclude_docs` of `mkdocs.yml` leave in a build."""
    config = MkDocsConfig()
    # A build reports what is wrong with that file, before any gate runs.
    with suppress(OSError, MkDocsException, ValidationError, AttributeError, TypeError):
        with (lab.root / "mkdocs.yml").open("rb") as file:
            settings = yaml_load(file, get_yaml_loader(config=config))
        for key in settings.keys() & {"draft_docs", "exclude_docs"}:
            config[key] = PathSpec().validate(settings[key])
    files = [File(path, None, "", use_directory_urls=True) for path in paths]
    set_exclusions(files, config)
    return [file.src_uri for file in files if file.inclusion is InclusionLevel.INCLUDED]


def _unpublished_names(catalog: Catalog, privacy: Privacy) -> dict[str, str]:
    """Returns what each name is that only an unpublished task or suite has."""
    public = set()
    names: dict[str, str] = {}
    for name, suite in catalog.suites.items():
        if privacy.publishes_suite(name):
            public |= {name, suite.title}
        else:
            names |= dict.fromkeys([name, suite.title or name], "a private suite")
    for name, bundle in catalog.bundles.items():
        if obstacles := privacy.of_task(bundle):
            names |= dict.fromkeys([name, bundle.task.title], f"a {max(obstacles)} task")
        else:
            public |= {name, bundle.task.title}
    return {name: what for name, what in names.items() if name not in public}


def _mention_of(name: str) -> str:
    if name.isalpha():  # A word such as "add" is a name only as code, in a path or in a list.
        return rf"(?<=[`/\[]){name}(?=[`/\],])"
    return rf"(?<![\w-]){re.escape(name)}(?![\w-])"


def _published_texts(context: GateInput) -> Iterator[tuple[str, str]]:
    lab, privacy = context.lab, context.privacy
    for path in markdown_paths(lab):
        if privacy.publishes_file(path.relative_to(lab.site_src).as_posix()):
            with suppress(BadInput):  # The gate for links reports it.
                yield lab.relative(path), read_markdown(lab, path)
    with suppress(OSError):
        yield "mkdocs.yml", (lab.root / "mkdocs.yml").read_text("utf-8", "replace")


class _HtmlLinks(HTMLParser):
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
class _LinkedPage:
    text: str
    whole: _HtmlLinks
    raw: _HtmlLinks
    """What the author wrote as HTML, whose links the build leaves as they are."""

    def line_of(self, target: str) -> int | None:
        found = re.search(rf"""[(<"' ]{re.escape(target)}(?![\w#/-])""", self.text)
        return self.text.count("\n", 0, found.start()) + 1 if found else None


@dataclass(frozen=True)
class _LinkChecker:
    pages: Mapping[str, _LinkedPage]
    files: Collection[str]
    unpublished: Collection[str]
    generated: Collection[str]

    @cached_property
    def by_url(self) -> dict[str, str]:
        return {posixpath.normpath(page_url(path)): path for path in (*self.files, *self.generated)}

    def why_dead(self, target: str, address: str) -> str:
        """Returns why a link on the page at `address` is dead, or "" if it is not."""
        if _ELSEWHERE.match(target):
            return ""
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
        if goal in self.unpublished:
            return "A build leaves that file out: it is a draft, excluded or private."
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
