"""The files of a new lab."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import distribution
from pathlib import Path

from generator.cards import write_cards
from runner.records.bundles import load_catalog
from runner.records.errors import BadInput, CannotRun
from runner.records.lab import SETTINGS_FILE, Lab, starter_lab, verification_folders
from runner.records.paths import files_under
from runner.workspace.git import git_as_user

TEMPLATE = Path(__file__).parent.with_name("lab_template")
DISTRIBUTION = "agent-eval-lab"
_ADDED_TO = {".gitignore", ".gitattributes"}
_LEFT_IF_THERE = {"README.md", "AGENTS.md"}


def make_lab(root: Path, empty: bool) -> int:
    """Overwrites nothing. Returns the number of tasks."""
    if root.exists() and not root.is_dir():
        raise BadInput(f"{root} is a file. Name a folder.")
    if (root / SETTINGS_FILE).exists():
        raise BadInput(f"{root} is already a lab.")
    template, starter = dict(_template()), {} if empty else dict(_starter())
    taken = [
        n
        for n in [*template, *starter]
        if n not in _ADDED_TO | _LEFT_IF_THERE and (root / n).exists()
    ]
    if taken:
        raise BadInput(f"{root / taken[0]} exists, and would be overwritten. Name a new folder.")
    for name, source in starter.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / name)
    for name, text in template.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if name in _ADDED_TO and path.exists():
            path.write_bytes(path.read_bytes().rstrip(b"\n") + b"\n" + text.encode())
        elif not path.exists():
            path.write_text(text, encoding="utf-8")
    lab = Lab(root)
    lab.bundles.mkdir(exist_ok=True)
    lab.runs.mkdir(exist_ok=True)
    write_cards(lab, catalog := load_catalog(lab))
    if not any((folder / ".git").exists() for folder in (root, *root.parents)):
        with suppress(CannotRun, FileNotFoundError):
            git_as_user(root, "-c", "init.defaultBranch=main", "init", "--quiet")
    return len(catalog.bundles)


def install_requirement() -> str:
    """Where this copy came from, as pip would be told: it is on no registry."""
    origin = json.loads(distribution(DISTRIBUTION).read_text("direct_url.json") or "{}")
    url = re.sub(r"(?<=^https://)[^/@]*@", "", origin.get("url", "file:///path/to/agent-eval-lab"))
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return f"{DISTRIBUTION} @ {url}"


def _template() -> Iterator[tuple[str, str]]:
    for name, path in files_under(TEMPLATE).items():
        text = path.read_text(encoding="utf-8").replace("{{ install }}", install_requirement())
        # Under its real name, such a file would act on the template's own folder.
        yield re.sub("^dot-", ".", name), text


def _starter() -> Iterator[tuple[str, Path]]:
    lab = starter_lab()
    for folder in (lab.bundles, *verification_folders(lab.runs)):
        for path in files_under(folder).values():
            yield lab.relative(path), path
