"""Makes a record of an incoming trial, redacts it, and adds it to `runs/`."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from runner.importers.source import (
    NO_USAGE,
    ImportOptions,
    ImportSource,
    IncomingEvidence,
    IncomingTrial,
    TaskNames,
    digest,
    slug,
)
from runner.records.fields import fingerprint
from runner.records.lab import Lab
from runner.records.outcomes import ENDING_RULES, CheckResult, Ending, outcome_of
from runner.records.patches import parse_patch
from runner.records.redaction import Redactor
from runner.records.store import record_bytes, write_trial
from runner.records.stored import DIFF, EVENTS, TRANSCRIPT, Exclusion, Review
from runner.records.text import shorten
from runner.records.transcript import Event, count_tool_calls, cut_transcript, transcript_text
from runner.records.trial import (
    TOKEN_FIELDS,
    Configuration,
    Fingerprints,
    Flag,
    Imported,
    Kind,
    Probe,
    Trial,
    Usage,
    new_id,
    with_reported_cost,
)


# ~ The size of a patch that came from elsewhere.
def patch_figures(patch: str) -> dict[str, Any]:
    """Fields of a trial. They stay unknown for a malformed patch, which models do write."""
    parsed = parse_patch(patch.encode(errors="replace"))
    if not parsed.is_whole:
        return {}
    return {
        "changed_files": parsed.changed_files,
        "lines_added": parsed.lines_added,
        "lines_deleted": parsed.lines_deleted,
    }


# ~ How a source's score and errors become an outcome here.
FULL_MARKS = 1.0
CHECK_LOG = "check-1.log"
_KINDS: dict[str, Kind] = {"oracle": "reference", "nop": "control", "noop": "control"}
_PROVIDER = ("usage_limit", "rate_limited", "provider_error")


def kind_of(trial: IncomingTrial) -> Kind:
    return trial.kind or _KINDS.get((trial.harness or "").lower().replace("-", ""), "agent")


def passes(trial: IncomingTrial, threshold: float) -> bool | None:
    return None if trial.score is None else trial.score >= threshold


def ending_of(trial: IncomingTrial, evidence: IncomingEvidence, threshold: float) -> Ending:
    seen = evidence.reading.ending
    if "login_failed" in (trial.ending, seen):
        return "login_failed"
    if trial.score is None:
        return next((e for e in (trial.ending, seen) if ENDING_RULES[e].excluded_as), "no_verdict")
    # The source's verdict stands: work that passed after time ran out has passed.
    if passes(trial, threshold) or ENDING_RULES[trial.ending].excluded_as:
        return "finished"
    return trial.ending


def checks_of(
    trial: IncomingTrial, evidence: IncomingEvidence, threshold: float
) -> list[CheckResult]:
    if trial.score is None:
        return []
    passed = trial.score >= threshold
    check = CheckResult(
        name=trial.check,
        passed=passed,
        detail="" if passed else f"{trial.score:g}, where a pass needs {threshold:g}",
        log=CHECK_LOG if evidence.log.strip() else None,
        tests=evidence.tests,
        failed_tests=[] if passed else evidence.failed_tests[:200],
    )
    return [check]


def flags_of(trial: IncomingTrial, evidence: IncomingEvidence) -> list[Flag]:
    ending = next((e for e in (evidence.reading.ending, trial.ending) if e in _PROVIDER), None)
    flags = list(trial.flags)
    if ending and trial.score is not None and not flags:
        flags.append(
            Flag(kind="provider_error", detail=f"Graded although {ENDING_RULES[ending].meaning}.")
        )
    return flags


# ~ Which trials a lab already holds. An imported trial's id says so, and no index is needed.
MARK_DIGITS = 10


class Ledger:
    def __init__(self, lab: Lab, redactor: Redactor) -> None:
        self._lab, self._redactor = lab, redactor
        folders = [*lab.runs.glob("*"), *lab.bundles.glob("*/*")]
        self._names = TaskNames(folder.name for folder in folders)
        self._tasks: dict[str, str] = {}
        self._ids: dict[str, dict[str, str]] = {}

    def task_name(self, incoming: IncomingTrial) -> str:
        text = incoming.task
        if text not in self._tasks:
            safe = self._redactor.secrets(text)
            self._tasks[text] = self._names.of(text if safe == text else f"{safe} {digest(text)}")
        return self._tasks[text]

    def find(self, task: str, origin: str, incoming: IncomingTrial) -> str | None:
        """The id under which it is stored. A row that this lab exported names that id itself."""
        known = self._known(task)
        marks = [*_marks(origin, incoming), f"id {incoming.trial}"]
        return next((known[mark] for mark in marks if mark in known), None)

    def enter(self, task: str, origin: str, incoming: IncomingTrial) -> str:
        started = incoming.started_at
        start = f"{started:%Y%m%dT%H%M%SZ}" if started else "imported"
        trial_id = "-".join([start, *_marks(origin, incoming)])
        self._known(task).update(_entries(trial_id))
        return trial_id

    def _known(self, task: str) -> dict[str, str]:
        if task not in self._ids:
            self._ids[task] = {}
            for folder in (self._lab.runs / task).glob("*"):
                self._ids[task].update(_entries(folder.name))
        return self._ids[task]


def _marks(origin: str, incoming: IncomingTrial) -> list[str]:
    return [digest(origin, incoming.task, key)[:MARK_DIGITS] for key in incoming.keys]


def _entries(trial_id: str) -> dict[str, str]:
    return dict.fromkeys([f"id {trial_id}", *trial_id.split("-")[1:]], trial_id)


# ~ Makes a record of an incoming trial, redacts it, and adds it to `runs/`.
UNKNOWN_HARNESS = "unknown"
MAX_DIFF_CHARACTERS = 5_000_000
MAX_STREAM_CHARACTERS = 5_000_000
MAX_LOG_CHARACTERS = 1_000_000


@dataclass
class Store:
    lab: Lab
    options: ImportOptions

    def __post_init__(self) -> None:
        self.batch = new_id()
        given = self.options.threshold
        self.threshold = FULL_MARKS if given is None else given
        self.redactor = Redactor(allowed=self.lab.settings.allow_secrets)
        self._version = version("agent-eval-lab")

    def add(
        self,
        source: ImportSource,
        incoming: IncomingTrial,
        evidence: IncomingEvidence,
        task: str,
        trial_id: str,
    ) -> Trial:
        files = self._files(incoming, evidence)
        trial = self._record(source, incoming, evidence, task, trial_id)
        if evidence.patch is not None:
            safe = self.redactor.secrets(evidence.patch)
            kept = safe[:MAX_DIFF_CHARACTERS]
            files[DIFF] = kept.encode()
            altered = "cut" if kept != safe else "redacted" if safe != evidence.patch else None
            trial = trial.model_copy(update=patch_figures(safe) | {"diff_altered": altered})
        trial = self.redactor.record(trial, keep=("id", "batch", "task", "fingerprints"))
        return write_trial(self.lab, trial, files, sync=False).result

    def _record(
        self,
        source: ImportSource,
        incoming: IncomingTrial,
        evidence: IncomingEvidence,
        task: str,
        trial_id: str,
    ) -> Trial:
        reading, kind = evidence.reading, kind_of(incoming)
        ending = ending_of(incoming, evidence, self.threshold)
        checks = checks_of(incoming, evidence, self.threshold)
        harness = incoming.harness or self.options.harness or UNKNOWN_HARNESS
        reason = ENDING_RULES[ending].excluded_as
        said = [event.text for event in reading.events if event.type == "message"]
        calls = count_tool_calls(reading.events)
        errors = [*incoming.errors, reading.error or ""]
        return Trial(
            id=trial_id,
            batch=self.batch,
            kind=kind,
            origin=source.origin,
            suite=self.options.suite or slug(self.redactor.text(incoming.suite)),
            eval_type=incoming.eval_type,
            task=task,
            harness=harness[:200],
            model=(incoming.model or self.options.model or "")[:200] or None,
            outcome=outcome_of(ending, checks),
            ending=ending,
            reason=reason and (incoming.reason or reason),
            checks=checks,
            errors=[self._short(error, 4000) for error in errors if error],
            flags=flags_of(incoming, evidence),
            started_at=incoming.started_at,
            duration_s=incoming.duration_s,
            tool_calls=calls if calls or said else None,
            usage=_usage(incoming.usage, reading.usage),
            final_message=self._short(said[-1], 10_000) if said else None,
            harness_version=incoming.harness_version or evidence.harness_version,
            platform=incoming.platform,
            loaded=reading.loaded,
            probe=_probe(kind, harness),
            imported=Imported(
                name=source.name,
                task=incoming.task[:1000],
                trial=incoming.trial[:1000],
                score=incoming.score,
            ),
            evallab_version=self._version,
            **self._configured(incoming, harness),
        )

    def _configured(self, incoming: IncomingTrial, harness: str) -> dict[str, Any]:
        """Trials that were set up or judged differently never pool."""
        settings = dict(incoming.settings)
        if self.threshold != FULL_MARKS:
            settings["--threshold"] = f"{self.threshold:g}"
        if self.options.score:
            settings["--score"] = self.options.score
        mark = incoming.configuration
        if settings:
            mark = fingerprint([mark, settings])
        configuration = None
        if settings or incoming.tests_tasks:
            args = [f"{name}={self._short(value, 300)}" for name, value in sorted(settings.items())]
            configuration = Configuration(
                adapter=harness[:200], args=args[:100], tests_tasks=incoming.tests_tasks
            )
        fingerprints = Fingerprints(configuration=mark and self.redactor.text(mark)[:200])
        return {"configuration": configuration, "fingerprints": fingerprints}

    def _files(self, incoming: IncomingTrial, evidence: IncomingEvidence) -> dict[str, bytes]:
        # Redacted before it is cut, since half a secret no longer looks like one.
        events = cut_transcript(map(self._redacted, evidence.reading.events))
        texts = {
            TRANSCRIPT: transcript_text(events),
            EVENTS: self._short(evidence.raw_stream, MAX_STREAM_CHARACTERS),
            CHECK_LOG: self._short(evidence.log, MAX_LOG_CHARACTERS),
        }
        files = {name: text.encode() for name, text in texts.items() if text.strip()}
        for note in self._notes(incoming):
            files[f"{type(note).__name__.lower()}-{note.id}.json"] = record_bytes(note)
        return files

    def _redacted(self, event: Event) -> Event:
        """Field by field, which is much quicker than `Redactor.record` over a long transcript."""
        texts = {name: text for name, text in vars(event).items() if text and isinstance(text, str)}
        changes = {
            name: safe
            for name, text in texts.items()
            if name != "type" and (safe := self.redactor.text(text)) != text
        }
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


def _usage(stated: Usage, seen: Usage) -> Usage:
    """The source's own counts, or else the transcript's."""
    if stated == NO_USAGE:
        return seen
    if stated.input is None and stated.output is None:
        stated = stated.model_copy(
            update=seen.model_dump(include=set(TOKEN_FIELDS), exclude_none=True)
        )
    elif (
        seen.cache_write and stated.cache_write is None and (stated.input or 0) >= seen.cache_write
    ):
        # Harbor has no count of cache writes, and leaves them in the input.
        fresh = (stated.input or 0) - seen.cache_write
        stated = stated.model_copy(update={"input": fresh, "cache_write": seen.cache_write})
    return stated if stated.cost_usd is not None else with_reported_cost(stated, seen.cost_usd)


def _probe(kind: str, harness: str) -> Probe | None:
    if kind not in ("reference", "control"):
        return None
    return Probe(name=harness, content="", expect="pass" if kind == "reference" else "fail")
