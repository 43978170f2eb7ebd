"""Runs every gate. None of them executes task code or needs a network."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

from generator.analysis.comparisons import compare
from generator.analysis.subjects import is_published
from generator.cards import card_files, stamped, stamped_schemas, text_on_disk
from generator.gates.findings import Findings, GateInput, merged
from generator.gates.links import clashing_pages, dead_links
from generator.gates.reports import Report, check_reports, supported_claims
from generator.gates.trials import (
    authored_secrets,
    consistent_steps,
    doubtful_trials,
    sound_opinions,
    trial_findings,
)
from runner.records.bundles import Bundle, Catalog
from runner.records.errors import BadInput, Problem
from runner.records.lab import SETTINGS_FILE, Lab
from runner.records.store import Runs
from runner.records.stored import StoredTrial
from runner.records.verification import Verification, current_verifications
from runner.records.yaml_file import read_yaml

# ~ Cards, indexes and schemas must be what `evallab cards` would write.
FIX = "Run: evallab cards"


def drift(lab: Lab, catalog: Catalog) -> Findings:
    findings = Findings()
    for name, text in card_files(lab, catalog).items():
        found = text_on_disk(lab.root / name)
        if found is None:
            findings.problems.append(Problem(name, "is missing.", fix=FIX))
        elif found != text:
            line = _first_difference(found, text)
            findings.problems.append(Problem(name, "differs from its source.", line, FIX))
    for name, text in stamped_schemas().items():
        found = text_on_disk(lab.root / name)
        if found is None:
            findings.warnings.append(Problem(name, "is missing.", fix=FIX))
        elif not _is_as_written(found):
            findings.problems.append(Problem(name, "was edited by hand.", fix=FIX))
        elif json.loads(found) != json.loads(text):
            findings.warnings.append(Problem(name, "was written by another release.", fix=FIX))
    return findings


def _is_as_written(text: str) -> bool:
    try:
        schema = json.loads(text)
    except (ValueError, RecursionError):
        return False
    return isinstance(schema, dict) and stamped(schema) == schema


def _first_difference(found: str, wanted: str) -> int:
    pairs = list(zip(found.split("\n"), wanted.split("\n"), strict=False))
    return next((at for at, (one, other) in enumerate(pairs, 1) if one != other), len(pairs))


# ~ Every task but a draft needs a passing verification of what it is now.
def verified_tasks(context: GateInput) -> Findings:
    probes: dict[str, list[StoredTrial]] = defaultdict(list)
    for trial in context.trials:
        if trial.result.probe:
            probes[trial.result.task].append(trial)
    findings = Findings()
    for bundle in context.catalog.bundles.values():
        if bundle.task.draft:
            continue
        file = context.lab.relative(bundle.folder / "task.yaml")
        fix = f"Run: evallab verify {bundle.id}"
        current = current_verifications(bundle, probes[bundle.id])
        failures = [Problem(file, _surprise(v), fix=fix) for v in current if not v.passed]
        if bundle.reference is None:
            fix = 'Add one and run `evallab verify`, or set "draft: true".'
            message = "has no reference_artifact, so it cannot be verified."
            findings.problems.append(Problem(file, message, fix=fix))
        elif not current:
            findings.problems.append(Problem(file, _why_not(bundle, probes[bundle.id]), fix=fix))
        elif len(failures) == len(current):
            findings.problems.append(failures[-1])
        else:
            findings.warnings += failures
    return findings


def _surprise(verification: Verification) -> str:
    trial = verification.surprises[0]
    result = trial.result
    assert result.probe
    return (
        f"failed its verification on {result.platform or 'an unknown platform'}: "
        f"{result.probe.name} did not {result.probe.expect} its checks as it should "
        f"(runs/{result.task}/{trial.id}/report.md)."
    )


def _why_not(bundle: Bundle, probes: list[StoredTrial]) -> str:
    if not probes:
        return "has never been verified."
    latest = probes[-1]
    if latest.excluded:
        return f"is not verified: its last verification was excluded ({latest.excluded.note})."
    if latest.result.fingerprints.task != bundle.task_fingerprint:
        return "is not verified: what the agent sees has changed since it was."
    if latest.grader_fingerprint != bundle.grader_fingerprint:
        return "is not verified: its grader has changed since it was."
    return "is not verified with its present reference and controls."


# ~ Each comparison that `evallab.yaml` names must be one that published trials can make.
def named_comparisons(context: GateInput) -> Findings:
    findings = Findings()
    try:
        pairs = context.lab.settings.site.comparisons
    except BadInput:  # Another gate reports it.
        return findings
    trials = [trial for trial in context.trials if is_published(trial, context.catalog)]
    for index, (a, b) in enumerate(pairs):
        try:
            compare(a, b, trials, context.catalog)
        except BadInput as error:
            document = read_yaml(context.lab.root / SETTINGS_FILE, SETTINGS_FILE)
            message = f"cannot be compared on published trials. {error}"
            findings.problems.append(document.problem(("site", "comparisons", index), message))
    return findings


# ~ Runs every gate. None of them executes task code or needs a network.
def valid_settings(context: GateInput) -> Findings:
    try:
        context.lab.settings  # noqa: B018 (reading it checks it)
    except BadInput as error:
        return Findings(error.problems)
    return Findings()


GATES: list[Callable[[GateInput], Findings]] = [
    valid_settings,
    lambda context: drift(context.lab, context.catalog),
    verified_tasks,
    supported_claims,
    named_comparisons,
    sound_opinions,
    consistent_steps,
    dead_links,
    clashing_pages,
    authored_secrets,
    doubtful_trials,
]


def lab_findings(
    lab: Lab,
    catalog: Catalog,
    runs: Runs,
    generated: Collection[str],
    reports: Sequence[Report] | None = None,
) -> Findings:
    """Every gate but those of `trial_findings`, which read every byte in `runs/`."""
    if reports is None:
        reports = check_reports(lab, catalog, runs.trials)
    context = GateInput(lab, catalog, runs.trials, reports, generated)
    invalid = Findings(catalog.problems + runs.problems)
    return merged([invalid, *(gate(context) for gate in GATES)])


def audit(
    lab: Lab,
    catalog: Catalog,
    runs: Runs,
    generated: Collection[str],
    reports: Sequence[Report] | None = None,
) -> Findings:
    files = Findings(trial_findings(lab, runs.trials))
    return merged([lab_findings(lab, catalog, runs, generated, reports), files])
