"""The wire types. Generated from schema/melra.schema.json by scripts/generate: do not edit."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict


class Edit(TypedDict):
    old: str
    new: str
    all: NotRequired[bool]


class FileOperation(TypedDict):
    kind: Literal["file"]
    action: Literal["list", "read", "stat", "hash", "write", "move", "delete", "mkdir", "edit", "search"]
    path: str
    destination: NotRequired[str]
    content: NotRequired[str]
    encoding: NotRequired[Literal["utf8", "base64"]]
    recursive: NotRequired[bool]
    overwrite: NotRequired[bool]
    edits: NotRequired[Sequence[Edit]]
    expectedSha256: NotRequired[str]
    pattern: NotRequired[str]
    regex: NotRequired[bool]
    glob: NotRequired[str]
    offset: NotRequired[int]
    limit: NotRequired[int]


class TerminalOperation(TypedDict):
    kind: Literal["terminal"]
    action: Literal["run", "start", "status", "output", "send", "stop"]
    command: NotRequired[str]
    args: NotRequired[Sequence[str]]
    jobId: NotRequired[str]
    cwd: NotRequired[str]
    env: NotRequired[Mapping[str, str]]
    interactive: NotRequired[bool]
    input: NotRequired[str]
    appendNewline: NotRequired[bool]
    timeoutMs: NotRequired[int]
    maxOutputChars: NotRequired[int]
    pty: NotRequired[bool]
    writes: NotRequired[Sequence[str]]
    reveal: NotRequired[Sequence[str]]
    hosts: NotRequired[Sequence[str]]
    ports: NotRequired[Sequence[int]]
    credentials: NotRequired[Sequence[str]]
    desktop: NotRequired[bool]
    cursor: NotRequired[int]
    pollMs: NotRequired[int]


class Spend(TypedDict):
    provider: str
    account: NotRequired[str]
    amount: int
    currency: str


class HttpOperation(TypedDict):
    kind: Literal["http"]
    action: Literal["request"]
    method: NotRequired[Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]]
    url: str
    headers: NotRequired[Mapping[str, str]]
    content: NotRequired[str]
    idempotencyKey: NotRequired[str]
    spend: NotRequired[Spend]
    maxResponseBytes: NotRequired[int]
    timeoutMs: NotRequired[int]


class BrowserTarget(TypedDict):
    ref: NotRequired[str]
    selector: NotRequired[str]
    role: NotRequired[str]
    name: NotRequired[str]
    text: NotRequired[str]


class FormField(TypedDict):
    target: BrowserTarget
    value: NotRequired[str]
    credential: NotRequired[str]


class BrowserOperation(TypedDict):
    kind: Literal["browser"]
    action: Literal[
        "navigate",
        "back",
        "forward",
        "reload",
        "inspect",
        "wait",
        "screenshot",
        "scroll",
        "tabs",
        "tab_new",
        "tab_switch",
        "click",
        "type",
        "fill_form",
        "select",
        "press",
        "upload",
        "download",
        "close",
    ]
    url: NotRequired[str]
    target: NotRequired[BrowserTarget]
    value: NotRequired[str]
    values: NotRequired[Sequence[str]]
    fields: NotRequired[Sequence[FormField]]
    filePaths: NotRequired[Sequence[str]]
    key: NotRequired[str]
    direction: NotRequired[Literal["up", "down", "top", "bottom", "into_view"]]
    state: NotRequired[Literal["visible", "hidden", "attached", "detached"]]
    urlContains: NotRequired[str]
    tabIndex: NotRequired[int]
    delayMs: NotRequired[int]
    clearFirst: NotRequired[bool]
    pixels: NotRequired[int]
    fullPage: NotRequired[bool]
    timeoutMs: NotRequired[int]
    settleQuietMs: NotRequired[int]
    settleTimeoutMs: NotRequired[int]
    maxChars: NotRequired[int]
    hosts: NotRequired[Sequence[str]]
    credential: NotRequired[str]
    path: NotRequired[str]
    offset: NotRequired[int]
    maxElements: NotRequired[int]
    accept: NotRequired[bool]


class DesktopTarget(TypedDict):
    role: NotRequired[str]
    name: NotRequired[str]


class ComputerOperation(TypedDict):
    kind: Literal["computer"]
    action: Literal["capabilities", "inspect", "screenshot", "click", "move", "drag", "type", "key", "scroll"]
    coordinateSpace: NotRequired[Literal["normalized", "pixel"]]
    x: NotRequired[float]
    y: NotRequired[float]
    toX: NotRequired[float]
    toY: NotRequired[float]
    text: NotRequired[str]
    key: NotRequired[
        Literal[
            "ENTER",
            "TAB",
            "SPACE",
            "BACKSPACE",
            "ESCAPE",
            "LEFT",
            "RIGHT",
            "DOWN",
            "UP",
            "HOME",
            "END",
            "PAGEUP",
            "PAGEDOWN",
            "DELETE",
        ]
    ]
    deltaY: NotRequired[int]
    target: NotRequired[DesktopTarget]
    timeoutMs: NotRequired[int]


class MemoryOperation(TypedDict):
    kind: Literal["memory"]
    action: Literal["put", "search", "list", "delete", "clear"]
    id: NotRequired[str]
    scope: NotRequired[Literal["session", "task", "project", "workspace", "user", "procedural"]]
    key: NotRequired[str]
    value: NotRequired[str]
    query: NotRequired[str]
    source: NotRequired[str]
    confidence: NotRequired[float]
    tags: NotRequired[Sequence[str]]
    speaker: NotRequired[str]
    episodeId: NotRequired[str]
    sequence: NotRequired[int]
    expiresAt: NotRequired[str]
    supersedesId: NotRequired[str]
    includeSuperseded: NotRequired[bool]
    limit: NotRequired[int]


class HistoryOperation(TypedDict):
    kind: Literal["history"]
    action: Literal["undo"]
    taskId: NotRequired[str]
    since: NotRequired[str]
    until: NotRequired[str]


class SystemOperation(TypedDict):
    kind: Literal["system"]
    action: Literal["info"]


Operation: TypeAlias = (
    FileOperation
    | TerminalOperation
    | HttpOperation
    | BrowserOperation
    | ComputerOperation
    | MemoryOperation
    | HistoryOperation
    | SystemOperation
)


class Budget(TypedDict):
    maxSteps: NotRequired[int]
    maxDurationMs: NotRequired[int]
    maxRetries: NotRequired[int]


class ResultEquals(TypedDict):
    path: str
    value: str | bool | int | float | None
    type: Literal["result_equals"]


class ResultContains(TypedDict):
    type: Literal["result_contains"]
    path: str
    value: str


class ExitCode(TypedDict):
    type: Literal["exit_code"]
    value: int


class UrlMatches(TypedDict):
    type: Literal["url_matches"]
    pattern: str


class PageContains(TypedDict):
    type: Literal["page_contains"]
    text: str


class FileExists(TypedDict):
    type: Literal["file_exists"]
    path: str


class FileAbsent(TypedDict):
    type: Literal["file_absent"]
    path: str


class FileHash(TypedDict):
    type: Literal["file_hash"]
    path: str
    sha256: str


class FileContains(TypedDict):
    type: Literal["file_contains"]
    path: str
    text: str


class HttpResourceMatches(TypedDict):
    path: str
    value: str | bool | int | float | None
    type: Literal["http_resource_matches"]
    url: str
    method: NotRequired[Literal["GET", "HEAD"]]
    timeoutMs: NotRequired[int]


class CustomPredicate(TypedDict):
    type: Literal["custom"]
    verifier: str
    params: NotRequired[Mapping[str, str | bool | int | float | None]]


Predicate: TypeAlias = (
    ResultEquals
    | ResultContains
    | ExitCode
    | UrlMatches
    | PageContains
    | FileExists
    | FileAbsent
    | FileHash
    | FileContains
    | HttpResourceMatches
    | CustomPredicate
)


class Principal(TypedDict):
    kind: Literal["organization", "human", "harness", "agent", "session", "subagent", "service"]
    id: str


class Identity(TypedDict):
    principal: Principal
    onBehalfOf: NotRequired[Sequence[Principal]]


class TaskRequest(TypedDict):
    goal: str
    operation: Operation
    constraints: NotRequired[Sequence[str]]
    forbiddenEffects: NotRequired[Sequence[Literal["read", "mutate", "destructive"]]]
    budget: NotRequired[Budget]
    requiredEvidence: NotRequired[Sequence[Predicate]]
    reconciliation: NotRequired[Sequence[Predicate]]
    identity: NotRequired[Identity]
    idempotencyKey: NotRequired[str]


class OperationNode(TypedDict):
    id: str
    dependsOn: NotRequired[Sequence[str]]
    type: Literal["operation"]
    request: Mapping[str, Any]


class ApprovalNode(TypedDict):
    id: str
    dependsOn: NotRequired[Sequence[str]]
    type: Literal["approval"]
    forNodeId: str


class ConditionNode(TypedDict):
    id: str
    dependsOn: NotRequired[Sequence[str]]
    type: Literal["condition"]
    sourceNodeId: str
    predicate: Predicate
    whenTrue: NotRequired[Sequence[Mapping[str, Any]]]
    whenFalse: NotRequired[Sequence[Mapping[str, Any]]]


class ParallelNode(TypedDict):
    id: str
    dependsOn: NotRequired[Sequence[str]]
    type: Literal["parallel"]
    branches: Sequence[Sequence[Mapping[str, Any]]]


class LoopNode(TypedDict):
    id: str
    dependsOn: NotRequired[Sequence[str]]
    type: Literal["bounded_loop"]
    body: Sequence[Mapping[str, Any]]
    maxIterations: int
    until: NotRequired[Predicate]


class CheckpointNode(TypedDict):
    id: str
    dependsOn: NotRequired[Sequence[str]]
    type: Literal["checkpoint"]


class CompensationNode(TypedDict):
    id: str
    dependsOn: NotRequired[Sequence[str]]
    type: Literal["compensation"]
    forNodeId: str
    request: Mapping[str, Any]


class HumanInputNode(TypedDict):
    id: str
    dependsOn: NotRequired[Sequence[str]]
    type: Literal["human_input"]
    prompt: str
    choices: NotRequired[Sequence[str]]
    maxLength: NotRequired[int]


class DelegationNode(TypedDict):
    id: str
    dependsOn: NotRequired[Sequence[str]]
    type: Literal["delegation"]
    assignee: str
    goal: str
    requiredEvidence: NotRequired[Sequence[Predicate]]


WorkflowNode: TypeAlias = (
    OperationNode
    | ApprovalNode
    | ConditionNode
    | ParallelNode
    | LoopNode
    | CheckpointNode
    | CompensationNode
    | HumanInputNode
    | DelegationNode
)


class WorkflowDefinition(TypedDict):
    schemaVersion: Literal["1.0.0"]
    id: str
    version: int
    name: str
    description: NotRequired[str]
    nodes: Sequence[WorkflowNode]
    budget: NotRequired[Budget]


class ApprovalAnswer(TypedDict):
    approvalId: str
    phrase: str


class WorkflowInput(TypedDict):
    nodeId: str
    value: str


class Lane(TypedDict):
    writable: list[str]
    branch: NotRequired[str]
    rules: str


class Capabilities(TypedDict):
    product: str
    version: str
    protocolVersion: str
    tools: list[str]
    operations: dict[str, list[str]]
    workflowNodes: list[str]
    customEvidence: list[str]
    policy: dict[str, Any]
    lane: NotRequired[Lane]


TaskStatus: TypeAlias = Literal[
    "planned",
    "awaiting_approval",
    "policy_blocked",
    "running",
    "verifying",
    "verified_success",
    "partial",
    "failed",
    "budget_exhausted",
    "cancelled",
    "recovery_required",
]


class PolicyDecision(TypedDict):
    outcome: Literal["allow", "confirm", "deny"]
    effect: Literal["read", "mutate", "destructive"]
    risk: Literal["low", "medium", "high", "critical"]
    reason: str
    policyVersion: str
    traits: list[Literal["package-install", "network"]]


class Challenge(TypedDict):
    """A question for a person. In enforced mode it has no phrase: only the operator can answer."""

    approvalId: str
    taskId: str
    actionDigest: str
    expiresAt: str
    phrase: NotRequired[str]


class Approval(TypedDict):
    approvalId: str
    taskId: str
    renderDigest: str
    channel: Literal["in_band", "out_of_band", "elicitation", "standing"]
    approver: str
    decidedAt: str
    standingId: NotRequired[str]
    baseSha256: NotRequired[str]


class Hold(TypedDict):
    reason: str
    paths: list[str]
    changeSetDigest: str
    approvedBy: NotRequired[Approval]


class Advice(TypedDict):
    cause: str
    fix: str


class Checks(TypedDict):
    hosts: NotRequired[list[str]]
    ports: NotRequired[list[int]]
    credentials: NotRequired[list[str]]
    requests: list[str]


class LaneLimits(TypedDict):
    writable: list[str]
    branch: NotRequired[str]


class Footprint(TypedDict):
    hosts: NotRequired[list[str]]
    ports: NotRequired[list[int]]
    credentials: NotRequired[list[str]]
    read: list[str]
    write: list[str]
    direct: list[str]
    scratch: NotRequired[list[str]]
    reveal: NotRequired[list[str]]
    published: NotRequired[list[int]]
    domains: NotRequired[list[str]]
    origins: NotRequired[list[str]]
    display: NotRequired[str]
    checks: NotRequired[Checks]
    tree: NotRequired[str]
    program: NotRequired[str]
    mesh: NotRequired[list[str]]
    lane: NotRequired[LaneLimits]
    unconfined: NotRequired[bool]
    limits: NotRequired[dict[str, int]]


class Contract(TypedDict):
    """All that an approver is shown, and so all that an approval covers."""

    capability: str
    effect: Literal["read", "mutate", "destructive"]
    risk: Literal["low", "medium", "high", "critical"]
    target: str
    traits: list[Literal["package-install", "network"]]
    footprint: Footprint
    contractVersion: str
    taskId: str
    workspace: str
    identity: dict[str, Any]
    operation: dict[str, Any]
    executionGuarantee: str
    forbiddenEffects: list[Literal["read", "mutate", "destructive"]]
    postconditions: list[dict[str, Any]]
    budget: dict[str, int]
    policy: PolicyDecision
    metadata: dict[str, Any]
    hold: NotRequired[Hold]
    authorization: NotRequired[Challenge]


class PlannedTask(TypedDict):
    """Its request is exact, with defaults filled in."""

    id: str
    workspace: str
    site: NotRequired[str]
    owner: str
    mode: Literal["developer", "enforced"]
    boundary: NotRequired[Literal["none", "jail", "user", "container"]]
    capability: str
    target: str
    request: dict[str, Any]
    status: TaskStatus
    policyDecision: PolicyDecision
    policyDigest: str
    approval: NotRequired[Challenge]
    approvedBy: NotRequired[Approval]
    hold: NotRequired[Hold]
    attempts: NotRequired[int]
    result: NotRequired[dict[str, Any]]
    error: NotRequired[str]
    advice: NotRequired[Advice]
    receiptIds: list[str]
    certificateId: NotRequired[str]
    createdAt: str
    startedAt: NotRequired[str]
    updatedAt: str
    contract: Contract
    approved: NotRequired[bool]


class ResultImage(TypedDict):
    """An image that followed the reply's JSON. `data` is in base64."""

    mimeType: str
    data: str


class Task(TypedDict):
    """Its request and its result are redacted."""

    id: str
    workspace: str
    site: NotRequired[str]
    owner: str
    mode: Literal["developer", "enforced"]
    boundary: NotRequired[Literal["none", "jail", "user", "container"]]
    capability: str
    target: str
    request: dict[str, Any]
    status: TaskStatus
    policyDecision: PolicyDecision
    policyDigest: str
    approval: NotRequired[Challenge]
    approvedBy: NotRequired[Approval]
    hold: NotRequired[Hold]
    attempts: NotRequired[int]
    result: NotRequired[dict[str, Any]]
    error: NotRequired[str]
    advice: NotRequired[Advice]
    receiptIds: list[str]
    certificateId: NotRequired[str]
    createdAt: str
    startedAt: NotRequired[str]
    updatedAt: str


class EvidenceItem(TypedDict):
    type: str
    passed: bool
    summary: str
    strength: Literal["execution", "state", "independent", "attested"]
    inconclusive: NotRequired[bool]
    source: NotRequired[str]
    digest: NotRequired[str]


class Change(TypedDict):
    """`before` and `after` are SHA-256 hashes."""

    path: str
    kind: Literal["created", "modified", "deleted"]
    type: str
    before: NotRequired[str]
    after: NotRequired[str]
    mode: NotRequired[str]


class ChainLink(TypedDict):
    id: str
    sequence: int
    previous: str


class Signature(TypedDict):
    """Over the RFC 8785 form of the receipt without `signature`."""

    algorithm: str
    keyId: str
    value: str


class Receipt(TypedDict):
    type: Literal["receipt"]
    schemaVersion: str
    receiptId: str
    taskId: str
    workspace: str
    owner: str
    principal: str
    capability: str
    effect: Literal["read", "mutate", "destructive"]
    target: str
    executionGuarantee: str
    mode: Literal["developer", "enforced"]
    boundary: Literal["none", "jail", "user", "container"]
    policyDecision: dict[str, Any]
    policyDigest: str
    inputDigest: str
    footprint: Footprint
    sandbox: NotRequired[dict[str, Any]]
    network: NotRequired[dict[str, Any]]
    spend: NotRequired[dict[str, Any]]
    hold: NotRequired[Hold]
    startedAt: NotRequired[str]
    endedAt: str
    recordedAt: str
    status: TaskStatus
    success: bool
    recovered: NotRequired[bool]
    error: NotRequired[str]
    observedEffect: NotRequired[dict[str, Any]]
    evidence: list[EvidenceItem]
    changes: NotRequired[list[Change]]
    changesOmitted: NotRequired[dict[str, Any]]
    scratch: NotRequired[list[str]]
    undoable: NotRequired[bool]
    redactions: list[str]
    chain: ChainLink
    signature: Signature


class Certificate(TypedDict):
    """A summary. It is not signed, so rely on the receipts."""

    schemaVersion: str
    certificateId: str
    taskId: str
    goal: str
    result: str
    mode: Literal["developer", "enforced"]
    boundary: Literal["none", "jail", "user", "container"]
    approvalChannel: str
    approver: NotRequired[str]
    policyVersion: str
    receiptIds: list[str]
    evidence: list[EvidenceItem]
    createdAt: str
    digest: str


class Execution(TypedDict):
    """Only the status `verified_success` means done. What `output` holds depends on the operation."""

    diff: NotRequired[str]
    diffTruncated: NotRequired[bool]
    images: NotRequired[list[ResultImage]]
    imageNote: NotRequired[str]
    task: Task
    output: NotRequired[dict[str, Any]]
    receipt: NotRequired[Receipt]
    certificate: NotRequired[Certificate]


class TaskReport(TypedDict):
    """It has `output` if the call that started the task did not stay for that."""

    id: str
    workspace: str
    site: NotRequired[str]
    owner: str
    mode: Literal["developer", "enforced"]
    boundary: NotRequired[Literal["none", "jail", "user", "container"]]
    capability: str
    target: str
    request: dict[str, Any]
    status: TaskStatus
    policyDecision: PolicyDecision
    policyDigest: str
    approval: NotRequired[Challenge]
    approvedBy: NotRequired[Approval]
    hold: NotRequired[Hold]
    attempts: NotRequired[int]
    result: NotRequired[dict[str, Any]]
    error: NotRequired[str]
    advice: NotRequired[Advice]
    receiptIds: list[str]
    certificateId: NotRequired[str]
    createdAt: str
    startedAt: NotRequired[str]
    updatedAt: str
    diff: NotRequired[str]
    diffTruncated: NotRequired[bool]
    images: NotRequired[list[ResultImage]]
    imageNote: NotRequired[str]
    output: NotRequired[dict[str, Any]]
    approved: NotRequired[bool]


class Receipts(TypedDict):
    receipts: list[Receipt]
    certificate: NotRequired[Certificate]


class NodeState(TypedDict):
    """`approvals` has all of the open challenges, when there is more than one."""

    status: Literal[
        "pending",
        "running",
        "awaiting_approval",
        "awaiting_input",
        "recovery_required",
        "verified_complete",
        "skipped",
        "compensated",
        "failed",
        "cancelled",
    ]
    taskIds: list[str]
    approval: NotRequired[Challenge]
    approvals: NotRequired[list[Challenge]]
    iterations: NotRequired[int]
    prompt: NotRequired[str]
    choices: NotRequired[list[str]]
    input: NotRequired[str]
    error: NotRequired[str]
    advice: NotRequired[Advice]


class WorkflowRun(TypedDict):
    """Only the status `verified_complete` means done."""

    schemaVersion: Literal["1.0.0"]
    id: str
    workspace: str
    site: NotRequired[str]
    owner: str
    mode: Literal["developer", "enforced"]
    definitionId: str
    definitionVersion: int
    status: Literal[
        "draft",
        "planned",
        "running",
        "awaiting_approval",
        "awaiting_input",
        "paused",
        "suspended",
        "recovery_required",
        "verified_complete",
        "failed",
        "cancelled",
    ]
    stateVersion: int
    nodes: dict[str, NodeState]
    traceId: str
    error: NotRequired[str]
    createdAt: str
    updatedAt: str


class WorkflowEvent(TypedDict):
    schemaVersion: Literal["1.0.0"]
    id: str
    aggregateId: str
    sequence: int
    traceId: str
    type: str
    data: dict[str, Any]
    occurredAt: str


class WorkflowAdvance(TypedDict):
    """With the tasks that this call planned, ran or looked at, and the events that it added."""

    run: WorkflowRun
    tasks: list[Task]
    events: list[WorkflowEvent]


class HarnessResult(TypedDict):
    """What each harness tool gives."""

    diff: NotRequired[str]
    diffTruncated: NotRequired[bool]
    images: NotRequired[list[ResultImage]]
    imageNote: NotRequired[str]
    status: str
    taskId: str
    result: NotRequired[dict[str, Any]]
    reason: NotRequired[str]
    phrase: NotRequired[str]
    expiresAt: NotRequired[str]
    next: NotRequired[str]
    credentials: NotRequired[list[str]]
    paths: NotRequired[list[str]]
    error: NotRequired[str]
    note: NotRequired[str]
