"""Prepared workspaces outlive a command, within a size, and carry nothing of a trial."""

import shlex

from tests.runner.helpers import outcomes, run, said
from tests.support import FIX

QUICK = {"test": ["grep 'a + b' calc.py"], "draft": True, "reference_artifact": None}
STATE = "ls -AF . env; ls -ld env | cut -c 1-10; git log --oneline; cat env/* calc.py"
VANDALISM = (
    "printf 2 1<> env/value; touch -t 200101010000 env/value; echo x > env/new; chmod 700 env; "
    'rm env/link; echo x > ignored.log; git commit -qm mine --allow-empty; echo x > "$TMPDIR/x"'
)


def test_a_later_command_restores_without_setup_and_sees_nothing_of_a_trial(lab):
    setups = lab.base / "setups"
    made = "mkdir env; echo 1 > env/value; touch -t 200101010000 env/value; ln -s value env/link"
    setup = [made, f"echo ran >> {shlex.quote(str(setups))}"]
    lab.add_task(source={".gitignore": "*.log"}, setup=setup, **QUICK)
    for _ in range(2):
        lab.attempt(f'{STATE}; ls "$TMPDIR"; {VANDALISM}; {FIX}', "--add", 2)
        # What waits in the cache is not trusted either.
        (waiting,) = lab.home.rglob("*.parked/env/value")
        waiting.write_text("3\n")
    seen = {said(result) for result in lab.results()}
    assert (len(seen), outcomes(lab), setups.read_text()) == (1, 4 * ["passed"], "ran\n")
    assert "env:\nlink@\nvalue\ndrwxr-xr-x\n" in seen.pop()

    shown = lab.json("cache")
    assert (shown["workspaces"], shown["workspace_bytes"] > 0) == (1, True)
    assert lab.json("cache", "--clear")["workspaces"] == 0
    lab.attempt(FIX)
    assert setups.read_text() == "ran\nran\n"


def test_a_file_that_setup_linked_to_the_users_cache_is_not_edited_there(lab):
    (theirs := lab.home / "package").write_text("original")
    lab.add_task(setup=['mkdir env; ln "$HOME/package" env/package'], **QUICK)
    assert said(lab.attempt("echo ' edited' >> env/package; cat env/*")) == "original edited\n"
    assert theirs.read_text() == "original"


def test_the_least_recently_used_workspace_makes_room(lab):
    for name in ("old", "new"):
        lab.add_task(name, setup=[f"mkdir {name}; head -c 1000000 /dev/zero > {name}/big"], **QUICK)
    lab.env["EVALLAB_CACHE_GB"] = "0.003"
    for name in ("old", "new"):
        lab.attempt(FIX, task=name)
    on_disk = list(lab.home.rglob("big"))
    assert {path.parent.name for path in on_disk} == {"new"}
    assert 1e6 * len(on_disk) < lab.json("cache")["workspace_bytes"] < 3e6


def test_many_jobs_each_have_a_workspace_of_their_own(lab):
    lab.add_task(**QUICK)
    (meeting := lab.base / "meeting").mkdir()
    # The first trial runs alone. Each of the others waits until all eight are under way.
    wait = "until ls | wc -l | grep -qwE '1|9'; do sleep 0.1; done"
    meet = f"cd {shlex.quote(str(meeting))}; mktemp ./XXXXXX; {wait}"
    mine = "grep -q 'a - b' calc.py && mkdir mine"
    lab.add_harness(command=f"{mine} && {FIX}; {meet}", writable=[str(meeting)])
    run(lab, "--trials", 9, "--jobs", 8, "--timeout", 120)
    assert (outcomes(lab), lab.json("cache")["workspaces"]) == (9 * ["passed"], 8)
