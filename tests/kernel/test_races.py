"""Many processes, one home."""

import signal

import pytest
import trio

from melra.contract.errors import MelraError
from melra.kernel.caller import Caller
from tests.support.records import APPEND, chain, ending, files, new_site, refused, sql, status, tasks
from tests.support.scenarios import BEFORE, SCENARIOS
from tests.support.site import CALLER, file, python, request

RACERS = 20
COMMAND = SCENARIOS["command"]


def count_sent(racers, order):
    return sum(racer.notes("sent").count(order) for racer in racers)


def refusals(racers):
    return [refusal["code"] for racer in racers for refusal in racer.notes("refused")]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "order"), [("command", "run"), ("move", "move"), ("held", "apply")])
async def test_twenty_processes_racing_to_execute_one_task_run_it_once(supervisors, site, name, order):
    scenario = SCENARIOS[name]
    scenario.prepare(site)
    async with site.kernel() as agent:
        task = await agent.plan(scenario.operation)
        if name == "held":
            task = (await agent.execute(task))["task"]
    racers = supervisors.race(site, [{"task": task}] * RACERS)
    assert count_sent(racers, order) == 1
    assert [code.partition(":")[0] for code in refusals(racers)] == ["task_not_executable"] * (RACERS - 1)
    assert files(site) == scenario.after
    assert [receipt["status"] for receipt in chain(site, "receipt")] == ["verified_success"]


@pytest.mark.slow
def test_twenty_processes_racing_with_one_key_on_a_new_home_make_one_task(supervisors, site):
    order = {"request": request(python(APPEND), idempotencyKey="once"), "from_start": True}
    racers = supervisors.race(site, [order] * RACERS)
    assert [code.partition(":")[0] for code in refusals(racers)] == ["task_not_executable"] * (RACERS - 1)
    assert {racer.notes("planned")[0]["id"] for racer in racers} == {tasks(site)[0]["id"]}
    assert (count_sent(racers, "run"), files(site)) == (1, {"runs": "x"})
    assert len(chain(site, "policy")) == 1


def test_of_different_requests_racing_with_one_key_one_wins(supervisors, site):
    orders = [{"request": request(file("mkdir", str(n)), idempotencyKey="once")} for n in range(5)]
    assert refusals(supervisors.race(site, orders)) == ["idempotency_key_conflict"] * 4
    assert len(list(site.workspace.iterdir())) == 1


def test_racing_processes_with_tasks_of_their_own_all_join_one_chain(supervisors, site):
    orders = [{"request": request(file("write", str(n), content="x"))} for n in range(6)]
    assert not refusals(supervisors.race(site, orders))
    assert [receipt["status"] for receipt in chain(site, "receipt")] == ["verified_success"] * 6


async def test_racing_processes_cannot_overspend_a_grant(supervisors, site):
    site.set_policy(capabilities=[{"id": "g", "capability": "*", "effects": ["mutate"], "maxOperations": 2}])
    async with site.kernel() as agent:
        planned = [await agent.plan(file("write", str(n), content="x")) for n in range(6)]
    supervisors.race(site, [{"task": task} for task in planned])
    assert len(files(site)) == 2
    assert [denial["reason"] for denial in chain(site, "denial")] == ["capability_usage_exhausted:g"] * 4


async def test_calls_racing_in_one_process_run_a_task_once(site):
    outcomes = []

    async def execute(agent, task):
        try:
            outcomes.append((await agent.execute(task))["task"]["status"])
        except MelraError as error:
            outcomes.append(error.code.partition(":")[0])

    async with site.kernel() as agent, trio.open_nursery() as nursery:
        task = await agent.plan(python(APPEND))
        for _ in range(RACERS):
            nursery.start_soon(execute, agent, task)
    assert sorted(outcomes) == ["task_not_executable"] * (RACERS - 1) + ["verified_success"]
    assert files(site) == {"runs": "x"}


@pytest.mark.parametrize("step", ["sent run", "committed running applying", "committed verifying applied"])
async def test_a_process_that_starts_leaves_anothers_running_task_alone(supervisors, site, step):
    COMMAND.prepare(site)
    other = supervisors.stop_at(step, site, request(COMMAND.operation))
    # Even an expired lease is kept by a holder that is seen to live.
    sql(site, "UPDATE leases SET expires_at = '2000'")
    before = tasks(site)
    async with site.kernel() as agent:
        await status(agent, before[0])
    assert tasks(site) == before
    [task] = other.send(signal.SIGCONT).ended().notes("executed")
    assert (task["status"], files(site)) == ("verified_success", COMMAND.after)


async def test_a_stalled_process_whose_task_was_taken_over_can_change_nothing(supervisors, site):
    COMMAND.prepare(site)
    stalled = supervisors.stop_at("received staged", site, request(COMMAND.operation))
    sql(site, "UPDATE leases SET pid_namespace = 1, expires_at = '2000'")
    async with site.kernel() as agent:
        assert ending(await status(agent, tasks(site)[0])) == ("failed", "interrupted_mutation_not_applied")
    assert refusals([stalled.send(signal.SIGCONT).ended()]) == ["lease_lost"]
    assert files(site) == BEFORE
    assert len(chain(site, "receipt")) == 1


async def test_only_a_process_that_serves_a_workspace_recovers_its_tasks(supervisors, site):
    COMMAND.prepare(site)
    supervisors.run(site, request(COMMAND.operation), at="committed running applying")
    [orphan] = tasks(site)
    elsewhere = new_site(site.folder / "elsewhere")
    elsewhere.home, elsewhere.database = site.home, site.database
    async with elsewhere.kernel() as agent:
        with refused("task_not_found"):
            await status(agent, orphan)
    assert (tasks(site), files(site), files(elsewhere)) == ([orphan], BEFORE, {})
    async with site.kernel() as agent:
        assert ending(await status(agent, orphan)) == ("verified_success", None)


async def test_a_task_and_its_receipts_are_only_its_owners(site):
    stranger = Caller("uid:someone-else")
    async with site.kernel() as agent:
        done = await agent.ok(file("list", "."))
        task_id, receipt_id, kernel = done["task"]["id"], done["receipt"]["receiptId"], agent.kernel
        for call in (kernel.status, kernel.cancel, kernel.execute):
            with refused("task_not_found"):
                await call(task_id, stranger)
        with refused("receipt_not_found"):
            await kernel.receipts(stranger, None, receipt_id)
        assert await kernel.receipts(stranger, task_id, None) == {"receipts": []}
        assert (await kernel.receipts(CALLER, None, receipt_id))["receipts"] == [done["receipt"]]
