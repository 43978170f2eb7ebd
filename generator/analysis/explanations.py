"""How each subject fails: its causes, the behaviours that go with failing, and what sets it apart.

Hard tasks differ from easy ones in every way, so trials are only ever compared within a task.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from generator.analysis.behaviours import Behaviour
from generator.analysis.capabilities import Capability, NamedTrials
from generator.analysis.causes import CAUSES, Cause
from generator.analysis.comparisons import Comparison
from generator.analysis.observations import Observation, Observer
from generator.analysis.statistics import ALPHA, Paired, PassCount, corrected_p_values, mean_rate
from generator.analysis.summaries import Group
from generator.analysis.wording import listed, p_value, percent, sentence_list
from runner.records.claim import CauseName
from runner.records.stored import StoredTrial
from runner.records.text import counted

LINK_NOTE = (
    '"Goes with" compares passes and failures of the same task, is corrected for testing many '
    "behaviours, and does not show that one causes the other. A behaviour can be far commoner in "
    "failures and show no link, if it comes with the tasks that fail."
)
_CAUSES_IN_A_SENTENCE = 3
_FEWEST_TO_BE_TYPICAL = 5


class Observed(NamedTuple):
    """A fair trial, with what its record shows."""

    trial: StoredTrial
    group: Group
    found: Observation


class Share(NamedTuple):
    """How many trials show a thing, of those in which it could be told."""

    seen: int
    of: int

    def __str__(self) -> str:
        return f"{self.seen:,} of {self.of:,}"


_Shows = Callable[[Observed], bool | None]


@dataclass(frozen=True)
class Difference:
    """How often two sets of trials show one thing, and whether that differs within tasks."""

    first: Share
    second: Share
    pairs: Paired
    """For each task in which both sets have a trial that tells, how many of each show it."""
    p: float = 1.0
    """Corrected for all that was tested with it."""

    @classmethod
    def of(
        cls, first: Sequence[Observed], second: Sequence[Observed], shows: _Shows
    ) -> "Difference":
        ours, theirs = _by_task(first, shows), _by_task(second, shows)
        pairs = [(ours[task], theirs[task]) for task in ours if task in theirs]
        return cls(_share(ours.values()), _share(theirs.values()), pairs)

    @cached_property
    def rates(self) -> tuple[float, float] | None:
        """Returns how often each set shows it, as a mean over the tasks that have both."""
        if not self.pairs:
            return None
        return mean_rate([a for a, _ in self.pairs]), mean_rate([b for _, b in self.pairs])

    @property
    def direction(self) -> int:
        """Returns 1 if the first set shows it more, -1 if the second does, or 0 if not shown."""
        if self.rates is None or self.p >= ALPHA:
            return 0
        return 1 if self.rates[0] > self.rates[1] else -1


@dataclass(frozen=True)
class BehaviourCount:
    """One behaviour in a subject's failures, which come first, and in its passes."""

    behaviour: Behaviour
    difference: Difference

    @property
    def in_failed(self) -> Share:
        return self.difference.first

    @property
    def in_passed(self) -> Share:
        return self.difference.second

    @property
    def goes_with(self) -> Literal["failing", "passing"] | None:
        direction = self.difference.direction
        return None if not direction else "failing" if direction > 0 else "passing"

    @property
    def link_words(self) -> str:
        """Says what the behaviour goes with, or why that cannot be said."""
        if self.goes_with:
            return f"goes with {self.goes_with}"
        return "no link shown" if self.difference.pairs else "no task to compare in"

    @property
    def within_tasks(self) -> str:
        """Gives the rates that the link rests on, or "" if no task has a pass and a failure."""
        if not (rates := self.difference.rates):
            return ""
        tasks = counted(len(self.difference.pairs), "task")
        both = f"{percent(rates[0])} of failures and {percent(rates[1])} of passes"
        chance = f", {p_value(self.difference.p)}" if self.goes_with else ""
        return f"{both} on the {tasks} with both{chance}"


@dataclass(frozen=True)
class Contrast:
    """A pass and a failure of one subject on one task, chosen to be read side by side."""

    group: Group
    passed: Observed
    failed: Observed
    differing: Mapping[str, Difference]
    """The behaviours that only one of the two shows, counted in all the task's trials."""


@dataclass(frozen=True)
class Explanation:
    """How one subject's fair trials failed."""

    capability: Capability
    trials: Sequence[Observed]
    behaviours: Sequence[BehaviourCount]
    """Those that could be told in some trial."""

    @cached_property
    def failed(self) -> list[Observed]:
        return [each for each in self.trials if each.found.cause]

    @cached_property
    def causes(self) -> dict[CauseName, list[Observed]]:
        """Sorts the failures by cause, the commonest first. Each is in exactly one list."""
        found: dict[CauseName, list[Observed]] = {name: [] for name in CAUSES}
        for each in self.failed:
            found[_cause(each).name].append(each)
        return {n: found[n] for n in sorted(found, key=lambda n: -len(found[n])) if found[n]}

    @property
    def seen_behaviours(self) -> list[BehaviourCount]:
        """Returns those that some trial shows: first what goes with failing, then the commonest."""
        seen = (each for each in self.behaviours if each.in_failed.seen or each.in_passed.seen)
        return sorted(seen, key=lambda each: (each.goes_with != "failing", -each.in_failed.seen))

    def typical_of(self, cause: CauseName) -> list[tuple[Behaviour, Difference]]:
        """Returns the behaviours that most failures of a cause show, and few other trials.

        That only describes them: it takes no account of their tasks.
        """
        own = self.causes[cause]
        others = [e for e in self.trials if not (e.found.cause and e.found.cause.name == cause)]
        found = []
        for count in self.seen_behaviours if len(own) >= _FEWEST_TO_BE_TYPICAL else ():
            each = Difference.of(own, others, _shows_behaviour(count.behaviour.name))
            (seen, of), (elsewhere, rest) = each.first, each.second
            if 3 * seen >= 2 * len(own) and rest and seen * rest >= 2 * elsewhere * of:
                found.append((count.behaviour, each))
        return found

    @cached_property
    def failing_tests(self) -> list[tuple[Group, NamedTrials]]:
        """Returns the test or check of each task that failed most, the most often failed first."""
        found: dict[Group, NamedTrials] = {}
        for check in self.capability.failing_checks:
            assert check.group
            found.setdefault(check.group, check)
        return list(found.items())

    @property
    def cause_sentence(self) -> str:
        """Says how many trials failed and why, to follow the subject's name."""
        trials = counted(len(self.trials), "fair trial")
        if not self.failed:
            return f"failed none of its {trials}." if self.trials else "has no fair trial."
        shown = list(self.causes.items())
        if len(shown) > _CAUSES_IN_A_SENTENCE + 1:
            del shown[_CAUSES_IN_A_SENTENCE:]
        parts = [f"in {len(each):,}, {CAUSES[name]}" for name, each in shown]
        if rest := len(self.failed) - sum(len(each) for _, each in shown):
            parts.append(f"{rest:,} had other causes")
        return f"failed {len(self.failed):,} of {trials}: {'; '.join(parts)}."

    @property
    def link_sentence(self) -> str:
        """Says which behaviours go with failing, or returns "" if none could be tested."""
        linked = [each for each in self.behaviours if each.goes_with == "failing"]
        if linked:
            said = [f"it {e.behaviour.marked_words}" for e in linked]
            return f"Within a task, failing goes with this: {sentence_list(said)}."
        is_tested = any(each.difference.pairs for each in self.behaviours)
        return "No behaviour is shown to go with failing." if is_tested else ""

    @property
    def unsplit_note(self) -> str:
        """Returns a warning if `partly_fixed` may rest on tests that needed no fix, or else ""."""
        if any(each.trial.result.imported and _is_unsplit(each) for each in self.failed):
            return (
                "Some of the tests that it passed may have needed no work: its source does not say."
            )
        return ""

    def notes(self, observer: Observer) -> Iterator[str]:
        """Yields what the counts leave out, and what a reader must know of how they were made."""
        groups, fair = self.capability.groups, self.capability.fair
        left_out = {
            "excluded": [len(g.excluded) for g in groups],
            "stale": [len(g.stale) for g in groups],
        }
        if parts := [f"{sum(counts):,} {word}" for word, counts in left_out.items() if any(counts)]:
            yield f"Trials that are not counted: {sentence_list(parts)}."
        if untold := sum(each.found.test_run_count is None for each in self.trials):
            trials = counted(untold, "trial")
            yield f"A transcript's behaviours are unknown for {trials} without a whole transcript."
        yield from filter(None, [self.unsplit_note])
        if any(each.behaviour.is_hint for each in self.seen_behaviours):
            yield "A hint is a rule that too few real examples have confirmed: read its trials."
        for behaviour in observer.behaviours.values():
            if scanners := observer.scanners(behaviour, fair):
                yield f"{behaviour.name} is model-labelled, by {listed(scanners)}."
            elif behaviour.question and fair:
                yield f"{behaviour.name} has no answers yet. See: evallab scan {behaviour.name}"

    @cached_property
    def contrasts(self) -> list[Contrast]:
        """Returns a contrast for each task that was both passed and failed."""
        by_group: dict[Group, list[Observed]] = defaultdict(list)
        for each in self.trials:
            by_group[each.group].append(each)
        return [
            _contrast(own) for group, own in by_group.items() if 0 < group.passed < group.trials
        ]


def explanations(
    capabilities: Sequence[Capability], observer: Observer, only: Collection[str] = ()
) -> list[Explanation]:
    """Explains each subject, by all behaviours or `only` some.

    Every link is corrected for all of those behaviours, in all of the subjects.
    """
    behaviours = {
        name: each for name, each in observer.behaviours.items() if name in (only or [name])
    }
    observer.of_all([trial for capability in capabilities for trial in capability.fair])
    observed = [_observed(capability.groups, observer) for capability in capabilities]
    found = {}
    for at, trials in enumerate(observed):
        failed = [each for each in trials if each.found.cause]
        passed = [each for each in trials if not each.found.cause]
        for name in behaviours:
            found[at, name] = Difference.of(failed, passed, _shows_behaviour(name))
    tested = dict(zip(found, _corrected(list(found.values())), strict=True))
    return [
        Explanation(
            capability,
            observed[at],
            [
                BehaviourCount(behaviour, difference)
                for name, behaviour in behaviours.items()
                if (difference := tested[at, name]).first.of or difference.second.of
            ],
        )
        for at, capability in enumerate(capabilities)
    ]


class CommonLine(NamedTuple):
    """A line that several failures share, numbers aside."""

    text: str
    times: int
    trial: StoredTrial
    """The one whose line `text` is."""


def commonest_line(failures: Sequence[Observed]) -> CommonLine | None:
    alike: dict[str, list[Observed]] = defaultdict(list)
    for each in failures:
        if line := _cause(each).line:
            alike[re.sub(r"\d+", "0", line)].append(each)
    most = max(alike.values(), key=len, default=None)
    return CommonLine(_cause(most[0]).line, len(most), most[0].trial) if most else None


@dataclass(frozen=True)
class FailureComparison:
    """How two subjects fail on the tasks that they share. A's share comes first, of all trials."""

    comparison: Comparison
    causes: Mapping[CauseName, Difference]
    behaviours: Sequence[tuple[Behaviour, Difference]]

    @classmethod
    def of(cls, comparison: Comparison, observer: Observer) -> "FailureComparison":
        observer.of_all([*comparison.a.fair, *comparison.b.fair])
        a = _observed([pair.a for pair in comparison.pairs], observer)
        b = _observed([pair.b for pair in comparison.pairs], observer)
        tests = [*map(_shows_cause, CAUSES), *map(_shows_behaviour, observer.behaviours)]
        found = _corrected([Difference.of(a, b, shows) for shows in tests])
        causes = zip(CAUSES, found, strict=False)
        behaviours = zip(observer.behaviours.values(), found[len(CAUSES) :], strict=True)
        return cls(
            comparison,
            {name: each for name, each in causes if each.first.seen or each.second.seen},
            [(what, each) for what, each in behaviours if each.first.seen or each.second.seen],
        )

    @property
    def is_informative(self) -> bool:
        return bool(self.behaviours or self.causes.keys() - {"unknown"})

    @staticmethod
    def side(difference: Difference) -> str:
        """Says which side shows a thing more, or returns "" if that could be chance."""
        letter = {1: "A", -1: "B"}.get(difference.direction)
        return f"more in {letter}, {p_value(difference.p)}" if letter else ""

    @property
    def sentence(self) -> str:
        """Says in which causes and behaviours the two differ by more than chance."""
        # That one source says less than another is no difference between agents.
        named = [
            (f"failed because {CAUSES[n]}", d) for n, d in self.causes.items() if n != "unknown"
        ]
        named += [(what.marked_words, d) for what, d in self.behaviours]
        said = []
        for name, direction in ((self.comparison.a_name, 1), (self.comparison.b_name, -1)):
            more = [
                f"{words} ({' against '.join(map(str, (d.first, d.second)[::direction]))} trials)"
                for words, d in named
                if d.direction == direction
            ]
            if more:
                said.append(f"On the same tasks, {name} more often {sentence_list(more)}.")
        return " ".join(said) or "No cause or behaviour is shown to differ between them."


def _is_unsplit(failure: Observed) -> bool:
    is_split = any(check.newly_passed is not None for check in failure.trial.grading.checks)
    return _cause(failure).name in ("partly_fixed", "not_fixed") and not is_split


def _cause(failure: Observed) -> Cause:
    assert failure.found.cause
    return failure.found.cause


def _observed(groups: Iterable[Group], observer: Observer) -> list[Observed]:
    return [Observed(trial, group, observer.of(trial)) for group in groups for trial in group.fair]


def _shows_behaviour(name: str) -> _Shows:
    def shows(each: Observed) -> bool | None:
        return bool(each.found.behaviours[name]) if name in each.found.behaviours else None

    return shows


def _shows_cause(name: CauseName) -> _Shows:
    def shows(each: Observed) -> bool:
        return each.found.cause is not None and each.found.cause.name == name

    return shows


def _by_task(trials: Iterable[Observed], shows: _Shows) -> dict[object, PassCount]:
    seen, known = Counter[object](), Counter[object]()
    for each in trials:
        if (answer := shows(each)) is not None:
            known[each.group.place] += 1
            seen[each.group.place] += answer
    return {task: PassCount(seen[task], count) for task, count in known.items()}


def _share(counts: Collection[PassCount]) -> Share:
    return Share(sum(count.passed for count in counts), sum(count.trials for count in counts))


def _corrected(differences: Sequence[Difference]) -> list[Difference]:
    p_values = corrected_p_values([each.pairs for each in differences])
    return [replace(each, p=p) for each, p in zip(differences, p_values, strict=True)]


def _contrast(trials: Sequence[Observed]) -> Contrast:
    """Picks the newest of the best-recorded passes, and of the failures of the commonest cause."""
    failed = [each for each in trials if each.found.cause]
    passed = [each for each in trials if not each.found.cause]
    times = Counter(_cause(each).name for each in failed)
    failure = max(reversed(failed), key=lambda e: (len(e.found.behaviours), times[_cause(e).name]))
    success = max(reversed(passed), key=lambda each: len(each.found.behaviours))
    ours, theirs = failure.found.behaviours, success.found.behaviours
    differing = {
        name: Difference.of(failed, passed, _shows_behaviour(name))
        for name in ours
        if name in theirs and bool(ours[name]) != bool(theirs[name])
    }
    return Contrast(failure.group, success, failure, differing)
