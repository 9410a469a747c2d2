"""What the store keeps of a run, and what that costs."""

import json

import pytest

from melra.store.database import StoreUnavailable
from melra.store.sealing import Sealer
from melra.store.sharing import place
from melra.store.workflows import WorkflowRows
from tests.support.records import flip_a_bit, refused, sql, tasks
from tests.support.site import file
from tests.support.workflows import INFO, client, log, logged, node, op

TABLES = ("workflow_definitions", "workflow_runs", "workflow_nodes", "workflow_events", "workflow_steps")
TOKEN = "ghp_" + "a1B2" * 9
HALF_WAY = (
    op("read", file("read", "word")),
    node("human_input", "ask", "read", prompt="prompt-marker"),
    op("use", log("{{output:read:content}}"), "ask"),
)


def succeeded(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


async def half_way(site):
    site.put("word", "output-marker")
    async with client(site) as agent:
        return await agent.go(await agent.plan(*HALF_WAY, description="definition-marker"))


async def finishes(site, run):
    async with client(site) as agent:
        assert (await agent.go(run, inputs={"ask": "yes"}))["status"] == "verified_complete"
    assert logged(site) == ["output-marker"]


async def test_no_content_is_stored_in_the_clear_and_events_are_redacted(site):
    run = await half_way(site)
    async with client(site) as agent:
        run = await agent.go(run, inputs={"ask": f"input-marker {TOKEN}"})
        said = json.dumps([run, *(each.to_json() for each in await agent.workflows.events_after(run["id"]))])
    assert "input-marker" in said
    assert not [word for word in (TOKEN, "output-marker", "definition-marker") if word in said]
    rows = repr([sql(site, f"SELECT * FROM {table}") for table in (*TABLES, "chain_entries")])
    assert run["id"] in rows
    assert "-marker" not in rows
    for table in TABLES:
        assert sql(site, f"SELECT DISTINCT workspace, owner FROM {table}") == [
            (place(run.get("site"), run["workspace"]), run["owner"])
        ]


@pytest.mark.parametrize(
    ("table", "column"),
    [("definitions", "definition"), ("runs", "run"), ("nodes", "state")],
)
async def test_a_damaged_run_is_refused(site, table, column):
    run = await half_way(site)
    flip_a_bit(site, f"workflow_{table}", f"sealed_{column}")
    async with client(site) as agent:
        with refused("payload_corrupt"):
            await agent.advance(run, inputs={"ask": "yes"})
    assert logged(site) == []


async def test_a_write_that_fails_leaves_this_process_with_the_stores_view(site, monkeypatch):
    def full(*_):
        raise StoreUnavailable("store_full", "The disk is full.", "Free some space.")

    async with client(site) as agent:
        run = await agent.plan(op("a", log("a")), op("b", log("b"), "a"))
        with monkeypatch.context() as patch:
            patch.setattr(WorkflowRows, "set_node", full)
            with refused("store_full"):
                await agent.go(run)
        assert (await agent.go(run))["status"] == "verified_complete"
    assert logged(site) == ["a", "b"]


async def test_a_run_goes_on_from_a_backup_and_after_a_rotation(site):
    run = await half_way(site)
    succeeded(site.cli("key", "--rotate"))
    succeeded(site.cli("backup", site.folder / "copy"))
    site.extra_environment["MELRA_HOME"] = str(site.folder / "copy")
    await finishes(site, run)
    succeeded(site.cli("verify"))


async def test_pruning_spares_what_an_open_run_needs_and_takes_all_of_a_finished_one(site):
    async with client(site) as agent:
        await agent.direct.ok(INFO)
    run = await half_way(site)
    pruned = json.loads(succeeded(site.cli("prune", "--before", "0s")))
    assert (pruned["tasks"], pruned["keptBy"]) == (1, run["nodes"]["read"]["taskIds"][0])
    await finishes(site, run)

    assert json.loads(succeeded(site.cli("prune", "--before", "0s")))["workflows"] == 1
    assert not tasks(site)
    assert not any(sql(site, f"SELECT * FROM {table}") for table in TABLES)
    succeeded(site.cli("verify"))


async def test_a_step_seals_and_opens_as_much_in_a_long_run_as_in_a_short_one(site, monkeypatch):
    handled = []
    for name in ("seal", "unseal"):
        real = getattr(Sealer, name)
        monkeypatch.setattr(
            Sealer, name, lambda *given, real=real: handled.append(len(given[1])) or real(*given)
        )

    async def bytes_for_a_step(agent, length):
        nodes = [op(f"n{each:03}", INFO, *([f"n{each - 1:03}"] if each else [])) for each in range(length)]
        run = await agent.plan(*nodes, version=length)
        await agent.advance(run)
        handled.clear()
        await agent.advance(run)
        return sum(handled)

    async with client(site) as agent:
        assert 0 < await bytes_for_a_step(agent, 500) < 1.05 * await bytes_for_a_step(agent, 50)
