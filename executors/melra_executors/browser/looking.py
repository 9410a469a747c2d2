"""Wait for a page to be quiet, take its snapshot, and remember what the references in that stand for."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from playwright.async_api import Error, Frame, Page
from playwright.async_api import TimeoutError as TimedOut

from melra_executors.browser import scripts
from melra_executors.browser.limits import (
    FRAME_SECONDS,
    LOOK_SECONDS,
    MAX_FRAMES,
    MAX_OUTLINED_ELEMENTS,
    MAX_PAGE_CHARS,
    MAX_TEXT_CHARS,
)
from melra_executors.browser.outline import (
    MAX_NAME_CHARS,
    Node,
    Outliner,
    label_of,
    squeezed,
    without_passwords,
)
from melra_executors.browser.tabs import Tabs, origin_of
from melra_executors.browser.veiling import Veil
from melra_executors.failure import Failure

if TYPE_CHECKING:
    from melra_executors.pipe import Message

_REF = re.compile(r"\[(e[0-9]+)\]")
_CAPTCHA = re.compile(r"/recaptcha/|hcaptcha\.com/|challenges\.cloudflare\.com/")
_ONLY_TEXT = "(This page is too large or too slow for references. Name targets by selector, role or text.)\n"
_AWAITING = "\n(The page is still waiting for a server. Read it again before you repeat an action.)"
_TRIES = 4
# A snapshot cannot be called off, so that of a larger page is not taken on the chance that it will do.
_MAX_EARLY_ELEMENTS = 2000
_SURVEY_SECONDS = 0.025


class Referent(NamedTuple):
    frame: Frame
    # When the frame's document was made, which tells it from the next one.
    born: float
    # Playwright's own, which is unique only within a document.
    aria_ref: str
    role: str
    name: str


@dataclass
class Snapshot:
    page: Page
    title: str
    text: str = ""
    referents: dict[str, Referent] = field(default_factory=dict)
    # For each reference, what the supervisor needs to show a person.
    described: dict[str, Message] = field(default_factory=dict)


class Looker:
    def __init__(self, tabs: Tabs, veil: Veil, next_ref: int) -> None:
        # Only the references in this one are good.
        self.latest: Snapshot | None = None
        self._tabs, self._veil, self._next_ref = tabs, veil, next_ref
        self._took_seconds = 0.0

    async def after(self, operation: Message, frame: Frame | None = None) -> Message:
        """The page once it, and the frame that was acted on, has been quiet."""
        page, began = await self._tabs.page(), time.monotonic()
        quiet_ms = operation["settleQuietMs"]
        frames = {page.main_frame, frame or page.main_frame}
        waits = asyncio.gather(*(_quiet(each, quiet_ms, operation["settleTimeoutMs"]) for each in frames))
        # Most pages stay as they are, so a snapshot is timed to end with the wait, and is kept if they do.
        early = None
        lead = max(quiet_ms / 2000, quiet_ms / 1000 - 1.5 * self._took_seconds - _SURVEY_SECONDS)
        # A change in a frame that is not watched would be missed.
        if frames >= set(page.frames) and not (await asyncio.wait([waits], timeout=lead))[0]:
            with suppress(Error, TimeoutError):
                async with asyncio.timeout(FRAME_SECONDS):
                    if _size(surveys := await _surveys(page)) <= _MAX_EARLY_ELEMENTS:
                        early = await self._take(page, surveys, ())
        found = await waits
        settle = {"quiet": all(each.quiet for each in found), "ms": round((time.monotonic() - began) * 1000)}
        if early and page is self._tabs.current and not any(each.changed for each in found):
            self.latest = early
        else:
            await self.look()
        return {**self.window(0, operation["maxChars"]), "settle": settle}

    async def look(self, wanted: Collection[str] = ()) -> Snapshot:
        tries = _TRIES
        while True:
            page = await self._tabs.page()
            try:
                async with asyncio.timeout(LOOK_SECONDS):
                    self.latest = await self._take(page, await _surveys(page), wanted)
            except TimeoutError:
                cause = f"The page did not say what it shows within {LOOK_SECONDS} s."
                raise Failure("browser_page_unresponsive", cause, "Close its tab.") from None
            except Error:
                # It has been replaced meanwhile, most likely.
                if (tries := tries - 1) == 0 or page in self._tabs.crashed:
                    raise
            else:
                return self.latest

    def window(self, offset: int, most: int) -> Message:
        """A part of the latest snapshot, which ends with a line if it can."""
        if (snapshot := self.latest) is None:
            raise RuntimeError("there is no snapshot")
        found = paged(snapshot.text, offset, most)
        refs = dict.fromkeys(each for each in _REF.findall(found["text"]) if each in snapshot.described)
        found |= {"url": self._tabs.url_of(snapshot.page), "title": snapshot.title}
        if any(_CAPTCHA.search(frame.url) for frame in snapshot.page.frames):
            found["captcha"] = True
        return found | {"refs": [snapshot.described[each] for each in refs]}

    async def visible_text(self, page: Page, *, with_fields: bool = False) -> str:
        """Of every frame that is shown. Passwords are not hidden in it."""

        async def of(frame: Frame) -> str:
            if frame.parent_frame and not await (await frame.frame_element()).is_visible():
                return ""
            return str(await frame.evaluate(scripts.VISIBLE_TEXT, [MAX_PAGE_CHARS, with_fields]))

        others = (asyncio.wait_for(of(frame), FRAME_SECONDS) for frame in _inner_frames(page))
        texts = await asyncio.gather(of(page.main_frame), *others, return_exceptions=True)
        if isinstance(texts[0], BaseException):
            raise texts[0]
        return "\n".join(each for each in texts if isinstance(each, str))[:MAX_PAGE_CHARS]

    async def _take(self, page: Page, surveys: dict[Frame, Message], wanted: Collection[str]) -> Snapshot:
        began = time.monotonic()
        snapshot = Snapshot(page, self._veil.over(str(surveys[page.main_frame]["title"]), MAX_TEXT_CHARS))
        if (tree := await _tree(page, surveys)) is None:
            snapshot.text = _ONLY_TEXT + self._veil.over(await self.visible_text(page))
            return snapshot
        holders = list(_frame_elements(tree))[:MAX_FRAMES] if len(page.frames) > 1 else []
        found = await asyncio.gather(*(_frame_in(page, each) for each in holders))
        frames = {id(holder): frame for holder, frame in zip(holders, found, strict=True)}
        if not surveys.keys() >= set(filter(None, found)):
            # A frame has loaded meanwhile.
            surveys = await _surveys(page)
        earlier = {each: ref for ref, each in self.latest.referents.items()} if self.latest else {}
        passwords = {squeezed(str(value)) for each in surveys.values() for value in each["passwords"]}

        def refer(node: Node, holder: Node | None) -> str:
            frame = frames.get(id(holder)) if holder else page.main_frame
            if frame is None or frame not in surveys:
                return "no reference"
            referent = Referent(
                frame, surveys[frame]["born"], node["ref"], node["role"], node.get("name", "")
            )
            if (ref := earlier.get(referent)) is None:
                ref, self._next_ref = f"e{self._next_ref}", self._next_ref + 1
            snapshot.referents[ref] = referent
            label = without_passwords(label_of(node), referent.role, passwords)
            snapshot.described[ref] = {
                "ref": ref,
                "role": referent.role,
                "name": self._veil.over(label, MAX_NAME_CHARS),
                "origin": self._veil.over(origin_of(frame) or ""),
            }
            return ref

        snapshot.text = Outliner(self._veil, refer, passwords, wanted).text(tree)[:MAX_PAGE_CHARS]
        snapshot.text += _AWAITING * self._tabs.is_awaiting(page)
        self._took_seconds = time.monotonic() - began
        return snapshot


def paged(text: str, offset: int, most: int) -> Message:
    end = offset + most
    if end >= len(text):
        return {"text": text[offset:], "truncated": False}
    end = text.rfind("\n", offset + most // 2, end) + 1 or end
    return {"text": text[offset:end], "truncated": True, "nextOffset": end, "totalChars": len(text)}


class _Waited(NamedTuple):
    quiet: bool
    changed: bool = True


async def _quiet(frame: Frame, quiet_ms: int, limit_ms: int) -> _Waited:
    deadline, replaced = time.monotonic() + limit_ms / 1000, False
    while (left := deadline - time.monotonic()) > 0 and not (frame.is_detached() or frame.page.is_closed()):
        try:
            if replaced:
                await frame.wait_for_load_state("domcontentloaded", timeout=left * 1000)
            asking = frame.evaluate(scripts.QUIET, [quiet_ms, (deadline - time.monotonic()) * 1000])
            found = await asyncio.wait_for(asking, left + FRAME_SECONDS)
            return _Waited(found["quiet"] is True, replaced or found["changed"] is not False)
        except Error:
            replaced = True
            await asyncio.sleep(0.01)
        except (TimeoutError, TypeError, KeyError):
            break
    return _Waited(quiet=False)


def _inner_frames(page: Page) -> list[Frame]:
    """Those that have loaded something."""
    return [frame for frame in page.frames[1:MAX_FRAMES] if frame.url]


async def _survey(frame: Frame) -> Message:
    await frame.locator("melra-hints=on").count()
    found: Message = await frame.evaluate(scripts.SURVEY)
    return found


async def _surveys(page: Page) -> dict[Frame, Message]:
    frames = _inner_frames(page)
    others = (asyncio.wait_for(_survey(frame), FRAME_SECONDS) for frame in frames)
    own, *rest = await asyncio.gather(_survey(page.main_frame), *others, return_exceptions=True)
    if isinstance(own, BaseException):
        raise own
    return {page.main_frame: own} | {
        frame: found for frame, found in zip(frames, rest, strict=True) if isinstance(found, dict)
    }


async def _tree(page: Page, surveys: dict[Frame, Message]) -> list[Node | str] | None:
    if _size(surveys) > MAX_OUTLINED_ELEMENTS:
        return None
    # Playwright would wait for ever for a frame that hangs.
    has_silent_frame = any(frame not in surveys for frame in page.frames)
    try:
        return list(await page.aria_snapshot_json(mode="ai", timeout=FRAME_SECONDS * 1000 * has_silent_frame))
    except TimedOut:
        return None


def _size(surveys: dict[Frame, Message]) -> int:
    return sum(int(each["size"]) for each in surveys.values())


def _frame_elements(tree: list[Node | str]) -> Iterator[Node]:
    nodes = list(tree)
    for node in nodes:
        if isinstance(node, dict):
            nodes += node.get("children", ())
            if node["role"] == "iframe" and "ref" in node and "children" in node:
                yield node


async def _frame_in(page: Page, holder: Node) -> Frame | None:
    with suppress(Error):
        element = await page.locator(f"aria-ref={holder['ref']}").element_handle(timeout=FRAME_SECONDS * 1000)
        frame = await element.content_frame()
        await element.dispose()
        return frame
    return None
