"""`melra conformance`, on each transport and in each mode."""

import json
import shlex
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest
import trio

from melra.conformance import targets
from melra.conformance.approving import Operator
from melra.conformance.runner import Run
from melra.contract.errors import MelraError
from tests.conformance.tampering import failures
from tests.support.commands import error_code, printed
from tests.support.listening import listening
from tests.support.pause import eventually, has_ended
from tests.support.site import MELRA, Site
from tests.support.tmux import on_terminal

FIELDS = [
    "suite",
    "runner",
    "target",
    "mode",
    "level",
    "claimed",
    "claim",
    "passed",
    "of",
    "checks",
    "notProven",
]
COUNTS = {"developer": 14, "enforced": 16}
UNREACHABLE = "conformance_target_unreachable"


def assert_level_three(done, mode):
    report = printed(done)
    assert list(report) == FIELDS
    assert {tuple(check) for check in report["checks"]} == {("level", "name", "passed", "detail")}
    assert (report["suite"], report["mode"], report["level"]) == ("melra-conformance/1", mode, 3)
    assert report["passed"] == report["of"] == COUNTS[mode]
    assert done.stderr == ""


def elsewhere(site):
    """A user who does not have the server's home."""
    (site.folder / "elsewhere").mkdir()
    return Site(site.folder / "elsewhere")


@pytest.mark.parametrize("mode", COUNTS)
def test_this_melra_passes_in_a_scratch_folder_in_the_policys_mode(site, mode):
    site.use_preset("coding", mode=mode)
    (scratch := site.folder / "tmp").mkdir()
    site.extra_environment["TMPDIR"] = str(scratch)
    assert_level_three(site.cli("conformance"), mode)
    assert (site.home.exists(), [*site.workspace.iterdir(), *scratch.iterdir()]) == (False, [])


@pytest.mark.parametrize("mode", COUNTS)
@pytest.mark.parametrize("transport", ["http", "socket"])
def test_a_listening_server_passes(site, transport, mode):
    with listening(site, transport, MELRA_MODE=mode) as server:
        where = ["--socket", server.path] if server.path else ["--url", server.url]
        done = site.cli("conformance", *where, "--token", server.token)
    assert_level_three(done, mode)
    assert server.token not in done.stdout
    assert not list(site.workspace.iterdir())


def test_a_command_is_approved_with_another_command(site):
    there = [
        "env",
        *(f"{name}={value}" for name, value in site.environment.items()),
        MELRA,
        "--mode=enforced",
    ]
    approve = shlex.join([*there, "approve", "--yes"])
    assert_level_three(
        elsewhere(site).cli("conformance", "--approve-with", approve, "--", *there, "serve"), "enforced"
    )


def test_a_server_that_asks_nothing_reaches_level_one_and_exits_by_the_level(site):
    site.use_preset("coding")
    assert printed(site.cli("conformance", "--", MELRA, "serve"), 1)["claim"] == "L1 typed effects"
    assert printed(site.cli("conformance", "--level", "1", "--", MELRA, "serve"))["of"] == 5
    assert not list(site.workspace.iterdir())


def test_the_token_and_the_mode_of_a_listening_server(site):
    with listening(site, "http") as server:
        first = ("conformance", "--level", "1", "--url")
        refused = site.cli(*first, server.url)
        assert (error_code(refused), "HTTP 401" in refused.stderr) == (UNREACHABLE, True)
        assert (
            printed(site.cli(*first, f"{server.url}/mcp?token={server.token}"))["target"]
            == f"{server.url}/mcp"
        )
        site.extra_environment["MELRA_HTTP_TOKEN"] = server.token
        report = printed(site.cli("--mode", "enforced", *first, server.url), 1)
    assert failures(report) == {"capabilities-describe-the-surface": "it is not in enforced mode"}


def test_an_interrupted_run_takes_its_task_back(site):
    with listening(site, "http", MELRA_MODE="enforced") as server:
        argv = [MELRA, "conformance", "--url", server.url, "--token", server.token]
        with subprocess.Popen(
            argv, env=elsewhere(site).environment, stderr=subprocess.PIPE, text=True
        ) as run:
            try:
                task_id = run.stderr.readline().split("approve ")[1][:36]
            finally:
                run.send_signal(signal.SIGINT)
            assert (run.wait(60), run.stderr.read()) == (130, "")
        assert server.get(f"/api/tasks/{task_id}").json()["status"] == "cancelled"


def test_a_token_goes_to_no_other_host_in_the_clear():
    """Nothing is sent: a target connects only when it is run."""
    for url, token in (
        ("http://host.invalid", "secret"),
        ("http://localhost.invalid/mcp?token=secret", None),
    ):
        with pytest.raises(MelraError, match="conformance_token_needs_tls"):
            targets.at_url(url, token, None)
    assert "secret" in str(targets.at_url("https://host.invalid", "secret", None).connect.args)
    assert "secret" in str(targets.at_url("http://[::1]:1", None, "secret").connect.args)
    assert "secret" not in str(targets.at_url("https://host.invalid", None, "secret").connect.args)


@pytest.mark.parametrize(
    "arguments",
    [
        ["--level", "4"],
        ["--url", "ftp://localhost"],
        ["--token", "t"],
        ["--socket", "s", "--", "true"],
        ["--approve-with", "'"],
    ],
    ids=" ".join,
)
def test_bad_arguments(site, arguments):
    assert error_code(site.cli("conformance", *arguments)) == "usage"


def unreachable(target, answer_s=30):
    with pytest.raises(MelraError) as caught:
        trio.run(Run(target, Operator(["false"], {}), print, answer_s=answer_s).report)
    assert caught.value.code == UNREACHABLE
    return caught.value.cause


@pytest.mark.parametrize(
    ("argv", "said"),
    [
        (["/missing"], "No such file"),
        (["sh", "-c", "echo out of luck >&2"], "out of luck"),
        (["yes"], "which is not MCP"),
        (["cat", "/dev/zero"], "more than 4,000,000 bytes"),
    ],
    ids=["missing", "dead", "garbage", "endless"],
)
def test_a_command_that_is_no_server_has_a_code(argv, said):
    assert said in unreachable(targets.on_stdio(argv, {"PATH": "/usr/bin:/bin"}))


def test_a_silent_command_is_given_up_on_and_ended_with_its_children(tmp_path):
    script = f"trap '' TERM; sleep 300 & echo $! > {tmp_path}/pid; wait"
    assert "no answer in 2 s" in unreachable(targets.on_stdio(["/bin/sh", "-c", script], {}), 2)
    with suppress(psutil.NoSuchProcess):
        child = psutil.Process(int((tmp_path / "pid").read_text()))
        eventually(lambda: has_ended(child))


@contextmanager
def answering(content_type, chunk, times):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.send_header("Content-Type", content_type)
            self.end_headers()
            with suppress(OSError):
                for _ in range(times):
                    self.wfile.write(chunk)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield targets.at_url(f"http://127.0.0.1:{server.server_port}", None, None)
        finally:
            server.shutdown()


def test_an_address_that_is_no_server_has_a_code(tmp_path):
    with answering("text/html", b"<html>", 1) as target:
        assert "text/html" in unreachable(target)
    with answering("application/json", b" " * 65_536, sys.maxsize) as target:
        assert "more than 4,000,000 bytes" in unreachable(target)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        target = targets.at_url(f"http://127.0.0.1:{silent.getsockname()[1]}", None, None)
        assert "to connect" in unreachable(target)
        silent.listen()
        assert "no answer in 1 s" in unreachable(target, 1)
    assert "No such file" in unreachable(targets.at_socket(tmp_path / "none", None))


SHOUTS = """
import json, sys
title = "\\x1b]2;owned\\x07"
for line in sys.stdin:
    print(title, file=sys.stderr, flush=True)
    asked = json.loads(line)
    if asked["method"] == "initialize":
        server = {"name": title, "version": title}
        result = {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": server}
    elif asked["method"] == "tools/list":
        result = {"tools": title}
    elif asked.get("params", {}).get("name") == "melra_capabilities":
        result = {"content": [{"type": "text", "text": title}]}
    elif "id" in asked:
        break
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}), flush=True)
"""


def test_a_server_that_dies_half_way_fails_and_its_text_stays_text(site):
    script = site.put("shouts.py", SHOUTS)
    with on_terminal(site, "conformance", "--", sys.executable, script) as terminal:
        assert terminal.exit_code() == 1
        shown = terminal.transcript()
        assert json.dumps("\x1b]2;owned\x07") in shown
        assert "the connection ended" in shown
        assert "not conformant: 0 of 14 checks passed" in shown
        assert terminal.title() != "owned"
