"""Trials of several turns: the agent takes a turn and gets a reply, until there is none."""

import logging
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Protocol

from runner.agent import ActorOutput, AgentFolders, TurnInput
from runner.harnesses.protocol import Harness, Remembering, Resumable
from runner.records.outcomes import ENDING_RULES
from runner.records.task import Task
from runner.records.text import shorten
from runner.records.transcript import last_message
from runner.records.trial import TOKEN_FIELDS, Conversation, Question, Turn, Usage, sum_usage
from runner.workspace.files import empty_folder, remove, walk

NOTHING_TO_ADD = "I have nothing to add on that. Use your own judgement, and finish the task."
NOTHING_ON_THE_REST = "On the rest, use your own judgement."
LONGEST_QUOTE = 8_000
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


TakeTurn = Callable[[AgentFolders, TurnInput], ActorOutput]
"""Runs the agent CLI once: on the user's login, or against the scripted model."""


class Replier(Protocol):
    """Whoever replies to the agent between its turns."""

    def reply(self, turn: int, said: str) -> str | None:
        """Returns the reply to what the agent said in a turn, numbered from 1, if there is one."""


@dataclass
class Dialogue:
    """The turns of one agent in one workspace."""

    take_turn: TakeTurn
    adapter: Harness
    folders: AgentFolders
    has_changed: Callable[[], bool]
    """Says whether the agent has changed a file so far."""
    _outputs: list[ActorOutput] = field(default_factory=list)
    _turns: list[Turn] = field(default_factory=list)
    _exchange: list[tuple[str, str]] = field(default_factory=list)
    """What the agent said in each turn, and the reply."""

    def run(self, task: Task, opening: TurnInput, reviewer: Replier | None = None) -> ActorOutput:
        """Takes turns until nobody replies, and returns them all as one output.

        A question is answered from the task's facts. Any other turn goes to the reviewer.
        """
        facts = _FactReplier(task, self.has_changed)
        output = self._start(opening)
        while ENDING_RULES[output.reading.ending].graded:
            number, said = len(self._turns), (last_message(output.reading.events) or "").strip()
            reply = facts.reply(number, [*output.reading.questions, *questions_in(said)])
            if reviewer and not reply:
                reply = reviewer.reply(number, said)
            if not reply:
                break
            self._exchange.append((said, reply))
            output = self._resume(output, replace(opening, prompt=reply)) or self._restart(opening)
        needed = [fact.id for fact in task.facts if fact.needed]
        record = Conversation(turns=self._turns, needed_facts=needed, questions=facts.questions)
        return replace(_joined(self._outputs), conversation=record)

    def _start(self, turn: TurnInput) -> ActorOutput:
        output = self.take_turn(self.folders, turn)
        if output.reading.ending == "launch_failed" and self.has_changed():
            output.reading.ending = "finished"  # As in a single turn: whoever changed a file ran.
        self._record(output, resumed=False)
        return output

    def _resume(self, last: ActorOutput, turn: TurnInput) -> ActorOutput | None:
        """Goes on with the CLI's own conversation, or returns None if it cannot."""
        if not (last.reading.session and isinstance(self.adapter, Resumable)):
            return None
        output = self.take_turn(self.folders, replace(turn, session=last.reading.session))
        reading = output.reading
        if reading.ending == "launch_failed":
            logging.getLogger("evallab").warning("Resuming failed: %s", reading.error)
            return None
        if reading.usage_is_cumulative:
            began = max(index for index, each in enumerate(self._turns) if not each.resumed)
            earlier = _total_usage([each.reading.usage for each in self._outputs[began:]])
            reading.usage = usage_since(reading.usage, earlier)
        self._record(output, resumed=True)
        return output

    def _restart(self, opening: TurnInput) -> ActorOutput:
        """Starts the CLI anew, with the exchange so far in its prompt."""
        _clear_all_but_memory(self.adapter, self.folders.home)
        parts = [
            opening.prompt.rstrip(),
            "---\nYou have begun on this, and your work so far is in the workspace.",
        ]
        for said, reply in self._exchange:
            if said:
                parts.append(f"You wrote:\n{shorten(said, LONGEST_QUOTE)}")
            parts.append(f"The reply:\n{reply}")
        return self._start(replace(opening, prompt="\n\n".join(parts) + "\n"))

    def _record(self, output: ActorOutput, resumed: bool) -> None:
        ending, cost = output.reading.ending, output.reading.usage.cost_usd
        self._outputs.append(output)
        self._turns.append(
            Turn(resumed=resumed, ending=ending, duration_s=output.duration_s, cost_usd=cost)
        )


@dataclass
class _FactReplier:
    """Answers an agent's questions from the task's facts, while it has turns left."""

    task: Task
    has_changed: Callable[[], bool]
    questions: list[Question] = field(default_factory=list)
    _replies: int = 0
    _edited: bool = False

    def reply(self, turn: int, asked: Sequence[str]) -> str | None:
        task = self.task
        if not task.facts or not asked:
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
            for text in _capped(asked)
        ]
        self.questions += questions
        if not may_reply:
            return None
        self._replies += 1
        drawn = {fact for question in questions for fact in question.facts}
        replies = [fact.reply.strip() for fact in task.facts if fact.id in drawn]
        if not all(question.facts for question in questions):
            replies.append(NOTHING_ON_THE_REST if replies else NOTHING_TO_ADD)
        return "\n\n".join(replies)


def questions_in(message: str) -> list[str]:
    """Finds the questions in a message, each with its lead-in and any options listed under it."""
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
    return _capped(found)


def _capped(questions: Sequence[str]) -> list[str]:
    return [text[:LONGEST_QUESTION] for text in dict.fromkeys(questions)][:MOST_QUESTIONS]


def _blocks(text: str) -> Iterator[tuple[str, bool]]:
    """Yields each paragraph and list item on one line, and whether it is an item."""
    lines: list[str] = []
    is_item = False
    for line in [*text.splitlines(), ""]:
        item = _ITEM.match(line)
        if lines and (item or not line.strip()):
            yield " ".join(" ".join(lines).split()), is_item
            lines = []
        if line.strip():
            if not lines:
                is_item = bool(item)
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


def is_memory(adapter: Harness, name: str) -> bool:
    """Says whether a file in a CLI's home is part of that CLI's own memory."""
    patterns = adapter.memory_files if isinstance(adapter, Remembering) else ()
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _clear_all_but_memory(adapter: Harness, home: Path) -> None:
    """Readies a home for a CLI that starts again, since its adapter expects an unused one."""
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


def _joined(turns: Sequence[ActorOutput]) -> ActorOutput:
    readings = [turn.reading for turn in turns]
    reading = replace(
        readings[-1],
        events=[event for each in readings for event in each.events],
        model=next((each.model for each in readings if each.model), None),
        effort=next((each.effort for each in readings if each.effort), None),
        usage=_total_usage([each.usage for each in readings]),
        loaded=readings[0].loaded,
        warnings=list(dict.fromkeys(text for each in readings for text in each.warnings)),
    )
    files = {
        name if number == 1 else f"turn-{number}-{name}": content
        for number, turn in enumerate(turns, 1)
        for name, content in turn.files.items()
    }
    duration = round(sum(turn.duration_s or 0 for turn in turns), 3)
    return ActorOutput(
        reading,
        duration,
        files,
        delivered=turns[0].delivered,
        secrets=[secret for turn in turns for secret in turn.secrets],
        refused_hosts=list(dict.fromkeys(host for turn in turns for host in turn.refused_hosts)),
        sought_hosts=list(dict.fromkeys(host for turn in turns for host in turn.sought_hosts)),
    )


def _total_usage(usages: Sequence[Usage]) -> Usage:
    costs = [usage.cost_usd for usage in usages if usage.cost_usd is not None]
    sources = {usage.cost_source for usage in usages}
    update = {
        "cost_usd": round(sum(costs), 6) if costs else None,
        "cost_source": next((name for name in ("estimated", "reported") if name in sources), None),
        "api_equivalent": any(usage.api_equivalent for usage in usages),
    }
    return sum_usage(usages).model_copy(update=update)


def usage_since(whole: Usage, earlier: Usage) -> Usage:
    """Takes earlier turns out of a running total. A total that has shrunk was none, and stands."""
    amounts = {name: getattr(whole, name) for name in (*TOKEN_FIELDS, "cost_usd")}
    known = {name: value for name, value in amounts.items() if value is not None}
    rest = {name: round(value - (getattr(earlier, name) or 0), 6) for name, value in known.items()}
    if any(rest.get(name, 0) < 0 for name in TOKEN_FIELDS):
        return whole
    return whole.model_copy(update={name: max(value, 0) for name, value in rest.items()})
