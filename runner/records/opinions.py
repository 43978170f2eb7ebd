"""Reads and adds ballots and judgements. No `StoredTrial` holds them, so no rate can."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC
from pathlib import Path
from statistics import fmean
from typing import Annotated, Literal, TypeVar

from pydantic import AwareDatetime, Field, ValidationError

from runner.records.errors import BadInput, Problem
from runner.records.fields import AnyCase, Name, Stored, Text, fingerprint
from runner.records.lab import Lab
from runner.records.store import record_bytes, write_folder
from runner.records.stored import DIFF, StoredTrial
from runner.records.trial import Usage

# ~ `ballots/<round>/`: the key of a blind round, and each ballot that was cast in it.
Choice = Literal["left", "right", "tie"]
By = Literal["person", "model"]


def seal_of(values: object) -> str:
    """Part of a record's name, so that an edit of what it says does not go unnoticed."""
    return fingerprint(values)[-12:]


class Entry(Stored):
    """One side of a pair."""

    trial: Name
    diff: str
    """The SHA-256 of its `diff.patch`."""
    version: str | None = None
    """The harness's version, if the side was named by it. It is then ranked by itself."""


class Pairing(Stored):
    task: Name
    left: Entry
    right: Entry


class Key(Stored):
    """`key.json`: which trials a round's page shows. Voters must not see it."""

    format: Literal[1] = 1
    at: AwareDatetime
    sides: list[str]
    """As they were named."""
    salt: str
    """Random, so that the round's id tells nothing about its pairs."""
    pairs: list[Pairing]
    """In the page's order. The first is pair 1."""

    @property
    def round(self) -> str:
        entries = [
            (p.task, e.trial, e.diff, e.version) for p in self.pairs for e in (p.left, p.right)
        ]
        return seal_of([self.salt, entries])


class Ballot(Stored):
    """`ballot-<id>.json`: one voter's choices. Their latest ballot in a round stands."""

    format: Literal[1]
    round: Name
    voter: Name
    """Random. The page makes one for each browser."""
    at: AwareDatetime
    """When the last choice was made."""
    choices: dict[Annotated[int, Field(ge=1)], Annotated[Choice, AnyCase]]
    """By the pair's number. A pair that was skipped has none."""
    by: By = "person"

    @property
    def id(self) -> str:
        return seal_of([self.round, self.voter, self.at.timestamp(), sorted(self.choices.items())])


# ~ `judgement-<id>.json`: a model's scores for a trial's diff. They are advice, and nothing more.
class Mark(Stored):
    score: Annotated[int, Field(strict=True, ge=1, le=5)]
    """5 is best."""
    reason: Text


class Scores(Stored):
    scope: Mark
    logic: Mark
    reuse: Mark
    style: Mark

    @property
    def marks(self) -> dict[str, Mark]:
        return dict(self)

    @property
    def mean(self) -> float:
        return fmean(mark.score for mark in self.marks.values())


CRITERIA = tuple(Scores.model_fields)


class Judge(Stored):
    """The scores of different judges never pool."""

    harness: str
    model: str | None = None
    """The one that answered. Null when unknown."""
    configuration: str
    """The fingerprint of the harness's settings."""
    rubric: int
    """The version of the question and its scale."""

    @property
    def name(self) -> str:
        return f"{self.harness}/{self.model or 'unknown'}"


class Judgement(Stored):
    """Model-labelled. A judge's latest stands."""

    format: Literal[1] = 1
    at: AwareDatetime
    trial: Name
    diff: str
    """The SHA-256 of the `diff.patch` that was scored."""
    reference: str
    """The fingerprint or commit of the reference that it was held against."""
    judge: Judge
    scores: Scores
    harness_version: str | None = None
    sandbox: Literal["bubblewrap", "none"] | None = None
    usage: Usage = Usage()

    @property
    def id(self) -> str:
        judge = self.judge
        marks = [(mark.score, mark.reason) for mark in self.scores.marks.values()]
        who = [judge.harness, judge.model, judge.configuration, judge.rubric]
        seal = seal_of([self.at.timestamp(), self.trial, self.diff, self.reference, who, marks])
        return f"{self.at.astimezone(UTC):%Y%m%dT%H%M%SZ}-{seal}"


# ~ Reads and adds ballots and judgements. No `StoredTrial` holds them, so no rate can.
BALLOTS = "ballots"
KEY = "key.json"
MAX_BYTES = 1024 * 1024
_RESTORE = "Restore it with `git restore`, or remove it."

Opinion = TypeVar("Opinion", Key, Ballot, Judgement)
Place = tuple[str, str]
"""A trial's task and id."""


@dataclass
class Opinions:
    keys: dict[str, Key] = field(default_factory=dict)
    """By round."""
    ballots: list[Ballot] = field(default_factory=list)
    """Oldest first, as are the judgements."""
    judgements: dict[Place, list[Judgement]] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    def checked(self) -> "Opinions":
        if self.problems:
            raise BadInput(problems=self.problems)
        return self


def place_of(trial: StoredTrial) -> Place:
    return trial.result.task, trial.id


def key_path(lab: Lab, round_id: str) -> Path:
    return lab.root / BALLOTS / round_id / KEY


def ballot_path(lab: Lab, ballot: Ballot) -> Path:
    return lab.root / BALLOTS / ballot.round / f"ballot-{ballot.id}.json"


def judgement_path(trial: StoredTrial, judgement: Judgement) -> Path:
    return trial.folder / f"judgement-{judgement.id}.json"


def add_opinion(lab: Lab, path: Path, record: Key | Ballot | Judgement) -> None:
    """The file appears whole or not at all."""
    staged = lab.state("staging") / os.urandom(8).hex()
    write_folder(lab, staged, {path.name: record_bytes(record)})
    path.parent.mkdir(parents=True, exist_ok=True)
    (staged / path.name).rename(path)
    staged.rmdir()


def load_opinions(lab: Lab, trials: Iterable[StoredTrial]) -> Opinions:
    opinions = Opinions()
    for path in sorted((lab.root / BALLOTS).glob(f"*/{KEY}")):
        if key := _stored(Key, lab, path, opinions):
            fault = _renamed(path, key_path(lab, key.round))
            if _sound(fault, lab, path, opinions):
                opinions.keys[key.round] = key
    for path in sorted((lab.root / BALLOTS).glob("*/ballot-*.json")):
        if ballot := _stored(Ballot, lab, path, opinions):
            fault = _renamed(path, ballot_path(lab, ballot)) or why_uncountable(ballot, opinions)
            if _sound(fault, lab, path, opinions):
                opinions.ballots.append(ballot)
    opinions.ballots.sort(key=lambda ballot: (ballot.at, ballot.id))
    for trial in trials:
        _load_judgements(lab, trial, opinions)
    return opinions


def why_uncountable(ballot: Ballot, opinions: Opinions) -> str | None:
    """Why it cannot be counted in this lab."""
    if not (key := opinions.keys.get(ballot.round)):
        return (
            f"needs its round's key, {BALLOTS}/{ballot.round}/{KEY}, which is missing or invalid."
        )
    if (last := max(ballot.choices, default=0)) > len(key.pairs):
        return f"answers pair {last}, but its round has only {len(key.pairs)}."
    return None


def read_opinion(model: type[Opinion], path: Path, shown: str, fix: str) -> Opinion:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) <= MAX_BYTES:
            return model.model_validate(json.loads(content))
        fault = "is larger than the limit of 1 MiB."
    except OSError as error:
        fault = f"cannot be read: {error.strerror}."
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))[:80] or "the file"
        fault = f"is not a {model.__name__.lower()} ({where}: {first['msg']})."
        if where == "format" and isinstance(first["input"], int):
            fault, fix = "has a format that this release cannot read.", "Upgrade evallab."
    except (ValueError, RecursionError) as error:
        fault = f"is not JSON ({error})."
    raise BadInput(problems=[Problem(shown, fault, fix=fix)])


def _load_judgements(lab: Lab, trial: StoredTrial, opinions: Opinions) -> None:
    found = []
    for name in os.listdir(trial.folder):  # noqa: PTH208 (a Path for every file is slow)
        if not name.startswith("judgement-"):
            continue
        path = trial.folder / name
        if judgement := _stored(Judgement, lab, path, opinions):
            fault = _renamed(path, judgement_path(trial, judgement))
            if (judgement.trial, judgement.diff) != (trial.id, trial.result.files.get(DIFF)):
                fault = "scores another diff than this trial's."
            if _sound(fault, lab, path, opinions):
                found.append(judgement)
    if found:
        opinions.judgements[place_of(trial)] = sorted(found, key=lambda j: (j.at, j.id))


def _stored(model: type[Opinion], lab: Lab, path: Path, opinions: Opinions) -> Opinion | None:
    try:
        return read_opinion(model, path, lab.relative(path), _RESTORE)
    except BadInput as error:
        opinions.problems += error.problems
        return None


def _renamed(path: Path, due: Path) -> str | None:
    return None if path == due else "was edited or moved: its name no longer fits its content."


def _sound(fault: str | None, lab: Lab, path: Path, opinions: Opinions) -> bool:
    if fault:
        opinions.problems.append(Problem(lab.relative(path), fault, fix=_RESTORE))
    return not fault
