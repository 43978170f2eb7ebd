"""What a release stored, this one opens whole. Never edit a stored lab to make these pass."""

import json
import shutil
import subprocess
import sys

import pytest

from evallab.api import Lab, load_catalog, load_runs
from tests.released import surface
from tests.released.stored import assert_kept, files_in, first_lab, second_lab


def differences(old, new, path=""):
    """A later release may add keys and reword a sentence, and nothing else."""
    if isinstance(old, dict) and isinstance(new, dict):
        yield from (f"{path}.{key} is gone" for key in old if key not in new)
        for key in old.keys() & new.keys() - {"sentence"}:
            yield from differences(old[key], new[key], f"{path}.{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{path}[{index}]")
    elif new != (pytest.approx(old) if isinstance(old, float) else old):
        yield f"{path} was {old!r}, and is {new!r}"


def build_unedited(lab, *command):
    before = files_in(lab.root)
    lab.evallab("audit")
    subprocess.run(command, cwd=lab.root, env=lab.env, check=True)
    after = files_in(lab.root)
    assert not [name for name in before if after.get(name) != before[name]]
    assert {name.split("/")[0] for name in after.keys() - before.keys()} <= {"site", ".evallab"}
    return lab


@pytest.fixture(scope="module")
def first(release, tmp_path_factory):
    return build_unedited(first_lab(release, tmp_path_factory.mktemp("first")), "evallab", "build")


@pytest.fixture(scope="module")
def second(release, tmp_path_factory):
    return build_unedited(second_lab(release, tmp_path_factory.mktemp("second")), "mkdocs", "build")


@pytest.fixture
def labs(first, second):
    return {"first": first, "second": second}


def twin(lab, address):
    return (lab.root / "site" / address).read_text()


def trials_of(root, harness, task="add"):
    trials = load_runs(Lab(root), [task]).checked()
    return [trial for trial in trials if trial.result.harness == harness]


@pytest.mark.parametrize("name", ["first", "second"])
def test_fingerprints_and_the_standing_of_each_trial(release, labs, name):
    assert_kept(release, f"{name}-records", surface.records(labs[name].root))


@pytest.mark.parametrize("name", ["first", "second"])
def test_addresses_anchors_and_data_files(release, labs, name):
    assert_kept(release, f"{name}-site", surface.site(labs[name].root / "site"))


@pytest.mark.parametrize(("name", "part"), [("first", "."), ("second", "second")])
def test_the_same_figures(release, labs, name, part):
    then = json.loads((release / part / "summary.json").read_text())
    assert not list(differences(then, labs[name].json("summary")))


def test_verifications_claims_and_trials_are_all_there(first):
    assert all(task["verified"] for task in first.json("status")["tasks"])
    pages = "".join(path.read_text() for path in first.root.glob("site/**/*.md"))
    assert "The script passed 2 of 2 trials." in pages
    assert not [path.name for path in first.root.glob("runs/*/*") if path.name not in pages]


@pytest.mark.parametrize(
    ("pattern", "harness", "read", "with_it", "without"),
    [
        ("exclusion-*.json", "fixer", lambda t: bool(t.excluded), [False, True], [False, False]),
        ("regrade-*", "guesser", lambda t: t.outcome, ["failed"], ["passed"]),
        ("review-*.json", "guesser", lambda t: len(t.reviews), [2], [0]),
    ],
)
def test_a_later_record_has_its_effect(release, tmp_path, pattern, harness, read, with_it, without):
    root = shutil.copytree(release / "second/lab", tmp_path / "lab")
    assert list(map(read, trials_of(root, harness))) == with_it
    for path in list(root.glob(f"runs/*/*/{pattern}")):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert list(map(read, trials_of(root, harness))) == without


def test_stored_judgements_count(second):
    judged = [path.parent.name for path in second.root.glob("runs/add/*/judgement-*.json")]
    planned = second.json("judge", "add", "--harness", "judge", "--dry-run")
    assert planned["skipped_by_reason"]["scored"] == len(judged) == 2
    assert all("Scripted." in twin(second, f"trials/add/{trial}/index.md") for trial in judged)


def test_a_frozen_report_is_not_disturbed_by_a_later_trial(release, tmp_path):
    lab = second_lab(release, tmp_path)
    shutil.rmtree(lab.root / ".evallab/pending")
    lab.evallab("run", "add", "--harness", "guesser", "--add", 1)
    lab.evallab("audit")
    (lab.root / "site_src/reports/guess.frozen.json").unlink()
    (problem, *_) = lab.json("audit", status=1)["problems"]
    assert problem["file"] == "site_src/reports/guess.md"


def test_private_and_draft_tasks_stay_off_the_site(second):
    bundles = load_catalog(Lab(second.root)).checked().bundles
    assert (bundles["secret"].private, bundles["sketch"].task.draft) == (True, True)
    hidden = [path.name for t in ("secret", "sketch") for path in second.root.glob(f"runs/{t}/*")]
    published = b"".join(files_in(second.root / "site").values())
    assert hidden
    assert not [name for name in hidden if name.encode() in published]
    assert not [*second.root.glob("site/*/secret"), *second.root.glob("site/*/sketch")]


def test_the_options_of_the_plugin(second):
    page = twin(second, "notes/a/index.html")
    menu = page.partition("Handbook")[2]
    assert menu.index("Page b") < menu.index("Page a") < menu.index("Reasons")


def test_the_example_reader_still_runs(release, first):
    command = [sys.executable, release / "examples/reader.py"]
    printed = subprocess.check_output(command, cwd=first.root, env=first.env, text=True)
    rows = sorted(line.split()[1:3] for line in printed.splitlines())
    passed = [[name, "passed"] for name in ("asker", "fixer", "fixer", "other")]
    assert rows == [*passed, ["script", "failed"], ["script", "passed"]]
