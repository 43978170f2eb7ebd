"""A claim on an experiment: whether its decision bears it out, and what a page shows of it."""

from collections.abc import Iterator, Sequence

from generator.analysis.capabilities import trial_conditions
from generator.analysis.claim_wording import CheckedClaim, filled
from generator.analysis.claims import ClaimFence, Objection
from generator.analysis.experiments import MEASURE_WORDS, ExperimentResult, others_note
from generator.analysis.subjects import awaits_review
from generator.analysis.wording import listed, percent
from runner.records.claim import ExperimentClaim
from runner.records.errors import BadInput, Problem, did_you_mean
from runner.records.experiments import Measure
from runner.records.text import counted

_MEASURES_OF_KEYS: dict[str, Measure] = {
    "better_than": "pass",
    "cheaper_than": "cost",
    "faster_than": "time",
}


def claimed_experiment(
    claim: ExperimentClaim, every: Sequence[ExperimentResult]
) -> ExperimentResult:
    """Returns the published experiment that a claim names. Raises BadInput unless it decided."""
    named = {result.ledger.name: result for result in every}
    if (result := named.get(claim.experiment)) is None:
        hint = did_you_mean(claim.experiment, named) if named else "See: evallab experiment show"
        rule = "One is published only if none of its tasks is private, a draft or gone."
        raise BadInput(f'No published experiment is named "{claim.experiment}". {rule} {hint}')
    if result.decision == "running":
        raise BadInput(f"It has no decision yet. Run: evallab experiment run {claim.experiment}")
    return result


def experiment_objections(claim: ExperimentClaim, result: ExperimentResult) -> Iterator[Objection]:
    """Yields every reason why the experiment does not support the claim."""
    plan, decision = result.ledger.plan, result.decision
    instead = f'Write only "experiment" and "decision: {decision}". {result.sentence}'
    if claim.decision not in (None, decision):
        yield Objection("decision", f"claims {claim.decision}, but it decided {decision}.", instead)
    if claim.scope not in (None, plan.scope):
        yield Objection("scope", f"has another scope than its plan, {plan.scope}.", "Remove it.")
    yield from _side_objections(claim, result, instead)
    if flagged := [trial.id for trial in result.counted.values() if awaits_review(trial)]:
        message = f"rests on flagged passes that no one has reviewed: {listed(flagged)}."
        yield Objection("", message, f"Run: evallab review {flagged[0]}")
    if claim.excluded != (by_hand := len(result.excluded_by_hand)):
        message = (
            f"declares {claim.excluded}, but has {counted(by_hand, 'trial')} excluded by hand."
        )
        yield Objection("excluded", message, f'Write "excluded: {by_hand}".')


def checked_experiment_claim(
    fence: ClaimFence,
    claim: ExperimentClaim,
    result: ExperimentResult,
    every: Sequence[ExperimentResult],
    problems: list[Problem],
) -> CheckedClaim:
    """Returns the claim as a page shows it."""
    comparison, effect, plan = result.comparison, result.effect, result.ledger.plan
    assert comparison
    passed, trials = result.count("control" if claim.harness == plan.control else "treatment")
    figures = {"passed": f"{passed:,}", "trials": f"{trials:,}", "failed": f"{trials - passed:,}"}
    figures["rate"] = percent(passed / trials)
    intervals = {}
    if effect and claim.harness != plan.control:
        figures["difference"] = effect.figure
        intervals["difference"] = effect.span + (" points" if effect.is_rate else "")
    return CheckedClaim(
        fence.first_line,
        fence.last_line,
        filled(claim.says, figures, intervals),
        "" if problems else f"In the experiment {claim.experiment}: {result.sentence}",
        comparison.a_name,
        comparison.a,
        comparison,
        trial_conditions(comparison.a.fair),
        [*result.notes, *filter(None, [others_note(result, every)])],
        problems,
        experiment=claim.experiment,
    )


def _side_objections(
    claim: ExperimentClaim, result: ExperimentResult, instead: str
) -> Iterator[Objection]:
    plan, last = result.ledger.plan, result.last
    own, sides = claim.harness or plan.treatment, f"{plan.treatment} and {plan.control}"
    if own not in (plan.treatment, plan.control):
        yield Objection("harness", f"names {own}, but its sides are {sides}.", "Name one of them.")
        return
    if own == plan.control and claim.decision in ("better", "worse"):
        yield Objection(
            "harness", "names the control, but a decision is of the treatment.", instead
        )
    other, wanted = (plan.control, "better") if own == plan.treatment else (plan.treatment, "worse")
    for key, measure in _MEASURES_OF_KEYS.items():
        rival, words = getattr(claim, key), key.replace("_", " ")
        if rival is None:
            continue
        if rival != other:
            yield Objection(key, f"names {rival}, but the other side is {other}.", "Name that.")
        elif plan.measure != measure:
            measured = MEASURE_WORDS[plan.measure]
            yield Objection(key, f"claims to be {words} {other}, but measured {measured}.", instead)
        elif result.decision != wanted or (measure != "pass" and last and last.fails_more):
            yield Objection(key, f"claims to be {words} {other}, but did not show that.", instead)
