"""`import`: each source's trials are stored once, and counted beside the source's own figures."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import comb, isclose
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from filelock import FileLock

from runner.importers.discovery import FileKind, Found, kind_of, search
from runner.importers.harbor import read_harbor_job, read_lone_harbor_trial
from runner.importers.inspect_ai import read_inspect_log
from runner.importers.source import (
    ImportOptions,
    ImportSource,
    IncomingTrial,
    Stated,
    bad_file,
    read_json,
)
from runner.importers.storing import FULL_MARKS, UNKNOWN_HARNESS, Ledger, Store, passes
from runner.importers.swe_bench import swe_bench_readers
from runner.importers.table import NO_HEADER, read_table
from runner.importers.terminal_bench import read_terminal_bench
from runner.records.errors import BadInput, Problem
from runner.records.lab import Lab
from runner.records.outcomes import ENDING_RULES, Outcome
from runner.records.store import read_trial
from runner.records.text import counted
from runner.records.trial import LOCAL, Trial

# ~ From a path to the sources that it holds, one at a time.
KNOWN = "a Harbor or Terminal-Bench job, an Inspect AI log, a SWE-bench run, or a table of trials"
NO_VERDICT = "has no verdict. Import the Harbor job or SWE-bench run that it belongs to."
_SWE_BENCH: tuple[FileKind, ...] = ("predictions", "run_report", "instance_report")
_READERS: dict[FileKind, Callable[[Path, ImportOptions], ImportSource]] = {
    "harbor_job": read_harbor_job,
    "harbor_trial": read_lone_harbor_trial,
    "terminal_bench": read_terminal_bench,
    "inspect": read_inspect_log,
}
_SAVE_AS = {
    **dict.fromkeys((".xlsx", ".xls", ".ods", ".numbers"), 'Save it as "CSV UTF-8".'),
    **dict.fromkeys((".zip", ".gz", ".tgz", ".tar", ".zst"), "Unpack it first."),
}


@dataclass
class Sources:
    path: Path
    options: ImportOptions
    problems: list[Problem] = field(default_factory=list)
    passed_over: list[Path] = field(default_factory=list)
    """Files in a folder that might have held results, but did not."""

    def __iter__(self) -> Iterator[ImportSource]:
        found, only = self._find()
        any_source = False
        for read in self._readers(found, only):
            try:
                if source := read():
                    any_source = True
                    yield source
            except BadInput as error:
                self.problems += error.problems
        self.problems += found.problems
        if only is None:
            self.passed_over += found.files["unknown"]
        if not any_source and not self.problems:
            self.problems.append(Problem(str(self.path), _nothing_in(found)))

    def _find(self) -> tuple[Found, Path | None]:
        path = self.path
        if path.is_dir():
            return search(path), None
        if not path.is_file():
            raise bad_file(path, "is not a file or folder." if path.exists() else "does not exist.")
        if advice := _SAVE_AS.get(path.suffix.lower()):
            raise bad_file(path, f"cannot be imported as it is. {advice}")
        found, kind = Found(), kind_of(path)
        if kind == "transcript":
            raise bad_file(path, f"is a transcript, which {NO_VERDICT}")
        if kind in _SWE_BENCH:
            beside = search(path.parent).files
            found.files |= {name: beside[name] for name in _SWE_BENCH}
            found.files["transcript"] = beside["transcript"]
            if path not in found.files[kind]:
                found.files[kind].append(path)
        elif kind.startswith("harbor"):
            found.files[kind].append(path.parent)
        else:
            found.files["table" if kind == "unknown" else kind].append(path)
        return found, path

    def _readers(
        self, found: Found, only: Path | None
    ) -> Iterator[Callable[[], ImportSource | None]]:
        for kind, read in _READERS.items():
            yield from (partial(read, path, self.options) for path in found.files[kind])
        yield from swe_bench_readers(found, only)
        yield from (partial(self._table, path) for path in found.files["table"])

    def _table(self, path: Path) -> ImportSource | None:
        asked_for = path == self.path
        if asked_for and path.suffix.lower() == ".json" and not list(read_json(path)):
            raise bad_file(path, f"is not {KNOWN}.")
        name = path.name if asked_for else path.relative_to(self.path).as_posix()
        source = read_table(path, name, self.options)
        if source is None and asked_for:
            raise bad_file(path, f"{NO_HEADER} Nor is it a Harbor, Inspect AI or SWE-bench file.")
        if source is None:
            self.passed_over.append(path)
        return source


def _nothing_in(found: Found) -> str:
    if transcripts := len(found.files["transcript"]):
        return f"holds only {counted(transcripts, 'transcript')}, and a transcript {NO_VERDICT}"
    return f"holds nothing to import: not {KNOWN}."


# ~ Sets our counts beside a source's own, and explains each difference.
UNEXPLAINED = "the source's summary does not match its own trials"


class Counted(NamedTuple):
    task: str
    group: str
    score: float | None
    outcome: Outcome


@dataclass(frozen=True)
class ReconciledFigure:
    figure: str
    source: float
    ours: float | None
    agrees: bool
    explanation: str | None = None
    reproduced: float | None = None
    """What our trials give when they are counted as the explanation says."""


def compare(stated: Stated, everything: Sequence[Counted]) -> ReconciledFigure:
    trials = [trial for trial in everything if stated.group in (None, trial.group)]
    (ours, _), *others = (_rates if stated.measure in _RATES else _counts)(stated, trials)
    if _same(ours, stated.value):
        return ReconciledFigure(stated.name, stated.value, ours, agrees=True)
    for value, explanation in others:
        if _same(value, stated.value):
            return ReconciledFigure(stated.name, stated.value, ours, False, explanation, value)
    return ReconciledFigure(stated.name, stated.value, ours, False, UNEXPLAINED)


_RATES = ("mean", "pass_at_k")
# A figure, and how it was counted. The first is the way that we count.
_Ways = Iterator[tuple[float | None, str]]


def _counts(stated: Stated, trials: list[Counted]) -> _Ways:
    def count(outcomes: Sequence[str]) -> int:
        tally = Counter(outcomes)
        tally.update(trials=len(outcomes), excluded=tally["error"])
        tally.update(graded=tally["passed"] + tally["failed"])
        return tally[stated.measure]

    ours = count([trial.outcome for trial in trials])
    yield ours, ""
    gap, why = stated.gap or (0, "")
    yield ours + gap, why
    logins = sum(trial.outcome == "error" and trial.score is not None for trial in trials)
    theirs = [
        "error" if t.score is None else "passed" if t.score >= 1 else "failed" for t in trials
    ]
    cause = f"we exclude {logins:,} whose login failed" if logins else "--threshold differs"
    yield count(theirs) + gap, f"{why}; {cause}" if gap else cause


def _rates(stated: Stated, trials: list[Counted]) -> _Ways:
    def passes(chosen: list[Counted]) -> float | None:
        marks = [(trial.task, trial.outcome == "passed") for trial in chosen]
        return _pass_at_k(marks, stated.k)

    scored = [trial for trial in trials if trial.score is not None]
    fair = [trial for trial in trials if trial.outcome != "error"]
    excluded = f"it counts the {len(trials) - len(fair):,} excluded as failures"
    ways = [
        (passes(fair), ""),
        (passes(trials), excluded),
        (passes(scored), "it counts failed logins as failures"),
    ]
    if stated.measure == "mean" and scored:
        marks = sum(trial.score or 0 for trial in scored)
        passed = sum(trial.outcome == "passed" for trial in trials)
        ways += [
            (passed / (len(fair) or 1), "it averages over trials, and we over tasks"),
            (passed / len(trials), f"it averages over trials, and {excluded}"),
            (marks / len(scored), "it averages the scores, partial ones too"),
            (marks / len(trials), f"it averages the scores, and {excluded}"),
        ]
    yield from ways
    for value, how in ways:
        yield value and 100 * value, f"{how}, as a percentage" if how else "it is a percentage"


def _pass_at_k(marks: list[tuple[str, bool]], k: int) -> float | None:
    """The mean over the tasks that have at least k trials. At k = 1 it is the pass rate."""
    tried, failed = Counter(task for task, _ in marks), Counter(t for t, ok in marks if not ok)
    rates = [1 - comb(failed[task], k) / comb(n, k) for task, n in tried.items() if n >= k]
    return fmean(rates) if rates else None


def _same(ours: float | None, theirs: float) -> bool:
    """Sources round their rates to as few as four places."""
    return ours is not None and isclose(ours, theirs, rel_tol=0, abs_tol=5.1e-5)


# ~ `import`: each source's trials are stored once, and counted beside the source's own figures.
@dataclass
class Counts:
    """`passed`, `failed` and `excluded` count agents' trials, those already here too."""

    added: int = 0
    already_here: int = 0
    passed: int = 0
    failed: int = 0
    excluded: int = 0
    others: int = 0
    """References, controls and rehearsals."""

    def count(self, trial: Trial, excluded: bool, added: bool) -> None:
        verdict = "excluded" if excluded else trial.outcome
        kind = verdict if trial.kind == "agent" else "others"
        for name in (kind, "added" if added else "already_here"):
            setattr(self, name, getattr(self, name) + 1)


@dataclass(kw_only=True)
class SourceReport(Counts):
    path: Path
    origin: str
    suites: list[str] = field(default_factory=list)
    exclusion_causes: Counter[str] = field(default_factory=Counter)
    figures: list[ReconciledFigure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(kw_only=True)
class ImportReport(Counts):
    batch: str
    sources: list[SourceReport] = field(default_factory=list)
    passed_over: list[Path] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def import_path(lab: Lab, path: Path, options: ImportOptions) -> ImportReport:
    sources = Sources(path, options)
    with FileLock(lab.state("locks") / "import.lock"):
        importer = _Importer(lab, Store(lab, options))
        for source in sources:
            importer.take(source)
    report = importer.report
    report.problems = list(dict.fromkeys(report.problems + sources.problems))
    report.passed_over = sources.passed_over
    return report


class _Importer:
    def __init__(self, lab: Lab, store: Store) -> None:
        self.lab, self.store = lab, store
        self.ledger = Ledger(lab, store.redactor)
        self.report = ImportReport(batch=store.batch)

    def take(self, source: ImportSource) -> None:
        self.report.problems += source.problems
        best = max((trial.score or 0 for trial in source.trials), default=0)
        if best > FULL_MARKS and self.store.options.threshold is None:
            message = f"has scores up to {best:g}, so full marks are unknown."
            fix = "Say which score passes with --threshold."
            self.report.problems.append(Problem(str(source.path), message, fix=fix))
            return
        part = SourceReport(path=source.path, origin=source.origin, notes=source.notes)
        counted, harnesses = [], set()
        for incoming in source.trials:
            try:
                trial, added = self._stored(source, incoming)
            except BadInput as error:
                self.report.problems += error.problems
                continue
            excluded = trial.outcome == "error" or incoming.excluded_by_hand
            part.count(trial, excluded, added)
            self.report.count(trial, excluded, added)
            counted.append(Counted(trial.task, incoming.group, incoming.score, trial.outcome))
            harnesses.add(trial.harness)
            if trial.suite not in part.suites:
                part.suites.append(trial.suite)
            if excluded and trial.kind == "agent":
                part.exclusion_causes[_cause(trial)] += 1
        part.figures = [compare(stated, counted) for stated in source.stated]
        if UNKNOWN_HARNESS in harnesses:
            part.notes.append('It names no harness, so it is "unknown". --harness gives a name.')
        self.report.sources.append(part)

    def _stored(self, source: ImportSource, incoming: IncomingTrial) -> tuple[Trial, bool]:
        """The trial as it stands in the lab, and whether it is new."""
        task = self.ledger.task_name(incoming)
        if known := self.ledger.find(task, source.origin, incoming):
            stored = read_trial(self.lab, self.lab.runs / task / known)
            if stored.result.origin != LOCAL and not stored.exclusions:
                self._check_same_verdict(source, incoming, stored.result)
            return stored.result, False
        evidence = incoming.evidence()
        self.report.problems += evidence.problems
        trial_id = self.ledger.enter(task, source.origin, incoming)
        return self.store.add(source, incoming, evidence, task, trial_id), True

    def _check_same_verdict(
        self, source: ImportSource, incoming: IncomingTrial, stored: Trial
    ) -> None:
        before = stored.checks[0].passed if stored.checks else None
        if stored.outcome == "error" and incoming.score is None:
            return
        if before != passes(incoming, self.store.threshold):
            message = f'trial "{incoming.trial}" is already here with another verdict, which stays.'
            fix = f"To replace it, remove runs/{stored.task}/{stored.id} and import again."
            if source.origin == "table":
                fix += " If this table holds another run, give it another file name."
            self.report.problems.append(Problem(str(source.path), message, fix=fix))


def _cause(trial: Trial) -> str:
    if trial.outcome != "error":
        return "by hand"
    if trial.ending != "no_verdict" or not trial.errors:
        return ENDING_RULES[trial.ending].meaning
    return trial.errors[0].partition("\n")[0].partition(":")[0].rstrip(".")[:80]
