"""A look at tasks for the commands that people run all day. It needs no keys, and loads little."""

import json
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Protocol

from melra.contract.canonical import JsonObject
from melra.store.database import Connection, T, damaged
from melra.store.home import database_path
from melra.store.membership import SITE_VARIABLE, not_moved, read_membership, shared_database
from melra.store.sharing import place as at_site
from melra.store.sqlite import SqliteDatabase

_RECENT = 100


class _Readable(Protocol):
    def read_now(self, work: Callable[[Connection], T]) -> T: ...


class Overview:
    """Tasks are as stored, which is redacted, and lack their challenge."""

    def __init__(
        self, database: _Readable | None, site: str | None = None, server: str | None = None
    ) -> None:
        self._database = database
        self.exists = database is not None
        self.site = site
        # The name of the database, if it is PostgreSQL.
        self.server = server

    def filters(self, status: str | None, workspace: str | None) -> dict[str, str]:
        here = workspace and at_site(self.site, workspace)
        return {name: value for name, value in (("status", status), ("workspace", here)) if value}

    def rows(self, sql: str, *parameters: object) -> list[tuple[object, ...]]:
        def select(connection: Connection) -> list[tuple[object, ...]]:
            return list(connection.execute(sql, parameters))

        return self._database.read_now(select) if self._database else []

    def counts(self) -> dict[str, int]:
        rows = self.rows("SELECT status, count(*) FROM tasks GROUP BY status")
        return {str(status): int(str(count)) for status, count in rows}

    def last_activity(self) -> str | None:
        # An older task that has ended since shows in the chain.
        rows = self.rows(
            "SELECT max(updated_at) FROM (SELECT updated_at FROM tasks ORDER BY rowid DESC LIMIT ?) AS recent"
            " UNION ALL SELECT updated_at FROM tasks"
            " WHERE id = (SELECT task_id FROM chain_entries ORDER BY rowid DESC LIMIT 1)",
            _RECENT,
        )
        return max((str(at) for (at,) in rows if at), default=None)

    def latest(self, limit: int, status: str | None = None, workspace: str | None = None) -> list[JsonObject]:
        """Newest first."""
        wanted = self.filters(status, workspace)
        where = " AND ".join(f"{name} = ?" for name in wanted)
        # The index finds the rows, so that only those which are shown are read.
        index = "" if self.server else "INDEXED BY tasks_by_status"
        among = f"{index} WHERE {where}" if where else ""
        chosen = f"SELECT rowid FROM tasks {among} ORDER BY rowid DESC LIMIT ?"
        sql = f"SELECT document FROM tasks WHERE rowid IN ({chosen}) ORDER BY rowid DESC"
        return [_task(document) for (document,) in self.rows(sql, *wanted.values(), limit)]

    def end(self) -> int:
        """A place after every task that there is now."""
        return next((int(str(row[0] or 0)) for row in self.rows("SELECT max(rowid) FROM tasks")), 0)

    def after(self, place: int) -> list[tuple[int, JsonObject]]:
        rows = self.rows("SELECT rowid, document FROM tasks WHERE rowid > ? ORDER BY rowid LIMIT 1000", place)
        return [(int(str(rowid)), _task(document)) for rowid, document in rows]

    def statuses_in(self, statuses: Collection[str]) -> dict[str, str]:
        sql = f"SELECT id, status FROM tasks WHERE status IN ({', '.join('?' * len(statuses))})"
        return {str(task_id): str(status) for task_id, status in self.rows(sql, *statuses)}

    def find(self, task_id: str) -> JsonObject | None:
        return next(
            (_task(row[0]) for row in self.rows("SELECT document FROM tasks WHERE id = ?", task_id)), None
        )


def _task(document: object) -> JsonObject:
    try:
        task = dict(json.loads(str(document)))
        del task["revision"]
    except (TypeError, ValueError, KeyError):
        raise damaged("task") from None
    task.pop("approval", None)
    task.pop("mac", None)
    return task


@contextmanager
def open_overview(home: Path, environment: Mapping[str, str]) -> Iterator[Overview]:
    """With no store, there are no tasks."""
    if url := shared_database(home, environment):
        from melra.store.postgres.database import PostgresDatabase, find_fleet

        with closing(PostgresDatabase(url)) as shared:
            joined = read_membership(home)
            if not joined and os.path.exists(database_path(home)):
                raise not_moved(home)
            exists = find_fleet(shared, home, create=False)
            site = joined.site if joined else environment.get(SITE_VARIABLE)
            yield Overview(shared if exists else None, site, shared.address.name)
        return
    if not os.path.exists(database_path(home)):
        yield Overview(None)
        return
    with closing(SqliteDatabase(database_path(home))) as database:
        if not database.is_current():
            import trio

            trio.run(database.migrate)
        yield Overview(database)
