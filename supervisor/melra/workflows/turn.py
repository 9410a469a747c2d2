"""One advance's hold on a run: its lease, its time, and what it has to report."""

from collections.abc import Callable
from contextlib import suppress

import trio

from melra.contract.errors import MelraError
from melra.contract.task import Task
from melra.contract.workflow_run import FINISHED, HALTED, WorkflowEvent
from melra.kernel.approvals import Answer
from melra.kernel.caller import Caller
from melra.kernel.kernel import Kernel
from melra.store.database import StoreUnavailable
from melra.store.leases import RENEW_SECONDS, Lease
from melra.store.store import Records
from melra.workflows.ledger import Entry, Ledger
from melra.workflows.progress import Progress

_RELEASE_RETRY_SECONDS = 1.0


def lease_name(run_id: str) -> str:
    return f"workflow:{run_id}"


class Turn:
    def __init__(
        self,
        kernel: Kernel,
        caller: Caller,
        ledger: Ledger,
        progress: Progress,
        lease: Lease,
        deadline: float,
    ) -> None:
        self.kernel = kernel
        self.caller = caller
        # As of this turn's last look at the store.
        self.progress = progress
        self.run_id = progress.head.id
        self.answers: dict[str, Answer] = {}
        self.inputs: dict[str, str] = {}
        self.tasks: dict[str, Task] = {}
        self.events: list[WorkflowEvent] = []
        self.has_executed = False
        self.is_called_off: Callable[[], bool] = lambda: False
        self._ledger = ledger
        self.lease = lease
        self._deadline = deadline

    @property
    def seconds_left(self) -> float:
        return max(0, self._deadline - trio.current_time())

    @property
    def is_stopped(self) -> bool:
        """Anyone may pause or cancel a run while this turn holds its lease."""
        return self.progress.head.status in (*HALTED, *FINISHED)

    @property
    def is_over(self) -> bool:
        """However short its wait, a turn starts one step, or a caller who never waits would get nowhere."""
        return self.is_stopped or self.is_called_off() or (self.has_executed and not self.seconds_left)

    def look(self, records: Records) -> None:
        """Raises if another process has taken the run over."""
        records.leases.require(self.lease)
        self.progress = self._ledger.open(records, self.run_id).progress

    async def change(self, work: Callable[[Entry], object], *, durable: bool = False) -> None:
        """It need not be durable if it only follows from the run's tasks, whose records are."""

        def fenced(entry: Entry) -> list[WorkflowEvent]:
            entry.records.leases.require(self.lease)
            self.progress = entry.progress
            if entry.progress.head.status not in FINISHED:
                work(entry)
            return entry.events

        self.events += await self._ledger.change(self.run_id, fenced, durable=durable)

    async def keep_lease(self) -> None:
        while True:
            await trio.sleep(RENEW_SECONDS)
            with suppress(MelraError):
                await self.kernel.store.write(lambda records: records.leases.renew(self.lease), durable=False)

    async def give_up_lease(self) -> None:
        with trio.CancelScope(shield=True):
            if not await self._release():
                # While this process lives nobody else can take it.
                self.kernel.surroundings.background.start_soon(self._release_in_time)

    async def _release_in_time(self) -> None:
        with suppress(MelraError):
            while not await self._release():  # noqa: ASYNC110  # It waits for another process.
                await trio.sleep(_RELEASE_RETRY_SECONDS)

    async def _release(self) -> bool:
        try:
            await self.kernel.store.write(lambda records: records.leases.release(self.lease), durable=False)
        except StoreUnavailable:
            return False
        return True
