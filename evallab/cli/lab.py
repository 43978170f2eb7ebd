"""`cache`."""

from pathlib import Path
from typing import Annotated

import typer

from evallab.cli.options import Json, Select, open_lab
from evallab.cli.terminal import exit_on, say, say_json, say_table, warn
from runner.records.errors import BadInput, CannotRun, GateFailed
from runner.records.text import counted

# ~ `init`, `doctor`, `status` and `validate`.
commands = typer.Typer()


@commands.command()
def init(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A new folder, or one to add a lab to.")
    ],
    empty: Annotated[bool, typer.Option("--empty", help="Without the starter suite.")] = False,
    json: Json = False,
) -> None:
    """Make a new lab."""
    import shlex

    from evallab.labs.new_lab import install_requirement, make_lab

    tasks = make_lab(folder.resolve(), empty)
    if "file://" in install_requirement():
        warn(
            "Its GitHub workflows install evallab from a local path. Change that before using them."
        )
    if json:
        say_json({"lab": folder.resolve(), "tasks": tasks})
        return
    say(f"Made a lab with {counted(tasks, 'task')} in {folder}. Next:")
    step = "import PATH" if empty else "run smoke --harness codex --rehearse"
    say(f"  cd {shlex.quote(str(folder))}\n  evallab doctor\n  evallab {step}\n  evallab serve")


@commands.command()
def doctor(
    context: typer.Context,
    harness: Annotated[
        str | None, typer.Option(metavar="H", help="Fail unless this one can run paid trials.")
    ] = None,
    json: Json = False,
) -> None:
    """Show what is missing on this machine."""
    from runner.doctor import diagnose

    try:
        lab = open_lab(context)
    except BadInput:
        if context.find_root().params["lab"]:
            raise
        lab = None
    findings = diagnose(lab, harness)
    missing = [finding.name for finding in findings if finding.state == "missing"]
    advice = f"Trials cannot run until this is mended: {', '.join(missing)}."
    failure = CannotRun(advice) if missing else None
    if json:
        say_json({"checks": findings}, failure)
    else:
        say_table(["", "check", "found"], [[f.state, f.name, f.detail] for f in findings])
    exit_on(failure)


@commands.command()
def status(context: typer.Context, select: Select = None, json: Json = False) -> None:
    """Show where each task stands, and what to do next."""
    from evallab.labs.standing import print_status, status_of

    found = status_of(open_lab(context), select or [])
    say_json(vars(found)) if json else print_status(found)


@commands.command()
def validate(context: typer.Context, json: Json = False) -> None:
    """Check every bundle, suite and setting."""
    from runner.harnesses.registry import harness_settings
    from runner.records.bundles import load_catalog

    lab = open_lab(context)
    catalog = load_catalog(lab)
    problems = list(catalog.problems)
    try:
        for name in lab.settings.harnesses:
            harness_settings(lab.settings, name)
    except BadInput as error:
        problems += error.problems
    if problems:
        raise GateFailed(f"{counted(len(problems), 'problem')} to mend.", problems)
    if json:
        say_json({"problems": [], "tasks": list(catalog.bundles)})
    else:
        say(f"Valid: {counted(len(catalog.bundles), 'task')}.")


# ~ `cache`.


@commands.command()
def cache(
    clear: Annotated[
        bool, typer.Option("--clear", help="Remove the prepared and kept workspaces not in use.")
    ] = False,
    json: Json = False,
) -> None:
    """Show or clear the prepared workspaces."""
    from runner.workspace.files import cache_folder, cache_root, kept_workspaces, remove, size_of
    from runner.workspace.pool import cache_entries, cache_limit_bytes, clear_cache

    if clear:
        clear_cache("*")
        remove(kept_workspaces())
    entries, limit = cache_entries(), cache_limit_bytes()
    size, sources = sum(entry.size for entry in entries), size_of(cache_folder("sources"))
    if json:
        sizes = {"workspace_bytes": size, "limit_bytes": limit, "source_bytes": sources}
        say_json({"folder": cache_root(), "workspaces": len(entries)} | sizes)
        return
    say(str(cache_root()))
    say(f" prepared workspaces ({len(entries)}): {size / 1e6:,.0f} of {limit / 1e6:,.0f} MB")
    say(f" downloaded sources: {sources / 1e6:,.0f} MB")
