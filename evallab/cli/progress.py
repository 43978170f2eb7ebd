"""A batch's progress, on standard error so that it never mixes with a result."""

import json
import logging
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from evallab.cli.options import ProgressStyle
from evallab.cli.terminal import warn
from runner.context import Progress
from runner.records.stored import StoredTrial

if TYPE_CHECKING:
    import rich.progress


class Silent:
    def stage(self, name: str, trials: int) -> None:
        logging.getLogger("evallab").info("%s: %d trials", name, trials)

    def started(self, task: str) -> None:
        """Nothing to show."""

    def finished(self, trial: StoredTrial) -> None:
        """Nothing to show."""

    def note(self, text: str) -> None:
        logging.getLogger("evallab").warning("%s", text)
        warn(text)


class JsonLines:
    def stage(self, name: str, trials: int) -> None:
        self._emit("stage", stage=name, trials=trials)

    def started(self, task: str) -> None:
        self._emit("started", task=task)

    def finished(self, trial: StoredTrial) -> None:
        result = trial.result
        self._emit(
            "finished", task=result.task, id=trial.id, kind=result.kind, outcome=trial.outcome
        )

    def note(self, text: str) -> None:
        self._emit("note", text=text)

    def _emit(self, event: str, **fields: object) -> None:
        sys.stderr.write(json.dumps({"event": event, **fields}) + "\n")


class Bar(Silent):
    def __init__(self, display: "rich.progress.Progress") -> None:
        self._display, self._line = display, display.add_task("preparing", total=None, detail="")
        self._running: list[str] = []
        self._outcomes: Counter[str] = Counter()
        self._lock = threading.Lock()

    def stage(self, name: str, trials: int) -> None:
        super().stage(name, trials)
        self._outcomes.clear()
        self._display.reset(self._line, total=trials, description=name, detail="")

    def started(self, task: str) -> None:
        with self._lock:
            self._running.append(task)
            self._show(0)

    def finished(self, trial: StoredTrial) -> None:
        with self._lock:
            self._running.remove(trial.result.task)
            self._outcomes.update([] if trial.result.probe else [trial.outcome])
            self._show(trial.outcome != "error")

    def _show(self, advance: int) -> None:
        counts = ", ".join(f"{count} {outcome}" for outcome, count in self._outcomes.items())
        detail = "   ".join(filter(None, [counts, " ".join(dict.fromkeys(self._running))]))
        self._display.update(self._line, advance=advance, detail=detail)


@contextmanager
def showing(style: ProgressStyle) -> Iterator[Progress]:
    if style is not ProgressStyle.auto or not sys.stderr.isatty():
        yield JsonLines() if style is ProgressStyle.json else Silent()
        return
    from rich import progress
    from rich.console import Console

    columns = [
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}"),
        progress.BarColumn(20),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[detail]}", markup=False),
    ]
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        yield Bar(bar)
