"""Drive a workflow to its end. The run is stored, so any later process could go on with it by its id."""

from asking import agrees

from melra import SyncMelraClient
from melra.client.types import Challenge, TaskRequest, WorkflowDefinition, WorkflowInput

WRITE: TaskRequest = {
    "goal": "Record the channel",
    "operation": {"kind": "file", "action": "write", "path": "CHANNEL", "content": "{{output:ask:value}}"},
}
RELEASE: WorkflowDefinition = {
    "schemaVersion": "1.0.0",
    "id": "choose-channel",
    "version": 1,
    "name": "Choose a release's channel",
    "nodes": [
        {"id": "ask", "type": "human_input", "prompt": "Which channel?", "choices": ["stable", "beta"]},
        {"id": "write", "type": "operation", "dependsOn": ["ask"], "request": WRITE},
    ],
}

with SyncMelraClient() as melra:
    run = melra.plan_workflow(RELEASE)
    while run["status"] in ("planned", "running", "awaiting_input", "awaiting_approval"):
        approvals: list[Challenge] = []
        inputs: list[WorkflowInput] = []
        for name, node in run["nodes"].items():
            if node["status"] == "awaiting_input":
                inputs.append({"nodeId": name, "value": input(f"{node['prompt']} {node['choices']} ")})
            elif challenge := node.get("approval"):
                task = melra.status(challenge["taskId"])
                if not agrees([task["capability"], task["target"]]):
                    raise SystemExit(melra.cancel_workflow(run["id"])["status"])
                approvals.append(challenge)
        run = melra.advance_workflow(run["id"], approvals, inputs, until_blocked=True)["run"]
    print(run["status"])
