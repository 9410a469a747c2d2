"""Sandboxes that outlast their tasks: one for each owner, under a lease, serving one action at a time.

An owner is who the transport says is calling, as for tasks and jobs. Each supervisor keeps its own, so
two clients on stdio share nothing, though both are the same user.
"""

import uuid
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

import trio

from melra.contract.errors import MelraError, sole_error
from melra.effects.handler import Surroundings
from melra.sandbox.channel import ExecutorFault
from melra.sandbox.process import Sandbox
from melra.store.database import StoreUnavailable
from melra.store.leases import RENEW_SECONDS, Lease
from melra.store.store import Records

_PREFIX = "kept:"
_LOOK_SECONDS = 1.0


class InSandbox(Protocol):
    @property
    def sandbox(self) -> Sandbox: ...


Thing = TypeVar("Thing", bound=InSandbox)
Opener = Callable[[], AbstractAsyncContextManager[Thing]]


@dataclass
class _Stay(Generic[Thing]):
    thing: Thing
    used_at: float
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    over: trio.Event = field(default_factory=trio.Event)

    @property
    def lasts(self) -> bool:
        return self.thing.sandbox.alive and not self.scope.cancel_called

    async def end(self) -> None:
        self.scope.cancel()
        with trio.CancelScope(shield=True):
            await self.over.wait()


class Kept(Generic[Thing]):
    def __init__(
        self,
        surroundings: Surroundings,
        name: str,
        *,
        most: int,
        idle_seconds: float,
        is_busy: Callable[[Thing], bool] = lambda _: False,
    ) -> None:
        """`name` is what one is called in errors. One that `is_busy` is not idle, though nobody acts."""
        self._surroundings = surroundings
        self._name = name
        self._most = most
        self._idle_seconds = idle_seconds
        self._is_busy = is_busy
        self._stays: dict[str, _Stay[Thing]] = {}
        # Those too whose sandboxes are still starting, or ending.
        self._owners: set[str] = set()
        self._turns = defaultdict[str, trio.StrictFIFOLock](trio.StrictFIFOLock)

    def find(self, owner: str) -> Thing | None:
        """For what the supervisor knows of it. Its pipe may be used only in a turn."""
        stay = self._stays.get(owner)
        return stay.thing if stay and stay.lasts else None

    def lack_of_room(self, owner: str) -> MelraError | None:
        if owner in self._owners or len(self._owners) < self._most:
            return None
        return MelraError(
            f"too_many_kept:{self._name}",
            f"This supervisor keeps a {self._name} for at most {self._most} clients at a time.",
            f"Ask again later. One ends when it has been idle for {self._idle_seconds / 60:g} minutes.",
        )

    @asynccontextmanager
    async def turn(
        self, owner: str, opener: Opener[Thing], fits: Callable[[Thing], bool] = lambda _: True
    ) -> AsyncIterator[Thing]:
        """The owner's, to itself. It is opened if there is none, or if that has died or no longer `fits`.

        A refusal leaves it as it is. A fault or a cancellation ends it, since its pipe is then out of step.
        """
        async with self._turns[owner]:
            stay = self._stays.get(owner)
            if stay and not (stay.lasts and fits(stay.thing)):
                await stay.end()
                stay = None
            if stay is None:
                stay = await self._open(owner, opener)
            try:
                yield stay.thing
            except BaseException as error:
                if isinstance(error, ExecutorFault) or not isinstance(error, MelraError):
                    await stay.end()
                raise
            finally:
                stay.used_at = trio.current_time()

    async def end(self, owner: str) -> None:
        """At once, in a turn or out of one. An action that is under way finds its executor lost."""
        if stay := self._stays.get(owner):
            await stay.end()

    async def _open(self, owner: str, opener: Opener[Thing]) -> _Stay[Thing]:
        stay: _Stay[Thing] = await self._surroundings.background.start(self._host, owner, opener)
        return stay

    async def _host(
        self,
        owner: str,
        opener: Opener[Thing],
        task_status: trio.TaskStatus[_Stay[Thing]] = trio.TASK_STATUS_IGNORED,
    ) -> None:
        if refusal := self.lack_of_room(owner):
            raise refusal
        self._owners.add(owner)
        stay = None
        try:
            async with self._leased(owner) as lease, opener() as thing:
                # The last moment at which the task's cancellation ends it.
                await trio.lowlevel.checkpoint()
                stay = self._stays[owner] = _Stay(thing, trio.current_time())
                task_status.started(stay)
                with stay.scope:
                    await self._guard(owner, stay, lease)
                stay.scope.cancel()
        except (MelraError, ExceptionGroup) as raised:
            error = sole_error(raised)
            # Once it has started there is nobody to tell, and the next turn opens another.
            if stay is None or not isinstance(error, MelraError):
                raise error from None
        finally:
            self._owners.discard(owner)
            if stay:
                del self._stays[owner]
                stay.over.set()

    @asynccontextmanager
    async def _leased(self, owner: str) -> AsyncIterator[Lease]:
        store = self._surroundings.store
        # Or a cancellation could leave a lease that nobody knows of.
        with trio.CancelScope(shield=True):
            lease = await store.write(lambda records: self._acquire(records, owner), durable=False)
        try:
            yield lease
        finally:
            with trio.CancelScope(shield=True), suppress(MelraError):
                await store.write(lambda records: records.leases.release(lease), durable=False)

    def _acquire(self, records: Records, owner: str) -> Lease:
        workspace = self._surroundings.paths.root
        # Their sandboxes died with their supervisors.
        for resource, _ in records.leases.abandoned(_PREFIX, workspace):
            records.leases.revoke(resource)
        lease = records.leases.acquire(f"{_PREFIX}{self._name}:{uuid.uuid4()}", workspace, owner)
        if lease is None:
            raise RuntimeError("a lease with a new name was held")
        return lease

    async def _guard(self, owner: str, stay: _Stay[Thing], lease: Lease) -> None:
        """Returns when the sandbox has died, has been idle too long, or has lost its lease."""
        renewed = trio.current_time()
        while stay.lasts:
            await trio.sleep(_LOOK_SECONDS)
            now = trio.current_time()
            if self._turns[owner].locked() or self._is_busy(stay.thing):
                stay.used_at = now
            elif now - stay.used_at > self._idle_seconds:
                return
            if now - renewed > RENEW_SECONDS:
                renewed = now
                with suppress(StoreUnavailable):
                    if not await self._surroundings.store.write(
                        lambda r: r.leases.renew(lease), durable=False
                    ):
                        return
