"""`melra connect`."""

import json
import signal
import subprocess
import sys

import pytest

from melra.contract.documents import MAX_DOCUMENT_BYTES
from tests.support.commands import error_code
from tests.support.listening import TOKEN, listening, socket_folder, until
from tests.support.site import call
from tests.transports.wire import bridged, initialize, open_now, rpc, text_of, tool

SLEEP = {"command": "python3", "args": ["-c", "import time; time.sleep(200)"]}


def code(reply):
    return reply["id"], reply["error"]["message"].partition(":")[0]


def tasks(listener):
    return listener.get("/api/tasks").json()["tasks"]


def test_it_loads_nothing_heavy(on_socket):
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))\n"
    script += "from melra.cli.main import main; main()"
    environment = {"MELRA_SOCKET": str(on_socket.path), "MELRA_HTTP_TOKEN": TOKEN}

    def run(*flags):
        argv = [sys.executable, "-c", script, "connect", *flags]
        done = subprocess.run(
            argv, env=environment, input=json.dumps(initialize()), capture_output=True, text=True
        )
        return done.stdout, {"cyclopts", "trio", "pydantic", "mcp"}.intersection(done.stderr.split())

    answer, heavy = run()
    assert "serverInfo" in answer and not heavy
    answer, heavy = run("--help")
    assert "--socket" in answer and "cyclopts" in heavy


@pytest.mark.parametrize(
    "flags", [(), ("--socket=s", "--colour"), ("--socket=s", "--wait=nan"), ("--json",)], ids=str
)
def test_bad_flags_are_usage_errors(site, flags):
    assert error_code(site.cli("connect", *flags)) == "usage"


def test_a_wrong_token_is_an_answer_and_not_a_wait(on_socket):
    with bridged(on_socket.path, "--wait=9999", token="wrong") as client:
        assert code(client.ask(initialize())) == (0, "unauthorized")


def test_bad_lines_are_answered_and_the_session_goes_on(on_socket):
    large = {"method": "ping", "params": {"a": "x" * 2 * MAX_DOCUMENT_BYTES}, "id": 9}
    with bridged(on_socket.path) as client:
        client.greet()
        assert code(client.ask(b'{"id": 7, "method": "\xff"}')) == (7, "request_malformed")
        assert code(client.ask(b'{"id": 8, "params": ' + b"[" * 100_000)) == (8, "request_too_deep")
        assert code(client.ask(large)) == (9, "request_too_large")
        assert client.ask(b"\r\n\xef\xbb\xbf" + json.dumps(rpc("ping", 10)).encode() + b"\r")["result"] == {}


def test_a_killed_bridge_leaves_no_session_and_no_running_call(on_socket):
    with bridged(on_socket.path) as client:
        asked = client.greet().call("run_command", **SLEEP)
        client.send(tool(2, "approve", taskId=asked["taskId"], phrase=asked["phrase"]))
        until(lambda: tasks(on_socket)[0]["status"] == "running")
        assert open_now(on_socket, "sessions") == open_now(on_socket, "requests") == 1
    until(lambda: tasks(on_socket)[0]["status"] == "cancelled")
    until(lambda: open_now(on_socket, "sessions") == open_now(on_socket, "requests") == 0)


def test_with_no_supervisor_a_call_waits_its_time_and_is_refused(tmp_path):
    with bridged(tmp_path / "s", "--wait=0.2") as client:
        client.send(rpc("ping", 1), rpc("notifications/initialized"), rpc("ping", "two"))
        refused = [code(client.receive()), code(client.receive())]
        assert refused == [(1, "supervisor_unavailable"), ("two", "supervisor_unavailable")]
        client.process.stdin.close()
        assert client.process.wait(60) == 1


def test_it_starts_first_outlives_a_kill_and_sends_no_call_twice(site):
    site.put("a", "hello")
    with socket_folder() as folder, bridged(folder / "s", "--wait=200") as client:
        client.send(initialize(), rpc("notifications/initialized"))
        with listening(site, path=folder / "s") as listener:
            assert "result" in client.receive()
            asked = client.call("run_command", **SLEEP)
            client.send(tool(2, "approve", taskId=asked["taskId"], phrase=asked["phrase"]))
            until(lambda: tasks(listener)[0]["status"] == "running")
            listener.stop(signal.SIGKILL)
            lost = client.receive()
            assert code(lost) == (2, "supervisor_connection_lost") and "status" in lost["error"]["message"]

            # Both wait for the supervisor, and the first is taken back meanwhile.
            client.send(tool(3, "read_file", path="a"), rpc("notifications/cancelled", requestId=3))
            client.send(tool(4, "read_file", path="a"))
            listener.start()
            answer = client.receive()
            assert answer["id"] == 4 and "hello" in text_of(answer)
            assert [task["status"] for task in tasks(listener)] == ["verified_success", "failed"]


def test_an_answer_to_one_supervisor_approves_nothing_at_the_next(site):
    def agreeing(question):
        return {
            "jsonrpc": "2.0",
            "id": question["id"],
            "result": {"action": "accept", "content": {"approve": True}},
        }

    with listening(site) as listener, bridged(listener.path, "--wait=200") as client:
        old = client.greet(elicitation={}).ask(tool(1, "write_file", path="old", content=""))
        listener.stop(signal.SIGKILL)
        assert client.receive() == rpc("notifications/cancelled", requestId=old["id"])
        assert code(client.receive()) == (1, "supervisor_connection_lost")
        listener.start()
        new = client.ask(tool(2, "write_file", path="new", content=""))
        assert new["method"] == "elicitation/create"
        client.send(agreeing(old))
        assert client.ask(rpc("ping", 3))["id"] == 3
        assert {task["status"] for task in tasks(listener)} == {"awaiting_approval"}
        assert "verified_success" in text_of(client.ask(agreeing(new)))
        assert [path.name for path in site.workspace.iterdir()] == ["new"]


@pytest.mark.parametrize("era", ["legacy", "auto"])
async def test_the_official_client_does_not_notice_a_restart(site, era):
    site.put("a", "hello")
    with listening(site) as listener:
        async with listener.mcp(era, bridged=True) as client:
            before = await call(client, "read_file", path="a")
            assert listener.stop() == 0
            listener.start()
            assert (await call(client, "melra_task_status", taskId=before["taskId"]))[
                "status"
            ] == "verified_success"
