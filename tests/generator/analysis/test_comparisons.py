import pytest

from generator.analysis.comparisons import compare
from generator.analysis.leaderboards import leaderboards
from generator.analysis.pins import ClaimEvidence
from generator.analysis.tradeoffs import WorseGate
from generator.gates.reports import check_report
from runner.records.errors import BadInput
from runner.records.trial import Usage
from tests.generator.analysis.test_claims import judged


def fill(made, harness, outcomes, **fields):
    for number, letters in enumerate(outcomes):
        made.trials(f"t{number}", letters, origin="table", harness=harness, **fields)


def test_compare_command(lab, made):
    fill(made, "alpha", ["PPPPP"] * 13)
    fill(made, "beta", ["FFFFF", "PPPFFE"] + ["PPPPP"] * 10)
    found = lab.json("compare", "beta", "alpha")
    assert found["p_these_tasks"] == pytest.approx(0.002, abs=3e-4)
    assert found["p_tasks_like_these"] == 0.5
    assert found["difference"] == pytest.approx(-7 / 60)
    assert (found["tasks"], found["b"]["trials"], found["only_b"]) == (12, 60, ["t12"])
    assert [pair["task"] for pair in found["differing"]] == ["t0", "t1"]
    text = lab.evallab("compare", "beta", "alpha").stdout
    assert text.startswith(
        "On these 12 shared tasks alpha/m1 passed more often than beta/m1 (100% against 88%, "
        "p = 0.002), but that is no ground to rank them on others (p = 0.50). What is missing "
        "(1 excluded trial and 1 untried task of beta/m1) could not change the order."
    )
    assert "1 excluded (the login failed)" in text
    assert "not verified here" in text
    assert lab.json("compare", "beta", "alpha", "t1*")["tasks"] == 3
    assert 'Did you mean "alpha"?' in lab.evallab("compare", "alpah", "beta", status=2).stderr


@pytest.mark.parametrize(
    ("theirs", "words"),
    [(["PP"] * 7 + ["PF"], "Inconclusive"), (["FF"] * 8, "likely to hold on tasks like these")],
)
def test_the_sentence_goes_as_far_as_the_tests(made, theirs, words):
    fill(made, "alpha", ["PP"] * 8)
    fill(made, "beta", theirs)
    assert words in compare("alpha", "beta", *made.loaded()).sentence


def test_names(made):
    made.trials("add", "PP", model="vendor/big@2026", harness_version="1.0")
    made.trials("add", "F", model="vendor/big@2026", harness_version="2.0")
    made.trials("add", "PFF", model="small")
    loaded = made.loaded()
    versions = compare("agent/vendor/big@2026@1.0", "AGENT@2.0", *loaded)
    assert (versions.a.trials, versions.b.trials) == (2, 1)
    assert versions.b_name == "agent/vendor/big@2026@2.0"
    for a, b, cause in [
        ("agent", "agent/small", "Name one: agent/small, agent/vendor/big@2026"),
        ("agent/small", "agent/small@1.0", "name the same trials"),
        ("agent/small@9", "agent@2.0", "Its versions: 1.0"),
    ]:
        with pytest.raises(BadInput, match=cause):
            compare(a, b, *loaded)


def test_the_names_offered_for_two_configurations_work(made):
    made.trials("add", "P")
    made.trials("add", "F", configuration={"adapter": "command", "timeout": 5})
    with pytest.raises(BadInput) as error:
        compare("agent/m1", "agent", *made.loaded())
    one, other = str(error.value).partition("Name one: ")[2].rstrip(".").split(", ")
    assert abs(compare(one, other, *made.loaded()).difference) == 1


def test_a_repinned_task_is_not_shared(made):
    made.task("sub", eval_type="capability")
    made.task("mul")
    for task in ("add", "sub", "mul"):
        made.trials(task, "F", model="old")
    made.task("mul", commit="b" * 40)
    for task in ("add", "sub", "mul"):
        made.trials(task, "P", model="new")
    found = compare("agent/new", "agent/old", *made.loaded())
    assert [group.task for group in found.only_a] == ["mul"]
    assert [(part.a.eval_type, len(part.pairs)) for part in found.parts] == [
        ("capability", 1),
        ("regression", 1),
    ]


def test_one_id_in_two_imports_is_two_tasks(made):
    fill(made, "alpha", ["P"], suite="airline")
    fill(made, "beta", ["F"], suite="retail")
    with pytest.raises(BadInput, match="no task with fair trials of both"):
        compare("alpha", "beta", *made.loaded())


def ranks(made):
    (board,) = leaderboards(made.groups())
    (ranking,) = board.rankings
    return {e.total.subject.harness: (e.best_rank, e.worst_rank) for e in ranking.entries}, board


def test_a_leaderboard_allows_for_multiple_comparisons(made):
    fill(made, "alpha", "PPPPPP")
    fill(made, "beta", "FFFFFF")
    assert ranks(made)[0] == {"alpha": (1, 1), "beta": (2, 2)}
    # p = 0.031 stands alone, but not as one of three.
    fill(made, "gamma", "PPPFFF")
    assert list(ranks(made)[0].items()) == [("alpha", (1, 3)), ("gamma", (1, 3)), ("beta", (1, 3))]
    sentence = compare("alpha", "beta", *made.loaded()).sentence
    assert sentence.endswith("on others (p = 0.031 alone, p = 0.09 as one of 3 pairs).")


def test_a_claim_on_one_of_many_pairs_says_no_more_than_the_leaderboard(lab, made):
    for name, outcomes in {"alpha": "PPPPPP", "beta": "FFFFFF", "gamma": "PPPFFF"}.items():
        fill(made, name, outcomes)
    keys = {"harness": "alpha", "better_than": "beta", "scope": "tasks-like-these"}
    path = made.report(keys | {"suite": "imported", "tasks": None})
    evidence = ClaimEvidence(*made.loaded(), made.observer())
    (claim,) = check_report(made.lab, path, evidence, {}, frozen=False).claims
    assert claim.supported
    assert "tasks like these" not in claim.sentence
    assert "no ground to rank it above beta/m1" in " ".join(claim.notes)


def test_one_exclusion_does_not_unseat_the_best(made):
    fill(made, "alpha", "P" * 28 + "FE")
    fill(made, "beta", "P" * 18 + "F" * 12)
    fill(made, "gamma", "P" * 6 + "F" * 24)
    ranked, board = ranks(made)
    assert list(ranked.items()) == [("alpha", (1, 1)), ("beta", (2, 2)), ("gamma", (3, 3))]
    answer, pair = board.rankings[0].sentences
    assert "alpha/m1 has the highest rate, at 97% (28 of 29 trials, 1 more excluded)" in answer
    assert pair == compare("beta", "alpha", *made.loaded()).sentence
    assert pair.endswith("(1 excluded trial of alpha/m1) could not change the order.")


def test_losing_the_hard_tasks_does_not_win_first_place(made):
    fill(made, "lucky", "PPPFEEEE")
    fill(made, "steady", "PPPPFFFF")
    fill(made, "weak", "FFFFFFFF")
    ranked, board = ranks(made)
    assert list(ranked) == ["steady", "lucky", "weak"]
    answer = board.rankings[0].sentences[0]
    assert "steady/m1 heads the list, at 50%" in answer
    assert answer.endswith("; missing trials could change who comes first.")


def test_exclusions_on_tasks_that_are_not_compared_are_told_apart(made):
    fill(made, "alpha", ["PE", "PEE", "E"])
    fill(made, "beta", ["F", "E", "F"])
    found = compare("alpha", "beta", *made.loaded())
    assert found.a.left_out == [
        "4 excluded (the login failed), 2 of them on tasks not compared, "
        "25% if the rest are counted as failed"
    ]


def test_a_narrow_but_steady_lead_is_ranked_and_not_called_inconclusive(made):
    fill(made, "alpha", ["PPPFF"] * 6)
    fill(made, "beta", ["PPFFF"] * 6)
    assert ranks(made)[0] == {"alpha": (1, 1), "beta": (2, 2)}
    assert "if counted trial by trial), and the lead is likely to hold" in (
        compare("alpha", "beta", *made.loaded()).sentence
    )


def test_a_leaderboard_ranks_only_like_with_like(made):
    fill(made, "alpha", "PF")
    fill(made, "beta", "FF")
    fill(made, "fewer", "P")
    fill(made, "blind", "PP", configuration={"adapter": "manual", "tests_tasks": True})
    ranked, board = ranks(made)
    assert set(ranked) == {"alpha", "beta"}
    assert {entry.total.subject.harness for entry in board.unranked} == {"fewer", "blind"}


def leaderboard_text(lab):
    return " ".join(lab.evallab("summary").stdout.partition("Leaderboard")[2].split())


@pytest.mark.parametrize("rivals", [["old"], ["old", "older"]])
def test_running_more_tasks_does_not_cost_the_best_its_rank(made, rivals):
    fill(made, "best", "P" * 24)
    for name in rivals:
        fill(made, name, "F" * 8)
    ranked, board = ranks(made)
    assert (ranked["best"], board.unranked) == ((1, 1), [])
    assert compare("best", "old", *made.loaded()).sentence in board.rankings[0].sentences


def test_a_smoke_run_joins_no_cohort_and_shows_its_rate(lab, made):
    for name, tasks in {
        "a1": range(8),
        "a2": range(8),
        "b1": range(8, 16),
        "b2": range(8, 16),
    }.items():
        for number in tasks:
            made.trials(f"t{number}", "F", origin="table", harness=name)
    for task in ("t7", "t8"):
        made.trials(task, "P", origin="table", harness="smoke")
    (board,) = leaderboards(made.groups())
    cohorts = [[entry.name for entry in ranking.entries] for ranking in board.rankings]
    assert cohorts == [["a1/m1", "a2/m1"], ["b1/m1", "b2/m1"]]
    assert (
        "smoke/m1 is not ranked: it shares too few tasks with anything comparable. "
        "It passed 2 of 2 trials, a mean of 100%"
    ) in leaderboard_text(lab)


def test_one_lucky_trial_keeps_its_rank_but_does_not_head_the_list(made):
    fill(made, "good", "F" + "P" * 11)
    fill(made, "broken", "P" + "E" * 11)
    fill(made, "bad", "F" * 12)
    ranked, board = ranks(made)
    assert list(ranked.items()) == [("good", (1, 2)), ("broken", (1, 3)), ("bad", (2, 3))]
    answer, details = board.rankings[0].sentences
    assert "good/m1 heads the list, at 92% (11 of 12 trials), and ranks above bad/m1" in answer
    assert details.startswith(compare("good", "bad", *made.loaded()).sentence)
    assert "too little to head the list: broken/m1 (1 task)" in board.rankings[0].basis


def test_the_answer_opens_with_a_clear_pair_if_the_first_leads_no_one(made):
    fill(made, "partial", "P" * 6 + "E" * 10)
    fill(made, "good", "F" + "P" * 15)
    fill(made, "bad", "P" * 3 + "F" * 13)
    ranked, board = ranks(made)
    assert next(iter(ranked)) == "partial"
    clear = compare("good", "bad", *made.loaded()).sentence
    assert board.rankings[0].sentences[0].startswith(clear)


@pytest.mark.parametrize(("letters", "is_open"), [("PEEE", True), ("PPPE", False)])
def test_a_rank_and_forecast_that_missing_trials_could_overturn_say_so(lab, made, letters, is_open):
    fill(made, "crashy", [letters] * 8)
    fill(made, "steady", ["PPFF"] * 8)
    (ranking,) = lab.json("summary")["rankings"]
    assert [entry["rank_could_change"] for entry in ranking["entries"]] == [is_open] * 2
    (forecast,) = (part for part in ranking["sentence"].split(". ") if "likely to hold" in part)
    assert forecast.startswith("Going by what was measured") == is_open
    assert ("could change the order: only if" in forecast) == is_open
    text = leaderboard_text(lab)
    assert ("1* crashy/m1" in text) == ("A rank marked *" in text) == is_open


def test_no_one_heads_an_exact_tie(made):
    for name, outcomes in {"p": "PPPF", "q": "FPPP", "r": "PPPF"}.items():
        fill(made, name, outcomes)
    answer = ranks(made)[1].rankings[0].sentences[0]
    assert answer.startswith("Of these 3, p/m1, q/m1 and r/m1 are level at 75%, but")


def test_a_rate_that_its_counts_do_not_give_is_called_a_mean_over_tasks(lab, made):
    fill(made, "rerun", ["FFFFFFFF", "P", "P", "P"])
    fill(made, "other", "PFFF")
    fill(made, "third", "FFFF")
    text = leaderboard_text(lab)
    assert "passed mean over tasks" in text
    assert "at 75% as a mean over tasks (3 of 11 trials)" in text
    assert "mean over tasks" in lab.evallab("compare", "other", "rerun").stdout
    assert "mean over tasks" not in lab.evallab("compare", "other", "third").stdout


def test_an_interval_that_reaches_zero_beside_a_lead_is_explained(lab, made):
    fill(made, "alpha", ["P", "PPPPPP", "PPPPP", "PPPPPP", "PPPPPP", "PP", "PP"])
    fill(made, "beta", ["PPFFF", "PPPF", "PPPF", "PPPF", "PPPF", "PP", "P"])
    found = lab.json("compare", "alpha", "beta")
    assert found["interval_these_tasks"][0] < 0 < found["p_these_tasks"] < 0.05
    assert "the exact test decides" in lab.evallab("compare", "alpha", "beta").stdout
    claim = judged(made, harness="alpha", tasks=["t*"], better_than="beta")
    assert "the exact test decides" in claim.sentence, claim.problems


def test_fail_if_worse_judges_a_and_gives_cost_and_time(lab, made):
    fill(made, "old", ["PPPP"] * 6, usage=Usage(cost_usd=0.5), duration_s=30)
    fill(made, "new", ["PFFF"] * 6, usage=Usage(cost_usd=1))
    found = lab.json("compare", "new", "old", "--fail-if-worse", status=1)
    assert (found["ok"], found["fail_if_worse"]["decision"]) == (False, "worse")
    assert "new/m1 is worse than old/m1" in found["error"]
    cost, time = found["cost_usd"], found["duration_s"]
    assert (cost["a"], cost["b"], cost["ratio"], cost["interval"]) == (1, 0.5, 2, [2, 2])
    assert (time["a"], time["b"], time["ratio"], time["interval"]) == (None, 30, None, None)
    text = " ".join(lab.evallab("compare", "old", "new", "--fail-if-worse").stdout.split())
    assert "cost $0.50 $1.00 0.50 0.50 to 0.50" in text
    assert "time 30 s unknown – – –" in text
    assert "old/m1 is better than new/m1" in text


@pytest.mark.parametrize(
    ("ours", "theirs", "decision", "words"),
    [
        (["F", "F"], ["P", "P"], "too_little_evidence", "even if it had failed every one"),
        (["PPPP"] * 6, ["FFFF"] * 6, "better", "is better"),
        (["FFFF"] * 6, ["FFFF"] * 6, "too_little_evidence", "24 against 24 trials"),
        (["PPPP"] * 6, ["PPPP"] * 6, "inconclusive", "up to 14 points worse"),
        (["PPPP"] * 5 + ["EE"], ["PPPP"] * 6, "inconclusive", "Not judged: 1 task"),
    ],
)
def test_a_gate_that_passes_says_how_little_that_shows(made, ours, theirs, decision, words):
    fill(made, "new", ours)
    fill(made, "old", theirs)
    gate = WorseGate(compare("new", "old", *made.loaded()))
    assert gate.decision == decision
    assert words in " ".join(gate.sentences)


def test_a_gain_in_one_suite_hides_no_loss_in_another(made):
    for suite, ours, theirs in [("up", "PPPPPPPP", "FFFFFFFF"), ("down", "FFFFF", "PPPPP")]:
        fill(made, "new", [ours], suite=suite)
        fill(made, "old", [theirs], suite=suite)
    gate = WorseGate(compare("new", "old", *made.loaded()))
    assert (gate.decision, gate.decisions) == ("worse", ["worse", "better"])
