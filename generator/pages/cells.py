"""Figures as table cells. A rate always comes with its counts, interval and what was left out."""

from collections.abc import Iterable, Iterator, Sequence

from generator.analysis.statistics import Verdict
from generator.analysis.subjects import Subject
from generator.analysis.summaries import Figures, Group, Total
from generator.analysis.wording import TESTS_TASKS, percent, span
from generator.pages import addresses
from generator.pages.evidence import SiteEvidence, group_address
from generator.render.blocks import (
    Aside,
    Badge,
    Figure,
    Inline,
    Link,
    Notice,
    Score,
    Strong,
    Tone,
    joined,
)
from runner.records.bundles import Bundle
from runner.records.outcomes import Outcome
from runner.records.stored import StoredTrial
from runner.records.text import counted
from runner.records.trial import Trial

# ~ Caveats that follow a trial, a harness or a task wherever it appears.
VERDICT_TONES: dict[Verdict, Tone] = {
    "well": "good",
    "poorly": "bad",
    "inconsistently": "mixed",
    "unclear": "plain",
}
OUTCOME_TONES: dict[Outcome, Tone] = {"passed": "good", "failed": "bad", "error": "mixed"}
# A page that shows either badge also carries its notice, from `subject_notices`.
IMPORTED = Badge("imported", "info")
TESTS_THE_TASKS = Badge("tests the tasks", "mixed")


def outcome_badge(outcome: Outcome) -> Badge:
    return Badge("not judged" if outcome == "error" else outcome, OUTCOME_TONES[outcome])


def subject_marks(subject: Subject) -> Inline:
    return joined([IMPORTED] * subject.imported + [TESTS_THE_TASKS] * subject.tests_tasks, " ")


def subject_notices(subjects: Iterable[Subject]) -> Iterator[Notice]:
    distinct = set(subjects)
    if origins := sorted({subject.origin for subject in distinct if subject.imported}):
        yield imported_notice(origins)
    if testers := sorted({subject.name for subject in distinct if subject.tests_tasks}):
        yield tests_tasks_notice(testers)


def imported_notice(origins: Iterable[str]) -> Notice:
    return Notice(
        "Imported, not verified here.",
        f"Imported trials keep the verdict of their source ({', '.join(origins)}). "
        "This lab neither ran them nor checked their graders.",
    )


def tests_tasks_notice(harnesses: Iterable[str]) -> Notice:
    return Notice(f"About {', '.join(harnesses)}:", TESTS_TASKS, "mixed")


def unpublished_as(bundle: Bundle | None) -> str:
    """Why only a preview shows it; empty if it is published."""
    if bundle is None:
        return ""
    return " and ".join(["private"] * bundle.private + ["draft"] * bundle.task.draft)


def preview_mark(bundle: Bundle | None) -> Inline:
    return [" ", Badge(state, "bad")] if (state := unpublished_as(bundle)) else ""


def preview_notice(state: str) -> Notice:
    return Notice(f"{state.capitalize()}.", "Only this preview shows it: a build does not.", "bad")


def withheld_notice(what: str) -> Notice:
    return Notice("Withheld.", f"This lab does not publish {what}.", "plain")


# ~ Figures as table cells. A rate always comes with its counts, interval and what was left out.
def subject_link(evidence: SiteEvidence, subject: Subject) -> Inline:
    link = Link(evidence.names[subject], evidence.harness_address(subject))
    return joined([link, subject_marks(subject)], " ")


def task_link(group: Group, titled: bool = False) -> Inline:
    title = Aside(group.bundle.task.title) if titled and group.bundle else ""
    return [Link(group.task, group_address(group)), preview_mark(group.bundle), title]


def part_name(suite: str, eval_type: str) -> str:
    return f"{suite}, {eval_type} tasks"


def group_trials_address(evidence: SiteEvidence, group: Group, *facets: str) -> str:
    return addresses.only(group_address(group), f"harness:{evidence.slugs[group.subject]}", *facets)


def total_trials_address(evidence: SiteEvidence, total: Total, *facets: str) -> str:
    page = addresses.trial_list_address(evidence.slugs[total.subject])
    return addresses.only(page, f"suite:{total.suite}", total.eval_type, *facets)


def score(evidence: SiteEvidence, group: Group) -> Inline:
    bar = Score(group.passed, group.trials, VERDICT_TONES[group.verdict])
    return Figure(Link(bar, group_trials_address(evidence, group)), group.pass_rate)


def verdict_cell(group: Group) -> Inline:
    more = group.trials_to_settle
    hint = Aside(f"{more:,} more could settle it") if more else ""
    return [Badge(group.verdict, VERDICT_TONES[group.verdict]), hint]


def rate_cell(evidence: SiteEvidence, total: Total, *facets: str) -> Inline:
    address = total_trials_address(evidence, total, *facets, "fair")
    counts = Link(f"{total.passed:,} of {counted(total.trials, 'trial')}", address)
    basis = Aside([counts, f", {counted(total.tasks, 'task')}"])
    return Figure([Strong(percent(total.pass_rate)), basis], total.pass_rate)


def interval_cell(total: Total) -> Inline:
    if not total.fair:
        return "–"
    here = Aside(f"{span(total.interval_these_tasks)} these tasks")
    return [f"{span(total.interval)} tasks like these", here]


def left_out_cell(figures: Figures, address: str) -> Inline:
    """`address` leads to its trials, and is narrowed here to those that were left out."""
    parts: list[Inline] = []
    if figures.excluded:
        excluded = f"{len(figures.excluded):,} excluded"
        parts.append(Link(excluded, addresses.narrowed(address, "excluded")))
    if figures.stale:
        parts.append(Link(f"{len(figures.stale):,} stale", addresses.narrowed(address, "stale")))
    remarks = list(figures.mixes)
    if figures.excluded:
        worst = f"{percent(figures.pass_rate_if_excluded_failed)} if counted as failed"
        remarks[:0] = [", ".join(figures.exclusion_causes), worst]
    cell: Inline = [joined(parts) or "none", Aside("; ".join(remarks)) if remarks else ""]
    return Figure(cell, len(figures.excluded) + len(figures.stale))


def accepted_cell(figures: Figures, address: str) -> Inline:
    if not figures.reviewed:
        return Figure("–", None)
    count = Link(f"{figures.accepted:,}", addresses.narrowed(address, "accepted"))
    return Figure([count, Aside(reviewed_text(figures))], figures.accepted)


def reviewed_text(figures: Figures) -> str:
    by_model = sum(trial.review.by == "model" for trial in figures.fair if trial.review)
    if by_model == figures.reviewed:
        return f"of {by_model:,} model-labelled"
    return f"of {figures.reviewed:,} reviewed" + f", {by_model:,} model-labelled" * bool(by_model)


def verdict_counts(total: Total) -> str:
    return " · ".join(f"{n:,} {verdict}" for verdict, n in total.verdicts.items() if n)


def short_id(trial: StoredTrial) -> str:
    """Commands accept any unique part of an id."""
    tail = trial.id.rpartition("-")[2]
    return tail if 6 <= len(tail) <= 12 else trial.id[-12:]


def trial_links(trials: Sequence[StoredTrial], most: int = 6) -> Inline:
    links: list[Inline] = [Link(short_id(t), addresses.trial_address(t)) for t in trials[:most]]
    return [joined(links), f" and {len(trials) - most:,} more" if len(trials) > most else ""]


def actor_of(result: Trial) -> str:
    """Who or what made the change."""
    name = "/".join(filter(None, [result.harness, result.model]))
    if result.kind == "rehearsal":
        return f"Rehearsal of {result.harness}"
    if step := result.step:
        return f"{name} (step {step.position} of {step.suite})"
    if result.kind == "reference":
        return "Reference" if result.probe else f"Reference ({name})"
    if result.kind == "control":
        return f"Control ({result.probe.name if result.probe else name})"
    return name
