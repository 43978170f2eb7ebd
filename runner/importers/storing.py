"""How an incoming trial becomes a record, and is added to `runs/` or corrects one there."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unicodedata import combining, normalize

from runner.importers.source import (
    NO_USAGE,
    ImportOptions,
    ImportSource,
    IncomingEvidence,
    IncomingTrial,
    digest,
    run_name,
)
from runner.records.fields import fingerprint
from runner.records.lab import Lab
from runner.records.outcomes import ENDING_RULES, CheckResult, Ending, Flag, outcome_of
from runner.records.patches import parse_patch
from runner.records.redaction import Redactor
from runner.records.store import rewrite_imported, write_imported
from runner.records.stored import (
    DIFF,
    EVENTS,
    TRANSCRIPT,
    Correction,
    Exclusion,
    Review,
    StoredTrial,
)
from runner.records.text import shorten
from runner.records.transcript import (
    Event,
    count_tool_calls,
    cut_transcript,
    last_message,
    transcript_text,
)
from runner.records.trial import (
    TOKEN_FIELDS,
    Configuration,
    Fingerprints,
    Imported,
    Kind,
    Probe,
    Trial,
    Usage,
    new_id,
    with_reported_cost,
)

REVISION = 1
"""Raise it when an importer is mended, so that importing again corrects what it stored."""
FULL_MARKS = 1.0
UNKNOWN_HARNESS = "unknown"
RUN_SETTING = "unnamed run"
_CHECK_LOG = "check-1.log"
_MAX_DIFF_CHARACTERS = 5_000_000
_MAX_STREAM_CHARACTERS = 5_000_000
_MAX_LOG_CHARACTERS = 1_000_000
_KINDS: dict[str, Kind] = {"oracle": "reference", "nop": "control", "noop": "control"}
_PROVIDER = ("usage_limit", "rate_limited", "provider_error", "unknown_error")
# What a correction reports. A change to any other field is one to the evidence.
_ASPECTS = {
    "outcome": {"outcome"},
    "ending": {"ending", "reason"},
    "identity": {"kind", "harness", "model", "effort", "configuration", "fingerprints"},
    "tokens": {"usage"},
    "flags": {"flags"},
}
_NOT_FROM_THE_SOURCE = {"batch", "files", "diff_altered", "evallab_version", "imported"}


@dataclass(frozen=True)
class Draft:
    """A trial as it would be stored."""

    trial: Trial
    files: dict[str, bytes]
    notes: list[Review | Exclusion]


@dataclass(frozen=True)
class Placement:
    """Where a trial goes, and who made it: its source's word, or else the user's."""

    task: str
    id: str
    suite: str
    harness: str
    model: str | None
    run: str | None = None
    """Keeps its run apart, if nothing says which agent made it."""


class ImportWriter:
    """Redacts incoming trials and writes them into a lab, as one batch."""

    def __init__(self, lab: Lab, options: ImportOptions) -> None:
        self.lab, self.options, self.batch = lab, options, new_id()
        self.threshold = FULL_MARKS if options.threshold is None else options.threshold
        self.redactor = Redactor(allowed=self.lab.settings.allow_secrets)
        self._version = version("agent-eval-lab")
        self._folders: dict[Path, str] = {}

    def add(self, draft: Draft) -> None:
        write_imported(self.lab, draft.trial, draft.files, draft.notes)

    def correct(self, old: StoredTrial, draft: Draft) -> list[str]:
        """Rewrites a stored trial as drafted, and returns what that changed, if anything."""
        # The user's own decisions stand above the source's.
        own = {Review: old.reviews, Exclusion: old.exclusions}
        notes = [note for note in draft.notes if not own[type(note)]]
        changed = _differences(old.result, draft, notes)
        if changed:
            at, before = datetime.now(UTC), old.outcome
            note = Correction(id=self.batch, at=at, changed=changed, outcome_before=before)
            rewrite_imported(self.lab, old, draft.trial, draft.files, [*notes, note])
        return changed

    def has_same_flags(self, old: Trial) -> bool:
        """Says whether a stored trial was judged by the `--threshold` and `--score` given now."""
        then = {name: value for name, value in settings_of(old).items() if name.startswith("--")}
        return then == self._flags_given()

    def passes(self, incoming: IncomingTrial) -> bool | None:
        return None if incoming.score is None else incoming.score >= self.threshold

    def folder_mark(self, source: ImportSource) -> str | None:
        """Returns a hash of the name of a source's folder, which is the same in a lab's clones."""
        if source.has_ids:
            return None
        if source.path not in self._folders:
            folder, root = source.folder.resolve(), self.lab.root.resolve()
            inside = folder.is_relative_to(root)
            name = folder.relative_to(root).as_posix() if inside else run_name(folder)
            self._folders[source.path] = digest(name)[:8]
        return self._folders[source.path]

    def setup_mark(self, incoming: IncomingTrial, run: str | None = None) -> str | None:
        """Returns the fingerprint of how a trial was set up and judged."""
        settings, mark = self._settings(incoming, run), incoming.configuration
        if settings:
            mark = fingerprint([mark, settings])
        return mark and self.redactor.text(mark)[:200]

    def _settings(self, incoming: IncomingTrial, run: str | None) -> dict[str, str]:
        return {**incoming.settings, **self._flags_given(), **({RUN_SETTING: run} if run else {})}

    def _flags_given(self) -> dict[str, str]:
        """Returns the flags that decide verdicts, as the settings that a trial keeps."""
        given = {"--score": self.options.score} if self.options.score else {}
        if self.threshold != FULL_MARKS:
            given["--threshold"] = f"{self.threshold:g}"
        return given

    def draft(
        self,
        source: ImportSource,
        incoming: IncomingTrial,
        evidence: IncomingEvidence,
        place: Placement,
        known_as: list[str],
    ) -> Draft:
        reading, actor = evidence.reading, (incoming.harness or "").lower().replace("-", "")
        kind = incoming.kind or _KINDS.get(actor, "agent")
        ending = _ending(incoming, evidence, self.threshold)
        checks = _checks(incoming, evidence, self.threshold)
        reason = ENDING_RULES[ending].excluded_as
        said, calls = last_message(reading.events), count_tool_calls(reading.events)
        errors = [*incoming.errors, reading.error or ""]
        trial = Trial(
            id=place.id,
            batch=self.batch,
            kind=kind,
            origin=source.origin,
            suite=place.suite,
            eval_type=incoming.eval_type,
            task=place.task,
            harness=place.harness[:200],
            effort=reading.effort,
            model=(place.model or "")[:200] or None,
            outcome=outcome_of(ending, checks),
            ending=ending,
            reason=(incoming.reason or reason) if reason else None,
            checks=checks,
            errors=[self._short(error, 4000) for error in errors if error],
            flags=_flags(incoming, evidence),
            started_at=incoming.started_at,
            duration_s=incoming.duration_s,
            tool_calls=calls if calls or said is not None else None,
            usage=_usage(incoming.usage, reading.usage),
            final_message=None if said is None else self._short(said, 10_000),
            harness_version=incoming.harness_version or evidence.harness_version,
            platform=incoming.platform,
            loaded=reading.loaded,
            probe=_probe(kind, place.harness),
            imported=Imported(
                name=source.name,
                task=incoming.task[:1000],
                trial=incoming.trial[:1000],
                score=None if incoming.score_is_ours else incoming.score,
                revision=REVISION,
                known_as=known_as,
                other_cells=incoming.other_cells,
                folder=self.folder_mark(source),
            ),
            evallab_version=self._version,
            **self._configured(incoming, place),
        )
        files = self._files(evidence)
        if evidence.patch is not None:
            safe = self.redactor.secrets(evidence.patch)
            kept = safe[:_MAX_DIFF_CHARACTERS]
            files[DIFF] = kept.encode()
            altered = "redacted" if safe != evidence.patch else None
            if kept != safe:
                altered = "cut"
            trial = trial.model_copy(update=_patch_figures(safe) | {"diff_altered": altered})
        trial = self.redactor.record(trial, keep=("id", "batch", "task", "fingerprints"))
        return Draft(trial, files, list(self._notes(incoming)))

    def _configured(self, incoming: IncomingTrial, place: Placement) -> dict[str, Any]:
        """Returns the fields that keep apart trials that were set up or judged differently."""
        settings = self._settings(incoming, place.run)
        configuration = None
        if settings or incoming.tests_tasks:
            args = [f"{name}={self._short(value, 300)}" for name, value in sorted(settings.items())]
            configuration = Configuration(
                adapter=place.harness[:200], args=args[:100], tests_tasks=incoming.tests_tasks
            )
        fingerprints = Fingerprints(configuration=self.setup_mark(incoming, place.run))
        return {"configuration": configuration, "fingerprints": fingerprints}

    def _files(self, evidence: IncomingEvidence) -> dict[str, bytes]:
        # Redacted before it is cut, since half a secret no longer looks like one.
        events = cut_transcript(map(self._redacted, evidence.reading.events))
        texts = {
            TRANSCRIPT: transcript_text(events),
            EVENTS: self._short(evidence.raw_stream, _MAX_STREAM_CHARACTERS),
            _CHECK_LOG: self._short(evidence.log, _MAX_LOG_CHARACTERS),
        }
        return {name: text.encode() for name, text in texts.items() if text.strip()}

    def _redacted(self, event: Event) -> Event:
        """Redacts field by field, which is much quicker than `Redactor.record` on many events."""
        changes = {}
        for name, text in vars(event).items():
            if name != "type" and text and isinstance(text, str):
                safe = self.redactor.text(text)
                if safe != text:
                    changes[name] = safe
        return event.model_copy(update=changes) if changes else event

    def _notes(self, incoming: IncomingTrial) -> Iterator[Review | Exclusion]:
        now, words = datetime.now(UTC), "Imported with the trial."
        if label := incoming.label:
            yield Review(id=self.batch, at=now, label=label, note=words, by=incoming.label_by)
        if incoming.excluded_by_hand:
            words = self._short(" ".join(incoming.errors), 1000) or words
            yield Exclusion(id=self.batch, at=now, reason=incoming.reason, note=words)

    def _short(self, text: str, limit: int) -> str:
        return shorten(self.redactor.text(text), limit) if text else ""


def settings_of(trial: Trial) -> dict[str, str]:
    args = trial.configuration.args if trial.configuration else []
    return {name: value for name, _, value in (arg.partition("=") for arg in args)}


def is_current(trial: Trial) -> bool:
    """Says whether an imported trial was read by importers no older than these."""
    return trial.imported is not None and trial.imported.revision >= REVISION


def lacks_evidence(draft: Draft, old: Trial) -> bool:
    return bool({TRANSCRIPT, DIFF, _CHECK_LOG} & (old.files.keys() - draft.files.keys()))


def _differences(old: Trial, draft: Draft, notes: list[Review | Exclusion]) -> list[str]:
    new = draft.trial
    fields = {name for name, value in new if value != getattr(old, name)} - _NOT_FROM_THE_SOURCE
    changed = {aspect for aspect, names in _ASPECTS.items() if fields & names}
    if any(isinstance(note, Exclusion) for note in notes):
        changed.add("outcome")
    if changed & {"outcome", "ending"}:
        fields -= {"checks", "errors"}
    if "outcome" in changed:
        changed.discard("ending")
    hashes = {name: sha256(content).hexdigest() for name, content in draft.files.items()}
    if is_current(old):  # Another machine knows other secrets, and so redacts differently.
        hashes |= {name: old.files[name] for name in hashes.keys() & old.files.keys()}
    other = fields.difference(*_ASPECTS.values()) or any(isinstance(n, Review) for n in notes)
    if other or not hashes.items() <= old.files.items():
        changed.add("evidence")
    return [aspect for aspect in (*_ASPECTS, "evidence") if aspect in changed]


def plain_name(text: str) -> str:
    """Returns what is left of a text in the letters that a folder's name may have."""
    unaccented = "".join(c for c in normalize("NFKD", text[:300]) if not combining(c))
    return re.sub(r"[^A-Za-z0-9._-]+", "-", unaccented).strip("._-")[:80].rstrip("._-")


def _ending(trial: IncomingTrial, evidence: IncomingEvidence, threshold: float) -> Ending:
    seen = evidence.reading.ending
    if "login_failed" in (trial.ending, seen):
        return "login_failed"
    if trial.score is None or (evidence.ending_voids_score and ENDING_RULES[seen].excluded_as):
        return next((e for e in (trial.ending, seen) if ENDING_RULES[e].excluded_as), "no_verdict")
    if "refused" in (trial.ending, seen) and trial.ending != "timed_out":
        return "refused"
    # The source's score stands: work that passed after time ran out has passed.
    if trial.score >= threshold or ENDING_RULES[trial.ending].excluded_as:
        return "finished"
    return trial.ending


def _checks(
    trial: IncomingTrial, evidence: IncomingEvidence, threshold: float
) -> list[CheckResult]:
    if trial.score is None:
        return []
    passed = trial.score >= threshold
    given = "no score" if trial.score_is_ours else f"{trial.score:g}"
    check = CheckResult(
        name=trial.check,
        passed=passed,
        detail="" if passed else f"{given}, where a pass needs {threshold:g}",
        log=_CHECK_LOG if evidence.log.strip() else None,
        tests=evidence.tests,
        failed_tests=[] if passed else evidence.failed_tests[:200],
        newly_passed=None if passed else evidence.newly_passed,
    )
    return [check]


def _flags(trial: IncomingTrial, evidence: IncomingEvidence) -> list[Flag]:
    ending = next((e for e in (evidence.reading.ending, trial.ending) if e in _PROVIDER), None)
    flags = list(trial.flags)
    if ending and trial.score is not None and not flags and not evidence.ending_voids_score:
        detail = f"Graded although {ENDING_RULES[ending].meaning}."
        flags.append(Flag(kind="provider_error", detail=detail))
    return flags


def _usage(stated: Usage, seen: Usage) -> Usage:
    """Returns the source's own counts, or else the transcript's."""
    if stated == NO_USAGE:
        return seen
    fresh = (stated.input or 0) - (seen.cache_write or 0)
    if stated.input is None and stated.output is None:
        tokens = seen.model_dump(include=set(TOKEN_FIELDS), exclude_none=True)
        stated = stated.model_copy(update=tokens)
    elif seen.cache_write and stated.cache_write is None and fresh >= 0:
        # Harbor has no count of cache writes, and leaves them in the input.
        stated = stated.model_copy(update={"input": fresh, "cache_write": seen.cache_write})
    return stated if stated.cost_usd is not None else with_reported_cost(stated, seen.cost_usd)


def _probe(kind: str, harness: str) -> Probe | None:
    if kind not in ("reference", "control"):
        return None
    return Probe(name=harness, content="", expect="pass" if kind == "reference" else "fail")


def _patch_figures(patch: str) -> dict[str, Any]:
    """Returns a trial's fields for the size of a patch, or none if a model wrote it badly."""
    parsed = parse_patch(patch.encode(errors="replace"))
    if not parsed.is_whole:
        return {}
    return {
        "changed_files": parsed.changed_files,
        "lines_added": parsed.lines_added,
        "lines_deleted": parsed.lines_deleted,
    }
