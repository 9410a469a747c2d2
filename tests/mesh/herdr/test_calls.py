"""Finding Herdr, and what it might answer that the stand-in never would."""

import json
import socket
import tempfile
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest
import trio

from melra.contract.errors import MelraError
from melra.mesh.herdr import Herdr, calls, program, socket_path
from melra.mesh.panes import Tab
from tests.mesh.herdr.rig import open_book
from tests.support.site import SYSTEM_PATH

AGENT = {"pane_id": "w1:p1", "terminal_id": "t", "agent_status": "idle", "agent": "claude"}


@asynccontextmanager
async def answering(site, answer, protocol=20):
    """`answer` makes bytes of a request's id, or gives None to say nothing and stay connected."""

    async def serve(stream):
        request = json.loads(await stream.receive_some())
        pong = success({"type": "pong", "version": "0", "protocol": protocol})
        with suppress(trio.BrokenResourceError):
            if (reply := (pong if request["method"] == "ping" else answer)(request["id"])) is None:
                await trio.sleep_forever()
            await stream.send_all(reply)

    with tempfile.TemporaryDirectory() as folder, trio.socket.socket(socket.AF_UNIX) as listening:
        await listening.bind(f"{folder}/socket")
        listening.listen()
        async with open_book(site.home) as book, trio.open_nursery() as nursery:
            await nursery.start(trio.serve_listeners, serve, [trio.SocketListener(listening)])
            yield Herdr({"HERDR_SOCKET_PATH": f"{folder}/socket"}, book)
            nursery.cancel_scope.cancel()


def success(result):
    return lambda request_id: json.dumps({"id": request_id, "result": result}).encode() + b"\n"


def listing(*agents, **more):
    return success({"type": "agent_list", "agents": agents, **more})


@pytest.mark.parametrize(
    ("variables", "path"),
    [
        ({}, "/h/.config/herdr/herdr.sock"),
        ({"XDG_CONFIG_HOME": "/c", "HERDR_SESSION": ""}, "/c/herdr/herdr.sock"),
        ({"HERDR_SESSION": "default"}, "/h/.config/herdr/herdr.sock"),
        ({"HERDR_SESSION": "work"}, "/h/.config/herdr/sessions/work/herdr.sock"),
        ({"HERDR_SESSION": "work", "HERDR_SOCKET_PATH": "/s"}, "/s"),
    ],
)
def test_the_socket_is_found_as_herdr_finds_it(variables, path):
    assert socket_path({"HOME": "/h", **variables}) == Path(path)


@pytest.mark.parametrize("name", ["..", "a/b"])
def test_a_session_is_a_name_and_not_a_path(name):
    with pytest.raises(MelraError, match=r"^herdr_session_invalid"):
        socket_path({"HOME": "/h", "HERDR_SESSION": name})


async def test_a_herdr_older_than_protocol_17_is_refused(site):
    async with answering(site, listing(), protocol=16) as panes:
        with pytest.raises(MelraError, match=r"^herdr_too_old"):
            await panes.agents()
    for protocol in (17, 99):
        async with answering(site, listing(), protocol) as panes:
            assert await panes.agents() == []


async def test_new_fields_new_statuses_and_missing_fields_are_borne(site):
    (site.folder / "link").symlink_to(site.workspace)
    newer = {**AGENT, "agent_status": "dreaming", "mood": {}, "cwd": f"{site.folder}/link/./", "name": None}
    async with answering(site, listing(AGENT, newer, {**AGENT, "agent": None}, more=1)) as panes:
        assert [each[2:] for each in await panes.agents()] == [
            ("", "claude", "", "idle", 0),
            ("", "claude", str(site.workspace), "unknown", 0),
        ]


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (lambda _: b"", "connection_lost"),
        (lambda request_id: listing()(request_id)[:-1], "connection_lost"),
        (lambda _: b"\xff\n", "reply_invalid"),
        (lambda _: b"[]\n", "reply_invalid"),
        (lambda _: b"[" * 100_000 + b"\n", "reply_invalid"),
        (lambda _: listing()("another"), "reply_invalid"),
        (success({"type": "ok"}), "reply_invalid"),
        (listing({**AGENT, "state_change_seq": "7"}), "reply_invalid"),
        (lambda _: b'{"id":"","error":{"code":"two words","message":""}}\n', "reply_invalid"),
        (
            lambda _: b'{"id":"","error":{"code":"invalid_request","message":"\\u001b[2J"}}\n',
            "invalid_request",
        ),
        (listing(padding="x" * (8 << 20)), "reply_too_large"),
    ],
)
async def test_a_bad_reply_is_an_error_with_a_code(site, answer, code):
    async with answering(site, answer) as panes:
        with pytest.raises(MelraError, match=rf"^herdr_{code}") as error:
            await panes.agents()
    assert str(error.value).isprintable()


async def test_a_reply_just_within_the_limit_is_read(site):
    async with answering(site, listing(AGENT, padding="x" * ((8 << 20) - 1000))) as panes:
        assert len(await panes.agents()) == 1


async def test_a_herdr_that_hangs_is_given_up_on(site, monkeypatch):
    monkeypatch.setattr(calls, "CALL_SECONDS", 0.2)
    async with answering(site, lambda _: None) as panes:
        with pytest.raises(MelraError, match=r"^herdr_no_reply"):
            await panes.agents()


@pytest.mark.parametrize("name", ["none", "long" * 50])
async def test_a_herdr_that_is_away_does_not_prove_a_pane_gone(tmp_path, name):
    panes = Herdr({"HERDR_SOCKET_PATH": str(tmp_path / name)}, book=None)
    for attempt in (panes.is_open, panes.close):
        with pytest.raises(MelraError, match=r"^herdr_unavailable"):
            await attempt(Tab("w1:p1", "t"))


def with_program(site, script, **variables):
    site.put("bin/herdr", f"#!/bin/sh\n{script}\n", mode=0o755)
    environment = {"HOME": str(site.user_home), "PATH": f"{site.workspace}/bin:{SYSTEM_PATH}", **variables}
    return Herdr(environment, book=None)


async def test_sessions_and_integrations_come_from_the_program(site):
    panes = with_program(site, 'echo "$HERDR_SESSION: $*"', HERDR_SESSION="work")
    assert await panes.query("session.list", {}) == {"text": "work: session list --json"}
    assert await panes.query("integration.status", {}) == {"text": "work: integration status"}
    outdated = await panes.query("integration.status", {"outdated_only": True})
    assert outdated == {"text": "work: integration status --outdated-only"}


@pytest.mark.parametrize("variables", [{"PATH": "."}, {"PATH": ":"}, {"PATH": ""}, {"HERDR_BIN": "./herdr"}])
async def test_a_program_in_the_current_folder_is_not_run_by_a_relative_path(site, monkeypatch, variables):
    panes = with_program(site, "echo ran", **variables)
    monkeypatch.chdir(site.workspace / "bin")
    with pytest.raises(MelraError, match=r"^herdr_program_not_found"):
        await panes.query("session.list", {})
    named = with_program(site, "echo ran", **{**variables, "HERDR_BIN": f"{site.workspace}/bin/herdr"})
    assert await named.query("session.list", {}) == {"text": "ran"}


@pytest.mark.parametrize(
    ("script", "said"),
    [("echo why >&2; exit 3", "program_failed.* 3: 'why'"), ("exec yes", "reply_too_large")],
)
async def test_a_program_that_fails_or_floods_is_an_error(site, script, said):
    with pytest.raises(MelraError, match=rf"^herdr_{said}"):
        await with_program(site, script).query("session.list", {})


async def test_a_program_that_hangs_is_ended(site, monkeypatch):
    monkeypatch.setattr(program, "CALL_SECONDS", 0.2)
    with pytest.raises(MelraError, match=r"^herdr_program_failed.*did not end"):
        await with_program(site, "exec sleep 1000").query("session.list", {})
