"""Reads a YAML file that a person wrote, checks it against a model, and names each fault's line.

It also finds text that YAML reads otherwise than its writer meant. Such a value is still read as
YAML has it, since the fingerprints of stored trials rest on that.
"""

import json
import re
import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from runner.records.errors import BadInput, Problem, bad_file, did_you_mean

_MAX_BYTES = 1024 * 1024
_MAX_DEPTH = 20
_MAX_VALUES = 50_000
_NULL = "tag:yaml.org,2002:null"
_LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")

# The keys that hold free text. Beside any other, such as `timeout`, a "#" is surely a comment.
_PROSE_KEYS = {"prompt", "title", "description", "reply", "example", "comment", "text", "note"}
_PROSE_KEYS |= {"says", "prompt_suffix", "site_name", "site_description"}
_COMMAND_KEYS = {"setup", "baseline", "self_check", "test", "run", "check", "command"}
_LITERAL_KEYS = {"environment", "args", "match", "protected_paths", "allowed_paths"}
_LITERAL_KEYS |= {"forbidden_paths"}
_OWN_LINE = re.compile(r"([-*#]|1\.|>>>) \S|```")
_QUOTE_IT = "Put the whole text in single quotes, or on lines of its own below a `|`."
_OR_COMMENT = f'{_QUOTE_IT} If it is a comment, start it with two spaces, "#" and a space.'

_Location = tuple[str | int, ...]
_Model = TypeVar("_Model", bound=BaseModel)


@dataclass
class YamlDocument:
    """A file's values, each with its line. Scalars stay text, so `8.10` keeps its zero."""

    file: str
    data: dict[str, Any] = field(default_factory=dict)
    lines: dict[_Location, int] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    first_line: int = 1

    def problem(self, location: _Location, message: str, fix: str | None = None) -> Problem:
        """Makes a problem on the line of a key, or of the nearest key above it that is there."""
        while location and location not in self.lines:
            location = location[:-1]
        return Problem(self.file, message, self.lines.get(location, self.first_line), fix)


def read_yaml(path: Path, shown_as: str) -> YamlDocument:
    try:
        with path.open("rb") as file:
            return parse_yaml(file.read(_MAX_BYTES + 1), shown_as)
    except OSError as error:
        raise bad_file(shown_as, f"cannot be read: {error.strerror}.") from error


def parse_yaml(content: bytes, file: str, first_line: int = 1) -> YamlDocument:
    """Parses a mapping, or raises BadInput if there is none. Lesser faults go in `problems`."""
    document = YamlDocument(file, first_line=first_line)
    root = _compose(content, document)
    data = _convert(root, (), document) if root else None
    if not isinstance(data, dict | None):
        raise bad_file(file, 'must hold "key: value" lines.', first_line)
    document.data = data or {}
    return document


def validate(model: type[_Model], document: YamlDocument, context: Any = None) -> _Model:
    """Returns the document as a model, or raises BadInput with all its problems, line by line."""
    problems = list(document.problems)
    try:
        checked = model.model_validate(document.data, context=context)
        if not problems:
            return checked
    except ValidationError as error:
        problems += [_describe(details, model, document) for details in error.errors()]
    raise BadInput(problems=sorted(problems, key=lambda problem: problem.line or 0))


def _compose(content: bytes, document: YamlDocument) -> yaml.Node | None:
    file, first_line = document.file, document.first_line
    if len(content) > _MAX_BYTES:
        raise bad_file(file, "is larger than the limit of 1 MiB.", first_line)
    try:
        _refuse_deep_nesting(content, document)
        root: yaml.Node | None = yaml.compose(content, yaml.CSafeLoader)
    except yaml.MarkedYAMLError as error:
        line = first_line + (error.problem_mark.line if error.problem_mark else 0)
        raise bad_file(file, f"is not valid YAML: {error.problem}.", line) from error
    except yaml.reader.ReaderError as error:
        line = first_line + content.count(b"\n", 0, error.position)
        raise bad_file(file, f"is not UTF-8 text: {error.reason}.", line) from error
    return root


def _refuse_deep_nesting(content: bytes, document: YamlDocument) -> None:
    depth = 0
    for event in yaml.parse(content, yaml.CSafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > _MAX_DEPTH:
            line = document.first_line + (event.start_mark.line if event.start_mark else 0)
            raise bad_file(document.file, f"nests deeper than {_MAX_DEPTH} levels.", line)


def _convert(node: yaml.Node, location: _Location, document: YamlDocument) -> Any:
    line = document.first_line + node.start_mark.line
    document.lines.setdefault(location, line)
    if len(document.lines) > _MAX_VALUES or len(location) > _MAX_DEPTH:
        message = f"expands past the limit of {_MAX_VALUES:,} values or {_MAX_DEPTH} levels."
        raise bad_file(document.file, message, line)
    if isinstance(node, yaml.MappingNode):
        return _convert_mapping(node, location, document)
    if isinstance(node, yaml.SequenceNode):
        items = [item for item in node.value if item.tag != _NULL]
        return [_convert(item, (*location, at), document) for at, item in enumerate(items)]
    if "\0" in node.value:
        document.problems.append(Problem(document.file, "holds a NUL character.", line))
    return None if node.tag == _NULL else node.value


def _convert_mapping(
    node: yaml.Node, location: _Location, document: YamlDocument
) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key_node, value_node in node.value:
        line = document.first_line + key_node.start_mark.line
        if not isinstance(key_node, yaml.ScalarNode):
            message = "has braces or brackets where a key belongs. Put the value in quotes."
            raise bad_file(document.file, message, line)
        key = key_node.value
        if key in mapping:
            message = f'repeated key "{key}", first on line {document.lines[*location, key]}.'
            document.problems.append(Problem(document.file, message, line, "Keep one."))
            continue
        document.lines[*location, key] = line
        mapping[key] = _convert(value_node, (*location, key), document)
    inherited = mapping.pop("<<") if isinstance(mapping.get("<<"), dict) else {}
    return inherited | mapping


def _describe(error: ErrorDetails, model: type[BaseModel], document: YamlDocument) -> Problem:
    location = tuple(part for part in error["loc"] if part != "[key]")
    keys = [part for part in location if isinstance(part, str)]
    name, given, fix = ".".join(keys), error["input"], None
    match error["type"]:
        case "extra_forbidden":
            message = f'unknown key "{keys[-1]}".'
            fix = did_you_mean(keys[-1], _keys_at(model, location[:-1]))
        case "missing":
            message = f'missing key "{name}".'
        case "literal_error":
            message = f'{name}: "{given}" is not one of {error["ctx"]["expected"]}.'
        case "string_type" if isinstance(given, dict):
            message, fix = f"{name}: must be text.", 'Put it in quotes if it holds ": " or "{".'
        case "model_type" | "dict_type":
            message = f'{name}: must hold "key: value" pairs.'
        case _:
            cause = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
            message = f"{name}: {cause}." if name else f"{cause}."
    return document.problem(location, message, fix)


def _keys_at(model: type[BaseModel], location: _Location) -> list[str]:
    for part in location:
        if isinstance(part, str) and part in model.model_fields:
            model = _model_within(model.model_fields[part].annotation) or model
    return list(model.model_fields)


def _model_within(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_within, get_args(annotation))), None)


class Misreading(NamedTuple):
    """A place where YAML cuts or changes a text without a word."""

    problem: Problem
    certain: bool
    """False if the writer may have meant it, as with what could be a comment."""


def find_misreadings(content: bytes, file: str, first_line: int = 1) -> list[Misreading]:
    """Returns a file's misreadings. A file that cannot be parsed has none: reading it says why."""
    try:
        root = _compose(content, YamlDocument(file))
    except BadInput:
        return []
    lines = _LINE_BREAK.split(content.decode(json.detect_encoding(content), "replace"))
    uses: Counter[yaml.Node] = Counter()
    found = []
    for key, node in list(_free_texts(root, "", uses)) if root else []:
        text = _WrittenText(key, node, lines, is_aliased=uses[node] > 1)
        if change := text.lost_start() or text.lost_end() or text.changed_inside():
            line = first_line + node.start_mark.line
            problem = Problem(file, f"{key}: {change.message}", line, change.fix)
            found.append(Misreading(problem, change.certain))
    return found


def _free_texts(
    node: yaml.Node, key: str, uses: Counter[yaml.Node]
) -> Iterator[tuple[str, yaml.Node]]:
    """Yields each scalar of free text once, with its key, and counts the uses of every node."""
    uses[node] += 1
    if uses[node] > 1:
        return
    if isinstance(node, yaml.MappingNode):
        for name, value in node.value:
            is_named = key != "environment" and isinstance(name, yaml.ScalarNode)
            yield from _free_texts(value, name.value if is_named else key, uses)
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _free_texts(item, key, uses)
    elif key in _PROSE_KEYS or key in _COMMAND_KEYS or key in _LITERAL_KEYS:
        yield key, node


class _Change(NamedTuple):
    message: str
    certain: bool
    fix: str = _QUOTE_IT


class _WrittenText:
    """A scalar as it stands in the file, beside the value that YAML makes of it."""

    def __init__(self, key: str, node: Any, lines: list[str], is_aliased: bool) -> None:
        start, end = node.start_mark, node.end_mark
        self._key, self._is_aliased = key, is_aliased
        self._value: str = node.value
        self._style: str = node.style or ""
        self._is_null = node.tag == _NULL
        self._lines = [*lines[start.line : end.line + 1], ""][: end.line - start.line + 1]
        self._after = self._lines[-1][end.column :]
        self._below = "".join(lines[end.line + 1 : end.line + 2])
        self._before = self._lines[0][: start.column]
        self._lines[-1] = self._lines[-1][: end.column]
        self._lines[0] = self._lines[0][start.column :]

    def lost_start(self) -> _Change | None:
        """Finds a first word that YAML takes for its own, as in `! grep` or `&str`."""
        word = self._lines[0].partition(" ")[0]
        is_tag = word.startswith("!") and not word.startswith(("!!", "!ENV"))
        if is_tag or (word.startswith("&") and not self._is_aliased):
            # Some name a value for later use, and then never use it.
            return _Change(f'YAML drops the "{word}" at its start.', is_tag or not self._style)
        if self._is_null and word and not self._before.rstrip().endswith(":"):
            return _Change(f'YAML drops "{word}" from the list.', certain=True)
        return None

    def lost_end(self) -> _Change | None:
        """Finds an unquoted text that ends at a "#" or a comma which seems to belong to it."""
        if self._style:
            return None
        if self._key in {*_COMMAND_KEYS, "args", "match"} and re.match(r",[^\s\]}]", self._after):
            fix = "Put the text in single quotes, or a space after the comma."
            return _Change(f'YAML ends "{self._value}" at the comma.', False, fix)
        # In a text that is wrapped, a number such as "#12" may fall at the start of a line.
        wrapped = f" {self._below.strip()}" if re.match(r"\s+#\d", self._below) else ""
        comment = re.fullmatch(r"([ \t]+)(#.*)", self._after.rstrip() or wrapped)
        if not comment:
            return None
        gap, rest = comment.groups()
        is_joined = rest[1:2].strip() != ""
        if len(gap) > 1 and not is_joined:
            return None
        if self._key in _COMMAND_KEYS:  # Outside quotes, the shell would see a comment too.
            certain = doubtful = _leaves_a_quote_open(self._value)
        elif self._key in _PROSE_KEYS:
            is_open = any(self._value.count(mark) % 2 and mark in rest for mark in '`"')
            certain = rest[1:2].isdigit() or is_open
            runs_on = not self._value.endswith((".", "?", "!")) and not rest[2:3].isupper()
            doubtful = is_joined or (runs_on and bool(self._value))
        else:
            certain, doubtful = False, is_joined
        message = f'YAML takes "{_start_of(rest)}" for a comment, and drops it.'
        return _Change(message, certain, _OR_COMMENT) if certain or doubtful else None

    def changed_inside(self) -> _Change | None:
        """Finds backslashes that became control characters, and lines that were joined."""
        if self._style == '"':
            escapes = re.findall(r"\b[A-Z]:\\[nrt]|\\.", " ".join(self._lines))
            odd = [each for each in escapes if len(each) > 2 or each[1] in "abfv"]
            if odd:
                message = f"in double quotes, YAML makes a control character of {odd[0][-2:]}."
                return _Change(message, certain=self._key == "match")
        written = [line.strip() for line in self._lines]
        if self._style == ">":
            del written[0]
        starts = [line.strip() for line in self._value.splitlines()]
        for above, line in pairwise(written if self._style not in ("|", '"') else []):
            continues = self._key in _COMMAND_KEYS and above.endswith("\\")
            is_own = continues or (above and _OWN_LINE.match(line))
            if is_own and not any(start.startswith(line.rstrip("'")) for start in starts):
                message = f'YAML joins the line "{_start_of(line)}" to the one above.'
                return _Change(message, False, "Write the text on lines of its own below a `|`.")
        return None


def _leaves_a_quote_open(command: str) -> bool:
    try:
        shlex.split(command)
    except ValueError:
        return True
    return False


def _start_of(text: str) -> str:
    return text if len(text) <= 30 else f"{text[:30]}…"
