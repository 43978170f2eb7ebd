import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.ask_model import last_json_object
from runner.judge import Malformed, question, scores_in
from tests.generator.opinions.rounds import reply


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
