"""In seeded random labs, every page, twin and command tells the same story, and it is true.

What is true is worked out here from the letters of the trials, without the product's analysis.
"""

import json
import random
import re
from fractions import Fraction
from functools import cache
from itertools import combinations, product
from statistics import mean, median_high
from unittest.mock import patch

import pytest
from typer.testing import CliRunner

from evallab.cli import app
from generator.analysis.wording import percent
from generator.build import load_site
from generator.pages.digest import digest_text
from generator.render.html import blocks_html
from generator.render.markdown import page_markdown
from tests.generator.pages.labs import SiteLab
from tests.generator.pages.reading import MARKDOWN, Parsed

AGENTS = ("ash", "elm", "oak")
PAIRS = list(combinations(AGENTS, 2))
SUITES = ("far", "toy")
HOLDS = "likely to hold"


class Read:
    """A page's text, and its tables' rows under their nearest heading."""

    def __init__(self, html):
        self.text, self.rows = Parsed(html).text, []
        for section in re.split(r"(?=<h[23])", html):
            heading = Parsed(re.split(r"</h[23]>", section)[0]).text
            for row in re.findall(r"<tr.*?</tr>", section, re.DOTALL):
                cells = re.findall(r"<t[hd][ >].*?</t[hd]>", row, re.DOTALL)
                texts = (re.sub(r" ?[()]", " ", Parsed(cell).text).split() for cell in cells)
                self.rows.append((heading, [" ".join(words) for words in texts if words]))

    def row(self, first, heading=""):
        """The first row under the heading whose first cell holds the words."""
        found = (cells for above, cells in self.rows if heading in above and first in cells[0])
        cells = next(found, None)
        assert cells, f"no row for {first} under {heading!r}"
        return cells


class RandomLab(SiteLab):
    """Three agents on two suites, imported or the lab's own, with a page for each pair."""

    def fill(self, seed):
        self.both = cache(self._both)
        draw, self.letters, self.stale = random.Random(seed), {}, {}
        self.is_imported = seed % 3 > 0
        for suite in SUITES:
            skills = draw.sample([0.03, draw.random(), 0.97], 3)
            sizes, loss = draw.choice([[1], [1, 2, 3], [3]]), draw.choice([0.04, 0.2])
            for number in range(draw.randint(7, 9)):
                self._add_task(draw, suite, f"{suite}{number}")
                for agent, skill in zip(AGENTS, skills, strict=True):
                    if number == 0 and draw.random() < 0.2:
                        continue
                    odds = [skill, (1 - skill) * 0.7, (1 - skill) * 0.3, loss]
                    letters = "".join(draw.choices("PFTE", odds, k=draw.choice(sizes)))
                    self._add_trials(draw, suite, agent, f"{suite}{number}", letters)
        self.settings(comparisons=[list(pair) for pair in PAIRS])
        self._claim_every_lead()
        self.cards()
        self.loaded = load_site(self.made.lab, "Lab", ["reports/report.md"], preview=False)
        self.digest = Parsed(MARKDOWN.render(digest_text(self.loaded.evidence, "Lab"))).text
        self.summary = self.says("summary")
        return self

    def _add_task(self, draw, suite, task):
        if self.is_imported:
            return
        if task == "toy1":
            self.made.task(task, suite, prompt="An earlier prompt.", verified=False)
            agent = draw.choice(AGENTS)
            self.stale[suite, agent] = len(self.made.trials(task, "PF", harness=agent))
        self.made.task(task, suite)

    def _add_trials(self, draw, suite, agent, task, letters):
        origin = {"origin": "table", "suite": suite} if self.is_imported else {}
        version = draw.choice(["1.0", "1.1"])
        self.made.trials(task, letters, harness=agent, harness_version=version, **origin)
        self.letters.setdefault((suite, agent), {})[task] = letters

    def _claim_every_lead(self):
        self.claimed, claims = [], []
        for suite, pair in product(SUITES, PAIRS):
            found = json.loads(self.says("compare", *pair, suite, "--json"))
            if found["p_tasks_like_these"] < 0.05:
                a, b = pair if found["difference"] > 0 else pair[::-1]
                keys = {"harness": a, "better_than": b, "suite": suite, "tasks": None}
                claims.append(keys | {"scope": "tasks-like-these"})
                self.claimed.append((suite, a, b))
        self.made.report(*claims)

    def says(self, *words):
        with patch("evallab.cli.options._start_log"):
            done = CliRunner().invoke(
                app, ["--lab", str(self.root), *words], catch_exceptions=False
            )
        return " ".join(done.stdout.split())

    def _both(self, folder):
        """A page and its twin."""
        page = self.loaded.makers[f"{folder}index.md"]()
        return Read(blocks_html(page.blocks, "./")), Read(MARKDOWN.render(page_markdown(page)))

    def fair(self, suite, agent):
        found = {task: text.replace("E", "") for task, text in self.letters[suite, agent].items()}
        return {task: text for task, text in found.items() if text}

    def count(self, suite, agent, letters):
        return sum(map("".join(self.letters[suite, agent].values()).count, letters))

    def is_ranked_apart(self, suite, a, b):
        page, _ = self.both(f"suites/{suite}/")
        rows = [cells for _, cells in page.rows if len(cells) == 4 and cells[1][0].isdigit()]
        ties = {cells[0].split("/")[0]: cells[2] for cells in rows if "%" not in cells[1]}
        assert {a, b} <= ties.keys(), "one of them is not ranked"
        assert (b in ties[a]) == (a in ties[b])
        return b not in ties[a]


@pytest.fixture(scope="module", params=range(3))
def lab(request, tmp_path_factory):
    return RandomLab(tmp_path_factory.mktemp("random")).fill(request.param)


def rate(tasks):
    return mean(Fraction(text.count("P"), len(text)) for text in tasks)


def test_every_agent_is_ranked_with_the_same_rate_and_exclusions_everywhere(lab):
    for suite, agent in product(SUITES, AGENTS):
        fair, excluded = lab.fair(suite, agent), lab.count(suite, agent, "E")
        passed, trials = lab.count(suite, agent, "P"), lab.count(suite, agent, "PFT")
        shown, counts = percent(float(rate(fair.values()))), f"{passed} of {trials} trials"
        note = " as a mean over tasks" * (shown != percent(passed / trials))
        rows = [page.row(agent, suite) for page in lab.both("")]
        rows += [page.row(agent) for page in lab.both(f"suites/{suite}/")]
        assert all(cells[0].startswith("rank") for cells in rows)
        rows += [page.row(suite, "Pass rate") for page in lab.both(f"harnesses/{agent}-m1/")]
        assert {cells[1].replace(" ,", ",") for cells in rows} == {
            f"{shown}{note} {counts}, {len(fair)} tasks"
        }
        assert len({cells[2] for cells in rows}) == 1
        for cells in rows:
            assert re.findall(r"(\d+) excluded", cells[3]) == [str(excluded)] * bool(excluded)
            assert ("2 stale" in cells[3]) == ((suite, agent) in lab.stale)
        assert f"tasks: {shown}{note} ({counts}, {len(fair)} tasks)" in lab.digest
        assert f"Mean of {len(fair)} tasks: {shown} ({counts})" in lab.summary


def test_the_counts_of_an_agents_tasks_and_failures_add_up(lab):
    totals = json.loads(lab.says("summary", "--json"))["totals"]
    for agent in AGENTS:
        own = [total["verdicts"] for total in totals if total["harness"] == agent]
        verdicts = [sum(found[word] for found in own) for word in own[0]]
        tried = sum(len(lab.letters[suite, agent]) for suite in SUITES)
        measured = sum(len(lab.fair(suite, agent)) for suite in SUITES)
        assert sum(verdicts) == measured
        for page in lab.both("harnesses/"):
            assert [*map(int, page.row(agent)[1:7])] == [tried, *verdicts, tried - measured]
        failed, late = (sum(lab.count(s, agent, kind) for s in SUITES) for kind in ("FT", "T"))
        for page in lab.both(f"harnesses/{agent}-m1/"):
            unclear = re.findall(r"unclear on (\d+)", page.text)
            assert unclear == [str(verdicts[-1])] * bool(verdicts[-1])
            cards = re.findall(r": (\d+) tasks? \d+/", page.text)
            assert sum(map(int, cards)) == tried
            rows = [cells for above, cells in page.rows if above.startswith("How it fails")]
            kinds = {c[0]: int(c[1].partition("/")[0]) for c in rows if f"/{failed}" in c[1]}
            timed_out = sum(count for cause, count in kinds.items() if "timed" in cause)
            assert (sum(kinds.values()), timed_out) == (failed, late)


def test_a_curve_goes_as_far_as_most_tasks_do_and_says_what_it_lacks(lab):
    for total in json.loads(lab.says("summary", "--json"))["totals"]:
        suite, agent = total["suite"], total["harness"]
        fair = lab.fair(suite, agent).values()
        k = median_high(map(len, fair))
        assert [*total["pass_at_k"]] == [str(each) for each in range(1, k + 1)]
        reaching = [text for text in fair if len(text) >= k]
        chance = mean(mean("P" in some for some in combinations(text, k)) for text in reaching)
        assert total["pass_at_k"][str(k)] == pytest.approx(chance)
        if k > 1:
            text = f"pass@{k} {percent(total['pass_at_k'][str(k)])}"
            assert text in lab.summary
            assert text in lab.digest
            excluded = lab.count(suite, agent, "E")
            for page in lab.both(f"suites/{suite}/"):
                assert (f"{agent}/m1: {excluded} excluded" in page.text) == bool(excluded)


def test_a_pair_has_one_result_in_each_suite(lab):
    for a, b in PAIRS:
        whole = json.loads(lab.says("compare", a, b, "--json"))
        pages = [*lab.both(""), *lab.both("harnesses/"), *lab.both(f"comparisons/{a}-vs-{b}/")]
        texts = [*(page.text for page in pages), lab.digest, lab.says("compare", b, a)]
        assert [part["suite"] for part in whole["parts"]] == [*SUITES]
        for part in whole["parts"]:
            assert all(part["sentence"] in text for text in texts)
            assert (HOLDS in part["sentence"]) == lab.is_ranked_apart(part["suite"], a, b)
        texts += [lab.summary, *(page.text for s in SUITES for page in lab.both(f"suites/{s}/"))]
        either = rf"(?:{a}|{b})/m1"
        pattern = rf"[Oo]n these \d+ [a-z ]+ {either} [a-z ]+ {either} (?:[^.]|\.\d)*\."
        said = {found for text in texts for found in re.findall(pattern, text)}
        assert said
        assert [s for s in said if not any(s in p["sentence"] for p in whole["parts"])] == []


def test_a_claim_says_that_a_lead_will_hold_only_if_the_leaderboard_does(lab):
    claims = lab.loaded.reports["reports/report.md"].claims
    for (suite, a, b), claim in zip(lab.claimed, claims, strict=True):
        assert (HOLDS in claim.sentence) == lab.is_ranked_apart(suite, a, b)
        assert claim.sentence in lab.digest


def test_a_comparison_owns_up_to_every_missing_trial(lab):
    for suite, (a, b) in product(SUITES, PAIRS):
        for page, agent in product(lab.both(f"comparisons/{a}-vs-{b}/"), (a, b)):
            excluded, cell = lab.count(suite, agent, "E"), page.row(agent, suite)[-1]
            assert re.findall(r"(\d+) excluded", cell) == [str(excluded)] * bool(excluded)
        tasks = lab.letters[suite, a].keys() | lab.letters[suite, b].keys()
        (a_low, a_high), (b_low, b_high) = (
            [
                rate(lab.letters[suite, agent].get(t, "E").replace("E", end) for t in tasks)
                for end in "FP"
            ]
            for agent in (a, b)
        )
        is_missing = (a_low, b_low) != (a_high, b_high)
        sentence = json.loads(lab.says("compare", a, b, suite, "--json"))["sentence"]
        assert ("change the order" in sentence) == is_missing
        overlap = a_low <= b_high and b_low <= a_high
        assert ("could change the order" in sentence) == (is_missing and overlap)
