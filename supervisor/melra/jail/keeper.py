"""The supervisor's side of a running jail."""

import os
import socket
from contextlib import suppress
from typing import Annotated

import trio
from pydantic import Field

from melra.contract.errors import MelraError
from melra.contract.wire import Wire
from melra.effects.handler import Surroundings
from melra.kernel.caller import Caller
from melra.sandbox.channel import ExecutorFault
from melra.sandbox.process import Sandbox
from melra.serve.web.peers import Peer

_LOOK_SECONDS = 0.25
_REST_FACTOR = 10
_REFRESH_SECONDS = 10.0


class _Started(Wire):
    pid_namespace: int


class _Ended(Wire):
    status: Annotated[int, Field(ge=-64, le=255)]


class Keeper:
    def __init__(self, sandbox: Sandbox, surroundings: Surroundings, owner: str) -> None:
        self._channel = sandbox.channel
        self._surroundings = surroundings
        self._caller = Caller(owner, "jail", shares=True)
        self._pid_namespace: int | None = None
        self._sending = trio.Lock()
        self._refreshing = trio.Lock()
        self._refreshed = trio.Event()
        self._told: object = None
        self.stopped_by: int | None = None

    async def await_start(self) -> None:
        _, message, _ = await self._channel.receive("started")
        self._pid_namespace = self._channel.checked(_Started, message).pid_namespace

    def identify(self, connection: socket.socket) -> Caller | None:
        """The socket is in the jail, but the user's other processes can find it through /proc."""
        with suppress(OSError):
            if os.stat(f"/proc/{Peer.of(connection).pid}/ns/pid").st_ino == self._pid_namespace:
                return self._caller
        return None

    async def await_end(self) -> int:
        """The exit code, as a shell would give it."""
        try:
            while (received := await self._channel.receive("found", "result"))[0] == "found":
                self._refreshed.set()
        except ExecutorFault as fault:
            cause = f"The jail's first process failed ({fault.code}), and the agent ended with it."
            raise MelraError("jail_lost", cause, "Start it again. Its home and its tasks are kept.") from None
        status = self._channel.checked(_Ended, received[1]).status
        return status if status >= 0 else 128 - status

    async def signal(self, number: int, *, last: bool) -> None:
        self.stopped_by = number if last else self.stopped_by
        await self._send({"type": "signal", "number": number, "last": last})

    async def refresh(self, *, if_news: bool = False) -> None:
        """Returns once the jail sees the workspace as it now is."""
        with trio.move_on_after(_REFRESH_SECONDS), suppress(MelraError):
            async with self._refreshing:
                known = {
                    "hidden": (await self._surroundings.surveyor.look()).hidden,
                    "patterns": self._surroundings.policy.hidden_patterns,
                }
                if known != self._told or not if_news:
                    self._told, self._refreshed = known, trio.Event()
                    await self._send({"type": "refresh", **known})
                    await self._refreshed.wait()

    async def follow_hidden_paths(self) -> None:
        while True:
            began = trio.current_time()
            await self.refresh(if_news=True)
            await trio.sleep(max(_LOOK_SECONDS, (trio.current_time() - began) * _REST_FACTOR))

    async def _send(self, order: dict[str, object]) -> None:
        # Half a message would spoil the pipe.
        with trio.CancelScope(shield=True):
            async with self._sending:
                await self._channel.send(order)
