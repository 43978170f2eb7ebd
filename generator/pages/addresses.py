"""Where each page is. An address is its twin's path from the site's root, which authors link to."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping
from hashlib import sha256
from typing import TypeVar
from urllib.parse import urlencode

from generator.render import blocks as b
from runner.records.stored import StoredTrial

HOME = "index.md"
REPORTS = "reports/index.md"
EXPERIMENTS = "experiments/index.md"
HARNESSES = "harnesses/index.md"
SUITES = "suites/index.md"
TASKS = "tasks/index.md"
METHOD = "method/index.md"
DATA = "data/index.md"
PROBLEMS = "problems/index.md"
DIGEST = b.DIGEST
LLMS = "llms.txt"
TRIAL_INDEX = "search/trials.js"
SUMMARY_JSON = "data/summary.json"
GROUPS_CSV = "data/groups.csv"
TOTALS_CSV = "data/totals.csv"

_Key = TypeVar("_Key", bound=Hashable)


def suite_address(suite: str) -> str:
    return f"suites/{_folder(suite)}/index.md"


def task_address(task: str) -> str:
    return f"tasks/{_folder(task)}/index.md"


def imported_task_address(suite: str, task: str) -> str:
    """Returns an address apart from the bundles', as another task may have the same id there."""
    return f"suites/{_folder(suite)}/{_folder(task)}/index.md"


def trial_address(trial: StoredTrial) -> str:
    return f"trials/{trial.result.task}/{trial.id}/index.md"


def harness_address(slug: str) -> str:
    return f"harnesses/{slug}/index.md"


def trial_list_address(slug: str, page: int = 1) -> str:
    folder = "trials" if page == 1 else f"trials-{page}"
    return f"harnesses/{slug}/{folder}/index.md"


def comparison_address(slug: str) -> str:
    return f"comparisons/{slug}/index.md"


def experiment_address(name: str) -> str:
    return f"experiments/{_folder(name)}/index.md"


def sequence_address(suite: str) -> str:
    return f"sequences/{_folder(suite)}/index.md"


def sequence_run_address(suite: str, run: str) -> str:
    return f"sequences/{_folder(suite)}/{run}/index.md"


def beside(address: str, name: str) -> str:
    """Returns the address of a file in the same folder as the page."""
    return address.removesuffix("index.md") + name


def filtered(address: str, *facets: str) -> str:
    """Returns the address of a page's table of trials, showing the rows with all these facets."""
    query = urlencode([("only", facet(name)) for name in facets], safe=":")
    return f"{address}?{query}#trials" if query else f"{address}#trials"


def narrowed(address: str, name: str) -> str:
    """Returns an address that is already filtered, with one more facet."""
    return f"{address.removesuffix('#trials')}&{urlencode({'only': facet(name)}, safe=':')}#trials"


def facet(name: str) -> str:
    """Returns the name without spaces, which separate the facets of a row."""
    return "-".join(name.split())


def test_facet(name: str) -> str:
    """Returns the facet of the trials that failed a test, by the end of its name."""
    return f"test:{name[-60:]}"


def slugs(names: Mapping[_Key, str]) -> dict[_Key, str]:
    """Returns a distinct folder name for each name, even where case is ignored."""
    plain = {
        key: _folder("-".join(re.findall(r"[a-z0-9]+(?:\.[a-z0-9]+)*", name[:100].lower())))
        for key, name in names.items()
    }
    uses = Counter(plain.values())
    return {
        key: slug if slug and uses[slug] == 1 else f"{slug}_{_digits(names[key])}"
        for key, slug in plain.items()
    }


def _folder(name: str) -> str:
    return f"{name}_" if name.lower() in ("index.md", "index.html") else name


def _digits(name: str) -> str:
    return sha256(name.encode()).hexdigest()[:8]
