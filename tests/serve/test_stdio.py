"""Bad lines on stdin, and the ways in which a server ends."""

import codecs
import json
import signal
import subprocess

import psutil
import pytest

from melra.contract.documents import MAX_DOCUMENT_BYTES
from tests.support.pause import Pause, eventually, has_ended
from tests.support.piped import HELLO, message, piped, result_of, tool_call
from tests.support.site import MELRA, Site

PING = message("ping", id="ping")
PONG = {"jsonrpc": "2.0", "id": "ping", "result": {}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with piped(Site(tmp_path_factory.mktemp("piped"))) as server:
        yield server


def writing(content):
    return tool_call("write_file", {"path": "a.txt", "content": "?"}).replace(b'"?"', content)


def error_of(reply):
    return reply["id"], reply["error"]["message"].partition(":")[0]


BAD_LINES = {
    "text": (b"hello", None, "request_malformed"),
    "binary": (b"\xff\xfe\x00\x01", None, "request_malformed"),
    "cut short": (writing(b'"ok"')[:-5], 7, "request_malformed"),
    "not UTF-8": (writing(b'"caf\xe9"'), 7, "request_malformed"),
    "half a surrogate pair": (writing(rb'"\ud83d"'), 7, "request_malformed"),
    "a huge number": (writing(b"9" * 5000), 7, "request_malformed"),
    "deep": (writing(b"[" * 300 + b"]" * 300), 7, "request_too_deep"),
    "very deep": (writing(b"[" * 100_000 + b"]" * 100_000), 7, "request_too_deep"),
    "only brackets": (b"[" * 100_000, None, "request_too_deep"),
}


@pytest.mark.parametrize("case", BAD_LINES)
def test_a_bad_line_is_answered_and_the_next_is_served(server, case):
    line, request_id, code = BAD_LINES[case]
    server.send(line)
    server.send(PING)
    assert error_of(server.receive()) == (request_id, code)
    assert server.receive() == PONG


@pytest.mark.parametrize("content", ['"café"'.encode(), rb'"\ud83d\ude00"'])
def test_the_same_call_with_sound_text_is_planned(server, content):
    assert result_of(server.ask(writing(content)))["status"] == "approval_required"


@pytest.mark.parametrize("line", [b"", b" \r", b"42", b"[]", b"{}", b'{"jsonrpc":"2.0","id":1,"result":{}}'])
def test_a_line_that_asks_nothing_is_passed_over(server, line):
    server.send(line)
    assert server.ask(PING) == PONG


def test_a_byte_order_mark_and_crlf_are_tolerated(server):
    assert server.ask(codecs.BOM_UTF8 + PING + b"\r") == PONG


def test_the_size_limit_is_exact(server):
    assert server.ask(PING.ljust(MAX_DOCUMENT_BYTES)) == PONG
    assert error_of(server.ask(PING.ljust(MAX_DOCUMENT_BYTES + 1))) == ("ping", "request_too_large")


@pytest.mark.parametrize("request_id", [12, -3, "call/1 a"])
@pytest.mark.parametrize("order", [("id", "params"), ("params", "id")])
def test_an_oversized_request_is_answered_under_its_own_id(server, request_id, order):
    parts = {"id": request_id, "params": {"id": 1, "text": "x" * 2 * MAX_DOCUMENT_BYTES, "last": {"id": 2}}}
    line = json.dumps({"jsonrpc": "2.0", "method": "ping", **{name: parts[name] for name in order}})
    assert error_of(server.ask(line.encode())) == (request_id, "request_too_large")
    assert server.ask(PING) == PONG


def test_an_endless_line_is_not_kept_in_memory(server):
    process, megabyte = psutil.Process(server.process.pid), b"x" * 2**20
    before = process.memory_info().rss
    for _ in range(200):
        server.process.stdin.write(megabyte)
    grown = process.memory_info().rss - before
    assert error_of(server.ask(b"")) == (None, "request_too_large")
    assert grown < 50 * len(megabyte)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "exit_code"),
    [("end of stdin", 0), ("both pipes", 0), (signal.SIGTERM, 0), (signal.SIGINT, 130)],
    ids=str,
)
def test_a_server_that_ends_records_its_task_and_takes_its_executors_along(site, ending, exit_code):
    pause = Pause()
    with piped(site) as server:
        asked = server.call("run_command", **pause.arguments)
        server.send(tool_call("approve", {"taskId": asked["taskId"], "phrase": asked["phrase"]}))
        waiting = pause.reached()
        descendants = psutil.Process(server.process.pid).children(recursive=True)
        assert waiting in descendants
        if ending == "both pipes":
            server.process.stdout.close()
        if isinstance(ending, str):
            server.process.stdin.close()
        else:
            server.process.send_signal(ending)
        assert server.process.wait() == exit_code
    eventually(lambda: all(map(has_ended, descendants)))
    assert json.loads(site.cli("inspect", asked["taskId"]).stdout)["task"]["status"] == "cancelled"
    assert list(site.workspace.iterdir()) == []


@pytest.mark.slow
def test_files_serve_as_stdin_and_stdout(site):
    source, sink = site.folder / "in.jsonl", site.folder / "out.jsonl"
    source.write_bytes(message("initialize", HELLO, id=0))
    with source.open("rb") as stdin, sink.open("wb") as stdout:
        subprocess.run([MELRA, "serve"], env=site.environment, stdin=stdin, stdout=stdout, check=True)
    assert json.loads(sink.read_text())["result"]["serverInfo"]["name"] == "melra"


def test_messages_that_are_piped_in_are_all_answered(site):
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
    messages = [{"id": 0, "method": "initialize", "params": hello}, {"method": "notifications/initialized"}]
    messages += [{"id": number, "method": "ping"} for number in range(1, 11)]
    done = site.cli(
        "serve", stdin="".join(json.dumps({"jsonrpc": "2.0", **each}) + "\n" for each in messages)
    )
    answers = list(map(json.loads, done.stdout.splitlines()))
    assert sorted(each["id"] for each in answers if "result" in each) == list(range(11))
