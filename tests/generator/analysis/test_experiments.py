"""Experiments on made-up trials: their plans, decisions, claims and pages."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from generator.analysis.experiments import ExperimentResult
from generator.analysis.power import simulated_looks
from generator.analysis.sequential import bound
from runner.records.experiments import DECISIONS, Design, Experiment, Ledger, open_ledger
from tests.generator.analysis.test_claims import errors, judged
from tests.support import ScratchLab, write_files
from tests.synthetic import Synthetic

TASKS = ["add", "b", "c", "d"]
CLAIM = {"experiment": "x", "harness": None, "tasks": None}


def result(made, name="x"):
    trials, catalog = made.loaded()
    return ExperimentResult(open_ledger(made.lab, name, trials), catalog, trials)


def fill(made, ledger, slot, letter, cost=None):
    side = ledger.plan.harness(slot.side)
    cost = None if letter == "T" else cost
    fields = {"harness": side, "experiment": ledger.mark(slot), "usage": {"cost_usd": cost}}
    return made.trials(slot.task, letter, **fields)[0]


def run(made, control, treatment, costs=(None, None), name="x", **keys):
    """Fills the slots look by look until there is a decision. Each side repeats its letters."""
    keys = {"control": "old", "treatment": "new", "rounds": 8, "tasks": TASKS, "effect": 0.3} | keys
    for task in {*keys["tasks"]} - made.loaded()[1].bundles.keys():
        made.task(task)
    write_files(made.root, {f"experiments/{name}.yaml": Experiment(**keys).text()})
    found = result(made, name)
    while found.open_pairs:
        ledger = found.ledger
        for at, slot in enumerate(ledger.slots[: 2 * found.open_pairs]):
            if slot not in ledger.filled:
                own = slot.side == "treatment"
                letters, cost = (control, treatment)[own], costs[own]
                cost = cost and cost * (1 + (at * 7 % 5) / 50)
                ledger = ledger.with_trial(
                    fill(made, ledger, slot, letters[at // 2 % len(letters)], cost)
                )
        found = ExperimentResult(ledger, found.catalog)
    return result(made, name)


@pytest.mark.parametrize(
    ("looks", "published"),
    [(1, 1.960), (2, 1.977), (3, 2.004), (5, 2.040), (8, 2.072), (10, 2.087)],
)
def test_the_bounds_are_the_published_ones(looks, published):
    assert bound(looks) == pytest.approx(published, abs=0.001)


@settings(max_examples=15)
@given(
    tasks=st.integers(1, 40),
    rounds=st.integers(1, 10),
    measure=st.sampled_from(["pass", "cost"]),
    scope=st.sampled_from(["these-tasks", "tasks-like-these"]),
)
def test_equals_are_seldom_told_apart(tasks, rounds, measure, scope):
    random, design = np.random.default_rng(0), Design(tasks, rounds, measure, 0.2, scope, 0.1)
    rates, decisions = random.beta(0.7, 0.7, (2000, tasks)), np.zeros(2000, int)
    for look in simulated_looks(design, (rates, rates), 0, 0.4, random):
        decisions = np.where(decisions == 0, look.decisions, decisions)
        assert (look.measure.low <= look.measure.mean).all()
        assert (look.measure.mean <= look.measure.high).all()
    assert decisions.all()
    assert np.isin(decisions, [DECISIONS.index("better"), DECISIONS.index("worse")]).mean() < 0.065


def test_the_order_is_random_and_the_same_everywhere():
    def slots(tasks):
        return Ledger("x", Experiment(control="a", treatment="b", rounds=20, tasks=tasks), ()).slots

    found = slots(TASKS)
    assert found == slots(TASKS[::-1])
    assert len({*found}) == 160
    assert 25 < sum(slot.side == "control" for slot in found[::2]) < 55
    assert len({found[at].task for at in range(0, 160, 8)}) > 1


@pytest.mark.parametrize(
    ("control", "treatment", "keys", "decision", "words"),
    [
        ("F", "P", {}, "better", "new passes more often than old on these tasks."),
        ("F", "P", {"effect": 0.05, "tasks": ["add"], "rounds": 20}, "better", "+100 points"),
        ("P", "FFT", {}, "worse", "new passes less often than old"),
        ("PF", "PF", {}, "no_difference", "differ by less than 30 points in pass rate"),
        ("PF", "FP", {"effect": 0.05}, "inconclusive", "no answer was in reach"),
        ("F", "P", {"scope": "tasks-like-these"}, "inconclusive", "on tasks like these"),
    ],
)
def test_decisions_on_the_pass_rate(made, control, treatment, keys, decision, words):
    found = run(made, control, treatment, **keys)
    assert (found.decision, words in found.sentence) == (decision, True)
    assert found.trials < found.planned_trials


@pytest.mark.parametrize(
    ("treatment", "cost", "decision", "words"),
    [
        ("P", 0.5, "better", "new costs less than old on these tasks, and a fall in pass rate of"),
        ("P", 2, "worse", "new costs more than old"),
        ("P", 1, "no_difference", "differ by less than 30% in cost"),
        ("PF", 0.1, "worse", "new passes less often than old"),
        ("PF", 1, "worse", "new passes less often than old"),
        ("F", 0.01, "worse", "No pair has two passes with a known cost."),
    ],
)
def test_the_pass_rate_guards_a_cost(made, treatment, cost, decision, words):
    found = run(made, "P", treatment, (1, cost), measure="cost", rounds=10)
    assert (found.decision, words in found.sentence) == (decision, True), found.sentence
    if treatment == "P":
        assert found.effect.difference == pytest.approx(cost - 1, abs=0.05)


def test_an_unknown_cost_saves_nothing_and_no_passes_end_it_early(made):
    keys = {"measure": "cost", "rounds": 15, "guard": 0.5}
    found = run(made, "PPPF", "PPPT", (1, 0.95), **keys)
    assert "new $" in found.sentence
    assert "(unknown for" in found.sentence
    assert found.decision != "better"
    never = run(made, "F", "F", (1, 1), name="never", **keys)
    assert (never.decision, never.trials < 50) == ("inconclusive", True)
    short = run(made, "P", "P", (1, 0.3), name="short", measure="cost", rounds=3)
    assert "a fall in pass rate of 10 points is not ruled out" in short.sentence


def test_tasks_that_are_never_passed_are_named_as_the_reason(made):
    assert run(made, "F", "T").notes == [
        "Every trial failed, so these tasks left no room for a difference."
    ]


def test_earlier_trials_inform_the_plan_and_never_the_decision(lab, made):
    for task in TASKS:
        made.task(task)
        made.trials(task, "P" * 10, harness="old", usage={"cost_usd": 0.5}, duration_s=60)
    for name in ("old", "new"):
        lab.add_harness(name, "true")
    new = ["experiment", "new", "x", "toy", "--control", "old", "--treatment", "new"]
    said = lab.evallab(*new, "--dry-run").stdout
    assert "old passed 40 of 40 earlier trials, which leaves no room for a gain of 10" in said
    assert "(--measure cost --effect 0.2 --rounds " in said
    assert not (lab.root / "experiments").exists()
    plan = lab.json(*new, "--measure", "cost", "--effect", "20%")
    assert (plan["can_answer"], plan["decision"], plan["trials"]) == (True, "running", 0)
    assert plan["power"] >= 0.9
    most = plan["planned_trials"]
    assert plan["forecast"]["most"] == {"cost_usd": most / 2, "duration_s": most * 60}
    few = lab.json(*new, "--scope", "tasks-like-these", "--measure", "time", "--effect", 0.5)
    assert not few["can_answer"]
    assert lab.json(
        *new, "--measure", "time", "--effect", 0.5, *few["offers"][-1]["flags"].split()
    )["can_answer"]
    said = lab.evallab(*new, "--measure", "tokens").stdout
    assert "recorded no tokens above 0" in said
    for flags, cause in [(["--effect", 0], "--effect: must be"), (["--rounds", 999], "--rounds: ")]:
        assert cause in lab.evallab(*new, *flags, status=2).stderr


def test_excluding_by_hand_cannot_buy_a_decision(made):
    keys = {"rounds": 1, "effect": 0.9, "tasks": [*TASKS, "e", "f"]}
    first = run(made, "PF", "PF", **keys)
    assert first.decision == "no_difference"
    for slot, trial in first.counted.items():
        if (trial.outcome == "passed") == (slot.side == "control"):
            made.exclude(trial)
    assert result(made).decision == "running"
    found = run(made, "F", "P", **keys)
    assert (found.effect.difference, found.decision) == (1, "inconclusive")
    assert "depends on the trials that were set aside" in found.sentence
    assert f'Write "excluded: {len(first.counted) // 2}"' in errors(made, **CLAIM)


def test_claims_say_what_was_decided(made):
    run(made, "PF", "PF", name="first")
    run(made, "F", "P")
    claim = judged(made, **CLAIM | {"says": "Up {difference} ({interval}), to {rate}."})
    assert claim.sentence == (
        "In the experiment x: new passes more often than old on these tasks. new passed 12 of 12 "
        "trials on 4 tasks and old 0, a difference of +100 points (95% interval +39 to +100)."
    )
    assert claim.says == "Up +100 points (+39 to +100 points), to 100%."
    assert claim.notes == ["Other experiments on new: first (no difference)."]
    assert errors(made, **CLAIM | {"harness": "new", "better_than": "old"}) == ""
    for keys, cause in [
        ({"decision": "no_difference"}, "but it decided better"),
        ({"harness": "old", "better_than": "new"}, "did not show that"),
        ({"cheaper_than": "old"}, "but measured pass rate"),
        ({"scope": "tasks-like-these"}, "another scope than its plan"),
        ({"experiment": "frist"}, "first"),
        ({"suite": "toy"}, "suite"),
    ]:
        assert cause in errors(made, **CLAIM | keys)


def test_the_site_lists_every_experiment_and_its_gates_hold_the_plan(tmp_path):
    lab = ScratchLab(tmp_path)
    lab.evallab("init", ".", "--empty")
    made = Synthetic(lab.root)
    run(made, "PF", "FP", name="nothing", effect=0.05, question="<b>Is it?</b>")
    run(made, "PFF", "P")
    run(made, "F", "P", name="secret", tasks=["hush"])
    made.task("hush", private=True)
    write_files(lab.root, {"experiments/theirs.yaml": "lr: 0.1\n"})
    lab.evallab("report", "new", "all")
    lab.evallab("report", "freeze", "all")
    lab.evallab("cards")
    assert "experiments/theirs.yaml" in lab.evallab("build").stderr
    site = lab.root / "site"
    listing = (site / "experiments/index.md").read_text()
    assert all(words in listing for words in ("better", "inconclusive", "Not shown: 1 experiment"))
    assert not [p for p in site.rglob("*.md") if "hush" in p.read_text() or "secret" in str(p)]
    page = (site / "experiments/x/index.html").read_text()
    assert page.index("Better.") < page.index('id="plan"') < page.index('<figure class="chart"')
    assert "&lt;b&gt;Is it?" in (site / "experiments/nothing/index.html").read_text()
    assert (site / "reports/all.md").read_text().count("In the experiment") == 2
    assert "nothing (inconclusive)" in (site / "digest.md").read_text()

    path = lab.root / "experiments/nothing.yaml"
    path.write_text(path.read_text().replace("rounds: 8", "rounds: 80"))
    assert "rounds (it was 8)" in lab.evallab("audit", status=1).stderr
    path.unlink()
    assert "experiments/nothing.yaml: is missing" in lab.evallab("audit", status=1).stderr
    new = ["experiment", "new", "nothing", "add", "--control", "a", "--treatment", "b"]
    assert "Choose another name" in lab.evallab(*new, status=2).stderr
