"""Task bundles: one task with its files and fingerprints, and the catalog of all in a lab."""

import codecs
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Literal

from runner.records.errors import BadInput, Problem, did_you_mean
from runner.records.fields import file_sha256, fingerprint, is_name
from runner.records.lab import Lab
from runner.records.paths import files_under
from runner.records.suite import RunPolicy, Suite, SuiteWorkspace
from runner.records.task import Task
from runner.records.trial import Probe
from runner.records.yaml_file import YamlDocument, read_yaml, validate

UNTOUCHED = Probe(name="untouched", content="", expect="fail")

_SETUP_KEYS = {"commit", "archive", "container", "setup", "environment", "environment_path"}
_SEEN_KEYS = _SETUP_KEYS | {"prompt", "facts", "max_turns", "timeout", "network"}
_GRADER_KEYS = {"test", "protected_paths", "protect_test_config", "success"}


@dataclass(frozen=True)
class Bundle:
    """A task's folder: its checked `task.yaml`, the files beside it, and its suite."""

    folder: Path
    task: Task
    """The content of `task.yaml`, combined with the suite's `workspace`."""
    suite: Suite = field(default_factory=Suite)

    @property
    def id(self) -> str:
        return self.task.id

    @property
    def private(self) -> bool:
        """Whether the task or its suite is kept out of everything published."""
        return self.task.private or self.suite.private

    @cached_property
    def local_repo(self) -> Path | None:
        """The path of the task's `repo` on this machine, or None if it is a URL."""
        repo = self.task.repo
        if re.match(r"[^/]+:", repo) and not repo.startswith("file://"):
            return None
        return (self.folder / Path(repo.removeprefix("file://")).expanduser()).resolve()

    @cached_property
    def hidden_files(self) -> dict[str, Path]:
        """The files laid over the workspace for grading only, by their path in it."""
        return files_under(self.folder / self.task.hidden_files) if self.task.hidden_files else {}

    @cached_property
    def setup_files(self) -> dict[str, Path]:
        """The files laid over the source before setup, by their path in the workspace."""
        return files_under(self.folder / self.task.setup_files) if self.task.setup_files else {}

    @cached_property
    def setup_fingerprint(self) -> str:
        """A hash that is equal for tasks whose workspaces are the same after setup."""
        return self._fingerprint(_SETUP_KEYS, self.setup_files)

    @cached_property
    def task_fingerprint(self) -> str:
        """A hash of what the agent sees. When it changes, earlier trials become stale."""
        return self._fingerprint(_SEEN_KEYS, self.setup_files)

    @cached_property
    def grader_fingerprint(self) -> str:
        """A hash of what judges a change. When it changes, trials are stale until regraded."""
        return self._fingerprint(_GRADER_KEYS, self.hidden_files)

    @cached_property
    def reference(self) -> Probe | None:
        """The change that is known to be right, if the task names one."""
        artifact = self.task.reference_artifact
        if artifact is None:
            return None
        if artifact.path:
            return self._patch_probe("reference", artifact.path, "pass")
        return Probe(name="reference", content=artifact.commit or "", expect="pass")

    @cached_property
    def probes(self) -> list[Probe]:
        """Every change whose outcome a verification confirms, the reference first."""
        if self.reference is None:
            return []
        controls = [self._patch_probe(c.path, c.path, c.expect) for c in self.task.controls]
        return [self.reference, UNTOUCHED, *controls]

    def _patch_probe(self, name: str, path: str, expect: Literal["pass", "fail"]) -> Probe:
        content = fingerprint(read_patch(self.folder / path).hex())
        return Probe(name=name, content=content, expect=expect)

    def _fingerprint(self, keys: set[str], files: dict[str, Path]) -> str:
        values = self.task.model_dump(mode="json", include=keys, exclude_defaults=True)
        if "archive" in values:
            # The archive alone decides the content; the commit only says where it came from.
            values["archive"] = values["archive"]["sha256"]
            values.pop("commit", None)
        return fingerprint([values, {name: file_sha256(path) for name, path in files.items()}])


@dataclass
class Catalog:
    """What `load_catalog` found: a lab's tasks and suites, and problems with the invalid ones."""

    bundles: dict[str, Bundle] = field(default_factory=dict)
    """The valid bundles, by task id."""
    suites: dict[str, Suite] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    def checked(self) -> "Catalog":
        """Returns the catalog itself, or raises BadInput if any bundle or suite is invalid."""
        if self.problems:
            raise BadInput("Mend these, then check with: evallab validate", self.problems)
        return self

    def members(self, suite: str) -> list[Bundle]:
        """Returns a suite's own and imported tasks, each once."""
        return [self.bundles[task] for task in self._suite_policies(suite, frozenset())]

    def select(self, patterns: Iterable[str]) -> list[Bundle]:
        """Returns the tasks that ids, suites or globs name, each once; all if none is given."""
        return [self.bundles[task] for task in self.policies(patterns)]

    def policies(self, patterns: Iterable[str]) -> dict[str, RunPolicy]:
        """Maps each selected task id to the `run` defaults of the first suite that reached it."""
        selected: dict[str, RunPolicy] = {}
        for pattern in patterns:
            found: dict[str, RunPolicy] = {}
            for suite in self.suites:
                if fnmatchcase(suite, pattern):
                    found = self._suite_policies(suite, frozenset()) | found
            found = self._task_policies(pattern) | found
            if not found:
                hint = did_you_mean(pattern, {*self.bundles, *self.suites} - {pattern})
                raise BadInput(f'No task matches "{pattern}". {hint}')
            selected |= {task: policy for task, policy in found.items() if task not in selected}
        return selected or self._task_policies("*")

    def _task_policies(self, pattern: str) -> dict[str, RunPolicy]:
        matching = (task for task in self.bundles if fnmatchcase(task, pattern))
        return {task: self.bundles[task].suite.run for task in matching}

    def _suite_policies(self, name: str, above: frozenset[str]) -> dict[str, RunPolicy]:
        suite = self.suites[name]
        found = {task: suite.run for task, own in self.bundles.items() if own.task.suite == name}
        for entry in [*suite.imports, *(suite.sequence.order if suite.sequence else [])]:
            if entry not in self.suites:
                imported = self._task_policies(entry)
            elif entry not in above:
                imported = self._suite_policies(entry, above | {name})
            else:
                continue
            for task, policy in imported.items():
                found.setdefault(task, suite.run.over(policy))
        return found


def load_catalog(lab: Lab) -> Catalog:
    """Reads and checks every suite and task in the lab's `bundles/`.

    Every fault is listed in `problems`. Call `checked()` to have them raise instead.
    """
    catalog = Catalog()
    documents: dict[str, YamlDocument] = {}
    seen: dict[str, Path] = {}
    for folder in _subfolders(lab.bundles):
        try:
            documents[folder.name] = _suite_document(lab, folder)
            catalog.suites[folder.name] = validate(Suite, documents[folder.name])
        except BadInput as error:
            catalog.problems += error.problems
            catalog.suites[folder.name] = Suite()
        for task_folder in _subfolders(folder):
            first = seen.setdefault(task_folder.name.lower(), task_folder)
            try:
                bundle = _load_bundle(lab, task_folder, catalog.suites[folder.name], first)
                catalog.bundles[bundle.id] = bundle
            except BadInput as error:
                catalog.problems += error.problems
    tasks = [folder.name for folder in seen.values()]
    catalog.problems += _import_problems(catalog.suites, documents, tasks)
    sequences = {name: suite.sequence for name, suite in catalog.suites.items() if suite.sequence}
    for name, sequence in sequences.items():
        for index, fault in sequence.faults(tasks, catalog.bundles):
            catalog.problems.append(documents[name].problem(("sequence", "order", index), fault))
    return catalog


def read_patch(path: Path) -> bytes:
    """Reads a patch as git wrote it, even if an editor has since saved it."""
    patch = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    # Git ends its own header lines with LF alone, also when the patched file has CRLF.
    if re.search(rb"^(diff --git |\+\+\+ ).*\r$", patch, re.MULTILINE):
        patch = patch.replace(b"\r\n", b"\n")
    return patch if patch.endswith(b"\n") or not patch else patch + b"\n"


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!._]*") if path.is_dir())


def _suite_document(lab: Lab, folder: Path) -> YamlDocument:
    path = folder / "suite.yaml"
    shown = lab.relative(path)
    document = read_yaml(path, shown) if path.exists() else YamlDocument(shown)
    if not is_name(folder.name):
        message = 'a suite\'s name may hold only letters, digits, ".", "_" and "-".'
        document.problems.append(Problem(lab.relative(folder), message, fix="Rename the folder."))
    for stray in [*folder.glob("task.y*ml"), *folder.glob("suite.yml")]:
        fix = "Use bundles/<suite>/suite.yaml and bundles/<suite>/<task>/task.yaml."
        document.problems.append(Problem(lab.relative(stray), "would not be read.", 1, fix))
    return document


def _load_bundle(lab: Lab, folder: Path, suite: Suite, first_of_name: Path) -> Bundle:
    path = folder / "task.yaml"
    document = read_yaml(path, lab.relative(path))
    workspace = suite.workspace or SuiteWorkspace()
    lent = workspace.lent_source(document.data)
    if lent.get("repo") and (folder.parent / lent["repo"]).exists():
        lent["repo"] = str(Path("..", lent["repo"]))
    document.data |= lent
    document.problems += _placement_problems(document, folder)
    if first_of_name != folder:
        message = f"task id is already used by {lab.relative(first_of_name)}."
        document.problems.append(document.problem(("id",), message, "Rename one of them."))
    task = validate(Task, document, context=folder)
    return Bundle(folder, task.model_copy(update=workspace.beneath(task)), suite)


def _placement_problems(document: YamlDocument, folder: Path) -> Iterator[Problem]:
    data = document.data
    for key, expected in (("id", folder.name), ("suite", folder.parent.name)):
        if data.get(key) not in (None, expected):
            message = f'{key}: "{data[key]}" differs from its folder\'s name, "{expected}".'
            yield document.problem((key,), message)
    if not data.get("commit"):
        reference = data.get("reference_artifact")
        if not data.get("archive"):
            yield document.problem((), 'missing key "commit" or "archive".')
        elif isinstance(reference, dict) and reference.get("commit"):
            message = 'a reference commit needs the task\'s "commit" to compare it with.'
            yield document.problem(("reference_artifact",), message)


def _import_problems(
    suites: dict[str, Suite], documents: dict[str, YamlDocument], tasks: list[str]
) -> Iterator[Problem]:
    graph = {name: [i for i in suite.imports if i in suites] for name, suite in suites.items()}
    for name, suite in suites.items():
        for index, entry in enumerate(suite.imports):
            if entry not in suites and not any(fnmatchcase(task, entry) for task in tasks):
                message = f'imports: no suite or task matches "{entry}".'
                hint = did_you_mean(entry, [*suites, *tasks])
                yield documents[name].problem(("imports", index), message, hint)
        if graph[name] and suite.workspace:
            message = 'a suite that imports suites cannot set "workspace": each keeps its own.'
            fix = "Move it, with the tasks that need it, to a suite of their own."
            yield documents[name].problem(("workspace",), message, fix)
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        message = f"imports form a cycle: {' → '.join(cycle)}."
        yield documents[cycle[0]].problem(("imports",), message, "Remove one of them.")
