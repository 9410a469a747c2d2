"""Bring a new lease's agent to life, or leave nothing of it."""

import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import trio

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError, sole_error
from melra.contract.times import stamp
from melra.mesh import holding, scopes
from melra.mesh.arguments import Start
from melra.mesh.book import Page
from melra.mesh.effects import Doing
from melra.mesh.ending import close_pane, discard_worktree, end_lease
from melra.mesh.mesh import Mesh
from melra.mesh.panes import SETTLED, Agent, leased_agent
from melra.mesh.records import Activity, AgentLease
from melra.store.home import find_home
from melra.store.leases import Lease

_LOOK_SECONDS = 0.25
# A pane has its multiplexer's environment. These must be the bridge's, and none is a secret.
_PASSED_ON = ("PATH", "MELRA_MODE", "MELRA_WORKSPACE")
Prepare = Callable[[AgentLease], Awaitable[AgentLease]]


def refuse_taken(page: Page, name: str, pane_id: str = "") -> None:
    for other in page.live(AgentLease):
        if other.agent_name == name or (pane_id and other.pane_id == pane_id):
            cause = f"Lease {other.lease_id} has {other.agent_name}, in pane {other.pane_id or 'none yet'}."
            raise MelraError("agent_already_leased", cause, "Choose another, or end that lease.")


async def launch(
    mesh: Mesh, asked: Start, doing: Doing, lease: AgentLease, prepare: Prepare | None = None
) -> JsonObject:
    """The lease is reserved before anything is made, so of any number of rivals one goes on."""
    mesh.panes.refuse_name(asked.name)
    agents = await mesh.lookout.look()
    if lease.worktree and (there := next((each for each in agents if each.cwd == lease.worktree), None)):
        cause = f"The agent in pane {there.pane_id} works in {lease.worktree}."
        raise MelraError("worktree_occupied", cause, "Close it first.")
    if any(each.name == asked.name for each in agents):
        raise MelraError("agent_name_taken", f"An agent is called {asked.name}.", "Choose another name.")
    async with mesh.reserving() as take:

        def reserve(page: Page) -> tuple[AgentLease, Lease]:
            own_pane = mesh.fence(page, asked).pane_id
            refuse_taken(page, asked.name)
            if lease.lease_type == "writer":
                scopes.refuse_conflicts(lease, page.live(AgentLease))
            parent = asked.parent_pane_id or own_pane or None
            reserved = page.put(lease.but(parent_pane_id=parent, created_at=stamp()))
            return reserved, take(page, holding.lock_of(lease))

        launching = _Launching(mesh, *await doing.commit(mesh.book.write(reserve)))
        try:
            if prepare:
                await launching.keep(await prepare(launching.lease))
            agent = await launching.start(asked.start_timeout_ms)
        except BaseException as error:
            with trio.CancelScope(shield=True):
                await doing.unwind(launching.unwind(sole_error(error)))
            raise
        finally:
            doing.observed |= launching.lease.shown()
    return {"lease": launching.lease.shown(), "agent": agent.shown()}


class _Launching:
    def __init__(self, mesh: Mesh, lease: AgentLease, lock: Lease) -> None:
        self._mesh, self.lease, self._lock = mesh, lease, lock

    async def keep(self, lease: AgentLease) -> None:
        def record(page: Page) -> None:
            page.records.leases.require(self._lock)
            page.put(lease)

        self.lease = lease
        await self._mesh.book.write(record)

    async def start(self, timeout_ms: int) -> Agent:
        panes = self._mesh.panes
        # Or a pane could be opened that no lease knows of.
        with trio.CancelScope(shield=True):
            tab = await panes.open_tab(self.lease.parent_pane_id, self.lease.agent_name, self.lease.cwd)
            await self.keep(self.lease.but(pane_id=tab.pane_id, terminal=tab.terminal))
        with trio.move_on_after(timeout_ms / 1000) as waiting:
            if self.lease.enforced:
                # -P, since it starts in a folder that an agent writes.
                argv = [sys.executable, "-P", "-X", "utf8", "-m", "melra.mesh.lane", self.lease.lease_id]
                await panes.run_lane(tab, self.lease, argv, self._lane_environment())
            else:
                await panes.start_agent(tab, self.lease, timeout_ms)
            agent = await self._mesh.lookout.until(self._started, every=_LOOK_SECONDS)
        if waiting.cancelled_caught:
            cause = f"{self.lease.agent_name} was not ready within {timeout_ms} ms, and was closed."
            raise MelraError("agent_start_timed_out", cause, "Raise `start_timeout_ms`, or try it by hand.")
        await self.keep(self.lease.but(state="active"))
        return agent

    def _lane_environment(self) -> dict[str, str]:
        environment, settings = self._mesh.environment, self._mesh.kernel.governance.settings
        # An empty value stands for none, whatever the multiplexer has.
        return {
            **{name: environment.get(name, "") for name in _PASSED_ON},
            "MELRA_HOME": str(find_home(environment)),
            "HERDR_MESH_STATE_DIR": str(settings.home),
            "MELRA_POLICY": str(settings.policy_path) if environment.get("MELRA_POLICY") else "",
        }

    async def _started(self, agents: list[Agent]) -> Agent | None:
        lease, agent = self.lease, leased_agent(agents, self.lease)
        is_open = agent is not None or await self._mesh.panes.is_open(holding.tab_of(lease))
        lane = await self._mesh.book.read(lambda page: page.find(Activity, lease.lease_id))
        if not is_open or (lane and lane.ended):
            said = lane.ended if lane and lane.ended else "Its pane closed."
            cause = f"{lease.agent_name} ended before it was ready. {said}"
            raise MelraError("agent_start_failed", cause, "Mend that, and start it again.")
        # Only a lane that has checked in is known to be jailed.
        return agent if agent and agent.status in SETTLED and (lane or not lease.enforced) else None

    async def unwind(self, error: BaseException) -> bool:
        mesh, lease = self._mesh, self.lease.but(failure=getattr(error, "code", "agent_start_cancelled"))
        with suppress(MelraError):
            try:
                await close_pane(mesh, lease)
                await discard_worktree(mesh, lease)
            except MelraError:
                await self.keep(lease.but(state="orphaned"))
                return False
            self.lease = await mesh.book.write(partial(end_lease, lease, "failed_closed"), news=True)
            return True
        return False
