"""`suite.yaml`: a suite's imports, shared workspace, defaults for `run`, and sequence."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol, Self

from pydantic import Field, model_validator

from runner.records.errors import did_you_mean
from runner.records.fields import (
    AnyCase,
    Authored,
    Commit,
    Name,
    OneOrMany,
    Text,
    Texts,
    fingerprint,
)
from runner.records.task import Repository, Seconds, Task, WorkspaceKeys, require_distinct


class _Bundle(Protocol):
    """What a sequence needs to know of a `Bundle`, whose module imports this one."""

    @property
    def task(self) -> Task: ...
    @property
    def local_repo(self) -> Path | None: ...


class Convention(Authored):
    """A rule of the team's that no prompt states."""

    id: Name
    check: Text
    """A shell command, run on a clean copy with the change. Exit 0 means the rule was kept."""
    comment: Text
    """What the review says when it is broken."""


class Message(Authored):
    """Something that the team says once."""

    task: Name
    round: int = Field(default=1, gt=0)
    """The round that it opens. If the task ends sooner, it opens the next task."""
    text: Text
    convention: Convention | None = None
    """A convention in force from then on, in place of any with the same id."""


class Team(Authored):
    until: Commit | None = None
    """The repository's commits are replayed up to this one. Without it, the team only talks."""
    commits: int = Field(default=1, gt=0, le=50)
    """How many commits land between two rounds."""
    messages: Annotated[list[Message], OneOrMany] = []


class SequenceKeys(Authored):
    """Tasks that one agent takes in order, under review."""

    order: Annotated[list[Name], Field(min_length=2, max_length=1000), OneOrMany]
    """Task ids. They belong to the suite as if it imported them."""
    rounds: int = Field(default=2, gt=0, le=20)
    """Turns per task, the first included."""
    conventions: Annotated[list[Convention], Field(max_length=100), OneOrMany] = []
    team: Team = Team()

    @property
    def fingerprint(self) -> str:
        """A hash of the sequence's own keys. Its tasks have fingerprints of their own."""
        return fingerprint(self.model_dump(mode="json", exclude_defaults=True))

    @model_validator(mode="after")
    def _holds_together(self) -> Self:
        require_distinct(self.order)
        require_distinct(convention.id for convention in self.conventions)
        for message in self.team.messages:
            if message.task not in self.order:
                raise ValueError(f'a message is for "{message.task}", which is not in "order"')
            if message.round > self.rounds:
                raise ValueError(f'a message is for round {message.round}, past "rounds"')
        return self

    def faults(self, tasks: list[str], valid: Mapping[str, _Bundle]) -> Iterator[tuple[int, str]]:
        """Yields what is wrong with the tasks that it names, each with its index in `order`."""
        repos: set[str] = set()
        for index, name in enumerate(self.order):
            if name not in tasks:
                yield index, f'order: no task is named "{name}". {did_you_mean(name, tasks)}'
            elif self.team.until and (bundle := valid.get(name)):
                repos.add(str(bundle.local_repo or bundle.task.repo))
                if bundle.task.archive:
                    yield index, f'team: "{name}" starts from an archive, which has no commits.'
                elif len(repos) > 1:
                    yield index, f'team: "{name}" is from another repository than the first task.'
                    return


class SuiteWorkspace(WorkspaceKeys):
    """What the suite's own tasks have in common. Imported tasks never get it."""

    repo: Repository | None = None
    """A git URL, or a local path: absolute, or from the suite's folder."""
    isolation: Annotated[Literal["per_case", "shared"], AnyCase] = "per_case"
    """`shared` runs setup once for the tasks on one source. Every trial still starts clean."""

    def lent_source(self, own: dict[str, Any]) -> dict[str, Any]:
        """Returns the source keys that a task with the keys `own` takes from the suite."""
        lent = self.model_dump(include={"repo", "commit", "archive"}, exclude_none=True)
        if own.get("commit") or own.get("archive"):
            lent = {key: value for key, value in lent.items() if key == "repo"}
        return {key: value for key, value in lent.items() if own.get(key) is None}

    def beneath(self, task: WorkspaceKeys) -> dict[str, Any]:
        """Returns the task's other workspace keys, combined with the suite's."""
        return {
            "container": task.container or self.container,
            "requires": list(dict.fromkeys(self.requires + task.requires)),
            "setup": self.setup + task.setup,
            "environment_path": task.environment_path + self.environment_path,
            "environment": self.environment | task.environment,
        }


class RunPolicy(Authored):
    """Defaults for the flags of `evallab run`."""

    trials: int | None = Field(default=None, gt=0)
    jobs: int | None = Field(default=None, gt=0)
    timeout: Seconds | None = None
    budget: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """The most to spend, in US dollars."""

    def over(self, weaker: "RunPolicy") -> "RunPolicy":
        """Returns this policy, with what it leaves unset taken from `weaker`."""
        return weaker.model_copy(update=self.model_dump(exclude_none=True))


class Suite(Authored):
    """A named set of tasks: those in its folder, and those that it imports."""

    title: str | None = None
    description: str = ""
    private: bool = False
    """Keeps the suite and its own tasks out of everything published."""
    workspace: SuiteWorkspace | None = None
    imports: Texts = []
    """Suite names, task ids, or patterns of task ids."""
    run: RunPolicy = RunPolicy()
    sequence: SequenceKeys | None = None
    """The sequence that `run --sequence` runs."""
