"""What all the trials of one command share."""

import os
import platform
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, Self, TypeVar

from runner.agent import Agent, ConfiguredHarness, ContainerHarness, belongs_to_the_image
from runner.container import ContainerSandbox
from runner.grading import RequiredTests, required_tests
from runner.harnesses.registry import adapter_names, load_adapter
from runner.programs import required_programs
from runner.records.bundles import Bundle, Catalog
from runner.records.errors import CannotRun
from runner.records.lab import Lab, starter_lab
from runner.records.redaction import Redactor
from runner.records.stored import StoredTrial
from runner.records.trial import Conditions, new_id
from runner.records.verification import Verification, current_verifications
from runner.sandbox import best_sandbox, installation
from runner.workspace.files import cache_root, work_root
from runner.workspace.git import git_as_user
from runner.workspace.pool import WorkspacePool


# ~ How a batch tells what it is doing. Printing is the caller's.
class Progress(Protocol):
    def stage(self, name: str, trials: int) -> None:
        """`verify`, `rehearse`, `resume`, `regrade` or `run`, with the number to come."""

    def started(self, task: str) -> None: ...

    def finished(self, trial: StoredTrial) -> None: ...

    def note(self, text: str) -> None:
        """Something that the user should know."""


# ~ What a sandbox keeps from agents and checks, and what a harness is shown all the same.
_PERSONAL = (".ssh", ".gnupg", ".git-credentials", ".config/gh")
_SCRIPTS = {".sh", ".py", ".js", ".mjs", ".cjs"}


def answer_places(lab: Lab, catalog: Catalog) -> set[Path]:
    """Wherever a fix or a hidden test can be read."""
    places = {cache_root(), work_root()}
    for holder in (lab, starter_lab()):
        places |= {holder.bundles, holder.runs, holder.root / ".evallab", holder.root / "site"}
        places.update(_git_folders(holder.root))
    for repo in {bundle.local_repo for bundle in catalog.bundles.values()}:
        if repo:
            places |= {repo, *_git_folders(repo)}
    return {place.resolve() for place in places}


def hidden_places(lab: Lab, answers: set[Path]) -> set[Path]:
    hidden = {lab.root, *answers, *(Path.home() / name for name in _PERSONAL)}
    for name in adapter_names():
        with suppress(CannotRun):
            hidden.update(load_adapter(name).private_paths(os.environ))
    # A lab that is the home itself: programs and logins live there too.
    return {path.resolve() for path in hidden} - {Path.home().resolve(), Path("/")}


def shown_to(harness: ConfiguredHarness, answers: set[Path], hidden: set[Path]) -> list[Path]:
    """Its program, and what its settings name or list."""
    program = installation(Path(harness.executable), hidden | _temporary())
    listed = map(harness.path, harness.settings.readable)
    return [*program, *named_by(harness, answers, hidden), *listed]


def named_by(harness: ConfiguredHarness, answers: set[Path], hidden: set[Path]) -> list[Path]:
    """In its command or arguments. Of the lab, only its own scripts."""
    temporary = _temporary()
    shown: list[Path] = []
    for path in harness.named_paths:
        around = {real := path.resolve(), *real.parents}
        is_script = real.is_file() and (real.suffix in _SCRIPTS or os.access(real, os.X_OK))
        if around.isdisjoint(hidden) and real not in temporary:
            shown += installation(path, hidden | temporary) if is_script else [path]
        elif is_script and around.isdisjoint(answers) and harness.lab.root in around:
            shown.append(path)
    return shown


def _temporary() -> set[Path]:
    return {Path("/tmp").resolve(), Path(tempfile.gettempdir()).resolve()}


def _git_folders(folder: Path) -> Iterator[Path]:
    """A lab or source inside a larger repository has its history there."""
    if any((above / ".git").exists() for above in (folder, *folder.parents)) and folder.is_dir():
        yield folder / ".git"
        with suppress(CannotRun):
            printed = git_as_user(folder, "rev-parse", "--git-common-dir")
            yield folder / os.fsdecode(printed.rstrip(b"\n"))


# ~ What all the trials of one command share.
if TYPE_CHECKING:
    from runner.trial import Ungraded

PLATFORM = f"{sys.platform}-{platform.machine()}"
Subject = TypeVar("Subject")
Result = TypeVar("Result")


class RunContext:
    """On this machine. `runner.cluster` has one whose work is done on others."""

    def __init__(
        self,
        lab: Lab,
        catalog: Catalog,
        keep_workspaces: bool = False,
        answers: Iterable[Path] = (),
    ) -> None:
        """`answers` are further places to hide from agents."""
        self.lab, self.keep_workspaces = lab, keep_workspaces
        self.batch = new_id()
        self.shard: str | None = None
        self.usual_jobs = 1
        self.version = version("agent-eval-lab")
        self._answers = answer_places(lab, catalog) | set(answers)
        self._hidden = hidden_places(lab, self._answers)
        self.sandbox = best_sandbox(self._hidden)
        self.workspaces = WorkspacePool(self.sandbox, self._hidden)
        self.references: dict[str, StoredTrial] = {}
        """By task: the passing reference trial that the others are held against."""
        self._places = {lab.root: "<lab>", cache_root(): "<cache>", work_root(): "<work>"}
        self._agents: list[tuple[tuple[ConfiguredHarness, str | None], Agent]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.workspaces.close()

    def do(
        self,
        work: Callable[["RunContext", Bundle, Subject], Result],
        bundle: Bundle,
        subject: Subject,
    ) -> Result:
        """Work that needs a workspace, such as a trial."""
        return work(self, bundle, subject)

    def start_over(self, bundle: Bundle) -> None:
        self.workspaces.start_over(bundle)

    def waiting(self, attempt: "Ungraded") -> AbstractContextManager[None]:
        """Keeps an attempt safe while it is graded."""
        from runner.trial import waiting

        return waiting(self.lab, attempt)

    def agent(self, harness: ConfiguredHarness, bundle: Bundle) -> Agent:
        key = (harness, bundle.task.container)
        found = next((agent for known, agent in self._agents if known == key), None)
        if found is None:
            self._agents.append((key, found := self._new_agent(harness, bundle)))
        return found

    def conditions(self, bundle: Bundle) -> Conditions:
        sandbox = self.workspaces.sandbox_for(bundle)
        programs = {name: found.version for name, found in required_programs(bundle.task).items()}
        container = sandbox.image.record if isinstance(sandbox, ContainerSandbox) else None
        return Conditions(PLATFORM, sandbox.kind, programs, container)

    def verification_here(
        self, bundle: Bundle, trials: Iterable[StoredTrial]
    ) -> Verification | None:
        """The newest on this platform, with this sandbox and these programs."""
        here = self.conditions(bundle).key
        found = current_verifications(bundle, trials)
        return next((v for v in found if Conditions.of(v.reference.result).key == here), None)

    def required_tests(self, bundle: Bundle) -> RequiredTests:
        return required_tests(self.references.get(bundle.id))

    def redactor(self, bundle: Bundle, root: Path | None, secrets: Iterable[str] = ()) -> Redactor:
        """`root` is the workspace's."""
        places = dict(self._places)
        if source := bundle.local_repo:
            places[source] = "<source>"
        if root:
            places |= {root: "<workspace>", root.parent: "<trial>"}
        return Redactor(secrets, places, self.lab.settings.allow_secrets)

    def _new_agent(self, harness: ConfiguredHarness, bundle: Bundle) -> Agent:
        sandbox = self.workspaces.sandbox_for(bundle)
        if not isinstance(sandbox, ContainerSandbox):
            return Agent(harness, readable=shown_to(harness, self._answers, self._hidden))
        hidden = frozenset({*self._hidden, Path(tempfile.gettempdir()).resolve()})
        inside = ContainerHarness(self.lab, harness.name, harness.settings, sandbox, hidden)
        _ = inside.version  # Raises if the CLI does not start there.
        named = named_by(harness, self._answers, self._hidden)
        listed = map(harness.path, harness.settings.readable)
        ours = [path for path in named if not belongs_to_the_image(path)]
        return Agent(inside, readable=[*inside.lent, *ours, *listed])
