import pytest
import yaml

from tests.generator.pages.labs import SiteLab
from tests.generator.rounds import ONE_THREAD, add_judge, cast, deal, reply, rivals, score

COMPARISON = "comparisons/alder-vs-birch/index.md"
TASTE = ["alder", "birch", "cedar"]


@pytest.fixture
def lab(tmp_path):
    return SiteLab(tmp_path, ONE_THREAD)


def set_site(lab, **site):
    path = lab.root / "evallab.yaml"
    site["comparisons"] = [["alder", "birch"]]
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | {"site": site}))


def test_pages_show_opinions_of_published_tasks_and_follow_new_ballots(lab):
    trial = rivals(lab, ["one", "two"], TASTE)["one", "alder"][0]
    rivals(lab, ["hush-hush"], private=True)
    add_judge(lab)
    add_judge(lab, "heckler", answer=reply(reason="<img src=x> [a](b) quoted-code"))
    set_site(lab)
    lab.evallab("judge", "--harness", "critic", "--of", "alder", "--of", "birch")
    lab.evallab("judge", "--harness", "heckler", "--trial", trial.id)
    address = f"trials/one/{trial.id}/index.html"
    lab.build()
    assert "Blind review" not in lab.page(COMPARISON)
    assert "It has scored no pair that people decided" in lab.page(address)

    dealt = deal(lab, *TASTE)
    score(lab, cast(lab, dealt, TASTE))
    lab.build()
    comparison, page = lab.page(COMPARISON), lab.page(address)
    assert "By people: 6 choices on 2 tasks, from 1 ballot." in comparison
    assert "alder/larch-7 directly against birch/rowan-2: 2 won, 0 tied, 0 lost." in comparison
    assert "critic/elm-9, rubric 1 model-labelled uncalibrated" in comparison
    assert "(2 of 2 trials) | 5.0 | 5.0 | 5.0 | 5.0 |\n| birch" in comparison.replace("\\", "")
    for text in (comparison, page):
        assert "blind choices on 2 of 2 pairs" in text
    assert "By people: 2 won, 0 tied, 0 lost." in page
    assert "&lt;img src=x&gt; [a](b) quoted-code" in page
    files = [path.read_bytes() for path in lab.site.rglob("*") if path.is_file()]
    assert not any(b"hush-hush" in content for content in files)

    set_site(lab, withhold=["references"])
    lab.build()
    assert "4 of 5" in lab.page(address)
    assert "quoted-code" not in lab.page(address)
