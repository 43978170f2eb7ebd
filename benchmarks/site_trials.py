"""Made-up trials of 30 to 100 steps and 50 to 300 KB, for the plain site and as a lab.

Their text is source cut from Python's standard library, test logs, grep output and prose.
Trial N is the same on every run with the same version of Python.
"""

import difflib
import random
import shutil
import sysconfig
from functools import cache
from pathlib import Path
from typing import Any

from generator.cards import write_cards
from runner.records.bundles import load_catalog
from runner.records.transcript import Event, transcript_text
from tests.support import CHECKOUT
from tests.synthetic import Synthetic

HARNESSES = ["alder", "birch", "cedar", "elm", "fir"]
TASKS = 50
SUITES = 5


@cache
def sources() -> dict[str, list[str]]:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    every = {file.name: file.read_text("utf-8", "replace").splitlines() for file in files}
    return {name: lines for name, lines in every.items() if len(lines) > 600}


@cache
def words() -> list[str]:
    return sorted({w for line in sources()["argparse.py"] for w in line.split() if w.isalpha()})


def excerpt(rng: random.Random, lines: list[str], size: int) -> list[str]:
    count = min(max(size // 37, 1), len(lines) - 1)
    start = rng.randrange(len(lines) - count)
    return lines[start : start + count]


def make_step(rng: random.Random, size: int) -> dict[str, str]:
    name = rng.choice(list(sources()))
    kind = rng.choices(["read", "test", "grep"], [5, 3, 2])[0]
    if kind == "read":
        command, language = f"cat src/{name}", "python"
        lines = excerpt(rng, sources()[name], size)
    elif kind == "test":
        command, language = f"pytest -v tests/test_{name}", "console"
        lines = [
            f"tests/test_{name}::test_{rng.choice(words())}_{rng.choice(words())} "
            f"{'FAILED' if rng.random() < 0.05 else 'PASSED'} [{rng.randrange(100):3}%]"
            for _ in range(size // 58 + 1)
        ]
    else:
        command, language = f"grep -rn {rng.choice(words())} src", "text"
        found = excerpt(rng, sources()[name], size * 2 // 3)
        lines = [f"src/{name}:{n}:{line}" for n, line in enumerate(found, 1)]
    return {
        "message": " ".join(rng.choices(words(), k=rng.randint(10, 50))).capitalize() + ".",
        "command": command,
        "language": language,
        "output": "\n".join(lines),
    }


def make_trial(number: int) -> dict[str, Any]:
    rng = random.Random(number)
    weights = [rng.expovariate(1) for _ in range(rng.randint(30, 100))]
    scale = (rng.randint(50_000, 300_000) - 250 * len(weights) - 4000) / sum(weights)
    name = rng.choice(list(sources()))
    before = excerpt(rng, sources()[name], 6000)
    after = [line + "  # fixed" if rng.random() < 0.1 else line for line in before]
    diff = difflib.unified_diff(before, after, f"a/{name}", f"b/{name}", lineterm="")
    task = number % TASKS
    return {
        "id": f"t{number:05}",
        "suite": f"suite-{task % SUITES}",
        "task": f"task-{task:02}",
        "harness": HARNESSES[number // TASKS % len(HARNESSES)],
        "passed": rng.random() < 0.2 + 0.6 * task / TASKS,
        "cost_usd": round(rng.uniform(0.05, 4), 2),
        "seconds": rng.randint(40, 1800),
        "diff": "\n".join(diff),
        "steps": [make_step(rng, int(weight * scale)) for weight in weights],
    }


class SyntheticLab(Synthetic):
    """Fifty verified tasks."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        shutil.copy(CHECKOUT / "evallab/lab_template/mkdocs.yml", root)
        shutil.copytree(CHECKOUT / "evallab/lab_template/site_src", root / "site_src")
        for task in range(TASKS):
            self.task(f"task-{task:02}", f"suite-{task % SUITES}", verified=False)
        self.catalog = load_catalog(self.lab)
        for name in self.catalog.bundles:
            self.verify(name)
        write_cards(self.lab, self.catalog)

    def bundle(self, task: str) -> Any:
        return self.catalog.bundles[task]

    def add_trials(self, count: int) -> None:
        for trial in map(make_trial, range(count)):
            events = []
            for step in trial["steps"]:
                ran = Event(
                    type="command", text=step["command"], output=step["output"], exit_code=0
                )
                events += [Event(type="message", text=step["message"]), ran]
            texts = {
                "diff.patch": trial["diff"] + "\n",
                "transcript.jsonl": transcript_text(events),
            }
            self.trials(
                trial["task"],
                "P" if trial["passed"] else "F",
                harness=trial["harness"],
                duration_s=trial["seconds"],
                usage={"cost_usd": trial["cost_usd"]},
                files={name: text.encode() for name, text in texts.items()},
            )
