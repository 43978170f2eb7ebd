"""What all the trials of one command share: the lab, the workspaces and the sandbox."""

import os
import platform
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Self

from runner.agent import Agent, empty_folders
from runner.configuration import ConfiguredHarness, ContainerHarness, belongs_to_the_image
from runner.confinement import Confinement
from runner.container import ContainerSandbox
from runner.harnesses.protocol import SelfSandboxing
from runner.harnesses.registry import adapter_names, load_adapter
from runner.programs import required_programs
from runner.records.bundles import Bundle, Catalog
from runner.records.errors import CannotRun
from runner.records.lab import Lab, starter_lab
from runner.records.redaction import Redactor
from runner.records.stored import StoredTrial
from runner.records.trial import Conditions, new_id
from runner.sandbox import Sandbox, best_sandbox, installation_paths, too_wide
from runner.workspace.files import cache_root, work_root
from runner.workspace.git import git_as_user
from runner.workspace.pool import WorkspacePool
from runner.workspace.workspace import Workspace

PLATFORM = f"{sys.platform}-{platform.machine()}"
_PERSONAL_FILES = (".ssh", ".gnupg", ".git-credentials", ".config/gh")
_SCRIPT_SUFFIXES = {".sh", ".py", ".js", ".mjs", ".cjs"}


class Progress:
    """Is told what a command is doing, and ignores it. The command line's subclasses show it."""

    def stage(self, name: str, trials: int) -> None:
        """Begins a stage, such as `verify`, `rehearse` or `run`, of this many trials."""

    def started(self, task: str) -> None:
        """Notes that a trial of the task has started."""

    def finished(self, trial: StoredTrial) -> None:
        """Notes that a trial has been stored."""

    def note(self, text: str) -> None:
        """Passes on something that the user should know."""


class RunContext:
    """The workspaces, sandbox and batch id of one command on this machine. Use it in `with`."""

    def __init__(
        self,
        lab: Lab,
        catalog: Catalog,
        progress: Progress,
        *,
        keep_workspaces: bool = False,
        shard: str | None = None,
        batch: str | None = None,
        more_answers: Iterable[Path] = (),
    ) -> None:
        """A cluster's worker is given the command's `batch`, and `more_answers` to hide."""
        self.lab, self.progress, self.keep_workspaces = lab, progress, keep_workspaces
        self.batch, self.shard = batch or new_id(), shard
        self.version = version("agent-eval-lab")
        self.places = HiddenPlaces(lab, catalog, more_answers)
        self.workspaces = WorkspacePool(best_sandbox(self.places.hidden), self.places.hidden)
        self._agents: dict[tuple[str | None, ...], Agent] = {}
        self._reported: set[str] = set()
        self._redactors: dict[tuple[object, ...], Redactor] = {}
        self._path_names = {lab.root: "<lab>", cache_root(): "<cache>", work_root(): "<work>"}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.workspaces.close()

    def fresh_workspace(self, bundle: Bundle) -> AbstractContextManager[Workspace]:
        """Lends a workspace as setup left it. Raises SetupFailed if it cannot be prepared."""
        return self.workspaces.fresh(bundle)

    def conditions(self, bundle: Bundle) -> Conditions:
        """Returns the platform, sandbox and programs under which the task runs here."""
        sandbox = self.workspaces.sandbox_for(bundle)
        programs = {name: found.version for name, found in required_programs(bundle.task).items()}
        container = sandbox.image.record if isinstance(sandbox, ContainerSandbox) else None
        return Conditions(PLATFORM, sandbox.kind, programs, container)

    def redactor(self, bundle: Bundle, root: Path | None, secrets: Iterable[str] = ()) -> Redactor:
        """Returns a redactor for one trial, whose workspace is at `root`."""
        values = frozenset(secrets)
        key = (bundle.local_repo, root, values)
        if key not in self._redactors:
            names = dict(self._path_names)
            if bundle.local_repo:
                names[bundle.local_repo] = "<source>"
            if root:
                names |= {root: "<workspace>", root.parent: "<trial>"}
            self._redactors[key] = Redactor(values, names, self.lab.settings.allow_secrets)
        return self._redactors[key]

    def report_delivery(self, trial: StoredTrial) -> None:
        """Tells the user what a rehearsal found in the CLI's request, once for each harness."""
        result = trial.result
        note = f"{result.harness}: the CLI's request held {'; '.join(result.delivered)}."
        if result.delivered and note not in self._reported:
            self._reported.add(note)
            self.progress.note(note)

    def find_agent(self, harness: ConfiguredHarness, bundle: Bundle | None) -> Agent:
        """Finds the harness's CLI where the task runs, and what it must be allowed to read."""
        image = bundle.task.container if bundle else None
        key = (
            harness.name,
            harness.settings.model_dump_json(),
            repr(harness.variant),
            image,
        )
        if key not in self._agents:
            self._agents[key] = self._find_agent(harness, bundle)
        return self._agents[key]

    def forget_agents(self) -> None:
        """Has each CLI found anew, so that an update is noticed."""
        self._agents.clear()

    def _find_agent(self, harness: ConfiguredHarness, bundle: Bundle | None) -> Agent:
        sandbox = self.workspaces.sandbox_for(bundle)
        if not isinstance(sandbox, ContainerSandbox):
            if harness.settings.version_command:
                _ = harness.version  # Raises if that fails, before a trial is paid for.
            return confined(Agent(harness, self.places.shown_to(harness)), sandbox)
        hidden = frozenset({*self.places.hidden, Path(tempfile.gettempdir()).resolve()})
        shown = [path for path in self.places.named_by(harness) if not belongs_to_the_image(path)]
        shown += map(harness.path, harness.settings.readable)
        inside = ContainerHarness(
            self.lab, harness.name, harness.settings, harness.variant, sandbox, hidden, shown
        )
        _ = inside.version  # Raises if the CLI does not start there.
        return confined(Agent(inside, [*inside.lent_paths, *shown]), sandbox)


def confined(agent: Agent, sandbox: Sandbox) -> Agent:
    """Returns the agent with all that will hold it in, having tried its CLI's own sandbox."""
    harness, own_sandbox = agent.harness, True
    if isinstance(harness.adapter, SelfSandboxing):
        with empty_folders(sandbox) as folders:
            run = partial(agent.try_program, folders)
            own_sandbox = not harness.adapter.sandbox_fails(harness.settings.args, run)
    return replace(agent, confinement=Confinement.of(harness.settings, sandbox.kind, own_sandbox))


class HiddenPlaces:
    """What a sandbox keeps from agents and checks, and what a harness is shown all the same."""

    def __init__(self, lab: Lab, catalog: Catalog, more_answers: Iterable[Path] = ()) -> None:
        self.answers = _answer_places(lab, catalog) | set(more_answers)
        """Wherever a fix or a hidden test can be read."""
        self.hidden = _with_personal_places(lab, self.answers)
        """The answers, the lab, the user's keys, and every CLI's earlier conversations."""

    def shown_to(self, harness: ConfiguredHarness) -> list[Path]:
        """Lists what a harness may read: its program, and what its settings name or list."""
        program = installation_paths(Path(harness.executable), self.hidden | _temporary_folders())
        listed = map(harness.path, harness.settings.readable)
        return [*program, *self.named_by(harness), *listed]

    def named_by(self, harness: ConfiguredHarness) -> list[Path]:
        """Lists what a harness's command or arguments name. Of the lab, that is only scripts."""
        temporary = _temporary_folders()
        shown: list[Path] = []
        for path in harness.named_paths:
            real = path.resolve()
            around = {real, *real.parents}
            is_script = real.is_file() and (
                real.suffix in _SCRIPT_SUFFIXES or os.access(real, os.X_OK)
            )
            if around.isdisjoint(self.hidden) and real not in temporary | too_wide():
                shown += installation_paths(path, self.hidden | temporary) if is_script else [path]
            elif is_script and self._is_in_lab(real, harness.lab):
                beside = real.parent.glob(f"*{real.suffix}") if real.suffix else []
                shown += [path, *beside] if real.parent == harness.lab.root else [path, real.parent]
        return shown

    def _is_in_lab(self, path: Path, lab: Lab) -> bool:
        """Says whether a path is in the lab but in none of its answers, whatever is around it."""
        holders = {lab.root, *self.answers}
        return next((folder for folder in path.parents if folder in holders), None) == lab.root


def _answer_places(lab: Lab, catalog: Catalog) -> set[Path]:
    places = {cache_root(), work_root()}
    for holder in (lab, starter_lab()):
        places |= {holder.bundles, holder.runs, holder.root / ".evallab", holder.root / "site"}
        places.update(_git_folders(holder.root))
    for repo in {bundle.local_repo for bundle in catalog.bundles.values()}:
        if repo:
            places |= {repo, *_git_folders(repo)}
    return {place.resolve() for place in places}


def _with_personal_places(lab: Lab, answers: set[Path]) -> set[Path]:
    hidden = {lab.root, *answers, *(Path.home() / name for name in _PERSONAL_FILES)}
    for name in adapter_names():
        with suppress(CannotRun):
            hidden.update(load_adapter(name).private_paths(os.environ))
    # A lab that is the home itself: programs and logins live there too.
    return {path.resolve() for path in hidden} - {Path.home().resolve(), Path("/")}


def _temporary_folders() -> set[Path]:
    return {Path("/tmp").resolve(), Path(tempfile.gettempdir()).resolve()}


def _git_folders(folder: Path) -> Iterator[Path]:
    """Yields where a folder's history is, which may be in a larger repository around it."""
    if any((above / ".git").exists() for above in (folder, *folder.parents)) and folder.is_dir():
        yield folder / ".git"
        with suppress(CannotRun):
            printed = git_as_user(folder, "rev-parse", "--git-common-dir")
            yield folder / os.fsdecode(printed.rstrip(b"\n"))
