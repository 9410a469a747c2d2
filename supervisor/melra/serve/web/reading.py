"""The read API. It changes nothing, and never shows a phrase."""

import re

from starlette.requests import Request

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.task import Task
from melra.kernel.caller import Caller
from melra.kernel.kernel import Kernel
from melra.serve.server import offered_tools
from melra.serve.tool import Session
from melra.serve.web.refusals import require_method

_DEFAULT_LIMIT, _MAX_LIMIT = 50, 500
_PATH = re.compile(r"/api/(capabilities|tasks)|/api/tasks/([^/]{1,80})(/receipts)?")


class ReadApi:
    def __init__(self, kernel: Kernel, *, harness_tools: bool) -> None:
        self._kernel = kernel
        self._tools = offered_tools(harness_tools=harness_tools)

    async def read(self, request: Request, caller: Caller, *, sees_all: bool) -> JsonObject:
        kernel = self._kernel
        if not (found := _PATH.fullmatch(request.scope["path"])):
            raise MelraError("not_found", "There is nothing at this path.", "MCP is at /mcp.")
        require_method(request.method, "GET", "HEAD")
        collection, task_id, receipts = found.groups()
        if collection == "capabilities":
            tool = self._tools["melra_capabilities"]
            return await tool.call(Session(kernel, caller, list(self._tools)), tool.checked({}))
        if collection == "tasks":
            workspace, limit = str(kernel.governance.settings.workspace), limit_of(request)
            owner = None if sees_all else caller.owner
            tasks = await kernel.store.read(lambda records: records.tasks.latest(workspace, owner, limit))
            return {"tasks": [_shown(task) for task in tasks]}
        if sees_all and (
            task := await kernel.store.read(lambda records: records.tasks.find(task_id.lower()))
        ):
            caller = Caller(task.owner)
        task = await kernel.current(task_id, caller)
        return await kernel.receipts(caller, task.id, None) if receipts else _shown(task)


def _shown(task: Task) -> JsonObject:
    """Without the challenge, from whose digest the phrase could be worked out."""
    return {name: value for name, value in task.present(with_phrase=False).items() if name != "approval"}


def limit_of(request: Request) -> int:
    given = request.query_params.get("limit", str(_DEFAULT_LIMIT))
    if not re.fullmatch(r"[0-9]{1,9}", given) or not int(given):
        raise MelraError("limit_invalid", "`limit` is not a count.", f"Give one from 1 to {_MAX_LIMIT}.")
    return min(int(given), _MAX_LIMIT)
