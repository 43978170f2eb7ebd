"""`run --scheduler`, against real scheduler and worker processes."""

import json
import shlex
import signal
import socket
import subprocess
import uuid

import pytest

from tests.runner.cluster import Cluster
from tests.runner.helpers import outcomes, play, processes_with, run, said, stored_text, wait_for
from tests.support import FIX, ScratchLab, commit, need

KEY = "the-workers-own-key"
A_DOLLAR = {"usage": {"cost_usd": 1}}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """One worker of two threads, which cannot see the labs' folder."""
    base = tmp_path_factory.mktemp("cluster")
    (base / "labs").mkdir()
    apart = [need("bwrap"), "--dev-bind", "/", "/", "--tmpfs", base / "labs", "--die-with-parent"]
    play(machine := ScratchLab(base).blank(), A_DOLLAR)
    with Cluster(machine) as started:
        started.add_worker("first", 2, apart, KEY=KEY)
        yield started


@pytest.fixture
def lab(cluster):
    return ScratchLab(cluster.machine.base / "labs" / uuid.uuid4().hex).blank()


def start(lab, cluster, *args):
    return lab.start("run", "add", "--harness", "agent", "--scheduler", cluster.address, *args)


def test_workers_get_the_bundle_and_return_the_record_and_keep_their_login(lab, cluster):
    lab.add_task(setup=["mkdir env"])
    fix = commit(lab.base / "sources/add", {"calc.py": "def add(a, b):\n    return a + b\n"})
    lab.edit_task(reference_artifact={"type": "commit", "commit": fix})
    command = f"""{FIX}; echo "$WORKER $KEY"; echo '{{"cost_usd": 2}}' > "$EVALLAB_USAGE" """
    version = 'basename "$(dirname "$HOME")"'
    lab.add_harness(command=command, version_command=version, pass_env=["WORKER", "KEY"])
    remote = ["--scheduler", cluster.address, "--progress", "json"]
    events = map(
        json.loads, run(lab, "--trials", 3, "--fail-under", 1, *remote).stderr.splitlines()
    )
    assert {(r["harness_version"], r["usage"]["cost_usd"]) for r in lab.results()} == {("first", 2)}
    assert [(r["outcome"], said(r)) for r in lab.results()] == 3 * [
        ("passed", "first [redacted]\n")
    ]
    # Verification, one trial alone, and then as many at once as there are threads.
    assert "".join(event["event"][:3] + " " for event in events).split() == [
        *("sta", "sta", "fin", "sta", "fin"),
        *("sta", "sta", "fin"),
        *("sta", "sta", "fin", "fin"),
    ]
    assert {r["verification"] for r in lab.results()} == {lab.results("reference")[0]["batch"]}
    assert not list(lab.home.glob(".cache/evallab/workspaces/*"))

    lab.add_harness(command=f'{FIX}; echo "$KEY" > leak', pass_env=["KEY"])
    run(lab, *remote)
    assert (lab.results()[-1]["diff_altered"], KEY in stored_text(lab)) == ("redacted", False)
    assert "Nothing to run" in run(lab, *remote).stdout
    lab.evallab("cards")
    lab.evallab("audit")


def test_workers_get_a_variant_and_the_lab_keeps_it(lab, cluster):
    lab.add_task(draft=True, reference_artifact=None)
    (lab.root / "a.md").write_text("Ours.\n")
    lab.add_harness(command="cat AGENTS.md", instructions="a.md")
    run(lab, "--trials", 1, "--scheduler", cluster.address)
    assert said(lab.results()[0]) == "Ours.\n"
    assert [path.read_text() for path in lab.root.glob("runs/_variants/*")] == ["Ours.\n"]


def test_the_budget_holds_and_a_missing_login_is_the_workers(lab, cluster):
    lab.add_task(draft=True, reference_artifact=None)
    play(lab, A_DOLLAR)
    remote = ["--scheduler", cluster.address]
    assert "at the budget" in run(lab, "--trials", 9, "--budget", 2, "-j", 1, *remote).stderr
    assert outcomes(lab) == 2 * ["passed"]
    lab.edit_task(requires=["absent-program"])
    assert "(not on PATH) on the workers" in run(lab, *remote, status=3).stderr
    lab.edit_task(requires=[])
    lab.add_harness(use="codex")
    assert "no login. On the worker tcp://127.0.0.1" in run(lab, *remote, status=3).stderr


def test_codex_rehearses_on_a_worker(lab, cluster):
    need("codex")
    lab.add_task()
    lab.evallab("run", "add", "--harness", "codex", "--rehearse", "--scheduler", cluster.address)
    assert [result["outcome"] for result in lab.results("rehearsal")] == ["passed"]


def test_ctrl_c_ends_the_agent_on_the_worker(lab, cluster):
    lab.add_task(draft=True, reference_artifact=None)
    mark = uuid.uuid4().hex
    lab.add_harness(command=f"sh -c 'sleep 600; true' {mark}")
    with start(lab, cluster) as process:
        wait_for(lambda: processes_with(mark))
        process.send_signal(signal.SIGINT)
        _, stderr = process.communicate()
    wait_for(lambda: not processes_with(mark))
    assert (process.returncode, lab.results(), "To resume" in stderr) == (130, [], True)


def test_killed_workers_and_a_killed_scheduler_lose_nothing_and_count_nothing_twice(tmp_path):
    lab, mark = ScratchLab(tmp_path).blank(), uuid.uuid4().hex
    starts = tmp_path / "starts"
    starts.touch()
    # Each worker hangs at its own stage, and is killed there.
    hang = f"case $HOME in *STAGE*) sh -c 'sleep 600; true' {mark};; esac"
    checks = ["python3 -S check.py", hang.replace("STAGE", "/grading/")]
    lab.add_task(draft=True, reference_artifact=None, test=checks)
    note = f"echo $WORKER >> {shlex.quote(str(starts))}"
    command = f"{note}; {hang.replace('STAGE', '/attempting/')}; {FIX}"
    lab.add_harness(command=command, pass_env=["WORKER"], writable=[str(starts)])
    need("bwrap")
    with Cluster(ScratchLab(tmp_path / "one")) as cluster:
        worker = cluster.add_worker("attempting")
        with start(lab, cluster, "--trials", 2) as process:
            wait_for(lambda: processes_with(mark))
            worker.kill()
            wait_for(lambda: not processes_with(mark))
            cluster.add_worker("grading")
            wait_for(lambda: processes_with(mark))
            cluster.scheduler.kill()
            _, stderr = process.communicate()
    assert (process.returncode, "was lost" in stderr) == (3, True), stderr
    assert (lab.results(), lab.json("status")["waiting"]) == ([], 1)
    with Cluster(ScratchLab(tmp_path / "two", certificates(tmp_path)), "tls") as cluster:
        cluster.add_worker("sound")
        remote = ["--trials", 2, "--scheduler", cluster.address]
        assert "needs certificates" in run(lab, *remote, status=2).stderr
        lab.env |= certificates(tmp_path)
        run(lab, *remote)
        cluster.add_worker("bare", EVALLAB_SANDBOX="none")
        assert "The workers differ" in run(lab, *remote, status=3).stderr
    assert outcomes(lab) == 2 * ["passed"]
    assert starts.read_text().split() == ["attempting", "grading", "sound"]


def certificates(folder):
    """As the manual makes them."""
    pem = folder / "cluster.pem"
    if not pem.exists():
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", pem]
        argv = [need("openssl"), "req", "-x509", *key, "-subj", "/CN=evallab", "-out", pem]
        subprocess.run(argv, check=True, capture_output=True)
    names = ["CA_FILE", "SCHEDULER__CERT", "WORKER__CERT", "CLIENT__CERT"]
    required = {"DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True"}
    return required | {f"DASK_DISTRIBUTED__COMM__TLS__{name}": str(pem) for name in names}


def test_a_scheduler_that_is_not_there(tmp_path):
    lab = ScratchLab(tmp_path, {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "1s"}).blank()
    lab.add_task()
    lab.add_harness(command=FIX)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unanswered.getsockname()[1]}"
        assert "No Dask scheduler answers" in run(lab, "--scheduler", address, status=3).stderr
    assert "tcp://HOST:8786" in run(lab, "--scheduler", "pigeon://127.0.0.1", status=2).stderr


def test_an_experiment_runs_both_sides_on_the_workers(lab, cluster):
    lab.add_task()
    lab.add_harness("old", "true", version_command="echo 1")
    lab.add_harness("new", FIX, version_command="echo 2")
    remote, sides = ["--scheduler", cluster.address], ["--control", "old", "--treatment", "new"]
    lab.evallab("experiment", "new", "x", "add", *sides, "--effect", 0.9, "--rounds", 6, *remote)
    assert lab.json("experiment", "run", "x", *remote)["decision"] == "better"
    ran = {(result["harness"], result["harness_version"]) for result in lab.results()}
    assert ran == {("old", "1"), ("new", "2")}
