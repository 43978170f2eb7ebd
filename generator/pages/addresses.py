"""Where the pages of sequences are."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping
from hashlib import sha256
from typing import TypeVar
from urllib.parse import urlencode

from generator.render import blocks as urls
from runner.records.stored import StoredTrial

# ~ Where each page is: its twin's path from the site's root, which authors link to.
HOME = "index.md"
REPORTS = "reports/index.md"
HARNESSES = "harnesses/index.md"
SUITES = "suites/index.md"
TASKS = "tasks/index.md"
METHOD = "method/index.md"
DATA = "data/index.md"
PROBLEMS = "problems/index.md"
DIGEST = urls.DIGEST
LLMS = "llms.txt"
SUMMARY_JSON = "data/summary.json"
GROUPS_CSV = "data/groups.csv"
TOTALS_CSV = "data/totals.csv"

Named = TypeVar("Named", bound=Hashable)


def suite_address(suite: str) -> str:
    return f"suites/{_folder(suite)}/index.md"


def task_address(task: str) -> str:
    return f"tasks/{_folder(task)}/index.md"


def imported_task_address(suite: str, task: str) -> str:
    """Apart from bundles, because a task here may have the same id and be another task."""
    return f"suites/{_folder(suite)}/{_folder(task)}/index.md"


def trial_address(trial: StoredTrial) -> str:
    return f"trials/{trial.result.task}/{trial.id}/index.md"


def harness_address(slug: str) -> str:
    return f"harnesses/{slug}/index.md"


def trial_list_address(slug: str, page: int = 1) -> str:
    return f"harnesses/{slug}/trials{'' if page == 1 else f'-{page}'}/index.md"


def comparison_address(slug: str) -> str:
    return f"comparisons/{slug}/index.md"


def beside(address: str, name: str) -> str:
    return address.removesuffix("index.md") + name


def only(address: str, *facets: str) -> str:
    """The page's table of trials, showing the rows that have all these facets."""
    query = urlencode([("only", facet(name)) for name in facets], safe=":")
    return f"{address}{query and '?'}{query}#trials"


def narrowed(filtered: str, name: str) -> str:
    """An address made by `only`, with one more facet."""
    return f"{filtered.removesuffix('#trials')}&{urlencode({'only': facet(name)}, safe=':')}#trials"


def facet(name: str) -> str:
    return "-".join(name.split())


def slugs(names: Mapping[Named, str]) -> dict[Named, str]:
    """A distinct folder name for each, even where case is ignored."""
    plain = {
        key: _folder("-".join(re.findall(r"[a-z0-9]+(?:\.[a-z0-9]+)*", name[:100].lower())))
        for key, name in names.items()
    }
    uses = Counter(plain.values())
    return {
        key: slug if slug and uses[slug] == 1 else f"{slug}_{_digits(names[key])}"
        for key, slug in plain.items()
    }


def _digits(name: str) -> str:
    return sha256(name.encode()).hexdigest()[:8]


def _folder(name: str) -> str:
    return f"{name}_" if name.lower() in ("index.md", "index.html") else name


# ~ Where the pages of sequences are.
def sequence_address(suite: str) -> str:
    return "sequences/" + suite_address(suite).removeprefix("suites/")


def run_address(suite: str, run: str) -> str:
    return beside(sequence_address(suite), f"{run}/index.md")
