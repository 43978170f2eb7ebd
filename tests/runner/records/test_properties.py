"""Parsers and filters, on input that nobody would write."""

import json
from xml.sax.saxutils import quoteattr

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from runner.grading import read_report
from runner.process import CappedLog
from runner.records.errors import BadInput
from runner.records.redaction import Redactor
from runner.records.task import Task
from runner.records.yaml_file import parse_yaml, validate

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3)
    ),
    max_leaves=6,
)


@given(
    st.binary(max_size=60)
    | st.text(":-[]{}&*!|>#'\"\n a1", max_size=40).map(str.encode)
    | st.dictionaries(st.sampled_from(sorted(Task.model_fields)), values, max_size=6).map(
        lambda task: yaml.safe_dump(task).encode()
    )
)
def test_a_broken_task_gives_problems_that_name_the_file(content):
    with pytest.raises(BadInput) as raised:
        validate(Task, parse_yaml(content, "task.yaml"))
    assert {problem.file for problem in raised.value.problems} == {"task.yaml"}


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
    tally, faults = report.against([*report.passed, "gone"])
    assert [fault.name for fault in faults] == [
        *(n for n, end in cases if end == "failure"),
        "gone",
    ]
    assert tally.missing == 1


@given(st.binary(max_size=80))
def test_junk_is_no_report(content):
    assert read_report(content, str) is None


@given(chunks=st.lists(st.binary(max_size=40), max_size=12), limit=st.integers(8, 100))
def test_capture_keeps_both_ends_and_counts_the_rest(tmp_path_factory, chunks, limit):
    path, whole = tmp_path_factory.getbasetemp() / "captured", b"".join(chunks)
    with CappedLog(path, limit) as capture:
        for chunk in chunks:
            capture.write(chunk)
    tail = limit // 4
    mark = f"\n[… {len(whole) - limit:,} bytes cut …]\n".encode()
    cut = whole[: limit - tail] + mark + whole[-tail:]
    assert path.read_bytes() == (whole if len(whole) <= limit else cut)


@given(st.text(max_size=20), st.text('ab"\\/ é', min_size=8, max_size=14), st.text(max_size=20))
def test_a_known_secret_is_redacted_also_inside_json(before, secret, after):
    redactor = Redactor([secret])
    assert secret not in redactor.text(before + secret + after)
    assert json.dumps(secret)[1:-1] not in redactor.text(json.dumps(before + secret + after))


@pytest.mark.parametrize(
    "text",
    [
        "sk-" + "ant-api03-" + "Ab1" * 20,
        "ghp_" + "aB3" * 12,
        "AIza" + "Sy9" * 12,
        "AKIA" + "Q7" * 8,
    ],
)
def test_a_secret_is_redacted_by_its_shape(text):
    assert Redactor().text(f"key={text};") == "key=[redacted];"


def test_ordinary_code_is_left_alone():
    code = "task-runner-configuration-with-long-name = risk-assessment-2024-final-version\n"
    assert Redactor().text(code) == code
