"""Proves a grader: the reference passes, the untouched source fails, and so on for each control."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from runner.actors import Prober
from runner.context import Progress, RunContext
from runner.process import in_parallel
from runner.records.bundles import UNTOUCHED, Bundle
from runner.records.errors import BadInput, CannotRun, GateFailed, Problem
from runner.records.lab import Lab
from runner.records.store import why_not_passed
from runner.records.stored import REPORT, StoredTrial
from runner.records.text import quoted
from runner.records.verification import Verification
from runner.trial import run_trial


@dataclass(frozen=True)
class Verified(Verification):
    """One that this command has just made."""

    bundle: Bundle

    @property
    def flaky(self) -> list[str]:
        """The probes that went both ways."""
        outcomes = {(t.result.probe.name, t.outcome) for t in self.trials if t.result.probe}
        return sorted(
            n for n, outcome in outcomes if outcome == "passed" and (n, "failed") in outcomes
        )

    def problems(self, lab: Lab) -> Iterator[Problem]:
        file = lab.relative(self.bundle.folder / "task.yaml")
        first_of_each = {trial.result.probe: trial for trial in reversed(self.surprises)}
        for trial in reversed(first_of_each.values()):
            flaky = trial.result.probe and trial.result.probe.name in self.flaky
            start = "the grader is flaky: in some repeats, " if flaky else ""
            report = lab.relative(trial.folder / REPORT)
            yield Problem(file, f"{start}{_what_went_wrong(trial)}\nReport: {report}")


def verify_all(
    context: RunContext, bundles: Sequence[Bundle], progress: Progress, jobs: int, repeat: int = 1
) -> list[Verified]:
    if lacking := [bundle for bundle in bundles if not bundle.reference]:
        fix = 'Add a "reference_artifact", or set "draft: true".'
        files = (context.lab.relative(bundle.folder / "task.yaml") for bundle in lacking)
        raise BadInput(problems=[Problem(f, "has no reference to verify.", fix=fix) for f in files])
    if bundles:
        progress.stage("verify", repeat * sum(len(bundle.probes) for bundle in bundles))
    return in_parallel(jobs, lambda bundle: _verify(context, bundle, progress, repeat), bundles)


def ensure_verified(
    context: RunContext,
    bundles: Sequence[Bundle],
    earlier: Sequence[StoredTrial],
    progress: Progress,
    jobs: int,
) -> None:
    """Verifies what this platform has not, and raises if any of that fails."""
    results = verify_all(context, unverified(context, bundles, earlier), progress, jobs)
    if problems := [problem for result in results for problem in result.problems(context.lab)]:
        unfair = any(trial.outcome == "error" for r in results for trial in r.surprises)
        kind = CannotRun if unfair else GateFailed
        raise kind("Verification failed, so nothing else was run.", problems)


def unverified(
    context: RunContext, bundles: Sequence[Bundle], earlier: Sequence[StoredTrial]
) -> list[Bundle]:
    """For the others, the context learns their reference."""
    probes = defaultdict(list)
    for trial in earlier:
        if trial.result.probe:
            probes[trial.result.task].append(trial)
    found = []
    for bundle in bundles:
        verification = context.verification_here(bundle, probes[bundle.id])
        if verification and verification.passed:
            context.references[bundle.id] = verification.reference
        elif bundle.reference or not bundle.task.draft:
            found.append(bundle)
    return found


def _verify(context: RunContext, bundle: Bundle, progress: Progress, repeat: int) -> Verified:
    context.start_over(bundle)
    trials: list[StoredTrial] = []
    for probe in bundle.probes * repeat:
        progress.started(bundle.id)
        trials.append(
            trial := context.do(run_trial, bundle, Prober(probe, probe == bundle.reference))
        )
        progress.finished(trial)
        if trial.result.kind == "reference" and trial.outcome == "passed":
            context.references.setdefault(bundle.id, trial)
        if trial.outcome == "error":
            break
    return Verified(tuple(trials), bundle)


def _what_went_wrong(trial: StoredTrial) -> str:
    result = trial.result
    if trial.outcome == "error" or result.probe is None:
        return "\n".join(result.errors)
    name = {"reference": "the reference", UNTOUCHED.name: "the untouched source"}.get(
        result.probe.name, f"the control {result.probe.name}"
    )
    if result.ending != "finished":
        return f"{name} could not be graded. {' '.join(result.errors)}"
    shown = next((check for check in result.checks if not check.passed), result.checks[0])
    output = (trial.folder / shown.log).read_text("utf-8") if shown.log else ""
    if trial.outcome == "passed":
        sentence = f"{name} passed `{shown.name}` and every other check, but must fail."
    else:
        cause = why_not_passed(result) if shown.failed_tests else shown.detail
        sentence = f"{name} failed `{shown.name}`: {cause}."
    return f"{sentence}\n{quoted(output)}".strip()
