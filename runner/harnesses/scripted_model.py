"""The scripted model: a server on loopback that plays set replies in four providers' APIs."""

import json
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Self

from runner.harnesses.protocol import Step

_Json = dict[str, Any]
Script = Sequence[Step | Callable[[_Json], Step]]
"""The steps in order. A function chooses its step from the body of the request."""

# Every reply reports these counts of tokens, so that a total shows how a CLI counts.
_PROMPT, _CACHE_READ, _CACHE_WRITE, _OUTPUT, _REASONING = 1000, 400, 100, 50, 20
_ALWAYS_STREAMED = ":streamGenerateContent"
_POLL_S = 0.05
_REFUSAL = "This request was flagged for possible cybersecurity risk."


@dataclass(frozen=True)
class Exchange:
    """One request to the scripted model, and the step that answered it."""

    model: str
    """The model that the request named."""
    headers: dict[str, str]
    body: _Json
    step: Step

    @property
    def tokens(self) -> tuple[int, int, int]:
        """The reply's counts: the whole prompt, the part read from a cache, and the output."""
        return (_PROMPT, _CACHE_READ, _OUTPUT) if self.step.status == 200 else (0, 0, 0)


# Not HTTPServer, whose reverse look-up of its own name can take half a minute on a Mac.
class ScriptedModel(ThreadingTCPServer):
    """Answers each of an agent's requests with the next step, retries too. The last step repeats.

    `numbered_after` keeps the replies' ids apart from those of a conversation's earlier turns.
    """

    daemon_threads = True

    def __init__(self, steps: Script, numbered_after: int = 0) -> None:
        super().__init__(("127.0.0.1", 0), ScriptedHandler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.requests: list[_Json] = []
        """The `headers` and `body` of each request that took a step."""
        self.exchanges: list[Exchange] = []
        """Every request that was answered, those for a title or a summary too."""
        self._steps, self._numbered_after = list(steps), numbered_after
        self._lock = threading.Lock()
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[_POLL_S], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self.shutdown()
        self.server_close()

    def take_step(self, headers: dict[str, str], body: _Json) -> tuple[Step, int]:
        """Returns the step that answers a request, once it is ready, and the reply's number."""
        # Titles and summaries are asked for without tools. Codex may put its tools in `input`.
        if not body.get("tools") and "input" not in body:
            return Step(text="Scripted reply"), 0
        with self._lock:
            self.requests.append({"headers": headers, "body": body})
            number = len(self.requests)
        planned = self._steps[min(number, len(self._steps)) - 1]
        step = planned if isinstance(planned, Step) else planned(body)
        while step.ready and not self._closed.is_set() and not step.ready():
            self._closed.wait(_POLL_S)
        return step, self._numbered_after + number


class ScriptedHandler(BaseHTTPRequestHandler):
    """Answers one connection to the scripted model, in whichever API a request's path names."""

    server: ScriptedModel
    protocol_version = "HTTP/1.1"

    def log_message(self, *_: Any) -> None:
        """Keeps requests off the terminal."""

    def handle(self) -> None:
        with suppress(ConnectionError):  # A CLI that was stopped mid-request.
            super().handle()

    def do_GET(self) -> None:
        # 426 makes Codex give up on WebSockets at once.
        self.send(426 if self.headers.get("Upgrade") else 404, "{}")

    def do_POST(self) -> None:
        path = self.path.partition("?")[0]
        api = next((api for suffix, api in _APIS.items() if path.endswith(suffix)), None)
        try:
            body = json.loads(self.read_body())
        except ValueError:
            body = None
        if not api or not isinstance(body, dict):
            self.send(404, '{"error": {"message": "The scripted model has no such API."}}')
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        step, number = self.server.take_step(headers, body)
        # Gemini's API names the model in the path.
        model = body.get("model") or path.partition("/models/")[2].rpartition(":")[0]
        self.server.exchanges.append(Exchange(str(model), headers, body, step))
        reply = api(step, number, model or "scripted")
        if step.status != 200:
            self.send(step.status, json.dumps(step.error or {}))
        elif body.get("stream") or path.endswith(_ALWAYS_STREAMED):
            self.send(200, "".join(map(_frame, reply.streamed())), "text/event-stream")
        else:
            self.send(200, json.dumps(reply.whole()))

    def read_body(self) -> bytes:
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def send(self, status: int, text: str, content_type: str = "application/json") -> None:
        data = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


def _frame(event: _Json) -> str:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


@dataclass(frozen=True)
class _ApiReply(ABC):
    """A step in the words of one provider's API."""

    step: Step
    number: int
    model: str

    @abstractmethod
    def whole(self) -> _Json:
        """Returns the reply as one document."""

    def streamed(self) -> list[_Json]:
        """Returns the reply as server-sent events."""
        return [self.whole()]


class _ChatReply(_ApiReply):
    """A reply of OpenAI's Chat Completions API."""

    def whole(self) -> _Json:
        message: _Json = {"role": "assistant", "content": self.step.text}
        if self.step.tool:
            function = {"name": self.step.tool, "arguments": json.dumps(self.step.input)}
            call = {"index": 0, "id": f"call_{self.number}", "type": "function"}
            message["tool_calls"] = [call | {"function": function}]
        reason = "tool_calls" if self.step.tool else "stop"
        if self.step.refuses:
            message["refusal"], reason = _REFUSAL, "content_filter"
        return {
            "id": f"chat_{self.number}",
            "object": "chat.completion",
            "created": 0,
            "model": self.model,
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {
                "prompt_tokens": _PROMPT,
                "prompt_tokens_details": {"cached_tokens": _CACHE_READ},
                "completion_tokens": _OUTPUT,
                "completion_tokens_details": {"reasoning_tokens": _REASONING},
                "total_tokens": _PROMPT + _OUTPUT,
            },
        }

    def streamed(self) -> list[_Json]:
        reply = self.whole()
        (choice,) = reply["choices"]
        choice["delta"] = choice.pop("message")
        return [reply | {"object": "chat.completion.chunk"}]


class _ResponsesReply(_ApiReply):
    """A reply of OpenAI's Responses API."""

    def whole(self) -> _Json:
        step = self.step
        items: list[_Json] = []
        if step.reasoning:
            summary = [{"type": "summary_text", "text": step.reasoning}]
            items.append({"type": "reasoning", "id": f"rs_{self.number}", "summary": summary})
        if step.text:
            content = [{"type": "output_text", "text": step.text, "annotations": []}]
            message = {"type": "message", "id": f"msg_{self.number}", "status": "completed"}
            items.append({**message, "role": "assistant", "content": content})
        if step.tool:
            namespace, _, name = step.tool.rpartition(".")
            call = {"call_id": f"call_{self.number}", "name": name}
            call |= {"namespace": namespace} if namespace else {}
            call |= {"id": f"fc_{self.number}", "status": "completed"}
            if step.tool == "tool_search":
                search = {"execution": "client", "arguments": step.input}
                items.append({"type": "tool_search_call", **call, **search})
            elif isinstance(step.input, str):
                items.append({"type": "custom_tool_call", **call, "input": step.input})
            else:
                items.append({"type": "function_call", **call, "arguments": json.dumps(step.input)})
        cached = {"cached_tokens": _CACHE_READ, "cache_write_tokens": _CACHE_WRITE}
        usage = {
            "input_tokens": _PROMPT,
            "input_tokens_details": cached,
            "output_tokens": _OUTPUT,
            "output_tokens_details": {"reasoning_tokens": _REASONING},
            "total_tokens": _PROMPT + _OUTPUT,
        }
        reply: _Json = {"id": f"resp_{self.number}", "object": "response", "created_at": 0}
        reply |= {"model": self.model, "status": "completed", "output": items, "usage": usage}
        if step.refuses:
            reply |= {"status": "failed", "error": {"code": "cyber_policy", "message": _REFUSAL}}
        return reply

    def streamed(self) -> list[_Json]:
        response = self.whole()
        items, usage = response.pop("output"), response.pop("usage")
        last = "response.failed" if self.step.refuses else "response.completed"
        opening = {key: response[key] for key in ("id", "model", "created_at")}
        events: list[_Json] = [{"type": "response.created", "response": opening}]
        for index, item in enumerate(items):
            whole = {"output_index": index, "item": item}
            events.append({"type": "response.output_item.added", **whole})
            if item["type"] == "message":
                text = {"item_id": item["id"], "delta": self.step.text}
                events.append({"type": "response.output_text.delta", **text})
            events.append({"type": "response.output_item.done", **whole})
        return [*events, {"type": last, "response": response | {"usage": usage}}]


class _MessagesReply(_ApiReply):
    """A reply of Anthropic's Messages API."""

    def whole(self) -> _Json:
        step = self.step
        blocks: list[_Json] = []
        if step.reasoning:
            blocks.append({"type": "thinking", "thinking": step.reasoning, "signature": "scripted"})
        if step.text:
            blocks.append({"type": "text", "text": step.text})
        if step.tool:
            call = {"id": f"toolu_{self.number}", "name": step.tool, "input": step.input}
            blocks.append({"type": "tool_use", **call})
        stop: _Json = {"stop_reason": "tool_use" if step.tool else "end_turn"}
        if step.refuses:
            details = {"type": "refusal", "category": "cyber", "explanation": _REFUSAL}
            stop = {"stop_reason": "refusal", "stop_details": details}
        return {
            "id": f"msg_{self.number}",
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": blocks,
            **stop,
            "usage": {
                "input_tokens": _PROMPT - _CACHE_READ - _CACHE_WRITE,
                "cache_read_input_tokens": _CACHE_READ,
                "cache_creation_input_tokens": _CACHE_WRITE,
                "output_tokens": _OUTPUT,
            },
        }

    def streamed(self) -> list[_Json]:
        message = self.whole()
        # As in the real API, output tokens are known only at the end.
        usage = message["usage"] | {"output_tokens": 1}
        stop = {key: value for key, value in message.items() if key.startswith("stop_")}
        opening: _Json = message | dict.fromkeys(stop) | {"content": [], "usage": usage}
        events: list[_Json] = [{"type": "message_start", "message": opening}]
        for index, block in enumerate(message["content"]):
            kind = block["type"]
            if kind == "tool_use":
                start = block | {"input": {}}
                delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
            else:
                start, delta = block | {kind: ""}, {"type": f"{kind}_delta", kind: block[kind]}
            events += [
                {"type": "content_block_start", "index": index, "content_block": start},
                {"type": "content_block_delta", "index": index, "delta": delta},
                {"type": "content_block_stop", "index": index},
            ]
        end = {"type": "message_delta", "delta": stop, "usage": {"output_tokens": _OUTPUT}}
        return [*events, end, {"type": "message_stop"}]


class GeminiReply(_ApiReply):
    """A reply of Google's Gemini API."""

    def whole(self) -> _Json:
        parts: list[_Json] = [{"text": self.step.text}] if self.step.text else []
        if self.step.tool:
            parts.append({"functionCall": {"name": self.step.tool, "args": self.step.input}})
        reason = "SAFETY" if self.step.refuses else "STOP"
        return {
            "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": reason}],
            "usageMetadata": {
                "promptTokenCount": _PROMPT,
                "cachedContentTokenCount": _CACHE_READ,
                "candidatesTokenCount": _OUTPUT - _REASONING,
                "thoughtsTokenCount": _REASONING,
                "totalTokenCount": _PROMPT + _OUTPUT,
            },
        }


_APIS: dict[str, type[_ApiReply]] = {
    "/chat/completions": _ChatReply,
    "/responses": _ResponsesReply,
    "/messages": _MessagesReply,
    ":generateContent": GeminiReply,
    ":streamGenerateContent": GeminiReply,
}
