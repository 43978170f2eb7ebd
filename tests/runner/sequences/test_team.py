from tests.runner.sequences.labs import (
    CHANGELOG,
    NEVER_LEARNS,
    add_team,
    prompts,
    row,
    run,
    steps,
    write_sequence,
)
from tests.support import FIX, git

PULL = "git add -A; git commit -qm work; git pull -q --no-edit"
FIXED = "def add(a, b):\n    return a + b\n"
EVERY_OBJECT = "git fetch -q; git cat-file --batch-all-objects --batch | grep -ac 'a + b'"


def branches(step):
    return [each["branch"] for each in step["rounds"]]


def test_commits_land_between_rounds_and_tasks_but_never_a_fix(lab):
    later = [
        {"calc.py": FIXED},
        {"calc.py": FIXED + "# more\n"},
        {"calc/__init__.py": "add = lambda *both: sum(both)\n"},
        {"sitecustomize.py": "", "calc/__init__.py": "add = max\n", "docs.txt": "Docs\n"},
        {"news.txt": "News\n", "a.txt": "", "b.txt": "", "calc/__init__.py": "add = max\n"},
    ]
    commits = add_team(lab, {"first.txt": "First\n"}, *later, second_task_after=1)
    lab.add_harness(command=f"ls; {EVERY_OBJECT}; {NEVER_LEARNS}; {PULL}; true")
    run(lab)
    first, second = steps(lab)
    assert [[c["commit"] for c in b["landed"]] for b in branches(first)] == [[], commits[1:2]]
    between_tasks, between_rounds = branches(second)
    assert [c["commit"] for c in between_tasks["landed"]] == commits[1:2]
    assert [c["commit"] for c in between_rounds["landed"]] == commits[-1:]
    assert [c["why"] for c in between_rounds["passed_over"]] == [
        *("holds_a_fix", "does_not_apply", "solves_the_task", "does_not_apply"),
    ]
    # It starts behind, and the one copy of the fix in its repository is the one that it wrote.
    assert "You wrote:\ncalc.py\n0\n" in prompts(second["result"])[1]
    assert second["result"]["final_message"].split()[-1] == "1"
    # Its teammates' files count neither in its diff nor against its limit.
    assert second["result"]["changed_files"] == ["CHANGES", "calc.py"]
    found = row(lab)
    assert (found["approval_rate"], found["up_to_date_rate"], found["conflicts"]) == (1, 1, 0)
    assert not git(lab.base / "project", "status", "--porcelain")


def test_conflicts_and_a_stale_branch_are_recorded(lab):
    add_team(lab, {"CHANGES": "theirs\n"}, source={"CHANGES": "old\n"})
    team = {"until": git(lab.base / "project", "rev-parse", "HEAD")}
    never_kept = CHANGELOG | {"check": "test -f SECOND", "comment": "Add SECOND."}
    write_sequence(lab, order=["t1", "t2"], conventions=[never_kept], team=team)
    for task in ("t1", "t2"):
        lab.edit_task(task, success=None)
    second = "if grep -q SECOND {{prompt_file}}; then touch SECOND; {}; else {}; fi".format
    mine = f"{FIX}; echo mine > CHANGES"
    agents = {
        "resolves": second(f"{PULL}; echo both > CHANGES", mine),
        "leaves": second(PULL, mine),
        "stays": second("true", FIX),
    }
    for name, command in agents.items():
        lab.add_harness(name, f"{command}; true")
        run(lab, "--max-trials", 1, harness=name)
    found = [
        (b["conflicts"], b["unresolved"], b["up_to_date"], s["result"]["outcome"], last["approved"])
        for s in steps(lab)
        for last in s["rounds"][-1:]
        for b in [last["branch"]]
    ]
    assert found == [
        (["CHANGES"], [], True, "passed", True),
        (["CHANGES"], ["CHANGES"], True, "failed", False),
        ([], [], False, "passed", False),
    ]


def test_a_commit_that_breaks_the_checks_is_not_the_agents_problem(lab):
    commits = add_team(lab, {"calc/__init__.py": "broken"}, {"fine.txt": ""})
    lab.add_harness(command=f"{NEVER_LEARNS}; {PULL}; true")
    run(lab, "--max-trials", 1)
    (step,) = steps(lab)
    assert branches(step)[1]["passed_over"] == [{"commit": commits[1], "why": "breaks_the_checks"}]
    assert step["rounds"][1]["approved"]


def test_a_message_changes_a_convention_midway(lab):
    change = {"id": "changelog", "check": "test -f NEWS", "comment": "The file is NEWS."}
    messages = [{"task": "t2", "text": "We now keep NEWS.", "convention": change}]
    add_team(lab, until=None, messages=messages)
    lab.add_harness("follows", f"{NEVER_LEARNS}; grep -q NEWS {{prompt_file}} && touch NEWS; true")
    lab.add_harness("ignores", f"{FIX}; touch CHANGES")
    for name in ("follows", "ignores"):
        run(lab, harness=name)
    heard = ["We now keep NEWS." in prompts(step["result"])[0] for step in steps(lab)]
    assert heard == [False, True, False, True]
    figures = ("change_followed_rate", "approval_rate", "forgetting_events")
    rows = lab.json("summary")["sequences"]
    assert [[each[name] for name in figures] for each in rows] == [[1, 1, 0], [0, 0.5, 0]]


def test_tasks_against_the_order_of_history_are_refused(lab):
    commits = add_team(lab, {"later.txt": ""}, second_task_after=1)
    lab.add_harness(command=FIX)
    write_sequence(lab, order=["t2", "t1"], team={"until": commits[-1]})
    assert '"t1" does not descend from' in run(lab, status=2).stderr
    write_sequence(lab, order=["t1", "t2"], team={"until": "a" * 40})
    assert "is not on the repository" in run(lab, status=2).stderr
