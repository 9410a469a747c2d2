"""`melra serve`"""

import logging
import os
import stat
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from melra.cli import shell
from melra.cli.signals import ending_signals
from melra.contract.errors import MelraError

if TYPE_CHECKING:
    from socket import socket as Socket

    from mcp.server.lowlevel import Server

    from melra.contract.canonical import JsonObject
    from melra.kernel.settings import Settings

_log = logging.getLogger(__name__)


def serve(
    *,
    http: bool = False,
    port: str | None = None,
    open_console: Annotated[bool, Parameter(name="--open")] = False,
    socket: str | None = None,
    socket_group: str | None = None,
    log_format: Literal["text", "json"] = "text",
) -> int:
    """Serve MCP on stdio, a port or a socket. MELRA_HARNESS_TOOLS=1 adds the short file and command tools.

    Parameters
    ----------
    http
        Listen on 127.0.0.1. Callers need MELRA_HTTP_TOKEN, or else the token that is printed.
    port
        For `--http`. The default is MELRA_HTTP_PORT, or 7457. 0 takes any that is free.
    open_console
        For `--http`. Open the console in your browser, signed in as the operator.
    socket
        Listen on a Unix socket at this path, for this user alone, with the token.
    socket_group
        Open the socket to this group. Callers are then known by their user id, and need no token.
    log_format
        `json` writes one object a line on stderr.
    """
    import trio

    from melra.cli import opening
    from melra.serve.addresses import http_port, socket_path
    from melra.serve.binding import loopback_listener, socket_listener
    from melra.serve.logs import configure_logs

    # A client that starts `melra serve` wants stdio, whatever MELRA_SOCKET it has inherited.
    path = socket_path(os.environ, socket) if socket or socket_group or not (http or _has_client()) else None
    if http and (socket or socket_group):
        raise MelraError("usage", "A supervisor has one transport.", "Choose `--http` or `--socket`.")
    if (port or open_console) and not http:
        flag = "--port" if port else "--open"
        raise MelraError("usage", f"`{flag}` is for `--http`.", "Add that, or leave it out.")
    if socket_group and not path:
        raise MelraError("usage", "`--socket-group` is for a socket.", "Add `--socket PATH`.")
    configure_logs(log_format, listening=bool(http or path))
    try:
        settings = opening.settings(warn=_log.warning)
        if path:
            trio.run(_listen, settings, socket_listener(path, socket_group, settings), bool(socket_group))
        elif http:
            trio.run(_listen, settings, loopback_listener(http_port(os.environ, port)), False, open_console)
        else:
            trio.run(_serve_stdio, settings)
    except MelraError as error:
        _log.error("%s", error, extra={"fields": {"event": "failed", "code": error.code}})
        return 1
    return 0


def _has_client() -> bool:
    mode = os.fstat(0).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


async def _serve_stdio(settings: "Settings") -> None:

    from melra.kernel.caller import Caller
    from melra.kernel.settings import is_on
    from melra.kernel.startup import open_kernel
    from melra.serve.logs import warn_unconfined
    from melra.serve.sdk import load_sdk

    harness_tools = is_on(settings.environment, "MELRA_HARNESS_TOOLS")
    async with open_kernel(settings, warm=True) as kernel:
        # The SDK is slow to load, and meanwhile the pool's sandboxes start.
        load_sdk()
        from melra.serve.server import build_server

        if settings.mode == "enforced":
            warn_unconfined(Caller.local().owner, "it started the supervisor itself, as the same user")
        server = build_server(kernel, Caller.local(), harness_tools=harness_tools)
        await serve_until_signalled(server)


async def serve_until_signalled(server: "Server[Any]") -> None:
    import signal

    import trio

    from melra.serve.stdio import serve_stdio

    shell.settle_memory()
    async with trio.open_nursery() as nursery:

        async def until_a_signal() -> None:
            with trio.open_signal_receiver(*ending_signals(signal.SIGHUP)) as signals:
                await anext(signals)
            nursery.cancel_scope.cancel()

        nursery.start_soon(until_a_signal)
        await serve_stdio(server)
        nursery.cancel_scope.cancel()


async def _mesh_overview() -> "JsonObject":
    from melra.kernel.caller import Caller
    from melra.mesh.overview import overview

    return await overview(os.environ, Caller.local().owner)


async def _listen(
    settings: "Settings",
    binding: "AbstractContextManager[Socket]",
    by_group: bool,
    opens_console: bool = False,
) -> None:
    import signal
    from functools import partial

    import trio

    from melra.kernel.settings import is_on
    from melra.kernel.startup import open_kernel
    from melra.serve.sdk import load_sdk

    harness_tools = is_on(settings.environment, "MELRA_HARNESS_TOOLS")
    # Signals are caught from first to last, so that none leaves the socket behind or cuts a record short.
    with (
        trio.open_signal_receiver(*ending_signals(signal.SIGINT)) as stops,
        trio.open_signal_receiver(signal.SIGHUP) as reloads,
        binding as listener,
    ):
        async with (
            open_kernel(settings, warm=True, keeps_policy=True) as kernel,
            trio.open_nursery() as nursery,
        ):
            load_sdk()
            from melra.serve.web.service import reload_on, run_service

            shell.settle_memory()
            nursery.start_soon(reload_on, reloads, kernel)
            nursery.start_soon(
                partial(
                    run_service,
                    kernel,
                    listener,
                    by_group=by_group,
                    harness_tools=harness_tools,
                    mesh_overview=_mesh_overview,
                    opens_console=opens_console,
                )
            )
            await anext(stops)
            nursery.cancel_scope.cancel()
        _log.info("stopped", extra={"fields": {"event": "stopped"}})
