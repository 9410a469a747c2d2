// Talks to the supervisor. The token is sent once, for a key that only reads, and is never kept.

import { keep, recall } from "./kept.js";

const PATIENCE_MS = 60_000;

export class Refusal extends Error {
  constructor(code, detail) {
    super(detail);
    this.code = code;
  }
}

async function ask(url, options) {
  let response, body;
  try {
    // Under the page's own `no-referrer`, some browsers would send `Origin: null`.
    response = await fetch(url, { referrerPolicy: "same-origin", credentials: "omit", ...options });
    body = await response.json();
  } catch {
    throw new Refusal("unreachable", "The supervisor does not answer. Is `melra serve --http` running?");
  }
  if (!response.ok) throw new Refusal(body.error, body.detail);
  return body;
}

export const hasKey = () => recall("key") !== null;
export const signOut = () => keep("key", null);

/** `scheme` is `Bearer` for the token, or `Ticket`. */
export async function signIn(scheme, secret) {
  if (/[^ -~]/.test(secret)) throw new Refusal("unauthorized", "The token is wrong.");
  const { key } = await ask("/console/key", { method: "POST", headers: { Authorization: `${scheme} ${secret}` } });
  keep("key", key);
}

export function read(path, query = {}, patienceMs = PATIENCE_MS) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  const headers = { Authorization: `Console ${recall("key")}` };
  return ask(`/console/api/${path}?${search}`, { headers, signal: AbortSignal.timeout(patienceMs) });
}
