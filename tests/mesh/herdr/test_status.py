import trio

from melra.mesh import turns
from melra.mesh.herdr import Herdr
from melra.mesh.herdr.status import INTERRUPTED_SECONDS
from tests.mesh.agent import OPENS_ON_DIALOG
from tests.mesh.herdr.rig import until


async def test_status_and_sequence_are_herdrs_own(rig):
    one, other = await rig.by_hand("one"), await rig.by_hand("other")
    assert (one.status, one.kind, one.cwd) == ("idle", "claude", str(rig.site.workspace))

    await rig.panes.prompt(one, "do\nuntil('go')")
    working = await rig.becomes("one", "working")
    await rig.panes.prompt(other, "do\nask()")
    await rig.becomes("other", "blocked")
    rig.site.put("go")
    done = await rig.becomes("one", "done")

    assert done.seq == (await rig.herdr_says("one", "done"))["state_change_seq"]
    # The other agent has taken a number in between.
    assert done.seq > working.seq + 1
    rig.server.call("agent.focus", target="one")
    assert await rig.agent("one") == done._replace(status="idle")
    assert len(await rig.panes.agents()) == 2


async def test_a_lane_is_unknown_until_its_screen_is_ready(rig):
    tab, lease = await rig.reserve("writer")
    await rig.run_lane(tab, lease, ["sh", "-c", f"read -r _; exec {rig.wrapped}"])
    await rig.herdr_says("writer", "idle")
    assert (await rig.agent("writer")).status == "unknown"
    await rig.book.write(lambda page: turns.check_in(page, lease.lease_id))
    assert (await rig.agent("writer")).status == "unknown"

    rig.server.press(tab.pane_id, "Enter")
    await rig.becomes("writer", "idle")


async def test_a_dialog_at_start_up_is_blocked_before_herdr_looks_at_it(rig):
    rig.server.session.grace_seconds = 300
    rig.site.put(OPENS_ON_DIALOG)
    tab, lease = await rig.reserve("writer")
    await rig.run_lane(tab, lease)
    await rig.becomes("writer", "blocked")
    await rig.herdr_says("writer", "idle")

    rig.server.press(tab.pane_id, "y")
    await rig.becomes("writer", "idle")


async def test_a_lane_that_streams_with_no_busy_marker_works_until_its_turn_ends(rig):
    lease = await rig.lane("writer")
    await rig.panes.prompt(await rig.agent("writer"), "do\nuntil('go'); stream(300)")
    await rig.hook(lease, "prompt")
    await rig.herdr_says("writer", "working")
    rig.site.put("go")
    said = await rig.herdr_says("writer", "done")

    agent = await rig.agent("writer")
    assert (agent.status, agent.seq) == ("working", said["state_change_seq"])
    await rig.hook(lease, "blocked")
    assert (await rig.agent("writer")).status == "blocked"
    await rig.hook(lease, "answered")
    assert (await rig.agent("writer")).status == "done"


async def test_the_screen_is_read_only_when_herdr_and_the_hooks_disagree(rig):
    lease = await rig.lane("writer")
    await rig.panes.prompt(await rig.agent("writer"), "do\nsleep(300)")
    await rig.herdr_says("writer", "working")
    rig.server.requests.clear()
    # A dialog's answer has no hook, and an agent may go on after the hook that ends its turn.
    for event in ("prompt", "blocked", "answered"):
        await rig.hook(lease, event)
        assert (await rig.agent("writer")).status == "working"
    assert {method for method, _ in rig.server.requests} == {"agent.list"}


async def interrupt(rig):
    lease = await rig.lane("writer")
    await rig.panes.prompt(await rig.agent("writer"), "do\nsleep(300)")
    await rig.hook(lease, "prompt")
    await rig.herdr_says("writer", "working")
    pressed = trio.current_time()
    rig.server.press(lease.pane_id, "Escape")
    return lease, pressed


async def test_an_interrupt_ends_a_turn_once_it_has_shown_for_a_while(rig):
    lease, pressed = await interrupt(rig)
    await rig.becomes("writer", "done")
    assert trio.current_time() - pressed >= INTERRUPTED_SECONDS

    # The mark is still in view as the next turn begins.
    begun = trio.current_time()
    await rig.hook(lease, "prompt")
    await rig.becomes("writer", "done")
    assert trio.current_time() - begun >= INTERRUPTED_SECONDS


async def test_a_process_that_looks_only_once_finds_an_interrupted_agent_quiet(rig):
    await interrupt(rig)
    await rig.herdr_says("writer", "done")
    assert [each.status for each in await Herdr(rig.environment, rig.book).agents()] == ["done"]


async def test_an_agent_that_exits_is_no_longer_listed(rig):
    agent = await rig.by_hand("helper")
    rig.server.press(agent.pane_id, "C-c")

    async def is_gone():
        return not await rig.panes.agents()

    await until(is_gone)
    assert agent.pane_id in rig.server.pane_ids()
