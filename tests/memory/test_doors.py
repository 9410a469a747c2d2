"""Memory through a real MCP client, from a real jail, and for the operator."""

import json

import pytest

from tests.jail.jailed import jailed
from tests.memory.remembering import Mind, memory, values
from tests.support.commands import error_code, printed
from tests.support.records import chain, sql, stored_bytes
from tests.support.served import served
from tests.support.tmux import on_terminal

pytestmark = pytest.mark.slow


def test_what_is_remembered_is_recalled_by_a_later_server_as_data(site):
    with served(site) as server:
        actions = server.call("melra_capabilities")["operations"]["memory"]
        assert set(actions) == {"put", "search", "list", "delete", "clear"}
        old = server.call("remember", key="deploys", value="On Fridays", tags='["ops"]')["result"]
        server.call("remember", key="deploys", value="Never on Fridays", supersedesId=old["id"])
        server.call("remember", key="language", value="Prefers Português", scope="user")
        assert server.refused("remember", key="k")[0].startswith("MCP error -32602: ")
    with served(site, "legacy") as server:
        found = server.call("recall", query="When do we deploy?")
        assert (found["status"], found["result"]["untrustedContent"]) == ("verified_success", True)
        assert values(found["result"]["memories"]) == ["Never on Fridays"]
        assert len(server.call("recall", query="portugues", scope="user")["result"]["memories"]) == 1
        listed = server.execute(server.plan(memory("list", includeSuperseded=True)))
        assert [each["tags"] for each in listed["output"]["memories"]] == [[], ["ops"]]
        assert "Fridays" not in json.dumps([listed["task"], listed["receipt"]])


def test_under_careful_remembering_takes_an_approval(site):
    site.use_preset("careful")
    with served(site) as server:
        assert server.approved("remember", key="k", value="agreed")["result"]["stored"]
        assert values(server.call("recall", query="agreed")["result"]["memories"]) == ["agreed"]


def test_a_jailed_agent_has_its_own_memory_and_only_user_follows_it(site):
    def recalled(agent):
        found = (agent(f"call('recall', query='note', scope={scope!r})") for scope in ("project", "user"))
        return [values(each["result"]["memories"]) for each in found]

    with served(site) as server:
        server.call("remember", key="note", value="unjailed", scope="user")
    with jailed(site) as agent:
        for scope in ("project", "user"):
            agent(f"call('remember', key='note', value={scope!r}, scope={scope!r})")
        assert recalled(agent) == [["project"], ["user"]]
    site.workspace = site.folder / "another"
    site.workspace.mkdir()
    with jailed(site) as agent:
        assert recalled(agent) == [[], ["user"]]


@pytest.fixture
async def ids(site, mind):
    jail = Mind(mind.kernel, "jail:claude")
    old = await mind.put("old plan")
    stored = [
        await mind.put("new plan", supersedesId=old["id"]),
        await jail.put("their plan \x1b[2J", scope="project"),
        await jail.put("everywhere", scope="user"),
        await jail.put("stale", expiresAt="2001-01-01"),
    ]
    return [each["id"] for each in stored]


def listed(site, *flags):
    return values(printed(site.cli("memory", "list", *flags))["memories"])


async def test_the_operator_lists_searches_and_exports_every_owners(site, ids):
    assert listed(site) == ["everywhere", "their plan \x1b[2J", "new plan"]
    assert listed(site, "--workspace", site.workspace, "--owner", "jail:claude") == ["their plan \x1b[2J"]
    assert listed(site, "--scope", "workspace", "--superseded") == ["new plan", "old plan"]
    assert listed(site, "--workspace", site.user_home) == []
    found = printed(site.cli("memory", "search", "new", "plans"))["memories"]
    assert [each["id"] for each in found] == ids[:2]
    exported = [json.loads(line) for line in site.cli("memory", "export").stdout.splitlines()]
    assert values(exported) == ["everywhere", "stale", "their plan \x1b[2J", "old plan", "new plan"]
    assert exported[3]["supersededById"] == ids[0]


async def test_the_operator_forgets_what_is_named_and_the_chain_says_so(site, mind, ids):
    def forget(*words):
        return site.cli("memory", "forget", *words)

    assert [error_code(forget(*words)) for words in ((), ("--all", ids[0]), ("",))] == ["usage"] * 3
    assert error_code(forget(ids[0], "zzzz")) == "memory_not_found"
    await Mind(mind.kernel, "jail:copycat").put("the same id", id=ids[0])
    assert error_code(forget(ids[0])) == f"memory_id_ambiguous:{ids[0]}"
    assert printed(forget(ids[0][:8], "--owner", mind.caller.owner)) == {"forgotten": 1}
    assert await mind.search("new") == []
    assert printed(forget("--expired")) == {"forgotten": 1}
    assert printed(forget("--all", "--owner", "jail:claude")) == {"forgotten": 2}
    assert listed(site, "--superseded") == ["the same id", "old plan"]
    decisions = chain(site, "decision")
    assert sorted(each for decision in decisions for each in decision["memoryIds"]) == sorted(ids)
    assert {(each["decision"], each["approver"]) for each in decisions} == {("forget", "cli:operator")}
    assert site.cli("verify").returncode == 0


async def test_on_a_terminal_values_stay_text_and_forgetting_everything_is_asked(site, mind):
    await mind.put("\x1b]2;owned\x07")
    with on_terminal(site, "memory", "list") as terminal:
        assert terminal.exit_code() == 0
        assert "\\u001b]2;owned" in terminal.transcript()
        assert terminal.title() != "owned"
    with on_terminal(site, "memory", "forget", "--all") as terminal:
        terminal.wait_for("Forget 1 memory, with no undo?")
        await mind.put("stored meanwhile")
        terminal.press("y", "Enter")
        assert terminal.exit_code() == 0
    assert values(await mind.list()) == ["stored meanwhile"]


@pytest.mark.sqlite
async def test_forgetting_gives_back_the_pages_that_held_a_record(site, mind):
    await mind.put("x" * 50_000)
    [(sealed,)] = sql(site, "SELECT sealed_record FROM memories")
    pieces = [sealed[at : at + 32] for at in range(0, 50_000, 1000)]
    assert any(piece in stored_bytes(site) for piece in pieces)
    printed(site.cli("memory", "forget", "--all"))
    assert not any(piece in stored_bytes(site) for piece in pieces)


async def test_memory_outlives_rotation_pruning_and_a_restore(site):
    async with site.kernel() as agent:
        await Mind(agent.kernel).put("kept safe")
    for words in (("key", "--rotate"), ("prune", "--before", "0s"), ("backup", site.folder / "copy")):
        assert site.cli(*words).returncode == 0
    assert not sql(site, "SELECT * FROM tasks")
    site.home = site.folder / "copy"
    async with site.kernel() as agent:
        assert values(await Mind(agent.kernel).search("safe")) == ["kept safe"]


async def test_a_damaged_record_says_how_to_be_rid_of_it(site, mind):
    damaged, _ = await mind.put("lost"), await mind.put("kept")
    sql(site, "UPDATE memories SET sealed_record = ? WHERE id = ?", b"\0", damaged["id"])
    task = (await mind.do(memory("list")))["task"]
    assert task["error"] == "payload_corrupt"
    printed(site.cli(*task["advice"]["fix"].split("`")[1].split()[1:]))
    assert values(await mind.list()) == ["kept"]
