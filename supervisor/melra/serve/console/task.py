"""One task: the decision, what it could touch, how it ended, and the proof."""

import json

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.states import Status
from melra.contract.task import Task
from melra.receipts.redaction import redact
from melra.receipts.signing import TrustedKeys
from melra.serve.console import signatures
from melra.serve.console.printed import printed
from melra.serve.console.rows import cut, row
from melra.serve.console.viewer import Viewer
from melra.store.store import Records
from melra.store.tasks import not_found

_MAX_TEXT_CHARS = 20_000
# Named one by one, so that a challenge, or a field that is added later, is never sent.
_OF_TASK = ("mode", "boundary", "policyDecision", "attempts", "error", "advice", "startedAt", "updatedAt")
_OF_APPROVAL = ("approver", "channel", "decidedAt")
_OF_RECORD = (
    *("type", "receiptId", "principal", "executionGuarantee", "sandbox", "network", "spend", "evidence"),
    *("undoable", "scratch", "recovered", "recordedAt"),
)


def find_task(records: Records, viewer: Viewer, task_id: str) -> Task:
    if (task := records.tasks.find(task_id.lower())) is None or not viewer.sees(task):
        raise not_found(task_id)
    return task


def task_page(records: Records, viewer: Viewer, trusted: TrustedKeys, task_id: str) -> JsonObject:
    task = find_task(records, viewer, task_id)
    footprint = None
    signature: JsonObject | None
    record: JsonObject
    # The plan is sealed, and so cannot have been altered as the task's own copy of the request can.
    try:
        plan = redact(records.tasks.plan(task).to_json())[0]
    except MelraError as error:
        record, signature = {}, signatures.fault(error)
    else:
        task, footprint = task.model_copy(update={"request": plan["request"]}), plan["effect"]["footprint"]
        record, signature = _proof(records, trusted, task)
    stored, place = _as_signed(task, record), records.workflows.place_of(task.id)
    hold = stored.get("hold")
    approval = (hold and hold.get("approvedBy")) or stored.get("approvedBy")
    return {
        **row(records, task, _MAX_TEXT_CHARS),
        **_only(stored, _OF_TASK),
        "approvedBy": approval and _only(approval, _OF_APPROVAL),
        "hold": hold and _only(hold, ("reason", "paths")),
        "step": place and {"runId": place[0], "nodeId": place[1]},
        "footprint": record.get("footprint") or footprint,
        "request": _as_text(task.request.get("operation")),
        "output": _as_text(record.get("observedEffect")),
        "printed": footprint and printed(records, task, footprint),
        "record": _only(record, _OF_RECORD),
        "signature": signature,
    }


def _as_signed(task: Task, record: JsonObject) -> JsonObject:
    """A task's row is not signed, so what its receipt also says is taken from there."""
    stored = task.to_json()
    if record.get("type") != "receipt":
        return stored
    decided = record["policyDecision"]
    return stored | {
        **{name: record.get(name) for name in ("mode", "boundary", "error", "hold")},
        "approvedBy": decided.get("approval"),
        "policyDecision": stored["policyDecision"]
        | _only(decided, ("outcome",))
        | _only(record, ("effect",)),
    }


def _proof(records: Records, trusted: TrustedKeys, task: Task) -> tuple[JsonObject, JsonObject | None]:
    """The last signed record of how it ended, and its check. Neither, if it should have none yet."""
    try:
        if task.receipt_ids:
            entry = records.chain.receipt(task.receipt_ids[-1])
        else:
            entries = [
                each for kind in ("denial", "receipt") for each in records.chain.of_task(task.id, kind)
            ]
            entry = entries[-1] if entries else None
    except MelraError as error:
        # A fleet's store checks a signature before it gives the entry out.
        return {}, signatures.fault(error) if error.code.startswith("signature_") else signatures.missing()
    if entry is None:
        unrecorded = (Status.PLANNED, Status.AWAITING_APPROVAL, Status.RUNNING, Status.VERIFYING)
        needs_none = task.status in (*unrecorded, Status.CANCELLED) and not task.receipt_ids
        return {}, None if needs_none else signatures.missing()
    signature = signatures.checked(records, trusted, task, entry)
    # What nobody signed is not shown as evidence.
    return entry if signature["valid"] else {}, signature


def _only(whole: JsonObject, names: tuple[str, ...]) -> JsonObject:
    return {name: whole[name] for name in names if name in whole}


def _as_text(value: object) -> str | None:
    return None if value is None else cut(json.dumps(value, indent=2, ensure_ascii=False), _MAX_TEXT_CHARS)
