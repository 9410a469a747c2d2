// One MCP session. A call is sent once, and whatever goes wrong with it is a `MelraError`.

import { createRequire } from "node:module";
import { setTimeout } from "node:timers/promises";
import { Client, ProtocolError, SdkError, SdkErrorCode } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { MelraError, MelraNoAnswerError, MelraUnavailableError } from "./errors.js";
import { reasonOf } from "./http.js";
import type { ConnectOptions } from "./options.js";
import { ASK_FIRST, isObject, lost, refusalIn, resultOf, unavailable, unreadable } from "./replies.js";
import { type Route, routeOf } from "./routes.js";

const GRACE_MS = 30_000;
const MAX_ARGUMENT_BYTES = 4_000_000;
// A timer that is set for longer fires at once.
const MAX_TIMER_MS = 2 ** 31 - 1;
const { version } = createRequire(import.meta.url)("../package.json") as { version: string };

export class Connection {
  readonly #client: Client;
  readonly #route: Route;
  readonly #timeoutMs: number;
  #hasEnded = false;
  #closing: Promise<void> | undefined;

  private constructor(route: Route, timeoutMs: number) {
    // Over HTTP the stateless protocol holds no session, so a client outlives its supervisor's restart.
    const mode = route.isStdio ? "legacy" : { pin: "2026-07-28" };
    this.#client = new Client({ name: "melra-typescript", version }, { versionNegotiation: { mode } });
    this.#client.onclose = () => (this.#hasEnded = true);
    this.#route = route;
    this.#timeoutMs = timeoutMs;
  }

  static async open(options: ConnectOptions): Promise<Connection> {
    const { timeoutMs = 60_000 } = options;
    if (!(timeoutMs > 0))
      throw new MelraError("usage", "`timeoutMs` is not above 0.", "Leave it out for 60,000.");
    const route = routeOf(options);
    const connection = new Connection(route, timeoutMs);
    try {
      await connection.#client.connect(route.transport, { timeout: Math.min(timeoutMs, MAX_TIMER_MS) });
    } catch (error) {
      const failure = connection.#whyNotStarted(error);
      await connection.close();
      throw connection.#withoutToken(failure);
    }
    // A supervisor warns there, as of a sandbox that is off.
    route.onStderr = (text) => process.stderr.write(text);
    route.onStderr(route.stderr);
    return connection;
  }

  /** `waitMs` is how long the supervisor may take on purpose. */
  async call<Result>(name: string, args: object, waitMs: number, signal?: AbortSignal): Promise<Result> {
    signal?.throwIfAborted();
    if (this.#closing)
      throw new MelraUnavailableError("client_not_open", "The client is closed.", "Connect again.");
    if (this.#hasEnded) throw unavailable(this.#clues ?? "it has exited");
    const params = { name, arguments: asJson(args) };
    const timeout = Math.min(Math.max(0, waitMs) + this.#timeoutMs, MAX_TIMER_MS);
    try {
      // Not `callTool`, which in some cases sends a call again.
      return resultOf(
        await this.#client.request({ method: "tools/call", params }, { timeout, signal }),
      ) as Result;
    } catch (error) {
      signal?.throwIfAborted();
      if (!isSdkError(error, SdkErrorCode.RequestTimeout)) throw this.#withoutToken(this.#explained(error));
      const cause = `${name} got no answer in ${timeout.toLocaleString("en")} ms, and was taken back.`;
      throw new MelraNoAnswerError("supervisor_timed_out", cause, ASK_FIRST);
    }
  }

  close(): Promise<void> {
    return (this.#closing ??= this.#letSupervisorEnd().then(() => this.#client.close()));
  }

  /** It first lands what has begun to land, and records how its tasks ended. The MCP SDK would kill it in 4 s. */
  async #letSupervisorEnd(): Promise<void> {
    const { transport } = this.#route;
    const pid = transport instanceof StdioClientTransport ? transport.pid : null;
    const deadline = performance.now() + GRACE_MS;
    if (!pid || !signalled(pid, "SIGTERM")) return;
    while (signalled(pid, 0) && performance.now() < deadline) await setTimeout(10);
  }

  get #lastWords(): string {
    return this.#route.stderr.trim().split("\n").at(-1) ?? "";
  }

  get #clues(): string | undefined {
    return this.#lastWords ? `its last words were ${JSON.stringify(this.#lastWords)}` : undefined;
  }

  #explained(error: unknown): MelraError {
    if (this.#closing) return lost("the client was closed");
    if (error instanceof MelraError) return error;
    if (isSdkError(error, SdkErrorCode.ConnectionClosed)) return lost(this.#clues ?? "it was closed");
    if (error instanceof ProtocolError)
      return refusalIn(error.message) ?? unreadable(error.message.slice(0, 200));
    return unreadable("it is not a tool's result");
  }

  #whyNotStarted(error: unknown): MelraError {
    if (isSdkError(error, SdkErrorCode.RequestTimeout)) {
      return unavailable(`it gave no answer in ${this.#timeoutMs.toLocaleString("en")} ms`);
    }
    const said = this.#lastWords.startsWith("melra: ") ? refusalIn(this.#lastWords) : undefined;
    const known =
      said ?? this.#route.lastFailure ?? (error instanceof ProtocolError && this.#explained(error));
    if (!(known instanceof MelraError)) return unavailable(this.#clues ?? reasonOf(error));
    // No call has been made, so none can have taken effect.
    return new MelraUnavailableError(
      known.code,
      known.cause,
      known.fix === ASK_FIRST ? "Check its address." : known.fix,
    );
  }

  /** A server may quote what it was sent. */
  #withoutToken(error: MelraError): MelraError {
    const { token } = this.#route;
    const clean = (text: string) => (token ? text.replaceAll(token, "[token]") : text);
    return new (error.constructor as typeof MelraError)(
      clean(error.code),
      clean(error.cause),
      clean(error.fix),
    );
  }
}

function signalled(pid: number, signal: "SIGTERM" | 0): boolean {
  try {
    return process.kill(pid, signal);
  } catch {
    return false;
  }
}

function isSdkError(error: unknown, code: SdkErrorCode): boolean {
  return error instanceof SdkError && error.code === code;
}

/** What cannot be sent is refused here, where it is certain that nothing was. */
function asJson(args: object): Record<string, unknown> {
  let text: string;
  try {
    text = JSON.stringify(args, (_, value: unknown) => {
      // These would be sent as null, or as {}.
      if (
        (typeof value === "number" && !Number.isFinite(value)) ||
        value instanceof Map ||
        value instanceof Set
      ) {
        throw new TypeError(`${String(value)} is not JSON`);
      }
      return value;
    });
  } catch (error) {
    const cause = `The arguments cannot be sent: ${reasonOf(error)}.`;
    throw new MelraError("request_malformed", cause, "Give only what JSON can hold.");
  }
  if (Buffer.byteLength(text ?? "") > MAX_ARGUMENT_BYTES) {
    const cause = `The arguments are larger than the limit of ${MAX_ARGUMENT_BYTES.toLocaleString("en")} bytes.`;
    throw new MelraError("request_too_large", cause, "Send less in one call.");
  }
  const copy: unknown = JSON.parse(text ?? "null");
  if (!isObject(copy))
    throw new MelraError("request_invalid", "The arguments are not an object.", "Give one.");
  return copy;
}
