"""A stored trial: its result, and the regrades, exclusions and reviews added to its folder."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, Field

from runner.records.bundles import Bundle
from runner.records.fields import Label, Name, Reason, Stored
from runner.records.outcomes import ENDING_RULES, Flag, Grading, Outcome, Regrade
from runner.records.transcript import Event, read_transcript
from runner.records.trial import LOCAL, Trial

RESULT = "result.json"
DIFF = "diff.patch"
TRANSCRIPT = "transcript.jsonl"
EVENTS = "events.jsonl"
REPORT = "report.md"
PASSED_TESTS = "passed-tests.json"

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

Standing = Literal["fair", "excluded", "stale", "not_agent"]


class Review(Stored):
    """A reader's label on a trial, kept apart from its outcome. The latest stands."""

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


class Exclusion(Stored):
    """A decision to leave a trial out of every rate, or to take that back. The latest stands."""

    format: Literal[1] = 1
    id: Name
    at: AwareDatetime
    undo: bool = False
    reason: Reason | None = None
    note: str = ""


class Correction(Stored):
    """Says that a later import rewrote an imported trial's record, and in what."""

    format: Literal[1] = 1
    id: Name
    at: AwareDatetime
    changed: list[str]
    """Some of `outcome`, `ending`, `identity`, `tokens`, `flags` and `evidence`."""
    outcome_before: Outcome


# How the name of what is added to a trial's folder starts. Stored labs depend on these.
PREFIXES = {
    Regrade: "regrade-",
    Exclusion: "exclusion-",
    Review: "review-",
    Correction: "correction-",
}


@dataclass(frozen=True)
class Excluded:
    reason: Reason
    note: str
    by_hand: bool


@dataclass(frozen=True)
class StoredTrial:
    """A trial's folder in `runs/`: its result, and what was added later, oldest first."""

    folder: Path
    result: Trial
    """The trial as first recorded. A regrade may overrule it: see `outcome` and `grading`."""
    regrades: tuple[Regrade, ...] = ()
    exclusions: tuple[Exclusion, ...] = ()
    reviews: tuple[Review, ...] = ()
    corrections: tuple[Correction, ...] = ()

    @property
    def id(self) -> str:
        return self.result.id

    @property
    def grading(self) -> Grading:
        """The grading that stands: the latest regrade, or else the first result."""
        return self.regrades[-1] if self.regrades else self.result

    @property
    def outcome(self) -> Outcome:
        """The outcome that stands: `passed`, `failed`, or `error` if it could not be judged."""
        return self.grading.outcome

    @property
    def flags(self) -> list[Flag]:
        """The flags that stand. Some go with a pass, so a regrade may raise or drop them."""
        latest = self.regrades[-1].flags if self.regrades else None
        return self.result.flags if latest is None else latest

    @property
    def grader_fingerprint(self) -> str | None:
        """The fingerprint of the grader that gave the grading that stands."""
        return self.regrades[-1].grader if self.regrades else self.result.fingerprints.grader

    @property
    def review(self) -> Review | None:
        """The latest review, if there is one."""
        return self.reviews[-1] if self.reviews else None

    @property
    def excluded(self) -> Excluded | None:
        """Why the trial is left out of every rate, for an error or by hand. None if it is not."""
        if self.outcome == "error":
            rule = ENDING_RULES[self.grading.ending]
            reason = self.result.reason or rule.excluded_as or "harness"
            return Excluded(reason, rule.meaning, by_hand=False)
        if self.exclusions and not self.exclusions[-1].undo:
            latest = self.exclusions[-1]
            return Excluded(latest.reason or "operator", latest.note, by_hand=True)
        return None

    @property
    def why_excluded(self) -> str:
        """Says in a line why the trial is excluded, with its first error. Empty if it is not."""
        if not (excluded := self.excluded):
            return ""
        if excluded.by_hand:
            return f"by hand ({excluded.reason}): {excluded.note}".removesuffix(": ")
        said = "".join(self.result.errors[:1]).strip().partition("\n")[0][:300]
        return f"{excluded.note}: {said}" if said else excluded.note

    def folder_of(self, grading: Grading) -> Path:
        """Returns the folder that holds the logs and artifacts of one of the trial's gradings."""
        if isinstance(grading, Regrade):
            return self.folder / f"{PREFIXES[Regrade]}{grading.id}"
        return self.folder

    def is_stale(self, bundle: Bundle | None) -> bool:
        """Says whether its task or grader has changed or gone. Imported trials are never stale."""
        if self.result.origin != LOCAL:
            return False
        return (
            bundle is None
            or self.result.fingerprints.task != bundle.task_fingerprint
            or self.grader_fingerprint != bundle.grader_fingerprint
        )

    def standing(self, bundle: Bundle | None) -> Standing:
        """Says whether the trial is `fair`, and so enters a rate, or else why it does not.

        `bundle` is its task as it is now, `catalog.bundles.get(trial.result.task)`.
        """
        if self.result.kind != "agent":
            return "not_agent"
        if self.excluded:
            return "excluded"
        return "stale" if self.is_stale(bundle) else "fair"

    def transcript(self) -> Iterator[Event]:
        """Yields what the agent said and did, step by step, or nothing if that was not kept."""
        return read_transcript(self.folder / TRANSCRIPT)


@dataclass(frozen=True)
class StepPointer:
    step: int


@dataclass(frozen=True)
class DiffPointer:
    path: str
    line: int
    """The line's number in the file as changed."""


def parse_pointer(evidence: str) -> StepPointer | DiffPointer | None:
    """Reads a review's `step:N` or `diff:PATH:LINE`. Returns None for plain text."""
    if step := re.fullmatch(r"step:([0-9]{1,9})", evidence):
        return StepPointer(int(step[1]))
    if place := re.fullmatch(r"diff:(.+):([0-9]{1,9})", evidence):
        return DiffPointer(place[1], int(place[2]))
    return None
