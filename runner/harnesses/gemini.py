"""Google's Gemini CLI."""

import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from runner.harnesses.launching import (
    COMMAND_TIMEOUT_S,
    DUMMY_KEY,
    Secrets,
    chosen,
    env_file,
    folder,
    link,
    option,
    printed_version,
    prompt_not_a_command,
    restoring_script,
    unproxied,
    write_json,
)
from runner.harnesses.protocol import Job, Launch, Login, Output, Reading, Step
from runner.harnesses.reading import JsonValue, StreamReader, last_words, lines_of
from runner.records.transcript import OpenEvent
from runner.records.trial import Usage, usage_from_whole_prompt

# ~ The output of `gemini --output-format stream-json`.
NO_LOGIN = 41
# It exits with the HTTP status, of which the system keeps the low byte.
STATUS_BY_EXIT_CODE = {
    status % 256: status for status in (400, 401, 402, 403, 404, 408, 429, 500, 502, 503, 504)
}


def read_gemini(lines: Iterable[str], exit_code: int | None = 0, stderr: str = "") -> Reading:
    reader = _Gemini()
    reader.feed(lines)
    reader.end_message()
    if reader.failure:
        reader.failure = replace(reader.failure, status=STATUS_BY_EXIT_CODE.get(exit_code or 0))
    reading = reader.reading(exit_code, stderr)
    if exit_code == NO_LOGIN and not reader.worked:
        reading.ending = "login_failed"
    return reading


class _Gemini(StreamReader):
    def __init__(self) -> None:
        super().__init__()
        self._pieces = io.StringIO()

    def take(self, kind: str, event: JsonValue) -> bool:
        if kind == "message":
            if event["role"].text == "assistant":
                self.answered()
                self._pieces.write(event["content"].text)
            return True
        self.end_message()
        match kind:
            case "init":
                self.model = event["model"].text or None
            case "tool_use":
                self.answered(_call(event), event["tool_id"].text)
            case "tool_result":
                if call := self.transcript.take(event["tool_id"].text):
                    call.output = (event["output"] or event["error"]["message"]).shown
            case "error":  # A warning, such as a loop's. What ends the run is in `result`.
                self.transcript.add(OpenEvent("error", event["message"].text))
            case "result":
                self._result(event)
            case _:
                return False
        return True

    def end_message(self) -> None:
        if text := self._pieces.getvalue():
            self.transcript.add(OpenEvent("message", text))
            self._pieces = io.StringIO()

    def _result(self, event: JsonValue) -> None:
        self.usage = _usage(event["stats"])
        # `init` may say only "auto". The model that did the work read the most.
        models = event["stats"]["models"].fields()
        read = {name: counts["total_tokens"].count or 0 for name, counts in models.items()}
        if any(read.values()):
            self.model = max(read, key=read.__getitem__)
        if event["status"].text == "error":
            message = event["error"]["message"].text
            if message.startswith("[API Error"):
                self.failed(message)
            else:
                self.stopped(message or event["error"]["type"].text or "error")


def _call(event: JsonValue) -> OpenEvent:
    name, given = event["tool_name"].text, event["parameters"]
    if name == "run_shell_command":
        return OpenEvent("command", given["command"].text)
    if name in ("replace", "write_file"):
        return OpenEvent("edit", given["file_path"].text, name)
    return OpenEvent("tool", given.shown, name)


def _usage(stats: JsonValue) -> Usage:
    prompt, output = stats["input_tokens"].count, stats["output_tokens"].count
    total = stats["total_tokens"].count
    if total is not None and prompt is not None:
        output = max(output or 0, total - prompt)  # Reasoning shows only in the total.
    return usage_from_whole_prompt(prompt, stats["cached"].count, None, output)


# ~ Google's Gemini CLI.
KEY = "GEMINI_API_KEY"
BY_KEY, BY_ACCOUNT = "gemini-api-key", "oauth-personal"
ACCOUNT_FILE = "oauth_creds.json"
LOGIN_FILES = {BY_ACCOUNT: ACCOUNT_FILE, BY_KEY: "gemini-credentials.json"}
LOGIN_SETTINGS = ("GOOGLE_GEMINI_BASE_URL", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION")
ARGUMENTS = ("--approval-mode", "yolo", "--skip-trust", "--output-format", "stream-json")


class Gemini:
    program = "gemini"
    install = "npm install -g @google/gemini-cli"
    memory_files: Sequence[str] = (".gemini/GEMINI.md",)

    def launch(self, job: Job) -> Launch:
        user = _with_env_file(job.user_environment)
        method = BY_KEY if job.scripted_url else _method(user)
        keys = chosen(user, [KEY] if method == BY_KEY else [])
        environment = keys | chosen(user, LOGIN_SETTINGS)
        # No relaunch: that only starts a second Node, with a larger heap.
        environment |= {"GEMINI_CLI_HOME": str(job.home), "GEMINI_CLI_NO_RELAUNCH": "true"}
        environment |= {"NO_BROWSER": "true"}
        if job.scripted_url:
            environment |= unproxied(job)
            environment |= {KEY: DUMMY_KEY, "GOOGLE_GEMINI_BASE_URL": job.scripted_url}
        environment["BASH_ENV"] = str(_prelude(job, [*environment, "BASH_ENV"]))
        home = job.home / ".gemini"
        write_json(home / "settings.json", _settings(method, bool(job.scripted_url)))
        stored = _user_home(user) / LOGIN_FILES.get(method or "", ACCOUNT_FILE)
        linked = KEY not in environment and link(stored, home)
        # Without a model, a rehearsal would have to script the routing calls too.
        model = job.model or ("gemini-2.5-pro" if job.scripted_url else None)
        return Launch(
            argv=[job.executable, *ARGUMENTS, *option("--model", model), *job.args],
            environment=environment,
            stdin=prompt_not_a_command(job),
            secrets=Secrets(keys.values(), home / stored.name),
            # The file is enough: a refresh stays in the trial, and does not spend Google's token.
            writable=[stored] if linked else [],
        )

    def read(self, output: Output) -> Reading:
        return read_gemini(lines_of(output.events), output.exit_code, last_words(output.stderr))

    def login(self, environment: Mapping[str, str]) -> Login:
        user = _with_env_file(environment)
        method, account = _method(user), _user_home(user) / ACCOUNT_FILE
        if method == BY_KEY and user.get(KEY):
            return Login("api_key", KEY)
        if method == BY_KEY:
            return Login(
                "unknown", f"No {KEY} is set. Gemini CLI will look for a key in the keychain."
            )
        if method == BY_ACCOUNT and JsonValue.load(account):
            return Login("subscription", str(account))
        if method and method != BY_ACCOUNT:
            return Login("unknown", f"{method}: list the variables that it needs in `pass_env`.")
        return Login("none", f"Run `gemini` and sign in, or set {KEY}.")

    def private_paths(self, environment: Mapping[str, str]) -> list[Path]:
        return [_user_home(environment)]

    def version(self, run: Callable[[Sequence[str]], str]) -> str | None:
        return printed_version(run)

    def shell_step(self, command: str) -> Step:
        return Step(tool="run_shell_command", input={"command": command})

    def last_step(self, message: str) -> Step:
        return Step(text=message)


def _user_home(environment: Mapping[str, str]) -> Path:
    return folder(environment, "GEMINI_CLI_HOME", "") / ".gemini"


def _with_env_file(environment: Mapping[str, str]) -> dict[str, str]:
    home = _user_home(environment)
    saved = env_file(home / ".env") or env_file(home.parent / ".env")
    return saved | dict(environment)


def _method(environment: Mapping[str, str]) -> str | None:
    """As in Gemini CLI, the way that the user chose to log in comes before any key."""
    home = _user_home(environment)
    settings = "".join(lines_of(home / "settings.json"))  # JSON with comments.
    if selected := re.search(r'^[^/\n]*"selected(?:Auth)?Type"\s*:\s*"([\w-]+)"', settings, re.M):
        return selected[1]
    if environment.get(KEY):
        return BY_KEY
    return BY_ACCOUNT if (home / ACCOUNT_FILE).is_file() else None


def _prelude(job: Job, added: list[str]) -> Path:
    """Gemini's own filter would also drop some of the task's variables, such as a proxy."""
    path = job.home / "prelude.sh"
    # GEMINI_CLI marks a command. A version manager's launcher may be a bash script too.
    script = f'if [ -n "${{GEMINI_CLI-}}" ]; then\n{restoring_script(job, added)}fi\n'
    path.write_text(script, encoding="utf-8")
    return path


def _settings(method: str | None, scripted: bool) -> dict[str, object]:
    patient = {"shell": {"inactivityTimeout": COMMAND_TIMEOUT_S}} if scripted else {}
    return {
        "security": {"auth": {"selectedType": method} if method else {}},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "advanced": {"ignoreLocalEnv": True},
        "tools": {"exclude": ["google_web_search", "web_fetch"], **patient},
    }
