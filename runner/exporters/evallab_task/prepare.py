"""Run while the image is built: source, setup and baseline, then a clean copy to grade in."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from typing import Any

from .places import CLEAN, HERE, STATE, TMP, WORKSPACE, load, run
from .tree import present, remove, unpack

COMMAND_LIMIT_S = 3600


def prepare(task: dict[str, Any]) -> None:
    if WORKSPACE.exists() and any(WORKSPACE.iterdir()):
        sys.exit(f"{WORKSPACE} is not empty.")
    TMP.mkdir(parents=True)
    TMP.chmod(0o1777)
    unpack(HERE / "source.tar", WORKSPACE)
    contents, variables = task["contents"], _variables(task)
    _commit(contents["files"], task["caches"])
    for line in task["commands"]:
        if run(line, variables, COMMAND_LIMIT_S) != 0:
            sys.exit(f"The task could not be prepared: `{line}` failed.")
    folders = set(task["folders"])
    contents["made_folders"] = [
        name
        for folder in ("", *folders)
        for path in (WORKSPACE / folder).glob("*")
        if path.is_dir()
        and (name := path.relative_to(WORKSPACE).as_posix()) not in folders
        and name not in contents["files"]
    ]
    contents["files"] = sorted(present(WORKSPACE, contents))
    _commit(contents["files"], task["caches"] + [f"/{name}" for name in contents["made_folders"]])
    shutil.copytree(WORKSPACE, CLEAN, symlinks=True)
    state = {"contents": contents, "variables": variables, "path": os.environ["PATH"]}
    (STATE / "state.json").write_text(json.dumps(state))
    # The first python3 on the agent's PATH may be in the workspace, and so the agent's to change.
    (STATE / "python").write_text(os.path.realpath(sys.executable))
    exports = (f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    (STATE / "environment.sh").write_text("".join(exports), encoding="utf-8")


def _variables(task: dict[str, Any]) -> dict[str, str]:
    variables = {
        name: value.replace("{workspace}", str(WORKSPACE)).replace("{tmp}", str(TMP))
        for name, value in task["environment"].items()
    }
    if browser := next(filter(None, map(shutil.which, task["browsers"])), None):
        variables["EVALLAB_CHROMIUM"] = browser
    folders = [str(WORKSPACE / folder) for folder in task["environment_path"]]
    return variables | {"PATH": ":".join([*folders, variables.get("PATH") or os.environ["PATH"]])}


def _commit(files: list[str], excluded: list[str]) -> None:
    """A new repository with one commit, so that no history holds the fix."""

    def git(*arguments: str, stdin: bytes = b"") -> None:
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        subprocess.run(["git", *arguments], cwd=WORKSPACE, env=env, input=stdin, check=True)

    remove(WORKSPACE / ".git")
    git("init", "--quiet", "--template=", "--initial-branch=main")
    git("config", "user.name", "agent")
    git("config", "user.email", "agent@example.invalid")
    (WORKSPACE / ".git/info").mkdir()
    (WORKSPACE / ".git/info/exclude").write_text("\n".join(excluded) + "\n", encoding="utf-8")
    (WORKSPACE / ".git/info/attributes").write_text("* -text -filter -ident !eol\n")
    git(
        "update-index",
        "--add",
        "-z",
        "--stdin",
        stdin=b"".join(os.fsencode(n) + b"\0" for n in files),
    )
    git("-c", "maintenance.auto=false", "commit", "--quiet", "--allow-empty", "--message", "Start")


if __name__ == "__main__":
    prepare(load(HERE / "workspace.json"))
