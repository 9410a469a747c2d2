-- Format 6. The index by which the console lists and searches tasks.
-- Of what is sealed it holds only the words of goals, as digests under a key derived from the payload key.

-- A change to a task only marks it stale. Whoever next reads the index brings it up to date.
CREATE TABLE task_numbers (
    number INTEGER PRIMARY KEY,
    task_id TEXT NOT NULL UNIQUE,
    stale INTEGER NOT NULL DEFAULT 1,
    -- What it is indexed under now, as a JSON list.
    entries TEXT NOT NULL DEFAULT '[]'
) STRICT;
CREATE INDEX task_numbers_stale ON task_numbers (number) WHERE stale = 1;
INSERT INTO task_numbers (number, task_id) SELECT row_number() OVER (ORDER BY created_at, id), id FROM tasks;

-- The tasks that have a term, among those of one block of numbers: a bit for each, from `lowest` on.
CREATE TABLE task_terms (
    term TEXT NOT NULL,
    block INTEGER NOT NULL,
    lowest INTEGER NOT NULL,
    bits BLOB NOT NULL,
    PRIMARY KEY (term, block)
) STRICT, WITHOUT ROWID;

-- One row. It goes up whenever the index changes, whichever process changes it.
CREATE TABLE task_index_version (version INTEGER NOT NULL) STRICT;
INSERT INTO task_index_version (version) VALUES (0);
