"""The adapter for Anthropic's Claude Code."""

import hashlib
import json
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from runner.harnesses.launching import (
    COMMAND_TIMEOUT_S,
    DUMMY_KEY,
    BuiltInAdapter,
    LoginSecrets,
    aws_login_hosts,
    aws_region,
    escape_prompt,
    no_proxy_variables,
    option_args,
    option_values,
    passed_variables,
    paths_around_login,
    pick_variables,
    user_folder,
    usual_mcp_servers,
    without_options,
    write_json,
    write_restoring_bash,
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
from runner.harnesses.reading import JsonValue, StreamReader, edit_event, read_lines
from runner.records.errors import did_you_mean
from runner.records.transcript import OpenEvent
from runner.records.trial import Usage, add_usage, sum_usage, with_reported_cost

_KEY, _PLAN_TOKEN = "ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"
_KEYS = ("ANTHROPIC_AUTH_TOKEN", _KEY, _PLAN_TOKEN)  # In the order that Claude Code prefers.
_ARGS = (
    *("--print", "--output-format", "stream-json", "--verbose"),
    *("--setting-sources", "project", "--strict-mcp-config"),
    *("--allowedTools", "Bash", "--permission-prompts", "none"),
)
_DISALLOWED_TOOLS = (
    *("WebFetch", "WebSearch", "Monitor"),  # Monitor can open a WebSocket.
    # These reach the user's account, devices and other sessions.
    *("RemoteTrigger", "SendMessage", "ListAgents", "PushNotification", "Artifact"),
    "Agent(isolation:remote)",
    "ScheduleWakeup",
)
_SWITCHES = (
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    # Otherwise it waits for these after its result.
    *("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "CLAUDE_CODE_DISABLE_CRON"),
    # Otherwise another model takes over after a refusal, or if this one is not to be had.
    *("CLAUDE_CODE_DISABLE_REFUSAL_FALLBACK", "CLAUDE_CODE_NO_MODEL_FALLBACK"),
)
_INSTRUCTIONS = ("*.md", ".claude/*.md", ".claude/rules/**")
# Why a run ended, where that is the agent's doing. Only its commands would send a signal.
_AGENTS_STOPS = (
    *("prompt_too_long", "blocking_limit", "rapid_refill_breaker", "max_output_tokens"),
    *("malformed_tool_use_exhausted", "image_error", "aborted_tools", "aborted_streaming"),
)
# Progress that no reader of a transcript needs. The raw stream keeps it.
_PROGRESS = ("thinking_tokens", "ui_invalidate", "status", "task_progress", "task_updated")
# For errors that come without an HTTP status: older versions', and broken connections.
_STATUS_BY_ERROR = {
    "oauth_org_not_allowed": 403,
    "rate_limit": 429,
    "server_error": 500,
    "invalid_request": 400,
}
_CODE_BY_DETAIL = {
    "usage_limit_reached": "usage_limit_reached",
    "org_disabled_credential": "account_deactivated",
}
_LATEST_RESET = 2**33
_EFFORTS = ("low", "medium", "high", "xhigh", "max")


class ClaudeCode(BuiltInAdapter):
    """Starts `claude --print` with the user's login, and none of their settings."""

    program = "claude"
    install = "npm install -g @anthropic-ai/claude-code"
    traits = Traits(model="claude-opus-5-5")
    revision = 1
    memory_files: Sequence[str] = ("memory/*",)

    def launch(self, job: Job) -> Launch:
        user, args = job.user_environment, job.args
        keys, login_file, writable = _keys(user), _login_file(user), []
        environment = keys | pick_variables(user, "ANTHROPIC_BASE_URL")
        environment["CLAUDE_CONFIG_DIR"] = str(job.home / "claude")
        environment["CLAUDE_CODE_TMPDIR"] = str(job.home)
        environment |= dict.fromkeys(_SWITCHES, "1")
        if job.sandboxed:
            environment["IS_SANDBOX"] = "1"  # Otherwise a container's root may not bypass.
        if job.scripted_url:
            environment |= no_proxy_variables(job) | _scripted_variables(job.scripted_url)
            # They could name another server.
            args = without_options(args, "--settings", "--project-config-root")
        elif not keys:
            # The login stays in its file or keychain, under the lock that all sessions share.
            environment["CLAUDE_SECURESTORAGE_CONFIG_DIR"] = user.get("CLAUDE_CONFIG_DIR", "")
            if login_file.is_file():
                writable = [login_file.parent]  # A refresh renames a new file into place.
        shell = write_restoring_bash(job, [*environment, "CLAUDE_CODE_SHELL"])
        return Launch(
            argv=[job.executable, *_own_args(job), *args],
            environment=environment | {"CLAUDE_CODE_SHELL": str(shell)},
            stdin=escape_prompt(job),
            secrets=LoginSecrets(keys.values(), login_file),
            writable=writable,
            hosts=[] if job.scripted_url else _hosts(passed_variables(job), refreshes=not keys),
            has_finished=_is_result,
        )

    def resume(self, job: Job, session: str) -> Launch:
        return self.launch(replace(job, args=[*job.args, "--resume", session]))

    def read(self, output: Output) -> Reading:
        return replace(_ClaudeCodeReader().read(output), effort=_effort(output.home))

    def login(self, environment: Mapping[str, str]) -> Login:
        for name in _KEYS:
            if environment.get(name):
                return Login("subscription" if name == _PLAN_TOKEN else "api_key", name)
        if _keys(environment):
            return Login("api_key", str(_state_file(environment)))
        login_file = _login_file(environment)
        if JsonValue.load(login_file)["claudeAiOauth"]:
            return Login("subscription", str(login_file))
        if _uses_keychain(environment):
            return Login("subscription", "the macOS keychain")
        return Login("none", f"Run `claude auth login`, or set {_KEY} or {_PLAN_TOKEN}.")

    def private_paths(self, environment: Mapping[str, str]) -> list[Path]:
        return [*paths_around_login(_login_file(environment)), _state_file(environment)]

    def variant_support(self, model: str | None) -> VariantSupport:
        return VariantSupport(
            instruction_files=("CLAUDE.md", ".claude/CLAUDE.md", ".claude/rules/**"),
            skills_folder=".claude/skills",
            mcp_tool_prefixes=("mcp__{server}__",),
            efforts=_EFFORTS,
        )

    def mistaken_arg(self, args: Sequence[str], printed: str) -> str | None:
        for level in option_values(args, "--effort") if "Unknown --effort" in printed else ():
            return f'"args" has the unknown effort "{level}". {did_you_mean(level, _EFFORTS)}'
        return None

    def write_step(self, path: Path, line: str) -> Step:
        return Step(tool="Write", input={"file_path": str(path), "content": f"{line}\n"})

    def shell_step(self, command: str) -> Step:
        return Step(tool="Bash", input={"command": command, "timeout": COMMAND_TIMEOUT_S * 1000})


def _keys(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the environment's keys, or else the one that logging in to the Console saved."""
    if keys := pick_variables(environment, *_KEYS):
        return keys
    saved = JsonValue.load(_state_file(environment))["primaryApiKey"].text
    return {_KEY: saved} if saved else {}


def _state_file(environment: Mapping[str, str]) -> Path:
    return user_folder(environment, "CLAUDE_CONFIG_DIR") / ".claude.json"


def _login_file(environment: Mapping[str, str]) -> Path:
    return user_folder(environment, "CLAUDE_CONFIG_DIR", ".claude") / ".credentials.json"


def _scripted_variables(url: str) -> dict[str, str]:
    return {
        **{f"CLAUDE_CODE_USE_{cloud}": "" for cloud in ("BEDROCK", "VERTEX", "FOUNDRY")},
        _KEY: DUMMY_KEY,
        "ANTHROPIC_BASE_URL": url,
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "BASH_MAX_TIMEOUT_MS": str(COMMAND_TIMEOUT_S * 1000),
    }


def _hosts(passed: Mapping[str, str], refreshes: bool) -> list[str]:
    """Returns the hosts of the cloud that the passed variables choose, or else Anthropic's."""

    def uses(cloud: str) -> bool:
        return passed.get(f"CLAUDE_CODE_USE_{cloud}", "").lower() in ("1", "true", "yes", "on")

    if uses("BEDROCK") or uses("MANTLE"):
        region = aws_region(passed)
        models = [f"{name}.{region}.amazonaws.com" for name in ("bedrock-runtime", "bedrock")]
        return [*models, f"bedrock-mantle.{region}.api.aws", *aws_login_hosts(region)]
    if uses("VERTEX"):
        regions = [value for name, value in passed.items() if name.startswith("VERTEX_REGION_")]
        regions.append(passed.get("CLOUD_ML_REGION", "us-east5"))
        wide = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
        services = [wide.get(region, f"{region}-aiplatform") for region in regions]
        return [f"{name}.googleapis.com" for name in (*services, "oauth2", "sts", "iamcredentials")]
    if uses("FOUNDRY"):
        resource = passed.get("ANTHROPIC_FOUNDRY_RESOURCE")
        models = [f"{resource}.services.ai.azure.com"] if resource else []
        return [*models, "login.microsoftonline.com"]
    return ["api.anthropic.com", "platform.claude.com"] if refreshes else ["api.anthropic.com"]


def _is_result(line: bytes) -> bool:
    if b'"result"' not in line:
        return False
    return JsonValue.parse(line.decode(errors="replace"))["type"].text == "result"


def _own_args(job: Job) -> list[str]:
    # Without a sandbox of ours, Claude Code's own guard on its file tools is all that there is.
    mode = "bypassPermissions" if job.sandboxed else "acceptEdits"
    args = [*option_args("--add-dir", *job.writable, job.environment.get("TMPDIR")), *_ARGS]
    args += ["--disallowedTools", *_DISALLOWED_TOOLS, "--permission-mode", mode]
    project = _write_project_folder(job)
    if job.mcp_servers:
        write_json(project / "mcp.json", {"mcpServers": usual_mcp_servers(job)})
        args += ["--mcp-config", str(project / "mcp.json")]
        args += ["--allowedTools", *(f"mcp__{server.name}" for server in job.mcp_servers)]
    args += ["--project-config-root", str(project), *option_args("--effort", job.effort)]
    if job.remembers:
        # Memory's usual folder is named for the workspace, which changes.
        args += ["--settings", json.dumps({"autoMemoryDirectory": str(job.home / "memory")})]
    return args + option_args("--model", job.model)


def _write_project_folder(job: Job) -> Path:
    """Writes what Claude Code takes for the project's configuration: our settings, its skills.

    The repository's own settings could run commands, choose the model, or name another server.
    """
    root = job.home / "project"
    if root.is_dir() and not root.is_symlink():  # An earlier turn may have left anything here.
        shutil.rmtree(root)
    root.unlink(missing_ok=True)
    (root / ".git").mkdir(parents=True)  # The search for a parent folder's skills stops here.
    above = {*job.workspace.parents, *job.workspace.resolve().parents}
    escaped = sorted(re.sub(r"[][(){}*?!+@|\\]", r"\\\g<0>", str(p).rstrip("/")) for p in above)
    settings = {
        "disableAllHooks": True,  # A skill can have hooks too.
        "autoMemoryEnabled": job.remembers,
        "claudeMdExcludes": [f"{folder}/{name}" for folder in escaped for name in _INSTRUCTIONS],
    }
    write_json(root / ".claude" / "settings.json", settings)
    for name in ("skills", "commands", "agents"):
        (root / ".claude" / name).symlink_to(job.workspace / ".claude" / name)
    return root


def _effort(home: Path) -> str | None:
    """Returns the reasoning effort, which is in Claude Code's own log and not in its stream."""
    lines = (line for log in home.glob("claude/projects/*/*.jsonl") for line in read_lines(log))
    named = (JsonValue.parse(line)["effort"].text for line in lines if '"effort"' in line)
    return next(filter(None, named), None)


def _uses_keychain(environment: Mapping[str, str]) -> bool:
    """Asks macOS whether the login's entry exists, which neither reads the secret nor prompts."""
    security = shutil.which("security", path=environment.get("PATH", ""))
    if not security:
        return False
    service = "Claude Code-credentials"
    if folder := environment.get("CLAUDE_CONFIG_DIR"):
        service += f"-{hashlib.sha256(folder.encode()).hexdigest()[:8]}"
    command = [security, "find-generic-password", "-s", service]
    return subprocess.run(command, env=environment, capture_output=True).returncode == 0


def read_claude_code(lines: Iterable[str], exit_code: int | None = 0, stderr: str = "") -> Reading:
    """Reads the output of `claude --print --output-format stream-json`."""
    return _ClaudeCodeReader().read_stream(lines, exit_code, stderr)


class _ClaudeCodeReader(StreamReader):
    def __init__(self) -> None:
        super().__init__()
        self._counted_replies: set[str] = set()

    def take(self, kind: str, event: JsonValue) -> bool:
        match kind:
            case "system":
                return self._take_system(event)
            case "assistant" if event["message"]["model"].text == "<synthetic>":
                return self._take_notice(event)
            case "assistant":
                self._take_reply(event["message"], delegated=bool(event["parent_tool_use_id"]))
            case "user":
                for block in event["message"]["content"]:
                    self._take_tool_result(block)
            case "rate_limit_event":
                self._take_limit(event["rate_limit_info"])
            case "result":
                self._take_result(event)
            case _:
                return kind in ("stream_event", "tool_progress")
        return True

    def _take_system(self, event: JsonValue) -> bool:
        match event["subtype"].text:
            case "init":
                self.reading.model = event["model"].text or None
                self.reading.session = event["session_id"].text or None
                for kind in ("skills", "plugins", "agents", "mcp_servers"):
                    if names := [each["name"].text or each.text for each in event[kind]]:
                        self.reading.loaded[kind] = names
            case "api_retry":
                # Time may run out while it retries. No status means a broken connection.
                status = event["error_status"].integer
                cause = f"{event['error'].text} ({status})" if status else "connection failed"
                self.note_retry(f"Retrying: {cause}", status)
            case subtype:
                return subtype in _PROGRESS
        return True

    def _take_notice(self, event: JsonValue) -> bool:
        """Takes Claude Code's own words, which it dresses as the model's."""
        error, detail = event["error"].text, event["api_error"].text
        if not (error or detail):
            return False
        message = _text(event["message"]["content"])
        status = event["api_error_status"].integer or _STATUS_BY_ERROR.get(error)
        if event["message"]["stop_reason"].text == "refusal":
            self.note_refusal(message)
        elif error in _AGENTS_STOPS or detail in _AGENTS_STOPS:
            self.note_agent_error(message)
        else:
            self.note_provider_error(message, status, _CODE_BY_DETAIL.get(detail, error))
        return True

    def _take_reply(self, message: JsonValue, delegated: bool) -> None:
        if not delegated:
            self.reading.model = message["model"].text or self.reading.model
        if message["id"].text not in self._counted_replies:
            # Stands in if no total follows. The count of output is not yet known here.
            self._counted_replies.add(message["id"].text)
            usage = _usage(message["usage"], with_output=False)
            self.reading.usage = add_usage(self.reading.usage, usage)
        self.note_answer()
        for block in message["content"]:
            if event := _event(block, delegated):
                self.transcript.add(event, block["id"].text)

    def _take_tool_result(self, block: JsonValue) -> None:
        call = self.transcript.take(block["tool_use_id"].text)
        if not call:
            return
        output = _text(block["content"])
        if call.type == "command":
            if not block["is_error"]:
                call.exit_code = 0
            elif exited := re.match(r"Exit code (\d{1,3})\b\n?", output):
                call.exit_code, output = int(exited[1]), output[exited.end() :]
        call.add_output(output)

    def _take_limit(self, limit: JsonValue) -> None:
        reset = limit["resetsAt"].count
        if limit["status"].text == "rejected" and reset and reset < _LATEST_RESET:
            self.resets_at = f"{datetime.fromtimestamp(reset, UTC):%Y-%m-%d %H:%M} UTC"

    def _take_result(self, event: JsonValue) -> None:
        # `usage` leaves out sub-agents and side calls, which `modelUsage` counts.
        models = [_model_usage(counts) for counts in event["modelUsage"].fields().values()]
        usage = sum_usage(models) if models else _usage(event["usage"])
        if usage != Usage():
            self.reading.usage = with_reported_cost(usage, event["total_cost_usd"].amount)
            self.reading.usage_is_cumulative = bool(models)
        # The subtype is "success" for API errors too, and `result` may be the agent's text.
        reason, errors = event["terminal_reason"].text, "\n".join(e.text for e in event["errors"])
        if event["is_error"].value is False:
            self.failure = None
        elif reason in _AGENTS_STOPS or event["subtype"].text.startswith("error_max_"):
            if errors or not self.failure or self.failure.known != "finished":
                self.note_agent_error(errors or event["result"].text or reason)
        elif errors:
            self.note_cli_error(errors)
        elif event["is_error"] and (not self.failure or self.failure.is_retry):
            if reason == "api_error":
                self.note_provider_error(event["result"].text, event["api_error_status"].integer)
            else:
                self.note_cli_error(reason or event["subtype"].text)


def _event(block: JsonValue, delegated: bool) -> OpenEvent | None:
    kind = block["type"].text
    match kind:
        case "text" if delegated:
            return OpenEvent("other", block["text"].text, "sub-agent")
        case "text":
            return OpenEvent("message", block["text"].text)
        case "thinking" | "redacted_thinking":
            return OpenEvent("reasoning", block["thinking"].text) if block["thinking"] else None
        case "tool_use":
            return _tool_call(block["name"].text, block["input"])
    return OpenEvent("other", block.shown, kind)


def _tool_call(name: str, given: JsonValue) -> OpenEvent:
    if name == "Bash":
        return OpenEvent("command", given["command"].text)
    if name in ("Edit", "MultiEdit", "Write", "NotebookEdit"):
        return edit_event(name, (given["file_path"] or given["notebook_path"]).text, given)
    return OpenEvent("tool", given.shown, name)


def _text(content: JsonValue) -> str:
    return content.text or "\n".join(block["text"].text or block.shown for block in content)


def _usage(counts: JsonValue, with_output: bool = True) -> Usage:
    return Usage(
        input=counts["input_tokens"].count,
        cache_read=counts["cache_read_input_tokens"].count,
        cache_write=counts["cache_creation_input_tokens"].count,
        output=counts["output_tokens"].count if with_output else None,
    )


def _model_usage(counts: JsonValue) -> Usage:
    return Usage(
        input=counts["inputTokens"].count,
        cache_read=counts["cacheReadInputTokens"].count,
        cache_write=counts["cacheCreationInputTokens"].count,
        output=counts["outputTokens"].count,
    )
