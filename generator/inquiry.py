"""Answers `explain`, `trials` and `show` from a lab, for the terminal and for programs alike."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any, NamedTuple

from pydantic import ValidationError

from generator.analysis.capabilities import capabilities
from generator.analysis.causes import CAUSES
from generator.analysis.check_output import assertion_in
from generator.analysis.documents import explanation_document, observation_document
from generator.analysis.explanations import Explanation, explanations
from generator.analysis.namesakes import readable_names
from generator.analysis.observations import Observation, Observer, known_name
from generator.analysis.subjects import Subject, bundle_of, select_trials, subject_names
from generator.analysis.summaries import Group, group_trials, require_named_trials
from runner.records.bundles import load_catalog
from runner.records.errors import BadInput, bad_file
from runner.records.lab import Lab
from runner.records.store import find_trial, load_runs
from runner.records.stored import TRANSCRIPT, Standing, StoredTrial
from runner.records.text import counted
from runner.records.transcript import Event

OUTCOMES = ("passed", "failed", "error", "excluded", "stale")


class ListedTrial(NamedTuple):
    """A trial with what its record shows, and whether it enters a rate."""

    trial: StoredTrial
    standing: Standing
    found: Observation
    name: str
    """Who made it, as commands take the name."""


class Inquiry:
    """A lab's trials, loaded to be asked why they failed. Bad input raises BadInput."""

    def __init__(self, lab: Lab) -> None:
        self._lab, self._catalog = lab, load_catalog(lab).checked()
        self._trials = load_runs(lab).checked()
        self.observer = Observer(
            lab, self._catalog, self._trials, lab.settings.behaviours
        ).checked()

    @cached_property
    def names(self) -> dict[Subject, str]:
        return readable_names(self._groups)

    @cached_property
    def typed_names(self) -> dict[Subject, str]:
        return subject_names(self.names)

    def explain(self, select: Sequence[str] | None, harness: str | None) -> list[Explanation]:
        """Explains each subject, or those that `harness` names."""
        trials = select_trials(self._trials, self._catalog, select)
        if harness:
            own = require_named_trials(harness, trials)
            subjects = {group.subject for group in group_trials(own, self._catalog)}
            # The others stay, so that asking about one subject changes no finding about it.
            others = group_trials(trials, self._catalog)
            trials = own + [t for g in others if g.subject not in subjects for t in g.fair]
        found = explanations(capabilities(group_trials(trials, self._catalog)), self.observer)
        return [each for each in found if not harness or each.capability.subject in subjects]

    def trials(
        self,
        select: Sequence[str] | None,
        harness: str | None,
        outcome: str | None,
        causes: Sequence[str],
        behaviours: Sequence[str],
    ) -> list[ListedTrial]:
        """Lists the agent trials that have one of the causes and all of the behaviours.

        To ask for passes, failures, a cause or a behaviour is to ask among the fair trials, so
        that the list is as long as the count that `explain` gives.
        """
        outcome = outcome and known_name(outcome, OUTCOMES, "outcome")
        either = {known_name(cause, CAUSES, "cause") for cause in causes}
        wanted = {self.observer.behaviour(name).name for name in behaviours}
        trials = select_trials(self._trials, self._catalog, select)
        chosen = {id(t) for t in (require_named_trials(harness, trials) if harness else trials)}
        candidates = [
            (trial, group)
            for group in self._groups
            for trial in _with_outcome(group, outcome, only_fair=bool(either or wanted))
            if id(trial) in chosen
        ]
        self.observer.of_all([trial for trial, _ in candidates])
        listed = (
            self._listed(trial, self.typed_names[group.subject]) for trial, group in candidates
        )
        return [
            each
            for each in listed
            if wanted <= each.found.seen.keys()
            if not either or (each.found.cause and each.found.cause.name in either)
        ]

    def show(self, part_of_id: str) -> ListedTrial:
        trial = find_trial(self._trials, part_of_id)
        result = trial.result
        subjects = (g.subject for g in self._groups if trial in (*g.fair, *g.excluded, *g.stale))
        name = next((self.typed_names[subject] for subject in subjects), None)
        plain = "/".join(filter(None, [result.harness, result.model]))
        return self._listed(trial, name or (result.probe.name if result.probe else plain))

    def steps(self, trial: StoredTrial, numbers: Sequence[int] = ()) -> dict[int, Event]:
        """Returns a transcript's steps by number: all of them, or those that are asked for."""
        try:
            steps = dict(enumerate(trial.transcript(), 1))
        except ValidationError:
            file, fix = (
                self._lab.relative(trial.folder / TRANSCRIPT),
                "Restore it with `git restore`.",
            )
            raise bad_file(file, "has a line that is no event.", fix=fix) from None
        if lacking := [number for number in numbers if number not in steps]:
            raise BadInput(f"It has no step {lacking[0]}, only {counted(len(steps), 'step')}.")
        return {number: steps[number] for number in numbers} or steps

    def explain_document(self, found: Sequence[Explanation]) -> dict[str, Any]:
        """Returns what `explain --json` prints."""
        return {
            "harnesses": [
                {"name": self.typed_names[each.capability.subject]}
                | explanation_document(each, self.observer)
                for each in found
            ]
        }

    def trial_document(self, listed: ListedTrial) -> dict[str, Any]:
        """Returns one entry of what `trials --json` prints."""
        trial, result = listed.trial, listed.trial.result
        return {
            "id": trial.id,
            "task": result.task,
            "suite": result.suite,
            "kind": result.kind,
            "name": listed.name,
            "harness": result.harness,
            "model": result.model,
            "outcome": trial.outcome,
            "ending": trial.grading.ending,
            "standing": listed.standing,
            "folder": self._lab.relative(trial.folder),
            **observation_document(listed.found),
        }

    def show_document(self, listed: ListedTrial, steps: Sequence[int] = ()) -> dict[str, Any]:
        """Returns what `show --json` prints."""
        trial, found = listed.trial, listed.found
        tests = (test for check in trial.grading.checks for test in check.failed_tests)
        return self.trial_document(listed) | {
            "excluded": trial.excluded and asdict(trial.excluded),
            "errors": trial.result.errors,
            "failed_tests": [
                {"name": test.name, "status": test.status, "line": assertion_in(test.message)}
                for test in tests
            ],
            "files": list(found.files),
            "file_count": found.file_count,
            "test_runs": [asdict(run) for run in found.test_runs],
            "test_run_count": found.test_run_count,
            "final_message": trial.result.final_message,
            "steps": [{"step": n} | e.model_dump() for n, e in self.steps(trial, steps).items()],
        }

    @cached_property
    def _groups(self) -> list[Group]:
        groups = group_trials(self._trials, self._catalog)
        return sorted(groups, key=lambda group: group.subject.order)

    def _listed(self, trial: StoredTrial, name: str) -> ListedTrial:
        standing = trial.standing(bundle_of(trial, self._catalog))
        return ListedTrial(trial, standing, self.observer.of(trial), name)


def _with_outcome(group: Group, outcome: str | None, only_fair: bool) -> Sequence[StoredTrial]:
    if outcome in ("excluded", "stale"):
        return group.excluded if outcome == "excluded" else group.stale
    if outcome:
        among = group.excluded if outcome == "error" else group.fair
        return [trial for trial in among if trial.outcome == outcome]
    return group.fair if only_fair else group.fair + group.excluded + group.stale
