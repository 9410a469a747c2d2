"""Approvals. One covers a single task's exact operation, or a single change set."""

import hmac
import uuid
from datetime import datetime, timedelta
from typing import NamedTuple

from melra.contract.canonical import JsonObject, digest
from melra.contract.errors import MelraError
from melra.contract.task import Approval, Challenge, Hold, Plan, Task
from melra.contract.times import now, stamp
from melra.contract.wire import DAY_MS
from melra.policy.model import Policy
from melra.store.standing import InForce
from melra.store.store import Records

CONTRACT_VERSION = "2025-11-25"
# The codes with which `execute` says that nobody has decided yet.
UNANSWERED = ("approval_required", "approval_awaiting_operator")
DENIED = MelraError("approval_denied", "The operator said no.", "Do not ask for the same again.")
CHANGED_SINCE_SHOWN = MelraError(
    "approval_render_mismatch", "The task changed after it was shown.", "Look at it again."
)
IN_BAND_REFUSED = MelraError(
    "approval_in_band_refused",
    "In enforced mode only the operator approves, and never through the agent. Nothing ran.",
    "Send no approval. Once the operator has decided, the same call without one goes through.",
)


class Answer(NamedTuple):
    phrase: str
    # None where the tool has no such argument, and the task's open challenge is meant.
    approval_id: str | None = None


def challenge(task_id: str, plan: Plan, policy: Policy, hold: Hold | None = None) -> Challenge:
    # A held set is finished work, and is checked for conflicts when it lands, so it can wait longer.
    lifetime_ms = max(policy.approval_ttl_ms, 7 * DAY_MS) if hold else policy.approval_ttl_ms
    return Challenge(
        approval_id=str(uuid.uuid4()),
        task_id=task_id,
        action_digest=_action_digest(task_id, plan, hold),
        expires_at=stamp(now() + timedelta(milliseconds=lifetime_ms)),
    )


def _action_digest(task_id: str, plan: Plan, hold: Hold | None) -> str:
    action = {"taskId": task_id, "operation": plan.request.operation.to_json()}
    return digest(action | ({"changeSet": hold.change_set_digest} if hold else {}))


def contract(task: Task, plan: Plan) -> JsonObject:
    """All that an approver is shown, and so all that an approval covers."""
    request = plan.request.to_json()
    shown = {
        "contractVersion": CONTRACT_VERSION,
        "taskId": task.id,
        "workspace": task.workspace,
        "identity": plan.request.claimed_identity.to_json(),
        "operation": request["operation"],
        **plan.effect.to_json(),
        "executionGuarantee": plan.guarantee,
        "forbiddenEffects": request["forbiddenEffects"],
        "postconditions": request["requiredEvidence"],
        "budget": request["budget"],
        "policy": task.policy_decision.to_json(),
        "metadata": {"goal": request["goal"]},
    }
    if task.hold:
        shown["hold"] = task.hold.model_copy(update={"approved_by": None}).to_json()
    return shown


def render_digest(task: Task, plan: Plan) -> str:
    return digest(contract(task, plan))


def open_challenge(task: Task, plan: Plan) -> Challenge:
    if task.approval is None or task.approval.action_digest != _action_digest(task.id, plan, task.hold):
        raise MelraError(
            "approval_action_digest_mismatch",
            "The stored challenge is not for this task's operation, so nothing ran.",
            "Plan the request again.",
        )
    return task.approval


def operator_decision(records: Records, task: Task, asked: Challenge) -> JsonObject | None:
    decisions = records.chain.authentic(task.id, "decision")
    on_it = [each for each in decisions if each.get("approvalId") == asked.approval_id]
    # A no stands, in whichever chain it is and however the rows are ordered.
    return min(on_it, key=lambda each: each["decision"] == "approve", default=None)


def standing_for(records: Records, task: Task, plan: Plan | None = None) -> InForce | None:
    if not (in_force := records.standing.in_force(task)):
        return None
    plan = plan or records.tasks.plan(task)
    return next((each for each in in_force if each.terms.covers(task, plan)), None)


def is_cleared(records: Records, task: Task) -> bool:
    """Whether a task that awaits approval has had its answer."""
    return bool(
        task.approval and (operator_decision(records, task, task.approval) or standing_for(records, task))
    )


def require_approval(
    records: Records, task: Task, plan: Plan, policy: Policy, answer: Answer | None, owner: str
) -> Approval:
    """A wrong answer raises, and does not spend the challenge."""
    asked, shown = open_challenge(task, plan), render_digest(task, plan)
    enforced = "enforced" in (task.mode, policy.mode)
    if answer and enforced:
        raise MelraError.of(IN_BAND_REFUSED)
    if answer:
        check_answer(asked, answer)
    decision = operator_decision(records, task, asked)
    require_unexpired(records, task, _end_of(asked, decision, policy))
    if decision and decision["decision"] == "approve":
        if decision["renderDigest"] != shown:
            raise MelraError(
                "approval_render_mismatch",
                "What the operator approved is not what would now run, so nothing ran.",
                "Plan the request again.",
            )
        how = {name: decision.get(name) for name in ("channel", "approver", "decidedAt", "baseSha256")}
    elif not decision and answer:
        how = {"channel": "in_band", "approver": owner, "decidedAt": stamp()}
    elif not decision and (standing := standing_for(records, task, plan)):
        records.standing.use(standing)
        terms = standing.terms
        how = {"channel": "standing", "approver": terms.approver, "decidedAt": terms.decided_at}
        how["standingId"] = terms.id
    else:
        raise _unanswered(task, enforced=enforced)
    return Approval.model_validate(
        {"approvalId": asked.approval_id, "taskId": task.id, "renderDigest": shown, **how}
    )


def _unanswered(task: Task, *, enforced: bool) -> MelraError:
    command = f"`melra approve {task.id[:8]}`"
    if enforced:
        return MelraError(
            "approval_awaiting_operator",
            "The operator has not decided on the task yet, so nothing ran.",
            f"Tell the user to run {command} in another terminal. Call again with `waitMs` to wait for that.",
        )
    return MelraError(
        "approval_required",
        "The task needs approval, and has none.",
        f"If a person agrees, pass the plan's `approval`, or they can run {command}.",
    )


def _end_of(asked: Challenge, decision: JsonObject | None, policy: Policy) -> str:
    if decision is None:
        return asked.expires_at
    # One who approves at the last moment still leaves the agent time to go on.
    grace = datetime.fromisoformat(decision["decidedAt"]) + timedelta(milliseconds=policy.approval_ttl_ms)
    return max(asked.expires_at, stamp(grace))


def has_lapsed(records: Records, task: Task, policy: Policy) -> bool:
    asked = task.approval
    return asked is not None and stamp() >= _end_of(asked, operator_decision(records, task, asked), policy)


def check_answer(asked: Challenge, answer: Answer) -> None:
    if answer.approval_id is not None and answer.approval_id.lower() != asked.approval_id:
        raise MelraError(
            "approval_id_mismatch",
            "That is not the id of this task's open challenge, so nothing ran.",
            "Use the `approval` that the task has now.",
        )
    if not hmac.compare_digest(answer.phrase.encode(), asked.phrase.encode()):
        raise MelraError(
            "approval_phrase_mismatch",
            "That is not the phrase, so nothing ran.",
            "Send it exactly as it was given.",
        )


def require_unexpired(records: Records, task: Task, expires_at: str) -> None:
    if stamp() >= expires_at:
        is_step = records.workflows.is_step(task.id)
        raise MelraError(
            "approval_expired",
            f"The challenge ended at {expires_at}, so nothing ran.",
            "Advance its workflow run, which asks anew." if is_step else "Plan the request again.",
        )
