import { createInterface } from "node:readline/promises";

/** The end of input is a no. */
export async function agrees(question: string): Promise<boolean> {
  if (process.stdin.readableEnded) return false;
  const terminal = createInterface({ input: process.stdin, output: process.stdout, prompt: "Allow? [y/N] " });
  try {
    console.log(question);
    terminal.prompt();
    for await (const answer of terminal) return answer === "y";
    return false;
  } finally {
    terminal.close();
  }
}
