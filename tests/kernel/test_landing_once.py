"""A change set lands at most once, and waiting for the workspace is not yet landing."""

import fcntl
import json
import os
import shutil
from contextlib import contextmanager
from datetime import timedelta

import pytest

from melra.contract.times import now, stamp
from melra.kernel import settling
from melra.store.home import workspace_folder
from melra.workspace import landing, lock
from melra.workspace.changeset import ChangeSet
from tests.support.records import chain, ending, files, status, tasks
from tests.support.site import CALLER, command, file, request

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


@pytest.mark.parametrize(
    "operation", [file("move", "a", destination="b"), file("delete", "a", recursive=True)]
)
def test_recovery_leaves_a_folder_that_the_user_has_moved_back(supervisors, site, operation):
    site.put("a/x", "old")
    spare = shutil.copytree(site.workspace / "a", site.folder / "spare")
    assert supervisors.run(site, request(operation), at=LANDED).signalled_at
    (site.workspace / "b" if "destination" in operation else spare).rename(site.workspace / "a")
    supervisors.run(site)
    assert (tasks(site)[0]["status"], files(site)) == ("recovery_required", {"a/x": "old"})


async def recover(site, monkeypatch, *, clock_hours=0, keeps_times=True):
    """As if the set had begun by a clock that was so far out, or under a release that kept no times."""
    load = ChangeSet.from_manifest

    def roll_forward(pool, journalled, begun_at, **options):
        begun_at = stamp(now() + timedelta(hours=clock_hours)) if clock_hours else begun_at
        return landing.roll_forward(pool, journalled, begun_at, **options)

    def without_times(manifest):
        stored = json.loads(manifest)
        del stored["times"]
        return load(json.dumps(stored).encode())

    monkeypatch.setattr(settling, "roll_forward", roll_forward)
    if not keeps_times:
        monkeypatch.setattr(ChangeSet, "from_manifest", without_times)
    async with site.kernel() as agent:
        return (await status(agent, tasks(site)[0], 90))["task"]["status"], files(site)


@pytest.mark.sqlite
@pytest.mark.parametrize(
    ("clock_hours", "keeps_times", "expected"),
    [
        (1, True, ("recovery_required", {"a": "old"})),
        (1, False, ("verified_success", {})),
        (0, False, ("recovery_required", {"a": "old"})),
    ],
)
async def test_a_clock_that_was_ahead_does_not_have_a_reverted_set_applied_again(
    supervisors, site, monkeypatch, clock_hours, keeps_times, expected
):
    site.put("a", "old")
    assert supervisors.run(site, request(file("delete", "a")), at=LANDED).signalled_at
    site.put("a", "old")
    assert await recover(site, monkeypatch, clock_hours=clock_hours, keeps_times=keeps_times) == expected


@pytest.mark.sqlite
@pytest.mark.parametrize(
    ("clock_hours", "keeps_times", "expected"),
    [
        (-1, True, ("verified_success", {})),
        (-1, False, ("recovery_required", {"d/a": "old"})),
        (0, False, ("verified_success", {})),
    ],
)
async def test_a_clock_that_was_behind_does_not_leave_a_set_half_applied(
    supervisors, site, monkeypatch, clock_hours, keeps_times, expected
):
    site.put("d/a", "old")
    removed_first = site.put("d/b", "old")
    delete = request(file("delete", "d", recursive=True))
    assert supervisors.run(site, delete, at="committed running applying").signalled_at
    removed_first.unlink()
    assert await recover(site, monkeypatch, clock_hours=clock_hours, keeps_times=keeps_times) == expected


async def test_no_job_can_take_the_lock(site):
    site.use_preset("coding")
    async with site.kernel() as agent:
        job = await agent.ok(command("flock", ".", "sh", "-c", "echo held; sleep 600", action="start"))
        asking = {"kind": "terminal", "action": "output", "jobId": job["output"]["jobId"], "pollMs": 30_000}
        assert (await agent.ok(asking))["output"]["stdout"] == "held\n"
        await agent.ok(file("write", "a", content="x"), budget={"maxDurationMs": 20_000})
        site.use_preset("coding", mutations="deny")
        await agent.ok({"kind": "terminal", "action": "stop", "jobId": job["output"]["jobId"]})


@contextmanager
def locked(site):
    folder = workspace_folder(site.home, site.workspace)
    folder.mkdir(parents=True, exist_ok=True)
    fd = os.open(folder / "lock", os.O_CREAT)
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
