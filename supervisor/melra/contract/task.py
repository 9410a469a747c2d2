"""A task, which is stored redacted, and its plan, which is exact and stored sealed."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field

from melra.contract.canonical import JsonObject
from melra.contract.effect import Effect
from melra.contract.errors import MelraError
from melra.contract.request import Request
from melra.contract.states import Event, Status, advance
from melra.contract.times import stamp
from melra.contract.wire import EffectClass, Record, Risk, Trait

Mode = Literal["developer", "enforced"]
# How a caller was seen to be confined.
Boundary = Literal["none", "jail", "user", "container"]
# In place of a digest, for a file that does not exist.
ABSENT = "absent"
# The owner of a task by which the command line undoes what others did. No transport gives it to a caller.
OPERATOR = "operator"


class Plan(Record):
    request: Request
    effect: Effect

    @property
    def guarantee(self) -> str:
        if not self.effect.mutates:
            return "read-only"
        return "reconciliation-required" if self.request.reconciliation else "at-most-once"


class Advice(Record):
    cause: str
    fix: str

    @classmethod
    def of(cls, error: MelraError) -> Self:
        return cls(cause=error.cause, fix=error.fix)


class PolicyDecision(Record):
    outcome: Literal["allow", "confirm", "deny"]
    effect: EffectClass
    risk: Risk
    reason: str
    policy_version: str
    traits: list[Trait]


class Challenge(Record):
    approval_id: str
    task_id: str
    action_digest: str
    expires_at: str

    @property
    def phrase(self) -> str:
        return f"APPROVE {self.action_digest[:12]}"


class Approval(Record):
    """Who answered a challenge, and how."""

    approval_id: str
    task_id: str
    render_digest: str
    channel: Literal["in_band", "out_of_band", "elicitation", "standing"]
    approver: str
    decided_at: str
    standing_id: str | None = None
    # What the file held in the diff that the approver saw.
    base_sha256: str | None = None


class Hold(Record):
    """Why a change set waits. `paths` is cut to the first hundred; the diff has them all."""

    reason: str
    paths: list[str]
    change_set_digest: str
    approved_by: Approval | None = None


class Task(Record):
    id: str
    workspace: str
    # In a fleet, where that path is.
    site: str | None = None
    # The authenticated caller, as opposed to the identity that the request claims.
    owner: str
    mode: Mode = "developer"
    # Left out for a caller that was not confined.
    boundary: Boundary | None = None
    capability: str
    target: str
    request: JsonObject
    status: Annotated[Status, Field(strict=False)]
    policy_decision: PolicyDecision
    policy_digest: str
    approval: Challenge | None = None
    approved_by: Approval | None = None
    hold: Hold | None = None
    attempts: int | None = None
    result: JsonObject | None = None
    error: str | None = None
    # Explains `error`, or the policy decision of a blocked task.
    advice: Advice | None = None
    receipt_ids: list[str] = []
    certificate_id: str | None = None
    created_at: str
    started_at: str | None = None
    updated_at: str
    # Goes up by one with each stored change, so that a writer with an old copy loses.
    revision: int = 0

    def after(self, event: Event, **changes: Any) -> Self:
        return self.revised(status=advance(self.status, event), **changes)

    def revised(self, **changes: Any) -> Self:
        return self.model_copy(update={"updated_at": stamp(), "revision": self.revision + 1, **changes})

    def present(self, *, with_phrase: bool) -> JsonObject:
        shown = self.to_json()
        del shown["revision"]
        if with_phrase and self.approval and self.mode == "developer":
            shown["approval"]["phrase"] = self.approval.phrase
        return shown
