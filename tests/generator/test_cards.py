import json

from generator.cards import stamped, write_cards
from generator.gates.audit import drift
from runner.records.bundles import load_catalog
from runner.records.lab import Lab
from tests.support import CHECKOUT


def card_of(made, **keys):
    folder = made.task(**keys)
    write_cards(made.lab, load_catalog(made.lab))
    return (folder / "task-card.md").read_text()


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
    path.write_text(json.dumps(stamped(older)))
    findings = drift(made.lab, load_catalog(made.lab))
    assert findings.problems == []
    assert [w.message for w in findings.warnings] == ["was written by another release."]
    path.write_text(json.dumps(older))
    (problem,) = drift(made.lab, load_catalog(made.lab)).problems
    assert problem.message == "was edited by hand."
