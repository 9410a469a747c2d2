"""Harness tools: the familiar file and command tools, each a plan and an execute in one call."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from pydantic import Field

from melra.contract.canonical import JsonObject
from melra.contract.operations import Arguments, Command, Content, Environment, TimeoutMs
from melra.contract.request import parse_request
from melra.contract.states import ACTIVE, Status
from melra.contract.wire import PathText, Uuid, Wire
from melra.kernel.approvals import Answer
from melra.kernel.outcomes import Executed
from melra.serve.tool import DEFAULT_WAIT_MS, Session, Tool, WaitMs


class _Waits(Wire):
    wait_ms: Annotated[WaitMs, Field(exclude=True)] = DEFAULT_WAIT_MS


class _OnPath(_Waits):
    path: PathText


class _OnTree(_OnPath):
    recursive: bool = False


class _Write(_OnPath):
    content: Content


class _Move(_OnPath):
    destination: PathText
    overwrite: bool | None = None


class _Run(_Waits):
    command: Command
    args: Arguments = []
    cwd: PathText | None = None
    env: Environment | None = None
    timeout_ms: TimeoutMs | None = None


class _Approve(_Waits):
    task_id: Uuid
    phrase: Annotated[str, Field(min_length=1, max_length=200)]


def _operation(
    kind: str, action: str, *evidence: JsonObject
) -> Callable[[Session, _Waits], Awaitable[JsonObject]]:
    """The tool's arguments are the operation's fields."""

    async def call(session: Session, arguments: _Waits) -> JsonObject:
        operation = {"kind": kind, "action": action, **arguments.to_json()}
        request = parse_request(
            {"goal": f"{kind} {action}", "operation": operation, "requiredEvidence": list(evidence)}
        )
        task, _ = await session.kernel.plan(request, session.caller)
        if task.status != Status.PLANNED:
            return _result(Executed(task))
        return _result(await session.kernel.execute(task.id, session.caller, None, arguments.wait_ms / 1000))

    return call


async def _approve(session: Session, asked: _Approve) -> JsonObject:
    kernel, caller = session.kernel, session.caller
    if (await kernel.current(asked.task_id, caller)).status != Status.AWAITING_APPROVAL:
        return {"status": "blocked", "taskId": asked.task_id, "reason": "no_approval_pending"}
    return _result(await kernel.execute(asked.task_id, caller, Answer(asked.phrase), asked.wait_ms / 1000))


def _result(executed: Executed) -> JsonObject:
    task = executed.task
    advice = task.advice and f"{task.advice.cause} {task.advice.fix}"
    result: JsonObject = {"status": task.status, "taskId": task.id, "result": executed.output}
    if task.status == Status.POLICY_BLOCKED:
        result |= {"status": "blocked", "reason": task.policy_decision.reason, "note": advice}
    elif task.status == Status.AWAITING_APPROVAL and task.approval:
        result |= {
            "status": "approval_required",
            "phrase": task.approval.phrase,
            "expiresAt": task.approval.expires_at,
            "next": "Ask the user. If they agree, call `approve` with this taskId and phrase.",
        }
        if task.hold:
            result |= {"reason": task.hold.reason, "paths": task.hold.paths, **(executed.diff or {})}
    elif task.status in ACTIVE:
        result |= {"status": "running", "note": "Call `melra_task_status` with this taskId and a `waitMs`."}
    elif task.status != Status.VERIFIED_SUCCESS:
        missed = [
            item["summary"] for item in (executed.receipt or {}).get("evidence", ()) if not item["passed"]
        ]
        result |= {"error": task.error or "not_verified", "note": advice or "; ".join(missed)}
    return {name: value for name, value in result.items() if value is not None}


HARNESS_TOOLS = (
    Tool("read_file", "Read a text file in the workspace.", _OnPath, _operation("file", "read"), "reads"),
    Tool("list_files", "List a folder; `.` is the workspace.", _OnTree, _operation("file", "list"), "reads"),
    Tool(
        "write_file",
        "Create or replace a file, and its folders.",
        _Write,
        _operation("file", "write"),
        "destroys",
    ),
    Tool("move_file", "Move or rename a file or folder.", _Move, _operation("file", "move"), "destroys"),
    Tool("delete_file", "Delete a file or folder.", _OnTree, _operation("file", "delete"), "destroys"),
    Tool(
        "run_command",
        "Run a program in a sandbox that has the workspace and no network. No shell: arguments go in `args`.",
        _Run,
        _operation("terminal", "run", {"type": "exit_code", "value": 0}),
        "destroys",
        runs_commands=True,
    ),
    Tool(
        "approve",
        "Run a task that the user has agreed to.",
        _Approve,
        _approve,
        "destroys",
        runs_commands=True,
    ),
)
