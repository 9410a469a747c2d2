"""Another process holds the database's write lock."""

from contextlib import contextmanager

import pytest
import trio

from melra.store import sqlite
from melra.store.postgres import database
from tests.support.records import APPEND, chain, connect, ending, files, refused, status
from tests.support.site import file, python

WRITE = file("write", "a", content="x")


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", 0.05)
    monkeypatch.setattr(database, "BUSY_SECONDS", 0.05)


@contextmanager
def locked(site):
    with site.database.connect() if site.database else connect(site) as other:
        other.execute(f"BEGIN; {database.TAKE_TURN}" if site.database else "BEGIN IMMEDIATE")
        yield other


async def test_a_brief_lock_is_waited_for_and_reading_goes_on_meanwhile(site):
    async with site.kernel() as agent:
        task = await agent.plan(WRITE)
        with locked(site) as other:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(agent.execute, task)
                await trio.sleep(0.05)
                assert ending(await status(agent, task)) == ("awaiting_approval", None)
                other.execute("ROLLBACK")
    assert files(site) == {"a": "x"}


async def test_a_lasting_lock_is_refused_before_anything_runs(site, impatient):
    async with site.kernel() as agent:
        task = await agent.plan(WRITE)
        with locked(site):
            with refused("store_locked"):
                await agent.plan(WRITE)
            with refused("store_locked"):
                await agent.execute(task)
            with refused("store_locked"):
                async with site.kernel():
                    pass
        assert files(site) == {}
        assert ending(await agent.execute(task)) == ("verified_success", None)


@pytest.mark.parametrize(
    ("unsafe_local", "ended", "left"),
    [(False, ("failed", "store_locked"), {}), (True, ("verified_success", None), {"runs": "x"})],
)
async def test_an_outcome_that_meets_a_lock_is_recorded_once_it_lifts(
    site, impatient, unsafe_local, ended, left
):
    async with site.kernel(unsafe_local=unsafe_local) as agent:
        task = await agent.plan(python(f"{APPEND}; print('said')"))
        await agent.execute(task, wait_seconds=0)
        with locked(site):
            run = agent.kernel._runs.find(task["id"])
            await run.answered.wait()
            assert run.answer.code == "store_locked"
            assert task["id"] in run.answer.fix
        done = await status(agent, task, 60)
    assert (ending(done), done["output"]["stdout"], files(site)) == (ended, "said\n", left)
    assert len(chain(site, "receipt")) == 1
