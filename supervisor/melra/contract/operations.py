"""What an agent can ask to have done. Fields are shared by all the actions of a kind."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from melra.contract.wire import DAY_MS, PathText, Sha256, Uuid, Wire

# Kinds that the contract names and that have no handler here.
UNAVAILABLE_KINDS = ("browser", "computer", "http", "memory")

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
Moment = Annotated[str, Field(min_length=1, max_length=64)]
# Short of the time within which a call answers.
PollMs = Annotated[int, Field(ge=0, le=45_000)]

DEFAULT_TIMEOUT_MS = 30_000


class Edit(Wire):
    old: OldText
    new: Content
    all: bool = False


class FileOperation(Wire):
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


class TerminalOperation(Wire):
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
    cursor: Position | None = None
    poll_ms: PollMs | None = None

    @model_validator(mode="before")
    @classmethod
    def _only_a_job_may_have_no_end(cls, data: object) -> object:
        if isinstance(data, dict) and data.get("action") != "start" and data.get("timeoutMs") is None:
            return data | {"timeoutMs": DEFAULT_TIMEOUT_MS}
        return data


class HistoryOperation(Wire):
    kind: Literal["history"]
    action: Literal["undo"]
    task_id: Uuid | None = None
    since: Moment | None = None
    until: Moment | None = None


class SystemOperation(Wire):
    kind: Literal["system"]
    action: Literal["info"]


Operation = Annotated[
    FileOperation | TerminalOperation | HistoryOperation | SystemOperation, Field(discriminator="kind")
]
