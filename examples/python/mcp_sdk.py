"""MELRA from the official MCP SDK alone. When a call needs approval, MELRA asks through the client."""

import asyncio
import json
import os

from mcp import Client, StdioServerParameters
from mcp.types import ElicitRequestParams, ElicitResult


async def ask(context: object, params: ElicitRequestParams) -> ElicitResult:
    answer = await asyncio.to_thread(input, f"{params.message}\nAllow? [y/N] ")
    return ElicitResult(action="accept", content={"approve": answer == "y"})


async def main() -> None:
    # The SDK passes on few variables unless told, and MELRA_POLICY or MELRA_MODE must not be lost.
    environment = {**os.environ, "MELRA_HARNESS_TOOLS": "1"}
    server = StdioServerParameters(command="melra", args=["serve"], env=environment)
    async with Client(server, elicitation_callback=ask) as client:
        reply = await client.call_tool("write_file", {"path": "NOTE.md", "content": "Hello\n"})
        texts = [block.text for block in reply.content if block.type == "text"]
        # A refusal has its code in the first block. Any other reply has JSON there.
        print(texts[0] if reply.is_error else json.loads(texts[0])["status"])


asyncio.run(main())
