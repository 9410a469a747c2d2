"""Jobs, through a kernel in this process."""

import json
import uuid

import trio

from tests.support.site import sh


def start(script, **fields):
    return sh(script, action="start", **fields)


def on_job(action, job_id, **fields):
    return {"kind": "terminal", "action": action, "jobId": job_id, **fields}


def unique_seconds():
    """For a `sleep` that can be told from every other process."""
    return f"600.{uuid.uuid4().int}"


async def until(condition):
    with trio.fail_after(60):
        while not condition():  # noqa: ASYNC110
            await trio.sleep(0.01)


async def started(agent, script, **fields):
    return Job(agent, (await agent.ok(start(script, **fields)))["output"]["jobId"])


async def job_entries(agent, job_id):
    return await agent.kernel.store.read(lambda records: records.chain.authentic(job_id, "job"))


def exported_jobs(site):
    lines = map(json.loads, site.cli("export", "--all").stdout.splitlines())
    return [entry for entry in lines if entry.get("type") == "job"]


class Job:
    def __init__(self, agent, job_id):
        self.agent = agent
        self.id = job_id
        self.cursor = 0

    async def ask(self, action, **fields):
        return (await self.agent.ok(on_job(action, self.id, **fields)))["output"]

    async def refusal(self, action, **fields):
        task = (await self.agent.do(on_job(action, self.id, **fields)))["task"]
        return task.get("error") or task["policyDecision"]["reason"]

    async def says(self, text):
        """What it prints from the last reading up to this text."""
        said = ""
        with trio.fail_after(60):
            while text not in said:
                output = await self.ask("output", cursor=self.cursor, pollMs=45_000)
                said, self.cursor = said + output["stdout"], output["cursor"]
                assert output["running"] or text in said, output
        return said

    async def ended(self):
        assert not (await self.ask("status", pollMs=45_000))["running"]
        return await self.ask("output")
