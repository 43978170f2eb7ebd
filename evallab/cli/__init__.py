"""The entry point: the list of commands, and how failures become messages and exit statuses."""

import atexit
import gc
import logging
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from evallab.cli import (
    amend,
    exchange,
    experiments,
    failures,
    lab,
    opinions,
    results,
    run,
    site,
    task,
)
from evallab.cli.terminal import exit_on, say, say_json
from runner.records.errors import BadInput, CannotRun, Interrupted, LabError

app = typer.Typer(
    help="Run coding agents on pinned real tasks, and publish only what the trials support.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for group in (lab, task, run, experiments, amend, results, failures, opinions, site, exchange):
    app.add_typer(group.commands)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"evallab {version('agent-eval-lab')}")
        raise typer.Exit


@app.callback()
def root_options(
    lab: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The lab. Default: the one you are in.")
    ] = None,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Commands read these through `open_lab`."""


def main() -> None:
    # Most objects come from imports and last to the end, so looking for garbage there is wasted.
    gc.set_threshold(100_000, 20, 20)
    atexit.register(gc.freeze)
    logging.getLogger("evallab").addHandler(logging.NullHandler())
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) != signal.SIG_IGN:
            signal.signal(stop, signal.default_int_handler)
    try:
        # Typer would print a mistyped command's error itself, and never as JSON.
        status = app(prog_name="evallab", standalone_mode=False)
    except LabError as error:
        _fail(error)
    except typer.TyperException as error:
        _fail(_mistyped(error))
    except typer.Abort:
        status = Interrupted.exit_status
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        _fail(CannotRun(f"{place}{error.strerror or error}. Mend that and run the command again."))
    if status == Interrupted.exit_status and "--json" in sys.argv:
        say_json({}, Interrupted("Interrupted."))
    sys.exit(status)


def _fail(error: LabError) -> None:
    if "--json" in sys.argv:
        say_json({}, error)
    exit_on(error)


def _mistyped(error: typer.TyperException) -> BadInput:
    message, context = error.format_message(), getattr(error, "ctx", None)
    if message.startswith("Usage:"):
        return BadInput(message)
    return BadInput(f"{message}\nSee: {context.command_path if context else 'evallab'} --help")
