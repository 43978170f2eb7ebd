import os
import signal
from collections import Counter, defaultdict

import pytest
from hypothesis import settings

from tests.support import ScratchLab
from tests.synthetic import Synthetic

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A background job ignores Ctrl-C, and one under nohup a hang-up. Our commands would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture
def lab(tmp_path):
    return ScratchLab(tmp_path).blank()


@pytest.fixture
def made(lab):
    """The scratch lab, with the verified task "add", to be filled with made-up trials."""
    synthetic = Synthetic(lab.root)
    synthetic.task()
    return synthetic


@pytest.fixture
def inbox(tmp_path):
    """A folder outside the lab, for the files to import."""
    (tmp_path / "in box").mkdir()
    return tmp_path / "in box"


def pytest_xdist_auto_num_workers():
    """One more than there are cores, since many tests wait on a process or the network."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count())
    return len(cores) + 1


def pytest_terminal_summary(terminalreporter):
    """Says what was skipped and why, so that a run without `../shared` is not taken for whole."""
    files_by_reason = defaultdict(Counter)
    for report in terminalreporter.stats.get("skipped", []):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        files_by_reason[reason][report.nodeid.partition("::")[0]] += 1
    for reason, files in sorted(files_by_reason.items()):
        terminalreporter.section(f"{files.total()} skipped: {reason}", "-", yellow=True)
        for file, count in sorted(files.items()):
            terminalreporter.line(f"{count:4} in {file}")
