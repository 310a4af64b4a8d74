import re
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.stack import environment

_PATIENCE_MS = 60_000


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on PATH")
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])


@pytest.fixture
def tab(browser):
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        context.set_default_timeout(_PATIENCE_MS)
        tab = Tab(context.new_page())
        yield tab
    assert tab.faults == []


class Tab:
    """A page whose test fails on any console error, and on any request to another origin."""

    def __init__(self, page):
        self.page = page
        self.faults = []
        page.on("pageerror", lambda error: self.faults.append(error.stack))
        page.on("console", self._check_message)
        page.on("request", self._check_request)

    def open(self, server, address="", refusals=()):
        """Chromium logs each refused call as an error, so a test lists those it causes, as `422 /v1/jobs`."""
        self._server, self._refusals = server, refusals
        self.page.goto(f"{server}/{address}")
        return self.page

    def card(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def overflows(self):
        return self.page.evaluate("document.documentElement.scrollWidth > innerWidth")

    def run_copied(self, language, folder, **variables):
        """Copy the page's call, run it in a folder, and give what it prints."""
        self.page.get_by_role("radio", name=language).check()
        self.button("Copy").click()
        expect(self.button("Copied")).to_be_visible()
        code = self.page.evaluate("navigator.clipboard.readText()")
        assert all(line.isprintable() for line in code.split("\n"))
        variables["no_proxy"] = "127.0.0.1"
        command = [sys.executable if language == "Python" else "sh", "-c", code]
        ran = subprocess.run(
            command, cwd=folder, env=environment(**variables), capture_output=True, text=True
        )
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    def _check_message(self, message):
        status = re.match(r"Failed to load resource: .* status of (\d+)", message.text)
        call = status and f"{status[1]} {message.location['url'].removeprefix(self._server)}"
        if message.type == "error" and not (call and call.startswith(tuple(self._refusals))):
            self.faults.append(call or message.text)

    def _check_request(self, request):
        if not request.url.startswith((f"{self._server}/", "data:")):
            self.faults.append(request.url)
