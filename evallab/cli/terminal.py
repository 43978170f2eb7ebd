"""Everything that commands print goes through here, so that foreign text stays text."""

import json
import logging
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence

from runner.records.errors import LabError
from runner.records.text import clean


def say(text: str = "") -> None:
    print(clean(text), flush=True)


def warn(text: str) -> None:
    print(clean(text), file=sys.stderr, flush=True)


def say_json(document: Mapping[str, object], failure: LabError | None = None) -> None:
    """Models, dataclasses, paths and dates may appear anywhere in the document."""
    from pydantic_core import to_jsonable_python

    why = {"error": str(failure), "problems": failure.problems} if failure else {}
    whole = {"ok": failure is None, **why, **document}
    print(json.dumps(to_jsonable_python(whole), indent=2), flush=True)


def exit_on(failure: LabError | None) -> None:
    """For a command that has printed its result. One that has none raises the failure."""
    if failure:
        logging.getLogger("evallab").error("%s", failure)
        warn(str(failure))
        sys.exit(failure.exit_status)


def say_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[str] = ()
) -> None:
    """Never wrapped or cut, so that ids can be copied. `right` names the columns of figures."""
    from rich.cells import cell_len

    table = [[" ".join(clean(cell).split()) for cell in row] for row in [header, *rows]]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    for row in table:
        cells = []
        for name, cell, width in zip(header, row, widths, strict=True):
            padding = " " * (width - cell_len(cell))
            cells.append(padding + cell if name in right else cell + padding)
        say(f" {'   '.join(cells)}".rstrip())
