// Makes the calls that come on stdin, at once, through the TypeScript SDK.

import { createInterface } from "node:readline";
import { inspect } from "node:util";
import { MelraClient } from "melra-sdk";

const clients = new Map();
const aborters = new Map();
const camel = (name) => (name === "environment" ? "env" : name.replace(/_(.)/g, (_, c) => c.toUpperCase()));
const shown = (value) => inspect(value, { depth: 20, showHidden: true });
// How many arguments come before the options.
const POSITIONS = { capabilities: 0, execute: 2, advance_workflow: 3, control_workflow: 2, call_tool: 2 };

async function obey({ id, method, args, ...order }) {
  const client = clients.get(order.client);
  const options = Object.fromEntries(
    Object.entries(order.options).map(([name, value]) => [camel(name), value]),
  );
  const { signal } = aborters.get(id);
  switch (method) {
    case "connect":
      clients.set(id, await MelraClient.connect(options));
      return id;
    case "abort":
      return aborters.get(args[0]).abort();
    case "shown":
      return shown(client);
    case "receipt":
      return client.receipt(options, { signal });
  }
  const given = Array.from({ length: POSITIONS[method] ?? 1 }, (_, place) => args[place] ?? undefined);
  return client[camel(method)](...given, { ...options, signal });
}

createInterface({ input: process.stdin }).on("line", async (line) => {
  const order = JSON.parse(line);
  aborters.set(order.id, new AbortController());
  const outcome = await obey(order).then(
    (result) => ({ result }),
    (error) => {
      const { code, cause, fix } = error;
      const kind = error.name === "AbortError" ? "aborted" : error.name;
      return { error: { kind, code, cause, fix, shown: shown(error) } };
    },
  );
  console.log(JSON.stringify({ id: order.id, ...outcome }));
});
