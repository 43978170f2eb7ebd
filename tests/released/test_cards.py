"""Cards and indexes keep their words, so that an upgrade fails nobody's drift gate."""

import re
import shutil

import pytest


def wording(bundles):
    """Lines that are HTML comments may change."""
    paths = [*bundles.glob("*/README.md"), *bundles.glob("*/*/task-card.md")]
    return {
        path.relative_to(bundles): re.sub(r"(?m)^<!--.*-->\n", "", path.read_text()).strip()
        for path in paths
    }


@pytest.mark.parametrize("part", ["lab", "second/lab", "cards"])
def test_stored_cards_pass_and_new_ones_say_the_same(lab, release, part):
    stored = release / part / "bundles"
    bundles = shutil.copytree(stored, lab.root / "bundles")
    lab.evallab("cards", "--check")
    for name in wording(stored):
        (bundles / name).unlink()
    lab.evallab("cards")
    assert wording(stored)
    assert wording(bundles) == wording(stored)
