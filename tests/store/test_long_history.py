"""What is long past costs a start or an effect nothing. Work is counted in SQLite's steps, and not timed."""

import random
import sqlite3
from datetime import timedelta

import pytest
import trio

from melra.contract.times import now, stamp
from melra.store.store import open_store
from melra.workspace import retention
from tests.support.records import connect, sql
from tests.support.site import command, file

PAST = 5000
LONG_AGO = "2020-01-01T00:00:00.000Z"
METERED = {"id": "g", "capability": "http.*", "effects": ["read"], "provider": {"name": "b", "dailyMax": 5}}
ANYTHING = {"id": "all", "capability": "*", "effects": ["read", "mutate"]}


@pytest.fixture
def steps(monkeypatch):
    """One item for each step of any connection."""
    taken, plain = [], sqlite3.connect

    def counting(*arguments, **options):
        connection = plain(*arguments, **options)
        connection.set_progress_handler(lambda: taken.append(None), 1)
        return connection

    monkeypatch.setattr(sqlite3, "connect", counting)
    return taken


async def start_and_work(site):
    async with site.kernel() as agent:
        await agent.ok(file("write", "a", content=str(random.random())))
        await agent.ok(file("read", "a"))
        await agent.ok(command("cat", "a"))


def add_the_past(site, state, since, count=PAST):
    """Ended tasks, each with an entry below the chain's start, a change set and a use of a grant."""
    columns = "workspace, owner, status, revision, created_at, updated_at, document, certificate"
    past = "FROM tasks WHERE id LIKE 'past%'"
    with connect(site) as database:
        database.executescript(f"""
            BEGIN;
            WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count})
            INSERT INTO tasks (id, {columns})
            SELECT 'past' || i, {columns} FROM n, tasks WHERE tasks.rowid = 1;
            INSERT INTO task_numbers (task_id) SELECT id {past};
            INSERT INTO chain_entries
            SELECT (SELECT chain FROM chain_heads), -rowid, 'receipt', workspace, owner, id, id, '' {past};
            INSERT INTO change_sets SELECT id, workspace, owner, '{state}', '{since}', 1, 0, NULL {past};
            INSERT INTO grant_uses SELECT id, workspace, owner, 'g', 1, '{LONG_AGO}' {past};
            COMMIT;
        """)


async def extra_steps_for_each(site, steps, state, since):
    site.use_preset("coding", capabilities=[METERED, ANYTHING])
    await start_and_work(site)
    steps.clear()
    await start_and_work(site)
    without = len(steps)
    add_the_past(site, state, since)
    steps.clear()
    await start_and_work(site)
    assert without > 1000
    return (len(steps) - without) / PAST


@pytest.mark.sqlite
async def test_neither_a_start_nor_an_effect_reads_the_past(site, steps):
    assert await extra_steps_for_each(site, steps, "expired", LONG_AGO) < 1


@pytest.mark.sqlite
async def test_the_sets_that_are_kept_are_only_added_up(site, steps):
    assert await extra_steps_for_each(site, steps, "applied", stamp()) < 15


@pytest.mark.sqlite
async def test_a_start_does_not_wait_for_a_backlog_of_old_sets_to_go(site, monkeypatch):
    def left():
        return sql(site, "SELECT count(*) FROM change_sets WHERE state = 'applied' AND since = ?", LONG_AGO)[
            0
        ][0]

    monkeypatch.setattr(retention, "_SETS_AT_ONCE", 10)
    site.use_preset("coding")
    await start_and_work(site)
    add_the_past(site, "applied", LONG_AGO, 35)
    async with site.kernel():
        assert left() == 25
        with trio.fail_after(60):
            while left():  # noqa: ASYNC110
                await trio.sleep(0.05)


async def test_the_sets_past_the_limits_are_those_that_the_rule_names(site):
    site.use_preset("coding")
    dice, sets = random.Random(0), []
    async with site.kernel() as agent:
        for number in range(8):
            task_id = (await agent.ok(file("write", str(number), content="a")))["task"]["id"]
            sets.append((task_id, stamp(now() - timedelta(hours=8 - number)), dice.choice([1, 5, 20, 50])))
    for task_id, since, size in sets:
        sql(site, "UPDATE change_sets SET since = ?, bytes = ? WHERE task_id = ?", since, size, task_id)
    unended = sets[1][0]
    sql(site, "UPDATE tasks SET certificate = NULL WHERE id = ?", unended)

    def check(records):
        for room in range(sum(size for _, _, size in sets) + 2):
            for oldest in (LONG_AGO, sets[3][1]):
                named = [
                    task_id
                    for at, (task_id, since, size) in enumerate(sets)
                    if size > room or since < oldest or sum(s for _, _, s in sets[at:] if s <= room) > room
                    if task_id != unended
                ]
                assert records.journal.past_limits(str(site.workspace), room, oldest, 5) == named[:5]

    async with open_store(site.home, site.environment, create=False) as store:
        await store.read(check)
