// An agent of the Vercel AI SDK with MELRA's tools. MELRA puts its questions to a person, not to the model.

import { createMCPClient, ElicitationRequestSchema } from "@ai-sdk/mcp";
import { Experimental_StdioMCPTransport as StdioTransport } from "@ai-sdk/mcp/mcp-stdio";
import { generateText, isStepCount } from "ai";
import { MockLanguageModelV4 } from "ai/test";
import { agrees } from "./asking.ts";

const usage = {
  inputTokens: { total: 0, noCache: 0, cacheRead: 0, cacheWrite: 0 },
  outputTokens: { total: 0, text: 0, reasoning: 0 },
};
const input = JSON.stringify({ path: "NOTE.md", content: "Hello\n" });
// Put your model here.
const model = new MockLanguageModelV4({
  doGenerate: [
    {
      content: [{ type: "tool-call", toolCallId: "1", toolName: "write_file", input }],
      finishReason: { unified: "tool-calls", raw: undefined },
      usage,
      warnings: [],
    },
    {
      content: [{ type: "text", text: "That is all." }],
      finishReason: { unified: "stop", raw: undefined },
      usage,
      warnings: [],
    },
  ],
});

const env = { ...process.env, MELRA_HARNESS_TOOLS: "1" };
const melra = await createMCPClient({
  transport: new StdioTransport({ command: "melra", args: ["serve"], env }),
  capabilities: { elicitation: {} },
});
melra.onElicitationRequest(ElicitationRequestSchema, async ({ params }) => ({
  action: "accept",
  content: { approve: await agrees(params.message) },
}));

try {
  // Without `approve` and the `melra_` tools, the model has no way to approve its own call.
  const { read_file, list_files, write_file, edit_file, run_command } = await melra.tools();
  const { steps } = await generateText({
    model,
    tools: { read_file, list_files, write_file, edit_file, run_command },
    prompt: "Leave a note.",
    stopWhen: isStepCount(10),
    telemetry: { isEnabled: false },
  });
  for (const { toolName, output } of steps.flatMap((step) => step.toolResults)) {
    const [{ text }] = (output as { content: { text: string }[] }).content;
    console.log(toolName, JSON.parse(text).status);
  }
} finally {
  await melra.close();
}
