"""The commands `import` and `export`, and what they print."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from enum import StrEnum
from math import isfinite
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from evallab.cli.options import Json, Select, check_texts, open_lab
from evallab.cli.terminal import exit_on, say, say_json, say_table, warn
from runner.records.errors import BadInput, Problem
from runner.records.text import counted

if TYPE_CHECKING:
    from runner.exporters.exporting import ExportReport
    from runner.importers.importing import ImportReport, ReconciledFigure, SourceReport

commands = typer.Typer()
_PROBLEMS_SHOWN = 30
_DIFFERENCES_FIRST = 3
_FILE_KINDS_SHOWN = 8
_FIGURES_SHOWN = 24
"""Beyond this many, those that agree are only counted."""


class ExportFormat(StrEnum):
    CSV = "csv"
    JSONL = "jsonl"
    ATIF = "atif"
    SWE_BENCH = "swe-bench"
    HARBOR = "harbor"


@commands.command("import")
def import_results(
    context: typer.Context,
    path: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Files, or folders to search.")
    ],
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
    instances: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="SWE-bench's instance ids, where a run does not list all."
        ),
    ] = None,
    not_a_copy: Annotated[
        bool,
        typer.Option(
            "--not-a-copy", help="Add a table or SWE-bench run that looks like one that is here."
        ),
    ] = False,
    json: Json = False,
) -> None:
    """Add results that other tools made.

    It reads Harbor, Terminal-Bench, Inspect AI, SWE-bench and tables.
    """
    from runner.importers.importing import import_paths
    from runner.importers.source import ImportOptions
    from runner.records.fields import check_name

    if suite is not None:
        check_name(suite, "--suite")
    if threshold is not None and not isfinite(threshold):
        raise BadInput("--threshold must be a number.")
    options = ImportOptions(suite, harness, model, threshold, score, instances, not_a_copy)
    report = import_paths(open_lab(context), path, options)
    if not report.sources:
        raise BadInput("Nothing was imported.", report.problems)
    failure = _left_over(report.problems)
    if json:
        say_json(vars(report), failure)
    else:
        _print_import(report)
    exit_on(failure)


@commands.command()
def export(
    context: typer.Context,
    select: Select = None,
    form: Annotated[
        ExportFormat | None,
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
    from generator.analysis.exports import ExportSelection
    from runner.exporters import exporting
    from runner.exporters.trials import OutgoingTrial
    from runner.records.bundles import load_catalog
    from runner.records.store import load_runs

    if json and output is None:
        raise BadInput("--json reports on a file: give --output. For rows, use --format jsonl.")
    by_suffix = output.suffix.lower().lstrip(".") if output else "csv"
    chosen = form.value if form else by_suffix
    if form is None and chosen not in exporting.TABLES:
        raise BadInput(f"{output} ends in neither .csv nor .jsonl, so give --format.")
    if harness and chosen == "harbor":
        raise BadInput("--format harbor writes tasks, so --harness has no meaning. Leave it out.")
    lab = open_lab(context)
    selection = ExportSelection(load_catalog(lab).checked(), select or [], private, drafts)
    stored = load_runs(lab).checked()
    if output:
        exporting.check_output(lab, output, chosen)
    elif chosen not in exporting.TABLES:
        raise BadInput(f"--format {chosen} writes a folder. Name it with --output.")

    if output and chosen == "harbor":
        check_texts(lab, select)
        report = exporting.export_tasks(*selection.bundles(), stored, output)
    else:
        placed, left_out = selection.trials(stored, harness)
        trials = [OutgoingTrial(*fields) for fields in placed]
        if output:
            report = exporting.export_trials(trials, left_out, chosen, output)
        else:
            report = exporting.ExportReport(len(trials), left_out).checked()
            for line in exporting.TABLES[chosen](trials):
                say(line)
    if json:
        say_json({"format": chosen, "output": output} | vars(report))
    else:
        _print_export(report, chosen, output)


def _left_over(problems: list[Problem]) -> BadInput | None:
    advice = "The rest was imported. Mend these and import again: nothing is added twice."
    if (unshown := len(problems) - _PROBLEMS_SHOWN) > 0:
        advice = f"… and {unshown:,} more, which --json lists.\n{advice}"
    return BadInput(advice, problems[:_PROBLEMS_SHOWN]) if problems else None


def _print_import(report: "ImportReport") -> None:
    from runner.importers.source import told_apart

    named = dict(zip(told_apart([s.path for s in report.sources]), report.sources, strict=True))
    _print_differences(named)
    numbers = ("passed", "failed", "excluded", "added")
    say_table(
        ("source", "kind", "suite", *numbers),
        (
            (str(s.path), s.origin, ", ".join(s.suites), *(f"{getattr(s, n):,}" for n in numbers))
            for s in report.sources
        ),
        right=numbers,
    )
    _print_figures(named)
    lines = list(_notes(report.sources))
    causes = sum((source.exclusion_causes for source in report.sources), Counter[str]())
    if causes:
        listed = ", ".join(f"{cause} ({count:,})" for cause, count in causes.most_common(12))
        lines.append(f"Excluded, not failed: {listed}.")
    if report.passed_over:
        names = ", ".join(map(str, report.passed_over[:5]))
        lines.append(f"No results in {counted(len(report.passed_over), 'file')}, such as {names}.")
    if unread := sum((source.unread for source in report.sources), Counter[str]()):
        lines.append(f"Left unread: {_file_kinds(unread)}.")
    say("\n".join(["", *lines, *_corrections(report), _totals(report)]))


def _print_differences(sources: dict[str, "SourceReport"]) -> None:
    """Opens the output with each source's main figure, if ours is another."""
    largest = sorted(sources.items(), key=lambda pair: -pair[1].added - pair[1].already_here)
    figures = {name: figure for name, source in largest if (figure := source.main_difference)}
    first = sorted(figures.items(), key=lambda pair: not pair[1].is_rate)[:_DIFFERENCES_FIRST]
    for name, figure in first:
        theirs, ours = (_spoken(value, figure.is_rate) for value in (figure.source, figure.ours))
        say(f"{name} gives {theirs} for {figure.figure}, and we get {ours}: {figure.explanation}.")
    if (rest := len(figures) - len(first)) > 0:
        say(f"Our figures differ for {counted(rest, 'more source')} too: see below.")
    if figures:
        say()


def _spoken(value: float | None, is_rate: bool) -> str:
    if value is None:
        return "none"
    return f"{value:.2%}" if is_rate and value <= 1 else _number(value)


def _notes(sources: list["SourceReport"]) -> Iterator[str]:
    places = defaultdict(list)
    for source in sources:
        for note in source.notes:
            places[note].append(source.path)
    for note, (first, *others) in places.items():
        yield f"{first} and {len(others):,} more: {note}" if others else f"{first}: {note}"


def _file_kinds(unread: Counter[str]) -> str:
    commonest = unread.most_common(_FILE_KINDS_SHOWN)
    listed = ", ".join(f"{name} ({count:,})" for name, count in commonest)
    rest = unread.total() - sum(count for _, count in commonest)
    return f"{listed}, and {counted(rest, 'file')} more, which --json lists" if rest else listed


def _corrections(report: "ImportReport") -> Iterator[str]:
    if report.corrected:
        what = ", ".join(f"{aspect} ({count:,})" for aspect, count in report.corrections.items())
        trials = counted(report.corrected, "trial")
        yield f"Corrected {trials}: {what}. Reviews and exclusions stay."
    for name in report.frozen_reports:
        yield f"{name} is frozen on trials that were corrected. Check it with: evallab audit"
    for trial in report.reviews_to_check:
        yield f"The review of {trial} points to steps of a transcript that was corrected. Check it."


def _print_figures(sources: dict[str, "SourceReport"]) -> None:
    figures = [(name, figure) for name, source in sources.items() for figure in source.figures]
    shown = [pair for pair in figures if len(figures) <= _FIGURES_SHOWN or not pair[1].agrees]
    if shown:
        say()
        say_table(
            ("source", "figure", "its own", "ours", "difference"),
            ((name, *_cells(figure)) for name, figure in shown),
            right=("its own", "ours"),
        )
    if len(shown) < len(figures):
        say(f" Ours agree with the sources' {len(figures) - len(shown):,} other figures.")


def _cells(figure: "ReconciledFigure") -> tuple[str, ...]:
    why = figure.explanation or "none"
    if isinstance(figure.reproduced, float):
        why += f": so counted, ours is {_number(figure.reproduced)}"
    return figure.figure, _number(figure.source), _number(figure.ours), why


def _number(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:,}" if isinstance(value, int) else f"{value:.4f}"


def _totals(report: "ImportReport") -> str:
    counts = f"{report.passed:,} passed, {report.failed:,} failed, {report.excluded:,} excluded"
    if report.others:
        counts += f"; references, controls and rehearsals, which are in no rate: {report.others:,}"
    if not report.added:
        return f"Added nothing: {counted(report.already_here, 'trial')} already here ({counts})."
    known = f", and {report.already_here:,} were already here" if report.already_here else ""
    return (
        f"Added {counted(report.added, 'trial')} as batch {report.batch}{known}: {counts}.\n"
        "They are marked as imported, not verified here. Next: evallab summary, explain or build"
    )


def _print_export(report: "ExportReport", form: str, output: Path | None) -> None:
    if output:
        things = counted(report.count, "task" if form == "harbor" else "trial")
        lines = [f"Exported {things} to {output}.", report.omissions, *report.notes]
        say("\n".join(filter(None, lines)))
    elif report.omissions:  # Standard output holds the table.
        warn(report.omissions)
