"""What `import` prints."""

from collections import Counter

from evallab.cli.terminal import say, say_table
from runner.importers.importing import ImportReport, ReconciledFigure, SourceReport
from runner.records.text import counted

FIGURES_SHOWN = 24
"""Beyond this many, those that agree are only counted."""


def print_import(report: ImportReport) -> None:
    numbers = ("passed", "failed", "excluded", "added")
    say_table(
        ("source", "kind", "suite", *numbers),
        (
            (str(s.path), s.origin, ", ".join(s.suites), *(f"{getattr(s, n):,}" for n in numbers))
            for s in report.sources
        ),
        right=numbers,
    )
    _print_figures(report.sources)
    lines = [f"{source.path}: {note}" for source in report.sources for note in source.notes]
    causes = sum((source.exclusion_causes for source in report.sources), Counter[str]())
    if causes:
        listed = ", ".join(f"{cause} ({count:,})" for cause, count in causes.most_common(12))
        lines.append(f"Excluded, not failed: {listed}.")
    if report.passed_over:
        names = ", ".join(map(str, report.passed_over[:5]))
        lines.append(f"No results in {counted(len(report.passed_over), 'file')}, such as {names}.")
    say("\n".join(["", *lines, _totals(report)]))


def _print_figures(sources: list[SourceReport]) -> None:
    figures = [(source, figure) for source in sources for figure in source.figures]
    shown = [pair for pair in figures if len(figures) <= FIGURES_SHOWN or not pair[1].agrees]
    if shown:
        say()
        say_table(
            ("source", "figure", "its own", "ours", "difference"),
            ((source.path.name, *_cells(figure)) for source, figure in shown),
            right=("its own", "ours"),
        )
    if len(shown) < len(figures):
        say(f" Ours agree with the sources' {len(figures) - len(shown):,} other figures.")


def _cells(figure: ReconciledFigure) -> tuple[str, ...]:
    why = figure.explanation or "none"
    if isinstance(figure.reproduced, float):
        why += f": so counted, ours is {_number(figure.reproduced)}"
    return figure.figure, _number(figure.source), _number(figure.ours), why


def _number(value: float | None) -> str:
    return "–" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.4f}"


def _totals(report: ImportReport) -> str:
    counts = f"{report.passed:,} passed, {report.failed:,} failed, {report.excluded:,} excluded"
    if report.others:
        counts += f"; references, controls and rehearsals, which are in no rate: {report.others:,}"
    if not report.added:
        return f"Added nothing: {counted(report.already_here, 'trial')} already here ({counts})."
    known = f", and {report.already_here:,} were already here" if report.already_here else ""
    return (
        f"Added {counted(report.added, 'trial')} as batch {report.batch}{known}: {counts}.\n"
        "They are marked as imported, not verified here. Next: evallab summary, or evallab build"
    )
