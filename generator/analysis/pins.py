"""Which published trials a claim rests on: today's, or those pinned when it was frozen."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from functools import cache, cached_property

from generator.analysis.experiments import published_experiments
from generator.analysis.namesakes import readable_names
from generator.analysis.observations import Observer
from generator.analysis.privacy import Privacy
from generator.analysis.subjects import (
    UNKNOWN_MODEL,
    Subject,
    bundle_of,
    bundled_tasks,
    select_trials,
    subjects_of,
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
from runner.records.experiments import Ledger
from runner.records.stored import Standing, StoredTrial
from runner.records.text import counted
from runner.records.trial import LOCAL

_Place = tuple[str, str]
"""A task's own suite, and its id."""


@dataclass(frozen=True)
class ClaimTrials:
    """One subject's trials of the tasks that a claim names."""

    name: str
    """The subject's name, as commands take it."""
    groups: Sequence[Group]
    untried: Sequence[str]
    """Named tasks with no fair trial."""
    changed_tasks: Sequence[str]
    """Tasks that are no longer as the counted trials met them."""
    later: Sequence[Group]
    """Its trials that match but came after the freeze, on the pinned tasks or on new ones."""
    later_namesakes: Sequence[StoredTrial]
    """Later trials that match, but are of another model or configuration."""
    today: Sequence[Group]
    """The pinned and the later trials together, of each task's newest version that has any."""
    unattributed: Sequence[StoredTrial]
    """Fair trials of the same configuration that never learnt their model."""


@dataclass(frozen=True)
class TaskChoice:
    """How a claim's tasks were chosen, and how the rest of their suites went."""

    by_hand: bool
    """Its ids or globs pick part of a suite."""
    suites: Sequence[str]
    """The suites that it takes its tasks from."""
    tasks: int
    """How many it selected when it was pinned, tried or not."""
    new_tasks: int
    """How many more it selects today."""
    rest_suites: Sequence[str]
    rest_tasks: int
    rest: Sequence[Sequence[Group]]
    """Each side's groups of the other tasks in those suites, as they are today."""


def claim_selections(claim: Claim) -> list[Selection]:
    """Returns the claim's selection of trials, then its rival's if it has one."""
    keys = claim.model_dump(include=set(Selection.model_fields))
    keys["tasks"] = sorted(set(claim.tasks))
    return [Selection(**keys | {"harness": name}) for name in (claim.harness, claim.rival) if name]


class ClaimEvidence:
    """The published agent trials, from which each claim's are selected and pinned."""

    def __init__(
        self,
        trials: Sequence[StoredTrial],
        catalog: Catalog,
        observer: Observer,
        ledgers: Iterable[Ledger] = (),
    ) -> None:
        self.experiments = published_experiments(ledgers, catalog, trials)
        self.catalog, self.privacy, self.observer = catalog, Privacy(catalog, trials), observer
        published = filter(self.privacy.publishes_trial, trials)
        self.trials = [trial for trial in published if trial.result.kind == "agent"]
        # Matching many ids is slow, and a claim asks for the same ones several times.
        self._trials_of_tasks = cache(lambda names: select_trials(self.trials, catalog, names))

    @cached_property
    def groups(self) -> list[Group]:
        return group_trials(self.trials, self.catalog)

    @cached_property
    def names(self) -> dict[Subject, str]:
        return readable_names(self.groups)

    def pin(self, selection: Selection, at: datetime) -> Pin:
        """Pins every trial that matches the selection now. Raises BadInput if none does."""
        trials, bundles = self._selected(selection)
        hidden = [bundle.id for bundle in bundles if self.privacy.of_task(bundle)]
        if asked := [task for task in hidden if task in selection.tasks or not trials]:
            raise BadInput(f"A claim cannot rest on a private or draft task: {listed(asked)}.")
        if not trials and not bundles:
            hint = "Only the lab's own tasks have a category, a language or a tag."
            raise BadInput(f"No task matches all of its keys. {hint}")
        if not (
            own := named_trials(selection.harness, trials) or self._shown_as(selection, trials)
        ):
            hint = unknown_name_hint(selection.harness, trials)
            raise BadInput(f'No trial of its tasks is of "{selection.harness}". {hint}')
        tasks = self._versions([*filter(self.privacy.publishes_task, bundles)], trials, own)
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
        groups = one_subject(pin.selection.harness, groups, self.names)
        if left_out := [trial.id for trial in others if _predates(trial, pin)]:
            raise BadInput(
                f"Its freeze leaves out {counted(len(left_out), 'earlier trial')} "
                f"({listed(left_out)}). Add them with: evallab report freeze REPORT --keep"
            )
        tried = {group.task for group in groups if group.fair}
        hidden = {b.id for b in self.catalog.bundles.values() if self.privacy.of_task(b)}
        name = _typed_name(pin, pinned)
        matching = named_trials(name, self._still_selected(pin.selection)[0])
        added = [*{t.id: t for t in [*others, *matching] if t.id not in found}.values()]
        later, today = self._since(pin, groups, added)
        own = {trial.id for group in later for trial in _all_trials(group)}
        return ClaimTrials(
            name,
            groups,
            untried=[task for task in pin.tasks if task not in tried and task not in hidden],
            changed_tasks=[g.task for g in groups if any(t.is_stale(g.bundle) for t in g.fair)],
            later=later,
            later_namesakes=[trial for trial in added if trial.id not in own],
            today=today,
            unattributed=self._unattributed(groups[0].subject, pin) if groups else [],
        )

    def task_choice(self, pin: Pin, sides: Sequence[ClaimTrials], frozen: bool) -> TaskChoice:
        """Judges a claim's selection by the tasks that it comes to, however it is written."""
        selection, subjects = pin.selection, [side.groups[0].subject for side in sides]
        imported = subjects[0].imported
        selected = self._places(selection, imported)
        tried = {(group.suite, group.task) for group in sides[0].groups}
        claimed = selected | tried
        then = tried | (self._pinned_places(pin, selected, tried) if frozen else selected)
        removed = set(sides[0].untried) - {task for _, task in then}
        homes = {suite for suite, _ in claimed}
        patterns = [*selection.tasks, *filter(None, [selection.suite])]
        public = filter(self.privacy.publishes_suite, self.catalog.suites)
        named = {name for name in public if any(fnmatchcase(name, p) for p in patterns)}

        def whole(suites: set[str]) -> set[_Place]:
            each = (selection.model_copy(update={"tasks": (), "suite": s}) for s in suites)
            return {place for one in each for place in self._places(one, imported)}

        options = (named & {selection.suite}, homes, named)
        spanned = next(
            (suites for suites in options if selected and whole(suites) == selected), None
        )
        every = self._places(Selection(harness=selection.harness), imported)
        others = {place for place in every - claimed if place[0] in homes}
        trials = [trial for trial in self.trials if self._place(trial) in others]
        rest = [group_trials(named_trials(side.name, trials), self.catalog) for side in sides]
        new_suites = homes - {suite for suite, _ in then}
        return TaskChoice(
            by_hand=spanned is None,
            suites=sorted((spanned or homes) - new_suites or homes),
            tasks=len(then) + len(removed),
            new_tasks=len(claimed - then),
            rest_suites=sorted({suite for suite, _ in others}),
            rest_tasks=len(others),
            rest=[
                [group for group in groups if _is_of(group, subject)]
                for groups, subject in zip(rest, subjects, strict=True)
            ],
        )

    def _selected(self, selection: Selection) -> tuple[list[StoredTrial], list[Bundle]]:
        """Returns anyone's trials of the tasks that a selection names, and those tasks' bundles."""
        trials, bundles = self.trials, list(self.catalog.bundles.values())
        suites = (selection.suite,) if selection.suite else ()
        for names in filter(None, [selection.tasks, suites]):
            selected = {id(trial) for trial in self._trials_of_tasks(names)}
            trials = [trial for trial in trials if id(trial) in selected]
            named = {task for name in names for task in bundled_tasks(self.catalog, name)}
            bundles = [bundle for bundle in bundles if bundle.id in named]
        return (
            [t for t in trials if _is_of_kind(bundle_of(t, self.catalog) or t, selection)],
            [bundle for bundle in bundles if _is_of_kind(bundle, selection)],
        )

    def _still_selected(self, selection: Selection) -> tuple[list[StoredTrial], list[Bundle]]:
        """Returns the same as `_selected`, but passes over a name that no longer names a task."""
        with suppress(BadInput):
            return self._selected(selection)
        trials: dict[str, StoredTrial] = {}
        bundles: dict[str, Bundle] = {}
        for name in selection.tasks:
            with suppress(BadInput):
                found = self._selected(selection.model_copy(update={"tasks": (name,)}))
                trials |= {trial.id: trial for trial in found[0]}
                bundles |= {bundle.id: bundle for bundle in found[1]}
        return [*trials.values()], [*bundles.values()]

    def _shown_as(self, selection: Selection, trials: list[StoredTrial]) -> list[StoredTrial]:
        """Returns the trials of the subject that the pages call by the selection's harness."""
        wanted = selection.harness.strip().casefold()
        subjects = [subject for subject, name in self.names.items() if name.casefold() == wanted]
        return named_trials(_exact_name(subjects[0]), trials) if subjects else []

    def _since(
        self, pin: Pin, pinned: Sequence[Group], added: Sequence[StoredTrial]
    ) -> tuple[list[Group], list[Group]]:
        """Returns the pinned subject's groups of the added trials, and of all its trials."""
        if not (pinned and added):
            return [], list(pinned)

        def standing(trial: StoredTrial, bundle: Bundle | None) -> Standing:
            as_pinned = trial.result.task in pin.tasks and _standing(trial, bundle, pin) == "fair"
            return "fair" if as_pinned else trial.standing(bundle)

        def own(groups: Iterable[Group]) -> list[Group]:
            return [group for group in groups if _is_of(group, pinned[0].subject)]

        every = [*(trial for group in pinned for trial in _all_trials(group)), *added]
        today = {group.place: group for group in own(group_trials(every, self.catalog, standing))}
        today |= {g.place: g for g in own(group_trials(every, self.catalog)) if g.fair}
        return own(group_trials(added, self.catalog, standing)), [*today.values()]

    def _pinned_places(self, pin: Pin, selected: set[_Place], tried: set[_Place]) -> set[_Place]:
        """Returns the selected tasks that were there at the freeze."""
        # A pin holds only ids, which a suite that was imported later may use too.
        suites = {suite for suite, _ in tried}
        suites |= {bundle.task.suite for bundle in self.catalog.bundles.values()}
        others = [trial for trial in self.trials if trial.result.suite not in suites]
        suites |= {trial.result.suite for trial in others if _predates(trial, pin)}
        return {(suite, task) for suite, task in selected if suite in suites and task in pin.tasks}

    def _places(self, selection: Selection, imported: bool) -> set[_Place]:
        trials, bundles = self._still_selected(selection)
        if imported:
            return {self._place(trial) for trial in trials if trial.result.origin != LOCAL}
        return {(b.task.suite, b.id) for b in bundles if self.privacy.publishes_task(b)}

    def _place(self, trial: StoredTrial) -> _Place:
        bundle = bundle_of(trial, self.catalog)
        return bundle.task.suite if bundle else trial.result.suite, trial.result.task

    def _unattributed(self, subject: Subject, pin: Pin) -> list[StoredTrial]:
        if subject.model is None:
            return []
        unknown = [t for t in self.trials if not t.result.model and t.result.task in pin.tasks]
        groups = group_trials(unknown, self.catalog, lambda t, bundle: _standing(t, bundle, pin))
        modelless = replace(subject, model=None)
        return [trial for group in groups if group.subject == modelless for trial in group.fair]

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
            for trial in named_trials(_typed_name(pin, pinned), trials)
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


def _is_of_kind(member: Bundle | StoredTrial, selection: Selection) -> bool:
    """Says whether a bundle, or an imported trial's task, is of the kind that is selected."""
    if isinstance(member, StoredTrial):
        needs_bundle = selection.category or selection.language or selection.tag
        return not needs_bundle and selection.eval_type in (None, member.result.eval_type)
    return (
        selection.eval_type in (None, member.task.eval_type)
        and selection.category in (None, member.task.category)
        and selection.language in (None, member.task.language)
        and selection.tag in (None, *member.task.tags)
    )


def _is_of(group: Group, subject: Subject) -> bool:
    """Says whether a group is the subject's. One that is all excluded may not know its model."""
    unknown = not group.fair and group.subject == replace(subject, model=None)
    return unknown or group.subject == subject


def _all_trials(group: Group) -> tuple[StoredTrial, ...]:
    return group.fair + group.excluded + group.stale


def _typed_name(pin: Pin, pinned: Sequence[StoredTrial]) -> str:
    """Returns the pin's name as commands take it. One from a page changes with its namesakes."""
    if not pinned or named_trials(pin.selection.harness, pinned):
        return pin.selection.harness
    return _exact_name(max(subjects_of(pinned), key=lambda subject: subject.order))


def _exact_name(subject: Subject) -> str:
    return f"{subject.harness}/{subject.model or UNKNOWN_MODEL}#{subject.variant}"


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
