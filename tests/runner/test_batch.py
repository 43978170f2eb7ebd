"""Targets, order and limits."""

import json

import pytest

from tests.runner.helpers import outcomes, outside_folder, play, run
from tests.support import FIX, patch_to, write_files


def test_trials_is_a_target_and_add_is_not(lab):
    lab.add_task()
    lab.add_harness(command=FIX)
    for flags, total in [
        (["--trials", 2], 2),
        (["--trials", 2], 2),
        (["--trials", 3], 3),
        (["--add", 2], 5),
    ]:
        run(lab, *flags)
        assert len(lab.results()) == total
    assert len(lab.results("reference")) == 1


def test_what_starts_the_count_again(lab):
    lab.add_task()
    lab.add_harness(command=FIX)
    run(lab)

    def to_run(*flags):
        return lab.json("run", "add", "--harness", "agent", "--dry-run", *flags)["to_run"]

    lab.edit_task(title="Another title", tags=["new"])
    assert to_run() == 0
    assert to_run("--timeout", 5) == to_run("--model", "other") == 1
    lab.edit_task(prompt="Another prompt.")
    assert to_run() == 1
    assert len(lab.results()) == 1


def test_smoke_first_then_one_alone_then_round_robin(lab):
    lab.add_task("a")
    lab.add_task("b")
    lab.add_harness(command=FIX)
    done = run(lab, "--trials", 3, "--jobs", 2, "--progress", "json", task="toy")
    events = [json.loads(line) for line in done.stderr.splitlines()]
    assert [event["stage"] for event in events if "stage" in event] == ["verify", "run"]
    trials = events[events.index({"event": "stage", "stage": "run", "trials": 6}) + 1 :]
    assert [event["event"] for event in trials[:4]] == ["started", "finished", "started", "started"]
    assert [event["task"] for event in trials if event["event"] == "started"] == list("ababab")


def test_a_failed_verification_stops_before_any_agent(lab):
    lab.add_task(files={"reference.patch": patch_to("a * b")})
    lab.add_harness(command=FIX)
    assert "the reference failed `python3 -S check.py`" in run(lab, status=1).stderr
    assert not lab.results()


@pytest.mark.parametrize(("new_model", "total"), [("old", 3), ("new", 4)])
def test_after_an_upgrade_one_trial_learns_the_default_model(lab, new_model, total):
    lab.add_task()
    play(lab, {"model": "old"})
    run(lab, "--trials", 2)
    play(lab, {"model": new_model}, version="2.0")
    run(lab, "--trials", 2)
    assert "Nothing to run" in run(lab, "--trials", 2).stdout
    assert len(lab.results()) == total


def test_max_trials_and_budget_stop_starting_trials(lab):
    lab.add_task()
    play(lab, {"usage": {"cost_usd": 0.4, "cost_source": "reported"}})
    assert "To resume" in run(lab, "--trials", 9, "--max-trials", 2, "--jobs", 4).stderr
    assert len(lab.results()) == 2
    assert "$1.20 spent of $1.00" in run(lab, "--trials", 9, "--budget", 1).stderr
    assert len(lab.results()) == 5


def test_a_budget_says_when_cost_is_unknown(lab):
    lab.add_task()
    lab.add_harness(command=FIX)
    assert "cost is unknown" in run(lab, "--trials", 3, "--budget", 1).stderr
    assert len(lab.results()) == 1


def test_cost_is_estimated_and_status_counts_excluded_trials(lab):
    lab.add_task()
    tokens = {"input": 1_000_000, "cache_read": 2_000_000, "output": 100_000}
    turn = {"model": "gpt-4o", "usage": tokens}
    play(lab, turn | {"ending": "provider_error"}, turn, login="subscription")
    run(lab)
    usage = lab.results()[-1]["usage"]
    # GPT-4o's list prices per million tokens: 2.50 in, 1.25 from the cache, 10 out.
    assert usage["cost_usd"] == pytest.approx(2.5 + 2 * 1.25 + 1, rel=0.001)
    assert (usage["cost_source"], usage["cache_write"]) == ("estimated", None)
    expected = "2 trials, 6,200,000 tokens, $12.00 (estimated, API-equivalent)"
    assert f"Today: {expected}\nThis month: {expected}" in lab.evallab("status").stdout


def test_fail_under(lab):
    lab.add_task()
    play(lab, {}, {"run": "true"})
    run(lab, "--trials", 2, "--fail-under", 0.5)
    assert "50%" in run(lab, "--trials", 2, "--fail-under", 0.6, status=1).stderr
    assert outcomes(lab) == ["passed", "failed"]


def test_keep_workspace_leaves_it_as_the_agent_did(lab):
    lab.add_task()
    result = lab.attempt(f"{FIX}; touch notes.pyc", "--keep-workspace")
    (kept,) = lab.tmp.glob(f"*/kept/{result['id']}")
    assert {path.name for path in kept.iterdir()} == {".git", "calc.py", "notes.pyc"}
    assert result["outcome"] == "passed"
    assert not list(lab.tmp.glob("*/*/workspace"))


def test_a_suite_run_skips_by_name_what_cannot_run_here(lab):
    lab.add_task("a")
    lab.add_task("b", requires=["no-such-program"])
    lab.add_task("c", requires=["git>=999"])
    lab.add_harness(command=FIX)
    stderr = run(lab, task="toy").stderr
    assert "Skipped b: it needs no-such-program" in stderr
    assert "Skipped c: it needs git>=999 (found 2." in stderr
    assert [result["task"] for result in lab.results()] == ["a"]
    assert "no-such-program" in run(lab, task="b", status=3).stderr


def test_the_importers_policy_wins_and_a_task_reached_twice_runs_once(lab):
    lab.add_task()
    suites = {"toy/suite.yaml": "run: {trials: 5, timeout: 77}"}
    write_files(
        lab.root / "bundles", suites | {"all/suite.yaml": "imports: [toy, add]\nrun: {trials: 2}"}
    )
    lab.add_harness(command=FIX)
    run(lab, task="all")
    assert [result["configuration"]["timeout"] for result in lab.results()] == [77, 77]


@pytest.mark.parametrize(("isolation", "setups"), [("per_case", 2), ("shared", 1)])
def test_isolation_decides_how_often_setup_runs(lab, isolation, setups):
    count = outside_folder(lab) / "setups"
    lab.add_task("a", baseline=["touch from-a"])
    lab.add_task("b", baseline=["test ! -e from-a"])
    lab.edit_task("b", repo=str(lab.base / "sources/a"), commit=lab.task("a")["commit"])
    workspace = {"setup": [f"echo >> {count}"], "isolation": isolation}
    write_files(lab.root / "bundles/toy", {"suite.yaml": json.dumps({"workspace": workspace})})
    lab.add_harness(command=f"test ! -e left && touch left && {FIX}")
    run(lab, "--trials", 2, task="toy")
    assert (count.read_text().count("\n"), outcomes(lab)) == (setups, 4 * ["passed"])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--trials", 2, "--add", 1], "not both"),
        (["--no-pause"], "is for a manual harness"),
        (["--rehearse"], "cannot rehearse"),
        (["--harness", "agnt"], 'Did you mean "agent"?'),
        (["ad"], 'Did you mean "add"?'),
    ],
)
def test_bad_flags(lab, flags, words):
    lab.add_task()
    lab.add_harness(command=FIX)
    assert words in run(lab, *flags, status=2).stderr
