"""Kept sandboxes, tried with the simplest real one."""

from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
import trio

from melra.contract.errors import MelraError
from melra.effects import kept
from melra.effects.kept import Kept


@pytest.fixture(autouse=True)
def _brisk(monkeypatch):
    monkeypatch.setattr(kept, "_LOOK_SECONDS", 0.01)
    monkeypatch.setattr(kept, "RENEW_SECONDS", 0.02)


@asynccontextmanager
async def keeping(site, **options):
    async with site.kernel() as agent:
        surroundings = agent.kernel.surroundings

        @asynccontextmanager
        async def opener():
            async with surroundings.pool.apart("http") as sandbox:
                yield SimpleNamespace(sandbox=sandbox)

        async def get(owner, **more):
            async with things.turn(owner, opener, **more) as thing:
                return thing

        async def leases():
            return len(await surroundings.store.read(lambda records: records.leases.sightings("kept:")))

        things = Kept(surroundings, "thing", **{"most": 2, "idle_seconds": 600, **options})
        yield SimpleNamespace(things=things, opener=opener, get=get, leases=leases, store=surroundings.store)


async def until_ended(thing):
    with trio.fail_after(60):
        while thing.sandbox.alive:  # noqa: ASYNC110
            await trio.sleep(0.01)


async def test_each_owner_has_its_own_up_to_the_limit_and_all_end_with_the_supervisor(site):
    async with keeping(site) as it:
        first, second = await it.get("a"), await it.get("b")
        assert first is not second
        assert await it.get("a") is first is it.things.find("a")
        assert await it.leases() == 2
        with pytest.raises(MelraError, match="too_many_kept:thing"):
            await it.get("c")
        await it.things.end("b")
        third = await it.get("c")
    assert not any(each.sandbox.alive for each in (first, second, third))
    async with keeping(site) as it:
        assert await it.leases() == 0


async def test_one_that_died_or_no_longer_fits_is_replaced(site):
    async with keeping(site) as it:
        first = await it.get("a")
        first.sandbox.kill()
        assert it.things.find("a") is None
        second = await it.get("a")
        third = await it.get("a", fits=lambda _: False)
        assert [each.sandbox.alive for each in (first, second, third)] == [False, False, True]
        assert await it.leases() == 1


async def test_a_refusal_keeps_it_and_a_cancellation_ends_it(site):
    async with keeping(site) as it:
        with pytest.raises(MelraError, match="refused"):
            async with it.things.turn("a", it.opener) as thing:
                raise MelraError("refused", "No.", "Do not.")
        assert thing.sandbox.alive
        with trio.CancelScope() as scope:
            async with it.things.turn("a", it.opener):
                scope.cancel()
                await trio.sleep_forever()
        assert not thing.sandbox.alive


async def test_turns_do_not_overlap(site):
    order = []

    async def act(it):
        async with it.things.turn("a", it.opener):
            order.append("in")
            await trio.sleep(0.01)
            order.append("out")

    async with keeping(site) as it, trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(act, it)
    assert order == ["in", "out"] * 3


async def test_an_idle_one_ends_and_a_busy_one_does_not(site):
    async with keeping(site, idle_seconds=0.02, is_busy=lambda thing: hasattr(thing, "busy")) as it:
        async with it.things.turn("a", it.opener) as busy:
            busy.busy = True
        await until_ended(await it.get("b"))
        assert busy.sandbox.alive


async def test_it_ends_when_its_lease_is_lost(site):
    async with keeping(site) as it:
        thing = await it.get("a")
        await it.store.write(lambda records: records.leases._sql("DELETE FROM leases"))
        await until_ended(thing)


async def test_one_that_cannot_be_opened_leaves_nothing(site):
    @asynccontextmanager
    async def broken():
        async with trio.open_nursery():
            raise MelraError("broken", "It is.", "Mend it.")
        yield

    async with keeping(site, most=1) as it:
        with pytest.raises(MelraError, match="broken"):
            async with it.things.turn("a", broken):
                pass
        assert await it.leases() == 0
        await it.get("b")
