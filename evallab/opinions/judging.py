"""`judge`: asks about each trial in turn, and stores each answer as it comes."""

import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime

from evallab.cli.options import ProgressStyle
from evallab.cli.progress import show_progress
from evallab.opinions.docket import Case, Wanted, docket
from evallab.opinions.judge_report import Hearing, conclude
from runner.agent import configuration_fingerprint
from runner.ask_model import AskedHarness, Unanswered
from runner.judge import RUBRIC, Malformed, scores_in
from runner.process import in_parallel
from runner.records.bundles import load_catalog
from runner.records.lab import Lab
from runner.records.opinions import Judge, Judgement, add_opinion, judgement_path, load_opinions
from runner.records.redaction import Redactor
from runner.records.store import load_runs
from runner.records.stored import DIFF

MOST_FAILURES_IN_A_ROW = 3


@dataclass(frozen=True)
class Terms:
    harness: str
    model: str | None
    jobs: int
    timeout: int
    dry_run: bool
    progress: ProgressStyle


def judge_trials(lab: Lab, wanted: Wanted, terms: Terms, json: bool) -> None:
    catalog, trials = load_catalog(lab).checked(), load_runs(lab).checked()
    adviser = AskedHarness(lab, catalog, terms.harness, terms.model)
    configuration = configuration_fingerprint(adviser.harness.configuration(None))
    judge = Judge(harness=terms.harness, configuration=configuration, rubric=RUBRIC)
    due = docket(trials, catalog, load_opinions(lab, trials).checked(), judge, wanted)
    hearing = Hearing(judge, due, terms.dry_run)
    if due.cases and adviser.caveat:
        _note(terms, adviser.caveat)
    if due.cases and not terms.dry_run:
        in_parallel(terms.jobs, _Sitting(lab, adviser, hearing, terms).hear, due.cases)
    conclude(hearing, load_opinions(lab, trials), trials, catalog, json)


def _note(terms: Terms, text: str) -> None:
    with show_progress(terms.progress, bar=False) as shown:
        shown.note(text)


@dataclass
class _Sitting:
    lab: Lab
    adviser: AskedHarness
    hearing: Hearing
    terms: Terms
    _failures_in_a_row: int = 0
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def hear(self, case: Case) -> None:
        if self.hearing.stopped:
            return
        try:
            judgement = self._ask(case)
        except Malformed as error:
            self._fail(case, f"the answer is malformed: {error}")
        except Unanswered as error:
            self._fail(case, str(error), stops=error.ending not in ("finished", "timed_out"))
        else:
            add_opinion(self.lab, judgement_path(case.trial, judgement), judgement)
            with self._lock:
                self._failures_in_a_row = 0
                self.hearing.scored.append((case.trial, judgement))
                marks = ", ".join(f"{n} {mark.score}" for n, mark in judgement.scores.marks.items())
                if self.terms.progress is not ProgressStyle.silent:
                    self._tell(case, marks)

    def _ask(self, case: Case) -> Judgement:
        answer = self.adviser.ask(case.question, self.terms.timeout)
        # Again, since JSON's escapes can spell a secret that the reply's own text did not show.
        scores = Redactor(allowed=self.lab.settings.allow_secrets).record(scores_in(answer.text))
        return Judgement(
            at=datetime.now(UTC),
            trial=case.trial.id,
            diff=case.trial.result.files[DIFF],
            reference=case.reference_content,
            judge=self.hearing.judge.model_copy(update={"model": answer.model}),
            scores=scores,
            harness_version=self.adviser.harness.version,
            sandbox=self.adviser.sandbox.kind,
            usage=answer.usage,
        )

    def _fail(self, case: Case, why: str, stops: bool = False) -> None:
        with self._lock:
            self._failures_in_a_row += 1
            self.hearing.failed.append((case.trial, why))
            self.hearing.stopped |= stops or self._failures_in_a_row >= MOST_FAILURES_IN_A_ROW
            self._tell(case, f"not scored: {why}")

    def _tell(self, case: Case, text: str) -> None:
        hearing = self.hearing
        done = f"{len(hearing.scored) + len(hearing.failed)}/{len(hearing.docket.cases)}"
        _note(self.terms, f"{done} {case.trial.result.task} {case.trial.id}: {text}")
