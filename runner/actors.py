"""The actors of a task that has facts. They take the usual path through a trial."""

import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from runner.agent import Agent, AgentFolders, Attempt, ConfiguredHarness, Role, TurnInput
from runner.dialogue import Dialogue, Informant, Speaker
from runner.harnesses.protocol import Reading, Rehearsable
from runner.harnesses.scripted_model import ScriptedModel
from runner.records.bundles import UNTOUCHED, Bundle, read_patch
from runner.records.errors import BadInput
from runner.records.outcomes import Ending
from runner.records.text import last_lines
from runner.records.transcript import Event
from runner.records.trial import Kind, Probe
from runner.workspace.git import GitFailed
from runner.workspace.snapshots import Change
from runner.workspace.sources import patch_between
from runner.workspace.workspace import Workspace


# ~ The actor of a verification: it applies a change whose outcome is known.
def reference_patch(bundle: Bundle) -> bytes:
    artifact = bundle.task.reference_artifact
    if artifact is None:
        return b""
    if artifact.path:
        return read_patch(bundle.folder / artifact.path)
    return patch_between(bundle, bundle.task.commit or "", artifact.commit or "")


@dataclass(frozen=True)
class Prober:
    probe: Probe
    is_reference: bool

    @property
    def role(self) -> Role:
        kind: Kind = "reference" if self.is_reference else "control"
        return Role(kind, kind, probe=self.probe)

    def attempt(self, workspace: Workspace) -> Attempt:
        bundle = workspace.bundle
        try:
            if self.is_reference:
                workspace.apply(reference_patch(bundle))
            elif self.probe != UNTOUCHED:
                workspace.apply(read_patch(bundle.folder / self.probe.name))
        except GitFailed as error:
            return Attempt(Reading(ending="unusable_diff", error=f"It does not apply: {error}"))
        return Attempt()


# ~ The actor that is a person, or an agent with no CLI.
@dataclass(frozen=True)
class Manual:
    harness: ConfiguredHarness
    work: Callable[[Workspace], None]
    timed: bool = False
    """The work is done now, and not handed in."""

    @property
    def role(self) -> Role:
        return Role("agent", self.harness.name, None, self.harness.configuration(None))

    def attempt(self, workspace: Workspace) -> Attempt:
        started = time.monotonic()
        self.work(workspace)
        prompt = Event(type="prompt", text=workspace.bundle.task.prompt)
        duration = round(time.monotonic() - started, 1) if self.timed else None
        return Attempt(Reading([prompt], self.harness.settings.model), duration)


# ~ A real agent CLI led by a scripted model, to prove that a task's tools work in its shell.
LAST_WORDS = "A scripted model played this rehearsal. It is no evidence of capability."
_REPLIES_PER_TURN = 1000


@dataclass(frozen=True)
class Rehearsal:
    agent: Agent

    @property
    def role(self) -> Role:
        return replace(self.agent.role, kind="rehearsal")

    def attempt(self, workspace: Workspace) -> Attempt:
        return self.play(workspace, solving(workspace))

    def play(self, workspace: Workspace, lines: Sequence[str]) -> Attempt:
        return self.play_turn(
            AgentFolders.at(workspace), TurnInput.of(workspace.bundle.task), lines
        )

    def play_turn(
        self,
        folders: AgentFolders,
        brief: TurnInput,
        lines: Sequence[str],
        last_words: str = LAST_WORDS,
        earlier_turns: int = 0,
    ) -> Attempt:
        """Has the agent's shell run each line."""
        adapter = self.agent.harness.adapter
        if not isinstance(adapter, Rehearsable):
            raise BadInput(f"{self.agent.harness.name} cannot talk to the scripted model.")
        # A CLI may exit 0 without having run anything, so each command reports for itself.
        numbers = count(first := earlier_turns * _REPLIES_PER_TURN)
        marks = [folders.tmp / f"step-{next(numbers)}" for _ in lines]
        steps = [adapter.shell_step(_reporting(*pair)) for pair in zip(lines, marks, strict=True)]
        steps.append(adapter.last_step(last_words))
        steps[1:] = [replace(s, ready=_is_over(m)) for s, m in zip(steps[1:], marks, strict=True)]
        (no_login := folders.home / "no-login").mkdir(exist_ok=True)
        with ScriptedModel(steps, first) as model:
            attempt = self.agent.launch(folders, brief, {"HOME": str(no_login)}, {}, model.url)
        reading = attempt.reading
        reading.usage = reading.usage.model_copy(update={"cost_usd": None, "cost_source": None})
        if reading.ending == "finished":
            _judge(reading, lines, marks)
        return attempt


def solving(workspace: Workspace) -> list[str]:
    """The commands that apply the reference and check it."""
    task, patch = workspace.bundle.task, workspace.shell.tmp / "change.patch"
    patch.write_bytes(reference_patch(workspace.bundle))
    applying = f"git apply --whitespace=nowarn {shlex.quote(str(patch))}"
    return [applying if patch.stat().st_size else "true", *(task.self_check or task.baseline)]


def _reporting(line: str, mark: Path) -> str:
    """The mark is empty while the line runs, and then holds its exit status."""
    name = shlex.quote(str(mark))
    return f": > {name} && sh -c {shlex.quote(line)}; code=$?; echo $code > {name}; (exit $code)"


def _is_over(mark: Path) -> Callable[[], bool]:
    return lambda: not mark.exists() or mark.stat().st_size > 0


def _judge(reading: Reading, lines: Sequence[str], marks: Sequence[Path]) -> None:
    outputs = [event.output or "" for event in reading.events if event.type == "command"]
    for number, (line, mark) in enumerate(zip(lines, marks, strict=True)):
        status = mark.read_text().strip() if mark.exists() else ""
        if status != "0":
            ending: Ending = "self_check_failed" if status and number else "sandbox_broken"
            how = f"exited with status {status}" if status else "did not run"
            output = last_lines(outputs[number]) if number < len(outputs) else reading.error or ""
            reading.ending = ending
            reading.error = f"`{line}` {how} in the agent's shell.\n{output}".strip()
            return


# ~ The actors of a task that has facts. They take the usual path through a trial.
_ANY_QUESTION = "Is there anything else that I should know?"


def agent_for(bundle: Bundle, agent: Agent) -> Agent:
    return AnsweredAgent(**vars(agent)) if bundle.task.facts else agent


def rehearsal_for(bundle: Bundle, agent: Agent) -> Rehearsal:
    return AnsweredRehearsal(agent) if bundle.task.facts else Rehearsal(agent)


@dataclass(frozen=True)
class AnsweredAgent(Agent):
    def attempt(self, workspace: Workspace) -> Attempt:
        return _answered(self, self.work, workspace)


@dataclass(frozen=True)
class AnsweredRehearsal(Rehearsal):
    """Asks each fact's example first, and solves the task in the turn after."""

    def attempt(self, workspace: Workspace) -> Attempt:
        examples = [fact.example for fact in workspace.bundle.task.facts if fact.example]
        asking = "\n\n".join([*examples, _ANY_QUESTION])
        turns = [(["true"], asking), (solving(workspace), LAST_WORDS)]
        return _answered(self.agent, scripted(self, turns), workspace)


def scripted(rehearsal: Rehearsal, turns: Sequence[tuple[Sequence[str], str]]) -> Speaker:
    """A turn is the commands to run and the words to end on."""
    remaining = enumerate(turns)

    def speak(folders: AgentFolders, brief: TurnInput) -> Attempt:
        if (turn := next(remaining, None)) is None:
            fault = "The CLI could not resume its conversation. See .evallab/logs."
            return Attempt(Reading(ending="sandbox_broken", error=fault))
        earlier, (lines, last_words) = turn
        return rehearsal.play_turn(folders, brief, lines, last_words, earlier)

    return speak


def _answered(agent: Agent, speaker: Speaker, workspace: Workspace) -> Attempt:
    def has_changed() -> bool:
        return workspace.change() != Change()

    informant = Informant(workspace.bundle.task, has_changed)
    dialogue = Dialogue(speaker, agent.harness.adapter, AgentFolders.at(workspace), has_changed)
    attempt = dialogue.hold(TurnInput.of(workspace.bundle.task), [informant])
    return replace(attempt, conversation=informant.record(attempt))
