import pytest

from tests.generator.pages.labs import SiteLab, fill


@pytest.fixture(scope="session")
def full(tmp_path_factory):
    """A built lab with every kind of page. Tests only read it."""
    lab = SiteLab(tmp_path_factory.mktemp("full"))
    lab.special = fill(lab)
    lab.build()
    return lab
