"""Proof of delivery: looks for each part of a variant in the requests that a CLI really made."""

import html
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from runner.harnesses.reading import JsonValue
from runner.records.text import counted, shorten
from runner.variants import FRONT_MATTER, IMPORT, LoadedVariant, without_comments
from runner.workspace.files import read_inside
from runner.workspace.workspace import Workspace

_SHORTEST_TELLING_TEXT = 16
_LONGEST_READ = 1024 * 1024
_MOST_LINES_SOUGHT = 2000
_DESCRIPTION_START = 24  # A CLI may shorten the rest.
_LEVELS = (
    "reasoning.effort",
    "reasoning_effort",
    "output_config.effort",
    "generationConfig.thinkingConfig.thinkingLevel",
)
_BUDGETS = ("thinking.budget_tokens", "generationConfig.thinkingConfig.thinkingBudget")


@dataclass
class Delivery:
    """What of a variant reached the model, and what did not."""

    found: list[str] = field(default_factory=list)
    """Phrases, such as "the effort high"."""
    missing: list[str] = field(default_factory=list)
    """Sentences, each with what to try."""


def check_delivery(
    variant: LoadedVariant, requests: Sequence[dict[str, Any]], workspace: Workspace | None
) -> Delivery:
    """Checks the bodies of a turn's requests. With no workspace, only what needs none."""
    record, search = variant.record, _Search(variant, requests)
    if record and workspace:
        search.instructions()
        if record.no_instructions:
            search.no_instructions(workspace)
        search.skills()
        if record.prompt_suffix:
            search.suffix(record.prompt_suffix)
    search.servers()
    if variant.effort:
        search.effort(variant.effort)
    return search.delivery


class _Search:
    def __init__(self, variant: LoadedVariant, requests: Sequence[dict[str, Any]]) -> None:
        self._variant, self._requests, self.delivery = variant, requests, Delivery()
        # Later requests hold what the agent's commands printed, which proves nothing.
        self._first = requests[0] if requests else {}
        self._text = _squeezed("\n".join(_texts(self._first)))

    def instructions(self) -> None:
        for content, _ in self._variant.files("instructions").values():
            lines = _lines(content)
            if lost := [line for line in lines if _squeezed(line) not in self._text]:
                self.delivery.missing.append(
                    f"The request lacks {len(lost):,} of the instructions' "
                    f'{counted(len(lines), "line")}, from "{shorten(lost[0], 80)}" on. '
                    'The CLI may cut a long file, or its "args" may switch instructions off.'
                )
            elif lines:
                self.delivery.found.append("the instructions")
            elif content.decode("utf-8-sig").strip():
                self.delivery.found.append("nothing to check for the instructions")
            else:
                self.delivery.found.append("empty instructions")

    def no_instructions(self, workspace: Workspace) -> None:
        own = _squeezed(self._variant.with_suffix(workspace.bundle.task.prompt))
        for name in self._variant.displaced(workspace):
            content = read_inside(workspace.mirror.snapshot, name, _LONGEST_READ) or b""
            lines = [line for line in map(_squeezed, _lines(content)) if line not in own]
            # A heading or a stock phrase may be in the CLI's own prompt too.
            seen = sum(len(line) for line in lines if line in self._text)
            if seen >= _SHORTEST_TELLING_TEXT and 2 * seen > sum(map(len, lines)):
                self.delivery.missing.append(
                    f"The request still holds the text of the repository's {name}. "
                    'See whether "args" or "files" give the CLI a copy of it.'
                )
                return
        self.delivery.found.append("none of the repository's instructions")

    def skills(self) -> None:
        for name, description in sorted(self._variant.descriptions.items()):
            # The name alone may be no more than a line in a listing of the workspace.
            listed = f"{re.escape(_squeezed(name))}.{{0,40}}"
            start = re.escape(_squeezed(description)[:_DESCRIPTION_START])
            if re.search(listed + start, self._text):
                self.delivery.found.append(f"the skill {name}")
            else:
                self.delivery.missing.append(
                    f"The request does not offer the skill {name}. The CLI may have rejected the "
                    'front matter of its SKILL.md, or its "args" may switch skills off.'
                )

    def suffix(self, suffix: str) -> None:
        if _squeezed(suffix) in self._text:
            self.delivery.found.append("the prompt suffix")
        else:
            self.delivery.missing.append("The request lacks the prompt suffix.")

    def servers(self) -> None:
        names = {name for request in self._requests for name in _tool_names(request)}
        offered = set(filter(None, map(self._variant.tool_of, names)))
        for server in self._variant.servers:
            if tools := sorted(tool for own, tool in offered if own == server.name):
                listed = ", ".join(tools[:10]) + (", …" if tools[10:] else "")
                size = counted(len(tools), "tool")
                self.delivery.found.append(f"{size} of the MCP server {server.name} ({listed})")
            else:
                self.delivery.missing.append(
                    f"The request offers no tool of the MCP server {server.name}. See that it "
                    'starts; it may need a path in "readable", or a host in "allow_hosts".'
                )

    def effort(self, effort: str) -> None:
        level = next((at.text.lower() for at in map(self._at, _LEVELS) if at.text), None)
        budget = next((at.count for at in map(self._at, _BUDGETS) if at.count), None)
        if level == effort:
            self.delivery.found.append(f"the effort {effort}")
        elif not level and budget and self._variant.support.effort_as_budget:
            self.delivery.found.append(f"the effort {effort} (as {budget:,} thinking tokens)")
        else:
            asked = f"the effort {level}" if level else "no effort"
            self.delivery.missing.append(
                f"The request asks for {asked}, not {effort}. "
                'The model may lack that level, or the "args" may set another.'
            )

    def _at(self, path: str) -> JsonValue:
        value = JsonValue(self._first)
        for key in path.split("."):
            value = value[key]
        return value


def _lines(content: bytes) -> list[str]:
    """Lists the lines to look for. A CLI may drop front matter and comments, or fill in imports."""
    text = FRONT_MATTER.sub("", content.decode(errors="replace"))
    text = IMPORT.sub("\n", without_comments(text))
    lines = [line.strip() for line in text.splitlines() if _squeezed(line)]
    return lines[:: 1 + len(lines) // _MOST_LINES_SOUGHT]


def _squeezed(text: str) -> str:
    """Returns only the letters and digits, since a CLI may wrap, indent or escape a text."""
    return re.sub(r"[\W_]+", "", html.unescape(html.unescape(text)))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)


def _tool_names(value: object, namespace: str = "") -> Iterator[str]:
    """Yields each tool that a request defines, and each word that has a line to itself.

    That is how a CLI lists the tools that it defines only when they are wanted.
    """
    if isinstance(value, str):
        yield from re.findall(r"(?m)^mcp__[\w-]+$", value)
    elif isinstance(value, list):
        for inner in value:
            yield from _tool_names(inner, namespace)
    elif isinstance(value, dict):
        if value.get("type") == "namespace":
            namespace = f"{value.get('name')}__"
        elif value.keys() & {"parameters", "input_schema", "parametersJsonSchema"}:
            yield f"{namespace}{value.get('name')}"
        yield from _tool_names(list(value.values()), namespace)
