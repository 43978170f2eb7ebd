"""`experiment new`, `experiment run` and `experiment show`."""

import shlex
import sys
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from evallab.cli.options import (
    Jobs,
    Json,
    MaxTrials,
    ProgressStyle,
    Scheduler,
    ShowProgress,
    check_texts,
    open_lab,
)
from evallab.cli.run import NO_EVIDENCE, print_trial_remarks
from evallab.cli.terminal import exit_on, say, say_json, say_table, warn
from runner.records.errors import BadInput, CannotRun, GateFailed, LabError
from runner.records.text import counted

if TYPE_CHECKING:
    from generator.analysis.experiments import ExperimentResult
    from runner.forecast import Expected
    from runner.records.lab import Lab

commands = typer.Typer()
experiment = typer.Typer(no_args_is_help=True, help="Find out whether a change to an agent helps.")
commands.add_typer(experiment, name="experiment")

Name = Annotated[str, Argument(metavar="NAME", help="Its plan is experiments/NAME.yaml.")]
FailIfWorse = Annotated[bool, Option("--fail-if-worse", help="Exit 1 if the decision is worse.")]


@experiment.command()
def new(
    context: typer.Context,
    name: Name,
    select: Annotated[
        list[str], Argument(metavar="SELECT...", help="Task ids, suite names or globs.")
    ],
    control: Annotated[str, Option(metavar="A", help="The harness as it is.")],
    treatment: Annotated[str, Option(metavar="B", help="The harness with your change.")],
    measure: Annotated[
        Literal["pass", "cost", "tokens", "time"],
        Option(case_sensitive=False, help="What should get better."),
    ] = "pass",
    effect: Annotated[
        str, Option(metavar="E", help="The least that matters: 0.1 is 10 points, or 10% of a cost.")
    ] = "0.1",
    rounds: Annotated[
        int | None, Option(min=1, metavar="N", help="The most. Default: what the effect needs.")
    ] = None,
    scope: Annotated[
        Literal["these-tasks", "tasks-like-these"],
        Option(case_sensitive=False, help="Which tasks the answer speaks for."),
    ] = "these-tasks",
    budget: Annotated[
        float | None, Option(min=0, metavar="USD", help="Start no trial once this is spent.")
    ] = None,
    scheduler: Scheduler = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show the plan.")] = False,
    json: Json = False,
) -> None:
    """Plan an experiment, and say what it can detect and will cost."""
    from evallab.cli.progress import show_progress
    from generator.analysis.experiments import ExperimentResult, experiment_document
    from generator.analysis.power import LEAST_POWER, remedies
    from runner.experiment import forecast_round
    from runner.records.bundles import load_catalog
    from runner.records.experiments import new_ledger, write_plan
    from runner.records.store import load_runs

    lab = open_lab(context)
    check_texts(lab, select)
    catalog, trials = load_catalog(lab).checked(), load_runs(lab).checked()
    keys = {"control": control, "treatment": treatment, "measure": measure}
    policies = catalog.policies(select)
    if budget is None:
        budget = min((policy.budget for policy in policies.values() if policy.budget), default=None)
    sizes = {"effect": effect, "rounds": rounds or 1, "budget": budget, "scope": scope}
    ledger = new_ledger(lab, name, keys | sizes | {"tasks": [*policies]}, trials)
    with show_progress(ProgressStyle.auto, bar=False) as shown:
        one_round, basis = forecast_round(lab, catalog, ledger.plan, trials, scheduler, shown)
    result = ExperimentResult(ledger, catalog, trials)
    if rounds is None:
        result = result.with_enough_rounds()
    plan = result.ledger.plan
    can_answer = result.prospects.power >= LEAST_POWER
    offers = [] if can_answer else list(remedies(plan, result.assumptions))
    if not dry_run:
        write_plan(lab, result.ledger)
    usual = one_round.times(result.prospects.pairs / len(plan.tasks))
    most = one_round.times(plan.rounds)
    if json:
        forecast = {"expected": usual._asdict(), "most": most._asdict(), "basis": basis}
        planning: dict[str, object] = {
            "file": None if dry_run else ledger.file,
            "can_answer": can_answer,
            "dry_run": dry_run,
        }
        planning |= {"expected_trials": 2 * round(result.prospects.pairs), "forecast": forecast}
        say_json(experiment_document(result) | planning | {"offers": [o._asdict() for o in offers]})
        return
    _print_plan(result, usual, most, basis)
    if not can_answer:
        say(f"\n{_too_weak(result)}" + (" Any one of these would do:" if offers else ""))
        for words, flags in offers:
            say(f"  - {words}" + (f" ({flags})" if flags else ""))
    if dry_run:
        say("\nNothing was written.")
    else:
        again = "" if can_answer else " Until its first trial, `experiment new` can replace it."
        say(f"\nWrote {ledger.file}.{again}\nNext: evallab experiment run {name}")


@experiment.command()
def run(
    context: typer.Context,
    name: Name,
    jobs: Jobs = None,
    max_trials: MaxTrials = None,
    budget: Annotated[
        float | None,
        Option(min=0, metavar="USD", help="For all its trials, in place of the plan's."),
    ] = None,
    rehearse: Annotated[
        bool, Option("--rehearse", help="Only rehearse both sides: free, and never evidence.")
    ] = False,
    scheduler: Scheduler = None,
    fail_if_worse: FailIfWorse = False,
    progress: ShowProgress = ProgressStyle.auto,
    json: Json = False,
) -> None:
    """Run an experiment until it has its answer. Run it again to resume."""
    from evallab.cli.progress import show_progress
    from generator.analysis.experiments import ExperimentResult, experiment_document
    from generator.analysis.power import LEAST_POWER
    from runner.experiment import ExperimentOptions, run_experiment

    lab, resume = open_lab(context), f"To resume: {shlex.join(['evallab', *sys.argv[1:]])}"
    before = _result(lab, name)
    catalog, ledger = before.catalog, before.ledger
    check_texts(lab, [task for task in ledger.plan.tasks if task in catalog.bundles])
    if not (ledger.trials or rehearse) and before.prospects.power < LEAST_POWER:
        warn(f"warning: {_too_weak(before)}")
    options = ExperimentOptions(jobs, max_trials, budget, rehearse, scheduler)
    try:
        with show_progress(progress) as shown:
            done = run_experiment(
                lab, catalog, ledger, options, lambda now: ExperimentResult(now, catalog), shown
            )
    except KeyboardInterrupt:
        warn(f"Interrupted. Finished trials are kept. {resume}")
        raise
    result, stopped = _result(lab, name), done.obstacle or done.batch.stopped
    failure: LabError | None = _if_worse(result) if fail_if_worse else None
    if result.decision == "running" and (done.obstacle or done.why_unfair):
        failure = CannotRun(done.obstacle or f"{done.why_unfair}\n{resume}")
    if json:
        ran = {"new_trials": [trial.id for trial in done.batch.trials], "stopped": stopped}
        say_json(experiment_document(result) | ran, failure)
    elif rehearse:
        say(f"Rehearsed both sides in {counted(len(done.batch.trials), 'trial')}: all passed.")
        say(f"{NO_EVIDENCE}\nNext: evallab experiment run {name}")
    else:
        _print_result(result)
    print_trial_remarks(lab, done.batch, flags=True)
    if stopped and not failure and result.decision == "running":
        warn(f"{stopped}\n{resume}")
    exit_on(failure)


@experiment.command()
def show(
    context: typer.Context,
    name: Annotated[str | None, Argument(metavar="[NAME]", help="Default: list them all.")] = None,
    markdown: Annotated[
        bool, Option("--job-summary", help="Print Markdown, for a CI job.")
    ] = False,
    fail_if_worse: FailIfWorse = False,
    json: Json = False,
) -> None:
    """Show what an experiment has found."""
    from generator.analysis.experiments import experiment_document
    from generator.pages.experiments import summary_markdown

    lab = open_lab(context)
    if markdown and json:
        raise BadInput("Give --job-summary or --json, not both.")
    if name is None and (markdown or fail_if_worse):
        raise BadInput("--job-summary and --fail-if-worse need an experiment's name.")
    if name is None:
        _list_experiments(lab, json)
        return
    result = _result(lab, name)
    failure = _if_worse(result) if fail_if_worse else None
    if json:
        say_json(experiment_document(result), failure)
    elif markdown:
        say(summary_markdown(result))
    else:
        _print_result(result)
    exit_on(failure)


def _result(lab: "Lab", name: str) -> "ExperimentResult":
    from generator.analysis.experiments import ExperimentResult
    from runner.records.bundles import load_catalog
    from runner.records.experiments import open_ledger
    from runner.records.store import load_runs

    catalog, trials = load_catalog(lab).checked(), load_runs(lab).checked()
    return ExperimentResult(open_ledger(lab, name, trials), catalog, trials)


def _if_worse(result: "ExperimentResult") -> GateFailed | None:
    if result.decision != "worse":
        return None
    return GateFailed(f"{result.ledger.plan.treatment} is worse (--fail-if-worse).")


def _too_weak(result: "ExperimentResult") -> str:
    from generator.analysis.power import why_too_weak

    why = why_too_weak(result.ledger.plan, result.assumptions)
    return f"This plan is unlikely to answer the question: {why}."


def _print_plan(
    result: "ExperimentResult", usual: "Expected", most: "Expected", basis: str
) -> None:
    from generator.analysis.experiments import plan_sentence, power_sentence
    from generator.analysis.summaries import effort_text

    def expected(name: str) -> str:
        mean, limit = (effort_text(name, getattr(each, name)) for each in (usual, most))
        return mean if mean == "unknown" else f"about {mean}, or {limit} if it runs to the end"

    say(plan_sentence(result))
    say(f"{power_sentence(result)} {result.assumptions.sentence}")
    say(f"Cost: {expected('cost_usd')}.")
    say(f"The agents' time, one trial after another: {expected('duration_s')}.")
    say(basis)
    budget = result.ledger.plan.budget
    if budget is not None:
        tight = ", which may stop it short of an answer" if budget < (most.cost_usd or 0) else ""
        say(f"Its budget is ${budget:,.2f}{tight}.")


def _print_result(result: "ExperimentResult") -> None:
    from generator.analysis.experiments import DECISION_TITLES, spending_sentence

    name = result.ledger.name
    say(f"{name}: {DECISION_TITLES[result.decision].lower()}\n\n{result.sentence}")
    if result.ledger.trials:
        say(spending_sentence(result))
    if result.looks:
        rows = [
            [result.round_text(look), f"{2 * look.pairs:,}"]
            + ([look.effect.figure, look.effect.span] if look.effect else ["", ""])
            + [look.decision]
            for look in result.looks
        ]
        say()
        header = ["round", "trials", "difference", "95% interval", "decision"]
        say_table(header, rows, right=header[:-1])
    if result.notes:
        say("\n".join(["", *result.notes]))
    step = f"experiment run {name}" if result.decision == "running" else "serve, to see its page"
    say(f"\nNext: evallab {step}")


def _list_experiments(lab: "Lab", json: bool) -> None:
    from generator.analysis.experiments import ExperimentResult, experiment_document
    from runner.records.bundles import load_catalog
    from runner.records.experiments import load_experiments
    from runner.records.store import load_runs

    catalog, trials = load_catalog(lab).checked(), load_runs(lab).checked()
    found = load_experiments(lab, trials)
    results = [ExperimentResult(ledger, catalog, trials) for ledger in found.ledgers.values()]
    for warning in found.warnings:
        warn(f"warning: {warning}")
    failure = BadInput(problems=found.problems) if found.problems else None
    if json:
        say_json({"experiments": [*map(experiment_document, results)]}, failure)
    elif results:
        header = ["experiment", "treatment", "control", "measure", "decision", "difference"]
        say_table([*header, "trials"], map(_row, results))
    elif not failure:
        say("There is no experiment yet. Plan one with: evallab experiment new")
    exit_on(failure)


def _row(result: "ExperimentResult") -> list[str]:
    plan, trials = result.ledger.plan, f"{result.trials:,} of {result.planned_trials:,}"
    found = [result.decision, str(result.effect or ""), trials]
    return [result.ledger.name, plan.treatment, plan.control, plan.measure, *found]
