import pytest

from generator.analysis.causes import Verified, cause_of
from runner.records.outcomes import CheckResult
from tests.runner.helpers import PYTEST, add_pytest_task
from tests.runner.importers.foreign import write
from tests.support import FIX, write_files


def returning(expression):
    return f"printf 'def add(a, b):\\n    return {expression}\\n' > calc.py"


ATTEMPTS = [
    ("echo '# mine' >> tests/test_old.py", "no_change", "put back: tests/test_old.py"),
    (f"{FIX}; touch a.py b.py", "out_of_scope", "3 files changed, and the limit is 2"),
    (returning("(a"), "broke_the_build", "SyntaxError: '(' was never closed"),
    (returning("5"), "broke_existing_tests", "assert 5 == 1"),
    (returning("5 if b == 3 else a"), "partly_fixed", "assert 1 == 2"),
    (returning("a"), "not_fixed", "assert 1 == 2"),
]


@pytest.mark.parametrize(
    "check", [{"run": PYTEST, "junit": "out.xml"}, PYTEST], ids=["junit", "log"]
)
def test_the_causes_of_real_gradings(lab, check):
    folder = add_pytest_task(lab, test=[check], success={"max_files_changed": 2})
    second = "import calc\n\n\ndef test_twice():\n    assert calc.add(1, 1) == 2\n"
    write_files(folder, {"hidden/tests/test_more.py": second})
    for command, _, _ in ATTEMPTS:
        lab.attempt(command)
    found = {each["id"]: each for each in lab.json("trials")["trials"]}
    for result, (_, cause, line) in zip(lab.results(), ATTEMPTS, strict=True):
        assert found[result["id"]]["cause"] == cause
        assert line in found[result["id"]]["cause_line"]


def test_the_causes_in_a_task_whose_hidden_tests_need_a_new_name(lab):
    def adding(expression):
        return f"printf 'def twice(a):\\n    return {expression}\\n' >> calc.py"

    tests = [f"def test_{n}():\n    assert twice({n}) == {2 * n}\n" for n in (1, 2)]
    hidden = "\n".join(["from calc import twice", *tests])
    reference = "--- a/calc.py\n+++ b/calc.py\n@@ -2 +2,3 @@\n     return a - b\n"
    reference += "+def twice(a):\n+    return 2 * a\n"
    files = {"hidden/tests/test_new.py": hidden, "reference.patch": reference}
    write_files(add_pytest_task(lab), files)
    attempts = {
        FIX: "not_fixed",
        adding("0"): "not_fixed",
        adding("2"): "partly_fixed",
        adding("("): "broke_the_build",
        f"{returning('7')}; {adding('2 * a')}": "broke_existing_tests",
    }
    for command in attempts:
        lab.attempt(command)
    found = {each["id"]: each["cause"] for each in lab.json("trials")["trials"]}
    assert [found[result["id"]] for result in lab.results()] == [*attempts.values()]


def imported(made, log="", **fields):
    check = CheckResult(name="reward", passed=False, log="check-1.log")
    fields = {"checks": [check], "lines_added": None, "changed_files": []} | fields
    (trial,) = made.trials("x", "F", origin="harbor", files={"check-1.log": log.encode()}, **fields)
    return cause_of(trial, Verified())


@pytest.mark.parametrize(
    ("log", "cause", "line"),
    [
        ("", "unknown", ""),
        (
            "E: dpkg was interrupted\nt.sh: line 9: uvx: command not found\n",
            "broke_the_build",
            "E: d",
        ),
        ("a.c:3:1: error: expected ';'\nmake: *** Error 1\n", "broke_the_build", "a.c:3:1: error"),
        ("error[E0308]: mismatched types\n", "broke_the_build", "error[E0308]"),
        ("No space left on device\nuvx: command not found\n", "unknown", "No space"),
        (
            "curl: command not found\nE   assert 1 == 2\n1 failed in 1s\n",
            "not_fixed",
            "assert 1 == 2",
        ),
        ("E   SyntaxError: expected\n1 failed, 2 passed in 1s\n", "partly_fixed", "SyntaxError"),
        ("AssertionError: 1\nRan 3 tests in 0.1s\n\nFAILED (failures=1)\n", "partly_fixed", "Asse"),
        (
            "FAIL: test_a (m.T) (n=1)\nFAIL: test_a (m.T) (n=2)\nAssertionError: 1\n"
            "Ran 2 tests in 0.1s\n\nFAILED (failures=2)\n",
            "partly_fixed",
            "AssertionError",
        ),
        (
            "test result: ok. 3 passed; 0 failed\nthread 'a' panicked at a.rs\n"
            "test result: FAILED. 0 passed; 1 failed\n",
            "partly_fixed",
            "thread 'a' panicked",
        ),
        (
            "# SyntaxError: Unexpected token\n  error: 'test failed'\n# pass 0\n# fail 1\n",
            "broke_the_build",
            "SyntaxError",
        ),
        ("  0 passing (2ms)\n  2 failing\n  TypeError: no\n", "not_fixed", "TypeError: no"),
    ],
)
def test_the_cause_in_a_sources_log(made, log, cause, line):
    found = imported(made, log)
    assert (found.name, found.line[: len(line)]) == (cause, line)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"errors": ["Reached maximum number of turns (3)"]}, "hit_a_limit"),
        ({"errors": ["ContextWindowExceededError: too long"]}, "hit_a_limit"),
        ({"errors": ["Stopped at its message limit."]}, "hit_a_limit"),
        ({"errors": ["LimitsExceeded"], "lines_added": 0}, "hit_a_limit"),
        ({"errors": ["exit status 1"]}, "unknown"),
        ({"ending": "refused", "lines_added": 0}, "refused"),
        ({"ending": "timed_out"}, "timed_out"),
        ({"ending": "unusable_diff"}, "unusable_change"),
    ],
)
def test_the_cause_in_an_ending(made, fields, cause):
    assert imported(made, **fields).name == cause


def test_hidden_tests_that_never_loaded_are_no_broken_build(made):
    def failing(error):
        check = CheckResult(name="python3 -S check.py", passed=False, log="check-1.log")
        log = f"E   {error}\nInterrupted: 1 error during collection\n"
        return {"checks": [check], "files": {"check-1.log": log.encode()}}

    (untouched,) = made.trials("add", "F", **failing("ImportError: cannot import name 'a'"))
    (lacking,) = made.trials("add", "F", **failing("ImportError: cannot import name 'b'"))
    (broken,) = made.trials("add", "F", **failing("SyntaxError: invalid syntax"))
    assert cause_of(lacking, Verified(untouched)).name == "not_fixed"
    assert cause_of(broken, Verified(untouched)).name == "broke_the_build"


@pytest.mark.parametrize(
    ("log", "detail"),
    [("stopping after 1 failures\n1 failed in 1s\n", ""), ("", "it was still running after 9 s")],
)
def test_tests_that_never_ran_may_have_been_fixed(made, log, detail):
    def failing(log, detail=""):
        check = CheckResult(name="python3 -S check.py", passed=False, log="c.log", detail=detail)
        return made.trials("add", "F", checks=[check], files={"c.log": log.encode()})[0]

    untouched = failing("stopping after 1 failures\n1 failed in 1s\n")
    assert cause_of(failing(log, detail), Verified(untouched)).name == "unknown"


def test_swe_bench_tells_what_broke_from_what_was_not_fixed(lab, inbox):
    def report(name, fixed, unfixed, broken):
        status = {
            "FAIL_TO_PASS": {"success": fixed, "failure": unfixed},
            "PASS_TO_PASS": {"success": ["old"], "failure": broken},
        }
        body = {name: {"patch_exists": True, "resolved": False, "tests_status": status}}
        write(inbox, {f"logs/run/model/{name}/report.json": body})

    report("a__a-1", ["new"], [], ["kept"])
    report("a__a-2", ["new"], ["other"], [])
    report("a__a-3", [], ["new"], [])
    lab.evallab("import", inbox)
    assert [(t["cause"], t["cause_test"]) for t in lab.json("trials")["trials"]] == [
        ("broke_existing_tests", "kept"),
        ("partly_fixed", "other"),
        ("not_fixed", "new"),
    ]
