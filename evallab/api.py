"""The whole public Python surface: the readers of a lab, and a harness's protocol and test.

Every type that these take or return is here too, so no program needs another module of ours.
"""

from collections.abc import Sequence
from typing import Any

from runner.harnesses.protocol import (
    PATIENCE_S,
    CheckingArgs,
    ConformanceCheck,
    ConformanceState,
    Deferring,
    Described,
    Editing,
    Harness,
    Job,
    Launch,
    Login,
    McpServer,
    Output,
    Reading,
    Rehearsable,
    Remembering,
    Resumable,
    Revised,
    SelfSandboxing,
    Step,
    Traits,
    VariantSupport,
    Varying,
)
from runner.records.bundles import (
    Bundle,
    Catalog,
    Convention,
    Message,
    RunPolicy,
    SequenceKeys,
    Suite,
    SuiteWorkspace,
    Team,
    load_catalog,
)
from runner.records.errors import LabError, Problem
from runner.records.fields import EvalType, Label, Reason
from runner.records.lab import (
    BehaviourPlace,
    BehaviourSettings,
    HarnessSettings,
    Lab,
    Settings,
    SiteSettings,
    Withheld,
)
from runner.records.outcomes import (
    CheckResult,
    Ending,
    FailedTest,
    Flag,
    Grading,
    Outcome,
    ReferenceFindings,
    Regrade,
    Tally,
)
from runner.records.store import Runs, load_runs
from runner.records.stored import Correction, Excluded, Exclusion, Review, Standing, StoredTrial
from runner.records.task import (
    Archive,
    Category,
    Check,
    Control,
    Fact,
    Reference,
    Success,
    Task,
    WorkspaceKeys,
)
from runner.records.transcript import Event
from runner.records.trial import (
    Branch,
    Configuration,
    Container,
    ConventionResult,
    Conversation,
    ExperimentSlot,
    Fingerprints,
    GivenFile,
    Imported,
    Kind,
    Landed,
    NamedFile,
    PassedOver,
    Probe,
    Question,
    Round,
    SandboxKind,
    SequenceStep,
    Source,
    Trial,
    Turn,
    Usage,
    Use,
    Variant,
    VariantSetting,
)
from runner.records.yaml_file import Misreading

__all__ = [
    "Archive",
    "BehaviourPlace",
    "BehaviourSettings",
    "Branch",
    "Bundle",
    "Catalog",
    "Category",
    "Check",
    "CheckResult",
    "CheckingArgs",
    "Configuration",
    "ConformanceCheck",
    "ConformanceState",
    "Container",
    "Control",
    "Convention",
    "ConventionResult",
    "Conversation",
    "Correction",
    "Deferring",
    "Described",
    "Editing",
    "Ending",
    "EvalType",
    "Event",
    "Excluded",
    "Exclusion",
    "ExperimentSlot",
    "Fact",
    "FailedTest",
    "Fingerprints",
    "Flag",
    "GivenFile",
    "Grading",
    "Harness",
    "HarnessSettings",
    "Imported",
    "Job",
    "Kind",
    "Lab",
    "LabError",
    "Label",
    "Landed",
    "Launch",
    "Login",
    "McpServer",
    "Message",
    "Misreading",
    "NamedFile",
    "Outcome",
    "Output",
    "PassedOver",
    "Probe",
    "Problem",
    "Question",
    "Reading",
    "Reason",
    "Reference",
    "ReferenceFindings",
    "Regrade",
    "Rehearsable",
    "Remembering",
    "Resumable",
    "Review",
    "Revised",
    "Round",
    "RunPolicy",
    "Runs",
    "SandboxKind",
    "SelfSandboxing",
    "SequenceKeys",
    "SequenceStep",
    "Settings",
    "SiteSettings",
    "Source",
    "Standing",
    "Step",
    "StoredTrial",
    "Success",
    "Suite",
    "SuiteWorkspace",
    "Tally",
    "Task",
    "Team",
    "Traits",
    "Trial",
    "Turn",
    "Usage",
    "Use",
    "Variant",
    "VariantSetting",
    "VariantSupport",
    "Varying",
    "Withheld",
    "WorkspaceKeys",
    "check_conformance",
    "explain",
    "load_catalog",
    "load_runs",
    "show",
    "trials",
]


def check_conformance(
    harness: str,
    *,
    lab: Lab | None = None,
    model: str | None = None,
    patience_s: float = PATIENCE_S,
) -> list[ConformanceCheck]:
    """Runs the conformance test on an installed adapter, or on a harness that `lab` names.

    Returns the checks, or raises a LabError that explains each one that failed. The CLI must end
    within `patience_s` of the model's last reply.
    """
    # Late, so that a program that only reads a lab does not load the runner.
    from runner.conformance import conformance_failure, run_conformance

    checks = run_conformance(lab, harness, model, patience_s)
    if failure := conformance_failure(harness, checks):
        raise failure
    return checks


def explain(
    lab: Lab, select: str | Sequence[str] = (), *, harness: str | None = None
) -> dict[str, Any]:
    """Returns what `evallab explain --json` prints: each harness's causes and behaviours."""
    from generator.inquiry import Inquiry

    inquiry = Inquiry(lab)
    return inquiry.explain_document(inquiry.explain(_several(select), harness))


def trials(
    lab: Lab,
    select: str | Sequence[str] = (),
    *,
    harness: str | None = None,
    outcome: str | None = None,
    cause: str | Sequence[str] = (),
    behaviour: str | Sequence[str] = (),
) -> dict[str, Any]:
    """Returns what `evallab trials --json` prints: the trials that fit all that is given."""
    from generator.inquiry import Inquiry

    inquiry = Inquiry(lab)
    found = inquiry.trials(_several(select), harness, outcome, _several(cause), _several(behaviour))
    return {"trials": [inquiry.trial_document(each) for each in found]}


def show(lab: Lab, trial: str, *, step: int | Sequence[int] = ()) -> dict[str, Any]:
    """Returns what `evallab show --json` prints. `trial` is an id, or a part of one."""
    from generator.inquiry import Inquiry

    inquiry = Inquiry(lab)
    return inquiry.show_document(inquiry.show(trial), [step] if isinstance(step, int) else step)


def _several(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names
