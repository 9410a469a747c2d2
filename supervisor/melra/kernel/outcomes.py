"""Record how a task ended: its status, a signed receipt and a certificate, in one transaction."""

import json
import logging
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, Self

from melra.contract.canonical import JsonObject, digest
from melra.contract.errors import MelraError
from melra.contract.evidence import EvidenceItem
from melra.contract.states import Event, Status
from melra.contract.task import Advice, Plan, PolicyDecision, Task
from melra.contract.times import stamp
from melra.kernel.evidence import own_word
from melra.receipts.redaction import REDACTED_FIELD, redact, redact_text
from melra.store.store import Records
from melra.workspace.changeset import ChangeSet

_log = logging.getLogger(__name__)

# A quarter of what a chain entry may hold, since redaction can lengthen a path.
MAX_LISTED_BYTES = 16 << 20


@dataclass(frozen=True)
class Outcome:
    event: Event
    output: JsonObject | None = None
    error: MelraError | None = None
    evidence: Sequence[EvidenceItem] = ()
    sandbox: JsonObject | None = None
    # The set that was applied, if one was.
    landed: ChangeSet | None = None
    scratch: Sequence[str] = ()
    recovered: bool = False
    network: JsonObject | None = None

    @classmethod
    def after(cls, progress: JsonObject, event: Event, **fields: Any) -> Self:
        known = {name: progress[name] for name in ("sandbox", "scratch", "network") if name in progress}
        return cls(event, **known, **fields)

    @classmethod
    def unlanded(cls, progress: JsonObject, event: Event, error: MelraError | None) -> Self:
        return cls.after(progress, event, output=output_without_changes(progress), error=error)


@dataclass(frozen=True)
class Executed:
    task: Task
    output: JsonObject | None = None
    receipt: JsonObject | None = None
    certificate: JsonObject | None = None
    # Of a held change set.
    diff: JsonObject | None = None

    def present(self, *, with_phrase: bool = True) -> JsonObject:
        parts = {"output": self.output, "receipt": self.receipt, "certificate": self.certificate}
        found = {name: part for name, part in parts.items() if part is not None}
        return {"task": self.task.present(with_phrase=with_phrase), **found, **(self.diff or {})}


def log_outcome(task: Task) -> None:
    if _log.isEnabledFor(logging.INFO):
        fields = {"taskId": task.id, "owner": task.owner, "capability": task.capability}
        fields |= {"status": task.status.value, **({"error": task.error} if task.error else {})}
        _log.info("task %s is %s", task.id[:8], task.status.value, extra={"fields": fields})


def storable_advice(advice: Advice | None) -> Advice | None:
    return advice and Advice(cause=redact_text(advice.cause), fix=redact_text(advice.fix))


def storable_decision(decision: PolicyDecision) -> PolicyDecision:
    return decision.model_copy(update={"reason": redact_text(decision.reason)})


def record_outcome(records: Records, task: Task, plan: Plan, outcome: Outcome, **changes: Any) -> Executed:
    error = outcome.error
    evidence = list(outcome.evidence)
    if error:
        evidence.insert(0, own_word("execution_error", passed=False, summary=error.code))
    receipt_id, certificate_id = str(uuid.uuid4()), str(uuid.uuid4())
    ended = task.after(
        outcome.event,
        error=error and redact_text(error.code),
        advice=storable_advice(Advice.of(error) if error else None),
        receipt_ids=[*task.receipt_ids, receipt_id],
        certificate_id=certificate_id,
        **changes,
    )
    in_doubt = Status.RECOVERY_REQUIRED in (task.status, ended.status)
    body, redactions = redact(_receipt(ended, plan, outcome, evidence) | _changes(plan, outcome, in_doubt))
    ended = ended.model_copy(update={"result": body.get("observedEffect")})
    records.tasks.replace(task, ended)
    fields = {"receiptId": receipt_id, **body, "redactions": redactions}
    receipt = records.chain.add("receipt", task.workspace, task.owner, fields)
    certificate = issue_certificate(records, ended, body["evidence"])

    if ended.status != Status.RECOVERY_REQUIRED:
        _drop_fleeting_text(records, task, plan)
    if plan.effect.mutates and not outcome.landed and ended.status != Status.RECOVERY_REQUIRED:
        records.journal.discard(task.id)
    # What an operator found applied, or a command wrote itself, the journal cannot take back.
    settled_as_done = task.status == Status.RECOVERY_REQUIRED and ended.status == Status.VERIFIED_SUCCESS
    if settled_as_done or (plan.effect.footprint.direct and (outcome.output or in_doubt)):
        records.journal.note_direct_writes(task)
    # An unknown outcome keeps its use of a grant, or retries could overspend it.
    kept = ended.status in (Status.VERIFIED_SUCCESS, Status.RECOVERY_REQUIRED)
    if not (kept or _may_have_counted(plan, outcome)):
        records.grants.refund(task.id)
    return Executed(ended, outcome.output, receipt, certificate)


def _drop_fleeting_text(records: Records, task: Task, plan: Plan) -> None:
    operation = plan.request.operation
    if texts := [name for name in operation.fleeting_fields if getattr(operation, name)]:
        operation = operation.model_copy(update=dict.fromkeys(texts, REDACTED_FIELD))
        request = plan.request.model_copy(update={"operation": operation})
        records.tasks.replace_plan(task, plan.model_copy(update={"request": request}))


def _may_have_counted(plan: Plan, outcome: Outcome) -> bool:
    sent = any(host["sentBytes"] for host in (outcome.network or {}).get("hosts", ()))
    error_code = outcome.error.code if outcome.error else ""
    return plan.request.operation.may_have_counted(outcome.output, error_code, sent=sent)


def _receipt(task: Task, plan: Plan, outcome: Outcome, evidence: list[EvidenceItem]) -> JsonObject:
    decision: JsonObject = {
        "outcome": task.policy_decision.outcome,
        "policyVersion": task.policy_decision.policy_version,
    }
    if task.approved_by:
        approval = task.approved_by.to_json()
        del approval["taskId"]
        decision |= {"approvalId": approval.pop("approvalId"), "approval": approval}
    effect = plan.effect
    receipt = {
        "taskId": task.id,
        "capability": effect.capability,
        "principal": str(plan.request.claimed_identity),
        "effect": effect.effect,
        "executionGuarantee": plan.guarantee,
        "mode": task.mode,
        "boundary": task.boundary or "none",
        "policyDecision": decision,
        "policyDigest": task.policy_digest,
        "target": effect.target,
        "footprint": effect.footprint.to_json(),
        "sandbox": outcome.sandbox,
        "network": outcome.network,
        "spend": plan.request.spend and plan.request.spend.to_json(),
        "inputDigest": digest(plan.request.operation.to_json()),
        "startedAt": task.started_at,
        "endedAt": task.updated_at,
        "status": task.status.value,
        "success": task.status == Status.VERIFIED_SUCCESS,
        "recovered": outcome.recovered or None,
        "error": task.error,
        "observedEffect": outcome.output,
        "evidence": [item.to_json() for item in evidence],
        "hold": task.hold and task.hold.to_json(),
    }
    return {name: value for name, value in receipt.items() if value is not None}


def _changes(plan: Plan, outcome: Outcome, in_doubt: bool) -> JsonObject:
    """A receipt lists changes only where they are known. An empty list says that there were none."""
    if not plan.effect.mutates:
        return {}
    landed, footprint = outcome.landed, plan.effect.footprint
    complete = not (footprint.direct or footprint.is_on_a_real_display or in_doubt)
    listed = _listed(landed) if landed else {"changes": []} if complete else {}
    scratch = {"scratch": list(outcome.scratch)} if outcome.scratch else {}
    elsewhere = footprint.hosts or footprint.origins or footprint.display or footprint.mesh
    beyond_files = elsewhere or plan.request.operation.changes_the_store
    undoable = complete and not beyond_files and (landed is None or landed.undoable)
    return {"undoable": undoable, **listed, **scratch}


def _listed(landed: ChangeSet) -> JsonObject:
    """A list too long for the chain is cut, or a command could escape its receipt by changing enough."""
    changes = landed.summary()
    sizes = accumulate(len(json.dumps(change)) for change in changes)
    fitting = sum(size <= MAX_LISTED_BYTES for size in sizes)
    if fitting == len(changes):
        return {"changes": changes}
    omitted = {"count": len(changes) - fitting, "changeSetDigest": landed.digest}
    return {"changes": changes[:fitting], "changesOmitted": omitted}


def issue_certificate(records: Records, task: Task, evidence: list[JsonObject]) -> JsonObject:
    unasked = "bypassed" if task.policy_decision.reason == "unhinged_mode_no_guardrails" else "not_required"
    approval = (task.hold and task.hold.approved_by) or task.approved_by
    certificate = {
        "schemaVersion": "1.0.0",
        "certificateId": task.certificate_id,
        "taskId": task.id,
        "goal": REDACTED_FIELD,
        "result": task.status.upper(),
        "mode": task.mode,
        "boundary": task.boundary or "none",
        "approvalChannel": approval.channel if approval else unasked,
        **({"approver": redact_text(approval.approver)} if approval else {}),
        "policyVersion": task.policy_decision.policy_version,
        "receiptIds": task.receipt_ids,
        "evidence": evidence,
        "createdAt": stamp(),
    }
    certificate["digest"] = digest(certificate)
    records.tasks.set_certificate(task.id, certificate)
    return certificate


def output_without_changes(progress: JsonObject) -> JsonObject | None:
    """A file effect's output says what it has done, which is so only once its changes have landed."""
    return None if progress.get("outputNeedsChanges") else progress.get("output")


def record_held_outcome(
    records: Records, task: Task, event: Event, error: MelraError | None, **changes: Any
) -> Executed:
    """End a task whose change set is held. Its command has run, so it gets a receipt."""
    progress = records.tasks.progress(task.id)
    records.tasks.set_progress(task.id, None)
    outcome = Outcome.unlanded(progress, event, error)
    return record_outcome(records, task, records.tasks.plan(task), outcome, **changes)


def record_settlement(records: Records, task: Task, plan: Plan, outcome: Outcome) -> Executed:
    """End a parked task."""
    sandbox = records.tasks.progress(task.id).get("sandbox")
    return record_outcome(records, task, plan, replace(outcome, sandbox=sandbox))


def withdraw(records: Records, task: Task, reason: MelraError | None) -> Task:
    if task.hold:
        return record_held_outcome(records, task, Event.CANCELLED, reason).task
    ended = task.after(Event.CANCELLED, error=reason and reason.code, advice=reason and Advice.of(reason))
    records.tasks.replace(task, ended)
    return ended
