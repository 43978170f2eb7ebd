"""What holds across the whole site, and what each kind of page but a trial's says."""

import csv
import json
import re

import pytest

from tests.generator.pages.reading import dead_links, parsed, said, url_of
from tests.support import shared

IMPORTED = "not verified here"
TESTS_TASKS = "no finding about a product"


def test_every_link_and_anchor_leads_somewhere(full):
    assert dead_links(full.site) == []


def test_every_page_links_to_its_twin_and_llms_txt_leads_to_them_all(full):
    reached, waiting = set(), [full.site / "llms.txt"]
    while waiting:
        path = waiting.pop()
        found = {(path.parent / link).resolve() for link in parsed(path).links}
        twins = {twin for twin in found - reached if twin.suffix == ".md"}
        reached |= twins
        waiting += twins
    pages = list(full.site.rglob("index.html"))
    assert len(pages) > 70
    for page in pages:
        (link,) = re.findall(r'href="([^"]+)">This page as Markdown', page.read_text())
        twin = (page.parent / link).resolve()
        assert twin in (page.with_suffix(".md"), page.parent.with_suffix(".md"))
        assert twin in reached
    assert "evallab-shell" not in full.page("sitemap.xml") + full.page("tasks/index.html")
    assert "https://example.invalid/lab/tasks/add/" in full.page("sitemap.xml")


def test_home_puts_reports_first_and_keeps_tests_of_tasks_out_of_the_findings(full):
    for text in said(full, ""):
        reports, findings = text.index("On the task add, alder"), text.index("What was found")
        assert reports < findings < text.index("Attempts that test the tasks") < text.index("blind")
        assert "35 fair trials of 4 pairings" in text


def test_a_capability_page_answers_first_and_counts_no_rehearsal(full):
    page = said(full, "harnesses/alder-m1")
    assert "Of 4 tasks, it did well on 2 and inconsistently on 2." in page
    assert "13 of 15 trials" in page
    assert "75% if counted as failed" in page
    assert "13 passed and 1 accepted on review" in page
    assert "1 of them model-labelled" in page
    assert "of 2 reviewed, 1 model-labelled" in said(full, "")
    assert "which at least 2 more trials could settle" in said(full, "harnesses/cedar-m1")
    assert "Did well" not in said(full, "harnesses/blind")


@pytest.mark.parametrize(("name", "caveat"), [("elm/m1", IMPORTED), ("blind", TESTS_TASKS)])
def test_a_caveat_follows_its_harness_to_every_page(full, name, caveat):
    paths = [*full.site.rglob("index.html"), *full.site.rglob("*.md"), full.site / "llms.txt"]
    naming = {path: text for path in paths if name in (text := parsed(path).text)}
    assert len(naming) > 12
    assert [p for p, text in naming.items() if caveat not in text and p.name != "digest.md"] == []


def test_a_leaderboard_ranks_only_those_that_ran_the_same_tasks(full):
    for text in said(full, "suites/toy"):
        assert "no ground to rank them on others" in text
        assert "Both ran the same 4 tasks." in text
        assert text.index("rank 1–2 birch/m1") < text.index("Not ranked") < text.index("cedar/m1")
    assert "the charts below rank nothing" in said(full, "suites/toy")
    assert "10 of 10 trials" in said(full, "suites/quick")


def test_a_comparison_gives_both_scopes_and_the_tasks_that_differ(full):
    expected = full.json("compare", "alder", "birch")
    page = said(full, "comparisons/alder-vs-birch")
    assert expected["sentence"] in page
    assert f"p = {expected['p_tasks_like_these']:.2f}" in page
    assert "round drops the sign" in page


def test_a_claim_shows_its_evidence_and_only_it_is_marked_as_checked(full):
    trial = url_of(full.special["passed"])
    for name in ("reports/alder/index.html", "reports/alder.md"):
        page = parsed(full.site / name)
        assert "✓ checked: On the task add, alder/" in page.text
        assert "not checked: “Alder passed all 5 trials of add.”" in page.text
        assert page.text.count("✓ checked") == 2
        assert "57–100%" in page.text
        assert "all other text are the author's own" in page.text
        assert "verdict: well" not in page.text
        assert any(trial in link for link in page.links)


def test_downloads_hold_the_summary(full):
    summary = full.json("summary")
    assert json.loads(full.page("data/summary.json")) | {"ok": True} == summary
    for name in ("groups", "totals"):
        rows = csv.DictReader(full.page(f"data/{name}.csv").splitlines())
        assert [(r["harness"], int(r["passed"]), float(r["interval_low"])) for r in rows] == [
            (row["harness"], row["passed"], row["interval"][0]) for row in summary[name]
        ]


def test_an_empty_lab_says_what_to_do_next(lab):
    lab.build()
    assert "No agent product has been evaluated here yet" in said(lab, "")
    assert "evallab import PATH" in said(lab, "")
    assert dead_links(lab.site) == []


def test_real_imported_results_make_a_whole_site(lab):
    lab.evallab("import", shared("samples/harbor/fireteam-claude-code"))
    lab.build()
    assert dead_links(lab.site) == []
    assert any('id="step-20"' in page.read_text() for page in lab.site.glob("trials/*/*/*.html"))


def test_one_trial_a_task_opens_with_its_rate_and_counts_every_failure(lab):
    for number, letter in enumerate("PPPPFFTE"):
        lab.made.trials(f"t{number}", letter, origin="table")
    lab.build()
    answer = "agent/m1 passed 4 of 7 trials, a mean of 57% over 7 tasks"
    assert answer in said(lab, "")
    for text in said(lab, "harnesses/agent-m1"):
        assert text.index(answer) < text.index("1 excluded") < text.index("Passed so far: 4 tasks")
        assert "Did well" not in text
        assert "in 2, the record shows no clear cause; in 1, time ran out." in text
