import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import linregress
from statsmodels.stats.proportion import confint_proportions_2indep

from generator.analysis.sequences import METRICS, SequenceCounts, difference
from runner.dialogue import usage_since
from runner.records.trial import ConventionResult, Round, SequenceStep, Usage


def sequence(kept, delivered=True):
    """One convention, kept or broken in each task's first round."""
    order = [f"t{n}" for n in range(len(kept))]
    common = {"suite": "s", "run": "r", "fingerprint": "", "order": order, "memory": True}
    return [
        SequenceStep(
            **common,
            position=position,
            rounds=[
                Round(
                    turn=1,
                    checks_passed=True,
                    conventions=[ConventionResult(id="c", kept=ok)],
                    approved=ok,
                    delivered=delivered and not ok,
                )
            ],
        )
        for position, ok in enumerate(kept, 1)
    ]


@given(st.integers(2, 8).flatmap(lambda n: st.lists(st.tuples(*[st.booleans()] * n), min_size=1)))
def test_the_slope_is_least_squares_and_every_figure_is_within_its_bounds(passes):
    xs = [position for kept in passes for position in range(len(kept))]
    ys = [float(ok) for kept in passes for ok in kept]
    expected = linregress(xs, ys).slope if len(set(ys)) > 1 else 0
    assert SequenceCounts.of(map(sequence, passes)).slope == pytest.approx(expected, abs=1e-9)
    one = SequenceCounts.of([sequence(passes[0])])
    for metric in METRICS:
        low, high = metric.bounds(one)
        assert low - 1e-9 <= (metric.of(one) or 0) <= high + 1e-9


def test_a_comment_that_was_never_sent_cannot_be_ignored():
    tally = SequenceCounts.of([sequence([False] * 3, delivered=False)])
    assert tally.over_conventions("repeated").rate is None


def test_learning_it_again_is_not_retention():
    tally = SequenceCounts.of(
        [sequence([False, True, False, True]), sequence([False, True, True, True])]
    )
    assert tally.over_conventions("retained").rate == 0.5


def test_for_passes_and_failures_the_interval_is_agresti_and_caffos():
    found = difference([1] * 7 + [0] * 3, [1] * 2 + [0] * 6, (0, 1))
    expected = confint_proportions_2indep(7, 10, 2, 8, method="agresti-caffo")
    assert found.interval == pytest.approx(expected)


def test_a_finding_takes_four_sequences_a_side():
    verdicts = [difference([1] * n, [0] * n, (0, 1)).effect for n in (1, 2, 3, 4)]
    assert verdicts == ["inconclusive"] * 3 + ["helps"]
    assert difference([0] * 4, [1] * 4, (0, 1)).effect == "hurts"


@pytest.mark.parametrize("sequences", [4, 10])
@pytest.mark.parametrize(("on", "off"), [(0.5, 0.5), (0.9, 0.9), (0.8, 0.3)])
@pytest.mark.parametrize("alike", [False, True])
def test_the_interval_covers_the_true_gain(sequences, on, off, alike):
    """Sequences of four steps, which are independent or else all alike."""
    chance, steps = random.Random(1), 1 if alike else 4

    def side(rate):
        return [sum(chance.random() < rate for _ in range(steps)) / steps for _ in range(sequences)]

    intervals = [difference(side(on), side(off), (0, 1)).interval for _ in range(500)]
    assert sum(low <= on - off <= high for low, high in intervals) >= 0.91 * 500


def test_a_count_that_restarted_is_not_taken_for_a_running_total():
    earlier = Usage(input=100, output=10)
    assert usage_since(Usage(input=130, output=15), earlier) == Usage(input=30, output=5)
    assert usage_since(Usage(input=30, output=15), earlier) == Usage(input=30, output=15)
