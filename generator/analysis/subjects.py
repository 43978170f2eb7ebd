"""Which trials to review next."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from runner.records.bundles import Bundle, Catalog
from runner.records.errors import BadInput, did_you_mean
from runner.records.stored import StoredTrial
from runner.records.trial import LOCAL


# ~ Which trials a name or pattern selects, and which may be published.
def bundle_of(trial: StoredTrial, catalog: Catalog) -> Bundle | None:
    """An imported trial has none, even if a task here has the same id."""
    return catalog.bundles.get(trial.result.task) if trial.result.origin == LOCAL else None


def select_trials(
    trials: Sequence[StoredTrial], catalog: Catalog, patterns: Iterable[str] | None
) -> list[StoredTrial]:
    """The trials of the tasks that task ids, suite names and globs name; all if none is given."""
    if not patterns:
        return list(trials)
    unbundled = {(t.result.suite, t.result.task) for t in trials if not bundle_of(t, catalog)}
    tasks: set[str] = set()
    others: set[tuple[str, str]] = set()
    for pattern in patterns:
        named = {names for names in unbundled if any(fnmatchcase(n, pattern) for n in names)}
        bundled = bundled_tasks(catalog, pattern)
        if not named and not bundled:
            known = {*catalog.bundles, *catalog.suites, *(n for names in unbundled for n in names)}
            hint = did_you_mean(pattern, known - {pattern})
            raise BadInput(f'No task matches "{pattern}". {hint}')
        tasks |= bundled
        others |= named
    return [
        trial
        for trial in trials
        if (
            trial.result.task in tasks
            if bundle_of(trial, catalog)
            else (trial.result.suite, trial.result.task) in others
        )
    ]


def bundled_tasks(catalog: Catalog, pattern: str) -> set[str]:
    try:
        return set(catalog.policies([pattern]))
    except BadInput:
        return set()


def is_published_task(bundle: Bundle) -> bool:
    return not bundle.private and not bundle.task.draft


def is_published(trial: StoredTrial, catalog: Catalog) -> bool:
    """Where it can't be known whether a trial's task is private, the trial is withheld."""
    bundle = catalog.bundles.get(trial.result.task)
    if step := trial.result.step:  # Memory may carry any of a sequence's tasks into the others.
        others = map(catalog.bundles.get, step.order)
        suite = catalog.suites.get(step.suite)
        return bool(suite and not suite.private) and all(b and is_published_task(b) for b in others)
    if trial.result.origin == LOCAL:
        return bundle is not None and is_published_task(bundle)
    # A private task may have been exported, run elsewhere and imported again.
    suite = catalog.suites.get(trial.result.suite)
    return not (suite and suite.private) and not (bundle and bundle.private)


# ~ Who is measured. Trials of different subjects never pool.
UNKNOWN_MODEL = "unknown"


@dataclass(frozen=True)
class Subject:
    """One harness, model, configuration and origin."""

    harness: str
    model: str | None
    configuration: str | None
    """Its fingerprint."""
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
        """What follows `#` to tell it from another subject of the same name."""
        digits = (self.configuration or "").rpartition(":")[2][:6]
        return "-".join(filter(None, [self.origin if self.imported else "", digits])) or LOCAL

    @property
    def order(self) -> tuple[str, ...]:
        return (self.harness, self.model or "", self.origin, self.configuration or "")


def subject_names(subjects: Iterable[Subject]) -> dict[Subject, str]:
    """For each, a name that `compare` and claims accept, with its variant only where needed."""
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


def subjects_of(trials: Sequence[StoredTrial]) -> list[Subject]:
    """Each trial's subject, in order."""
    setups = [
        (t.result.harness, t.result.fingerprints.configuration, t.result.origin) for t in trials
    ]
    models: dict[object, set[str | None]] = defaultdict(set)
    for trial, setup in zip(trials, setups, strict=True):
        if trial.result.model or not trial.excluded:
            models[setup].add(trial.result.model)
    keys, testing = [], set()
    for trial, setup in zip(trials, setups, strict=True):
        harness, configuration, origin = setup
        model = trial.result.model
        # A trial whose login failed never learnt its model: show it beside its siblings.
        if model is None and len(models[setup]) == 1:
            (model,) = models[setup]
        keys.append((harness, model, configuration, origin))
        if trial.result.configuration and trial.result.configuration.tests_tasks:
            testing.add(keys[-1])
    subjects = {key: Subject(*key, tests_tasks=key in testing) for key in set(keys)}
    return [subjects[key] for key in keys]


# ~ Which trials to review next.
def awaits_review(trial: StoredTrial) -> bool:
    """No claim may rest on such a trial."""
    return trial.outcome == "passed" and bool(trial.result.flags) and not trial.review


def review_queue(trials: Iterable[StoredTrial], catalog: Catalog) -> list[StoredTrial]:
    """Fair trials with no review: the flagged, then failures, then passes, each task's together."""
    waiting = [t for t in trials if not t.review and t.standing(bundle_of(t, catalog)) == "fair"]
    return sorted(waiting, key=lambda t: (not t.result.flags, t.outcome == "passed", t.result.task))
