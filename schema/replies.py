"""What the tools give. The supervisor puts these together from its own models, and a test holds it to them.

A field that defaults to None is left out of a reply that lacks it. Docstrings here are published.
"""

from typing import Any, Literal

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from melra.contract import task, workflow_run
from melra.contract.effect import Effect, Footprint, LaneLimits
from melra.contract.evidence import EvidenceItem
from melra.contract.states import Status
from melra.contract.task import Boundary, Hold, Mode, PolicyDecision
from melra.contract.wire import EffectClass, Record
from melra.contract.workflow_run import WorkflowEvent

Open = dict[str, Any]


class Challenge(task.Challenge):
    """A question for a person. In enforced mode it has no phrase: only the operator can answer."""

    shown_phrase: str | None = Field(None, alias="phrase")


class Task(task.Task):
    """Its request and its result are redacted."""

    approval: Challenge | None = None
    revision: SkipJsonSchema[int] = 0


class Contract(Effect):
    """All that an approver is shown, and so all that an approval covers."""

    contract_version: str
    task_id: str
    workspace: str
    identity: Open
    operation: Open
    execution_guarantee: str
    forbidden_effects: list[EffectClass]
    postconditions: list[Open]
    budget: dict[str, int]
    policy: PolicyDecision
    metadata: Open
    hold: Hold | None = None
    authorization: Challenge | None = None


class PlannedTask(Task):
    """Its request is exact, with defaults filled in."""

    contract: Contract
    approved: bool | None = None


class Image(Record):
    """An image that followed the reply's JSON. `data` is in base64."""

    mime_type: str
    data: str


class _Outcome(Record):
    # Of changes that are held.
    diff: str | None = None
    diff_truncated: bool | None = None
    # The SDKs add these, from the blocks that follow the JSON.
    images: list[Image] | None = None
    image_note: str | None = None


class TaskReport(_Outcome, Task):
    """It has `output` if the call that started the task did not stay for that."""

    output: Open | None = None
    approved: bool | None = None


class Change(Record):
    """`before` and `after` are SHA-256 hashes."""

    path: str
    kind: Literal["created", "modified", "deleted"]
    type: str
    before: str | None = None
    after: str | None = None
    mode: str | None = None


class ChainLink(Record):
    id: str
    sequence: int
    previous: str


class Signature(Record):
    """Over the RFC 8785 form of the receipt without `signature`."""

    algorithm: str
    key_id: str
    value: str


class Receipt(Record):
    type: Literal["receipt"]
    schema_version: str
    receipt_id: str
    task_id: str
    workspace: str
    owner: str
    principal: str
    capability: str
    effect: EffectClass
    target: str
    execution_guarantee: str
    mode: Mode
    boundary: Boundary
    policy_decision: Open
    policy_digest: str
    input_digest: str
    footprint: Footprint
    sandbox: Open | None = None
    network: Open | None = None
    spend: Open | None = None
    hold: Hold | None = None
    started_at: str | None = None
    ended_at: str
    recorded_at: str
    status: Status
    success: bool
    recovered: bool | None = None
    error: str | None = None
    observed_effect: Open | None = None
    evidence: list[EvidenceItem]
    changes: list[Change] | None = None
    changes_omitted: Open | None = None
    scratch: list[str] | None = None
    undoable: bool | None = None
    redactions: list[str]
    chain: ChainLink
    signature: Signature


class Certificate(Record):
    """A summary. It is not signed, so rely on the receipts."""

    schema_version: str
    certificate_id: str
    task_id: str
    goal: str
    result: str
    mode: Mode
    boundary: Boundary
    approval_channel: str
    approver: str | None = None
    policy_version: str
    receipt_ids: list[str]
    evidence: list[EvidenceItem]
    created_at: str
    digest: str


class Execution(_Outcome):
    """Only the status `verified_success` means done. What `output` holds depends on the operation."""

    task: Task
    output: Open | None = None
    receipt: Receipt | None = None
    certificate: Certificate | None = None


class Receipts(Record):
    receipts: list[Receipt]
    certificate: Certificate | None = None


class Lane(LaneLimits):
    rules: str


class Capabilities(Record):
    product: str
    version: str
    protocol_version: str
    tools: list[str]
    operations: dict[str, list[str]]
    workflow_nodes: list[str]
    custom_evidence: list[str]
    policy: Open
    lane: Lane | None = None


class NodeState(workflow_run.NodeState):
    """`approvals` has all of the open challenges, when there is more than one."""

    approval: Challenge | None = None
    approvals: list[Challenge] | None = None  # type: ignore[assignment]  # Lists are invariant.


class WorkflowRun(workflow_run.WorkflowRun):
    """Only the status `verified_complete` means done."""

    nodes: dict[str, NodeState]  # type: ignore[assignment]  # So are dictionaries.


class WorkflowAdvance(Record):
    """With the tasks that this call planned, ran or looked at, and the events that it added."""

    run: WorkflowRun
    tasks: list[Task]
    events: list[WorkflowEvent]


class HarnessResult(_Outcome):
    """What each harness tool gives."""

    status: str
    task_id: str
    result: Open | None = None
    reason: str | None = None
    phrase: str | None = None
    expires_at: str | None = None
    next: str | None = None
    credentials: list[str] | None = None
    paths: list[str] | None = None
    error: str | None = None
    note: str | None = None


RESULTS: dict[str, type[Record]] = {
    "melra_capabilities": Capabilities,
    "melra_plan": PlannedTask,
    "melra_execute": Execution,
    "melra_task_status": TaskReport,
    "melra_task_cancel": Task,
    "melra_receipt": Receipts,
    "melra_workflow_plan": WorkflowRun,
    "melra_workflow_advance": WorkflowAdvance,
    "melra_workflow_status": WorkflowRun,
    "melra_workflow_cancel": WorkflowRun,
    "melra_workflow_control": WorkflowRun,
    "*": HarnessResult,
}
