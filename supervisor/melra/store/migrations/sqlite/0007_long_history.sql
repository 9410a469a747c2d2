-- Format 7. Indexes by which neither a start nor an effect reads what is long past.

-- The journal is measured at each start, from this index alone. SQLite needs `state` in it for that.
CREATE INDEX change_sets_kept ON change_sets (workspace, state, since, bytes) WHERE state = 'applied';

DROP INDEX grant_uses_by_grant;
CREATE INDEX grant_uses_by_grant ON grant_uses (grant_id, used_at, amount, task_id);
