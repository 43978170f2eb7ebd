"""Carries the agent's change over to a clean copy of the workspace, and runs the checks there."""

import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from .places import CLEAN, HERE, LOGS, STATE, TMP, WORKSPACE, load, run
from .tree import clear_way, content, copy, matches, present, remove, unpack


def faults(task: dict[str, Any], state: dict[str, Any]) -> Iterator[str]:
    changed = _changed_files(task, state["contents"])
    _start_clean([name for name in changed if not matches(task["protected"], name)], task)
    for check in task["checks"]:
        if fault := _fault_of(check, state["variables"]):
            yield f"{check['run']}: {fault}"
    if (most := task["max_files_changed"]) is not None and len(changed) > most:
        yield f"{len(changed)} files changed, and the limit is {most}"
    for name in changed:
        outside = task["allowed"] and not matches(task["allowed"], name)
        if outside or matches(task["forbidden"], name):
            yield f"{name} may not be changed"


def _changed_files(task: dict[str, Any], contents: dict[str, Any]) -> list[str]:
    before = set(contents["files"])
    reports = {check["junit"] for check in task["checks"]}
    return sorted(
        name
        for name in (before | present(WORKSPACE, contents)) - reports
        if content(WORKSPACE, name) != content(CLEAN, name)
        and (name in before or not matches(task["artifacts"], name))
    )


def _start_clean(changed: list[str], task: dict[str, Any]) -> None:
    """At the same path, since virtual environments hold absolute ones."""
    with tempfile.TemporaryDirectory() as scratch:
        kept, hidden = Path(scratch).resolve() / "change", Path(scratch).resolve() / "hidden"
        kept.mkdir()
        written = [name for name in changed if content(WORKSPACE, name)]
        for name in written:
            copy(name, WORKSPACE, kept)
        for path in [*WORKSPACE.iterdir(), *TMP.iterdir()]:
            remove(path)
        shutil.copytree(CLEAN, WORKSPACE, symlinks=True, dirs_exist_ok=True)
        for name in set(changed) - set(written):
            _delete(WORKSPACE / name)
        for name in written:
            copy(name, kept, WORKSPACE)
        unpack(HERE / "hidden.tar", hidden)
        for name in task["hidden"]:
            copy(name, hidden, WORKSPACE)


def _delete(path: Path) -> None:
    """With the folders that it leaves empty, as a patch does."""
    remove(path)
    while (path := path.parent) != WORKSPACE and not any(path.iterdir()):
        path.rmdir()


def _fault_of(check: dict[str, Any], variables: dict[str, str]) -> str | None:
    report = clear_way(WORKSPACE, check["junit"]) if check["junit"] else None
    status = run(check["run"], variables, check["timeout"])
    if status is None:
        return f"it was still running after {check['timeout']} s"
    if status:
        return f"it exited with status {status}"
    return _fault_in_report(report, check["required"]) if report else None


def _fault_in_report(report: Path, required: list[str]) -> str | None:
    try:
        cases = list(ElementTree.parse(report).iter("testcase"))
    except (OSError, ElementTree.ParseError, ValueError, LookupError):
        return f"it wrote no readable {report.name}"
    passed: Counter[str] = Counter()
    for case in cases:
        name = "::".join(filter(None, [case.get("classname"), case.get("name")]))[:1000]
        results = {child.tag for child in case}
        if results & {"failure", "error"}:
            return f"{name} failed"
        if "skipped" not in results:
            passed[
                name.replace(str(WORKSPACE), "<workspace>").replace(str(TMP), "<trial>/tmp")
            ] += 1
    if lacking := Counter(required) - passed:
        return f"{next(iter(lacking))} passed for the reference, but is missing or skipped"
    return None if passed else "no test passed"


def main() -> None:
    reward = LOGS / "reward.txt"
    LOGS.mkdir(parents=True, exist_ok=True)
    state = load(STATE / "state.json")
    os.environ["PATH"] = state["path"]
    try:
        found = list(faults(load(HERE / "checks.json"), state))
    finally:
        # The agent's code could have written these. If grading breaks there is no reward, not 0.
        remove(reward)
        remove(LOGS / "reward.json")
    print(*(f"Failed: {fault}" for fault in found), sep="\n")
    reward.write_text("0\n" if found else "1\n")


if __name__ == "__main__":
    main()
