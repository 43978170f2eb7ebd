"""Looks over a machine and a lab: what is missing, what is invalid, and what is cached.

It starts each agent CLI as a trial would, but on the scripted model, so it calls no provider. What
only one command needs is imported late, to keep the others quick.
"""

import re
import shlex
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from runner.harnesses.protocol import Reading, Rehearsable
from runner.harnesses.registry import adapter_names, harness_settings
from runner.records.bundles import Bundle, Catalog, load_catalog
from runner.records.errors import CannotRun, GateFailed, collect_problems
from runner.records.lab import Lab
from runner.records.outcomes import ENDING_RULES, Ending
from runner.records.redaction import Redactor
from runner.records.text import counted, last_lines

if TYPE_CHECKING:
    from runner.agent import Agent, AgentFolders
    from runner.configuration import ConfiguredHarness
    from runner.context import RunContext

DiagnosisState = Literal["ok", "warning", "missing"]
_LOGINS = {"api_key": "API key", "subscription": "subscription login", "unknown": "login unknown"}
_AT_ONCE = 5
_TIMEOUT_S = 180
_NOT_TRIED = "Not tried, since it cannot talk to the scripted model."
_HIDDEN = 'If it needs a file that the sandbox hides, list that under "readable" in evallab.yaml.'
_REMEDIES: dict[Ending, str] = {
    "launch_failed": f'{_HIDDEN} Else check its "args", or install it again: {{install}}',
    "timed_out": "Try it alone, when the machine is less busy: evallab doctor --harness {name}",
}
_OTHER_REMEDY = 'Check its "args" in evallab.yaml, or install it again: {install}'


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
    """Checks the machine, the lab's tasks, and one harness or all of them, side by side.

    A harness that cannot run is only a warning, unless it is the one that was named.
    """
    from runner.ask_model import lab_or_empty
    from runner.configuration import ConfiguredHarness
    from runner.context import Progress, RunContext
    from runner.process import run_in_parallel
    from runner.programs import missing_needs

    with lab_or_empty(lab) as here:
        names = [harness] if harness else [*here.settings.harnesses, *adapter_names()]
        harnesses = [ConfiguredHarness.named(here, name) for name in dict.fromkeys(names)]
        catalog = load_catalog(here)
        needs = {task: missing_needs(bundle) for task, bundle in catalog.bundles.items()}
        found = [*_diagnose_machine(), *(_diagnose_tasks(catalog, needs) if lab else [])]
        # Each image may hold another CLI, so one task stands for each.
        images = {b.task.container: b for b in catalog.bundles.values() if not needs[b.id]}
        contained = [bundle for image, bundle in images.items() if image]
        context = RunContext(here, catalog, Progress())
        if_lacking: DiagnosisState = "missing" if harness else "warning"
        return found + run_in_parallel(
            _AT_ONCE,
            lambda each: _diagnose_harness(context, each, contained, if_lacking),
            harnesses,
        )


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
    for name in lab.settings.harnesses if not problems else ():
        # An adapter or a variable that this machine lacks is no fault of the lab's.
        with collect_problems(problems), suppress(CannotRun):
            if lab.settings.harnesses[name].variant_keys:
                from runner.configuration import ConfiguredHarness

                ConfiguredHarness.named(lab, name)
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


def _diagnose_tasks(catalog: Catalog, needs: dict[str, list[str]]) -> Iterator[Diagnosis]:
    if catalog.problems:
        yield Diagnosis("bundles", "warning", "Some are invalid. See: evallab validate")
    needing = defaultdict(list)
    for task, missing in needs.items():
        for need in missing:
            needing[need].append(task)
    for need, tasks in needing.items():
        yield Diagnosis("tasks", "warning", f"{need} is needed by {', '.join(tasks)}")
    runnable = set(catalog.bundles).difference(*needing.values())
    total = counted(len(catalog.bundles), "task")
    yield Diagnosis("tasks", "ok", f"{len(runnable)} of {total} can run here")


def _diagnose_harness(
    context: "RunContext",
    harness: "ConfiguredHarness",
    contained: Sequence[Bundle],
    if_lacking: DiagnosisState,
) -> Diagnosis:
    name = harness.name
    if harness.is_manual:
        return Diagnosis(name, "ok", "manual")
    try:
        doubts = _try_harness(context, harness)
    except CannotRun as error:
        return Diagnosis(name, if_lacking, str(error))
    except Exception as error:  # Someone else's code, which must not hide the other diagnoses.
        return Diagnosis(name, if_lacking, f"Its adapter failed: {error!r}. Tell its author.")
    for bundle in contained:
        try:
            _try_harness(context, harness, bundle)
        except CannotRun as error:
            doubts.append(f"Tasks in {bundle.task.container} cannot run: {error}")
    found = _diagnose_login(harness, if_lacking)
    if not doubts:
        return found
    state = "warning" if found.state == "ok" else found.state
    return Diagnosis(name, state, " ".join([f"{found.detail.rstrip('.')}.", *doubts]))


def _diagnose_login(harness: "ConfiguredHarness", if_lacking: DiagnosisState) -> Diagnosis:
    name, program = harness.name, " ".join(filter(None, [harness.executable, harness.version]))
    login, passed = harness.login, harness.passed_variables
    unset = [variable for variable in harness.settings.pass_env if variable not in passed]
    if login.kind == "none" and not passed:
        detail = f"{program}; no login, so only --rehearse works. {login.detail}"
        return Diagnosis(name, if_lacking, detail)
    found = program
    if harness.settings.command:
        found = harness.settings.command
        if harness.version:
            found += f"; version {harness.version}"
    elif login.kind != "none":
        found += f"; {_LOGINS[login.kind]} ({login.detail})"
    if passed:
        found += f"; passes {', '.join(passed)}"
    if isinstance(harness.adapter, Rehearsable):
        found += "; ran a scripted command"
    if unset:
        return Diagnosis(name, "warning", f"{found}; not set: {', '.join(unset)}")
    return Diagnosis(name, "ok", found)


def _try_harness(
    context: "RunContext", harness: "ConfiguredHarness", bundle: Bundle | None = None
) -> list[str]:
    """Starts a harness on this machine, or in a task's image, and returns what is still in doubt.

    Raises CannotRun, with the cause and a remedy, if a trial would not start.
    """
    from runner.actors import preflight_in
    from runner.agent import TurnInput, empty_folders

    agent = context.find_agent(harness, bundle)
    agent.require_safety()
    caveats = list(agent.confinement.caveats(harness.name))
    with empty_folders(context.workspaces.sandbox_for(bundle)) as folders:
        if command := harness.settings.command:
            return [*caveats, _NOT_TRIED, *_check_command(agent, folders, command)]
        if not isinstance(harness.adapter, Rehearsable):
            _check_program(agent, folders)
            return [*caveats, _NOT_TRIED]
        reading = preflight_in(agent, folders, TurnInput("Run the command.", _TIMEOUT_S))
    if reading.ending != "finished":
        raise _failure(agent, reading.ending, reading.error or "")
    return caveats


def _check_program(agent: "Agent", folders: "AgentFolders") -> None:
    """Asks a CLI in the sandbox for the version that it prints outside."""

    def run(arguments: Sequence[str]) -> str:
        if error := agent.try_program(folders, arguments):
            raise _failure(agent, "launch_failed", error)
        return ""

    if agent.harness.version:
        # The adapter is asked only for its arguments, so what it makes of no output is no matter.
        with suppress(LookupError, ValueError, TypeError, AttributeError):
            agent.harness.adapter.version(run)


def _check_command(agent: "Agent", folders: "AgentFolders", command: str) -> list[str]:
    """Looks in the sandbox for what a command names, without running it. Returns any doubts."""

    def error_of(*argv: str) -> str | None:
        return _run_in_place_of(agent, folders, shlex.join(argv)).error

    if error := error_of("sh", "-nc", command):
        raise CannotRun(
            f'evallab.yaml: sh cannot read the "command" of {agent.harness.name}: {error}'
        )
    doubts = []
    program = _first_program(command)
    if program and error_of("command", "-v", program):
        if shutil.which(program):
            raise _failure(agent, "launch_failed", f"{program}: not found")
        doubts.append(f"{program} is not found, so each task must put it on its own PATH.")
    for path in dict.fromkeys(agent.harness.named_paths):
        if error_of("test", "-e", str(path)):
            doubts.append(f'The sandbox hides {path}, unless "readable" in evallab.yaml lists it.')
    return doubts


def _first_program(command: str) -> str | None:
    """Returns the program that a command begins with, if that is plain to see."""
    found = re.match(r"\s*(?:\w+=[\w./-]*\s+)*(/[\w./+-]+|\w[\w.+-]*)(?:[\s;]|$)", command)
    return found[1] if found else None


def _run_in_place_of(agent: "Agent", folders: "AgentFolders", line: str) -> Reading:
    """Runs a shell command where the agent's CLI would run, with all that the CLI may read."""
    from runner.agent import TurnInput
    from runner.harnesses.scripted_model import ScriptedModel

    harness = agent.harness
    shell: dict[str, object] = {"use": "command", "command": line, "executable": None, "args": []}
    stand_in = replace(harness, settings=harness.settings.model_copy(update=shell))
    with ScriptedModel([]) as model:
        turn = TurnInput("", _TIMEOUT_S)
        return replace(agent, harness=stand_in).take_scripted_turn(folders, turn, model.url).reading


def _failure(agent: "Agent", ending: Ending, error: str) -> CannotRun:
    harness = agent.harness
    remedy = _REMEDIES.get(ending, _OTHER_REMEDY)
    remedy = remedy.format(name=harness.name, install=harness.adapter.install)
    if harness.settings.command:
        remedy = _HIDDEN
    cause = Redactor().text(last_lines(error, 5)).strip()
    meaning = f"A trial would not start: {ENDING_RULES[ending].meaning}"
    return CannotRun(f"{meaning}{f' ({cause})' if cause else ''}. {remedy}")
