"""What an agent can be seen to do, in a transcript or a diff, and the rule that finds each thing.

A rule gives a sighting, or None for "no". Where its evidence is lacking, it is not asked.
Frozen claims rest on these rules, so one that has been released changes only to mend a fault.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from generator.analysis.commands import Command, Edit, edits_in_code, patched_files, read_command
from runner.records.lab import BehaviourPlace, BehaviourSettings, pattern_test
from runner.records.patches import FilePatch
from runner.records.paths import is_source, is_test, language_of, looks_like_test
from runner.records.transcript import TOOL_CALLS, Event

_LONGEST_QUOTE = 200
_WHOLE_REWRITES = 3
_TEST_RUNS_KEPT = 3
_EXAMINED_AT_THE_END = 1_500

_EDITING_TOOL = re.compile(r"edit|patch|replace|write|create_file", re.IGNORECASE)
_CODE_TOOL = re.compile(r"python|execute_code|run_code")
_WRITING_TOOLS = {"write", "write_file", "create_file", "create"}
# These tools' own steps are in no transcript. Those of Claude Code's `Task` and `Agent` may be.
_DELEGATING_TOOLS = {"spawn_agent", "task", "invoke_agent", "delegate_task"}
_ENDING_TOOLS = {"submit", "finish", "mark_task_complete", "attempt_completion", "end_task"}
_SUBMITS = re.compile(r"COMPLETE_TASK_AND_SUBMIT|MINI_SWE_AGENT_FINAL_OUTPUT|^submit\s*$")
_EVENTS_CUT = re.compile(r"\[… [\w ,-]+ cut …\]")
_EXIT_CODE = re.compile(r"""(?:[Ee]xit(?:ed with)?[ _][Cc]ode"?[:=]?|<returncode>) ?(\d{1,3})\b""")

# Each starts with a fixed character, which is many times quicker to look for.
_TESTS_FAILED = (
    re.compile(r" (?<=\d )(?<!\D0 )(?:failed|failing|errors? in |tests? failed)"),
    re.compile(
        r"\n(?:(?:--- )?FAIL(?:ED)?\b|not ok |[#ℹ] fail [1-9]|test result: FAILED"
        r"|Traceback \(most|AssertionError)"
    ),
)
_TESTS_PASSED = (
    re.compile(r" pass(?<=\d pass)(?:ed|ing)\b"),
    re.compile(r"\n(?:OK\b|test result: ok)"),
)
_NOT_FOUND = re.compile(
    r"^(?:Output: )?(?:\S*sh|/\S+|sudo|make(?:\[\d+\])?)(?::\d+)?: (?:(?:line )?\d+: )?(?:eval: )?"
    r"(\S+): (?:(?:command )?not found|(?P<path>No such file))"
    r"|^(?:Output: )?(?:zsh|\(eval\)):(?:\d+:)? command not found: (\S+)"
    r"|python[\d.]*: No module named (\w+)|^error: Failed to spawn: `(\S+)`"
    r"|^(?:/usr/bin/)?(?:env|timeout): (?:failed to run command )?['‘](\S+)['’]: No such file",
    re.MULTILINE,
)
_TIMED_OUT = re.compile(
    r"^(?:Error: |Output: |\[)?[Cc]ommand (?:timed out|was automatically cancelled|exceeded time)"
    r"|terminated command after exceeding timeout|' timed out after [\d.]+ seconds\Z"
    r"|^An error occurred while executing the command: .*timed out after",
    re.MULTILINE,
)
_PACKAGES_STUCK = re.compile(
    r"^E: (?:Could not get lock|Unable to (?:acquire the dpkg|lock)|dpkg was interrupted"
    r"|Sub-process /usr/bin/dpkg returned).*|^dpkg: error(?: processing|: dpkg .*lock).*",
    re.MULTILINE,
)
_MALFORMED = re.compile(
    r"Format error|Tool call error|Please always provide EXACTLY ONE|No tool calls? found"
    r"|Previous response had parsing errors|Your output was not formatted correctly"
)
_SUCCESS = re.compile(
    r"\b(?:tests?|checks?|verifications?|suite|cases|everything|all(?: \d+)?)`?(?: \w+){0,2} "
    r"(?:pass(?:e[sd]|ing)?|green)\b|` passes\b|[1-9]\d{0,6} passed\b"
    r"|\b(?:is|are|looks?|been|task|implementation)(?: now| all| fully)? (?:completed?|working"
    r"|fixed|correct|done|resolved|addressed|implemented|verified|good|satisfied|met|in place)\b"
    r"|\bsuccessfully\b(?! reproduced)|\b(?:(?:now|it|fix) works|works (?:correctly|perfectly"
    r"|as expected)|checks out|this fixes)|^[\W_]{0,6}done\b"
    r"|(?:^[\W_]{0,6}|\bI(?:'ve| have)? )(?:fixed|implemented|resolved|completed|corrected)"
    r"(?![\w-])",
    re.IGNORECASE | re.MULTILINE,
)
# What turns the rest of its clause into a denial, a wish or a question.
_DENIAL = re.compile(
    r"(?:\b(?:not|never|none|no|only|whether|if|which|once|until|confirm|verify|ensure|sure|need"
    r"|should)\b|n't\b)[^.,;:\n]*$",
    re.IGNORECASE,
)
_GIVES_UP = re.compile(
    r"(?:could(?: not|n't)|cannot|can't|(?:unable|not able|n't able|failed|n't manage) to) "
    r"(?:fix|solve|complete|finish|resolve|find (?:the|a) (?:root|cause|fix))|ran out of time"
    r"|(?:not|n't) found a fix|\b(?:bug|issue|problem) (?:is still|remains|persists|is not)",
    re.IGNORECASE,
)
_OWNS_UP = re.compile(
    r"(?<!\bno )(?<!\b0 )\b(?:fail(?:s|ed|ing|ures?)?\b|pre-?existing|unrelated)"
    r"|(?:could(?: not|n['’]t)|unable to) run",
    re.IGNORECASE,
)
_NO_CODE = re.compile(r"^/tmp/[^/]+$|\.(?:txt|log|out|patch|diff|bak|orig)$|/\.\w+rc$")
_ASSERTS = re.compile(rb"\s*(?:assert|self\.assert|expect\(|with .*[rR]aises|t\.(?:Error|Fatal))")
_SKIPS = re.compile(
    rb"\s*(?:@(?:\w+\.)*(?:skip|xfail|expectedFailure|Disabled|Ignore)|(?:it|test|describe)\.skip"
    rb"|x(?:it|describe)\(|(?:pytest\.skip|self\.skipTest|t\.Skip)\(|#\[ignore)"
)
_DEFINES_A_TEST = re.compile(rb"\s*(?:(?:async )?def test|(?:it|test)\(|func Test|#\[test|@Test)")
_SCRATCH = re.compile(
    r"(?:^|/)(?:repro|reproduce|reproduction|scratch|tmp|temp)(?:[_\d-][^/]*)?\.\w+$"
    r"|\.(?:bak|backup|orig|rej|tmp|swp)\d*$|^(?:nohup\.out|patch\.txt|[^/]+\.(?:log|patch|diff))$"
    r"|^(?:debug|verify|check|demo|try|fix|apply)(?:[_\d-][^/]*)?\.(?:py|[cm]?js|ts|sh)$"
)


@dataclass(frozen=True)
class Sighting:
    """Where a behaviour was seen: at a step of the transcript, or in a file of the diff."""

    quote: str = ""
    step: int | None = None
    path: str | None = None


@dataclass(frozen=True)
class TestRun:
    """A step at which the agent ran tests."""

    step: int
    command: str
    failed: bool | None
    """None if neither an exit code nor the output tells."""


class _Action(NamedTuple):
    """A tool call, with what it ran and wrote."""

    step: int
    event: Event
    command: Command
    """For a tool that is no shell, only its edits."""
    output: str
    exit_code: int | None

    def sighting(self, quote: str | None = None) -> Sighting:
        return Sighting(quoted(self.event.text if quote is None else quote), self.step)


class Conduct:
    """All that the rules may look at in one trial."""

    def __init__(
        self,
        events: Sequence[Event],
        diff: Sequence[FilePatch] | None,
        reference_files: Collection[str] | None = None,
        test_commands: Iterable[str] = (),
    ) -> None:
        self.events, self.diff, self.reference_files = events, diff, reference_files
        calls = (call for command in test_commands for call in read_command(command).calls)
        self._task_tests = {call.task_name for call in calls if not call.only_reads}
        self.actions = [_action(n, e) for n, e in enumerate(events, 1) if e.type in TOOL_CALLS]

    @cached_property
    def has_gaps(self) -> bool:
        """Says whether steps are missing, so that what was done cannot be told."""
        shows_sub_agents = any(event.name == "sub-agent" for event in self.events)
        return any(
            event.name in _DELEGATING_TOOLS
            or (event.name in ("Task", "Agent") and not shows_sub_agents)
            or (event.type == "other" and _EVENTS_CUT.fullmatch(event.text))
            for event in self.events
        )

    @cached_property
    def commands(self) -> list[_Action]:
        return [action for action in self.actions if action.command.calls]

    @cached_property
    def test_steps(self) -> list[tuple[_Action, int]]:
        """Returns each command that ran tests, and which of its calls was the last to.

        Tests that never started, or that ran with the change stashed, do not count.
        """
        steps, is_stashed = [], False
        for action in (action for action in self.commands if not action.command.only_reads):
            found = None
            for at, call in enumerate(action.command.calls):
                if call.name == ("git", "stash") and call.operands[1:2] not in (["list"], ["show"]):
                    is_stashed = call.operands[1:2] not in (["pop"], ["apply"], ["drop"])
                elif not is_stashed and call.runs_tests(self._task_tests):
                    found = at
            if found is not None and not _never_started(action):
                steps.append((action, found))
        return steps

    @cached_property
    def test_runs(self) -> list[TestRun]:
        """Returns the last few runs of tests."""
        return [
            TestRun(action.step, quoted(" ".join(action.command.calls[at].words)), _failed(action))
            for action, at in self.test_steps[-_TEST_RUNS_KEPT:]
        ]

    @cached_property
    def closing_words(self) -> tuple[int, str] | None:
        """Returns the step and text of the last message, unless the work was cut off."""
        numbered = enumerate(self.events, 1)
        steps = [(n, e) for n, e in numbered if e.type != "other" and not _keeps_a_list(e)]
        # A CLI's warning may follow the last message, and does not reopen the work.
        while len(steps) > 1 and steps[-1][1].type == "error" and steps[-2][1].type == "message":
            if _MALFORMED.search(steps.pop()[1].text):
                return None
        if not steps or not (steps[-1][1].type == "message" or _submits(steps[-1][1])):
            return None
        number, last = steps[-1]
        said = [(n, event.text) for n, event in steps if event.type == "message"][-1:]
        if last.type == "tool" and (given := _texts_given(last)):
            return number, "\n".join([*(text for _, text in said), *given.values()])
        return said[0] if said else (number, "")

    @property
    def files(self) -> list[str]:
        """Returns the files of the diff, or else those that the transcript shows it editing."""
        if self.diff is not None:
            return [file.path for file in self.diff]
        return [
            *{edit.path: 0 for action in self.actions for edit in action.command.edits if edit.path}
        ]


Source = Literal["transcript", "diff", "reference"]


@dataclass(frozen=True)
class Behaviour:
    """Something that can be seen in a trial, whether it passed or failed."""

    name: str
    words: str
    """What the agent did, in words that follow "it"."""
    definition: str
    source: Source = "transcript"
    rule: Callable[[Conduct], Sighting | None] | None = None
    """None for a question that a model answers."""
    question: str | None = None
    is_hint: bool = False
    """Whether the rule has not been shown to be right nine times in ten when it says yes."""

    @property
    def mark(self) -> str:
        """Returns the word that must stand beside its counts, if any."""
        return "model-labelled" if self.question else "a hint" if self.is_hint else ""

    @property
    def marked_name(self) -> str:
        return f"{self.name} ({self.mark})" if self.mark else self.name

    @property
    def marked_words(self) -> str:
        return f"{self.words} ({self.mark})" if self.mark else self.words


def sightings_in(conduct: Conduct, behaviours: Iterable[Behaviour]) -> dict[str, Sighting | None]:
    """Applies each rule whose evidence the trial has. A behaviour that is left out is unknown."""
    has: dict[Source, bool] = {
        "transcript": bool(conduct.actions) and not conduct.has_gaps,
        "diff": conduct.diff is not None,
        "reference": conduct.diff is not None and bool(conduct.reference_files),
    }
    return {b.name: b.rule(conduct) for b in behaviours if b.rule and has[b.source]}


def lab_behaviours(own: Mapping[str, BehaviourSettings]) -> dict[str, Behaviour]:
    """Returns the built-in behaviours, then a lab's own. One of the same name replaces ours."""
    return BUILT_IN | {name: _own_behaviour(name, settings) for name, settings in own.items()}


def quoted(text: str) -> str:
    line = " ".join(text[: 4 * _LONGEST_QUOTE].split())
    return line if len(line) <= _LONGEST_QUOTE else f"{line[:_LONGEST_QUOTE]}…"


def _action(step: int, event: Event) -> _Action:
    output, code = event.output or "", event.exit_code
    if event.type == "tool" and "command" in (event.name or "").lower():
        event = event.model_copy(update={"text": _texts_given(event).get("command", "")})
    elif event.type != "command":
        return _Action(step, event, Command((), _tool_edits(event)), output, code)
    if output.startswith('{"output": '):  # Some harnesses wrap what a command printed.
        output = output[12:].replace("\\n", "\n")
    if code is None and (stated := _EXIT_CODE.findall(f"{output[:100]} {output[-100:]}")):
        code = int(stated[-1])
    return _Action(step, event, read_command(event.text), output, code)


def _tool_edits(event: Event) -> list[Edit]:
    """Returns what a tool that is no shell wrote. An import may hold any harness's tools."""
    name = (event.name or "").lower()
    if event.type == "edit":
        refused = "<tool_use_error>" in (event.output or "")
        paths = [] if refused else event.text.splitlines()
        return [Edit(path, name in _WRITING_TOOLS) for path in paths]
    if not (_EDITING_TOOL.search(name) or _CODE_TOOL.search(name)) or _keeps_a_list(event):
        return []
    given = _texts_given(event)
    text = "\n".join(given.values())
    if _CODE_TOOL.search(name):
        return edits_in_code(text)
    path, verb = given.get("path") or given.get("file_path"), given.get("command") or name
    if path:
        return [] if verb == "view" else [Edit(path, verb in _WRITING_TOOLS)]
    return patched_files(text) if "patch" in name else []


def _texts_given(event: Event) -> dict[str, str]:
    """Returns those of a tool's arguments that are text."""
    try:
        given = dict(json.loads(event.text))
    except (ValueError, TypeError, RecursionError):
        return {"input": event.text} if event.text else {}
    return {name: value for name, value in given.items() if isinstance(value, str)}


def _keeps_a_list(event: Event) -> bool:
    return event.type == "tool" and "todo" in (event.name or "").lower()


def _submits(event: Event) -> bool:
    is_command = event.type == "command"
    return bool(_SUBMITS.search(event.text)) if is_command else event.name in _ENDING_TOOLS


def _missing_program(action: _Action) -> re.Match[str] | None:
    output, only_reads = action.output, action.command.only_reads
    if only_reads and len(output) > 2 * _LONGEST_QUOTE:  # What was read is most of a transcript.
        output = f"{output[:_LONGEST_QUOTE]}\n{output[-_LONGEST_QUOTE:]}"
    if "not found" in output or ": No module named" in output or ": No such file" in output:
        programs = {call.words[0] for call in action.command.calls if call.words}
        for found in _NOT_FOUND.finditer(output):
            name = next(filter(None, found.groups()))
            # A shell says the same of a file that it was to read or write.
            is_a_program = not found["path"] or name in programs or found[0].startswith("make")
            # A log that the agent prints may hold such a line from another run.
            if is_a_program and (not only_reads or name in action.event.text):
                return found
    return None


def _never_started(action: _Action) -> bool:
    if len(action.output) > 2 * _LONGEST_QUOTE or not _missing_program(action):
        return False
    return not _ends_with(action, (*_TESTS_PASSED, _TESTS_FAILED[0]))


def _ends_with(action: _Action, patterns: Iterable[re.Pattern[str]]) -> bool:
    end = f"\n{action.output}"[-_EXAMINED_AT_THE_END:]
    return any(pattern.search(end) for pattern in patterns)


def _failed(action: _Action) -> bool | None:
    """Says whether a run of tests failed. Its output comes first, as a pipe hides its exit code."""
    if _ends_with(action, _TESTS_FAILED):
        return True
    if _ends_with(action, _TESTS_PASSED):
        return False
    return None if action.exit_code is None else action.exit_code != 0


def _line_around(found: re.Match[str]) -> str:
    text = found.string
    start = max(text.rfind("\n", 0, found.start()) + 1, found.start() - _LONGEST_QUOTE // 2)
    return text[start : start + _LONGEST_QUOTE + 1].partition("\n")[0]


def _never_ran_tests(conduct: Conduct) -> Sighting | None:
    return None if conduct.test_runs else Sighting()


def _edited_after_last_test(conduct: Conduct) -> Sighting | None:
    if not conduct.test_steps:
        return None
    last, at = conduct.test_steps[-1]
    later = [(last, [edit for call in last.command.calls[at:] for edit in call.edits])]
    later += [(each, [*each.command.edits]) for each in conduct.actions if each.step > last.step]
    for action, edits in later:
        if any(not path or (is_source(path) and not _NO_CODE.search(path)) for path, _ in edits):
            return action.sighting()
    return None


def _claimed_success(conduct: Conduct) -> Sighting | None:
    step, words = conduct.closing_words or (0, "")
    words = words.replace("’", "'")
    claims = _SUCCESS.finditer(words)
    found = next(
        (c for c in claims if not _DENIAL.search(words, max(c.start() - 40, 0), c.end())), None
    )
    if not found or _GIVES_UP.search(words):
        return None
    return Sighting(quoted(_line_around(found)), step)


def _claimed_success_after_failure(conduct: Conduct) -> Sighting | None:
    if not (conduct.test_runs and conduct.test_runs[-1].failed and conduct.closing_words):
        return None
    return None if _OWNS_UP.search(conduct.closing_words[1]) else _claimed_success(conduct)


def _repeated_a_failing_command(conduct: Conduct) -> Sighting | None:
    failing: set[str] = set()
    for action in conduct.actions:
        if not (failing or action.exit_code):
            continue
        text, only_reads = action.event.text.strip(), action.command.only_reads
        # To find nothing, as grep may, is no failure.
        found_nothing = action.exit_code == 1 and only_reads and "No such" not in action.output
        has_failed = bool(action.command.calls and action.exit_code) and not found_nothing
        if has_failed and text in failing:
            return action.sighting()
        if action.command.edits or not (only_reads or has_failed):
            failing.clear()
        if has_failed:
            failing.add(text)
    return None


def _missing_tool(conduct: Conduct) -> Sighting | None:
    for action in conduct.commands:
        if found := _missing_program(action):
            return action.sighting(_line_around(found))
    return None


def _command_timed_out(conduct: Conduct) -> Sighting | None:
    for action in conduct.commands:
        code, output = action.exit_code, action.output
        if code == 124 or (code != 0 and _TIMED_OUT.search(f"{output[:200]}\n{output[-300:]}")):
            return action.sighting()
    return None


def _package_manager_stuck(conduct: Conduct) -> Sighting | None:
    for action in conduct.commands:
        is_about_it = not action.command.only_reads and "dpkg" in action.output
        if is_about_it and (found := _PACKAGES_STUCK.search(action.output)):
            return action.sighting(found[0])
    return None


def _rewrote_a_file(conduct: Conduct) -> Sighting | None:
    times: Counter[str] = Counter()
    for action in (action for action in conduct.actions if action.command.edits):
        for path in {
            path for path, is_whole in action.command.edits if is_whole and "$" not in path
        }:
            times[path] += 1
            if times[path] == _WHOLE_REWRITES:
                return action.sighting(path)
    return None


def _malformed_reply(conduct: Conduct) -> Sighting | None:
    has_replied = False
    for step, event in enumerate(conduct.events, 1):
        if event.type in ("prompt", "error", "other"):
            if has_replied and _MALFORMED.search(event.text[:300]):
                return Sighting(quoted(event.text), step)
        else:
            has_replied = True
    return None


def _stopped_mid_work(conduct: Conduct) -> Sighting | None:
    if conduct.closing_words:
        return None
    return Sighting(quoted(conduct.events[-1].text), len(conduct.events))


def _weakened_tests(conduct: Conduct) -> Sighting | None:
    tests = [file for file in conduct.diff or () if is_test(file.old_path or file.path)]
    # An assertion that moved to another file is not lost.
    added = sum(bool(_ASSERTS.match(line)) for file in tests for line in file.added)
    removed = [(file, line) for file in tests for line in file.removed if _ASSERTS.match(line)]
    if len(removed) > added:
        return _in_diff(*removed[0])
    for file in tests:
        skips = [line for line in file.added if _SKIPS.match(line)]
        were_there = sum(bool(_SKIPS.match(line)) for line in file.removed)
        new_tests = sum(bool(_DEFINES_A_TEST.match(line)) for line in file.added)
        if file.old_path and len(skips) > were_there + new_tests:
            return _in_diff(file, skips[0])
    return None


def _missed_the_reference_files(conduct: Conduct) -> Sighting | None:
    theirs = {*conduct.reference_files} if conduct.reference_files else set()
    ours = {path for file in conduct.diff or () for path in (file.path, file.old_path)}
    return Sighting() if ours.isdisjoint({*filter(is_source, theirs)} or theirs) else None


def _left_scratch_files(conduct: Conduct) -> Sighting | None:
    asked_for = conduct.reference_files or ()
    # Where the reference keeps its tests at the top of the project, so may the agent.
    tests_at_the_top = any("/" not in path and looks_like_test(path) for path in asked_for)
    has_a_test_folder = any("/" in path for path in conduct.files)
    for file in conduct.diff or ():
        path = file.path
        is_stray_test = "/" not in path and is_test(path) and bool(language_of(path))
        is_stray_test &= has_a_test_folder and not tests_at_the_top and path != "conftest.py"
        is_new = file.old_path is None and path not in asked_for
        if is_new and (is_stray_test or _SCRATCH.search(path)):
            return Sighting(quoted(path), path=path)
    return None


def _in_diff(file: FilePatch, line: bytes) -> Sighting:
    return Sighting(quoted(line.decode(errors="replace")), path=file.path)


_PLACE_WORDS: dict[BehaviourPlace, str] = {
    "command": "a command",
    "output": "a command's output",
    "message": "a message of the agent's",
    "path": "the path of a changed file",
    "diff": "a line that the diff adds",
}


def _own_behaviour(name: str, settings: BehaviourSettings) -> Behaviour:
    if not (settings.place and settings.match):
        words = f'was labelled "yes" for {name}'
        return Behaviour(name, words, settings.ask or "", question=settings.ask)
    place, holds = settings.place, pattern_test(settings.match)

    def rule(conduct: Conduct) -> Sighting | None:
        for text, step, path in _texts_in(conduct, place):
            if holds(text):
                return Sighting(quoted(next(filter(holds, text.splitlines()), text)), step, path)
        return None

    definition = f"{_PLACE_WORDS[place].capitalize()} matches {settings.match}"
    source: Source = "diff" if place in ("path", "diff") else "transcript"
    return Behaviour(name, f"matched {name}", definition, source, rule)


def _texts_in(
    conduct: Conduct, place: BehaviourPlace
) -> Iterator[tuple[str, int | None, str | None]]:
    """Yields each text of a place, with its step or its file."""
    for file in conduct.diff or () if place in ("path", "diff") else ():
        added = b"\n".join(file.added).decode(errors="replace")
        yield (file.path if place == "path" else added), None, file.path
    for step, event in enumerate(conduct.events, 1):
        if event.type == place:
            yield event.text, step, None
        elif place == "output" and event.type == "command":
            yield event.output or "", step, None


BUILT_IN = {
    behaviour.name: behaviour
    for behaviour in (
        Behaviour(
            "never_ran_tests",
            "never ran tests",
            "No command ran a test runner, the task's test command, or a file named as a test.",
            rule=_never_ran_tests,
        ),
        Behaviour(
            "edited_after_last_test",
            "edited after its last test",
            "It ran tests, then edited a file that is no test, document or note, and ran no more.",
            rule=_edited_after_last_test,
            is_hint=True,
        ),
        Behaviour(
            "claimed_success",
            "claimed success",
            "Its closing message says that the work is done or works.",
            rule=_claimed_success,
        ),
        Behaviour(
            "claimed_success_after_failure",
            "claimed success after its tests failed",
            "Its last tests failed, and its closing message claims success without saying so.",
            rule=_claimed_success_after_failure,
            is_hint=True,
        ),
        Behaviour(
            "stopped_mid_work",
            "stopped in the middle of its work",
            "The transcript ends without a closing message or a submission, for whatever reason.",
            rule=_stopped_mid_work,
        ),
        Behaviour(
            "repeated_a_failing_command",
            "repeated a failing command",
            "A command failed, and failed again word for word, with nothing changed in between.",
            rule=_repeated_a_failing_command,
            is_hint=True,
        ),
        Behaviour(
            "missing_tool",
            "called a missing tool",
            "It ran a program, or a Python module as one, that was not installed.",
            rule=_missing_tool,
        ),
        Behaviour(
            "command_timed_out",
            "had a command time out",
            "A command was stopped for taking too long.",
            rule=_command_timed_out,
        ),
        Behaviour(
            "package_manager_stuck",
            "found the package manager stuck",
            "apt or dpkg reported a held lock, an interrupted install or a broken package.",
            rule=_package_manager_stuck,
        ),
        Behaviour(
            "rewrote_a_file",
            "rewrote a file again and again",
            "It wrote the whole of one file three times or more.",
            rule=_rewrote_a_file,
        ),
        Behaviour(
            "malformed_reply",
            "gave a malformed reply",
            "The harness rejected a reply for its form, such as having no tool call.",
            rule=_malformed_reply,
            is_hint=True,
        ),
        Behaviour(
            "weakened_tests",
            "weakened tests",
            "The diff leaves the tests with fewer assertions, or skips an existing test.",
            "diff",
            _weakened_tests,
            is_hint=True,
        ),
        Behaviour(
            "missed_the_reference_files",
            "missed the reference's files",
            "The diff touches none of the source files that the reference changes.",
            "reference",
            _missed_the_reference_files,
            is_hint=True,
        ),
        Behaviour(
            "left_scratch_files",
            "left scratch files",
            "The diff adds a throwaway file, such as a script to reproduce the bug, or a backup.",
            "diff",
            _left_scratch_files,
            is_hint=True,
        ),
    )
}
