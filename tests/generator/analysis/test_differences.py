from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

from generator.analysis.statistics import (
    SCOPES,
    Count,
    difference_interval,
    holm,
    mean_difference,
    two_sided_p,
)
from tests.generator.analysis.test_statistics import counts


def paired(most_trials=8, most_tasks=10):
    pair = st.tuples(counts(most_trials), counts(most_trials))
    return st.lists(pair, min_size=1, max_size=most_tasks)


def test_failures_in_two_tasks_are_real_there_and_no_ground_for_a_ranking():
    pairs = [(Count(5, 5), Count(passed, 5)) for passed in [0, 3] + [5] * 10]
    assert two_sided_p(pairs, "these-tasks") == pytest.approx(2 / 252 * 10 / 45)
    assert two_sided_p(pairs, "tasks-like-these") == 0.5
    assert difference_interval(pairs, "these-tasks").low > 0
    assert difference_interval(pairs, "tasks-like-these").low < 0


@given(counts(40), counts(40))
def test_one_task_is_fishers_exact_test(a, b):
    table = [[count.passed, count.trials - count.passed] for count in (a, b)]
    tail = stats.fisher_exact(table, "greater" if a.rate > b.rate else "less").pvalue
    expected = 1 if a.rate == b.rate else min(1, 2 * tail)
    assert two_sided_p([(a, b)], "these-tasks") == pytest.approx(expected)


@given(st.lists(st.integers(0, 15), min_size=4, max_size=4).filter(any))
def test_one_trial_a_task_is_mcnemars_exact_test_in_both_scopes(cells):
    kinds = [(Count(a, 1), Count(b, 1)) for a, b in product([1, 0], repeat=2)]
    pairs = [kind for kind, times in zip(kinds, cells, strict=True) for _ in range(times)]
    expected = mcnemar([cells[:2], cells[2:]], exact=True).pvalue
    assert [two_sided_p(pairs, scope) for scope in SCOPES] == pytest.approx([expected] * 2)


@given(paired(3, 3).filter(lambda pairs: mean_difference(pairs) > 0))
def test_stratified_test_agrees_with_dealing_every_way(pairs):
    def deals(a, b):
        pool = [True] * (a.passed + b.passed) + [False] * (
            a.trials + b.trials - a.passed - b.passed
        )
        return [sum(hand) for hand in combinations(pool, a.trials)]

    sums = np.array([sum(deal) for deal in product(*(deals(a, b) for a, b in pairs))])
    tail = np.mean(sums >= sum(a.passed for a, _ in pairs))
    assert two_sided_p(pairs, "these-tasks") == pytest.approx(min(1, 2 * tail))


@settings(max_examples=40)
@given(paired().filter(lambda pairs: len(pairs) > 1))
def test_sign_flip_test_agrees_with_scipy(pairs):
    whole = [float((a.rate - b.rate) * 840) for a, b in pairs]
    expected = stats.permutation_test([whole], np.sum, permutation_type="samples").pvalue
    assert two_sided_p(pairs, "tasks-like-these") == pytest.approx(expected)


def test_many_uneven_tasks_agree_with_the_normal_limit():
    random = np.random.default_rng(1)
    sizes = random.integers(1, 60, (400, 2)).tolist()
    pairs = [tuple(Count(int(random.binomial(n, 0.5)), n) for n in both) for both in sizes]
    gaps = np.array([float(a.rate - b.rate) for a, b in pairs])
    expected = 2 * stats.norm.sf(abs(gaps.sum()) / np.sqrt((gaps**2).sum()))
    assert two_sided_p(pairs, "tasks-like-these") == pytest.approx(expected, abs=0.02)


@given(paired(), st.sampled_from(SCOPES))
def test_sides_are_treated_alike_and_the_interval_never_outruns_the_test(pairs, scope):
    swapped, p = [(b, a) for a, b in pairs], two_sided_p(pairs, scope)
    low, high = difference_interval(pairs, scope)
    assert 0 < p <= 1
    assert two_sided_p(swapped, scope) == pytest.approx(p)
    assert difference_interval(swapped, scope) == pytest.approx((-high, -low))
    assert -1 <= low <= mean_difference(pairs) <= high <= 1
    assert p < 0.05 or low <= 0 <= high


def test_exactly_five_percent_is_no_finding():
    assert two_sided_p([(Count(1, 1), Count(0, 39))], "these-tasks") == 0.05


def test_one_much_tried_task_cannot_lend_its_p_to_the_other_side():
    pairs = [(Count(0, 50), Count(25, 50)), (Count(1, 1), Count(0, 1))]
    assert mean_difference(pairs) > 0
    assert two_sided_p(pairs, "these-tasks") == 1


@settings(max_examples=15)
@given(st.lists(st.floats(0, 1), min_size=1, max_size=20))
def test_holm_agrees_with_statsmodels(p_values):
    assert holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1].tolist())
