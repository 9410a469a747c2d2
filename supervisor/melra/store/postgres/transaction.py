"""A transaction that sends nothing until a result is looked at, so that writes share a round trip."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from melra.contract.errors import MelraError
from melra.store.chain import PAST_THE_HEAD, SIGNED_HEAD
from melra.store.database import CommitUnknown
from melra.store.postgres.line import Line, Lost, rows_of
from melra.store.postgres.statements import Statement

if TYPE_CHECKING:
    from psycopg.pq.abc import PGresult

_MAX_UNSENT = 100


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
        self._unsent: list[tuple[Statement, Rows]] = []
        # Once a statement has failed so has the transaction, whoever caught the error.
        self._failure: Exception | None = None
        self._demands: list[Callable[[], None]] = []
        # This host's chain: its name, its signed head and its last entry. None once either is written.
        self._chain: tuple[str, str | None, int | None] | None = None
        self._announces = False
        self.roster = ""
        self._began_at = 0.0

    def begins_with(
        self, roster: str, seconds: float, chain: str, signed_head: str | None, last: int | None
    ) -> None:
        """What every transaction needs, and so comes with its opening."""
        self.roster, self._began_at = roster, seconds
        self._chain = chain, signed_head, last

    def now(self) -> datetime:
        """By the server's clock, when this transaction had its turn."""
        return datetime.fromtimestamp(self._began_at, UTC)

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Rows | _Known:
        if self._failure:
            raise self._failure
        if self._chain and "chain_" in sql:
            chain, signed_head, last = self._chain
            if sql == SIGNED_HEAD and parameters[0] == chain:
                return _Known([] if signed_head is None else [(signed_head,)])
            if sql == PAST_THE_HEAD and parameters[0] == chain:
                return _Known([] if last is None or last <= parameters[1] else [(1,)])
            if not sql.startswith("SELECT"):
                self._chain = None
        self._unsent.append(((sql, parameters), rows := Rows(self)))
        if len(self._unsent) > _MAX_UNSENT:
            self.flush()
        return rows

    def demand(self, check: Callable[[], None]) -> None:
        """It is made with the next round trip, and before anything that follows it is looked at."""
        self._demands.append(check)

    def announce(self) -> None:
        if not self._announces:
            self.execute("SELECT pg_notify('melra', id) FROM fleet")
        self._announces = True

    def flush(self) -> None:
        if self._failure:
            raise self._failure
        unsent, self._unsent = self._unsent, []
        try:
            self._line.send([statement for statement, _ in unsent])
            for (_, rows), result in zip(unsent, self._line.results(), strict=False):
                rows.result = result
            while self._demands:
                self._demands.pop(0)()
        except Exception as error:
            self._failure = error
            raise

    def commit(self) -> None:
        self.require_whole()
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
        if self._demands:
            self.flush()
        if self._failure:
            raise self._failure

    def abandon(self) -> None:
        """It does not wait for the answer."""
        if self._line.is_open:
            with suppress(MelraError):
                self._line.send([("ROLLBACK", ())])
