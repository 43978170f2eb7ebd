"""A build, from top to bottom: load the lab, run the gates, make the pages, write them."""

import contextlib
import json
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from html import escape
from pathlib import Path
from urllib.parse import quote

from mkdocs.utils.meta import get_data

from generator.analysis.claims import find_fences
from generator.analysis.observations import Observer
from generator.analysis.privacy import Privacy
from generator.gates.audit import audit
from generator.gates.findings import Findings, read_markdown, settings_or_defaults
from generator.gates.reports import Report, check_reports
from generator.pages import addresses, cells
from generator.pages.comparison import comparison_page
from generator.pages.digest import ListedPage, digest_text, llms_text
from generator.pages.evidence import SiteEvidence, shown_observation
from generator.pages.experiments import experiment_page, experiments_page
from generator.pages.harness import harness_page, harnesses_page, trial_list_count, trial_list_page
from generator.pages.home import evaluated_sentence, home_page
from generator.pages.method import DOWNLOADS, data_page, method_page, problems_page, summary_files
from generator.pages.reports import (
    authors_words,
    claim_panel,
    report_notice,
    reports_page,
    without_mark,
)
from generator.pages.sequence import sequence_pages
from generator.pages.suite import suite_page, suites_page
from generator.pages.task import imported_task_page, task_page, tasks_page
from generator.render.blocks import Block, Page, as_index, page_url, root_from
from generator.render.html import blocks_html, macros, with_contents
from generator.render.markdown import blocks_markdown, page_markdown, plain_text
from generator.trial_writer import Frame, write_trials
from runner.records.bundles import Catalog, load_catalog
from runner.records.errors import BadInput, GateFailed
from runner.records.experiments import load_experiments
from runner.records.lab import Lab
from runner.records.opinions import load_opinions
from runner.records.store import Runs, load_runs
from runner.records.text import clean, counted

_SEARCH_INDEX = "search/search_index.json"
_TWINS_MANIFEST = ".evallab-twins"
_CLAIM_SLOT = re.compile(r"<div data-claim=\"(\d+)\"></div>")


@dataclass(frozen=True)
class Site:
    """A lab that has been through the gates, and the pages to write for it."""

    lab: Lab
    name: str
    authored: list[str]
    """The addresses of the hand-written pages to publish."""
    reports: dict[str, Report]
    evidence: SiteEvidence
    findings: Findings
    makers: dict[str, Callable[[], Page]]
    paths: set[str]
    """What the build adds to `site_src/`."""
    shows_file: Callable[[str], bool]
    """Whether a file of `site_src/` may be on this site, by its path from there."""

    @cached_property
    def introductions(self) -> dict[str, str]:
        """For a hand-written page in a generated page's place, the page that it introduces."""
        places = {address: as_index(address) for address in self.authored}
        return {address: place for address, place in places.items() if place in self.makers}

    @property
    def page_count(self) -> int:
        return len({*self.makers, *self.authored}) + len(self.evidence.trials)


def load_site(lab: Lab, name: str, authored: list[str], preview: bool) -> Site:
    """Loads the lab and runs the gates. A problem raises GateFailed, but a preview shows it."""
    catalog, runs = load_catalog(lab), load_runs(lab)
    shows_file = (lambda _: True) if preview else Privacy(catalog, runs.trials).publishes_file
    authored = list(filter(shows_file, authored))
    observer = _observer(lab, catalog, runs)
    reports = check_reports(lab, catalog, runs.trials, observer)
    shown = {report.address: report for report in reports if _is_shown(report, authored)}
    settings, opinions = settings_or_defaults(lab).site, load_opinions(lab, runs.trials)
    ledgers = load_experiments(lab, runs.trials).ledgers.values()
    evidence = SiteEvidence(
        catalog, runs.trials, settings, observer, [*shown.values()], preview, opinions, ledgers
    )

    makers = _page_makers(evidence)
    paths = _generated_paths(evidence, makers)
    # A preview has more pages than a build, and a link to one of those would be dead.
    published = _published_paths(lab, catalog, runs) if preview else paths
    findings = audit(lab, catalog, runs, published, reports)
    if preview:
        makers[addresses.PROBLEMS] = partial(problems_page, findings)
    elif findings.problems:
        count = counted(len(findings.problems), "problem")
        raise GateFailed(f"{count} to mend. Nothing was built.", findings.problems)
    return Site(lab, name, authored, shown, evidence, findings, makers, paths, shows_file)


def audit_lab(lab: Lab) -> tuple[Findings, Catalog, Runs, list[Report]]:
    """Loads the lab and runs the gates as a build would. Returns the findings and what it read."""
    catalog, runs = load_catalog(lab), load_runs(lab)
    published = _published_paths(lab, catalog, runs)
    reports = check_reports(lab, catalog, runs.trials)
    return audit(lab, catalog, runs, published, reports), catalog, runs, reports


def _observer(lab: Lab, catalog: Catalog, runs: Runs) -> Observer:
    settings = settings_or_defaults(lab)
    shown = partial(shown_observation, withhold=settings.site.withhold)
    return Observer(lab, catalog, runs.trials, settings.behaviours, shown)


def _is_shown(report: Report, authored: Sequence[str]) -> bool:
    only_introduces = as_index(report.address) == addresses.REPORTS and not report.claims
    return report.address in authored and not only_introduces


def _published_paths(lab: Lab, catalog: Catalog, runs: Runs) -> set[str]:
    settings, observer = settings_or_defaults(lab).site, _observer(lab, catalog, runs)
    ledgers = load_experiments(lab, runs.trials).ledgers.values()
    evidence = SiteEvidence(catalog, runs.trials, settings, observer, ledgers=ledgers)
    return _generated_paths(evidence, _page_makers(evidence))


def _generated_paths(evidence: SiteEvidence, pages: Iterable[str]) -> set[str]:
    return {*pages, *DOWNLOADS, *map(addresses.trial_address, evidence.trials)}


def _page_makers(evidence: SiteEvidence) -> dict[str, Callable[[], Page]]:
    """Returns, by address, a function that makes each page but the trials'. None is called yet.

    A new kind of page is one more entry here.
    """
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
    for result in evidence.experiments:
        makers[addresses.EXPERIMENTS] = experiments_page
        page = partial(experiment_page, result=result)
        makers[addresses.experiment_address(result.ledger.name)] = page
    for name, shown in evidence.suites.items():
        makers[addresses.suite_address(name)] = partial(suite_page, suite=shown)
    for name, bundle in evidence.bundles.items():
        makers[addresses.task_address(name)] = partial(task_page, bundle=bundle)
    for address in sorted(evidence.by_task):
        makers.setdefault(address, partial(imported_task_page, address=address))
    makers |= sequence_pages(evidence)
    return {address: partial(make, evidence) for address, make in makers.items()}


def with_claim_slots(markdown: str, report: Report) -> str:
    """Returns a report with a slot for each claim, so that no trial's text is read as Markdown."""
    slots = [f'<div data-claim="{number}"></div>' for number in range(len(report.claims))]
    return _with_fences_replaced(markdown, slots)


def with_claims(html: str, report: Report) -> str:
    """Returns a rendered report with its slots filled, its notice under its title, and contents."""
    root = root_from(page_url(report.address))

    def panel(block: Block) -> str:
        return f'<div class="lab claim">{blocks_html([block], root)}</div>'

    def filled(slot: re.Match[str]) -> str:
        claim = report.claims[int(slot[1])]
        # A search excerpt could show the words without their label, and next to our mark.
        words = blocks_html(authors_words(claim), root)
        beside = f'<section class="lab says" data-search-exclude>{words}</section>' if words else ""
        return panel(claim_panel(claim)) + beside

    html = _CLAIM_SLOT.sub(filled, html)
    title, end, rest = with_contents(html).partition("</h1>")
    notice = panel(report_notice(report))
    return title + end + notice + rest if end else notice + title


def _with_fences_replaced(markdown: str, texts: Sequence[str]) -> str:
    lines = [without_mark(line) for line in re.split(r"\r\n?|\n", markdown)]
    for fence, text in reversed(list(zip(find_fences(markdown), texts, strict=False))):
        lines[fence.first_line - 1 : fence.last_line] = ["", text, ""]
    return "\n".join(lines)


def write_site(site: Site, target: Path, frame: Frame, site_url: str | None) -> None:
    """Writes all that the site adds to the hand-written pages, which are in `target` already."""
    listings = _write_pages(site, target, frame)
    if (target / _SEARCH_INDEX).is_file():
        _extend_search_index(target / _SEARCH_INDEX, listings)
        _write(target / addresses.TRIAL_INDEX, _trial_index(site.evidence))
    if site_url:
        urls = [f"{site_url.rstrip('/')}/{quote(page_url(page.address))}" for page in listings]
        _write(target / "sitemap.xml", macros("frame.html").sitemap(urls))
    others = [path for path in target.iterdir() if path.name != "trials"]
    size = sum(file.stat().st_size for path in others for file in _files(path))
    size += write_trials(site.lab, site.evidence, target, frame)
    megabytes, limit = size / 1e6, site.evidence.settings.max_megabytes
    if megabytes > limit:
        raise GateFailed(
            f"The site takes {megabytes:,.1f} MB even with its trials cut short, and may take "
            f"{limit:,}. Raise site.max_megabytes in evallab.yaml, or publish fewer trials."
        )


def write_twins(site: Site, target: Path) -> None:
    """Writes the twins alone into a folder of the user's, and touches nothing else in it.

    Those of an earlier run are removed, as a task may now be private.
    """
    lab, target = site.lab, target.resolve()
    if any(target.is_relative_to(folder) for folder in (lab.site_src, lab.runs, lab.bundles)):
        raise BadInput(f"{target} is inside one of the lab's own folders. Choose another.")
    manifest = target / _TWINS_MANIFEST
    listed = manifest.read_text("utf-8").splitlines() if manifest.is_file() else []
    earlier = {name for name in listed if (target / name).resolve().is_relative_to(target)}
    with tempfile.TemporaryDirectory(dir=lab.state("staging")) as folder:
        staging = Path(folder)
        _write_pages(site, staging, frame=None)
        write_trials(lab, site.evidence, staging, frame=None)
        names = sorted(path.relative_to(staging).as_posix() for path in _files(staging))
        if foreign := [n for n in names if n not in earlier and (target / n).exists()]:
            raise BadInput(f"{target / foreign[0]} would be overwritten. Choose an empty folder.")
        target.mkdir(parents=True, exist_ok=True)
        manifest.write_text("\n".join(sorted({*names, *earlier})) + "\n", "utf-8")
        for name in earlier.difference(names):
            _remove_with_empty_folders(target, name)
        for name in names:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(staging / name, target / name)
    manifest.write_text("\n".join(names) + "\n", "utf-8")


def _write_pages(site: Site, target: Path, frame: Frame | None) -> list[ListedPage]:
    """Writes the downloads and every page but the trials', as HTML too if there is a frame."""
    listings, introductions = [], {}
    for address in site.authored:
        try:
            twin, listing = _authored_twin(site, address)
        except BadInput:  # A gate has reported it, so this is a preview.
            continue
        _write(target / address, twin)
        if address in site.introductions:
            introductions[site.introductions[address]] = twin
        else:
            listings.append(listing)
    for address, make in site.makers.items():
        page = make()
        if address in introductions:
            blocks = blocks_markdown(page.blocks, root_from(address))
            _write(target / address, f"{introductions[address].strip()}\n\n{blocks}\n")
        else:
            _write(target / address, page_markdown(page))
            if frame:
                _write((target / address).with_suffix(".html"), frame.html(page))
        listings.append(
            ListedPage(address, page.title, page.summary, page.keywords, generated=True)
        )
    for address, text in summary_files(site.evidence).items():
        _write(target / address, text)
    _write(target / addresses.DIGEST, digest_text(site.evidence, site.name))
    _write(
        target / addresses.LLMS, llms_text(site.name, evaluated_sentence(site.evidence), listings)
    )
    return listings


def _authored_twin(site: Site, address: str) -> tuple[str, ListedPage]:
    markdown, meta = get_data(read_markdown(site.lab, site.lab.site_src / address))
    heading = re.search(r"^# +(.+)", markdown, re.MULTILINE)
    title = str(meta.get("title") or (plain_text(heading[1]) if heading else address))
    summary = str(meta.get("description") or "")
    if report := site.reports.get(address):
        root = root_from(address)
        claims = [blocks_markdown([claim_panel(c), *authors_words(c)], root) for c in report.claims]
        markdown = _with_fences_replaced(markdown, claims).strip("\n") + "\n"
        top = markdown.index("\n") if markdown.startswith("# ") else 0
        parts = [markdown[:top], blocks_markdown([report_notice(report)], root), markdown[top:]]
        markdown = "\n\n".join(part.strip("\n") for part in parts if part.strip()) + "\n"
        title = without_mark(title)
        summary = f"(the author's words, not checked) {without_mark(summary)}".rstrip()
    return markdown, ListedPage(address, title, summary)


def _extend_search_index(path: Path, listings: Sequence[ListedPage]) -> None:
    index = json.loads(path.read_bytes())
    indexed = {entry["location"] for entry in index["docs"]}
    for page in listings:
        location = quote(page_url(page.address))
        if page.generated and page.summary and location not in indexed:
            # The theme shows an entry's title and text as HTML.
            plain = (page.title, page.summary, page.keywords)
            title, *paragraphs = (escape(clean(text), quote=False) for text in plain)
            text = "".join(f"<p>{paragraph}</p>" for paragraph in paragraphs if paragraph)
            # A model's name should find its own page before those that compare it.
            boost = {"boost": 2} if page.address.startswith("harnesses/") else {}
            index["docs"].append({"location": location, "title": title, "text": text} | boost)
    _write(path, json.dumps(index, separators=(",", ":")))


def _trial_index(evidence: SiteEvidence) -> str:
    """Returns the script in which search looks for a trial's id.

    Every page loads the theme's index, so trials stay out of it. This is loaded when it is needed.
    """
    actors: dict[str, int] = {}
    tasks: dict[str, dict[str, int]] = defaultdict(dict)
    for trial in evidence.trials:
        actor = clean(cells.actor_name(trial.result))
        tasks[trial.result.task][trial.id] = actors.setdefault(actor, len(actors))
    index = json.dumps({"actors": [*actors], "tasks": tasks}, separators=(",", ":"))
    return f"window.evallabTrials = {index};\n"


def _files(path: Path) -> Iterator[Path]:
    return filter(Path.is_file, [path, *path.rglob("*")])


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(errors="replace"))


def _remove_with_empty_folders(target: Path, name: str) -> None:
    (target / name).unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        for folder in Path(name).parents[:-1]:
            (target / folder).rmdir()
