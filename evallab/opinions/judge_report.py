"""What `judge` prints when it is done."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from evallab.cli.terminal import exit_on, say, say_json, say_table
from evallab.opinions.docket import SKIPS, Docket
from generator.analysis.judges import (
    ADVICE,
    Agreement,
    Scored,
    agreement,
    mean_scores,
    scores_of,
    standing_scores,
)
from generator.analysis.subjects import subject_names
from generator.analysis.summaries import Group, group_trials
from generator.analysis.votes import count_votes
from runner.records.bundles import Catalog
from runner.records.errors import CannotRun
from runner.records.opinions import CRITERIA, Judge, Judgement, Opinions
from runner.records.stored import StoredTrial
from runner.records.text import counted


@dataclass
class Hearing:
    judge: Judge
    docket: Docket
    dry_run: bool
    scored: list[tuple[StoredTrial, Judgement]] = field(default_factory=list)
    failed: list[tuple[StoredTrial, str]] = field(default_factory=list)
    stopped: bool = False

    @property
    def failure(self) -> CannotRun | None:
        if not self.failed:
            return None
        unasked = len(self.docket.cases) - len(self.scored) - len(self.failed)
        stop = f", so {unasked:,} more went unasked" if unasked else ""
        failed = counted(len(self.failed), "trial")
        return CannotRun(f"{failed} got no score{stop}. Run it again to retry.")


def conclude(
    hearing: Hearing,
    opinions: Opinions,
    trials: Sequence[StoredTrial],
    catalog: Catalog,
    json: bool,
) -> None:
    groups = group_trials(trials, catalog)
    votes = count_votes(opinions, groups).votes
    standings = [
        (judge, _means(groups, scored), agreement(scored, votes))
        for judge, scored in standing_scores(opinions, groups).items()
        if (judge.harness, judge.configuration)
        == (hearing.judge.harness, hearing.judge.configuration)
    ]
    if json:
        documents = [_judge_document(*each) for each in standings]
        say_json(_document(hearing) | {"judges": documents}, hearing.failure)
    else:
        _print(hearing)
        for standing in standings:
            _print_judge(*standing)
    exit_on(hearing.failure)


def _means(groups: Sequence[Group], scored: Scored) -> list[dict[str, Any]]:
    names, tasks = subject_names(group.subject for group in groups), defaultdict(list)
    for group in groups:
        if scores := scores_of(group, scored):
            tasks[names[group.subject]].append(scores)
    return [
        {"name": name, "tasks": len(own), "trials": sum(map(len, own)), **mean_scores(own)}
        for name, own in sorted(tasks.items())
    ]


def _document(hearing: Hearing) -> dict[str, object]:
    def named(trial: StoredTrial) -> dict[str, object]:
        return {"task": trial.result.task, "trial": trial.id}

    return {
        "dry_run": hearing.dry_run,
        "planned": [named(case.trial) for case in hearing.docket.cases],
        "scored": [named(trial) | {"judgement": found} for trial, found in hearing.scored],
        "failed": [named(trial) | {"error": why} for trial, why in hearing.failed],
        "skipped_by_reason": dict(hearing.docket.skipped),
    }


def _judge_document(
    judge: Judge, means: list[dict[str, Any]], agreement: Agreement
) -> dict[str, object]:
    figures = {
        "status": agreement.status,
        "pairs": agreement.pairs,
        "agreed": agreement.agreed,
        "level": agreement.level,
        "tasks": len(agreement.counts),
        "rate": agreement.rate,
        "interval": agreement.interval,
    }
    return {**judge.model_dump(), "means": means, "agreement": figures}


def _print(hearing: Hearing) -> None:
    cases = hearing.docket.cases
    if hearing.dry_run:
        if cases:
            rows = [[c.trial.result.task, c.trial.id, c.trial.result.harness] for c in cases]
            say_table(["task", "trial", "harness"], rows)
        say(f"Would ask {hearing.judge.harness} about {counted(len(cases), 'trial')}.")
    elif cases or hearing.docket.skipped:
        say(f"Scored {counted(len(hearing.scored), 'trial')}{_cost(hearing)}.")
    else:
        say("There is no fair trial to judge. Add some with `evallab run`.")
    for why, count in hearing.docket.skipped.items():
        say(f"Skipped {counted(count, 'trial')} {SKIPS[why]}.")


def _cost(hearing: Hearing) -> str:
    costs = [judgement.usage.cost_usd for _, judgement in hearing.scored]
    if not costs or None in costs:
        return ""
    return f", for about ${sum(filter(None, costs)):,.2f} at API prices"


def _print_judge(judge: Judge, means: list[dict[str, Any]], agreement: Agreement) -> None:
    header = ["harness", "tasks", "trials", *CRITERIA]
    rows = [
        [row["name"], str(row["tasks"]), str(row["trials"]), *(f"{row[c]:.1f}" for c in CRITERIA)]
        for row in means
    ]
    say(f"\nModel-labelled by {judge.name}, rubric {judge.rubric}: {agreement.status}.")
    say_table(header, rows, header[1:])
    say(agreement.sentence)
    say(ADVICE)
