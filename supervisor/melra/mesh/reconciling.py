"""Bring a lease into line with the world, after a crash or a pane that died."""

from typing import NamedTuple

import trio

from melra.contract.canonical import JsonObject
from melra.mesh import holding
from melra.mesh.arguments import Reconcile
from melra.mesh.book import Page
from melra.mesh.closing import as_left, final_state
from melra.mesh.effects import Doing
from melra.mesh.ending import close_pane, discard_worktree, end_lease, lane_runs
from melra.mesh.mesh import Mesh
from melra.mesh.records import AgentLease, Answer, LeaseState

_UNFINISHED = ("provisioning", "orphaned")


class _Finding(NamedTuple):
    lease: AgentLease
    # What follows `preserved_` or `terminalized_`.
    reason: str
    ends_as: LeaseState | None = None


def _examinable(page: Page, mesh: Mesh, asked: Reconcile) -> AgentLease:
    mesh.fence(page, asked)
    return holding.owned_lease(page, asked.controller_id, asked.lease_id, asked.lease_type, mesh.panes.server)


async def _examine(mesh: Mesh, asked: Reconcile) -> _Finding:
    def read(page: Page) -> tuple[AgentLease, bool]:
        lease = _examinable(page, mesh, asked)
        return lease, page.records.leases.is_held(holding.lock_of(lease))

    lease, is_in_hand = await mesh.book.read(read)
    is_open = bool(lease.pane_id) and await mesh.panes.is_open(holding.tab_of(lease))
    if not lease.is_live or is_in_hand:
        return _Finding(lease, "live_pane" if is_open else "state")
    hosted = next((each for each in await mesh.lookout.look() if each.terminal == lease.terminal), None)
    if lease.state in _UNFINISHED:
        # It has never been handed anything, so unless a person has set it to work, nothing is lost.
        if hosted and hosted.status in ("working", "done"):
            return _Finding(lease, "live_pane")
        return _Finding(lease, "unfinished_start" if is_open else "missing_pane", "failed_closed")
    if (hosted and hosted.is_of(lease)) or await lane_runs(mesh, lease):
        return _Finding(lease, "live_pane" if is_open else "state")
    ends_as: LeaseState = "closed"
    if lease.lease_type == "writer":
        # Only a writer whose work was judged, and has a checkpoint, is released.
        ends_as = "failed_closed" if lease.state == "active" else "released"
    return _Finding(lease, "missing_agent" if is_open else "missing_pane", ends_as)


def _refuse_losing_an_answer(page: Page, lease: AgentLease) -> None:
    waiting = holding.outstanding(page, lease)
    holding.refuse_outstanding([each for each in waiting if page.find(Answer, each.answer_key)])


async def reconcile(mesh: Mesh, asked: Reconcile) -> JsonObject:
    await mesh.require_fence(asked, "lease_reconcile")
    lease, reason, ends_as = await _examine(mesh, asked)
    if ends_as is None:
        return {"action": f"preserved_{reason}", "lease": lease.shown()}
    await mesh.book.read(lambda page: _refuse_losing_an_answer(page, lease))
    if asked.dry_run:
        return {"action": f"would_terminalize_{reason}", "lease": lease.shown(), "terminalState": ends_as}

    async def work(doing: Doing) -> JsonObject:
        async with mesh.reserving() as take:

            def hold(page: Page) -> None:
                holding.require_state(_examinable(page, mesh, asked), (lease.state,))
                take(page, holding.lock_of(lease))

            await mesh.book.write(hold)
            with trio.CancelScope(shield=True):
                if lease.state in _UNFINISHED:
                    await close_pane(mesh, lease)
                    await discard_worktree(mesh, lease)
                    last = lease.but(failure=lease.failure or "agent_start_interrupted")
                else:
                    last = await as_left(mesh, lease.but(failure=reason if lease.state == "active" else None))
                ended = await mesh.book.write(
                    lambda page: end_lease(last, final_state(lease, last, ends_as), page), news=True
                )
        doing.observed |= ended.shown()
        return {"action": f"terminalized_{reason}", "lease": ended.shown(), "terminalState": ended.state}

    return await mesh.fenced(asked, "lease_reconcile", [lease.agent_name], ends_as, work, ends_something=True)
