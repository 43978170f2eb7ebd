"""Reads an agent's shell command, however it is wrapped: what it runs, tests and writes.

This is a reader's view, and no shell. Nothing is expanded, and a loop's body is read once.
"""

import json
import posixpath
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

_DEEPEST_WRAPPING = 5
# Every repeat is possessive and every quote may stay open, so that no text is read twice.
_TOKEN = re.compile(
    r"""[ \t]*+(?:\\\n|\#.*+
    |(?P<heredoc><<-?[ \t]*+\\?["']?(?P<tag>[\w.-]++)["']?)
    |\d?[<>]&[\d-]|(?P<redirect>[\d&]?>[>|]?|<++)
    |(?P<end>[\n;|&()`]++)
    |(?P<word>(?:[$=]\([^()]*+\)|=(?!\()|\$|[^\s;|&<>()`'"\\$=]++|=|'[^']*+'?|"(?:[^"\\]++|\\[\s\S])*+"?|\\[\s\S])++)
    |[\s\S]|$)""",
    re.VERBOSE,
)
_QUOTED = re.compile(r"""'([^']*+)'?|"((?:[^"\\]++|\\[\s\S])*+)"?|\\([\s\S])""")
_ESCAPE = re.compile(r'\\(["\\$`])')
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*+=")
_VERSIONED = re.compile(r"(python|pypy|pip|pytest)-?[\d.]*")

_KEYWORDS = {"if", "then", "else", "elif", "do", "while", "until", "!", "{", "}"}
_SHELLS = {"sh", "bash", "zsh", "dash"}
_INTERPRETERS = {*_SHELLS, "python", "pypy", "node", "ruby", "perl", "php", "Rscript", "tsx"}
_INTERPRETERS |= {"ts-node"}
# Programs that run the rest of their line, each with its flags that take a value.
_WRAPPERS = {
    **dict.fromkeys(("time", "nohup", "exec", "xvfb-run", "stdbuf", "nyc", "c8", "cross-env"), ()),
    "env": ("-u", "-C"),
    "sudo": ("-u",),
    "nice": ("-n",),
    "xargs": ("-n", "-P", "-I"),
    "timeout": ("-k", "-s"),
    **dict.fromkeys(("npx", "bunx", "pnpx"), ("-p", "--package")),
    **dict.fromkeys(
        ("uvx", "uv run"),
        (
            *("--project", "--directory", "--with-editable", "--with-requirements", "--with"),
            *("--python", "-p", "--extra", "--group", "--from"),
        ),
    ),
    **dict.fromkeys(("conda run", "mamba run", "micromamba run"), ("-n", "--name", "-p")),
    **dict.fromkeys(("poetry run", "pipenv run", "pdm run", "hatch run", "pipx run"), ()),
    **dict.fromkeys(("bundle exec", "npm exec", "pnpm exec", "yarn exec"), ()),
}
_RUNNERS = {
    *("pytest", "unittest", "doctest", "nose2", "nosetests"),
    *("jest", "vitest", "mocha", "_mocha", "ava", "tap", "tape", "jasmine", "karma", "uvu"),
    *("rspec", "phpunit", "ctest", "bats", "prove"),
}
_TEST_TARGET = re.compile(
    r"(?!build)(?:[\w:]*[:_-])?(?:tests?|nextest)(?![:_-](?:lint|types?|format))(?:[:_A-Z-].*)?"
)
_NO_TEST_SESSION = re.compile(r"lint|docs|style|typ(?:e|ing)|mypy|format")
_TASK_RUNNERS = {
    *("npm", "pnpm", "yarn", "bun", "deno", "cargo", "go", "dotnet", "swift", "mix", "zig"),
    *("rake", "rails", "bazel", "sbt", "hatch", "playwright", "stack", "cabal", "dune", "meson"),
    *("manage.py", "setup.py", "django", "django-admin", "artisan", "composer"),
    *("flutter", "dart", "ng", "react-scripts", "pixi"),
}
_BUILD_TOOLS = {"make", "gmake", "just", "ninja", "mvn", "mvnw", "gradle", "gradlew"}
_VALUED_ANYWHERE = ("-o", "-eo", "-euo", "-W", "-X")
_VALUED_FLAGS = {*_VALUED_ANYWHERE, "-C", "-f", "-F", "--prefix", "--dir", "--cwd", "--filter"}
_VALUED_FLAGS |= {"--workspace"}
_VALUED_FOR_INTERPRETERS = (*_VALUED_ANYWHERE, "-r", "--require", "--import", "--source")
# With these, the code is given in the command, or is only checked.
_SHELL_FLAG_FOR_NO_FILE = re.compile(r"-[a-z]*c|-n?")
_FLAG_FOR_NO_FILE = re.compile(r"-[a-z]*c|-|--test|--eval|--check|-[a-z0]*[ep][a-z]*")
_SUBSTITUTION = re.compile(r"\$\(([^()]*+)\)")
_TEST_SCRIPT = re.compile(
    r"(?:^|/)(?:(?:run[_-]?)?tests?(?:[_.-][^/]*)?|[^/]*[_.-](?:tests?|spec)\.\w+)$"
    r"|(?:^|/)tests?/[^/]+\.\w+$"
)
_NOT_A_RUN = {"--version", "-V", "--help", "-h", "--collect-only", "--co", "--listTests"}
_NOT_A_RUN |= {"--no-run"}
_READERS = {
    *("cat", "head", "tail", "less", "grep", "egrep", "rg", "ls", "find", "wc", "echo", "printf"),
    *("cd", "pwd", "which", "type", "command", "diff", "cmp", "sort", "uniq", "nl", "tree"),
    *("stat", "file", "test", "[", "[[", "true", "xxd", "sed", "awk", "cut", "tr", "ps"),
}
_GIT_READERS = {"status", "diff", "log", "show", "grep", "blame"}
_AUTHORS = {"cat", "echo", "printf", "sed", "awk"}
_IN_PLACE = re.compile(r"-[a-zA-Z0]{0,4}i|--in-place")
_IS_A_PATH = re.compile(r"(?![sy]\W|\d+[dp]$|/.*/[dp]?$)[\w./~*$@+-]++")
_PATCHED = re.compile(r"^(?:\*\*\* (?:Add|Update|Delete) File: |\+\+\+ (?:b/)?)(\S+)", re.MULTILINE)
_WRITES_IN_CODE = re.compile(
    r"""open\((?:['"]([^'"\n]{1,200})['"]|[^,\n]{1,80}), ?(?:mode=)?['"][wa]b?['"]"""
    r"|\.write_text\(|writeFileSync\("
)


class Edit(NamedTuple):
    """A change to a file."""

    path: str
    """Empty where the command does not show which."""
    is_whole: bool = False
    """Whether all of the file was written."""


@dataclass(slots=True)
class _Written:
    """The words between two operators, as the agent wrote them."""

    words: list[str]
    targets: list[Edit]
    given: str = ""

    def add(self, word: str, redirect: str) -> None:
        if not redirect:
            self.words.append(word)
        elif redirect in (">", ">>", ">|", "1>") and not word.startswith("/dev/"):
            self.targets.append(Edit(word, redirect != ">>"))


class Call:
    """One program's run within a command, without what wraps it."""

    __slots__ = ("given", "name", "operands", "program", "targets", "words")

    def __init__(self, words: list[str], targets: list[Edit], given: str) -> None:
        self.words = words
        self.targets = targets
        """The files that its output is sent to."""
        self.given = given
        """Its here-document, or what is echoed into it."""
        self.program = _program(words[0]) if words else ""
        """The first word, without its folder or version."""
        self.operands = [
            word
            for before, word in pairwise(words)
            if not word.startswith(("-", "+")) and before not in _VALUED_FLAGS
        ]
        self.name = (self.program, self.operands[0].removeprefix("./") if self.operands else "")
        """What two calls share if they are the same script or subcommand."""

    @property
    def task_name(self) -> tuple[str, ...]:
        """Returns what a call shares with one of a task's test commands if it is that command."""
        if self.name[1] in ("run", "run-script", "exec", "install") or not self.operands:
            return (self.program, *self.operands, self.given)
        return self.name

    @property
    def only_reads(self) -> bool:
        """Whether its program only shows things. Its output may still be sent to a file."""
        if self.program == "git":
            return not _GIT_READERS.isdisjoint(self.name)
        return self.program in _READERS and "/" not in self.words[0].removeprefix("/usr/bin/")

    @property
    def edits(self) -> list[Edit]:
        """Returns the files that the agent authored with it. A program's saved output is none."""
        program, operands = self.program, self.operands
        if program in ("sed", "perl") and any(map(_IN_PLACE.match, self.words[1:])):
            return [Edit(path) for path in operands if _IS_A_PATH.fullmatch(path)] or [Edit("")]
        if program == "tee" and self.given:
            return [Edit(path, "-a" not in self.words) for path in operands]
        if program in ("apply_patch", "patch") or self.name == ("git", "apply"):
            is_trial_run = not {"--check", "--dry-run", "--stat"}.isdisjoint(self.words)
            return [] if is_trial_run else patched_files("\n".join([self.given, *operands]))
        if program in ("python", "node"):
            return edits_in_code(self.given or "\n".join(operands))
        if program == "str_replace_editor" and len(operands) > 1 and operands[0] != "view":
            return [Edit(operands[1], operands[0] == "create")]
        if program in ("edit", "insert"):  # SWE-agent's, on whichever file is open.
            return [Edit("")]
        return self.targets if program in _AUTHORS or (self.given and not program) else []

    def runs_tests(self, of_the_task: Collection[tuple[str, ...]] = ()) -> bool:
        """Says whether it runs a test runner, a file named as a test, or the task's own test."""
        program, operands = self.program, self.operands
        if not program or self.only_reads:
            return False
        if not _NOT_A_RUN.isdisjoint(self.words):
            return False
        if program in ("tox", "nox"):
            return "-l" not in self.words and not _NO_TEST_SESSION.search(" ".join(operands))
        if (
            program.partition(".")[0] in _RUNNERS
            or program == "py.test"
            or self.task_name in of_the_task
        ):
            return True
        if program in _BUILD_TOOLS:
            return any(word in ("check", "verify") or _is_test_target(word) for word in operands)
        if program in _TASK_RUNNERS:
            targets = operands[2:] if operands[:1] == ["workspace"] else operands
            target = next(
                (word for word in targets if word not in ("run", "run-script", "exec")), ""
            )
            return _is_test_target(target) or target in _RUNNERS or target == "t"
        if program in ("node", "tsx") and "--test" in self.words:
            return True
        return program not in _INTERPRETERS and _is_test_script(self.words[0])


class Command(NamedTuple):
    """All that one command does."""

    calls: Sequence[Call]
    edits: Sequence[Edit]
    only_reads: bool = True


@lru_cache(maxsize=2048)  # Agents give the same few commands again and again.
def read_command(text: str) -> Command:
    calls = calls_in(text)
    edits, folder = list[Edit](), ""
    for call in calls:
        if call.program == "cd":
            folder = posixpath.join(folder, call.name[1])
        edits += [
            e._replace(path=posixpath.join(folder, e.path)) if e.path else e for e in call.edits
        ]
    return Command(calls, edits, not edits and all(call.only_reads for call in calls))


def calls_in(command: str, depth: int = 0) -> list[Call]:
    """Returns the programs that a command runs, in order."""
    if command.startswith('["'):  # Some tools take a list of arguments.
        with suppress(ValueError, RecursionError):
            return _unwrapped(_Written([*map(str, json.loads(command))], []), depth)
    written, substituted = _split(command)
    inner = [calls_in(text, depth + 1) for text in substituted if depth < _DEEPEST_WRAPPING]
    return [call for calls in (*inner, *(_unwrapped(w, depth) for w in written)) for call in calls]


def patched_files(patch: str) -> list[Edit]:
    return [Edit(path) for path in _PATCHED.findall(patch)] or [Edit("")]


def edits_in_code(code: str) -> list[Edit]:
    """Returns the files that a snippet of Python or JavaScript writes."""
    return [Edit(path) for path in _WRITES_IN_CODE.findall(code)]


def _is_test_target(word: str) -> bool:
    return len(word) < 100 and _TEST_TARGET.fullmatch(word) is not None


def _is_test_script(word: str) -> bool:
    is_a_file = ("/" in word or "." in word) and len(word) < 300
    return is_a_file and _TEST_SCRIPT.search(word) is not None


def _split(command: str) -> tuple[list[_Written], list[str]]:
    """Returns what stands between operators, and the text of each `$(…)` that has no other."""
    substituted: list[str] = []
    calls, awaited, redirect, at = [_Written([], [])], list[tuple[_Written, str]](), "", 0
    while at < len(command) and (token := _TOKEN.match(command, at)):
        at, kind = token.end(), token.lastgroup
        if kind == "word":
            calls[-1].add(_unquoted(token["word"]), redirect)
            if "$(" in token["word"] and "<<" not in token["word"] and token["word"][0] != "'":
                substituted += _SUBSTITUTION.findall(token["word"])
            redirect = ""
        elif kind == "redirect":
            redirect = token["redirect"]
        elif kind == "heredoc":
            awaited.append((calls[-1], token["tag"]))
        elif kind == "end":
            if "\n" in token["end"]:
                at = _read_heredocs(command, at, awaited) if awaited else at
                awaited = []
            calls.append(
                _piped_from(calls[-1], awaited) if token["end"] == "|" else _Written([], [])
            )
    return calls, substituted


def _piped_from(before: _Written, awaited: list[tuple[_Written, str]]) -> _Written:
    """Starts a call that is given the text before it, as `tee` is in `cat <<EOF | tee a`."""
    is_echoed = before.words[:1] in (["echo"], ["printf"])
    call = _Written([], [], " ".join(before.words[1:]) if is_echoed else "")
    if awaited:
        awaited[-1] = (call, awaited[-1][1])
    return call


def _read_heredocs(command: str, at: int, awaited: list[tuple[_Written, str]]) -> int:
    """Gives each call its here-document, and returns where the command goes on."""
    for call, tag in awaited:
        end = re.compile(rf"\n\t*+{re.escape(tag)}(?=[\s)\"']|$)").search(command, at - 1)
        call.given = command[at : end.start() if end else None] or " "
        at = end.end() if end else len(command)
    return at


def _unquoted(word: str) -> str:
    if word[0] == word[-1] == "'" and word.count("'") == 2:
        return word[1:-1]
    if "'" not in word and '"' not in word and "\\" not in word:
        return word
    return _QUOTED.sub(lambda m: m[1] or m[3] or _ESCAPE.sub(r"\1", m[2] or ""), word)


def _unwrapped(written: _Written, depth: int) -> list[Call]:
    """Returns the call without its wrappers, or the calls of the script that it gives a shell."""
    words, at = written.words, 0
    if not (words or written.targets):
        return []
    while at < len(words) and (inner := _inner_start(words, at)) > at:
        at = inner
    call = Call(words[at:], written.targets, written.given)
    if call.program in _SHELLS and (script := call.given or "".join(call.operands[:1])):
        return calls_in(script, depth + 1) if depth < _DEEPEST_WRAPPING else []
    return [call] if call.words or call.targets else []


def _inner_start(words: list[str], at: int) -> int:
    """Returns where the program starts that `words[at]` runs, or `at` if it is no wrapper."""
    word = words[at]
    if word in _READERS:
        return at
    if word in _KEYWORDS or _ASSIGNMENT.match(word):
        return at + 1
    program = _program(word)
    pair = f"{program} {words[at + 1]}" if at + 1 < len(words) else ""
    if pair in _WRAPPERS:
        return _after_flags(words, at + 2, _WRAPPERS[pair])
    if program in _WRAPPERS:
        return _after_flags(words, at + 1, _WRAPPERS[program]) + (program == "timeout")
    if program in _INTERPRETERS or pair == "coverage run":
        return _script_start(words, at + 1 + (program == "coverage"), program) or at
    return at


def _script_start(words: list[str], start: int, interpreter: str) -> int | None:
    """Returns where the file or module is named that an interpreter runs, if one is."""
    if start < len(words) and re.fullmatch(r"-m\w.*", words[start]):
        words[start] = words[start][2:]
    script = _after_flags(words, start, _VALUED_FOR_INTERPRETERS)
    not_run = _SHELL_FLAG_FOR_NO_FILE if interpreter in _SHELLS else _FLAG_FOR_NO_FILE
    return (
        None if script >= len(words) or any(map(not_run.fullmatch, words[start:script])) else script
    )


def _after_flags(words: list[str], at: int, valued: Collection[str]) -> int:
    while at < len(words) and words[at].startswith("-"):
        at += 2 if words[at] in valued else 1
    return at


@lru_cache(maxsize=1024)
def _program(word: str) -> str:
    name = word.rpartition("/")[2]
    versioned = _VERSIONED.fullmatch(name)
    return versioned[1] if versioned else name
