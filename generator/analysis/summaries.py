"""Trials gathered into groups, one for each task and subject, and groups into totals."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from operator import attrgetter
from statistics import fmean, median

from generator.analysis.statistics import (
    VERDICTS,
    Interval,
    PassCount,
    Verdict,
    mean_rate,
    pass_at_k,
    pass_hat_k,
    rate_interval,
    task_verdict,
    tasks_at_k,
    trials_to_settle,
)
from generator.analysis.subjects import (
    UNKNOWN_MODEL,
    Subject,
    bundle_of,
    subject_names,
    subjects_of,
)
from generator.analysis.wording import listed, percent, percent_span
from runner.records.bundles import Bundle, Catalog
from runner.records.errors import BadInput, did_you_mean
from runner.records.fields import EvalType
from runner.records.stored import Standing, StoredTrial
from runner.records.text import counted
from runner.records.trial import Trial

UNMEASURED = "no fair trial"
USAGE = ("input", "cache_read", "cache_write", "output", "cost_usd")
EFFORT_NAMES = {
    "duration_s": "Time",
    "tool_calls": "Tool calls",
    "tokens": "Tokens",
    "cost_usd": "Cost",
}


@dataclass(frozen=True)
class Measure:
    """One quantity over the trials that recorded it. A missing value is unknown, never 0."""

    known: tuple[StoredTrial, ...]
    values: tuple[float, ...]
    unknown: int

    @property
    def total(self) -> float | None:
        return sum(self.values) if self.values else None

    @property
    def per_trial(self) -> float | None:
        """Returns the mean over tasks, so that it weighs them as the pass rate beside it does."""
        return self._over_tasks(self.values) if self.values else None

    @property
    def median(self) -> float | None:
        return median(self.values) if self.values else None

    @property
    def per_pass(self) -> float | None:
        """Returns what one pass took, with the failures paid for too."""
        passes = [trial.outcome == "passed" for trial in self.known]
        return self._over_tasks(self.values) / self._over_tasks(passes) if any(passes) else None

    @property
    def unknown_text(self) -> str:
        """Says how many trials did not record it, or returns "" if all did."""
        return f"unknown for {counted(self.unknown, 'trial')}" if self.unknown else ""

    def _over_tasks(self, values: Sequence[float]) -> float:
        sizes = Counter(trial.result.task for trial in self.known)
        return fmean(values, [1 / sizes[trial.result.task] for trial in self.known])


@dataclass(frozen=True, eq=False)
class TrialFigures:
    """One subject's trials and the figures that they give: the base of Group and Total."""

    suite: str
    eval_type: EvalType
    subject: Subject
    fair: tuple[StoredTrial, ...]
    excluded: tuple[StoredTrial, ...]
    stale: tuple[StoredTrial, ...]

    @property
    def counts(self) -> list[PassCount]:
        """Returns a count for each task that has a fair trial."""
        raise NotImplementedError

    @property
    def counts_if_excluded_failed(self) -> list[PassCount]:
        raise NotImplementedError

    @property
    def suite_words(self) -> str:
        """Returns the suite and eval type in words. Rates pool only where both are the same."""
        return f"{self.suite}, {self.eval_type} tasks"

    @property
    def trials(self) -> int:
        return len(self.fair)

    @cached_property
    def passed(self) -> int:
        return sum(trial.outcome == "passed" for trial in self.fair)

    @cached_property
    def pass_rate(self) -> float | None:
        return mean_rate(self.counts) if self.fair else None

    @cached_property
    def interval_these_tasks(self) -> Interval | None:
        return rate_interval(self.counts, "these-tasks") if self.fair else None

    @cached_property
    def pass_at_k(self) -> dict[int, float]:
        return pass_at_k(self.counts)

    @cached_property
    def pass_hat_k(self) -> dict[int, float]:
        return pass_hat_k(self.counts)

    @cached_property
    def pass_rate_if_excluded_failed(self) -> float | None:
        counts = self.counts_if_excluded_failed
        return mean_rate(counts) if counts else None

    @property
    def exclusion_reasons(self) -> dict[str, int]:
        return _commonest_first(trial.excluded.reason for trial in self.excluded if trial.excluded)

    @property
    def exclusion_causes(self) -> dict[str, int]:
        """Counts the exclusions by their cause in words, such as "the login failed"."""
        found = filter(None, (trial.excluded for trial in self.excluded))
        return _commonest_first(f"by hand: {e.reason}" if e.by_hand else e.note for e in found)

    @property
    def if_failed_text(self) -> str:
        """Says what the rate would be had the excluded trials failed."""
        rate = percent(self.pass_rate_if_excluded_failed)
        within = sum(count.trials for count in self.counts_if_excluded_failed) - self.trials
        if within == len(self.excluded):
            return f"{rate} if counted as failed"
        # A side of a comparison also owns up to its exclusions on the tasks that are not compared.
        elsewhere = f"{len(self.excluded) - within:,} of them on tasks not compared"
        return f"{elsewhere}, {rate} if the rest are counted as failed" if within else elsewhere

    @property
    def left_out_counts(self) -> str:
        """Counts what the rate leaves out, as in "2 excluded, 1 stale", or returns ""."""
        numbers = {"excluded": len(self.excluded), "stale": len(self.stale)}
        return ", ".join(f"{number:,} {word}" for word, number in numbers.items() if number)

    @property
    def left_out(self) -> list[str]:
        """Says in words which trials the rate leaves out, and why."""
        notes = []
        if causes := self.exclusion_causes:
            why = ", ".join(f"{n} {c}" if len(causes) > 1 else c for c, n in causes.items())
            notes.append(f"{len(self.excluded):,} excluded ({why}), {self.if_failed_text}")
        if self.stale:
            notes.append(f"{len(self.stale):,} stale")
        return notes

    @cached_property
    def labels(self) -> dict[str, int]:
        """Counts the reviewed fair trials by their primary label."""
        return _commonest_first(trial.review.label for trial in self.fair if trial.review)

    @property
    def reviewed(self) -> int:
        return sum(self.labels.values())

    @property
    def accepted(self) -> int:
        """Counts the trials that passed and were labelled `success_clean` on review."""
        reviews = (trial.review for trial in self.fair if trial.outcome == "passed")
        return sum(review.label == "success_clean" for review in reviews if review)

    @cached_property
    def usage(self) -> dict[str, Measure]:
        return {name: measure(self.fair, attrgetter(f"usage.{name}")) for name in USAGE}

    @cached_property
    def harness_versions(self) -> list[str]:
        return sorted({trial.result.harness_version or "unknown" for trial in self.fair})

    @cached_property
    def platforms(self) -> list[str]:
        return sorted({trial.result.platform or "unknown" for trial in self.fair})

    @cached_property
    def efforts(self) -> list[str]:
        return sorted({trial.result.effort or "unknown" for trial in self.fair})

    @cached_property
    def refused(self) -> int:
        """Counts the fair trials that ended in a refusal on grounds of safety."""
        return sum(trial.result.ending == "refused" for trial in self.fair)

    @property
    def remarks(self) -> list[str]:
        """Says in words how many trials were refused, and each way in which they are not alike."""
        kinds = {
            "harness versions": self.harness_versions,
            "reasoning efforts": self.efforts,
            "platforms": self.platforms,
        }
        mixes = [f"mixes {kind} {listed(found)}" for kind, found in kinds.items() if len(found) > 1]
        refusals = f"refused {counted(self.refused, 'trial')} on grounds of safety"
        return [refusals, *mixes] if self.refused else mixes


@dataclass(frozen=True, eq=False)
class Group(TrialFigures):
    """One subject's trials of one task."""

    task: str
    bundle: Bundle | None

    @property
    def task_name(self) -> str:
        trials = self.fair or self.excluded or self.stale
        return trials[0].result.task_name if trials else self.task

    @cached_property
    def place(self) -> tuple[str, str, str]:
        """Identifies the task, since two imports may use one id for different tasks."""
        return (self.suite, self.eval_type, self.task)

    @cached_property
    def counts(self) -> list[PassCount]:
        return [PassCount(self.passed, self.trials)] if self.fair else []

    @cached_property
    def counts_if_excluded_failed(self) -> list[PassCount]:
        tried = self.trials + len(self.excluded)
        return [PassCount(self.passed, tried)] if tried else []

    @cached_property
    def rate_bounds(self) -> tuple[float, float]:
        """Returns the rate had every excluded trial failed, and had every one passed."""
        tried = self.trials + len(self.excluded)
        return self.passed / tried, (self.passed + len(self.excluded)) / tried

    @property
    def interval(self) -> Interval | None:
        return self.interval_these_tasks

    @cached_property
    def verdict(self) -> Verdict:
        return task_verdict(self.passed, self.trials)

    @property
    def verdict_text(self) -> str:
        """Returns the verdict as it is shown. A task with no fair trial is counted under none."""
        return self.verdict if self.fair else UNMEASURED

    @property
    def trials_to_settle(self) -> int | None:
        """Returns the fewest further trials that could settle the verdict, if it is unclear."""
        return trials_to_settle(self.passed, self.trials) if self.verdict == "unclear" else None


@dataclass(frozen=True, eq=False)
class Total(TrialFigures):
    """One subject's groups in one suite and eval type. Its rates are means over tasks."""

    groups: tuple[Group, ...]

    @cached_property
    def counts(self) -> list[PassCount]:
        return [count for group in self.groups for count in group.counts]

    @property
    def counts_if_excluded_failed(self) -> list[PassCount]:
        return [count for group in self.groups for count in group.counts_if_excluded_failed]

    @property
    def tasks(self) -> int:
        return len(self.counts)

    @property
    def unmeasured_tasks(self) -> int:
        """Counts the tasks whose trials were all left out."""
        return len(self.groups) - self.tasks

    @cached_property
    def tasks_at_k(self) -> dict[int, int]:
        return tasks_at_k(self.counts)

    def tries_text(self, k: int) -> str:
        """Writes pass@k and pass^k, with the tasks that they cover unless that is all."""
        text = f"pass@{k} {percent(self.pass_at_k[k])}, pass^{k} {percent(self.pass_hat_k[k])}"
        if self.tasks_at_k[k] == len(self.groups):
            return text
        share = f"{self.tasks_at_k[k]:,} of {len(self.groups):,}"
        return f"{text} on the {share} tasks with at least {k} fair trials"

    @property
    def mean_note(self) -> str:
        """Returns what must follow the rate if its counts would give another, or else ""."""
        is_plain = not self.fair or percent(self.pass_rate) == percent(self.passed / self.trials)
        return "" if is_plain else " as a mean over tasks"

    @property
    def counts_text(self) -> str:
        return f"{self.passed:,} of {counted(self.trials, 'trial')}"

    @property
    def rate_words(self) -> str:
        """Says how often the subject passed, and what that leaves out, to follow its name."""
        if not self.fair:
            return f"has no fair trial: {'; '.join(self.left_out)}"
        found = (
            f"passed {self.counts_text}, a mean of "
            f"{percent(self.pass_rate)} over {counted(self.tasks, 'task')} "
            f"(95% interval for tasks like these: {percent_span(self.interval)})"
        )
        return "; ".join([found, *self.left_out])

    @cached_property
    def interval(self) -> Interval | None:
        """Returns the interval of the rate for tasks like these."""
        return rate_interval(self.counts, "tasks-like-these") if self.fair else None

    @property
    def verdicts(self) -> dict[Verdict, int]:
        found = Counter(group.verdict for group in self.groups if group.fair)
        return {verdict: found[verdict] for verdict in VERDICTS}


def group_trials(
    trials: Iterable[StoredTrial],
    catalog: Catalog,
    standing: Callable[[StoredTrial, Bundle | None], Standing] = StoredTrial.standing,
) -> list[Group]:
    """Gathers the agent trials into groups, sorted by suite, eval type, subject and task."""
    agent_trials = _agent_trials(trials)
    gathered: dict[tuple[str, EvalType, Subject, str], list[StoredTrial]] = defaultdict(list)
    for trial, subject in zip(agent_trials, subjects_of(agent_trials), strict=True):
        bundle = bundle_of(trial, catalog)
        placed = bundle.task if bundle else trial.result
        gathered[placed.suite, placed.eval_type, subject, trial.result.task].append(trial)
    groups = []
    for (suite, eval_type, subject, task), members in gathered.items():
        bundle = bundle_of(members[0], catalog)
        parts: dict[Standing, list[StoredTrial]] = {"fair": [], "excluded": [], "stale": []}
        for trial in members:
            parts[standing(trial, bundle)].append(trial)
        fair, excluded, stale = map(tuple, parts.values())
        groups.append(Group(suite, eval_type, subject, fair, excluded, stale, task, bundle))
    return sorted(groups, key=lambda g: (g.suite, g.eval_type, g.subject.order, g.task))


def totals_of(groups: Iterable[Group]) -> list[Total]:
    """Returns a total for each suite, eval type and subject, in the order of `groups`."""
    gathered: dict[object, list[Group]] = defaultdict(list)
    for group in groups:
        gathered[group.suite, group.eval_type, group.subject].append(group)
    return [total_of(members) for members in gathered.values()]


def total_of(groups: Sequence[Group]) -> Total:
    """Adds groups up into one total. The caller answers for their being alike."""
    return Total(
        groups[0].suite,
        groups[0].eval_type,
        groups[0].subject,
        tuple(trial for group in groups for trial in group.fair),
        tuple(trial for group in groups for trial in group.excluded),
        tuple(trial for group in groups for trial in group.stale),
        tuple(groups),
    )


def named_trials(name: str, trials: Iterable[StoredTrial]) -> list[StoredTrial]:
    """Returns the agent trials that `harness[/model][@version][#variant]` names."""
    agent_trials, wanted = _agent_trials(trials), name.strip().casefold()
    return [
        trial
        for trial, subject in zip(agent_trials, subjects_of(agent_trials), strict=True)
        if wanted in _spellings(subject, trial.result.harness_version)
    ]


def require_named_trials(name: str, trials: Sequence[StoredTrial]) -> list[StoredTrial]:
    """Returns the same as `named_trials`, but raises BadInput if there are none."""
    own = named_trials(name, trials)
    if not own:
        raise BadInput(f'No trial is of "{name}". {unknown_name_hint(name, trials)}')
    return own


def unknown_name_hint(name: str, trials: Iterable[StoredTrial]) -> str:
    """Returns what to tell someone whose name matched none of `trials`."""
    agent_trials = _agent_trials(trials)
    if "@" in name and (others := named_trials(name.rpartition("@")[0], agent_trials)):
        versions = sorted({trial.result.harness_version or "unknown" for trial in others})
        return f"Its versions: {listed(versions, 20)}."
    subjects = set(subjects_of(agent_trials))
    return did_you_mean(name, {*subject_names(subjects).values(), *(s.harness for s in subjects)})


def one_subject(
    name: str, groups: Sequence[Group], readable: Mapping[Subject, str] | None = None
) -> list[Group]:
    """Returns the groups of the only subject with fair trials, or all groups if none has any."""
    subjects = {group.subject for group in groups if group.fair}
    if len(subjects) > 1:
        typed = subject_names(subjects)
        shown = [(readable or {}).get(subject, text) for subject, text in typed.items()]
        which = f": {'; '.join(shown)}" if shown != [*typed.values()] else ""
        found = f'"{name}" matches several models or configurations{which}.'
        raise BadInput(f"{found} Name one: {', '.join(typed.values())}.")
    return [group for group in groups if group.subject in subjects or not subjects]


def full_name(name: str, subject: Subject) -> str:
    """Spells out the model in a name, keeping what else the user gave to tell it from another."""
    for given in (f"{subject.harness}/{subject.model}", subject.harness):
        if name.casefold().startswith(given.casefold()):
            return subject.name + name[len(given) :]
    return name


def measure(trials: Sequence[StoredTrial], value_of: Callable[[Trial], float | None]) -> Measure:
    """Measures a quantity over the trials. `value_of` gives None where it is unknown."""
    values = [value_of(trial.result) for trial in trials]
    known = tuple(trial for trial, value in zip(trials, values, strict=True) if value is not None)
    return Measure(known, tuple(v for v in values if v is not None), len(trials) - len(known))


def effort_measures(trials: Sequence[StoredTrial]) -> dict[str, Measure]:
    """Measures the trials' time, tool calls, tokens and cost, by the keys of EFFORT_NAMES."""
    return {
        "duration_s": measure(trials, attrgetter("duration_s")),
        "tool_calls": measure(trials, attrgetter("tool_calls")),
        "tokens": measure(trials, all_tokens),
        "cost_usd": measure(trials, attrgetter("usage.cost_usd")),
    }


def all_tokens(result: Trial) -> int | None:
    """Adds up a trial's tokens if input and output are known, as many providers have no cache."""
    usage = result.usage
    if usage.input is None or usage.output is None:
        return None
    return usage.input + usage.output + (usage.cache_read or 0) + (usage.cache_write or 0)


def effort_text(name: str, value: float | None) -> str:
    """Writes an effort with its unit, such as "2.5 min". `name` is a key of EFFORT_NAMES."""
    if value is None:
        return "unknown"
    if name == "cost_usd":
        decimals = 3 if 0 < value < 0.1 else 2
        return "<$0.001" if 0 < value < 0.001 else f"${value:,.{decimals}f}"
    if name == "duration_s" and value >= 120:
        return f"{value / 60:,.1f} min"
    number = f"{value:,.0f}" if value >= 100 else f"{value:.1f}".removesuffix(".0")
    return f"{number} s" if name == "duration_s" else number


def cost_note(trials: Sequence[StoredTrial]) -> str:
    """Returns what a reader must know before taking the costs for a bill, or "" if nothing."""
    priced = [trial.result.usage for trial in trials if trial.result.usage.cost_usd is not None]
    kinds = {
        "estimated from tokens": sum(usage.cost_source == "estimated" for usage in priced),
        "the API's price for a trial on a subscription": sum(u.api_equivalent for u in priced),
    }
    parts = [f"{kind} in {n:,} of {len(priced):,}" for kind, n in kinds.items() if n]
    return f"The cost is {', and '.join(parts)}." if parts else ""


def _commonest_first(names: Iterable[str]) -> dict[str, int]:
    return dict(Counter(sorted(names)).most_common())


def _agent_trials(trials: Iterable[StoredTrial]) -> list[StoredTrial]:
    return [trial for trial in trials if trial.result.kind == "agent"]


@lru_cache(maxsize=4096)
def _spellings(subject: Subject, version: str | None) -> frozenset[str]:
    """Lists every name of a subject. Parsing won't do: a model's name may hold "/" or "@"."""
    models = ["", f"/{subject.model or UNKNOWN_MODEL}"]
    versions, variants = ["", f"@{version or 'unknown'}"], ["", f"#{subject.variant}"]
    return frozenset(
        f"{subject.harness}{model}{ending}".casefold()
        for model, at, variant in product(models, versions, variants)
        for ending in (at + variant, variant + at)
    )


@dataclass(frozen=True)
class RateGate:
    """What `run --fail-under` makes of the installed version's trials."""

    least: float
    groups: Sequence[Group]
    expected: Sequence[str]
    """The tasks that must each have a fair trial, or a few could speak for all."""

    @cached_property
    def measured(self) -> list[Group]:
        return [group for group in self.groups if group.fair]

    @property
    def unmeasured(self) -> list[str]:
        tasks = {group.task for group in self.measured}
        return [task for task in self.expected if task not in tasks]

    @property
    def pass_rate(self) -> float | None:
        return total_of(self.measured).pass_rate if self.measured else None

    @property
    def is_met(self) -> bool:
        rate = self.pass_rate
        return rate is not None and round(rate, 9) >= self.least and not self.unmeasured

    @property
    def sentence(self) -> str:
        """Says whether it is met, and on which trials."""
        if self.pass_rate is None:
            return "No fair trial of the installed version, so --fail-under is not met."
        total, rate, least = total_of(self.measured), percent(self.pass_rate), percent(self.least)
        tasks = counted(len({group.task for group in self.measured}), "task")
        versions = listed(total.harness_versions)
        who = "It" if versions == "unknown" else f"Version {versions}"
        basis = f"{who} passed {total.counts_text} on {tasks}."
        if round(self.pass_rate, 9) < self.least:
            return f"The pass rate, {rate}, is under {least} (--fail-under). {basis}"
        if missing := self.unmeasured:
            return (
                f"The installed version has no fair trial of {counted(len(missing), 'task')} "
                f"({listed(missing)}), so --fail-under is not met. {basis}"
            )
        return f"The pass rate, {rate}, is not under {least} (--fail-under). {basis}"
