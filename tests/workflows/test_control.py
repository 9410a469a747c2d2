"""Pausing, cancelling, waiting and parking, also while a step runs."""

from functools import partial

import pytest
import trio

from melra.effects.terminal.job import Job
from melra.kernel.operator import Operator
from melra.workflows import turn
from tests.support import jobs
from tests.support.records import refused, sql, tasks, until
from tests.support.site import CALLER, request, sh
from tests.support.workflows import INFO, answers, client, log, logged, node, op, statuses, undo

# It says that it has started, and runs until it is let go.
SLOW = sh(
    "echo x >> meet/runs; until [ -e meet/go ]; do sleep 0.01; done; printf said",
    writes=["meet"],
    timeoutMs=100_000,
)


async def at_the_slow_step(agent, site, *more, operation=SLOW):
    site.put("meet/runs")
    return await agent.go(await agent.plan(op("slow", operation), *more))


async def started(site):
    await until((site.workspace / "meet/runs").read_text)


@pytest.mark.parametrize(("action", "status"), [("pause", "paused"), ("suspend", "suspended")])
async def test_a_halted_run_does_nothing_until_it_is_resumed(careful, action, status):
    async with client(careful) as agent:
        run = await agent.go(await agent.plan(op("a", log("a"))))
        control = partial(agent.workflows.control, run["id"])
        with refused("workflow_not_paused"):
            await control("resume")
        assert await control(action) == await control(action)
        with refused(f"workflow_halted:{status}"):
            await agent.advance(run, answers(run))
        assert ((await control("resume")).status, logged(careful)) == ("awaiting_approval", [])
        assert (await agent.go(run, answers(run)))["status"] == "verified_complete"
        with refused("workflow_not_haltable"):
            await control(action)
        assert (await agent.workflows.cancel(run["id"])).status == "verified_complete"


async def test_a_pause_from_another_supervisor_lets_a_step_end_and_starts_no_other(site):
    site.put("meet/runs")
    loop = node("bounded_loop", "l", body=[request(SLOW), request(log("a"))], maxIterations=1)
    async with client(site) as agent, client(site) as other:
        run = await agent.go(await agent.plan(loop, op("b", log("b"), "l")))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(agent.go, run, answers(run))
            await started(site)
            with refused("workflow_lease_held"):
                await agent.advance(run)
            await other.workflows.control(run["id"], "pause")
            site.put("meet/go")
        assert ((await agent.status(run))["status"], logged(site)) == ("paused", [])
        assert [task["status"] for task in tasks(site)] == ["verified_success"]
        await other.workflows.control(run["id"], "resume")
        assert ((await agent.go(run))["status"], logged(site)) == ("verified_complete", ["a", "b"])


async def test_cancel_stops_a_running_step_and_withdraws_a_waiting_one(site):
    async with client(site) as agent, client(site) as other:
        run = await at_the_slow_step(agent, site, op("waits", SLOW), op("b", log("b"), "slow"))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(agent.go, run, answers(run)[:1])
            await started(site)
            cancelled = await other.workflows.cancel(run["id"])
        assert await agent.status(run) == cancelled.present(with_phrase=True)
    assert {state.status for state in cancelled.nodes.values()} == {"cancelled"}
    assert tasks(site)[0]["error"].endswith("task_cancelled")
    assert ([task["status"] for task in tasks(site)][1:], logged(site)) == (["cancelled"], [])


async def test_a_step_that_outlasts_the_wait_goes_on_and_its_output_is_kept(site):
    async with client(site) as agent:
        run = await at_the_slow_step(agent, site, op("b", log("{{output:slow:stdout}}"), "slow"))
        run = (await agent.advance(run, answers(run), until_blocked=True, wait_seconds=0))["run"]
        assert (run["status"], statuses(run)) == ("running", {"slow": "running", "b": "pending"})
        site.put("meet/go")
        assert ((await agent.go(run))["status"], logged(site)) == ("verified_complete", ["said"])
        assert (await agent.kernel.status(run["nodes"]["slow"]["taskIds"][0], CALLER)).output[
            "stdout"
        ] == "said"


async def test_a_caller_who_never_waits_still_gets_to_the_end(site):
    branches = [[request(log("a")), request(log("b"))], [request(INFO)] * 2]
    async with client(site) as agent:
        run = await agent.plan(node("parallel", "p", branches=branches), op("c", log("c"), "p"))
        with trio.fail_after(90):
            while run["status"] != "verified_complete":
                run = (await agent.advance(run, wait_seconds=0))["run"]
    assert logged(site) == ["a", "b", "c"]


async def test_a_long_step_renews_the_runs_lease(site, monkeypatch):
    monkeypatch.setattr(turn, "RENEW_SECONDS", 0.01)
    expiry = partial(sql, site, "SELECT expires_at FROM leases WHERE resource LIKE 'workflow:%'")
    async with client(site) as agent:
        run = await at_the_slow_step(agent, site)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(agent.go, run, answers(run))
            await started(site)
            first = expiry()
            await until(lambda: expiry() > first)
            site.put("meet/go")
        assert expiry() == []


async def test_a_step_that_left_no_trace_is_tried_again_after_its_call_is_taken_back(site):
    waits = sh("echo x >> runs; until [ -e go ]; do sleep 0.01; done", timeoutMs=100_000)
    async with client(site) as agent:
        run = await agent.plan(op("a", waits))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(agent.go, run)
            await until(lambda: [task["status"] for task in tasks(site)] == ["running"])
            nursery.cancel_scope.cancel()
        await until(lambda: tasks(site)[0]["status"] == "cancelled")
        site.put("go")
        assert (await agent.go(run))["status"] == "verified_complete"
    assert (len(tasks(site)), (site.workspace / "runs").read_text()) == (2, "x\n")


async def test_a_step_that_someone_cancelled_is_not_tried_again(site):
    async with client(site) as agent:
        run = await agent.plan(op("a", sh("sleep 600", timeoutMs=100_000)))
        await agent.advance(run, wait_seconds=0)
        await agent.kernel.cancel(tasks(site)[0]["id"], CALLER)
        assert (await agent.go(run))["error"] == "task_cancelled"
    assert len(tasks(site)) == 1


async def parked(agent, site, *more, **fields):
    site.put("meet/runs")
    run = await agent.go(await agent.plan(op("a", log("a")), op("slow", SLOW, "a", **fields), *more))
    await agent.advance(run, answers(run), wait_seconds=0)
    await started(site)
    await agent.kernel.cancel(tasks(site)[-1]["id"], CALLER)
    return await agent.go(run)


@pytest.mark.parametrize(
    ("applied", "ending", "words"), [(True, "verified_complete", ["a", "b"]), (False, "failed", ["a", "una"])]
)
async def test_a_parked_run_goes_on_once_the_operator_has_resolved_its_task(site, applied, ending, words):
    async with client(site) as agent:
        run = await parked(agent, site, op("b", log("b"), "slow"), undo("una", "a", log("una")))
        assert (run["status"], run["error"]) == (
            "recovery_required",
            "workflow_contains_unreconciled_mutation",
        )
        assert await agent.go(run) == run
        await Operator(agent.kernel.store, "cli:olga").resolve(
            run["nodes"]["slow"]["taskIds"][0], applied=applied
        )
        assert ((await agent.go(run))["status"], logged(site)) == (ending, words)
    assert (site.workspace / "meet/runs").read_text() == "x\n"


async def test_a_parked_step_is_settled_by_its_own_predicates_and_then_has_no_output(site):
    async with client(site) as agent:
        use = op("b", log("{{output:slow:stdout}}"), "slow")
        run = await parked(agent, site, use, reconciliation=[{"type": "file_exists", "path": "meet/runs"}])
    assert (statuses(run)["slow"], run["error"]) == ("verified_complete", "workflow_reference_unresolved:b")


async def test_waiting_for_events_sees_another_supervisors(site):
    async with client(site) as agent, client(site) as other:
        run = await agent.plan(op("a", INFO))
        assert await agent.workflows.wait_for_events(run["id"], 2, 0) == []
        async with trio.open_nursery() as nursery:
            nursery.start_soon(other.go, run)
            assert (await agent.workflows.wait_for_events(run["id"], 2, 90))[0].sequence == 3
        assert [each.sequence for each in await agent.workflows.events_after(run["id"], 1, 2)] == [2, 3]
        assert await agent.workflows.wait_for_events(run["id"], 10**30, float("inf")) == []


async def test_a_halted_runs_step_cannot_be_started_by_its_own_id(careful):
    async with client(careful) as agent:
        run = await agent.go(await agent.plan(op("a", log("a"))))
        task = {"id": run["nodes"]["a"]["taskIds"][0], **run["nodes"]["a"]}
        await agent.workflows.control(run["id"], "pause")
        with refused("workflow_halted:paused"):
            await agent.direct.execute(task)
        await agent.workflows.control(run["id"], "resume")
        await agent.direct.execute(task)
    assert logged(careful) == ["a"]


async def test_a_pause_between_a_steps_plan_and_its_start_holds_it(site, monkeypatch):
    async with client(site) as agent:
        run, execute = await agent.plan(op("a", log("a"))), agent.kernel.execute

        async def pause_first(*arguments):
            monkeypatch.undo()
            await agent.workflows.control(run["id"], "pause")
            return await execute(*arguments)

        monkeypatch.setattr(agent.kernel, "execute", pause_first)
        assert ((await agent.go(run))["status"], logged(site)) == ("paused", [])
        await agent.workflows.control(run["id"], "resume")
        assert ((await agent.go(run))["status"], logged(site)) == ("verified_complete", ["a"])


async def test_a_run_that_fails_accounts_for_a_step_whose_advance_was_cut_off(site):
    never = {"type": "file_exists", "path": "never"}
    hand = node("delegation", "a", assignee="ana", goal="Look", requiredEvidence=[never])
    async with client(site) as agent:
        run = await agent.plan(hand, op("b", sh("sleep 600", timeoutMs=100_000)))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(agent.go, run)
            await until(lambda: [task["status"] for task in tasks(site)] == ["running"])
            nursery.cancel_scope.cancel()
        run = await agent.go(run, inputs={"a": "done"})
    assert (run["status"], statuses(run)) == ("failed", {"a": "failed", "b": "cancelled"})
    assert run["nodes"]["b"]["taskIds"] == [tasks(site)[0]["id"]]


async def test_input_that_a_job_has_been_sent_is_not_sent_again(site, monkeypatch):
    send = Job.send

    async def send_and_stall(*given):
        monkeypatch.setattr(Job, "send", send)
        await send(*given)
        await trio.sleep_forever()

    monkeypatch.setattr(Job, "send", send_and_stall)
    async with client(site) as agent:
        job = await jobs.started(agent.direct, "cat", interactive=True)
        run = await agent.plan(op("a", jobs.on_job("send", job.id, input="once")))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(agent.go, run)
            await job.says("once")
            nursery.cancel_scope.cancel()
        run = await agent.go(run)
    assert (run.get("error"), len(run["nodes"]["a"]["taskIds"])) == ("task_cancelled", 1)


async def test_a_long_history_is_followed_in_parts(site):
    async with client(site) as agent:
        run = await agent.go(await agent.plan(*(node("checkpoint", f"c{number}") for number in range(60))))
        first = await agent.workflows.wait_for_events(run["id"], 0, 0)
        rest = await agent.workflows.wait_for_events(run["id"], first[-1].sequence, 0)
    assert rest
    assert [event.sequence for event in first + rest] == [*range(1, run["stateVersion"] + 1)]


async def test_a_long_loop_that_is_polled_does_not_repeat_all_its_tasks_in_every_event(site):
    async with client(site) as agent:
        run = await agent.plan(node("bounded_loop", "l", body=[request(INFO)] * 2, maxIterations=60))
        while run["status"] in ("planned", "running"):
            run = (await agent.advance(run, wait_seconds=0))["run"]
        states = [each.data.get("state") for each in await agent.workflows.events_after(run["id"])]
    *under_way, whole = [state["taskIds"] for state in states if state]
    assert (run["status"], len(whole), max(map(len, under_way))) == ("verified_complete", 120, 100)
    assert [listed[-1] for listed in under_way[:119]] == whole[:119]
