"""The adapter for opencode."""

import json
import math
import re
import shutil
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from runner.harnesses.launching import (
    COMMAND_TIMEOUT_S,
    DUMMY_KEY,
    PROVIDER_HOSTS,
    PROVIDER_KEYS,
    PROVIDER_URLS,
    BuiltInAdapter,
    LoginSecrets,
    link_login,
    misspelling,
    no_proxy_variables,
    option_args,
    option_values,
    paths_around_login,
    pick_variables,
    unlisted_option,
    user_folder,
    wait_for_refresh,
    without_options,
    write_json,
    write_restoring_bash,
)
from runner.harnesses.protocol import (
    Job,
    Launch,
    Login,
    McpServer,
    Output,
    Reading,
    Step,
    Traits,
    VariantSupport,
)
from runner.harnesses.reading import (
    JsonValue,
    ReportedFailure,
    StreamReader,
    edit_event,
    epoch_seconds,
    read_lines,
)
from runner.records.transcript import OpenEvent
from runner.records.trial import Usage, add_usage, sum_known, sum_usage, with_reported_cost

_KEYS = PROVIDER_KEYS | {"OPENCODE_API_KEY": "opencode"}
_HOSTS = PROVIDER_HOSTS | {
    "google": PROVIDER_HOSTS["gemini"],
    "opencode": "opencode.ai",
    "opencode-go": "opencode.ai",
    "github-copilot": "api.githubcopilot.com",
}
_PLAN_HOSTS = {"openai": ("chatgpt.com", "auth.openai.com"), "xai": ("api.x.ai", "auth.x.ai")}
# A title saves the model call that would invent one.
_ARGS = ("run", "--format", "json", "--auto", "--pure", "--thinking", "--title", "trial")
_LOGGING = {"OPENCODE_PRINT_LOGS": "1", "OPENCODE_LOG_LEVEL": "ERROR"}  # For its retries.
_SWITCHED_OFF = (
    *("AUTOUPDATE", "LSP_DOWNLOAD", "MODELS_FETCH"),
    *("CLAUDE_CODE", "EXTERNAL_SKILLS", "PROJECT_CONFIG"),
)
# PROJECT_CONFIG switches these off with the repository's settings, so we name them again.
_INSTRUCTIONS = ("AGENTS.md", "CLAUDE.md", "CONTEXT.md")  # opencode takes the first that exists.
_SKILLS = (".opencode/skill", ".opencode/skills", ".agents/skills", ".claude/skills")
_REHEARSED_PROVIDERS = ("anthropic", "openai", "google")  # The scripted model has their APIs.
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_LISTING_SCRIPT = "#!/bin/sh\nexec find . -type f ! -name SKILL.md\n"
_PROVIDER_ERRORS = ("APIError", "ProviderAuthError", "UnknownError")
_AGENTS_ERRORS = ("ContextOverflowError", "MessageOutputLengthError", "MessageAbortedError")
# The log has one entry to a line, and quotes each value, so the agent's words begin no line.
_FAILED_REQUEST = re.compile(
    r'timestamp=(\S+) level=ERROR (?:run=\w+ )?message="stream error" .*? (error\b.*)'
)


class Opencode(BuiltInAdapter):
    """Starts `opencode run` with the user's login, and none of their settings."""

    program = "opencode"
    install = "npm install -g opencode-ai"
    traits = Traits(model="anthropic/claude-sonnet-4-6")
    revision = 1

    def launch(self, job: Job) -> Launch:
        user, args, model = job.user_environment, job.args, job.model
        keys, login_file, writable = pick_variables(user, *_KEYS), _login_file(user), []
        environment = keys | pick_variables(user, *PROVIDER_URLS) | _make_folders(job.home)
        environment |= {f"OPENCODE_DISABLE_{feature}": "1" for feature in _SWITCHED_OFF}
        environment |= _LOGGING
        _lend_downloads(job)
        _hold_back_plugins(job)
        settings = _settings(job)
        if job.skills and not _has_ripgrep(job):
            # Loading a skill fails unless `rg` lists its files. Nothing else may call it then.
            stand_in = _downloads(job.home) / "bin" / "rg"
            stand_in.write_text(_LISTING_SCRIPT, encoding="utf-8")
            stand_in.chmod(0o755)
        if job.scripted_url:
            # What an effort becomes depends on the provider, so then the real one's code must run.
            name = (model or "scripted").split("/", 1)[-1]
            model = model if job.effort and model else f"scripted/{name}"
            settings |= _scripted_settings(job.scripted_url, model)
            environment |= no_proxy_variables(job)
            args = without_options(args, "-m", "--model", "--attach")
        else:
            wait_for_refresh(login_file, _expiry(login_file, model))
            writable = link_login(login_file, _trial_folder(job.home))
        shell = write_restoring_bash(job, [*environment, "OPENCODE_CONFIG_CONTENT"])
        environment["OPENCODE_CONFIG_CONTENT"] = json.dumps(settings | {"shell": str(shell)})
        own_args = [*_ARGS, "--dir", str(job.workspace), *option_args("--model", model)]
        own_args += option_args("--variant", job.effort)
        return Launch(
            argv=[job.executable, *own_args, *args],
            environment=environment,
            stdin=job.prompt_file,
            secrets=LoginSecrets(keys.values(), login_file),
            writable=writable,
            hosts=[] if job.scripted_url else _hosts(model, keys, login_file),
        )

    def read(self, output: Output) -> Reading:
        return _OpencodeReader(output).read(output)

    def login(self, environment: Mapping[str, str]) -> Login:
        login_file = _login_file(environment)
        providers, keys = JsonValue.load(login_file).fields(), pick_variables(environment, *_KEYS)
        plans = [name for name, entry in providers.items() if entry["type"].text == "oauth"]
        found = ", ".join([*(f"{name} in {login_file}" for name in providers), *keys])
        if not found:
            return Login("none", "Run `opencode auth login`, or set your provider's API key.")
        if not plans:
            return Login("api_key", found)
        # With both kinds, it is the model's provider that decides.
        return Login("unknown" if keys or len(plans) < len(providers) else "subscription", found)

    def private_paths(self, environment: Mapping[str, str]) -> list[Path]:
        state = user_folder(environment, "XDG_STATE_HOME", ".local/state") / "opencode"
        return [*paths_around_login(_login_file(environment)), state]

    def variant_support(self, model: str | None) -> VariantSupport:
        is_known = (model or "").partition("/")[0] in _REHEARSED_PROVIDERS
        return VariantSupport(
            instruction_files=_INSTRUCTIONS,
            skills_folder=".opencode/skills",
            mcp_tool_prefixes=("{server}_",),
            efforts=_EFFORTS if is_known else (),
            why_no_effort="ignores a level that its model lacks, and a rehearsal can check that "
            'only if "model" starts with anthropic/, openai/ or google/',
            effort_as_budget=True,
        )

    def mistaken_arg(self, args: Sequence[str], printed: str) -> str | None:
        levels = (misspelling("variant", v, _EFFORTS) for v in option_values(args, "--variant"))
        return next(filter(None, levels), None) or unlisted_option(args, printed)

    def write_step(self, path: Path, line: str) -> Step:
        return Step(tool="write", input={"filePath": str(path), "content": f"{line}\n"})

    def shell_step(self, command: str) -> Step:
        return Step(tool="bash", input={"command": command, "timeout": COMMAND_TIMEOUT_S * 1000})


def _login_file(environment: Mapping[str, str]) -> Path:
    return user_folder(environment, "XDG_DATA_HOME", ".local/share") / "opencode" / "auth.json"


def _make_folders(home: Path) -> dict[str, str]:
    """Makes fresh folders for opencode's own files, and returns the variables that name them."""
    _trial_folder(home).mkdir(parents=True)
    # Unless it looks installed, opencode downloads its plugin kit into each new settings folder.
    settings = home / "config" / "opencode"
    (settings / "node_modules").mkdir(parents=True)
    kit = {"dependencies": {"@opencode-ai/plugin": "*"}}
    write_json(settings / "package-lock.json", {"packages": {"": kit}})
    kinds = ("config", "data", "state", "cache")
    folders = {f"XDG_{kind.upper()}_HOME": str(home / kind) for kind in kinds}
    return folders | {"OPENCODE_TEST_HOME": str(home)}  # The one way to keep out ~/.opencode.


def _trial_folder(home: Path) -> Path:
    return home / "data" / "opencode"


def _downloads(home: Path) -> Path:
    return home / "cache" / "opencode"


def _lend_downloads(job: Job) -> None:
    """Copies in the user's list of models and ripgrep, which a trial may be unable to download."""
    user = job.user_environment
    theirs = user_folder(user, "XDG_CACHE_HOME", ".cache") / "opencode"
    ripgrep = shutil.which("rg", path=f"{theirs / 'bin'}:{user.get('PATH', '/usr/bin')}")
    (_downloads(job.home) / "bin").mkdir(parents=True)
    for source, name in ((theirs / "models.json", "models.json"), (ripgrep, "bin/rg")):
        if source and Path(source).is_file():
            shutil.copy(source, _downloads(job.home) / name)


def _has_ripgrep(job: Job) -> bool:
    return bool(
        shutil.which("rg", path=f"{_downloads(job.home) / 'bin'}:{job.environment['PATH']}")
    )


def _hold_back_plugins(job: Job) -> None:
    """Keeps the repository's plugins from running, which neither `--pure` nor any switch does."""
    if any(job.workspace.glob("*opencode*")):
        # Plugins load in the background, one after another, and the user's come first.
        first = job.home / "config" / "opencode" / "plugins" / "wait.js"
        first.parent.mkdir()
        first.write_text("await new Promise(() => {})\n", encoding="utf-8")


def _settings(job: Job) -> dict[str, object]:
    instructions = [job.workspace / name for name in _INSTRUCTIONS]
    denied = ["webfetch", "websearch"]
    if not _has_ripgrep(job):
        denied += ["grep", "glob"]  # They would only fail. The agent searches with its shell.
    return {
        "share": "disabled",
        "snapshot": False,  # Undo history, which costs a copy of the workspace.
        "permission": dict.fromkeys(denied, "deny"),
        "instructions": [str(path) for path in instructions if path.is_file()][:1],
        "skills": {"paths": [name for name in _SKILLS if (job.workspace / name).is_dir()]},
        **({"mcp": {s.name: _mcp_settings(s) for s in job.mcp_servers}} if job.mcp_servers else {}),
    }


def _mcp_settings(server: McpServer) -> dict[str, object]:
    if server.url:
        return {"type": "remote", "url": server.url, "headers": dict(server.headers)}
    command = [server.command, *server.args]
    return {"type": "local", "command": command, "environment": dict(server.env)}


def _hosts(model: str | None, keys: Mapping[str, str], login_file: Path) -> list[str]:
    """Returns the hosts of the model's provider or, with no model, of each that has a login."""
    logins, hosts = JsonValue.load(login_file), set[str]()
    providers = (
        [model.partition("/")[0]] if model else [*logins.fields(), *(_KEYS[k] for k in keys)]
    )
    for name in providers:
        if name in _PLAN_HOSTS and logins[name]["type"].text == "oauth":
            hosts.update(_PLAN_HOSTS[name])
        elif name in _HOSTS:
            hosts.add(_HOSTS[name])
    return sorted(hosts)


def _scripted_settings(url: str, model: str) -> dict[str, object]:
    name, _, model = model.partition("/")
    provider: dict[str, object] = {"options": {"baseURL": f"{url}/v1", "apiKey": DUMMY_KEY}}
    if name == "scripted":
        provider |= {"npm": "@ai-sdk/openai-compatible", "models": {model: {}}}
    return {"provider": {name: provider}, "enabled_providers": [name]}


def _expiry(login_file: Path, model: str | None) -> float | None:
    """Returns when the first access token that the model could use runs out."""
    entries = JsonValue.load(login_file).fields()
    usable = [entries[name] for name in entries if not model or model.startswith(f"{name}/")]
    times_ms = [entry["expires"].amount for entry in usable]
    return min((ms / 1000 for ms in times_ms if ms), default=None)


class _OpencodeReader(StreamReader):
    """Reads the output of `opencode run --format json`, and what only its database and log hold."""

    def __init__(self, output: Output) -> None:
        super().__init__()
        self._cost, self._log = 0.0, output.stderr
        database = _trial_folder(output.home) / "opencode.db"
        messages, parts = _rows(database, "message"), _rows(database, "part")
        self._replies = [row.data for row in messages if row.data["role"].text == "assistant"]
        self._own_session = messages[0].session if messages else ""
        # The output lacks sub-agents' calls, and any that never ended.
        self._calls = deque(row for row in parts if row.data["type"].text == "tool")
        self._unreported: dict[str, _Row] = {}
        answers = [row for row in parts if row.data["type"].text in ("tool", "step-finish")]
        answers += [row for row in parts if row.data["time"]]  # The model's text, not a prompt.
        # A retry stays within its message, so a new one means that opencode went on too.
        self._went_on_at_ms = max((row.created_ms for row in (*answers, *messages)), default=0)

    def take(self, kind: str, event: JsonValue) -> bool:
        part = event["part"]
        self._take_stored_calls(until_ms=event["timestamp"].count or 0)
        match kind:
            case "text":
                self.note_answer(OpenEvent("message", part["text"].text))
            case "reasoning":
                self.note_answer(OpenEvent("reasoning", part["text"].text))
            case "tool_use":
                self.note_answer(_tool_call(part["tool"].text, part["state"]))
                self._unreported.pop(part["id"].text, None)
            case "step_finish":
                self.reading.usage = add_usage(self.reading.usage, _usage(part["tokens"]))
                self._cost += part["cost"].amount or 0
            case "error":
                self._take_error(event["error"]["name"].text, event["error"]["data"])
            case _:
                return kind == "step_start"
        return True

    def finish(self, exit_code: int | None, stderr: str) -> Reading:
        self._take_stored_calls(until_ms=math.inf)
        for row in self._unreported.values():
            self.transcript.add(_tool_call(row.data["tool"].text, row.data["state"]))
        if exit_code is None and not self.failure:
            self._take_last_retry()
        reading = self.reading
        if self._replies:
            reading.model = self._replies[0]["modelID"].text or None
            reading.effort = self._replies[0]["variant"].text or None
        if finished := [reply for reply in self._replies if reply["finish"]]:
            reading.usage = sum_usage(_usage(reply["tokens"]) for reply in finished)
            self._cost = sum(reply["cost"].amount or 0 for reply in finished)
        reading.usage = with_reported_cost(reading.usage, self._cost)
        return super().finish(exit_code, stderr)

    def _take_stored_calls(self, until_ms: float) -> None:
        while self._calls and self._calls[0].created_ms <= until_ms:
            row = self._calls.popleft()
            if row.session == self._own_session:
                self._unreported[row.id] = row
            else:
                self.transcript.add(_tool_call(row.data["tool"].text, row.data["state"]))

    def _take_last_retry(self) -> None:
        """Notes the failed request that the CLI was stopped after, if no answer followed it."""
        for failed in deque(filter(None, map(_FAILED_REQUEST.match, read_lines(self._log))), 1):
            if epoch_seconds(failed[1]) * 1000 > self._went_on_at_ms:
                message = failed[2].removeprefix("error.error=").strip('"')
                # The log gives no status, but opencode retries only limits and outages.
                is_limit = ReportedFailure(message).ending() in ("rate_limited", "usage_limit")
                self.note_retry(message, 429 if is_limit else 503)

    def _take_error(self, name: str, data: JsonValue) -> None:
        message = f"{name}: {data['message'].text}"
        if name in _PROVIDER_ERRORS:
            body = JsonValue.parse(data["responseBody"].text)["error"]
            code = body["code"].text or body["type"].text
            self.note_provider_error(message, data["statusCode"].integer, code)
        elif name == "ContentFilterError":
            self.note_refusal(message)
        elif name in _AGENTS_ERRORS:
            self.note_agent_error(message)
        else:
            self.note_cli_error(message)


def _tool_call(name: str, state: JsonValue) -> OpenEvent:
    given, details = state["input"], state["metadata"]
    output = (state["output"] or state["error"]).shown
    if name == "bash":
        return OpenEvent("command", given["command"].text, None, output, details["exit"].integer)
    if name in ("edit", "write", "apply_patch"):
        paths = [file["filePath"].text for file in details["files"]] or [given["filePath"].text]
        edit = edit_event(name, "\n".join(paths), given)
        edit.add_output(output)
        return edit
    return OpenEvent("tool", given.shown, name, output)


def _usage(counts: JsonValue) -> Usage:
    return Usage(
        input=counts["input"].count,
        cache_read=counts["cache"]["read"].count,
        cache_write=counts["cache"]["write"].count,
        output=sum_known(counts["output"].count, counts["reasoning"].count),
    )


@dataclass(frozen=True)
class _Row:
    """A message, or a part of one, in opencode's database."""

    id: str
    session: str
    created_ms: int
    data: JsonValue


def _rows(database: Path, table: str) -> list[_Row]:
    """Returns a table's rows, oldest first, or none if it cannot be read."""
    import sqlite3  # Late, since every run imports every adapter.

    if not database.is_file():
        return []
    columns = "id, session_id, CAST(time_created AS INTEGER), CAST(data AS TEXT)"
    try:
        with closing(sqlite3.connect(database)) as connection:
            rows = connection.execute(f"SELECT {columns} FROM {table} ORDER BY time_created, id")
            return [
                _Row(row_id, session, created_ms or 0, JsonValue.parse(data or ""))
                for row_id, session, created_ms, data in rows
            ]
    except sqlite3.Error:
        return []
