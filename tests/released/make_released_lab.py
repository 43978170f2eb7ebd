"""Writes `<version>/lab`, a small lab with the usual kinds of stored file. `record` calls it.

Its agents and its voter are scripts, so it is evidence of nothing.
"""

import json
import shutil

from tests.support import FIX, HIDDEN_CHECK, patch_to, write_files

NOT_STORED = shutil.ignore_patterns(".*", "AGENTS.md", "CLAUDE.md")
REPORT = '<testsuite><testcase classname="calc" name="add"/></testsuite>'
CHECK = {
    "run": f"python3 -S check.py && echo '{REPORT}' > out.xml && echo 5 > sum.txt",
    "junit": "out.xml",
    "artifacts": ["sum.txt"],
}
SEQUENCE = {
    "order": ["add", "ask"],
    "conventions": [{"id": "notes", "check": "test -f NOTES", "comment": "Please add NOTES."}],
}
SCORES = {
    name: {"score": 3, "reason": "Scripted."} for name in ("scope", "logic", "reuse", "style")
}
CLAIM = "says: The script passed 2 of 2 trials.\nharness: fixer\ntasks: [add]\npassed: 2\ntrials: 2"


def write_bundles(lab):
    control = {"path": "wrong.patch", "expect": "fail"}
    lab.add_task(test=[CHECK], controls=[control], files={"wrong.patch": patch_to("a * b")})
    lab.add_task("ask", facts=[{"id": "sign", "match": ["sign"], "reply": "Plus."}])
    for task in ("add", "ask"):
        lab.edit_task(task, repo=f"../../../../sources/{task}")
    write_files(lab.root, {"bundles/steps/suite.yaml": json.dumps({"sequence": SEQUENCE})})
    asking = f"grep -q Plus {{prompt_file}} && {FIX} || echo 'Which sign?'"
    agents = {
        "fixer": f"{FIX}; grep -q NOTES {{prompt_file}} && touch NOTES; echo x > $EVALLAB_HOME/n",
        "other": "echo 'add = lambda a, b: a + b' > calc.py",
        "asker": asking,
        "judge": f"echo '{json.dumps(SCORES)}'",
    }
    for name, command in agents.items():
        lab.add_harness(name, command, description="A script.", tests_tasks=True)


def run_trials(lab):
    lab.evallab("run", "add", "--harness", "fixer", "--trials", 3)
    lab.evallab("run", "add", "--harness", "other")
    lab.evallab("run", "ask", "--harness", "asker")
    lab.evallab("run", "add", "--harness", "codex", "--rehearse")
    write_files(lab.root, {"bundles/toy/add/hidden/check.py": HIDDEN_CHECK + "# Mended.\n"})
    lab.evallab("regrade")
    lab.evallab("run", "steps", "--harness", "fixer", "--sequence")
    write_files(lab.base, {"made-up.csv": "task,harness,passed\nsort,script,yes\nsort,script,no\n"})
    lab.evallab("import", lab.base / "made-up.csv")


def add_opinions(lab):
    first, second, *_ = (result["id"] for result in lab.results() if result["harness"] == "fixer")
    lab.evallab("exclude", first, "--reason", "operator", "--note", "An example.")
    review = ["--label", "success_clean", "--note", "An example.", "--evidence", "diff:calc.py:2"]
    lab.evallab("review", second, *review, "--by", "model")
    lab.evallab("judge", "add", "--harness", "judge", "--max-trials", 1)
    lab.evallab("blind", "new", "fixer", "other")
    (round_folder,) = lab.root.glob("ballots/*")
    ballot = {"format": 1, "round": round_folder.name, "voter": "script", "choices": {1: "tie"}}
    write_files(
        lab.base, {"ballot.json": json.dumps(ballot | {"at": lab.results()[-1]["started_at"]})}
    )
    lab.evallab("blind", "score", lab.base / "ballot.json", "--by", "model")
    write_files(lab.root, {"site_src/reports/example.md": f"# Example\n\n```claim\n{CLAIM}\n```\n"})
    lab.evallab("report", "freeze", "example")


def make(lab, release):
    lab.evallab("init", ".", "--empty")
    write_bundles(lab)
    run_trials(lab)
    lab.evallab("cards")
    add_opinions(lab)
    shutil.copytree(lab.root, release / "lab", ignore=NOT_STORED)
    (release / "summary.json").write_text(lab.evallab("summary", "--json").stdout)
