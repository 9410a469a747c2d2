-- Format 4. Memory. A record is sealed, and its index holds keyed digests of words, never the words.

-- All that one search sees. Ranking counts within a shelf, so no other shelf can affect it.
CREATE TABLE memory_shelves (
    number INTEGER PRIMARY KEY,
    -- '' once it has been cleared, until its rows are gone.
    owner TEXT NOT NULL,
    -- A workspace, a repository's Git folder, or '' for everywhere.
    place TEXT NOT NULL,
    scope TEXT NOT NULL,
    -- A digest of the session or the identity, for the scopes that go by one.
    name TEXT NOT NULL,
    -- Sums over its records.
    records INTEGER NOT NULL DEFAULT 0,
    words INTEGER NOT NULL DEFAULT 0,
    bytes INTEGER NOT NULL DEFAULT 0,
    -- What made its terms. Records numbered below `stale_below` still have those of another.
    analyzer TEXT NOT NULL DEFAULT '',
    stale_below INTEGER NOT NULL DEFAULT 0,
    UNIQUE (owner, place, scope, name)
) STRICT;

CREATE TABLE memories (
    number INTEGER PRIMARY KEY,
    shelf INTEGER NOT NULL REFERENCES memory_shelves (number),
    id TEXT NOT NULL,
    -- A keyed digest.
    episode INTEGER,
    sequence INTEGER,
    expires_at TEXT,
    superseded_at TEXT,
    superseded_by TEXT,
    words INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    sealed_record BLOB NOT NULL,
    -- Its terms, 8 bytes each, so that they can be deleted whatever made them.
    terms BLOB NOT NULL
) STRICT;
CREATE UNIQUE INDEX memories_by_id ON memories (id, shelf);
CREATE INDEX memories_by_age ON memories (shelf, number);
CREATE INDEX memories_by_episode ON memories (shelf, episode, sequence, expires_at, superseded_at)
    WHERE episode IS NOT NULL;
CREATE INDEX memories_by_expiry ON memories (shelf, expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX memories_superseded ON memories (shelf, superseded_at) WHERE superseded_at IS NOT NULL;

CREATE TABLE memory_terms (
    shelf INTEGER NOT NULL,
    term INTEGER NOT NULL,
    record INTEGER NOT NULL,
    occurrences INTEGER NOT NULL,
    -- These two are the record's, repeated so that scoring reads nothing else.
    words INTEGER NOT NULL,
    superseded INTEGER NOT NULL,
    PRIMARY KEY (shelf, term, record)
) STRICT, WITHOUT ROWID;
