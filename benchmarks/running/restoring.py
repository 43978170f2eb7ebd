"""Restoring a prepared workspace, against preparing it, on real tasks of the starter suite.

It downloads each task's source and packages. Setup is timed alone, with the package manager's
cache already warm, which is its best case.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.running.measuring import heading, machine, row
from runner.records.bundles import Bundle, load_catalog
from runner.records.lab import starter_lab
from runner.sandbox import Unsandboxed
from runner.workspace.files import walk
from runner.workspace.pool import WorkspacePool
from runner.workspace.workspace import TaskShell, set_up

TASKS = ["httpx-send-timeout", "zod-nested-error-paths"]
REPEATS = 3


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def setup_s(bundle: Bundle) -> float:
    with tempfile.TemporaryDirectory() as root, tempfile.TemporaryDirectory() as tmp:
        shell = TaskShell(bundle.task, Path(root), Path(tmp), Unsandboxed())
        return seconds(partial(set_up, bundle, shell, Path(tmp, "log")))


def use(pool: WorkspacePool, bundle: Bundle) -> tuple[float, int]:
    """The time to get a workspace, and its files. One in a hundred is then written to."""
    started = time.perf_counter()
    with pool.fresh(bundle) as workspace:
        waited = time.perf_counter() - started
        paths = [workspace.root / name for name, _ in walk(workspace.root)]
        files = [path for path in paths if path.is_file() and not path.is_symlink()]
        for path in files[::100]:
            path.chmod(0o644)
            path.write_text("changed")
    return waited, len(files)


def one_command(bundle: Bundle) -> tuple[float, float, int]:
    pool = WorkspacePool(Unsandboxed())
    (first, files), (later, _) = use(pool, bundle), use(pool, bundle)
    return first + seconds(pool.close), later, files


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    bundles = load_catalog(starter_lab()).select(parser.parse_args().tasks)
    heading("task", "files", "setup s", "between trials", "a new command", "a whole copy")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["EVALLAB_CACHE"] = cache
        for bundle in bundles:
            one_command(bundle)
            setup = setup_s(bundle)
            runs = [one_command(bundle) for _ in range(REPEATS)]
            first, later, files = map(median, zip(*runs, strict=True))
            for parked in Path(cache).glob("workspaces/*/*.parked"):
                parked.rename(tempfile.mkdtemp(dir=cache))
            whole = one_command(bundle)[0]
            shares = (f"{s:.2f} s ({s / setup:.1%})" for s in (later, first, whole))
            row(bundle.id, f"{files:,}", setup, *shares)
    print(f"Medians of {REPEATS}, but for setup and the whole copy; {machine()}")


if __name__ == "__main__":
    main()
