"""A mined task's title and prompt."""

import os
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from hashlib import sha256
from pathlib import Path

from pydantic import BaseModel, ValidationError

from runner.records.errors import BadInput, CannotRun
from runner.records.patches import parse_patch
from runner.records.paths import is_source, is_test, language_of
from runner.records.task import Category
from runner.records.text import clean, shorten
from runner.workspace.files import work_root
from runner.workspace.git import GitFailed, git, git_as_user

# ~ Reads a repository through a clone of our own, so that the user's is never touched.
_COMMITS_PER_CALL = 200


@dataclass(frozen=True)
class Commit:
    id: str
    parents: list[str]
    written: date
    landed: date
    message: str


@dataclass(frozen=True)
class ChangedFile:
    path: str
    mode: str
    """After the change, as git writes it."""
    blob: str

    @property
    def deleted(self) -> bool:
        return self.mode == "000000"


@dataclass(frozen=True)
class History:
    location: str
    """A URL, or an absolute path."""
    clone: Path
    remotes: list[str]

    def commits(self, *revisions: str) -> list[Commit]:
        """Newest first."""
        printed = self._git("log", "-z", "--format=%H%n%P%n%as%n%cs%n%B", *revisions, "--")
        found = []
        for entry in filter(None, printed.decode(errors="replace").split("\0")):
            name, parents, *days, message = entry.split("\n", 4)
            written, landed = (date.fromisoformat(day or "1970-01-01") for day in days)
            found.append(Commit(name, parents.split(), written, landed, message.strip()))
        return found

    def changes(self, commits: Sequence[Commit]) -> Iterator[tuple[Commit, list[ChangedFile]]]:
        """Each against its first parent, which it must have."""
        for start in range(0, len(commits), _COMMITS_PER_CALL):
            page = commits[start : start + _COMMITS_PER_CALL]
            pairs = "".join(f"{commit.id} {commit.parents[0]}\n" for commit in page)
            printed = git(self.clone, "diff-tree", "--stdin", "-r", "-z", stdin=pairs.encode())
            files: dict[str, list[ChangedFile]] = {}
            fields = map(os.fsdecode, printed.split(b"\0"))
            for field in fields:
                if not field.startswith(":"):
                    current = files.setdefault(field, [])
                    continue
                _, mode, _, blob, _ = field.split()
                current.append(ChangedFile(next(fields), mode, blob))
            yield from ((commit, files.get(commit.id, [])) for commit in page)

    def patch(self, commit: Commit, paths: Sequence[str]) -> bytes:
        options = ("--literal-pathspecs", "diff-tree", "-p", "--binary", "--find-renames")
        return self._git(*options, commit.parents[0], commit.id, "--", *paths)

    def paths(self, commit: str) -> list[str]:
        printed = self._git("ls-tree", "-r", "-z", "--name-only", commit)
        return [os.fsdecode(name) for name in printed.split(b"\0") if name]

    def blob(self, name: str) -> bytes:
        return self._git("cat-file", "blob", name)

    def text(self, commit: str, path: str) -> str:
        """Empty if the commit has no such file."""
        try:
            return self.blob(f"{commit}:{path}").decode("utf-8-sig", "replace")
        except GitFailed:
            return ""

    def _git(self, *arguments: str) -> bytes:
        return git(self.clone, *arguments)


@contextmanager
def open_history(repo: str) -> Iterator[History]:
    if re.match(r"https?://[^/@]+:[^/@]+@", repo):
        raise BadInput(
            "The URL holds a password or token: leave logins to git's credential helper."
        )
    is_url = re.match(r"[^/]+:", repo) is not None and not Path(repo).exists()
    location, remotes = (repo, [repo]) if is_url else _local(repo)
    with tempfile.TemporaryDirectory(prefix="history-", dir=work_root()) as folder:
        clone = Path(folder)
        options = ["--quiet", "--bare", "--shared", "--single-branch", "--no-tags", "--template="]
        try:
            git_as_user(clone, "clone", *options, "--", location, ".")
        except GitFailed as error:
            raise CannotRun(f"{location} cannot be cloned: {error}") from error
        if not git(clone, "rev-list", "--max-count=1", "--ignore-missing", "HEAD", "--"):
            raise BadInput(f"{repo} has no commits.")
        yield History(location, clone, remotes)


def _local(repo: str) -> tuple[str, list[str]]:
    path = Path(repo).expanduser().resolve()
    try:
        top = git_as_user(path, "rev-parse", "--show-cdup").decode().strip()
    except (GitFailed, OSError) as error:
        raise BadInput(f"{repo} is no git repository. Name its folder or its URL.") from error
    remotes = []
    for name in ("upstream", "origin"):
        with suppress(GitFailed):
            remotes.append(os.fsdecode(git_as_user(path, "remote", "get-url", name)).strip())
    return str((path / top).resolve()), remotes


# ~ The commits and merged branches that change both source and tests.
MAX_FILES = 200
_PLAIN_MODES = ("100644", "100755", "000000")
# What `git pull` writes, and a branch's merge of its base: their second parent is no one change.
_CATCHING_UP = re.compile(
    r"Merge (remote-tracking )?branch '(\S+' of |(\w+/)?(main|master|develop)')"
)


@dataclass(frozen=True)
class Candidate:
    history: History
    commit: Commit
    files: list[ChangedFile]
    branch: list[Commit]
    """What a merge brought in, newest first."""

    @property
    def parent(self) -> str:
        return self.commit.parents[0]

    @property
    def written(self) -> date:
        """The earliest that any of it could have been read."""
        return min(commit.written for commit in [self.commit, *self.branch])

    @cached_property
    def tests(self) -> list[ChangedFile]:
        return [file for file in self.files if is_test(file.path) and not file.deleted]

    @cached_property
    def deleted_tests(self) -> list[str]:
        return [file.path for file in self.files if is_test(file.path) and file.deleted]

    @cached_property
    def sources(self) -> list[str]:
        return [file.path for file in self.files if is_source(file.path)]

    @cached_property
    def paths(self) -> list[str]:
        """Every file that the agent starts with."""
        return self.history.paths(self.parent)

    @cached_property
    def reference(self) -> bytes:
        return self.history.patch(self.commit, [f.path for f in self.files if not is_test(f.path)])

    @property
    def language(self) -> str:
        paths = [*self.sources, *(file.path for file in self.tests)]
        known = Counter(filter(None, map(language_of, self.sources)))
        known = known or Counter(filter(None, map(language_of, paths)))
        return known.most_common(1)[0][0] if known else "other"

    def text(self, path: str) -> str:
        """A file as the agent finds it; empty if there is none."""
        return self.history.text(self.parent, path) if path in self.paths else ""

    def too_large(self, max_lines: int) -> str | None:
        if len(self.files) > MAX_FILES:
            return f"it changes {len(self.files):,} files, over the limit of {MAX_FILES}"
        patch = parse_patch(self.history.patch(self.commit, self.sources))
        if (lines := patch.lines_added + patch.lines_deleted) > max_lines:
            return f"it changes {lines:,} lines of source, over --max-lines {max_lines}"
        return None

    def unfit(self) -> str | None:
        """Why no bundle could hold it."""
        for file in self.files:
            if not file.path.isprintable() or {"..", ".git", ""} & set(file.path.split("/")):
                return f"the file name {file.path!a} cannot go in a bundle"
            if file.mode == "160000" or (is_test(file.path) and file.mode not in _PLAIN_MODES):
                return f"{file.path} is a submodule or a link"
        return None


def find_candidates(history: History, since: date | None, max_lines: int) -> Iterator[Candidate]:
    """Newest first. A branch that is too large for one task gives its commits instead."""

    def along(tips: list[str], bases: list[str]) -> Iterator[Candidate]:
        commits = history.commits("--first-parent", *tips, "--not", *bases)
        recent = [c for c in commits if c.parents and (since is None or c.landed >= since)]
        for commit, files in history.changes(recent):
            paths = [file.path for file in files]
            if not (any(map(is_source, paths)) and any(map(is_test, paths))):
                continue
            base, *merged = commit.parents
            branch = history.commits(*merged, f"^{base}") if merged else []
            candidate = Candidate(history, commit, files, branch)
            if merged and (_CATCHING_UP.match(commit.message) or candidate.too_large(max_lines)):
                yield from along(merged, [*bases, base])
            elif candidate.tests and (since is None or candidate.written >= since):
                yield candidate

    return along(["HEAD"], [])


def essence(patch: bytes) -> str:
    """The same for a change and its cherry-picked or rebased copy."""
    files = [(file.path, file.removed, file.added) for file in parse_patch(patch).files]
    has_lines = any(removed or added for _, removed, added in files)
    return sha256(repr(files).encode() if has_lines else patch).hexdigest()


# ~ The issue that a change closes, from the user's own `gh`. It is sent a number, and no code.
CLOSES = re.compile(
    r"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):?\s+"
    r"(?:(?P<slug>[\w.-]+/[\w.-]+)?#|https://[\w.-]+/(?P<linked>[\w.-]+/[\w.-]+)/issues/)"
    r"(?P<number>\d+)",
    re.IGNORECASE,
)
PULL_REQUEST = re.compile(r"\AMerge pull request #(\d+)|\A.*\(#(\d+)\)$", re.MULTILINE)
_REMOTE = re.compile(r"(?:\w+://)?(?:[^@/]+@)?([\w.-]+)(?::\d+)?[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?")
_NEEDS_LOGIN = 4
_TIME_LIMIT_S = 30


class Issue(BaseModel):
    title: str
    body: str
    url: str


class Issues:
    def __init__(self, remotes: Sequence[str], note: Callable[[str], None]) -> None:
        # Given any other host, gh would offer it the user's enterprise token.
        hosts = {"github.com", os.environ.get("GH_HOST")}
        matches = filter(None, map(_REMOTE.fullmatch, remotes))
        self._host, self._slug = next((m.groups() for m in matches if m[1] in hosts), ("", ""))
        self._usable = bool(self._slug and shutil.which("gh"))
        self._note = note

    def closed_by(self, messages: str) -> Issue | None:
        """By the messages' own words, or else by those of the pull request that they name."""
        number = self._closed_number(messages)
        if not number and (match := PULL_REQUEST.search(messages)):
            request = self._view("pr", match[1] or match[2])
            number = self._closed_number(f"{request.title}\n{request.body}") if request else None
        issue = self._view("issue", number) if number else None
        # gh answers for a pull request's number too, and that text describes the fix.
        return issue if issue and "/issues/" in issue.url and issue.title.strip() else None

    def _closed_number(self, text: str) -> str | None:
        for match in CLOSES.finditer(text):
            if (match["slug"] or match["linked"] or self._slug).lower() == self._slug.lower():
                return match["number"]
        return None

    def _view(self, kind: str, number: str) -> Issue | None:
        if not self._usable:
            return None
        repository = f"{self._host}/{self._slug}"
        argv = ["gh", kind, "view", number, "--repo", repository, "--json", "title,body,url"]
        forced = ("CLICOLOR_FORCE", "GH_FORCE_TTY")
        environment = {name: value for name, value in os.environ.items() if name not in forced}
        try:
            done = subprocess.run(
                argv, env=environment, input=b"", capture_output=True, timeout=_TIME_LIMIT_S
            )
            if done.returncode == 0:
                return Issue.model_validate_json(done.stdout)
            cause = done.stderr.decode(errors="replace").strip().partition("\n")[0]
            self._usable = done.returncode != _NEEDS_LOGIN
        except ValidationError:
            cause = "it printed no JSON with a title, body and url"
        except (OSError, subprocess.TimeoutExpired) as error:
            cause, self._usable = str(error), False
        self._note(f"gh could not supply #{number}, so the commit message is used: {cause}")
        return None


# ~ A mined task's title and prompt.
MAX_CHARACTERS = 20_000
_BOOKKEEPING = re.compile(
    r"\AMerge (pull request|branch|remote-tracking branch|commit|tag) .*|^# ?(Conflicts:|\t.*)"
    r"|^([\w-]+-by|Change-Id|Reviewed-on|PR-URL): .*|^\(cherry picked from .*|^See merge request .*"
    r"| \(#\d+\)$",
    re.MULTILINE | re.IGNORECASE,
)
_CLOSING_LINE = re.compile(rf"^{CLOSES.pattern}\.?$| \((?:fix(?:es)?|closes) #\d+\)", re.M | re.I)
_FEATURE = re.compile(r"(feat|add|support|allow|implement|introduce|let)\b", re.IGNORECASE)


@dataclass(frozen=True)
class MinedPrompt:
    title: str
    prompt: str
    origin: str
    """The issue's address, or `commit message`."""

    @property
    def category(self) -> Category:
        return "feature" if _FEATURE.match(self.title) else "bugfix"


def brief_of(candidate: Candidate, issues: Issues | None = None) -> MinedPrompt:
    own = [commit for commit in reversed(candidate.branch) if len(commit.parents) == 1]
    messages = [commit.message for commit in [candidate.commit, *own]]
    if issues and (issue := issues.closed_by("\n\n".join(messages))):
        # Issue templates leave their instructions in comments.
        body = re.sub(r"<!--.*?(-->|\Z)", "", issue.body, flags=re.DOTALL)
        return _brief([issue.title, body], issue.url)
    told = (_CLOSING_LINE.sub("", _BOOKKEEPING.sub("", clean(text))) for text in messages)
    paragraphs = dict.fromkeys(part.strip("\n") for text in told for part in text.split("\n\n"))
    return _brief(list(paragraphs), "commit message")


def _brief(paragraphs: list[str], origin: str) -> MinedPrompt:
    lines = clean("\n\n".join(paragraphs)).strip().splitlines()
    text = re.sub(r"\n{3,}", "\n\n", "\n".join(line.rstrip() for line in lines))
    return MinedPrompt(text.partition("\n")[0][:120], shorten(text, MAX_CHARACTERS), origin)
