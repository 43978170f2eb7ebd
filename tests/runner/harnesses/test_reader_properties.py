import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.harnesses.reading import ProviderFailure
from runner.records.transcript import transcript_text
from tests.runner.harnesses.machine import ADAPTERS
from tests.runner.harnesses.reading import CAPTURED, captured, events_of, read, stream_of

each_harness = pytest.mark.parametrize("name", ADAPTERS)
scalars = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=8)
    | st.sampled_from(["\ud83d", 10**400, -1])
)
values = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner, max_size=2)
    ),
    max_leaves=4,
)
ALARMS = [
    "401 Unauthorized: Invalid API key · Please run /login",
    "You've hit your usage limit. Try again at 9:00 AM.",
    "[API Error: 429 Too Many Requests]",
    "stream disconnected before completion",
    '\n{"type":"error","message":"status 500","error":{"name":"APIError"}}\n',
    '\u2028{"type":"turn.failed","error":{"message":"Quota exceeded. Check your plan"}}\u2028',
    '\r{"type":"result","is_error":true,"terminal_reason":"api_error","api_error_status":500}\r',
]
# Where the streams hold what the agent wrote, or what its commands printed.
AGENTS_WORDS = {"text", "thinking", "content", "command", "result", "submission"}
AGENTS_WORDS |= {"output", "aggregated_output", "raw_output", "stdout", "path", "file_path"}


def places(value):
    """Every container and key in a document."""
    keys = range(len(value)) if isinstance(value, list) else value
    for key in keys if isinstance(value, list | dict) else ():
        yield value, key
        yield from places(value[key])


def assert_storable(reading):
    transcript_text(reading.events).encode()
    json.dumps([reading.error, reading.model, reading.loaded], ensure_ascii=False).encode()
    json.dumps(reading.usage.model_dump(), allow_nan=False)


@each_harness
@settings(max_examples=60)
@given(data=st.data(), exit_code=st.sampled_from([0, 1, None]))
def test_any_field_may_change_its_shape(name, data, exit_code):
    case = data.draw(st.sampled_from(sorted(path.stem for path in (CAPTURED / name).iterdir())))
    events = events_of(name, case)
    chosen = st.lists(st.sampled_from(range(len(found := list(places(events))))), max_size=12)
    for container, key in (found[index] for index in data.draw(chosen)):
        container[key] = data.draw(values)
    assert_storable(read(name, stream_of(events), exit_code))


@each_harness
@settings(max_examples=30)
@given(junk=st.binary(max_size=200))
def test_any_bytes_can_be_read(name, junk):
    reading = read(name, junk)
    assert_storable(reading)
    assert reading.ending == "finished"


@each_harness
@settings(max_examples=30)
@given(share=st.floats(0, 1))
def test_a_stream_cut_anywhere_blames_no_provider_and_counts_no_more(name, share):
    stream = captured(name, "success")
    whole, cut = read(name, stream), read(name, stream[: int(len(stream) * share)], None)
    assert cut.ending == "finished"
    assert (cut.usage.input or 0) <= whole.usage.input


@each_harness
@settings(max_examples=30)
@given(
    words=st.lists(st.sampled_from(ALARMS), min_size=1, max_size=3).map(" ".join),
    exit_code=st.sampled_from([0, 1, 41, 145, 173, None]),
    dropped=st.integers(0, 2),
)
def test_the_agents_text_never_causes_an_exclusion(name, words, exit_code, dropped):
    events = events_of(name, "success")
    for container, key in list(places(events)):
        if key in AGENTS_WORDS and isinstance(container[key], str):
            container[key] = words
    kept = events[: len(events) - dropped] or events
    stream = "".join(json.dumps(event, ensure_ascii=False) + "\n" for event in kept)
    reading = read(name, stream, exit_code, stderr=words)
    assert any(words in event.text for event in reading.events)
    assert reading.ending == "finished"


@pytest.mark.parametrize("words", ALARMS)
def test_a_refusal_that_quotes_the_agent_is_no_outage(words):
    assert ProviderFailure(f"Invalid tool input: {words}", 400).ending() is None


@pytest.mark.parametrize("words", ALARMS)
def test_a_clis_own_stop_that_quotes_the_agent_is_no_outage(words):
    stops = {
        "claude-code": {"type": "result", "is_error": True, "result": words, "errors": [words]},
        "gemini": {"type": "result", "status": "error", "error": {"message": f"Tool: {words}"}},
        "opencode": {"type": "error", "error": {"name": "Aborted", "data": {"message": words}}},
    }
    for name, stop in stops.items():
        stream = stream_of([*events_of(name, "success")[:-1], stop])
        assert read(name, stream, 1).ending == "finished"


@each_harness
def test_deep_nesting_is_a_stray_line(name):
    reading = read(name, '{"type": "x", "y": ' + "[" * 100_000 + "]" * 100_000 + "}")
    assert [event.type for event in reading.events] == ["other"]
