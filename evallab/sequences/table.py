"""Sequences in the terminal."""

from collections.abc import Sequence

from evallab.cli.terminal import say, say_table
from generator.analysis.sequences import METRICS, SequenceGroup, gains_of
from generator.analysis.wording import TESTS_TASKS


def print_sequences(rows: Sequence[SequenceGroup]) -> None:
    if not rows:
        return
    columns = ["sequences", *(metric.title.lower() for metric in METRICS)]
    table = [
        [
            *(row.suite, row.name, row.memory_word, str(len(row.fair))),
            *(metric.text(metric.of(row.tally)) for metric in METRICS),
            row.left_out,
        ]
        for row in rows
    ]
    say_table(["suite", "harness", "memory", *columns, ""], table, right=columns)
    for gain in gains_of(rows):
        say(f"{gain.on.suite}, {gain.on.name}: {gain.sentence}")
    if testers := sorted({row.name for row in rows if row.subject.tests_tasks}):
        say(f"{', '.join(testers)}: {TESTS_TASKS}")
