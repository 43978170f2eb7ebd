"""The capability page of one harness and model, its list of trials, and the list of harnesses."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from generator.analysis.capabilities import (
    EDIT_NAMES,
    Age,
    Capability,
    age_of,
    cutoff_of,
    edit_measures,
    fix_date,
)
from generator.analysis.statistics import VERDICTS, Verdict
from generator.analysis.summaries import UNMEASURED, Group, Measure, Total, total_of
from generator.analysis.wording import TESTS_TASKS_NOTE
from generator.pages import addresses, cells, failures, tables
from generator.pages.evidence import SiteEvidence, trials_of
from generator.render import blocks as b
from generator.render.blocks import Aside, Code, Figure, Inline, Link, joined
from runner.records.stored import LABELS, StoredTrial
from runner.records.text import counted

# A browser takes about a second to sort and filter this many rows.
_ROWS_PER_PAGE = 2_500
_TASKS_PER_CARD = 5
_MOST_IN_A_HEADLINE = 2
# For a product, and for a harness that only tests the tasks.
_CARD_TITLES: dict[Verdict, tuple[str, str]] = {
    "well": ("Did well", "Nearly always passed"),
    "poorly": ("Did poorly", "Nearly always failed"),
    "inconsistently": ("Inconsistent", "Passed and failed"),
    "unclear": ("Still unclear", "Too few attempts"),
}
_AGE_TITLES: dict[Age, str] = {
    "after-cutoff": "After the cut-off",
    "before-cutoff": "Up to the cut-off",
    "undated": "Date unknown",
}


def harness_page(evidence: SiteEvidence, capability: Capability) -> b.Page:
    """Returns the page that says what one harness and model did well and poorly."""
    subject, name = capability.subject, evidence.names[capability.subject]
    blocks = [
        b.Paragraph(_headline(capability, name), "lead"),
        *cells.subject_notices([subject]),
        *([] if subject.tests_tasks else [b.Paragraph(capability.sentence)]),
        b.Panels(list(_cards(evidence, capability))),
        b.Paragraph(_links_to_trials(evidence, capability)),
        *tables.settings_blocks(evidence, [s for s in evidence.names if s.name == subject.name]),
        b.Paragraph(_brief_conditions(capability), "small"),
        *failures.how_it_fails(evidence, subject),
        *_rates(evidence, capability),
        *_by_cutoff(evidence, capability),
        *_breakdowns(evidence, capability),
        *_comparisons(evidence, capability),
        *_reviews(evidence, capability),
        *_edit_size(evidence, capability),
        b.Heading("Time and cost", "effort"),
        *tables.effort_blocks(evidence, capability.totals, lambda t: t.suite_words, "Suite"),
        *_tasks(evidence, capability),
        b.Heading("Conditions", "conditions"),
        b.Facts(capability.conditions),
    ]
    summary = _headline(capability, name)
    if not subject.tests_tasks:
        summary += f" {capability.sentence}"
    if subject.imported:
        summary += " Imported, not verified here."
    if subject.tests_tasks:
        summary += f" {TESTS_TASKS_NOTE}"
    steps = cells.trail(Link("Harnesses", addresses.HARNESSES), name)
    return b.Page(evidence.harness_address(subject), name, blocks, steps, summary)


def trial_list_page(evidence: SiteEvidence, capability: Capability, number: int) -> b.Page:
    """Returns one page of the harness's list of trials, counting from 1."""
    subject, trials = capability.subject, _all_trials(capability)
    name, slug = evidence.names[subject], evidence.slugs[subject]
    blocks: list[b.Block] = [*cells.subject_notices([subject])]
    if (count := trial_list_count(capability)) > 1:
        links = [
            str(n) if n == number else Link(str(n), addresses.trial_list_address(slug, n))
            for n in range(1, count + 1)
        ]
        split = f"{len(trials):,} trials are split over pages, and a filter sees one page: "
        blocks.append(b.Paragraph([split, joined(links, " · ")], "pages"))
    shown = trials[(number - 1) * _ROWS_PER_PAGE : number * _ROWS_PER_PAGE]
    blocks += [b.Heading("By task", "trials"), tables.trials_table(evidence, shown, by_task=True)]
    harness = cells.harness_link(evidence, subject)
    steps = cells.trail(Link("Harnesses", addresses.HARNESSES), harness, "Trials")
    return b.Page(addresses.trial_list_address(slug, number), f"Trials of {name}", blocks, steps)


def trial_list_count(capability: Capability) -> int:
    """Returns how many pages the harness's list of trials takes."""
    return math.ceil(len(_all_trials(capability)) / _ROWS_PER_PAGE)


def harnesses_page(evidence: SiteEvidence) -> b.Page:
    """Returns the list of every harness and model, and of the comparisons between them."""
    lead = "Each harness, model and configuration is measured apart, task by task."
    blocks: list[b.Block] = [b.Paragraph(lead, "lead")]
    if evidence.capabilities:
        unlike = "They may have run different tasks, so these counts rank nothing: see the "
        blocks += [b.Paragraph([unlike, Link("suites", addresses.SUITES), "."], "small")]
        blocks += [*cells.subject_notices(evidence.names), _harnesses_table(evidence)]
    else:
        blocks.append(b.Paragraph("None has a trial yet."))
    blocks += tables.comparisons_section(evidence.comparisons)
    return b.Page(addresses.HARNESSES, "Harnesses", blocks, summary="Every harness and model.")


def _headline(capability: Capability, name: str) -> str:
    if not capability.subject.tests_tasks:
        totals = sorted(capability.totals, key=lambda total: -total.trials)
        said = [
            f"On {total.suite_words}, {'it' if at else name} {total.rate_words}."
            for at, total in enumerate(totals[:_MOST_IN_A_HEADLINE])
        ]
        if (more := len(totals) - _MOST_IN_A_HEADLINE) > 0:
            said.append(f"It has {counted(more, 'more pass rate')}.")
        return " ".join(said)
    passed = sum(group.passed for group in capability.groups)
    attempts = counted(len(capability.fair), "attempt")
    tasks = counted(len(capability.groups), "task")
    return f"{attempts} at {tasks}, of which the graders passed {passed:,}."


def _cards(evidence: SiteEvidence, capability: Capability) -> Iterator[b.Panel]:
    """Yields a card for each verdict that a task has. With none settled, outcomes stand in."""
    unclear = capability.by_verdict["unclear"]
    if any(group.verdict != "unclear" for group in capability.groups):
        for verdict, groups in capability.by_verdict.items():
            for_product, for_tester = _CARD_TITLES[verdict]
            title = for_tester if capability.subject.tests_tasks else for_product
            if groups:
                yield _card(evidence, title, groups, verdict, cells.VERDICT_TONES[verdict])
    else:
        for title, facet in (("Passed so far", "passed"), ("Failed so far", "failed")):
            if groups := [group for group in unclear if facet in _task_facets(group)]:
                yield _card(evidence, title, groups, facet)
    if groups := capability.unmeasured:
        yield _card(evidence, UNMEASURED.capitalize(), groups, addresses.facet(UNMEASURED))


def _card(
    evidence: SiteEvidence, title: str, groups: Sequence[Group], facet: str, tone: b.Tone = "plain"
) -> b.Panel:
    lines: list[Inline] = [
        [cells.score_cell(evidence, g), " ", cells.task_link(g), cells.left_out_aside(g)]
        for g in sorted(groups, key=lambda group: -group.trials)[:_TASKS_PER_CARD]
    ]
    if (more := len(groups) - _TASKS_PER_CARD) > 0:
        page = evidence.harness_address(groups[0].subject)
        lines.append(Link(f"and {more:,} more", f"{page}?only={facet}#tasks"))
    count = counted(len(groups), "task")
    return b.Panel(f"{title}: {count}", [b.Bullets(lines, style="rows")], tone)


def _task_facets(group: Group) -> list[str]:
    """Returns the words by which a card's link picks the task's row."""
    if group.fair and group.verdict == "unclear":
        return [group.verdict, "passed" if group.passed else "failed"]
    return [addresses.facet(group.verdict_text)]


def _links_to_trials(evidence: SiteEvidence, capability: Capability) -> Inline:
    page = addresses.trial_list_address(evidence.slugs[capability.subject])
    outcomes = Counter(trial.outcome for trial in capability.fair)
    links = [
        Link(counted(count, f"{outcome} trial"), addresses.filtered(page, "fair", outcome))
        for outcome, count in sorted(outcomes.items())
    ]
    every = Link(f"all {len(_all_trials(capability)):,}", page)
    return ["Read its trials: ", joined([*links, every], " · ")]


def _brief_conditions(capability: Capability) -> Inline:
    brief = ("Description", "Version", "Model", "Platform", "Sandbox", "Network", "Dates")
    facts = [f"{name}: {text}" for name, text in capability.conditions if name in brief]
    return [" · ".join(facts), " · ", Link("What the verdicts mean", addresses.METHOD)]


def _rates(evidence: SiteEvidence, capability: Capability) -> Iterator[b.Block]:
    rows: list[tables.TotalRow] = [
        ([Link(t.suite, addresses.suite_address(t.suite)), Aside(f"{t.eval_type} tasks")], t, ())
        for t in capability.totals
    ]
    yield b.Heading("Pass rate", "rate")
    yield tables.interval_plot(evidence, "Suite", rows)
    yield tables.HOW_TO_READ_PLOT
    yield from tables.pass_at_k_charts(capability.totals, lambda t: t.suite_words)


def _by_cutoff(evidence: SiteEvidence, capability: Capability) -> Iterator[b.Block]:
    """Yields the section that sets apart the tasks newer than the model's training data."""
    model = capability.subject.model
    dated = [group for group in capability.groups if fix_date(group)]
    if not model or not dated:
        return
    yield b.Heading("Before and after the training cut-off", "cutoff")
    cutoff = cutoff_of(model, evidence.settings.training_cutoffs)
    if cutoff is None:
        lacking = f"This lab gives no training cut-off for {model}. It goes in "
        yield b.Paragraph([lacking, Code("site.training_cutoffs"), " of evallab.yaml."], "small")
        return
    yield b.Paragraph(
        f"This lab gives {cutoff} as the end of {model}'s training data. A fix written later "
        "cannot be in it. The two sets are different tasks, so a gap between them does not by "
        "itself show that a fix was memorised."
    )
    rows: list[tables.TotalRow] = []
    for total in capability.totals:
        if not any(map(fix_date, total.groups)):
            continue
        for age, title in _AGE_TITLES.items():
            if groups := [group for group in total.groups if age_of(group, cutoff) == age]:
                label: Inline = [title, Aside(total.suite_words)]
                rows.append((label, total_of(groups), [age]))
    yield tables.interval_plot(evidence, "Date of the fix", rows)
    if newer := [group for group in dated if age_of(group, cutoff) == "after-cutoff"]:
        links = b.Paragraph(joined(map(cells.task_link, newer)))
        yield b.Folded("The tasks after the cut-off", [links])


def _breakdowns(evidence: SiteEvidence, capability: Capability) -> Iterator[b.Block]:
    if not any(capability.breakdowns.values()):
        return
    yield b.Heading("By language, category and tag", "kinds")
    yield b.Paragraph("A slice of few tasks says little about others: read its interval.", "small")
    for facet, slices in capability.breakdowns.items():
        rows: list[tables.TotalRow] = [
            ([s.name, Aside(s.total.suite_words)], s.total, [f"{facet}:{s.name}"]) for s in slices
        ]
        if rows:
            plot = tables.interval_plot(evidence, facet.capitalize(), rows)
            yield b.Folded(f"By {facet}", [plot], open=facet != "tag")


def _comparisons(evidence: SiteEvidence, capability: Capability) -> Iterator[b.Block]:
    own = {
        address: comparison
        for address, comparison in evidence.comparisons.items()
        if capability.subject in (comparison.a.subject, comparison.b.subject)
    }
    return tables.comparisons_section(own)


def _reviews(evidence: SiteEvidence, capability: Capability) -> Iterator[b.Block]:
    yield b.Heading("Reviews", "reviews")
    found = [trial.review for trial in capability.fair if trial.review]
    if not found:
        yield b.Paragraph("No fair trial has been reviewed: a pass is the grader's word alone.")
        return
    passed = sum(group.passed for group in capability.groups)
    accepted = sum(group.accepted for group in capability.groups)
    by_model = sum(review.by == "model" for review in found)
    credit = f", {by_model:,} of them model-labelled" if by_model else ""
    yield b.Paragraph(
        f"{passed:,} passed and {accepted:,} accepted on review (passed, and success_clean). "
        f"{len(found):,} of {counted(len(capability.fair), 'fair trial')} reviewed{credit}. "
        "A label never changes a rate."
    )
    page = addresses.trial_list_address(evidence.slugs[capability.subject])
    kinds = {"label": capability.labels, "also": capability.secondary_labels}
    counts = {(kind, each.name): len(each.trials) for kind in kinds for each in kinds[kind]}

    def cell(kind: str, label: str) -> Inline:
        count = counts.get((kind, label))
        trials = addresses.filtered(page, "fair", f"{kind}:{label}")
        return Link(f"{count:,}", trials) if count else "–"

    meanings = {str(label): meaning for label, meaning in LABELS.items()}
    rows: list[list[Inline]] = [
        [[label, Aside(meanings[label])], cell("label", label), cell("also", label)]
        for label in dict.fromkeys(label for _, label in counts)
    ]
    columns = ["Label", "As primary", "As secondary"]
    yield b.Table("Review labels", columns, rows, columns[1:])


def _edit_size(evidence: SiteEvidence, capability: Capability) -> Iterator[b.Block]:
    measured = {t: edit_measures(t.fair, evidence.references) for t in capability.totals if t.fair}
    yield b.Heading("Edit size", "edits")
    if not any(found["files"].values for found in measured.values()):
        yield b.Paragraph("Unknown: no diff was recorded.")
        return
    rows = []
    for total, found in measured.items():
        medians = [_median_cell(evidence, total, found[name]) for name in EDIT_NAMES]
        rows.append([total.suite_words, *medians])
    yield b.Table("Edit size", ["Suite", *EDIT_NAMES.values()], rows)
    yield b.Paragraph("Medians over fair trials.", "small")


def _median_cell(evidence: SiteEvidence, total: Total, measure: Measure) -> Inline:
    if measure.median is None:
        return "unknown"
    trials = cells.total_trials_address(evidence, total, "fair")
    unknown = Aside(measure.unknown_text) if measure.unknown else ""
    return [Link(f"{round(measure.median, 2):,g}", trials), unknown]


def _tasks(evidence: SiteEvidence, capability: Capability) -> Iterator[b.Block]:
    several_suites = len({group.suite for group in capability.groups}) > 1

    def label(group: Group) -> Inline:
        return [cells.task_link(group, titled=True), Aside(group.suite) if several_suites else ""]

    every = addresses.trial_list_address(evidence.slugs[capability.subject])
    yield b.Heading("Task by task", "tasks")
    table = tables.groups_table(evidence, capability.groups, "Task", label)
    yield replace(table, facets=[_task_facets(group) for group in capability.groups])
    yield b.Paragraph(Link(f"All {counted(len(_all_trials(capability)), 'trial')}", every))


def _all_trials(capability: Capability) -> Sequence[StoredTrial]:
    return [trial for group in capability.groups for trial in trials_of(group)]


def _harnesses_table(evidence: SiteEvidence) -> b.Table:
    rows: list[list[Inline]] = []
    for capability in evidence.capabilities:
        subject = capability.subject
        suites = ", ".join(sorted({group.suite for group in capability.groups}))
        counts = [len(capability.groups), *(len(capability.by_verdict[v]) for v in VERDICTS)]
        counts.append(len(capability.unmeasured))
        fair = len(capability.fair)
        trials = addresses.filtered(addresses.trial_list_address(evidence.slugs[subject]), "fair")
        rows.append(
            [
                [cells.subject_link(evidence, subject), Aside(suites)],
                *(Figure(f"{count:,}", count) for count in counts),
                Figure(Link(f"{fair:,}", trials), fair),
            ]
        )
    kinds = [word.capitalize() for word in (*VERDICTS, UNMEASURED)]
    columns = ["Harness", "Tasks", *kinds, "Fair trials"]
    return b.Table("Harnesses", columns, rows, columns[1:], "sortable")
