"""Advance a workspace's runs as they become able to go on. Any number of workers can share them."""

import logging
from collections.abc import Callable

import trio

from melra.contract.errors import MelraError
from melra.contract.states import Status
from melra.contract.workflow_run import WorkflowRun
from melra.kernel.approvals import has_lapsed, is_cleared
from melra.kernel.caller import Caller
from melra.kernel.kernel import Kernel
from melra.store.database import StoreUnavailable
from melra.store.store import Records
from melra.store.workflows import OpenRun
from melra.workflows.ledger import Ledger
from melra.workflows.service import Workflows
from melra.workflows.turn import lease_name

_log = logging.getLogger(__name__)

# Nothing announces that a lease or a challenge has run out, or that a policy has been edited.
_LOOK_SECONDS = 1.0
_REST_SECONDS = 20.0
# Another process got there first, or has stepped in since.
_NOT_OURS = ("workflow_lease_held", "workflow_halted")


class Worker:
    def __init__(self, kernel: Kernel, runs_at_once: int, report: Callable[[WorkflowRun], None]) -> None:
        self._kernel = kernel
        self._store = kernel.store
        self._workspace = str(kernel.governance.settings.workspace)
        self._ledger = Ledger(kernel.store, self._workspace, None)
        self._runs_at_once = runs_at_once
        self._report = report
        self._busy: set[str] = set()
        # The runs that need no look until this time comes, or their mark changes if they rest with one.
        self._resting: dict[str, tuple[int | None, float]] = {}
        self._told: dict[str, str] = {}
        self._wake = trio.Event()
        self._is_stopping = False

    def stop(self) -> None:
        """Steps that have started end, and no other starts."""
        self._is_stopping = True
        self._wake.set()

    async def work(self, *, until_idle: bool = False) -> None:
        """`until_idle` ends it once no run that it may advance can go on without a person."""
        async with trio.open_nursery() as listening:
            listening.start_soon(self._listen)
            async with trio.open_nursery() as turns:
                while not self._is_stopping:
                    self._wake = trio.Event()
                    if not await self._start_some(turns) and until_idle:
                        break
                    with trio.move_on_after(_LOOK_SECONDS):
                        await self._wake.wait()
            listening.cancel_scope.cancel()

    async def _listen(self) -> None:
        heard = 0
        while True:
            heard = await self._store.wait_for_news(heard, float("inf"))
            self._wake.set()

    async def _start_some(self, turns: trio.Nursery) -> bool:
        """Returns whether anything is under way, here or elsewhere."""
        if len(self._busy) >= self._runs_at_once:
            return True
        try:
            await self._kernel.governance.refresh()
            chosen, is_under_way = await self._store.read(self._choose)
        except StoreUnavailable as error:
            self._tell("the store", error)
            return True
        if self._told.pop("the store", None):
            _log.warning("the store is back")
        for run in chosen:
            self._busy.add(run.id)
            turns.start_soon(self._advance, run)
        return is_under_way or bool(self._busy)

    def _choose(self, records: Records) -> tuple[list[OpenRun], bool]:
        runs, now = records.workflows.open_runs(self._workspace), trio.current_time()
        names = {"the store", *(f"run {run.id}" for run in runs)}
        self._told = {name: code for name, code in self._told.items() if name in names}
        self._resting = {run.id: self._resting[run.id] for run in runs if run.id in self._resting}
        chosen: list[OpenRun] = []
        is_under_way = False
        for run in runs:
            mark, until = self._resting.get(run.id, (None, now))
            if len(self._busy) + len(chosen) >= self._runs_at_once:
                break
            if run.id in self._busy or (mark in (None, run.mark) and now < until):
                continue
            if run.has_lease and records.leases.is_held(lease_name(run.id)):
                is_under_way = True
            elif self._is_for_us(records, run):
                chosen.append(run)
            else:
                self._rest(run, _REST_SECONDS, run.mark)
        return chosen, is_under_way

    def _is_for_us(self, records: Records, run: OpenRun) -> bool:
        try:
            head = self._ledger.head(records, run.id)
            Workflows(self._kernel, Caller(run.owner)).require_as_planned(head.run, head.origin)
            return not run.waits or self._can_go_on(records, run.id)
        except StoreUnavailable:
            raise
        except MelraError as error:
            self._tell(f"run {run.id}", error)
            return False

    def _can_go_on(self, records: Records, run_id: str) -> bool:
        """Whether a node's wait is over. An advance that found none would still record that it had looked."""
        progress, policy = self._ledger.open(records, run_id).progress, self._kernel.governance.policy
        for name in progress.waiting:
            node = progress.nodes[name]
            if node.status == "running":
                return True
            if node.status == "awaiting_input" and records.workflows.input(run_id, name) is not None:
                return True
            if node.status == "recovery_required" and node.task_ids:
                tasks = map(records.tasks.get, node.task_ids)
                if all(task.status != Status.RECOVERY_REQUIRED for task in tasks):
                    return True
            for asked in node.challenges:
                task = records.tasks.get(asked.task_id)
                if task.status != Status.AWAITING_APPROVAL or task.approval != asked:
                    return True
                if is_cleared(records, task) or has_lapsed(records, task, policy):
                    return True
        return False

    async def _advance(self, run: OpenRun) -> None:
        workflows = Workflows(self._kernel, Caller(run.owner))
        try:
            advanced = await workflows.advance(run.id, until_blocked=True, stops=lambda: self._is_stopping)
        except MelraError as error:
            if isinstance(error, StoreUnavailable):
                self._tell("the store", error)
                await trio.sleep(_LOOK_SECONDS)
            elif error.code.partition(":")[0] not in _NOT_OURS:
                self._tell(f"run {run.id}", error)
                if error.code != "lease_lost":
                    # Whatever its mark, which each worker's try would change for the next.
                    self._rest(run, _REST_SECONDS)
        else:
            if advanced.events:
                self._report(advanced.run)
            else:
                self._rest(run, _LOOK_SECONDS)
        finally:
            self._busy.discard(run.id)
            self._wake.set()

    def _rest(self, run: OpenRun, seconds: float, mark: int | None = None) -> None:
        self._resting[run.id] = mark, trio.current_time() + seconds

    def _tell(self, about: str, error: MelraError) -> None:
        """Once, however long it lasts."""
        if self._told.get(about) != error.code:
            self._told[about] = error.code
            _log.warning("%s: %s", about, error, extra={"fields": {"code": error.code}})
