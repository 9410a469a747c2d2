"""The operator's answers to a run's questions. In enforced mode there are no others."""

from typing import NamedTuple

from melra.contract.errors import MelraError
from melra.contract.times import stamp
from melra.contract.workflow_run import HALTED, WorkflowRun
from melra.store.store import Records, Store
from melra.workflows.inputs import asking, require_acceptable
from melra.workflows.ledger import Entry, Ledger

# Those in which a node can be waiting for an answer.
_STATUSES = ("awaiting_input", "awaiting_approval", "recovery_required", *HALTED)


def runs_that_may_ask(records: Records) -> list[str]:
    return [run_id for status in _STATUSES for run_id in records.workflows.ids_in(status)]


class Question(NamedTuple):
    run: WorkflowRun
    node_id: str
    prompt: str
    choices: list[str]


class WorkflowOperator:
    def __init__(self, store: Store, name: str) -> None:
        self._store = store
        self._name = name
        self._ledger = Ledger(store, None, None)

    async def questions(self) -> list[Question]:
        """The unanswered questions of every workspace and agent, oldest first."""

        def read(records: Records) -> list[Question]:
            ids = runs_that_may_ask(records)
            runs = sorted(
                (self._ledger.stored(records, each) for each in ids), key=lambda run: run.updated_at
            )
            return [
                Question(run, name, node.prompt or "", node.choices or [])
                for run in runs
                for name, node in run.nodes.items()
                if node.status == "awaiting_input" and node.input is None
            ]

        return await self._store.read(read)

    async def answer(self, run_id: str, node_id: str, value: str) -> WorkflowRun:
        """Records the answer and runs nothing: the next advance needs no input."""

        def record(entry: Entry) -> WorkflowRun:
            node, run, rows = (
                require_acceptable(entry, node_id, value),
                entry.progress.head,
                entry.records.workflows,
            )
            if rows.input(run.id, node_id) is None:
                if (status := entry.progress.nodes[node_id].status) != "awaiting_input":
                    raise MelraError(
                        f"workflow_input_not_awaited:{node_id}",
                        f"Node {node_id} is {status}, so it has no question open.",
                        "Answer it once an advance has reached it.",
                    )
                rows.set_input(run.id, node_id, value)
                entry.set_node(node_id, asking(node, "awaiting_input", value))
                decision = {"decision": "answer", "workflowId": run.id, "nodeId": node_id}
                who = {"channel": "out_of_band", "approver": self._name, "decidedAt": stamp()}
                entry.records.chain.add("decision", run.workspace, run.owner, decision | who)
            return entry.progress.run

        return await self._ledger.change(run_id, record)
