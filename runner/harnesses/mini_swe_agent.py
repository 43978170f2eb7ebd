"""mini-swe-agent."""

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import yaml

from runner.harnesses.launching import (
    COMMAND_TIMEOUT_S,
    DUMMY_KEY,
    PROVIDER_ADDRESSES,
    PROVIDER_KEYS,
    chosen,
    env_file,
    folder,
    option,
    task_values,
    unproxied,
)
from runner.harnesses.protocol import Job, Launch, Login, Output, Reading, Step
from runner.harnesses.reading import JsonValue, StreamReader, last_words, lines_of
from runner.records.transcript import OpenEvent
from runner.records.trial import Usage, add_usage, usage_from_whole_prompt, with_reported_cost

# ~ mini-swe-agent's trajectory: one JSON document, which it rewrites after each step.
# The exceptions that LiteLLM raises for a provider's errors.
STATUS_OF = {
    "BadRequestError": 400,
    "AuthenticationError": 401,
    "PermissionDeniedError": 403,
    "Timeout": 408,
    "RateLimitError": 429,
    "InternalServerError": 500,
    "BadGatewayError": 502,
    "ServiceUnavailableError": 503,
    "APIConnectionError": 503,
    "APIError": None,
}


def read_mini(text: str, exit_code: int | None = 0, stderr: str = "") -> Reading:
    trajectory = JsonValue.parse(text)
    reading = read_trajectory(trajectory, exit_code, stderr)
    if text.strip() and not trajectory["messages"]:
        # Cut short or past the cap on output. mini had begun, so the checks decide.
        reading = _Mini().unreadable(text)
    return reading


def read_trajectory(trajectory: JsonValue, exit_code: int | None = 0, stderr: str = "") -> Reading:
    reader = _Mini()
    for message in trajectory["messages"]:
        kind = (message["role"] or message["type"] or message["object"]).text
        if not reader.take(kind, message):
            reader.transcript.add(OpenEvent("other", message.shown, kind))
    cost = trajectory["info"]["model_stats"]["instance_cost"].amount
    reader.usage = with_reported_cost(reader.usage, cost)
    return reader.reading(exit_code, stderr)


class _Mini(StreamReader):
    def take(self, kind: str, event: JsonValue) -> bool:
        extra = event["extra"]
        # A reply that mini rejected was paid for too. It is kept in the complaint about it.
        response = event if kind == "response" else extra["response"]
        if response:
            self.answered()
            self.model = response["model"].text or self.model
            self.usage = add_usage(self.usage, _usage(response["usage"]))
        if kind in ("assistant", "response"):
            self._reply(event)
        elif kind == "exit":
            self._exit(extra["exit_status"].text, extra["exception_str"].text)
        elif "returncode" in extra.fields():
            self._observation((event["tool_call_id"] or event["call_id"]).text, extra)
        elif kind == "user" and self.worked:
            self.transcript.add(OpenEvent("error", event["content"].shown))
        else:
            return kind in ("system", "user")
        return True

    def unreadable(self, text: str) -> Reading:
        self.transcript.add(OpenEvent("other", text, "unreadable trajectory"))
        return self.reading(0)

    def _reply(self, message: JsonValue) -> None:
        self.answered()
        if thought := message["reasoning_content"].text:
            self.transcript.add(OpenEvent("reasoning", thought))
        parts = [part["text"].text for item in message["output"] for part in item["content"]]
        if words := message["content"].text or "\n".join(parts):
            self.transcript.add(OpenEvent("message", words))
        for action in message["extra"]["actions"]:
            command = OpenEvent("command", action["command"].text)
            self.transcript.add(command, action["tool_call_id"].text or "only")

    def _observation(self, call_id: str, extra: JsonValue) -> None:
        if call := self.transcript.take(call_id or "only"):
            code, trouble = extra["returncode"].integer, extra["exception_info"].text
            if trouble != "action was not executed":  # What it says of the command that submits.
                call.output = "\n".join(filter(None, [extra["raw_output"].text, trouble]))
                call.exit_code = None if trouble else code

    def _exit(self, status: str, exception: str) -> None:
        if status in STATUS_OF:
            self.failed(exception or status, STATUS_OF[status])
        elif status != "Submitted":
            self.stopped(exception or status)


def _usage(counts: JsonValue) -> Usage:
    """In the words of either of OpenAI's APIs. Both count cached tokens in the prompt."""
    details = counts["prompt_tokens_details"] or counts["input_tokens_details"]
    return usage_from_whole_prompt(
        counts["prompt_tokens"].count or counts["input_tokens"].count,
        details["cached_tokens"].count,
        counts["cache_creation_input_tokens"].count,
        counts["completion_tokens"].count or counts["output_tokens"].count,
    )


# ~ mini-swe-agent.
SETTINGS = {
    "MSWEA_CONFIGURED": "true",  # Otherwise a setup wizard ends the run.
    "MSWEA_COST_TRACKING": "ignore_errors",  # Otherwise so does a model without a price.
    "MSWEA_SILENT_STARTUP": "1",
}


class MiniSweAgent:
    program = "mini"
    install = "pipx install mini-swe-agent"

    def launch(self, job: Job) -> Launch:
        user = _with_env_file(job.user_environment)
        keys = _keys(job.user_environment)
        environment = keys | chosen(user, PROVIDER_ADDRESSES) | SETTINGS
        environment["MSWEA_GLOBAL_CONFIG_DIR"] = str(job.home)
        # mini has no default model of its own, so the user's stands in.
        model, args = job.model or user.get("MSWEA_MODEL_NAME"), list(job.args)
        if job.scripted_url:
            environment |= unproxied(job) | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
            environment["MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT"] = "1"
            args += _scripted(job, job.scripted_url)
        # The task's Python settings are for its commands, and could break mini's own Python.
        environment |= dict.fromkeys(chosen(job.environment, ["PYTHONPATH"]), "")
        restored = task_values(job, environment)
        settings = {
            "run": {"task": job.prompt_file.read_text(encoding="utf-8")},
            "environment": {"env": {name: value or "" for name, value in restored.items()}},
        }
        trajectory = job.home / "trajectory.json"
        return Launch(
            argv=[
                *(job.executable, "--yolo", "--exit-immediately", "--output", str(trajectory)),
                *("-c", "mini.yaml", "-c", str(_write_yaml(job.home / "trial.yaml", settings))),
                *(*option("--model", model), *args),
            ],
            environment=environment,
            secrets=list(keys.values()),
            output_file=trajectory,
        )

    def read(self, output: Output) -> Reading:
        text = "".join(lines_of(output.events))
        return read_mini(text, output.exit_code, last_words(output.stderr))

    def login(self, environment: Mapping[str, str]) -> Login:
        if keys := _keys(environment):
            return Login("api_key", ", ".join(keys))
        return Login("none", "Run `mini-extra config setup`, or set your provider's API key.")

    def private_paths(self, environment: Mapping[str, str]) -> list[Path]:
        return [_user_home(environment)]

    def version(self, run: Callable[[Sequence[str]], str]) -> str | None:
        found = re.search(r"version\s+(\d+\.\d+\.\d+[\w+-]*)", run(["--help"]))
        return found[1] if found else None

    def shell_step(self, command: str) -> Step:
        return Step(tool="bash", input={"command": command})

    def last_step(self, message: str) -> Step:
        submit = {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"}
        return Step(text=message, tool="bash", input=submit)


def _user_home(environment: Mapping[str, str]) -> Path:
    if chosen := environment.get("MSWEA_GLOBAL_CONFIG_DIR"):
        return Path(chosen).absolute()
    default = "Library/Application Support" if sys.platform == "darwin" else ".config"
    return folder(environment, "XDG_CONFIG_HOME", default) / "mini-swe-agent"


def _with_env_file(environment: Mapping[str, str]) -> dict[str, str]:
    return env_file(_user_home(environment) / ".env") | dict(environment)


def _keys(environment: Mapping[str, str]) -> dict[str, str]:
    """The usual providers' keys, and any other that the user saved for mini."""
    saved = [name for name in _with_env_file(environment) if name not in environment]
    names = [*PROVIDER_KEYS, *(name for name in saved if name.endswith("_API_KEY"))]
    return chosen(_with_env_file(environment), names)


def _write_yaml(path: Path, settings: Mapping[str, object]) -> Path:
    path.write_text(yaml.safe_dump(settings), encoding="utf-8")
    return path


def _scripted(job: Job, url: str) -> list[str]:
    """Given last, so that they win."""
    server = {"api_base": f"{url}/v1", "api_key": DUMMY_KEY}
    settings = {
        "model": {"model_kwargs": server | {"custom_llm_provider": "openai"}},
        "environment": {"timeout": COMMAND_TIMEOUT_S},
    }
    path = _write_yaml(job.home / "scripted.yaml", settings)
    return ["-c", str(path), "--model", "openai/scripted", "--model-class", "litellm"]
