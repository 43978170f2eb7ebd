import pytest

from tests.released.stored import RELEASES

pytest.register_assert_rewrite("tests.released.tour")


@pytest.fixture(scope="session", params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param
