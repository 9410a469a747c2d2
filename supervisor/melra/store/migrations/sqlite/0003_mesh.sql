-- Format 3. The mesh's records. Each is sealed whole, since some hold a fence token or an agent's answer.

CREATE TABLE mesh_records (
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    workspace TEXT NOT NULL,
    owner TEXT NOT NULL,
    -- 0 once it has reached a state that it never leaves.
    live INTEGER NOT NULL,
    created_at TEXT NOT NULL,
    sealed_record BLOB NOT NULL,
    PRIMARY KEY (kind, id)
) STRICT;

CREATE INDEX mesh_records_by_age ON mesh_records (kind, live, created_at);
