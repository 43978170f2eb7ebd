import pytest

from tests.runner.importers.foreign import (
    buckets,
    by_task,
    counts,
    harbor_trial,
    imported,
    lines,
    problems,
    transcript,
    write,
)

STARTED = {"type": "thread.started", "thread_id": "t"}


def codex_failure(message):
    return {
        "agent/codex.txt": lines(STARTED, {"type": "turn.failed", "error": {"message": message}})
    }


@pytest.mark.parametrize(
    ("trial", "outcome", "ending", "reason", "flagged"),
    [
        ({"reward": 1, "error": "AgentTimeoutError"}, "passed", "finished", None, False),
        ({"reward": 0, "error": "AgentTimeoutError"}, "failed", "timed_out", None, False),
        ({"reward": 0.9}, "failed", "finished", None, False),
        ({"reward": {"tests": 1, "style": 0}}, "failed", "finished", None, False),
        ({"reward": {"reward": 1, "style": 0}}, "passed", "finished", None, False),
        ({"reward": float("nan")}, "error", "no_verdict", "harness", False),
        ({"reward": None, "error": "AgentTimeoutError"}, "error", "no_verdict", "harness", False),
        ({"reward": None, "error": "CancelledError"}, "error", "no_verdict", "operator", False),
        ({"reward": None, "error": "HealthcheckError"}, "error", "setup_failed", "setup", False),
        ({"reward": 0, "error": "ApiRateLimitError"}, "failed", "finished", None, True),
        (
            {"reward": 0, "error": "ApiRateLimitError", "reward_valid": False},
            *("error", "rate_limited", "harness", False),
        ),
        ({"reward": 0, "error": "AuthenticationError"}, "error", "login_failed", "harness", False),
        (
            {"reward": 0, "files": codex_failure("unexpected status 401 Unauthorized")},
            *("error", "login_failed", "harness", False),
        ),
        (
            {"reward": 0, "files": codex_failure("unexpected status 503")},
            *("failed", "finished", None, True),
        ),
        (
            {"reward": 0, "files": {"agent/pilot.txt": "401 Unauthorized: invalid API key"}},
            *("failed", "finished", None, False),
        ),
    ],
)
def test_verdicts(lab, inbox, trial, outcome, ending, reason, flagged):
    harbor_trial(inbox, "t", **trial)
    assert not imported(lab, inbox).problems
    (result,) = lab.results()
    assert (result["outcome"], result["ending"], result["reason"]) == (outcome, ending, reason)
    assert bool(result["flags"]) == flagged
    assert trial.get("error", "") in "".join(result["errors"])


def test_our_counts_stand_beside_the_jobs_own(lab, inbox):
    for reward, error in [(1, None), (0, None), (None, "CancelledError"), (1, None)]:
        harbor_trial(inbox, "t", reward, error)
    write(inbox, {"late__abcdefg/config.json": {"trial_name": "late", "trials_dir": "."}})
    figures = {"n_trials": 3, "metrics": [{"mean": 0.5}], "pass_at_k": {"2": 0.123}}
    write(inbox, {"result.json": {"n_total_trials": 5, "stats": {"evals": {"e": figures}}}})
    printed = " ".join(lab.evallab("import", inbox).stdout.split())
    assert "trials 5 4 1 planned have no readable result.json" in printed
    assert "graded 3 3 none" in printed
    assert "mean 0.5000 0.6667 it counts the 1 excluded as failures" in printed
    assert "pass@2 0.1230 1.0000 the source's summary does not match" in printed
    assert "1 trial folder with no result.json" in printed
    assert "2 passed, 1 failed, 1 excluded" in printed


def test_oracle_and_nop_are_no_agents(lab, inbox):
    harbor_trial(inbox, "a", 1, agent="oracle")
    harbor_trial(inbox, "b", 0, agent="nop")
    assert counts(imported(lab, inbox)) == (0, 0, 0)
    assert [*by_task(lab, "reference"), *by_task(lab, "control")] == ["a", "b"]


def test_tokens_are_disjoint_and_zero_means_unknown(lab, inbox):
    used = {"n_input_tokens": 100, "n_cache_tokens": 70, "n_output_tokens": 5, "cost_usd": 0.5}
    harbor_trial(inbox, "counted", agent_result=used)
    harbor_trial(inbox, "steps", step_results=[{"agent_result": used}] * 2)
    harbor_trial(inbox, "zero", agent_result=dict.fromkeys(used, 0))
    imported(lab, inbox)
    results = by_task(lab)
    assert buckets(results["counted"]) == [30, 70, None, 5]
    assert buckets(results["steps"]) == [60, 140, None, 10]
    assert [*buckets(results["zero"]), results["zero"]["usage"]["cost_usd"]] == [None] * 5
    assert results["counted"]["duration_s"] == 90


def test_settings_keep_trials_apart_but_a_servers_address_does_not(lab, inbox):
    for task, kwargs in {
        "a": {"effort": "high", "api_base": "http://one.invalid"},
        "b": {"effort": "high", "api_base": "http://two.invalid", "api_key": "hunter2"},
        "c": {"effort": "low"},
    }.items():
        harbor_trial(inbox, task, config={"agent": {"kwargs": kwargs}})
    imported(lab, inbox)
    a, b, c = (by_task(lab)[task] for task in "abc")
    assert a["fingerprints"] == b["fingerprints"] != c["fingerprints"]
    assert b["configuration"]["args"] == ["effort=high"]


def test_a_threshold_decides_partial_scores_and_other_scales(lab, inbox):
    harbor_trial(inbox, "a", 7)
    harbor_trial(inbox, "b", 0)
    assert "--threshold" in problems(imported(lab, inbox))
    assert not lab.results()
    assert counts(imported(lab, inbox, threshold=7)) == (1, 1, 0)
    assert "another verdict" in problems(imported(lab, inbox, threshold=8))


CALL = {"tool_call_id": "c", "function_name": "bash", "arguments": {"command": "ls"}}
ATIF = {
    "schema_version": "ATIF-v1.7",
    "steps": [{"source": "user", "message": [{"type": "text", "text": "Go."}]}],
    "continued_trajectory_ref": "more.json",
}
CONTINUED = {
    "steps": [
        {"source": "user", "message": "Go.", "is_copied_context": True},
        {
            "source": "agent",
            "message": "",
            "tool_calls": [CALL],
            "observation": {"results": [{"source_call_id": "c", "content": "a.py"}]},
        },
    ],
    "continued_trajectory_ref": "trajectory.json",
}
OPENAI_CALL = {"id": "c", "function": {"name": "bash", "arguments": '{"command": "ls"}'}}
CHAT = [
    {"role": "user", "content": "Go."},
    {"role": "assistant", "content": None, "tool_calls": [OPENAI_CALL]},
    {"role": "tool", "tool_call_id": "c", "content": "a.py"},
]
USE = {"type": "tool_use", "id": "c", "name": "Bash", "input": {"command": "ls"}}
ANSWER = {"type": "tool_result", "tool_use_id": "c", "content": "a.py"}
ANTHROPIC = [{"role": "assistant", "content": [USE]}, {"role": "user", "content": [ANSWER]}]
CLAUDE = [
    {"type": "system", "subtype": "init"},
    *({"type": m["role"], "message": m} for m in ANTHROPIC),
]
RAN = {"id": "c", "type": "command_execution", "command": "ls", "aggregated_output": "a.py"}


@pytest.mark.parametrize(
    "files",
    [
        {"agent/trajectory.json": ATIF, "agent/more.json": CONTINUED},
        {"agent/trajectory.json": CHAT},
        {"agent/trajectory.json": ANTHROPIC},
        {"agent/claude-code.txt": lines(*CLAUDE)},
        {"agent/codex.txt": "Warning\n" + lines(STARTED, {"type": "item.completed", "item": RAN})},
    ],
)
def test_every_kind_of_transcript_gives_the_same_step(lab, inbox, files):
    harbor_trial(inbox, "t", files=files)
    assert not imported(lab, inbox).problems
    (result,) = lab.results()
    *before, last = transcript(result)
    assert (last["type"], last["text"], last["output"]) == ("command", "ls", "a.py")
    assert len(before) <= 1
    assert result["tool_calls"] == 1


def test_failed_tests_and_the_verifiers_output_are_kept(lab, inbox):
    tests = [{"name": "test_a", "status": "passed"}, {"name": "test_b", "status": "failed"}]
    files = {
        "verifier/ctrf.json": {"results": {"tests": tests}},
        "verifier/test-stdout.txt": "boom",
    }
    imported(lab, harbor_trial(inbox, "t", 0, files=files) / "result.json")
    report = (lab.results()[0]["folder"] / "report.md").read_text()
    assert "failed: test_b" in report
    assert "boom" in report
