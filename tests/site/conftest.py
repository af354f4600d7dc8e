"""The built site, a loopback server for it, and a browser. Their imports need the site extra."""

import shutil
import socket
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
    if built := pytestconfig.getoption("--built-site"):
        return built.resolve()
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


@pytest.fixture
def page(chromium, origin):
    """A tab that fails its test on any outside request, failed request or console error."""
    problems = []
    with chromium.new_context(base_url=origin, viewport={"width": 1440, "height": 900}) as context:
        context.set_default_timeout(60_000)
        context.on("request", lambda r: r.url.startswith(origin) or problems.append(r.url))
        context.on("response", lambda r: r.status < 400 or problems.append(r.url))
        context.on("console", lambda line: line.type == "error" and problems.append(line.text))
        context.on("weberror", lambda error: problems.append(error.error))
        yield context.new_page()
    assert not problems


@pytest.fixture(scope="session")
def firefox(tmp_path_factory):
    """Playwright drives only its own build of Firefox. Marionette drives the installed one."""
    from marionette_driver.marionette import Marionette

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    assert program, "the layout tests need firefox or firefox-esr on PATH"
    folder = tmp_path_factory.mktemp("firefox")
    browser = Marionette(
        bin=program,
        port=port,
        headless=True,
        workspace=str(folder),
        gecko_log=str(folder / "log"),
        prefs={"network.dns.disabled": True},
    )
    try:
        browser.start_session()
        yield browser
    finally:
        browser.cleanup()
