"""Failures that the user can mend. Each carries the exit status that scripts rely on."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path


@dataclass(frozen=True)
class Problem:
    """One thing wrong with one file. `file` is relative to the lab."""

    file: str
    message: str
    line: int | None = None
    fix: str | None = None

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return " ".join(filter(None, [f"{place}:", self.message, self.fix]))


class LabError(Exception):
    """The base of every failure that is shown as a message, without a traceback."""

    exit_status = 1

    def __init__(self, message: str = "", problems: Iterable[Problem] = ()) -> None:
        self.problems = list(problems)
        super().__init__("\n".join(filter(None, [*map(str, self.problems), message])))


class GateFailed(LabError):
    """A gate or a verification failed."""


class BadInput(LabError):
    """A flag, an argument or a file of the lab is wrong."""

    exit_status = 2


class CannotRun(LabError):
    """Trials could not be run fairly on this machine."""

    exit_status = 3


class Interrupted(LabError):
    exit_status = 130


def bad_file(
    file: Path | str, message: str, line: int | None = None, fix: str | None = None
) -> BadInput:
    return BadInput(problems=[Problem(str(file), message, line, fix)])


@contextmanager
def collect_problems(problems: list[Problem]) -> Iterator[None]:
    """Adds the problems of a BadInput to `problems`, so that one bad file does not end the rest."""
    try:
        yield
    except BadInput as error:
        problems += error.problems


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Returns a sentence that offers the nearest known name, or else lists a few."""
    names = sorted(known)
    if nearest := get_close_matches(name.lower(), names, n=1):
        return f'Did you mean "{nearest[0]}"?'
    if not names:
        return "There are none yet."
    return f"Known: {', '.join(names[:40])}{', …' if len(names) > 40 else ''}."
