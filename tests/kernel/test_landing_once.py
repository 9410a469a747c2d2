"""A change set lands at most once, and waiting for the workspace is not yet landing."""

import fcntl
import os
from contextlib import contextmanager

import pytest

from melra.workspace import lock
from tests.support.records import chain, ending, files, status, tasks
from tests.support.site import CALLER, file, request

# The applier has finished, and the store does not know it.
LANDED = "committing verifying applied"
CASES = {
    "delete": (file("delete", "a"), {}),
    "write": (file("write", "a", content="new"), {"a": "new"}),
    "create": (file("write", "b", content="new"), {"a": "old", "b": "new"}),
    "move": (file("move", "a", destination="b"), {"b": "old"}),
}


@pytest.mark.parametrize("name", CASES)
def test_recovery_does_not_do_again_what_the_user_has_reverted(supervisors, site, name):
    operation, after = CASES[name]
    site.put("a", "old")
    assert supervisors.run(site, request(operation), at=LANDED).signalled_at
    assert files(site) == after
    (site.workspace / "b").unlink(missing_ok=True)
    site.put("a", "old")
    supervisors.run(site)
    assert (tasks(site)[0]["status"], files(site)) == ("recovery_required", {"a": "old"})


@pytest.mark.parametrize("name", CASES)
def test_recovery_lands_what_never_did_and_says_so(supervisors, site, name):
    operation, after = CASES[name]
    site.put("a", "old")
    assert supervisors.run(site, request(operation), at="committed running applying").signalled_at
    supervisors.run(site)
    [receipt] = chain(site, "receipt")
    assert (receipt["status"], receipt["recovered"], files(site)) == ("verified_success", True, after)


@contextmanager
def locked(site):
    fd = os.open(site.workspace, os.O_RDONLY)
    fcntl.flock(fd, fcntl.LOCK_SH)
    try:
        yield
    finally:
        os.close(fd)


async def test_a_task_that_waits_for_the_workspace_can_be_cancelled_or_run_out(site, monkeypatch):
    write = file("write", "a", content="x")
    async with site.kernel() as agent:
        with locked(site):
            spent = await agent.do(write, budget={"maxDurationMs": 100})
            assert spent["task"]["status"] == "budget_exhausted"
            task = (await agent.execute(await agent.plan(write), wait_seconds=0.1))["task"]
            await agent.kernel.cancel(task["id"], CALLER)
            assert ending(await status(agent, task, 60)) == ("cancelled", "task_cancelled")
            monkeypatch.setattr(lock, "WAIT_SECONDS", 0.1)
            assert ending(await agent.do(write)) == ("failed", "workspace_locked")
        assert files(site) == {}
        await agent.ok(write)
