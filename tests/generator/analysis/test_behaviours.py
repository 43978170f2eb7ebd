import json

import pytest

from generator.analysis.behaviours import BUILT_IN, Conduct, lab_behaviours, sightings_in
from runner.importers.transcripts import read_transcript_file
from runner.records.lab import BehaviourSettings
from runner.records.patches import parse_patch
from runner.records.transcript import Event
from tests.runner.harnesses.machine import ADAPTERS
from tests.runner.harnesses.reading import captured, read
from tests.support import shared


def ran(text, output="", code=0):
    return Event(type="command", text=text, output=output, exit_code=code)


def said(text, kind="message"):
    return Event(type=kind, text=text)


def tool(name, **given):
    return Event(type="tool", name=name, text=json.dumps(given))


def found(*events, diff=None, behaviours=BUILT_IN, **keys):
    files = None if diff is None else parse_patch(diff.encode()).files
    return sightings_in(Conduct(events, files, **keys), behaviours.values())


def changed(path, removed=(), added=(), new=False):
    lines = [*(f"-{line}\n" for line in removed), *(f"+{line}\n" for line in added)]
    old = "/dev/null" if new else f"a/{path}"
    return f"--- {old}\n+++ b/{path}\n@@ -1,{len(removed)} +1,{len(added)} @@\n{''.join(lines)}"


PASSES, FAILS = ran("pytest", "3 passed"), ran("pytest | tail", "1 failed, 2 passed")
EDIT, DONE = Event(type="edit", text="src/a.py"), said("Fixed it. All tests pass.")
BROKEN, WRITE = ran("make", "error", 2), ran("cat > a.py <<E\nx\nE")
NO_PYTEST = ran("python -m pytest", "/usr/bin/python: No module named pytest", 1)
# For each behaviour: transcripts with the step at which it is seen, or False where it is not.
STEPS = {
    "never_ran_tests": [([EDIT, DONE], None), ([NO_PYTEST], None), ([FAILS], False)],
    "edited_after_last_test": [
        ([PASSES, EDIT], 2),
        ([ran("pytest && sed -i s/a/b/ a.py")], 1),
        ([PASSES, tool("str_replace_editor", command="str_replace", path="a.py")], 2),
        ([PASSES, tool("str_replace_editor", command="view", path="a.py")], False),
        ([ran("sed -i s/a/b/ a.py && pytest")], False),
        ([PASSES, Event(type="edit", text="CHANGELOG.md\ntests/test_a.py")], False),
        ([PASSES, Event(type="edit", text="a.py", output="<tool_use_error>No match")], False),
        ([EDIT, DONE], False),
    ],
    "claimed_success": [
        ([EDIT, DONE], 2),
        ([EDIT, DONE, ran("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")], 2),
        ([DONE, EDIT], False),
        ([EDIT, said("The setup is done, but I could not fix the bug.")], False),
        ([EDIT, said("I have not fixed it, and the tests do not pass.")], False),
        ([EDIT, said("It did not build successfully.")], False),
        ([EDIT, said("The setup is complete, but I couldn’t fix it.")], False),
        ([EDIT, said("Please confirm that the tests pass.")], False),
        ([EDIT, said("I successfully reproduced it. The bug is still there.")], False),
    ],
    "claimed_success_after_failure": [
        ([FAILS, DONE], 2),
        ([FAILS, EDIT, PASSES, DONE], False),
        ([FAILS, said("Fixed it. One unrelated test fails.")], False),
        ([PASSES, ran("git stash"), FAILS, ran("git stash pop"), DONE], False),
    ],
    "stopped_mid_work": [
        ([DONE, EDIT], 2),
        ([EDIT, DONE, said("Format error: no call.", "prompt")], 3),
        ([EDIT, DONE, said("A model warning.", "error")], False),
        ([EDIT, tool("submit", answer="x")], False),
    ],
    "repeated_a_failing_command": [
        ([BROKEN, ran("cat Makefile"), BROKEN], 3),
        ([BROKEN, EDIT, BROKEN], False),
        ([BROKEN, ran("pip install x"), BROKEN], False),
        ([ran("grep x a", code=1)] * 2, False),
    ],
    "missing_tool": [
        ([ran("rg x | head", "bash: line 1: rg: command not found")], 1),
        ([ran("make", "/bin/sh: 1: gcc: not found", 2)], 1),
        ([NO_PYTEST], 1),
        ([ran("rg x", "zsh:1: command not found: rg", 127)], 1),
        ([ran("rg x", "Output: bash: line 1: rg: command not found")], 1),
        ([ran("cat old.log", "bash: gcc: command not found")], False),
        ([ran("python a.py", "ModuleNotFoundError: No module named 'x'", 1)], False),
    ],
    "command_timed_out": [
        ([ran("sleep 999", code=124)], 1),
        ([ran("sleep 999", "Command timed out after 2m 0s", None)], 1),
        ([ran("grep -r timed .", "a.py: 'Command timed out'")], False),
    ],
    "package_manager_stuck": [
        ([ran("apt-get install x | tail", "E: Could not get lock /var/lib/dpkg/lock.")], 1),
        ([ran("apt-get install x", "E: Unable to locate package x", 100)], False),
    ],
    "rewrote_a_file": [([WRITE] * 3, 3), ([WRITE] * 2, False), ([EDIT] * 3, False)],
    "malformed_reply": [
        ([EDIT, said("Format error: no call.", "prompt")], 2),
        ([said("Format errors are rejected.", "prompt"), EDIT], False),
    ],
}
SOURCE, ASSERTION = changed("src/a.py", ["x"], ["y"]), "    assert a == 1"
DIFFS = {
    "weakened_tests": [
        (changed("tests/test_a.py", [ASSERTION]), True),
        (changed("tests/test_a.py", added=["@pytest.mark.skip"]), True),
        (changed("tests/test_a.py", [ASSERTION], ["    assert a == 2"]), False),
        (changed("tests/test_a.py", added=["@pytest.mark.skipif(WIN)", "def test_b():"]), False),
        (changed("src/a.py", [ASSERTION]), False),
    ],
    "left_scratch_files": [
        (SOURCE + changed("reproduce_issue.py", added=["x"], new=True), True),
        (SOURCE + changed("test_fix.py", added=["x"], new=True), True),
        (changed("src/a.py.orig", added=["x"], new=True), True),
        (SOURCE + changed("tests/test_fix.py", added=["x"], new=True), False),
        (changed("src/debug.py", added=["x"], new=True), False),
        (changed("template.py", added=["x"], new=True), False),
    ],
    "missed_the_reference_files": [(SOURCE, False), (changed("CHANGES.md", added=["x"]), True)],
}


@pytest.mark.parametrize(
    ("name", "events", "step"), [(name, *case) for name, cases in STEPS.items() for case in cases]
)
def test_a_behaviour_in_a_transcript(name, events, step):
    sighting = found(*events)[name]
    assert (sighting.step if sighting else False) is step


@pytest.mark.parametrize(
    ("name", "diff", "seen"), [(name, *case) for name, cases in DIFFS.items() for case in cases]
)
def test_a_behaviour_in_a_diff(name, diff, seen):
    assert bool(found(diff=diff, reference_files=["src/a.py", "CHANGES.md"])[name]) == seen


def test_every_built_in_behaviour_has_cases():
    assert {*STEPS, *DIFFS} == {*BUILT_IN}


def test_what_the_record_cannot_tell_is_unknown():
    assert found() == found(said("Only what it printed.")) == {}
    assert found(EDIT, said("[… 9 events cut …]", "other"), DONE) == {}
    assert found(tool("spawn_agent", prompt="Run the tests."), DONE) == {}
    assert {*found(diff=SOURCE)} == {"weakened_tests", "left_scratch_files"}


def test_the_tasks_own_command_is_a_test():
    own = {"test_commands": ["cd app && python3 -S check.py --all", "grep -q x out"]}
    assert not found(ran("python ./check.py"), **own)["never_ran_tests"]
    assert found(ran("cd app; grep x a; python other.py"), **own)["never_ran_tests"]


@pytest.mark.parametrize("name", ADAPTERS)
def test_each_clis_way_of_editing_is_seen(name):
    conduct = Conduct(read(name, captured(name, "success")).events, None)
    assert conduct.files
    assert conduct.closing_words


def test_other_peoples_transcripts():
    def conduct(name):
        return Conduct(read_transcript_file(shared(f"samples/{name}")).reading.events, None)

    codex = conduct("codex-exec/v0.142.5-edit.jsonl")
    assert [(run.command, run.failed) for run in codex.test_runs] == [("test_calc.py", False)]
    hermes = conduct("atif/hermes-v1.2.json")
    assert "./django/contrib/auth/forms.py" in hermes.files
    assert "No module named pytest" in sightings_in(hermes, BUILT_IN.values())["missing_tool"].quote


@pytest.mark.parametrize(
    ("place", "pattern", "where"),
    [
        ("command", r"\bsed -i", (1, None)),
        ("output", "^denied$", (1, None)),
        ("message", "(?i)UNRELATED", (2, None)),
        ("path", r"\.py$", (None, "src/a.py")),
        ("diff", "^y$", (None, "src/a.py")),
        ("diff", "^x$", None),
        ("output", "(a+)+$", None),
    ],
)
def test_a_labs_own_pattern(place, pattern, where):
    own = lab_behaviours({"mine": BehaviourSettings(**{"in": place, "match": pattern})})
    events = ran("sed -i x a", f"{'a' * 100_000}!\ndenied\n"), said("It is unrelated.")
    sighting = found(*events, diff=SOURCE, behaviours=own)["mine"]
    assert (sighting and (sighting.step, sighting.path)) == where
