"""One trial as its page may show it, with its share of the site divided among its parts."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Literal

from generator.analysis.behaviours import Behaviour, Sighting, TestRun
from generator.analysis.judges import JUDGE_NOTE
from generator.analysis.observations import Observation
from generator.analysis.subjects import Subject
from generator.analysis.votes import VOTER_LABELS
from generator.pages import addresses, cells
from generator.pages.evidence import ShownParts, SiteEvidence, shown_grading, shown_parts
from generator.render import blocks as b
from generator.render.blocks import Aside, Inline, Link, Strong
from generator.render.excerpts import CitedLine
from runner.records.lab import Withheld
from runner.records.opinions import Judgement, trial_key
from runner.records.outcomes import Flag, Grading
from runner.records.stored import (
    DIFF,
    TRANSCRIPT,
    DiffPointer,
    StepPointer,
    StoredTrial,
    parse_pointer,
)

# The theme and the facts, in the page and its twin; and the bytes that a character of text takes.
FIXED_BYTES = 14_000
BYTES_PER_CHARACTER = 1.45
_MOST_TEXT = 400_000
_LEAST_TEXT = 1_500
_MOST_ATTACHED = 10_000_000
_MOST_PICTURES = 12
# Not SVG, which can hold a script.
_PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")

_NOTHING_FOUND = Observation(None, {})

_Staleness = Literal["", "task", "grader"]


@dataclass(frozen=True)
class TrialPageContext:
    """All that a trial's page needs to know of the rest of the lab.

    It is pickled for worker processes, and its `repr` is part of the cached page's key.
    """

    task: Link
    task_title: str
    harness: Link | None
    tests_tasks: bool
    changed_since: _Staleness
    unpublished: str
    control_note: str
    reference: StoredTrial | None
    verification: Link | None
    withhold: tuple[Withheld, ...]
    files_url: str | None
    share: int
    """The bytes that the page, its twin and its files may take together."""
    attach: bool
    behaviours: tuple[Behaviour, ...]
    """The lab's behaviours, without their rules, which cannot be pickled."""
    opinions: tuple[b.Block, ...] = ()


@dataclass(frozen=True)
class TrialView:
    """A trial as its page sees it: what may be shown, and how much of that there is room for."""

    trial: StoredTrial
    context: TrialPageContext
    found: Observation = _NOTHING_FOUND
    squeeze: float = 1.0
    """Below 1 for text that takes more bytes than usual."""

    @cached_property
    def address(self) -> str:
        return addresses.trial_address(self.trial)

    @cached_property
    def shown(self) -> ShownParts:
        return shown_parts(self.trial, self.context.withhold)

    @cached_property
    def grading(self) -> Grading:
        return shown_grading(self.trial.grading, self.shown)

    @cached_property
    def reference(self) -> "TrialView | None":
        return TrialView(self.context.reference, self.context) if self.context.reference else None

    @cached_property
    def artifacts(self) -> dict[str, Path]:
        folder = self.trial.folder_of(self.trial.grading)
        return {name: folder / name for check in self.grading.checks for name in check.artifacts}

    @cached_property
    def pictures(self) -> dict[str, Path]:
        """Returns the pictures that there is room to publish, by the artifact's name."""
        found = [(n, p) for n, p in self.artifacts.items() if p.suffix.lower() in _PICTURE_SUFFIXES]
        return self._fitting(found[:_MOST_PICTURES], self.context.share // 2)

    @cached_property
    def allowance(self) -> int:
        """Returns how many characters of logs, diffs and transcript the page may hold."""
        text = min(self._room / BYTES_PER_CHARACTER, _MOST_TEXT)
        return max(int(text * self.squeeze), _LEAST_TEXT)

    @cached_property
    def files(self) -> dict[str, Path]:
        """Returns the stored files that may be read, by their path from the trial's folder."""
        trial, shown = self.trial, self.shown
        graded = trial.folder_of(trial.grading)
        paths = [trial.folder / DIFF] if shown.diff else []
        if shown.transcript:
            paths.append(trial.folder / TRANSCRIPT)
        paths += [graded / check.log for check in self.grading.checks if check.log]
        if shown.output:
            paths += [
                p for p in self.artifacts.values() if p.suffix.lower() not in _PICTURE_SUFFIXES
            ]
        start = len(str(trial.folder)) + 1
        return {str(path)[start:]: path for path in paths if file_size(path)}

    @cached_property
    def whole_files(self) -> dict[str, Path]:
        """Returns those of `files` that there is room to publish."""
        room = self._room - int(_MOST_TEXT * BYTES_PER_CHARACTER)
        return self._fitting(self.files.items(), room)

    @cached_property
    def attachments(self) -> list[tuple[str, Path]]:
        files = self.pictures | self.whole_files
        return [(_published_name(name), path) for name, path in files.items()]

    @cached_property
    def pointers(self) -> list[StepPointer | DiffPointer]:
        """Returns the steps and the lines that reviews, flags and behaviours point to."""
        cited = [parse_pointer(text) for review in self.trial.reviews for text in review.evidence]
        signs: list[Flag | Sighting | TestRun] = [*self.trial.flags, *self.found.seen.values()]
        signs += self.found.test_runs
        flagged = [StepPointer(sign.step) for sign in signs if sign.step]
        return list(dict.fromkeys([*filter(None, cited), *flagged]))

    @property
    def cited_lines(self) -> tuple[CitedLine, ...]:
        return tuple((p.path, p.line) for p in self.pointers if isinstance(p, DiffPointer))

    def squeezed(self, size: int) -> "TrialView | None":
        """Returns a view with less text, or None if `size` bytes fit or there is no text to cut."""
        room = self._room + FIXED_BYTES - sum(map(file_size, self.whole_files.values()))
        if size <= room or self.allowance == _LEAST_TEXT:
            return None
        return TrialView(
            self.trial, self.context, self.found, self.squeeze * 0.85 * max(room, 0) / size
        )

    def published_address(self, name: str) -> str:
        return addresses.beside(self.address, _published_name(name))

    def file_link(self, name: str) -> Link | None:
        """Returns a link to the published file, or else to the lab's own copy if it is online."""
        if name in self.whole_files:
            return Link(name, self.published_address(name))
        url = self.context.files_url
        return Link(name, f"{url.rstrip('/')}/{self.stored_folder}/{name}") if url else None

    @property
    def stored_folder(self) -> str:
        return f"runs/{self.trial.result.task}/{self.trial.id}"

    @cached_property
    def _room(self) -> int:
        return self.context.share - FIXED_BYTES - sum(map(file_size, self.pictures.values()))

    def _fitting(self, files: Iterable[tuple[str, Path]], room: int) -> dict[str, Path]:
        if room <= 0 or not self.context.attach:
            return {}
        room, kept = min(room, _MOST_ATTACHED), {}
        for name, path in files:
            size = file_size(path)
            if 0 < size <= room:
                kept[name] = path
                room -= size
        return kept


def trials_with_contexts(
    evidence: SiteEvidence, share: int, attach: bool
) -> Iterator[tuple[StoredTrial, TrialPageContext]]:
    """Yields each trial with the context of its page. Trials that are alike share one object."""
    verifications = {
        (t.result.task, t.result.batch): t for t in evidence.trials if t.result.kind == "reference"
    }
    made: dict[object, TrialPageContext] = {}
    for trial in evidence.trials:
        result, group = trial.result, evidence.group_of(trial)
        subject = group.subject if group else None
        task, changed = evidence.task_address(trial), _changed_since(evidence, trial)
        key = (task, subject, changed, result.probe, result.verification)
        if key not in made:
            verified_by = verifications.get((result.task, result.verification or ""))
            made[key] = _context(evidence, trial, subject, verified_by, share, attach)
        opinions = _second_opinions(evidence, trial)
        yield trial, replace(made[key], opinions=opinions) if opinions else made[key]


def file_size(path: Path | str) -> int:
    """Returns the size in bytes, or 0 if the file is missing, since a preview goes on then."""
    try:
        return os.stat(path).st_size  # noqa: PTH116 (a Path for every file of every trial is slow)
    except OSError:
        return 0


def _changed_since(evidence: SiteEvidence, trial: StoredTrial) -> _Staleness:
    bundle = evidence.bundle_of(trial)
    if not trial.is_stale(bundle):
        return ""
    same_task = bundle and trial.result.fingerprints.task == bundle.task_fingerprint
    return "grader" if same_task else "task"


def _context(
    evidence: SiteEvidence,
    trial: StoredTrial,
    subject: Subject | None,
    verified_by: StoredTrial | None,
    share: int,
    attach: bool,
) -> TrialPageContext:
    result, bundle = trial.result, evidence.bundle_of(trial)
    changed = _changed_since(evidence, trial)
    notes = {control.path: control.note for control in bundle.task.controls} if bundle else {}
    comparable = bundle and changed != "task" and result.kind != "reference"
    verification, unpublished = None, ""
    if not evidence.is_published(trial):
        unpublished = cells.unpublished_as(bundle) or "unpublished"
    if verified_by:
        verification = Link(verified_by.result.batch, addresses.trial_address(verified_by))
    return TrialPageContext(
        task=Link(result.task_name, evidence.task_address(trial)),
        task_title=bundle.task.title if bundle else "",
        harness=cells.harness_link(evidence, subject) if subject else None,
        tests_tasks=bool(subject and subject.tests_tasks),
        changed_since=changed,
        unpublished=unpublished,
        control_note=notes.get(result.probe.name, "") if result.probe else "",
        reference=evidence.references.get(result.task) if comparable else None,
        verification=verification,
        withhold=tuple(evidence.settings.withhold),
        files_url=evidence.settings.files_url,
        share=share,
        attach=attach,
        behaviours=tuple(
            replace(each, rule=None) for each in evidence.observer.behaviours.values()
        ),
    )


def _second_opinions(evidence: SiteEvidence, trial: StoredTrial) -> tuple[b.Block, ...]:
    """Returns the section on what voters and judges made of the trial's diff.

    It is part of the context, so that a new ballot renews the cached page.
    """
    opinions, place = evidence.opinions, trial_key(trial)
    judgements, votes = opinions.judgements(place), opinions.vote_counts.get(place, {})
    if not judgements and not votes:
        return ()
    blocks: list[b.Block] = [b.Heading("Second opinions", "opinions")]
    for by, counts in votes.items():
        blocks.append(b.Paragraph([Strong("Blind review."), f" {VOTER_LABELS[by]}: {counts}."]))
    blocks += [_judgement_panel(evidence, trial, judgement) for judgement in judgements]
    return (*blocks, b.Paragraph(JUDGE_NOTE, "small")) if judgements else tuple(blocks)


def _judgement_panel(evidence: SiteEvidence, trial: StoredTrial, judgement: Judgement) -> b.Panel:
    # A reason may quote the diff and the reference.
    withheld = not {"diffs", "references"}.isdisjoint(evidence.settings.withhold)
    marks: list[tuple[str, Inline]] = [
        (name.capitalize(), [Strong(f"{mark.score} of 5"), "" if withheld else f". {mark.reason}"])
        for name, mark in judgement.scores.marks.items()
    ]
    agreement = evidence.opinions.agreement(judgement.judge)
    notes = [agreement.sentence, *_judgement_caveats(evidence, trial, judgement, withheld)]
    day = f"Judged on {judgement.at.astimezone(UTC):%Y-%m-%d}"
    title = [cells.judge_title(judgement.judge, agreement), Aside(day)]
    return b.Panel(title, [b.Facts(marks), b.Paragraph(" ".join(notes), "small")])


def _judgement_caveats(
    evidence: SiteEvidence, trial: StoredTrial, judgement: Judgement, withheld: bool
) -> Iterator[str]:
    bundle = evidence.bundle_of(trial)
    if not (bundle and bundle.reference and bundle.reference.content == judgement.reference):
        yield "The task's reference has changed since, so these scores enter no mean."
    if judgement.judge.model and judgement.judge.model == trial.result.model:
        yield "The same model made this change, and may favour it."
    if withheld:
        yield "This lab does not publish the judge's reasons."


def _published_name(name: str) -> str:
    """Returns the name under which a stored file is published beside the page.

    Anything but a picture is served as plain text, whatever an agent's code wrote into it.
    """
    flat = "file-" + "".join(c if c.isalnum() or c in "._-" else f"~{ord(c):x}" for c in name)
    return flat if PurePosixPath(name).suffix.lower() in _PICTURE_SUFFIXES else f"{flat}.txt"
