-- Format 1. A released migration never changes; a later format is a new, numbered file.
-- The tables are SQLite's, whose migrations explain them, so that both databases take the same statements.
-- These differ: a workspace is `site:path`, and `rowid` is a column.

-- SQLite compares bytes, and searches by prefix rely on that.
CREATE DOMAIN plain AS text COLLATE "C";

-- One row. Every write transaction begins by locking this table, which makes them serial.
CREATE TABLE fleet (
    id plain PRIMARY KEY DEFAULT gen_random_uuid(),
    format bigint NOT NULL DEFAULT 0,
    -- Changes with the list of hosts.
    roster plain NOT NULL DEFAULT ''
);
INSERT INTO fleet DEFAULT VALUES;

-- Each host's public keys. They are sealed, so that writing here is not enough to be trusted.
CREATE TABLE hosts (
    id plain PRIMARY KEY,
    sealed_keys bytea NOT NULL
);

CREATE TABLE tasks (
    rowid bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
    id plain PRIMARY KEY,
    workspace plain NOT NULL,
    owner plain NOT NULL,
    status plain NOT NULL,
    revision bigint NOT NULL,
    created_at plain NOT NULL,
    updated_at plain NOT NULL,
    cancel_requested bigint NOT NULL DEFAULT 0,
    idempotency_digest plain,
    request_digest plain,
    -- These two begin with a `mac`.
    document plain NOT NULL,
    certificate plain,
    sealed_progress bytea
);
-- Compressing them takes longer than writing them.
ALTER TABLE tasks SET (toast_tuple_target = 8160);
CREATE INDEX tasks_by_status ON tasks (status, workspace, created_at);
CREATE UNIQUE INDEX tasks_by_idempotency ON tasks (workspace, owner, idempotency_digest)
    WHERE idempotency_digest IS NOT NULL;

CREATE TABLE plans (
    task_id plain PRIMARY KEY,
    sealed_plan bytea NOT NULL
);
ALTER TABLE plans ALTER sealed_plan SET STORAGE EXTERNAL, SET (toast_tuple_target = 8160);

-- A crash or a failover can wind a sequence back, and a fence must not be given out twice.
CREATE SEQUENCE fences;
CREATE TABLE leases (
    fence bigint NOT NULL DEFAULT
        setval('fences', greatest(nextval('fences'), (date_part('epoch', clock_timestamp()) * 1e6)::bigint)),
    resource plain PRIMARY KEY,
    workspace plain NOT NULL,
    owner plain NOT NULL,
    host plain NOT NULL,
    boot_id plain NOT NULL,
    pid_namespace bigint NOT NULL,
    pid bigint NOT NULL,
    start_time bigint NOT NULL,
    expires_at plain NOT NULL
);

CREATE TABLE chain_entries (
    rowid bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
    chain plain NOT NULL,
    sequence bigint NOT NULL,
    type plain NOT NULL,
    workspace plain NOT NULL,
    owner plain NOT NULL,
    task_id plain,
    receipt_id plain,
    line plain NOT NULL,
    PRIMARY KEY (chain, sequence)
);
ALTER TABLE chain_entries SET (toast_tuple_target = 8160);
CREATE INDEX chain_entries_by_task ON chain_entries (task_id) WHERE task_id IS NOT NULL;
CREATE UNIQUE INDEX chain_entries_by_receipt ON chain_entries (receipt_id) WHERE receipt_id IS NOT NULL;
CREATE INDEX chain_policies ON chain_entries (chain, workspace, sequence) WHERE type = 'policy';

CREATE TABLE chain_heads (
    chain plain PRIMARY KEY,
    signed_head plain NOT NULL
);

CREATE TABLE change_sets (
    task_id plain PRIMARY KEY,
    workspace plain NOT NULL,
    owner plain NOT NULL,
    state plain NOT NULL,
    since plain NOT NULL,
    bytes bigint NOT NULL,
    wrote_directly bigint NOT NULL DEFAULT 0,
    sealed_manifest bytea
);
CREATE INDEX change_sets_by_time ON change_sets (workspace, since);
CREATE INDEX change_sets_kept ON change_sets (workspace, since, bytes) WHERE state = 'applied';

CREATE TABLE change_chunks (
    task_id plain NOT NULL,
    number bigint NOT NULL,
    sealed_chunk bytea NOT NULL,
    PRIMARY KEY (task_id, number)
);
ALTER TABLE change_chunks ALTER sealed_chunk SET STORAGE EXTERNAL;

CREATE TABLE grant_uses (
    task_id plain PRIMARY KEY,
    workspace plain NOT NULL,
    owner plain NOT NULL,
    grant_id plain NOT NULL,
    amount bigint NOT NULL DEFAULT 0,
    used_at plain NOT NULL
);
CREATE INDEX grant_uses_by_grant ON grant_uses (grant_id, used_at, amount, task_id);

CREATE TABLE standing_approvals (
    id plain PRIMARY KEY,
    workspace plain NOT NULL,
    owner plain NOT NULL,
    uses bigint NOT NULL,
    sealed_terms bytea NOT NULL
);

CREATE TABLE mesh_records (
    -- `host/kind`, since panes are one host's.
    kind plain NOT NULL,
    id plain NOT NULL,
    workspace plain NOT NULL,
    owner plain NOT NULL,
    live bigint NOT NULL,
    created_at plain NOT NULL,
    sealed_record bytea NOT NULL,
    PRIMARY KEY (kind, id)
);
CREATE INDEX mesh_records_by_age ON mesh_records (kind, live, created_at);

CREATE TABLE memory_shelves (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    owner plain NOT NULL,
    place plain NOT NULL,
    scope plain NOT NULL,
    name plain NOT NULL,
    records bigint NOT NULL DEFAULT 0,
    words bigint NOT NULL DEFAULT 0,
    bytes bigint NOT NULL DEFAULT 0,
    analyzer plain NOT NULL DEFAULT '',
    stale_below bigint NOT NULL DEFAULT 0,
    UNIQUE (owner, place, scope, name)
);

CREATE TABLE memories (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    shelf bigint NOT NULL,
    id plain NOT NULL,
    episode bigint,
    sequence bigint,
    expires_at plain,
    superseded_at plain,
    superseded_by plain,
    words bigint NOT NULL,
    bytes bigint NOT NULL,
    sealed_record bytea NOT NULL,
    terms bytea NOT NULL
);
CREATE UNIQUE INDEX memories_by_id ON memories (id, shelf);
CREATE INDEX memories_by_age ON memories (shelf, number);
CREATE INDEX memories_by_episode ON memories (shelf, episode, sequence) WHERE episode IS NOT NULL;
CREATE INDEX memories_by_expiry ON memories (shelf, expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX memories_superseded ON memories (shelf, superseded_at) WHERE superseded_at IS NOT NULL;

CREATE TABLE memory_terms (
    shelf bigint NOT NULL,
    term bigint NOT NULL,
    record bigint NOT NULL,
    occurrences bigint NOT NULL,
    words bigint NOT NULL,
    superseded bigint NOT NULL,
    PRIMARY KEY (shelf, term, record)
);

CREATE TABLE workflow_definitions (
    workspace plain NOT NULL,
    owner plain NOT NULL,
    id plain NOT NULL,
    version bigint NOT NULL,
    sealed_definition bytea NOT NULL,
    PRIMARY KEY (workspace, owner, id, version)
);

CREATE TABLE workflow_runs (
    rowid bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
    id plain PRIMARY KEY,
    workspace plain NOT NULL,
    owner plain NOT NULL,
    definition_id plain NOT NULL,
    definition_version bigint NOT NULL,
    status plain NOT NULL,
    state_version bigint NOT NULL,
    created_at plain NOT NULL,
    updated_at plain NOT NULL,
    touched_by plain NOT NULL,
    sealed_run bytea NOT NULL
);
CREATE INDEX workflow_runs_by_age ON workflow_runs (workspace, created_at);
CREATE INDEX workflow_runs_by_status ON workflow_runs (status, workspace);

CREATE TABLE workflow_nodes (
    run_id plain NOT NULL,
    id plain NOT NULL,
    workspace plain NOT NULL,
    owner plain NOT NULL,
    position bigint NOT NULL,
    sequence bigint NOT NULL,
    sealed_state bytea NOT NULL,
    sealed_input bytea,
    PRIMARY KEY (run_id, id)
);

CREATE TABLE workflow_events (
    run_id plain NOT NULL,
    sequence bigint NOT NULL,
    workspace plain NOT NULL,
    owner plain NOT NULL,
    sealed_event bytea NOT NULL,
    PRIMARY KEY (run_id, sequence)
);

CREATE TABLE workflow_steps (
    run_id plain NOT NULL,
    node_id plain NOT NULL,
    branch bigint NOT NULL,
    position bigint NOT NULL,
    attempt bigint NOT NULL,
    workspace plain NOT NULL,
    owner plain NOT NULL,
    task_id plain NOT NULL UNIQUE,
    mac plain NOT NULL,
    PRIMARY KEY (run_id, node_id, branch, position, attempt)
);

-- As much of SQLite's two functions as the store uses. PostgreSQL's JSON refuses an escaped NUL, which any
-- request can hold, so that is read as a space.
CREATE FUNCTION json_extract(document text, place text) RETURNS plain LANGUAGE sql IMMUTABLE
RETURN replace(document, E'\\u0000', E'\\u0020')::json #>> string_to_array(substr(place, 3), '.');

CREATE FUNCTION json_each(document text, place text) RETURNS TABLE (value plain) LANGUAGE sql IMMUTABLE
BEGIN ATOMIC
    SELECT json_array_elements_text(json_extract(document, place)::json);
END;

-- An effect writes only its own task's number. The rest is written by whoever indexes, in its turn.
CREATE TABLE task_numbers (
    number bigint PRIMARY KEY,
    task_id plain NOT NULL UNIQUE,
    stale bigint NOT NULL DEFAULT 1,
    entries plain NOT NULL DEFAULT '[]'
);
CREATE INDEX task_numbers_stale ON task_numbers (number) WHERE stale = 1;

CREATE TABLE task_terms (
    term plain NOT NULL,
    block bigint NOT NULL,
    lowest bigint NOT NULL,
    bits bytea NOT NULL,
    PRIMARY KEY (term, block)
);

CREATE TABLE task_index_version (version bigint NOT NULL);
INSERT INTO task_index_version (version) VALUES (0);
