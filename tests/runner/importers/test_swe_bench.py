import pytest

from tests.runner.importers.foreign import (
    PATCH,
    by_task,
    counts,
    imported,
    lines,
    problems,
    transcript,
    write,
)

PATCHES = {"good": PATCH, "bad": "@@ no patch", "empty": None, "broken": PATCH}
ROWS = [
    {"instance_id": name, "model_name_or_path": "org/m", "model_patch": patch}
    for name, patch in PATCHES.items()
]
SUMMARY = {
    "total_instances": 5,
    "unresolved_instances": 1,
    "resolved_ids": ["good"],
    "unresolved_ids": ["bad"],
    "empty_patch_ids": ["empty"],
    "error_ids": ["broken"],
    "incomplete_ids": ["never"],
}


def reports(run="r1"):
    status = {"FAIL_TO_PASS": {"success": [], "failure": ["test_it"]}}
    return {
        f"logs/run_evaluation/{run}/org__m/{name}/report.json": {
            name: {"patch_exists": True, "resolved": name == "good", "tests_status": status}
        }
        for name in ("good", "bad")
    }


@pytest.mark.parametrize(
    "predictions",
    [
        {"preds.jsonl": lines(*ROWS)},
        {"preds.json": ROWS},
        {"preds.json": {row["instance_id"]: row for row in ROWS}},
    ],
)
@pytest.mark.parametrize("verdicts", [{"org__m.r1.json": SUMMARY}, reports()])
def test_each_submitted_instance_is_a_trial(lab, inbox, predictions, verdicts):
    path = write(inbox, predictions | verdicts)
    assert counts(imported(lab, path, harness="mine")) == (1, 2, 1)
    results = by_task(lab)
    good = results["good"]
    assert set(results) == set(PATCHES)
    assert (good["harness"], good["model"]) == ("mine", "org/m")
    assert (good["folder"] / "diff.patch").read_text() == PATCH
    assert (good["changed_files"], good["lines_added"], good["lines_deleted"]) == (["a.py"], 2, 1)
    assert results["bad"]["lines_added"] is None
    assert imported(lab, inbox).added == 0


def test_differences_from_the_summary_are_explained(lab, inbox):
    write(inbox, {"preds.json": ROWS, "org__m.r1.json": SUMMARY} | reports())
    (source,) = imported(lab, inbox).sources
    assert [(f.source, f.ours, f.explanation) for f in source.figures] == [
        (5, 4, "1 never submitted are no trials"),
        (1, 2, "1 empty patches are failures here"),
    ]
    assert by_task(lab)["bad"]["checks"][0]["failed_tests"][0]["name"] == "test_it"


def test_repeats_are_separate_trials_even_where_their_patches_are_the_same(lab, inbox):
    other = [ROWS[0] | {"model_patch": PATCH.replace("new", "newer")}, *ROWS[1:]]
    write(inbox, {"r1.json": ROWS, "r2.json": other} | reports("r1") | reports("r2"))
    assert counts(imported(lab, inbox)) == (2, 4, 2)
    assert len(lab.results()) == 8


def test_a_run_is_known_after_it_grew_but_a_namesake_is_another_run(lab, inbox):
    rows = [ROWS[2], *(ROWS[0] | {"instance_id": f"i{number}"} for number in range(6))]
    summary = {"org__m.r1.json": {"resolved_ids": ["i0"]}}
    assert imported(lab, write(inbox, {"preds.json": rows[:-1]} | summary)).added == 6
    assert imported(lab, write(inbox, {"preds.json": rows})).added == 1
    rows[1] = rows[1] | {"model_patch": "another attempt"}
    assert imported(lab, write(inbox, {"preds.json": rows})).added == 7


def test_a_report_that_fits_two_sets_of_predictions_is_not_guessed_at(lab, inbox):
    other = [ROWS[0] | {"model_patch": "x"}, *ROWS[1:]]
    write(inbox, {"a.json": ROWS, "b.json": other, "summary.json": SUMMARY})
    assert "could be the report on" in problems(imported(lab, inbox))
    assert imported(lab, inbox / "b.json").added == 4


def test_predictions_alone_have_no_verdict(lab, inbox):
    assert "no verdicts" in problems(imported(lab, write(inbox, {"preds.json": ROWS})))


SWE_AGENT = {"trajectory": [{"action": "ls\n", "observation": "a.py"}], "info": {"model_stats": {}}}
ACTIONS = {"actions": [{"command": "ls", "tool_call_id": "c"}]}
MINI = {
    "info": {"model_stats": {"instance_cost": 0.25}, "mini_version": "2.3.0"},
    "messages": [{"role": "assistant", "content": "", "extra": ACTIONS}],
}


@pytest.mark.parametrize(
    ("name", "trajectory", "harness"),
    [("good.traj", SWE_AGENT, "swe-agent"), ("good.traj.json", MINI, "mini-swe-agent")],
)
def test_trajectories_beside_them_name_the_harness(lab, inbox, name, trajectory, harness):
    write(inbox, {"preds.json": ROWS, "org__m.r1.json": SUMMARY, f"good/{name}": trajectory})
    imported(lab, inbox)
    assert {result["harness"] for result in lab.results()} == {harness}
    assert transcript(by_task(lab)["good"])[0]["text"] == "ls"
