"""A transaction that sends nothing until a result is looked at, so that writes share a round trip."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from melra.contract.errors import MelraError
from melra.store.chain import SIGNED_HEAD
from melra.store.database import CommitUnknown
from melra.store.postgres.line import Line, Lost, rows_of

if TYPE_CHECKING:
    from psycopg.pq.abc import PGresult

_MAX_UNSENT_BYTES = 4 << 20


class Rows:
    def __init__(self, transaction: "Transaction") -> None:
        self._transaction = transaction
        self.result: PGresult | None = None

    def _answer(self) -> "PGresult":
        while self.result is None:
            self._transaction.flush()
        return self.result

    @property
    def rowcount(self) -> int:
        return self._answer().command_tuples or 0

    def fetchone(self) -> Any:
        return next(iter(self), None)

    def __iter__(self) -> Iterator[Any]:
        return iter(rows_of(self._answer()))


class _Known(list[Any]):
    rowcount = 0

    def fetchone(self) -> Any:
        return next(iter(self), None)


class Transaction:
    def __init__(self, line: Line) -> None:
        self._line = line
        self._unsent: list[tuple[bytes, Rows]] = []
        self._unsent_bytes = 0
        # Once a statement has failed so has the transaction, whoever caught the error.
        self._failure: MelraError | None = None
        self._head: tuple[tuple[str], _Known] | None = None
        self._announces = False
        self.roster = ""
        self._began_at = 0.0

    def begins_with(self, roster: str, seconds: float, chain: str, signed_head: str | None) -> None:
        """What every transaction needs, and so comes with its opening."""
        self.roster, self._began_at = roster, seconds
        self._head = (chain,), _Known([] if signed_head is None else [(signed_head,)])

    def now(self) -> datetime:
        """By the server's clock, when this transaction had its turn."""
        return datetime.fromtimestamp(self._began_at, UTC)

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Rows | _Known:
        if self._failure:
            raise self._failure
        if self._head and "chain_heads" in sql:
            if (sql, parameters) == (SIGNED_HEAD, self._head[0]):
                return self._head[1]
            self._head = None
        statement, rows = self._line.bound(sql, parameters), Rows(self)
        self._unsent.append((statement, rows))
        self._unsent_bytes += len(statement)
        if self._unsent_bytes > _MAX_UNSENT_BYTES:
            self.flush()
        return rows

    def announce(self) -> None:
        if not self._announces:
            self.execute("SELECT pg_notify('melra', id) FROM fleet")
        self._announces = True

    def flush(self) -> None:
        if self._failure:
            raise self._failure
        unsent, self._unsent, self._unsent_bytes = self._unsent, [], 0
        try:
            self._line.send(b";".join([statement for statement, _ in unsent]))
            for (_, rows), result in zip(unsent, self._line.results(), strict=False):
                rows.result = result
        except MelraError as error:
            self._failure = error
            raise

    def commit(self) -> None:
        self.execute("COMMIT")
        try:
            self.flush()
        except Lost as error:
            raise CommitUnknown(
                "store_commit_unknown",
                f"{error.cause} That was during a commit, which may have gone through.",
                "When it is back, look at what was recorded before you ask again.",
            ) from None

    def require_whole(self) -> None:
        if self._failure:
            raise self._failure

    def abandon(self) -> None:
        """It does not wait for the answer."""
        if self._line.is_open:
            with suppress(MelraError):
                self._line.send(b"ROLLBACK")
