"""Reads what a check reported and printed: its counts, its failures, and the line that matters."""

import re
from functools import cached_property
from typing import NamedTuple

from runner.records.outcomes import CheckResult, FailedTest
from runner.records.stored import StoredTrial
from runner.records.text import clean

LONGEST_LINE = 300
_LOG_AT_EACH_END = 100_000
_SUMMARY_AT_THE_END = 10_000
_MOST_LINES_OF_A_MESSAGE = 6

_DOES_NOT_COMPILE = re.compile(
    r"^(?:E +|# )?((?:Syntax|Indentation|Tab)Error\b.*"
    r"|\S+[:(]\d+(?:[:,]\d+\)?)?:? (?:- )?(?:fatal )?error\b.*|error\[E\d+\].*"
    r"|\S+\.go:\d+:\d+: .*|\[ERROR\] \S+\.java:.*|.*: undefined reference to .*)",
    re.MULTILINE,
)
_DOES_NOT_LOAD = re.compile(
    r"errors? during collection|while loading conftest|Failed to import test module"
    r"|Test suite failed to run|Exception during run|Cannot find module"
    r"|(?:cause|error): 'test failed'"
)
_DOES_NOT_START = re.compile(r": (?:command )?not found$|No module named \S+$", re.MULTILINE)
_LACKS_A_NAME = re.compile(
    r"cannot import name|has no (?:attribute|exported member)|does not provide an export|undefined"
    r"|cannot find (?:function|symbol|value|type)|unresolved import"
    r"|is not a (?:function|constructor)"
)
_MACHINE_FAILED = re.compile(r"No space\s+left on device|Temporary failure (?:in name )?resol\w+")
# What says what went wrong, the most telling kind first.
_TELLING_LINES = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"^E {3,}(?=[\w.]{0,80}(?:Error|Exception)\b|assert |Failed: )",
        r"^(?:E {3,}|# |[ \t]*+)(?=[\w.]{0,80}(?:Error|Exception)\b(?!: Failed to import test))",
        r"^(?:E {3,}|[ \t]*+error: \|-\n *+)",
        r"^[ \t]*+(?=(?:fatal )?error: (?!'test failed')|panic: |assert(?:ion)? "
        r"|thread '.*' panicked)",
    )
]
_SETUP_ERROR = re.compile(r"^(?=E: |.*: (?:command )?not found$)", re.MULTILINE)
_END_OF_A_MESSAGE = re.compile(r"\s*(?:at |code: |\w+: ['{]|File \")")
_COUNT = re.compile(
    r"(?<![\d.])(\d{1,7}) (?:(pass)(?:ed|ing)\b|fail(?:ed|ing)\b|errors? in \d)"
    r"|^[#ℹ] (?:(pass)|fail) (\d{1,7})",
    re.MULTILINE,
)
_CARGO = re.compile(r"^test result: \w+\. (\d{1,7}) passed; (\d{1,7}) failed", re.MULTILINE)
_UNITTEST = re.compile(r"^Ran (\d{1,7}) tests? in [\d.]+s\s+FAILED \((.*)\)", re.MULTILINE)
_FAILED_TEST = re.compile(
    r"^(?:FAILED|ERROR) (\S+::\S+)(?: - (.*))?|^(?:FAIL|ERROR): (\w+ \([\w.]+\))", re.MULTILINE
)


class Counts(NamedTuple):
    passed: int
    failed: int


class CheckOutput:
    """One check of one trial. Where it wrote no JUnit report, its log stands in."""

    def __init__(self, trial: StoredTrial, check: CheckResult) -> None:
        self.check, self._path = check, trial.folder_of(trial.grading) / (check.log or "")

    @cached_property
    def log(self) -> str:
        """Returns the start and the end of what it printed."""
        content = self._path.read_bytes() if self._path.is_file() else b""
        if len(content) > 2 * _LOG_AT_EACH_END:
            content = content[:_LOG_AT_EACH_END] + b"\n" + content[-_LOG_AT_EACH_END:]
        return clean(content.decode(errors="replace"))

    @property
    def has_hung(self) -> bool:
        return self.check.detail.startswith("it was still running")

    @property
    def stops_early(self) -> bool:
        """Whether tests were left unrun after the first failure."""
        return "stopping after" in self.log[-_SUMMARY_AT_THE_END:]

    @cached_property
    def counts(self) -> Counts | None:
        if tests := self.check.tests:
            return Counts(tests.passed, tests.failed)
        if ran := _UNITTEST.search(self.log):  # Its count of failures has every failed subtest.
            numbers = {name: int(n) for name, n in re.findall(r"(\w+)=(\d{1,7})", ran[2])}
            skipped = numbers.pop("skipped", 0)
            failed = len(self.failures) or sum(numbers.values())
            return Counts(max(int(ran[1]) - failed - skipped, 0), failed)
        if results := _CARGO.findall(self.log):
            return Counts(sum(int(n) for n, _ in results), sum(int(n) for _, n in results))
        found = _COUNT.findall(self.log[-_SUMMARY_AT_THE_END:])
        last = {bool(word or other): int(number or after) for number, word, other, after in found}
        return Counts(last.get(True, 0), last.get(False, 0)) if last else None

    @property
    def passed(self) -> int:
        return self.counts.passed if self.counts else 0

    @cached_property
    def failures(self) -> list[FailedTest]:
        if self.check.tests:
            return self.check.failed_tests
        found = {name or other: said for name, said, other in _FAILED_TEST.findall(self.log)}
        return self.check.failed_tests or [
            FailedTest(name=name, status="failed", message=said) for name, said in found.items()
        ]

    @property
    def names_every_failure(self) -> bool:
        if self.check.tests:
            return len(self.check.failed_tests) == self.check.tests_not_passed
        is_whole = not self.counts or self.counts.failed == len(self.failures)
        return bool(self.failures) and is_whole and not self.stops_early

    @cached_property
    def said(self) -> str:
        """Returns the first line of the log that says what was wrong, if one does."""
        return _telling_line(self.log)

    @property
    def first_error(self) -> str:
        return one_line(self.check.detail) if self.has_hung or not self.said else self.said

    @property
    def machine_error(self) -> str:
        found = _MACHINE_FAILED.search(self.log)
        return one_line(found[0]) if found else ""

    @cached_property
    def build_error(self) -> str:
        """Returns the line that says why its tests could not run, or "" if they did."""
        if self.check.passed or self.passed or self.has_hung or self.machine_error:
            return ""
        messages = "\n".join(test.message for test in self.check.failed_tests[:3])
        does_not_load = bool(_DOES_NOT_LOAD.search(self.log) or _DOES_NOT_LOAD.search(messages))
        # A runner reports a file that does not load as a test that failed.
        if self.counts and self.counts.failed and not (does_not_load or self._is_absent):
            return ""
        if found := _DOES_NOT_COMPILE.search(self.log):
            return one_line(found[1])
        if _DOES_NOT_START.search(self.log.rstrip()[-200:]) and not self.said:
            found = _SETUP_ERROR.search(self.log)
            return _line_at(self.log, found.end() if found else self.log.rstrip().rfind("\n") + 1)
        tests = self.check.tests
        if does_not_load or (tests and tests.missing and not tests.failed):
            return self.first_error
        return self.said if _DOES_NOT_START.search(self.log.rstrip()[-200:]) else ""

    @property
    def does_not_compile(self) -> bool:
        return _DOES_NOT_COMPILE.match(self.build_error) is not None

    @property
    def lacks_a_name(self) -> bool:
        """Whether the tests could not run because they use a name that the code does not have."""
        return _LACKS_A_NAME.search(self.build_error) is not None

    @property
    def _is_absent(self) -> bool:
        """Says whether more tests went missing than failed, or a source listed failures unread."""
        tests, failed = self.check.tests, self.check.failed_tests
        is_unread = bool(failed) and not any(test.message for test in failed)
        return is_unread or bool(tests and tests.missing > tests.failed)


def assertion_in(message: str) -> str:
    """Returns the line of a test's report that says what was wrong, not the test's source."""
    return _telling_line(message) or _line_at(message.strip(), 0)


def one_line(text: str) -> str:
    line = " ".join(text[: 4 * LONGEST_LINE].split())
    return line if len(line) <= LONGEST_LINE else f"{line[:LONGEST_LINE]}…"


def _telling_line(text: str) -> str:
    found = next(filter(None, (pattern.search(text) for pattern in _TELLING_LINES)), None)
    return _line_at(text, found.end()) if found else ""


def _line_at(text: str, start: int) -> str:
    """Returns a line, with those after it if it ends in a colon, as Node's assertions do."""
    first, *rest = text[start : start + 4 * LONGEST_LINE].split("\n")
    lines = [first]
    for line in filter(str.strip, rest) if first.rstrip().endswith(":") else ():
        if _END_OF_A_MESSAGE.match(line) or len(lines) == _MOST_LINES_OF_A_MESSAGE:
            break
        lines.append(line.removeprefix("E "))
    return one_line(" ".join(lines))
