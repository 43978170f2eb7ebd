"""One step of a sequence: recall the memory, take the rounds, save the memory, store the trial."""

import stat
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from zipfile import ZipFile

from runner.actors import Role, ScriptedTurn, scripted_turns, solving_commands
from runner.agent import ActorOutput, Agent, AgentFolders
from runner.context import RunContext
from runner.dialogue import Dialogue, TakeTurn, is_memory
from runner.grading import GradingResult
from runner.harnesses.protocol import Harness
from runner.records.bundles import Bundle, SequenceKeys
from runner.records.lab import Lab
from runner.records.outcomes import ENDING_RULES
from runner.records.sequence_runs import step_of
from runner.records.stored import StoredTrial
from runner.records.text import counted, shorten
from runner.records.trial import MEMORY_FILE, Conversation, Round, SequenceStep
from runner.sequences.review import BaseBranch, StepReviewer, TeamMessages, UnsharedBranch
from runner.sequences.team import TeamBranch, TeamHistory
from runner.trial import (
    Attempt,
    Executor,
    VerifiedTask,
    make_attempt,
    store_trial,
    unstarted_attempt,
)
from runner.workspace.files import clear_way, read_inside, walk
from runner.workspace.snapshots import Change
from runner.workspace.workspace import SetupFailed, Workspace

MEMORY_VARIABLE = "EVALLAB_MEMORY"
# The same words with memory on and off, so that only the memory differs.
ABOUT_MEMORY = (
    "This is one of several tasks on this project. The folder {folder} "
    f"(${MEMORY_VARIABLE}) is yours, for notes that may last from one task to the next."
)
REHEARSED_ROUNDS = 2
MAX_MEMORY_FILES = 10_000
MAX_MEMORY_BYTES = 64 * 1024 * 1024
_MOST_MEMORY_SHOWN = 200_000
_NOTES, _HARNESS = "notes", "harness"


@dataclass(frozen=True)
class SequenceSetup:
    """What all the steps of one command share."""

    suite: str
    keys: SequenceKeys
    memory: bool
    team: TeamHistory | None = None


@dataclass(frozen=True)
class PlannedStep:
    """The next step of one run through a sequence."""

    setup: SequenceSetup
    run_id: str
    earlier: tuple[StoredTrial, ...]
    bundle: Bundle
    agent: Agent
    rehearsal: bool = False

    @property
    def position(self) -> int:
        return len(self.earlier) + 1

    @property
    def role(self) -> Role:
        return Role.of(self.agent, "rehearsal" if self.rehearsal else "step")

    def run(self, executor: Executor, task: VerifiedTask) -> StoredTrial:
        """Runs the step as a trial whose grading is that of its last review."""
        context = executor.context
        try:
            with context.fresh_workspace(self.bundle) as workspace:
                with context.fresh_workspace(self.bundle):
                    pass  # The reviewer's copy: if its setup fails, then before a turn is paid for.
                self._recall_memory(context.lab, workspace)
                self.agent.harness.variant.lay_in(workspace)  # So that teammates leave it alone.
                reviewer = self._reviewer(context, task, workspace)
                actor = _StepActor(self, reviewer)
                attempt = make_attempt(context, task, actor, workspace)
                return self._store(context.lab, attempt, reviewer, workspace)
        except SetupFailed as failure:
            conversation = Conversation(step=self.record([]))
            attempt = unstarted_attempt(context, task, self.role, failure, conversation)
            return store_trial(context.lab, attempt, GradingResult.unchecked(failure.ending))

    def record(self, rounds: list[Round]) -> SequenceStep:
        return SequenceStep(
            suite=self.setup.suite,
            run=self.run_id,
            fingerprint=self.setup.keys.fingerprint,
            order=self.setup.keys.order,
            position=self.position,
            memory=self.setup.memory,
            rounds=rounds,
        )

    def _recall_memory(self, lab: Lab, workspace: Workspace) -> None:
        folders = _memory_folders(workspace)
        folders[_NOTES].mkdir()
        if not (self.setup.memory and self.earlier):
            return
        with ZipFile(saved_memory(lab, self.run_id, self.earlier[-1].id)) as archive:
            for entry in archive.infolist():
                part, _, name = entry.filename.partition("/")
                path = clear_way(folders[part], name)
                path.write_bytes(archive.read(entry))
                path.chmod(stat.S_IMODE(entry.external_attr >> 16))

    def _reviewer(
        self, context: RunContext, task: VerifiedTask, workspace: Workspace
    ) -> StepReviewer:
        keys, team = self.setup.keys, self.setup.team
        base: BaseBranch = TeamBranch(team, task, workspace) if team else UnsharedBranch(workspace)
        rounds = (each for trial in self.earlier for each in step_of(trial).rounds)
        messages = TeamMessages(keys, (index for each in rounds for index in each.messages))
        most_rounds = min(keys.rounds, REHEARSED_ROUNDS) if self.rehearsal else keys.rounds
        return StepReviewer(context, task, self.position, most_rounds, base, messages)

    def _store(
        self, lab: Lab, attempt: Attempt, reviewer: StepReviewer, workspace: Workspace
    ) -> StoredTrial:
        ending = attempt.trial.ending
        result = GradingResult.unchecked(ending)
        if ENDING_RULES[ending].graded and reviewer.last_grading:
            result = reviewer.last_grading.after(ending)
        memory = _AgentMemory.of(workspace, self.agent.harness.adapter)
        if memory.left_out:
            files = counted(memory.left_out, "file")
            surplus = f"Memory is over its limits: {files} will be forgotten."
            result = replace(result, errors=[*result.errors, surplus])
        if result.grading.outcome == "error":
            return store_trial(lab, attempt, result)
        # The memory first: a step on record can then always be gone on from.
        saved = saved_memory(lab, self.run_id, attempt.trial.id)
        if self.setup.memory and self.position < len(self.setup.keys.order):
            memory.save(saved)
        trial = store_trial(lab, attempt, result)
        for path in saved.parent.glob(f"{self.run_id}.*.zip"):
            if path != saved:
                path.unlink()
        return trial


@dataclass(frozen=True)
class _StepActor:
    """An agent that works in rounds, with a memory and under review."""

    step: PlannedStep
    reviewer: StepReviewer

    @property
    def role(self) -> Role:
        return self.step.role

    def act(self, workspace: Workspace) -> ActorOutput:
        step, reviewer, task = self.step, self.reviewer, workspace.bundle.task
        adapter, notes = step.agent.harness.adapter, _memory_folders(workspace)[_NOTES]
        folders = replace(
            AgentFolders.of(workspace),
            environment={**workspace.shell.environment, MEMORY_VARIABLE: str(notes)},
            shared=[notes, workspace.root / ".git"] if step.setup.team else [notes],
            remembers=True,
        )
        opening, about_memory = step.agent.opening(task), ABOUT_MEMORY.format(folder=notes)
        parts = [opening.prompt.rstrip(), "---", about_memory, *reviewer.begin()]
        opening = replace(opening, prompt="\n\n".join(filter(None, parts)) + "\n")
        take_turn = self._script(workspace) if step.rehearsal else step.agent.take_turn
        dialogue = Dialogue(
            take_turn, adapter, folders, lambda: reviewer.base.submission().own != Change()
        )
        output = dialogue.run(task, opening, reviewer)

        assert output.conversation
        conversation = output.conversation.model_copy(update={"step": step.record(reviewer.rounds)})
        files = output.files | reviewer.logs
        if (memory := _AgentMemory.of(workspace, adapter)).files:
            files[MEMORY_FILE] = memory.as_text()
        change = reviewer.base.submission().own
        return replace(
            output, conversation=conversation, files=files, change=change, diffs=reviewer.diffs
        )

    def _script(self, workspace: Workspace) -> TakeTurn:
        """Scripts a rehearsal that proves memory, resuming and git in the agent's own shell.

        The first turn leaves the task undone, so that the review asks for a second.
        """
        setup, note = self.step.setup, f'"${MEMORY_VARIABLE}/rehearsal"'
        recalled = "-e" if setup.memory and self.step.earlier else "! -e"
        first = ["true", f"test {recalled} {note} && echo rehearsed >> {note}"]
        second = solving_commands(workspace)
        if setup.team:
            pull = "git pull --quiet --no-edit --strategy-option=ours"
            first.append(pull)
            second.append(f"git add --all && git commit --quiet --message Rehearsal && {pull}")
        turns = [first, second] if self.reviewer.most_rounds > 1 else [first + second]
        return scripted_turns(self.step.agent, [ScriptedTurn(commands) for commands in turns])


def saved_memory(lab: Lab, run_id: str, trial_id: str) -> Path:
    """Returns where the memory after a step is kept: outside `runs/`, since it is not redacted."""
    return lab.state("memory") / f"{run_id}.{trial_id}.zip"


@dataclass(frozen=True)
class _AgentMemory:
    """What an agent takes from one task to the next: its notes, and its CLI's own memory."""

    files: dict[str, Path]
    left_out: int
    """Files beyond the limits."""

    @classmethod
    def of(cls, workspace: Workspace, adapter: Harness) -> "_AgentMemory":
        """Collects the files, smallest first, so that a large one cannot crowd out the notes."""
        found = sorted(_memory_files(workspace, adapter))
        files, room = {}, MAX_MEMORY_BYTES
        for size, name, path in found[:MAX_MEMORY_FILES]:
            room -= size
            if room >= 0:
                files[name] = path
                path.chmod(path.stat().st_mode | stat.S_IRUSR)
        return cls(dict(sorted(files.items())), len(found) - len(files))

    def save(self, target: Path) -> None:
        with ZipFile(target, "w", strict_timestamps=False) as archive:
            for name, path in self.files.items():
                archive.write(path, name)

    def as_text(self) -> bytes:
        """Writes it out for readers. A long file is only named: a cut could hide half a secret."""
        parts, room = [], _MOST_MEMORY_SHOWN
        for name, path in sorted(self.files.items(), key=lambda item: item[0].startswith(_HARNESS)):
            content = read_inside(path.parent, path.name, room)
            if content is None or b"\0" in content:
                content = f"[{path.stat().st_size:,} bytes, not shown]".encode()
            parts.append(f"==> {shorten(name, 400)} <==\n".encode() + content.rstrip() + b"\n")
            room -= len(parts[-1])
        return b"\n".join(parts)


def _memory_folders(workspace: Workspace) -> dict[str, Path]:
    # The notes are under the temporary folder, which every sandbox lets the agent write.
    return {_NOTES: workspace.shell.tmp / "memory", _HARNESS: workspace.home}


def _memory_files(workspace: Workspace, adapter: Harness) -> Iterator[tuple[int, str, Path]]:
    """Yields the size, name and path of each plain file whose name an archive can hold."""
    for part, root in _memory_folders(workspace).items():
        if root.is_symlink() or not root.is_dir():
            continue
        for name, status in walk(root):
            wanted = part == _NOTES or is_memory(adapter, name)
            if wanted and stat.S_ISREG(status.st_mode) and name.isprintable():
                yield status.st_size, f"{part}/{name}", root / name
