"""What is derived from each trial's record: its cause and behaviours, worked out once and kept."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from generator.analysis import behaviours, causes, check_output, commands
from generator.analysis.behaviours import (
    Behaviour,
    Conduct,
    Sighting,
    TestRun,
    lab_behaviours,
    quoted,
    sightings_in,
)
from generator.analysis.causes import Cause, Verified, cause_of
from generator.analysis.subjects import bundle_of
from runner.records import patches, paths
from runner.records.bundles import UNTOUCHED, Catalog
from runner.records.errors import BadInput, did_you_mean
from runner.records.lab import BehaviourSettings, Lab
from runner.records.opinions import Opinions, load_opinions
from runner.records.patches import FilePatch, parse_patch
from runner.records.store import write_file
from runner.records.stored import DIFF, StoredTrial
from runner.records.text import counted
from runner.records.transcript import Event
from runner.records.trial import LOCAL

_MOST_FILES = 30


@dataclass(frozen=True)
class Observation:
    """What one trial's record shows."""

    cause: Cause | None
    """None unless it failed."""
    behaviours: Mapping[str, Sighting | None]
    """Where each was seen, or None if it was not. One that is unknown is absent."""
    files: Sequence[str] = ()
    """The first files of its diff, or else of those that its transcript shows it editing."""
    file_count: int = 0
    test_runs: Sequence[TestRun] = ()
    """The last of its runs of tests."""
    test_run_count: int | None = None
    """None if the transcript does not tell."""

    @property
    def seen(self) -> dict[str, Sighting]:
        return {name: sighting for name, sighting in self.behaviours.items() if sighting}

    @property
    def tests_text(self) -> str:
        """Says how often the agent ran tests, and how the last run went."""
        if not self.test_run_count:
            return "none" if self.test_run_count == 0 else "unknown"
        last = self.test_runs[-1]
        went = {True: " and failed", False: " and passed", None: ""}[last.failed]
        return f"{counted(self.test_run_count, 'run')}; the last was step {last.step}{went}"


class _Task(NamedTuple):
    """What a lab knows of a trial's task, in the version that graded the trial."""

    verified: Verified
    test_commands: tuple[str, ...] = ()


_Kept = dict[str, tuple[str, Observation]]
"""By trial, a hash of all that its observation was made from, and the observation."""


class Observer:
    """Finds the causes and behaviours of a lab's trials.

    Transcripts are slow to read, so it keeps what it finds in `.evallab/`.
    """

    def __init__(
        self,
        lab: Lab,
        catalog: Catalog,
        trials: Sequence[StoredTrial],
        own: Mapping[str, BehaviourSettings],
        shown: Callable[[StoredTrial, Observation], Observation] = lambda _, found: found,
    ) -> None:
        """`shown` takes out of each observation what its reader may not see."""
        self._shown = shown
        self.behaviours = lab_behaviours(own)
        self._lab, self._catalog, self._trials = lab, catalog, trials
        self._patterns = repr([(name, each.place, each.match) for name, each in own.items()])
        self._found: dict[Path, Observation] = {}

    def checked(self) -> "Observer":
        """Returns itself, or raises BadInput if a model's stored answer cannot be trusted."""
        self._opinions.checked()
        return self

    def of(self, trial: StoredTrial) -> Observation:
        return self._found.get(trial.folder) or self.of_all([trial])[0]

    def of_all(self, trials: Sequence[StoredTrial]) -> list[Observation]:
        """Returns each trial's observation. Ask for many at once: new ones are saved together."""
        is_new = False
        for trial in trials:
            if trial.folder not in self._found:
                task, key = self._task_of(trial), f"{trial.result.task}/{trial.id}"
                stamp = self._stamp(trial, task)
                if self._kept.get(key, ("",))[0] != stamp:
                    found = _observe(trial, task, self.behaviours.values())
                    self._kept[key], is_new = (stamp, found), True
                found = self._with_answers(trial, self._kept[key][1])
                self._found[trial.folder] = self._shown(trial, found)
        if is_new:
            with suppress(OSError):  # A lab that cannot be written to can still be read.
                write_file(self._lab, self._path, TypeAdapter(_Kept).dump_json(self._kept))
        return [self._found[trial.folder] for trial in trials]

    def behaviour(self, typed: str) -> Behaviour:
        """Returns the behaviour of a name as a person typed it, or raises BadInput."""
        return self.behaviours[known_name(typed, self.behaviours, "behaviour")]

    def scanners(self, behaviour: Behaviour, trials: Iterable[StoredTrial]) -> list[str]:
        """Names the harnesses and models that answered a behaviour's question of these trials."""
        if not behaviour.question:
            return []
        answers = (self._opinions.answer(t, behaviour.name, behaviour.question) for t in trials)
        return sorted({answer.scanner.name for answer in answers if answer})

    @cached_property
    def _opinions(self) -> Opinions:
        is_needed = any(behaviour.question for behaviour in self.behaviours.values())
        return load_opinions(self._lab, self._trials) if is_needed else Opinions()

    @property
    def _path(self) -> Path:
        return self._lab.state("observations") / "kept.json"

    @cached_property
    def _kept(self) -> _Kept:
        try:
            return TypeAdapter(_Kept).validate_json(self._path.read_bytes())
        except (OSError, ValidationError):
            return {}

    @cached_property
    def _rules_stamp(self) -> bytes:
        modules = (behaviours, causes, check_output, commands, patches, paths)
        code = b"".join(
            Path(str(f)).read_bytes() for f in [__file__, *(m.__file__ for m in modules)]
        )
        return sha256(code + self._patterns.encode()).digest()

    def _stamp(self, trial: StoredTrial, task: _Task) -> str:
        """Hashes the rules and the records. A record holds the hashes of the files beside it."""
        records = [trial.result, *trial.regrades[-1:]]
        texts = [record.model_dump_json() for record in records]
        probes = [probe and probe.id for probe in task.verified[:2]]
        texts.append(repr((probes, task.verified.hidden_names, task.test_commands)))
        return sha256(self._rules_stamp + "".join(texts).encode()).hexdigest()[:16]

    @cached_property
    def _probes(self) -> dict[object, StoredTrial]:
        """Returns the newest reference and untouched trial of each version of each task."""
        found: dict[object, StoredTrial] = {}
        for trial in self._trials:
            is_reference = trial.result.kind == "reference" and trial.outcome == "passed"
            if is_reference or (trial.result.probe == UNTOUCHED and trial.outcome != "error"):
                found[is_reference, _version(trial)] = trial
        return found

    def _task_of(self, trial: StoredTrial) -> _Task:
        if trial.result.origin != LOCAL:
            return _Task(Verified())
        bundle, version = bundle_of(trial, self._catalog), _version(trial)
        verified = Verified(self._probes.get((False, version)), self._probes.get((True, version)))
        if bundle is None:
            return _Task(verified)
        hidden = tuple(Path(name).name.partition(".")[0] for name in bundle.hidden_files)
        tests = (*(check.run for check in bundle.task.test), *bundle.task.self_check)
        return _Task(verified._replace(hidden_names=hidden), tests)

    def _with_answers(self, trial: StoredTrial, found: Observation) -> Observation:
        answered = {}
        for name, behaviour in self.behaviours.items():
            answer = behaviour.question and self._opinions.answer(trial, name, behaviour.question)
            if answer and answer.seen is not None:
                answered[name] = (
                    Sighting(quoted(answer.quote), answer.step) if answer.seen else None
                )
        return replace(found, behaviours={**found.behaviours, **answered}) if answered else found


def known_name(typed: str, names: Iterable[str], what: str) -> str:
    """Returns the name that was meant, whatever its case, hyphens or spaces, or raises BadInput."""
    every = list(names)
    plain = {"_".join(name.casefold().replace("-", " ").split()): name for name in every}
    meant = (
        typed if typed in every else plain.get("_".join(typed.casefold().replace("-", " ").split()))
    )
    if meant is None:
        raise BadInput(f'No {what} is named "{typed}". {did_you_mean(typed, every)}'.rstrip())
    return meant


def _version(trial: StoredTrial) -> tuple[str, str | None, str | None]:
    return trial.result.task, trial.result.fingerprints.task, trial.grader_fingerprint


def _observe(trial: StoredTrial, task: _Task, wanted: Iterable[Behaviour]) -> Observation:
    reference = task.verified.reference
    reference_files = reference.result.changed_files if reference else ()
    conduct = Conduct(_events(trial), _diff(trial), reference_files, task.test_commands)
    is_told, files = conduct.actions and not conduct.has_gaps, conduct.files
    return Observation(
        cause_of(trial, task.verified),
        sightings_in(conduct, wanted),
        [quoted(path) for path in files[:_MOST_FILES]],
        len(files),
        conduct.test_runs,
        len(conduct.test_steps) if is_told else None,
    )


def _events(trial: StoredTrial) -> list[Event]:
    try:
        return list(trial.transcript())
    except ValidationError:  # A gate reports the damaged file.
        return []


def _diff(trial: StoredTrial) -> list[FilePatch] | None:
    """Returns the files of the trial's diff, or None unless all of it is known."""
    result, path = trial.result, trial.folder / DIFF
    if result.lines_added is None or result.diff_altered == "cut":
        return None
    if not result.changed_files:
        return []
    return parse_patch(path.read_bytes()).files if path.is_file() else None
