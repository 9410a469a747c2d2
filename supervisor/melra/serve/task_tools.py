"""The six tools that plan, execute and look up tasks."""

from contextlib import suppress
from typing import Annotated, Self

import trio
from pydantic import Field, model_validator

import melra
from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.request import Request, parse_request
from melra.contract.states import Status
from melra.contract.task import Task
from melra.contract.wire import Uuid, Wire
from melra.contract.workflow import NODE_KINDS
from melra.kernel.approvals import CONTRACT_VERSION, Answer
from melra.kernel.kernel import present_plan
from melra.serve.approving import see_through
from melra.serve.tool import DEFAULT_WAIT_MS, Session, Tool, WaitMs


class _Nothing(Wire):
    pass


class _Approval(Wire):
    approval_id: Uuid
    phrase: Annotated[str, Field(min_length=1, max_length=256)]


class _OfTask(Wire):
    task_id: Uuid


class _Execute(_OfTask):
    approval: _Approval | None = None
    wait_ms: WaitMs = DEFAULT_WAIT_MS


class _Status(_OfTask):
    wait_ms: WaitMs = 0


class _Receipt(Wire):
    task_id: Uuid | None = None
    receipt_id: Uuid | None = None

    @model_validator(mode="after")
    def _names_one(self) -> Self:
        if not (self.task_id or self.receipt_id):
            raise ValueError("needs `taskId` or `receiptId`")
        return self


async def _capabilities(session: Session, _: _Nothing) -> JsonObject:
    # A policy that cannot be loaded refuses work, and not this question about it.
    with suppress(MelraError):
        await session.kernel.governance.refresh()
    return {
        "product": "MELRA",
        "version": melra.__version__,
        "protocolVersion": CONTRACT_VERSION,
        "tools": session.tool_names,
        "workflowNodes": list(NODE_KINDS),
        **session.kernel.description,
    }


async def _plan(session: Session, request: Request) -> JsonObject:
    task, plan = await session.kernel.plan(request, session.caller)
    return present_plan(task, plan) | await _whether_approved(session, task)


async def _execute(session: Session, asked: _Execute) -> JsonObject:
    kernel, caller, wait_seconds = session.kernel, session.caller, asked.wait_ms / 1000
    answer = Answer(asked.approval.phrase, asked.approval.approval_id) if asked.approval else None
    # The contract has a plain call refused at once, so only one that asks to wait waits for the operator.
    patient = "wait_ms" in asked.model_fields_set
    if answer or not (patient or session.eliciting or session.reply):
        return (await kernel.execute(asked.task_id, caller, answer, wait_seconds)).present()
    task = await kernel.current(session.reply.question.task.id if session.reply else asked.task_id, caller)
    return (await see_through(session, task, wait_seconds, patient=patient, insists=True)).present()


async def _status(session: Session, asked: _Status) -> JsonObject:
    kernel, caller, wait_seconds = session.kernel, session.caller, asked.wait_ms / 1000
    deadline = trio.current_time() + wait_seconds
    if wait_seconds and kernel.governance.policy.mode == "enforced":
        await kernel.await_decision(asked.task_id, caller, wait_seconds)
    executed = await kernel.status(asked.task_id, caller, max(0, deadline - trio.current_time()))
    shown = executed.present()
    return {**shown.pop("task"), **shown, **await _whether_approved(session, executed.task)}


async def _whether_approved(session: Session, task: Task) -> JsonObject:
    approved = task.status == Status.AWAITING_APPROVAL and not await session.kernel.needs_a_person(task)
    return {"approved": True} if approved else {}


async def _cancel(session: Session, asked: _OfTask) -> JsonObject:
    return (await session.kernel.cancel(asked.task_id, session.caller)).present(with_phrase=True)


async def _receipt(session: Session, asked: _Receipt) -> JsonObject:
    return await session.kernel.receipts(session.caller, asked.task_id, asked.receipt_id)


TASK_TOOLS = (
    Tool(
        "melra_capabilities", "List the operations and the policy in force.", _Nothing, _capabilities, "reads"
    ),
    Tool(
        "melra_plan",
        "Plan one operation; nothing runs. The task is planned, awaiting_approval or policy_blocked. "
        "kind file takes `path`; kind terminal takes `command` and `args`, or a `jobId`; kind http "
        "takes `method` and `url`; kind browser takes a `url`, or a `target` such as a `ref`; "
        "kind computer takes a `target` by `role` and `name`; kind memory takes `key` and `value`, or a "
        "`query`; kind history undoes a `taskId`; kind system has action info.",
        Request,
        _plan,
        "adds",
        parse_request,
    ),
    Tool(
        "melra_execute",
        "Run a planned task, at most once. Gives its output and a signed receipt. Pass `approval` only when "
        "the user has agreed. Work that outlasts `waitMs` comes back as running.",
        _Execute,
        _execute,
        "destroys",
        open_world=True,
    ),
    Tool(
        "melra_task_status",
        "Get a task. With `waitMs`, wait for a running one to end, and get its output.",
        _Status,
        _status,
        "reads",
    ),
    Tool("melra_task_cancel", "Cancel a pending task, or stop a running one.", _OfTask, _cancel, "destroys"),
    Tool("melra_receipt", "Get a task's signed receipts and its certificate.", _Receipt, _receipt, "reads"),
)
