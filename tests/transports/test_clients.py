"""The official client, in both eras, over every transport."""

import json
from functools import partial

import mcp_types as types
import pytest
import trio

from tests.support.listening import TOKEN, until
from tests.support.site import call
from tests.transports.wire import open_now

WAYS = {"port": ("on_port", False), "socket": ("on_socket", False), "bridge": ("on_socket", True)}


@pytest.fixture(params=[(way, era) for way in WAYS for era in ("legacy", "auto")], ids="-".join)
def door(request):
    way, era = request.param
    fixture, is_bridged = WAYS[way]
    listener = request.getfixturevalue(fixture)
    return listener, partial(listener.mcp, era, bridged=is_bridged), era


async def agree(_, __):
    return types.ElicitResult(action="accept", content={"approve": True})


async def test_a_write_is_asked_about_and_lands_whole(door):
    listener, connect, era = door
    content = "é😀\u2028\r\n" * 3
    async with connect(elicitation_callback=agree) as client:
        assert client.protocol_version == {"legacy": "2025-11-25", "auto": "2026-07-28"}[era]
        done = await call(client, "write_file", path="b", content=content)
        listener.site.put("large", large := "é😀\u2028" * 3000)
        assert (await call(client, "read_file", path="large"))["result"]["content"] == large
    assert done["status"] == "verified_success", done
    written = listener.site.workspace / "b"
    assert written.read_bytes() == content.encode()
    written.unlink()
    assert listener.get(f"/api/tasks/{done['taskId']}").json()["approvedBy"]["channel"] == "elicitation"
    until(lambda: open_now(listener, "sessions") == 0)
    assert TOKEN not in listener.log.read_text()
    assert not [each for each in listener.events() if each["level"] == "error"]


async def test_a_long_call_reports_progress_holds_up_no_other_and_can_be_taken_back(door):
    listener, connect, _ = door
    progressed = trio.Event()

    async def note(*_):
        progressed.set()

    async with connect() as client:
        asked = await call(
            client, "run_command", command="python3", args=["-c", "import time; time.sleep(200)"]
        )
        approval = {"taskId": asked["taskId"], "phrase": asked["phrase"]}

        def status():
            return listener.get(f"/api/tasks/{asked['taskId']}").json()["status"]

        async with trio.open_nursery() as nursery:
            nursery.start_soon(partial(client.call_tool, "approve", approval, progress_callback=note))
            await progressed.wait()
            assert "hello" in json.dumps(await call(client, "read_file", path="a"))
            assert status() == "running"
            nursery.cancel_scope.cancel()
        await trio.to_thread.run_sync(until, lambda: status() == "cancelled")
