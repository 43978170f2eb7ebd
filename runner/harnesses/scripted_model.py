"""Serves a script of replies, in whichever API a request's path names."""

import json
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Self

from runner.harnesses.protocol import Step

# ~ What the scripted APIs share.
Json = dict[str, Any]

# Every reply reports these, so that a total shows how a CLI counts.
PROMPT, CACHE_READ, CACHE_WRITE, OUTPUT, REASONING = 1000, 400, 100, 50, 20


@dataclass(frozen=True)
class Api:
    """Each function takes the step, the request's number and the requested model."""

    streamed: Callable[[Step, int, str], list[Json]]
    whole: Callable[[Step, int, str], Json] | None = None


# ~ OpenAI's Chat Completions API.
def _chat_whole(step: Step, number: int, model: str) -> Json:
    message: Json = {"role": "assistant", "content": step.text}
    if step.tool:
        function = {"name": step.tool, "arguments": json.dumps(step.input)}
        call = {"index": 0, "id": f"call_{number}", "type": "function", "function": function}
        message["tool_calls"] = [call]
    reason = "tool_calls" if step.tool else "stop"
    return {
        "id": f"chat_{number}",
        "object": "chat.completion",
        "created": 0,
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {
            "prompt_tokens": PROMPT,
            "prompt_tokens_details": {"cached_tokens": CACHE_READ},
            "completion_tokens": OUTPUT,
            "completion_tokens_details": {"reasoning_tokens": REASONING},
            "total_tokens": PROMPT + OUTPUT,
        },
    }


def _chat_streamed(step: Step, number: int, model: str) -> list[Json]:
    reply = _chat_whole(step, number, model)
    (choice,) = reply["choices"]
    choice["delta"] = choice.pop("message")
    return [reply | {"object": "chat.completion.chunk"}]


# ~ Google's Gemini API.
def _gemini_whole(step: Step, number: int, model: str) -> Json:
    parts: list[Json] = [{"text": step.text}] if step.text else []
    if step.tool:
        parts.append({"functionCall": {"name": step.tool, "args": step.input}})
    return {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": PROMPT,
            "cachedContentTokenCount": CACHE_READ,
            "candidatesTokenCount": OUTPUT - REASONING,
            "thoughtsTokenCount": REASONING,
            "totalTokenCount": PROMPT + OUTPUT,
        },
    }


def _gemini_streamed(step: Step, number: int, model: str) -> list[Json]:
    return [_gemini_whole(step, number, model)]


# ~ Anthropic's Messages API.
def _messages_whole(step: Step, number: int, model: str) -> Json:
    content: list[Json] = []
    if step.reasoning:
        content.append({"type": "thinking", "thinking": step.reasoning, "signature": "scripted"})
    if step.text:
        content.append({"type": "text", "text": step.text})
    if step.tool:
        call = {"id": f"toolu_{number}", "name": step.tool, "input": step.input}
        content.append({"type": "tool_use", **call})
    return {
        "id": f"msg_{number}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": content,
        "stop_reason": "tool_use" if step.tool else "end_turn",
        "usage": {
            "input_tokens": PROMPT - CACHE_READ - CACHE_WRITE,
            "cache_read_input_tokens": CACHE_READ,
            "cache_creation_input_tokens": CACHE_WRITE,
            "output_tokens": OUTPUT,
        },
    }


def _messages_streamed(step: Step, number: int, model: str) -> list[Json]:
    message = _messages_whole(step, number, model)
    # As in the real API, output tokens are known only at the end.
    opening = {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 1}}
    events: list[Json] = [{"type": "message_start", "message": message | opening}]
    for index, block in enumerate(message["content"]):
        start, delta = _in_two(block)
        events += [
            {"type": "content_block_start", "index": index, "content_block": start},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    stop = {"stop_reason": message["stop_reason"]}
    end = {"type": "message_delta", "delta": stop, "usage": {"output_tokens": OUTPUT}}
    return [*events, end, {"type": "message_stop"}]


def _in_two(block: Json) -> tuple[Json, Json]:
    kind = block["type"]
    if kind == "tool_use":
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        return block | {"input": {}}, delta
    return block | {kind: ""}, {"type": f"{kind}_delta", kind: block[kind]}


# ~ OpenAI's Responses API.
def _responses_streamed(step: Step, number: int, model: str) -> list[Json]:
    usage = {
        "input_tokens": PROMPT,
        "input_tokens_details": {"cached_tokens": CACHE_READ, "cache_write_tokens": CACHE_WRITE},
        "output_tokens": OUTPUT,
        "output_tokens_details": {"reasoning_tokens": REASONING},
        "total_tokens": PROMPT + OUTPUT,
    }
    response = {"id": f"resp_{number}", "model": model}
    return [
        {"type": "response.created", "response": response},
        *({"type": "response.output_item.done", "item": item} for item in _items(step, number)),
        {"type": "response.completed", "response": {**response, "usage": usage}},
    ]


def _items(step: Step, number: int) -> list[Json]:
    items: list[Json] = []
    if step.reasoning:
        summary = [{"type": "summary_text", "text": step.reasoning}]
        items.append({"type": "reasoning", "id": f"rs_{number}", "summary": summary})
    if step.text:
        content = [{"type": "output_text", "text": step.text}]
        items.append({"type": "message", "role": "assistant", "content": content})
    if step.tool:
        call = {"call_id": f"call_{number}", "name": step.tool}
        if isinstance(step.input, str):
            items.append({"type": "custom_tool_call", **call, "input": step.input})
        else:
            items.append({"type": "function_call", **call, "arguments": json.dumps(step.input)})
    return items


# ~ Serves a script of replies, in whichever API a request's path names.
APIS = {
    "/responses": Api(_responses_streamed),
    "/messages": Api(_messages_streamed, _messages_whole),
    "/chat/completions": Api(_chat_streamed, _chat_whole),
    ":streamGenerateContent": Api(_gemini_streamed),
    ":generateContent": Api(_gemini_streamed, _gemini_whole),
}
POLL_S = 0.05


# Not HTTPServer, whose reverse look-up of its own name can take half a minute on a Mac.
class ScriptedModel(ThreadingTCPServer):
    """Each of the agent's requests takes the next step, retries too. The last step repeats."""

    daemon_threads = True

    def __init__(self, steps: Sequence[Step], numbered_after: int = 0) -> None:
        """`numbered_after` keeps its ids apart from those of a conversation's earlier turns."""
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.requests: list[Json] = []
        """The `headers` and `body` of each request that took a step."""
        self._steps, self._numbered_after = list(steps), numbered_after
        self._lock = threading.Lock()
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[POLL_S], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self.shutdown()
        self.server_close()

    def reply_to(self, headers: dict[str, str], body: Json) -> tuple[Step, int]:
        # Titles and summaries are asked for without tools. Codex may put its tools in `input`.
        if not body.get("tools") and "input" not in body:
            return Step(text="Scripted reply"), 0
        with self._lock:
            self.requests.append({"headers": headers, "body": body})
            number = len(self.requests)
        step = self._steps[min(number, len(self._steps)) - 1]
        while step.ready and not self._closed.is_set() and not step.ready():
            self._closed.wait(POLL_S)
        return step, self._numbered_after + number


class Handler(BaseHTTPRequestHandler):
    server: ScriptedModel
    protocol_version = "HTTP/1.1"

    def log_message(self, *_: Any) -> None:
        """Nothing goes to the terminal."""

    def handle(self) -> None:
        with suppress(ConnectionError):  # A CLI that was stopped mid-request.
            super().handle()

    def do_GET(self) -> None:
        # 426 makes Codex give up on WebSockets at once.
        self.send(426 if self.headers.get("Upgrade") else 404, "{}")

    def do_POST(self) -> None:
        path = self.path.partition("?")[0]
        api = next((api for suffix, api in APIS.items() if path.endswith(suffix)), None)
        try:
            body = json.loads(self.body())
        except ValueError:
            body = None
        if api and isinstance(body, dict):
            self._answer(api, body)
        else:
            self.send(404, '{"error": {"message": "The scripted model has no such API."}}')

    def body(self) -> bytes:
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def _answer(self, api: Api, body: Json) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        step, number = self.server.reply_to(headers, body)
        model = body.get("model", "scripted")
        if step.status != 200:
            self.send(step.status, json.dumps(step.error or {}))
        elif api.whole and not body.get("stream"):
            self.send(200, json.dumps(api.whole(step, number, model)))
        else:
            frames = map(_frame, api.streamed(step, number, model))
            self.send(200, "".join(frames), "text/event-stream")

    def send(self, status: int, text: str, content_type: str = "application/json") -> None:
        data = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


def _frame(event: Json) -> str:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"
