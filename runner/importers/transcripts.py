"""Reads other tools' transcripts: ATIF, chat messages, SWE-agent's, and the agent CLIs' streams."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from runner.harnesses.claude_code import read_claude_code
from runner.harnesses.codex import read_codex
from runner.harnesses.mini_swe_agent import read_trajectory
from runner.harnesses.protocol import Reading
from runner.harnesses.reading import JsonValue
from runner.importers.discovery import Importer
from runner.importers.source import (
    IncomingEvidence,
    file_within,
    read_json,
    read_log,
    version_in,
)
from runner.records.errors import BadInput, bad_file
from runner.records.transcript import Event, OpenEvent, TranscriptBuilder
from runner.records.trial import Usage, sum_known, usage_from_whole_prompt, with_reported_cost

_CODEX = re.compile(r'^\{ ?"type": ?"(?:thread|turn)\.started"|^\{"thread_id"', re.MULTILINE)
_CLAUDE = re.compile(r'^\{.{0,200}"subtype": ?"init"', re.MULTILINE)
_SHELLS = re.compile(r"bash|shell|terminal|exec($|_command)|run_command", re.IGNORECASE)
_EDITORS = {"edit", "write", "multiedit", "write_file", "edit_file"}
_EXIT_CODE = re.compile(r"\(exit_code=(-?\d{1,5})\)\s*$")
_TRAJECTORIES = ("schema_version", "steps"), ("info", "model_stats"), ("trajectory", "observation")
_MESSAGES = ("role", "content"), ("type", "thread_id"), ("type", "session_id")

# A transcript has no outcome, so these only recognise. Other importers read the ones they need.
TRAJECTORY = Importer(
    recognises=lambda file: any(file.has_keys(*keys) for keys in _TRAJECTORIES),
    suffixes=(".json", ".traj"),
)
MESSAGES = Importer(recognises=lambda file: any(file.has_keys(*keys) for keys in _MESSAGES))
FORMATS = (TRAJECTORY, MESSAGES)


def read_transcript_file(path: Path) -> IncomingEvidence:
    """Reads a transcript in any format. A bad one is a problem, but its trial still counts."""
    try:
        if path.suffix in (".json", ".traj"):
            return _read_document(path)
        return _read_stream(read_log(path), path.name)
    except BadInput as error:
        return IncomingEvidence(problems=error.problems)


def read_chat(messages: Iterable[JsonValue]) -> Reading:
    """Reads a list of chat messages, as OpenAI, Anthropic and Inspect AI shape them."""
    transcript = TranscriptBuilder()
    for message in messages:
        role, text = message["role"].text, _text_of(message["content"])
        if role == "assistant":
            _add_reply(transcript, message, text)
        elif role == "tool":
            output = text or message["error"]["message"].text
            _add_result(transcript, message["tool_call_id"].text, output)
        elif text and role == "user":
            transcript.add(OpenEvent("prompt", text))
        elif text:
            transcript.add(OpenEvent("other", text, role))
        for part in message["content"]:
            if part["type"].text == "tool_result":
                _add_result(transcript, part["tool_use_id"].text, _text_of(part["content"]))
    return Reading(transcript.events())


def _read_document(path: Path) -> IncomingEvidence:
    document = read_json(path)
    info = document["info"]
    if "steps" in document.fields():
        return IncomingEvidence(
            _read_atif(document, path),
            harness=document["agent"]["name"].text or None,
            harness_version=version_in(document["agent"]["version"]),
        )
    if document["trajectory"]:
        release = version_in(info["swe_agent_version"])
        reading = _read_swe_agent(document)
        return IncomingEvidence(reading, harness="swe-agent", harness_version=release)
    if document["messages"] and info:
        release = version_in(info["mini_version"])
        reading = read_trajectory(document)
        return IncomingEvidence(reading, harness="mini-swe-agent", harness_version=release)
    messages = document["messages"] or document
    if messages and not any(message["role"] for message in messages):
        raise bad_file(path, "is neither ATIF nor a list of chat messages.")
    return IncomingEvidence(read_chat(messages))


def _read_stream(text: str, name: str) -> IncomingEvidence:
    for pattern, read in ((_CODEX, read_codex), (_CLAUDE, read_claude_code)):
        if pattern.search(text):
            return IncomingEvidence(read(text.split("\n")), raw_stream=text)
    events = [Event(type="other", text=text, name=name)] if text.strip() else []
    return IncomingEvidence(Reading(events))


def _read_atif(first: JsonValue, path: Path) -> Reading:
    transcript, usage = TranscriptBuilder(), Usage()
    for part in _atif_files(first, path):
        for step in part["steps"]:
            if part is first or not step["is_copied_context"]:
                _add_atif_step(transcript, step)
        # A continuation's totals already include the files before it.
        usage = _atif_usage(part)
    return Reading(transcript.events(), first["agent"]["model_name"].text or None, usage)


def _atif_files(part: JsonValue, path: Path) -> Iterator[JsonValue]:
    seen = {path.resolve()}
    yield part
    while name := part["continued_trajectory_ref"].text:
        following = file_within(path.parent, name)
        if following is None or following.resolve() in seen:
            return
        seen.add(following.resolve())
        part = read_json(following)
        yield part


def _add_atif_step(transcript: TranscriptBuilder, step: JsonValue) -> None:
    source, text = step["source"].text, _text_of(step["message"])
    if thought := step["reasoning_content"].text:
        transcript.add(OpenEvent("reasoning", thought))
    if text.strip():
        kind = {"user": "prompt", "agent": "message"}.get(source)
        transcript.add(OpenEvent(kind, text) if kind else OpenEvent("other", text, source))
    calls = {}
    for call in step["tool_calls"]:
        event = _call_event(call["function_name"].text, call["arguments"])
        calls[call["tool_call_id"].text] = event
        transcript.add(event)
    # A terminal agent sends several keystrokes, then sees one screen.
    last = next(reversed(calls.values()), None)
    for result in step["observation"]["results"]:
        output = _text_of(result["content"])
        if answered := calls.get(result["source_call_id"].text, last):
            _add_output(answered, output)
            if (code := result["extra"]["exit_code"].integer) is not None:
                answered.exit_code = code
        elif output:
            transcript.add(OpenEvent("other", output, "observation"))


def _atif_usage(trajectory: JsonValue) -> Usage:
    final = trajectory["final_metrics"]

    def count(name: str) -> int | None:
        stated = final[f"total_{name}"].count
        steps = (step["metrics"][name].count for step in trajectory["steps"])
        return sum_known(*steps) if stated is None else stated

    written = final["extra"]["total_cache_creation_input_tokens"].count
    usage = usage_from_whole_prompt(
        count("prompt_tokens"), count("cached_tokens"), written, count("completion_tokens")
    )
    return with_reported_cost(usage, final["total_cost_usd"].amount)


def _read_swe_agent(trajectory: JsonValue) -> Reading:
    transcript = TranscriptBuilder()
    asked = (m for m in trajectory["history"] if m["role"].text == "user" and not m["is_demo"])
    if prompt := next(asked, None):
        transcript.add(OpenEvent("prompt", _text_of(prompt["content"])))
    for step in trajectory["trajectory"]:
        if thought := step["thought"].text.strip():
            transcript.add(OpenEvent("message", thought))
        if action := step["action"].text.strip():
            transcript.add(OpenEvent("command", action, None, step["observation"].text))
    stats = trajectory["info"]["model_stats"]
    usage = Usage(input=stats["tokens_sent"].count, output=stats["tokens_received"].count)
    usage = with_reported_cost(usage, stats["instance_cost"].amount)
    return Reading(transcript.events(), usage=usage)


def _add_reply(transcript: TranscriptBuilder, message: JsonValue, text: str) -> None:
    parts = list(message["content"])
    thoughts = [message["reasoning_content"].text, *map(_thought, parts)]
    for thought in filter(None, thoughts):
        transcript.add(OpenEvent("reasoning", thought))
    if text.strip():
        transcript.add(OpenEvent("message", text))
    for call in message["tool_calls"]:
        name = call["function"].text or call["function"]["name"].text
        arguments = call["function"]["arguments"] or call["arguments"]
        transcript.add(_call_event(name, arguments), call["id"].text)
    for part in parts:
        if part["type"].text == "tool_use":
            event = _call_event(part["name"].text, part["input"] or part["arguments"])
            transcript.add(event, part["id"].text)


def _thought(part: JsonValue) -> str:
    if part["redacted"]:  # Its `reasoning` is then ciphertext.
        return part["summary"].text
    return part["reasoning"].text or part["thinking"].text


def _add_result(transcript: TranscriptBuilder, call_id: str, output: str) -> None:
    if call := transcript.take(call_id):
        _add_output(call, output)
    elif output:
        transcript.add(OpenEvent("other", output, "tool result"))


def _call_event(name: str, arguments: JsonValue) -> OpenEvent:
    if arguments.text:
        arguments = JsonValue.parse(arguments.text) or arguments
    command = arguments["command"].shown or arguments["cmd"].shown or arguments["keystrokes"].text
    if command and _SHELLS.search(name):
        return OpenEvent("command", command)
    path = arguments["file_path"].text or arguments["path"].text
    if path and name.lower() in _EDITORS:
        return OpenEvent("edit", path, name, arguments.shown)
    return OpenEvent("tool", arguments.shown, name)


def _add_output(call: OpenEvent, output: str) -> None:
    call.output = f"{call.output}\n{output}" if call.output else output
    if call.type == "command" and (code := _EXIT_CODE.search(output[-40:])):
        call.exit_code = int(code[1])


def _text_of(content: JsonValue) -> str:
    """Returns text as it is, or the text among a list of parts."""
    if not isinstance(content.value, list):
        return content.shown
    parts = (part.text or part["text"].text or _stand_in(part) for part in content)
    return "\n".join(filter(None, parts))


def _stand_in(part: JsonValue) -> str:
    kind = part["type"].text
    return f"[{kind}]" if kind.startswith(("image", "audio", "video", "document")) else ""
