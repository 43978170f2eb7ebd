"""`summary` and `compare`, and the tables of results that `run` prints too."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from evallab.cli.failures import print_failure_comparison
from evallab.cli.options import Json, Select, open_lab
from evallab.cli.terminal import exit_on, say, say_json, say_table, warn
from generator.analysis.wording import (
    SCOPE_WORDS,
    TESTS_TASKS_NOTE,
    percent,
    percent_span,
    points,
    points_span,
)
from runner.records.errors import GateFailed
from runner.records.text import counted

if TYPE_CHECKING:
    from generator.analysis.comparisons import Comparison
    from generator.analysis.leaderboards import Leaderboard
    from generator.analysis.observations import Observer
    from generator.analysis.sequences import SequenceGroup
    from generator.analysis.summaries import Group, Total

MOST_TASKS_SHOWN = 30

commands = typer.Typer()


@commands.command()
def summary(context: typer.Context, select: Select = None, json: Json = False) -> None:
    """Show pass rates, intervals and verdicts."""
    from generator.analysis.documents import summary_document
    from generator.analysis.leaderboards import leaderboards
    from generator.analysis.sequences import selected_sequences
    from generator.analysis.subjects import select_trials
    from generator.analysis.summaries import group_trials
    from runner.records.bundles import load_catalog
    from runner.records.store import load_runs

    lab = open_lab(context)
    catalog = load_catalog(lab).checked()
    trials = load_runs(lab).checked()
    chosen = select_trials(trials, catalog, select)
    groups = group_trials(chosen, catalog)
    sequences = selected_sequences(trials, chosen, catalog)
    if json:
        say_json(summary_document(groups, sequences))
    elif groups or sequences:
        print_groups(groups)
        _print_rankings(leaderboards(groups))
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
    fail_if_worse: Annotated[
        bool,
        typer.Option("--fail-if-worse", help="Exit 1 if A is shown to pass less often than B."),
    ] = False,
    json: Json = False,
) -> None:
    """Compare two harnesses, models or versions on shared tasks."""
    from generator.analysis.comparisons import compare
    from generator.analysis.documents import comparison_document, worse_gate_document
    from generator.analysis.observations import Observer
    from generator.analysis.subjects import select_trials
    from generator.analysis.tradeoffs import WorseGate
    from runner.records.bundles import load_catalog
    from runner.records.store import load_runs

    lab = open_lab(context)
    catalog = load_catalog(lab).checked()
    trials = load_runs(lab).checked()
    comparison = compare(a, b, select_trials(trials, catalog, select), catalog)
    observer = Observer(lab, catalog, trials, lab.settings.behaviours).checked()
    gate = WorseGate(comparison) if fail_if_worse else None
    finding = "\n".join(gate.sentences) if gate else ""
    failure = GateFailed(finding) if gate and gate.decision == "worse" else None
    if json:
        judged = {"fail_if_worse": worse_gate_document(gate)} if gate else {}
        say_json(comparison_document(comparison, observer) | judged, failure)
    else:
        _print_comparison(comparison, observer)
    exit_on(failure)
    if gate and json:
        warn(finding)  # A log that keeps no JSON must still show how little a pass may mean.
    elif gate:
        say(f"\n{finding}")


def print_groups(groups: Sequence["Group"]) -> None:
    """Prints a table for each suite, eval type and subject."""
    from generator.analysis.namesakes import differing_settings, readable_names, settings_text
    from generator.analysis.subjects import subject_names
    from generator.analysis.summaries import totals_of

    names, settings = readable_names(groups), differing_settings(groups)
    typed = subject_names(names)
    for index, total in enumerate(totals_of(groups)):
        if index:
            say()
        say(f"{names[total.subject]} on {total.suite} ({total.eval_type})")
        rows = [
            [
                g.task_name,
                f"{g.passed}/{g.trials}",
                percent_span(g.interval),
                g.verdict_text,
                "; ".join(_notes(g)),
            ]
            for g in total.groups
        ]
        header = ["task", "passed", "95% interval", "verdict", ""]
        say_table(header, rows, right=["passed", "95% interval"])
        for line in _lines_under_table(total):
            say(f" {line}")
        if total.subject in settings:
            own = settings_text(settings[total.subject])
            say(f" It is {typed[total.subject]} in commands and claims. What sets it apart: {own}.")


def _print_rankings(boards: Sequence["Leaderboard"]) -> None:
    from generator.analysis.leaderboards import RANKED_APART

    for board in boards:
        if sum(not total.subject.tests_tasks for total in board.totals) < 2:
            continue
        say()
        say(f"Leaderboard of {board.suite_words}")
        for ranking in board.rankings:
            if ranking is not board.rankings[0]:
                say(f"\n {RANKED_APART}")
            rows = [
                [
                    *(entry.rank_text, entry.name),
                    *_rate_cells(entry.total),
                    percent_span(entry.total.interval),
                    _left_out_cell(entry.total),
                ]
                for entry in ranking.entries
            ]
            rate = _rate_heading(entry.total for entry in ranking.entries)
            header = ["rank", "", "passed", rate, "95%, tasks like these", "left out"]
            say_table(header, rows, right=header[2:-1])
            for sentence in [*ranking.sentences, ranking.basis]:
                say(f" {sentence}")
        for unranked in board.unranked:
            say(f" {unranked.name} is not ranked: {unranked.why}. It {unranked.total.rate_words}.")


def _rate_heading(totals: Iterable["Total"]) -> str:
    return "mean over tasks" if any(total.mean_note for total in totals) else "rate"


def _rate_cells(total: "Total") -> list[str]:
    return [f"{total.passed}/{total.trials}", percent(total.pass_rate)]


def _left_out_cell(total: "Total") -> str:
    return total.left_out_counts or "none"


def _notes(group: "Group") -> Iterator[str]:
    if group.trials_to_settle:
        yield f"{counted(group.trials_to_settle, 'more trial')} could settle it"
    yield from group.left_out
    yield from group.remarks


def _lines_under_table(total: "Total") -> Iterator[str]:
    from generator.analysis.asking import asking_rows

    if total.fair and len(total.groups) > 1:
        yield (
            f"Mean of {counted(total.tasks, 'task')}: {percent(total.pass_rate)} "
            f"({total.counts_text}); "
            f"{percent_span(total.interval_these_tasks)} for these tasks, "
            f"{percent_span(total.interval)} for tasks like these."
        )
    if (k := len(total.pass_at_k)) > 1:
        yield f"{total.tries_text(k)}."
    if len(total.groups) > 1 and (notes := [*total.left_out, *total.remarks]):
        yield f"Over all tasks: {'; '.join(notes)}."
    if total.reviewed:
        reviewed = f"{total.reviewed:,} of {total.trials:,} reviewed"
        yield f"{total.passed:,} passed, {total.accepted:,} accepted on review ({reviewed})."
    for row in asking_rows(total.groups):
        yield f"{row.group.task}: {row.sentence}"
    if total.subject.imported:
        yield f"Imported ({total.subject.origin}), and not verified here."
    if total.subject.tests_tasks:
        yield TESTS_TASKS_NOTE


def print_sequences(rows: Sequence["SequenceGroup"]) -> None:
    """Prints a row for each suite, subject and memory setting, then what memory added."""
    from generator.analysis.sequences import METRICS, gains_of

    if not rows:
        return
    columns = ["sequences", *(metric.title.lower() for metric in METRICS)]
    table = [
        [
            *(row.suite, row.name, row.memory_word, str(len(row.fair))),
            *(metric.text(metric.of(row.counts)) for metric in METRICS),
            row.left_out,
        ]
        for row in rows
    ]
    say_table(["suite", "harness", "memory", *columns, ""], table, right=columns)
    for gain in gains_of(rows):
        say(f"{gain.on.suite}, {gain.on.name}: {gain.sentence}")
    if testers := sorted({row.name for row in rows if row.subject.tests_tasks}):
        say(f"{', '.join(testers)}: {TESTS_TASKS_NOTE}")


def _print_comparison(comparison: "Comparison", observer: "Observer") -> None:
    from generator.analysis.capabilities import use_sentences
    from generator.analysis.explanations import FailureComparison

    for sentence, result in zip(comparison.sentences, comparison.results, strict=True):
        say(sentence)
        say()
        _print_sides(result)
        for name, total in result.sides:
            for line in use_sentences(name, total.fair):
                say(f" {line}")
        say()
        _print_difference(result)
        say()
        _print_efforts(result)
        say()
        _print_differing(result)
        say()
        print_failure_comparison(FailureComparison.of(result, observer))
    for note in comparison.notes:
        say(f" {note}")


def _print_sides(comparison: "Comparison") -> None:
    rate = _rate_heading([comparison.a, comparison.b])
    header = ["", "", "passed", rate, "95%, these tasks", "tasks like these", "left out"]
    rows = [
        [
            *(letter, name),
            *_rate_cells(total),
            percent_span(total.interval_these_tasks),
            percent_span(total.interval),
            _left_out_cell(total),
        ]
        for letter, (name, total) in zip("AB", comparison.sides, strict=True)
    ]
    say_table(header, rows, right=header[2:-1])


def _print_difference(comparison: "Comparison") -> None:
    rows = [
        [
            words,
            points(comparison.difference),
            points_span(comparison.interval(scope)),
            comparison.p_text(scope),
        ]
        for scope, words in SCOPE_WORDS.items()
    ]
    header = ["scope", "A − B in points", "95% interval", ""]
    say_table(header, rows, right=header[1:3])
    if note := comparison.interval_note(*SCOPE_WORDS):
        say(f" {note}")


def _print_efforts(comparison: "Comparison") -> None:
    from generator.analysis.summaries import cost_note, effort_text
    from generator.analysis.tradeoffs import COMPARED_EFFORTS, EffortComparison

    rows, notes = [], []
    for name in COMPARED_EFFORTS:
        here, beyond = (EffortComparison(comparison, name, scope) for scope in SCOPE_WORDS)
        row = [here.what, *(effort_text(name, value) for value in here.per_trial)]
        row.append("–" if here.ratio is None else _ratio_text(here.ratio))
        for interval in (here.bounded_interval, beyond.bounded_interval):
            unknown = "too few" if here.values else "–"
            row.append(" to ".join(map(_ratio_text, interval)) if interval else unknown)
        rows.append(row)
        if here.values and here.left_out_text:
            notes.append(f"The {here.what} leaves out {here.left_out_text}.")
    header = ["per trial", "A", "B", "A ÷ B", "95%, these tasks", "tasks like these"]
    say_table(header, rows, right=header[1:])
    for note in filter(None, [*notes, cost_note(comparison.a.fair + comparison.b.fair)]):
        say(f" {note}")


def _ratio_text(ratio: float) -> str:
    return f"{ratio:,.2f}" if ratio >= 0.1 else f"{ratio:.2g}"


def _print_differing(comparison: "Comparison") -> None:
    if not (pairs := comparison.differing):
        say(" Their rates are equal on every shared task.")
        return
    rows = [
        [
            p.a.task_name,
            f"{p.a.passed}/{p.a.trials}",
            f"{p.b.passed}/{p.b.trials}",
            points(p.difference),
        ]
        for p in pairs[:MOST_TASKS_SHOWN]
    ]
    say_table(["tasks that differ", "A", "B", "A − B"], rows, right=["A", "B", "A − B"])
    if len(pairs) > MOST_TASKS_SHOWN:
        more = len(pairs) - MOST_TASKS_SHOWN
        say(f" {more:,} more differ by no more than these. --json lists all.")
