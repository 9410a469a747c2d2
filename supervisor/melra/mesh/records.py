"""What the mesh keeps. These are stored formats: a field can be added, with a default, and never changed."""

from typing import Any, ClassVar, Literal, Self

from melra.contract.canonical import JsonObject
from melra.contract.wire import Record

AgentStatus = Literal["idle", "working", "blocked", "done", "unknown"]
LeaseType = Literal["reviewer", "writer", "adopted-pane"]
LeaseState = Literal[
    "provisioning",
    "active",
    "orphaned",
    "closing",
    "close_failed",
    "releasing",
    "release_failed",
    "closed",
    "released",
    "failed_closed",
]
RECEIPT_PREFIX = "herdr-receipt-v1."


class Stored(Record):
    stored_as: ClassVar[str]
    # Fields that no tool shows.
    private: ClassVar[frozenset[str]] = frozenset()

    version: Literal[1] = 1

    @property
    def key(self) -> str:
        raise NotImplementedError

    @property
    def is_live(self) -> bool:
        return True

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def shown(self) -> JsonObject:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True, exclude=set(self.private))


class Process(Record):
    pid: int
    boot_id: str
    start_ticks: int


class Controller(Stored):
    stored_as = "controller"
    private = frozenset({"fence", "server", "pid_namespace"})

    lease_type: Literal["controller"] = "controller"
    lease_id: str
    controller_id: str
    fence_token: str
    generation: int
    authority_ref: str
    authority_sha256: str
    pane_id: str
    agent_name: str
    agent_kind: str
    cwd: str
    state: Literal["active", "released"]
    acquired_at: str
    renewed_at: str
    expires_at: str
    released_at: str | None = None
    predecessor_lease_id: str | None = None
    controller_process: Process
    # Of the kernel's lease, which is what expires.
    fence: int
    server: str
    pid_namespace: int

    @property
    def key(self) -> str:
        return self.controller_id


class AgentLease(Stored):
    """A controller's hold on a reviewer, a writer or an adopted pane."""

    stored_as = "lease"
    private = frozenset({"server", "terminal", "arguments", "draft_seq", "start_commit", "made_from"})

    lease_type: LeaseType
    lease_id: str
    controller_id: str
    purpose: str
    # Empty until the pane exists.
    pane_id: str = ""
    agent_name: str
    agent_kind: str
    cwd: str
    state: LeaseState
    # Whether the agent runs in a jail, with hooks.
    enforced: bool
    failure: str | None = None
    capture_sha256: str | None = None
    parent_pane_id: str | None = None
    authority_ref: str | None = None
    authority_sha256: str | None = None
    checkpoint_ref: str | None = None
    checkpoint_sha256: str | None = None
    created_at: str | None = None
    adopted_at: str | None = None
    closed_at: str | None = None
    released_at: str | None = None
    state_change_seq: int | None = None

    # A writer's.
    ticket_ref: str | None = None
    repository_root: str | None = None
    git_dir: str | None = None
    git_common_dir: str | None = None
    worktree: str | None = None
    branch: str | None = None
    base_commit: str | None = None
    head_commit: str | None = None
    git_status_sha256: str | None = None
    worktree_sha256: str | None = None
    owned_scopes: list[str] | None = None
    locked_scopes: list[str] | None = None
    shared_scopes: list[str] | None = None
    protected_branches: list[str] | None = None
    # What it had changed outside its scopes, when it was released.
    out_of_scope: list[str] | None = None

    backend: str = "tmux"
    # The socket of the Herdr or tmux that has the pane, and its lasting name for the terminal.
    server: str
    terminal: str = ""
    # The agent's, after its program.
    arguments: list[str] = []
    # Set while a message that was never submitted may lie in its input box: its sequence number then.
    draft_seq: int | None = None
    start_commit: str | None = None
    # The checkout from which the mesh made its worktree, if it did.
    made_from: str | None = None

    @property
    def key(self) -> str:
        return self.lease_id

    @property
    def owner(self) -> str:
        """Of the tasks of its lane."""
        return f"lane:{self.agent_name}:{self.lease_id[:8]}"

    @property
    def is_live(self) -> bool:
        return self.state not in ("closed", "released", "failed_closed")


class Fingerprint(Record):
    """Tells a message within a prompt, and is not the message."""

    length: int
    start_sha256: str
    sha256: str


class Handoff(Stored):
    stored_as = "handoff"
    private = frozenset(
        {"version", "receipt_id", "controller_lease_id", "target_lease_id", "fingerprint", "dialog"}
    )

    receipt_id: str
    controller_id: str
    controller_lease_id: str
    target_lease_id: str
    # The kernel's task that typed it.
    task_id: str
    target: str
    pane_id: str
    agent_kind: str
    cwd: str
    state: Literal["reserved", "pending", "completed", "failed"]
    before_seq: int
    after_seq: int | None = None
    settled_seq: int | None = None
    failure: str | None = None
    created_at: str
    updated_at: str
    fingerprint: Fingerprint
    # The dialog that its controller has been told of.
    dialog: str | None = None

    @property
    def key(self) -> str:
        return self.receipt_id

    @property
    def token(self) -> str:
        return RECEIPT_PREFIX + self.receipt_id

    @property
    def answer_key(self) -> str:
        return f"{self.target_lease_id}/{self.receipt_id}"

    @property
    def is_live(self) -> bool:
        return self.state in ("reserved", "pending")

    def shown(self) -> JsonObject:
        return {"receipt": self.token, **super().shown()}


class Answer(Stored):
    """Kept until its agent's lease ends, so that a reply which was lost can be had again."""

    stored_as = "answer"

    lease_id: str
    receipt_id: str
    text: str
    source: Literal["hook", "screen"]

    @property
    def key(self) -> str:
        return f"{self.lease_id}/{self.receipt_id}"


class Activity(Stored):
    """What a lane's hooks have said."""

    stored_as = "activity"

    lease_id: str
    terminal: str
    # `unknown` until the first hook.
    status: AgentStatus = "unknown"
    # Goes up with each change of status and each turn.
    serial: int = 0
    since: str
    # The handoff whose turn this is.
    receipt_id: str | None = None
    # Set once the lane has ended: why, as a code and in words.
    ended: str | None = None

    @property
    def key(self) -> str:
        return self.lease_id

    @property
    def is_live(self) -> bool:
        return self.ended is None
