"""Executors that hang, flood, lie or die, each in a real sandbox."""

from functools import partial

import pytest
import trio
import trio.testing

from melra.contract.errors import MelraError
from melra.kernel import layout
from melra.sandbox import channel
from melra.sandbox.backend import SandboxUnavailable
from tests.support.sandboxes import ONLY_BUBBLEWRAP, Altered, before_main
from tests.support.site import command, file, shell

MISDEEDS = {
    "silence": ("executor_hung", "pass"),
    "half_a_frame": ("executor_hung", "os.write(fd, frame({'type': 'result'})[:-1])"),
    "exit": ("executor_lost", "os._exit(0)"),
    "endless_pulses": ("executor_flooded", "while True: os.write(fd, frame({'type': 'pulse'}) * 100)"),
    "a_huge_frame": ("executor_reply_invalid", "os.write(fd, b'\\xff' * 64)"),
    "not_json": ("executor_reply_invalid", "raw(b'{\\xff')"),
    "deep_nesting": ("executor_reply_invalid", "raw(b'[' * 100_000)"),
    "no_type": ("executor_reply_invalid", "raw(b'[1]')"),
    "out_of_turn": ("executor_reply_invalid", "os.write(fd, frame({'type': 'staged'}))"),
    "wrong_shape": ("executor_reply_invalid", "os.write(fd, frame({**message, 'extra': 1}))"),
    "a_bad_refusal": ("executor_reply_invalid", "os.write(fd, frame({'type': 'error', 'code': 1}))"),
}


def instead_of(kind, misdeed):
    """The executor works as it should until it comes to send a message of this type."""
    return before_main(f"""
        import os, time
        from melra_executors.pipe import Pipe, frame
        send = Pipe.send

        def misbehave(pipe, message, blob=b""):
            if message["type"] != {kind!r} or "overlay" in message:
                return send(pipe, message, blob)
            fd = pipe.fd
            raw = lambda text: os.write(fd, len(text).to_bytes(4, "big") + bytes(4) + text)
            {misdeed}
            time.sleep(600)

        Pipe.send = misbehave
    """)


@pytest.fixture
def broken(monkeypatch):
    """Edits in this list are made to each executor that a kernel starts."""
    edits = []

    def altered(backend, *arguments):
        return Altered(backend(*arguments), lambda launch: [edit(launch) for edit in edits])

    for name in ("Bubblewrap", "Container"):
        monkeypatch.setattr(layout, name, partial(altered, getattr(layout, name)))
    return edits


def shorten_silence(monkeypatch, code):
    if code == "executor_hung":
        monkeypatch.setattr(channel, "SILENCE_SECONDS", 0.2)


@pytest.mark.parametrize("name", MISDEEDS)
@ONLY_BUBBLEWRAP
async def test_a_broken_executor_gets_a_code_a_cause_and_a_fix_and_is_ended(rig, monkeypatch, name):
    code, misdeed = MISDEEDS[name]
    async with rig.pool(edit=instead_of("result", misdeed)) as pool, pool.command() as sandbox:
        shorten_silence(monkeypatch, code)
        await sandbox.channel.send(rig.request(pool, ["true"]))
        with pytest.raises(channel.ExecutorFault) as caught:
            await sandbox.channel.result(channel._Refusal)
        assert code == "executor_lost" or not sandbox.alive
    assert caught.value.code == code
    assert caught.value.cause.startswith("The executor") and "again" in caught.value.fix


@pytest.mark.parametrize("name", ["silence", "not_json", "wrong_shape"])
@ONLY_BUBBLEWRAP
async def test_an_executor_that_breaks_while_starting_counts_as_no_sandbox(rig, monkeypatch, name):
    code, misdeed = MISDEEDS[name]
    shorten_silence(monkeypatch, code)
    with pytest.raises(SandboxUnavailable, match=code):
        await rig.run("true", edit=instead_of("ready", misdeed))


async def test_an_executor_that_floods_its_own_error_stream_is_still_explained(rig):
    flood = before_main("import os\nwhile True: os.write(2, b'x' * 4096)")
    with pytest.raises(SandboxUnavailable, match=r"(sandbox|container)_start_failed") as caught:
        await rig.run("true", edit=flood)
    assert len(caught.value.cause) < 500


async def test_an_executor_that_stops_reading_is_found_hung(rig, monkeypatch):
    async with rig.pool(edit=instead_of("ready", "send(pipe, message)")) as pool, pool.command() as sandbox:
        shorten_silence(monkeypatch, "executor_hung")
        with pytest.raises(MelraError, match="executor_hung"):
            await sandbox.channel.send({"type": "run"}, bytes(8 << 20))


async def test_ending_a_sandbox_wakes_whoever_waits_for_it_to_start(rig):
    async def expect_no_sandbox():
        with pytest.raises(SandboxUnavailable, match="sandbox_start_failed"):
            await pool.one_shot("reader")

    async with rig.pool(edit=instead_of("ready", "pass")) as pool, trio.open_nursery() as nursery:
        nursery.start_soon(expect_no_sandbox)
        await trio.testing.wait_all_tasks_blocked()
        pool.close()


@pytest.mark.parametrize(
    ("code", "misdeed"),
    [
        MISDEEDS["exit"],
        MISDEEDS["wrong_shape"],
        ("executor_reply_invalid", "send(pipe, {**message, 'stdoutBytes': 5})"),
        ("executor_flooded", "send(pipe, message, b'x' * 1_000_000)"),
    ],
    ids=["exit", "wrong_shape", "wrong_length", "too_much_output"],
)
@ONLY_BUBBLEWRAP
async def test_a_command_whose_executor_breaks_fails_with_nothing_applied(site, broken, code, misdeed):
    broken.append(instead_of("result", misdeed))
    async with site.kernel() as agent:
        task = (await agent.do(shell("echo x > made")))["task"]
        assert (task["status"], task["error"], task["attempts"]) == ("failed", code, 1)
        assert list(site.workspace.iterdir()) == []
        broken.clear()
        await agent.ok(command("pwd"))


async def test_a_broken_reader_is_replaced(site, broken):
    site.put("a", "text")
    broken.append(instead_of("result", MISDEEDS["not_json"][1]))
    async with site.kernel() as agent:
        assert (await agent.do(file("read", "a")))["task"]["error"] == "executor_reply_invalid"
        broken.clear()
        assert (await agent.ok(file("read", "a")))["output"]["content"] == "text"


async def test_an_error_after_the_command_has_started_is_not_passed_off_as_a_refusal(rig):
    failing = before_main("""
        def fail(_):
            raise OSError(12, "")
        m.os.pidfd_open = fail
    """)
    with pytest.raises(channel.ExecutorFault):
        await rig.run("true", view="direct", edit=failing)
