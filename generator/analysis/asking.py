"""Which of a task's facts an agent asked for. It has no bearing on the outcome."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from generator.analysis.summaries import Group
from runner.records.stored import StoredTrial
from runner.records.text import counted
from runner.records.trial import Question


@dataclass(frozen=True)
class Asking:
    """The facts that one trial's task needed, and the questions that its agent asked."""

    needed: list[str]
    questions: list[Question]
    """With the facts that reviews found them to ask for."""
    corrected: set[int]
    """The numbers of the questions whose matching a review changed."""

    @classmethod
    def of(cls, trial: StoredTrial) -> "Asking | None":
        """Applies the reviews' corrections. Returns None if nothing was needed or asked."""
        talk = trial.result.conversation
        if not talk or not (talk.needed_facts or talk.questions):
            return None
        # A later review that says nothing of a question leaves its correction standing.
        found = {n: facts for review in trial.reviews for n, facts in review.questions.items()}
        questions = [
            question.model_copy(update={"facts": found.get(number, question.facts)})
            for number, question in enumerate(talk.questions, 1)
        ]
        pairs = enumerate(zip(questions, talk.questions, strict=True), 1)
        return cls(talk.needed_facts, questions, {n for n, (new, old) in pairs if new != old})

    def asked_for(self, before_editing: bool = False) -> list[str]:
        """Returns the needed facts that some question asked for."""
        questions = [q for q in self.questions if q.before_editing or not before_editing]
        return [fact for fact in self.needed if any(fact in q.facts for q in questions)]

    @property
    def drew_nothing(self) -> int:
        return sum(not question.facts for question in self.questions)


@dataclass(frozen=True)
class AskingRow:
    """The questions of one group's fair trials."""

    group: Group
    trials: list[Asking]

    @property
    def counts(self) -> dict[str, int]:
        return {
            "trials": len(self.trials),
            "needed": sum(len(each.needed) for each in self.trials),
            "asked": sum(len(each.asked_for()) for each in self.trials),
            "asked_before_editing": sum(len(t.asked_for(before_editing=True)) for t in self.trials),
            "questions": sum(len(each.questions) for each in self.trials),
            "drew_nothing": sum(each.drew_nothing for each in self.trials),
            "corrected": sum(len(each.corrected) for each in self.trials),
        }

    @property
    def sentence(self) -> str:
        counts = self.counts
        return (
            f"asked for {counts['asked']:,} of {counted(counts['needed'], 'needed fact')}, "
            f"{counts['asked_before_editing']:,} before editing; {counts['drew_nothing']:,} of "
            f"{counted(counts['questions'], 'question')} drew nothing."
        )


def asking_rows(groups: Sequence[Group]) -> list[AskingRow]:
    """Returns a row for each group in which a fair trial needed a fact or asked a question."""
    rows = (AskingRow(group, list(filter(None, map(Asking.of, group.fair)))) for group in groups)
    return [row for row in rows if row.trials]


def asking_document(groups: Sequence[Group]) -> list[dict[str, Any]]:
    return [
        {
            "suite": row.group.suite,
            "task": row.group.task,
            "harness": row.group.subject.harness,
            "model": row.group.subject.model,
            "configuration": row.group.subject.configuration,
            **row.counts,
            "facts": {
                fact: sum(fact in each.asked_for() for each in row.trials)
                for fact in row.trials[0].needed
            },
        }
        for row in asking_rows(groups)
    ]
