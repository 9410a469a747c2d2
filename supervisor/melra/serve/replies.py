"""How every MCP server of MELRA's answers a call."""

import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import mcp_types as types
import trio
from mcp.server.context import ServerRequestContext

from melra.contract.errors import MelraError, sole_error
from melra.serve.tool import INVALID_ARGUMENTS

_PROGRESS_SECONDS = 2


@asynccontextmanager
async def reporting_progress(context: ServerRequestContext[Any]) -> AsyncIterator[None]:
    """Tells a client that asked for it that the call is alive. Some wait longer for that."""
    if (context.meta or {}).get("progress_token") is None:
        yield
        return

    async def report() -> None:
        for seconds in itertools.count(_PROGRESS_SECONDS, _PROGRESS_SECONDS):
            await trio.sleep(_PROGRESS_SECONDS)
            await context.session.report_progress(seconds, message=f"Running for {seconds} s")

    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(report)
            yield
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        raise sole_error(group) from None


def refusal(error: MelraError) -> types.CallToolResult:
    is_invalid = error.code == INVALID_ARGUMENTS
    blocks = [f"MCP error {types.INVALID_PARAMS}: {error}"] if is_invalid else [error.code, error.advice]
    result = text_result(blocks, is_error=True)
    # For programs, which need the parts apart.
    result.meta = {"melra/error": {"code": error.code, "cause": error.cause, "fix": error.fix}}
    return result


def text_result(blocks: list[str], *, is_error: bool = False) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text) for text in blocks], is_error=is_error)
