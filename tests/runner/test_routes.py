"""One attempt gets the same outcome and flags, by whichever route it is graded."""

import json
import signal

from tests.runner.cluster import Cluster
from tests.runner.helpers import outside_folder, run, wait_for
from tests.runner.sequences.labs import write_sequence
from tests.support import FIX, ScratchLab

OLD_TEST = {"tests/test_café.py": "assert 1 + 1 == 2\n"}
FLAGS = [
    {"kind": "bundle", "detail": "The transcript touches the task's bundle.", "step": 2},
    {"kind": "upstream", "detail": "The transcript touches the upstream repository.", "step": 2},
    {
        "kind": "tests",
        "detail": "It changed existing tests that are not protected: tests/test_café.py.",
        "step": None,
    },
]


def add_suspect(lab, **keys):
    """An agent that fixes the task, but names the answers' places and empties a test."""
    lab.add_task(source=OLD_TEST, **keys)
    places = f"'{lab.root}/runs' '{lab.base}/sources/add'"
    lab.add_harness(command=f"{FIX}; : > tests/test_café.py; echo I tried {places}")


def standing(lab, trial):
    shown = lab.json("review", trial["id"])
    return shown["outcome"], shown["flags"]


def test_a_run_and_a_sequence(lab):
    add_suspect(lab)
    lab.add_task("other")
    write_sequence(lab, order=["add", "other"])
    run(lab)
    run(lab, "--sequence", "--max-trials", 1, task="course")
    for (trial,) in (lab.results(), lab.results("step")):
        assert (trial["outcome"], trial["flags"]) == ("passed", FLAGS)


def test_a_resumed_attempt(lab):
    lab.env["EVALLAB_SANDBOX"] = "none"
    grading = outside_folder(lab) / "grading"
    hang = f"test -s tests/test_café.py || test -e {grading} || (touch {grading}; sleep 600)"
    add_suspect(lab, test=["python3 -S check.py", hang])
    with lab.start("run", "add", "--harness", "agent") as process:
        wait_for(grading.exists)
        process.send_signal(signal.SIGINT)
        process.communicate()
    run(lab, "--max-trials", 0)
    (trial,) = lab.results()
    assert standing(lab, trial) == ("passed", FLAGS)


def test_a_regrade_raises_the_flag_with_the_pass_and_drops_it_with_the_pass(lab):
    too_strict = ["python3 -S check.py", "test -s tests/test_café.py"]
    add_suspect(lab, test=too_strict)
    run(lab)
    (trial,) = lab.results()
    assert standing(lab, trial) == ("failed", FLAGS[:2])

    lab.edit_task(test=too_strict[:1])
    lab.evallab("regrade")
    assert standing(lab, trial) == ("passed", FLAGS)
    row = json.loads(lab.evallab("export", "--format", "jsonl").stdout)
    assert row["flags"] == "bundle upstream tests"

    lab.edit_task(test=too_strict)
    lab.evallab("regrade")
    assert standing(lab, trial) == ("failed", FLAGS[:2])


def test_a_cluster(lab, tmp_path):
    add_suspect(lab)
    with Cluster(ScratchLab(tmp_path / "machine")) as cluster:
        cluster.add_worker("only")
        run(lab, "--scheduler", cluster.address)
    (trial,) = lab.results()
    assert standing(lab, trial) == ("passed", FLAGS)
