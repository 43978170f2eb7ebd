"""Toy sequences, and agents whose behaviour is known."""

import json

import yaml

from tests.support import BUGGY, FIX, commit, write_files

CHANGELOG = {
    "id": "changelog",
    "check": "test -f CHANGES",
    "comment": "Please add a CHANGES entry.",
}
TOLD = "grep -q CHANGES {prompt_file}"
NOTE = '"$EVALLAB_MEMORY/note"'
LEARNS = f"{FIX}; {TOLD} && echo keep a changelog > {NOTE}; test -f {NOTE} && touch CHANGES; true"
NEVER_LEARNS = f"{FIX}; {TOLD} && touch CHANGES; true"
# Its note serves for one task, and is then gone.
FORGETS = (
    f"{FIX}; if {TOLD}; then touch CHANGES {NOTE}; "
    f"elif test -f {NOTE}; then touch CHANGES; rm {NOTE}; fi"
)
FACTS = [
    {"id": "sign", "match": ["sum", r"\bplus\b"], "reply": "It is a SUM.", "example": "A sum?"},
    {"id": "floats", "match": "float", "reply": "No floats."},
    {"id": "style", "match": "docstring", "reply": "Any style.", "needed": False},
]


def add_sequence(lab, tasks=2, **keys):
    order = [f"t{number}" for number in range(1, tasks + 1)]
    for name in order:
        lab.add_task(name)
    write_sequence(lab, **{"order": order, "conventions": [CHANGELOG]} | keys)


def write_sequence(lab, suite="course", **keys):
    write_files(lab.root, {f"bundles/{suite}/suite.yaml": yaml.safe_dump({"sequence": keys})})


def add_team(lab, *later, source=None, second_task_after=0, **team):
    """Tasks t1 and t2 on one repository. Each of `later` is the files of a further commit."""
    repo = lab.base / "project"
    commits = [commit(repo, {"calc.py": BUGGY} | (source or {}))]
    commits += [commit(repo, files) for files in later]
    for name, start in (("t1", commits[0]), ("t2", commits[second_task_after])):
        lab.add_task(name, repo=str(repo), commit=start, success={"max_files_changed": 2})
    team = {"until": commits[-1]} | team
    write_sequence(lab, order=["t1", "t2"], conventions=[CHANGELOG], team=team)
    return commits


def run(lab, *args, harness="agent", **options):
    return lab.evallab("run", "course", "--harness", harness, "--sequence", *args, **options)


def steps(lab, kind="step"):
    """Each step's part of the record, with the rest of it under `result`."""
    return [result["conversation"]["step"] | {"result": result} for result in lab.results(kind)]


def row(lab):
    (found,) = lab.json("summary")["sequences"]
    return found


def events(result, kind):
    lines = (result["folder"] / "transcript.jsonl").read_text().splitlines()
    return [event for event in map(json.loads, lines) if event["type"] == kind]


def prompts(result):
    return [event["text"] for event in events(result, "prompt")]
