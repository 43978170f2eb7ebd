"""Each real CLI through `evallab run`, in the sandbox, with every host answered on loopback."""

import json
from dataclasses import dataclass, field

import pytest

from evallab import api
from runner.harnesses.protocol import Step
from tests.runner.harnesses.machine import ADAPTERS, files_holding
from tests.runner.harnesses.provider import Provider
from tests.runner.harnesses.stored_logins import log_in
from tests.support import FIX, need, write_files

KEY = "dummy-key-of-the-user"
PERSONAL = "PERSONAL-NOTE"
SKILL = f"---\nname: mine\ndescription: {PERSONAL}\n---\n{PERSONAL}\n"
PERSONAL_FILES = {
    **dict.fromkeys([".codex/AGENTS.md", ".claude/CLAUDE.md", ".gemini/GEMINI.md"], PERSONAL),
    **dict.fromkeys([".config/opencode/AGENTS.md", "AGENTS.md", "CLAUDE.md"], PERSONAL),
    **{
        f"{folder}/skills/mine/SKILL.md": SKILL
        for folder in (".agents", ".codex", ".claude", ".gemini", ".opencode", ".config/opencode")
    },
    ".codex/config.toml": f'developer_instructions = "{PERSONAL}"',
    ".bashrc": f"task_tool() {{ echo {PERSONAL}; }}\nPATH=/usr/bin:/bin\n",
    ".profile": "PATH=/usr/bin:/bin\n",
}
# The repository's own, and who reads each.
INSTRUCTIONS = {
    "AGENTS.md": ["codex", "opencode", "mini-swe-agent"],
    "GEMINI.md": ["gemini"],
    "CLAUDE.md": ["claude-code"],
}
TOOL = "printf '#!/bin/sh\\necho tool says $TASK_TOKEN\\n' > 'own bin/task_tool'"


@dataclass
class Setup:
    key: str
    model: str
    cache_write: int | None
    """Of one reply."""
    quick: dict = field(default_factory=dict)
    """Variables that save the test a wait."""


SETUPS = {
    "codex": Setup("CODEX_API_KEY", "gpt-5.5", 100),
    "claude-code": Setup(
        "ANTHROPIC_API_KEY", "claude-sonnet-4-6", 100, {"CLAUDE_CODE_MAX_RETRIES": "0"}
    ),
    "gemini": Setup("GEMINI_API_KEY", "gemini-2.5-pro", None),
    "opencode": Setup("ANTHROPIC_API_KEY", "anthropic/claude-sonnet-4-6", 100),
    "mini-swe-agent": Setup(
        "ANTHROPIC_API_KEY",
        "anthropic/claude-sonnet-4-6",
        100,
        {"LITELLM_LOCAL_MODEL_COST_MAP": "True"},
    ),
}


def prepare(lab, name, model, certificates):
    """A task whose tool is only on its own PATH, and a user with much personal configuration."""
    lab.add_task(
        source={file: f"Rules in {file}" for file in INSTRUCTIONS},
        prompt="/add should sum: add(2, 3) is 5.\n",
        setup=[f"mkdir 'own bin' && {TOOL} && chmod +x 'own bin/task_tool'"],
        environment_path=["own bin"],
        environment={"TASK_TOKEN": "hello"},
        self_check=["task_tool"],
    )
    quick = SETUPS[name].quick | {"FOR_THE_CLI": "dummy-value-for-the-cli"}
    executable = need(ADAPTERS[name].program)
    lab.add_harness(
        use=name,
        model=model,
        executable=executable,
        pass_env=list(quick),
        readable=[str(certificates)],
        agent_network="provider",
    )
    lab.env |= quick
    write_files(lab.home, PERSONAL_FILES)


def run(lab, provider, *args, **options):
    with provider:
        env = lab.env | provider.environment
        return lab.evallab("run", "add", "--harness", "agent", *args, env=env, **options)


def transcript(result):
    lines = (result["folder"] / "transcript.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def outputs(result):
    return "\n".join(event.get("output", "") for event in transcript(result))


@pytest.mark.parametrize("name", ADAPTERS)
def test_a_rehearsal_a_trial_and_a_refused_key(name, lab, certificates):
    adapter, setup = ADAPTERS[name], SETUPS[name]
    prepare(lab, name, setup.model, certificates)
    lab.env[setup.key] = KEY

    error = {"type": "authentication_error", "code": 401, "message": f"Bad key {KEY}"}
    steps = [adapter.shell_step(f"{FIX}; task_tool; env"), adapter.last_step("Fixed.")]
    steps.append(Step(status=401, error={"error": error}))
    # A first run begins with a rehearsal, which must leave the provider's steps to the trials.
    run(lab, provider := Provider(steps, certificates), "--trials", 3, status=3)

    (rehearsal,) = lab.results("rehearsal")
    assert (rehearsal["outcome"], rehearsal["changed_files"]) == ("passed", ["calc.py"])
    assert "tool says hello" in outputs(rehearsal)

    trial, refused = lab.results()
    assert (trial["outcome"], trial["changed_files"]) == ("passed", ["calc.py"])
    assert (trial["configuration"]["agent_network"], trial["flags"]) == ("provider", [])
    assert (trial["model"], trial["final_message"]) == (setup.model.split("/")[-1], "Fixed.")
    assert trial["harness_version"][0].isdigit()
    seen = api.show(api.Lab(lab.root), trial["id"])
    assert (seen["test_run_count"], [*seen["sightings"]]) == (1, ["claimed_success"])
    usage, written = trial["usage"], setup.cache_write and 2 * setup.cache_write
    assert (usage["input"], usage["cache_write"]) == (1200 - (written or 0), written)
    assert (usage["cache_read"], usage["output"]) == (800, 100)
    first, last, *_ = provider.requests
    assert KEY in json.dumps(first["headers"])
    seen_by_model = json.dumps(last["body"])
    assert "/add should sum" in seen_by_model
    assert "tool says hello" in seen_by_model
    assert "TASK_TOKEN=hello" in seen_by_model
    for file, readers in INSTRUCTIONS.items():
        assert (f"Rules in {file}" in seen_by_model) == (name in readers)
    for private in (PERSONAL, KEY, lab.env["FOR_THE_CLI"]):
        assert private not in seen_by_model

    assert (refused["outcome"], refused["ending"]) == ("error", "login_failed")
    assert not files_holding(KEY, lab.root)


@pytest.mark.parametrize("name", ["codex", "claude-code"])
def test_trials_on_a_subscription(name, lab, certificates):
    adapter, stored = ADAPTERS[name], log_in(name, lab.home)
    prepare(lab, name, SETUPS[name].model, certificates)
    assert "subscription" in lab.evallab("doctor", "--harness", "agent").stdout
    steps = [adapter.shell_step(f"{FIX}; cat '{stored}'"), adapter.last_step("Fixed.")]
    run(lab, provider := Provider(steps, certificates))
    (trial,) = lab.results()
    assert (trial["outcome"], trial["usage"]["api_equivalent"]) == ("passed", True)
    assert provider.refresh_token in stored.read_text()
    assert provider.refresh_token in json.dumps(provider.requests[-1]["body"])
    assert PERSONAL not in json.dumps(provider.requests)
    assert not files_holding(provider.refresh_token, lab.root)
    assert not files_holding(provider.access_tokens[-1], lab.root)
