"""Markup in anything that a user or an agent wrote stays text."""

import csv
import json

import markdown
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from generator.render import blocks as b
from generator.render.blocks import Aside, Code, Link, Strong
from generator.render.excerpts import TranscriptExcerpt
from generator.render.html import page_html
from generator.render.markdown import page_markdown
from runner.records.text import markdown_inline
from runner.records.transcript import Event
from tests.generator.pages import talk
from tests.generator.pages.labs import SiteLab, agent_trials, transcript
from tests.generator.pages.reading import MARKDOWN, Parsed, dead_links, parsed, url_of
from tests.support import write_files

TAG = "<marquee onstart=window.ran=true>"
LINE = (
    f"canary \"'></title></svg></pre>{TAG}<script>window.ran=true</script> | [a](nope.md) "
    "![b](//example.invalid/b) *c*{: onclick=x} {{ seven }} @evallab-body@"
)
TEXT = f'{LINE}\n```\n{TAG}\r````\n{TAG}\n--8<-- "evallab.yaml"\n\x1b[31m\x07\u202e'
PIECES = [*"`*_[]()<>|#!&\\\n\r -+=:~1.a{}$", "```", "    ", "<b>", "&lt;", "\x1b", "](", "---"]


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    lab = SiteLab(tmp_path_factory.mktemp("hostile"))
    words = {"title": LINE, "prompt": TEXT, "language": LINE, "tags": [LINE], "licence": LINE}
    files = {f"hidden/{TAG}": TEXT}
    lab.made.task(**words, repo="javascript:window.ran=true", hidden_files="hidden", files=files)
    suite = yaml.safe_dump({"title": LINE, "description": TEXT})
    name = f"{TAG}.py"
    diff = f"--- a/{name}\n+++ b/{name}\n@@ -1 +1,2 @@ {LINE}\n-x\n+{LINE}\n+```\n"
    events = [Event(type=t, text=TEXT, name=LINE, output=TEXT) for t in ("command", "tool")]
    failed = [{"name": LINE, "status": "failed", "message": TEXT}]
    files = {"diff.patch": diff, "check-1.log": TEXT, "artifacts/page.html": TAG, "a b#?.txt": TAG}
    fields = {
        "files": {n: text.encode() for n, text in files.items()} | transcript(events),
        "check_fields": {"name": LINE, "failed_tests": failed, "artifacts": [*files][2:]},
        "changed_files": [name],
        "final_message": TEXT,
        "errors": [TEXT],
        "harness_version": LINE,
        "flags": [{"kind": LINE, "detail": TEXT, "step": 99}],
        "source": {"repo": f"https://example.invalid/{LINE}"},
        "configuration": {"adapter": "command", "command": TEXT, "description": TEXT},
    }
    lab.trial, _, last = agent_trials(lab, "add", "FFF", f"={LINE}", model=LINE, **fields)
    rival, _ = agent_trials(lab, "add", "PP", "plain", model=TAG, cost=1)
    lab.step = talk.add_sequence(lab, lambda _: TEXT, harness=LINE)
    lab.asked = talk.add_questions(lab, lambda _: TEXT, harness=LINE)
    for trial in (lab.trial, rival):
        talk.add_judgement(lab, lambda _: TEXT, trial)
    talk.add_ballot(lab, "plain", f"={LINE}")
    evidence = [TEXT, f"diff:{name}:1", "diff:absent.py:1"]
    lab.made.review(lab.trial, "over_edit", TEXT, evidence=evidence, reviewer=LINE)
    lab.made.exclude(last, note=TEXT)
    lab.settings(comparisons=[["plain", f"={LINE}"]])
    claim = yaml.safe_dump({"says": LINE, "harness": "plain", "tasks": ["add"], "passed": 2})
    pages = {
        "reports/a.md": f"# {markdown_inline(LINE)}\n\n```claim\n{claim}```\n",
        "docs/a.md": f"---\ntitle: {json.dumps(LINE)}\n---\nText.\n",
    }
    write_files(lab.root / "site_src", pages)
    write_files(lab.root, {"bundles/toy/suite.yaml": suite})
    lab.build()
    return lab


def test_no_page_or_twin_gains_a_tag_a_link_or_a_control_character(hostile):
    site, shown = hostile.site, 0
    for path in [*site.rglob("*.html"), *site.rglob("*.md"), site / "llms.txt"]:
        page = parsed(path)
        shown += TAG in page.text
        assert "marquee" not in page.tags, path
        assert not [link for link in page.links if link.startswith(("javascript:", "//"))], path
        assert not set(page.text) & set("\x1b\x07\u202e"), path
    assert shown > 30
    assert dead_links(site) == []


def test_the_markup_reaches_questions_sequences_and_second_opinions(hostile):
    (comparison,) = hostile.site.glob("comparisons/*/index.html")
    for path, after in [
        (comparison, "Blind review: which would you merge?"),
        (comparison, "model-labelled"),
        (hostile.site / url_of(hostile.trial) / "index.html", "Scope"),
        (hostile.site / url_of(hostile.asked) / "index.html", "Asks for"),
        (hostile.site / url_of(hostile.step) / "index.html", "As this step left it"),
        (hostile.site / "sequences/course/index.html", "In force"),
        (hostile.site / "tasks/ask/index.html", "Drawn by a question"),
    ]:
        assert TAG in parsed(path).text.rpartition(after)[2][:300], (path, after)


def test_an_artifact_is_never_served_as_a_page(hostile):
    names = {path.name for path in (hostile.site / url_of(hostile.trial)).iterdir()}
    assert any("page.html" in name for name in names)
    assert {name for name in names if not name.endswith(".txt")} == {"index.html", "index.md"}


def test_a_download_holds_no_formula(hostile):
    rows = csv.DictReader(hostile.page("data/groups.csv").splitlines())
    assert {row["harness"] for row in rows} == {"plain", LINE, f"'={LINE}"}


def test_nothing_runs_in_a_browser_or_in_search_results(hostile, browse):
    pages = [p for p in hostile.site.rglob("index.html") if "trials" not in p.parts]
    urls = [f"{page.parent.relative_to(hostile.site)}/" for page in pages]
    with browse(hostile.site) as page:
        for url in [*urls, *map(url_of, (hostile.asked, hostile.step, hostile.trial))]:
            page.goto(url)
            assert page.evaluate("[window.ran, document.querySelector('marquee')]") == [None] * 2
        assert LINE in page.title()
        page.locator(".md-search__input").press_sequentially("canary")
        for found in ("tasks/add", "suites/toy", "reports/a", "docs/a"):
            result = page.locator(f".md-search-result a[href*='{found}/']").first
            expect(result).to_contain_text(TAG)
        assert page.evaluate("[window.ran, document.querySelector('marquee')]") == [None] * 2


@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_any_text_leaves_the_structure_of_a_page_and_its_twin_alone(text):
    def tags(words):
        cell = [words, Link(words, "a.md"), " ", Strong(words), " ", Aside(words)]
        steps = TranscriptExcerpt([Event(type="command", text=words, output=words)], 10_000)
        blocks = [b.Heading(words), b.Paragraph(cell), b.Bullets([cell, Code(words)]), steps]
        blocks += [b.Table(words, ["a", "b"], [[cell, Code(words)]]), b.Verbatim(words)]
        page = b.Page("index.md", words, blocks)
        twin = page_markdown(page)
        other_dialect = markdown.markdown(twin, extensions=["tables", "fenced_code", "attr_list"])
        renderings = (page_html(page), MARKDOWN.render(twin), other_dialect)
        return [[tag for tag in Parsed(html).tags if tag != "code"] for html in renderings]

    assert tags(f"{text}x") == tags("x")
