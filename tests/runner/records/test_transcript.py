"""However often a transcript is cut, its marker tells the truth."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from runner.records.transcript import Event, count_tool_calls, cut_transcript
from tests.runner.harnesses.reading import read


def test_a_stream_of_30_000_events_loses_25_000_and_says_so():
    item = {"type": "command_execution", "command": "ls", "aggregated_output": "", "exit_code": 0}
    line = json.dumps({"type": "item.completed", "item": item}) + "\n"
    events = cut_transcript([Event(type="prompt"), *read("codex", line * 29_999).events])
    assert len(events) == 5_001
    assert [e.text for e in events if e.type == "other"] == ["[… 25,000 events cut …]"]
    assert count_tool_calls(events) == 29_999


@settings(max_examples=15)
@given(st.lists(st.sampled_from([0, 1, 2_500, 5_000, 5_001, 7_000]), max_size=3))
def test_cutting_each_turn_and_then_all_is_the_same_as_cutting_once(sizes):
    turns = [[Event(type="command", text=str(number)) for number in range(size)] for size in sizes]
    twice = cut_transcript(event for turn in turns for event in cut_transcript(turn))
    assert twice == cut_transcript(event for turn in turns for event in turn)
    assert count_tool_calls(twice) == sum(sizes)
