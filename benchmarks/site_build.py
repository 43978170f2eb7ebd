"""The site's speed against a plain MkDocs build, with every gate on, and how `explain` grows.

    python -m benchmarks.site_build [--only plain | scale | explain] [--scratch DIR]

It takes about six CPU minutes and 4 GB of disk, and exits 1 if a target is missed.
"""

import argparse
import contextlib
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.site_trials import SyntheticLab, make_trial

# The gates remember nothing of files younger than this.
SETTLING_S = 2.5


class Cost(NamedTuple):
    cpu_s: float
    wall_s: float
    memory_mb: float
    """The peak of the sum over its processes."""


def measured(title: str, folder: Path, *command: str, **variables: str) -> Cost:
    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    cpu_before, started, peak = cpu(), time.perf_counter(), 0
    env = os.environ | variables | {"NO_MKDOCS_2_WARNING": "1", "DISABLE_MKDOCS_2_WARNING": "true"}
    process = subprocess.Popen(
        [sys.executable, "-m", *command], cwd=folder, env=env, stdout=subprocess.DEVNULL
    )
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            main = psutil.Process(process.pid)
            peak = max(peak, sum(p.memory_info().rss for p in [main, *main.children()]))
        time.sleep(0.2)
    if process.returncode:
        sys.exit(f"{title} failed")
    cost = Cost(cpu() - cpu_before, time.perf_counter() - started, peak / 1e6)
    load = os.getloadavg()[0]
    print(
        f"{title}: {cost.cpu_s:.1f} CPU s, {cost.wall_s:.1f} s, {cost.memory_mb:.0f} MB, "
        f"site {megabytes(folder / 'site'):.0f} MB (load {load:.1f})",
        flush=True,
    )
    return cost


def lab_of(size: int, scratch: Path) -> Path:
    lab = scratch / f"lab-{size}"
    if not lab.exists():
        SyntheticLab(lab).add_trials(size)
        time.sleep(SETTLING_S)
    return lab


def build(title: str, lab: Path) -> Cost:
    return measured(title, lab, "evallab", "build")


def cold_build(lab: Path) -> Cost:
    for name in (".evallab", "site"):
        shutil.rmtree(lab / name, ignore_errors=True)
    return build(f"cold, {lab.name}", lab)


def files(folder: Path) -> list[Path]:
    return sorted(filter(Path.is_file, folder.rglob("*")))


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in files(folder)) / 1e6


def contents(folder: Path) -> dict[Path, bytes]:
    return {path: sha256(path.read_bytes()).digest() for path in files(folder)}


def against_plain(scratch: Path) -> Iterator[tuple[str, bool]]:
    plain = shutil.copytree(
        Path(__file__).with_name("plain_site"), scratch / "plain", dirs_exist_ok=True
    )
    trials = scratch / "trials"
    trials.mkdir(exist_ok=True)
    for trial in map(make_trial, range(300)):
        (trials / f"{trial['id']}.json").write_text(json.dumps(trial))
    command = ("mkdocs", "build", "--strict", "--quiet")
    theirs = measured("plain, 300 trials", plain, *command, TRIALS_DIR=str(trials))
    ratio = theirs.cpu_s / cold_build(lab_of(300, scratch)).cpu_s
    yield f"300 trials take 1/{ratio:.0f} of the plain build's CPU time (at most 1/30)", ratio >= 30


def at_scale(scratch: Path) -> Iterator[tuple[str, bool]]:
    small, lab = cold_build(lab_of(1_000, scratch)), lab_of(10_000, scratch)
    large, size = cold_build(lab), megabytes(lab / "site")
    growth = large.cpu_s / small.cpu_s
    yield f"10,000 trials take {growth:.1f} times the CPU time of 1,000 (at most 12)", growth <= 12
    yield f"They take {large.memory_mb:.0f} MB of memory (under 500)", large.memory_mb < 500
    yield f"Their site takes {size:.0f} MB (under 1,000)", size < 1_000
    cold = contents(lab / "site")
    # A build without one trial forgets it, so it is new when it comes back.
    trial = max(lab.glob("runs/*/*"))
    aside = trial.rename(scratch / "aside")
    build("without one trial", lab)
    aside.rename(trial)
    part = build("rebuild, with it", lab).cpu_s / large.cpu_s
    yield f"A rebuild takes {part:.2f} of a cold build's CPU time (at most 1/3)", part <= 1 / 3
    yield "It gives the same bytes as a cold build", contents(lab / "site") == cold


def explaining(scratch: Path) -> Iterator[tuple[str, bool]]:
    costs = {}
    for size in (1_000, 10_000):
        lab = lab_of(size, scratch)
        shutil.rmtree(lab / ".evallab/observations", ignore_errors=True)
        for run in ("first", "second"):
            costs[run, size] = measured(
                f"explain, {run} run, {lab.name}", lab, "evallab", "explain"
            )
    for run in ("first", "second"):
        growth = costs[run, 10_000].cpu_s / costs[run, 1_000].cpu_s
        text = f"A {run} explain of 10,000 trials takes {growth:.1f} times that of 1,000"
        yield f"{text} (at most 12)", growth <= 12


def main() -> None:
    parts = {"plain": against_plain, "scale": at_scale, "explain": explaining}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--scratch", type=Path, help="keep the labs here, for the next run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (options.scratch or Path(temporary)).resolve()
        chosen = [part for name, part in parts.items() if options.only in (None, name)]
        targets = [target for part in chosen for target in part(scratch)]
    for text, met in targets:
        print(f"{'met   ' if met else 'MISSED'} {text}")
    sys.exit(not all(met for _, met in targets))


if __name__ == "__main__":
    main()
