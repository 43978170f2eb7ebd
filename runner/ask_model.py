"""Asks an agent CLI questions outside any trial, within limits, and finds the JSON in a reply."""

import json
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from pydantic import ValidationError

from runner.agent import Agent, TurnInput, empty_folders
from runner.configuration import ConfiguredHarness, configuration_fingerprint
from runner.context import HiddenPlaces
from runner.harnesses.protocol import Reading
from runner.harnesses.registry import USAGE_VARIABLE
from runner.process import first_done, job_threads
from runner.records.bundles import Catalog
from runner.records.errors import BadInput, CannotRun
from runner.records.lab import SETTINGS_FILE, Lab
from runner.records.outcomes import ENDING_RULES, Ending
from runner.records.redaction import Redactor
from runner.records.stored import StoredTrial
from runner.records.text import counted
from runner.records.transcript import last_message
from runner.records.trial import Usage
from runner.sandbox import best_sandbox, why_no_sandbox

TIMEOUT_S = 300
LONGEST_REPLY = 50_000
_MOST_FAILURES_IN_A_ROW = 3
_OPENING = re.compile(r'\{\s*"')


@dataclass(frozen=True)
class Answer:
    """What a model replied, and what that cost."""

    unredacted: str
    """The final message. Whatever of it is shown or stored goes through `redactor`."""
    redactor: Redactor
    model: str | None
    usage: Usage

    @cached_property
    def text(self) -> str:
        """The final message, redacted. A model wrote it: it is text, never an instruction."""
        return self.redactor.text(self.unredacted)


class Unanswered(CannotRun):
    """The CLI, its login or its provider failed, or the model said nothing."""

    def __init__(self, message: str, ending: Ending, usage: Usage) -> None:
        super().__init__(message)
        self.ending, self.usage = ending, usage


class Malformed(Exception):
    """A reply that is not what was asked for."""

    @classmethod
    def from_validation(cls, error: ValidationError) -> "Malformed":
        first = error.errors()[0]
        return cls(f"{'.'.join(map(str, first['loc']))}: {first['msg']}.")


class AskedHarness:
    """A harness that answers questions, each in a fresh CLI. Threads may share one.

    Under bubblewrap the CLI cannot see the lab, and writes only to its throwaway home and
    temporary folder, its login and its `writable` setting. Otherwise see `caveat`.
    """

    def __init__(self, lab: Lab, catalog: Catalog, harness: str, model: str | None = None) -> None:
        self.harness = ConfiguredHarness.named(lab, harness, model)
        if self.harness.is_manual:
            raise BadInput(f"{harness} is a manual harness, which cannot be asked. Name a CLI.")
        if for_tasks := sorted(set(self.harness.settings.variant_keys) - {"effort", "mcp"}):
            raise BadInput(
                f'{harness} has "{for_tasks[0]}", which only a task gives. Name another.'
            )
        places = HiddenPlaces(lab, catalog)
        self.sandbox = best_sandbox(places.hidden)
        self._agent = Agent(self.harness, places.shown_to(self.harness))
        self.why_unpriced: list[str] = []
        """What was wrong with the usage of the last reply whose cost is unknown."""

    @cached_property
    def configuration(self) -> str:
        """The fingerprint of its settings."""
        # These are about work on a task, so they do not count here.
        uncounted = {"revision": 0, "named_files": []}
        settings = self.harness.configuration(None).model_copy(update=uncounted)
        return configuration_fingerprint(settings)

    @property
    def caveat(self) -> str | None:
        """Returns a warning for the user, if no sandbox of ours holds the CLI."""
        if self.sandbox.kind != "none":
            return None
        return (
            f"No sandbox ({why_no_sandbox()}): {self.harness.name} starts in an empty folder, "
            "but only its own rules keep it from reading and writing your files."
        )

    def ask(self, question: str, timeout: int = TIMEOUT_S) -> Answer:
        """Returns the model's last message, or raises Unanswered."""
        lab = self.harness.lab
        if self.harness.settings.version_command:
            _ = self.harness.version  # Raises if that fails, before a reply is paid for.
        with empty_folders(self.sandbox, read_only=True) as folders:
            turn = TurnInput(question.encode(errors="replace").decode(), timeout)
            output = self._agent.take_turn(folders, turn)
        places = {lab.root: "<lab>", folders.work.parent: "<work>"}
        redactor = Redactor(output.secrets, places, lab.settings.allow_secrets)
        reading, said = output.reading, last_message(output.reading.events)
        if reading.usage.cost_usd is None:
            self.why_unpriced = [text for text in reading.warnings if USAGE_VARIABLE in text]
        if reading.ending != "finished" or reading.error or said is None:
            why = redactor.text(_why_unanswered(reading, timeout))
            message = f"{self.harness.name} gave no answer: {why}"
            raise Unanswered(message, reading.ending, reading.usage)
        return Answer(said, redactor, reading.model and redactor.text(reading.model), reading.usage)


class _AboutTrial(Protocol):
    @property
    def trial(self) -> StoredTrial: ...


_Given = TypeVar("_Given", bound=_AboutTrial)
_Opinion = TypeVar("_Opinion")
Ask = Callable[[str], Answer]
Report = Callable[[int, StoredTrial, _Opinion | str], None]
"""Is told the number of trials asked about so far, the last, and its opinion or why it has none."""


@dataclass(frozen=True)
class AskLimits:
    """How many trials to ask about at once, the seconds for each reply, and the dollars for all."""

    jobs: int
    timeout: int
    budget: float = inf


@dataclass
class AskResults(Generic[_Opinion]):
    """Which of the planned trials got an opinion, why others got none, and what it all cost."""

    planned: int
    answered: list[tuple[StoredTrial, _Opinion]] = field(default_factory=list)
    failed: list[tuple[StoredTrial, str]] = field(default_factory=list)
    spent: float | None = 0.0
    """In dollars, refused replies included. None once the cost of any reply is unknown."""
    stopped: str | None = None
    """Says so if the budget left trials unasked."""

    @property
    def asked(self) -> int:
        return len(self.answered) + len(self.failed)

    def failure(self, lacking: str) -> CannotRun | None:
        """Returns the error to end with, if some trials got no score, or whatever is `lacking`."""
        if not self.failed:
            return None
        unasked = 0 if self.stopped else self.planned - self.asked
        stop = f", so {unasked:,} more went unasked" if unasked else ""
        failed = counted(len(self.failed), "trial")
        return CannotRun(f"{failed} got no {lacking}{stop}. Run it again to retry.")


def ask_about_each(
    asked: AskedHarness,
    inputs: Sequence[_Given],
    opinion_of: Callable[[_Given, Ask], _Opinion],
    limits: AskLimits,
    report: Report[_Opinion],
) -> AskResults[_Opinion]:
    """Takes the trials in order, and has `opinion_of` ask about each and store what it learns.

    It starts no more once the budget is spent, the CLI, its login or its provider fails, or three
    trials in a row get no opinion. What has started is finished, or long ones would be left out.
    """
    results = AskResults[_Opinion](len(inputs))
    running: dict[Future[_Opinion], tuple[StoredTrial, _Meter]] = {}
    failures_in_a_row, is_broken = 0, False
    with job_threads(limits.jobs) as threads:
        while True:
            while not is_broken and _may_start(results, len(running), limits):
                given, meter = inputs[results.asked + len(running)], _Meter(asked, limits.timeout)
                running[threads.submit(opinion_of, given, meter.ask)] = given.trial, meter
            if not running:
                break
            for future in first_done(running):
                trial, meter = running.pop(future)
                result: _Opinion | str
                try:
                    result = future.result()
                    results.answered.append((trial, result))
                    failures_in_a_row = 0
                except (Malformed, Unanswered) as error:
                    result = f"the answer is malformed: {error}"
                    if isinstance(error, Unanswered):
                        result = str(error)
                        is_broken |= bool(ENDING_RULES[error.ending].excluded_as)
                    results.failed.append((trial, result))
                    failures_in_a_row += 1
                is_broken |= failures_in_a_row >= _MOST_FAILURES_IN_A_ROW
                results.spent = _add_cost(results.spent, meter.spent)
                report(results.asked, trial, result)
    if results.asked < results.planned and not is_broken:
        results.stopped = " ".join(
            [_budget_note(results.spent, limits.budget), *asked.why_unpriced]
        )
    return results


@dataclass
class _Meter:
    """Asks the questions about one trial, and adds up their cost whatever comes of them."""

    asked: AskedHarness
    timeout: int
    spent: float | None = 0.0

    def ask(self, question: str) -> Answer:
        try:
            answer = self.asked.ask(question, self.timeout)
        except Unanswered as error:
            self.spent = _add_cost(self.spent, error.usage.cost_usd)
            raise
        self.spent = _add_cost(self.spent, answer.usage.cost_usd)
        return answer


def _add_cost(spent: float | None, more: float | None) -> float | None:
    return None if spent is None or more is None else spent + more


def _may_start(results: AskResults[_Opinion], running: int, limits: AskLimits) -> bool:
    if running == limits.jobs or results.asked + running == results.planned:
        return False
    if limits.budget == inf:
        return True
    # The first goes alone, to show a cost. Then each that runs is taken to cost the mean so far.
    if results.spent is None or (running and not results.asked):
        return False
    return results.spent * (1 + running / max(results.asked, 1)) < limits.budget


def _budget_note(spent: float | None, budget: float) -> str:
    if spent is None:
        return "Stopped: the cost of a reply is unknown, so the budget cannot be kept."
    return f"Stopped at the budget: {dollars(spent)} spent of {dollars(budget)}."


def dollars(amount: float) -> str:
    """Writes a cost. One answer may cost less than a cent, and is not free."""
    return f"${amount:.4f}" if 0 < amount < 0.01 else f"${amount:,.2f}"


@contextmanager
def lab_or_empty(lab: Lab | None) -> Iterator[Lab]:
    """Lends an empty lab where there is none, since the sandbox hides the folder of a lab."""
    with tempfile.TemporaryDirectory(prefix="evallab-no-lab-") as folder:
        Path(folder, SETTINGS_FILE).touch()
        yield lab or Lab(Path(folder))


def _why_unanswered(reading: Reading, timeout: int) -> str:
    if reading.ending == "timed_out":
        return f"its time ran out after {timeout} s."
    if reading.ending == "finished":
        return reading.error or "it ended without a message."
    resets = f"It resets {reading.resets_at}." if reading.resets_at else None
    return " ".join(
        filter(None, [f"{ENDING_RULES[reading.ending].meaning}.", reading.error, resets])
    )


def json_objects(text: str) -> list[dict[str, Any]]:
    """Finds the outermost JSON objects among the words of a reply, unless it is too long."""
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


def only_object(found: Sequence[dict[str, Any]], reply: str, wanted: str) -> dict[str, Any]:
    """Returns the one object that was `found` in a reply, or raises Malformed. None is guessed."""
    if not found:
        start = " ".join(reply[:120].split())
        raise Malformed(f'it holds no JSON object {wanted}. It begins: "{start}"')
    if any(other != found[0] for other in found):
        raise Malformed(f"it holds several JSON objects {wanted}, which differ.")
    return found[0]


def last_json_object(text: str) -> dict[str, Any] | None:
    return next(reversed(json_objects(text)), None)
