import os
import re

import pytest
from playwright.sync_api import expect

from tests.generator.pages import talk
from tests.generator.pages.labs import agent_trials
from tests.generator.pages.reading import url_of
from tests.support import CHECKOUT

AXE = CHECKOUT / ".tools/node_modules/axe-core/axe.min.js"
KINDS = [
    "",
    "reports/alder/",
    "harnesses/",
    "harnesses/alder-m1/",
    "harnesses/alder-m1/trials/",
    "comparisons/alder-vs-birch/",
    "suites/toy/",
    "tasks/add/",
    "data/",
    "docs/notes/",
]
SERIOUS = """async () => {
  document.querySelectorAll("details").forEach((details) => { details.open = true; });
  const { violations } = await axe.run({ resultTypes: ["violations"] });
  return violations.filter((v) => ["serious", "critical"].includes(v.impact))
    .map((v) => `${v.id}: ${v.nodes[0].html} ${v.nodes[0].failureSummary}`);
}"""

CROWDED = """() => [...document.querySelectorAll(".chart svg, thead .plot svg")].flatMap((svg) => {
  const texts = [...svg.querySelectorAll("text")].map((t) => [t, t.getBoundingClientRect()]);
  return texts.flatMap(([one, a], n) => texts.slice(0, n)
    .filter(([, b]) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom)
    .map(([other]) => `${one.textContent} overlaps ${other.textContent}`));
})"""


def column(page, number):
    rows = page.locator("#trials ~ .scroll tbody tr:visible")
    return [text.strip() for text in rows.locator(f"td:nth-child({number})").all_inner_texts()]


def assert_accessible_and_fitting(browse, site, urls, scheme, width):
    if not AXE.is_file():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("axe-core is not installed")
    findings = {}
    with browse(site, width, color_scheme=scheme) as page:
        for url in urls:
            page.goto(url or ".")
            page.add_script_tag(path=AXE)
            findings[url] = page.evaluate(SERIOUS) + page.evaluate(CROWDED)
            if page.evaluate("document.documentElement.scrollWidth") > width:
                findings[url].append("is wider than the screen")
    assert not any(findings.values()), "\n".join(
        f"{url}: {found}" for url, found in findings.items()
    )


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 375)])
def test_every_kind_of_page_is_accessible_and_fits(full, browse, scheme, width):
    trials = [url_of(full.special[name]) for name in ("failed", "flagged", "pictures")]
    assert_accessible_and_fitting(browse, full.site, KINDS + trials, scheme, width)


def test_so_are_sequences_opinions_and_charts_whose_curves_coincide(lab, browse):
    step, asked = talk.add_sequence(lab, str), talk.add_questions(lab, str)
    agent_trials(lab, "ask", "P", "acacia")  # It has a cost, but no curve.
    for harness in ("alder", "birch", "cedar", "elm", "fir"):
        for trial in agent_trials(lab, "ask", "PP", harness):
            talk.add_judgement(lab, str, trial)
    talk.add_ballot(lab, "alder", "birch")
    lab.settings(comparisons=[["alder", "birch"]])
    lab.build()
    urls = ["sequences/course/", "sequences/course/course-1/", "suites/toy/", "tasks/ask/"]
    urls += ["comparisons/alder-vs-birch/", url_of(step), url_of(asked)]
    assert_accessible_and_fitting(browse, lab.site, urls, "dark", 375)
    legends = set(re.findall(r"<b>(\w)</b>([^<]+)</li>", lab.page("suites/toy/index.html")))
    assert len(legends) == len(dict(legends)) == 6
    repeat = "evallab run course --harness alder --sequence --memory on --add 1"
    assert repeat in lab.page(f"{url_of(step)}index.html")


def test_a_figure_leads_to_its_own_trials_which_sort_and_filter(full, browse):
    with browse(full.site) as page:
        page.goto("suites/toy/")
        page.locator("table.grid").get_by_role("link", name="2/5").click()
        expect(page.locator("output")).to_contain_text("5 of ")
        assert column(page, 2) == ["birch/m1"] * 5

        page.goto("harnesses/alder-m1/")
        page.get_by_role("link", name="5 of 5 trials").first.click()
        expect(page.locator("output")).to_contain_text("language:typescript")
        assert column(page, 2) == ["round"] * 5

        page.get_by_role("button", name="Show all").click()
        page.get_by_role("button", name="Time").click()
        # As text, "2.0 min" would come before "100 s".
        assert (column(page, 7)[0], column(page, 7)[-1]) == ("100 s", "2.1 min")
        page.get_by_role("button", name="Time").click()
        assert column(page, 7)[0] == "2.1 min"
        page.get_by_placeholder("Filter").fill("failed test_adds")
        assert sorted(column(page, 2)) == ["panel", "parse"]


def test_a_cause_and_a_behaviour_lead_to_their_trials_and_those_to_the_step(full, browse):
    with browse(full.site) as page:
        page.goto(".")
        page.get_by_role("listitem").filter(has_text="birch/m1 failed 13").get_by_text(
            "How it fails"
        ).click()
        causes = page.get_by_role("group", name="Causes")
        causes.get_by_role("link", name="1/13").click()
        expect(page.locator("output")).to_contain_text("1 of 15 rows")
        page.locator("tr:visible a").first.click()
        expect(page.locator(".headline")).to_have_text("Failed. Time ran out.")

        page.goto("harnesses/birch-m1/")
        page.get_by_role("group", name="The tests that fail most").get_by_role(
            "link", name="3/5"
        ).click()
        expect(page.locator("output")).to_contain_text("3 of ")
        page.get_by_role("group", name="Trials").locator("tr:visible a").first.click()
        expect(page.locator(".headline + pre")).to_have_text("6 != 5")

        page.goto("harnesses/birch-m1/")
        page.get_by_role("row", name="matches cat").get_by_role("link", name="2/2").click()
        expect(page.locator("output")).to_contain_text("2 of 15 rows")
        page.get_by_role("link", name="read-the-source").first.click()
        expect(page.locator(":target")).to_contain_text("cat calc.py")
        page.get_by_role("link", name="Next").click()
        expect(page.locator(":target")).to_contain_text("cat calc.py")


def test_search_finds_tasks_reports_and_the_manual(full, browse):
    with browse(full.site) as page:
        page.goto(url_of(full.special["passed"]))
        for word, url in [
            ("exponents", "tasks/parse/"),
            ("steady", "reports/alder/"),
            ("zebra", "docs/notes/"),
        ]:
            page.locator(".md-search__input").fill("")
            page.locator(".md-search__input").press_sequentially(word)
            expect(page.locator(f".md-search-result a[href*='/lab/{url}']").first).to_be_visible()


def test_a_keyboard_is_enough(full, browse):
    with browse(full.site) as page:
        page.goto(url_of(full.special["failed"]))
        page.keyboard.press("Tab")
        expect(page.get_by_role("link", name="Skip to content")).to_be_in_viewport()
        page.keyboard.press("Enter")
        output, reached = page.locator("#step-5 pre", has_text="1 failed"), False
        for _ in range(40):
            page.keyboard.press("Tab")
            if reached := page.evaluate("document.activeElement.matches('#step-5 summary')"):
                break
        assert reached
        expect(output).to_be_hidden()
        page.keyboard.press("Enter")
        expect(output).to_be_visible()


@pytest.mark.parametrize(("scheme", "paper"), [("light", "255, 255, 255"), ("dark", "18, 21, 27")])
def test_it_reads_without_javascript(full, browse, scheme, paper):
    with browse(full.site, 375, java_script_enabled=False, color_scheme=scheme) as page:
        page.goto(".")
        expect(page.locator("body")).to_have_css("background-color", f"rgb({paper})")
        page.get_by_role("navigation", name="Sections").get_by_text("Tasks").click()
        page.get_by_role("link", name="parse", exact=True).click()
        beside = page.get_by_role("group", name="A pass beside a failure")
        beside.get_by_role("link", name=full.special["failed"].id[-6:]).click()
        page.locator("#step-5 summary").click()
        expect(page.get_by_text("1 failed in 0.02s")).to_be_visible()


def test_the_reader_can_switch_theme(full, browse):
    with browse(full.site, color_scheme="light") as page:
        page.goto("tasks/add/")
        page.get_by_title("Switch to the dark theme").click()
        page.goto(url_of(full.special["passed"]))
        expect(page.locator("body")).to_have_css("background-color", "rgb(18, 21, 27)")
