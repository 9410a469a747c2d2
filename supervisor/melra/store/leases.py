"""Leases: which process may act on a resource.

A holder that is seen to be dead loses its lease at once, and one that is seen alive keeps it. The
expiry decides for holders that cannot be seen. Each new lease has a higher fence, and a holder
shows its fence with every write, so one that has lost its lease can write nothing.
"""

import time
from datetime import timedelta
from typing import NamedTuple

from melra.contract.errors import MelraError
from melra.contract.times import stamp
from melra.store.database import Connection, damaged
from melra.store.holder import Holder
from melra.store.sharing import Sharing, place

LEASE_TIME = timedelta(seconds=30)
RENEW_SECONDS = LEASE_TIME.total_seconds() / 6
# By name too, since the fence of a transaction that was undone is given out again.
_IS_THIS = "resource = ? AND fence = ?"
_NO_PROCESS = Holder("", "", 0, 0, 0)


class Lease(NamedTuple):
    resource: str
    fence: int


class LeaseLost(MelraError):
    def __init__(self, lease: Lease) -> None:
        super().__init__(
            "lease_lost",
            f"This process lost {lease.resource} while it was stalled, or cut off from the store.",
            "Ask for its status.",
        )


def surely_held_until() -> float:
    """For a lease that is taken or renewed from now on, by the clock that executors share with this host."""
    return time.clock_gettime(time.CLOCK_BOOTTIME) + LEASE_TIME.total_seconds() * 2 / 3


def is_running_out(held_until: float) -> bool:
    return surely_held_until() - held_until > LEASE_TIME.total_seconds() / 3


def stored_name(resource: str, sharing: Sharing) -> str:
    """Every resource has an id of its own but the mesh's, which callers name."""
    return sharing.of_host(resource) if resource.startswith("mesh-") else resource


class Leases:
    def __init__(self, connection: Connection, holder: Holder, sharing: Sharing) -> None:
        self._sql = connection.execute
        self._me = holder
        self._sharing = sharing
        # Those that this transaction has taken or shown, and not given up.
        self.relied_on: set[Lease] = set()

    def is_held(self, resource: str) -> bool:
        row = self._sql(
            "SELECT host, boot_id, pid_namespace, pid, start_time, expires_at FROM leases WHERE resource = ?",
            (stored_name(resource, self._sharing),),
        ).fetchone()
        if row is None:
            return False
        alive = self._me.sees_alive(Holder(*row[:5]))
        return str(row[5]) > stamp(self._sharing.now()) if alive is None else alive

    def sightings(self, prefix: str) -> list[bool | None]:
        """For each lease of this kind, whether its holder lives. None if that cannot be seen."""
        sql = "SELECT host, boot_id, pid_namespace, pid, start_time FROM leases WHERE resource >= ?"
        prefix = stored_name(prefix, self._sharing)
        rows = self._sql(f"{sql} AND resource < ?", (prefix, prefix + "~"))
        return [self._me.sees_alive(Holder(*row)) for row in rows]

    def abandoned(self, prefix: str, workspace: str) -> list[tuple[str, str]]:
        """Each resource of this kind whose holder is gone, with its owner."""
        sql = "SELECT resource, owner FROM leases WHERE resource >= ? AND resource < ? AND workspace = ?"
        found = list(self._sql(sql, (prefix, prefix + "~", place(self._sharing.site, workspace))))
        return [(resource, owner) for resource, owner in found if not self.is_held(resource)]

    def acquire(self, resource: str, workspace: str, owner: str) -> Lease | None:
        terms = resource, workspace, owner, self._me, stamp(self._sharing.now() + LEASE_TIME)
        if (lease := self._insert(*terms)) is None and not self.is_held(resource):
            self.revoke(resource)
            lease = self._insert(*terms)
        if lease:
            self.relied_on.add(lease)
        return lease

    def grant(self, resource: str, workspace: str, owner: str, until: str) -> Lease:
        """A lease that belongs to its owner and to no process."""
        self.revoke(resource)
        if (lease := self._insert(resource, workspace, owner, _NO_PROCESS, until)) is None:
            raise damaged("lease")
        return lease

    def revoke(self, resource: str) -> None:
        self._sql("DELETE FROM leases WHERE resource = ?", (stored_name(resource, self._sharing),))

    def _insert(self, resource: str, workspace: str, owner: str, holder: Holder, until: str) -> Lease | None:
        name, where = stored_name(resource, self._sharing), place(self._sharing.site, workspace)
        rows = self._sql(
            "INSERT INTO leases (resource, workspace, owner, host, boot_id, pid_namespace, pid, start_time,"
            " expires_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING fence",
            (name, where, owner, *holder, until),
        )
        return next((Lease(resource, fence) for (fence,) in list(rows)), None)

    def require(self, lease: Lease) -> None:
        found = self._sql(f"SELECT 1 FROM leases WHERE {_IS_THIS}", self._key(lease))

        def check() -> None:
            if found.fetchone() is None:
                raise LeaseLost(lease)

        self._sharing.demand(check)
        self.relied_on.add(lease)

    def renew(self, lease: Lease) -> bool:
        until = stamp(self._sharing.now() + LEASE_TIME)
        sql = f"UPDATE leases SET expires_at = ? WHERE {_IS_THIS}"
        return self._sql(sql, (until, *self._key(lease))).rowcount > 0

    def release(self, lease: Lease) -> None:
        self._sql(f"DELETE FROM leases WHERE {_IS_THIS}", self._key(lease))
        self.relied_on.discard(lease)

    def _key(self, lease: Lease) -> tuple[str, int]:
        return stored_name(lease.resource, self._sharing), lease.fence
