"""`summary` and `compare`."""

from typing import Annotated

import typer

from evallab.cli.options import Json, Select, open_lab
from evallab.cli.terminal import say, say_json

commands = typer.Typer()


@commands.command()
def summary(context: typer.Context, select: Select = None, json: Json = False) -> None:
    """Show pass rates, intervals and verdicts."""
    from evallab.results.summary_table import print_groups
    from evallab.sequences.table import print_sequences
    from generator.analysis.documents import summary_document
    from generator.analysis.sequences import selected_sequences
    from generator.analysis.subjects import select_trials
    from generator.analysis.summaries import group_trials
    from runner.records.bundles import load_catalog
    from runner.records.store import load_runs

    lab = open_lab(context)
    catalog = load_catalog(lab).checked()
    trials = load_runs(lab).checked()
    groups = group_trials(chosen := select_trials(trials, catalog, select), catalog)
    sequences = selected_sequences(trials, chosen, catalog)
    if json:
        say_json(summary_document(groups, sequences))
    elif groups or sequences:
        print_groups(groups)
        if groups and sequences:
            say()
        print_sequences(sequences)
    else:
        say("No agent trials yet. Add some with `evallab run` or `evallab import`.")


@commands.command()
def compare(
    context: typer.Context,
    a: Annotated[str, typer.Argument(metavar="A", help="harness[/model][@version]")],
    b: Annotated[str, typer.Argument(metavar="B", help="The same, for the other side.")],
    select: Select = None,
    json: Json = False,
) -> None:
    """Compare two harnesses, models or versions on shared tasks."""
    from evallab.results.comparison_table import print_comparison
    from generator.analysis.comparisons import compare
    from generator.analysis.documents import comparison_document
    from generator.analysis.subjects import select_trials
    from runner.records.bundles import load_catalog
    from runner.records.store import load_runs

    lab = open_lab(context)
    catalog = load_catalog(lab).checked()
    trials = select_trials(load_runs(lab).checked(), catalog, select)
    comparison = compare(a, b, trials, catalog)
    if json:
        say_json(comparison_document(comparison))
    else:
        print_comparison(comparison)
