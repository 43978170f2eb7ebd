"""`verify`, and the sources that it starts from."""

import hashlib
import io
import tarfile

import pytest

from tests.runner.helpers import outside_folder
from tests.support import BUGGY, commit, git, patch_to, write_files


def test_each_control_must_do_as_expected(lab):
    files = {"wrong.patch": patch_to("a * b"), "other.patch": patch_to("b + a")}
    controls = [
        {"path": "wrong.patch", "expect": "fail"},
        {"path": "other.patch", "expect": "pass"},
    ]
    lab.add_task(files=files, controls=controls, requires=["git>=2"])
    assert lab.json("verify")["tasks"][0]["verified"]
    assert [result["outcome"] for result in lab.results("control")] == [
        "failed",
        "failed",
        "passed",
    ]
    assert lab.results("reference")[0]["programs"]["git"] in git(lab.root, "--version")
    lab.edit_task(controls=[{"path": "other.patch", "expect": "fail"}])
    assert "the control other.patch passed" in lab.evallab("verify", status=1).stderr


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"test": ["true"]}, "the untouched source passed `true`"),
        ({"files": {"reference.patch": patch_to("a * b")}}, "AssertionError"),
        ({"files": {"reference.patch": patch_to("x").replace("a - b", "a")}}, "does not apply"),
        ({"commit": "1" * 40}, f"has no commit {'1' * 40}"),
        ({"test": [{"run": "python3 -S check.py", "junit": "r.xml"}]}, "wrote no readable r.xml"),
    ],
)
def test_a_failed_verification_says_why(lab, keys, words):
    lab.add_task(**keys)
    stderr = lab.evallab("verify", status=1).stderr
    assert stderr.startswith("bundles/toy/add/task.yaml: ")
    assert words in stderr


def test_repeats_find_a_flaky_grader(lab):
    lab.env["EVALLAB_SANDBOX"] = "none"
    count = outside_folder(lab) / "count"
    lab.add_task(test=[f"python3 -S check.py && echo >> {count} && test $(wc -l < {count}) -ne 2"])
    assert lab.json("verify", "--repeat", 3, status=1)["tasks"][0]["flaky"] == ["reference"]
    assert not lab.json("status")["tasks"][0]["verified"]


def test_verify_runs_setup_afresh_to_notice_rot(lab):
    lab.add_task(setup=[f"test ! -e {outside_folder(lab)}/rotten"])
    lab.evallab("verify")
    (outside_folder(lab) / "rotten").touch()
    lab.evallab("verify", status=1)


@pytest.mark.parametrize("location", ["file://{}", "../../../../sources/add"])
def test_a_commit_as_the_reference_from_a_cached_source(lab, location):
    lab.add_task()
    repo = lab.base / "sources/add"
    fix = commit(repo, {"calc.py": BUGGY.replace("-", "+")})
    lab.edit_task(repo=location.format(repo), reference_artifact={"type": "commit", "commit": fix})
    lab.evallab("verify")
    repo.rename(repo.with_name("moved"))
    lab.evallab("verify")
    assert [result["changed_files"] for result in lab.results("reference")] == 2 * [["calc.py"]]


def test_a_reference_saved_on_windows_applies(lab):
    lab.add_task(
        files={"reference.patch": "\ufeff" + patch_to("a + b").replace("\n", "\r\n").rstrip()}
    )
    lab.evallab("verify")


def test_a_checks_artifacts_are_kept(lab):
    check = {"run": "mkdir shots; printf 'PNG\\0' > 'shots/A b.png'", "artifacts": ["shots/*.png"]}
    lab.add_task(test=[check, "python3 -S check.py"])
    lab.evallab("verify")
    (result,) = lab.results("reference")
    (artifact,) = result["checks"][0]["artifacts"]
    assert (result["folder"] / artifact).read_bytes() == b"PNG\0"


def archive_task(lab, *extra, sha256=None):
    """Its release is on an index that only the user's pip.conf names."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, text in {"calc.py": BUGGY, "setup.py": "raise SystemExit('ran')"}.items():
            member = tarfile.TarInfo(f"calc-1.0/{name}")
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
        for member in extra:
            tar.fileobj.write(member.tobuf())
    write_files(lab.base, {"index/calc-1.0.tar.gz": buffer.getvalue()})
    lab.env = {name: value for name, value in lab.env.items() if not name.startswith("PIP_")}
    settings = f"[global]\nno-index = true\nfind-links = {lab.base / 'index'}\n"
    write_files(lab.home, {".config/pip/pip.conf": settings})
    digest = sha256 or hashlib.sha256(buffer.getvalue()).hexdigest()
    archive = {"registry": "pypi", "name": "calc", "version": "1.0", "sha256": digest}
    lab.add_task(commit=None, repo="https://example.test/calc", archive=archive)


def member(name, **attributes):
    entry = tarfile.TarInfo(name)
    for key, value in attributes.items():
        setattr(entry, key, value)
    return entry


def test_an_archive_comes_from_the_users_index_and_is_cached(lab):
    archive_task(lab)
    lab.evallab("verify")
    (lab.base / "index/calc-1.0.tar.gz").unlink()
    lab.evallab("verify")
    assert lab.results("reference")[0]["source"]["archive"] == "pypi calc 1.0"


def test_an_archive_with_another_hash_is_refused(lab):
    archive_task(lab, sha256="a" * 64)
    assert f"not the task's {'a' * 64}" in lab.evallab("verify", status=1).stderr


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        (member("calc-1.0/../../escaped"), "is outside it"),
        (member("calc-1.0/out", type=tarfile.SYMTYPE, linkname="../.."), "links outside it"),
        (member("calc-1.0/bomb", size=3 * 1024**3), "more than 2 GiB"),
    ],
)
def test_a_hostile_archive_is_refused(lab, entry, words):
    archive_task(lab, entry)
    assert words in lab.evallab("verify", status=1).stderr
    assert not list(lab.base.rglob("escaped"))
