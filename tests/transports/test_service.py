"""A listener as an operator runs it: whose the token is, logs, health, metrics, signals, and its own port."""

import json
import os
import re
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from melra.serve.web.monitor import REFUSALS_LOGGED_A_MINUTE
from tests.support.commands import printed
from tests.support.listening import TOKEN, listening, socket_folder, until
from tests.support.site import call, command, file, http, request
from tests.support.web import serving
from tests.transports.wire import bridged, metric, tool

SAMPLE = re.compile(r'# (HELP|TYPE) melra_\w+ .+|melra_\w+(\{\w+="[\w.+]+"(,\w+="\w+")*\})? [0-9.e-]+')


@pytest.mark.parametrize(("mode", "owner"), [("developer", f"uid:{os.geteuid()}"), ("enforced", "token")])
async def test_the_token_is_the_operators_only_in_developer_mode(site, mode, owner):
    from melra.contract.request import parse_request
    from melra.kernel.caller import Caller

    async with site.kernel() as agent:
        operators = await agent.plan(file("list", "."))
        others, _ = await agent.kernel.plan(parse_request(request(file("list", "."))), Caller("other"))
    with listening(site, "http", "--mode", mode, MELRA_HTTP_TOKEN="") as listener:
        assert re.fullmatch("[0-9a-f]{32}", listener.token)
        assert listener.get("/api/tasks", token=None, params={"token": ""}).status_code == 401
        async with listener.mcp() as client:
            assert (await call(client, "melra_plan", **request(file("list", "."))))["owner"] == owner
        is_developer = mode == "developer"
        assert len(listener.get("/api/tasks").json()["tasks"]) == (3 if is_developer else 1)
        for path in (
            f"/api/tasks/{operators['id']}",
            f"/api/tasks/{others.id}",
            "/.well-known/oauth-authorization-server",
        ):
            assert listener.get(path).status_code == (200 if is_developer else 404)
        assert len(listener.events("caller_unconfined")) == (not is_developer)


def test_oauth_can_be_turned_off_and_the_port_is_on_loopback_only(site):
    with listening(site, "http", MELRA_HTTP_OAUTH="0") as listener:
        assert listener.url.startswith("http://127.0.0.1:")
        assert "oauth" not in listener.get("/.well-known/oauth-authorization-server", token=None).json()
        assert listener.get("/.well-known/oauth-authorization-server").status_code == 404


@pytest.mark.parametrize("mode", ["developer", "enforced"])
def test_stdio_warns_in_enforced_mode(site, mode):
    done = site.cli("serve", "--mode", mode)
    assert (done.returncode, "boundary `none`" in done.stderr) == (0, mode == "enforced")


def test_a_service_from_start_to_stop(site):
    site.use_preset("coding")
    site.put("secret-name", "hello")
    with socket_folder() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(folder / "notify"))
        systemd.settimeout(60)
        with (
            listening(site, NOTIFY_SOCKET=str(folder / "notify")) as listener,
            bridged(listener.path) as client,
        ):
            assert systemd.recv(64) == b"READY=1"
            client.greet().call("read_file", path="secret-name")
            assert listener.get("/healthz", token=None).json() == {
                "status": "ok",
                "store": "ok",
                "policy": "ok",
            }

            (site.folder / "policy.json").write_text("{")
            [broken] = until(lambda: listener.events("policy_not_reloaded"))
            health = listener.get("/healthz", token=None)
            assert (health.status_code, health.json()["status"]) == (200, "degraded")
            assert health.json()["policy"] == broken["code"] == "policy_malformed"
            assert metric(listener, "policy_reload_error") == 1
            site.use_preset("coding", allowLocalhost=True)
            listener.process.send_signal(signal.SIGHUP)
            until(lambda: listener.events("policy_loaded"))

            for _ in range(50):
                listener.get("/api/tasks", token="wrong")
            assert len(listener.events("refused")) == REFUSALS_LOGGED_A_MINUTE
            metrics = listener.get("/metrics").text
            assert all(map(SAMPLE.fullmatch, metrics.splitlines())), metrics
            assert "secret-name" not in metrics and "uid:" not in metrics
            names = [
                'refusals_total{code="unauthorized"}',
                'tasks{status="verified_success"}',
                "policy_reload_error",
            ]
            assert [metric(listener, name) for name in names] == [50, 1, 0]
            assert metric(listener, "request_duration_seconds_count") == 2
            assert (
                metric(listener, "chain_sequence")
                == json.loads(site.cli("export", "--all").stdout.splitlines()[-1])["chain"]["sequence"]
            )

            assert TOKEN not in json.dumps(client.call("run_command", command="env"))
            client.send(tool(2, "run_command", command="sleep", args=["200"]))
            until(lambda: metric(listener, 'tasks{status="running"}'))
            assert listener.stop() == 0
            assert systemd.recv(64) == b"STOPPING=1"
            assert not listener.path.exists()
    assert printed(site.cli("tasks"))["tasks"][0]["status"] == "cancelled"
    logged = [json.loads(line) for line in listener.log.read_text().splitlines()]
    assert (logged[0]["event"], logged[-1]["event"]) == ("started", "stopped")
    assert any(each.get("status") == "verified_success" for each in logged)
    assert TOKEN not in listener.log.read_text()


def test_health_fails_with_the_store(site):
    with listening(site) as listener:
        assert listener.get("/healthz", token=None).status_code == 200
        with closing(sqlite3.connect(site.home / "melra.sqlite")) as database, database:
            database.execute("DELETE FROM chain_heads")
        health = listener.get("/healthz", token=None)
        assert (health.status_code, health.json()["status"]) == (503, "failing")


def test_a_failure_to_start_is_json_too(site):
    done = site.cli(
        "serve", "--socket", site.folder / "policy.json", "--log-format", "json", "--unsafe-local"
    )
    warning, failure = map(json.loads, done.stderr.splitlines())
    assert (done.returncode, warning["level"], failure["event"]) == (1, "warning", "failed")


def test_a_log_that_nobody_reads_stops_nothing_and_no_line_can_be_forged():
    script = """
import logging, sys
from melra.serve.logs import configure_logs
configure_logs("text", listening=True)
for _ in range(20_000):
    logging.getLogger("melra").info("%s", "a\\nmelra: \\x1b")
print(flush=True)
sys.stdin.read()
logging.getLogger("melra").info("last")
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        assert process.stdout.readline()
        kept = os.read(process.stderr.fileno(), 1 << 22).decode().splitlines()
        rest = process.communicate()[1].decode()
    assert set(kept) == {r"melra: a\nmelra: \x1b"}
    assert rest == f"melra: {20_000 - len(kept)} lines were dropped, since nobody read them\nmelra: last\n"


async def test_no_effect_reaches_a_supervisors_port_under_any_policy(site, on_port):
    site.use_preset("coding", allowLocalhost=True, allowedDomains=["*"], allowedAddresses=["127.0.0.0/8"])
    site.put("healthz", '{"store": "ok"}')

    async def reached(port):
        operations = [command("curl", "-fsS", f"http://localhost:{port}/healthz", ports=[port])]
        for host in ("localhost", "127.0.0.1", "one.localhost", "[::ffff:127.0.0.1]"):
            url = f"http://{host}:{port}/healthz"
            tunnelled = command("curl", "-fsSp", "--noproxy", "", url, hosts=[f"{host}:{port}"])
            operations += [http(url), tunnelled]
        return [await agent.do(operation) for operation in operations]

    with serving(site.workspace) as control:
        async with site.kernel() as agent:
            for done in await reached(control.server_port):
                assert done["task"]["status"] == "verified_success", done
            for done in await reached(int(on_port.url.rpartition(":")[2])):
                assert done["task"]["status"] == "failed" and "destination_is_melra" in json.dumps(done), done
