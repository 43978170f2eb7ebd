"""The commands that add to a stored trial: `regrade`, `exclude` and `review`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from evallab.cli.options import (
    ByFlag,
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
from runner.records.text import clean, counted, last_lines, shorten

if TYPE_CHECKING:
    from runner.amend import ReviewAuthor
    from runner.records.bundles import Catalog
    from runner.records.fields import Label
    from runner.records.stored import Review, StoredTrial

_PREVIEW_LINES = 40
_KEYS = "d diff, t transcript, c checks, p prompt, ? labels, s skip, q quit"

commands = typer.Typer()


@commands.command()
def regrade(
    context: typer.Context,
    select: Select = None,
    everything: Annotated[
        bool, Option("--all", help="Also the trials that the current grader judged.")
    ] = False,
    jobs: Jobs = None,
    progress: ShowProgress = ProgressStyle.auto,
    json: Json = False,
) -> None:
    """Grade stored diffs with the current grader."""
    from evallab.cli.progress import show_progress
    from runner.amend import regrade_selection

    lab = open_lab(context)
    with show_progress(progress) as shown:
        result = regrade_selection(lab, select or [], shown, everything, jobs or 1)
    for name, why in result.skipped.items():
        warn(f"Not regraded: {name}: {why}.")
    if json:
        say_json(vars(result))
    elif result.regraded or result.skipped:
        changed = [trial for trial in result.regraded if trial.was != trial.now]
        for trial in changed:
            say(f"{trial.task} {trial.id}: {trial.was}, now {trial.now}")
        say(f"Regraded {counted(len(result.regraded), 'trial')}; {len(changed)} changed.")
    else:
        say("Every trial has a verdict from the current grader. To repeat them, add --all.")


@commands.command()
def exclude(
    context: typer.Context,
    trials: Annotated[
        list[str] | None, Argument(metavar="[TRIAL]...", help="Any unique part of an id.")
    ] = None,
    batch: Annotated[
        str | None, Option(metavar="B", help="Every agent trial of one run command.")
    ] = None,
    reason: Annotated[
        str | None,
        Option(metavar="R", help="setup, dependency, harness, operator or task_definition."),
    ] = None,
    note: Annotated[str, Option(metavar="T", help="What was unfair.")] = "",
    undo: Annotated[bool, Option("--undo", help="Count them again.")] = False,
    json: Json = False,
) -> None:
    """Leave unfair trials out of every rate."""
    from runner.amend import exclude_trials

    result = exclude_trials(open_lab(context), trials or [], batch, reason, note, undo)
    if json:
        say_json({"restored" if undo else "excluded": result.changed})
        return
    say(f"{'Restored' if undo else 'Excluded'} {counted(len(result.changed), 'trial')}.")
    if result.never_counted:
        say(f"{counted(len(result.never_counted), 'trial')} had no verdict, and never counted.")


@commands.command()
def review(
    context: typer.Context,
    trial: Annotated[
        str | None,
        Argument(metavar="[TRIAL]", help="Any unique part of an id. Default: the unreviewed."),
    ] = None,
    label: Annotated[str | None, Option(metavar="L", help="The primary label.")] = None,
    secondary: Annotated[
        list[str] | None, Option(metavar="L", help="A further label. Repeatable.")
    ] = None,
    note: Annotated[str | None, Option(metavar="T", help="What you saw.")] = None,
    evidence: Annotated[
        list[str] | None, Option(metavar="E", help="Text, step:N or diff:PATH:LINE. Repeatable.")
    ] = None,
    question: Annotated[
        list[str] | None,
        Option(metavar="N=FACT", help="What question N really asked for, or N=none. Repeatable."),
    ] = None,
    reviewer: Annotated[str | None, Option(metavar="NAME", help="It is published.")] = None,
    by: ByFlag = "person",
    select: SelectFlag = None,
    json: Json = False,
) -> None:
    """Label a trial, or walk the unreviewed ones.

    A label never changes a rate. The labels: success_clean, success_messy, context_miss,
    spec_misread, bad_local_fix, test_gap, over_edit, resource_inefficient, tool_misuse,
    dependency_issue, stuck_or_timeout, unsafe_action, valid_but_rejected.
    """
    from generator.analysis.subjects import review_queue, select_trials
    from runner.amend import ReviewAuthor, parse_corrections, parse_label
    from runner.records.bundles import load_catalog
    from runner.records.store import find_trial, load_runs

    lab = open_lab(context)
    catalog = load_catalog(lab).checked()
    trials = select_trials(load_runs(lab).checked(), catalog, select)
    author = ReviewAuthor(lab, reviewer, by)
    interactive = sys.stdin.isatty() and sys.stdout.isatty() and not json
    if interactive:
        import readline  # noqa: F401 (it gives input() line editing)
    if label is not None or note is not None or secondary or evidence or question:
        if trial is None or label is None or note is None:
            raise BadInput("A review needs all of: evallab review TRIAL --label L --note T")
        found = find_trial(trials, trial)
        labels = [parse_label(name) for name in [label, *(secondary or [])]]
        corrections = parse_corrections(question or [], found, catalog)
        written = author.write_review(found, labels, note, evidence or [], corrections)
        if json:
            say_json({**_trial_document(found), "review": written})
        else:
            earlier = f", superseding {found.review.label}" if found.review else ""
            say(f"Labelled {found.id} {written.label}{earlier}.")
        with suppress(EOFError):
            _follow_up(author, written, found, interactive)
        return
    queue = review_queue(trials, catalog) if trial is None else [find_trial(trials, trial)]
    if interactive and queue:
        _walk(author, queue, catalog)
    elif trial is None:
        _print_queue(queue, json)
    elif json:
        say_json({**_trial_document(queue[0]), "reviews": queue[0].reviews})
    else:
        say("\n".join(_overview(queue[0])))
        say(f"Label it with: evallab review {queue[0].id} --label L --note T")


def _follow_up(author: "ReviewAuthor", review: "Review", trial: "StoredTrial", ask: bool) -> None:
    """Prints the warnings about a review, and offers to exclude a trial that may be unfair."""
    from runner.amend import label_warnings, may_be_unfair

    show = say if ask else warn
    for warning in label_warnings(review, trial):
        show(warning)
    if not may_be_unfair(review, trial):
        return
    question = "A label never changes a rate. Exclude this trial as unfair? [y/N] "
    if not ask:
        command = f"evallab exclude {trial.id} --reason dependency --note NOTE"
        warn(f"A label never changes a rate. If the trial was unfair, run: {command}")
    elif input(question).strip().lower() in ("y", "yes"):
        author.exclude_as_unfair(review, trial)
        say("Excluded (dependency).")


def _print_queue(queue: list["StoredTrial"], json: bool) -> None:
    if json:
        say_json({"unreviewed": [_trial_document(trial) for trial in queue]})
    elif queue:
        rows = [
            [t.id, t.result.task, t.result.harness, t.outcome, "flagged" if t.flags else ""]
            for t in queue
        ]
        say_table(["trial", "task", "harness", "outcome", ""], rows)
        say("Walk them in a terminal, or run: evallab review TRIAL --label L --note T")
    else:
        say("No fair trial is waiting for a review.")


def _trial_document(trial: "StoredTrial") -> dict[str, object]:
    result = trial.result
    return {
        "trial": trial.id,
        "task": result.task,
        "harness": result.harness,
        "model": result.model,
        "outcome": trial.outcome,
        "flags": trial.flags,
        "folder": f"runs/{result.task}/{trial.id}",
    }


def _walk(author: "ReviewAuthor", queue: list["StoredTrial"], catalog: "Catalog") -> None:
    """Takes a reviewer through the trials, storing each review as soon as it is given."""
    from runner.amend import checked_text

    _print_labels()
    done = 0
    try:
        for number, trial in enumerate(queue, 1):
            overview = "\n".join(_overview(trial))
            say(f"\n[{number}/{len(queue)}] {overview}\n")
            if labels := _ask_labels(trial, catalog):
                note = _ask_until_valid("Note: ", lambda text: checked_text(text, "The note"))
                written = author.write_review(trial, labels, note, _ask_evidence(trial))
                done += 1
                _follow_up(author, written, trial, ask=True)
    except EOFError:
        say()
    say(f"Reviewed {counted(done, 'trial')}; {len(queue) - done:,} left.")


def _print_labels() -> None:
    from runner.records.stored import LABELS

    rows = [[str(number), label, LABELS[label]] for number, label in enumerate(LABELS, 1)]
    say_table(["#", "label", "the attempt"], rows, right=["#"])
    say("Give a label by number or name. Any after the first are secondary.")


def _ask_labels(trial: "StoredTrial", catalog: "Catalog") -> list["Label"]:
    """Asks for a trial's labels. Returns none to skip the trial, and raises EOFError to stop."""
    from click import echo_via_pager

    from generator.analysis.subjects import bundle_of
    from runner.amend import parse_label
    from runner.records.stored import LABELS

    numbered = {str(number): label for number, label in enumerate(LABELS, 1)}
    bundle = bundle_of(trial, catalog)
    views = {"d": _diff_text, "t": _transcript_text, "c": _checks_text}
    while (answer := input(f"Label ({_KEYS}): ").strip().lower()) != "s":
        if answer == "q":
            raise EOFError
        if answer in views:
            echo_via_pager(clean(views[answer](trial)))
        elif answer == "p":
            prompt = bundle.task.prompt if bundle else "An imported trial has no task here."
            echo_via_pager(clean(prompt))
        elif answer == "?":
            _print_labels()
        elif words := answer.replace(",", " ").split():
            try:
                return [numbered.get(word) or parse_label(word) for word in words]
            except BadInput as error:
                say(str(error))
    return []


def _ask_evidence(trial: "StoredTrial") -> list[str]:
    from runner.amend import checked_evidence

    def check(text: str) -> str:
        return checked_evidence(text, trial) if text.strip() else ""

    question = "Evidence (text, step:N or diff:PATH:LINE; Enter when done): "
    evidence = []
    while item := _ask_until_valid(question, check):
        evidence.append(item)
    return evidence


def _ask_until_valid(question: str, check: Callable[[str], str]) -> str:
    while True:
        try:
            return check(input(question))
        except BadInput as error:
            say(str(error))


def _overview(trial: "StoredTrial") -> Iterator[str]:
    """Yields the lines that a reviewer reads first of a trial."""
    from generator.analysis.asking import Asking
    from runner.records.store import why_not_passed

    result, cause = trial.result, why_not_passed(trial.grading)
    yield f"{result.task}  {trial.id}  {'/'.join(filter(None, [result.harness, result.model]))}"
    yield f"{trial.outcome.capitalize()}{f': {cause}' if cause else '.'}"
    if trial.excluded:
        yield f"Excluded ({trial.excluded.reason}): {trial.excluded.note}"
    for flag in trial.flags:
        yield f"Flagged{f' at step:{flag.step}' if flag.step else ''}: {flag.detail}"
    if result.final_message:
        yield f"It said:\n{indent(shorten(result.final_message, 600), '    ')}"
    if asking := Asking.of(trial):
        for number, asked in enumerate(asking.questions, 1):
            yield f"Question {number} ({', '.join(asked.facts) or 'drew nothing'}): {asked.text}"
    lines = _diff_text(trial).splitlines()
    yield ""
    yield from (f"    {line[:200]}" for line in lines[:_PREVIEW_LINES])
    if len(lines) > _PREVIEW_LINES:
        yield f"    [{counted(len(lines) - _PREVIEW_LINES, 'more line')}]"
    for review in trial.reviews:
        heading = "Review" if review is trial.review else "Superseded"
        labels = ", ".join([review.label, *review.secondary])
        by_model = "model-labelled" if review.by == "model" else None
        who = ", ".join(filter(None, [review.reviewer, by_model]))
        evidence = "".join(f" [{item}]" for item in review.evidence)
        yield f"{heading}: {labels}{f' ({who})' if who else ''}: {review.note}{evidence}"


def _diff_text(trial: "StoredTrial") -> str:
    from runner.records.stored import DIFF

    return _read(trial.folder / DIFF) or "No change was recorded."


def _transcript_text(trial: "StoredTrial") -> str:
    """Returns the transcript with its steps numbered as `step:N` counts them."""
    steps = []
    for number, event in enumerate(trial.transcript(), 1):
        status = "" if event.exit_code is None else f", exit {event.exit_code}"
        body = "\n".join(filter(None, [event.text, shorten(event.output or "", 4000)]))
        steps.append(f"step:{number} {event.name or event.type}{status}\n{indent(body, '    ')}")
    return "\n".join(steps) or "No transcript was recorded."


def _checks_text(trial: "StoredTrial") -> str:
    parts = []
    for check in trial.grading.checks:
        parts.append(f"{'passed' if check.passed else 'FAILED'}: {check.name} {check.detail}")
        parts += [f"    {test.status}: {test.name}" for test in check.failed_tests]
        if check.log:
            log = _read(trial.folder_of(trial.grading) / check.log)
            parts.append(indent(last_lines(log, 200), "    "))
    return "\n".join(parts) or "No check ran."


def _read(path: Path) -> str:
    return path.read_text("utf-8", errors="replace") if path.is_file() else ""
