"""A user's program: an approved task and a workflow. Arguments: asyncio, trio or sync; options as JSON."""

import json
import sys
from typing import assert_type

import anyio

from melra import MelraClient, MelraError, SyncMelraClient
from melra.client.types import Execution, TaskRequest, WorkflowDefinition, WorkflowRun

WAY, OPTIONS = sys.argv[1], json.loads(sys.argv[2])


def write(path: str, content: str) -> TaskRequest:
    return {
        "goal": "Write",
        "operation": {"kind": "file", "action": "write", "path": path, "content": content},
    }


FLOW: WorkflowDefinition = {
    "schemaVersion": "1.0.0",
    "id": "flow",
    "version": 1,
    "name": "Flow",
    "nodes": [
        {"id": "ask", "type": "human_input", "prompt": "What?"},
        {
            "id": "write",
            "type": "operation",
            "dependsOn": ["ask"],
            "request": write("flow", "{{output:ask:value}}"),
        },
    ],
}


async def awaiting() -> tuple[Execution, WorkflowRun]:
    async with MelraClient(**OPTIONS) as melra:
        task = await melra.plan(write("task", "approved"))
        done = assert_type(await melra.execute(task["id"], task["approval"]), Execution)
        run = await melra.plan_workflow(FLOW)
        asked = await melra.advance_workflow(
            run["id"], inputs=[{"nodeId": "ask", "value": "answered"}], until_blocked=True
        )
        approvals = [asked["run"]["nodes"]["write"]["approval"]]
        return done, (await melra.advance_workflow(run["id"], approvals=approvals))["run"]


def blocking() -> tuple[Execution, WorkflowRun]:
    with SyncMelraClient(**OPTIONS) as melra:
        task = melra.plan(write("task", "approved"))
        done = assert_type(melra.execute(task["id"], task["approval"]), Execution)
        run = melra.plan_workflow(FLOW)
        asked = melra.advance_workflow(
            run["id"], inputs=[{"nodeId": "ask", "value": "answered"}], until_blocked=True
        )
        approvals = [asked["run"]["nodes"]["write"]["approval"]]
        return done, melra.advance_workflow(run["id"], approvals=approvals)["run"]


def mistakes(melra: SyncMelraClient, error: MelraError) -> None:
    """Never called. Strict mypy fails on any of these that is not an error."""
    melra.plan({"goal": "No operation"})  # type: ignore[typeddict-item]
    melra.status("id")["status"] + 1  # type: ignore[operator]
    melra.execute("id", wait=1)  # type: ignore[call-arg]
    melra.control_workflow("id", "stop")  # type: ignore[arg-type]
    print(error.reason)  # type: ignore[attr-defined]


done, run = blocking() if WAY == "sync" else anyio.run(awaiting, backend=WAY)
print(done["task"]["status"], done["receipt"]["policyDecision"]["outcome"], run["status"])
