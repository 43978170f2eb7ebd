"""A task's workspace: setting it up, running commands in it, and lending it to a person."""

import filecmp
import hashlib
import json
import logging
import os
import shlex
import shutil
import tempfile
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from pathspec import GitIgnoreSpec
from pydantic import BaseModel

from runner.container import ContainerSandbox, find_image
from runner.grading_rules import output_places
from runner.process import CappedLog, Command, Exit
from runner.programs import BROWSER, required_programs
from runner.records.bundles import Bundle
from runner.records.errors import BadInput, CannotRun
from runner.records.outcomes import Ending
from runner.records.paths import path_patterns
from runner.records.task import Task
from runner.records.text import indented_tail
from runner.sandbox import Sandbox, Unsandboxed, can_part_networks
from runner.workspace.files import (
    clear_way,
    copy_entry,
    empty_folder,
    is_file_inside,
    kept_workspaces,
    lay_over,
    remove,
    walk,
    write_files,
)
from runner.workspace.git import git, new_repository, nul_separated
from runner.workspace.snapshots import (
    Change,
    Mirror,
    ProjectFiles,
    capture_change,
    exact_pattern,
    listed_by_git,
)
from runner.workspace.sources import cached_archive, check_out, unpack

INSTRUCTIONS_FOLDER = Path(".git/evallab")
"""Where a person finds the prompt and `activate`: inside `.git`, so that they are in no diff."""
_AS_PREPARED = INSTRUCTIONS_FOLDER / "prepared.json"
_COMMAND_LIMIT_S = 3600
# Python and make take a file for unchanged if an edit falls in the second of its unpacking.
_LONG_AGO = (946_684_800, 946_684_800)

_log = logging.getLogger("evallab")


class SetupFailed(CannotRun):
    """Fetching, setup or the baseline failed. The message has the command and its last lines."""

    def __init__(self, ending: Ending, message: str, output: bytes = b"") -> None:
        super().__init__(f"{message}\n{indented_tail(output.decode(errors='replace'))}".strip())
        self.ending, self.output = ending, output


@dataclass(frozen=True)
class TaskShell:
    """The one environment in which a task's setup, baseline, agent and checks all run."""

    task: Task
    root: Path
    tmp: Path
    sandbox: Sandbox
    online: bool = False
    """Whether commands have the network even if the task does not ask for it."""

    def for_setup(self) -> "TaskShell":
        """Returns the shell for setup, the author's code, which needs the network and caches."""
        sandbox = self.sandbox if self.task.container else Unsandboxed()
        return replace(self, sandbox=sandbox, online=True)

    @cached_property
    def task_variables(self) -> dict[str, str]:
        """What the task adds to the user's environment."""
        variables = {
            name: value.replace("{workspace}", str(self.root)).replace("{tmp}", str(self.tmp))
            for name, value in self.task.environment.items()
        }
        folders = [str(self.root / folder) for folder in self.task.environment_path]
        rest = variables.get("PATH") or self.sandbox.environment["PATH"]
        if browser := required_programs(self.task).get(BROWSER):
            variables["EVALLAB_CHROMIUM"] = browser.path
        return variables | {"PATH": os.pathsep.join([*folders, rest])}

    @cached_property
    def environment(self) -> dict[str, str]:
        return self.sandbox.environment | {"TMPDIR": str(self.tmp)} | self.task_variables

    def command(self, argv: list[str], timeout: float) -> Command:
        writable, network = [self.root, self.tmp], self.online or self.task.network
        return Command(
            argv, self.root, self.environment, timeout, writable=writable, network=network
        )

    @property
    def can_go_offline(self) -> bool:
        """Whether a command that would share this machine's network can be given its own."""
        return self.sandbox.kind == "bubblewrap" and not self.task.network and can_part_networks()

    def run(self, line: str, timeout: float, log: Path, offline: bool = False) -> Exit:
        command = self.command(["/bin/sh", "-c", line], timeout)
        command = replace(command, own_network=offline and self.can_go_offline)
        with CappedLog(log) as output:
            return self.sandbox.run(command, output)


@dataclass(frozen=True)
class Workspace:
    """A prepared copy of a task's source, in which an actor works or the grader checks."""

    bundle: Bundle
    shell: TaskShell
    mirror: Mirror
    contents: ProjectFiles
    handed_in: set[str] = field(default_factory=set)
    """The files that a patch or a person has brought. They count even if they are ignored."""
    given: set[str] = field(default_factory=set)
    """The paths at which a variant has put or removed something. They are in no diff."""

    @property
    def root(self) -> Path:
        return self.shell.root

    @property
    def home(self) -> Path:
        """The folder for the agent CLI's own state."""
        return self.root.with_name("home")

    @property
    def private(self) -> Path:
        """The folder for the runner's own files. No sandboxed command can see it."""
        return self.root.with_name("private")

    @property
    def aside(self) -> Path:
        """The folder for files that are set aside."""
        return self.private / "aside"

    def reset(self) -> None:
        """Puts everything back as setup and the baseline left it."""
        self.mirror.restore()
        self.handed_in.clear()
        self.given.clear()
        for folder in (self.shell.tmp, self.home, self.private):
            empty_folder(folder)

    def keep(self, name: str) -> None:
        """Moves the workspace aside to be looked at. The next reset makes a new one."""
        kept_workspaces().mkdir(exist_ok=True)
        if self.mirror.stands:
            self.root.rename(kept_workspaces() / name)

    def apply(self, patch: bytes) -> None:
        """Applies a patch, or raises GitFailed, having changed nothing, if it does not fit."""
        if patch.strip():
            env = {"GIT_DIR": str(self.mirror.snapshot / ".git"), "GIT_WORK_TREE": "."}
            git(self.root, "apply", "--whitespace=nowarn", "-", stdin=patch, env=env)
            self.handed_in.update(Change.of(patch).files)

    def give(self, files: Mapping[str, tuple[bytes, bool]], removed: Collection[str]) -> None:
        """Removes paths and writes files before an agent starts, unseen by any diff or its git."""
        files = {self._through_links(name): file for name, file in files.items()}
        removed = list(map(self._through_links, removed))
        if not (names := {*files, *removed}):
            return
        on_the_way = {str(folder) for name in files for folder in Path(name).parents}
        inside = tuple(f"{name}/" for name in names)
        tracked = [
            name
            for name in self.contents.files
            if name in names or name in on_the_way or name.startswith(inside)
        ]
        if tracked:
            listed = nul_separated(tracked)
            git(self.root, "update-index", "--skip-worktree", "-z", "--stdin", stdin=listed)
        with (self.root / ".git/info/exclude").open("a", errors="surrogateescape") as exclude:
            exclude.writelines(f"{exact_pattern(name)}\n" for name in sorted(names))
        for name in removed:
            if os.path.lexists(self.root / name):
                clear_way(self.root, name)
        write_files(self.root, files)
        self.given.update(names, tracked)

    def _through_links(self, name: str) -> str:
        """Follows the repository's own links to folders, as from `.claude/skills` to elsewhere."""
        real = Path(os.path.realpath((self.root / name).parent), Path(name).name)
        is_inside = real.is_relative_to(self.root) and not real.is_relative_to(self.root / ".git")
        return real.relative_to(self.root).as_posix() if is_inside else name

    def set_aside(self, names: Iterable[str]) -> None:
        """Keeps a copy of these files as they are now, for `put_back`."""
        empty_folder(self.aside)
        _copy_files(names, self.root, self.aside)

    def put_back(self, names: Collection[str]) -> None:
        """Makes these files as they were when set aside. New ones go, with their folders."""
        for name in names:
            if is_file_inside(self.root, name):
                (self.root / name).unlink()
                for folder in Path(name).parents[:-1]:
                    if (self.mirror.snapshot / folder).is_dir() or any(
                        (self.root / folder).iterdir()
                    ):
                        break
                    (self.root / folder).rmdir()
        _copy_files(names, self.aside, self.root)

    def change(self) -> Change:
        """Returns what was changed since the last reset, without the checks' own outputs."""
        checks = self.bundle.task.test
        junit = {Path(check.junit).as_posix() for check in checks if check.junit}
        artifacts, files = task_artifacts(self.bundle.task), self.contents.files
        places = output_places((p for check in checks for p in check.artifacts), files)

        in_given = tuple(f"{name}/" for name in self.given)

        def is_output(name: str) -> bool:
            is_artifact = f"{name}/".startswith(places) and artifacts.match_file(name)
            if name in self.given or (name not in files and name.startswith(in_given)):
                return True
            return name in junit or (name not in files and is_artifact)

        scratch = self.private / "git"
        return capture_change(self.mirror, self.contents, is_output, scratch, self.handed_in)


def task_artifacts(task: Task) -> GitIgnoreSpec:
    return path_patterns(f"./{Path(p)}" for check in task.test for p in check.artifacts)


class CheckedOutSource(BaseModel):
    """The files and folders that were there before setup."""

    contents: ProjectFiles
    folders: set[str]


def set_up(bundle: Bundle, shell: TaskShell, log_file: Path) -> CheckedOutSource:
    """Fills an empty workspace with the task's source, and runs the task's setup."""
    task, root = bundle.task, shell.root
    try:
        if task.archive:
            unpack(cached_archive(task.archive), root)
        elif task.commit:
            check_out(bundle, task.commit, root)
    except CannotRun as error:
        raise SetupFailed("setup_failed", f"fetching the source failed: {error}") from error
    names = [name for name, _ in walk(root)]
    folders = {name for name in names if (root / name).is_dir()}
    source = CheckedOutSource(contents=ProjectFiles.of_source(root), folders=folders)
    lay_over(root, bundle.setup_files)
    for name in [*names, *bundle.setup_files]:
        os.utime(root / name, _LONG_AGO, follow_symlinks=False)
    if task.setup or task.baseline:
        _commit(root, source.contents)
    _run_all("setup", task.setup, shell.for_setup(), log_file)
    return source


def finish_setup(
    bundle: Bundle, shell: TaskShell, source: CheckedOutSource, log_file: Path
) -> ProjectFiles:
    """Runs the baseline, and commits the workspace as that leaves it."""
    _run_all("baseline", bundle.task.baseline, shell, log_file)
    remove(shell.root / ".git")
    contents = source.contents.after_setup(shell.root, source.folders)
    _commit(shell.root, contents)
    return contents


def prepare_at(bundle: Bundle, folder: Path) -> None:
    """Prepares a workspace in an empty folder, for a person to work in and later hand back."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} is not empty. Name a new folder.")
    image = bundle.task.container
    sandbox = ContainerSandbox(find_image(image)) if image else Unsandboxed()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            shell = TaskShell(bundle.task, folder, Path(scratch), sandbox)
            log = Path(scratch, "log")
            contents = finish_setup(bundle, shell, set_up(bundle, shell, log), log)
    except BaseException:
        for entry in folder.iterdir():
            remove(entry)
        raise
    write_instructions(
        bundle, TaskShell(bundle.task, folder, folder / INSTRUCTIONS_FOLDER / "tmp", sandbox)
    )
    (folder / _AS_PREPARED).write_text(json.dumps({n: _digest(folder / n) for n in contents.files}))


def write_instructions(bundle: Bundle, shell: TaskShell) -> None:
    """Leaves a person the prompt and an `activate` script, and marks which task this is."""
    notes = shell.root / INSTRUCTIONS_FOLDER
    notes.mkdir()
    shell.tmp.mkdir(exist_ok=True)
    (notes / "prompt.md").write_text(bundle.task.prompt, encoding="utf-8")
    (notes / "fingerprint").write_text(bundle.task_fingerprint)
    (notes / "activate").write_text(_activation_script(shell), encoding="utf-8")


def check_handed_back(bundle: Bundle, folder: Path) -> None:
    mark = folder / INSTRUCTIONS_FOLDER / "fingerprint"
    if not mark.is_file():
        raise BadInput(f"{folder} was not made by `evallab task workspace`. Use --patch FILE.")
    if mark.read_text() != bundle.task_fingerprint:
        raise BadInput(f"{folder} was made for another task, or an earlier version of {bundle.id}.")


def copy_changes(folder: Path, workspace: Workspace) -> None:
    """Makes in the workspace the changes that were made in a folder that was handed back.

    A file that is as setup left it there is no change, though setup wrote it differently here.
    """
    contents, scratch = workspace.contents, workspace.private / "git"
    listed = listed_by_git(folder.resolve(), workspace.mirror.snapshot, scratch) - contents.files
    added = {name for name, _ in contents.among(folder, listed)}
    workspace.handed_in.update(added)
    present = added | {name for name, _ in contents.present(folder)}
    prepared = dict.fromkeys(contents.files, "")
    with suppress(OSError, ValueError):  # Release 0.1.0 kept no such list.
        prepared = json.loads((folder / _AS_PREPARED).read_text())
    for name in contents.files.intersection(prepared) - present:
        remove(workspace.root / name)
    for name in sorted(present):
        theirs, ours = folder / name, workspace.root / name
        if not _is_same_file(theirs, ours) and prepared.get(name) != _digest(theirs):
            shutil.copy(theirs, clear_way(workspace.root, name), follow_symlinks=False)


def _copy_files(names: Iterable[str], source: Path, target: Path) -> None:
    for name in names:
        if is_file_inside(source, name):
            copy_entry(str(source / name), str(clear_way(target, name)), (source / name).lstat())


def _commit(root: Path, contents: ProjectFiles) -> None:
    """Makes a new repository with one commit, and no remote, tag, reflog or shared object."""
    new_repository(root)
    (root / ".git/info/exclude").write_text(contents.exclude_file, errors="surrogateescape")
    with (root / ".git/config").open("a") as config:
        config.write("[user]\n\tname = agent\n\temail = agent@example.invalid\n")
    names = nul_separated(sorted(contents.files))
    # With this threshold the files go into one pack, which is quicker to restore than many.
    one_pack = ["-c", "core.bigFileThreshold=1"]
    git(root, *one_pack, "update-index", "--add", "-z", "--stdin", stdin=names)
    quiet = ["-c", "core.logAllRefUpdates=false", "-c", "maintenance.auto=false"]
    git(root, *quiet, "commit", "--quiet", "--allow-empty", "--message", "Start")


def _run_all(stage: str, lines: list[str], shell: TaskShell, log_file: Path) -> None:
    for line in lines:
        _log.info("%s: %s: %s", shell.task.id, stage, line)
        code = shell.run(line, _COMMAND_LIMIT_S, log_file).code
        if code != 0:
            how = "ran for more than an hour" if code is None else f"exited with status {code}"
            ending: Ending = "setup_failed" if stage == "setup" else "baseline_failed"
            raise SetupFailed(ending, f"{stage} failed: `{line}` {how}.", log_file.read_bytes())


def _activation_script(shell: TaskShell) -> str:
    """Returns what gives a person's terminal the task's environment, or a container's shell."""
    if isinstance(shell.sandbox, ContainerSandbox):
        return shell.sandbox.shell_line(shell.for_setup().command(["/bin/sh"], 0)) + "\n"
    variables = shell.task_variables.items()
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables)


def _digest(path: Path) -> str:
    """Sums up all that git would record of a file."""
    if path.is_symlink():
        return f"link {path.readlink()}"
    return f"{os.access(path, os.X_OK)} {hashlib.sha256(path.read_bytes()).hexdigest()}"


def _is_same_file(one: Path, other: Path) -> bool:
    if one.is_symlink() or other.is_symlink() or not other.is_file():
        return False
    same_mode = os.access(one, os.X_OK) == os.access(other, os.X_OK)
    return same_mode and filecmp.cmp(one, other, shallow=False)
