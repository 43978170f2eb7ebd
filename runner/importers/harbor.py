"""Imports Harbor jobs: a folder for each trial, and the job's own summary of them."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from runner.harnesses.reading import JsonValue
from runner.importers.discovery import FileSearch, FoundFile, Importer, list_folder
from runner.importers.source import (
    NO_USAGE,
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
    version_in,
)
from runner.importers.transcripts import read_transcript_file
from runner.records.errors import BadInput, bad_file, collect_problems, did_you_mean
from runner.records.fields import Reason
from runner.records.outcomes import Ending, FailedTest, Flag, Tally
from runner.records.text import counted, shorten
from runner.records.trial import Usage, sum_known, usage_from_whole_prompt, with_reported_cost

_OWN_FILES = ("result.json", "config.json")
_TRIAL_KEYS = ("task_checksum", "trials_dir", "agent_info")
# The first match of the exception's type decides. Its message may quote the agent.
_PROVIDER: tuple[tuple[str, Ending], ...] = (
    (r"Authentication|PermissionDenied", "login_failed"),
    (r"UsageLimit|BudgetExceeded", "usage_limit"),
    (r"RateLimit", "rate_limited"),
    (
        r"^(Unknown)?A(pi|PI)|^NetworkConnection|^InternalServer|^ServiceUnavailable|^Timeout$",
        "provider_error",
    ),
)
_UNGRADED: tuple[tuple[str, Ending, Reason], ...] = (
    (r"^Cancelled", "no_verdict", "operator"),
    (r"^Verifier|^RewardFile", "no_verdict", "task_definition"),
    (r"^Environment|^SandboxBuild|^Healthcheck", "setup_failed", "setup"),
    (r"^AgentSetup|^ModelNotFound", "launch_failed", "harness"),
)


def _takes_job(search: FileSearch, folder: Path, folders: list[Path]) -> set[Path] | None:
    """Knows a job by its summary or by a trial in it, since an unfinished job has no summary."""
    if _is_trial(search, folder):
        return None
    has_summary = search.importer_of(folder / "result.json") is JOB
    if has_summary or any(_is_trial(search, inner) for inner in folders):
        return {*(folder / name for name in _OWN_FILES), *filter(_holds_own_files, folders)}
    return None


def _takes_trial(search: FileSearch, folder: Path, folders: list[Path]) -> set[Path] | None:
    return set(folder.iterdir()) if _is_trial(search, folder) else None


def _is_trial(search: FileSearch, folder: Path) -> bool:
    return any(search.importer_of(folder / name) is TRIAL for name in _OWN_FILES)


def _holds_own_files(folder: Path) -> bool:
    # Unlike Path.is_file, this does not raise for a folder that may not be read.
    return any(map(os.path.isfile, (folder / name for name in _OWN_FILES)))


def _read_job(job: FoundFile, options: ImportOptions) -> ImportSource:
    folder = job.path
    members = list(filter(_holds_own_files, list_folder(folder)[1]))
    source = _read_trials(folder, folder.resolve().name, members, options)
    if (folder / "result.json").is_file():
        with collect_problems(source.problems):
            source.stated = list(_stated(read_json(folder / "result.json"), source))
    return source


def _read_lone_trial(trial: FoundFile, options: ImportOptions) -> ImportSource:
    return _read_trials(trial.path, trial.path.resolve().parent.name, [trial.path], options)


def _read_trials(job: Path, name: str, folders: list[Path], options: ImportOptions) -> ImportSource:
    source, versions = ImportSource(job, "harbor", name), _dataset_versions(job)
    finished = [folder for folder in folders if (folder / "result.json").is_file()]
    for folder in finished:
        with collect_problems(source.problems):
            source.trials.append(_read_trial(folder, versions, options))
    if unfinished := len(folders) - len(finished):
        source.notes.append(f"Left out {counted(unfinished, 'trial folder')} with no result.json.")
    return source


def _dataset_versions(job: Path) -> dict[str, str]:
    with suppress(BadInput):
        datasets = read_json(job / "config.json")["datasets"]
        return {dataset["name"].text: dataset["version"].text for dataset in datasets}
    return {}


def _read_trial(folder: Path, versions: Mapping[str, str], options: ImportOptions) -> IncomingTrial:
    path = folder / "result.json"
    result = read_json(path)
    task, agent = result["task_name"].text, result["agent_info"]
    if not task or not agent["name"].text:
        raise bad_file(path, "is no Harbor trial: it lacks task_name or agent_info.name.")
    name, model = result["trial_name"].text or folder.name, agent["model_info"]["name"].text
    dataset = result["source"].text or "adhoc"
    check, score = _reward(result["verifier_result"]["rewards"], options.score, path)
    steps = [result, *result["step_results"]]
    spans = [step["agent_execution"] for step in steps]
    seconds = [seconds_between(span["started_at"], span["finished_at"]) for span in spans]
    trial = IncomingTrial(
        keys=(f"{result['id'].text}/{name}",),
        task=task,
        trial=name,
        suite="-".join(filter(None, [dataset, versions.get(dataset)])),
        harness=agent["name"].text,
        model=model or None,
        score=score,
        check=check,
        started_at=time_in(result["started_at"]),
        duration_s=sum(filter(None, seconds)) or None,
        usage=_usage([result] if result["agent_result"] else steps),
        harness_version=version_in(agent["version"]),
        settings=_settings(result["config"]),
        group="__".join(filter(None, [agent["name"].text, model, dataset])),
        evidence=partial(_evidence, folder),
    )
    if result["reward_valid"].value is False:
        trial.score = None
    for step in steps:
        if error := step["exception_info"]:
            _apply_exception(trial, error["exception_type"].text, error["exception_message"].text)
    if trial.score is None and not trial.errors:
        trial.errors = ("The verifier gave no reward.",)
    return trial


def _reward(node: JsonValue, wanted: str | None, path: Path) -> tuple[str, float | None]:
    """Returns the deciding reward and its name: that called `reward`, or else the lowest."""
    rewards = {name: number_in(value) for name, value in node.fields().items()}
    if wanted and rewards and wanted not in rewards:
        raise bad_file(path, f'has no reward "{wanted}". {did_you_mean(wanted, rewards)}')
    name = wanted or "reward"
    if name in rewards or not rewards:
        rewards = {name: rewards.get(name)}
    known = [value for value in rewards.values() if value is not None]
    label = next(iter(rewards)) if len(rewards) == 1 else f"lowest of {', '.join(rewards)}"
    return label, min(known) if len(known) == len(rewards) else None


def _usage(steps: list[JsonValue]) -> Usage:
    def count(name: str) -> int | None:
        return sum_known(*(step["agent_result"][name].count for step in steps))

    prompt, output = count("n_input_tokens"), count("n_output_tokens")
    # Agents that do not count tokens report 0.
    usage = Usage()
    if prompt or output:
        usage = usage_from_whole_prompt(prompt, count("n_cache_tokens"), None, output)
    return with_reported_cost(usage, sum(s["agent_result"]["cost_usd"].amount or 0 for s in steps))


def _settings(config: JsonValue) -> dict[str, str]:
    settings = settings_in(config["agent"]["kwargs"])
    settings.pop("version", None)
    for name in ("timeout_multiplier", "agent_timeout_multiplier"):
        if (factor := number_in(config[name])) not in (None, 1):
            settings[name] = f"{factor:g}"
    if (limit := number_in(config["agent"]["override_timeout_sec"])) is not None:
        settings["override_timeout_sec"] = f"{limit:g}"
    return settings


def _apply_exception(trial: IncomingTrial, kind: str, message: str) -> None:
    """Gives a trial the ending or the flag that Harbor's exception stands for."""
    trial.errors += (f"{kind}: {shorten(message, 20_000)}".rstrip(": "),)
    provider = next((ending for pattern, ending in _PROVIDER if re.search(pattern, kind)), None)
    if provider == "login_failed" or (provider and trial.score is None):
        trial.ending = provider
    elif provider:
        trial.flags += (Flag(kind="provider_error", detail=f"Graded after {kind}."),)
    elif trial.score is None:
        for pattern, ending, reason in _UNGRADED:
            if re.search(pattern, kind):
                trial.ending, trial.reason = ending, reason
    elif kind == "AgentTimeoutError" and trial.ending == "finished":
        trial.ending = "timed_out"


def _stated(job: JsonValue, source: ImportSource) -> Iterator[StatedFigure]:
    if (planned := job["n_total_trials"].count) is not None:
        absent = planned - len(source.trials)
        gap = (absent, f"{absent:,} planned have no readable result.json") if absent > 0 else None
        yield StatedFigure("trials", "trials", planned, gap=gap)
    evals = job["stats"]["evals"].fields()
    for key, figures in evals.items():
        group, of = (key, f" of {key}") if len(evals) > 1 else (None, "")
        if (graded := figures["n_trials"].count) is not None:
            yield StatedFigure(f"graded{of}", "graded", graded, group=group)
        for metric in figures["metrics"]:
            if (mean := number_in(metric["mean"])) is not None:
                yield StatedFigure(f"mean{of}", "mean", mean, group=group)
        for k, value in figures["pass_at_k"].fields().items():
            if k.isdecimal() and len(k) < 6 and (rate := number_in(value)) is not None:
                yield StatedFigure(f"pass@{k}{of}", "pass_at_k", rate, int(k), group)


def _evidence(folder: Path) -> IncomingEvidence:
    evidence = _transcript(folder, "agent")
    if (folder / "steps").is_dir():
        for step in read_json(folder / "result.json")["step_results"]:
            _append(evidence, _transcript(folder, f"steps/{step['step_name'].text}/agent"))
    with collect_problems(evidence.problems):
        if log := file_within(folder, "verifier/test-stdout.txt"):
            evidence.log = read_log(log)
        if report := file_within(folder, "verifier/ctrf.json"):
            _add_tests(evidence, report)
    return evidence


def _transcript(folder: Path, inner: str) -> IncomingEvidence:
    if not (folder / inner).is_dir():
        return IncomingEvidence()
    logs = sorted(p.name for p in (folder / inner).iterdir() if p.suffix in (".txt", ".jsonl"))
    paths = filter(None, (file_within(folder, f"{inner}/{name}") for name in logs))
    other = IncomingEvidence()
    for log in map(read_transcript_file, paths):
        # Only the CLI's own stream tells a failed login from a failed attempt.
        if log.raw_stream:
            return log
        _append(other, log)
    trajectory = file_within(folder, f"{inner}/trajectory.json")
    return read_transcript_file(trajectory) if trajectory else other


def _append(evidence: IncomingEvidence, later: IncomingEvidence) -> None:
    reading = evidence.reading
    # One step's usage is not the trial's.
    reading.usage = NO_USAGE if reading.events else later.reading.usage
    reading.events += later.reading.events
    if later.reading.ending != "finished":
        reading.ending, reading.error = later.reading.ending, later.reading.error
    evidence.raw_stream += later.raw_stream
    evidence.problems += later.problems


def _add_tests(evidence: IncomingEvidence, report: Path) -> None:
    tests = list(read_json(report)["results"]["tests"])
    if not tests:
        return
    counts = Counter(test["status"].text for test in tests)
    evidence.tests = Tally(
        passed=counts["passed"], failed=counts["failed"], skipped=counts["skipped"]
    )
    evidence.failed_tests = [
        FailedTest(name=test["name"].text, status="failed", message=test["message"].text[:500])
        for test in tests
        if test["status"].text == "failed"
    ]


JOB = Importer(
    recognises=lambda file: file.has_keys("n_total_trials"),
    read=_read_job,
    description="a Harbor or Terminal-Bench job",
    takes=_takes_job,
)
TRIAL = Importer(
    recognises=lambda file: any(file.has_keys("trial_name", key) for key in _TRIAL_KEYS),
    read=_read_lone_trial,
    takes=_takes_trial,
)
