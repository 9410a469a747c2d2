"""A job's ports are reached from outside it, and a command reaches the host's ports that it names."""

import socket
import socketserver
import threading
import urllib.request
from contextlib import contextmanager

import pytest
import trio

from tests.support.jobs import start, started
from tests.support.site import command, http, python, sh

SERVER = """
import http.server, socket, sys
family, _, _, _, address = socket.getaddrinfo(sys.argv[1], int(sys.argv[2]), type=socket.SOCK_STREAM)[0]
class Server(http.server.socketserver.ThreadingTCPServer):
    address_family, allow_reuse_address = family, True
server = Server(address, http.server.SimpleHTTPRequestHandler)
print("ready", flush=True)
server.serve_forever()
"""
DATABASE_CLIENT = """
import socket, sys
with socket.create_connection(("localhost", int(sys.argv[1]))) as server:
    lines = server.makefile()
    print(lines.readline(), end="")
    server.sendall(b"select\\n")
    print(lines.readline(), end="")
"""
UNIX_CLIENT = """
import os, socket, sys
socket.socket(socket.AF_UNIX).connect(os.environ.get("DOCKER_HOST", sys.argv[-1]).removeprefix("unix://"))
"""
RECIPE = "start the services outside"


@pytest.fixture(autouse=True)
def project(site):
    site.use_preset("coding", allowLocalhost=True)
    site.put("server.py", SERVER)
    site.put("a", "hello")


@pytest.fixture
def port():
    """Bound without listening, which keeps it from other tests and still lets a server have it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


class _Database(socketserver.StreamRequestHandler):
    def handle(self):
        self.server.clients += 1
        self.wfile.write(b"welcome\n")
        self.wfile.write(self.rfile.readline().upper())


@contextmanager
def database():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Database) as server:
        server.clients, server.port = 0, server.server_address[1]
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


async def dev_server(agent, port, address="127.0.0.1", **fields):
    job = await started(agent, f"exec python3 server.py {address} {port}", **fields)
    await job.says("ready")
    return job


def fetch(port, **fields):
    return command("curl", "-fsS", f"http://localhost:{port}/a", **fields)


async def browse(port, host="127.0.0.1"):
    def get():
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60) as reply:
            return reply.read()

    url = f"http://{host}:{port}/a"
    return await trio.to_thread.run_sync(get)


def advice(done):
    return " ".join(f"{each['what']} {each['fix']}" for each in done["output"].get("blocked", ()))


def decision(task):
    return task["policyDecision"]["outcome"], task["policyDecision"]["reason"]


@pytest.mark.parametrize(
    ("address", "unsafe_local"),
    [("127.0.0.1", False), ("0.0.0.0", False), ("::1", False), ("localhost", False), ("127.0.0.1", True)],
)
async def test_a_jobs_port_is_reached_from_everywhere_until_it_stops(site, port, address, unsafe_local):
    site.use_preset("coding")
    async with site.kernel(unsafe_local=unsafe_local) as agent:
        job = await dev_server(agent, port, address, ports=[port])
        for operation, field in (
            (fetch(port, ports=[port]), "stdout"),
            (http(f"http://localhost:{port}/a"), "content"),
        ):
            task = await agent.plan(operation)
            assert decision(task)[0] == "allow"
            assert (await agent.execute(task))["output"][field] == "hello"
        assert await browse(port) == b"hello"
        await job.ask("stop")
        with pytest.raises(OSError, match="refused"):
            await browse(port)
        late = await agent.do(fetch(port, ports=[port]))
        assert (
            late["output"]["exitCode"]
            if unsafe_local
            else "No running job" in late["task"]["advice"]["cause"]
        )
        await dev_server(agent, port, address, ports=[port])
        assert await browse(port) == b"hello"


async def test_a_browser_finds_the_job_on_either_loopback(site, port):
    async with site.kernel() as agent:
        await dev_server(agent, port, ports=[port])
        assert [await browse(port, host) for host in ("127.0.0.1", "[::1]")] == [b"hello"] * 2


async def test_a_job_reaches_another_by_naming_it_in_hosts(site, port):
    async with site.kernel() as agent:
        await dev_server(agent, port, ports=[port])
        job = await started(agent, f"curl -fsS http://localhost:{port}/a", hosts=[f"localhost:{port}"])
        assert (await job.ended())["stdout"] == "hello"
        both = await agent.plan(start("true", ports=[port], hosts=[f"localhost:{port}"]))
    assert decision(both) == ("deny", "port_unavailable")


async def test_a_command_that_does_not_name_the_port_is_told_to(site, port):
    async with site.kernel() as agent:
        await dev_server(agent, port, ports=[port])
        assert "Name the port in `ports`" in advice(await agent.do(fetch(port)))
        await agent.ok(fetch(port, ports=[port]))


async def test_a_port_that_the_job_did_not_name_stays_inside(site, port):
    async with site.kernel() as agent:
        await dev_server(agent, port)
        assert "the job's `ports`" in advice(await agent.do(fetch(port, ports=[port])))
        with pytest.raises(OSError, match="refused"):
            await browse(port)


async def test_a_server_that_is_not_listening_yet_is_named_as_the_reason(site, port):
    async with site.kernel() as agent:
        await started(agent, "exec sleep 600", ports=[port])
        assert "not listening yet" in advice(await agent.do(fetch(port, ports=[port])))


async def test_a_port_is_free_of_approval_only_while_its_job_runs(site, port):
    async with site.kernel() as agent:
        job = await dev_server(agent, port, ports=[port])
        planned = await agent.plan(fetch(port, ports=[port]))
        await job.ask("stop")
        assert decision(await agent.plan(fetch(port, ports=[port]))) == ("confirm", "host_not_listed")
        with socket.create_server(("127.0.0.1", port)) as successor:
            successor.setblocking(False)
            assert (await agent.execute(planned))["task"]["status"] != "verified_success"
            with pytest.raises(BlockingIOError):
                successor.accept()


@pytest.mark.parametrize(("family", "address"), [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")])
async def test_a_port_in_use_is_refused_and_nothing_starts(site, port, family, address):
    async with site.kernel() as agent:
        with socket.create_server((address, port), family=family):
            task = (await agent.do(start("touch out/ran", writes=["out/"], ports=[port])))["task"]
        assert (task["status"], task["error"]) == ("failed", "port_unavailable")
        assert not (site.workspace / "out/ran").exists()
        await dev_server(agent, port, ports=[port])
        assert (await agent.do(start("true", ports=[port])))["task"]["error"] == "port_unavailable"
        await agent.ok(fetch(port, ports=[port]))


async def test_a_command_gets_the_host_port_that_it_names_and_no_other(site):
    with database() as given, database() as other:
        async with site.kernel() as agent:
            task = await agent.plan(python(DATABASE_CLIENT, str(given.port), ports=[given.port]))
            assert decision(task) == ("confirm", "host_not_listed")
            done = await agent.execute(task)
            assert done["output"]["stdout"] == "welcome\nSELECT\n"
            direct = python(DATABASE_CLIENT, str(other.port), ports=[given.port])
            assert "`ports`" in advice(await agent.do(direct))
            url = f"http://localhost:{other.port}"
            proxied = await agent.do(command("curl", "-fp", "--noproxy", "", url, ports=[given.port]))
            assert f"'localhost:{other.port}'" in advice(proxied)
        assert (given.clients, other.clients) == (1, 0)
    counts = {"host": f"localhost:{given.port}", "connections": 1, "sentBytes": 7, "receivedBytes": 15}
    assert (done["receipt"]["network"]["hosts"], done["receipt"]["undoable"]) == ([counts], False)


async def test_the_policy_decides_who_gives_a_host_port(site, port):
    async def under(preset, **keys):
        site.use_preset(preset, **{"allowLocalhost": True} | keys)
        return decision(await agent.plan(sh("true", ports=[port])))

    async with site.kernel() as agent:
        listed = [f"localhost:{port}"]
        assert (await under("coding", allowedDomains=listed))[0] == "allow"
        assert await under("coding", allowedDomains=[f"localhost:{port + 1}"]) == (
            "confirm",
            "host_not_listed",
        )
        assert await under("ci") == ("deny", "approval_unavailable:host_not_listed")
        closed = await under("coding", allowedDomains=listed, allowLocalhost=False)
    assert closed == ("deny", "destination_private_blocked")


async def test_with_no_sandbox_every_host_port_is_there_unasked(site):
    with database() as given, database() as other:
        async with site.kernel(unsafe_local=True) as agent:
            for server in (given, other):
                task = await agent.plan(python(DATABASE_CLIENT, str(server.port), ports=[given.port]))
                assert decision(task)[0] == "allow"
                assert (await agent.execute(task))["output"]["stdout"] == "welcome\nSELECT\n"


@pytest.fixture
def engine(site, monkeypatch):
    # A socket's path must be short.
    monkeypatch.chdir(site.workspace)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("docker.sock")
        listener.listen()
        listener.setblocking(False)
        yield listener


@pytest.mark.parametrize(
    "operation",
    [
        python(UNIX_CLIENT, "docker.sock"),
        python(UNIX_CLIENT, "docker.sock", writes=["."]),
        python(UNIX_CLIENT, env={"DOCKER_HOST": "unix://docker.sock"}),
    ],
)
async def test_a_docker_socket_is_out_of_reach_and_the_result_has_the_recipe(site, engine, operation):
    async with site.kernel() as agent:
        [hint] = (await agent.do(operation))["output"]["blocked"]
    assert RECIPE in hint["fix"]
    with pytest.raises(BlockingIOError):
        engine.accept()
    async with site.kernel(unsafe_local=True) as agent:
        await agent.ok(operation)
    engine.accept()[0].close()


async def test_asking_for_docker_is_refused_when_planned(site, engine):
    site.put(".env", "A=1")
    async with site.kernel() as agent:
        for fields in (
            {"reveal": ["docker.sock"]},
            {"reveal": [str(site.folder / "docker.sock")]},
            {"ports": [2375]},
            {"hosts": ["127.0.0.1:2376"]},
        ):
            task = await agent.plan(sh("true", **fields))
            assert decision(task) == ("deny", "docker_socket_refused")
            assert RECIPE in str(task)
        assert decision(await agent.plan(sh("true", reveal=[".env"], ports=[2374])))[0] == "confirm"


async def test_a_jobs_port_does_not_lead_to_what_takes_it_after_the_job(site, port):
    script = f"while read -r _; do curl -fsS http://localhost:{port}/a || echo -n none; echo .; done"
    async with site.kernel() as agent:
        server = await dev_server(agent, port, ports=[port])
        client = await started(agent, script, hosts=[f"localhost:{port}"], interactive=True)
        ask = {"kind": "terminal", "action": "send", "jobId": client.id, "input": ""}
        await agent.ok(ask)
        await client.says("hello.")
        await agent.ok({"kind": "terminal", "action": "stop", "jobId": server.id})
        with socket.create_server(("127.0.0.1", port)) as stranger:
            await agent.ok(ask)
            await client.says("none.")
            with stranger.accept()[0] as connection:
                assert connection.recv(100) == b""
