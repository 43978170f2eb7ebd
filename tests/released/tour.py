"""Takes a release's second lab through every command, and notes the shape of what each gives.

A scenario's name starts with its command. Add scenarios freely, but keep those that are here.
"""

import json
import os
import re
import shutil
import tomllib
from collections import defaultdict
from datetime import UTC, datetime

from tests.released.make_released_lab import CHECK
from tests.released.make_second_lab import ballot_for, harbor_job, interrupt, interrupt_grading
from tests.released.stored import HERE, columns, files_in, second_lab, shape
from tests.support import BUGGY, FIX, HIDDEN_CHECK, commit, patch_to, write_files

RECORDS = r"(result|passed-tests|key|\.frozen)\.json|(review|exclusion|judgement|ballot)-.*\.json"


def install_example_adapter(lab, release):
    """As pip would, from the two files that the manual showed."""
    project = tomllib.loads((release / "examples/pyproject.toml").read_text())["project"]
    ((group, points),) = project["entry-points"].items()
    entries = "".join(f"{name} = {target}\n" for name, target in points.items())
    installed = {
        "acme_harness.py": (release / "examples/acme_harness.py").read_text(),
        "acme_harness-1.0.dist-info/METADATA": f"Name: {project['name']}\nVersion: 1.0\n",
        "acme_harness-1.0.dist-info/entry_points.txt": f"[{group}]\n{entries}",
    }
    write_files(lab.base / "packages", installed)
    (programs := lab.base / "acme/bin").mkdir(parents=True)
    shutil.copy(HERE / "acme.py", programs / "acme")
    path = f"{programs}{os.pathsep}{lab.env['PATH']}"
    lab.env |= {"PYTHONPATH": str(lab.base / "packages"), "PATH": path, "ACME_KEY": "dummy-key"}


class Tour:
    def __init__(self, release, base):
        self.lab = lab = second_lab(release, base)
        self.documents, self.errors, self.shapes = {}, {}, defaultdict(set)
        install_example_adapter(lab, release)
        # It is noon there, so that "today" does not end halfway.
        lab.env["TZ"] = f"NOON{datetime.now(UTC).hour - 12:+d}"
        stored = files_in(lab.root)
        for part in (reading, resuming, running, amending, opinions, exchanging, tasks, failing):
            part(self.see, lab)
        interrupting(self.note, lab)
        self.written = {n: c for n, c in files_in(lab.root).items() if n not in stored}
        self._note_files()

    def see(self, name, *words, status=0, **variables):
        command = name.partition(":")[0].split()
        env = self.lab.env | variables
        done = self.lab.evallab(*command, *words, "--json", status=status, env=env)
        self.errors[name] = done.stderr
        if "--progress" in words:
            for line in done.stderr.splitlines():
                if line.startswith("{"):
                    event = json.loads(line)
                    self.shapes[f"progress of {' '.join(command)}: {event['event']}"] |= shape(
                        event
                    )
        return self.note(name, status, json.loads(done.stdout))

    def note(self, name, status, document):
        assert name not in self.documents
        assert document["ok"] == (status == 0), name
        self.documents[name] = document
        self.shapes[name] = {f"exits {status}", *shape(document)}
        return document

    def _note_files(self):
        base = self.lab.base
        for name, content in self.written.items():
            if re.search(f"({RECORDS})$", name) and not name.startswith((".evallab", "site/")):
                kind = re.search(r"regrade|review|exclusion|judgement|ballot-|[\w-]+\.json$", name)
                self.shapes[f"new {kind[0].rstrip('-')}"] |= shape(json.loads(content))
            elif name.endswith("/transcript.jsonl"):
                events = list(map(json.loads, content.splitlines()))
                self.shapes["new transcript.jsonl"] |= shape(events)
        self.shapes["exported csv"] = columns(base / "trials.csv")
        for form, pattern in {"jsonl": "trials.jsonl", "swe-bench": "swe-bench/*"}.items():
            lines = [line for path in base.glob(pattern) for line in path.read_text().splitlines()]
            self.shapes[f"exported {form}"] = shape(list(map(json.loads, lines)))
        trajectories = [json.loads(path.read_text()) for path in base.glob("atif/*/*.json")]
        self.shapes["exported atif"] = shape(trajectories)
        self.shapes["schemas of a new lab"] = set(files_in(base / "new/schemas"))


def trial_of(lab, harness, task="add"):
    return next(r["id"] for r in lab.results() if (r["harness"], r["task"]) == (harness, task))


def reading(see, lab):
    see("init", "../new", "--empty")
    see("validate")
    see("status: with an attempt waiting")
    see("compare", "fixer", "guesser")
    see("review: list")
    see("review: show", trial_of(lab, "guesser"))
    see("cards: check", "--check")
    see("audit")
    ballots = (lab.root / "ballots").rename(lab.base / "ballots")  # Ranking them takes seconds.
    see("build")
    see("build: markdown", "--markdown", "../twins")
    ballots.rename(lab.root / "ballots")
    (lab.root / "bundles/toy/add/task-card.md").unlink()
    see("cards: failed check", "--check", status=1)
    see("audit: failed", status=1)
    see("build: failed", status=1)
    see("cards")


def resuming(see, lab):
    see("run: resumed", "add", "--harness", "slow")
    sequence = ("steps", "--harness", "learner", "--sequence", "--trials", 2)
    see("run: sequence dry run", *sequence, "--dry-run")
    see("run: sequence resumed", *sequence, "--progress", "json")
    see("run: sequence stopped", *sequence[:-2], "--add", 1, "--max-trials", 1)


def running(see, lab):
    leak = "See https://example.com/a/b/commit/abc123\n"
    lab.add_task("fresh", "more", prompt=leak, test=[CHECK])
    lab.add_task("needy", "more", requires=["no-such-program"])
    see("doctor", "--harness", "acme")
    see("run: dry run", "more", "--harness", "acme", "--dry-run")
    # A model with a known price, so that there is a cost.
    see("run", "more", "--harness", "acme", "--model", "gpt-4o", "--progress", "json")
    see("run: rehearsal", "fresh", "--harness", "acme", "--rehearse")
    order = json.dumps({"sequence": {"order": ["fresh", "secret"]}})
    write_files(lab.root, {"bundles/pair/suite.yaml": order})
    pair = ("pair", "--harness", "acme", "--sequence")
    see("run: sequence dry run, rehearsing first", *pair, "--dry-run")
    see("run: sequence rehearsal", *pair, "--rehearse")
    see("run: questions", "ask", "--harness", "asker", "--add", 1)
    see("run: stopped", "fresh", "--harness", "fixer", "--trials", 2, "--max-trials", 1)
    see("task workspace", "fresh", "../work")
    write_files(lab.base, {"work/calc.py": "add = lambda a, b: b + a\n"})
    see("run: manual", "fresh", "--harness", "manual", "--workspace", "../work")
    sure = 'test "$EVALLAB_MODEL" = script-3 && test -d "$EVALLAB_HOME" && pwd | grep -q "my tmp"'
    lab.add_harness("curious", f"{sure} && {FIX}")
    see("run: variables", "fresh", "--harness", "curious", "--model", "script-3")
    see("status")
    see("cache")
    see("cache: variables", "--clear", EVALLAB_CACHE=str(lab.base / "c"), EVALLAB_CACHE_GB="2")


def amending(see, lab):
    see("verify", "more", "--progress", "json")
    write_files(lab.root, {"bundles/toy/ask/hidden/check.py": HIDDEN_CHECK + "# Mended.\n"})
    see("regrade", "ask", "--progress", "json")
    trial = trial_of(lab, "peeker")
    see("exclude", trial, "--reason", "operator", "--note", "An example.")
    see("exclude: undo", trial, "--undo")
    review = ["--label", "success_messy", "--secondary", "over_edit", "--note", "An example."]
    review += ["--evidence", "step:1", "--reviewer", "script", "--by", "model"]
    see("review: record", trial, *review)
    see("review: record a question", trial_of(lab, "asker", "ask"), *review, "--question", "2=sign")


def opinions(see, lab):
    judge = ("add", "--harness", "judge", "--progress", "json")
    see("judge: dry run", *judge, "--dry-run")
    see("judge", *judge, "--of", "peeker")
    see("judge: failed", "add", "--harness", "absent", "--max-trials", 1, status=3)
    dealt = see("blind new", "peeker", "guesser")
    see("blind score", ballot_for(lab, dealt["round"]), "--by", "model")
    see("report new", "first")
    see("report freeze", "first")


def exchanging(see, lab):
    write_files(lab.base, {"jobs/notes.json": "{}"})
    see("import", harbor_job(lab.base / "jobs/job", "other-bench").parent)
    # `strong` wins everywhere but on `odd`, and only it tried `own`.
    rows = ["task,harness,passed,duration_s,input_tokens,cache_write_tokens,cost_usd"]
    for task in ("a", "b", "c", "odd"):
        for name, passed in {"strong": task != "odd", "weak": task == "odd"}.items():
            rows += [f"{task},{name},{passed},1.5,9,2,0.25"] * 2
    rows += ["own,strong,yes,,,,", "left,weak,no,,,,"]
    write_files(lab.base, {"tables/good.csv": "\n".join(rows)})
    write_files(lab.base, {"tables/bad.csv": "task,harness,passed\na,b,perhaps\n"})
    see("import: partly bad", "../tables", status=2)
    write_files(lab.base, {"second.csv": "task,harness,passed\nz,strong,yes\nz,weak,no\n"})
    lab.evallab("import", "../second.csv")
    see("compare: several suites", "strong", "weak")
    see("summary")
    see("task ladder")
    for form in ("csv", "jsonl"):
        see(f"export: {form}", "-o", f"../trials.{form}")
    for form in ("atif", "swe-bench"):
        see(f"export: {form}", "--format", form, "-o", f"../{form}")
    see("export: harbor", "add", "more", "--format", "harbor", "-o", "../harbor")


def tasks(see, lab):
    lab.add_harness("adviser", """echo '{"agree": false, "reasons": ["Scripted."]}'""")
    audit = ("fresh", "--ask", "adviser", "--ask", "absent", "--progress", "json")
    see("task audit", *audit)
    see("task audit: strict", "fresh", "--parts", 0, "--strict", status=1)
    repo = lab.base / "project"
    commit(repo, {"calc.py": BUGGY})
    fixed = BUGGY.replace("-", "+") + "\n\ndef add_twice(a):\n    return add(a, a)\n"
    commit(repo, {"calc.py": fixed, "test_add.py": HIDDEN_CHECK + "assert calc.add_twice(1)\n"})
    commit(repo, {"calc.py": fixed + "# Needless.\n", "test_more.py": HIDDEN_CHECK})
    mine = (repo, "--suite", "mined", "--setup", "true", "--test", "python3 -S {tests}")
    see("task mine: dry run", *mine, "--no-issues", "--dry-run")
    see("task mine", *mine, "--no-issues", "--progress", "json")
    see("task new", "next", "--repo", repo)


def failing(see, lab):
    see("summary: mistyped flag", "--nope", status=2)
    see("verify: unknown task", "absent", status=2)
    see("init: already a lab", ".", status=2)
    see("run: under the bar", "add", "--harness", "guesser", "--fail-under", 1, status=1)
    outage = {"ACME_KEY": "http-error-500", "EVALLAB_RETRY_WAIT": "0.01"}
    see("run: outage", "fresh", "--harness", "acme", "--add", 1, status=3, **outage)
    see("run: sequence unfair", "pair", "--harness", "absent", "--sequence", status=3)
    see("doctor: no login", "--harness", "acme", status=3, ACME_KEY="")
    see("verify: failed", "sketch", status=1)
    lab.add_task("boxed", "more", container="python:3.12")
    see("verify: unknown engine", "boxed", status=2, EVALLAB_ENGINE="neither")
    lab.add_task("wrong", "more", files={"reference.patch": patch_to("a * b")}, titel="Mistyped")
    see("validate: failed", status=1)
    see("status: invalid bundle", status=2)
    shutil.rmtree(lab.root / "bundles/more/wrong")


def interrupting(note, lab):
    begun = lab.base / "begun"
    lab.add_task("endless", "more", test=[f"touch '{begun}'; sleep 60"])
    note("verify: interrupted", *interrupt(lab, begun.exists, "verify", "endless"))
    note("run: interrupted", *interrupt_grading(lab))
