"""From a diff to a verdict."""

import json
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from pathspec import GitIgnoreSpec

from runner.records.errors import CannotRun
from runner.records.outcomes import (
    ENDING_RULES,
    CheckResult,
    Ending,
    FailedTest,
    Grading,
    Tally,
    outcome_of,
)
from runner.records.paths import path_patterns
from runner.records.redaction import Redactor
from runner.records.stored import PASSED_TESTS, StoredTrial
from runner.records.task import Check, Success, Task
from runner.records.text import counted, shorten
from runner.workspace.files import clear_way, lay_over, read_inside, remove
from runner.workspace.git import GitFailed
from runner.workspace.snapshots import Change
from runner.workspace.workspace import Workspace

# ~ The paths whose changes never reach the checks.
TEST_CONFIGURATION = [
    *("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"),
    *("pyproject.toml", "setup.cfg", "tox.ini", "noxfile.py"),
    # What Python runs at start-up, or finds as a plugin.
    *("sitecustomize.py", "sitecustomize", "usercustomize.py", "usercustomize", "*.pth"),
    *("*.dist-info", "*.egg-info"),
    # What would stand in for the test runner itself.
    *(
        f"{place}{module}{suffix}"
        for place in ("./", "./src/")
        for module in ("pytest", "_pytest", "pluggy", "unittest")
        for suffix in ("", ".py")
    ),
    *("package.json", ".npmrc", ".mocharc*", "mocha.opts", ".taprc", "karma.conf.*"),
    *(f"{runner}.{kind}.*" for runner in ("jest", "vitest") for kind in ("config", "setup")),
    *("vitest.workspace.*", "vite.config.*", "playwright.config.*", "ava.config.*"),
    *(".babelrc*", "babel.config.*", ".rspec", "phpunit.xml*"),
]


def protected_paths(task: Task) -> GitIgnoreSpec:
    defaults = TEST_CONFIGURATION if task.protect_test_config else []
    return path_patterns([*defaults, *task.protected_paths])


# ~ Reads a JUnit report, and holds it against the tests that passed for the reference.
MAX_REPORT_BYTES = 32 * 1024 * 1024
MAX_LISTED = 200


@dataclass
class JUnitReport:
    passed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    failed: list[FailedTest] = field(default_factory=list)

    def against(self, required: Sequence[str]) -> tuple[Tally, list[FailedTest]]:
        """Names are counted, since several tests may share one."""
        lacking = Counter(required) - Counter(self.passed) - Counter(t.name for t in self.failed)
        skipped = lacking & Counter(self.skipped)
        missing = lacking - skipped
        tally = Tally(
            passed=len(self.passed),
            failed=len(self.failed),
            skipped=len(self.skipped),
            missing=missing.total(),
        )
        faults = [
            *self.failed,
            *(FailedTest(name=name, status="skipped") for name in skipped),
            *(FailedTest(name=name, status="missing") for name in missing),
        ]
        return tally, faults[:MAX_LISTED]


def read_report(content: bytes, portable: Callable[[str], str]) -> JUnitReport | None:
    """None unless it is a JUnit report. `portable` takes this machine's paths out of a name."""
    from junitparser import JUnitXml, JUnitXmlError, Skipped, TestCase

    report = JUnitReport()
    try:
        document = JUnitXml.fromstring(content)
        # Node's test runner puts tests that are in no suite at the top.
        outside_suites = document.iterchildren(TestCase)  # type: ignore[no-untyped-call]
        for case in chain(outside_suites, *document):
            name = portable("::".join(filter(None, [case.classname, case.name]))[:1000])
            faults = [result for result in case.result if not isinstance(result, Skipped)]
            if faults:
                words = (faults[0].text or faults[0].message or "").strip()
                message = shorten(words, 2000 if len(report.failed) < 20 else 200)
                report.failed.append(FailedTest(name=name, status="failed", message=message))
            else:
                (report.skipped if case.result else report.passed).append(name)
    except (JUnitXmlError, SyntaxError, ValueError, LookupError, RecursionError):
        return None
    return report


# ~ A task's `success` limits, as checks on the list of changed files.
def check_limits(limits: Success, changed: Sequence[str]) -> Iterator[CheckResult]:
    if (most := limits.max_files_changed) is not None:
        detail = f"{len(changed)} files changed, and the limit is {most}"
        yield _result("max_files_changed", detail if len(changed) > most else "")
    if limits.allowed_paths:
        outside = path_patterns(limits.allowed_paths).match_files(changed, negate=True)
        yield _result("allowed_paths", _listed([*map(str, outside)], "may not be changed"))
    if limits.forbidden_paths:
        inside = path_patterns(limits.forbidden_paths).match_files(changed)
        yield _result("forbidden_paths", _listed([*map(str, inside)], "may not be changed"))


def _listed(names: list[str], predicate: str) -> str:
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return f"{', '.join(names[:5])}{more} {predicate}" if names else ""


def _result(name: str, fault: str) -> CheckResult:
    return CheckResult(name=name, passed=not fault, detail=fault)


# ~ Runs one check, and keeps its log and artifacts.
SHORTEST_DEFAULT_LIMIT_S = 60
MAX_ARTIFACTS = 20
MAX_ARTIFACT_BYTES = 2 * 1024 * 1024


@dataclass(frozen=True)
class Checked:
    result: CheckResult
    files: dict[str, bytes]
    passed_tests: list[str] = field(default_factory=list)


def run_check(
    check: Check, number: int, workspace: Workspace, required: Sequence[str], redactor: Redactor
) -> Checked:
    root, log = workspace.root, workspace.private / f"check-{number}.log"
    if check.junit:
        clear_way(root, check.junit)
    for name in _artifacts(check, root):
        remove(root / name)
    limit = check.timeout or max(workspace.bundle.task.timeout, SHORTEST_DEFAULT_LIMIT_S)
    ended = workspace.shell.run(check.run, limit, log)
    content = read_inside(root, check.junit, MAX_REPORT_BYTES) if check.junit else None
    report = read_report(content, redactor.text) if content else None
    tally, faults = (report or JUnitReport()).against(required) if check.junit else (None, [])
    if ended.code is None:
        detail = f"it was still running after {limit} s"
    elif ended.code:
        detail = f"it exited with status {ended.code}"
    else:
        detail = _fault_in_report(check, report, len(faults))
    artifacts = _saved_artifacts(check, number, root, redactor)
    result = CheckResult(
        name=check.run,
        passed=not detail,
        detail=detail,
        exit_code=ended.code,
        duration_s=ended.duration_s,
        log=log.name,
        tests=tally,
        failed_tests=faults,
        artifacts=list(artifacts),
    )
    files = artifacts | {log.name: redactor.file(log.read_bytes())}
    return Checked(result, files, report.passed if report else [])


def _fault_in_report(check: Check, report: JUnitReport | None, faults: int) -> str:
    if not check.junit:
        return ""
    if report is None:
        return f"it exited 0, but wrote no readable {check.junit}"
    if faults:
        return f"it exited 0, but {counted(faults, 'test')} failed, went missing or got skipped"
    return "" if report.passed else "it exited 0, but no test passed"


def _artifacts(check: Check, root: Path) -> list[str]:
    found = {path for pattern in check.artifacts for path in root.glob(pattern) if path.is_file()}
    inside = (path for path in found if path.resolve() == path)
    return sorted(path.relative_to(root).as_posix() for path in inside)


def _saved_artifacts(check: Check, number: int, root: Path, redactor: Redactor) -> dict[str, bytes]:
    saved = {}
    for name in _artifacts(check, root)[:MAX_ARTIFACTS]:
        if (content := read_inside(root, name, MAX_ARTIFACT_BYTES)) is not None:
            plain = re.sub(r"[^a-z0-9._-]+", "-", name.lower())[-100:]
            is_text = b"\0" not in content
            saved[f"artifacts/{number}-{plain}"] = redactor.file(content) if is_text else content
    return saved


# ~ From a diff to a verdict.
RequiredTests = Sequence[Sequence[str]]
"""For each check, the tests that passed for the reference."""
LEAST_FREE_BYTES = 4 * 1024 * 1024


@dataclass(frozen=True)
class GradingResult:
    grading: Grading
    files: dict[str, bytes] = field(default_factory=dict)
    passed_tests: RequiredTests = ()
    errors: Sequence[str] = ()

    @classmethod
    def ungraded(cls, ending: Ending, *errors: str) -> "GradingResult":
        return cls(Grading(outcome=outcome_of(ending, []), ending=ending), errors=errors)


def grade(
    workspace: Workspace,
    ending: Ending,
    change: Change,
    required: RequiredTests,
    redactor: Redactor,
) -> GradingResult:
    if not ENDING_RULES[ending].graded:
        return GradingResult.ungraded(ending)
    if change.unusable:
        return GradingResult.ungraded(
            "unusable_diff", f"The change is not graded: {change.unusable}."
        )
    # A clean copy, so that nothing the actor did outside its diff can reach the checks.
    workspace.reset()
    try:
        workspace.apply(change.patch)
    except GitFailed as error:
        _require_room(workspace)
        return GradingResult.ungraded("unusable_diff", f"The diff does not apply: {error}")
    restored = _protect(workspace, change.files)
    task = workspace.bundle.task
    checked = [
        run_check(check, index + 1, workspace, required[index] if required else (), redactor)
        for index, check in enumerate(task.test)
    ]
    checks = [*(c.result for c in checked), *check_limits(task.success, change.files)]
    grading = Grading(outcome=outcome_of(ending, checks), checks=checks, restored_files=restored)
    if grading.outcome != "passed":
        _require_room(workspace)
    files = {name: content for c in checked for name, content in c.files.items()}
    return GradingResult(redactor.record(grading), files, [c.passed_tests for c in checked])


def required_tests(reference: StoredTrial | None) -> RequiredTests:
    if reference is None or PASSED_TESTS not in reference.result.files:
        return ()
    tests: RequiredTests = json.loads((reference.folder / PASSED_TESTS).read_bytes())
    return tests


def _protect(workspace: Workspace, changed: Sequence[str]) -> list[str]:
    """The changed files whose changes are undone."""
    bundle = workspace.bundle
    patterns = protected_paths(bundle.task)
    restored = [n for n in changed if n in bundle.hidden_files or patterns.match_file(n)]
    for name in restored:
        workspace.mirror.put_back(name)
    lay_over(workspace.root, bundle.hidden_files)
    return restored


def _require_room(workspace: Workspace) -> None:
    """Checks fail on a full disk. That is the change's fault only if the change filled it."""
    if shutil.disk_usage(workspace.root.parent).free < LEAST_FREE_BYTES:
        workspace.reset()
        if shutil.disk_usage(workspace.root).free < LEAST_FREE_BYTES:
            raise CannotRun(f"The disk of {workspace.root} is full. Make room and run it again.")
