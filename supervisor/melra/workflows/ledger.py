"""The one way a run changes: an event and the state that follows from it, in one transaction.

The store is the truth. A process keeps the runs that it has lately used in memory, and brings one up to
date from the events that it lacks, so that a step reads neither the definition nor the other nodes.
"""

import uuid
from collections import OrderedDict
from collections.abc import Callable
from typing import TypeVar
from weakref import WeakKeyDictionary

from melra.contract.canonical import JsonObject, digest
from melra.contract.errors import MelraError
from melra.contract.states import ACTIVE, PENDING
from melra.contract.times import stamp
from melra.contract.workflow_run import FINISHED, HALTED, NodeState, RunStatus, WorkflowEvent, WorkflowRun
from melra.kernel.outcomes import withdraw
from melra.store.database import damaged
from melra.store.store import Records, Store
from melra.store.workflows import Head, Origin
from melra.workflows.graph import Graph
from melra.workflows.progress import Progress

T = TypeVar("T")

_RUNS_REMEMBERED = 32
_remembered: WeakKeyDictionary[Store, OrderedDict[str, tuple[Progress, Origin, int]]] = WeakKeyDictionary()


def not_found(run_id: str) -> MelraError:
    cause = f"There is no workflow run {run_id[:64]} here."
    return MelraError("workflow_not_found", cause, "Check the id, and the workspace.")


class Entry:
    """A run, within one transaction."""

    def __init__(self, records: Records, progress: Progress, origin: Origin) -> None:
        self.records = records
        self.progress = progress
        self.origin = origin
        self.events: list[WorkflowEvent] = []

    def append(self, kind: str, data: JsonObject) -> None:
        run = self.progress.head
        event = WorkflowEvent(
            id=str(uuid.uuid4()),
            aggregate_id=run.id,
            sequence=run.state_version + 1,
            trace_id=run.trace_id,
            type=f"workflow.{kind}",
            data=data,
            occurred_at=stamp(),
        )
        self.events.append(event)
        self.progress.apply(event)
        self.records.workflows.put_head(Head(run=self.progress.head, origin=self.origin))
        self.records.workflows.append(run, event)

    def set_node(self, name: str, state: NodeState) -> None:
        if state != (old := self.progress.nodes[name]):
            self.append("node_changed", {"nodeId": name, "from": old.status, "state": state.to_json()})
            head = self.progress.head
            self.records.workflows.set_node(head.id, name, state, head.state_version)

    def move(self, kind: str, to: RunStatus, error: str | None = None) -> None:
        self.append(kind, {"from": self.progress.head.status, "to": to} | ({"error": error} if error else {}))
        if to == "planned" or kind == "resumed":
            self.records.sharing.announce()
        if to in FINISHED:
            self.stop_tasks(running_too=to == "cancelled")

    def settle(self) -> None:
        """Give the run the status that its nodes now call for. One that is halted stays so."""
        for name in self.progress.needless_compensations:
            self.set_node(name, NodeState(status="skipped"))
        head, (status, error) = self.progress.head, self.progress.status()
        if head.status not in HALTED and (status, error) != (head.status, head.error):
            self.move(
                "recovery_required" if status == "recovery_required" else "status_changed", status, error
            )

    def stop_tasks(self, *, running_too: bool, of_node: str | None = None) -> None:
        """So that nobody is asked to approve a step that no longer counts."""
        records, statuses = self.records, (*PENDING, *(ACTIVE if running_too else ()))
        for task_id, node_id in records.workflows.task_ids(self.progress.head.id, statuses):
            if of_node in (None, node_id):
                if (task := records.tasks.get(task_id)).status in PENDING:
                    withdraw(records, task, None)
                else:
                    records.tasks.request_cancel(task_id)


class Ledger:
    """The runs of one workspace and one owner. Either may be None, for all."""

    def __init__(self, store: Store, workspace: str | None, owner: str | None) -> None:
        self._store = store
        self._workspace = workspace
        self._owner = owner
        self._known = _remembered.setdefault(store, OrderedDict())

    def head(self, records: Records, run_id: str) -> Head:
        head = records.workflows.head(run_id.lower()) if run_id.isascii() else None
        if head is None or not self._is_ours(head.run):
            raise not_found(run_id)
        return head

    def stored(self, records: Records, run_id: str) -> WorkflowRun:
        run = self.head(records, run_id).run
        nodes = {name: state for name, state, _ in records.workflows.nodes(run.id)}
        return run.model_copy(update={"nodes": nodes})

    def open(self, records: Records, run_id: str) -> Entry:
        run_id = run_id.lower()
        progress, origin, era = self._known.pop(run_id, (None, None, None))
        # After a crash of the database, its events may not be the ones that are remembered.
        version = records.workflows.version(run_id) if era == records.sharing.era else None
        if progress and origin and version and version >= progress.head.state_version:
            if version > progress.head.state_version:
                for event in records.workflows.events(run_id, progress.head.state_version, version):
                    progress.apply(event)
        else:
            head = self.head(records, run_id)
            if (definition := records.workflows.definition(head.run)) is None:
                raise damaged("workflow")
            nodes = records.workflows.nodes(run_id)
            if [name for name, _, _ in nodes] != [node.id for node in definition.nodes]:
                raise damaged("workflow")
            progress, origin = Progress(Graph(definition), head.run, nodes), head.origin
        self._remember(progress, origin, records.sharing.era)
        if not self._is_ours(progress.head):
            raise not_found(run_id)
        return Entry(records, progress, origin)

    async def change(self, run_id: str, work: Callable[[Entry], T], *, durable: bool = True) -> T:
        entry: Entry | None = None

        def within(records: Records) -> T:
            nonlocal entry
            entry = self.open(records, run_id)
            return work(entry)

        try:
            return await self._store.write(within, durable=durable)
        except BaseException:
            # What is in memory has events that the store has not.
            if entry and entry.events:
                self._known.pop(run_id.lower(), None)
            raise

    async def create(
        self, graph: Graph, head: WorkflowRun, origin: Origin, admit: Callable[[Records], None]
    ) -> WorkflowRun:
        def within(records: Records) -> tuple[Progress, int]:
            admit(records)
            _store_definition(records, head, graph)
            entry = Entry(records, Progress(graph, head, ()), origin)
            entry.append("created", {"run": entry.progress.run.to_json()})
            records.workflows.add_nodes(head, graph.nodes)
            entry.move("status_changed", "planned")
            return entry.progress, records.sharing.era

        progress, era = await self._store.write(within)
        self._remember(progress, origin, era)
        return progress.run

    def _remember(self, progress: Progress, origin: Origin, era: int) -> None:
        self._known[progress.head.id] = progress, origin, era
        if len(self._known) > _RUNS_REMEMBERED:
            self._known.popitem(last=False)

    def _is_ours(self, run: WorkflowRun) -> bool:
        is_here = self._workspace is None or (run.site, run.workspace) == (self._store.site, self._workspace)
        return is_here and self._owner in (None, run.owner)


def _store_definition(records: Records, run: WorkflowRun, graph: Graph) -> None:
    if (earlier := records.workflows.definition(run)) is None:
        records.workflows.add_definition(run, graph.definition)
    elif digest(earlier.to_json()) != digest(graph.definition.to_json()):
        raise MelraError(
            "workflow_definition_conflict",
            f"Version {run.definition_version} of {run.definition_id} is stored with other content.",
            "Raise `version`.",
        )
