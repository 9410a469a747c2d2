"""One caller at its limit does not stop another, and only the operator reaches across callers."""

from dataclasses import replace

from tests.approvals.helpers import ALICE, BOB, office, printed, write
from tests.support.jobs import start
from tests.support.records import files, refused
from tests.support.site import command, file


async def test_pending_tasks(site, monkeypatch):
    monkeypatch.setattr("melra.kernel.shares.MAX_PENDING", 2)
    async with office(site) as here:
        first, _ = await here.plan(write()), await here.plan(write())
        with refused("too_many_pending_tasks"):
            await here.plan(write())
        assert (await here.do(write(), BOB)).receipt["success"]
        await here.kernel.cancel(first.id, ALICE)
        await here.plan(write())
        await here.plan(write(), replace(ALICE, shares=False))


async def test_running_tasks(site, monkeypatch):
    monkeypatch.setattr("melra.kernel.kernel.MAX_RUNNING", 1)
    site.put(".env")
    site.use_preset("coding")
    async with office(site) as here:
        # A refusal gives its place back.
        with refused("approval_awaiting_operator"):
            await here.execute(await here.plan(command("true", reveal=[".env"])))
        long, next_one = await here.plan(command("sleep", "200")), await here.plan(write())
        await here.execute(long, wait_seconds=0)
        with refused("too_many_running_tasks"):
            await here.execute(next_one, wait_seconds=0.05)
        assert (await here.do(write("b.txt"), BOB)).receipt["success"]
        await here.kernel.cancel(long.id, ALICE)
        assert (await here.execute(next_one, wait_seconds=100)).receipt["success"]


async def test_jobs(site, monkeypatch):
    monkeypatch.setattr("melra.effects.terminal.jobs.MAX_RUNNING", 1)
    site.use_preset("coding")
    async with office(site) as here:
        for caller in (ALICE, BOB):
            assert (await here.do(start("sleep 200"), caller)).receipt["success"]
            assert (
                await here.plan(start("sleep 200"), caller)
            ).policy_decision.reason == "terminal_too_many_jobs"


async def test_the_circuit_breaker(site):
    site.set_policy(circuitBreaker={"threshold": 1})
    async with office(site) as here:
        errors = [(await here.do(file("read", "gone"), each)).task.error for each in (ALICE, ALICE, BOB)]
    assert [error.partition(":")[0] for error in errors] == ["ENOENT", "circuit_open", "ENOENT"]


async def test_only_the_operator_sees_and_undoes_everyones_changes(site):
    def undo(**fields):
        return {"kind": "history", "action": "undo", **fields}

    async with office(site) as here:
        alices = (await here.do(write("alice.txt"))).task
        await here.do(write("bob.txt"), BOB)
        assert (await here.plan(undo(taskId=alices.id), BOB)).policy_decision.reason == "task_not_found"
        await here.do(undo(since="1h"), BOB)
        assert list(files(site)) == ["alice.txt"]
        bobs = (await here.do(write("bob2.txt"), BOB)).task
        await here.do(write("bob3.txt"), BOB)

    diff = site.cli("diff", "--since", "1h").stdout
    assert "b/alice.txt" in diff
    assert "b/bob2.txt" in diff
    receipt = printed(site.cli("undo", bobs.id, "--yes"))["receipt"]
    assert (receipt["owner"], receipt["mode"]) == ("operator", "enforced")
    assert sorted(files(site)) == ["alice.txt", "bob3.txt"]
    printed(site.cli("undo", "--since", "1h", "--yes"))
    assert files(site) == {}
