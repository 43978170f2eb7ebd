"""Which of the selected tasks this machine can run."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from runner.container import ContainerSandbox, find_image
from runner.process import allowed_environment
from runner.records.bundles import Bundle
from runner.records.errors import CannotRun
from runner.records.task import WorkspaceKeys, split_requirement

# ~ The programs that tasks require: where they are, and their versions.
BROWSER = "chromium"
_BROWSERS = [
    *("chromium", "chromium-browser", "google-chrome", "google-chrome-stable"),
    *(
        f"/Applications/{name}.app/Contents/MacOS/{name}"
        for name in ("Chromium", "Google Chrome", "Microsoft Edge")
    ),
    "/opt/google/chrome/chrome",
]
_VERSION_ARGUMENTS = {"go": "version", "java": "-version"}
_FIND_AND_ASK = (
    'for name; do command -v "$name" && { text=$("$name" "$0" 2>&1) && echo "$text"; break; }; done'
)


@dataclass(frozen=True)
class Program:
    path: str
    version: str | None


@cache
def find_program(name: str, image: str | None = None) -> Program | None:
    """On this machine, or in the image."""
    names = _BROWSERS if name == BROWSER else [name]
    asking = _VERSION_ARGUMENTS.get(name, "--version")
    if image:
        argv = ["/bin/sh", "-c", _FIND_AND_ASK, asking, *names]
        path, _, text = ContainerSandbox(find_image(image)).printed(argv)[1].partition("\n")
    else:
        environment = allowed_environment()
        paths = (shutil.which(name, path=environment["PATH"]) for name in names)
        path = next(filter(None, paths), "")
        text = path and command_output([path, asking], environment)
    version = re.search(r"\d+(\.\d+)+", text)
    return Program(path, version[0] if version else None) if path else None


def command_output(argv: Sequence[str], environment: Mapping[str, str]) -> str:
    """What a quick command prints; nothing if it fails."""
    try:
        done = subprocess.run(
            argv,
            env=environment,
            # Not the lab, where a version manager's file could choose another version.
            cwd=tempfile.gettempdir(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=60,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return "" if done.returncode else (done.stdout + done.stderr).decode(errors="replace")


def required_programs(task: WorkspaceKeys) -> dict[str, Program]:
    """Those that were found."""
    names = (split_requirement(requirement)[0] for requirement in task.requires)
    return {name: program for name in names if (program := find_program(name, task.container))}


def unmet_requirements(task: WorkspaceKeys) -> list[str]:
    """Each requirement that this machine, or the task's image, does not meet, in words."""
    found = []
    for requirement in task.requires:
        name, versions = split_requirement(requirement)
        program = find_program(name, task.container)
        if program is None:
            found.append(
                f"{requirement} (not {f'in {task.container}' if task.container else 'on PATH'})"
            )
        elif versions and not (program.version and program.version in versions):
            found.append(f"{requirement} (found {program.version or 'an unknown version'})")
    return found


# ~ Which of the selected tasks this machine can run.
Split = tuple[list[Bundle], dict[str, str]]
"""The runnable, and why each other is skipped."""


def missing_needs(bundle: Bundle) -> list[str]:
    task = bundle.task
    from_npm = task.archive is not None and task.archive.registry == "npm"
    to_fetch = [name for name in ["git", *["npm"] * from_npm] if not shutil.which(name)]
    try:
        require_images([bundle])
        needs = unmet_requirements(task)
    except CannotRun as error:
        needs = [f"a container ({' '.join(str(error).split())})"]
    return list(dict.fromkeys([*(f"{name} (not on PATH)" for name in to_fetch), *needs]))


def require_images(bundles: Iterable[Bundle]) -> None:
    for bundle in bundles:
        if bundle.task.container:
            find_image(bundle.task.container)


def split_runnable(bundles: Sequence[Bundle], named: Collection[str]) -> Split:
    """A task is never skipped if it is `named`, nor for want of its engine or image."""
    require_images(bundles)
    return split_by(missing_needs, bundles, named)


def split_by(
    needs_of: Callable[[Bundle], list[str]], bundles: Sequence[Bundle], named: Collection[str]
) -> Split:
    skipped = {b.id: f"needs {', '.join(needs)}" for b in bundles if (needs := needs_of(b))}
    runnable = [bundle for bundle in bundles if bundle.id not in skipped]
    if skipped and not (runnable and skipped.keys().isdisjoint(named)):
        listed = "".join(f"{task} {why}.\n" for task, why in skipped.items())
        raise CannotRun(f"{listed}Install what is missing, then check with: evallab doctor")
    return runnable, skipped
