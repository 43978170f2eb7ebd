"""`regrade` and `exclude`."""

import json

from tests.runner.helpers import outcomes, play, run
from tests.runner.test_leaks import KEY
from tests.support import FIX, HIDDEN_CHECK, write_files

OTHER_FIX = "echo 'add = lambda a, b: b + a' > calc.py"


def counts(lab):
    (group,) = lab.json("summary")["groups"]
    return [group[name] for name in ("passed", "trials", "excluded", "stale")]


def test_a_mended_grader_makes_trials_stale_until_they_are_regraded(lab):
    strict = HIDDEN_CHECK + "assert 'a + b' in open('calc.py').read()\n"
    bundle = lab.add_task(files={"hidden/check.py": strict}, timeout=3)
    play(lab, {"run": OTHER_FIX}, {"run": "true"}, {"run": f"{FIX}; echo {KEY} > key"})
    run(lab, "--trials", 3)
    before = {path: path.read_bytes() for path in lab.root.glob("runs/*/*/*")}
    write_files(bundle, {"hidden/check.py": HIDDEN_CHECK})
    assert counts(lab) == [0, 0, 0, 3]
    done = lab.evallab("regrade")
    assert "failed, now passed" in done.stdout
    assert "its stored diff was redacted" in done.stderr
    assert counts(lab) == [1, 2, 0, 1]
    assert all(path.read_bytes() == content for path, content in before.items())
    assert outcomes(lab) == ["failed", "failed", "passed"]


def test_a_time_out_stays_in_the_rate_after_a_regrade(lab):
    bundle = lab.add_task(timeout=1)
    lab.attempt(f"{FIX}; sleep 600")
    write_files(bundle, {"hidden/check.py": HIDDEN_CHECK + "\n"})
    lab.evallab("regrade")
    assert counts(lab) == [0, 1, 0, 0]


def test_a_changed_task_or_diff_is_not_regraded(lab):
    lab.add_task()
    result = lab.attempt("true")
    (result["folder"] / "diff.patch").write_text(
        (lab.root / "bundles/toy/add/reference.patch").read_text()
    )
    assert "recorded hash" in lab.json("regrade", "--all")["skipped"][result["id"]]
    lab.edit_task(prompt="Another prompt.")
    assert "earlier version" in lab.json("regrade", "--all")["skipped"][result["id"]]


def test_exclude_a_batch_refill_it_and_undo(lab):
    lab.add_task()
    lab.add_harness(command=FIX)
    batch = lab.json("run", "add", "--harness", "agent", "--trials", 2)["batch"]
    lab.evallab("exclude", "--batch", batch, "--reason", "setup", "--note", "No compiler.")
    assert counts(lab) == [0, 0, 2, 0]
    run(lab, "--trials", 2)
    first = lab.results()[0]
    lab.evallab("exclude", first["id"][-6:], "--undo")
    assert counts(lab) == [3, 3, 1, 0]
    assert len(list(first["folder"].glob("exclusion-*.json"))) == 2
    assert len(lab.results("reference")) == 1


def test_an_undo_stands_over_an_exclusion_from_a_clock_that_ran_ahead(lab):
    lab.add_task()
    trial = lab.attempt(FIX)
    ahead = {"id": "elsewhere", "at": "2999-01-01T00:00:00Z", "reason": "setup", "note": "x"}
    write_files(trial["folder"], {"exclusion-elsewhere.json": json.dumps(ahead)})
    assert counts(lab) == [0, 0, 1, 0]
    lab.evallab("exclude", trial["id"], "--undo")
    assert counts(lab) == [1, 1, 0, 0]


def test_exclude_refuses_before_it_writes(lab):
    lab.add_task()
    trial = lab.attempt(FIX)["id"]
    for arguments, words in [
        ([trial, "--reason", "bad luck", "--note", "x"], "task_definition"),
        ([trial, "--reason", "setup"], "--note"),
        ([trial, "nothing", "--reason", "setup", "--note", "x"], '"nothing"'),
    ]:
        assert words in lab.evallab("exclude", *arguments, status=2).stderr
    assert counts(lab) == [1, 1, 0, 0]
