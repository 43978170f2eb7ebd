"""Tasks by observed difficulty, and those that tell harnesses apart badly or not at all."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from statistics import mean, median
from typing import Literal

from generator.analysis.statistics import (
    ALPHA,
    Interval,
    PassCount,
    mean_rate,
    rate_interval,
    two_sided_p,
)
from generator.analysis.subjects import Subject, bundled_tasks, select_trials
from generator.analysis.summaries import Group, group_trials
from generator.analysis.wording import p_value
from runner.records.bundles import Catalog
from runner.records.stored import StoredTrial

DifficultyMark = Literal["everyone_passes", "no_one_passes", "stronger_fail_more"]
MARK_WORDS: dict[DifficultyMark, str] = {
    "everyone_passes": "everyone passes",
    "no_one_passes": "no one passes",
    "stronger_fail_more": "stronger harnesses fail more",
}
MARK_ADVICE: dict[DifficultyMark, str] = {
    "everyone_passes": "It tells no harness from another, but can catch a regression.",
    "no_one_passes": "It is hard or unfair. Read a failed trial, and audit the task.",
    "stronger_fail_more": "Its checks may reject a valid fix. Read the failed trials.",
}
LADDER_METHOD = (
    "Hardest first. A task's rate is the mean of the pass rates of the harnesses that tried it, "
    "and its 95% interval holds for those harnesses only. Tasks whose intervals overlap may be in "
    "either order."
)
_FEWEST_TRIALS = 2
_TELLING_GAP = Fraction(1, 2)


@dataclass(frozen=True)
class Inversion:
    """A task on which the harnesses that do better on the other tasks did worse."""

    stronger: PassCount
    weaker: PassCount
    p: float

    @property
    def sentence(self) -> str:
        stronger, weaker = (f"{c.passed:,} of {c.trials:,}" for c in (self.stronger, self.weaker))
        doubt = "" if self.p < ALPHA else ", so it may be chance"
        return f"the stronger passed {stronger}, the weaker {weaker}; {p_value(self.p)}{doubt}"


@dataclass(frozen=True)
class TaskDifficulty:
    """How hard one task proved for the harnesses that tried it."""

    groups: Sequence[Group]
    """The task's groups. At least one has a fair trial."""
    inversion: Inversion | None

    @property
    def task(self) -> str:
        return self.groups[0].task

    @cached_property
    def counts(self) -> list[PassCount]:
        """Returns a count for each harness that has a fair trial."""
        return [count for group in self.groups for count in group.counts]

    @property
    def total(self) -> PassCount:
        return _pooled(self.counts)

    @cached_property
    def pass_rate(self) -> float:
        return mean_rate(self.counts)

    @property
    def interval(self) -> Interval:
        # Harnesses stand where tasks do in a total: fixed strata that weigh the same.
        return rate_interval(self.counts, "these-tasks")

    @property
    def excluded(self) -> int:
        return sum(len(group.excluded) for group in self.groups)

    @property
    def stale(self) -> int:
        return sum(len(group.stale) for group in self.groups)

    @property
    def tried_by(self) -> str:
        return "1 harness" if len(self.counts) == 1 else f"{len(self.counts):,} harnesses"

    @property
    def left_out(self) -> str:
        kinds = {"excluded": self.excluded, "stale": self.stale}
        return ", ".join(f"{count:,} {kind}" for kind, count in kinds.items() if count)

    @property
    def mark(self) -> DifficultyMark | None:
        passed, trials = self.total
        if trials >= _FEWEST_TRIALS and passed in (0, trials):
            return "everyone_passes" if passed else "no_one_passes"
        return "stronger_fail_more" if self.inversion else None


def ladder(groups: Iterable[Group]) -> list[TaskDifficulty]:
    """Returns the difficulty of each task that has a fair trial, the hardest first."""
    by_task: dict[object, list[Group]] = defaultdict(list)
    for group in groups:
        by_task[group.place, group.bundle is None].append(group)
    tasks = [members for members in by_task.values() if any(group.fair for group in members)]
    results = [{g.subject: g.counts[0] for g in members if g.fair} for members in tasks]
    leads = [_leads(result) for result in results]
    overall: dict[Subject, list[Fraction]] = defaultdict(list)
    for task_leads in leads:
        for subject, lead in task_leads.items():
            overall[subject].append(lead)
    sums = {subject: sum(own, Fraction()) for subject, own in overall.items()}
    standing = {subject: sums[subject] / len(own) for subject, own in overall.items()}
    entries = []
    for members, result, own in zip(tasks, results, leads, strict=True):
        # Leaving the task itself out keeps its trials independent of who counts as stronger.
        strength = {
            subject: (sums[subject] - lead) / (len(overall[subject]) - 1)
            for subject, lead in own.items()
            if len(overall[subject]) > 1
        }
        entries.append(TaskDifficulty(members, _inversion(result, strength, standing)))
    return sorted(entries, key=lambda entry: (entry.pass_rate, entry.interval.high, entry.task))


def _leads(result: Mapping[Subject, PassCount]) -> dict[Subject, Fraction]:
    """Returns each rate less the task's mean, so that trying only easy tasks makes none strong."""
    if len(result) < 2:
        return {}
    middle = mean(count.rate for count in result.values())
    return {subject: count.rate - middle for subject, count in result.items()}


def _inversion(
    result: Mapping[Subject, PassCount],
    strength: Mapping[Subject, Fraction],
    standing: Mapping[Subject, Fraction],
) -> Inversion | None:
    """Finds whether the stronger did worse. `strength` is on other tasks, `standing` on all."""
    levels = set(strength.values())
    if len(levels) < 2:
        return None
    middle = median(levels)
    above = [subject for subject, level in strength.items() if level > middle]
    below = [subject for subject, level in strength.items() if level < middle]
    # Between near equals, any task that one side wins would seem upside down.
    if mean(standing[subject] for subject in above) <= mean(standing[subject] for subject in below):
        return None
    stronger, weaker = (_pooled([result[subject] for subject in side]) for side in (above, below))
    gap = weaker.rate - stronger.rate
    if gap <= 0 or min(stronger.trials, weaker.trials) < _FEWEST_TRIALS:
        return None
    p = two_sided_p([(stronger, weaker)], "these-tasks")
    return Inversion(stronger, weaker, p) if p < ALPHA or gap >= _TELLING_GAP else None


def _pooled(counts: Sequence[PassCount]) -> PassCount:
    return PassCount(sum(count.passed for count in counts), sum(count.trials for count in counts))


@dataclass(frozen=True)
class Ladder:
    """The tasks of a suite or a selection, in order of observed difficulty."""

    name: str
    tasks: list[TaskDifficulty]
    untried: list[str]


def ladders_of(catalog: Catalog, trials: list[StoredTrial], select: Sequence[str]) -> list[Ladder]:
    """Returns one ladder over all that is selected, or else one for each suite's own tasks."""
    groups = group_trials(select_trials(trials, catalog, select), catalog)
    members = {}
    if select:
        tasks = {task for pattern in select for task in bundled_tasks(catalog, pattern)}
        members[" ".join(select)] = (groups, tasks)
    else:
        homes = {task: bundle.task.suite for task, bundle in catalog.bundles.items()}
        for suite in sorted({*homes.values(), *(group.suite for group in groups)}):
            tasks = {task for task, home in homes.items() if home == suite}
            members[suite] = ([group for group in groups if group.suite == suite], tasks)
    return [
        Ladder(name, ladder(own), sorted(tasks - {g.task for g in own if g.fair and g.bundle}))
        for name, (own, tasks) in members.items()
    ]


def ladder_document(found: Ladder) -> dict[str, object]:
    """Returns a ladder as `task ladder --json` prints it."""
    tasks = []
    for entry in found.tasks:
        task: dict[str, object] = {
            "task": entry.task,
            "suite": entry.groups[0].suite,
            "pass_rate": entry.pass_rate,
            "interval": entry.interval,
            "passed": entry.total.passed,
            "trials": entry.total.trials,
            "harnesses": len(entry.counts),
            "excluded": entry.excluded,
            "stale": entry.stale,
            "mark": entry.mark,
            "inversion": None,
        }
        if inversion := entry.inversion:
            stronger, weaker = inversion.stronger._asdict(), inversion.weaker._asdict()
            task["inversion"] = {"stronger": stronger, "weaker": weaker, "p": inversion.p}
        tasks.append(task)
    return {"name": found.name, "tasks": tasks, "untried": found.untried}
