"""A scratch lab with a tiny real repository, driven through the installed command."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import yaml

from runner.programs import find_program

CHECKOUT = Path(__file__).parent.parent
SHARED = CHECKOUT.parent / "shared"
EVALLAB = Path(sys.executable).with_name("evallab")

BUGGY = "def add(a, b):\n    return a - b\n"
FIX = "printf 'def add(a, b):\\n    return a + b\\n' > calc.py"
HIDDEN_CHECK = "import calc\n\nassert calc.add(2, 3) == 5\nassert calc.add(1, 1) == 2\n"
# Settings that reach package indexes, and that version managers need without the real home.
INHERITED = ("PIP_", "UV_", "NPM_CONFIG_", "SSL_", "NODE_EXTRA_CA_CERTS", "PYENV_ROOT", "LANG")


def patch_to(expression):
    return (
        "diff --git a/calc.py b/calc.py\n--- a/calc.py\n+++ b/calc.py\n@@ -1,2 +1,2 @@\n"
        f" def add(a, b):\n-    return a - b\n+    return {expression}\n"
    )


def search_path():
    """PATH with this environment's Python, and the agent CLIs that `make test` installs."""
    import codex_cli_bin

    folders = [
        EVALLAB.parent,
        Path(codex_cli_bin.__file__).parent / "bin",
        CHECKOUT / ".tools/node_modules/.bin",
        CHECKOUT / ".tools/bin",
    ]
    return os.pathsep.join([*map(str, folders), os.environ["PATH"]])


def need(program):
    """The program's path. Without it a test skips, but fails in CI."""
    # A developer's own agent CLI must never be picked up.
    ours_only = program in {"codex", "claude", "gemini", "opencode", "mini"}
    path = search_path().removesuffix(os.environ["PATH"]) if ours_only else search_path()
    found = shutil.which(program, path=path.rstrip(os.pathsep))
    if program == "chromium" and (browser := find_program(program)):
        found = browser.path
    if program in ("bwrap", "podman") and sys.platform != "linux":
        pytest.skip(f"{program} is tested on Linux only")
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return found


def shared(relative):
    if not (SHARED / relative).exists():
        pytest.skip(f"../shared/{relative} is absent" if SHARED.exists() else "../shared is absent")
    return SHARED / relative


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def git(folder, *args):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}
    done = subprocess.run(
        ["git", *identity, *args], cwd=folder, env=env, capture_output=True, text=True, check=True
    )
    return done.stdout.strip()


def commit(repo, files):
    write_files(repo, files)
    git(repo, "init", "-q")
    git(repo, "add", "-Af")
    git(repo, "commit", "-qm", "change")
    return git(repo, "rev-parse", "HEAD")


@dataclass
class ScratchLab:
    """Lives in `base`, beside its own home, temporary folder and source repositories."""

    base: Path
    env: dict = field(default_factory=dict)
    program: Path = EVALLAB

    def __post_init__(self):
        # The space is deliberate: every path that we build must survive one.
        self.root, self.home, self.tmp = (self.base / n for n in ("my lab", "home", "my tmp"))
        for folder in (self.root, self.home, self.tmp):
            folder.mkdir(parents=True, exist_ok=True)
        inherited = {k: v for k, v in os.environ.items() if k.startswith(INHERITED)}
        own = {"PATH": search_path(), "HOME": str(self.home), "TMPDIR": str(self.tmp)}
        self.env = inherited | own | self.env

    def blank(self):
        """Enough to run trials, without the files that `init` writes for the site."""
        (self.root / "evallab.yaml").touch()
        return self

    def start(self, *args, **options):
        options = {"cwd": self.root, "env": self.env, "stdin": subprocess.DEVNULL} | options
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([self.program, *map(str, args)], **pipes | options)

    def evallab(self, *args, status=0, **options):
        with self.start(*args, **options) as process:
            stdout, stderr = process.communicate()
        assert process.returncode == status, stdout + stderr
        assert not re.search(r"^Traceback", stderr, re.MULTILINE), stderr
        return subprocess.CompletedProcess(args, status, stdout, stderr)

    def json(self, *args, **options):
        return json.loads(self.evallab(*args, "--json", **options).stdout)

    def add_task(self, name="add", suite="toy", source=None, files=None, **keys):
        """A task whose fix is FIX. `source` adds to its repository, `files` to its bundle."""
        repo = self.base / "sources" / name
        folder = self.root / "bundles" / suite / name
        task = {
            "id": name,
            "title": "add subtracts",
            "suite": suite,
            "eval_type": "regression",
            "language": "python",
            "repo": str(repo),
            "commit": commit(repo, {"calc.py": BUGGY} | (source or {})),
            "prompt": "add(2, 3) should be 5.\n",
            "test": ["python3 -S check.py"],
            "hidden_files": "hidden",
            "reference_artifact": {"type": "patch", "path": "reference.patch"},
        } | keys
        own = {"hidden/check.py": HIDDEN_CHECK, "reference.patch": patch_to("a + b")}
        task = {key: value for key, value in task.items() if value is not None}
        write_files(folder, own | {"task.yaml": yaml.safe_dump(task, sort_keys=False)})
        write_files(folder, files or {})
        return folder

    def task(self, name="add"):
        (path,) = self.root.glob(f"bundles/*/{name}/task.yaml")
        return yaml.safe_load(path.read_text())

    def edit_task(self, name="add", **keys):
        (path,) = self.root.glob(f"bundles/*/{name}/task.yaml")
        path.write_text(yaml.safe_dump(self.task(name) | keys, sort_keys=False))

    def add_harness(self, name="agent", command=None, **keys):
        """A harness that runs a shell command, or with `use=` any other."""
        path = self.root / "evallab.yaml"
        settings = yaml.safe_load(path.read_text()) or {}
        harness = {"use": "command", "command": command} if command else {}
        settings["harnesses"] = (settings.get("harnesses") or {}) | {name: harness | keys}
        path.write_text(yaml.safe_dump(settings))

    def results(self, kind="agent"):
        """Each `result.json` of one kind, oldest first, with its `folder`."""
        paths = self.root.glob("runs/*/*/result.json")
        found = [json.loads(path.read_text()) | {"folder": path.parent} for path in paths]
        found.sort(key=lambda result: (result["started_at"] or "", result["id"]))
        return [result for result in found if result["kind"] == kind]

    def attempt(self, command, *args, task="add", **options):
        """The result of one trial in which the agent is a shell command."""
        self.add_harness(command=command)
        self.evallab("run", task, "--harness", "agent", "--add", 1, *args, **options)
        return self.results()[-1]
