"""Writes `<version>/second`: the rarer kinds of record, and work that was left unfinished.

`state/` is the lab's `.evallab/`, which git would ignore under that name, and `source.bundle` is
the tasks' repository. Its agents and its voter are scripts, so it is evidence of nothing.
"""

import json
import shutil
import signal
import time

from tests.released.make_released_lab import CHECK, NOT_STORED, SCORES
from tests.support import FIX, HIDDEN_CHECK, commit, git, patch_to, write_files

LEARNER = (
    f"git pull -q origin main; {FIX}; "
    'grep -q NOTES {prompt_file} && echo "Add NOTES." > "$EVALLAB_MEMORY/notes"; '
    'test -f "$EVALLAB_MEMORY/notes" && echo done > NOTES; echo seen > "$EVALLAB_HOME/own"'
)
AGENTS = {
    "fixer": f"{FIX}; echo Fixed.",
    "guesser": "echo 'add = lambda a, b: 5' > calc.py",
    "asker": f"grep -q Plus {{prompt_file}} && {FIX} || echo 'Which sign? Which name?'",
    "peeker": f"echo I read bundles/toy/add.; {FIX}",
    "sleeper": "sleep 60",
    "absent": "exit 127",
    "slow": f"{FIX}; touch slow",
    "learner": LEARNER,
    "judge": f"echo '{json.dumps(SCORES)}'",
}
CLAIM = "says: The guess passed no trial.\nharness: guesser\ntasks: [add]\npassed: 0\ntrials: 1"
GUIDE = "  - evallab: {guide_title: Handbook, guide_order: [b, a], guide_sections: {why: Reasons}}"


def write_bundles(lab):
    repo = lab.base / "sources/add"
    # The pause leaves time to interrupt the grading of the agent named `slow`.
    checks = ["test ! -e slow || sleep 2", CHECK]
    weak = {"hidden/check.py": "import calc\n\nassert calc.add(2, 3) == 5\n"}
    control = {"path": "wrong.patch", "expect": "fail"}
    files = weak | {"wrong.patch": patch_to("a * b")}
    lab.add_task(test=checks, controls=[control], files=files, fix_date="2025-03-04")
    lab.add_task("ask", facts=[{"id": "sign", "match": ["sign"], "reply": "Plus."}])
    lab.add_task("secret", private=True)
    lab.add_task("sketch", "drafts", draft=True, setup=["echo No compiler.; false"])
    for task in ("add", "ask", "secret", "sketch"):
        lab.edit_task(task, repo="../../../../sources/add", commit=git(repo, "rev-parse", "HEAD"))
    commit(repo, {"README": "A calculator.\n"})
    check = 'grep -q NOTES "$EVALLAB_CHANGED_FILES" && grep -q NOTES "$EVALLAB_DIFF" && echo Kept.'
    notes = {"id": "notes", "check": check, "comment": "Please add NOTES."}
    tidy = {"id": "tidy", "check": "test ! -e junk", "comment": "Please tidy up."}
    message = {"task": "ask", "text": "Leave no junk.", "convention": tidy}
    team = {"until": commit(repo, {"AUTHORS": "A team.\n"}), "messages": [message]}
    sequence = {"order": ["add", "ask"], "conventions": [notes], "team": team}
    site = {"comparisons": [["fixer", "guesser"]], "training_cutoffs": {"script-*": "2025-01"}}
    mkdocs = (lab.root / "mkdocs.yml").read_text().replace("  - evallab", GUIDE)
    pages = {f"site_src/notes/{name}.md": f"# Page {name}\n" for name in ("a", "b", "why/c")}
    settings = {"evallab.yaml": json.dumps({"site": site}), "mkdocs.yml": mkdocs}
    write_files(lab.root, {"bundles/steps/suite.yaml": json.dumps({"sequence": sequence})})
    write_files(lab.root, settings | pages)
    for name, command in AGENTS.items():
        lab.add_harness(name, command, description="A script.", tests_tasks=True)


def run_trials(lab):
    lab.evallab("run", "ask", "--harness", "guesser")
    lab.edit_task("ask", prompt="Mend add.\n")  # That trial is now stale.
    lab.evallab("run", "add", "--harness", "guesser")
    write_files(lab.root, {"bundles/toy/add/hidden/check.py": HIDDEN_CHECK})
    lab.evallab("regrade", "add")  # That trial now fails.
    lab.evallab("run", "add", "--harness", "fixer", "--trials", 2, "--model", "script-1")
    lab.evallab("run", "secret", "--harness", "fixer", "--model", "script-1")
    lab.evallab("run", "ask", "--harness", "asker")
    lab.evallab("run", "add", "--harness", "peeker")
    lab.evallab("run", "add", "--harness", "sleeper", "--timeout", 1)
    lab.evallab("run", "add", "--harness", "absent", status=3)
    lab.evallab("run", "add", "--harness", "manual", "--no-pause")
    lab.evallab("verify", "sketch", status=1)
    for memory in ("on", "off"):
        lab.evallab("run", "steps", "--harness", "learner", "--sequence", "--memory", memory)
    lab.evallab("import", harbor_job(lab.base / "job", "bench"))


def harbor_job(folder, suite):
    """A made-up job in Harbor's format: a pass, a failure, an error and an unfinished trial."""
    chat = [{"role": "user", "content": "Sort it."}, {"role": "assistant", "content": "Sorted."}]
    figures = {"n_trials": 2, "metrics": [{"mean": 1 / 3}]}
    files = {"result.json": {"n_total_trials": 4, "stats": {"evals": {"all": figures}}}}
    for name, reward in {"a": 1, "b": 0, "c": None}.items():
        error = {"exception_type": "RuntimeError", "exception_message": "It broke."}
        files[f"sort__{name}/agent/trajectory.json"] = chat
        files[f"sort__{name}/result.json"] = {
            "id": f"{suite}-{name}",
            "task_name": "sort",
            "trial_name": f"sort__{name}",
            "task_checksum": "0",
            "source": suite,
            "agent_info": {"name": "script", "version": "1", "model_info": {"name": "script-2"}},
            "agent_result": {"n_input_tokens": 9, "n_output_tokens": 3, "cost_usd": 0.25},
            "verifier_result": None if reward is None else {"rewards": {"reward": reward}},
            "exception_info": error if reward is None else None,
            "started_at": "2026-01-02T03:04:05Z",
        }
    write_files(folder, {name: json.dumps(content) for name, content in files.items()})
    return folder


def ballot_for(lab, round_id):
    ballot = {"format": 1, "round": round_id, "voter": "script", "choices": {1: "left"}}
    write_files(lab.base, {"ballot.json": json.dumps(ballot | {"at": "2026-01-02T03:04:05Z"})})
    return lab.base / "ballot.json"


def add_opinions(lab):
    def trials(harness):
        return [result["id"] for result in lab.results() if result["harness"] == harness]

    def review(trial, label, *more):
        lab.evallab("review", trial, "--label", label, "--note", label, "--by", "model", *more)

    for trial in trials("fixer")[:2]:
        lab.evallab("exclude", trial, "--reason", "operator", "--note", "An example.")
    lab.evallab("exclude", trials("fixer")[0], "--undo")
    review(trials("guesser")[1], "bad_local_fix")
    review(trials("guesser")[1], "valid_but_rejected", "--secondary", "test_gap")
    review(trials("asker")[0], "success_clean", "--question", "2=sign")
    lab.evallab("judge", "add", "--harness", "judge", "--of", "fixer", "--of", "guesser")
    round_id = lab.json("blind", "new", "fixer", "guesser")["round"]
    lab.evallab("blind", "score", ballot_for(lab, round_id), "--by", "model")
    write_files(lab.root, {"site_src/reports/guess.md": f"# A guess\n\n```claim\n{CLAIM}\n```\n"})
    lab.evallab("report", "freeze", "guess")


def interrupt(lab, ready, *words):
    """Presses Ctrl-C once `ready()`, and returns the exit status and the JSON document."""
    with lab.start(*words, "--json") as process:
        while process.poll() is None and not ready():
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        printed, _ = process.communicate()
    return process.returncode, json.loads(printed)


def interrupt_grading(lab):
    def waiting():
        return any(b"PK\x05\x06" in p.read_bytes() for p in lab.root.glob(".evallab/pending/*.zip"))

    return interrupt(lab, waiting, "run", "add", "--harness", "slow", "--add", 1)


def make(lab, release):
    lab.env["EVALLAB_SANDBOX"] = "none"
    lab.evallab("init", ".", "--empty")
    write_bundles(lab)
    run_trials(lab)
    lab.evallab("cards")
    add_opinions(lab)
    lab.evallab("run", "steps", "--harness", "learner", "--sequence", "--add", 1, "--max-trials", 1)
    interrupt_grading(lab)
    target = release / "second"
    shutil.copytree(lab.root, target / "lab", ignore=NOT_STORED)
    shutil.rmtree(target / "lab/schemas")
    for name in ("pending", "memory"):
        shutil.copytree(lab.root / ".evallab" / name, target / "state" / name)
    git(lab.base / "sources/add", "bundle", "create", target / "source.bundle", "--all")
    (target / "summary.json").write_text(lab.evallab("summary", "--json").stdout)
