"""Imports runs of Terminal-Bench's own harness, `tb run`, which came before Harbor.

To import another format, copy this module and add its IMPORTER to IMPORTERS in `importing.py`.
"""

from functools import partial
from pathlib import Path

from runner.harnesses.reading import JsonValue
from runner.importers.discovery import FoundFile, Importer
from runner.importers.source import (
    ImportOptions,
    ImportSource,
    IncomingEvidence,
    IncomingTrial,
    StatedFigure,
    file_within,
    number_in,
    read_json,
    read_log,
    seconds_between,
    settings_in,
    time_in,
)
from runner.importers.transcripts import read_transcript_file
from runner.records.errors import bad_file, collect_problems
from runner.records.outcomes import Ending, FailedTest, Tally
from runner.records.trial import Usage

_ENDINGS: dict[str, Ending] = {
    "agent_timeout": "timed_out",
    "agent_installation_failed": "launch_failed",
}


def _read_run(file: FoundFile, options: ImportOptions) -> ImportSource:
    """Reads a `results.json` into its trials, and the figures that it states for them."""
    path = file.path
    run, about = read_json(path), JsonValue()
    if metadata := file_within(path.parent, "run_metadata.json"):
        about = read_json(metadata)
    name = about["run_id"].text or path.resolve().parent.name
    trials = [_trial(result, about, path) for result in run["results"]]
    source = ImportSource(path, origin="terminal-bench", name=name, trials=trials)
    if (resolved := run["n_resolved"].count) is not None:
        source.stated.append(StatedFigure("resolved", "passed", resolved))
    if (accuracy := number_in(run["accuracy"])) is not None:
        source.stated.append(StatedFigure("accuracy", "mean", accuracy))
    return source


def _trial(result: JsonValue, about: JsonValue, path: Path) -> IncomingTrial:
    task, name, mode = (result[key].text for key in ("task_id", "trial_name", "failure_mode"))
    if not task:
        raise bad_file(path, "has a result with no task_id.")
    resolved = result["is_resolved"].value
    dataset = [about["dataset_name"].text or "terminal-bench", about["dataset_version"].text]
    tests = {name: status.text for name, status in result["parser_results"].fields().items()}
    ending = _ENDINGS.get(mode, "finished")
    return IncomingTrial(
        # The fields down to `check` are required.
        keys=(f"{result['id'].text}/{name}",),
        task=task,
        trial=name,
        suite="-".join(filter(None, dataset)),
        harness=about["agent_name"].text or None,
        model=about["model_name"].text or None,
        score=float(resolved) if isinstance(resolved, bool) else None,
        check="is_resolved",
        ending=ending if resolved is None or ending == "timed_out" else "finished",
        errors=() if mode in ("", "unset", "none") else (mode,),
        started_at=time_in(result["trial_started_at"]),
        duration_s=seconds_between(result["agent_started_at"], result["agent_ended_at"]),
        usage=Usage(
            input=result["total_input_tokens"].count or None,
            output=result["total_output_tokens"].count or None,
        ),
        settings=settings_in(about["agent_kwargs"]),
        evidence=partial(_evidence, path.parent, f"{task}/{name}/panes", tests),
    )


def _evidence(run: Path, panes: str, tests: dict[str, str]) -> IncomingEvidence:
    """Reads a trial's transcript and test output. It is called only for a trial that is new."""
    screen = file_within(run, f"{panes}/post-agent.txt")
    evidence = read_transcript_file(screen) if screen else IncomingEvidence()
    if tests:
        failed = [name for name, status in tests.items() if status != "passed"]
        evidence.tests = Tally(passed=len(tests) - len(failed), failed=len(failed), skipped=0)
        evidence.failed_tests = [FailedTest(name=name, status="failed") for name in failed]
    with collect_problems(evidence.problems):
        if log := file_within(run, f"{panes}/post-test.txt"):
            evidence.log = read_log(log)
    return evidence


IMPORTER = Importer(
    recognises=lambda file: file.has_keys("results", "is_resolved"),
    read=_read_run,
    description="a Harbor or Terminal-Bench job",  # The same as Harbor's, so it is listed once.
    owns_subfolders=True,
)
