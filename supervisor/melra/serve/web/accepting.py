"""Accept connections, and lead each request through the checks to its route."""

import logging
import socket
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing, suppress
from typing import TYPE_CHECKING

import trio
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Match, Router
from starlette.types import ASGIApp

from melra.contract.errors import MelraError, sole_error
from melra.kernel.caller import Caller
from melra.kernel.kernel import Kernel
from melra.serve.web.access import Access, check_host, check_origin
from melra.serve.web.connection import Connection
from melra.serve.web.monitor import Monitor
from melra.serve.web.reading import ReadApi
from melra.serve.web.refusals import require_method, response_to
from melra.serve.web.sessions import Sessions
from melra.serve.web.shares import Limits, Lobby, Seat, Shares
from melra.serve.web.workflows import PATH as WORKFLOWS_PATH
from melra.serve.web.workflows import read_workflows
from melra.workflows.runs import Runs
from melra_executors.bridge import PATH as LINES_PATH

if TYPE_CHECKING:
    from melra.serve.console.routes import Console

_log = logging.getLogger(__name__)

# Of a request that has no token.
_OPEN_BODY_BYTES = 65_536
_ACCEPT_PAUSE_SECONDS = 0.1

# By path: what reads a request and answers it, once its caller is admitted.
Routes = Mapping[str, Callable[[Connection, Request], Awaitable[None]]]


async def serve_socket(
    kernel: Kernel,
    listener: socket.socket,
    identify: Callable[[socket.socket], Caller | None],
    *,
    harness_tools: bool,
    access: Access | None = None,
    limits: Limits | None = None,
    routes: Routes | None = None,
    console: "Console | None" = None,
) -> None:
    """Serves a listening socket until cancelled. With no `access`, no token is asked for.

    `identify` says who a connection is served as, or gives None to have it closed.
    """
    listener.setblocking(False)
    async with trio.open_nursery() as nursery:
        front = _Front(
            kernel,
            access or Access(),
            limits or Limits(),
            routes or {},
            console,
            nursery,
            harness_tools=harness_tools,
        )
        while True:
            await trio.lowlevel.wait_readable(listener)
            try:
                accepted, _ = listener.accept()
            except (BlockingIOError, ConnectionAbortedError):
                continue
            except OSError:
                # Out of descriptors or memory, for now.
                await trio.sleep(_ACCEPT_PAUSE_SECONDS)
                continue
            nursery.start_soon(front.attend, accepted, identify)


class _Front:
    def __init__(
        self,
        kernel: Kernel,
        access: Access,
        limits: Limits,
        routes: Routes,
        console: "Console | None",
        nursery: trio.Nursery,
        *,
        harness_tools: bool,
    ) -> None:
        self._kernel, self._access, self._limits, self._routes = kernel, access, limits, routes
        self._console = console
        self._monitor = Monitor(kernel)
        self._lobby = Lobby(limits.lobby)
        self._connections = Shares("connections", limits.connections_each, limits.connections)
        self._mcp = Sessions(kernel, limits, self._monitor, nursery, harness_tools=harness_tools)
        self._api = ReadApi(kernel, harness_tools=harness_tools)
        self._oauth = Router(list(access.oauth.routes) if access.oauth else [], redirect_slashes=False)

    async def attend(
        self, accepted: socket.socket, identify: Callable[[socket.socket], Caller | None]
    ) -> None:
        """Whatever goes wrong here ends this connection and no other."""
        try:
            with accepted, suppress(OSError, trio.BrokenResourceError):
                if (peer := identify(accepted)) is None:
                    return
                with trio.socket.from_stdlib_socket(accepted) as waitable, trio.CancelScope() as scope:
                    connection = Connection(trio.SocketStream(waitable), self._limits)
                    with closing(Seat(self._lobby, self._connections, scope, peer.owner)) as seat:
                        while await self._exchange(connection, seat, peer):
                            await trio.lowlevel.checkpoint()
                        await connection.linger()
        except Exception:
            _log.exception("a connection met a fault in MELRA")

    async def _exchange(self, connection: Connection, seat: Seat, peer: Caller) -> bool:
        """Whether the connection may have another."""
        request = None
        try:
            patience = self._limits.idle_connection_seconds if seat.owner else self._limits.head_seconds
            if (request := await connection.next_request(patience)) is None:
                return False
            await self._route(connection, request, seat, peer)
        except Exception as caught:
            if not isinstance(error := sole_error(caught), MelraError):
                _log.exception("a request met a fault in MELRA")
                error = MelraError("internal_error", "MELRA failed.", "Please report it, with its log.")
            self._monitor.refused(error, seat.owner or (None if self._access.token else peer.owner))
            if connection.can_answer:
                await connection.answer(request, response_to(error))
        return request is not None

    async def _route(self, connection: Connection, request: Request, seat: Seat, peer: Caller) -> None:
        path = request.scope["path"]
        check_host(request)
        if any(route.matches(request.scope)[0] != Match.NONE for route in self._oauth.routes):
            body = await connection.read_body(request, _OPEN_BODY_BYTES)
            await connection.answer(request, self._oauth, bytes(body))
            return
        check_origin(request)
        if path == "/healthz":
            require_method(request.method, "GET", "HEAD")
            await connection.answer(request, await self._monitor.health())
            return
        if self._console and self._console.has(path):
            answer = await self._console.answer(request, peer, connection.stream.socket, seat.give_to)
            await connection.answer(request, answer)
            return

        caller = self._access.caller(request, peer)
        seat.give_to(caller.owner)
        self._access.admitted(caller)
        if path == "/mcp":
            await self._mcp.streamable(connection, request, caller)
        # This connection shows its token only once, and would outlast an OAuth client's revocation.
        elif path == LINES_PATH and caller is peer:
            await self._mcp.lines(connection, request, caller)
        elif path in self._routes:
            await self._routes[path](connection, request)
        elif path == "/metrics":
            require_method(request.method, "GET", "HEAD")
            await connection.answer(request, await self._monitor.metrics(self._open_now()))
        else:
            await connection.answer(request, await self._read(connection, request, caller, peer))

    async def _read(self, connection: Connection, request: Request, caller: Caller, peer: Caller) -> ASGIApp:
        sees_all = self._access.token_is_operators and caller is peer
        if not (path := WORKFLOWS_PATH.fullmatch(request.scope["path"])):
            return JSONResponse(await self._api.read(request, caller, sees_all=sees_all))

        def may_go_on() -> bool:
            """A stream must not outlast its reader, or an OAuth client's revocation."""
            try:
                self._access.caller(request, peer)
            except MelraError:
                return False
            return not connection.is_gone

        workspace = str(self._kernel.governance.settings.workspace)
        runs = Runs(self._kernel.store, workspace, None if sees_all else caller.owner)
        return await read_workflows(request, path, runs, self._limits.keep_alive_seconds, may_go_on)

    def _open_now(self) -> dict[str, int]:
        return {
            "connections": self._connections.in_use,
            "unauthenticated_connections": len(self._lobby),
            "sessions": self._mcp.sessions.in_use,
            "requests": self._mcp.requests.in_use,
        }
