"""A manual trial: a pause, a patch, or a workspace handed back."""

import shlex
import sys
from collections.abc import Callable
from pathlib import Path

from evallab.cli.progress import showing
from evallab.cli.terminal import warn
from evallab.running.request import Request
from runner.actors import Manual
from runner.agent import ConfiguredHarness
from runner.batch import grade_waiting
from runner.context import RunContext
from runner.records.bundles import Bundle, read_patch
from runner.records.errors import BadInput
from runner.records.lab import Lab
from runner.records.store import load_runs
from runner.records.stored import StoredTrial
from runner.records.trial import new_id
from runner.trial import run_trial
from runner.verify import ensure_verified
from runner.workspace.git import GitFailed
from runner.workspace.snapshots import MAX_CHANGED_BYTES
from runner.workspace.workspace import (
    NOTES,
    Workspace,
    check_handed_back,
    copy_changes,
    write_notes,
)


def manual_trial(
    context: RunContext, bundle: Bundle, harness: ConfiguredHarness, request: Request
) -> StoredTrial:
    if request.patch:
        actor = Manual(harness, _applying(request.patch))
    elif request.workspace:
        check_handed_back(bundle, folder := request.workspace.resolve())
        actor = Manual(harness, lambda workspace: copy_changes(folder, workspace))
    elif request.no_pause:
        actor = Manual(harness, lambda _: None)
    else:
        actor = Manual(harness, lambda workspace: _pause(context.lab, workspace), timed=True)
    earlier = load_runs(context.lab, [bundle.id]).checked()
    with showing(request.progress) as progress:
        ensure_verified(context, [bundle], earlier, progress, jobs=1)
        for trial in grade_waiting(context, [bundle], earlier, progress):
            progress.note(f"An interrupted attempt, {trial.id}, was graded first: {trial.outcome}.")
    return run_trial(context, bundle, actor)


def how_to_enter(folder: Path) -> str:
    return f"cd {shlex.quote(str(folder))} && . {NOTES}/activate"


def _applying(path: Path) -> Callable[[Workspace], None]:
    try:
        if path.stat().st_size > MAX_CHANGED_BYTES:
            raise BadInput(f"{path} is larger than the limit of 32 MiB.")
        patch = read_patch(path)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}.") from error

    def apply(workspace: Workspace) -> None:
        try:
            workspace.apply(patch)
        except GitFailed as error:
            task = workspace.bundle.id
            raise BadInput(
                f"{path} does not apply to {task}, so no trial is recorded:\n{error}"
            ) from error

    return apply


def _pause(lab: Lab, workspace: Workspace) -> None:
    write_notes(workspace.bundle, workspace.shell)
    warn(f"{workspace.bundle.task.prompt.strip()}\n\nWorkspace: {workspace.root}")
    warn(f"In another terminal: {how_to_enter(workspace.root)}")
    warn("Make the change, then press Enter here to have it graded.")
    try:
        if not sys.stdin.readline():
            raise BadInput("Nobody is there to press Enter. Use --patch FILE or --no-pause.")
    except (KeyboardInterrupt, BadInput):
        if patch := workspace.change().patch:
            saved = lab.state("unfinished") / f"{workspace.bundle.id}-{new_id()}.patch"
            saved.write_bytes(patch)
            warn(f"Your change so far is in {lab.relative(saved)}. Hand it in with --patch.")
        raise
