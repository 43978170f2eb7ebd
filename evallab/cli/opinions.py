"""`blind new`, `blind score` and `judge`."""

from pathlib import Path
from typing import Annotated

import typer

from evallab.cli.options import (
    By,
    Jobs,
    Json,
    ProgressStyle,
    Select,
    SelectFlag,
    ShowProgress,
    open_lab,
)

commands = typer.Typer()
blind = typer.Typer(help="Ask people which of two diffs they would merge.", no_args_is_help=True)
commands.add_typer(blind, name="blind")

_SIDE = "harness[/model][@version], as for compare."


@blind.command()
def new(
    context: typer.Context,
    sides: Annotated[list[str], typer.Argument(metavar="A B [C]...", help=_SIDE)],
    select: SelectFlag = None,
    pairs: Annotated[
        int, typer.Option(min=1, max=500, metavar="N", help="The most pairs to deal.")
    ] = 30,
    passed: Annotated[bool, typer.Option("--passed", help="Only trials that passed.")] = False,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="PATH", help="The page. Default: in .evallab/blind/."
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Write a page of unnamed pairs of diffs. Its key stays in the lab."""
    from evallab.opinions.new_round import new_round

    new_round(open_lab(context), sides, select, pairs, passed, output, json)


@blind.command()
def score(
    context: typer.Context,
    ballots: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[BALLOT]...", help="As downloaded. Without any, only rank."),
    ] = None,
    by: By = "person",
    json: Json = False,
) -> None:
    """Store ballots, and rank the harnesses by all the stored ones."""
    from evallab.opinions.scoring import score_ballots

    score_ballots(open_lab(context), ballots or [], by, json)


@commands.command()
def judge(
    context: typer.Context,
    harness: Annotated[str, typer.Option(metavar="H", help="The agent CLI that judges.")],
    select: Select = None,
    model: Annotated[str | None, typer.Option(metavar="M", help="The model that judges.")] = None,
    of: Annotated[
        list[str] | None, typer.Option(metavar="A", help=f"Only trials of {_SIDE} Repeatable.")
    ] = None,
    trial: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Only this trial: any unique part of its id. Repeatable."),
    ] = None,
    again: Annotated[bool, typer.Option("--again", help="Also those it has scored.")] = False,
    max_trials: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Score at most this many.")
    ] = None,
    jobs: Jobs = None,
    timeout: Annotated[
        int, typer.Option(min=1, metavar="S", help="Seconds for each answer.")
    ] = 300,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List them; ask nothing.")] = False,
    progress: ShowProgress = ProgressStyle.auto,
    json: Json = False,
) -> None:
    """Have a model score diffs against the reference. It is advice, and changes no result."""
    from evallab.opinions.docket import Wanted
    from evallab.opinions.judging import Terms, judge_trials

    wanted = Wanted(select or [], of or [], trial or [], again, max_trials)
    terms = Terms(harness, model, jobs or 1, timeout, dry_run, progress)
    judge_trials(open_lab(context), wanted, terms, json)
