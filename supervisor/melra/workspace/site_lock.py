"""The workspace's lock, where several hosts mount the workspace: a lease besides this home's own lock."""

from contextlib import suppress
from pathlib import Path

import trio

from melra.contract.errors import MelraError
from melra.store.database import StoreUnavailable
from melra.store.leases import RENEW_SECONDS, Lease, LeaseLost, is_running_out, surely_held_until
from melra.store.sharing import place
from melra.store.store import Records, Store
from melra.workspace.lock import WAIT_SECONDS, WorkspaceLock, kept_locked

_RETRY_SECONDS = 0.5


class SiteLock(WorkspaceLock):
    def __init__(self, folder: Path, store: Store, workspace: str, background: trio.Nursery) -> None:
        super().__init__(folder)
        self._store = store
        self._workspace = workspace
        self._background = background
        self._held: tuple[Lease, trio.CancelScope] | None = None
        self._held_until = 0.0

    async def _lock(self) -> None:
        await super()._lock()
        resource, pause = f"landing:{place(self._store.site, self._workspace)}", 0.002

        def take(records: Records) -> Lease | None:
            return records.leases.acquire(resource, self._workspace, "")

        self._held_until = surely_held_until()
        with trio.move_on_after(WAIT_SECONDS):
            # Durably, or after a crash of the database another host could take it too.
            while (lease := await self._store.write(take)) is None:  # noqa: ASYNC110
                await trio.sleep(pause := min(pause * 2, 0.1))
            self._held = lease, trio.CancelScope()
            return self._background.start_soon(self._keep, *self._held)
        raise kept_locked()

    async def _keep(self, lease: Lease, while_held: trio.CancelScope) -> None:
        with while_held:
            while True:
                await trio.sleep(RENEW_SECONDS)
                with suppress(MelraError):
                    await self._renew(lease)

    async def _renew(self, lease: Lease) -> None:
        until = surely_held_until()
        if not await self._store.write(lambda records: records.leases.renew(lease)):
            raise LeaseLost(lease)
        self._held_until = until

    async def held_until(self) -> float:
        if self._held and is_running_out(self._held_until):
            await self._renew(self._held[0])
        return self._held_until

    async def __aexit__(self, *_: object) -> None:
        held, self._held = self._held, None
        try:
            if held:
                held[1].cancel()
                with trio.CancelScope(shield=True):
                    if not await self._release(held[0]):
                        self._background.start_soon(self._release_in_time, held[0])
        finally:
            await super().__aexit__()

    async def _release_in_time(self, lease: Lease) -> None:
        with suppress(MelraError):
            while not await self._release(lease):  # noqa: ASYNC110  # It waits for the database.
                await trio.sleep(_RETRY_SECONDS)

    async def _release(self, lease: Lease) -> bool:
        try:
            await self._store.write(lambda records: records.leases.release(lease), durable=False)
        except StoreUnavailable:
            return False
        return True
