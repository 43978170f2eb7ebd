"""Warnings about trials that may mislead a reader, though nothing is broken."""

import contextlib
import inspect
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from hashlib import sha256

from generator.analysis.subjects import bundle_of
from generator.gates.findings import Findings, GateInput
from runner.records import outcomes
from runner.records.errors import BadInput, Problem
from runner.records.lab import SETTINGS_FILE, Lab
from runner.records.opinions import key_path, load_opinions, place_of
from runner.records.outcomes import Grading, outcome_of
from runner.records.paths import files_under
from runner.records.redaction import find_secrets
from runner.records.stored import (
    DIFF,
    EVENTS,
    PASSED_TESTS,
    REPORT,
    RESULT,
    TRANSCRIPT,
    StoredTrial,
)
from runner.records.text import counted
from runner.records.trial import Round, Trial

# ~ Nothing shaped like a secret may be in a file that is committed or published.
MOST_PER_FILE = 20


def allowed_secrets(lab: Lab) -> frozenset[str]:
    try:
        return frozenset(digest.lower() for digest in lab.settings.allow_secrets)
    except BadInput:  # Another gate reports it.
        return frozenset()


def secret_problems(
    file: str, content: bytes, allowed: Collection[str], removal: str
) -> Iterator[Problem]:
    """Each distinct secret once. The message never repeats it."""
    # Every shape is ASCII, and Latin-1 reads any bytes at the speed of a copy.
    text = content.decode("latin-1")
    seen: set[str] = set()
    for secret in find_secrets(text):
        if secret.sha256 in allowed or secret.sha256 in seen or len(seen) == MOST_PER_FILE:
            continue
        seen.add(secret.sha256)
        yield Problem(
            file,
            f"holds what looks like a secret ({secret.kind}).",
            text.count("\n", 0, secret.start) + 1,
            f"If it is one, revoke it and {removal}. "
            f"If not, add {secret.sha256} to allow_secrets in {SETTINGS_FILE}.",
        )


def authored_secrets(context: GateInput) -> Findings:
    """Trials are scanned with their hashes, so that each file is read once."""
    lab, findings = context.lab, Findings()
    allowed = allowed_secrets(lab)
    paths = [*files_under(lab.bundles).values(), *files_under(lab.site_src).values()]
    for path in [lab.root / SETTINGS_FILE, lab.root / "mkdocs.yml", *paths]:
        if path.is_file():
            content = path.read_bytes()
            findings.problems += secret_problems(lab.relative(path), content, allowed, "remove it")
    return findings


# ~ The gates that need only one trial's folder, so that a build can cache them or share them out.
MAX_FILE_BYTES = 256 * 1024 * 1024
_EVIDENCE = (DIFF, TRANSCRIPT, EVENTS, REPORT, PASSED_TESTS)
_REPORTED_OUTCOME = re.compile(rb"# \S+: (passed|failed|error)\n")


def trial_problems(lab: Lab, trial: StoredTrial) -> list[Problem]:
    """Depends on nothing but the bytes in the trial's folder and `allow_secrets`."""
    place = f"runs/{trial.result.task}/{trial.id}"
    restore = f"Restore it with: git restore {place}"
    gradings: dict[str, Grading] = {"": trial.result}
    gradings |= {f"{trial.folder_of(regrade).name}/": regrade for regrade in trial.regrades}
    recorded = {at + name: digest for at, g in gradings.items() for name, digest in g.files.items()}
    entries = dict(folder_entries(str(trial.folder)))
    faults = list(_record_faults(gradings, recorded, entries))
    secrets: list[Problem] = []
    allowed = allowed_secrets(lab)
    for name, entry in entries.items():
        try:
            content = _content(entry)
        except OSError as error:
            faults.append((name, f"cannot be read: {error.strerror or error}."))
            continue
        if name in recorded and sha256(content).hexdigest() != recorded[name]:
            faults.append((name, "does not match its recorded hash."))
        elif name == REPORT and _contradicts(content, trial) and trial.result.agrees_with_checks:
            faults.append((RESULT, f'says "{trial.result.outcome}", but {REPORT} does not.'))
        secrets += secret_problems(f"{place}/{name}", content, allowed, "delete the trial's folder")
    return [Problem(f"{place}/{name}", fault, fix=restore) for name, fault in faults] + secrets


def _record_faults(
    gradings: Mapping[str, Grading], recorded: Mapping[str, str], present: Mapping[str, object]
) -> Iterator[tuple[str, str]]:
    yield from ((name, "is missing.") for name in recorded if name not in present)
    shown = [name for name in _EVIDENCE if name in present]
    for at, grading in gradings.items():
        shown += [at + n for check in grading.checks for n in (check.log, *check.artifacts) if n]
        if not grading.agrees_with_checks:
            yield at + RESULT, _disagreement(grading)
    yield from ((name, f"has no hash in {RESULT}.") for name in shown if name not in recorded)


def _disagreement(grading: Grading) -> str:
    due = outcome_of(grading.ending, grading.checks)
    if due == grading.outcome:
        return "has a check marked as passed despite its exit code or failed tests."
    return f'has the outcome "{grading.outcome}", but its checks and ending give "{due}".'


def _contradicts(report: bytes, trial: StoredTrial) -> bool:
    """The record has no hash of its own, but its report has one and repeats the outcome."""
    heading = _REPORTED_OUTCOME.match(report)
    return heading is not None and heading[1].decode() != trial.result.outcome


def folder_entries(folder: str, prefix: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from folder_entries(entry.path, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name, entry


def _content(entry: os.DirEntry[str]) -> bytes:
    if not entry.is_file(follow_symlinks=False):
        raise OSError("it is a link or a special file")
    if entry.stat().st_size > MAX_FILE_BYTES:
        raise OSError("it is larger than the limit of 256 MiB")
    with open(entry.path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path for each is slow)
        return file.readall()


# ~ Remembers which trial folders were sound, so that a rebuild reads only those that changed.
# File times are coarse: a file this young could change again and keep its time.
_SETTLING_NS = 2 * 10**9


def trial_findings(lab: Lab, trials: Iterable[StoredTrial]) -> list[Problem]:
    """What `trial_problems` finds in all of them."""
    memory = lab.state("gates") / "sound-trials"
    known = set(memory.read_bytes().split()) if memory.is_file() else set()
    rules, settled = _rules(lab), time.time_ns() - _SETTLING_NS
    sound, problems = set(), []
    for trial in trials:
        key = _key(trial, rules, settled)
        found = [] if key in known else trial_problems(lab, trial)
        problems += found
        if key and not found:
            sound.add(key)
    if sound != known:
        with contextlib.suppress(PermissionError):
            memory.write_bytes(b"\n".join(sound))
    return problems


def _rules(lab: Lab) -> str:
    """Differs whenever the same bytes could be judged differently."""
    code = [inspect.getsource(module) for module in (sys.modules[__name__], outcomes)]
    return sha256(repr([code, sorted(allowed_secrets(lab))]).encode()).hexdigest()


def _key(trial: StoredTrial, rules: str, settled: int) -> bytes | None:
    files = []
    for name, entry in folder_entries(os.fspath(trial.folder)):
        status = entry.stat(follow_symlinks=False)
        # Unlike the time of modification, the time of change cannot be set back.
        if status.st_ctime_ns > settled:
            return None
        files.append((name, status.st_size, status.st_ctime_ns, status.st_ino))
    return sha256(repr((rules, trial.id, files)).encode()).hexdigest()[:32].encode()


# ~ A step's verdicts must follow from what its rounds found.
def consistent_steps(context: GateInput) -> Findings:
    findings = Findings()
    for trial in context.trials:
        if fault := _fault(trial.result):
            place = f"runs/{trial.result.task}/{trial.id}"
            fix = f"Restore it with: git restore {place}"
            findings.problems.append(Problem(f"{place}/{RESULT}", fault, fix=fix))
    return findings


def _fault(result: Trial) -> str | None:
    if not (step := result.step):
        return None
    if step.order[step.position - 1 : step.position] != [result.task]:
        return f"is not of the task at position {step.position} of its sequence."
    for number, each in enumerate(step.rounds, 1):
        if each.approved != _earns_approval(each):
            return f"has a verdict in round {number} that disagrees with what the round found."
    passed = bool(step.rounds) and step.rounds[-1].checks_passed
    if result.ending == "finished" and passed != (result.outcome == "passed"):
        return "has an outcome that disagrees with its last round."
    return None


def _earns_approval(each: Round) -> bool:
    current = each.branch is None or each.branch.up_to_date
    return each.checks_passed and current and all(result.kept for result in each.conventions)


# ~ Ballots and judgements must be as they were stored, and about the diffs that the lab holds.
def sound_opinions(context: GateInput) -> Findings:
    lab = context.lab
    opinions = load_opinions(lab, context.trials)
    findings = Findings(opinions.problems)
    diffs = {place_of(trial): trial.result.files.get(DIFF) for trial in context.trials}
    for round_id, key in opinions.keys.items():
        file = lab.relative(key_path(lab, round_id))
        shown = {(p.task, e.trial): e.diff for p in key.pairs for e in (p.left, p.right)}
        for (task, trial), diff in shown.items():
            if diffs.get((task, trial), diff) != diff:
                message = f"showed another diff than runs/{task}/{trial} now holds."
                fix = "Restore that trial with `git restore`, or remove the round's folder."
                findings.problems.append(Problem(file, message, fix=fix))
        if gone := shown.keys() - diffs.keys():
            message = f"names {counted(len(gone), 'trial')} that the lab no longer holds."
            findings.warnings.append(Problem(file, message, fix="Their choices are not counted."))
    return findings


# ~ Warnings about trials that may mislead a reader, though nothing is broken.
def doubtful_trials(context: GateInput) -> Findings:
    findings = Findings()
    stale: Counter[str] = Counter()
    for trial in context.trials:
        standing = trial.standing(bundle_of(trial, context.catalog))
        stale[trial.result.task] += standing == "stale"
        if standing == "fair" and (trial.reviews or trial.result.flags):
            place = f"runs/{trial.result.task}/{trial.id}"
            findings.warnings += [Problem(place, why, fix=fix) for why, fix in _doubts(trial)]
    # While a bundle is invalid, its trials only seem to have lost it.
    for task, number in () if context.catalog.problems else (+stale).items():
        if task not in context.catalog.bundles:
            message = f"holds {counted(number, 'trial')} of a task that has no bundle."
            fix = "They are not published: restore the bundle, or remove the folder."
            findings.warnings.append(Problem(f"runs/{task}", message, fix=fix))
    return findings


def _doubts(trial: StoredTrial) -> Iterator[tuple[str, str]]:
    review, passed = trial.review, trial.outcome == "passed"
    if review is None:
        if passed:
            flag = trial.result.flags[0].kind
            yield f"is a flagged pass ({flag}) with no review.", f"Run: evallab review {trial.id}"
        return
    labels = {review.label, *review.secondary}
    if "dependency_issue" in labels:
        fix = f"Run: evallab exclude {trial.id} --reason dependency --note NOTE"
        yield "is labelled dependency_issue, and still counts.", fix
    if "valid_but_rejected" in labels and not passed:
        fix = f"Mend the grader, then run: evallab regrade {trial.result.task}"
        yield "is labelled valid_but_rejected, and still counts as a failure.", fix
    if review.label.startswith("success_") and not passed:
        message = f"is labelled {review.label}, but counts as a failure."
        yield message, f"Run: evallab review {trial.id}"
