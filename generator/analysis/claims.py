"""Claims: how they are found in a page, and checked against the trials."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import NamedTuple

from markdown_it import MarkdownIt

from generator.analysis.behaviours import BUILT_IN
from generator.analysis.capabilities import Capability
from generator.analysis.comparisons import Comparison, compare_groups, shown_name
from generator.analysis.explanations import BehaviourCount, Explanation, explanations
from generator.analysis.pins import ClaimEvidence, ClaimTrials, TaskChoice, is_of_pinned_version
from generator.analysis.statistics import (
    ALPHA,
    VERDICTS,
    PassCount,
    Scope,
    Verdict,
    mean_rate,
    rate_interval,
    settled_verdict,
)
from generator.analysis.subjects import awaits_review
from generator.analysis.summaries import Group, Total, total_of
from generator.analysis.tradeoffs import EffortComparison, shortfall, worst_difference
from generator.analysis.wording import (
    SCOPE_WORDS,
    listed,
    p_value,
    percent,
    percent_span,
)
from runner.records.claim import Claim, Pin
from runner.records.errors import BadInput, Problem
from runner.records.stored import StoredTrial
from runner.records.text import counted

_OPENING = re.compile(r"^[ \t>]*(?:`{3,}|~{3,})[ \t]*claim[ \t]*$", re.IGNORECASE | re.MULTILINE)
_BLOCKS = MarkdownIt("commonmark").disable("inline")
_FURTHEST_FORECAST = 100
_EFFORT_KEYS = {"cost_usd": "cheaper_than", "duration_s": "faster_than"}
# Trials that record no cost or time are often those that were cut short, and so the dearest.
_MOST_UNMEASURED = 0.2


@dataclass(frozen=True)
class ClaimFence:
    """One fenced claim in a page of Markdown."""

    first_line: int
    """The line of its opening backticks, counted from 1."""
    last_line: int
    content: str


@dataclass(frozen=True)
class ClaimSupport:
    """What a claim's trials show, whether or not that is what the claim says."""

    claim: Claim
    pins: Sequence[Pin]
    sides: Sequence[ClaimTrials]
    """The trials of each pin: the subject's, then its rival's."""
    total: Total
    comparison: Comparison | None
    choice: TaskChoice
    name: str
    frozen: bool
    explanation: Explanation | None = None
    """How its trials failed, if the claim names a cause or a behaviour."""
    behaviour: BehaviourCount | None = None
    why_narrowed: str = ""
    """Why a claim that asks for tasks like these speaks only of its own."""

    @property
    def seen(self) -> int | None:
        """Counts the failures that have the claim's cause, or show its behaviour."""
        if self.explanation and self.claim.cause:
            return len(self.explanation.causes.get(self.claim.cause, ()))
        return self.behaviour.in_failed.seen if self.behaviour else None

    @property
    def scope(self) -> Scope:
        return "these-tasks" if self.why_narrowed else self.claim.scope

    @cached_property
    def efforts(self) -> list[EffortComparison]:
        """Returns the efforts in which the claim says that it took less than its rival."""
        return [
            EffortComparison(self.comparison, name, self.scope)
            for name, key in _EFFORT_KEYS.items()
            if self.comparison and getattr(self.claim, key)
        ]


class _Gap(NamedTuple):
    """One assertion that the trials are too few or too mixed to bear out."""

    key: str
    claims: str
    why: str
    fix: str


class Objection(NamedTuple):
    """One reason why the trials do not support a claim, and what to do about it."""

    key: str
    """The key of the claim that it points at."""
    message: str
    fix: str


def find_fences(markdown: str) -> list[ClaimFence]:
    """Returns a page's claims. One quoted within a longer fence or a comment doesn't count."""
    return _scan(markdown)[0]


def misplaced_fences(markdown: str, file: str) -> list[Problem]:
    """Returns a problem for what looks like a claim, but would be shown as code, unchecked."""
    message = "this claim would not be checked."
    fix = "Open it with ```claim at the left margin, after a blank line."
    return [Problem(file, message, line, fix) for line in _scan(markdown)[1]]


def support_for(
    claim: Claim, pins: Sequence[Pin], evidence: ClaimEvidence, *, frozen: bool = False
) -> ClaimSupport:
    """Gathers a claim's pinned trials. Raises BadInput if there is nothing to check it by."""
    sides = [evidence.trials_of_pin(pin) for pin in pins]
    for pin, side in zip(pins, sides, strict=True):
        if not any(group.fair for group in side.groups):
            why = "; ".join(total_of(side.groups).left_out)
            fix = "Run trials, or `evallab regrade` if only the grader changed."
            raise BadInput(f"It matches no fair trial of {pin.selection.harness} ({why}). {fix}")
    comparison = _comparison(sides, [side.groups for side in sides], evidence)
    choice = evidence.task_choice(pins[0], sides, frozen)
    total = total_of(sides[0].groups)
    name = shown_name(sides[0].name, total.subject, evidence.names)
    support = ClaimSupport(claim, pins, sides, total, comparison, choice, name, frozen)
    if claim.cause or claim.behaviour:
        support = _with_explanation(support, evidence)
    why = _why_narrowed(support, evidence)
    return replace(support, why_narrowed=why) if why else support


def objections(support: ClaimSupport) -> Iterator[Objection]:
    """Yields every reason why the trials do not support the claim."""
    claim, total, comparison = support.claim, support.total, support.comparison
    yield from _count_objections(support)
    yield from _failure_objections(support)
    # Any other narrowed claim held as it was written, and saying less must not fail it.
    if support.choice.by_hand or not support.why_narrowed:
        for key, claims, why, fix in _gaps(support):
            yield Objection(key, f"claims {claims}, but {why}.", fix)
    untried = support.sides[0].untried
    if needed := [t for t in untried if t in claim.tasks or claim.verdict == "inconsistently"]:
        message = f"names {listed(needed)}, with no fair trial of {claim.harness}."
        yield Objection("tasks", message, "Run trials there, or name only the other tasks.")
    if comparison and (unshared := [g.task for g in comparison.only_a if g.task in claim.tasks]):
        message = f"names {listed(unshared)}, with no fair trial of {claim.rival}."
        yield Objection("tasks", message, "Run trials there, or name only the shared tasks.")
    if flagged := [trial.id for trial in total.fair if awaits_review(trial)]:
        message = f"rests on flagged passes that no one has reviewed: {listed(flagged)}."
        yield Objection("", message, f"Run: evallab review {flagged[0]}")
    yield from _undeclared_exclusions(support)


def excluded_by_hand(support: ClaimSupport) -> list[tuple[StoredTrial, bool]]:
    """Returns each trial excluded by hand, and whether the claim must declare it.

    Leaving out a failure flatters any claim. Leaving out a pass flatters one of weakness, or one
    over the rival who passed. Any outcome may flatter a cost, a time or a behaviour. A trial of
    an earlier task would not have counted anyway.
    """
    either = {"failed", "passed"}
    is_two_sided = support.efforts or support.behaviour or support.claim.verdict == "poorly"
    own = either if is_two_sided else {"failed"}
    rivals = either if support.efforts else {"passed"}
    sides = zip(support.pins, support.sides, [own, rivals], strict=False)
    return [
        (trial, trial.outcome in telling and is_of_pinned_version(trial, group.bundle, pin))
        for pin, side, telling in sides
        for group in side.groups
        for trial in group.excluded
        if trial.excluded and trial.excluded.by_hand
    ]


def missing_could_overturn(claim: Claim, result: Comparison) -> bool:
    """Says whether the trials that one suite lacks could undo the claim's lead or its margin."""
    if claim.better_than:
        return result.order_could_change
    if not (claim.margin and result.missing_sentence):
        return False
    return worst_difference(result) <= -claim.margin


def margin_text(margin: float) -> str:
    """Writes a margin exactly, such as "2.5 points"."""
    return f"{margin * 100:g} points" if margin != 0.01 else "1 point"


def _scan(markdown: str) -> tuple[list[ClaimFence], list[int]]:
    fences: list[ClaimFence] = []
    misplaced: list[int] = []
    if "claim" not in markdown.lower():
        return fences, misplaced
    lines = re.split(r"\r\n?|\n", markdown)
    for token in _BLOCKS.parse(markdown):
        start, end = token.map or (0, 0)
        if token.type == "fence" and re.match(r"[\s{.]*claims?\b", token.info, re.IGNORECASE):
            if lines[start].startswith(token.markup) and _OPENING.match(lines[start]):
                fences.append(ClaimFence(start + 1, end, token.content))
            else:
                misplaced.append(start + 1)
        elif token.type in ("code_block", "html_block", "inline") and "<!--" not in token.content:
            misplaced += [at + 1 for at in range(start, end) if _OPENING.match(lines[at])]
    return fences, misplaced


def _comparison(
    sides: Sequence[ClaimTrials], groups: Sequence[Sequence[Group]], evidence: ClaimEvidence
) -> Comparison | None:
    if len(sides) == 1:
        return None
    tasks = {*sides[0].untried, *(group.task for side in groups for group in side)}
    peers = [group for group in evidence.groups if group.task in tasks]
    return compare_groups(sides[0].name, groups[0], sides[1].name, groups[1], peers, evidence.names)


def _with_explanation(support: ClaimSupport, evidence: ClaimEvidence) -> ClaimSupport:
    observer, typed = evidence.observer, support.claim.behaviour
    name = observer.behaviour(typed).name if typed else ""
    # Not the lab's other behaviours or subjects: adding one must not undo a frozen claim.
    tested = {*BUILT_IN, name} & observer.behaviours.keys()
    capability = Capability(support.total.subject, support.total.groups)
    (explanation,) = explanations([capability], observer, tested)
    count = next((each for each in explanation.behaviours if each.behaviour.name == name), None)
    if name and not (count and count.in_failed.of):
        is_asked = observer.behaviours[name].question
        fix = f"Run: evallab scan {name}" if is_asked else "It needs their transcripts or diffs."
        raise BadInput(f"{name} is known for none of its failures. {fix}")
    return replace(support, explanation=explanation, behaviour=count)


def _failure_objections(support: ClaimSupport) -> Iterator[Objection]:
    claim, explanation, count, seen = (
        support.claim,
        support.explanation,
        support.behaviour,
        support.seen,
    )
    if explanation is None:
        return
    among = count.in_failed.of if count else len(explanation.failed)
    found = f"{seen:,} of {counted(among, 'failure')} {'show it' if count else 'have that cause'}"
    counts_only = f'To state only the count, write "seen: {seen}".'
    if claim.seen is not None:
        if claim.seen != seen:
            yield Objection(
                "seen", f"claims seen: {claim.seen}, but {found}.", f'Write "seen: {seen}".'
            )
    elif count and count.goes_with != "failing":
        why = count.within_tasks or "no task has both a pass and a failure in which it is known"
        message = (
            f"claims that {count.behaviour.name} goes with failing, but that is not shown: {why}."
        )
        yield Objection("behaviour", message, counts_only)
    elif claim.cause:
        rivals = [(n, len(each)) for n, each in explanation.causes.items() if n != claim.cause]
        if not seen or (rivals and rivals[0][1] >= seen):
            against = ", and {1:,} have {0}".format(*rivals[0]) if rivals else ""
            message = f"claims {claim.cause} as the commonest cause, but {found}{against}."
            yield Objection("cause", message, counts_only)


def _why_narrowed(support: ClaimSupport, evidence: ClaimEvidence) -> str:
    """Says why a claim that asks for tasks like these may speak only of its own, or returns ""."""
    if support.scope == "these-tasks":
        return ""
    if support.choice.by_hand:
        return "its tasks are picked by hand"
    if any(_gaps(support)):  # That fails the claim instead.
        return ""
    if why := next(_doubts_of_forecast(support), ""):
        return why
    if any(side.later for side in support.sides) and (why := _doubt_today(support, evidence)):
        return f"the trials added after the freeze do not bear that out: with them, {why}"
    return ""


def _doubt_today(support: ClaimSupport, evidence: ClaimEvidence) -> str:
    """Says why a frozen claim's forecast could not be made today, or returns ""."""
    groups = [side.today for side in support.sides]
    try:
        comparison = _comparison(support.sides, groups, evidence)
    except BadInput:
        return "the two cannot be compared"
    today = replace(support, total=total_of(groups[0]), comparison=comparison)
    why = next((gap.why for gap in _gaps(today)), "") or next(_doubts_of_forecast(today), "")
    later = total_of(support.sides[0].later) if not comparison else None
    if why or not (later and later.fair):
        return why
    # Even a claim of bare counts forecasts, by its interval.
    foretold = rate_interval(support.total.counts, support.scope)
    seen = rate_interval(later.counts, "these-tasks")
    if seen.high < foretold.low or seen.low > foretold.high:
        rate, span = percent(later.pass_rate), percent_span(foretold)
        return f"the forecast of {span} is missed (their rate is {rate})"
    return ""


def _doubts_of_forecast(support: ClaimSupport) -> Iterator[str]:
    """Yields what stands against a forecast that the pooled fair trials would allow."""
    claim, comparison = support.claim, support.comparison
    for result in comparison.results if comparison else []:
        where, own = result.a.suite_words, support
        if result is not comparison:  # A copy would work out its intervals anew.
            own = replace(support, comparison=result)
        if claim.better_than and (result.difference <= 0 or not result.tells_apart(own.scope)):
            chance = result.p_text(own.scope)
            yield f"there is no ground to rank it above {result.b_name} on {where} ({chance})"
        yield from (f"on {where}, {gap.why}" for gap in _rival_gaps(own, result))
        if missing_could_overturn(claim, result):
            yield f"the trials that are missing on {where} could overturn it"
    for effort in support.efforts:
        if effort.is_reversed_by_excluded:
            yield f"its mean {effort.what} is not lower if the excluded trials count"


def _gaps(support: ClaimSupport) -> Iterator[_Gap]:
    """Yields the assertions that do not hold in the support's scope."""
    verdict, total, scope = support.claim.verdict, support.total, support.scope
    if verdict and (why := _why_not(verdict, total, scope)):
        fix = f"{_way_to_earn(verdict, total, scope)} {_instead(total, scope)}".lstrip()
        yield _Gap("verdict", f'"{verdict}"', why, fix)
    if support.comparison:
        yield from _rival_gaps(support, support.comparison)


def _rival_gaps(support: ClaimSupport, comparison: Comparison) -> Iterator[_Gap]:
    yield from _lead_gaps(support.claim, comparison, support.scope)
    yield from _margin_gaps(support.claim, comparison, support.scope)
    for effort in support.efforts:
        yield from _effort_gaps(effort)


def _count_objections(support: ClaimSupport) -> Iterator[Objection]:
    claim, total = support.claim, support.total
    numbers = {"passed": claim.passed, "trials": claim.trials}
    stated = {key: number for key, number in numbers.items() if number is not None}
    if wrong := [key for key, number in stated.items() if number != getattr(total, key)]:
        claimed = ", ".join(f"{key}: {number}" for key, number in stated.items())
        aside = f" ({'; '.join(total.left_out)})" if total.left_out else ""
        found = f"{total.passed:,} of {counted(total.trials, 'fair trial')} passed{aside}"
        yield Objection(wrong[0], f"claims {claimed}, but {found}.", _instead(total, support.scope))


def _instead(total: Total, scope: Scope) -> str:
    earned = next((word for word in VERDICTS if not _why_not(word, total, scope)), None)
    verdict = f"verdict: {earned}, " if earned else ""
    return f"The evidence supports: {verdict}passed: {total.passed}, trials: {total.trials}."


def _why_not(verdict: Verdict, total: Total, scope: Scope) -> str:
    """Returns why the total does not earn the verdict, or "" if it does."""
    groups = {g: f"{g.task} ({g.passed} of {g.trials})" for g in total.groups if g.fair}
    if verdict in ("inconsistently", "unclear"):
        others = [f"{g.verdict} on {text}" for g, text in groups.items() if g.verdict != verdict]
        return f"the verdict is {listed(others)}" if others else ""
    well = verdict == "well"
    rate, ends = mean_rate(total.counts), rate_interval(total.counts, scope)
    if (well and rate < 0.8) or (not well and rate > 0.2):
        limit = "below 80%" if well else "above 20%"
        return f"the rate is {percent(rate)} ({total.passed:,} of {total.trials:,}), {limit}"
    if against := [text for group, text in groups.items() if _mostly_contradicts(group, well)]:
        return f"it mostly {'failed' if well else 'passed'} {listed(against)}"
    if settled_verdict(rate, ends) == verdict:
        return ""
    if scope == "these-tasks":
        trials = counted(total.trials, "trial")
        return f"{total.passed:,} of {trials} are too few ({percent_span(ends)})"
    tasks = "1 task is" if total.tasks == 1 else f"{total.tasks:,} tasks are"
    return f"{tasks} too few to speak for tasks like these ({percent_span(ends)})"


def _way_to_earn(verdict: Verdict, total: Total, scope: Scope) -> str:
    if verdict not in ("well", "poorly"):
        return ""
    if scope == "tasks-like-these":
        narrower = not _why_not(verdict, total, "these-tasks")
        return 'Add tasks, or write "scope: these-tasks".' if narrower else ""
    well = verdict == "well"
    for more in range(1, _FURTHEST_FORECAST):
        passes = more if well else 0
        counts = [PassCount(passed + passes, trials + more) for passed, trials in total.counts]
        in_line = not any(_mostly_contradicts(count, well) for count in counts)
        if in_line and settled_verdict(mean_rate(counts), rate_interval(counts, scope)) == verdict:
            one, many = ("pass", "passes") if well else ("failure", "failures")
            further = f"One more {one}" if more == 1 else f"{more} more {many} in a row"
            return f"{further}{' on each task' if total.tasks > 1 else ''} would support it."
    return ""


def _mostly_contradicts(task: Group | PassCount, well: bool) -> bool:
    contrary = task.trials - task.passed if well else task.passed
    return 2 * contrary > task.trials


def _lead_gaps(claim: Claim, comparison: Comparison, scope: Scope) -> Iterator[_Gap]:
    if not claim.better_than or (comparison.difference > 0 and comparison.p(scope) < ALPHA):
        return
    rates = f"{percent(comparison.a.pass_rate)} against {percent(comparison.b.pass_rate)}"
    if comparison.difference <= 0:
        why, fix = f"its rate on the shared tasks is not higher ({rates})", "Remove the claim."
    else:
        chance = f"{p_value(comparison.p(scope))} for {SCOPE_WORDS[scope]}"
        why = f"its lead ({rates}) could be chance ({chance})"
        narrower = comparison.p("these-tasks") < ALPHA
        otherwise = 'write "scope: these-tasks"' if narrower else "state only the counts"
        fix = f"{_run_more(scope)}, or {otherwise}."
    fix += f" The evidence supports: {comparison.sentence}"
    yield _Gap("better_than", f"to be better than {claim.better_than}", why, fix)


def _margin_gaps(claim: Claim, comparison: Comparison, scope: Scope) -> Iterator[_Gap]:
    if claim.margin is None:
        return
    behind = shortfall(comparison.counts, comparison.interval(scope), scope)
    if behind < claim.margin:
        return
    rates = f"{percent(comparison.a.pass_rate)} against {percent(comparison.b.pass_rate)}"
    claims = f"to be at most {margin_text(claim.margin)} behind {claim.rival}"
    why = (
        f"it may be {counted(ceil(behind * 100), 'point')} behind on {SCOPE_WORDS[scope]} ({rates})"
    )
    within = comparison.difference > -claim.margin
    yield _Gap("margin", claims, why, f"{_run_more(scope)}." if within else "Remove the claim.")


def _effort_gaps(effort: EffortComparison) -> Iterator[_Gap]:
    key, comparison = _EFFORT_KEYS[effort.name], effort.comparison
    ours, theirs = effort.left_out
    if max(ours / comparison.a.trials, theirs / comparison.b.trials) > _MOST_UNMEASURED:
        why = f"it would leave out {effort.left_out_text}"
        fix = (
            f"At most {_MOST_UNMEASURED:.0%} of either's trials may be left out. "
            f"A {effort.what} of 0 counts as not recorded."
        )
    else:
        a, b = effort.means
        if a < b and effort.interval.high < 1:
            return
        means = effort.against(effort.means)
        why, fix = f"its mean {effort.what} is not lower ({means})", "Remove the claim."
        if a < b:
            why = f"its lead ({means}) could be chance for {SCOPE_WORDS[effort.scope]}"
            fix = f"{_run_more(effort.scope)}."
    yield _Gap(key, f"to be {key.replace('_', ' ')} {comparison.b_name}", why, fix)


def _run_more(scope: Scope) -> str:
    return f"Run both on more {'trials' if scope == 'these-tasks' else 'tasks'}"


def _undeclared_exclusions(support: ClaimSupport) -> Iterator[Objection]:
    declared, by_hand = support.claim.excluded, excluded_by_hand(support)
    against = [f"{trial.id} ({trial.outcome})" for trial, tells in by_hand if tells]
    declare = f'Write "excluded: {len(against)}"'
    if declared < len(against):
        found = f"{counted(len(against), 'trial')} excluded by hand: {listed(against)}"
        fix = f"{declare}, or use `evallab exclude --undo`."
        yield Objection("excluded", f"leaves out {found}.", fix)
    elif declared > len(by_hand):
        found = f"{counted(len(by_hand), 'trial')} excluded by hand"
        yield Objection("excluded", f"declares {declared}, but has {found}.", f"{declare}.")
