"""The team's repository as one agent sees it during one task."""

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
from runner.authoring.history import Commit, History, open_history
from runner.context import RunContext
from runner.grading import protected_paths
from runner.records.bundles import Bundle
from runner.records.errors import BadInput, CannotRun, Problem
from runner.records.suite import Team
from runner.records.text import counted
from runner.records.trial import Branch, Landed, PassedOver
from runner.sequences.review import Submission
from runner.workspace.files import empty_folder
from runner.workspace.git import GitFailed, git, new_repository
from runner.workspace.snapshots import Change
from runner.workspace.workspace import Workspace

# ~ Arithmetic on git trees, in a bare clone that no agent can reach.
_TEAMMATE = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "teammate"), ("EMAIL", "teammate@example.invalid"))
}


@dataclass(frozen=True)
class Merged:
    tree: str
    conflicts: list[str]


@dataclass(frozen=True)
class Trees:
    clone: Path

    def line(self, *arguments: str | Path) -> str:
        return git(self.clone, *arguments).decode(errors="replace").strip()

    def tree(self, commit: str) -> str:
        return self.line("rev-parse", f"{commit}^{{tree}}")

    def commit(self, tree: str, parent: str | None, message: str) -> str:
        parents = ["-p", parent] if parent else []
        made = git(self.clone, "commit-tree", tree, *parents, stdin=message.encode(), env=_TEAMMATE)
        return made.decode().strip()

    def merge(self, base: str, ours: str, theirs: str) -> Merged:
        """As `git merge` would, were the two trees children of `base`."""
        if base in (ours, theirs):
            return Merged(theirs if base == ours else ours, [])
        root = self.commit(base, None, "base")
        pair = " ".join(self.commit(tree, root, "side") for tree in (ours, theirs))
        options = ("--stdin", "--name-only", "--no-messages")
        printed = git(self.clone, "merge-tree", *options, stdin=f"{pair}\n".encode())
        _, tree, *names = map(os.fsdecode, printed.rstrip(b"\0").split(b"\0"))
        return Merged(tree, sorted(set(names)))

    def change(self, before: str, after: str) -> Change:
        options = ("--patch", "--binary", "--find-renames")
        return Change.of(git(self.clone, "diff-tree", "-r", *options, before, after, "--"))

    def differing(self, before: str, after: str, kinds: str = "ADMT") -> list[str]:
        options = ("-r", "-z", "--name-only", f"--diff-filter={kinds}")
        printed = git(self.clone, "diff-tree", *options, before, after, "--")
        return [os.fsdecode(name) for name in printed.split(b"\0") if name]

    def patched(self, tree: str, patch: bytes) -> str:
        """Raises GitFailed if it does not fit."""
        if not patch.strip():
            return tree
        return self._edited(tree, ("apply", "--cached", "--whitespace=nowarn", "-"), patch)

    def with_files_of(self, tree: str, other: str, names: Collection[str]) -> str:
        """`tree`, with the named files as `other` has them, or lacks them."""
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


# ~ Puts an agent's work on top of the team's, for review.
_MARKER = re.compile(rb"(?m)^\+(?:<{7}|>{7}) ")


def submitted(
    trees: Trees, bundle: Bundle, prepared: str, base: str, tip: str, work: str
) -> Submission:
    """All four are trees: the task's workspace, what the agent has of the team's work, all of
    that work, and the agent's files."""
    merged = trees.merge(base, tip, work)
    beneath, result = (base, work) if merged.conflicts else (tip, merged.tree)
    own = trees.change(beneath, result)
    unresolved = merged.conflicts or _with_markers(trees, beneath, result, own.patch)
    branch = Branch(unresolved=unresolved, up_to_date=merged.tree == work and not merged.conflicts)
    submission = Submission(own, trees.change(prepared, beneath).patch, branch=branch)
    if unresolved:
        return submission
    patterns = protected_paths(bundle.task)
    restored = [n for n in own.files if n in bundle.hidden_files or patterns.match_file(n)]
    graded = trees.change(prepared, trees.with_files_of(result, tip, set(restored)))
    return replace(submission, merged=graded.patch, restored=tuple(restored))


def _with_markers(trees: Trees, before: str, after: str, patch: bytes) -> list[str]:
    """The files in which a merge was begun and not finished."""
    if not _MARKER.search(patch):
        return []
    options = ("-r", "-z", "--name-only", "-G", "^(<{7}|>{7}) ")
    return list(filter(None, trees.line("diff-tree", *options, before, after, "--").split("\0")))


# ~ Tells the commits that would give away the fix of a task that is still to be done.
# Shorter lines, such as `else:` or `return x`, turn up in any commit.
_TELLING_LENGTH = 10


class Fixes:
    def __init__(self, trees: Trees, bundles: Sequence[Bundle]) -> None:
        self._trees = trees
        self._commits = {commit for bundle in bundles for commit in self._named_by(bundle)}
        self._lines = [_added(reference_patch(bundle)) for bundle in bundles]
        self._hidden = {name for bundle in bundles for name in bundle.hidden_files}

    def given_away_by(self, commit: Commit) -> bool:
        """It is a fix or merges one, adds a hidden file, or adds most of a reference's lines."""
        trees, parent = self._trees, commit.parents[0]
        if not self._commits.isdisjoint(trees.line("rev-list", f"{parent}..{commit.id}").split()):
            return True
        if not self._hidden.isdisjoint(trees.differing(parent, commit.id, "A")):
            return True
        added = _added(trees.change(parent, commit.id).patch)
        return any(2 * len(lines & added) > len(lines) for lines in self._lines)

    def _named_by(self, bundle: Bundle) -> list[str]:
        task, reference = bundle.task, bundle.task.reference_artifact
        named = [task.fix_commit] if task.fix_commit else []
        if reference and reference.commit:
            span = ("--ignore-missing", reference.commit, f"^{task.commit}")
            named += self._trees.line("rev-list", *span).split()
        return named


def _added(patch: bytes) -> set[bytes]:
    added = (line for line in patch.splitlines() if line[:1] == b"+" and line[:4] != b"+++ ")
    return {text for line in added if len(text := line[1:].strip()) >= _TELLING_LENGTH}


# ~ Chooses the commits that land before each round of each task. The same for every agent.
OLDEST_GIT = (2, 39)
MOST_BETWEEN_TASKS = 20
MOST_PASSED_OVER = 20
"""For one delivery, since each may cost two runs of the checks."""


@dataclass(frozen=True)
class Pick:
    commit: str
    message: str
    tree: str
    """The team's files with it."""
    proven: bool = True


@dataclass(frozen=True)
class Delivery:
    picks: list[Pick] = field(default_factory=list)
    passed_over: list[PassedOver] = field(default_factory=list)


class Replay:
    def __init__(
        self, context: RunContext, history: History, team: Team, bundles: Sequence[Bundle]
    ) -> None:
        self.trees = Trees(history.clone)
        self._bench, self._history, self._team, self._bundles = (
            context,
            history,
            team,
            list(bundles),
        )
        self._choosing: dict[str, tuple[Iterator[Delivery], list[Delivery]]] = {}
        self._lock = threading.Lock()

    def before(self, bundle: Bundle) -> tuple[str, Delivery] | None:
        """The last task's tree, and the commits from there to this task's. None for the first."""
        if not (index := self._bundles.index(bundle)):
            return None
        last = _commit_of(self._bundles[index - 1])
        commits = self._mainline(last, _commit_of(bundle))
        picks = [
            Pick(commit.id, commit.message, self.trees.tree(commit.id))
            for commit in commits[-MOST_BETWEEN_TASKS:]
        ]
        if (folded := len(commits) - MOST_BETWEEN_TASKS) > 0:
            picks[0] = Pick(picks[0].commit, f"{folded + 1:,} commits, as one", picks[0].tree)
        return self.trees.tree(last), Delivery(picks)

    def delivery(self, bundle: Bundle, number: int) -> Delivery:
        """Of the commits after the task's own, from 0. Empty once they have run out."""
        with self._lock:
            coming, made = self._choosing.setdefault(bundle.id, (self._deliveries(bundle), []))
            while len(made) <= number:
                made.append(next(coming, Delivery()))
            return made[number]

    def _mainline(self, after: str, until: str) -> list[Commit]:
        return self._history.commits("--first-parent", "--reverse", f"{after}..{until}")

    def _deliveries(self, bundle: Bundle) -> Iterator[Delivery]:
        fixes = Fixes(self.trees, self._bundles[self._bundles.index(bundle) :])
        tip, delivery = self.trees.tree(_commit_of(bundle)), Delivery()
        for commit in self._mainline(_commit_of(bundle), self._team.until or ""):
            chosen = self._choose(bundle, fixes, tip, commit) if commit.parents else None
            if isinstance(chosen, Pick):
                delivery.picks.append(chosen)
                tip = chosen.tree
            elif chosen:
                delivery.passed_over.append(chosen)
            full = len(delivery.picks) == self._team.commits
            if full or len(delivery.passed_over) == MOST_PASSED_OVER:
                yield delivery
                delivery = Delivery()
        yield delivery

    def _choose(
        self, bundle: Bundle, fixes: Fixes, tip: str, commit: Commit
    ) -> Pick | PassedOver | None:
        """None if it changes nothing."""
        trees = self.trees
        if fixes.given_away_by(commit):
            return PassedOver(commit=commit.id, why="holds_a_fix")
        merged = trees.merge(trees.tree(commit.parents[0]), tip, trees.tree(commit.id))
        if merged.conflicts:
            return PassedOver(commit=commit.id, why="does_not_apply")
        if merged.tree == tip:
            return None
        # The grader was verified without this commit, so it is verified again with it.
        start = trees.tree(_commit_of(bundle))
        if self._passes(bundle, submitted(trees, bundle, start, start, merged.tree, start)):
            return PassedOver(commit=commit.id, why="solves_the_task")
        solved = self._with_reference(bundle, start, merged.tree)
        if solved and not self._passes(bundle, solved):
            return PassedOver(commit=commit.id, why="breaks_the_checks")
        return Pick(commit.id, commit.message, merged.tree, proven=solved is not None)

    def _with_reference(self, bundle: Bundle, start: str, tip: str) -> Submission | None:
        """None if there is none, or it cannot be merged."""
        try:
            work = self.trees.patched(start, reference_patch(bundle))
        except GitFailed:  # It changes what setup made.
            return None
        solved = submitted(self.trees, bundle, start, start, tip, work)
        return solved if bundle.reference and solved.merged is not None else None

    def _passes(self, bundle: Bundle, submission: Submission) -> bool:
        context = self._bench
        with context.workspaces.fresh(bundle) as clean:
            redactor = context.redactor(bundle, clean.root)
            verdict = submission.verdict(clean, context.required_tests(bundle), redactor)
        return verdict.grading.outcome == "passed"


@contextmanager
def open_replay(
    context: RunContext, suite: str, team: Team, bundles: Sequence[Bundle]
) -> Iterator[Replay | None]:
    """None for a team that only talks."""
    if not team.until:
        yield None
        return
    with open_history(str(bundles[0].local_repo or bundles[0].task.repo)) as history:
        trees = Trees(history.clone)
        if tuple(map(int, re.findall(r"\d+", trees.line("version"))[:2])) < OLDEST_GIT:
            raise CannotRun("A moving team needs git 2.39 or later.")
        named = [(f'the commit of "{b.id}"', _commit_of(b)) for b in bundles]
        if fault := _out_of_line(trees, [*named, ('"until"', team.until)]):
            raise BadInput(problems=[Problem(f"bundles/{suite}/suite.yaml", f"team: {fault}")])
        yield Replay(context, history, team, bundles)


def _out_of_line(trees: Trees, named: Sequence[tuple[str, str]]) -> str | None:
    """A task that started from a later commit than the next could hold that one's fix."""
    for name, commit in named:
        if not trees.line("rev-list", "--max-count=1", "--ignore-missing", commit, "--"):
            return f"{name}, {commit[:12]}, is not on the repository's default branch."
    for (first, older), (second, newer) in pairwise(named):
        if trees.line("rev-list", "--max-count=1", f"{newer}..{older}", "--"):
            return f"{second} does not descend from {first}. Keep to the history's order."
    return None


def _commit_of(bundle: Bundle) -> str:
    return bundle.task.commit or ""


# ~ The team's repository as one agent sees it during one task.
ABOUT_THE_TEAM = (
    "Teammates push to the branch main of the git remote origin. Your work can be approved only "
    "if it is up to date with origin/main. Do not push: it is reviewed where it is."
)
_ANCESTRY = "git rev-list --ignore-missing HEAD MERGE_HEAD --"
_ANCESTRY_LIMIT_S = 60


class Moving:
    """Its history is made anew, so the agent gets no object of the real one's later commits."""

    def __init__(self, replay: Replay, workspace: Workspace) -> None:
        self._replay, self._trees, self._workspace = replay, replay.trees, workspace
        self._origin = workspace.shell.tmp / "team.git"
        self._prepared = self._prepared_tree()
        source = self._trees.tree(workspace.bundle.task.commit or "")
        self._set_up = set(self._trees.differing(source, self._prepared))
        """What setup changed, which every commit of the team's then has too."""
        self._history: dict[str, str] = {}
        """The tree of each commit, oldest first."""
        self._deliveries = 0
        self._proven = True
        self._news: dict[str, object] = {}

    def begin(self) -> str:
        """The agent's clone is as the last task began, and the team has moved on since."""
        before = self._replay.before(self._workspace.bundle)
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
        news = self._land(before[1] if before[1].picks else self._next()) if before else ""
        return f"{ABOUT_THE_TEAM} {news}".strip()

    def advance(self) -> str:
        news = self._land(self._next())
        if news and isinstance(work := self._work(), str):
            conflicts = self._trees.merge(self._base(), self._tip, work).conflicts
            self._news["conflicts"] = conflicts
        return news

    def submission(self) -> Submission:
        if isinstance(work := self._work(), Change):
            return Submission(work)
        bundle = self._workspace.bundle
        found = submitted(self._trees, bundle, self._prepared, self._base(), self._tip, work)
        update = self._news | {"proven": self._proven}
        return replace(found, branch=found.branch and found.branch.model_copy(update=update))

    @property
    def _tip(self) -> str:
        return self._history[next(reversed(self._history))]

    def _next(self) -> Delivery:
        self._deliveries += 1
        return self._replay.delivery(self._workspace.bundle, self._deliveries - 1)

    def _land(self, delivery: Delivery) -> str:
        landed = []
        for pick in delivery.picks:
            self._add(pick.tree, pick.message)
            self._proven = pick.proven
            landed.append(Landed(commit=pick.commit, subject=pick.message.partition("\n")[0][:200]))
        self._news = {"landed": landed, "passed_over": delivery.passed_over}
        self._publish()
        return f"Teammates have pushed {counted(len(landed), 'new commit')}." if landed else ""

    def _add(self, tree: str, message: str) -> None:
        tree = self._trees.with_files_of(tree, self._prepared, self._set_up)
        parent = next(reversed(self._history), None)
        self._history[self._trees.commit(tree, parent, message)] = tree

    def _publish(self) -> None:
        """Anew each time: the agent could have left hooks or settings in it."""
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
        """The newest of the team's trees that the agent's branch holds."""
        # Git runs in the sandbox, since the repository's settings are the agent's.
        log = self._workspace.private / "ancestry.log"
        held: set[str] = set()
        if self._workspace.mirror.stands:
            self._workspace.shell.run(_ANCESTRY, _ANCESTRY_LIMIT_S, log)
            held.update(log.read_text(errors="replace").split())
        trees = [tree for commit, tree in self._history.items() if commit in held]
        return trees[-1] if trees else next(iter(self._history.values()))

    def _work(self) -> str | Change:
        """The tree of the agent's files, committed or not. Or else why there is none."""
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
