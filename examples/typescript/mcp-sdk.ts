// MELRA from the official MCP SDK alone. When a call needs approval, MELRA asks through the client.

import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { agrees } from "./asking.ts";

const client = new Client(
  { name: "example", version: "1.0.0" },
  { capabilities: { elicitation: { form: {} } } },
);
client.setRequestHandler("elicitation/create", async ({ params }) => ({
  action: "accept",
  content: { approve: await agrees(params.message) },
}));

// The SDK passes on few variables unless told, and MELRA_POLICY or MELRA_MODE must not be lost.
const env = { ...process.env, MELRA_HARNESS_TOOLS: "1" };
await client.connect(new StdioClientTransport({ command: "melra", args: ["serve"], env }));
try {
  const reply = await client.callTool({
    name: "write_file",
    arguments: { path: "NOTE.md", content: "Hello\n" },
  });
  const [first] = reply.content;
  // A refusal has its code in the first block. Any other reply has JSON there.
  if (first.type === "text") console.log(reply.isError ? first.text : JSON.parse(first.text).status);
} finally {
  await client.close();
}
