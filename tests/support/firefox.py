"""Debian's Firefox, driven over WebDriver BiDi. Playwright needs commands that this build lacks."""

import contextlib
import itertools
import json
import os
import socket
import subprocess

import websocket

from support.backends import program
from support.service import PATIENCE, eventually, free_port

TURNED_OFF = [
    *("toolkit.telemetry.enabled", "toolkit.telemetry.unified", "datareporting.healthreport.uploadEnabled"),
    *(
        "datareporting.policy.dataSubmissionEnabled",
        "datareporting.usage.uploadEnabled",
        "app.normandy.enabled",
    ),
    *("network.captive-portal-service.enabled", "network.connectivity-service.enabled"),
    *("network.proxy.allow_bypass", "network.proxy.failover_direct"),
]


@contextlib.contextmanager
def firefox(profile):
    """Whatever is not for loopback goes to a proxy of our own, which takes no connection."""
    preferences = dict.fromkeys(TURNED_OFF, False) | {"network.proxy.type": 1, "network.trr.mode": 5}
    for scheme in "http", "ssl":
        preferences |= {f"network.proxy.{scheme}": "127.0.0.1", f"network.proxy.{scheme}_port": free_port()}
    profile.mkdir()
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items())
    (profile / "user.js").write_text("".join(lines))
    command = [program("firefox-esr"), "--headless", "--profile", profile, "--remote-debugging-port", "0"]
    environment = os.environ | {"HOME": str(profile), "MOZ_CRASHREPORTER_DISABLE": "1"}
    address = profile / "WebDriverBiDiServer.json"
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as process:
        try:
            port = json.loads(eventually(lambda: address.exists() and address.read_text()))["ws_port"]
            with socket.create_connection(("127.0.0.1", port), PATIENCE) as connection:
                url = f"ws://127.0.0.1:{port}/session"
                yield Tab(websocket.create_connection(url, PATIENCE, socket=connection, suppress_origin=True))
        finally:
            process.terminate()


class Tab:
    def __init__(self, connection):
        self._connection, self._ids, self._events = connection, itertools.count(), []
        self.send("session.new", capabilities={})
        self.context = self.send("browsingContext.create", type="tab")["context"]
        self.send("session.subscribe", events=["log", "network.beforeRequestSent"], contexts=[self.context])

    def send(self, method, **params):
        number = next(self._ids)
        self._connection.send(json.dumps({"id": number, "method": method, "params": params}))
        while (message := json.loads(self._connection.recv())).get("id") != number:
            self._events.append(message["params"])
        assert message["type"] == "success", message
        return message["result"]

    def errors(self):
        return [event["text"] for event in self._events if event.get("level") == "error"]

    def requests(self):
        return [event["request"]["url"] for event in self._events if "request" in event]

    def open(self, url):
        self.send("browsingContext.navigate", context=self.context, url=url, wait="complete")

    def evaluate(self, expression, context=None):
        target = {"context": context or self.context}
        answer = self.send("script.evaluate", expression=expression, target=target, awaitPromise=True)
        assert answer["type"] == "success", answer
        return answer["result"]

    def find(self, selector, text=""):
        """The first such element that holds the text, once there is one."""
        all_found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        first = f"{all_found}.find(element => element.textContent.includes({json.dumps(text)}))"
        scrolled = f"(found => (found?.scrollIntoView({{block: 'center'}}), found))({first})"
        return {"sharedId": eventually(lambda: self.evaluate(scrolled).get("sharedId"))}

    def click(self, selector, text=""):
        origin = {"type": "element", "element": self.find(selector, text)}
        presses = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._act("pointer", [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}, *presses])

    def type(self, selector, keys):
        self.find(selector)
        self.evaluate(
            f"(field => (field.focus(), field.select?.()))(document.querySelector({json.dumps(selector)}))"
        )
        self._act("key", [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")])

    def choose_file(self, file):
        self.send("input.setFiles", context=self.context, element=self.find(".drop input"), files=[str(file)])

    def _act(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self.send("input.performActions", context=self.context, actions=[source])
