"""Removes secrets, and what identifies a person or a machine, from text about to be stored."""

import getpass
import io
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from pydantic import BaseModel

_REDACTED = "[redacted]"
# Each shape starts with a literal, which makes a scan fast. The look-behind after it keeps
# words such as "task-…" from matching, but not a JSON escape such as "\nsk-…".
_SHAPES = {
    name: re.compile(rf"{prefix}(?:(?<![A-Za-z0-9]{prefix})|(?<=\\[ntr]{prefix})){rest}", re.ASCII)
    for name, prefix, rest in [
        ("API key", "sk-", r"(?=[\w-]{0,200}[0-9A-Z]|[\w-]{0,20}[a-z]{20})[\w-]{20,}"),
        ("GitHub token", "gh", r"[pousr]_[A-Za-z0-9]{30,}"),
        ("fine-grained GitHub token", "github_pat_", r"\w{30,}"),
        ("GitLab token", "glpat-", r"[\w-]{20,}"),
        ("Google API key", "AIza", r"[\w-]{30,}"),
        ("Google access token", r"ya29\.", r"[\w-]{30,}"),
        ("AWS access key", "AKIA", r"[0-9A-Z]{16}\b"),
        ("temporary AWS access key", "ASIA", r"[0-9A-Z]{16}\b"),
        ("Hugging Face token", "hf_", r"[A-Za-z0-9]{30,}"),
        ("Slack token", "xox", r"[abprs]-[\w-]{20,}"),
        ("Stripe key", "sk_live_", r"\w{20,}"),
        ("npm token", "npm_", r"[A-Za-z0-9]{36}\b"),
        ("PyPI token", "pypi-Ag", r"[\w-]{40,}"),
        ("signed token", "eyJ", r"[\w-]{10,2000}\.eyJ[\w-]{10,}\.[\w-]{10,}"),
    ]
} | {
    "private key": re.compile(
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:[A-Za-z0-9+/=\s]|\\[nr]){20,}+"
        r"(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?"
    )
}
# A shorter value, such as "1" or "true", is a setting, and would blank unrelated text.
_SHORTEST_SECRET = 8
_SECRET_NAME = re.compile(r"(^|_)(API_?KEY|KEY|_?(AUTH)?TOKEN|SECRET|PASSWORD|CREDENTIALS?)$", re.I)
_INDEX_NAME = re.compile(r"(PIP|UV)_.*INDEX|NPM_CONFIG_REGISTRY|(HTTPS?|ALL)_PROXY", re.I)
_URL_LOGIN = re.compile(r"://[^\s/:@\"'\\]{1,200}:[^\s/@\"'\\]{1,400}@")
_INDEX_HOST = re.compile(
    r"://(?:registry\.[\w.:-]+|[\w.:@\[\]-]{1,300}"
    r"(?=/(?:[\w.@%/-]{0,200}/)?(?:simple(?![\w.-])|packages/\w\w/\w\w/|-/[\w.-]+\.tgz)))"
)
_PIECE_BYTES = 2 * 1024 * 1024
_GENERIC_USERS = {"root", "user"}

_Record = TypeVar("_Record", bound=BaseModel)
# A literal that must occur in the text, to skip the slower pattern where it cannot match.
_Rule = tuple[str, re.Pattern[str], str]


@dataclass(frozen=True)
class Secret:
    kind: str
    start: int
    end: int
    sha256: str
    """The hash that `allow_secrets` lists to accept it."""


def find_secrets(text: str) -> Iterator[Secret]:
    """Yields what has the shape of a secret. The runner redacts it, and the gates scan again."""
    for kind, shape in _SHAPES.items():
        for match in shape.finditer(text):
            yield Secret(kind, match.start(), match.end(), sha256(match[0].encode()).hexdigest())


class Redactor:
    """Redacts known `secrets`, those in the environment, and all that has the shape of one."""

    def __init__(
        self,
        secrets: Iterable[str] = (),
        places: Mapping[Path, str] | None = None,
        allowed: Collection[str] = (),
    ) -> None:
        """Also shows `places` by their names, and spares the `allowed` hashes of secrets."""
        own = [value for name, value in os.environ.items() if _SECRET_NAME.search(name)]
        values = {value for value in [*secrets, *own] if len(value) >= _SHORTEST_SECRET}
        self._values = sorted(_spellings(values), key=len, reverse=True)
        self._allowed = allowed
        # With HOME moved elsewhere, programs may still be installed in the account's own.
        account = Path(os.path.expanduser(f"~{getpass.getuser()}"))  # noqa: PTH111 (never raises)
        self._home = _path_rules({home: "~" for home in (Path.home(), account) if home.root})
        self._places = _path_rules(places or {})
        self._identity = _index_rules() + _user_rules()

    def secrets(self, text: str) -> str:
        """Removes only what must never be published. It suits a diff: an edit forbids regrades."""
        for value in self._values:
            text = text.replace(value, _REDACTED)
        pieces, position = [], 0
        for secret in sorted(find_secrets(text), key=lambda secret: secret.start):
            if secret.sha256 not in self._allowed and secret.end > position:
                pieces += [text[position : secret.start], _REDACTED]
                position = secret.end
        return _replace("".join([*pieces, text[position:]]), self._home)

    def text(self, text: str) -> str:
        """Removes secrets, and also local paths, logins, index hosts and the user's name."""
        # Python reads odd file names with surrogates, which JSON and UTF-8 cannot hold.
        text = text.encode(errors="replace").decode()
        text = self.secrets(_replace(text, self._places))
        return _replace(_URL_LOGIN.sub(f"://{_REDACTED}@", text), self._identity)

    def file(self, content: bytes) -> bytes:
        """Redacts as `text` does, but in pieces that end with a line, to spare memory."""
        stream, pieces = io.BytesIO(content), []
        while piece := stream.read(_PIECE_BYTES) + stream.readline(_PIECE_BYTES):
            pieces.append(self.text(piece.decode(errors="replace")).encode())
        return b"".join(pieces)

    def record(self, record: _Record, keep: Collection[str] = ()) -> _Record:
        """Returns a copy of a record with every text redacted, but for the fields in `keep`."""
        values = record.model_dump()
        return record.model_validate(
            {
                key: value if key in keep else self._redact_value(value)
                for key, value in values.items()
            }
        )

    def _redact_value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._redact_value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._redact_value(item) for item in value]
        return self.text(value) if isinstance(value, str) else value


def _spellings(values: Iterable[str]) -> set[str]:
    return {spelling for value in values for spelling in (value, json.dumps(value)[1:-1])}


def _path_rules(places: Mapping[Path, str]) -> list[_Rule]:
    names = {
        spelling: name
        for path, name in places.items()
        for spelling in _spellings({str(path), str(path.resolve())})
        if spelling != "/"
    }
    rules = []
    for path in sorted(names, key=len, reverse=True):
        literal = re.escape(path)
        # "/root" alone is also the tail of unrelated paths, such as "src/root".
        start = rf"(?:(?<![\w.-]{literal})|(?<=\\[ntr]{literal}))" if path.count("/") < 2 else ""
        rules.append((path, re.compile(rf"{literal}{start}(?![\w-])"), names[path]))
    return rules


def _index_rules() -> list[_Rule]:
    settings = [value for name, value in os.environ.items() if _INDEX_NAME.match(name)]
    hosts = {urlsplit(url).netloc.rpartition("@")[2] for url in " ".join(settings).split()} - {""}
    return [
        ("://", _INDEX_HOST, "://<index>"),
        ("host='", re.compile(r"(?<=ConnectionPool\(host=')[^']+"), "<index>"),
        *((host, re.compile(re.escape(host)), "<index>") for host in hosts),
    ]


def _user_rules() -> list[_Rule]:
    """Hides the user's name only where tools print it, since "max" is also a word in code."""
    user = getpass.getuser()
    if user in _GENERIC_USERS:
        return []
    name = re.escape(user)
    places = (
        rf"(?<=-of-){name}\b|(?<=USER=){name}\b|(?<=LOGNAME=){name}\b|(?<=\d\(){name}(?=\))"
        rf"|(?<=\d ){name} +{name}\b|(?<=\d ){name}(?= +\w+ +\d)|\b{name}(?=@\w)"
        rf'|^{name}$|(?<="){name}(?=\\n")'
    )
    return [(user, re.compile(places, re.MULTILINE), "user")]


def _replace(text: str, rules: list[_Rule]) -> str:
    for literal, pattern, replacement in rules:
        if literal in text:
            text = pattern.sub(replacement, text)
    return text
