"""`http request`, against servers on loopback."""

import base64
import gzip
import socket
import zlib

import pytest
import trio

from tests.support.records import ending, until
from tests.support.scripted import HANG_UP, SILENCE, posts, reply, scripted
from tests.support.site import CALLER, call, http

LOST = ("recovery_required", "effect_outcome_unknown:http_reply_lost")
LOCAL = {"allowLocalhost": True, "allowedDomains": ["localhost"]}


@pytest.fixture
def server(web):
    with scripted(web.key) as started:
        yield started


def chunked(*pieces):
    body = b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in pieces)
    return {"body": body, "Content_Length": None, "Transfer_Encoding": "chunked"}


def reason(done):
    return done.get("task", done)["policyDecision"]["reason"]


async def fetched(site, server, replies, **fields):
    server.replies |= {f"/{name}": answer for name, answer in replies.items()}
    async with site.kernel() as agent:
        return {name: await agent.do(http(f"{server.url}/{name}", **fields)) for name in replies}


async def test_every_method_arrives_as_asked_and_only_reads_go_unasked(site, server):
    async with site.kernel() as agent:
        for method in ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"):
            reads, url = method in ("GET", "HEAD"), f"{server.url}/a?q=1"
            fields = {"headers": {"X-Mine": "1"}, "idempotencyKey": "k", "content": "" if reads else "é"}
            task = await agent.plan(http(url, method, **fields))
            assert task["status"] == ("planned" if reads else "awaiting_approval")
            done = await agent.execute(task)
            seen, output, receipt = server.seen.pop(), done["output"], done["receipt"]
            assert (seen.method, seen.path, seen.body.decode()) == (method, "/a?q=1", fields["content"])
            assert (seen.headers["X-Mine"], seen.headers["Idempotency-Key"], server.seen) == ("1", "k", [])
            assert (receipt["capability"], receipt["target"]) == (f"http.{method.lower()}", f"{server.url}/a")
            assert ending(done) == ("verified_success", None)
            body = "" if method == "HEAD" else "ok"
            assert output == {
                "success": True,
                "status": 200,
                "statusText": "Status",
                "content": body,
                "headers": {"content-length": "2"},
                "bytes": len(body),
                "truncated": False,
                "url": url,
                "method": method,
                "credentials": [],
                "idempotencyKey": "k",
                "execution": {"attempts": 1, "retried": False},
            }


async def test_a_url_is_tidied_before_it_is_judged_and_sent(site, web):
    with scripted() as plain:
        async with site.kernel() as agent:
            done = await agent.ok(http(f"{plain.url}/a/%2E%2e/b c/é?x=\r\ny#part"))
    assert plain.seen[0].path == "/b%20c/%C3%A9?x=%0D%0Ay"
    assert done["receipt"]["target"] == f"{plain.url}/b%20c/%C3%A9"


async def test_every_framing_and_compression_gives_the_same_text(site, server):
    packed = gzip.compress(b"hello")
    replies = {
        "chunked": reply(**chunked(b"he", b"llo", b"")),
        "closed": reply(b"hello", Content_Length=None),
        "gzip": reply(packed, Content_Encoding="GZIP"),
        "members": reply(gzip.compress(b"he") + gzip.compress(b"llo"), Content_Encoding="gzip"),
        "both": reply(**chunked(packed[:1], packed[1:], b""), Content_Encoding="gzip"),
        "zlib": reply(zlib.compress(b"hello"), Content_Encoding="deflate"),
        "raw": reply(zlib.compress(b"hello")[2:-4], Content_Encoding="deflate"),
        "continue": b"HTTP/1.1 100 Continue\r\n\r\n" + reply(b"hello"),
        "hints": reply(status=103, Link="</a>", Content_Length=None) + reply(**chunked(b"hello", b"")),
    }
    for name, done in (await fetched(site, server, replies)).items():
        assert ending(done) == ("verified_success", None), name
        assert (done["output"]["content"], done["output"]["bytes"]) == ("hello", 5), name


async def test_text_is_read_as_a_browser_would_and_the_rest_is_base64(site, server):
    page, image = '<meta charset="koi8-r">да', b"\x89PNG\r\n\x1a\n\0\xff"
    cases = {
        "plain": ("é€", "utf-8", None),
        "mark": ("é€", "utf-8-sig", "text/plain; charset=latin1"),
        "wide": ("é€", "utf-16", None),
        "latin": ("é€", "cp1252", "text/plain; charset=ISO-8859-1"),
        "japanese": ("日本", "shift_jis", 'text/plain; charset="Shift_JIS"'),
        "meta": (page, "koi8-r", "text/html"),
        "unknown": ("é€", "utf-8", "text/plain; charset=zlib"),
        "twice": ("é€", "utf-8", "text/plain; charset*=a; charset*0=b"),
        "nul": ("é€", "utf-8", "text/plain; charset*=%00''a"),
        "faulty": ("\x1b.J\x1bNa", "utf-8", "text/plain; charset=iso2022_jp_2"),
    }
    replies = {name: reply(text.encode(how), Content_Type=kind) for name, (text, how, kind) in cases.items()}
    found = await fetched(site, server, replies | {"image": reply(image)})
    binary = found.pop("image")["output"]
    assert (binary["encoding"], base64.b64decode(binary["content"])) == ("base64", image)
    for name, done in found.items():
        assert (done["output"]["content"], done["output"].get("encoding")) == (cases[name][0], None), name


async def test_a_body_is_cut_at_the_limit_even_inside_a_character_or_a_bomb(site, server):
    replies = {
        "exact": reply(b"x" * 1000),
        "over": reply(b"x" * 1001),
        "character": reply(b"x" * 999 + "é".encode()),
        # It would be 16 GiB.
        "bomb": reply(gzip.compress(b"x" * (16 << 20)) * 1024, Content_Encoding="gzip"),
    }
    found = await fetched(site, server, replies, maxResponseBytes=1000)
    assert [(len(each["output"]["content"]), each["output"]["truncated"]) for each in found.values()] == [
        (1000, False),
        (1000, True),
        (999, True),
        (1000, True),
    ]


async def test_the_largest_body_comes_whole(site, server):
    found = await fetched(site, server, {"large": reply(b"x" * (10 << 20))}, maxResponseBytes=10 << 20)
    assert (len(found["large"]["output"]["content"]), found["large"]["output"]["truncated"]) == (
        10 << 20,
        False,
    )


async def test_a_reply_with_no_body_is_not_waited_for_or_decoded(site, server):
    found = await fetched(site, server, {"none": reply(status=204, Content_Length=None)})
    head = reply(Content_Length=99, Content_Encoding="br")
    found |= await fetched(site, server, {"head": head}, method="HEAD")
    for done in found.values():
        assert (ending(done), done["output"]["content"]) == (("verified_success", None), "")


async def test_a_broken_reply_is_never_passed_off_as_whole(site, server):
    lost = {
        "short": reply(b"hel", Content_Length=5),
        "chunks": reply(**chunked(b"hel")),
        "nothing": HANG_UP,
        "babble": b"SSH-2.0\r\n",
        "boundary": reply(b"hello", Content_Type="multipart/mixed; boundary*=a; boundary*0=b"),
    }
    undecodable = {
        "cut": reply(gzip.compress(b"hello")[:-6], Content_Encoding="gzip"),
        "damaged": reply(b"\x1f\x8bhello", Content_Encoding="gzip"),
        "brotli": reply(b"hello", Content_Encoding="br"),
    }
    for name, done in (await fetched(site, server, lost | undecodable)).items():
        assert ending(done) == ("failed", "http_reply_lost" if name in lost else "http_body_undecodable"), (
            name
        )


async def test_a_redirect_or_an_error_is_shown_and_is_no_success(site, server):
    replies = {"moved": reply(status=307, Location=f"{server.url}/a"), "broken": reply(b"why", 500)}
    moved, broken = (await fetched(site, server, replies, method="POST")).values()
    assert [each.path for each in server.seen] == ["/moved", "/broken"]
    assert (moved["task"]["status"], moved["output"]["headers"]["location"]) == ("failed", f"{server.url}/a")
    assert (broken["task"]["status"], broken["output"]["content"]) == ("failed", "why")


async def test_bad_urls_and_headers_are_refused_at_planning(site, server):
    urls = {
        "ftp://one.localhost/": "destination_protocol_not_allowed",
        "one.localhost/a": "destination_protocol_not_allowed",
        "https:/a": "destination_protocol_not_allowed",
        server.url.replace("//", "//ana:word@"): "destination_credentials_not_allowed",
        "https:///a": "destination_invalid",
        "https://one.localhost:99999/": "destination_invalid",
        "https://one .localhost/": "destination_invalid",
        "https://*.localhost/": "destination_invalid",
    }
    headers = [{"A": "b\r\nC: d"}, {"A b": "c"}, {"A": "\0"}, {"HOST": "x"}, {"Content-Length": "1"}]
    async with site.kernel() as agent:
        assert {url: reason(await agent.plan(http(url))) for url in urls} == urls
        for each in headers:
            assert reason(await agent.plan(http(server.url, headers=each))) == "http_header_invalid"
        assert reason(await agent.plan(http(server.url, idempotencyKey="a\nb"))) == "http_header_invalid"
        await agent.ok(http(server.url, headers={"A": "b\tc", "user-agent": "mine"}))
    assert [each.headers.get_all("User-Agent") for each in server.seen] == [["mine"]]


@pytest.mark.parametrize("brokered", [False, True])
async def test_a_post_that_never_left_is_a_plain_failure(site, server, brokered):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nobody = f"https://one.localhost:{closed.getsockname()[1]}"
        hosts = [url.removeprefix("https://") for url in (nobody, server.url)]
        credential = {"source": {"env": "KEY"}, "inject": {"header": "X-Key"}, "hosts": hosts}
        trusting, site.extra_environment = site.extra_environment, {"KEY": "a-planted-secret"}
        site.use_preset("coding", credentials={"key": credential} if brokered else {}, **LOCAL)
        async with site.kernel() as agent:
            assert ending(await agent.do(http(nobody, "POST"))) == ("failed", "destination_unreachable")
            assert ending(await agent.do(http(server.url, "POST"))) == ("failed", "destination_tls_failed")
    assert server.seen == []
    site.extra_environment |= trusting
    async with site.kernel() as agent:
        await agent.ok(http(server.url, "POST"))


async def test_silence_fails_a_read_and_parks_a_mutation(site, server):
    read = await fetched(site, server, {"a": SILENCE}, timeoutMs=100)
    sent = await fetched(site, server, {"a": SILENCE}, method="POST", timeoutMs=2000)
    assert ending(read["a"]) == ("failed", "http_timeout")
    assert (ending(sent["a"]), posts(server)) == (
        ("recovery_required", "effect_outcome_unknown:http_timeout"),
        1,
    )


@pytest.mark.parametrize("key", [{}, {"idempotencyKey": "k"}])
async def test_a_post_whose_reply_was_lost_is_not_sent_again(site, server, key):
    server.replies["/pay"] = HANG_UP
    post = http(f"{server.url}/pay", "POST", content="5", **key)
    async with site.kernel() as agent:
        lost = await agent.do(post, **key)
        assert ending(lost) == LOST
        assert ending(await agent.execute(lost["task"])) == (
            "recovery_required",
            "reconciliation_not_declared",
        )
        if key:
            assert (await agent.plan(post, **key))["id"] == lost["task"]["id"]
    async with site.kernel() as agent:
        for again in (post, post | {"timeoutMs": 60_000, "idempotencyKey": "k"}):
            assert reason(await agent.do(again)) == f"duplicate_of_unsettled_task:{lost['task']['id']}"
        assert posts(server) == 1
        server.replies.clear()
        # Another request is let through, as often as it is answered.
        for _ in range(2):
            await agent.ok(post | ({"idempotencyKey": "other"} if key else {"content": "6"}))
    assert posts(server) == 3


async def test_a_post_is_not_sent_again_while_it_waits_and_cancelling_it_proves_nothing(site, server):
    server.replies["/pay"] = SILENCE
    post, ends = http(f"{server.url}/pay", "POST", timeoutMs=120_000), []

    async def execute(task):
        ends.append(ending(await agent.execute(task)))

    async with site.kernel() as agent, trio.open_nursery() as nursery:
        first = await agent.plan(post)
        nursery.start_soon(execute, first)
        await until(lambda: server.seen)
        assert reason(await agent.do(post)) == f"duplicate_of_unsettled_task:{first['id']}"
        await agent.kernel.cancel(first["id"], CALLER)
    assert (ends[0][0], posts(server)) == ("recovery_required", 1)


async def test_the_tool_does_not_resend_even_where_nobody_is_asked(site, server):
    site.use_preset("ci", **LOCAL)
    server.replies["/pay"] = SILENCE
    post = {"url": f"{server.url}/pay", "method": "POST", "content": "5", "timeoutMs": 2000}
    async with site.mcp() as client:
        assert (await call(client, "http_request", url=server.url))["result"]["content"] == "ok"
        lost, again = [await call(client, "http_request", **post) for _ in range(2)]
        assert (lost["status"], again["status"], posts(server)) == ("recovery_required", "blocked", 1)
        assert again["reason"] == f"duplicate_of_unsettled_task:{lost['taskId']}"
        server.replies.clear()
        assert (await call(client, "http_request", **post | {"content": "6"}))["status"] == "verified_success"
