"""What a site may show. Pages read the lab through this alone, so none sees a private task."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, pairwise
from pathlib import Path

from generator.analysis.behaviours import Sighting
from generator.analysis.capabilities import Capability, capabilities, reference_trials
from generator.analysis.causes import STATED_IN_ERRORS, Cause
from generator.analysis.comparisons import Comparison, compare
from generator.analysis.experiments import published_experiments
from generator.analysis.explanations import Contrast, Explanation, explanations
from generator.analysis.judges import SecondOpinions
from generator.analysis.leaderboards import Leaderboard, leaderboards
from generator.analysis.namesakes import differing_settings, readable_names
from generator.analysis.observations import Observation, Observer
from generator.analysis.privacy import Privacy
from generator.analysis.sequences import SequenceGroup, group_sequences
from generator.analysis.subjects import Subject, bundle_of, subject_names
from generator.analysis.summaries import Group, Total, group_trials, totals_of
from generator.gates.reports import Report
from generator.pages import addresses
from runner.records.bundles import Bundle, Catalog, SequenceKeys
from runner.records.errors import BadInput
from runner.records.experiments import Ledger
from runner.records.lab import SiteSettings, Withheld
from runner.records.opinions import Opinions
from runner.records.outcomes import CheckResult, Grading
from runner.records.stored import StoredTrial

_MOST_TO_COMPARE_ALL = 5


@dataclass(frozen=True)
class ShownSuite:
    """A suite with those of its tasks and groups that the site shows."""

    name: str
    title: str
    description: str
    bundles: list[Bundle]
    groups: list[Group]
    private: bool

    @property
    def task_count(self) -> int:
        return len(self.bundles) + len({g.task for g in self.groups if not g.bundle})


class SiteEvidence:
    """The tasks, trials and reports that a site shows, and what is worked out from them.

    A preview also shows draft and private tasks.
    """

    def __init__(
        self,
        catalog: Catalog,
        trials: Sequence[StoredTrial],
        settings: SiteSettings,
        observer: Observer,
        reports: Sequence[Report] = (),
        preview: bool = False,
        opinions: Opinions | None = None,
        ledgers: Collection[Ledger] = (),
    ) -> None:
        self._catalog, self._privacy = catalog, Privacy(catalog, trials)
        self.settings, self.reports, self.preview = settings, reports, preview
        self.observer = observer
        self.bundles = {b.id: b for b in catalog.bundles.values() if self._shows(b)}
        self.trials = [trial for trial in trials if preview or self.is_published(trial)]
        self.groups = group_trials(self.trials, catalog)
        self.opinions = SecondOpinions(opinions or Opinions(), self.groups)
        self.names = readable_names(self.groups)
        self.typed_names = subject_names(self.names)
        self.slugs = addresses.slugs(self.typed_names)
        self.experiments = published_experiments(ledgers, catalog, trials, preview)
        self.unpublished_experiments = len(ledgers) - len(self.experiments)

    def bundle_of(self, trial: StoredTrial) -> Bundle | None:
        return bundle_of(trial, self._catalog)

    def group_of(self, trial: StoredTrial) -> Group | None:
        """Returns the group that holds an agent trial. Other kinds of trial have none."""
        return self._groups_by_trial.get(id(trial))

    def is_published(self, trial: StoredTrial) -> bool:
        return self._privacy.publishes_trial(trial)

    def task_address(self, trial: StoredTrial) -> str:
        if self.bundle_of(trial):
            return addresses.task_address(trial.result.task)
        return addresses.imported_task_address(trial.result.suite, trial.result.task)

    def harness_address(self, subject: Subject) -> str:
        return addresses.harness_address(self.slugs[subject])

    @cached_property
    def listed_reports(self) -> list[Report]:
        """Returns the open reports, then the frozen ones from newest to oldest."""
        return sorted(
            self.reports, key=lambda r: -r.frozen_at.timestamp() if r.frozen_at else -math.inf
        )

    @cached_property
    def totals(self) -> list[Total]:
        return totals_of(self.groups)

    @cached_property
    def leaderboards(self) -> list[Leaderboard]:
        return leaderboards(self.groups, self.names)

    def leaderboards_of(self, groups: Sequence[Group]) -> list[Leaderboard]:
        """Returns the leaderboards of some tasks. A whole suite's is the one on the overview."""
        whole = {
            frozenset(group for total in board.totals for group in total.groups): board
            for board in self.leaderboards
        }
        parts: dict[object, list[Group]] = defaultdict(list)
        for group in groups:
            parts[group.suite, group.eval_type].append(group)
        return [whole.get(frozenset(p)) or leaderboards(p, self.names)[0] for p in parts.values()]

    @cached_property
    def differing_settings(self) -> dict[Subject, dict[str, str]]:
        return differing_settings(self.groups)

    @cached_property
    def capabilities(self) -> list[Capability]:
        return capabilities(self.groups)

    @cached_property
    def explanations(self) -> dict[Subject, Explanation]:
        self.observer.of_all(self.trials)
        found = explanations(self.capabilities, self.observer)
        return {each.capability.subject: each for each in found}

    @cached_property
    def contrasts(self) -> dict[Group, Contrast]:
        return {one.group: one for each in self.explanations.values() for one in each.contrasts}

    @cached_property
    def most_failed_tests(self) -> dict[int, str]:
        """Returns the test that fails most in a trial's group, by `id()` of each that failed it."""
        if "hidden_tests" in self.settings.withhold:
            return {}
        tests = (test for each in self.explanations.values() for _, test in each.failing_tests)
        return {id(trial): test.name for test in tests for trial in test.trials}

    @cached_property
    def references(self) -> dict[str, StoredTrial]:
        return reference_trials(self.trials, self._catalog)

    @cached_property
    def by_task(self) -> dict[str, list[StoredTrial]]:
        """Returns every trial, by the address of its task's page."""
        found: dict[str, list[StoredTrial]] = {addresses.task_address(t): [] for t in self.bundles}
        for trial in self.trials:
            found.setdefault(self.task_address(trial), []).append(trial)
        return found

    @cached_property
    def suites(self) -> dict[str, ShownSuite]:
        """Returns the suites with a task to show, each with its imported tasks' groups too."""
        bundled: dict[str, list[Group]] = defaultdict(list)
        unbundled: dict[str, list[Group]] = defaultdict(list)
        for group in self.groups:
            if group.bundle:
                bundled[group.task].append(group)
            else:
                unbundled[group.suite].append(group)
        imported = {trial.result.suite for trial in self.trials if not self.bundle_of(trial)}
        shown = {}
        for name in sorted({*self._catalog.suites, *imported}):
            suite = self._catalog.suites.get(name)
            bundles = [b for b in self._catalog.members(name) if self._shows(b)] if suite else []
            private = not self._privacy.publishes_suite(name)
            if (bundles or name in imported) and (self.preview or not private):
                groups = [g for bundle in bundles for g in bundled[bundle.id]] + unbundled[name]
                groups.sort(key=lambda g: (g.suite, g.eval_type, g.subject.order, g.task))
                title, description = (suite.title, suite.description) if suite else ("", "")
                shown[name] = ShownSuite(name, title or name, description, bundles, groups, private)
        return shown

    @cached_property
    def importing_suites(self) -> dict[str, list[str]]:
        """Returns, for each task, the suites that it is in besides its own."""
        found = defaultdict(list)
        for suite in self.suites.values():
            for bundle in suite.bundles:
                if bundle.task.suite != suite.name:
                    found[bundle.id].append(suite.name)
        return found

    @cached_property
    def comparisons(self) -> dict[str, Comparison]:
        """Returns every comparison that has a page, by its address: the named ones first."""
        found = dict(self.named_comparisons)
        named = {frozenset([one.a.subject, one.b.subject]) for one in found.values()}
        groups = {capability.subject: capability.groups for capability in self.capabilities}
        ranked = list(self._ranked_pairs())
        cohorts = list(dict.fromkeys(cohort for pair in ranked for cohort in pair.cohorts))
        for pair in ranked:
            # In order of name, so that the address outlasts a change of rank.
            a, b = sorted([pair.a.subject, pair.b.subject], key=lambda subject: subject.order)
            if frozenset([a, b]) not in named:
                address = addresses.comparison_address(f"{self.slugs[a]}-vs-{self.slugs[b]}")
                comparison = Comparison(self.names[a], self.names[b], groups[a], groups[b], cohorts)
                found.setdefault(address, comparison)
        return found

    @cached_property
    def named_comparisons(self) -> dict[str, Comparison]:
        """Returns the comparisons that `evallab.yaml` names, by their page's address."""
        found = {}
        names = {pair: " vs ".join(pair) for pair in self.settings.comparisons}
        for (a, b), slug in addresses.slugs(names).items():
            try:
                comparison = compare(a, b, self.trials, self._catalog)
            except BadInput:  # A gate reports it.
                continue
            found[addresses.comparison_address(slug)] = comparison
        return found

    @cached_property
    def sequences(self) -> list[SequenceGroup]:
        return group_sequences(self.trials, self._catalog)

    @cached_property
    def sequence_keys(self) -> dict[str, SequenceKeys]:
        """Returns each suite's sequence, unless one of its tasks must stay hidden."""
        return {
            name: suite.sequence
            for name, suite in self._catalog.suites.items()
            if name in self.suites
            and suite.sequence
            and self.bundles.keys() >= {*suite.sequence.order}
        }

    @cached_property
    def _groups_by_trial(self) -> dict[int, Group]:
        return {id(trial): group for group in self.groups for trial in trials_of(group)}

    def _ranked_pairs(self) -> Iterator[Comparison]:
        """Yields each pair of a short ranking, and the neighbours in a long one."""
        for ranking in (ranking for board in self.leaderboards for ranking in board.rankings):
            entries = ranking.entries
            is_short = len(entries) <= _MOST_TO_COMPARE_ALL
            for a, b in combinations(entries, 2) if is_short else pairwise(entries):
                if pair := a.against[b.total.subject]:
                    yield pair

    def _shows(self, bundle: Bundle) -> bool:
        return self.preview or self._privacy.publishes_task(bundle)


@dataclass(frozen=True)
class ShownParts:
    """Which parts of a trial `site.withhold` leaves on its pages."""

    diff: bool
    transcript: bool
    test_names: bool
    output: bool
    """What the checks printed, which quotes both the tests and the changed code."""

    @property
    def errors(self) -> bool:
        """Whether to show the trial's errors, which may quote any other part."""
        return self.transcript and self.output


def shown_parts(trial: StoredTrial, withhold: Collection[Withheld]) -> ShownParts:
    """Returns the parts that are not withheld, and would not give away one that is."""
    # A control is a near miss of the reference, and a rehearsal applies the reference itself.
    solved = "references" in withhold and trial.result.kind not in ("agent", "step")
    diff = "diffs" not in withhold and not solved
    tests = "hidden_tests" not in withhold
    return ShownParts(diff, "transcripts" not in withhold and not solved, tests, tests and diff)


def shown_grading(grading: Grading, shown: ShownParts) -> Grading:
    """Returns the grading without the output and the test names that are withheld."""
    if shown.output:
        return grading
    return grading.model_copy(
        update={"checks": [_without_output(c, shown) for c in grading.checks]}
    )


def _without_output(check: CheckResult, shown: ShownParts) -> CheckResult:
    named = check.failed_tests if shown.test_names else []
    failed = [test.model_copy(update={"message": ""}) for test in named]
    return check.model_copy(update={"log": None, "detail": "", "failed_tests": failed})


def shown_observation(
    trial: StoredTrial, found: Observation, withhold: Collection[Withheld]
) -> Observation:
    """Returns a trial's cause and behaviours, without the words of any part that is withheld."""
    shown = shown_parts(trial, withhold)
    if cause := found.cause:
        is_shown = shown.errors if cause.name in STATED_IN_ERRORS else shown.output
        line, test = cause.line if is_shown else "", cause.test if shown.test_names else ""
        found = replace(found, cause=Cause(cause.name, line, test))
    hidden = {
        name: Sighting(path=sighting.path)
        for name, sighting in found.seen.items()
        if not (shown.diff if sighting.path else shown.transcript)
    }
    found = replace(found, behaviours={**found.behaviours, **hidden})
    if shown.transcript:
        return found
    runs = [replace(run, command="") for run in found.test_runs]
    return replace(found, test_runs=runs, files=found.files if trial.result.changed_files else ())


def shown_exclusion(trial: StoredTrial, withhold: Collection[Withheld]) -> str:
    """Returns a line on why a trial is excluded, with its error unless that is withheld."""
    if not (excluded := trial.excluded):
        return ""
    return trial.why_excluded if shown_parts(trial, withhold).errors else excluded.note


def trials_of(figures: Group | Total) -> tuple[StoredTrial, ...]:
    """Returns the fair, the excluded and the stale trials."""
    return figures.fair + figures.excluded + figures.stale


def group_address(group: Group) -> str:
    """Returns the address of the page of the group's task."""
    if group.bundle:
        return addresses.task_address(group.task)
    return addresses.imported_task_address(group.suite, group.task)


def stored_text(path: Path) -> str:
    """Returns a file's text whatever its bytes, and nothing if the file is missing."""
    return path.read_bytes().decode(errors="replace") if path.is_file() else ""
