"""A command reaches its `hosts` through its proxy, and nothing else. All traffic is on loopback."""

import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

import psutil
import pytest

from tests.support.records import chain, ending, files, tasks, until
from tests.support.sandboxes import PRELUDE, is_running, running_with
from tests.support.site import command, python, request, sh
from tests.support.supervisors import open_supervisors
from tests.support.web import serving


def curl(*arguments, **fields):
    return command("curl", "-fsSL", *arguments, **fields)


def refusals(done):
    return [(each["host"], each["code"]) for each in done["receipt"]["network"]["refused"]]


async def test_a_named_host_is_reached_and_counted_over_tls_and_in_the_clear(site, web):
    (web.root / "large").write_bytes(b"x" * (3 << 20))
    script = (
        f"curl -fsS https://{web.host}/large | wc -c; curl -fsS -H 'Host: other' http://{web.plain_host}/a"
    )
    async with site.kernel() as agent:
        done = await agent.ok(sh(script, hosts=[web.host, web.plain_host]))
        without = await agent.do(curl(f"https://{web.host}/a"))
    assert done["output"]["stdout"] == f"{3 << 20}\nhello"
    secure, plain = done["receipt"]["network"]["hosts"]
    assert (secure["host"], secure["connections"], plain["host"]) == (web.host, 1, web.plain_host)
    assert 3 << 20 < secure["receivedBytes"] < 4 << 20 and 0 < secure["sentBytes"] < 10_000
    assert web.plain.seen[0][2].get_all("Host") == [web.plain_host]
    assert (done["receipt"]["undoable"], without["output"]["exitCode"], len(web.secure.seen)) == (False, 7, 1)


@pytest.mark.parametrize("by_redirect", [False, True])
async def test_another_host_is_refused_by_name(site, web, by_redirect):
    other = web.host.replace("one.", "two.")
    url = f"https://{web.host}/redirect?" * by_redirect + f"https://{other}/a"
    async with site.kernel() as agent:
        done = await agent.do(curl(url, hosts=[web.host]))
        assert "/a" not in [path for _, path, _ in web.secure.seen]
        await agent.ok(curl(url, hosts=[web.host, other]))
    assert refusals(done) == [(other, "destination_not_in_footprint")]
    assert done["output"]["blocked"][0]["fix"] == f"Run it again with {other!r} in `hosts`."


async def test_a_tunnel_must_be_for_the_name_that_was_allowed(site, web):
    other = web.host.replace("one.", "two.")
    fronted = curl("--connect-to", f"{other}:{web.host}", f"https://{other}/a", hosts=[web.host])
    async with site.kernel() as agent:
        done = await agent.do(fronted)
        assert (refusals(done), web.secure.seen) == ([(web.host, "destination_name_mismatch")], [])
        await agent.ok(
            curl("--connect-to", f"{web.host}:{web.host}", f"https://{web.host}/a", hosts=[web.host])
        )
    assert done["receipt"]["network"]["hosts"][0]["sentBytes"] == 0


async def test_neither_a_raw_socket_nor_a_query_gets_out(site, web):
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.setblocking(False)
        code = f"""{PRELUDE}
socket.socket(type=socket.SOCK_DGRAM).sendto(b"query", {listener.getsockname()})
routes = read("/proc/net/route").splitlines()[1:]
print(attempt(connect, {web.plain.server_address}), len(routes), read("/etc/resolv.conf"))"""
        async with site.kernel() as agent:
            assert (await agent.ok(python(code, hosts=[web.plain_host])))["output"][
                "stdout"
            ] == "ECONNREFUSED 0 \n"
        with pytest.raises(BlockingIOError):
            listener.recv(10)
        async with site.kernel(unsafe_local=True) as agent:
            assert (await agent.ok(python(code)))["output"]["stdout"].startswith("ok")
        assert listener.recv(10) == b"query"


async def test_garbage_gets_an_answer_and_leaves_the_proxy_working(site, web):
    code = f"""
import os, socket, urllib.request
port = int(os.environ["https_proxy"].rpartition(":")[2])
for data in (b"\\x16\\r\\n\\r\\n", b"GET /a HTTP/1.1\\r\\n\\r\\n", b"x" * 99999,
             b"CONNECT 0x7f.1:1 HTTP/1.1\\r\\n\\r\\n",
             b"GET http://{web.plain_host}/ HTTP/1.1\\r\\nA: b\\nHost: other\\r\\n\\r\\n"):
    with socket.create_connection(("127.0.0.1", port)) as client:
        client.sendall(data)
        print(client.recv(12)[9:].decode())
print(urllib.request.urlopen("https://{web.host}/a").read().decode())"""
    async with site.kernel() as agent:
        done = await agent.ok(python(code, hosts=[web.host, web.plain_host]))
    assert (done["output"]["stdout"].split(), web.plain.seen) == (["403"] * 5 + ["hello"], [])


@pytest.mark.parametrize(
    ("policy", "host", "outcome", "reason"),
    [
        ({"preset": "coding"}, "@pypi", "confirm", "host_not_listed"),
        ({"preset": "coding", "allowedDomains": ["@pypi"]}, "pypi.org", "allow", "host_listed"),
        ({"preset": "ci"}, "a.example", "deny", "approval_unavailable:host_not_listed"),
        ({"preset": "coding", "allowedDomains": ["*"]}, "localhost:1", "deny", "destination_private_blocked"),
        ({"preset": "careful"}, "169.254.169.254", "deny", "destination_private_blocked"),
        (
            {"preset": "careful", "allowedAddresses": ["10.0.0.0/8"]},
            "10.0.0.1",
            "confirm",
            "explicit_approval_required",
        ),
        ({"preset": "careful", "allowedDomains": []}, "a.example", "deny", "destination_domain_not_allowed"),
        ({"preset": "coding", "deniedTraits": ["network"]}, "a.example", "deny", "trait_denied:network"),
        ({"preset": "coding"}, "https://a.example", "deny", "destination_invalid"),
        ({"preset": "coding"}, "@pip", "deny", "destination_invalid"),
    ],
    ids=str,
)
async def test_the_decision_on_a_host(site, policy, host, outcome, reason):
    """These are planned, and never executed."""
    site.use_preset(**policy)
    async with site.kernel() as agent:
        decision = (await agent.plan(command("ls", hosts=[host])))["policyDecision"]
    assert (decision["outcome"], decision["reason"], decision["effect"]) == (outcome, reason, "mutate")


async def test_a_killed_command_is_in_doubt_only_if_it_sent_something(site, web):
    async with site.kernel() as agent:
        silent = await agent.do(sh("touch a; kill -9 $$", hosts=[web.host]))
        spoke = await agent.do(sh(f"curl -s https://{web.host}/a > a; kill -9 $$", hosts=[web.host]))
    assert ending(silent) == ("failed", "terminal_killed:SIGKILL")
    assert ending(spoke) == ("recovery_required", "effect_outcome_unknown:terminal_killed:SIGKILL")
    assert (spoke["receipt"]["network"]["hosts"][0]["connections"], files(site)) == (1, {})


def test_after_a_crash_the_request_is_not_sent_again(site, web):
    with open_supervisors() as supervisors:
        operation = curl(f"https://{web.host}/a", hosts=[web.host])
        assert supervisors.run(site, request(operation), at="sent report").signalled_at
        supervisors.run(site)
        supervisors.run(site, task=tasks(site)[0])
        assert not supervisors.living()
    assert (tasks(site)[0]["status"], len(web.secure.seen)) == ("recovery_required", 1)


async def test_a_jobs_proxy_sees_no_files_and_ends_with_it(site, web):
    script = f"curl -s https://{web.host}/a; curl -s https://two.localhost/; echo .; sleep 600"
    async with site.kernel() as agent:
        before = running_with("melra_executors.proxy")
        job = (await agent.ok(sh(script, action="start", hosts=[web.host])))["output"]["jobId"]
        asking = {"kind": "terminal", "action": "output", "jobId": job, "pollMs": 5000}
        while not (output := (await agent.ok(asking))["output"])["stdout"].endswith(".\n"):
            pass
        ours = [
            each
            for each in running_with("melra_executors.proxy")
            if each not in before and psutil.Process() in each.parents()
        ]
        assert ours and not any(str(site.folder) in " ".join(each.cmdline()) for each in ours)
        await agent.ok({"kind": "terminal", "action": "stop", "jobId": job})
        assert not any(map(is_running, ours))
    assert (output["stdout"], output["blocked"][0]["fix"]) == (
        "hello.\n",
        "Run it again with 'two.localhost' in `hosts`.",
    )
    assert chain(site, "job")[0]["network"]["hosts"][0]["host"] == web.host


async def test_the_operators_proxy_and_authority_are_used_and_their_secrets_stay_outside(site, web):
    class Upstream(BaseHTTPRequestHandler):
        def log_message(self, *_):
            self.server.seen.append((self.path, self.headers["Proxy-Authorization"]))

        def do_CONNECT(self):
            with socket.create_connection(web.secure.server_address) as server:
                self.send_response(200)
                self.end_headers()
                threading.Thread(target=pour, args=(self.connection, server), daemon=True).start()
                pour(server, self.connection)

    def pour(source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)

    bundle = site.folder / "bundle.pem"
    bundle.write_text(web.key.read_text() + (site.folder / "authority.pem").read_text())
    site.use_preset("coding", allowedDomains=["invalid"])
    with serving(None, handler=Upstream) as upstream:
        address = f"http://me:p%40ss@127.0.0.1:{upstream.server_port}"
        site.extra_environment |= {"HTTPS_PROXY": address, "SSL_CERT_FILE": str(bundle)}
        async with site.kernel() as agent:
            done = await agent.ok(
                sh("curl -fsS https://behind.invalid/a; env; cat $SSL_CERT_FILE", hosts=["behind.invalid"])
            )
    said = done["output"]["stdout"]
    assert said.startswith("hello") and "CERTIFICATE" in said
    assert not any(secret in said for secret in ("p%40ss", "PRIVATE KEY"))
    assert upstream.seen == [("behind.invalid:443", "Basic bWU6cEBzcw==")]


async def test_a_plain_request_goes_alone_to_the_operators_proxy_whose_password_is_not_echoed(site):
    class Upstream(BaseHTTPRequestHandler):
        def handle(self):
            self.server.seen.append(head := self.connection.recv(1 << 16))
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(head), head))
            self.server.seen.append(self.rfile.read())

    code = """
import os, socket
client = socket.create_connection(("127.0.0.1", int(os.environ["http_proxy"].rpartition(":")[2])))
client.sendall(b"GET http://%b.invalid/a HTTP/1.1\\r\\n\\r\\n" * 2 % (b"behind", b"other"))
print(client.makefile().read())"""
    site.use_preset("coding", allowedDomains=["invalid"])
    with serving(None, handler=Upstream) as upstream:
        site.extra_environment["HTTP_PROXY"] = f"http://me:p%40ss@127.0.0.1:{upstream.server_port}"
        async with site.kernel() as agent:
            said = (await agent.ok(python(code, hosts=["behind.invalid"])))["output"]["stdout"]
        await until(lambda: len(upstream.seen) == 2)
    got = b"".join(upstream.seen).decode()
    assert got.startswith("GET http://behind.invalid/a ") and "other.invalid" not in got
    assert "Basic bWU6cEBzcw==" in got and "Basic ************" in said
