"""The backend, a store and a stand-in, with the test playing the bridge and the lane's hooks."""

import uuid
from contextlib import asynccontextmanager

import trio

from melra.contract.times import stamp
from melra.mesh import turns
from melra.mesh.book import Book
from melra.mesh.herdr import Herdr
from melra.mesh.records import AgentLease
from melra.store.store import open_store
from tests.mesh import agent as scripted
from tests.mesh.herdr.stand_in import running_herdr
from tests.support.pause import PATIENCE_SECONDS
from tests.support.site import SYSTEM_PATH


@asynccontextmanager
async def open_book(home):
    async with open_store(home, {}, create=True) as store:
        yield Book(store, "/workspace", "owner")


@asynccontextmanager
async def rigged(site, home=None, **variables):
    programs = site.folder / "bin"
    # Only HERDR_AGENT can tell Herdr what `wrapped` is.
    scripted.install(programs, "claude", "pi", "wrapped")
    environment = {"PATH": f"{programs}:{SYSTEM_PATH}", "HOME": str(site.user_home), **variables}
    with running_herdr(environment, site.workspace) as server:
        server.session.grace_seconds = 0.3
        async with open_book(home or site.home) as book:
            yield Rig(site, server, book, {**environment, **server.environment})


async def until(look):
    with trio.fail_after(PATIENCE_SECONDS):
        while not (found := await look()):  # noqa: ASYNC110
            await trio.sleep(0.05)
    return found


class Rig:
    def __init__(self, site, server, book, environment):
        self.site, self.server, self.book, self.environment = site, server, book, environment
        self.panes = Herdr(environment, book)
        self.wrapped = str(site.folder / "bin" / "wrapped")

    async def reserve(self, name, kind="claude", cwd=None):
        cwd = str(cwd or self.site.workspace)
        tab = await self.panes.open_tab(self.server.root_pane, name, cwd)
        lease = AgentLease(
            lease_type="reviewer",
            lease_id=str(uuid.uuid4()),
            controller_id="lead",
            purpose="test",
            pane_id=tab.pane_id,
            terminal=tab.terminal,
            agent_name=name,
            agent_kind=kind,
            cwd=cwd,
            state="provisioning",
            enforced=kind == "claude",
            server=self.panes.server,
            created_at=stamp(),
        )
        return tab, await self.book.write(lambda page: page.put(lease))

    async def run_lane(self, tab, lease, argv=None, env=None):
        with trio.fail_after(PATIENCE_SECONDS):
            await self.panes.run_lane(tab, lease, argv or [self.wrapped], env or {})

    async def lane(self, name):
        """A lane whose agent is ready."""
        tab, lease = await self.reserve(name)
        await self.run_lane(tab, lease)
        await self.book.write(lambda page: turns.check_in(page, lease.lease_id))
        await self.becomes(name, "idle")
        await self.hook(lease, "session")
        return lease

    async def hook(self, lease, event):
        await self.book.write(lambda page: turns.record(page, lease.lease_id, turns.Report(event, "text")))

    async def by_hand(self, name):
        self.server.open_agent(name, "claude", [self.wrapped], self.site.workspace)
        return await self.agent(name)

    async def agent(self, name):
        return next((each for each in await self.panes.agents() if each.name == name), None)

    async def becomes(self, name, status):
        async def look():
            agent = await self.agent(name)
            return agent and agent.status == status and agent

        return await until(look)

    async def herdr_says(self, name, status):
        async def look():
            agent = self.server.call("agent.get", target=name)["agent"]
            return agent["agent_status"] == status and agent

        return await until(look)

    async def shows(self, pane_id, text):
        async def look():
            return text in self.server.screen(pane_id)

        await until(look)

    def sent(self, method):
        return [params for each, params in self.server.requests if each == method]
