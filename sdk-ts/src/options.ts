/** Give `url` or `socket` for a supervisor that runs. Otherwise one is started. */
export interface ConnectOptions {
  /** `melra` unless given. */
  command?: string | undefined;
  /** `["serve"]` unless given. */
  args?: readonly string[] | undefined;
  cwd?: string | undefined;
  /** Laid over this process's environment. */
  env?: Readonly<Record<string, string | undefined>> | undefined;
  /** Sets `MELRA_WORKSPACE`. */
  workspace?: string | undefined;
  /** Sets `MELRA_HOME`. */
  dataDirectory?: string | undefined;
  url?: string | undefined;
  socket?: string | undefined;
  /** Never taken from the environment. */
  token?: string | undefined;
  /** Allows `http:` to a host that is not loopback, which shows the token and all calls to the network. */
  unsafePlainHttp?: boolean | undefined;
  /** How long the supervisor has to start, and to answer once a call's own wait is over. 60,000 unless given. */
  timeoutMs?: number | undefined;
}
