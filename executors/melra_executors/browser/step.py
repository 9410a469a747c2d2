"""One action in hand, with all that it works with."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from playwright.async_api import Page

from melra_executors.browser.finding import Finder
from melra_executors.browser.looking import Looker
from melra_executors.browser.tabs import Tabs
from melra_executors.browser.veiling import Veil

if TYPE_CHECKING:
    from melra_executors.pipe import Message


@dataclass
class Step:
    request: Message
    # The files to upload, one after the other.
    blob: bytes
    tabs: Tabs
    page: Page
    looker: Looker
    finder: Finder
    veil: Veil
    # Returns once the supervisor knows that the page may have been acted on.
    announce: Callable[[], Awaitable[None]]
    has_begun: bool = False
    # A screenshot or a download.
    content: bytes = b""
    # Each reads a field again, and says whether it holds what was put there. None if it has gone.
    checks: list[Callable[[], Awaitable[bool | None]]] = field(default_factory=list)

    @property
    def operation(self) -> Message:
        found: Message = self.request["operation"]
        return found

    async def begin(self) -> None:
        self.finder.require_origin()
        if not self.has_begun:
            await self.announce()
            self.has_begun = True
            self.tabs.awaited.clear()
            self.tabs.accepts = bool(self.operation.get("accept"))
            self.tabs.answer = self.operation.get("value", "") if self.operation["action"] != "type" else ""
