"""The API, the commands and flags, the entry points and the manual's addresses."""

import subprocess
import sys

import pytest

from evallab.api import Lab, LabError, load_catalog
from tests.released import surface
from tests.released.stored import assert_kept, losses, shape
from tests.support import write_files


def test_the_api(release):
    assert_kept(release, "api", surface.api())


def test_commands_arguments_and_flags(release):
    assert_kept(release, "commands", surface.commands())


def test_entry_points(release):
    assert_kept(release, "entry-points", surface.entry_points())


def test_the_pages_of_the_manual(release):
    assert_kept(release, "manual", surface.manual())


def test_a_lab_error_carries_its_problems(lab):
    write_files(lab.root, {"bundles/toy/add/task.yaml": "id: other\n"})
    with pytest.raises(LabError) as caught:
        load_catalog(Lab.find(lab.root)).checked()
    assert caught.value.exit_status == 2
    assert {problem.file for problem in caught.value.problems} == {"bundles/toy/add/task.yaml"}


def test_python_m_and_the_global_flags(lab):
    def printed(*words):
        command = [sys.executable, "-m", "evallab", *words]
        return subprocess.check_output(command, cwd=lab.home, env=lab.env, text=True)

    assert printed("--version").startswith("evallab ")
    assert "--harness" in printed("run", "-h")
    assert '"ok": true' in printed("--lab", lab.root, "validate", "--json")


@pytest.mark.parametrize(
    ("then", "now", "kept"),
    [
        (shape({"a": None}), shape({}), False),
        (shape({"a": 1}), shape({"a": None}), False),
        (shape({"a": 1}), shape({"a": "1"}), False),
        (shape({"a": [{"b": 1}]}), shape({"a": []}), False),
        (shape({"a": None}), shape({"a": 1, "b": 2}), True),
        ([], ["requires a"], False),
        (["requires a"], [], True),
        (["in order: a b"], ["in order: b a"], False),
        (["in order: a b"], ["in order: a c b"], True),
    ],
)
def test_what_counts_as_a_loss(then, now, kept):
    assert (not losses({"it": then}, {"it": now})) == kept
