"""The manual agrees with the product."""

import re
import shlex
import sys

import pytest
import typer.main

from evallab.cli import app
from generator.analysis.behaviours import BUILT_IN
from generator.analysis.causes import CAUSES
from runner.records.bundles import Suite
from runner.records.outcomes import ENDING_RULES
from runner.records.task import Task
from runner.records.yaml_file import parse_yaml, validate
from tests.project.manual import DOCS, blocks, follow
from tests.support import CHECKOUT, FIX, commit

PAGES = [
    *DOCS.rglob("*.md"),
    *CHECKOUT.glob("*.md"),
    *CHECKOUT.glob("evallab/lab_template/**/*.md"),
]


def commands(group=None, prefix=()):
    for name, command in (group or typer.main.get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*prefix, name))
        else:
            yield (*prefix, name), command


def test_from_a_bug_to_a_verified_task(lab):
    shop = lab.home / "shop"
    test = "import shop\n\n\ndef test_price():\n    assert shop.price(100, {}) == {}\n"
    commit(shop, {"shop.py": "price = lambda p, off: p + off\n"})  # It has no tests yet.
    commit(
        shop,
        {
            "shop.py": "price = lambda p, off: p - off\n",
            "tests/test_discount.py": test.format(5, 95),
        },
    )
    printed = follow(lab, "".join(blocks("tasks.md", "sh")))
    assert "Verified discount" in printed
    assert [result["outcome"] for result in lab.results()] == ["failed"]


def test_the_api_example(lab):
    lab.add_task()
    trial = lab.attempt(FIX)
    (example,) = blocks("records.md", "python")
    assert (
        follow(lab, shlex.join([sys.executable, "-c", example]))
        == f"{trial['id']} agent passed 1\n"
    )


def test_the_suite_examples():
    examples = blocks("suites.md", "yaml")
    shared, composed = (
        validate(Suite, parse_yaml(text.encode(), "suites.md")) for text in examples
    )
    assert (shared.workspace.isolation, composed.run.trials) == ("shared", 5)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(CHECKOUT)))
def test_every_command_and_flag_that_a_page_shows_exists(page):
    known = {name: {o for p in command.params for o in p.opts} for name, command in commands()}
    text = page.read_text().replace("\\\n", " ")
    for line in re.findall(r"(?:^|`|\$ |bin/)evallab ([a-z][^`\n#|]*)", text, re.M):
        words = line.split()
        names = [name for name in known if list(name[: len(words)]) == words[: len(name)]]
        assert names, line
        assert set(re.findall(r"(?<!\S)--[a-z-]+", line)) - {"--help"} <= known[names[0]], line


def test_every_command_key_and_ending_is_in_the_manual():
    def lacking(page, names):
        return [n for n in names if not re.search(rf"`{n}\b", (DOCS / page).read_text())]

    assert not lacking("commands.md", [" ".join(name) for name, _ in commands()])
    assert not lacking("tasks.md", Task.model_fields)
    assert not lacking("running.md", ENDING_RULES)
    assert not lacking("failures.md", [*CAUSES, *BUILT_IN])
