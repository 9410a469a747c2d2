"""A step: one request of a node, as an ordinary task. Taking a step again goes on with the same task."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from melra.contract.canonical import digest
from melra.contract.errors import MelraError
from melra.contract.request import Request
from melra.contract.states import ACTIVE, PENDING, Status
from melra.contract.task import Challenge, Task
from melra.contract.workflow_run import NodeStatus
from melra.kernel.approvals import UNANSWERED
from melra.kernel.run import CANCELLED
from melra.store.store import Records
from melra.store.workflows import Step
from melra.workflows.turn import Turn
from melra_executors.pipe import LEASE_LAPSED

MAX_ATTEMPTS = 5
_NOT_WARRANTED = (LEASE_LAPSED, "store_unreachable", "store_commit_unknown")
_INTERRUPTED = ("interrupted_mutation_not_applied", CANCELLED.code, *_NOT_WARRANTED)
_EXPIRED = MelraError("approval_expired", "The challenge had ended, so nothing ran.", "Answer the new one.")
_NOT_YET = (*UNANSWERED, _EXPIRED.code, "too_many_running_tasks", "workflow_halted")

Build = Callable[[], Awaitable[Request]]


class Place(NamedTuple):
    node_id: str
    branch: int
    position: int


@dataclass(eq=False)
class Stop(Exception):
    """Why a node goes no further for now."""

    status: NodeStatus
    error: MelraError | None = None
    task: Task | None = None
    challenges: list[Challenge] = field(default_factory=list)


class Steps:
    """The steps of one node, in one turn."""

    def __init__(self, turn: Turn, *, winding_down: bool) -> None:
        self._turn = turn
        self._kernel = turn.kernel
        # Something has failed: what runs may end, what waits is withdrawn, and nothing starts.
        self.winding_down = winding_down

    async def last(self, node_id: str, branch: int) -> Step | None:
        run_id = self._turn.run_id
        return await self._kernel.store.read(
            lambda records: records.workflows.last_step(run_id, node_id, branch)
        )

    async def take(self, place: Place, last: Step | None, build: Build) -> Task:
        """The step's task, verified. Raises `Stop` if it is anything else. `last` is its branch's last."""
        step = last if last and last.position == place.position else None
        attempt = step.attempt if step else 1
        if step:
            task = await self._kernel.current(step.task_id, self._turn.caller)
        else:
            task = await self._plan(place, attempt, build)
        while True:
            given = (
                task.approval if task.approval and task.approval.approval_id in self._turn.answers else None
            )
            task, renewed = await self._see_through(task, place, attempt, build)
            self._turn.tasks[task.id] = task
            if task.status == Status.VERIFIED_SUCCESS:
                return task
            if not await self._may_try_again(task, attempt):
                raise self._stop_at(task, place.node_id, _EXPIRED if given and renewed else None)
            task = await self._plan(place, attempt := attempt + 1, build)

    async def failure(self, step: Step | None) -> Stop | None:
        """If the step has ended badly, for good."""
        if step is None:
            return None
        task = await self._kernel.current(step.task_id, self._turn.caller)
        if task.status == Status.VERIFIED_SUCCESS or await self._may_try_again(task, step.attempt):
            return None
        stop = self._stop_at(task, step.node_id, None)
        return stop if stop.status == "failed" else None

    async def _plan(self, place: Place, attempt: int, build: Build) -> Task:
        turn, linked = self._turn, []
        if self.winding_down or turn.is_over:
            raise Stop("cancelled" if self.winding_down else "running")

        def link(records: Records, task: Task) -> None:
            # In the transaction that records the task, so that none is planned after a pause or a cancel.
            turn.look(records)
            if turn.is_stopped:
                raise Stop("running")
            records.workflows.add_step(turn.progress.head, Step(*place, attempt, task.id))
            linked.append(task.id)

        asks = place.node_id in turn.progress.graph.gates
        request = await self._keyed(place, attempt, build)
        taken = MelraError("idempotency_key_conflict", "Another task has this step's key.", "Plan a new run.")
        try:
            task, _ = await self._kernel.plan(request, turn.caller, asks=asks, alongside=link)
        except MelraError as error:
            if error.code != taken.code:
                raise
        if not linked:
            await self._kernel.store.read(turn.look)
            raise Stop("failed", taken)
        return task

    async def _keyed(self, place: Place, attempt: int, build: Build) -> Request:
        key = digest({"workflowId": self._turn.run_id, "step": [*place], "attempt": attempt})
        return (await build()).model_copy(update={"idempotency_key": key})

    async def _see_through(self, task: Task, place: Place, attempt: int, build: Build) -> tuple[Task, bool]:
        """As far as it can go now. Also says whether its challenge had to be put anew."""
        kernel, turn, renewed, reconciled = self._kernel, self._turn, False, False
        while True:
            if task.status in ACTIVE:
                task = (await kernel.status(task.id, turn.caller, turn.seconds_left)).task
                if task.status in ACTIVE:
                    return task, renewed
            if task.status in PENDING and self.winding_down:
                task = await kernel.cancel(task.id, turn.caller)
                continue
            if task.status == Status.RECOVERY_REQUIRED and task.request["reconciliation"] and not reconciled:
                reconciled = True
            elif task.status not in PENDING or turn.is_stopped:
                return task, renewed
            is_asked = task.status == Status.AWAITING_APPROVAL and task.approval
            answer = turn.answers.get(is_asked.approval_id) if is_asked else None
            try:
                task = (
                    await kernel.execute(task.id, turn.caller, answer, turn.seconds_left, turn.lease)
                ).task
                turn.has_executed = True
            except MelraError as error:
                if error.code.startswith(("task_not_executable:", "approval_id_mismatch")):
                    # Someone has executed or cancelled it by its own id.
                    task = await kernel.current(task.id, turn.caller)
                elif error.code == _EXPIRED.code and not renewed:
                    task, _ = await kernel.plan(await self._keyed(place, attempt, build), turn.caller)
                    renewed = True
                elif error.code.partition(":")[0] in _NOT_YET:
                    return await kernel.current(task.id, turn.caller), renewed
                else:
                    raise

    async def _may_try_again(self, task: Task, attempt: int) -> bool:
        """Only if its supervisor or its store stopped, and the record shows that it left no trace."""
        if task.error not in _INTERRUPTED or attempt >= MAX_ATTEMPTS:
            return False

        def left_no_trace(records: Records) -> bool:
            plan = records.tasks.plan(task)
            # For a request, these come before anything is sent. A command may have run first.
            was_unsent = plan.request.operation.kind == "http" and task.error in _NOT_WARRANTED
            return not (
                records.tasks.cancel_requested(task.id)
                or (plan.effect.mutates and plan.effect.reaches_past_its_change_set and not was_unsent)
                or any(each.get("scratch") for each in records.chain.of_task(task.id, "receipt"))
            )

        return await self._kernel.store.read(left_no_trace)

    def _stop_at(self, task: Task, node_id: str, note: MelraError | None) -> Stop:
        if task.status == Status.AWAITING_APPROVAL and task.approval:
            return Stop("awaiting_approval", note, task, [task.approval])
        if task.status in (*ACTIVE, Status.PLANNED):
            return Stop("running", None, task)
        if task.status == Status.CANCELLED and self.winding_down:
            return Stop("cancelled", None, task)
        blocked = task.status == Status.POLICY_BLOCKED
        code = f"workflow_policy_blocked:{node_id}" if blocked else f"workflow_task_{task.status}:{node_id}"
        cause = f"Task {task.id} is {task.status}" + (
            f" ({task.policy_decision.reason})." if blocked else "."
        )
        error = MelraError(
            code if blocked else task.error or code,
            f"{cause} {task.advice.cause}" if task.advice else cause,
            task.advice.fix if task.advice else "Its status has its output, and its receipt the evidence.",
        )
        return Stop("recovery_required" if task.status == Status.RECOVERY_REQUIRED else "failed", error, task)
