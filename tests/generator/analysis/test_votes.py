import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats

from generator.analysis.subjects import Subject
from generator.analysis.votes import Vote, VotedSubject, VoteSide, blind_rankings, strengths


def vote(task, left, right, share=1.0, by="person", trial=""):
    def side(name):
        return VoteSide(
            (str(task), name + trial), VotedSubject(name, Subject(name, None, None, "local"))
        )

    return Vote((str(task),), side(left), side(right), share, "ballot", by)


@pytest.mark.parametrize(("wins", "losses"), [(7, 3), (10, 0)])
def test_two_sides_match_the_beta_distribution(wins, losses):
    (ranking,) = blind_rankings([vote(t, "a", "b", float(t < wins)) for t in range(wins + losses)])
    first, second = ranking.ranks
    low, high = stats.beta(wins + 1, losses + 1).interval(0.95)
    assert first.preference == pytest.approx((wins + 0.5) / 11, abs=1e-4)
    assert first.interval == pytest.approx((low, high if losses else 1), abs=0.025)
    assert second.interval == pytest.approx((1 - first.interval.high, 1 - first.interval.low))
    assert ranking.sentence.startswith("Inconclusive") == bool(losses)


def test_many_choices_on_one_task_are_no_more_evidence_than_one():
    (crowd,) = blind_rankings([vote("only", "a", "b")] * 50)
    assert crowd.ranks[0].preference == 0.75
    assert crowd.ranks[0].interval.low < 0.25


@settings(max_examples=15)
@given(st.lists(st.tuples(*[st.sampled_from([0, 0.5, 1])] * 3), min_size=1, max_size=30))
def test_three_sides_maximise_the_likelihood(tasks):
    shares = np.array([[[0, x, y], [1 - x, 0, z], [1 - y, 1 - z, 0]] for x, y, z in tasks], float)
    wins = shares.sum(axis=0) + 0.5

    def loss(logs):
        return -(wins * special.log_expit(logs[:, None] - logs[None, :])).sum()

    best = optimize.minimize(loss, np.zeros(3)).x
    found = strengths(shares, draws=100)
    assert [each.log_strength for each in found] == pytest.approx(best - best.mean(), abs=1e-3)
    assert all(0 <= s.interval.low <= s.preference <= s.interval.high <= 1 for s in found)


def test_only_those_who_are_linked_share_a_ranking():
    votes = [vote(1, "a", "b"), vote(1, "c", "d"), vote(1, "x", "y"), vote(2, "b", "c")]
    assert [len(ranking.votes) for ranking in blind_rankings(votes)] == [3, 1]
