from generator.analysis.judges import agreement
from runner.judge import scores_in
from tests.generator.analysis.test_votes import vote
from tests.generator.rounds import reply


def judged(votes, **scores):
    marks = {name: scores_in(reply(score)) for name, score in scores.items()}
    sides = [side for each in votes for side in (each.left, each.right)]
    return agreement({side.place: marks[side.voted.name] for side in sides}, votes)


def test_a_judge_is_uncalibrated_until_enough_pairs_on_enough_tasks():
    def spread(pairs, tasks, **fields):
        return [vote(n % tasks, "a", "b", trial=str(n), **fields) for n in range(pairs)]

    assert judged(spread(20, 5), a=5, b=2).status == "agrees with ballots"
    assert judged(spread(20, 5), a=2, b=5).status == "agreement not shown"
    for too_few in (spread(19, 5), spread(40, 4), spread(10, 5) * 3, spread(20, 5, by="model")):
        assert judged(too_few, a=5, b=2).status == "uncalibrated"
    level = judged(spread(20, 5), a=3, b=3)
    assert (level.agreed, level.level, level.status) == (0, 20, "agreement not shown")


def test_a_pair_counts_for_the_side_that_most_chose():
    most = [vote(1, "a", "b"), vote(1, "b", "a", 0.0), vote(1, "b", "a")]
    split = [vote(2, "a", "b"), vote(2, "b", "a"), vote(3, "a", "b", 0.5)]
    found = judged(most + split, a=4, b=3)
    assert (found.agreed, found.pairs) == (1, 1)
