"""What one caller may hold at once, so that it cannot starve the rest."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import trio

from melra.serve.web.refusals import Refusal

# The last quarter of a total is kept for callers that hold fewer than this.
_MODEST = 4


@dataclass(frozen=True)
class Limits:
    connections_each: int = 128
    # With the lobby and the sandboxes, this stays under the usual limit of 1,024 descriptors.
    connections: int = 512
    lobby: int = 128
    requests_each: int = 64
    requests: int = 512
    sessions_each: int = 32
    sessions: int = 512
    head_bytes: int = 32_768
    # For a request's head, for its body, and for each part of an answer to be taken.
    head_seconds: float = 10
    body_seconds: float = 30
    send_seconds: float = 30
    # How long a stream of events may be silent.
    keep_alive_seconds: float = 15
    # Longer than clients keep a spare connection, so that they do not send on one as it closes.
    idle_connection_seconds: float = 120
    idle_session_seconds: float = 24 * 3600
    # At the limit, a session that has been unused for this long gives way to its owner's new one.
    spare_session_seconds: float = 60


class Shares:
    def __init__(self, what: str, each: int, total: int) -> None:
        self._what, self._each, self._total = what, each, total
        self._held = Counter[str]()

    @property
    def in_use(self) -> int:
        return self._held.total()

    def has_room(self, owner: str) -> bool:
        held = self._held[owner]
        ceiling = self._total if held < _MODEST else self._total * 3 // 4
        return held < self._each and self.in_use < ceiling

    def refusal(self, owner: str) -> Refusal:
        cause = (
            f"You have {self._each} {self._what} open, which is the limit."
            if self._held[owner] >= self._each
            else f"The supervisor has no room for more {self._what}."
        )
        fix = "Nothing was done. End some, or try again shortly."
        return Refusal(f"too_many_{self._what}", cause, fix, headers={"Retry-After": "1"})

    def take(self, owner: str) -> None:
        if not self.has_room(owner):
            raise self.refusal(owner)
        self._held[owner] += 1

    def release(self, owner: str) -> None:
        self._held -= Counter([owner])

    @contextmanager
    def holding(self, owner: str) -> Iterator[None]:
        self.take(owner)
        try:
            yield
        finally:
            self.release(owner)


class Lobby:
    """Connections that have not yet shown a right to be served.

    When it is full, the oldest of the peer that has the most is closed. Were the newest turned away, anyone
    could lock out a caller who has the token.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._waiting: dict[trio.CancelScope, str] = {}

    def __len__(self) -> int:
        return len(self._waiting)

    def enter(self, connection: trio.CancelScope, peer: str) -> None:
        self._waiting[connection] = peer
        if len(self._waiting) > self._size:
            [(greediest, _)] = Counter(self._waiting.values()).most_common(1)
            oldest = next(each for each, its_peer in self._waiting.items() if its_peer == greediest)
            self.leave(oldest)
            oldest.cancel()

    def leave(self, connection: trio.CancelScope) -> None:
        self._waiting.pop(connection, None)


class Seat:
    """One connection's place: in the lobby, and then in its caller's share."""

    def __init__(self, lobby: Lobby, shares: Shares, connection: trio.CancelScope, peer: str) -> None:
        self._lobby, self._shares, self._connection = lobby, shares, connection
        self.owner: str | None = None
        lobby.enter(connection, peer)

    def give_to(self, owner: str) -> None:
        if owner != self.owner:
            self._shares.take(owner)
            self.close()
            self.owner = owner

    def close(self) -> None:
        self._lobby.leave(self._connection)
        if self.owner is not None:
            self._shares.release(self.owner)
            self.owner = None
