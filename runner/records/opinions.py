"""Opinions: ballots, judgements and scan answers. No `StoredTrial` holds them, so no rate can."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean
from typing import Annotated, Literal, Self, TypeVar

from pydantic import AwareDatetime, Field, model_validator

from runner.records.errors import BadInput, Problem, bad_file, collect_problems
from runner.records.fields import AnyCase, Name, Stored, Text, fingerprint
from runner.records.lab import Lab
from runner.records.store import read_record, write_record
from runner.records.stored import DIFF, TRANSCRIPT, StoredTrial
from runner.records.text import clean
from runner.records.transcript import Event
from runner.records.trial import Usage

SHORTEST_QUOTE = 10
"""In letters and digits. Fewer could be found in almost any step."""
_BALLOTS = "ballots"
_KEY = "key.json"
_BALLOT_PREFIX = "ballot-"
_JUDGEMENT_PREFIX = "judgement-"
_ANSWER_PREFIX = "scan-"
_RESTORE = "Restore it with `git restore`, or remove it."

_Choice = Literal["left", "right", "tie"]
By = Literal["person", "model"]
TrialKey = tuple[str, str]
"""A trial's task and id."""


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
    """The harnesses that are compared, as they were named."""
    salt: str
    """Random text, so that the round's id tells nothing about its pairs."""
    pairs: list[Pairing]
    """The pairs in the page's order. The first is pair 1."""

    @property
    def round(self) -> str:
        sides = [(pair.task, side) for pair in self.pairs for side in (pair.left, pair.right)]
        entries = [(task, side.trial, side.diff, side.version) for task, side in sides]
        return _content_hash([self.salt, entries])


class Ballot(Stored):
    """`ballot-<id>.json`: one voter's choices. Their latest ballot in a round stands."""

    format: Literal[1]
    round: Name
    voter: Name
    """A random name. The page makes one for each browser."""
    at: AwareDatetime
    """When the last choice was made."""
    choices: dict[Annotated[int, Field(ge=1)], Annotated[_Choice, AnyCase]]
    """The preferred side, by the pair's number. A pair that was skipped has none."""
    by: By = "person"

    @property
    def id(self) -> str:
        return _content_hash(
            [self.round, self.voter, self.at.timestamp(), sorted(self.choices.items())]
        )


class Mark(Stored):
    score: Annotated[int, Field(strict=True, ge=1, le=5)]
    """From 1 to 5, where 5 is best."""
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


class Judge(Stored):
    """A harness and model that score diffs. The scores of different judges never pool."""

    harness: str
    model: str | None = None
    """The model that answered. Null when unknown."""
    configuration: str
    """The fingerprint of the harness's settings."""
    rubric: int
    """The version of the question and its scale."""

    @property
    def name(self) -> str:
        return f"{self.harness}/{self.model or 'unknown'}"


class Judgement(Stored):
    """`judgement-<id>.json`: a model's scores for a diff, as advice. A judge's latest stands."""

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
        content = [self.at.timestamp(), self.trial, self.diff, self.reference, who, marks]
        return _dated_id(self.at, content)


class Scanner(Stored):
    """A harness and model that answer questions about transcripts."""

    harness: str
    model: str | None = None
    """The model that answered. Null when unknown."""
    configuration: str
    """The fingerprint of the harness's settings."""

    @property
    def name(self) -> str:
        return f"{self.harness}/{self.model or 'unknown'}"


class ScanAnswer(Stored):
    """`scan-<id>.json`: a model's answer to a question about a transcript. The latest stands."""

    format: Literal[1] = 1
    at: AwareDatetime
    trial: Name
    transcript: str
    """The SHA-256 of the `transcript.jsonl` that was read."""
    behaviour: str
    """Its name under `behaviours` in `evallab.yaml`."""
    question: str
    """The question as it was worded. An answer counts for no other wording."""
    scanner: Scanner
    seen: bool | None
    """True for yes, false for no, and null if the model could not tell."""
    step: Annotated[int, Field(ge=1)] | None = None
    """The step that a yes rests on: its line in `transcript.jsonl`, from 1."""
    quote: str = ""
    """Words of that step. Only a yes has any."""
    reason: str = ""
    parts: Annotated[int, Field(ge=1)] = 1
    """In how many parts the model read the transcript."""
    stored_with_cuts: bool = False
    """Whether the stored transcript has cuts, so that the model read less than happened."""
    characters: Annotated[int, Field(ge=0)] = 0
    """The length of the questions that it took. With `usage`, it prices later scans."""
    harness_version: str | None = None
    sandbox: Literal["bubblewrap", "none"] | None = None
    usage: Usage = Usage()

    @model_validator(mode="after")
    def _only_a_yes_quotes(self) -> Self:
        if (bool(self.step), bool(self.quote)) != (bool(self.seen), bool(self.seen)):
            raise ValueError("a yes has a step and a quote, and no other answer has either")
        return self

    @property
    def id(self) -> str:
        who = [self.scanner.harness, self.scanner.model, self.scanner.configuration]
        asked = [self.trial, self.transcript, self.behaviour, self.question]
        said = [self.seen, self.step, self.quote, self.reason, self.parts, self.stored_with_cuts]
        return _dated_id(self.at, [self.at.timestamp(), asked, who, said])


CRITERIA = tuple(Scores.model_fields)
_Opinion = TypeVar("_Opinion", Key, Ballot, Judgement, ScanAnswer)


@dataclass
class Opinions:
    """What `load_opinions` found: keys by round, and all the rest oldest first."""

    keys: dict[str, Key] = field(default_factory=dict)
    ballots: list[Ballot] = field(default_factory=list)
    judgements: dict[TrialKey, list[Judgement]] = field(default_factory=dict)
    answers: dict[TrialKey, list[ScanAnswer]] = field(default_factory=dict)
    """Those about each trial's transcript as it is now, whatever their question."""
    problems: list[Problem] = field(default_factory=list)

    def answer(self, trial: StoredTrial, behaviour: str, question: str) -> ScanAnswer | None:
        """Returns the answer that stands: the latest to this wording, about this transcript."""
        asked = (behaviour, question.split(), trial.result.files.get(TRANSCRIPT))
        for answer in reversed(self.answers.get(trial_key(trial), [])):
            if (answer.behaviour, answer.question.split(), answer.transcript) == asked:
                return answer
        return None

    def checked(self) -> "Opinions":
        if self.problems:
            raise BadInput(problems=self.problems)
        return self


def load_opinions(lab: Lab, trials: Iterable[StoredTrial]) -> Opinions:
    """Reads every blind round, and the opinions of these trials. Faults go in `problems`."""
    opinions = Opinions()
    for path in sorted((lab.root / _BALLOTS).glob(f"*/{_KEY}")):
        with collect_problems(opinions.problems):
            key = read_opinion(Key, path, lab.relative(path), _RESTORE)
            _check_path(lab, path, key_path(lab, key.round))
            opinions.keys[key.round] = key
    for path in sorted((lab.root / _BALLOTS).glob(f"*/{_BALLOT_PREFIX}*.json")):
        with collect_problems(opinions.problems):
            opinions.ballots.append(_read_ballot(lab, path, opinions))
    opinions.ballots.sort(key=lambda ballot: (ballot.at, ballot.id))
    for trial in trials:
        _read_trial_opinions(lab, trial, opinions)
    return opinions


def read_opinion(model: type[_Opinion], path: Path, shown: str, fix: str) -> _Opinion:
    """Reads any record of this module. Voters send ballots, saved by whatever tool they have."""
    what = {Key: "a key", Ballot: "a ballot", Judgement: "a judgement", ScanAnswer: "an answer"}
    return read_record(model, path, shown, fix, what=what[model], max_mib=1, utf16=True)


def add_opinion(lab: Lab, path: Path, record: Key | Ballot | Judgement | ScanAnswer) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_record(lab, path, record)


def why_uncountable(ballot: Ballot, opinions: Opinions) -> str | None:
    """Says why a ballot cannot be counted in this lab, or returns None if it can."""
    key = opinions.keys.get(ballot.round)
    if key is None:
        file = f"{_BALLOTS}/{ballot.round}/{_KEY}"
        return f"needs its round's key, {file}, which is missing or invalid."
    last = max(ballot.choices, default=0)
    if last > len(key.pairs):
        return f"answers pair {last}, but its round has only {len(key.pairs)}."
    return None


def step_texts(step: Event) -> tuple[str, str]:
    """Returns what a scanner is shown of a step, and so may quote: its text and its output."""
    return clean("\n".join(filter(None, [step.name, step.text]))), clean(step.output or "")


def why_misquoted(quote: str, number: int, step: Event | None) -> str | None:
    """Says why a quote is no evidence from the step of that number, or returns None if it is."""
    if step is None:
        return f"quotes step {number}, which the transcript does not have."
    words = _evenly_spaced(quote)
    text, output = map(_evenly_spaced, step_texts(step))
    if words not in f"{text} {output}":
        return f"quotes words that are not in step {number}."
    letters = sum(map(str.isalnum, words))
    if letters < (1 if words in (text, output) else SHORTEST_QUOTE):
        return f"quotes too little of step {number} to show anything."
    return None


def _evenly_spaced(text: str) -> str:
    # A control character, such as the carriage return of a progress bar, counts as a space.
    return " ".join(clean(text).replace("\ufffd", " ").split())


def trial_key(trial: StoredTrial) -> TrialKey:
    return trial.result.task, trial.id


def key_path(lab: Lab, round_id: str) -> Path:
    return lab.root / _BALLOTS / round_id / _KEY


def ballot_path(lab: Lab, ballot: Ballot) -> Path:
    return lab.root / _BALLOTS / ballot.round / f"{_BALLOT_PREFIX}{ballot.id}.json"


def judgement_path(trial: StoredTrial, judgement: Judgement) -> Path:
    return trial.folder / f"{_JUDGEMENT_PREFIX}{judgement.id}.json"


def answer_path(trial: StoredTrial, answer: ScanAnswer) -> Path:
    return trial.folder / f"{_ANSWER_PREFIX}{answer.id}.json"


def _dated_id(at: datetime, content: object) -> str:
    return f"{at.astimezone(UTC):%Y%m%dT%H%M%SZ}-{_content_hash(content)}"


def _content_hash(values: object) -> str:
    """Makes the part of a record's name that shows when what it says has been edited."""
    return fingerprint(values)[-12:]


def _read_ballot(lab: Lab, path: Path, opinions: Opinions) -> Ballot:
    ballot = read_opinion(Ballot, path, lab.relative(path), _RESTORE)
    _check_path(lab, path, ballot_path(lab, ballot))
    if fault := why_uncountable(ballot, opinions):
        raise bad_file(lab.relative(path), fault, fix=_RESTORE)
    return ballot


def _read_trial_opinions(lab: Lab, trial: StoredTrial, opinions: Opinions) -> None:
    judgements: list[Judgement] = []
    answers: list[ScanAnswer] = []
    for name in os.listdir(trial.folder):  # noqa: PTH208 (a Path for every file is slow)
        if name.startswith(_JUDGEMENT_PREFIX):
            with collect_problems(opinions.problems):
                judgements.append(_read_judgement(lab, trial, trial.folder / name))
        elif name.startswith(_ANSWER_PREFIX):
            with collect_problems(opinions.problems):
                answers.append(_read_answer(lab, trial, trial.folder / name))
    # A later import may correct a transcript. What was said of the old one then no longer counts.
    answers = [each for each in answers if each.transcript == trial.result.files.get(TRANSCRIPT)]
    if judgements:
        opinions.judgements[trial_key(trial)] = sorted(judgements, key=lambda j: (j.at, j.id))
    if answers:
        opinions.answers[trial_key(trial)] = sorted(answers, key=lambda a: (a.at, a.id))


def _read_judgement(lab: Lab, trial: StoredTrial, path: Path) -> Judgement:
    shown = lab.relative(path)
    judgement = read_opinion(Judgement, path, shown, _RESTORE)
    if (judgement.trial, judgement.diff) != (trial.id, trial.result.files.get(DIFF)):
        raise bad_file(shown, "scores another diff than this trial's.", fix=_RESTORE)
    _check_path(lab, path, judgement_path(trial, judgement))
    return judgement


def _read_answer(lab: Lab, trial: StoredTrial, path: Path) -> ScanAnswer:
    shown = lab.relative(path)
    answer = read_opinion(ScanAnswer, path, shown, _RESTORE)
    if answer.trial != trial.id:
        raise bad_file(shown, "is about another trial.", fix=_RESTORE)
    _check_path(lab, path, answer_path(trial, answer))
    return answer


def _check_path(lab: Lab, path: Path, expected: Path) -> None:
    if path != expected:
        message = "was edited or moved: its name no longer fits its content."
        raise bad_file(lab.relative(path), message, fix=_RESTORE)
