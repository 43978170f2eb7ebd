import json
import signal
import time
from datetime import date

import pytest
from filelock import FileLock

from tests.runner.authoring.repositories import (
    PLAIN,
    Repo,
    by_commit,
    checking,
    mined_tasks,
    state_of,
)
from tests.support import FIX, HIDDEN_CHECK, git, write_files

FIXED = {"calc.py": "def add(a, b):\n    return a + b\n", "tests/test_calc.py": HIDDEN_CHECK}


def mine(lab, repo, *args, **options):
    return lab.json("task", "mine", repo.root, "--suite", "own", *args, **options)


def test_a_fix_becomes_a_task_that_an_agent_can_pass_and_the_rest_are_dropped(lab, repo):
    message = "Fix add: it subtracts (#7)\n\nadd(2, 3) gives -1.\n\nSigned-off-by: a <a@b.invalid>"
    fix = repo.commit(message, FIXED | {"README.md": "It adds.\n"}, "2025-02-03")
    repo.commit("Only documentation", {"README.md": "More.\n", "tests/test_a.py": ""})
    repo.commit("Only source", {"other.py": ""})
    tidy = repo.commit("Tidy", {"other.py": "x = 1\n", "tests/test_b.py": HIDDEN_CHECK})
    broken = repo.fix("broken", files={"tests/test_broken.py": "raise SystemExit('no database')\n"})
    write_files(repo.root, {"calc.py": "uncommitted work\n"})
    before = state_of(repo.root)

    done = lab.evallab("task", "mine", repo.root / "tests", "--suite", "own", *PLAIN)

    assert state_of(repo.root) == before
    assert (
        "Of 3 candidates: 1 kept, 2 dropped (1 reference fails, 1 untouched passes)" in done.stdout
    )
    assert "| no database" in done.stdout
    assert "hold the repository's code" in done.stderr
    task = mined_tasks(lab)[fix]
    name = f"fix-add-it-subtracts-{fix[:7]}"
    assert (task["id"], task["commit"], task["fix_date"]) == (name, repo.first, date(2025, 2, 3))
    assert task["draft"] is task["private"] is True
    assert task["prompt"] == "Fix add: it subtracts\n\nadd(2, 3) gives -1.\n"
    assert (task["folder"] / "hidden/tests/test_calc.py").read_text() == HIDDEN_CHECK
    reference = (task["folder"] / "reference.patch").read_text()
    assert "+    return a + b" in reference
    assert "+It adds." in reference
    assert "test_calc" not in reference
    left = " ".join(str(path) for path in lab.root.rglob("*"))
    assert tidy[:7] not in left
    assert broken[:7] not in left

    lab.evallab("audit")
    assert lab.attempt(f"test ! -e tests && {FIX}", task=name)["outcome"] == "passed"
    # Mining's own verification served for that run.
    assert len(lab.results("reference")) == 1


def test_running_again_resumes_and_adds_no_duplicate(lab, repo):
    older, newer = repo.fix("older"), repo.fix("newer")
    assert mine(lab, repo, *PLAIN, "--limit", 1)["kept"] == 1
    (task,) = mined_tasks(lab).values()
    lab.edit_task(task["id"], prompt="Rewritten by hand.\n")
    assert mine(lab, repo, *PLAIN, "--limit", 1)["kept"] == 0

    repo.commit("Revert", {"newer.py": None, "tests/test_newer.py": None})
    again = repo.fix("newer", "Bring it back")
    found = by_commit(mine(lab, repo, *PLAIN))

    assert [found[c]["status"] for c in (again, newer, older)] == ["dropped", "known", "kept"]
    assert found[again]["reason"] == f"it is the same change as {task['id']}"
    assert mined_tasks(lab).keys() == {older, newer}
    assert mined_tasks(lab)[newer]["prompt"] == "Rewritten by hand.\n"


def test_a_merged_branch_is_one_task_dated_by_its_first_commit(lab, repo):
    git(repo.root, "switch", "-qc", "topic")
    repo.commit("Test sums", {"tests/test_calc.py": HIDDEN_CHECK}, "2025-03-01")
    repo.commit("Make add add", FIXED, "2025-03-05")
    git(repo.root, "switch", "-q", "main")
    base = repo.commit("Meanwhile", {"other.py": ""})
    merge = repo.merge("topic", "Merge pull request #4 from a/topic\n\nMend sums", "2025-04-01")

    assert mine(lab, repo, *PLAIN, "--since", "2 March 2025")["candidates"] == []
    assert mine(lab, repo, *PLAIN, "--since", "2025-03")["kept"] == 1

    task = mined_tasks(lab)[merge]
    assert (task["commit"], task["fix_date"]) == (base, date(2025, 3, 1))
    assert task["prompt"] == "Mend sums\n\nTest sums\n\nMake add add\n"
    assert "other.py" not in (task["folder"] / "reference.patch").read_text()


def test_what_is_dropped_without_running_anything(lab, repo):
    git(repo.root, "switch", "-qc", "develop-2")
    small, large = repo.fix("small"), repo.fix("large", files={"large.py": "x = 1\n" * 30})
    git(repo.root, "switch", "-q", "main")
    meanwhile = repo.fix("meanwhile")
    git(repo.root, "switch", "-q", "develop-2")
    git(repo.root, "merge", "-qm", "Merge branch 'main' into develop-2", "main")
    repo.merge("develop-2", "Release")
    silent = repo.fix("silent", "")
    unknown = repo.commit("Go", {"a.go": "package a\n", "a_test.go": "package a\n"})
    (repo.root / "tests/link.py").symlink_to("../calc.py")
    link = repo.fix("linked")

    found = mine(lab, repo, "--dry-run", "--max-lines", 20)["candidates"]

    assert [(candidate["commit"], candidate["cause"]) for candidate in found] == [
        (link, "unfit"),
        (unknown, "no_test_command"),
        (silent, "no_prompt"),
        (large, "too_large"),
        (small, None),
        (meanwhile, None),
    ]
    assert not (lab.root / "bundles").exists()
    assert not (lab.root / "runs").exists()


def test_odd_files_and_messages_survive_and_cheap_warnings_are_printed(lab, repo):
    repo.commit("Old test", {"tests/test_old.py": "import calc\nassert calc.add(1, 1) == 0\n"})
    files = FIXED | {
        "tests/test_old.py": None,
        "tests/test $(é) one.py": checking("fresh_module"),
        "tests/data.bin": b"\0\xff",
        "fresh_module.py": "value = 'fresh_module'\r\n",
        "logo [1].png": b"\x89\0\1",
    }
    fix = repo.commit('yes: "é" \x1b[31m{a} #\n\n  Use `return a + b`.', files)
    everything = 'for t in tests/*.py; do python3 -S "$t" || exit 1; done'

    done = lab.evallab(
        "task", "mine", f"file://{repo.root}", "--suite", "own", *PLAIN, "--test", everything
    )

    assert "\x1b" not in done.stdout
    assert "warning: The prompt gives away a line of the fix: `return a + b`" in done.stdout
    assert "warning: The hidden tests need `fresh_module`" in done.stdout
    task = mined_tasks(lab)[fix]
    assert task["title"] == 'yes: "é" {a} #'
    assert (task["folder"] / "hidden/tests/data.bin").read_bytes() == b"\0\xff"


def test_it_gives_up_when_setup_never_works(lab, repo):
    for number in range(11):
        repo.fix(f"module{number}")
    done = lab.evallab("task", "mine", repo.root, "--suite", "own", "--setup", "exit 9", "--json")
    candidates = json.loads(done.stdout)["candidates"]
    assert [candidate["cause"] for candidate in candidates] == ["setup_failed"] * 10
    assert "`exit 9` exited with status 9" in candidates[0]["reason"]
    assert "Stopped: 10 candidates in a row" in done.stderr
    assert "hold the repository's code" not in done.stderr


def test_an_interrupt_keeps_what_verified_and_leaves_no_half_task(lab, repo):
    started = lab.base / "started"
    repo.fix("slow")
    quick = repo.fix("quick")
    setup = f"test -e slow.py || {{ touch '{started}'; sleep 60; }}"
    with lab.start("task", "mine", repo.root, "--suite", "own", "--setup", setup, *PLAIN) as mining:
        while not started.exists() and mining.poll() is None:
            time.sleep(0.05)
        mining.send_signal(signal.SIGINT)
        _, stderr = mining.communicate()
    assert mining.returncode == 130
    assert "hold the repository's code" in stderr
    assert mined_tasks(lab).keys() == {quick}
    assert not list((lab.root / ".evallab/staged").iterdir())
    lab.evallab("audit")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["absent", "--suite", "s"], "absent is no git repository"),
        (["../empty", "--suite", "s"], "has no commits"),
        (["../empty", "--suite", "../s"], '--suite: "../s" must be'),
        (["../empty", "--suite", "s", "--since", "3/4/2025"], "2025-03-04 or 2025-04-03"),
        (["https://me:secret@example.invalid/a", "--suite", "s"], "holds a password"),
    ],
)
def test_bad_input_is_refused(lab, args, message):
    git(lab.base, "init", "-q", "empty")
    stderr = lab.evallab("task", "mine", *args, status=2).stderr
    assert message in stderr
    assert "secret" not in stderr


def test_one_lab_is_mined_by_one_command_at_a_time(lab):
    repo = Repo(lab.base / "repo", {"a.py": ""})
    with FileLock(lab.root / ".evallab/locks/mining"):
        assert "Another" in mine(lab, repo, status=3)["error"]
