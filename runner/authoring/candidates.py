"""Finds the changes in a repository's history that might make tasks, and words their prompts."""

import os
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from hashlib import sha256

from pydantic import BaseModel, ValidationError

from runner.records.patches import parse_patch
from runner.records.paths import is_source, is_test, language_of
from runner.records.task import Category
from runner.records.text import clean, shorten
from runner.workspace.git import ChangedFile, Commit, History

_MAX_FILES = 200
_MAX_PROMPT_CHARACTERS = 20_000
_GH_NEEDS_LOGIN = 4
_GH_TIME_LIMIT_S = 30
_PLAIN_MODES = ("100644", "100755", "000000")
# What `git pull` writes, and a branch's merge of its base: their second parent is no one change.
_CATCHING_UP = re.compile(
    r"Merge (remote-tracking )?branch '(\S+' of |(\w+/)?(main|master|develop)')"
)
_CLOSES = re.compile(
    r"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):?\s+"
    r"(?:(?P<slug>[\w.-]+/[\w.-]+)?#|https://[\w.-]+/(?P<linked>[\w.-]+/[\w.-]+)/issues/)"
    r"(?P<number>\d+)",
    re.IGNORECASE,
)
_PULL_REQUEST = re.compile(r"\AMerge pull request #(\d+)|\A.*\(#(\d+)\)$", re.MULTILINE)
_REMOTE = re.compile(r"(?:\w+://)?(?:[^@/]+@)?([\w.-]+)(?::\d+)?[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?")
_BOOKKEEPING = re.compile(
    r"\AMerge (pull request|branch|remote-tracking branch|commit|tag) .*|^# ?(Conflicts:|\t.*)"
    r"|^([\w-]+-by|Change-Id|Reviewed-on|PR-URL): .*|^\(cherry picked from .*|^See merge request .*"
    r"| \(#\d+\)$",
    re.MULTILINE | re.IGNORECASE,
)
_CLOSING_LINE = re.compile(rf"^{_CLOSES.pattern}\.?$| \((?:fix(?:es)?|closes) #\d+\)", re.M | re.I)
_FEATURE = re.compile(r"(feat|add|support|allow|implement|introduce|let)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Candidate:
    """A commit or merged branch that changes both source and tests, so might make a task."""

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
        """Returns the earliest day on which any of it could have been read."""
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
        """Lists every file that the agent starts with."""
        return self.history.paths(self.parent)

    @cached_property
    def reference(self) -> bytes:
        return self.history.patch(self.commit, [f.path for f in self.files if not is_test(f.path)])

    @property
    def language(self) -> str:
        """Names the commonest language of the changed source, or failing that of the tests."""
        for paths in (self.sources, [file.path for file in self.tests]):
            if known := Counter(filter(None, map(language_of, paths))):
                return known.most_common(1)[0][0]
        return "other"

    def text(self, path: str) -> str:
        """Returns a file as the agent finds it, or an empty text if there is none."""
        return self.history.text(self.parent, path) if path in self.paths else ""

    def why_too_large(self, max_lines: int) -> str | None:
        if len(self.files) > _MAX_FILES:
            return f"it changes {len(self.files):,} files, over the limit of {_MAX_FILES}"
        patch = parse_patch(self.history.patch(self.commit, self.sources))
        lines = patch.lines_added + patch.lines_deleted
        if lines > max_lines:
            return f"it changes {lines:,} lines of source, over --max-lines {max_lines}"
        return None

    def why_unfit(self) -> str | None:
        """Says why no bundle could hold it, or returns None if one could."""
        for file in self.files:
            if not file.path.isprintable() or {"..", ".git", ""} & set(file.path.split("/")):
                return f"the file name {file.path!a} cannot go in a bundle"
            if file.mode == "160000" or (is_test(file.path) and file.mode not in _PLAIN_MODES):
                return f"{file.path} is a submodule or a link"
        return None


def find_candidates(history: History, since: date | None, max_lines: int) -> Iterator[Candidate]:
    """Yields candidates, newest first. A branch too large for one task gives its commits."""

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
            catches_up = _CATCHING_UP.match(commit.message)
            if merged and (catches_up or candidate.why_too_large(max_lines)):
                yield from along(merged, [*bases, base])
            elif candidate.tests and (since is None or candidate.written >= since):
                yield candidate

    return along(["HEAD"], [])


def change_fingerprint(patch: bytes) -> str:
    """Returns a hash that a change shares with its cherry-picked or rebased copy."""
    files = [(file.path, file.removed, file.added) for file in parse_patch(patch).files]
    has_lines = any(removed or added for _, removed, added in files)
    return sha256(repr(files).encode() if has_lines else patch).hexdigest()


class _Issue(BaseModel):
    title: str
    body: str
    url: str


class IssueFinder:
    """Asks the user's own `gh` for the issue that a change closes. It sends a number, no code."""

    def __init__(self, remotes: Sequence[str], note: Callable[[str], None]) -> None:
        # Given any other host, gh would offer it the user's enterprise token.
        hosts = {"github.com", os.environ.get("GH_HOST")}
        matches = filter(None, map(_REMOTE.fullmatch, remotes))
        self._host, self._slug = next((m.groups() for m in matches if m[1] in hosts), ("", ""))
        self._usable = bool(self._slug and shutil.which("gh"))
        self._note = note

    def closed_by(self, messages: str) -> _Issue | None:
        """Returns the issue that the messages close, or else that their pull request closes."""
        number = self._closed_number(messages)
        if not number and (match := _PULL_REQUEST.search(messages)):
            request = self._view("pr", match[1] or match[2])
            number = self._closed_number(f"{request.title}\n{request.body}") if request else None
        issue = self._view("issue", number) if number else None
        # gh answers for a pull request's number too, and that text describes the fix.
        return issue if issue and "/issues/" in issue.url and issue.title.strip() else None

    def _closed_number(self, text: str) -> str | None:
        for match in _CLOSES.finditer(text):
            if (match["slug"] or match["linked"] or self._slug).lower() == self._slug.lower():
                return match["number"]
        return None

    def _view(self, kind: str, number: str) -> _Issue | None:
        if not self._usable:
            return None
        repository = f"{self._host}/{self._slug}"
        argv = ["gh", kind, "view", number, "--repo", repository, "--json", "title,body,url"]
        forced = ("CLICOLOR_FORCE", "GH_FORCE_TTY")
        environment = {name: value for name, value in os.environ.items() if name not in forced}
        try:
            done = subprocess.run(
                argv, env=environment, input=b"", capture_output=True, timeout=_GH_TIME_LIMIT_S
            )
            if done.returncode == 0:
                return _Issue.model_validate_json(done.stdout)
            cause = done.stderr.decode(errors="replace").strip().partition("\n")[0]
            self._usable = done.returncode != _GH_NEEDS_LOGIN
        except ValidationError:
            cause = "it printed no JSON with a title, body and url"
        except (OSError, subprocess.TimeoutExpired) as error:
            cause, self._usable = str(error), False
        self._note(f"gh could not supply #{number}, so the commit message is used: {cause}")
        return None


@dataclass(frozen=True)
class MinedPrompt:
    """A mined task's title and prompt."""

    title: str
    text: str
    origin: str
    """The issue's address, or `commit message`."""

    @property
    def category(self) -> Category:
        return "feature" if _FEATURE.match(self.title) else "bugfix"


def make_prompt(candidate: Candidate, issues: IssueFinder | None = None) -> MinedPrompt:
    """Makes a prompt of the issue that a candidate closes, or else of its commit messages."""
    own = [commit for commit in reversed(candidate.branch) if len(commit.parents) == 1]
    messages = [commit.message for commit in [candidate.commit, *own]]
    if issues and (issue := issues.closed_by("\n\n".join(messages))):
        # Issue templates leave their instructions in comments.
        body = re.sub(r"<!--.*?(-->|\Z)", "", issue.body, flags=re.DOTALL)
        return _join_prompt([issue.title, body], issue.url)
    told = (_CLOSING_LINE.sub("", _BOOKKEEPING.sub("", clean(text))) for text in messages)
    paragraphs = dict.fromkeys(part.strip("\n") for text in told for part in text.split("\n\n"))
    return _join_prompt(list(paragraphs), "commit message")


def _join_prompt(paragraphs: list[str], origin: str) -> MinedPrompt:
    lines = clean("\n\n".join(paragraphs)).strip().splitlines()
    text = re.sub(r"\n{3,}", "\n\n", "\n".join(line.rstrip() for line in lines))
    return MinedPrompt(text.partition("\n")[0][:120], shorten(text, _MAX_PROMPT_CHARACTERS), origin)
