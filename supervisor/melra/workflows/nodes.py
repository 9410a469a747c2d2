"""What each kind of node does. Each goes on from its last step, so a visit can be cut off anywhere."""

from collections.abc import Sequence
from functools import partial

import trio

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.task import Task
from melra.contract.workflow import (
    ApprovalNode,
    CheckpointNode,
    CompensationNode,
    ConditionNode,
    DelegationNode,
    HumanInputNode,
    InputNode,
    LoopNode,
    Node,
    OperationNode,
    ParallelNode,
    Template,
)
from melra.contract.workflow_run import NodeStatus
from melra.store.store import Records
from melra.store.workflows import Step
from melra.workflows.judging import judge
from melra.workflows.ledger import Entry
from melra.workflows.outputs import last_task_of, output_of_task, request_from
from melra.workflows.steps import Place, Steps, Stop
from melra.workflows.turn import Turn

# Of the ways in which branches can stop, the first of these speaks for the node.
_PRECEDENCE: tuple[NodeStatus, ...] = (
    "running",
    "recovery_required",
    "failed",
    "awaiting_approval",
    "cancelled",
)


class Visit:
    def __init__(self, turn: Turn, node: Node, *, winding_down: bool) -> None:
        self._turn = turn
        self._node = node
        self._steps = Steps(turn, winding_down=winding_down)
        # The rounds that a loop has finished.
        self.iterations: int | None = None

    async def make(self) -> None:
        """Returns if the node is complete, and raises `Stop` if it is not."""
        match node := self._node:
            case OperationNode() | CompensationNode():
                await self._in_order(node.id, 0, node.templates)
            case ApprovalNode(for_node_id=target):
                await self._in_order(target, 0, self._turn.progress.graph.nodes[target].templates)
            case ConditionNode():
                await self._choose(node)
            case ParallelNode():
                await self._together(node)
            case LoopNode():
                await self._repeat(node)
            case HumanInputNode():
                await self._answer(node)
            case DelegationNode():
                await self._verify(node, await self._answer(node))
            case CheckpointNode():
                pass

    async def _take(self, place: Place, last: Step | None, template: Template) -> Task:
        return await self._steps.take(place, last, partial(request_from, self._turn, template, place.node_id))

    async def _in_order(self, node_id: str, branch: int, templates: Sequence[Template]) -> None:
        # A step is planned only once the one before it is verified, so only the last is in question.
        last = await self._steps.last(node_id, branch)
        for position in range(last.position if last else 0, len(templates)):
            await self._take(Place(node_id, branch, position), last, templates[position])

    async def _choose(self, node: ConditionNode) -> None:
        def source_output(records: Records) -> JsonObject | None:
            task_id = last_task_of(records, self._turn.run_id, node.source_node_id)
            return output_of_task(records, task_id) if task_id else None

        # Once a list has begun, the choice stands, whatever its steps do to what was tested.
        if begun := await self._steps.last(node.id, 0) or await self._steps.last(node.id, 1):
            branch = begun.branch
        else:
            output = await self._turn.kernel.store.read(source_output)
            branch = (
                0 if (await judge(self._turn, self._steps, node.id, 0, node.predicate, output)).passed else 1
            )
        await self._in_order(node.id, branch, (node.when_true, node.when_false)[branch])

    async def _repeat(self, node: LoopNode) -> None:
        last, length = await self._steps.last(node.id, 0), len(node.body)
        for position in range(last.position if last else 0, length * node.max_iterations):
            self.iterations, index = divmod(position, length)
            task = await self._take(Place(node.id, 0, position), last, node.body[index])
            if index == length - 1:
                self.iterations += 1
                if node.until:
                    output = await self._turn.kernel.store.read(partial(output_of_task, task_id=task.id))
                    if (await judge(self._turn, self._steps, node.id, position, node.until, output)).passed:
                        return

    async def _together(self, node: ParallelNode) -> None:
        stops: list[Stop] = []
        stopped: dict[int, Stop] = {}
        errors: list[MelraError] = []

        async def follow(branch: int) -> None:
            # Nothing is raised into the nursery, since that would cancel the other branches' tasks.
            try:
                await self._in_order(node.id, branch, node.branches[branch])
            except Stop as stop:
                stopped[branch] = stop
                self._steps.winding_down |= stop.status == "failed"
            except MelraError as error:
                errors.append(error)

        for branch in range(len(node.branches)):
            if failure := await self._failure_of(node, branch):
                stops.append(failure)
        self._steps.winding_down |= bool(stops)
        async with trio.open_nursery() as nursery:
            for branch in range(len(node.branches)):
                nursery.start_soon(follow, branch)
        if errors:
            raise errors[0]
        if stops := stops + [stop for _, stop in sorted(stopped.items())]:
            first = min(stops, key=lambda stop: _PRECEDENCE.index(stop.status))
            asked = [] if self._steps.winding_down else [each for stop in stops for each in stop.challenges]
            raise Stop(first.status, first.error, first.task, asked)

    async def _failure_of(self, node: ParallelNode, branch: int) -> Stop | None:
        """A request that cannot be made leaves no task to tell of that, so it is tried before any starts."""
        last = await self._steps.last(node.id, branch)
        if failure := await self._steps.failure(last):
            return failure
        following = node.branches[branch][last.position + 1 if last else 0 :]
        try:
            if following:
                await request_from(self._turn, following[0], node.id)
        except Stop as stop:
            return stop
        return None

    async def _answer(self, node: InputNode) -> str:
        turn = self._turn

        def stored(records: Records) -> str | None:
            return records.workflows.input(turn.run_id, node.id)

        def keep(entry: Entry) -> None:
            if stored(entry.records) is None:
                entry.records.workflows.set_input(turn.run_id, node.id, turn.inputs[node.id])

        if self._steps.winding_down:
            raise Stop("cancelled")
        if node.id in turn.inputs:
            await turn.change(keep, durable=True)
        if (value := await turn.kernel.store.read(stored)) is None:
            raise Stop("awaiting_input")
        return value

    async def _verify(self, node: DelegationNode, value: str) -> None:
        for number, predicate in enumerate(node.required_evidence):
            item = await judge(self._turn, self._steps, node.id, number, predicate, {"value": value})
            if not item.passed:
                unverified = MelraError(
                    f"workflow_delegation_unverified:{node.id}",
                    f"{node.assignee} reported back, but `{item.type}` does not hold: {item.summary}.",
                    "Have the work finished, and plan a new run.",
                )
                raise Stop("failed", unverified)
