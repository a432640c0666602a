"""A minimal WebDriver BiDi client for the system's Firefox, which Playwright cannot drive."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from itertools import count

from websockets.sync.client import connect

from tests.service.subprocesses import wait_until

FIREFOX_PATH = shutil.which("firefox-esr") or shutil.which("firefox")
_PREFERENCES = {
    "network.proxy.type": 1,
    "network.proxy.socks": "127.0.0.1",
    "network.proxy.socks5_remote_dns": True,
    "network.proxy.failover_direct": False,
    "network.proxy.allow_bypass": False,
    "network.dns.disabled": True,
    "dom.ipc.processPrelaunch.enabled": False,
    "browser.newtabpage.enabled": False,
    "fission.autostart": False,
}


class FirefoxTab:
    """The browser's first tab. `errors` collects its uncaught exceptions and console errors."""

    def __init__(self, connection):
        self._connection, self._command_ids, self.errors = connection, count(), []
        self._send("session.new", capabilities={})
        self._send("session.subscribe", events=["log.entryAdded"])
        self._context = self._send("browsingContext.getTree")["contexts"][0]["context"]

    def _send(self, method, **params):
        self._connection.send(json.dumps({"id": next(self._command_ids), "method": method, "params": params}))
        while (message := json.loads(self._connection.recv(timeout=120)))["type"] == "event":
            if message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def navigate(self, url):
        self._send("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def evaluate(self, expression):
        """Return the primitive value of the JavaScript `expression`."""
        result = self._send(
            "script.evaluate", expression=expression, target={"context": self._context}, awaitPromise=True
        )
        assert result["type"] == "success", result
        return result["result"].get("value")

    def wait_until_visible(self, selector):
        expression = f"document.querySelector({json.dumps(selector)})?.getBoundingClientRect().width > 0"
        wait_until(lambda: self.evaluate(expression) or self.errors)
        assert self.errors == [], selector


@contextmanager
def launch_firefox(profile_directory):
    """Start a Firefox that can reach only loopback, since its proxy is a port that accepts no connection."""
    with ExitStack() as stack:
        closed_proxy = stack.enter_context(socket.socket())
        closed_proxy.bind(("127.0.0.1", 0))
        preferences = _PREFERENCES | {"network.proxy.socks_port": closed_proxy.getsockname()[1]}
        lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items()]
        (profile_directory / "user.js").write_text("".join(lines))
        command = [FIREFOX_PATH, "--headless", "--profile", profile_directory, "--remote-debugging-port", "0"]
        environment = os.environ | {"HOME": str(profile_directory), "MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"}
        process = stack.enter_context(subprocess.Popen([*command, "about:blank"], env=environment))
        stack.callback(process.terminate)
        address_file = profile_directory / "WebDriverBiDiServer.json"
        wait_until(lambda: address_file.exists() and address_file.stat().st_size)
        port = json.loads(address_file.read_text())["ws_port"]
        yield FirefoxTab(stack.enter_context(connect(f"ws://127.0.0.1:{port}/session", proxy=None, open_timeout=120)))
