"""Gives an agent's commands the task's environment, less what was added for its CLI."""

import json
import re
import shlex
import threading
import time
from collections import UserList
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from dotenv import dotenv_values

from runner.harnesses.protocol import Job
from runner.harnesses.reading import JsonValue

# ~ What adapters share in starting their CLI.
DUMMY_KEY = "scripted-model-needs-no-key"
COMMAND_TIMEOUT_S = 3600
"""For a rehearsal's commands. The runner's own time limit comes first."""


def option(name: str, value: str | None) -> list[str]:
    return [name, value] if value else []


def write_json(path: Path, value: object) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value), encoding="utf-8")
    return path


def prompt_not_a_command(job: Job) -> Path:
    """For CLIs that take a prompt beginning with a slash as one of their own commands."""
    prompt = job.prompt_file.read_bytes()
    if not prompt.lstrip().startswith(b"/"):
        return job.prompt_file
    path = job.home / "prompt.txt"
    path.unlink(missing_ok=True)  # An earlier turn may have left a link here.
    path.write_bytes(b"Task:\n" + prompt)
    return path


def unproxied(job: Job) -> dict[str, str]:
    """Keeps a rehearsal's requests on this machine."""
    listed = job.environment.get("no_proxy") or job.environment.get("NO_PROXY")
    hosts = listed if listed == "*" else ",".join(filter(None, [listed, "127.0.0.1"]))
    return {"NO_PROXY": hosts, "no_proxy": hosts}


def without(args: Sequence[str], *options: str) -> list[str]:
    """`args` less the given options, each of which takes one value."""
    kept, rest = [], iter(args)
    for arg in rest:
        if arg in options:
            next(rest, None)
        elif arg.partition("=")[0] not in options:
            kept.append(arg)
    return kept


def printed_version(run: Callable[[Sequence[str]], str]) -> str | None:
    found = re.search(r"(?<![\w./-])\d+\.\d+\.\d+[\w.+-]*", run(["--version"]))
    return found[0].rstrip(".") if found else None


# ~ Finding a user's login, and lending it to a trial without copying it.
# For CLIs that speak to many providers. Any other key goes in `pass_env`.
PROVIDER_KEYS = (
    "ANTHROPIC_API_KEY",
    "OPENAI_API_KEY",
    "GEMINI_API_KEY",
    "GOOGLE_GENERATIVE_AI_API_KEY",
    "OPENROUTER_API_KEY",
    "DEEPSEEK_API_KEY",
    "GROQ_API_KEY",
    "MISTRAL_API_KEY",
    "XAI_API_KEY",
)
# A gateway's key must go to that gateway, not to the provider whose name it bears.
PROVIDER_ADDRESSES = (
    "ANTHROPIC_BASE_URL",
    "ANTHROPIC_API_BASE",
    "OPENAI_BASE_URL",
    "OPENAI_API_BASE",
)

REFRESH_WAIT_S = 30
EXPIRES_SOON_S = 300
_refreshing = threading.Lock()
_refresh_deadlines: dict[tuple[Path, int], float] = {}


def home(environment: Mapping[str, str]) -> Path:
    return Path(environment.get("HOME") or Path.home())


def folder(environment: Mapping[str, str], variable: str, in_home: str) -> Path:
    """A CLI's own folder: where `variable` says, or else under the user's home."""
    return Path(environment.get(variable) or home(environment) / in_home).absolute()


def chosen(environment: Mapping[str, str], names: Iterable[str]) -> dict[str, str]:
    return {name: environment[name] for name in names if environment.get(name)}


def env_file(path: Path) -> dict[str, str]:
    """Nothing if there is no such file, or it cannot be read."""
    try:
        values = dotenv_values(path, encoding="utf-8-sig") if path.is_file() else {}
    except (OSError, ValueError):
        return {}
    return {name: value for name, value in values.items() if value}


def link(original: Path, into: Path) -> list[Path]:
    """A link, since a refreshed token in a copy would leave the user with a spent one.

    Returns what must be writable: the folder, since a refresh may rename a new file into place.
    """
    if not original.is_file():
        return []
    with suppress(FileExistsError):  # From an earlier turn.
        (into / original.name).symlink_to(original.resolve())
    return [original.resolve().parent]


def all_but_login(login_file: Path) -> list[Path]:
    """A CLI's folder to hide, and its entries one by one for the trials that are lent it."""
    entries = login_file.parent.glob("*")
    others = [p for p in entries if login_file.name not in p.name and ".lock" not in p.name]
    return [login_file.parent, *others]


def wait_for_refresh(login_file: Path, expires_at: float | None) -> None:
    """A refresh token works once. So one trial starts and spends it, while the others wait."""
    if expires_at is None or expires_at > time.time() + EXPIRES_SOON_S:
        return
    written = login_file.stat().st_mtime_ns
    with _refreshing:
        deadline = _refresh_deadlines.get((login_file, written))
        if deadline is None:
            _refresh_deadlines[login_file, written] = time.monotonic() + REFRESH_WAIT_S
            return
    while time.monotonic() < deadline and login_file.stat().st_mtime_ns == written:
        time.sleep(0.1)


class Secrets(UserList[str]):
    """Keys and a login's tokens, which an agent could print.

    Iterating reads the file again, since the CLI may have refreshed the tokens mid-trial.
    """

    def __init__(self, keys: Iterable[str], login_file: Path) -> None:
        super().__init__([*keys, *_tokens(JsonValue.load(login_file))])
        self._login_file = login_file

    def __iter__(self) -> Iterator[str]:
        return iter([*self.data, *_tokens(JsonValue.load(self._login_file))])


def _tokens(node: JsonValue) -> list[str]:
    found = []
    for name, value in node.fields().items():
        secret = re.search(r"(token|key|secret|access|refresh)$", name, re.IGNORECASE)
        found += [value.text] if secret and value.text else _tokens(value)
    return found


# ~ Gives an agent's commands the task's environment, less what was added for its CLI.
def task_values(job: Job, added: Iterable[str]) -> dict[str, str | None]:
    """What each added variable must be again in a command. None means unset."""
    return {name: job.environment.get(name) for name in (*added, *job.pass_env, "PATH")}


def restoring_script(job: Job, added: Iterable[str]) -> str:
    return "".join(
        f"unset {name}\n" if value is None else f"export {name}={shlex.quote(value)}\n"
        for name, value in task_values(job, added).items()
    )


def restoring_bash(job: Job, added: Iterable[str]) -> Path:
    """A shell for a CLI that lets us choose one. CLIs tell its dialect by its name."""
    # Claude Code loads the user's aliases and functions with these words, whatever the flags.
    personal = f'source "{home(job.environment)}/.bashrc" < /dev/null'
    path = job.home / "bash"
    path.unlink(missing_ok=True)  # An earlier turn may have left a link here.
    path.write_text(
        f"#!/usr/bin/env bash\n{restoring_script(job, [*added, 'SHELL'])}"
        f"personal={shlex.quote(personal)}\n"
        'exec "$BASH" --noprofile --norc "${@/"$personal"/:}"\n',
        encoding="utf-8",
    )
    path.chmod(0o755)
    return path
