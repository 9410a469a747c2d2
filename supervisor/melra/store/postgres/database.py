"""The PostgreSQL database, shared by every host of a fleet.

Writes are serial, as in SQLite: each begins by locking one table, and so sees every commit before it. The
server ends a session that holds that lock and says nothing, so a frozen host stalls the others only briefly.
"""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from melra.contract.errors import MelraError
from melra.store.database import T, damaged
from melra.store.membership import URL_VARIABLE, membership_path, read_membership
from melra.store.postgres.address import Address
from melra.store.postgres.line import Line, Lost, rows_of
from melra.store.postgres.transaction import Transaction

if TYPE_CHECKING:
    import trio

BUSY_SECONDS = 15.0
STALL_SECONDS = 5.0
TAKE_TURN = "LOCK TABLE fleet IN EXCLUSIVE MODE"
_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
_WRITE = "BEGIN ISOLATION LEVEL READ COMMITTED"
_OPENING = (
    "SELECT format, roster, date_part('epoch', clock_timestamp()),"
    " (SELECT signed_head FROM chain_heads WHERE chain = ?),"
    " (SELECT sequence FROM chain_entries WHERE chain = ? ORDER BY sequence DESC LIMIT 1) FROM fleet"
)
_RELISTEN_SECONDS = 0.5


def migrations() -> list[str]:
    """The format version is the number of these that a database has had."""
    folder = Path(__file__).parents[1] / "migrations" / "postgres"
    return [script.read_text() for script in sorted(folder.glob("*.sql"))]


class PostgresDatabase:
    def __init__(self, url: str) -> None:
        self.address = Address(url)
        # This host's, whose head comes with the opening of each transaction.
        self.chain = ""
        self.era = 0
        self._newest = len(migrations())
        # Two, so that reading goes on while a write waits for its turn.
        self._reader = Line(self.address)
        self._writer = Line(
            self.address,
            f"SET lock_timeout = {BUSY_SECONDS * 1000:.0f};"
            f" SET idle_in_transaction_session_timeout = {STALL_SECONDS * 1000:.0f};"
            " SELECT set_config('synchronous_commit', 'on', false)"
            " WHERE current_setting('synchronous_commit') = 'off'",
        )
        self._listener = Line(self.address, "LISTEN melra")
        self._news = 0

    @cached_property
    def _turns(self) -> "dict[Line, trio.Lock]":
        import trio

        return {line: trio.Lock() for line in (self._reader, self._writer, self._listener)}

    async def connect(self) -> None:
        await self._writer.open()

    def fleet(self, *, create: bool) -> str | None:
        """Brings the format up to date, and returns the fleet's id. None if there is no store yet."""
        found = self.unlocked(self._identify)
        if (found is None and create) or (found and found[1] < self._newest):
            found = self.unlocked(self._upgrade)
        return found[0] if found else None

    def _identify(self, transaction: Transaction) -> tuple[str, int] | None:
        sql = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
        if not (tables := {name for (name,) in transaction.execute(sql)}):
            return None
        if not tables >= {"fleet", "chain_heads"}:
            raise MelraError(
                "store_foreign",
                f"The database {self.address.name} holds another program's tables. It is untouched.",
                "Give MELRA a database of its own.",
            )
        if (row := transaction.execute("SELECT id, format FROM fleet").fetchone()) is None:
            raise damaged("fleet")
        self._require_known(row[1])
        return row[0], row[1]

    def _upgrade(self, transaction: Transaction) -> tuple[str, int] | None:
        # Asked again under a lock, since another process may have got here first.
        transaction.execute("SELECT pg_advisory_xact_lock(hashtext('melra ' || current_schema()))")
        if found := self._identify(transaction):
            transaction.execute(TAKE_TURN)
        for script in migrations()[found[1] if found else 0 :]:
            transaction.execute(f"{script}\n")
            transaction.flush()
        transaction.execute("UPDATE fleet SET format = ?", (self._newest,))
        return self._identify(transaction)

    def _require_known(self, version: int) -> None:
        if version > self._newest:
            raise MelraError(
                "store_too_new",
                f"The database {self.address.name} has format {version}, and this release reads up to"
                f" {self._newest}. It is untouched.",
                "Upgrade MELRA.",
            )

    def unlocked(self, work: Callable[[Transaction], T]) -> T:
        """A durable write that takes no turn unless it asks for one. It holds up the whole process."""
        if not self._writer.is_open:
            self._writer.open_now()
        transaction = Transaction(self._writer)
        transaction.execute(_WRITE)
        return _committed(transaction, work)

    async def read(self, work: Callable[[Transaction], T]) -> T:
        return await self._within(self._reader, _READ, lambda transaction: _looked(transaction, work))

    async def write(self, work: Callable[[Transaction], T], *, durable: bool) -> T:
        begin = f"{_WRITE}; {'' if durable else 'SET LOCAL synchronous_commit = off; '}{TAKE_TURN}"
        return await self._within(self._writer, begin, lambda transaction: _committed(transaction, work))

    async def _within(self, line: Line, begin: str, work: Callable[[Transaction], T]) -> T:
        # Like SQLite, it lets other tasks in only when it has to wait.
        if (turn := self._turns[line]).locked():
            await turn.acquire()
        else:
            turn.acquire_nowait()
        try:
            return work(await self._begun(line, begin))
        finally:
            turn.release()

    async def _begun(self, line: Line, begin: str) -> Transaction:
        while True:
            if is_new := not line.is_open:
                await line.open()
                self.era += 1
            transaction, opening = Transaction(line), [(begin, ()), (_OPENING, (self.chain, self.chain))]
            try:
                return self._opened(transaction, await line.exchange(opening, BUSY_SECONDS + STALL_SECONDS))
            except MelraError as error:
                transaction.abandon()
                # An idle connection learns only now that the server has restarted.
                if is_new or not isinstance(error, Lost):
                    raise

    def _opened(self, transaction: Transaction, results: list[Any]) -> Transaction:
        if len(rows := rows_of(results[-1])) != 1:
            raise damaged("fleet")
        version, roster, seconds, signed_head, last = rows[0]
        self._require_known(version)
        transaction.begins_with(roster, seconds, self.chain, signed_head, last)
        return transaction

    def read_now(self, work: Callable[[Transaction], T]) -> T:
        """For a process with no event loop."""
        if not self._reader.is_open:
            self._reader.open_now()
        transaction = Transaction(self._reader)
        transaction.execute(_READ)
        return _looked(transaction, work)

    async def wait_for_news(self, heard: int, seconds: float) -> int:
        import trio

        with trio.move_on_after(seconds):
            async with self._turns[self._listener]:
                while self._news == heard:
                    try:
                        if self._listener.is_open:
                            self._news += await self._listener.notifications()
                        else:
                            await self._listener.open()
                            # Anything may have happened while nobody listened.
                            self._news += 1
                    except Lost:
                        await trio.sleep(_RELISTEN_SECONDS)
        return self._news

    def require_room(self, size_bytes: int) -> None:
        """The server's disk cannot be seen from here. It refuses a write that does not fit."""

    async def reclaim(self) -> None:
        """Autovacuum does it."""

    def close(self) -> None:
        for line in (self._reader, self._writer, self._listener):
            line.close()


def find_fleet(database: PostgresDatabase, home: Path, *, create: bool) -> str | None:
    """A home signs one chain, so it never goes on in a second database."""
    joined = read_membership(home)
    fleet = database.fleet(create=create and not joined)
    if joined and fleet != joined.fleet:
        raise MelraError(
            "store_other_fleet",
            f"The database {database.address.name} is not the one that {membership_path(home)} names.",
            f"Correct {URL_VARIABLE}, or restore the database. To start afresh, use a new MELRA_HOME.",
        )
    return fleet


def _done(transaction: Transaction, work: Callable[[Transaction], T]) -> T:
    try:
        return work(transaction)
    finally:
        # A check that was put off came before whatever else went wrong.
        transaction.require_whole()


def _looked(transaction: Transaction, work: Callable[[Transaction], T]) -> T:
    try:
        return _done(transaction, work)
    finally:
        transaction.abandon()


def _committed(transaction: Transaction, work: Callable[[Transaction], T]) -> T:
    try:
        result = _done(transaction, work)
        transaction.commit()
    except BaseException:
        transaction.abandon()
        raise
    return result
