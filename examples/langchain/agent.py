"""A LangChain agent with MELRA's tools. An approval pauses its LangGraph graph, and a person resumes it."""

import asyncio
import json
import os

from langchain.agents import create_agent
from langchain.mcp import MCPAdapter
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

# Without `approve` and the `melra_` tools, the model has no way to approve its own call.
TOOLS = {"read_file", "list_files", "write_file", "edit_file", "run_command"}


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


write = {"id": "1", "name": "write_file", "args": {"path": "NOTE.md", "content": "Hello\n"}}
# Put your model here.
model = ScriptedModel(messages=iter([AIMessage("", tool_calls=[write]), AIMessage("That is all.")]))


async def main():
    server = {"command": "melra", "args": ["serve"], "env": {**os.environ, "MELRA_HARNESS_TOOLS": "1"}}
    async with MCPAdapter({"mcpServers": {"melra": server}}) as melra:
        tools = [tool for tool in await melra.list_tools() if tool.name in TOOLS]
        agent = create_agent(model, tools, checkpointer=InMemorySaver())
        thread = {"configurable": {"thread_id": "1"}}

        state = await agent.ainvoke({"messages": ["Leave a note."]}, thread)
        while pauses := state.get("__interrupt__"):
            [question] = pauses[0].value["requests"]
            agreed = await asyncio.to_thread(input, f"{question['message']}\nAllow? [y/N] ") == "y"
            answer = {question["key"]: {"action": "accept", "content": {"approve": agreed}}}
            state = await agent.ainvoke(Command(resume={pauses[0].id: {"responses": answer}}), thread)

    for message in state["messages"]:
        if isinstance(message, ToolMessage):
            print(message.name, json.loads(message.text)["status"])


asyncio.run(main())
