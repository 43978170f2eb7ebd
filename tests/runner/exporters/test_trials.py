import csv
import io
import json
import subprocess

import pytest
import yaml

from tests.runner.importers.foreign import PATCH, harbor_trial, imported, write
from tests.support import FIX, ScratchLab, git, need

FORMULA = '=HYPERLINK("x");@SUM(1)'
CALLS = [
    {"id": "1", "function": {"name": "bash", "arguments": '{"command": "ls"}'}},
    {"id": "2", "function": {"name": "search", "arguments": "not JSON"}},
    {"id": "3", "function": {"name": "write_file", "arguments": '{"path": "a.py"}'}},
]
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Go."},
    {"role": "assistant", "content": "On it.", "reasoning_content": "Hm.", "tool_calls": CALLS},
    {"role": "tool", "tool_call_id": "1", "content": "a.py (exit_code=2)"},
]
USED = {"n_input_tokens": 100, "n_cache_tokens": 70, "n_output_tokens": 5, "cost_usd": 1.234}


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """Trials run here and imported: fair, stale, excluded, reviewed, private and draft."""
    lab = ScratchLab(tmp_path_factory.mktemp("full")).blank()
    for name, keys in {
        "add": {},
        "old": {},
        "secret": {"private": True},
        "wip": {"draft": True},
    }.items():
        lab.add_task(name, **keys)
    lab.add_harness(command=FIX)
    lab.evallab("run", "add", "old", "secret", "wip", "--harness", "agent", "--trials", 2)
    lab.edit_task("old", prompt="Another prompt.")
    first, second = (result["id"] for result in lab.results() if result["task"] == "add")
    lab.evallab("exclude", first, "--reason", "operator", "--note", "Wrong machine.")
    lab.evallab("review", second, "--label", "success_clean", "--note", "Tidy.")
    job = lab.base / "in/job"
    harbor_trial(
        job, "t", 1, agent=FORMULA, agent_result=USED, files={"agent/trajectory.json": CHAT}
    )
    harbor_trial(job, "t", 0, "AgentTimeoutError", agent=FORMULA)
    harbor_trial(job, "t", None, "CancelledError", agent=FORMULA)
    write(lab.base / "in", {"t.csv": "task,harness,passed,kind\nplayed,h,1,rehearsal\n"})
    assert imported(lab, lab.base / "in").added == 4
    return lab


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_only_publishable_evidence_leaves_unless_more_is_asked_for(full):
    done = full.evallab("export")
    assert {row["task"] for row in rows(done.stdout)} == {"add", "t"}
    assert "stale: 2" in done.stderr
    assert "--include-private" in done.stderr
    everything = full.evallab("export", "--include-private", "--include-drafts").stdout
    assert {row["task"] for row in rows(everything)} == {"add", "t", "secret", "wip"}
    assert {row["kind"] for row in rows(everything)} == {"agent"}


@pytest.mark.parametrize("form", ["jsonl", "atif", "swe-bench", "harbor"])
def test_naming_a_private_task_is_not_asking_for_it(full, tmp_path, form):
    done = full.evallab("export", "secret", "wip", "--format", form, "-o", tmp_path / "x", status=2)
    assert "--include-private" in done.stderr
    assert not list(tmp_path.iterdir())


def test_no_cell_is_a_formula_and_an_excluded_trial_is_no_failure(full):
    table = rows(full.evallab("export", "bench").stdout)
    assert sorted(row["passed"] for row in table) == ["", "0", "1"]
    assert {row["harness"] for row in table} == {"'=HYPERLINK(\"x\");'@SUM(1)"}


@pytest.mark.parametrize("name", ["trials.csv", "trials.jsonl"])
def test_a_table_imports_to_the_same_summary(full, lab, inbox, name):
    def figures(summary):
        return [
            {key: value for key, value in part.items() if key != "origin"}
            for part in summary["groups"] + summary["totals"]
        ]

    assert full.json("export", "add", "bench", "-o", inbox / name)["count"] == 5
    assert not imported(lab, inbox / name).problems
    assert figures(lab.json("summary")) == figures(full.json("summary", "add", "bench"))
    assert (again := imported(full, inbox / name)).added == 0
    assert not again.problems


def test_the_same_harness_from_two_origins_still_does_not_pool(lab, inbox):
    text = "task,harness,passed,origin\na,h,1,local\na,h,0,harbor\n"
    imported(lab, write(inbox, {"t.csv": text}))
    assert len({result["fingerprints"]["configuration"] for result in lab.results()}) == 2


def test_harbor_accepts_the_trajectories(full, tmp_path):
    full.evallab("export", "--format", "atif", "-o", tmp_path / "atif")
    paths = list(tmp_path.glob("atif/*/*.json"))
    assert {path.parent.name for path in paths} == {"add", "t"}
    script = (
        "import json, sys; from harbor.models.trajectories import Trajectory\n"
        "for path in sys.argv[1:]: Trajectory.model_validate(json.load(open(path)))"
    )
    subprocess.run([need("harbor-python"), "-c", script, *paths], check=True)
    (path,) = tmp_path.glob("atif/t/*.json")
    trajectory = json.loads(path.read_text())
    assert trajectory["final_metrics"]["total_prompt_tokens"] == 100
    assert trajectory["steps"][4]["observation"]["results"][0]["extra"] == {"exit_code": 2}


def test_a_prediction_applies_to_the_source(full, tmp_path):
    report = full.json("export", "--format", "swe-bench", "-o", tmp_path / "out")
    assert report["left_out"]["excluded"] == 1
    (row,) = map(json.loads, (tmp_path / "out/agent.1.jsonl").read_text().splitlines())
    assert (row["instance_id"], row["model_name_or_path"]) == ("add", "agent")
    task = yaml.safe_load((full.root / "bundles/toy/add/task.yaml").read_text())
    git(tmp_path, "clone", task["repo"], "clone")
    git(tmp_path / "clone", "apply", write(tmp_path, {"p.diff": row["model_patch"]}))
    assert "a + b" in (tmp_path / "clone/calc.py").read_text()


def test_each_repeat_has_its_own_file_of_predictions(lab, inbox, tmp_path):
    for run in ("one", "two"):
        row = {"instance_id": "a/b", "model_name_or_path": "m", "model_patch": PATCH + run}
        write(inbox / run, {"preds.json": [row], "report.json": {"resolved_ids": ["a/b"]}})
    imported(lab, inbox, harness="h")
    lab.evallab("export", "--format", "swe-bench", "-o", tmp_path / "out")
    files = {path.name: json.loads(path.read_text()) for path in (tmp_path / "out").iterdir()}
    assert sorted(files) == ["h__m.1.jsonl", "h__m.2.jsonl"]
    assert {row["instance_id"] for row in files.values()} == {"a/b"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--format", "atif", "-o", "."], "already exists"),
        (["-o", "runs/x.csv"], "inside runs/"),
        (["--harness", "agnet"], 'Did you mean "agent"'),
    ],
)
def test_mistakes_are_explained(full, arguments, message):
    assert message in full.evallab("export", *arguments, status=2).stderr
