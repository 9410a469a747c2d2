"""The official MCP client, for tests that are not async and can therefore share one server."""

import json
from contextlib import contextmanager

from anyio.from_thread import start_blocking_portal


@contextmanager
def served(site, mode="auto"):
    with (
        start_blocking_portal("trio") as portal,
        portal.wrap_async_context_manager(site.mcp(mode)) as client,
    ):
        yield Served(site, portal, client)


class Served:
    def __init__(self, site, portal, client):
        self.site = site
        self.client = client
        self._portal = portal

    def tools(self):
        return {tool.name: tool for tool in self._portal.call(self.client.list_tools).tools}

    def start(self, tool, **arguments):
        """A future. Cancelling it takes the call back."""
        return self._portal.start_task_soon(self.client.call_tool, tool, arguments)

    def call(self, tool, **arguments):
        result = self.start(tool, **arguments).result()
        assert not result.is_error, result.content
        assert result.structured_content is None
        [block] = result.content
        return json.loads(block.text)

    def refused(self, tool, **arguments):
        """The text blocks of an error."""
        result = self.start(tool, **arguments).result()
        assert result.is_error, result.content
        return [block.text for block in result.content]

    def plan(self, operation, **fields):
        return self.call("melra_plan", goal="test", operation=operation, **fields)

    def execute(self, task, **options):
        return self.call("melra_execute", **approving(task), **options)

    def approved(self, tool, **arguments):
        """Calls a harness tool, and agrees to what it asks."""
        asked = self.call(tool, **arguments)
        assert asked["status"] == "approval_required", asked
        return self.call("approve", taskId=asked["taskId"], phrase=asked["phrase"])


def approving(task):
    """The arguments of `melra_execute` that answer the task's challenge, if it has one."""
    if "approval" not in task:
        return {"taskId": task["id"]}
    answer = {name: task["approval"][name] for name in ("approvalId", "phrase")}
    return {"taskId": task["id"], "approval": answer}
