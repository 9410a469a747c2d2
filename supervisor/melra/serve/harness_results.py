"""A task as a harness tool tells of it: in few words, since a model pays for each."""

from pydantic_core import to_json

from melra.contract.canonical import JsonObject
from melra.contract.states import ACTIVE, Status
from melra.kernel.outcomes import Executed

# The most that a result adds to its payload. `melra_task_status` has whatever is cut to fit.
MAX_ADDED_BYTES = 399
_MAX_CODE_BYTES = 100


def result_of(executed: Executed) -> JsonObject:
    task = executed.task
    cause, fix = (task.advice.cause, task.advice.fix) if task.advice else ("", "")
    result: JsonObject = {"status": task.status, "taskId": task.id, "result": executed.output}
    if task.status == Status.POLICY_BLOCKED:
        result |= {"status": "blocked", "reason": _cut(task.policy_decision.reason, _MAX_CODE_BYTES)}
        result["note"] = _note(result, cause, fix)
    elif task.status == Status.AWAITING_APPROVAL and task.approval:
        result |= {
            "status": "approval_required",
            "reason": task.policy_decision.reason,
            "phrase": task.approval.phrase,
            "expiresAt": task.approval.expires_at,
            "next": "Ask the user. If they agree, call `approve` with this taskId and phrase.",
        }
        if task.mode == "enforced":
            ask = f"Ask the user to run `melra approve {task.id[:8]}`. Call `approve` now: it waits for that."
            result |= {"phrase": None, "next": ask}
        if task.hold:
            result |= {"reason": task.hold.reason, "paths": task.hold.paths, **(executed.diff or {})}
    elif task.status in ACTIVE:
        result |= {"status": "running", "note": "Call `melra_task_status` with this taskId and a `waitMs`."}
    elif task.status != Status.VERIFIED_SUCCESS:
        missed = [
            item["summary"] for item in (executed.receipt or {}).get("evidence", ()) if not item["passed"]
        ]
        result |= {"error": _cut(task.error or "not_verified", _MAX_CODE_BYTES)}
        result["note"] = _note(result, cause or "; ".join(missed), fix)
    return {name: value for name, value in result.items() if value is not None}


def _note(result: JsonObject, cause: str, fix: str) -> str | None:
    """Both, if there is room. They quote paths, which can be of any length; the fix is the last to be cut."""
    envelope = {name: 0 if name == "result" else value for name, value in result.items() if value is not None}
    room = MAX_ADDED_BYTES - len(to_json(envelope | {"note": " "}))
    cause = _cut(cause, max(room // 3, room - _size(fix)))
    return f"{cause} {_cut(fix, room - _size(cause))}".strip() or None


def _cut(text: str, room: int) -> str:
    """From the middle, which is where a long path is."""
    half = min(len(text), room) // 2
    shortened = text
    while _size(shortened) > room and half > 0:
        half -= 1
        shortened = f"{text[:half]}…{text[len(text) - half :]}"
    return shortened


def _size(text: str) -> int:
    return len(to_json(text)) - 2
