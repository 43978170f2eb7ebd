"""Which trials a judge is asked about, and the question for each."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from generator.analysis.capabilities import reference_trials
from generator.analysis.subjects import bundle_of, select_trials
from generator.analysis.summaries import group_trials, trials_of
from generator.blind import Mask
from runner.judge import LONGEST_QUESTION, question
from runner.records.bundles import Catalog
from runner.records.errors import BadInput
from runner.records.opinions import Judge, Opinions, place_of
from runner.records.store import find_trial
from runner.records.stored import DIFF, StoredTrial

SKIPS = {
    "scored": "already scored by this judge (--again asks anew)",
    "no_reference": "with no verified reference here (see evallab verify)",
    "no_change": "with no change to score",
    "too_large": "with a diff or reference too large to show whole",
    "max_trials": "past --max-trials",
}


@dataclass(frozen=True)
class Wanted:
    select: Sequence[str]
    of: Sequence[str]
    trials: Sequence[str]
    again: bool
    most: int | None


@dataclass(frozen=True)
class Case:
    trial: StoredTrial
    prompt: str
    reference: StoredTrial

    @property
    def reference_content(self) -> str:
        return self.reference.result.probe.content if self.reference.result.probe else ""

    @property
    def question(self) -> str:
        """It tells neither who made the change nor whether it passed."""
        mask = Mask([self.trial.result])
        return question(*map(mask, [self.prompt, _diff(self.reference), _diff(self.trial)]))


@dataclass
class Docket:
    cases: list[Case] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    """By the keys of SKIPS."""


def docket(
    trials: Sequence[StoredTrial],
    catalog: Catalog,
    opinions: Opinions,
    judge: Judge,
    wanted: Wanted,
) -> Docket:
    references, found = reference_trials(trials, catalog), Docket()
    for trial in _chosen(trials, catalog, wanted):
        bundle = bundle_of(trial, catalog)
        if not bundle or bundle.id not in references:
            found.skipped["no_reference"] += 1
            continue
        case = Case(trial, bundle.task.prompt, references[bundle.id])
        if not wanted.again and _is_scored(case, opinions, judge):
            found.skipped["scored"] += 1
        elif why := _unfit(case):
            found.skipped[why] += 1
        elif len(found.cases) == wanted.most:
            found.skipped["max_trials"] += 1
        else:
            found.cases.append(case)
    return found


def _chosen(trials: Sequence[StoredTrial], catalog: Catalog, wanted: Wanted) -> list[StoredTrial]:
    """The fair ones, a trial of each task and harness in turn, so that a part is representative."""
    selected = select_trials(trials, catalog, wanted.select)
    if wanted.of:
        theirs = {place_of(trial) for name in wanted.of for trial in trials_of(name, selected)}
        selected = [trial for trial in selected if place_of(trial) in theirs]
    if wanted.trials:
        selected = list(
            {t.id: t for t in (find_trial(selected, p) for p in wanted.trials)}.values()
        )
        for trial in selected:
            if (standing := trial.standing(bundle_of(trial, catalog))) != "fair":
                what = "no agent's trial" if standing == "not_agent" else standing
                raise BadInput(f"{trial.id} is {what}, and only fair trials are judged.")
    groups = sorted(group_trials(selected, catalog), key=lambda group: group.place)
    return [trial for turn in zip_longest(*(g.fair for g in groups)) for trial in turn if trial]


def _is_scored(case: Case, opinions: Opinions, judge: Judge) -> bool:
    """Whichever model answered: that is known only once it has."""
    return any(
        earlier.reference == case.reference_content
        and earlier.judge.model_copy(update={"model": judge.model}) == judge
        for earlier in opinions.judgements.get(place_of(case.trial), ())
    )


def _unfit(case: Case) -> str | None:
    both = (case.trial, case.reference)
    own, reference = (
        (t.folder / DIFF).stat().st_size if DIFF in t.result.files else 0 for t in both
    )
    if not own:
        return "no_change"
    if not reference:
        return "no_reference"
    cut = any(trial.result.diff_altered == "cut" for trial in both)
    return "too_large" if cut or own + reference + len(case.prompt) > LONGEST_QUESTION else None


def _diff(trial: StoredTrial) -> str:
    return (trial.folder / DIFF).read_bytes().decode(errors="replace")
