// The wire types. Generated from schema/melra.schema.json by scripts/generate: do not edit.

export type Edit = {
  old: string;
  new: string;
  all?: boolean;
};

export type FileOperation = {
  kind: "file";
  action: "list" | "read" | "stat" | "hash" | "write" | "move" | "delete" | "mkdir" | "edit" | "search";
  path: string;
  destination?: string;
  content?: string;
  encoding?: "utf8" | "base64";
  recursive?: boolean;
  overwrite?: boolean;
  edits?: ReadonlyArray<Edit>;
  expectedSha256?: string;
  pattern?: string;
  regex?: boolean;
  glob?: string;
  offset?: number;
  limit?: number;
};

export type TerminalOperation = {
  kind: "terminal";
  action: "run" | "start" | "status" | "output" | "send" | "stop";
  command?: string;
  args?: ReadonlyArray<string>;
  jobId?: string;
  cwd?: string;
  env?: Readonly<Record<string, string>>;
  interactive?: boolean;
  input?: string;
  appendNewline?: boolean;
  timeoutMs?: number;
  maxOutputChars?: number;
  pty?: boolean;
  writes?: ReadonlyArray<string>;
  reveal?: ReadonlyArray<string>;
  hosts?: ReadonlyArray<string>;
  ports?: ReadonlyArray<number>;
  credentials?: ReadonlyArray<string>;
  desktop?: boolean;
  cursor?: number;
  pollMs?: number;
};

export type Spend = {
  provider: string;
  account?: string;
  amount: number;
  currency: string;
};

export type HttpOperation = {
  kind: "http";
  action: "request";
  method?: "GET" | "HEAD" | "POST" | "PUT" | "PATCH" | "DELETE";
  url: string;
  headers?: Readonly<Record<string, string>>;
  content?: string;
  idempotencyKey?: string;
  spend?: Spend;
  maxResponseBytes?: number;
  timeoutMs?: number;
};

export type BrowserTarget = {
  ref?: string;
  selector?: string;
  role?: string;
  name?: string;
  text?: string;
};

export type FormField = {
  target: BrowserTarget;
  value?: string;
  credential?: string;
};

export type BrowserOperation = {
  kind: "browser";
  action: "navigate" | "back" | "forward" | "reload" | "inspect" | "wait" | "screenshot" | "scroll" | "tabs" | "tab_new" | "tab_switch" | "click" | "type" | "fill_form" | "select" | "press" | "upload" | "download" | "close";
  url?: string;
  target?: BrowserTarget;
  value?: string;
  values?: ReadonlyArray<string>;
  fields?: ReadonlyArray<FormField>;
  filePaths?: ReadonlyArray<string>;
  key?: string;
  direction?: "up" | "down" | "top" | "bottom" | "into_view";
  state?: "visible" | "hidden" | "attached" | "detached";
  urlContains?: string;
  tabIndex?: number;
  delayMs?: number;
  clearFirst?: boolean;
  pixels?: number;
  fullPage?: boolean;
  timeoutMs?: number;
  settleQuietMs?: number;
  settleTimeoutMs?: number;
  maxChars?: number;
  hosts?: ReadonlyArray<string>;
  credential?: string;
  path?: string;
  offset?: number;
  maxElements?: number;
  accept?: boolean;
};

export type DesktopTarget = {
  role?: string;
  name?: string;
};

export type ComputerOperation = {
  kind: "computer";
  action: "capabilities" | "inspect" | "screenshot" | "click" | "move" | "drag" | "type" | "key" | "scroll";
  coordinateSpace?: "normalized" | "pixel";
  x?: number;
  y?: number;
  toX?: number;
  toY?: number;
  text?: string;
  key?: "ENTER" | "TAB" | "SPACE" | "BACKSPACE" | "ESCAPE" | "LEFT" | "RIGHT" | "DOWN" | "UP" | "HOME" | "END" | "PAGEUP" | "PAGEDOWN" | "DELETE";
  deltaY?: number;
  target?: DesktopTarget;
  timeoutMs?: number;
};

export type MemoryOperation = {
  kind: "memory";
  action: "put" | "search" | "list" | "delete" | "clear";
  id?: string;
  scope?: "session" | "task" | "project" | "workspace" | "user" | "procedural";
  key?: string;
  value?: string;
  query?: string;
  source?: string;
  confidence?: number;
  tags?: ReadonlyArray<string>;
  speaker?: string;
  episodeId?: string;
  sequence?: number;
  expiresAt?: string;
  supersedesId?: string;
  includeSuperseded?: boolean;
  limit?: number;
};

export type HistoryOperation = {
  kind: "history";
  action: "undo";
  taskId?: string;
  since?: string;
  until?: string;
};

export type SystemOperation = {
  kind: "system";
  action: "info";
};

export type Operation = FileOperation | TerminalOperation | HttpOperation | BrowserOperation | ComputerOperation | MemoryOperation | HistoryOperation | SystemOperation;

export type Budget = {
  maxSteps?: number;
  maxDurationMs?: number;
  maxRetries?: number;
};

export type ResultEquals = {
  path: string;
  value: string | boolean | number | null;
  type: "result_equals";
};

export type ResultContains = {
  type: "result_contains";
  path: string;
  value: string;
};

export type ExitCode = {
  type: "exit_code";
  value: number;
};

export type UrlMatches = {
  type: "url_matches";
  pattern: string;
};

export type PageContains = {
  type: "page_contains";
  text: string;
};

export type FileExists = {
  type: "file_exists";
  path: string;
};

export type FileAbsent = {
  type: "file_absent";
  path: string;
};

export type FileHash = {
  type: "file_hash";
  path: string;
  sha256: string;
};

export type FileContains = {
  type: "file_contains";
  path: string;
  text: string;
};

export type HttpResourceMatches = {
  path: string;
  value: string | boolean | number | null;
  type: "http_resource_matches";
  url: string;
  method?: "GET" | "HEAD";
  timeoutMs?: number;
};

export type CustomPredicate = {
  type: "custom";
  verifier: string;
  params?: Readonly<Record<string, string | boolean | number | null>>;
};

export type Predicate = ResultEquals | ResultContains | ExitCode | UrlMatches | PageContains | FileExists | FileAbsent | FileHash | FileContains | HttpResourceMatches | CustomPredicate;

export type Principal = {
  kind: "organization" | "human" | "harness" | "agent" | "session" | "subagent" | "service";
  id: string;
};

export type Identity = {
  principal: Principal;
  onBehalfOf?: ReadonlyArray<Principal>;
};

export type TaskRequest = {
  goal: string;
  operation: Operation;
  constraints?: ReadonlyArray<string>;
  forbiddenEffects?: ReadonlyArray<"read" | "mutate" | "destructive">;
  budget?: Budget;
  requiredEvidence?: ReadonlyArray<Predicate>;
  reconciliation?: ReadonlyArray<Predicate>;
  identity?: Identity;
  idempotencyKey?: string;
};

export type OperationNode = {
  id: string;
  dependsOn?: ReadonlyArray<string>;
  type: "operation";
  request: Readonly<Record<string, unknown>>;
};

export type ApprovalNode = {
  id: string;
  dependsOn?: ReadonlyArray<string>;
  type: "approval";
  forNodeId: string;
};

export type ConditionNode = {
  id: string;
  dependsOn?: ReadonlyArray<string>;
  type: "condition";
  sourceNodeId: string;
  predicate: Predicate;
  whenTrue?: ReadonlyArray<Readonly<Record<string, unknown>>>;
  whenFalse?: ReadonlyArray<Readonly<Record<string, unknown>>>;
};

export type ParallelNode = {
  id: string;
  dependsOn?: ReadonlyArray<string>;
  type: "parallel";
  branches: ReadonlyArray<ReadonlyArray<Readonly<Record<string, unknown>>>>;
};

export type LoopNode = {
  id: string;
  dependsOn?: ReadonlyArray<string>;
  type: "bounded_loop";
  body: ReadonlyArray<Readonly<Record<string, unknown>>>;
  maxIterations: number;
  until?: Predicate;
};

export type CheckpointNode = {
  id: string;
  dependsOn?: ReadonlyArray<string>;
  type: "checkpoint";
};

export type CompensationNode = {
  id: string;
  dependsOn?: ReadonlyArray<string>;
  type: "compensation";
  forNodeId: string;
  request: Readonly<Record<string, unknown>>;
};

export type HumanInputNode = {
  id: string;
  dependsOn?: ReadonlyArray<string>;
  type: "human_input";
  prompt: string;
  choices?: ReadonlyArray<string>;
  maxLength?: number;
};

export type DelegationNode = {
  id: string;
  dependsOn?: ReadonlyArray<string>;
  type: "delegation";
  assignee: string;
  goal: string;
  requiredEvidence?: ReadonlyArray<Predicate>;
};

export type WorkflowNode = OperationNode | ApprovalNode | ConditionNode | ParallelNode | LoopNode | CheckpointNode | CompensationNode | HumanInputNode | DelegationNode;

export type WorkflowDefinition = {
  schemaVersion: "1.0.0";
  id: string;
  version: number;
  name: string;
  description?: string;
  nodes: ReadonlyArray<WorkflowNode>;
  budget?: Budget;
};

export type ApprovalAnswer = {
  approvalId: string;
  phrase: string;
};

export type WorkflowInput = {
  nodeId: string;
  value: string;
};

export type Lane = {
  writable: Array<string>;
  branch?: string;
  rules: string;
};

export type Capabilities = {
  product: string;
  version: string;
  protocolVersion: string;
  tools: Array<string>;
  operations: Record<string, Array<string>>;
  workflowNodes: Array<string>;
  customEvidence: Array<string>;
  policy: Record<string, unknown>;
  lane?: Lane;
};

export type TaskStatus = "planned" | "awaiting_approval" | "policy_blocked" | "running" | "verifying" | "verified_success" | "partial" | "failed" | "budget_exhausted" | "cancelled" | "recovery_required";

export type PolicyDecision = {
  outcome: "allow" | "confirm" | "deny";
  effect: "read" | "mutate" | "destructive";
  risk: "low" | "medium" | "high" | "critical";
  reason: string;
  policyVersion: string;
  traits: Array<"package-install" | "network">;
};

/** A question for a person. In enforced mode it has no phrase: only the operator can answer. */
export type Challenge = {
  approvalId: string;
  taskId: string;
  actionDigest: string;
  expiresAt: string;
  phrase?: string;
};

export type Approval = {
  approvalId: string;
  taskId: string;
  renderDigest: string;
  channel: "in_band" | "out_of_band" | "elicitation" | "standing";
  approver: string;
  decidedAt: string;
  standingId?: string;
  baseSha256?: string;
};

export type Hold = {
  reason: string;
  paths: Array<string>;
  changeSetDigest: string;
  approvedBy?: Approval;
};

export type Advice = {
  cause: string;
  fix: string;
};

export type Checks = {
  hosts?: Array<string>;
  ports?: Array<number>;
  credentials?: Array<string>;
  requests: Array<string>;
};

export type LaneLimits = {
  writable: Array<string>;
  branch?: string;
};

export type Footprint = {
  hosts?: Array<string>;
  ports?: Array<number>;
  credentials?: Array<string>;
  read: Array<string>;
  write: Array<string>;
  direct: Array<string>;
  scratch?: Array<string>;
  reveal?: Array<string>;
  published?: Array<number>;
  domains?: Array<string>;
  origins?: Array<string>;
  display?: string;
  checks?: Checks;
  tree?: string;
  program?: string;
  mesh?: Array<string>;
  lane?: LaneLimits;
  unconfined?: boolean;
  limits?: Record<string, number>;
};

/** All that an approver is shown, and so all that an approval covers. */
export type Contract = {
  capability: string;
  effect: "read" | "mutate" | "destructive";
  risk: "low" | "medium" | "high" | "critical";
  target: string;
  traits: Array<"package-install" | "network">;
  footprint: Footprint;
  contractVersion: string;
  taskId: string;
  workspace: string;
  identity: Record<string, unknown>;
  operation: Record<string, unknown>;
  executionGuarantee: string;
  forbiddenEffects: Array<"read" | "mutate" | "destructive">;
  postconditions: Array<Record<string, unknown>>;
  budget: Record<string, number>;
  policy: PolicyDecision;
  metadata: Record<string, unknown>;
  hold?: Hold;
  authorization?: Challenge;
};

/** Its request is exact, with defaults filled in. */
export type PlannedTask = {
  id: string;
  workspace: string;
  site?: string;
  owner: string;
  mode: "developer" | "enforced";
  boundary?: "none" | "jail" | "user" | "container";
  capability: string;
  target: string;
  request: Record<string, unknown>;
  status: TaskStatus;
  policyDecision: PolicyDecision;
  policyDigest: string;
  approval?: Challenge;
  approvedBy?: Approval;
  hold?: Hold;
  attempts?: number;
  result?: Record<string, unknown>;
  error?: string;
  advice?: Advice;
  receiptIds: Array<string>;
  certificateId?: string;
  createdAt: string;
  startedAt?: string;
  updatedAt: string;
  contract: Contract;
  approved?: boolean;
};

/** An image that followed the reply's JSON. `data` is in base64. */
export type ResultImage = {
  mimeType: string;
  data: string;
};

/** Its request and its result are redacted. */
export type Task = {
  id: string;
  workspace: string;
  site?: string;
  owner: string;
  mode: "developer" | "enforced";
  boundary?: "none" | "jail" | "user" | "container";
  capability: string;
  target: string;
  request: Record<string, unknown>;
  status: TaskStatus;
  policyDecision: PolicyDecision;
  policyDigest: string;
  approval?: Challenge;
  approvedBy?: Approval;
  hold?: Hold;
  attempts?: number;
  result?: Record<string, unknown>;
  error?: string;
  advice?: Advice;
  receiptIds: Array<string>;
  certificateId?: string;
  createdAt: string;
  startedAt?: string;
  updatedAt: string;
};

export type EvidenceItem = {
  type: string;
  passed: boolean;
  summary: string;
  strength: "execution" | "state" | "independent" | "attested";
  inconclusive?: boolean;
  source?: string;
  digest?: string;
};

/** `before` and `after` are SHA-256 hashes. */
export type Change = {
  path: string;
  kind: "created" | "modified" | "deleted";
  type: string;
  before?: string;
  after?: string;
  mode?: string;
};

export type ChainLink = {
  id: string;
  sequence: number;
  previous: string;
};

/** Over the RFC 8785 form of the receipt without `signature`. */
export type Signature = {
  algorithm: string;
  keyId: string;
  value: string;
};

export type Receipt = {
  type: "receipt";
  schemaVersion: string;
  receiptId: string;
  taskId: string;
  workspace: string;
  owner: string;
  principal: string;
  capability: string;
  effect: "read" | "mutate" | "destructive";
  target: string;
  executionGuarantee: string;
  mode: "developer" | "enforced";
  boundary: "none" | "jail" | "user" | "container";
  policyDecision: Record<string, unknown>;
  policyDigest: string;
  inputDigest: string;
  footprint: Footprint;
  sandbox?: Record<string, unknown>;
  network?: Record<string, unknown>;
  spend?: Record<string, unknown>;
  hold?: Hold;
  startedAt?: string;
  endedAt: string;
  recordedAt: string;
  status: TaskStatus;
  success: boolean;
  recovered?: boolean;
  error?: string;
  observedEffect?: Record<string, unknown>;
  evidence: Array<EvidenceItem>;
  changes?: Array<Change>;
  changesOmitted?: Record<string, unknown>;
  scratch?: Array<string>;
  undoable?: boolean;
  redactions: Array<string>;
  chain: ChainLink;
  signature: Signature;
};

/** A summary. It is not signed, so rely on the receipts. */
export type Certificate = {
  schemaVersion: string;
  certificateId: string;
  taskId: string;
  goal: string;
  result: string;
  mode: "developer" | "enforced";
  boundary: "none" | "jail" | "user" | "container";
  approvalChannel: string;
  approver?: string;
  policyVersion: string;
  receiptIds: Array<string>;
  evidence: Array<EvidenceItem>;
  createdAt: string;
  digest: string;
};

/** Only the status `verified_success` means done. What `output` holds depends on the operation. */
export type Execution = {
  diff?: string;
  diffTruncated?: boolean;
  images?: Array<ResultImage>;
  imageNote?: string;
  task: Task;
  output?: Record<string, unknown>;
  receipt?: Receipt;
  certificate?: Certificate;
};

/** It has `output` if the call that started the task did not stay for that. */
export type TaskReport = {
  id: string;
  workspace: string;
  site?: string;
  owner: string;
  mode: "developer" | "enforced";
  boundary?: "none" | "jail" | "user" | "container";
  capability: string;
  target: string;
  request: Record<string, unknown>;
  status: TaskStatus;
  policyDecision: PolicyDecision;
  policyDigest: string;
  approval?: Challenge;
  approvedBy?: Approval;
  hold?: Hold;
  attempts?: number;
  result?: Record<string, unknown>;
  error?: string;
  advice?: Advice;
  receiptIds: Array<string>;
  certificateId?: string;
  createdAt: string;
  startedAt?: string;
  updatedAt: string;
  diff?: string;
  diffTruncated?: boolean;
  images?: Array<ResultImage>;
  imageNote?: string;
  output?: Record<string, unknown>;
  approved?: boolean;
};

export type Receipts = {
  receipts: Array<Receipt>;
  certificate?: Certificate;
};

/** `approvals` has all of the open challenges, when there is more than one. */
export type NodeState = {
  status: "pending" | "running" | "awaiting_approval" | "awaiting_input" | "recovery_required" | "verified_complete" | "skipped" | "compensated" | "failed" | "cancelled";
  taskIds: Array<string>;
  approval?: Challenge;
  approvals?: Array<Challenge>;
  iterations?: number;
  prompt?: string;
  choices?: Array<string>;
  input?: string;
  error?: string;
  advice?: Advice;
};

/** Only the status `verified_complete` means done. */
export type WorkflowRun = {
  schemaVersion: "1.0.0";
  id: string;
  workspace: string;
  site?: string;
  owner: string;
  mode: "developer" | "enforced";
  definitionId: string;
  definitionVersion: number;
  status: "draft" | "planned" | "running" | "awaiting_approval" | "awaiting_input" | "paused" | "suspended" | "recovery_required" | "verified_complete" | "failed" | "cancelled";
  stateVersion: number;
  nodes: Record<string, NodeState>;
  traceId: string;
  error?: string;
  createdAt: string;
  updatedAt: string;
};

export type WorkflowEvent = {
  schemaVersion: "1.0.0";
  id: string;
  aggregateId: string;
  sequence: number;
  traceId: string;
  type: string;
  data: Record<string, unknown>;
  occurredAt: string;
};

/** With the tasks that this call planned, ran or looked at, and the events that it added. */
export type WorkflowAdvance = {
  run: WorkflowRun;
  tasks: Array<Task>;
  events: Array<WorkflowEvent>;
};

/** What each harness tool gives. */
export type HarnessResult = {
  diff?: string;
  diffTruncated?: boolean;
  images?: Array<ResultImage>;
  imageNote?: string;
  status: string;
  taskId: string;
  result?: Record<string, unknown>;
  reason?: string;
  phrase?: string;
  expiresAt?: string;
  next?: string;
  credentials?: Array<string>;
  paths?: Array<string>;
  error?: string;
  note?: string;
};
