"""`blind score`: stores ballots, and prints the rankings."""

from collections.abc import Sequence
from pathlib import Path

from evallab.cli.terminal import say, say_json, say_table
from generator.analysis.summaries import group_trials
from generator.analysis.votes import (
    HOW_TO_READ_RANKING,
    BlindRanking,
    count_votes,
    left_out_note,
    rankings,
)
from generator.analysis.wording import TESTS_TASKS, percent, span
from runner.records.bundles import load_catalog
from runner.records.errors import BadInput, Problem
from runner.records.lab import Lab
from runner.records.opinions import (
    Ballot,
    By,
    Opinions,
    add_opinion,
    ballot_path,
    load_opinions,
    read_opinion,
    why_uncountable,
)
from runner.records.store import load_runs

_DOWNLOAD = 'Give the file that the page\'s "Download ballot" saves.'


def score_ballots(lab: Lab, paths: Sequence[Path], by: By, json: bool) -> None:
    catalog, trials = load_catalog(lab).checked(), load_runs(lab).checked()
    opinions = load_opinions(lab, []).checked()
    handed_in = _read_all(paths, opinions)
    receipts = [_store(lab, path, ballot, by, opinions) for path, ballot in handed_in]
    counted = count_votes(load_opinions(lab, []), group_trials(trials, catalog))
    found = rankings(counted.votes)
    if json:
        documents = [_document(ranking) for ranking in found]
        say_json({"ballots": receipts, "rankings": documents, "left_out": len(counted.left_out)})
        return
    for receipt in receipts:
        say(f"{receipt['file']}: {receipt['note']}")
    for ranking in found:
        _print(ranking)
    if counted.left_out:
        say(left_out_note(len(counted.left_out)))
    say(
        f"\n{HOW_TO_READ_RANKING}"
        if found
        else "No blind choice counts yet. See: evallab blind new --help"
    )
    if found and not lab.settings.site.comparisons:
        say("To publish it, name a pair under site.comparisons in evallab.yaml.")


def _read_all(paths: Sequence[Path], opinions: Opinions) -> list[tuple[Path, Ballot]]:
    ballots, problems = [], []
    for path in paths:
        try:
            ballot = read_opinion(Ballot, path, str(path), _DOWNLOAD)
        except BadInput as error:
            problems += error.problems
            continue
        if fault := why_uncountable(ballot, opinions):
            problems.append(
                Problem(str(path), fault, fix="Score it in the lab that made the page.")
            )
        elif not ballot.choices:
            problems.append(Problem(str(path), "holds no choice.", fix=_DOWNLOAD))
        ballots.append((path, ballot))
    if problems:
        raise BadInput("No ballot was stored.", problems)
    return ballots


def _store(lab: Lab, path: Path, ballot: Ballot, by: By, opinions: Opinions) -> dict[str, object]:
    own = [b for b in opinions.ballots if (b.round, b.voter) == (ballot.round, ballot.voter)]
    same = next((earlier for earlier in own if earlier.id == ballot.id), None)
    if same:
        note = f"already stored, as chosen by a {same.by}."
    else:
        # A model's ballot that was copied from another lab stays a model's.
        ballot = ballot.model_copy(update={"by": by}) if by == "model" else ballot
        add_opinion(lab, ballot_path(lab, ballot), ballot)
        opinions.ballots.append(ballot)
        note = "stored, in place of this voter's earlier ballot." if own else "stored."
        if any(other.at > ballot.at for other in own):
            note = "stored, but this voter's later ballot stands."
    record = lab.relative(ballot_path(lab, ballot))
    return {"file": path, "record": record, "new": not same, "note": note}


def _document(ranking: BlindRanking) -> dict[str, object]:
    ranks = [
        {
            "name": rank.contestant.name,
            "harness": rank.contestant.subject.harness,
            "model": rank.contestant.subject.model,
            "preference": rank.preference,
            "interval": rank.interval,
            "log_strength": rank.log_strength,
            **rank.tally._asdict(),
        }
        for rank in ranking.ranks
    ]
    size = {"ballots": ranking.ballots, "choices": len(ranking.votes), "tasks": len(ranking.tasks)}
    return {"by": ranking.by, **size, "sentence": ranking.sentence, "ranks": ranks}


def _print(ranking: BlindRanking) -> None:
    header = ["harness", "preference", "95% interval", "won", "tied", "lost"]
    rows = [
        [rank.contestant.name, percent(rank.preference), span(rank.interval), *map(str, rank.tally)]
        for rank in ranking.ranks
    ]
    say(f"\n{ranking.basis}")
    say_table(header, rows, header[1:])
    say(ranking.sentence)
    if any(rank.contestant.subject.tests_tasks for rank in ranking.ranks):
        say(TESTS_TASKS)
