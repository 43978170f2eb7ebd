"""A task's page: its results, its card and its trials. And the list of tasks."""

from collections.abc import Iterator, Sequence

from generator.analysis.asking import asking_rows
from generator.analysis.wording import listed
from generator.cards import FACT_COLUMNS, about_facts, fact_rows, source_facts
from generator.pages import addresses
from generator.pages.cells import (
    imported_notice,
    outcome_badge,
    preview_notice,
    subject_link,
    subject_notices,
    trial_links,
    unpublished_as,
    withheld_notice,
)
from generator.pages.evidence import SiteEvidence, shown_of
from generator.pages.tables import bundles_table, groups_table, trials_table
from generator.pages.trial import moment, web_link
from generator.pages.trial_work import read_text
from generator.render import blocks as b
from generator.render.blocks import Aside, Badge, Code, Figure, Inline, Link, joined
from generator.render.excerpts import file_diffs
from runner.records.bundles import Bundle
from runner.records.stored import DIFF, StoredTrial
from runner.records.text import counted, shorten
from runner.records.trial import LOCAL
from runner.records.verification import as_expected, current_verifications


# ~ A task's facts on its page, and how often each harness asked for them.
def facts_section(evidence: SiteEvidence, bundle: Bundle) -> Iterator[b.Block]:
    task = bundle.task
    if not task.facts:
        return
    yield b.Heading("Facts to ask for", "facts")
    yield b.Paragraph(about_facts(task))
    rows: list[list[Inline]] = []
    for row in asking_rows([group for group in evidence.groups if group.bundle is bundle]):
        n = row.counts
        pairs = [("asked", "needed"), ("asked_before_editing", "needed")]
        cells = [
            f"{n[part]:,} of {n[of]:,}" for part, of in [*pairs, ("drew_nothing", "questions")]
        ]
        rows.append([subject_link(evidence, row.group.subject), f"{n['trials']:,}", *cells])
    if rows:
        columns = ["Trials", "Needed facts asked for", "Before editing", "Questions with no fact"]
        yield b.Table("Questions of each harness", ["Harness", *columns], rows, columns)
    if "hidden_tests" in evidence.settings.withhold:
        yield withheld_notice("the facts")
        return
    facts: list[list[Inline]] = [
        [name, needed, joined(map(Code, fact.match), " or "), reply]
        for fact, (name, needed, _, reply) in zip(task.facts, fact_rows(task), strict=True)
    ]
    yield b.Folded("The facts", [b.Table("Facts", FACT_COLUMNS, facts)])


# ~ A task's page: its results, its card and its trials. And the list of tasks.
_MOST_SOURCE = 60_000
_MOST_HIDDEN_FILES = 20


def task_page(evidence: SiteEvidence, bundle: Bundle) -> b.Page:
    task, address = bundle.task, addresses.task_address(bundle.id)
    trials = evidence.by_task[address]
    words = [task.eval_type, task.category, task.language, *task.tags]
    state = unpublished_as(bundle)
    blocks = [
        b.Paragraph(joined(map(Badge, dict.fromkeys(words)), " ")),
        *([preview_notice(state)] if state else []),
        *_results(evidence, trials),
        b.Heading("Prompt", "prompt"),
        b.Verbatim(task.prompt.strip("\n"), "typed" if "```" in task.prompt else "prose"),
        *facts_section(evidence, bundle),
        *_grader(evidence, bundle),
        *_verification(evidence, bundle, trials),
        *_workspace(bundle),
        *_trials(evidence, trials),
    ]
    summary = f"Task {task.id}: {', '.join(words)}."
    return b.Page(address, task.title, blocks, _trail(task.suite, task.id), summary, task.prompt)


def imported_task_page(evidence: SiteEvidence, address: str) -> b.Page:
    trials = evidence.by_task[address]
    result = trials[0].result
    title = result.imported.task if result.imported else result.task
    unknown = "This lab holds no bundle of this task, so its prompt and its grader are not shown."
    blocks = [b.Paragraph(unknown), *_results(evidence, trials), *_trials(evidence, trials)]
    summary = f"A task of {result.suite}: imported, not verified here."
    return b.Page(address, title, blocks, _trail(result.suite, result.task), summary)


def tasks_page(evidence: SiteEvidence) -> b.Page:
    blocks: list[b.Block] = []
    if evidence.bundles:
        lead = "Each is pinned to one source, and its grader was tried on known changes first."
        blocks += [b.Paragraph(lead, "lead"), bundles_table(evidence, [*evidence.bundles.values()])]
    imported = [
        _imported_row(evidence, address, trials)
        for address, trials in sorted(evidence.by_task.items())
        if trials and not evidence.bundle_of(trials[0])
    ]
    if imported:
        origins = {trial.result.origin for trial in evidence.trials} - {LOCAL}
        columns = ["Task", "Suite", "Fair trials"]
        blocks += [b.Heading("Imported tasks", "imported"), imported_notice(sorted(origins))]
        blocks.append(b.Table("Imported tasks", columns, imported, columns[2:], "sortable"))
    if not blocks:
        blocks = [b.Paragraph("There is none yet. To write one:", "lead")]
        blocks.append(b.Verbatim("evallab task new --help", "command"))
    return b.Page(addresses.TASKS, "Tasks", blocks, summary="Every task.")


def _imported_row(
    evidence: SiteEvidence, address: str, trials: Sequence[StoredTrial]
) -> list[Inline]:
    result, fair = trials[0].result, sum(trial.standing(None) == "fair" for trial in trials)
    return [Link(result.task, address), result.suite, Figure(f"{fair:,}", fair)]


def _trail(suite: str, task: str) -> Inline:
    steps = [Link("Tasks", addresses.TASKS), Link(suite, addresses.suite_address(suite))]
    return joined([*steps, task], " › ")


def _results(evidence: SiteEvidence, trials: Sequence[StoredTrial]) -> Iterator[b.Block]:
    found = dict.fromkeys(filter(None, (evidence.group_of.get(id(trial)) for trial in trials)))
    groups = sorted(found, key=lambda group: group.subject.order)
    yield from subject_notices(group.subject for group in groups)
    if not groups and (origins := {t.result.origin for t in trials} - {LOCAL}):
        yield imported_notice(sorted(origins))
    fair = [trial for group in groups for trial in group.fair]
    if disputed := [t for t in fair if t.review and t.review.label == "valid_but_rejected"]:
        text: Inline = [
            "Reviews find that it rejected a valid fix: ",
            trial_links(disputed),
        ]
        yield b.Notice("The grader is disputed.", text, "mixed")
    yield b.Heading("Results", "results")
    if groups:
        yield groups_table(evidence, groups, "Harness", lambda g: subject_link(evidence, g.subject))
    else:
        yield b.Paragraph("No agent has tried it yet.")


def _grader(evidence: SiteEvidence, bundle: Bundle) -> Iterator[b.Block]:
    task, limit = bundle.task, bundle.task.success.max_files_changed
    yield b.Heading("Grader", "grader")
    yield b.Paragraph("The change is applied to a clean copy, and must pass these checks:")
    yield from (b.Verbatim(check.run) for check in task.test)
    yield b.Facts(
        [
            ("Put back before grading", joined(map(Code, task.protected_paths))),
            ("Most files changed", "" if limit is None else str(limit)),
            ("May change only", joined(map(Code, task.success.allowed_paths))),
            ("May not change", joined(map(Code, task.success.forbidden_paths))),
            ("Expected failure modes", ", ".join(task.failure_modes)),
        ]
    )
    if "hidden_tests" in evidence.settings.withhold:
        yield withheld_notice("hidden tests")
        return
    names = list(bundle.hidden_files)
    shown = names[:_MOST_HIDDEN_FILES]
    for name in shown:
        text = read_text(bundle.hidden_files[name])
        source = "A binary file." if "\0" in text else shorten(text, _MOST_SOURCE // len(shown))
        yield b.Folded(["Hidden from the agent: ", Code(name)], [b.Verbatim(source)])
    if others := names[_MOST_HIDDEN_FILES:]:
        yield b.Paragraph(f"Also hidden, and left out here: {listed(others, 30)}.", "small")


def _verification(
    evidence: SiteEvidence, bundle: Bundle, trials: Sequence[StoredTrial]
) -> Iterator[b.Block]:
    yield b.Heading("Verification", "verification")
    verifications = current_verifications(bundle, trials)
    if not verifications:
        yield b.Paragraph(["Not verified yet: ", Code(f"evallab verify {bundle.id}")])
    notes = {control.path: control.note for control in bundle.task.controls}
    for verification in reversed(verifications):
        first = verification.reference.result
        when = moment(first.started_at) if first.started_at else None
        where = ", ".join(filter(None, [when, first.platform]))
        state = Badge("verified", "good") if verification.passed else Badge("failed", "bad")
        yield b.Paragraph([state, f" Changes whose outcome is known were graded ({where})."])
        rows = []
        for trial in {trial.result.probe: trial for trial in verification.trials}.values():
            probe, shown = trial.result.probe, shown_of(trial, evidence.settings.withhold)
            assert probe
            note = notes.get(probe.name) if shown.diff else ""
            name: Inline = [
                Link(probe.name, addresses.trial_address(trial)),
                (note and Aside(note)) or "",
            ]
            repeats = [t for t in verification.trials if t.result.probe == probe]
            steady = f"{sum(map(as_expected, repeats))} of {counted(len(repeats), 'time')}"
            rows.append([name, probe.expect, outcome_badge(trial.outcome), steady])
        yield b.Table("Verification", ["Change", "Must", "Outcome", "As expected"], rows)
    if reference := evidence.references.get(bundle.id):
        if not shown_of(reference, evidence.settings.withhold).diff:
            yield withheld_notice("reference patches")
        elif diffs := file_diffs(read_text(reference.folder / DIFF), _MOST_SOURCE):
            yield b.Folded("The reference's change", diffs)


def _workspace(bundle: Bundle) -> Iterator[b.Block]:
    task = bundle.task
    yield b.Heading("Source and workspace", "source")
    yield b.Facts(
        [
            *((name, web_link(text)) for name, text in source_facts(bundle)),
            ("Time limit", counted(task.timeout, "second")),
            ("Needs sockets", "yes" if task.network else "no"),
            ("Container", Code(task.container) if task.container else ""),
            ("Requires", joined(map(Code, task.requires))),
            ("Setup", joined(map(Code, task.setup), "; then ")),
            ("Passes before any change", joined(map(Code, task.baseline), "; ")),
        ]
    )


def _trials(evidence: SiteEvidence, trials: Sequence[StoredTrial]) -> Iterator[b.Block]:
    if trials:
        yield b.Heading("Trials", "trials")
        note = "Only an agent's trials that are neither excluded nor stale enter a rate."
        yield b.Paragraph(note, "small")
        ordered = sorted(
            trials, key=lambda t: (t.result.kind == "agent", t.result.when), reverse=True
        )
        yield trials_table(evidence, ordered, by_task=False)
