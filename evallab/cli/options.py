"""Arguments and flags that several commands share, and the lab that `--lab` opens."""

import logging
import shlex
import sys
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from evallab.cli.terminal import warn
from runner.records.errors import BadInput, LabError
from runner.records.text import clean

if TYPE_CHECKING:
    from runner.records.lab import Lab


class ProgressStyle(StrEnum):
    auto = "auto"
    json = "json"
    silent = "silent"


class Memory(StrEnum):
    on = "on"
    off = "off"


Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Select = Annotated[
    list[str] | None,
    typer.Argument(metavar="[SELECT]...", help="Task ids, suite names or globs. Default: all."),
]
SelectFlag = Annotated[
    list[str] | None,
    typer.Option("--select", metavar="SELECT", help="Only this task, suite or glob. Repeatable."),
]
"""For a command whose own arguments leave no place for `Select`."""
ByFlag = Annotated[
    Literal["person", "model"], typer.Option(case_sensitive=False, help="Whose opinion it is.")
]
Jobs = Annotated[
    int | None, typer.Option("--jobs", "-j", min=1, max=1024, metavar="J", help="Trials at once.")
]
MaxTrials = Annotated[int | None, typer.Option(min=0, metavar="N", help="Start at most N.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
]
ShowProgress = Annotated[
    ProgressStyle, typer.Option(case_sensitive=False, help="How to show it, on standard error.")
]


def open_lab(context: typer.Context) -> "Lab":
    """Finds the lab that `--lab` names, or the one around the current folder, and logs to it."""
    from runner.records.lab import Lab

    lab = Lab.find(Path(context.find_root().params["lab"] or "."))
    _start_log(lab)
    return lab


def check_texts(lab: "Lab", select: list[str] | None, failure: type[LabError] = BadInput) -> None:
    """Raises if YAML surely cuts a text that the selected tasks use, and warns of any other."""
    from runner.records.bundles import misread_texts

    problems, warnings = misread_texts(lab, select or [])
    for warning in warnings:
        warn(f"warning: {warning}")
    if problems:
        raise failure("Mend these, then check with: evallab validate", problems)


def _start_log(lab: "Lab") -> None:
    """Opens `.evallab/logs/evallab.log`, which says what each command did."""
    from logging.handlers import RotatingFileHandler

    log = logging.getLogger("evallab")
    # A read-only or full disk must not stop a command that only reads.
    logging.raiseExceptions = False
    with suppress(OSError):
        path = lab.state("logs") / "evallab.log"
        handler = RotatingFileHandler(path, maxBytes=5_000_000, backupCount=1, encoding="utf-8")
        handler.setFormatter(_RedactingFormatter("%(asctime)s [%(process)d] %(message)s"))
        log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.info("evallab %s", shlex.join(sys.argv[1:]))


class _RedactingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        from runner.records.redaction import Redactor

        return clean(Redactor().secrets(super().format(record)))
