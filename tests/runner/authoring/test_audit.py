import difflib
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.authoring.audit import TaskTexts, concerns_on_reading
from runner.harnesses.codex import scripted_args
from runner.harnesses.protocol import Step
from runner.harnesses.scripted_model import ScriptedModel
from runner.records.patches import parse_patch
from tests.runner.authoring.repositories import state_of
from tests.support import BUGGY, git, need, write_files
from tests.synthetic import Synthetic


def diff(name, before, after):
    lines = difflib.unified_diff(
        before.splitlines(True), after.splitlines(True), f"a/{name}", f"b/{name}"
    )
    unended = "\n\\ No newline at end of file\n"
    return "".join(line if line.endswith("\n") else line + unended for line in lines)


TWO_BUGS = f"{BUGGY}\ndef double(a):\n    return a * 3\n"
BOTH_FIXED = TWO_BUGS.replace("a - b", "a + b").replace("* 3", "* 2")
REFERENCE = diff("calc.py", TWO_BUGS, BOTH_FIXED) + diff("README.md", "Old.\n", "New.\n")


def add_two_part_task(lab, **keys):
    source = {"calc.py": TWO_BUGS, "README.md": "Old.\n"}
    return lab.add_task(source=source, files={"reference.patch": REFERENCE}, **keys)


def test_a_part_of_the_reference_that_no_check_needs_is_named(lab):
    folder = add_two_part_task(lab)
    before = state_of(lab.root / "bundles")

    stdout = lab.evallab("task", "audit").stdout

    assert "add: 1 warning (2 of the reference's 2 parts left out in turn)" in stdout
    assert "still pass without the reference's change at calc.py:5 " in stdout
    assert state_of(lab.root / "bundles") == before
    assert not (lab.root / "runs").exists()
    assert not lab.json("task", "audit", "--strict", status=1)["ok"]

    with (folder / "hidden/check.py").open("a") as check:
        check.write("assert calc.double(2) == 4\n")
    assert lab.json("task", "audit", "add", "--strict")["tasks"][0]["parts_tried"] == 2


def test_a_failing_reference_is_no_clean_bill_and_no_parts_means_no_code_runs(lab):
    ran = lab.base / "ran"
    add_two_part_task(lab, test=["false"], setup=[f"touch '{ran}'"])
    assert lab.json("task", "audit", "--parts", 0)["warnings"] == []
    assert not ran.exists()
    (task,) = lab.json("task", "audit")["tasks"]
    assert (task["parts_tried"], task["warnings"][0]["kind"]) == (0, "ungraded")
    assert ran.exists()


def test_agent_clis_give_advice_that_decides_nothing(lab):
    lab.add_task()
    lab.add_harness("vague", "echo 'Looks fine to me.'")
    lab.add_harness("content", """echo '{"agree": true}'""")
    lab.env["CODEX_API_KEY"] = "dummy"
    reply = json.dumps({"agree": False, "reasons": ["The prompt omits add(1, 1)."]})
    with ScriptedModel([Step(text=f"I read it.\n{reply}")]) as model:
        args = scripted_args([], model.url)
        lab.add_harness("critic", use="codex", model="m", executable=need("codex"), args=args)
        asked = ("--ask", "critic", "--ask", "vague", "--ask", "content")
        stdout = lab.evallab("task", "audit", "--strict", *asked).stdout
    assert (
        "critic/m (model-labelled): prompt and checks disagree.\n    - The prompt omits" in stdout
    )
    assert "No advice from vague: Its answer is not the JSON" in stdout
    assert "content (model-labelled): prompt and checks agree." in stdout
    question = model.requests[0]["body"]["input"][-1]["content"][0]["text"]
    for part in ("add(2, 3) should be 5.", "+assert calc.add(1, 1) == 2", "+    return a + b"):
        assert part in question
    assert "nobody" in lab.evallab("task", "audit", "--ask", "nobody", status=2).stderr


SUM, CALL = "    return a + b", "assert calc.add(1, 1) == 2"
NEW = "def add_all(values):\n    return sum(values)"
REFUSAL = "    raise ValueError('not a number')"


@pytest.mark.parametrize(
    ("prompt", "added", "test", "warning"),
    [
        ("add(2, 3) should be 5.", SUM, CALL, None),
        ("It should `return a+b`.", SUM, CALL, "gives away"),
        ("Make it a + b.", SUM, CALL, "gives away"),
        ("It does `return a - b` today.", f"{SUM}\n    return a - b", CALL, None),
        ("Sums (of two) are wrong", f"{SUM}\n    # Sums (of two) are wrong", CALL, None),
        ("See https://example.invalid/a/b/pull/3.", SUM, CALL, "may point to the fix"),
        ("Sum a list.", NEW, "assert calc.add_all([1])", "need `add_all`"),
        ("Sum a list.", NEW, "from calc import add_all", "need `add_all`"),
        ("Add `def add_all(values):`.", NEW, "assert calc.add_all([1])", None),
        ("Sum a list.", NEW, "# Unlike add_all\nvalues = [1]", None),
        ("Sum.", "    total = a + b", "total = calc.add(1, 1)\nassert total", None),
        ("Sum.", "    import operator", "import operator", None),
        ("Round.", "def add(a, b, digits=0):", "calc.add(1, 1, digits=2)", "need `digits`"),
        ("Refuse text.", REFUSAL, "assert 'not a number' in error", "need `not a number`"),
        ('Say "not a\nnumber".', REFUSAL, "assert 'not a number' in error", None),
        ("Sum.", "def elsewhere():", "calc.elsewhere()", None),
        ("Sum.", "exports.addAll = (v) => v;", "const { addAll } = require('./calc');", "`addAll`"),
    ],
)
def test_what_reading_finds(tmp_path, prompt, added, test, warning):
    write_files(tmp_path / "source", {"calc.py": BUGGY, "docs/a.md": "Call elsewhere()."})
    patch = diff("calc.py", BUGGY, f"def add(a, b):\n    pass\n{added}\n")
    made, files = Synthetic(tmp_path / "lab"), {"reference.patch": patch, "hidden/check.py": test}
    made.task(verified=False, prompt=prompt, hidden_files="hidden", files=files)
    concerns = concerns_on_reading(TaskTexts(made.bundle("add"), tmp_path / "source"))
    assert [warning in concern.message for concern in concerns] == [True] * bool(warning)


TEXTS = st.lists(
    st.sampled_from(["a\n", "b\n", "\n", "-- a/x\n", "@@ -1 +1 @@\n", "c"]), max_size=14
)


@settings(max_examples=40)
@given(TEXTS.map("".join), TEXTS.map("".join))
def test_a_patch_without_a_part_applies_and_undoes_just_that_part(before, after):
    patch = parse_patch((diff("x", before, after) + diff("y", "1\n", "2\n")).encode())
    for part in patch.parts[:-1]:
        with tempfile.TemporaryDirectory() as name:
            write_files(Path(name), {"x": before, "y": "1\n", "patch": patch.without(part)})
            git(name, "apply", "patch")
            result = Path(name, "x").read_text().splitlines()
            assert Path(name, "y").read_text() == "2\n"
        assert sorted(result + part.added) == sorted(after.splitlines() + part.removed)
