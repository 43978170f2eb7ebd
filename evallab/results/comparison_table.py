"""A comparison in the terminal."""

from collections.abc import Iterator

from evallab.cli.terminal import say, say_table
from generator.analysis.comparisons import Comparison
from generator.analysis.statistics import SCOPES
from generator.analysis.wording import SCOPE_WORDS, p_value, percent, points, points_span, span

MOST_TASKS = 30


def print_comparison(comparison: Comparison) -> None:
    say(comparison.sentence)
    say()
    sides = [("A", comparison.a_name, comparison.a), ("B", comparison.b_name, comparison.b)]
    header = ["", "", "passed", "rate", "95%, these tasks", "tasks like these"]
    rows = [
        [
            letter,
            name,
            f"{total.passed}/{total.trials}",
            percent(total.pass_rate),
            span(total.interval_these_tasks),
            span(total.interval),
        ]
        for letter, name, total in sides
    ]
    say_table(header, rows, right=header[2:])
    say()
    header = ["A − B in points", "tasks", "difference", "scope", "95% interval", ""]
    say_table(header, _difference_rows(comparison), right=["tasks", "difference", "95% interval"])
    say()
    _print_differing(comparison)
    for note in comparison.notes:
        say(f" {note}")


def _difference_rows(comparison: Comparison) -> Iterator[list[str]]:
    parts = [(f"{part.a.suite} ({part.a.eval_type})", part) for part in comparison.parts]
    for title, part in [("shared tasks", comparison), *parts]:
        start = [title, f"{len(part.pairs):,}", points(part.difference)]
        for scope in SCOPES:
            interval = points_span(part.interval(scope))
            yield [*start, SCOPE_WORDS[scope], interval, p_value(part.p(scope))]
            start = ["", "", ""]


def _print_differing(comparison: Comparison) -> None:
    if not (pairs := comparison.differing):
        say(" Their rates are equal on every shared task.")
        return
    rows = [
        [p.task, f"{p.a.passed}/{p.a.trials}", f"{p.b.passed}/{p.b.trials}", points(p.difference)]
        for p in pairs[:MOST_TASKS]
    ]
    say_table(["tasks that differ", "A", "B", "A − B"], rows, right=["A", "B", "A − B"])
    if len(pairs) > MOST_TASKS:
        say(f" {len(pairs) - MOST_TASKS:,} more differ by no more than these. --json lists all.")
