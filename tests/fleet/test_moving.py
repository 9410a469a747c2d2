"""`melra migrate`"""

import itertools
import json
import shutil
import sqlite3
from contextlib import closing
from functools import partial

import pytest

from melra.contract.times import span
from melra.kernel.operator import Lasting, Operator
from melra.serve.console.listing import task_list
from melra.serve.console.viewer import Viewer
from melra.store import sqlite
from melra.store.postgres.copying import REBUILT
from melra.store.store import open_store
from melra.workflows.operator import WorkflowOperator
from tests.store.test_released_home import restore
from tests.support.fleet import FLEET_KEY, complaint, printed
from tests.support.records import connect, ending, files, flip_a_bit, new_site, refused, sql, status
from tests.support.site import CALLER, python, request
from tests.support.workflows import INFO, client, node, op, write

MEMORY = {"kind": "memory", "scope": "user"}
ASKS = node("human_input", "ask", "a", prompt="Well?")
# At the statement with this number, of those that write to either database or to the home.
KILL_AT = """
import os, sqlite3
from melra.store.postgres import moving
from melra.store.postgres.transaction import Transaction
left = [{step}]
def step(*_):
    left[0] -= 1
    if not left[0]:
        os.kill(os.getpid(), 9)
def around(function):
    return lambda *given: (step(), function(*given), step())[1]
Transaction.commit = around(Transaction.commit)
moving.remember_membership = around(moving.remember_membership)
moving.Copier._step = around(moving.Copier._step)
connect = sqlite3.connect
def traced(*given, **options):
    connection = connect(*given, **options)
    if options["timeout"]:
        writes = "COMMIT", "PRAGMA user_version ="
        connection.set_trace_callback(lambda sql: sql.startswith(writes) and step())
    return connection
sqlite3.connect = traced
"""


def alone(fleet, name):
    """A host that still has its own store, and its own payload key."""
    host = fleet.host(
        name,
        capabilities=[{"id": "g", "capability": "*", "effects": ["read", "mutate"], "maxOperations": 99}],
    )
    host.database, host.extra_environment = None, {}
    return host


async def fill(host):
    """Leaves something in every table, and in every sealed column."""
    async with client(host) as agent:
        direct, store = agent.direct, agent.kernel.store
        written = (await direct.ok(write(host.folder.name, "é \0 ✓")))["task"]
        held = (await direct.do(python(f"print('said'); open('.envrc', 'a').write('{host.folder.name}')")))[
            "task"
        ]
        for number, value in enumerate(("Staging listens on 8443", "It restarts at night")):
            await direct.ok(
                MEMORY
                | {"action": "put", "key": str(number), "value": value, "episodeId": "e", "sequence": number}
            )
        run = await agent.go(await agent.plan(op("a", INFO), ASKS, op("b", write("out"), "ask")))
        await WorkflowOperator(store, "cli:ana").answer(run["id"], "ask", "fine")
        gated = await agent.go(
            await agent.plan(node("approval", "g", forNodeId="a"), op("a", write("g"), "g"), id="gated")
        )
        operator = Operator(store, "cli:ana")
        question = await operator.question(gated["nodes"]["g"]["taskIds"][0])
        await operator.approve(question, Lasting(span("1h"), 5, None))
        await store.write(
            lambda records: records.mesh.put("note", "n", "{}", live=True, workspace="", owner="")
        )
        await store.write(lambda records: records.leases.grant("mesh-controller:c", "/w", "o", "2999"))
        found = await direct.ok(MEMORY | {"action": "search", "query": "listening"})
        await store.write(lambda records: records.tasks.index.catch_up(100, 600))
    return written, held, run, gated, found["output"]["memories"]


def dump(host):
    with connect(host) as connection:
        return list(connection.iterdump())


async def test_two_homes_move_whole_into_one_database_and_go_on_there(fleet):
    hosts = [alone(fleet, name) for name in "ab"]
    filled = [await fill(host) for host in hosts]
    for host, (written, held, run, gated, found) in zip(hosts, filled, strict=True):
        names = [name for (name,) in sql(host, "SELECT name FROM sqlite_schema WHERE type = 'table'")]
        counts = {name: sql(host, f"SELECT count(*) FROM {name}")[0][0] for name in names}
        assert all(counts.values())
        before = dump(host)
        assert "store_not_moved" in complaint(fleet.join(host), "run", stdin=request(INFO))
        moved = printed(host, "migrate")["rows"]
        assert moved == {name: counts[name] for name in counts.keys() - {*REBUILT, "sqlite_sequence"}}
        assert dump(host) == before
        assert printed(host, "migrate")["alreadyMoved"]
        async with client(host) as agent:
            store, direct = agent.kernel.store, agent.direct
            await store.write(lambda records: records.tasks.index.catch_up(100, 600))
            viewer = Viewer(store.site, str(host.workspace), None)
            listed = await store.read(partial(task_list, viewer=viewer, query={}))
            assert (listed["total"], listed["tasks"][-1]["id"]) == (counts["tasks"], written["id"])
            searched = await direct.ok(MEMORY | {"action": "search", "query": "listening"})
            assert searched["output"]["memories"] == found and len(found) == 2
            assert await store.read(lambda records: records.mesh.find("note", "n")) == b"{}"
            assert await store.read(lambda records: records.leases.is_held("mesh-controller:c"))
            assert (await direct.kernel.receipts(CALLER, written["id"], None))["certificate"]
            assert (await status(direct, held))["output"]["stdout"] == "said\n"
            assert ending(await direct.execute(held)) == ("verified_success", None)
            (host.workspace / ".envrc").unlink()
            assert [(await agent.go(each))["status"] for each in (run, gated)] == ["verified_complete"] * 2
        (host.workspace / "g").unlink()
        printed(host, "undo", written["id"], "--yes")
    assert len(printed(hosts[0], "approve", "--list")["standing"]) == 2
    assert len(printed(hosts[0], "verify")["chains"]) == 2
    assert sorted(files(hosts[0])) == ["out"]
    assert_all_under_one_key(fleet)


def assert_all_under_one_key(fleet):
    """So that a sealed column which a later format adds cannot be left out of the move."""
    sealed = (
        "SELECT table_name, column_name FROM information_schema.columns WHERE column_name LIKE 'sealed_%'"
    )
    columns = sql(fleet, f"{sealed} AND table_schema = ?", fleet.database.schema)
    key_ids = [
        sql(fleet, f"SELECT DISTINCT substr({name}, 1, 9) FROM {table} WHERE {name} IS NOT NULL")
        for table, name in columns
    ]
    assert key_ids == [key_ids[0]] * len(columns) and len(key_ids[0]) == 1


async def test_the_source_is_refused_by_a_running_supervisor_and_by_a_new_one(fleet):
    host = alone(fleet, "a")
    async with host.kernel() as agent:
        task = await agent.plan(python("import time; time.sleep(600)"))
        await agent.execute(task, wait_seconds=0)
        assert "move_busy" in complaint(fleet.join(host), "migrate")
        await agent.kernel.cancel(task["id"], CALLER)
        await status(agent, task, 60)
        printed(host, "migrate")
        with refused("store_moved"):
            await agent.plan(INFO)
    (host.home / "fleet.json").unlink()
    host.database = None
    assert "store_moved" in complaint(host, "tasks")
    # Which is how releases that know nothing of fleets come to refuse it.
    assert sql(host, "PRAGMA user_version")[0][0] > len(sqlite.migrations())


@pytest.mark.parametrize(
    ("damage", "code"),
    [
        (lambda host: flip_a_bit(host, "workflow_events", "sealed_event"), "payload_corrupt"),
        (lambda host: sql(host, "DELETE FROM chain_entries WHERE sequence = 2"), "store_corrupt"),
        (lambda host: sql(host, "CREATE TABLE later (id)"), "move_failed"),
    ],
    ids=["payload", "chain", "unknown table"],
)
async def test_a_home_that_cannot_move_whole_stays_as_it_is(fleet, damage, code):
    host = alone(fleet, "a")
    async with client(host) as agent:
        await agent.go(await agent.plan(op("a", INFO)))
    damage(host)
    assert code in complaint(fleet.join(host), "migrate")
    assert not fleet.database.tables() or sql(host, "SELECT id FROM tasks UNION SELECT id FROM hosts") == []
    host.database, host.extra_environment = None, {}
    printed(host, "run", stdin=request(INFO))


async def test_two_homes_with_the_same_records_do_not_move_to_one_site(fleet):
    hosts = [alone(fleet, name) for name in "ab"]
    for host in hosts:
        async with host.kernel() as agent:
            await agent.ok(INFO, idempotencyKey="k")
    printed(fleet.join(hosts[0], "shared"), "migrate")
    assert "move_conflict" in complaint(fleet.join(hosts[1], "shared"), "migrate")
    del hosts[1].extra_environment["MELRA_SITE"]
    printed(hosts[1], "migrate")


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_a_move_that_is_killed_at_any_step_can_be_run_again(fleet, postgres):
    original = alone(fleet, "a")
    async with client(original) as agent:
        run = await agent.go(await agent.plan(op("a", INFO), ASKS))
    for step in itertools.count(1):
        host = fleet.join(new_site(fleet.folder / str(step)))
        host.database, host.workspace = postgres.new_database(), fleet.workspace
        shutil.copytree(original.home, host.home)
        code = fleet.start(host, "migrate", prelude=KILL_AT.format(step=step)).wait(120)
        # There is never more than one store to write to.
        with closing(sqlite3.connect(host.home / "melra.sqlite")) as source:
            is_frozen = source.execute("PRAGMA user_version").fetchone()[0] >= sqlite.MOVED
        is_listed = "hosts" in host.database.tables() and bool(sql(host, "SELECT 1 FROM hosts"))
        assert is_frozen or not is_listed
        assert printed(host, "migrate")["alreadyMoved"] == is_listed
        async with open_store(host.home, host.environment, create=False) as store:
            assert len(await store.read(lambda records: records.workflows.steps(run["id"], "a"))) == 1
        assert sql(host, "SELECT count(*) FROM chain_entries") == [(2,)]
        host.database.drop()
        if code == 0:
            break
    assert step > 10


def moved(fleet, version):
    site = new_site(fleet.folder / "site")
    cli = restore(site, version)
    site.database = fleet.database
    cli = partial(cli, MELRA_DATABASE_URL=fleet.database.url, MELRA_PAYLOAD_KEY=FLEET_KEY)
    cli("migrate")
    return site, cli


def test_a_home_of_the_first_format_moves(fleet):
    site, cli = moved(fleet, 1)
    site.put("notes.txt", "two\n")
    pending, _, written = json.loads(cli("tasks"))["tasks"]
    assert "-one\n+two\n" in cli("diff", written["id"])
    cli("approve", pending["id"], "--yes")
    cli("run", "--task", pending["id"])
    assert files(site) == {"notes.txt": "three\n"}
    cli("verify")


def test_a_home_of_the_fifth_format_moves(fleet):
    site, cli = moved(fleet, 5)
    [(run_id,)] = sql(site, "SELECT id FROM workflow_runs")
    cli("workflow", "answer", run_id, "last", "three")
    assert json.loads(cli("worker", "--until-idle"))["status"] == "verified_complete"
    assert files(site)["out.txt"] == "one two three"
    assert [each["value"] for each in json.loads(cli("memory", "search", "сервера"))["memories"]] == [
        "Сервер перезапускается ночью"
    ]
    cli("verify")
