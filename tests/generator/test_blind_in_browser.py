"""A whole blind round: the page in Chromium, its download, and the ranking."""

from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.generator.pages.labs import SiteLab
from tests.generator.rounds import ONE_THREAD, SUMS, adding, deal, rivals, score, tallies
from tests.support import need

HOSTILE = "</script><img src=x onerror=\"document.title='run'\"> {{ 7 * 7 }} <!--"


@pytest.fixture
def lab(tmp_path):
    return SiteLab(tmp_path, ONE_THREAD)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need("chromium"))


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda r: r.url.startswith(("file:", "data:")) or faults.append(r.url))
        yield page
        assert not faults


def key_for(page, harness):
    return "1" if SUMS[harness] in page.inner_text(".pair:visible [data-side=left]") else "2"


def downloaded(page, folder, name):
    with page.expect_download() as download:
        page.keyboard.press("d")
    download.value.save_as(folder / name)
    return folder / name


def test_a_round_by_keyboard_survives_a_reload_and_is_ranked(lab, page):
    rivals(lab, ["one", "two", "three", "four"])
    lab.evallab("blind", "new", "alder", "birch", "--output", "../vote.html")
    page.goto((lab.base / "vote.html").as_uri())
    page.keyboard.press(key_for(page, "birch"))
    page.keyboard.press("1")
    page.keyboard.press("Backspace")
    expect(page.get_by_role("status")).to_have_text("1 of 4 answered")
    expect(page.locator("h2:visible")).to_contain_text("Pair 2 of 4")
    page.keyboard.press("t")
    early = downloaded(page, lab.base, "early.json")

    page.reload()
    expect(page.get_by_role("status")).to_have_text("2 of 4 answered")
    expect(page.locator("h2:visible")).to_contain_text("Pair 3 of 4")
    page.keyboard.press("ArrowLeft")
    expect(page.get_by_role("button", pressed=True)).to_contain_text("Tie")
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("Backspace")
    expect(page.get_by_role("status")).to_have_text("1 of 4 answered")
    page.keyboard.press(key_for(page, "alder"))
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Control+1")
    held = key_for(page, "alder")
    for _ in range(3):
        page.keyboard.down(held)
    page.keyboard.up(held)
    expect(page.get_by_role("status")).to_have_text("3 of 4 answered")
    page.get_by_role("button", name=f"Change {key_for(page, 'alder')}").click()
    expect(page.locator("#end")).to_contain_text("Every pair is answered.")
    final, again = (downloaded(page, lab.base, name) for name in ("final.json", "again.json"))

    scored = lab.json("blind", "score", final, early, again)
    assert [ballot["new"] for ballot in scored["ballots"]] == [True, True, False]
    (ranking,) = scored["rankings"]
    assert tallies(ranking) == {"alder": (3, 1, 0), "birch": (0, 1, 3)}
    assert ranking["ballots"] == 1

    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Start as another voter").click()
    page.keyboard.press(key_for(page, "birch"))
    (ranking,) = score(lab, downloaded(page, lab.base, "second.json"))["rankings"]
    assert (ranking["ballots"], tallies(ranking)["birch"]) == (2, (1, 1, 3))


def test_hostile_text_stays_text_on_a_phone_that_cannot_save(lab, page):
    lab.made.task(title=HOSTILE, prompt=HOSTILE)
    patch = adding(HOSTILE, "x" * 400, path="<b>.py").encode()
    lab.made.trials("add", "P", harness="alder", files={"diff.patch": patch})
    lab.made.trials("add", "F", harness="birch", files={"diff.patch": b""})
    page.set_viewport_size({"width": 375, "height": 700})
    page.add_init_script("Storage.prototype.setItem = () => { throw new Error('denied') }")
    page.goto(Path(deal(lab, "alder", "birch")["page"]).as_uri())

    shown = page.inner_text(".pair")
    assert shown.count(HOSTILE) == 3
    assert "<b>.py" in shown
    assert "No file was changed." in shown
    assert page.locator("img, b").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    expect(page.get_by_text("does not let the page save")).to_be_visible()
    page.get_by_role("button", name="Change 1").click()
    page.get_by_role("button", name="Undo").click()
    expect(page.get_by_role("status")).to_have_text("0 of 1 answered")
    expect(page.get_by_role("button", name="Undo")).to_be_disabled()
    page.get_by_role("button", name="Tie").click()
    assert '"1": "tie"' in downloaded(page, lab.base, "ballot.json").read_text()
