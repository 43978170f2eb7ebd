"""Who is measured, and which of their trials are selected or due for a review."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from runner.records.bundles import Bundle, Catalog
from runner.records.errors import BadInput, did_you_mean
from runner.records.stored import StoredTrial
from runner.records.trial import LOCAL

UNKNOWN_MODEL = "unknown"


@dataclass(frozen=True)
class Subject:
    """Who is measured: one harness, model, configuration and origin. Subjects never pool."""

    harness: str
    model: str | None
    configuration: str | None
    """The configuration's fingerprint."""
    origin: str
    tests_tasks: bool = field(default=False, compare=False)
    """Its trials test the tasks, and are no finding about a product."""

    @property
    def name(self) -> str:
        return f"{self.harness}/{self.model}" if self.model else self.harness

    @property
    def imported(self) -> bool:
        return self.origin != LOCAL

    @property
    def variant(self) -> str:
        """Returns what follows `#` to tell it from another subject of the same name."""
        digits = (self.configuration or "").rpartition(":")[2][:6]
        if self.imported:
            return f"{self.origin}-{digits}" if digits else self.origin
        return digits or LOCAL

    @property
    def order(self) -> tuple[str, ...]:
        return (self.harness, self.model or "", self.origin, self.configuration or "")


def subjects_of(trials: Sequence[StoredTrial]) -> list[Subject]:
    """Returns each trial's subject, in order."""
    setups = [
        (t.result.harness, t.result.fingerprints.configuration, t.result.origin) for t in trials
    ]
    models: dict[object, set[str | None]] = defaultdict(set)
    for trial, setup in zip(trials, setups, strict=True):
        # A command that is cut short may not get to name its model, and its failure must count.
        result = trial.result
        if result.answering_model or not (result.model or trial.excluded or result.warnings):
            models[setup].add(result.model)
    keys, testing = [], set()
    for trial, setup in zip(trials, setups, strict=True):
        harness, configuration, origin = setup
        model = trial.result.model
        # A trial whose login failed never learnt its model: show it beside its siblings.
        if trial.result.answering_model is None and len(models[setup]) == 1:
            model = next(iter(models[setup])) or model
        keys.append((harness, model, configuration, origin))
        if trial.result.configuration and trial.result.configuration.tests_tasks:
            testing.add(keys[-1])
    subjects = {key: Subject(*key, tests_tasks=key in testing) for key in set(keys)}
    return [subjects[key] for key in keys]


def subject_names(subjects: Iterable[Subject]) -> dict[Subject, str]:
    """Names each subject as `compare` and claims accept it, with a variant only if needed."""
    distinct = set(subjects)
    with_models = {subject.harness for subject in distinct if subject.model}
    by_name: dict[str, list[Subject]] = defaultdict(list)
    for subject in sorted(distinct, key=lambda subject: subject.order):
        vague = subject.model is None and subject.harness in with_models
        by_name[f"{subject.harness}/{UNKNOWN_MODEL}" if vague else subject.name].append(subject)
    return {
        subject: f"{name}#{subject.variant}" if len(namesakes) > 1 else name
        for name, namesakes in by_name.items()
        for subject in namesakes
    }


def bundle_of(trial: StoredTrial, catalog: Catalog) -> Bundle | None:
    """Returns the bundle of a trial's task. An imported trial has none, even if the ids match."""
    return catalog.bundles.get(trial.result.task) if trial.result.origin == LOCAL else None


def select_trials(
    trials: Sequence[StoredTrial], catalog: Catalog, patterns: Iterable[str] | None
) -> list[StoredTrial]:
    """Returns the trials of the tasks that ids, suites and globs name, or all if none is given."""
    if not patterns:
        return list(trials)
    unbundled = {_names(t) for t in trials if not bundle_of(t, catalog)}
    tasks: set[str] = set()
    others: set[tuple[str, str, str]] = set()
    for pattern in patterns:
        named = {names for names in unbundled if any(fnmatchcase(n, pattern) for n in names)}
        bundled = bundled_tasks(catalog, pattern)
        if not named and not bundled:
            known = {*catalog.bundles, *catalog.suites, *(n for names in unbundled for n in names)}
            hint = did_you_mean(pattern, known - {pattern})
            raise BadInput(f'No task matches "{pattern}". {hint}')
        tasks |= bundled
        others |= named

    def is_selected(trial: StoredTrial) -> bool:
        if bundle_of(trial, catalog):
            return trial.result.task in tasks
        return _names(trial) in others

    return [trial for trial in trials if is_selected(trial)]


def _names(trial: StoredTrial) -> tuple[str, str, str]:
    return trial.result.suite, trial.result.task, trial.result.task_name


def bundled_tasks(catalog: Catalog, pattern: str) -> set[str]:
    """Returns the ids of the lab's own tasks that an id, suite or glob names, if any."""
    try:
        return set(catalog.policies([pattern]))
    except BadInput:
        return set()


def awaits_review(trial: StoredTrial) -> bool:
    """Says whether a trial is a flagged pass with no review. No claim may rest on one."""
    return trial.outcome == "passed" and bool(trial.flags) and not trial.review


def review_queue(trials: Iterable[StoredTrial], catalog: Catalog) -> list[StoredTrial]:
    """Returns the unreviewed fair trials: flagged ones, then failures, then passes, by task."""
    waiting = [t for t in trials if not t.review and t.standing(bundle_of(t, catalog)) == "fair"]
    return sorted(waiting, key=lambda t: (not t.flags, t.outcome == "passed", t.result.task))
