"""Pins the trials that a report's claims rest on."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import yaml

from generator.analysis.capabilities import Capability, capabilities
from generator.analysis.claims import excluded_by_hand, objections, support_for
from generator.analysis.comparisons import leaderboards
from generator.analysis.pins import ClaimEvidence, selections
from generator.analysis.statistics import Verdict
from generator.analysis.subjects import Subject, awaits_review, subject_names, subjects_of
from generator.analysis.summaries import Group, total_of, totals_of
from generator.analysis.wording import TESTS_TASKS, imported_note, listed
from generator.gates.reports import Report, check_report, pins_path, read_pins
from runner.records.claim import Claim, Freeze, Selection, digest_of
from runner.records.errors import BadInput, GateFailed
from runner.records.lab import Lab
from runner.records.text import counted, markdown_block, markdown_inline

# ~ The first draft of a report: true claims, for its author to interpret.
_SECTIONS: dict[Verdict, tuple[str, str]] = {
    "well": ("Did well", "What do these tasks have in common? Were the passes clean on review?"),
    "poorly": ("Did poorly", "Why did it fail? Read the failed trials before you generalise."),
    "inconsistently": ("Did inconsistently", "How did the passing trials differ from the rest?"),
}


def draft_report(title: str, groups: Sequence[Group], evidence: ClaimEvidence) -> str:
    """`groups` are the published ones that the report is about."""
    names = subject_names([*subjects_of(evidence.trials), *(group.subject for group in groups)])
    subjects = [capability for capability in capabilities(groups) if capability.fair]
    draft = _Draft(subjects, names, evidence)
    return "\n\n".join([f"# {markdown_inline(title)}", *draft.paragraphs()]) + "\n"


@dataclass(frozen=True)
class _Draft:
    subjects: Sequence[Capability]
    names: dict[Subject, str]
    evidence: ClaimEvidence

    @property
    def groups(self) -> list[Group]:
        return [group for capability in self.subjects for group in capability.groups]

    def paragraphs(self) -> Iterator[str]:
        yield _prompt("Say in two sentences what you wanted to know, and what you found.")
        yield from _section("Conditions", self._conditions(), "")
        yield from _section("Overall", [*self._overall(), *self._leads()], "")
        for verdict, (heading, question) in _SECTIONS.items():
            claims = list(self._verdict_claims(verdict))
            yield from _section(heading, [*claims, _prompt(question)] if claims else [], "No task.")
        yield from _section("Still unclear", _bullets(self._unclear()), "No task.")
        yield from _section("Exclusions", _bullets(self._exclusions()), "No trial was left out.")
        yield "## Recommendations"
        yield _prompt("What should a reader do? Rest each piece of advice on a claim above.")
        yield from _section("Limits", _bullets(dict.fromkeys(self._limits())), "")

    def _conditions(self) -> Iterator[str]:
        for capability in self.subjects:
            yield f"**{markdown_inline(self.names[capability.subject])}**"
            # Every claim shows them in full.
            brief = (
                pair for pair in capability.conditions if pair[0] not in ("Harness", "Command")
            )
            yield from _bullets(f"{name}: {text}" for name, text in brief)

    def _overall(self) -> Iterator[str]:
        for total in totals_of(self.groups):
            if total.fair:
                tasks = counted(total.tasks, f"{total.eval_type} task")
                says = f"passed {total.passed} of {counted(total.trials, 'trial')} of {tasks}."
                yield self._claim(total.groups, says, passed=total.passed, trials=total.trials)

    def _leads(self) -> Iterator[str]:
        """Only those that survive the leaderboard's correction for multiple comparisons."""
        for ranking in (r for board in leaderboards(self.groups) for r in board.rankings):
            first, *others = ranking.entries
            for rival in (entry.total.subject for entry in others):
                if rival not in first.tied_on_these_tasks:
                    says = f"passed more often than {self.names[rival]} on these tasks."
                    yield self._claim(first.total.groups, says, better_than=self.names[rival])

    def _verdict_claims(self, verdict: Verdict) -> Iterator[str]:
        for total in totals_of(self.groups):
            ready = [g for g in total.groups if not any(map(awaits_review, g.fair))]
            if groups := [group for group in ready if group.verdict == verdict]:
                part = total_of(groups)
                tasks = groups[0].task if len(groups) == 1 else f"these {len(groups)} tasks"
                says = f"did {verdict} on {tasks}, passing {part.passed} of {part.trials} trials."
                keys = {"verdict": verdict, "passed": part.passed, "trials": part.trials}
                yield self._claim(groups, says, **keys)

    def _claim(self, groups: Sequence[Group], predicate: str, **assertions: Any) -> str:
        """The fence, having passed the same checks as any other; or else why there is none."""
        name = self.names[groups[0].subject]
        keys: dict[str, Any] = {"says": f"{name} {predicate}", "harness": name}
        now = datetime.now(UTC)
        try:
            keys |= self._naming([group for group in groups if group.fair], now) | assertions
            claim = Claim(**keys)
            pins = [self.evidence.pin(selection, now) for selection in selections(claim)]
            against = excluded_by_hand(support_for(claim, pins, self.evidence))
            if number := sum(tells for _, tells in against):
                keys["excluded"] = number
            found = next(objections(support_for(Claim(**keys), pins, self.evidence)), None)
        except BadInput as error:
            return _prompt(f"No claim was drafted for {name}. {error}")
        if found:
            return _prompt(f"No claim was drafted for {name}: it {found.message} {found.fix}")
        return markdown_block(_yaml(keys), "claim")

    def _naming(self, groups: Sequence[Group], now: datetime) -> dict[str, Any]:
        """The shortest keys that name just these tasks."""
        first, tasks = groups[0], [group.task for group in groups]
        suite: dict[str, Any] = {"suite": first.suite}
        for keys in (suite, suite | {"eval_type": first.eval_type}) if len(tasks) > 3 else ():
            selection = Selection(harness=self.names[first.subject], **keys)
            if set(self.evidence.pin(selection, now).tasks) == set(tasks):
                return keys
        return (suite if first.subject.imported else {}) | {"tasks": tasks}

    def _unclear(self) -> Iterator[str]:
        for capability in self.subjects:
            name = self.names[capability.subject]
            if unclear := capability.by_verdict["unclear"]:
                tasks = listed((f"{g.task} ({g.passed} of {g.trials})" for g in unclear), 20)
                more = counted(capability.trials_to_settle, "more trial")
                yield f"{name}: {tasks}. At least {more} could settle this."
            flagged = (g.task for g in capability.groups if any(map(awaits_review, g.fair)))
            if tasks := listed(flagged, 20):
                yield f"{name}: {tasks}, until its flagged passes are reviewed."

    def _exclusions(self) -> Iterator[str]:
        for total in totals_of(self.groups):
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
        for capability in self.subjects:
            subject, name, fair = (
                capability.subject,
                self.names[capability.subject],
                capability.fair,
            )
            if subject.tests_tasks:
                yield f"{name}: {TESTS_TASKS}"
            if subject.imported:
                yield imported_note(name, subject.origin)
            if exposed := sum(trial.result.sandbox == "none" for trial in fair):
                yield f"{name}: {counted(exposed, 'trial')} ran with no sandbox."
            reviews = [trial.review for trial in fair if trial.review]
            by_model = sum(review.by == "model" for review in reviews)
            labelled = f", {by_model:,} of them model-labelled" if by_model else ""
            yield f"{name}: {len(reviews):,} of {counted(len(fair), 'trial')} reviewed{labelled}."
            yield from (f"{name}: it {mix}." for t in capability.totals for mix in t.mixes)


def _section(heading: str, paragraphs: Iterable[str], otherwise: str) -> list[str]:
    return [f"## {heading}", *(list(paragraphs) or [otherwise])]


def _bullets(lines: Iterable[str]) -> list[str]:
    text = "\n".join(f"- {markdown_inline(line)}" for line in lines)
    return [text] if text else []


def _prompt(text: str) -> str:
    """For the author alone: a comment, which the page does not show."""
    return f"<!-- {' '.join(text.split()).replace('>', '›')} -->"


def _yaml(keys: dict[str, Any]) -> str:
    return yaml.safe_dump(
        keys, sort_keys=False, default_flow_style=None, allow_unicode=True, width=96
    )


# ~ Pins the trials that a report's claims rest on.
def freeze_report(lab: Lab, path: Path, evidence: ClaimEvidence, *, keep: bool) -> Report:
    """With `keep`, earlier pins stay as of their own time. Nothing is written unless all holds."""
    earlier = (read_pins(lab, path) or {}) if keep else {}
    kept = {selection: evidence.completed(pin) for selection, pin in earlier.items()}
    report = check_report(lab, path, evidence, kept, frozen=False)
    if report.problems:
        outcome = "Its earlier freeze stands" if pins_path(path).exists() else "It was not frozen"
        raise GateFailed(f"{outcome}: mend these, and freeze it again.", report.problems)
    if not report.claims:
        raise BadInput(f"{lab.relative(path)} has no claim, so there is nothing to freeze.")
    freeze = Freeze(pins=report.pins, digest=digest_of(report.pins))
    staged = lab.state("staging") / pins_path(path).name
    staged.write_text(freeze.model_dump_json(indent=2, exclude_none=True) + "\n", "utf-8")
    staged.replace(pins_path(path))
    return report
