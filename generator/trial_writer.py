"""Writes the trials' pages: each within its share of the site, and only those not yet cached."""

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
from dataclasses import dataclass, field
from functools import lru_cache, partial
from hashlib import sha256
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote

from filelock import FileLock

import generator
from generator.pages import addresses
from generator.pages.trial import trial_page
from generator.pages.trial_view import (
    BYTES_PER_CHARACTER,
    FIXED_BYTES,
    Setting,
    View,
    file_size,
    with_settings,
)
from generator.render.blocks import Block, Page, page_url, root_from
from generator.render.excerpts import level
from generator.render.html import blocks_html, macros, page_html, text_html
from generator.render.markdown import page_markdown
from runner import records
from runner.records.stored import EVENTS, PASSED_TESTS, REPORT, StoredTrial

if TYPE_CHECKING:
    from generator.build import Site

# ~ What surrounds a page. The theme is rendered once, with slots that each page then fills.
# Deeper than any real page, so that its way up to the root occurs nowhere else in the theme.
SHELL_ADDRESS = "evallab-shell/1/2/3/4/5/6/index.md"
_SHELL_ROOT = root_from(SHELL_ADDRESS).rstrip("/")
SLOTS = {name: f"@evallab-{name}@" for name in ("title", "twin", "tabs", "before", "body")}
_NAMES = {mark: name for name, mark in SLOTS.items()}
_NAMES |= {_SHELL_ROOT: "root", page_url(SHELL_ADDRESS): "url"}


@dataclass(frozen=True)
class Tab:
    name: str
    address: str
    folders: tuple[str, ...]

    def holds(self, address: str) -> bool:
        return address == self.address or address.startswith(self.folders)


TABS = (
    Tab("Overview", addresses.HOME, ("method/",)),
    Tab("Reports", addresses.REPORTS, ("reports/",)),
    Tab("Harnesses", addresses.HARNESSES, ("harnesses/", "comparisons/")),
    Tab("Suites", addresses.SUITES, ("suites/", "sequences/")),
    Tab("Tasks", addresses.TASKS, ("tasks/", "trials/")),
    Tab("Data", addresses.DATA, ()),
)


@dataclass(frozen=True)
class Frame:
    tabs: tuple[Tab, ...]
    banner: Sequence[Block]
    parts: Sequence[str] = field(default=())
    """The theme's HTML, alternating with the marks of its slots."""

    def with_shell(self, html: str) -> "Frame":
        """It is split once, so a page's own text is never searched for marks."""
        compact = re.sub(r"\n\s+", "\n", html)
        parts = re.split(f"({'|'.join(map(re.escape, _NAMES))})", compact)
        return Frame(self.tabs, self.banner, parts)

    def slots(self, address: str, root: str) -> dict[str, str]:
        """Those that do not depend on what the page says."""
        return {
            "twin": escape(root + quote(address)) if address else "",
            "tabs": _tabs(self.tabs, next((t for t in self.tabs if t.holds(address)), None), root),
            "before": blocks_html(self.banner if address != addresses.PROBLEMS else (), root),
        }

    def html(self, page: Page) -> str:
        url = page_url(page.address)
        root = root_from(url)
        values = self.slots(page.address, root)
        values |= {"title": text_html(page.title), "body": page_html(page)}
        values |= {"root": root.rstrip("/"), "url": quote(url)}
        return "".join([values[_NAMES[p]] if at % 2 else p for at, p in enumerate(self.parts)])


@lru_cache
def _tabs(tabs: tuple[Tab, ...], current: Tab | None, root: str) -> str:
    return str(macros("frame.html").tabs(tabs, current, root))


# ~ How much of the site one trial may take.
_THEME_BYTES = 4_000_000
# Its rows in tables, and its part of the downloads.
_BYTES_ELSEWHERE = 3_500
_PLANNED_PART = 0.95
_LARGEST_SHARE = 16_000_000
_STEPS_PER_DOUBLING = 4
_NEVER_SHOWN = (EVENTS, PASSED_TESTS, REPORT)


def trial_share(trials: Sequence[StoredTrial], megabytes: int) -> int:
    """In bytes. What small trials do not need goes to the large ones."""
    room = int(megabytes * 1e6 * _PLANNED_PART) - _THEME_BYTES - _BYTES_ELSEWHERE * len(trials)
    share = max(level([_need(trial) for trial in trials], room, _LARGEST_SHARE), FIXED_BYTES)
    # It falls in steps, so that one more trial seldom changes the pages of the others.
    return int(2 ** (math.floor(math.log2(share) * _STEPS_PER_DOUBLING) / _STEPS_PER_DOUBLING))


def _need(trial: StoredTrial) -> int:
    """To show its files in the page and the twin, and to attach them."""
    paths = [f"{trial.folder}/{name}" for name in trial.result.files if name not in _NEVER_SHOWN]
    for regrade in trial.regrades[-1:]:
        paths += [f"{trial.folder_of(regrade)}/{name}" for name in regrade.files]
    return FIXED_BYTES + int(sum(map(file_size, paths)) * (BYTES_PER_CHARACTER + 1.5))


# ~ Keeps the files of each trial's page between builds, as hard links to the site's own.
# Paths are strings here: tens of thousands of Path objects would double the time of a rebuild.
# ruff: noqa: PTH102, PTH108, PTH116, PTH208


Entry = list[tuple[str, int, int]]
"""Each file's name, size and time. The last two show whether the site's copy was since edited."""

_INDEX = "index.json"


class TrialCache:
    def __init__(self, folder: Path, wanted: Collection[str]) -> None:
        """Drops all but the sound entries whose keys are wanted."""
        folder.mkdir(exist_ok=True)
        self._folder = str(folder)
        self._entries = {
            key: entry
            for key, entry in _read_index(folder / _INDEX).items()
            if key in wanted and entry == self._describe(key, [name for name, _, _ in entry])
        }
        kept = {f"{key}-{at}" for key, entry in self._entries.items() for at in range(len(entry))}
        for name in set(os.listdir(self._folder)) - kept:
            os.unlink(f"{self._folder}/{name}")

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    @property
    def size(self) -> int:
        return sum(size for entry in self._entries.values() for _, size, _ in entry)

    def restore(self, key: str, folder: str) -> None:
        os.mkdir(folder)
        for at, (name, _, _) in enumerate(self._entries[key]):
            _link(f"{self._folder}/{key}-{at}", f"{folder}/{name}")

    def keep(self, key: str, folder: str, names: list[str]) -> None:
        for at, name in enumerate(names):
            _link(f"{folder}/{name}", f"{self._folder}/{key}-{at}")
        self._entries[key] = self._describe(key, names)

    def save(self) -> None:
        Path(self._folder, _INDEX).write_text(json.dumps(self._entries))

    def _describe(self, key: str, names: list[str]) -> Entry:
        try:
            found = [os.stat(f"{self._folder}/{key}-{at}") for at in range(len(names))]
        except FileNotFoundError:
            return []
        return [(name, s.st_size, s.st_mtime_ns) for name, s in zip(names, found, strict=True)]


def _read_index(path: Path) -> dict[str, Entry]:
    try:
        stored = json.loads(path.read_bytes())
    except (OSError, ValueError):  # There is none yet, or a build was killed while writing it.
        return {}
    return {key: [(name, size, at) for name, size, at in entry] for key, entry in stored.items()}


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EPERM, errno.ENOTSUP, errno.EMLINK):
            raise
        shutil.copyfile(source, target)


# ~ Writes the trials' pages: each within its share of the site, and only those not yet cached.
# With fewer, starting another interpreter takes longer than it saves.
_TRIALS_PER_WORKER = 400
_MOST_WORKERS = 4
_TRIALS_PER_CHUNK = 100


class TrialPageJob(NamedTuple):
    trial: StoredTrial
    setting: Setting
    folder: str


def write_trials(site: "Site", target: Path, frame: Frame | None) -> int:
    """Returns the bytes written. Without a frame it writes the twins alone."""
    evidence = site.evidence
    share = trial_share(evidence.trials, evidence.settings.max_megabytes)
    jobs = [
        TrialPageJob(trial, setting, f"{target}/trials/{trial.result.task}/{trial.id}")
        for trial, setting in with_settings(evidence, share, attach=frame is not None)
    ]
    shutil.rmtree(target / "trials", ignore_errors=True)
    for task in {job.trial.result.task for job in jobs}:
        (target / "trials" / task).mkdir(parents=True, exist_ok=True)
    if frame is None:
        list(_write_all(jobs, None))
        return 0
    keyed = dict(zip(_keys(jobs, frame), jobs, strict=True))
    folder = site.lab.state("site") / ("preview" if evidence.preview else "build")
    with FileLock(f"{folder}.lock"):
        cache = TrialCache(folder, keyed)
        new = {key: job for key, job in keyed.items() if key not in cache}
        for key in keyed.keys() - new.keys():
            cache.restore(key, keyed[key].folder)
        for key, names in zip(new, _write_all([*new.values()], frame), strict=True):
            cache.keep(key, new[key].folder, names)
        cache.save()
    return cache.size


def _write_all(jobs: Sequence[TrialPageJob], frame: Frame | None) -> Iterator[list[str]]:
    write = partial(_write, frame=frame)
    workers = min(len(jobs) // _TRIALS_PER_WORKER, os.cpu_count() or 1, _MOST_WORKERS)
    if workers < 2:
        yield from map(write, jobs)
        return
    # Not forked: a preview has threads. Ctrl-C is left to this process.
    context, quiet = multiprocessing.get_context("spawn"), (signal.SIGINT, signal.SIG_IGN)
    with ProcessPoolExecutor(workers, context, signal.signal, quiet) as pool:
        yield from pool.map(write, jobs, chunksize=_TRIALS_PER_CHUNK)


def _write(job: TrialPageJob, frame: Frame | None) -> list[str]:
    view = View(job.trial, job.setting)
    while True:
        page = trial_page(view)
        texts = {"index.md": page_markdown(page).encode()}
        if frame:
            texts["index.html"] = frame.html(page).encode()
        size = sum(map(len, texts.values()))
        if (smaller := view.squeezed(size)) is None:
            break
        view = smaller
    folder = Path(job.folder)
    folder.mkdir()
    for name, content in texts.items():
        (folder / name).write_bytes(content)
    for name, path in page.attachments:
        shutil.copyfile(path, folder / name)
    return [*texts, *dict(page.attachments)]


def _keys(jobs: Sequence[TrialPageJob], frame: Frame) -> Iterator[str]:
    """A record holds the hashes of the files beside it, which the gates have checked."""
    common = sha256(_code() + repr(frame).encode())
    starts = {}
    for trial, setting, _ in jobs:
        if id(setting) not in starts:
            starts[id(setting)] = common.copy()
            starts[id(setting)].update(repr(setting).encode())
        key = starts[id(setting)].copy()
        for record in (trial.result, *trial.regrades, *trial.exclusions, *trial.reviews):
            key.update(record.model_dump_json().encode())
        yield key.hexdigest()[:32]


def _code() -> bytes:
    """All that turns a trial into a page."""
    folders = [Path(package.__path__[0]) for package in (generator, records)]
    paths = [p for folder in folders for kind in ("*.py", "*.html") for p in folder.rglob(kind)]
    return b"".join(map(Path.read_bytes, sorted(paths)))
