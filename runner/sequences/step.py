"""A step's life: recall, the rounds, remember, record."""

import stat
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from zipfile import ZipFile, is_zipfile

from runner.actors import LAST_WORDS, Rehearsal, scripted, solving
from runner.agent import Agent, AgentFolders, Attempt, Role, TurnInput
from runner.context import RunContext
from runner.dialogue import Dialogue, Informant, Speaker, is_memory
from runner.grading import GradingResult
from runner.harnesses.protocol import Harness, Reading
from runner.records.bundles import Bundle
from runner.records.lab import Lab
from runner.records.outcomes import ENDING_RULES
from runner.records.sequence_runs import step_of
from runner.records.store import write_trial
from runner.records.stored import StoredTrial
from runner.records.suite import SequenceKeys
from runner.records.text import counted, shorten
from runner.records.trial import MEMORY, Conversation, Round, SequenceStep
from runner.sequences.review import Mainline, Messages, Reviewer, Still
from runner.sequences.team import Moving, Replay
from runner.trial import graded, stored_diff, ungraded
from runner.workspace.files import clear_way, read_inside, walk
from runner.workspace.snapshots import Change
from runner.workspace.workspace import SetupFailed, Workspace

# ~ What an agent takes from one task to the next: its notes, and its CLI's own memory.
VARIABLE = "EVALLAB_MEMORY"
MAX_FILES = 10_000
MAX_BYTES = 64 * 1024 * 1024
_MOST_SHOWN = 200_000
_NOTES, _OWN = "notes", "harness"


def notes_folder(workspace: Workspace) -> Path:
    """Under the temporary folder, which every sandbox lets the agent write."""
    return workspace.shell.tmp / "memory"


def saved_path(lab: Lab, run: str, trial_id: str) -> Path:
    """The exact bytes are no evidence: they are not redacted."""
    return lab.state("memory") / f"{run}.{trial_id}.zip"


def is_saved(lab: Lab, run: str, trial_id: str) -> bool:
    return is_zipfile(saved_path(lab, run, trial_id))


def forget_all_but(lab: Lab, run: str, kept: Path | None) -> None:
    for path in lab.state("memory").glob(f"{run}.*.zip"):
        if path != kept:
            path.unlink()


def recall(saved: Path | None, workspace: Workspace) -> None:
    notes_folder(workspace).mkdir()
    if saved is None:
        return
    with ZipFile(saved) as archive:
        for entry in archive.infolist():
            part, _, name = entry.filename.partition("/")
            path = clear_way(_roots(workspace)[part], name)
            path.write_bytes(archive.read(entry))
            path.chmod(stat.S_IMODE(entry.external_attr >> 16))


@dataclass(frozen=True)
class AgentMemory:
    files: dict[str, Path]
    left_out: int
    """Files beyond the limits."""

    @classmethod
    def of(cls, workspace: Workspace, adapter: Harness) -> "AgentMemory":
        """The smallest first, so that one large file cannot crowd out the notes."""
        found = sorted(_plain_files(workspace, adapter))
        files, room = {}, MAX_BYTES
        for size, name, path in found[:MAX_FILES]:
            if (room := room - size) >= 0:
                files[name] = path
                path.chmod(path.stat().st_mode | stat.S_IRUSR)
        return cls(dict(sorted(files.items())), len(found) - len(files))

    def save(self, target: Path) -> None:
        with ZipFile(target, "w", strict_timestamps=False) as archive:
            for name, path in self.files.items():
                archive.write(path, name)

    def as_text(self) -> bytes:
        """For readers. A long file is only named, since a cut could halve and so hide a secret."""
        parts, room = [], _MOST_SHOWN
        for name, path in sorted(self.files.items(), key=lambda item: item[0].startswith(_OWN)):
            content = read_inside(path.parent, path.name, room)
            if content is None or b"\0" in content:
                content = f"[{path.stat().st_size:,} bytes, not shown]".encode()
            parts.append(f"==> {shorten(name, 400)} <==\n".encode() + content.rstrip() + b"\n")
            room -= len(parts[-1])
        return b"\n".join(parts)


def _roots(workspace: Workspace) -> dict[str, Path]:
    return {_NOTES: notes_folder(workspace), _OWN: workspace.home}


def _plain_files(workspace: Workspace, adapter: Harness) -> Iterator[tuple[int, str, Path]]:
    """No link is followed, and a name must be one that an archive can hold."""
    for part, root in _roots(workspace).items():
        for name, status in walk(root) if root.is_dir() and not root.is_symlink() else ():
            wanted = part == _NOTES or is_memory(adapter, name)
            if wanted and stat.S_ISREG(status.st_mode) and name.isprintable():
                yield status.st_size, f"{part}/{name}", root / name


# ~ The script of a rehearsed step: it proves memory, resuming and git in the agent's own shell.
REHEARSED_ROUNDS = 2
_NOTE = f'"${VARIABLE}/rehearsal"'
_UPDATE = "git pull --quiet --no-edit --strategy-option=ours"


def rehearsing(
    agent: Agent, workspace: Workspace, reviewer: Reviewer, memory: bool, team: bool
) -> Speaker:
    """The first turn leaves the task undone, so that the review asks for a second."""
    recalled = f"test {'' if memory and reviewer.position > 1 else '! '}-e {_NOTE}"
    first = ["true", f"{recalled} && echo rehearsed >> {_NOTE}", *[_UPDATE] * team]
    second = solving(workspace)
    if team:
        second.append(f"git add --all && git commit --quiet --message Rehearsal && {_UPDATE}")
    turns = [first, second] if reviewer.most_rounds > 1 else [first + second]
    return scripted(Rehearsal(agent), [(lines, LAST_WORDS) for lines in turns])


# ~ A step's life: recall, the rounds, remember, record.
# The same words with memory on and off, so that only the memory differs.
ABOUT_MEMORY = (
    "This is one of several tasks on this project. The folder {folder} "
    f"(${VARIABLE}) is yours, for notes that may last from one task to the next."
)


@dataclass(frozen=True)
class Course:
    """What all steps of one command share."""

    context: RunContext
    suite: str
    keys: SequenceKeys
    memory: bool
    replay: Replay | None = None
    rehearsal: bool = False


@dataclass(frozen=True)
class Due:
    """The next step of one pass."""

    course: Course
    run: str
    earlier: tuple[StoredTrial, ...]
    bundle: Bundle
    agent: Agent

    @property
    def position(self) -> int:
        return len(self.earlier) + 1

    @property
    def role(self) -> Role:
        return replace(self.agent.role, kind="rehearsal" if self.course.rehearsal else "step")

    def record(self, rounds: list[Round]) -> SequenceStep:
        course = self.course
        return SequenceStep(
            suite=course.suite,
            run=self.run,
            fingerprint=course.keys.fingerprint,
            order=course.keys.order,
            position=self.position,
            memory=course.memory,
            rounds=rounds,
        )


def run_step(due: Due) -> StoredTrial:
    context, bundle, started = due.course.context, due.bundle, datetime.now(UTC)
    try:
        with context.workspaces.fresh(bundle) as workspace:
            with context.workspaces.fresh(bundle):
                pass  # The reviewer's copy: if its setup fails, then before a turn is paid for.
            remembers = due.course.memory and due.earlier
            saved = saved_path(context.lab, due.run, due.earlier[-1].id) if remembers else None
            recall(saved, workspace)
            reviewer = _reviewer(due, workspace)
            attempt = _converse(due, workspace, reviewer)
            return _store(due, started, workspace, attempt, reviewer)
    except SetupFailed as failure:
        attempt = Attempt(Reading(ending=failure.ending, error=str(failure)))
        attempt.files["setup.log"] = failure.output
        attempt.conversation = Conversation(step=due.record([]))
        redactor = context.redactor(bundle, None)
        record = ungraded(context, bundle, due.role, started, attempt, Change(), redactor)
        return write_trial(context.lab, *graded(record, GradingResult.ungraded(failure.ending)))


def _reviewer(due: Due, workspace: Workspace) -> Reviewer:
    course = due.course
    mainline: Mainline = Moving(course.replay, workspace) if course.replay else Still(workspace)
    rounds = (each for trial in due.earlier for each in step_of(trial).rounds)
    messages = Messages(course.keys, (index for each in rounds for index in each.messages))
    most = min(course.keys.rounds, REHEARSED_ROUNDS) if course.rehearsal else course.keys.rounds
    return Reviewer(course.context, due.bundle, due.position, most, mainline, messages)


def _converse(due: Due, workspace: Workspace, reviewer: Reviewer) -> Attempt:
    course, task, notes = due.course, due.bundle.task, notes_folder(workspace)
    folders = AgentFolders.at(workspace)
    folders = replace(
        folders,
        environment={**folders.environment, VARIABLE: str(notes)},
        shared=[notes, *([workspace.root / ".git"] if course.replay else [])],
        remembers=True,
    )
    parts = [task.prompt.rstrip(), "---", ABOUT_MEMORY.format(folder=notes), *reviewer.opening()]
    opening = replace(TurnInput.of(task), prompt="\n\n".join(filter(None, parts)) + "\n")
    speaker = (
        rehearsing(due.agent, workspace, reviewer, course.memory, bool(course.replay))
        if course.rehearsal
        else due.agent.work
    )

    def has_changed() -> bool:
        return reviewer.mainline.submission().own != Change()

    informant = Informant(task, has_changed)
    dialogue = Dialogue(speaker, due.agent.harness.adapter, folders, has_changed)
    attempt = dialogue.hold(opening, [informant, reviewer])
    step = due.record(reviewer.rounds)
    attempt.conversation = informant.record(attempt).model_copy(update={"step": step})
    return attempt


def _store(
    due: Due, started: datetime, workspace: Workspace, attempt: Attempt, reviewer: Reviewer
) -> StoredTrial:
    course, context, ending = due.course, due.course.context, attempt.reading.ending
    verdict = (ending == "finished" and reviewer.verdict) or GradingResult.ungraded(ending)
    left = AgentMemory.of(workspace, due.agent.harness.adapter)
    if left.left_out:
        surplus = f"Memory is over its limits: {counted(left.left_out, 'file')} will be forgotten."
        verdict = replace(verdict, errors=[*verdict.errors, surplus])
    attempt.files |= reviewer.logs | ({MEMORY: left.as_text()} if left.files else {})
    change = reviewer.mainline.submission().own
    redactor = context.redactor(due.bundle, workspace.root, attempt.secrets)
    record = ungraded(context, due.bundle, due.role, started, attempt, change, redactor)
    trial, files = graded(record, verdict)
    files |= {name: stored_diff(patch, redactor)[0] for name, patch in reviewer.diffs.items()}
    judged = not ENDING_RULES[trial.ending].excluded_as
    # The memory first: a step on record can then always be gone on from.
    saved = None
    if judged and course.memory and due.position < len(course.keys.order):
        left.save(saved := saved_path(context.lab, due.run, trial.id))
    if context.keep_workspaces:
        workspace.keep(trial.id)
    stored = write_trial(context.lab, trial, files)
    if judged:
        forget_all_but(context.lab, due.run, saved)
    return stored
