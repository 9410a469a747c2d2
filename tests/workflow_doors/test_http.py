"""The read API of workflows, and its stream."""

import json
from contextlib import contextmanager

import httpx2
import pytest
import trio

from melra.contract.workflow import parse_definition
from melra.workflows.service import Workflows
from tests.oauth.test_served import Person
from tests.support.commands import printed
from tests.support.listening import listening, until
from tests.support.site import Site, call, file, request
from tests.transports.test_fairness import ALICE, BOB, rigged
from tests.transports.wire import open_now
from tests.workflow_doors.flows import advanced, checkpoint, definition, planned, question

ASKS = definition(question(), name="asks")


@pytest.fixture(scope="module")
def listener(tmp_path_factory):
    with listening(Site(tmp_path_factory.mktemp("http")), "http") as started:
        yield started


@contextmanager
def streaming(listener, path, token=None, **headers):
    headers["Authorization"] = f"Bearer {token or listener.token}"
    with (
        httpx2.Client(timeout=120, trust_env=False) as client,
        client.stream("GET", listener.url + path, headers=headers) as response,
    ):
        assert response.headers["content-type"].startswith("text/event-stream"), response.read()
        yield events_in(response.iter_lines())


def events_in(lines):
    for line in lines:
        if line.startswith("id: "):
            event = json.loads(next(lines).removeprefix("data: "))
            assert (line, next(lines)) == (f"id: {event['sequence']}", "")
            yield event


def test_a_stream_follows_what_other_processes_do_and_ends_with_the_run(listener):
    site = listener.site
    run_id = planned(site, ASKS)
    path = f"/api/workflows/{run_id}"
    with streaming(listener, f"{path}/stream") as events:
        seen = [next(events), next(events)]
        advanced(site, run_id, exit_code=4)
        seen.append(next(events))
        run = advanced(site, run_id, "--input", "ask=one\u2028\n\ndata: two")
        seen += events
    assert [event["sequence"] for event in seen] == list(range(1, run["stateVersion"] + 1))
    assert (seen[0]["type"], seen[-1]["data"]["to"]) == ("workflow.created", "verified_complete")
    assert listener.get(f"{path}/events").json() == {"events": seen}
    assert listener.get(f"{path}/events?after=3").json() == {"events": seen[3:]}
    assert listener.get(path).json() == run
    assert listener.get("/api/workflows?limit=1").json() == {"workflows": [run]}

    with streaming(listener, f"{path}/stream?after=2") as events:
        assert list(events) == seen[2:]
    with streaming(listener, f"{path}/stream?after=2", **{"Last-Event-ID": "4"}) as events:
        assert list(events) == seen[4:]
    assert listener.get(f"{path}/stream", headers={"Last-Event-ID": str(len(seen))}).status_code == 204


def test_a_long_history_comes_in_pages(listener):
    flow = definition(*({"id": f"c{number}", "type": "checkpoint"} for number in range(260)), name="long")
    run = advanced(listener.site, planned(listener.site, flow), "--until-blocked")
    assert run["stateVersion"] > 500
    path = f"/api/workflows/{run['id']}/events"
    pages = [listener.get(f"{path}?after={after}").json()["events"] for after in (0, 500)]
    assert [[event["sequence"] for event in page] for page in pages] == [
        [*range(1, 501)],
        [*range(501, run["stateVersion"] + 1)],
    ]


def test_no_route_gives_a_phrase_or_its_digest(listener):
    branches = [[request(file("mkdir", name))] for name in "ab"]
    flow = definition({"id": "approval", "type": "parallel", "branches": branches}, name="phrases")
    run = advanced(listener.site, planned(listener.site, flow), exit_code=3)
    secrets = [each["phrase"].split()[1] for each in run["nodes"]["approval"]["approvals"]]
    path = f"/api/workflows/{run['id']}"
    texts = [listener.get(each).text for each in ("/api/workflows", path, f"{path}/events")]
    listener.site.cli("workflow", "cancel", run["id"])
    texts.append(listener.get(f"{path}/stream").text)
    assert len(secrets) == 2
    for text in texts:
        assert "awaiting_approval" in text and not any(secret in text for secret in secrets)


def test_a_bad_request_is_refused_before_any_stream_starts(listener):
    path = f"/api/workflows/{planned(listener.site, ASKS)}"
    for method, target, options, status, code in (
        ("GET", f"{path}/stream", {"token": None}, 401, "unauthorized"),
        ("GET", f"{path}/stream?after=-1", {}, 400, "after_invalid"),
        ("GET", f"{path}/stream", {"headers": {"Last-Event-ID": "x"}}, 400, "after_invalid"),
        ("GET", f"{path}/events?after={'9' * 30}", {}, 400, "after_invalid"),
        ("GET", "/api/workflows?limit=0", {}, 400, "limit_invalid"),
        ("GET", "/api/workflows/nothing/stream", {}, 404, "workflow_not_found"),
        ("GET", f"{path}/advance", {}, 404, "not_found"),
        ("POST", path, {}, 405, "method_not_allowed"),
    ):
        response = listener.request(method, target, **options)
        assert (response.status_code, response.json()["error"]) == (status, code), target


def test_a_reader_that_leaves_gives_its_connection_back(listener):
    with streaming(listener, f"/api/workflows/{planned(listener.site, ASKS)}/stream") as events:
        next(events)
        until(lambda: open_now(listener, "connections") == 2)
    until(lambda: open_now(listener, "connections") == 1)


def test_a_stream_ends_properly_when_the_supervisor_stops(site):
    run_id = planned(site, ASKS)
    with listening(site, "http") as own, streaming(own, f"/api/workflows/{run_id}/stream?after=1") as events:
        next(events)
        assert own.stop() == 0
        # The client would raise for an answer that was cut short.
        assert list(events) == []
        assert "Traceback" not in own.log.read_text()


async def test_a_client_sees_only_its_own_runs_and_only_until_it_is_revoked(listener):
    ana, ben = Person(listener, "Editor"), Person(listener, "Editor")
    async with ana.mcp() as anas, ben.mcp() as bens:
        flow = definition(checkpoint(), name="hers")
        named = {"workflowId": (await call(anas, "melra_workflow_plan", definition=flow))["id"]}
        for verb, more in (("status", {}), ("advance", {}), ("cancel", {}), ("control", {"action": "pause"})):
            refused = await bens.call_tool(f"melra_workflow_{verb}", named | more)
            assert refused.content[0].text == "workflow_not_found"
    path, hers, his = (
        f"/api/workflows/{named['workflowId']}",
        ana.tokens.access_token,
        ben.tokens.access_token,
    )
    for token, sees in ((hers, True), (his, False), (True, True)):
        assert (named["workflowId"] in listener.get("/api/workflows", token=token).text) is sees
        for part in ("", "/events"):
            assert listener.get(path + part, token=token).status_code == (200 if sees else 404)
    assert listener.get(f"{path}/stream", token=his).status_code == 404

    with streaming(listener, f"{path}/stream?after=1", hers) as events:
        next(events)
        printed(listener.site.cli("clients", "--revoke", ana.client.client_id))
        advanced(listener.site, named["workflowId"])
        assert list(events) == []


async def test_a_quiet_stream_is_kept_alive_and_counts_as_a_connection(site):
    async with site.kernel() as agent:
        run = await Workflows(agent.kernel, ALICE).plan(parse_definition(ASKS))
    ask = f"GET /api/workflows/{run.id}/stream HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer t\r\n\r\n"
    async with rigged(site, connections_each=1, keep_alive_seconds=0.01) as rig:
        async with await rig.dial(ask.encode()) as stream:
            received = b""
            with trio.fail_after(60):
                while received.count(b": keep-alive\n\n") < 2:
                    received += await stream.receive_some()
            assert (await rig.http(ALICE, "GET", "/api/workflows")).json()["error"] == "too_many_connections"
            assert (await rig.http(BOB, "GET", "/api/workflows")).json() == {"workflows": []}
            # With a second request waiting unread, only a failed write shows that the reader has gone.
            await stream.send_all(ask.encode())
        await rig.until(ALICE, "/api/workflows", run.id)
