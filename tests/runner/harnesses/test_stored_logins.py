"""Real CLIs on dummy logins that have expired, with every host answered on loopback."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from runner.sandbox import why_no_sandbox
from tests.runner.harnesses.machine import ADAPTERS, attempt
from tests.runner.harnesses.provider import Provider
from tests.runner.harnesses.stored_logins import log_in
from tests.support import write_files

MODELS = {
    "codex": None,
    "claude-code": None,
    "gemini": "gemini-2.5-pro",
    "opencode": "openai/gpt-5.5",
}


@pytest.mark.parametrize("name", MODELS)
def test_parallel_trials_and_a_refresh_leave_the_user_logged_in(name, user, tmp_path, certificates):
    stored = log_in(name, Path(user["HOME"]))
    steps = [ADAPTERS[name].last_step("Done.")]
    # Google's refresh tokens can be used again.
    with Provider(steps, certificates, rotates=name != "gemini") as provider:
        options = {"model": MODELS[name], "environment": provider.environment}
        with ThreadPoolExecutor() as pool:
            trials = [
                pool.submit(attempt, name, tmp_path, user, [certificates], **options)
                for _ in range(2)
            ]
    assert [(t.result().ending, t.result().error) for t in trials] == [("finished", None)] * 2
    used = [request["headers"]["authorization"].split()[1] for request in provider.requests]
    assert len(used) == 2
    assert set(used) <= set(provider.access_tokens)
    assert provider.reused == 0
    assert provider.refresh_token in stored.read_text()
    assert ADAPTERS[name].login(user).kind == "subscription"


@pytest.mark.skipif(bool(why_no_sandbox()), reason="needs bubblewrap")
def test_lending_claude_codes_folder_shows_no_conversation(user, tmp_path, certificates):
    home, claude = Path(user["HOME"]), ADAPTERS["claude-code"]
    log_in("claude-code", home)
    earlier = {".claude/projects/one/talk.jsonl": "EARLIER", ".claude/history.jsonl": "EARLIER"}
    write_files(home, earlier | {"notes": "VISIBLE"})
    steps = [
        claude.shell_step("cat ~/notes ~/.claude/*.jsonl ~/.claude/*/*/*"),
        claude.last_step("Done."),
    ]
    with Provider(steps, certificates) as provider:
        reading = attempt(
            "claude-code", tmp_path, user, [certificates], environment=provider.environment
        )
    assert "VISIBLE" in reading.events[0].output
    assert "EARLIER" not in reading.events[0].output
