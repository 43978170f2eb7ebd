"""The list of all gates, and those on settings and bundles. None needs task code or a network."""

import json
import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from mkdocs.utils.meta import YAML_RE

from generator.analysis.claims import find_fences
from generator.analysis.comparisons import compare
from generator.cards import Stamp, card_files, schema_files, split_stamp, stamp_schema, text_on_disk
from generator.gates import links, trials
from generator.gates.findings import (
    Findings,
    GateInput,
    markdown_paths,
    read_markdown,
    settings_or_defaults,
)
from generator.gates.reports import Report, supported_claims
from runner.records.bundles import Bundle, Catalog
from runner.records.errors import BadInput, Problem
from runner.records.experiments import load_experiments
from runner.records.fields import fingerprint
from runner.records.lab import SETTINGS_FILE, Lab
from runner.records.store import COMMITTED_FOLDERS, Runs
from runner.records.stored import StoredTrial
from runner.records.text import counted
from runner.records.verification import Verification, current_verifications
from runner.records.yaml_file import find_misreadings, read_yaml

_RUN_CARDS = "Run: evallab cards"
_OTHER_RELEASE = "was written by another release."
_TOOLS_LEAVINGS = re.compile(r"/(__pycache__|\.\w+_cache)/|(/\.DS_Store|\.sw[op]|~)$")


def audit(
    lab: Lab, catalog: Catalog, runs: Runs, generated: Collection[str], reports: Sequence[Report]
) -> Findings:
    """Runs every gate, and returns each finding once. A new gate is one more entry in the list."""
    gates: list[Callable[[GateInput], Findings]] = [
        _valid_settings,
        _texts_as_written,
        lambda context: drift(context.lab, context.catalog),
        _verified_tasks,
        supported_claims,
        _named_comparisons,
        _sound_experiments,
        trials.sound_opinions,
        trials.consistent_steps,
        links.live_links,
        links.no_clashing_pages,
        links.unpublished_names,
        trials.no_authored_secrets,
        trials.sound_variants,
        trials.doubtful_trials,
        trials.sound_trials,
        _whole_in_git,
    ]
    report_problems = [problem for report in reports for problem in report.problems]
    context = GateInput(lab, catalog, runs.trials, report_problems, generated)
    problems = catalog.problems + runs.problems
    warnings = [warning for report in reports for warning in report.warnings]
    for gate in gates:
        findings = gate(context)
        problems += findings.problems
        warnings += findings.warnings
    return Findings(list(dict.fromkeys(problems)), list(dict.fromkeys(warnings)))


def drift(lab: Lab, catalog: Catalog) -> Findings:
    """Finds the cards, indexes and schemas that were edited, or whose bundles have changed."""
    findings = Findings()
    for name, text, stamp in card_files(lab, catalog):
        content = text_on_disk(lab.root / name)
        if content is None:
            findings.problems.append(Problem(name, "is missing.", fix=_RUN_CARDS))
            continue
        found, stored = split_stamp(content)
        if content == text or (found, stored) == (text, stamp):
            continue
        if found == text:  # It is right, but the next upgrade would take it for drift.
            findings.warnings.append(Problem(name, "has an outdated stamp.", fix=_RUN_CARDS))
        elif stored == Stamp(stamp.sources, fingerprint(found)):  # Only the wording differs.
            findings.warnings.append(Problem(name, _OTHER_RELEASE, fix=_RUN_CARDS))
        else:
            message, line = _how_it_drifted(found, stored, text)
            findings.problems.append(Problem(name, message, line, _RUN_CARDS))
    for name, text in schema_files().items():
        content = text_on_disk(lab.root / name)
        if content is None:
            findings.warnings.append(Problem(name, "is missing.", fix=_RUN_CARDS))
        elif not _is_unedited_schema(content):
            findings.problems.append(Problem(name, "was edited by hand.", fix=_RUN_CARDS))
        elif json.loads(content) != json.loads(text):
            findings.warnings.append(Problem(name, _OTHER_RELEASE, fix=_RUN_CARDS))
    return findings


def _how_it_drifted(found: str, stored: Stamp | None, text: str) -> tuple[str, int | None]:
    """Returns why a stored card or index is not the text that is due, and the line if known."""
    found_lines, lines = found.split("\n"), text.split("\n")
    for number, line in enumerate(found_lines, 1):
        if line.startswith("<<<<<<< ") and line not in lines:
            return "holds a merge conflict.", number
    pairs = list(zip(found_lines, lines, strict=False))
    first = next((at for at, (one, other) in enumerate(pairs, 1) if one != other), len(pairs))
    if stored is None:
        return "differs from its source.", first
    if stored.text == fingerprint(found):
        return "differs from its source, which has changed.", first
    # Unless it began as the text that is due, the first difference may not be the edit.
    return "was edited by hand.", first if stored.text == fingerprint(text) else None


def _is_unedited_schema(text: str) -> bool:
    try:
        schema = json.loads(text)
    except (ValueError, RecursionError):
        return False
    return isinstance(schema, dict) and stamp_schema(schema) == schema


def _valid_settings(context: GateInput) -> Findings:
    try:
        context.lab.settings  # noqa: B018 (reading it checks it)
    except BadInput as error:
        return Findings(error.problems)
    return Findings()


def _texts_as_written(context: GateInput) -> Findings:
    """Warns of text that YAML cuts or changes. Trials may rest on it, so the lab still builds."""
    lab = context.lab
    found = lab.misreadings()
    with suppress(OSError):
        found += find_misreadings((lab.root / "mkdocs.yml").read_bytes(), "mkdocs.yml")
    for path in markdown_paths(lab):
        with suppress(BadInput):  # The gate for links reports it.
            text, file = read_markdown(lab, path), lab.relative(path)
            if front_matter := YAML_RE.match(text):
                found += find_misreadings(front_matter[1].encode(), file, first_line=2)
            for fence in find_fences(text):
                found += find_misreadings(fence.content.encode(), file, fence.first_line + 1)
    return Findings(warnings=[each.problem for each in found])


def _verified_tasks(context: GateInput) -> Findings:
    """Requires of every task but a draft a passing verification of what it is now."""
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
        failures = [Problem(file, _why_failed(v), fix=fix) for v in current if not v.passed]
        if bundle.reference is None:
            fix = 'Add one and run `evallab verify`, or set "draft: true".'
            message = "has no reference_artifact, so it cannot be verified."
            findings.problems.append(Problem(file, message, fix=fix))
        elif not current:
            message = _why_unverified(bundle, probes[bundle.id])
            findings.problems.append(Problem(file, message, fix=fix))
        elif len(failures) == len(current):
            findings.problems.append(failures[-1])
        else:
            findings.warnings += failures
    return findings


def _why_failed(verification: Verification) -> str:
    trial = verification.surprises[0]
    result = trial.result
    assert result.probe
    return (
        f"failed its verification on {result.platform or 'an unknown platform'}: "
        f"{result.probe.name} did not {result.probe.expect} its checks as it should "
        f"(runs/{result.task}/{trial.id}/report.md)."
    )


def _why_unverified(bundle: Bundle, probes: list[StoredTrial]) -> str:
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


def _named_comparisons(context: GateInput) -> Findings:
    """Requires that published trials can make each comparison that `evallab.yaml` names."""
    findings = Findings()
    published = list(filter(context.privacy.publishes_trial, context.trials))
    for index, (a, b) in enumerate(settings_or_defaults(context.lab).site.comparisons):
        try:
            compare(a, b, published, context.catalog)
        except BadInput as error:
            document = read_yaml(context.lab.root / SETTINGS_FILE, SETTINGS_FILE)
            message = f"cannot be compared on published trials. {error}"
            findings.problems.append(document.problem(("site", "comparisons", index), message))
    return findings


def _sound_experiments(context: GateInput) -> Findings:
    """Requires that each experiment that was run still has the plan that it was run under."""
    found = load_experiments(context.lab, context.trials)
    return Findings(found.problems, found.warnings)


def _whole_in_git(context: GateInput) -> Findings:
    """Warns of what a commit would leave out, so that a clone would fail where this lab passes."""
    lab, findings = context.lab, Findings()
    if not lab.is_in_git():
        return findings
    ignored = _ignored_files(lab)
    if ignored and SETTINGS_FILE not in ignored:  # Or else the lab is not meant to be committed.
        others = f", with {counted(len(ignored) - 1, 'other file')}" if ignored[1:] else ""
        fix = f"{_RUN_CARDS}. If it is still ignored, `git check-ignore -v FILE` names the rule."
        message = f"is ignored by git{others}, so a clone may fail its gates."
        findings.warnings.append(Problem(ignored[0], message, fix=fix))
    for bundle in context.catalog.bundles.values():
        task = bundle.task
        folders = {task.hidden_files: bundle.hidden_files, task.setup_files: bundle.setup_files}
        for name in (name for name, files in folders.items() if name and not files):
            message = "holds no file, so git leaves it out and a clone's task.yaml is invalid."
            fix = "Add its files before you commit, or remove its key."
            findings.warnings.append(Problem(lab.relative(bundle.folder / name), message, fix=fix))
    return findings


def _ignored_files(lab: Lab) -> list[str]:
    """Lists the lab's files that git ignores and does not track. Without git, there are none."""
    command = ["git", "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--"]
    command += [SETTINGS_FILE, *COMMITTED_FOLDERS, ":(glob)experiments/*.yaml"]
    try:
        printed = subprocess.run(command, cwd=lab.root, capture_output=True).stdout
    except OSError:
        return []
    names = os.fsdecode(printed).split("\0")[:-1]
    return [name for name in names if not _TOOLS_LEAVINGS.search(name)]
