"""A browser's tab on the page."""

import re
import subprocess
import sys

from playwright.sync_api import expect

from tests.support.stack import environment

TOKEN = "a-token-for-these-tests"
PATIENCE_MS = 60_000


class Tab:
    """Its `faults` are the errors of scripts and of the server, and any requests to another origin."""

    def __init__(self, context, server):
        context.set_default_timeout(PATIENCE_MS)
        self.page = context.new_page()
        self.server = server
        self.faults = []
        self.page.on("pageerror", lambda error: self.faults.append(error.stack))
        self.page.on("console", self._check_message)
        self.page.on("request", self._check_request)
        self.page.on("response", self._check_response)

    def open(self, address=""):
        self.page.goto(f"{self.server}/{address}")
        return self.page

    def card(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def choose(self, label, option):
        """Choose from a menu the option that starts with some text."""
        options = self.field(label).locator("option", has_text=re.compile(f"^{re.escape(option)}"))
        self.field(label).select_option(options.first.get_attribute("value"))

    def chosen(self, label):
        return self.field(label).locator("option:checked")

    def view(self, name):
        self.page.get_by_role("radio", name=name, exact=True).check()

    def agree(self, verb, to):
        """Check that a question says `to`, and press its button."""
        dialog = self.page.get_by_role("dialog").filter(has_text=to)
        dialog.get_by_role("button", name=verb, exact=True).click()

    def says(self, text):
        expect(self.page.get_by_role("status").filter(has_text=text)).to_be_visible()

    def complains(self, text, within=None):
        expect((within or self.page).get_by_role("alert").filter(has_text=text)).to_be_in_viewport()

    def figure(self, name):
        """The value on one tile of what a point achieves."""
        title = self.page.get_by_role("term").get_by_text(name, exact=True)
        return self.card("What it achieves").locator(".tiles > div", has=title).locator(".value")

    def state_goal(self, limit):
        self.field("Limit").fill(str(limit))
        self.says("Met at")

    def save_preset(self, name):
        self.field("Preset name").fill(name)
        self.button("Save").click()

    def settled(self):
        expect(self.page.get_by_role("heading", level=1)).to_be_visible()
        expect(self.page.locator("[aria-busy=true]")).to_have_count(0)

    def downloaded(self, button):
        with self.page.expect_download() as download:
            self.button(button).click()
        return download.value.path().read_bytes()

    def run_call(self, language, folder, **variables):
        """Run the call that the page shows in a folder, and give what it prints."""
        self.view(language)
        code = self.card("Call it").locator("pre")
        expect(code).to_contain_text("curl" if language == "curl" else "yoto_client")
        assert all(line.isprintable() for line in code.text_content().split("\n"))
        command = [sys.executable if language == "Python" else "sh", "-c", code.text_content()]
        variables |= {"no_proxy": "127.0.0.1", "YOTO_TOKEN": TOKEN}
        ran = subprocess.run(
            command, cwd=folder, env=environment(**variables), capture_output=True, text=True
        )
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    def _check_message(self, message):
        # Chromium also logs each call that the server refuses.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

    def _check_request(self, request):
        if not request.url.removeprefix("blob:").startswith((f"{self.server}/", "data:")):
            self.faults.append(request.url)

    def _check_response(self, response):
        if response.status >= 500 or (response.status >= 400 and "/static/" in response.url):
            self.faults.append(f"{response.status} {response.url}")
