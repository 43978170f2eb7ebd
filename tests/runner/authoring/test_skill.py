import json
import re
import shlex
import subprocess

import pytest
from typer.main import get_command

from evallab.cli import app
from runner.harnesses.codex import SETTINGS, scripted_args, settings_args
from runner.harnesses.protocol import Step
from runner.harnesses.scripted_model import ScriptedModel
from tests.support import ScratchLab, need


@pytest.fixture(scope="module")
def new_lab(tmp_path_factory):
    lab = ScratchLab(tmp_path_factory.mktemp("skill"))
    lab.evallab("init", ".", "--empty")
    return lab


def first_request(lab, launch):
    with ScriptedModel([Step(text="Done.")]) as model:
        argv, variables = launch(model.url)
        env = {name: lab.env[name] for name in ("PATH", "HOME", "TMPDIR")} | variables
        subprocess.run(argv, cwd=lab.root, env=env, input=b"", capture_output=True, check=True)
    return json.dumps(model.requests[0]["body"])


def test_codex_finds_the_instructions_and_the_skill(new_lab):
    def launch(url):
        offline = settings_args({key: SETTINGS[key] for key in SETTINGS if "skills" not in key})
        argv = [need("codex"), "exec", "--model", "m", *scripted_args(offline, url), "Hello"]
        return argv, {"CODEX_API_KEY": "dummy"}

    request = first_request(new_lab, launch)
    assert "This folder is an evaluation lab" in request
    assert "Mine, set up, audit and verify" in request


def test_claude_code_finds_the_skill(new_lab):
    def launch(url):
        variables = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy"}
        quiet = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
        return [need("claude"), "--print", "Hello"], variables | quiet

    assert "Mine, set up, audit and verify" in first_request(new_lab, launch)


def test_every_command_and_flag_that_they_name_exists(new_lab):
    paths = [new_lab.root / "AGENTS.md", new_lab.root / ".agents/skills/evallab-tasks/SKILL.md"]
    lines = re.findall(r"(?m)(?:^|`)evallab ([^`#\n]+)", "".join(p.read_text() for p in paths))
    assert len(lines) > 10
    for words in map(shlex.split, lines):
        command = get_command(app).commands[words[0]]
        command = command.commands[words[1]] if words[0] == "task" else command
        flags = {flag for parameter in command.params for flag in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= flags
