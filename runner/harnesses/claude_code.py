"""Anthropic's Claude Code."""

import hashlib
import json
import re
import shutil
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from runner.harnesses.launching import (
    COMMAND_TIMEOUT_S,
    DUMMY_KEY,
    Secrets,
    all_but_login,
    chosen,
    folder,
    option,
    printed_version,
    prompt_not_a_command,
    restoring_bash,
    unproxied,
    without,
)
from runner.harnesses.protocol import Job, Launch, Login, Output, Reading, Step
from runner.harnesses.reading import JsonValue, StreamReader, last_words, lines_of
from runner.records.transcript import OpenEvent
from runner.records.trial import Usage, add_usage, sum_usage, with_reported_cost

# ~ The output of `claude -p --output-format stream-json`.
EDITORS = ("Edit", "MultiEdit", "Write", "NotebookEdit")
# Progress that no reader of a transcript needs. The raw stream keeps it.
PROGRESS = ("thinking_tokens", "ui_invalidate", "status", "task_progress", "task_updated")
# For errors that come without an HTTP status: older versions', and broken connections.
STATUS_OF = {
    "authentication_failed": 401,
    "billing_error": 402,
    "rate_limit": 429,
    "server_error": 500,
    "invalid_request": 400,
    "max_output_tokens": 400,
}
LATEST_RESET = 2**33


def read_claude(lines: Iterable[str], exit_code: int | None = 0, stderr: str = "") -> Reading:
    reader = _Claude()
    reader.feed(lines)
    return reader.reading(exit_code, stderr)


class _Claude(StreamReader):
    def __init__(self) -> None:
        super().__init__()
        self._counted: set[str] = set()

    def take(self, kind: str, event: JsonValue) -> bool:
        match kind:
            case "system":
                return self._system(event)
            case "assistant" if event["message"]["model"].text == "<synthetic>":
                return self._notice(event)
            case "assistant":
                self._reply(event)
            case "user":
                for block in event["message"]["content"]:
                    self._tool_result(block)
            case "rate_limit_event":
                self._limit(event["rate_limit_info"])
            case "result":
                self._result(event)
            case _:
                return kind in ("stream_event", "tool_progress")
        return True

    def _system(self, event: JsonValue) -> bool:
        match subtype := event["subtype"].text:
            case "init":
                self.model = event["model"].text or None
                self.session = event["session_id"].text or None
                for kind in ("skills", "plugins", "agents", "mcp_servers"):
                    if names := [each["name"].text or each.text for each in event[kind]]:
                        self.loaded[kind] = names
            case "api_retry":
                # Time may run out while it retries. No status means a broken connection.
                status = event["error_status"].integer
                cause = f"{event['error'].text} ({status})" if status else "connection failed"
                self.failed(f"Retrying: {cause}", status)
            case _:
                return subtype in PROGRESS
        return True

    def _notice(self, event: JsonValue) -> bool:
        """Claude Code's own words, dressed as the model's."""
        if code := event["error"].text:
            status = event["api_error_status"].integer or STATUS_OF.get(code)
            spent = event["api_error"].text == "usage_limit_reached"
            self.failed(_words(event["message"]["content"]), 402 if spent else status)
        return bool(code)

    def _reply(self, event: JsonValue) -> None:
        message, delegated = event["message"], bool(event["parent_tool_use_id"])
        if not delegated:
            self.model = message["model"].text or self.model
        if message["id"].text not in self._counted:
            # Stands in if no total follows. The count of output is not yet known here.
            self._counted.add(message["id"].text)
            self.usage = add_usage(self.usage, _usage(message["usage"], output=False))
        self.answered()
        for block in message["content"]:
            if draft := _draft(block, delegated):
                self.transcript.add(draft, block["id"].text)

    def _tool_result(self, block: JsonValue) -> None:
        if call := self.transcript.take(block["tool_use_id"].text):
            call.output = _words(block["content"])
            if call.type == "command" and not block["is_error"]:
                call.exit_code = 0
            elif call.type == "command" and (
                code := re.match(r"Exit code (\d{1,3})\b\n?", call.output)
            ):
                call.exit_code, call.output = int(code[1]), call.output[code.end() :]

    def _limit(self, limit: JsonValue) -> None:
        reset = limit["resetsAt"].count
        if limit["status"].text == "rejected" and reset and reset < LATEST_RESET:
            self.resets_at = f"{datetime.fromtimestamp(reset, UTC):%Y-%m-%d %H:%M} UTC"

    def _result(self, event: JsonValue) -> None:
        # `usage` leaves out sub-agents and side calls, which `modelUsage` counts.
        models = [_model_usage(counts) for counts in event["modelUsage"].fields().values()]
        usage = sum_usage(models) if models else _usage(event["usage"])
        if usage != Usage():
            self.usage = with_reported_cost(usage, event["total_cost_usd"].amount)
            self.usage_is_cumulative = bool(models)
        # The subtype is "success" for API errors too, and `result` may be the agent's text.
        if event["is_error"].value is False:
            self.failure = None
        elif errors := "\n".join(error.text for error in event["errors"]):
            self.stopped(errors)
        elif not self.failure and event["terminal_reason"].text == "api_error":
            self.failed(event["result"].text, event["api_error_status"].integer)


def _draft(block: JsonValue, delegated: bool) -> OpenEvent | None:
    match kind := block["type"].text:
        case "text" if delegated:
            return OpenEvent("other", block["text"].text, "sub-agent")
        case "text":
            return OpenEvent("message", block["text"].text)
        case "thinking" | "redacted_thinking":
            return OpenEvent("reasoning", block["thinking"].text) if block["thinking"] else None
        case "tool_use":
            name, given = block["name"].text, block["input"]
            if name == "Bash":
                return OpenEvent("command", given["command"].text)
            if name in EDITORS:
                return OpenEvent("edit", (given["file_path"] or given["notebook_path"]).text, name)
            return OpenEvent("tool", given.shown, name)
    return OpenEvent("other", block.shown, kind)


def _words(content: JsonValue) -> str:
    return content.text or "\n".join(block["text"].text or block.shown for block in content)


def _usage(counts: JsonValue, output: bool = True) -> Usage:
    return Usage(
        input=counts["input_tokens"].count,
        cache_read=counts["cache_read_input_tokens"].count,
        cache_write=counts["cache_creation_input_tokens"].count,
        output=counts["output_tokens"].count if output else None,
    )


def _model_usage(counts: JsonValue) -> Usage:
    return Usage(
        input=counts["inputTokens"].count,
        cache_read=counts["cacheReadInputTokens"].count,
        cache_write=counts["cacheCreationInputTokens"].count,
        output=counts["outputTokens"].count,
    )


# ~ Anthropic's Claude Code.
KEY, PLAN_TOKEN = "ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"
KEYS = ("ANTHROPIC_AUTH_TOKEN", KEY, PLAN_TOKEN)  # In the order that Claude Code prefers.
CREDENTIALS = ".credentials.json"
ARGUMENTS = (
    *("--print", "--output-format", "stream-json", "--verbose"),
    *("--safe-mode", "--setting-sources", "", "--strict-mcp-config"),
    *("--allowedTools", "Bash", "--disallowedTools", "WebFetch", "WebSearch"),
    # Bypassing permissions is refused to root.
    *("--permission-mode", "acceptEdits", "--permission-prompts", "none"),
)


class ClaudeCode:
    program = "claude"
    install = "npm install -g @anthropic-ai/claude-code"
    memory_files: Sequence[str] = ("memory/*",)

    def resume(self, job: Job, session: str) -> Launch:
        return self.launch(replace(job, args=[*job.args, "--resume", session]))

    def launch(self, job: Job) -> Launch:
        user, args = job.user_environment, list(job.args)
        keys = _keys(user)
        environment = keys | chosen(user, ["ANTHROPIC_BASE_URL"])
        environment |= {
            "CLAUDE_CONFIG_DIR": str(job.home / "claude"),
            "CLAUDE_CODE_TMPDIR": str(job.home),
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
        if job.scripted_url:
            environment |= _scripted(job, job.scripted_url)
            args = without(args, "--settings")  # They could name another server.
        lent = not keys and not job.scripted_url
        if lent:
            # The login stays in its file or keychain, under the lock that all sessions share.
            environment["CLAUDE_SECURESTORAGE_CONFIG_DIR"] = user.get("CLAUDE_CONFIG_DIR", "")
        added = [*environment, "CLAUDE_CODE_SHELL"]
        environment["CLAUDE_CODE_SHELL"] = str(restoring_bash(job, added))
        stored = _user_home(user) / CREDENTIALS
        return Launch(
            argv=[job.executable, *_arguments(job), *option("--model", job.model), *args],
            environment=environment,
            stdin=prompt_not_a_command(job),
            secrets=Secrets(keys.values(), stored),
            # A refresh renames a new file into place, so the file alone is not enough.
            writable=[stored.parent] if lent and stored.is_file() else [],
        )

    def read(self, output: Output) -> Reading:
        return read_claude(lines_of(output.events), output.exit_code, last_words(output.stderr))

    def login(self, environment: Mapping[str, str]) -> Login:
        if name := next(iter(chosen(environment, KEYS)), None):
            return Login("subscription" if name == PLAN_TOKEN else "api_key", name)
        if _keys(environment):
            return Login("api_key", str(_state_file(environment)))
        stored = _user_home(environment) / CREDENTIALS
        if JsonValue.load(stored)["claudeAiOauth"]:
            return Login("subscription", str(stored))
        if _in_keychain(environment):
            return Login("subscription", "the macOS keychain")
        return Login("none", f"Run `claude auth login`, or set {KEY} or {PLAN_TOKEN}.")

    def private_paths(self, environment: Mapping[str, str]) -> list[Path]:
        stored = _user_home(environment) / CREDENTIALS
        return [*all_but_login(stored), _state_file(environment)]

    def version(self, run: Callable[[Sequence[str]], str]) -> str | None:
        return printed_version(run)

    def shell_step(self, command: str) -> Step:
        limit_ms = COMMAND_TIMEOUT_S * 1000
        return Step(tool="Bash", input={"command": command, "timeout": limit_ms})

    def last_step(self, message: str) -> Step:
        return Step(text=message)


def _arguments(job: Job) -> list[str]:
    shared = [word for folder in job.writable for word in ("--add-dir", str(folder))]
    if not job.remembers:
        return [*shared, *ARGUMENTS]
    # Safe mode turns memory off. Memory's usual folder is named for the workspace, which changes.
    settings = json.dumps({"autoMemoryDirectory": str(job.home / "memory")})
    return [*shared, *(word for word in ARGUMENTS if word != "--safe-mode"), "--settings", settings]


def _user_home(environment: Mapping[str, str]) -> Path:
    return folder(environment, "CLAUDE_CONFIG_DIR", ".claude")


def _state_file(environment: Mapping[str, str]) -> Path:
    return folder(environment, "CLAUDE_CONFIG_DIR", "") / ".claude.json"


def _keys(environment: Mapping[str, str]) -> dict[str, str]:
    """From the environment, or else the key that logging in to the Console saved."""
    saved = JsonValue.load(_state_file(environment))["primaryApiKey"].text
    return chosen(environment, KEYS) or ({KEY: saved} if saved else {})


def _in_keychain(environment: Mapping[str, str]) -> bool:
    """Asks whether the entry exists, which neither reads the secret nor prompts."""
    security = shutil.which("security", path=environment.get("PATH", ""))
    if not security:
        return False
    service = "Claude Code-credentials"
    if folder := environment.get("CLAUDE_CONFIG_DIR"):
        service += f"-{hashlib.sha256(folder.encode()).hexdigest()[:8]}"
    command = [security, "find-generic-password", "-s", service]
    return subprocess.run(command, env=environment, capture_output=True).returncode == 0


def _scripted(job: Job, url: str) -> dict[str, str]:
    clouds = {f"CLAUDE_CODE_USE_{name}": "" for name in ("BEDROCK", "VERTEX", "FOUNDRY")}
    return {
        **unproxied(job),
        **clouds,
        KEY: DUMMY_KEY,
        "ANTHROPIC_BASE_URL": url,
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "BASH_MAX_TIMEOUT_MS": str(COMMAND_TIMEOUT_S * 1000),
    }
