"""The rules that every command keeps, so that what a user learns of one holds for the rest."""

from collections import defaultdict

import pytest
import typer.main

from evallab.cli import app
from tests.support import FIX, ScratchLab, patch_to


def walk(command, words=()):
    yield " ".join(words), command
    for name, child in getattr(command, "commands", {}).items():
        yield from walk(child, (*words, name))


EVERY = dict(walk(typer.main.get_command(app)))
GROUPS = [name for name, command in EVERY.items() if hasattr(command, "commands")]
COMMANDS = {name: command for name, command in EVERY.items() if name not in GROUPS}
# In the order of a lab's life. A new command needs a line here.
USES = {
    "init": ["../other", "--empty"],
    "doctor": ["--harness", "one"],
    "validate": [],
    "cards": [],
    "verify": [],
    "run": ["add", "--harness", "one"],
    "experiment new": ["x", "add", "--control", "one", "--treatment", "two"],
    "experiment run": ["x", "--max-trials", "0"],
    "experiment show": [],
    "status": [],
    "regrade": [],
    "summary": [],
    "compare": ["one", "two"],
    "explain": [],
    "trials": [],
    "show": ["{trial}"],
    "review": [],
    "judge": ["--harness", "one", "--dry-run"],
    "scan": ["gave-up", "--harness", "one", "--dry-run"],
    "blind new": ["one", "two", "-o", "../page.html"],
    "blind score": [],
    "report new": ["first"],
    "report freeze": [],
    "audit": [],
    "build": ["--markdown", "../twins"],
    "export": ["--harness", "one/unknown", "-o", "../trials.csv"],
    "import": ["../theirs.csv"],
    "exclude": ["--batch", "{batch}", "--undo"],
    "task audit": ["--parts", "0"],
    "task ladder": [],
    "task workspace": ["add", "../work"],
    "task mine": ["../sources/add", "--suite", "mined", "--dry-run"],
    "task new": ["next"],
    "cache": [],
}


def flags(command):
    return {p.opts[0]: p for p in command.params if p.param_type_name == "option"}


@pytest.mark.parametrize("name", COMMANDS)
def test_flags_are_explained_and_come_in_the_usual_sets(name):
    command = COMMANDS[name]
    own = flags(command)
    assert ("--json" in own) == (name != "serve")
    assert "--progress" in own or "--jobs" not in own
    assert all(parameter.help for parameter in command.params)
    for flag, option in own.items():
        assert not option.secondary_opts, flag
        assert option.multiple == option.help.endswith("Repeatable."), flag
    if "--select" in own:
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        assert any(p.nargs == -1 or not p.required for p in arguments), "take SELECT instead"


def test_a_flag_is_spelt_alike_wherever_it_appears():
    forms = defaultdict(set)
    for command in COMMANDS.values():
        for flag, option in flags(command).items():
            forms[flag].add((*option.opts, option.metavar, option.is_flag))
    assert {flag: found for flag, found in forms.items() if len(found) > 1} == {}
    shortened = {(a, b) for a in forms for b in forms if b.startswith(a) and b[len(a) :].isalpha()}
    assert shortened == {("--trial", "--trials")}


@pytest.mark.parametrize("group", GROUPS)
def test_help_cuts_no_summary_short(lab, group):
    listing = lab.evallab(*group.split(), "--help").stdout.partition("Commands:")[2]
    assert listing
    assert "..." not in listing


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["sumary"], "No such command"),
        (["task", "ladder", "--nope"], "See: evallab task ladder --help"),
        (["run", "add"], "--harness"),
        (["verify", "--jobs", "0"], "--jobs"),
        (["verify", "absent"], "absent"),
    ],
)
def test_bad_input_is_one_document_too(lab, words, cause):
    document = lab.json(*words, status=2)
    assert (document["ok"], document["problems"]) == (False, [])
    assert cause in document["error"]
    plain = lab.evallab(*words, status=2)
    assert (plain.stdout, plain.stderr) == ("", document["error"] + "\n")


def test_every_result_is_one_document_that_says_ok(tmp_path):
    assert set(USES) == set(COMMANDS) - {"serve"}
    lab = ScratchLab(tmp_path)
    lab.evallab("init", ".", "--empty")
    lab.add_task()
    with (lab.root / "evallab.yaml").open("a") as settings:
        settings.write("behaviours: {gave-up: {ask: Did it give up}}\n")
    lab.add_harness("one", FIX)
    lab.add_harness("two", FIX.replace("a + b", "b + a"))
    (tmp_path / "theirs.csv").write_text("task,harness,passed\nother,theirs,true\n")
    batch = lab.json("run", "add", "--harness", "two")["batch"]
    values = {"batch": batch, "trial": lab.results()[0]["id"]}
    for name, words in USES.items():
        document = lab.json(*name.split(), *(word.format(**values) for word in words))
        assert (document["ok"], document.get("error")) == (True, None), name
        assert document.get("dry_run", False) == ("--dry-run" in words), name


def test_a_failure_with_a_result_says_why_as_any_other_does(lab):
    lab.add_task()
    lab.add_task("wrong", files={"reference.patch": patch_to("a * b")})
    lab.add_task("leaky", prompt="See https://example.com/a/b/commit/abc123\n")
    lab.add_harness("idle", "true")
    lab.add_harness("absent", use="codex", executable="/absent/codex")
    lab.add_harness("mistyped", use="codx")
    for status, *words in [
        (1, "validate"),
        (1, "cards", "--check"),
        (1, "verify", "wrong"),
        (1, "task", "audit", "leaky", "--parts", 0, "--strict"),
        (1, "run", "add", "--harness", "idle", "--fail-under", 1),
        (3, "doctor", "--harness", "absent"),
    ]:
        document = lab.json(*words, status=status)
        assert document["ok"] is False, words
        assert document["error"], words
        assert isinstance(document.get("problems"), list), words
