"""Leases: which process may act on a resource.

A holder that is seen to be dead loses its lease at once, and one that is seen alive keeps it. The
expiry decides for holders that cannot be seen. Each new lease has a higher fence, and a holder
shows its fence with every write, so one that has lost its lease can write nothing.
"""

from datetime import timedelta
from typing import NamedTuple

from melra.contract.errors import MelraError
from melra.contract.times import now, stamp
from melra.store.database import Connection
from melra.store.holder import Holder

LEASE_TIME = timedelta(seconds=30)
_NO_PROCESS = Holder("", "", 0, 0, 0)


class Lease(NamedTuple):
    resource: str
    fence: int


class LeaseLost(MelraError):
    def __init__(self, lease: Lease) -> None:
        super().__init__(
            "lease_lost",
            f"Another process took over {lease.resource} while this one was stalled.",
            "Ask for its status.",
        )


class Leases:
    def __init__(self, connection: Connection, holder: Holder) -> None:
        self._sql = connection.execute
        self._me = holder

    def is_held(self, resource: str) -> bool:
        row = self._sql(
            "SELECT host, boot_id, pid_namespace, pid, start_time, expires_at FROM leases WHERE resource = ?",
            (resource,),
        ).fetchone()
        if row is None:
            return False
        alive = self._me.sees_alive(Holder(*row[:5]))
        return str(row[5]) > stamp() if alive is None else alive

    def sightings(self, prefix: str) -> list[bool | None]:
        """For each lease of this kind, whether its holder lives. None if that cannot be seen."""
        sql = "SELECT host, boot_id, pid_namespace, pid, start_time FROM leases WHERE resource >= ?"
        rows = self._sql(f"{sql} AND resource < ?", (prefix, prefix + "~"))
        return [self._me.sees_alive(Holder(*row)) for row in rows]

    def abandoned(self, prefix: str, workspace: str) -> list[tuple[str, str]]:
        """Each resource of this kind whose holder is gone, with its owner."""
        sql = "SELECT resource, owner FROM leases WHERE resource >= ? AND resource < ? AND workspace = ?"
        found = list(self._sql(sql, (prefix, prefix + "~", workspace)))
        return [(resource, owner) for resource, owner in found if not self.is_held(resource)]

    def acquire(self, resource: str, workspace: str, owner: str) -> Lease | None:
        if self.is_held(resource):
            return None
        return self._replace(resource, workspace, owner, self._me, stamp(now() + LEASE_TIME))

    def grant(self, resource: str, workspace: str, owner: str, until: str) -> Lease:
        """A lease that belongs to its owner and to no process."""
        return self._replace(resource, workspace, owner, _NO_PROCESS, until)

    def revoke(self, resource: str) -> None:
        self._sql("DELETE FROM leases WHERE resource = ?", (resource,))

    def _replace(self, resource: str, workspace: str, owner: str, holder: Holder, until: str) -> Lease:
        self.revoke(resource)
        [(fence,)] = self._sql(
            "INSERT INTO leases (resource, workspace, owner, host, boot_id, pid_namespace, pid, start_time,"
            " expires_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING fence",
            (resource, workspace, owner, *holder, until),
        )
        return Lease(resource, fence)

    def require(self, lease: Lease) -> None:
        if self._sql("SELECT 1 FROM leases WHERE fence = ?", (lease.fence,)).fetchone() is None:
            raise LeaseLost(lease)

    def renew(self, lease: Lease) -> bool:
        until = stamp(now() + LEASE_TIME)
        return (
            self._sql("UPDATE leases SET expires_at = ? WHERE fence = ?", (until, lease.fence)).rowcount > 0
        )

    def release(self, lease: Lease) -> None:
        # By name too, since the fence of a transaction that was undone is given out again.
        self._sql("DELETE FROM leases WHERE resource = ? AND fence = ?", lease)
