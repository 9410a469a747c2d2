// Where a client's supervisor is: a command to start, or an address. Nothing here sends anything.

import { isIPv4 } from "node:net";
import { StringDecoder } from "node:string_decoder";
import { StreamableHTTPClientTransport, type Transport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { MelraError } from "./errors.js";
import { exchange } from "./http.js";
import type { ConnectOptions } from "./options.js";
import { MAX_REPLY_BYTES } from "./replies.js";

const LAST_WORDS_CHARS = 8000;
const TO_START = ["command", "args", "cwd", "env", "workspace", "dataDirectory"] as const;
const OPTIONS: readonly string[] = [...TO_START, "url", "socket", "token", "unsafePlainHttp", "timeoutMs"];

export interface Route {
  transport: Transport;
  isStdio: boolean;
  token: string;
  /** What a started supervisor wrote last. */
  stderr: string;
  onStderr?: (text: string) => void;
  /** The MCP SDK puts an error of its own in place of one that a request met while connecting. */
  lastFailure?: unknown;
}

export function routeOf(options: ConnectOptions): Route {
  const { url, socket, token } = options;
  // With `url` or `workspace` misspelt, a supervisor would start in the current folder.
  const unknown = Object.keys(options).find((name) => !OPTIONS.includes(name));
  if (unknown)
    throw new MelraError("usage", `There is no option \`${unknown}\`.`, `Use ${OPTIONS.join(", ")}.`);
  const starts = TO_START.some((name) => options[name] !== undefined);
  if ([starts, url !== undefined, socket !== undefined].filter(Boolean).length > 1) {
    const cause = "A supervisor is either started, or reached at one `url` or `socket`.";
    throw new MelraError("usage", cause, "Give the options of one of those.");
  }
  if (url !== undefined) return byHttp(endpoint(url, options.unsafePlainHttp === true), undefined, token);
  // Node would take an empty path for none, and send the token to port 80.
  if (socket === "") throw new MelraError("usage", "`socket` is empty.", "Give its path.");
  if (socket !== undefined) return byHttp(new URL("http://localhost/mcp"), socket, token);
  if (token === undefined) return byCommand(options);
  throw new MelraError("usage", "`token` is for a supervisor that runs.", "Add its `url` or `socket`.");
}

function byCommand({ command = "melra", args = ["serve"], cwd, ...options }: ConnectOptions): Route {
  if (typeof args === "string")
    throw new MelraError("usage", "`args` is one string.", 'Give a list, such as ["serve"].');
  // It would count as unset, and the supervisor would work in the current folder.
  if ([cwd, options.workspace, options.dataDirectory].includes("")) {
    const cause = "`cwd`, `workspace` or `dataDirectory` is empty.";
    throw new MelraError("usage", cause, "Give a path, or leave it out.");
  }
  const env: Record<string, string> = {};
  // All of it is inherited: without MELRA_MODE or MELRA_POLICY, a supervisor might allow more.
  const layers = [
    process.env,
    options.env,
    { MELRA_WORKSPACE: options.workspace, MELRA_HOME: options.dataDirectory },
  ];
  for (const [name, value] of layers.flatMap((layer) => Object.entries(layer ?? {}))) {
    if (value !== undefined) env[name] = value;
  }
  const server = { command, args: [...args], cwd, env };
  const transport = new StdioClientTransport({ ...server, stderr: "pipe", maxBufferSize: MAX_REPLY_BYTES });
  const route: Route = { transport, isStdio: true, token: "", stderr: "" };
  const decoder = new StringDecoder();
  transport.stderr?.on("data", (chunk: Buffer) => {
    const text = decoder.write(chunk);
    route.stderr = (route.stderr + text).slice(-LAST_WORDS_CHARS);
    route.onStderr?.(text);
  });
  return route;
}

/** No error quotes the address, which may hold a token. */
function endpoint(text: string, unsafePlainHttp: boolean): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !["http:", "https:"].includes(url.protocol)) {
    throw new MelraError("usage", "`url` is not an HTTP address.", "Write it as http://127.0.0.1:7457.");
  }
  if (url.username || url.password || url.search || url.hash) {
    throw new MelraError("usage", "`url` has a query, a fragment or a user.", "Give a token as `token`.");
  }
  const host = url.hostname;
  const isLoopback = host === "localhost" || host === "[::1]" || (isIPv4(host) && host.startsWith("127."));
  if (url.protocol === "http:" && !isLoopback && !unsafePlainHttp) {
    throw new MelraError(
      "plain_http_refused",
      `${host} is not loopback, and plain HTTP would show the token and all calls to the network.`,
      "Use https or an SSH tunnel, or pass `unsafePlainHttp: true`.",
    );
  }
  if (url.pathname === "/") url.pathname = "/mcp";
  return url;
}

function byHttp(url: URL, socket: string | undefined, given = ""): Route {
  const token = given.trim();
  if (!/^[ -~]*$/.test(token))
    throw new MelraError("usage", "The token is not printable ASCII.", "Copy it again.");
  const fetch = (_: unknown, init?: RequestInit) =>
    exchange({ url, socket, token }, init ?? {}).catch((error: unknown) => {
      throw (route.lastFailure = error);
    });
  const route: Route = {
    transport: new StreamableHTTPClientTransport(url, { fetch }),
    isStdio: false,
    token,
    stderr: "",
  };
  return route;
}
