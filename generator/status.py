"""Works out how a lab stands: each task and its next step, the latest batches, and spending."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from runner.records.bundles import Bundle, load_catalog
from runner.records.lab import Lab
from runner.records.store import load_runs
from runner.records.stored import StoredTrial
from runner.records.trial import LOCAL
from runner.records.verification import passing_verification

_LATEST_BATCHES = 5


@dataclass(frozen=True)
class TaskStanding:
    """Where one task stands, and what to do next. `trials` counts only the fair ones."""

    task: str
    suite: str
    verified: bool
    draft: bool
    trials: int
    passed: int
    excluded: int
    stale: int
    unreviewed: int
    valid_but_rejected: list[str]
    next: str


@dataclass(frozen=True)
class Spending:
    """What a period's trials used. Excluded and stale ones count: they were paid for too."""

    trials: int
    tokens: int | None
    cost_usd: float | None
    cost_unknown: int
    estimated: bool
    api_equivalent: bool


@dataclass(frozen=True)
class BatchSize:
    """How many trials a harness ran in one batch."""

    batch: str
    harness: str
    trials: int


@dataclass(frozen=True)
class LabStatus:
    """All that `status` shows. `waiting` counts the attempts that are not yet graded."""

    tasks: list[TaskStanding]
    imported: int
    waiting: int
    batches: list[BatchSize]
    today: Spending
    month: Spending


def lab_status(lab: Lab, select: Sequence[str]) -> LabStatus:
    """Returns the standing of the selected tasks, with the whole lab's batches and spending."""
    bundles, trials = load_catalog(lab).checked().select(select), load_runs(lab).checked()
    local = [trial for trial in trials if trial.result.origin == LOCAL]
    by_task = defaultdict(list)
    for trial in local:
        by_task[trial.result.task].append(trial)
    paid = [trial for trial in local if trial.result.kind in ("agent", "step")]
    today = datetime.now().astimezone().date()
    month = today.replace(day=1)
    days = [(t, t.result.started_at.astimezone().date()) for t in paid if t.result.started_at]
    batches = Counter((trial.result.batch, trial.result.harness) for trial in paid)
    return LabStatus(
        tasks=[_standing(bundle, by_task[bundle.id]) for bundle in bundles],
        imported=len(trials) - len(local),
        waiting=len(lab.pending_attempts()),
        batches=[BatchSize(*key, count) for key, count in batches.items()][-_LATEST_BATCHES:],
        today=_spending([trial for trial, day in days if day == today]),
        month=_spending([trial for trial, day in days if day.replace(day=1) == month]),
    )


def _standing(bundle: Bundle, trials: Sequence[StoredTrial]) -> TaskStanding:
    parts = defaultdict(list)
    for trial in trials:
        parts[trial.standing(bundle)].append(trial)
    fair, task = parts["fair"], bundle.id
    verified = passing_verification(bundle, parts["not_agent"]) is not None
    rejected = [
        trial.id
        for trial in fair
        if trial.outcome == "failed" and trial.review and trial.review.label == "valid_but_rejected"
    ]
    unreviewed = sum(trial.review is None for trial in fair)
    regradable = any(
        trial.result.fingerprints.task == bundle.task_fingerprint and not trial.result.diff_altered
        for trial in parts["stale"]
    )
    steps = [
        (not bundle.reference, "add a reference_artifact"),
        (not verified, f"evallab verify {task}"),
        (rejected, f"mend the grader (valid_but_rejected), then: evallab regrade {task}"),
        (regradable, f"evallab regrade {task}"),
        (not fair, f"evallab run {task} --harness codex"),
        (unreviewed, "evallab review"),
    ]
    return TaskStanding(
        task=task,
        suite=bundle.task.suite,
        verified=verified,
        draft=bundle.task.draft,
        trials=len(fair),
        passed=sum(trial.outcome == "passed" for trial in fair),
        excluded=len(parts["excluded"]),
        stale=len(parts["stale"]),
        unreviewed=unreviewed,
        valid_but_rejected=rejected,
        next=next((step for due, step in steps if due), ""),
    )


def _spending(trials: Sequence[StoredTrial]) -> Spending:
    usages = [trial.result.usage for trial in trials]
    counts = [n for u in usages for n in (u.input, u.cache_read, u.cache_write, u.output)]
    tokens = [count for count in counts if count is not None]
    costs = [usage.cost_usd for usage in usages if usage.cost_usd is not None]
    return Spending(
        trials=len(trials),
        tokens=sum(tokens) if tokens else None,
        cost_usd=round(sum(costs), 6) if costs else None,
        cost_unknown=len(usages) - len(costs),
        estimated=any(usage.cost_source == "estimated" for usage in usages),
        api_equivalent=any(usage.api_equivalent for usage in usages),
    )
