"""`import` and `export`."""

from enum import StrEnum
from math import isfinite
from pathlib import Path
from typing import Annotated

import typer

from evallab.cli.options import Json, Select, open_lab
from evallab.cli.terminal import exit_on, say, say_json, warn
from runner.records.errors import BadInput, Problem

commands = typer.Typer()
PROBLEMS_SHOWN = 30


class Format(StrEnum):
    CSV = "csv"
    JSONL = "jsonl"
    ATIF = "atif"
    SWE_BENCH = "swe-bench"
    HARBOR = "harbor"


@commands.command("import")
def import_results(
    context: typer.Context,
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A file, or a folder to search.")],
    suite: Annotated[
        str | None,
        typer.Option(metavar="S", help="Their suite. Default: the source's name for it."),
    ] = None,
    harness: Annotated[
        str | None, typer.Option(metavar="H", help="The harness, where the source names none.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="M", help="The model, where the source names none.")
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(metavar="SCORE", help="The lowest passing score. Default: 1.")
    ] = None,
    score: Annotated[
        str | None, typer.Option(metavar="NAME", help="The reward or scorer that decides.")
    ] = None,
    json: Json = False,
) -> None:
    """Add results that other tools made.

    It reads Harbor, Terminal-Bench, Inspect AI, SWE-bench and tables.
    """
    from evallab.exchange.import_table import print_import
    from runner.importers.importing import import_path
    from runner.importers.source import ImportOptions
    from runner.records.fields import check_name

    if suite is not None:
        check_name(suite, "--suite")
    if threshold is not None and not isfinite(threshold):
        raise BadInput("--threshold must be a number.")
    report = import_path(
        open_lab(context), path, ImportOptions(suite, harness, model, threshold, score)
    )
    if not report.sources:
        raise BadInput("Nothing was imported.", report.problems)
    failure = _left_over(report.problems)
    if json:
        say_json(vars(report), failure)
    else:
        print_import(report)
    exit_on(failure)


def _left_over(problems: list[Problem]) -> BadInput | None:
    advice = "The rest was imported. Mend these and import again: nothing is added twice."
    if (unshown := len(problems) - PROBLEMS_SHOWN) > 0:
        advice = f"… and {unshown:,} more, which --json lists.\n{advice}"
    return BadInput(advice, problems[:PROBLEMS_SHOWN]) if problems else None


@commands.command()
def export(
    context: typer.Context,
    select: Select = None,
    form: Annotated[
        Format | None,
        typer.Option("--format", case_sensitive=False, help="Default: by --output, or else csv."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="A file or a new folder. Default: print the table.",
        ),
    ] = None,
    harness: Annotated[
        str | None, typer.Option(metavar="H", help="Only this harness[/model][@version].")
    ] = None,
    private: Annotated[bool, typer.Option("--include-private", help="Private tasks too.")] = False,
    drafts: Annotated[bool, typer.Option("--include-drafts", help="Draft tasks too.")] = False,
    json: Json = False,
) -> None:
    """Write trials, transcripts, diffs or tasks for other tools."""
    from evallab.exchange import exporting
    from evallab.exchange.export_selection import ExportSelection
    from runner.records.bundles import load_catalog

    if json and output is None:
        raise BadInput("--json reports on a file: give --output. For rows, use --format jsonl.")
    chosen = form.value if form else output.suffix.lower().lstrip(".") if output else "csv"
    if form is None and chosen not in exporting.TABLES:
        raise BadInput(f"{output} ends in neither .csv nor .jsonl, so give --format.")
    if harness and chosen == "harbor":
        raise BadInput("--format harbor writes tasks, so --harness has no meaning. Leave it out.")
    lab = open_lab(context)
    selection = ExportSelection(load_catalog(lab).checked(), select or [], private, drafts)
    exported = exporting.export(lab, selection, chosen, output, harness)
    if json:
        say_json({"format": chosen, "output": output} | vars(exported))
    elif words := exporting.described(exported, chosen, output):
        (say if output else warn)(words)
