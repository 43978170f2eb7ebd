"""An experiment: its plan in `experiments/NAME.yaml`, and the trials that fill the plan's slots."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from math import ceil
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self, get_args

import yaml
from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from runner.records.errors import BadInput, Problem, collect_problems, did_you_mean
from runner.records.fields import (
    AnyCase,
    Authored,
    Name,
    OneOrMany,
    Scope,
    Text,
    fingerprint,
    is_name,
    points_as_share,
)
from runner.records.lab import Lab
from runner.records.store import write_file
from runner.records.stored import StoredTrial
from runner.records.trial import ExperimentSlot, Side, Trial
from runner.records.yaml_file import read_yaml, validate

FOLDER = "experiments"
MOST_ROUNDS = 200
SIDES: tuple[Side, ...] = get_args(Side)
Decision = Literal["running", "better", "worse", "no_difference", "inconclusive"]
DECISIONS: tuple[Decision, ...] = get_args(Decision)
Measure = Literal["pass", "cost", "tokens", "time"]
EFFORTS: tuple[Measure, ...] = get_args(Measure)[1:]
KnownConditions = dict[tuple[str, str], str]
"""What must not change in an experiment, by its name and the tasks or image that share it."""

_USUAL_LOOKS = 8
_FEWEST_PAIRS_BETWEEN_LOOKS = 10
_OPENING = """\
# yaml-language-server: $schema=../schemas/experiment.schema.json
# The first trial fixes this plan. After it, only "question" and "budget" may change.
"""


def _as_share(number: float) -> float:
    share = number if number < 1 else number / 100
    if not 0.01 <= share <= 0.9:
        raise ValueError("must be from 0.01 to 0.9. Write 10 points, or 10%, as 0.1 or 10")
    return share


_Share = Annotated[float, BeforeValidator(points_as_share), AfterValidator(_as_share)]
_Dollars = Annotated[
    float,
    Field(ge=0, allow_inf_nan=False),
    BeforeValidator(lambda value: value.removeprefix("$") if isinstance(value, str) else value),
]


@dataclass(frozen=True)
class Design:
    """All of a plan that its statistics depend on."""

    tasks: int
    rounds: int
    measure: Measure
    effect: float
    scope: Scope
    guard: float

    @property
    def pairs(self) -> int:
        return self.tasks * self.rounds

    @cached_property
    def looks(self) -> list[int]:
        """Returns after how many pairs the evidence is looked at.

        That is after each round, and also within it if the rounds are few and long.
        """
        most = max(self.tasks // _FEWEST_PAIRS_BETWEEN_LOOKS, 1)
        each = min(ceil(_USUAL_LOOKS / self.rounds), most)
        return [self.tasks * look // each for look in range(1, each * self.rounds + 1)]


class Experiment(Authored):
    """The plan of an experiment: is the treatment better than the control, on these tasks?"""

    question: Annotated[Text, Field(max_length=300)] | None = None
    """What you want to know, in your own words."""
    control: Name
    """The harness as it is."""
    treatment: Name
    """The harness with your change."""
    measure: Annotated[Measure, AnyCase] = "pass"
    effect: _Share = 0.1
    """The smallest difference that matters: points of pass rate, or a share of the effort."""
    guard: _Share = 0.1
    """For cost, tokens or time: "better" must rule out a fall in pass rate of this many points."""
    scope: Annotated[Scope, AnyCase] = "these-tasks"
    rounds: int = Field(ge=1, le=MOST_ROUNDS)
    """The most rounds. Each runs both sides once on every task."""
    budget: _Dollars | None = None
    """Dollars for all its trials together. None starts once this is spent."""
    tasks: Annotated[list[Name], OneOrMany, Field(min_length=1)]

    @model_validator(mode="after")
    def _compares_two_sides_once_a_task(self) -> Self:
        if self.control == self.treatment:
            raise ValueError("the control and the treatment must be different harnesses")
        if len(set(self.tasks)) < len(self.tasks):
            raise ValueError('"tasks" names a task twice')
        return self

    @property
    def design(self) -> Design:
        return Design(
            len(self.tasks), self.rounds, self.measure, self.effect, self.scope, self.guard
        )

    @property
    def effect_text(self) -> str:
        return size_text(self.effect, self.measure)

    @property
    def terms(self) -> dict[str, str]:
        """Returns what the first trial fixes, as each trial records it."""
        fixed = self.model_dump(exclude={"question", "budget", "tasks"})
        return {k: str(v) for k, v in fixed.items()} | {"tasks": fingerprint(sorted(self.tasks))}

    def harness(self, side: Side) -> str:
        return self.control if side == "control" else self.treatment

    def text(self) -> str:
        """Returns the content of its file."""
        left_out = {"guard"} if self.measure == "pass" else set()
        keys = self.model_dump(exclude_none=True, exclude=left_out)
        return _OPENING + yaml.safe_dump(keys, sort_keys=False, allow_unicode=True)


class Slot(NamedTuple):
    """The place of one trial in a plan."""

    round: int
    task: str
    side: Side


def size_text(share: float, measure: Measure = "pass") -> str:
    """Writes an effect exactly, as "2.5 points" or "20%"."""
    unit = "%" if measure != "pass" else " point" if share == 0.01 else " points"
    return f"{share * 100:g}{unit}"


def experiment_path(lab: Lab, name: str) -> Path:
    return lab.root / FOLDER / f"{name}.yaml"


def read_experiment(lab: Lab, name: str) -> Experiment:
    """Reads the plan of a name, or raises BadInput."""
    path = experiment_path(lab, name)
    if not is_name(name) or not path.is_file():
        known = [each.stem for each in _plan_paths(lab)]
        hint = did_you_mean(name, known) if known else "Plan one with: evallab experiment new"
        if is_name(name) and path.with_suffix(".yml").is_file():
            hint = f"Rename {name}.yml to {name}.yaml."
        raise BadInput(f'There is no experiment "{name}". {hint}')
    return validate(Experiment, read_yaml(path, lab.relative(path)))


@dataclass(frozen=True)
class Ledger:
    """An experiment's plan, and which of its trials stands in each slot."""

    name: str
    plan: Experiment
    trials: tuple[StoredTrial, ...]
    """All that were run for it, oldest first."""

    @property
    def file(self) -> str:
        return f"{FOLDER}/{self.name}.yaml"

    @cached_property
    def slots(self) -> list[Slot]:
        """Lists the slots in the order in which they are run, the two of a pair together.

        The order is random, but the same on every machine, so that any can resume.
        """
        rounds, tasks = range(1, self.plan.rounds + 1), self.plan.tasks
        pairs = sorted((n, fingerprint([self.name, n, t]), t) for n in rounds for t in tasks)
        return [
            Slot(number, task, side)
            for number, lot, task in pairs
            for side in (SIDES if lot[-1] < "8" else SIDES[::-1])
        ]

    @cached_property
    def filled(self) -> dict[Slot, StoredTrial]:
        """Returns each slot's first trial that is not excluded, and ran as the others did."""
        unlike = set(map(id, self.unlike))
        return _first_in_each_slot(t for t in self._judged if not (t.excluded or id(t) in unlike))

    @cached_property
    def as_first_graded(self) -> dict[Slot, StoredTrial]:
        """Returns the same, had no trial been set aside by hand or for a change."""
        return _first_in_each_slot(self._judged)

    @cached_property
    def conditions(self) -> KnownConditions:
        """Returns what must not change, as the first trial that shows each has it."""
        found: KnownConditions = {}
        for trial in self._judged:
            found = conditions_of(trial) | found
        return found

    @cached_property
    def unlike(self) -> list[StoredTrial]:
        """Returns the trials that ran after something had changed, and so fill no slot."""
        return [
            trial
            for trial in self._judged
            if changes_between(self.conditions, conditions_of(trial))
        ]

    @property
    def problems(self) -> list[Problem]:
        """Returns a problem if the plan is not the one that its trials were run under."""
        now = self.plan.terms
        for trial in self.trials:
            then = slot_mark(trial.result).terms
            if changed := [key for key in then if then[key] != now.get(key)]:
                were = ", ".join(k if k == "tasks" else f"{k} (it was {then[k]})" for k in changed)
                fix = "Put that back. For another plan, start another experiment."
                return [Problem(self.file, f"has changed since its first trial: {were}.", fix=fix)]
        return []

    def with_trial(self, trial: StoredTrial) -> "Ledger":
        return Ledger(self.name, self.plan, (*self.trials, trial))

    def mark(self, slot: Slot) -> ExperimentSlot:
        """Returns what a trial records of the slot that it was run for."""
        return ExperimentSlot(
            name=self.name, round=slot.round, side=slot.side, terms=self.plan.terms
        )

    @property
    def _judged(self) -> Iterator[StoredTrial]:
        return (trial for trial in self.trials if trial.outcome != "error")


@dataclass
class Experiments:
    """What `load_experiments` found: the ledgers that can be trusted, and the others' problems."""

    ledgers: dict[str, Ledger] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    """Faults of the files for which no trial was run. A lab may keep other YAML in that folder."""


def load_experiments(lab: Lab, trials: Iterable[StoredTrial]) -> Experiments:
    """Reads every plan, with its trials. One that was run cannot be dropped without a problem."""
    found, by_name = Experiments(), _by_experiment(trials)
    for path in _plan_paths(lab):
        with collect_problems(found.problems if path.stem in by_name else found.warnings):
            if not is_name(path.stem):
                fault = 'must be named with letters, digits, ".", "_" and "-".'
                raise BadInput(problems=[Problem(lab.relative(path), fault)])
            found.ledgers[path.stem] = open_ledger(lab, path.stem, by_name.get(path.stem, []))
    for name in sorted(by_name.keys() - {path.stem for path in _plan_paths(lab)}):
        message = f"is missing, though {len(by_name[name]):,} of the trials were run for it."
        fix = "Restore it: every experiment is listed, whatever it found."
        found.problems.append(Problem(f"{FOLDER}/{name}.yaml", message, fix=fix))
    return found


def open_ledger(lab: Lab, name: str, trials: Iterable[StoredTrial]) -> Ledger:
    """Reads one experiment, or raises BadInput if its plan is invalid or was changed."""
    ledger = Ledger(name, read_experiment(lab, name), tuple(_by_experiment(trials)[name]))
    if ledger.problems:
        raise BadInput(problems=ledger.problems)
    return ledger


def new_ledger(
    lab: Lab, name: str, keys: Mapping[str, object], trials: Iterable[StoredTrial]
) -> Ledger:
    """Checks a plan that was given as flags. It may take the place of one that was never run."""
    if not is_name(name):
        raise BadInput(
            f'"{name}" cannot name an experiment. Use letters, digits and "-": my-guide.'
        )
    names = {path.stem.lower(): path.stem for path in _plan_paths(lab)}
    ran = {each.lower() for each in _by_experiment(trials)}
    if name.lower() in ran or names.get(name.lower(), name) != name:
        raise BadInput(
            f"There is an experiment {names.get(name.lower(), name)}. Choose another name."
        )
    path = experiment_path(lab, name)
    if path.exists() and not _is_as_written(lab, name):
        raise BadInput(
            f"{lab.relative(path)} was edited by hand. Remove it, or choose another name."
        )
    try:
        return Ledger(name, Experiment.model_validate(keys), ())
    except ValidationError as error:
        fault = error.errors()[0]
        flag = f"--{fault['loc'][0]}: " if fault["loc"] else ""
        raise BadInput(f"{flag}{fault['msg'].removeprefix('Value error, ')}.") from None


def write_plan(lab: Lab, ledger: Ledger) -> None:
    path = experiment_path(lab, ledger.name)
    path.parent.mkdir(exist_ok=True)
    write_file(lab, path, ledger.plan.text().encode())


def slot_mark(result: Trial) -> ExperimentSlot:
    assert result.experiment, f"{result.id} belongs to no experiment"
    return result.experiment


def slot_of(trial: StoredTrial) -> Slot:
    mark = slot_mark(trial.result)
    return Slot(mark.round, trial.result.task, mark.side)


def conditions_of(trial: StoredTrial) -> KnownConditions:
    result, prints = trial.result, trial.result.fingerprints
    return named_conditions(
        result.task,
        result.harness,
        result.container.image if result.container else None,
        (prints.task, trial.grader_fingerprint, prints.configuration),
        result.harness_version,
        result.answering_model,
    )


def named_conditions(
    task: str,
    harness: str,
    image: str | None,
    fingerprints: tuple[str | None, str | None, str | None],
    version: str | None,
    model: str | None = None,
) -> KnownConditions:
    """Names what is known of a trial's conditions, each with the tasks that must share it.

    `fingerprints` are the task's, the grader's and the configuration's.
    """
    found = {
        (f"the task {task}", ""): fingerprints[0],
        (f"the grader of {task}", ""): fingerprints[1],
        # A suite may set a task's time limit, and an image may hold another CLI.
        (f"the configuration of {harness}, or a file that it names,", task): fingerprints[2],
        (f"the version of {harness}", image or ""): version,
        (f"the model of {harness}", image or ""): model,
    }
    return {key: value for key, value in found.items() if value}


def changes_between(then: KnownConditions, now: KnownConditions) -> list[str]:
    """Says in words which of the conditions that both know differ."""
    said = []
    for key in (key for key in now if then.get(key, now[key]) != now[key]):
        is_readable = key[0].startswith(("the version", "the model"))
        how = f" from {then[key]} to {now[key]}" if is_readable else ""
        said.append(f"{key[0]} has changed{how}")
    return list(dict.fromkeys(said))


def _is_as_written(lab: Lab, name: str) -> bool:
    with suppress(BadInput):
        return read_experiment(lab, name).text().encode() == experiment_path(lab, name).read_bytes()
    return False


def _first_in_each_slot(trials: Iterable[StoredTrial]) -> dict[Slot, StoredTrial]:
    found: dict[Slot, StoredTrial] = {}
    for trial in trials:
        found.setdefault(slot_of(trial), trial)
    return found


def _by_experiment(trials: Iterable[StoredTrial]) -> dict[str, list[StoredTrial]]:
    found = defaultdict(list)
    for trial in trials:
        if trial.result.experiment:
            found[trial.result.experiment.name].append(trial)
    return found


def _plan_paths(lab: Lab) -> list[Path]:
    return sorted((lab.root / FOLDER).glob("[!.]*.yaml"))
