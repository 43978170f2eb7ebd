"""Tasks with a `container`, in real podman."""

import os
import shlex
import shutil
import signal
import subprocess
import uuid
from pathlib import Path

import pytest

from tests.runner.helpers import processes_with, run, said, stored_text, wait_for
from tests.runner.images import IMAGE, PROGRAMS
from tests.support import FIX, ScratchLab, need, write_files

INSIDE = "test -e /etc/only-in-the-image"
CHECK = f"{INSIDE} && grep 'a + b' calc.py"
INTERFACES = "grep -c : /proc/net/dev"


def add_task(lab, **keys):
    """A draft needs no verification, which would take two more containers."""
    usual = {"container": IMAGE, "test": [CHECK], "draft": True, "reference_artifact": None}
    return lab.add_task(**usual | keys)


def log(result, number):
    return (result["folder"] / f"check-{number}.log").read_text()


def host_interfaces():
    return Path("/proc/net/dev").read_text().count(":")


@pytest.fixture
def lab(tmp_path, podman):
    lab = ScratchLab(tmp_path, podman.env).blank()
    # What the engines' syntax for mounts could stumble over.
    (awkward := tmp_path / "t,m: p").mkdir()
    lab.env["TMPDIR"] = str(awkward)
    return lab


def test_every_stage_runs_in_the_image_and_the_record_names_it(lab, podman):
    bundle = lab.add_task(
        container=IMAGE,
        requires=["toy>=1"],
        setup=[f"{INSIDE} && mkdir env && {INTERFACES} > env/setup"],
        baseline=[INSIDE],
        test=[f"{CHECK} && cat env/setup && {INTERFACES} && echo ${{KEY-unset}}"],
        environment={"LINES": "one\n'two'"},
    )
    lab.env["KEY"] = "a-secret-of-the-agent"
    looks = f'echo "$FROM $LINES $KEY"; cat {shlex.quote(str(bundle))}/*.patch; : > "$HOME/x"'
    write_files(
        lab.root, {"report.sh": 'echo \'{"cost_usd": 2}\' > "${EVALLAB_USAGE:-/dev/null}"; toy'}
    )
    report = f"sh {shlex.quote(str(lab.root / 'report.sh'))}"
    command = f"{INSIDE} && {FIX}; {report} > made; {looks}"
    lab.add_harness(command=command, version_command=report, pass_env=["KEY"])
    run(lab, "--keep-workspace")
    (result,) = lab.results()
    assert (result["outcome"], result["changed_files"]) == ("passed", ["calc.py", "made"])
    assert (result["harness_version"], result["usage"]["cost_usd"]) == ("1.2.3", 2)
    assert said(result) == "image one\n'two' [redacted]\n"
    assert log(result, 1).split()[-3:] == [str(host_interfaces()), "1", "unset"]
    digest, image_id = podman("image", "inspect", "--format={{.Digest}} {{.Id}}", IMAGE).split()
    record = {"image": IMAGE, "digest": digest, "id": f"sha256:{image_id}", "engine": "podman"}
    for trial in (result, *lab.results("reference")):
        assert (trial["sandbox"], trial["container"]) == ("container", record)
        assert trial["programs"] == {"toy": "1.2.3"}
    (made,) = Path(lab.env["TMPDIR"]).glob("*/kept/*/made")
    assert (made.stat().st_uid, podman.containers()) == (os.getuid(), [])
    assert "a-secret" not in stored_text(lab)


def test_a_suite_lends_its_image_and_a_task_may_ask_for_the_network(lab):
    add_task(lab, container=None, network=True, test=[f"{CHECK} && {INTERFACES}"])
    write_files(lab.root, {"bundles/toy/suite.yaml": f"workspace: {{container: {IMAGE}}}"})
    result = lab.attempt(FIX)
    assert (result["outcome"], log(result, 1).split()[-1]) == ("passed", str(host_interfaces()))


def test_an_image_counts_in_the_fingerprint_only_when_set(lab):
    from runner.records.bundles import load_catalog
    from runner.records.fields import fingerprint
    from runner.records.lab import Lab

    def task_fingerprint():
        return load_catalog(Lab(lab.root)).checked().bundles["add"].task_fingerprint

    lab.add_task()
    seen = {key: lab.task()[key] for key in ("commit", "prompt")}
    assert task_fingerprint() == fingerprint([seen, {}])
    lab.edit_task(container=IMAGE)
    assert task_fingerprint() == fingerprint([seen | {"container": IMAGE}, {}])
    lab.edit_task(container="--privileged")
    assert "must be the name of an image" in lab.evallab("validate", status=1).stderr


def test_a_time_out_leaves_no_container_even_if_the_agent_ended_our_watcher(lab, podman):
    add_task(lab)
    result = lab.attempt("kill -9 -1; trap '' TERM; sleep 600", "--timeout", 1)
    assert (result["ending"], podman.containers()) == ("timed_out", [])


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_runner_that_is_stopped_leaves_no_container(lab, podman, stop):
    add_task(lab)
    mark = uuid.uuid4().hex
    lab.add_harness(command=f"sh -c 'sleep 600; true' {mark}")
    with lab.start("run", "add", "--harness", "agent") as process:
        wait_for(lambda: processes_with(mark))
        process.send_signal(stop)
        process.communicate()
    if stop == signal.SIGKILL:
        wait_for(lambda: not podman.containers())
    assert (podman.containers(), processes_with(mark), lab.results()) == ([], [], [])


def test_what_is_missing_is_exit_3_and_nothing_runs_on_the_host(lab, podman):
    lab.add_task("other")
    add_task(lab, container="localhost/absent")
    lab.add_harness(command=FIX)
    assert "podman pull localhost/absent" in run(lab, task="toy", status=3).stderr
    assert "localhost/absent" in lab.evallab("doctor", "--harness", "agent").stdout
    lab.edit_task(container=IMAGE, requires=["python3"])
    assert f"python3 (not in {IMAGE})" in run(lab, status=3).stderr
    lab.edit_task(requires=[])
    (only_git := lab.base / "bin").mkdir()
    (only_git / "git").symlink_to(shutil.which("git"))
    no_engine = lab.env | {"PATH": str(only_git), "EVALLAB_ENGINE": ""}
    assert "needs podman or docker" in run(lab, status=3, env=no_engine).stderr
    lab.add_harness(use="codex", executable="absent-cli")
    assert "absent-cli is neither in the image" in run(lab, "--add", 1, status=3).stderr
    assert not list(lab.root.glob("runs/*"))


def test_a_container_that_does_not_start_is_no_verdict(lab, podman):
    podman.make_image("localhost/no-shell", programs=["cat"])
    lab.add_task(container="localhost/no-shell")
    assert "cannot start sh in localhost/no-shell" in lab.evallab("verify", status=3).stderr
    assert (list(lab.root.glob("runs/*")), podman.containers()) == ([], [])


def test_another_image_under_the_same_name_is_prepared_and_verified_anew(lab, podman):
    name = "localhost/moving"
    podman("tag", IMAGE, name)
    lab.add_task(container=name, test=[CHECK])
    lab.evallab("verify")
    lab.add_harness(command=FIX)

    def first_steps():
        return lab.json("run", "add", "--harness", "agent", "--dry-run")["tasks"][0]["first"]

    assert first_steps() == []
    podman.make_image(name, programs=["sh"])
    assert first_steps() == ["verify"]


def test_codex_from_this_machine_rehearses_inside(lab, podman):
    need("codex")
    lab.add_task(container=IMAGE, test=[CHECK], self_check=[f'{CHECK} && test "$FROM" = image'])
    write_files(
        lab.root, {"a.md": "Be exact.", "s/SKILL.md": "---\nname: s\ndescription: Sums\n---"}
    )
    lab.add_harness("codex", use="codex", instructions="a.md", skills=["s"])
    lab.evallab("run", "add", "--harness", "codex", "--rehearse")
    (result,) = lab.results("rehearsal")
    assert result["delivered"] == ["the instructions", "the skill s"]
    assert (result["outcome"], result["sandbox"]) == ("passed", "container")
    lab.env["CODEX_API_KEY"] = "dummy-key-of-the-user"
    assert lab.json("doctor", "--harness", "codex")["checks"][-1]["state"] == "ok"
    assert (bool(result["harness_version"]), podman.containers()) == (True, [])


def test_the_images_own_cli_comes_first_and_one_that_cannot_start_is_named(lab, podman):
    podman.make_image("localhost/own", PROGRAMS[:1], scripts={"codex": "echo broken; exit 1"})
    add_task(lab, container="localhost/own")
    complaint = lab.evallab("run", "add", "--harness", "codex", "--dry-run", status=3).stderr
    assert "Its own /opt/toy/codex failed:\nbroken" in complaint
    assert (
        "Tasks in localhost/own cannot run"
        in lab.evallab("doctor", "--harness", "codex", status=3).stdout
    )


def test_a_lent_login_folder_shows_no_earlier_conversation(lab):
    add_task(lab)
    write_files(lab.home, {".codex/auth.json": "{}", ".codex/sessions/old.jsonl": "answer"})
    looks = f"cat {lab.home}/.codex/auth.json {lab.home}/.codex/sessions/*"
    lab.add_harness(command=looks, writable=["~/.codex"])
    run(lab)
    assert said(lab.results()[0]) == "{}"


def test_a_workspace_for_a_person_is_set_up_and_entered_in_the_image(lab):
    add_task(lab, setup=[f"{INSIDE} && mkdir env"])
    lab.evallab("task", "workspace", "add", folder := lab.base / "mine")
    typed = f"{INSIDE} && {FIX}; exit\n"
    enter = ["sh", "-c", ". .git/evallab/activate"]
    subprocess.run(enter, cwd=folder, env=lab.env, input=typed, text=True, capture_output=True)
    lab.evallab("run", "add", "--harness", "manual", "--workspace", folder)
    assert [result["outcome"] for result in lab.results()] == ["passed"]
