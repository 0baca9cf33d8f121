"""`prvr-search serve`, and a browser to look at it."""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager

import httpx
from playwright.sync_api import sync_playwright
from support import BIN, lacking

SCREENS = {"desktop": {"width": 1280, "height": 800}, "phone": {"width": 360, "height": 700}}


@contextmanager
def serving(home):
    """A client of the library in that folder. Its `stop` ends the server."""
    line = [BIN / "prvr-search", "serve", "--port", "0"]
    with subprocess.Popen(line, cwd=home, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", server.stderr.readline())[0]
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
                client.stop = lambda: (server.terminate(), server.wait())
                yield client
        finally:
            server.terminate()


@contextmanager
def chromium():
    program = shutil.which(os.environ.get("PRVR_TEST_BROWSER", "chromium")) or lacking("Chromium is not installed")
    options = {"executable_path": program, "args": ["--autoplay-policy=no-user-gesture-required"]}
    with sync_playwright() as playwright, playwright.chromium.launch(**options) as browser:
        yield browser


@contextmanager
def tab(browser, client, screen):
    """At the start page. It must end without a script error, a dialog, or a request to another site."""
    with browser.new_context(viewport=SCREENS[screen], base_url=str(client.base_url)) as context:
        context.grant_permissions(["clipboard-read", "clipboard-write"])
        page, problems, requests = context.new_page(), [], []
        page.on("dialog", lambda x: problems.append(x)), page.on("pageerror", lambda x: problems.append(x))
        page.on("request", lambda request: requests.append(request.url))
        page.goto("/")
        yield page
    assert not problems and all(
        url.removeprefix("blob:").startswith((str(client.base_url), "data:")) for url in requests
    )
