"""The tabs of one browser, and what their pages do unasked: dialogs, popups and downloads."""

from __future__ import annotations

import asyncio
import re
from contextlib import suppress
from typing import TYPE_CHECKING
from weakref import WeakSet

from playwright.async_api import BrowserContext, Dialog, Download, Error, Frame, Page, Request

from melra_executors.browser.limits import MAX_NOTED, MAX_TABS, MAX_TEXT_CHARS, MAX_URL_CHARS
from melra_executors.browser.refusals import Refusal
from melra_executors.browser.veiling import Veil

if TYPE_CHECKING:
    from melra_executors.pipe import Message

# As Chromium spells a URL, so there is one way to write each origin.
_ORIGIN = re.compile(r"(?:blob:)?(https?://)(?:[^/@]*@)?([^/]{1,300})/")
_TITLE_SECONDS = 2


def origin_of(frame: Frame) -> str | None:
    """A frame that has none of its own was made by its parent."""
    if found := _ORIGIN.match(frame.url):
        return found[1] + found[2]
    return origin_of(frame.parent_frame) if frame.parent_frame else None


class Tabs:
    def __init__(self, context: BrowserContext, veil: Veil, *, ours: bool) -> None:
        """In a browser that is not `ours`, tabs that were there are left alone."""
        self.pages: list[Page] = []
        self.crashed: WeakSet[Page] = WeakSet()
        self.allows_popups = False
        # For the action in hand: whether a dialog gets a yes, with what answer, and where a download goes.
        self.accepts, self.answer = False, ""
        self.download: asyncio.Future[Download] | None = None
        # What scripts have asked for since a page was last acted on, and has not been answered.
        self.awaited: set[Request] = set()
        self._leaving: WeakSet[Frame] = WeakSet()
        self._context, self._veil = context, veil
        self._active: Page | None = None
        self._known: WeakSet[Page] = WeakSet()
        self._noted: dict[str, list[Message]] = {}
        self._opening = asyncio.Lock()
        if ours:
            context.on("page", self._on_popup)
            for page in context.pages:
                self._adopt(page)

    @property
    def current(self) -> Page | None:
        return self._active if self._active in self.pages else next(reversed(self.pages), None)

    async def page(self) -> Page:
        return self.current or await self.open()

    async def open(self) -> Page:
        if len(self.pages) >= MAX_TABS:
            raise Refusal("too_many_tabs", f"There are {MAX_TABS} tabs already.", "Close one.")
        async with self._opening:
            page = self._active = await self._context.new_page()
            self._adopt(page)
        return page

    def at(self, index: int) -> Page:
        if index >= len(self.pages):
            raise Refusal("tab_not_found", f"There is no tab {index}.", "`tabs` lists them.")
        return self.pages[index]

    async def switch(self, page: Page) -> None:
        self._active = page
        await page.bring_to_front()

    async def listed(self) -> list[Message]:
        async def describe(index: int, page: Page) -> Message:
            title = ""
            with suppress(Error, TimeoutError):
                title = await asyncio.wait_for(page.title(), _TITLE_SECONDS)
            found = {"url": self.url_of(page), "title": self._veil.over(title, MAX_TEXT_CHARS)}
            return {"index": index, **found, "active": page is self.current}

        return list(await asyncio.gather(*(describe(*each) for each in enumerate(self.pages))))

    def url_of(self, page: Page | Download) -> str:
        return self._veil.over(page.url, MAX_URL_CHARS)

    def take_notes(self) -> dict[str, list[Message]]:
        noted, self._noted = self._noted, {}
        return noted

    def _note(self, what: str, note: Message) -> None:
        if len(notes := self._noted.setdefault(what, [])) < MAX_NOTED:
            notes.append(note)

    def _adopt(self, page: Page) -> None:
        self._known.add(page)
        self.pages.append(page)
        page.on("close", lambda _: self.pages.remove(page))
        page.on("crash", lambda _: self.crashed.add(page))
        page.on("dialog", self._on_dialog)
        page.on("popup", self._on_popup)
        page.on("download", self._on_download)
        page.on("request", self._on_request)
        page.on("framenavigated", self._on_navigated)
        page.on("response", lambda response: self.awaited.discard(response.request))
        page.on("requestfailed", lambda request: self.awaited.discard(request))

    def _on_request(self, request: Request) -> None:
        if request.is_navigation_request() and request.frame.parent_frame is None:
            # Playwright may never tell the end of what the old document has asked for.
            self._leaving.add(request.frame)
        elif request.resource_type in ("fetch", "xhr") and len(self.awaited) < MAX_NOTED:
            self.awaited.add(request)

    def _on_navigated(self, frame: Frame) -> None:
        if frame in self._leaving:
            self._leaving.discard(frame)
            self.awaited.clear()

    def is_awaiting(self, page: Page) -> bool:
        return any(each.frame.page is page and not each.frame.is_detached() for each in self.awaited)

    async def _on_popup(self, page: Page) -> None:
        async with self._opening:
            if page in self._known or page.is_closed():
                return
            self._known.add(page)
        stays = self.allows_popups and len(self.pages) < MAX_TABS
        self._note("popups", {"url": self.url_of(page), "blocked": not stays})
        if stays:
            self._active = self.current
            self._adopt(page)
            return
        with suppress(Error):
            await page.close()

    async def _on_dialog(self, dialog: Dialog) -> None:
        # An alert asks nothing, and whoever leaves a page has decided to.
        asked_for = self.accepts and dialog.page is self.current
        accepted = asked_for or dialog.type in ("alert", "beforeunload")
        text = self._veil.over(dialog.message, MAX_TEXT_CHARS)
        self._note("dialogs", {"type": dialog.type, "text": text, "accepted": accepted})
        with suppress(Error):
            await (dialog.accept(self.answer or dialog.default_value) if accepted else dialog.dismiss())

    async def _on_download(self, download: Download) -> None:
        if self.download and not self.download.done() and download.page is self.current:
            self.download.set_result(download)
            return
        self._note("unsavedDownloads", {"url": self.url_of(download)})
        await discard(download)


async def discard(download: Download) -> None:
    with suppress(Error):
        await download.cancel()
        await download.delete()
