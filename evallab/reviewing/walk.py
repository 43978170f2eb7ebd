"""Walks a reviewer through trials at the terminal. Each review is stored as soon as it is given."""

import readline  # noqa: F401 (it gives input() line editing)
from collections.abc import Callable, Sequence
from typing import TypeVar

import click

from evallab.cli.terminal import say, say_table
from evallab.reviewing import view
from generator.analysis.subjects import bundle_of
from runner.amend import (
    ReviewAuthor,
    checked_evidence,
    checked_text,
    label_named,
    may_be_unfair,
    remarks,
)
from runner.records.bundles import Catalog
from runner.records.errors import BadInput
from runner.records.fields import Label
from runner.records.stored import LABELS, Review, StoredTrial
from runner.records.text import clean, counted

KEYS = "d diff, t transcript, c checks, p prompt, ? labels, s skip, q quit"
_NUMBERED = {str(number): label for number, label in enumerate(LABELS, 1)}

Answer = TypeVar("Answer")


def walk(reviewer: ReviewAuthor, queue: Sequence[StoredTrial], catalog: Catalog) -> None:
    _show_labels()
    done = 0
    try:
        for number, trial in enumerate(queue, 1):
            say(f"\n[{number}/{len(queue)}] {view.overview(trial)}\n")
            if labels := _ask_labels(trial, catalog):
                note = _ask("Note: ", lambda text: checked_text(text, "The note"))
                review = reviewer.record(trial, labels, note, _ask_evidence(trial))
                done += 1
                follow_up(reviewer, review, trial)
    except EOFError:
        say()
    say(f"Reviewed {counted(done, 'trial')}; {len(queue) - done:,} left.")


def follow_up(reviewer: ReviewAuthor, review: Review, trial: StoredTrial) -> None:
    for remark in remarks(review, trial):
        say(remark)
    question = "A label never changes a rate. Exclude this trial as unfair? [y/N] "
    if may_be_unfair(review, trial) and input(question).strip().lower() in ("y", "yes"):
        reviewer.exclude_for(review, trial)
        say("Excluded (dependency).")


def _show_labels() -> None:
    rows = [[number, label, LABELS[label]] for number, label in _NUMBERED.items()]
    say_table(["#", "label", "the attempt"], rows, right=["#"])
    say("Give a label by number or name. Any after the first are secondary.")


def _ask_labels(trial: StoredTrial, catalog: Catalog) -> list[Label]:
    """None to skip the trial. EOFError to stop."""
    bundle = bundle_of(trial, catalog)
    views = {
        "d": lambda: view.diff_text(trial),
        "t": lambda: view.transcript_text(trial),
        "c": lambda: view.checks_text(trial),
        "p": lambda: bundle.task.prompt if bundle else "An imported trial has no task here.",
    }
    while (answer := input(f"Label ({KEYS}): ").strip().lower()) != "s":
        if answer == "q":
            raise EOFError
        if answer in views:
            click.echo_via_pager(clean(views[answer]()))
        elif answer == "?":
            _show_labels()
        elif words := answer.replace(",", " ").split():
            try:
                return [_NUMBERED.get(word) or label_named(word) for word in words]
            except BadInput as error:
                say(str(error))
    return []


def _ask_evidence(trial: StoredTrial) -> list[str]:
    question = "Evidence (text, step:N or diff:PATH:LINE; Enter when done): "
    evidence = []
    while item := _ask(question, lambda text: text.strip() and checked_evidence(text, trial)):
        evidence.append(item)
    return evidence


def _ask(question: str, checked: Callable[[str], Answer]) -> Answer:
    while True:
        try:
            return checked(input(question))
        except BadInput as error:
            say(str(error))
