"""The warm pool: executors started ahead of their requests.

Our own code is forked in two standing sandboxes, one that can write the workspace and one
that cannot. Foreign code never shares a sandbox, so each command takes a whole one.
"""

import os
import socket
from collections import deque
from collections.abc import AsyncIterator, Callable, Hashable, Sequence
from contextlib import asynccontextmanager, closing, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

import trio

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError, sole_error
from melra.contract.wire import Wire
from melra.sandbox.backend import Backend, Kind, Site
from melra.sandbox.channel import Channel, ExecutorFault
from melra.sandbox.layers import Layers, discard
from melra.sandbox.process import Sandbox
from melra.sandbox.profiles import Bind
from melra_executors import landlock
from melra_executors.job import REPEATABLE

_SPARE_FORKS = 2
_NARROWED_FORKS = 8
_SPARE_SANDBOXES = 2
# Past this, callers wait their turn.
_MAX_COMMANDS = 32
# Lets the caller have its answer before the work of replacing a sandbox begins.
_REFILL_DELAY_SECONDS = 0.003
_NO_PATTERNS: JsonObject = {"protected": [], "hidden": [], "scratch": [], "scratchIfIgnored": []}


class _Probe(Wire):
    overlay: bool


@dataclass
class _Standing:
    sandbox: Sandbox
    spares: deque[Channel]
    starting: trio.Lock
    # Forks that have answered, by the folders that they are narrowed to, least recently used first.
    narrowed: dict[Hashable, Channel] = field(default_factory=dict)
    # One of its forks was lost, perhaps with all the others. A dying sandbox looks alive for a while.
    is_in_doubt: bool = False

    def fork(self) -> Channel:
        ours, theirs = socket.socketpair()
        # If the template has gone, the new pipe simply has nobody at its other end.
        with theirs, suppress(OSError):
            self.sandbox.channel.send_descriptor(theirs.fileno())
        return Channel(ours, self.sandbox.kill)

    async def still_forks(self) -> bool:
        while self.spares:
            self.spares.pop().close()
        with closing(self.fork()) as channel, suppress(ExecutorFault):
            await channel.send({"type": "greet"})
            await channel.receive("result")
            self.is_in_doubt = False
            return True
        return False


class Pool:
    def __init__(
        self, backend: Backend, site: Site, layers: Layers, nursery: trio.Nursery, setup: JsonObject
    ) -> None:
        self.backend = backend
        self.site = site
        self._layers = layers
        self._nursery = nursery
        self._setup = _full_setup(site, setup)
        self._standing: dict[Kind, _Standing] = {}
        self._spares: deque[Sandbox] = deque()
        self._keeps_spares = False
        self._root = self._identify_root()
        self._generation = 0
        self._overlay: bool | None = None if backend.confines else False
        self._commands = trio.Semaphore(_MAX_COMMANDS)

    def rebuild(self, backend: Backend, site: Site, setup: JsonObject) -> None:
        """For a new policy. Commands that are running keep their sandboxes."""
        self.backend, self.site, self._setup = backend, site, _full_setup(site, setup)
        self._generation += 1
        self._drop_all()

    def warm_up(self) -> None:
        """For a supervisor that will serve many requests. A failure shows when one needs a sandbox."""
        self._keeps_spares = True
        with suppress(MelraError):
            self._template("reader")
            self._template("writer")
        self._refill()

    def expect_a_command(self) -> None:
        """Start one sandbox ahead. A failure shows when it is needed."""
        with suppress(MelraError):
            self._spares.append(self._new_command_sandbox())

    async def one_shot(self, kind: Literal["reader", "writer"]) -> "OneShot":
        """A fresh fork, to be used in a `with` block."""
        self._drop_if_stale()
        standing = self._template(kind)
        if standing.sandbox.landlock is None:
            async with standing.starting:
                if standing is not self._standing.get(kind):
                    return await self.one_shot(kind)
                try:
                    await standing.sandbox.ready()
                except MelraError:
                    if self._standing.get(kind) is standing:
                        self._retire(kind)
                    raise
        if standing.is_in_doubt:
            if not await standing.still_forks() and self._standing.get(kind) is standing:
                self._retire(kind)
            return await self.one_shot(kind)
        channel = standing.spares.popleft() if standing.spares else standing.fork()
        return OneShot(channel, self.report(standing.sandbox), partial(self._after, kind, standing, channel))

    async def ask(
        self, kind: Literal["reader", "writer"], place: Hashable, request: JsonObject, blob: bytes = b""
    ) -> "OneShot":
        """A fork that has been sent the request, to be used in a `with` block.

        Forking and ending cost far more than a small read does. So a fork that has answered is
        asked again when `place` is the same. That is only a hint: the fork itself refuses a request
        for which it would have narrowed itself in any other way.
        """
        self._drop_if_stale()
        standing = self._standing.get(kind)
        if standing and (channel := standing.narrowed.pop(place, None)):
            after = partial(self._after, kind, standing, channel)
            executor = OneShot(channel, self.report(standing.sandbox), after)
            if await executor.takes(request, blob):
                return replace(executor, keep=partial(self._keep, kind, standing, place))
            after()
        executor = await self.one_shot(kind)
        if self._keeps_spares and request["type"] in REPEATABLE:
            executor.keep = partial(self._keep, kind, self._standing.get(kind), place)
        try:
            await executor.channel.send(request, blob)
        except BaseException:
            executor.channel.close()
            raise
        return executor

    def _keep(self, kind: Kind, standing: _Standing | None, place: Hashable, channel: Channel) -> None:
        if standing is None or self._standing.get(kind) is not standing or place in standing.narrowed:
            channel.close()
            return
        standing.narrowed[place] = channel
        if len(standing.narrowed) > _NARROWED_FORKS:
            standing.narrowed.pop(next(iter(standing.narrowed))).close()

    def _after(self, kind: Kind, standing: _Standing, used: Channel) -> None:
        standing.is_in_doubt |= used.is_lost
        while (
            self._keeps_spares
            and self._standing.get(kind) is standing
            and len(standing.spares) < _SPARE_FORKS
        ):
            standing.spares.append(standing.fork())

    @asynccontextmanager
    async def command(self, *, queued: bool = True) -> AsyncIterator[Sandbox]:
        """A sandbox of its own. Its layer lasts until the block ends; call `end` before reading it.

        One that is not `queued` takes no turn, since it may stay for days.
        """
        async with self._commands if queued else nullcontext():
            sandbox = await self._ready_command_sandbox()
            try:
                yield sandbox
            except BaseException:
                await sandbox.end()
                raise
            finally:
                self._nursery.start_soon(self._clear_away, sandbox)

    @asynccontextmanager
    async def apart(
        self,
        kind: Literal["proxy", "http", "desktop", "browser"],
        setup: JsonObject | None = None,
        binds: Sequence[Bind] = (),
    ) -> AsyncIterator[Sandbox]:
        """A new sandbox that has nothing of the workspace."""
        sandbox = Sandbox(self.backend, kind, self._layers.folder, setup or {}, binds)
        try:
            await sandbox.ready()
            yield sandbox
        finally:
            await sandbox.end()

    async def has_overlay(self) -> bool:
        """Whether a command's writes can be caught, found by really mounting one."""
        self._drop_if_stale()
        if self._overlay is None:
            sandbox = await self._ready_command_sandbox()
            try:
                await sandbox.channel.send({"type": "probe"})
                self._overlay = (await sandbox.channel.result(_Probe))[0].overlay
            except BaseException:
                self._nursery.start_soon(self._clear_away, sandbox)
                raise
            self._spares.appendleft(sandbox)
        return self._overlay

    def generation(self) -> int:
        """Goes up when executors have become stale: the workspace is another folder, or policy is new."""
        self._drop_if_stale()
        return self._generation

    def doubt_overlay(self) -> None:
        self._overlay = None

    def report(self, sandbox: Sandbox, *, on_bind: bool = False) -> JsonObject:
        """For the receipt: what really ran, and what this host could not enforce."""
        if not self.backend.confines:
            return {"backend": self.backend.name, "unenforced": ["footprint", "limits", "network"]}
        abi = sandbox.landlock or 0
        missing = {
            "landlock": abi < landlock.USABLE_FROM,
            "new_protected_paths": on_bind,
            "new_host_fifos": on_bind,
            "new_host_sockets": on_bind and abi < landlock.SOCKETS_FROM,
        }
        return {
            "backend": self.backend.name,
            **sandbox.facts,
            "profile": sandbox.profile.name,
            "profileDigest": sandbox.profile.digest,
            "unenforced": [name for name, is_missing in missing.items() if is_missing] + sandbox.unenforced,
        }

    def _template(self, kind: Kind) -> _Standing:
        standing = self._standing.get(kind)
        # One that died while starting is kept until `ready` has said why.
        if standing and standing.sandbox.landlock is not None and not standing.sandbox.alive:
            self._retire(kind)
        if kind not in self._standing:
            sandbox = Sandbox(self.backend, kind, self._layers.folder, self._setup)
            self._standing[kind] = _Standing(sandbox, deque(), trio.Lock())
        return self._standing[kind]

    def _retire(self, kind: Kind) -> None:
        if standing := self._standing.pop(kind, None):
            for channel in (*standing.spares, *standing.narrowed.values()):
                channel.close()
            self._nursery.start_soon(standing.sandbox.end)

    async def _ready_command_sandbox(self) -> Sandbox:
        self._drop_if_stale()
        while self._spares and not self._spares[0].alive:
            self._nursery.start_soon(self._clear_away, self._spares.popleft())
        sandbox = self._spares.popleft() if self._spares else self._new_command_sandbox()
        try:
            await sandbox.ready()
        except BaseException:
            self._nursery.start_soon(self._dispose, sandbox)
            raise
        return sandbox

    def _new_command_sandbox(self) -> Sandbox:
        layer = self._layers.new()
        try:
            return Sandbox(self.backend, "command", layer, self._setup)
        except MelraError:
            discard(layer)
            raise

    def _refill(self) -> None:
        with suppress(MelraError):
            while self._keeps_spares and len(self._spares) < _SPARE_SANDBOXES:
                self._spares.append(self._new_command_sandbox())

    async def _clear_away(self, sandbox: Sandbox) -> None:
        try:
            await trio.sleep(_REFILL_DELAY_SECONDS)
            self._refill()
        finally:
            await self._dispose(sandbox)

    async def _dispose(self, sandbox: Sandbox) -> None:
        await sandbox.end()
        await trio.to_thread.run_sync(discard, sandbox.layers)

    def _identify_root(self) -> tuple[int, int] | None:
        with suppress(OSError):
            status = os.stat(self.site.workspace)
            return status.st_dev, status.st_ino
        return None

    def _drop_if_stale(self) -> None:
        """A sandbox holds the folder that was the workspace when it started, even after a new clone."""
        if (root := self._identify_root()) != self._root:
            self._root = root
            self._generation += 1
            self._drop_all()

    def _drop_all(self) -> None:
        for kind in list(self._standing):
            self._retire(kind)
        while self._spares:
            self._nursery.start_soon(self._dispose, self._spares.pop())

    def close(self) -> None:
        self._keeps_spares = False
        self._drop_all()


def _sweep(backend: Backend, layers: Layers) -> None:
    # In turn: while a dead supervisor's layers are being removed, they look as if they were in use.
    backend.sweep()
    layers.sweep()


def _full_setup(site: Site, setup: JsonObject) -> JsonObject:
    return {"workspace": str(site.workspace), "reserved": site.reserved, **_NO_PATTERNS, **setup}


@dataclass
class OneShot:
    channel: Channel
    report: JsonObject
    after: Callable[[], None]
    keep: Callable[[Channel], None] | None = None

    async def takes(self, request: JsonObject, blob: bytes) -> bool:
        """For a fork that has been idle. Until it has said something, it has done nothing."""
        taken = False
        try:
            await self.channel.send(request, blob)
            taken = await self.channel.peek() != "unfit"
        except ExecutorFault as fault:
            if fault.code != "executor_lost":
                raise
        finally:
            if not taken:
                self.channel.close()
        return taken

    def __enter__(self) -> "OneShot":
        return self

    def __exit__(self, *_: object) -> None:
        if self.keep and self.channel.has_answered:
            self.keep(self.channel)
        else:
            # The fork ends at its next use of the pipe, which is never more than a pulse away.
            self.channel.close()
        self.after()


@asynccontextmanager
async def open_pool(backend: Backend, site: Site, setup: JsonObject) -> AsyncIterator[Pool]:
    layers = Layers(site.home)
    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.to_thread.run_sync, _sweep, backend, layers)
            pool = Pool(backend, site, layers, nursery, setup)
            try:
                yield pool
            finally:
                pool.close()
    except BaseExceptionGroup as group:
        raise sole_error(group) from None
    finally:
        layers.close()
