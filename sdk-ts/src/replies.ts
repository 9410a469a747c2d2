// Turn what a supervisor sent, or failed to, into a result or an error.

import type { CallToolResult } from "@modelcontextprotocol/client";
import { MelraError, MelraNoAnswerError, MelraUnavailableError } from "./errors.js";

export const MAX_REPLY_BYTES = 128 << 20;
export const ASK_FIRST =
  "It was not sent again. Ask for the task's or the run's status before you repeat it.";

const CODED = /^(?:melra: |MCP error -\d+: )?([a-z]+(?:_[a-z0-9]+)*(?::\S+)?): (.+)$/s;
const LAST_SENTENCE = /^(.*[.?!]) ([A-Z`].*)$/s;

export function unavailable(why: string): MelraError {
  const fix = "Check that it runs, and check its command or its address.";
  return new MelraUnavailableError("supervisor_unavailable", `MELRA could not be reached: ${why}.`, fix);
}

export function lost(why: string): MelraError {
  const cause = `The connection ended before MELRA answered: ${why}.`;
  return new MelraNoAnswerError("supervisor_connection_lost", cause, ASK_FIRST);
}

export function unreadable(why: string): MelraError {
  return new MelraNoAnswerError("supervisor_reply_invalid", `The answer is not MELRA's: ${why}.`, ASK_FIRST);
}

function refusal(code: string, cause: string, fix: string): MelraError {
  // `melra connect` answers with these for a supervisor that cannot.
  if (code === "supervisor_unavailable") return new MelraUnavailableError(code, cause, fix);
  if (code === "supervisor_connection_lost") return new MelraNoAnswerError(code, cause, fix);
  return new MelraError(code, cause, fix);
}

/** Where the cause and the fix come as one text, its last sentence is taken for the fix. */
function refusalAdvising(code: string, advice: string): MelraError {
  const [, cause = advice, fix = ""] = LAST_SENTENCE.exec(advice) ?? [];
  return refusal(code, cause, fix);
}

export function refusalIn(line: string): MelraError | undefined {
  const [, code, advice] = CODED.exec(line) ?? [];
  return code && advice ? refusalAdvising(code, advice) : undefined;
}

export function refusalOverHttp(status: number, body: string): MelraError {
  if (status < 400) {
    const cause = `The server answered HTTP ${status}, and no redirect is followed.`;
    return new MelraUnavailableError("redirect_refused", cause, "Give the final address as `url`.");
  }
  const { error, detail } = objectIn(body) ?? {};
  if (typeof error === "string" && typeof detail === "string") return refusalAdvising(error, detail);
  return (isObject(error) && refusalIn(String(error.message))) || unreadable(`it is HTTP ${status}`);
}

export function resultOf(reply: CallToolResult): Record<string, unknown> {
  const [first = "", second] = reply.content.flatMap((block) => (block.type === "text" ? [block.text] : []));
  if (reply.isError) {
    const parts = reply._meta?.["melra/error"];
    if (isObject(parts)) throw refusal(String(parts.code), String(parts.cause), String(parts.fix));
    throw second ? refusalAdvising(first, second) : (refusalIn(first) ?? refusal(first, "", ""));
  }
  const result = objectIn(first);
  if (!result) throw unreadable("it is not a JSON object");
  const images = reply.content.flatMap((block) =>
    block.type === "image" ? [{ mimeType: block.mimeType, data: block.data }] : [],
  );
  return { ...result, ...(images.length > 0 && { images }), ...(second && { imageNote: second }) };
}

export function objectIn(text: string): Record<string, unknown> | undefined {
  try {
    const value: unknown = JSON.parse(text);
    return isObject(value) ? value : undefined;
  } catch {
    return undefined;
  }
}

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}
