"""An MCP file: the servers that it lists, and what of it may be kept and hashed."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from runner.harnesses.protocol import McpServer
from runner.harnesses.reading import JsonValue
from runner.records.errors import bad_file
from runner.records.fields import Authored, Text
from runner.records.redaction import find_secrets
from runner.records.yaml_file import YamlDocument, validate

SECRET_WORD = re.compile(
    r"token|secret|passw|credential|cookie|auth(?!or\b)|(?:key|pass|pwd?|pat|pin)s?(?![a-z])", re.I
)
CARRIED = "{variant}/"
"""Opens the name of a server's file that travels with the variant."""
_MASK = "[not kept]"

# These three are for names in lower case, with "_" between their words.
_ONLY_LOOKS_SECRET = re.compile(
    r"^no_.*|.*_(?:mode|type|method|scheme|provider|format)$|tokeni[sz]|author(?!i[sz])"
    r"|bypass|compat|(?:sort|primary|foreign|partition|group)_key"
)
_AMOUNT_NAME = re.compile(
    r"tokens|max_token|_(?:limit|count|budget|size|length|ttl|timeout|expiry|seconds|port|max|min)$"
)
_SETTING_NAME = re.compile(
    r"(?:^|_)(?:mode|level|path|pythonpath|dir|root|file|timeout|debug|format|lang|model|region"
    r"|host|port|env|version|tools|toolsets|limit)$"
)
_NUMBER = re.compile(r"-?\d{1,9}(?:\.\d+)?(?:[kKmMshd]|ms)?")
_PORT_OR_NEAR_PATH = re.compile(r"\d{1,5}(?:[.:-]\d{1,5})*(?:/tcp|/udp)?|\.|(?:~|\.\.?)/.*")
# A `-p` that is these programs' own names a package, a Python or a folder.
_PLAIN_P = re.compile(
    r"(?<![\w-])(?:npx|pnpx|bunx|dlx|uvx|uv run|cargo run|mkdir)(?:\.\w+)?"
    r"(?: +(?:(?:-p|--package|--from|--with) +[^-\s]\S*|-\S+))* +-p *$"
)
_LOOK_BACK = 200

# What comes before a value in a longer text: `--flag `, `name=`, `name: ` or `"name": `.
_NAME_IN_TEXT = re.compile(
    r"(?<!\S)(-[\w-]+)\s+(?=[^\s=-])|(?<![\w.-])([\w.-]+)\s*=\s*"
    r"|(?<![\w./@-])([\w.-]+)\\?[\"']?\s*:(?!//)\s*"
)
# A password may hold a space or a ";", so without quotes it runs on to the next name.
_VALUE_IN_TEXT = re.compile(
    r"\"((?:\\.|\"\"|[^\"\\])*)\"|'((?:\\.|''|[^'\\])*)'|(?<!\$)\{((?:\}\}|[^}])*)\}(?=;|\Z)"
    r"|(.*?)(?=;\s*[\w .-]{1,40}=|\s(?:[\w.-]{1,40}=|--?[a-zA-Z])|;?\Z)",
    re.DOTALL,
)
# A URL's login, its query, and a part of its path that is too long and mixed to be a word.
_IN_A_URL = re.compile(r"(?<=://)[^/\s]+(?=@)|(?<=\?)\S+|(?<=/)(?=[\w-]{0,200}\d)[\w-]{16,}")
# A password may hold a "/". But "https://host:8443/repo@v1" and "npm:name@1" have none.
_LOGIN = re.compile(
    r"(?:https?|ssh)://[\w.-]+:\d+/|://([^/\s:]{0,200}:\S{1,2000})(?=@)"
    r"|(?<![^\s=;,\"'])(?!npm:|jsr:|github:)([\w.%+-]{0,200}:(?!//)(?:(?!://)\S){1,2000})"
    r"(?=@(?!sha256:))"
)


class _ServerEntry(Authored):
    type: Literal["stdio", "http", "streamable-http"] | None = None
    command: Text | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    url: Annotated[str, Field(pattern=r"^(https?://[^\s/]|\$\{)")] | None = None
    headers: dict[str, str] = {}
    description: str = ""

    @model_validator(mode="after")
    def _is_started_or_called(self) -> Self:
        is_started = bool(self.command or self.args or self.env)
        if bool(self.command) == bool(self.url) or (is_started and (self.url or self.headers)):
            raise ValueError('give either "command", "args" and "env", or "url" and "headers"')
        return self


class _McpFile(Authored):
    mcpServers: Annotated[  # noqa: N815 (the usual spelling)
        dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,40}$")], _ServerEntry],
        Field(min_length=1, max_length=50),
    ]


def read_servers(content: bytes, shown: str) -> list[McpServer]:
    """Returns an MCP file's servers in the order of their names, or raises BadInput."""
    try:
        data = json.loads(content)
    except json.JSONDecodeError as error:
        raise bad_file(shown, f"is not JSON: {error.msg}.", error.lineno) from error
    except (ValueError, RecursionError) as error:
        raise bad_file(shown, "is not JSON in UTF-8, or nests too deeply.") from error
    if not isinstance(data, dict):
        raise bad_file(shown, 'must hold {"mcpServers": {…}}.')
    data.pop("$schema", None)
    return [
        McpServer(name, entry.command, entry.args, entry.env, entry.url, entry.headers)
        for name, entry in sorted(validate(_McpFile, YamlDocument(shown, data)).mcpServers.items())
    ]


def without_mcp_secrets(content: bytes) -> bytes:
    """Returns an MCP file as it may be hashed, and any other file as it is."""
    listed = JsonValue.parse(content.decode("utf-8-sig", "replace"))["mcpServers"].fields()
    servers = [
        McpServer(
            name,
            entry["command"].text,
            [arg.shown for arg in entry["args"]],
            {key: value.shown for key, value in entry["env"].fields().items()},
            entry["url"].text,
            {key: value.shown for key, value in entry["headers"].fields().items()},
        )
        for name, entry in listed.items()
    ]
    return Masker().file(servers) if servers else content


def with_flags(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yields each word after the flag that comes just before it, which is empty if none does."""
    for before, word in pairwise(["", *words]):
        yield before if re.fullmatch(r"-[\w-]+", before) else "", word


class Masker:
    """Takes out of an MCP file whatever may be a secret, and remembers it."""

    def __init__(self) -> None:
        self.secrets: list[str] = []

    def file(self, servers: Iterable[McpServer]) -> bytes:
        kept = {"mcpServers": {server.name: self._server(server) for server in servers}}
        return f"{json.dumps(kept, indent=2, sort_keys=True)}\n".encode()

    def _server(self, server: McpServer) -> dict[str, object]:
        kept = {
            "command": server.command,
            "args": self._args(server.args, server.command or ""),
            "env": {name: self._variable(name, value) for name, value in server.env.items()},
            "url": server.url and self._text(server.url),
            "headers": {name: self._hide(value) for name, value in server.headers.items()},
        }
        return {key: value for key, value in kept.items() if value}

    def _args(self, args: Sequence[str], before: str = "") -> list[str]:
        kept = []
        for flag, arg in with_flags(args):
            if joined := re.fullmatch(r"(--[\w-]+)=(.*)", arg, re.DOTALL):
                kept.append(f"{joined[1]}={self._arg(joined[1], joined[2], before)}")
            else:
                is_a_flag = re.fullmatch(r"--[a-zA-Z].*|-[a-zA-Z]", arg, re.DOTALL)
                kept.append(self._arg("" if is_a_flag else flag, arg, before))
            before = f"{before} {arg}"[-_LOOK_BACK:]
        return kept

    def _arg(self, flag: str, arg: str, before: str) -> str:
        if named := re.fullmatch(r"(([\w.-]+)(?:=|:(?!//) ?))(.+)", arg, re.DOTALL):
            if flag in ("-H", "--header"):
                return named[1] + self._hide(named[3])
            if flag in ("-e", "--env"):
                return named[1] + self._variable(named[2], named[3])
        is_secret = _may_name_a_secret(flag, before) and not _is_harmless(flag, arg)
        return self._hide(arg) if is_secret else self._text(arg)

    def _variable(self, name: str, value: str) -> str:
        """Hides a value unless it is plainly a setting, since any name may hold a password."""
        if _may_name_a_secret(name):
            is_setting = _is_harmless(name, value)
        else:
            is_setting = bool(
                _SETTING_NAME.search(_in_words(name))
                or re.fullmatch(r"(?i)true|false|\d{1,5}(\.\d+)?", value)
                or _is_harmless(name, value)
            )
        return self._text(value) if is_setting or value.startswith(CARRIED) else self._hide(value)

    def _text(self, text: str) -> str:
        """Hides the secrets inside JSON, a connection string, a command line or a URL."""
        data = JsonValue.parse(text).value
        if isinstance(data, dict | list):
            try:
                kept = self._json("", data)
                text = text if kept == data else json.dumps(kept)
            except RecursionError:
                return self._hide(text)
        else:
            parts, done = [], 0
            for start, end in sorted(_secret_spans(text)):
                hidden = self._hide(text[start:end])
                if end > done and hidden == _MASK:
                    parts += [text[done:start], hidden] if start >= done else []
                    done = end
            text = "".join(parts) + text[done:]
        return self._hide(text) if any(find_secrets(text)) else text

    def _json(self, name: str, value: object) -> object:
        """Hides what is secret in a value. Its `name` is made of all the keys above it."""
        if isinstance(value, dict):
            name = name[-_LOOK_BACK:]
            return {key: self._json(f"{name}_{key}", inner) for key, inner in value.items()}
        if isinstance(value, list):
            if not _may_name_a_secret(name) and all(isinstance(each, str) for each in value):
                return self._args(value)
            return [self._json(name, inner) for inner in value]
        text = JsonValue(value).shown
        if "_headers_" in name.lower():
            kept = self._hide(text)
        else:
            kept = self._variable(name, text) if "_env_" in name else self._arg(name, text, "")
        return value if kept == text else kept

    def _hide(self, value: str) -> str:
        if re.fullmatch(r"(?:Bearer |Basic |\w+=)?\$\{\w+\}|", value):
            return value
        # A server may print a part alone, such as the token without its "Bearer".
        self.secrets += [value, *re.findall(r"(?<=[ :=-])[^\s:=&{}]{8,}", value)]
        return _MASK


def _secret_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yields where each value that may be a secret starts and ends. They may overlap."""
    if "://" in text:
        yield from (found.span() for found in _IN_A_URL.finditer(text))
    if "@" in text:
        yield from (found.span(at) for found in _LOGIN.finditer(text) if (at := found.lastindex))
    done = 0
    while named := _NAME_IN_TEXT.search(text, done):
        name, done = named[named.lastindex or 0], named.end()
        is_suspect = _may_name_a_secret(name, text[max(0, done - _LOOK_BACK) : done])
        if is_suspect and (value := _VALUE_IN_TEXT.match(text, done)):
            at, done = value.lastindex or 0, value.end()
            if not _is_harmless(name, value[at]):
                yield value.span(at)


def _may_name_a_secret(name: str, before: str = "") -> bool:
    """Says whether a flag or a key may be a secret's. `before` is the text up to its value."""
    if name == "-p":
        return not _PLAIN_P.search(before)
    if name in ("-H", "--header", "-u", "--user"):
        return True
    return bool(SECRET_WORD.search(_ONLY_LOOKS_SECRET.sub("", _in_words(name))))


def _is_harmless(name: str, value: str) -> bool:
    """Says whether a value is a plain setting whatever its name suggests, as in `--max-tokens`."""
    if name == "-p":
        is_a_path = value.startswith(CARRIED) or (value.startswith("/") and os.path.exists(value))  # noqa: PTH110
        return is_a_path or bool(_PORT_OR_NEAR_PATH.fullmatch(value))
    if name in ("-H", "--header", "-u", "--user"):
        return not re.match(r"[\w.@-]+:(?!//|\d{1,5}$)", value)
    is_an_amount = _AMOUNT_NAME.search(_in_words(name)) and _NUMBER.fullmatch(value)
    return bool(is_an_amount) or value.lower() in ("true", "false", "none", "0", "1")


def _in_words(name: str) -> str:
    """Spells `maxTokens`, `--max-tokens` and `MAX_TOKENS` alike. Only a long name's end counts."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name[-_LOOK_BACK:])
    return words.strip("_").lower()
