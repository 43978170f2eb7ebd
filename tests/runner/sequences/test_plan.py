"""Resuming, limits, exclusions and refusals."""

import signal

import pytest

from runner.records.bundles import load_catalog
from runner.records.lab import Lab
from tests.runner.helpers import outside_folder, play, wait_for
from tests.runner.sequences.labs import (
    CHANGELOG,
    FACTS,
    LEARNS,
    add_sequence,
    prompts,
    row,
    run,
    steps,
    write_sequence,
)
from tests.support import FIX

COUNTING = (
    'echo x >> "$EVALLAB_MEMORY/n"; echo x >> "$EVALLAB_HOME/n"; echo x >> "$TMPDIR/n"; '
    'echo x >> n; for d in "$EVALLAB_MEMORY" "$EVALLAB_HOME" "$TMPDIR" .; do wc -l < "$d/n"; done'
)


def counts(lab):
    return [[*map(int, step["result"]["final_message"].split())] for step in steps(lab)]


def test_only_memory_carries_over_and_a_killed_step_leaves_no_mark_on_it(lab):
    add_sequence(lab, rounds=1)
    outside = outside_folder(lab)
    hangs = f'[ $(wc -l < "$EVALLAB_MEMORY/n") = 2 ] && mkdir {outside}/hung && sleep 600; true'
    lab.add_harness(command=f"{COUNTING}; {hangs}", writable=[str(outside)])
    with lab.start("run", "course", "--harness", "agent", "--sequence") as process:
        wait_for((outside / "hung").exists)
        process.send_signal(signal.SIGKILL)
    assert (row(lab)["sequences"], row(lab)["unfinished"]) == (0, 1)
    plan = lab.json("run", "course", "--harness", "agent", "--sequence", "--dry-run")
    assert (plan["to_run"], plan["resumed"]) == (1, 1)
    run(lab)
    run(lab, "--memory", "off")
    assert counts(lab) == [[1, 1, 1, 1], [2, 2, 1, 1], [1, 1, 1, 1], [1, 1, 1, 1]]
    assert not list(lab.root.glob(".evallab/memory/*"))


def test_trials_are_whole_sequences_and_an_exclusion_or_a_change_takes_all_of_one(lab):
    add_sequence(lab)
    lab.add_harness(command=LEARNS)
    assert "--max-trials" in run(lab, "--trials", 2, "--max-trials", 3).stderr
    assert [step["position"] for step in steps(lab)] == [1, 2, 1]
    for saved in lab.root.glob(".evallab/memory/*"):
        saved.unlink()
    assert "cannot be resumed" in run(lab, "--trials", 3, "--jobs", 2).stderr
    found = row(lab)
    assert (found["sequences"], found["unfinished"]) == (3, 1)
    assert found["first_pass_by_position"] == [0, 1]
    assert "Nothing to run" in run(lab, "--trials", 3).stdout

    lab.evallab("exclude", steps(lab)[0]["result"]["id"], "--reason", "operator", "--note", "Mine.")
    found = row(lab)
    assert (found["sequences"], found["excluded"], found["steps"]) == (2, 1, 4)
    write_sequence(lab, order=["t1", "t2"], conventions=[CHANGELOG | {"check": "true"}])
    found = row(lab)
    assert (found["sequences"], found["stale"], found["approval_rate"]) == (0, 3, None)


def test_a_provider_error_repeats_the_step_and_a_budget_stops_between_steps(lab):
    add_sequence(lab, conventions=[])
    paid = {"usage": {"cost_usd": 1}}
    play(lab, {"run": "true"} | paid, {"ending": "rate_limited"}, paid)
    assert "budget" in run(lab, "--budget", 1.5).stderr
    assert [(s["position"], s["result"]["outcome"]) for s in steps(lab)] == [
        (1, "error"),
        (1, "passed"),
    ]
    play(lab, {"ending": "usage_limit"})
    assert "To resume" in run(lab, status=3).stderr
    play(lab, paid)
    run(lab)
    assert len({step["run"] for step in steps(lab)}) == 1
    assert row(lab)["first_pass_by_position"] == [1, 1]


def test_a_review_names_no_hidden_test_and_a_question_uses_no_round(lab):
    add_sequence(
        lab, conventions=[CHANGELOG | {"check": 'grep -x calc.py "$EVALLAB_CHANGED_FILES"'}]
    )
    lab.edit_task("t1", facts=FACTS)
    lab.edit_task("t2", timeout=1)
    said = "grep -q {} {{prompt_file}}".format
    lab.add_harness(
        command=f"""if test -e "$EVALLAB_MEMORY/done"; then sleep 600
        elif {said("Review")}; then {FIX}; touch "$EVALLAB_MEMORY/done"
        elif ! {said("SUM")}; then echo 'A sum?'; fi"""
    )
    run(lab)
    asked, slow = steps(lab)
    assert [(each["turn"], each["approved"]) for each in asked["rounds"]] == [(2, False), (3, True)]
    assert "check.py" not in prompts(asked["result"])[-1]
    assert (slow["result"]["ending"], slow["rounds"]) == ("timed_out", [])
    found = row(lab)
    assert (found["approval_rate"], found["repeat_violation_rate"]) == (0.5, None)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("course --memory off", "Add --sequence"),
        ("toy --sequence", 'has no "sequence"'),
        ("t1 --sequence", "course"),
        ("course toy --sequence", "one suite"),
        ("course --sequence --shard 1/2", "Leave out --shard"),
        ("course --sequence --fail-under 0", "no pass rate"),
        ("course --sequence --rehearse", "cannot rehearse"),
        ("course --sequence --harness manual", "not a manual one"),
    ],
)
def test_what_makes_no_sense_for_a_sequence_is_refused(lab, arguments, complaint):
    add_sequence(lab)
    lab.add_harness(command=FIX)
    refused = lab.evallab("run", "--harness", "agent", *arguments.split(), status=2)
    assert complaint in refused.stderr
    assert not lab.results("step")


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"order": ["t1", "t22"]}, 'Did you mean "t2"'),
        ({"order": ["t1", "t1"]}, '"t1" is there twice'),
        ({"conventions": [CHANGELOG, CHANGELOG]}, '"changelog" is there twice'),
        ({"rounds": 0}, "greater than 0"),
        ({"team": {"messages": [{"task": "t3", "text": "Hi"}]}}, 'not in "order"'),
        ({"team": {"messages": [{"task": "t1", "round": 3, "text": "Hi"}]}}, 'past "rounds"'),
        ({"team": {"until": "a" * 40}}, "another repository"),
    ],
)
def test_a_bad_sequence_is_named_with_its_line(lab, keys, complaint):
    add_sequence(lab, **keys)
    (problem,) = load_catalog(Lab(lab.root)).problems
    assert complaint in str(problem)
    assert (problem.file, bool(problem.line)) == ("bundles/course/suite.yaml", True)
