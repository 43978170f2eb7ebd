"""What an experiment found: its decision and its figures, from its own trials alone."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from math import expm1, inf, isinf, nan
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from generator.analysis.capabilities import use_sentences
from generator.analysis.comparisons import Comparison
from generator.analysis.privacy import Privacy
from generator.analysis.statistics import Interval, PassCount
from generator.analysis.subjects import awaits_review
from generator.analysis.summaries import (
    Group,
    Total,
    all_tokens,
    cost_note,
    effort_text,
    group_trials,
    measure,
)
from generator.analysis.summaries import Measure as Measured
from generator.analysis.wording import (
    SCOPE_WORDS,
    TESTS_TASKS_NOTE,
    listed,
    points,
    points_span,
)
from runner.records.bundles import Catalog
from runner.records.experiments import (
    DECISIONS,
    SIDES,
    Decision,
    Ledger,
    Measure,
    Slot,
    size_text,
    slot_of,
)
from runner.records.stored import StoredTrial
from runner.records.text import counted
from runner.records.trial import LOCAL, Side, Trial

if TYPE_CHECKING:  # They load numpy, which a lab with no experiment should not wait for.
    from generator.analysis.power import Assumptions, Prospects
    from generator.analysis.sequential import Estimate, Look, Pairs

DECISION_TITLES: dict[Decision, str] = {
    "running": "No decision yet",
    "better": "Better",
    "worse": "Worse",
    "no_difference": "No difference that matters",
    "inconclusive": "Inconclusive",
}
MEASURE_WORDS: dict[Measure, str] = {
    "pass": "pass rate",
    "cost": "cost",
    "tokens": "number of tokens",
    "time": "time",
}
EFFORT_KEYS = {"cost": "cost_usd", "tokens": "tokens", "time": "duration_s"}
_EFFORTS: dict[Measure, Callable[[Trial], float | None]] = {
    "cost": attrgetter("usage.cost_usd"),
    "tokens": all_tokens,
    "time": attrgetter("duration_s"),
}
_LESS_AND_MORE: dict[Measure, tuple[str, str]] = {
    "cost": ("costs less", "costs more"),
    "tokens": ("uses fewer tokens", "uses more tokens"),
    "time": ("is faster", "is slower"),
}
_UNMEASURED_BEFORE_GIVING_UP = 2
_USUAL_ROUNDS = 8


class Effect(NamedTuple):
    """The treatment less the control: in points of pass rate, or as a share of the effort."""

    difference: float
    interval: Interval
    """Its upper end is infinite while too few pairs bound an effort."""
    is_rate: bool

    @property
    def figure(self) -> str:
        return f"{points(self.difference)}{' points' if self.is_rate else '%'}"

    @property
    def span(self) -> str:
        if self.is_rate:
            return points_span(self.interval)
        low, high = self.interval
        return "unbounded" if isinf(high) else f"{points(low)}% to {points(high)}%"

    def __str__(self) -> str:
        return f"{self.figure} (95% interval {self.span})"


class TakenLook(NamedTuple):
    """One look at an experiment's evidence."""

    pairs: int
    effect: Effect | None
    """None for an effort, until both sides have passed in one pair."""
    rate: Effect
    decision: Decision
    is_disputed: bool
    """The trials that were set aside would have decided otherwise."""
    fails_more: bool


@dataclass(frozen=True, eq=False)
class ExperimentResult:
    """An experiment as far as it has got."""

    ledger: Ledger
    catalog: Catalog
    lab_trials: Sequence[StoredTrial] = ()
    """All of the lab's. Those from before the experiment inform its power, and nothing else."""

    @cached_property
    def looks(self) -> list[TakenLook]:
        """Returns each look whose slots are all filled, up to the one that decides."""
        from generator.analysis.sequential import Evidence

        ledger, design = self.ledger, self.ledger.plan.design
        histories, found = (ledger.filled, ledger.as_first_graded), []
        evidence = Evidence(design, len(histories))
        for start, end in pairwise([0, *design.looks]):
            slots = ledger.slots[2 * start : 2 * end]
            if not all(slot in ledger.filled for slot in slots):
                break
            found.append(self._taken(evidence.look_after(self._pairs(slots, histories))))
            if found[-1].decision != "running":
                break
        return found

    @property
    def last(self) -> TakenLook | None:
        return self.looks[-1] if self.looks else None

    @property
    def decision(self) -> Decision:
        return self.last.decision if self.last else "running"

    @property
    def effect(self) -> Effect | None:
        return self.last.effect if self.last else None

    @property
    def open_pairs(self) -> int:
        """Returns how many of the plan's first pairs may be run: those up to the next look."""
        looks = self.ledger.plan.design.looks
        return looks[len(self.looks)] if self.decision == "running" else 0

    @property
    def obstacle(self) -> str | None:
        """Says that a side does not record the effort that is measured, if one does not."""
        plan = self.ledger.plan
        for side in SIDES if plan.measure != "pass" and self.decision == "running" else ():
            own = (t for slot, t in self.ledger.filled.items() if slot.side == side)
            efforts = [effort_of(plan.measure, t) for t in own if t.outcome == "passed"]
            if len(efforts) >= _UNMEASURED_BEFORE_GIVING_UP and not any(efforts):
                what = MEASURE_WORDS[plan.measure]
                return (
                    f"Stopped: the passes of {plan.harness(side)} record no {what} above 0, so it "
                    "cannot be measured. Plan another experiment, with another --measure."
                )
        return None

    @cached_property
    def counted(self) -> dict[Slot, StoredTrial]:
        """Returns the trials that the last look rests on."""
        slots = self.ledger.slots[: 2 * self.last.pairs] if self.last else []
        return {slot: self.ledger.filled[slot] for slot in slots}

    @property
    def trials(self) -> int:
        """Counts the trials that decided it or, while it runs, that have filled a slot."""
        return len(self.ledger.filled if self.decision == "running" else self.counted)

    @property
    def planned_trials(self) -> int:
        return 2 * self.ledger.plan.design.pairs

    def count(self, side: Side) -> PassCount:
        own = [trial for slot, trial in self.counted.items() if slot.side == side]
        return PassCount(sum(trial.outcome == "passed" for trial in own), len(own))

    def excluded(self, side: Side) -> list[StoredTrial]:
        return [t for t in self.ledger.trials if t.excluded and slot_of(t).side == side]

    @property
    def excluded_by_hand(self) -> list[StoredTrial]:
        return [trial for trial in self.ledger.trials if trial.excluded and trial.excluded.by_hand]

    @cached_property
    def comparison(self) -> Comparison | None:
        """Returns the treatment beside the control. Its own tests ignore the early stop."""
        if not self.counted:
            return None
        plan, groups = self.ledger.plan, self._groups
        return Comparison(plan.treatment, plan.control, groups["treatment"], groups["control"])

    @cached_property
    def assumptions(self) -> "Assumptions":
        """Returns what the trials from before its first one say of its tasks."""
        from generator.analysis.power import Assumptions

        ledger, plan = self.ledger, self.ledger.plan
        began = min((trial.result.when for trial in ledger.trials), default=None)
        tasks = {trial.result.task: trial.result.fingerprints.task for trial in ledger.trials}
        earlier = [
            trial
            for trial in self.lab_trials
            if (result := trial.result).task in plan.tasks
            and (result.kind, result.origin, trial.excluded) == ("agent", LOCAL, None)
            and (began is None or result.when < began)
            and (
                result.fingerprints.task == tasks[result.task]
                if result.task in tasks
                else not trial.is_stale(self.catalog.bundles.get(result.task))
            )
        ]
        return Assumptions.of(plan, earlier, effort_of)

    @cached_property
    def prospects(self) -> "Prospects":
        from generator.analysis.power import prospects

        return prospects(self.ledger.plan.design, self.assumptions)

    def with_enough_rounds(self) -> "ExperimentResult":
        """Returns the same plan with the rounds that its effect needs, or the usual if none do."""
        from generator.analysis.power import rounds_needed

        ledger = self.ledger
        rounds = rounds_needed(ledger.plan.design, self.assumptions) or _USUAL_ROUNDS
        plan = ledger.plan.model_copy(update={"rounds": rounds})
        return replace(self, ledger=replace(ledger, plan=plan))

    def round_text(self, look: TakenLook) -> str:
        """Says after which round a look was taken, as in "3" or "0.5"."""
        return f"{round(look.pairs / len(self.ledger.plan.tasks), 2):g}"

    @cached_property
    def cost(self) -> Measured:
        """Measures what all of its trials cost, the excluded ones included."""
        return measure(self.ledger.trials, _EFFORTS["cost"])

    @property
    def cost_text(self) -> str:
        spent, gap = effort_text("cost_usd", self.cost.total), self.cost.unknown_text
        return f"at least {spent} ({gap})" if gap and self.cost.values else spent

    @property
    def duration_s(self) -> float | None:
        return measure(self.ledger.trials, attrgetter("duration_s")).total

    @property
    def sentence(self) -> str:
        """Says what was decided, and by which figures."""
        return " ".join([self._finding, *self._figures()])

    @property
    def notes(self) -> list[str]:
        """Returns what must be read with the decision."""
        outcomes = {trial.outcome for trial in self.counted.values()}
        alike = []
        if outcomes == {"failed"} or (
            outcomes == {"passed"} and self.ledger.plan.measure == "pass"
        ):
            alike = [f"Every trial {outcomes.pop()}, so these tasks left no room for a difference."]
        sides = self.comparison.sides if self.comparison else []
        uses = [line for name, side in sides for line in use_sentences(name, side.fair)]
        return [*alike, *uses, *self._exclusion_notes(), *self._record_notes()]

    def _pairs(
        self, slots: Sequence[Slot], histories: Sequence[Mapping[Slot, StoredTrial]]
    ) -> "Pairs":
        import numpy as np

        from generator.analysis.sequential import Pairs

        plan = self.ledger.plan
        places = {task: at for at, task in enumerate(plan.tasks)}
        own = [[slot for slot in slots if slot.side == side] for side in SIDES]
        sides = [[[filled[slot] for slot in each] for filled in histories] for each in own]
        passed = [np.array([[t.outcome == "passed" for t in row] for row in s]) for s in sides]
        efforts = [
            np.array([[effort_of(plan.measure, trial) or nan for trial in row] for row in side])
            for side in sides
            if plan.measure != "pass"
        ]
        return Pairs(np.array([places[slot.task] for slot in own[0]]), *passed, *efforts)

    def _taken(self, look: "Look") -> TakenLook:
        design = self.ledger.plan.design
        decision, as_first_graded = (DECISIONS[index] for index in look.decisions)
        is_disputed = decision not in (as_first_graded, "running")
        if is_disputed:  # Or else excluding trials until it suits would decide anything.
            decision = "inconclusive" if look.pairs == design.pairs else "running"
        rate = _rate_effect(look.rate)
        effect = rate if design.measure == "pass" else _effort_effect(look.measure)
        return TakenLook(
            look.pairs, effect, rate, decision, is_disputed, bool(look.rate.is_below[0])
        )

    @cached_property
    def _groups(self) -> dict[Side, list[Group]]:
        """Gathers each side's counted trials by task, however the task has changed since."""
        homes = {
            id(trial): group
            for group in group_trials(self.lab_trials, self.catalog)
            for trial in group.fair + group.stale
            if trial.result.experiment
        }
        own: dict[tuple[Side, str], list[StoredTrial]] = {}
        for slot, trial in sorted(self.counted.items()):
            own.setdefault((slot.side, slot.task), []).append(trial)
        found: dict[Side, list[Group]] = {side: [] for side in SIDES}
        for (side, _), trials in own.items():
            home = homes[id(max(trials, key=lambda trial: bool(trial.result.model)))]
            found[side].append(replace(home, fair=tuple(trials), excluded=(), stale=()))
        return found

    @property
    def _finding(self) -> str:
        plan, last = self.ledger.plan, self.last
        ours, theirs, measure = plan.treatment, plan.control, plan.measure
        where = SCOPE_WORDS[plan.scope]
        if last is None or last.decision == "running":
            done = f"{self.trials:,} of at most {counted(self.planned_trials, 'trial')}"
            return f"There is no decision yet on {ours} against {theirs}, after {done}."
        if last.decision == "inconclusive":
            return (
                f"The experiment could not tell whether {ours} is better than {theirs} in "
                f"{MEASURE_WORDS[measure]} on {where}: {self._why_inconclusive(last)}."
            )
        if last.decision == "no_difference":
            what = f"{plan.effect_text} in {MEASURE_WORDS[measure]}"
            return f"{ours} and {theirs} differ by less than {what} on {where}."
        if last.fails_more:
            return f"{ours} passes less often than {theirs} on {where}."
        if measure == "pass":
            return f"{ours} passes more often than {theirs} on {where}."
        less, more = _LESS_AND_MORE[measure]
        if last.decision == "worse":
            return f"{ours} {more} than {theirs} on {where}."
        guard = f"a fall in pass rate of {size_text(plan.guard)} is ruled out"
        return f"{ours} {less} than {theirs} on {where}, and {guard}."

    def _why_inconclusive(self, last: TakenLook) -> str:
        plan, effect = self.ledger.plan, last.effect
        if last.is_disputed:
            return "that depends on the trials that were set aside"
        if plan.measure != "pass":
            if last.fails_more:
                return "it may pass less often"
            if effect is None:
                return "only pairs in which both sides pass are measured"
            if effect.interval.high < 0 and last.rate.interval.low <= -plan.guard:
                return f"a fall in pass rate of {size_text(plan.guard)} is not ruled out"
            if effect.interval.high < 0:
                return "it takes less where both pass, but not in all"
            if effect.interval.low > 0:
                return "it takes more where both pass, but less in all or for more passes"
        if last.pairs == plan.design.pairs:
            return "its trials are used up"
        return "no answer was in reach of the remaining trials"

    def _total_text(self, side: Side) -> str:
        """Says what effort a side's counted trials took together."""
        plan = self.ledger.plan
        own = [trial for slot, trial in self.counted.items() if slot.side == side]
        total = measure(own, _EFFORTS[plan.measure])
        gap = f" ({total.unknown_text})" if total.unknown and total.values else ""
        return f"{plan.harness(side)} {effort_text(EFFORT_KEYS[plan.measure], total.total)}{gap}"

    def _figures(self) -> Iterator[str]:
        plan, last = self.ledger.plan, self.last
        if last is None:
            return
        ours, theirs = self.count("treatment"), self.count("control")
        tasks = counted(len({slot.task for slot in self.counted}), "task")
        so_far = "At the last look, " if last.decision == "running" else ""
        yield (
            f"{so_far}{plan.treatment} passed {ours.passed:,} of {counted(ours.trials, 'trial')} "
            f"on {tasks} and {plan.control} {theirs.passed:,}, a difference of {last.rate}."
        )
        if plan.measure == "pass":
            return
        what = MEASURE_WORDS[plan.measure]
        if last.effect:
            both = counted(self._measured_pairs, "pair")
            yield f"In the {both} where both passed, its {what} differs by {last.effect}."
        else:
            yield f"No pair has two passes with a known {what}."
        totals = " and ".join(map(self._total_text, SIDES[::-1]))
        yield f"The {what} in all, failures included: {totals}."

    @property
    def _measured_pairs(self) -> int:
        measure = self.ledger.plan.measure
        known = Counter(
            slot[:2]
            for slot, trial in self.counted.items()
            if trial.outcome == "passed" and effort_of(measure, trial)
        )
        return sum(number == len(SIDES) for number in known.values())

    def _exclusion_notes(self) -> Iterator[str]:
        plan, parts = self.ledger.plan, []
        for side in SIDES:
            found = filter(None, (trial.excluded for trial in self.excluded(side)))
            causes = Counter("by hand" if one.by_hand else one.note for one in found)
            each = (f"{cause}: {n:,}" if len(causes) > 1 else cause for cause, n in causes.items())
            why = f" ({'; '.join(each)})" if causes else ""
            parts.append(f"{causes.total():,} of {plan.harness(side)}{why}")
        if any(map(self.excluded, SIDES)):
            yield f"Excluded trials, whose places are filled anew: {', and '.join(parts)}."
        if any(look.is_disputed for look in self.looks):
            yield (
                "A decision must also hold with the trials that were set aside, by hand or for a "
                "change. At least one did not."
            )

    def _record_notes(self) -> Iterator[str]:
        ledger, trials = self.ledger, list(self.counted.values())
        if gone := [task for task in ledger.plan.tasks if task not in self.catalog.bundles]:
            yield f"Its plan names what is no task of this lab: {listed(gone)}."
        if unlike := ledger.unlike:
            passed = sum(trial.outcome == "passed" for trial in unlike)
            changed = f"{counted(len(unlike), 'trial')} run after something had changed"
            yield f"Not counted: {changed} ({passed:,} passed)."
        accounted = {id(trial) for trial in [*trials, *ledger.unlike]}
        spare = sum(not (id(trial) in accounted or trial.excluded) for trial in ledger.trials)
        if spare and self.decision != "running":
            yield f"Not counted: {counted(spare, 'trial')} beyond those that decided it."
        if regraded := sum(bool(trial.regrades) for trial in trials):
            yield f"Regraded since they were run, and counted so: {counted(regraded, 'trial')}."
        bundles = self.catalog.bundles
        if stale := {t.result.task for t in trials if t.is_stale(bundles.get(t.result.task))}:
            yield f"Rests on an earlier version of the task or its grader: {listed(sorted(stale))}."
        if flagged := [trial.id for trial in trials if awaits_review(trial)]:
            yield f"Flagged passes that no one has reviewed: {listed(flagged)}."
        settings = [
            {t.result.fingerprints.configuration for t in side.fair} for side in self._sides
        ]
        versions = [side.harness_versions for side in self._sides]
        if trials and settings[0] == settings[1] and versions[0] == versions[1]:
            yield "The two sides have the same recorded configuration and version."
        if any(side.subject.tests_tasks for side in self._sides):
            yield TESTS_TASKS_NOTE
        if ledger.plan.measure == "cost" and (note := cost_note(trials)):
            yield note

    @property
    def _sides(self) -> list[Total]:
        return [self.comparison.a, self.comparison.b] if self.comparison else []


def effort_of(measure: Measure, trial: StoredTrial) -> float | None:
    """Returns the effort of a trial that an experiment measures, if it is known and above 0."""
    return _EFFORTS[measure](trial.result) or None if measure in _EFFORTS else None


def others_note(result: ExperimentResult, every: Sequence[ExperimentResult]) -> str:
    """Names the other experiments on the same treatment, as one of many may win by chance."""
    treatment = result.ledger.plan.treatment
    others = [
        f"{each.ledger.name} ({each.decision.replace('_', ' ')})"
        for each in every
        if each is not result and each.ledger.trials and each.ledger.plan.treatment == treatment
    ]
    return f"Other experiments on {treatment}: {listed(others, 10)}." if others else ""


def plan_sentence(result: ExperimentResult) -> str:
    plan = result.ledger.plan
    return (
        f"Up to {counted(plan.rounds, 'round')} of {plan.treatment} and {plan.control} on "
        f"{counted(len(plan.tasks), 'task')}: at most {result.planned_trials:,} trials."
    )


def spending_sentence(result: ExperimentResult) -> str:
    """Says what all the trials that were run for it took, counted or not."""
    ran, time = len(result.ledger.trials), effort_text("duration_s", result.duration_s)
    return (
        f"It ran {counted(ran, 'trial')} where {result.planned_trials:,} were planned. "
        f"The agents' time is {time}, and the cost {result.cost_text}."
    )


def published_experiments(
    ledgers: Iterable[Ledger],
    catalog: Catalog,
    trials: Sequence[StoredTrial],
    preview: bool = False,
) -> list[ExperimentResult]:
    """Returns the experiments whose tasks are all published, the newest first."""
    privacy = Privacy(catalog, trials)

    def is_shown(task: str) -> bool:
        return task in catalog.bundles and (
            preview or privacy.publishes_task(catalog.bundles[task])
        )

    shown = [ledger for ledger in ledgers if all(map(is_shown, ledger.plan.tasks))]
    shown.sort(key=lambda each: -each.trials[-1].result.when[0] if each.trials else 0)
    return [ExperimentResult(ledger, catalog, trials) for ledger in shown]


def power_sentence(result: ExperimentResult) -> str:
    """Says what the plan can detect, and in how many trials."""
    plan, (power, pairs) = result.ledger.plan, result.prospects
    change = f"passes {plan.effect_text} more often"
    if plan.measure != "pass":
        change = f"takes {plan.effect_text} off the {MEASURE_WORDS[plan.measure]}"
        change += " and passes as often"
    return (
        f"If {plan.treatment} {change}, the chance of showing it for {SCOPE_WORDS[plan.scope]} is "
        f"about {min(max(power, 0.01), 0.99):.0%}. It then stops after {2 * round(pairs):,} trials "
        "on average."
    )


def experiment_document(result: ExperimentResult) -> dict[str, object]:
    """Returns an experiment as JSON. Scripts rely on these names."""
    ledger, plan = result.ledger, result.ledger.plan

    def figures(effect: Effect | None) -> dict[str, object]:
        ends = effect and [None if isinf(end) else end for end in effect.interval]
        return {"difference": effect.difference if effect else None, "interval": ends}

    sides: dict[str, object] = {
        side: {"harness": plan.harness(side), "excluded": len(result.excluded(side))}
        | result.count(side)._asdict()
        for side in SIDES
    }
    return {
        "experiment": ledger.name,
        "decision": result.decision,
        "sentence": result.sentence,
        "trials": result.trials,
        "planned_trials": result.planned_trials,
        "power": result.prospects.power,
        **figures(result.effect),
        "pass_rate": figures(result.last.rate if result.last else None),
        **sides,
        "cost_usd": result.cost.total,
        "duration_s": result.duration_s,
        "plan": plan.model_dump(),
        "looks": [
            {"trials": 2 * each.pairs, "decision": each.decision, **figures(each.effect)}
            for each in result.looks
        ],
        "notes": result.notes,
    }


def _rate_effect(rate: "Estimate") -> Effect:
    return Effect(float(rate.mean[0]), Interval(float(rate.low[0]), float(rate.high[0])), True)


def _effort_effect(saving: "Estimate") -> Effect | None:
    def change(log_saving: float) -> float:
        return expm1(-log_saving) if log_saving > -100 else inf

    ends = Interval(change(saving.high[0]), change(saving.low[0]))
    return Effect(change(saving.mean[0]), ends, False) if saving.units[0] else None
