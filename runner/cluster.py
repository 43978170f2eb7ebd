"""A context whose workspaces are on the workers of a cluster."""

import asyncio
import logging
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any, cast

import dask.config
import distributed
from distributed import Client, KilledWorker

from runner.actors import Prober, Rehearsal
from runner.agent import Agent, ConfiguredHarness
from runner.container import find_image
from runner.context import Result, RunContext, Subject
from runner.grading import RequiredTests
from runner.harnesses.protocol import Login
from runner.process import TICK_S, called_off, stopping
from runner.programs import find_program, missing_needs, require_images
from runner.records.bundles import Bundle, Catalog
from runner.records.errors import BadInput, CannotRun, LabError
from runner.records.lab import SETTINGS_FILE, Lab, Settings
from runner.records.paths import files_under
from runner.records.store import write_trial
from runner.records.stored import REPORT, StoredTrial
from runner.records.suite import Suite
from runner.records.task import Task
from runner.records.trial import Conditions, Trial, new_id
from runner.trial import Ungraded, finish_trial
from runner.workspace.git import git, new_repository
from runner.workspace.pool import Slot
from runner.workspace.sources import fetch_commit


# ~ A task bundle as it travels to a worker that shares no disk with the lab.
@dataclass(frozen=True)
class Parcel:
    task: Task
    suite: Suite
    files: dict[str, tuple[bytes, bool]]
    """Each with whether it is executable."""
    commits: list[str]
    pack: bytes | None
    """Where the source is a local repository: those commits, without their history."""

    @classmethod
    def of(cls, bundle: Bundle) -> "Parcel":
        task, repo, folder = bundle.task, bundle.local_repo, bundle.folder.resolve()
        source = {repo} if repo and folder in repo.parents else set()
        files = {
            name: (path.read_bytes(), os.access(path, os.X_OK))
            for name, path in files_under(bundle.folder).items()
            if path.is_file()
            and folder in (above := path.resolve().parents)
            and source.isdisjoint(above)
        }
        fix = task.reference_artifact and task.reference_artifact.commit
        commits = [c for c in (task.commit, fix) if c and repo and (fix or not task.archive)]
        return cls(task, bundle.suite, files, commits, _packed(bundle, commits) if repo else None)

    def unpack(self, lab: Lab, source: Path) -> Bundle:
        folder = lab.bundles / self.task.suite / self.task.id
        folder.mkdir(parents=True)
        for name, (content, executable) in self.files.items():
            (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            path.chmod(0o755 if executable else 0o644)
        if self.pack is None:
            return Bundle(folder, self.task, self.suite)
        source.mkdir()
        if self.commits:
            new_repository(source, bare=True)
            (source / "shallow").write_text("".join(f"{commit}\n" for commit in self.commits))
            git(source, "index-pack", "--stdin", stdin=self.pack)
            for commit in self.commits:
                git(source, "update-ref", f"refs/pins/{commit}", commit)
        return Bundle(folder, self.task.model_copy(update={"repo": str(source)}), self.suite)


def _packed(bundle: Bundle, commits: list[str]) -> bytes:
    if not commits:
        return b""
    *_, cached = [fetch_commit(bundle, commit) for commit in commits]
    objects = git(cached, "rev-list", "--objects", "--no-walk", *commits)
    return git(cached, "pack-objects", "--quiet", "--stdout", stdin=objects)


# ~ What a worker has, which the command must know before it can plan.
@dataclass(frozen=True)
class Readiness:
    """Of one worker for one task. It holds no secret."""

    lacking: list[str] = field(default_factory=list)
    conditions: Conditions | None = None
    cli_version: str | None = None
    login: Login = field(default=Login("unknown", ""))
    passed_names: Sequence[str] = ()

    def __str__(self) -> str:
        if self.lacking:
            return f"lacks {', '.join(self.lacking)}"
        return f"has {self.conditions}" + (f", CLI {self.cli_version}" if self.cli_version else "")

    @property
    def key(self) -> tuple[object, ...]:
        return (self.conditions and self.conditions.key, self.cli_version)


def common(task: str, by_worker: Mapping[str, Readiness]) -> Readiness:
    """One verification and one rehearsal speak for all workers, so they must be alike."""
    examples = {readiness.key: worker for worker, readiness in by_worker.items()}
    if len(examples) > 1:
        listed = "".join(f"\n  {worker} {by_worker[worker]}" for worker in examples.values())
        raise CannotRun(f"The workers differ for {task}. Make them alike, or stop some:{listed}")
    for worker, found in by_worker.items():
        if found.login.kind == "none" and not found.passed_names:
            login = Login("none", f"On the worker {worker}: {found.login.detail}")
            return Readiness(found.lacking, found.conditions, found.cli_version, login)
    return next(iter(by_worker.values()))


@dataclass(frozen=True)
class RemoteContender(ConfiguredHarness):
    """As the workers found it. The command's own machine needs neither the CLI nor a login."""

    readiness: Readiness

    @property
    def version(self) -> str | None:
        return self.readiness.cli_version

    @property
    def login(self) -> Login:
        return self.readiness.login

    @property
    def passed_variables(self) -> dict[str, str]:
        return dict.fromkeys(self.readiness.passed_names, "")


# ~ The command's line to a Dask scheduler. Dask's failures become ours.
DISTRIBUTION = "agent-eval-lab"
_TICKS_BETWEEN_COUNTS = 25


class Connection:
    def __init__(self, address: str, note: Callable[[str], None]) -> None:
        self._address, self._note, self._deserted = address, note, False
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        # A bundle goes with each errand, so that no worker holds the only copy.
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
        """The scheduler then calls off whatever still runs for us."""
        with suppress(OSError):
            self._client.close()

    def threads(self) -> int:
        """Of all workers, once there is one."""
        with self._translated():
            while not (count := self._count_threads()):
                stopping.wait(1)
        return count

    def ask_all(self, question: Callable[..., Any], *arguments: object) -> dict[str, Any]:
        """Each worker's answer, by its address."""
        ours = version(DISTRIBUTION)
        with self._translated():
            for worker, theirs in self._client.run(
                version, DISTRIBUTION, on_error="return"
            ).items():
                if theirs != ours:
                    has = "no evallab" if isinstance(theirs, Exception) else f"evallab {theirs}"
                    raise CannotRun(f"The worker {worker} has {has}. Install {ours} there.")
            answers: dict[str, Any] = self._client.run(question, *arguments, on_error="return")
        for worker, answer in answers.items():
            if isinstance(answer, Exception):
                raise CannotRun(f"On the worker {worker}: {answer}")
        return answers

    def call(self, function: Callable[[Any], object], argument: object, name: str) -> object:
        """On any worker. If that one dies, Dask gives the work to another."""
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
        was_deserted, self._deserted = self._deserted, not count
        if self._deserted and not was_deserted:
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


# ~ What a worker does: one errand at a time, each in a lab of its own that lasts as long.
@dataclass(frozen=True)
class Errand:
    work: Callable[[RunContext, Bundle, Any], Any]
    subject: object
    parcel: Parcel
    allow_secrets: list[str]
    batch: str
    shard: str | None
    reference: StoredTrial | None
    required_tests: RequiredTests
    conditions: Conditions
    answers: set[Path]
    """To hide, should the worker be on the lab's own machine or see its disk."""


@dataclass(frozen=True)
class Record:
    """A trial on its way to the lab."""

    trial: Trial
    files: dict[str, bytes]


class _HandedBack(Exception):
    """Carries an attempt that is paid for to the lab, where it outlives any worker."""


class _ErrandBench(RunContext):
    def __init__(self, lab: Lab, bundle: Bundle, errand: Errand) -> None:
        super().__init__(lab, Catalog({bundle.id: bundle}), answers=errand.answers)
        self.batch, self.shard, self._required = errand.batch, errand.shard, errand.required_tests
        self.references = {bundle.id: errand.reference} if errand.reference else {}

    def required_tests(self, bundle: Bundle) -> RequiredTests:
        return self._required

    def waiting(self, attempt: Ungraded) -> AbstractContextManager[None]:
        # A diff that had to be redacted may hold a login, so it is graded here.
        if attempt.trial.kind == "agent" and not attempt.trial.diff_altered:
            raise _HandedBack(attempt)
        return nullcontext()


def carry_out(errand: Errand) -> object:
    """Gives a Record, an Ungraded attempt, or whatever else the work gives."""
    worker = distributed.get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    before = called_off.set(lambda: task.state == "cancelled")
    try:
        with _lab(errand.allow_secrets) as lab:
            return _carry_out(errand, lab)
    except _HandedBack as handed:
        return handed.args[0]
    except KeyboardInterrupt:  # Dask would shut the worker down.
        raise CannotRun(f"The work of the worker {worker.address} was interrupted.") from None
    except (LabError, OSError) as error:
        raise CannotRun(f"On the worker {worker.address}: {error}") from None
    finally:
        called_off.reset(before)


async def survey(bundles: Sequence[Bundle], harness: ConfiguredHarness) -> dict[str, Readiness]:
    """In a thread, since a worker whose event loop is held up is taken for dead."""
    return await asyncio.to_thread(_survey, bundles, harness)


def _carry_out(errand: Errand, lab: Lab) -> object:
    bundle = errand.parcel.unpack(lab, lab.root.with_name("source"))
    with _ErrandBench(lab, bundle, errand) as context:
        if (here := context.conditions(bundle)).key != errand.conditions.key:
            raise CannotRun(f"it has {here}, but the run began with {errand.conditions}.")
        if isinstance(errand.subject, Prober) and errand.subject.is_reference:
            context.start_over(bundle)
        result = errand.work(context, bundle, _at_home(errand.subject, context, bundle))
    if not isinstance(result, StoredTrial):
        return result
    names = result.result.files.keys() - {REPORT}
    return Record(result.result, {name: (result.folder / name).read_bytes() for name in names})


def _at_home(subject: object, context: RunContext, bundle: Bundle) -> object:
    """With this machine's CLI and login."""
    if isinstance(subject, Rehearsal):
        return replace(subject, agent=_own_agent(subject.agent, context, bundle))
    return _own_agent(subject, context, bundle) if isinstance(subject, Agent) else subject


def _own_agent(agent: Agent, context: RunContext, bundle: Bundle) -> Agent:
    own = context.agent(
        ConfiguredHarness(context.lab, agent.harness.name, agent.harness.settings), bundle
    )
    return replace(agent, harness=own.harness, readable=own.readable)


def _survey(bundles: Sequence[Bundle], harness: ConfiguredHarness) -> dict[str, Readiness]:
    # A worker outlives many runs, between which programs and images get replaced.
    find_image.cache_clear()
    find_program.cache_clear()
    require_images(bundles)
    with _lab([]) as lab, RunContext(lab, Catalog()) as context:
        own = ConfiguredHarness(lab, harness.name, harness.settings)
        return {bundle.id: _readiness(context, bundle, own) for bundle in bundles}


def _readiness(context: RunContext, bundle: Bundle, harness: ConfiguredHarness) -> Readiness:
    if needs := missing_needs(bundle):
        return Readiness(needs)
    found = context.agent(harness, bundle).harness
    passed = list(found.passed_variables)
    return Readiness([], context.conditions(bundle), found.version, found.login, passed)


@contextmanager
def _lab(allow_secrets: list[str]) -> Iterator[Lab]:
    """In a slot, which every sandbox hides and which is cleared up after a killed worker."""
    slot = next(filter(None, (Slot.claim(f"errand-{number}") for number in count())))
    try:
        (root := slot.live / "lab").mkdir(parents=True)
        settings = Settings(allow_secrets=allow_secrets)
        (root / SETTINGS_FILE).write_text(settings.model_dump_json(exclude_defaults=True))
        yield Lab(root)
    finally:
        slot.release()


# ~ A context whose workspaces are on the workers of a cluster.
class ClusterBench(RunContext):
    def __init__(self, lab: Lab, catalog: Catalog, connection: Connection) -> None:
        super().__init__(lab, catalog)
        self._connection = connection
        self._readiness: dict[str, Readiness] = {}
        self._parcels: dict[str, Parcel] = {}

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def survey(self, bundles: Sequence[Bundle], harness: ConfiguredHarness) -> None:
        """Asks every worker what it has. It comes before all else."""
        self.usual_jobs = self._connection.threads()
        answers = self._connection.ask_all(survey, bundles, harness)
        for task in (bundle.id for bundle in bundles):
            by_worker = {address: answer[task] for address, answer in answers.items()}
            self._readiness[task] = common(task, by_worker)

    def lacking(self, bundle: Bundle) -> list[str]:
        return [f"{need} on the workers" for need in self._readiness[bundle.id].lacking]

    def conditions(self, bundle: Bundle) -> Conditions:
        return cast(Conditions, self._readiness[bundle.id].conditions)

    def agent(self, harness: ConfiguredHarness, bundle: Bundle) -> Agent:
        readiness = self._readiness[bundle.id]
        return Agent(RemoteContender(self.lab, harness.name, harness.settings, readiness))

    def start_over(self, bundle: Bundle) -> None:
        """The worker that gets the reference does that."""

    def do(
        self,
        work: Callable[[RunContext, Bundle, Subject], Result],
        bundle: Bundle,
        subject: Subject,
    ) -> Result:
        if bundle.id not in self._parcels:
            self._parcels[bundle.id] = Parcel.of(bundle)
        errand = Errand(
            work=work,
            subject=subject,
            parcel=self._parcels[bundle.id],
            allow_secrets=self.lab.settings.allow_secrets,
            batch=self.batch,
            shard=self.shard,
            reference=self.references.get(bundle.id),
            required_tests=self.required_tests(bundle),
            conditions=self.conditions(bundle),
            answers=self._answers,
        )
        result = self._connection.call(carry_out, errand, bundle.id)
        if isinstance(result, Ungraded):
            with self.waiting(result):
                result = self.do(finish_trial, bundle, result)
        elif isinstance(result, Record):
            result = write_trial(self.lab, result.trial, result.files)
        return cast(Result, result)
