"""A forecast rests on the nearest earlier trials, and says which."""

import pytest

from runner.forecast import forecast
from runner.records.trial import Configuration, Usage
from tests.synthetic import Synthetic

OURS = Configuration(adapter="codex", model="small")


@pytest.fixture(scope="module")
def expect(tmp_path_factory):
    made = Synthetic(tmp_path_factory.mktemp("lab"))
    for task in "abc":
        made.task(task, verified=False)

    def add(task, outcomes, cost, seconds, **fields):
        fields = {"configuration": OURS, "usage": Usage(cost_usd=cost)} | fields
        return made.trials(task, outcomes, duration_s=seconds, **fields)[0].result

    own = add("a", "PF", 1, 10).fingerprints.configuration
    add("a", "T", 4, 40)
    add("b", "P", 6, 60)
    add("a", "E", 99, 1)
    add("a", "P", 99, 1, kind="rehearsal")
    add("a", "P", 99, 1, origin="table")
    add("c", "P", 99, 1, configuration=Configuration(adapter="codex", model="large"))
    free = add("a", "P", None, 5, harness="free", configuration=Configuration(adapter="gemini"))
    known = {"agent": own, "free": free.fingerprints.configuration}
    return lambda name, *more: forecast(*made.loaded(), name, known.get(name, "new"), *more)


def test_a_tasks_own_trials_come_first_and_other_tasks_weigh_the_same(expect):
    found = expect("agent", ["a", "c"])
    assert found.tasks == {"a": (2, 20), "c": (4, 40)}
    assert found.total({"a": 3, "c": 1}) == (10, 100)
    assert found.basis == (
        "Cost and time rest on 4 earlier trials of this configuration, "
        "whose mean stands in for 1 task with none."
    )
    assert "3 earlier trials of this configuration, on the same" in expect("agent", ["a"]).basis


def test_a_new_variant_goes_by_the_same_cli_and_model_only(expect):
    found = expect("guided", ["c"], OURS)
    assert found.tasks == {"c": (4, 40)}
    assert "another configuration (agent), all on other tasks" in found.basis


def test_what_no_trial_recorded_is_unknown(expect):
    found = expect("free", ["a"])
    assert found.total({"a": 2}) == (None, 10)
    assert found.basis.startswith("Cost is unknown")
    assert expect("guided", ["a"]).tasks == {"a": (None, None)}
