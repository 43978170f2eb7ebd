"""The commands for second opinions: `blind new`, `blind score`, `judge` and `scan`."""

import shlex
from collections import Counter
from functools import partial
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from evallab.cli.options import (
    ByFlag,
    Jobs,
    Json,
    ProgressStyle,
    Select,
    SelectFlag,
    ShowProgress,
    open_lab,
)
from evallab.cli.terminal import exit_on, say, say_json, say_table, warn
from runner.records.text import counted

if TYPE_CHECKING:
    from generator.analysis.judges import SecondOpinions
    from generator.analysis.votes import BlindRanking
    from generator.blind import JudgeQueue
    from runner.ask_model import AskResults
    from runner.records.opinions import Judge, Judgement, ScanAnswer
    from runner.records.stored import StoredTrial
    from runner.scan import Estimate, ScanQueue

commands = typer.Typer()
blind = typer.Typer(help="Ask people which of two diffs they would merge.", no_args_is_help=True)
commands.add_typer(blind, name="blind")

_SIDE = "harness[/model][@version], as for compare."
_ANSWERS = {True: "yes", False: "no", None: "unknown"}
_Of = Annotated[
    list[str] | None, typer.Option(metavar="A", help=f"Only trials of {_SIDE} Repeatable.")
]
_Budget = Annotated[
    float | None, typer.Option(min=0, metavar="USD", help="Start no trial once this is spent.")
]
_Timeout = Annotated[int, typer.Option(min=1, metavar="S", help="Seconds for each answer.")]


@blind.command()
def new(
    context: typer.Context,
    sides: Annotated[list[str], typer.Argument(metavar="A B [C]...", help=_SIDE)],
    select: SelectFlag = None,
    pairs: Annotated[
        int, typer.Option(min=1, max=500, metavar="N", help="The most pairs to deal.")
    ] = 30,
    passed: Annotated[bool, typer.Option("--passed", help="Only trials that passed.")] = False,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="PATH", help="The page. Default: in .evallab/blind/."
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Write a page of unnamed pairs of diffs. Its key stays in the lab."""
    from generator.blind import write_round

    lab = open_lab(context)
    written = write_round(lab, sides, select, pairs, passed, output)
    if unreadable := written.unreadable_trials:
        warn(f"Passed over {counted(len(unreadable), 'trial')} with no whole diff to show.")
    if written.unpublished_tasks:
        hidden = counted(len(written.unpublished_tasks), "private or draft task")
        warn(f"The page holds the prompt and code of {hidden}. Mind whom you send it to.")
    drawn, tasks = len(written.key.pairs), len({pair.task for pair in written.key.pairs})
    if json:
        files = {"page": written.page, "key": written.key_file}
        say_json({"round": written.key.round, **files, "pairs": drawn, "tasks": tasks})
        return
    say(f"{counted(drawn, 'pair')} on {counted(tasks, 'task')}. Open the page, or send it:")
    say(f"  {shlex.quote(str(written.page))}")
    say(f"Keep the key from the voters: {lab.relative(written.key_file)}")
    say("Then run: evallab blind score BALLOT...")


@blind.command()
def score(
    context: typer.Context,
    ballots: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[BALLOT]...", help="As downloaded. Without any, only rank."),
    ] = None,
    by: ByFlag = "person",
    json: Json = False,
) -> None:
    """Store ballots, and rank the harnesses by all the stored ones."""
    from generator.analysis.judges import SecondOpinions
    from generator.analysis.summaries import group_trials
    from generator.analysis.votes import HOW_TO_READ_RANKING, left_out_note
    from generator.blind import store_ballots
    from runner.records.bundles import load_catalog
    from runner.records.opinions import load_opinions
    from runner.records.store import load_runs

    lab = open_lab(context)
    catalog, trials = load_catalog(lab).checked(), load_runs(lab).checked()
    receipts = store_ballots(lab, ballots or [], by)
    opinions = SecondOpinions(load_opinions(lab, []), group_trials(trials, catalog))
    rankings, left_out = opinions.rankings, len(opinions.counted_votes.left_out)
    if json:
        documents = [_ranking_document(ranking) for ranking in rankings]
        say_json({"ballots": receipts, "rankings": documents, "left_out": left_out})
        return
    for receipt in receipts:
        say(f"{receipt.file}: {receipt.note}")
    for ranking in rankings:
        _print_ranking(ranking)
    if left_out:
        say(left_out_note(left_out))
    if not rankings:
        say("No blind choice counts yet. See: evallab blind new --help")
        return
    say(f"\n{HOW_TO_READ_RANKING}")
    if not lab.settings.site.comparisons:
        say("To publish it, name a pair under site.comparisons in evallab.yaml.")


@commands.command()
def judge(
    context: typer.Context,
    harness: Annotated[str, typer.Option(metavar="H", help="The agent CLI that judges.")],
    select: Select = None,
    model: Annotated[str | None, typer.Option(metavar="M", help="The model that judges.")] = None,
    of: _Of = None,
    trial: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Only this trial: any unique part of its id. Repeatable."),
    ] = None,
    again: Annotated[bool, typer.Option("--again", help="Also those it has scored.")] = False,
    max_trials: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Score at most this many.")
    ] = None,
    budget: _Budget = None,
    jobs: Jobs = None,
    timeout: _Timeout = 300,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List them; ask nothing.")] = False,
    progress: ShowProgress = ProgressStyle.auto,
    json: Json = False,
) -> None:
    """Have a model score diffs against the reference. It is advice, and changes no result."""
    from generator.analysis.judges import SecondOpinions
    from generator.analysis.summaries import group_trials
    from generator.blind import JudgeSelection, judge_queue
    from runner.ask_model import AskedHarness, AskLimits, AskResults
    from runner.judge import judge_of, judge_trials
    from runner.records.bundles import load_catalog
    from runner.records.opinions import load_opinions
    from runner.records.store import load_runs

    lab = open_lab(context)
    catalog, trials = load_catalog(lab).checked(), load_runs(lab).checked()
    asked = AskedHarness(lab, catalog, harness, model)
    who, limits = judge_of(asked), AskLimits(jobs or 1, timeout, inf if budget is None else budget)
    selection = JudgeSelection(select or [], of or [], trial or [], again, max_trials)
    queue = judge_queue(trials, catalog, load_opinions(lab, trials).checked(), who, selection)
    if queue.trials and asked.caveat:
        _note(progress, asked.caveat)
    results: AskResults[Judgement] = AskResults(len(queue.trials))
    if queue.trials and not dry_run:
        report = partial(_note_result, progress, len(queue.trials))
        results = judge_trials(lab, asked, queue.trials, limits, report)
    failure = results.failure("score")
    opinions = SecondOpinions(load_opinions(lab, trials), group_trials(trials, catalog))
    if json:
        judges = [_judge_document(each, opinions) for each in opinions.judges_like(who)]
        say_json(_results_document(queue, results, dry_run) | {"judges": judges}, failure)
    else:
        _print_results(harness, queue, results, dry_run)
        for each in opinions.judges_like(who):
            _print_judge(each, opinions)
    _warn_of_stop(results, "--max-trials")
    exit_on(failure)


@commands.command()
def scan(
    context: typer.Context,
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="A behaviour in evallab.yaml that has `ask`.")
    ],
    harness: Annotated[str, typer.Option(metavar="H", help="The agent CLI that answers.")],
    select: Select = None,
    model: Annotated[str | None, typer.Option(metavar="M", help="The model that answers.")] = None,
    of: _Of = None,
    again: Annotated[bool, typer.Option("--again", help="Also those with an answer.")] = False,
    limit: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Ask about at most this many.")
    ] = None,
    budget: _Budget = None,
    part_size: Annotated[
        int, typer.Option(min=2_000, metavar="N", help="Characters of a transcript to a question.")
    ] = 200_000,
    jobs: Jobs = None,
    timeout: _Timeout = 300,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Estimate; ask nothing.")] = False,
    progress: ShowProgress = ProgressStyle.auto,
    json: Json = False,
) -> None:
    """Have a model answer a question about each transcript. It changes no result."""
    from generator.analysis.subjects import bundle_of, select_trials
    from generator.analysis.summaries import require_named_trials
    from runner.ask_model import AskedHarness, AskLimits, AskResults
    from runner.records.bundles import load_catalog
    from runner.records.opinions import load_opinions, trial_key
    from runner.records.store import load_runs
    from runner.scan import Scan, estimate, question_of, scan_queue, scan_trials

    lab = open_lab(context)
    question, catalog = question_of(lab, name), load_catalog(lab).checked()
    limits = AskLimits(jobs or 1, timeout, inf if budget is None else budget)
    job = Scan(lab, AskedHarness(lab, catalog, harness, model), name, question, part_size)
    trials = load_runs(lab).checked()
    opinions = load_opinions(lab, trials).checked()
    trials = select_trials(trials, catalog, select)
    if of:
        trials = [*{trial_key(t): t for a in of for t in require_named_trials(a, trials)}.values()]
    fair = [trial for trial in trials if trial.standing(bundle_of(trial, catalog)) == "fair"]
    queue = scan_queue(job, fair, opinions, again, limit)
    estimated = estimate(job, queue, opinions)
    results: AskResults[ScanAnswer] = AskResults(len(queue.trials))
    for line in _plan_lines(harness, queue, estimated, dry_run):
        if not json:
            say(line)
        elif not dry_run and progress is not ProgressStyle.silent:
            _note(progress, line)
    if queue.trials and job.asked.caveat:
        _note(progress, job.asked.caveat)
    if not dry_run:
        report = partial(_note_answer, progress, len(queue.trials))
        results = scan_trials(job, queue, limits, report)
    failure = results.failure("answer")
    _warn_of_stop(results, "--limit")
    if json:
        head = {"dry_run": dry_run, "behaviour": name, "question": question, "estimate": estimated}
        say_json(head | _scan_document(queue, results), failure)
    elif results.answered or (queue.skipped["answered"] and not dry_run):
        _print_answers(results)
    exit_on(failure)


def _ranking_document(ranking: "BlindRanking") -> dict[str, object]:
    ranks = [
        {
            "name": rank.voted.name,
            "harness": rank.voted.subject.harness,
            "model": rank.voted.subject.model,
            "preference": rank.preference,
            "interval": rank.interval,
            "log_strength": rank.log_strength,
            **rank.counts._asdict(),
        }
        for rank in ranking.ranks
    ]
    size = {"ballots": ranking.ballots, "choices": len(ranking.votes), "tasks": len(ranking.tasks)}
    return {"by": ranking.by, **size, "sentence": ranking.sentence, "ranks": ranks}


def _print_ranking(ranking: "BlindRanking") -> None:
    from generator.analysis.wording import TESTS_TASKS_NOTE, percent, percent_span

    header = ["harness", "preference", "95% interval", "won", "tied", "lost"]
    rows = [
        [
            rank.voted.name,
            percent(rank.preference),
            percent_span(rank.interval),
            *map(str, rank.counts),
        ]
        for rank in ranking.ranks
    ]
    say(f"\n{ranking.basis}")
    say_table(header, rows, header[1:])
    say(ranking.sentence)
    if any(rank.voted.subject.tests_tasks for rank in ranking.ranks):
        say(TESTS_TASKS_NOTE)


def _note(progress: ProgressStyle, text: str) -> None:
    from evallab.cli.progress import show_progress

    with show_progress(progress, bar=False) as shown:
        shown.note(text)


def _note_result(
    progress: ProgressStyle,
    planned: int,
    done: int,
    trial: "StoredTrial",
    result: "Judgement | str",
) -> None:
    start = f"{done}/{planned} {trial.result.task} {trial.id}"
    if isinstance(result, str):
        _note(progress, f"{start}: not scored: {result}")
    elif progress is not ProgressStyle.silent:
        marks = ", ".join(f"{name} {mark.score}" for name, mark in result.scores.marks.items())
        _note(progress, f"{start}: {marks}")


def _judge_document(judge: "Judge", opinions: "SecondOpinions") -> dict[str, object]:
    agreement = opinions.agreement(judge)
    figures = {
        "status": agreement.status,
        "pairs": agreement.pairs,
        "agreed": agreement.agreed,
        "level": agreement.level,
        "tasks": len(agreement.counts),
        "rate": agreement.rate,
        "interval": agreement.interval,
    }
    return {**judge.model_dump(), "means": opinions.subject_means(judge), "agreement": figures}


def _named(trial: "StoredTrial") -> dict[str, object]:
    return {"task": trial.result.task, "trial": trial.id}


def _asking_document(
    queue: "JudgeQueue | ScanQueue", results: "AskResults[Any]"
) -> dict[str, object]:
    return {
        "planned": [_named(each.trial) for each in queue.trials],
        "failed": [_named(trial) | {"error": why} for trial, why in results.failed],
        "skipped_by_reason": dict(queue.skipped),
        "spent_usd": results.spent,
        "stopped": results.stopped,
    }


def _results_document(
    queue: "JudgeQueue", results: "AskResults[Judgement]", dry_run: bool
) -> dict[str, object]:
    scored = [_named(trial) | {"judgement": found} for trial, found in results.answered]
    return {"dry_run": dry_run, "scored": scored} | _asking_document(queue, results)


def _scan_document(queue: "ScanQueue", results: "AskResults[ScanAnswer]") -> dict[str, object]:
    answered = [_named(trial) | {"answer": found} for trial, found in results.answered]
    return {"answered": answered} | _asking_document(queue, results)


def _cost_clause(results: "AskResults[Any]") -> str:
    from runner.ask_model import dollars

    return f", for about {dollars(results.spent)} at API prices" if results.spent else ""


def _warn_of_stop(results: "AskResults[Any]", limit_flag: str) -> None:
    if results.stopped:
        how = f"Use {limit_flag} instead." if results.spent is None else "Run it again to go on."
        warn(f"{results.stopped} {how}")


def _print_results(
    name: str, queue: "JudgeQueue", results: "AskResults[Judgement]", dry_run: bool
) -> None:
    from generator.blind import SKIP_REASONS

    planned = [each.trial.result for each in queue.trials]
    if dry_run:
        if planned:
            say_table(["task", "trial", "harness"], [[t.task, t.id, t.harness] for t in planned])
        say(f"Would ask {name} about {counted(len(planned), 'trial')}.")
    elif planned or queue.skipped:
        say(f"Scored {counted(len(results.answered), 'trial')}{_cost_clause(results)}.")
    else:
        say("There is no fair trial to judge. Add some with `evallab run`.")
    for why, count in queue.skipped.items():
        say(f"Skipped {counted(count, 'trial')} {SKIP_REASONS[why]}.")


def _print_judge(judge: "Judge", opinions: "SecondOpinions") -> None:
    from generator.analysis.judges import JUDGE_NOTE
    from runner.records.opinions import CRITERIA

    agreement, header = opinions.agreement(judge), ["harness", "tasks", "trials", *CRITERIA]
    rows = [
        [row["name"], str(row["tasks"]), str(row["trials"]), *(f"{row[c]:.1f}" for c in CRITERIA)]
        for row in opinions.subject_means(judge)
    ]
    say(f"\nModel-labelled by {judge.name}, rubric {judge.rubric}: {agreement.status}.")
    say_table(header, rows, header[1:])
    say(agreement.sentence)
    say(JUDGE_NOTE)


def _plan_lines(name: str, queue: "ScanQueue", estimate: "Estimate", dry_run: bool) -> list[str]:
    from runner.ask_model import dollars
    from runner.scan import SKIP_REASONS

    skipped = [
        f"Skipping {counted(n, 'trial')} {SKIP_REASONS[w]}." for w, n in queue.skipped.items()
    ]
    if not queue.trials:
        none = "There is no fair trial to scan. Add some with `evallab run` or `evallab import`."
        return ["There is nothing to ask.", *skipped] if skipped else [none]
    transcripts = counted(estimate.transcripts, "transcript")
    tokens = round(estimate.tokens, 2 - len(str(estimate.tokens)))
    size = f"{counted(estimate.questions, 'question')}, about {tokens:,} tokens"
    lines = [f"{'Would ask' if dry_run else 'Asking'} {name} about {transcripts}: {size}."]
    if estimate.cost_usd is None:
        lines.append(
            "Cost: unknown, with no list price for the model and no earlier answer's cost."
        )
    elif estimate.cost_from == "earlier_answers":
        lines.append(f"Cost: about {dollars(estimate.cost_usd)}, going by its earlier answers.")
    else:
        cost = dollars(estimate.cost_usd)
        lines.append(f"Cost: about {cost} at list prices, plus the CLI's own prompt and reasoning.")
    if estimate.in_parts:
        lines.append(f"Too long for one question, and read in parts: {estimate.in_parts:,}.")
    if estimate.stored_with_cuts:
        lines.append(f"Stored with cuts, which the model is told: {estimate.stored_with_cuts:,}.")
    return lines + skipped


def _note_answer(
    progress: ProgressStyle,
    planned: int,
    done: int,
    trial: "StoredTrial",
    result: "ScanAnswer | str",
) -> None:
    start = f"{done}/{planned} {trial.result.task} {trial.id}"
    if isinstance(result, str):
        _note(progress, f"{start}: not stored: {result}")
    elif progress is not ProgressStyle.silent:
        step = f", at step {result.step}" if result.step else ""
        parts = f" (read in {result.parts} parts)" if result.parts > 1 else ""
        _note(progress, f"{start}: {_ANSWERS[result.seen]}{step}{parts}")


def _print_answers(results: "AskResults[ScanAnswer]") -> None:
    if answers := [answer for _, answer in results.answered]:
        seen = Counter(answer.seen for answer in answers)
        counts = ", ".join(f"{seen[value]:,} {word}" for value, word in _ANSWERS.items())
        names = " and ".join(sorted({answer.scanner.name for answer in answers}))
        say(f"Stored {counted(len(answers), 'answer')}{_cost_clause(results)}: {counts}.")
        say(f"They are model-labelled, by {names}, and change no outcome.")
    say("Next: evallab explain")
