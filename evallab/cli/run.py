"""`verify` and `run`."""

import shlex
import sys
from collections import Counter
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from evallab.cli.options import (
    Jobs,
    Json,
    MaxTrials,
    Memory,
    ProgressStyle,
    Scheduler,
    Select,
    ShowProgress,
    check_texts,
    open_lab,
)
from evallab.cli.results import print_groups, print_sequences
from evallab.cli.terminal import exit_on, say, say_json, say_table, warn
from runner.records.errors import BadInput, CannotRun, GateFailed, LabError
from runner.records.text import counted

if TYPE_CHECKING:
    from runner.batch import Batch
    from runner.records.bundles import Catalog
    from runner.records.lab import Lab
    from runner.records.stored import StoredTrial
    from runner.run import RunOptions, RunPreview, RunResult
    from runner.workspace.workspace import Workspace

NO_EVIDENCE = "A scripted model played, so this is no evidence of capability."
NOTHING_TO_RUN = "Nothing to run: {}. For more, raise --trials or use --add."

commands = typer.Typer()


@commands.command()
def verify(
    context: typer.Context,
    select: Select = None,
    repeat: Annotated[
        int, typer.Option(min=1, metavar="N", help="Run everything N times, to find flaky graders.")
    ] = 1,
    jobs: Jobs = None,
    progress: ShowProgress = ProgressStyle.auto,
    json: Json = False,
) -> None:
    """Prove graders: the reference passes, untouched source fails."""
    from evallab.cli.progress import show_progress
    from runner.verify import verify_selection

    lab = open_lab(context)
    check_texts(lab, select)
    with show_progress(progress) as shown:
        result = verify_selection(lab, select or [], shown, jobs or 1, repeat)
    verifications = result.verifications
    problems = [problem for each in verifications for problem in each.problems(lab)]
    failed = sum(not each.passed for each in verifications)
    message = f"{failed} of {counted(len(verifications), 'task')} failed to verify."
    failure = GateFailed(message, problems) if problems else None
    if json:
        tasks = [
            {
                "task": each.bundle.id,
                "verified": each.passed,
                "flaky": each.flaky,
                "trials": [trial.id for trial in each.trials],
            }
            for each in verifications
        ]
        document = {"batch": result.batch, "tasks": tasks, "skipped": result.skipped}
        say_json(document | {"problems": problems}, failure)
    elif not verifications:
        say("No task to verify. Add one with: evallab task new")
    else:
        times = f", {repeat} times each" if repeat > 1 else ""
        for bundle in (each.bundle for each in verifications if each.passed):
            controls = counted(len(bundle.task.controls), "control")
            say(f"Verified {bundle.id}: reference, untouched source and {controls}{times}.")
    exit_on(failure)


@commands.command()
def run(
    context: typer.Context,
    select: Annotated[
        list[str], typer.Argument(metavar="SELECT...", help="Task ids, suite names or globs.")
    ],
    harness: Annotated[
        str, Option(metavar="H", help="A name in evallab.yaml, an adapter, or manual.")
    ],
    model: Annotated[str | None, Option(metavar="M", help="Default: the CLI's own.")] = None,
    trials: Annotated[
        int | None, Option(min=1, metavar="N", help="Fair trials to reach per task. Default: 1.")
    ] = None,
    add: Annotated[int | None, Option(min=1, metavar="N", help="N more per task.")] = None,
    jobs: Jobs = None,
    timeout: Annotated[
        int | None,
        Option(min=1, metavar="S", help="Seconds for the agent, in place of the task's."),
    ] = None,
    rehearse: Annotated[
        bool, Option("--rehearse", help="Use a scripted model: free, and never evidence.")
    ] = False,
    sequence: Annotated[
        bool, Option("--sequence", help="Take a suite's tasks in order, under review.")
    ] = False,
    memory: Annotated[
        Memory | None,
        Option(case_sensitive=False, help="Sequence: keep memory between tasks. Default: on."),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would run.")] = False,
    max_trials: MaxTrials = None,
    budget: Annotated[
        float | None, Option(min=0, metavar="USD", help="Start no trial once this is spent.")
    ] = None,
    fail_under: Annotated[
        float | None,
        Option(min=0, max=1, metavar="RATE", help="Exit 1 if the installed version passes less."),
    ] = None,
    keep_workspace: Annotated[
        bool, Option("--keep-workspace", help="Keep each workspace as the agent left it.")
    ] = False,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Run the I-th of N shares of the wanted trials.")
    ] = None,
    scheduler: Scheduler = None,
    no_pause: Annotated[bool, Option("--no-pause", help="Manual: change nothing.")] = False,
    patch: Annotated[Path | None, Option(metavar="FILE", help="Manual: apply this diff.")] = None,
    workspace: Annotated[
        Path | None, Option(metavar="DIR", help="Manual: hand back what `task workspace` made.")
    ] = None,
    progress: ShowProgress = ProgressStyle.auto,
    json: Json = False,
) -> None:
    """Run trials. Run it again to resume."""
    flags = dict(locals())
    from evallab.cli.progress import show_progress
    from runner.records.bundles import load_catalog
    from runner.run import RunOptions, preview_run, run_trials

    lab = open_lab(context)
    check_texts(lab, select)
    catalog = load_catalog(lab).checked()
    options = RunOptions(**{field.name: flags[field.name] for field in fields(RunOptions)})
    if dry_run:
        with show_progress(progress, bar=False) as shown:
            preview = preview_run(lab, catalog, options, shown)
        if sequence:
            _print_sequence_preview(preview, catalog, options, json)
        else:
            _print_preview(preview, options, json)
        return

    def wait_for_person(prepared: "Workspace") -> None:
        shown.hide()
        warn(f"{prepared.bundle.task.prompt.strip()}\n\nWorkspace: {prepared.root}")
        warn(f"In another terminal: {how_to_enter(prepared.root)}")
        warn("Make the change, then press Enter here to have it graded.")
        if not sys.stdin.readline():
            raise BadInput("Nobody is there to press Enter. Use --patch FILE or --no-pause.")

    try:
        with show_progress(progress) as shown:
            result = run_trials(lab, catalog, options, shown, wait_for_person)
    except KeyboardInterrupt:
        kept = "steps" if sequence else "trials"
        warn(f"Interrupted. Finished {kept} are kept. {_how_to_resume(options)}")
        raise
    failure: LabError | None = None
    if result.why_unfair:
        failure = CannotRun(f"{result.why_unfair}\n{_how_to_resume(options)}")
    if sequence:
        _print_steps(lab, catalog, options, result, failure, json)
    else:
        failure = _print_trials(lab, catalog, options, result, failure, json)
    print_trial_remarks(lab, result.batch, flags=sequence)
    if result.batch.stopped and not result.batch.unfair:
        warn(f"{result.batch.stopped}\n{_how_to_resume(options)}")
    exit_on(failure)


def how_to_enter(folder: Path) -> str:
    """Returns the shell line that gives a person's terminal a workspace's environment."""
    from runner.workspace.workspace import INSTRUCTIONS_FOLDER

    return f"cd {shlex.quote(str(folder))} && . {INSTRUCTIONS_FOLDER}/activate"


def _print_preview(preview: "RunPreview", options: "RunOptions", json: bool) -> None:
    if json:
        each = preview.forecast.tasks
        tasks = [asdict(t) | {"per_trial": each[t.task]._asdict()} for t in preview.tasks]
        plan = {"to_run": preview.to_run, "tasks": tasks, "skipped": preview.skipped}
        say_json({"dry_run": True, **plan, "forecast": _forecast_document(preview)})
        return
    rows = [[t.task, str(t.fair), str(t.to_run), ", ".join(t.first)] for t in preview.tasks]
    say_table(["task", "fair", "to run", "first"], rows, right=["fair", "to run"])
    for task, why in preview.skipped.items():
        say(f"Would skip {task}: it {why}.")
    say(f"Would run {counted(preview.to_run, 'trial')} with {options.harness}.")
    _print_forecast(preview)
    if preview.must_learn_model:
        say("The CLI's version has changed. If its default model has too, the count starts again.")


def _print_sequence_preview(
    preview: "RunPreview", catalog: "Catalog", options: "RunOptions", json: bool
) -> None:
    memory, counts = options.memory or "on", preview.sequences
    if json:
        tasks = [{"task": t.task, "to_run": t.to_run, "first": t.first} for t in preview.tasks]
        plan = {
            "to_run": preview.to_run,
            **counts,
            "tasks": tasks,
            "forecast": _forecast_document(preview),
        }
        say_json({"dry_run": True, "memory": memory == "on", **plan})
        return
    rows = [[t.task, str(t.to_run), ", ".join(t.first)] for t in preview.tasks]
    say_table(["task", "to run", "first"], rows, right=["to run"])
    keys = catalog.suites[options.select[0]].sequence
    assert keys
    say(
        f"Would run {counted(preview.to_run, 'step')} of up to {counted(keys.rounds, 'round')} "
        f"with {options.harness}, memory {memory}. "
        f"Sequences: {counts['complete']} complete, {counts['resumed']} to resume."
    )
    _print_forecast(preview)


def _forecast_document(preview: "RunPreview") -> dict[str, object]:
    basis = preview.forecast.basis if preview.to_run else "No trial would be paid for."
    return preview.total._asdict() | {"basis": basis}


def _print_forecast(preview: "RunPreview") -> None:
    from generator.analysis.summaries import effort_text

    if not preview.to_run:
        return
    cost, time = (
        f"{'' if value is None else 'about '}{effort_text(name, value)}"
        for name, value in preview.total._asdict().items()
    )
    say(f"Cost: {cost}. The agent's time, one trial after another: {time}.")
    say(preview.forecast.basis)


def _print_trials(
    lab: "Lab",
    catalog: "Catalog",
    options: "RunOptions",
    result: "RunResult",
    failure: LabError | None,
    json: bool,
) -> LabError | None:
    """Prints a batch of trials, and returns the failure with which the command should end."""
    from generator.analysis.summaries import RateGate, group_trials
    from runner.records.store import why_not_passed

    groups, trials = group_trials(result.pooled, catalog), result.batch.trials
    gate = None
    if failure is None and options.fail_under is not None:
        gate = RateGate(options.fail_under, group_trials(result.judged, catalog), result.expected)
        failure = None if gate.is_met else GateFailed(gate.sentence)
    if json:
        from generator.analysis.documents import rate_gate_document, summary_document

        document = {
            "batch": result.batch_id,
            "trials": [_trial_document(lab, trial) for trial in trials],
            "stopped": result.batch.stopped,
            "skipped": result.skipped,
            **({"fail_under": rate_gate_document(gate)} if gate else {}),
        }
        say_json(document | summary_document(groups), failure)
    elif options.rehearse:
        say(f"Rehearsed {counted(len(trials), 'task')} with {options.harness}: all passed.")
        say(NO_EVIDENCE)
    else:
        print_groups(groups)
        if not trials and not result.batch.stopped:
            met = "this shard has run its share" if options.shard else "the target is met"
            say(NOTHING_TO_RUN.format(met))
        lines = [
            f"Failed: {_report(lab, trial)}  ({_end_of(why_not_passed(trial.result))})"
            for trial in trials
            if trial.outcome == "failed"
        ]
        if lines:
            lines.append(
                f"For the causes: evallab explain --harness {shlex.quote(options.harness)}"
            )
        if lines := lines + _flag_lines(lab, trials):
            say("\n".join(["", *lines]))
        if gate and gate.is_met:
            say(f"\n{gate.sentence}")
    if gate and options.shard:
        warn(
            f"Shard {options.shard} judges only the trials that it has. Judge them all once merged."
        )
    return failure


def _print_steps(
    lab: "Lab",
    catalog: "Catalog",
    options: "RunOptions",
    result: "RunResult",
    failure: LabError | None,
    json: bool,
) -> None:
    from generator.analysis.sequences import group_sequences, sequence_document
    from runner.records.sequence_runs import step_of

    groups, steps = group_sequences(result.pooled, catalog), result.batch.trials
    if json:
        trials = [
            _trial_document(lab, trial)
            | step_of(trial).model_dump(include={"run", "position"})
            | {"approved": step_of(trial).approved}
            for trial in steps
        ]
        document = {"batch": result.batch_id, "trials": trials, "stopped": result.batch.stopped}
        say_json(document | sequence_document(groups), failure)
    elif options.rehearse:
        say(f"Rehearsed {counted(len(steps), 'step')} with {options.harness}: all went well.")
        say(NO_EVIDENCE)
    else:
        print_sequences(groups)
        if not steps and not result.batch.stopped:
            say(NOTHING_TO_RUN.format("the target is met"))


def print_trial_remarks(lab: "Lab", batch: "Batch", flags: bool = False) -> None:
    """Prints a batch's exclusions and warnings on standard error, and if asked its flags."""
    from runner.harnesses.registry import NOT_WRITTEN
    from runner.records.store import why_not_passed
    from runner.workspace.files import kept_workspaces

    for trial in batch.trials:
        if trial.outcome == "error":
            warn(f"Excluded: {_report(lab, trial)}  ({why_not_passed(trial.result)})")
        if (kept_workspaces() / trial.id).exists():
            warn(f"Workspace kept: {kept_workspaces() / trial.id}")
    trials = batch.trials
    for text, count in Counter(text for trial in trials for text in trial.result.warnings).items():
        # An agent that never writes a file is not at fault, though that may be why a budget stops.
        if not text.startswith(NOT_WRITTEN) or count < len(trials) or batch.stopped:
            first = next(trial for trial in trials if text in trial.result.warnings)
            more = f" and {count - 1:,} more" if count > 1 else ""
            warn(f"Warning: {_report(lab, first)}{more}  ({text})")
    for line in _flag_lines(lab, trials) if flags else []:
        warn(line)


def _flag_lines(lab: "Lab", trials: list["StoredTrial"]) -> list[str]:
    return [f"Flagged: {_report(lab, t)}  ({f.detail})" for t in trials for f in t.flags]


def _trial_document(lab: "Lab", trial: "StoredTrial") -> dict[str, object]:
    shown = {"id", "task", "kind", "outcome", "ending", "model", "usage"}
    return trial.result.model_dump(include=shown) | {"report": _report(lab, trial)}


def _report(lab: "Lab", trial: "StoredTrial") -> str:
    from runner.records.stored import REPORT

    return lab.relative(trial.folder / REPORT)


def _end_of(cause: str) -> str:
    """Keeps the end of a long cause, since a test's own name is at the end of its id."""
    cause = " ".join(cause.split())
    return cause if len(cause) <= 100 else f"…{cause[-99:]}"


def _how_to_resume(options: "RunOptions") -> str:
    command = shlex.join(["evallab", *sys.argv[1:]])
    if options.add:
        return f"This would add {options.add} more, while --trials N fills up to N: {command}"
    return f"To resume: {command}"
