"""What only a real CLI can show, apart from a whole trial."""

import pytest

from runner.harnesses.protocol import Step
from runner.harnesses.scripted_model import ScriptedModel
from tests.runner.harnesses.machine import ADAPTERS, attempt
from tests.runner.harnesses.reading import buckets

CODEX = ADAPTERS["codex"]


def rehearse(name, steps, base, user, **fields):
    with ScriptedModel(steps) as model:
        return attempt(name, base, user, scripted_url=model.url, **fields)


def test_a_command_that_codex_thinks_was_refused_is_in_the_transcript(user, tmp_path):
    refused = "echo Permission denied; exit 1"
    in_script = Step(tool="exec", input=f'text(await tools.exec_command({{cmd: "{refused}"}}))')
    steps = [*map(CODEX.shell_step, ["ls", refused, "false"]), in_script, Step(text="Done.")]
    events = rehearse("codex", steps, tmp_path, user).events
    # On a busy machine a command is slow enough for Codex to report it. It must not then be twice.
    texts = [refused if event.text == in_script.input else event.text for event in events]
    assert texts == ["ls", refused, "false", refused, "Done."]
    assert (events[1].exit_code, events[1].output) == (1, "Permission denied\n")


def test_a_failed_codex_turn_has_its_model_and_usage(user, tmp_path):
    steps = [CODEX.shell_step("true"), Step(status=500)]
    reading = rehearse("codex", steps, tmp_path, user, model="gpt-5.5")
    assert (reading.ending, reading.model) == ("provider_error", "gpt-5.5")
    assert buckets(reading.usage) == (500, 400, 100, 50)


@pytest.mark.parametrize("network", [True, False])
def test_codexs_commands_have_sockets_only_if_the_task_says_so(network, user, tmp_path):
    listen = "python3 -c 'import socket; socket.create_server((\"127.0.0.1\", 0))'"
    steps = [CODEX.shell_step(listen), Step(text="Done.")]
    command, _ = rehearse("codex", steps, tmp_path, user, network=network).events
    assert command.exit_code == (0 if network else 1)


@pytest.mark.parametrize("name", ["codex", "claude-code"])
def test_a_rehearsal_ignores_another_server_in_args(name, user, tmp_path):
    with ScriptedModel([Step(text="Paid.")]) as other:
        provider = f'model_providers.paid={{name="paid",base_url="{other.url}/v1"}}'
        args = {
            "codex": ["-c", provider, "-c", "model_provider=paid"],
            "claude-code": ["--settings", f'{{"env": {{"ANTHROPIC_BASE_URL": "{other.url}"}}}}'],
        }
        reading = rehearse(name, [Step(text="Free.")], tmp_path, user, args=args[name])
    assert (reading.events[-1].text, other.requests) == ("Free.", [])
