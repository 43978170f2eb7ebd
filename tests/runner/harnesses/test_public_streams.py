"""Streams from other people's paid runs, against figures that were worked out separately."""

import json
from collections import Counter

import pytest

from tests.runner.harnesses.reading import buckets, of_type, read
from tests.support import shared

CLAUDE_BUCKETS = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens")


def sample(name, path, exit_code=0):
    expected = json.loads(shared("samples/expected.json").read_text())[path]
    return read(name, shared(f"samples/{path}").read_bytes(), exit_code), expected


@pytest.mark.parametrize(
    ("file", "ending"),
    [
        ("failed-reconnect-with-stderr.txt", "provider_error"),
        ("failed-usage-limit.jsonl", "usage_limit"),
        ("file-change.jsonl", "finished"),
        ("v0.139.0-read-only.jsonl", "finished"),
        ("v0.142.5-edit.jsonl", "finished"),
        ("v0.142.5-failed-bad-model.jsonl", "launch_failed"),
        ("v0.142.5-todo-list.jsonl", "finished"),
    ],
)
def test_codex(file, ending):
    reading, expected = sample("codex", f"codex-exec/{file}", int("failed" in file))
    assert reading.ending == ending
    items = Counter(expected["completed_items"])
    assert Counter(e.type for e in reading.events if e.type != "other") == Counter(
        message=items["agent_message"],
        reasoning=items["reasoning"],
        command=items["command_execution"],
        edit=items["file_change"],
        tool=items["todo_list"],
        error=items["error"] + expected["error_events"],
    )
    assert sum(bool(e.exit_code) for e in reading.events) == expected["commands_nonzero_exit"]
    stray = [line for event in of_type(reading, "other") for line in event.text.splitlines()]
    assert len(stray) == expected["non_json_lines"]
    if usage := expected["usage"]:
        cached, output = usage["cached_input_tokens"], usage["output_tokens"]
        assert buckets(reading.usage) == (usage["input_tokens"] - cached, cached, None, output)
    else:
        assert buckets(reading.usage) == (None, None, None, None)


@pytest.mark.parametrize(
    "file",
    [
        "hooks-rate-limit",
        "subagent",
        "v2.1.3-auth-failure",
        "v2.1.3-gpt2-codegolf",
        "v2.1.3-hello-world",
    ],
)
def test_claude_code(file):
    reading, expected = sample("claude-code", f"claude-stream/{file}.jsonl")
    result = expected["result"]
    assert reading.ending == ("login_failed" if result["is_error"] else "finished")
    assert reading.model == expected["model"]
    calls = [e.name or "Bash" for e in reading.events if e.type in ("command", "edit", "tool")]
    assert Counter(calls) == expected["tool_calls"]
    models = result["model_usage"].values()
    assert buckets(reading.usage) == tuple(sum(m[key] for m in models) for key in CLAUDE_BUCKETS)
    assert reading.usage.cost_usd == (result["total_cost_usd"] or None)


@pytest.mark.parametrize("file", ["astropy__astropy-12907", "marshmallow-code__marshmallow-1343"])
def test_mini_swe_agent(file):
    reading, expected = sample("mini-swe-agent", f"mini-swe-agent/{file}.traj.json")
    assert (reading.ending, reading.error) == ("finished", None)
    assert reading.usage.cost_usd == expected["model_stats"]["instance_cost"]
    answered = [event for event in of_type(reading, "command") if event.output is not None]
    assert len(answered) == expected["messages_by_role"]["tool"]
