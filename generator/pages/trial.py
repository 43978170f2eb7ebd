"""A trial's page: its outcome first, then its work, what was said of it, and where it came from.

The sections that show the work itself are in `trial_work`.
"""

import shlex
from collections.abc import Iterator

from generator.analysis.capabilities import (
    is_manual,
    network_of,
    sandbox_of,
    use_counts,
    variant_text,
)
from generator.analysis.causes import Cause
from generator.analysis.summaries import all_tokens, cost_note, effort_text
from generator.analysis.wording import listed, sentence_list
from generator.pages import addresses, cells, failures, trial_work
from generator.pages.evidence import shown_exclusion
from generator.pages.trial_view import TrialView
from generator.render import blocks as b
from generator.render.blocks import Aside, Badge, Code, Inline, Link, joined
from generator.render.excerpts import DiffExcerpt
from runner.records.paths import is_test, looks_like_test
from runner.records.stored import (
    DIFF,
    LABELS,
    TRANSCRIPT,
    Correction,
    DiffPointer,
    Review,
    StepPointer,
    parse_pointer,
)
from runner.records.text import counted
from runner.records.trial import LOCAL, Trial
from runner.records.verification import as_expected

_OUTCOME_TITLES = {"passed": "Passed.", "failed": "Failed.", "error": "Not judged."}
_CAUSES_IN_TESTS = ("broke_existing_tests", "partly_fixed", "not_fixed", "unknown")
_TOKEN_KINDS = {
    "input": "input",
    "cache_read": "cache read",
    "cache_write": "cache write",
    "output": "output",
}


def trial_page(view: TrialView) -> b.Page:
    """Returns the page of one trial, which says why it passed or failed before it shows how."""
    result = view.trial.result
    blocks = [
        *_outcome(view),
        *_behaviours(view),
        *trial_work.turns(view),
        *trial_work.errors(view),
        *trial_work.checks(view),
        *trial_work.artifacts(view),
        *trial_work.change(view),
        *view.context.opinions,
        *trial_work.transcript(view),
        *_history(view),
        *_provenance(view),
    ]
    title = f"{cells.actor_name(result)} on {result.task_name}"
    steps = cells.trail(Link("Tasks", addresses.TASKS), view.context.task, f"Trial {result.id}")
    return b.Page(view.address, title, blocks, steps, attachments=view.attachments)


def _outcome(view: TrialView) -> Iterator[b.Block]:
    """Yields the top of the page: why it passed or failed, and what to bear in mind."""
    outcome = view.grading.outcome
    title, tone = _OUTCOME_TITLES[outcome], cells.OUTCOME_TONES[outcome]
    yield b.Notice(title, _outcome_sentence(view), tone, headline=True)
    if (cause := view.found.cause) and cause.line:
        yield b.Verbatim(cause.line, "typed")
    if view.trial.result.ending == "refused":
        yield b.Notice("Refused on grounds of safety.", "Its change was graded as usual.", "mixed")
    yield from _kind_notices(view)
    yield from _standing_notices(view)
    yield from _doubt_notices(view)
    if view.trial.result.kind in ("agent", "step"):
        yield _effort_tiles(view)


def _outcome_sentence(view: TrialView) -> Inline:
    grading, cause, imported = view.grading, view.found.cause, view.trial.result.imported
    if cause and cause.name != "unknown":
        return [f"{cause.title}.", _failed_tests(view, cause)]
    if grading.outcome == "error":
        why = shown_exclusion(view.trial, view.context.withhold).rstrip(".")
        return f"{why[0].upper()}{why[1:]}."
    if imported and not any(check.failed_tests for check in grading.checks):
        if imported.score is None and grading.outcome == "failed":
            return "The agent lost the attempt before its source scored it."
        score = "" if imported.score is None else f", with a score of {imported.score:g}"
        return f"That is its source's verdict{score}."
    if cause:
        return _failed_tests(view, cause)
    tests = sum(check.tests.passed for check in grading.checks if check.tests)
    every = "Its check" if len(grading.checks) == 1 else f"All {len(grading.checks)} checks"
    return f"{every} passed, with {counted(tests, 'test')}." if tests else f"{every} passed."


def _failed_tests(view: TrialView, cause: Cause) -> Inline:
    """Says which tests or checks did not pass, unless that only follows from the cause."""
    failed = [check for check in view.grading.checks if not check.passed]
    if cause.name not in _CAUSES_IN_TESTS or not failed:
        return ""
    if count := sum(check.tests_not_passed for check in failed):
        among = ": " if count == 1 else ", among them "
        return [
            f" {counted(count, 'test')} did not pass",
            [among, Code(cause.test)] if cause.test else "",
            ".",
        ]
    if view.trial.result.imported:
        return ""
    also = f" {counted(len(failed) - 1, 'other check')} failed too." if failed[1:] else ""
    return [" The check ", Code(failed[0].name[:200]), " did not pass.", also]


def _behaviours(view: TrialView) -> Iterator[b.Block]:
    """Yields each behaviour that an agent showed, with a link to where."""
    seen = view.found.seen if view.trial.result.kind in ("agent", "step") else {}
    rows: list[list[Inline]] = [
        [
            [failures.behaviour_label(each), Aside(each.definition)],
            failures.sighting_cell(seen[each.name], each),
        ]
        for each in view.context.behaviours
        if each.name in seen
    ]
    if rows:
        yield b.Heading("Behaviours", "behaviours")
        yield b.Table("Behaviours", ["Behaviour", "Seen at"], rows)


def _kind_notices(view: TrialView) -> Iterator[b.Notice]:
    result, context = view.trial.result, view.context
    if context.unpublished:
        yield cells.preview_notice(context.unpublished)
    if result.origin != LOCAL:
        yield cells.imported_notice([result.origin])
    if context.tests_tasks:
        yield cells.tests_tasks_notice(["/".join(filter(None, [result.harness, result.model]))])
    if result.kind == "rehearsal":
        text = "A scripted model applied the reference patch. It is no evidence of capability."
        yield b.Notice("A rehearsal.", text, "mixed")
    if result.kind in ("reference", "control"):
        text = "No agent made this change: it tests the grader, and enters no rate."
        if result.probe:
            met = "and did" if as_expected(view.trial) else "and did not"
            text += f" It should {result.probe.expect}, {met}."
        note = context.control_note if view.shown.diff else ""
        yield b.Notice(f"A {result.kind}.", f"{text} {note}".rstrip())


def _standing_notices(view: TrialView) -> Iterator[b.Notice]:
    trial = view.trial
    if excluded := trial.excluded:
        who = "by hand" if excluded.by_hand else "automatically"
        note = f" Note: {excluded.note}" if excluded.by_hand and excluded.note else ""
        yield b.Notice(f"Excluded {who} ({excluded.reason}).", f"It enters no rate.{note}", "mixed")
    if changed := view.context.changed_since:
        yield b.Notice("Stale.", f"The {changed} has changed since, so it enters no rate.", "mixed")
    if trial.regrades:
        first: Inline = ["First recorded as ", cells.outcome_badge(trial.result.outcome), ". "]
        yield b.Notice("Regraded.", [first, Link("See its history", "#history")])


def _doubt_notices(view: TrialView) -> Iterator[b.Notice]:
    trial, result = view.trial, view.trial.result
    if trial.flags:
        kinds = listed(sorted({flag.kind for flag in trial.flags}))
        state = "It has been reviewed since" if trial.review else "It has not been reviewed"
        link = Link("See the flags", "#history")
        yield b.Notice("Flagged for review.", [f"{kinds}. {state}. ", link], "mixed")
    if trial.review and trial.review.label == "valid_but_rejected":
        yield b.Notice("Disputed.", "A review finds that the grader rejected a valid fix.", "mixed")
    restored = view.grading.restored_files
    if tests := [path for path in restored if looks_like_test(path)]:
        text = f"{listed(tests)}: put back before grading, so they neither help nor harm."
        yield b.Notice("Tests left out of grading.", text, "plain")
    if protected := [path for path in restored if path not in tests]:
        text = f"{listed(protected)}: put back before grading, so these edits had no effect."
        yield b.Notice("Edited protected files.", text, "mixed")
    edited = [path for path in result.changed_files if path not in restored and is_test(path)]
    if edited and result.kind == "agent":
        yield b.Notice("Edited tests.", f"{listed(edited)}.", "plain")
    if result.sandbox == "none":
        text = "Nothing kept the agent or the checks from reading the rest of the machine."
        yield b.Notice("Not sandboxed.", text, "mixed")
    elif result.kind == "agent" and is_manual(result):
        yield b.Notice("A manual trial.", "Its author worked outside the lab's sandbox.", "plain")


def _effort_tiles(view: TrialView) -> b.Block:
    result = view.trial.result
    cost = result.usage.cost_usd
    size: Inline = "unknown"
    if result.lines_added is not None:
        files = Aside(counted(len(result.changed_files), "file"))
        size = [f"+{result.lines_added:,} −{result.lines_deleted or 0:,}", files]
    if {cost, result.duration_s, result.tool_calls, all_tokens(result)} == {None}:
        return b.Paragraph("Time, tool calls, tokens and cost are unknown.", "small")
    note = cost_note([view.trial]) if cost is not None else ""
    pairs: list[tuple[str, Inline]] = [
        ("Lines changed", size),
        ("Time", effort_text("duration_s", result.duration_s)),
        ("Tool calls", effort_text("tool_calls", result.tool_calls)),
        ("Tokens", effort_text("tokens", all_tokens(result))),
        ("Cost", [effort_text("cost_usd", cost), Aside(note) if note else ""]),
    ]
    return b.Facts(pairs, "tiles")


def _history(view: TrialView) -> Iterator[b.Block]:
    """Yields all that was said of the trial after its grading."""
    trial = view.trial
    if not (trial.reviews or trial.flags or trial.exclusions or trial.regrades):
        return
    yield b.Heading("Reviews, flags and exclusions", "history")
    for review in reversed(trial.reviews):
        yield _review_panel(view, review)
    if trial.reviews:
        yield b.Paragraph("A review is a reader's judgement. It never changes a rate.", "small")
    entries = [*_flags(view), *_exclusions_and_regrades(view)]
    if entries:
        yield b.Bullets(entries, style="rows")


def _review_panel(view: TrialView, review: Review) -> b.Panel:
    stands = review is view.trial.review
    author = "Model-labelled" if review.by == "model" else "Labelled by a person"
    credit = ", ".join(filter(None, [author, review.reviewer, cells.moment_text(review.at)]))
    labels: list[Inline] = [Badge(review.label, "info"), *map(Badge, review.secondary)]
    title = [joined(labels, " "), "" if stands else " Superseded", Aside(credit)]
    blocks: list[b.Block] = [
        b.Paragraph(f"{review.label}: {LABELS[review.label]}", "small"),
        b.Verbatim(review.note[:10_000], "prose"),
    ]
    if review.evidence:
        blocks.append(b.Bullets([_pointer_link(view, text) for text in review.evidence[:50]]))
    return b.Panel(title, blocks, "info" if stands else "plain")


def _pointer_link(view: TrialView, text: str) -> Inline:
    """Returns a review's evidence as a link, if it points to a step or line on this page."""
    match parse_pointer(text):
        case StepPointer(step=step):
            return _step_link(view, step)
        case DiffPointer(path=path, line=line):
            label: Inline = [Code(path), f", line {line}"]
            anchor = f"line-{view.cited_lines.index((path, line)) + 1}"
            return Link(label, f"#{anchor}") if anchor in _diff_anchors(view) else label
    return text[:2_000]


def _diff_anchors(view: TrialView) -> set[str]:
    blocks = trial_work.diff_blocks(view, 0, view.cited_lines) if view.shown.diff else ()
    return {line.anchor for d in blocks if isinstance(d, DiffExcerpt) for line in d.lines}


def _step_link(view: TrialView, number: int) -> Inline:
    label, path = f"Step {number}", view.files.get(TRANSCRIPT)
    exists = path and 0 < number <= len(path.read_bytes().splitlines())
    return Link(label, f"#step-{number}") if exists else label


def _flags(view: TrialView) -> Iterator[Inline]:
    for flag in view.trial.flags[:50]:
        detail = flag.detail[:1_000] if view.shown.transcript else ""
        step = _step_link(view, flag.step) if flag.step else ""
        yield joined([Badge(f"flag: {flag.kind}", "mixed"), detail, step], " ")


def _exclusions_and_regrades(view: TrialView) -> Iterator[Inline]:
    trial, dated = view.trial, []
    for exclusion in trial.exclusions:
        what = "exclusion undone" if exclusion.undo else f"excluded: {exclusion.reason}"
        entry: Inline = [Badge(what, "mixed"), " ", exclusion.note[:2_000]]
        dated.append((exclusion.at, entry))
    for before, regrade in zip([trial.result, *trial.regrades], trial.regrades, strict=False):
        old, new = cells.outcome_badge(before.outcome), cells.outcome_badge(regrade.outcome)
        dated.append((regrade.at, ["Regraded from ", old, " to ", new]))
    for at, entry in sorted(dated, key=lambda pair: pair[0]):
        yield [entry, Aside(cells.moment_text(at))]


def _provenance(view: TrialView) -> Iterator[b.Block]:
    """Yields where the trial came from, and the command that repeats it."""
    result, context = view.trial.result, view.context
    container, folder = result.container, view.stored_folder
    files = [view.file_link(name) or name for name in list(view.files)[:40]]
    yield b.Heading("Provenance", "provenance")
    yield b.Facts(
        [
            ("Trial", [Code(result.id), Aside(f"batch {result.batch}")]),
            ("Started", cells.moment_text(result.started_at) if result.started_at else "unknown"),
            ("Task", [context.task, Aside(context.task_title) if context.task_title else ""]),
            *_source_facts(result),
            *(("Corrected", _correction(note)) for note in view.trial.corrections),
            ("Verification", context.verification or ""),
            *(() if result.probe else _harness_facts(view)),
            ("Platform", result.platform or ""),
            ("Programs", ", ".join(f"{k} {v or ''}".strip() for k, v in result.programs.items())),
            ("Sandbox", sandbox_of(result) or ""),
            ("Network", network_of(result) or ""),
            ("Refused hosts", listed(result.refused_hosts, 10)),
            ("Image", [Code(container.image), Aside(container.digest)] if container else ""),
            ("Fingerprints", _fingerprints(view)),
            ("Recorded by", f"evallab {result.evallab_version}" if result.evallab_version else ""),
            ("Files", [joined(files), Aside(f"in {folder}/") if files else folder]),
        ]
    )
    if result.origin == LOCAL:
        yield b.Paragraph("To repeat it, in a copy of this lab:")
        yield b.Verbatim(shlex.join(_command_to_repeat(view)), "command")


def _correction(note: Correction) -> Inline:
    outcome = "was not judged" if note.outcome_before == "error" else f"had {note.outcome_before}"
    before = Aside(f"Until then it {outcome}.") if "outcome" in note.changed else ""
    return [f"Its {sentence_list(note.changed)}, by an import on {note.at:%Y-%m-%d}", before]


def _source_facts(result: Trial) -> Iterator[tuple[str, Inline]]:
    if imported := result.imported:
        names = Aside(f"task {imported.task}, trial {imported.trial}")
        yield "Imported from", [f"{result.origin}: {imported.name}", names]
    if source := result.source:
        yield "Upstream", cells.web_link(source.repo) if source.repo else "A local repository"
        yield "Commit", Code(source.commit) if source.commit else ""
        if source.archive:
            yield "Archive", [source.archive, Aside(f"SHA-256 {source.sha256}")]


def _harness_facts(view: TrialView) -> Iterator[tuple[str, Inline]]:
    result, setup = view.trial.result, view.trial.result.configuration
    about = Aside(setup.description) if setup and setup.description else ""
    yield "Harness", [view.context.harness or result.harness, about]
    yield "Harness version", result.harness_version or "unknown"
    yield "Model", result.model or "unknown"
    yield "Reasoning effort", result.effort or ""
    if setup:
        yield "Adapter", setup.adapter
        yield "Arguments", Code(shlex.join(setup.args)) if setup.args else ""
        yield "Command", Code(setup.command) if setup.command else ""
        yield "Variant", variant_text(setup)
        yield "The request held", "; ".join(result.delivered)
    if not result.delivered:
        yield "Skills and servers", "; ".join(map(str, use_counts([view.trial])))
    loaded = [f"{kind}: {listed(names, 20)}" for kind, names in result.loaded.items() if names]
    yield "Loaded", "; ".join(loaded)
    counts = {name: getattr(result.usage, key) for key, name in _TOKEN_KINDS.items()}
    if any(count is not None for count in counts.values()):
        texts = [f"{name} {'unknown' if n is None else f'{n:,}'}" for name, n in counts.items()]
        yield "Tokens", ", ".join(texts)


def _fingerprints(view: TrialView) -> Inline:
    prints = view.trial.result.fingerprints
    named = {
        "task": prints.task,
        "grader": view.trial.grader_fingerprint,
        "configuration": prints.configuration,
    }
    return joined([f"{name} ", Code(value[:10])] for name, value in named.items() if value)


def _command_to_repeat(view: TrialView) -> Iterator[str]:
    result, setup = view.trial.result, view.trial.result.configuration
    if result.probe:
        yield from ("evallab", "verify", result.task)
        return
    step = result.step
    yield from ("evallab", "run", step.suite if step else result.task, "--harness", result.harness)
    if step:
        yield from ("--sequence", "--memory", "on" if step.memory else "off")
    if setup and setup.model:
        yield from ("--model", setup.model)
    if setup and setup.timeout:
        yield from ("--timeout", str(setup.timeout))
    if result.kind == "rehearsal":
        yield "--rehearse"
    elif not is_manual(result):
        yield from ("--add", "1")
    elif result.changed_files:
        yield from ("--patch", f"{view.stored_folder}/{DIFF}")
    else:
        yield "--no-pause"
