import json
import shutil
from pathlib import Path

import pytest

from runner.records.opinions import Ballot, read_opinion
from tests.generator.opinions.rounds import cast, deal, rivals, score, tallies

TASTE = ["alder", "birch", "cedar"]


@pytest.fixture
def dealt(lab):
    trials = rivals(lab, ["one", "two"])
    return deal(lab, "alder", "birch") | {"trials": trials}


def stored(lab):
    return {path: path.read_bytes() for path in lab.root.glob("ballots/*/ballot-*.json")}


def test_a_ballot_is_stored_once_however_it_was_saved(lab, dealt):
    ballot = cast(lab, dealt, TASTE)
    assert score(lab, ballot)["ballots"][0]["new"]
    before, text = stored(lab), ballot.read_text()
    copies = {
        "windows.json": text.replace("\n", "\r\n").encode("utf-8-sig"),
        "powershell.json": text.encode("utf-16"),
        "typed.json": text.replace("left", "Left").replace("10:00:00Z", "12:00:00+02:00").encode(),
    }
    for name, content in copies.items():
        (lab.base / name).write_bytes(content)
    scored = score(lab, ballot, *(lab.base / name for name in copies), *before)
    assert [receipt["new"] for receipt in scored["ballots"]] == [False] * 5
    assert len(before) == 1
    assert stored(lab) == before
    assert tallies(scored["rankings"][0]) == {"alder": (2, 0, 0), "birch": (0, 0, 2)}


def test_every_bad_ballot_is_named_and_none_is_stored(lab, dealt):
    good = cast(lab, dealt, TASTE)
    values = json.loads(good.read_text())
    bad = {
        "is not JSON": good.read_text()[:-9],
        "recursion": "[" * 200_000,
        "limit of 1 MiB": " " * 2**21,
        "needs its round's key": json.dumps(values | {"round": "abc"}),
        "(round: ": json.dumps(values | {"round": "../x"}),
        "answers pair 3": json.dumps(values | {"choices": {3: "tie"}}),
        "(choices.0": json.dumps(values | {"choices": {0: "tie"}}),
        "(choices.1": json.dumps(values | {"choices": {1: "both"}}),
        "holds no choice": json.dumps(values | {"choices": {}}),
        "Upgrade evallab": json.dumps(values | {"format": 2}),
        "is not a ballot": Path(dealt["key"]).read_text(),
    }
    paths = [lab.base / f"bad-{number}.json" for number in range(len(bad))]
    for path, text in zip(paths, bad.values(), strict=True):
        path.write_text(text)
    lines = lab.evallab("blind", "score", good, *paths, "absent.json", status=2).stderr.splitlines()
    for line, path, cause in zip(lines, [*paths, "absent"], [*bad, "cannot be read"], strict=False):
        assert line.startswith(str(path))
        assert cause in line
    assert lines[len(bad) + 1 :] == ["No ballot was stored."]
    assert not stored(lab)


def test_models_are_ranked_apart_and_unfair_trials_left_out(lab, dealt):
    contrary = cast(lab, dealt, TASTE[::-1], voter="v2")
    printed = lab.evallab("blind", "score", contrary, "--by", "model").stdout
    assert "Model-labelled: 2 choices on 2 tasks" in printed
    assert "Inconclusive" in printed
    lab.made.exclude(dealt["trials"]["one", "birch"][0])
    scored = score(lab, cast(lab, dealt, TASTE))
    leaders = [(r["by"], r["choices"], r["ranks"][0]["harness"]) for r in scored["rankings"]]
    assert leaders == [("person", 1, "alder"), ("model", 1, "birch")]
    assert scored["left_out"] == 2


def test_the_gates_notice_an_edited_ballot_or_key(lab, dealt):
    score(lab, cast(lab, dealt, TASTE))
    lab.cards()
    shutil.rmtree(dealt["trials"]["one", "birch"][0].folder)
    assert "names 1 trial that the lab no longer holds" in lab.evallab("audit").stderr
    (ballot,), key = stored(lab), Path(dealt["key"])
    for path in (ballot, key):
        swapped = (
            path.read_text().replace("left", "@").replace("right", "left").replace("@", "right")
        )
        path.write_text(swapped)
        complaint = lab.evallab("audit", status=1).stderr
        assert f"{path.relative_to(lab.root)}: was edited" in complaint


def test_the_id_of_a_ballot_is_fixed_for_every_release(tmp_path):
    text = '{"format": 1, "round": "r", "voter": "v", "at": "2026-03-01T10:00:00Z", "choices": '
    (path := tmp_path / "ballot.json").write_text(text + '{"2": "tie", "1": "left"}, "later": 1}')
    assert read_opinion(Ballot, path, "", "").id == "d062d60d3eb2"
