"""A second request confirms an effect, or settles one whose reply was lost."""

import pytest

from tests.support.records import ending, files
from tests.support.scripted import HANG_UP, SILENCE, matches, posts, reply, scripted
from tests.support.site import file, http

UNSURE = ("recovery_required", "reconciliation_inconclusive")
WRITE = file("write", "a", content="x")


@pytest.fixture
def server(web):
    with scripted(web.key) as started:
        yield started


def verdicts(done):
    """None for inconclusive."""
    return [None if each.get("inconclusive") else each["passed"] for each in done["receipt"]["evidence"]]


async def test_a_post_is_confirmed_by_a_get_for_what_it_made(site, server):
    server.replies = {"/pay": reply({"id": "a/b?c"}, 201), "/pay/a%2Fb%3Fc?s=201": reply({"is": ["paid"]})}
    check = matches(server.url + "/pay/{{json.id}}?s={{ status }}", "json.is.0", "paid")
    async with site.kernel() as agent:
        done = await agent.ok(http(f"{server.url}/pay", "POST", headers={"A": "b"}), requiredEvidence=[check])
    [item] = done["receipt"]["evidence"]
    assert (item["strength"], item["source"]) == ("independent", f"{server.url}/pay/a%2Fb%3Fc")
    assert [(each.method, each.headers["A"]) for each in server.seen] == [("POST", "b"), ("GET", None)]


async def test_only_an_answer_about_the_resource_can_count_against_it(site, server):
    cases = {
        "/same": (reply({"n": 1.0}), True),
        "/other": (reply({"n": True}), False),
        "/prose": (reply(b"n is 1"), False),
        "/absent": (reply(status=404), False),
        "/gone": (reply(status=410), False),
        "/denied": (reply(status=403), None),
        "/broken": (reply(status=503), None),
        "/moved": (reply(status=302, Location="/same"), None),
        "/long": (reply({"n": 1, "more": "x" * (1 << 20)}), None),
        "/lost": (HANG_UP, None),
    }
    server.replies = {path: answer for path, (answer, _) in cases.items()} | {"/silent": SILENCE}
    checks = [matches(server.url + path, "json.n", 1) for path in cases]
    checks += [matches(f"{server.url}/silent", timeoutMs=100), matches(server.url, method="HEAD")]
    async with site.kernel() as agent:
        done = await agent.do(http(server.url, "POST"), requiredEvidence=checks)
    assert verdicts(done) == [*(verdict for _, verdict in cases.values()), None, True]
    assert (done["task"]["status"], posts(server), server.seen[-1].method) == ("partial", 1, "HEAD")


async def test_a_token_that_names_nothing_sends_nothing(site, server):
    unfit = {"null": None, "empty": "", "up": "..", "list": [1]}
    server.replies["/pay"] = reply(unfit | {"zero": 0})
    paths = [f"json.{name}" for name in (*unfit, "missing")]
    checks = [matches(server.url + "/x/{{" + path + "}}") for path in (*paths, "json.zero")]
    async with site.kernel() as agent:
        done = await agent.do(http(f"{server.url}/pay", "POST"), requiredEvidence=checks)
    summaries = [each["summary"] for each in done["receipt"]["evidence"]]
    assert summaries[:-1] == [f"verification_token_unresolved:{path}" for path in paths]
    assert ([each.path for each in server.seen], verdicts(done)[-1]) == (["/pay", "/x/0"], True)


@pytest.mark.parametrize("field", ["requiredEvidence", "reconciliation"])
async def test_policy_judges_the_verifiers_host_before_the_effect_runs(site, server, field):
    listed = {"allowLocalhost": True, "allowedDomains": ["one.localhost"]}
    other = server.url.replace("one.", "two.")
    cases = [
        ("careful", listed, other, "destination_domain_not_allowed"),
        ("coding", listed, other, "host_not_listed"),
        ("coding", listed | {"allowLocalhost": False}, server.url, "destination_private_blocked"),
        ("coding", listed | {"deniedTraits": ["network"]}, server.url, "trait_denied:network"),
        ("coding", listed, "https://a{{status}}.localhost/", "destination_invalid"),
        ("coding", listed, "file:///a", "destination_protocol_not_allowed"),
    ]
    async with site.kernel() as agent:
        for preset, keys, url, reason in cases:
            site.use_preset(preset, **keys)
            task = await agent.plan(WRITE, **{field: [matches(url)]})
            assert (task["policyDecision"]["reason"], task["status"] == "planned") == (reason, False)
        assert (files(site), server.seen) == ({}, [])
        await agent.ok(WRITE, **{field: [matches(server.url)]})


async def lose_a_reply(agent, server):
    server.replies["/pay"] = HANG_UP
    post = http(f"{server.url}/pay", "POST", idempotencyKey="k 1")
    check = matches(server.url + "/by/{{idempotencyKey}}", "json.paid", True)
    lost = await agent.do(post, reconciliation=[check])
    assert lost["task"]["status"] == "recovery_required"
    return post, lost["task"]


@pytest.mark.parametrize(
    ("answer", "end"),
    [
        (reply({"paid": True}), ("verified_success", None)),
        (reply(status=404), ("failed", "reconciliation_confirms_effect_not_applied")),
    ],
    ids=["applied", "not applied"],
)
async def test_reconciliation_settles_a_lost_reply_once_the_server_can_say(site, server, answer, end):
    async with site.kernel() as agent:
        post, task = await lose_a_reply(agent, server)
        server.replies["/by/k%201"] = reply(status=503)
        assert ending(await agent.execute(task)) == UNSURE
        server.replies = {"/by/k%201": answer}
        assert (ending(await agent.execute(task)), posts(server)) == (end, 1)
        # Once it is settled, to send it again is a choice.
        await agent.ok(post)


async def test_reconciliation_obeys_the_policy_as_it_is_now(site, server):
    server.replies["/by/k%201"] = reply({"paid": True})
    listed = {"allowLocalhost": True, "allowedDomains": ["localhost"]}
    async with site.kernel() as agent:
        _, task = await lose_a_reply(agent, server)
        for stricter in ({"allowedDomains": []}, {"deniedTraits": ["network"]}, {"allowLocalhost": False}):
            site.use_preset("careful", **listed | stricter)
            assert (ending(await agent.execute(task)), len(server.seen)) == (UNSURE, 1)
        site.use_preset("careful", **listed)
        assert ending(await agent.execute(task)) == ("verified_success", None)
