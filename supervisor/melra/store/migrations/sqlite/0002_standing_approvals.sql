-- Format 2. A standing approval is in force while the lease `approval:<id>` is.

CREATE TABLE standing_approvals (
    id TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    owner TEXT NOT NULL,
    uses INTEGER NOT NULL,
    sealed_terms BLOB NOT NULL
) STRICT;
