// Runs each command read from stdin in sandbox-runtime, and answers with its time and outcome: JSON, one a line.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";

import { SandboxManager } from "@anthropic-ai/sandbox-runtime";

async function timeCommand(command) {
  const started = performance.now();
  const wrapped = await SandboxManager.wrapWithSandbox(command);
  const child = spawn(wrapped, { shell: true, stdio: ["ignore", "pipe", "pipe"] });
  const output = Promise.all([text(child.stdout), text(child.stderr)]);
  const [exitCode] = await once(child, "exit");
  const elapsedMs = performance.now() - started;

  const [stdout, stderr] = await output;
  SandboxManager.cleanupAfterCommand();
  if (!wrapped.includes("bwrap")) throw new Error(`The command was not sandboxed: ${wrapped}`);
  return { elapsed_ms: elapsedMs, exit_code: exitCode, stdout, stderr };
}

await SandboxManager.initialize({
  network: { allowedDomains: [], deniedDomains: [] },
  filesystem: { denyRead: [], allowWrite: ["."], denyWrite: [] },
});
try {
  for await (const line of createInterface({ input: process.stdin })) {
    console.log(JSON.stringify(await timeCommand(JSON.parse(line))));
  }
} finally {
  await SandboxManager.reset();
}
