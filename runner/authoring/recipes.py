"""Joins what the user gave with what a candidate's own files suggest."""

import re
import shlex
import tomllib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from runner.authoring.history import Candidate
from runner.records.paths import language_of
from runner.records.task import Check

# ~ How to set a mined task up and test it.
JUNIT = "junit.xml"


@dataclass(frozen=True)
class Recipe:
    requires: list[str] = field(default_factory=list)
    setup: list[str] = field(default_factory=list)
    setup_files: dict[str, str] = field(default_factory=dict)
    environment_path: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    self_check: list[str] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    """They must fail without the fix and pass with it."""
    whole_suite: Check | None = None
    """Guards against regressions, if the reference passes it."""
    usual_command: str | None = None
    """How the prompt tells the agent to run tests."""


# ~ Proposes commands for a Python project: a virtual environment, pip and pytest.
_MANIFEST = re.compile(r"pyproject\.toml|setup\.py|requirements\.txt")
_FOR_TESTS = ("test", "tests", "testing", "dev")
_REQUIREMENTS = re.compile(
    r"(requirements[-_/](test|tests|testing|dev)|(test|dev)[-_]requirements"
    r"|(tests?/)?requirements)\.txt"
)
_TEST_MODULE = re.compile(r"(.*/)?(test_[^/]*|[^/]*_test|tests)\.py")
_PYTEST = "python -m pytest -q"
_CONSTRAINTS = ".locked-versions.txt"


def declares_python(candidate: Candidate) -> bool:
    return any(map(_MANIFEST.fullmatch, candidate.paths))


def python_recipe(candidate: Candidate) -> Recipe:
    pins = _locked_versions(candidate)
    wanted = [*_installs(candidate), *(["-c", _CONSTRAINTS] if pins else []), "pytest"]
    modules = [file.path for file in candidate.tests if _TEST_MODULE.fullmatch(file.path)]
    has_src = any(path.startswith("src/") for path in candidate.paths)
    whole = Check(run=f"{_PYTEST} --junitxml={JUNIT}", junit=JUNIT)
    focused = Check(run=f"{whole.run} {shlex.join(modules)}", junit=JUNIT)
    return Recipe(
        requires=["python3"],
        setup=["python3 -m venv .venv", f".venv/bin/pip install --quiet {shlex.join(wanted)}"],
        setup_files={_CONSTRAINTS: pins} if pins else {},
        environment_path=[".venv/bin"],
        environment={"PYTHONPATH": "{workspace}/src:" * has_src + "{workspace}"},
        # The old tests may rightly fail after the fix, so this only proves that pytest starts.
        self_check=["python -m pytest --version"],
        checks=[focused if modules else whole],
        whole_suite=whole if modules else None,
        usual_command=_PYTEST,
    )


def _installs(candidate: Candidate) -> Iterator[str]:
    """Arguments for pip."""
    manifest = _toml(candidate, "pyproject.toml")
    poetry = _table(manifest, "tool", "poetry")
    older = candidate.text("setup.py") + candidate.text("setup.cfg")
    extras = [
        name
        for name in _FOR_TESTS
        if name in _table(manifest, "project", "optional-dependencies")
        or re.search(rf"(?s)extras_require.*(['\"]{name}['\"]\s*:|\n{name}\s*=)", older)
    ]
    if "build-system" in manifest or "setup.py" in candidate.paths:
        yield from ("-e", f".[{extras[0]}]" if extras else ".")
    else:
        # An application: it has dependencies, but is not made to be installed.
        yield from _strings(_table(manifest, "project").get("dependencies"))
        for name in extras[:1]:
            yield from _strings(_table(manifest, "project", "optional-dependencies").get(name))
    groups = _table(manifest, "dependency-groups")
    for name in [name for name in _FOR_TESTS if name in groups][:1]:
        yield from _group(groups, name, frozenset())
    yield from _table(poetry, "dev-dependencies")
    for name in _FOR_TESTS:
        yield from _table(poetry, "group", name, "dependencies")
    files = list(filter(_REQUIREMENTS.fullmatch, candidate.paths))
    for_tests = any("test" in path for path in files)
    for path in files:
        if not (for_tests and "dev" in path):
            yield from ("-r", path)


def _group(groups: dict[str, Any], name: str, above: frozenset[str]) -> Iterator[str]:
    entries = groups.get(name)
    yield from _strings(entries)
    for entry in entries if isinstance(entries, list) else []:
        if isinstance(entry, dict) and (included := str(entry.get("include-group"))) not in above:
            yield from _group(groups, included, above | {name})


def _locked_versions(candidate: Candidate) -> str:
    """As pip's constraints. A package that is locked at several versions is left open."""
    locked = (_toml(candidate, "uv.lock") or _toml(candidate, "poetry.lock")).get("package", [])
    packages = [package for package in locked if isinstance(package, dict)]
    versions = Counter(package.get("name") for package in packages)
    return "".join(
        f"{package.get('name')}=={package.get('version')}\n"
        for package in packages
        if versions[package.get("name")] == 1 and set(_table(package, "source")) <= {"registry"}
    )


def _toml(candidate: Candidate, path: str) -> dict[str, Any]:
    try:
        return tomllib.loads(candidate.text(path))
    except tomllib.TOMLDecodeError:
        return {}


def _table(document: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def _strings(values: Any) -> list[str]:
    return [value for value in values if isinstance(value, str)] if isinstance(values, list) else []


# ~ Proposes commands for a Node project: its own package manager and `test` script.
_INSTALLS = {
    "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
    "yarn.lock": "yarn install --frozen-lockfile",
    "package-lock.json": "npm ci --no-audit --no-fund",
    "npm-shrinkwrap.json": "npm ci --no-audit --no-fund",
}
_UNLOCKED_INSTALL = "npm install --no-audit --no-fund --no-package-lock"
_SCRIPT = re.compile(r".*\.[cm]?[jt]sx?")
_NAMED_AS_TEST = re.compile(r".*\.(test|spec)\.\w+")
_SUPPORT = re.compile(r"(.*/)?(fixtures?|support|helpers?|__mocks__|__fixtures__)/")
_RUNNER = re.compile(r"(?:^|\s)(vitest|jest|mocha|node\s.*?--test)(?=\s|$)[^&|;]*$")
_REPORTERS = {
    "vitest": f"--run --reporter=default --reporter=junit --outputFile.junit={JUNIT}",
    "node": "--test-reporter=spec --test-reporter-destination=stdout "
    f"--test-reporter=junit --test-reporter-destination={JUNIT}",
}


class _Package(BaseModel):
    scripts: dict[str, str] = {}
    dependencies: dict[str, str] = {}
    dev_dependencies: dict[str, str] = Field(default={}, alias="devDependencies")
    workspaces: object = None


def node_recipe(candidate: Candidate) -> Recipe:
    try:
        package = _Package.model_validate_json(candidate.text("package.json"))
    except ValidationError:
        package = _Package()
    locked = (line for lock, line in _INSTALLS.items() if lock in candidate.paths)
    needs_packages = package.dependencies or package.dev_dependencies or package.workspaces
    setup = [next(locked, _UNLOCKED_INSTALL)] if needs_packages else []
    script, files = package.scripts.get("test", ""), runnable_tests(candidate)
    runnable = bool(script) and "no test specified" not in script
    whole = _check(script, []) if runnable else None
    focused = _check(script, files) if files and _RUNNER.search(script) else None
    return Recipe(
        requires=list(dict.fromkeys(["node", "npm", *(line.split()[0] for line in setup)])),
        setup=setup,
        environment_path=["node_modules/.bin"],
        environment={"CI": "true"},
        self_check=["node --version"],
        checks=[check] if (check := focused or whole) else [],
        whole_suite=whole if focused else None,
        usual_command="npm test",
    )


def runnable_tests(candidate: Candidate) -> list[str]:
    scripts = [file.path for file in candidate.tests if _SCRIPT.fullmatch(file.path)]
    named = list(filter(_NAMED_AS_TEST.fullmatch, scripts))
    return named or [path for path in scripts if not _SUPPORT.match(path)]


def _check(script: str, files: list[str]) -> Check:
    """With a JUnit report where the runner can write one by itself."""
    found = _RUNNER.search(script)
    runner, paths = found[1].split()[0] if found else "", shlex.join(files)
    if found and runner == "node":
        # Node takes no option after a path, so `npm test --` cannot add these.
        line = f"{script[: found.end(1)]} {_REPORTERS[runner]}{script[found.end(1) :]} {paths}"
        return Check(run=line.strip(), junit=JUNIT)
    added = f"{_REPORTERS.get(runner, '')} {paths}".strip()
    run = f"npm test -- {added}" if added else "npm test"
    return Check(run=run, junit=JUNIT if runner in _REPORTERS else None)


# ~ Joins what the user gave with what a candidate's own files suggest.
_REPORT = re.compile(r"--junit-?xml[= ]([\w-][\w/-]*\.xml)(?!\S)")
_NO_TESTS = re.compile(r"(.*/)?(conftest|__init__)\.py")


def propose(candidate: Candidate, setup: Sequence[str], tests: Sequence[str]) -> Recipe:
    """Its `checks` are empty if there is nothing to propose."""
    recipe = _by_language(candidate, tests)
    if setup:
        lines = [line for line in setup if line.strip()]
        recipe = replace(recipe, setup=lines, setup_files={}, self_check=[], requires=[])
    if tests:
        checks = [_given(candidate, line) for line in tests]
        recipe = replace(recipe, checks=checks, whole_suite=None, self_check=[], usual_command=None)
    if not candidate.deleted_tests:
        return recipe
    # They tested the old behaviour, and hidden files can only add or replace.
    removal = f"rm -f -- {shlex.join(candidate.deleted_tests)} && "
    first = [check.model_copy(update={"run": removal + check.run}) for check in recipe.checks[:1]]
    return replace(recipe, checks=first + recipe.checks[1:])


def _by_language(candidate: Candidate, tests: Sequence[str]) -> Recipe:
    languages = {language_of(file.path) for file in candidate.tests} - {None}
    languages = languages or {candidate.language}
    if "python" in languages:
        recipe = python_recipe(candidate)
        needs_nothing = tests and not declares_python(candidate) and "pytest" not in str(tests)
        return replace(recipe, setup=[]) if needs_nothing else recipe
    if languages & {"javascript", "typescript"}:
        return node_recipe(candidate)
    return Recipe()


def _given(candidate: Candidate, line: str) -> Check:
    paths = (file.path for file in candidate.tests if not _NO_TESTS.fullmatch(file.path))
    report = _REPORT.search(line)
    run = line.replace("{tests}", shlex.join(filter(language_of, paths)))
    return Check(run=run, junit=report[1] if report else None)
