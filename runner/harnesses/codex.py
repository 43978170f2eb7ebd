"""The adapter for OpenAI's Codex CLI."""

import base64
import json
import os
import re
import shlex
import tomllib
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from runner.harnesses.launching import (
    COMMAND_TIMEOUT_S,
    DUMMY_KEY,
    BuiltInAdapter,
    LoginSecrets,
    aws_login_hosts,
    aws_region,
    link_login,
    misspelling,
    no_proxy_variables,
    option_args,
    option_values,
    passed_variables,
    paths_around_login,
    pick_variables,
    user_folder,
    wait_for_refresh,
    without_options,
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
from runner.harnesses.reading import JsonValue, StreamReader, read_lines
from runner.records.transcript import Event, OpenEvent
from runner.records.trial import Usage, sum_usage, usage_from_whole_prompt

_KEY = "CODEX_API_KEY"
_ARGS = ("exec", "--json", "--skip-git-repo-check", "--ignore-rules")
# Given with -c, so that the user's `args` can replace any of them.
SETTINGS: dict[str, object] = {
    "sandbox_mode": "workspace-write",  # The default drops every edit and still exits 0.
    "approval_policy": "never",
    "allow_login_shell": False,  # A login shell drops the task's PATH.
    # Where sockets are denied, a top-level bash takes itself for a remote one, and runs ~/.bashrc.
    "shell_environment_policy.set.SHLVL": "1",
    "features.shell_snapshot": False,  # It runs the user's profile, and saves keys to a file.
    "features.unbounded_connection_retries": False,
    "features.apps": False,  # Connectors and plugins come with the user's account.
    "features.plugins": False,
    "features.hooks": False,
    "features.image_generation": False,  # It calls another model.
    "skills.bundled.enabled": False,  # They fetch from the web.
    "web_search": "disabled",
    "analytics.enabled": False,
    "shell_environment_policy.ignore_default_excludes": True,
}
# Codex's sandbox would keep these read-only, even where they are the repository's own files.
_GUARDED_FOLDERS = (".agents", ".codex", ".aws")
# Only for suggestions: it is Codex that says which settings it does not know.
_USUAL_SETTINGS = (
    *("model", "model_provider", "model_reasoning_effort", "model_reasoning_summary"),
    *("model_verbosity", "model_context_window", "model_auto_compact_token_limit"),
    *("model_instructions_file", "developer_instructions", "project_doc_max_bytes"),
    *("openai_base_url", "personality", "service_tier", "sandbox_workspace_write.network_access"),
)
_DEEPEST_SKILL = 6
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra")
# Only this line of its log names an effort that was left to the model's default.
_EFFORT_LOG = "error,codex_otel.trace_safe[{model_reasoning_effort}]=info"
_EFFORT = re.compile(r'codex_otel\.trace_safe: .* model_reasoning_effort="(\w{1,20})"')
_REFUSALS = ("cyber_policy", "bio_policy", "invalid_prompt", "misalignment_policy_violation")
# A signal, which only the agent's commands would send, or a limit of the agent's.
_AGENTS_STOP = re.compile(
    r"turn aborted|interrupted \(Ctrl-C\)|Image poisoning|[\w ]*(?:budget|thread limit) reached"
)
_STREAMED_ITEMS = (
    *("AgentMessage", "Reasoning", "CommandExecution", "FileChange"),
    *("McpToolCall", "WebSearch", "CollabAgentToolCall"),
)
# Unquoting takes time that grows with the square of a word's length.
_LONGEST_UNQUOTED = 20_000
_EXITED = re.compile(r"(?:.*\n){0,3}Process exited with code (-?\d{1,3})\n(?:.*\n){0,2}?Output:\n")


class Codex(BuiltInAdapter):
    """Starts `codex exec` with the user's login, and none of their settings."""

    program = "codex"
    install = "npm install -g @openai/codex"
    traits = Traits(model="gpt-5.5")
    revision = 1
    memory_files: Sequence[str] = ("codex/AGENTS.md", "codex/memories/*")

    def launch(self, job: Job) -> Launch:
        user, args, folder = job.user_environment, job.args, _trial_folder(job.home)
        keys, login_file, writable = list(_keys(user).values()), _login_file(user), []
        folder.mkdir(exist_ok=True)
        environment = {"CODEX_HOME": str(folder), "RUST_LOG": _EFFORT_LOG}
        _write_mcp_servers(job)
        if job.scripted_url:
            environment |= no_proxy_variables(job) | {_KEY: DUMMY_KEY}
            args = scripted_args(args, job.scripted_url)
        elif keys:
            environment[_KEY] = keys[0]
        else:
            wait_for_refresh(login_file, _expiry(login_file))
            writable = link_login(login_file, folder)
        return Launch(
            argv=[job.executable, *_own_args(job), *args, "-"],
            environment=environment,
            stdin=job.prompt_file,
            secrets=LoginSecrets(keys, login_file),
            writable=writable,
            hosts=[] if job.scripted_url else _hosts(job, self.login(user)),
            has_finished=_ends_turn,
        )

    def resume(self, job: Job, session: str) -> Launch:
        launch = self.launch(job)
        # The subcommand goes after every option, and before the "-" that stands for the prompt.
        return replace(launch, argv=[*launch.argv[:-1], "resume", session, "-"])

    def read(self, output: Output) -> Reading:
        # Names begin with the time, so the main thread comes before any sub-agent's.
        paths = sorted(_trial_folder(output.home).glob("sessions/*/*/*/rollout-*.jsonl"))
        reading = _CodexReader([_Rollout(path) for path in paths]).read(output)
        logged = (found[1] for line in read_lines(output.stderr) if (found := _EFFORT.search(line)))
        return replace(reading, effort=reading.effort or next(logged, None))

    def login(self, environment: Mapping[str, str]) -> Login:
        if keys := _keys(environment):
            return Login("api_key", ", ".join(keys))
        login_file = _login_file(environment)
        if login_file.is_file():
            stored = JsonValue.load(login_file)
            if stored["tokens"] and stored["auth_mode"].text != "apikey":
                return Login("subscription", str(login_file))
            return Login("api_key" if stored["OPENAI_API_KEY"] else "unknown", str(login_file))
        if _uses_keychain(environment):
            return Login(
                "none",
                "Codex ties a keychain login to its home, and each trial has a fresh one. "
                f"Run `codex login -c cli_auth_credentials_store=file`, or set {_KEY}.",
            )
        return Login("none", f"Run `codex login`, or set {_KEY}.")

    def private_paths(self, environment: Mapping[str, str]) -> list[Path]:
        return paths_around_login(_login_file(environment))

    def variant_support(self, model: str | None) -> VariantSupport:
        return VariantSupport(
            instruction_files=("AGENTS.md", "AGENTS.override.md"),
            skills_folder=".agents/skills",
            mcp_tool_prefixes=("mcp__{server}__", "mcp__{server}.", "{server}."),
            efforts=_EFFORTS,
        )

    def mistaken_arg(self, args: Sequence[str], printed: str) -> str | None:
        ignored = re.findall(r"session-flags: `([^`]+)` is ignored", printed)
        for setting in option_values(args, "-c", "--config"):
            key, _, value = (part.strip(" \"'") for part in setting.partition("="))
            if any(
                f"{key}.".startswith(f"{name}.") or name.startswith(f"{key}.") for name in ignored
            ):
                unknown = f'Codex ignores "{key}" in "args", or a part of it. Mend it or remove it.'
                return misspelling("setting", key, [*_USUAL_SETTINGS, *SETTINGS]) or unknown
            if key == "model_reasoning_effort" and (
                fault := misspelling("effort", value, _EFFORTS)
            ):
                return fault
        return None

    def tool_search_step(self, server: str, request: Mapping[str, Any]) -> Step:
        if any(tool["type"].text == "tool_search" for tool in JsonValue(request)["tools"]):
            # The search passes over a name such as "out", so words that tools often have go too.
            query = f"{server} get list search find look read create run return name query"
            return Step(tool="tool_search", input={"query": query, "limit": 200})
        return Step(tool="exec", input='text(ALL_TOOLS.map(tool => tool.name).join("\\n"))')

    def write_step(self, path: Path, line: str) -> Step:
        patch = f"*** Begin Patch\n*** Add File: {path}\n+{line}\n*** End Patch\n"
        return Step(tool="apply_patch", input=patch)

    def sandbox_fails(self, args: Sequence[str], run: Callable[[Sequence[str]], str]) -> bool:
        if re.search(r"danger-full-access|--dangerously-bypass|--yolo", " ".join(args)):
            return False
        # Any other failure, such as that of a version without the command, says nothing of it.
        return bool(re.search(r"bwrap:|bubblewrap|sandbox-exec:", run(["sandbox", "--", "true"])))

    def shell_step(self, command: str) -> Step:
        # Codex waits 30 seconds at most. Then it asks the model, and the command runs on.
        return Step(tool="exec_command", input={"cmd": command, "yield_time_ms": 30_000})


def _trial_folder(home: Path) -> Path:
    """Returns a trial's own CODEX_HOME. No flag stops Codex reading the AGENTS.md in the user's."""
    return home / "codex"


def _keys(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the one key to use, if any. Codex ignores OPENAI_API_KEY, so a login beats that."""
    if environment.get(_KEY):
        return {_KEY: environment[_KEY]}
    if _login_file(environment).is_file() or _uses_keychain(environment):
        return {}
    return pick_variables(environment, "OPENAI_API_KEY")


def _login_file(environment: Mapping[str, str]) -> Path:
    return user_folder(environment, "CODEX_HOME", ".codex") / "auth.json"


def _uses_keychain(environment: Mapping[str, str]) -> bool:
    path = _login_file(environment).with_name("config.toml")
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError):
        return False
    return settings.get("cli_auth_credentials_store") in ("keyring", "auto")


def scripted_args(args: Sequence[str], url: str) -> list[str]:
    """Returns `args` pointed at the scripted model. The last -c wins, and only --oss beats it."""
    provider = {
        "name": "scripted",
        "base_url": f"{url}/v1",
        "env_key": _KEY,
        "request_max_retries": 0,
        "stream_max_retries": 0,
        "stream_idle_timeout_ms": COMMAND_TIMEOUT_S * 1000,
    }
    settings = {f"model_providers.evallab-scripted.{key}": value for key, value in provider.items()}
    kept = [arg for arg in without_options(args, "--local-provider") if arg != "--oss"]
    return [*kept, *settings_args(settings | {"model_provider": "evallab-scripted"})]


def _expiry(login_file: Path) -> float | None:
    """Returns when the access token, a JWT, runs out."""
    try:
        _, claims, _ = JsonValue.load(login_file)["tokens"]["access_token"].text.split(".")
        return JsonValue.parse(base64.urlsafe_b64decode(claims + "==").decode())["exp"].amount
    except ValueError:
        return None


def _hosts(job: Job, login: Login) -> list[str]:
    """Returns the hosts of the built-in providers. Any other provider's URL is in `args`."""
    if "amazon-bedrock" in (given := " ".join(job.args)):
        named = re.search(r"\bregion ?= ?[\"']?([a-z0-9-]+)", given)
        region = named[1] if named else aws_region(passed_variables(job))
        return [f"bedrock-mantle.{region}.api.aws", *aws_login_hosts(region)]
    # Even with a key, the list of models comes from chatgpt.com.
    key = ["api.openai.com", "chatgpt.com"]
    # A workspace that keeps its data in one region is sent to a host under chatgpt.com.
    plan = ["chatgpt.com", "*.chatgpt.com", "auth.openai.com"]
    return {"api_key": key, "subscription": plan}.get(login.kind, sorted({*key, *plan}))


def _ends_turn(line: bytes) -> bool:
    return line.startswith((b'{"type":"turn.completed"', b'{"type":"turn.failed"'))


def _own_args(job: Job) -> list[str]:
    settings = SETTINGS | {
        "sandbox_workspace_write.network_access": job.network,
        "shell_environment_policy.exclude": [_KEY, "CODEX_HOME", "RUST_LOG", *job.pass_env],
        "skills.config": [{"path": path, "enabled": False} for path in _personal_skills(job)],
    }
    if "RUST_LOG" in job.environment:
        settings["shell_environment_policy.set.RUST_LOG"] = job.environment["RUST_LOG"]
    if job.effort:
        settings["model_reasoning_effort"] = job.effort
    if not job.own_sandbox:
        settings["sandbox_mode"] = "danger-full-access"
    guarded = (job.workspace / name for name in _GUARDED_FOLDERS)
    # A link would open up whatever it leads to.
    folders = [path for path in guarded if path.is_dir() and not path.is_symlink()]
    args = [*_ARGS, *settings_args(settings), *option_args("--model", job.model)]
    return args + option_args("--add-dir", *job.writable, *folders)


def _write_mcp_servers(job: Job) -> None:
    """Writes the servers to a file, since anyone can list a command line."""
    servers = {}
    for server in job.mcp_servers:
        started = {"command": server.command, "args": list(server.args), "env": dict(server.env)}
        called = {"url": server.url, "http_headers": dict(server.headers)}
        # Nobody is there to approve a call, and without its server the trial is not the variant's.
        always = {"default_tools_approval_mode": "approve", "required": True}
        servers[server.name] = (called if server.url else started) | always
    if servers:
        path = _trial_folder(job.home) / "config.toml"
        path.unlink(missing_ok=True)  # An earlier turn may have left a link here.
        path.write_text(f"mcp_servers = {_toml(servers)}\n", encoding="utf-8")


def _personal_skills(job: Job) -> Iterator[str]:
    """Yields the skills in ~/.agents, which load whatever CODEX_HOME is, unless each is named."""
    top = user_folder(job.environment, "HOME") / ".agents" / "skills"
    for folder, inner, files in os.walk(top, followlinks=True):
        if len(Path(folder).relative_to(top).parts) >= _DEEPEST_SKILL:
            inner.clear()
        if "SKILL.md" in files:
            yield str(Path(folder, "SKILL.md"))


def settings_args(settings: Mapping[str, object]) -> list[str]:
    """Returns the -c arguments that give Codex these settings."""
    return option_args("-c", *(f"{key}={_toml(value)}" for key, value in settings.items()))


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)}={_toml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False)


def read_codex(lines: Iterable[str], exit_code: int | None = 0, stderr: str = "") -> Reading:
    """Reads the output of `codex exec --json`."""
    return _CodexReader().read_stream(lines, exit_code, stderr)


class _CodexReader(StreamReader):
    """Reads the stream, and takes what it leaves out from Codex's own logs of each thread."""

    def __init__(self, rollouts: Sequence["_Rollout"] = ()) -> None:
        super().__init__()
        self._rollouts, self._has_begun = rollouts, False

    def take(self, kind: str, event: JsonValue) -> bool:
        match kind:
            case "item.started" | "item.updated" | "item.completed":
                self._take_item(event["item"], done=kind == "item.completed")
            case "error":
                self._take_error(event["message"].text)
            case "turn.failed":
                message = event["error"]["message"].text
                if not self.failure or self.failure.message != message:
                    self._take_error(message)
            case "turn.started":
                self._has_begun = True
            case "turn.completed":
                self.note_answer()
                self.reading.usage = _usage(event["usage"])  # Already the sum over all turns.
            case "thread.started":
                self.reading.session = event["thread_id"].text or None
                self.reading.usage_is_cumulative = True
            case _:
                return False
        return True

    def finish(self, exit_code: int | None, stderr: str) -> Reading:
        stderr = "\n".join(line for line in stderr.splitlines() if not _EFFORT.search(line))
        if not (self._rollouts and self._has_begun):
            return super().finish(exit_code, stderr)
        main, *delegated = self._rollouts
        # A command can end Codex before Codex has reported it.
        self.has_answered |= main.has_called
        if self.failure and main.error_code in _REFUSALS:
            self.failure = replace(self.failure, known="refused")
        reading = super().finish(exit_code, stderr)
        # A turn that failed or was stopped reports no usage, and none reports its sub-agents'.
        own = _usage(main.counts) if reading.usage == Usage() else reading.usage
        return replace(
            reading,
            model=main.model,
            effort=main.effort,
            questions=main.questions,
            events=main.with_unreported(reading.events, delegated),
            usage=sum_usage([own, *(_usage(each.counts) for each in delegated)]),
        )

    def _take_error(self, message: str) -> None:
        if _AGENTS_STOP.match(message):
            self.note_agent_error(message)
        elif message.startswith("Reconnecting"):
            self.note_retry(message)
        else:
            self.note_provider_error(message)

    def _take_item(self, item: JsonValue, done: bool) -> None:
        event, item_id = _event(item), item["id"].text
        if event.type == "error":  # A warning, such as an unknown model's.
            self.transcript.add(event)
        elif not self.transcript.revise(item_id, event, done):
            self.note_answer(event, "" if done else item_id)


def _event(item: JsonValue) -> OpenEvent:
    kind = item["type"].text
    match kind:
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
    """Returns what the agent typed, without the `bash -c` that Codex puts around it."""
    try:
        words = shlex.split(command) if len(command) <= _LONGEST_UNQUOTED else []
    except ValueError:
        return command
    wrapped = len(words) == 3 and words[0].endswith("sh") and words[1] in ("-c", "-lc")
    return words[2] if wrapped else command


def _usage(counts: JsonValue) -> Usage:
    return usage_from_whole_prompt(
        counts["input_tokens"].count,
        counts["cached_input_tokens"].count,
        counts["cache_write_input_tokens"].count,
        counts["output_tokens"].count,
    )


class _Rollout:
    """Codex's own log of one thread of a conversation: the main agent's, or a sub-agent's."""

    def __init__(self, path: Path) -> None:
        self.model: str | None = None
        self.effort: str | None = None
        self.counts = JsonValue()
        self._work: list[tuple[str, Event]] = []
        """Each command and edit of every turn, with its time."""
        self._calls: dict[str, tuple[JsonValue, int, str]] = {}
        """The calls that await their output, each with its place and time."""
        self._begin_turn("")
        inherited = 0
        for record in map(JsonValue.parse, read_lines(path)):
            payload = record["payload"]
            # A sub-agent's log opens with a copy of its parent's.
            inherited = inherited or payload["subagent_history_start_ordinal"].count or 0
            if (record["ordinal"].count or 0) >= inherited:
                kind = payload["type"].text or record["type"].text
                self._take(kind, payload, record["timestamp"].text)

    def with_unreported(self, events: list[Event], delegated: Iterable["_Rollout"]) -> list[Event]:
        """Returns the stream's events, with each that it lacks in its place.

        Those are the sub-agents' work, and any command that Codex thinks its sandbox refused.
        """
        lacking = defaultdict(list, {at: list(each) for at, each in self._unreported.items()})
        logged = sum(kind == "CommandExecution" for kind, _ in self._reported)
        if logged < sum(event.exit_code is not None for event in events):
            lacking.clear()  # This version does not log its reports, so we cannot tell.
        times = [time for _, time in self._reported]
        work = [pair for each in delegated for pair in each.work_since(self._began)]
        for time, event in sorted(work, key=lambda pair: pair[0]):
            lacking[bisect(times, time)].append(event)
        merged, place = [], 0
        for event in events:
            if event.type != "error":
                merged += lacking.pop(place, [])
                place += 1
            merged.append(event)
        return merged + [event for place in sorted(lacking) for event in lacking[place]]

    def work_since(self, start: str) -> list[tuple[str, Event]]:
        """Returns its commands and edits from a time on, those that never ended included."""
        unended = [(time, _unended_call(call)) for call, _, time in self._calls.values()]
        return [(time, event) for time, event in self._work + unended if event and time >= start]

    def _begin_turn(self, time: str) -> None:
        """Forgets the turn before, since a resumed conversation's stream holds only its last."""
        self.has_called, self.error_code, self._began = False, "", time
        self.questions: list[str] = []
        self._reported: list[tuple[str, str]] = []
        """The type and time of each item of a kind that the stream reports."""
        self._unreported: dict[int, list[Event]] = defaultdict(list)
        """Events that the stream lacks, by the number of reported items before them."""

    def _take(self, kind: str, payload: JsonValue, time: str) -> None:
        call_id, item = payload["call_id"].text, payload["item"]
        match kind:
            case "task_started":
                self._begin_turn(time)
            case "task_complete":
                self.error_code = payload["error"]["codex_error_info"].text
            case "turn_context":
                self.model = payload["model"].text or self.model
                self.effort = payload["effort"].text or None
            case "token_count":
                self.counts = payload["info"]["total_token_usage"] or self.counts
            case "item_completed" if item["type"].text in _STREAMED_ITEMS:
                self._reported.append((item["type"].text, time))
                self._calls.pop(item["id"].text, None)
                if event := _logged_work(item):
                    self._work.append((time, event))
            case "function_call" | "custom_tool_call":
                self.has_called = True
                self.questions += _questions(payload)
                self._calls[call_id] = payload, len(self._reported), time
            case "function_call_output" | "custom_tool_call_output" if call_id in self._calls:
                self._take_output(call_id, payload["output"], time)

    def _take_output(self, call_id: str, output: JsonValue, time: str) -> None:
        call, place, _ = self._calls[call_id]
        if event := _unreported_call(call, output, len(self._reported) > place):
            self._unreported[place].append(event)
            self._work.append((time, event))
        if event or call["name"].text != "exec_command":  # Otherwise its command runs on.
            del self._calls[call_id]


def _logged_work(item: JsonValue) -> Event | None:
    match item["type"].text:
        case "CommandExecution":
            command = _unwrapped(shlex.join(word.text for word in item["command"]))
            output, code = item["aggregated_output"].text, item["exit_code"].integer
            return Event(type="command", text=command, output=output, exit_code=code)
        case "FileChange":
            return Event(type="edit", text="\n".join(item["changes"].fields()))
    return None


def _questions(call: JsonValue) -> Iterator[str]:
    """Yields what a call asks the user, each question with its options."""
    if call["name"].text in ("request_user_input", "request_user_input_async"):
        for asked in JsonValue.parse(call["arguments"].text)["questions"]:
            options = (f" [{(each['label'] or each).text}]" for each in asked["options"])
            yield (asked["title"] or asked["question"]).text + "".join(options)


def _unended_call(call: JsonValue) -> Event | None:
    if call["name"].text == "exec_command":
        return Event(type="command", text=JsonValue.parse(call["arguments"].text)["cmd"].text)
    return _unreported_call(call, JsonValue(), any_reported=False)


def _unreported_call(call: JsonValue, result: JsonValue, any_reported: bool) -> Event | None:
    """Returns the event for a command that has ended, or a script that had none reported."""
    output = result.text or "\n".join(part["text"].text for part in result)
    if call["name"].text == "exec" and "exec_command" in call["input"].text and not any_reported:
        return Event(type="tool", name="exec", text=call["input"].text, output=output)
    exited = _EXITED.match(output)
    if call["name"].text == "exec_command" and exited:
        command, output = JsonValue.parse(call["arguments"].text)["cmd"], output[exited.end() :]
        return Event(type="command", text=command.text, output=output, exit_code=int(exited[1]))
    return None
