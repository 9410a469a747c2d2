"""The actions that only move about and look."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from playwright.async_api import Error, Page, Response

from melra_executors.browser import scripts
from melra_executors.browser.finding import POLL_SECONDS
from melra_executors.browser.limits import MAX_PAGE_CHARS, MAX_PIXELS, MAX_TEXT_CHARS
from melra_executors.browser.looking import paged
from melra_executors.browser.outline import squeezed
from melra_executors.browser.refusals import Refusal, guards_password, in_short
from melra_executors.browser.step import Step

if TYPE_CHECKING:
    from melra_executors.pipe import Message

_ERROR_PAGE_MS = 2000
_WHOLE_PAGE = {"x": 0, "y": 0, "width": MAX_PIXELS, "height": MAX_PIXELS}


async def navigate(step: Step) -> Message:
    if step.page in step.tabs.crashed:
        await step.page.close()
        step.page = await step.tabs.open()
    return await _load(step, lambda **how: step.page.goto(step.request["url"], **how))


async def back(step: Step) -> Message:
    return await _load(step, step.page.go_back)


async def forward(step: Step) -> Message:
    return await _load(step, step.page.go_forward)


async def reload(step: Step) -> Message:
    return await _load(step, step.page.reload)


async def _load(step: Step, going: Callable[..., Awaitable[Response | None]]) -> Message:
    before = step.page.url
    try:
        response = await going(wait_until="domcontentloaded", timeout=step.finder.left_ms)
    except Error as error:
        await _let_the_error_show(step.page, error)
        if "Download is starting" in error.message:
            fix = "Use `download` on a link to it, or an http request."
            raise Refusal("navigation_failed", "That is a file to download, and no page.", fix) from None
        # A cause is stored, and a query may hold a token.
        cause = re.sub(r"[?#]\S*", "", in_short(error))
        raise Refusal("navigation_failed", cause, "Check the URL, or raise `timeoutMs`.") from None
    found = await step.looker.after(step.operation)
    if step.operation["action"] in ("back", "forward"):
        found["moved"] = response is not None or step.page.url != before
    return found | ({"status": response.status} if response else {})


async def _let_the_error_show(page: Page, error: Error) -> None:
    """Chromium's own page about it comes a moment later, and would interrupt the next navigation."""
    if re.search("net::ERR_(?!ABORTED)", error.message):
        with suppress(Error):
            await page.wait_for_url("chrome-error://**", timeout=_ERROR_PAGE_MS)


async def inspect(step: Step) -> Message:
    operation, looker = step.operation, step.looker
    offset, most = operation.get("offset", 0), operation["maxChars"]
    if "target" not in operation:
        # Reading on is from the same snapshot, so that nothing is skipped or read twice.
        if not (offset and looker.latest and looker.latest.page is step.page):
            await looker.look()
        return looker.window(offset, most)
    locator = (await step.finder.one(operation["target"], hidden_too=True)).locator
    content = await locator.evaluate(scripts.CONTENT, MAX_PAGE_CHARS, timeout=step.finder.left_ms)
    text, html = (step.veil.over(str(content[name])) for name in ("text", "html"))
    longer = paged(max(text, html, key=len), offset, most)
    end = longer.get("nextOffset")
    title = step.veil.over(await step.page.title(), MAX_TEXT_CHARS)
    found = {"text": text[offset:end], "html": html[offset:end], "title": title}
    return longer | found | {"url": step.tabs.url_of(step.page)}


async def wait(step: Step) -> Message:
    while not await _has_come(step):
        if step.finder.is_late:
            fix = "Inspect the page, or wait again."
            raise Refusal("wait_timeout", f"It did not come in {step.operation['timeoutMs']} ms.", fix)
        await asyncio.sleep(POLL_SECONDS)
    return {"waited": True, **await step.looker.after(step.operation)}


async def _has_come(step: Step) -> bool:
    operation, state = step.operation, step.operation.get("state", "visible")
    is_awaited = state in ("visible", "attached")
    if operation.get("urlContains", "") not in step.tabs.url_of(step.page):
        return False
    try:
        if target := operation.get("target"):
            found = await step.finder.matches(target, hidden_too=state in ("attached", "detached"))
            if found and "ref" in target and state in ("visible", "hidden"):
                found = found if await found[0].locator.is_visible() else []
            if bool(found) != is_awaited:
                return False
        if value := operation.get("value"):
            return (await shows(step, [value]))[0] == (is_awaited or bool(target))
    except Error:
        # The page is being replaced.
        return False
    return True


async def shows(step: Step, texts: list[str]) -> list[bool]:
    """With passwords hidden, or asking would be a way to guess one."""
    shown = squeezed(step.veil.over(await step.looker.visible_text(await step.tabs.page()))) if texts else ""
    return [squeezed(text) in shown for text in texts]


async def screenshot(step: Step) -> Message:
    operation, timeout = step.operation, step.finder.left_ms
    await _refuse_shown_password(step)
    if "target" in operation:
        locator = (await step.finder.one(operation["target"])).locator
        box = await locator.bounding_box(timeout=timeout)
        if box and max(box["width"], box["height"]) > MAX_PIXELS:
            raise Refusal("target_too_large", f"It is past {MAX_PIXELS} pixels.", "Aim at a part of it.")
        step.content = await locator.screenshot(timeout=timeout)
    else:
        whole: dict[str, Any] = {"full_page": True, "clip": _WHOLE_PAGE} if operation["fullPage"] else {}
        step.content = await step.page.screenshot(timeout=timeout, **whole)
    await _refuse_shown_password(step)
    return {"url": step.tabs.url_of(step.page)}


async def _refuse_shown_password(step: Step) -> None:
    if step.veil and step.veil.is_in(await step.looker.visible_text(step.page, with_fields=True)):
        raise guards_password("A screenshot of this page")


async def scroll(step: Step) -> Message:
    operation, timeout = step.operation, step.finder.left_ms
    frame, locator = step.page.main_frame, step.page.locator(":root")
    if "target" in operation:
        frame, locator, _ = await step.finder.one(operation["target"])
    direction = operation.get("direction", "into_view" if "target" in operation else "down")
    if direction == "into_view":
        await locator.scroll_into_view_if_needed(timeout=timeout)
    else:
        await locator.evaluate(scripts.SCROLL, [direction, operation["pixels"]], timeout=timeout)
    return {"scrolled": True, **await step.looker.after(operation, frame)}


async def tabs(step: Step) -> Message:
    return {"tabs": await step.tabs.listed(), "url": step.tabs.url_of(await step.tabs.page())}


async def tab_new(step: Step) -> Message:
    # A new browser's blank tab will do.
    if not (step.request["url"] and step.tabs.pages == [step.page] and step.page.url == "about:blank"):
        step.page = await step.tabs.open()
    found = await navigate(step) if step.request["url"] else {}
    return found | await tabs(step)


async def tab_switch(step: Step) -> Message:
    await step.tabs.switch(step.tabs.at(step.operation["tabIndex"]))
    await step.looker.look()
    return step.looker.window(0, step.operation["maxChars"]) | await tabs(step)
