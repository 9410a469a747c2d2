-- Format 5. Workflows. A run's state is its row and its nodes' rows, and also the sum of its events.

CREATE TABLE workflow_definitions (
    workspace TEXT NOT NULL,
    owner TEXT NOT NULL,
    id TEXT NOT NULL,
    version INTEGER NOT NULL,
    sealed_definition BLOB NOT NULL,
    PRIMARY KEY (workspace, owner, id, version)
) STRICT;

CREATE TABLE workflow_runs (
    id TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    owner TEXT NOT NULL,
    definition_id TEXT NOT NULL,
    definition_version INTEGER NOT NULL,
    status TEXT NOT NULL,
    state_version INTEGER NOT NULL,
    created_at TEXT NOT NULL,
    updated_at TEXT NOT NULL,
    -- The process that appended its last event.
    touched_by TEXT NOT NULL,
    -- The run without its nodes.
    sealed_run BLOB NOT NULL
) STRICT;
CREATE INDEX workflow_runs_by_age ON workflow_runs (workspace, created_at);
CREATE INDEX workflow_runs_by_status ON workflow_runs (status, workspace);

-- A row for each, so that a step writes one node and not the run.
CREATE TABLE workflow_nodes (
    run_id TEXT NOT NULL REFERENCES workflow_runs (id),
    id TEXT NOT NULL,
    workspace TEXT NOT NULL,
    owner TEXT NOT NULL,
    position INTEGER NOT NULL,
    -- The event that last changed it. Compensation goes back through these.
    sequence INTEGER NOT NULL,
    sealed_state BLOB NOT NULL,
    -- A person's answer, exactly. The state has it redacted.
    sealed_input BLOB,
    PRIMARY KEY (run_id, id)
) STRICT;

CREATE TABLE workflow_events (
    run_id TEXT NOT NULL REFERENCES workflow_runs (id),
    sequence INTEGER NOT NULL,
    workspace TEXT NOT NULL,
    owner TEXT NOT NULL,
    sealed_event BLOB NOT NULL,
    PRIMARY KEY (run_id, sequence)
) STRICT;

-- Which task is which step. Written with the task, so that no task of a run is ever unknown to it.
CREATE TABLE workflow_steps (
    run_id TEXT NOT NULL REFERENCES workflow_runs (id),
    node_id TEXT NOT NULL,
    branch INTEGER NOT NULL,
    position INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    workspace TEXT NOT NULL,
    owner TEXT NOT NULL,
    task_id TEXT NOT NULL UNIQUE,
    PRIMARY KEY (run_id, node_id, branch, position, attempt)
) STRICT;
