"""A report's claims, and the freeze that pins them to the trials that they rest on."""

from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import AwareDatetime, Field, NonNegativeInt, PositiveInt, model_validator

from runner.records.fields import (
    AnyCase,
    Authored,
    EvalType,
    Name,
    Stored,
    Text,
    Texts,
    fingerprint,
)

FREEZE_SUFFIX = ".frozen.json"
_Verdict = Literal["well", "poorly", "inconsistently", "unclear"]


class Claim(Authored):
    """A sentence, the trials that it is about, and what must be true of them."""

    says: Annotated[Text, Field(max_length=2000)]
    harness: Text
    """Whose trials, written as for `evallab compare`: `harness[/model][@version]`."""
    tasks: Texts = []
    """Task ids or globs."""
    suite: Text | None = None
    """A suite's name. With `tasks` too, only the tasks that both name are meant."""
    eval_type: Annotated[EvalType, AnyCase] | None = None
    verdict: Annotated[_Verdict, AnyCase] | None = None
    passed: NonNegativeInt | None = None
    trials: PositiveInt | None = None
    better_than: Text | None = None
    scope: Annotated[Literal["these-tasks", "tasks-like-these"], AnyCase] = "these-tasks"
    excluded: NonNegativeInt = 0
    """How many trials that go against the claim were excluded by hand."""

    @model_validator(mode="after")
    def _can_be_checked(self) -> Self:
        if not self.tasks and not self.suite:
            raise ValueError('the claim names no task: add "tasks" or "suite"')
        if {self.verdict, self.passed, self.trials, self.better_than} == {None}:
            raise ValueError(
                "the claim asserts nothing that can be checked: "
                'add "verdict", "passed" and "trials", or "better_than"'
            )
        return self


class Selection(Stored):
    """The keys of a claim that choose its trials. Its sentence may change after a freeze."""

    harness: str
    tasks: tuple[str, ...] = ()
    suite: str | None = None
    eval_type: EvalType | None = None


class PinnedTask(Stored):
    task: str | None = None
    """The task's fingerprint at the time. An imported task has none."""
    grader: str | None = None
    trials: list[Name] = []
    """The ids of all trials that matched: fair, excluded and stale."""


class Pin(Stored):
    selection: Selection
    at: AwareDatetime
    tasks: dict[Name, PinnedTask]


class Freeze(Stored):
    """`<report>.frozen.json`: the trials that a report's claims rest on."""

    format: Literal[1] = 1
    pins: list[Pin]
    digest: str
    """A hash of the pins, so that an edit by hand shows."""


def digest_of_pins(pins: Iterable[Pin]) -> str:
    # Without defaults, so that a field which a later release adds changes no digest.
    return fingerprint([pin.model_dump(mode="json", exclude_defaults=True) for pin in pins])
