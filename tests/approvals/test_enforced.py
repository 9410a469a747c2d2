"""In enforced mode only the operator approves."""

import json
import logging
from datetime import datetime, timedelta

import pytest
import trio

from melra.contract.task import Challenge
from melra.kernel.approvals import Answer
from melra.kernel.caller import Caller
from melra.kernel.settings import load_settings
from melra.kernel.startup import open_kernel
from tests.approvals.helpers import ALICE, HELD, complaint, enforce, office, printed, waiting_ids, write
from tests.support.pause import eventually
from tests.support.records import refused
from tests.support.served import served
from tests.support.site import Site, command, python


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    with served(enforce(Site(tmp_path_factory.mktemp("enforced")))) as agent:
        yield agent


def derived_phrase(task):
    return Challenge.model_validate(task["approval"]).phrase


def all_that_is_said(agent):
    task = agent.plan(write("said.txt"))
    return [
        json.dumps(each)
        for each in (
            task,
            agent.call("melra_task_status", taskId=task["id"]),
            agent.call("melra_task_cancel", taskId=task["id"]),
            agent.call("write_file", path="said.txt", content=""),
            printed(agent.site.cli("run", stdin={"goal": "test", "operation": write()}), 3),
        )
    ]


def result_of(future):
    result = future.result()
    assert not result.is_error, result.content
    return json.loads(result.content[0].text)


def test_no_result_has_a_phrase(agent, developer_site):
    assert not any("APPROVE" in each or '"phrase"' in each for each in all_that_is_said(agent))
    assert "phrase" not in agent.tools()["approve"].input_schema["properties"]
    with served(developer_site) as control:
        assert all("APPROVE" in each for each in all_that_is_said(control))


def test_only_the_operator_approves(agent):
    task = agent.plan(write("only.txt"))
    answer = {"approvalId": task["approval"]["approvalId"], "phrase": derived_phrase(task)}
    assert agent.refused("melra_execute", taskId=task["id"], approval=answer)[0] == "approval_in_band_refused"
    assert (
        agent.refused("approve", taskId=task["id"], phrase=answer["phrase"])[0] == "approval_in_band_refused"
    )
    assert agent.refused("melra_execute", taskId=task["id"])[0] == "approval_awaiting_operator"
    assert agent.refused("melra_execute", taskId=task["id"], waitMs=50)[0] == "approval_awaiting_operator"
    assert agent.refused("approve", taskId=task["id"], waitMs=50)[0] == "approval_awaiting_operator"
    assert "approved" not in agent.call("melra_task_status", taskId=task["id"], waitMs=50)
    assert not (agent.site.workspace / "only.txt").exists()

    status = agent.start("melra_task_status", taskId=task["id"], waitMs=100_000)
    printed(agent.site.cli("approve", task["id"], "--yes"))
    assert result_of(status)["approved"] is True
    assert agent.refused("melra_execute", taskId=task["id"], approval=answer)[0] == "approval_in_band_refused"
    assert agent.call("melra_execute", taskId=task["id"])["task"]["status"] == "verified_success"


def test_a_waiting_agent_resumes_and_a_held_set_goes_round_again(agent):
    site, task = agent.site, agent.plan(python(HELD))
    call = agent.start("melra_execute", taskId=task["id"], waitMs=200_000)
    printed(site.cli("approve", task["id"], "--yes"))
    eventually(lambda: "hold" in agent.call("melra_task_status", taskId=task["id"]))
    assert not call.done()
    assert not (site.workspace / ".mcp.json").exists()
    printed(site.cli("approve", task["id"], "--yes"))

    receipt = result_of(call)["receipt"]
    assert receipt["success"]
    assert receipt["hold"]["approvedBy"]["channel"] == "out_of_band"
    assert (site.workspace / "runs").read_text() == "x"


def test_the_harness_waits_in_approve_or_when_asked_to(agent):
    site = agent.site
    asked = agent.call("write_file", path="h.txt", content="1")
    assert asked["status"] == "approval_required"
    call = agent.start("approve", taskId=asked["taskId"])
    printed(site.cli("approve", asked["taskId"], "--yes"))
    assert result_of(call)["status"] == "verified_success"

    before = set(waiting_ids(site))
    call = agent.start("write_file", path="h.txt", content="2", waitMs=100_000)
    [task_id] = eventually(lambda: set(waiting_ids(site)) - before)
    printed(site.cli("approve", task_id, "--deny"))
    assert result_of(call)["error"] == "approval_denied"
    # One who was not waiting at that moment hears of it too.
    assert agent.call("approve", taskId=task_id)["error"] == "approval_denied"
    assert agent.call("melra_execute", taskId=task_id, waitMs=1000)["task"]["error"] == "approval_denied"
    assert (site.workspace / "h.txt").read_text() == "1"


def test_capabilities_tell_of_a_broken_policy(agent):
    (agent.site.folder / "policy.json").write_text("{")
    try:
        assert agent.call("melra_capabilities")["policy"]["reloadError"] == "policy_malformed"
    finally:
        agent.site.set_policy()
    assert "reloadError" not in agent.call("melra_capabilities")["policy"]


async def test_a_broken_policy_leaves_the_old_one_in_force(site, caplog):
    site.set_policy(mutations="deny")
    async with office(site) as here:
        (site.folder / "policy.json").write_text('{"mutations": "allow"')
        for _ in range(3):
            assert (await here.plan(write())).policy_decision.reason == "mutations_disabled"
        assert [record.levelno for record in caplog.records] == [logging.ERROR]
        site.set_policy(mutations="allow")
        assert (await here.plan(write())).status == "planned"


async def test_a_policy_that_vanishes_stays_in_force(site):
    environment = {name: value for name, value in site.environment.items() if name != "MELRA_POLICY"}
    site.home.mkdir(0o700)
    (policy := site.home / "policy.json").write_text('{"preset": "coding"}')
    async with open_kernel(load_settings(environment)) as kernel:
        policy.unlink()
        await kernel.governance.refresh()
        assert (kernel.governance.policy.preset, kernel.governance.problem.code) == (
            "coding",
            "policy_not_found",
        )
    assert load_settings(environment).policy.preset == "careful"


async def test_a_change_of_mode_needs_a_restart(developer_site):
    site = developer_site
    site.set_policy(mode="enforced")
    async with office(site) as here:
        site.set_policy(mutations="allow")
        task = await here.plan(write())
        assert (task.mode, task.status) == ("enforced", "awaiting_approval")
        assert here.kernel.description["policy"]["reloadError"] == "policy_needs_restart"
    async with office(site) as here:
        assert (await here.plan(write())).status == "planned"
        site.set_policy(mode="enforced")
        with refused("policy_needs_restart"):
            await here.plan(write())


async def test_a_task_runs_only_in_the_mode_that_it_was_planned_in(developer_site):
    site = developer_site
    async with office(site) as developer, office(enforce(site)) as enforced:
        for planner, other, minutes in ((enforced, developer, 30), (developer, enforced, 5)):
            task = await planner.plan(write(content=str(minutes)))
            lifetime = datetime.fromisoformat(task.approval.expires_at) - datetime.fromisoformat(
                task.created_at
            )
            assert round(lifetime / timedelta(minutes=1)) == minutes
            with refused("task_mode_mismatch" if other is developer else "approval_in_band_refused"):
                await other.execute(task, answer=Answer(task.approval.phrase))
            await planner.approve(task)
            with refused("task_mode_mismatch"):
                await other.execute(task)
            assert (await planner.execute(task)).receipt["mode"] == task.mode


async def test_the_record_names_mode_boundary_approver_and_channel(site):
    async with office(site) as here:
        done = await here.do(write())
        moved = await here.plan(write("b.txt"))
        await here.approve(moved)
        unconfined = await here.kernel.execute(moved.id, Caller(ALICE.owner))
    approval = done.receipt["policyDecision"]["approval"]
    expected = ["enforced", "user", "cli:olga", "out_of_band"]
    assert [
        done.receipt["mode"],
        done.receipt["boundary"],
        approval["approver"],
        approval["channel"],
    ] == expected
    assert [done.certificate[key] for key in ("mode", "boundary", "approver", "approvalChannel")] == expected
    assert unconfined.receipt["boundary"] == unconfined.certificate["boundary"] == "none"


async def test_the_operator_must_be_in_enforced_mode_except_for_a_jail(site):
    async with office(site) as here:
        task, jailed = await here.plan(write()), await here.plan(write(), Caller("jail:claude", "jail"))
    site.extra_environment.clear()
    assert complaint(site.cli("approve", task.id, "--yes")) == "approval_needs_enforced_mode"
    assert printed(site.cli("approve", jailed.id, "--yes"))["decision"]["decision"] == "approve"
    assert (
        printed(site.cli("--mode", "enforced", "approve", task.id, "--yes"))["decision"]["taskId"] == task.id
    )


async def test_a_read_outside_the_workspace_asks_under_careful(site):
    async def reasons(here):
        spellings = ("/etc/os-release", "../x", "--file=/etc/x", "sub/../a.txt", f"{site.workspace}/a.txt")
        return [(await here.plan(command("cat", each))).policy_decision.reason for each in spellings]

    async with office(site) as here:
        assert await reasons(here) == ["read_outside_workspace"] * 3 + ["read_only_operation"] * 2
        site.use_preset("coding")
        assert set(await reasons(here)) == {"read_only_operation"}
    site.extra_environment.clear()
    site.set_policy()
    async with office(site) as here:
        assert set(await reasons(here)) == {"read_only_operation"}


@pytest.mark.parametrize(("policy", "flag"), [({}, True), ({"sandbox": {"backend": "none"}}, False)])
def test_it_never_runs_unconfined(developer_site, policy, flag):
    developer_site.set_policy(**policy)
    assert load_settings(developer_site.environment, unsafe_local=flag).policy.sandbox.backend == "none"
    with refused("enforced_mode_refuses_unsafe_local"):
        load_settings(developer_site.environment, mode="enforced", unsafe_local=flag)


async def test_waiting_ends_with_the_challenge(site):
    site.set_policy(approvalTtlMs=200)
    async with office(site) as here:
        task = await here.plan(write())
        with trio.fail_after(100):
            await here.kernel.await_decision(task.id, ALICE, 1000)
        with refused("approval_expired"):
            await here.execute(task)
        assert await here.operator.inbox() == []
