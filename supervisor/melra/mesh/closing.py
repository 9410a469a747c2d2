"""The tools that close an agent. None of them touches a branch or a file."""

import hashlib
from functools import partial

import trio

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.gate.results import some
from melra.mesh import holding, scopes, writers
from melra.mesh.arguments import CleanUp, Close, ClosePane, Credentials, Release
from melra.mesh.book import Page
from melra.mesh.effects import Doing
from melra.mesh.ending import close_pane, end_lease
from melra.mesh.mesh import Mesh
from melra.mesh.panes import Agent
from melra.mesh.records import AgentLease, LeaseState, LeaseType

# While it closes, if that fails, and when it has.
_CLOSING: tuple[LeaseState, ...] = ("closing", "close_failed", "closed")
_RELEASING: tuple[LeaseState, ...] = ("releasing", "release_failed", "released")


async def close_reviewer(mesh: Mesh, asked: Close) -> JsonObject:
    return await _close(mesh, asked, "reviewer", "reviewer_close")


async def close_adopted(mesh: Mesh, asked: ClosePane) -> JsonObject:
    return await _close(mesh, asked, "adopted-pane", "pane_close")


async def release_writer(mesh: Mesh, asked: Release) -> JsonObject:
    return await _close(mesh, asked, "writer", "worker_release")


async def _close(mesh: Mesh, asked: Close, kind: LeaseType, action: str) -> JsonObject:
    closing, failed, closed = _RELEASING if kind == "writer" else _CLOSING

    def closable(page: Page) -> AgentLease:
        mesh.fence(page, asked)
        lease = holding.owned_lease(page, asked.controller_id, asked.lease_id, kind, mesh.panes.server)
        holding.refuse_outstanding(holding.outstanding(page, lease))
        # One whose closing was cut short can be closed again.
        return holding.require_state(lease, ("active", closing, failed))

    async def require_unmoved(lease: AgentLease) -> Agent:
        agent = holding.require_agent(await mesh.lookout.look(), lease)
        return holding.require_quiet(agent, asked.expected_state_change_seq)

    async def work(doing: Doing) -> JsonObject:
        lease = await mesh.book.read(closable)
        agent = await require_unmoved(lease)
        if isinstance(asked, Release):
            lease = await _judged(mesh, lease, asked)
        if isinstance(asked, ClosePane):
            lease = lease.but(checkpoint_ref=asked.checkpoint_ref, checkpoint_sha256=asked.checkpoint_sha256)
        output = await mesh.panes.read(agent.pane_id, "visible", asked.read_lines)
        await require_unmoved(lease)
        lease = lease.but(state=closing, capture_sha256=hashlib.sha256(output.encode()).hexdigest())
        async with mesh.reserving() as take:

            def commit(page: Page) -> None:
                closable(page)
                page.put(lease)
                take(page, holding.lock_of(lease))

            await doing.commit(mesh.book.write(commit))
            with trio.CancelScope(shield=True):
                try:
                    await close_pane(mesh, lease)
                except MelraError as error:
                    doing.doubt, stuck = error, lease.but(state=failed, failure=error.code)
                    await mesh.book.write(lambda page: page.put(stuck))
                    raise
                last = await as_left(mesh, lease.but(failure=None))
                ended = await mesh.book.write(
                    partial(end_lease, last, final_state(lease, last, closed)), news=True
                )
        doing.observed |= ended.shown()
        if ended.state != closed:
            cause = (
                f"{ended.agent_name} changed its work as it was closed, and that is not within its scopes."
            )
            raise MelraError(
                "lane_scope_violated", cause, "Its lease has ended. Read its branch before you use it."
            )
        return {"lease": ended.shown(), "terminalOutput": output}

    return await mesh.fenced(
        asked,
        action,
        [await name_of(mesh, asked.lease_id)],
        closed,
        work,
        ends_something=True,
        starts_tidy=True,
    )


async def name_of(mesh: Mesh, lease_id: str) -> str:
    lease = await mesh.book.read(lambda page: page.find(AgentLease, lease_id))
    return lease.agent_name if lease else lease_id


async def _judged(mesh: Mesh, lease: AgentLease, asked: Release) -> AgentLease:
    found = await writers.evidence_of(mesh, lease)
    writers.require_expected(found, lease.branch, asked, asked.expected_worktree_sha256)
    strayed = scopes.outside(lease, found.changed)
    if unaccepted := sorted(set(strayed).difference(asked.accept_out_of_scope)):
        raise MelraError(
            "lane_scope_violated",
            f"{lease.agent_name} has changed what lies outside its scopes: {some(unaccepted, 20)}.",
            "Have it take that back, or name each path in `accept_out_of_scope`, which the lease records.",
        )
    return writers.with_evidence(lease, found).but(out_of_scope=strayed)


async def as_left(mesh: Mesh, lease: AgentLease) -> AgentLease:
    """A writer can work in the background up to its last moment, so the record is of what it has left."""
    if lease.lease_type != "writer":
        return lease
    try:
        found = await writers.evidence_of(mesh, lease)
    except MelraError as error:
        return lease.but(failure=error.code, out_of_scope=None)
    left = writers.with_evidence(lease, found).but(out_of_scope=scopes.outside(lease, found.changed))
    has_moved = (left.head_commit, left.worktree_sha256) != (lease.head_commit, lease.worktree_sha256)
    return left.but(failure="changed_while_closing") if has_moved and lease.state != "active" else left


def final_state(judged: AgentLease, left: AgentLease, aim: LeaseState) -> LeaseState:
    """A writer is released only if what it has left strays no further than what was accepted."""
    is_within = left.out_of_scope is not None and set(left.out_of_scope) <= set(judged.out_of_scope or ())
    return "failed_closed" if aim == "released" and not is_within else aim


async def clean_up(mesh: Mesh, asked: CleanUp) -> JsonObject:
    await mesh.require_fence(asked, "reviewer_cleanup")
    leases, results = await mesh.book.read(lambda page: page.live(AgentLease)), []
    for lease in leases:
        if (lease.lease_type, lease.state, lease.controller_id) == (
            "reviewer",
            "active",
            asked.controller_id,
        ):
            results.append({"leaseId": lease.lease_id} | await _clean(mesh, asked, lease))
    return {"dryRun": asked.dry_run, "results": results}


async def _clean(mesh: Mesh, asked: CleanUp, lease: AgentLease) -> JsonObject:
    seen: JsonObject = {}
    try:
        agent = holding.require_agent(await mesh.lookout.look(), lease)
        seen = {"status": agent.status}
        holding.require_quiet(agent)
        holding.refuse_outstanding(await mesh.book.read(lambda page: holding.outstanding(page, lease)))
        if asked.dry_run:
            return {"action": "would_close", **seen}
        close = Close(
            **asked.model_dump(include={*Credentials.model_fields, "read_lines"}),
            lease_id=lease.lease_id,
            expected_state_change_seq=agent.seq,
        )
        return {"action": "closed", "result": await close_reviewer(mesh, close)}
    except MelraError as error:
        return {"action": "preserved", **seen, "error": str(error)}
