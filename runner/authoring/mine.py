"""Mining, from top to bottom."""

import re
import shutil
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import Any, Literal

import yaml
from filelock import FileLock, Timeout

from runner.authoring.audit import Concern, StagedLab, concerns_on_reading, read_task, staged
from runner.authoring.history import (
    Candidate,
    History,
    Issues,
    MinedPrompt,
    brief_of,
    essence,
    find_candidates,
    open_history,
)
from runner.authoring.recipes import Recipe, propose
from runner.context import Progress, RunContext
from runner.programs import missing_needs
from runner.records.bundles import Bundle, Catalog, load_catalog, read_patch
from runner.records.errors import BadInput, CannotRun
from runner.records.lab import Lab
from runner.records.paths import TEST_PATTERNS, path_patterns
from runner.records.store import why_not_passed
from runner.records.stored import StoredTrial
from runner.records.task import Check
from runner.records.text import last_lines
from runner.trial import Executor
from runner.verify import NewVerification, verify_all

# ~ Writes a candidate as a task bundle.
_HEADING = """\
# yaml-language-server: $schema=../../../schemas/task.schema.json
# Mined. The prompt should state all that the hidden tests demand, and not the fix.
# Once it does, remove "draft". Remove "private" only if this code may be published.
"""
_SLUG_CHARACTERS = 40


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


@dataclass(frozen=True)
class DraftTask:
    suite: str
    candidate: Candidate
    brief: MinedPrompt
    recipe: Recipe

    @property
    def id(self) -> str:
        plain = unicodedata.normalize("NFKD", self.brief.title).encode("ascii", "ignore").decode()
        slug = "-".join(re.findall("[a-z0-9]+", plain.lower())) + "-"
        whole_words = slug[: _SLUG_CHARACTERS + 1].rpartition("-")[0]
        return f"{whole_words or 'change'}-{self.candidate.commit.id[:7]}"

    def write(self, lab: Lab, stage: StagedLab, checks: Sequence[Check]) -> Bundle:
        """Into `stage`, beneath the settings of the lab's suite. Raises BadInput if invalid."""
        folder, history = stage.bundles / self.suite / self.id, self.candidate.history
        for file in self.candidate.tests:
            _write(path := folder / "hidden" / file.path, history.blob(file.blob))
            path.chmod(0o755 if file.mode == "100755" else 0o644)
        for name, text in self.recipe.setup_files.items():
            _write(folder / "setup" / name, text.encode())
        _write(folder / "reference.patch", self.candidate.reference)
        keys = {key: value for key, value in self._keys(checks).items() if value}
        text = yaml.dump(keys, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)
        _write(folder / "task.yaml", (_HEADING + text).encode())
        if (settings := lab.bundles / self.suite / "suite.yaml").is_file():
            shutil.copyfile(settings, folder.with_name("suite.yaml"))
        catalog = load_catalog(stage)
        # The suite's imports are not here, which is no fault of this bundle.
        return catalog.bundles.get(self.id) or catalog.checked().bundles[self.id]

    def _keys(self, checks: Sequence[Check]) -> dict[str, Any]:
        candidate, recipe = self.candidate, self.recipe
        hint = f"\nRun the tests with `{recipe.usual_command}`.\n" if recipe.usual_command else ""
        paths = [*candidate.paths, *(file.path for file in candidate.tests)]
        return {
            "id": self.id,
            "title": self.brief.title,
            "suite": self.suite,
            "eval_type": "capability",
            "category": self.brief.category,
            "language": candidate.language,
            "tags": ["mined"],
            "draft": True,
            "private": True,
            "repo": candidate.history.location,
            "commit": candidate.parent,
            "fix_commit": candidate.commit.id,
            "fix_date": candidate.written,
            "prompt": f"{self.brief.prompt}\n{hint}",
            "requires": recipe.requires,
            "setup_files": "setup" if recipe.setup_files else None,
            "setup": recipe.setup,
            "environment_path": recipe.environment_path,
            "environment": recipe.environment,
            "self_check": recipe.self_check,
            "hidden_files": "hidden",
            "protected_paths": [
                pattern
                for pattern in TEST_PATTERNS
                if any(path_patterns([pattern]).match_files(paths))
            ],
            "test": [check.model_dump(exclude_defaults=True) for check in checks],
            "reference_artifact": {"type": "patch", "path": "reference.patch"},
        }


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


# ~ Verifies a draft beside the lab, and moves it in only if that succeeds.
Cause = Literal[
    "too_large",
    "unfit",
    "duplicate",
    "no_prompt",
    "no_test_command",
    "setup_failed",
    "reference_fails",
    "untouched_passes",
]
WHOLE_SUITE_LIMIT_S = 600


class Dropped(Exception):
    def __init__(self, cause: Cause, reason: str, output: str = "") -> None:
        super().__init__(reason)
        self.cause, self.output = cause, output


def prove(lab: Lab, catalog: Catalog, draft: DraftTask, progress: Progress) -> list[Concern]:
    """Raises Dropped, having added nothing to the lab, unless the task verifies."""
    recipe = draft.recipe
    with staged(lab) as stage:
        try:
            bundle = draft.write(lab, stage, recipe.checks)
        except BadInput as error:
            fault = error.problems[0].message
            raise Dropped("unfit", f"its task.yaml would be invalid ({fault})") from error
        if needs := missing_needs(bundle):
            raise Dropped("setup_failed", f"it needs {', '.join(needs)}")
        # With the lab's other tasks, so that the sandbox hides their sources as well.
        known = replace(catalog, bundles=catalog.bundles | {bundle.id: bundle})
        with RunContext(stage, known, progress) as context:
            verified, concerns = _verify(context, bundle), []
            if verified.surprises:
                raise _dropped(verified.surprises[0])
            if recipe.whole_suite:
                whole = recipe.whole_suite.model_copy(update={"timeout": WHOLE_SUITE_LIMIT_S})
                wider = _verify(context, draft.write(lab, stage, [*recipe.checks, whole]))
                if wider.surprises:
                    draft.write(lab, stage, recipe.checks)
                    concerns.append(_narrowed(wider.surprises[0]))
                else:
                    verified = wider
        with read_task(verified.bundle) as texts:
            concerns += concerns_on_reading(texts)
        _move_in(lab, stage, verified)
    return concerns


def _verify(context: RunContext, bundle: Bundle) -> NewVerification:
    return verify_all(Executor(context), [bundle])[0]


def _dropped(trial: StoredTrial) -> Dropped:
    result = trial.result
    if trial.outcome == "passed":
        return Dropped("untouched_passes", "its tests pass without the change")
    if result.ending != "finished":
        reason, _, output = "\n".join(result.errors).partition("\n")
        cause: Cause = "setup_failed" if trial.outcome == "error" else "reference_fails"
        return Dropped(cause, reason.removesuffix("."), last_lines(output, 8))
    check = next(check for check in result.checks if not check.passed)
    output = last_lines((trial.folder / check.log).read_text("utf-8"), 8) if check.log else ""
    fault = why_not_passed(result) if check.failed_tests else check.detail
    return Dropped("reference_fails", f"its tests fail even with the change ({fault})", output)


def _narrowed(trial: StoredTrial) -> Concern:
    cause = why_not_passed(trial.result) or "it passed without the change"
    message = (
        f"Only the changed tests are graded: with the whole suite it did not verify ({cause})."
    )
    return Concern("narrow_checks", message)


def _move_in(lab: Lab, stage: StagedLab, verified: NewVerification) -> None:
    """The bundle first: a draft may lack its verification, but a trial must not lack its task."""
    moves = {
        verified.bundle.folder: lab.bundles / verified.bundle.folder.relative_to(stage.bundles)
    }
    moves |= {t.folder: lab.runs / t.folder.relative_to(stage.runs) for t in verified.trials}
    for source, target in moves.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        source.rename(target)


# ~ Mining, from top to bottom.
Watch = Callable[[], AbstractContextManager[Progress]]
"""Shows progress for a while. Between candidates the terminal is the caller's."""
GIVE_UP_AFTER = 10
_WRONG_COMMANDS = ("no_test_command", "setup_failed", "reference_fails")


@dataclass(frozen=True)
class MiningOptions:
    repo: str
    suite: str
    setup: Sequence[str]
    tests: Sequence[str]
    limit: int
    """Tasks to end up with, those of earlier runs included."""
    since: date | None
    max_lines: int
    use_issues: bool
    dry_run: bool


@dataclass(frozen=True)
class Mined:
    """What became of one candidate."""

    commit: str
    date: date
    title: str
    status: Literal["kept", "dropped", "known", "untried"] = "untried"
    task: str | None = None
    prompt_from: str | None = None
    setup: list[str] = field(default_factory=list)
    test: list[str] = field(default_factory=list)
    cause: Cause | None = None
    reason: str | None = None
    output: str = ""
    """The end of what the failing command printed."""
    warnings: list[Concern] = field(default_factory=list)


def mine(lab: Lab, request: MiningOptions, watch: Watch) -> Iterator[Mined]:
    try:
        lock = FileLock(lab.state("locks") / "mining", blocking=False).acquire()
    except Timeout:
        raise CannotRun("Another `evallab task mine` is running in this lab.") from None
    with lock, open_history(request.repo) as history:
        miner = _Miner(lab, load_catalog(lab).checked(), request, history, watch)
        found = misses = 0
        for candidate in find_candidates(history, request.since, request.max_lines):
            yield (mined := miner.work(candidate))
            if mined.status != "dropped":
                found, misses = found + 1, 0
            misses += mined.cause in _WRONG_COMMANDS
            if misses == GIVE_UP_AFTER:
                miner.note(
                    f"Stopped: {misses} candidates in a row could not be set up or tested, and "
                    "older ones are no likelier to. Give commands that work: --setup, --test."
                )
            if found == request.limit or misses == GIVE_UP_AFTER:
                return


class _Miner:
    def __init__(
        self, lab: Lab, catalog: Catalog, request: MiningOptions, history: History, watch: Watch
    ) -> None:
        self._lab, self._catalog, self._request, self._watch = lab, catalog, request, watch
        asks = request.use_issues and not request.dry_run
        self._issues = Issues(history.remotes, self.note) if asks else None
        self._by_commit: dict[str, str] = {}
        self._by_change: dict[str, str] = {}
        for bundle in catalog.bundles.values():
            if commit := bundle.task.fix_commit:
                self._by_commit[commit] = bundle.id
                if (artifact := bundle.task.reference_artifact) and artifact.path:
                    self._by_change[essence(read_patch(bundle.folder / artifact.path))] = bundle.id

    def note(self, text: str) -> None:
        with self._watch() as progress:
            progress.note(text)

    def work(self, candidate: Candidate) -> Mined:
        mined = Mined(candidate.commit.id, candidate.written, brief_of(candidate).title)
        if task := self._by_commit.get(mined.commit):
            return replace(mined, status="known", task=task)
        try:
            draft = self._draft(candidate)
            tests = [check.run for check in draft.recipe.checks]
            mined = replace(
                mined, prompt_from=draft.brief.origin, setup=draft.recipe.setup, test=tests
            )
            if not self._request.dry_run:
                with self._watch() as progress:
                    warnings = prove(self._lab, self._catalog, draft, progress)
                mined = replace(mined, status="kept", warnings=warnings)
        except Dropped as why:
            return replace(
                mined, status="dropped", cause=why.cause, reason=str(why), output=why.output
            )
        self._by_change[essence(candidate.reference)] = draft.id
        return replace(mined, task=draft.id)

    def _draft(self, candidate: Candidate) -> DraftTask:
        """Raises Dropped for whatever can be told without running anything."""
        request = self._request
        if reason := candidate.unfit():
            raise Dropped("unfit", reason)
        if reason := candidate.too_large(request.max_lines):
            raise Dropped("too_large", reason)
        if task := self._by_change.get(essence(candidate.reference)):
            raise Dropped("duplicate", f"it is the same change as {task}")
        recipe = propose(candidate, request.setup, request.tests)
        if not recipe.checks:
            raise Dropped("no_test_command", "no test command is known for it. Give one: --test")
        draft = DraftTask(request.suite, candidate, brief_of(candidate, self._issues), recipe)
        if not draft.brief.prompt:
            raise Dropped("no_prompt", "its message says nothing to make a prompt of")
        if draft.id in self._catalog.bundles:
            raise Dropped("duplicate", f"the lab has a task named {draft.id}")
        return draft
