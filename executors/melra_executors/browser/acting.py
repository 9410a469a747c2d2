"""The actions that click, press keys, and carry files."""

from __future__ import annotations

import asyncio
import mimetypes
import os
import re
import stat
from contextlib import suppress
from typing import TYPE_CHECKING

from playwright.async_api import Download, ElementHandle, Error, FilePayload, Frame
from playwright.async_api import TimeoutError as TimedOut

from melra_executors.browser import scripts
from melra_executors.browser.aiming import aim_at, spare_password
from melra_executors.browser.finding import POLL_SECONDS, Found
from melra_executors.browser.limits import MAX_TEXT_CHARS
from melra_executors.browser.refusals import Refusal, in_short
from melra_executors.browser.starting import DOWNLOADS
from melra_executors.browser.step import Step
from melra_executors.browser.tabs import discard

if TYPE_CHECKING:
    from melra_executors.pipe import Message

_MADE = re.compile(r"- click action done\s+- waiting for scheduled navigations to finish")
# Not what is in the way: Playwright quotes that cut short, which could leave the start of a password.
_HINDRANCE = re.compile(r"element is (?:not (?:enabled|visible|stable)|outside of the viewport)|intercepts")
_CLEARING = {
    "another element is in the way": "Inspect the page, and first close any dialog or banner that covers it.",
    "element is not enabled": "Inspect the page: a field may have to be filled first.",
}
_HOVERS = 20


async def click(step: Step) -> Message:
    frame = await click_on(step, await step.finder.one(step.operation["target"]))
    return {"clicked": True, **await step.looker.after(step.operation, frame)}


async def click_on(step: Step, found: Found) -> Frame:
    await step.finder.refuse_other_frames(found)
    await step.begin()
    try:
        await _rest_on_icon(step, found)
        await found.locator.click(timeout=step.finder.left_ms)
    except TimedOut as error:
        # Playwright's log says how far it got.
        if _MADE.search(error.message):
            # Only the page that it leads to is slow.
            return found.frame
        if "performing click action" in error.message:
            raise
        step.finder.require_origin()
        why = (_HINDRANCE.findall(error.message) or ["it has gone"])[-1]
        why = "another element is in the way" if why == "intercepts" else why
        fix = _CLEARING.get(why, "Inspect the page, and aim at what it shows now.")
        raise Refusal("target_not_clickable", f"No click was made: {why}.", fix) from None
    except Error as error:
        # A button may close its own window.
        was_sent = "performing click action" in error.message
        if not (was_sent and found.frame.page.is_closed() and step.tabs.pages):
            raise
    return found.frame


async def _rest_on_icon(step: Step, found: Found) -> None:
    """One that swaps its picture under the pointer has no size until that has come, and a click misses it."""
    if not (found.may_be_icon and await found.locator.locator("melra-wordless=now").count()):
        return
    for _ in range(_HOVERS):
        await found.locator.hover(timeout=step.finder.left_ms)
        await asyncio.sleep(POLL_SECONDS)
        if await found.locator.locator("melra-hovered=now").count() or step.finder.is_late:
            return


async def press(step: Step) -> Message:
    operation, finder = step.operation, step.finder
    finder.require_origin()
    found = await finder.one(operation["target"]) if "target" in operation else await finder.focused()
    await spare_password(step, found.locator, operation["key"])
    if "target" in operation:
        await finder.refuse_other_frames(found)
        await aim_at(step, await found.locator.element_handle(timeout=finder.left_ms), operation["key"])
    await step.begin()
    try:
        if "target" in operation:
            await found.locator.press(operation["key"], timeout=finder.left_ms)
        else:
            await step.page.keyboard.press(operation["key"])
    except Error as error:
        if not in_short(error).startswith("Unknown key"):
            raise
        # It has left them held down.
        for modifier in ("Shift", "Control", "Alt", "Meta"):
            if modifier in operation["key"]:
                await step.page.keyboard.up(modifier)
        fix = "Write it as Enter, ArrowDown, a or Control+a."
        raise Refusal("key_unknown", f"{in_short(error)}.", fix) from None
    return {"pressed": True, **await step.looker.after(operation, found.frame)}


async def upload(step: Step) -> Message:
    files: list[FilePayload] = []
    start = 0
    for name, size in step.request["files"]:
        kind = mimetypes.guess_type(name)[0] or "application/octet-stream"
        files.append({"name": name, "mimeType": kind, "buffer": step.blob[start : start + size]})
        start += size
    found = await step.finder.one(step.operation["target"], hidden_too=True)
    element = await found.locator.element_handle(timeout=step.finder.left_ms)
    if (await element.evaluate(scripts.FIELD))["kind"] != "file":
        element = await _field_behind(step, found)
    if len(files) > 1 and not (await element.evaluate(scripts.FIELD))["multiple"]:
        raise Refusal("target_unfit", "The target takes one file only.", "Name one.")
    await step.begin()
    await element.set_input_files(files, timeout=step.finder.left_ms)
    return {"uploaded": len(files), **await step.looker.after(step.operation, found.frame)}


async def _field_behind(step: Step, button: Found) -> ElementHandle:
    """The field for which a click opens the dialog for choosing files."""
    clicked = False
    try:
        async with step.page.expect_file_chooser(timeout=step.finder.left_ms + 1000) as opening:
            await click_on(step, button)
            clicked = True
    except TimedOut:
        if not clicked:
            raise
        raise _after_click("upload_failed", "it asked for no file") from None
    element = (await opening.value).element
    if await element.owner_frame() is not button.frame:
        raise _after_click("upload_failed", "another frame asked for the file, and was not given it")
    return element


async def download(step: Step) -> Message:
    found = await step.finder.one(step.operation["target"])
    coming = step.tabs.download = asyncio.get_running_loop().create_future()
    await click_on(step, found)
    try:
        begun = await asyncio.wait_for(coming, step.finder.left_ms / 1000)
    except TimeoutError:
        raise _after_click("download_failed", "no download began") from None
    try:
        step.content = await _content(step, begun, step.request["maxBytes"])
    finally:
        await discard(begun)
    if step.veil and any(
        step.veil.is_in(step.content.decode(each, "replace")) for each in ("utf-8", "utf-16")
    ):
        raise _after_click("password_guarded", "the file holds a password, and was not saved")
    name = step.veil.over(begun.suggested_filename, MAX_TEXT_CHARS)
    return {"downloaded": True, "name": name, "url": step.tabs.url_of(begun)}


async def _content(step: Step, download: Download, most: int) -> bytes:
    too_large = _after_click("download_too_large", f"the file is past the {most} bytes of `maxFileBytes`")
    ending = asyncio.ensure_future(download.failure())
    try:
        while not (await asyncio.wait([ending], timeout=POLL_SECONDS))[0]:
            if _largest_download() > most:
                raise too_large
            if step.finder.is_late:
                raise _after_click("download_failed", "the file had not come whole within `timeoutMs`")
    finally:
        ending.cancel()
    if failure := ending.result():
        raise _after_click("download_failed", f"the download broke off ({failure})")
    # Chromium can write there, so what is there may be anything.
    with open(os.open(await download.path(), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:  # noqa: ASYNC230
        content = file.read(most + 1) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else None
    if content is None:
        raise _after_click("download_failed", "what came is no file")
    if len(content) > most:
        raise too_large
    return content


def _largest_download() -> int:
    with suppress(OSError), os.scandir(DOWNLOADS) as entries:
        return max((entry.stat().st_size for entry in entries), default=0)
    return 0


def _after_click(code: str, what: str) -> Refusal:
    fix = "Inspect the page before you click again."
    return Refusal(code, f"The click was made, but {what}.", fix, {"clicked": True})


async def close(step: Step) -> Message:
    index = step.operation.get("tabIndex")
    await (step.page if index is None else step.tabs.at(index)).close()
    return {"closed": True, "tabs": await step.tabs.listed()}
