"""The database goes away, a commit's answer is lost, or a host freezes."""

import itertools
import signal
from datetime import timedelta

import pytest
import trio

from melra.contract.errors import MelraError
from melra.contract.times import now, stamp
from melra.kernel import runs, settling
from melra.store import leases
from melra.store.postgres import database
from melra.store.store import open_store
from melra.workflows import turn, worker
from melra.workspace import site_lock
from tests.support.fleet import complaint, printed, said
from tests.support.postgres import PASSWORD, SPELT_PASSWORD
from tests.support.records import APPEND, chain, ending, files, refused, sql, tasks, until
from tests.support.site import CALLER, file, http, python, request
from tests.support.workflows import client, log, logged, op

WRITE = file("write", "a", content="x")
# Stops the supervisor after its last look at its lease, just before the order of this type leaves it.
FREEZE_BEFORE = """
import os, signal
from melra.sandbox.channel import Channel
send = Channel.send_frames
async def stopping(self, frames):
    if b'"type":"{order}"' in frames.replace(b": ", b":"):
        Channel.send_frames = send
        os.kill(os.getpid(), signal.SIGSTOP)
    await send(self, frames)
Channel.send_frames = stopping
# Or its next renewal might stop the effect, if it came in time.
from melra.kernel.runs import Runs
async def idle(_):
    pass
Runs.watch = idle
"""
UNGUARDED = """
from melra.kernel.settling import Settler
from melra.workspace.landing import unconditional
Settler.warrant = Settler._landing_warrant = lambda *_: unconditional()
"""


async def test_while_the_database_is_down_nothing_starts_and_afterwards_work_goes_on(fleet):
    host = fleet.host("a")
    async with host.kernel() as agent:
        task = await agent.plan(WRITE)
        with fleet.database.server.down():
            for attempt in (lambda: agent.execute(task), lambda: agent.plan(WRITE)):
                with refused("store_unreachable") as caught:
                    await attempt()
                assert f"127.0.0.1:{fleet.database.server.port}" in caught.value.cause
                assert "Connection refused" in caught.value.cause
            for arguments in (["tasks"], ["verify"], ["approve"], ["run"]):
                error = complaint(host, *arguments, stdin=request(WRITE))
                assert "store_unreachable" in error and SPELT_PASSWORD not in error and PASSWORD not in error
            assert files(host) == {}
        assert ending(await agent.execute(task)) == ("verified_success", None)


async def test_a_database_that_does_not_answer_is_given_up_on(fleet, monkeypatch):
    host = fleet.host("a")
    async with host.kernel() as agent:
        task = await agent.plan(WRITE)
        with monkeypatch.context() as patch, fleet.database.server.frozen(), refused("store_unreachable"):
            patch.setattr(database, "BUSY_SECONDS", 0.1)
            patch.setattr(database, "STALL_SECONDS", 0.1)
            await agent.execute(task)
        assert files(host) == {}
        assert ending(await agent.execute(task)) == ("verified_success", None)


async def test_a_worker_names_an_outage_and_a_step_that_ends_during_it_is_recorded_after(fleet, target):
    host = fleet.host("a", preset="ci")
    host.put("log", "$")
    async with client(host) as agent:
        run = await agent.plan(op("a", http(f"{target.url}/slow", "POST")), op("b", log("b"), "a"))
    working = fleet.start(host, "worker", "--until-idle")
    await until(lambda: target.seen)
    with fleet.database.server.down(crash=True):
        target.released.set()
        await until(lambda: "store_unreachable" in said(host))
        assert logged(host) == []
    assert working.wait(120) == 0, said(host)
    assert printed(host, "workflow", "inspect", run["id"])["status"] == "verified_complete"
    assert (target.seen, logged(host)) == (["/slow"], ["b"])


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("goes_through", [True, False])
async def test_whichever_commit_loses_its_answer_nothing_runs_or_is_recorded_twice(
    fleet, relay, target, monkeypatch, goes_through
):
    for module, name in ((worker, "_LOOK"), (settling, "_STORE_RETRY"), (turn, "_RELEASE_RETRY")):
        monkeypatch.setattr(module, f"{name}_SECONDS", 0.02)
    # A renewal would shift the count, on a slow machine past a commit that matters.
    monkeypatch.setattr(leases, "LEASE_TIME", timedelta(hours=1))
    for module in (runs, turn, site_lock):
        monkeypatch.setattr(module, "RENEW_SECONDS", 3600)
    host, endings = fleet.host("a", "shared", "ci"), set()
    host.extra_environment["MELRA_DATABASE_URL"] = relay.url
    async with client(host) as agent:
        for number in itertools.count(1):
            host.put("log", "$")
            remember = {"kind": "memory", "action": "put", "scope": "workspace", "key": "k", "value": "v"}
            post = http(f"{target.url}/{number}", "POST")
            steps = op("a", log("a")), op("b", remember, "a"), op("c", post, "b")
            run = await agent.plan(*steps, version=number)
            relay.lose(number, goes_through=goes_through)
            with trio.fail_after(120):
                while (run := await agent.status(run))["status"] in ("planned", "running"):
                    await worker.Worker(agent.kernel, 1, lambda _: None).work(until_idle=True)
                    if not relay.has_lost_one:
                        break
            is_last = not relay.has_lost_one
            relay.lose(0, goes_through=False)
            run = await agent.status(run)
            endings.add(run["status"])
            assert (logged(host), sql(host, "SELECT count(*) FROM memories")) == (["a"], [(number,)])
            assert target.counts()[f"/{number}"] == (run["status"] == "verified_complete"), run
            if is_last:
                break
    # An HTTP request whose intent may have been recorded is in doubt, as after a crash.
    assert endings == {"verified_complete", *["recovery_required"] * goes_through}
    recorded = [receipt["taskId"] for receipt in chain(host, "receipt")]
    assert sorted(recorded) == sorted(task["id"] for task in tasks(host))


async def test_a_host_that_freezes_in_a_transaction_holds_the_others_up_only_for_a_while(fleet):
    frozen, other = fleet.host("a"), fleet.host("b")
    (frozen.folder / "request.json").write_text(
        '{"goal": "g", "operation": {"kind": "system", "action": "info"}}'
    )
    stop = "import os; from melra.store.tasks import Tasks; add = Tasks.add\n"
    stop += "Tasks.add = lambda *given: (add(*given), os.kill(os.getpid(), 19))"
    async with other.kernel() as agent:
        process = fleet.start(frozen, "run", "--request", frozen.folder / "request.json", prelude=stop)
        await stopped(process)
        await agent.ok(WRITE)
    process.send_signal(signal.SIGCONT)
    assert process.wait(120) == 1
    assert "store_" in said(frozen)
    assert [task["capability"] for task in tasks(other)] == ["file.write"]


async def stopped(process):
    def state():
        with open(f"/proc/{process.pid}/stat") as stat:
            return stat.read().rpartition(")")[2].split()[0]

    await until(lambda: state() in "TZ")
    assert state() == "T"


@pytest.mark.parametrize("guarded", [True, False])
@pytest.mark.parametrize("order", ["go", "run", "apply"])
async def test_a_host_frozen_between_its_check_and_its_start_starts_nothing(fleet, target, order, guarded):
    frozen, other = (fleet.host(name, "shared", "ci") for name in "ab")
    operation = {
        "go": http(f"{target.url}/once", "POST"),
        "run": python("open('out/runs', 'a').write('x')", writes=["out/"]),
        "apply": file("write", "out/runs", content="x"),
    }[order]
    (fleet.workspace / "out").mkdir()
    for host in (frozen, other):
        host.use_preset(
            "ci" if order == "go" else "coding", allowLocalhost=True, allowedDomains=["localhost"]
        )
    async with frozen.kernel() as agent:
        task = await agent.plan(operation)
    if task["status"] == "awaiting_approval":
        printed(other, "approve", task["id"], "--yes")
    prelude = FREEZE_BEFORE.format(order=order) + ("" if guarded else UNGUARDED)
    process = fleet.start(frozen, "run", "--task", task["id"], lease_seconds=2, prelude=prelude)
    await stopped(process)
    async with other.kernel() as agent:
        with trio.fail_after(120):
            while (await agent.kernel.status(task["id"], CALLER, 1)).task.status in ("running", "verifying"):
                pass
    # What the other host has rolled forward, a person takes back.
    (fleet.workspace / "out" / "runs").unlink(missing_ok=order != "apply")
    process.send_signal(signal.SIGCONT)
    assert process.wait(120) == 1
    assert "lease_lost" in said(frozen)
    if guarded:
        assert (target.seen, files(other)) == ([], {})
    elif order == "go":
        await until(lambda: target.seen)
    else:
        assert files(other) == {"out/runs": "x"}
    assert len(sql(other, "SELECT 1 FROM chain_entries WHERE type = 'receipt'")) == 1


@pytest.mark.parametrize("is_taken", [True, False])
async def test_a_worker_that_lost_its_run_starts_no_step_that_it_had_planned(fleet, monkeypatch, is_taken):
    host = fleet.host("a")
    async with client(host) as agent:
        run, execute = await agent.plan(op("a", python(APPEND))), agent.kernel.execute

        async def late(*arguments):
            sql(host, "UPDATE leases SET fence = fence + ?", int(is_taken))
            return await execute(*arguments)

        monkeypatch.setattr(agent.kernel, "execute", late)
        try:
            code = (await agent.go(run))["status"]
        except MelraError as error:
            code = error.code
    assert (code, files(host)) == (("lease_lost", {}) if is_taken else ("verified_complete", {"runs": "x"}))


async def test_a_lease_goes_by_the_databases_clock_and_not_by_a_hosts(fleet):
    holder, hasty = fleet.host("a"), fleet.host("b")
    take = """
import os, sys, trio
from datetime import timedelta
from melra.contract import times
real = times.now
times.now = lambda: real() + timedelta(days=1)
from melra.store.store import open_store
from melra.store.home import find_home
async def take():
    async with open_store(find_home(os.environ), os.environ, create=True) as store:
        return await store.write(lambda records: records.leases.acquire("task:a", "/w", "o"))
sys.exit(7 if trio.run(take) else 8)
"""
    async with open_store(holder.home, holder.environment, create=True) as store:
        assert await store.write(lambda records: records.leases.acquire("task:a", "/w", "o"))
        sql(holder, "UPDATE leases SET expires_at = ?", stamp(now() + timedelta(hours=1)))
        assert fleet.start(hasty, prelude=take).wait(120) == 8
        sql(holder, "UPDATE leases SET expires_at = '2000'")
        assert fleet.start(hasty, prelude=take).wait(120) == 7


async def test_a_fence_is_not_given_out_again_when_its_sequence_is_wound_back(fleet):
    host = fleet.host("a")
    async with open_store(host.home, host.environment, create=True) as store:
        first = await store.write(lambda records: records.leases.acquire("task:a", "/w", "o"))
        sql(host, "DELETE FROM leases; ALTER SEQUENCE fences RESTART")
        assert (
            await store.write(lambda records: records.leases.acquire("task:a", "/w", "o"))
        ).fence > first.fence


@pytest.mark.parametrize("is_lost", [True, False])
async def test_a_host_that_lost_its_turn_to_land_waits_for_another(fleet, monkeypatch, is_lost):
    one, two = fleet.host("a", "shared"), fleet.host("b", "shared")
    land, stalled, thawed = settling.land, trio.Event(), trio.Event()

    async def stalling(*arguments, **options):
        stalled.set()
        await thawed.wait()
        await land(*arguments, **options)

    monkeypatch.setattr(settling, "land", stalling)
    monkeypatch.setattr(site_lock, "is_running_out", lambda _: True)
    async with one.kernel() as first, two.kernel() as second:
        task = await first.plan(WRITE)
        await first.execute(task, wait_seconds=0)
        await stalled.wait()
        if is_lost:
            sql(one, "DELETE FROM leases WHERE resource LIKE 'landing:%'")
            async with second.kernel.surroundings.landing:
                [before] = sql(one, "SELECT fence FROM leases WHERE resource LIKE 'task%'")
                thawed.set()
                await until(lambda: before not in sql(one, "SELECT fence FROM leases"))
                assert files(one) == {}
        thawed.set()
        await until(lambda: tasks(one)[0]["status"] == "verified_success")
    assert files(one) == {"a": "x"}
