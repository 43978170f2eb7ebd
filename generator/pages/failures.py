"""The sections that say why trials failed: of one harness, of two, of one task and of one trial.

Every count leads to its trials, and each trial to the step that it was counted for.
"""

from collections.abc import Iterator, Sequence

import yaml

from generator.analysis.behaviours import Behaviour, Sighting
from generator.analysis.causes import CAUSES, Cause
from generator.analysis.comparisons import Comparison
from generator.analysis.explanations import (
    LINK_NOTE,
    BehaviourCount,
    Contrast,
    Difference,
    Explanation,
    FailureComparison,
    Observed,
    Share,
    commonest_line,
)
from generator.analysis.observations import Observation
from generator.analysis.subjects import Subject
from generator.analysis.summaries import Group, Total
from generator.analysis.wording import percent
from generator.pages import addresses, cells
from generator.pages.evidence import SiteEvidence, group_address
from generator.render import blocks as b
from generator.render.blocks import Aside, Badge, Code, Inline, Link, PassBar, Strong, joined
from runner.records.claim import CauseName
from runner.records.text import counted

_MOST_TESTS = 10
_MOST_TASKS = 30
_MOST_FILES = 10
_MOST_OPEN_CONTRASTS = 2
_MOST_ON_THE_OVERVIEW = 6


def failure_sentence(explanation: Explanation, name: str) -> str:
    return f"{name} {explanation.cause_sentence} {explanation.link_sentence}".rstrip()


def how_they_fail(evidence: SiteEvidence) -> Iterator[b.Block]:
    """Yields a line on each of the most tried products whose failures have known causes."""
    known = (e for e in evidence.explanations.values() if e.causes.keys() - {"unknown"})
    products = [each for each in known if not each.capability.subject.tests_tasks]
    lines: list[Inline] = []
    for each in sorted(products, key=lambda each: -len(each.trials))[:_MOST_ON_THE_OVERVIEW]:
        subject = each.capability.subject
        more = Link("How it fails", f"{evidence.harness_address(subject)}#failures")
        lines.append([cells.subject_link(evidence, subject), failure_sentence(each, ""), " ", more])
    if lines:
        yield b.Heading("Why trials failed", "failures")
        yield b.Bullets(lines, style="rows")


def how_it_fails(evidence: SiteEvidence, subject: Subject) -> Iterator[b.Block]:
    """Yields a harness's causes, its behaviours in failures and passes, and what fails most."""
    explanation = evidence.explanations[subject]
    if not explanation.failed and not explanation.seen_behaviours:
        return
    yield b.Heading("How it fails", "failures")
    yield b.Paragraph(failure_sentence(explanation, "It"))
    if explanation.failed:
        yield _causes_table(evidence, explanation)
        yield from _claim_to_copy(evidence, explanation)
    if explanation.seen_behaviours:
        yield b.Heading("Behaviours", "behaviours", level=3)
        yield _behaviours_table(evidence, explanation)
        yield b.Paragraph(LINK_NOTE, "small")
    yield from _failing_tests(evidence, explanation)
    if contrasts := explanation.contrasts:
        yield b.Heading("Passed only sometimes", "contrasts", level=3)
        links = [_contrast_link(evidence, each.group) for each in contrasts[:_MOST_TASKS]]
        more = f" and {len(contrasts) - len(links):,} more" if len(contrasts) > len(links) else ""
        yield b.Paragraph(["Each has a pass beside a failure: ", joined(links), more, "."])
    if notes := list(explanation.notes(evidence.observer)):
        yield b.Paragraph(" ".join(notes), "small")


def how_they_differ(evidence: SiteEvidence, comparison: Comparison) -> Iterator[b.Block]:
    """Yields the causes and behaviours of a comparison's two sides."""
    found = [FailureComparison.of(result, evidence.observer) for result in comparison.results]
    if not any(each.is_informative for each in found):
        return
    yield b.Heading("How they fail", "failures")
    for each in filter(lambda each: each.is_informative, found):
        if comparison.parts:
            yield b.Heading(each.comparison.a.suite_words, level=3)
        yield b.Paragraph(each.sentence)
        yield from _differences_tables(evidence, each)
    basis = "Shares of all fair trials, compared within tasks and corrected for testing many."
    yield b.Paragraph(basis, "small")


def pass_beside_failure(evidence: SiteEvidence, groups: Sequence[Group]) -> Iterator[b.Block]:
    """Yields a pass and a failure side by side, for each harness that has both on one task."""
    contrasts = [evidence.contrasts[group] for group in groups if group in evidence.contrasts]
    if not contrasts:
        return
    yield b.Heading("A pass beside a failure", "contrasts")
    for contrast in contrasts:
        subject, table = contrast.group.subject, _contrast_table(evidence, contrast)
        yield b.Heading(evidence.names[subject], f"contrast-{evidence.slugs[subject]}", level=3)
        passed = f"It passed {contrast.group.passed:,} of {contrast.group.trials:,} trials"
        yield b.Folded(passed, [table], open=len(contrasts) <= _MOST_OPEN_CONTRASTS)
    yield b.Paragraph("Two trials prove nothing, but show where to start reading.", "small")


def cause_cell(cause: Cause, longest: int = 300) -> Inline:
    """Returns a cause in words, above the line that shows it."""
    test = cause.test.rpartition("::")[2][-longest // 2 :]
    line = ": ".join(filter(None, [test, cause.line]))
    cut = line if len(line) <= longest else f"{line[:longest]}…"
    return [cause.title, Aside(Code(cut)) if line else ""]


def behaviour_label(behaviour: Behaviour) -> Inline:
    return joined([Code(behaviour.name), Badge(behaviour.mark) if behaviour.mark else ""], " ")


def sighting_target(sighting: Sighting, behaviour: Behaviour) -> str:
    """Returns the anchor on a trial's page at which a behaviour is to be seen."""
    if sighting.step:
        return f"#step-{sighting.step}"
    return "#transcript" if behaviour.source == "transcript" else "#change"


def sighting_cell(sighting: Sighting, behaviour: Behaviour, page: str = "") -> Inline:
    """Returns a link to where a behaviour was seen, with the words there."""
    whole = "The transcript" if behaviour.source == "transcript" else "The diff"
    place = f"Step {sighting.step}" if sighting.step else sighting.path or whole
    quote = Aside(Code(sighting.quote)) if sighting.quote not in ("", place) else ""
    return [Link(place, page + sighting_target(sighting, behaviour)), quote]


def _trials_address(evidence: SiteEvidence, subject: Subject, *facets: str) -> str:
    page = addresses.trial_list_address(evidence.slugs[subject])
    return addresses.filtered(page, "fair", *facets)


def _bar(share: Share, tone: b.Tone, address: str | None) -> Inline:
    if not share.of:
        return "–"
    bar = PassBar(share.seen, share.of, tone)
    return Link(bar, address) if share.seen and address else bar


def _causes_table(evidence: SiteEvidence, explanation: Explanation) -> b.Table:
    rows: list[list[Inline]] = []
    for name, failures in explanation.causes.items():
        share, line = Share(len(failures), len(explanation.failed)), commonest_line(failures)
        trials = _trials_address(evidence, explanation.capability.subject, f"cause:{name}")
        said: list[Inline] = []
        if line:
            one = Link("read one", addresses.trial_address(line.trial))
            said = [Code(line.text[:160]), Aside([f"{line.times:,} like this: ", one])]
        said += _typical_lines(explanation, name, trials)
        label: Inline = [Link(Cause(name).title, trials), Aside(name)]
        rows.append([label, _bar(share, "bad", trials), percent(share.seen / share.of), said])
    columns = ["Cause", "Failures", "Share", "What they share"]
    kept = len(columns) - (not any(row[-1] for row in rows))
    return b.Table("Causes", columns[:kept], [row[:kept] for row in rows], ["Share"], "bars")


def _typical_lines(explanation: Explanation, cause: CauseName, trials: str) -> Iterator[Inline]:
    for behaviour, counts in explanation.typical_of(cause):
        these = Link(str(counts.first), addresses.narrowed(trials, f"behaviour:{behaviour.name}"))
        yield Aside([these, f" {behaviour.marked_words}, as did {counts.second} other trials."])


def _behaviours_table(evidence: SiteEvidence, explanation: Explanation) -> b.Table:
    def row(count: BehaviourCount) -> list[Inline]:
        subject, facet = explanation.capability.subject, f"behaviour:{count.behaviour.name}"
        link = Badge(count.link_words, "mixed") if count.goes_with else count.link_words
        return [
            [behaviour_label(count.behaviour), Aside(count.behaviour.definition)],
            _bar(count.in_failed, "bad", _trials_address(evidence, subject, "failed", facet)),
            _bar(count.in_passed, "good", _trials_address(evidence, subject, "passed", facet)),
            [link, Aside(count.within_tasks) if count.within_tasks else ""],
        ]

    columns = ["Behaviour", "In failures", "In passes", "Within tasks"]
    return b.Table("Behaviours", columns, [*map(row, explanation.seen_behaviours)], style="shares")


def _failing_tests(evidence: SiteEvidence, explanation: Explanation) -> Iterator[b.Block]:
    if not (tests := explanation.failing_tests):
        return
    yield b.Heading("The tests that fail most", "failing-tests", level=3)
    if "hidden_tests" in evidence.settings.withhold:
        yield cells.withheld_notice("the names of hidden tests")
        return
    rows: list[list[Inline]] = []
    for group, test in tests[:_MOST_TESTS]:
        trials = cells.group_trials_address(
            evidence, group, "fair", addresses.test_facet(test.name)
        )
        bar = _bar(Share(len(test.trials), group.trials), "bad", trials)
        rows.append([Code(test.name[:300]), cells.task_link(group), bar])
    yield b.Table("The tests that fail most", ["Test or check", "Task", "Failed"], rows)
    more = f", for {len(rows):,} of {len(tests):,} tasks" if len(tests) > len(rows) else ""
    yield b.Paragraph(f"The one test of each task that failed most{more}.", "small")


def _claim_to_copy(evidence: SiteEvidence, explanation: Explanation) -> Iterator[b.Block]:
    """Yields a claim on the commonest cause, which is of one suite so that it names its tasks."""
    suites = {group.suite for group in explanation.capability.groups}
    known = [(name, each) for name, each in explanation.causes.items() if name != "unknown"]
    if not known:
        return
    (name, failures), *_ = known
    suite = max(sorted(suites), key=lambda suite: sum(e.group.suite == suite for e in failures))
    seen = sum(each.group.suite == suite for each in failures)
    harness = evidence.typed_names[explanation.capability.subject]
    keys = {"harness": harness, "suite": suite, "cause": name, "seen": seen}
    how: Inline = [
        ["Save this in the lab as ", Code("site_src/reports/NAME.md"), ", and run "],
        [Code("evallab build"), ". Any other cause will do, or ", Code("behaviour: NAME")],
        [
            " with its count of failures. ",
            Code("evallab report new NAME"),
            " drafts a whole report.",
        ],
    ]
    fence = f"```claim\n{yaml.safe_dump(keys, sort_keys=False, allow_unicode=True)}```"
    yield b.Folded("Publish a checked claim", [b.Paragraph(how), b.Verbatim(fence, "command")])


def _differences_tables(evidence: SiteEvidence, found: FailureComparison) -> Iterator[b.Table]:
    comparison = found.comparison

    def cell(total: Total, share: Share, facet: str) -> Inline:
        # A list of trials can be narrowed to a suite, but not to the tasks that two sides share.
        own = (t for t in evidence.totals if t.subject == total.subject)
        is_whole = any((t.suite_words, t.trials) == (total.suite_words, total.trials) for t in own)
        trials = cells.total_trials_address(evidence, total, "fair", facet)
        return _bar(share, "plain", trials if is_whole else None)

    causes: list[tuple[Inline, str, Difference]] = [
        ([CAUSES[name].capitalize(), Aside(name)], f"cause:{name}", difference)
        for name, difference in found.causes.items()
    ]
    behaviours: list[tuple[Inline, str, Difference]] = [
        ([behaviour_label(what), Aside(what.definition)], f"behaviour:{what.name}", difference)
        for what, difference in found.behaviours
    ]
    names = {1: comparison.a_name, -1: comparison.b_name}
    for title, entries in (("Cause", causes), ("Behaviour", behaviours)):
        rows: list[list[Inline]] = [
            [
                label,
                cell(comparison.a, each.first, facet),
                cell(comparison.b, each.second, facet),
                Strong(names[each.direction]) if each.direction else "not shown",
            ]
            for label, facet, each in entries
        ]
        if rows:
            yield b.Table(f"{title}s", [title, *names.values(), "More often in"], rows)


def _contrast_link(evidence: SiteEvidence, group: Group) -> Inline:
    address = f"{group_address(group)}#contrast-{evidence.slugs[group.subject]}"
    return [Link(group.task_name, address), f" ({group.passed:,} of {group.trials:,} passed)"]


def _contrast_table(evidence: SiteEvidence, contrast: Contrast) -> b.Table:
    passed, failed = sides = contrast.passed, contrast.failed
    cause = failed.found.cause
    rows: list[list[Inline]] = [
        ["Trial", *(cells.trial_links([side.trial]) for side in sides)],
        ["Cause", "", cause_cell(cause) if cause else ""],
    ]
    if passed.found.file_count or failed.found.file_count:
        files = _files_cell(passed.found, failed.found), _files_cell(failed.found, passed.found)
        rows.append([["Files touched", Aside("in bold if by one alone")], *files])
    if any(side.found.test_run_count is not None for side in sides):
        rows.append(["Tests run", *map(_tests_cell, sides)])
    for name, counts in contrast.differing.items():
        behaviour = evidence.observer.behaviours[name]
        overall = Aside(f"in {counts.second} passes and {counts.first} failures")
        places = (
            sighting_cell(sighting, behaviour, addresses.trial_address(side.trial))
            if (sighting := side.found.behaviours[name])
            else "No"
            for side in sides
        )
        rows.append([[behaviour_label(behaviour), overall], *places])
    if not contrast.differing and passed.found.behaviours.keys() & failed.found.behaviours.keys():
        rows.append(["Behaviours", "None differs.", ""])
    columns: list[Inline] = ["What", *(cells.outcome_badge(side.trial.outcome) for side in sides)]
    return b.Table("A pass beside a failure", columns, rows, style="sides")


def _files_cell(own: Observation, other: Observation) -> Inline:
    # A file past the end of the other's list may be in it.
    is_whole = other.file_count == len(other.files)
    names: list[Inline] = [
        Strong(Code(path)) if is_whole and path not in other.files else Code(path)
        for path in own.files[:_MOST_FILES]
    ]
    if more := own.file_count - len(names):
        names.append(counted(more, "more file" if names else "file"))
    return joined(names) or "None seen"


def _tests_cell(side: Observed) -> Inline:
    page, went = addresses.trial_address(side.trial), {True: "failed", False: "passed", None: ""}
    runs: list[Inline] = [
        Aside(
            joined(
                [
                    Link(f"Step {run.step}", f"{page}#step-{run.step}"),
                    Code(run.command),
                    went[run.failed],
                ],
                " ",
            )
        )
        for run in side.found.test_runs
        if run.command
    ]
    return [side.found.tests_text.capitalize(), *runs]
