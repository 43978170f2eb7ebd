"""The flags of `run`, and what follows from them and from the suites' policies."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import isnan
from pathlib import Path

from evallab.cli.options import Memory, ProgressStyle
from runner.batch import Limits
from runner.records.errors import BadInput
from runner.records.suite import RunPolicy


@dataclass(frozen=True)
class Request:
    select: list[str]
    harness: str
    model: str | None
    trials: int | None
    add: int | None
    jobs: int | None
    timeout: int | None
    rehearse: bool
    sequence: bool
    memory: Memory | None
    dry_run: bool
    max_trials: int | None
    budget: float | None
    fail_under: float | None
    keep_workspace: bool
    shard: str | None
    scheduler: str | None
    no_pause: bool
    patch: Path | None
    workspace: Path | None
    progress: ProgressStyle
    json: bool

    def check(self, manual: bool) -> None:
        handed_in = self._given("no_pause", "patch", "workspace")
        for together in (
            self._given("trials", "add"),
            handed_in,
            self._given("shard", "rehearse"),
            self._given("scheduler", "keep_workspace"),
        ):
            if len(together) > 1:
                raise BadInput(f"Give {' or '.join(together)}, not both.")
        if handed_in and not manual:
            raise BadInput(
                f"{handed_in[0]} is for a manual harness, and {self.harness} is not one."
            )
        if manual and (self.rehearse or (self.trials or self.add or 1) > 1):
            raise BadInput("A manual harness adds one trial at a time, and cannot rehearse.")
        if manual and (spreading := self._given("shard", "scheduler")):
            raise BadInput(f"A manual trial is made here. Leave out {spreading[0]}.")
        if self.rehearse and self.fail_under is not None:
            raise BadInput("A rehearsal has no pass rate. Leave out --fail-under.")
        if isnan(self.budget or 0) or isnan(self.fail_under or 0):
            raise BadInput("--budget and --fail-under take a number.")

    def limits(self, policies: Iterable[RunPolicy], usual_jobs: int = 1) -> Limits:
        """Where the selected suites differ, the most careful decides."""
        policies = list(policies)
        jobs = min((policy.jobs for policy in policies if policy.jobs), default=usual_jobs)
        budget = min((policy.budget for policy in policies if policy.budget), default=None)
        return Limits(
            self.jobs or jobs, self.max_trials, budget if self.budget is None else self.budget
        )

    def _given(self, *names: str) -> list[str]:
        return [f"--{name.replace('_', '-')}" for name in names if getattr(self, name)]


Policies = Mapping[str, RunPolicy]
