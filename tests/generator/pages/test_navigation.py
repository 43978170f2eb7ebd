"""How a reader gets to a trial, a step or a comparison, in a real browser."""

import json
import re

import pytest
from playwright.sync_api import expect

from runner.records.transcript import Event
from tests.generator.pages.labs import SiteLab, agent_trials, transcript
from tests.generator.pages.reading import parsed, said, url_of
from tests.generator.pages.test_browser import column
from tests.support import write_files

MODELS = ["minimax-m2", "gemini-3.1", "Qwen3", "m4", "m5", "m6"]
CLAIM = "```claim\nsays: Hm.\nharness: alder\ntasks: [add]\nverdict: inconsistently\n```\n"


def patch(**lines):
    return "".join(
        f"--- /dev/null\n+++ b/{name}.py\n@@ -0,0 +1,{count} @@\n" + "+x\n" * count
        for name, count in lines.items()
    ).encode()


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """A built lab with many tasks and models, a long transcript and report, and no SITE_URL."""
    lab = SiteLab(tmp_path_factory.mktemp("wide"))
    del lab.env["SITE_URL"]
    lab.made.task(verified=False)
    lab.verify_with("add", files={"diff.patch": patch(b=2, c=1, a=1)})
    steps = [Event(type="command", text=f"echo {n}", output="out\n" * 100) for n in range(3_000)]
    files = transcript(steps) | {"diff.patch": patch(a=30, b=1, d=1)}
    (lab.long,) = agent_trials(lab, "add", "F", "alder", files=files)
    lab.made.review(lab.long, "over_edit", evidence=["step:1500"])
    lab.failed = [lab.long, *agent_trials(lab, "add", "PFPPFPF", "alder")[1::3]]
    for rank, model in enumerate(MODELS):
        for task in range(30 if rank < 2 else 16):
            names = {"harness": "agent", "model": f"host/{model}", "origin": "table"}
            lab.made.trials(f"t{task}", "PF"[task < 4 * rank], **names)
    sections = "".join(f"## Part {name} & `more`\n\nText.\n\n" for name in "abcd")
    notes = "# Notes\n\nTry `--rehearse`.\n\n## Tries\n\nRead pass^k.\n"
    report = f"# Long\n\n{CLAIM}\n{sections}"
    write_files(lab.root / "site_src", {"reports/long.md": report, "docs/notes.md": notes})
    lab.build()
    return lab


def test_search_finds_trials_models_and_words_with_signs(wide, browse):
    with browse(wide.site) as page:
        page.goto("tasks/")
        box = page.locator(".md-search__input")
        for words, url in [
            ("minimax", "harnesses/agent-host-minimax-m2/"),
            ("gemini", "harnesses/agent-host-gemini-3.1/"),
            ("qwen", "harnesses/agent-host-qwen3/"),
            ("--rehearse", "docs/notes/"),
            ("pass^k", "docs/notes/#tries"),
            (wide.failed[1].id, url_of(wide.failed[1])),
            (wide.long.id[-5:], url_of(wide.long)),
        ]:
            box.fill(words)
            box.press("End")  # The theme searches when a key is let go.
            expect(page.locator(f".md-search-result a[href$='/lab/{url}']")).to_be_visible()
        expect(page.get_by_text("No matching documents")).to_be_hidden()
        box.press("Enter")
        expect(page).to_have_url(re.compile(f"{url_of(wide.long)}$"))
    documents = json.loads(wide.page("search/search_index.json"))["docs"]
    report = " ".join(doc["text"] for doc in documents if "reports/long" in doc["location"])
    assert "did inconsistently" in report
    assert wide.long.id[-6:] not in report
    assert wide.long.id[-6:] in wide.page("reports/long/index.html")


def test_a_choice_of_trials_is_in_the_address_and_next_follows_it(wide, browse):
    with browse(wide.site) as page:
        page.goto("harnesses/alder-m1/")
        page.get_by_role("link", name="4 failed trials").first.click()
        expect(page.locator("output")).to_contain_text("4 of 8 rows")
        page.get_by_role("button", name="failed (4)", pressed=True).click()
        page.get_by_role("combobox", name="label").select_option("label:over_edit")
        assert column(page, 1) == [wide.long.id[-6:]]
        page.get_by_role("button", name="Show all").click()
        page.get_by_role("button", name="failed (4)").click()
        page.get_by_placeholder("Filter").fill("test_adds")
        page.get_by_role("button", name="Time").dblclick()
        chosen, address = column(page, 1), page.url
        assert address.endswith("?only=failed&filter-trials=test_adds&sort-trials=-Time#trials")
        page.reload()
        assert column(page, 1) == chosen != sorted(chosen)
        expect(page.get_by_placeholder("Filter")).to_have_value("test_adds")

        page.get_by_role("link", name=chosen[0]).click()
        expect(page.get_by_role("link", name="Previous")).to_have_count(0)
        for short in chosen[1:]:
            page.get_by_role("link", name="Next").click()
            expect(page).to_have_url(re.compile(f"{short}/$"))
        expect(page.get_by_role("link", name="Next")).to_have_count(0)
        page.get_by_role("link", name="4 of 4 in your list").click()
        expect(page).to_have_url(address)


def test_a_link_opens_its_step_or_says_where_it_was_cut(wide, browse):
    with browse(wide.site) as page:
        page.goto(f"{url_of(wide.long)}#step-1500")
        output = page.locator("#step-1500 details pre")
        expect(output).to_be_in_viewport()
        assert output.inner_text().count("out") == 100
        expect(page.locator("#step-1 details pre")).to_be_hidden()
        page.goto(f"{url_of(wide.long)}#step-1400")
        note = page.get_by_text("Step 1400 is among those left out")
        expect(note).to_be_in_viewport()
        expect(note).to_contain_text("transcript.jsonl")
        page.goto(f"{url_of(wide.long)}#step-9000")
        expect(page.get_by_text("This page has no step 9000.")).to_be_in_viewport()

        page.goto(url_of(wide.failed[1]))
        page.get_by_role("button", name="Expand all").click()
        expect(page.locator(".steps details pre:visible")).to_have_count(3)
        page.get_by_role("button", name="Collapse all").click()
        expect(page.locator(".steps details pre:visible")).to_have_count(0)


def test_every_file_stands_beside_the_references(wide, browse):
    with browse(wide.site) as page:
        page.goto(url_of(wide.long))
        for names in ("a.py", "b.py", re.compile(r"[cd]\.py")):
            own, theirs = (s.bounding_box() for s in page.locator(".diff", has_text=names).all())
            assert own["y"] == theirs["y"]
            assert own["x"] < theirs["x"]


def test_the_grid_sorts_filters_and_keeps_its_header_in_view(wide, browse):
    with browse(wide.site) as page:
        page.goto("suites/imported/#grid")
        grid = page.locator("table.grid")
        grid.evaluate("grid => grid.parentNode.scrollTo(0, 10000)")
        expect(grid.locator("tbody tr").first).not_to_be_in_viewport()
        expect(grid.get_by_role("link", name="gemini")).to_be_in_viewport()
        page.get_by_role("button", name="rates-differ (16)").click()
        grid.get_by_role("button", name="Sort by agent/host/gemini").dblclick()
        tasks = grid.locator("tbody tr:visible td:first-child").all_inner_texts()
        assert (len(tasks), tasks[-4:]) == (16, ["t0", "t1", "t2", "t3"])


def test_neighbours_in_a_ranking_are_compared_without_being_named(wide, full):
    assert len(list(wide.site.glob("comparisons/*"))) == len(MODELS) - 1
    url = "comparisons/agent-host-gemini-3.1-vs-agent-host-minimax-m2/"
    expected = wide.json("compare", "agent/host/gemini-3.1", "agent/host/minimax-m2")
    assert expected["sentence"] in said(wide, url)
    for name in ("gemini-3.1", "minimax-m2"):
        assert f"../../{url}" in parsed(wide.site / f"harnesses/agent-host-{name}/index.html").links
    assert [path.name for path in full.site.glob("comparisons/*")] == ["alder-vs-birch"]
    assert "../../comparisons/alder-vs-birch/" in full.page("harnesses/birch-m1/index.html")


def test_contents_neighbours_and_steps_need_no_javascript(wide, browse):
    with browse(wide.site, 375, java_script_enabled=False) as page:
        page.goto("reports/long/")
        logo = page.locator(".lab-name").bounding_box()
        assert logo["y"] + logo["height"] <= page.locator(".lab-tabs a").first.bounding_box()["y"]
        page.get_by_role("navigation", name="On this page").get_by_text("Part d & more").click()
        expect(page.locator("h2:target")).to_contain_text("Part d")
        page.goto(f"{url_of(wide.failed[1])}#step-5")
        linked, folded = (page.locator(f"#step-{n}").bounding_box()["height"] for n in (5, 3))
        assert linked > folded + 20
        page.get_by_role("link", name="Previous").click()
        page.get_by_role("link", name="Previous").click()
        expect(page).to_have_url(re.compile(f"{url_of(wide.long)}$"))


def test_a_visited_link_has_another_colour(wide, browse):
    with browse(wide.site) as page:
        page.goto("harnesses/alder-m1/trials/")
        link, tools = page.locator("tbody a").first, page.context.new_cdp_session(page)
        before = link.screenshot()
        tools.send("DOM.enable")
        tools.send("CSS.enable")
        root = tools.send("DOM.getDocument")["root"]["nodeId"]
        node = tools.send("DOM.querySelector", {"nodeId": root, "selector": "tbody a"})
        tools.send("CSS.forcePseudoState", node | {"forcedPseudoClasses": ["visited"]})
        assert link.screenshot() != before


def test_links_work_from_a_folder_on_disk(wide, chromium):
    with chromium.new_context() as context:
        page = context.new_page()
        page.goto((wide.site / "index.html").as_uri())
        page.get_by_role("navigation", name="Sections").get_by_text("Harnesses").click()
        page.get_by_role("link", name="alder/m1").click()
        page.get_by_role("link", name="4 failed trials").first.click()
        page.get_by_role("link", name=wide.failed[1].id[-6:]).click()
        page.get_by_role("link", name="Next").click()
        expect(page.get_by_role("link", name="3 of 4 in your list")).to_be_visible()
        assert page.url == (wide.site / url_of(wide.failed[2]) / "index.html").as_uri()


def test_the_page_for_a_wrong_address_finds_the_site_under_any_path(wide, full, browse):
    for lab in (wide, full):
        with browse(lab.site) as page:
            page.goto("no-such-page/deeper/")
            page.get_by_role("main").get_by_role("link", name="overview").click()
            expect(page).to_have_url(re.compile("/lab/$"))
