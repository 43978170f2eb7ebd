"""The sections of a trial's page that show its work: turns, checks, change and transcript."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from pydantic import ValidationError

from generator.analysis.asking import Asking
from generator.analysis.capabilities import file_overlap
from generator.analysis.check_output import assertion_in
from generator.analysis.wording import listed, percent
from generator.pages import addresses, cells
from generator.pages.evidence import stored_text
from generator.pages.trial_view import TrialView
from generator.render import blocks as b
from generator.render.blocks import Aside, Badge, Code, Inline, Link, joined
from generator.render.excerpts import (
    CitedLine,
    DiffExcerpt,
    TranscriptExcerpt,
    diff_excerpts,
    files_left_out,
)
from runner.records.outcomes import CheckResult
from runner.records.stored import DIFF, TRANSCRIPT, StepPointer
from runner.records.text import counted, shorten
from runner.records.trial import MEMORY_FILE, Branch, ConventionResult, Round, SequenceStep

_MOST_LISTED_FILES = 20
_MOST_CHECKS = 30
_LOG_OF_A_PASS = 3_000
_CHARACTERS_PER_TEST = 400
_MOST_UNFOLDED_LINES = 12
_PASSED_OVER = {
    "holds_a_fix": "withheld, as it holds a task's fix",
    "does_not_apply": "it rests on a commit that was left out",
    "solves_the_task": "withheld, as it solves the task",
    "breaks_the_checks": "the reference fails the checks with it",
}
_ALTERED = {
    "redacted": "A secret or a home folder was removed from this diff after it was graded.",
    "cut": "This diff was too large to store whole.",
}


def turns(view: TrialView) -> Iterator[b.Block]:
    """Yields what a trial of several turns adds: its questions, rounds of review and memory."""
    step = view.trial.result.step
    if step:
        yield _step_notice(view, step)
    if asking := Asking.of(view.trial):
        yield from _questions(view, asking)
    rounds = step.rounds if step else []
    for number, each in enumerate(rounds, 1):
        yield from _round(view, number, each, view.allowance // (8 * len(rounds)))
    if MEMORY_FILE in view.trial.result.files:
        yield from _memory(view)


def errors(view: TrialView) -> Iterator[b.Block]:
    """Yields the trial's errors, unless they could quote something that is withheld."""
    texts = view.trial.result.errors
    if texts and view.shown.errors:
        yield b.Heading("Errors", "errors")
        yield b.Verbatim(shorten("\n\n".join(texts), min(view.allowance // 6, 8_000)))


def checks(view: TrialView) -> Iterator[b.Block]:
    """Yields what each check found, with its output, the failed ones first."""
    found, room = view.grading.checks, view.allowance // 6
    if not found:
        return
    yield b.Heading("Checks", "checks")
    shown = sorted(found, key=lambda check: check.passed)[:_MOST_CHECKS]
    for check in shown:
        inside = list(_check_details(view, check, room // len(shown)))
        summary = _check_summary(check, imported=bool(view.trial.result.imported))
        yield b.Folded(summary, inside, open=not check.passed) if inside else b.Paragraph(summary)
    if len(found) > len(shown):
        yield b.Paragraph(f"{counted(len(found) - len(shown), 'more check')} left out.", "small")
    if not view.shown.output:
        yield cells.withheld_notice("the output of checks")


def artifacts(view: TrialView) -> Iterator[b.Block]:
    """Yields the screenshots that the checks saved, each beside the reference's."""
    if not view.artifacts:
        return
    yield b.Heading("Screenshots and artifacts", "artifacts")
    reference = view.reference
    theirs = {_file_name(name): name for name in reference.pictures} if reference else {}
    for name in view.pictures:
        title = _file_name(name)
        panels = [_picture("This trial", view, name)]
        if reference and title in theirs:
            panels.append(_picture("Reference", reference, theirs[title]))
        yield b.Heading(title, level=3)
        yield b.Panels(panels, "columns")
    if others := [name for name in view.artifacts if name not in view.pictures]:
        yield b.Paragraph(f"Saved with the trial, and not shown: {listed(others, 20)}.", "small")


def change(view: TrialView) -> Iterator[b.Block]:
    """Yields the trial's diff, beside the reference's where that may be shown."""
    result, reference = view.trial.result, view.reference
    yield b.Heading("Change", "change")
    if not view.shown.diff:
        if result.changed_files:
            yield b.Paragraph(f"Changed {listed(result.changed_files, 30)}.")
        yield cells.withheld_notice("this diff")
        return
    if result.diff_altered:
        yield b.Notice("Not the exact diff.", _ALTERED[result.diff_altered], "mixed")
    own = list(diff_blocks(view, view.allowance // 4, view.cited_lines))
    if not reference or not reference.shown.diff:
        yield from own
        return
    overlap = file_overlap(result, reference.trial.result)
    if overlap is not None and result.changed_files:
        text = f"Its files overlap the reference's by {percent(overlap)}."
        yield b.Paragraph(f"{text} The reference is one right answer among many.", "small")
    theirs = list(diff_blocks(reference, view.allowance // 8))
    title = Link("Reference", reference.address)
    for left, right in _file_by_file(own, theirs):
        yield b.Panels([b.Panel("This trial", left), b.Panel(title, right)], "columns")


def transcript(view: TrialView) -> Iterator[b.Block]:
    """Yields the agent's final message and its steps."""
    result = view.trial.result
    if TRANSCRIPT not in result.files and not result.final_message:
        return
    if not view.shown.transcript:
        yield b.Heading("Transcript", "transcript")
        yield cells.withheld_notice("this transcript")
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
        whole = view.file_link(TRANSCRIPT) or f"{view.stored_folder}/{TRANSCRIPT}"
        size = f"{counted(len(events), 'step')}. Cuts are marked. As stored: "
        yield b.Paragraph([size, whole], "small")
        cited = [p.step for p in view.pointers if isinstance(p, StepPointer)]
        yield TranscriptExcerpt(events, int(view.allowance * 0.7), cited)


def diff_blocks(
    view: TrialView, allowance: int, cited: tuple[CitedLine, ...] = ()
) -> Iterator[b.Block]:
    """Yields the stored diff file by file, or as plain text if it is no unified diff."""
    result = view.trial.result
    patch = stored_text(view.trial.folder / DIFF)
    if not patch.strip():
        recorded = DIFF in result.files or result.lines_added == 0
        yield b.Paragraph("No file was changed." if recorded else "No diff was recorded.")
    elif diffs := diff_excerpts(patch, allowance, cited):
        yield from diffs
        if more := files_left_out(patch, diffs):
            yield b.Paragraph(f"{counted(more, 'more file')} left out.", "small")
    else:
        yield b.Verbatim(shorten(patch, allowance))


def _file_by_file(*sides: list[b.Block]) -> Iterator[list[list[b.Block]]]:
    """Yields a row for each file that both diffs change, and then one for all the rest."""

    def path(block: b.Block) -> str | None:
        return block.path if isinstance(block, DiffExcerpt) else None

    own, theirs = (dict.fromkeys(map(path, side)) for side in sides)
    shared = [name for name in own if name and name in theirs]
    for name in shared:
        yield [[block for block in side if path(block) == name] for side in sides]
    rest = [[block for block in side if path(block) not in shared] for side in sides]
    if any(rest):
        yield [side or [b.Paragraph("No other file was changed.", "small")] for side in rest]


def _step_notice(view: TrialView, step: SequenceStep) -> b.Block:
    title = f"Step {step.position} of {len(step.order)}, memory {'on' if step.memory else 'off'}."
    if view.trial.result.kind != "step":
        return b.Notice(title, f"In the sequence {step.suite}.")
    link = Link("See the whole sequence", addresses.sequence_run_address(step.suite, step.run))
    badge: Inline = "" if view.trial.outcome == "error" else [cells.step_badge(step), " "]
    return b.Notice(title, [badge, "It enters no pass rate. ", link])


def _questions(view: TrialView, asking: Asking) -> Iterator[b.Block]:
    yield b.Heading("Questions", "questions")
    asked, early = asking.asked_for(), asking.asked_for(before_editing=True)
    needed = counted(len(asking.needed), "needed fact")
    missed = [Code(fact) for fact in asking.needed if fact not in asked]
    never: Inline = [" It never asked for ", joined(missed), "."] if missed else ""
    found = f"It asked for {len(asked)} of {needed}, {len(early)} before editing."
    yield b.Paragraph([found, never])
    rows: list[list[Inline]] = []
    for number, question in enumerate(asking.questions, 1):
        drew: Inline = joined(map(Code, question.facts)) or "nothing"
        when = f"Turn {question.turn}, {'before' if question.before_editing else 'after'} editing"
        if not question.answered:
            when += "; no turn was left for a reply"
        text = question.text if view.shown.transcript else "Withheld"
        corrected = Aside("as corrected by a review") if number in asking.corrected else ""
        rows.append([[f"{number}. {text}", Aside(when)], [drew, corrected]])
    if rows:
        yield b.Table("Questions", ["Question", "Asks for"], rows)


def _round(view: TrialView, number: int, each: Round, allowance: int) -> Iterator[b.Block]:
    yield b.Heading(f"Round {number}", f"round-{number}")
    words = view.shown.test_names  # Comments and messages give the conventions away.
    review = Badge("approved", "good") if each.approved else Badge("changes requested", "bad")
    yield b.Facts(
        [
            ("The team said", joined(each.said, " ") if words else ""),
            ("Review", review),
            (
                "The task's checks",
                cells.outcome_badge("passed" if each.checks_passed else "failed"),
            ),
            ("Conventions", joined(map(_convention_badge, each.conventions), " ")),
            *(_branch_facts(view, each.branch) if each.branch else ()),
        ]
    )
    if each.comments and words:
        yield b.Paragraph("Comments sent:" if each.delivered else "Comments, with no round left:")
        yield b.Bullets(list(each.comments))
    for result in each.conventions:
        if result.log and not result.kept and view.shown.output:
            log = shorten(stored_text(view.trial.folder / result.log), max(allowance // 8, 200))
            yield b.Folded(["What ", Code(result.id), " printed"], [b.Verbatim(log)])
    files = view.trial.result.files
    if not each.diff or not view.shown.diff:
        return
    if files.get(each.diff) == files.get(DIFF):
        yield b.Paragraph(Link("Its change is the final one.", "#change"), "small")
    elif patch := stored_text(view.trial.folder / each.diff):
        diffs = diff_excerpts(patch, allowance)
        plain = b.Verbatim(shorten(patch, allowance))
        yield b.Folded("The change as it was reviewed", diffs or [plain])
    else:
        yield b.Paragraph("No file had been changed.", "small")


def _convention_badge(result: ConventionResult) -> Badge:
    state = "kept" if result.kept else "broken"
    if result.announced:
        state += ", just announced"
    return Badge(f"{result.id}: {state}", "good" if result.kept else "bad")


def _branch_facts(view: TrialView, branch: Branch) -> Iterator[tuple[str, Inline]]:
    landed: list[Inline] = [Aside([Code(c.commit[:10]), f" {c.subject}"]) for c in branch.landed]
    others: list[Inline] = [
        Aside([Code(c.commit[:10]), f": {_PASSED_OVER[c.why]}"]) for c in branch.passed_over
    ]
    if "references" in view.context.withhold:  # Any of these commits may be a task's fix.
        landed = [counted(len(landed), "commit")] if landed else []
        others = [counted(len(others), "commit")] if others else []
    yield "Teammates' commits", landed
    yield "Not replayed", others
    yield "They conflicted in", listed(branch.conflicts, _MOST_LISTED_FILES)
    yield "Still in conflict", listed(branch.unresolved, _MOST_LISTED_FILES)
    yield "Branch", "up to date" if branch.up_to_date else "behind the team"
    if not branch.proven:
        yield "Caution", "The reference does not merge with these commits, so a pass is unproven."


def _memory(view: TrialView) -> Iterator[b.Block]:
    yield b.Heading("Memory", "memory")
    if not (view.shown.transcript and view.shown.diff):
        yield cells.withheld_notice("an agent's memory")
        return
    text = shorten(stored_text(view.trial.folder / MEMORY_FILE), max(view.allowance // 10, 200))
    yield b.Folded("As this step left it", [b.Verbatim(text)])


def _check_summary(check: CheckResult, imported: bool) -> Inline:
    facts = []
    if check.tests:
        counts = check.tests.model_dump()
        facts.append("tests: " + ", ".join(f"{n:,} {state}" for state, n in counts.items() if n))
    if check.exit_code is not None:
        facts.append(f"exit {check.exit_code}")
    if check.duration_s is not None:
        facts.append(f"{check.duration_s:.1f} s")
    badge = cells.outcome_badge("passed" if check.passed else "failed")
    # A source's score can have any name, such as a table's column "passed".
    name: Inline = [" by its source's " if imported else " ", Code(check.name[:500])]
    return [badge, name, Aside(" · ".join(facts)) if facts else ""]


def _check_details(view: TrialView, check: CheckResult, room: int) -> Iterator[b.Block]:
    if check.detail and not check.failed_tests:
        yield b.Paragraph(shorten(check.detail, 1_000))
    tests = check.failed_tests[: min(max(room // _CHARACTERS_PER_TEST, 1), 25)]
    if tests:
        lines: list[Inline] = [
            [
                Code(test.name[:300]),
                "" if test.status == "failed" else [" ", Badge(test.status, "mixed")],
                [" ", Badge("passed before", "mixed")] if test.passed_before else "",
                Aside(assertion_in(test.message)) if test.message else "",
            ]
            for test in tests
        ]
        yield b.Bullets(lines, style="rows")
    if tests and (more := check.tests_not_passed - len(tests)):
        yield b.Paragraph(f"{counted(more, 'more test')} did not pass.", "small")
    if check.log and (log := stored_text(view.trial.folder_of(view.trial.grading) / check.log)):
        limit = min(room, _LOG_OF_A_PASS if check.passed else 8_000)
        yield b.Verbatim(shorten(log.strip("\n"), limit))


def _file_name(artifact: str) -> str:
    return PurePosixPath(artifact).name


def _picture(whose: str, view: TrialView, name: str) -> b.Panel:
    return b.Panel(whose, [b.Picture(view.published_address(name), f"{whose}: {_file_name(name)}")])
