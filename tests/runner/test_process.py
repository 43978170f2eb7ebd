"""A command's output is kept within a size."""

from hypothesis import given
from hypothesis import strategies as st

from runner.process import CappedLog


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
