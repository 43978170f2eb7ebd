import json
import shutil
import subprocess

import pytest

from generator.cards import card_files, stamp_schema, write_cards
from generator.gates.audit import drift
from runner.records.bundles import Suite, load_catalog
from runner.records.lab import Lab
from runner.records.task import Task
from tests.generator.pages.reading import files_of
from tests.support import CHECKOUT, commit, git, write_files

CARD, INDEX = "bundles/toy/add/task-card.md", "bundles/toy/README.md"


def card_of(made, **keys):
    folder = made.task(**keys)
    write_cards(made.lab, load_catalog(made.lab))
    return (folder / "task-card.md").read_text()


def later_release(lab, module, *changes):
    """From now on the lab's commands run a copy of our source, with these changes to a module."""
    source = lab.base / "later release"
    for package in ("generator", "runner"):
        if not (source / package).exists():
            shutil.copytree(CHECKOUT / package, source / package)
    text = (source / module).read_text()
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    (source / module).write_text(text)
    lab.env["PYTHONPATH"] = str(source)


def reword(lab):
    words = [('"## Prompt"', '"## What it is told"'), ('"Eval type"', '"Kind of eval"')]
    later_release(lab, "generator/cards.py", *words)


def check(lab, status=0):
    """What `cards --check` says of each card and index, problems first."""
    document = lab.json("cards", "--check", status=status)
    found = document["problems"] + document["warnings"]
    assert bool(document["problems"]) == bool(status)
    return {f["file"]: (f["message"], f["line"]) for f in found if f["file"].endswith(".md")}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def remove_stamp(path):
    *lines, stamp = path.read_text().splitlines(keepends=True)
    assert stamp.startswith("<!-- evallab stamp: ")
    path.write_text("".join(lines))


def test_this_repository_has_no_drift_not_even_in_a_schema():
    lab = Lab(CHECKOUT)
    findings = drift(lab, load_catalog(lab).checked())
    assert list(map(str, findings.problems + findings.warnings)) == []


def test_cards_and_check(lab, made):
    stderr = lab.evallab("cards", "--check", status=1).stderr
    assert "bundles/toy/add/task-card.md: is missing. Run: evallab cards" in stderr
    assert not (lab.root / "schemas").exists()
    (lab.root / "bundles/toy/README.md").write_text("My own notes.")
    assert "Your text is kept in" in lab.evallab("cards").stderr
    assert (lab.root / ".evallab/replaced/bundles/toy/README.md").read_text() == "My own notes."
    assert "[add](add/task-card.md)" in (lab.root / "bundles/toy/README.md").read_text()
    made.trials("add", "PF")
    assert lab.json("cards", "--check") == {"ok": True, "problems": [], "warnings": []}


def test_a_card_says_where_its_source_is_from(made):
    card = card_of(made, licence="MIT", public_fix=True, fixed_in="2.0")
    assert "**Licence:** MIT" in card
    assert f"**Upstream commit:** {'a' * 40}" in card
    assert "public (in 2.0), so it may be in a model's training data" in card
    archive = {"registry": "pypi", "name": "calc", "version": "1.0", "sha256": "b" * 64}
    card = card_of(made, commit=None, archive=archive, repo="/somewhere/calc")
    assert "only the archive pins the source" in card
    assert "training data" not in card
    assert "/somewhere" not in card


def test_markup_stays_text(made):
    card = card_of(made, title="<b>[x](y)|", prompt="```\n<script>\n")
    assert "<b>" not in card
    assert "````text\n```\n<script>\n````" in card


def test_an_index_links_imported_tasks(made):
    (made.root / "bundles/all").mkdir()
    (made.root / "bundles/all/suite.yaml").write_text("imports: [toy]\n")
    card_of(made)
    assert "(../toy/add/task-card.md)" in (made.root / "bundles/all/README.md").read_text()


def test_another_systems_checkout_is_no_drift(made):
    for name in write_cards(made.lab, load_catalog(made.lab)):
        path = made.root / name
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    findings = drift(made.lab, load_catalog(made.lab))
    assert findings.problems + findings.warnings == []


def test_another_releases_schema_only_warns_but_an_edited_one_fails(made):
    card_of(made)
    path = made.root / "schemas/task.schema.json"
    older = json.loads(path.read_text()) | {"description": "As it once was."}
    path.write_text(json.dumps(stamp_schema(older)))
    findings = drift(made.lab, load_catalog(made.lab))
    assert findings.problems == []
    assert [w.message for w in findings.warnings] == ["was written by another release."]
    path.write_text(json.dumps(older))
    (problem,) = drift(made.lab, load_catalog(made.lab)).problems
    assert problem.message == "was edited by hand."


def test_an_upgrade_alone_passes_even_with_crlf_and_a_new_key(lab, made):
    card_of(made, prompt="Two\nlines.\n", hidden_files="hidden", files={"hidden/check.py": "1"})
    write_files(lab.root, {"bundles/toy/suite.yaml": "description: |\n  One.\n\n  Two.\n"})
    edit(lab.root / "bundles/toy/add/task.yaml", "'Two\n\n  lines.\n\n  '", "|\n  Two\n  lines.")
    lab.evallab("cards")
    for path in filter(lambda path: path.is_file(), (lab.root / "bundles").rglob("*")):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    write_files(lab.root, {"bundles/toy/add/hidden/check.py": "No card shows this."})
    assert check(lab) == {}
    reword(lab)
    places = {"task": "    timeout: Seconds = 900\n", "bundles": "    imports: Texts"}
    for module, key in places.items():
        later_release(lab, f"runner/records/{module}.py", (key, f"    new_key: int = 1\n{key}"))
    assert check(lab) == dict.fromkeys([CARD, INDEX], ("was written by another release.", None))
    assert {CARD, INDEX} <= set(lab.json("cards")["written"])
    assert "## What it is told" in (lab.root / CARD).read_text()
    assert check(lab) == {}


@pytest.mark.parametrize("upgraded", [False, True])
def test_an_edit_and_a_changed_bundle_fail_and_are_told_apart(lab, made, upgraded):
    card = card_of(made)
    if upgraded:
        reword(lab)
    edit(lab.root / CARD, "should be 5", "should be 6")
    line = None if upgraded else card.split("\n").index("add(2, 3) should be 5.") + 1
    assert check(lab, status=1)[CARD] == ("was edited by hand.", line)
    (lab.root / CARD).write_text(card + "A note below the stamp.\n")
    assert check(lab, status=1)[CARD][0] == "was edited by hand."
    (lab.root / CARD).write_text(card)
    lab.edit_task(title="Another")
    found = check(lab, status=1)
    assert found[CARD] == ("differs from its source, which has changed.", 3)
    assert found[INDEX][0] == "differs from its source, which has changed."


def test_without_a_stamp_the_text_decides_and_the_command_adds_one(lab, made):
    card = card_of(made, prompt="<!-- evallab stamp: sources 1:a, text 1:b -->\n")
    for name in (CARD, INDEX):
        remove_stamp(lab.root / name)
    assert check(lab) == {}
    edit(lab.root / INDEX, "1 task", "no task")
    assert check(lab, status=1) == {INDEX: ("differs from its source.", 5)}
    assert lab.json("cards")["written"] == [CARD, INDEX]
    assert (lab.root / CARD).read_text() == card
    assert lab.json("cards")["written"] == []


def test_a_stamp_that_an_upgrade_would_take_for_drift_gets_a_warning(lab, made):
    card_of(made)
    lab.edit_task(title="add  subtracts")
    assert check(lab) == dict.fromkeys([CARD, INDEX], ("has an outdated stamp.", None))


def test_the_command_mends_an_index_after_a_merge(lab, made):
    card_of(made)
    base = commit(lab.root, {})
    card_of(made, name="aaa", verified=False)
    theirs = commit(lab.root, {})
    git(lab.root, "checkout", "-q", base)
    card_of(made, name="zzz", verified=False)
    commit(lab.root, {})
    with pytest.raises(subprocess.CalledProcessError):
        git(lab.root, "merge", theirs)
    assert check(lab, status=1)[INDEX][0] == "holds a merge conflict."
    mended = lab.evallab("cards")
    assert (mended.stdout, mended.stderr) == (f"Wrote {INDEX}\n", "")
    assert "3 tasks" in (lab.root / INDEX).read_text()
    assert check(lab) == {}


FACT = {"id": "sign", "match": "sign", "reply": "Plus."}
RULE = {"id": "tidy", "check": "true", "comment": "Tidy it."}
MESSAGE = {"task": "add", "text": "Be tidy.", "convention": RULE}
FILES = dict.fromkeys(["hidden/check.py", "setup/lock", "wrong.patch"], "")
TASK = {
    "repo": "/here/calc",
    "facts": [FACT],
    "environment": {"A": "1"},
    "hidden_files": "hidden",
    "setup_files": "setup",
}
ORDER = {"order": ["add", "sub"]}
SUITE = {"sequence": ORDER | {"team": {"messages": [MESSAGE]}}}
TASK_EDITS = [
    *({key: "other"} for key in ["title", "language", "licence", "fixed_in", "prompt", "tags"]),
    *({key: "other"} for key in ["container", "requires", "setup", "environment_path", "test"]),
    *({key: "other"} for key in ["baseline", "self_check", "protected_paths"]),
    *({key: True} for key in ["public_fix", "network", "draft", "private"]),
    *({key: "b" * 40} for key in ["commit", "fix_commit"]),
    *({key: 5} for key in ["timeout", "max_turns"]),
    *({"repo": repo} for repo in ["/elsewhere/calc", "https://example.invalid/calc"]),
    *({"environment": values} for values in [{"A": "2"}, {"B": "1"}]),
    *({"facts": [FACT | {key: "The sign?"}]} for key in ["example", "reply"]),
    *({"files": {name: "new"}} for name in [*FILES, "hidden/more.py", "setup/more"]),
    {"eval_type": "capability"},
    {"category": "feature"},
    {"fix_date": "2025-01"},
    {"failure_modes": "over_edit"},
    {"protect_test_config": False},
    {"success": {"max_files_changed": 1}},
    {"test": {"run": "python3 -S check.py", "junit": "a.xml", "artifacts": "a", "timeout": 5}},
    {"archive": {"registry": "pypi", "name": "calc", "version": "1", "sha256": "b" * 64}},
    {"reference_artifact": {"type": "commit", "commit": "b" * 40}},
    {"controls": [{"path": "wrong.patch", "expect": "fail"}]},
]
SUITE_EDITS = [
    {"title": "Other"},
    {"description": "Other"},
    {"private": True},
    {"imports": "more"},
    {"run": {"trials": 5}},
    {"workspace": {"setup": "make"}},
    {"sequence": ORDER | {"team": {"messages": [MESSAGE | {"text": "Other"}]}}},
    {"sequence": ORDER | {"team": {"messages": [MESSAGE | {"round": 2}]}}},
]


def stamps(made, task, suite):
    shutil.rmtree(made.root / "bundles")
    made.task(verified=False, **TASK | task | {"files": FILES | task.get("files", {})})
    made.task("sub", verified=False)
    made.task("mul", suite="more", verified=False)
    write_files(made.root, {"bundles/toy/suite.yaml": json.dumps(SUITE | suite)})
    return {
        name: stamp for name, _, stamp in card_files(made.lab, load_catalog(made.lab).checked())
    }


def test_the_sources_change_just_when_the_text_does(made):
    assert set(Task.model_fields) - {"id", "suite"} <= set(TASK).union(*TASK_EDITS)
    assert set(Suite.model_fields) == set().union(*SUITE_EDITS)
    before = stamps(made, {}, {})
    for edits in [*((keys, {}) for keys in TASK_EDITS), *(({}, keys) for keys in SUITE_EDITS)]:
        for name, new in stamps(made, *edits).items():
            old = before[name]
            assert (new.sources == old.sources) == (new.text == old.text), (name, edits)


def test_the_sources_are_the_same_in_every_release_and_on_every_machine(made):
    found = stamps(made, {}, {})
    assert found[CARD].sources == "1:7993a18cff46dac840790d61eeeb988f"
    assert found[INDEX].sources == "1:a34c5295f0015de9b72006ad76e811ff"


def test_no_stamp_reaches_the_site(full):
    assert not [name for name, data in files_of(full.site).items() if b"evallab stamp" in data]
