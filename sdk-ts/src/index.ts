export { MelraClient } from "./client.js";
export type { AdvanceOptions, CallOptions, WaitOptions } from "./client.js";
export { MelraError, MelraNoAnswerError, MelraUnavailableError } from "./errors.js";
export type { ConnectOptions } from "./options.js";
export type * from "./types.js";
