"""Supervisors that share a home and a workspace, each `melra serve` on stdio, started again when it dies."""

import itertools
import json
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from random import Random
from typing import Any

import trio

from benchmarks.chaos import processes
from benchmarks.chaos.launcher import Launcher
from benchmarks.chaos.site import Site

Json = dict[str, Any]

_HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "faults", "version": "1"},
}
_RESTART_PAUSE_S = 0.2


class NoAnswer(Exception):
    """The supervisor died, or refused the call."""


class Process:
    def __init__(self, launcher: Launcher, site: Site, *arguments: str, patched: Sequence[str] = ()) -> None:
        (their_input, ours_to_write), (ours_to_read, their_output) = os.pipe(), os.pipe()
        streams = their_input, their_output, os.open(site.log, os.O_WRONLY | os.O_APPEND)
        self.pid, self.pidfd = launcher.start(arguments, site.environment, streams, patched)
        for fd in streams:
            os.close(fd)
        self.input, self.output = trio.lowlevel.FdStream(ours_to_write), trio.lowlevel.FdStream(ours_to_read)

    async def ended(self) -> None:
        await trio.lowlevel.wait_readable(self.pidfd)

    def close(self) -> None:
        processes.kill(self.pidfd)
        os.close(self.pidfd)
        self.input.close()
        self.output.close()


class Supervisor(Process):
    """With a client of its own: the SDK's would start the process itself, and cost more than the server."""

    def __init__(self, launcher: Launcher, site: Site, patched: Sequence[str]) -> None:
        super().__init__(launcher, site, "serve", patched=patched)
        self.ready = self.killed = self._gone = False
        self._ids = itertools.count()
        self._turn = trio.Lock()
        self._waiting: dict[int, trio.MemorySendChannel[Json]] = {}

    async def listen(self) -> None:
        unread = b""
        async for data in self.output:
            *lines, unread = (unread + data).split(b"\n")
            for message in map(json.loads, lines):
                if waiting := self._waiting.get(message.get("id")):
                    waiting.send_nowait(message)
        self.ready, self._gone = False, True
        for waiting in self._waiting.values():
            waiting.close()

    async def greet(self) -> None:
        with suppress(NoAnswer):
            await self.ask("initialize", _HELLO)
            await self._send({"method": "notifications/initialized"})
            self.ready = not self._gone

    async def ask(self, method: str, parameters: Json) -> Json:
        number = next(self._ids)
        self._waiting[number], answers = trio.open_memory_channel[Json](1)
        try:
            await self._send({"id": number, "method": method, "params": parameters})
            return (await answers.receive())["result"]
        except trio.EndOfChannel:
            raise NoAnswer from None
        finally:
            del self._waiting[number]

    async def _send(self, message: Json) -> None:
        async with self._turn:
            if self._gone:
                raise NoAnswer
            try:
                await self.input.send_all(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            except (trio.BrokenResourceError, trio.ClosedResourceError):
                raise NoAnswer from None


class Supervisors:
    def __init__(self, launcher: Launcher, site: Site, patched: Sequence[str]) -> None:
        self.launcher, self._site, self._patched = launcher, site, patched
        self.living: dict[int, Supervisor] = {}
        self._answer = trio.Event()
        # Of refusals, and of tasks that ended badly.
        self.codes = Counter[str]()
        self.unprovoked_exits = 0
        self._closing = False

    async def keep_one_running(self) -> None:
        while not self._closing:
            supervisor = Supervisor(self.launcher, self._site, self._patched)
            self.living[supervisor.pid] = supervisor
            try:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(supervisor.listen)
                    await supervisor.greet()
                    served = supervisor.ready
                await supervisor.ended()
            finally:
                self.living.pop(supervisor.pid).close()
            if not (supervisor.killed or self._closing):
                # One may refuse to start, as on a full disk. None may stop.
                self.unprovoked_exits += served
                await trio.sleep(_RESTART_PAUSE_S)

    async def call(self, chance: Random, tool: str, **arguments: Any) -> Json:
        while not (ready := [each for each in self.living.values() if each.ready]):  # noqa: ASYNC110
            await trio.sleep(0.03)
        result = await chance.choice(ready).ask("tools/call", {"name": tool, "arguments": arguments})
        self._answer.set()
        self._answer = trio.Event()
        if result.get("isError"):
            self.hear(result["_meta"]["melra/error"]["code"])
            raise NoAnswer
        return json.loads(result["content"][0]["text"])

    async def answered(self, calls: int) -> None:
        for _ in range(calls):
            await self._answer.wait()

    def hear(self, code: str) -> None:
        self.codes[code.partition(":")[0]] += 1

    def close(self) -> None:
        """As a client does, by ending their input."""
        self._closing = True
        for supervisor in self.living.values():
            supervisor.input.close()
