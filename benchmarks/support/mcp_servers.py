"""MELRA and the reference filesystem server, each over stdio behind the same MCP client."""

import json
import sys
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcp import Client, StdioServerParameters
from mcp.types import TextContent

from benchmarks.support.failure import BenchmarkError
from benchmarks.support.npm import NODE_MODULES

FILESYSTEM_SERVER = "@modelcontextprotocol/server-filesystem"
MELRA = str(Path(sys.executable).with_name("melra"))
REPLY_TIMEOUT_S = 90


@dataclass(frozen=True)
class Reply:
    text: str
    elapsed_ms: float

    def with_status(self, status: str) -> dict[str, Any]:
        """The fields of a reply from MELRA, which must have this status."""
        fields = json.loads(self.text)
        if fields.get("status") != status:
            raise BenchmarkError(f"Expected {status} from MELRA, and got: {self.text}")
        return fields


@dataclass(frozen=True)
class Server:
    client: Client
    workspace: Path

    async def call(self, tool: str, **arguments: Any) -> Reply:
        started = time.perf_counter()
        result = await self.client.call_tool(tool, arguments)
        elapsed_ms = (time.perf_counter() - started) * 1000
        text = "".join(block.text for block in result.content if isinstance(block, TextContent))
        if result.is_error:
            raise BenchmarkError(f"{tool} failed: {text}")
        return Reply(text, elapsed_ms)


@asynccontextmanager
async def melra_server(
    scratch: Path, preset: str = "careful", *, program: Sequence[str] = (MELRA,), **variables: str
) -> AsyncIterator[Server]:
    workspace = scratch / "melra-workspace"
    workspace.mkdir(parents=True, exist_ok=True)
    (scratch / "policy.json").write_text(json.dumps({"preset": preset}))
    # The client passes on no other MELRA_ variable, so the caller's settings cannot turn anything off.
    settings = {
        "MELRA_HOME": str(scratch / "melra-home"),
        "MELRA_WORKSPACE": str(workspace),
        "MELRA_POLICY": str(scratch / "policy.json"),
        "MELRA_HARNESS_TOOLS": "1",
        **variables,
    }
    server = StdioServerParameters(command=program[0], args=[*program[1:], "serve"], env=settings)
    async with _client(server) as client:
        yield Server(client, workspace)


@asynccontextmanager
async def filesystem_server(scratch: Path) -> AsyncIterator[Server]:
    workspace = scratch / "filesystem-server-workspace"
    workspace.mkdir(exist_ok=True)
    program = NODE_MODULES / FILESYSTEM_SERVER / "dist/index.js"
    async with _client(StdioServerParameters(command="node", args=[str(program), str(workspace)])) as client:
        yield Server(client, workspace)


def _client(server: StdioServerParameters) -> Client:
    return Client(
        server,
        # The era that both servers speak.
        mode="legacy",
        # Otherwise the client's own checking is charged to whichever server declares an output schema.
        validate_tool_results=False,
        read_timeout_seconds=REPLY_TIMEOUT_S,
    )
