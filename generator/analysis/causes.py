"""The one cause of each failed trial, read from its record. It never changes an outcome."""

import re
from dataclasses import dataclass

from runner.records.claim import CauseName
from runner.records.outcomes import CheckResult, FailedTest
from runner.records.stored import StoredTrial
from runner.records.task import Success
from runner.records.text import clean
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
    "unknown": "the record does not say why",
}
"""What each cause means, in words that follow "because". The first that fits is the cause."""
STATED_IN_ERRORS = ("timed_out", "hit_a_limit", "refused", "unusable_change")
"""The causes whose line is one of the trial's errors, and not from its grading."""

_LONGEST_LINE = 300
_LOG_AT_EACH_END = 100_000
_SUMMARY_AT_THE_END = 10_000
_LIMIT = re.compile(
    r"context.?(?:window|length|overflow)|(?:prompt|input) is too long|prompt_too_long"
    r"|input token count|max(?:imum)?.(?:number of )?(?:session )?(?:turns|steps|iterations|budget)"
    r"|max_output_tokens|output.?(?:length|token)|Limits?Exceeded|TurnLimited|blocking_limit"
    r"|(?:budget|thread limit) reached|exceeded the token limit"
    r"|Stopped at its (?!operator)\w+ limit|exit_(?:cost|context)"
    r'|ended with "(?:max_tokens|model_length)"',
    re.IGNORECASE,
)
_DOES_NOT_COMPILE = re.compile(
    r"^(?:E +)?((?:Syntax|Indentation|Tab)Error\b.*"
    r"|\S+[:(]\d+(?:[:,]\d+\)?)?:? (?:- )?(?:fatal )?error\b.*|error\[E\d+\].*"
    r"|\S+\.go:\d+:\d+: .*|\[ERROR\] \S+\.java:.*|.*: undefined reference to .*)",
    re.MULTILINE,
)
_DOES_NOT_LOAD = re.compile(
    r"errors? during collection|while loading conftest|Failed to import test module"
    r"|Test suite failed to run|Exception during run|Cannot find module"
)
_DOES_NOT_START = re.compile(r": (?:command )?not found$|No module named \S+$", re.MULTILINE)
_MACHINE_FAILED = re.compile(r"No space\s+left on device|Temporary failure (?:in name )?resol")
_PYTEST_SAYS = re.compile(r"^E {3,}(\S.*)", re.MULTILINE)
_ERROR_LINE = re.compile(
    r"^[ \t]*+((?:[\w.]{0,80}(?:Error|Exception)\b|E: |(?:fatal )?error: |panic: |assert(?:ion)? "
    r"|thread '.*' panicked).*|.*: (?:command )?not found$)",
    re.MULTILINE,
)
_COUNT = re.compile(
    r"(?<![\d.])(\d{1,7}) (pass|fail)(?:ed|ing)\b|^[#ℹ] (pass|fail) (\d{1,7})", re.M
)
_UNITTEST = re.compile(r"^Ran (\d{1,7}) tests? in [\d.]+s\s+FAILED \((.*)\)", re.MULTILINE)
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


def cause_of(trial: StoredTrial, untouched: StoredTrial | None) -> Cause | None:
    """Returns why a trial failed, or None if it did not.

    `untouched` is how the same grader graded no change at all, where that is known.
    """
    if trial.outcome != "failed":
        return None
    if cause := _cause_in_ending(trial) or _cause_in_change(trial):
        return cause
    failed = [check for check in trial.grading.checks if not check.passed]
    if not failed:
        return Cause("unknown")
    if trial.result.origin != LOCAL:
        return _cause_in_source(trial, failed[0])
    before = {check.name: check for check in untouched.grading.checks} if untouched else {}
    causes = [_cause_in_check(trial, c, untouched, before.get(c.name)) for c in failed]
    cause = min(causes, key=lambda cause: list(CAUSES).index(cause.name))
    newly_passed = (c.passed and not before.get(c.name, c).passed for c in trial.grading.checks)
    if cause.name == "not_fixed" and any(newly_passed):
        return Cause("partly_fixed", cause.line, cause.test)
    return cause


def assertion_in(message: str) -> str:
    """Returns the line of a test's report that says what was wrong, not the test's source."""
    found = _PYTEST_SAYS.search(message) or _ERROR_LINE.search(message)
    return _cut(found[1] if found else message.strip().partition("\n")[0])


def _cause_in_ending(trial: StoredTrial) -> Cause | None:
    ending, errors = trial.grading.ending, trial.result.errors
    said = _cut(errors[0].partition("\n")[0]) if errors else ""
    if ending == "timed_out":
        return Cause("timed_out", said)
    if limit := next((error for error in errors if _LIMIT.search(error[:_LONGEST_LINE])), None):
        return Cause("hit_a_limit", _cut(limit.partition("\n")[0]))
    if trial.result.ending == "refused":
        return Cause("refused", said)
    return None


def _cause_in_change(trial: StoredTrial) -> Cause | None:
    result, grading = trial.result, trial.grading
    if grading.ending == "unusable_diff":
        return Cause("unusable_change", _cut("".join(result.errors[-1:])))
    for error in result.errors if result.imported else ():
        if error.startswith(_EMPTY_PATCH):
            is_empty = "unusable" not in error or result.lines_added == 0
            return Cause("no_change" if is_empty else "unusable_change", _cut(error))
    if result.lines_added is not None and {*result.changed_files} <= {*grading.restored_files}:
        put_back = f"All that it changed was put back: {', '.join(grading.restored_files)}"
        return Cause("no_change", _cut(put_back) if result.changed_files else "")
    limits = (c for c in grading.checks if c.name in Success.model_fields and not result.imported)
    return next((Cause("out_of_scope", _cut(c.detail)) for c in limits if not c.passed), None)


def _cause_in_check(
    trial: StoredTrial,
    check: CheckResult,
    untouched: StoredTrial | None,
    before: CheckResult | None,
) -> Cause:
    """Finds the cause in one of a lab's own checks, by how it differs from the untouched source."""
    log = _log(trial, check)
    log_before = _log(untouched, before) if untouched and before else ""
    counts = _counts(check, log)
    counts_before = _counts(before, log_before) if before else None
    # Hidden tests often fail to load until the task is done. That is no fault of the change.
    if (error := _build_error(check, log)) and not _is_old_error(error, before, log_before):
        return Cause("broke_the_build", error)
    if before and before.passed:
        return _named("broke_existing_tests", check, check.failed_tests, log)
    if before and before.tests and len(before.failed_tests) == before.tests_not_passed:
        failed_before = {test.name for test in before.failed_tests}
        broken = [test for test in check.failed_tests if test.name not in failed_before]
        if broken and before.tests.passed:
            return _named("broke_existing_tests", check, broken, log)
    if not before:
        return _named("unknown", check, check.failed_tests, log)
    gain = counts[0] - (counts_before[0] if counts_before else 0) if counts else 0
    if gain < 0:
        return _named("broke_existing_tests", check, check.failed_tests, log)
    return _named("partly_fixed" if gain else "not_fixed", check, check.failed_tests, log)


def _cause_in_source(trial: StoredTrial, check: CheckResult) -> Cause:
    """Finds the cause of an imported failure, whose only check is its source's score."""
    log = _log(trial, check)
    if error := _build_error(check, log):
        return Cause("broke_the_build", error)
    if broken := [test for test in check.failed_tests if test.passed_before]:
        return _named("broke_existing_tests", check, broken, log)
    counts = _counts(check, log)
    if not counts or not counts[1]:
        found = _MACHINE_FAILED.search(log)
        return Cause("unknown", _cut(found[0]) if found else "")
    passed = counts[0] if check.newly_passed is None else check.newly_passed
    if check.newly_passed is None and trial.result.origin == "swe-bench" and passed:
        # An earlier release merged the tests that passed before with those that had to be fixed.
        return _named("unknown", check, check.failed_tests, log)
    return _named("partly_fixed" if passed else "not_fixed", check, check.failed_tests, log)


def _named(name: CauseName, check: CheckResult, tests: list[FailedTest], log: str) -> Cause:
    if not tests:
        found = _PYTEST_SAYS.search(log) or _ERROR_LINE.search(log)
        return Cause(name, _cut(found[1] if found else check.detail))
    test = tests[0]
    said = assertion_in(test.message) if test.status == "failed" else f"The test is {test.status}."
    return Cause(name, said, test.name[:_LONGEST_LINE])


def _build_error(check: CheckResult, log: str) -> str:
    """Returns the line that says why a check's tests could not run, or "" if they did."""
    counts = _counts(check, log)
    does_not_load = _DOES_NOT_LOAD.search(log) is not None
    # A runner reports a file that does not load as a test that failed.
    if counts and (counts[0] or (counts[1] and not does_not_load and not _is_absent(check))):
        return ""
    if _MACHINE_FAILED.search(log):
        return ""
    if found := _DOES_NOT_COMPILE.search(log):
        return _cut(found[1])
    if does_not_load or _DOES_NOT_START.search(log.rstrip()[-200:]):
        found = _PYTEST_SAYS.search(log) or _ERROR_LINE.search(log)
        return _cut(found[1] if found else log.rstrip().rpartition("\n")[2])
    if check.tests and check.tests.missing and not check.tests.failed:
        found = _PYTEST_SAYS.search(log) or _ERROR_LINE.search(log)
        return _cut(found[1] if found and check.exit_code is not None else check.detail)
    return ""


def _is_absent(check: CheckResult) -> bool:
    """Says whether more tests went missing than failed, or a source listed failures unread."""
    unread = bool(check.failed_tests) and not any(test.message for test in check.failed_tests)
    return unread or bool(check.tests and check.tests.missing > check.tests.failed)


def _is_old_error(error: str, before: CheckResult | None, log_before: str) -> bool:
    old = _build_error(before, log_before) if before and not before.passed else ""
    return bool(old) and (bool(_DOES_NOT_COMPILE.match(old)) or not _DOES_NOT_COMPILE.match(error))


def _counts(check: CheckResult, log: str) -> tuple[int, int] | None:
    """Returns how many tests passed and failed, by the check's report or else by its output."""
    if check.tests:
        return check.tests.passed, check.tests.failed
    if ran := _UNITTEST.search(log):
        numbers = dict(re.findall(r"(\w+)=(\d{1,7})", ran[2]))
        others = sum(map(int, numbers.values()))
        return max(int(ran[1]) - others, 0), others - int(numbers.get("skipped", 0))
    found = {a or b: int(m or n) for m, a, b, n in _COUNT.findall(log[-_SUMMARY_AT_THE_END:])}
    return (found.get("pass", 0), found.get("fail", 0)) if found else None


def _log(trial: StoredTrial, check: CheckResult) -> str:
    """Returns the start and the end of a check's output."""
    path = trial.folder_of(trial.grading) / (check.log or "")
    if not path.is_file():
        return ""
    content = path.read_bytes()
    if len(content) > 2 * _LOG_AT_EACH_END:
        content = content[:_LOG_AT_EACH_END] + b"\n" + content[-_LOG_AT_EACH_END:]
    return clean(content.decode(errors="replace"))


def _cut(line: str) -> str:
    line = " ".join(line[: 4 * _LONGEST_LINE].split())
    return line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}…"
