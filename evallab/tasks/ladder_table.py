"""Ladders in the terminal and as JSON."""

from collections.abc import Sequence
from dataclasses import dataclass

from evallab.cli.terminal import say, say_table
from generator.analysis.ladder import LADDER_METHOD, MARK_ADVICE, MARK_WORDS, TaskDifficulty, ladder
from generator.analysis.subjects import bundled_tasks, select_trials
from generator.analysis.summaries import group_trials
from generator.analysis.wording import TESTS_TASKS, listed, percent, span
from runner.records.bundles import Catalog
from runner.records.stored import StoredTrial


@dataclass(frozen=True)
class Ladder:
    name: str
    rungs: list[TaskDifficulty]
    untried: list[str]


def ladders_of(catalog: Catalog, trials: list[StoredTrial], select: Sequence[str]) -> list[Ladder]:
    """One over all that is selected, or else one for each suite's own tasks."""
    groups = group_trials(select_trials(trials, catalog, select), catalog)
    if select:
        tasks = {task for pattern in select for task in bundled_tasks(catalog, pattern)}
        members = {" ".join(select): (groups, tasks)}
    else:
        homes = {task: bundle.task.suite for task, bundle in catalog.bundles.items()}
        members = {
            suite: (
                [g for g in groups if g.suite == suite],
                {t for t in homes if homes[t] == suite},
            )
            for suite in sorted({*homes.values(), *(group.suite for group in groups)})
        }
    return [
        Ladder(name, ladder(own), sorted(tasks - {g.task for g in own if g.fair and g.bundle}))
        for name, (own, tasks) in members.items()
    ]


def print_ladder(found: Ladder) -> None:
    say(found.name)
    header = ["task", "rate", "95% interval", "passed", "tried by", ""]
    say_table(header, map(_row, found.rungs), right=header[1:4])
    say(f" {LADDER_METHOD}")
    for mark, advice in MARK_ADVICE.items():
        if any(rung.mark == mark for rung in found.rungs):
            say(f" {MARK_WORDS[mark].capitalize()}: {advice[0].lower()}{advice[1:]}")
    if found.untried:
        say(f" No fair trial yet: {listed(found.untried)}.")
    subjects = {group.subject for rung in found.rungs for group in rung.groups if group.fair}
    if any(subject.imported for subject in subjects):
        say(" It counts imported trials, which were not verified here.")
    if testers := sorted({subject.harness for subject in subjects if subject.tests_tasks}):
        say(f" About {listed(testers)}: {TESTS_TASKS}")


def ladder_document(found: Ladder) -> dict[str, object]:
    tasks = [
        {
            "task": rung.task,
            "suite": rung.groups[0].suite,
            "pass_rate": rung.pass_rate,
            "interval": rung.interval,
            "passed": rung.total.passed,
            "trials": rung.total.trials,
            "harnesses": len(rung.counts),
            "excluded": rung.excluded,
            "stale": rung.stale,
            "mark": rung.mark,
            "inversion": rung.inversion
            and {
                "stronger": rung.inversion.stronger._asdict(),
                "weaker": rung.inversion.weaker._asdict(),
                "p": rung.inversion.p,
            },
        }
        for rung in found.rungs
    ]
    return {"name": found.name, "tasks": tasks, "untried": found.untried}


def _row(rung: TaskDifficulty) -> list[str]:
    mark = MARK_WORDS[rung.mark] if rung.mark else ""
    mark += f" ({rung.inversion.sentence})" if rung.inversion else ""
    figures = [percent(rung.pass_rate), span(rung.interval), "{}/{}".format(*rung.total)]
    return [rung.task, *figures, rung.tried_by, "; ".join(filter(None, [mark, rung.left_out]))]
