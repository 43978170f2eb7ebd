"""A user's own agent: its version, usage and transcript, and the gate that goes by them."""

import json
import os
import shlex
import subprocess

import pytest

from runner.harnesses.protocol import Output
from runner.harnesses.registry import ShellCommand
from runner.records.errors import CannotRun
from runner.records.trial import Usage
from tests.generator.rounds import reply
from tests.project.manual import blocks
from tests.runner.helpers import outside_folder, run, stored_text
from tests.support import FIX, write_files
from tests.synthetic import Synthetic

USAGE, TRANSCRIPT = "evallab-usage.json", "evallab-transcript.jsonl"
KEY = "the-agents-own-key"
SAID = '{"type": "message", "text": "Done."}\n'


def writes(variable, *values):
    lines = " ".join(shlex.quote(json.dumps(value)) for value in values)
    return f"printf '%s\\n' {lines} >> \"$EVALLAB_{variable}\""


def read(folder, files, exit_code=0):
    write_files(folder, {"out": "printed", "err": ""} | files)
    return ShellCommand("true").read(
        Output(folder / "out", folder / "err", exit_code, folder, folder)
    )


def version(command):
    def shell(arguments):
        return subprocess.run(["sh", *arguments], capture_output=True, text=True).stdout

    return ShellCommand("true", command).version(shell)


def test_usage_and_transcript_add_up_over_turns_and_pay_for_a_judge(lab):
    fact = {"id": "sign", "match": ["sign"], "reply": "Plus."}
    lab.add_task(facts=[fact], draft=True, reference_artifact=None)
    usage = writes("USAGE", {"model": "own-1", "input": 10, "output": 2, "cost_usd": 0.25})
    edit = {"type": "edit", "text": "calc.py", "output": "SECRET"}
    first = writes("TRANSCRIPT", {"type": "message", "text": "Which sign?"})
    second = f"{FIX}; {writes('TRANSCRIPT', edit)}; echo Done.".replace("SECRET", "'$KEY'")
    turns = f'if grep -q Plus "$1"; then {second}; else {first}; echo noise; fi'
    write_files(lab.root, {"agent.sh": f"{usage}; {turns}"})
    lab.env["KEY"] = KEY
    script = shlex.quote(str(lab.root / "agent.sh"))
    lab.add_harness(command=f"sh {script} {{prompt_file}}", pass_env=["KEY"])
    assert "$0.50 spent of $0.40" in run(lab, "--trials", 3, "--budget", 0.4).stderr
    (result,) = lab.results()
    assert (result["outcome"], result["model"], result["tool_calls"]) == ("passed", "own-1", 1)
    assert (result["usage"]["input"], result["final_message"]) == (20, "Done.\n")
    assert "warnings" not in result
    assert '"output":"[redacted]"' in stored_text(lab)
    assert KEY not in stored_text(lab)
    (found,) = lab.json("trials")["trials"]
    assert found["behaviours"]["never_ran_tests"]

    preview = lab.json("run", "add", "--harness", "agent", "--trials", 4, "--dry-run")
    assert preview["forecast"]["cost_usd"] == 1.5
    assert preview["forecast"]["duration_s"] == pytest.approx(3 * result["duration_s"])
    assert "about $1.00" in run(lab, "--add", 9, "--max-trials", 2, "--dry-run").stdout

    Synthetic(lab.root).task("scored")
    Synthetic(lab.root).trials("scored", "PP")
    lab.add_harness("critic", f"{usage}; echo '{reply(4)}'")
    judged = lab.evallab("judge", "--harness", "critic", "--budget", 0.2)
    assert "$0.25 spent of $0.20" in judged.stdout + judged.stderr


def test_the_manuals_agent(lab):
    lab.add_task(draft=True, reference_artifact=None)
    (script,) = (block for block in blocks("harnesses.md", "python") if "EVALLAB_USAGE" in block)
    (settings,) = (block for block in blocks("harnesses.md", "yaml") if "agent.py" in block)
    write_files(lab.home, {"my-agent/agent.py": script})
    write_files(lab.root, {"evallab.yaml": settings})
    assert not lab.evallab("run", "add", "--harness", "my-agent").stderr
    (result,) = lab.results()
    assert (result["harness_version"], result["model"], result["tool_calls"]) == (
        "0.3.0",
        "my-model",
        1,
    )


def test_fail_under_judges_the_installed_version_only(lab):
    for name in ("add", "other"):
        lab.add_task(name, draft=True, reference_artifact=None)
    # Only its folder is named: the content of a named file would be part of the configuration.
    installed = outside_folder(lab) / "installed"
    where = f"{shlex.quote(str(installed.parent))}/*"
    command = f'grep -q 1.0 {where} && {FIX} || echo nonsense > "$EVALLAB_USAGE"'

    def gate(*flags, status=0):
        return run(lab, "--fail-under", 0.5, *flags, task="toy", status=status)

    lab.add_harness(
        command=command, version_command=f"cat {where}", readable=[str(installed.parent)]
    )
    assert "No such file" in gate(status=3).stderr
    assert not lab.results()
    installed.write_text("my-agent 1.0")
    assert "no fair trial of 1 task (other)" in gate("--max-trials", 1, status=1).stderr
    assert "Version 1.0 passed 2 of 2 trials on 2 tasks" in gate().stdout

    installed.write_text("my-agent 2.0")
    broken = gate("--shard", "1/2", "--json", status=1)
    found = json.loads(broken.stdout)["fail_under"]
    assert (found["harness_versions"], found["trials"], found["unmeasured"]) == (["2.0"], 1, [])
    assert "sets aside 2 earlier trials" in broken.stderr
    assert "$EVALLAB_USAGE was not read: it is not one JSON object" in broken.stderr

    installed.write_text("my-agent 1.0")
    assert "Nothing to run" in gate().stdout
    lab.add_harness(command=command)
    unknown = gate("--dry-run")
    assert "Would run 2 trials" in unknown.stdout
    assert "Cost: unknown" in unknown.stdout
    assert "version_command" in unknown.stderr


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("echo My Agent 1.2; date >&2", "1.2"),
        ("printf 'agent 1.2\\n(build abc)'", "1.2 (build abc)"),
        ("echo nightly >&2; exit 0", "nightly"),
    ],
)
def test_a_version_is_what_was_printed_less_the_name(command, expected):
    assert version(command) == expected


def test_long_versions_stay_apart_and_a_failure_says_why():
    assert version("seq 99; echo a") != version("seq 99; echo b")
    with pytest.raises(CannotRun, match=r"exit status 4\.\n    broken"):
        version("echo 1.0 > /dev/null; echo broken >&2; exit 4")
    with pytest.raises(CannotRun, match="printed nothing"):
        version("true")
    with pytest.raises(CannotRun, match="did not finish in time"):
        ShellCommand("true", "hangs").version(lambda _: "")


@pytest.mark.parametrize(
    ("content", "usage", "warning"),
    [
        ('{"input": -1, "output": 3}', Usage(output=3), '"input" must be a whole number'),
        ('{"cost_usd": NaN}', Usage(), '"cost_usd" must be a number'),
        ('{"cost_usd": 0, "tokens": 5}', Usage(cost_usd=0, cost_source="reported"), "1 unknown"),
        ('{"input": 1200.0, "output": 0.5}', Usage(input=1200), '"output" must be a whole number'),
        ('{"total": 5, "<b> x": 1}', Usage(), '2 unknown fields ("total", …). The known'),
        ('{"model": ["a"]}', Usage(), '"model" must be a name'),
        ("[" * 9_000, Usage(), "not one JSON object"),
        (" " * 70_000, Usage(), "limit of 64 KiB"),
    ],
    ids=range(8),
)
def test_bad_usage_keeps_its_sound_fields_and_says_what_was_wrong(
    tmp_path, content, usage, warning
):
    reading = read(tmp_path, {USAGE: content})
    assert (reading.usage, reading.model, reading.error) == (usage, None, None)
    assert warning in reading.warnings[0]
    assert reading.warnings[1] == "Nothing was written to $EVALLAB_TRANSCRIPT."


def test_a_bad_or_huge_transcript_keeps_the_rest_and_marks_the_gap(tmp_path):
    foreign = '{"type": "message", "content": "Hello."}\n'
    reading = read(tmp_path, {TRANSCRIPT: f'{SAID}{{"type": "comm\n{foreign}{SAID}'})
    assert "2 bad lines, first at line 2" in reading.warnings[1]
    gap = "[… unreadable events cut …]"
    assert [event.text for event in reading.events] == ["Done.", gap, gap, "Done.", "printed"]
    assert reading.events[-1].type == "other"

    reading = read(tmp_path, {TRANSCRIPT: SAID + "x" * 2**24 + "\n" + SAID})
    assert "limit of 16 MiB" in reading.warnings[1]
    assert [event.text for event in reading.events] == ["Done.", gap, "Done.", "printed"]


@pytest.mark.parametrize("make", [os.symlink, os.link, lambda _, path: os.mkfifo(path)])
def test_nothing_but_a_plain_file_is_read(tmp_path, make):
    (tmp_path / "private").write_text(SAID)
    make(tmp_path / "private", tmp_path / TRANSCRIPT)
    reading = read(tmp_path, {})
    assert [event.text for event in reading.events] == ["printed"]
    assert "it is a link, or no plain file" in reading.warnings[1]


def test_a_trial_cut_short_before_it_named_its_model_still_counts_against_it(tmp_path):
    made = Synthetic(tmp_path)
    made.task(verified=False)
    made.trials("add", "P")
    made.trials("add", "T", model=None, warnings=read(tmp_path / "tmp", {}, None).warnings)
    assert [(g.subject.model, g.passed, g.trials) for g in made.groups()] == [("m1", 1, 2)]
