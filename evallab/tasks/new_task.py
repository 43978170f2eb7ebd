"""The files of a new task bundle."""

import json
import re
from pathlib import Path
from string import Template

from generator.cards import write_cards
from runner.records.bundles import load_catalog
from runner.records.errors import BadInput, CannotRun
from runner.records.fields import check_name
from runner.records.lab import Lab
from runner.workspace.git import git_as_user

TEMPLATE = Path(__file__).with_name("task_template.yaml")
NO_COMMIT = "0" * 40


def scaffold(lab: Lab, suite: str, task: str, repo: str | None, revision: str | None) -> Path:
    check_name(suite, "The suite")
    check_name(task, "The task")
    if taken := [f for f in lab.bundles.glob("*/*") if f.name.lower() == task.lower()]:
        raise BadInput(f"{lab.relative(taken[0])} exists. Choose another id.")
    location, commit = _source(repo, revision)
    values = {"id": task, "suite": suite, "repo": location, "commit": commit}
    quoted = {key: json.dumps(value, ensure_ascii=False) for key, value in values.items()}
    folder = lab.bundles / suite / task
    (folder / "hidden").mkdir(parents=True)
    text = Template(TEMPLATE.read_text(encoding="utf-8")).safe_substitute(quoted)
    (folder / "task.yaml").write_text(text, encoding="utf-8")
    if not (catalog := load_catalog(lab)).problems:
        write_cards(lab, catalog)
    return folder / "task.yaml"


def _source(repo: str | None, revision: str | None) -> tuple[str, str]:
    if repo and not re.match(r"[^/]+:", repo):
        path, revision = Path(repo).expanduser().resolve(), revision or "HEAD"
        try:
            found = git_as_user(
                path, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}"
            )
            top = git_as_user(path, "rev-parse", "--show-cdup")
        except (CannotRun, OSError) as error:
            raise BadInput(f'{repo} is no git repository with a commit "{revision}".') from error
        return str((path / top.decode().strip()).resolve()), found.decode().strip()
    if revision and not re.fullmatch("[0-9a-fA-F]{40}", revision):
        raise BadInput("--commit needs all 40 hex digits, unless --repo is a local path.")
    return repo or "https://example.com/you/project.git", revision or NO_COMMIT
