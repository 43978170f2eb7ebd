"""What the adapters share in starting a CLI: its arguments, its login and the agent's shell."""

import json
import re
import shlex
import threading
import time
from collections import UserList
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from itertools import pairwise
from pathlib import Path

from runner.harnesses.protocol import Job, Step
from runner.harnesses.reading import JsonValue

DUMMY_KEY = "scripted-model-needs-no-key"
COMMAND_TIMEOUT_S = 3600
"""The limit on a rehearsal's commands. The runner's own time limit comes first."""
# For CLIs that speak to many providers. Any other key goes in `pass_env`.
PROVIDER_HOSTS = {
    "anthropic": "api.anthropic.com",
    "openai": "api.openai.com",
    "gemini": "generativelanguage.googleapis.com",
    "openrouter": "openrouter.ai",
    "deepseek": "api.deepseek.com",
    "groq": "api.groq.com",
    "mistral": "api.mistral.ai",
    "xai": "api.x.ai",
}
PROVIDER_KEYS = {f"{name.upper()}_API_KEY": name for name in PROVIDER_HOSTS} | {
    "GOOGLE_GENERATIVE_AI_API_KEY": "gemini"
}
# A gateway's key must go to that gateway, not to the provider whose name it bears.
PROVIDER_URLS = ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "OPENAI_BASE_URL", "OPENAI_API_BASE")
_REFRESH_WAIT_S = 30
_EXPIRES_SOON_S = 300

_refresh_lock = threading.Lock()
_refresh_deadlines: dict[tuple[Path, int], float] = {}


class BuiltInAdapter:
    """The parts of the harness protocol that are the same for most CLIs."""

    def version(self, run: Callable[[Sequence[str]], str]) -> str | None:
        found = re.search(r"(?<![\w./-])\d+\.\d+\.\d+[\w.+-]*", run(["--version"]))
        return found[0].rstrip(".") if found else None

    def last_step(self, message: str) -> Step:
        return Step(text=message)


def misspelling(what: str, given: str, known: Collection[str]) -> str | None:
    """Returns a sentence on a word in `args` that is not known but nearly is, or else None."""
    nearest = [] if given in known else get_close_matches(given, known, n=1, cutoff=0.75)
    return (
        f'"args" has the unknown {what} "{given}". Did you mean "{nearest[0]}"?'
        if nearest
        else None
    )


def unlisted_option(args: Sequence[str], printed: str) -> str | None:
    """Finds the option for which a CLI printed its usage, under which the cause is lost."""
    listed = set(re.findall(r"(?m)^ +(?:-\w, )?(--[\w-]+)  ", printed))
    given = (arg.partition("=")[0] for arg in args if arg.startswith("--") and "--help" in listed)
    return next(filter(None, (misspelling("option", option, listed) for option in given)), None)


def option_values(args: Sequence[str], *options: str) -> list[str]:
    """Returns each value that `args` give one of these options."""
    joined = [arg.partition("=")[2] for arg in args if arg.partition("=")[0] in options]
    return [*filter(None, joined), *(value for arg, value in pairwise(args) if arg in options)]


def option_args(option: str, *values: str | Path | None) -> list[str]:
    """Returns the arguments that give an option once for each value that is not None or empty."""
    return [word for value in values if value for word in (option, str(value))]


def without_options(args: Sequence[str], *options: str) -> list[str]:
    """Returns `args` less the given options, each of which takes one value."""
    kept, rest = [], iter(args)
    for arg in rest:
        if arg in options:
            next(rest, None)
        elif arg.partition("=")[0] not in options:
            kept.append(arg)
    return kept


def no_proxy_variables(job: Job) -> dict[str, str]:
    """Returns the variables that keep a rehearsal's requests from any proxy."""
    hosts = job.environment.get("no_proxy") or job.environment.get("NO_PROXY")
    if hosts != "*":
        hosts = f"{hosts},127.0.0.1" if hosts else "127.0.0.1"
    return {"NO_PROXY": hosts, "no_proxy": hosts}


def escape_prompt(job: Job) -> Path:
    """Returns a prompt file that begins with no slash, which some CLIs take for a command."""
    prompt = job.prompt_file.read_bytes()
    if not prompt.lstrip().startswith(b"/"):
        return job.prompt_file
    path = job.home / "prompt.txt"
    path.unlink(missing_ok=True)  # An earlier turn may have left a link here.
    path.write_bytes(b"Task:\n" + prompt)
    return path


def write_json(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value), encoding="utf-8")


def usual_mcp_servers(job: Job) -> dict[str, object]:
    """Returns the job's MCP servers as most CLIs' settings have them under `mcpServers`."""
    return {
        each.name: {"type": "http", "url": each.url, "headers": dict(each.headers)}
        if each.url
        else {"command": each.command, "args": list(each.args), "env": dict(each.env)}
        for each in job.mcp_servers
    }


def user_folder(environment: Mapping[str, str], variable: str, in_home: str = "") -> Path:
    """Returns the folder that `variable` names, or else `in_home` under the user's home."""
    return Path(environment.get(variable) or _home(environment) / in_home).absolute()


def _home(environment: Mapping[str, str]) -> Path:
    return Path(environment.get("HOME") or Path.home())


def pick_variables(environment: Mapping[str, str], *names: str) -> dict[str, str]:
    """Returns those of the named variables that have a value, in the order of `names`."""
    return {name: environment[name] for name in names if environment.get(name)}


def passed_variables(job: Job) -> dict[str, str]:
    """Returns the user's variables that the runner will add for the CLI."""
    return pick_variables(job.user_environment, *job.pass_env)


def aws_region(variables: Mapping[str, str]) -> str:
    return variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION") or "us-east-1"


def aws_login_hosts(region: str) -> list[str]:
    """Returns the hosts at which AWS renews the credentials of a role or a single sign-on."""
    return [f"{service}.{region}.amazonaws.com" for service in ("sts", "oidc", "portal.sso")]


def read_env_file(path: Path) -> dict[str, str]:
    """Returns the variables of a `.env` file, or none if it is missing or cannot be read."""
    from dotenv import dotenv_values  # Late, since every run imports every adapter.

    try:
        values = dotenv_values(path, encoding="utf-8-sig") if path.is_file() else {}
    except (OSError, ValueError):
        return {}
    return {name: value for name, value in values.items() if value}


def link_login(login_file: Path, into: Path) -> list[Path]:
    """Links the user's login, if there is one, into a folder, and returns what must be writable.

    A token refreshed in a copy would leave the user with a spent one. The login's whole folder
    must be writable, since a refresh may rename a new file into place.
    """
    if not login_file.is_file():
        return []
    with suppress(FileExistsError):  # From an earlier turn.
        (into / login_file.name).symlink_to(login_file.resolve())
    return [login_file.resolve().parent]


def paths_around_login(login_file: Path) -> list[Path]:
    """Returns a login's folder to hide, and its other entries for the trials that are lent it."""
    entries = login_file.parent.glob("*")
    others = [p for p in entries if login_file.name not in p.name and ".lock" not in p.name]
    return [login_file.parent, *others]


def wait_for_refresh(login_file: Path, expires_at: float | None) -> None:
    """Lets one trial refresh an expiring login while others wait: a refresh token works once."""
    if expires_at is None or expires_at > time.time() + _EXPIRES_SOON_S:
        return
    written = login_file.stat().st_mtime_ns
    with _refresh_lock:
        deadline = _refresh_deadlines.get((login_file, written))
        if deadline is None:
            _refresh_deadlines[login_file, written] = time.monotonic() + _REFRESH_WAIT_S
            return
    while time.monotonic() < deadline and login_file.stat().st_mtime_ns == written:
        time.sleep(0.1)


class LoginSecrets(UserList[str]):
    """The keys and the login file's tokens that an agent could print.

    Iterating reads the file again, since the CLI may have refreshed the tokens mid-trial.
    """

    def __init__(self, keys: Iterable[str], login_file: Path) -> None:
        super().__init__([*keys, *_tokens(JsonValue.load(login_file))])
        self._login_file = login_file

    def __iter__(self) -> Iterator[str]:
        return iter([*self.data, *_tokens(JsonValue.load(self._login_file))])


def _tokens(node: JsonValue) -> Iterator[str]:
    for name, value in node.fields().items():
        if value.text and re.search(r"(token|key|secret|access|refresh)$", name, re.IGNORECASE):
            yield value.text
        else:
            yield from _tokens(value)


def write_restoring_bash(job: Job, added: Iterable[str]) -> Path:
    """Writes a shell that runs `restoring_script` first, for a CLI that lets us choose one."""
    # Claude Code loads the user's aliases and functions with these words, whatever the flags.
    personal = f'source "{_home(job.environment)}/.bashrc" < /dev/null'
    path = job.home / "bash"  # CLIs tell a shell's dialect by its name.
    path.unlink(missing_ok=True)  # An earlier turn may have left a link here.
    path.write_text(
        f"#!/usr/bin/env bash\n{restoring_script(job, [*added, 'SHELL'])}"
        f"personal={shlex.quote(personal)}\n"
        'exec "$BASH" --noprofile --norc "${@/"$personal"/:}"\n',
        encoding="utf-8",
    )
    path.chmod(0o755)
    return path


def restoring_script(job: Job, added: Iterable[str]) -> str:
    """Returns shell lines that give the agent's commands the task's environment back."""
    return "".join(
        f"unset {name}\n" if value is None else f"export {name}={shlex.quote(value)}\n"
        for name, value in restored_variables(job, added).items()
    )


def restored_variables(job: Job, added: Iterable[str]) -> dict[str, str | None]:
    """Returns the task's value of each variable that was added for the CLI. None means unset."""
    return {name: job.environment.get(name) for name in (*added, *job.pass_env, "PATH")}
