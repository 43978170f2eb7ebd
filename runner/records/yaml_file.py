"""Reads a YAML file that a person wrote, checks it against a model, and names each fault's line."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from runner.records.errors import BadInput, Problem, bad_file, did_you_mean

_MAX_BYTES = 1024 * 1024
_MAX_DEPTH = 20
_MAX_VALUES = 50_000
_NULL = "tag:yaml.org,2002:null"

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
    if len(content) > _MAX_BYTES:
        raise bad_file(file, "is larger than the limit of 1 MiB.", first_line)
    document = YamlDocument(file, first_line=first_line)
    try:
        _refuse_deep_nesting(content, document)
        root = yaml.compose(content, yaml.CSafeLoader)
    except yaml.MarkedYAMLError as error:
        line = first_line + (error.problem_mark.line if error.problem_mark else 0)
        raise bad_file(file, f"is not valid YAML: {error.problem}.", line) from error
    except yaml.reader.ReaderError as error:
        line = first_line + content.count(b"\n", 0, error.position)
        raise bad_file(file, f"is not UTF-8 text: {error.reason}.", line) from error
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
