"""The tools that list what the mesh holds."""

from collections.abc import Awaitable, Callable

import melra
from melra.contract.canonical import JsonObject
from melra.mesh.arguments import Arguments, OfAnyController
from melra.mesh.book import Page
from melra.mesh.holding import LOCKS
from melra.mesh.mesh import Mesh
from melra.mesh.panes import Agent, leased_agent
from melra.mesh.records import AgentLease, LeaseType

_CAPABILITIES = (
    *("batch-handoff", "controller-cli", "controller-fencing", "handoff-receipts", "lease-reconciliation"),
    *("owned-pane-cleanup", "owned-reviewer-tabs", "owned-worker-lanes", "owned-worker-host-verification"),
    "python-requirements-bootstrap",
)
# By whether a holder is seen alive. The first that applies is given.
_LOCK_STATES = {
    True: ("active", "A running bridge is at work on one. It holds up no other."),
    None: ("indeterminate", "Its holder cannot be seen from here, so it lapses within 30 s."),
    False: ("stale", "Its holder has died. It holds up nothing."),
}


async def bridge_status(mesh: Mesh, _: Arguments) -> JsonObject:
    def state_of(page: Page, kind: str) -> JsonObject:
        seen = page.records.leases.sightings(f"mesh-{kind}:")
        state, reason = next(
            (said for how, said in _LOCK_STATES.items() if how in seen), ("absent", "None is held.")
        )
        return {"state": state, "reason": reason}

    def locks(page: Page) -> JsonObject:
        held = {kind: state_of(page, kind) for kind in (*LOCKS.values(), "handoffReceipt")}
        return held | {"controller": {"state": "absent", "reason": "Each change is one transaction."}}

    return {
        "name": "herdr-mesh-safe",
        "version": melra.__version__,
        "protocol": 2,
        "profile": "safe-orchestration",
        "capabilities": [f"{each}-v1" for each in _CAPABILITIES],
        "reservationLocks": await mesh.book.read(locks),
        "implementation": "melra",
        "backend": mesh.panes.name,
    }


def leases(kind: LeaseType) -> Callable[[Mesh, OfAnyController], Awaitable[JsonObject]]:
    async def call(mesh: Mesh, asked: OfAnyController) -> JsonObject:
        found = await mesh.book.read(lambda page: page.recent(AgentLease))
        chosen = (each for each in found if each.lease_type == kind and asked.selects(each.controller_id))
        return {"leases": [each.shown() for each in chosen]}

    return call


async def inventory(mesh: Mesh, asked: OfAnyController) -> JsonObject:
    agents, retained = await mesh.lookout.look(), await mesh.book.read(lambda page: page.live(AgentLease))
    return {
        "agents": [agent.shown() | _standing(agent, retained) for agent in agents],
        "retainedLeases": [
            _summary(each)
            | {"liveIdentity": "matched" if leased_agent(agents, each) else "missing_or_changed"}
            for each in retained
            if asked.selects(each.controller_id)
        ],
    }


def _standing(agent: Agent, retained: list[AgentLease]) -> JsonObject:
    alike = [each for each in retained if agent.pane_id == each.pane_id or agent.name == each.agent_name]
    if not alike:
        return {"leaseStatus": "unleased"}
    lease = max(alike, key=agent.is_of)
    return {"lease": _summary(lease), "leaseStatus": "matched" if agent.is_of(lease) else "identity_mismatch"}


def _summary(lease: AgentLease) -> JsonObject:
    names = ("leaseType", "leaseId", "controllerId", "state", "paneId", "agentName", "enforced")
    return {name: lease.shown()[name] for name in names}
