"""Workflow runs: their list, their questions, and each as a graph. No request or challenge is shown."""

from collections import Counter
from functools import partial

import trio

from melra.contract.canonical import JsonObject
from melra.contract.workflow import CompensationNode, ConditionNode, Definition, Node
from melra.contract.workflow_run import NodeState, WorkflowRun
from melra.receipts.redaction import redact_text
from melra.serve.console.rows import cut, rows
from melra.serve.console.viewer import Viewer
from melra.store.database import damaged
from melra.store.store import Records, Store
from melra.workflows.ledger import Ledger, not_found
from melra.workflows.operator import runs_that_may_ask

LISTED_RUNS = 50
_LISTED_STEPS = 20
_MAX_KNOWN = 1000


class RunList:
    def __init__(self, store: Store) -> None:
        self._store = store
        # By id and version. Without it, each look would open every node of every run.
        self._known: dict[tuple[str, int | None], JsonObject] = {}

    async def latest(self, viewer: Viewer) -> JsonObject:
        def ids(records: Records) -> list[str]:
            return records.workflows.latest(viewer.workspace, viewer.owner, LISTED_RUNS + 1)

        if len(self._known) > _MAX_KNOWN:
            self._known.clear()
        found, runs = await self._store.read(ids), []
        for run_id in found[:LISTED_RUNS]:
            runs.append(await self._store.read(partial(self._summary, viewer, run_id)))
            await trio.lowlevel.checkpoint()
        return {"runs": runs, "hasMore": len(found) > LISTED_RUNS}

    def _summary(self, viewer: Viewer, run_id: str, records: Records) -> JsonObject:
        ledger = Ledger(self._store, viewer.workspace, viewer.owner)
        if (key := (run_id, ledger.head(records, run_id).run.state_version)) not in self._known:
            run = ledger.stored(records, run_id)
            self._known[key] = _summary(run, _definition(records, run))
        return self._known[key]

    def graph(self, records: Records, viewer: Viewer, run_id: str, chosen: str | None) -> JsonObject:
        """`chosen` is a node whose steps are wanted."""
        run = Ledger(self._store, viewer.workspace, viewer.owner).stored(records, run_id)
        definition = _definition(records, run)
        steps = run.nodes[chosen].task_ids if chosen in run.nodes else []
        asking = [each.task_id for state in run.nodes.values() for each in state.challenges]
        return _summary(run, definition) | {
            "description": definition.description and redact_text(definition.description),
            "error": run.error,
            "nodes": [_node(run, node) for node in definition.nodes],
            "steps": rows(records, viewer, steps[-_LISTED_STEPS:]),
            "waiting": [
                each
                for each in rows(records, viewer, list(dict.fromkeys(asking))[:_LISTED_STEPS])
                if "commands" in each
            ],
        }


def questions(records: Records, viewer: Viewer) -> list[JsonObject]:
    asked = []
    for run_id in runs_that_may_ask(records):
        if (head := records.workflows.head(run_id)) is None:
            raise not_found(run_id)
        if viewer.sees(head.run):
            asked += [
                {"runId": run_id, "workflow": head.run.definition_id, "nodeId": name, **question}
                for name, state, _ in records.workflows.nodes(run_id)
                if (question := _question(run_id, name, state))
            ]
        if len(asked) >= LISTED_RUNS:
            break
    return asked


def _definition(records: Records, run: WorkflowRun) -> Definition:
    if (definition := records.workflows.definition(run)) is None:
        raise damaged("workflow")
    return definition


def _summary(run: WorkflowRun, definition: Definition) -> JsonObject:
    return {
        "id": run.id,
        "name": redact_text(definition.name),
        "definitionId": run.definition_id,
        "definitionVersion": run.definition_version,
        "status": run.status,
        "owner": run.owner,
        "createdAt": run.created_at,
        "updatedAt": run.updated_at,
        "counts": Counter(state.status for state in run.nodes.values()),
    }


def _node(run: WorkflowRun, node: Node) -> JsonObject:
    state, after = run.nodes[node.id], list(node.depends_on)
    if isinstance(node, ConditionNode) and node.source_node_id not in after:
        after.append(node.source_node_id)
    return {
        "id": node.id,
        "type": node.type,
        "status": state.status,
        "after": after,
        "undoes": node.for_node_id if isinstance(node, CompensationNode) else None,
        "steps": len(state.task_ids),
        "iterations": state.iterations,
        "input": state.input and cut(state.input, 500),
        "error": state.error,
        "advice": state.advice and state.advice.to_json(),
        **_question(run.id, node.id, state),
    }


def _question(run_id: str, name: str, state: NodeState) -> JsonObject:
    if state.status != "awaiting_input" or state.input is not None:
        return {}
    command = f"melra workflow answer {run_id[:8]} {name} VALUE"
    return {"prompt": state.prompt, "choices": state.choices or [], "commands": [command]}
