"""What `run` would do."""

from collections.abc import Mapping, Sequence

from evallab.cli.terminal import say, say_json, say_table
from evallab.running.request import Request
from runner.context import RunContext
from runner.harnesses.protocol import Rehearsable
from runner.plan import Assignment, Plan
from runner.records.bundles import Bundle
from runner.records.store import load_runs
from runner.records.text import counted
from runner.verify import unverified


def show_plan(
    context: RunContext,
    bundles: Sequence[Bundle],
    assignments: Sequence[Assignment],
    skipped: Mapping[str, str],
    request: Request,
) -> None:
    earlier = load_runs(context.lab).checked()
    to_verify = {bundle.id for bundle in unverified(context, bundles, earlier)}
    held, wanted = dict.fromkeys((b.id for b in bundles), 0), {b.id: 1 for b in bundles}
    to_rehearse, learns = set(), False
    if assignments and request.rehearse:
        wanted, to_rehearse = dict.fromkeys(wanted, 0), set(wanted)
    elif assignments:
        plan = Plan(assignments, earlier, bool(request.add))
        held = {a.bundle.id: plan.held(a) for a in assignments}
        wanted, learns = {a.bundle.id: plan.wanted(a) for a in assignments}, plan.must_learn_model
        if isinstance(assignments[0].agent.harness.adapter, Rehearsable):
            to_rehearse = {a.bundle.id for a in assignments if plan.needs_rehearsal(a)}
    total = max(sum(wanted.values()), learns)
    total = total if request.max_trials is None else min(total, request.max_trials)
    steps = {
        task: ["verify"] * (task in to_verify) + ["rehearse"] * (task in to_rehearse)
        for task in wanted
        if wanted[task] or request.rehearse
    }
    if request.json:
        tasks = [
            {"task": task, "fair": held[task], "to_run": count, "first": steps.get(task, [])}
            for task, count in wanted.items()
        ]
        say_json({"dry_run": True, "to_run": total, "tasks": tasks, "skipped": skipped})
        return
    rows = [[t, str(held[t]), str(n), ", ".join(steps.get(t, []))] for t, n in wanted.items()]
    say_table(["task", "fair", "to run", "first"], rows, right=["fair", "to run"])
    for task, why in skipped.items():
        say(f"Would skip {task}: it {why}.")
    say(f"Would run {counted(total, 'trial')} with {request.harness}.")
    if learns:
        say("The CLI's version has changed. If its default model has too, the count starts again.")
