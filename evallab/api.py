"""The whole public Python surface: the harness protocol, and the readers of stored records."""

from runner.harnesses.protocol import (
    Harness,
    Job,
    Launch,
    Login,
    Output,
    Reading,
    Rehearsable,
    Remembering,
    Resumable,
    Step,
)
from runner.records.bundles import load_catalog
from runner.records.errors import LabError
from runner.records.lab import Lab
from runner.records.store import load_runs
from runner.records.stored import StoredTrial
from runner.records.transcript import Event
from runner.records.trial import Trial, Usage

__all__ = [
    "Event",
    "Harness",
    "Job",
    "Lab",
    "LabError",
    "Launch",
    "Login",
    "Output",
    "Reading",
    "Rehearsable",
    "Remembering",
    "Resumable",
    "Step",
    "StoredTrial",
    "Trial",
    "Usage",
    "load_catalog",
    "load_runs",
]
