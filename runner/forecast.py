"""What trials are likely to cost and how long they take, going by earlier ones."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from runner.records.bundles import Catalog
from runner.records.stored import StoredTrial
from runner.records.text import counted
from runner.records.trial import LOCAL, Configuration, Kind, Trial

_OWN = "this configuration"
_RELATED = "another configuration"


class Expected(NamedTuple):
    """Dollars, and seconds of the agent's time without setup and checks. None is unknown."""

    cost_usd: float | None
    duration_s: float | None

    def times(self, number: float) -> "Expected":
        return Expected(*(None if value is None else value * number for value in self))


@dataclass(frozen=True)
class Forecast:
    tasks: dict[str, Expected]
    """What one trial of each task is expected to take."""
    basis: str
    """Says in words which trials the figures rest on."""

    def total(self, trials: Mapping[str, float]) -> Expected:
        """Adds up a number of trials of each task, as if they ran one after another."""

        def add(value_of: Callable[[Expected], float | None]) -> float | None:
            parts = [(value_of(self.tasks[task]), n) for task, n in trials.items() if n]
            known = [value * n for value, n in parts if value is not None]
            return sum(known) if len(known) == len(parts) else None

        return Expected(add(lambda each: each.cost_usd), add(lambda each: each.duration_s))


def forecast(
    trials: Iterable[StoredTrial],
    catalog: Catalog,
    harness: str,
    configuration: str | Mapping[str, str],
    tasks: Sequence[str],
    like: Configuration | None = None,
    kind: Kind = "agent",
) -> Forecast:
    """Expects of each task the mean of the nearest fair trials that were run in this lab.

    Nearest are the configuration's own trials of the task, then its trials of other tasks, and then
    another configuration's in the same order. `configuration` is a fingerprint, or one for each
    task. Another configuration is one under the same name. Given `like`, which the fingerprint
    stands for, it must have the same adapter and model, and may have another name. A sequence
    goes by the `kind` "step".
    """
    fingerprints = {configuration} if isinstance(configuration, str) else {*configuration.values()}
    sources: dict[str, list[Trial]] = {_OWN: [], _RELATED: []}
    for trial in trials:
        result = trial.result
        if (result.origin, result.kind) != (LOCAL, kind):
            continue
        if trial.excluded or trial.is_stale(catalog.bundles.get(result.task)):
            continue
        if result.harness == harness and result.fingerprints.configuration in fingerprints:
            sources[_OWN].append(result)
        elif _is_related(result, harness, like):
            sources[_RELATED].append(result)
    costs, cost_basis = _expect(sources, tasks, lambda result: result.usage.cost_usd)
    times, time_basis = _expect(sources, tasks, lambda result: result.duration_s)
    if cost_basis == time_basis:
        basis = _sentence("Cost and time", "rest", "are", cost_basis)
    else:
        both = (("Cost", cost_basis), ("Time", time_basis))
        basis = " ".join(_sentence(what, "rests", "is", words) for what, words in both)
    return Forecast({task: Expected(costs.get(task), times.get(task)) for task in tasks}, basis)


def _is_related(result: Trial, harness: str, like: Configuration | None) -> bool:
    theirs = result.configuration
    if like is None or theirs is None:
        return result.harness == harness
    # Two commands under different names may have nothing in common but the shell.
    same_program = result.harness == harness or theirs.command == like.command
    return same_program and (theirs.adapter, theirs.model) == (like.adapter, like.model)


def _expect(
    sources: Mapping[str, list[Trial]],
    tasks: Sequence[str],
    value_of: Callable[[Trial], float | None],
) -> tuple[dict[str, float], str]:
    """Returns each task's value from the first source that recorded any, and that in words."""
    for whose, results in sources.items():
        values: dict[str, list[float]] = defaultdict(list)
        names: Counter[str] = Counter()
        for result in results:
            if (value := value_of(result)) is not None:
                values[result.task].append(value)
                names[result.harness] += 1
        if not values:
            continue
        means = {task: fmean(own) for task, own in values.items()}
        usual, untried = fmean(means.values()), sum(task not in means for task in tasks)
        used = names.total() if untried else sum(len(values[task]) for task in tasks)
        named = f" ({', '.join(sorted(names))})" if whose == _RELATED else ""
        words = f"{counted(used, 'earlier trial')} of {whose}{named}"
        if not untried:
            words += ", on the same tasks"
        elif untried == len(tasks):
            words += ", all on other tasks"
        else:
            words += f", whose mean stands in for {counted(untried, 'task')} with none"
        return {task: means.get(task, usual) for task in tasks}, words
    return {}, ""


def _sentence(what: str, rest: str, be: str, words: str) -> str:
    if words:
        return f"{what} {rest} on {words}."
    return f"{what} {be} unknown: no fair trial of this agent has recorded any."
