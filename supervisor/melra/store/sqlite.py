"""The SQLite database, in write-ahead mode, shared by every process that uses a home."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from melra.contract.errors import MelraError
from melra.store.database import Connection, StoreUnavailable, T

# "MLRA". The TypeScript MELRA keeps a different database under the same name.
_APPLICATION_ID = 0x4D4C5241
BUSY_SECONDS = 15.0
# Added to the format of a store that has moved to PostgreSQL, so that every release refuses it.
MOVED = 1_000_000
_LOOK_SECONDS = 0.2
# Ample for the record of an outcome.
_RESERVE_BYTES = 1 << 20
_SMALL_BYTES = 64 << 10
# Writers take turns and look before they insert, so only damage can break a constraint.
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT)


def migrations() -> list[str]:
    """The format version is the number of these that a database has had."""
    return [script.read_text() for script in sorted(Path(__file__).parent.glob("migrations/sqlite/*.sql"))]


class SqliteDatabase:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._durable: bool | None = None
        self._version: int | None = None
        try:
            # SQLite gives its side files the mode of this one.
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        except FileExistsError:
            pass
        except OSError as error:
            raise self._unwritable(str(error.strerror)) from None
        try:
            # No timeout: waiting happens in `_patiently`, where it does not stall other tasks.
            self._connection = sqlite3.connect(path, timeout=0, isolation_level=None)
        except sqlite3.Error as error:
            raise self._explained(error) from None

    async def migrate(self) -> None:
        scripts = migrations()
        version = await self.read(lambda _: self._format(len(scripts)))
        if version == 0:
            await self._set("auto_vacuum = INCREMENTAL")
        # At each start, because a restored backup may have lost it.
        await self._set("journal_mode = WAL")
        await self._set("journal_size_limit = 16777216")
        # What is deleted was sealed. Zeroing it, as some builds do, would take as much room again.
        await self._set("secure_delete = FAST")
        if version < len(scripts):
            await self.write(lambda _: self._upgrade(scripts), durable=True)
        self._version = len(scripts)

    async def _set(self, pragma: str) -> None:
        await self._patiently(lambda: self._connection.execute(f"PRAGMA {pragma}").fetchone())

    def _format(self, newest: int) -> int:
        application, version, tables = (
            self._connection.execute(sql).fetchone()[0]
            for sql in ("PRAGMA application_id", "PRAGMA user_version", "SELECT count(*) FROM sqlite_schema")
        )
        if tables and application != _APPLICATION_ID:
            raise MelraError(
                "store_foreign",
                f"{self._path} belongs to another program, perhaps the TypeScript MELRA. It is untouched.",
                "Point MELRA_HOME at a folder of its own.",
            )
        if version >= MOVED:
            raise MelraError(
                "store_moved",
                f"{self._path} has been moved to PostgreSQL, and is kept only as a copy.",
                "Set MELRA_DATABASE_URL, and start again. If the move was cut short, run `melra migrate`.",
            )
        if version > newest:
            raise MelraError(
                "store_too_new",
                f"{self._path} has format {version}, and this release reads up to {newest}. It is untouched.",
                "Upgrade MELRA.",
            )
        return int(version)

    def _upgrade(self, scripts: list[str]) -> None:
        # Asked again under the lock, since another process may have got here first.
        for script in scripts[self._format(len(scripts)) :]:
            for statement in _statements(script):
                self._connection.execute(statement)
        self._connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        self._connection.execute(f"PRAGMA user_version = {len(scripts)}")

    async def read(self, work: Callable[[Connection], T]) -> T:
        return await self._patiently(lambda: self._transaction("BEGIN", work))

    async def write(self, work: Callable[[Connection], T], *, durable: bool) -> T:
        def attempt() -> T:
            if durable is not self._durable:
                self._connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                self._durable = durable
            return self._transaction("BEGIN IMMEDIATE", work)

        return await self._patiently(attempt)

    def _transaction(self, begin: str, work: Callable[[Connection], T]) -> T:
        self._connection.execute(begin)
        try:
            # A newer release may have migrated the store since this process opened it.
            if (
                self._version
                and self._connection.execute("PRAGMA user_version").fetchone()[0] > self._version
            ):
                self._format(self._version)
            result = work(self._connection)
            self._connection.execute("COMMIT")
            return result
        finally:
            if self._connection.in_transaction:
                self._connection.execute("ROLLBACK")

    def read_now(self, work: Callable[[Connection], T]) -> T:
        """For a process with no event loop, which has nothing else to do while it waits."""
        pauses = _pauses()
        while True:
            try:
                return self._transaction("BEGIN", work)
            except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
                time.sleep(self._pause_after(error, pauses))

    def is_current(self) -> bool:
        newest = len(migrations())
        return self.read_now(lambda _: self._format(newest)) == newest

    async def _patiently(self, attempt: Callable[[], T]) -> T:
        pauses = _pauses()
        while True:
            try:
                return attempt()
            except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
                await _sleep(self._pause_after(error, pauses))

    def _pause_after(self, error: sqlite3.Error | UnicodeDecodeError, pauses: Iterator[float]) -> float:
        """How long to wait before trying again. Raises if that would not help."""
        if isinstance(error, sqlite3.ProgrammingError):
            raise error
        if isinstance(error, UnicodeDecodeError):
            # SQLite's message quoted a damaged schema.
            raise self._damaged("its schema is not text") from None
        if _primary_code(error) == sqlite3.SQLITE_BUSY and (pause := next(pauses, None)):
            return pause
        raise self._explained(error) from None

    async def wait_for_news(self, heard: int, seconds: float) -> int:
        await _sleep(min(seconds, _LOOK_SECONDS))
        return heard + 1

    async def reclaim(self) -> None:
        def free_some() -> bool:
            self._connection.executescript("PRAGMA incremental_vacuum(5000)")
            return bool(self._connection.execute("PRAGMA freelist_count").fetchone()[0])

        # A store that was restored from a dump has lost the setting.
        if await self.read(lambda connection: connection.execute("PRAGMA auto_vacuum").fetchone()[0]):
            while await self._patiently(free_some):
                await _sleep(0.001)
        await self._set("wal_checkpoint(TRUNCATE)")

    def _explained(self, error: sqlite3.Error) -> MelraError:
        code = _primary_code(error)
        if code == sqlite3.SQLITE_BUSY:
            return StoreUnavailable(
                "store_locked",
                f"Another process has kept {self._path} locked for {BUSY_SECONDS:g} s.",
                "End that process (`fuser` names it), then ask again.",
            )
        if code == sqlite3.SQLITE_FULL or (
            code == sqlite3.SQLITE_IOERR and self._free_bytes() < _RESERVE_BYTES
        ):
            return self._full()
        return self._damaged(str(error)) if code in _DAMAGE else self._unwritable(str(error))

    def _full(self) -> MelraError:
        return StoreUnavailable(
            "store_full",
            f"The disk that holds {self._path} is full, and MELRA does nothing that it cannot record.",
            "Free some space, then ask again.",
        )

    def _damaged(self, reason: str) -> MelraError:
        return MelraError(
            "store_corrupt",
            f"{self._path} is damaged ({reason}).",
            "Restore it from a backup, or move it aside to start an empty one.",
        )

    def _unwritable(self, reason: str) -> MelraError:
        return StoreUnavailable(
            "store_unwritable",
            f"{self._path} cannot be used ({reason}).",
            "Check its disk's free space, and its permissions.",
        )

    def require_room(self, size_bytes: int) -> None:
        if size_bytes <= _SMALL_BYTES:
            return
        # Everything is written twice: to the log, and from there to the database.
        logged_bytes = 0
        with suppress(OSError):
            logged_bytes = os.path.getsize(f"{self._path}-wal")
        if self._free_bytes() < logged_bytes + 2 * size_bytes + _RESERVE_BYTES:
            raise self._full()

    def _free_bytes(self) -> float:
        with suppress(OSError):
            space = os.statvfs(self._path.parent)
            # A filesystem with no fixed size reports no blocks at all.
            if space.f_blocks:
                return space.f_bavail * space.f_frsize
        return float("inf")

    def close(self) -> None:
        self._connection.close()


def _pauses() -> Iterator[float]:
    deadline, pause = time.monotonic() + BUSY_SECONDS, 0.00025
    while time.monotonic() < deadline:
        yield (pause := min(pause * 2, 0.02))


async def _sleep(seconds: float) -> None:
    import trio  # Not at the top: it would double the time that `melra tasks` takes.

    await trio.sleep(seconds)


def _primary_code(error: sqlite3.Error) -> int:
    return int(getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)) & 0xFF


def _statements(script: str) -> Iterator[str]:
    # `executescript` would commit first, and a migration must be all or nothing.
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
    yield statement
