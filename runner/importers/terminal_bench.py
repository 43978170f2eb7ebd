"""Runs of Terminal-Bench's own harness, `tb run`, which came before Harbor."""

from functools import partial
from pathlib import Path

from runner.harnesses.reading import JsonValue
from runner.importers.source import (
    ImportOptions,
    ImportSource,
    IncomingEvidence,
    IncomingTrial,
    Stated,
    bad_file,
    file_within,
    moment,
    number,
    read_json,
    read_log,
    seconds_between,
    settings_in,
)
from runner.importers.transcripts import read_transcript_file
from runner.records.errors import BadInput
from runner.records.outcomes import Ending, FailedTest, Tally
from runner.records.trial import Usage

_ENDINGS: dict[str, Ending] = {
    "agent_timeout": "timed_out",
    "agent_installation_failed": "launch_failed",
}


def read_terminal_bench(path: Path, options: ImportOptions) -> ImportSource:
    run, about = read_json(path), JsonValue()
    if metadata := file_within(path.parent, "run_metadata.json"):
        about = read_json(metadata)
    source = ImportSource(
        path, "terminal-bench", about["run_id"].text or path.resolve().parent.name
    )
    source.trials = [_trial(result, about, path) for result in run["results"]]
    if (resolved := run["n_resolved"].count) is not None:
        source.stated.append(Stated("resolved", "passed", resolved))
    if (accuracy := number(run["accuracy"])) is not None:
        source.stated.append(Stated("accuracy", "mean", accuracy))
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
        started_at=moment(result["trial_started_at"]),
        duration_s=seconds_between(result["agent_started_at"], result["agent_ended_at"]),
        usage=Usage(
            input=result["total_input_tokens"].count or None,
            output=result["total_output_tokens"].count or None,
        ),
        settings=settings_in(about["agent_kwargs"]),
        evidence=partial(_evidence, path.parent, f"{task}/{name}/panes", tests),
    )


def _evidence(run: Path, panes: str, tests: dict[str, str]) -> IncomingEvidence:
    screen = file_within(run, f"{panes}/post-agent.txt")
    evidence = read_transcript_file(screen) if screen else IncomingEvidence()
    if tests:
        failed = [name for name, status in tests.items() if status != "passed"]
        evidence.tests = Tally(passed=len(tests) - len(failed), failed=len(failed), skipped=0)
        evidence.failed_tests = [FailedTest(name=name, status="failed") for name in failed]
    try:
        if log := file_within(run, f"{panes}/post-test.txt"):
            evidence.log = read_log(log)
    except BadInput as error:
        evidence.problems += error.problems
    return evidence
