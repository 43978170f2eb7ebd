"""`blind new`: deals a round, and writes its page and its key apart."""

import secrets
import shlex
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from evallab.cli.terminal import say, say_json, warn
from generator.analysis.subjects import is_published, select_trials
from generator.blind import Dealer, ShownPair, ShownTrial, round_page
from runner.records.bundles import load_catalog
from runner.records.errors import BadInput
from runner.records.lab import Lab
from runner.records.opinions import Entry, Key, Pairing, add_opinion, key_path
from runner.records.store import load_runs
from runner.records.stored import DIFF
from runner.records.text import counted


def new_round(
    lab: Lab,
    sides: Sequence[str],
    select: Sequence[str] | None,
    most: int,
    passed_only: bool,
    output: Path | None,
    json: bool,
) -> None:
    if len(sides) < 2:
        raise BadInput("Name at least two sides: evallab blind new A B")
    if output:
        _check_place(lab, output)
    catalog = load_catalog(lab).checked()
    dealer = Dealer(select_trials(load_runs(lab).checked(), catalog, select), catalog, passed_only)
    matches = dealer.deal(sides, most)
    if not matches:
        kind = "passing" if passed_only else "fair"
        raise BadInput(f"No task has a {kind} trial of two of these sides with a diff to show.")
    pairs = [Pairing(task=m.task, left=_entry(m.left), right=_entry(m.right)) for m in matches]
    key = Key(at=datetime.now(UTC), sides=list(sides), salt=secrets.token_hex(16), pairs=pairs)
    page, key_file = output or lab.state("blind") / f"{key.round}.html", key_path(lab, key.round)
    page.write_text(round_page(key.round, matches), encoding="utf-8")
    add_opinion(lab, key_file, key)
    _caution(matches, dealer)
    tasks = len({match.task for match in matches})
    if json:
        files = {"page": page.absolute(), "key": key_file}
        say_json({"round": key.round, **files, "pairs": len(pairs), "tasks": tasks})
        return
    say(f"{counted(len(pairs), 'pair')} on {counted(tasks, 'task')}. Open the page, or send it:")
    say(f"  {shlex.quote(str(page.absolute()))}")
    say(f"Keep the key from the voters: {lab.relative(key_file)}")
    say("Then run: evallab blind score BALLOT...")


def _check_place(lab: Lab, output: Path) -> None:
    if output.exists():
        raise BadInput(f"{output} exists. Give --output the name of a new file.")
    if not output.parent.is_dir():
        raise BadInput(f"{output.parent} is not a folder. Make it, or change --output.")
    for folder in (lab.site_src, lab.root / "site", lab.bundles, lab.runs):
        if output.resolve().is_relative_to(folder.resolve()):
            raise BadInput(
                f"{output} is in {folder.name}/, which is published, and the page holds diffs that "
                "may not be. Give --output another place."
            )


def _entry(candidate: ShownTrial) -> Entry:
    trial = candidate.trial
    return Entry(trial=trial.id, diff=trial.result.files[DIFF], version=candidate.version)


def _caution(matches: Sequence[ShownPair], dealer: Dealer) -> None:
    if dealer.unreadable:
        warn(f"Passed over {counted(len(dealer.unreadable), 'trial')} with no whole diff to show.")
    if hidden := {m.task for m in matches if not is_published(m.left.trial, dealer.catalog)}:
        tasks = counted(len(hidden), "private or draft task")
        warn(f"The page holds the prompt and code of {tasks}. Mind whom you send it to.")
