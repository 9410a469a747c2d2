"""Look at runs, halt them and cancel them. None of this needs a kernel, or a run's lease."""

import trio

from melra.contract.errors import MelraError
from melra.contract.workflow import Definition
from melra.contract.workflow_run import FINISHED, HALTED, Control, NodeState, WorkflowEvent, WorkflowRun
from melra.store.store import Records, Store
from melra.workflows.ledger import Entry, Ledger, not_found
from melra.workflows.progress import UNDER_WAY

_POLL_SECONDS = 0.1
_EVENTS_AT_ONCE = 100


class Runs:
    """The runs of one workspace and one owner. Only the operator's commands pass None, which means all."""

    def __init__(self, store: Store, workspace: str | None, owner: str | None) -> None:
        self._store = store
        self._whose = workspace, owner
        self._ledger = Ledger(store, workspace, owner)

    async def status(self, run_id: str) -> WorkflowRun:
        return await self._store.read(lambda records: self._ledger.stored(records, run_id))

    async def starting_with(self, prefix: str) -> WorkflowRun:
        prefix = prefix.strip().lower()
        found = []
        if prefix and prefix.isascii():
            found = await self._store.read(lambda records: records.workflows.latest(*self._whose, 2, prefix))
        if not found:
            raise not_found(prefix)
        if len(found) > 1:
            cause = "Several workflow runs have ids that start so."
            raise MelraError(f"workflow_id_ambiguous:{prefix}", cause, "Give more of the id.")
        return await self.status(found[0])

    async def latest(self, limit: int = 50) -> list[WorkflowRun]:
        """Newest first."""

        def read(records: Records) -> list[WorkflowRun]:
            return [
                self._ledger.stored(records, each) for each in records.workflows.latest(*self._whose, limit)
            ]

        return await self._store.read(read)

    async def counts(self) -> dict[str, int]:
        return await self._store.read(lambda records: records.workflows.counts(*self._whose))

    async def definition(self, run_id: str) -> Definition:
        """Exactly as it was given, and so not redacted."""
        return await self._store.read(
            lambda records: self._ledger.open(records, run_id).progress.graph.definition
        )

    async def events_after(
        self, run_id: str, after: int = 0, limit: int | None = None
    ) -> list[WorkflowEvent]:
        return (await self._events(run_id, after, limit))[1]

    async def wait_for_events(self, run_id: str, after: int, wait_seconds: float) -> list[WorkflowEvent]:
        """The next few. Empty once the time is up, and at once if the run has finished and has no more."""
        deadline = trio.current_time() + wait_seconds
        while True:
            run, events = await self._events(run_id, after, _EVENTS_AT_ONCE)
            if events or run.status in FINISHED or trio.current_time() >= deadline:
                return events
            await trio.sleep_until(min(deadline, trio.current_time() + _POLL_SECONDS))

    async def _events(
        self, run_id: str, after: int, limit: int | None
    ) -> tuple[WorkflowRun, list[WorkflowEvent]]:
        def read(records: Records) -> tuple[WorkflowRun, list[WorkflowEvent]]:
            run, start = self._ledger.head(records, run_id).run, max(0, after)
            through = run.state_version if limit is None else min(run.state_version, start + limit)
            return run, records.workflows.events(run.id, start, through)

        return await self._store.read(read)

    async def cancel(self, run_id: str) -> WorkflowRun:
        """Withdraws its waiting tasks and stops its running ones. It undoes nothing."""

        def record(entry: Entry) -> WorkflowRun:
            progress = entry.progress
            if progress.head.status not in FINISHED:
                for name in sorted(progress.having("pending", *UNDER_WAY)):
                    # A step may be under way in a node that has not been recorded as started.
                    steps = entry.records.workflows.steps(progress.head.id, name)
                    task_ids = [step.task_id for step in steps] or progress.nodes[name].task_ids
                    entry.set_node(name, NodeState(status="cancelled", task_ids=task_ids))
                entry.move("cancelled", "cancelled")
            return progress.run

        return await self._ledger.change(run_id, record)

    async def control(self, run_id: str, action: Control) -> WorkflowRun:
        """A halted run lets the steps that have started end, and starts no other."""

        def record(entry: Entry) -> WorkflowRun:
            status = entry.progress.head.status
            if action == "resume":
                if status not in HALTED:
                    cause = f"The run is {status}, so there is nothing to resume."
                    raise MelraError("workflow_not_paused", cause, "Ask for its status.")
                entry.move("resumed", *entry.progress.status())
            elif status in FINISHED:
                raise MelraError(
                    "workflow_not_haltable", f"The run has ended as {status}.", "Plan a new one."
                )
            elif action == "pause" and status != "paused":
                entry.move("paused", "paused")
            elif action == "suspend" and status != "suspended":
                entry.move("suspended", "suspended")
            return entry.progress.run

        return await self._ledger.change(run_id, record)
