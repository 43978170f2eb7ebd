"""A round's page: one file that loads nothing, and holds nothing that tells a harness."""

import random
import re
from base64 import b64encode
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from itertools import combinations, islice
from pathlib import Path
from typing import TypeVar

from jinja2 import Environment, StrictUndefined

from generator.analysis.comparisons import Pair, compare
from generator.analysis.summaries import Group
from generator.render.excerpts import MAX_FILES, FileDiff, file_diffs
from runner.records.bundles import Bundle, Catalog
from runner.records.stored import DIFF, StoredTrial
from runner.records.text import clean, counted
from runner.records.trial import Trial

# ~ Hides, in a diff or a prompt, the names that would tell who made a change.
MASK = "[name]"
# What an agent may call itself, whatever the lab calls its harness.
_PRODUCTS = (
    *("claude code", "gemini cli", "codex cli", "mini swe agent", "swe agent", "openhands"),
    *("codex", "openai", "chatgpt", "gpt", "claude", "anthropic", "sonnet", "gemini"),
    *("opencode", "copilot", "aider", "deepseek", "qwen"),
)
_TRIAL_ID = r"\d{8}T\d{6}Z-[0-9a-z]{6}"
_INSTRUCTION_FILE = r"agents(?=\.md)"
# Hidden only after a name, since each is also an ordinary word.
_VARIANT = r"[-_ ](?:v?\d+(?:\.\d+)*[a-z]?|opus|haiku|mini|nano|flash|pro|max)(?![^\W_])"
_GENERIC_ADAPTERS = ("command", "manual")
_UNMISTAKABLE = 5
"""A name this long is hidden inside other words too."""


class Mask:
    def __init__(self, own: Iterable[Trial], others: Iterable[str] = ()) -> None:
        """`own` are the trials whose diffs it is for; `others` are further names."""
        names = {*_PRODUCTS, *others, *(n for t in own for n in (*names_of(t), *_ids(t)))}
        patterns = filter(None, map(_pattern, sorted(names, key=lambda name: (-len(name), name))))
        one = "|".join([_TRIAL_ID, _INSTRUCTION_FILE, *patterns])
        # A run of names becomes one mask, so that their number tells nothing either.
        self._names = re.compile(f"(?:{one})(?:[-_ /@]?(?:{one})|{_VARIANT})*", re.IGNORECASE)

    def __call__(self, text: str) -> str:
        return self._names.sub(MASK, text)


def names_of(trial: Trial) -> Iterator[str]:
    settings = trial.configuration
    yield trial.harness
    for model in filter(None, [trial.model, settings.model if settings else None]):
        yield from (model, model.rpartition("/")[2])
    if settings and settings.adapter not in _GENERIC_ADAPTERS:
        yield settings.adapter


def _ids(trial: Trial) -> Iterator[str]:
    source = trial.imported.trial if trial.imported else ""
    marks = [trial.id, trial.id.rpartition("-")[2], trial.batch, source, trial.harness_version]
    yield from (mark for mark in marks if mark and len(mark) >= _UNMISTAKABLE)


def _pattern(name: str) -> str | None:
    """In any case and with any separator. None for a name like "a", which any code is full of."""
    words = re.findall(r"[^\W_]+", name)
    letters = "".join(words)
    if len(letters) < 2 or (len(letters) < 3 and letters.isalpha()):
        return None
    pattern = r"(?:[^\w\n]|_)?".join(map(re.escape, words))
    if letters.isdigit():
        return rf"(?<!\d){re.escape(name)}(?!\d)"
    if len(letters) >= _UNMISTAKABLE:
        return pattern
    return rf"(?-i:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z])){pattern}(?-i:(?![a-z]))"


# ~ Chooses a round's pairs, their order and their sides.
Item = TypeVar("Item")

_CHARACTERS_A_DIFF = 120_000
_chance = random.SystemRandom()


@dataclass(frozen=True)
class ShownTrial:
    trial: StoredTrial
    side: str
    """As the user named it."""
    files: Sequence[FileDiff]

    @property
    def version(self) -> str | None:
        """Only if its side was named by it."""
        version = self.trial.result.harness_version or "unknown"
        return version if f"@{version}".casefold() in self.side.casefold() else None


@dataclass(frozen=True)
class ShownPair:
    bundle: Bundle | None
    left: ShownTrial
    right: ShownTrial

    @property
    def task(self) -> str:
        return self.left.trial.result.task

    @property
    def results(self) -> tuple[Trial, Trial]:
        return self.left.trial.result, self.right.trial.result


@dataclass
class Dealer:
    trials: Sequence[StoredTrial]
    catalog: Catalog
    passed_only: bool = False
    unreadable: set[str] = field(default_factory=set)
    """The trials that were passed over, for want of a diff that can be shown."""

    def deal(self, sides: Sequence[str], most: int) -> list[ShownPair]:
        """Every task and pairing of sides comes up once before any comes up again."""
        decks = [
            self._deck(a, b, pair)
            for a, b in combinations(sides, 2)
            for pair in compare(a, b, self.trials, self.catalog).pairs
        ]
        matches = list(islice(_in_turn(_shuffled(decks)), most))
        return _shuffled(list(_balanced(_shuffled(matches))))

    def _deck(self, a: str, b: str, pair: Pair) -> Iterator[ShownPair]:
        """No trial meets the same rival twice: a diff that kept returning would stand out."""
        for ours, theirs in zip(self._hand(a, pair.a), self._hand(b, pair.b), strict=False):
            yield ShownPair(pair.a.bundle, ours, theirs)

    def _hand(self, side: str, group: Group) -> Iterator[ShownTrial]:
        for trial in _shuffled(group.fair):
            if self.passed_only and trial.outcome != "passed":
                continue
            if (files := _files(trial)) is None:
                self.unreadable.add(trial.id)
            else:
                yield ShownTrial(trial, side, files)


def _files(trial: StoredTrial) -> list[FileDiff] | None:
    if DIFF not in trial.result.files or trial.result.diff_altered == "cut":
        return None
    patch = (trial.folder / DIFF).read_bytes().decode(errors="replace")
    return (file_diffs(patch, _CHARACTERS_A_DIFF) or None) if patch.strip() else []


def _in_turn(decks: Sequence[Iterator[ShownPair]]) -> Iterator[ShownPair]:
    """One from each, round and round. A diff is read only when its turn comes."""
    waiting = deque(decks)
    while waiting:
        if match := next(deck := waiting.popleft(), None):
            waiting.append(deck)
            yield match


def _balanced(matches: Sequence[ShownPair]) -> Iterator[ShownPair]:
    """Each side is on the left as often as its rival, since voters favour a position."""
    turns: dict[tuple[str, str], int] = {}
    for match in matches:
        rivals = match.left.side, match.right.side
        turns[rivals] = turns.get(rivals, _chance.randrange(2)) + 1
        yield ShownPair(match.bundle, match.right, match.left) if turns[rivals] % 2 else match


def _shuffled(items: Sequence[Item]) -> list[Item]:
    return _chance.sample(items, len(items))


# ~ A round's page: one file that loads nothing, and holds nothing that tells a harness.
_FOLDER = Path(__file__).with_name("templates")


@dataclass(frozen=True)
class ShownChange:
    files: list[FileDiff]
    more_files: int


@dataclass(frozen=True)
class ShownQuestion:
    """All that the template is given, so that it cannot print what it should not."""

    title: str
    prompt: str
    left: ShownChange
    right: ShownChange


def round_page(round_id: str, matches: Sequence[ShownPair]) -> str:
    names = {name for match in matches for trial in match.results for name in names_of(trial)}
    template, style, script = (
        (_FOLDER / f"ballot.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"counted": counted, "allowed": _allowed}
    questions = [_question(match, Mask(match.results, names)) for match in matches]
    values = {"round": round_id, "mask": MASK, "style": style, "script": script}
    return environment.from_string(template).render(questions=questions, **values)


def _question(match: ShownPair, mask: Mask) -> ShownQuestion:
    task = match.bundle and match.bundle.task
    title, prompt = (task.title, task.prompt.strip()) if task else (match.task, "")
    changes = _change(match.left, mask), _change(match.right, mask)
    return ShownQuestion(mask(clean(title)), mask(clean(prompt)), *changes)


def _change(candidate: ShownTrial, mask: Mask) -> ShownChange:
    files = [
        replace(
            file,
            path=mask(file.path),
            status=mask(file.status),
            lines=[line._replace(text=mask(line.text)) for line in file.lines],
        )
        for file in candidate.files
    ]
    more = max(len(candidate.trial.result.changed_files) - MAX_FILES, 0)
    # Sorted anew, or a file's place would hint at the name that was hidden in it.
    return ShownChange(sorted(files, key=lambda file: file.path), more)


def _allowed(source: str) -> str:
    """How a content security policy names one inline script or style."""
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
