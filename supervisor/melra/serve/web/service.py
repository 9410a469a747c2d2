"""A listener's life as a service: who its callers are, what it announces, and its policy's upkeep."""

import logging
import os
import secrets
import socket
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress

import trio

import melra
from melra.contract.errors import MelraError
from melra.kernel.caller import Caller
from melra.kernel.kernel import Kernel
from melra.kernel.settings import is_on
from melra.serve.console.browser import open_browser
from melra.serve.console.entrance import TICKET_SECONDS
from melra.serve.console.lanes import MeshOverview
from melra.serve.console.routes import Console
from melra.serve.logs import warn_unconfined
from melra.serve.oauth import OAuth
from melra.serve.web.accepting import serve_socket
from melra.serve.web.access import Access
from melra.serve.web.peers import Peer, observe

_log = logging.getLogger(__name__)

_REFRESH_SECONDS = 2
_SHORT_TOKEN = 16
_TOKEN_HOLDER = "a token says nothing of what else its holder can do"


async def run_service(
    kernel: Kernel,
    listener: socket.socket,
    *,
    by_group: bool,
    harness_tools: bool,
    mesh_overview: MeshOverview,
    opens_console: bool,
) -> None:
    """Until cancelled. `by_group` is for a socket whose file mode, and no token, says who may connect."""
    settings = kernel.governance.settings
    environment, callers = settings.environment, _Callers(kernel)
    given = None if by_group else _given_token(environment)
    token = None if by_group else given or secrets.token_hex(16)
    if listener.family == socket.AF_UNIX:
        where = {"socket": listener.getsockname()}
        identify: Callable[[socket.socket], Caller] = callers.of_socket
        access = Access(token, admitted=callers.warn_once)
    else:
        url = "http://{}:{}".format(*listener.getsockname())
        where, identify = {"url": url}, callers.of_port
        is_developer = settings.mode == "developer"
        has_oauth = is_developer and is_on(environment, "MELRA_HTTP_OAUTH", unset=True)
        oauth = OAuth(settings.home, url, token) if token and has_oauth else None
        access = Access(token, is_developer, oauth, callers.warn_once)

    console = Console(kernel, access, mesh_overview)
    _announce(kernel, where, None if given else token)
    if opens_console:
        _open_console(kernel, f"{where['url']}/#ticket={console.entrance.new_ticket()}")
    _tell_systemd(environment, b"READY=1")
    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_keep_policy_fresh, kernel)
            await serve_socket(
                kernel, listener, identify, harness_tools=harness_tools, access=access, console=console
            )
    finally:
        _tell_systemd(environment, b"STOPPING=1")


async def reload_on(signals: AsyncIterator[int], kernel: Kernel) -> None:
    async for _ in signals:
        await _refresh(kernel)


class _Callers:
    def __init__(self, kernel: Kernel) -> None:
        self._governance = kernel.governance
        self._unconfined: dict[str, str] = {}
        self._warned: set[str] = set()

    def of_port(self, _: socket.socket) -> Caller:
        """In enforced mode the agent has the token, and must not pass for the operator."""
        owner = "token" if self._governance.settings.mode == "enforced" else Caller.local().owner
        self._unconfined[owner] = _TOKEN_HOLDER
        return Caller(owner, shares=True)

    def of_socket(self, connection: socket.socket) -> Caller:
        peer = Peer.of(connection)
        boundary, reason = observe(peer, self._governance.settings)
        if reason:
            self._unconfined[f"uid:{peer.uid}"] = reason
        return Caller(f"uid:{peer.uid}", boundary, shares=True)

    def warn_once(self, caller: Caller) -> None:
        is_enforced = self._governance.settings.mode == "enforced"
        if is_enforced and caller.boundary == "none" and caller.owner not in self._warned:
            self._warned.add(caller.owner)
            warn_unconfined(caller.owner, self._unconfined[caller.owner])


def _given_token(environment: Mapping[str, str]) -> str | None:
    token = environment.get("MELRA_HTTP_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable()):
        cause = "MELRA_HTTP_TOKEN is not printable ASCII, so no client could send it."
        raise MelraError("setting_invalid:MELRA_HTTP_TOKEN", cause, "Use `openssl rand -hex 16`.")
    if 0 < len(token) < _SHORT_TOKEN:
        _log.warning("warning: MELRA_HTTP_TOKEN is short enough to guess. Use `openssl rand -hex 16`.")
    return token or None


def _announce(kernel: Kernel, where: Mapping[str, str], made_token: str | None) -> None:
    """A token that we made has no other way to its user. One that we were given is never written."""
    settings, url = kernel.governance.settings, where.get("url")
    if made_token:
        _log.info("token: %s", made_token, extra={"fields": {"event": "token", "token": made_token}})
    fields = {
        "event": "started",
        "version": melra.__version__,
        "pid": os.getpid(),
        "mode": settings.mode,
        "workspace": str(settings.workspace),
        "policyDigest": kernel.governance.digest,
        **where,
    }
    routes = f"MCP at {url}/mcp, tasks at {url}/api/tasks, the console at {url}/"
    place = routes if url else f"socket {where['socket']}"
    _log.info("serving %s in %s mode: %s", settings.workspace, settings.mode, place, extra={"fields": fields})


def _open_console(kernel: Kernel, link: str) -> None:
    text, fields = "console: %s (once, for this user, within %d minutes)", {"event": "console", "url": link}
    _log.info(text, link, TICKET_SECONDS // 60, extra={"fields": fields})
    open_browser(link, kernel.governance.settings)


def _tell_systemd(environment: Mapping[str, str], state: bytes) -> None:
    if address := environment.get("NOTIFY_SOCKET"):
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as notifier:
                notifier.sendto(state, "\0" + address[1:] if address.startswith("@") else address)
        except OSError as error:
            _log.warning("warning: NOTIFY_SOCKET could not be told %s: %s", state.decode(), error)


async def _keep_policy_fresh(kernel: Kernel) -> None:
    """Each decision looks too. This tells the operator of a broken file before anyone calls."""
    while True:
        await trio.sleep(_REFRESH_SECONDS)
        await _refresh(kernel)


async def _refresh(kernel: Kernel) -> None:
    # Only the store can fail here. The health check reports that, and the next look tries again.
    with suppress(MelraError):
        await kernel.governance.refresh()
