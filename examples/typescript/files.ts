// Write a file: plan, approve, execute, and read the receipt.

import { MelraClient } from "melra-sdk";
import { agrees } from "./asking.ts";

const melra = await MelraClient.connect();
try {
  const task = await melra.plan({
    goal: "Leave a note",
    operation: { kind: "file", action: "write", path: "NOTE.md", content: "Hello\n" },
    requiredEvidence: [{ type: "file_contains", path: "NOTE.md", text: "Hello" }],
  });
  if (task.status === "awaiting_approval" && !(await agrees(JSON.stringify(task.contract.operation)))) {
    console.log((await melra.cancel(task.id)).status);
  } else {
    const done = await melra.execute(task.id, task.approval);
    console.log(done.task.status);
    for (const change of done.receipt?.changes ?? []) console.log(change.kind, change.path);
  }
} finally {
  await melra.close();
}
