"""A wave: visit the nodes that wait, or else those that are ready, and record where each got to."""

from functools import partial

import trio

from melra.contract.states import ACTIVE, PENDING
from melra.contract.task import Advice
from melra.contract.workflow import ApprovalNode, CheckpointNode, CompensationNode, InputNode, Node
from melra.contract.workflow_run import NodeState, NodeStatus
from melra.kernel.outcomes import storable_advice
from melra.receipts.redaction import redact_text
from melra.store.store import Records
from melra.store.workflows import Step
from melra.workflows.inputs import asking
from melra.workflows.ledger import Entry
from melra.workflows.nodes import Visit
from melra.workflows.progress import UNDER_WAY
from melra.workflows.steps import Stop
from melra.workflows.turn import Turn

_MAX_LISTED_UNDER_WAY = 100


async def take_wave(turn: Turn) -> None:
    for name in await _ended_first(turn, turn.progress.waiting) or sorted(turn.progress.ready):
        if turn.progress.has_failed or turn.is_over:
            break
        await _visit(turn, name)
    if turn.progress.has_failed:
        await _wind_down(turn)


async def _ended_first(turn: Turn, names: set[str]) -> list[str]:
    """Tasks also end between advances, and compensation goes back through the order of their recording."""
    nodes = turn.progress.nodes

    def rank(records: Records, name: str) -> tuple[bool, str, str]:
        task = records.tasks.get(nodes[name].task_ids[-1]) if nodes[name].task_ids else None
        ended_at = task.updated_at if task and task.status not in (*PENDING, *ACTIVE) else ""
        return not ended_at, ended_at, name

    if len(names) < 2:
        return list(names)
    return await turn.kernel.store.read(lambda records: sorted(names, key=partial(rank, records)))


async def _wind_down(turn: Turn) -> None:
    """Nothing is undone until it is known what was done."""
    compensations = turn.progress.graph.compensations
    for name in await _ended_first(turn, turn.progress.waiting - compensations):
        if not turn.is_stopped:
            await _visit(turn, name, winding_down=True)
    if turn.is_stopped or turn.progress.waiting - compensations or turn.progress.failed_compensation:
        return
    owed, needless = turn.progress.compensations()
    if needless:
        await turn.change(partial(_skip, needless))
    for name in owed:
        if turn.is_over:
            return
        await _visit(turn, name)
        if turn.progress.nodes[name].status != "compensated":
            return


def _skip(names: list[str], entry: Entry) -> None:
    for name in names:
        entry.set_node(name, NodeState(status="skipped"))
    entry.settle()


def _doer(node: Node) -> str:
    """The node whose steps a visit to this one takes."""
    return node.for_node_id if isinstance(node, ApprovalNode) else node.id


def _note_unrecorded_steps(entry: Entry) -> None:
    """A node that looks only ready may have had steps, in an advance that was cut off."""
    progress = entry.progress
    for name in sorted(progress.ready):
        if steps := entry.records.workflows.steps(progress.head.id, _doer(progress.graph.nodes[name])):
            entry.set_node(name, NodeState(status="running", task_ids=[step.task_id for step in steps]))


async def _visit(turn: Turn, name: str, *, winding_down: bool = False) -> None:
    # Some nodes wait for nothing, and a long row of them must not keep other callers waiting.
    await trio.lowlevel.checkpoint()
    node = turn.progress.graph.nodes[name]
    visit = Visit(turn, node, winding_down=winding_down)
    try:
        await visit.make()
        stop = Stop("compensated" if isinstance(node, CompensationNode) else "verified_complete")
    except Stop as stopped:
        stop = stopped
    await turn.change(
        partial(_record, node, stop, visit.iterations), durable=isinstance(node, CheckpointNode)
    )


def _listed(steps: list[Step], status: NodeStatus) -> list[str]:
    """A node that is polled has an event for each step. With every task in each, they grow as the square."""
    if status in UNDER_WAY and len(steps) > _MAX_LISTED_UNDER_WAY:
        return list({step.branch: step.task_id for step in steps}.values())
    return [step.task_id for step in steps]


def _record(node: Node, stop: Stop, iterations: int | None, entry: Entry) -> None:
    progress, rows = entry.progress, entry.records.workflows
    task_ids = _listed(rows.steps(progress.head.id, _doer(node)), stop.status)
    if stop.status == "running" and not task_ids:
        # The turn was over before the node began.
        return
    state = NodeState(status=stop.status)
    if isinstance(node, InputNode):
        state = asking(node, stop.status, rows.input(progress.head.id, node.id))
    state = state.model_copy(
        update={
            "task_ids": task_ids,
            "approval": stop.challenges[0] if stop.challenges else None,
            "approvals": stop.challenges if len(stop.challenges) > 1 else None,
            "iterations": iterations,
            "error": stop.error and redact_text(stop.error.code),
            "advice": storable_advice(Advice.of(stop.error) if stop.error else None),
        }
    )
    if isinstance(node, ApprovalNode) and any(entry.records.tasks.get(each).approved_by for each in task_ids):
        # Its question is answered. All that comes of the task is its target's.
        entry.set_node(node.id, NodeState(status="verified_complete", task_ids=task_ids))
        entry.set_node(node.for_node_id, state)
    else:
        entry.set_node(node.id, state)
    _follow_up(node, stop, entry)
    entry.settle()


def _follow_up(node: Node, stop: Stop, entry: Entry) -> None:
    progress = entry.progress
    if isinstance(node, CheckpointNode):
        entry.append("checkpoint_saved", {"sequence": progress.head.state_version})
    elif stop.status == "failed":
        entry.stop_tasks(running_too=False, of_node=node.id)
        _note_unrecorded_steps(entry)
    elif isinstance(node, CompensationNode):
        target = node.for_node_id
        if all(progress.nodes[each].status == "compensated" for each in progress.graph.undoers[target]):
            entry.set_node(target, progress.nodes[target].model_copy(update={"status": "compensated"}))
