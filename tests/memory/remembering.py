"""Memory operations, asked of a kernel by any caller."""

from melra.contract.request import parse_request
from melra.kernel.caller import Caller
from tests.support.site import CALLER, request

CLEARED = [{"type": "result_equals", "path": "scope", "value": "workspace"}]


def memory(action, **fields):
    return {"kind": "memory", "action": action, **fields}


def identity(*links):
    """Outermost first, each as `kind:id`."""
    *outer, principal = (dict(zip(("kind", "id"), link.split(":"), strict=True)) for link in links)
    return {"principal": principal, "onBehalfOf": outer}


def values(found):
    return [each["value"] for each in found]


class Mind:
    """For a policy that asks nobody."""

    def __init__(self, kernel, owner=CALLER.owner, **fields):
        self.kernel, self.caller, self._fields = kernel, Caller(owner), fields

    async def do(self, operation, **fields):
        asked = parse_request(request(operation, **self._fields | fields))
        task, _ = await self.kernel.plan(asked, self.caller)
        return (await self.kernel.execute(task.id, self.caller)).present()

    async def ok(self, operation, **fields):
        done = await self.do(operation, **fields)
        assert done["task"]["status"] == "verified_success", done["task"]
        return done["output"]

    async def blocked(self, operation, **fields):
        task = (await self.do(operation, **fields))["task"]
        assert task["status"] == "policy_blocked", task
        assert task["advice"]["cause"] and task["advice"]["fix"]
        return task["policyDecision"]["reason"]

    async def put(self, value, key="note", **fields):
        return await self.ok(memory("put", key=key, value=value, **fields))

    async def search(self, query, **fields):
        return (await self.ok(memory("search", query=query, **fields)))["memories"]

    async def list(self, **fields):
        return (await self.ok(memory("list", **fields)))["memories"]
