import pytest

from generator.analysis.capabilities import capabilities, edit_measures, reference_trials
from generator.analysis.summaries import cost_note, effort_measures, effort_text


def test_verdicts_breakdowns_and_conditions(made):
    made.task("sub", language="typescript", tags=["hard"])
    made.task("mul", language="typescript", eval_type="capability")
    made.trials("add", "PPPP", sandbox="none")
    made.trials("sub", "PF", harness_version="1.1", sandbox="none")
    made.trials("mul", "P", sandbox="none")
    (found,) = capabilities(made.groups())
    assert found.sentence == (
        "Of 3 tasks, it did well on 1 and inconsistently on 1. "
        "It is unclear on 1, which at least 3 more trials could settle."
    )
    languages = [(s.name, s.total.eval_type, s.total.trials) for s in found.breakdowns["language"]]
    assert languages == [
        ("python", "regression", 4),
        ("typescript", "capability", 1),
        ("typescript", "regression", 2),
    ]
    assert [(s.name, s.total.passed) for s in found.breakdowns["tag"]] == [("hard", 1)]
    assert dict(found.conditions)["Version"] == "1.0 ×5, 1.1 ×2"
    assert dict(found.conditions)["Sandbox"] == "not sandboxed"


def test_failing_checks_and_labels(made):
    tests = [{"name": "test_a", "status": "failed"}, {"name": "test_b", "status": "missing"}]
    check = {"name": "pytest", "passed": False, "failed_tests": tests}
    first, second, excluded = made.trials("add", "FFF", checks=[check])
    made.trials("add", "T")
    made.exclude(excluded)
    made.review(first, "context_miss")
    made.review(first, "over_edit", secondary=["test_gap"])
    (found,) = capabilities(made.groups())
    assert [(t.name, len(t.trials)) for t in found.failing_checks] == [("test_a", 2)]
    assert [t.id for t in found.failing_checks[0].trials] == [first.id, second.id]
    assert [t.name for t in found.labels + found.secondary_labels] == ["over_edit", "test_gap"]


def test_edit_size_against_the_reference(made):
    made.trials(
        "add", "P", changed_files=["calc.py", "a", "b", "c"], lines_added=9, lines_deleted=2
    )
    made.trials("add", "F", changed_files=[], lines_added=0, lines_deleted=0)
    made.trials("add", "F", changed_files=[], lines_added=None, lines_deleted=None)
    found = edit_measures(made.groups()[0].fair, reference_trials(*made.loaded()))
    assert found["file_overlap"].values == (0.25, 0)
    assert found["size_distance"].values == (7, 0)
    assert (found["lines"].values, found["files"].unknown) == ((11, 0), 1)


def test_unknown_effort_is_not_zero(made):
    usage = {"input": 100, "output": 20, "cost_usd": 0.3, "cost_source": "estimated"}
    trials = made.trials("add", "PFF", usage=usage) + made.trials("add", "P")
    found = effort_measures(trials)
    assert (found["cost_usd"].per_trial, found["cost_usd"].per_pass) == pytest.approx((0.3, 0.9))
    assert (found["tokens"].per_trial, found["tokens"].unknown) == (120, 1)
    assert effort_text("duration_s", found["duration_s"].per_trial) == "unknown"
    assert cost_note(trials) == "The cost is estimated from tokens in 3 of 3."


def test_repeating_a_dear_task_does_not_raise_the_mean_cost(made):
    made.task("dear")
    trials = made.trials("add", "P", usage={"cost_usd": 1, "cost_source": "reported"})
    trials += made.trials("dear", "PFPF", usage={"cost_usd": 5, "cost_source": "reported"})
    cost = effort_measures(trials)["cost_usd"]
    assert (cost.per_trial, cost.per_pass) == pytest.approx((3, 3 / 0.75))
