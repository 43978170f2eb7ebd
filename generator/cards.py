"""Task cards, suite indexes and schemas: files that are committed, and made from bundles alone."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from runner.records.bundles import Bundle, Catalog
from runner.records.claim import Claim, Freeze
from runner.records.fields import fingerprint
from runner.records.lab import Lab, Settings
from runner.records.opinions import Ballot, Judgement, Key
from runner.records.outcomes import Regrade
from runner.records.stored import Exclusion, Review
from runner.records.suite import Convention, SequenceKeys, Suite
from runner.records.task import Task
from runner.records.text import counted, markdown_block, markdown_inline
from runner.records.transcript import Event
from runner.records.trial import Trial

# ~ JSON Schemas of the lab's files, for editors and for other programs.
_MODELS: dict[str, type[BaseModel]] = {
    "task": Task,
    "suite": Suite,
    "evallab": Settings,
    "result": Trial,
    "transcript-event": Event,
    "regrade": Regrade,
    "exclusion": Exclusion,
    "review": Review,
    "blind-key": Key,
    "ballot": Ballot,
    "judgement": Judgement,
    "claim": Claim,
    "frozen": Freeze,
}


def schema_files() -> dict[str, str]:
    """The text of each schema, by its path in a lab."""
    return {
        f"schemas/{name}.schema.json": json.dumps(model.model_json_schema(), indent=2) + "\n"
        for name, model in _MODELS.items()
    }


# ~ What cards and pages say of a task's facts and a suite's sequence, as rows of plain text.
FACT_COLUMNS = ["Fact", "Needed", "Drawn by a question that matches", "Reply"]
CONVENTION_COLUMNS = ["Convention", "In force", "Check", "Comment"]


def about_facts(task: Task) -> str:
    return (
        "The prompt leaves these out. An agent that ends its turn with a question gets the reply, "
        f"for up to {counted(task.max_turns, 'turn')} in all."
    )


def fact_rows(task: Task) -> list[list[str]]:
    return [
        [fact.id, "yes" if fact.needed else "no", " or ".join(fact.match), fact.reply]
        for fact in task.facts
    ]


def about_sequence(keys: SequenceKeys) -> str:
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
    def row(convention: Convention, since: str) -> list[str]:
        return [convention.id, since, convention.check, convention.comment]

    return [row(convention, "from the start") for convention in keys.conventions] + [
        row(each.convention, f"from round {each.round} of {each.task}, when the team announces it")
        for each in keys.team.messages
        if each.convention
    ]


# ~ Task cards, suite indexes and schemas: files that are committed, and made from bundles alone.
CARD = "task-card.md"
INDEX = "README.md"
GENERATED = "<!-- Written by `evallab cards`. Edit the YAML files, not this one. -->"


def write_cards(lab: Lab, catalog: Catalog) -> list[str]:
    """Writes those that differ, and returns their paths in the lab."""
    for name, copy in hand_written(lab, catalog).items():
        (lab.root / copy).parent.mkdir(parents=True, exist_ok=True)
        (lab.root / copy).write_bytes((lab.root / name).read_bytes())
    written = []
    for name, text in (card_files(lab, catalog) | stamped_schemas()).items():
        path = lab.root / name
        if text_on_disk(path) == text:
            continue
        path.parent.mkdir(exist_ok=True)
        path.unlink(missing_ok=True)  # It may be a link to a file elsewhere.
        path.write_text(text, "utf-8")
        written.append(name)
    return written


def hand_written(lab: Lab, catalog: Catalog) -> dict[str, str]:
    """Someone's own files where a card or an index belongs, and where a copy of each is kept."""
    return {
        name: lab.relative(lab.state("replaced") / name)
        for name in card_files(lab, catalog)
        if (found := text_on_disk(lab.root / name)) and GENERATED not in found
    }


def card_files(lab: Lab, catalog: Catalog) -> dict[str, str]:
    """The text of each card and index, by its path in the lab."""
    cards = {lab.relative(b.folder / CARD): _page(_card(b)) for b in catalog.bundles.values()}
    if catalog.problems:  # An index would leave out the invalid tasks.
        return cards
    return cards | {f"bundles/{s}/{INDEX}": _page(_index(s, catalog)) for s in catalog.suites}


def stamped_schemas() -> dict[str, str]:
    files = schema_files().items()
    return {name: json.dumps(stamped(json.loads(text)), indent=2) + "\n" for name, text in files}


def stamped(schema: dict[str, Any]) -> dict[str, Any]:
    """With a hash of itself, which tells another release's schema from an edited one."""
    content = {key: value for key, value in schema.items() if key != "$comment"}
    return {"$comment": f"Written by `evallab cards` ({fingerprint(content)})."} | content


def text_on_disk(path: Path) -> str | None:
    """The same whatever line endings a checkout gave it."""
    return path.read_text("utf-8-sig", errors="replace") if path.is_file() else None


def source_facts(bundle: Bundle) -> list[tuple[str, str]]:
    """Where a task's code comes from, as plain text."""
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


def _page(paragraphs: Iterable[str]) -> str:
    return "\n\n".join([GENERATED, *filter(None, paragraphs)]) + "\n"


def _facts(facts: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"- **{name}:** {markdown_inline(text)}" for name, text in facts if text)


def _commands(title: str, commands: list[str]) -> str:
    block = markdown_block("\n".join(command.rstrip() for command in commands), "sh")
    return f"{title}:\n\n{block}" if commands else ""


def _state(bundle: Bundle) -> str:
    return ", ".join(["draft"] * bundle.task.draft + ["private"] * bundle.private)


def _card(bundle: Bundle) -> Iterator[str]:
    task = bundle.task
    yield f"# {markdown_inline(task.title)}"
    yield _facts(
        [
            ("Task", task.id),
            ("Suite", task.suite),
            ("Kind", f"{task.eval_type}, {task.category}, {task.language}"),
            ("Tags", ", ".join(task.tags)),
            ("Not published", _state(bundle)),
            ("Expected failure modes", ", ".join(task.failure_modes)),
        ]
    )
    yield "## Prompt"
    yield markdown_block(task.prompt)
    if task.facts:
        yield "## Facts"
        yield about_facts(task)
        yield _text_table(FACT_COLUMNS, fact_rows(task))
    yield "## Source"
    yield _facts(source_facts(bundle))
    yield "## Workspace"
    yield _facts(
        [
            ("Time limit", counted(task.timeout, "second")),
            ("Needs sockets", "yes" if task.network else "no"),
            ("Container", task.container or ""),
            ("Requires", ", ".join(task.requires)),
            ("Before PATH", ", ".join(task.environment_path)),
            ("Variables", ", ".join(sorted(task.environment))),
            ("Setup files", ", ".join(bundle.setup_files)),
        ]
    )
    yield _commands("Setup", task.setup)
    yield _commands("Passes before any change", task.baseline)
    yield _commands("What an agent would run to check its work", task.self_check)
    yield from _grader(bundle)


def _grader(bundle: Bundle) -> Iterator[str]:
    task, limit = bundle.task, bundle.task.success.max_files_changed
    reference = task.reference_artifact
    yield "## Grader"
    yield _commands("Checks", [check.run for check in task.test])
    yield _facts(
        [
            ("Hidden files", ", ".join(bundle.hidden_files)),
            ("Put back before grading", ", ".join(task.protected_paths)),
            ("Most files changed", "" if limit is None else str(limit)),
            ("May change only", ", ".join(task.success.allowed_paths)),
            ("May not change", ", ".join(task.success.forbidden_paths)),
            ("Reference", (reference.path or f"commit {reference.commit}") if reference else ""),
        ]
    )
    rows = [[markdown_inline(c.path), c.expect, markdown_inline(c.note)] for c in task.controls]
    yield _table(["Control", "Must", "What it shows"], rows)


def _index(name: str, catalog: Catalog) -> Iterator[str]:
    suite, members = catalog.suites[name], catalog.members(name)
    yield f"# {markdown_inline(suite.title or name)}"
    yield from map(markdown_inline, suite.description.split("\n\n"))
    imports = f", with those of {', '.join(suite.imports)}" if suite.imports else ""
    yield markdown_inline(f"Suite {name}: {counted(len(members), 'task')}{imports}.")
    yield "Private: it is in nothing published." if suite.private else ""
    header = ["Task", "Title", "Eval type", "Category", "Language", "Licence"]
    yield _table(header, [_index_row(name, bundle) for bundle in members])
    if keys := suite.sequence:
        yield "## Sequence"
        yield markdown_inline(about_sequence(keys))
        yield _text_table(CONVENTION_COLUMNS, convention_rows(keys))


def _index_row(suite: str, bundle: Bundle) -> list[str]:
    task = bundle.task
    folder = task.id if task.suite == suite else f"../{task.suite}/{task.id}"
    state = f" ({_state(bundle)})" if _state(bundle) else ""
    cells = [task.title, task.eval_type, task.category, task.language, task.licence or "–"]
    return [f"[{markdown_inline(task.id)}]({folder}/{CARD}){state}", *map(markdown_inline, cells)]


def _text_table(header: list[str], rows: list[list[str]]) -> str:
    return _table(header, [[markdown_inline(cell) for cell in row] for row in rows])


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows] if rows else []
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
