"""The counterpart that reviews each round: it approves, or asks for changes."""

import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Protocol

from runner.context import RunContext
from runner.grading import (
    SHORTEST_DEFAULT_LIMIT_S,
    GradingResult,
    RequiredTests,
    check_limits,
    grade,
)
from runner.records.bundles import Bundle
from runner.records.outcomes import outcome_of
from runner.records.redaction import Redactor
from runner.records.suite import Convention, Message, SequenceKeys
from runner.records.trial import Branch, ConventionResult, Round
from runner.workspace.git import GitFailed, git
from runner.workspace.snapshots import Change
from runner.workspace.workspace import TaskShell, Workspace


# ~ An agent's work as it is put up for review, and the task's verdict on it.
@dataclass(frozen=True)
class Submission:
    own: Change
    beneath: bytes = b""
    """The teammates' work that `own` applies on top of."""
    merged: bytes | None = None
    """Both in one patch, less the agent's changes to protected files."""
    restored: tuple[str, ...] = ()
    branch: Branch | None = None

    def verdict(
        self, clean: Workspace, required: RequiredTests, redactor: Redactor
    ) -> GradingResult:
        verdict = self._graded(clean, required, redactor)
        clean.reset()  # The agent goes on working, perhaps with no sandbox between it and here.
        return verdict

    def _graded(
        self, clean: Workspace, required: RequiredTests, redactor: Redactor
    ) -> GradingResult:
        if self.branch and self.branch.unresolved:
            files = ", ".join(self.branch.unresolved[:10])
            fault = f"The change is not graded: it conflicts with the team's work in {files}."
            return GradingResult.ungraded("unusable_diff", redactor.text(fault))
        if self.merged is None:
            return grade(clean, "finished", self.own, required, redactor)
        verdict = grade(clean, "finished", Change(self.merged), required, redactor)
        if not verdict.grading.checks:
            return verdict
        # The limits are on the agent's own files, not its teammates'.
        task = clean.bundle.task
        checks = verdict.grading.checks[: len(task.test)]
        checks += check_limits(task.success, self.own.files)
        update = {
            "checks": checks,
            "outcome": outcome_of("finished", checks),
            "restored_files": list(self.restored),
        }
        return replace(verdict, grading=redactor.record(verdict.grading.model_copy(update=update)))


class Mainline(Protocol):
    """What the agent's work is to be merged into."""

    def begin(self) -> str:
        """Readies the workspace, and gives what the agent is to be told."""

    def advance(self) -> str:
        """Lets teammates' work land between two rounds, and gives the news."""

    def submission(self) -> Submission: ...


@dataclass(frozen=True)
class Still:
    """Nobody else works on the code."""

    workspace: Workspace

    def begin(self) -> str:
        return ""

    def advance(self) -> str:
        return ""

    def submission(self) -> Submission:
        return Submission(self.workspace.change())


# ~ What the team has said so far, and so which conventions are in force.
class Messages:
    def __init__(self, keys: SequenceKeys, delivered: Iterable[int]) -> None:
        self._keys, self._delivered = keys, list(delivered)

    def deliver(self, position: int, round_number: int) -> dict[int, Message]:
        """Those that are due and not yet said, by their index, in the order of their times."""
        times = {
            index: (self._keys.order.index(message.task) + 1, message.round)
            for index, message in enumerate(self._keys.team.messages)
            if index not in self._delivered
        }
        due = sorted((time, index) for index, time in times.items())
        indexes = [index for time, index in due if time <= (position, round_number)]
        self._delivered += indexes
        return {index: self._keys.team.messages[index] for index in indexes}

    @property
    def conventions(self) -> list[Convention]:
        changes = (self._keys.team.messages[index].convention for index in self._delivered)
        every = [*self._keys.conventions, *filter(None, changes)]
        return list({convention.id: convention for convention in every}.values())


# ~ Runs the conventions' checks on a clean copy that has the change.
Checked = tuple[list[ConventionResult], dict[str, bytes]]
"""With the logs of those that printed anything."""


def check_conventions(
    conventions: Iterable[Convention],
    announced: Collection[str],
    submission: Submission,
    clean: Workspace,
    log_prefix: str,
) -> Checked:
    """Nothing if the change cannot be applied. Protected files stay as the agent left them."""
    results, logs = [], {}
    if submission.own.unusable:
        return [], {}
    limit = max(clean.bundle.task.timeout, SHORTEST_DEFAULT_LIMIT_S)
    for number, convention in enumerate(conventions, 1):
        try:
            shell = _with_change(clean, submission)  # Anew for each: a formatter may write.
        except GitFailed:
            return [], {}
        log = clean.private / f"{log_prefix}convention-{number}.log"
        kept = shell.run(convention.check, limit, log).code == 0
        if printed := log.read_bytes():
            logs[log.name] = printed
        results.append(
            ConventionResult(
                id=convention.id,
                kept=kept,
                comment=None if kept else convention.comment.strip(),
                announced=convention.id in announced,
                log=log.name if printed else None,
            )
        )
    return results, logs


def _with_change(clean: Workspace, submission: Submission) -> TaskShell:
    """The agent's own change is the one thing that is not committed."""
    clean.reset()
    if submission.beneath:
        clean.apply(submission.beneath)
        git(clean.root, "apply", "--cached", "--whitespace=nowarn", "-", stdin=submission.beneath)
        git(clean.root, "-c", "maintenance.auto=false", "commit", "--quiet", "--message", "Team")
    clean.apply(submission.own.patch)
    diff, names = clean.shell.tmp / "change.patch", clean.shell.tmp / "changed-files.txt"
    diff.write_bytes(submission.own.patch)
    names.write_bytes(b"".join(os.fsencode(name) + b"\n" for name in submission.own.files))
    task = clean.shell.task
    variables = task.environment | {"EVALLAB_DIFF": str(diff), "EVALLAB_CHANGED_FILES": str(names)}
    return replace(clean.shell, task=task.model_copy(update={"environment": variables}))


# ~ The counterpart that reviews each round: it approves, or asks for changes.
# No test is named, since they are hidden.
NOT_DONE = "The change does not yet do all that the task asks."
BEHIND = "Your branch is behind origin/main. Please bring it up to date."


@dataclass
class Reviewer:
    context: RunContext
    bundle: Bundle
    position: int
    most_rounds: int
    mainline: Mainline
    messages: Messages
    rounds: list[Round] = field(default_factory=list)
    verdict: GradingResult | None = None
    """On the last round."""
    diffs: dict[str, bytes] = field(default_factory=dict)
    logs: dict[str, bytes] = field(default_factory=dict)
    _opened_with: dict[int, Message] = field(default_factory=dict)

    def opening(self) -> list[str]:
        """What is added to the task's prompt."""
        return [self.mainline.begin(), *self._team_says()]

    def answer(self, turn: int, said: str) -> str | None:
        reviewed = self._review(turn)
        goes_on = not reviewed.approved and len(self.rounds) + 1 < self.most_rounds
        self.rounds.append(reviewed.model_copy(update={"delivered": goes_on}))
        if not goes_on:
            return None
        comments = "\n".join(f"- {comment}" for comment in reviewed.comments)
        parts = [f"Review: changes requested.\n\n{comments}", self.mainline.advance()]
        return "\n\n".join(filter(None, [*parts, *self._team_says()]))

    def _team_says(self) -> list[str]:
        self._opened_with = self.messages.deliver(self.position, len(self.rounds) + 1)
        return [f"From the team: {each.text.strip()}" for each in self._opened_with.values()]

    def _review(self, turn: int) -> Round:
        submission, prefix = self.mainline.submission(), f"round-{len(self.rounds) + 1}-"
        opened_with = self._opened_with.values()
        announced = {message.convention.id for message in opened_with if message.convention}
        # A second workspace, since the agent will go on in its own.
        with self.context.workspaces.fresh(self.bundle) as clean:
            redactor = self.context.redactor(self.bundle, clean.root)
            conventions, logs = check_conventions(
                self.messages.conventions, announced, submission, clean, prefix
            )
            required = self.context.required_tests(self.bundle)
            self.verdict = submission.verdict(clean, required, redactor)
        self.logs |= {name: redactor.file(content) for name, content in logs.items()}
        self.diffs[diff := f"{prefix}diff.patch"] = submission.own.patch
        passed = self.verdict.grading.outcome == "passed"
        comments = list(_comments(passed, conventions, submission))
        return Round(
            turn=turn,
            messages=list(self._opened_with),
            said=[message.text.strip() for message in opened_with],
            checks_passed=passed,
            conventions=conventions,
            branch=submission.branch,
            approved=not comments,
            comments=comments,
            diff=diff,
        )


def _comments(
    passed: bool, conventions: list[ConventionResult], submission: Submission
) -> Iterator[str]:
    branch = submission.branch
    if branch and branch.unresolved:
        yield f"Your change conflicts with origin/main in {', '.join(branch.unresolved[:20])}."
    elif not passed:
        yield NOT_DONE
    if branch and not branch.up_to_date:
        yield BEHIND
    yield from (result.comment for result in conventions if result.comment)
