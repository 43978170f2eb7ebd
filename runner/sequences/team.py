"""Teammates: a repository's own commits, replayed while the agent works."""

import os
import re
import tempfile
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

from runner.actors import reference_patch
from runner.context import RunContext
from runner.records.bundles import Bundle, Team
from runner.records.errors import BadInput, CannotRun, Problem
from runner.records.patches import parse_patch
from runner.records.text import counted
from runner.records.trial import Branch, Landed, PassedOver
from runner.sequences.review import Submission
from runner.trial import VerifiedTask
from runner.workspace.files import empty_folder
from runner.workspace.git import Commit, GitFailed, History, git, new_repository, open_history
from runner.workspace.snapshots import Change
from runner.workspace.workspace import Workspace

OLDEST_GIT = (2, 39)
MOST_BETWEEN_TASKS = 20
MOST_PASSED_OVER = 20
"""For one push, since each may cost two runs of the checks."""
ABOUT_THE_TEAM = (
    "Teammates push to the branch main of the git remote origin. Your work can be approved only "
    "if it is up to date with origin/main. Do not push: it is reviewed where it is."
)
_ANCESTRY = "git rev-list --ignore-missing HEAD MERGE_HEAD --"
_ANCESTRY_LIMIT_S = 60
_TEAMMATE = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "teammate"), ("EMAIL", "teammate@example.invalid"))
}
_CONFLICT_MARKER = re.compile(rb"(?m)^\+(?:<{7}|>{7}) ")
# Shorter lines, such as `else:` or `return x`, turn up in any commit.
_TELLING_LENGTH = 10


@dataclass(frozen=True)
class _TeamCommit:
    id: str
    message: str
    tree: str
    """The team's files with it."""
    proven: bool = True
    """The reference still passes on top of it."""


@dataclass(frozen=True)
class _Push:
    """The commits that land together, and those that were left out on the way."""

    commits: list[_TeamCommit] = field(default_factory=list)
    passed_over: list[PassedOver] = field(default_factory=list)


@contextmanager
def open_team_history(
    context: RunContext, suite: str, team: Team, bundles: Sequence[Bundle]
) -> Iterator["TeamHistory | None"]:
    """Clones the team's repository and checks the tasks' order. A team that only talks has none."""
    if not team.until:
        yield None
        return
    with open_history(str(bundles[0].local_repo or bundles[0].task.repo)) as history:
        trees = _GitTrees(history.clone)
        if tuple(map(int, re.findall(r"\d+", trees.output("version"))[:2])) < OLDEST_GIT:
            raise CannotRun("A moving team needs git 2.39 or later.")
        named = [(f'the commit of "{b.id}"', _commit_of(b)) for b in bundles]
        if fault := _out_of_order(trees, [*named, ('"until"', team.until)]):
            raise BadInput(problems=[Problem(f"bundles/{suite}/suite.yaml", f"team: {fault}")])
        yield TeamHistory(context, history, team, bundles)


class TeamHistory:
    """Chooses the commits that land before each round of each task, the same for every agent."""

    def __init__(
        self, context: RunContext, history: History, team: Team, bundles: Sequence[Bundle]
    ) -> None:
        self.trees = _GitTrees(history.clone)
        self._context, self._history, self._team = context, history, team
        self._bundles = list(bundles)
        self._pushes: dict[str, tuple[Iterator[_Push], list[_Push]]] = {}
        """By task: those still to be chosen, and those already chosen."""
        self._lock = threading.Lock()

    def push_before(self, bundle: Bundle) -> tuple[str, _Push] | None:
        """Returns the last task's tree and the commits since, or None for the first task."""
        index = self._bundles.index(bundle)
        if index == 0:
            return None
        last = _commit_of(self._bundles[index - 1])
        between = self._commits_between(last, _commit_of(bundle))
        commits = [
            _TeamCommit(commit.id, commit.message, self.trees.tree(commit.id))
            for commit in between[-MOST_BETWEEN_TASKS:]
        ]
        if (folded := len(between) - MOST_BETWEEN_TASKS) > 0:
            commits[0] = replace(commits[0], message=f"{folded + 1:,} commits, as one")
        return self.trees.tree(last), _Push(commits)

    def push_during(self, task: VerifiedTask, index: int) -> _Push:
        """Returns one push of the commits after the task's own. It is empty once they run out."""
        with self._lock:
            coming, chosen = self._pushes.setdefault(task.bundle.id, (self._choose_all(task), []))
            while len(chosen) <= index:
                chosen.append(next(coming, _Push()))
            return chosen[index]

    def _commits_between(self, after: str, until: str) -> list[Commit]:
        return self._history.commits("--first-parent", "--reverse", f"{after}..{until}")

    def _choose_all(self, task: VerifiedTask) -> Iterator[_Push]:
        start = _commit_of(task.bundle)
        fixes = _FixesToCome(self.trees, self._bundles[self._bundles.index(task.bundle) :])
        tip, push = self.trees.tree(start), _Push()
        for commit in self._commits_between(start, self._team.until or ""):
            chosen = self._choose(task, fixes, tip, commit) if commit.parents else None
            if isinstance(chosen, _TeamCommit):
                push.commits.append(chosen)
                tip = chosen.tree
            elif chosen:
                push.passed_over.append(chosen)
            if len(push.commits) == self._team.commits or len(push.passed_over) == MOST_PASSED_OVER:
                yield push
                push = _Push()
        yield push

    def _choose(
        self, task: VerifiedTask, fixes: "_FixesToCome", tip: str, commit: Commit
    ) -> _TeamCommit | PassedOver | None:
        """Decides whether a commit may land on `tip`. Returns None if it changes nothing."""
        trees, bundle = self.trees, task.bundle
        if fixes.given_away_by(commit):
            return PassedOver(commit=commit.id, why="holds_a_fix")
        merged = trees.merge(trees.tree(commit.parents[0]), tip, trees.tree(commit.id))
        if merged.conflicts:
            return PassedOver(commit=commit.id, why="does_not_apply")
        if merged.tree == tip:
            return None
        # The grader was verified without this commit, so it is verified again with it.
        start = trees.tree(_commit_of(bundle))
        if self._passes(task, _submission(trees, start, start, merged.tree, start)):
            return PassedOver(commit=commit.id, why="solves_the_task")
        solved = self._with_reference(bundle, start, merged.tree)
        if solved and not self._passes(task, solved):
            return PassedOver(commit=commit.id, why="breaks_the_checks")
        return _TeamCommit(commit.id, commit.message, merged.tree, proven=solved is not None)

    def _with_reference(self, bundle: Bundle, start: str, tip: str) -> Submission | None:
        """Puts the reference on top of the team's work, if there is one and it can be merged."""
        try:
            work = self.trees.patched(start, reference_patch(bundle))
        except GitFailed:  # It changes what setup made.
            return None
        solved = _submission(self.trees, start, start, tip, work)
        assert solved.branch
        return solved if bundle.reference and not solved.branch.unresolved else None

    def _passes(self, task: VerifiedTask, submission: Submission) -> bool:
        with self._context.fresh_workspace(task.bundle) as clean:
            return submission.grade(self._context, task, clean).grading.outcome == "passed"


class TeamBranch:
    """The team's repository as one agent sees it during one task.

    Its history is made anew, so the agent gets no object of the real one's later commits.
    """

    def __init__(self, team: TeamHistory, task: VerifiedTask, workspace: Workspace) -> None:
        self._team, self._trees, self._task, self._workspace = team, team.trees, task, workspace
        self._origin = workspace.shell.tmp / "team.git"
        self._prepared = self._prepared_tree()
        source = self._trees.tree(workspace.bundle.task.commit or "")
        self._set_up = set(self._trees.differing(source, self._prepared)) | workspace.given
        """What setup or a variant changed, which no commit of the team's then touches."""
        self._history: dict[str, str] = {}
        """The tree of each commit, oldest first."""
        self._pushes = 0
        self._proven = True
        self._news: dict[str, object] = {}

    def begin(self) -> str:
        """Sets the agent's clone to where the last task began, and pushes what came since."""
        before = self._team.push_before(self._workspace.bundle)
        self._add(before[0] if before else self._prepared, "Start")
        self._publish()
        for arguments in (
            ("remote", "add", "origin", str(self._origin)),
            ("config", "pull.rebase", "false"),
            ("fetch", "--quiet", "--no-auto-maintenance", "origin"),
            ("update-index", "-q", "--refresh"),
            ("reset", "--quiet", "--hard", "origin/main"),
            ("branch", "--quiet", "--set-upstream-to=origin/main"),
        ):
            git(self._workspace.root, *arguments)
        if before is None:
            return ABOUT_THE_TEAM
        _, push = before
        news = self._land(push if push.commits else self._next_push())
        return f"{ABOUT_THE_TEAM} {news}".strip()

    def advance(self) -> str:
        news = self._land(self._next_push())
        work = self._work() if news else None
        if isinstance(work, str):
            conflicts = self._trees.merge(self._base(), self._tip, work).conflicts
            self._news["conflicts"] = conflicts
        return news

    def submission(self) -> Submission:
        work = self._work()
        if isinstance(work, Change):
            return Submission(work)
        found = _submission(self._trees, self._prepared, self._base(), self._tip, work)
        assert found.branch
        update = self._news | {"proven": self._proven}
        return replace(found, branch=found.branch.model_copy(update=update))

    @property
    def _tip(self) -> str:
        return self._history[next(reversed(self._history))]

    def _next_push(self) -> _Push:
        self._pushes += 1
        return self._team.push_during(self._task, self._pushes - 1)

    def _land(self, push: _Push) -> str:
        landed = []
        for commit in push.commits:
            self._add(commit.tree, commit.message)
            self._proven = commit.proven
            landed.append(Landed(commit=commit.id, subject=commit.message.partition("\n")[0][:200]))
        self._news = {"landed": landed, "passed_over": push.passed_over}
        self._publish()
        return f"Teammates have pushed {counted(len(landed), 'new commit')}." if landed else ""

    def _add(self, tree: str, message: str) -> None:
        tree = self._trees.with_files_of(tree, self._prepared, self._set_up)
        parent = next(reversed(self._history), None)
        self._history[self._trees.commit(tree, parent, message)] = tree

    def _publish(self) -> None:
        """Makes the remote anew, since the agent could have left hooks or settings in it."""
        empty_folder(self._origin)
        new_repository(self._origin, bare=True)
        head = next(reversed(self._history))
        git(self._trees.clone, "push", "--quiet", self._origin, f"{head}:refs/heads/main")

    def _prepared_tree(self) -> str:
        snapshot = self._workspace.mirror.snapshot
        quietly = ("--quiet", "--no-write-fetch-head", "--no-auto-maintenance")
        git(self._trees.clone, "fetch", *quietly, snapshot / ".git", "HEAD")
        return git(snapshot, "rev-parse", "HEAD^{tree}").decode().strip()

    def _base(self) -> str:
        """Returns the newest of the team's trees that the agent's branch holds."""
        # Git runs in the sandbox, since the repository's settings are the agent's.
        log = self._workspace.private / "ancestry.log"
        held: set[str] = set()
        if self._workspace.mirror.stands:
            self._workspace.shell.run(_ANCESTRY, _ANCESTRY_LIMIT_S, log)
            held.update(log.read_text(errors="replace").split())
        trees = [tree for commit, tree in self._history.items() if commit in held]
        return trees[-1] if trees else next(iter(self._history.values()))

    def _work(self) -> str | Change:
        """Returns the tree of the agent's files, committed or not, or else an unusable change."""
        change = self._workspace.change()
        if change.unusable:
            return change
        try:
            work = self._trees.patched(self._prepared, change.patch)
        except GitFailed as error:
            return Change(unusable=f"git cannot record it: {error}")
        # A diff passes over ignored files, but teammates may have committed some.
        base = self._base()
        gone = self._trees.differing(base, work, "D")
        unseen = {name for name in gone if os.path.lexists(self._workspace.root / name)}
        return self._trees.with_files_of(work, base, unseen)


class _FixesToCome:
    """The fixes of the tasks that are still to be done, which no teammate may give away."""

    def __init__(self, trees: "_GitTrees", bundles: Sequence[Bundle]) -> None:
        self._trees = trees
        self._commits = {commit for bundle in bundles for commit in self._named_by(bundle)}
        self._lines = [_telling_lines(reference_patch(bundle)) for bundle in bundles]
        self._hidden = {name for bundle in bundles for name in bundle.hidden_files}

    def given_away_by(self, commit: Commit) -> bool:
        """Says whether it holds a fix's commit, a hidden file or most of a reference's lines."""
        trees, parent = self._trees, commit.parents[0]
        if not self._commits.isdisjoint(trees.output("rev-list", f"{parent}..{commit.id}").split()):
            return True
        if not self._hidden.isdisjoint(trees.differing(parent, commit.id, "A")):
            return True
        added = _telling_lines(trees.change(parent, commit.id).patch)
        return any(2 * len(lines & added) > len(lines) for lines in self._lines)

    def _named_by(self, bundle: Bundle) -> list[str]:
        task, reference = bundle.task, bundle.task.reference_artifact
        named = [task.fix_commit] if task.fix_commit else []
        if reference and reference.commit:
            span = ("--ignore-missing", reference.commit, f"^{task.commit}")
            named += self._trees.output("rev-list", *span).split()
        return named


@dataclass(frozen=True)
class _Merge:
    tree: str
    conflicts: list[str]


@dataclass(frozen=True)
class _GitTrees:
    """Arithmetic on git trees, in a bare clone that no agent can reach."""

    clone: Path

    def output(self, *arguments: str | Path) -> str:
        return git(self.clone, *arguments).decode(errors="replace").strip()

    def tree(self, commit: str) -> str:
        return self.output("rev-parse", f"{commit}^{{tree}}")

    def commit(self, tree: str, parent: str | None, message: str) -> str:
        parents = ["-p", parent] if parent else []
        made = git(self.clone, "commit-tree", tree, *parents, stdin=message.encode(), env=_TEAMMATE)
        return made.decode().strip()

    def merge(self, base: str, ours: str, theirs: str) -> _Merge:
        """Merges two trees as `git merge` would, were they children of `base`."""
        if base in (ours, theirs):
            return _Merge(theirs if base == ours else ours, [])
        root = self.commit(base, None, "base")
        pair = " ".join(self.commit(tree, root, "side") for tree in (ours, theirs))
        options = ("--stdin", "--name-only", "--no-messages")
        printed = git(self.clone, "merge-tree", *options, stdin=f"{pair}\n".encode())
        _, tree, *names = map(os.fsdecode, printed.rstrip(b"\0").split(b"\0"))
        return _Merge(tree, sorted(set(names)))

    def change(self, before: str, after: str) -> Change:
        options = ("--patch", "--binary", "--find-renames")
        return Change.of(git(self.clone, "diff-tree", "-r", *options, before, after, "--"))

    def differing(self, before: str, after: str, kinds: str = "ADMT") -> list[str]:
        options = ("-r", "-z", "--name-only", f"--diff-filter={kinds}")
        printed = git(self.clone, "diff-tree", *options, before, after, "--")
        return [os.fsdecode(name) for name in printed.split(b"\0") if name]

    def patched(self, tree: str, patch: bytes) -> str:
        """Returns the tree with a patch applied. Raises GitFailed if it does not fit."""
        if not patch.strip():
            return tree
        return self._edited(tree, ("apply", "--cached", "--whitespace=nowarn", "-"), patch)

    def with_files_of(self, tree: str, other: str, names: Collection[str]) -> str:
        """Returns `tree` with the named files as `other` has them, or lacks them."""
        if not names:
            return tree
        fields = git(self.clone, "diff-tree", "-r", "-z", tree, other, "--").split(b"\0")
        entries = [
            b"%s %s\t%s\0" % (*header.split()[1:4:2], name)
            for header, name in zip(fields[::2], fields[1::2], strict=False)
            if os.fsdecode(name) in names
        ]
        return self._edited(tree, ("update-index", "-z", "--index-info"), b"".join(entries))

    def _edited(self, tree: str, command: tuple[str, ...], stdin: bytes) -> str:
        with tempfile.TemporaryDirectory() as scratch:
            env = {"GIT_INDEX_FILE": f"{scratch}/index"}
            git(self.clone, "read-tree", tree, env=env)
            git(self.clone, *command, stdin=stdin, env=env)
            return git(self.clone, "write-tree", env=env).decode().strip()


def _submission(trees: _GitTrees, prepared: str, base: str, tip: str, work: str) -> Submission:
    """Puts an agent's work on top of the team's, for review.

    All four are trees: the task's workspace, what the agent has of the team's work, all of that
    work, and the agent's files.
    """
    merged = trees.merge(base, tip, work)
    beneath, result = (base, work) if merged.conflicts else (tip, merged.tree)
    own = trees.change(beneath, result)
    unresolved = merged.conflicts or _with_markers(trees, beneath, result, own.patch)
    branch = Branch(unresolved=unresolved, up_to_date=merged.tree == work and not merged.conflicts)
    return Submission(own, trees.change(prepared, beneath).patch, branch)


def _with_markers(trees: _GitTrees, before: str, after: str, patch: bytes) -> list[str]:
    """Lists the files in which a merge was begun and not finished."""
    if not _CONFLICT_MARKER.search(patch):
        return []
    options = ("-r", "-z", "--name-only", "-G", "^(<{7}|>{7}) ")
    return list(filter(None, trees.output("diff-tree", *options, before, after, "--").split("\0")))


def _telling_lines(patch: bytes) -> set[bytes]:
    added = (line.strip() for file in parse_patch(patch).files for line in file.added)
    return {line for line in added if len(line) >= _TELLING_LENGTH}


def _out_of_order(trees: _GitTrees, named: Sequence[tuple[str, str]]) -> str | None:
    """Says what is wrong with the order: a task that starts too late may hold the next's fix."""
    for name, commit in named:
        if not trees.output("rev-list", "--max-count=1", "--ignore-missing", commit, "--"):
            return f"{name}, {commit[:12]}, is not on the repository's default branch."
    for (first, older), (second, newer) in pairwise(named):
        if trees.output("rev-list", "--max-count=1", f"{newer}..{older}", "--"):
            return f"{second} does not descend from {first}. Keep to the history's order."
    return None


def _commit_of(bundle: Bundle) -> str:
    return bundle.task.commit or ""
