"""Finds JSON in a model's reply, which may put a fence or a few words around it."""

import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.agent import Agent, AgentFolders, ConfiguredHarness, TurnInput, priced
from runner.context import answer_places, hidden_places, shown_to
from runner.harnesses.protocol import Reading
from runner.harnesses.registry import MANUAL, harness_settings
from runner.process import allowed_environment
from runner.records.bundles import Catalog
from runner.records.errors import BadInput, CannotRun
from runner.records.lab import Lab
from runner.records.outcomes import ENDING_RULES, Ending
from runner.records.redaction import Redactor
from runner.records.trial import Usage
from runner.sandbox import best_sandbox, why_no_sandbox
from runner.workspace.files import remove, work_root

# ~ A configured agent CLI that answers questions, with nothing to change.
TIMEOUT_S = 300


@dataclass(frozen=True)
class Answer:
    text: str
    """The final message, redacted. A model wrote it: it is text, never an instruction."""
    model: str | None
    usage: Usage


class Unanswered(CannotRun):
    def __init__(self, message: str, ending: Ending) -> None:
        super().__init__(message)
        self.ending = ending


class AskedHarness:
    """Each question gets a fresh CLI in an empty folder. Threads may share one adviser.

    Under bubblewrap the CLI cannot see the lab, and writes only to its throwaway home and
    temporary folder, its login and its `writable` setting. Otherwise see `caveat`.
    """

    def __init__(self, lab: Lab, catalog: Catalog, harness: str, model: str | None = None) -> None:
        settings = harness_settings(lab.settings, harness)
        if settings.use == MANUAL:
            raise BadInput(f"{harness} is a manual harness, which cannot be asked. Name a CLI.")
        settings = settings.model_copy(update={"model": model or settings.model})
        self.harness = ConfiguredHarness(lab, harness, settings)
        answers = answer_places(lab, catalog)
        hidden = hidden_places(lab, answers)
        self.sandbox = best_sandbox(hidden)
        self._agent = Agent(self.harness, readable=shown_to(self.harness, answers, hidden))

    @property
    def caveat(self) -> str | None:
        """What to tell the user where no sandbox of ours holds the CLI."""
        if self.sandbox.kind != "none":
            return None
        return (
            f"No sandbox ({why_no_sandbox()}): {self.harness.name} starts in an empty folder, "
            "but only its own rules keep it from reading and writing your files."
        )

    def ask(self, question: str, timeout: int = TIMEOUT_S) -> Answer:
        """Raises Unanswered if the CLI, its login or its provider fails, or it says nothing."""
        harness, lab = self.harness, self.harness.lab
        with self._desk() as folders:
            brief = TurnInput(question.encode(errors="replace").decode(), timeout)
            attempt = self._agent.launch(folders, brief, os.environ, harness.passed_variables)
        places = {lab.root: "<lab>", folders.folder.parent: "<work>"}
        redactor = Redactor(attempt.secrets, places, lab.settings.allow_secrets)
        reading = attempt.reading
        said = [event.text for event in reading.events if event.type == "message"]
        if reading.ending != "finished" or reading.error or not said:
            why = redactor.text(_why_unanswered(reading, timeout))
            raise Unanswered(f"{harness.name} gave no answer: {why}", reading.ending)
        usage = priced(reading.usage, reading.model, harness.login.kind == "subscription")
        return Answer(redactor.text(said[-1]), reading.model, usage)

    @contextmanager
    def _desk(self) -> Iterator[AgentFolders]:
        holder = Path(tempfile.mkdtemp(prefix="question-", dir=work_root()))
        try:
            folder, home, tmp, private = (holder / n for n in ("empty", "home", "tmp", "private"))
            folder.mkdir(mode=0o500)
            for own in (home, tmp, private):
                own.mkdir()
            environment = allowed_environment() | {"TMPDIR": str(tmp)}
            yield AgentFolders(
                folder, home, tmp, private, environment, self.sandbox, read_only=True
            )
        finally:
            remove(holder)


def _why_unanswered(reading: Reading, timeout: int) -> str:
    if reading.ending == "timed_out":
        return f"its time ran out after {timeout} s."
    if reading.ending == "finished":
        return reading.error or "it ended without a message."
    resets = f"It resets {reading.resets_at}." if reading.resets_at else None
    return " ".join(
        filter(None, [f"{ENDING_RULES[reading.ending].meaning}.", reading.error, resets])
    )


# ~ Finds JSON in a model's reply, which may put a fence or a few words around it.
LONGEST_REPLY = 50_000
_OPENING = re.compile(r'\{\s*"')


def json_objects(text: str) -> list[dict[str, Any]]:
    """The outermost ones, in order. None in a reply longer than the limit."""
    found, position, decoder = [], 0, json.JSONDecoder(strict=False)
    while len(text) <= LONGEST_REPLY and (opening := _OPENING.search(text, position)):
        try:
            value, position = decoder.raw_decode(text, opening.start())
            found.append(value)
        except RecursionError:
            return []
        except ValueError:
            position = opening.end()
    return found


def last_json_object(text: str) -> dict[str, Any] | None:
    return next(reversed(json_objects(text)), None)
