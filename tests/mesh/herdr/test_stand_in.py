"""The stand-in is worth something only if it is strict, and has Herdr's awkward habits."""

import json
import sys
import time

import pytest

from tests.mesh.herdr import methods
from tests.mesh.herdr.session import Refused
from tests.mesh.herdr.stand_in import running_herdr
from tests.support.pause import eventually

# Writes down its input. Its screen matches no rule.
LISTENER = """
import os, sys, tty
tty.setraw(0)
os.write(1, sys.argv[1].encode().decode("unicode_escape").encode() + b"listening")
while data := os.read(0, 4096):
    with open("heard", "ab") as file:
        file.write(data)
"""


def line(method, **params):
    return json.dumps({"id": "1", "method": method, "params": params}).encode() + b"\n"


@pytest.mark.parametrize(
    ("request_line", "fault"),
    [
        (line("pane.get"), "'pane_id' is a required property"),
        (line("pane.read", pane_id="w1:p1", source="recent-unwrapped"), "is not one of"),
        (line("pane.list", workspace="w1"), "pane.list has no workspace"),
        (line("pane.explode"), "no method"),
        (b'{"id":1,"method":"ping","params":{}}\n', "not of type 'string'"),
        (b'{"id":"1","method":"ping"}\n', "'params' is a required property"),
        (b"ping\n", "no method"),
    ],
)
def test_a_request_that_breaks_the_schema_fails_the_test(site, request_line, fault):
    with (
        pytest.raises(AssertionError, match=fault),
        running_herdr(site.environment, site.workspace) as server,
    ):
        reply = server.exchange(request_line)
    assert (reply["id"], reply["error"]["code"]) == ("", "invalid_request")


def test_a_reply_that_breaks_the_schema_fails_the_test(site):
    with pytest.raises(AssertionError, match="'version' is a required"):  # noqa: SIM117
        with running_herdr(site.environment, site.workspace) as server:
            server.methods.ping = lambda: {"type": "pong", "protocol": 20}
            server.call("ping")


def test_a_connection_carries_one_request(site):
    with running_herdr(site.environment, site.workspace) as server:
        assert server.exchange(line("ping") + line("pane.list"))["result"]["type"] == "pong"
        assert server.requests == [("ping", {})]


def test_a_pane_has_herdrs_variables_and_none_of_tmux(site):
    with running_herdr(site.environment, site.workspace) as server:
        server.press(server.root_pane, "env >new; mv new env", "Enter")
        eventually((site.workspace / "env").exists)
        seen = dict(each.split("=", 1) for each in (site.workspace / "env").read_text().splitlines())
        assert server.pane_environment(server.root_pane).items() <= seen.items()
    ids = {"HERDR_WORKSPACE_ID": "w1", "HERDR_TAB_ID": "w1:t1", "HERDR_PANE_ID": "w1:p1"}
    assert {**site.environment, **server.environment, **ids, "HERDR_ENV": "1"}.items() <= seen.items()
    assert not {"TMUX", "TMUX_PANE"} & set(seen)


def test_a_new_tab_is_busy(site, monkeypatch):
    monkeypatch.setattr(methods, "NEW_SHELL_SECONDS", 300)
    with running_herdr(site.environment, site.workspace) as server, pytest.raises(Refused, match="pane_busy"):
        server.call("agent.start", name="helper", kind="pi", pane_id=server.root_pane)


@pytest.mark.parametrize(
    ("asked", "heard"), [(r"\x1b[?2004h", b"\x1b[200~a\n\x03\x1b[201~\r"), ("", b"a\n\x03\r")]
)
def test_a_prompt_is_pasted_unfiltered_and_enter_comes_later(site, asked, heard):
    with running_herdr(site.environment, site.workspace) as server:
        server.session.grace_seconds = 0
        site.put("listener.py", LISTENER)
        pane_id = server.open_agent("helper", "pi", [sys.executable, "listener.py", asked], site.workspace)
        eventually(lambda: "listening" in server.screen(pane_id))
        assert server.call("agent.get", target="helper")["agent"]["agent_status"] == "idle"

        path, sent = site.workspace / "heard", time.monotonic()
        server.call("agent.prompt", target="helper", text="a\n\x03")
        eventually(lambda: path.exists() and path.read_bytes().endswith(b"\r"))
        assert time.monotonic() - sent >= 0.3
        assert path.read_bytes() == heard


async def test_a_restart_begins_the_counter_again(rig):
    assert [(await rig.by_hand(name)).seq for name in ("one", "two")] == [1, 2]
    rig.server.restart()
    assert (await rig.by_hand("one")).seq == 1
