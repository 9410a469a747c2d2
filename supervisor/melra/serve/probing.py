"""Answer `server/discover` without settling which era of the protocol a connection speaks.

The SDK settles that by the first request. But a client whose probe is answered late, as it is while the
supervisor starts, goes on to the older handshake, which would then be refused.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import Any

import anyio
import trio
from mcp.server.lowlevel import Server
from mcp.shared.message import SessionMessage
from mcp_types import JSONRPCRequest
from pydantic import ValidationError

_PROBE = "server/discover"


async def without_opening_probes(
    server: Server[Any], lines: AsyncIterator[str], write: Callable[[str], Awaitable[None]]
) -> AsyncGenerator[str, None]:
    """Each probe that comes before any other request is answered here, as if on a connection of its own."""
    is_settled = False
    async for line in lines:
        request = None if is_settled else _request_in(line)
        if request and request.method == _PROBE:
            await write(await _answer_alone(server, request))
        else:
            is_settled = is_settled or request is not None
            yield line


def _request_in(line: str) -> JSONRPCRequest | None:
    try:
        return JSONRPCRequest.model_validate_json(line, by_name=False)
    except ValidationError:
        return None


async def _answer_alone(server: Server[Any], request: JSONRPCRequest) -> str:
    asking, asked = anyio.create_memory_object_stream[SessionMessage | Exception](1)
    answering, answered = anyio.create_memory_object_stream[SessionMessage](1)
    with asked, answering, answered:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(server.run, asked, answering, server.create_initialization_options())
            with asking:
                asking.send_nowait(SessionMessage(request))
                answer = await answered.receive()
    return answer.message.model_dump_json(by_alias=True, exclude_unset=True) + "\n"
