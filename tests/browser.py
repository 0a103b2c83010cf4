"""Headless Chromium, driven over its DevTools pipe, so that one start serves every test."""

import base64
import io
import json
import os
import shutil
import subprocess
import threading
from pathlib import Path

import matplotlib.image

PROGRAM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
A4 = 718  # CSS pixels between margins of 1 cm
_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --hide-scrollbars --remote-debugging-pipe"
)


class Browser:
    def __init__(self, profile):
        flags = [
            *_FLAGS.split(),
            f"--user-data-dir={profile}",
            "--host-resolver-rules=MAP * ~NOTFOUND",
        ]
        flags += ["--no-sandbox"] * (os.geteuid() == 0)
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", PROGRAM, *flags]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._session, self._unread = {}, b""
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        self.call("Page.enable")

    def close(self):
        with self._process:  # the browser quits once its pipe is closed
            pass

    def call(self, method, until=None, **params):
        """Give the result of a command, or wait for the event `until` that follows it."""
        message = {"id": 1, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        (watchdog := threading.Timer(120, self._process.kill)).start()
        try:
            while True:
                while b"\0" not in self._unread:
                    more = self._process.stdout.read1(2**20)
                    assert more, "the browser has ended"
                    self._unread += more
                text, self._unread = self._unread.split(b"\0", 1)
                reply = json.loads(text)
                assert "error" not in reply, reply
                if reply.get("method") == until:
                    return reply.get("result")
        finally:
            watchdog.cancel()

    def open(self, page, width=1300, media="screen", scheme="light"):
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("Emulation.setEmulatedMedia", media=media, features=features)
        self.call("Page.navigate", "Page.loadEventFired", url=Path(page).absolute().as_uri())

    def ask(self, script):
        """The value of some JavaScript, in which `all(selector)` lists elements."""
        script = f"var all = (query) => [...document.querySelectorAll(query)]; {script}"
        reply = self.call("Runtime.evaluate", expression=script, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def pixels(self, selector):
        """How the first such element looks, as rows of RGB from 0 to 1."""
        box = self.ask(f"all({selector!r})[0].getBoundingClientRect().toJSON()")
        clip = {key: box[key] for key in ("x", "y", "width", "height")} | {"scale": 1}
        shot = self.call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        return matplotlib.image.imread(io.BytesIO(base64.b64decode(shot["data"])))[..., :3]
