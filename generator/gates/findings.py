"""The hand-written pages of `site_src/`."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from runner.records.bundles import Catalog
from runner.records.errors import BadInput, Problem
from runner.records.lab import Lab
from runner.records.stored import StoredTrial

# ~ What a gate is given, and what it finds.
if TYPE_CHECKING:
    from generator.gates.reports import Report


@dataclass(frozen=True)
class GateInput:
    lab: Lab
    catalog: Catalog
    trials: Sequence[StoredTrial]
    reports: Sequence["Report"]
    generated: Collection[str]
    """The paths, from `site_src/`, of what the build adds to it."""


@dataclass
class Findings:
    problems: list[Problem] = field(default_factory=list)
    """Any of these stops a build."""
    warnings: list[Problem] = field(default_factory=list)


def merged(parts: Iterable[Findings]) -> Findings:
    whole = Findings()
    for part in parts:
        whole.problems += part.problems
        whole.warnings += part.warnings
    return Findings(list(dict.fromkeys(whole.problems)), list(dict.fromkeys(whole.warnings)))


# ~ The hand-written pages of `site_src/`.
MAX_BYTES = 2 * 1024 * 1024
SUFFIXES = (".md", ".markdown", ".mdown", ".mkdn", ".mkd")


def markdown_paths(lab: Lab) -> Iterator[Path]:
    """Those that MkDocs builds."""
    for path in sorted(lab.site_src.rglob("*")):
        hidden = any(part.startswith(".") for part in path.relative_to(lab.site_src).parts)
        if path.suffix in SUFFIXES and not hidden and path.is_file():
            yield path


def read_markdown(lab: Lab, path: Path) -> str:
    try:
        if path.stat().st_size <= MAX_BYTES:
            return path.read_text("utf-8-sig")
        message, fix = "is larger than the limit of 2 MiB.", "Split it into several pages."
    except UnicodeDecodeError:
        message, fix = "is not UTF-8 text.", "Save it as UTF-8."
    raise BadInput(problems=[Problem(lab.relative(path), message, fix=fix)])
