"""Takes the pictures of the console, for `scripts/screenshots`."""

import sys
import tempfile
from pathlib import Path

import trio

from melra.kernel.caller import Caller
from tests.console.chromium import chromium
from tests.console.showcase import work
from tests.support.listening import listening
from tests.support.site import Site


def take(browser, listener, route, scheme, height, path):
    with browser.new_context(viewport={"width": 1280, "height": height}, color_scheme=scheme) as context:
        page = context.new_page()
        page.goto(f"{listener.url}/?token={listener.token}#/{route}")
        page.wait_for_selector("main h1")
        assert str(listener.site.folder) not in page.inner_text("body")
        page.screenshot(path=path)


def main(images):
    with tempfile.TemporaryDirectory() as scratch:
        site = Site(Path(scratch))
        site.workspace = site.workspace.rename(site.folder / "checkout-service")
        ids = trio.run(work, site, Caller("uid:1000"))
        with listening(site, "http") as listener, chromium() as browser:
            take(browser, listener, f"tasks/{ids['fix']}", "light", 800, images / "console-task.png")
            take(
                browser, listener, f"workflows/{ids['release']}", "dark", 640, images / "console-workflow.png"
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
