// In place of `fetch`, which cannot use a Unix socket, gives up on an answer after five minutes, and does
// not say whether a failed request had left.

import http, { type IncomingMessage } from "node:http";
import https from "node:https";
import { lost, MAX_REPLY_BYTES, objectIn, refusalOverHttp, unavailable } from "./replies.js";

export interface Address {
  url: URL;
  socket: string | undefined;
  token: string;
}

export async function exchange(address: Address, init: RequestInit): Promise<Response> {
  const answer = await send(address, init);
  const body = await read(answer);
  const status = answer.statusCode ?? 0;
  if (status >= 300) throw refusalOverHttp(status, body);
  const type = answer.headers["content-type"] ?? "";
  if (!type.startsWith("text/event-stream")) {
    return new Response(body || null, { status, headers: { "content-type": type } });
  }
  // The MCP SDK would wait out its whole timeout on a stream that ends with no answer.
  const last =
    body
      .split(/\r?\n/)
      .findLast((line) => line.startsWith("data:"))
      ?.slice("data:".length) ?? "";
  if (objectIn(last)?.id === undefined) throw lost("it was closed");
  return new Response(last, { headers: { "content-type": "application/json" } });
}

function send({ url, socket, token }: Address, init: RequestInit): Promise<IncomingMessage> {
  const headers = {
    ...Object.fromEntries(new Headers(init.headers)),
    ...(token && { authorization: `Bearer ${token}` }),
  };
  const isTls = url.protocol === "https:";
  // With a connection of its own, a request goes through no proxy, and never into one that has gone stale.
  const options = {
    method: init.method,
    headers,
    socketPath: socket,
    signal: init.signal ?? undefined,
    agent: false,
  };
  return new Promise((resolve, reject) => {
    let mayHaveLeft = false;
    (isTls ? https : http)
      .request(url, options, resolve)
      .on("socket", (link) => link.once(isTls ? "secureConnect" : "connect", () => (mayHaveLeft = true)))
      .on("error", (error) => reject((mayHaveLeft ? lost : unavailable)(reasonOf(error))))
      .end(init.body ?? undefined);
  });
}

async function read(answer: IncomingMessage): Promise<string> {
  const chunks: Buffer[] = [];
  let size = 0;
  try {
    for await (const chunk of answer as AsyncIterable<Buffer>) {
      if ((size += chunk.length) > MAX_REPLY_BYTES) {
        throw new Error(`it sent a message of more than ${MAX_REPLY_BYTES.toLocaleString("en")} bytes`);
      }
      chunks.push(chunk);
    }
  } catch (error) {
    throw lost(reasonOf(error));
  }
  return Buffer.concat(chunks).toString();
}

export function reasonOf(error: unknown): string {
  if (error instanceof AggregateError) return reasonOf(error.errors[0]);
  return error instanceof Error ? error.message : String(error);
}
