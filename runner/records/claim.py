"""A report's claims, and the freeze that pins them to the trials that they rest on."""

from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from runner.records.fields import (
    AnyCase,
    Authored,
    EvalType,
    Name,
    Scope,
    Stored,
    Text,
    Texts,
    fingerprint,
    points_as_share,
)
from runner.records.task import Category

FREEZE_SUFFIX = ".frozen.json"
CauseName = Literal[
    "timed_out",
    "hit_a_limit",
    "refused",
    "no_change",
    "unusable_change",
    "out_of_scope",
    "broke_the_build",
    "broke_existing_tests",
    "partly_fixed",
    "not_fixed",
    "unknown",
]
_Decided = Literal["better", "worse", "no_difference", "inconclusive"]
_Verdict = Literal["well", "poorly", "inconsistently", "unclear"]


def _margin_as_share(number: float) -> float:
    share = number if number < 1 else number / 100
    if not 0 < share <= 0.5:
        raise ValueError("must be above 0 and at most 50 points. Write 10 points as 0.1 or 10")
    return share


class Claim(Authored):
    """Some trials, and what must be true of them. The checked sentence is made from these keys."""

    says: Annotated[Text, Field(max_length=2000)] | None = None
    """The author's words, unchecked. Takes {passed}, {trials}, {rate}, {interval}, {difference},
    {failed} and {seen}."""
    harness: Text
    """Whose trials, written as for `evallab compare`: `harness[/model][@version]`."""
    tasks: Texts = []
    """Task ids or globs."""
    suite: Text | None = None
    """A suite's name. With `tasks` too, only the tasks that both name are meant."""
    eval_type: Annotated[EvalType, AnyCase] | None = None
    category: Annotated[Category, AnyCase] | None = None
    language: Annotated[Text, AnyCase] | None = None
    tag: Text | None = None
    verdict: Annotated[_Verdict, AnyCase] | None = None
    passed: NonNegativeInt | None = None
    trials: PositiveInt | None = None
    better_than: Text | None = None
    no_worse_than: Text | None = None
    margin: (
        Annotated[float, BeforeValidator(points_as_share), AfterValidator(_margin_as_share)] | None
    ) = None
    """How far behind `no_worse_than` allows the pass rate to be: 0.1 and 10 are both 10 points."""
    cheaper_than: Text | None = None
    faster_than: Text | None = None
    cause: Annotated[CauseName, AnyCase] | None = None
    """Its commonest cause of failure or, with `seen`, any cause."""
    behaviour: Text | None = None
    """A behaviour that goes with failing or, with `seen`, any behaviour."""
    seen: NonNegativeInt | None = None
    """How many of its failures have that cause, or show that behaviour."""
    scope: Annotated[Scope, AnyCase] = "these-tasks"
    excluded: NonNegativeInt = 0
    """How many trials that go against the claim were excluded by hand."""

    @property
    def rival(self) -> str | None:
        """Returns the harness that the claim compares its own with, if any."""
        return self.better_than or self.no_worse_than or self.cheaper_than or self.faster_than

    @model_validator(mode="after")
    def _can_be_checked(self) -> Self:
        if not (self.tasks or self.suite or self.category or self.language or self.tag):
            raise ValueError(
                'the claim names no task: add "tasks", "suite", "category", "language" or "tag"'
            )
        if {self.verdict, self.passed, self.trials, self.rival, self.cause, self.behaviour} == {
            None
        }:
            raise ValueError(
                'the claim asserts nothing that can be checked: add "verdict", "passed" and '
                '"trials", "better_than", "no_worse_than", "cheaper_than", "faster_than", "cause" '
                'or "behaviour"'
            )
        if self.cause and self.behaviour:
            raise ValueError('the claim has both "cause" and "behaviour": write a claim for each')
        if self.seen is not None and not (self.cause or self.behaviour):
            raise ValueError('"seen" counts failures, so it needs a "cause" or a "behaviour"')
        if {self.no_worse_than, self.cheaper_than, self.faster_than} - {None, self.rival}:
            raise ValueError("the claim names several rivals: write a claim for each")
        if (self.no_worse_than is None) != (self.margin is None):
            raise ValueError('"no_worse_than" and "margin" go together: 0.1 allows 10 points')
        return self


class ExperimentClaim(Authored):
    """What an experiment decided. Its plan chooses the trials, the tasks and the scope."""

    says: Annotated[Text, Field(max_length=2000)] | None = None
    """The author's words, unchecked. Takes {difference} and {interval}, and of the treatment
    {passed}, {failed}, {trials} and {rate}."""
    experiment: Name
    decision: Annotated[_Decided, AnyCase] | None = None
    """What it must have decided. Without this, any decision is reported."""
    harness: Text | None = None
    """One of its two sides. Default: the treatment."""
    better_than: Text | None = None
    """The other side, if the decision must favour `harness`. So are the next two."""
    cheaper_than: Text | None = None
    faster_than: Text | None = None
    scope: Annotated[Scope, AnyCase] | None = None
    excluded: NonNegativeInt = 0
    """How many of its trials were excluded by hand."""


class Selection(Stored):
    """The keys of a claim that choose its trials. Its other keys may change after a freeze."""

    harness: str
    tasks: tuple[str, ...] = ()
    suite: str | None = None
    eval_type: EvalType | None = None
    category: str | None = None
    language: str | None = None
    tag: str | None = None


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
