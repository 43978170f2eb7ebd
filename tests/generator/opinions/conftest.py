import pytest

from tests.generator.pages.labs import SiteLab


@pytest.fixture
def lab(tmp_path):
    # The matrices are tiny, and idle threads of the library spin.
    return SiteLab(tmp_path, {"OPENBLAS_NUM_THREADS": "1"})
