"""Groups and totals in the terminal, for `summary` and `run`."""

from collections.abc import Iterator, Sequence

from evallab.cli.terminal import say, say_table
from generator.analysis.asking import asking_rows
from generator.analysis.subjects import subject_names
from generator.analysis.summaries import Group, Total, totals_of
from generator.analysis.wording import TESTS_TASKS, percent, span
from runner.records.text import counted


def print_groups(groups: Sequence[Group]) -> None:
    """A table for each suite, eval type and subject."""
    names = subject_names(group.subject for group in groups)
    for index, total in enumerate(totals_of(groups)):
        if index:
            say()
        say(f"{names[total.subject]} on {total.suite} ({total.eval_type})")
        rows = [
            [g.task, f"{g.passed}/{g.trials}", span(g.interval), g.verdict, "; ".join(_notes(g))]
            for g in total.groups
        ]
        header = ["task", "passed", "95% interval", "verdict", ""]
        say_table(header, rows, right=["passed", "95% interval"])
        for line in _beneath(total):
            say(f" {line}")


def _notes(group: Group) -> Iterator[str]:
    if group.trials_to_settle:
        yield f"{counted(group.trials_to_settle, 'more trial')} could settle it"
    yield from group.left_out
    yield from group.mixes


def _beneath(total: Total) -> Iterator[str]:
    if total.tasks > 1:
        yield (
            f"Mean of {total.tasks:,} tasks: {percent(total.pass_rate)} "
            f"({total.passed:,} of {total.trials:,} trials); "
            f"{span(total.interval_these_tasks)} for these tasks, "
            f"{span(total.interval)} for tasks like these."
        )
    if (k := len(total.pass_at_k)) > 1:
        yield f"pass@{k} {percent(total.pass_at_k[k])}, pass^{k} {percent(total.pass_hat_k[k])}."
    if len(total.groups) > 1 and (notes := [*total.left_out, *total.mixes]):
        yield f"Over all tasks: {'; '.join(notes)}."
    if total.reviewed:
        reviewed = f"{total.reviewed:,} of {total.trials:,} reviewed"
        yield f"{total.passed:,} passed, {total.accepted:,} accepted on review ({reviewed})."
    for row in asking_rows(total.groups):
        yield f"{row.group.task}: {row.sentence}"
    if total.subject.imported:
        yield f"Imported ({total.subject.origin}), and not verified here."
    if total.subject.tests_tasks:
        yield TESTS_TASKS
