"""A reviewer's correction of which facts an agent's questions asked for."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from generator.analysis.asking import Asking
from runner.process import in_parallel
from runner.records.bundles import Bundle, Catalog
from runner.records.errors import BadInput, did_you_mean
from runner.records.fields import Label, file_sha256
from runner.records.lab import Lab
from runner.records.outcomes import ENDING_RULES, Regrade
from runner.records.patches import parse_patch
from runner.records.redaction import Redactor
from runner.records.store import now_after, read_trial, write_exclusion, write_note, write_regrade
from runner.records.stored import (
    DIFF,
    LABELS,
    DiffPointer,
    Review,
    StepPointer,
    StoredTrial,
    parse_pointer,
)
from runner.records.text import counted
from runner.records.trial import LOCAL, new_id
from runner.trial import Attempt, Executor, VerifiedTask
from runner.verify import ensure_verified
from runner.workspace.snapshots import Change


# ~ Grades stored diffs with a task's current grader. No agent runs.
@dataclass(frozen=True)
class Regraded:
    before: StoredTrial
    after: StoredTrial | None = None
    refused: str | None = None


def regrade_all(
    executor: Executor,
    bundles: Sequence[Bundle],
    earlier: Sequence[StoredTrial],
    everything: bool,
    jobs: int,
) -> list[Regraded]:
    """Unless `everything`, only the trials that another grader judged."""
    by_id = {bundle.id: bundle for bundle in bundles}
    trials = list(_candidates(by_id, earlier, everything))
    refusals = [
        Regraded(t, None, why) for t in trials if (why := _refusal(t, by_id[t.result.task]))
    ]
    refused = {refusal.before.id for refusal in refusals}
    due = [trial for trial in trials if trial.id not in refused]
    tasks = dict.fromkeys(trial.result.task for trial in due)
    verified = ensure_verified(executor, [by_id[task] for task in tasks], earlier, jobs)
    progress = executor.context.progress

    def one(trial: StoredTrial) -> Regraded:
        progress.started(trial.result.task)
        progress.finished(after := _regrade(executor, verified[trial.result.task], trial))
        return Regraded(trial, after)

    progress.stage("regrade", len(due))
    return in_parallel(jobs, one, due) + refusals


def _candidates(
    bundles: dict[str, Bundle], trials: Sequence[StoredTrial], everything: bool
) -> Iterator[StoredTrial]:
    for trial in trials:
        result, bundle = trial.result, bundles.get(trial.result.task)
        judged = (result.kind, result.origin) == ("agent", LOCAL) and result.outcome != "error"
        if (
            bundle
            and judged
            and (everything or trial.grader_fingerprint != bundle.grader_fingerprint)
        ):
            yield trial


def _refusal(trial: StoredTrial, bundle: Bundle) -> str | None:
    result, diff = trial.result, trial.folder / DIFF
    if result.fingerprints.task != bundle.task_fingerprint:
        return "its agent saw an earlier version of the task"
    if not ENDING_RULES[result.ending].graded:
        return None
    if result.diff_altered:
        return f"its stored diff was {result.diff_altered}"
    if not diff.is_file() or file_sha256(diff) != result.files.get(DIFF):
        return "its diff does not match the recorded hash"
    return None


def _regrade(executor: Executor, task: VerifiedTask, trial: StoredTrial) -> StoredTrial:
    """Grades a stored diff again. A time-out stays a failure, or only passes would count."""
    lab, grader = executor.context.lab, task.bundle.grader_fingerprint
    patch = (trial.folder / DIFF).read_bytes() if ENDING_RULES[trial.result.ending].graded else b""
    attempt = Attempt(trial.result, {}, Change(patch, trial.result.changed_files))
    result = executor.grade(task, attempt)
    regrade = Regrade(**dict(result.grading), id=new_id(), at=datetime.now(UTC), grader=grader)
    write_regrade(lab, trial, regrade, result.files)
    return read_trial(lab, trial.folder)


# ~ Checks a review as it was typed, and stores it.
MAX_TEXT = 20_000


@dataclass(frozen=True)
class ReviewAuthor:
    lab: Lab
    name: str | None
    by: Literal["person", "model"]

    def record(
        self,
        trial: StoredTrial,
        labels: list[Label],
        note: str,
        evidence: Iterable[str],
        questions: dict[int, list[str]] | None = None,
    ) -> Review:
        """The first label is the primary one."""
        primary, *secondary = dict.fromkeys(labels)
        redact = Redactor(allowed=self.lab.settings.allow_secrets).text
        review = Review(
            id=new_id(),
            at=now_after(trial.review.at if trial.review else None),
            label=primary,
            secondary=secondary,
            note=redact(checked_text(note, "The note")),
            evidence=[redact(checked_evidence(item, trial)) for item in evidence],
            reviewer=self.name and redact(checked_text(self.name, "The reviewer's name")),
            by=self.by,
            questions=questions or {},
        )
        write_note(self.lab, trial, review)
        return review

    def exclude_for(self, review: Review, trial: StoredTrial) -> None:
        write_exclusion(self.lab, trial, "dependency", review.note)


def label_named(text: str) -> Label:
    wanted = re.sub(r"[-\s]", "_", text.strip().lower())
    if found := next((label for label in LABELS if label == wanted), None):
        return found
    raise BadInput(f'"{text}" is not a label. {did_you_mean(wanted, LABELS)}')


def checked_text(text: str, what: str) -> str:
    if not text.strip():
        raise BadInput(f"{what} is empty.")
    if len(text) > MAX_TEXT:
        raise BadInput(f"{what} is longer than the limit of {MAX_TEXT:,} characters.")
    return text.strip()


def checked_evidence(text: str, trial: StoredTrial) -> str:
    """A pointer must lead somewhere, since the trial's page links it."""
    text = checked_text(text, "The evidence")
    match parse_pointer(text):
        case StepPointer(step):
            steps = sum(1 for _ in trial.transcript())
            if not 1 <= step <= steps:
                raise BadInput(f'"{text}": the transcript has {counted(steps, "step")}.')
        case DiffPointer(path, line):
            spans = _changed_spans(trial)
            if path not in spans:
                raise BadInput(f'"{text}": the diff has no such file. {did_you_mean(path, spans)}')
            if not any(line in span for span in spans[path]):
                shown = ", ".join(f"{span[0]}–{span[-1]}" for span in spans[path] if span)
                raise BadInput(f'"{text}": the diff shows lines {shown or "none"} of that file.')
        case None if re.fullmatch(r"(step|diff):\S*", text):
            raise BadInput(f'"{text}" is no pointer. Write step:N, diff:PATH:LINE or plain text.')
    return text


def remarks(review: Review, trial: StoredTrial) -> Iterator[str]:
    """Where a reviewer may expect more of a label than it does."""
    labels, passed = {review.label, *review.secondary}, trial.outcome == "passed"
    if "valid_but_rejected" in labels and passed:
        yield "The grader passed this trial: valid_but_rejected is for one that it failed."
    elif "valid_but_rejected" in labels:
        task = trial.result.task
        yield f"It still counts as failed. Mend the grader, then run: evallab regrade {task}"
    elif review.label.startswith("success_") and not passed:
        yield "It did not pass. If the grader is wrong, label it valid_but_rejected."


def may_be_unfair(review: Review, trial: StoredTrial) -> bool:
    return "dependency_issue" in (review.label, *review.secondary) and not trial.excluded


def _changed_spans(trial: StoredTrial) -> dict[str, list[range]]:
    """For each file, the lines that the diff shows of it as changed."""
    path = trial.folder / DIFF
    patch = parse_patch(path.read_bytes() if path.is_file() else b"")
    if not patch.is_whole:
        raise BadInput("This diff cannot be pointed into. Give the evidence as text.")
    return {
        file.path: [range(hunk.new_start, hunk.new_start + hunk.new_count) for hunk in file.hunks]
        for file in patch.files
    }


# ~ A reviewer's correction of which facts an agent's questions asked for.
def question_lines(trial: StoredTrial) -> Iterator[str]:
    asking = Asking.of(trial)
    for number, question in enumerate(asking.questions if asking else [], 1):
        yield f"Question {number} ({', '.join(question.facts) or 'drew nothing'}): {question.text}"


def corrected_matching(
    given: Iterable[str], trial: StoredTrial, catalog: Catalog
) -> dict[int, list[str]]:
    """From `N=FACT`, `N=FACT,FACT` and `N=none`."""
    asking, bundle = Asking.of(trial), catalog.bundles.get(trial.result.task)
    numbers = [str(n + 1) for n in range(len(asking.questions) if asking else 0)]
    known = {
        *(asking.needed if asking else ()),
        *(fact.id for fact in (bundle.task.facts if bundle else ())),
    }
    matching: dict[int, list[str]] = {}
    for text in given:
        number, _, names = (part.strip() for part in text.partition("="))
        if not names:
            raise BadInput(f'--question "{text}": write N=FACT, or N=none.')
        if number not in numbers:
            raise BadInput(f'--question "{text}": it asked {counted(len(numbers), "question")}.')
        facts = [] if names.lower() == "none" else [name.strip() for name in names.split(",")]
        if unknown := [fact for fact in facts if fact not in known]:
            raise BadInput(f'No fact is named "{unknown[0]}". {did_you_mean(unknown[0], known)}')
        matching[int(number)] = list(dict.fromkeys([*matching.get(int(number), []), *facts]))
    return matching
