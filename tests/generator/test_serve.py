import http.client
import socket
import subprocess
import time

import pytest

from tests.generator.pages.labs import SiteLab
from tests.generator.pages.reading import Parsed, url_of
from tests.support import write_files


@pytest.fixture
def lab(tmp_path):
    return SiteLab(tmp_path)


def test_a_preview_shows_drafts_and_problems_and_follows_changes(lab):
    lab.made.task()
    lab.made.task("secret", private=True)
    lab.made.task("sketch", draft=True, verified=False)
    lab.cards()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def wait_for(url, words):
        deadline, text = time.monotonic() + 120, ""
        while words not in text:
            assert server.poll() is None
            assert time.monotonic() < deadline, text
            time.sleep(0.3)
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
            try:
                connection.request("GET", f"/lab/{url}")
                text = Parsed(connection.getresponse().read().decode()).text
            except ConnectionError:
                pass
            finally:
                connection.close()

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with lab.start("serve", "--port", port, **quiet) as server:
        try:
            wait_for("tasks/secret/", "Private. Only this preview shows it")
            wait_for("tasks/sketch/", "Draft. Only this preview shows it")
            wait_for("", "Its figures include trials that a build leaves out")
            (trial,) = lab.made.trials("add", "P")
            wait_for(url_of(trial), "Passed.")
            (trial.folder / "transcript.jsonl").write_text("damaged")
            wait_for("problems/", "transcript.jsonl does not match its recorded hash")
            wait_for("", "1 problem would stop a build.")
            write_files(lab.root, {"bundles/toy/add/task.yaml": "titel: x\n"})
            wait_for("problems/", 'unknown key "titel"')
            write_files(lab.root, {"site_src/reports/a.md": "# A\n\n```claim\nsays: Hm.\n```\n"})
            wait_for("reports/a/", "not supported")
            (lab.root / "site_src/reports/b.md").write_bytes(b"# Caf\xe9\n")
            wait_for("problems/", "is not UTF-8 text")
            write_files(lab.root, {"ballots/first/ballot-1.json": "damaged"})
            wait_for("problems/", "ballots/first")
            settings = (lab.root / "mkdocs.yml").read_text()
            write_files(lab.root, {"mkdocs.yml": settings.replace("material", "materail")})
            wait_for("", "mkdocs.yml: Config value 'theme'")
            write_files(lab.root, {"mkdocs.yml": settings})
            wait_for("reports/a/", "not supported")
        finally:
            server.terminate()
    assert not lab.site.exists()
