"""An author's tools for a report: a first draft with true claims, and a freeze of its evidence."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import yaml

from generator.analysis.capabilities import Capability, capabilities
from generator.analysis.claims import excluded_by_hand, objections, support_for
from generator.analysis.experiment_claims import experiment_objections
from generator.analysis.explanations import explanations
from generator.analysis.leaderboards import leaderboards
from generator.analysis.observations import Observer
from generator.analysis.pins import ClaimEvidence, claim_selections
from generator.analysis.statistics import Verdict
from generator.analysis.subjects import awaits_review, select_trials, subject_names, subjects_of
from generator.analysis.summaries import (
    Group,
    group_trials,
    require_named_trials,
    total_of,
    totals_of,
)
from generator.analysis.wording import TESTS_TASKS_NOTE, imported_note, listed
from generator.gates.findings import markdown_paths
from generator.gates.reports import REPORTS_FOLDER, Report, check_report, pins_path, read_pins
from runner.records.bundles import load_catalog
from runner.records.claim import Claim, ExperimentClaim, Freeze, Selection, digest_of_pins
from runner.records.errors import BadInput, GateFailed, did_you_mean
from runner.records.experiments import load_experiments
from runner.records.fields import is_name
from runner.records.lab import Lab
from runner.records.store import load_runs
from runner.records.text import counted, markdown_block, markdown_inline

_FEWEST_FAILURES = 2
_SECTIONS: dict[Verdict, tuple[str, str]] = {
    "well": ("Did well", "What do these tasks have in common? Were the passes clean on review?"),
    "poorly": ("Did poorly", "Why did it fail? Read the failed trials before you generalise."),
    "inconsistently": ("Did inconsistently", "How did the passing trials differ from the rest?"),
}


def draft_report(
    lab: Lab, name: str, select: list[str] | None, harnesses: list[str] | None
) -> tuple[Path, Report]:
    """Writes a draft on the selected trials, and returns its path and its checked claims."""
    name = name.removesuffix(".md")
    if not is_name(name) or name.lower() in ("index", "readme"):
        hint = 'Use letters, digits and "-": codex-baseline.'
        raise BadInput(f'"{name}" cannot name a report. {hint}')
    path = lab.site_src / REPORTS_FOLDER / f"{name}.md"
    for file in (path, pins_path(path)):
        if file.exists():
            raise BadInput(f"{lab.relative(file)} exists. Choose another name, or remove it.")
    evidence = _load_evidence(lab)
    trials = select_trials(evidence.trials, evidence.catalog, select)
    groups = group_trials(trials, evidence.catalog)
    if harnesses:
        wanted = {
            subject
            for one in harnesses
            for subject in subjects_of(require_named_trials(one, trials))
        }
        groups = [group for group in groups if group.subject in wanted]
    if not any(group.fair for group in groups):
        raise BadInput("No published task has a fair trial to report on. See: evallab status")
    title = name[0].upper() + name[1:].replace("-", " ").replace("_", " ")
    text = "\n\n".join(_ReportDraft(groups, evidence).paragraphs(title)) + "\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    return path, check_report(lab, path, evidence, {}, frozen=False)


def find_report(lab: Lab, name: str | None) -> Path:
    """Returns the page that a name or a path stands for, or with neither the only report."""
    pages, folder = list(markdown_paths(lab)), lab.site_src / REPORTS_FOLDER
    reports = {page.stem: page for page in pages if folder in page.parents}
    if name is None:
        if not reports:
            raise BadInput("There is no report yet. Draft one with: evallab report new NAME")
        if len(reports) > 1:
            raise BadInput(f"Name the report to freeze: {', '.join(reports)}.")
        return next(iter(reports.values()))
    for path in (folder / f"{name}.md", folder / name, Path(name).resolve(), lab.root / name):
        if path in pages:
            return path
    raise BadInput(f'There is no report "{name}". {did_you_mean(name, reports)}')


def freeze_report(lab: Lab, path: Path, *, keep: bool) -> Report:
    """Pins the trials that a report's claims rest on. Nothing is written unless all claims hold.

    With `keep`, earlier pins stay as of their own time.
    """
    evidence = _load_evidence(lab)
    earlier = read_pins(lab, path) if keep else None
    kept = {selection: evidence.completed(pin) for selection, pin in (earlier or {}).items()}
    report = check_report(lab, path, evidence, kept, frozen=False)
    if report.problems:
        outcome = "Its earlier freeze stands" if pins_path(path).exists() else "It was not frozen"
        raise GateFailed(f"{outcome}: mend these, and freeze it again.", report.problems)
    if not report.claims:
        raise BadInput(f"{lab.relative(path)} has no claim, so there is nothing to freeze.")
    freeze = Freeze(pins=report.pins, digest=digest_of_pins(report.pins))
    staged = lab.state("staging") / pins_path(path).name
    staged.write_text(freeze.model_dump_json(indent=2, exclude_none=True) + "\n", "utf-8")
    staged.replace(pins_path(path))
    return check_report(lab, path, evidence, {p.selection: p for p in report.pins}, frozen=True)


def _load_evidence(lab: Lab) -> ClaimEvidence:
    trials, catalog = load_runs(lab).checked(), load_catalog(lab).checked()
    observer = Observer(lab, catalog, trials, lab.settings.behaviours).checked()
    return ClaimEvidence(trials, catalog, observer, load_experiments(lab, trials).ledgers.values())


class _ReportDraft:
    """The text of a first draft about some published groups, for its author to interpret."""

    def __init__(self, groups: Sequence[Group], evidence: ClaimEvidence) -> None:
        self.evidence, self.totals = evidence, totals_of(groups)
        self.names = subject_names([*subjects_of(evidence.trials), *(g.subject for g in groups)])
        self.capabilities = [capability for capability in capabilities(groups) if capability.fair]
        self.groups = [group for capability in self.capabilities for group in capability.groups]

    def paragraphs(self, title: str) -> Iterator[str]:
        yield f"# {markdown_inline(title)}"
        yield _note("Say in two sentences what you wanted to know, and what you found.")
        yield _note(
            "The build writes each claim's checked sentence. To put your own words beside it, "
            'add a line such as "says: It managed {passed} of {trials}." They are not checked.'
        )
        yield from _section("Conditions", self._conditions(), "")
        if experiments := list(self._experiment_claims()):
            yield from _section("Experiments", experiments, "")
        yield from _section("Overall", [*self._overall(), *self._leads()], "")
        for verdict, (heading, question) in _SECTIONS.items():
            claims = list(self._verdict_claims(verdict))
            if claims:
                claims.append(_note(question))
            yield from _section(heading, claims, "No task.")
        if failures := list(self._failure_claims()):
            advice = _note("Open three of the trials under each claim before you say why.")
            yield from _section("How it fails", [*failures, advice], "")
        yield from _section("Still unclear", _bullets(self._unclear()), "No task.")
        yield from _section("Exclusions", _bullets(self._exclusions()), "No trial was left out.")
        yield "## Recommendations"
        yield _note("What should a reader do? Rest each piece of advice on a claim above.")
        yield from _section("Limits", _bullets(dict.fromkeys(self._limits())), "")

    def _conditions(self) -> Iterator[str]:
        for capability in self.capabilities:
            yield f"**{markdown_inline(self.names[capability.subject])}**"
            # Every claim shows the conditions in full.
            brief = [c for c in capability.conditions if c[0] not in ("Harness", "Command")]
            yield from _bullets(f"{name}: {text}" for name, text in brief)

    def _experiment_claims(self) -> Iterator[str]:
        """Yields a claim for each decided experiment that the selected trials are part of."""
        selected = {trial.id for group in self.groups for trial in group.fair}
        for result in self.evidence.experiments:
            if result.decision == "running" or not any(
                trial.id in selected for trial in result.counted.values()
            ):
                continue
            keys: dict[str, Any] = {"experiment": result.ledger.name, "decision": result.decision}
            keys |= {"excluded": len(result.excluded_by_hand)} if result.excluded_by_hand else {}
            if found := next(experiment_objections(ExperimentClaim(**keys), result), None):
                yield _note(f"No claim was drafted for {result.ledger.name}: it {found.message}")
            else:
                yield markdown_block(yaml.safe_dump(keys, sort_keys=False), "claim")

    def _overall(self) -> Iterator[str]:
        for total in self.totals:
            if total.fair:
                yield self._claim(total.groups, passed=total.passed, trials=total.trials)

    def _leads(self) -> Iterator[str]:
        """Yields a claim for each lead on these tasks of the first on a leaderboard."""
        for ranking in (r for board in leaderboards(self.groups) for r in board.rankings):
            first, *others = ranking.entries
            for rival in (entry.total.subject for entry in others):
                if rival not in first.tied_on_these_tasks:
                    yield self._claim(first.total.groups, better_than=self.names[rival])

    def _verdict_claims(self, verdict: Verdict) -> Iterator[str]:
        for total in self.totals:
            ready = [g for g in total.groups if not any(map(awaits_review, g.fair))]
            if groups := [group for group in ready if group.verdict == verdict]:
                part = total_of(groups)
                keys = {"verdict": verdict, "passed": part.passed, "trials": part.trials}
                yield self._claim(groups, **keys)

    def _failure_claims(self) -> Iterator[str]:
        """Yields each total's commonest cause, and the behaviour that goes most with failing."""
        parts = [Capability(total.subject, total.groups) for total in self.totals if total.fair]
        for explanation in explanations(parts, self.evidence.observer):
            groups = explanation.capability.groups
            known = [(name, each) for name, each in explanation.causes.items() if name != "unknown"]
            if known and len(known[0][1]) >= _FEWEST_FAILURES:
                yield self._claim(groups, cause=known[0][0], seen=len(known[0][1]))
            linked = [each for each in explanation.behaviours if each.goes_with == "failing"]
            if linked:
                strongest = min(linked, key=lambda each: each.difference.p)
                yield self._claim(groups, behaviour=strongest.behaviour.name)

    def _claim(self, groups: Sequence[Group], **assertions: Any) -> str:
        """Returns a claim's fence if it passes the checks of any other, or else a note why not."""
        name = self.names[groups[0].subject]
        keys: dict[str, Any] = {"harness": name}
        now = datetime.now(UTC)
        try:
            keys |= self._task_keys(groups, now, "verdict" in assertions) | assertions
            claim = Claim(**keys)
            pins = [self.evidence.pin(selection, now) for selection in claim_selections(claim)]
            against = excluded_by_hand(support_for(claim, pins, self.evidence))
            if number := sum(tells for _, tells in against):
                keys["excluded"] = number
            found = next(objections(support_for(Claim(**keys), pins, self.evidence)), None)
        except BadInput as error:
            return _note(f"No claim was drafted for {name}. {error}")
        if found:
            return _note(f"No claim was drafted for {name}: it {found.message} {found.fix}")
        # Only a list goes on one line.
        style = None if "tasks" in keys else False
        text = yaml.safe_dump(
            keys, sort_keys=False, default_flow_style=style, allow_unicode=True, width=96
        )
        return markdown_block(text, "claim")

    def _task_keys(self, groups: Sequence[Group], now: datetime, exact: bool) -> dict[str, Any]:
        """Returns the shortest keys that name these tasks and, unless `exact`, any untried."""
        first, tasks = groups[0], [group.task for group in groups if group.fair]
        suite: dict[str, Any] = {"suite": first.suite}
        if len(tasks) > 1:
            for keys in (suite, suite | {"eval_type": first.eval_type}):
                selection = Selection(harness=self.names[first.subject], **keys)
                pinned = self.evidence.pin(selection, now).tasks
                named = {task for task in pinned if exact or pinned[task].trials}
                if named == {group.task for group in groups}:
                    return keys
        return (suite if first.subject.imported else {}) | {"tasks": tasks}

    def _unclear(self) -> Iterator[str]:
        for capability in self.capabilities:
            name = self.names[capability.subject]
            if unclear := capability.by_verdict["unclear"]:
                tasks = listed((f"{g.task} ({g.passed} of {g.trials})" for g in unclear), 20)
                more = counted(capability.trials_to_settle, "more trial")
                yield f"{name}: {tasks}. At least {more} could settle this."
            flagged = (g.task for g in capability.groups if any(map(awaits_review, g.fair)))
            if tasks := listed(flagged, 20):
                yield f"{name}: {tasks}, until its flagged passes are reviewed."

    def _exclusions(self) -> Iterator[str]:
        for total in self.totals:
            if total.left_out:
                place = f"{self.names[total.subject]} on {total.suite} ({total.eval_type})"
                yield f"{place}: {'; '.join(total.left_out)}."

    def _limits(self) -> Iterator[str]:
        yield (
            "The claims are about these tasks under these conditions. Tasks were sorted under a "
            "verdict after their results were seen, so those claims do not predict other tasks."
        )
        bundles = {group.task: group.bundle.task for group in self.groups if group.bundle}
        if public := sum(bool(task.public_fix or task.fixed_in) for task in bundles.values()):
            tasks = counted(public, "task")
            yield f"The fix for {tasks} is public, and may be in a model's training data."
        for capability in self.capabilities:
            subject, fair = capability.subject, capability.fair
            name = self.names[subject]
            if subject.tests_tasks:
                yield f"{name}: {TESTS_TASKS_NOTE}"
            if subject.imported:
                yield imported_note(name, subject.origin)
            if exposed := sum(trial.result.sandbox == "none" for trial in fair):
                yield f"{name}: {counted(exposed, 'trial')} ran with no sandbox."
            reviews = [trial.review for trial in fair if trial.review]
            by_model = sum(review.by == "model" for review in reviews)
            labelled = f", {by_model:,} of them model-labelled" if by_model else ""
            yield f"{name}: {len(reviews):,} of {counted(len(fair), 'trial')} reviewed{labelled}."
            yield from (f"{name}: it {said}." for t in capability.totals for said in t.remarks)


def _section(heading: str, paragraphs: Iterable[str], otherwise: str) -> list[str]:
    return [f"## {heading}", *(list(paragraphs) or [otherwise])]


def _bullets(lines: Iterable[str]) -> list[str]:
    text = "\n".join(f"- {markdown_inline(line)}" for line in lines)
    return [text] if text else []


def _note(text: str) -> str:
    """Returns a comment for the author alone, which the page does not show."""
    return f"<!-- {' '.join(text.split()).replace('>', '›')} -->"
