"""Runs MkDocs in this process, so it is found whether or not the environment is activated."""

import gc
import logging
import os
import posixpath
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from html import escape
from pathlib import Path
from typing import Any, TypeVar, cast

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

from generator.build import Site, replace_twins, with_claims, with_slots, write_site
from generator.pages import addresses
from generator.pages.method import FILES, banner
from generator.render.blocks import page_url, root_from
from generator.render.html import blocks_html
from generator.trial_writer import SHELL_ADDRESS, SLOTS, TABS, Frame, Tab
from runner.records.claim import SUFFIX
from runner.records.errors import BadInput, GateFailed, LabError
from runner.records.lab import SETTINGS_FILE, Lab
from runner.records.text import clean

# ~ What the plugin sets in MkDocs' configuration, so that a lab's `mkdocs.yml` stays short.
THEME = Path(__file__).with_name("theme")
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


def load_site(config: MkDocsConfig, preview: bool) -> Site:
    lab = Lab.find(Path(config.config_file_path).parent)
    if Path(config.docs_dir).resolve() != lab.site_src.resolve():
        raise BadInput("mkdocs.yml: the gates read site_src/, so it must say: docs_dir: site_src")
    built = Path(config.site_dir).resolve()
    if any(built.is_relative_to(f) or f.is_relative_to(built) for f in (lab.runs, lab.bundles)):
        raise BadInput(f"mkdocs.yml: a build empties site_dir, so it cannot be {built}.")
    pages = [file for file in get_files(config) if file.is_documentation_page()]
    least = InclusionLevel.DRAFT if preview else InclusionLevel.NOT_IN_NAV
    shown = [file for file in pages if file.inclusion.value >= least.value]
    return Site(lab, config.site_name, [file.src_uri for file in shown], preview)


def apply_theme(config: MkDocsConfig) -> None:
    theme = config.theme
    if theme.name != "material":
        raise BadInput("mkdocs.yml: the pages need this theme: theme: material")
    # After the lab's own `custom_dir`, and before the theme's files.
    theme.dirs.insert(1 if theme.custom_dir else 0, str(THEME))
    theme.static_templates.discard("sitemap.xml")
    if not theme.get("palette"):
        theme["palette"] = _PALETTE
    # The default is fetched from a third party.
    theme["font"] = False
    if theme.get("favicon") == "assets/images/favicon.png":
        theme["favicon"] = "assets/evallab/icon.svg"
    config.use_directory_urls = True


def guide_pages(site: Site, order: Sequence[str]) -> list[str]:
    """The hand-written pages that are no report: those named in `order`, then the rest."""
    pages = [
        a for a in site.authored if a not in site.introductions and not a.startswith("reports/")
    ]

    def place(address: str) -> tuple[int, int, str]:
        name = Path(address).stem
        rank = (
            -1
            if name in ("index", "README")
            else order.index(name)
            if name in order
            else len(order)
        )
        return address.count("/"), rank, address

    return sorted(pages, key=place)


def navigation(pages: Sequence[str], section_titles: dict[str, str]) -> list[Any]:
    """The pages of the first folder, then a section for each other folder."""
    folders = defaultdict(list)
    for address in pages:
        folders[posixpath.dirname(address)].append(address)
    entries: list[Any] = []
    for folder, inside in folders.items():
        name = posixpath.basename(folder)
        entries += [{section_titles.get(name, name.capitalize()): inside}] if entries else inside
    return entries


# ~ The plugin: MkDocs renders the hand-written pages and one empty shell, and we write the rest.
log = get_plugin_logger("evallab")


class PluginOptions(Config):  # type: ignore[no-untyped-call]
    guide_title = options.Type(str, default="Notes")
    """The tab of the hand-written pages that are no report."""
    guide_order = options.ListOfItems(options.Type(str), default=[])
    guide_sections = options.DictOfItems(options.Type(str), default={})


class Generated(File):
    """Known to MkDocs only so that it resolves an author's links to it."""

    def is_documentation_page(self) -> bool:
        return False

    def copy_file(self, dirty: bool = False) -> None:
        pass


class EvalLabPlugin(BasePlugin[PluginOptions]):  # type: ignore[no-untyped-call]
    preview = False
    failure: LabError | None = None

    def on_startup(self, *, command: str, dirty: bool) -> None:
        self.preview = command == "serve"
        # Records are many and long-lived, and the default would scan them over and over.
        gc.set_threshold(200_000, 50, 100)

    def on_pre_build(self, *, config: MkDocsConfig) -> None:
        """Before MkDocs empties the site's folder, so that a failed gate leaves the last site."""
        with self._reported():
            apply_theme(config)
            self.site = load_site(config, self.preview)
        findings = self.site.findings
        for warning in findings.warnings:
            log.info(clean(f"warning: {warning}"))
        for problem in findings.problems:
            log.info(clean(f"problem: {problem}"))
        self._guide = guide_pages(self.site, self.config.guide_order)
        guide = [Tab(self.config.guide_title, a, tuple(self._guide)) for a in self._guide[:1]]
        self._frame = Frame((*TABS, *guide), banner(findings, self.site.evidence))
        config.nav = config.nav or navigation(self._guide, self.config.guide_sections)

    def on_files(self, files: Files, /, *, config: MkDocsConfig) -> Files:
        self._scratch = tempfile.TemporaryDirectory(prefix="evallab-")
        editor = FilesEditor(files, config, self._scratch.name)
        with editor.open(SHELL_ADDRESS, "w") as shell:
            shell.write("---\nsearch: {exclude: true}\n---\n")
        files = editor.files
        # A freeze may name a task that was made private later.
        for file in [file for file in files if file.src_uri.endswith(SUFFIX)]:
            files.remove(file)
        for file in files.documentation_pages():
            if file.src_uri not in self._guide:
                file.inclusion = InclusionLevel.NOT_IN_NAV
        for path in self.site.paths.difference(self.site.authored):
            if clashing := files.get_file_from_path(path):
                files.remove(clashing)
            place = path if path in FILES else f"{page_url(path)}index.html"
            level = InclusionLevel.NOT_IN_NAV
            files.append(
                Generated(path, None, config.site_dir, True, dest_uri=place, inclusion=level)
            )
        return files

    def on_page_markdown(self, markdown: str, /, *, page: Page, **_: Any) -> str:
        if "title" in page.meta:  # The theme would show it as HTML, on every page.
            page.meta["title"] = escape(str(page.meta["title"]))
        report = self.site.reports.get(page.file.src_uri)
        return with_slots(markdown, report) if report else markdown

    def on_page_content(self, html: str, /, *, page: Page, **_: Any) -> str:
        report = self.site.reports.get(page.file.src_uri)
        return with_claims(html, report) if report else html

    def on_page_context(self, context: Any, /, *, page: Page, **_: Any) -> Any:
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

    def on_template_context(self, context: Any, /, **_: Any) -> Any:
        return context | {"lab": self._frame.slots("", f"{context['base_url'].rstrip('/')}/")}

    def on_post_page(self, output: str, /, *, page: Page, **_: Any) -> str:
        if page.file.src_uri != SHELL_ADDRESS:
            return output
        self._frame = self._frame.with_shell(output)
        return ""

    @event_priority(-100)  # After the search index is written.
    def on_post_build(self, *, config: MkDocsConfig) -> None:
        self._scratch.cleanup()
        with self._reported():
            write_site(self.site, Path(config.site_dir), self._frame, config.site_url)

    def on_serve(
        self, server: LiveReloadServer, /, *, config: MkDocsConfig, builder: Callable[..., Any]
    ) -> LiveReloadServer:
        lab = self.site.lab
        for folder in (lab.runs, lab.bundles):
            folder.mkdir(exist_ok=True)
        for path in (lab.runs, lab.bundles, lab.root / "ballots", lab.root / SETTINGS_FILE):
            if path.exists():
                server.watch(str(path))
        return server

    @contextmanager
    def _reported(self) -> Iterator[None]:
        try:
            yield
        except LabError as error:
            self.failure = error
            raise PluginError(clean(str(error))) from error


# ~ Runs MkDocs in this process, so it is found whether or not the environment is activated.
CONFIGURATION = "mkdocs.yml"
Handler = TypeVar("Handler", bound=logging.Handler)


class _Collector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


class _Progress(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return clean(super().format(record))


def build_site(lab: Lab) -> tuple[Site, Path]:
    """As `mkdocs build --strict`."""
    config = _load(lab, strict=True)
    plugin = cast(EvalLabPlugin, config.plugins["evallab"])
    config.plugins.on_startup(command="build", dirty=False)
    with _logging_to(_Collector()) as collector:
        try:
            build(config)
        except Abort as error:
            raise plugin.failure or GateFailed("\n".join(collector.messages)) from error
        finally:
            config.plugins.on_shutdown()
    return plugin.site, Path(config.site_dir)


def build_twins(lab: Lab, target: Path) -> Site:
    site = load_site(_load(lab), preview=False)
    replace_twins(site, target)
    return site


def serve_site(lab: Lab, port: int | None, open_browser: bool) -> None:
    from mkdocs.commands.serve import serve

    plugin = cast(EvalLabPlugin, _load(lab).plugins["evallab"])
    progress = logging.StreamHandler()
    progress.setFormatter(_Progress())
    address = None if port is None else f"127.0.0.1:{port}"
    with _logging_to(progress):
        try:
            serve(str(lab.root / CONFIGURATION), open_in_browser=open_browser, dev_addr=address)
        except Abort as error:
            raise plugin.failure or GateFailed("The preview could not be built.") from error


def _load(lab: Lab, strict: bool = False) -> MkDocsConfig:
    path = lab.root / CONFIGURATION
    if not path.is_file():
        raise BadInput(f"{path} is missing. Copy it from a new lab: evallab init --empty DIR")
    # Git keeps no empty folder.
    lab.site_src.mkdir(exist_ok=True)
    os.environ.setdefault("NO_MKDOCS_2_WARNING", "1")
    with _logging_to(_Collector()) as collector:
        try:
            config = load_config(str(path), strict=strict)
        except (Abort, ConfigurationError) as error:
            causes = collector.messages or [error.message]
            raise BadInput("\n".join(f"{CONFIGURATION}: {cause}" for cause in causes)) from error
    if "evallab" not in config.plugins:
        raise BadInput(f'{CONFIGURATION}: "plugins" must list evallab, which runs the gates.')
    return config


@contextmanager
def _logging_to(handler: Handler) -> Iterator[Handler]:
    logger = logging.getLogger("mkdocs")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield handler
    finally:
        logger.removeHandler(handler)
