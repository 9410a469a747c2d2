"""Limits and deadlines, set small, on a listener in this process."""

import json
import socket
from contextlib import asynccontextmanager
from functools import partial

import httpx2
import trio

from melra.kernel.caller import Caller
from melra.serve.web.accepting import serve_socket
from melra.serve.web.access import Access
from melra.serve.web.shares import Limits, Shares
from tests.support.listening import socket_folder
from tests.support.site import command, request
from tests.transports.wire import JSON, initialize, rpc, tool

ALICE, BOB = Caller("alice", "user", shares=True), Caller("bob", "user", shares=True)
ASK = b"GET /api/tasks HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer t\r\n\r\n"
UPGRADE = (
    b"GET /mcp/lines HTTP/1.1\r\nHost: localhost\r\nUpgrade: melra-lines\r\nAuthorization: Bearer t\r\n\r\n"
)


class Rig:
    """A connection is served as whoever `caller` is when it is accepted."""

    def __init__(self, path):
        self.path, self.caller = str(path), ALICE

    async def dial(self, data=b""):
        stream = await trio.open_unix_socket(self.path)
        await stream.send_all(data)
        return stream

    async def http(self, caller, method, path, session=None, **options):
        self.caller = caller
        headers = JSON | {"Authorization": "Bearer t"} | ({"Mcp-Session-Id": session} if session else {})
        async with httpx2.AsyncClient(
            transport=httpx2.AsyncHTTPTransport(uds=self.path), timeout=60
        ) as client:
            return await client.request(method, f"http://localhost{path}", headers=headers, **options)

    async def post(self, caller, message, session=None):
        return await self.http(caller, "POST", "/mcp", session, json=message)

    async def session(self, caller):
        session = (await self.post(caller, initialize())).headers["Mcp-Session-Id"]
        await self.post(caller, rpc("notifications/initialized"), session)
        return session

    async def until_open(self, kind, count):
        await self.until(BOB, "/metrics", f'{{kind="{kind}"}} {count}\n')

    async def until(self, caller, path, text):
        with trio.fail_after(60):
            while text not in (await self.http(caller, "GET", path)).text:  # noqa: ASYNC110
                await trio.sleep(0.02)


@asynccontextmanager
async def rigged(site, **limits):
    with socket_folder() as folder, socket.socket(socket.AF_UNIX) as listener:
        rig = Rig(folder / "s")
        listener.bind(rig.path)
        listener.listen(512)
        options = {"harness_tools": False, "access": Access("t"), "limits": Limits(**limits)}
        async with site.kernel() as agent, trio.open_nursery() as nursery:
            nursery.start_soon(partial(serve_socket, agent.kernel, listener, lambda _: rig.caller, **options))
            yield rig
            nursery.cancel_scope.cancel()


async def to_the_end(stream):
    async with stream:
        return b"".join([bytes(chunk) async for chunk in stream])


def result_of(response):
    return json.loads(json.loads(response.text.partition("data: ")[2])["result"]["content"][0]["text"])


def test_the_greedy_together_leave_room_for_a_newcomer():
    shares = Shares("connections", 128, 512)
    for owner in "abcdefgh":
        while shares.has_room(owner):
            shares.take(owner)
    assert shares.in_use == 384 + 5 * 4
    assert shares.has_room("newcomer")


async def test_a_peer_that_is_nobody_is_closed(site):
    async with rigged(site) as rig:
        rig.caller = None
        assert await to_the_end(await rig.dial()) == b""
        assert (await rig.http(ALICE, "GET", "/api/tasks")).status_code == 200


async def test_connections_with_no_token_make_way_for_one_that_has_it(site):
    async with rigged(site, lobby=4, head_seconds=200) as rig, await rig.dial(ASK) as early:
        assert b" 200 " in await early.receive_some()
        silent = [await rig.dial() for _ in range(20)]
        assert (await rig.http(ALICE, "GET", "/api/tasks")).status_code == 200
        assert [await to_the_end(each) for each in silent[:17]] == [b""] * 17
        await early.send_all(ASK)
        while b" 200 " not in (answer := await early.receive_some()):
            assert answer
        for each in silent:
            await each.aclose()


async def test_a_peer_that_dawdles_is_cut_off(site):
    async def drip(stream):
        while True:
            await stream.send_all(b"a")
            await trio.sleep(0.02)

    body = ASK.replace(b"GET /api/tasks", b"POST /mcp")[:-2] + b"Content-Length: 999999\r\n\r\n"
    async with rigged(site, head_seconds=0.3, body_seconds=0.3, idle_connection_seconds=0.3) as rig:
        for opening in (b"GET / HTTP/1.1\r\nX: ", body):
            async with await rig.dial(opening) as stream, trio.open_nursery() as nursery:
                nursery.start_soon(drip, stream)
                assert (await stream.receive_some()).startswith(b"HTTP/1.1 408 ")
                nursery.cancel_scope.cancel()
        assert await to_the_end(await rig.dial()) == b""
        assert (await to_the_end(await rig.dial(ASK))).startswith(b"HTTP/1.1 200 ")


async def test_a_peer_that_reads_no_answers_loses_its_connection(site):
    async with rigged(site, send_seconds=0.3, idle_connection_seconds=200) as rig:
        stream = await rig.dial(ASK.replace(b"tasks", b"capabilities") * 1000)
        async with stream:
            await stream.receive_some(1)
            await rig.until_open("connections", 1)


async def test_a_session_is_its_callers_alone_and_counts_against_it_alone(site):
    async with rigged(site, sessions_each=2) as rig:
        hers = await rig.session(ALICE)
        for other in (BOB, Caller("alice", "none", shares=True)):
            for method in ("POST", "GET", "DELETE"):
                refused = await rig.http(other, method, "/mcp", hers)
                assert (refused.status_code, refused.json()["error"]) == (
                    403,
                    "mcp_session_belongs_to_another_client",
                )
        assert (await rig.post(ALICE, rpc("ping", 1), hers)).status_code == 200

        async with await rig.dial(UPGRADE) as lines:
            assert b" 101 " in await lines.receive_some()
            refused = await rig.post(ALICE, initialize())
            assert (refused.status_code, refused.json()["error"]) == (429, "too_many_sessions")
            async with await rig.dial(UPGRADE) as another:
                assert b" 429 " in await another.receive_some()
            await rig.session(BOB)
        await rig.until_open("sessions", 2)
        await rig.session(ALICE)


async def test_an_abandoned_session_gives_way_to_its_owners_next(site):
    async with rigged(site, sessions_each=1, spare_session_seconds=0) as rig:
        his, old, new = await rig.session(BOB), await rig.session(ALICE), await rig.session(ALICE)
        pings = [
            await rig.post(who, rpc("ping", 1), each)
            for who, each in ((BOB, his), (ALICE, old), (ALICE, new))
        ]
        assert [each.status_code for each in pings] == [200, 404, 200]


async def test_an_idle_session_expires(site):
    async with rigged(site, idle_session_seconds=0.3) as rig:
        session = (await rig.post(ALICE, initialize())).headers["Mcp-Session-Id"]
        await rig.until_open("sessions", 0)
        assert (await rig.post(ALICE, rpc("ping", 1), session)).status_code == 404


async def test_calls_count_until_they_end_even_with_their_connection_gone(site):
    site.use_preset("coding")
    async with rigged(site, requests_each=1) as rig:
        hers, his = await rig.session(ALICE), await rig.session(BOB)
        planned = result_of(
            await rig.post(ALICE, tool(1, "melra_plan", **request(command("sleep", "200"))), hers)
        )
        async with trio.open_nursery() as nursery:
            nursery.start_soon(rig.post, ALICE, tool(2, "melra_execute", taskId=planned["id"]), hers)
            await rig.until(ALICE, f"/api/tasks/{planned['id']}", '"status":"running"')
            nursery.cancel_scope.cancel()

        refused = await rig.post(ALICE, rpc("ping", 3), hers)
        assert (refused.status_code, refused.json()["id"]) == (429, 3)
        async with await rig.dial(UPGRADE + json.dumps(initialize()).encode() + b"\n") as lines:
            heard = b""
            while not heard.endswith(b"}\n"):
                heard += await lines.receive_some()
            assert b"too_many_requests" in heard
        assert (await rig.post(BOB, rpc("ping", 3), his)).status_code == 200

        assert (await rig.post(ALICE, rpc("notifications/cancelled", requestId=2), hers)).status_code == 202
        await rig.until_open("requests", 0)
        assert (await rig.post(ALICE, rpc("ping", 4), hers)).status_code == 200
