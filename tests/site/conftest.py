"""The built site, a loopback server for it, and a browser. Their imports need the site extra."""

import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest


@pytest.fixture(scope="session")
def mkdocs_build():
    def build(folder, *options):
        command = [sys.executable, "-P", "-m", "mkdocs", "build", *map(str, options)]
        return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")

    return build


@pytest.fixture(scope="session")
def site(mkdocs_build, pytestconfig, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    build = mkdocs_build(pytestconfig.rootpath, "--strict", "--site-dir", folder)
    assert build.returncode == 0, build.stderr
    return folder


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="session")
def origin(site):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="session")
def chromium():
    """The `chromium` on PATH or, if there is none, the one that `playwright install` fetched."""
    from playwright.sync_api import sync_playwright

    loopback_only = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=[loopback_only]
        )
