"""The lanes as a person wants them: what each is for, and whom it waits for."""

from collections.abc import Mapping
from contextlib import suppress

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.task import Task
from melra.kernel.approvals import is_cleared
from melra.mesh import holding
from melra.mesh.backends import panes_of
from melra.mesh.book import Book, Page, find_mesh_home
from melra.mesh.controllers import controllers_on
from melra.mesh.panes import Agent, leased_agent
from melra.mesh.records import AgentLease, Answer
from melra.mesh.verifying import is_being_verified
from melra.store.home import find_home
from melra.store.membership import has_store
from melra.store.store import Records, open_store


async def overview(environment: Mapping[str, str], owner: str) -> JsonObject:
    if not has_store(home := find_mesh_home(environment), environment):
        return {"controllers": [], "lanes": []}
    asked: list[Task] = []
    with suppress(MelraError):
        async with open_store(find_home(environment), environment, create=False) as store:
            asked = await store.read(_undecided)
    async with open_store(home, environment, create=False) as store:
        book = Book(store, "", owner)
        leases, agents = await book.read(lambda page: page.live(AgentLease)), {}
        for server, lease in {each.server: each for each in leases}.items():
            with suppress(MelraError):
                agents[server] = await panes_of(lease, environment, book).agents()

        def read(page: Page) -> JsonObject:
            lanes = [_lane(page, lease, agents.get(lease.server), asked) for lease in leases]
            active = [each for each in controllers_on(page) if each["state"] == "active"]
            return {"controllers": active, "lanes": lanes}

        return await book.read(read)


def _undecided(records: Records) -> list[Task]:
    return [task for task in records.tasks.challenged() if not is_cleared(records, task)]


def _lane(page: Page, lease: AgentLease, agents: list[Agent] | None, asked: list[Task]) -> JsonObject:
    """`agents` is None if its tmux or Herdr cannot be asked."""
    agent = leased_agent(agents or (), lease)
    status = agent.status if agent else "unseen" if agents is None else "gone"
    handoff = next(iter(holding.outstanding(page, lease)), None)
    task = next((each for each in asked if each.owner == lease.owner), None)
    if task:
        waiting = "operator", f"melra approve {task.id[:8]}"
    elif status == "blocked":
        waiting = "person", f"answer the dialog in its window, {lease.agent_name}"
    elif page.records.leases.is_held(holding.lock_of(lease)):
        waiting = "mesh", f"it is {lease.state}"
    elif is_being_verified(page, lease):
        waiting = "mesh", "its checks are running"
    elif handoff and page.find(Answer, handoff.answer_key):
        waiting = "coordinator", "collect its answer"
    elif status == "gone" or lease.state != "active":
        waiting = "coordinator", "reconcile its lease"
    elif status == "working" or (handoff and status == "unseen"):
        waiting = "agent", "finish its turn"
    else:
        waiting = "coordinator", "collect or abandon its handoff" if handoff else "hand it work, or close it"
    return lease.shown() | {
        "status": status,
        "waitingFor": waiting[0],
        "to": waiting[1],
        **({"handoff": handoff.shown()} if handoff else {}),
    }
