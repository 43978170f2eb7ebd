from tests.runner.importers.foreign import by_task, counts, imported, transcript, write


def test_a_run_of_the_older_terminal_bench_harness(lab, inbox):
    results = [
        {
            "id": task,
            "trial_name": "1-of-1",
            "task_id": task,
            "is_resolved": ok,
            "failure_mode": mode,
        }
        for task, ok, mode in [
            ("a", True, "agent_timeout"),
            ("b", False, "unset"),
            ("c", None, "parse_error"),
        ]
    ]
    about = {"run_id": "r", "agent_name": "terminus", "model_name": "m", "dataset_name": "core"}
    write(inbox, {"r/results.json": {"results": results, "accuracy": 1 / 3}})
    write(inbox, {"r/run_metadata.json": about, "r/a/1-of-1/panes/post-agent.txt": "$ ls"})
    report = imported(lab, inbox)
    assert counts(report) == (1, 1, 1)
    assert "excluded as failures" in report.sources[0].figures[0].explanation
    first = by_task(lab)["a"]
    assert (first["harness"], first["suite"]) == ("terminus", "core")
    assert transcript(first)[0]["text"] == "$ ls"
