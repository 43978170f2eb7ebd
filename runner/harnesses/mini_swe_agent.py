"""The adapter for mini-swe-agent."""

import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import yaml

from runner.harnesses.launching import (
    COMMAND_TIMEOUT_S,
    DUMMY_KEY,
    PROVIDER_HOSTS,
    PROVIDER_KEYS,
    PROVIDER_URLS,
    misspelling,
    no_proxy_variables,
    option_args,
    option_values,
    pick_variables,
    read_env_file,
    restored_variables,
    user_folder,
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
from runner.harnesses.reading import JsonValue, StreamReader, read_lines, read_stderr
from runner.records.transcript import OpenEvent
from runner.records.trial import Usage, add_usage, usage_from_whole_prompt, with_reported_cost

_ARGS = ("--yolo", "--exit-immediately")
_ANY_SERVER = "custom_openai"  # As "openai", LiteLLM would choose the API by the name of the model.
# mini logs retries on standard error, with no time, and saves a reply only once its commands have
# run. So this script marks its progress there: it prints each command in a fence, and a complaint
# about a bad reply under "User:". None of the agent's own words get through.
_MARK = "[progress]"
_MARKING_SCRIPT = f"""\
if mkfifo "$0.out"; then
    while read -r line; do
        case $line in '```'* | User:) echo '{_MARK}' >&2 ;; esac
    done < "$0.out" &
    exec > "$0.out"
    rm "$0.out"
fi
exec "$@"
"""
_RETRY = re.compile(r"Retrying \S+ in [\d.]+ seconds as it raised (\w+): (.*)")
# A bare `mini.yaml` would be looked for in the repository first.
_DEFAULTS = "../config/mini.yaml"
_INSTRUCTIONS = "AGENTS.md"
_REHEARSED_PROVIDERS = ("anthropic", "openai", "gemini")  # The scripted model has their APIs.
# These classes of model, chosen in `args`, go to one host whatever the model's name.
_HOST_BY_CLASS = {
    "openrouter": PROVIDER_HOSTS["openrouter"],
    "requesty": "router.requesty.ai",
    "portkey": "api.portkey.ai",
}
_SETTINGS = {
    "agent": (
        *("agent_class", "system_template", "instance_template", "step_limit", "cost_limit"),
        *("wall_time_limit_seconds", "max_consecutive_format_errors", "mode", "confirm_exit"),
    ),
    "model": (
        *("model_class", "model_name", "model_kwargs", "set_cache_control", "cost_tracking"),
        *("format_error_template", "observation_template", "litellm_model_registry"),
    ),
    "environment": ("environment_class", "cwd", "env", "timeout"),
    "run": ("task",),
}
_VARIABLES = {
    "MSWEA_CONFIGURED": "true",  # Otherwise a setup wizard ends the run.
    "MSWEA_COST_TRACKING": "ignore_errors",  # Otherwise so does a model without a price.
    "MSWEA_SILENT_STARTUP": "1",
    # Otherwise LiteLLM downloads these from GitHub.
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
}
# How the names end of the exceptions that LiteLLM and mini's own clients raise for a request.
_STATUS_BY_ERROR = {
    "BadRequestError": 400,
    "AuthenticationError": 401,
    "PaymentRequiredError": 402,
    "PermissionDeniedError": 403,
    "NotFoundError": 404,
    "Timeout": 408,
    "UnprocessableEntityError": 422,
    "RateLimitError": 429,
    "InternalServerError": 500,
    "BadGatewayError": 502,
    "ServiceUnavailableError": 503,
    "APIConnectionError": 503,
    "APIError": None,
}
_CODE_BY_ERROR = {
    "ContextWindowExceededError": "context_length_exceeded",
    "ContentPolicyViolationError": "content_policy_violation",
}
_AGENTS_STOPS = ("LimitsExceeded", "TimeExceeded", "RepeatedFormatError")


class MiniSweAgent:
    """Starts `mini` with the user's keys and default model, and none of their other settings."""

    program = "mini"
    install = "pipx install mini-swe-agent"
    traits = Traits(model="openai/gpt-5.5")
    revision = 1

    def launch(self, job: Job) -> Launch:
        user, keys = _with_env_file(job.user_environment), _keys(job.user_environment)
        # mini has no default model of its own, so the user's stands in.
        model = job.model or user.get("MSWEA_MODEL_NAME")
        args = [*option_args("--model", model), *job.args]
        environment = keys | pick_variables(user, *PROVIDER_URLS) | _VARIABLES
        environment["MSWEA_GLOBAL_CONFIG_DIR"] = str(job.home)
        if job.scripted_url:
            environment |= no_proxy_variables(job)
            environment["MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT"] = "1"
            # Given last, so that they win.
            name = f"{_ANY_SERVER}/{(job.model or 'scripted').rpartition('/')[2]}"
            # What an effort becomes depends on the provider, so then the real one's code must run.
            name = job.model if job.effort and job.model else name
            scripted = _write_yaml(
                job.home / "scripted.yaml", _scripted_settings(job.scripted_url, name)
            )
            args += ["-c", scripted, "--model", name, "--model-class", "litellm"]
        if job.environment.get("PYTHONPATH"):
            environment["PYTHONPATH"] = ""  # The task's could break mini's own Python.
        settings = _write_yaml(job.home / "trial.yaml", _settings(job, list(environment)))
        trajectory = job.home / "trajectory.json"
        files = ["--output", str(trajectory), *option_args("-c", _DEFAULTS, settings)]
        script = job.home / "start.sh"
        script.write_text(_MARKING_SCRIPT, encoding="utf-8")
        return Launch(
            argv=["/bin/sh", str(script), job.executable, *_ARGS, *files, *args],
            environment=environment,
            secrets=list(keys.values()),
            output_file=trajectory,
            hosts=[] if job.scripted_url else _hosts(model or "", keys, job.args),
        )

    def read(self, output: Output) -> Reading:
        text = "".join(read_lines(output.events))
        trajectory = JsonValue.parse(text)
        if text.strip() and not trajectory["messages"]:
            # Cut short or past the cap on output. mini had begun, so the checks decide.
            reader = _MiniSweAgentReader()
            reader.transcript.add(OpenEvent("other", text, "unreadable trajectory"))
            return reader.finish(0, "")
        reader = _MiniSweAgentReader()
        reader.take_trajectory(trajectory)
        if output.exit_code is None:
            reader.take_last_retry(read_lines(output.stderr))
        return reader.finish(output.exit_code, read_stderr(output))

    def login(self, environment: Mapping[str, str]) -> Login:
        if keys := _keys(environment):
            return Login("api_key", ", ".join(keys))
        return Login("none", "Run `mini-extra config setup`, or set your provider's API key.")

    def private_paths(self, environment: Mapping[str, str]) -> list[Path]:
        return [_cli_folder(environment)]

    def version(self, run: Callable[[Sequence[str]], str]) -> str | None:
        found = re.search(r"version\s+(\d+\.\d+\.\d+[\w+-]*)", run(["--help"]))
        return found[1] if found else None

    def variant_support(self, model: str | None) -> VariantSupport:
        is_known = (model or "").partition("/")[0] in _REHEARSED_PROVIDERS
        return VariantSupport(
            instruction_files=(_INSTRUCTIONS,),
            efforts=("none", "minimal", "low", "medium", "high", "xhigh", "max")
            if is_known
            else (),
            why_no_effort="drops it for a model that has none, and a rehearsal can check that "
            'only if "model" starts with anthropic/, openai/ or gemini/',
            effort_as_budget=True,
        )

    def mistaken_arg(self, args: Sequence[str], printed: str) -> str | None:
        for setting in option_values(args, "-c", "--config"):
            key, is_set, _ = setting.partition("=")
            if is_set and (fault := _misspelt_setting(key.split("."))):
                return fault
        return None

    def shell_step(self, command: str) -> Step:
        return Step(tool="bash", input={"command": command})

    def last_step(self, message: str) -> Step:
        submit = {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"}
        return Step(text=message, tool="bash", input=submit)


def _misspelt_setting(path: Sequence[str]) -> str | None:
    """Finds a near miss only, since a class that `args` choose may have settings of its own."""
    if path[0] not in _SETTINGS or len(path) < 2:
        return misspelling("setting", path[0], _SETTINGS)
    if path[1] == "model_kwargs" and path[2:]:
        return misspelling("setting", path[2], ["reasoning_effort", "temperature"])
    return misspelling("setting", path[1], _SETTINGS[path[0]])


def _with_env_file(environment: Mapping[str, str]) -> dict[str, str]:
    return read_env_file(_cli_folder(environment) / ".env") | dict(environment)


def _cli_folder(environment: Mapping[str, str]) -> Path:
    if named := environment.get("MSWEA_GLOBAL_CONFIG_DIR"):
        return Path(named).absolute()
    default = "Library/Application Support" if sys.platform == "darwin" else ".config"
    return user_folder(environment, "XDG_CONFIG_HOME", default) / "mini-swe-agent"


def _keys(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the usual providers' keys, and any other that the user saved for mini."""
    user = _with_env_file(environment)
    saved = [name for name in user if name not in environment and name.endswith("_API_KEY")]
    return pick_variables(user, *PROVIDER_KEYS, *saved)


def _hosts(model: str, keys: Mapping[str, str], args: Sequence[str]) -> list[str]:
    """Returns the host of the model's provider or, if it names none, of each that has a key."""
    named = re.findall(r"model[-_]class[= ](?:[\w.]+\.models\.)?([a-z]+)", " ".join(args))
    if named and named[-1] in _HOST_BY_CLASS:
        return [_HOST_BY_CLASS[named[-1]]]
    provider, slash, _ = model.partition("/")
    providers = {provider} if slash else {PROVIDER_KEYS.get(key) for key in keys}
    return [host for name, host in PROVIDER_HOSTS.items() if name in providers]


def _scripted_settings(url: str, model: str) -> dict[str, object]:
    provider = model.partition("/")[0]
    server = {"api_base": f"{url}/v1", "api_key": DUMMY_KEY, "custom_llm_provider": provider}
    return {"model": {"model_kwargs": server}, "environment": {"timeout": COMMAND_TIMEOUT_S}}


def _settings(job: Job, added: list[str]) -> dict[str, object]:
    restored = {name: value or "" for name, value in restored_variables(job, added).items()}
    prompt = job.prompt_file.read_text(encoding="utf-8")
    effort = {"model": {"model_kwargs": {"reasoning_effort": job.effort}}} if job.effort else {}
    return {
        "run": {"task": prompt + _instructions(job)},
        "environment": {"env": restored},
        **effort,
    }


def _instructions(job: Job) -> str:
    """Returns the repository's instructions, to follow the prompt, since mini looks for none."""
    path = (job.workspace / _INSTRUCTIONS).resolve()
    # We read it outside the sandbox, so a link must not lead out of the workspace.
    text = "".join(read_lines(path)) if path.is_relative_to(job.workspace.resolve()) else ""
    if not text.strip():
        return ""
    return f"\n\nThe repository's {_INSTRUCTIONS} says:\n\n<instructions>\n{text}\n</instructions>"


def _write_yaml(path: Path, settings: Mapping[str, object]) -> str:
    path.write_text(yaml.safe_dump(settings), encoding="utf-8")
    return str(path)


def read_trajectory(trajectory: JsonValue) -> Reading:
    """Reads mini's trajectory: one JSON document, which it rewrites after each step."""
    reader = _MiniSweAgentReader()
    reader.take_trajectory(trajectory)
    return reader.finish(0, "")


class _MiniSweAgentReader(StreamReader):
    def __init__(self) -> None:
        super().__init__()
        self._was_refused = False
        """Whether the last reply was a refusal, which mini takes for one in the wrong format."""

    def take_trajectory(self, trajectory: JsonValue) -> None:
        for message in trajectory["messages"]:
            kind = (message["role"] or message["type"] or message["object"]).text
            if not self.take(kind, message):
                self.transcript.add(OpenEvent("other", message.shown, kind))
        cost = trajectory["info"]["model_stats"]["instance_cost"].amount
        self.reading.usage = with_reported_cost(self.reading.usage, cost)
        self.reading.effort = _effort(trajectory["info"]["config"]["model"]["model_kwargs"])

    def take_last_retry(self, stderr: Iterable[str]) -> None:
        """Notes the retry that mini was stopped in, if no reply followed it."""
        retry, is_marked = None, False
        for line in stderr:
            if line.startswith(_MARK):
                retry, is_marked = None, True
            else:
                retry = _RETRY.match(line) or retry
        # Without the marks, there is no telling whether a reply came before it or after.
        if retry and (is_marked or not self.has_answered):
            name, message = retry.groups()
            self.note_retry(message, _status(name, message), _CODE_BY_ERROR.get(name, ""))

    def take(self, kind: str, event: JsonValue) -> bool:
        extra = event["extra"]
        # A reply that mini rejected was paid for too. It is kept in the complaint about it.
        response = event if kind == "response" else extra["response"]
        if response:
            self.note_answer()
            self._was_refused = _is_refusal(response)
            self.reading.model = response["model"].text or self.reading.model
            self.reading.usage = add_usage(self.reading.usage, _usage(response["usage"]))
        if kind in ("assistant", "response"):
            self._take_reply(event)
        elif kind == "exit":
            self._take_result(extra["exit_status"].text, extra["exception_str"].text)
        elif "returncode" in extra.fields():
            self._take_tool_result((event["tool_call_id"] or event["call_id"]).text, extra)
        elif kind == "user" and self.has_answered:
            self.transcript.add(OpenEvent("error", event["content"].shown))
        else:
            return kind in ("system", "user")
        return True

    def _take_reply(self, message: JsonValue) -> None:
        self.note_answer()
        if reasoning := message["reasoning_content"].text:
            self.transcript.add(OpenEvent("reasoning", reasoning))
        parts = [part["text"].text for item in message["output"] for part in item["content"]]
        if text := message["content"].text or "\n".join(parts):
            self.transcript.add(OpenEvent("message", text))
        for action in message["extra"]["actions"]:
            command = OpenEvent("command", action["command"].text)
            self.transcript.add(command, action["tool_call_id"].text or "only")

    def _take_result(self, status: str, exception: str) -> None:
        message, code = exception or status, _CODE_BY_ERROR.get(status, "")
        if status == "RepeatedFormatError" and self._was_refused:
            self.note_refusal("The model refused, or its reply was filtered.")
        elif status in _AGENTS_STOPS:
            self.note_agent_error(message)
        elif code or status.endswith(tuple(_STATUS_BY_ERROR)):
            self.note_provider_error(message, _status(status, message), code)
        elif status != "Submitted":
            self.note_cli_error(message)

    def _take_tool_result(self, call_id: str, extra: JsonValue) -> None:
        if call := self.transcript.take(call_id or "only"):
            code, trouble = extra["returncode"].integer, extra["exception_info"].text
            if trouble != "action was not executed":  # What it says of the command that submits.
                call.output = "\n".join(filter(None, [extra["raw_output"].text, trouble]))
                call.exit_code = None if trouble else code


def _status(exception: str, message: str) -> int | None:
    if stated := re.match(r"HTTP (\d{3}):", message):
        return int(stated[1])
    return next((code for name, code in _STATUS_BY_ERROR.items() if exception.endswith(name)), None)


def _is_refusal(response: JsonValue) -> bool:
    """Says whether a reply is a refusal. LiteLLM gives every provider's in OpenAI's forms."""
    choices = list(response["choices"])
    reasons = [response["incomplete_details"]["reason"], *(c["finish_reason"] for c in choices)]
    parts = [part for item in response["output"] for part in item["content"]]
    parts += [choice["message"] for choice in choices]
    parts += [choice["message"]["provider_specific_fields"] for choice in choices]
    return any(r.text == "content_filter" for r in reasons) or any(p["refusal"] for p in parts)


def _effort(options: JsonValue) -> str | None:
    given = options["reasoning_effort"] or options["reasoning"] or options["output_config"]
    return given.text or given["effort"].text or None


def _usage(counts: JsonValue) -> Usage:
    """Reads the counts of either of OpenAI's APIs. Both count cached tokens in the prompt."""
    details = counts["prompt_tokens_details"] or counts["input_tokens_details"]
    return usage_from_whole_prompt(
        counts["prompt_tokens"].count or counts["input_tokens"].count,
        details["cached_tokens"].count,
        counts["cache_creation_input_tokens"].count,
        counts["completion_tokens"].count or counts["output_tokens"].count,
    )
