"""Runs trials on a Dask cluster. Workers attempt and grade; the command decides and stores."""

import asyncio
import logging
import os
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any, TypeVar, cast

import dask.config
import distributed
from distributed import Client, KilledWorker

from runner.actors import Actor, AgentActor, RehearsalActor
from runner.agent import Agent
from runner.configuration import ConfiguredHarness
from runner.confinement import Confinement
from runner.container import find_image
from runner.context import Progress, RunContext
from runner.grading import GradingResult
from runner.harnesses.protocol import Login, Reading
from runner.process import TICK_S, called_off, stopping
from runner.programs import find_program, missing_needs, require_images, split_by_needs
from runner.records.bundles import Bundle, Catalog
from runner.records.errors import BadInput, CannotRun, LabError
from runner.records.lab import SETTINGS_FILE, Lab, Settings
from runner.records.paths import files_under
from runner.records.stored import StoredTrial
from runner.records.trial import Conditions, new_id
from runner.trial import (
    Attempt,
    Executor,
    VerifiedTask,
    grade_attempt,
    make_attempt,
    saved_until_graded,
    store_trial,
    unstarted_attempt,
)
from runner.workspace.git import git, new_repository
from runner.workspace.pool import Slot
from runner.workspace.snapshots import Change
from runner.workspace.sources import fetch_commit
from runner.workspace.workspace import SetupFailed

DISTRIBUTION = "agent-eval-lab"
_TICKS_BETWEEN_COUNTS = 25

Result = TypeVar("Result")


class ClusterExecutor(Executor):
    """Runs trials on the workers, so that this machine needs neither the CLI nor a login."""

    def __init__(
        self,
        context: RunContext,
        connection: "Connection",
        harness: ConfiguredHarness,
        bundles: Sequence[Bundle],
    ) -> None:
        """Asks every worker what it has for these tasks, and raises CannotRun if they differ."""
        super().__init__(context)
        self._connection, self.usual_jobs = connection, connection.wait_for_threads()
        self._packed: dict[str, _PackedBundle] = {}
        self._harness, self._readiness = harness, self._ask_workers(harness, bundles)

    def split_runnable(
        self, bundles: Sequence[Bundle], named: Collection[str]
    ) -> tuple[list[Bundle], dict[str, str]]:
        def lacking(bundle: Bundle) -> list[str]:
            return [f"{need} on the workers" for need in self._readiness[bundle.id].lacking]

        return split_by_needs(lacking, bundles, named)

    def conditions(self, bundle: Bundle) -> Conditions:
        return cast(Conditions, self._readiness[bundle.id].conditions)

    def find_agent(self, harness: ConfiguredHarness, bundle: Bundle) -> Agent:
        known = (
            self._readiness if harness is self._harness else self._ask_workers(harness, [bundle])
        )
        readiness = known[bundle.id]
        found = _WorkersHarness(
            harness.lab, harness.name, harness.settings, harness.variant, readiness
        )
        return Agent(found, confinement=readiness.confinement)

    def forget_workspaces(self, bundle: Bundle) -> None:
        """Leaves that to the worker that gets the reference."""

    def preflight(self, bundle: Bundle, agent: Agent) -> Reading:
        return self._on_a_worker(_preflight, VerifiedTask(bundle), agent)

    def run_trial(self, task: VerifiedTask, actor: Actor) -> StoredTrial:
        lab = self.context.lab
        attempt, grading = self._on_a_worker(_attempt, task, actor)
        if grading:
            return store_trial(lab, attempt, grading)
        with saved_until_graded(lab, attempt):
            return store_trial(lab, attempt, self.grade(task, attempt))

    def grade(self, task: VerifiedTask, attempt: Attempt) -> GradingResult:
        return self._on_a_worker(Executor.grade, task, attempt)

    def _ask_workers(
        self, harness: ConfiguredHarness, bundles: Sequence[Bundle]
    ) -> dict[str, "_Readiness"]:
        answers = self._connection.ask_all(_survey, bundles, harness)
        return {
            bundle.id: _common_readiness(bundle.id, {w: a[bundle.id] for w, a in answers.items()})
            for bundle in bundles
        }

    def _on_a_worker(
        self,
        function: Callable[[Executor, VerifiedTask, Any], Result],
        task: VerifiedTask,
        argument: object,
    ) -> Result:
        context, bundle = self.context, task.bundle
        if bundle.id not in self._packed:
            self._packed[bundle.id] = _PackedBundle.of(bundle)
        call = _WorkerCall(
            function=function,
            task=task,
            argument=argument,
            packed=self._packed[bundle.id],
            allow_secrets=context.lab.settings.allow_secrets,
            batch=context.batch,
            shard=context.shard,
            conditions=self.conditions(bundle),
            answers=context.places.answers,
        )
        return cast(Result, self._connection.call(_carry_out, call, bundle.id))


@dataclass(frozen=True)
class _WorkerCall:
    """A function for a worker to call, and all that it needs of the lab to do so."""

    function: Callable[[Executor, VerifiedTask, Any], object]
    task: VerifiedTask
    argument: object
    packed: "_PackedBundle"
    allow_secrets: list[str]
    batch: str
    shard: str | None
    conditions: Conditions
    answers: set[Path]
    """To hide, should the worker be on the lab's own machine or see its disk."""


def _carry_out(call: _WorkerCall) -> object:
    """Runs on a worker: unpacks the task into a lab of its own, and makes the call there."""
    worker = distributed.get_worker()
    state = worker.state.tasks[worker.get_current_task()]
    before = called_off.set(lambda: state.state == "cancelled")
    try:
        with _temporary_lab(call.allow_secrets) as lab:
            bundle = call.packed.unpack(lab, call.task.bundle)
            with RunContext(
                lab,
                Catalog({bundle.id: bundle}),
                Progress(),
                shard=call.shard,
                batch=call.batch,
                more_answers=call.answers,
            ) as context:
                here = context.conditions(bundle)
                if here.key != call.conditions.key:
                    raise CannotRun(f"it has {here}, but the run began with {call.conditions}.")
                task = replace(call.task, bundle=bundle, original=call.task.bundle)
                return call.function(Executor(context), task, call.argument)
    except KeyboardInterrupt:  # Dask would shut the worker down.
        raise CannotRun(f"The work of the worker {worker.address} was interrupted.") from None
    except (LabError, OSError) as error:
        raise CannotRun(f"On the worker {worker.address}: {error}") from None
    finally:
        called_off.reset(before)


def _attempt(
    executor: Executor, task: VerifiedTask, actor: Actor
) -> tuple[Attempt, GradingResult | None]:
    """Runs on a worker: makes an attempt, and grades it too unless it was paid for.

    One that was paid for goes to the lab first, where it outlives any worker. But if its diff had
    to be redacted it may hold a login, so it is graded here and only the redacted diff leaves.
    """
    context = executor.context
    if isinstance(actor, AgentActor | RehearsalActor):
        actor = replace(actor, agent=_own_agent(context, task.bundle, actor.agent))
    elif actor.role.kind == "reference":
        executor.forget_workspaces(task.bundle)
    try:
        with context.fresh_workspace(task.bundle) as workspace:
            attempt = make_attempt(context, task, actor, workspace)
            if attempt.trial.kind == "agent" and not attempt.trial.diff_altered:
                return replace(attempt, secrets=()), None
            grading = grade_attempt(context, task, attempt, workspace)
            return replace(attempt, change=Change(), secrets=()), grading
    except SetupFailed as failure:
        attempt = unstarted_attempt(context, task, actor.role, failure)
        return attempt, GradingResult.unchecked(failure.ending)


def _preflight(executor: Executor, task: VerifiedTask, agent: Agent) -> Reading:
    return executor.preflight(task.bundle, _own_agent(executor.context, task.bundle, agent))


def _own_agent(context: RunContext, bundle: Bundle, agent: Agent) -> Agent:
    """Returns the same agent with this worker's CLI and login."""
    theirs = agent.harness
    harness = ConfiguredHarness(context.lab, theirs.name, theirs.settings, theirs.variant)
    return replace(context.find_agent(harness, bundle), timeout=agent.timeout)


@contextmanager
def _temporary_lab(allow_secrets: list[str]) -> Iterator[Lab]:
    """Makes a lab in a slot, which every sandbox hides and which is cleared up after a kill."""
    slot = next(filter(None, (Slot.claim(f"worker-lab-{number}") for number in count())))
    try:
        root = slot.live / "lab"
        root.mkdir(parents=True)
        settings = Settings(allow_secrets=allow_secrets)
        (root / SETTINGS_FILE).write_text(settings.model_dump_json(exclude_defaults=True))
        yield Lab(root)
    finally:
        slot.release()


@dataclass(frozen=True)
class _PackedBundle:
    """A bundle's files as they travel to a worker that shares no disk with the lab."""

    files: dict[str, tuple[bytes, bool]]
    """Each with whether it is executable."""
    commits: list[str]
    pack: bytes | None
    """Where the source is a local repository: those commits, without their history."""

    @classmethod
    def of(cls, bundle: Bundle) -> "_PackedBundle":
        task, repo, folder = bundle.task, bundle.local_repo, bundle.folder.resolve()
        source = {repo} if repo and folder in repo.parents else set()
        files = {}
        for name, path in files_under(bundle.folder).items():
            above = path.resolve().parents
            if path.is_file() and folder in above and source.isdisjoint(above):
                files[name] = path.read_bytes(), os.access(path, os.X_OK)
        if repo is None:
            return cls(files, [], None)
        fix = task.reference_artifact.commit if task.reference_artifact else None
        if task.archive and not fix:
            return cls(files, [], b"")
        commits = [commit for commit in (task.commit, fix) if commit]
        *_, cached = [fetch_commit(bundle, commit) for commit in commits]
        objects = git(cached, "rev-list", "--objects", "--no-walk", *commits)
        pack = git(cached, "pack-objects", "--quiet", "--stdout", stdin=objects)
        return cls(files, commits, pack)

    def unpack(self, lab: Lab, original: Bundle) -> Bundle:
        """Writes the files into a worker's lab, and any source beside it."""
        task, source = original.task, lab.root.with_name("source")
        folder = lab.bundles / task.suite / task.id
        folder.mkdir(parents=True)
        for name, (content, executable) in self.files.items():
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            path.chmod(0o755 if executable else 0o644)
        if self.pack is None:
            return Bundle(folder, task, original.suite)
        source.mkdir()
        if self.commits:
            new_repository(source, bare=True)
            (source / "shallow").write_text("".join(f"{commit}\n" for commit in self.commits))
            git(source, "index-pack", "--stdin", stdin=self.pack)
            for commit in self.commits:
                git(source, "update-ref", f"refs/pins/{commit}", commit)
        return Bundle(folder, task.model_copy(update={"repo": str(source)}), original.suite)


@dataclass(frozen=True)
class _Readiness:
    """What one worker has for one task. It holds no secret."""

    lacking: list[str] = field(default_factory=list)
    conditions: Conditions | None = None
    cli_version: str | None = None
    login: Login = field(default=Login("unknown", ""))
    passed_names: Sequence[str] = ()
    confinement: Confinement = field(default_factory=Confinement)

    def __str__(self) -> str:
        if self.lacking:
            return f"lacks {', '.join(self.lacking)}"
        version = f", CLI {self.cli_version}" if self.cli_version else ""
        lost = "" if self.confinement.own_sandbox else ", whose own sandbox cannot start"
        return f"has {self.conditions}{version}{lost}"

    @property
    def key(self) -> tuple[object, ...]:
        return (
            self.conditions and self.conditions.key,
            self.cli_version,
            self.confinement.own_sandbox,
        )


def _common_readiness(task: str, by_worker: Mapping[str, _Readiness]) -> _Readiness:
    """Returns what the workers have. They must be alike, since one verification speaks for all."""
    examples = {readiness.key: worker for worker, readiness in by_worker.items()}
    if len(examples) > 1:
        listed = "".join(f"\n  {worker} {by_worker[worker]}" for worker in examples.values())
        raise CannotRun(f"The workers differ for {task}. Make them alike, or stop some:{listed}")
    for worker, found in by_worker.items():
        if found.login.kind == "none" and not found.passed_names:
            login = Login("none", f"On the worker {worker}: {found.login.detail}")
            return replace(found, login=login)
    return next(iter(by_worker.values()))


@dataclass(frozen=True)
class _WorkersHarness(ConfiguredHarness):
    """A harness as the workers found it."""

    readiness: _Readiness

    @property
    def version(self) -> str | None:
        return self.readiness.cli_version

    @property
    def login(self) -> Login:
        return self.readiness.login

    @property
    def passed_variables(self) -> dict[str, str]:
        return dict.fromkeys(self.readiness.passed_names, "")


async def _survey(bundles: Sequence[Bundle], harness: ConfiguredHarness) -> dict[str, _Readiness]:
    """Runs on a worker: finds out what it has for each task."""

    def survey() -> dict[str, _Readiness]:
        # A worker outlives many runs, between which programs and images get replaced.
        find_image.cache_clear()
        find_program.cache_clear()
        require_images(bundles)
        with _temporary_lab([]) as lab, RunContext(lab, Catalog(), Progress()) as context:
            own = ConfiguredHarness(lab, harness.name, harness.settings, harness.variant)
            return {b.id: _readiness(context, b, own) for b in bundles}

    # In a thread, since a worker whose event loop is held up is taken for dead.
    return await asyncio.to_thread(survey)


def _readiness(context: RunContext, bundle: Bundle, harness: ConfiguredHarness) -> _Readiness:
    if needs := missing_needs(bundle):
        return _Readiness(needs)
    agent = context.find_agent(harness, bundle)
    found, conditions = agent.harness, context.conditions(bundle)
    passed = list(found.passed_variables)
    return _Readiness([], conditions, found.version, found.login, passed, agent.confinement)


class Connection:
    """The command's line to a Dask scheduler, which turns Dask's failures into ours."""

    def __init__(self, address: str, note: Callable[[str], None]) -> None:
        self._address, self._note, self._has_no_worker = address, note, False
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        # A bundle goes with each call, so that no worker holds the only copy.
        warnings.filterwarnings("ignore", "Sending large graph")
        if not re.fullmatch(r"((tcp|tls|wss?)://)?[^\s/]+:\d{1,5}", address):
            raise BadInput(f'--scheduler must be as in tcp://HOST:8786, not "{address}".')
        if address.startswith("tls://") and not dask.config.get("distributed.comm.tls.ca-file"):
            raise BadInput(
                f"{address} needs certificates. Set DASK_DISTRIBUTED__COMM__TLS__CA_FILE, "
                "and the same for CLIENT__CERT and CLIENT__KEY."
            )
        try:
            self._client = Client(address, set_as_default=False, name="evallab")
        except (OSError, RuntimeError, ValueError) as error:
            raise CannotRun(f"No Dask scheduler answers at {address}: {error}") from None

    def close(self) -> None:
        """Hangs up. The scheduler then calls off whatever still runs for us."""
        with suppress(OSError):
            self._client.close()

    def wait_for_threads(self) -> int:
        """Waits until there is a worker, and returns how many threads all of them have."""
        with self._translated():
            while not (count := self._count_threads()):
                stopping.wait(1)
        return count

    def ask_all(self, question: Callable[..., Any], *arguments: object) -> dict[str, Any]:
        """Calls a function on every worker, and returns each answer by the worker's address."""
        ours = version(DISTRIBUTION)
        with self._translated():
            versions = self._client.run(version, DISTRIBUTION, on_error="return")
            for worker, theirs in versions.items():
                if theirs != ours:
                    has = "no evallab" if isinstance(theirs, Exception) else f"evallab {theirs}"
                    raise CannotRun(f"The worker {worker} has {has}. Install {ours} there.")
            answers: dict[str, Any] = self._client.run(question, *arguments, on_error="return")
        for worker, answer in answers.items():
            if isinstance(answer, Exception):
                raise CannotRun(f"On the worker {worker}: {answer}")
        return answers

    def call(self, function: Callable[[Any], object], argument: object, name: str) -> object:
        """Calls a function on any worker. If that one dies, Dask gives the work to another."""
        with self._translated():
            future = self._client.submit(function, argument, key=f"{name}-{new_id()}")
            try:
                self._wait(future)
                return future.result()
            finally:
                future.release()

    def _wait(self, future: Any) -> None:
        while True:
            for _ in range(_TICKS_BETWEEN_COUNTS):
                if stopping.is_set():
                    raise KeyboardInterrupt
                with suppress(TimeoutError):
                    future.exception(timeout=TICK_S)
                    return
            self._count_threads()

    def _count_threads(self) -> int:
        count: int = sum(self._client.nthreads().values())
        had_no_worker, self._has_no_worker = self._has_no_worker, not count
        if self._has_no_worker and not had_no_worker:
            self._note(f"{self._address} has no worker. Waiting for one.")
        return count

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except KilledWorker as error:
            raise CannotRun(
                f"{error.allowed_failures + 1} workers died while running {error.task}. "
                "See their logs, then run the command again to resume."
            ) from None
        except Exception as error:
            # Dask tells of a lost scheduler with errors of several kinds, plain Exception too.
            if self._client.status == "running" and not isinstance(error, CancelledError | OSError):
                raise
            raise CannotRun(
                f"The scheduler at {self._address} was lost: {error}\n"
                "Finished trials are kept. Run the command again to resume."
            ) from None
