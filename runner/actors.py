"""Whoever makes a trial's change: an agent, a rehearsal, a person, or a known patch."""

import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from runner.agent import STDERR, ActorOutput, Agent, AgentFolders, TurnInput
from runner.configuration import ConfiguredHarness
from runner.delivery import check_delivery
from runner.dialogue import Dialogue, TakeTurn
from runner.harnesses.protocol import CheckingArgs, Deferring, Reading, Rehearsable
from runner.harnesses.scripted_model import ScriptedModel
from runner.records.bundles import UNTOUCHED, Bundle, read_patch
from runner.records.errors import BadInput
from runner.records.outcomes import Ending
from runner.records.stored import EVENTS
from runner.records.text import last_lines
from runner.records.transcript import Event
from runner.records.trial import Configuration, ExperimentSlot, Kind, Probe
from runner.variants import LoadedVariant
from runner.workspace.git import GitFailed
from runner.workspace.snapshots import Change
from runner.workspace.sources import patch_between
from runner.workspace.workspace import Workspace

LAST_WORDS = "A scripted model played this rehearsal. It is no evidence of capability."
_ANY_QUESTION = "Is there anything else that I should know?"
_REPLIES_PER_TURN = 1000


@dataclass(frozen=True)
class Role:
    """How an actor appears in a trial's record."""

    kind: Kind
    harness: str
    version: str | None = None
    configuration: Configuration | None = None
    probe: Probe | None = None
    variant: LoadedVariant = field(default_factory=LoadedVariant)
    experiment: ExperimentSlot | None = None

    @classmethod
    def of(cls, agent: Agent, kind: Kind) -> "Role":
        harness = agent.harness
        return cls(kind, harness.name, harness.version, agent.configuration, None, harness.variant)


class Actor(Protocol):
    @property
    def role(self) -> Role: ...

    def act(self, workspace: Workspace) -> ActorOutput:
        """Changes the workspace. Nothing that it started may still be running afterwards."""


@dataclass(frozen=True)
class AgentActor:
    """An agent CLI on the user's login."""

    agent: Agent
    experiment: ExperimentSlot | None = None

    @property
    def role(self) -> Role:
        return replace(Role.of(self.agent, "agent"), experiment=self.experiment)

    def act(self, workspace: Workspace) -> ActorOutput:
        return _take_turns(self.agent, self.agent.take_turn, workspace)


@dataclass(frozen=True)
class RehearsalActor:
    """An agent CLI that a scripted model has apply the reference, to prove that its shell works."""

    agent: Agent

    @property
    def role(self) -> Role:
        return Role.of(self.agent, "rehearsal")

    def act(self, workspace: Workspace) -> ActorOutput:
        turns = [ScriptedTurn(solving_commands(workspace))]
        if facts := workspace.bundle.task.facts:
            examples = [fact.example for fact in facts if fact.example]
            turns.insert(0, ScriptedTurn(["true"], "\n\n".join([*examples, _ANY_QUESTION])))
        return _take_turns(self.agent, scripted_turns(self.agent, turns), workspace)


@dataclass(frozen=True)
class ManualActor:
    """A person, or an agent with no CLI."""

    harness: ConfiguredHarness
    make_change: Callable[[Workspace], None]
    timed: bool = False
    """The work is done now, and not handed in."""

    @property
    def role(self) -> Role:
        return Role("agent", self.harness.name, None, self.harness.configuration(None))

    def act(self, workspace: Workspace) -> ActorOutput:
        started = time.monotonic()
        self.make_change(workspace)
        prompt = Event(type="prompt", text=workspace.bundle.task.prompt)
        duration = round(time.monotonic() - started, 1) if self.timed else None
        return ActorOutput(Reading([prompt], self.harness.settings.model), duration)


@dataclass(frozen=True)
class ProbeActor:
    """A change whose outcome is known: the reference, a control, or no change at all."""

    probe: Probe
    is_reference: bool = False
    patch: bytes | None = None
    """For a probe that is not in the bundle."""

    @property
    def role(self) -> Role:
        kind: Kind = "reference" if self.is_reference else "control"
        return Role(kind, kind, probe=self.probe)

    def act(self, workspace: Workspace) -> ActorOutput:
        bundle = workspace.bundle
        try:
            if self.patch is not None:
                workspace.apply(self.patch)
            elif self.is_reference:
                workspace.apply(reference_patch(bundle))
            elif self.probe != UNTOUCHED:
                workspace.apply(read_patch(bundle.folder / self.probe.name))
        except GitFailed as error:
            return ActorOutput(Reading(ending="unusable_diff", error=f"It does not apply: {error}"))
        return ActorOutput()


def reference_patch(bundle: Bundle) -> bytes:
    """Returns a task's reference as a diff, which is empty if it has none."""
    artifact = bundle.task.reference_artifact
    if artifact is None:
        return b""
    if artifact.path:
        return read_patch(bundle.folder / artifact.path)
    return patch_between(bundle, bundle.task.commit or "", artifact.commit or "")


def _take_turns(agent: Agent, take_turn: TakeTurn, workspace: Workspace) -> ActorOutput:
    """Takes one turn, or in a task with facts as many as the agent's questions need."""
    task, folders = workspace.bundle.task, AgentFolders.of(workspace)
    if not task.facts:
        return take_turn(folders, agent.opening(task))
    adapter = agent.harness.adapter
    dialogue = Dialogue(take_turn, adapter, folders, lambda: workspace.change() != Change())
    return dialogue.run(task, agent.opening(task))


@dataclass(frozen=True)
class ScriptedTurn:
    """The commands that the scripted model has the agent run, and the words that it ends on."""

    commands: Sequence[str]
    last_words: str = LAST_WORDS


def scripted_turns(agent: Agent, turns: Sequence[ScriptedTurn]) -> TakeTurn:
    """Returns a function that plays the next of these turns each time it is called."""
    remaining = enumerate(turns)

    def take_turn(folders: AgentFolders, turn: TurnInput) -> ActorOutput:
        index, script = next(remaining, (0, None))
        if script is None:
            fault = "The CLI could not resume its conversation. See .evallab/logs."
            return ActorOutput(Reading(ending="sandbox_broken", error=fault))
        return _play(agent, folders, turn, script, first_reply=index * _REPLIES_PER_TURN)

    return take_turn


def preflight(agent: Agent, workspace: Workspace) -> Reading:
    """Sends one scripted command through the CLI in a task's workspace."""
    return preflight_in(agent, AgentFolders.of(workspace), agent.opening(workspace.bundle.task))


def preflight_in(agent: Agent, folders: AgentFolders, turn: TurnInput) -> Reading:
    """Sends one scripted command through the CLI, and returns how that ended."""
    return _play(agent, folders, turn, ScriptedTurn([": > preflight"])).reading


def solving_commands(workspace: Workspace) -> list[str]:
    """Writes the reference beside the workspace, and returns commands that apply and check it."""
    task, patch = workspace.bundle.task, workspace.shell.tmp / "change.patch"
    patch.write_bytes(reference_patch(workspace.bundle))
    applying = f"git apply --whitespace=nowarn {shlex.quote(str(patch))}"
    return [applying if patch.stat().st_size else "true", *(task.self_check or task.baseline)]


def _play(
    agent: Agent, folders: AgentFolders, turn: TurnInput, script: ScriptedTurn, first_reply: int = 0
) -> ActorOutput:
    adapter, commands = agent.harness.adapter, script.commands
    if not isinstance(adapter, Rehearsable):
        raise BadInput(f"{agent.harness.name} cannot talk to the scripted model.")
    # A CLI may exit 0 without having run anything, so each command reports in a file of its own.
    marks = [folders.tmp / f"step-{first_reply + index}" for index in range(len(commands))]
    steps = [adapter.shell_step(_reporting(*pair)) for pair in zip(commands, marks, strict=True)]
    steps.append(adapter.last_step(script.last_words))
    for index, mark in enumerate(marks, 1):
        steps[index] = replace(steps[index], ready=partial(_has_ended, mark))
    searches = []
    if isinstance(adapter, Deferring) and not first_reply:
        searches = [
            partial(adapter.tool_search_step, s.name) for s in agent.harness.variant.servers
        ]
    with ScriptedModel([*searches, *steps], first_reply) as model:
        output = agent.take_scripted_turn(folders, turn, model.url)
    if output.reading.ending == "finished":
        output.reading = _with_first_failure(output.reading, commands, marks)
    if not first_reply:
        _prove_delivery(agent, folders, output, [request["body"] for request in model.requests])
    return output


def _prove_delivery(
    agent: Agent, folders: AgentFolders, output: ActorOutput, requests: Sequence[dict[str, Any]]
) -> None:
    """Notes what of the harness's settings reached the model, and fails the turn if any did not."""
    harness, faults = agent.harness, []
    if isinstance(harness.adapter, CheckingArgs):
        printed = b"\n".join(output.files.get(name, b"") for name in (EVENTS, STDERR))
        mistake = harness.adapter.mistaken_arg(
            harness.settings.args, printed.decode(errors="replace")
        )
        faults += [f"evallab.yaml, {harness.name}: {mistake}"] if mistake else []
    if output.reading.ending == "finished":
        delivery = check_delivery(harness.variant, requests, folders.workspace)
        output.delivered = delivery.found
        faults += delivery.missing
    if faults:
        output.reading = replace(output.reading, ending="not_delivered", error="\n".join(faults))


def _reporting(command: str, mark: Path) -> str:
    """Wraps a command, so that `mark` is empty while it runs and then holds its exit status."""
    name, inner = shlex.quote(str(mark)), shlex.quote(command)
    return f": > {name} && sh -c {inner}; code=$?; echo $code > {name}; (exit $code)"


def _has_ended(mark: Path) -> bool:
    return not mark.exists() or mark.stat().st_size > 0


def _with_first_failure(
    reading: Reading, commands: Sequence[str], marks: Sequence[Path]
) -> Reading:
    """Gives the reading the ending of the first command that failed or never ran, if any did."""
    outputs = [event.output or "" for event in reading.events if event.type == "command"]
    for index, (command, mark) in enumerate(zip(commands, marks, strict=True)):
        status = mark.read_text().strip() if mark.exists() else ""
        if status != "0":
            ending: Ending = "self_check_failed" if status and index else "sandbox_broken"
            how = f"exited with status {status}" if status else "did not run"
            output = last_lines(outputs[index]) if index < len(outputs) else reading.error or ""
            error = f"`{command}` {how} in the agent's shell.\n{output}".strip()
            return replace(reading, ending=ending, error=error)
    return reading
