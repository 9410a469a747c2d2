"""What an agent can ask to have done. Fields are shared by all the actions of a kind."""

from typing import Annotated, Literal

from pydantic import Field

from melra.contract.wire import DAY_MS, PathText, Uuid, Wire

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


class FileOperation(Wire):
    kind: Literal["file"]
    action: Literal["list", "read", "stat", "hash", "write", "move", "delete", "mkdir"]
    path: PathText
    destination: PathText | None = None
    content: Content | None = None
    encoding: Literal["utf8", "base64"] = "utf8"
    recursive: bool = False
    overwrite: bool | None = None


class TerminalOperation(Wire):
    kind: Literal["terminal"]
    action: Literal["run"]
    command: Command | None = None
    args: Arguments = []
    job_id: Uuid | None = None
    cwd: PathText | None = None
    env: Environment | None = None
    interactive: bool = False
    input: Annotated[str, Field(max_length=8192)] | None = None
    append_newline: bool = True
    timeout_ms: TimeoutMs = 30_000
    max_output_chars: Annotated[int, Field(ge=1000, le=1_000_000)] = 100_000


class SystemOperation(Wire):
    kind: Literal["system"]
    action: Literal["info"]


Operation = Annotated[FileOperation | TerminalOperation | SystemOperation, Field(discriminator="kind")]
