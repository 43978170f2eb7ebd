import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.ask_model import Malformed, last_json_object
from runner.harnesses.codex import scripted_args
from runner.harnesses.protocol import Step
from runner.harnesses.scripted_model import ScriptedModel
from runner.judge import question, scores_in
from runner.sandbox import why_no_sandbox
from tests.generator.pages.labs import SiteLab
from tests.generator.rounds import ONE_THREAD, add_judge, adding, reply, rivals
from tests.support import need, patch_to

KEY = "dummy-key-of-the-judge"


@pytest.fixture
def lab(tmp_path):
    return SiteLab(tmp_path, ONE_THREAD)


def judgements(lab):
    return [json.loads(p.read_text()) for p in sorted(lab.root.glob("runs/*/*/judgement-*.json"))]


def test_codex_scores_a_diff_and_its_failures_are_errors(lab):
    lab.made.task()
    patch = (patch_to("b + a") + adding("# alder wrote this", "```")).encode()
    lab.made.trials("add", "PPPP", harness="alder", files={"diff.patch": patch})
    steps = [
        Step(text=f"```json\n{reply(4, f'It read {KEY}.', logic=2)}\n```"),
        Step(text=reply(style=9)),
        Step(status=401, error={"error": {"message": "Incorrect API key provided"}}),
    ]
    lab.env["CODEX_API_KEY"] = KEY
    with ScriptedModel(steps) as model:
        args = scripted_args([], model.url)
        lab.add_harness("critic", use="codex", executable=need("codex"), args=args)
        result = lab.json("judge", "--harness", "critic", "--model", "scripted", status=3)

    (stored,) = judgements(lab)
    assert (stored["judge"]["model"], stored["judge"]["rubric"]) == ("scripted", 1)
    assert stored["scores"]["logic"] == {"score": 2, "reason": "It read [redacted]."}
    assert stored["usage"]["output"] > 0
    malformed, refused = (failure["error"] for failure in result["failed"])
    assert "malformed: style.score" in malformed
    assert "the login failed" in refused
    assert "1 more went unasked" in result["error"]
    asked = model.requests[0]["body"]["input"][-1]["content"][0]["text"]
    for part in ("add(2, 3) should be 5.", "+    return a + b", "````diff", "# [name] wrote this"):
        assert part in asked
    assert "alder" not in asked
    assert "passed" not in asked


def test_scores_change_no_result_and_are_not_asked_for_twice(lab):
    rivals(lab, ["one", "two"], outcomes="F")
    add_judge(lab)
    judge = ["judge", "--harness", "critic"]
    before = lab.json("summary")
    assert "Would ask critic about 2 trials" in lab.evallab(*judge, "one", "--dry-run").stdout
    assert not judgements(lab)
    assert lab.json(*judge, "--of", "birch", "--max-trials", 1)["skipped_by_reason"] == {
        "max_trials": 1
    }

    result = lab.json(*judge, "--jobs", 2)
    assert (len(result["scored"]), result["skipped_by_reason"]) == (3, {"scored": 1})
    (found,) = result["judges"]
    assert [(row["name"], row["logic"]) for row in found["means"]] == [
        ("alder/larch-7", 5),
        ("birch/rowan-2", 2),
    ]
    assert found["agreement"]["status"] == "uncalibrated"
    assert lab.json("summary") == before

    again = lab.evallab(*judge, "--again", "--trial", result["scored"][0]["trial"]).stdout
    assert "Model-labelled by critic/elm-9, rubric 1: uncalibrated." in again
    assert len(judgements(lab)) == 5

    lab.cards()
    path = next(lab.root.glob("runs/*/*/judgement-*.json"))
    path.write_text(path.read_text().replace("one line", "two lines"))
    assert f"{path.name}: was edited" in lab.evallab("audit", status=1).stderr


def test_what_cannot_be_judged_is_skipped_with_its_reason(lab):
    lab.made.task()
    lab.made.trials("add", "F", files={"diff.patch": b""})
    lab.made.trials("add", "P", files={"diff.patch": adding("x" * 200_000).encode()})
    lab.made.trials("add", "E")
    lab.made.trials("far", "P", origin="table")
    add_judge(lab)
    skipped = lab.json("judge", "--harness", "critic")["skipped_by_reason"]
    assert skipped == {"no_change": 1, "too_large": 1, "no_reference": 1}
    assert "cannot be asked" in lab.evallab("judge", "--harness", "manual", status=2).stderr


def test_a_judge_that_keeps_failing_is_not_asked_on(lab):
    rivals(lab, ["add"], outcomes="PP")
    add_judge(lab, script=f"echo '{reply()}'; echo broken >&2; exit 1")
    lab.env["EVALLAB_SANDBOX"] = "none"
    complaint = lab.evallab("judge", "--harness", "critic", status=3).stderr
    assert "No sandbox" in complaint
    assert complaint.count("gave no answer: exit status 1") == complaint.count("broken") == 3
    assert not judgements(lab)


def test_the_judge_writes_only_to_its_own_folders(lab):
    if why := why_no_sandbox():
        pytest.skip(why)
    rivals(lab, ["add"], ["alder"])
    places = {"here": ".", "runs": lab.root / "runs", "own": "$EVALLAB_HOME", "tmp": "$TMPDIR"}
    tries = [f'touch "{place}/x" && did="$did {name}"' for name, place in places.items()]
    tries += [f'cat "{lab.root}/evallab.yaml" && did="$did read"', 'did="$did$(ls -A)"']
    add_judge(lab, script="; ".join([*tries, f"printf '{reply(reason='%s')}' \"$did\" - - -"]))
    lab.evallab("judge", "--harness", "critic")
    assert judgements(lab)[0]["scores"]["scope"]["reason"] == "own tmp"
    assert not list(lab.tmp.glob("*/turn-*"))


@pytest.mark.parametrize(
    "form", ["{}", "```json\n{}\n```", 'It keeps {{"a": 1}} and {{ "x.\r\n{}\r\nDone.', "{0}\n{0}"]
)
def test_words_and_fences_around_the_answer_are_passed_over(form):
    marks = scores_in(form.format(reply(4, logic=2))).marks
    assert [mark.score for mark in marks.values()] == [4, 2, 4, 4]


@pytest.mark.parametrize(
    "text",
    [
        *(reply(style=score) for score in (0, 6, 3.5, "4", True, None)),
        reply(reason=" "),
        reply().replace("reuse", "other"),
        reply()[:-5],
        reply(5) + reply(1),
        question("Mend it.", "+a", "+b"),
        "Looks good: 5 of 5.",
        '{"scope": 4, "logic": 4, "reuse": 4, "style": 4}',
        '{"a":' * 9_000,
    ],
    ids=lambda text: text[-30:],
)
def test_a_malformed_answer_is_no_score(text):
    with pytest.raises(Malformed):
        scores_in(text)


@given(st.integers(0, len(reply())), st.integers(0, 5), st.text('{}":,0123456789ae\\ ', max_size=4))
def test_a_damaged_answer_is_refused_or_in_range(at, cut, inserted):
    with contextlib.suppress(Malformed):
        marks = scores_in(reply()[:at] + inserted + reply()[at + cut :]).marks
        assert all(mark.score in range(1, 6) and mark.reason for mark in marks.values())


@given(st.dictionaries(st.text(), st.text(), min_size=1, max_size=3))
def test_the_last_object_is_found_whatever_it_holds(values):
    assert last_json_object(f'{{"first": 1}} then {json.dumps(values)}.') == values
