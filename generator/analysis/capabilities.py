"""All that is known of one subject: what it did well, poorly and inconsistently, and how."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Literal

from generator.analysis.statistics import VERDICTS, Verdict
from generator.analysis.subjects import Subject, bundle_of
from generator.analysis.summaries import Group, Measure, Total, measure, totals_of
from generator.analysis.wording import listed, sentence_list
from runner.records.bundles import Catalog
from runner.records.outcomes import ENDING_RULES
from runner.records.stored import StoredTrial
from runner.records.task import Task
from runner.records.text import counted
from runner.records.trial import LOCAL, Trial

# ~ Under which conditions some trials ran.
_SANDBOXES = {
    "bubblewrap": "bubblewrap",
    "container": "container",
    "none": "not sandboxed",
    None: None,
}


def conditions(trials: Sequence[StoredTrial]) -> list[tuple[str, str]]:
    """Names with their values, as plain text. Where the trials differ, each value is counted."""
    results = [trial.result for trial in trials]
    setups = [result.configuration for result in results if result.configuration]
    days = sorted({str(r.started_at.astimezone(UTC).date()) for r in results if r.started_at})
    loaded = {f"{name} ({kind})" for r in results for kind, on in r.loaded.items() for name in on}
    imports = (f"{r.imported.name} ({r.origin})" for r in results if r.imported)
    found = [
        ("Harness", _values(result.harness for result in results)),
        ("Version", _values(result.harness_version for result in results)),
        ("Model", _values(result.model for result in results)),
        ("Description", _values(setup.description for setup in setups if setup.description)),
        ("Arguments", _values(" ".join(setup.args) for setup in setups if setup.args)),
        ("Command", _values(setup.command for setup in setups if setup.command)),
        ("Time limit", _values(f"{setup.timeout:,} s" for setup in setups if setup.timeout)),
        ("Loaded", listed(sorted(loaded), 10)),
        ("Platform", _values(result.platform for result in results)),
        ("Sandbox", _values(sandbox_of(r) for r in results if r.origin == LOCAL)),
        ("Image", _values(f"{c.image} ({c.digest[:19]})" for r in results if (c := r.container))),
        ("Imported from", _values(imports)),
        ("Dates", " to ".join(dict.fromkeys(days[:1] + days[-1:]))),
    ]
    return [(name, text) for name, text in found if text]


def is_manual(result: Trial) -> bool:
    return bool(result.configuration and result.configuration.adapter == "manual")


def sandbox_of(result: Trial) -> str | None:
    """A manual trial's author was never in it."""
    name = _SANDBOXES[result.sandbox]
    partly = is_manual(result) and result.sandbox not in ("none", None)
    return f"{name}, for the checks only" if partly else name


def _values(values: Iterable[str | None]) -> str:
    tally = Counter(sorted(value or "unknown" for value in values)).most_common()
    return listed(value if len(tally) == 1 else f"{value} ×{times:,}" for value, times in tally)


# ~ Which tasks were fixed after a model's training data ends.
Age = Literal["after-cutoff", "before-cutoff", "undated"]


def cutoff_of(model: str | None, cutoffs: Mapping[str, date]) -> date | None:
    """By the model's own name, or else by the longest pattern that it matches."""
    name = (model or "").casefold()
    matching = [key for key in cutoffs if name and fnmatchcase(name, key.casefold())]
    best = max(matching, key=lambda key: (key.casefold() == name, len(key)), default=None)
    return cutoffs[best] if best else None


def fix_date(group: Group) -> date | None:
    return group.bundle.task.fix_date if group.bundle else None


def age_of(group: Group, cutoff: date) -> Age:
    if (fixed := fix_date(group)) is None:
        return "undated"
    return "after-cutoff" if fixed > cutoff else "before-cutoff"


def age_facets(group: Group, cutoffs: Mapping[str, date]) -> list[str]:
    """What a list of trials can be narrowed by."""
    cutoff = cutoff_of(group.subject.model, cutoffs)
    return [age_of(group, cutoff)] if cutoff else []


# ~ How large a change is, by itself and against the task's reference.
EDIT_NAMES = {
    "files": "Files changed",
    "lines": "Lines added and deleted",
    "file_overlap": "File overlap with the reference (1 is the same files)",
    "size_distance": "Size distance from the reference (0 is the same net lines)",
}


def reference_trials(trials: Iterable[StoredTrial], catalog: Catalog) -> dict[str, StoredTrial]:
    """For each task, the newest passing trial of its present reference."""
    return {
        bundle.id: trial
        for trial in trials
        if trial.result.kind == "reference"
        and trial.outcome == "passed"
        and (bundle := bundle_of(trial, catalog))
        and trial.result.probe == bundle.reference
        and not trial.is_stale(bundle)
    }


def file_overlap(result: Trial, reference: Trial) -> float | None:
    """The files that both changed, as a share of those that either did."""
    ours, theirs = set(result.changed_files), set(reference.changed_files)
    if _files(result) is None or not ours | theirs:
        return None
    return len(ours & theirs) / len(ours | theirs)


def size_distance(result: Trial, reference: Trial) -> float | None:
    ours, theirs = _net_lines(result), _net_lines(reference)
    return None if ours is None or theirs is None else abs(ours - theirs) / max(abs(theirs), 1)


def edit_measures(
    trials: Sequence[StoredTrial], references: Mapping[str, StoredTrial]
) -> dict[str, Measure]:
    def against_reference(distance: Callable[[Trial, Trial], float | None]) -> Measure:
        def value_of(result: Trial) -> float | None:
            reference = references.get(result.task) if result.origin == LOCAL else None
            return distance(result, reference.result) if reference else None

        return measure(trials, value_of)

    return {
        "files": measure(trials, _files),
        "lines": measure(trials, _lines),
        "file_overlap": against_reference(file_overlap),
        "size_distance": against_reference(size_distance),
    }


def _files(result: Trial) -> int | None:
    """With no diff recorded, an empty list of files does not mean that none changed."""
    return len(result.changed_files) if result.changed_files or _lines(result) is not None else None


def _lines(result: Trial) -> int | None:
    added, deleted = result.lines_added, result.lines_deleted
    return None if added is None or deleted is None else added + deleted


def _net_lines(result: Trial) -> int | None:
    added, deleted = result.lines_added, result.lines_deleted
    return None if added is None or deleted is None else added - deleted


# ~ All that is known of one subject: what it did well, poorly and inconsistently, and how.
FACETS: dict[str, Callable[[Task], Iterable[str]]] = {
    "language": lambda task: [task.language],
    "category": lambda task: [task.category],
    "tag": lambda task: set(task.tags),
}


@dataclass(frozen=True)
class Slice:
    """The tasks of one suite and eval type that share a language, category or tag."""

    name: str
    total: Total


@dataclass(frozen=True)
class NamedTrials:
    name: str
    trials: Sequence[StoredTrial]
    task: str | None = None


@dataclass(frozen=True)
class Capability:
    subject: Subject
    groups: Sequence[Group]

    @cached_property
    def totals(self) -> list[Total]:
        return totals_of(self.groups)

    @cached_property
    def fair(self) -> list[StoredTrial]:
        return [trial for group in self.groups for trial in group.fair]

    @cached_property
    def by_verdict(self) -> dict[Verdict, list[Group]]:
        """A task whose trials were all left out is `unclear`."""
        return {word: [g for g in self.groups if g.verdict == word] for word in VERDICTS}

    @property
    def trials_to_settle(self) -> int:
        """The fewest further trials that could settle every unclear task."""
        return sum(group.trials_to_settle or 0 for group in self.groups)

    @property
    def sentence(self) -> str:
        *settled, unclear = self.by_verdict.items()
        did = [f"{word} on {len(groups):,}" for word, groups in settled if groups]
        tasks = counted(len(self.groups), "task")
        more = f"at least {counted(self.trials_to_settle, 'more trial')} could settle"
        if not did:
            return f"Nothing is settled yet for {self.subject.name}: {more} its {tasks}."
        found = f"Of {tasks}, {self.subject.name} did {sentence_list(did)}."
        if not (number := len(unclear[1])):
            return found
        return f"{found} It is unclear on {number:,}, which {more}."

    @cached_property
    def conditions(self) -> list[tuple[str, str]]:
        others = [trial for group in self.groups for trial in group.excluded + group.stale]
        return conditions(self.fair or others)

    @cached_property
    def breakdowns(self) -> dict[str, list[Slice]]:
        """Imported tasks have no bundle, and so are in none."""
        return {facet: _slices(self.groups, names_of) for facet, names_of in FACETS.items()}

    @cached_property
    def failing_checks(self) -> list[NamedTrials]:
        """By task, since tasks share commands and the names of tests."""
        failures = (trial for trial in self.fair if trial.outcome == "failed")
        return _tallies((name, t.result.task, t) for t in failures for name in set(_causes(t)))

    @cached_property
    def labels(self) -> list[NamedTrials]:
        return _tallies((t.review.label, None, t) for t in self.fair if t.review)

    @cached_property
    def secondary_labels(self) -> list[NamedTrials]:
        reviewed = ((trial, trial.review) for trial in self.fair if trial.review)
        return _tallies((label, None, t) for t, review in reviewed for label in review.secondary)


def capabilities(groups: Iterable[Group]) -> list[Capability]:
    gathered: dict[Subject, list[Group]] = defaultdict(list)
    for group in groups:
        gathered[group.subject].append(group)
    subjects = sorted(gathered, key=lambda subject: subject.order)
    return [Capability(subject, gathered[subject]) for subject in subjects]


def _slices(groups: Iterable[Group], names_of: Callable[[Task], Iterable[str]]) -> list[Slice]:
    named: dict[str, list[Group]] = defaultdict(list)
    for group in groups:
        for name in names_of(group.bundle.task) if group.bundle else ():
            named[name].append(group)
    return [Slice(name, total) for name in sorted(named) for total in totals_of(named[name])]


def _causes(trial: StoredTrial) -> Iterator[str]:
    """Failed tests where a check names them, else the check, else how the trial ended."""
    grading = trial.grading
    if not ENDING_RULES[grading.ending].graded:
        yield ENDING_RULES[grading.ending].meaning
        return
    for check in grading.checks:
        if not check.passed:
            # Tests go missing by the hundred when one import breaks: that is one cause.
            failed = [test.name for test in check.failed_tests if test.status == "failed"]
            yield from failed or [check.name]


def _tallies(found: Iterable[tuple[str, str | None, StoredTrial]]) -> list[NamedTrials]:
    gathered: dict[tuple[str, str | None], list[StoredTrial]] = defaultdict(list)
    for name, task, trial in found:
        gathered[name, task].append(trial)
    tallies = (NamedTrials(name, trials, task) for (name, task), trials in gathered.items())
    return sorted(tallies, key=lambda tally: (-len(tally.trials), tally.task or "", tally.name))
