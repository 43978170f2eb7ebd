"""`run`: its flags. `evallab.running` acts on them."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from evallab.cli.options import Jobs, Json, Memory, ProgressStyle, Select, ShowProgress, open_lab
from evallab.cli.terminal import exit_on, say, say_json
from runner.records.errors import GateFailed
from runner.records.text import counted

# ~ `verify`.
commands = typer.Typer()


@commands.command()
def verify(
    context: typer.Context,
    select: Select = None,
    repeat: Annotated[
        int, typer.Option(min=1, metavar="N", help="Run everything N times, to find flaky graders.")
    ] = 1,
    jobs: Jobs = None,
    progress: ShowProgress = ProgressStyle.auto,
    json: Json = False,
) -> None:
    """Prove graders: the reference passes, untouched source fails."""
    from evallab.cli.progress import showing
    from runner.context import RunContext
    from runner.programs import split_runnable
    from runner.records.bundles import load_catalog
    from runner.verify import verify_all

    lab = open_lab(context)
    catalog = load_catalog(lab).checked()
    bundles, skipped = split_runnable(catalog.select(select or []), select or [])
    drafts = [b for b in bundles if b.task.draft and not b.reference and b.id not in (select or [])]
    skipped |= {draft.id: "is a draft with no reference" for draft in drafts}
    with RunContext(lab, catalog) as bench, showing(progress) as shown:
        for task, why in skipped.items():
            shown.note(f"Skipped {task}: it {why}.")
        due = [bundle for bundle in bundles if bundle.id not in skipped]
        results = verify_all(bench, due, shown, jobs or 1, repeat)
    problems = [problem for result in results for problem in result.problems(lab)]
    failed = sum(not result.passed for result in results)
    tally = f"{failed} of {counted(len(results), 'task')} failed to verify."
    failure = GateFailed(tally, problems) if problems else None
    if json:
        tasks = [
            {
                "task": result.bundle.id,
                "verified": result.passed,
                "flaky": result.flaky,
                "trials": [trial.id for trial in result.trials],
            }
            for result in results
        ]
        document = {"batch": bench.batch, "tasks": tasks, "skipped": skipped, "problems": problems}
        say_json(document, failure)
    else:
        for result in (result for result in results if result.passed):
            controls = counted(len(result.bundle.task.controls), "control")
            times = f", {repeat} times each" if repeat > 1 else ""
            say(f"Verified {result.bundle.id}: reference, untouched source and {controls}{times}.")
        if not results:
            say("No task to verify. Add one with: evallab task new")
    exit_on(failure)


# ~ `run`: its flags. `evallab.running` acts on them.


@commands.command()
def run(
    context: typer.Context,
    select: Annotated[
        list[str], typer.Argument(metavar="SELECT...", help="Task ids, suite names or globs.")
    ],
    harness: Annotated[
        str, Option(metavar="H", help="A name in evallab.yaml, an adapter, or manual.")
    ],
    model: Annotated[str | None, Option(metavar="M", help="Default: the CLI's own.")] = None,
    trials: Annotated[
        int | None, Option(min=1, metavar="N", help="Fair trials to reach per task. Default: 1.")
    ] = None,
    add: Annotated[int | None, Option(min=1, metavar="N", help="N more per task.")] = None,
    jobs: Jobs = None,
    timeout: Annotated[
        int | None,
        Option(min=1, metavar="S", help="Seconds for the agent, in place of the task's."),
    ] = None,
    rehearse: Annotated[
        bool, Option("--rehearse", help="Use a scripted model: free, and never evidence.")
    ] = False,
    sequence: Annotated[
        bool, Option("--sequence", help="Take a suite's tasks in order, under review.")
    ] = False,
    memory: Annotated[
        Memory | None,
        Option(case_sensitive=False, help="Sequence: keep memory between tasks. Default: on."),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would run.")] = False,
    max_trials: Annotated[int | None, Option(min=0, metavar="N", help="Start at most N.")] = None,
    budget: Annotated[
        float | None, Option(min=0, metavar="USD", help="Start no trial once this is spent.")
    ] = None,
    fail_under: Annotated[
        float | None, Option(min=0, max=1, metavar="RATE", help="Exit 1 below this pass rate.")
    ] = None,
    keep_workspace: Annotated[
        bool, Option("--keep-workspace", help="Keep each workspace as the agent left it.")
    ] = False,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Run the I-th of N shares of the wanted trials.")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
    ] = None,
    no_pause: Annotated[bool, Option("--no-pause", help="Manual: change nothing.")] = False,
    patch: Annotated[Path | None, Option(metavar="FILE", help="Manual: apply this diff.")] = None,
    workspace: Annotated[
        Path | None, Option(metavar="DIR", help="Manual: hand back what `task workspace` made.")
    ] = None,
    progress: ShowProgress = ProgressStyle.auto,
    json: Json = False,
) -> None:
    """Run trials. Run it again to resume."""
    flags = dict(locals())
    from evallab.running.request import Request
    from evallab.running.start import start

    start(open_lab(flags.pop("context")), Request(**flags))
