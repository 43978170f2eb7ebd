"""Import time and memory at 890 and 8,900 trials: python benchmarks/importing.py

The baseline is the least that an importer could do: parse each trial's JSON, and write it again
into a folder of its own. The inputs are made up here, and have the sizes of real ones.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

SIZES = (890, 8_900)
TASKS = 89
EVALLAB = Path(sys.executable).with_name("evallab")
BASELINE = """
import json, pathlib, sys
for path in pathlib.Path(sys.argv[1]).rglob("*.json"):
    copy = pathlib.Path("runs", path.relative_to(sys.argv[1]))
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.write_text(json.dumps(json.loads(path.read_text()), indent=2))
"""


@cache
def chat(number: int) -> list[dict[str, object]]:
    """Returns a transcript of ten commands with their output: about 20 kB."""
    noise = random.Random(number)
    messages: list[dict[str, object]] = [{"role": "user", "content": "Fix the bug."}]
    for step in map(str, range(10)):
        call = {"id": step, "function": {"name": "bash", "arguments": '{"command": "make test"}'}}
        output = "\n".join(f"tests/test_{noise.getrandbits(40):x}.py passed" for _ in range(55))
        messages.append({"role": "assistant", "content": "Running it.", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": step, "content": output})
    return messages


def write_harbor_job(folder: Path, trials: int) -> None:
    for number in range(trials):
        name = f"task-{number % TASKS}__{number:07}"
        result = {
            "id": name,
            "task_name": f"task-{number % TASKS}",
            "trial_name": name,
            "agent_info": {"name": "made-up", "version": "1"},
            "agent_result": {"n_input_tokens": 90_000, "n_output_tokens": 3_000},
            "verifier_result": {"rewards": {"reward": number % 2}},
        }
        (folder / name / "agent").mkdir(parents=True)
        (folder / name / "result.json").write_text(json.dumps(result))
        (folder / name / "agent/trajectory.json").write_text(json.dumps(chat(number % TASKS)))


def write_inspect_log(folder: Path, trials: int) -> None:
    header = {"status": "success", "eval": {"task": "made-up", "task_id": "1", "model": "none"}}
    with zipfile.ZipFile(folder / "log.eval", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("header.json", json.dumps(header))
        for number in range(trials):
            epoch, task = divmod(number, TASKS)
            sample = {"id": task, "epoch": epoch + 1, "messages": chat(task)}
            sample["scores"] = {"match": {"value": "CI"[number % 2]}}
            archive.writestr(f"samples/{task}_epoch_{epoch + 1}.json", json.dumps(sample))


def write_table(folder: Path, trials: int) -> None:
    rows = "".join(f"task-{number % TASKS},made-up,{number % 2}\n" for number in range(trials))
    (folder / "trials.csv").write_text(f"task,harness,passed\n{rows}")


def measure(argv: list[str | Path], trials: int) -> tuple[float, float]:
    """Runs a command in a new lab, and returns its CPU seconds and peak megabytes."""
    with tempfile.TemporaryDirectory() as lab:
        Path(lab, "evallab.yaml").touch()
        with subprocess.Popen(argv, cwd=lab, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status or len(list(Path(lab).glob("runs/**/result.json"))) != trials:
            sys.exit(f"{argv[0]} did not write {trials} trials.")
    unit = 1e6 if sys.platform == "darwin" else 1e3
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / unit


def main() -> None:
    ours: list[str | Path] = [EVALLAB, "import"]
    cases: list[tuple[str, Callable[[Path, int], None], list[str | Path]]] = [
        ("baseline, on the Harbor job", write_harbor_job, [sys.executable, "-c", BASELINE]),
        ("Harbor job", write_harbor_job, ours),
        ("Inspect AI log", write_inspect_log, ours),
        ("table", write_table, ours),
    ]
    sizes = f"at {SIZES[0]:,} | at {SIZES[1]:,} | growth"
    print(f"| input | CPU s {sizes} | MB {sizes} |\n|---|--:|--:|--:|--:|--:|--:|")
    for name, make, argv in cases:
        results = []
        for trials in SIZES:
            with tempfile.TemporaryDirectory() as folder:
                make(Path(folder), trials)
                results.append(measure([*argv, folder], trials))
        pairs = zip(*results, strict=True)
        cells = (f"{small:.2f} | {large:.2f} | {large / small:.1f}×" for small, large in pairs)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    print(f"{os.cpu_count()} cores; load average {os.getloadavg()[1]:.1f}")


if __name__ == "__main__":
    main()
