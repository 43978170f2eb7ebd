"""`export`: writes trials or tasks to a file or folder, which appears only when it is complete."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from runner.exporters.harbor import write_harbor_task
from runner.exporters.trials import (
    OutgoingTrial,
    csv_lines,
    jsonl_lines,
    write_atif,
    write_predictions,
)
from runner.records.bundles import Bundle
from runner.records.errors import BadInput
from runner.records.lab import Lab
from runner.records.stored import StoredTrial

TABLES = {"csv": csv_lines, "jsonl": jsonl_lines}
_TRIAL_FOLDERS = {"atif": write_atif, "swe-bench": write_predictions}


@dataclass
class ExportReport:
    """How many trials or tasks were exported, and how many were left out for each cause."""

    count: int
    left_out: Counter[str]
    notes: list[str] = field(default_factory=list)

    @property
    def omissions(self) -> str:
        causes = "; ".join(f"{cause}: {count:,}" for cause, count in self.left_out.items())
        return f"Left out: {causes}." if causes else ""

    def checked(self) -> "ExportReport":
        """Returns itself, or raises BadInput if nothing was exported."""
        if not self.count:
            raise BadInput(f"There is nothing to export. {self.omissions}".strip())
        return self


def check_output(lab: Lab, output: Path, form: str) -> None:
    """Raises BadInput unless an export in this format may be written to `output`."""
    target, is_folder = output.resolve(), form not in TABLES
    for own in (lab.runs, lab.bundles):
        if target.is_relative_to(own):
            raise BadInput(f"{output} is inside {lab.relative(own)}/. Export somewhere else.")
    # Files of an earlier export, a private task's perhaps, must not pass for part of this one.
    if is_folder and target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise BadInput(f"{output} already exists. Name a new or empty folder.")
    if not is_folder and target.exists() and not target.is_file():
        raise BadInput(f"{output} is not a file. Name one, or leave --output out to print.")


def export_trials(
    trials: Sequence[OutgoingTrial], left_out: Counter[str], form: str, output: Path
) -> ExportReport:
    """Writes trials in one format. `left_out` counts those that the selection held back."""
    with _whole_or_absent(output) as place:
        if form in TABLES:
            with place.open("w", encoding="utf-8") as file:
                file.writelines(f"{line}\n" for line in TABLES[form](trials))
            return ExportReport(len(trials), left_out).checked()
        place.mkdir()
        unfit = _TRIAL_FOLDERS[form](trials, place)
        return ExportReport(len(trials) - unfit.total(), left_out + unfit).checked()


def export_tasks(
    bundles: Sequence[Bundle], left_out: Counter[str], trials: Sequence[StoredTrial], output: Path
) -> ExportReport:
    """Writes bundles as Harbor tasks. `trials` hold their verifications."""
    report = ExportReport(len(bundles), left_out)
    with _whole_or_absent(output) as place:
        for bundle in bundles:
            report.notes += write_harbor_task(bundle, trials, place / bundle.id)
        return report.checked()


@contextmanager
def _whole_or_absent(output: Path) -> Iterator[Path]:
    """Gives a path to write, which becomes `output` once it is complete."""
    target = output.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    holder = Path(tempfile.mkdtemp(prefix=".evallab-", dir=target.parent))
    try:
        yield holder / "new"
        (holder / "new").replace(target)
    finally:
        shutil.rmtree(holder, ignore_errors=True)
