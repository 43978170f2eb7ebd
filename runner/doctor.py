"""Looks over a machine and a lab: what is missing, what is invalid, and what is cached.

It calls no provider. What only one command needs is imported late, to keep the others quick.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from runner.harnesses.registry import MANUAL, adapter_names, harness_settings
from runner.records.bundles import Catalog, load_catalog
from runner.records.errors import CannotRun, GateFailed, collect_problems
from runner.records.lab import Lab, Settings
from runner.records.text import counted

if TYPE_CHECKING:
    from runner.agent import ConfiguredHarness

DiagnosisState = Literal["ok", "warning", "missing"]
_LOGINS = {"api_key": "API key", "subscription": "subscription login", "unknown": "login unknown"}


@dataclass(frozen=True)
class Diagnosis:
    """What was found of one thing that trials need. Only the state `missing` stops them."""

    name: str
    state: DiagnosisState
    detail: str


@dataclass(frozen=True)
class CacheUsage:
    """How much the cache of prepared workspaces and downloaded sources holds."""

    folder: Path
    workspaces: int
    workspace_bytes: int
    limit_bytes: int
    source_bytes: int


def diagnose(lab: Lab | None, harness: str | None) -> list[Diagnosis]:
    """Checks the machine, the lab's tasks, and one harness or all of them.

    A harness that cannot run is only a warning, unless it is the one that was named.
    """
    from runner.agent import ConfiguredHarness

    settings = lab.settings if lab else Settings()
    names = [harness] if harness else dict.fromkeys([*settings.harnesses, *adapter_names()])
    harnesses = [
        ConfiguredHarness(lab or Lab(Path.cwd()), n, harness_settings(settings, n)) for n in names
    ]
    found = [*_diagnose_machine(), *(_diagnose_tasks(lab) if lab else [])]
    return found + [_diagnose_harness(h, "missing" if harness else "warning") for h in harnesses]


def failure_of(diagnoses: list[Diagnosis]) -> CannotRun | None:
    """Returns the failure that names all that is missing, or None if trials can run."""
    if missing := [each.name for each in diagnoses if each.state == "missing"]:
        return CannotRun(f"Trials cannot run until this is mended: {', '.join(missing)}.")
    return None


def validate_lab(lab: Lab) -> Catalog:
    """Returns the lab's tasks, or raises with every problem of its bundles and settings."""
    catalog = load_catalog(lab)
    problems = list(catalog.problems)
    with collect_problems(problems):
        for name in lab.settings.harnesses:
            harness_settings(lab.settings, name)
    if problems:
        raise GateFailed(f"{counted(len(problems), 'problem')} to mend.", problems)
    return catalog


def measure_cache() -> CacheUsage:
    from runner.workspace.files import cache_folder, cache_root, size_of
    from runner.workspace.pool import cache_entries, cache_limit_bytes

    sizes = [entry.size for entry in cache_entries()]
    sources = size_of(cache_folder("sources"))
    return CacheUsage(cache_root(), len(sizes), sum(sizes), cache_limit_bytes(), sources)


def clear_workspaces() -> None:
    """Removes the prepared and kept workspaces that are not in use."""
    from runner.workspace.files import kept_workspaces, remove
    from runner.workspace.pool import clear_cache

    clear_cache("*")
    remove(kept_workspaces())


def _diagnose_machine() -> Iterator[Diagnosis]:
    from runner.programs import find_program
    from runner.sandbox import why_no_sandbox

    if git := find_program("git"):
        yield Diagnosis("git", "ok", git.version or "")
    else:
        yield Diagnosis("git", "missing", "Install it.")
    if why := why_no_sandbox():
        yield Diagnosis("sandbox", "warning", f"Trials run, but are not sandboxed: {why}.")
    else:
        yield Diagnosis("sandbox", "ok", "bubblewrap")


def _diagnose_tasks(lab: Lab) -> Iterator[Diagnosis]:
    from runner.programs import missing_needs

    catalog = load_catalog(lab)
    if catalog.problems:
        yield Diagnosis("bundles", "warning", "Some are invalid. See: evallab validate")
    needing = defaultdict(list)
    for bundle in catalog.bundles.values():
        for need in missing_needs(bundle):
            needing[need].append(bundle.id)
    for need, tasks in needing.items():
        yield Diagnosis("tasks", "warning", f"{need} is needed by {', '.join(tasks)}")
    runnable = set(catalog.bundles).difference(*needing.values())
    total = counted(len(catalog.bundles), "task")
    yield Diagnosis("tasks", "ok", f"{len(runnable)} of {total} can run here")


def _diagnose_harness(harness: "ConfiguredHarness", if_lacking: DiagnosisState) -> Diagnosis:
    name = harness.name
    if harness.settings.use == MANUAL:
        return Diagnosis(name, "ok", "manual")
    try:
        program = " ".join(filter(None, [harness.executable, harness.version]))
    except CannotRun as error:
        return Diagnosis(name, if_lacking, str(error))
    login, passed = harness.login, harness.passed_variables
    unset = [variable for variable in harness.settings.pass_env if variable not in passed]
    if login.kind == "none" and not passed:
        detail = f"{program}; no login, so only --rehearse works. {login.detail}"
        return Diagnosis(name, if_lacking, detail)
    found = program
    if harness.settings.command:
        found = harness.settings.command
    elif login.kind != "none":
        found += f"; {_LOGINS[login.kind]} ({login.detail})"
    if passed:
        found += f"; passes {', '.join(passed)}"
    if unset:
        return Diagnosis(name, "warning", f"{found}; not set: {', '.join(unset)}")
    return Diagnosis(name, "ok", found)
