"""A stock Firefox, driven through WebDriver BiDi. Playwright sends commands that Debian's does not know."""

import json
import re
import subprocess
from contextlib import contextmanager
from itertools import count

from websockets.sync.client import connect

from tests.support.waiting import wait_for

ENTER, END = "\ue007", "\ue010"
#: Scrolls to the control with a label, and gives it, if it is on the page and can be used.
_FIND = """(label) => {
    const place = document.querySelector("dialog") ?? document.body;
    const found = [...place.querySelectorAll("a, button, input, label")].find(
        (each) => !each.closest("[inert]") && (each.ariaLabel ?? each.textContent) === label);
    found?.scrollIntoView({ block: "center" });
    return found?.control ?? found;
}"""


class Firefox:
    """One tab. `faults` are the errors that its console showed."""

    def __init__(self, socket):
        self.faults = []
        self._socket, self._ids = socket, count()
        self._send("session.new", capabilities={"alwaysMatch": {"acceptInsecureCerts": True}})
        self._send("session.subscribe", events=["log.entryAdded"])
        self._tab = self._send("browsingContext.create", type="tab")["context"]

    def open(self, url):
        self._send("browsingContext.navigate", context=self._tab, url=url, wait="complete")

    def text(self):
        return self._call("() => document.body.innerText")["value"]

    def shows(self, text):
        wait_for(lambda: text in self.text())

    def click(self, label):
        origin = {"type": "element", "element": self._find(label)}
        self._perform(
            "pointer",
            [
                {"type": "pointerMove", "x": 0, "y": 0, "origin": origin},
                {"type": "pointerDown", "button": 0},
                {"type": "pointerUp", "button": 0},
            ],
        )

    def type(self, label, keys):
        self._call("(control) => { control.focus(); control.select(); }", self._find(label))
        self._perform("key", [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")])

    def choose_file(self, label, path):
        self._send("input.setFiles", context=self._tab, element=self._find(label), files=[str(path)])

    def _find(self, label):
        found = wait_for(lambda: self._call(_FIND, {"type": "string", "value": label}).get("sharedId"))
        return {"sharedId": found}

    def _call(self, function, *arguments):
        parameters = {"functionDeclaration": function, "arguments": arguments, "awaitPromise": False}
        return self._send("script.callFunction", target={"context": self._tab}, **parameters)["result"]

    def _perform(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self._send("input.performActions", context=self._tab, actions=[source])

    def _send(self, method, **params):
        self._socket.send(json.dumps({"id": next(self._ids), "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(timeout=120)))["type"] == "event":
            if message["params"]["level"] == "error":
                self.faults.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]


@contextmanager
def firefox(program, profile):
    """Start a headless Firefox on a new folder. Under remote control it turns its background calls off."""
    profile.mkdir()
    command = [program, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
    log = profile / "output.log"
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            address = wait_for(lambda: re.search(r"BiDi listening on (\S+)\n", log.read_text()))[1]
            with connect(f"{address}/session", proxy=None) as socket:
                yield Firefox(socket)
        finally:
            process.kill()
