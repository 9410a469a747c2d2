"""One connection, which sends statements in batches.

Each batch is one message of the simple protocol. With the extended one, a client that froze between two
messages would look busy to the server, which would then never time its transaction out.
"""

import select
import time
from collections.abc import Callable, Sequence
from typing import Any

from melra.contract.errors import MelraError
from melra.store.database import StoreUnavailable
from melra.store.postgres.address import Address, invalid_url
from melra.store.postgres.statements import Speller, Statement

try:
    import psycopg
    from psycopg import pq
    from psycopg.conninfo import conninfo_to_dict
    from psycopg.pq.abc import PGresult
except ImportError:
    raise MelraError(
        "store_driver_missing",
        "The store is PostgreSQL, and its driver is not installed.",
        "Run `pip install 'psycopg[binary]'` in MELRA's environment, or install MELRA's extra `postgres`.",
    ) from None

# For a statement within a transaction, which holds up the whole process. A dead peer shows much sooner.
ANSWER_SECONDS = 120.0
# An answer that takes longer than this is awaited, so that other tasks go on.
_PROMPT_SECONDS = 0.02
# The URL can override each.
_DEFAULTS = {
    "application_name": "melra",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
}
_SETTINGS = "SET bytea_output = hex; SET extra_float_digits = 3; SET jit = off; SET tcp_user_timeout = '10s'"
_FAILED = int(pq.ExecStatus.FATAL_ERROR)
# By the id of the type. Any other is text.
_LOADERS: dict[int, Callable[[bytes], Any]] = {
    16: b"t".__eq__,
    17: lambda value: bytes.fromhex(value[2:].decode()),
    **dict.fromkeys((20, 21, 23, 1700), int),
    701: float,
}


class Lost(StoreUnavailable):
    """The connection is gone, and with it any transaction that had not committed."""


class Duplicate(MelraError):
    """A row has the key of another."""


class Line:
    def __init__(self, address: Address, settings: str = "") -> None:
        self._address = address
        self._settings = f"{_SETTINGS}; {settings}"
        self._connection: psycopg.Connection[Any] | None = None
        self._owes_results = False
        self._results: list[PGresult] = []
        self._refusal: MelraError | None = None

    @property
    def is_open(self) -> bool:
        return self._connection is not None

    def open_now(self) -> None:
        self._adopt(self._connect())

    async def open(self) -> None:
        import trio

        self._adopt(await trio.to_thread.run_sync(self._connect, abandon_on_cancel=True))

    def _connect(self) -> "psycopg.Connection[Any]":
        try:
            given: dict[str, Any] = _DEFAULTS | conninfo_to_dict(self._address.url)
        except (psycopg.Error, ValueError):
            raise invalid_url() from None
        try:
            given["client_encoding"] = "UTF8"
            connection = psycopg.connect(autocommit=True, **given)
            settled = connection.pgconn.exec_(self._settings.encode())
        except psycopg.ProgrammingError:
            raise invalid_url() from None
        except (psycopg.Error, UnicodeError) as error:
            raise self._unreachable(str(error)) from None
        if settled.status == _FAILED:
            connection.close()
            raise self._unreachable(_message(settled))
        return connection

    def _adopt(self, connection: "psycopg.Connection[Any]") -> None:
        self._connection, self._pg, self._owes_results = connection, connection.pgconn, False
        self._speller = Speller(pq.Escaping(self._pg).escape_literal)
        self._refusal = None

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def send(self, batch: Sequence[Statement]) -> None:
        if self._owes_results:
            self.results()
        try:
            self._pg.send_query(self._speller.message(batch))
            self._owes_results, self._results, self._refusal = True, [], None
            while self._pg.flush():
                if not self._poll(select.POLLIN | select.POLLOUT, ANSWER_SECONDS):
                    raise self._silent(ANSWER_SECONDS)
                self._pg.consume_input()
        except psycopg.Error as error:
            raise self._lost(str(error)) from None
        except (TypeError, UnicodeError):
            # The speller may take for prepared what was never sent.
            self.close()
            raise

    async def exchange(self, batch: Sequence[Statement], seconds: float) -> list[PGresult]:
        """For a batch that may have to wait. Being cancelled closes the connection."""
        try:
            await self._answered(seconds)
            self.send(batch)
            await self._answered(seconds)
            return self._taken()
        except psycopg.Error as error:
            raise self._lost(str(error)) from None
        except BaseException:
            if self._owes_results:
                self.close()
            raise

    async def _answered(self, seconds: float) -> None:
        prompt_until = time.monotonic() + _PROMPT_SECONDS
        while not self._collect():
            if not self._poll(select.POLLIN, prompt_until - time.monotonic()):
                import trio

                with trio.move_on_after(seconds) as waiting:
                    await trio.lowlevel.wait_readable(self._pg.socket)
                if waiting.cancelled_caught and not self._poll(select.POLLIN, 0):
                    raise self._silent(seconds)
            self._pg.consume_input()

    def results(self) -> list[PGresult]:
        """One for each statement of the last batch."""
        try:
            while not self._collect():
                if not self._poll(select.POLLIN, ANSWER_SECONDS):
                    raise self._silent(ANSWER_SECONDS)
                self._pg.consume_input()
        except psycopg.Error as error:
            raise self._lost(str(error)) from None
        return self._taken()

    def _collect(self) -> bool:
        """Whether every result has come."""
        while self._owes_results and not self._pg.is_busy():
            if (result := self._pg.get_result()) is None:
                self._owes_results = False
            elif result.status != _FAILED:
                if result.command_status != b"PREPARE":
                    self._results.append(result)
            elif result.error_field(pq.DiagnosticField.SEVERITY_NONLOCALIZED) == b"ERROR":
                self._refusal = self._explained(result)
            else:
                raise self._lost(_message(result))
        return not self._owes_results

    def _taken(self) -> list[PGresult]:
        if self._refusal:
            # Which of its statements were prepared is not known.
            self.close()
            raise self._refusal
        return self._results

    async def notifications(self) -> int:
        """Waits for the server to say something. Returns how many notifications it sent."""
        import trio

        try:
            if not (count := len(list(iter(self._pg.notifies, None)))):
                await trio.lowlevel.wait_readable(self._pg.socket)
                self._pg.consume_input()
            return count
        except psycopg.Error as error:
            raise self._lost(str(error)) from None

    def _poll(self, events: int, seconds: float) -> bool:
        waiting = select.poll()
        waiting.register(self._pg.socket, events)
        return bool(waiting.poll(max(0, seconds) * 1000))

    def _silent(self, seconds: float) -> Lost:
        return self._lost(f"it gave no answer in {seconds:g} s")

    def _lost(self, reason: str) -> Lost:
        self.close()
        return self._unreachable(reason)

    def _unreachable(self, reason: str) -> Lost:
        fix = "Ask again when it is back. No effect starts meanwhile."
        if "password" in reason:
            fix = "Give the right password in MELRA_DATABASE_URL, or in ~/.pgpass."
        cause = f"The database {self._address.name} cannot be reached ({self._address.scrubbed(reason)})."
        return Lost("store_unreachable", cause, fix)

    def _explained(self, result: PGresult) -> MelraError:
        state = (result.error_field(pq.DiagnosticField.SQLSTATE) or b"").decode()
        said = f"The database {self._address.name} said: {self._address.scrubbed(_message(result))}."
        if state in ("55P03", "40P01"):
            fix = "End the session that holds the lock (`pg_locks` names it), then ask again."
            return StoreUnavailable("store_locked", said, fix)
        if state == "53100":
            return StoreUnavailable("store_full", said, "Free some space on its server, then ask again.")
        if state in ("42501", "3F000") or state[:2] in ("25", "40", "53", "54", "55", "57", "58"):
            fix = (
                "Check that it is the primary, and that this role may create and write tables in its schema."
            )
            return StoreUnavailable("store_unwritable", said, fix)
        return (Duplicate if state == "23505" else MelraError)(
            "store_corrupt", said, "Restore it from a backup."
        )


def rows_of(result: PGresult) -> list[tuple[Any, ...]]:
    loaders = [_LOADERS.get(result.ftype(column), bytes.decode) for column in range(result.nfields)]
    return [
        tuple(
            [
                None if (value := result.get_value(row, column)) is None else load(value)
                for column, load in enumerate(loaders)
            ]
        )
        for row in range(result.ntuples)
    ]


def _message(result: PGresult) -> str:
    said = result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or result.error_message
    return said.decode(errors="replace")
