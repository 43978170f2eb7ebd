"""Writes made-up trials into a scratch lab, far quicker than running any."""

from datetime import UTC, datetime, timedelta
from itertools import count

import yaml

from generator.analysis.observations import Observer
from generator.analysis.summaries import group_trials
from runner.records.bundles import load_catalog
from runner.records.fields import fingerprint
from runner.records.lab import Lab
from runner.records.outcomes import CheckResult, Regrade
from runner.records.store import load_runs, write_note, write_regrade, write_trial
from runner.records.stored import Exclusion, Review
from runner.records.trial import Trial
from tests.support import patch_to, write_files

START = datetime(2026, 1, 1, tzinfo=UTC)
ENDINGS = {"P": "finished", "F": "finished", "T": "timed_out", "E": "login_failed"}
OUTCOMES = {"P": "passed", "F": "failed", "T": "failed", "E": "error"}
TRANSCRIPT = (
    b'{"type":"prompt","text":"add(2, 3) should be 5."}\n'
    b'{"type":"command","text":"cat calc.py","output":"def add(a, b):","exit_code":0}\n'
    b'{"type":"message","text":"Done."}\n'
)
_ticks = count()


def _stamp(live=False):
    """An id and a time, both later than any before."""
    tick = next(_ticks)
    at = datetime.now(UTC) if live else START + timedelta(seconds=tick)
    return f"{at:%Y%m%dT%H%M%SZ}-s{tick:05}", at


def _checks(passed):
    return [CheckResult(name="python3 -S check.py", passed=passed, exit_code=int(not passed))]


class Synthetic:
    def __init__(self, root):
        root.mkdir(parents=True, exist_ok=True)
        (root / "evallab.yaml").touch()
        self.root, self.lab = root, Lab(root)
        # Set it to date what follows by the clock, and so after any freeze.
        self.live = False

    def bundle(self, task):
        return load_catalog(self.lab).checked().bundles[task]

    def loaded(self):
        """The trials and the catalog."""
        return load_runs(self.lab).checked(), load_catalog(self.lab).checked()

    def observer(self):
        trials, catalog = self.loaded()
        return Observer(self.lab, catalog, trials, Lab(self.root).settings.behaviours)

    def groups(self):
        return group_trials(*self.loaded())

    def report(self, *claims, name="report"):
        """Each claim is the keys of a fence. The first fence opens on line 3."""
        usual = {"says": "It did this.", "harness": "agent", "tasks": ["add"]}
        given = [{k: v for k, v in (usual | keys).items() if v is not None} for keys in claims]
        dumps = [yaml.safe_dump(keys, sort_keys=False, default_flow_style=None) for keys in given]
        text = "\n".join(["# A report\n", *(f"```claim\n{dump}```\n" for dump in dumps)])
        write_files(self.root, {f"site_src/reports/{name}.md": text})
        return self.root / f"site_src/reports/{name}.md"

    def task(self, name="add", suite="toy", verified=True, files=None, **keys):
        """A valid bundle whose source is never fetched. Called again, it replaces the task."""
        task = {
            "id": name,
            "title": "add subtracts",
            "suite": suite,
            "eval_type": "regression",
            "language": "python",
            "repo": "https://example.invalid/calc",
            "commit": "a" * 40,
            "prompt": "add(2, 3) should be 5.\n",
            "test": ["python3 -S check.py"],
            "reference_artifact": {"type": "patch", "path": "reference.patch"},
        } | keys
        task = {key: value for key, value in task.items() if value is not None}
        own = {"task.yaml": yaml.safe_dump(task), "reference.patch": patch_to("a + b")}
        write_files(self.root / "bundles" / suite / name, own | (files or {}))
        if verified:
            self.verify(name)
        return self.root / "bundles" / suite / name

    def verify(self, task):
        bundle, batch = self.bundle(task), _stamp()[0]
        return [
            self._write(
                task,
                bundle,
                "P" if probe.expect == "pass" else "F",
                kind="reference" if probe == bundle.reference else "control",
                harness="verify",
                model=None,
                probe=probe,
                batch=batch,
            )
            for probe in bundle.probes
        ]

    def trials(self, task, outcomes, **fields):
        """One trial a letter: Passed, Failed, Timed out, or an Error at login.

        `fields` are those of `Trial`, and `files` adds to the folder. With an `origin` the
        trials are imported, and need no bundle.
        """
        bundle = None if "origin" in fields else self.bundle(task)
        return [self._write(task, bundle, letter, **fields) for letter in outcomes]

    def review(self, trial, label="success_clean", note="Read the diff.", **fields):
        name, at = _stamp(self.live)
        write_note(self.lab, trial, Review(id=name, at=at, label=label, note=note, **fields))

    def exclude(self, trial, reason="operator", note="Wrong machine.", **fields):
        name, at = _stamp(self.live)
        write_note(self.lab, trial, Exclusion(id=name, at=at, reason=reason, note=note, **fields))

    def regrade(self, trial, letter):
        name, at = _stamp(self.live)
        grader = self.bundle(trial.result.task).grader_fingerprint
        checks = _checks(letter == "P")
        regrade = Regrade(id=name, at=at, grader=grader, outcome=OUTCOMES[letter], checks=checks)
        write_regrade(self.lab, trial, regrade, {"check-1.log": b"graded again\n"})

    def _write(self, task, bundle, letter, files=None, **fields):
        name, at = _stamp(self.live)
        values = {
            "id": name,
            "batch": "batch",
            "kind": "agent",
            "task": task,
            "suite": bundle.task.suite if bundle else "imported",
            "eval_type": bundle.task.eval_type if bundle else "capability",
            "harness": "agent",
            "model": "m1",
            "outcome": OUTCOMES[letter],
            "ending": ENDINGS[letter],
            "checks": _checks(letter == "P") if letter in "PF" else [],
            "changed_files": ["calc.py"],
            "lines_added": 1,
            "lines_deleted": 1,
            "started_at": at,
            "harness_version": "1.0",
            "platform": "linux-x86_64",
        } | fields
        if letter == "E":
            values["model"] = None
        if bundle:
            values["fingerprints"] = {
                "task": bundle.task_fingerprint,
                "grader": bundle.grader_fingerprint,
                "configuration": fingerprint([values["harness"], str(values.get("configuration"))]),
            }
        diff = patch_to("a + b" if letter == "P" else "a * b").encode()
        files = {"diff.patch": diff, "transcript.jsonl": TRANSCRIPT} | (files or {})
        return write_trial(self.lab, Trial(**values), files, sync=False)
