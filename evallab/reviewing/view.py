"""A trial as a reviewer reads it in the terminal."""

from collections.abc import Iterator
from pathlib import Path
from textwrap import indent

from runner.amend import question_lines
from runner.records.store import why_not_passed
from runner.records.stored import DIFF, Review, StoredTrial
from runner.records.text import counted, last_lines, shorten

PREVIEW_LINES = 40


def overview(trial: StoredTrial) -> str:
    return "\n".join(_overview(trial))


def diff_text(trial: StoredTrial) -> str:
    return _read(trial.folder / DIFF) or "No change was recorded."


def transcript_text(trial: StoredTrial) -> str:
    """Numbered as `step:N` counts."""
    steps = []
    for number, event in enumerate(trial.transcript(), 1):
        status = "" if event.exit_code is None else f", exit {event.exit_code}"
        body = "\n".join(filter(None, [event.text, shorten(event.output or "", 4000)]))
        steps.append(f"step:{number} {event.name or event.type}{status}\n{indent(body, '    ')}")
    return "\n".join(steps) or "No transcript was recorded."


def checks_text(trial: StoredTrial) -> str:
    parts = []
    for check in trial.grading.checks:
        parts.append(f"{'passed' if check.passed else 'FAILED'}: {check.name} {check.detail}")
        parts += [f"    {test.status}: {test.name}" for test in check.failed_tests]
        if check.log:
            log = _read(trial.folder_of(trial.grading) / check.log)
            parts.append(indent(last_lines(log, 200), "    "))
    return "\n".join(parts) or "No check ran."


def _overview(trial: StoredTrial) -> Iterator[str]:
    result, cause = trial.result, why_not_passed(trial.grading)
    yield f"{result.task}  {trial.id}  {'/'.join(filter(None, [result.harness, result.model]))}"
    yield f"{trial.outcome.capitalize()}{f': {cause}' if cause else '.'}"
    if trial.excluded:
        yield f"Excluded ({trial.excluded.reason}): {trial.excluded.note}"
    for flag in result.flags:
        yield f"Flagged{f' at step:{flag.step}' if flag.step else ''}: {flag.detail}"
    if result.final_message:
        yield f"It said:\n{indent(shorten(result.final_message, 600), '    ')}"
    yield from question_lines(trial)
    lines = diff_text(trial).splitlines()
    yield ""
    yield from (f"    {line[:200]}" for line in lines[:PREVIEW_LINES])
    if len(lines) > PREVIEW_LINES:
        yield f"    [{counted(len(lines) - PREVIEW_LINES, 'more line')}]"
    for review in trial.reviews:
        yield f"{'Review' if review is trial.review else 'Superseded'}: {_review_line(review)}"


def _review_line(review: Review) -> str:
    who = ", ".join(filter(None, [review.reviewer, "model-labelled" * (review.by == "model")]))
    evidence = "".join(f" [{item}]" for item in review.evidence)
    labels = ", ".join([review.label, *review.secondary])
    return f"{labels}{f' ({who})' if who else ''}: {review.note}{evidence}"


def _read(path: Path) -> str:
    return path.read_text("utf-8", errors="replace") if path.is_file() else ""
