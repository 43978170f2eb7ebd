"""Parsers and filters, on input that nobody would write."""

from xml.sax.saxutils import quoteattr

from hypothesis import given
from hypothesis import strategies as st

from runner.grading import read_report
from runner.process import CappedLog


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
