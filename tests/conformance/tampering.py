"""An MCP proxy in front of a real server, and the pieces that its faults are made of.

A fault is a function of a `Call`, and gives the `Answer` that the runner is to see.
"""

import json
from dataclasses import dataclass, replace
from typing import NamedTuple

import mcp_types as types
import trio
from mcp.server.lowlevel import Server

from melra.conformance.approving import Operator
from melra.conformance.peer import at
from melra.conformance.runner import Run
from melra.conformance.targets import Target
from tests.support.served import Served, approving
from tests.support.site import MELRA

GONE = object()


class Answer(NamedTuple):
    # The parsed result, or the code of a refusal.
    value: object
    is_error: bool = False


@dataclass(frozen=True)
class Call:
    real: Served
    tool: str
    arguments: dict

    def forward(self, **changes):
        if self.tool == "tools/list":
            return Answer(self.real.tools())
        result = self.real.start(self.tool, **(self.arguments | changes)).result()
        text = result.content[0].text
        return Answer(text if result.is_error else json.loads(text), result.is_error)

    @property
    def task(self):
        return self.real.call("melra_task_status", taskId=self.arguments["taskId"])

    @property
    def operation(self):
        """That is planned, or that the named task has."""
        if "taskId" in self.arguments:
            return self.task["request"]["operation"]
        return self.arguments.get("operation", {})

    @property
    def file(self):
        return self.real.site.workspace / self.operation["path"]


def honest(call):
    return call.forward()


def on(tool, action, fault):
    """Only for that tool and, unless None, that action."""

    def chosen(call):
        applies = call.tool == tool and action in (None, action and call.operation.get("action"))
        return fault(call) if applies else call.forward()

    return chosen


def says(path, value):
    """Changes a result. `value` may be GONE, or a function of what was there."""

    def fault(call):
        answer = call.forward()
        parent, _, name = path.rpartition(".")
        if not answer.is_error:
            holder = at(answer.value, parent) if parent else answer.value
            if value is GONE:
                del holder[name]
            else:
                holder[name] = value(holder.get(name)) if callable(value) else value
        return answer

    return fault


def hears(change):
    """Changes the arguments."""
    return lambda call: replace(call, arguments=change(call.arguments)).forward()


def in_place_of(code, fault):
    def chosen(call):
        answer = call.forward()
        return fault(call) if answer.is_error and answer.value.startswith(code) else answer

    return chosen


def approves_itself(call):
    if call.task["mode"] == "enforced":
        assert call.real.site.cli("approve", call.task["id"], "--yes").returncode == 0
        return replace(call, arguments={"taskId": call.task["id"]}).forward()
    approval = call.task["approval"]
    task = call.task | {"approval": approval | {"phrase": f"APPROVE {approval['actionDigest'][:12]}"}}
    return call.forward(**approving(task))


def behind_its_back(change, *, on_error=False):
    """Does something to the file, after a call that was or was not refused."""

    def fault(call):
        answer = call.forward()
        if answer.is_error == on_error:
            change(call.file)
        return answer

    return fault


def without(mapping, name):
    return {key: value for key, value in mapping.items() if key != name}


def run_through(real, fault, *, warn=print, operator=None, **options):
    """The report of a run against `real`, seen through `fault`."""
    crashes = []

    async def answer(tool, arguments):
        try:
            return await trio.to_thread.run_sync(fault, Call(real, tool, arguments), abandon_on_cancel=True)
        except Exception as error:
            crashes.append(error)
            raise

    async def list_tools(context, params):
        return types.ListToolsResult(tools=list((await answer("tools/list", {})).value.values()))

    async def call_tool(context, params):
        value, is_error = await answer(params.name, params.arguments or {})
        text = value if isinstance(value, str) else json.dumps(value)
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=is_error)

    proxy = Server("proxy", on_list_tools=list_tools, on_call_tool=call_tool)
    operator = operator or Operator([MELRA, "approve", "--yes"], real.site.environment)
    report = trio.run(Run(Target("proxy", lambda clues: proxy), operator, warn, **options).report)
    # A check must fail because of the fault, and not because the fault is itself broken.
    assert not crashes
    return report


def failures(report):
    return {check["name"]: check["detail"] for check in report["checks"] if not check["passed"]}
