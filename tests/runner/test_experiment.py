"""`experiment run`, with real processes: its order, its stops, and the manual's worked example."""

import os
import signal
import subprocess

import pytest
import yaml

from tests.project.manual import blocks, follow
from tests.runner.harnesses.machine import ADAPTERS
from tests.runner.harnesses.provider import Provider, make_certificates
from tests.runner.helpers import outside_folder, play, wait_for
from tests.support import FIX, ScratchLab, commit, need, write_files

A_DOLLAR = """echo '{"cost_usd": 1}' > "$EVALLAB_USAGE" """


def plan(lab, *flags, control="true", treatment=FIX, **keys):
    lab.add_task()
    lab.add_task("sum")
    lab.add_harness("old", control, **keys)
    lab.add_harness("new", treatment, **keys)
    sides = ["--control", "old", "--treatment", "new"]
    lab.evallab("experiment", "new", "x", "toy", *sides, "--effect", 0.5, "--rounds", 4, *flags)


def go(lab, *flags, status=0):
    return lab.json("experiment", "run", "x", *flags, status=status)


def slots(lab):
    return [(r["experiment"]["round"], r["task"], r["harness"]) for r in lab.results()]


def test_it_interleaves_keeps_one_budget_and_stops_at_the_answer(lab):
    plan(lab, "--budget", 3, control=A_DOLLAR, treatment=f"{FIX}; {A_DOLLAR}")
    first = go(lab)
    assert (first["decision"], first["trials"], first["cost_usd"]) == ("running", 3, 3)
    assert "$3.00 spent of $3.00" in first["stopped"]
    assert go(lab)["new_trials"] == []
    assert go(lab, "--budget", 50, "--max-trials", 1)["trials"] == 4
    ran = slots(lab)
    assert [one[:2] for one in ran[::2]] == [one[:2] for one in ran[1::2]]

    done = go(lab, "--budget", 50, "--jobs", 3, "--fail-if-worse")
    assert (done["decision"], done["trials"], done["planned_trials"]) == ("better", 12, 16)
    assert (done["difference"], len(set(slots(lab))), len(slots(lab))) == (1, 12, 12)
    lab.edit_task(prompt="Another task now.")
    again = go(lab)
    assert (again["decision"], again["new_trials"]) == ("better", [])
    assert again["notes"] == ["Rests on an earlier version of the task or its grader: add."]


def test_a_rate_limit_and_a_kill_leave_every_round_whole(lab):
    lab.add_task()
    flag = outside_folder(lab) / "hanging"
    turns = [{}, {"ending": "rate_limited"}, {}, {"run": f"touch '{flag}'; sleep 600"}]
    play(lab, *turns, writable=[str(flag.parent)])
    lab.add_harness("idle", "true")
    sides = ["--control", "agent", "--treatment", "idle", "--effect", 0.9, "--rounds", 6]
    lab.evallab("experiment", "new", "x", "add", *sides)
    with lab.start("experiment", "run", "x") as process:
        try:
            wait_for(flag.exists)
        finally:
            process.send_signal(signal.SIGKILL)
    play(lab, {}, writable=[str(flag.parent)])
    done = go(lab, "--fail-if-worse", status=1)
    assert (done["decision"], done["control"]["passed"], done["trials"]) == ("worse", 6, 12)
    assert (done["control"]["excluded"], done["treatment"]["excluded"]) == (1, 0)
    assert "1 of agent (" in done["notes"][0]


@pytest.mark.parametrize(
    ("edited", "said"),
    [
        ("version", "the version of new has changed from 1 to 2"),
        ("AGENTS.md", "the configuration of new, or a file that it names, has changed"),
        ("hidden", "the grader of add has changed"),
    ],
)
def test_it_stops_when_something_changes_on_the_way(lab, edited, said):
    outside = outside_folder(lab)
    write_files(outside, {"version": "1\n"})
    write_files(lab.root, {"AGENTS.md": "Be brief.\n"})
    waiting = f"touch '{outside}/started'; until [ -e '{outside}/go' ]; do sleep 0.05; done"
    keys = {"writable": [str(outside)], "instructions": "AGENTS.md"}
    plan(lab, control=waiting, treatment=waiting, **keys)
    lab.add_harness("new", waiting, version_command=f"cat '{outside}/version'", **keys)
    (outside / "go").touch()
    go(lab, "--max-trials", 4)
    for name in ("go", "started"):
        (outside / name).unlink()
    paths = {"version": outside / "version", "AGENTS.md": lab.root / "AGENTS.md"}
    path = paths.get(edited, lab.root / "bundles/toy/add/hidden/check.py")
    before = path.read_text()
    with lab.start("experiment", "run", "x") as process:
        try:
            wait_for((outside / "started").exists)
            path.write_text("2\n")
        finally:
            (outside / "go").touch()
        errors = process.communicate()[1]
    assert process.returncode == 3
    assert said.replace("of new,", "of old,") in errors or said in errors
    ran = len(lab.results())
    assert said in go(lab, status=3)["error"]
    assert len(lab.results()) == ran < 9
    path.write_text(before)
    assert len(go(lab, "--max-trials", 1)["new_trials"]) == 1


def test_it_stops_when_another_model_answers(lab):
    lab.add_task()
    play(lab, {"model": "m1"}, {"model": "m2"})
    lab.add_harness("idle", "true")
    sides = ["--control", "agent", "--treatment", "idle", "--effect", 0.9]
    lab.evallab("experiment", "new", "x", "add", *sides)
    done = go(lab, status=3)
    assert "the model of agent has changed from m1 to m2" in done["error"]
    assert done["notes"] == ["Not counted: 1 trial run after something had changed (1 passed)."]


def test_a_time_out_is_a_failure_and_no_other_model(lab):
    usage = """echo '{"cost_usd": 1, "model": "m-2026"}' > "$EVALLAB_USAGE" """
    lab.add_task()
    lab.add_task("sum", timeout=1, prompt="Hang.")
    lab.add_harness("old", f"{FIX}; {usage}", model="m")
    lab.add_harness("new", f"grep Hang {{prompt_file}} && sleep 60; {FIX}; {usage}", model="m")
    sides = ["--control", "old", "--treatment", "new", "--rounds", 2, "--budget", 50]
    lab.evallab("experiment", "new", "x", "toy", *sides)
    done = go(lab)
    assert (done["treatment"]["passed"], done["treatment"]["trials"]) == (2, 4)
    assert "Nothing to run" in lab.evallab("run", "toy", "--harness", "new", "--trials", 2).stdout
    assert {total["model"] for total in lab.json("summary")["totals"]} == {"m-2026"}


def test_a_cost_that_is_never_recorded_is_not_paid_for_to_the_end(lab):
    plan(lab, "--measure", "cost", control=FIX)
    assert "record no cost above 0" in go(lab, status=3)["error"]
    assert len(lab.results()) == 3


def test_the_workflow_puts_the_decision_in_its_summary(tmp_path):
    lab = ScratchLab(tmp_path)
    lab.evallab("init", ".", "--empty")
    lab.add_task()
    path = lab.root / ".github/workflows/experiment.yml"
    subprocess.run([need("actionlint"), path], check=True)
    for name, file in (("before", "AGENTS.before.md"), ("after", "AGENTS.md")):
        obeying = f"{A_DOLLAR}; if grep -q Fix AGENTS.md; then {FIX}; fi"
        lab.add_harness(name, obeying, instructions=f"variants/{file}")
    commit(lab.root, {"variants/AGENTS.md": "Fix it.\n"})
    commit(lab.root, {"variants/AGENTS.md": "Leave it.\n"})
    workflow, summary = yaml.safe_load(path.read_text()), tmp_path / "summary"
    env = lab.env | workflow["env"] | {"NAME": "x", "SELECT": "toy", "EFFECT": "0.9"}
    env["GITHUB_STEP_SUMMARY"] = os.fspath(summary)
    steps = workflow["jobs"]["experiment"]["steps"][3:6]
    done = [subprocess.run(["bash", "-ec", s["run"]], cwd=lab.root, env=env) for s in steps]
    assert [each.returncode for each in done] == [0, 1, 0]
    assert "> **Worse.** after passes less often than before" in summary.read_text()
    assert b"experiments/x.yaml" in (lab.root / "runs.tar").read_bytes()


def test_does_my_agents_md_help(tmp_path):
    """The scripted model fixes the bug only if its request holds the file's text."""
    rule, codex = "Run the checks of the shop first.", ADAPTERS["codex"]

    def reply(body):
        is_due = rule in str(body) and not any("call_id" in item for item in body["input"])
        return codex.shell_step(FIX) if is_due else codex.last_step("Done.")

    need("codex")
    lab = ScratchLab(tmp_path)
    lab.evallab("init", ".", "--empty")
    for task in ("add", "sum"):
        lab.add_task(task, "shop")
    (harnesses,) = blocks("experiments.md", "yaml")
    (claim,) = blocks("experiments.md", "claim")
    settings = yaml.safe_load((lab.root / "evallab.yaml").read_text()) | yaml.safe_load(harnesses)
    certificates = make_certificates(outside_folder(lab))
    for harness in settings["harnesses"].values():
        harness["readable"] = [str(certificates)]
    files = {"evallab.yaml": yaml.safe_dump(settings), "variants/AGENTS.md": f"{rule}\n"}
    write_files(lab.root, files | {"site_src/reports/mine.md": f"# Mine\n\n```claim\n{claim}```\n"})
    with Provider([reply], certificates) as provider:
        lab.env |= provider.environment | {"CODEX_API_KEY": "dummy-key-of-the-user"}
        printed = follow(lab, "".join(blocks("experiments.md", "sh")))
    assert "agents-md: better" in printed
    found = lab.json("experiment", "show", "agents-md")
    assert found["trials"] == len(lab.results()) <= 0.5 * found["planned_trials"]
    report = (lab.root / "site/reports/mine.md").read_text()
    assert "checked:" in report
    assert "In the experiment agents-md: guided passes more often than plain" in report
    page = (lab.root / "site/experiments/agents-md/index.md").read_text()
    assert f"+{rule}" in page
