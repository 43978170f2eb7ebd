"""The `task` group, with `task new` and `task workspace`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from evallab.cli.options import Jobs, Json, ProgressStyle, Select, ShowProgress, open_lab
from evallab.cli.terminal import exit_on, say, say_json
from runner.records.errors import BadInput, GateFailed
from runner.records.text import counted

task_commands = typer.Typer(help="Write, mine, audit and try tasks.", no_args_is_help=True)
commands = typer.Typer()
commands.add_typer(task_commands, name="task")

# ~ `task mine`.


@task_commands.command()
def mine(
    context: typer.Context,
    repo: Annotated[str, typer.Argument(metavar="REPO", help="A git repository: a path or URL.")],
    suite: Annotated[str, typer.Option(metavar="S", help="Where the tasks go.")],
    test: Annotated[
        list[str] | None,
        typer.Option(metavar="CMD", help="Runs {tests}, the changed tests. Repeatable."),
    ] = None,
    setup: Annotated[
        list[str] | None,
        typer.Option(metavar="CMD", help='Prepares a workspace; "" for nothing. Repeatable.'),
    ] = None,
    limit: Annotated[
        int, typer.Option(min=1, metavar="N", help="Stop at N tasks, those mined before included.")
    ] = 20,
    since: Annotated[
        str | None, typer.Option(metavar="DATE", help="Only fixes written on or after this day.")
    ] = None,
    max_lines: Annotated[
        int, typer.Option(min=1, metavar="N", help="Drop larger changes to the source.")
    ] = 500,
    no_issues: Annotated[
        bool, typer.Option("--no-issues", help="Take no prompt from a linked issue: never call gh.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List candidates and their commands; run nothing.")
    ] = False,
    progress: ShowProgress = ProgressStyle.auto,
    json: Json = False,
) -> None:
    """Make verified tasks from commits that change source and tests."""
    from evallab.cli.progress import show_progress
    from evallab.tasks import mining_report
    from generator.cards import write_cards
    from runner.authoring.mine import Mined, MiningOptions, mine
    from runner.records.bundles import load_catalog
    from runner.records.fields import check_name, first_day

    lab = open_lab(context)
    check_name(suite, "--suite")
    if not all(line.strip() for line in test or []):
        raise BadInput("--test is empty. Give a command, or leave it out to have one proposed.")
    try:
        day = None if since is None else first_day(since)
    except ValueError as error:
        raise BadInput(f"--since: {error}.") from error
    request = MiningOptions(
        repo, suite, setup or [], test or [], limit, day, max_lines, not no_issues, dry_run
    )
    results: list[Mined] = []
    try:
        for mined in mine(lab, request, lambda: show_progress(progress)):
            results.append(mined)
            if not json:
                mining_report.print_latest(results)
    finally:
        if any(mined.status == "kept" for mined in results):
            mining_report.warn_of_private_code(suite)
            if not (catalog := load_catalog(lab)).problems:
                write_cards(lab, catalog)
    if json:
        say_json(mining_report.document(request, results))
    else:
        mining_report.print_yield(request, results)


# ~ `task audit`.
if TYPE_CHECKING:
    from runner.authoring.audit import Audit


@task_commands.command()
def audit(
    context: typer.Context,
    select: Select = None,
    ask: Annotated[
        list[str] | None,
        typer.Option(metavar="H", help="Ask it whether prompt and checks agree. Repeatable."),
    ] = None,
    parts: Annotated[
        int,
        typer.Option(min=0, metavar="N", help="Parts of a reference to leave out. 0 runs no code."),
    ] = 10,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 on any warning.")] = False,
    jobs: Jobs = None,
    progress: ShowProgress = ProgressStyle.auto,
    json: Json = False,
) -> None:
    """Warn of leaked fixes, names to guess and weak checks."""
    from evallab.cli.progress import show_progress
    from runner.authoring.audit import audit_all
    from runner.records.bundles import load_catalog

    lab = open_lab(context)
    catalog = load_catalog(lab).checked()
    with show_progress(progress) as shown:
        audits = audit_all(lab, catalog, select or [], parts, ask or [], jobs or 1, shown)
    warnings = [{"task": one.task} | vars(found) for one in audits for found in one.warnings]
    total = counted(len(warnings), "warning")
    failure = GateFailed(f"{total}, and --strict allows none.") if strict and warnings else None
    if json:
        say_json({"warnings": warnings, "tasks": audits}, failure)
    else:
        for result in audits:
            _print(result)
        say(f"{total} in {counted(len(audits), 'task')}.")
    exit_on(failure)


def _print(result: "Audit") -> None:
    tried = f" ({result.parts_tried} of the reference's {result.parts} parts left out in turn)"
    found = counted(len(result.warnings), "warning") if result.warnings else "no warnings"
    say(f"{result.task}: {found}{tried if result.parts > 1 else ''}")
    for warning in result.warnings:
        say(f"  {warning.message}")
    for advice in result.advice:
        name = "/".join(filter(None, [advice.harness, advice.model]))
        if advice.error:
            say(f"  No advice from {name}: {' '.join(advice.error.split())}")
            continue
        verdict = "agree" if advice.agree else "disagree"
        say(f"  Advice from {name} (model-labelled): prompt and checks {verdict}.")
        for reason in advice.reasons:
            say(f"    - {' '.join(reason.split())}")


# ~ `task ladder`.


@task_commands.command()
def ladder(context: typer.Context, select: Select = None, json: Json = False) -> None:
    """Order tasks by observed difficulty."""
    from evallab.tasks.ladder_table import ladder_document, ladders_of, print_ladder
    from runner.records.bundles import load_catalog
    from runner.records.store import load_runs

    lab = open_lab(context)
    ladders = ladders_of(load_catalog(lab).checked(), load_runs(lab).checked(), select or [])
    if json:
        say_json({"ladders": [ladder_document(found) for found in ladders]})
    elif not any(found.rungs for found in ladders):
        say("No fair agent trials yet. Add some with `evallab run` or `evallab import`.")
    else:
        for index, found in enumerate(found for found in ladders if found.rungs):
            if index:
                say()
            print_ladder(found)


# ~ The `task` group, with `task new` and `task workspace`.


@task_commands.command()
def new(
    context: typer.Context,
    task: Annotated[str, typer.Argument(metavar="TASK", help="Its id, or SUITE/TASK.")],
    suite: Annotated[str, typer.Option(metavar="S", help="Where the task goes.")] = "mine",
    repo: Annotated[str | None, typer.Option(metavar="URL", help="A git URL or a path.")] = None,
    commit: Annotated[
        str | None, typer.Option(metavar="REV", help="Where the bug is. Default: a local HEAD.")
    ] = None,
    json: Json = False,
) -> None:
    """Scaffold a commented bundle, as a draft."""
    from evallab.tasks.new_task import scaffold

    lab = open_lab(context)
    prefix, _, task = task.rpartition("/")
    path = lab.relative(scaffold(lab, prefix or suite, task, repo, commit))
    if json:
        say_json({"task": task, "file": path})
    else:
        say(f"Wrote {path}. Fill it in, then: evallab verify {task}")


@task_commands.command()
def workspace(
    context: typer.Context,
    task: Annotated[str, typer.Argument(metavar="TASK", help="Its id.")],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder, outside the lab.")],
    json: Json = False,
) -> None:
    """Prepare what an agent would get, in a folder of your own."""
    import shlex

    from evallab.cli.run import how_to_enter
    from runner.programs import split_runnable
    from runner.records.bundles import load_catalog
    from runner.workspace.workspace import NOTES, prepare_at

    lab, folder = open_lab(context), folder.resolve()
    bundle, *others = load_catalog(lab).checked().select([task])
    if others:
        raise BadInput(f'"{task}" names {len(others) + 1} tasks. Name one.')
    if folder.is_relative_to(lab.root):
        raise BadInput(
            f"{folder} is inside the lab, next to the answers. Name a folder outside it."
        )
    split_runnable([bundle], [bundle.id])
    prepare_at(bundle, folder)
    if json:
        files = {
            "prompt_file": folder / NOTES / "prompt.md",
            "activate": folder / NOTES / "activate",
        }
        say_json({"workspace": folder, "prompt": bundle.task.prompt} | files)
        return
    say(f"{bundle.task.prompt.strip()}\n\nTo work on it: {how_to_enter(folder)}")
    handed_back = ["evallab", "run", bundle.id, "--harness", "manual", "--workspace", str(folder)]
    say(f"To hand it back, in the lab: {shlex.join(handed_back)}")
