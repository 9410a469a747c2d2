"""Playwright with no sandbox. It opens and reads a page, and then clicks once for each line of its input."""

import os
import sys
import time

from playwright.sync_api import sync_playwright

from melra_executors.browser.scripts import QUIET

# MELRA's defaults.
WAIT_MS = [180, 1500]
# As MELRA starts it. Nothing listens at this proxy, which loopback goes round, so Chromium cannot call home.
SWITCHES = ["--disable-gpu", "--disable-software-rasterizer", "--proxy-server=127.0.0.1:1"]


def main(program: str, url: str) -> None:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program, args=SWITCHES).new_page()
        page.goto(url, wait_until="domcontentloaded")
        page.evaluate(QUIET, WAIT_MS)
        os.write(1, b"ready\n" if "Open 19" in page.aria_snapshot(mode="ai") else b"wrong\n")
        for count, _ in enumerate(sys.stdin, start=1):
            started = time.perf_counter()
            page.get_by_role("button", name="Add").click()
            page.evaluate(QUIET, WAIT_MS)
            elapsed_ms = (time.perf_counter() - started) * 1000
            if page.title() != str(count):
                sys.exit("Playwright's click was lost.")
            os.write(1, b"%f\n" % elapsed_ms)


if __name__ == "__main__":
    main(*sys.argv[1:])
