"""`melra worker`, on either store."""

import signal

import pytest
import trio

from melra.kernel.operator import Operator
from melra.workflows import worker
from melra.workflows.operator import WorkflowOperator
from tests.support.fleet import printed, said
from tests.support.records import files, sql, until
from tests.support.site import http
from tests.support.supervisors import open_supervisors
from tests.support.workflows import INFO, client, node, op, write


@pytest.fixture(params=["sqlite", "postgres"])
def host(request, fleet):
    host = fleet.host("a")
    host.database = fleet.database if request.param == "postgres" else None
    return host


def status_of(host, run):
    return sql(host, "SELECT status FROM workflow_runs WHERE id = ?", run["id"])[0][0]


async def test_it_is_woken_by_a_plan_an_approval_and_an_answer(host, monkeypatch):
    # So that only news can wake it.
    monkeypatch.setattr(worker, "_LOOK_SECONDS", 3600)
    monkeypatch.setattr(worker, "_REST_SECONDS", 3600)
    nodes = node("approval", "gate", forNodeId="a"), op("a", write("a"), "gate")
    async with client(host) as agent, host.kernel() as other, trio.open_nursery() as nursery:
        reports, store = [], agent.kernel.store
        working = worker.Worker(other.kernel, 2, lambda run: reports.append(run.status))
        nursery.start_soon(working.work)
        await agent.plan(op("first", INFO), id="first")
        await until(lambda: reports)
        await agent.plan(*nodes, node("human_input", "ask", "a", prompt="Well?"))
        await until(lambda: reports[1:])
        assert files(host) == {}
        operator = Operator(store, "cli:ana")
        await operator.approve(await operator.question((await operator.inbox())[0].id))
        await until(lambda: reports[2:])
        [question] = await WorkflowOperator(store, "cli:ana").questions()
        await WorkflowOperator(store, "cli:ana").answer(question.run.id, "ask", "fine")
        await until(lambda: reports[3:])
        working.stop()
    assert reports == ["verified_complete", "awaiting_approval", "awaiting_input", "verified_complete"]


async def test_it_leaves_a_waiting_run_alone_and_goes_on_with_one_that_was_resolved(host):
    with open_supervisors() as supervisors:
        nodes = [op("a", {"kind": "terminal", "action": "run", "command": "true"}), op("b", write("b"), "a")]
        supervisors.run(host, workflow={"nodes": nodes}, at="received result", unsafe_local=True)
    assert printed(host, "--unsafe-local", "worker", "--until-idle")["status"] == "recovery_required"
    before = sql(host, "SELECT state_version FROM workflow_runs")
    assert host.cli("--unsafe-local", "worker", "--until-idle").stdout == ""
    assert sql(host, "SELECT state_version FROM workflow_runs") == before
    printed(host, "resolve", printed(host, "tasks")["tasks"][0]["id"], "--applied")
    assert printed(host, "--unsafe-local", "worker", "--until-idle")["status"] == "verified_complete"


@pytest.mark.parametrize(
    ("planned", "working", "code"),
    [
        ({"MELRA_MODE": "enforced"}, {}, "workflow_mode_mismatch"),
        ({}, {"MELRA_UNHINGED": "1"}, "workflow_policy_mismatch"),
        ({"MELRA_UNHINGED": "1"}, {}, "workflow_policy_mismatch"),
        ({}, {"MELRA_POLICY": ""}, "workflow_policy_mismatch"),
    ],
)
async def test_it_advances_a_run_only_as_that_was_planned(host, planned, working, code):
    usual = host.extra_environment
    host.extra_environment = usual | planned
    async with client(host) as agent:
        run = await agent.plan(op("a", INFO))
    host.extra_environment = usual | working
    done = host.cli("worker", "--until-idle")
    assert (done.returncode, done.stderr.count(code), status_of(host, run)) == (0, 1, "planned")
    host.extra_environment = usual | planned
    assert printed(host, "worker", "--until-idle")["status"] == "verified_complete"


async def test_another_host_advances_a_run_only_under_the_same_policy(fleet):
    planner, same = fleet.host("a", "shared"), fleet.host("b", "shared")
    looser = fleet.host("c", "shared", maxFileBytes=1 << 26)
    async with client(planner) as agent:
        run = await agent.plan(op("a", write("a")))
    assert "workflow_policy_mismatch" in looser.cli("worker", "--until-idle").stderr
    assert status_of(planner, run) == "planned"
    assert printed(same, "worker", "--until-idle")["status"] == "verified_complete"


async def test_a_signal_lets_the_running_step_end_and_starts_no_other(fleet, host, target):
    host.use_preset("ci", allowLocalhost=True, allowedDomains=["localhost"])
    async with client(host) as agent:
        run = await agent.plan(op("a", http(f"{target.url}/slow", "POST")), op("b", write("b"), "a"))
    working = fleet.start(host, "worker")
    await until(lambda: target.seen)
    working.send_signal(signal.SIGTERM)
    await until(lambda: "stopping" in said(host))
    target.released.set()
    assert working.wait(120) == 0
    assert (status_of(host, run), files(host), sql(host, "SELECT * FROM leases")) == ("running", {}, [])
    assert printed(host, "worker", "--until-idle")["status"] == "verified_complete"
    assert target.seen == ["/slow"]


async def test_hosts_of_one_site_land_one_change_set_at_a_time(fleet):
    one, two = fleet.host("a", "shared"), fleet.host("b", "shared")
    async with one.kernel() as first, two.kernel() as second:
        async with first.kernel.surroundings.landing:
            task = await second.plan(write("a"))
            assert (await second.execute(task, wait_seconds=0.5))["task"]["status"] == "running"
            assert files(one) == {}
        await until(lambda: files(one) == {"a": "new"})
