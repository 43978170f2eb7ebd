"""The gate on claims: reads the pages that hold any, with their pins, and checks each claim."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from mkdocs.utils.meta import get_data

from generator.analysis.claim_wording import CheckedClaim, cautions, checked_claim, contradictions
from generator.analysis.claims import (
    ClaimFence,
    Objection,
    find_fences,
    misplaced_fences,
    objections,
    support_for,
)
from generator.analysis.experiment_claims import (
    checked_experiment_claim,
    claimed_experiment,
    experiment_objections,
)
from generator.analysis.experiments import ExperimentResult
from generator.analysis.observations import Observer
from generator.analysis.pins import ClaimEvidence, claim_selections
from generator.gates.findings import (
    Findings,
    GateInput,
    markdown_paths,
    read_markdown,
    settings_or_defaults,
)
from runner.records.bundles import Catalog
from runner.records.claim import (
    FREEZE_SUFFIX,
    Claim,
    ExperimentClaim,
    Freeze,
    Pin,
    Selection,
    digest_of_pins,
)
from runner.records.errors import BadInput, Problem
from runner.records.experiments import load_experiments
from runner.records.lab import Lab
from runner.records.store import read_record
from runner.records.stored import StoredTrial
from runner.records.yaml_file import YamlDocument, parse_yaml, validate

REPORTS_FOLDER = "reports"
Pins = Mapping[Selection, Pin]
_SAYS = re.compile(r"^says: +(\S.*(?:\n +\S.*)*)", re.MULTILINE)


@dataclass(frozen=True)
class Report:
    """A hand-written page with its claims checked."""

    address: str
    """Its path from `site_src/`."""
    title: str
    claims: list[CheckedClaim] = field(default_factory=list)
    frozen_at: datetime | None = None
    pins: list[Pin] = field(default_factory=list)
    """What its claims were judged by."""
    faults: list[Problem] = field(default_factory=list)
    """The problems that belong to no one claim."""

    @property
    def problems(self) -> list[Problem]:
        return self.faults + [problem for claim in self.claims for problem in claim.problems]

    @property
    def warnings(self) -> list[Problem]:
        return [warning for claim in self.claims for warning in claim.warnings]

    @property
    def pinned_trials(self) -> set[str]:
        return {trial for pin in self.pins for task in pin.tasks.values() for trial in task.trials}


def check_reports(
    lab: Lab, catalog: Catalog, trials: Sequence[StoredTrial], observer: Observer | None = None
) -> list[Report]:
    """Checks and returns every page that is in `reports/` or holds a claim."""
    observer = observer or Observer(lab, catalog, trials, settings_or_defaults(lab).behaviours)
    ledgers = load_experiments(lab, trials).ledgers.values()
    evidence, reports = ClaimEvidence(trials, catalog, observer, ledgers), []
    for path in markdown_paths(lab):
        try:
            pins, faults = read_pins(lab, path), []
        except BadInput as error:
            pins, faults = {}, error.problems
        try:
            report = check_report(lab, path, evidence, pins or {}, frozen=pins is not None)
        except BadInput:  # The gate for links reports a page that cannot be read.
            continue
        if faults:
            claims = [replace(claim, problems=faults) for claim in report.claims]
            report = replace(report, claims=claims, faults=faults + report.faults)
        if report.claims or report.faults or report.address.startswith(f"{REPORTS_FOLDER}/"):
            reports.append(report)
    return reports


def supported_claims(context: GateInput) -> Findings:
    """Requires that the trials support every claim, and warns of a freeze with no report."""
    findings = Findings(list(context.report_problems))
    for path in sorted(context.lab.site_src.rglob(f"*{FREEZE_SUFFIX}")):
        if not path.with_name(path.name.removesuffix(FREEZE_SUFFIX) + ".md").exists():
            fix = "Rename it to match its report, or remove it."
            file = context.lab.relative(path)
            findings.warnings.append(Problem(file, "has no report beside it.", fix=fix))
    return findings


def check_report(lab: Lab, path: Path, evidence: ClaimEvidence, pins: Pins, frozen: bool) -> Report:
    """Checks one page. Unless `frozen`, a claim with no pin is judged by today's trials."""
    file, text, now = lab.relative(path), read_markdown(lab, path), datetime.now(UTC)
    used: dict[Selection, Pin] = {}

    def check(fence: ClaimFence) -> CheckedClaim:
        unjudged = CheckedClaim(fence.first_line, fence.last_line)
        try:
            document = _parse_claim(fence, file)
            document.lines[()] = fence.first_line
            if "experiment" in document.data:
                return _check_experiment_claim(fence, document, evidence.experiments)
            claim = validate(Claim, document)
            unjudged = replace(unjudged, says=claim.says or "")
            own = [pin_for(each) for each in claim_selections(claim)]
            support = support_for(claim, own, evidence, frozen=frozen)
        except BadInput as error:
            cause = str(error).replace("freeze REPORT", f"freeze {file}")
            general = Problem(file, "unsupported claim.", fence.first_line, cause)
            return replace(unjudged, problems=error.problems or [general])

        def located(*found: Objection) -> list[Problem]:
            return [document.problem((key,), why, fix) for key, why, fix in found]

        problems = located(*objections(support), *contradictions(support))
        return checked_claim(fence, support, problems, located(*cautions(support)))

    def pin_for(selection: Selection) -> Pin:
        if selection in used:
            return used[selection]
        pin = pins.get(selection)
        if pin is None and frozen:
            raise BadInput(
                "Its harness or tasks are not among those that the report was frozen with. "
                "Pin it too, with: evallab report freeze REPORT --keep"
            )
        used[selection] = pin or evidence.pin(selection, now)
        return used[selection]

    claims = [check(fence) for fence in find_fences(text)]
    return Report(
        path.relative_to(lab.site_src).as_posix(),
        _title(text) or path.stem,
        claims,
        max(pin.at for pin in pins.values()) if frozen and pins else None,
        list(used.values()),
        misplaced_fences(text, file),
    )


def claim_documents(reports: Sequence[Report]) -> list[dict[str, object]]:
    """Returns the reports' claims as JSON. Scripts rely on these names."""
    return [
        {
            "page": report.address,
            "line": claim.first_line,
            "supported": claim.supported,
            "sentence": claim.sentence if claim.supported else None,
            "notes": claim.notes,
            "says": claim.says or None,
        }
        for report in reports
        for claim in report.claims
    ]


def pins_path(report: Path) -> Path:
    return report.with_name(report.stem + FREEZE_SUFFIX)


def read_pins(lab: Lab, report: Path) -> Pins | None:
    """Returns what a report was frozen with, or None if it is not frozen."""
    path = pins_path(report)
    if not path.is_file():
        return None
    file = lab.relative(path)
    fix = f"Restore it with `git restore`, or run: evallab report freeze {lab.relative(report)}"
    freeze = read_record(Freeze, path, file, fix, what="a valid record of a freeze", max_mib=256)
    if freeze.digest != digest_of_pins(freeze.pins):
        message = "was edited after the freeze, and so may leave trials out."
        raise BadInput(problems=[Problem(file, message, fix=fix)])
    return {pin.selection: pin for pin in freeze.pins}


def _check_experiment_claim(
    fence: ClaimFence, document: YamlDocument, every: Sequence[ExperimentResult]
) -> CheckedClaim:
    """Its plan has fixed which trials count, so it needs no pin."""
    claim = validate(ExperimentClaim, document)
    result = claimed_experiment(claim, every)
    found = experiment_objections(claim, result)
    problems = [document.problem((key,), why, fix) for key, why, fix in found]
    return checked_experiment_claim(fence, claim, result, every, problems)


def _parse_claim(fence: ClaimFence, file: str) -> YamlDocument:
    """Parses a claim. A `says` that is no text to YAML, as with ": " or "{", is read as typed."""
    with suppress(BadInput):
        document = parse_yaml(fence.content.encode(), file, fence.first_line + 1)
        if isinstance(document.data.get("says"), str | None):
            return document

    def quoted(says: re.Match[str]) -> str:
        if re.match(r"[|>][-+]?\s*\n", says[1]):
            return says[0]
        return f"says: {json.dumps(says[1], ensure_ascii=False)}" + "\n" * says[1].count("\n")

    return parse_yaml(_SAYS.sub(quoted, fence.content).encode(), file, fence.first_line + 1)


def _title(markdown: str) -> str:
    body, meta = get_data(markdown)
    heading = re.search(r"^# +(.+)", body, re.MULTILINE)
    return str(meta.get("title") or (heading[1].rstrip(" #") if heading else ""))
