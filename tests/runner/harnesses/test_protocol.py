"""The adapter in the manual, taken from the page and found through its entry point."""

import os
import re
import shutil
import tomllib
from pathlib import Path

import pytest

from evallab.api import Step
from runner.harnesses.scripted_model import ScriptedModel
from tests.runner.harnesses.machine import ADAPTERS
from tests.support import CHECKOUT, FIX, write_files

PAGE = (CHECKOUT / "site_src/docs/new-harness.md").read_text(encoding="utf-8")
FILES = dict(re.findall(r'```\w+ title="(.+?)"\n(.*?)```', PAGE, re.DOTALL))


@pytest.fixture
def lab(lab):
    """With the example laid out as pip would install it."""
    project = tomllib.loads(FILES["pyproject.toml"])["project"]
    ((group, points),) = project["entry-points"].items()
    entries = "".join(f"{name} = {target}\n" for name, target in points.items())
    installed = {
        "acme_harness.py": FILES["acme_harness.py"],
        "acme_harness-1.0.dist-info/METADATA": f"Name: {project['name']}\nVersion: 1.0\n",
        "acme_harness-1.0.dist-info/entry_points.txt": f"[{group}]\n{entries}",
    }
    write_files(packages := lab.base / "packages", installed)
    (programs := lab.base / "acme/bin").mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("acme.py"), programs / "acme")
    lab.env |= {"PYTHONPATH": str(packages), "PATH": f"{programs}{os.pathsep}{lab.env['PATH']}"}
    lab.env["ACME_KEY"] = "dummy-acme-key"
    lab.add_task()
    return lab


def test_it_imports_only_the_public_api():
    imported = re.findall(r"^(?:from|import) (\S+)", FILES["acme_harness.py"], re.MULTILINE)
    assert imported == ["json", "pathlib", "evallab.api"]


def test_doctor_and_a_rehearsal(lab):
    said = lab.evallab("doctor", "--harness", "acme").stdout
    assert "1.2.3" in said
    assert "ACME_KEY" in said
    lab.evallab("run", "add", "--harness", "acme", "--rehearse")
    assert [result["outcome"] for result in lab.results("rehearsal")] == ["passed"]


def test_a_trial_and_a_refused_key(lab):
    lab.add_harness(use="acme", pass_env=["ACME_URL"])
    steps = [Step(tool="shell", input={"command": FIX}), Step(text="Fixed."), Step(status=401)]
    with ScriptedModel(steps) as model:
        lab.env["ACME_URL"] = model.url
        lab.evallab("run", "add", "--harness", "agent", "--trials", 2, status=3)
    passed, refused = lab.results()
    assert (passed["outcome"], passed["model"]) == ("passed", "acme-1")
    assert (passed["usage"]["input"], passed["usage"]["cache_read"]) == (1200, 800)
    assert (refused["outcome"], refused["ending"]) == ("error", "login_failed")


@pytest.mark.parametrize("name", ADAPTERS)
def test_the_manual_installs_each_cli_as_doctor_says(name):
    page = (CHECKOUT / "site_src/docs/harnesses.md").read_text(encoding="utf-8")
    assert f"| `{name}` | `{ADAPTERS[name].install}` |" in page
