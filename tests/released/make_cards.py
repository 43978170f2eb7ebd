"""Writes `<version>/cards`: bundles that draw every sentence of a card or an index. None runs."""

import shutil

import yaml

from tests.support import patch_to, write_files

PLAIN = {
    "title": "A plain task",
    "eval_type": "regression",
    "language": "python",
    "repo": "https://example.com/calc.git",
    "commit": "a" * 40,
    "prompt": "Mend add.\n",
    "test": ["true"],
}
ARCHIVE = {"registry": "pypi", "name": "calc", "version": "1.0", "sha256": "b" * 64}
FULL = {
    "title": "Marks *stay* <b>text</b> | in_a [title]",
    "eval_type": "capability",
    "category": "feature",
    "archive": ARCHIVE,
    "licence": "MIT",
    "public_fix": True,
    "fixed_in": "1.1",
    "fix_date": "2025-03-04",
    "prompt": "Mend this:\n\n```python\nadd(2, 3)\n```\n",
    "facts": [
        {"id": "sign", "match": ["plus|minus", r"\bsign\b"], "reply": "Plus.\nAlways."},
        {"id": "name", "match": ["name"], "reply": "Keep it.", "needed": False},
    ],
    "max_turns": 4,
    "container": "python:3.12",
    "requires": ["git", "python3>=3.11"],
    "setup": ["make", "make install\n"],
    "setup_files": "setup",
    "environment_path": ["bin", "tools"],
    "environment": {"ZONE": "UTC", "COLOUR": "no"},
    "baseline": ["make check"],
    "self_check": ["make quick"],
    "network": True,
    "test": ["make check", {"run": "make hidden", "junit": "out.xml"}],
    "hidden_files": "hidden",
    "protected_paths": ["Makefile", "tests/*"],
    "success": {"max_files_changed": 2, "allowed_paths": ["*.py"], "forbidden_paths": ["docs/"]},
    "reference_artifact": {"type": "patch", "path": "reference.patch"},
    "controls": [
        {"path": "wrong.patch", "expect": "fail", "note": "A product | is no sum."},
        {"path": "other.patch", "expect": "pass"},
    ],
    "tags": ["sums", "signs"],
    "failure_modes": ["spec_misread", "over_edit"],
}
TASKS = {
    "main/full": FULL,
    "main/plain": {},
    "main/archived": {"archive": ARCHIVE, "commit": None, "public_fix": True, "timeout": 1},
    "main/local": {"repo": "../calc", "draft": True, "success": {"max_files_changed": 0}},
    "main/both": {"draft": True, "private": True, "fixed_in": "2.0"},
    "main/later": {"reference_artifact": {"type": "commit", "commit": "c" * 40}, "private": True},
    "closed/lent": {"repo": None, "commit": None, "setup": ["make own"]},
}
NOTES = {"id": "notes", "check": "ls | grep NOTES", "comment": "Please add *NOTES*."}
MESSAGES = [
    {"task": "plain", "text": "Hello."},
    {"task": "later", "round": 2, "text": "Use NEWS.", "convention": NOTES | {"check": "ls NEWS"}},
]
TEAM = {"until": "d" * 40, "commits": 2, "messages": MESSAGES}
LENT = {"repo": "https://example.com/lent.git", "commit": "e" * 40, "setup": ["make shared"]}
SUITES = {
    "main": {"title": "The <main> suite", "description": "One\nparagraph.\n\nAnd *another*."},
    "closed": {"private": True, "workspace": LENT},
    "mixed": {"imports": ["closed", "pl*"]},
    "empty": {},
    "alone": {"sequence": {"order": ["plain", "full"], "rounds": 1}},
    "team": {"sequence": {"order": ["plain", "later"], "conventions": [NOTES], "team": TEAM}},
}


def make(lab, release):
    files = {f"{name}/suite.yaml": yaml.safe_dump(keys) for name, keys in SUITES.items()}
    for folder, keys in TASKS.items():
        suite, name = folder.split("/")
        task = {key: value for key, value in (PLAIN | keys).items() if value is not None}
        files[f"{folder}/task.yaml"] = yaml.safe_dump({"id": name, "suite": suite} | task)
    for name, fix in {"reference": "a + b", "wrong": "a * b", "other": "b + a"}.items():
        files[f"main/full/{name}.patch"] = patch_to(fix)
    for name in ("hidden/one.txt", "hidden/more/two.txt", "setup/versions.txt"):
        files[f"main/full/{name}"] = "Text.\n"
    write_files(lab.root / "bundles", files)
    lab.blank().evallab("cards")
    shutil.copytree(lab.root / "bundles", release / "cards/bundles")
