"""`build` and `serve`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from evallab.cli.options import Json, Select, open_lab
from evallab.cli.terminal import exit_on, say, say_json, warn
from runner.records.errors import BadInput, GateFailed, did_you_mean
from runner.records.text import counted

# ~ `report new` and `report freeze`.
if TYPE_CHECKING:
    from generator.analysis.pins import ClaimEvidence
    from runner.records.lab import Lab

commands = typer.Typer()
report = typer.Typer(no_args_is_help=True, help="Draft a report, or pin its evidence.")
commands.add_typer(report, name="report")


@report.command()
def new(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="For site_src/reports/NAME.md.")],
    select: Select = None,
    harness: Annotated[
        list[str] | None,
        typer.Option(metavar="H", help="Only this harness[/model][@version]. Repeatable."),
    ] = None,
    json: Json = False,
) -> None:
    """Draft a report with true claims, for you to interpret."""
    from generator.analysis.claims import find_fences
    from generator.analysis.subjects import select_trials, subjects_of
    from generator.analysis.summaries import group_trials, trials_of
    from generator.gates.reports import FOLDER, pins_path
    from generator.reports import draft_report
    from runner.records.fields import is_name

    lab, name = open_lab(context), name.removesuffix(".md")
    if not is_name(name) or name.lower() in ("index", "readme"):
        raise BadInput(
            f'"{name}" cannot name a report. Use letters, digits and "-": codex-baseline.'
        )
    path = lab.site_src / FOLDER / f"{name}.md"
    for taken in filter(Path.exists, (path, pins_path(path))):
        raise BadInput(f"{lab.relative(taken)} exists. Choose another name, or remove it.")
    evidence = _evidence(lab)
    trials = select_trials(evidence.trials, evidence.catalog, select)
    groups = group_trials(trials, evidence.catalog)
    if harness:
        wanted = {subject for one in harness for subject in subjects_of(trials_of(one, trials))}
        groups = [group for group in groups if group.subject in wanted]
    if not any(group.fair for group in groups):
        raise BadInput("No published task has a fair trial to report on. See: evallab status")
    title = name.replace("-", " ").replace("_", " ")
    text = draft_report(title[0].upper() + title[1:], groups, evidence)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    claims = len(find_fences(text))
    if json:
        say_json({"report": lab.relative(path), "claims": claims})
    else:
        say(f"Drafted {lab.relative(path)}, with {counted(claims, 'claim')}.")
        say(f"Write what they mean, then pin their evidence with: evallab report freeze {name}")


@report.command()
def freeze(
    context: typer.Context,
    name: Annotated[
        str | None,
        typer.Argument(metavar="[NAME]", help="A report's name or path. Default: the only one."),
    ] = None,
    keep: Annotated[
        bool, typer.Option("--keep", help="Keep an earlier freeze, adding only what it lacks.")
    ] = False,
    json: Json = False,
) -> None:
    """Pin the trials that a report's claims match now.

    Later trials then don't disturb it.
    """
    from generator.gates.reports import pins_path
    from generator.reports import freeze_report

    lab = open_lab(context)
    path = _find_report(lab, name)
    frozen = freeze_report(lab, path, _evidence(lab), keep=keep)
    trials = {trial for pin in frozen.pins for task in pin.tasks.values() for trial in task.trials}
    pins, claims = lab.relative(pins_path(path)), len(frozen.claims)
    if json:
        say_json(
            {"report": lab.relative(path), "pins": pins, "claims": claims, "trials": len(trials)}
        )
    else:
        pinned = f"{counted(len(trials), 'trial')} for {counted(claims, 'claim')}"
        say(f"Pinned {pinned} in {pins}. Commit it with the report.")


def _evidence(lab: "Lab") -> "ClaimEvidence":
    from generator.analysis.pins import ClaimEvidence
    from runner.records.bundles import load_catalog
    from runner.records.store import load_runs

    return ClaimEvidence(load_runs(lab).checked(), load_catalog(lab).checked())


def _find_report(lab: "Lab", name: str | None) -> Path:
    from generator.gates.findings import markdown_paths
    from generator.gates.reports import FOLDER

    pages, folder = list(markdown_paths(lab)), lab.site_src / FOLDER
    reports = {page.stem: page for page in pages if folder in page.parents}
    if not reports and name is None:
        raise BadInput("There is no report yet. Draft one with: evallab report new NAME")
    if name is None:
        if len(reports) > 1:
            raise BadInput(f"Name the report to freeze: {', '.join(reports)}.")
        return next(iter(reports.values()))
    meant = [folder / f"{name}.md", folder / name, Path(name).resolve(), lab.root / name]
    if found := next((path for path in meant if path in pages), None):
        return found
    raise BadInput(f'There is no report "{name}". {did_you_mean(name, reports)}')


# ~ `cards` and `audit`.
if TYPE_CHECKING:
    from generator.gates.findings import Findings


@commands.command()
def cards(
    context: typer.Context,
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing, and fail if any is out of date.")
    ] = False,
    json: Json = False,
) -> None:
    """Write task cards, suite indexes and schemas."""
    from generator.cards import hand_written, write_cards
    from generator.gates.audit import drift
    from runner.records.bundles import load_catalog

    lab = open_lab(context)
    catalog = load_catalog(lab).checked()
    if check:
        _conclude(drift(lab, catalog), "Cards and indexes are up to date.", json)
        return
    for name, copy in hand_written(lab, catalog).items():
        warn(f"{name} was not written by this command. Your text is kept in {copy}")
    written = write_cards(lab, catalog)
    if json:
        say_json({"written": written})
    else:
        say("\n".join(f"Wrote {name}" for name in written) or "All are up to date.")


@commands.command()
def audit(context: typer.Context, json: Json = False) -> None:
    """Run every gate, without building the site."""
    from generator.build import generated_paths
    from generator.gates.audit import audit as run_gates
    from runner.records.bundles import load_catalog
    from runner.records.store import load_runs

    lab = open_lab(context)
    catalog, runs = load_catalog(lab), load_runs(lab)
    findings = run_gates(lab, catalog, runs, generated_paths(lab, catalog, runs.trials))
    size = f"{counted(len(catalog.bundles), 'task')} and {counted(len(runs.trials), 'trial')}"
    _conclude(findings, f"Every gate passes, on {size}.", json)


def _conclude(findings: "Findings", success: str, json: bool) -> None:
    problems, warnings = findings.problems, findings.warnings
    for warning in warnings:
        warn(f"warning: {warning}")
    tally = f"{counted(len(problems), 'problem')} to mend."
    failure = GateFailed(tally, problems) if problems else None
    if json:
        say_json({"problems": problems, "warnings": warnings}, failure)
    elif not failure:
        say(success)
    exit_on(failure)


# ~ `build` and `serve`.


@commands.command()
def build(
    context: typer.Context,
    markdown: Annotated[
        Path | None,
        typer.Option(metavar="DIR", file_okay=False, help="Write only the Markdown twins, here."),
    ] = None,
    json: Json = False,
) -> None:
    """Run every gate, and build the site."""
    from generator.plugin import build_site, build_twins

    lab = open_lab(context)
    site, folder = (build_twins(lab, markdown), markdown.resolve()) if markdown else build_site(lab)
    warnings, trials = site.findings.warnings, len(site.evidence.trials)
    for warning in warnings:
        warn(f"warning: {warning}")
    pages = len({*site.makers, *site.authored}) + trials
    if json:
        say_json({"site": folder, "pages": pages, "trials": trials, "warnings": warnings})
    else:
        made = counted(pages, "Markdown twin" if markdown else "page")
        say(f"Wrote {made}, with {counted(trials, 'trial')}, to {folder}")


@commands.command()
def serve(
    context: typer.Context,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, metavar="N", help="Default: 8000.")
    ] = None,
    open_browser: Annotated[bool, typer.Option("--open", help="Open it in a browser.")] = False,
) -> None:
    """Preview the site, with drafts, private tasks and any problems. It reloads on a change."""
    from generator.plugin import serve_site

    serve_site(open_lab(context), port, open_browser)
