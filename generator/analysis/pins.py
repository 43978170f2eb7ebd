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
    unknown_name,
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


def selections(claim: Claim) -> list[Selection]:
    """The claim's own, then its rival's."""
    tasks = tuple(sorted(set(claim.tasks)))
    return [
        Selection(harness=name, tasks=tasks, suite=claim.suite, eval_type=claim.eval_type)
        for name in filter(None, [claim.harness, claim.better_than])
    ]


class ClaimEvidence:
    def __init__(self, trials: Iterable[StoredTrial], catalog: Catalog) -> None:
        self.catalog = catalog
        self.trials = [t for t in trials if t.result.kind == "agent" and is_published(t, catalog)]

    def pin(self, selection: Selection, at: datetime) -> Pin:
        """Everything that matches now. BadInput if that is nothing."""
        trials, bundles = self.trials, list(self.catalog.bundles.values())
        for names in filter(None, [selection.tasks, (selection.suite,) if selection.suite else ()]):
            trials = self._select(names, within=trials)
            named = {task for name in names for task in bundled_tasks(self.catalog, name)}
            bundles = [bundle for bundle in bundles if bundle.id in named]
        if wanted := selection.eval_type:
            trials = [trial for trial in trials if self._eval_type(trial) == wanted]
            bundles = [bundle for bundle in bundles if bundle.task.eval_type == wanted]
        hidden = [bundle.id for bundle in bundles if not is_published_task(bundle)]
        if asked := [task for task in hidden if task in selection.tasks or not trials]:
            raise BadInput(f"A claim cannot rest on a private or draft task: {listed(asked)}.")
        if not (own := named_trials(selection.harness, trials)):
            hint = unknown_name(selection.harness, trials)
            raise BadInput(f'No trial of its tasks is of "{selection.harness}". {hint}')
        tasks = self._versions([b for b in bundles if is_published_task(b)], trials, own)
        return _with_trials(Pin(selection=selection, at=at, tasks=tasks), own)

    def completed(self, pin: Pin) -> Pin:
        """With the matching trials from before its time that it lacks."""
        return _with_trials(pin, [t for t in self._sort_out(pin)[1] if _predates(t, pin)])

    def grounds(self, pin: Pin) -> ClaimTrials:
        """BadInput if the trials are not as pinned, or are of several subjects."""
        pinned, others = self._sort_out(pin)
        found = {trial.id for trial in pinned}
        every = ((task, name) for task, pinned in pin.tasks.items() for name in pinned.trials)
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
        unknown = [t for t in self.trials if not t.result.model and t.result.task in pin.tasks]
        groups = group_trials(unknown, self.catalog, lambda t, bundle: _standing(t, bundle, pin))
        twin = replace(subject, model=None)
        return [t for group in groups if group.subject == twin != subject for t in group.fair]

    def _select(self, patterns: Sequence[str], within: list[StoredTrial]) -> list[StoredTrial]:
        selected = {id(trial) for trial in select_trials(self.trials, self.catalog, patterns)}
        return [trial for trial in within if id(trial) in selected]

    def _eval_type(self, trial: StoredTrial) -> str:
        bundle = bundle_of(trial, self.catalog)
        return bundle.task.eval_type if bundle else trial.result.eval_type

    def _versions(
        self, bundles: list[Bundle], selected: list[StoredTrial], own: list[StoredTrial]
    ) -> dict[str, PinnedTask]:
        """The named tasks: bundles for trials run here, and imported tasks for imported ones."""
        local = {trial.result.origin == LOCAL for trial in own}
        tasks: dict[str, PinnedTask] = {}
        if False in local:
            tasks |= {t.result.task: PinnedTask() for t in selected if t.result.origin != LOCAL}
        for bundle in bundles if True in local else ():
            fingerprints = {"task": bundle.task_fingerprint, "grader": bundle.grader_fingerprint}
            tasks[bundle.id] = PinnedTask.model_validate(fingerprints)
        return dict(sorted(tasks.items()))

    def _sort_out(self, pin: Pin) -> tuple[list[StoredTrial], list[StoredTrial]]:
        """The pinned trials, and the others that match."""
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


def _source(trial: StoredTrial) -> str | None:
    """An imported task is its suite's own, whatever others have the same id."""
    return None if trial.result.origin == LOCAL else trial.result.suite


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
    """As it stood against the pinned version of its task, with all that was added to it since."""
    if trial.excluded:
        return "excluded"
    return "fair" if is_of_pinned_version(trial, bundle, pin) else "stale"


def is_of_pinned_version(trial: StoredTrial, bundle: Bundle | None, pin: Pin) -> bool:
    if bundle is None:
        return True
    version, first = pin.tasks[trial.result.task], trial.result.fingerprints
    # A regrade after the freeze counts, even for a trial that was stale until then.
    since = [regrade.grader for regrade in trial.regrades if regrade.at > pin.at]
    then = [first.grader, *(regrade.grader for regrade in trial.regrades if regrade.at <= pin.at)]
    return first.task == version.task and (bool(since) or then[-1] == version.grader)
