"""`explain`, `trials` and `show`: why trials failed, from the counts down to one step."""

import shlex
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from evallab.cli.options import Json, Select, open_lab
from evallab.cli.terminal import say, say_json, say_table
from generator.analysis.wording import TESTS_TASKS_NOTE, imported_note, listed, percent
from runner.records.text import counted, indented_tail

if TYPE_CHECKING:
    from generator.analysis.behaviours import Sighting
    from generator.analysis.explanations import Contrast, Explanation, FailureComparison
    from generator.analysis.observations import Observation
    from generator.inquiry import Inquiry, ListedTrial
    from runner.records.transcript import Event

_MOST_TESTS = 5
_MOST_CONTRASTS = 3
_WIDTH = 90

Harness = Annotated[
    str | None, typer.Option(metavar="H", help="Only these trials: harness[/model][@version]")
]

commands = typer.Typer()


@commands.command()
def explain(
    context: typer.Context, select: Select = None, harness: Harness = None, json: Json = False
) -> None:
    """Say why trials failed, and which behaviours go with failing."""
    from generator.analysis.explanations import LINK_NOTE
    from generator.inquiry import Inquiry

    inquiry = Inquiry(open_lab(context))
    found = inquiry.explain(select, harness)
    if json:
        say_json(inquiry.explain_document(found))
        return
    if not found:
        where = " of these tasks" if select else ""
        say(f"No agent trials{where} yet. Add some with `evallab run` or `evallab import`.")
    for explanation in found:
        _print_explanation(inquiry, explanation)
        say()
    if any(each.link_sentence for each in found):
        say(LINK_NOTE)
    known = ((each, cause) for each in found for cause in each.causes if cause != "unknown")
    if first := next(known, None):
        name = inquiry.typed_names[first[0].capability.subject]
        words = [*(select or []), "--harness", harness or name, "--cause", first[1]]
        say(f"Next: evallab trials {shlex.join(words)}")


@commands.command()
def trials(
    context: typer.Context,
    select: Select = None,
    harness: Harness = None,
    outcome: Annotated[
        str | None, typer.Option(metavar="O", help="passed, failed, error, excluded or stale.")
    ] = None,
    cause: Annotated[
        list[str] | None, typer.Option(metavar="C", help="Only failures of this cause. Repeatable.")
    ] = None,
    behaviour: Annotated[
        list[str] | None,
        typer.Option(
            "--behaviour", "--behavior", metavar="B", help="Only those that show it. Repeatable."
        ),
    ] = None,
    json: Json = False,
) -> None:
    """List trials, by outcome, cause or behaviour."""
    from generator.inquiry import Inquiry

    inquiry = Inquiry(open_lab(context))
    found = inquiry.trials(select, harness, outcome, cause or [], behaviour or [])
    if json:
        say_json({"trials": [inquiry.trial_document(each) for each in found]})
        return
    if not found:
        say("No trial matches. See: evallab explain")
        return
    asked = inquiry.observer.behaviour(behaviour[0]).name if behaviour else None
    rows = [
        [
            *(each.trial.id, each.trial.result.task_name, each.name, _outcome_text(each)),
            each.found.cause.name if each.found.cause else "",
            _brief(_place(each.found.seen[asked]) if asked else _why(each)),
        ]
        for each in found
    ]
    say_table(["trial", "task", "harness", "outcome", "cause", asked or ""], rows)
    step = found[0].found.seen[asked].step if asked else None
    following = f"evallab show {found[0].trial.id}{f' --step {step}' if step else ''}"
    say(f"\n{counted(len(found), 'trial')}. Next: {following}")


@commands.command()
def show(
    context: typer.Context,
    trial: Annotated[str, typer.Argument(metavar="TRIAL", help="Its id, or a part of it.")],
    step: Annotated[
        list[int] | None, typer.Option(metavar="N", help="Print this step whole. Repeatable.")
    ] = None,
    json: Json = False,
) -> None:
    """Show one trial: its cause, its behaviours and its steps."""
    from generator.inquiry import Inquiry

    inquiry = Inquiry(open_lab(context))
    found = inquiry.show(trial)
    if json:
        say_json(inquiry.show_document(found, step or []))
        return
    steps = inquiry.steps(found.trial, step or [])
    if step:
        for number, event in steps.items():
            _print_step(number, event)
        return
    _print_trial(inquiry, found)
    if steps:
        say()
        rows = [[str(n), e.type, _exit_text(e), _brief(e.text)] for n, e in steps.items()]
        say_table(["step", "", "exit", ""], rows, right=["step", "exit"])
        say(f"\nTo read a step whole: evallab show {found.trial.id} --step {len(steps)}")


def print_failure_comparison(found: "FailureComparison") -> None:
    """Prints how two subjects' failures differ, for `compare`."""
    if not found.is_informative:
        return
    named = [*found.causes.items(), *((what.name, each) for what, each in found.behaviours)]
    rows = [[name, str(each.first), str(each.second), found.side(each)] for name, each in named]
    say_table(["cause or behaviour", "A", "B", ""], rows, right=["A", "B"])
    say(f" {found.sentence}")
    say()


def _print_explanation(inquiry: "Inquiry", explanation: "Explanation") -> None:
    subject = explanation.capability.subject
    name = inquiry.names[subject]
    say(f"{name} {explanation.cause_sentence} {explanation.link_sentence}".rstrip())
    _print_causes(explanation)
    _print_behaviours(explanation)
    if checks := explanation.failing_tests[:_MOST_TESTS]:
        say()
        rows = [
            [_brief(check.name), group.task_name, f"{len(check.trials):,} of {group.trials:,}"]
            for group, check in checks
        ]
        say_table(["test that fails most", "task", "failed"], rows, right=["failed"])
    contrasts = explanation.contrasts
    if len(explanation.capability.groups) <= _MOST_CONTRASTS:
        for contrast in contrasts:
            _print_contrast(contrast)
    elif contrasts:
        tasks = listed(each.group.task for each in contrasts)
        example = shlex.join(["evallab", "explain", contrasts[0].group.task])
        say(f"\n It both passed and failed {tasks}.\n For a pass beside a failure: {example}")
    notes = [*explanation.notes(inquiry.observer)]
    if subject.imported:
        notes.append(imported_note(name, subject.origin))
    if subject.tests_tasks:
        notes.append(TESTS_TASKS_NOTE)
    if notes:
        say("\n" + "\n".join(f" {note}" for note in notes))


def _print_causes(explanation: "Explanation") -> None:
    from generator.analysis.explanations import commonest_line

    rows = []
    for name, failures in explanation.causes.items():
        share, line = percent(len(failures) / len(explanation.failed)), commonest_line(failures)
        said = f"{line.times:,} like: {_brief(line.text, 70)}" if line else ""
        rows.append([name, f"{len(failures):,}", share, said])
        for behaviour, counts in explanation.typical_of(name):
            others = f"as did {counts.second} other trials"
            rows.append(["", "", "", f"{counts.first} {behaviour.marked_words}, {others}"])
    if rows:
        say()
        say_table(["cause", "failures", "share", ""], rows, right=["failures", "share"])


def _print_behaviours(explanation: "Explanation") -> None:
    rows = [
        [
            each.behaviour.marked_name,
            *(str(each.in_failed), str(each.in_passed)),
            ": ".join(filter(None, [each.link_words, each.within_tasks])),
        ]
        for each in explanation.seen_behaviours
    ]
    if rows:
        say()
        header = ["behaviour", "in failures", "in passes", "within tasks"]
        say_table(header, rows, right=header[1:3])


def _print_contrast(contrast: "Contrast") -> None:
    group, sides = contrast.group, (contrast.passed, contrast.failed)
    cause = contrast.failed.found.cause
    rows = [
        ["trial", *(side.trial.id for side in sides)],
        ["cause", "", _brief(f"{cause.name}: {cause.line}".rstrip(": "), 60) if cause else ""],
        ["files", *(_brief(_files_text(side.found), 60) for side in sides)],
        ["tests run", *(side.found.tests_text for side in sides)],
    ]
    for name in contrast.differing:
        sightings = (side.found.behaviours[name] for side in sides)
        rows.append([name, *(_brief(_place(s) or "yes", 60) if s else "no" for s in sightings)])
    say(f"\n It passed {group.task_name} in {group.passed:,} of {group.trials:,} trials.")
    say_table(["", "a pass", "a failure"], rows)


def _print_trial(inquiry: "Inquiry", listed_trial: "ListedTrial") -> None:
    trial, found = listed_trial.trial, listed_trial.found
    say(f"{listed_trial.name} on {trial.result.task_name}: {_outcome_text(listed_trial)}")
    if cause := found.cause:
        say(f"{cause.title} ({cause.name}).")
        for line in filter(None, [cause.test, cause.line]):
            say(f"    {line}")
    if why := trial.why_excluded:
        say(f"It enters no rate: {why}")
    if trial.result.kind == "rehearsal":
        say("A scripted model played this trial. It is no evidence of capability.")
    say()
    say_table(["trial", trial.id], _facts(inquiry, listed_trial))
    if trial.result.final_message:
        say(f"\n Its last message ends:\n{indented_tail(trial.result.final_message, 6)}")


def _facts(inquiry: "Inquiry", listed_trial: "ListedTrial") -> Iterator[list[str]]:
    trial, found = listed_trial.trial, listed_trial.found
    yield ["folder", f"runs/{trial.result.task}/{trial.id}"]
    yield ["files", _files_text(found)]
    yield ["tests run", found.tests_text]
    failed = [test.name for check in trial.grading.checks for test in check.failed_tests]
    if failed:
        count = sum(check.tests_not_passed for check in trial.grading.checks)
        yield ["not passed", f"{counted(count, 'test')}, first {_brief(failed[0])}"]
    for name, sighting in found.seen.items():
        yield [inquiry.observer.behaviours[name].marked_name, _brief(_place(sighting) or "yes")]


def _print_step(number: int, event: "Event") -> None:
    code = "" if event.exit_code is None else f", exit {event.exit_code}"
    say(f"Step {number}: {event.name or event.type}{code}")
    for text in filter(None, [event.text, event.output]):
        say("\n".join(f"    {line}" for line in text.rstrip().split("\n")) + "\n")


def _outcome_text(each: "ListedTrial") -> str:
    standing = each.trial.result.kind if each.standing == "not_agent" else each.standing
    return each.trial.outcome + ("" if standing == "fair" else f" ({standing})")


def _why(each: "ListedTrial") -> str:
    cause = each.found.cause
    return each.trial.why_excluded or (cause.line or cause.test if cause else "")


def _place(sighting: "Sighting") -> str:
    where = f"step {sighting.step}" if sighting.step else sighting.path
    return ": ".join(dict.fromkeys(filter(None, [where, sighting.quote])))


def _files_text(found: "Observation") -> str:
    shown: Sequence[str] = found.files[:5]
    more = found.file_count - len(shown)
    return ", ".join(shown) + (f" and {more:,} more" if more else "") or "none seen"


def _exit_text(event: "Event") -> str:
    return str(event.exit_code or "")


def _brief(text: str, width: int = _WIDTH) -> str:
    line = " ".join(text[: 4 * width].split())
    return line if len(line) <= width else f"{line[: width - 1]}…"
