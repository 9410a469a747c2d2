"""Programs that hang or lie, and actions that are cut off."""

import signal

import pytest
import trio

from tests.support.desktops import at, computer, on, opened, place_of, servers_of, with_form
from tests.support.site import CALLER
from tests.support.supervisors import open_supervisors

# The program stops itself as soon as this field changes.
TRAP = on("type", "textbox", "Trap", text="x")


async def interrupted(agent, operation, is_under_way, interrupt):
    task = await agent.plan(operation)
    await agent.execute(task, wait_seconds=0)
    await is_under_way()
    await interrupt(task)
    return (await agent.kernel.status(task["id"], CALLER, 120)).present()["task"]


async def test_a_desktop_killed_in_an_action_gives_recovery_required_and_the_next_is_new(site):
    async def kill(_):
        xvfb.send_signal(signal.SIGKILL)

    async with with_form(site) as (agent, form):
        xvfb = next(each for each in servers_of(agent)[1] if each.name() == "Xvfb")
        task = await interrupted(agent, TRAP, lambda: form.says("frozen"), kill)
        assert (task["status"], task["error"]) == (
            "recovery_required",
            "effect_outcome_unknown:executor_lost",
        )
        again = await opened(agent)
        await agent.ok(on("click", "button", "Greet Sign up"))
        await again.says("greeted")


async def test_a_cancelled_action_is_in_doubt_only_if_it_had_begun_and_the_desktop_stays(site):
    async def cancel(task):
        await agent.kernel.cancel(task["id"], CALLER)

    async def has_a_worker():
        with trio.fail_after(60):
            while len(executor.children()) <= len(servers):  # noqa: ASYNC110
                await trio.sleep(0.01)

    async with with_form(site) as (agent, form):
        executor, servers = servers_of(agent)
        waiting = await interrupted(agent, on("click", "button", "Never"), has_a_worker, cancel)
        assert waiting["status"] == "cancelled"
        begun = await interrupted(agent, TRAP, lambda: form.says("frozen"), cancel)
        assert begun["status"] == "recovery_required"

        other = await opened(agent, argument="Other")
        await agent.ok(on("click", "button", "Greet Other"))
        await other.says("greeted")
        assert (await agent.ok(computer("inspect")))["output"]["unresponsive"] >= 1
        assert executor.is_running()


async def test_a_program_that_hangs_while_it_is_filled_in_leaves_the_outcome_in_doubt(site):
    async with with_form(site) as (agent, _):
        await place_of(agent, "textbox", "Trap")
        task = (await agent.do(TRAP | {"timeoutMs": 100}))["task"]
    assert task["status"] == "recovery_required"
    assert task["error"] == "effect_outcome_unknown:computer_action_cut_off"


async def test_a_supervisor_killed_in_an_action_leaves_recovery_required(site):
    site.use_preset("coding")
    async with site.kernel() as agent:
        task = await agent.plan(at("click", 5, 5))
    with open_supervisors() as supervisors:
        supervisors.run(site, task=task, at="sent act")
    async with site.kernel() as agent:
        assert (await agent.kernel.current(task["id"], CALLER)).status == "recovery_required"


@pytest.mark.parametrize("shape", ["deep", "wide"])
async def test_an_endless_tree_is_cut_short_and_hides_no_other_program(site, shape):
    async with with_form(site) as (agent, form):
        await opened(agent, "endless.py", shape)
        seen = (await agent.ok(on("inspect", name='x \x1b button "Forged"')))["output"]
        assert seen["truncated"]
        assert len(seen["text"]) <= 30_000
        assert {line.split()[0] for line in seen["text"].splitlines()} == {"label"}
        assert "\x1b" not in seen["text"]
        await agent.ok(on("click", "button", "Greet Sign up"))
        await form.says("greeted")
