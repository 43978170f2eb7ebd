"""What scripts rely on: JSON, exit statuses, progress, exports, file names and variables."""

import json
import re
from fnmatch import fnmatchcase

import pytest

from tests.released.stored import assert_kept, files_in, snapshot
from tests.released.tour import Tour, trial_of

ID = "[0-9]*T*Z-*"
NEW_FILES = [
    *(
        f"runs/*/{ID}/{name}"
        for name in (
            "result.json",
            "report.md",
            "diff.patch",
            "transcript.jsonl",
            "events.jsonl",
            "stderr.log",
            "check-1.log",
            "artifacts/2-sum.txt",
            "setup.log",
            "passed-tests.json",
            "memory.txt",
            "round-1-diff.patch",
            "turn-2-events.jsonl",
            f"regrade-{ID}/result.json",
            f"exclusion-{ID}.json",
            f"review-{ID}.json",
            f"judgement-{ID}.json",
        )
    ),
    "runs/odd/imported-*/result.json",
    "ballots/*/key.json",
    "ballots/*/ballot-*.json",
    "site_src/reports/first.md",
    "site_src/reports/first.frozen.json",
    "bundles/mined/README.md",
    "bundles/mined/*/task.yaml",
    "bundles/mined/*/task-card.md",
    f".evallab/pending/{ID}.zip",
    f".evallab/memory/{ID}.{ID}.zip",
    ".evallab/logs/evallab.log",
]


@pytest.fixture(scope="module")
def tour(release, tmp_path_factory):
    return Tour(release, tmp_path_factory.mktemp("tour"))


def result_of(tour, scenario):
    (trial,) = tour.documents[scenario]["trials"]
    return json.loads((tour.lab.root / trial["report"]).with_name("result.json").read_text())


def test_every_key_type_and_exit_status(release, tour):
    assert_kept(release, "json", tour.shapes)


def test_every_command_with_json_has_a_scenario(release):
    flags = (re.fullmatch("evallab (.*) --json", name) for name in snapshot(release, "commands"))
    scenarios = snapshot(release, "json")
    succeeded = {name.partition(":")[0] for name in scenarios if "exits 0" in scenarios[name]}
    assert {flag[1] for flag in flags if flag} <= succeeded


@pytest.mark.parametrize("status", [0, 1, 2, 3, 130])
def test_several_commands_give_each_exit_status(tour, status):
    names = [name for name, facts in tour.shapes.items() if f"exits {status}" in facts]
    assert len({name.partition(":")[0] for name in names}) > 1


def test_new_records_have_the_old_names(tour):
    assert not [p for p in NEW_FILES if not any(fnmatchcase(name, p) for name in tour.written)]


def test_a_stored_pending_attempt_is_graded_and_not_run_again(release, tour):
    (waiting,) = release.glob("second/state/pending/*.zip")
    assert tour.documents["status: with an attempt waiting"]["waiting"] == 1
    result = result_of(tour, "run: resumed")
    assert (result["id"], result["outcome"]) == (waiting.stem, "passed")
    assert sorted(result["changed_files"]) == ["calc.py", "slow"]
    assert not (tour.lab.root / ".evallab/pending" / waiting.name).exists()


def test_a_stored_sequence_resumes_with_its_memory(release, tour):
    (saved,) = release.glob("second/state/memory/*.zip")
    step = result_of(tour, "run: sequence resumed")["conversation"]["step"]
    assert (step["run"], step["position"]) == (saved.name.split(".")[0], 2)
    # Only the notes from the first step tell the agent of this convention.
    assert {c["id"]: c["kept"] for c in step["rounds"][0]["conventions"]}["notes"]


def test_stored_passed_tests_reach_an_exported_grader(release, tour):
    stored = next(release.glob("second/lab/runs/add/*/passed-tests.json"))
    (name,) = json.loads(stored.read_text())[-1]
    assert json.dumps(name).encode() in b"".join(files_in(tour.lab.base / "harbor/add").values())


def test_a_stored_ballot_counts_beside_a_new_one(release, tour):
    (ballot,) = release.glob("second/lab/ballots/*/ballot-*.json")
    assert ballot.with_name("key.json").is_file()
    (ranking,) = tour.documents["blind score"]["rankings"]
    assert (ranking["by"], ranking["ballots"], ranking["choices"]) == ("model", 2, 2)


def test_an_exclusion_and_its_undoing_name_the_trial(tour):
    trial = trial_of(tour.lab, "peeker")
    assert tour.documents["exclude"]["excluded"] == [trial]
    assert tour.documents["exclude: undo"]["restored"] == [trial]


def test_environment_variables(tour):
    cache = tour.documents["cache: variables"]
    assert (cache["folder"], cache["limit_bytes"]) == (str(tour.lab.base / "c"), 2_000_000_000)
    # That agent passes only if it gets EVALLAB_MODEL and EVALLAB_HOME, and works under TMPDIR.
    result = result_of(tour, "run: variables")
    assert (result["outcome"], result["sandbox"]) == ("passed", "none")
    assert "0.01 s" in tour.errors["run: outage"]
    assert "EVALLAB_ENGINE" in tour.documents["verify: unknown engine"]["error"]


def test_the_example_adapter_still_runs(tour):
    assert result_of(tour, "run: rehearsal")["outcome"] == "passed"
    result = result_of(tour, "run")
    assert (result["outcome"], result["harness_version"]) == ("passed", "1.2.3")
    assert [result["usage"][name] for name in ("input", "cache_read", "output")] == [20, 10, 5]
    assert {trial["ending"] for trial in tour.documents["run: outage"]["trials"]} == {
        "provider_error"
    }
