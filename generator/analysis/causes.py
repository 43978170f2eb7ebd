"""The one cause of each failed trial, read from its record. It never changes an outcome."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from generator.analysis.check_output import LONGEST_LINE, CheckOutput, assertion_in, one_line
from runner.records.claim import CauseName
from runner.records.outcomes import FailedTest
from runner.records.stored import PASSED_TESTS, StoredTrial
from runner.records.task import Success
from runner.records.trial import LOCAL

CAUSES: dict[CauseName, str] = {
    "timed_out": "time ran out",
    "hit_a_limit": "it hit a limit of turns, tokens or cost",
    "refused": "the model refused",
    "no_change": "it changed nothing that is graded",
    "unusable_change": "its change could not be applied",
    "out_of_scope": "it changed more than the task allows",
    "broke_the_build": "the task's tests could not run",
    "broke_existing_tests": "it broke tests that passed before",
    "partly_fixed": "it passed only some of the task's tests",
    "not_fixed": "it fixed no failing test",
    "unknown": "the record shows no clear cause",
}
"""What each cause means, in words that follow "because". The first that fits is the cause."""
STATED_IN_ERRORS = ("timed_out", "hit_a_limit", "refused", "unusable_change")
"""The causes whose line is one of the trial's errors, and not from its grading."""

_LIMIT = re.compile(
    r"context.?(?:window|length|overflow)|(?:prompt|input) is too long|prompt_too_long"
    r"|input token count|max(?:imum)?.(?:number of )?(?:session )?(?:turns|steps|iterations|budget)"
    r"|max_output_tokens|output.?(?:length|token)|Limits?Exceeded|TurnLimited|blocking_limit"
    r"|(?:budget|thread limit) reached|exceeded the token limit"
    r"|Stopped at its (?!operator)\w+ limit|exit_(?:cost|context)"
    r'|ended with "(?:max_tokens|model_length)"',
    re.IGNORECASE,
)
_EMPTY_PATCH = "The patch is empty"


@dataclass(frozen=True)
class Cause:
    """Why a trial failed, and the line of its record that shows it."""

    name: CauseName
    line: str = ""
    """The failing assertion, the compiler's error, or what the harness or the grader said."""
    test: str = ""
    """The test that `line` is about, if it is about one."""

    @property
    def words(self) -> str:
        return CAUSES[self.name]

    @property
    def title(self) -> str:
        return self.words[0].upper() + self.words[1:]


class Verified(NamedTuple):
    """What verifying a task showed, under the grader of a trial. Any part may be absent."""

    untouched: StoredTrial | None = None
    reference: StoredTrial | None = None
    hidden_names: tuple[str, ...] = ()
    """The hidden files' names, without folder or suffix."""


def cause_of(trial: StoredTrial, verified: Verified) -> Cause | None:
    """Returns why a trial failed, or None if it did not."""
    if trial.outcome != "failed":
        return None
    if cause := _cause_in_ending(trial) or _cause_in_change(trial):
        return cause
    failed = [CheckOutput(trial, check) for check in trial.grading.checks if not check.passed]
    if not failed:
        return Cause("unknown")
    if trial.result.origin != LOCAL:
        return _cause_in_source(failed[0], trial.result.origin)
    untouched = verified.untouched
    before = (
        {c.name: CheckOutput(untouched, c) for c in untouched.grading.checks} if untouched else {}
    )
    causes = [_cause_in_check(now, before.get(now.check.name), verified) for now in failed]
    cause = min(causes, key=lambda cause: list(CAUSES).index(cause.name))
    passed = (before.get(check.name) for check in trial.grading.checks if check.passed)
    if cause.name == "not_fixed" and any(then and not then.check.passed for then in passed):
        return Cause("partly_fixed", cause.line, cause.test)
    return cause


def _cause_in_ending(trial: StoredTrial) -> Cause | None:
    ending, errors = trial.grading.ending, trial.result.errors
    said = one_line(errors[0].partition("\n")[0]) if errors else ""
    if ending == "timed_out":
        return Cause("timed_out", said)
    if limit := next((error for error in errors if _LIMIT.search(error[:LONGEST_LINE])), None):
        return Cause("hit_a_limit", one_line(limit.partition("\n")[0]))
    if trial.result.ending == "refused":
        return Cause("refused", said)
    return None


def _cause_in_change(trial: StoredTrial) -> Cause | None:
    result, grading = trial.result, trial.grading
    if grading.ending == "unusable_diff":
        return Cause("unusable_change", one_line("".join(result.errors[-1:])))
    for error in result.errors if result.imported else ():
        if error.startswith(_EMPTY_PATCH):
            is_empty = "unusable" not in error or result.lines_added == 0
            return Cause("no_change" if is_empty else "unusable_change", one_line(error))
    if result.lines_added is not None and {*result.changed_files} <= {*grading.restored_files}:
        put_back = f"All that it changed was put back: {', '.join(grading.restored_files)}"
        return Cause("no_change", one_line(put_back) if result.changed_files else "")
    limits = (c for c in grading.checks if c.name in Success.model_fields and not result.imported)
    return next((Cause("out_of_scope", one_line(c.detail)) for c in limits if not c.passed), None)


def _cause_in_check(now: CheckOutput, before: CheckOutput | None, verified: Verified) -> Cause:
    """Finds the cause in one of a lab's own checks, by how it differs from the untouched source."""
    if now.build_error and not (before and _lacks_what_the_task_adds(now, before)):
        return Cause("broke_the_build", now.build_error)
    if before is None or (now.has_hung and not before.has_hung and not before.check.passed):
        return _named("unknown", now)
    if before.check.passed:
        return _named("broke_existing_tests", now)
    if now.build_error or now.has_hung:
        return _named("not_fixed", now)
    if before.build_error or before.has_hung:
        return _cause_by_files(now, verified)
    return _cause_by_difference(now, before)


def _lacks_what_the_task_adds(now: CheckOutput, before: CheckOutput) -> bool:
    """Says whether hidden tests fail to load for the reason that they did before the change."""
    if not before.build_error:
        return False
    is_same_kind = now.does_not_compile == before.does_not_compile
    return is_same_kind and (now.lacks_a_name or now.build_error == before.build_error)


def _cause_by_difference(now: CheckOutput, before: CheckOutput) -> Cause:
    gain = now.passed - before.passed
    if now.names_every_failure and before.names_every_failure:
        failed_before = {test.name for test in before.failures}
        broken = [test for test in now.failures if test.name not in failed_before]
        if broken and (before.passed or not before.counts):
            return _named("broke_existing_tests", now, broken)
        if not now.counts:
            gain = len(before.failures) - len(now.failures)
    if gain < 0:
        return _named("broke_existing_tests", now)
    # A test that never ran may have been fixed.
    return _named("partly_fixed" if gain else "unknown" if now.stops_early else "not_fixed", now)


def _cause_by_files(now: CheckOutput, verified: Verified) -> Cause:
    """Takes the hidden files' tests for the task's, since none ran on the untouched source."""
    required = _required_tests(verified.reference)
    own = {name for name in required if _is_in_one_of(name, verified.hidden_names)}
    if not (own and now.names_every_failure):
        return _named("unknown" if now.passed else "not_fixed", now)
    if broken := [test for test in now.failures if test.name in required - own]:
        return _named("broke_existing_tests", now, broken)
    return _named("partly_fixed" if own - {t.name for t in now.failures} else "not_fixed", now)


def _required_tests(reference: StoredTrial | None) -> set[str]:
    path = reference and reference.folder / PASSED_TESTS
    try:
        return (
            {name for names in json.loads(path.read_bytes()) for name in names} if path else set()
        )
    except (OSError, ValueError):  # The task has no JUnit report, or a gate reports the file.
        return set()


def _is_in_one_of(test: str, files: Collection[str]) -> bool:
    return not set(re.findall(r"[\w-]+", test.partition("::")[0])).isdisjoint(files)


def _cause_in_source(output: CheckOutput, origin: str) -> Cause:
    """Finds the cause of an imported failure, whose only check is its source's score."""
    check = output.check
    if output.build_error:
        return Cause("broke_the_build", output.build_error)
    if broken := [test for test in check.failed_tests if test.passed_before]:
        return _named("broke_existing_tests", output, broken)
    if not (output.counts and output.counts.failed):
        return Cause("unknown", output.machine_error)
    passed = output.passed if check.newly_passed is None else check.newly_passed
    if check.newly_passed is None and origin == "swe-bench" and passed:
        # An earlier release merged the tests that passed before with those that had to be fixed.
        return _named("unknown", output)
    return _named("partly_fixed" if passed else "not_fixed", output)


def _named(name: CauseName, output: CheckOutput, tests: Sequence[FailedTest] = ()) -> Cause:
    """Gives a cause the line of the first of these tests, or else of the check's."""
    test = next(iter(tests or output.failures), None)
    if output.has_hung or test is None:
        return Cause(name, output.first_error)
    said = assertion_in(test.message) if test.status == "failed" else f"The test is {test.status}."
    is_alone = len(output.failures) == 1 or not output.check.failed_tests
    return Cause(name, said or (output.said if is_alone else ""), test.name[:LONGEST_LINE])
