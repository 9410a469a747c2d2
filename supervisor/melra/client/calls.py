"""The methods of both clients. They run under trio, in the connection's thread."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Final, Literal, cast

import trio

from melra.client import types
from melra.client.connection import Connection
from melra.client.errors import ASK_FIRST, MelraNoAnswerError
from melra.contract.errors import MelraError

# What the supervisor waits unless told, and the most that it can be told.
_USUAL_WAIT_MS: Final = 50_000
_LONGEST_WAIT_MS: Final = 24 * 60 * 60 * 1000
_CANCEL_SECONDS: Final = 30
_UNDER_WAY: Final = ("running", "verifying")
_BESIDE_THE_TASK: Final = ("output", "diff", "diffTruncated", "images", "imageNote")

Answer = types.ApprovalAnswer | types.Challenge


class Calls:
    def __init__(self, connection: Connection) -> None:
        self._call = connection.call

    async def capabilities(self) -> types.Capabilities:
        """The operations and the policy in force."""
        return cast(types.Capabilities, await self._call("melra_capabilities", {}))

    async def plan(self, request: types.TaskRequest) -> types.PlannedTask:
        """Nothing runs. A denial is no error, but a task that is `policy_blocked`."""
        return cast(types.PlannedTask, await self._call("melra_plan", request))

    async def execute(
        self, task_id: str, approval: Answer | None = None, *, wait_ms: int | None = None
    ) -> types.Execution:
        """Run a task, at most once, and wait for its end. Cancelling the call cancels the task.

        Pass the plan's `approval` only if a person has agreed. With `wait_ms` it waits no longer than that,
        in enforced mode for the operator too, and the task may come back `running`.
        """
        arguments = {"taskId": task_id, "approval": approval and _answer(approval), "waitMs": wait_ms}
        started: types.Execution = await self._call("melra_execute", arguments, _wait(arguments))
        if wait_ms is not None or started["task"]["status"] not in _UNDER_WAY:
            return started
        try:
            return await self._follow(task_id)
        except MelraError as error:
            # Whatever became of the question, the task itself was sent.
            cause = f"Task {task_id} was started, and could not be followed. {error.cause}"
            raise MelraNoAnswerError(error.code, cause, ASK_FIRST) from None
        except trio.Cancelled:
            with trio.move_on_after(_CANCEL_SECONDS, shield=True), suppress(MelraError):
                await self.cancel(task_id)
            raise

    async def _follow(self, task_id: str) -> types.Execution:
        while (report := await self.status(task_id, wait_ms=_USUAL_WAIT_MS))["status"] in _UNDER_WAY:
            pass
        task = {name: value for name, value in report.items() if name != "approved"}
        ended: dict[str, object] = {name: task.pop(name) for name in _BESIDE_THE_TASK if name in task}
        if report["receiptIds"]:
            found = await self.receipt(receipt_id=report["receiptIds"][-1])
            ended["receipt"] = found["receipts"][0]
            ended |= {"certificate": found["certificate"]} if "certificate" in found else {}
        return cast(types.Execution, {"task": task, **ended})

    async def status(self, task_id: str, *, wait_ms: int | None = None) -> types.TaskReport:
        """With `wait_ms`, wait that long for a running task to end."""
        arguments = {"taskId": task_id, "waitMs": wait_ms}
        return cast(types.TaskReport, await self._call("melra_task_status", arguments, _wait(arguments, 0)))

    async def cancel(self, task_id: str) -> types.Task:
        """End a task that waits, or stop one that runs."""
        return cast(types.Task, await self._call("melra_task_cancel", {"taskId": task_id}))

    async def receipt(self, *, task_id: str | None = None, receipt_id: str | None = None) -> types.Receipts:
        """A task's receipts, or one by its id."""
        arguments = {"taskId": task_id, "receiptId": receipt_id}
        return cast(types.Receipts, await self._call("melra_receipt", arguments))

    async def plan_workflow(self, definition: types.WorkflowDefinition) -> types.WorkflowRun:
        """Start a run, which does nothing until it is advanced."""
        return cast(types.WorkflowRun, await self._call("melra_workflow_plan", {"definition": definition}))

    async def advance_workflow(
        self,
        workflow_id: str,
        approvals: Sequence[Answer] | None = None,
        inputs: Sequence[types.WorkflowInput] | None = None,
        *,
        until_blocked: bool = False,
        wait_ms: int | None = None,
    ) -> types.WorkflowAdvance:
        """Take one wave, or with `until_blocked` all that need nobody, and wait for their steps.

        A step that outlasts `wait_ms` goes on, and the next advance waits for it.
        """
        arguments = {
            "workflowId": workflow_id,
            "approvals": [answer for answer in map(_answer, approvals or ()) if answer],
            "inputs": list(inputs or ()),
            "untilBlocked": until_blocked,
            "waitMs": _LONGEST_WAIT_MS if wait_ms is None else wait_ms,
        }
        advanced = await self._call("melra_workflow_advance", arguments, _wait(arguments))
        return cast(types.WorkflowAdvance, advanced)

    async def workflow_status(self, workflow_id: str) -> types.WorkflowRun:
        """The run as it stands."""
        return cast(types.WorkflowRun, await self._call("melra_workflow_status", {"workflowId": workflow_id}))

    async def cancel_workflow(self, workflow_id: str) -> types.WorkflowRun:
        """End a run for good. What it has done is not undone."""
        return cast(types.WorkflowRun, await self._call("melra_workflow_cancel", {"workflowId": workflow_id}))

    async def control_workflow(
        self, workflow_id: str, action: Literal["pause", "suspend", "resume"]
    ) -> types.WorkflowRun:
        """While a run is paused or suspended, none of its steps starts."""
        arguments = {"workflowId": workflow_id, "action": action}
        return cast(types.WorkflowRun, await self._call("melra_workflow_control", arguments))

    async def call_tool(self, name: str, arguments: Mapping[str, object] | None = None) -> dict[str, Any]:
        """One call of any tool. Work that outlasts its `waitMs` comes back `running`."""
        return cast(dict[str, Any], await self._call(name, arguments or {}, _wait(arguments or {})))


def _wait(arguments: Mapping[str, object], unless_told: int = _USUAL_WAIT_MS) -> int:
    match arguments:
        # The supervisor takes 6e5 too. Waiting less than it does would cancel the task.
        case {"waitMs": int(wait_ms) | float(wait_ms)} if 0 <= wait_ms <= _LONGEST_WAIT_MS:
            return int(wait_ms)
    return unless_told


def _answer(approval: Answer) -> Mapping[str, object] | None:
    """A whole challenge will do. One of enforced mode has no phrase, and so answers nothing."""
    if not isinstance(approval, Mapping):
        cause = "An approval is a task's challenge, or its `approvalId` and `phrase`."
        raise MelraError("request_invalid", cause, "Pass the plan's `approval`.")
    if "actionDigest" not in approval:
        return approval
    return (
        {"approvalId": approval["approvalId"], "phrase": approval["phrase"]} if "phrase" in approval else None
    )
