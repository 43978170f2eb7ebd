import shutil
import tempfile
from pathlib import Path

import pytest

from tests.runner.helpers import add_pytest_task
from tests.runner.images import Podman
from tests.support import ScratchLab, need


@pytest.fixture(scope="module")
def junit_lab(tmp_path_factory):
    """Verified once, for tests that only add a trial."""
    lab = ScratchLab(tmp_path_factory.mktemp("lab")).blank()
    add_pytest_task(lab)
    return lab


@pytest.fixture(params=["bubblewrap", "none"])
def either_sandbox(request, lab):
    if request.param == "none":
        lab.env["EVALLAB_SANDBOX"] = "none"
    else:
        need("bwrap")
    return request.param


@pytest.fixture(scope="session")
def podman():
    # Not under pytest's folder, whose name is too long for podman's sockets.
    engine = Podman(Path(tempfile.mkdtemp(prefix="podman-")))
    engine.make_image(scripts={"toy": "echo toy 1.2.3"})
    yield engine
    engine("rm", "--all", "--force", "--time=0")
    engine("rmi", "--all")
    shutil.rmtree(engine.folder)
