"""Shows a command's progress, on standard error so that it never mixes with a result."""

import json
import logging
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from evallab.cli.options import ProgressStyle
from evallab.cli.terminal import warn
from runner.context import Progress
from runner.records.stored import StoredTrial


class TerminalProgress(Progress):
    """Shows notes, and nothing else."""

    def stage(self, name: str, trials: int) -> None:
        logging.getLogger("evallab").info("%s: %d trials", name, trials)

    def note(self, text: str) -> None:
        logging.getLogger("evallab").warning("%s", text)
        warn(text)

    def hide(self) -> None:
        """Takes any moving display off the screen, until the next stage."""


@contextmanager
def show_progress(style: ProgressStyle, bar: bool = True) -> Iterator[TerminalProgress]:
    """Shows progress as `--progress` asks. Only a terminal gets a bar."""
    if style is ProgressStyle.json:
        shown: TerminalProgress = _JsonProgress()
    elif bar and style is ProgressStyle.auto and sys.stderr.isatty():
        shown = _ProgressBar()
    else:
        shown = TerminalProgress()
    try:
        yield shown
    finally:
        shown.hide()


class _JsonProgress(TerminalProgress):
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


class _ProgressBar(TerminalProgress):
    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        self._display = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}"),
            progress.BarColumn(20),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.fields[detail]}", markup=False),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        self._line = self._display.add_task("preparing", total=None, detail="")
        self._running: list[str] = []
        self._outcomes: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._display.start()

    def stage(self, name: str, trials: int) -> None:
        super().stage(name, trials)
        self._outcomes.clear()
        self._display.reset(self._line, total=trials, description=name, detail="")
        self._display.start()

    def started(self, task: str) -> None:
        with self._lock:
            self._running.append(task)
            self._update(advance=0)

    def finished(self, trial: StoredTrial) -> None:
        with self._lock:
            self._running.remove(trial.result.task)
            if not trial.result.probe:
                self._outcomes[trial.outcome] += 1
            self._update(advance=0 if trial.outcome == "error" else 1)

    def hide(self) -> None:
        self._display.stop()

    def _update(self, advance: int) -> None:
        counts = ", ".join(f"{count} {outcome}" for outcome, count in self._outcomes.items())
        detail = "   ".join(filter(None, [counts, " ".join(dict.fromkeys(self._running))]))
        self._display.update(self._line, advance=advance, detail=detail)
