"""An agent of the OpenAI Agents SDK that works unasked, within what policy.json allows."""

import asyncio
import json
import os
from pathlib import Path

from agents import Agent, Runner, ToolCallOutputItem, set_tracing_disabled
from agents.mcp import MCPServerStdio, create_static_tool_filter
from agents.testing import ScriptedModel, assistant_message, function_call

# Traces would carry the files and output that the agent sees to OpenAI.
set_tracing_disabled(True)

# Put your model here.
model = ScriptedModel(
    [
        [
            function_call(
                "run_command", {"command": "sh", "args": ["-c", "echo Hello > NOTE.md"]}, call_id="1"
            )
        ],
        [function_call("read_file", {"path": "/etc/passwd"}, call_id="2")],
        [assistant_message("That is all.")],
    ]
)


async def main():
    policy = Path(__file__).with_name("policy.json")
    environment = {**os.environ, "MELRA_HARNESS_TOOLS": "1", "MELRA_POLICY": str(policy)}
    tools = ["read_file", "list_files", "write_file", "edit_file", "run_command", "melra_task_status"]
    async with MCPServerStdio(
        {"command": "melra", "args": ["serve"], "env": environment},
        tool_filter=create_static_tool_filter(allowed_tool_names=tools),
        # MELRA answers within 50 s. A client that gives up sooner cancels the command.
        client_session_timeout_seconds=120,
    ) as melra:
        result = await Runner.run(Agent(name="Coder", model=model, mcp_servers=[melra]), "Leave a note.")

    for item in result.new_items:
        if isinstance(item, ToolCallOutputItem):
            outcome = json.loads(item.output["text"])
            print(outcome["status"], outcome.get("reason", ""))


asyncio.run(main())
