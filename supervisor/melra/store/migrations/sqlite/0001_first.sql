-- Format 1. A released migration never changes; a later format is a new, numbered file.
-- Columns named sealed_* are AES-256-GCM. Every other text has been redacted.
-- Every record names its workspace (a real, absolute path) and its authenticated owner.

CREATE TABLE tasks (
    id TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    owner TEXT NOT NULL,
    status TEXT NOT NULL,
    revision INTEGER NOT NULL,
    created_at TEXT NOT NULL,
    updated_at TEXT NOT NULL,
    cancel_requested INTEGER NOT NULL DEFAULT 0,
    idempotency_digest TEXT,
    request_digest TEXT,
    document TEXT NOT NULL,
    certificate TEXT,
    -- What is known of a run so far, or an output that no caller has received.
    sealed_progress BLOB
) STRICT;
CREATE INDEX tasks_by_status ON tasks (status, workspace, created_at);
CREATE UNIQUE INDEX tasks_by_idempotency ON tasks (workspace, owner, idempotency_digest)
    WHERE idempotency_digest IS NOT NULL;

-- Apart from tasks, so that a change of status does not write a large request again.
CREATE TABLE plans (
    task_id TEXT PRIMARY KEY REFERENCES tasks (id),
    sealed_plan BLOB NOT NULL
) STRICT;

CREATE TABLE leases (
    fence INTEGER PRIMARY KEY AUTOINCREMENT,
    resource TEXT NOT NULL UNIQUE,
    workspace TEXT NOT NULL,
    owner TEXT NOT NULL,
    host TEXT NOT NULL,
    boot_id TEXT NOT NULL,
    pid_namespace INTEGER NOT NULL,
    pid INTEGER NOT NULL,
    start_time INTEGER NOT NULL,
    expires_at TEXT NOT NULL
) STRICT;

CREATE TABLE chain_entries (
    chain TEXT NOT NULL,
    sequence INTEGER NOT NULL,
    type TEXT NOT NULL,
    workspace TEXT NOT NULL,
    owner TEXT NOT NULL,
    task_id TEXT,
    receipt_id TEXT,
    line TEXT NOT NULL,
    PRIMARY KEY (chain, sequence)
) STRICT;
CREATE INDEX chain_entries_by_task ON chain_entries (task_id) WHERE task_id IS NOT NULL;
CREATE UNIQUE INDEX chain_entries_by_receipt ON chain_entries (receipt_id) WHERE receipt_id IS NOT NULL;
CREATE INDEX chain_policies ON chain_entries (chain, workspace, sequence) WHERE type = 'policy';

CREATE TABLE chain_heads (
    chain TEXT PRIMARY KEY,
    signed_head TEXT NOT NULL
) STRICT;

CREATE TABLE change_sets (
    task_id TEXT PRIMARY KEY REFERENCES tasks (id),
    workspace TEXT NOT NULL,
    owner TEXT NOT NULL,
    -- held, applying, applied; or, with no manifest: expired, unrecorded
    state TEXT NOT NULL,
    -- When it came to be in that state.
    since TEXT NOT NULL,
    bytes INTEGER NOT NULL,
    -- Whether the task also changed things that no manifest lists.
    wrote_directly INTEGER NOT NULL DEFAULT 0,
    sealed_manifest BLOB
) STRICT;
CREATE INDEX change_sets_by_time ON change_sets (workspace, since);

-- The contents that a manifest lists, end to end, cut into chunks of 1 MiB.
CREATE TABLE change_chunks (
    task_id TEXT NOT NULL REFERENCES tasks (id),
    number INTEGER NOT NULL,
    sealed_chunk BLOB NOT NULL,
    PRIMARY KEY (task_id, number)
) STRICT;

CREATE TABLE grant_uses (
    task_id TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    owner TEXT NOT NULL,
    grant_id TEXT NOT NULL,
    amount INTEGER NOT NULL DEFAULT 0,
    used_at TEXT NOT NULL
) STRICT;
CREATE INDEX grant_uses_by_grant ON grant_uses (grant_id);
