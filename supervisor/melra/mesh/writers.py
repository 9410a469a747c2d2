"""A writer's Git evidence: what it is now, and whether that is what the caller expects."""

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.mesh import holding, scopes, worktrees
from melra.mesh.arguments import Expected, OfWriter
from melra.mesh.mesh import Mesh
from melra.mesh.panes import leased_agent
from melra.mesh.records import AgentLease
from melra.mesh.worktrees import Evidence

_PATHS_LISTED = 1000


def require_expected(
    found: Evidence, branch: str | None, asked: Expected, worktree_sha256: str | None
) -> None:
    for what, is_now, was_expected in (
        ("branch", found.branch, branch),
        ("head", found.head, asked.expected_head),
        ("status", found.status_sha256, asked.expected_status_sha256),
        ("content", found.worktree_sha256, worktree_sha256 or found.worktree_sha256),
    ):
        if is_now != was_expected:
            cause = f"The worktree's {what} is {is_now}, not {was_expected}."
            raise MelraError(f"worktree_{what}_mismatch", cause, "Look at what has changed, then ask again.")


async def evidence_of(mesh: Mesh, lease: AgentLease) -> Evidence:
    found = await worktrees.inspect(mesh.environment, lease.cwd, lease.base_commit or "", lease.start_commit)
    if (found.worktree, found.git_dir) != (lease.worktree, lease.git_dir):
        raise MelraError(
            "worktree_replaced", f"{lease.cwd} is not the worktree that was leased.", "Put it back."
        )
    return found


def with_evidence(lease: AgentLease, found: Evidence) -> AgentLease:
    digests = {"git_status_sha256": found.status_sha256, "worktree_sha256": found.worktree_sha256}
    return lease.but(head_commit=found.head, **digests)


async def unreleased_writer(mesh: Mesh, asked: OfWriter) -> AgentLease:
    server = mesh.panes.server
    lease = await mesh.book.read(
        lambda page: holding.owned_lease(page, asked.controller_id, asked.lease_id, "writer", server)
    )
    return holding.require_state(lease, ("active", "releasing", "release_failed"))


async def inspect_lane(mesh: Mesh, asked: OfWriter) -> JsonObject:
    lease = await unreleased_writer(mesh, asked)
    found, agent = await evidence_of(mesh, lease), leased_agent(await mesh.lookout.look(), lease)
    return {
        "writerLeaseId": lease.lease_id,
        "branch": found.branch,
        "baseCommit": lease.base_commit,
        "headCommit": found.head,
        "gitStatusSha256": found.status_sha256,
        "worktreeSha256": found.worktree_sha256,
        "clean": found.is_clean,
        "changedCount": len(found.changed),
        "changed": found.changed[:_PATHS_LISTED],
        "outOfScope": scopes.outside(lease, found.changed),
        **({"agent": agent.shown()} if agent else {}),
    }
