import pytest

from tests.runner.authoring.repositories import Repo
from tests.support import BUGGY


@pytest.fixture
def repo(lab):
    return Repo(lab.base / "my project", {"calc.py": BUGGY, "README.md": "A calculator.\n"})
