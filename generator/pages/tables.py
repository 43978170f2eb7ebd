"""The tables, plots and charts that several pages share. A chart's figures are in a table too."""

import textwrap
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from generator.analysis.capabilities import age_facets
from generator.analysis.causes import Cause
from generator.analysis.comparisons import Comparison
from generator.analysis.leaderboards import RANKED_APART, Leaderboard
from generator.analysis.sequences import METRICS, Gain, SequenceGroup
from generator.analysis.subjects import Subject
from generator.analysis.summaries import (
    EFFORT_NAMES,
    Group,
    Measure,
    Total,
    all_tokens,
    cost_note,
    effort_measures,
    effort_text,
)
from generator.analysis.wording import percent, percent_span
from generator.pages import addresses, cells, failures
from generator.pages.evidence import SiteEvidence, shown_exclusion
from generator.render import blocks as b
from generator.render.blocks import Aside, Badge, Code, Figure, Inline, Link, Strong, joined
from runner.records.bundles import Bundle
from runner.records.stored import StoredTrial
from runner.records.trial import LOCAL

MOST_SERIES = 12
_MOST_K = 20
_MOST_RATES_IN_WORDS = 3
_MOST_SETTINGS = 12
_MEASURE_COLUMNS = ("Lines", "Time", "Tokens", "Cost")
HOW_TO_READ_PLOT = b.Paragraph(
    "The dot is the mean of the tasks' pass rates. The thin line is its 95% interval for tasks "
    "like these; the thick one is for these very tasks.",
    "small",
)

TotalRow = tuple[Inline, Total, Sequence[str]]
"""A label, a total, and the facets that pick its trials from others of its suite."""


def without_empty_columns(table: b.Table, blank: Collection[Inline] = ("",)) -> b.Table:
    """Returns the table without the columns in which every cell is one of `blank`."""
    kept = [
        at
        for at in range(len(table.columns))
        if not table.rows or any(row[at] not in blank for row in table.rows)
    ]
    rows = [[row[at] for at in kept] for row in table.rows]
    return replace(table, columns=[table.columns[at] for at in kept], rows=rows)


def suites_table(evidence: SiteEvidence) -> Iterator[b.Block]:
    """Yields a table of every suite, the largest first, and its caveats."""
    rows = []
    for suite in sorted(evidence.suites.values(), key=lambda suite: -suite.task_count):
        subjects = {group.subject for group in suite.groups}
        about = suite.description.strip().partition("\n\n")[0]
        name: Inline = [
            Link(suite.title, addresses.suite_address(suite.name)),
            [" ", cells.IMPORTED] if any(subject.imported for subject in subjects) else "",
            " (private)" if suite.private else "",
            Aside(textwrap.shorten(about, 400, placeholder=" …")) if about else "",
        ]
        counts = (suite.task_count, len(subjects), sum(group.trials for group in suite.groups))
        rows.append([name, *(Figure(f"{count:,}", count) for count in counts)])
    columns = ["Suite", "Tasks", "Harnesses", "Fair trials"]
    yield b.Table("Suites", columns, rows, columns[1:], "sortable")
    notes = []
    if any(subject.imported for subject in evidence.names):
        notes.append("Imported results were not verified here.")
    if any(subject.tests_tasks for subject in evidence.names):
        notes.append("The counts include attempts that only test the tasks.")
    if notes:
        yield b.Paragraph(" ".join(notes), "small")


def bundles_table(evidence: SiteEvidence, bundles: Sequence[Bundle]) -> b.Table:
    """Returns a table of the tasks, each with its number of fair trials."""
    rows: list[list[Inline]] = []
    for bundle in bundles:
        task, address = bundle.task, addresses.task_address(bundle.id)
        groups = set(map(evidence.group_of, evidence.by_task[address]))
        fair = sum(group.trials for group in groups if group)
        name: Inline = [Link(task.id, address), cells.preview_mark(bundle), Aside(task.title)]
        link = Link(f"{fair:,}", addresses.filtered(address, "fair"))
        count = Figure(link if fair else "0", fair)
        rows.append([name, task.suite, task.eval_type, task.language, task.category, count])
    columns = ["Task", "Suite", "Eval type", "Language", "Category", "Fair trials"]
    return b.Table("Tasks", columns, rows, ["Fair trials"], "sortable")


def groups_table(
    evidence: SiteEvidence, groups: Sequence[Group], column: str, label: Callable[[Group], Inline]
) -> b.Table:
    """Returns a table of each group's results. `label` fills the first column, named `column`."""
    rows = []
    for group in groups:
        trials, k = cells.group_trials_address(evidence, group), group.trials
        rows.append(
            [
                label(group),
                cells.score_cell(evidence, group),
                cells.accepted_cell(group, trials),
                Figure(
                    percent_span(group.interval), group.interval.low if group.interval else None
                ),
                cells.verdict_cell(group),
                _pass_at_k_cell(group, min(k, 3)) if k > 1 else "",
                cells.left_out_cell(group, trials),
            ]
        )
    columns = [column, "Passed", "Accepted on review", "95% interval", "Verdict"]
    columns += ["Several tries", "Left out"]
    table = b.Table(f"Results by {column.lower()}", columns, rows, style="sortable")
    return without_empty_columns(table, ("", Figure("–", None)))


def _pass_at_k_cell(group: Group, k: int) -> Inline:
    once, always = percent(group.pass_at_k[k]), percent(group.pass_hat_k[k])
    return Figure([f"pass@{k} {once}", Aside(f"pass^{k} {always}")], group.pass_at_k[k])


def trials_table(evidence: SiteEvidence, trials: Sequence[StoredTrial], by_task: bool) -> b.Table:
    """Returns a table of one harness's trials by task, or else of one task's by harness."""
    rows, facets = [], []
    for trial in trials:
        group = evidence.group_of(trial)
        standing = trial.standing(evidence.bundle_of(trial))
        who = cells.task_link(group) if by_task and group else _actor_cell(evidence, trial, group)
        link = Link(cells.short_id(trial), addresses.trial_address(trial))
        outcome = _outcome_cell(evidence, trial, standing)
        seen = _behaviours_cell(evidence, trial) if group else ""
        rows.append([link, who, outcome, seen, _review_cell(trial), *_measure_cells(trial)])
        facets.append([standing, *map(addresses.facet, _facets(evidence, trial, group))])
    columns = ["Trial", "Task" if by_task else "Harness", "Outcome", "Behaviours", "Review"]
    columns += _MEASURE_COLUMNS
    table = b.Table("Trials", columns, rows, _MEASURE_COLUMNS, "sortable", facets)
    return without_empty_columns(table, ("", Figure("unknown", None)))


def _actor_cell(evidence: SiteEvidence, trial: StoredTrial, group: Group | None) -> Inline:
    if group:
        return cells.subject_link(evidence, group.subject)
    badge = cells.IMPORTED if trial.result.origin != LOCAL else ""
    return joined([cells.actor_name(trial.result), badge], " ")


def _outcome_cell(evidence: SiteEvidence, trial: StoredTrial, standing: str) -> Inline:
    result = trial.result
    states = {
        standing: standing in ("excluded", "stale"),
        "refused": result.ending == "refused",
        "flagged": trial.flags,
        "regraded": trial.regrades,
        "not sandboxed": result.sandbox == "none",
    }
    caveats = [Badge(state) for state, holds in states.items() if holds]
    badges = joined([cells.outcome_badge(trial.outcome), *caveats], " ")
    if cause := evidence.observer.of(trial).cause:
        return [badges, "" if cause == Cause("unknown") else [" ", failures.cause_cell(cause, 140)]]
    why = shown_exclusion(trial, evidence.settings.withhold)
    return [badges, Aside(why[:160]) if why else ""]


def _behaviours_cell(evidence: SiteEvidence, trial: StoredTrial) -> Inline:
    """Returns a link to the place of each behaviour that the trial shows."""
    page, links = addresses.trial_address(trial), []
    for name, sighting in evidence.observer.of(trial).seen.items():
        behaviour = evidence.observer.behaviours[name]
        target = page + failures.sighting_target(sighting, behaviour)
        links.append(Link(behaviour.marked_name, target))
    return Aside(joined(links)) if links else ""


def _review_cell(trial: StoredTrial) -> Inline:
    if not (review := trial.review):
        return ""
    return [review.label, Aside("model-labelled") if review.by == "model" else ""]


def _measure_cells(trial: StoredTrial) -> Iterator[Inline]:
    result = trial.result
    added, deleted = result.lines_added, result.lines_deleted or 0
    if added is None:
        yield Figure("unknown", None)
    else:
        yield Figure(f"+{added} −{deleted}", added + deleted)
    for name, value in (
        ("duration_s", result.duration_s),
        ("tokens", all_tokens(result)),
        ("cost_usd", result.usage.cost_usd),
    ):
        yield Figure(effort_text(name, value), value)


def _facets(evidence: SiteEvidence, trial: StoredTrial, group: Group | None) -> Iterator[str]:
    """Yields the words by which a filtered address can pick the trial's row."""
    yield trial.outcome
    if not group:
        return
    yield from (f"harness:{evidence.slugs[group.subject]}", f"suite:{group.suite}", group.eval_type)
    found = evidence.observer.of(trial)
    if found.cause:
        yield f"cause:{found.cause.name}"
    yield from (f"behaviour:{name}" for name in found.seen)
    if test := evidence.most_failed_tests.get(id(trial)):
        yield addresses.test_facet(test)
    yield from age_facets(group, evidence.settings.training_cutoffs)
    if group.bundle:
        task = group.bundle.task
        yield from (f"language:{task.language}", f"category:{task.category}")
        yield from (f"tag:{tag}" for tag in task.tags)
        yield from (f"in:{suite}" for suite in evidence.importing_suites.get(task.id, ()))
    if review := trial.review:
        yield f"label:{review.label}"
        yield from (f"also:{label}" for label in review.secondary)
        if review.label == "success_clean" and trial in group.fair and trial.outcome == "passed":
            yield "accepted"


def sequence_table(groups: Sequence[SequenceGroup]) -> b.Table:
    """Returns a table of each harness's figures on one sequence."""
    rows = []
    for group in groups:
        size: Inline = [f"{len(group.fair):,}", Aside(group.left_out) if group.left_out else ""]
        figures = [
            cells.share_cell(m.share(group.counts)) if m.share else m.text(m.of(group.counts))
            for m in METRICS
        ]
        rows.append([cells.sequence_group_cell(group), size, *figures])
    columns = ["Sequences", *(metric.title for metric in METRICS)]
    return b.Table("Figures of each harness", ["Harness", *columns], rows, columns)


def gain_sentences(gains: Sequence[Gain]) -> list[b.Block]:
    """Returns a paragraph for each harness on whether memory helped it."""
    return [b.Paragraph([Strong(f"{gain.on.name}. "), gain.sentence]) for gain in gains]


def comparisons_section(comparisons: Mapping[str, Comparison]) -> Iterator[b.Block]:
    """Yields a section with the finding of each comparison, which leads to its page."""
    panels = []
    for address, comparison in comparisons.items():
        blocks: list[b.Block] = [b.Paragraph(text) for text in comparison.sentences]
        if notes := comparison.notes:
            blocks.append(b.Paragraph(" ".join(notes), "small"))
        panels.append(b.Panel(Link(cells.comparison_title(comparison), address), blocks))
    if panels:
        yield b.Heading("Comparisons", "comparisons")
        yield b.Panels(panels, "stack")


def leaderboard_blocks(
    evidence: SiteEvidence, board: Leaderboard, facets: Sequence[str] = ()
) -> Iterator[b.Block]:
    """Yields each ranking and then the unranked, without the harnesses that only test the tasks."""
    for ranking in board.rankings:
        answer, *more = ranking.sentences
        apart = "" if ranking is board.rankings[0] else Strong(RANKED_APART)
        yield b.Paragraph(joined([apart, answer], " "))
        rows: list[TotalRow] = []
        for entry in ranking.entries:
            rank = Badge(f"rank {entry.rank_text}")
            rows.append(([rank, " ", _total_label(evidence, entry.total)], entry.total, facets))
        yield interval_plot(evidence, "Harness", rows)
        yield b.Paragraph(" ".join([*more, ranking.basis]), "small")
    others = [unranked for unranked in board.unranked if not unranked.total.subject.tests_tasks]
    measured = [unranked for unranked in others if unranked.total.fair] or others
    if 0 < len(measured) <= _MOST_RATES_IN_WORDS and not board.rankings:
        yield b.Paragraph(" ".join(f"{one.name} {one.total.rate_words}." for one in measured))
    if len(others) > 1 or (others and board.rankings):
        reasons = "; or ".join(sorted({unranked.why for unranked in others}))
        yield b.Paragraph([Strong("Not ranked,"), f" and in order of name: {reasons}."])
    if others:
        yield unranked_plot(evidence, [unranked.total for unranked in others], facets)
    yield from settings_blocks(evidence, (total.subject for total in board.totals))


def settings_blocks(evidence: SiteEvidence, subjects: Iterable[Subject]) -> Iterator[b.Block]:
    """Yields a table of what differs between those of the subjects that share a name."""
    namesakes: dict[str, list[Subject]] = defaultdict(list)
    for subject in dict.fromkeys(subjects):
        namesakes[subject.name].append(subject)
    settings = evidence.differing_settings
    for name, alike in namesakes.items():
        if len(alike) < 2:
            continue
        keys = [key for key in settings[alike[0]] if len({settings[s][key] for s in alike}) > 1]
        more = f" and {len(keys) - _MOST_SETTINGS:,} more" if len(keys) > _MOST_SETTINGS else ""
        rows: list[list[Inline]] = []
        for subject in alike:
            own = (Code(f"{key}={settings[subject][key]}"[:400]) for key in keys[:_MOST_SETTINGS])
            differs: Inline = [joined(own) or "Nothing that was recorded", more]
            typed = Code(evidence.typed_names[subject])
            rows.append([cells.subject_link(evidence, subject), differs, typed])
        title = f"What differs between the {len(alike):,} configurations of {name}"
        table = b.Table(title, ["Harness", "What differs", "In commands and claims"], rows)
        yield b.Folded(title, [table], open=len(alike) <= 4)


def unranked_plot(
    evidence: SiteEvidence, totals: Sequence[Total], facets: Sequence[str]
) -> b.Block:
    """Returns a plot of the harnesses' pass rates, in the order given and without ranks."""
    rows = [(_total_label(evidence, total), total, facets) for total in totals]
    return interval_plot(evidence, "Harness", rows)


def _total_label(evidence: SiteEvidence, total: Total) -> Inline:
    verdicts = cells.verdict_counts(total)
    return [cells.subject_link(evidence, total.subject), Aside(f"tasks: {verdicts}")]


def interval_plot(evidence: SiteEvidence, column: str, rows: Sequence[TotalRow]) -> b.Block:
    """Returns a plot of each total's pass rate and intervals. `column` heads the labels."""
    reviewed = any(total.reviewed for _, total, _ in rows)
    plotted = []
    for label, total, facets in rows:
        trials = cells.total_trials_address(evidence, total, *facets)
        figures = [cells.rate_cell(evidence, total, *facets)]
        if reviewed:
            figures.append(cells.accepted_cell(total, trials))
        figures += [cells.interval_cell(total), cells.left_out_cell(total, trials)]
        intervals = total.interval, total.interval_these_tasks
        plotted.append(b.IntervalRow(label, total.pass_rate, *intervals, figures))
    narrow = ["Accepted on review"] if reviewed else []
    columns = [column, "Passed", *narrow, "95% interval", "Left out"]
    return b.IntervalPlot(f"Pass rate by {column.lower()}", columns, plotted, narrow)


def pass_at_k_charts(totals: Sequence[Total], name: Callable[[Total], str]) -> Iterator[b.Block]:
    """Yields charts of pass@k and pass^k against k, if any total has repeated trials."""
    repeated = [(key, total) for key, total in enumerate(totals) if len(total.pass_at_k) > 1]
    shown = dict(repeated[:MOST_SERIES])
    if not shown:
        return
    most = min(max(len(total.pass_at_k) for total in shown.values()), _MOST_K)
    kinds: dict[str, tuple[str, Callable[[Total], dict[int, float]]]] = {
        "pass@": ("at least one of k trials passes", lambda total: total.pass_at_k),
        "pass^": ("all of k trials pass", lambda total: total.pass_hat_k),
    }
    panels, rows, every_k = [], [], range(1, most + 1)
    for sign, (meaning, chances_of) in kinds.items():
        series = []
        for key, total in shown.items():
            chances = [(k, chance) for k, chance in chances_of(total).items() if k <= most]
            points = [b.Point(k, c, f"{sign}{k} {percent(c)}") for k, c in chances]
            series.append(b.Series(name(total), key, points))
            values = [percent(chances_of(total).get(k)) for k in every_k]
            rows.append([name(total), f"{sign}k", *values])
        chart = b.Chart(f"{sign}k: {meaning}", b.counting_axis("k", most), series)
        panels.append(b.Panel("", [chart]))
    for total in shown.values():
        tasks = [f"{total.tasks_at_k[k]:,}" if k in total.tasks_at_k else "–" for k in every_k]
        rows.append([name(total), "tasks", *tasks])
    steps = [f"k = {k}" for k in every_k]
    yield b.Panels(panels, "columns")
    table = b.Table("pass@k and pass^k", ["Of", "Figure", *steps], rows, steps)
    yield b.Folded("These figures as a table", [table])
    basis = "Each k covers the tasks with at least k fair trials, while half of them or more do."
    gaps = (_curve_gaps(total, name(total), most) for total in shown.values())
    yield b.Paragraph(" ".join([basis, *filter(None, gaps)]), "small")


def _curve_gaps(total: Total, name: str, most: int) -> str:
    """Says which trials and tasks a curve leaves out, or returns nothing if it has them all."""
    k, tasks = min(len(total.tasks_at_k), most), len(total.groups)
    gaps = [total.left_out_counts] if total.left_out_counts else []
    if total.tasks_at_k[k] < tasks:
        gaps.append(f"k = {k} covers {total.tasks_at_k[k]:,} of {tasks:,} tasks")
    return f"{name}: {', '.join(gaps)}." if gaps else ""


def effort_blocks(
    evidence: SiteEvidence, totals: Sequence[Total], label: Callable[[Total], Inline], column: str
) -> Iterator[b.Block]:
    """Yields the time, tool calls, tokens and cost of each total, charted if there are several."""
    measured = {total: effort_measures(total.fair) for total in totals if total.fair}
    if not any(measure.values for found in measured.values() for measure in found.values()):
        yield b.Paragraph("Time, tool calls, tokens and cost are unknown: none was recorded.")
        return
    panels = []
    for name in ("cost_usd", "duration_s"):
        values = {total: found[name].per_trial for total, found in measured.items()}
        if chart := _effort_chart(evidence, name, values):
            panels.append(b.Panel("", [chart]))
    if panels:
        yield b.Panels(panels, "columns")
    rows = []
    for total, found in measured.items():
        trials = cells.total_trials_address(evidence, total, "fair")
        row: list[Inline] = [
            label(total),
            [
                percent(total.pass_rate),
                Aside(percent_span(total.interval)),
                cells.left_out_aside(total),
            ],
        ]
        rows.append(row + [_effort_cell(name, measure, trials) for name, measure in found.items()])
    columns = [column, "Pass rate", *(f"{name} a trial" for name in EFFORT_NAMES.values())]
    yield without_empty_columns(b.Table("Time, tool calls, tokens and cost", columns, rows))
    note = cost_note([trial for total in measured for trial in total.fair])
    basis = "Means over tasks, of their fair trials. A pass's share includes the failures."
    yield b.Paragraph(f"{basis} {note}".rstrip(), "small")


def _effort_chart(
    evidence: SiteEvidence, name: str, values: dict[Total, float | None]
) -> b.Chart | None:
    series: list[b.Series] = []
    for key, (total, value) in enumerate(values.items()):
        if value and total.pass_rate is not None and len(series) < MOST_SERIES:
            description = f"{percent(total.pass_rate)} at {effort_text(name, value)} a trial"
            point = b.Point(value, total.pass_rate, description, total.interval)
            series.append(b.Series(evidence.names[total.subject], key, [point]))
    if len({one.name for one in series}) < 2:
        return None
    largest, title = max(one.points[0].x for one in series), EFFORT_NAMES[name].lower()
    unit = "US dollars" if name == "cost_usd" else "seconds"
    axis = b.axis_from_zero(f"{unit} a trial", largest, lambda value: f"{value:,g}")
    return b.Chart(f"Pass rate against {title}", axis, series)


def _effort_cell(name: str, measure: Measure, address: str) -> Inline:
    mean, notes = effort_text(name, measure.per_trial), []
    if measure.per_pass:
        notes.append(f"{effort_text(name, measure.per_pass)} a pass")
    if measure.unknown:
        notes.append(measure.unknown_text)
    known: Inline = [Link(mean, address), Aside("; ".join(notes)) if notes else ""]
    return Figure(known if measure.values else mean, measure.per_trial)
