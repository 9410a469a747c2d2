"""All that the store asks of a database."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

from melra.contract.errors import MelraError

T = TypeVar("T")


class StoreUnavailable(MelraError):
    """Nothing was written, and the same work may succeed later."""


class CommitUnknown(StoreUnavailable):
    """Unlike the others, it may have been written. The leases that it relied on are lost."""


def forged(what: str) -> MelraError:
    cause = f"The stored {what} was not written by a host of this fleet, or was changed since."
    return MelraError("store_corrupt", cause, "Find out who can write to the database, and restore it.")


def damaged(what: str) -> MelraError:
    return MelraError("store_corrupt", f"A stored {what} is damaged.", "Restore the store from a backup.")


class Rows(Protocol):
    @property
    def rowcount(self) -> int: ...

    def fetchone(self) -> Any: ...

    def __iter__(self) -> Iterator[Any]: ...


class Connection(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Rows: ...


class Database(Protocol):
    async def read(self, work: Callable[[Connection], T]) -> T:
        """Run `work` on one snapshot."""

    async def write(self, work: Callable[[Connection], T], *, durable: bool) -> T:
        """Run `work` in one serial transaction, undone if it raises.

        A commit survives the process either way. A durable one, and all before it, survive the power.
        """

    async def wait_for_news(self, heard: int, seconds: float) -> int:
        """Returns once something may have been announced since the call that returned `heard`."""

    def require_room(self, size_bytes: int) -> None:
        """Raise `StoreUnavailable` unless this much can be stored with room left to record outcomes."""

    async def reclaim(self) -> None:
        """Give the space of what was deleted back to the filesystem."""

    def close(self) -> None: ...
