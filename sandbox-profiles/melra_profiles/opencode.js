// OpenCode has plugins in place of hooks. This one reports each turn to the lane, as a hook would.
import { spawn } from "node:child_process";

const REPORTS = {
  "permission.asked": "asked",
  "question.asked": "asked",
  "permission.replied": "replied",
  "question.replied": "replied",
  "question.rejected": "replied",
};

const textOf = (parts) =>
  parts
    .filter((part) => part.type === "text" && !part.synthetic)
    .map((part) => part.text)
    .join("\n");

const send = (payload) =>
  new Promise((done) => {
    const hook = spawn("/run/melra/bin/melra-hook", { stdio: ["pipe", "ignore", "ignore"] });
    hook.on("close", done).on("error", done);
    hook.stdin.on("error", () => {}).end(JSON.stringify(payload));
  });

export const Melra = async ({ client }) => {
  const subagents = new Set();
  const inTurn = new Set();
  let queue = Promise.resolve();

  // One at a time, so that they arrive in order.
  const report = (id, describe) => {
    queue = queue.then(async () => send({ session_id: id, ...(await describe()) })).catch(() => {});
    return queue;
  };

  const ending = async (id) => {
    const { data } = await client.session.messages({ path: { id }, query: { limit: 1 } });
    const last = data?.at(-1);
    // An error is stored only after the session is called idle.
    return last?.info.finish && last.info.finish !== "tool-calls" && !last.info.error
      ? { hook_event_name: "answered", text: textOf(last.parts) }
      : { hook_event_name: "failed" };
  };

  return {
    "chat.message": async ({ sessionID }, { parts }) => {
      if (subagents.has(sessionID)) return;
      inTurn.add(sessionID);
      await report(sessionID, () => ({ hook_event_name: "prompt", text: textOf(parts) }));
    },
    event: async ({ event: { type, properties } }) => {
      const id = properties?.sessionID;
      if (type === "session.created" && properties.info.parentID) subagents.add(properties.info.id);
      else if (type === "session.idle" && inTurn.delete(id)) await report(id, () => ending(id));
      else if (type in REPORTS && inTurn.has(id)) await report(id, () => ({ hook_event_name: REPORTS[type] }));
    },
  };
};
