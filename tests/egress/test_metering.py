"""Metered grants, as counted at the server."""

from datetime import timedelta

import pytest

from melra.contract.times import now, stamp
from tests.support.records import chain, sql
from tests.support.scripted import HANG_UP, matches, posts, reply, scripted
from tests.support.site import http
from tests.support.supervisors import open_supervisors

DONE = "verified_success"
LIMITS = pytest.mark.parametrize(
    ("limit", "refusal"),
    [
        ({"maxOperations": 2}, "capability_usage_exhausted:g"),
        ({"provider": {"name": "bank", "dailyMax": 25}}, "capability_daily_limit_exceeded:g"),
    ],
    ids=["maxOperations", "dailyMax"],
)


@pytest.fixture
def server(web):
    with scripted(web.key) as started:
        yield started


def grant(site, *limits):
    usual = {"capability": "http.*", "effects": ["read", "mutate"]}
    grants = [usual | {"id": name} | limit for name, limit in zip("gh", limits, strict=False)]
    site.use_preset("coding", allowLocalhost=True, allowedDomains=["localhost"], capabilities=grants)


def pay(url, amount=10, method="POST", **spend):
    return http(url, method, spend={"provider": "bank", "amount": amount, "currency": "USD", **spend})


async def outcome(agent, operation, **fields):
    task = await agent.plan(operation, **fields)
    if task["status"] != "policy_blocked":
        task = (await agent.execute(task))["task"]
    return task["policyDecision"]["reason"] if task["status"] == "policy_blocked" else task["status"]


async def test_a_provider_grant_covers_only_its_own_declared_spend(site, server):
    grant(site, {"provider": {"name": "bank", "account": "a", "amountMax": 10}})
    refused = [
        (http(server.url, "POST"), "spend_not_declared:http.post"),
        (pay(server.url, provider="shop", account="a"), "provider_mismatch:shop"),
        (pay(server.url, account="b"), "provider_mismatch:bank"),
        (pay(server.url), "provider_mismatch:bank"),
        (pay(server.url, 11, account="a"), "amount_exceeded:g"),
    ]
    async with site.kernel() as agent:
        for operation, code in refused:
            assert await outcome(agent, operation) == f"capability_{code}"
        done = await agent.ok(allowed := pay(server.url, account="a"))
    assert (posts(server), done["receipt"]["spend"]) == (1, allowed["spend"])


async def test_the_daily_limit_is_exact_and_outlasts_a_restart_but_not_a_day(site, server):
    grant(site, {"provider": {"name": "bank", "dailyMax": 25}})
    over = "capability_daily_limit_exceeded:g"
    async with site.kernel() as agent:
        assert [await outcome(agent, pay(server.url, amount)) for amount in (20, 6, 5)] == [DONE, over, DONE]
    async with site.kernel() as agent:
        for hours, expected in ((23, over), (25, DONE)):
            sql(site, "UPDATE grant_uses SET used_at = ?", stamp(now() - timedelta(hours=hours)))
            assert await outcome(agent, pay(server.url, 1)) == expected
    assert posts(server) == 3


async def test_a_spent_grant_yields_to_another(site, server):
    grant(site, {"maxOperations": 1}, {"maxOperations": 1})
    async with site.kernel() as agent:
        found = [await outcome(agent, pay(server.url)) for _ in range(3)]
    assert (found, posts(server)) == ([DONE, DONE, "capability_usage_exhausted:g"], 2)


@LIMITS
async def test_racing_supervisors_cannot_overspend(site, server, limit, refusal):
    grant(site, limit)
    async with site.kernel() as agent:
        planned = [await agent.plan(pay(f"{server.url}/{number}")) for number in range(4)]
    with open_supervisors() as supervisors:
        supervisors.race(site, [{"task": task} for task in planned])
    assert (posts(server), [each["reason"] for each in chain(site, "denial")]) == (2, [refusal] * 2)


@pytest.mark.parametrize(
    ("method", "answer", "status"),
    [
        ("POST", HANG_UP, "recovery_required"),
        ("POST", reply(status=500), "failed"),
        ("POST", reply(status=303), "failed"),
        ("POST", reply(), "partial"),
        ("GET", HANG_UP, "failed"),
    ],
    ids=["lost", "500", "303", "unconfirmed", "lost read"],
)
async def test_what_the_server_may_have_acted_on_keeps_its_reservation(site, server, method, answer, status):
    grant(site, {"provider": {"name": "bank", "dailyMax": 15}})
    server.replies["/a"] = answer
    unmet = [{"type": "result_equals", "path": "status", "value": 201}]
    async with site.kernel() as agent:
        assert await outcome(agent, pay(f"{server.url}/a", method=method), requiredEvidence=unmet) == status
        assert await outcome(agent, pay(server.url, 6)) == "capability_daily_limit_exceeded:g"
        await agent.ok(pay(server.url, 5))


@LIMITS
async def test_what_was_refused_unsent_or_found_undone_gives_it_back(site, server, limit, refusal):
    grant(site, limit)
    server.replies = {"/declined": reply(status=402), "/lost": HANG_UP, "/absent": reply(status=404)}
    # The certificate is not for this name.
    misnamed = server.url.replace("one.", "three.")
    async with site.kernel() as agent:
        assert await outcome(agent, pay(f"{server.url}/declined")) == "failed"
        assert await outcome(agent, pay(misnamed)) == "failed"
        lost = await agent.do(pay(f"{server.url}/lost"), reconciliation=[matches(f"{server.url}/absent")])
        assert [await outcome(agent, pay(server.url)) for _ in range(2)] == [DONE, refusal]
        assert (await agent.execute(lost["task"]))["task"]["status"] == "failed"
        assert [await outcome(agent, pay(server.url)) for _ in range(2)] == [DONE, refusal]
