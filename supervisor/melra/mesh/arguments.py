"""What the mesh's tools take. Names are snake_case, as herdr-mesh-safe has them."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from melra.contract.wire import PathText, Sha256, Uuid
from melra.mesh.panes import Kind, Source
from melra.mesh.records import AgentStatus, LeaseType

MAX_MESSAGE_CHARS = 200_000

ControllerId = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,100}$")]
Ref = Annotated[str, Field(min_length=1, max_length=500)]
Id = Annotated[Uuid, AfterValidator(str.lower)]
Digest = Annotated[Sha256, AfterValidator(str.lower)]
ObjectId = Annotated[str, Field(pattern=r"^[0-9a-fA-F]{40,64}$"), AfterValidator(str.lower)]
PaneId = Annotated[str, Field(pattern=r"^[A-Za-z0-9]+:[A-Za-z0-9]+$", max_length=100)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
Target = Annotated[str, Field(min_length=1, max_length=200)]
Seq = Annotated[int, Field(ge=0, le=2**53 - 1)]
TimeoutMs = Annotated[int, Field(ge=1, le=600_000)]
Lines = Annotated[int, Field(ge=1, le=2000)]
Message = Annotated[str, Field(min_length=1, max_length=MAX_MESSAGE_CHARS)]
Token = Annotated[str, Field(pattern=r"^[A-Za-z0-9-]{16}\.[0-9a-fA-F-]{36}$"), AfterValidator(str.lower)]
Mode = Literal["all", "first"]
Scopes = Annotated[list[Annotated[str, Field(max_length=4096)]], Field(max_length=500)]
OwnedScopes = Annotated[Scopes, Field(min_length=1)]
Branches = Annotated[list[Ref], Field(min_length=1, max_length=20)]


class Arguments(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, defer_build=True)


class OfTarget(Arguments):
    target: Target


class ReadAgent(OfTarget):
    source: Source = "visible"
    lines: Lines = 200


class AwaitStatus(OfTarget):
    status: AgentStatus
    timeout_ms: Annotated[int, Field(gt=0, le=2**53 - 1)] = 120_000


class OfPane(Arguments):
    pane_id: Target


class ReadPane(OfPane):
    source: Source = "recent"
    lines: Lines = 200


class AwaitOutput(OfPane):
    match: Annotated[str, Field(min_length=1, max_length=4000)]
    regex: bool = False
    source: Source = "recent"
    timeout_ms: Annotated[int, Field(gt=0, le=2**53 - 1)] = 120_000


class OfTab(Arguments):
    tab_id: Target


class OfWorkspace(Arguments):
    workspace_id: Target


class InWorkspace(Arguments):
    workspace: Target | None = None


class Integrations(Arguments):
    outdated_only: bool = False


class Cursor(OfTarget):
    after_seq: Seq | None = None


class _Patience(Arguments):
    timeout_ms: TimeoutMs = 600_000
    read_lines: Lines = 200


class AwaitSettled(_Patience, Cursor):
    pass


class AwaitAny(_Patience):
    targets: Annotated[list[Cursor], Field(min_length=1, max_length=16)]


class OfAnyController(Arguments):
    controller_id: Annotated[str, Field(min_length=1, max_length=100)] | None = None

    def selects(self, controller_id: str) -> bool:
        return self.controller_id in (None, controller_id)


class OfController(Arguments):
    controller_id: ControllerId


class Credentials(OfController):
    controller_lease_id: Uuid
    controller_fence_token: Annotated[Uuid, Field(repr=False)]


class _Authority(Arguments):
    authority_ref: Ref
    authority_sha256: Digest


class Checkpoint(Credentials):
    checkpoint_ref: Ref
    checkpoint_sha256: Digest


class _Lasting(Arguments):
    ttl_seconds: Annotated[int, Field(ge=60, le=1800)] = 900


class Claim(_Lasting, _Authority, OfController):
    pass


class Takeover(Claim):
    expected_predecessor_lease_id: Id


class Renew(_Lasting, Credentials):
    pass


class Relay(OfTarget, Credentials):
    text: Message
    submit: bool = True


class Collecting(Credentials):
    timeout_ms: TimeoutMs = 120_000
    read_lines: Lines = 200


class Errand(OfTarget):
    message: Message


class Hand(Collecting, Errand):
    # Taken for compatibility, and not used: a handoff always waits for the answer.
    wait_status: AgentStatus | None = None


class HandMany(Collecting):
    requests: Annotated[list[Errand], Field(min_length=1, max_length=8)]
    mode: Mode = "all"


class Collect(Collecting):
    receipts: Annotated[list[Token], Field(min_length=1, max_length=8)]
    mode: Mode = "all"


class Abandon(Credentials):
    receipt: Token
    input_is_empty: bool = False


class Start(Credentials):
    purpose: Ref
    name: Name
    kind: Kind
    parent_pane_id: PaneId | None = None
    start_timeout_ms: Annotated[int, Field(ge=3001, le=300_000)] = 30_000


class StartReviewer(Start):
    cwd: PathText
    model: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.:-]{0,99}$")] | None = None
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None


class Scoped(Start):
    owned_scopes: OwnedScopes
    locked_scopes: Scopes = []
    shared_scopes: Scopes = []


class Expected(Arguments):
    expected_head: ObjectId
    expected_status_sha256: Digest


class StartWriter(Expected, _Authority, Scoped):
    ticket_ref: Ref
    worktree: PathText
    branch: Ref
    base_commit: ObjectId
    protected_branches: Branches
    expected_worktree_sha256: Digest | None = None


class StartLane(Scoped):
    base: Ref = "HEAD"
    branch: Ref | None = None
    ticket_ref: Ref | None = None
    protected_branches: Branches = ["main", "master"]


class Close(Credentials):
    lease_id: Id
    expected_state_change_seq: Seq
    read_lines: Lines = 500


class ClosePane(Checkpoint, Close):
    pass


class Release(Expected, ClosePane):
    expected_worktree_sha256: Digest | None = None
    accept_out_of_scope: Annotated[list[PathText], Field(max_length=10_000)] = []


class CleanUp(Credentials):
    dry_run: bool = True
    read_lines: Lines = 500


class Adopt(_Authority, OfTarget, Credentials):
    purpose: Ref
    expected_pane_id: PaneId
    expected_name: Name
    expected_kind: Kind
    expected_cwd: PathText
    expected_state_change_seq: Seq
    controller_pane_id: PaneId | None = None
    protected_pane_ids: Annotated[list[PaneId], Field(max_length=100)] = []


class Reconcile(Credentials):
    lease_type: LeaseType
    lease_id: Id
    dry_run: bool = True


class OfWriter(OfController):
    lease_id: Id


class Snapshot(Expected, OfWriter):
    base_commit: ObjectId


class Verify(Snapshot, Credentials):
    expected_worktree_sha256: Digest
    bootstrap_web: bool = False
    bootstrap_python_locks: Annotated[list[Annotated[str, Field(max_length=256)]], Field(max_length=8)] = []
    timeout_seconds: Annotated[int, Field(ge=60, le=7200)] = 1800


class OfVerifications(OfAnyController):
    lease_id: Id | None = None
