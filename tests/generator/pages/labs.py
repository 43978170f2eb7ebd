"""Made-up labs that hold every kind of thing that a page can show."""

import shutil
import struct
import zlib

import yaml

from generator.cards import write_cards
from runner.records.bundles import load_catalog
from runner.records.transcript import Event, transcript_text
from tests.support import CHECKOUT, ScratchLab, write_files
from tests.synthetic import Synthetic

TEMPLATE = CHECKOUT / "evallab/lab_template"
STEPS = [
    Event(type="prompt", text="add(2, 3) should be 5."),
    Event(type="reasoning", text="The sign looks wrong, so I will read the file first."),
    Event(
        type="command", text="cat calc.py", output="def add(a, b):\n    return a - b", exit_code=0
    ),
    Event(type="edit", text="calc.py"),
    Event(type="command", text="pytest -q", output="F\n1 failed in 0.02s", exit_code=1),
    Event(type="tool", name="read_file", text='{"path": "calc.py"}', output="def add(a, b):"),
    Event(type="error", text="Reconnecting, 1 of 5"),
    Event(type="message", text="I changed the operator in add."),
]
REPORT = """\
# Alder on the toy suite

Alder is steady on sums, as [its trials](../tasks/add/index.md) show.

```claim
says: Alder passed all 5 trials of add.
harness: alder
tasks: [add]
verdict: well
```

## Against Birch

```claim
says: Alder passed more often than Birch on these tasks.
harness: alder
suite: toy
better_than: birch
```
"""


def picture(shade):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 320, 120, 8, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress((b"\0" + bytes([shade]) * 320) * 120))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


def transcript(events):
    return {"transcript.jsonl": transcript_text(events).encode()}


class SiteLab(ScratchLab):
    """With the files that `init` writes for the site, and trials made up through `made`."""

    def __post_init__(self):
        super().__post_init__()
        self.made, self.site = Synthetic(self.root), self.root / "site"
        self.env["SITE_URL"] = "https://example.invalid/lab/"
        shutil.copy(TEMPLATE / "mkdocs.yml", self.root)
        shutil.copytree(TEMPLATE / "site_src", self.root / "site_src", dirs_exist_ok=True)

    def settings(self, **site):
        (self.root / "evallab.yaml").write_text(yaml.safe_dump({"site": site}))

    def cards(self):
        write_cards(self.made.lab, load_catalog(self.made.lab))

    def build(self, *args, **options):
        self.cards()
        return self.evallab("build", *args, **options)

    def page(self, address):
        return (self.site / address).read_text()

    def verify_with(self, task, **fields):
        """A verification whose trials have these fields and files too."""
        bundle = self.made.bundle(task)
        for probe in bundle.probes:
            kind = "reference" if probe == bundle.reference else "control"
            own = {"kind": kind, "probe": probe, "batch": f"verified-{task}", "model": None}
            letter = "P" if probe.expect == "pass" else "F"
            extra = {"checks": [check(letter == "P", **fields.get("check", {}))]}
            files = {"check-1.log": b"ran\n"} | fields.get("files", {})
            self.made.trials(task, letter, harness="verify", files=files, **own, **extra)


def check(passed, **fields):
    failed = [] if passed else [{"name": "test_adds", "status": "failed", "message": "6 != 5"}]
    return {
        "name": "pytest -q tests",
        "passed": passed,
        "exit_code": int(not passed),
        "duration_s": 1.2,
        "log": "check-1.log",
        "tests": {"passed": 11 + passed, "failed": len(failed), "skipped": 0},
        "failed_tests": failed,
    } | fields


def agent_trials(lab, task, outcomes, harness, cost=0.2, files=None, check_fields=None, **fields):
    made = []
    for number, letter in enumerate(outcomes):
        usual = {
            "checks": [check(letter == "P", **check_fields or {})] if letter in "PF" else [],
            "duration_s": 40 + 300 * cost + 7 * number,
            "tool_calls": 4 + number,
            "usage": {"input": 9_000, "output": 1_200, "cost_usd": cost, "cost_source": "reported"},
            "final_message": "I changed the operator in add.",
            "sandbox": "bubblewrap",
            "configuration": {"adapter": "command", "command": "agent {prompt_file}"},
            "source": {"repo": "https://example.invalid/calc", "commit": "a" * 40},
        }
        log = {"check-1.log": b"FAILED test_adds: 6 != 5\n" if letter == "F" else b"12 passed\n"}
        own = log | transcript(STEPS) | (files or {})
        made += lab.made.trials(task, letter, harness=harness, files=own, **usual | fields)
    return made


def fill(lab):
    """Returns some of its trials, by what is special about them."""
    made = lab.made
    made.task("add", tags=["sums"], hidden_files="hidden", files={"hidden/check.py": "assert 1\n"})
    made.task("round", title="round drops the sign", language="typescript", public_fix=True)
    made.task("parse", title="parse cannot read exponents", category="feature")
    made.task("panel", title="Nested panels lose their border", category="ui", verified=False)
    made.task("untried", suite="later", eval_type="capability")
    shots = {"artifacts": ["artifacts/panel.png"]}
    lab.verify_with("panel", check=shots, files={"artifacts/panel.png": picture(200)})
    suites = {"toy": {"title": "Toy suite", "description": "Four faults in a calculator."}}
    suites["quick"] = {"imports": ["add", "round"]}
    write_files(
        lab.root / "bundles", {f"{n}/suite.yaml": yaml.safe_dump(s) for n, s in suites.items()}
    )

    special = {"passed": agent_trials(lab, "add", "PPPPP", "alder")[0]}
    agent_trials(lab, "round", "PPPPP", "alder")
    *_, special["failed"], special["error"] = agent_trials(lab, "parse", "PPFE", "alder")
    files = {"artifacts/panel.png": picture(90)}
    special["pictures"] = agent_trials(
        lab, "panel", "FP", "alder", files=files, check_fields=shots
    )[0]
    for task, outcomes in {"add": "PFFPF", "round": "FFFFF", "parse": "FFT", "panel": "FF"}.items():
        agent_trials(lab, task, outcomes, "birch", cost=0.05)
    made.review(special["passed"], by="model", reviewer="a model")
    evidence = ["step:5", "diff:calc.py:2", "It multiplies."]
    made.review(special["failed"], "spec_misread")
    made.review(special["failed"], "bad_local_fix", evidence=evidence, secondary=["test_gap"])

    flags = [{"kind": "upstream", "detail": "fetched the upstream repository", "step": 3}]
    edits = {"restored_files": ["conftest.py"], "changed_files": ["conftest.py", "tests/test_a.py"]}
    special["flagged"], special["excluded"], special["regraded"] = agent_trials(
        lab, "add", "PFF", "cedar", flags=flags, sandbox="none", **edits
    )
    made.exclude(special["excluded"])
    made.regrade(special["regraded"], "P")
    (special["rehearsal"],) = agent_trials(lab, "add", "P", "alder", kind="rehearsal")
    blind = {"adapter": "manual", "tests_tasks": True}
    special["blind"] = made.trials(
        "add", "PPPP", harness="blind", model=None, configuration=blind, sandbox="bubblewrap"
    )[0]
    origin = {"origin": "table", "imported": {"name": "old.csv", "task": "far", "trial": "1"}}
    special["imported"] = made.trials("far", "PFP", harness="elm", **origin)[0]

    lab.settings(comparisons=[["alder", "birch"]])
    with (lab.root / "evallab.yaml").open("a") as settings:
        settings.write("behaviours: {read-the-source: {in: command, match: cat}}\n")
    with (lab.root / "mkdocs.yml").open("a") as settings:
        # For a repository on this host the theme, left alone, would call its API.
        settings.write("repo_url: https://gitlab.example.invalid/owner/lab\n")
    notes = "# Notes\n\nSee the [digest](../digest.md).\n\n| a | b |\n|---|---|\n| zebra | `x` |\n"
    write_files(lab.root / "site_src", {"reports/alder.md": REPORT, "docs/notes.md": notes})
    return special
