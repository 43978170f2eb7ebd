"""Finds which predictions each SWE-bench run judged. No file records it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

from runner.harnesses.reading import JsonValue
from runner.importers.discovery import JSON_LINES, Found
from runner.importers.source import (
    ImportSource,
    IncomingEvidence,
    IncomingTrial,
    Stated,
    bad_file,
    digest,
    file_within,
    json_lines,
    read_json,
    read_log,
    read_text,
)
from runner.importers.transcripts import read_transcript_file
from runner.records.errors import BadInput, Problem
from runner.records.outcomes import FailedTest, Tally
from runner.records.trial import Flag


# ~ SWE-bench's verdicts: the summary of a run, and the report on each instance.
@dataclass(eq=False)
class Run:
    """One evaluation of one set of predictions."""

    summary_path: Path | None = None
    reports: dict[str, Path] = field(default_factory=dict)
    """By instance."""

    @cached_property
    def summary(self) -> JsonValue:
        return read_json(self.summary_path) if self.summary_path else JsonValue()

    @cached_property
    def logs(self) -> Path | None:
        """The folder that holds a folder for each instance."""
        return next((report.parent.parent for report in self.reports.values()), None)

    @property
    def path(self) -> Path:
        return self.summary_path or self.logs or Path()

    @property
    def names(self) -> tuple[str, str] | None:
        """The model, with "/" as "__", and the run id, if SWE-bench's own file names are kept."""
        if self.logs and self.logs.resolve().parent.parent.name == "run_evaluation":
            return self.logs.resolve().name, self.logs.resolve().parent.name
        model, _, run_id = (self.summary_path.stem if self.summary_path else "").rpartition(".")
        return (model, run_id) if model else None

    def may_be_of(self, model: str) -> bool:
        names = self.names
        return names is None or ".".join(names).startswith(f"{model.replace('/', '__')}.")

    def ids(self, name: str) -> set[str]:
        return {instance.text for instance in self.summary[name]}


def find_runs(summaries: list[Path], reports: list[Path]) -> list[Run]:
    by_folder: dict[Path, dict[str, Path]] = defaultdict(dict)
    for report in reports:
        by_folder[report.parent.parent][report.parent.name] = report
    logged = [Run(reports=found) for found in by_folder.values()]
    runs = []
    for summary in summaries:
        fitting = [run for run in logged if not run.names or ".".join(run.names) == summary.stem]
        mine = [run for run in fitting if run.names or summary in nearest(run.path, summaries)]
        paths = nearest(summary, [run.path for run in mine])
        own = next((run for run in mine if [run.path] == paths), None)
        if own:
            logged.remove(own)
        runs.append(Run(summary, own.reports if own else {}))
    return runs + logged


def nearest(path: Path, others: list[Path]) -> list[Path]:
    """Those of `others` that share the most folders with `path`."""
    shared = [len(set(path.parents) & set(other.parents)) for other in others]
    most = max(shared, default=0)
    return [other for other, count in zip(others, shared, strict=True) if count == most]


# ~ One SWE-bench run: each submitted instance is a trial.
ORIGIN = "swe-bench"
OPENING_PATCHES = 5
_LOGS = ("test_output.txt", "run_instance.log")
_LISTS = {
    "resolved": ("resolved_ids", "resolved"),
    "unresolved": ("unresolved_ids",),
    "empty": ("empty_patch_ids",),
    "error": ("error_ids", "no_logs"),
}
_ERRORS = {
    "empty": ("The patch is empty.",),
    "error": ("SWE-bench's evaluation of this patch ended in an error.",),
    "unjudged": ("No report covers this prediction.",),
}


def read_swe_bench(
    run: Run, model: str, patches: Mapping[str, str] | None, trajectories: Mapping[str, Path]
) -> ImportSource:
    """`patches` is None where the predictions are absent."""
    model = model or (run.names[0].replace("__", "/") if run.names else "")
    name = ".".join(run.names) if run.names else run.path.resolve().parent.name
    source = ImportSource(run.path, ORIGIN, name)
    verdicts = _verdicts(run, patches or {}, source)
    # Two repeats can hold the same patch for an instance, so the whole run identifies a trial.
    content = digest(model, sorted((patches or verdicts).items()))
    # This knows it again after more predictions were appended.
    opening = digest(name, model, *islice(filter(None, (patches or {}).values()), OPENING_PATCHES))
    harness = _harness(trajectories, verdicts)
    doubted = run.ids("infra_failure_ids")
    for instance, verdict in sorted(verdicts.items()):
        patch = patches.get(instance) if patches else None
        trial = IncomingTrial(
            keys=(content if patches else name, digest(opening, patch)),
            task=instance,
            trial=instance,
            suite=ORIGIN,
            harness=harness,
            model=model or None,
            score={"resolved": 1.0, "unresolved": 0.0, "empty": 0.0}.get(verdict),
            check="resolved",
            kind="reference" if model == "gold" else None,
            evidence=partial(_evidence, run, instance, patch, trajectories.get(instance)),
        )
        trial.errors = _ERRORS.get(verdict, ())
        if instance in doubted and trial.score is not None:
            trial.flags = (Flag(kind="infrastructure", detail="SWE-bench blames its own setup."),)
        source.trials.append(trial)
    source.stated = list(_stated(run.summary, list(verdicts.values())))
    if patches is None:
        source.notes.append("No predictions were found that fit this run.")
    return source


def _verdicts(run: Run, patches: Mapping[str, str], source: ImportSource) -> dict[str, str]:
    # A leaderboard entry's summary lists what was resolved and what has no logs, and no more.
    otherwise = "unresolved" if "no_logs" in run.summary.fields() else "unjudged"
    verdicts = {name: otherwise if patch.strip() else "empty" for name, patch in patches.items()}
    for instance, path in run.reports.items():
        try:
            resolved = read_json(path)[instance]["resolved"].value
        except BadInput as error:
            source.problems += error.problems
            verdicts.pop(instance, None)
            continue
        if isinstance(resolved, bool):
            verdicts[instance] = "resolved" if resolved else "unresolved"
    for verdict, lists in reversed(_LISTS.items()):
        for name in lists:
            verdicts |= dict.fromkeys(run.ids(name) - {""}, verdict)
    return verdicts


def _harness(trajectories: Mapping[str, Path], instances: Mapping[str, str]) -> str | None:
    """One name for the whole run, or instances with no trajectory would be counted apart."""
    paths = (path for name, path in trajectories.items() if name in instances)
    return next(filter(None, (read_transcript_file(path).harness for path in paths)), None)


def _stated(summary: JsonValue, verdicts: list[str]) -> Iterator[Stated]:
    def stated(name: str) -> int | None:
        return summary[f"{name}_instances"].count

    empty = verdicts.count("empty")
    if (total := stated("total")) is not None:
        never = total - len(verdicts)
        why = f"{never:,} never submitted are no trials" if never > 0 else "more were submitted"
        yield Stated("instances", "trials", total, gap=(never, why))
    if (submitted := stated("submitted")) is not None:
        yield Stated("submitted", "trials", submitted)
    if (resolved := stated("resolved")) is not None:
        yield Stated("resolved", "passed", resolved)
    if (failed := stated("unresolved")) is not None:
        why = f"{empty:,} empty patches are failures here"
        yield Stated("unresolved", "failed", failed, gap=(-empty, why))
    if (errors := stated("error")) is not None:
        unjudged = verdicts.count("unjudged")
        why = f"{unjudged:,} predictions were not evaluated"
        yield Stated("errors", "excluded", errors, gap=(-unjudged, why))


def _evidence(
    run: Run, instance: str, patch: str | None, trajectory: Path | None
) -> IncomingEvidence:
    evidence = read_transcript_file(trajectory) if trajectory else IncomingEvidence()
    evidence.patch = patch
    if run.logs is None:
        return evidence
    try:
        if patch is None and (stored := file_within(run.logs, f"{instance}/patch.diff")):
            evidence.patch = read_log(stored)
        logs = (file_within(run.logs, f"{instance}/{n}") for n in _LOGS)
        if log := next(filter(None, logs), None):
            evidence.log = read_log(log)
        if instance in run.reports:
            _add_tests(evidence, read_json(run.reports[instance])[instance]["tests_status"])
    except BadInput as error:
        evidence.problems += error.problems
    return evidence


def _add_tests(evidence: IncomingEvidence, status: JsonValue) -> None:
    if status:
        groups = [status["FAIL_TO_PASS"], status["PASS_TO_PASS"]]
        failed = [test.text for group in groups for test in group["failure"]]
        passed = sum(1 for group in groups for _ in group["success"])
        evidence.tests = Tally(passed=passed, failed=len(failed), skipped=0)
        evidence.failed_tests = [FailedTest(name=name, status="failed") for name in failed]


# ~ Finds which predictions each SWE-bench run judged. No file records it.
NO_REPORTS = (
    "holds predictions, but no verdicts. Evaluate them with SWE-bench, then import the folder "
    "that holds them and the run's report."
)


@dataclass(eq=False)
class Predictions:
    path: Path
    model: str
    patches: dict[str, str]


def swe_bench_readers(found: Found, only: Path | None) -> Iterator[Callable[[], ImportSource]]:
    """`only` is the one file that was asked for. Faults are added to `found.problems`."""
    files = found.files
    if only and only in files["predictions"]:  # Of two copies, the first is taken.
        files["predictions"] = [only, *(path for path in files["predictions"] if path != only)]
    sets, problems = [], []
    for path in files["predictions"]:
        try:
            sets += _read_predictions(path)
        except BadInput as error:
            problems += error.problems
    unjudged = list(sets)
    for run in find_runs(files["run_report"], files["instance_report"]):
        try:
            judged = _judged_by(run, sets, only)
        except BadInput as error:
            found.problems += error.problems
            continue
        unjudged = [other for other in unjudged if other is not judged]
        if only in (None, run.summary_path, judged and judged.path, *run.reports.values()):
            patches, model = (judged.patches, judged.model) if judged else (None, "")
            trajectories = _trajectories(judged.path if judged else run.path, found, sets)
            yield partial(read_swe_bench, run, model, patches, trajectories)
    problems += [Problem(str(left.path), NO_REPORTS) for left in unjudged]
    found.problems += [p for p in dict.fromkeys(problems) if only is None or p.file == str(only)]


def _read_predictions(path: Path) -> list[Predictions]:
    rows: list[tuple[str, JsonValue]]
    if path.suffix.lower() in JSON_LINES:
        rows = [("", row) for _, row in json_lines(read_text(path), path)]
    else:
        document = read_json(path)
        rows = [*document.fields().items(), *(("", row) for row in document)]
    by_model: dict[str, dict[str, str]] = defaultdict(dict)
    for key, row in rows:
        if not (instance := row["instance_id"].text or key):
            raise bad_file(path, "has a prediction with no instance_id.")
        # As in SWE-bench, a later prediction replaces an earlier one.
        by_model[row["model_name_or_path"].text][instance] = row["model_patch"].text
    return [Predictions(path, model, patches) for model, patches in by_model.items()]


def _judged_by(run: Run, sets: list[Predictions], only: Path | None) -> Predictions | None:
    judged = run.ids("resolved_ids") | run.ids("unresolved_ids") | set(run.reports)
    fitting = [s for s in sets if run.may_be_of(s.model) and judged <= s.patches.keys()]
    closest = nearest(run.path, [candidate.path for candidate in fitting])
    named = [s for s in fitting if run.names and run.names[1] in (s.path.stem, s.path.parent.name)]
    fitting = named or [candidate for candidate in fitting if candidate.path in closest]
    if all(candidate.patches == fitting[0].patches for candidate in fitting):
        return next(iter(fitting), None)
    if (chosen := next((s for s in fitting if s.path == only), None)) or only:
        return chosen
    names = " or ".join(str(candidate.path) for candidate in fitting[:3])
    message = f"could be the report on {names}. Put each run in a folder with its predictions."
    raise bad_file(run.path, message)


def _trajectories(home: Path, found: Found, sets: list[Predictions]) -> dict[str, Path]:
    """By instance: those that are nearer to `home` than to any other predictions."""
    homes = list(dict.fromkeys([home, *(other.path for other in sets)]))
    return {
        path.name.removesuffix(".json").removesuffix(".traj"): path
        for path in found.files["transcript"]
        if all(near.parent == home.parent for near in nearest(path, homes))
    }
