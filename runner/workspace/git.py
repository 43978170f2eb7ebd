"""Runs git so that neither the user's settings nor a repository's attributes affect it."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from runner.records.errors import CannotRun

_NEUTRAL = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    "LC_ALL": "C",
} | {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "evallab"), ("EMAIL", ""), ("DATE", "2000-01-01T00:00:00Z"))
}
_BYTES_AS_THEY_ARE = "* -text -filter -ident -working-tree-encoding !eol !diff\n"


class GitFailed(CannotRun):
    """Git exited with an error. The message is git's own."""


def git(
    folder: Path, *arguments: str | Path, stdin: bytes = b"", env: Mapping[str, str] | None = None
) -> bytes:
    """Runs git in a folder, without the user's settings, and returns its output."""
    environment = {"PATH": os.pathsep.join(os.get_exec_path())} | _NEUTRAL | dict(env or {})
    return _run(folder, arguments, stdin, environment)


def git_as_user(folder: Path, *arguments: str | Path) -> bytes:
    """Runs git with the user's logins, proxies and URL rewrites, which fetching needs."""
    # Inside a git hook, these name the user's repository.
    local = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")
    environment = {name: value for name, value in os.environ.items() if name not in local}
    return _run(folder, arguments, b"", environment | {"GIT_TERMINAL_PROMPT": "0"})


def new_repository(folder: Path, *, bare: bool = False) -> None:
    options = ["--bare"] if bare else []
    git(folder, "init", "-q", "--template=", "--initial-branch=main", *options)
    info = folder / ("info" if bare else ".git/info")
    info.mkdir(exist_ok=True)
    (info / "attributes").write_text(_BYTES_AS_THEY_ARE)


def nul_separated(paths: list[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def _run(
    folder: Path, arguments: tuple[str | Path, ...], stdin: bytes, environment: Mapping[str, str]
) -> bytes:
    done = subprocess.run(
        ["git", *arguments], cwd=folder, env=environment, input=stdin, capture_output=True
    )
    if done.returncode in (-2, 130):
        raise KeyboardInterrupt
    if done.returncode:
        raise GitFailed(done.stderr.decode(errors="replace").strip())
    return done.stdout
