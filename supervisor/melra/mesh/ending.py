"""The steps by which a lease comes to its end, however that comes about."""

from contextlib import suppress
from pathlib import Path

import trio

from melra.contract.errors import MelraError
from melra.contract.times import stamp
from melra.mesh import holding, turns, worktrees
from melra.mesh.book import Page
from melra.mesh.delivering import fail
from melra.mesh.mesh import Mesh
from melra.mesh.records import Activity, AgentLease, Answer, LeaseState

_GRACE_SECONDS = 20.0
_STEP_SECONDS = 0.05


async def lane_runs(mesh: Mesh, lease: AgentLease) -> bool:
    return await mesh.book.read(lambda page: page.records.leases.is_held(turns.lane_resource(lease.lease_id)))


async def close_pane(mesh: Mesh, lease: AgentLease) -> None:
    """Returns once the pane is seen to be gone, and its lane can change no more."""
    if not lease.pane_id:
        return
    tab = holding.tab_of(lease)
    await mesh.panes.close(tab)
    deadline = trio.current_time() + _GRACE_SECONDS
    while await lane_runs(mesh, lease) or await mesh.panes.is_open(tab):
        if trio.current_time() > deadline:
            cause = f"{lease.agent_name} is still running, {_GRACE_SECONDS:g} s after its pane was closed."
            raise MelraError("agent_still_running", cause, "End it, then call herdr_lease_reconcile.")
        await trio.sleep(_STEP_SECONDS)


async def discard_worktree(mesh: Mesh, lease: AgentLease) -> None:
    """Only what the mesh made for a start that failed, and only if it holds no work."""
    if lease.made_from and lease.branch and lease.base_commit:
        checkout, worktree = Path(lease.made_from), Path(lease.cwd)
        # If it cannot be removed it stays, and the lease still ends.
        with suppress(MelraError):
            await worktrees.discard_unused(
                mesh.environment, checkout, lease.branch, lease.base_commit, worktree
            )


def end_lease(lease: AgentLease, state: LeaseState, page: Page) -> AgentLease:
    for handoff in holding.outstanding(page, lease):
        fail(handoff, "identity_changed", page)
    page.records.leases.revoke(holding.lock_of(lease))
    page.drop(Answer, f"{lease.lease_id}/")
    if (lane := page.find(Activity, lease.lease_id)) and lane.is_live:
        page.put(lane.but(ended="Its lease has ended."))
    return page.put(
        lease.but(state=state, **{"released_at" if state == "released" else "closed_at": stamp()})
    )
