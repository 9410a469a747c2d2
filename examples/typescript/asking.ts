import { createInterface } from "node:readline/promises";

export async function agrees(question: string): Promise<boolean> {
  const terminal = createInterface({ input: process.stdin, output: process.stdout });
  try {
    return (await terminal.question(`${question}\nAllow? [y/N] `)) === "y";
  } finally {
    terminal.close();
  }
}
