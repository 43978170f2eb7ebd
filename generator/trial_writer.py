"""The frame around every page, and the trials' pages: each cut to its share, and cached."""

# Paths are strings here: tens of thousands of Path objects would double the time of a rebuild.
# ruff: noqa: PTH102, PTH108, PTH116, PTH208

import errno
import json
import math
import multiprocessing
import os
import re
import shutil
import signal
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from hashlib import sha256
from html import escape
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from filelock import FileLock

import generator
from generator.analysis.observations import Observation
from generator.pages import addresses
from generator.pages.evidence import SiteEvidence, trials_of
from generator.pages.trial import trial_page
from generator.pages.trial_view import (
    BYTES_PER_CHARACTER,
    FIXED_BYTES,
    TrialPageContext,
    TrialView,
    file_size,
    trials_with_contexts,
)
from generator.render.blocks import Block, Link, Neighbours, Page, page_url, root_from
from generator.render.excerpts import common_size_limit
from generator.render.html import blocks_html, macros, page_html, text_html
from generator.render.markdown import page_markdown
from runner import records
from runner.records.lab import Lab
from runner.records.stored import EVENTS, PASSED_TESTS, REPORT, StoredTrial

# Deeper than any real page, so that its way up to the root occurs nowhere else in the theme.
SHELL_ADDRESS = "evallab-shell/1/2/3/4/5/6/index.md"
SLOTS = {name: f"@evallab-{name}@" for name in ("title", "twin", "tabs", "before", "body")}
_SLOT_NAMES = {mark: name for name, mark in SLOTS.items()}
_SLOT_NAMES |= {root_from(SHELL_ADDRESS).rstrip("/"): "root", page_url(SHELL_ADDRESS): "url"}

_THEME_BYTES = 4_000_000
_BYTES_ELSEWHERE = 6_000  # A trial's rows in tables, and its part of the downloads.
_PLANNED_PART = 0.95
_LARGEST_SHARE = 16_000_000
_STEPS_PER_DOUBLING = 4
_NEVER_SHOWN = (EVENTS, PASSED_TESTS, REPORT)

_TRIALS_PER_WORKER = 400  # With fewer, starting another interpreter takes longer than it saves.
_MOST_WORKERS = 4
_TRIALS_PER_CHUNK = 100

# Each file's name, size and time. The last two show whether the site's copy was since edited.
_CachedFiles = list[tuple[str, int, int]]


class Tab(NamedTuple):
    """A link at the top of every page, marked as current on the pages in its folders."""

    name: str
    address: str
    folders: tuple[str, ...]

    def holds(self, address: str) -> bool:
        return address == self.address or address.startswith(self.folders)


TABS = (
    Tab("Overview", addresses.HOME, ("method/",)),
    Tab("Reports", addresses.REPORTS, ("reports/",)),
    Tab("Experiments", addresses.EXPERIMENTS, ("experiments/",)),
    Tab("Harnesses", addresses.HARNESSES, ("harnesses/", "comparisons/")),
    Tab("Suites", addresses.SUITES, ("suites/", "sequences/")),
    Tab("Tasks", addresses.TASKS, ("tasks/", "trials/")),
    Tab("Data", addresses.DATA, ()),
)


@dataclass(frozen=True)
class Frame:
    """What surrounds a page. The theme is rendered once, as a shell whose slots each page fills."""

    tabs: tuple[Tab, ...]
    banner: Sequence[Block]
    parts: Sequence[str] = ()
    """The theme's HTML, alternating with the marks of its slots."""

    def with_shell(self, html: str) -> "Frame":
        """Returns the frame with the shell split at its marks, so no page is searched for any."""
        compact = re.sub(r"\n\s+", "\n", html)
        parts = re.split(f"({'|'.join(map(re.escape, _SLOT_NAMES))})", compact)
        return Frame(self.tabs, self.banner, parts)

    def slots(self, address: str, root: str) -> dict[str, str]:
        """Returns the HTML of the slots that do not depend on what the page says."""
        current = next((tab for tab in self.tabs if tab.holds(address)), None)
        return {
            "twin": escape(root + quote(address)) if address else "",
            "tabs": _tabs_html(self.tabs, current, root),
            "before": blocks_html(self.banner if address != addresses.PROBLEMS else (), root),
        }

    def html(self, page: Page) -> str:
        """Returns the page as a whole HTML document."""
        url = page_url(page.address)
        root = root_from(url)
        values = self.slots(page.address, root)
        values |= {"title": text_html(page.title), "body": page_html(page)}
        values |= {"root": root.rstrip("/"), "url": quote(url)}
        parts = list(self.parts)
        parts[1::2] = [values[_SLOT_NAMES[mark]] for mark in parts[1::2]]
        return "".join(parts)


@lru_cache
def _tabs_html(tabs: tuple[Tab, ...], current: Tab | None, root: str) -> str:
    return str(macros("frame.html").tabs(tabs, current, root))


def write_trials(lab: Lab, evidence: SiteEvidence, target: Path, frame: Frame | None) -> int:
    """Writes each trial's page and returns their bytes. With no frame: the twins alone, and 0."""
    share = _trial_share(evidence.trials, evidence.settings.max_megabytes)
    evidence.observer.of_all(evidence.trials)
    neighbours, jobs = dict(_neighbours(evidence)), []
    for trial, context in trials_with_contexts(evidence, share, attach=frame is not None):
        place = f"{target}/trials/{trial.result.task}/{trial.id}"
        found = evidence.observer.of(trial)
        jobs.append(_TrialPageJob(trial, context, found, neighbours[id(trial)], place))
    shutil.rmtree(target / "trials", ignore_errors=True)
    for task in {job.trial.result.task for job in jobs}:
        (target / "trials" / task).mkdir(parents=True, exist_ok=True)
    if frame is None:
        list(_write_pages(jobs, None))
        return 0
    keyed = dict(zip(_cache_keys(jobs, frame), jobs, strict=True))
    folder = lab.state("site") / ("preview" if evidence.preview else "build")
    with FileLock(f"{folder}.lock"):
        cache = _TrialPageCache(folder, keyed)
        new = {key: job for key, job in keyed.items() if key not in cache.entries}
        for key in cache.entries:
            cache.restore(key, keyed[key].folder)
        for key, names in zip(new, _write_pages([*new.values()], frame), strict=True):
            cache.keep(key, new[key].folder, names)
        cache.save()
    return sum(size for files in cache.entries.values() for _, size, _ in files)


class _TrialPageJob(NamedTuple):
    trial: StoredTrial
    context: TrialPageContext
    found: Observation
    neighbours: Neighbours
    folder: str


def _neighbours(evidence: SiteEvidence) -> Iterator[tuple[int, Neighbours]]:
    """Yields each trial's `id()` and neighbours: in its harness's list, or else in its task's.

    They hold no position or count, so a new trial changes only the two pages beside it.
    """
    lists = []
    for capability in evidence.capabilities:
        address = addresses.trial_list_address(evidence.slugs[capability.subject])
        trials = [trial for group in capability.groups for trial in trials_of(group)]
        lists.append((Link("This harness's trials", address), trials))
    for address, every in evidence.by_task.items():
        trials = [trial for trial in every if not evidence.group_of(trial)]
        lists.append((Link("This task's trials", addresses.filtered(address)), trials))
    for among, trials in lists:
        pages = ["", *map(addresses.trial_address, trials), ""]
        for at, trial in enumerate(trials):
            yield id(trial), Neighbours(among, pages[at], pages[at + 2])


def _trial_share(trials: Sequence[StoredTrial], megabytes: int) -> int:
    """Returns the bytes that one trial may take. What small ones do not need goes to the large."""
    room = int(megabytes * 1e6 * _PLANNED_PART) - _THEME_BYTES - _BYTES_ELSEWHERE * len(trials)
    share = max(
        common_size_limit([_bytes_needed(t) for t in trials], room, _LARGEST_SHARE), FIXED_BYTES
    )
    # It falls in steps, so that one more trial seldom changes the pages of the others.
    return int(2 ** (math.floor(math.log2(share) * _STEPS_PER_DOUBLING) / _STEPS_PER_DOUBLING))


def _bytes_needed(trial: StoredTrial) -> int:
    """Estimates the bytes to show a trial's files in its page and its twin, and to attach them."""
    paths = [f"{trial.folder}/{name}" for name in trial.result.files if name not in _NEVER_SHOWN]
    for regrade in trial.regrades[-1:]:
        paths += [f"{trial.folder_of(regrade)}/{name}" for name in regrade.files]
    return FIXED_BYTES + int(sum(map(file_size, paths)) * (BYTES_PER_CHARACTER + 1.5))


def _cache_keys(jobs: Sequence[_TrialPageJob], frame: Frame) -> Iterator[str]:
    """Yields a hash of all that each page is made from: our code, the frame and the records.

    A record holds the hashes of the files beside it, which the gates have checked.
    """
    folders = [Path(package.__path__[0]) for package in (generator, records)]
    code = [p for folder in folders for kind in ("*.py", "*.html") for p in folder.rglob(kind)]
    common = sha256(b"".join(map(Path.read_bytes, sorted(code))) + repr(frame).encode())
    starts = {}
    for trial, context, found, neighbours, _ in jobs:
        if id(context) not in starts:
            starts[id(context)] = common.copy()
            starts[id(context)].update(repr(context).encode())
        key = starts[id(context)].copy()
        key.update(repr((found, neighbours)).encode())
        for record in (trial.result, *trial.regrades, *trial.exclusions, *trial.reviews):
            key.update(record.model_dump_json().encode())
        yield key.hexdigest()[:32]


def _write_pages(jobs: Sequence[_TrialPageJob], frame: Frame | None) -> Iterator[list[str]]:
    """Writes each page and yields its file names. Many pages are shared among processes."""
    write = partial(_write_page, frame=frame)
    workers = min(len(jobs) // _TRIALS_PER_WORKER, os.cpu_count() or 1, _MOST_WORKERS)
    if workers < 2:
        yield from map(write, jobs)
        return
    # Not forked: a preview has threads. Ctrl-C is left to this process.
    context, quiet = multiprocessing.get_context("spawn"), (signal.SIGINT, signal.SIG_IGN)
    with ProcessPoolExecutor(workers, context, signal.signal, quiet) as pool:
        yield from pool.map(write, jobs, chunksize=_TRIALS_PER_CHUNK)


def _write_page(job: _TrialPageJob, frame: Frame | None) -> list[str]:
    view: TrialView | None = TrialView(job.trial, job.context, job.found)
    while view is not None:  # Until the page fits its share, or can be cut no further.
        page = replace(trial_page(view), neighbours=job.neighbours)
        texts = {"index.md": page_markdown(page).encode()}
        if frame:
            texts["index.html"] = frame.html(page).encode()
        view = view.squeezed(sum(map(len, texts.values())))
    folder = Path(job.folder)
    folder.mkdir()
    for name, content in texts.items():
        (folder / name).write_bytes(content)
    for name, path in page.attachments:
        shutil.copyfile(path, folder / name)
    return [*texts, *dict(page.attachments)]


class _TrialPageCache:
    """The files of each trial's page, kept between builds as hard links to the site's own."""

    def __init__(self, folder: Path, wanted: Collection[str]) -> None:
        """Opens the cache, and drops all but the unedited entries whose keys are wanted."""
        folder.mkdir(exist_ok=True)
        self._folder, self._index = str(folder), folder / "index.json"
        try:
            stored = json.loads(self._index.read_bytes())
        except (OSError, ValueError):  # There is none yet, or a build was killed while writing it.
            stored = {}
        self.entries: dict[str, _CachedFiles] = {}
        for key in stored.keys() & wanted:
            files = [(name, size, time) for name, size, time in stored[key]]
            if files == self._describe(key, [name for name, _, _ in files]):
                self.entries[key] = files
        kept = {f"{key}-{at}" for key, files in self.entries.items() for at in range(len(files))}
        for name in set(os.listdir(self._folder)) - kept:
            os.unlink(f"{self._folder}/{name}")

    def restore(self, key: str, folder: str) -> None:
        os.mkdir(folder)
        for at, (name, _, _) in enumerate(self.entries[key]):
            _link_or_copy(f"{self._folder}/{key}-{at}", f"{folder}/{name}")

    def keep(self, key: str, folder: str, names: list[str]) -> None:
        for at, name in enumerate(names):
            _link_or_copy(f"{folder}/{name}", f"{self._folder}/{key}-{at}")
        self.entries[key] = self._describe(key, names)

    def save(self) -> None:
        self._index.write_text(json.dumps(self.entries))

    def _describe(self, key: str, names: list[str]) -> _CachedFiles:
        try:
            found = [os.stat(f"{self._folder}/{key}-{at}") for at in range(len(names))]
        except FileNotFoundError:
            return []
        return [(name, s.st_size, s.st_mtime_ns) for name, s in zip(names, found, strict=True)]


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EPERM, errno.ENOTSUP, errno.EMLINK):
            raise
        shutil.copyfile(source, target)
