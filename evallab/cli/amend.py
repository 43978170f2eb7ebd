"""`review`."""

import contextlib
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from evallab.cli.options import (
    By,
    Jobs,
    Json,
    ProgressStyle,
    Select,
    SelectFlag,
    ShowProgress,
    open_lab,
)
from evallab.cli.terminal import say, say_json, say_table, warn
from runner.records.errors import BadInput
from runner.records.text import counted

# ~ `regrade` and `exclude`. Both add to a trial's folder, and keep what was there.
commands = typer.Typer()


@commands.command()
def regrade(
    context: typer.Context,
    select: Select = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Also the trials that the current grader judged.")
    ] = False,
    jobs: Jobs = None,
    progress: ShowProgress = ProgressStyle.auto,
    json: Json = False,
) -> None:
    """Grade stored diffs with the current grader."""
    from evallab.cli.progress import show_progress
    from runner.amend import regrade_all
    from runner.context import RunContext
    from runner.programs import split_runnable
    from runner.records.bundles import load_catalog
    from runner.records.store import load_runs
    from runner.trial import Executor

    lab = open_lab(context)
    catalog = load_catalog(lab).checked()
    selected = catalog.select(select or [])
    earlier = load_runs(lab, [bundle.id for bundle in selected]).checked()
    tried = {trial.result.task for trial in earlier if trial.result.kind == "agent"}
    bundles, skipped = split_runnable([b for b in selected if b.id in tried], select or [])
    with show_progress(progress) as shown, RunContext(lab, catalog, shown) as run:
        results = regrade_all(Executor(run), bundles, earlier, everything, jobs or 1)
    skipped = {task: f"it {why}" for task, why in skipped.items()}
    skipped |= {result.before.id: result.refused for result in results if result.refused}
    for name, why in skipped.items():
        warn(f"Not regraded: {name}: {why}.")
    done = [
        {
            "id": r.before.id,
            "task": r.after.result.task,
            "was": r.before.outcome,
            "now": r.after.outcome,
        }
        for r in results
        if r.after
    ]
    changed = [row for row in done if row["was"] != row["now"]]
    if json:
        say_json({"regraded": done, "skipped": skipped})
    elif done or skipped:
        for row in changed:
            say("{task} {id}: {was}, now {now}".format(**row))
        say(f"Regraded {counted(len(done), 'trial')}; {len(changed)} changed.")
    else:
        say("Every trial has a verdict from the current grader. To repeat them, add --all.")


@commands.command()
def exclude(
    context: typer.Context,
    trials: Annotated[
        list[str] | None, typer.Argument(metavar="[TRIAL]...", help="Any unique part of an id.")
    ] = None,
    batch: Annotated[
        str | None, typer.Option(metavar="B", help="Every agent trial of one run command.")
    ] = None,
    reason: Annotated[
        str | None,
        typer.Option(metavar="R", help="setup, dependency, harness, operator or task_definition."),
    ] = None,
    note: Annotated[str, typer.Option(metavar="T", help="What was unfair.")] = "",
    undo: Annotated[bool, typer.Option("--undo", help="Count them again.")] = False,
    json: Json = False,
) -> None:
    """Leave unfair trials out of every rate."""
    from typing import cast, get_args

    from runner.records.fields import Reason
    from runner.records.redaction import Redactor
    from runner.records.store import find_batch, find_trial, load_runs, write_exclusion

    lab = open_lab(context)
    if bool(trials) == bool(batch):
        raise BadInput("Name trials, or a batch with --batch.")
    reason = reason and reason.lower().replace("-", "_")
    if (reason or not undo) and reason not in get_args(Reason):
        raise BadInput(f"--reason must be one of: {', '.join(get_args(Reason))}.")
    if not undo and not note.strip():
        raise BadInput("Say what was unfair with --note. Readers of the site will see it.")
    stored = load_runs(lab).checked()
    named = (
        find_batch(stored, batch) if batch else [find_trial(stored, part) for part in trials or []]
    )
    chosen = list({trial.id: trial for trial in named}.values())
    automatic = [trial.id for trial in chosen if trial.outcome == "error"]
    if undo and automatic and not batch:
        raise BadInput(f"{automatic[0]} has no verdict, so it cannot be counted.")
    due = [t for t in chosen if t.id not in automatic and (t.excluded or not undo)]
    note = Redactor().text(note)
    for trial in due:
        write_exclusion(lab, trial, cast("Reason | None", reason), note, undo)
    if json:
        say_json({"restored" if undo else "excluded": [trial.id for trial in due]})
        return
    say(f"{'Restored' if undo else 'Excluded'} {counted(len(due), 'trial')}.")
    if automatic:
        say(f"{counted(len(automatic), 'trial')} had no verdict, and never counted.")


# ~ `review`.
if TYPE_CHECKING:
    from runner.amend import ReviewAuthor
    from runner.records.stored import Review, StoredTrial


def _repeatable(metavar: str, meaning: str) -> object:
    return typer.Option(metavar=metavar, help=f"{meaning} Repeatable.")


@commands.command()
def review(
    context: typer.Context,
    trial: Annotated[
        str | None,
        typer.Argument(
            metavar="[TRIAL]", help="Any unique part of an id. Default: the unreviewed."
        ),
    ] = None,
    label: Annotated[str | None, typer.Option(metavar="L", help="The primary label.")] = None,
    secondary: Annotated[list[str] | None, _repeatable("L", "A further label.")] = None,
    note: Annotated[str | None, typer.Option(metavar="T", help="What you saw.")] = None,
    evidence: Annotated[
        list[str] | None, _repeatable("E", "Text, step:N or diff:PATH:LINE.")
    ] = None,
    question: Annotated[
        list[str] | None, _repeatable("N=FACT", "What question N really asked for, or N=none.")
    ] = None,
    reviewer: Annotated[str | None, typer.Option(metavar="NAME", help="It is published.")] = None,
    by: By = "person",
    select: SelectFlag = None,
    json: Json = False,
) -> None:
    """Label a trial, or walk the unreviewed ones.

    A label never changes a rate. The labels: success_clean, success_messy, context_miss,
    spec_misread, bad_local_fix, test_gap, over_edit, resource_inefficient, tool_misuse,
    dependency_issue, stuck_or_timeout, unsafe_action, valid_but_rejected.
    """
    from generator.analysis.subjects import review_queue, select_trials
    from runner.amend import ReviewAuthor, corrected_matching, label_named
    from runner.records.bundles import load_catalog
    from runner.records.store import find_trial, load_runs

    lab = open_lab(context)
    catalog = load_catalog(lab).checked()
    trials = select_trials(load_runs(lab).checked(), catalog, select)
    author = ReviewAuthor(lab, reviewer, by)
    interactive = sys.stdin.isatty() and sys.stdout.isatty() and not json
    if label is not None or note is not None or secondary or evidence or question:
        if trial is None or label is None or note is None:
            raise BadInput("A review needs all of: evallab review TRIAL --label L --note T")
        found = find_trial(trials, trial)
        labels = [label_named(name) for name in [label, *(secondary or [])]]
        matched = corrected_matching(question or [], found, catalog)
        recorded = author.record(found, labels, note, evidence or [], matched)
        _confirm(author, recorded, found, json, interactive)
        return
    queue = review_queue(trials, catalog) if trial is None else [find_trial(trials, trial)]
    if interactive and queue:
        from evallab.reviewing.walk import walk

        walk(author, queue, catalog)
    elif trial is None:
        _list(queue, json)
    else:
        _show(queue[0], json)


def _confirm(
    author: "ReviewAuthor", review: "Review", trial: "StoredTrial", json: bool, interactive: bool
) -> None:
    from runner.amend import may_be_unfair, remarks

    if json:
        say_json({**_identity(trial), "review": review})
    else:
        earlier = f", superseding {trial.review.label}" if trial.review else ""
        say(f"Labelled {trial.id} {review.label}{earlier}.")
    if interactive:
        from evallab.reviewing.walk import follow_up

        with contextlib.suppress(EOFError):
            follow_up(author, review, trial)
        return
    for remark in remarks(review, trial):
        warn(remark)
    if may_be_unfair(review, trial):
        command = f"evallab exclude {trial.id} --reason dependency --note NOTE"
        warn(f"A label never changes a rate. If the trial was unfair, run: {command}")


def _list(queue: list["StoredTrial"], json: bool) -> None:
    if json:
        say_json({"unreviewed": [_identity(trial) for trial in queue]})
    elif queue:
        rows = [
            [t.id, t.result.task, t.result.harness, t.outcome, "flagged" * bool(t.result.flags)]
            for t in queue
        ]
        say_table(["trial", "task", "harness", "outcome", ""], rows)
        say("Walk them in a terminal, or run: evallab review TRIAL --label L --note T")
    else:
        say("No fair trial is waiting for a review.")


def _show(trial: "StoredTrial", json: bool) -> None:
    from evallab.reviewing.view import overview

    if json:
        say_json({**_identity(trial), "reviews": trial.reviews})
    else:
        say(overview(trial))
        say(f"Label it with: evallab review {trial.id} --label L --note T")


def _identity(trial: "StoredTrial") -> dict[str, object]:
    result = trial.result
    return {
        "trial": trial.id,
        "task": result.task,
        "harness": result.harness,
        "model": result.model,
        "outcome": trial.outcome,
        "flags": result.flags,
        "folder": f"runs/{result.task}/{trial.id}",
    }
