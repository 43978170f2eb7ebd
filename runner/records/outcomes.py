"""How a trial ended and what the grader found: a part of every trial, and all of a regrade."""

from dataclasses import dataclass
from typing import Literal

from pydantic import AwareDatetime, Field

from runner.records.fields import InnerPath, Name, Reason, Stored

Outcome = Literal["passed", "failed", "error"]
Ending = Literal[
    "finished",
    "refused",
    "timed_out",
    "unusable_diff",
    "setup_failed",
    "baseline_failed",
    "self_check_failed",
    "launch_failed",
    "sandbox_broken",
    "login_failed",
    "usage_limit",
    "rate_limited",
    "provider_error",
    "unknown_error",
    "host_refused",
    "not_delivered",
    "file_changed",
    "machine_slept",
    "task_changed",
    "no_verdict",
]


@dataclass(frozen=True)
class EndingRule:
    """What follows from one way in which a trial can end, and whose fault it is."""

    meaning: str
    graded: bool = False
    """Whether the checks decide. Otherwise the trial has failed, unless it is excluded."""
    excluded_as: Reason | None = None
    """The reason why it enters no rate, if it is not the agent's fault."""
    retried: bool = False
    """Whether it may pass by itself, so that we wait and try again in a fresh workspace."""
    stops_batch: bool = False
    """Whether every further trial would end the same way."""
    stops_if_repeated: bool = False
    """Whether a second one stops the batch, even with fair trials in between."""


ENDING_RULES: dict[Ending, EndingRule] = {
    "finished": EndingRule("the agent stopped by itself", graded=True),
    "refused": EndingRule("the model refused on grounds of safety", graded=True),
    "timed_out": EndingRule("the agent's time ran out"),
    "unusable_diff": EndingRule("the change could not be graded"),
    "setup_failed": EndingRule("setup failed", excluded_as="setup", stops_batch=True),
    "baseline_failed": EndingRule("the baseline failed", excluded_as="setup", stops_batch=True),
    "self_check_failed": EndingRule("the self-check failed in a rehearsal", excluded_as="setup"),
    "launch_failed": EndingRule("the agent could not be launched", excluded_as="harness"),
    "sandbox_broken": EndingRule("commands could not run", excluded_as="harness", stops_batch=True),
    "login_failed": EndingRule("the login failed", excluded_as="harness", stops_batch=True),
    "usage_limit": EndingRule("a usage limit was reached", excluded_as="harness", stops_batch=True),
    "rate_limited": EndingRule(
        "the provider's rate limit was hit", excluded_as="harness", retried=True
    ),
    "provider_error": EndingRule("the provider failed", excluded_as="harness", retried=True),
    "unknown_error": EndingRule(
        "the CLI reported an error that evallab does not know",
        excluded_as="harness",
        retried=True,
        stops_if_repeated=True,
    ),
    "host_refused": EndingRule(
        "evallab's proxy kept the CLI from its model", excluded_as="setup", stops_batch=True
    ),
    "not_delivered": EndingRule(
        "a setting of the harness did not reach the model", excluded_as="harness", stops_batch=True
    ),
    "file_changed": EndingRule(
        "a file that the harness names was edited", excluded_as="operator", stops_batch=True
    ),
    "machine_slept": EndingRule(
        "the machine slept mid-trial", excluded_as="operator", retried=True
    ),
    "task_changed": EndingRule("the task changed before grading", excluded_as="task_definition"),
    "no_verdict": EndingRule("its source gave no verdict", excluded_as="harness"),
}


class FailedTest(Stored):
    name: str
    status: Literal["failed", "skipped", "missing"]
    """`skipped` and `missing` are tests that passed for the reference."""
    message: str = ""
    passed_before: bool = Field(default=False, exclude_if=lambda value: not value)
    """Whether an import's source says that it passed before the change."""


class Tally(Stored):
    """How many of the tests in a JUnit report ended in each way."""

    passed: int
    failed: int
    skipped: int
    missing: int = 0


class CheckResult(Stored):
    name: str
    """The command, or the limit on the change, such as `max_files_changed`."""
    passed: bool
    detail: str = ""
    """Why it failed, in a line."""
    exit_code: int | None = None
    duration_s: float | None = None
    log: InnerPath | None = None
    """Its output, in a file beside this record."""
    tests: Tally | None = None
    failed_tests: list[FailedTest] = []
    """The first 200 tests that did not pass."""
    newly_passed: int | None = Field(default=None, exclude_if=lambda value: value is None)
    """How many tests passed that had failed before the change, if an import's source says."""
    artifacts: list[InnerPath] = []

    @property
    def tests_not_passed(self) -> int:
        """How many tests did not pass, including those that `failed_tests` has no room for."""
        counted = self.tests.failed + self.tests.missing if self.tests else 0
        # The tally's skipped tests include those that the reference skips too.
        skipped = sum(test.status == "skipped" for test in self.failed_tests)
        return max(counted + skipped, len(self.failed_tests))


class Flag(Stored):
    """Something that a reviewer should look at. It never changes the outcome."""

    kind: str
    detail: str
    step: int | None = None
    """The transcript's step, from 1."""


class ReferenceFindings(Stored):
    """What grading the reference showed about the task's checks."""

    unsteady_tests: list[str] = []
    """Tests whose ids change from run to run. They are required by number, not by id."""
    own_tests: list[str] = []
    """Tests that only the reference's patch brings. No other change needs to have them."""
    needs_its_tests: bool = False
    """Whether it passes only with its own changes to tests. Then every trial's are graded."""
    passes_offline: bool = False
    """Whether it passed with only a loopback of its own. Then every trial is checked so."""


class Grading(Stored):
    """What the grader found in one change: each check's result, and the outcome."""

    outcome: Outcome
    ending: Ending = "finished"
    checks: list[CheckResult] = []
    restored_files: list[str] = []
    """Changed files that were tests, protected or hidden, and so were left out of grading."""
    findings: ReferenceFindings | None = Field(default=None, exclude_if=lambda value: not value)
    """Only for a reference that passed."""
    files: dict[InnerPath, str] = {}
    """SHA-256 of each file beside this record."""

    @property
    def agrees_with_checks(self) -> bool:
        """Whether the outcome follows from the checks, as it does unless it was edited."""
        false_pass = any(c.passed and (c.exit_code or c.failed_tests) for c in self.checks)
        return not false_pass and self.outcome == outcome_of(self.ending, self.checks)


class Regrade(Grading):
    """`regrade-<id>/result.json`: a later grading of the same diff."""

    format: Literal[1] = 1
    id: Name
    at: AwareDatetime
    grader: str
    """The grader's fingerprint."""
    flags: list[Flag] | None = None
    """All the trial's flags under this grading. Null if the regrade did not raise them anew."""


def outcome_of(ending: Ending, checks: list[CheckResult]) -> Outcome:
    rule = ENDING_RULES[ending]
    if rule.excluded_as:
        return "error"
    return "passed" if rule.graded and checks and all(c.passed for c in checks) else "failed"
