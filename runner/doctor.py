"""What `doctor` looks at. It calls no provider."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from runner.agent import ConfiguredHarness
from runner.harnesses.registry import MANUAL, adapter_names, harness_settings
from runner.programs import find_program, missing_needs
from runner.records.bundles import load_catalog
from runner.records.errors import CannotRun
from runner.records.lab import Lab, Settings
from runner.records.text import counted
from runner.sandbox import why_no_sandbox

State = Literal["ok", "warning", "missing"]
_LOGINS = {"api_key": "API key", "subscription": "subscription login", "unknown": "login unknown"}


@dataclass(frozen=True)
class Diagnosis:
    name: str
    state: State
    """Only `missing` stops trials."""
    detail: str


def diagnose(lab: Lab | None, harness: str | None) -> list[Diagnosis]:
    settings = lab.settings if lab else Settings()
    names = [harness] if harness else dict.fromkeys([*settings.harnesses, *adapter_names()])
    harnesses = [
        ConfiguredHarness(lab or Lab(Path.cwd()), n, harness_settings(settings, n)) for n in names
    ]
    return [
        *_machine(),
        *(_tasks(lab) if lab else []),
        *(_harness(each, "missing" if harness else "warning") for each in harnesses),
    ]


def _machine() -> Iterator[Diagnosis]:
    git = find_program("git")
    yield (
        Diagnosis("git", "ok", git.version or "")
        if git
        else Diagnosis("git", "missing", "Install it.")
    )
    if why := why_no_sandbox():
        yield Diagnosis("sandbox", "warning", f"Trials run, but are not sandboxed: {why}.")
    else:
        yield Diagnosis("sandbox", "ok", "bubblewrap")


def _tasks(lab: Lab) -> Iterator[Diagnosis]:
    catalog = load_catalog(lab)
    if catalog.problems:
        yield Diagnosis("bundles", "warning", "Some are invalid. See: evallab validate")
    needing = defaultdict(list)
    for bundle in catalog.bundles.values():
        for need in missing_needs(bundle):
            needing[need].append(bundle.id)
    for need, tasks in needing.items():
        yield Diagnosis("tasks", "warning", f"{need} is needed by {', '.join(tasks)}")
    runnable = len(catalog.bundles) - len({task for tasks in needing.values() for task in tasks})
    yield Diagnosis(
        "tasks", "ok", f"{runnable} of {counted(len(catalog.bundles), 'task')} can run here"
    )


def _harness(harness: ConfiguredHarness, if_lacking: State) -> Diagnosis:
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
        return Diagnosis(
            name, if_lacking, f"{program}; no login, so only --rehearse works. {login.detail}"
        )
    found = (
        f"{program}; {_LOGINS[login.kind]} ({login.detail})" if login.kind != "none" else program
    )
    found = harness.settings.command or found
    found += f"; passes {', '.join(passed)}" if passed else ""
    if unset:
        return Diagnosis(name, "warning", f"{found}; not set: {', '.join(unset)}")
    return Diagnosis(name, "ok", found)
