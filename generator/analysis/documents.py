"""Summaries, comparisons and explanations as JSON. Scripts rely on these names."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from generator.analysis.asking import asking_document
from generator.analysis.capabilities import use_counts
from generator.analysis.comparisons import Comparison
from generator.analysis.explanations import (
    BehaviourCount,
    Contrast,
    Difference,
    Explanation,
    FailureComparison,
)
from generator.analysis.leaderboards import Leaderboard, RankedEntries, leaderboards
from generator.analysis.observations import Observation, Observer
from generator.analysis.sequences import SequenceGroup, sequence_document
from generator.analysis.subjects import Subject
from generator.analysis.summaries import Group, RateGate, Total, TrialFigures, total_of, totals_of
from generator.analysis.tradeoffs import COMPARED_EFFORTS, EffortComparison, WorseGate


def summary_document(
    groups: Sequence[Group],
    sequences: Sequence[SequenceGroup] = (),
    boards: Sequence[Leaderboard] = (),
) -> dict[str, Any]:
    """Returns what `summary --json` prints. `boards` saves working out the leaderboards again."""
    boards = boards or leaderboards(groups)
    return {
        "groups": [_group_document(group) for group in groups],
        "totals": [_kind(total) | _total_figures(total) for total in totals_of(groups)],
        "rankings": [_ranking_document(r) for board in boards for r in board.rankings],
        "questions": asking_document(groups),
        **sequence_document(sequences),
    }


def comparison_document(comparison: Comparison, observer: Observer) -> dict[str, Any]:
    """Returns what `compare --json` prints."""
    return {
        # The sides name no suite or eval type, since the shared tasks may span several.
        **_sides(comparison),
        **_difference(comparison),
        "differing": [
            {
                "suite": pair.a.suite,
                "task": pair.task,
                "a": {"passed": pair.a.passed, "trials": pair.a.trials},
                "b": {"passed": pair.b.passed, "trials": pair.b.trials},
                "difference": pair.difference,
            }
            for pair in comparison.differing
        ],
        "only_a": [group.task for group in comparison.only_a],
        "only_b": [group.task for group in comparison.only_b],
        "parts": [_kind(p.a) | _sides(p) | _difference(p) | _efforts(p) for p in comparison.parts],
        **_efforts(comparison),
        "notes": comparison.notes,
        "failures": _failures_document(FailureComparison.of(comparison, observer)),
    }


def worse_gate_document(gate: WorseGate) -> dict[str, Any]:
    """Returns the `fail_if_worse` of `compare --json`."""
    parts = zip(
        gate.comparison.results, gate.decisions, gate.p_values, gate.shortfalls, strict=True
    )
    return {
        "decision": gate.decision,
        "sentence": " ".join(gate.sentences),
        "parts": [
            _kind(result.a) | {"decision": decision, "p": p, "may_be_worse_by": most}
            for result, decision, p, most in parts
        ],
    }


def rate_gate_document(gate: RateGate) -> dict[str, Any]:
    """Returns the `fail_under` of `run --json`."""
    total = total_of(gate.measured) if gate.measured else None
    return {
        "rate": gate.least,
        "met": gate.is_met,
        "pass_rate": gate.pass_rate,
        "trials": total.trials if total else 0,
        "passed": total.passed if total else 0,
        "harness_versions": total.harness_versions if total else [],
        "unmeasured": gate.unmeasured,
        "sentence": gate.sentence,
    }


def explanation_document(explanation: Explanation, observer: Observer) -> dict[str, Any]:
    """Returns one entry of the `harnesses` that `explain --json` prints."""
    subject, groups = explanation.capability.subject, explanation.capability.groups
    return {
        **_subject_document(subject),
        "tests_tasks": subject.tests_tasks,
        "trials": len(explanation.trials),
        "failed": len(explanation.failed),
        "excluded": sum(len(group.excluded) for group in groups),
        "stale": sum(len(group.stale) for group in groups),
        "sentence": f"It {explanation.cause_sentence} {explanation.link_sentence}".rstrip(),
        "causes": {name: len(failures) for name, failures in explanation.causes.items()},
        "behaviours": [_behaviour_document(each) for each in explanation.behaviours],
        "failing_tests": [
            {"name": c.name, "task": c.group.task, "failed": [len(c.trials), c.group.trials]}
            for c in explanation.capability.failing_checks
            if c.group
        ],
        "contrasts": [_contrast_document(contrast) for contrast in explanation.contrasts],
        "notes": list(explanation.notes(observer)),
    }


def observation_document(found: Observation) -> dict[str, Any]:
    """Returns a trial's cause and behaviours. A behaviour that is unknown is absent."""
    cause = found.cause
    return {
        "cause": cause and cause.name,
        "cause_line": (cause and cause.line) or None,
        "cause_test": (cause and cause.test) or None,
        "behaviours": {name: bool(sighting) for name, sighting in found.behaviours.items()},
        "sightings": {name: asdict(sighting) for name, sighting in found.seen.items()},
    }


def _behaviour_document(count: BehaviourCount) -> dict[str, Any]:
    behaviour = count.behaviour
    return {
        "name": behaviour.name,
        "definition": behaviour.definition,
        "hint": behaviour.is_hint,
        "model_labelled": behaviour.question is not None,
        "in_failed": list(count.in_failed),
        "in_passed": list(count.in_passed),
        "goes_with": count.goes_with,
        "within_tasks": _within_tasks(count.difference),
    }


def _within_tasks(difference: Difference) -> dict[str, Any]:
    rates = difference.rates
    return {
        "tasks": len(difference.pairs),
        "rates": rates and list(rates),
        "difference": rates and rates[0] - rates[1],
        "p_corrected": rates and difference.p,
    }


def _contrast_document(contrast: Contrast) -> dict[str, Any]:
    sides = {"passed": contrast.passed, "failed": contrast.failed}
    return {
        "task": contrast.group.task,
        **{
            outcome: {
                "id": side.trial.id,
                **observation_document(side.found),
                "files": list(side.found.files),
                "test_runs": [asdict(run) for run in side.found.test_runs],
            }
            for outcome, side in sides.items()
        },
        "differing": list(contrast.differing),
    }


def _failures_document(found: FailureComparison) -> dict[str, Any]:
    def entry(name: str, difference: Difference) -> dict[str, Any]:
        return {
            "name": name,
            "a": list(difference.first),
            "b": list(difference.second),
            "more_in": {1: "a", -1: "b"}.get(difference.direction),
            "within_tasks": _within_tasks(difference),
        }

    return {
        "sentence": found.sentence,
        "causes": [entry(name, difference) for name, difference in found.causes.items()],
        "behaviours": [entry(what.name, difference) for what, difference in found.behaviours],
    }


def _sides(comparison: Comparison) -> dict[str, Any]:
    return {
        key: {"name": name, **_total_figures(total), "uses": [*map(asdict, use_counts(total.fair))]}
        for key, (name, total) in zip("ab", comparison.sides, strict=True)
    }


def _ranking_document(ranking: RankedEntries) -> dict[str, Any]:
    names = {entry.total.subject: entry.name for entry in ranking.entries}
    return {
        **_kind(ranking.entries[0].total),
        "sentence": " ".join(ranking.sentences),
        "entries": [
            {
                "name": entry.name,
                **_subject_document(entry.total.subject),
                "best_rank": entry.best_rank,
                "worst_rank": entry.worst_rank,
                "rank_could_change": entry.rank_could_change,
                "tied_with": [names[subject] for subject in entry.tied_with],
            }
            for entry in ranking.entries
        ],
    }


def _group_document(group: Group) -> dict[str, Any]:
    return {
        **_kind(group),
        "task": group.task,
        **_figures(group),
        "interval": group.interval,
        "verdict": group.verdict,
        "trials_to_settle": group.trials_to_settle,
    }


def _kind(figures: TrialFigures) -> dict[str, Any]:
    return {"suite": figures.suite, "eval_type": figures.eval_type}


def _total_figures(total: Total) -> dict[str, Any]:
    return {
        "tasks": total.tasks,
        **_figures(total),
        "interval": total.interval,
        "interval_these_tasks": total.interval_these_tasks,
        "verdicts": total.verdicts,
        "unmeasured_tasks": total.unmeasured_tasks,
        "tasks_at_k": {str(k): tasks for k, tasks in total.tasks_at_k.items()},
    }


def _difference(comparison: Comparison) -> dict[str, Any]:
    return {
        "tasks": len(comparison.pairs),
        "difference": comparison.difference,
        "interval": comparison.interval("tasks-like-these"),
        "interval_these_tasks": comparison.interval("these-tasks"),
        "p_these_tasks": comparison.p("these-tasks"),
        "p_tasks_like_these": comparison.p("tasks-like-these"),
        "p_corrected": comparison.corrected_p,
        "pairs_tested": comparison.pairs_tested,
        "order_could_change": comparison.order_could_change,
        "sentence": comparison.sentence,
    }


def _efforts(comparison: Comparison) -> dict[str, Any]:
    def figures(name: str) -> dict[str, Any]:
        here = EffortComparison(comparison, name, "these-tasks")
        return {
            **dict(zip("ab", here.per_trial, strict=True)),
            "ratio": here.ratio,
            "interval": EffortComparison(comparison, name, "tasks-like-these").bounded_interval,
            "interval_these_tasks": here.bounded_interval,
            "tasks": len(here.values),
            "left_out": dict(zip("ab", here.left_out, strict=True)),
        }

    return {name: figures(name) for name in COMPARED_EFFORTS}


def _subject_document(subject: Subject) -> dict[str, Any]:
    return {
        "harness": subject.harness,
        "model": subject.model,
        "configuration": subject.configuration,
        "origin": subject.origin,
    }


def _figures(figures: TrialFigures) -> dict[str, Any]:
    return {
        **_subject_document(figures.subject),
        "tests_tasks": figures.subject.tests_tasks,
        "harness_versions": figures.harness_versions,
        "efforts": figures.efforts,
        "platforms": figures.platforms,
        "trials": figures.trials,
        "passed": figures.passed,
        "refused": figures.refused,
        "excluded": len(figures.excluded),
        "exclusion_reasons": figures.exclusion_reasons,
        "stale": len(figures.stale),
        "labels": figures.labels,
        "accepted": figures.accepted,
        "usage": {name: measure.total for name, measure in figures.usage.items()},
        "usage_unknown": {name: measure.unknown for name, measure in figures.usage.items()},
        "pass_at_k": {str(k): chance for k, chance in figures.pass_at_k.items()},
        "pass_hat_k": {str(k): chance for k, chance in figures.pass_hat_k.items()},
        "pass_rate": figures.pass_rate,
        "pass_rate_if_excluded_failed": figures.pass_rate_if_excluded_failed,
    }
