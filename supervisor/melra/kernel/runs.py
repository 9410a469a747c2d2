"""The tasks that this process is running: their leases, their cancellation and their end."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

from melra.contract.errors import MelraError
from melra.kernel.notifying import Notifier
from melra.kernel.outcomes import Executed, log_outcome
from melra.kernel.recovery import Recovery
from melra.kernel.run import Run
from melra.store.database import StoreUnavailable
from melra.store.leases import RENEW_SECONDS, surely_held_until
from melra.store.store import Records, Store
from melra.workspace.retention import Retention

_log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.2
_ORPHAN_SECONDS = 5.0

Steps = Callable[[Run], Awaitable[Executed]]


class Runs:
    def __init__(
        self,
        store: Store,
        recovery: Recovery,
        retention: Retention,
        notifier: Notifier,
        nursery: trio.Nursery,
    ) -> None:
        self._notifier = notifier
        self._store = store
        self._recovery = recovery
        self._retention = retention
        self._nursery = nursery
        self._runs: dict[str, Run] = {}

    def find(self, task_id: str) -> Run | None:
        return self._runs.get(task_id)

    def start(self, run: Run, steps: Steps) -> None:
        """A run belongs to the kernel and not to the call that started it, which may go away."""
        self._runs[run.task.id] = run
        self._nursery.start_soon(self._drive, run, steps)

    async def _drive(self, run: Run, steps: Steps) -> None:
        with trio.CancelScope(shield=True):
            try:
                run.give(executed := await steps(run))
            except Exception as error:
                if not isinstance(error, MelraError):
                    _log.exception("task %s met a fault in MELRA", run.task.id)
                    error = MelraError("internal_error", f"MELRA failed: {error!r}.", "Please report it.")
                # With no lease the task is an orphan, and recovery goes on from what was recorded.
                run.abandoned = True
                await self._release(run)
                run.give(error)
            else:
                self._forget(run)
                self._notifier.tell(executed.task)
                log_outcome(executed.task)
            finally:
                run.on_end()

    async def _release(self, run: Run) -> None:
        with suppress(MelraError):
            await self._store.write(lambda records: records.leases.release(run.lease), durable=False)
            self._forget(run)

    def _forget(self, run: Run) -> None:
        if self._runs.get(run.task.id) is run:
            del self._runs[run.task.id]

    async def recover(self, only: str | None = None) -> list[Run]:
        adopted = []
        for task_id in await self._recovery.orphans():
            try:
                run = await self._recovery.adopt(task_id) if only in (None, task_id) else None
            except MelraError as error:
                # One unreadable task must not hold up the rest. Whoever asks for it is told why.
                if only or isinstance(error, StoreUnavailable):
                    raise
                continue
            if run:
                self.start(run, self._recovery.settle)
                adopted.append(run)
        return adopted

    async def watch(self) -> None:
        """Renew leases, hear of cancellations from other processes, and adopt what they leave."""
        renewed = searched = trio.current_time()
        while True:
            await trio.sleep(_LOOK_SECONDS)
            with suppress(MelraError):
                if self._runs:
                    await self._store.read(self._hear_cancellations)
                if trio.current_time() - renewed > RENEW_SECONDS:
                    renewed = trio.current_time()
                    for run in [run for run in self._runs.values() if run.abandoned]:
                        await self._release(run)
                    if self._runs:
                        await self._renew()
                if trio.current_time() - searched > _ORPHAN_SECONDS:
                    searched = trio.current_time()
                    await self.recover()
                await self._retention.apply_if_due()

    def _hear_cancellations(self, records: Records) -> None:
        for task_id, run in self._runs.items():
            if records.tasks.cancel_requested(task_id):
                run.cancel()

    async def _renew(self) -> None:
        def renew(records: Records) -> list[tuple[Run, bool]]:
            return [(run, records.leases.renew(run.lease)) for run in self._runs.values()]

        until = surely_held_until()
        # Other hosts go by the expiry, so in a fleet it must outlast a crash of the database.
        for run, is_held in await self._store.write(renew, durable=self._store.site is not None):
            if is_held:
                run.held_until = until
            else:
                run.cancel()

    def cancel_all(self) -> None:
        for run in self._runs.values():
            run.cancel()
