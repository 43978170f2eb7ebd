"""Removes secrets, and what identifies a person or a machine, from text about to be stored."""

import codecs
import getpass
import io
import json
import os
import re
from base64 import b64decode, b64encode
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar, get_args, get_origin
from urllib.parse import quote, quote_plus, unquote, urlsplit

from pydantic import BaseModel
from pydantic_core import SchemaValidator, ValidationError, core_schema

_REDACTED = "[redacted]"
_NO_CSS_CLASS = r"(?!(?:[a-z]{1,14}-){2,9}[a-z]{,14}\d\d?(?![\w-]))"
# Each shape starts with a literal, which makes a scan fast. The look-behind after it keeps
# words such as "task-…" from matching, but not a JSON escape such as "\nsk-…".
_TOKENS = [
    (
        "API key",
        "sk-",
        _NO_CSS_CLASS + r"(?=[\w-]{0,200}[0-9A-Z]|[\w-]{0,20}[a-z]{20})[\w-]{20,}",
    ),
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
_SHAPES = {
    name: re.compile(rf"{prefix}(?:(?<![A-Za-z0-9]{prefix})|(?<=\\[ntr]{prefix})){rest}", re.ASCII)
    for name, prefix, rest in _TOKENS
} | {
    "private key": re.compile(
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:[A-Za-z0-9+/=\s]|\\[nr]){20,}+"
        r"(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?"
    )
}
# All that a shape starts with, for an engine that finds any of them in one quick pass.
_STARTS = [prefix + ("" if "(?" in rest else rest) for _, prefix, rest in _TOKENS]
# A shorter value, such as "1" or "true", is a setting, and would blank unrelated text.
_SHORTEST_SECRET = 8
_SECRET_NAME = re.compile(r"(^|_)(API_?KEY|KEY|_?(AUTH)?TOKEN|SECRET|PASSWORD|CREDENTIALS?)$", re.I)
_INDEX_NAME = re.compile(r"(PIP|UV)_.*INDEX|NPM_CONFIG_REGISTRY|(HTTPS?|ALL)_PROXY", re.I)
_URL_LOGIN = re.compile(r"://[^\s/:@\"'\\]{1,200}:(?!\d+[?#])[^\s/@\"'\\]{1,400}@")
_INDEX_HOST = re.compile(
    r"://(?:registry\.[\w.:-]+|[\w.:@\[\]-]{1,300}"
    r"(?=/(?:[\w.@%/-]{0,200}/)?(?:simple(?![\w.-])|packages/\w\w/\w\w/|-/[\w.-]+\.tgz)))"
)
_PIECE_BYTES = 2 * 1024 * 1024
_GENERIC_USERS = {"root", "user"}

# Where package managers and git keep logins. A path with a variable that is not set is passed over.
_SETTINGS_FILES = [
    *("~/.netrc", "$NETRC", "~/.curlrc", "~/.docker/config.json", "$CONFIG/containers/auth.json"),
    *("/etc/pip.conf", "/etc/xdg/pip/pip.conf", "~/.pip/pip.conf", "$CONFIG/pip/pip.conf"),
    *("$PIP_CONFIG_FILE", "$VIRTUAL_ENV/pip.conf", "~/.pypirc", "~/.condarc"),
    *("/etc/uv/uv.toml", "$CONFIG/uv/uv.toml", "$UV_CONFIG_FILE"),
    *("~/.local/share/uv/credentials/credentials.toml", "$CONFIG/pdm/config.toml"),
    *("$CONFIG/pypoetry/auth.toml", "$CONFIG/pypoetry/config.toml", "$POETRY_CONFIG_DIR/auth.toml"),
    *("~/.npmrc", "/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc"),
    *("$NPM_CONFIG_USERCONFIG", "$NPM_CONFIG_GLOBALCONFIG", "$CONFIG/pnpm/rc"),
    *("$CONFIG/pnpm/auth.ini", "~/.yarnrc", "~/.yarnrc.yml", "~/.bunfig.toml"),
    *(
        f"{folder}/{name}"
        for folder in ("~/.cargo", "$CARGO_HOME")
        for name in ("config", "config.toml", "credentials", "credentials.toml")
    ),
    *("/etc/gitconfig", "~/.gitconfig", "$CONFIG/git/config", "$GIT_CONFIG_GLOBAL"),
    *("~/.git-credentials", "$CONFIG/git/credentials", "$CONFIG/go/env"),
    *("~/.gemrc", "~/.gem/credentials", "~/.bundle/config", "$CONFIG/composer/auth.json"),
    *("~/.m2/settings.xml", "~/.gradle/gradle.properties"),
]
_MAX_SETTINGS_BYTES = 1024 * 1024
_SETTINGS_VARIABLE = re.compile(
    r"(PIP|UV|POETRY|PDM|TWINE|NPM|NODE_AUTH|COREPACK|YARN|CARGO|BUNDLE|GIT_CONFIG)_", re.I
)
_GIT_INCLUDE = re.compile(r'^[ \t]*path *= *"?([^"\n]+)', re.MULTILINE)
# As people write one: the password may hold a bare "@" or "/", and a proxy needs no scheme.
_CONFIGURED_LOGIN = re.compile(
    r"""(?:://|proxy *= *["']?(?![\w+]+://)|=(?=\w+:\S{1,400}@(?:tcp|unix)\())"""
    r"""([^\s/:"']*)(?::(?!\d+[/,|;?"'])(\S{,8000}?))?"""
    r"@[\w.:\[\]-]+(?![^\s/,|]*@)",
    re.IGNORECASE,
)
_URL_TOKEN = re.compile(
    r"(?:[?&;][\w-]{,40}(?:password|pwd|token|secret|key|auth|sig|signature|credential)=|\w/t/)"
    r"""([^\s&;/"']+)""",
    re.IGNORECASE,
)
_SETTING = re.compile(
    r"""(?:(?:password|token|[_"]auth|auth_?ident|api_?key|pypi_token_\w+)["']?"""
    r"""(?:[ \t]*[=:>][ \t]*|[ \t]+(?="))|authorization: *|\[pypi-token\]\s*[\w-]+ *= *"""
    r"""|bundle_\w+__\w+[=:] ?(?="?[^\s:/"]+:[^/]))"""
    r"""(?:"([^"\n]+)"|'([^'\n]+)'|((?:basic |bearer )?[^\s<"']+))""",
    re.IGNORECASE,
)
_NETRC_PASSWORD = re.compile(r'^[^#\n]*?\b(password\s+"?)((?<=")[^"\n]+|\S+)', re.MULTILINE)
_STAND_IN = re.compile(
    r"\$\{.*|\$[A-Z_]+|\{.*\}|<.*>|.{0,3}|true|false|none|null|x-oauth-basic"
    r"|(my|test)?[_-]?(pass(w[o0]rd)?|secret|token|test|admin|root|guest|postgres|changeme)\d*",
    re.IGNORECASE,
)
_WORDS = re.compile(r"[A-Za-z][a-z]{,14}([ _.-][a-z]{1,15}){,2}|[A-Z_]{,15}|\d{,15}")
_CHARACTER_RUN = re.compile(r"[a-z]+|[A-Z]+|\d+")
_PASSWORD_IN_URL = re.compile(r"://[^\s/:@\"'\\]{,200}:([\w%.~+=!*-]{12,400})@([\w.-]+)", re.ASCII)
_EXAMPLE_HOST = re.compile(r"(.*\.)?(example(\.\w+)?|test|localhost)|127\..*|[^.]*")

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


class Credential(NamedTuple):
    """One spelling of a password or token that this machine is set up with."""

    text: str
    before: str = ""
    after: str = ""
    """A password that is also an ordinary word counts only between `before` and `after`."""


def find_secrets(text: str, credentials: Iterable[Credential] = ()) -> Iterator[Secret]:
    """Yields the `credentials` in a text, and what has the shape of a secret.

    The runner redacts these, and the gates scan again.
    """

    def secret(kind: str, start: int, end: int) -> Secret:
        digest = sha256(text[start:end].encode(errors="replace")).hexdigest()
        return Secret(kind, start, end, digest)

    for kind, shape in _SHAPES.items() if _may_have_a_shape(text) else ():
        for match in shape.finditer(text):
            yield secret(kind, *match.span())
    # Tests and manuals are full of logins, so only one that no person made up is taken for real.
    for match in _PASSWORD_IN_URL.finditer(text):
        if _looks_generated(unquote(match[1])) and not _EXAMPLE_HOST.fullmatch(match[2]):
            yield secret("password in a URL", *match.span(1))
    for value, before, after in credentials:
        whole, at = before + value + after, -1
        while (at := text.find(whole, at + 1)) >= 0:
            start = at + len(before)
            yield secret("a login from this machine's settings", start, start + len(value))


def _may_have_a_shape(text: str) -> bool:
    try:
        _start_finder().validate_python(text)
    except ValidationError as error:  # Or else it could not read the text.
        return error.errors(include_input=False)[0]["type"] != "string_pattern_mismatch"
    return True


@cache
def _start_finder() -> SchemaValidator:
    pattern = f"(?-u:{'|'.join(_STARTS)}|-----BEGIN )"
    return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))


def machine_credentials() -> list[Credential]:
    """Returns the logins in the environment's URLs, and in package managers' and git's settings."""
    return _credentials_for(frozenset(os.environ.items()))


def holds_login(url: str) -> bool:
    """Says whether a URL holds a password, or a token in place of the user's name."""
    return any(match[2] or _is_token(match[1]) for match in _CONFIGURED_LOGIN.finditer(url))


class Redactor:
    """Redacts known `secrets`, this machine's own, and all that has the shape of one."""

    def __init__(
        self,
        secrets: Iterable[str] = (),
        places: Mapping[Path, str] | None = None,
        allowed: Collection[str] = (),
    ) -> None:
        """Also shows `places` by their names, and spares the `allowed` hashes of secrets."""
        own = [value for name, value in os.environ.items() if _SECRET_NAME.search(name)]
        values = {value for value in [*secrets, *own] if len(value) >= _SHORTEST_SECRET}
        # Code is full of words such as "password", and a redacted diff cannot be regraded.
        self._stand_ins = sorted(filter(_STAND_IN.fullmatch, values), key=len, reverse=True)
        self._values = sorted(_spellings(values - {*self._stand_ins}), key=len, reverse=True)
        self._credentials, self._allowed = machine_credentials(), allowed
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
        for secret in sorted(find_secrets(text, self._credentials), key=lambda each: each.start):
            if secret.sha256 not in self._allowed:
                if secret.start >= position:
                    pieces += [text[position : secret.start], _REDACTED]
                position = max(position, secret.end)
        return _replace("".join([*pieces, text[position:]]), self._home)

    def text(self, text: str) -> str:
        """Removes secrets, and also local paths, logins, index hosts and the user's name."""
        # Python reads odd file names with surrogates, which JSON and UTF-8 cannot hold.
        text = text.encode(errors="replace").decode()
        text = self.secrets(_replace(text, self._places))
        for value in self._stand_ins:
            text = text.replace(value, _REDACTED)
        return _replace(_URL_LOGIN.sub(f"://{_REDACTED}@", text), self._identity)

    def file(self, content: bytes) -> bytes:
        """Redacts as `text` does, but in pieces that end with a line, to spare memory."""
        if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            content = content.decode("utf-16", "replace").encode()
        stream, pieces = io.BytesIO(content), []
        while piece := stream.read(_PIECE_BYTES) + stream.readline(_PIECE_BYTES):
            pieces.append(self.text(piece.decode(errors="replace")).encode())
        return b"".join(pieces)

    def record(self, record: _Record, keep: Collection[str] = ()) -> _Record:
        """Returns a copy of a record with every text redacted, but for the fields in `keep`."""
        spared = {*keep, *_choice_fields(type(record))}
        return record.model_validate(
            {key: value if key in spared else self._redact_value(value) for key, value in record}
        )

    def _redact_value(self, value: Any) -> Any:
        if isinstance(value, BaseModel):
            return self.record(value)
        if isinstance(value, dict):
            return {key: self._redact_value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._redact_value(item) for item in value]
        return self.text(value) if isinstance(value, str) else value


@cache
def _choice_fields(model: type[BaseModel]) -> set[str]:
    """Names the fields that hold one of our own words, which a secret can only equal by chance."""
    return {
        name
        for name, field in model.model_fields.items()
        if Literal in map(get_origin, (field.annotation, *get_args(field.annotation)))
    }


def _spellings(values: Iterable[str]) -> set[str]:
    return {spelling for value in values for spelling in (value, json.dumps(value)[1:-1])}


@lru_cache(maxsize=1)
def _credentials_for(environment: frozenset[tuple[str, str]]) -> list[Credential]:
    found: set[Credential] = set()
    for name, value in environment:
        line = f"{name}={value}"
        found.update(_credentials_in_urls(line))
        if _SETTINGS_VARIABLE.match(name):
            found.update(_credentials_in_settings(line))
    for path in _settings_paths({name.upper(): value for name, value in environment}):
        text = _settings_text(path)
        if "git" in path.name or path.parent.name == "git":
            included = (os.path.expanduser(name) for name in _GIT_INCLUDE.findall(text))  # noqa: PTH111
            text += "".join(_settings_text(path.parent / name) for name in included)
        found.update(_credentials_in_urls(text), _credentials_in_settings(text))
    return sorted(found)


def _settings_paths(environment: Mapping[str, str]) -> set[Path]:
    home = environment.get("HOME", "")
    folders = [environment.get("XDG_CONFIG_HOME"), f"{home}/.config"]
    folders += [f"{home}/Library/Application Support", f"{home}/Library/Preferences"]
    starts = {f"${name}": [value] for name, value in environment.items()}
    starts |= {"": ["/"], "~": [home], "$CONFIG": list(filter(None, folders))}
    parts = (name.partition("/") for name in _SETTINGS_FILES)
    return {Path(start, rest) for first, _, rest in parts for start in starts.get(first, [])}


def _settings_text(path: Path) -> str:
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= _MAX_SETTINGS_BYTES:
            return path.read_text("utf-8", "replace") + "\n"
    return ""


def _credentials_in_urls(text: str) -> Iterator[Credential]:
    for login in _CONFIGURED_LOGIN.finditer(text):
        yield from _login_spellings(login[1], login[2] or "")
        if login[2] in ("", "x-oauth-basic"):  # So the user's name is the secret.
            yield from _password_spellings(login[1], "://")
    for url in re.findall(r"://\S+", text):
        for match in _URL_TOKEN.finditer(url):
            yield from _password_spellings(match[1], match[0].removesuffix(match[1]))


def _credentials_in_settings(text: str) -> Iterator[Credential]:
    if re.search(r"^\s*(machine|default)\s+[^\s=]", text, re.MULTILINE):
        for before, password in _NETRC_PASSWORD.findall(text):
            yield from _password_spellings(password, before)
    for match in _SETTING.finditer(text):
        value = re.sub(r"(?i)^(basic|bearer) ", "", match[1] or match[2] or match[3])
        yield from _password_spellings(value, match[0].rpartition(value)[0])
        # npm and others keep a password, or "user:password", in base64.
        with suppress(ValueError):
            decoded = b64decode(value, validate=True).decode("ascii")
            if decoded.isprintable():
                value = decoded
                yield from _password_spellings(value, ":", "@")
        if login := re.fullmatch(r"([^\s:/]*):([^/].*)", value):
            yield from _login_spellings(*login.groups())


def _login_spellings(user: str, password: str) -> Iterator[Credential]:
    if _is_token(user):
        yield from _password_spellings(user, "://")
    if password != user and (spellings := list(_password_spellings(password, f"{user}:", "@"))):
        yield from spellings
        yield Credential(_base64(unquote(f"{user}:{password}")).rstrip("="))


def _password_spellings(password: str, before: str, after: str = "") -> Iterator[Credential]:
    """Yields a password as tools write it: bare, percent-encoded, in JSON and in base64."""
    plain = unquote(password)
    if _STAND_IN.fullmatch(plain):
        return
    raw = os.fsencode(plain)
    forms = _spellings({password, plain}) | {quote(raw), quote(raw, safe=""), quote_plus(raw)}
    forms |= {re.sub("%..", lambda escape: escape[0].lower(), form) for form in forms}
    forms.add(raw.decode("latin-1"))  # As the gates read a file.
    if len(plain) < _SHORTEST_SECRET or _WORDS.fullmatch(plain):
        yield from (Credential(form, before, after) for form in forms)
        return
    # After a user's name, it starts at any of three places in a group of base64's characters.
    for shift in range(3):
        forms.add(_base64(" " * shift + plain)[(0, 2, 3)[shift] : (shift + len(raw)) * 4 // 3])
    yield from map(Credential, forms)


def _base64(text: str) -> str:
    return b64encode(os.fsencode(text)).decode()


def _is_token(user: str) -> bool:
    """Says whether the user's name in a URL is a token, unlike "git" or "ann.lee2"."""
    name = unquote(user)
    is_long = len(name) >= 20 and not _WORDS.fullmatch(name)
    return "@" not in name and (is_long or _looks_generated(name))


def _looks_generated(text: str) -> bool:
    return len(_CHARACTER_RUN.findall(text)) >= 6 and len(re.findall(r"\d+", text)) >= 2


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
