"""MCP for many callers: Streamable HTTP in both eras, and the lines that `melra connect` speaks."""

import math
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import mcp_types as types
import trio
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.exceptions import MCPError
from mcp.shared.inbound import MCP_PROTOCOL_VERSION_HEADER
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic_core import from_json
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from melra.contract.documents import MAX_DOCUMENT_BYTES
from melra.contract.errors import MelraError
from melra.kernel.caller import Caller
from melra.kernel.kernel import Kernel
from melra.serve.screening import refusal, screened
from melra.serve.server import build_server
from melra.serve.stdio import serve_lines
from melra.serve.web.connection import Connection
from melra.serve.web.monitor import Monitor
from melra.serve.web.refusals import Refusal, require_method, status_of
from melra.serve.web.shares import Limits, Shares
from melra_executors.bridge import PROTOCOL


@dataclass(eq=False)
class _Session:
    """Each has an SDK manager of its own, so that owners and lifetimes are kept here alone."""

    caller: Caller
    manager: StreamableHTTPSessionManager
    life: trio.CancelScope = field(default_factory=trio.CancelScope)
    id: str = ""
    exchanges: int = 0
    idle_since: float = math.inf


class Sessions:
    def __init__(
        self, kernel: Kernel, limits: Limits, monitor: Monitor, nursery: trio.Nursery, *, harness_tools: bool
    ) -> None:
        self._kernel, self._limits, self._monitor, self._nursery = kernel, limits, monitor, nursery
        self._harness_tools = harness_tools
        self._servers: dict[Caller, Server[Any]] = {}
        self._open: set[_Session] = set()
        self.sessions = Shares("sessions", limits.sessions_each, limits.sessions)
        self.requests = Shares("requests", limits.requests_each, limits.requests)

    async def streamable(self, connection: Connection, request: Request, caller: Caller) -> None:
        require_method(request.method, "POST", "GET", "DELETE")
        session, body = self._named_session(request, caller), bytearray()
        try:
            body = await connection.read_body(request, MAX_DOCUMENT_BYTES)
            text = screened(body, oversized=False) if request.method == "POST" else ""
            if text and not self.requests.has_room(caller.owner) and _is_a_request(text):
                raise self.requests.refusal(caller.owner)
        except MelraError as error:
            # In JSON-RPC's form, which clients pass on to whoever made the call.
            self._monitor.refused(error, caller.owner)
            headers = error.headers if isinstance(error, Refusal) else None
            answer = Response(refusal(body, error), status_of(error), headers, "application/json")
            await connection.answer(request, answer)
            return
        version = request.headers.get(MCP_PROTOCOL_VERSION_HEADER)
        if version is not None and version not in HANDSHAKE_PROTOCOL_VERSIONS:
            manager = self._manager(caller)
            async with manager.run():
                await connection.answer(request, manager.handle_request, text.encode())
        else:
            await self._exchange(session or await self._start(caller), connection, request, text.encode())

    async def lines(self, connection: Connection, request: Request, caller: Caller) -> None:
        """The session is the connection, and ends with it."""
        require_method(request.method, "GET")
        if request.headers.get("upgrade", "").lower() != PROTOCOL:
            cause, fix = "This path is for `melra connect`.", "Use /mcp."
            raise Refusal("upgrade_required", cause, fix, headers={"Upgrade": PROTOCOL})
        await connection.read_body(request, 0)
        self._make_room(caller.owner)
        with self.sessions.holding(caller.owner):
            first, stream = await connection.switch_to(PROTOCOL), connection.stream

            async def chunks() -> AsyncIterator[bytes]:
                yield first
                with suppress(trio.BrokenResourceError):
                    async for chunk in stream:
                        yield bytes(chunk)

            async def write(data: bytes) -> None:
                # If the peer has gone, the end of its input will say so.
                with suppress(trio.BrokenResourceError):
                    await stream.send_all(data)

            await serve_lines(self._server(caller), chunks(), write, paced=True)

    def _named_session(self, request: Request, caller: Caller) -> _Session | None:
        if not (named := request.headers.get(MCP_SESSION_ID_HEADER)):
            return None
        session = next((each for each in self._open if each.id == named), None)
        if session is None:
            raise _ended()
        # The boundary counts too, or a receipt could name one that the call did not come through.
        if session.caller != caller:
            cause = "Another client opened that session."
            raise MelraError("mcp_session_belongs_to_another_client", cause, "Initialize your own.")
        return session

    async def _start(self, caller: Caller) -> _Session:
        session = _Session(caller, self._manager(caller))
        self._make_room(caller.owner)
        self.sessions.take(caller.owner)
        self._open.add(session)

        async def live(task_status: trio.TaskStatus[None]) -> None:
            try:
                with session.life:
                    async with session.manager.run():
                        task_status.started()
                        await trio.sleep_forever()
            finally:
                self._end(session)

        await self._nursery.start(live)
        return session

    def _make_room(self, owner: str) -> None:
        """A client that is killed leaves its session behind, which must not lock out its next run."""
        if not self.sessions.has_room(owner):
            before = trio.current_time() - self._limits.spare_session_seconds
            spare = [each for each in self._open if each.caller.owner == owner and each.idle_since <= before]
            if spare:
                self._end(min(spare, key=lambda each: each.idle_since))

    def _end(self, session: _Session) -> None:
        if session in self._open:
            self._open.remove(session)
            self.sessions.release(session.caller.owner)
            session.life.cancel()

    async def _exchange(
        self, session: _Session, connection: Connection, request: Request, body: bytes
    ) -> None:
        deleted = False

        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            async def watching(message: Message) -> None:
                nonlocal deleted
                if message["type"] == "http.response.start" and message["status"] < 400:
                    named = dict(message["headers"]).get(MCP_SESSION_ID_HEADER.encode(), b"")
                    session.id, deleted = session.id or named.decode(), request.method == "DELETE"
                await send(message)

            await session.manager.handle_request(scope, receive, watching)

        if session not in self._open:
            raise _ended()
        session.exchanges += 1
        session.idle_since = session.life.deadline = math.inf
        try:
            await connection.answer(request, app, body)
        finally:
            session.exchanges -= 1
            if deleted or not session.id:
                self._end(session)
            elif not session.exchanges:
                session.idle_since = trio.current_time()
                session.life.deadline = session.idle_since + self._limits.idle_session_seconds

    def _manager(self, caller: Caller) -> StreamableHTTPSessionManager:
        return StreamableHTTPSessionManager(self._server(caller), session_idle_timeout=None)

    def _server(self, caller: Caller) -> Server[Any]:
        # Counted here and not by connection, since in the older era a call outlives its connection.
        async def within_share(ctx: ServerRequestContext[Any, Any], call_next: CallNext) -> HandlerResult:
            if ctx.request_id is None:
                return await call_next(ctx)
            if not self.requests.has_room(caller.owner):
                error = self.requests.refusal(caller.owner)
                self._monitor.refused(error, caller.owner)
                raise MCPError(types.INVALID_REQUEST, str(error))
            with self.requests.holding(caller.owner), self._monitor.timing():
                return await call_next(ctx)

        if caller not in self._servers:
            server = build_server(self._kernel, caller, harness_tools=self._harness_tools)
            server.middleware.insert(0, within_share)
            # No tool takes an argument from a header. Untold, the SDK lists them all at each call to see.
            server.get_tool_input_schema = lambda _: None
            self._servers[caller] = server
        return self._servers[caller]


def _ended() -> MelraError:
    return MelraError("mcp_session_not_found", "The session has ended.", "Initialize a new one.")


def _is_a_request(text: str) -> bool:
    """A caller at its limit can still cancel a call, or answer a question."""
    message = from_json(text)
    return isinstance(message, dict) and "id" in message and "method" in message
