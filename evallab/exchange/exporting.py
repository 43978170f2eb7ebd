"""`export`: from a selection to files in one format."""

from pathlib import Path

from evallab.cli.terminal import say
from evallab.exchange.export_selection import ExportSelection
from runner.exporters.harbor import write_harbor_tasks
from runner.exporters.trials import (
    Exported,
    csv_lines,
    json_lines,
    whole_or_absent,
    write_atif,
    write_predictions,
)
from runner.records.errors import BadInput
from runner.records.lab import Lab
from runner.records.store import load_runs
from runner.records.text import counted

TABLES = {"csv": csv_lines, "jsonl": json_lines}
_TRIAL_FOLDERS = {"atif": write_atif, "swe-bench": write_predictions}


def export(
    lab: Lab, selection: ExportSelection, form: str, output: Path | None, harness: str | None
) -> Exported:
    stored, exported = load_runs(lab).checked(), Exported(left_out=selection.left_out)
    if output is None:
        if form not in TABLES:
            raise BadInput(f"--format {form} writes a folder. Name it with --output.")
        trials = selection.trials(stored, harness)
        exported.count = len(trials)
        for line in TABLES[form](trials):
            say(line)
        return _unless_empty(exported)
    with whole_or_absent(lab, output, folder=form not in TABLES) as place:
        if form == "harbor":
            write_harbor_tasks(selection.bundles(), stored, place, exported)
        elif form in _TRIAL_FOLDERS:
            _TRIAL_FOLDERS[form](selection.trials(stored, harness), place, exported)
        else:
            trials = selection.trials(stored, harness)
            exported.count = len(trials)
            with place.open("w", encoding="utf-8") as file:
                file.writelines(f"{line}\n" for line in TABLES[form](trials))
        return _unless_empty(exported)


def described(exported: Exported, form: str, output: Path | None) -> str:
    things = counted(exported.count, "task" if form == "harbor" else "trial")
    done = f"Exported {things} to {output}." if output else ""
    return "\n".join(filter(None, [done, _left_out(exported), *exported.notes]))


def _unless_empty(exported: Exported) -> Exported:
    if not exported.count:
        raise BadInput(f"There is nothing to export. {_left_out(exported)}".strip())
    return exported


def _left_out(exported: Exported) -> str:
    causes = "; ".join(f"{cause}: {count:,}" for cause, count in exported.left_out.items())
    return f"Left out: {causes}." if causes else ""
