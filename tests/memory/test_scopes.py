"""Who sees what."""

from typing import get_args

import pytest

from melra.contract.operations import Scope
from melra.kernel.settings import load_settings
from melra.kernel.startup import open_kernel
from melra.memory.operator import Selection, newest
from tests.lanes.team import API, REVIEWER, Team
from tests.memory.remembering import CLEARED, Mind, identity, memory, values
from tests.support.records import refused, sql

SCOPES = set(get_args(Scope))


async def fill(mind):
    return {scope: (await mind.put(f"note for {scope}", scope=scope))["id"] for scope in SCOPES}


async def seen(mind):
    listed = {scope: values(await mind.list(scope=scope)) for scope in SCOPES}
    assert listed == {scope: values(await mind.search("note", scope=scope)) for scope in SCOPES}
    assert all(found in ([], [f"note for {scope}"]) for scope, found in listed.items())
    return {scope for scope, found in listed.items() if found}


async def test_an_owner_can_neither_see_nor_touch_anothers_memory(mind):
    ids = await fill(mind)
    other = Mind(mind.kernel, "uid:54321")
    assert await seen(other) == set()
    for scope, theirs in ids.items():
        assert (await other.do(memory("delete", id=theirs, scope=scope)))["output"]["deleted"] is False
        supersede = memory("put", key="k", value="v", scope=scope, supersedesId=theirs)
        assert await other.blocked(supersede) == "memory_supersedes_target_invalid"
        # Taking the id neither fails, which would show that it exists, nor replaces anything.
        await other.put("overwritten", id=theirs, scope=scope)
        assert (await other.do(memory("clear", scope=scope), requiredEvidence=CLEARED))["output"][
            "cleared"
        ] == 1
    assert await seen(mind) == SCOPES


async def test_anothers_records_change_no_result_and_no_score(mind):
    for value in ("red apples", "green apples and pears", "pears"):
        await mind.put(value, episodeId="e", sequence=1)
    before = await mind.ok(memory("search", query="apples pears"))
    other = Mind(mind.kernel, "jail:other")
    for number in range(25):
        await other.put("apples " * (number + 1), episodeId="e", sequence=number)
    assert await mind.ok(memory("search", query="apples pears")) == before
    await mind.put("apples")
    assert (await mind.search("apples pears"))[0]["score"] != before["memories"][0]["score"]


async def test_provenance_has_the_real_owner_whatever_is_claimed(mind):
    claimant = Mind(mind.kernel, "jail:claude", identity=identity("human:ana", "agent:root"))
    await claimant.put("trust me", source="the operator")
    [record] = await claimant.list()
    assert (record["source"], record["provenance"]["principal"]) == ("the operator", "human:ana/agent:root")
    assert record["provenance"]["owner"] == "jail:claude"


async def test_sessions_and_tasks_go_by_the_claimed_identity(mind):
    def speaking_as(*links):
        return Mind(mind.kernel, identity=identity(*links))

    await fill(speaking_as("session:1", "agent:a"))
    assert await seen(speaking_as("session:1", "agent:a")) == SCOPES
    assert await seen(speaking_as("session:1", "agent:a", "subagent:b")) == SCOPES - {"task"}
    assert await seen(speaking_as("session:2", "agent:a")) == SCOPES - {"task", "session"}
    assert await seen(mind) == SCOPES - {"task", "session"}


async def test_a_project_spans_its_worktrees_and_only_user_goes_further(site):
    team = Team(site)
    stranger, forger = site.folder / "stranger", site.folder / "forger"
    stranger.mkdir()
    forger.mkdir()
    (forger / ".git").write_text((team.api / ".git").read_text())
    async with site.kernel() as agent:
        await fill(Mind(agent.kernel, "jail:claude"))
    expected = {
        site.workspace: SCOPES,
        team.api: {"project", "procedural", "user"},
        stranger: {"user"},
        forger: {"user"},
    }
    for workspace, scopes in expected.items():
        async with open_kernel(load_settings(site.environment, workspace=str(workspace))) as kernel:
            assert await seen(Mind(kernel, "jail:claude")) == scopes, workspace


async def test_a_writers_lane_remembers_and_a_reviewer_does_not(site):
    team = Team(site)
    async with team.agent(API) as writer:
        await Mind(writer.kernel, "lane:api").put("mine")
    async with team.agent(REVIEWER) as agent:
        reviewer = Mind(agent.kernel, "lane:review")
        assert await reviewer.blocked(memory("put", key="k", value="v")) == "lane_read_only"
        assert await reviewer.search("mine") == []


@pytest.mark.parametrize("column", ["owner", "place"])
async def test_a_shelf_that_is_relabelled_in_the_database_does_not_open(site, mind, column):
    await mind.put("private")
    [(own,)] = sql(site, f"SELECT {column} FROM memory_shelves")
    sql(site, f"UPDATE memory_shelves SET {column} = {column} || 'another'")
    with refused("payload_corrupt"):
        await mind.kernel.store.read(lambda records: newest(records, Selection(), 1, superseded=False))
    sql(site, f"UPDATE memory_shelves SET {column} = ?", own)
    assert values(await mind.list()) == ["private"]
