"""A task's page, with its results, its card and its trials, and the list of tasks."""

from collections.abc import Iterator, Sequence

from generator.analysis.asking import asking_rows
from generator.analysis.wording import listed
from generator.cards import FACT_COLUMNS, about_facts, fact_rows, source_details
from generator.pages import addresses, cells, failures, tables
from generator.pages.evidence import SiteEvidence, shown_parts, stored_text
from generator.render import blocks as b
from generator.render.blocks import Aside, Badge, Code, Figure, Inline, Link, joined
from generator.render.excerpts import diff_excerpts
from runner.records.bundles import Bundle
from runner.records.stored import DIFF, StoredTrial
from runner.records.text import counted, shorten
from runner.records.trial import LOCAL
from runner.records.verification import as_expected, current_verifications

_MOST_CHARACTERS_OF_SOURCE = 60_000
_MOST_HIDDEN_FILES = 20


def task_page(evidence: SiteEvidence, bundle: Bundle) -> b.Page:
    """Returns the page of a task whose bundle the lab holds."""
    task, address = bundle.task, addresses.task_address(bundle.id)
    trials = evidence.by_task[address]
    words = [task.eval_type, task.category, task.language, *task.tags]
    state = cells.unpublished_as(bundle)
    blocks = [
        b.Paragraph(joined(map(Badge, dict.fromkeys(words)), " ")),
        *([cells.preview_notice(state)] if state else []),
        *_results(evidence, trials),
        b.Heading("Prompt", "prompt"),
        b.Verbatim(task.prompt.strip("\n"), "typed" if "```" in task.prompt else "prose"),
        *_facts(evidence, bundle),
        *_grader(bundle),
        *_hidden_files(evidence, bundle),
        *_verification(evidence, bundle, trials),
        *_reference(evidence, bundle),
        *_workspace(bundle),
        *_trials(evidence, trials),
    ]
    summary = f"Task {task.id}: {', '.join(words)}."
    return b.Page(address, task.title, blocks, _trail(task.suite, task.id), summary, task.prompt)


def imported_task_page(evidence: SiteEvidence, address: str) -> b.Page:
    """Returns the page of a task that is known only by its imported trials."""
    trials = evidence.by_task[address]
    result = trials[0].result
    title = result.imported.task if result.imported else result.task
    unknown = "This lab holds no bundle of this task, so its prompt and its grader are not shown."
    blocks = [b.Paragraph(unknown), *_results(evidence, trials), *_trials(evidence, trials)]
    summary = f"A task of {result.suite}: imported, not verified here."
    return b.Page(address, title, blocks, _trail(result.suite, result.task_name), summary)


def tasks_page(evidence: SiteEvidence) -> b.Page:
    """Returns the list of every task: the lab's own, then the imported ones."""
    blocks: list[b.Block] = []
    if evidence.bundles:
        lead = "Each is pinned to one source, and its grader was tried on known changes first."
        table = tables.bundles_table(evidence, [*evidence.bundles.values()])
        blocks += [b.Paragraph(lead, "lead"), table]
    imported = [
        _imported_row(address, trials)
        for address, trials in sorted(evidence.by_task.items())
        if trials and not evidence.bundle_of(trials[0])
    ]
    if imported:
        origins = {trial.result.origin for trial in evidence.trials} - {LOCAL}
        columns = ["Task", "Suite", "Fair trials"]
        blocks += [b.Heading("Imported tasks", "imported"), cells.imported_notice(sorted(origins))]
        blocks.append(b.Table("Imported tasks", columns, imported, columns[2:], "sortable"))
    if not blocks:
        blocks = [b.Paragraph("There is none yet. To write one:", "lead")]
        blocks.append(b.Verbatim("evallab task new --help", "command"))
    return b.Page(addresses.TASKS, "Tasks", blocks, summary="Every task.")


def _results(evidence: SiteEvidence, trials: Sequence[StoredTrial]) -> Iterator[b.Block]:
    found = dict.fromkeys(filter(None, map(evidence.group_of, trials)))
    groups = sorted(found, key=lambda group: group.subject.order)
    yield from cells.subject_notices(group.subject for group in groups)
    if not groups and (origins := {t.result.origin for t in trials} - {LOCAL}):
        yield cells.imported_notice(sorted(origins))
    fair = [trial for group in groups for trial in group.fair]
    if disputed := [t for t in fair if t.review and t.review.label == "valid_but_rejected"]:
        text: Inline = ["Reviews find that it rejected a valid fix: ", cells.trial_links(disputed)]
        yield b.Notice("The grader is disputed.", text, "mixed")
    yield b.Heading("Results", "results")
    if groups:
        yield tables.groups_table(
            evidence, groups, "Harness", lambda g: cells.subject_link(evidence, g.subject)
        )
        yield from failures.pass_beside_failure(evidence, groups)
    else:
        yield b.Paragraph("No agent has tried it yet.")


def _facts(evidence: SiteEvidence, bundle: Bundle) -> Iterator[b.Block]:
    """Yields the facts that an agent must ask for, and how often each harness did."""
    task = bundle.task
    if not task.facts:
        return
    yield b.Heading("Facts to ask for", "facts")
    yield b.Paragraph(about_facts(task))
    rows: list[list[Inline]] = []
    wholes = {"asked": "needed", "asked_before_editing": "needed", "drew_nothing": "questions"}
    for row in asking_rows([group for group in evidence.groups if group.bundle is bundle]):
        counts, harness = row.counts, cells.subject_link(evidence, row.group.subject)
        shares = [f"{counts[part]:,} of {counts[whole]:,}" for part, whole in wholes.items()]
        rows.append([harness, f"{counts['trials']:,}", *shares])
    if rows:
        columns = ["Trials", "Needed facts asked for", "Before editing", "Questions with no fact"]
        yield b.Table("Questions of each harness", ["Harness", *columns], rows, columns)
    if "hidden_tests" in evidence.settings.withhold:
        yield cells.withheld_notice("the facts")
        return
    facts: list[list[Inline]] = [
        [name, needed, joined(map(Code, fact.match), " or "), reply]
        for fact, (name, needed, _, reply) in zip(task.facts, fact_rows(task), strict=True)
    ]
    yield b.Folded("The facts", [b.Table("Facts", FACT_COLUMNS, facts)])


def _grader(bundle: Bundle) -> Iterator[b.Block]:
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


def _hidden_files(evidence: SiteEvidence, bundle: Bundle) -> Iterator[b.Block]:
    if "hidden_tests" in evidence.settings.withhold:
        yield cells.withheld_notice("hidden tests")
        return
    names = list(bundle.hidden_files)
    shown = names[:_MOST_HIDDEN_FILES]
    for name in shown:
        text = stored_text(bundle.hidden_files[name])
        room = _MOST_CHARACTERS_OF_SOURCE // len(shown)
        source = "A binary file." if "\0" in text else shorten(text, room)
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
        when = cells.moment_text(first.started_at) if first.started_at else None
        where = ", ".join(filter(None, [when, first.platform]))
        state = Badge("verified", "good") if verification.passed else Badge("failed", "bad")
        yield b.Paragraph([state, f" Changes whose outcome is known were graded ({where})."])
        rows = []
        for trial in {trial.result.probe: trial for trial in verification.trials}.values():
            probe, shown = trial.result.probe, shown_parts(trial, evidence.settings.withhold)
            assert probe
            note = notes.get(probe.name) if shown.diff else ""
            link = Link(probe.name, addresses.trial_address(trial))
            name: Inline = [link, Aside(note) if note else ""]
            repeats = [t for t in verification.trials if t.result.probe == probe]
            steady = f"{sum(map(as_expected, repeats))} of {counted(len(repeats), 'time')}"
            rows.append([name, probe.expect, cells.outcome_badge(trial.outcome), steady])
        yield b.Table("Verification", ["Change", "Must", "Outcome", "As expected"], rows)


def _reference(evidence: SiteEvidence, bundle: Bundle) -> Iterator[b.Block]:
    if reference := evidence.references.get(bundle.id):
        if not shown_parts(reference, evidence.settings.withhold).diff:
            yield cells.withheld_notice("reference patches")
        elif diffs := diff_excerpts(
            stored_text(reference.folder / DIFF), _MOST_CHARACTERS_OF_SOURCE
        ):
            yield b.Folded("The reference's change", diffs)


def _workspace(bundle: Bundle) -> Iterator[b.Block]:
    task = bundle.task
    yield b.Heading("Source and workspace", "source")
    yield b.Facts(
        [
            *((name, cells.web_link(text)) for name, text in source_details(bundle)),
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
        yield tables.trials_table(evidence, ordered, by_task=False)


def _trail(suite: str, task: str) -> Inline:
    parent = Link(suite, addresses.suite_address(suite))
    return cells.trail(Link("Tasks", addresses.TASKS), parent, task)


def _imported_row(address: str, trials: Sequence[StoredTrial]) -> list[Inline]:
    result, fair = trials[0].result, sum(trial.standing(None) == "fair" for trial in trials)
    return [Link(result.task_name, address), result.suite, Figure(f"{fair:,}", fair)]
