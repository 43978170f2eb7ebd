"""What makes trials stale, and what must not."""

import pytest

from runner.agent import configuration_fingerprint
from runner.records.bundles import load_catalog
from runner.records.lab import Lab
from runner.records.trial import Configuration
from tests.support import write_files

TASK = """\
id: add
title: add subtracts
suite: toy
eval_type: regression
language: python
repo: https://example.test/calc
commit: 0123456789012345678901234567890123456789
prompt: |
  add(2, 3) should be 5.
  It is -1.
setup: [make]
test: [python3 check.py]
hidden_files: hidden
"""


def fingerprints(lab, text=TASK, **files):
    write_files(lab.root / "bundles/toy/add", {"task.yaml": text, "hidden/check.py": "x\n"} | files)
    bundle = load_catalog(Lab(lab.root)).checked().bundles["add"]
    return bundle.task_fingerprint, bundle.grader_fingerprint


def test_an_upgrade_changes_no_fingerprint(lab):
    """If this fails, every user's trials have gone stale."""
    assert fingerprints(lab) == (
        "1:6fbd4fa162a747015e0a3c579459dc70",
        "1:da808196930a82f3816a2477dc4197d8",
    )
    configuration = Configuration(adapter="codex", model="m", args=["-x"], description="any")
    assert configuration_fingerprint(configuration) == "1:5d5d97b72db48d5fc2cf4e44bcf84415"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TASK.replace("\n", "\r\n"),
        TASK.encode("utf-16"),
        "# A comment.\n---\nsetup: make\n\n" + TASK.replace("setup: [make]\n", ""),
        TASK.replace("regression", "Regression").replace("add subtracts", "Another title"),
        TASK.replace("example.test", "mirror.example.test") + "tags: [new]\nbaseline:\n",
        TASK + "timeout: 900\nnetwork: no\nsuccess: {allowed_paths: []}\n",
        TASK.replace("[python3 check.py]", "[{run: python3 check.py}]"),
    ],
    ids=["windows", "utf-16", "order", "case", "mirror", "defaults", "long form"],
)
def test_the_same_task_written_another_way(lab, text):
    assert fingerprints(lab, text, **{"hidden/.DS_Store": "x"}) == fingerprints(lab)


@pytest.mark.parametrize(
    ("text", "files", "changed"),
    [
        (TASK.replace("is -1", "is wrong"), {}, [True, False]),
        (TASK.replace("[make]", "[make all]"), {}, [True, False]),
        (TASK + "timeout: 60\n", {}, [True, False]),
        (TASK + "protected_paths: [tests/]\n", {}, [False, True]),
        (TASK, {"hidden/check.py": "y\n"}, [False, True]),
    ],
)
def test_a_change_to_the_task_or_to_the_grader(lab, text, files, changed):
    before, after = fingerprints(lab), fingerprints(lab, text, **files)
    assert [old != new for old, new in zip(before, after, strict=True)] == changed
