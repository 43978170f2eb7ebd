"""Chooses among a batch, a rehearsal, a manual trial and a dry run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from evallab.cli.progress import showing
from evallab.cli.terminal import warn
from evallab.running.benches import open_bench
from evallab.running.dry_run import show_plan
from evallab.running.manual import manual_trial
from evallab.running.outcome import Outcome, conclude, how_to_resume
from evallab.running.request import Policies, Request
from runner.actors import agent_for
from runner.agent import ConfiguredHarness
from runner.batch import Batch, rehearse, require_references, run_batch
from runner.context import Progress, RunContext
from runner.harnesses.protocol import Rehearsable
from runner.harnesses.registry import MANUAL, harness_settings
from runner.plan import Assignment, Shard
from runner.records.bundles import Bundle, Catalog, load_catalog
from runner.records.errors import BadInput
from runner.records.lab import Lab
from runner.records.store import load_runs
from runner.verify import ensure_verified


def start(lab: Lab, request: Request) -> None:
    catalog = load_catalog(lab).checked()
    settings = harness_settings(lab.settings, request.harness)
    settings = settings.model_copy(update={"model": request.model or settings.model})
    harness, manual = ConfiguredHarness(lab, request.harness, settings), settings.use == MANUAL
    request.check(manual)
    if request.rehearse and not isinstance(harness.adapter, Rehearsable):
        raise BadInput(f"{harness.name} cannot talk to the scripted model, so cannot rehearse.")
    if request.sequence or request.memory:
        from evallab.sequences.running import run_sequences

        run_sequences(catalog, harness, request)
        return
    policies = catalog.policies(request.select)
    shard = None if request.shard is None else Shard.parse(request.shard)
    selected = [catalog.bundles[task] for task in policies]
    with open_bench(catalog, selected, harness, request) as (context, bundles, skipped):
        if manual and len(bundles) > 1 and not request.no_pause:
            raise BadInput(f"A manual trial is of one task, and {len(bundles)} are selected.")
        assignments = [] if manual else _assignments(context, harness, bundles, policies, request)
        if shard:
            context.shard, assignments = str(shard), _shared(assignments, shard, catalog)
        if request.dry_run:
            show_plan(context, bundles, assignments, skipped, request)
            return
        if manual:
            batch = Batch([manual_trial(context, bundle, harness, request) for bundle in bundles])
        else:
            with _resumable(request), showing(request.progress) as progress:
                for task, why in skipped.items():
                    progress.note(f"Skipped {task}: it {why}.")
                batch = _run(context, assignments, policies, request, progress)
    conclude(Outcome(lab, catalog, context.batch, batch, assignments, skipped), request)


@contextmanager
def _resumable(request: Request) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        warn(f"Interrupted. Finished trials are kept. {how_to_resume(request)}")
        raise


def _assignments(
    context: RunContext,
    harness: ConfiguredHarness,
    bundles: list[Bundle],
    policies: Policies,
    request: Request,
) -> list[Assignment]:
    return [
        Assignment(
            bundle,
            replace(
                agent_for(bundle, context.agent(harness, bundle)),
                timeout=request.timeout or policies[bundle.id].timeout,
            ),
            request.add or request.trials or policies[bundle.id].trials or 1,
        )
        for bundle in bundles
    ]


def _shared(assignments: Sequence[Assignment], shard: Shard, catalog: Catalog) -> list[Assignment]:
    positions = {task: position for position, task in enumerate(catalog.bundles)}
    return [replace(a, shard=shard, position=positions[a.bundle.id]) for a in assignments]


def _run(
    context: RunContext,
    assignments: Sequence[Assignment],
    policies: Policies,
    request: Request,
    progress: Progress,
) -> Batch:
    limits = request.limits(policies.values(), context.usual_jobs)
    if not request.rehearse:
        return run_batch(context, assignments, bool(request.add), limits, progress)
    bundles = [assignment.bundle for assignment in assignments]
    require_references(assignments)
    ensure_verified(
        context, bundles, load_runs(context.lab, policies).checked(), progress, limits.jobs
    )
    return Batch(rehearse(context, assignments, progress, limits.jobs))
