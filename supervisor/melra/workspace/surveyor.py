"""Ask what a command must not see, of an executor that keeps watch over the workspace."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Annotated

import trio
from pydantic import Field

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.wire import Wire
from melra.sandbox.channel import Channel, ExecutorFault
from melra.sandbox.pool import Pool
from melra.workspace.receiving import ExecutorPath
from melra_executors.changes import MAX_CHANGES

_Paths = Annotated[list[ExecutorPath], Field(max_length=MAX_CHANGES)]


class Survey(Wire):
    hidden: _Paths
    # The working tree and the index of each repository that tracks a hidden path.
    indexes: list[Annotated[list[ExecutorPath], Field(min_length=2, max_length=2)]]
    scratch: _Paths
    # The hidden paths that Git tracks, if they were asked for.
    tracked: _Paths = []


class Surveyor:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._turn = trio.Lock()
        self._watching = ExitStack()
        self._channel: Channel | None = None
        self._generation = 0

    async def look(self, scratch: Sequence[str] | None = None, *, tracked: bool = False) -> Survey:
        """With `scratch`, also find the scratch folders: those that exist, and those among these paths."""
        request = {"type": "survey", "scratch": scratch, "tracked": tracked}
        async with self._turn:
            if self._channel and self._generation == self._pool.generation():
                # It may have gone with its sandbox, through no fault of this request.
                with suppress(ExecutorFault):
                    return await self._ask(self._channel, request)
            self.close()
            self._generation = self._pool.generation()
            self._channel = self._watching.enter_context(await self._pool.one_shot("reader")).channel
            return await self._ask(self._channel, request)

    async def _ask(self, channel: Channel, request: JsonObject) -> Survey:
        try:
            await channel.send(request)
            return await channel.found(Survey)
        except BaseException:
            self.close()
            raise

    async def warm_up(self) -> None:
        with suppress(MelraError):
            await self.look()

    def close(self) -> None:
        self._channel = None
        self._watching.close()
