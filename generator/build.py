"""Replaces the twins in a folder of the user's, and touches nothing else in it."""

import contextlib
import json
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from html import escape
from pathlib import Path
from urllib.parse import quote

from mkdocs.utils.meta import get_data

from generator.analysis.claims import find_fences
from generator.gates.audit import audit
from generator.gates.findings import read_markdown
from generator.gates.reports import Report, check_reports
from generator.pages import addresses
from generator.pages.comparison import comparison_page
from generator.pages.digest import Listing, digest, llms_text
from generator.pages.evidence import SiteEvidence
from generator.pages.harness import harness_page, harnesses_page, trial_list_count, trial_list_page
from generator.pages.home import extent, home_page
from generator.pages.method import FILES, data_page, method_page, problems_page, summary_files
from generator.pages.reports import claim_panel, report_notice, reports_page
from generator.pages.sequence import sequence_pages
from generator.pages.suite import suite_page, suites_page
from generator.pages.task import imported_task_page, task_page, tasks_page
from generator.render.blocks import Block, Page, as_index, page_url, root_from
from generator.render.html import blocks_html, macros
from generator.render.markdown import blocks_markdown, page_markdown, plain_text
from generator.trial_writer import Frame, write_trials
from runner.records.bundles import Catalog, load_catalog
from runner.records.errors import BadInput, GateFailed
from runner.records.lab import Lab, SiteSettings
from runner.records.opinions import load_opinions
from runner.records.store import load_runs
from runner.records.stored import StoredTrial
from runner.records.text import clean, counted


# ~ Every page but the trials', by address. A new kind of page is one more entry here.
def page_makers(evidence: SiteEvidence) -> dict[str, Callable[[], Page]]:
    """Nothing is worked out until a page is asked for."""
    makers: dict[str, Callable[[SiteEvidence], Page]] = {
        addresses.HOME: home_page,
        addresses.METHOD: method_page,
        addresses.DATA: data_page,
        addresses.REPORTS: reports_page,
        addresses.HARNESSES: harnesses_page,
        addresses.SUITES: suites_page,
        addresses.TASKS: tasks_page,
    }
    for capability in evidence.capabilities:
        slug = evidence.slugs[capability.subject]
        makers[addresses.harness_address(slug)] = partial(harness_page, capability=capability)
        for number in range(1, trial_list_count(capability) + 1):
            listing = partial(trial_list_page, capability=capability, number=number)
            makers[addresses.trial_list_address(slug, number)] = listing
    for address in evidence.comparisons:
        makers[address] = partial(comparison_page, address=address)
    for name, shown in evidence.suites.items():
        makers[addresses.suite_address(name)] = partial(suite_page, suite=shown)
    for name, bundle in evidence.bundles.items():
        makers[addresses.task_address(name)] = partial(task_page, bundle=bundle)
    for address in sorted(evidence.by_task):
        makers.setdefault(address, partial(imported_task_page, address=address))
    makers |= sequence_pages(evidence)
    return {address: partial(make, evidence) for address, make in makers.items()}


# ~ A lab's site: its gates, and what each of its pages holds. It knows no site generator.
class Site:
    def __init__(self, lab: Lab, name: str, authored: Iterable[str], preview: bool = False) -> None:
        """`authored` are the paths from `site_src/` of the hand-written pages to publish.

        Raises GateFailed unless it is a preview, which shows the problems instead.
        """
        self.lab, self.name, self.authored = lab, name, list(authored)
        catalog, runs, settings = load_catalog(lab), load_runs(lab), _settings(lab)
        reports = check_reports(lab, catalog, runs.trials)
        self.reports = {
            report.address: report
            for report in reports
            if report.address in self.authored
            and (report.claims or as_index(report.address) != addresses.REPORTS)
        }
        shown, opinions = [*self.reports.values()], load_opinions(lab, runs.trials)
        self.evidence = SiteEvidence(catalog, runs.trials, settings, shown, preview, opinions)
        self.makers: dict[str, Callable[[], Page]] = page_makers(self.evidence)
        self.paths = _paths(self.evidence, self.makers)
        published = generated_paths(lab, catalog, runs.trials) if preview else self.paths
        self.findings = audit(lab, catalog, runs, published, reports)
        if preview:
            self.makers[addresses.PROBLEMS] = lambda: problems_page(self.findings)
        elif problems := self.findings.problems:
            raise GateFailed(
                f"{counted(len(problems), 'problem')} to mend. Nothing was built.", problems
            )

    @cached_property
    def introductions(self) -> dict[str, str]:
        """For a hand-written page in a generated page's place, the page that it introduces."""
        places = {address: as_index(address) for address in self.authored}
        return {address: place for address, place in places.items() if place in self.makers}


def generated_paths(lab: Lab, catalog: Catalog, trials: Sequence[StoredTrial]) -> set[str]:
    """What a build adds to `site_src/`, and so what an author may link to."""
    evidence = SiteEvidence(catalog, trials, _settings(lab))
    return _paths(evidence, page_makers(evidence))


def _paths(evidence: SiteEvidence, makers: Mapping[str, object]) -> set[str]:
    return {*makers, *FILES, *map(addresses.trial_address, evidence.trials)}


def _settings(lab: Lab) -> SiteSettings:
    try:
        return lab.settings.site
    except BadInput:  # A gate reports it.
        return SiteSettings()


# ~ Hand-written pages: their claims as HTML, and their twins.
_SLOT = re.compile(r"<div data-claim=\"(\d+)\"></div>")


def with_slots(markdown: str, report: Report) -> str:
    """Before Markdown is rendered, so that nothing from a trial passes through it."""
    return _without_fences(markdown, report, lambda number: f'<div data-claim="{number}"></div>')


def with_claims(html: str, report: Report) -> str:
    root = root_from(page_url(report.address))

    def filled(blocks: list[Block]) -> str:
        return f'<div class="lab claim">{blocks_html(blocks, root)}</div>'

    html = _SLOT.sub(lambda slot: filled([claim_panel(report.claims[int(slot[1])])]), html)
    title, end, rest = html.partition("</h1>")
    notice = filled([report_notice(report)])
    return title + end + notice + rest if end else notice + html


def authored_twin(site: Site, address: str) -> tuple[str, Listing]:
    markdown, meta = get_data(read_markdown(site.lab, site.lab.site_src / address))
    heading = re.search(r"^# +(.+)", markdown, re.MULTILINE)
    title = str(meta.get("title") or (plain_text(heading[1]) if heading else address))
    root = root_from(address)
    if report := site.reports.get(address):
        claims = [blocks_markdown([claim_panel(claim)], root) for claim in report.claims]
        markdown = _without_fences(markdown, report, claims.__getitem__)
        markdown = f"{markdown.rstrip()}\n\n{blocks_markdown([report_notice(report)], root)}\n"
    return markdown, Listing(address, title, str(meta.get("description") or ""))


def _without_fences(markdown: str, report: Report, text_for: Callable[[int], str]) -> str:
    lines = re.split(r"\r\n?|\n", markdown)
    fences = find_fences(markdown)[: len(report.claims)]
    for number, fence in reversed(list(enumerate(fences))):
        lines[fence.first_line - 1 : fence.last_line] = ["", text_for(number), ""]
    return "\n".join(lines)


# ~ Writes all that a site adds to what its generator made of the hand-written pages.
SEARCH_INDEX = "search/search_index.json"


def write_site(site: Site, target: Path, frame: Frame, site_url: str | None) -> None:
    listings = list(_write_pages(site, target, frame))
    _write_files(site, target, listings)
    _extend_search(target / SEARCH_INDEX, listings)
    if site_url:
        urls = [f"{site_url.rstrip('/')}/{quote(page_url(page.address))}" for page in listings]
        _write(target / "sitemap.xml", macros("frame.html").sitemap(urls))
    others = (p for folder in target.iterdir() if folder.name != "trials" for p in _files(folder))
    megabytes = (sum(p.stat().st_size for p in others) + write_trials(site, target, frame)) / 1e6
    if megabytes > (limit := site.evidence.settings.max_megabytes):
        raise GateFailed(
            f"The site takes {megabytes:,.1f} MB even with its trials cut short, and may take "
            f"{limit:,}. Raise site.max_megabytes in evallab.yaml, or publish fewer trials."
        )


def write_twins(site: Site, target: Path) -> None:
    _write_files(site, target, list(_write_pages(site, target, None)))
    write_trials(site, target, None)


def _write_pages(site: Site, target: Path, frame: Frame | None) -> Iterator[Listing]:
    introductions = {}
    for address in site.authored:
        try:
            twin, listing = authored_twin(site, address)
        except BadInput:  # A gate has reported it, so this is a preview.
            continue
        _write(target / address, twin)
        if address in site.introductions:
            introductions[site.introductions[address]] = twin
        else:
            yield listing
    for address, make in site.makers.items():
        page = make()
        if address in introductions:
            blocks = blocks_markdown(page.blocks, root_from(address))
            _write(target / address, f"{introductions[address].strip()}\n\n{blocks}\n")
        else:
            _write(target / address, page_markdown(page))
            if frame:
                _write((target / address).with_suffix(".html"), frame.html(page))
        yield Listing(address, page.title, page.summary, page.keywords, generated=True)


def _write_files(site: Site, target: Path, listings: Sequence[Listing]) -> None:
    files = summary_files(site.evidence)
    files[addresses.DIGEST] = digest(site.evidence, site.name)
    files[addresses.LLMS] = llms_text(site.name, extent(site.evidence), listings)
    for address, text in files.items():
        _write(target / address, text)


def _extend_search(path: Path, listings: Sequence[Listing]) -> None:
    """The theme shows an entry's title and text as HTML."""
    if not path.is_file():
        return
    index = json.loads(path.read_bytes())
    indexed = {entry["location"] for entry in index["docs"]}
    for page in listings:
        location = quote(page_url(page.address))
        if page.generated and page.summary and location not in indexed:
            title, *texts = (
                escape(clean(t), False) for t in (page.title, page.summary, page.keywords)
            )
            text = "".join(f"<p>{text}</p>" for text in texts if text)
            index["docs"].append({"location": location, "title": title, "text": text})
    _write(path, json.dumps(index, separators=(",", ":")))


def _files(path: Path) -> Iterator[Path]:
    return filter(Path.is_file, [path, *path.rglob("*")])


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(errors="replace"))


# ~ Replaces the twins in a folder of the user's, and touches nothing else in it.
MANIFEST = ".evallab-twins"


def replace_twins(site: Site, target: Path) -> None:
    """Those of an earlier run go, as a task may now be private."""
    target = target.resolve()
    lab = site.lab
    if any(target.is_relative_to(folder) for folder in (lab.site_src, lab.runs, lab.bundles)):
        raise BadInput(f"{target} is inside one of the lab's own folders. Choose another.")
    manifest = target / MANIFEST
    listed = manifest.read_text("utf-8").splitlines() if manifest.is_file() else []
    earlier = {name for name in listed if (target / name).resolve().is_relative_to(target)}
    with tempfile.TemporaryDirectory(dir=lab.state("staging")) as staging:
        write_twins(site, Path(staging))
        paths = filter(Path.is_file, Path(staging).rglob("*"))
        names = sorted(path.relative_to(staging).as_posix() for path in paths)
        if foreign := [n for n in names if n not in earlier and (target / n).exists()]:
            raise BadInput(f"{target / foreign[0]} would be overwritten. Choose an empty folder.")
        target.mkdir(parents=True, exist_ok=True)
        manifest.write_text("\n".join(sorted({*names, *earlier})) + "\n", "utf-8")
        for name in earlier.difference(names):
            _remove(target, name)
        for name in names:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(Path(staging, name), target / name)
    manifest.write_text("\n".join(names) + "\n", "utf-8")


def _remove(target: Path, name: str) -> None:
    (target / name).unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        for folder in Path(name).parents[:-1]:
            (target / folder).rmdir()
