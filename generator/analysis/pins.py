"""Which published trials a claim rests on: today's, or those pinned when it was frozen."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from generator.analysis.subjects import (
    Subject,
    bundle_of,
    bundled_tasks,
    is_published,
    is_published_task,
    select_trials,
)
from generator.analysis.summaries import (
    Group,
    group_trials,
    named_trials,
    one_subject,
    unknown_name_hint,
)
from generator.analysis.wording import listed
from runner.records.bundles import Bundle, Catalog
from runner.records.claim import Claim, Pin, PinnedTask, Selection
from runner.records.errors import BadInput
from runner.records.stored import Standing, StoredTrial
from runner.records.text import counted
from runner.records.trial import LOCAL


@dataclass(frozen=True)
class ClaimTrials:
    """One subject's trials of the tasks that a claim names."""

    groups: Sequence[Group]
    untried: Sequence[str]
    """Named tasks with no fair trial."""
    changed_tasks: Sequence[str]
    """Tasks that are no longer as the counted trials met them."""
    later: Sequence[StoredTrial]
    """They match, but came after the freeze."""
    unattributed: Sequence[StoredTrial]
    """Fair trials of the same configuration that never learnt their model."""


def claim_selections(claim: Claim) -> list[Selection]:
    """Returns the claim's selection of trials, then its rival's if it has one."""
    tasks = tuple(sorted(set(claim.tasks)))
    return [
        Selection(harness=name, tasks=tasks, suite=claim.suite, eval_type=claim.eval_type)
        for name in filter(None, [claim.harness, claim.better_than])
    ]


class ClaimEvidence:
    """The published agent trials, from which each claim's are selected and pinned."""

    def __init__(self, trials: Iterable[StoredTrial], catalog: Catalog) -> None:
        self.catalog = catalog
        self.trials = [t for t in trials if t.result.kind == "agent" and is_published(t, catalog)]

    def pin(self, selection: Selection, at: datetime) -> Pin:
        """Pins every trial that matches the selection now. Raises BadInput if none does."""
        trials, bundles = self.trials, list(self.catalog.bundles.values())
        suites = [selection.suite] if selection.suite else []
        for names in filter(None, [selection.tasks, suites]):
            selected = {id(trial) for trial in select_trials(self.trials, self.catalog, names)}
            trials = [trial for trial in trials if id(trial) in selected]
            named = {task for name in names for task in bundled_tasks(self.catalog, name)}
            bundles = [bundle for bundle in bundles if bundle.id in named]
        if wanted := selection.eval_type:
            trials = [trial for trial in trials if self._eval_type(trial) == wanted]
            bundles = [bundle for bundle in bundles if bundle.task.eval_type == wanted]
        hidden = [bundle.id for bundle in bundles if not is_published_task(bundle)]
        if asked := [task for task in hidden if task in selection.tasks or not trials]:
            raise BadInput(f"A claim cannot rest on a private or draft task: {listed(asked)}.")
        if not (own := named_trials(selection.harness, trials)):
            hint = unknown_name_hint(selection.harness, trials)
            raise BadInput(f'No trial of its tasks is of "{selection.harness}". {hint}')
        tasks = self._versions([b for b in bundles if is_published_task(b)], trials, own)
        return _with_trials(Pin(selection=selection, at=at, tasks=tasks), own)

    def completed(self, pin: Pin) -> Pin:
        """Returns the pin with the matching trials from before its time that it lacks."""
        _, others = self._pinned_and_others(pin)
        return _with_trials(pin, [trial for trial in others if _predates(trial, pin)])

    def trials_of_pin(self, pin: Pin) -> ClaimTrials:
        """Returns a pin's trials. Raises BadInput unless they are as pinned, of one subject."""
        pinned, others = self._pinned_and_others(pin)
        found = {trial.id for trial in pinned}
        every = ((task, name) for task in pin.tasks for name in pin.tasks[task].trials)
        if gone := [f"runs/{task}/{name}" for task, name in every if name not in found]:
            raise BadInput(
                f"It was frozen with trials that are gone, or no longer published: {listed(gone)}. "
                "Restore them, or rewrite the claim and freeze the report again."
            )
        groups = group_trials(pinned, self.catalog, lambda t, bundle: _standing(t, bundle, pin))
        groups = one_subject(pin.selection.harness, groups)
        if left_out := [trial.id for trial in others if _predates(trial, pin)]:
            raise BadInput(
                f"Its freeze leaves out {counted(len(left_out), 'earlier trial')} "
                f"({listed(left_out)}). Add them with: evallab report freeze REPORT --keep"
            )
        tried = {group.task for group in groups if group.fair}
        hidden = {b.id for b in self.catalog.bundles.values() if not is_published_task(b)}
        return ClaimTrials(
            groups,
            untried=[task for task in pin.tasks if task not in tried and task not in hidden],
            changed_tasks=[g.task for g in groups if any(t.is_stale(g.bundle) for t in g.fair)],
            later=others,
            unattributed=self._unattributed(groups[0].subject, pin) if groups else [],
        )

    def _unattributed(self, subject: Subject, pin: Pin) -> list[StoredTrial]:
        if subject.model is None:
            return []
        unknown = [t for t in self.trials if not t.result.model and t.result.task in pin.tasks]
        groups = group_trials(unknown, self.catalog, lambda t, bundle: _standing(t, bundle, pin))
        modelless = replace(subject, model=None)
        return [trial for group in groups if group.subject == modelless for trial in group.fair]

    def _eval_type(self, trial: StoredTrial) -> str:
        bundle = bundle_of(trial, self.catalog)
        return bundle.task.eval_type if bundle else trial.result.eval_type

    def _versions(
        self, bundles: list[Bundle], selected: list[StoredTrial], own: list[StoredTrial]
    ) -> dict[str, PinnedTask]:
        """Pins the named tasks: bundles for trials run here, imported tasks for imported ones."""
        tasks: dict[str, PinnedTask] = {}
        if any(trial.result.origin != LOCAL for trial in own):
            tasks |= {t.result.task: PinnedTask() for t in selected if t.result.origin != LOCAL}
        if any(trial.result.origin == LOCAL for trial in own):
            for b in bundles:
                tasks[b.id] = PinnedTask(task=b.task_fingerprint, grader=b.grader_fingerprint)
        return dict(sorted(tasks.items()))

    def _pinned_and_others(self, pin: Pin) -> tuple[list[StoredTrial], list[StoredTrial]]:
        """Returns the pinned trials, and the others that match the pin's selection."""
        ids = {name for task in pin.tasks.values() for name in task.trials}
        trials = [trial for trial in self.trials if trial.result.task in pin.tasks]
        pinned = [trial for trial in trials if trial.id in ids]
        places = set(map(_source, pinned))
        others = [
            trial
            for trial in named_trials(pin.selection.harness, trials)
            if trial.id not in ids and _source(trial) in places
        ]
        return pinned, others


def is_of_pinned_version(trial: StoredTrial, bundle: Bundle | None, pin: Pin) -> bool:
    """Says whether a trial met its task and grader in the versions that the pin records."""
    if bundle is None:
        return True
    version, first = pin.tasks[trial.result.task], trial.result.fingerprints
    # A regrade after the freeze counts, even for a trial that was stale until then.
    since = [regrade.grader for regrade in trial.regrades if regrade.at > pin.at]
    then = [first.grader, *(regrade.grader for regrade in trial.regrades if regrade.at <= pin.at)]
    return first.task == version.task and (bool(since) or then[-1] == version.grader)


def _with_trials(pin: Pin, trials: Iterable[StoredTrial]) -> Pin:
    ids = {task: set(pinned.trials) for task, pinned in pin.tasks.items()}
    for trial in trials:
        ids[trial.result.task].add(trial.id)
    tasks = {t: old.model_copy(update={"trials": sorted(ids[t])}) for t, old in pin.tasks.items()}
    return pin.model_copy(update={"tasks": tasks})


def _predates(trial: StoredTrial, pin: Pin) -> bool:
    result = trial.result
    if result.origin != LOCAL:
        # Its own time says nothing of when it reached the lab, but its batch's id starts with that.
        return result.batch < f"{pin.at.astimezone(UTC):%Y%m%dT%H%M%SZ}"
    if result.started_at is None:
        return False
    seconds = (result.duration_s or 0) + sum(check.duration_s or 0 for check in result.checks)
    return pin.at - result.started_at > timedelta(seconds=min(seconds, 10**9))


def _standing(trial: StoredTrial, bundle: Bundle | None, pin: Pin) -> Standing:
    """Returns a trial's standing against the pinned task, with all added to the trial since."""
    if trial.excluded:
        return "excluded"
    return "fair" if is_of_pinned_version(trial, bundle, pin) else "stale"


def _source(trial: StoredTrial) -> str | None:
    """Returns an imported trial's suite, whose own its task is, whatever others share the id."""
    return None if trial.result.origin == LOCAL else trial.result.suite
