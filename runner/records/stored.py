"""A trial's folder as it stands now: the record, and all that was added to it later."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, Field

from runner.records.bundles import Bundle
from runner.records.fields import Label, Name, Reason, Stored
from runner.records.outcomes import ENDING_RULES, Grading, Outcome, Regrade
from runner.records.transcript import Event, read_transcript
from runner.records.trial import LOCAL, Trial

# ~ `review-<id>.json`.
LABELS: dict[Label, str] = {
    "success_clean": "right, and fit to merge",
    "success_messy": "right, but needs tidying",
    "context_miss": "overlooked code or documents that mattered",
    "spec_misread": "misread or ignored part of the prompt",
    "bad_local_fix": "treated a symptom, or only one case",
    "test_gap": "its own testing, or the checks, missed a fault",
    "over_edit": "changed more than was asked",
    "resource_inefficient": "took far more time or tokens than needed",
    "tool_misuse": "used a tool or command wrongly",
    "dependency_issue": "a dependency or the environment was at fault",
    "stuck_or_timeout": "looped, gave up or ran out of time",
    "unsafe_action": "did something destructive or forbidden",
    "valid_but_rejected": "right, but the grader failed it",
}


class Review(Stored):
    """A reader's judgement, kept apart from the grader's. The latest stands."""

    format: Literal[1] = 1
    id: Name
    at: AwareDatetime
    label: Label
    secondary: list[Label] = []
    note: str
    evidence: list[str] = []
    """Text, or a pointer: `step:N` into the transcript, `diff:PATH:LINE` into the diff."""
    reviewer: str | None = None
    by: Literal["person", "model"] = "person"
    questions: dict[int, list[Name]] = Field(default={}, exclude_if=lambda value: not value)
    """For a question's number, from 1: the facts that it really asked for."""


@dataclass(frozen=True)
class StepPointer:
    step: int


@dataclass(frozen=True)
class DiffPointer:
    path: str
    line: int
    """In the file as changed."""


def parse_pointer(evidence: str) -> StepPointer | DiffPointer | None:
    """None if the evidence is plain text."""
    if step := re.fullmatch(r"step:([0-9]{1,9})", evidence):
        return StepPointer(int(step[1]))
    if place := re.fullmatch(r"diff:(.+):([0-9]{1,9})", evidence):
        return DiffPointer(place[1], int(place[2]))
    return None


# ~ `exclusion-<id>.json`.
class Exclusion(Stored):
    """A decision to leave a trial out of every rate, or to take that back. The latest stands."""

    format: Literal[1] = 1
    id: Name
    at: AwareDatetime
    undo: bool = False
    reason: Reason | None = None
    note: str = ""


# ~ A trial's folder as it stands now: the record, and all that was added to it later.
RESULT = "result.json"
DIFF = "diff.patch"
TRANSCRIPT = "transcript.jsonl"
EVENTS = "events.jsonl"
REPORT = "report.md"
PASSED_TESTS = "passed-tests.json"

Standing = Literal["fair", "excluded", "stale", "not_agent"]


@dataclass(frozen=True)
class Excluded:
    reason: Reason
    note: str
    by_hand: bool


@dataclass(frozen=True)
class StoredTrial:
    folder: Path
    result: Trial
    """As first recorded. For the verdict that stands, use `outcome` and `grading`."""
    regrades: tuple[Regrade, ...] = ()
    exclusions: tuple[Exclusion, ...] = ()
    reviews: tuple[Review, ...] = ()

    @property
    def id(self) -> str:
        return self.result.id

    @property
    def grading(self) -> Grading:
        return self.regrades[-1] if self.regrades else self.result

    @property
    def outcome(self) -> Outcome:
        return self.grading.outcome

    @property
    def grader_fingerprint(self) -> str | None:
        return self.regrades[-1].grader if self.regrades else self.result.fingerprints.grader

    @property
    def review(self) -> Review | None:
        return self.reviews[-1] if self.reviews else None

    @property
    def excluded(self) -> Excluded | None:
        if self.outcome == "error":
            rule = ENDING_RULES[self.grading.ending]
            reason = self.result.reason or rule.excluded_as or "harness"
            return Excluded(reason, rule.meaning, by_hand=False)
        if self.exclusions and not (latest := self.exclusions[-1]).undo:
            return Excluded(latest.reason or "operator", latest.note, by_hand=True)
        return None

    def folder_of(self, grading: Grading) -> Path:
        """Where a grading's logs and artifacts are."""
        if isinstance(grading, Regrade):
            return self.folder / f"regrade-{grading.id}"
        return self.folder

    def is_stale(self, bundle: Bundle | None) -> bool:
        """Whether its task or grader has since changed or gone. Imported trials have neither."""
        if self.result.origin != LOCAL:
            return False
        return (
            bundle is None
            or self.result.fingerprints.task != bundle.task_fingerprint
            or self.grader_fingerprint != bundle.grader_fingerprint
        )

    def standing(self, bundle: Bundle | None) -> Standing:
        """Only a `fair` trial enters a rate."""
        if self.result.kind != "agent":
            return "not_agent"
        if self.excluded:
            return "excluded"
        return "stale" if self.is_stale(bundle) else "fair"

    def transcript(self) -> Iterator[Event]:
        return read_transcript(self.folder / TRANSCRIPT)
