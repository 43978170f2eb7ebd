"""OpenAI's Codex CLI."""

import base64
import json
import re
import shlex
import tomllib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from runner.harnesses.launching import (
    COMMAND_TIMEOUT_S,
    DUMMY_KEY,
    Secrets,
    all_but_login,
    chosen,
    folder,
    link,
    option,
    printed_version,
    unproxied,
    wait_for_refresh,
    without,
)
from runner.harnesses.protocol import Job, Launch, Login, Output, Reading, Step
from runner.harnesses.reading import JsonValue, StreamReader, last_words, lines_of
from runner.records.transcript import Event, OpenEvent
from runner.records.trial import Usage, sum_usage, usage_from_whole_prompt

# ~ The output of `codex exec --json`.
# Unquoting takes time that grows with the square of a word's length.
LONGEST_UNQUOTED = 20_000


def read_codex(lines: Iterable[str], exit_code: int | None = 0, stderr: str = "") -> Reading:
    reader = _Codex()
    reader.feed(lines)
    return reader.reading(exit_code, stderr)


def usage_of(counts: JsonValue) -> Usage:
    return usage_from_whole_prompt(
        counts["input_tokens"].count,
        counts["cached_input_tokens"].count,
        counts["cache_write_input_tokens"].count,
        counts["output_tokens"].count,
    )


class _Codex(StreamReader):
    def take(self, kind: str, event: JsonValue) -> bool:
        match kind:
            case "item.started" | "item.updated" | "item.completed":
                self._item(event["item"], done=kind == "item.completed")
            case "error":
                self.failed(event["message"].text)
            case "turn.failed":
                message = event["error"]["message"].text
                if not self.failure or self.failure.message != message:
                    self.failed(message)
            case "turn.completed":
                self.answered()
                self.usage = usage_of(event["usage"])  # Already the sum over all turns.
            case "thread.started":
                self.session, self.usage_is_cumulative = event["thread_id"].text or None, True
            case _:
                return kind == "turn.started"
        return True

    def _item(self, item: JsonValue, done: bool) -> None:
        draft, item_id = _draft(item), item["id"].text
        if draft.type == "error":  # A warning, such as an unknown model's.
            self.transcript.add(draft)
        elif not self.transcript.revise(item_id, draft, done):
            self.answered(draft, "" if done else item_id)


def _draft(item: JsonValue) -> OpenEvent:
    match kind := item["type"].text:
        case "agent_message":
            return OpenEvent("message", item["text"].text)
        case "reasoning":
            return OpenEvent("reasoning", item["text"].text)
        case "command_execution":
            output, code = item["aggregated_output"].text, item["exit_code"].integer
            return OpenEvent("command", _unwrapped(item["command"].text), None, output, code)
        case "file_change":
            return OpenEvent("edit", "\n".join(change["path"].text for change in item["changes"]))
        case "error":
            return OpenEvent("error", item["message"].text)
        case "mcp_tool_call":
            name = f"{item['server'].text}.{item['tool'].text}"
            return OpenEvent("tool", item["arguments"].shown, name, item["result"].shown)
        case "web_search":
            return OpenEvent("tool", item["query"].text, kind)
        case "todo_list":
            return OpenEvent("tool", item["items"].shown, kind)
        case "collab_tool_call":
            return OpenEvent("tool", item["prompt"].text, item["tool"].text)
    return OpenEvent("other", item.shown, kind)


def _unwrapped(command: str) -> str:
    """What the agent typed, without the `bash -c` that Codex puts around it."""
    try:
        words = shlex.split(command) if len(command) <= LONGEST_UNQUOTED else []
    except ValueError:
        return command
    wrapped = len(words) == 3 and words[0].endswith("sh") and words[1] in ("-c", "-lc")
    return words[2] if wrapped else command


# ~ Codex's own log of a conversation, which holds what `codex exec --json` leaves out.
_EXITED = re.compile(r"(?:.*\n){0,3}Process exited with code (-?\d{1,3})\n(?:.*\n){0,2}?Output:\n")


def add_rollouts(reading: Reading, codex_home: Path) -> Reading:
    """The stream names no model, and has no usage for a turn that failed or was stopped."""
    # Names begin with the time, so the main thread comes before any sub-agent's.
    paths = sorted(codex_home.glob("sessions/*/*/*/rollout-*.jsonl"))
    rollouts = [_Rollout(path) for path in paths]
    if rollouts:
        reading.model = rollouts[0].model
        reading.events = list(rollouts[0].with_unreported(reading.events))
    if reading.usage == Usage():
        reading.usage = sum_usage(usage_of(rollout.counts) for rollout in rollouts)
    return reading


class _Rollout:
    """The stream has no event for a command that Codex thinks its sandbox refused."""

    def __init__(self, path: Path) -> None:
        self.model: str | None = None
        self.counts = JsonValue()
        self._items: list[JsonValue] = []
        """What the stream reported too: the type and id of each."""
        self._calls: dict[str, tuple[JsonValue, int]] = {}
        self._unreported: dict[int, list[Event]] = defaultdict(list)
        for record in map(JsonValue.parse, lines_of(path)):
            self._take(record["payload"]["type"].text or record["type"].text, record["payload"])

    def _take(self, kind: str, payload: JsonValue) -> None:
        match kind:
            case "task_started":  # A resumed conversation's stream holds only its last turn.
                self._items.clear()
                self._unreported.clear()
            case "turn_context":
                self.model = payload["model"].text or self.model
            case "token_count":
                self.counts = payload["info"]["total_token_usage"] or self.counts
            case "item_completed" if payload["item"]["type"].text != "UserMessage":
                self._items.append(
                    JsonValue({key: payload["item"][key].text for key in ("type", "id")})
                )
            case "function_call" | "custom_tool_call":
                self._calls[payload["call_id"].text] = payload, len(self._items)
            case "function_call_output" | "custom_tool_call_output":
                call, place = self._calls.pop(
                    payload["call_id"].text, (JsonValue(), len(self._items))
                )
                if event := _unreported(call, payload["output"], self._items[place:]):
                    self._unreported[place].append(event)

    def with_unreported(self, events: list[Event]) -> Iterator[Event]:
        logged = sum(item["type"].text == "CommandExecution" for item in self._items)
        if logged < sum(event.exit_code is not None for event in events):
            self._unreported.clear()  # This version does not log its reports, so we cannot tell.
        place = 0
        for event in events:
            if event.type != "error":
                yield from self._unreported.pop(place, ())
                place += 1
            yield event
        for place in sorted(self._unreported):
            yield from self._unreported[place]


def _unreported(call: JsonValue, result: JsonValue, items_since: list[JsonValue]) -> Event | None:
    output = result.text or "\n".join(part["text"].text for part in result)
    if call["name"].text == "exec" and "exec_command" in call["input"].text and not items_since:
        return Event(type="tool", name="exec", text=call["input"].text, output=output)
    reported = any(item["id"].text == call["call_id"].text for item in items_since)
    if call["name"].text == "exec_command" and not reported and (exited := _EXITED.match(output)):
        command = JsonValue.parse(call["arguments"].text)["cmd"].text
        return Event(
            type="command", text=command, output=output[exited.end() :], exit_code=int(exited[1])
        )
    return None


# ~ OpenAI's Codex CLI.
KEY = "CODEX_API_KEY"
# Given with -c, so that the user's `args` can replace any of them.
SETTINGS: dict[str, object] = {
    "sandbox_mode": "workspace-write",  # The default drops every edit and still exits 0.
    "approval_policy": "never",
    "allow_login_shell": False,  # A login shell drops the task's PATH.
    "features.shell_snapshot": False,  # It runs the user's profile, and saves keys to a file.
    "features.unbounded_connection_retries": False,
    "features.apps": False,  # Connectors and plugins come with the user's account.
    "features.plugins": False,
    "skills.include_instructions": False,  # Skills in ~/.agents load whatever the home.
    "web_search": "disabled",
    "analytics.enabled": False,
    "shell_environment_policy.ignore_default_excludes": True,
}


class Codex:
    program = "codex"
    install = "npm install -g @openai/codex"
    memory_files: Sequence[str] = ("codex/AGENTS.md", "codex/memories/*")

    def launch(self, job: Job) -> Launch:
        return self._launch(job, [])

    def resume(self, job: Job, session: str) -> Launch:
        return self._launch(job, ["resume", session])

    def _launch(self, job: Job, subcommand: Sequence[str]) -> Launch:
        home = _trial_home(job.home)
        home.mkdir(exist_ok=True)
        stored = _user_home(job.user_environment) / "auth.json"
        key = job.user_environment.get(_key_name(job.user_environment) or "")
        environment = {"CODEX_HOME": str(home)} | ({KEY: key} if key else {})
        settings = SETTINGS | {
            "sandbox_workspace_write.network_access": job.network,
            "shell_environment_policy.exclude": [KEY, "CODEX_HOME", *job.pass_env],
        }
        args = list(job.args)
        if job.scripted_url:
            environment |= unproxied(job) | {KEY: DUMMY_KEY}
            args = _scripted(args, job.scripted_url)
        if KEY not in environment:
            wait_for_refresh(stored, _expiry(stored))
        return Launch(
            argv=[
                *(job.executable, "exec", "--json", "--skip-git-repo-check", "--ignore-rules"),
                *_options(settings),
                *option("--model", job.model),
                *(word for folder in job.writable for word in ("--add-dir", str(folder))),
                *args,
                *subcommand,
                "-",
            ],
            environment=environment,
            stdin=job.prompt_file,
            secrets=Secrets([key] if key else [], stored),
            writable=[] if KEY in environment else link(stored, home),
        )

    def read(self, output: Output) -> Reading:
        reading = read_codex(lines_of(output.events), output.exit_code, last_words(output.stderr))
        return add_rollouts(reading, _trial_home(output.home))

    def login(self, environment: Mapping[str, str]) -> Login:
        if name := _key_name(environment):
            return Login("api_key", name)
        home = _user_home(environment)
        if (home / "auth.json").is_file():
            stored = JsonValue.load(home / "auth.json")
            if stored["tokens"] and stored["auth_mode"].text != "apikey":
                return Login("subscription", str(home / "auth.json"))
            return Login("api_key" if stored["OPENAI_API_KEY"] else "unknown", f"{home}/auth.json")
        if _uses_keychain(home):
            return Login(
                "none",
                "Codex ties a keychain login to its home, and each trial has a fresh one. "
                f"Run `codex login -c cli_auth_credentials_store=file`, or set {KEY}.",
            )
        return Login("none", f"Run `codex login`, or set {KEY}.")

    def private_paths(self, environment: Mapping[str, str]) -> list[Path]:
        return all_but_login(_user_home(environment) / "auth.json")

    def version(self, run: Callable[[Sequence[str]], str]) -> str | None:
        return printed_version(run)

    def shell_step(self, command: str) -> Step:
        # Codex waits 30 seconds at most. Then it asks the model, and the command runs on.
        return Step(tool="exec_command", input={"cmd": command, "yield_time_ms": 30_000})

    def last_step(self, message: str) -> Step:
        return Step(text=message)


def _user_home(environment: Mapping[str, str]) -> Path:
    return folder(environment, "CODEX_HOME", ".codex")


def _trial_home(home: Path) -> Path:
    """A fresh one, since no flag stops Codex reading the AGENTS.md in its own."""
    return home / "codex"


def _key_name(environment: Mapping[str, str]) -> str | None:
    """Codex itself ignores OPENAI_API_KEY, so that one never displaces a stored login."""
    home = _user_home(environment)
    logged_in = (home / "auth.json").is_file() or _uses_keychain(home)
    names = [KEY] if logged_in else [KEY, "OPENAI_API_KEY"]
    return next(iter(chosen(environment, names)), None)


def _expiry(stored: Path) -> float | None:
    """When the access token, a JWT, runs out."""
    try:
        _, claims, _ = JsonValue.load(stored)["tokens"]["access_token"].text.split(".")
        return JsonValue.parse(base64.urlsafe_b64decode(claims + "==").decode())["exp"].amount
    except ValueError:
        return None


def _uses_keychain(home: Path) -> bool:
    try:
        settings = tomllib.loads((home / "config.toml").read_text(encoding="utf-8-sig"))
    except (OSError, ValueError):
        return False
    return settings.get("cli_auth_credentials_store") in ("keyring", "auto")


def _options(settings: Mapping[str, object]) -> list[str]:
    return [
        word for key, value in settings.items() for word in ("-c", f"{key}={json.dumps(value)}")
    ]


def _scripted(args: Sequence[str], url: str) -> list[str]:
    """The last -c wins, and only --oss beats it."""
    provider = {
        "name": "scripted",
        "base_url": f"{url}/v1",
        "env_key": KEY,
        "request_max_retries": 0,
        "stream_max_retries": 0,
        "stream_idle_timeout_ms": COMMAND_TIMEOUT_S * 1000,
    }
    settings = {f"model_providers.evallab-scripted.{key}": value for key, value in provider.items()}
    kept = [arg for arg in without(args, "--local-provider") if arg != "--oss"]
    return [*kept, *_options(settings | {"model_provider": "evallab-scripted"})]
