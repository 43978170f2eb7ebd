"""The loop: the agent takes a turn, a counterpart answers, until one of them is done."""

import logging
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Protocol

from runner.agent import AgentFolders, Attempt, TurnInput
from runner.harnesses.protocol import Harness, Remembering, Resumable
from runner.records.task import Task
from runner.records.text import shorten
from runner.records.trial import TOKEN_FIELDS, Conversation, Question, Turn, Usage, sum_usage
from runner.workspace.files import empty_folder, remove, walk

# ~ Finds the questions in an agent's closing message.
MOST_READ = 8_000
LONGEST_QUESTION = 600
MOST_QUESTIONS = 20

_FENCED = re.compile(r"(?ms)^ {0,8}(```|~~~).*?(?:^ {0,8}\1[^\n]*$|\Z)")
_ITEM = re.compile(r"\s*(?:[-*+•]|\(?\w{1,2}[.)])\s+")
_CODE = re.compile(r"`[^`]*`")
_SENTENCE_END = re.compile(r"(?:(?<!e\.g)(?<!i\.e)(?<!\bvs)[.!]|\?)[*_\"'”)\]]*(?:\s+|$)|[？。]")
_ASKING = re.compile(
    r"(?<=[^\s(])\s?\?[*_\"'”)\]]*\s*$|？"
    r"|\bplease (?:clarify|confirm|specify|tell me)\b|\blet me know (?:which|whether|what|how)\b",
    re.IGNORECASE,
)


def questions_in(message: str) -> list[str]:
    """Each with the statement that leads up to it, and any options listed under it."""
    blocks = list(_blocks(_FENCED.sub("\n", message)[-MOST_READ:]))
    found: list[str] = []
    open_to_options = False
    for text, is_item in blocks:
        if asked := list(_asked_in(text)):
            found += asked
            open_to_options = not is_item
        elif is_item and open_to_options:
            found[-1] += f" [{text}]"
        else:
            open_to_options = False
    return [text[:LONGEST_QUESTION] for text in dict.fromkeys(found)][:MOST_QUESTIONS]


def _blocks(text: str) -> Iterator[tuple[str, bool]]:
    """Paragraphs and list items, each on one line, and whether it is an item."""
    lines: list[str] = []
    is_item = False
    for line in [*text.splitlines(), ""]:
        item = _ITEM.match(line)
        if lines and (item or not line.strip()):
            yield " ".join(" ".join(lines).split()), is_item
            lines = []
        if line.strip():
            is_item = is_item if lines else bool(item)
            lines.append(line[item.end() :] if item else line)


def _asked_in(block: str) -> Iterator[str]:
    # Punctuation in code ends no sentence. The mask keeps every position.
    masked = _CODE.sub(lambda code: "x" * len(code[0]), block)
    ends = [match.end() for match in _SENTENCE_END.finditer(masked)]
    start, lead_in = 0, ""
    for end in dict.fromkeys([*ends, len(block)]):
        sentence = block[start:end]
        if _ASKING.search(masked[start:end]):
            yield (lead_in + sentence).strip()[-LONGEST_QUESTION:]
            lead_in = ""
        else:
            lead_in = sentence
        start = end


# ~ The counterpart that knows a task's facts.
NOTHING_TO_ADD = "I have nothing to add on that. Use your own judgement, and finish the task."
NOTHING_ON_THE_REST = "On the rest, use your own judgement."


@dataclass
class Informant:
    task: Task
    has_changed: Callable[[], bool]
    _questions: list[Question] = field(default_factory=list)
    _replies: int = 0
    _edited: bool = False

    def answer(self, turn: int, said: str) -> str | None:
        task = self.task
        if not task.facts or not (asked := questions_in(said)):
            return None
        self._edited |= self.has_changed()
        may_reply = self._replies + 1 < task.max_turns
        questions = [
            Question(
                turn=turn,
                text=text,
                facts=[fact.id for fact in task.facts if fact.is_drawn_by(text)],
                before_editing=not self._edited,
                answered=may_reply,
            )
            for text in asked
        ]
        self._questions += questions
        if not may_reply:
            return None
        self._replies += 1
        drawn = {fact for question in questions for fact in question.facts}
        replies = [fact.reply.strip() for fact in task.facts if fact.id in drawn]
        if not all(question.facts for question in questions):
            replies.append(NOTHING_ON_THE_REST if replies else NOTHING_TO_ADD)
        return "\n\n".join(replies)

    def record(self, attempt: Attempt) -> Conversation:
        needed = [fact.id for fact in self.task.facts if fact.needed]
        turns = attempt.conversation.turns if attempt.conversation else []
        return Conversation(turns=turns, needed_facts=needed, questions=self._questions)


# ~ The part of an agent CLI's home that is its own memory.
def is_memory(adapter: Harness, name: str) -> bool:
    patterns = adapter.memory_files if isinstance(adapter, Remembering) else ()
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def keep_only_memory(adapter: Harness, home: Path) -> None:
    """For a CLI that starts again, whose adapter expects a home that it has not used."""
    if home.is_symlink() or not home.is_dir():
        empty_folder(home)
    for name, status in reversed(list(walk(home))):
        if is_memory(adapter, name):
            continue
        if stat.S_ISDIR(status.st_mode):
            with suppress(OSError):  # It holds memory.
                (home / name).rmdir()
        else:
            remove(home / name)


# ~ Makes one attempt of a conversation's turns, counting every token once.
_AMOUNTS = (*TOKEN_FIELDS, "cost_usd")


def joined(turns: Sequence[Attempt]) -> Attempt:
    readings = [turn.reading for turn in turns]
    reading = replace(
        readings[-1],
        events=[event for each in readings for event in each.events],
        model=next((each.model for each in readings if each.model), None),
        usage=total([each.usage for each in readings]),
        loaded=readings[0].loaded,
    )
    files = {
        name if number == 1 else f"turn-{number}-{name}": content
        for number, turn in enumerate(turns, 1)
        for name, content in turn.files.items()
    }
    duration = round(sum(turn.duration_s or 0 for turn in turns), 3)
    return Attempt(reading, duration, files, [secret for turn in turns for secret in turn.secrets])


def total(usages: Sequence[Usage]) -> Usage:
    costs = [usage.cost_usd for usage in usages if usage.cost_usd is not None]
    sources = {usage.cost_source for usage in usages}
    update = {
        "cost_usd": round(sum(costs), 6) if costs else None,
        "cost_source": next((name for name in ("estimated", "reported") if name in sources), None),
        "api_equivalent": any(usage.api_equivalent for usage in usages),
    }
    return sum_usage(usages).model_copy(update=update)


def own_share(whole: Usage, earlier: Usage) -> Usage:
    """Of a count that includes the earlier turns. One that has shrunk cannot, and stands."""
    known = {name: value for name in _AMOUNTS if (value := getattr(whole, name)) is not None}
    rest = {name: round(value - (getattr(earlier, name) or 0), 6) for name, value in known.items()}
    if any(rest.get(name, 0) < 0 for name in TOKEN_FIELDS):
        return whole
    return whole.model_copy(update={name: max(value, 0) for name, value in rest.items()})


# ~ The loop: the agent takes a turn, a counterpart answers, until one of them is done.
LONGEST_QUOTE = 8_000
Speaker = Callable[[AgentFolders, TurnInput], Attempt]
"""Starts the agent CLI once."""


class Counterpart(Protocol):
    def answer(self, turn: int, said: str) -> str | None:
        """What to tell the agent after its turn, numbered from 1. None if there is nothing."""


@dataclass
class Dialogue:
    speaker: Speaker
    adapter: Harness
    folders: AgentFolders
    has_changed: Callable[[], bool]
    _turns: list[Attempt] = field(default_factory=list)
    _resumed: list[bool] = field(default_factory=list)
    _exchange: list[tuple[str, str]] = field(default_factory=list)
    """What the agent said in each turn, and the answer."""

    def hold(self, opening: TurnInput, counterparts: Sequence[Counterpart]) -> Attempt:
        """The first counterpart with something to say is the one that answers."""
        turn = self._take_turn(opening)
        while turn.reading.ending == "finished":
            said = _last_message(turn)
            answers = (each.answer(len(self._turns), said) for each in counterparts)
            if not (answer := next(filter(None, answers), None)):
                break
            self._exchange.append((said, answer))
            turn = self._resume(turn, replace(opening, prompt=answer)) or self._restart(opening)
        return replace(joined(self._turns), conversation=Conversation(turns=self._records()))

    def _resume(self, last: Attempt, brief: TurnInput) -> Attempt | None:
        """None if the CLI cannot, or has lost its conversation."""
        if not (last.reading.session and isinstance(self.adapter, Resumable)):
            return None
        turn = self.speaker(self.folders, replace(brief, session=last.reading.session))
        reading = turn.reading
        if reading.ending == "launch_failed":
            logging.getLogger("evallab").warning("Resuming failed: %s", reading.error)
            return None
        if reading.usage_is_cumulative:
            began = max(number for number, resumed in enumerate(self._resumed) if not resumed)
            earlier = total([each.reading.usage for each in self._turns[began:]])
            reading.usage = own_share(reading.usage, earlier)
        return self._noted(turn, resumed=True)

    def _restart(self, opening: TurnInput) -> Attempt:
        keep_only_memory(self.adapter, self.folders.home)
        return self._take_turn(replace(opening, prompt=self._retold(opening.prompt)))

    def _take_turn(self, brief: TurnInput) -> Attempt:
        turn = self.speaker(self.folders, brief)
        if turn.reading.ending == "launch_failed" and self.has_changed():
            turn.reading.ending = "finished"  # As in one shot: whoever changed something ran.
        return self._noted(turn, resumed=False)

    def _noted(self, turn: Attempt, resumed: bool) -> Attempt:
        self._turns.append(turn)
        self._resumed.append(resumed)
        return turn

    def _retold(self, prompt: str) -> str:
        parts = [
            prompt.rstrip(),
            "---\nYou have begun on this, and your work so far is in the workspace.",
        ]
        for said, answer in self._exchange:
            parts += [f"You wrote:\n{shorten(said, LONGEST_QUOTE)}"] * bool(said)
            parts.append(f"The reply:\n{answer}")
        return "\n\n".join(parts) + "\n"

    def _records(self) -> list[Turn]:
        return [
            Turn(
                resumed=resumed,
                ending=turn.reading.ending,
                duration_s=turn.duration_s,
                cost_usd=turn.reading.usage.cost_usd,
            )
            for turn, resumed in zip(self._turns, self._resumed, strict=True)
        ]


def _last_message(turn: Attempt) -> str:
    messages = [event.text for event in turn.reading.events if event.type == "message"]
    return messages[-1].strip() if messages else ""
