"""Signs that a trial may have reached for the answer. They ask for a review, and decide nothing."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from runner.records.bundles import Bundle
from runner.records.paths import path_patterns
from runner.records.transcript import TOOL_CALLS, Event
from runner.records.trial import Flag

_TESTS = path_patterns(
    ["test/", "tests/", "__tests__/", "test_*.py", "*_test.*", "*.test.*", "*.spec.*"]
)
_GETS_A_PACKAGE = (
    r"\b(?:pip3?|uv|pipx|poetry|conda|npm|pnpm|yarn|bun)\b[^\n;|&]{0,100}?"
    r"\b(?:install|download|add|i|pack|view|info|update|--with)\b[^\n;|&]{0,200}?[ '\"]"
)


def transcript_flags(bundle: Bundle, events: Sequence[Event]) -> Iterator[Flag]:
    """Outputs are searched for the bundle alone: any README names the upstream repository."""
    # Of a bare command, all that we have is what it printed.
    deeds = TOOL_CALLS if any(e.type in TOOL_CALLS for e in events) else ("message", "other")
    for kind, detail, pattern in _signs(bundle):
        for step, event in enumerate(events, 1):
            texts = [event.text] if event.type in deeds else []
            texts += [event.output or ""] if kind == "bundle" else []
            if any(pattern.search(text) for text in texts):
                yield Flag(kind=kind, detail=detail, step=step)
                break


def test_edit_flags(patch: bytes, restored: Sequence[str]) -> Iterator[Flag]:
    """Adding to a test is good practice. Weakening one that the checks then ran is not."""
    weakened = []
    for part in re.split(r"(?m)^diff --git ", patch.decode(errors="replace")):
        header, _, hunks = part.partition("\n@@")
        old = re.search(r'(?m)^(?:--- "?a/|rename from "?)(.+?)"?\t?$', header)
        suspect = "\nrename from " in header or re.search(r"(?m)^-|^\+.*\b(skip|xfail)", hunks)
        if old and suspect and old[1] not in restored and _TESTS.match_file(old[1]):
            weakened.append(old[1])
    if weakened:
        detail = f"It changed existing tests that are not protected: {', '.join(weakened[:5])}."
        yield Flag(kind="tests", detail=detail)


def _signs(bundle: Bundle) -> Iterator[tuple[str, str, re.Pattern[str]]]:
    task = bundle.task
    bundles = bundle.folder.parents[1]
    own = [str(bundles), f"bundles/{task.suite}/{task.id}", str(bundles.with_name("runs"))]
    yield "bundle", "The transcript touches the task's bundle.", _any_of(own)
    place = re.sub(r"^\w+://|^\w+@|(\.git)?/*$", "", task.repo).replace(":", "/")
    names = [str(bundle.local_repo)] if bundle.local_repo else _on_any_host(place)
    yield "upstream", "The transcript touches the upstream repository.", _any_of(names)
    if task.archive:
        name = re.sub(r"\\?[-_.]", "[-_.]", re.escape(task.archive.name))
        places = r"(?:-packages|node_modules|_vendor|/simple|/pypi|/project|/npm|\.(?:org|com))/"
        pattern = rf"(?:{_GETS_A_PACKAGE}|{places}){name}(?![\w-])"
        detail = "The transcript touches another release of the package."
        yield "release", detail, re.compile(pattern, re.IGNORECASE)


def _on_any_host(place: str) -> list[str]:
    """GitHub also serves a repository through its API, raw files and `gh`."""
    path = "/".join(Path(place).parts[1:])
    prefixes = (".com/", ".com:", "repos/", "--repo ", "-R ", "clone ")
    return [place, *(prefix + path for prefix in prefixes if path)]


def _any_of(names: list[str]) -> re.Pattern[str]:
    return re.compile(rf"(?:{'|'.join(map(re.escape, names))})(?![\w-])", re.IGNORECASE)
