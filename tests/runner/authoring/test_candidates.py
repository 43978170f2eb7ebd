"""A stand-in answers for `gh`, with the arguments, fields and exit codes of its manual."""

import json
import os
import sys

import pytest

from runner.authoring.candidates import IssueFinder
from tests.runner.authoring.repositories import PLAIN, mined_tasks
from tests.support import git

GH = """\
import argparse, json, pathlib, sys

here = pathlib.Path(__file__).parent
with (here / "calls").open("a") as calls:
    print(*sys.argv[1:], file=calls)
parser = argparse.ArgumentParser()
parser.add_argument("kind", choices=["issue", "pr"])
parser.add_argument("verb", choices=["view"])
parser.add_argument("number")
parser.add_argument("-R", "--repo", required=True)
parser.add_argument("--json", required=True)
args = parser.parse_args()
if not (here / "threads.json").exists():
    print("To get started with GitHub CLI, please run:  gh auth login", file=sys.stderr)
    sys.exit(4)
thread = json.loads((here / "threads.json").read_text()).get(args.number)
if not thread or (args.kind == "pr" and "/pull/" not in thread["url"]):
    sys.exit(f"GraphQL: Could not resolve to an issue with the number of {args.number}.")
print(json.dumps({field: thread[field] for field in args.json.split(",")}))
"""
HOME = "https://github.com/acme/calc"
THREADS = {
    "1": {
        "title": "Sums are wrong",
        "body": "<!-- Describe the bug -->\r\nI get -1.\r\n",
        "url": f"{HOME}/issues/1",
    },
    "2": {"title": "Use plus", "body": "Closes #1", "url": f"{HOME}/pull/2"},
}


@pytest.fixture
def gh(tmp_path, monkeypatch):
    folder = tmp_path / "gh"
    folder.mkdir()
    (folder / "gh").write_text(f"#!{sys.executable} -S\n{GH}")
    (folder / "gh").chmod(0o755)
    (folder / "threads.json").write_text(json.dumps(THREADS))
    (folder / "calls").touch()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("GH_HOST", raising=False)
    return folder


def calls(gh):
    return (gh / "calls").read_text().splitlines()


def test_the_prompt_comes_from_the_linked_issue_and_gh_is_sent_only_its_number(gh, lab, repo):
    git(repo.root, "remote", "add", "origin", "git@github.com:acme/calc.git")
    linked, lost = repo.fix("one", "Use plus (#2)"), repo.fix("two", "Mend two\n\nFixes #9")
    command = ("task", "mine", repo.root, "--suite", "own", *PLAIN)
    lab.evallab(*command, "--dry-run")
    lab.evallab(*command, "--no-issues", "--setup", "false")
    assert calls(gh) == []

    assert "gh could not supply #9" in lab.evallab(*command).stderr

    tasks = mined_tasks(lab)
    assert tasks[linked]["prompt"] == "Sums are wrong\n\nI get -1.\n"
    assert tasks[lost]["prompt"] == "Mend two\n"
    assert calls(gh) == [
        f"{kind} view {number} --repo github.com/acme/calc --json title,body,url"
        for kind, number in [("issue", 9), ("pr", 2), ("issue", 1)]
    ]


@pytest.mark.parametrize(
    ("remote", "message", "found"),
    [
        (HOME, "Mend\n\nResolves: #1", True),
        (f"{HOME}.git", f"Fixed {HOME}/issues/1", True),
        ("ssh://git@github.com:22/acme/calc", "Merge pull request #2 from a/b", True),
        (HOME, "See #1", False),
        (HOME, "Fixes other/project#1", False),
        (HOME, "Fixes #2", False),
        ("https://example.invalid/acme/calc", "Fixes #1", False),
    ],
)
def test_which_messages_link_an_issue(gh, remote, message, found):
    issue = IssueFinder([remote], pytest.fail).closed_by(message)
    assert (issue and issue.title) == ("Sums are wrong" if found else None)


def test_without_a_login_gh_is_asked_once(gh):
    (gh / "threads.json").unlink()
    issues = IssueFinder([HOME], (notes := []).append)
    assert issues.closed_by("Fixes #1") is issues.closed_by("Fixes #3") is None
    assert len(calls(gh)) == len(notes) == 1
    assert "gh auth login" in notes[0]
