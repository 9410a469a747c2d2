"""Predicates and references that involve a server, which is on loopback."""

import socket

import pytest
import trio

from tests.support.jobs import started
from tests.support.records import refused, tasks, until
from tests.support.scripted import matches, reply, scripted
from tests.support.site import http, request, sh
from tests.support.web import make_authority
from tests.support.workflows import INFO, client, log, logged, node, op


@pytest.fixture
def server(site):
    authority, key = make_authority(site.folder)
    site.extra_environment["SSL_CERT_FILE"] = str(authority)
    site.use_preset("coding", allowLocalhost=True, allowedDomains=["localhost"])
    with scripted(key) as started:
        yield started


def choice(predicate):
    lists = {"whenTrue": [request(log("true"))], "whenFalse": [request(log("false"))]}
    return node("condition", "c", sourceNodeId="a", predicate=predicate, **lists)


@pytest.mark.parametrize(
    ("answer", "words", "error"),
    [
        (reply({"paid": True}), ["true"], None),
        (reply(status=404), ["false"], None),
        (reply(status=503), [], "workflow_predicate_inconclusive:c"),
    ],
)
async def test_a_condition_asks_a_host_through_a_task_and_no_answer_is_not_a_no(
    site, server, answer, words, error
):
    server.replies = {"/order": reply({"id": "a/b"}), "/order/a%2Fb": answer}
    paid = matches(server.url + "/order/{{json.id}}", "json.paid", True)
    async with client(site) as agent:
        run = await agent.go(await agent.plan(op("a", http(f"{server.url}/order")), choice(paid)))
    assert (run.get("error"), logged(site)) == (error, words)
    assert len(tasks(site)[1]["receiptIds"]) == 1


async def test_a_loop_asks_the_host_once_a_round(site, server):
    server.replies = {"/": reply({"done": False})}
    until = matches(f"{server.url}/", "json.done", True)
    async with client(site) as agent:
        loop = node("bounded_loop", "l", body=[request(log("r"))], maxIterations=3, until=until)
        await agent.go(await agent.plan(loop))
    assert (logged(site), len(server.seen)) == (["r"] * 3, 3)


async def test_a_predicate_is_held_to_the_policy_on_hosts(site, server):
    site.use_preset("coding", allowLocalhost=True, allowedDomains=["localhost"], deniedTraits=["network"])
    async with client(site) as agent:
        with refused("workflow_policy_blocked:c"):
            await agent.plan(op("a", INFO), choice(matches(server.url)))
    assert not server.seen


async def test_a_reply_can_give_the_next_url_or_a_part_of_it(site, server):
    server.replies = {"/first": reply({"next": f"{server.url}/second", "id": "a/b"})}
    nodes = (
        op("a", http(f"{server.url}/first")),
        op("b", http("{{output:a:json.next}}"), "a"),
        op("c", http(server.url + "/x/{{output:a:json.id|url}}"), "b"),
    )
    async with client(site) as agent:
        assert (await agent.go(await agent.plan(*nodes)))["status"] == "verified_complete"
    assert [each.path for each in server.seen] == ["/first", "/second", "/x/a%2Fb"]


async def test_a_command_that_has_reached_a_jobs_server_is_not_run_again(site):
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
        async with client(site) as agent:
            job = await started(
                agent.direct, f"python3 -um http.server -b 127.0.0.1 {port} 2>&1", ports=[port]
            )
            await job.says("Serving")
            script = f"curl -s -d x http://localhost:{port}/; until [ -e go ]; do sleep 0.01; done"
            run = await agent.plan(op("a", sh(script, ports=[port], timeoutMs=100_000)))
            async with trio.open_nursery() as nursery:
                nursery.start_soon(agent.go, run)
                await job.says('"POST')
                nursery.cancel_scope.cancel()
            await until(lambda: "cancelled" in [task["status"] for task in tasks(site)])
            site.put("go")
            run = await agent.go(run)
            heard = (await job.ask("stop", cursor=0))["stdout"]
    assert (heard.count('"POST'), run["status"]) == (1, "failed")
