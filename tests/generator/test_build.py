import shutil
import subprocess

import pytest
from filelock import FileLock

from generator.cards import split_stamp
from generator.trial_writer import _TRIALS_PER_WORKER
from runner.records.lab import Lab
from runner.records.store import write_file
from runner.records.transcript import Event
from tests.generator.pages.labs import SiteLab, agent_trials, transcript
from tests.generator.pages.reading import dead_links, files_of, parsed, said, url_of
from tests.support import CHECKOUT, EVALLAB, need, write_files


@pytest.fixture
def lab(tmp_path):
    return SiteLab(tmp_path)


def test_a_failed_gate_stops_either_command_and_leaves_the_last_site(lab):
    lab.made.task()
    (trial,) = lab.made.trials("add", "F")
    lab.env["PATH"] = "/absent"  # Neither needs an activated environment, nor any program.
    lab.cards()
    assert lab.json("build")["trials"] == 3
    before = files_of(lab.site)
    (trial.folder / "diff.patch").write_text("edited")
    write_files(lab.root, {"site_src/a.md": "[gone](gone.md)\n", "site_src/tasks.md": "# Mine\n"})
    files = {problem["file"] for problem in lab.json("build", status=1)["problems"]}
    assert files == {f"runs/add/{trial.id}/diff.patch", "site_src/a.md", "site_src/tasks.md"}
    command = [EVALLAB.with_name("mkdocs"), "build"]
    plain = subprocess.run(command, cwd=lab.root, env=lab.env, capture_output=True, text=True)
    assert plain.returncode == 1
    assert "diff.patch: does not match its recorded hash" in plain.stderr
    assert files_of(lab.site) == before


def test_a_rebuild_gives_the_bytes_of_a_cold_build(lab):
    lab.made.task()
    lab.made.task("other")
    reviewed, edited, untouched = agent_trials(lab, "add", "PFP", "alder")
    agent_trials(lab, "other", "P", "alder")
    lab.build()
    kept = lab.site / url_of(untouched) / "index.html"
    written = kept.stat().st_mtime_ns
    lab.made.review(reviewed)
    lab.made.trials("add", "F")
    lab.made.task("other", prompt="Now its trial is stale.")
    (lab.site / url_of(edited) / "index.html").write_text("changed by a later tool")
    lab.build()
    assert kept.stat().st_mtime_ns == written
    rebuilt = files_of(lab.site)
    shutil.rmtree(lab.root / ".evallab")
    lab.build()
    assert files_of(lab.site) == rebuilt


def test_a_new_trial_renews_only_the_page_beside_it(lab):
    lab.made.task()
    trials = lab.made.trials("add", "PFPF")
    lab.build()
    pages = [lab.site / url_of(trial) / "index.html" for trial in trials]
    written = [page.stat().st_mtime_ns for page in pages]
    (new,) = lab.made.trials("add", "P")
    lab.build()
    kept = [page.stat().st_mtime_ns == time for page, time in zip(pages, written, strict=True)]
    assert kept == [True, True, True, False]
    assert f"../../../{url_of(new)}" in parsed(pages[-1]).links


def test_a_link_to_a_page_that_a_build_leaves_out_is_dead(lab):
    links = "[a](draft.md) [b](old/b.png)\n"
    write_files(
        lab.root / "site_src", {"notes.md": links, "draft.md": "[b](old/b.png)", "old/b.png": ""}
    )
    with (lab.root / "mkdocs.yml").open("a") as settings:
        settings.write("draft_docs: draft.md\nexclude_docs: old/\n")
    lab.cards()
    problems = lab.json("audit", status=1)["problems"]
    assert [(problem["file"], problem["message"]) for problem in problems] == [
        ("site_src/notes.md", 'dead link "draft.md".'),
        ("site_src/notes.md", 'dead link "old/b.png".'),
    ]


def test_builds_take_turns_and_cards_may_be_written_beside_them(lab):
    lab.made.task()
    lab.made.trials("add", "PF")
    lab.build()
    whole = files_of(lab.site)
    with FileLock(lab.root / ".evallab/locks/build"):
        builds = [lab.start("build"), lab.start("build")]
        for build in builds:
            assert "Waiting for another build" in build.stderr.readline()
        assert files_of(lab.site) == whole
    card = lab.root / "bundles/toy/add/task-card.md"
    unstamped = split_stamp(card.read_text())[0]
    while any(build.poll() is None for build in builds):
        write_file(Lab(lab.root), card, unstamped.encode())
        lab.cards()
    for build in builds:
        _, stderr = build.communicate()
        assert build.returncode == 0, stderr
    assert files_of(lab.site) == whole


def test_large_trials_are_cut_to_fit_with_every_cut_marked(lab):
    lab.made.task()
    steps = [Event(type="command", text=f"step {n}", output="<&>é\n" * 60) for n in range(1, 1501)]
    lines = "".join(f"+line {n}\n" for n in range(1, 5001))
    diff = f"--- /dev/null\n+++ b/big.py\n@@ -0,0 +1,5000 @@\n{lines}"
    files = transcript(steps) | {"diff.patch": diff.encode()}
    trial, *_ = agent_trials(lab, "add", "FFFFFFFF", "alder", files=files)
    lab.made.review(trial, "over_edit", evidence=["step:750", "diff:big.py:4000"])
    lab.settings(max_megabytes=5, files_url="https://example.invalid/lab/blob/main")
    lab.build()
    assert sum(map(len, files_of(lab.site).values())) < 5e6
    page = said(lab, url_of(trial))
    for words in (
        "steps left out",
        "more lines left out",
        "characters cut",
        "step 750",
        "line 4000",
    ):
        assert words in page
    whole = f"https://example.invalid/lab/blob/main/runs/add/{trial.id}/transcript.jsonl"
    assert whole in parsed(lab.site / url_of(trial) / "index.html").links
    lab.settings(max_megabytes=1)
    assert "Raise site.max_megabytes" in lab.build(status=1).stderr


def test_a_large_lab_is_written_by_several_processes_and_its_digest_stays_small(lab):
    for number in range(2 * _TRIALS_PER_WORKER):
        names = {"harness": f"harness-{number % 200}", "suite": f"suite-{number % 50}"}
        lab.made.trials(f"task-{number // 4}", "PF"[number % 2], origin="table", **names)
    lab.build()
    assert len(list(lab.site.glob("trials/*/*/index.html"))) == 2 * _TRIALS_PER_WORKER
    assert len(lab.page("llms.txt")) < 10_000
    assert "[192 more](harnesses/index.md)" in lab.page("llms.txt")
    assert len(lab.page("search/trials.js")) < 50 * 2 * _TRIALS_PER_WORKER
    assert '"trials/' not in lab.page("search/search_index.json")
    digest = lab.page("digest.md")
    assert 40_000 < len(digest.encode()) <= 48_000
    shown = digest.partition("## Results")[2].partition("##")[0].count("\n- ")
    assert f"- Results: {200 - shown} of 200 entries." in digest.partition("## Left out")[2]


def test_the_digest_answers_by_language_and_says_what_was_not_tried(full):
    digest = parsed(full.site / "digest.md").text
    assert (
        "typescript bugfix (toy, regression tasks). alder/m1: 100% (5 of 5 trials, 1 task), "
        "21–100% for tasks like these, 57–100% for these tasks. birch/m1: 0%"
    ) in digest
    assert "no ground to rank them on others (p = 1.00). Both ran the same 1 task." in digest
    assert "Tasks that no product tried: 1 python bugfix." in digest
    assert "On the task add, alder/m1 did well: it passed 5 of 5 trials" in digest
    assert "Alder passed all" not in digest
    assert digest.count("blind") == digest.count("blind (tests the tasks)") > 0
    assert digest.count("elm/m1") == digest.count("elm/m1 (imported)") > 0


def test_twins_alone_never_replace_a_file_of_the_users(lab, tmp_path):
    lab.made.task()
    folder = tmp_path / "notes"
    write_files(folder, {"index.md": "mine", "other.md": "mine"})
    assert "index.md would be overwritten" in lab.build("--markdown", folder, status=2).stderr
    (folder / "index.md").unlink()
    lab.build("--markdown", folder)
    written = files_of(folder)
    assert written["other.md"] == b"mine"
    assert {"index.md", "tasks/add/index.md", "llms.txt", "digest.md"} <= set(written)
    assert not [name for name in written if name.endswith(".html")]
    assert not lab.site.exists()


def test_hand_written_pages_join_the_navigation_or_introduce_a_generated_page(lab):
    lab.made.task()
    pages = {f"docs/{name}.md": f"# Page {name}\n" for name in ("b", "a", "z", "index", "adr/c")}
    pages["tasks/index.md"] = "\ufeff# Our tasks\r\n\r\nChosen with care.\r\n"
    pages["reports/unfinished.md"] = "# Unfinished\n"
    write_files(lab.root / "site_src", pages)
    (lab.root / "site_src/index.md").unlink()
    settings = lab.root / "mkdocs.yml"
    ordered = settings.read_text().replace("- evallab", "- evallab: {guide_order: [z]}")
    settings.write_text(ordered + "exclude_docs: reports/unfinished.md\n")
    lab.build()
    text = parsed(lab.site / "docs/index.html").text
    order = ["Page z", "Page a", "Page b", "Page adr/c"]
    assert sorted(order, key=text.index) == order
    assert "Chosen with care." in said(lab, "tasks")
    assert "add subtracts" in said(lab, "tasks")
    assert not [name for name, data in files_of(lab.site).items() if b"Unfinished" in data]
    assert dead_links(lab.site) == []


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("  - evallab\n", "", '"plugins" must list evallab'),
        ("theme: material", "theme: [", "mkdocs.yml: "),
        ("theme: material", "theme: mkdocs", "theme: material"),
        ("theme: material", "theme: material\nsite_dir: runs", "a build empties site_dir"),
    ],
)
def test_a_bad_mkdocs_yml_is_named_with_its_cause(lab, old, new, cause):
    settings = lab.root / "mkdocs.yml"
    settings.write_text(settings.read_text().replace(old, new))
    assert cause in lab.build(status=2).stderr


def test_the_workflows_pass_actionlint():
    template = CHECKOUT / "evallab/lab_template/.github/workflows/pages.yml"
    workflows = [template, *CHECKOUT.glob(".github/workflows/*.yml")]
    done = subprocess.run([need("actionlint"), *workflows], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_the_digest_says_when_a_cost_is_of_some_trials_only(lab, made):
    made.trials("add", "P", origin="table", usage={"cost_usd": 1})
    made.trials("add", "PF", origin="table")
    lab.evallab("cards")
    lab.evallab("build")
    assert "cost $1.00 a trial (unknown for 2 trials)" in parsed(lab.site / "digest.md").text
