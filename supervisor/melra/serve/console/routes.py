"""The console's routes. Its files need no key, since they hold nothing. All else does."""

import re
from collections.abc import Callable, Mapping

import trio
from starlette.requests import Request
from starlette.responses import Response

import melra
from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.task import OPERATOR
from melra.kernel.caller import Caller
from melra.kernel.kernel import Kernel
from melra.serve.console import changes
from melra.serve.console.entrance import Entrance
from melra.serve.console.freshness import catch_up, pulse
from melra.serve.console.lanes import MeshOverview, lanes
from melra.serve.console.listing import task_list
from melra.serve.console.overview import overview
from melra.serve.console.responses import asset, document
from melra.serve.console.runs import RunList
from melra.serve.console.task import task_page
from melra.serve.console.viewer import Viewer
from melra.serve.web.access import Access
from melra.serve.web.refusals import require_method

_ASSETS, _API, _KEY = "/console/assets/", "/console/api/", "/console/key"
_ID = re.compile("[0-9a-fA-F-]{1,80}")


class Console:
    def __init__(self, kernel: Kernel, access: Access, mesh_overview: MeshOverview) -> None:
        self.entrance = Entrance()
        self._kernel, self._access, self._mesh_overview = kernel, access, mesh_overview
        self._runs = RunList(kernel.store)
        # Diffs take memory and threads, so each viewer's are made in turn.
        self._turns: dict[Viewer, trio.Lock] = {}

    def has(self, path: str) -> bool:
        return path == "/" or path.startswith("/console/")

    async def answer(
        self, request: Request, peer: Caller, connection: trio.socket.SocketType, seat: Callable[[str], None]
    ) -> Response:
        """`seat` is told whose connection it is, once that is known."""
        path = request.scope["path"]
        require_method(request.method, *(["POST"] if path == _KEY else ["GET", "HEAD"]))
        if path.startswith(_ASSETS):
            return asset(path.removeprefix(_ASSETS))
        if path == "/":
            # A browser is asked for the token by the page. A program is refused, as on any other route.
            if "text/html" not in request.headers.get("accept", ""):
                self._access.caller(request, peer)
            return asset("index.html")
        is_operator = await self._is_operator(request, peer, connection, may_redeem=path == _KEY)
        # Apart from the token's, so that an agent which fills its share cannot shut the operator out.
        seat(OPERATOR if is_operator else peer.owner)
        if path == _KEY:
            return document({"key": self.entrance.key_for(peer, as_operator=is_operator)})
        workspace = str(self._kernel.governance.settings.workspace)
        viewer = Viewer(self._kernel.store.site, workspace, None if is_operator else peer.owner)
        return document(await self._read(viewer, path.removeprefix(_API).split("/"), request.query_params))

    async def _is_operator(
        self, request: Request, peer: Caller, connection: trio.socket.SocketType, *, may_redeem: bool
    ) -> bool:
        """Raises if it is nobody who may look."""
        scheme, _, offered = request.headers.get("authorization", "").partition(" ")
        if scheme == "Ticket" and may_redeem:
            await self.entrance.redeem(offered, connection)
            return True
        for as_operator in (True, False) if scheme == "Console" else ():
            if self.entrance.is_key(offered, peer, as_operator=as_operator):
                return as_operator
        if self._access.caller(request, peer) is not peer:
            cause = "The console is for a person, and not for an OAuth client."
            raise MelraError("console_not_allowed", cause, "Read your own tasks at /api/tasks.")
        return self._access.token_is_operators

    async def _read(self, viewer: Viewer, path: list[str], query: Mapping[str, str]) -> JsonObject:
        kernel, store = self._kernel, self._kernel.store
        match path:
            case ["pulse"]:
                return await pulse(store, viewer.workspace)
            case ["about"]:
                return self._about(viewer)
            case ["overview"]:
                known = self._about(viewer) | {"indexing": not await catch_up(store)}
                return await store.read(lambda records: overview(records, viewer)) | known
            case ["tasks"]:
                indexing = {"indexing": not await catch_up(store)}
                return await store.read(lambda records: task_list(records, viewer, query)) | indexing
            case ["tasks", task_id] if _ID.fullmatch(task_id):
                return await store.read(
                    lambda records: task_page(records, viewer, store.keys.trusted, task_id)
                )
            case ["tasks", task_id, "changes"] if _ID.fullmatch(task_id):
                async with self._turn_of(viewer):
                    return await changes.of_task(kernel, viewer, task_id, query)
            case ["changes"]:
                async with self._turn_of(viewer):
                    return await changes.of_span(kernel, viewer, query)
            case ["workflows"]:
                return await self._runs.latest(viewer)
            case ["workflows", run_id] if _ID.fullmatch(run_id):
                node = query.get("node")
                return await store.read(lambda records: self._runs.graph(records, viewer, run_id, node))
            case ["lanes"]:
                async with self._turn_of(viewer):
                    return await lanes(viewer, self._mesh_overview)
        raise MelraError("not_found", "There is nothing at this address.", "Check the link.")

    def _turn_of(self, viewer: Viewer) -> trio.Lock:
        return self._turns.setdefault(viewer, trio.Lock())

    def _about(self, viewer: Viewer) -> JsonObject:
        governance, backend = self._kernel.governance, self._kernel.surroundings.pool.backend
        return {
            "version": melra.__version__,
            "workspace": viewer.workspace,
            "owner": viewer.owner,
            "mode": governance.settings.mode,
            "preset": governance.policy.preset,
            "isUnguarded": governance.policy.unhinged,
            "policyProblem": governance.problem and governance.problem.code,
            "sandbox": backend.name,
        }
