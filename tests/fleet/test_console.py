"""The console and its index, when several hosts write."""

from melra.serve.console.listing import task_list
from melra.serve.console.viewer import Viewer
from melra.store.store import open_store
from tests.console.reading import ask, done, found, read, refusal, with_kernel
from tests.console.showcase import start
from tests.support.fleet import printed, said
from tests.support.listening import listening
from tests.support.records import sql, tasks, until
from tests.support.site import file
from tests.support.workflows import INFO, definition, node

WRITE = file("write", "a", content="a")
EACH = 30
# It indexes between a task's plan and its run, and so also what the others have half done.
WRITE_AND_INDEX = f"""
import os, trio
from melra.contract.request import parse_request
from melra.kernel.caller import Caller
from melra.kernel.settings import load_settings
from melra.kernel.startup import open_kernel
async def work():
    async with open_kernel(load_settings(os.environ, unsafe_local=False)) as kernel:
        print("ready", flush=True)
        while not os.path.exists(os.environ["MELRA_WORKSPACE"] + "/go"):
            await trio.sleep(0.01)
        for number in range({EACH}):
            request = parse_request(dict(goal="quince" if number % 2 else "medlar", operation={INFO!r}))
            task, _ = await kernel.plan(request, Caller.local())
            await kernel.store.write(lambda records: records.tasks.index.catch_up(2, 60), durable=False)
            await kernel.execute(task.id, Caller.local())
sys.exit(trio.run(work))
"""


async def test_the_index_is_right_though_hosts_write_and_index_at_once(fleet):
    hosts = [fleet.host("a", "shared"), fleet.host("b", "shared"), fleet.host("c", "apart")]
    processes = [fleet.start(host, prelude=WRITE_AND_INDEX) for host in hosts]
    await until(lambda: all(said(host, "stdout") or said(host) for host in hosts))
    hosts[0].put("go")
    assert [each.wait(240) for each in processes] == [0] * 3, [said(host) for host in hosts]
    assert sql(fleet, "SELECT number FROM task_numbers ORDER BY 1") == [(n + 1,) for n in range(3 * EACH)]
    async with open_store(hosts[0].home, hosts[0].environment, create=False) as store:

        async def listed(site, **query):
            viewer = Viewer(site, str(fleet.workspace), None)
            return await store.read(lambda records: task_list(records, viewer, query))

        await store.write(lambda records: records.tasks.index.catch_up(1000, 600))
        for site, total in (("shared", 2 * EACH), ("apart", EACH)):
            assert (await listed(site, status="verified"))["total"] == total
            assert (await listed(site, status="active"))["total"] == 0
            quinces = (await listed(site, q="quince"))["tasks"]
            theirs = {task["id"] for task in tasks(fleet) if task["site"] == site}
            assert [each["goal"] for each in quinces] == ["quince"] * (total // 2)
            assert {each["id"] for each in quinces} < theirs


async def test_an_effect_writes_no_row_of_the_index_but_its_own(fleet):
    def versions():
        tables = ("task_numbers", "task_terms", "task_index_version")
        return {
            row for table in tables for row in sql(fleet, f"SELECT xmin::text, {table}::text FROM {table}")
        }

    async with fleet.host("a").kernel() as agent:
        await agent.ok(INFO)
        await agent.kernel.store.write(lambda records: records.tasks.index.catch_up(10, 600))
        before = versions()
        await agent.ok(INFO)
    assert before < versions() and len(versions() - before) == 1


def test_it_shows_its_site_and_not_another_at_the_same_path(fleet):
    here, beside = (fleet.host(name, "shared", "careful") for name in "ab")
    apart = fleet.host("c", preset="careful")
    asking = definition(node("human_input", "ask", prompt="Well?"))
    with listening(here, "http") as console:
        [ours], [theirs] = (done(host, WRITE, goal="A loquat") for host in (beside, apart))
        run, far_run = (with_kernel(host, lambda kernel: start(kernel, asking)) for host in (beside, apart))
        assert found(console) == found(console, q="loquat") == [ours]
        overview = read(console, "overview")
        assert [each["id"] for each in overview["waiting"]] == [ours]
        assert [each["runId"] for each in overview["questions"]] == [run]
        assert [each["id"] for each in read(console, "workflows")["runs"]] == [run]
        assert read(console, f"tasks/{ours}/changes")["state"] == "proposed"
        for path in (f"tasks/{theirs}", f"tasks/{theirs}/changes"):
            assert refusal(ask(console, path))[1] == "task_not_found"
        assert refusal(ask(console, f"workflows/{far_run}"))[1] == "workflow_not_found"
        # Neither changes a task, and a decision goes into the chain of the host that makes it.
        for arguments in (["approve", ours, "--yes"], ["workflow", "answer", run, "ask", "fine"]):
            before = read(console, "pulse")["state"]
            printed(apart, *arguments)
            assert read(console, "pulse")["state"] != before


def test_it_checks_the_chain_of_a_host_that_joins_later_and_changes_its_key(fleet):
    def signature(task_id):
        found = read(console, f"tasks/{task_id}")["signature"]
        return found.get("error", found["valid"])

    here, beside = fleet.host("a", "shared"), fleet.host("b", "shared")
    with listening(here, "http") as console:
        ids = done(here, INFO) + done(beside, INFO, INFO, INFO, INFO)
        assert beside.cli("key", "--rotate").returncode == 0
        ids += done(beside, INFO)
        assert list(map(signature, ids)) == [True] * 6
        assert len({read(console, f"tasks/{each}")["signature"]["keyId"] for each in ids}) == 3
        change = "UPDATE chain_entries SET line = replace(line, ?, ?) WHERE task_id = ?"
        sql(fleet, change, '"passed":true', '"passed":false', ids[1])
        sql(fleet, "DELETE FROM chain_entries WHERE task_id = ?", ids[4])
        assert list(map(signature, ids)) == [
            *(True, "signature_invalid", True),
            *("chain_link_broken", "entry_missing", True),
        ]
        assert read(console, f"tasks/{ids[1]}")["record"] == {}
