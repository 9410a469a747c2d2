"""A desktop gives no job, and no other client, more than it had."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from melra.contract.request import parse_request
from melra.effects.desktop.desktops import Desktops
from melra.kernel.caller import Caller
from tests.jail.jailed import jailed
from tests.support.desktops import (
    PROGRAMS,
    at,
    computer,
    furnish,
    on,
    opened,
    place_of,
    program,
    servers_of,
    showing,
    with_form,
)
from tests.support.jobs import Job, until
from tests.support.site import CALLER, request
from tests.support.workflows import Client, op


async def test_a_job_reaches_the_desktop_only_if_it_asks_and_only_with_bytes(site, display):
    async def finds(**fields):
        job = Job(agent, (await agent.ok(program("curious.py", **fields)))["output"]["jobId"])
        return json.loads((await job.ended())["stdout"])

    async with with_form(site) as (agent, _):
        on_it, beside_it = await finds(), await finds(desktop=False)
    assert (on_it["display"], beside_it["display"]) == (True, False)
    assert on_it["programs"] == beside_it["programs"]
    assert on_it["startable"] == ["org.freedesktop.DBus"]
    assert not on_it["descriptor"]

    display.open()
    address = {"AT_SPI_BUS_ADDRESS": display.environment["DBUS_SESSION_BUS_ADDRESS"]}
    argv = [sys.executable, PROGRAMS / "curious.py", "bus only"]
    with_no_relay = json.loads(
        subprocess.run(argv, env=address, stdin=subprocess.DEVNULL, capture_output=True).stdout
    )
    assert with_no_relay["descriptor"]
    assert "org.a11y.Bus" in with_no_relay["startable"]


async def test_the_desktops_servers_have_no_capability_no_network_and_no_workspace(site):
    async with with_form(site) as (agent, _):
        executor, servers = servers_of(agent)
        assert {"Xvfb", "dbus-daemon"} <= {each.name() for each in servers}
        for process in (executor, *servers):
            status = Path(f"/proc/{process.pid}/status").read_text()
            assert "CapPrm:\t0000000000000000" in status
            assert "CapBnd:\t0000000000000000" in status
            assert "Seccomp:\t2" in status
        xvfb = next(each for each in servers if each.name() == "Xvfb")
        assert os.path.exists(f"/proc/{xvfb.pid}/root/usr/bin/Xvfb")
        assert not os.path.exists(f"/proc/{xvfb.pid}/root{site.workspace}")
        assert os.readlink(f"/proc/{xvfb.pid}/ns/net") != os.readlink("/proc/self/ns/net")


async def test_jobs_share_a_desktop_only_with_the_same_rights_and_input_is_judged_by_those(site):
    (site.workspace / "out").mkdir()
    async with with_form(site) as (agent, plain):
        stronger = program("form.py", "Editor", writes=["out"])
        assert (await agent.plan(stronger))["policyDecision"]["reason"] == "desktop_footprint_differs"
        planned_before = await agent.plan(at("click", 5, 5))
        assert planned_before["status"] == "planned"
        first, _ = servers_of(agent)
        await plain.ask("stop")

        await opened(agent, argument="Editor", writes=["out"])
        assert not first.is_running()
        assert (await agent.plan(program("form.py")))["policyDecision"][
            "reason"
        ] == "desktop_footprint_differs"
        assert (await agent.execute(planned_before))["task"]["policyDecision"][
            "reason"
        ] == "footprint_changed"
        task = await agent.plan(on("click", "button", "Submit"))
        assert task["policyDecision"]["reason"] == "changes_cannot_be_undone"
        assert (await agent.execute(task))["receipt"]["footprint"]["direct"] == ["out"]


@pytest.mark.parametrize(("writes", "error"), [(["out"], "footprint_changed"), (None, None)])
async def test_input_that_waited_for_its_turn_is_not_given_to_a_stronger_job(site, writes, error):
    async def queued(operation, place):
        task = await agent.plan(operation)
        await agent.execute(task, wait_seconds=0)
        await until(lambda: desktops.kept._turns[CALLER.owner].statistics().tasks_waiting == place)
        return task["id"]

    (site.workspace / "out").mkdir()
    furnish(site)
    async with site.kernel() as agent:
        desktops = agent.kernel.surroundings.shared(Desktops)
        async with desktops.turn(CALLER.owner, "private"):
            await queued(program("form.py", "Editor", writes=writes), 1)
            click = await queued(at("click", 5, 5), 2)
        task = (await agent.kernel.status(click, CALLER, 120)).present()["task"]
    assert (task["status"], task.get("error")) == ("failed" if error else "verified_success", error)


async def test_another_client_has_another_desktop(site):
    async with with_form(site) as (agent, _):
        await place_of(agent, "button", "Submit")
        other = Caller("oauth:other", shares=True)
        task, _ = await agent.kernel.plan(parse_request(request(computer("inspect"))), other)
        assert (await agent.kernel.execute(task.id, other)).output["text"] == ""


async def test_the_private_desktop_works_in_enforced_mode_and_in_a_workflow(site):
    furnish(site, mode="enforced")
    async with site.kernel() as agent:
        client = Client(agent.kernel)
        run = await client.plan(
            op("open", program("form.py", "Sign up")),
            op("fill", on("type", "textbox", "Name", text="Ada"), "open"),
            op("send", on("click", "button", "Submit"), "fill", **showing("Welcome, Ada")),
        )
        assert (await client.go(run))["status"] == "verified_complete"


def test_an_agent_in_a_jail_fills_in_a_form_on_its_desktop(site):
    def status(operation, **fields):
        task = agent(f"call('melra_plan', **{request(operation, **fields)!r})")
        done = agent(f"call('melra_execute', taskId={task['id']!r})")
        while done["task"]["status"] in ("running", "verifying"):
            done = agent(f"call('melra_task_status', taskId={task['id']!r}, waitMs=30000)")
        return done["task"]["status"]

    furnish(site)
    with jailed(site) as agent:
        assert status(program("form.py", "Sign up")) == "verified_success"
        assert status(on("type", "textbox", "Name", text="Ada")) == "verified_success"
        assert status(on("click", "button", "Submit"), **showing("Welcome, Ada")) == "verified_success"


def test_a_child_of_the_executor_neither_has_its_pipe_nor_can_reach_it():
    """Outside a sandbox, where nothing but the fork's own confinement stands in the way."""
    script = """if True:
        import os, sys
        from melra_executors import landlock
        from melra_executors.desktop.serving import _Desktop
        from melra_executors.pipe import Pipe

        def can(attempt):
            try:
                attempt()
            except OSError:
                return False
            return True

        def probe():
            has_it = can(lambda: os.write(pipe, b"."))
            print(has_it, can(lambda: os.readlink(f"/proc/{os.getppid()}/fd/{pipe}")), flush=True)

        pipe = os.dup2(os.pipe()[1], 100)
        if os.fork() == 0:
            probe()
            os._exit(0)
        os.wait()
        _Desktop(Pipe(pipe), {"landlock": landlock.version(), "writable": []})._fork(probe)
        os.wait()
    """
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert said == "True True\nFalse False\n"
