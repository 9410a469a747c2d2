"""Look at the agents once for all who wait, and wake them when something has changed."""

import math
from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

from melra.contract.errors import MelraError
from melra.mesh.panes import Agent, Panes

T = TypeVar("T")
# For what comes about by the clock alone.
_RECHECK_SECONDS = 5.0


class Lookout:
    def __init__(self, panes: Panes) -> None:
        self._panes = panes
        self._turn = trio.Lock()
        self._seen: list[Agent] | MelraError = []
        self._begun = -math.inf
        self._news = trio.Event()
        self._waiters = 0
        self._wanted = trio.Event()

    async def look(self) -> list[Agent]:
        """As they were at some moment after this was called."""
        await self._refresh(not_before=trio.current_time())
        return self._latest()

    async def _refresh(self, not_before: float) -> None:
        async with self._turn:
            if self._begun >= not_before:
                return
            begun, before = trio.current_time(), self._seen
            try:
                self._seen = await self._panes.agents()
            except MelraError as error:
                self._seen = error
            self._begun = begun
            if self._seen != before:
                self._tell()

    def _latest(self) -> list[Agent]:
        if isinstance(self._seen, MelraError):
            raise MelraError.of(self._seen)
        return self._seen

    def _tell(self) -> None:
        self._news.set()
        self._news = trio.Event()

    async def until(
        self, check: Callable[[list[Agent]], Awaitable[T | None]], *, every: float = _RECHECK_SECONDS
    ) -> T:
        """The first thing that `check` finds. The caller sets the time limit."""
        self._waiters += 1
        self._wanted.set()
        try:
            await self.look()
            while True:
                news = self._news
                if (found := await check(self._latest())) is not None:
                    return found
                with trio.move_on_after(every):
                    await news.wait()
                await self._refresh(not_before=trio.current_time() - every)
        finally:
            self._waiters -= 1

    async def keep_watch(self, rung: Callable[[], Awaitable[None]]) -> None:
        while True:
            if not self._waiters:
                self._wanted = trio.Event()
                await self._wanted.wait()
            with trio.move_on_after(self._panes.poll_seconds) as quiet:
                await rung()
            await self._refresh(not_before=trio.current_time())
            if not quiet.cancelled_caught:
                self._tell()
