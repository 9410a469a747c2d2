"""Budgets and cancellation."""

import signal

import psutil
import pytest
import trio

from tests.support.records import APPEND, chain, ending, files, refused, status, tasks, until
from tests.support.site import CALLER, command, file, python, request

SLOW = python(f"import os; {APPEND}; os.execvp('sleep', ['sleep', '611'])")
CANCELLED = ("cancelled", "task_cancelled")


def sleeping():
    def is_ours(process):
        try:
            return process.cmdline() == ["sleep", "611"]
        except psutil.Error:
            return False

    return any(map(is_ours, psutil.Process().children(recursive=True)))


async def started(agent):
    task = await agent.plan(SLOW)
    assert ending(await agent.execute(task, wait_seconds=0)) == ("running", None)
    await until(sleeping)
    return task


async def test_a_spent_budget_ends_the_command_and_discards_its_writes(site):
    async with site.kernel() as agent:
        done = await agent.do(SLOW, budget={"maxDurationMs": 400})
        assert (ending(done), files(site)) == (("budget_exhausted", "task_budget_exhausted"), {})
        assert done["certificate"]["result"] == "BUDGET_EXHAUSTED"
        assert not sleeping()
        await agent.ok(python(APPEND), budget={"maxDurationMs": 60_000})


@pytest.mark.parametrize(
    ("budget", "expected_ms"), [({}, 660_000), ({"maxRetries": 1}, 660_000), ({"maxDurationMs": 500}, 500)]
)
async def test_only_a_budget_that_was_asked_for_cuts_a_long_timeout_short(site, budget, expected_ms):
    async with site.kernel() as agent:
        task = await agent.plan(command("pwd", timeoutMs=600_000), budget=budget)
    assert task["request"]["budget"]["maxDurationMs"] == expected_ms


@pytest.mark.parametrize("operation", [file("list", "."), file("write", "a", content="x")])
async def test_a_task_that_was_cancelled_before_it_started_never_runs(site, operation):
    async with site.kernel() as agent:
        task = await agent.plan(operation)
        assert (await agent.kernel.cancel(task["id"], CALLER)).status == "cancelled"
        with refused("task_not_executable:cancelled"):
            await agent.execute(task)
    assert (files(site), chain(site, "receipt")) == ({}, [])


async def test_cancelling_a_finished_task_changes_nothing(site):
    async with site.kernel() as agent:
        task = (await agent.ok(file("mkdir", "d")))["task"]
        assert (await agent.kernel.cancel(task["id"], CALLER)).present(with_phrase=True) == task


@pytest.mark.parametrize("from_another_kernel", [False, True])
async def test_cancelling_a_running_command_kills_it_and_discards_its_writes(site, from_another_kernel):
    async with site.kernel() as agent, site.kernel() as other:
        task = await started(agent)
        canceller = other if from_another_kernel else agent
        await canceller.kernel.cancel(task["id"], CALLER)
        assert ending(await status(canceller, task, 60)) == CANCELLED
        assert not sleeping()
    assert (files(site), chain(site, "receipt")[0]["changes"]) == ({}, [])


@pytest.mark.parametrize("operation", [python(APPEND), python("open('.envrc', 'w')")], ids=["plain", "held"])
async def test_a_cancellation_that_comes_before_the_journal_is_never_lost(supervisors, site, operation):
    async with site.kernel() as agent:
        runner = supervisors.stop_at("received staged", site, request(operation))
        await agent.kernel.cancel(tasks(site)[0]["id"], CALLER)
    [task] = runner.send(signal.SIGCONT).ended().notes("executed")
    assert (ending({"task": task}), files(site)) == (CANCELLED, {})


async def test_a_set_that_has_begun_to_land_is_not_stopped(supervisors, site):
    async with site.kernel() as agent:
        runner = supervisors.stop_at("committed running applying", site, request(python(APPEND)))
        await agent.kernel.cancel(tasks(site)[0]["id"], CALLER)
    [task] = runner.send(signal.SIGCONT).ended().notes("executed")
    assert (task["status"], files(site)) == ("verified_success", {"runs": "x"})


async def test_a_caller_who_takes_the_call_back_cancels_the_task(site):
    async with site.kernel() as agent:
        task = await agent.plan(SLOW)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(agent.execute, task)
            await until(sleeping)
            nursery.cancel_scope.cancel()
        assert ending(await status(agent, task, 60)) == CANCELLED


async def test_a_supervisor_that_shuts_down_records_how_its_tasks_ended(site):
    async with site.kernel() as agent:
        await started(agent)
    assert [receipt["status"] for receipt in chain(site, "receipt")] == ["cancelled"]
    assert not sleeping()


async def test_cancelling_direct_writes_leaves_the_outcome_unknown(site):
    async with site.kernel(unsafe_local=True) as agent:
        task = await started(agent)
        await agent.kernel.cancel(task["id"], CALLER)
        done = await status(agent, task, 60)
    assert ending(done) == ("recovery_required", "effect_outcome_unknown:task_cancelled")
    assert files(site) == {"runs": "x"}


async def test_work_that_outlasts_the_wait_goes_on_and_keeps_its_output(site):
    async with site.kernel() as agent:
        task = await agent.plan(python("print(6 * 7)"))
        assert ending(await agent.execute(task, wait_seconds=0)) == ("running", None)
        assert ending(await status(agent, task, 60)) == ("verified_success", None)
    async with site.kernel() as agent:
        assert (await status(agent, task))["output"]["stdout"] == "42\n"
