// A user's program: an approved task and a workflow.

import { type ConnectOptions, MelraClient, type MelraError, type TaskRequest } from "melra-sdk";

// The SDK's types must stand without those of Node.js.
declare const process: { argv: string[] };
const options: ConnectOptions = JSON.parse(process.argv[2] ?? "");

function write(path: string, content: string): TaskRequest {
  return { goal: "Write", operation: { kind: "file", action: "write", path, content } };
}

const melra = await MelraClient.connect(options);
const task = await melra.plan(write("task", "approved"));
const done = await melra.execute(task.id, task.approval);
const { id } = await melra.planWorkflow({
  schemaVersion: "1.0.0",
  id: "flow",
  version: 1,
  name: "Flow",
  nodes: [
    { id: "ask", type: "human_input", prompt: "What?" },
    { id: "write", type: "operation", dependsOn: ["ask"], request: write("flow", "{{output:ask:value}}") },
  ],
});
const asked = await melra.advanceWorkflow(id, [], [{ nodeId: "ask", value: "answered" }], {
  untilBlocked: true,
});
const { run } = await melra.advanceWorkflow(id, [asked.run.nodes.write!.approval!]);
await melra.close();
console.log(done.task.status, done.receipt?.policyDecision.outcome, run.status);

/** Never called. The compiler fails on any of these that is not an error. */
export async function mistakes(error: MelraError): Promise<void> {
  // @ts-expect-error
  await melra.plan({ goal: "No path", operation: { kind: "file", action: "read" } });
  // @ts-expect-error
  (await melra.status("id")).staus;
  // @ts-expect-error
  await melra.controlWorkflow("id", "stop");
  // @ts-expect-error
  error.reason;
}
