"""The adapter for Google's Gemini CLI."""

import io
import math
import re
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from runner.harnesses.launching import (
    COMMAND_TIMEOUT_S,
    DUMMY_KEY,
    PROVIDER_HOSTS,
    BuiltInAdapter,
    LoginSecrets,
    escape_prompt,
    link_login,
    no_proxy_variables,
    option_args,
    pick_variables,
    read_env_file,
    restoring_script,
    unlisted_option,
    user_folder,
    usual_mcp_servers,
    write_json,
)
from runner.harnesses.protocol import (
    Job,
    Launch,
    Login,
    Output,
    Reading,
    Step,
    Traits,
    VariantSupport,
)
from runner.harnesses.reading import JsonValue, StreamReader, edit_event, epoch_seconds, read_lines
from runner.records.transcript import OpenEvent
from runner.records.trial import Usage, sum_usage, usage_from_whole_prompt

_KEY = "GEMINI_API_KEY"
_BY_KEY, _BY_ACCOUNT = "gemini-api-key", "oauth-personal"
_LOGIN_VARIABLES = ("GOOGLE_GEMINI_BASE_URL", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION")
_ARGS = ("--approval-mode", "yolo", "--skip-trust", "--output-format", "stream-json")
# It asks the last for the account's name, and a refusal of that would flag every trial.
_ACCOUNT_HOSTS = ("cloudcode-pa.googleapis.com", "oauth2.googleapis.com", "www.googleapis.com")
_FALLBACK_CHAINS = ("preview", "default", "auto-preview", "auto-default", "lite")
_SUB_AGENTS = ("codebase_investigator", "cli_help")  # The others take the agent's own model.
_NO_LOGIN_EXIT_CODE = 41
# It exits with the HTTP status, of which the system keeps the low byte.
_STATUS_BY_EXIT_CODE = {
    status % 256: status for status in (400, 401, 402, 403, 404, 408, 429, 500, 502, 503, 504)
}
_ACCOUNT_ADVICE = "Google no longer serves Gemini CLI to personal accounts."
# Recent releases print Google's reason without the error's name.
_REJECTED_ACCOUNT = re.compile(
    r".*(?:IneligibleTierError|Code Assist for individuals|account is not eligible"
    r"|requires setting the GOOGLE_CLOUD_PROJECT).*"
)
# The agent may send the signal that cancels it.
_AGENTS_ERRORS = ("FatalTurnLimitedError", "FatalCancellationError")
# An unusable reply has no code, only one of Gemini CLI's own sentences.
_BLOCKED_REPLY = "The model response was blocked"
_AGENTS_REPLY = re.compile(
    r"(?:malformed function|unexpected tool) call|exceeded the token limit|no final response text"
)
_LOG = "debug.log"  # Standard error tells of retries too, but not when they were.
_RETRY = re.compile(r"\[(\S+)\] \[WARN\] (Attempt \d+ failed(:| with 429)?.*)")
_FILE_CLOCK_LAG_S = 0.1


class Gemini(BuiltInAdapter):
    """Starts `gemini` with the user's login, and none of their settings."""

    program = "gemini"
    install = "npm install -g @google/gemini-cli"
    traits = Traits(model="gemini-3.5-flash-lite")
    revision = 1
    memory_files: Sequence[str] = (".gemini/GEMINI.md",)

    def launch(self, job: Job) -> Launch:
        user, model, folder = _with_env_file(job.user_environment), job.model, job.home / ".gemini"
        if job.scripted_url:
            model = model or "gemini-2.5-pro"  # Or the routing calls would need a script too.
        method = _BY_KEY if job.scripted_url else _login_method(user)
        keys = pick_variables(user, _KEY) if method == _BY_KEY else {}
        login_file, writable = _login_file(user, method), []
        write_json(folder / "settings.json", _settings(job, method, model))
        environment = keys | pick_variables(user, *_LOGIN_VARIABLES)
        environment["GEMINI_CLI_HOME"] = str(job.home)
        environment["GEMINI_DEBUG_LOG_FILE"] = str(job.home / _LOG)
        # A relaunch only starts a second Node, with a larger heap.
        environment |= {"GEMINI_CLI_NO_RELAUNCH": "true", "NO_BROWSER": "true"}
        if job.scripted_url:
            environment |= no_proxy_variables(job)
            environment |= {_KEY: DUMMY_KEY, "GOOGLE_GEMINI_BASE_URL": job.scripted_url}
        elif not keys and link_login(login_file, folder):
            # The file is enough: a refresh stays in the trial, and does not spend Google's token.
            writable = [login_file]
        prelude = _write_prelude(job, [*environment, "BASH_ENV"])
        return Launch(
            argv=[job.executable, *_ARGS, *option_args("--model", model), *job.args],
            environment=environment | {"BASH_ENV": str(prelude)},
            stdin=escape_prompt(job),
            secrets=LoginSecrets(keys.values(), folder / login_file.name),
            writable=writable,
            hosts=[] if job.scripted_url else _hosts(method, user),
        )

    def read(self, output: Output) -> Reading:
        return _GeminiReader(output.home).read(output)

    def login(self, environment: Mapping[str, str]) -> Login:
        user = _with_env_file(environment)
        method, login_file = _login_method(user), _login_file(user, _BY_ACCOUNT)
        if method == _BY_KEY and user.get(_KEY):
            return Login("api_key", _KEY)
        if method == _BY_KEY:
            detail = f"No {_KEY} is set. Gemini CLI will look for a key in the keychain."
            return Login("unknown", detail)
        if method == _BY_ACCOUNT and JsonValue.load(login_file):
            return Login("subscription", f"{login_file}. {_ACCOUNT_ADVICE}")
        if method and method != _BY_ACCOUNT:
            return Login("unknown", f"{method}: list the variables that it needs in `pass_env`.")
        return Login(
            "none", f"Set {_KEY}. Run `gemini` to sign in only with a Code Assist licence."
        )

    def private_paths(self, environment: Mapping[str, str]) -> list[Path]:
        return [_cli_folder(environment)]

    def variant_support(self, model: str | None) -> VariantSupport:
        has_levels = re.match(r"gemini-(?![12]\.)\d", model or "")
        return VariantSupport(
            instruction_files=("GEMINI.md",),
            skills_folder=".gemini/skills",
            mcp_tool_prefixes=("mcp_{server}_",),
            efforts=("minimal", "low", "medium", "high") if has_levels else (),
            why_no_effort='has thinking levels only if "model" names Gemini 3 or later',
        )

    def mistaken_arg(self, args: Sequence[str], printed: str) -> str | None:
        return unlisted_option(args, printed)

    def write_step(self, path: Path, line: str) -> Step:
        return Step(tool="write_file", input={"file_path": str(path), "content": f"{line}\n"})

    def shell_step(self, command: str) -> Step:
        return Step(tool="run_shell_command", input={"command": command})


def _with_env_file(environment: Mapping[str, str]) -> dict[str, str]:
    folder = _cli_folder(environment)
    saved = read_env_file(folder / ".env") or read_env_file(folder.parent / ".env")
    return saved | dict(environment)


def _cli_folder(environment: Mapping[str, str]) -> Path:
    return user_folder(environment, "GEMINI_CLI_HOME") / ".gemini"


def _login_method(environment: Mapping[str, str]) -> str | None:
    """Returns how the user logs in. As in Gemini CLI, the way they chose comes before any key."""
    text = "".join(read_lines(_cli_folder(environment) / "settings.json"))  # JSON with comments.
    if selected := re.search(r'^[^/\n]*"selected(?:Auth)?Type"\s*:\s*"([\w-]+)"', text, re.M):
        return selected[1]
    if environment.get(_KEY):
        return _BY_KEY
    return _BY_ACCOUNT if _login_file(environment, _BY_ACCOUNT).is_file() else None


def _login_file(environment: Mapping[str, str], method: str | None) -> Path:
    name = "gemini-credentials.json" if method == _BY_KEY else "oauth_creds.json"
    return _cli_folder(environment) / name


def _hosts(method: str | None, environment: Mapping[str, str]) -> Sequence[str]:
    if method == _BY_KEY:
        return [PROVIDER_HOSTS["gemini"]]
    if method != "vertex-ai":
        return _ACCOUNT_HOSTS
    place = environment.get("GOOGLE_CLOUD_LOCATION", "global")
    hosts = ["aiplatform.googleapis.com", "oauth2.googleapis.com"]
    if place in ("us", "eu"):
        hosts.append(f"aiplatform.{place}.rep.googleapis.com")
    elif place != "global":
        hosts.append(f"{place}-aiplatform.googleapis.com")
    return hosts


def _settings(job: Job, method: str | None, model: str | None) -> dict[str, object]:
    """Returns the trial's settings. The repository's are read before `--skip-trust`, so unused."""
    patient = {"shell": {"inactivityTimeout": COMMAND_TIMEOUT_S}} if job.scripted_url else {}
    # Its own check of a login would load `.gemini/.env`, which can name a server or a model.
    login = {"selectedType": method, "useExternal": True} if method else {}
    instructions = ["GEMINI.md"]
    if not (job.workspace / "GEMINI.md").exists():
        instructions.append("AGENTS.md")
    folders = [*pick_variables(job.environment, "TMPDIR").values()]
    return {
        "security": {"auth": login},
        "context": {"fileName": instructions, "includeDirectories": folders},
        "hooksConfig": {"enabled": False},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "advanced": {"ignoreLocalEnv": True},
        "tools": {"exclude": ["google_web_search", "web_fetch"], **patient},
        **({"mcpServers": usual_mcp_servers(job)} if job.mcp_servers else {}),
        **(
            _one_model_settings(model, job.effort) if model and not model.startswith("auto") else {}
        ),
    }


def _one_model_settings(model: str, effort: str | None) -> dict[str, object]:
    """Returns the settings that leave no other model to fall back on, or to give side work to."""
    chosen = {"modelConfig": {"model": model}}
    only = [{"model": model, "isLastResort": True, "actions": {}, "stateTransitions": {}}]
    overrides: list[object] = [{"match": {"overrideScope": "core"}, **chosen}]
    if effort:
        thinking = {"generateContentConfig": {"thinkingConfig": {"thinkingLevel": effort.upper()}}}
        overrides.append({"match": {"model": model}, "modelConfig": thinking})
    models: dict[str, object] = {
        "customOverrides": overrides,
        "modelChains": dict.fromkeys(_FALLBACK_CHAINS, only),
    }
    if model.startswith("gemini-"):  # Not an alias. Without access to it, fail and do not swap it.
        models["modelIdResolutions"] = {model: {"default": model, "contexts": []}}
        models["modelDefinitions"] = {model: {"isPreview": False}}
    return {
        "experimental": {"dynamicModelConfiguration": True},
        "modelConfigs": models,
        "agents": {"overrides": dict.fromkeys(_SUB_AGENTS, chosen)},
    }


def _write_prelude(job: Job, added: list[str]) -> Path:
    """Writes the script that restores the task's environment before each command."""
    # Gemini's own filter would also drop some of the task's variables, such as a proxy.
    path = job.home / "prelude.sh"
    # GEMINI_CLI marks a command. A version manager's launcher may be a bash script too.
    script = f'if [ -n "${{GEMINI_CLI-}}" ]; then\n{restoring_script(job, added)}fi\n'
    path.write_text(script, encoding="utf-8")
    return path


class _GeminiReader(StreamReader):
    """Reads the output of `gemini --output-format stream-json`, and the logs in its home."""

    def __init__(self, home: Path) -> None:
        super().__init__()
        self._home = home
        self._message = io.StringIO()  # It comes in pieces.
        self._last_error = ""
        own = _logged_replies(home, ".gemini/tmp/*/chats/*.jsonl")
        delegated = _logged_replies(home, ".gemini/tmp/*/chats/*/*.jsonl")
        self._delegated = deque(delegated)
        """Sub-agents' replies, which the output leaves out."""
        self._active_at = max(map(_time_of, delegated), default=0.0)
        self._take_logged_usage([*own, *delegated])

    def take(self, kind: str, event: JsonValue) -> bool:
        self._take_delegated(until=_time_of(event))
        if kind in ("message", "tool_use", "tool_result"):
            self._active_at = max(self._active_at, _time_of(event))
        if kind == "message":
            if event["role"].text == "assistant":
                self.note_answer()
                self._message.write(event["content"].text)
            return True
        self._end_message()
        match kind:
            case "init":
                self.reading.model = self.reading.model or event["model"].text or None
            case "tool_use":
                started = _tool_call(event["tool_name"].text, event["parameters"])
                self.note_answer(started, event["tool_id"].text)
            case "tool_result":
                if call := self.transcript.take(event["tool_id"].text):
                    call.add_output((event["output"] or event["error"]["message"]).shown)
            case "error":  # A warning, such as a loop's. What ends the run is in `result`.
                self._last_error = event["message"].text
                self.transcript.add(OpenEvent("error", self._last_error))
            case "result":
                self._take_result(event)
            case _:
                return False
        return True

    def finish(self, exit_code: int | None, stderr: str) -> Reading:
        self._end_message()
        self._take_delegated(until=math.inf)
        if self.failure:
            self.failure = replace(self.failure, status=_STATUS_BY_EXIT_CODE.get(exit_code or 0))
        elif exit_code is None:
            self._take_last_retry()
        reading = super().finish(exit_code, stderr)
        if exit_code and not self.has_answered:
            if rejected := _REJECTED_ACCOUNT.search(stderr):
                reading.error = f"{rejected[0]}\n{_ACCOUNT_ADVICE} Set {_KEY}."
            if rejected or exit_code == _NO_LOGIN_EXIT_CODE:
                reading.ending = "login_failed"
        return reading

    def _end_message(self) -> None:
        if text := self._message.getvalue():
            self.transcript.add(OpenEvent("message", text))
            self._message = io.StringIO()

    def _take_result(self, event: JsonValue) -> None:
        stats = event["stats"]
        self.reading.usage = _usage(stats, "{}_tokens")
        models = stats["models"].fields()
        self._take_model({name: each["total_tokens"].count or 0 for name, each in models.items()})
        if event["status"].text != "error":
            return
        kind, message = event["error"]["type"].text, event["error"]["message"].text
        if kind in _AGENTS_ERRORS:
            self.note_agent_error(message or kind)
        elif message.startswith("[API Error"):
            self.note_provider_error(message)
        elif message or kind:
            self.note_cli_error(message or kind)
        elif self._last_error.startswith(_BLOCKED_REPLY):
            self.note_refusal(self._last_error)
        elif _AGENTS_REPLY.search(self._last_error):
            self.note_agent_error(self._last_error)
        else:
            self.note_provider_error(self._last_error or "error")

    def _take_model(self, tokens: Mapping[str, int]) -> None:
        # `init` may say only "auto". The model that did the work read the most.
        if any(tokens.values()):
            self.reading.model = max(tokens, key=lambda name: tokens[name])

    def _take_logged_usage(self, replies: Sequence[JsonValue]) -> None:
        """Takes the usage so far, which stands if the CLI is stopped before its result."""
        self.reading.usage = sum_usage(_usage(r["tokens"], "{}") for r in replies if r["tokens"])
        tokens = Counter[str]()
        for reply in replies:
            tokens[reply["model"].text] += reply["tokens"]["total"].count or 0
        self._take_model(tokens)

    def _take_delegated(self, until: float) -> None:
        while self._delegated and _time_of(self._delegated[0]) < until:
            self._end_message()
            for call in self._delegated.popleft()["toolCalls"]:
                event = _tool_call(call["name"].text, call["args"])
                for part in call["result"]:
                    response = part["functionResponse"]["response"]
                    event.add_output((response["output"] or response["error"]).shown)
                self.transcript.add(event)

    def _take_last_retry(self) -> None:
        """Notes the retry that the CLI was stopped in, if nothing happened after it."""
        log = self._home / _LOG
        retries = deque(filter(None, map(_RETRY.match, read_lines(log))), maxlen=1)
        for stamp, message, is_quota in (retry.groups() for retry in retries):
            # The log quotes the agent too, whose words cannot foretell when they are written.
            if self._active_at < epoch_seconds(stamp) < log.stat().st_mtime + _FILE_CLOCK_LAG_S:
                self.note_retry(message, 429 if is_quota else None)


def _logged_replies(home: Path, pattern: str) -> list[JsonValue]:
    """Returns the model's replies in session logs, in order. A reply's last record is whole."""
    # The agent could have put a link to something hidden there.
    logs = [path for path in home.glob(pattern) if path.resolve().is_relative_to(home.resolve())]
    records = (JsonValue.parse(line) for path in logs for line in read_lines(path))
    replies = {record["id"].text: record for record in records if record["type"].text == "gemini"}
    return sorted(replies.values(), key=_time_of)


def _time_of(record: JsonValue) -> float:
    return epoch_seconds(record["timestamp"].text)


def _tool_call(name: str, given: JsonValue) -> OpenEvent:
    if name == "run_shell_command":
        return OpenEvent("command", given["command"].text)
    if name in ("replace", "write_file"):
        return edit_event(name, given["file_path"].text, given)
    return OpenEvent("tool", given.shown, name)


def _usage(counts: JsonValue, field: str) -> Usage:
    """Reads counts of tokens, whose names follow the template `field`."""
    prompt, output, total = (counts[field.format(n)].count for n in ("input", "output", "total"))
    if total is not None and prompt is not None:
        output = max(output or 0, total - prompt)  # Reasoning shows only in the total.
    return usage_from_whole_prompt(prompt, counts["cached"].count, None, output)
