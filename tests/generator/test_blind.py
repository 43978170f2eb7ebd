import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from generator.blind import MASK, Mask, draw_pairs
from runner.records.errors import BadInput
from runner.records.opinions import Ballot, read_opinion
from tests.generator.pages.labs import SiteLab
from tests.generator.rounds import (
    MODELS,
    ONE_THREAD,
    adding,
    authors,
    cast,
    deal,
    rivals,
    score,
    tallies,
)

TASTE = ["alder", "birch", "cedar"]


@pytest.fixture
def lab(tmp_path):
    return SiteLab(tmp_path, ONE_THREAD)


def test_nothing_in_the_page_tells_the_harness(lab):
    lab.made.task()
    secrets = ["codex", "claude", "anthropic", "agents.md"]
    for number, harness in enumerate(["alder", "birch"]):
        own = {"id": f"20260101T00000{number}Z-k3f9x{number}", "batch": f"batch-of-{number}"}
        own |= {"harness": harness, "model": MODELS[harness], "harness_version": f"0.16{number}.0"}
        secrets += [*own.values(), f"k3f9x{number}", MODELS[harness][:5]]
        lines = [f"# {value} {value.upper()} my_{value}Helper" for value in own.values()]
        lines += [f"k3f9x{number}", "Co-Authored-By: Claude Opus 4.5 <noreply@anthropic.com>"]
        patch = adding(*lines, path=f".{harness}/codex.py") + adding("kept", path="AGENTS.md")
        lab.made.trials("add", "PF"[number], files={"diff.patch": patch.encode()}, **own)

    dealt = deal(lab, "alder", "birch")
    page = Path(dealt["page"])
    source = (page.name + page.read_text()).lower()
    assert [secret for secret in secrets if secret.lower() in source] == []
    assert "+kept" in source
    assert "these two changes is the same" in source, "neither outcome nor name's length shows"
    assert all(result["id"] in Path(dealt["key"]).read_text() for result in lab.results())


@pytest.mark.parametrize(
    ("name", "text", "shown"),
    [
        ("my-agent", "My Agent, my_agent, myAgent", "[name], [name], [name]"),
        ("elm", "elm helm elms useElm(ELM_KEY)", "[name] helm elms use[name]([name]_KEY)"),
        ("a", "return a + b", "return a + b"),
        ("o3", "by o3-mini, foo3", "by [name], foo3"),
        ("x", "by gpt-5.1-codex-max or Gemini 2.5 Pro today", "by [name] or [name] today"),
        ("x", "max(pro, mini)\n+codex\n+5", "max(pro, mini)\n+[name]\n+5"),
    ],
)
def test_names_are_hidden_and_ordinary_code_is_kept(name, text, shown):
    assert Mask([], [name])(text) == shown


@settings(max_examples=40)
@given(st.from_regex(r"[b-d]{5,9}([-./][b-d0-9]{1,4}){0,3}", fullmatch=True), st.text(), st.text())
def test_a_long_name_is_hidden_wherever_it_stands(name, before, after):
    masked = Mask([], [name])(before + name.upper() + after)
    assert name not in masked.lower()
    assert MASK in masked
    assert masked.count("\n") == (before + after).count("\n")


def test_pairs_cover_tasks_first_in_any_order_with_even_sides(lab):
    rivals(lab, ["one", "two", "three", "four"], outcomes="PPF")
    loaded, openings = lab.made.loaded(), set()
    for _ in range(60):
        matches, _ = draw_pairs(*loaded, ["alder", "birch"], 8)
        assert set(Counter(match.task for match in matches).values()) == {2}
        assert Counter(match.left.side for match in matches) == {"alder": 4, "birch": 4}
        assert len({result.id for match in matches for result in match.results}) == 16
        openings |= {matches[0].task, matches[0].left.side}
    assert openings == {"one", "two", "three", "four", "alder", "birch"}


def test_only_fair_trials_with_a_diff_are_dealt(lab):
    trials = rivals(lab, ["one", "two"], ("alder", "birch", "cedar"), "PFE")
    lab.made.exclude(trials["one", "cedar"][0])
    own = {"harness": "cedar", "model": MODELS["cedar"], "files": {"diff.patch": b"no diff"}}
    lab.made.trials("one", "P", **own)
    dealt = lab.json("blind", "new", "alder", "birch", "cedar", "--passed", "--select", "one")
    assert [(task, {*sides}) for task, *sides in authors(lab, dealt)] == [
        ("one", {"alder", "birch"})
    ]


def test_versions_of_one_harness_are_ranked_apart(lab):
    lab.made.task()
    for version in ("1.0", "2.0"):
        lab.made.trials("add", "P", harness="alder", harness_version=version)
    dealt = deal(lab, "alder@1.0", "alder@2.0")
    (ranking,) = score(lab, cast(lab, dealt, ["alder"]))["rankings"]
    assert {rank["name"] for rank in ranking["ranks"]} == {"alder/m1@1.0", "alder/m1@2.0"}


def test_bad_requests_name_their_cause_and_write_nothing(lab):
    rivals(lab, ["add"], outcomes="F")
    both = ["alder", "birch"]
    for sides, flags, cause in [
        (["alder"], {}, "at least two"),
        (["alder", "brich"], {}, 'Did you mean "birch"'),
        (["alder", "alder/larch-7"], {}, "name the same trials"),
        (both, {"passed": True}, "No task has a passing trial"),
        (both, {"out": lab.root / "site_src/vote.html"}, "which is published"),
        (both, {"out": lab.root / "mkdocs.yml"}, "exists"),
    ]:
        with pytest.raises(BadInput, match=cause):
            deal(lab, *sides, **flags)
    assert not (lab.root / "ballots").exists()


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
