"""A trial of several turns: its questions, its rounds of review, and its memory."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from pydantic import ValidationError

from generator.analysis.asking import Asking
from generator.analysis.capabilities import file_overlap
from generator.analysis.wording import listed, percent
from generator.pages.addresses import run_address
from generator.pages.cells import withheld_notice
from generator.pages.sequence import step_badge
from generator.pages.trial_view import View
from generator.render import blocks as b
from generator.render.blocks import Aside, Badge, Code, Inline, Link, joined
from generator.render.excerpts import MAX_FILES, FileDiff, Place, TranscriptExcerpt, file_diffs
from runner.records.outcomes import CheckResult
from runner.records.stored import DIFF, TRANSCRIPT, DiffPointer, StepPointer
from runner.records.text import counted, shorten
from runner.records.trial import MEMORY, Branch, ConventionResult, Round, SequenceStep

# ~ What the checks found, with their output and their screenshots.
_MOST_CHECKS = 30
_LOG_OF_A_PASS = 3_000
_CHARACTERS_PER_TEST = 400


def checks(view: View) -> Iterator[b.Block]:
    found, errors = view.grading.checks, view.trial.result.errors
    room = view.allowance // 6
    # An error may quote anything that the agent or a command printed.
    if errors and view.shown.transcript and view.shown.output:
        yield b.Heading("Errors", "errors")
        yield b.Verbatim(shorten("\n\n".join(errors), min(room, 8_000)))
    if not found:
        return
    yield b.Heading("Checks", "checks")
    shown = sorted(found, key=lambda check: check.passed)[:_MOST_CHECKS]
    for check in shown:
        inside = list(_check(view, check, room // len(shown)))
        summary = _summary(check, imported=bool(view.trial.result.imported))
        yield b.Folded(summary, inside, open=not check.passed) if inside else b.Paragraph(summary)
    if len(found) > len(shown):
        yield b.Paragraph(f"{counted(len(found) - len(shown), 'more check')} left out.", "small")
    if not view.shown.output:
        yield withheld_notice("the output of checks")


def artifacts(view: View) -> Iterator[b.Block]:
    if not view.artifacts:
        return
    yield b.Heading("Screenshots and artifacts", "artifacts")
    reference = view.reference
    theirs = {_own_name(name): name for name in reference.pictures} if reference else {}
    for name in view.pictures:
        title = _own_name(name)
        panels = [_picture("This trial", view, name)]
        if reference and title in theirs:
            panels.append(_picture("Reference", reference, theirs[title]))
        yield b.Heading(title, level=3)
        yield b.Panels(panels, "columns")
    if others := [name for name in view.artifacts if name not in view.pictures]:
        yield b.Paragraph(f"Saved with the trial, and not shown: {listed(others, 20)}.", "small")


def _own_name(artifact: str) -> str:
    return PurePosixPath(artifact).name


def _picture(whose: str, view: View, name: str) -> b.Panel:
    return b.Panel(whose, [b.Picture(view.published(name), f"{whose}: {_own_name(name)}")])


def _summary(check: CheckResult, imported: bool) -> Inline:
    facts = []
    if check.tests:
        counts = check.tests.model_dump()
        facts.append("tests: " + ", ".join(f"{n:,} {state}" for state, n in counts.items() if n))
    if check.exit_code is not None:
        facts.append(f"exit {check.exit_code}")
    if check.duration_s is not None:
        facts.append(f"{check.duration_s:.1f} s")
    badge = Badge("passed", "good") if check.passed else Badge("failed", "bad")
    # A source's score can have any name, such as a table's column "passed".
    name: Inline = [" by its source's " if imported else " ", Code(check.name[:500])]
    return [badge, name, Aside(" · ".join(facts)) if facts else ""]


def _check(view: View, check: CheckResult, room: int) -> Iterator[b.Block]:
    if check.detail and not check.failed_tests:
        yield b.Paragraph(shorten(check.detail, 1_000))
    tests = check.failed_tests[: min(max(room // _CHARACTERS_PER_TEST, 1), 25)]
    if tests:
        lines: list[Inline] = [
            [
                Code(test.name[:300]),
                "" if test.status == "failed" else [" ", Badge(test.status, "mixed")],
                Aside(shorten(test.message, 240)) if test.message else "",
            ]
            for test in tests
        ]
        yield b.Bullets(lines, style="rows")
    if more := len(check.failed_tests) - len(tests):
        yield b.Paragraph(f"{counted(more, 'more test')} left out.", "small")
    if check.log and (log := read_text(view.trial.folder_of(view.trial.grading) / check.log)):
        limit = min(room, _LOG_OF_A_PASS if check.passed else 8_000)
        yield b.Verbatim(shorten(log.strip("\n"), limit))


def read_text(path: Path) -> str:
    return path.read_bytes().decode(errors="replace") if path.is_file() else ""


# ~ What the agent did: its change beside the reference's, and its transcript.
_MOST_UNFOLDED_LINES = 12
_ALTERED = {
    "redacted": "A secret or a home folder was removed from this diff after it was graded.",
    "cut": "This diff was too large to store whole.",
}


def change(view: View) -> Iterator[b.Block]:
    result, reference = view.trial.result, view.reference
    yield b.Heading("Change", "change")
    if not view.shown.diff:
        if result.changed_files:
            yield b.Paragraph(f"Changed {listed(result.changed_files, 30)}.")
        yield withheld_notice("this diff")
        return
    if result.diff_altered:
        yield b.Notice("Not the exact diff.", _ALTERED[result.diff_altered], "mixed")
    own = list(diff_blocks(view, view.allowance // 4, cited_lines(view)))
    if not reference or not reference.shown.diff:
        yield from own
        return
    overlap = file_overlap(result, reference.trial.result)
    if overlap is not None and result.changed_files:
        text = f"Its files overlap the reference's by {percent(overlap)}."
        yield b.Paragraph(f"{text} The reference is one right answer among many.", "small")
    theirs = list(diff_blocks(reference, view.allowance // 8))
    both = set(result.changed_files) & set(reference.trial.result.changed_files)
    for side in (own, theirs):  # So that the same files stand side by side.
        side.sort(key=lambda block: not (isinstance(block, FileDiff) and block.path in both))
    title = Link("Reference", reference.address)
    yield b.Panels([b.Panel("This trial", own), b.Panel(title, theirs)], "columns")


def cited_lines(view: View) -> tuple[Place, ...]:
    return tuple((p.path, p.line) for p in view.pointers if isinstance(p, DiffPointer))


def diff_blocks(view: View, allowance: int, cited: tuple[Place, ...] = ()) -> Iterator[b.Block]:
    result = view.trial.result
    patch = read_text(view.trial.folder / DIFF)
    if not patch.strip():
        recorded = DIFF in result.files or result.lines_added == 0
        yield b.Paragraph("No file was changed." if recorded else "No diff was recorded.")
    elif diffs := file_diffs(patch, allowance, cited):
        yield from diffs
        if (more := len(result.changed_files) - MAX_FILES) > 0:
            yield b.Paragraph(f"{counted(more, 'more file')} left out.", "small")
    else:
        yield b.Verbatim(shorten(patch, allowance))


def transcript(view: View) -> Iterator[b.Block]:
    result = view.trial.result
    if TRANSCRIPT not in result.files and not result.final_message:
        return
    if not view.shown.transcript:
        yield b.Heading("Transcript", "transcript")
        yield withheld_notice("this transcript")
        return
    try:
        events = list(view.trial.transcript())
    except ValidationError:
        yield b.Heading("Transcript", "transcript")
        yield b.Notice("Unreadable.", f"{TRANSCRIPT} has a line that is no event.", "bad")
        return
    if result.final_message:
        yield b.Heading("Final message", "final-message")
        words = b.Verbatim(shorten(result.final_message, min(view.allowance // 10, 8_000)), "prose")
        lines = words.text.count("\n") + 1
        yield words if lines <= _MOST_UNFOLDED_LINES else b.Folded(counted(lines, "line"), [words])
    if events:
        yield b.Heading("Transcript", "transcript")
        whole = view.file_link(TRANSCRIPT) or f"{view.place}/{TRANSCRIPT}"
        size = f"{counted(len(events), 'step')}. Cuts are marked. As stored: "
        yield b.Paragraph([size, whole], "small")
        cited = [p.step for p in view.pointers if isinstance(p, StepPointer)]
        yield TranscriptExcerpt(events, int(view.allowance * 0.7), cited)


# ~ A trial of several turns: its questions, its rounds of review, and its memory.
_PASSED_OVER = {
    "holds_a_fix": "withheld, as it holds a task's fix",
    "does_not_apply": "it rests on a commit that was left out",
    "solves_the_task": "withheld, as it solves the task",
    "breaks_the_checks": "the reference fails the checks with it",
}
_MOST_LISTED = 20


def turns(view: View) -> Iterator[b.Block]:
    step = view.trial.result.step
    if step:
        yield _place(view, step)
    if asking := Asking.of(view.trial):
        yield from _questions(view, asking)
    rounds = step.rounds if step else []
    for number, each in enumerate(rounds, 1):
        yield from _round(view, number, each, view.allowance // (8 * len(rounds)))
    if MEMORY in view.trial.result.files:
        yield from _memory(view)


def _place(view: View, step: SequenceStep) -> b.Block:
    title = f"Step {step.position} of {len(step.order)}, memory {'on' if step.memory else 'off'}."
    if view.trial.result.kind != "step":
        return b.Notice(title, f"In the sequence {step.suite}.")
    link = Link("See the whole sequence", run_address(step.suite, step.run))
    badge: Inline = "" if view.trial.outcome == "error" else [step_badge(step), " "]
    return b.Notice(title, [badge, "It enters no pass rate. ", link])


def _questions(view: View, asking: Asking) -> Iterator[b.Block]:
    yield b.Heading("Questions", "questions")
    asked, early = asking.asked_for(), asking.asked_for(before_editing=True)
    needed = counted(len(asking.needed), "needed fact")
    missed = [Code(fact) for fact in asking.needed if fact not in asked]
    yield b.Paragraph(
        [
            f"It asked for {len(asked)} of {needed}, {len(early)} before editing.",
            [" It never asked for ", joined(missed), "."] if missed else "",
        ]
    )
    rows: list[list[Inline]] = []
    for number, question in enumerate(asking.questions, 1):
        drew: Inline = joined(map(Code, question.facts)) or "nothing"
        when = f"Turn {question.turn}, {'before' if question.before_editing else 'after'} editing"
        when += "" if question.answered else "; no turn was left for a reply"
        text = question.text if view.shown.transcript else "Withheld"
        rows.append(
            [
                [f"{number}. {text}", Aside(when)],
                [drew, Aside("as corrected by a review") if number in asking.corrected else ""],
            ]
        )
    if rows:
        yield b.Table("Questions", ["Question", "Asks for"], rows)


def _round(view: View, number: int, each: Round, allowance: int) -> Iterator[b.Block]:
    yield b.Heading(f"Round {number}", f"round-{number}")
    words = view.shown.test_names  # Comments and messages give the conventions away.
    verdict = Badge("approved", "good") if each.approved else Badge("changes requested", "bad")
    checks = Badge("passed", "good") if each.checks_passed else Badge("failed", "bad")
    yield b.Facts(
        [
            ("The team said", joined(each.said, " ") if words else ""),
            ("Review", verdict),
            ("The task's checks", checks),
            ("Conventions", joined(map(_convention, each.conventions), " ")),
            *(_branch(view, each.branch) if each.branch else ()),
        ]
    )
    if each.comments and words:
        yield b.Paragraph("Comments sent:" if each.delivered else "Comments, with no round left:")
        yield b.Bullets(list(each.comments))
    for result in each.conventions:
        if result.log and not result.kept and view.shown.output:
            log = shorten(read_text(view.trial.folder / result.log), max(allowance // 8, 200))
            yield b.Folded(["What ", Code(result.id), " printed"], [b.Verbatim(log)])
    files = view.trial.result.files
    if not each.diff or not view.shown.diff:
        return
    if files.get(each.diff) == files.get(DIFF):
        yield b.Paragraph(Link("Its change is the final one.", "#change"), "small")
    elif patch := read_text(view.trial.folder / each.diff):
        diffs = file_diffs(patch, allowance)
        plain = b.Verbatim(shorten(patch, allowance))
        yield b.Folded("The change as it was reviewed", diffs or [plain])
    else:
        yield b.Paragraph("No file had been changed.", "small")


def _convention(result: ConventionResult) -> Badge:
    state = ("kept" if result.kept else "broken") + ", just announced" * result.announced
    return Badge(f"{result.id}: {state}", "good" if result.kept else "bad")


def _branch(view: View, branch: Branch) -> Iterator[tuple[str, Inline]]:
    landed: list[Inline] = [Aside([Code(c.commit[:10]), f" {c.subject}"]) for c in branch.landed]
    others: list[Inline] = [
        Aside([Code(c.commit[:10]), f": {_PASSED_OVER[c.why]}"]) for c in branch.passed_over
    ]
    if "references" in view.setting.withhold:  # Any of these commits may be a task's fix.
        landed = [counted(len(landed), "commit")] if landed else []
        others = [counted(len(others), "commit")] if others else []
    yield "Teammates' commits", landed
    yield "Not replayed", others
    yield "They conflicted in", listed(branch.conflicts, _MOST_LISTED)
    yield "Still in conflict", listed(branch.unresolved, _MOST_LISTED)
    yield "Branch", "up to date" if branch.up_to_date else "behind the team"
    if not branch.proven:
        yield "Caution", "The reference does not merge with these commits, so a pass is unproven."


def _memory(view: View) -> Iterator[b.Block]:
    yield b.Heading("Memory", "memory")
    if not (view.shown.transcript and view.shown.diff):
        yield withheld_notice("an agent's memory")
        return
    text = shorten(read_text(view.trial.folder / MEMORY), max(view.allowance // 10, 200))
    yield b.Folded("As this step left it", [b.Verbatim(text)])
