"""Real Chromium, which can reach nothing but loopback."""

import shutil
import socket
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}
PATIENCE_MS = 60_000
_QUIET = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
)


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "Chromium is not installed. Run `scripts/setup --tests`."
    # A port that is ours and does not listen. Chromium sends all but loopback to its proxy.
    with socket.socket() as dead, sync_playwright() as playwright:
        dead.bind(("127.0.0.1", 0))
        proxy = f"--proxy-server=127.0.0.1:{dead.getsockname()[1]}"
        with playwright.chromium.launch(executable_path=program, args=[*_QUIET, proxy]) as browser:
            yield browser
