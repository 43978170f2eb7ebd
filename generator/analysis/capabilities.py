"""All that is known of one subject: what it did well or poorly, and under which conditions."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import chain
from typing import Literal

from generator.analysis.namesakes import settings_text, variant_settings
from generator.analysis.statistics import VERDICTS, Verdict
from generator.analysis.subjects import Subject, bundle_of
from generator.analysis.summaries import Group, Measure, Total, measure, totals_of
from generator.analysis.wording import listed, sentence_list
from runner.records.bundles import Catalog
from runner.records.stored import StoredTrial
from runner.records.task import Task
from runner.records.text import counted
from runner.records.trial import LOCAL, Configuration, Trial, Use

Age = Literal["after-cutoff", "before-cutoff", "undated"]
HOW_USES_ARE_COUNTED = (
    "A skill counts when the agent loads it or names one of its files, and a server when one of "
    "its tools is called. These trials say little about one that was seldom used."
)
EDIT_NAMES = {
    "files": "Files changed",
    "lines": "Lines added and deleted",
    "file_overlap": "File overlap with the reference (1 is the same files)",
    "size_distance": "Size distance from the reference (0 is the same net lines)",
}
_FACETS: dict[str, Callable[[Task], Iterable[str]]] = {
    "language": lambda task: [task.language],
    "category": lambda task: [task.category],
    "tag": lambda task: set(task.tags),
}


@dataclass(frozen=True)
class FacetTotal:
    """The tasks of one suite and eval type that share a language, category or tag."""

    name: str
    total: Total


@dataclass(frozen=True)
class NamedTrials:
    """The trials that share a failed test or a review's label."""

    name: str
    trials: Sequence[StoredTrial]
    group: Group | None = None


@dataclass(frozen=True)
class Capability:
    """One subject's groups, and what they show of its strengths and weaknesses."""

    subject: Subject
    groups: Sequence[Group]

    @cached_property
    def totals(self) -> list[Total]:
        return totals_of(self.groups)

    @cached_property
    def fair(self) -> list[StoredTrial]:
        return [trial for group in self.groups for trial in group.fair]

    @cached_property
    def by_verdict(self) -> dict[Verdict, list[Group]]:
        """Sorts the tasks that have a fair trial by verdict."""
        return {word: [g for g in self.groups if g.fair and g.verdict == word] for word in VERDICTS}

    @cached_property
    def unmeasured(self) -> list[Group]:
        """Returns the tasks whose trials were all left out."""
        return [group for group in self.groups if not group.fair]

    @property
    def trials_to_settle(self) -> int:
        """Returns the fewest further trials that could settle every unclear task."""
        return sum(group.trials_to_settle or 0 for group in self.by_verdict["unclear"])

    @property
    def sentence(self) -> str:
        """Says how many tasks have each verdict, in a sentence that follows the subject's name."""
        numbers = {verdict: len(groups) for verdict, groups in self.by_verdict.items()}
        tasks, unclear = counted(sum(numbers.values()), "task"), numbers.pop("unclear")
        did = [f"{verdict} on {number:,}" for verdict, number in numbers.items() if number]
        more = f"which at least {counted(self.trials_to_settle, 'more trial')} could settle"
        said = [f"Of {tasks}, it did {sentence_list(did)}."] if did else []
        if unclear and did:
            said.append(f"It is unclear on {unclear:,}, {more}.")
        elif unclear:
            said.append(f"No single task has a verdict yet: it is unclear on {tasks}, {more}.")
        if self.unmeasured:
            noun = "other task" if self.fair else "task"
            said.append(f"Every trial was left out on {counted(len(self.unmeasured), noun)}.")
        return " ".join(said)

    @cached_property
    def conditions(self) -> list[tuple[str, str]]:
        others = [trial for group in self.groups for trial in group.excluded + group.stale]
        return trial_conditions(self.fair or others)

    @cached_property
    def breakdowns(self) -> dict[str, list[FacetTotal]]:
        """Totals the tasks by language, category and tag. Imported tasks have none of these."""
        return {facet: _facet_totals(self.groups, names_of) for facet, names_of in _FACETS.items()}

    @cached_property
    def failing_checks(self) -> list[NamedTrials]:
        """Lists the failed tests and checks by task, since tasks share commands and names."""
        failed = ((g, t) for g in self.groups for t in g.fair if t.outcome == "failed")
        return _by_name((name, g, t) for g, t in failed for name in set(_failed_checks(t)))

    @cached_property
    def labels(self) -> list[NamedTrials]:
        return _by_name((t.review.label, None, t) for t in self.fair if t.review)

    @cached_property
    def secondary_labels(self) -> list[NamedTrials]:
        reviewed = ((trial, trial.review) for trial in self.fair if trial.review)
        return _by_name((label, None, t) for t, review in reviewed for label in review.secondary)


def capabilities(groups: Iterable[Group]) -> list[Capability]:
    """Returns a capability for each subject of the groups."""
    gathered: dict[Subject, list[Group]] = defaultdict(list)
    for group in groups:
        gathered[group.subject].append(group)
    subjects = sorted(gathered, key=lambda subject: subject.order)
    return [Capability(subject, gathered[subject]) for subject in subjects]


def trial_conditions(trials: Sequence[StoredTrial]) -> list[tuple[str, str]]:
    """Lists by name the conditions that trials ran under, counting the values that differ."""
    results = [trial.result for trial in trials]
    setups = [result.configuration for result in results if result.configuration]
    efforts = [result.effort for result in results]
    containers = [result.container for result in results if result.container]
    days = sorted({str(r.started_at.astimezone(UTC).date()) for r in results if r.started_at})
    loaded = {f"{name} ({kind})" for r in results for kind, on in r.loaded.items() for name in on}
    imports = (f"{r.imported.name} ({r.origin})" for r in results if r.imported)
    found = [
        ("Harness", _value_list(result.harness for result in results)),
        ("Version", _value_list(result.harness_version for result in results)),
        ("Model", _value_list(result.model for result in results)),
        ("Reasoning effort", _value_list(efforts) if any(efforts) else ""),
        ("Description", _value_list(setup.description for setup in setups if setup.description)),
        ("Arguments", _value_list(" ".join(setup.args) for setup in setups if setup.args)),
        ("Command", _value_list(setup.command for setup in setups if setup.command)),
        ("Variant", _value_list(filter(None, map(variant_text, setups)))),
        ("Skills and servers", "; ".join(map(str, use_counts(trials)))),
        ("Time limit", _value_list(f"{setup.timeout:,} s" for setup in setups if setup.timeout)),
        ("Loaded", listed(sorted(loaded), 10)),
        ("Platform", _value_list(result.platform for result in results)),
        ("Sandbox", _value_list(sandbox_of(r) for r in results if r.origin == LOCAL)),
        ("Network", _value_list(filter(None, map(network_of, results)))),
        ("Image", _value_list(f"{c.image} ({c.digest[:19]})" for c in containers)),
        ("Imported from", _value_list(imports)),
        ("Dates", " to ".join(dict.fromkeys(days[:1] + days[-1:]))),
    ]
    return [(name, text) for name, text in found if text]


@dataclass(frozen=True)
class UseCount:
    """How much some trials used one skill or MCP server of their variant."""

    kind: str
    name: str
    trials: int
    """Those that used it at all."""
    of: int
    calls: int
    tools: dict[str, int]
    """A server's calls by tool, most used first."""

    def __str__(self) -> str:
        what = f"the {'skill' if self.kind == 'skill' else 'MCP server'} {self.name}"
        if not self.trials:
            return f"never used {what} in {counted(self.of, 'trial')}"
        tools = listed(f"{tool} {calls:,}" for tool, calls in self.tools.items())
        calls = ": ".join(filter(None, [counted(self.calls, "call"), tools]))
        return f"used {what} in {self.trials:,} of {counted(self.of, 'trial')} ({calls})"


def use_counts(trials: Sequence[StoredTrial]) -> list[UseCount]:
    """Counts the use of each skill and MCP server, over the trials that were given it."""
    uses: dict[tuple[str, str], list[list[Use]]] = defaultdict(list)
    for result in (trial.result for trial in trials):
        if variant := result.configuration and result.configuration.variant:
            for kind, names in (("skill", variant.skills), ("mcp", variant.mcp_servers)):
                for name in names:
                    own = [use for use in result.uses if (use.kind, use.name) == (kind, name)]
                    uses[kind, name].append(own)
    counts = []
    for (kind, name), by_trial in uses.items():
        calls: Counter[str | None] = Counter()
        for use in chain.from_iterable(by_trial):
            calls[use.tool] += use.calls
        tools = {tool: number for tool, number in calls.most_common() if tool}
        used = sum(map(bool, by_trial))
        counts.append(UseCount(kind, name, used, len(by_trial), calls.total(), tools))
    return counts


def use_sentences(name: str, trials: Sequence[StoredTrial]) -> list[str]:
    """Says how often the side called `name` used each skill and MCP server that it was given."""
    return [f"{name} {count}." for count in use_counts(trials)]


def is_manual(result: Trial) -> bool:
    return bool(result.configuration and result.configuration.adapter == "manual")


def variant_text(setup: Configuration) -> str:
    """Writes a variant's settings on a line. With no variant, the line is empty."""
    settings = variant_settings(setup) if setup.variant else {}
    return settings_text(settings) if settings else ""


def sandbox_of(result: Trial) -> str | None:
    """Names a trial's sandbox. A manual trial's author was never in it, and the name says so."""
    if result.sandbox == "none":
        return "not sandboxed"
    if result.sandbox and is_manual(result):
        return f"{result.sandbox}, for the checks only"
    if result.configuration and not result.configuration.own_sandbox:
        return f"{result.sandbox}, without the CLI's own"
    return result.sandbox


def network_of(result: Trial) -> str | None:
    """Says what an agent could reach, or returns None if no CLI of ours ran."""
    setup = result.configuration
    if setup is None or result.origin != LOCAL or is_manual(result):
        return None
    if setup.agent_network == "provider":
        return (
            listed(["its provider", *setup.allow_hosts])
            if setup.allow_hosts
            else "its provider only"
        )
    return f"open, since {setup.why_network_open}" if setup.why_network_open else "open"


def cutoff_of(model: str | None, cutoffs: Mapping[str, date]) -> date | None:
    """Returns a model's training cutoff, by its name or else by the longest matching pattern."""
    name = (model or "").casefold()
    matching = [key for key in cutoffs if name and fnmatchcase(name, key.casefold())]
    best = max(matching, key=lambda key: (key.casefold() == name, len(key)), default=None)
    return cutoffs[best] if best else None


def fix_date(group: Group) -> date | None:
    return group.bundle.task.fix_date if group.bundle else None


def age_of(group: Group, cutoff: date) -> Age:
    """Says whether the group's task was fixed after a model's training data ends."""
    fixed = fix_date(group)
    if fixed is None:
        return "undated"
    return "after-cutoff" if fixed > cutoff else "before-cutoff"


def age_facets(group: Group, cutoffs: Mapping[str, date]) -> list[str]:
    """Returns the task's age, by which a list can be narrowed, if the model's cutoff is known."""
    cutoff = cutoff_of(group.subject.model, cutoffs)
    return [age_of(group, cutoff)] if cutoff else []


def reference_trials(trials: Iterable[StoredTrial], catalog: Catalog) -> dict[str, StoredTrial]:
    """Returns, for each task, the newest passing trial of its present reference."""
    references = {}
    for trial in trials:
        if trial.result.kind == "reference" and trial.outcome == "passed":
            bundle = bundle_of(trial, catalog)
            if bundle and trial.result.probe == bundle.reference and not trial.is_stale(bundle):
                references[bundle.id] = trial
    return references


def edit_measures(
    trials: Sequence[StoredTrial], references: Mapping[str, StoredTrial]
) -> dict[str, Measure]:
    """Measures the trials' changes, alone and against the reference, by the keys of EDIT_NAMES."""

    def against_reference(distance: Callable[[Trial, Trial], float | None]) -> Measure:
        def value_of(result: Trial) -> float | None:
            reference = references.get(result.task) if result.origin == LOCAL else None
            return distance(result, reference.result) if reference else None

        return measure(trials, value_of)

    return {
        "files": measure(trials, _files),
        "lines": measure(trials, _lines),
        "file_overlap": against_reference(file_overlap),
        "size_distance": against_reference(_size_distance),
    }


def file_overlap(result: Trial, reference: Trial) -> float | None:
    """Returns the files that both trials changed, as a share of those that either did."""
    ours, theirs = set(result.changed_files), set(reference.changed_files)
    if _files(result) is None or not ours | theirs:
        return None
    return len(ours & theirs) / len(ours | theirs)


def _facet_totals(
    groups: Iterable[Group], names_of: Callable[[Task], Iterable[str]]
) -> list[FacetTotal]:
    named: dict[str, list[Group]] = defaultdict(list)
    for group in groups:
        for name in names_of(group.bundle.task) if group.bundle else ():
            named[name].append(group)
    return [FacetTotal(name, total) for name in sorted(named) for total in totals_of(named[name])]


def _failed_checks(trial: StoredTrial) -> Iterator[str]:
    """Yields the failed tests where a check names them, else the check, if the agent finished."""
    for check in trial.grading.checks if trial.grading.ending == "finished" else ():
        # An import's check is only its source's score, whose name tells nothing.
        if not check.passed and (check.failed_tests or trial.result.origin == LOCAL):
            # Tests go missing by the hundred when one import breaks: that is one cause.
            failed = [test.name for test in check.failed_tests if test.status == "failed"]
            yield from failed or [check.name]


def _by_name(found: Iterable[tuple[str, Group | None, StoredTrial]]) -> list[NamedTrials]:
    gathered: dict[tuple[str, Group | None], list[StoredTrial]] = defaultdict(list)
    for name, group, trial in found:
        gathered[name, group].append(trial)
    tallies = (NamedTrials(name, trials, group) for (name, group), trials in gathered.items())
    return sorted(tallies, key=lambda t: (-len(t.trials), t.group.task if t.group else "", t.name))


def _value_list(values: Iterable[str | None]) -> str:
    tally = Counter(sorted(value or "unknown" for value in values)).most_common()
    return listed(value if len(tally) == 1 else f"{value} ×{times:,}" for value, times in tally)


def _files(result: Trial) -> int | None:
    """Counts the changed files. With no diff recorded, an empty list means that it is unknown."""
    return len(result.changed_files) if result.changed_files or _lines(result) is not None else None


def _lines(result: Trial, net: bool = False) -> int | None:
    added, deleted = result.lines_added, result.lines_deleted
    if added is None or deleted is None:
        return None
    return added - deleted if net else added + deleted


def _size_distance(result: Trial, reference: Trial) -> float | None:
    ours, theirs = _lines(result, net=True), _lines(reference, net=True)
    return None if ours is None or theirs is None else abs(ours - theirs) / max(abs(theirs), 1)
