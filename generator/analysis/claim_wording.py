"""What a page shows of a claim: our sentence, made from its assertions, and the author's words.

Only our sentence is marked as checked. It holds nothing that the author wrote as prose.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC
from statistics import fmean

from generator.analysis.capabilities import trial_conditions
from generator.analysis.causes import CAUSES
from generator.analysis.claims import (
    ClaimFence,
    ClaimSupport,
    Objection,
    margin_text,
    missing_could_overturn,
)
from generator.analysis.comparisons import Comparison
from generator.analysis.statistics import Scope, rate_interval
from generator.analysis.summaries import (
    Group,
    Total,
    cost_note,
    effort_text,
    total_of,
)
from generator.analysis.tradeoffs import EffortComparison, recorded
from generator.analysis.wording import (
    SCOPE_WORDS,
    TESTS_TASKS_NOTE,
    imported_note,
    listed,
    percent,
    percent_span,
    points,
    points_span,
    sentence_list,
)
from runner.records.errors import Problem
from runner.records.stored import StoredTrial
from runner.records.text import counted

_MOST_NAMES = 3
_EFFORT_VERBS = {"cost_usd": "cost less", "duration_s": "took less time"}
_MOST_SUITES = 4
_ONE_TASK_WORDS = {"these-tasks": "this task", "tasks-like-these": "tasks like it"}
_LIKELY = ", which is likely to hold on tasks like these"
_PLACEHOLDER = re.compile(
    r"(?<!\{)\{(passed|trials|rate|interval|difference|failed|seen)\}(?!\})"
    r"((?: percentage)? points\b)?"
)


@dataclass(frozen=True)
class CheckedClaim:
    """A claim with all that a page must show beside it."""

    first_line: int
    last_line: int
    says: str = ""
    """The author's words, with their placeholders filled. They are not checked."""
    sentence: str = ""
    """What was checked, with its counts, interval and exclusions. Empty if the claim fails."""
    name: str = ""
    total: Total | None = None
    comparison: Comparison | None = None
    conditions: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What must be shown wherever the sentence is."""
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    examples: list[tuple[StoredTrial, int | None]] = field(default_factory=list)
    """The failures that have its cause or show its behaviour, each with the step, if any."""
    experiment: str = ""
    """The name of the experiment that it rests on, if it does."""

    @property
    def supported(self) -> bool:
        return not self.problems


def checked_claim(
    fence: ClaimFence, support: ClaimSupport, problems: list[Problem], warnings: list[Problem]
) -> CheckedClaim:
    """Returns the claim as a page shows it, with its sentence, conditions and notes."""
    return CheckedClaim(
        fence.first_line,
        fence.last_line,
        _filled_says(support),
        "" if problems else " ".join(_sentences(support)),
        support.name,
        support.total,
        support.comparison,
        trial_conditions(support.total.fair),
        list(dict.fromkeys(_notes(support))),
        problems,
        warnings,
        list(_examples(support)),
    )


def contradictions(support: ClaimSupport) -> Iterator[Objection]:
    """Objects to a `says` that is, as a whole, one of a few short sentences that cannot be true.

    Any further word might make it true, so nothing longer is read.
    """
    claim, total = support.claim, support.total
    names = [support.name] if claim.rival else [support.name, "it"]
    if not support.comparison or support.comparison.b.subject.harness != total.subject.harness:
        names += [claim.harness, total.subject.harness]
    # The words may be about the shared tasks, or about others in the suite.
    rest = list(support.choice.rest[0])
    meant: list[Total | Group] = [
        total,
        _sides(support)[0][1],
        *rest,
        *([total_of(rest)] if rest else []),
    ]
    true = "|".join(str(each.passed) for each in meant if each.trials == total.trials)
    opposite = {"well": "did poorly", "poorly": "did well"}.get(claim.verdict or "")
    false = [
        rf"passed (?!(?:{true})\b)\d+(?: of | out of |/){total.trials}(?: trials)?",
        None if rest else opposite,
        "passed every (?:trial|time)" if total.passed < total.trials else None,
        "(?:passed|solved) every task" if any(not c.passed for c in total.counts) else None,
    ]
    pattern = rf"(?:{'|'.join(map(re.escape, names))}) (?:{'|'.join(filter(None, false))})[.!]?"
    if re.fullmatch(pattern, _filled_says(support).replace("*", ""), re.IGNORECASE):
        message = f'says "{claim.says}", but {support.name} passed {_tally(total)}.'
        yield Objection("says", message, "Write {passed} of {trials}, or remove the words.")


def cautions(support: ClaimSupport) -> Iterator[Objection]:
    """Yields what the author asked for and the page does not show. None fails the claim."""
    if why := support.why_narrowed:
        message = f"the claim speaks of these tasks only, since {why}."
        fix = 'Remove "scope".'
        if support.choice.by_hand:
            fix = 'Select by "suite", "category", "language" or "tag", or remove "scope".'
        yield Objection("scope", message, fix)
    if "{difference}" in (support.claim.says or "") and not support.comparison:
        yield Objection("says", "{difference} is shown as written.", "It needs a rival.")
    if "{seen}" in (support.claim.says or "") and support.seen is None:
        yield Objection("says", "{seen} is shown as written.", "It needs a cause or a behaviour.")


def _examples(support: ClaimSupport) -> Iterator[tuple[StoredTrial, int | None]]:
    name = support.behaviour.behaviour.name if support.behaviour else ""
    for trial, _, found in support.explanation.failed if support.explanation else ():
        if sighting := found.behaviours.get(name):
            yield trial, sighting.step
        elif found.cause and found.cause.name == support.claim.cause:
            yield trial, None


def _filled_says(support: ClaimSupport) -> str:
    total, comparison = support.total, support.comparison
    figures = {"passed": f"{total.passed:,}", "trials": f"{total.trials:,}"}
    figures["failed"] = f"{total.trials - total.passed:,}"
    if support.seen is not None:
        figures["seen"] = f"{support.seen:,}"
    figures["rate"] = percent(total.pass_rate)
    intervals = {"rate": percent_span(rate_interval(total.counts, support.scope))}
    if comparison:
        figures["difference"] = f"{points(comparison.difference)} points"
        intervals["difference"] = f"{points_span(comparison.interval(support.scope))} points"
    return filled(support.claim.says, figures, intervals)


def filled(says: str | None, figures: Mapping[str, str], intervals: Mapping[str, str]) -> str:
    """Fills an author's placeholders. An interval is that of the figure before it, or the first."""
    values = {**figures, "interval": next(iter(intervals.values()), "{interval}")}

    def fill(match: re.Match[str]) -> str:
        if match[1] in ("rate", "difference") and match[1] in figures:
            values["interval"] = intervals.get(match[1], "{interval}")
        figure = values.get(match[1], f"{{{match[1]}}}")
        return figure.removesuffix(" points") + match[2] if match[2] else figure

    return _PLACEHOLDER.sub(fill, " ".join((says or "").split()))


def _sentences(support: ClaimSupport) -> Iterator[str]:
    claim, comparison = support.claim, support.comparison
    states_counts = claim.passed is not None or claim.trials is not None
    has_own = bool(
        not comparison
        or claim.verdict
        or support.explanation
        or (states_counts and comparison.only_a)
    )
    if has_own:
        yield _dated(support, _own_sentence(support))
        if excluded := _excluded(support.total):
            yield f"That leaves out {excluded}."
        yield from _failure_sentences(support)
    if comparison:
        tasks = _tasks_phrase(support, [pair.a for pair in comparison.pairs], " of both")
        opening = f"{'On' if len(comparison.pairs) == 1 else 'Across'} {tasks}, {comparison.a_name}"
        if not has_own:
            opening = _dated(support, opening)
        elif not comparison.only_a:
            opening = "There it"
        yield f"{opening} {_findings(support, comparison)}."
        yield from _comparison_figures(support, comparison)
    yield from _later_sentences(support)
    if support.choice.rest_tasks:
        yield _rest_sentence(support)


def _dated(support: ClaimSupport, opening: str) -> str:
    if not support.frozen:
        return opening
    days = sorted({f"{pin.at.astimezone(UTC):%Y-%m-%d}" for pin in support.pins})
    return f"As of its freeze on {sentence_list(days)}: {opening}"


def _own_sentence(support: ClaimSupport) -> str:
    total, verdict = support.total, support.claim.verdict
    tasks = _tasks_phrase(support, [group for group in total.groups if group.fair], "")
    passed = f"passed {_tally(total, support.scope)}"
    opening = "On" if total.tasks == 1 else "Across"
    if verdict is None:
        return f"{opening} {tasks}, {support.name} {passed}."
    did = "has too few trials for a verdict" if verdict == "unclear" else f"did {verdict}"
    if verdict in ("inconsistently", "unclear") and total.tasks > 1:
        return f"On each of {tasks}, {support.name} {did}: in all, it {passed}."
    if verdict in ("well", "poorly") and support.scope == "tasks-like-these":
        did += _LIKELY
    return f"{opening} {tasks}, {support.name} {did}: it {passed}."


def _failure_sentences(support: ClaimSupport) -> Iterator[str]:
    claim, explanation, count = support.claim, support.explanation, support.behaviour
    if explanation and claim.cause:
        failures = f"{support.seen:,} of its {counted(len(explanation.failed), 'failure')}"
        most = ", more than had any other cause" if claim.seen is None else ""
        yield f"In {failures}, {CAUSES[claim.cause]}{most}."
    if explanation and count:
        failed, passed = count.in_failed, count.in_passed
        passes = f", and in {passed} pass{'' if passed.of == 1 else 'es'}" if passed.of else ""
        known = " where that is known" if failed.of + passed.of < len(explanation.trials) else ""
        failures = f"{failed.seen:,} of {counted(failed.of, 'failure')}"
        yield f"It {count.behaviour.marked_words} in {failures}{passes}{known}."
        if count.goes_with == "failing" and claim.seen is None:
            link = f"that goes with failing ({count.within_tasks})"
            yield f"Within tasks, {link}, but need not cause it."
        else:
            yield "These counts mix easy and hard tasks, so they claim no link with failing."


def _findings(support: ClaimSupport, comparison: Comparison) -> str:
    """Says what the claim asserts of its rival, with what must not be left for later."""
    claim, rival, leads = support.claim, comparison.b_name, []
    if claim.better_than:
        clear = comparison.tells_apart("these-tasks")
        leads.append(f"{'passed more often' if clear else 'had a higher mean rate'} than {rival}")
    if claim.margin and comparison.difference >= 0:
        leads.append(
            f"did no worse than {rival} (allowing a margin of {margin_text(claim.margin)})"
        )
    elif claim.margin:
        leads.append(f"came within {margin_text(claim.margin)} of the pass rate of {rival}")
    for effort in support.efforts:
        than = "" if leads else f" than {rival}"
        where = " where that was recorded" if any(effort.left_out) else ""
        unless = " only if excluded trials are left out" if effort.is_reversed_by_excluded else ""
        leads.append(f"{_EFFORT_VERBS[effort.name]}{than}{where}{unless}")
    likely = _LIKELY if support.scope == "tasks-like-these" else ""
    # Giving up early is quick and cheap, and a margin may be wide, so neither stands without this.
    but = ", but had the lower pass rate" if comparison.difference < 0 else ""
    return f"{sentence_list(leads)}{likely}{but}"


def _comparison_figures(support: ClaimSupport, comparison: Comparison) -> Iterator[str]:
    claim, scope = support.claim, support.scope
    for effort in support.efforts:
        yield from effort.sentences
    chance = f", {comparison.p_text(scope)}" if claim.better_than else ""
    span = f"{points_span(comparison.interval(scope))} for {_scope_words(scope, comparison.a)}"
    yield (
        f"It passed {_tally(comparison.a)} against {_tally(comparison.b)}, a difference of "
        f"{points(comparison.difference)} points (95% interval {span}{chance})."
    )
    if claim.better_than and (note := comparison.interval_note(scope)):
        yield note
    parts = []
    for (name, total), side in zip(comparison.sides, support.sides, strict=True):
        whole = replace(total, excluded=total_of(side.groups).excluded)
        if excluded := _excluded(whole, f" of {name}"):
            parts.append(excluded)
    if parts:
        yield f"The comparison leaves out {sentence_list(parts)}."
    if comparison.parts:
        yield _pooling_sentence(support, comparison.parts)
    elif comparison.order_could_change and missing_could_overturn(claim, comparison):
        yield comparison.missing_sentence


def _pooling_sentence(support: ClaimSupport, parts: Sequence[Comparison]) -> str:
    """Gives each suite's result, first those that went against the claim."""
    claim = support.claim
    results: dict[bool, list[str]] = {True: [], False: []}
    for part in parts:
        own = (EffortComparison(part, effort.name, effort.scope) for effort in support.efforts)
        efforts = [effort for effort in own if effort.values]
        figures = [effort.against(effort.means) for effort in efforts]
        figures.append(f"{percent(part.a.pass_rate)} passed against {percent(part.b.pass_rate)}")
        allowed = 0 if claim.better_than else claim.margin or 1
        opposite = part.difference < -allowed or any(e.means[0] > e.means[1] for e in efforts)
        results[opposite].append(f"{part.a.suite_words} ({'; '.join(figures)})")
    opposed, others = (listed(found, _MOST_SUITES) for found in results.values())
    pools = f"It pools {len(parts)} sets of unlike tasks"
    if not opposed:
        return f"{pools}: {others}."
    rest = f", unlike {others}" if others else ""
    return f"{pools}, and {len(results[True])} went the opposite way: {opposed}{rest}."


def _later_sentences(support: ClaimSupport) -> Iterator[str]:
    """Says how the trials went that a frozen claim would match today, but does not rest on."""
    if new := support.choice.new_tasks:
        yield f"It would cover {counted(new, 'more task')} today."
    sides = list(zip(_sides(support), support.sides, strict=True))
    parts = [
        f"{name} {_how_it_went(support, side.later)}" for (name, _), side in sides if side.later
    ]
    if parts:
        yield f"In trials added since the freeze, and not counted above, {'; '.join(parts)}."
    for (name, _), side in sides:
        if others := side.later_namesakes:
            passed = sum(trial.outcome == "passed" and not trial.excluded for trial in others)
            yield (
                f"A model or configuration other than {name} has "
                f"{counted(len(others), 'trial')} since the freeze ({passed:,} passed)."
            )


def _rest_sentence(support: ClaimSupport) -> str:
    choice, parts = support.choice, []
    for (name, _), groups in zip(_sides(support), choice.rest, strict=True):
        went = _how_it_went(support, groups, choice.rest_tasks)
        parts.append(f"{name if support.comparison or support.frozen else 'it'} {went}")
    the, has = "Today the" if support.frozen else "The", "have" if choice.rest_suites[1:] else "has"
    others = counted(choice.rest_tasks, "other task")
    return f"{the} {_suites(choice.rest_suites)} {has} {others}, where {'; '.join(parts)}."


def _how_it_went(support: ClaimSupport, groups: Sequence[Group], among: int | None = None) -> str:
    """Tells of trials that the claim does not rest on, `among` some tasks already mentioned."""
    total, text = total_of(groups) if groups else None, "has no fair trial"
    if total and total.fair:
        text = f"passed {_tally(total, None if support.comparison else 'these-tasks')}"
        if among is None:
            text += f" on {counted(total.tasks, 'task')}"
        elif total.tasks < among:
            text += f" on {total.tasks:,} of them"
        text += "".join(_mean_effort(total, effort.name) for effort in support.efforts)
    if total and (excluded := _excluded(total)):
        text += f", leaving out {excluded}"
    if total and total.stale:
        text += f", not counting {counted(len(total.stale), 'stale trial')}"
    return text


def _mean_effort(total: Total, name: str) -> str:
    means = [fmean(values) for group in total.groups if (values := recorded(name, group.fair))]
    return f" at {effort_text(name, fmean(means))} a trial" if means else ""


def _scope_words(scope: Scope, total: Total) -> str:
    return _ONE_TASK_WORDS[scope] if total.tasks == 1 else SCOPE_WORDS[scope]


def _tasks_phrase(support: ClaimSupport, groups: Sequence[Group], whose: str) -> str:
    """Names the tasks that the figures cover, and how they were chosen."""
    claim, choice, ids = support.claim, support.choice, [group.task for group in groups]
    if len(set(ids)) < len(ids):  # Two imports may use one id for different tasks.
        ids = [f"{group.suite}/{group.task}" for group in groups]
    if len(ids) == 1 and (choice.by_hand or choice.tasks == 1):
        return f"the task {ids[0]}"
    if choice.by_hand and len(ids) <= _MOST_NAMES:
        return f"the hand-picked tasks {sentence_list(ids)}"
    if choice.by_hand:
        return f"{len(ids):,} hand-picked tasks ({listed(ids, _MOST_NAMES)})"
    kind = " ".join(filter(None, [claim.language, claim.category, claim.eval_type, "task"]))
    tagged = f" tagged {claim.tag}" if claim.tag else ""
    then = " then" if support.frozen else ""
    every = f"the {counted(choice.tasks, kind)}{tagged}{then} in the {_suites(choice.suites)}"
    if len(ids) == choice.tasks:
        return every
    return f"the {counted(len(ids), 'task')} with fair trials{whose}, out of {every}"


def _suites(names: Sequence[str]) -> str:
    if len(names) > _MOST_NAMES:
        return f"suites {listed(names, _MOST_NAMES)}"
    return f"suite{'s' if len(names) > 1 else ''} {sentence_list(names)}"


def _tally(total: Total, scope: Scope | None = None) -> str:
    """Writes the counts and the rate, and with a scope the rate's interval."""
    rate = percent(total.pass_rate) + total.mean_note
    if scope:
        span = percent_span(rate_interval(total.counts, scope))
        rate += f"; 95% interval {span} for {_scope_words(scope, total)}"
    return f"{total.passed:,} of {counted(total.trials, 'trial')} ({rate})"


def _excluded(total: Total, whose: str = "") -> str:
    if not total.excluded:
        return ""
    return f"{counted(len(total.excluded), 'excluded trial')}{whose} ({total.if_failed_text})"


def _sides(support: ClaimSupport) -> list[tuple[str, Total]]:
    if comparison := support.comparison:
        return comparison.sides
    return [(support.name, support.total)]


def _notes(support: ClaimSupport) -> Iterator[str]:
    yield from _own_notes(support)
    yield from _doubts(support.total)
    if support.behaviour:
        behaviour = support.behaviour.behaviour
        yield f"{behaviour.name}: {behaviour.definition}"
    if support.explanation and support.claim.cause in ("partly_fixed", "not_fixed"):
        yield from filter(None, [support.explanation.unsplit_note])
    yield from _since_the_freeze(support)
    if support.comparison:
        for part in support.comparison.parts:
            if part.order_could_change and missing_could_overturn(support.claim, part):
                yield f"{part.a.suite_words}: {part.missing_sentence}"
        left_out = "Left out at the freeze:" if support.frozen else "Left out:"
        yield from (re.sub("^Left out:", left_out, note) for note in support.comparison.notes)
    if support.claim.cheaper_than:
        costs = ((name, cost_note(side.fair)) for name, side in _sides(support))
        yield from (f"{name}: {note}" for name, note in costs if note)


def _own_notes(support: ClaimSupport) -> Iterator[str]:
    total, own = support.total, support.sides[0]
    if total.subject.tests_tasks:
        yield TESTS_TASKS_NOTE
    if total.subject.imported:
        yield imported_note(support.name, total.subject.origin)
    if changed := sorted({task for side in support.sides for task in side.changed_tasks}):
        yield f"Rests on an earlier version of the task: {listed(changed)}."
    if why := support.why_narrowed:
        yield f"It says nothing of tasks like these, since {why}."
    tried_since = {group.task for group in own.later if group.fair}
    if untried := [task for task in own.untried if task not in tried_since]:
        yield f"Says nothing of {listed(untried)}: no fair trial."
    if unknown := own.unattributed:
        trials = f"{counted(len(unknown), 'trial')} of the same configuration with no known model"
        yield f"Not counted: {trials} ({sum(t.outcome == 'passed' for t in unknown):,} passed)."
    if remarks := [*total.left_out, *total.remarks]:
        yield f"{support.name}: {'; '.join(remarks)}."
    if declared := support.claim.excluded:
        yield f"The author declares {counted(declared, 'trial')} excluded by hand."
    kinds = Counter(f"{group.suite} ({group.eval_type})" for group in total.groups if group.fair)
    if len(kinds) > 1:
        yield f"Spans unlike tasks: {listed(f'{n} of {kind}' for kind, n in kinds.items())}."


def _doubts(total: Total) -> Iterator[str]:
    """Notes the reviews that dispute an outcome, since reviews never change a rate."""
    disputed: Counter[str] = Counter()
    for trial in total.fair:
        if not trial.review:
            continue
        label, passed = trial.review.label, trial.outcome == "passed"
        wrongly_passed = passed and not label.startswith("success_")
        if wrongly_passed or (not passed and label in ("valid_but_rejected", "dependency_issue")):
            disputed[f"{trial.outcome} but labelled {label}"] += 1
    if disputed:
        yield f"On review: {listed(f'{n} {what}' for what, n in sorted(disputed.items()))}."


def _since_the_freeze(support: ClaimSupport) -> Iterator[str]:
    sides = list(zip(support.pins, support.sides, strict=True))
    amended = sum(
        any(r.at > pin.at for r in trial.regrades) or any(e.at > pin.at for e in trial.exclusions)
        for pin, side in sides
        for group in side.groups
        for trial in group.fair + group.excluded
    )
    if amended:
        yield f"Excluded or regraded since the freeze, and counted so: {counted(amended, 'trial')}."
    corrected = sum(
        any(note.at > pin.at for note in trial.corrections)
        for pin, side in sides
        for group in side.groups
        for trial in group.fair + group.excluded
    )
    if corrected:
        yield f"Corrected by an import since the freeze: {counted(corrected, 'trial')}."
