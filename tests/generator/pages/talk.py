"""Made-up questions, sequences, ballots and judgements, with words of a test's choosing."""

from datetime import UTC, datetime

import yaml

from runner.records.bundles import load_catalog
from runner.records.opinions import CRITERIA, Judgement, add_opinion, judgement_path
from tests.generator.pages.labs import agent_trials
from tests.generator.rounds import cast, deal, score
from tests.support import patch_to, write_files

FIX_COMMIT = "f1c5" * 10


def add_questions(lab, say, task="ask", harness="alder", **keys):
    """`say` gives the words for a place, from the place's name."""
    fact = {"id": "unit", "match": ["x", f"(?#{say('FACT-MATCH').replace(')', '')})y"]}
    lab.made.task(task, facts=[fact | {"reply": say("FACT-REPLY")}], **keys)
    asked = {"turn": 1, "text": say("QUESTION"), "facts": ["unit"]}
    questions = [asked | {"before_editing": True, "answered": True}]
    talk = {"needed_facts": ["unit"], "questions": questions}
    return agent_trials(lab, task, "P", harness, conversation=talk)[0]


def add_sequence(lab, say, suite="course", order=("first", "second"), harness="alder", **keys):
    """One pass with memory and one without. Returns the last step."""
    for task in order:
        lab.made.task(task)
    rule = {"id": "changelog", "check": say("RULE-CHECK"), "comment": say("RULE-COMMENT")}
    team = {"messages": [{"task": order[0], "text": say("TEAM-MESSAGE"), "convention": rule}]}
    sequence = {"order": [*order], "conventions": [rule], "team": team}
    definition = yaml.safe_dump({"title": say("TITLE"), "sequence": sequence} | keys)
    write_files(lab.root, {f"bundles/{suite}/suite.yaml": definition})
    fingerprint = load_catalog(lab.made.lab).checked().suites[suite].sequence.fingerprint
    files = {
        "round-1-diff.patch": patch_to(" ".join(say("ROUND-PATCH").split())).encode(),
        "rule.log": say("RULE-OUTPUT").encode(),
        "memory.txt": say("NOTES").encode(),
    }
    about = {"suite": suite, "fingerprint": fingerprint, "order": order}
    for memory in (False, True):
        for position, task in enumerate(order, 1):
            rounds = _rounds(say)[1:] if memory and position > 1 else _rounds(say)
            place = {"run": f"{suite}-{memory:d}", "position": position, "memory": memory}
            talk = {"step": about | place | {"rounds": rounds}}
            own = {"kind": "step", "conversation": talk, "files": files}
            (step,) = agent_trials(lab, task, "P", harness, **own)
    return step


def _rounds(say):
    branch = {
        "landed": [{"commit": "b" * 40, "subject": say("COMMIT-SUBJECT")}],
        "passed_over": [{"commit": FIX_COMMIT, "why": "holds_a_fix"}],
        "conflicts": [say("FILE")],
        "unresolved": [say("FILE")],
        "up_to_date": False,
    }
    broken = {"id": "changelog", "kept": False, "comment": say("RULE-COMMENT"), "log": "rule.log"}
    first = {"turn": 1, "approved": False, "conventions": [broken], "branch": branch}
    first |= {"said": [say("TEAM-MESSAGE")], "comments": [say("RULE-COMMENT")], "delivered": True}
    second = {"turn": 2, "approved": True, "conventions": [{"id": "changelog", "kept": True}]}
    return [
        each | {"checks_passed": True, "diff": "round-1-diff.patch"} for each in (first, second)
    ]


def add_judgement(lab, say, trial):
    judgement = Judgement(
        at=datetime(2026, 3, 1, tzinfo=UTC),
        trial=trial.id,
        diff=trial.result.files["diff.patch"],
        reference=lab.made.bundle(trial.result.task).reference.content,
        judge={"harness": say("JUDGE"), "model": say("JUDGE"), "configuration": "c", "rubric": 1},
        scores={name: {"score": 4, "reason": say("JUDGE-REASON")} for name in CRITERIA},
    )
    add_opinion(lab.made.lab, judgement_path(trial, judgement), judgement)


def add_ballot(lab, *taste):
    score(lab, cast(lab, deal(lab, *taste), taste))
