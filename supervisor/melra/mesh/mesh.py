"""What every tool of the mesh works with."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import TypeVar

import trio

from melra.contract.errors import MelraError, sole_error
from melra.kernel.caller import Caller
from melra.kernel.kernel import Kernel
from melra.kernel.settings import Settings
from melra.kernel.startup import open_kernel
from melra.mesh import bell
from melra.mesh.arguments import Credentials
from melra.mesh.backends import choose_panes, own_pane
from melra.mesh.book import Book, Page, find_mesh_home
from melra.mesh.effects import Doing, MeshHandler, Mutation
from melra.mesh.fence import require_fence
from melra.mesh.lookout import Lookout
from melra.mesh.panes import Panes
from melra.mesh.peers import Peer
from melra.mesh.records import Controller
from melra.store.leases import Lease

T = TypeVar("T")


@dataclass(frozen=True)
class Mesh:
    kernel: Kernel
    handler: MeshHandler
    book: Book
    panes: Panes
    lookout: Lookout
    peer: Peer
    environment: Mapping[str, str]

    def fence(self, page: Page, credentials: Credentials) -> Controller:
        return require_fence(page, credentials, self.peer, self.panes.server)

    async def carry_out(self, mutation: Mutation[T]) -> T:
        return await self.handler.carry_out(self.kernel, Caller(f"uid:{self.peer.uid}"), mutation)

    async def fenced(
        self,
        credentials: Credentials,
        action: str,
        targets: Sequence[str],
        aim: str,
        work: Callable[[Doing], Awaitable[T]],
        *,
        ends_something: bool = False,
        starts_tidy: bool = False,
    ) -> T:
        """`work` checks the fence again, in the transaction that commits it to what it does."""
        generation, obstacle = 0, None
        try:
            generation = (await self.book.read(lambda page: self.fence(page, credentials))).generation
        except MelraError as refusal:
            obstacle = refusal

        async def noted(doing: Doing) -> T:
            doing.observed |= {"controllerId": credentials.controller_id, "generation": generation}
            return await work(doing)

        mutation = Mutation(action, credentials.controller_id, targets, aim, noted, starts_tidy=starts_tidy)
        return await self.carry_out(replace(mutation, obstacle=obstacle, ends_something=ends_something))

    async def require_fence(self, credentials: Credentials, action: str) -> Controller:
        """For a tool that looks before it acts. A refusal is recorded as any other is."""

        async def check(_: object = None) -> Controller:
            return await self.book.read(lambda page: self.fence(page, credentials))

        try:
            return await check()
        except MelraError as refusal:
            named = credentials.controller_id
            return await self.carry_out(Mutation(action, named, [named], "active", check, obstacle=refusal))

    @asynccontextmanager
    async def reserving(self) -> AsyncIterator[Callable[[Page, str], Lease]]:
        """Gives the way to take a lock, last in a transaction. It ends with the block, or this process."""
        taken: list[Lease] = []

        def take(page: Page, resource: str) -> Lease:
            if (lock := page.records.leases.acquire(resource, page.workspace, page.owner)) is None:
                raise MelraError("mesh_busy", "Another call is at work on this lease.", "Let it finish.")
            taken.append(lock)
            return lock

        def give_back(page: Page) -> None:
            for lock in taken:
                page.records.leases.release(lock)

        try:
            yield take
        finally:
            with trio.CancelScope(shield=True), suppress(MelraError):
                if taken:
                    await self.book.write(give_back, durable=False, news=True)


def in_mesh_home(settings: Settings) -> Settings:
    home = find_mesh_home(settings.environment)
    return replace(settings, home=home, reload=lambda: in_mesh_home(settings.reload()))


@asynccontextmanager
async def open_mesh(settings: Settings, identify: Callable[[str], Peer]) -> AsyncIterator[Mesh]:
    """`identify` is given the caller's pane, if it is in one."""
    # Lanes follow this workspace's policy, however it was chosen.
    handler, environment = MeshHandler(), {**settings.environment, "MELRA_WORKSPACE": str(settings.workspace)}
    try:
        async with open_kernel(in_mesh_home(settings), kinds=[lambda _: handler]) as kernel:
            book = Book(kernel.store, str(settings.workspace), Caller.local().owner)
            panes = choose_panes(environment, book)
            peer, lookout = identify(await own_pane(panes, environment)), Lookout(panes)
            with bell.listening(kernel.store.home) as rung:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(lookout.keep_watch, rung)
                    yield Mesh(kernel, handler, book, panes, lookout, peer, environment)
                    nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        raise sole_error(group) from None
