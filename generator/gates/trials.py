"""The gates on what a lab has stored: trials, steps and opinions, and secrets in any file."""

import contextlib
import os
import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from pathlib import Path

from pydantic import ValidationError

from generator.analysis.subjects import bundle_of
from generator.gates.findings import Findings, GateInput, settings_or_defaults
from runner import records
from runner.records.errors import Problem
from runner.records.experiments import load_experiments
from runner.records.lab import SETTINGS_FILE, Lab
from runner.records.opinions import (
    ScanAnswer,
    answer_path,
    key_path,
    load_opinions,
    trial_key,
    why_misquoted,
)
from runner.records.outcomes import ENDING_RULES, Grading, outcome_of
from runner.records.paths import files_under
from runner.records.redaction import find_secrets, machine_credentials
from runner.records.store import REDACTED_SUFFIX, agrees_with_report, breaks_seal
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
from runner.records.transcript import Event
from runner.records.trial import LOCAL, Trial

_MOST_SECRETS_PER_FILE = 20
_MAX_FILE_BYTES = 256 * 1024 * 1024
_EVIDENCE = (DIFF, TRANSCRIPT, EVENTS, REPORT, PASSED_TESTS)
# File times are coarse: a file this young could change again and keep its time.
_SETTLING_NS = 2 * 10**9


def sound_trials(context: GateInput) -> Findings:
    """Requires that each trial's files match its record, and hold no secret.

    The folders that were sound are remembered, so that a rebuild reads only those that changed.
    """
    scanner = _SecretScanner(context.lab)
    cache = context.lab.state("gates") / "sound-trials"
    known = set(cache.read_bytes().split()) if cache.is_file() else set()
    rules, settled = _rules(scanner), time.time_ns() - _SETTLING_NS
    sound, findings = set(), Findings()
    for trial in context.trials:
        key = _cache_key(trial, rules, settled)
        problems = [] if key in known else _trial_problems(trial, scanner)
        findings.problems += problems
        if key and not problems:
            sound.add(key)
    if sound != known:
        with contextlib.suppress(PermissionError):
            cache.write_bytes(b"\n".join(sound))
    return findings


def no_authored_secrets(context: GateInput) -> Findings:
    """Requires that no bundle, page, ballot or setting holds a secret. Trials are scanned apart."""
    lab, findings = context.lab, Findings()
    scanner = _SecretScanner(lab)
    folders = (lab.bundles, lab.site_src, lab.root / "ballots")
    paths = [path for folder in folders for path in files_under(folder).values()]
    paths += [
        lab.root / each.file for each in load_experiments(lab, context.trials).ledgers.values()
    ]
    for path in [lab.root / SETTINGS_FILE, lab.root / "mkdocs.yml", *paths]:
        if path.is_file():
            content = path.read_bytes()
            findings.problems += scanner.problems(lab.relative(path), content, "remove it")
    return findings


def sound_variants(context: GateInput) -> Findings:
    """Requires that what the lab keeps of variants is as it was given, and holds no secret."""
    lab, findings = context.lab, Findings()
    scanner = _SecretScanner(lab)
    kept = {name: path for name, path in files_under(lab.kept_variants).items() if path.is_file()}
    for name, path in kept.items():
        file, content = lab.relative(path), path.read_bytes()
        findings.problems += scanner.problems(file, content, "delete this file")
        if re.fullmatch("[0-9a-f]{64}", name) and sha256(content).hexdigest() != name:
            fix = f"Restore it with: git restore {file}"
            findings.problems.append(Problem(file, "does not match its hash.", fix=fix))
    setups = filter(None, (trial.result.configuration for trial in context.trials))
    given = {file.sha256 for setup in setups if setup.variant for file in setup.variant.files}
    if gone := given - {name.removesuffix(REDACTED_SUFFIX) for name in kept}:
        message = f"lacks {counted(len(gone), 'file')} that agents were given."
        fix = "No page can show those. Commit and copy this folder with the trials."
        findings.warnings.append(Problem(lab.relative(lab.kept_variants), message, fix=fix))
    return findings


def consistent_steps(context: GateInput) -> Findings:
    """Requires that a step's approvals and outcome follow from what its rounds found."""
    findings = Findings()
    for trial in context.trials:
        if fault := _step_fault(trial.result):
            findings.problems.append(_damaged(trial, RESULT, fault))
    return findings


def sound_opinions(context: GateInput) -> Findings:
    """Requires that opinions are as stored, and about diffs and steps that the lab holds."""
    lab = context.lab
    opinions = load_opinions(lab, context.trials)
    findings = Findings(opinions.problems)
    for each in context.trials:
        findings.problems += _misquotes(lab, each, opinions.answers.get(trial_key(each), []))
    diffs = {trial_key(trial): trial.result.files.get(DIFF) for trial in context.trials}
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


def doubtful_trials(context: GateInput) -> Findings:
    """Warns of trials that may mislead a reader, though nothing is broken."""
    findings = Findings()
    orphans: Counter[str] = Counter()
    namesakes: Counter[str] = Counter()
    privacy = context.privacy
    for trial in context.trials:
        if trial.result.origin != LOCAL and privacy.publishes_suite(trial.result.suite):
            namesakes[trial.result.task] += not privacy.publishes_trial(trial)
        standing = trial.standing(bundle_of(trial, context.catalog))
        if standing == "stale" and trial.result.task not in context.catalog.bundles:
            orphans[trial.result.task] += 1
        elif standing == "fair" and (trial.reviews or trial.flags):
            for why, fix in _doubts(trial):
                findings.warnings.append(Problem(_place(trial), why, fix=fix))
    if not context.catalog.problems:  # While a bundle is invalid, its trials only seem to lack it.
        for task, number in orphans.items():
            message = f"holds {counted(number, 'trial')} of a task that has no bundle."
            fix = "They and its pages are not published: restore the bundle, or remove them all."
            findings.warnings.append(Problem(f"runs/{task}", message, fix=fix))
    for task, number in (+namesakes).items():
        message = f"holds {counted(number, 'imported trial')} of a private, draft or removed task."
        fix = "They are not published. If the two tasks only share a name, rename yours."
        findings.warnings.append(Problem(f"runs/{task}", message, fix=fix))
    return findings


class _SecretScanner:
    """Finds secrets by their shape, and this machine's own logins by their text."""

    def __init__(self, lab: Lab) -> None:
        self.allowed = sorted(digest.lower() for digest in settings_or_defaults(lab).allow_secrets)
        self.credentials = machine_credentials()

    def problems(self, file: str, content: bytes, remedy: str) -> Iterator[Problem]:
        """Yields a problem for each distinct secret in a file. The message never repeats it."""
        # Latin-1 reads any bytes at the speed of a copy, and UTF-16 is ASCII with NULs between.
        texts = [content.decode("latin-1")]
        if b"\0" in content:
            texts.append(content.replace(b"\0", b"").decode("latin-1"))
        seen: set[str] = set()
        for text in texts:
            for secret in find_secrets(text, self.credentials):
                if secret.sha256 in self.allowed or secret.sha256 in seen:
                    continue
                seen.add(secret.sha256)
                yield Problem(
                    file,
                    f"holds what looks like a secret ({secret.kind}).",
                    text.count("\n", 0, secret.start) + 1,
                    f"If it is one, revoke it and {remedy}. "
                    f"If not, add {secret.sha256} to allow_secrets in {SETTINGS_FILE}.",
                )
                if len(seen) == _MOST_SECRETS_PER_FILE:
                    return


def _rules(scanner: _SecretScanner) -> str:
    """Returns a hash that differs whenever the same bytes could be judged differently."""
    # All of the records: they hold the shapes of secrets, the outcomes, and how a trial is read.
    paths = [Path(__file__), *sorted(Path(records.__path__[0]).rglob("*.py"))]
    code = b"".join(path.read_bytes() for path in paths)
    return sha256(code + ascii(vars(scanner)).encode()).hexdigest()


def _cache_key(trial: StoredTrial, rules: str, settled: int) -> bytes | None:
    files = []
    for name, entry in _folder_entries(os.fspath(trial.folder)):
        status = entry.stat(follow_symlinks=False)
        # Unlike the time of modification, the time of change cannot be set back.
        if status.st_ctime_ns > settled:
            return None
        files.append((name, status.st_size, status.st_ctime_ns, status.st_ino))
    return sha256(repr((rules, trial.id, files)).encode()).hexdigest()[:32].encode()


def _folder_entries(folder: str, prefix: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _folder_entries(entry.path, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name, entry


def _trial_problems(trial: StoredTrial, scanner: _SecretScanner) -> list[Problem]:
    """Checks one trial, reading each file once. To be cached, it looks at nothing else."""
    place = _place(trial)
    gradings: dict[str, Grading] = {"": trial.result}
    gradings |= {f"{trial.folder_of(regrade).name}/": regrade for regrade in trial.regrades}
    recorded = {at + name: digest for at, g in gradings.items() for name, digest in g.files.items()}
    entries = dict(_folder_entries(str(trial.folder)))
    faults = list(_record_faults(gradings, recorded, entries))
    edited: dict[str, str] = {}
    secrets: list[Problem] = []
    for name, entry in entries.items():
        try:
            content = _read_file(entry)
        except OSError as error:
            faults.append((name, f"cannot be read: {error.strerror or error}."))
            continue
        if name in recorded and sha256(content).hexdigest() != recorded[name]:
            faults.append((name, "does not match its recorded hash."))
        elif name == REPORT and not agrees_with_report(trial.result, content):
            edited[RESULT] = f"gives another outcome, kind, harness or model than {REPORT}."
        elif name.removesuffix(RESULT) in gradings and breaks_seal(content):
            edited.setdefault(name, "was edited: it does not match its seal.")
        secrets += scanner.problems(f"{place}/{name}", content, "delete the trial's folder")
    # Another fault says better what was edited.
    return [_damaged(trial, name, fault) for name, fault in faults or edited.items()] + secrets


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


def _read_file(entry: os.DirEntry[str]) -> bytes:
    if not entry.is_file(follow_symlinks=False):
        raise OSError("it is a link or a special file")
    if entry.stat().st_size > _MAX_FILE_BYTES:
        raise OSError("it is larger than the limit of 256 MiB")
    with open(entry.path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path for each is slow)
        return file.readall()


def _misquotes(lab: Lab, trial: StoredTrial, answers: Sequence[ScanAnswer]) -> Iterator[Problem]:
    for answer in answers:
        number = answer.step
        if number and (why := why_misquoted(answer.quote, number, _read_step(trial, number))):
            fix = "Restore the trial with `git restore`, or remove this file and scan again."
            yield Problem(lab.relative(answer_path(trial, answer)), why, fix=fix)


def _read_step(trial: StoredTrial, number: int) -> Event | None:
    """Parses only that line of the transcript, since every build does so for every yes."""
    path = trial.folder / TRANSCRIPT
    if not path.is_file():
        return None
    try:
        with path.open("rb") as file:
            line = next((line for at, line in enumerate(file, 1) if at == number), b"")
        return Event.model_validate_json(line)
    except (OSError, ValidationError):
        return None


def _step_fault(result: Trial) -> str | None:
    step = result.step
    if step is None:
        return None
    if step.order[step.position - 1 : step.position] != [result.task]:
        return f"is not of the task at position {step.position} of its sequence."
    for number, each in enumerate(step.rounds, 1):
        current = each.branch is None or each.branch.up_to_date
        kept = all(convention.kept for convention in each.conventions)
        if each.approved != (each.checks_passed and current and kept):
            return f"has a verdict in round {number} that disagrees with what the round found."
    passed = bool(step.rounds) and step.rounds[-1].checks_passed
    if ENDING_RULES[result.ending].graded and passed != (result.outcome == "passed"):
        return "has an outcome that disagrees with its last round."
    return None


def _doubts(trial: StoredTrial) -> Iterator[tuple[str, str]]:
    review, passed = trial.review, trial.outcome == "passed"
    if review is None:
        if passed:
            flag = trial.flags[0].kind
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


def _place(trial: StoredTrial) -> str:
    return f"runs/{trial.result.task}/{trial.id}"


def _damaged(trial: StoredTrial, name: str, fault: str) -> Problem:
    place = _place(trial)
    return Problem(f"{place}/{name}", fault, fix=f"Restore it with: git restore {place}")
