"""Small repositories with a history to mine."""

import os
import subprocess
from hashlib import sha256

import yaml

from tests.support import git, write_files

# Without site packages Python starts several times faster.
PLAIN = ("--test", 'for t in {tests}; do python3 -S "$t" || exit 1; done')


class Repo:
    def __init__(self, root, files):
        self.root = root
        root.mkdir(parents=True)
        git(root, "init", "-qb", "main")
        self.first = self.commit("Start", files)

    def commit(self, message, files, day="2025-01-01"):
        """A file whose content is None is deleted."""
        write_files(self.root, {name: text for name, text in files.items() if text is not None})
        for name in (name for name, text in files.items() if text is None):
            (self.root / name).unlink()
        git(self.root, "add", "-A")
        return self._dated(day, "commit", "--allow-empty-message", "-qm", message)

    def fix(self, name, message=None, day="2025-01-01", files=None):
        """Adds a module with its test."""
        own = {f"{name}.py": f"value = {name!r}\n", f"tests/test_{name}.py": checking(name)}
        return self.commit(f"Add {name}" if message is None else message, own | (files or {}), day)

    def merge(self, branch, message, day="2025-01-01"):
        git(self.root, "switch", "-q", "main")
        return self._dated(day, "merge", "--no-ff", "-qm", message, branch)

    def _dated(self, day, *args):
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}
        for role in ("AUTHOR", "COMMITTER"):
            values = {"NAME": "test", "EMAIL": "test@example.invalid", "DATE": f"{day}T12:00:00Z"}
            env |= {f"GIT_{role}_{key}": value for key, value in values.items()}
        subprocess.run(["git", *args], cwd=self.root, env=env, check=True, capture_output=True)
        return git(self.root, "rev-parse", "HEAD")


def checking(name):
    return f"import {name}\n\nassert {name}.value == {name!r}\n"


def state_of(folder):
    """Every path, with its content's hash and when it last changed."""
    return {
        path: (path.lstat().st_mtime_ns, path.is_file() and sha256(path.read_bytes()).digest())
        for path in folder.rglob("*")
    }


def mined_tasks(lab):
    """By the commit that each was mined from."""
    paths = lab.root.glob("bundles/*/*/task.yaml")
    tasks = [yaml.safe_load(path.read_text()) | {"folder": path.parent} for path in paths]
    return {task["fix_commit"]: task for task in tasks}


def by_commit(result):
    return {candidate["commit"]: candidate for candidate in result["candidates"]}
