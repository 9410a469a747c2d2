"""Standing approvals. Each is a lease that no process holds, so only its expiry or a revocation ends it."""

from contextlib import suppress
from typing import NamedTuple

from melra.contract.errors import MelraError
from melra.contract.standing import Standing
from melra.contract.task import Task
from melra.contract.times import stamp
from melra.store.database import Connection
from melra.store.leases import Leases
from melra.store.sealing import Sealer
from melra.store.sharing import Sharing, place

_PREFIX = "approval:"


class InForce(NamedTuple):
    terms: Standing
    uses: int


class StandingApprovals:
    def __init__(self, connection: Connection, sealer: Sealer, leases: Leases, sharing: Sharing) -> None:
        self._sql = connection.execute
        self._sealer = sealer
        self._leases = leases
        self._sharing = sharing

    def add(self, terms: Standing) -> None:
        """The task that was shown is its first use."""
        for resource, _ in self._leases.abandoned(_PREFIX, terms.workspace):
            self.end(resource.removeprefix(_PREFIX))
        self._leases.grant(_PREFIX + terms.id, terms.workspace, terms.owner, terms.expires_at)
        self._sql(
            "INSERT INTO standing_approvals (id, workspace, owner, uses, sealed_terms)"
            " VALUES (?, ?, ?, 1, ?)",
            (terms.id, place(terms.site, terms.workspace), terms.owner, self._sealed(terms, 1)),
        )

    def in_force(self, like: Task | None = None) -> list[InForce]:
        """All of them, or those of a task's workspace and owner. Soonest to end first."""
        caller = (place(like.site, like.workspace), like.owner) if like else ()
        where = " WHERE workspace = ? AND owner = ?" if caller else ""
        rows = list(self._sql(f"SELECT id, uses, sealed_terms FROM standing_approvals{where}", caller))
        live = []
        for name, uses, sealed in rows:
            # A row that was tampered with approves nothing, so its tasks come before the operator again.
            with suppress(MelraError):
                terms = Standing.model_validate_json(self._sealer.unseal(sealed, terms_context(name, uses)))
                # The terms are sealed and the lease is not, so a longer lease gains nothing.
                lasts = terms.expires_at > stamp(self._sharing.now()) and self._leases.is_held(_PREFIX + name)
                if lasts and (terms.times is None or uses < terms.times):
                    live.append(InForce(terms, uses))
        return sorted(live, key=lambda each: each.terms.expires_at)

    def use(self, standing: InForce) -> None:
        terms, uses = standing.terms, standing.uses + 1
        sql = "UPDATE standing_approvals SET uses = ?, sealed_terms = ? WHERE id = ?"
        self._sql(sql, (uses, self._sealed(terms, uses), terms.id))

    def end(self, standing_id: str) -> None:
        self._leases.revoke(_PREFIX + standing_id)
        self._sql("DELETE FROM standing_approvals WHERE id = ?", (standing_id,))

    def _sealed(self, terms: Standing, uses: int) -> bytes:
        return self._sealer.seal(terms.to_text().encode(), terms_context(terms.id, uses))


def terms_context(standing_id: str, uses: int) -> str:
    # The terms open only with the count that they were sealed with, so that it cannot be wound back.
    return f"standing approval {standing_id} after {uses} uses"
