"""A job goes, with all its children, when its lease, its task's start or its supervisor does."""

import json
import subprocess

import pytest
import trio

from melra.contract.errors import MelraError
from melra.effects.terminal import jobs
from melra.effects.terminal.launching import Launch
from melra.kernel.settling import Settler
from tests.support.jobs import Job, exported_jobs, job_entries, start, started, unique_seconds, until
from tests.support.sandboxes import SUPERVISOR, eventually, running_with
from tests.support.site import CALLER, command, request


def sleepers(seconds):
    return [each for each in running_with(seconds) if each.info["cmdline"][0] == "sleep"]


def family(seconds):
    return f"setsid sleep {seconds} & sleep {seconds}"


async def leases_of_jobs(agent):
    sql = "SELECT resource FROM leases WHERE resource LIKE 'job:%'"
    return await agent.kernel.store.read(lambda records: list(records.leases._sql(sql)))


@pytest.mark.slow
@pytest.mark.parametrize("unsafe_local", [False, True])
async def test_stopping_ends_even_children_that_refuse_to(site, unsafe_local):
    seconds = unique_seconds()
    async with site.kernel(unsafe_local=unsafe_local) as agent:
        job = await started(agent, f"trap '' TERM; {family(seconds)}")
        await until(lambda: len(sleepers(seconds)) == 2)
        assert (await job.ask("stop"))["signal"] == "SIGKILL"
        assert (running_with(seconds), await leases_of_jobs(agent)) == ([], [])


async def test_a_job_ends_with_its_lease(site, monkeypatch):
    monkeypatch.setattr(jobs, "RENEW_SECONDS", 0)
    seconds = unique_seconds()
    async with site.kernel() as agent:
        job = await started(agent, family(seconds))
        assert (await job.ask("status", pollMs=400))["running"]
        await until(lambda: len(sleepers(seconds)) == 2)
        await agent.kernel.store.write(
            lambda records: records.leases._sql("DELETE FROM leases WHERE resource = ?", (f"job:{job.id}",))
        )
        assert ((await job.ended())["error"], running_with(seconds)) == ("lease_lost", [])


async def test_a_job_ends_when_its_supervisor_stops(site):
    seconds = unique_seconds()
    async with site.kernel() as agent:
        job = await started(agent, family(seconds))
        await until(lambda: len(sleepers(seconds)) == 2)
    assert running_with(seconds) == []
    async with site.kernel() as agent:
        assert [each["error"] for each in await job_entries(agent, job.id)] == ["terminal_supervisor_stopped"]
        assert await Job(agent, job.id).refusal("status") == "terminal_job_not_found"


@pytest.mark.slow
def test_a_job_dies_with_a_killed_supervisor_and_the_next_records_it(site):
    seconds = unique_seconds()
    stays = SUPERVISOR[2].replace("\ntrio.run", "        await trio.sleep_forever()\ntrio.run")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([SUPERVISOR[0], "-uc", stays], env=site.environment, **pipes) as supervisor:
        try:
            supervisor.stdin.write(json.dumps([start(family(seconds))]))
            supervisor.stdin.close()
            job_id = json.loads(supervisor.stdout.readline())["output"]["jobId"]
            site.cli("run", stdin=request(command("pwd")))
            assert eventually(lambda: len(sleepers(seconds)) == 2)
        finally:
            supervisor.kill()
    assert eventually(lambda: not running_with(seconds))
    assert exported_jobs(site) == []
    site.cli("run", stdin=request(command("pwd")))
    [entry] = exported_jobs(site)
    assert (entry["taskId"], entry["error"]) == (job_id, "terminal_supervisor_stopped")
    assert site.cli("verify").returncode == 0


@pytest.mark.parametrize("blow", ["cancelled", "budget_exhausted", "unrecorded"])
async def test_a_start_that_does_not_succeed_leaves_no_job(site, monkeypatch, blow):
    seconds, begin = unique_seconds(), Launch.begin

    async def begin_and_be_struck(*arguments):
        reply = await begin(*arguments)
        with trio.CancelScope(shield=True):
            await until(lambda: len(sleepers(seconds)) == 2)
            if blow == "cancelled":
                await agent.kernel.cancel(task["id"], CALLER)
            elif blow == "budget_exhausted":
                agent.kernel._runs.find(task["id"]).scope.deadline = trio.current_time()
        return reply

    async def cannot_record(*_):
        raise MelraError("store_corrupt", "It is damaged.", "Restore it.")

    monkeypatch.setattr(Launch, "begin", begin_and_be_struck)
    async with site.kernel() as agent:
        task = await agent.plan(start(family(seconds)))
        if blow == "unrecorded":
            monkeypatch.setattr(Settler, "verify", cannot_record)
            with pytest.raises(MelraError, match="store_corrupt"):
                await agent.execute(task)
        else:
            assert (await agent.execute(task))["task"]["status"] == blow
            assert await job_entries(agent, task["id"]) == []
        assert (running_with(seconds), await leases_of_jobs(agent)) == ([], [])


@pytest.mark.slow
async def test_sixteen_jobs_run_however_many_start_at_once(site):
    results = []

    async def execute(task):
        results.append(await agent.execute(task))

    async with site.kernel() as agent:
        tasks = [await agent.plan(start("sleep 600")) for _ in range(18)]
        async with trio.open_nursery() as nursery:
            for task in tasks:
                nursery.start_soon(execute, task)
        ids = [done["output"]["jobId"] for done in results if "output" in done]
        assert len(ids) == 16
        refused = await agent.plan(start("sleep 600"))
        assert refused["policyDecision"]["reason"] == "terminal_too_many_jobs"
        assert all(each in refused["advice"]["fix"] for each in ids)
        await agent.ok(command("pwd"))
        await Job(agent, ids[0]).ask("stop")
        await started(agent, "sleep 600")
