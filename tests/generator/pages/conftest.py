import functools
import threading
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.generator.pages.labs import SiteLab
from tests.support import need

# A busy machine must not fail a test.
expect.set_options(timeout=30_000)


@pytest.fixture
def lab(tmp_path):
    return SiteLab(tmp_path)


class UnderSubPath(SimpleHTTPRequestHandler):
    """As GitHub Pages serves a project's site."""

    def translate_path(self, path):
        inside = path.startswith("/lab/")
        return super().translate_path(path.removeprefix("/lab") if inside else "/absent")

    def send_error(self, code, *_):
        page = Path(self.directory, "404.html").read_bytes()
        self.send_response(code)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(page if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


def is_expected(response):
    return response.status < 400 or "/no-such-page/" in response.url


@pytest.fixture(scope="module")
def chromium():
    program = need("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def browse(chromium):
    """Opens a built site. It fails on a script's error, a missing file or an outside request."""

    @contextmanager
    def browse(site, width=1280, **options):
        handler = functools.partial(UnderSubPath, directory=site)
        with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
            server.handle_error = lambda *_: None  # The browser drops requests as it moves on.
            threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
            base, faults = f"http://127.0.0.1:{server.server_port}/lab/", []
            size = {"width": width, "height": 800}
            with chromium.new_context(base_url=base, viewport=size, **options) as context:
                context.route(
                    lambda url: not url.startswith(base),
                    lambda route: (faults.append(route.request.url), route.abort()),
                )
                page = context.new_page()
                page.on("pageerror", lambda error: faults.append(error))
                page.on("response", lambda r: is_expected(r) or faults.append(r.url))
                try:
                    yield page
                finally:
                    server.shutdown()
            assert not faults

    return browse
