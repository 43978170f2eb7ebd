"""Opens a release's folder, and compares its snapshots with the present.

A snapshot maps a subject, such as a class, a flag or a page, to a list of facts about it.
"""

import json
import re
import shutil
from pathlib import Path

from tests.support import ScratchLab, git

HERE = Path(__file__).parent
RELEASES = sorted(HERE.glob("[0-9]*"))
REQUIRES, IN_ORDER = "requires ", "in order: "


def first_lab(release, base):
    lab = ScratchLab(base)
    shutil.copytree(release / "lab", lab.root, dirs_exist_ok=True)
    return lab


def second_lab(release, base):
    """A lab that can go on running: it comes with its source and its unfinished work."""
    lab = ScratchLab(base, {"EVALLAB_SANDBOX": "none"})
    shutil.copytree(release / "second/lab", lab.root, dirs_exist_ok=True)
    shutil.copytree(release / "second/state", lab.root / ".evallab")
    git(base, "clone", "-q", release / "second/source.bundle", "sources/add")
    return lab


def files_in(folder):
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def shape(value, path=""):
    """Each key's path and JSON type. Keys that are sentences or trial ids become `*`."""
    types = {dict: "object", list: "array", str: "string", int: "integer", float: "number"}
    types |= {bool: "boolean", type(None): "null"}
    facts = {f"{path or '.'}: {types[type(value)]}"}
    if isinstance(value, dict):
        for key, inner in value.items():
            facts |= shape(inner, f"{path}.{'*' if re.search(r' |T[0-9]{6}Z', key) else key}")
    elif isinstance(value, list):
        facts = facts.union(*(shape(inner, f"{path}[]") for inner in value))
    return facts


def columns(table):
    names = table.read_text().splitlines()[0].split(",")
    return {f"column {place}: {name}" for place, name in enumerate(names, 1)}


def still_true(fact, facts):
    if fact in facts or fact.startswith(REQUIRES):
        return True
    if fact.endswith(": null"):  # It may gain a value, but the key must be there.
        return any(other.startswith(fact.removesuffix("null")) for other in facts)
    if fact.endswith(": number"):
        return fact.removesuffix("number") + "integer" in facts
    if fact.startswith(IN_ORDER):
        now = [word for other in facts if other.startswith(IN_ORDER) for word in other.split()]
        return [word for word in now if word in fact.split()] == fact.split()
    return False


def losses(then, now):
    """What is gone, and what is newly required of a caller."""
    found = [f"{subject} is gone" for subject in then if subject not in now]
    for subject in sorted(then.keys() & now.keys()):
        old, new = then[subject], now[subject]
        found += [f"{subject} lost: {fact}" for fact in old if not still_true(fact, new)]
        found += [f"{subject} now {f}" for f in new if f.startswith(REQUIRES) and f not in old]
    return found


def snapshot(release, name):
    return json.loads((release / f"snapshots/{name}.json").read_text())


def assert_kept(release, name, now):
    found = losses(snapshot(release, name), now)
    assert not found, "\n".join([f"Since {release.name}:", *found])
