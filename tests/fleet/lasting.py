"""A supervisor that has a job, a browser or a desktop, and freezes just before an order to it leaves."""

import json
import os
import signal
import sys
from datetime import timedelta

import trio

from melra.contract.errors import MelraError
from melra.kernel.runs import Runs
from melra.kernel.settings import load_settings
from melra.kernel.startup import open_kernel
from melra.sandbox.channel import Channel
from melra.store import leases
from tests.support.browsing import browser, pages
from tests.support.desktops import on, opened
from tests.support.jobs import on_job, started
from tests.support.site import Agent

BUTTON = "<button onclick='this.textContent = \"late\"'>Press</button>"


async def job_input(agent, freezing):
    job = await started(agent, "cat", interactive=True)
    await freezing("input", on_job("send", job.id, input="late"))
    await job.ask("send", input="next")
    return await job.says("next")


async def navigation(agent, freezing):
    with pages() as web:
        await agent.ok(browser("navigate", url=web.add("early")))
        await freezing("act", browser("navigate", url=web.add("late")))
        return (await agent.ok(browser("inspect")))["output"]["text"]


async def click(agent, freezing):
    with pages() as web:
        await agent.ok(browser("navigate", url=web.add(BUTTON)))
        await freezing("go", browser("click", target={"role": "button"}))
        return (await agent.ok(browser("inspect")))["output"]["text"]


async def typing(agent, freezing):
    if not agent.kernel.surroundings.policy.unsafe_real_display:
        await opened(agent)
    await freezing("act", on("type", "textbox", "Name", text="late"))
    return (await agent.ok(on("inspect", "textbox", "Name")))["output"]["text"]


def main(scenario, *, guarded):
    """Prints how the frozen task ended, and what was to be seen afterwards."""
    send, usual, told = Channel.send, leases.LEASE_TIME, {}

    async def idle(_):
        pass

    async def supervise():
        async def freezing(order, operation):
            async def stopping(self, message, blob=b""):
                is_it = message["type"] == order
                # The others lose theirs too, so that a slow machine cannot make one of them late.
                if not (is_it and guarded):
                    message = {name: value for name, value in message.items() if name != "notAfterMs"}
                if is_it:
                    Channel.send = send
                    os.kill(os.getpid(), signal.SIGSTOP)
                await send(self, message, blob)

            task = await agent.plan(operation)
            Channel.send, leases.LEASE_TIME = stopping, timedelta(seconds=2)
            try:
                await agent.execute(task)
            except MelraError as error:
                told["error"] = error.code
            leases.LEASE_TIME = usual

        async with open_kernel(load_settings(os.environ, unsafe_local=False)) as kernel:
            agent = Agent(kernel)
            told["seen"] = await globals()[scenario](agent, freezing)

    # Or a renewal might stop the effect, if it came in time.
    Runs.watch = idle
    trio.run(supervise)
    print(json.dumps(told))
    sys.exit()
