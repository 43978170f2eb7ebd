"""Nothing is lost."""

import json
import random
import signal
import subprocess
import sys
import time
import uuid

import pytest

from tests.runner.helpers import outcomes, outside_folder, processes_with, run, wait_for
from tests.support import EVALLAB, FIX, need


def assert_sound(lab):
    lab.evallab("cards")
    lab.evallab("audit")


def test_ctrl_c_ends_the_agent_and_records_nothing_of_it(lab, either_sandbox):
    lab.add_task()
    mark = uuid.uuid4().hex
    lab.add_harness(command=f"sh -c 'sleep 600; true' {mark}")
    with lab.start("run", "add", "--harness", "agent", "--json") as process:
        wait_for(lambda: processes_with(mark))
        process.send_signal(signal.SIGINT)
        stdout, stderr = process.communicate()
    assert (process.returncode, lab.results(), processes_with(mark)) == (130, [], [])
    assert "To resume: evallab run add --harness agent" in stderr
    assert json.loads(stdout) == {"ok": False, "error": "Interrupted.", "problems": []}
    assert not list(lab.tmp.glob("*/*/workspace"))


def test_what_a_killed_runner_left_running_cannot_touch_the_next_trial(lab, either_sandbox):
    lab.add_task()
    mark = uuid.uuid4().hex
    lab.add_harness(command=f"sh -c 'sleep 600; true' {mark}")
    with lab.start("run", "add", "--harness", "agent") as process:
        wait_for(lambda: processes_with(mark))
        process.kill()
    assert lab.attempt(FIX)["outcome"] == "passed"
    assert not processes_with(mark)


def test_kills_at_random_moments_leave_whole_trials_and_the_command_finishes(lab):
    lab.add_task()
    lab.add_harness(command=FIX)
    chance = random.Random(3)
    for _ in range(5):
        arguments = ["run", "add", "--harness", "agent", "--trials", 25, "--jobs", 2]
        with lab.start(*arguments, "--progress", "json") as process:
            process.stderr.readline()
            time.sleep(chance.uniform(0, 0.3))
            process.kill()
    run(lab, "--trials", 25)
    assert outcomes(lab) == 25 * ["passed"]
    assert_sound(lab)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_an_attempt_survives_a_crash_in_grading(lab, stop):
    lab.env["EVALLAB_SANDBOX"] = "none"
    folder = outside_folder(lab)
    hang = f"test ! -e mine || test -e {folder}/grading || (touch {folder}/grading; sleep 600)"
    lab.add_task(test=["python3 -S check.py", hang])
    lab.add_harness(command=f"{FIX}; touch mine; echo paid for | tee -a {folder}/starts")
    with lab.start("run", "add", "--harness", "agent") as process:
        wait_for((folder / "grading").exists)
        process.send_signal(stop)
        process.communicate()
    assert (lab.results(), lab.json("status")["waiting"]) == ([], 1)
    run(lab)
    (result,) = lab.results()
    assert (result["outcome"], result["final_message"]) == ("passed", "paid for\n")
    assert (folder / "starts").read_text() == "paid for\n"
    assert lab.json("status")["waiting"] == 0


@pytest.mark.parametrize(("flag", "total"), [("--add", 8), ("--trials", 4)])
def test_two_runs_at_once(lab, flag, total):
    lab.add_task()
    lab.add_harness(command=f"test ! -e mine && touch mine && sleep 0.2 && {FIX}")
    arguments = ["run", "add", "--harness", "agent", flag, 4, "--jobs", 2]
    with lab.start(*arguments) as one, lab.start(*arguments) as other:
        printed = one.communicate(), other.communicate()
    assert (one.returncode, other.returncode) == (0, 0), printed
    assert outcomes(lab) == total * ["passed"]
    assert_sound(lab)


@pytest.mark.parametrize("full", ["runs", "workspaces"])
def test_a_full_disk_is_no_verdict(lab, full):
    lab.env["EVALLAB_SANDBOX"] = "none"
    lab.add_task(test=["python3 -S check.py", "head -c 300000 /dev/zero > made"])
    lab.add_harness(command=f"{FIX}; head -c 100000 /dev/zero | tr '\\0' x")
    small = lab.root / ".evallab" if full == "runs" else lab.tmp
    lab.evallab("verify")
    disk = ["--size", "200000", "--tmpfs", small]
    argv = [
        need("bwrap"),
        "--dev-bind",
        "/",
        "/",
        *disk,
        EVALLAB,
        "run",
        "add",
        "--harness",
        "agent",
    ]
    done = subprocess.run(argv, cwd=lab.root, env=lab.env, capture_output=True, text=True)
    assert (done.returncode, lab.results()) == (3, []), done.stderr
    assert "is full" in done.stderr or "No space left" in done.stderr
    run(lab)
    assert outcomes(lab) == ["passed"]


def test_a_ctrl_c_that_reaches_a_jobs_thread_stops_the_jobs():
    script = """
import signal, threading, time
from runner.process import run_in_parallel, stopping

def job(_):
    time.sleep(0.3)  # Until the main thread waits.
    signal.pthread_kill(threading.get_ident(), signal.SIGINT)
    print(stopping.wait(20))

run_in_parallel(1, job, [0])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, "KeyboardInterrupt" in done.stderr) == ("True\n", True)
