"""An experiment's evidence as it grows, and the decision that each look at it allows.

Every array has a row for each history, so that the plan's simulations and the real trials are
decided by the same code. The manual's page on experiments gives the method.
"""

from dataclasses import dataclass
from functools import lru_cache
from math import log1p, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from generator.analysis.statistics import ALPHA
from runner.records.experiments import DECISIONS, Design

Numbers = NDArray[np.float64]
Truths = NDArray[np.bool_]

# With fewer units that differ, no exact test could reach ALPHA.
_FEWEST_THAT_DIFFER = 6
_FEWEST_PAIRS_TO_GIVE_UP = 10
_MOST_UNSEEN = 1.6  # With this many expected, seeing none has one chance in five.
_Z_OF_ONE_IN_FIVE = 0.8416
_GRID = 121


@lru_cache
def bound(looks: int) -> float:
    """Returns O'Brien and Fleming's two-sided bound on z at the last of these equal looks."""
    low, high = 1.9, 2.3
    for _ in range(14):
        middle = (low + high) / 2
        low, high = (middle, high) if _chance_of_crossing(middle, looks) > ALPHA else (low, middle)
    return (low + high) / 2


def _chance_of_crossing(limit: float, looks: int) -> float:
    """Follows the density of a random walk that has not yet left ±`limit`, by Simpson's rule."""
    places, spread = np.linspace(-limit, limit, _GRID), 1 / sqrt(looks)
    weights = np.r_[1, np.tile([4, 2], _GRID // 2)[:-1], 1] * (places[1] - places[0]) / 3

    def density(distance: Numbers) -> Numbers:
        return np.exp(-((distance / spread) ** 2) / 2) / (spread * sqrt(2 * np.pi))

    step, inside = density(places[:, None] - places) * weights, density(places)
    for _ in range(looks - 1):
        inside = np.einsum("ij,j", step, inside)  # `@` has threads, which crawl under load.
    return 1 - float((weights * inside).sum())


class Pairs(NamedTuple):
    """Some pairs of trials, each of another task. A cost, time or count is NaN where unknown."""

    tasks: NDArray[np.intp]
    control_passed: Truths
    treatment_passed: Truths
    control_effort: Numbers | None = None
    treatment_effort: Numbers | None = None


@dataclass(frozen=True)
class Estimate:
    """A mean difference, in which more is better for the treatment, with its interval."""

    units: Numbers
    """How many pairs, or for tasks like these how many tasks, it rests on."""
    mean: Numbers
    low: Numbers
    high: Numbers
    is_above: Truths
    """Whether it is shown to be above zero."""
    is_below: Truths
    error: Numbers
    """The standard error by which zero is tested."""
    final_error: Numbers
    """What that is expected to shrink to by the last look."""
    final_margin: Numbers
    """The expected half-width of the interval at the last look."""


@dataclass(frozen=True)
class Look:
    """What the pairs so far show."""

    pairs: int
    bound: float
    measure: Estimate
    """In points of pass rate, or else in the logarithm of the control's effort over the other's."""
    rate: Estimate
    decisions: NDArray[np.intp]
    """Each history's decision, by its place in DECISIONS."""


class _Differences:
    """The sums, task by task, of one quantity's differences within pairs."""

    def __init__(self, histories: int, design: Design, is_rate: bool) -> None:
        self._design, self._is_rate = design, is_rate
        self._counts, self._sums, self._squares = np.zeros((3, histories, design.tasks))

    def add(self, tasks: NDArray[np.intp], differences: Numbers) -> None:
        known = np.nan_to_num(differences)
        self._counts[:, tasks] += ~np.isnan(differences)
        self._sums[:, tasks] += known
        self._squares[:, tasks] += known**2

    def estimate(self, limit: float, done: float) -> Estimate:
        """`done` is the share of the planned pairs that were added, and `limit` the bound on z."""
        units, total, squares, differing, final_units, left = self._units(done)
        size = np.maximum(units, 1)
        mean, error = total / size, np.sqrt(squares) / size
        z = total / np.sqrt(np.maximum(squares, 1e-300))
        is_shown = (np.abs(z) >= limit) & (differing >= _FEWEST_THAT_DIFFER)
        is_above, is_below = is_shown & (z > 0), is_shown & (z < 0)
        final_error, last = error * np.sqrt(left), limit * sqrt(done)
        if self._is_rate:  # With one more win and one more loss, as every comparison has.
            centre = total / (units + 2)
            margin = limit * np.sqrt(squares + 2 - total * centre) / (units + 2)
            final_margin = last * np.sqrt((final_error * final_units) ** 2 + 2) / (final_units + 2)
        else:  # Every value that the same test accepts.
            centre, room = mean, size * np.maximum(units - limit**2, 1e-300)
            spread = np.maximum(squares - total * mean, 0)
            margin = np.where(units > limit**2, limit * np.sqrt(spread / room), np.inf)
            final_margin = last * np.sqrt(spread * left) / size
        low, high = np.minimum(centre - margin, mean), np.maximum(centre + margin, mean)
        # The interval must show what the test does, and no more.
        low = np.where(is_above, np.maximum(low, 0), np.minimum(low, 0))
        high = np.where(is_below, np.minimum(high, 0), np.maximum(high, 0))
        if self._is_rate:
            low, high = np.maximum(low, -1), np.minimum(high, 1)
        return Estimate(
            units, mean, low, high, is_above, is_below, error, final_error, final_margin
        )

    def _units(self, done: float) -> tuple[Numbers, ...]:
        """Sums the independent units: the pairs or, for tasks like these, each task's mean.

        The last two are how many there will be, and the share of today's variance that will stay.
        """
        counts, sums = self._counts, self._sums
        if self._design.scope == "these-tasks":
            units, squares = counts.sum(1), self._squares.sum(1)
            differing = squares if self._is_rate else np.where(squares > 0, units, 0)
            return units, sums.sum(1), squares, differing, units / done, np.full(len(units), done)
        means, is_tried = sums / np.maximum(counts, 1), counts > 0
        units, squares = is_tried.sum(1).astype(float), (means**2).sum(1)
        # More rounds shrink only the noise within tasks, which one round does not yet show.
        noise = (self._squares - sums * means) / np.maximum(counts - 1, 1) / np.maximum(counts, 1)
        left = np.clip(1 - (1 - done) * noise.sum(1) / np.maximum(squares, 1e-300), done, 1)
        rounds = done * self._design.rounds
        final_units = units / min(rounds, 1)
        left = left if rounds >= 2 else np.full(len(units), done)
        return units, means.sum(1), squares, (means != 0).sum(1).astype(float), final_units, left


class Evidence:
    """The pairs of an experiment so far, in each of several histories."""

    def __init__(self, design: Design, histories: int) -> None:
        self._design, self._pairs = design, 0
        self._rate = _Differences(histories, design, is_rate=True)
        self._effort = _Differences(histories, design, is_rate=False)
        self._known_saving, self._unknown_lead, self._dearest = np.zeros((3, histories))

    def look_after(self, pairs: Pairs) -> Look:
        """Adds the pairs that end a look, and decides."""
        self._add(pairs)
        design = self._design
        done = self._pairs / design.pairs
        limit = bound(len(design.looks)) / sqrt(done)
        rate = self._rate.estimate(limit, done)
        if design.measure == "pass":
            measure, better, worse = rate, rate.is_above, rate.is_below
            gain, loss = design.effect, -design.effect
        else:
            measure = self._effort.estimate(limit, done)
            better, worse = self._guarded(measure, rate)
            gain, loss = -log1p(-design.effect), -log1p(design.effect)
        is_small = (measure.low > loss) & (measure.high < gain)
        is_hopeless = _is_out_of_reach(measure, limit * sqrt(done), gain, loss)
        if design.measure != "pass":
            is_hopeless |= (measure.units + _MOST_UNSEEN) / done < _FEWEST_THAT_DIFFER
            # An effort that is alike must not hide a fall in the pass rate.
            may_be_worse = rate.is_below | (rate.mean <= -design.guard)
            is_small, is_hopeless = is_small & ~may_be_worse, is_hopeless & ~may_be_worse
        is_over = (done == 1) | (is_hopeless & (self._pairs >= _FEWEST_PAIRS_TO_GIVE_UP))
        found = [better, worse, is_small, is_over]
        named = ("better", "worse", "no_difference", "inconclusive")
        decisions = np.select(found, [DECISIONS.index(name) for name in named], default=0)
        return Look(self._pairs, limit, measure, rate, decisions)

    def _add(self, pairs: Pairs) -> None:
        tasks, ours, theirs = pairs.tasks, pairs.control_effort, pairs.treatment_effort
        self._pairs += len(tasks)
        self._rate.add(tasks, pairs.treatment_passed.astype(float) - pairs.control_passed)
        if ours is not None and theirs is not None:
            # Only where both passed, or giving up early would count as a saving.
            both_passed = pairs.control_passed & pairs.treatment_passed
            self._effort.add(tasks, np.where(both_passed, np.log(ours / theirs), np.nan))
            self._known_saving += np.nansum(ours, axis=1) - np.nansum(theirs, axis=1)
            self._unknown_lead += np.isnan(ours).sum(1) - np.isnan(theirs).sum(1)
            self._dearest = np.fmax(self._dearest, np.fmax.reduce(np.fmax(ours, theirs), axis=1))

    @property
    def _saved(self) -> Numbers:
        """What the treatment saved in all. An unknown effort counts as the dearest known."""
        return self._known_saving + self._unknown_lead * self._dearest

    def _guarded(self, effort: Estimate, rate: Estimate) -> tuple[Truths, Truths]:
        """Returns where the treatment is better and worse, with the pass rate standing guard."""
        guard = self._design.guard
        keeps_passing = (rate.low > -guard) & ~rate.is_below
        better = effort.is_above & (self._saved > 0) & keeps_passing
        is_dearer = effort.is_below & (self._saved < 0) & ~rate.is_above
        # A lower rate alone is a second test, and so must be beyond doubt.
        fails_more = rate.is_below & (effort.is_above | effort.is_below | (rate.high < -guard))
        return better, is_dearer | fails_more


def _is_out_of_reach(measure: Estimate, last_bound: float, gain: float, loss: float) -> Truths:
    """Says where no decision has one chance in five, at the planned effect or the one seen."""
    kept = (measure.final_error / np.maximum(measure.error, 1e-300)) ** 2
    sure, needed = kept * measure.mean, last_bound * measure.final_error
    luck = _Z_OF_ONE_IN_FIVE * measure.error * np.sqrt(kept * (1 - kept))
    could_win = sure + (1 - kept) * np.maximum(gain, measure.mean) + luck >= needed
    could_lose = sure + (1 - kept) * np.minimum(loss, measure.mean) - luck <= -needed
    room = min(gain, -loss) - measure.final_margin
    could_tie = (room > 0) & (np.abs(sure) - luck < room)
    out_of_reach: Truths = ~(could_win | could_lose | could_tie)
    return out_of_reach
