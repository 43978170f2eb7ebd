"""All that knows MkDocs: the commands that run it, and the plugin that joins its build to ours.

MkDocs renders the hand-written pages and one empty shell, and `build.py` writes the rest. It runs
in this process, so it is found whether or not the environment is activated.
"""

import gc
import logging
import os
import posixpath
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any, cast
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from filelock import FileLock, Timeout
from markupsafe import Markup
from mkdocs.commands.build import build
from mkdocs.config import config_options as options
from mkdocs.config import load_config
from mkdocs.config.base import Config
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import Abort, ConfigurationError, PluginError
from mkdocs.livereload import LiveReloadServer
from mkdocs.plugins import BasePlugin, event_priority, get_plugin_logger
from mkdocs.structure.files import File, Files, InclusionLevel, get_files
from mkdocs.structure.pages import Page
from mkdocs_gen_files.editor import FilesEditor

from generator.build import Site, load_site, with_claim_slots, with_claims, write_site, write_twins
from generator.gates.findings import read_markdown
from generator.pages import addresses
from generator.pages.method import DOWNLOADS, preview_banner
from generator.render.blocks import page_url, root_from
from generator.render.html import blocks_html, macros
from generator.trial_writer import SHELL_ADDRESS, SLOTS, TABS, Frame, Tab
from runner.records.claim import FREEZE_SUFFIX
from runner.records.errors import BadInput, GateFailed, LabError
from runner.records.lab import SETTINGS_FILE, Lab
from runner.records.text import clean

_CONFIG_FILE = "mkdocs.yml"
_THEME = Path(__file__).with_name("theme")
_PALETTE = [
    {
        "media": f"(prefers-color-scheme: {mode})",
        "scheme": scheme,
        "toggle": {"icon": f"material/weather-{icon}", "name": f"Switch to the {other} theme"},
    }
    for mode, scheme, icon, other in [
        ("light", "default", "night", "dark"),
        ("dark", "slate", "sunny", "light"),
    ]
]
# Search splits words here too, so that `minimax` finds `agent/minimax-m2`. A version stays whole.
_SEARCH_SEPARATOR = r'[\s\-/^,:=()\[\]"]+|\.(?!\d)'
_log = get_plugin_logger("evallab")


def build_site(lab: Lab) -> tuple[Site, Path]:
    """Builds the site as `mkdocs build --strict` would, and returns it with its folder."""
    config = _load_config(lab, strict=True)
    plugin = cast(EvalLabPlugin, config.plugins["evallab"])
    config.plugins.on_startup(command="build", dirty=False)
    warnings = _WarningCollector()
    with _logging_to(warnings):
        try:
            build(config)
        except Abort as error:
            raise plugin.failure or GateFailed("\n".join(warnings.messages)) from error
        finally:
            config.plugins.on_shutdown()
    return plugin.site, Path(config.site_dir)


def build_twins(lab: Lab, target: Path) -> tuple[Site, Path]:
    """Builds only the twins, into `target`, and returns the site with that folder."""
    with _one_build_at_a_time(lab):
        site = _load_configured_site(_load_config(lab), preview=False)
        write_twins(site, target)
    return site, target.resolve()


def serve_site(lab: Lab, port: int | None, open_browser: bool) -> None:
    """Serves a preview until it is interrupted, and builds it again on every change."""
    from mkdocs.commands.serve import serve

    plugin = cast(EvalLabPlugin, _load_config(lab).plugins["evallab"])
    progress = logging.StreamHandler()
    progress.setFormatter(_CleanFormatter())
    address = None if port is None else f"127.0.0.1:{port}"
    with _logging_to(progress):
        try:
            serve(str(lab.root / _CONFIG_FILE), open_in_browser=open_browser, dev_addr=address)
        except Abort as error:
            raise plugin.failure or GateFailed("The preview could not be built.") from error


class PluginOptions(Config):  # type: ignore[no-untyped-call]
    """How `mkdocs.yml` arranges the guide: the hand-written pages that are no report."""

    guide_title = options.Type(str, default="Notes")
    guide_order = options.ListOfItems(options.Type(str), default=[])
    guide_sections = options.DictOfItems(options.Type(str), default={})


class EvalLabPlugin(BasePlugin[PluginOptions]):  # type: ignore[no-untyped-call]
    """The `evallab` plugin. MkDocs calls its methods in this order, `on_serve` for a preview."""

    preview = False
    failure: LabError | None = None

    def __init__(self) -> None:
        self._until_built = ExitStack()

    def on_startup(self, *, command: str, dirty: bool) -> None:
        self.preview = command == "serve"
        # Records are many and long-lived, and the default would scan them over and over.
        gc.set_threshold(200_000, 50, 100)

    @event_priority(100)  # Before the search plugin fills in its default.
    def on_config(self, config: MkDocsConfig) -> None:
        if search := config.plugins.get("material/search"):
            search.config["separator"] = search.config["separator"] or _SEARCH_SEPARATOR

    def on_pre_build(self, *, config: MkDocsConfig) -> None:
        """Runs the gates before MkDocs empties its folder, so a failure leaves the last site."""
        with self._keeping_failure():
            if not self.preview:  # Each preview has a folder of its own.
                self._until_built.enter_context(_one_build_at_a_time(_lab_of(config)))
            _apply_theme(config)
            self.site = _load_configured_site(config, self.preview)
        findings = self.site.findings
        for warning in findings.warnings:
            _log.info(clean(f"warning: {warning}"))
        for problem in findings.problems:
            _log.info(clean(f"problem: {problem}"))
        self._guide = _guide_pages(self.site, self.config.guide_order)
        tabs = [tab for tab in TABS if tab.address in self.site.makers]
        if self._guide:
            tabs.append(Tab(self.config.guide_title, self._guide[0], tuple(self._guide)))
        self._frame = Frame(tuple(tabs), preview_banner(findings, self.site.evidence))
        config.nav = config.nav or _navigation(self._guide, self.config.guide_sections)

    def on_files(self, files: Files, /, *, config: MkDocsConfig) -> Files:
        """Adds the shell, and a target for links to each file that we will write."""
        scratch = self._until_built.enter_context(tempfile.TemporaryDirectory(prefix="evallab-"))
        editor = FilesEditor(files, config, scratch)
        with editor.open(SHELL_ADDRESS, "w") as shell:
            shell.write("---\nsearch: {exclude: true}\n---\n")
        files = editor.files
        # A freeze may name a task that was made private later.
        for file in [file for file in files if file.src_uri.endswith(FREEZE_SUFFIX)]:
            files.remove(file)
        for file in files:
            if file.src_dir == config.docs_dir and not self.site.shows_file(file.src_uri):
                file.inclusion = InclusionLevel.EXCLUDED
        for file in files.documentation_pages(inclusion=InclusionLevel.is_in_serve):
            if file.src_dir == config.docs_dir and not _is_readable(self.site.lab, file):
                file.inclusion = InclusionLevel.EXCLUDED  # A preview lists it as a problem.
        unlisted = InclusionLevel.NOT_IN_NAV
        for file in files.documentation_pages():
            if file.src_uri not in self._guide:
                file.inclusion = unlisted
        for path in self.site.paths.difference(self.site.authored):
            if clashing := files.get_file_from_path(path):
                files.remove(clashing)
            uri = path if path in DOWNLOADS else f"{page_url(path)}index.html"
            file = _LinkTarget(path, None, config.site_dir, True, dest_uri=uri, inclusion=unlisted)
            files.append(file)
        return files

    def on_page_markdown(self, markdown: str, /, *, page: Page, **_: Any) -> str:
        if "title" in page.meta:  # The theme would show it as HTML, on every page.
            page.meta["title"] = escape(str(page.meta["title"]))
        report = self.site.reports.get(page.file.src_uri)
        return with_claim_slots(markdown, report) if report else markdown

    def on_page_content(self, html: str, /, *, page: Page, **_: Any) -> str:
        report = self.site.reports.get(page.file.src_uri)
        return with_claims(html, report) if report else html

    def on_template_context(self, context: Any, /, **_: Any) -> Any:
        return context | {"lab": self._frame.slots("", f"{context['base_url'].rstrip('/')}/")}

    def on_page_context(self, context: Any, /, *, page: Page, **_: Any) -> Any:
        """Fills the theme's slots for a hand-written page. The shell gets their marks instead."""
        address = page.file.src_uri
        if address == SHELL_ADDRESS:
            return context | {"lab": SLOTS}
        root, introduced = root_from(page.url), self.site.introductions.get(address)
        slots = self._frame.slots(introduced or address, root)
        if introduced:
            slots["body"] = blocks_html(self.site.makers[introduced]().blocks, root)
        if introduced != addresses.HOME:
            slots["title"] = escape(Markup(page.title).striptags())
        return context | {"lab": slots}

    def on_post_page(self, output: str, /, *, page: Page, **_: Any) -> str:
        """Keeps the rendered shell as the frame of our pages, and out of the site."""
        if page.file.src_uri != SHELL_ADDRESS:
            return output
        self._frame = self._frame.with_shell(output)
        return ""

    @event_priority(-100)  # After the search index is written.
    def on_post_build(self, *, config: MkDocsConfig) -> None:
        with self._until_built, self._keeping_failure():
            write_site(self.site, Path(config.site_dir), self._frame, config.site_url)

    def on_build_error(self, *, error: Exception) -> None:
        self._until_built.close()

    def on_serve(self, server: LiveReloadServer, /, **_: Any) -> LiveReloadServer:
        lab = self.site.lab
        for folder in (lab.runs, lab.bundles, lab.root / "ballots"):
            folder.mkdir(exist_ok=True)  # Only what exists can be watched.
            server.watch(str(folder))
        server.watch(str(lab.root / SETTINGS_FILE))
        notice = _FailureNotice(lab, server.builder, server.serve_request)
        server.builder = notice.build
        server.set_app(notice.respond)
        return server

    @contextmanager
    def _keeping_failure(self) -> Iterator[None]:
        try:
            yield
        except LabError as error:
            self.failure = error
            raise PluginError(clean(str(error))) from error


@dataclass
class _FailureNotice:
    """Answers with the cause while a preview cannot be built. MkDocs would not answer at all."""

    lab: Lab
    builder: Callable[[], None]
    application: WSGIApplication
    cause: str = ""

    def build(self) -> None:
        try:
            _load_config(self.lab)  # For an error that names the file.
            self.builder()
        except Exception as error:  # Any extension may fail, in its own way.
            # An Abort says only that the build was aborted.
            cause = error.__context__ if isinstance(error, Abort) else None
            self.cause = str(cause or error) or type(error).__name__
            _log.error(clean(self.cause))
        else:
            self.cause = ""

    def respond(self, request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        # An open page polls /livereload/, and reloads when a build has ended.
        if not self.cause or request["PATH_INFO"].startswith("/livereload/"):
            return self.application(request, start)
        start("500 Internal Server Error", [("Content-Type", "text/html; charset=utf-8")])
        return [macros("frame.html").failure(self.cause).encode()]


class _LinkTarget(File):
    """A file that we write, known to MkDocs only so that it resolves an author's links to it."""

    def is_documentation_page(self) -> bool:
        return False

    def copy_file(self, dirty: bool = False) -> None:
        pass


class _WarningCollector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


class _CleanFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return clean(super().format(record))


def _load_config(lab: Lab, strict: bool = False) -> MkDocsConfig:
    path = lab.root / _CONFIG_FILE
    if not path.is_file():
        raise BadInput(f"{path} is missing. Copy it from a new lab: evallab init --empty DIR")
    lab.site_src.mkdir(exist_ok=True)  # Git keeps no empty folder.
    os.environ.setdefault("NO_MKDOCS_2_WARNING", "1")
    warnings = _WarningCollector()
    with _logging_to(warnings):
        try:
            config = load_config(str(path), strict=strict)
        except (Abort, ConfigurationError) as error:
            causes = warnings.messages or [error.message]
            raise BadInput("\n".join(f"{_CONFIG_FILE}: {cause}" for cause in causes)) from error
    if "evallab" not in config.plugins:
        raise BadInput(f'{_CONFIG_FILE}: "plugins" must list evallab, which runs the gates.')
    return config


def _is_readable(lab: Lab, page: File) -> bool:
    try:
        read_markdown(lab, lab.site_src / page.src_uri)
    except BadInput:
        return False
    return True


def _lab_of(config: MkDocsConfig) -> Lab:
    return Lab.find(Path(config.config_file_path).parent)


@contextmanager
def _one_build_at_a_time(lab: Lab) -> Iterator[None]:
    """Waits for any other build of the lab to end, since each empties the folder that it fills."""
    lock = FileLock(lab.state("locks") / "build")
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        print("Waiting for another build of this lab to end.", file=sys.stderr, flush=True)
        held = lock.acquire()
    with held:
        yield


@contextmanager
def _logging_to(handler: logging.Handler) -> Iterator[None]:
    logger = logging.getLogger("mkdocs")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def _apply_theme(config: MkDocsConfig) -> None:
    """Sets what our pages need of the theme, so that a lab's `mkdocs.yml` stays short."""
    theme = config.theme
    if theme.name != "material":
        raise BadInput("mkdocs.yml: the pages need this theme: theme: material")
    # After the lab's own `custom_dir`, and before the theme's files.
    theme.dirs.insert(1 if theme.custom_dir else 0, str(_THEME))
    theme.static_templates.discard("sitemap.xml")
    if not theme.get("palette"):
        theme["palette"] = _PALETTE
    theme["font"] = False  # The default is fetched from a third party.
    if theme.get("favicon") == "assets/images/favicon.png":
        theme["favicon"] = "assets/evallab/icon.svg"
    config.use_directory_urls = True


def _load_configured_site(config: MkDocsConfig, preview: bool) -> Site:
    lab = _lab_of(config)
    if Path(config.docs_dir).resolve() != lab.site_src.resolve():
        raise BadInput("mkdocs.yml: the gates read site_src/, so it must say: docs_dir: site_src")
    built = Path(config.site_dir).resolve()
    if any(built.is_relative_to(f) or f.is_relative_to(built) for f in (lab.runs, lab.bundles)):
        raise BadInput(f"mkdocs.yml: a build empties site_dir, so it cannot be {built}.")
    pages = [file for file in get_files(config) if file.is_documentation_page()]
    least = InclusionLevel.DRAFT if preview else InclusionLevel.NOT_IN_NAV
    authored = [file.src_uri for file in pages if file.inclusion.value >= least.value]
    return load_site(lab, config.site_name, authored, preview)


def _guide_pages(site: Site, order: Sequence[str]) -> list[str]:
    """Returns the guide's pages, at each depth an index, then those in `order`, then the rest."""

    def place(address: str) -> tuple[int, int, str]:
        name, depth = Path(address).stem, address.count("/")
        if name in ("index", "README"):
            return depth, -1, address
        return depth, order.index(name) if name in order else len(order), address

    pages = [address for address in site.authored if not address.startswith("reports/")]
    return sorted((address for address in pages if address not in site.introductions), key=place)


def _navigation(pages: Sequence[str], section_titles: dict[str, str]) -> list[Any]:
    """Returns MkDocs' `nav`: the pages of the first folder, then a section for each other."""
    folders = defaultdict(list)
    for address in pages:
        folders[posixpath.dirname(address)].append(address)
    entries: list[Any] = []
    for folder, inside in folders.items():
        name = posixpath.basename(folder)
        if entries:
            entries.append({section_titles.get(name, name.capitalize()): inside})
        else:
            entries += inside
    return entries
