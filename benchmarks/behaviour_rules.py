"""The behaviours' rules against blind labels, and how often shuffled outcomes give a false link.

    python benchmarks/behaviour_rules.py LAB [--draws N]

LAB must hold the labelled trials: the manual's page on failures says where they are from.
It exits 1 if a rule that is no hint has too little precision, or false links are too common.
"""

import argparse
import csv
import random
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from generator.analysis.behaviours import BUILT_IN
from generator.analysis.capabilities import capabilities
from generator.analysis.explanations import explanations
from generator.analysis.observations import Observer
from generator.analysis.statistics import ALPHA
from generator.analysis.summaries import Group, group_trials
from runner.records.bundles import load_catalog
from runner.records.lab import Lab
from runner.records.store import load_runs
from runner.records.stored import StoredTrial

LEAST_PRECISION = 0.9
FEWEST_EXAMPLES = 10


def rows(observer: Observer, trials: Sequence[StoredTrial]) -> Iterator[tuple[str, bool]]:
    by_name = {t.result.imported.trial if t.result.imported else t.id: t for t in trials}
    with Path(__file__).with_name("behaviour_labels.csv").open() as file:
        labels = list(csv.DictReader(file))
    if lacking := [row["trial"] for row in labels if row["trial"] not in by_name]:
        sys.exit(f"The lab lacks {len(lacking)} labelled trials, such as {lacking[0]}.")
    for name, behaviour in BUILT_IN.items():
        read = [row for row in labels if row["read"] == behaviour.source]
        labelled = {row["trial"] for row in read if name in row["model_labelled_yes"].split()}
        found = {row["trial"] for row in read if name in observer.of(by_name[row["trial"]]).seen}
        both = len(found & labelled)
        is_confirmed = len(found) >= FEWEST_EXAMPLES and both >= LEAST_PRECISION * len(found)
        text = f"{behaviour.marked_name}: {len(read)} read, precision {both} of {len(found)}"
        yield f"{text}, recall {both} of {len(labelled)}", is_confirmed or behaviour.is_hint


class Shuffled:
    """An observer for which each task's failures are dealt anew among one subject's trials."""

    def __init__(self, observer: Observer, groups: Sequence[Group], rng: random.Random) -> None:
        self.behaviours, self.of_all, self._found = observer.behaviours, observer.of_all, {}
        for group in groups:
            own = observer.of_all(group.fair)
            for trial, found, other in zip(group.fair, own, rng.sample(own, len(own)), strict=True):
                self._found[trial.folder] = replace(found, cause=other.cause)

    def of(self, trial):
        return self._found[trial.folder]


def false_links(observer: Observer, groups: Sequence[Group], draws: int) -> tuple[str, bool]:
    rng, subjects, links = random.Random(1), capabilities(groups), []
    for _ in range(draws):
        found = explanations(subjects, Shuffled(observer, groups, rng))
        links.append({count.goes_with for each in found for count in each.behaviours} - {None})
    failing, either = sum("failing" in each for each in links), sum(map(bool, links))
    text = f"Of {draws:,} shuffles, {failing} gave a link with failing, and {either} any link"
    return text, either <= ALPHA * draws


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lab", type=Path)
    parser.add_argument("--draws", type=int, default=2000)
    options = parser.parse_args()
    lab = Lab.find(options.lab)
    catalog, trials = load_catalog(lab).checked(), load_runs(lab).checked()
    observer = Observer(lab, catalog, trials, {})
    groups = [group for group in group_trials(trials, catalog) if group.subject.origin == "harbor"]
    results = [*rows(observer, trials), false_links(observer, groups, options.draws)]
    for text, met in results:
        print(f"{'met   ' if met else 'MISSED'} {text}")
    sys.exit(not all(met for _, met in results))


if __name__ == "__main__":
    main()
