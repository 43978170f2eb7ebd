"""The pictures. Each gives its figures in a table too."""

from collections.abc import Callable, Collection, Iterator, Sequence

from generator.analysis.capabilities import age_facets
from generator.analysis.summaries import (
    EFFORT_NAMES,
    Group,
    Total,
    all_tokens,
    cost_note,
    effort_text,
    efforts,
)
from generator.analysis.wording import percent, span
from generator.pages import addresses
from generator.pages.cells import (
    IMPORTED,
    accepted_cell,
    actor_of,
    group_trials_address,
    interval_cell,
    left_out_cell,
    outcome_badge,
    preview_mark,
    rate_cell,
    score,
    short_id,
    subject_link,
    task_link,
    total_trials_address,
    verdict_cell,
)
from generator.pages.evidence import SiteEvidence, shown_cause
from generator.render import blocks as b
from generator.render import blocks as charts
from generator.render.blocks import Aside, Badge, Figure, Inline, Link, Table, joined
from runner.records.bundles import Bundle
from runner.records.stored import StoredTrial
from runner.records.text import counted
from runner.records.trial import LOCAL

# ~ The tables of groups, of tasks and of trials that several pages share.
_MEASURES = ("Lines", "Time", "Tokens", "Cost")


def without_empty_columns(table: Table, blank: Collection[Inline] = ("",)) -> Table:
    kept = [
        at
        for at in range(len(table.columns))
        if not table.rows or any(row[at] not in blank for row in table.rows)
    ]
    rows = [[row[at] for at in kept] for row in table.rows]
    columns = [table.columns[at] for at in kept]
    return Table(table.caption, columns, rows, table.figures, table.style, table.facets)


def groups_table(
    evidence: SiteEvidence, groups: Sequence[Group], column: str, label: Callable[[Group], Inline]
) -> Table:
    rows = []
    for group in groups:
        trials, k = group_trials_address(evidence, group), group.trials
        rows.append(
            [
                label(group),
                score(evidence, group),
                accepted_cell(group, trials),
                Figure(span(group.interval), group.interval and group.interval.low),
                verdict_cell(group),
                _chances(group, min(k, 3)) if k > 1 else "",
                left_out_cell(group, trials),
            ]
        )
    columns = [column, "Passed", "Accepted on review", "95% interval", "Verdict"]
    columns += ["Several tries", "Left out"]
    table = Table(f"Results by {column.lower()}", columns, rows, style="sortable")
    return without_empty_columns(table, ("", Figure("–", None)))


def _chances(group: Group, k: int) -> Inline:
    once, always = percent(group.pass_at_k[k]), percent(group.pass_hat_k[k])
    return Figure([f"pass@{k} {once}", Aside(f"pass^{k} {always}")], group.pass_at_k[k])


def bundles_table(evidence: SiteEvidence, bundles: Sequence[Bundle]) -> Table:
    rows: list[list[Inline]] = []
    for bundle in bundles:
        task, address = bundle.task, addresses.task_address(bundle.id)
        groups = filter(None, (evidence.group_of.get(id(t)) for t in evidence.by_task[address]))
        fair = sum(group.trials for group in set(groups))
        name: Inline = [Link(task.id, address), preview_mark(bundle), Aside(task.title)]
        count = Figure(Link(f"{fair:,}", addresses.only(address, "fair")) if fair else "0", fair)
        rows.append([name, task.suite, task.eval_type, task.language, task.category, count])
    columns = ["Task", "Suite", "Eval type", "Language", "Category", "Fair trials"]
    return Table("Tasks", columns, rows, ["Fair trials"], "sortable")


def trials_table(evidence: SiteEvidence, trials: Sequence[StoredTrial], by_task: bool) -> Table:
    """Either of one harness, by task, or of one task, by harness."""
    rows, facets = [], []
    for trial in trials:
        group = evidence.group_of.get(id(trial))
        standing = trial.standing(evidence.bundle_of(trial))
        who = task_link(group) if by_task and group else _actor(evidence, trial, group)
        link = Link(short_id(trial), addresses.trial_address(trial))
        outcome = _outcome(evidence, trial, standing)
        rows.append([link, who, outcome, _label(trial), *_measures(trial)])
        facets.append([standing, *map(addresses.facet, _facets(evidence, trial, group))])
    columns = ["Trial", "Task" if by_task else "Harness", "Outcome", "Review", *_MEASURES]
    table = Table("Trials", columns, rows, _MEASURES, "sortable", facets)
    return without_empty_columns(table, ("", Figure("unknown", None)))


def _actor(evidence: SiteEvidence, trial: StoredTrial, group: Group | None) -> Inline:
    if group:
        return subject_link(evidence, group.subject)
    return joined([actor_of(trial.result), IMPORTED if trial.result.origin != LOCAL else ""], " ")


def _outcome(evidence: SiteEvidence, trial: StoredTrial, standing: str) -> Inline:
    result = trial.result
    states = [standing] * (standing in ("excluded", "stale")) + ["flagged"] * bool(result.flags)
    states += ["regraded"] * bool(trial.regrades) + ["not sandboxed"] * (result.sandbox == "none")
    badges = joined([outcome_badge(trial.outcome), *map(Badge, states)], " ")
    if trial.outcome == "passed" or (result.imported and trial.grading.ending == "finished"):
        return badges
    cause = shown_cause(trial, evidence.settings.withhold)
    return [badges, Aside(cause if len(cause) < 120 else f"…{cause[-110:]}") if cause else ""]


def _label(trial: StoredTrial) -> Inline:
    if not (review := trial.review):
        return ""
    return [review.label, Aside("model-labelled") if review.by == "model" else ""]


def _measures(trial: StoredTrial) -> Iterator[Inline]:
    result = trial.result
    added, deleted = result.lines_added, result.lines_deleted or 0
    yield (
        Figure("unknown", None)
        if added is None
        else Figure(f"+{added} −{deleted}", added + deleted)
    )
    for name, value in (
        ("duration_s", result.duration_s),
        ("tokens", all_tokens(result)),
        ("cost_usd", result.usage.cost_usd),
    ):
        yield Figure(effort_text(name, value), value)


def _facets(evidence: SiteEvidence, trial: StoredTrial, group: Group | None) -> Iterator[str]:
    yield trial.outcome
    if not group:
        return
    yield from (f"harness:{evidence.slugs[group.subject]}", f"suite:{group.suite}", group.eval_type)
    yield from age_facets(group, evidence.settings.training_cutoffs)
    if group.bundle:
        task = group.bundle.task
        yield from (f"language:{task.language}", f"category:{task.category}")
        yield from (f"tag:{tag}" for tag in task.tags)
        yield from (f"in:{suite}" for suite in evidence.importers.get(task.id, ()))
    if review := trial.review:
        yield f"label:{review.label}"
        yield from (f"also:{label}" for label in review.secondary)
        if review.label == "success_clean" and trial in group.fair and trial.outcome == "passed":
            yield "accepted"


# ~ The pictures. Each gives its figures in a table too.
Row = tuple[Inline, Total, Sequence[str]]
"""A label, a total, and the facets that pick its trials from others of its suite."""
MOST_SERIES = 12
_MOST_K = 20
_MOST_COLUMNS_BESIDE_TITLES = 3
READING = (
    "The dot is the mean of the tasks' pass rates. The thin line is its 95% interval for tasks "
    "like these; the thick one is for these very tasks."
)


def interval_plot(evidence: SiteEvidence, column: str, rows: Sequence[Row]) -> b.Block:
    reviewed = any(total.reviewed for _, total, _ in rows)
    estimates = []
    for label, total, facets in rows:
        trials = total_trials_address(evidence, total, *facets)
        cells = [
            rate_cell(evidence, total, *facets),
            *([accepted_cell(total, trials)] if reviewed else []),
            interval_cell(total),
            left_out_cell(total, trials),
        ]
        estimate = (total.pass_rate, total.interval, total.interval_these_tasks)
        estimates.append(charts.Estimate(label, *estimate, cells))
    narrow = ["Accepted on review"] * reviewed
    columns = [column, "Passed", *narrow, "95% interval", "Left out"]
    return charts.IntervalPlot(f"Pass rate by {column.lower()}", columns, estimates, narrow)


def task_grid(evidence: SiteEvidence, groups: Sequence[Group]) -> Iterator[b.Block]:
    subjects = sorted({group.subject for group in groups}, key=lambda subject: subject.order)
    cells = {(group.place, group.subject): group for group in groups}
    tasks = {group.place: group for group in sorted(groups, key=lambda group: group.task)}
    titled = len(subjects) <= _MOST_COLUMNS_BESIDE_TITLES
    rows = [
        [
            task_link(group, titled),
            *(_cell(evidence, cells.get((place, s))) for s in subjects),
        ]
        for place, group in tasks.items()
    ]
    columns = ["Task", *(subject_link(evidence, subject) for subject in subjects)]
    key = "Passes among fair trials. Green is well, red poorly, amber inconsistently, grey unclear."
    yield b.Paragraph(f"{key} A cell leads to its trials and its interval.", "small")
    yield b.Table("Each task by each harness", columns, rows, style="grid")


def _cell(evidence: SiteEvidence, group: Group | None) -> Inline:
    if group is None:
        return "–"
    left_out = len(group.excluded) + len(group.stale)
    return [score(evidence, group), Aside(f"{left_out:,} left out") if left_out else ""]


def tries(totals: Sequence[Total], name: Callable[[Total], str]) -> Iterator[b.Block]:
    """pass@k and pass^k against k."""
    repeated = [(key, total) for key, total in enumerate(totals) if len(total.pass_at_k) > 1]
    shown = dict(repeated[:MOST_SERIES])
    if not shown:
        return
    most = min(max(len(total.pass_at_k) for total in shown.values()), _MOST_K)
    kinds: dict[str, tuple[str, Callable[[Total], dict[int, float]]]] = {
        "pass@": ("at least one of k trials passes", lambda total: total.pass_at_k),
        "pass^": ("all of k trials pass", lambda total: total.pass_hat_k),
    }
    panels, rows = [], []
    for sign, (meaning, chances_of) in kinds.items():
        series = []
        for key, total in shown.items():
            chances = [(k, chance) for k, chance in chances_of(total).items() if k <= most]
            points = [charts.Point(k, c, f"{sign}{k} {percent(c)}") for k, c in chances]
            series.append(charts.Series(name(total), key, points))
            values = [percent(chances_of(total).get(k)) for k in range(1, most + 1)]
            rows.append([name(total), f"{sign}k", *values])
        chart = charts.Chart(f"{sign}k: {meaning}", charts.counting_axis("k", most), series)
        panels.append(b.Panel("", [chart]))
    steps = [f"k = {k}" for k in range(1, most + 1)]
    yield b.Panels(panels, "columns")
    table = b.Table("pass@k and pass^k", ["", "Chance", *steps], rows, steps)
    yield b.Folded("These figures as a table", [_named(table)])
    yield b.Paragraph("k goes up to the fewest fair trials that any of the tasks has.", "small")


def _named(table: b.Table) -> b.Table:
    return b.Table(table.caption, ["Of", *table.columns[1:]], table.rows, table.figures)


def effort(
    evidence: SiteEvidence, totals: Sequence[Total], label: Callable[[Total], Inline], column: str
) -> Iterator[b.Block]:
    """Cost and time against pass rate, where there are several harnesses to place."""
    measured = {total: efforts(total.fair) for total in totals if total.fair}
    if not any(measure.values for found in measured.values() for measure in found.values()):
        yield b.Paragraph("Time, tool calls, tokens and cost are unknown: none was recorded.")
        return
    panels = []
    for name in ("cost_usd", "duration_s"):
        values = {total: found[name].per_trial for total, found in measured.items()}
        if chart := _scatter(evidence, name, values):
            panels.append(b.Panel("", [chart]))
    if panels:
        yield b.Panels(panels, "columns")
    rows = []
    for total, found in measured.items():
        trials = total_trials_address(evidence, total, "fair")
        row: list[Inline] = [label(total), [percent(total.pass_rate), Aside(span(total.interval))]]
        for name, measure in found.items():
            mean = effort_text(name, measure.per_trial)
            notes = [f"{effort_text(name, measure.per_pass)} a pass"] * bool(measure.per_pass)
            notes += [f"unknown for {counted(measure.unknown, 'trial')}"] * bool(measure.unknown)
            known: Inline = [Link(mean, trials), Aside("; ".join(notes)) if notes else ""]
            row.append(Figure(known if measure.values else mean, measure.per_trial))
        rows.append(row)
    columns = [column, "Pass rate", *(f"{name} a trial" for name in EFFORT_NAMES.values())]
    yield without_empty_columns(b.Table("Time, tool calls, tokens and cost", columns, rows))
    note = cost_note([trial for total in measured for trial in total.fair])
    basis = "Means over fair trials. A pass's share includes the failures."
    yield b.Paragraph(f"{basis} {note}".rstrip(), "small")


def _scatter(
    evidence: SiteEvidence, name: str, values: dict[Total, float | None]
) -> charts.Chart | None:
    series: list[charts.Series] = []
    for key, (total, value) in enumerate(values.items()):
        if value and total.pass_rate is not None and len(series) < MOST_SERIES:
            description = f"{percent(total.pass_rate)} at {effort_text(name, value)} a trial"
            point = charts.Point(value, total.pass_rate, description, total.interval)
            series.append(charts.Series(evidence.names[total.subject], key, [point]))
    if len({one.name for one in series}) < 2:
        return None
    largest, title = max(one.points[0].x for one in series), EFFORT_NAMES[name].lower()
    unit = "US dollars" if name == "cost_usd" else "seconds"
    axis = charts.axis_from_zero(f"{unit} a trial", largest, lambda value: f"{value:,g}")
    return charts.Chart(f"Pass rate against {title}", axis, series)
