"""What an agent can ask to have done. Fields are shared by all the actions of a kind."""

from typing import Annotated, Literal

from pydantic import Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from melra.contract.browser import BrowserOperation
from melra.contract.canonical import JsonObject
from melra.contract.computer import ComputerOperation
from melra.contract.effect import Effect
from melra.contract.kind import BaseOperation
from melra.contract.wire import DAY_MS, PathText, Sha256, Uuid, Wire

# Kinds that the contract names and that no request may ask for.
UNAVAILABLE_KINDS = ("mesh",)

Content = Annotated[str, Field(max_length=200_000)]
Command = Annotated[str, Field(min_length=1, max_length=512)]
Arguments = Annotated[list[Annotated[str, Field(max_length=4096)]], Field(max_length=100)]
Environment = Annotated[
    dict[Annotated[str, Field(min_length=1, max_length=256)], Annotated[str, Field(max_length=8192)]],
    Field(max_length=200),
]
TimeoutMs = Annotated[int, Field(ge=100, le=DAY_MS)]
Input = Annotated[str, Field(max_length=8192)]
OldText = Annotated[str, Field(min_length=1, max_length=200_000)]
Pattern = Annotated[str, Field(min_length=1, max_length=2000)]
Glob = Annotated[str, Field(min_length=1, max_length=512)]
Position = Annotated[int, Field(ge=0, le=10**15)]
LineCount = Annotated[int, Field(ge=1, le=10**9)]
PathList = Annotated[list[PathText], Field(max_length=64)]
HostList = Annotated[list[Annotated[str, Field(min_length=1, max_length=300)]], Field(max_length=64)]
Ports = Annotated[list[Annotated[int, Field(ge=1024, le=65_535)]], Field(max_length=16)]
Names = Annotated[list[Annotated[str, Field(min_length=1, max_length=200)]], Field(max_length=16)]
Method = Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]
Key = Annotated[str, Field(min_length=1, max_length=256)]
Headers = Annotated[dict[Key, Annotated[str, Field(max_length=8192)]], Field(max_length=100)]
Moment = Annotated[str, Field(min_length=1, max_length=64)]
# Short of the time within which a call answers.
PollMs = Annotated[int, Field(ge=0, le=45_000)]
Scope = Literal["session", "task", "project", "workspace", "user", "procedural"]
MemoryKey = Annotated[str, Field(min_length=1, max_length=512)]
Query = Annotated[str, Field(max_length=10_000)]
Tags = Annotated[list[Annotated[str, Field(min_length=1, max_length=128)]], Field(max_length=50)]
MemoryCount = Annotated[int, Field(ge=1, le=100)]

DEFAULT_TIMEOUT_MS = 30_000


class Edit(Wire):
    old: OldText
    new: Content
    all: bool = False


class FileOperation(BaseOperation):
    kind: Literal["file"]
    action: Literal["list", "read", "stat", "hash", "write", "move", "delete", "mkdir", "edit", "search"]
    path: PathText
    destination: PathText | None = None
    content: Content | None = None
    encoding: Literal["utf8", "base64"] = "utf8"
    recursive: bool = False
    overwrite: bool | None = None
    edits: Annotated[list[Edit], Field(min_length=1, max_length=100)] | None = None
    expected_sha256: Sha256 | None = None
    pattern: Pattern | None = None
    regex: bool | None = None
    glob: Glob | None = None
    # How many lines to skip, and how many to read.
    offset: Position | None = None
    limit: LineCount | None = None

    free_fields = frozenset({"content", "encoding", "edits", "expectedSha256"})
    acts_on_named_files = True

    def targets_of(self, effect: Effect) -> list[str]:
        """Where its paths really lead."""
        return effect.footprint.write or effect.footprint.read or [effect.target]


class TerminalOperation(BaseOperation):
    kind: Literal["terminal"]
    action: Literal["run", "start", "status", "output", "send", "stop"]
    command: Command | None = None
    args: Arguments = []
    job_id: Uuid | None = None
    cwd: PathText | None = None
    env: Environment | None = None
    interactive: bool = False
    input: Input | None = None
    append_newline: bool = True
    timeout_ms: TimeoutMs | None = None
    max_output_chars: Annotated[int, Field(ge=1000, le=1_000_000)] = 100_000
    pty: bool | None = None
    writes: PathList | None = None
    reveal: PathList | None = None
    hosts: HostList | None = None
    ports: Ports | None = None
    credentials: Names | None = None
    desktop: bool | None = None
    cursor: Position | None = None
    poll_ms: PollMs | None = None

    free_fields = frozenset({"timeoutMs", "maxOutputChars"})

    @model_validator(mode="before")
    @classmethod
    def _only_a_job_may_have_no_end(cls, data: object) -> object:
        if isinstance(data, dict) and data.get("action") != "start" and data.get("timeoutMs") is None:
            return data | {"timeoutMs": DEFAULT_TIMEOUT_MS}
        return data


class Spend(Wire):
    """What the caller says that a request costs, in the currency's minor unit."""

    provider: Annotated[str, Field(min_length=1, max_length=100)]
    account: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    amount: Annotated[int, Field(ge=0, le=10**12)]
    currency: Annotated[str, Field(pattern=r"^[A-Z]{3}$")]


class HttpOperation(BaseOperation):
    kind: Literal["http"]
    action: Literal["request"]
    method: Method = "GET"
    url: PathText
    headers: Headers | None = None
    content: Content | None = None
    idempotency_key: Key | None = None
    spend: Spend | None = None
    max_response_bytes: Annotated[int, Field(ge=1000, le=10 << 20)] = 1 << 20
    timeout_ms: Annotated[int, Field(ge=100, le=120_000)] = DEFAULT_TIMEOUT_MS

    free_fields = frozenset({"content", "idempotencyKey", "timeoutMs", "maxResponseBytes"})

    def may_have_counted(self, output: JsonObject | None, error_code: str, *, sent: bool) -> bool:
        """Unless the server plainly refused it: one can act and then fail."""
        if output:
            return not 400 <= output["status"] < 500
        # A failed handshake sends bytes too, but no request.
        return sent and not error_code.startswith("destination_")


class MemoryOperation(BaseOperation):
    kind: Literal["memory"]
    action: Literal["put", "search", "list", "delete", "clear"]
    id: Uuid | None = None
    scope: Scope = "workspace"
    key: MemoryKey | None = None
    value: Content | None = None
    query: Query | None = None
    source: Annotated[str, Field(max_length=4096)] | None = None
    confidence: Annotated[float, Field(ge=0, le=1)] = 1
    tags: Tags = []
    speaker: Key | None = None
    episode_id: Key | None = None
    sequence: Position | None = None
    expires_at: Moment | None = None
    supersedes_id: Uuid | None = None
    include_superseded: bool = False
    limit: MemoryCount = 20

    free_fields = frozenset({"value"})
    # Or a memory that was deleted would live on in the plans that stored it and looked for it.
    fleeting_fields = ("value", "query")
    changes_the_store = True

    @property
    def targets(self) -> tuple[str, ...]:
        """Its own, and then that of a record which it would supersede."""
        subjects = [(self.id and self.id.lower()) or self.key or "*"]
        if self.action == "put" and self.supersedes_id:
            subjects.append(self.supersedes_id.lower())
        return tuple(f"{self.scope}:{self.action}:{subject}" for subject in subjects)

    def targets_of(self, effect: Effect) -> list[str]:
        return list(self.targets)

    def as_shown(self) -> JsonObject:
        shown = {"content" if name == "value" else name: value for name, value in self.to_json().items()}
        if self.action not in ("search", "list"):
            # No change heeds it, and beside a `clear` it would mislead.
            del shown["limit"]
        return shown


class HistoryOperation(BaseOperation):
    kind: Literal["history"]
    action: Literal["undo"]
    task_id: Uuid | None = None
    since: Moment | None = None
    until: Moment | None = None


class SystemOperation(BaseOperation):
    kind: Literal["system"]
    action: Literal["info"]


class MeshOperation(BaseOperation):
    """Only the mesh's own tools make one. It holds no prompt and no token."""

    kind: Literal["mesh"]
    action: str
    call_id: Uuid
    controller_id: str


Operation = Annotated[
    FileOperation
    | TerminalOperation
    | HttpOperation
    | BrowserOperation
    | ComputerOperation
    | MemoryOperation
    | HistoryOperation
    | SystemOperation
    | SkipJsonSchema[MeshOperation],
    Field(discriminator="kind"),
]
