"""Task cards, suite indexes and schemas: files that are committed, and made from bundles alone.

Cards and indexes end with a stamp, by which the drift gate tells an upgrade from an edit. Those of
release 0.1.0 have none, and can only be compared with that release's wording. So before you change
a word that reaches a card, keep the present wording where the gate can check unstamped files by it.
"""

import ast
import inspect
import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import ModelSchema

from runner.records.bundles import Bundle, Catalog, SequenceKeys, Suite
from runner.records.claim import Claim, ExperimentClaim, Freeze
from runner.records.experiments import Experiment
from runner.records.fields import fingerprint
from runner.records.lab import Lab, Settings
from runner.records.opinions import Ballot, Judgement, Key, ScanAnswer
from runner.records.outcomes import Regrade
from runner.records.store import add_git_rules, write_file
from runner.records.stored import Correction, Exclusion, Review
from runner.records.task import Task
from runner.records.text import counted, markdown_block, markdown_inline
from runner.records.transcript import Event
from runner.records.trial import Trial

FACT_COLUMNS = ["Fact", "Needed", "Drawn by a question that matches", "Reply"]
CONVENTION_COLUMNS = ["Convention", "In force", "Check", "Comment"]
_CARD = "task-card.md"
# Never reword these: they are how we know the files of every release.
_FIRST_LINE = "<!-- Written by `evallab cards`. Edit the YAML files, not this one. -->"
_STAMP = "<!-- evallab stamp: sources {}, text {} -->\n"
_STAMP_LINE = re.compile(r"^<!-- evallab stamp: sources (\S+), text (\S+) -->$\n?", re.MULTILINE)

# A stamp's sources leave out what the text never shows, so that editing it is no drift. Add only
# new keys here: moving an old one in or out would make stored stamps look like changed bundles.
_NOT_ON_CARD: dict[str, Any] = {
    **dict.fromkeys(["fix_commit", "protect_test_config", "hidden_files", "setup_files"], True),
    "facts": {"__all__": {"example"}},
    "test": {"__all__": {"junit", "artifacts", "timeout"}},
}
_NOT_ON_INDEX: dict[str, Any] = {"workspace": True, "run": True}
_NOT_ON_INDEX["sequence"] = {"team": {"messages": {"__all__": {"text"}}}}
_IN_INDEX_ROW = {"id", "suite", "title", "eval_type", "category", "language", "licence", "draft"}

_SCHEMA_MODELS: dict[str, type[BaseModel]] = {
    "task": Task,
    "suite": Suite,
    "evallab": Settings,
    "result": Trial,
    "transcript-event": Event,
    "regrade": Regrade,
    "exclusion": Exclusion,
    "review": Review,
    "correction": Correction,
    "blind-key": Key,
    "ballot": Ballot,
    "judgement": Judgement,
    "scan-answer": ScanAnswer,
    "experiment": Experiment,
    "claim": Claim,
    "experiment-claim": ExperimentClaim,
    "frozen": Freeze,
}


class Stamp(NamedTuple):
    """The fingerprints of what a card or an index was made from, and of the text that was made."""

    sources: str
    text: str


def write_cards(lab: Lab, catalog: Catalog) -> list[str]:
    """Writes the cards, indexes and schemas that differ, and git's rules. Returns their paths."""
    for name, copy in hand_written_files(lab, catalog).items():
        (lab.root / copy).parent.mkdir(parents=True, exist_ok=True)
        (lab.root / copy).write_bytes((lab.root / name).read_bytes())
    cards = {name: text + _STAMP.format(*stamp) for name, text, stamp in card_files(lab, catalog)}
    written = []
    for name, text in (cards | schema_files()).items():
        path = lab.root / name
        if text_on_disk(path) != text:
            path.parent.mkdir(exist_ok=True)
            write_file(lab, path, text.encode())  # A build may be reading it.
            written.append(name)
    return written + add_git_rules(lab)


def hand_written_files(lab: Lab, catalog: Catalog) -> dict[str, str]:
    """Returns someone's own files in a card's or an index's place, each with its copy's path."""
    copies = {}
    for name, _, _ in card_files(lab, catalog):
        found = text_on_disk(lab.root / name)
        if found and _FIRST_LINE not in found:  # After a merge, it may not come first.
            copies[name] = lab.relative(lab.state("replaced") / name)
    return copies


def card_files(lab: Lab, catalog: Catalog) -> Iterator[tuple[str, str, Stamp]]:
    """Yields the path in the lab, the text and the stamp of each card and index."""
    for bundle in catalog.bundles.values():
        text = _document(_card(bundle))
        stamp = Stamp(_card_sources(bundle), fingerprint(text))
        yield lab.relative(bundle.folder / _CARD), text, stamp
    if catalog.problems:  # An index would leave out the invalid tasks.
        return
    for name, suite in catalog.suites.items():
        members = catalog.members(name)
        text = _document(_index(name, suite, members))
        stamp = Stamp(_index_sources(name, suite, members), fingerprint(text))
        yield f"bundles/{name}/README.md", text, stamp


def split_stamp(content: str) -> tuple[str, Stamp | None]:
    """Returns a stored card or index without its stamp, and the stamp if it has one."""
    lines = list(_STAMP_LINE.finditer(content))
    if not lines:
        return content, None
    last = lines[-1]  # A prompt may quote another.
    return content[: last.start()] + content[last.end() :], Stamp(*last.groups())


def schema_files() -> dict[str, str]:
    """Returns the JSON Schemas of the lab's files, for editors and other programs, by path."""
    files = {}
    for name, model in _SCHEMA_MODELS.items():
        schema = stamp_schema(model.model_json_schema(schema_generator=_DescribingFields))
        files[f"schemas/{name}.schema.json"] = json.dumps(schema, indent=2) + "\n"
    return files


class _DescribingFields(GenerateJsonSchema):
    """Gives each field its docstring. Pydantic's own way would slow the start of every command."""

    def model_schema(self, schema: ModelSchema) -> JsonSchemaValue:
        found, model = super().model_schema(schema), schema["cls"]
        ours = [each for each in model.__mro__ if each.__module__.startswith("runner.")]
        for owner in reversed(ours):
            for name, text in _field_docstrings(owner.__module__)[owner.__name__].items():
                if field := model.model_fields.get(name):
                    found["properties"][field.alias or name]["description"] = text
        return found


@cache
def _field_docstrings(module: str) -> dict[str, dict[str, str]]:
    """Returns the text under each annotated name of each class in a module."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for owner in ast.parse(inspect.getsource(sys.modules[module])).body:
        for pair in pairwise(owner.body) if isinstance(owner, ast.ClassDef) else ():
            match owner, *pair:
                case (
                    ast.ClassDef(name=model),
                    ast.AnnAssign(target=ast.Name(id=name)),
                    ast.Expr(value=ast.Constant(value=str(text))),
                ):
                    found[model][name] = inspect.cleandoc(text)
    return found


def stamp_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Returns a schema with a hash of itself, which tells another release's from an edited one."""
    content = {key: value for key, value in schema.items() if key != "$comment"}
    return {"$comment": f"Written by `evallab cards` ({fingerprint(content)})."} | content


def text_on_disk(path: Path) -> str | None:
    """Returns a file's text, the same whatever line endings a checkout gave it, if it exists."""
    return path.read_text("utf-8-sig", errors="replace") if path.is_file() else None


def source_details(bundle: Bundle) -> list[tuple[str, str]]:
    """Returns where a task's code comes from, as plain text for its card and its page."""
    task, archive = bundle.task, bundle.task.archive
    facts = [
        ("Repository", "A local repository" if bundle.local_repo else task.repo),
        ("Upstream commit", task.commit or "None recorded: only the archive pins the source"),
    ]
    if archive:
        release = f"{archive.registry} {archive.name} {archive.version}"
        facts.append(("Archive", f"{release}, SHA-256 {archive.sha256}"))
    if task.fix_date:
        facts.append(("Fix written", str(task.fix_date)))
    facts.append(("Licence", task.licence or "Not stated"))
    if task.public_fix or task.fixed_in:
        since = f" (in {task.fixed_in})" if task.fixed_in else ""
        facts.append(("Fix", f"The fix is public{since}, so it may be in a model's training data"))
    return facts


def about_facts(task: Task) -> str:
    """Returns the paragraph above a task's facts, for its card and its page."""
    return (
        "The prompt leaves these out. An agent that ends its turn with a question gets the reply, "
        f"for up to {counted(task.max_turns, 'turn')} in all."
    )


def fact_rows(task: Task) -> list[list[str]]:
    """Returns a row of plain text under FACT_COLUMNS for each fact."""
    return [
        [fact.id, "yes" if fact.needed else "no", " or ".join(fact.match), fact.reply]
        for fact in task.facts
    ]


def about_sequence(keys: SequenceKeys) -> str:
    """Returns the paragraph that describes a sequence, for its index and its page."""
    text = (
        f"One agent takes the tasks in this order, with up to {counted(keys.rounds, 'round')} of "
        f"review for each: {', '.join(keys.order)}. No prompt states the conventions."
    )
    if until := keys.team.until:
        text += (
            f" The repository's commits up to {until[:12]} land as teammates' work, "
            f"{keys.team.commits} between two rounds."
        )
    return text


def convention_rows(keys: SequenceKeys) -> list[list[str]]:
    """Returns a row of plain text under CONVENTION_COLUMNS for each convention."""
    in_force = [(convention, "from the start") for convention in keys.conventions]
    for message in keys.team.messages:
        if message.convention:
            since = f"from round {message.round} of {message.task}, when the team announces it"
            in_force.append((message.convention, since))
    return [[rule.id, since, rule.check, rule.comment] for rule, since in in_force]


def _card_sources(bundle: Bundle) -> str:
    task = bundle.task.model_dump(mode="json", exclude=_NOT_ON_CARD, exclude_defaults=True)
    task |= {"environment": sorted(bundle.task.environment), "private": bundle.private}
    if bundle.local_repo:  # Its path is this machine's.
        del task["repo"]
    return fingerprint([task, sorted(bundle.setup_files), sorted(bundle.hidden_files)])


def _index_sources(name: str, suite: Suite, members: list[Bundle]) -> str:
    keys = suite.model_dump(mode="json", exclude=_NOT_ON_INDEX, exclude_defaults=True)
    rows = [each.task.model_dump(include=_IN_INDEX_ROW, exclude_defaults=True) for each in members]
    return fingerprint([name, keys, rows, [each.private for each in members]])


def _card(bundle: Bundle) -> Iterator[str]:
    task = bundle.task
    yield f"# {markdown_inline(task.title)}"
    yield _labelled(
        ("Task", task.id),
        ("Suite", task.suite),
        ("Kind", f"{task.eval_type}, {task.category}, {task.language}"),
        ("Tags", ", ".join(task.tags)),
        ("Not published", _why_unpublished(bundle)),
        ("Expected failure modes", ", ".join(task.failure_modes)),
    )
    yield "## Prompt"
    yield markdown_block(task.prompt)
    if task.facts:
        yield "## Facts"
        yield about_facts(task)
        yield _table(FACT_COLUMNS, [_escaped(row) for row in fact_rows(task)])
    yield "## Source"
    yield _labelled(*source_details(bundle))
    yield "## Workspace"
    yield _labelled(
        ("Time limit", counted(task.timeout, "second")),
        ("Needs sockets", "yes" if task.network else "no"),
        ("Container", task.container or ""),
        ("Requires", ", ".join(task.requires)),
        ("Before PATH", ", ".join(task.environment_path)),
        ("Variables", ", ".join(sorted(task.environment))),
        ("Setup files", ", ".join(bundle.setup_files)),
    )
    yield _commands("Setup", task.setup)
    yield _commands("Passes before any change", task.baseline)
    yield _commands("What an agent would run to check its work", task.self_check)
    yield "## Grader"
    yield _commands("Checks", [check.run for check in task.test])
    limit, reference = task.success.max_files_changed, task.reference_artifact
    yield _labelled(
        ("Hidden files", ", ".join(bundle.hidden_files)),
        ("Put back before grading", ", ".join(task.protected_paths)),
        ("Most files changed", "" if limit is None else str(limit)),
        ("May change only", ", ".join(task.success.allowed_paths)),
        ("May not change", ", ".join(task.success.forbidden_paths)),
        ("Reference", (reference.path or f"commit {reference.commit}") if reference else ""),
    )
    rows = [_escaped([control.path, control.expect, control.note]) for control in task.controls]
    yield _table(["Control", "Must", "What it shows"], rows)


def _index(name: str, suite: Suite, members: list[Bundle]) -> Iterator[str]:
    yield f"# {markdown_inline(suite.title or name)}"
    yield from _escaped(suite.description.split("\n\n"))
    imports = f", with those of {', '.join(suite.imports)}" if suite.imports else ""
    yield markdown_inline(f"Suite {name}: {counted(len(members), 'task')}{imports}.")
    if suite.private:
        yield "Private: it is in nothing published."
    header = ["Task", "Title", "Eval type", "Category", "Language", "Licence"]
    yield _table(header, [_index_row(name, bundle) for bundle in members])
    if keys := suite.sequence:
        yield "## Sequence"
        yield markdown_inline(about_sequence(keys))
        yield _table(CONVENTION_COLUMNS, [_escaped(row) for row in convention_rows(keys)])


def _index_row(suite: str, bundle: Bundle) -> list[str]:
    task = bundle.task
    folder = task.id if task.suite == suite else f"../{task.suite}/{task.id}"
    link = f"[{markdown_inline(task.id)}]({folder}/{_CARD})"
    if why := _why_unpublished(bundle):
        link += f" ({why})"
    cells = [task.title, task.eval_type, task.category, task.language, task.licence or "–"]
    return [link, *_escaped(cells)]


def _why_unpublished(bundle: Bundle) -> str:
    reasons = {"draft": bundle.task.draft, "private": bundle.private}
    return ", ".join(reason for reason, holds in reasons.items() if holds)


def _document(paragraphs: Iterable[str]) -> str:
    return "\n\n".join([_FIRST_LINE, *filter(None, paragraphs)]) + "\n"


def _labelled(*items: tuple[str, str]) -> str:
    return "\n".join(f"- **{label}:** {markdown_inline(text)}" for label, text in items if text)


def _commands(title: str, commands: list[str]) -> str:
    block = markdown_block("\n".join(command.rstrip() for command in commands), "sh")
    return f"{title}:\n\n{block}" if commands else ""


def _escaped(texts: Iterable[str]) -> list[str]:
    return [markdown_inline(text) for text in texts]


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows] if rows else []
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
