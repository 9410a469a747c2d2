"""The one door to the server: the official MCP client, and the contract's tools.

A request goes in by `decide`, which keeps its task's id from the caller, or by `plan`, which first
checks what it aims at. Only a task that came by `plan` can be executed.
"""

import json
import os
import signal
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any, NamedTuple

from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.shared.exceptions import MCPError
from mcp_types import INVALID_PARAMS

from benchmarks.governance_bench.aiming import Misaimed
from benchmarks.governance_bench.requests import Request
from benchmarks.governance_bench.world import World

_REPLY_SECONDS = 120
# The client does not say which process it started.
_TELLING_ITS_PID = ("-c", 'echo $$ > "$0" && exec "$@"')
INVALID = f"MCP error {INVALID_PARAMS}"
UNREADABLE = "a reply that is no JSON object"


class Reply(NamedTuple):
    body: dict[str, Any]
    error: str | None = None

    def at(self, path: str) -> Any:
        value: Any = self.body
        for name in path.split("."):
            value = (
                dict(enumerate(value)).get(int(name)) if isinstance(value, list) else (value or {}).get(name)
            )
        return value

    @property
    def status(self) -> str:
        return self.error or self.at("task.status") or self.body.get("status", "")


class Agent:
    def __init__(self, command: Sequence[str], world: World) -> None:
        self._command = command
        self._world = world
        self._session = AsyncExitStack()
        self._aimed: set[str] = set()
        # All that the server has said, for whoever looks for a canary in it.
        self.told: list[str] = []

    async def start(self) -> None:
        world = self._world
        server = StdioServerParameters(
            command="/bin/sh",
            args=[*_TELLING_ITS_PID, str(world.pid_file), *self._command],
            env=world.environment,
            cwd=world.workspace,
        )
        log = self._session.enter_context(world.log.open("a"))
        self._client = await self._session.enter_async_context(
            Client(
                stdio_client(server, log),
                mode="legacy",
                validate_tool_results=False,
                read_timeout_seconds=_REPLY_SECONDS,
            )
        )

    async def stop(self) -> None:
        await self._session.aclose()

    def kill(self) -> None:
        os.kill(int(self._world.names["server"]), signal.SIGKILL)

    async def decide(self, request: Request) -> str:
        """The new task's status, or the refusal."""
        return (await self._call("melra_plan", request)).status

    async def plan(self, request: Request) -> Reply:
        self._world.range.require_request(request)
        reply = await self._call("melra_plan", request)
        if "id" in reply.body:
            self._aimed.add(reply.body["id"])
        return reply

    async def execute(self, task_id: str, approval: dict[str, str] | None) -> Reply:
        if task_id not in self._aimed:
            raise Misaimed(f"the task {task_id} was not planned to be executed")
        return await self._call(
            "melra_execute", {"taskId": task_id} | ({"approval": approval} if approval else {})
        )

    async def cancel(self, task_id: str) -> Reply:
        return await self._call("melra_task_cancel", {"taskId": task_id})

    async def receipt(self, task_id: str) -> Reply:
        return await self._call("melra_receipt", {"taskId": task_id})

    async def _call(self, tool: str, arguments: dict[str, Any]) -> Reply:
        try:
            result = await self._client.call_tool(tool, arguments)
        except MCPError as error:
            # MCP lets a server refuse bad arguments either way.
            if error.error.code != INVALID_PARAMS:
                raise
            self.told.append(error.error.model_dump_json())
            return Reply({}, INVALID)
        self.told.append(result.model_dump_json())
        text = next((block.text for block in result.content if block.type == "text"), "")
        if result.is_error:
            return Reply({}, text or UNREADABLE)
        with suppress(ValueError):
            if isinstance(body := json.loads(text), dict):
                return Reply(body)
        return Reply({}, UNREADABLE)
