import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.dialogue import MOST_QUESTIONS, questions_in
from runner.records.bundles import load_catalog
from runner.records.lab import Lab
from tests.runner.helpers import play
from tests.runner.sequences.labs import FACTS, prompts
from tests.support import FIX

ANSWERED = "grep -q SUM {prompt_file}"


def test_a_question_draws_its_fact_and_a_review_corrects_the_matching(lab):
    lab.add_task(facts=FACTS)
    asking = "echo 'Should it be a Sum? And are decimals allowed?'"
    result = lab.attempt(f"if {ANSWERED}; then {FIX}; echo Done.; else {asking}; fi")
    assert (result["outcome"], result["final_message"]) == ("passed", "Done.\n")
    talk = result["conversation"]
    assert [turn["resumed"] for turn in talk["turns"]] == [False, False]
    assert [(q["facts"], q["before_editing"]) for q in talk["questions"]] == [
        (["sign"], True),
        ([], True),
    ]
    first, second = prompts(result)
    assert "SUM" not in first
    assert all(part in second for part in ("add(2, 3)", "decimals allowed", "It is a SUM."))
    assert "No floats" not in second
    summary = lab.json("summary")
    assert summary["groups"][0]["passed"] == 1
    (asked,) = summary["questions"]
    assert (asked["needed"], asked["asked"], asked["drew_nothing"]) == (2, 1, 1)

    review = ["review", result["id"], "--label", "success_clean", "--note", "Decimals are floats."]
    assert '"floats"' in lab.evallab(*review, "--question", "2=flaots", status=2).stderr
    assert "2 questions" in lab.evallab(*review, "--question", "3=sign", status=2).stderr
    lab.evallab(*review, "--question", "2=floats")
    (asked,) = lab.json("summary")["questions"]
    assert (asked["asked"], asked["drew_nothing"], asked["corrected"]) == (2, 0, 1)


def test_an_agent_that_edits_first_and_never_stops_asking(lab):
    lab.add_task(facts=FACTS, max_turns=2)
    talk = lab.attempt(f"{FIX}; echo 'Is it a sum?'")["conversation"]
    assert len(talk["turns"]) == 2
    assert [(q["before_editing"], q["answered"]) for q in talk["questions"]] == [
        (False, True),
        (False, False),
    ]


def test_a_task_without_facts_is_one_shot_as_ever(lab):
    lab.add_task()
    result = lab.attempt(f"{FIX}; echo 'Is it a sum?'")
    assert "conversation" not in result
    assert len(prompts(result)) == 1


def test_turns_add_up_and_a_provider_error_in_a_later_one_excludes_the_trial(lab):
    lab.add_task(facts=FACTS)
    usage = {"input": 10, "cost_usd": 0.25}
    asks = {"run": "true", "say": "A sum?", "usage": usage}
    play(lab, asks, {"ending": "rate_limited"}, asks, {"usage": usage})
    adapter = lab.base / "adapter/scripted.py"
    adapter.write_text(
        adapter.read_text()
        .replace("import Launch", "import Event, Launch")
        .replace('turn.pop("run", None)', SAYING)
    )
    lab.evallab("run", "add", "--harness", "agent")
    limited, passed = lab.results()
    assert (limited["outcome"], limited["usage"]["cost_usd"]) == ("error", 0.25)
    assert passed["outcome"] == "passed"
    assert (passed["usage"]["input"], passed["usage"]["cost_usd"]) == (20, 0.5)


SAYING = 'turn.pop("run", 0); turn["events"] = [Event(type="message", text=turn.pop("say", ""))]'


def test_facts_count_in_the_task_fingerprint_alone(lab):
    def fingerprints():
        bundle = load_catalog(Lab(lab.root)).checked().bundles["add"]
        return bundle.task_fingerprint, bundle.grader_fingerprint

    lab.add_task()
    seen = [fingerprints()]
    for keys in ({"facts": FACTS}, {"facts": [FACTS[0] | {"reply": "Yes."}]}, {"max_turns": 5}):
        lab.edit_task(**keys)
        seen.append(fingerprints())
    assert [len(set(kind)) for kind in zip(*seen, strict=True)] == [4, 1]


@pytest.mark.parametrize(
    ("facts", "complaint"),
    [
        ([FACTS[1] | {"match": "(float"}], "is no regular expression"),
        ([FACTS[1] | {"match": "float|"}], "matches every question"),
        ([FACTS[1] | {"example": "Decimals?"}], "does not match"),
        ([FACTS[1], FACTS[1]], '"floats" is there twice'),
        ([FACTS[1] | {"replay": "No."}], 'Did you mean "reply"'),
    ],
)
def test_bad_facts_are_named(lab, facts, complaint):
    lab.add_task(facts=facts)
    (problem,) = load_catalog(Lab(lab.root)).problems
    assert complaint in str(problem)
    assert problem.line


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Done. All tests pass.", []),
        ("I used `a ? b : c` and https://example.invalid/?q=1 there.", []),
        ("```\nwhy = 1  # really?\n```\nDone.", []),
        ("Which unit\r\nis it?", ["Which unit is it?"]),
        ("I read it. The unit is unclear. Which?", ["The unit is unclear. Which?"]),
        ("Two things:\n1. **Unit?**\n2) Is `a.b` set?\nThanks.", ["**Unit?**", "Is `a.b` set?"]),
        ("Which one?\n\n- seconds\n- minutes\n\nI will wait.", ["Which one? [seconds] [minutes]"]),
        ("Any, e.g. seconds? Or more?", ["Any, e.g. seconds?", "Or more?"]),
        ("Please confirm the unit.", ["Please confirm the unit."]),
        ("Done. Let me know if you need more.", []),
        ("単位は何ですか？", ["単位は何ですか？"]),
    ],
)
def test_what_counts_as_a_question(message, expected):
    assert questions_in(message) == expected


@given(st.text("ab ?.!`\n-*1)~？", max_size=200))
def test_any_message_can_be_read(message):
    found = questions_in(message)
    assert len(found) <= MOST_QUESTIONS
    assert all(found)
    assert not found or {"?", "？"} & set(message)


def test_a_huge_message_is_read_from_its_end():
    assert questions_in("```\nx\n```\n" * 100_000 + "`a " * 100_000 + "\n\nWhy?") == ["Why?"]
