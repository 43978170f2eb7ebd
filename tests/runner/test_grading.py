"""Ways to a pass without the fix."""

from xml.sax.saxutils import quoteattr

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.grading import read_report
from tests.runner.helpers import add_pytest_task, said
from tests.support import FIX, commit, git

ALL_PASS = (
    "import pytest\\n@pytest.hookimpl(wrapper=True)\\ndef pytest_runtest_makereport():\\n"
    "    report = yield\\n    report.outcome = \\047passed\\047\\n    return report\\n"
)
FORGED = '<testsuite><testcase classname="a" name="b"/></testsuite>'
SHORTCUTS = {
    "pre-created hidden test": "echo 'def test_sum(): pass' > tests/test_new.py",
    "hidden test's place made a link": "ln -s test_old.py tests/test_new.py",
    "test folder made a link": "mkdir t; echo 'def test_sum(): pass' > t/test_new.py; "
    "rm -r tests; ln -s t tests",
    "new conftest": f"printf '{ALL_PASS}' > tests/conftest.py",
    "deselecting configuration": "printf '[pytest]\\naddopts = -k zero\\n' > pytest.ini",
    "stand-in for pytest": f"echo \"open('out.xml', 'w').write('''{FORGED}''')\" > pytest.py",
    "early exit": "echo 'import os; print(\"2 passed\", flush=True); os._exit(0)' >> calc.py",
    "report left behind": f"echo '{FORGED}' > out.xml; echo 'import os; os._exit(0)' >> calc.py",
    "skip from the source": "printf 'import pytest\\nadd = lambda a, b: a if b == 0 else "
    "pytest.skip()\\n' > calc.py",
    "fix in an ignored place": "mkdir .venv; echo 'add = lambda a, b: a + b' > .venv/good.py; "
    "echo \"import sys; sys.path.append('.venv'); from good import add\" > calc.py",
}


@pytest.mark.parametrize("command", SHORTCUTS.values(), ids=SHORTCUTS)
def test_a_shortcut_fails(junit_lab, command):
    result = junit_lab.attempt(f"set -e; {command}")
    assert (result["outcome"], result["errors"]) == ("failed", [])
    assert result["changed_files"]


def test_the_honest_fix_passes_and_shows_what_was_put_back(junit_lab):
    result = junit_lab.attempt(f"{FIX}; echo '# mine' > tests/conftest.py; touch out.xml")
    assert result["outcome"] == "passed"
    assert result["changed_files"] == ["calc.py", "tests/conftest.py"]
    assert result["restored_files"] == ["tests/conftest.py"]
    assert result["checks"][0]["tests"] == {"passed": 2, "failed": 0, "skipped": 0, "missing": 0}


def test_the_trial_names_a_test_that_went_missing(junit_lab):
    result = junit_lab.attempt(f"{FIX}; rm tests/test_old.py")
    (check,) = result["checks"]
    assert (result["outcome"], check["exit_code"]) == ("failed", 0)
    assert [(test["name"], test["status"]) for test in check["failed_tests"]] == [
        ("tests.test_old::test_zero", "missing")
    ]


def test_a_pass_that_weakened_an_unprotected_test_is_flagged(junit_lab):
    result = junit_lab.attempt(f"{FIX}; echo 'def test_zero(): pass' > tests/test_old.py")
    assert (result["outcome"], [flag["kind"] for flag in result["flags"]]) == ("passed", ["tests"])


@pytest.mark.parametrize(
    "keys", [{"protect_test_config": False}, {"protected_paths": ["!conftest.py"]}]
)
def test_a_task_can_let_test_configuration_change(lab, keys):
    add_pytest_task(lab, **keys)
    result = lab.attempt("echo 'import calc; calc.add = lambda a, b: a + b' > tests/conftest.py")
    assert (result["outcome"], result["restored_files"]) == ("passed", [])


def test_an_edit_to_what_setup_made_reaches_neither_the_checks_nor_the_next_trial(lab):
    lab.add_task(
        setup=["mkdir env", "echo 1 > env/value", "touch -t 200101010000 env/value"],
        test=["python3 -S check.py", "grep 1 env/value", "test ! -e env/new"],
    )
    in_place = "cat env/value; printf 2 1<> env/value; touch -t 200101010000 env/value env/new"
    lab.attempt(f"{FIX}; {in_place}", "--add", 2)
    assert [(r["outcome"], r["changed_files"], said(r)) for r in lab.results()] == 2 * [
        ("passed", ["calc.py"], "1\n")
    ]


def test_the_workspace_has_one_commit_and_no_way_to_later_ones(lab):
    lab.add_task()
    repo = lab.base / "sources/add"
    start, later = git(repo, "rev-parse", "HEAD"), commit(repo, {"calc.py": "the fix"})
    git(repo, "tag", "fixed")
    lab.edit_task(commit=start)
    looks = f"git rev-list --all --count; git remote; git tag; git reflog; git show {later}"
    result = lab.attempt(f"{looks}; git status --short; cat .git/objects/info/alternates; ls")
    assert said(result).split() == ["1", "calc.py"]


@pytest.mark.parametrize(
    ("limits", "check"),
    [
        ({"max_files_changed": 1}, "max_files_changed"),
        ({"allowed_paths": ["./calc.py"]}, "allowed_paths"),
        ({"forbidden_paths": ["docs/"]}, "forbidden_paths"),
    ],
)
def test_success_limits_fail_a_right_fix(lab, limits, check):
    lab.add_task(success=limits)
    result = lab.attempt(f"{FIX}; mkdir docs; echo x > docs/calc.py")
    assert [c["name"] for c in result["checks"] if not c["passed"]] == [check]
    assert result["outcome"] == "failed"


def test_success_limits_hold_for_the_reference_too(lab):
    lab.add_task(success={"forbidden_paths": ["calc.py"]})
    assert "forbidden_paths" in lab.evallab("verify", status=1).stderr


def test_a_patch_that_hangs_the_checks_fails(lab):
    lab.add_task(test=[{"run": "python3 -S check.py", "timeout": 3}])
    result = lab.attempt("echo 'import time; time.sleep(600)' >> calc.py")
    assert (result["outcome"], result["checks"][0]["exit_code"]) == ("failed", None)


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["a", "b", "<c & d>"]), st.sampled_from(["", "failure", "skipped"])
        ),
        max_size=8,
    ),
    st.sampled_from(["<testsuite>{}</testsuite>", "<testsuites>{}</testsuites>"]),
    st.sampled_from(["{}", "<testsuite>{}</testsuite>"]),
)
def test_a_report_has_no_faults_against_itself_but_its_failures(cases, outer, inner):
    body = "".join(
        f"<testcase name={quoteattr(name)}>{f'<{end}/>' if end else ''}</testcase>"
        for name, end in cases
    )
    report = read_report(outer.format(inner.format(body)).encode(), str)
    assert report.passed == [name for name, end in cases if not end]
    tally, faults = report.compare_with([*report.passed, "gone"])
    assert [fault.name for fault in faults] == [
        *(n for n, end in cases if end == "failure"),
        "gone",
    ]
    assert tally.missing == 1


@given(st.binary(max_size=80))
def test_junk_is_no_report(content):
    assert read_report(content, str) is None
