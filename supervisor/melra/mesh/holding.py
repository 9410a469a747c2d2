"""What must be true of a lease, and of its agent, before either is acted on."""

from collections.abc import Collection, Sequence

from melra.contract.errors import MelraError
from melra.mesh.book import Page
from melra.mesh.panes import QUIET, Agent, Tab, leased_agent
from melra.mesh.records import AgentLease, Handoff, LeaseType

# The kinds of lock, as `herdr_bridge_status` names them.
LOCKS = {"reviewer": "reviewer", "writer": "writer", "adopted-pane": "adoptedPane"}
HANDOFF_LOCKS = "mesh-handoffReceipt:"


def lock_of(lease: AgentLease) -> str:
    """Held while its pane is being opened or closed."""
    return f"mesh-{LOCKS[lease.lease_type]}:{lease.lease_id}"


def tab_of(lease: AgentLease) -> Tab:
    return Tab(lease.pane_id, lease.terminal)


def owned_lease(page: Page, controller_id: str, lease_id: str, kind: LeaseType, server: str) -> AgentLease:
    lease = page.find(AgentLease, lease_id)
    if lease is None or lease.lease_type != kind:
        raise MelraError(
            "lease_not_found", f"There is no {kind} lease {lease_id}.", "See herdr_lease_inventory."
        )
    return _owned(lease, controller_id, server)


def lease_named(page: Page, controller_id: str, name: str, server: str) -> AgentLease:
    for lease in page.live(AgentLease):
        if lease.agent_name == name:
            return require_state(_owned(lease, controller_id, server), ("active",))
    raise MelraError("target_not_leased", f"No lease has an agent {name!r}.", "Start it, or adopt it.")


def _owned(lease: AgentLease, controller_id: str, server: str) -> AgentLease:
    if lease.controller_id != controller_id:
        cause = f"{lease.agent_name} belongs to the controller {lease.controller_id}."
        raise MelraError("lease_not_owned", cause, "Leave it to that one.")
    # There its pane would seem to be missing.
    if lease.server != server:
        cause = f"{lease.agent_name} is on {lease.server}, and this bridge is on {server}."
        raise MelraError("lease_on_other_server", cause, "Run the bridge with that tmux or Herdr.")
    return lease


def require_state(lease: AgentLease, states: Collection[str]) -> AgentLease:
    if lease.state not in states:
        fix = "herdr_lease_reconcile finishes what was interrupted." if lease.is_live else "Start another."
        raise MelraError(f"lease_not_active:{lease.state}", f"{lease.agent_name} is {lease.state}.", fix)
    return lease


def require_agent(agents: Sequence[Agent], lease: AgentLease) -> Agent:
    if (agent := leased_agent(agents, lease)) is None:
        cause = f"Pane {lease.pane_id} no longer hosts {lease.agent_name} as it was leased."
        raise MelraError("agent_identity_changed", cause, "If it has gone, call herdr_lease_reconcile.")
    return agent


def require_quiet(agent: Agent, seq: int | None = None) -> Agent:
    if agent.status == "blocked":
        cause = f"{agent.name} shows a dialog, and the mesh types nothing into one."
        raise MelraError("agent_blocked", cause, f"Ask a person to answer it, in pane {agent.pane_id}.")
    if agent.status not in QUIET:
        cause = f"{agent.name} is {agent.status}."
        raise MelraError(f"agent_not_quiet:{agent.status}", cause, "Call herdr_agent_wait_settled.")
    if seq not in (None, agent.seq):
        cause = f"{agent.name} has changed state since: its stateChangeSeq is {agent.seq}, not {seq}."
        raise MelraError("agent_seq_moved", cause, "Look at what it did, then ask again.")
    return agent


def outstanding(page: Page, lease: AgentLease) -> list[Handoff]:
    return [each for each in page.live(Handoff) if each.target_lease_id == lease.lease_id]


def refuse_outstanding(handoffs: Sequence[Handoff]) -> None:
    for handoff in handoffs:
        cause = f"{handoff.target} has a {handoff.state} handoff, {handoff.token}."
        raise MelraError("handoff_outstanding", cause, "Collect it, or abandon it.")
