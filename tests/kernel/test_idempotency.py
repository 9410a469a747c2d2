import pytest
import trio

from tests.support.records import APPEND, files, new_site, refused
from tests.support.site import file, python


async def test_the_same_key_and_request_give_the_same_task_even_after_a_restart(site):
    async with site.kernel() as agent:
        first = await agent.plan(python(APPEND), idempotencyKey="k")
        assert await agent.plan(python(APPEND), idempotencyKey="k") == first
        await agent.execute(first)
    async with site.kernel() as agent:
        again = await agent.plan(python(APPEND), idempotencyKey="k")
        assert (again["id"], again["status"]) == (first["id"], "verified_success")
        with refused("task_not_executable:verified_success"):
            await agent.execute(again)
    assert files(site) == {"runs": "x"}


async def test_without_a_key_planning_twice_runs_twice(site):
    async with site.kernel() as agent:
        await agent.ok(python(APPEND))
        await agent.ok(python(APPEND))
    assert files(site) == {"runs": "xx"}


async def test_a_replay_finds_its_task_though_the_effect_has_made_it_impossible(site):
    site.put("a")
    async with site.kernel() as agent:
        done = await agent.ok(file("delete", "a"), idempotencyKey="k")
        assert await agent.plan(file("delete", "a"), idempotencyKey="k") == done["task"]
        assert (await agent.plan(file("delete", "a"), idempotencyKey="other"))["status"] == "policy_blocked"


@pytest.mark.parametrize(
    ("content", "fields"), [("other", {}), ("x", {"goal": "other"}), ("x", {"budget": {"maxRetries": 0}})]
)
async def test_a_key_with_another_request_conflicts(site, content, fields):
    async with site.kernel() as agent:
        first = await agent.plan(file("write", "a", content="x"), idempotencyKey="k")
        with refused("idempotency_key_conflict"):
            await agent.plan(file("write", "a", content=content), idempotencyKey="k", **fields)
        spelt_out = await agent.plan(file("write", "a", content="x", encoding="utf8"), idempotencyKey="k")
        assert spelt_out == first


async def test_each_workspace_has_keys_of_its_own(site):
    other = new_site(site.folder / "other")
    other.home, other.database = site.home, site.database
    for each in (site, other):
        async with each.kernel() as agent:
            await agent.ok(file("write", "a", content="x"), idempotencyKey="k")
        assert files(each) == {"a": "x"}


async def test_a_key_outlives_a_challenge_that_nobody_answered(site):
    site.set_policy(approvalTtlMs=1)
    async with site.kernel() as agent:
        lapsed = await agent.plan(file("write", "a", content="x"), idempotencyKey="k")
        await trio.sleep(0.01)
        site.set_policy()
        again = await agent.plan(file("write", "a", content="x"), idempotencyKey="k")
        assert again["id"] == lapsed["id"]
        assert (await agent.plan(file("write", "a", content="x"), idempotencyKey="k")) == again
        assert (await agent.execute(again))["task"]["status"] == "verified_success"
