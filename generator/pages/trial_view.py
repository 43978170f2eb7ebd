"""One trial as its page may show it, with its share of the site divided among its parts."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Literal

from generator.analysis.judges import ADVICE
from generator.analysis.subjects import Subject
from generator.analysis.votes import CREDITS
from generator.pages import addresses
from generator.pages.cells import unpublished_as
from generator.pages.comparison import judge_title
from generator.pages.evidence import Shown, SiteEvidence, shown_grading, shown_of
from generator.render import blocks as b
from generator.render.blocks import Aside, Block, Inline, Link, Strong
from runner.records.lab import Withheld
from runner.records.opinions import Judgement, place_of
from runner.records.outcomes import Grading
from runner.records.stored import (
    DIFF,
    TRANSCRIPT,
    DiffPointer,
    StepPointer,
    StoredTrial,
    parse_pointer,
)


# ~ What voters and judges made of a trial's diff.
def opinion_blocks(evidence: SiteEvidence, trial: StoredTrial) -> tuple[b.Block, ...]:
    """Made before the page, as part of its setting: a new ballot then renews the cached page."""
    opinions, place = evidence.opinions, place_of(trial)
    judgements, tallies = opinions.judgements(place), opinions.tallies.get(place, {})
    if not judgements and not tallies:
        return ()
    blocks: list[b.Block] = [b.Heading("Second opinions", "opinions")]
    for by, tally in tallies.items():
        blocks.append(b.Paragraph([Strong("Blind review."), f" {CREDITS[by]}: {tally}."]))
    blocks += [_panel(evidence, trial, judgement) for judgement in judgements]
    return (*blocks, b.Paragraph(ADVICE, "small")) if judgements else tuple(blocks)


def _panel(evidence: SiteEvidence, trial: StoredTrial, judgement: Judgement) -> b.Panel:
    # A reason may quote the diff and the reference.
    withheld = not {"diffs", "references"}.isdisjoint(evidence.settings.withhold)
    marks: list[tuple[str, Inline]] = [
        (
            name.capitalize(),
            [Strong(f"{mark.score} of 5"), "" if withheld else f". {mark.reason}"],
        )
        for name, mark in judgement.scores.marks.items()
    ]
    agreement = evidence.opinions.agreement(judgement.judge)
    notes = [agreement.sentence, *_caveats(evidence, trial, judgement, withheld)]
    day = f"Judged on {judgement.at.astimezone(UTC):%Y-%m-%d}"
    title = [judge_title(judgement.judge, agreement), Aside(day)]
    return b.Panel(title, [b.Facts(marks), b.Paragraph(" ".join(notes), "small")])


def _caveats(
    evidence: SiteEvidence, trial: StoredTrial, judgement: Judgement, withheld: bool
) -> Iterator[str]:
    bundle = evidence.bundle_of(trial)
    if not (bundle and bundle.reference and bundle.reference.content == judgement.reference):
        yield "The task's reference has changed since, so these scores enter no mean."
    if judgement.judge.model and judgement.judge.model == trial.result.model:
        yield "The same model made this change, and may favour it."
    if withheld:
        yield "This lab does not publish the judge's reasons."


# ~ All that a trial's page needs to know of the rest of the lab.
Staleness = Literal["", "task", "grader"]


@dataclass(frozen=True)
class Setting:
    task: Link
    task_title: str
    harness: Link | None
    tests_tasks: bool
    changed: Staleness
    unpublished: str
    control_note: str
    reference: StoredTrial | None
    verification: Link | None
    withhold: tuple[Withheld, ...]
    files_url: str | None
    share: int
    """The bytes that the page, its twin and its files may take together."""
    attach: bool
    opinions: tuple[Block, ...] = ()


def with_settings(
    evidence: SiteEvidence, share: int, attach: bool
) -> Iterator[tuple[StoredTrial, Setting]]:
    """Trials that are alike get the same object."""
    verifications = {
        (t.result.task, t.result.batch): t for t in evidence.trials if t.result.kind == "reference"
    }
    made: dict[object, Setting] = {}
    for trial in evidence.trials:
        result, group = trial.result, evidence.group_of.get(id(trial))
        subject, changed = group.subject if group else None, _changed(evidence, trial)
        task = evidence.task_address(trial)
        key = (task, subject, changed, result.probe, result.verification)
        if key not in made:
            verified_by = verifications.get((result.task, result.verification or ""))
            made[key] = _setting(evidence, trial, subject, verified_by, share, attach)
        opinions = opinion_blocks(evidence, trial)
        yield trial, replace(made[key], opinions=opinions) if opinions else made[key]


def _setting(
    evidence: SiteEvidence,
    trial: StoredTrial,
    subject: Subject | None,
    verified_by: StoredTrial | None,
    share: int,
    attach: bool,
) -> Setting:
    result, bundle, changed = trial.result, evidence.bundle_of(trial), _changed(evidence, trial)
    notes = {control.path: control.note for control in bundle.task.controls} if bundle else {}
    comparable = bundle and changed != "task" and result.kind != "reference"
    harness = verification = None
    if subject:
        harness = Link(evidence.names[subject], evidence.harness_address(subject))
    if verified_by:
        verification = Link(verified_by.result.batch, addresses.trial_address(verified_by))
    return Setting(
        task=Link(result.task, evidence.task_address(trial)),
        task_title=bundle.task.title if bundle else "",
        harness=harness,
        tests_tasks=bool(subject and subject.tests_tasks),
        changed=changed,
        unpublished="" if evidence.is_published(trial) else unpublished_as(bundle) or "unpublished",
        control_note=notes.get(result.probe.name, "") if result.probe else "",
        reference=evidence.references.get(result.task) if comparable else None,
        verification=verification,
        withhold=tuple(evidence.settings.withhold),
        files_url=evidence.settings.files_url,
        share=share,
        attach=attach,
    )


def _changed(evidence: SiteEvidence, trial: StoredTrial) -> Staleness:
    bundle = evidence.bundle_of(trial)
    if not trial.is_stale(bundle):
        return ""
    same_task = bundle and trial.result.fingerprints.task == bundle.task_fingerprint
    return "grader" if same_task else "task"


# ~ One trial as its page may show it, with its share of the site divided among its parts.
_MOST_TEXT = 400_000
_LEAST_TEXT = 1_500
_MOST_ATTACHED = 10_000_000
_MOST_PICTURES = 12
# The theme and the facts, in the page and its twin; and the bytes that a character of text takes.
FIXED_BYTES = 14_000
BYTES_PER_CHARACTER = 1.45
# Not SVG, which can hold a script.
_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".webp")


@dataclass(frozen=True)
class View:
    trial: StoredTrial
    setting: Setting
    squeeze: float = 1.0
    """Below 1 for text that takes more bytes than usual."""

    @cached_property
    def address(self) -> str:
        return addresses.trial_address(self.trial)

    @cached_property
    def shown(self) -> Shown:
        return shown_of(self.trial, self.setting.withhold)

    @cached_property
    def grading(self) -> Grading:
        return shown_grading(self.trial.grading, self.shown)

    @cached_property
    def reference(self) -> "View | None":
        return View(self.setting.reference, self.setting) if self.setting.reference else None

    @cached_property
    def artifacts(self) -> dict[str, Path]:
        folder = self.trial.folder_of(self.trial.grading)
        return {name: folder / name for check in self.grading.checks for name in check.artifacts}

    @cached_property
    def pictures(self) -> dict[str, Path]:
        """Those that are published, by the artifact's name."""
        found = [(n, p) for n, p in self.artifacts.items() if p.suffix.lower() in _PICTURES]
        return self._fitting(found[:_MOST_PICTURES], self.setting.share // 2)

    @cached_property
    def allowance(self) -> int:
        """The characters of logs, diffs and transcript that the page may hold."""
        text = min(self._room / BYTES_PER_CHARACTER, _MOST_TEXT)
        return max(int(text * self.squeeze), _LEAST_TEXT)

    @cached_property
    def files(self) -> dict[str, Path]:
        """The stored files that may be read, by their path from the trial's folder."""
        trial, shown = self.trial, self.shown
        graded = trial.folder_of(trial.grading)
        paths = [trial.folder / DIFF] * shown.diff + [trial.folder / TRANSCRIPT] * shown.transcript
        paths += [graded / check.log for check in self.grading.checks if check.log]
        if shown.output:
            paths += [p for p in self.artifacts.values() if p.suffix.lower() not in _PICTURES]
        start = len(str(trial.folder)) + 1
        return {str(path)[start:]: path for path in paths if file_size(path)}

    @cached_property
    def whole_files(self) -> dict[str, Path]:
        """Those that there is room to publish."""
        room = self._room - int(_MOST_TEXT * BYTES_PER_CHARACTER)
        return self._fitting(self.files.items(), room)

    @cached_property
    def attachments(self) -> list[tuple[str, Path]]:
        files = self.pictures | self.whole_files
        return [(_published_name(name), path) for name, path in files.items()]

    @cached_property
    def pointers(self) -> list[StepPointer | DiffPointer]:
        """What reviews and flags point to."""
        cited = [parse_pointer(text) for review in self.trial.reviews for text in review.evidence]
        flagged = [StepPointer(flag.step) for flag in self.trial.result.flags if flag.step]
        return list(dict.fromkeys([*filter(None, cited), *flagged]))

    def squeezed(self, size: int) -> "View | None":
        """A view with less text, if a page and twin of this size are too large and it has any."""
        room = self._room + FIXED_BYTES - sum(map(file_size, self.whole_files.values()))
        if size <= room or self.allowance == _LEAST_TEXT:
            return None
        return View(self.trial, self.setting, self.squeeze * 0.85 * max(room, 0) / size)

    def published(self, name: str) -> str:
        return addresses.beside(self.address, _published_name(name))

    def file_link(self, name: str) -> Link | None:
        if name in self.whole_files:
            return Link(name, self.published(name))
        url = self.setting.files_url
        return Link(name, f"{url.rstrip('/')}/{self.place}/{name}") if url else None

    @property
    def place(self) -> str:
        return f"runs/{self.trial.result.task}/{self.trial.id}"

    @cached_property
    def _room(self) -> int:
        return self.setting.share - FIXED_BYTES - sum(map(file_size, self.pictures.values()))

    def _fitting(self, files: Iterable[tuple[str, Path]], room: int) -> dict[str, Path]:
        room, kept = min(room, _MOST_ATTACHED) if self.setting.attach else 0, {}
        for name, path in files if room > 0 else ():
            if 0 < (size := file_size(path)) <= room:
                kept[name] = path
                room -= size
        return kept


def _published_name(name: str) -> str:
    """Anything but a picture is served as plain text, whatever an agent's code wrote into it."""
    flat = "file-" + "".join(c if c.isalnum() or c in "._-" else f"~{ord(c):x}" for c in name)
    return flat if PurePosixPath(name).suffix.lower() in _PICTURES else f"{flat}.txt"


def file_size(path: Path | str) -> int:
    """A preview goes on when a gate has found a file missing."""
    try:
        return os.stat(path).st_size  # noqa: PTH116 (a Path for every file of every trial is slow)
    except OSError:
        return 0
