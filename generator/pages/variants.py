"""What two sides were given beside the task, as a diff, and how much of it they used."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import unified_diff
from pathlib import Path
from typing import NamedTuple

from generator.analysis.capabilities import HOW_USES_ARE_COUNTED, use_sentences
from generator.analysis.comparisons import Comparison
from generator.analysis.namesakes import variant_settings
from generator.pages import cells
from generator.pages.evidence import SiteEvidence
from generator.render import blocks as b
from generator.render.blocks import Code, Inline
from generator.render.excerpts import diff_excerpts
from runner.records.lab import KEPT_VARIANTS, Withheld
from runner.records.store import read_kept_version
from runner.records.stored import StoredTrial
from runner.records.text import clean, counted
from runner.records.trial import Configuration

_MOST_FILES = 30
_MOST_LINES = 3000  # Comparing can take time that grows with their square.
_ALLOWANCE_PER_FILE = 30_000
_FOLDERS = {"skills": "skills", "mcp_program": "mcp", "files": "files"}


class _File(NamedTuple):
    sha256: str
    executable: bool = False
    is_kept: bool = True


@dataclass(frozen=True)
class _Side:
    name: str
    trials: Sequence[StoredTrial]

    @property
    def setup(self) -> Configuration | None:
        return self.trials[-1].result.configuration if self.trials else None

    @property
    def files(self) -> dict[str, _File]:
        """Returns what it was given, each file under the name that the page shows."""
        setup, files = self.setup, {}
        for given in setup.variant.files if setup and setup.variant else ():
            folder = _FOLDERS.get(given.setting)
            name = f"{folder}/{given.name}" if folder else given.setting
            files[name] = _File(given.sha256, given.executable)
        for named in setup.named_files if setup else ():
            name = f"named/{named.name}"
            name += f" ({len(files)})" if name in files else ""
            files[name] = _File(named.sha256, is_kept=named.kept)
        return files


def variant_blocks(
    evidence: SiteEvidence, comparison: Comparison, from_b: bool = False
) -> Iterator[b.Block]:
    """Yields a section on how the sides' variants differ and were used, if either has one.

    With `from_b`, the diff leads from the second side to the first.
    """
    sides = [_Side(name, total.fair) for name, total in comparison.sides]
    settings = [variant_settings(side.setup) for side in sides]
    if not any(settings):
        return
    yield b.Heading("What each was given", "variants")
    rows: list[list[Inline]] = [
        [Code(key), *(own.get(key) or _unset(key) for own in settings)]
        for key in settings[0] | settings[1]
    ]
    yield b.Table("What each was given", ["Setting", *(side.name for side in sides)], rows)
    if any(side.files for side in sides):
        yield b.Paragraph("Files are named by the start of a hash of their contents.", "small")
    # A variant reads best as an addition to none.
    before, after = sides if settings[1] and not from_b else sides[::-1]
    yield from _differences(before, after, evidence.settings.withhold)
    if used := [line for side in sides for line in use_sentences(side.name, side.trials)]:
        yield b.Heading("How often it was used", "used", level=3)
        yield b.Bullets(used)
        yield b.Paragraph(HOW_USES_ARE_COUNTED, "small")


def _unset(key: str) -> str:
    return {"instructions": "the repository's own", "effort": "the CLI's default"}.get(key, "none")


def _differences(before: _Side, after: _Side, withhold: Collection[Withheld]) -> Iterator[b.Block]:
    old, new = before.files, after.files
    names = sorted(name for name in old | new if old.get(name) != new.get(name))
    shown = [name for name in names if not _is_withheld(name, withhold)]
    if shown:
        yield b.Paragraph(f"Lines with − are only in {before.name}, and with + in {after.name}.")
    for name in shown[:_MOST_FILES]:
        folder = after.trials[-1].folder.parents[1] / KEPT_VARIANTS
        yield _file_diff(name, old.get(name), new.get(name), folder)
    if shown[_MOST_FILES:]:
        yield b.Paragraph(f"{counted(len(shown) - _MOST_FILES, 'more file')} left out.", "small")
    if len(shown) < len(names):
        yield cells.withheld_notice(f"the text of {counted(len(names) - len(shown), 'file')} here")


def _is_withheld(name: str, withhold: Collection[Withheld]) -> bool:
    """A transcript would quote any of these files, and a free one may be a test or a fix."""
    if "diffs" in withhold or "transcripts" in withhold:
        return True
    return bool(withhold) and name.startswith(("files/", "named/"))


def _file_diff(name: str, old: _File | None, new: _File | None, folder: Path) -> b.Block:
    sides: list[list[str]] = []
    for file in (old, new):
        content = read_kept_version(folder, file.sha256) if file and file.is_kept else None
        if file and content is None:
            return b.Paragraph([Code(name), " differs. The lab keeps only its hash."])
        sides.append(clean((content or b"").decode(errors="replace")).splitlines())
        if b"\0" in (content or b"") or len(sides[-1]) > _MOST_LINES:
            return b.Paragraph([Code(name), " differs, and is too long to show, or is not text."])
    lines = unified_diff(sides[0], sides[1], "a/file", "b/file", lineterm="")
    for diff in diff_excerpts("".join(f"{line}\n" for line in lines), _ALLOWANCE_PER_FILE):
        return replace(diff, path=clean(name))
    return b.Paragraph([Code(name), " differs in no line that can be shown."])
