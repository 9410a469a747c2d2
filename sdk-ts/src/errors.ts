/** An expected failure. `code` is stable, and may end in `:<detail>`, as `task_not_executable:failed` does. */
export class MelraError extends Error {
  override name = "MelraError";
  readonly code: string;
  override readonly cause: string;
  readonly fix: string;

  constructor(code: string, cause: string, fix: string) {
    super(`${code}: ${cause} ${fix}`);
    this.code = code;
    this.cause = cause;
    this.fix = fix;
  }
}

/** The supervisor could not be started or reached. The call was not sent. */
export class MelraUnavailableError extends MelraError {
  override name = "MelraUnavailableError";
}

/** The call was sent, and no usable answer came. It may have taken effect, and is never sent again. */
export class MelraNoAnswerError extends MelraError {
  override name = "MelraNoAnswerError";
}
