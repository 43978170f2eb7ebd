"""The programs that tasks require, and so which tasks this machine can run."""

import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from runner.container import ContainerSandbox, find_image
from runner.process import CappedLog, Command, allowed_environment, run_command
from runner.records.bundles import Bundle
from runner.records.errors import CannotRun
from runner.records.task import WorkspaceKeys, split_requirement

BROWSER = "chromium"
_QUICK_S = 60
_MAC_BROWSERS = ("Chromium", "Google Chrome", "Microsoft Edge")
_BROWSERS = [
    *("chromium", "chromium-browser", "google-chrome", "google-chrome-stable"),
    *(f"/Applications/{name}.app/Contents/MacOS/{name}" for name in _MAC_BROWSERS),
    "/opt/google/chrome/chrome",
]
_VERSION_ARGS = {"go": "version", "java": "-version"}
_PRINT_PATH_AND_VERSION = (
    'for name; do command -v "$name" && { text=$("$name" "$0" 2>&1) && echo "$text"; break; }; done'
)


@dataclass(frozen=True)
class Program:
    """A program that was found, with its version if it printed one."""

    path: str
    version: str | None


def split_runnable(
    bundles: Sequence[Bundle], named: Collection[str]
) -> tuple[list[Bundle], dict[str, str]]:
    """Splits off the tasks that this machine cannot run. A missing engine or image is an error."""
    require_images(bundles)
    return split_by_needs(missing_needs, bundles, named)


def split_by_needs(
    needs_of: Callable[[Bundle], list[str]], bundles: Sequence[Bundle], named: Collection[str]
) -> tuple[list[Bundle], dict[str, str]]:
    """Returns the bundles that need nothing more, and by task id why each other is skipped.

    It is an error to skip a task that the user `named`, or to skip them all.
    """
    needs = {bundle.id: needs_of(bundle) for bundle in bundles}
    skipped = {task: f"needs {', '.join(missing)}" for task, missing in needs.items() if missing}
    runnable = [bundle for bundle in bundles if bundle.id not in skipped]
    if skipped and (not runnable or any(task in skipped for task in named)):
        listed = "".join(f"{task} {why}.\n" for task, why in skipped.items())
        raise CannotRun(f"{listed}Install what is missing, then check with: evallab doctor")
    return runnable, skipped


def require_images(bundles: Iterable[Bundle]) -> None:
    """Raises CannotRun unless this machine has the container image of each task that names one."""
    for bundle in bundles:
        if bundle.task.container:
            find_image(bundle.task.container)


def missing_needs(bundle: Bundle) -> list[str]:
    """Returns, in words, each thing that a task needs and this machine or its image lacks."""
    task = bundle.task
    fetchers = ["git", "npm"] if task.archive and task.archive.registry == "npm" else ["git"]
    needs = [f"{name} (not on PATH)" for name in fetchers if not shutil.which(name)]
    try:
        require_images([bundle])
        needs += list(_unmet_requirements(task))
    except CannotRun as error:
        needs.append(f"a container ({' '.join(str(error).split())})")
    return list(dict.fromkeys(needs))


def _unmet_requirements(task: WorkspaceKeys) -> Iterator[str]:
    where = f"in {task.container}" if task.container else "on PATH"
    for requirement in task.requires:
        name, versions = split_requirement(requirement)
        program = find_program(name, task.container)
        if program is None:
            yield f"{requirement} (not {where})"
        elif versions and not (program.version and program.version in versions):
            yield f"{requirement} (found {program.version or 'an unknown version'})"


def required_programs(task: WorkspaceKeys) -> dict[str, Program]:
    """Returns the programs that a task requires, by name, less any that cannot be found."""
    names = (split_requirement(requirement)[0] for requirement in task.requires)
    programs = {name: find_program(name, task.container) for name in names}
    return {name: program for name, program in programs.items() if program}


@cache
def find_program(name: str, image: str | None = None) -> Program | None:
    """Looks for a program in the image if one is given, or else on this machine."""
    names = _BROWSERS if name == BROWSER else [name]
    version_arg = _VERSION_ARGS.get(name, "--version")
    if image:
        argv = ["/bin/sh", "-c", _PRINT_PATH_AND_VERSION, version_arg, *names]
        path, _, text = ContainerSandbox(find_image(image)).capture_output(argv)[1].partition("\n")
    else:
        environment = allowed_environment()
        paths = (shutil.which(each, path=environment["PATH"]) for each in names)
        path = next(filter(None, paths), "")
        text = capture_output([path, version_arg], environment) if path else ""
    if not path:
        return None
    version = re.search(r"\d+(\.\d+)+", text)
    return Program(path, version[0] if version else None)


def capture_output(argv: Sequence[str], environment: Mapping[str, str]) -> str:
    """Runs a quick command and returns what it printed, or nothing if it failed."""
    # Not in the lab, where a version manager's file could choose another version.
    command = Command(argv, Path(tempfile.gettempdir()), environment, _QUICK_S)
    with tempfile.TemporaryDirectory() as folder:
        logs = Path(folder, "stdout"), Path(folder, "stderr")
        try:
            with CappedLog(logs[0]) as stdout, CappedLog(logs[1]) as stderr:
                code = run_command(command, stdout, stderr).code
        except OSError:
            return ""
        return b"".join(map(Path.read_bytes, logs)).decode(errors="replace") if code == 0 else ""
