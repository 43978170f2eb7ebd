"""opencode."""

import json
import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from runner.harnesses.launching import (
    COMMAND_TIMEOUT_S,
    DUMMY_KEY,
    PROVIDER_ADDRESSES,
    PROVIDER_KEYS,
    Secrets,
    all_but_login,
    chosen,
    folder,
    link,
    option,
    printed_version,
    restoring_bash,
    unproxied,
    wait_for_refresh,
    without,
    write_json,
)
from runner.harnesses.protocol import Job, Launch, Login, Output, Reading, Step
from runner.harnesses.reading import JsonValue, StreamReader, last_words, lines_of
from runner.records.transcript import OpenEvent
from runner.records.trial import Usage, add_usage, sum_known, sum_usage, with_reported_cost

# ~ The output of `opencode run --format json`, and the database that holds what it leaves out.
PROVIDER_ERRORS = ("APIError", "ProviderAuthError", "UnknownError")


def read_opencode(lines: Iterable[str], exit_code: int | None = 0, stderr: str = "") -> Reading:
    reader = _Opencode()
    reader.feed(lines)
    reader.usage = with_reported_cost(reader.usage, reader.cost)
    return reader.reading(exit_code, stderr)


def add_database(reading: Reading, path: Path) -> Reading:
    """The stream names no model, and leaves out what sub-agents used."""
    if not path.is_file():
        return reading
    try:
        with closing(sqlite3.connect(path)) as database:
            rows = database.execute("SELECT CAST(data AS TEXT) FROM message ORDER BY time_created")
            messages = [JsonValue.parse(data or "") for (data,) in rows]
    except sqlite3.Error:
        return reading
    replies = [message for message in messages if message["role"].text == "assistant"]
    if replies:
        reading.model = replies[0]["modelID"].text or None
    if finished := [reply for reply in replies if reply["finish"]]:
        usage = sum_usage(_usage(reply["tokens"]) for reply in finished)
        reading.usage = with_reported_cost(
            usage, sum(reply["cost"].amount or 0 for reply in finished)
        )
    return reading


class _Opencode(StreamReader):
    def __init__(self) -> None:
        super().__init__()
        self.cost = 0.0

    def take(self, kind: str, event: JsonValue) -> bool:
        part = event["part"]
        match kind:
            case "text":
                self.answered(OpenEvent("message", part["text"].text))
            case "reasoning":
                self.answered(OpenEvent("reasoning", part["text"].text))
            case "tool_use":
                self.answered(_call(part["tool"].text, part["state"]))
            case "step_finish":
                self.usage = add_usage(self.usage, _usage(part["tokens"]))
                self.cost += part["cost"].amount or 0
            case "error":
                self._error(event["error"]["name"].text, event["error"]["data"])
            case _:
                return kind == "step_start"
        return True

    def _error(self, name: str, data: JsonValue) -> None:
        message = f"{name}: {data['message'].text}"
        if name in PROVIDER_ERRORS:
            self.failed(message, data["statusCode"].integer)
        else:
            self.stopped(message)


def _call(name: str, state: JsonValue) -> OpenEvent:
    given, details = state["input"], state["metadata"]
    output = (state["output"] or state["error"]).shown
    if name == "bash":
        return OpenEvent("command", given["command"].text, None, output, details["exit"].integer)
    if name in ("edit", "write", "apply_patch"):
        paths = [file["filePath"].text for file in details["files"]] or [given["filePath"].text]
        return OpenEvent("edit", "\n".join(paths), name, output)
    return OpenEvent("tool", given.shown, name, output)


def _usage(counts: JsonValue) -> Usage:
    return Usage(
        input=counts["input"].count,
        cache_read=counts["cache"]["read"].count,
        cache_write=counts["cache"]["write"].count,
        output=sum_known(counts["output"].count, counts["reasoning"].count),
    )


# ~ opencode.
KEYS = (*PROVIDER_KEYS, "OPENCODE_API_KEY")
# A title saves the model call that would invent one.
ARGUMENTS = ("run", "--format", "json", "--auto", "--pure", "--thinking", "--title", "trial")
SWITCHED_OFF = ("AUTOUPDATE", "CLAUDE_CODE", "EXTERNAL_SKILLS", "LSP_DOWNLOAD")
SETTINGS: dict[str, object] = {
    "share": "disabled",
    "snapshot": False,  # Undo history, which costs a copy of the workspace.
    "permission": {"webfetch": "deny", "websearch": "deny"},
}


class Opencode:
    program = "opencode"
    install = "npm install -g opencode-ai"

    def launch(self, job: Job) -> Launch:
        keys = chosen(job.user_environment, KEYS)
        environment = keys | chosen(job.user_environment, PROVIDER_ADDRESSES)
        environment |= _fresh_folders(job.home)
        environment |= {f"OPENCODE_DISABLE_{feature}": "1" for feature in SWITCHED_OFF}
        settings, model, args = dict(SETTINGS), job.model, list(job.args)
        if job.scripted_url:
            name = (model or "scripted").split("/", 1)[-1]
            settings |= _scripted(job.scripted_url, name)
            environment |= unproxied(job) | {"OPENCODE_DISABLE_MODELS_FETCH": "1"}
            model, args = f"scripted/{name}", without(args, "-m", "--model", "--attach")
        shell = restoring_bash(job, [*environment, "OPENCODE_CONFIG_CONTENT"])
        environment["OPENCODE_CONFIG_CONTENT"] = json.dumps(settings | {"shell": str(shell)})
        stored = _user_data(job.user_environment) / "auth.json"
        if not job.scripted_url:
            wait_for_refresh(stored, _expiry(stored, model))
        return Launch(
            argv=[
                *(job.executable, *ARGUMENTS, "--dir", str(job.workspace)),
                *(*option("--model", model), *args),
            ],
            environment=environment,
            stdin=job.prompt_file,
            secrets=Secrets(keys.values(), stored),
            writable=[] if job.scripted_url else link(stored, _trial_data(job.home)),
        )

    def read(self, output: Output) -> Reading:
        stderr = last_words(output.stderr)
        reading = read_opencode(lines_of(output.events), output.exit_code, stderr)
        return add_database(reading, _trial_data(output.home) / "opencode.db")

    def login(self, environment: Mapping[str, str]) -> Login:
        stored = _user_data(environment) / "auth.json"
        providers, keys = JsonValue.load(stored).fields(), chosen(environment, KEYS)
        plans = [name for name, entry in providers.items() if entry["type"].text == "oauth"]
        found = ", ".join([*(f"{name} in {stored}" for name in providers), *keys])
        if not found:
            return Login("none", "Run `opencode auth login`, or set your provider's API key.")
        if not plans:
            return Login("api_key", found)
        # With both kinds, it is the model's provider that decides.
        return Login("unknown" if keys or len(plans) < len(providers) else "subscription", found)

    def private_paths(self, environment: Mapping[str, str]) -> list[Path]:
        state = folder(environment, "XDG_STATE_HOME", ".local/state") / "opencode"
        return [*all_but_login(_user_data(environment) / "auth.json"), state]

    def version(self, run: Callable[[Sequence[str]], str]) -> str | None:
        return printed_version(run)

    def shell_step(self, command: str) -> Step:
        limit_ms = COMMAND_TIMEOUT_S * 1000
        return Step(tool="bash", input={"command": command, "timeout": limit_ms})

    def last_step(self, message: str) -> Step:
        return Step(text=message)


def _user_data(environment: Mapping[str, str]) -> Path:
    return folder(environment, "XDG_DATA_HOME", ".local/share") / "opencode"


def _expiry(stored: Path, model: str | None) -> float | None:
    """When the first access token that the model could use runs out."""
    entries = JsonValue.load(stored).fields()
    usable = [entries[name] for name in entries if not model or model.startswith(f"{name}/")]
    return min((ms / 1000 for entry in usable if (ms := entry["expires"].amount)), default=None)


def _trial_data(home: Path) -> Path:
    return home / "data" / "opencode"


def _fresh_folders(home: Path) -> dict[str, str]:
    _trial_data(home).mkdir(parents=True)
    # Unless it looks installed, opencode downloads its plugin kit into each new settings folder.
    settings = home / "config" / "opencode"
    (settings / "node_modules").mkdir(parents=True)
    kit = {"dependencies": {"@opencode-ai/plugin": "*"}}
    write_json(settings / "package-lock.json", {"packages": {"": kit}})
    kinds = ("config", "data", "state", "cache")
    folders = {f"XDG_{kind.upper()}_HOME": str(home / kind) for kind in kinds}
    return folders | {"OPENCODE_TEST_HOME": str(home)}  # The one way to keep out ~/.opencode.


def _scripted(url: str, model: str) -> dict[str, object]:
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": DUMMY_KEY},
        "models": {model: {}},
    }
    return {"provider": {"scripted": provider}, "enabled_providers": ["scripted"]}
