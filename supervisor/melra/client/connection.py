"""One MCP session, under trio. A call is sent once, and whatever goes wrong with it is a `MelraError`."""

import codecs
import json
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, Final

import httpx2
import trio
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp_types import (
    CallToolRequest,
    CallToolRequestParams,
    CallToolResult,
    DiscoverRequest,
    DiscoverResult,
    Implementation,
)
from pydantic_core import from_json

import melra
from melra.client import errors
from melra.client.errors import MelraNoAnswerError, MelraUnavailableError
from melra.client.replies import Screened, result_of
from melra.client.routes import Route
from melra.client.transports import Clues
from melra.contract.documents import MAX_DOCUMENT_BYTES
from melra.contract.errors import MelraError

_MAX_REPLY_BYTES: Final = 128 << 20


class Connection:
    def __init__(self, client: Client, route: Route, clues: Clues, timeout_ms: int) -> None:
        self._client, self._route, self._clues, self._timeout_ms = client, route, clues, timeout_ms

    async def call(self, tool: str, arguments: Mapping[str, object], wait_ms: int = 0) -> Any:
        """`wait_ms` is how long the supervisor may take on purpose."""
        if not (isinstance(tool, str) and isinstance(arguments, Mapping)):
            cause = "A call takes a tool's name, and its arguments as a dictionary."
            raise MelraError("request_invalid", cause, "Give those.")
        request = CallToolRequest(params=CallToolRequestParams(name=tool, arguments=_as_json(arguments)))
        if self._clues.has_ended:
            raise errors.unavailable(str(self._clues) or "it has exited")
        limit_ms = max(0, wait_ms) + self._timeout_ms
        with trio.move_on_after(limit_ms / 1000):
            try:
                # Not `call_tool`, which in some cases sends a call again.
                return result_of(await self._client.session.send_request(request, CallToolResult))
            except (MelraError, MCPError, ValueError) as error:
                failure = _without_token(_explained(error, self._clues), self._route)
            # Out here it has no context, where the request and its headers could be found.
            raise failure
        cause = f"{tool} got no answer in {limit_ms:,} ms, and was taken back."
        raise MelraNoAnswerError("supervisor_timed_out", cause, errors.ASK_FIRST)


@asynccontextmanager
async def connected(route: Route, timeout_ms: int) -> AsyncIterator[Connection]:
    clues, connection = Clues(_MAX_REPLY_BYTES), None
    failure = errors.unavailable(f"it gave no answer in {timeout_ms:,} ms")
    me = Implementation(name="melra-python", version=melra.__version__)
    # Over HTTP the stateless protocol holds no session, so a client outlives its supervisor's restart.
    client = Client(route.connect(clues), mode="legacy" if route.is_stdio else "2026-07-28", client_info=me)
    try:
        with trio.move_on_after(timeout_ms / 1000) as opening:
            async with client:
                if not route.is_stdio:
                    # It has no handshake, and a wrong address or token should show now.
                    await client.session.send_request(DiscoverRequest(), DiscoverResult)
                opening.deadline = float("inf")
                _pass_on_stderr(clues)
                yield (connection := Connection(client, route, clues, timeout_ms))
                opening.relative_deadline = timeout_ms / 1000
    except Exception as error:
        if connection:
            raise
        failure = _why_not_started(error, clues)
    if connection is None:
        raise _without_token(failure, route)


def _as_json(arguments: Mapping[str, object]) -> dict[str, Any]:
    """What cannot be sent is refused here, where it is certain that nothing was."""

    def plain(value: object) -> object:
        if not isinstance(value, Mapping):
            raise TypeError(f"a {type(value).__name__} is not JSON")
        return dict(value)

    given = {name: value for name, value in arguments.items() if value is not None}
    try:
        text = json.dumps(given, allow_nan=False, ensure_ascii=False, separators=(",", ":"), default=plain)
        copy: dict[str, Any] = from_json(data := text.encode())
    except (TypeError, ValueError, RecursionError) as error:
        if isinstance(error, RecursionError) or "recursion limit" in str(error):
            raise MelraError(
                "request_too_deep", "The arguments are nested too deeply.", "Flatten them."
            ) from None
        cause = f"The arguments cannot be sent: {error}."
        raise MelraError("request_malformed", cause, "Give only what JSON can hold.") from None
    if len(data) > MAX_DOCUMENT_BYTES:
        cause = f"The arguments are larger than the limit of {MAX_DOCUMENT_BYTES:,} bytes."
        raise MelraError("request_too_large", cause, "Send less in one call.")
    return copy


def _explained(error: BaseException, clues: Clues) -> MelraError:
    match error, error.__cause__:
        case MelraError() as known, _:
            return known
        case _, Screened() as screened:
            return screened.error
        case _, httpx2.ConnectError() as cause:
            return errors.unavailable(_root_of(cause))
        case ConnectionClosedError(), cause:
            return errors.lost(_root_of(cause) if cause else str(clues) or "it was closed")
        case MCPError() as answer, _:
            return errors.refusal_in(answer.error.message) or errors.unreadable(answer.error.message[:200])
    return errors.unreadable("it is not a tool's result")


def _why_not_started(error: BaseException, clues: Clues) -> MelraError:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if clues.last_words.startswith("melra: ") and (said := errors.refusal_in(clues.last_words)):
        return MelraUnavailableError.of(said)
    if not isinstance(error, MCPError):
        return errors.unavailable(_root_of(error))
    if clues.has_ended:
        return errors.unavailable(str(clues) or "it has exited")
    known = _explained(error, clues)
    # No call has been made, so none can have taken effect.
    fix = "Check its address." if known.fix == errors.ASK_FIRST else known.fix
    return MelraUnavailableError(known.code, known.cause, fix)


def _root_of(error: BaseException) -> str:
    """The system's own words, which libraries wrap in vaguer ones."""
    while True:
        deeper = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__
        if (deeper := deeper or error.__context__) is None or isinstance(deeper, trio.Cancelled):
            return str(error).removesuffix(".") or type(error).__name__
        error = deeper


def _without_token(error: MelraError, route: Route) -> MelraError:
    """A server may quote what it was sent."""
    texts = (error.code, error.cause, error.fix)
    return type(error)(*(text.replace(route.token, "[token]") if route.token else text for text in texts))


def _pass_on_stderr(clues: Clues) -> None:
    """A supervisor warns there, as of a sandbox that is off."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def show(chunk: bytes) -> None:
        with suppress(OSError, ValueError):
            if sys.stderr:
                sys.stderr.write(decoder.decode(chunk))

    clues.on_stderr = show
    show(clues.stderr)
