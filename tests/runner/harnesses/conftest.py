import pytest

from tests.runner.harnesses.provider import make_certificates
from tests.support import need


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    need("openssl")
    return make_certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def user(tmp_path):
    """The environment of someone with an empty home."""
    (tmp_path / "their home").mkdir()
    return {"HOME": str(tmp_path / "their home")}
