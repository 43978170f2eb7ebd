import subprocess

import pytest

from runner.records.transcript import Event
from tests.generator.pages import talk
from tests.generator.pages.labs import agent_trials, transcript
from tests.generator.pages.reading import dead_links, files_of, said, url_of
from tests.support import EVALLAB, commit, git, patch_to, write_files


def holding(folder, word):
    return [
        name for name, data in files_of(folder).items() if word.encode() in data + name.encode()
    ]


def test_private_and_draft_tasks_are_in_nothing_published(lab, tmp_path):
    for task, keys in {"add": {}, "hush-one": {}, "hush-two": {"suite": "hush-suite"}}.items():
        lab.made.task(task, **keys)
        agent_trials(lab, task, "PF", "alder")
        agent_trials(lab, task, "FF", "birch")
    agent_trials(lab, "hush-one", "P", "hush-harness")
    lab.made.task("hush-draft", draft=True, verified=False)
    agent_trials(lab, "hush-draft", "P", "alder")
    lab.settings(comparisons=[["alder", "birch"]])
    write_files(lab.root, {"bundles/all/suite.yaml": "imports: [toy, hush-suite]\n"})
    twins = tmp_path / "twins"
    lab.build()
    lab.build("--markdown", twins)
    assert "search/search_index.json" in holding(lab.site, "hush-one")
    assert "data/groups.csv" in holding(twins, "hush-two")

    lab.made.task("hush-one", private=True, verified=False)
    write_files(lab.root, {"bundles/hush-suite/suite.yaml": "private: true\n"})
    lab.build()
    lab.build("--markdown", twins)
    assert holding(lab.site, "hush") == holding(twins, "hush") == []
    assert "4 fair trials of alder/m1, birch/m1 on 1 task" in said(lab, "")
    assert dead_links(lab.site) == dead_links(twins) == []


@pytest.mark.parametrize(
    ("withhold", "gone"),
    [
        ([], ""),
        (["hidden_tests"], "HIDDEN-SOURCE TEST-NAME TEST-MESSAGE CHECK-OUTPUT CONTROL-OUTPUT"),
        (["references"], "REFERENCE-PATCH REHEARSED CONTROL-OUTPUT"),
        (
            ["diffs", "transcripts"],
            "REFERENCE-PATCH REHEARSED CONTROL-OUTPUT AGENT-PATCH AGENT-STEP LAST-WORDS "
            "FLAGGED-COMMAND TEST-MESSAGE CHECK-OUTPUT",
        ),
    ],
    ids=["nothing", "hidden_tests", "references", "diffs and transcripts"],
)
def test_what_is_withheld_is_in_no_page_twin_index_or_download(lab, withhold, gone):
    patch = patch_to("REFERENCE-PATCH")
    own = {"hidden/check.py": "HIDDEN-SOURCE", "reference.patch": patch}
    lab.made.task(hidden_files="hidden", files=own, verified=False)
    lab.verify_with("add", files={"diff.patch": patch.encode(), "check-1.log": b"CONTROL-OUTPUT"})
    rehearsed = {"diff.patch": patch.encode()} | transcript([Event(type="edit", text="REHEARSED")])
    agent_trials(lab, "add", "P", "alder", kind="rehearsal", files=rehearsed)
    files = {"diff.patch": patch_to("AGENT-PATCH").encode(), "check-1.log": b"CHECK-OUTPUT"}
    (trial,) = agent_trials(
        lab,
        "add",
        "F",
        "alder",
        files=files
        | transcript(
            [
                Event(type="command", text="pytest AGENT-STEP > AGENT-STEP.py", exit_code=124),
                Event(type="edit", text="AGENT-STEP"),
            ]
        ),
        check_fields={
            "failed_tests": [{"name": "TEST-NAME", "status": "failed", "message": "TEST-MESSAGE"}]
        },
        final_message="LAST-WORDS",
        flags=[{"kind": "upstream", "detail": "FLAGGED-COMMAND", "step": 1}],
    )
    agent_trials(lab, "add", "P", "alder")  # So that it is also shown beside a pass.
    agent_trials(lab, "add", "TE", "alder", errors=["LAST-WORDS"])
    lab.made.review(trial, "bad_local_fix", evidence=["step:1", "diff:calc.py:2"])
    lab.settings(withhold=withhold)
    lab.build()
    every = (
        "HIDDEN-SOURCE TEST-NAME TEST-MESSAGE CHECK-OUTPUT CONTROL-OUTPUT REFERENCE-PATCH "
        "REHEARSED AGENT-PATCH AGENT-STEP LAST-WORDS FLAGGED-COMMAND"
    )
    assert {word for word in every.split() if not holding(lab.site, word)} == set(gone.split())
    assert "Failed. It broke tests that passed before. 1 test did not pass" in said(
        lab, url_of(trial)
    )
    assert ("This lab does not publish" in said(lab, "tasks/add")) == bool(withhold)
    assert dead_links(lab.site) == []


def test_a_private_task_leaves_no_question_sequence_ballot_or_judgement(lab):
    def hushed(place):
        return f"hush {place}"

    talk.add_sequence(lab, str)
    talk.add_sequence(lab, hushed, "hush-suite", harness="hush-learner", private=True)
    talk.add_sequence(lab, hushed, "hush-mixed", ("first", "hush-step"), "hush-learner")
    asked = talk.add_questions(lab, hushed, "hush-ask")
    talk.add_judgement(lab, hushed, asked)
    talk.add_judgement(lab, str, talk.add_questions(lab, str))
    for task, harness in [("ask", "birch"), ("hush-ask", "birch"), ("hush-ask", "hush-rival")]:
        agent_trials(lab, task, "P", harness)
    talk.add_ballot(lab, "hush-rival", "alder", "birch")
    lab.settings(comparisons=[["alder", "birch"]])
    lab.build()
    for place in ("QUESTION", "FACT-REPLY", "RULE-CHECK", "NOTES", "JUDGE-REASON"):
        assert holding(lab.site, hushed(place))
    assert "4 choices on 2 tasks" in said(lab, "comparisons/alder-vs-birch")

    for path in lab.root.glob("bundles/toy/hush-*/task.yaml"):
        path.write_text(path.read_text() + "private: true\n")
    # Its name and title are the author's to publish: it still has a public task.
    mixed = lab.root / "bundles/hush-mixed/suite.yaml"
    mixed.write_text(mixed.read_text().replace("hush TITLE", "Mixed"))
    lab.build()
    published = b"".join(files_of(lab.site).values()).replace(b"hush-mixed", b"")
    assert b"hush" not in published
    assert "1 choice on 1 task" in said(lab, "comparisons/alder-vs-birch")
    assert dead_links(lab.site) == []


@pytest.mark.parametrize(
    ("withhold", "gone"),
    [
        ("", ""),
        ("hidden_tests", "FACT-MATCH FACT-REPLY RULE-CHECK RULE-COMMENT RULE-OUTPUT TEAM-MESSAGE"),
        ("references", f"JUDGE-REASON COMMIT-SUBJECT {talk.FIX_COMMIT[:10]}"),
        ("diffs", "JUDGE-REASON ROUND-PATCH RULE-OUTPUT NOTES"),
        ("transcripts", "QUESTION NOTES"),
    ],
    ids=lambda words: words.split(" ")[0],
)
def test_withholding_reaches_questions_sequences_and_judgements(lab, withhold, gone):
    talk.add_sequence(lab, str)
    talk.add_judgement(lab, str, talk.add_questions(lab, str))
    lab.settings(withhold=withhold.split())
    lab.build()
    every = (
        "FACT-MATCH FACT-REPLY QUESTION RULE-CHECK RULE-COMMENT RULE-OUTPUT TEAM-MESSAGE NOTES "
        f"ROUND-PATCH COMMIT-SUBJECT {talk.FIX_COMMIT[:10]} JUDGE-REASON"
    )
    assert {word for word in every.split() if not holding(lab.site, word)} == set(gone.split())
    assert dead_links(lab.site) == []


def test_the_manuals_recipe_publishes_the_site_and_nothing_else_of_a_private_lab(lab, tmp_path):
    lab.made.task()
    lab.made.task("hush", private=True)
    lab.cards()
    commit(lab.root, {"notes.txt": "hush"})
    git(tmp_path, "init", "-q", "--bare", "public.git")
    git(lab.root, "remote", "add", "public", str(tmp_path / "public.git"))
    flags = ["--strict", "--remote-name", "public", "--no-history", "--force"]
    command = [EVALLAB.with_name("mkdocs"), "gh-deploy", *flags]
    subprocess.run(command, cwd=lab.root, env=lab.env, capture_output=True, check=True)
    git(tmp_path, "clone", "-q", "--branch", "gh-pages", "public.git", "copy")
    assert git(tmp_path / "copy", "rev-list", "--all", "--count") == "1"
    assert (tmp_path / "copy/tasks/add/index.html").is_file()
    assert holding(tmp_path / "copy", "hush") == []
