"""The server under test, as the checks see it. Nothing that it says is trusted to have any shape."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Final, TypeVar

import trio
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp_types import INVALID_PARAMS, CallToolRequest, CallToolRequestParams, CallToolResult

from melra.contract.canonical import JsonObject
from melra.contract.documents import parse_json

T = TypeVar("T")

_MAX_QUOTED_CHARS: Final = 160
_MAX_TOOL_PAGES: Final = 20


class Failed(Exception):
    """A check did not hold. The text says what was seen."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Failed(otherwise)


def at(value: object, path: str) -> Any:
    """What lies at a dotted path, or None."""
    for name in path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value


def quoted(value: object) -> str:
    """A server's words: short, on one line, and plainly not ours."""
    text = json.dumps(value)
    return text if len(text) <= _MAX_QUOTED_CHARS else f"{text[:_MAX_QUOTED_CHARS]}..."


def expect(value: object, path: str, wanted: object) -> None:
    seen = at(value, path)
    require(
        seen == wanted and type(seen) is type(wanted), f"`{path}` is {quoted(seen)}, not {quoted(wanted)}"
    )


@dataclass(frozen=True)
class Reply:
    is_error: bool
    blocks: list[str]

    @property
    def text(self) -> str:
        """The result, or the code of a refusal."""
        return self.blocks[0] if self.blocks else ""


class Peer:
    def __init__(self, client: Client, answer_s: float) -> None:
        self._client = client
        self.answer_s = answer_s
        # Once set, calls fail at once, so that a server which hangs costs one wait and not one a check.
        self.lost: str | None = None

    async def tools(self) -> dict[str, JsonObject]:
        """Each one's input schema."""
        schemas: dict[str, JsonObject] = {}
        cursor = None

        async def every_page() -> None:
            nonlocal cursor
            for _ in range(_MAX_TOOL_PAGES):
                page = await self._client.list_tools(cursor=cursor)
                schemas.update({tool.name: tool.input_schema for tool in page.tools})
                if not (cursor := page.next_cursor):
                    return

        await self._ask("tools/list", every_page)
        return schemas

    async def reply(self, tool: str, **arguments: object) -> Reply:
        async def call() -> Reply:
            request = CallToolRequest(params=CallToolRequestParams(name=tool, arguments=arguments))
            try:
                # Not `call_tool`, which runs the server's output schema, whose patterns may never end.
                result = await self._client.session.send_request(request, CallToolResult)
            except MCPError as error:
                if error.error.code != INVALID_PARAMS:
                    raise
                # MCP lets a server refuse bad arguments either way.
                return Reply(True, [f"MCP error {INVALID_PARAMS}: {error.error.message}"])
            return Reply(result.is_error, [block.text for block in result.content if block.type == "text"])

        return await self._ask(tool, call)

    async def result(self, tool: str, **arguments: object) -> JsonObject:
        reply = await self.reply(tool, **arguments)
        require(not reply.is_error, f"{tool} gave the error {quoted(reply.text)}")
        return parsed(reply, tool)

    async def _ask(self, what: str, call: Callable[[], Awaitable[T]]) -> T:
        require(not self.lost, f"not tried, since {self.lost}")
        try:
            with trio.fail_after(self.answer_s):
                return await call()
        except trio.TooSlowError:
            self.lost = f"{what} got no answer in {self.answer_s:g} s"
        except ConnectionClosedError:
            self.lost = f"the connection ended during {what}"
        except (MCPError, ValueError, RuntimeError) as error:
            raise Failed(f"{what} broke the protocol: {quoted(str(error))}") from None
        raise Failed(self.lost)


def parsed(reply: Reply, tool: str) -> JsonObject:
    try:
        value = parse_json(reply.text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise Failed(f"{tool} gave {quoted(reply.text)}, which is not a JSON object")
    return value
