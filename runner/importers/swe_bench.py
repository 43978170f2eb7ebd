"""Imports runs of SWE-bench and its offshoots. Each submitted instance is a trial."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from runner.harnesses.reading import JsonValue
from runner.importers import transcripts
from runner.importers.discovery import JSON_LINES, FileSearch, Importer, Paired
from runner.importers.source import (
    ImportOptions,
    ImportSource,
    IncomingEvidence,
    IncomingTrial,
    StatedFigure,
    digest,
    file_within,
    files_under,
    json_lines,
    read_json,
    read_log,
    read_text,
    settings_in,
)
from runner.importers.swe_bench_files import (
    DETAILS,
    RESOLVED,
    VERDICTS,
    SweBenchRun,
    files_of,
    home_of,
    kind_of,
    pair_runs,
    read_openhands,
)
from runner.importers.transcripts import read_transcript_file
from runner.records.errors import BadInput, bad_file, collect_problems
from runner.records.outcomes import Ending, FailedTest, Flag, Tally
from runner.records.patches import parse_patch
from runner.records.text import counted
from runner.records.trial import Usage, with_reported_cost
from runner.records.yaml_file import read_yaml

_ORIGIN = "swe-bench"
_OPENING_PATCHES = 5
_TELLING_PASSES = 20


class _Status(NamedTuple):
    """What became of an instance, and the lists in which summaries say so."""

    score: float | None
    error: str
    lists: tuple[str, ...]
    ending: Ending = "finished"


# Where an instance is in several lists, the first of these stands.
_STATUSES = {
    "resolved": _Status(1.0, "", RESOLVED),
    "empty": _Status(0.0, "The patch is empty.", ("empty_patch_ids", "no_generation")),
    "unusable": _Status(0.0, "The patch is empty or unusable.", ("empty_error_patch_ids",)),
    "not_applied": _Status(0.0, "The patch did not apply.", ("no_apply",), "unusable_diff"),
    "timed_out": _Status(0.0, "The tests timed out.", ("test_timeout",)),
    "tests_broke": _Status(0.0, "The tests ended in an error.", ("test_errored",)),
    "no_setup": _Status(None, "", ("install_fail", "reset_failed"), "setup_failed"),
    "unresolved": _Status(0.0, "", ("unresolved_ids", "not_resolved", "failure_ids")),
    "error": _Status(
        None,
        "SWE-bench's evaluation of this patch ended in an error.",
        ("error_ids", "no_logs", "failed_ids"),
    ),
    "tested": _Status(0.0, "", ("applied", "with_logs", "completed_ids")),
    "unjudged": _Status(None, "No report covers this prediction.", ("pending_ids",)),
}
_SUBMITTED = ("submitted_ids", "generated")
_LIST_FAILURES = {*_STATUSES["unresolved"].lists, *_STATUSES["tested"].lists}
# The marks of OpenHands' reports, and what SWE-bench's logs say where it gave no verdict.
_MARKED = {
    "empty_generation": "empty",
    "failed_apply_patch": "not_applied",
    "test_timeout": "timed_out",
    "error_eval": "error",
}
_LOGGED = {
    "not_applied": re.compile(r">>>>> Patch Apply Failed(?!; \((test|gold))"),
    "timed_out": re.compile(r"Test timed out after|Timeout error: \d+ s|>>>>> Tests Timed Out"),
}
_LOG = re.compile(
    r"test_output\.txt|post_patch_log\.txt|run_instance\.log|.*\.eval\.log|instance_.*"
)
_AGENTS_OWN_STOP = re.compile(r"maximum (iteration|budget)|stuck|context.?(window|length)", re.I)
_SWE_AGENT_EXITS: dict[str, Ending] = {
    "exit_api": "provider_error",
    "exit_error": "unknown_error",
    "exit_environment_error": "unknown_error",
}
_DOCUMENTS = (".json", ".traj")
# Settings that say where or how often something ran, or how it is listed, and not what it did.
_NO_MATTER = re.compile(
    r"(^|\.)(output_\w+|eval_output_dir|image|start_time|git_commit|eval_limit|lmnr\..*|(?!model_id)\w*_id"
    r"|(num_|max_)?retr\w+.*|log_\w+|\w*cost_(per_\w+|tracking)|litellm_model_registry|openrouter\w+"
    r"|(pull|container)_timeout|selected_instances_file|workspace_type|\w+_resource_factor"
    r"|checked|\w*org|os_\w+|model_display|warning)$"
)
_ONLY_PASSES = (
    "names the instances that were resolved but not those that were not, so no rate can be had "
    "from it. Put the run's predictions or logs beside it, or give --instances FILE with the "
    "data set's instance ids."
)


@dataclass
class _Agent:
    """What a run's files record of the agent. It is one for the run, or instances would part."""

    harness: str | None = None
    model: str | None = None
    settings: dict[str, str] = field(default_factory=dict)
    version: str | None = None
    warning: str = ""


def _pair(search: FileSearch, options: ImportOptions) -> Paired:
    files, only = search.files_of(IMPORTER), None
    if search.root.is_file():
        search = FileSearch(home_of(search.root), search.importers)
        by_place = {file.path.resolve(): file for file in files + search.files_of(IMPORTER)}
        files, only = list(by_place.values()), by_place[files[0].path.resolve()].path
    found = [file.path for file in search.files_of(*transcripts.FORMATS)]
    runs, problems = pair_runs(files, found, only)
    sharing = defaultdict(list)
    for run in runs:
        sharing[run.predictions.path if run.predictions else id(run)].append(run)
    groups = {id(run): group for group in sharing.values() for run in group}
    return [partial(_read_among, run, groups[id(run)], options) for run in runs], problems


def _read_among(
    run: SweBenchRun, sharing: list[SweBenchRun], options: ImportOptions
) -> ImportSource:
    """Reads a run, and finds those that have its predictions but cannot be the same run."""
    source = _read_run(run, options)
    scores = {trial.task: trial.score for trial in source.trials}
    for other in (each for each in sharing if each is not run):
        with suppress(BadInput):  # Its own reading reports it.
            reports = _reports(other, ImportSource(other.path, _ORIGIN, other.name))
            statuses = _statuses(other, reports, _instances(options.instances)).items()
            if any({scores.get(name), _STATUSES[said].score} == {0, 1} for name, said in statuses):
                source.rivals.append(other.name)
    source.without_predictions = lambda: _read_run(replace(run, predictions=None), options)
    return source


def _read_run(run: SweBenchRun, options: ImportOptions) -> ImportSource:
    source = ImportSource(run.path, _ORIGIN, run.name, has_ids=False, used=list(files_of(run)))
    source.is_known_by_name = run.predictions is None
    patches = run.predictions.patches if run.predictions else {}
    reports = _reports(run, source)
    statuses = _statuses(run, reports, _instances(options.instances))
    entries = run.files_by_instance(statuses)
    agent, keys = _agent(run, statuses, source), _Keys(run, statuses)
    unexplained = 0
    for instance in sorted(statuses):
        patch, report = patches.get(instance), reports.get(instance, JsonValue())
        files = _Files.of(run, instance, entries.get(instance, []))
        source.used += [*files.logs, *files.others, *filter(None, [files.trajectory])]
        if _STATUSES[statuses[instance]].score is None and statuses[instance] != "no_setup":
            with collect_problems(source.problems):
                statuses[instance] = _lost_how(run, instance, patch, files) or statuses[instance]
        status = _STATUSES[statuses[instance]]
        unexplained += statuses[instance] == "error" and not files.logs
        stop = next(filter(None, (output.errors.get(instance) for output in run.outputs)), "")
        trial = IncomingTrial(
            keys=keys.own(patch),
            former_keys=keys.former,
            shared_keys=keys.shared,
            task=instance,
            trial=instance,
            suite=_ORIGIN,
            harness=agent.harness,
            model=agent.model,
            score=status.score,
            check="resolved",
            ending=status.ending,
            errors=tuple(filter(None, [status.error, stop])),
            kind="reference" if agent.model == "gold" else None,
            usage=with_reported_cost(Usage(), report["cost"].amount),
            harness_version=agent.version,
            settings=agent.settings,
            evidence=partial(_evidence, run, instance, patch, files),
        )
        _mark(trial, run, report, stop, agent.warning)
        source.trials.append(trial)
    source.stated = list(_stated(run, statuses, source))
    source.unread = [
        path for path in run.home.glob("output*.jsonl") if run.outputs and path not in source.used
    ]
    if unexplained:
        source.notes.append(
            f"No log says why {counted(unexplained, 'evaluation')} broke. Import the run with its "
            "logs, and patches that did not apply or timed out will count as failures."
        )
    if not statuses:
        source.notes.append("It lists no instances.")
    elif run.predictions is None:
        unseen = (
            "" if run.summary_path else " An instance with no patch has no log, and is missing."
        )
        source.notes.append(f"No predictions were found that fit this run.{unseen}")
    return source


class _Keys:
    """What identifies a run's trials: its predictions, or else its name or its verdicts."""

    def __init__(self, run: SweBenchRun, statuses: Mapping[str, str]) -> None:
        # Release 0.1.0 named runs thus, and so took every `results/results.json` for one run.
        folder, stem = run.path.resolve().parent.name, run.path.stem
        plain = run.name if run.names else folder
        self.shared = (stem if run.summary_path and "." in stem else folder,)
        self.former = (run.name,) if run.predictions else ()
        self._opening = None
        if predictions := run.predictions:
            model = predictions.model or (run.names[0].replace("__", "/") if run.names else "")
            # Two repeats can hold the same patch for an instance, so the whole run identifies it.
            self._keys: tuple[str, ...] = (digest(model, sorted(predictions.patches.items())),)
            # This knows it again after more predictions were appended.
            first = islice(filter(None, predictions.patches.values()), _OPENING_PATCHES)
            self._opening = digest(plain, model, *first)
        else:
            passes = sorted(name for name, status in statuses.items() if status == "resolved")
            is_telling = _TELLING_PASSES <= len(passes) <= len(statuses) - _TELLING_PASSES
            self._keys = (run.name, *([digest(passes)] if is_telling else []))

    def own(self, patch: str | None) -> tuple[str, ...]:
        return (*self._keys, digest(self._opening, patch)) if self._opening else self._keys


def _instances(path: Path | None) -> list[str]:
    """Reads the file that `--instances` names: the data set as JSON, or an id on each line."""
    if path is None:
        return []
    if path.suffix.lower() not in (".json", *JSON_LINES):
        return read_text(path).split()
    rows = read_json(path) if path.suffix == ".json" else dict(json_lines(read_text(path), path))
    values = rows.values() if isinstance(rows, dict) else rows
    names = [row.text or row["instance_id"].text for row in values]
    if not names or not all(names):
        raise bad_file(path, "is no list of instance ids, or of objects with an instance_id.")
    return names


def _reports(run: SweBenchRun, source: ImportSource) -> dict[str, JsonValue]:
    """Returns what is said of each instance outside a summary's lists, without the tests' names."""
    details = file_within(run.home, DETAILS)
    parts = [(read_json(details) if details else JsonValue()).fields()]
    parts += [run.summary.fields()] if run.path.name == VERDICTS and not run.ids(*RESOLVED) else []
    parts += [output.reports for output in run.outputs]
    reports: dict[str, dict[str, object]] = {}
    for instance, report in (entry for part in parts for entry in part.items()):
        said = report.value if isinstance(report.value, dict) else {"resolved": report.value}
        reports[instance] = reports.get(instance, {}) | said
    for instance, path in run.reports.items():
        with collect_problems(source.problems):
            fields = _report(path, instance).fields().items()
            said = {name: v.value for name, v in fields if not isinstance(v.value, dict | list)}
            reports[instance] = reports.get(instance, {}) | said
    return {instance: JsonValue(report) for instance, report in reports.items()}


def _report(path: Path, instance: str) -> JsonValue:
    report = read_json(path)
    return report[instance] or report


def _statuses(
    run: SweBenchRun, reports: Mapping[str, JsonValue], instances: list[str]
) -> dict[str, str]:
    """Returns what became of each instance. Raises BadInput if the failures cannot be known."""
    patches, lists = run.predictions.patches if run.predictions else {}, run.summary.fields().keys()
    # A leaderboard's summary lists what was resolved, and leaves the failures to be inferred.
    has_lists = any(isinstance(run.summary[name].value, list) for name in RESOLVED)
    infers = has_lists and lists.isdisjoint(_LIST_FAILURES)
    resolved = run.ids(*RESOLVED)
    submitted = [*patches, *run.ids(*_SUBMITTED), *(instances if infers else ())]
    if infers and not submitted and not (reports and resolved <= reports.keys()):
        raise bad_file(run.path, _ONLY_PASSES)
    if infers and instances and (strangers := resolved.difference(instances)):
        message = f'has resolved "{min(strangers)}", which --instances does not list.'
        raise bad_file(run.path, message, fix="Give the list of the data set that it ran.")
    statuses = dict.fromkeys([*submitted, *run.evaluated()], "unresolved" if infers else "unjudged")
    # A report that cannot be read is a problem, and its instance waits until it is mended.
    for instance in run.reports.keys() - reports.keys():
        statuses.pop(instance, None)
    for status, rule in reversed(_STATUSES.items()):
        statuses |= dict.fromkeys(run.ids(*rule.lists), status)
    listed = run.ids(*(name for rule in _STATUSES.values() for name in rule.lists))
    for instance, report in reports.items():
        said, status = _reported(report), statuses.get(instance, "unjudged")
        if said and (instance not in listed or _STATUSES[status].score is None):
            statuses[instance] = said
    for instance, patch in patches.items():
        if not patch.strip() and statuses.get(instance) != "resolved":
            statuses[instance] = "empty"
    return statuses


def _reported(report: JsonValue) -> str | None:
    resolved = report["resolved"].value
    if not isinstance(resolved, bool):
        return None
    marked = (status for mark, status in _MARKED.items() if report[mark])
    return "resolved" if resolved else next(marked, "unresolved")


class _Files(NamedTuple):
    """One instance's files."""

    trajectory: Path | None
    logs: list[Path]
    """The tests' output first."""
    others: list[Path]

    @classmethod
    def of(cls, run: SweBenchRun, instance: str, entries: list[Path]) -> "_Files":
        paths = []
        for entry in entries:
            inner = files_under(entry) if entry.is_dir() else [entry]
            paths += [p for p in inner if p == entry or p.resolve().is_relative_to(entry.resolve())]
        logs = [p for p in paths if _LOG.fullmatch(p.name) and "trajs" not in p.parts[-3:]]
        logs.sort(key=lambda log: log.name == "run_instance.log")
        if sum(log.name.endswith(".eval.log") for log in logs) > 1 and run.predictions:
            logs = [log for log in logs if f".{run.predictions.model}." in log.name]
        found = run.trajectories.get(instance, [])
        trajectory = _trajectory(run, instance)
        if not found:  # A leaderboard takes any text as a trajectory.
            texts = [p for p in paths if "trajs" in p.parts[-3:] and p.suffix not in _DOCUMENTS]
            trajectory = texts[0] if len(texts) == 1 else None
        taken = {trajectory, run.reports.get(instance), *logs}
        return cls(trajectory, logs, [p for p in dict.fromkeys(paths + found) if p not in taken])


def _trajectory(run: SweBenchRun, instance: str) -> Path | None:
    """Returns an instance's transcript, unless it could be another run's or is one of many."""
    found = run.trajectories.get(instance, [])
    if len(found) > 1:
        found = [path for path in found if path.name.startswith(f"{instance}.")]
    if len(found) > 1:
        names = {*(run.names or ())[1:], run.predictions.path.stem if run.predictions else None}
        found = [path for path in found if names.intersection(path.parts)]
    return found[0] if len(found) == 1 else None


def _lost_how(run: SweBenchRun, instance: str, patch: str | None, files: _Files) -> str | None:
    """Tells whether an instance with no verdict is the agent's failure, and of which kind."""
    if run.summary["failure_reasons"][instance].text == "tests_timed_out":
        return "timed_out"
    for text in map(read_log, files.logs):
        if status := next((name for name, sign in _LOGGED.items() if sign.search(text)), None):
            return status
    is_no_diff = patch and not parse_patch(patch.encode()).files
    return "not_applied" if is_no_diff else None


def _mark(
    trial: IncomingTrial, run: SweBenchRun, report: JsonValue, stop: str, warning: str
) -> None:
    """Flags what the source says against a trial's verdict, or gives it as why there is none."""
    cause = (run.summary["failure_reasons"][trial.task] or report["infra_failure_reason"]).text
    blamed = "SWE-bench blames its own setup" + (f" ({cause[:100]})." if cause else ".")
    is_infrastructure = report["infra_failure"] or trial.task in run.doubted
    if trial.score is None:
        trial.errors = (blamed, *trial.errors) if is_infrastructure else trial.errors
        return
    flags = {}
    if is_infrastructure:
        flags["infrastructure"] = blamed
    elif cause and cause != "tests_timed_out":
        flags["infrastructure"] = f"SWE-bench cannot tell if its setup failed ({cause[:100]})."
    if report["resolved"].value == (not trial.score):
        flags["conflicting_verdicts"] = "The summary and the instance's report disagree."
    if stop and not _AGENTS_OWN_STOP.search(stop):
        flags["harness_error"] = "Graded although OpenHands ended in an error."
    if warning:
        flags["leaderboard_warning"] = warning[:500]
    trial.flags = tuple(Flag(kind=kind, detail=detail) for kind, detail in flags.items())


def _agent(run: SweBenchRun, instances: Mapping[str, str], source: ImportSource) -> _Agent:
    model = run.predictions.model if run.predictions else ""
    agent = _Agent(model=model or (run.names[0].replace("__", "/") if run.names else None))
    recorded: dict[str, object] = {}
    for path in filter(None, (_trajectory(run, name) for name in sorted(instances))):
        if harness := read_transcript_file(path).harness:
            document = read_json(path)
            replay = document["replay_config"]
            swe_agent = (JsonValue.parse(replay.text) or replay)["agent"]
            agent.harness = harness
            recorded |= {k: v.value for k, v in (document["info"]["config"]).fields().items()}
            recorded |= {"agent": swe_agent.value} if swe_agent else {}
            break
    with collect_problems(source.problems):
        about = next((output.metadata for output in run.outputs if output.metadata), JsonValue())
        if not about and (metadata := file_within(run.home, "metadata.json")):
            about = read_json(metadata)
        if about["max_iterations"] and (llm := about["llm_config"] or about["llm"]):
            agent.harness, agent.model = "openhands", llm["model"].text or agent.model
            agent.version = about["git_commit"].text[:12] or None
            recorded |= {name: value.value for name, value in about.fields().items()}
            source.used.append(run.home / "metadata.json")
        elif run.outputs:
            agent.harness = "openhands"
        recorded |= _entry(run, agent)
    settings = settings_in(JsonValue(recorded)).items()
    agent.settings = {name: value for name, value in settings if not _NO_MATTER.search(name)}
    return agent


def _entry(run: SweBenchRun, agent: _Agent) -> dict[str, object]:
    """Names the agent of a leaderboard's entry, and returns what sets the entry apart."""
    path = file_within(run.home, "metadata.yaml") or file_within(run.home, "metadata.yml")
    if path is None:
        return {"entry": run.name} if re.match(r"20\d{6}_", run.home.resolve().name) else {}
    about = JsonValue(read_yaml(path, str(path)).data)
    tags = about["tags"].fields() | about["system"].fields()
    models = [tags.get("model", about["model"])]
    name = tags.pop("agent", None) or about["info"]["name"] or about["name"]
    named = " + ".join(filter(None, (model.text for model in [*models, *models[0]])))
    agent.harness, agent.model = agent.harness or name.text or None, named or agent.model
    agent.warning = (about["info"]["warning"] or about["tags"]["warning"]).text
    return {"entry": run.name} | {key: tag.value for key, tag in tags.items() if key != "model"}


def _stated(
    run: SweBenchRun, statuses: Mapping[str, str], source: ImportSource
) -> Iterator[StatedFigure]:
    def stated(name: str, *others: str) -> int | None:
        counts = (run.summary[key].count for key in (f"{name}_instances", *others))
        return next((count for count in counts if count is not None), None)

    tally = Counter(statuses.values())
    excluded = sum(count for name, count in tally.items() if _STATUSES[name].score is None)
    total, resolved = stated("total"), stated("resolved", "total_resolved", "success")
    if by_repository := file_within(run.path.parent, "resolved_by_repo.json"):
        parts = read_json(by_repository).fields().values()
        total = total or sum(part["total"].count or 0 for part in parts) or None
        source.used += run.path.parent.glob("resolved_by_*.json")
    if resolved is None and isinstance(run.summary["resolved"].value, list):
        resolved = len(run.ids("resolved"))
    never = (total or 0) - len(statuses)
    if total is not None:
        why = f"{never:,} never submitted are no trials" if never > 0 else "more were submitted"
        yield StatedFigure("instances", "trials", total, gap=(never, why))
    if (submitted := stated("submitted", "submitted")) is not None:
        yield StatedFigure("submitted", "trials", submitted)
    if resolved is not None:
        yield StatedFigure("resolved", "passed", resolved)
        left_out = [f"the {excluded:,} excluded"] if excluded else []
        left_out += [f"the {never:,} never submitted"] if never > 0 else []
        explains = left_out and resolved == tally["resolved"]
        how = f"it counts {' and '.join(left_out)} as failures" if explains else None
        if whole := total or len(statuses):
            yield StatedFigure("resolved rate", "mean", resolved / whole, why=how)
    if (failed := stated("unresolved")) is not None:
        listed = run.ids("unresolved_ids")
        others = Counter(status for name, status in statuses.items() if name not in listed)
        empty = others["empty"] + others["unusable"]
        lost = others["not_applied"] + others["timed_out"]
        kinds = [f"{empty:,} empty patches"] if empty else []
        kinds += [f"{lost:,} that did not apply or timed out"] if lost else []
        gap = (-empty - lost, f"{' and '.join(kinds)} are failures here")
        yield StatedFigure("unresolved", "failed", failed, gap=gap)
    if (errors := stated("error")) is not None:
        judged = sum(statuses.get(name) != "error" for name in run.ids("error_ids"))
        whys = [f"{judged:,} of its errors have a verdict here"] if judged else []
        whys += (
            [f"{tally['unjudged']:,} predictions were not evaluated"] if tally["unjudged"] else []
        )
        gap = (judged - tally["unjudged"], ", and ".join(whys))
        yield StatedFigure("errors", "excluded", errors, gap=gap)


def _evidence(
    run: SweBenchRun, instance: str, patch: str | None, files: _Files
) -> IncomingEvidence:
    evidence = read_transcript_file(files.trajectory) if files.trajectory else IncomingEvidence()
    stored = next((path for path in files.others if path.name == "patch.diff"), None)
    evidence.patch = patch
    evidence.unread = [path for path in (*files.logs[1:], *files.others) if path != stored]
    with collect_problems(evidence.problems):
        if files.trajectory and evidence.harness == "swe-agent":
            exits = re.findall(r"exit_\w+", read_json(files.trajectory)["info"]["exit_status"].text)
            evidence.reading.ending = _SWE_AGENT_EXITS.get("".join(exits), "finished")
        for row in (each.row(instance) for each in run.outputs):
            if row["history"] or row["metrics"]:
                evidence.reading = read_openhands(row)
            result = row["test_result"]
            if output := result["test_output"] or result["apply_patch_output"]:
                evidence.log = output.text
        if patch is None and stored:
            evidence.patch = read_log(stored)
        if files.logs:
            evidence.log = read_log(files.logs[0])
        if instance in run.reports:
            _add_tests(evidence, _report(run.reports[instance], instance))
    return evidence


def _add_tests(evidence: IncomingEvidence, report: JsonValue) -> None:
    status = report["tests_status"] or report
    to_fix, to_keep = status["FAIL_TO_PASS"], status["PASS_TO_PASS"]
    if to_fix or to_keep:
        evidence.failed_tests = [
            FailedTest(name=test.text, status="failed", passed_before=group is to_keep)
            for group in (to_keep, to_fix)  # What broke comes first, as the list may be cut.
            for test in group["failure"]
        ]
        evidence.newly_passed = len(list(to_fix["success"]))
        passed = evidence.newly_passed + len(list(to_keep["success"]))
        evidence.tests = Tally(passed=passed, failed=len(evidence.failed_tests), skipped=0)


IMPORTER = Importer(
    recognises=lambda file: kind_of(file) is not None,
    description="a SWE-bench run",
    suffixes=(".json", *JSON_LINES),
    pair=_pair,
)
