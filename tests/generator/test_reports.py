import json
import shutil

import pytest

from generator.reports import freeze_report
from runner.records.errors import GateFailed
from tests.generator.analysis.test_claims import both, reports
from tests.support import shared

WELL = {"verdict": "well", "passed": 5, "trials": 5}


def freeze(made, keep=False):
    path = made.root / "site_src/reports/report.md"
    freeze_report(made.lab, path, keep=keep)
    made.live = True
    return path.with_name("report.frozen.json")


def errors(made):
    return "\n".join(map(str, reports(made)[0].problems))


def test_a_draft_holds_true_claims_and_can_be_frozen(lab, made):
    for task in ("sub", "mul", "div", "neg"):
        made.task(task, public_fix=True)
    made.task("payroll", private=True)
    made.exclude(made.trials("add", "FPPPP")[0])
    for task, letters in {"sub": "FFFF", "mul": "PF", "div": "PE", "payroll": "PPPP"}.items():
        made.trials(task, letters)
    made.trials("neg", "PPPP", harness="other", flags=[{"kind": "bundle", "detail": "read it"}])
    drafted = lab.json("report", "new", "first-look")
    assert drafted["claims"] == 5
    text = (lab.root / "site_src/reports/first-look.md").read_text()
    headings = ["Conditions", "Did well", "Did poorly", "Did inconsistently", "Exclusions"]
    assert all(f"## {heading}\n" in text for heading in [*headings, "Recommendations", "Limits"])
    assert "\nsays:" not in text
    well = drafted["checked"][1]["sentence"]
    assert well.startswith("On the task add, agent/m1 did well: it passed 4 of 4 trials")
    assert "The suite toy has 4 other tasks, where it passed 2 of 7 trials" in well
    assert lab.json("audit", status=1)["checked"] == drafted["checked"]
    assert "excluded: 1" in text
    assert "until its flagged passes are reviewed" in text
    assert "training data" in text
    assert "payroll" not in text
    assert "exists" in lab.evallab("report", "new", "first-look", status=2).stderr
    assert lab.json("report", "freeze")["trials"] == 13
    assert errors(made) == ""


def test_a_draft_of_real_trials(lab):
    lab.evallab("import", shared("samples/csv/coding-agent-eval-lab-starter-suite.csv"))
    lab.evallab("report", "new", "real")
    assert "better_than: claude-code/" in (lab.root / "site_src/reports/real.md").read_text()
    assert lab.json("report", "freeze", "site_src/reports/real.md")["trials"] == 240


def test_bad_names(lab, made):
    assert "cannot name a report" in lab.evallab("report", "new", "../up", status=2).stderr
    assert "No published task" in lab.evallab("report", "new", "early", status=2).stderr
    made.report(WELL)
    assert 'mean "report"?' in lab.evallab("report", "freeze", "reprot", status=2).stderr


def test_a_frozen_report_outlives_a_new_version_model_and_pin(made):
    made.task("sub")
    made.trials("add", "PPP")
    made.trials("sub", "PP")
    made.report(WELL | {"tasks": None, "suite": "toy"})
    freeze(made)
    made.task("sub", commit="b" * 40)
    made.task("mul")
    for task in ("add", "sub", "mul"):
        made.trials(task, "FF", model="m2", harness_version="2.0")
    made.trials("add", "F", harness_version="2.0")
    (claim,) = reports(made)[0].claims
    assert claim.supported
    assert claim.sentence == (
        f"As of its freeze on {reports(made)[0].frozen_at:%Y-%m-%d}: Across the 2 tasks then in "
        "the suite toy, agent/m1 did well: it passed 5 of 5 trials (100%; 95% interval 56–100% for "
        "these tasks). It would cover 1 more task today. In trials added since the freeze, and not "
        "counted above, agent/m1 passed 0 of 1 trial (0%; 95% interval 0–79% for this task) on 1 "
        "task. A model or configuration other than agent/m1 has 6 trials since the freeze "
        "(0 passed)."
    )
    assert claim.notes == ["Rests on an earlier version of the task: sub."]
    with pytest.raises(GateFailed, match=r"(?s)several models.*earlier freeze stands"):
        freeze(made)
    assert errors(made) == ""


FORECAST = {"tasks": None, "suite": "imported", "scope": "tasks-like-these"}


@pytest.mark.parametrize("tasks", [range(6), range(6, 12)], ids=["old tasks", "new tasks"])
@pytest.mark.parametrize(
    "keys",
    [
        {"better_than": "rival"},
        {"no_worse_than": "rival", "margin": 5},
        {"verdict": "well"},
        {"passed": 6},
    ],
)
def test_a_frozen_forecast_stands_only_while_later_trials_bear_it_out(made, keys, tasks):
    both(made, range(6), "P", "F")
    made.report(FORECAST | keys)
    freeze(made)
    both(made, tasks, "P", "F")
    (claim,) = reports(made)[0].claims
    assert "Across the 6 tasks then in the suite imported, agent/m1" in claim.sentence
    assert "for tasks like these" in claim.sentence
    both(made, tasks, "FFF", "PPP")
    (claim,) = reports(made)[0].claims
    assert "like these" not in claim.sentence
    assert "not counted above, agent/m1 passed 6 of 24 trials (25%" in claim.sentence
    assert ("rival/m1 passed 18 of 24" in claim.sentence) == ("rival" in keys.values())
    assert ("It would cover 6 more tasks today." in claim.sentence) == (6 in tasks)
    assert "the trials added after the freeze do not bear that out" in " ".join(claim.notes)


def test_a_task_tried_since_the_freeze_is_not_called_untried(made):
    both(made, range(4), "P", "")
    both(made, range(4, 6), "", "P")
    made.report(FORECAST | {"passed": 4})
    freeze(made)
    both(made, [4], "F", "")
    (claim,) = reports(made)[0].claims
    assert "Says nothing of t5: no fair trial." in claim.notes
    assert "out of the 6 tasks then in the suite" in claim.sentence


def test_a_suite_imported_later_with_the_same_ids_is_new_to_a_frozen_claim(made):
    both(made, range(4), "P", "")
    made.report({"tasks": "t*", "passed": 4})
    freeze(made)
    both(made, range(4), "F", "", suite=("other", "other"))
    sentence = reports(made)[0].claims[0].sentence
    assert "Across the 4 tasks then in the suite imported," in sentence
    assert "agent/m1 passed 0 of 4 trials" in sentence


def test_a_claim_takes_the_name_on_the_pages_and_outlives_it(made):
    def run(letters, *args):
        made.trials("add", letters, configuration={"adapter": "command", "args": args})

    run("PPPPP", "--high")
    run("FFFFF", "--low")
    high, low = "agent/m1 (args=--high)", "agent/m1 (args=--low)"
    made.report({"harness": high, "better_than": low})
    freeze(made)
    assert f"{high} passed more often than {low}." in reports(made)[0].claims[0].sentence
    run("FF", "--high")
    made.trials("add", "P", configuration={"adapter": "command", "args": ["--high"], "timeout": 9})
    (claim,) = reports(made)[0].claims
    assert claim.name != high
    assert f"not counted above, {claim.name} passed 0 of 2 trials" in claim.sentence


def test_what_was_stale_at_the_freeze_stays_so(made):
    made.trials("add", "FF")
    made.task(prompt="Clearer.")
    made.trials("add", "PPPPP")
    made.report(WELL)
    freeze(made)
    made.task()
    assert errors(made) == ""


def test_a_later_exclusion_or_regrade_still_counts(made):
    first, *_ = made.trials("add", "PPPPP")
    made.report(WELL)
    freeze(made)
    made.exclude(first)
    assert "4 of 4 fair trials passed" in errors(made)
    made.exclude(first, undo=True)
    made.task(test=["python3 stricter.py"])
    assert errors(made) == ""
    made.regrade(first, "F")
    assert "4 of 5 fair trials passed" in errors(made)


def test_a_pin_removed_by_hand_is_drift(made):
    *_, failure = made.trials("add", "PPPPPF")
    made.report({"passed": 5})
    pins = freeze(made)
    record = json.loads(pins.read_text())
    pins.write_bytes(b"\xef\xbb\xbf" + json.dumps(record, indent=1).replace("\n", "\r\n").encode())
    assert errors(made) == ""
    record["pins"][0]["tasks"]["add"]["trials"].remove(failure.id)
    pins.write_text(json.dumps(record))
    assert "report.frozen.json: was edited after the freeze" in errors(made)
    assert not reports(made)[0].claims[0].supported


@pytest.mark.parametrize("fields", [{}, {"origin": "table", "batch": "20260101T000000Z-abcdef"}])
def test_a_trial_hidden_during_the_freeze_is_drift(made, tmp_path, fields):
    *_, failure = made.trials("add", "PPPPPF", **fields)
    shutil.move(failure.folder, tmp_path / "aside")
    made.report({"passed": 5})
    freeze(made)
    shutil.move(tmp_path / "aside", failure.folder)
    assert f"leaves out 1 earlier trial ({failure.id})" in errors(made)
    freeze(made, keep=True)
    assert reports(made)[0].claims[0].total.trials == 6
    shutil.rmtree(failure.folder)
    assert f"gone, or no longer published: runs/add/{failure.id}" in errors(made)


def test_a_claim_added_later_is_pinned_without_moving_the_others(made):
    made.trials("add", "PPPPP")
    made.report(WELL)
    freeze(made)
    made.trials("add", "F", model="m2")
    made.report(WELL | {"says": "Reworded."}, {"harness": "agent/m2", "passed": 0})
    assert errors(made).count("evallab report freeze site_src/reports/report.md --keep") == 1
    freeze(made, keep=True)
    assert errors(made) == ""


def test_a_draft_does_not_call_a_suite_hand_picked_for_one_excluded_trial(lab, made):
    for task, outcomes in {"one": "P", "two": "F", "three": "E"}.items():
        made.task(task)
        made.trials(task, outcomes)
    lab.evallab("report", "new", "first")
    text = (lab.root / "site_src/reports/first.md").read_text()
    assert "harness: agent/m1\nsuite: toy\npassed: 1\ntrials: 2\n" in text


def test_a_draft_names_the_exclusions_of_a_harness_with_no_fair_trial(lab, made):
    made.trials("add", "PF")
    made.trials("add", "EE", harness="unlucky")
    lab.evallab("report", "new", "first")
    text = (lab.root / "site_src/reports/first.md").read_text()
    assert "unlucky on toy (regression): 2 excluded" in text
