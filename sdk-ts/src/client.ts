import { Connection } from "./connection.js";
import { MelraError, MelraNoAnswerError } from "./errors.js";
import type { ConnectOptions } from "./options.js";
import { ASK_FIRST } from "./replies.js";
import type * as types from "./types.js";

// What the supervisor waits unless told, and the most that it can be told.
const USUAL_WAIT_MS = 50_000;
const LONGEST_WAIT_MS = 24 * 60 * 60 * 1000;
const CANCEL_MS = 30_000;
const UNDER_WAY: readonly types.TaskStatus[] = ["running", "verifying"];

export interface CallOptions {
  /** Takes the call back, which cancels the work that it started. */
  signal?: AbortSignal | undefined;
}

export interface WaitOptions extends CallOptions {
  waitMs?: number | undefined;
}

export interface AdvanceOptions extends WaitOptions {
  untilBlocked?: boolean | undefined;
}

type Answer = types.ApprovalAnswer | types.Challenge;

export class MelraClient {
  readonly #connection: Connection;
  readonly #followed = new Set<string>();

  private constructor(connection: Connection) {
    this.#connection = connection;
  }

  /** Connects to `url` or `socket`, with `token`, or else starts `command`. */
  static async connect(options: ConnectOptions = {}): Promise<MelraClient> {
    return new MelraClient(await Connection.open(options));
  }

  /** Calls that are under way are taken back, and a supervisor that was started is ended. */
  async close(): Promise<void> {
    await Promise.all([...this.#followed].map((taskId) => this.#takeBack(taskId)));
    await this.#connection.close();
  }

  /** The operations and the policy in force. */
  async capabilities({ signal }: CallOptions = {}): Promise<types.Capabilities> {
    return this.#connection.call("melra_capabilities", {}, 0, signal);
  }

  /** Nothing runs. A denial is no error, but a task that is `policy_blocked`. */
  async plan(request: types.TaskRequest, { signal }: CallOptions = {}): Promise<types.PlannedTask> {
    return this.#connection.call("melra_plan", request, 0, signal);
  }

  /**
   * Run a task, at most once, and wait for its end. Pass the plan's `approval` only if a person has agreed.
   *
   * With `waitMs` it waits no longer than that, in enforced mode for the operator too, and the task may come
   * back `running`.
   */
  async execute(
    taskId: string,
    approval?: Answer,
    { waitMs, signal }: WaitOptions = {},
  ): Promise<types.Execution> {
    const args = { taskId, approval: answerIn(approval), waitMs: waitMs ?? undefined };
    const started = await this.#connection.call<types.Execution>(
      "melra_execute",
      args,
      waitMs ?? USUAL_WAIT_MS,
      signal,
    );
    if (args.waitMs !== undefined || !UNDER_WAY.includes(started.task.status)) return started;
    this.#followed.add(taskId);
    try {
      return await this.#follow(taskId, signal);
    } catch (error) {
      if (signal?.aborted) await this.#takeBack(taskId);
      if (!(error instanceof MelraError)) throw error;
      // Whatever became of the question, the task itself was sent.
      const cause = `Task ${taskId} was started, and could not be followed. ${error.cause}`;
      throw new MelraNoAnswerError(error.code, cause, ASK_FIRST);
    } finally {
      this.#followed.delete(taskId);
    }
  }

  async #follow(taskId: string, signal: AbortSignal | undefined): Promise<types.Execution> {
    let report: types.TaskReport;
    do report = await this.status(taskId, { waitMs: USUAL_WAIT_MS, signal });
    while (UNDER_WAY.includes(report.status));
    const { output, diff, diffTruncated, images, imageNote, approved: _, ...task } = report;
    const receiptId = task.receiptIds.at(-1);
    const found = receiptId ? await this.receipt({ receiptId }, { signal }) : undefined;
    const parts = {
      output,
      receipt: found?.receipts[0],
      certificate: found?.certificate,
      diff,
      diffTruncated,
      images,
      imageNote,
    };
    return { task, ...Object.fromEntries(Object.entries(parts).filter(([, part]) => part !== undefined)) };
  }

  async #takeBack(taskId: string): Promise<void> {
    await this.cancel(taskId, { signal: AbortSignal.timeout(CANCEL_MS) }).catch(() => {});
  }

  /** With `waitMs`, wait that long for a running task to end. */
  async status(taskId: string, { waitMs, signal }: WaitOptions = {}): Promise<types.TaskReport> {
    return this.#connection.call("melra_task_status", { taskId, waitMs }, waitMs ?? 0, signal);
  }

  /** End a task that waits, or stop one that runs. */
  async cancel(taskId: string, { signal }: CallOptions = {}): Promise<types.Task> {
    return this.#connection.call("melra_task_cancel", { taskId }, 0, signal);
  }

  /** A task's receipts, or one by its id. */
  async receipt(
    of: { taskId?: string; receiptId?: string },
    { signal }: CallOptions = {},
  ): Promise<types.Receipts> {
    return this.#connection.call("melra_receipt", of, 0, signal);
  }

  /** Start a run, which does nothing until it is advanced. */
  async planWorkflow(
    definition: types.WorkflowDefinition,
    { signal }: CallOptions = {},
  ): Promise<types.WorkflowRun> {
    return this.#connection.call("melra_workflow_plan", { definition }, 0, signal);
  }

  /**
   * Take one wave, or with `untilBlocked` all that need nobody, and wait for their steps.
   *
   * A step that outlasts `waitMs` goes on, and the next advance waits for it.
   */
  async advanceWorkflow(
    workflowId: string,
    approvals: readonly Answer[] = [],
    inputs: readonly types.WorkflowInput[] = [],
    { untilBlocked, waitMs = LONGEST_WAIT_MS, signal }: AdvanceOptions = {},
  ): Promise<types.WorkflowAdvance> {
    if (!(approvals instanceof Array))
      throw new MelraError("request_invalid", "`approvals` is not a list.", "Put each approval in one.");
    const answers = approvals.flatMap((approval) => answerIn(approval) ?? []);
    const args = { workflowId, approvals: answers, inputs, untilBlocked, waitMs };
    return this.#connection.call("melra_workflow_advance", args, waitMs, signal);
  }

  /** The run as it stands. */
  async workflowStatus(workflowId: string, { signal }: CallOptions = {}): Promise<types.WorkflowRun> {
    return this.#connection.call("melra_workflow_status", { workflowId }, 0, signal);
  }

  /** End a run for good. What it has done is not undone. */
  async cancelWorkflow(workflowId: string, { signal }: CallOptions = {}): Promise<types.WorkflowRun> {
    return this.#connection.call("melra_workflow_cancel", { workflowId }, 0, signal);
  }

  /** While a run is paused or suspended, none of its steps starts. */
  async controlWorkflow(
    workflowId: string,
    action: "pause" | "suspend" | "resume",
    { signal }: CallOptions = {},
  ): Promise<types.WorkflowRun> {
    return this.#connection.call("melra_workflow_control", { workflowId, action }, 0, signal);
  }

  /** One call of any tool. Work that outlasts its `waitMs` comes back `running`. */
  async callTool(
    name: string,
    args: Readonly<Record<string, unknown>> = {},
    { signal }: CallOptions = {},
  ): Promise<Record<string, unknown>> {
    return this.#connection.call(
      name,
      args,
      typeof args.waitMs === "number" ? args.waitMs : USUAL_WAIT_MS,
      signal,
    );
  }
}

/** A whole challenge will do. One of enforced mode has no phrase, and so answers nothing. */
function answerIn(approval: Answer | undefined): Answer | undefined {
  if (!(approval instanceof Object && "actionDigest" in approval)) return approval;
  const { approvalId, phrase } = approval;
  return phrase === undefined ? undefined : { approvalId, phrase };
}
