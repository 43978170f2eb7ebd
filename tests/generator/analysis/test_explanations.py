"""Causes and behaviours counted: in `explain`, `trials`, `show`, `compare`, claims and drafts."""

import json
import random

import pytest

from evallab import api
from generator.analysis.statistics import ALPHA, PassCount, corrected_p_values
from generator.reports import draft_report
from tests.generator.analysis.test_claims import errors, judged
from tests.support import write_files

OWN = "behaviours:\n  used-sed: {in: command, match: '\\bsed -i'}\n"


def doing(command, output="", code=0):
    events = [{"type": "command", "text": command, "output": output, "exit_code": code}]
    events.append({"type": "message", "text": "I changed it."})
    return {"files": {"transcript.jsonl": "".join(json.dumps(e) + "\n" for e in events).encode()}}


@pytest.fixture
def careless(made):
    """An agent that fails whenever it runs no tests, and uses sed only on the hard task."""
    write_files(made.root, {"evallab.yaml": OWN})
    made.task("hard")
    made.task("easy")
    made.trials("add", "PPPPPP", **doing("pytest", "2 passed"))
    made.trials("add", "FFFFTT", **doing("ls"))
    made.trials("hard", "FFFFFFE", **doing("sed -i x a; pytest"))
    made.trials("easy", "PPPPPP", **doing("pytest"))
    made.trials("easy", "P", files={"transcript.jsonl": b""})
    return made


def test_a_cause_comes_with_what_most_of_its_failures_share(lab, made):
    made.trials("add", "TTTTT", **doing("sleep 999", code=124))
    made.trials("add", "FFFFFPPP", **doing("sleep 1"))
    said = " ".join(lab.evallab("explain").stdout.split())
    assert said.count("had a command time out, as did") == 1
    assert "5 of 5 had a command time out, as did 0 of 8 other trials" in said


def test_explain_counts_causes_and_finds_links_only_within_tasks(lab, careless):
    document = lab.json("explain")
    (entry,) = document["harnesses"]
    assert (entry["harness"], entry["model"], entry["failed"]) == ("agent", "m1", 12)
    assert entry["causes"] == {"not_fixed": 10, "timed_out": 2}
    found = {
        b["name"]: (b["in_failed"], b["in_passed"], b["goes_with"]) for b in entry["behaviours"]
    }
    assert found["never_ran_tests"] == ([6, 12], [0, 12], "failing")
    assert found["used-sed"] == ([6, 12], [0, 12], None)
    assert found["weakened_tests"] == ([0, 12], [0, 13], None)
    (contrast,) = entry["contrasts"]
    assert (contrast["task"], contrast["differing"]) == ("add", ["never_ran_tests"])
    assert (contrast["passed"]["cause"], contrast["failed"]["cause"]) == (None, "not_fixed")
    assert {"ok": True, **api.explain(api.Lab.find(lab.root))} == document
    text = lab.evallab("explain", "add").stdout
    assert "Within a task, failing goes with this: it never ran tests." in text
    assert "1 run; the last was step 1 and passed" in text
    assert text.endswith("Next: evallab trials add --harness agent/m1 --cause not_fixed\n")


def test_each_count_lists_its_trials_and_each_trial_its_step(lab, careless):
    opened = api.Lab.find(lab.root)
    listed = lab.json("trials", "--behaviour", "Used_Sed")["trials"]
    assert [trial["task"] for trial in listed] == ["hard"] * 6
    assert api.trials(opened, behaviour="used-sed")["trials"] == listed
    counts = {"failed": 12, "passed": 13, "excluded": 1, "stale": 0, None: 26}
    assert {o: len(api.trials(opened, outcome=o)["trials"]) for o in counts} == counts
    assert len(api.trials(opened, "add", cause="timed-out")["trials"]) == 2
    shown = api.show(opened, listed[0]["id"][-6:])
    assert shown["sightings"]["used-sed"] == {
        "quote": "sed -i x a; pytest",
        "step": 1,
        "path": None,
    }
    assert "sed -i x a; pytest" in lab.evallab("show", shown["id"], "--step", 1).stdout
    assert "fixed no failing test (not_fixed)" in lab.evallab("show", shown["id"]).stdout
    assert "no step 3" in lab.evallab("show", shown["id"], "--step", 3, status=2).stderr
    assert (
        'Did you mean "timed_out"' in lab.evallab("trials", "--cause", "timeout", status=2).stderr
    )


def test_what_is_kept_follows_the_patterns_and_the_records(lab, careless):
    def seen():
        return len(api.trials(api.Lab.find(lab.root), behaviour="used-sed")["trials"])

    assert seen() == 6
    write_files(lab.root, {"evallab.yaml": OWN.replace("sed -i", "ls")})
    (trial, *_) = careless.trials("add", "F", **doing("ls"))
    assert seen() == 7
    careless.regrade(trial, "P")
    assert api.show(api.Lab.find(lab.root), trial.id)["cause"] is None
    write_files(lab.root, {".evallab/observations/kept.json": "{"})
    assert seen() == 7


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{in: command, match: '(?=x)'}", "look-around"),
        ('{in: command, match: "\\bsed"}', "use single ones"),
        ("{in: command, match: 'x*'}", "matches empty text"),
        ("{match: x}", 'either "in" and "match", or "ask"'),
    ],
)
def test_a_bad_behaviour_names_its_line(lab, entry, message):
    write_files(lab.root, {"evallab.yaml": f"behaviours:\n  mine: {entry}\n"})
    with pytest.raises(api.LabError, match=r"evallab\.yaml:2") as caught:
        api.explain(api.Lab.find(lab.root))
    assert message in str(caught.value)


def test_compare_says_how_two_fail_differently(lab, made):
    made.trials("add", "TTTTTTTT", harness="slow")
    made.trials("add", "FFFFFFFF", harness="wrong")
    failures = lab.json("compare", "slow", "wrong")["failures"]
    assert [(c["name"], c["a"], c["b"], c["more_in"]) for c in failures["causes"]] == [
        ("timed_out", [8, 8], [0, 8], "a"),
        ("not_fixed", [0, 8], [8, 8], "b"),
    ]
    said = "slow/m1 more often failed because time ran out (8 of 8 against 0 of 8 trials)."
    assert said in lab.evallab("compare", "slow", "wrong").stdout


def test_claims_on_causes_and_behaviours(careless):
    every = {"tasks": None, "suite": "toy"}
    claim = judged(careless, **every, cause="not_fixed", says="{seen} of {failed}.")
    assert claim.says == "10 of 12."
    assert claim.sentence.endswith(
        "In 10 of its 12 failures, it fixed no failing test, more than had any other cause."
    )
    assert judged(careless, **every, behaviour="never_ran_tests").sentence.endswith(
        "It never ran tests in 6 of 12 failures, and in 0 of 12 passes where that is known. Within "
        "tasks, that goes with failing (100% of failures and 0% of passes on the 1 task with both, "
        "p = 0.002), but need not cause it."
    )
    assert "claim no link" in judged(careless, **every, behaviour="used-sed", seen=6).sentence
    assert "goes with failing, but that is not" in errors(careless, **every, behaviour="used-sed")
    assert "and 10 have not_fixed" in errors(careless, **every, cause="timed_out")
    assert 'Write "seen: 2"' in errors(careless, **every, cause="timed_out", seen=3)
    assert 'Did you mean "used-sed"' in errors(careless, **every, behaviour="use-sed")
    careless.exclude(careless.trials("add", "P", **doing("ls"))[0])
    assert "excluded by hand" in errors(careless, **every, behaviour="never_ran_tests")


def test_a_draft_has_the_strongest_findings(careless):
    path, report = draft_report(api.Lab(careless.root), "first", None, None)
    assert not report.problems
    section = path.read_text().partition("## How it fails")[2].partition("\n## ")[0]
    assert "cause: not_fixed\nseen: 10\n" in section
    assert "behaviour: never_ran_tests\n" in section
    assert section.count("```claim") == 2


def test_chance_alone_seldom_gives_any_link():
    rng, labs = random.Random(1), 300

    def behaviour(sizes):
        rates = [rng.random() for _ in sizes]
        return [
            tuple(PassCount(sum(rng.random() < rate for _ in range(n)), n) for n in both)
            for rate, both in zip(rates, sizes, strict=True)
        ]

    least = []
    for _ in range(labs):
        sizes = [(failed := rng.randint(1, 9), 10 - failed) for _ in range(12)]
        least.append(min(corrected_p_values([behaviour(sizes) for _ in range(14)])))
    assert 0 < sum(p < ALPHA for p in least) <= ALPHA * labs
