"""What `export` hands out, and what it holds back."""

from collections import Counter
from dataclasses import dataclass, field

from generator.analysis.subjects import select_trials, subject_names
from generator.analysis.summaries import group_trials, trials_of
from runner.exporters.trials import Outgoing
from runner.records.bundles import Bundle, Catalog
from runner.records.stored import StoredTrial
from runner.records.trial import LOCAL


@dataclass
class ExportSelection:
    catalog: Catalog
    patterns: list[str]
    private: bool
    drafts: bool
    left_out: Counter[str] = field(default_factory=Counter)

    def bundles(self) -> list[Bundle]:
        chosen = self.catalog.select(self.patterns)
        return [bundle for bundle in chosen if self._allows(bundle.private, bundle.task.draft)]

    def trials(self, stored: list[StoredTrial], harness: str | None) -> list[Outgoing]:
        """Agents' trials that are not stale. A rehearsal, reference or control is no evidence."""
        chosen = select_trials(stored, self.catalog, self.patterns)
        attempts = [trial for trial in chosen if trial.result.kind == "agent"]
        if harness is not None:
            attempts = trials_of(harness, attempts)
        groups = group_trials(filter(self._may_leave, attempts), self.catalog)
        names = subject_names(group.subject for group in groups)
        self.left_out += Counter(stale=sum(len(group.stale) for group in groups))
        return [
            Outgoing(trial, group.suite, group.eval_type, group.subject.model, names[group.subject])
            for group in groups
            for trial in sorted(group.fair + group.excluded, key=lambda trial: trial.result.when)
        ]

    def _may_leave(self, trial: StoredTrial) -> bool:
        result = trial.result
        bundle, suite = self.catalog.bundles.get(result.task), self.catalog.suites.get(result.suite)
        if result.origin != LOCAL:
            # A private task may have been exported, run elsewhere and imported again.
            return self._allows(bool((bundle and bundle.private) or (suite and suite.private)))
        if bundle is None:  # It may have been private.
            self.left_out["task is gone"] += 1
            return False
        return self._allows(bundle.private, bundle.task.draft)

    def _allows(self, private: bool, draft: bool = False) -> bool:
        if private and not self.private:
            self.left_out["private (see --include-private)"] += 1
        elif draft and not self.drafts:
            self.left_out["draft (see --include-drafts)"] += 1
        else:
            return True
        return False
