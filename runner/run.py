"""What `evallab run` decides: from its options to a batch, a rehearsal or a manual trial."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from math import isnan
from pathlib import Path
from typing import Any, Literal

from runner.actors import ManualActor
from runner.batch import Batch, Limits, rehearse_batch, resume_attempts, run_batch
from runner.configuration import ConfiguredHarness, configuration_fingerprint
from runner.context import Progress, RunContext
from runner.forecast import Expected, Forecast, forecast
from runner.harnesses.protocol import Rehearsable
from runner.plan import Plan, Shard, Target, TrialPlan
from runner.records.bundles import Bundle, Catalog, RunPolicy, read_patch
from runner.records.errors import BadInput, CannotRun, Interrupted, did_you_mean
from runner.records.lab import Lab
from runner.records.store import load_runs, why_not_passed
from runner.records.stored import StoredTrial
from runner.records.trial import Kind, new_id
from runner.trial import Executor
from runner.verify import already_verified, ensure_verified
from runner.workspace.git import GitFailed
from runner.workspace.snapshots import MAX_CHANGED_BYTES
from runner.workspace.workspace import (
    Workspace,
    check_handed_back,
    copy_changes,
    write_instructions,
)

WaitForPerson = Callable[[Workspace], None]
"""Shows a person the task, and returns when they have made their change."""

_FOR_MANUAL = ("no_pause", "patch", "workspace")
_EITHER_OR = [
    ("trials", "add"),
    _FOR_MANUAL,
    ("shard", "rehearse"),
    ("scheduler", "keep_workspace"),
]
_NOT_FOR_SEQUENCES = {
    "shard": "A sequence stays on the machine that holds its memory.",
    "scheduler": "A sequence stays on the machine that holds its memory.",
    "fail_under": "Steps enter no pass rate.",
}


@dataclass(frozen=True)
class RunOptions:
    """The arguments and flags of `evallab run`, under the same names."""

    select: list[str]
    harness: str
    model: str | None = None
    trials: int | None = None
    add: int | None = None
    jobs: int | None = None
    timeout: int | None = None
    rehearse: bool = False
    sequence: bool = False
    memory: Literal["on", "off"] | None = None
    max_trials: int | None = None
    budget: float | None = None
    fail_under: float | None = None
    keep_workspace: bool = False
    shard: str | None = None
    scheduler: str | None = None
    no_pause: bool = False
    patch: Path | None = None
    workspace: Path | None = None


@dataclass(frozen=True)
class RunResult:
    batch_id: str
    batch: Batch
    skipped: dict[str, str]
    """Why each task that was left out was."""
    pooled: list[StoredTrial]
    """The batch's trials or steps, with the earlier ones that they pool with."""
    why_unfair: str | None
    """What kept the batch from fair trials, if anything did."""
    judged: list[StoredTrial]
    """Those of `pooled` that `--fail-under` judges: the installed version's."""
    expected: list[str]
    """The tasks of which `--fail-under` must see a fair trial. A shard answers for its share."""


@dataclass(frozen=True)
class TaskPreview:
    task: str
    fair: int
    """Earlier trials that count towards its target."""
    to_run: int
    first: list[str]
    """`verify` and `rehearse`, if they would come first."""


@dataclass(frozen=True)
class RunPreview:
    """What a run would do."""

    tasks: list[TaskPreview]
    to_run: int
    skipped: dict[str, str]
    forecast: Forecast
    total: Expected
    """What the trials to run are expected to take together."""
    must_learn_model: bool = False
    sequences: dict[str, int] = field(default_factory=dict)
    """For a sequence: how many runs are `complete`, and how many would be `resumed`."""


def run_trials(
    lab: Lab, catalog: Catalog, options: RunOptions, progress: Progress, wait: WaitForPerson
) -> RunResult:
    """Runs what the options ask for, and returns the trials."""
    with _prepare(lab, catalog, options, progress) as run:
        for task, why in run.skipped.items():
            progress.note(f"Skipped {task}: it {why}.")
        if run.plan is None:
            bundles = run.bundles[: options.max_trials]
            batch = Batch([_run_manual(run, bundle, options, wait) for bundle in bundles])
        else:
            limits = limits_of(options, run.policies.values(), run.executor.usual_jobs)
            if options.rehearse:
                batch = rehearse_batch(run.executor, run.plan, limits.jobs)
            else:
                batch = run_batch(run.executor, run.plan, limits)
    pooled = [] if options.rehearse else _pooled_with(lab, run.plan, batch)
    judged = run.plan.judged(pooled) if isinstance(run.plan, TrialPlan) else pooled
    expected = [bundle.id for bundle in run.bundles]
    if options.shard and run.plan:
        expected = [target.bundle.id for target in run.plan.due]
    batch_id, cause = run.executor.context.batch, why_unfair(batch, options, run.plan)
    return RunResult(batch_id, batch, run.skipped, pooled, cause, judged, expected)


def preview_run(lab: Lab, catalog: Catalog, options: RunOptions, progress: Progress) -> RunPreview:
    """Works out what `run_trials` would do, and runs nothing."""
    with _prepare(lab, catalog, options, progress) as run:
        earlier = load_runs(lab).checked()
        verified = already_verified(run.executor, run.bundles, earlier)
        plan, ids = run.plan, [bundle.id for bundle in run.bundles]
        held, wanted = dict.fromkeys(ids, 0), dict.fromkeys(ids, 0 if options.rehearse else 1)
        due, to_rehearse = ids, ids if options.rehearse else []
        for note in plan.count(earlier) if plan else []:
            progress.note(note)
        if plan and not options.rehearse:
            held = {target.bundle.id: plan.held(target) for target in plan.targets}
            wanted = {target.bundle.id: plan.wanted(target) for target in plan.targets}
            due = [target.bundle.id for target in plan.due]
            if isinstance(run.harness.adapter, Rehearsable):
                to_rehearse = [target.bundle.id for target in plan.to_rehearse]
    tasks = []
    for task in ids:
        first = ["verify"] if task in due and task not in verified else []
        first += ["rehearse"] if task in to_rehearse else []
        tasks.append(TaskPreview(task, held[task], wanted[task], first))
    learns = isinstance(plan, TrialPlan) and plan.must_learn_model and not options.rehearse
    total = max(sum(wanted.values()), 1 if learns else 0)
    if options.max_trials is not None:
        total = min(total, options.max_trials)
    expected = _forecast(run, earlier, catalog, "step" if options.sequence else "agent")
    # Which tasks get the trials under --max-trials, or the one that learns the model, is open.
    weights = wanted if any(wanted.values()) else dict.fromkeys(ids, 1)
    share = total / max(sum(weights.values()), 1)
    in_all = expected.total({task: weight * share for task, weight in weights.items()})
    counts = plan.run_counts if plan else {}
    return RunPreview(tasks, total, run.skipped, expected, in_all, learns, counts)


def forecast_of(
    targets: Sequence[Target],
    earlier: Sequence[StoredTrial],
    catalog: Catalog,
    kind: Kind = "agent",
) -> Forecast:
    """Returns what one agent's trials of some tasks are expected to take."""
    harness = targets[0].agent.harness
    configurations = {target.bundle.id: target.configuration for target in targets}
    like = harness.configuration(None)
    return forecast(earlier, catalog, harness.name, configurations, [*configurations], like, kind)


def _forecast(
    run: "_PreparedRun", earlier: Sequence[StoredTrial], catalog: Catalog, kind: Kind
) -> Forecast:
    if run.plan:
        return forecast_of(run.plan.targets, earlier, catalog, kind)
    own, tasks = run.harness.configuration(None), [bundle.id for bundle in run.bundles]
    return forecast(earlier, catalog, run.harness.name, configuration_fingerprint(own), tasks, own)


@dataclass(frozen=True)
class _PreparedRun:
    executor: Executor
    harness: ConfiguredHarness
    bundles: list[Bundle]
    skipped: dict[str, str]
    policies: dict[str, RunPolicy]
    plan: Plan[Any] | None
    """A manual harness has none."""


@contextmanager
def _prepare(
    lab: Lab, catalog: Catalog, options: RunOptions, progress: Progress
) -> Iterator[_PreparedRun]:
    """Checks the options, finds where the selected tasks can run, and makes the plan."""
    harness = ConfiguredHarness.named(lab, options.harness, options.model)
    _check_combinations(options)
    _check_for_harness(options, harness)
    if options.sequence:
        policies = _sequence_policies(catalog, options, harness)
    else:
        policies = catalog.policies(options.select)
    shard = None if options.shard is None else Shard.parse(options.shard)
    selected = [catalog.bundles[task] for task in policies]
    keep, shard_name = options.keep_workspace, str(shard) if shard else None
    with (
        RunContext(lab, catalog, progress, keep_workspaces=keep, shard=shard_name) as context,
        open_executor(context, options.scheduler, harness, selected) as executor,
    ):
        # A sequence can skip none of its tasks.
        named = policies if options.sequence else options.select
        bundles, skipped = executor.split_runnable(selected, named)
        plan = None
        if not harness.is_manual:
            targets = targets_of(executor, harness, bundles, policies, options)
            plan = _plan(catalog, targets, options, shard, context.batch) if targets else None
        elif len(bundles) > 1 and not options.no_pause:
            raise BadInput(f"A manual trial is of one task, and {len(bundles)} are selected.")
        yield _PreparedRun(executor, harness, bundles, skipped, policies, plan)


def _check_combinations(options: RunOptions) -> None:
    for names in _EITHER_OR:
        if len(given := _given(options, *names)) > 1:
            raise BadInput(f"Give {' or '.join(given)}, not both.")
    if options.rehearse and options.fail_under is not None:
        raise BadInput("A rehearsal has no pass rate. Leave out --fail-under.")
    if isnan(options.budget or 0) or isnan(options.fail_under or 0):
        raise BadInput("--budget and --fail-under take a number.")
    if options.memory and not options.sequence:
        raise BadInput("--memory is for a sequence. Add --sequence, or leave it out.")


def _check_for_harness(options: RunOptions, harness: ConfiguredHarness) -> None:
    if harness.is_manual:
        if options.rehearse or (options.trials or options.add or 1) > 1:
            raise BadInput("A manual harness adds one trial at a time, and cannot rehearse.")
        if spreading := _given(options, "shard", "scheduler"):
            raise BadInput(f"A manual trial is made here. Leave out {spreading[0]}.")
    elif handed_in := _given(options, *_FOR_MANUAL):
        raise BadInput(f"{handed_in[0]} is for a manual harness, and {harness.name} is not one.")
    if options.rehearse and not isinstance(harness.adapter, Rehearsable):
        raise BadInput(f"{harness.name} cannot talk to the scripted model, so cannot rehearse.")


def _given(options: RunOptions, *names: str) -> list[str]:
    """Returns, as flags, those of the named options that were given."""
    return [f"--{name.replace('_', '-')}" for name in names if getattr(options, name)]


def _sequence_policies(
    catalog: Catalog, options: RunOptions, harness: ConfiguredHarness
) -> dict[str, RunPolicy]:
    """Returns the tasks of the selected sequence in their order, each with its suite's policy."""
    known = {name: suite.sequence for name, suite in catalog.suites.items() if suite.sequence}
    name = options.select[0]
    if len(options.select) > 1:
        raise BadInput(f"--sequence takes one suite, and {len(options.select)} are named.")
    if name in catalog.suites and name not in known:
        raise BadInput(f'bundles/{name}/suite.yaml has no "sequence", which --sequence needs.')
    if name not in known:
        raise BadInput(f'No suite with a sequence is named "{name}". {did_you_mean(name, known)}')
    for flag, why in _NOT_FOR_SEQUENCES.items():
        if getattr(options, flag) is not None:
            raise BadInput(f"{why} Leave out --{flag.replace('_', '-')}.")
    if harness.is_manual:
        raise BadInput("A sequence needs an agent that a command can start, not a manual one.")
    return dict.fromkeys(known[name].order, catalog.suites[name].run)


@contextmanager
def open_executor(
    context: RunContext, address: str | None, harness: ConfiguredHarness, bundles: Sequence[Bundle]
) -> Iterator[Executor]:
    """Opens the executor of this machine, or of the Dask scheduler at an address."""
    if address is None:
        yield Executor(context)
        return
    if not find_spec("distributed"):
        raise CannotRun(
            "--scheduler needs Dask. Install evallab with its extra, agent-eval-lab[dask], "
            "or add the package `distributed` to its environment."
        )
    from runner.cluster import ClusterExecutor, Connection

    with closing(Connection(address.strip(), context.progress.note)) as connection:
        yield ClusterExecutor(context, connection, harness, bundles)


def targets_of(
    executor: Executor,
    harness: ConfiguredHarness,
    bundles: Sequence[Bundle],
    policies: Mapping[str, RunPolicy],
    options: RunOptions,
) -> list[Target]:
    """Finds each task's agent, and says where one is held in less than was asked for."""
    targets = []
    for bundle in bundles:
        policy, agent = policies[bundle.id], executor.find_agent(harness, bundle)
        agent = replace(agent, timeout=options.timeout or policy.timeout)
        targets.append(Target(bundle, agent, options.add or options.trials or policy.trials or 1))
    for agent in {target.agent.confinement: target.agent for target in targets}.values():
        if not options.rehearse:
            agent.require_safety()
        for caveat in agent.confinement.caveats(agent.harness.name):
            executor.context.progress.note(caveat)
    return targets


def _plan(
    catalog: Catalog,
    targets: Sequence[Target],
    options: RunOptions,
    shard: Shard | None,
    batch: str,
) -> Plan[Any]:
    adding, suite = bool(options.add), options.select[0]
    if not options.sequence:
        gated_batch = None if options.fail_under is None else batch
        return TrialPlan(targets, adding, shard, list(catalog.bundles), gated_batch)
    # Late, since an ordinary run needs none of it.
    from runner.sequences.plan import SequencePlan
    from runner.sequences.step import SequenceSetup

    keys = catalog.suites[suite].sequence
    assert keys
    setup = SequenceSetup(suite, keys, memory=options.memory != "off")
    return SequencePlan(setup, targets, catalog, adding)


def limits_of(options: RunOptions, policies: Iterable[RunPolicy], usual_jobs: int) -> Limits:
    """Takes each limit from the options, or else from the most careful of the suites."""
    policies = list(policies)
    jobs = min((policy.jobs for policy in policies if policy.jobs), default=usual_jobs)
    budget = options.budget
    if budget is None:
        budget = min((policy.budget for policy in policies if policy.budget), default=None)
    return Limits(options.jobs or jobs, options.max_trials, budget)


def _run_manual(
    run: _PreparedRun, bundle: Bundle, options: RunOptions, wait: WaitForPerson
) -> StoredTrial:
    executor, context = run.executor, run.executor.context
    if options.patch:
        actor = ManualActor(run.harness, _applying(options.patch))
    elif options.workspace:
        folder = options.workspace.resolve()
        check_handed_back(bundle, folder)
        actor = ManualActor(run.harness, lambda workspace: copy_changes(folder, workspace))
    elif options.no_pause:
        actor = ManualActor(run.harness, lambda _: None)
    else:
        actor = ManualActor(run.harness, lambda w: _pause(context, w, wait), timed=True)
    tasks = ensure_verified(executor, [bundle], load_runs(context.lab, [bundle.id]).checked())
    for trial in resume_attempts(executor, [bundle]):
        note = f"An interrupted attempt, {trial.id}, was graded first: {trial.outcome}."
        context.progress.note(note)
    return executor.run_trial(tasks[bundle.id], actor)


def _applying(path: Path) -> Callable[[Workspace], None]:
    """Reads a diff that was handed in, and returns a function that applies it."""
    try:
        if path.stat().st_size > MAX_CHANGED_BYTES:
            raise BadInput(f"{path} is larger than the limit of 32 MiB.")
        patch = read_patch(path)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}.") from error

    def apply(workspace: Workspace) -> None:
        try:
            workspace.apply(patch)
        except GitFailed as error:
            task = workspace.bundle.id
            raise BadInput(
                f"{path} does not apply to {task}, so no trial is recorded:\n{error}"
            ) from error

    return apply


def _pause(context: RunContext, workspace: Workspace, wait: WaitForPerson) -> None:
    """Waits for a person's change, and saves what there is of it if they break off."""
    write_instructions(workspace.bundle, workspace.shell)
    try:
        wait(workspace)
    except (KeyboardInterrupt, BadInput) as error:
        if patch := workspace.change().patch:
            saved = context.lab.state("unfinished") / f"{workspace.bundle.id}-{new_id()}.patch"
            saved.write_bytes(patch)
            shown = context.lab.relative(saved)
            context.progress.note(f"Your change so far is in {shown}. Hand it in with --patch.")
        if isinstance(error, KeyboardInterrupt):  # Running again would not resume this change.
            raise Interrupted("Interrupted.") from None
        raise


def _pooled_with(lab: Lab, plan: Plan[Any] | None, batch: Batch) -> list[StoredTrial]:
    if plan:
        return plan.pooled_with(batch.trials)
    new = [trial.result for trial in batch.trials]
    agents = {(result.harness, result.fingerprints.configuration) for result in new}
    models = {None, *(result.model for result in new)}
    return [
        trial
        for trial in load_runs(lab, {result.task for result in new}).trials
        if (trial.result.harness, trial.result.fingerprints.configuration) in agents
        and trial.result.model in models
    ]


def why_unfair(batch: Batch, options: RunOptions, plan: Plan[Any] | None) -> str | None:
    """Says what kept a batch from fair trials, if anything did."""
    trial = batch.unfair
    if plan is None:
        trial = next((each for each in batch.trials if each.outcome == "error"), None)
    if trial is None:
        return None
    unit = "step" if options.sequence else "trial"
    cause = batch.stopped or f"A {unit} was unfair: {why_not_passed(trial.result)}."
    lines = [*trial.result.errors, cause]
    if trial.result.resets_at:
        lines.append(f"The limit resets: {trial.result.resets_at}")
    return "\n".join(lines)
