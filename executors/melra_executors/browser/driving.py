"""The executor's conversation with the supervisor: one action at a time, until it is told to stop."""

from __future__ import annotations

import asyncio
import json
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

from playwright.async_api import BrowserContext, Error, async_playwright

from melra_executors.browser import acting, filling, reading
from melra_executors.browser.finding import Finder
from melra_executors.browser.limits import MAX_RECORDING_BYTES, MAX_TEXT_CHARS, MAX_URL_CHARS
from melra_executors.browser.looking import Looker
from melra_executors.browser.refusals import Refusal, in_short
from melra_executors.browser.starting import RECORDING, start
from melra_executors.browser.step import Step
from melra_executors.browser.tabs import Tabs, origin_of
from melra_executors.browser.veiling import Veil
from melra_executors.failure import Failure
from melra_executors.listening import Line
from melra_executors.pipe import CHUNK_BYTES, Pipe

if TYPE_CHECKING:
    from melra_executors.pipe import Message

_ACTIONS: dict[str, Callable[[Step], Awaitable[Message]]] = {
    "navigate": reading.navigate,
    "back": reading.back,
    "forward": reading.forward,
    "reload": reading.reload,
    "inspect": reading.inspect,
    "wait": reading.wait,
    "screenshot": reading.screenshot,
    "scroll": reading.scroll,
    "tabs": reading.tabs,
    "tab_new": reading.tab_new,
    "tab_switch": reading.tab_switch,
    "click": acting.click,
    "press": acting.press,
    "upload": acting.upload,
    "download": acting.download,
    "close": acting.close,
    "type": filling.type_in,
    "select": filling.select,
    "fill_form": filling.fill_form,
}
# These still work on a tab whose process has died.
_AFTER_A_CRASH = ("navigate", "tabs", "tab_new", "tab_switch", "close")
_FRESH_LOOK_SECONDS = 20
# Most are from a page that has tampered with what our scripts return. Any other error ends the executor.
_OF_THE_PAGE = (Error, TimeoutError, TypeError, ValueError, LookupError, AttributeError, RecursionError)


def drive(pipe: Pipe, setup: Message) -> None:
    # Not `asyncio.run`, which would wait for Playwright to tidy up. Ending the sandbox does that.
    asyncio.new_event_loop().run_until_complete(_converse(pipe, setup))


async def _converse(pipe: Pipe, setup: Message) -> None:
    try:
        port = Line(pipe, pipe.receive()[0]).port
        async with _pulsing(pipe):
            context = await start(await async_playwright().start(), setup, port)
    except Failure as failure:
        pipe.fail(failure)
        return
    driver = _Driver(pipe, context, setup)
    pipe.send({"type": "found"})
    while True:
        try:
            request, blob = await _receive(pipe)
        except Failure as late:
            pipe.fail(late)
            continue
        async with _pulsing(pipe):
            if request["type"] == "act":
                reply, content = await driver.act(request, blob)
            elif request["type"] == "look":
                reply, content = await driver.look(request["texts"]), b""
            else:
                reply, content = {}, await driver.stop()
        for at in range(0, len(content), CHUNK_BYTES):
            pipe.send({"type": "data"}, content[at : at + CHUNK_BYTES])
        pipe.send({"type": "result", **reply})


async def _receive(pipe: Pipe) -> tuple[Message, bytes]:
    """Pages are attended to meanwhile."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(pipe.fd, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(pipe.fd)
    return pipe.receive()


@asynccontextmanager
async def _pulsing(pipe: Pipe) -> AsyncIterator[None]:
    async def pulse() -> None:
        while True:
            await asyncio.sleep(1)
            pipe.pulse()

    task = asyncio.create_task(pulse())
    try:
        yield
    finally:
        task.cancel()


def _end(_: object) -> None:
    """The browser has died. The supervisor finds its executor lost, and starts another when it needs one."""
    os._exit(0)


class _Driver:
    def __init__(self, pipe: Pipe, context: BrowserContext, setup: Message) -> None:
        self._pipe, self._context, self._setup = pipe, context, setup
        self._veil = Veil()
        self._tabs = Tabs(context, self._veil, ours=not setup["attach"])
        self._looker = Looker(self._tabs, self._veil, setup["nextRef"])
        self._last: Step | None = None
        context.on("close", _end)

    async def act(self, request: Message, blob: bytes) -> tuple[Message, bytes]:
        operation, tabs, veil = request["operation"], self._tabs, self._veil
        for entry in request["entries"]:
            if "password" in entry:
                veil.add(entry["password"])
        tabs.allows_popups = request["popups"]
        page = await tabs.page()
        finder = Finder(page, self._looker, veil, request["origins"], operation["timeoutMs"])
        step = self._last = Step(request, blob, tabs, page, self._looker, finder, veil, self._announce)
        reply: Message = {}
        try:
            if page in tabs.crashed and operation["action"] not in _AFTER_A_CRASH:
                raise Refusal("page_crashed", "The page has crashed.", "Navigate to it again.")
            async with asyncio.timeout(request["seconds"]):
                found = await _ACTIONS[operation["action"]](step)
        except (Failure, *_OF_THE_PAGE) as error:
            found, step.content = error.found if isinstance(error, Refusal) else {}, b""
            reply["failure"] = self._failure(error) | {
                "unsure": step.has_begun and not isinstance(error, Refusal)
            }
        finally:
            tabs.accepts, tabs.download, step.blob = False, None, b""
        content, step.content = step.content, b""
        now = tabs.current
        reply |= {
            "refs": found.pop("refs", []),
            "found": found | tabs.take_notes(),
            "checks": len(step.checks),
        }
        return reply | {"origin": veil.over((now and origin_of(now.main_frame)) or "")}, content

    def _failure(self, error: Exception) -> Message:
        if not isinstance(error, Failure):
            cause = in_short(error) if isinstance(error, Error) else "The page did not answer as it should."
            error = Failure("browser_action_failed", cause, "Inspect the page, or close its tab.")
        return {"code": error.code, "cause": self._veil.over(error.cause, MAX_TEXT_CHARS), "fix": error.fix}

    async def _announce(self) -> None:
        self._pipe.send({"type": "found"})
        await _receive(self._pipe)

    async def look(self, texts: list[str]) -> Message:
        """Facts about the page as it is now. Whether they satisfy a predicate is the supervisor's to say."""
        if (step := self._last) and (page := self._tabs.current):
            with suppress(*_OF_THE_PAGE):
                async with asyncio.timeout(_FRESH_LOOK_SECONDS):
                    held = [await check() for check in step.checks]
                    shown = await reading.shows(step, texts)
                    return {"url": self._veil.over(page.url, MAX_URL_CHARS), "shown": shown, "held": held}
        return {}

    async def stop(self) -> bytes:
        """Chromium writes a profile's cookies, and Playwright its recording, only now."""
        self._context.remove_listener("close", _end)
        if self._setup["attach"]:
            await asyncio.gather(*(page.close() for page in self._tabs.pages), return_exceptions=True)
            return b""
        await self._context.close()
        return _recording(self._veil) if self._setup["record"] else b""


def _recording(veil: Veil) -> bytes:
    if os.path.getsize(RECORDING) > MAX_RECORDING_BYTES:
        return b""
    with open(RECORDING, "rb") as file:
        return json.dumps(veil.over_all(json.load(file))).encode() if veil else file.read()
