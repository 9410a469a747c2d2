"""Visits to the console. Each fails its test if the page breaks its policy, throws, or asks another host."""

from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from threading import Thread

from playwright.sync_api import expect

from tests.console.chromium import DESKTOP, PATIENCE_MS

expect.set_options(timeout=PATIENCE_MS)

_WATCH = """addEventListener("securitypolicyviolation", (event) => violated(event.effectiveDirective))"""


@contextmanager
def visiting(browser):
    with ExitStack() as stack:
        faults = []

        def visit(listener, route="", *, address=None, **options):
            context = stack.enter_context(browser.new_context(**{"viewport": DESKTOP} | options))
            context.set_default_timeout(PATIENCE_MS)
            context.expose_function("violated", lambda directive: faults.append(directive))
            context.add_init_script(_WATCH)
            context.on("weberror", lambda error: faults.append(error.error))
            context.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
            context.on("request", lambda each: each.url.startswith(listener.url) or faults.append(each.url))
            page = context.new_page()
            page.goto(address or f"{listener.url}/?token={listener.token}#/{route}")
            page.wait_for_selector("main h1")
            return page

        visit.faults = faults
        yield visit
    assert faults == []


def go(page, route):
    """Within the page, as a link would."""
    page.evaluate("route => { location.hash = `#/${route}` }", route)
    expect(page.locator(f".page[data-key='{route.partition('?')[0] or 'overview'}'] h1")).to_be_visible()


def beside(work, *arguments, **options):
    """Playwright has this thread's event loop, so trio gets another thread."""
    ended = Future()

    def run():
        try:
            ended.set_result(work(*arguments, **options))
        except BaseException as error:
            ended.set_exception(error)

    # A pool would wait for its thread, even after the test's time limit and at exit.
    Thread(target=run, daemon=True).start()
    return ended.result()


def routes_of(ids):
    tasks = [f"tasks/{ids[name]}" for name in ("fix", "red", "hook", "refund", "secret", "tidy")]
    others = ["changes?since=2020-01-01T00:00Z", "workflows", f"workflows/{ids['release']}?node=changelog"]
    return ["", "tasks", *tasks, *others, "lanes"]


def overflow(page):
    """How far the page is wider than its window, or a card's content than the card, which would clip it."""
    return page.evaluate(
        """() => Math.max(...[document.documentElement, ...document.querySelectorAll(".card, .notice")]
            .map((box) => box.scrollWidth - box.clientWidth))"""
    )
