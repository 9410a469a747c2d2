"""What a restart makes of a world, or a store, that changed after the crash."""

import json
import signal

import pytest

from tests.support.records import APPEND, chain, ending, files, flip_a_bit, refused, sql, status, tasks
from tests.support.scenarios import BEFORE, SCENARIOS
from tests.support.site import CALLER, file, python, request

COMMAND = SCENARIOS["command"]
PARKED = ("recovery_required", "interrupted_mutation_requires_reconciliation")


def crash(supervisors, site, step, operation=COMMAND.operation, unsafe_local=False, **fields):
    COMMAND.prepare(site)
    killed = supervisors.run(site, request(operation, **fields), at=step, unsafe_local=unsafe_local)
    assert killed.signalled_at == step
    return killed.notes("planned")[0]


def crash_writing_directly(supervisors, site, **fields):
    return crash(supervisors, site, "received result", python(APPEND), unsafe_local=True, **fields)


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_durable_commit_comes_before_any_change_and_another_ends_the_task(supervisors, site, name):
    scenario = SCENARIOS[name]
    scenario.prepare(site)
    supervisor = supervisors.run(site, request(scenario.operation), executes=scenario.executes)
    durable = [state for state, synced in supervisor.notes("committed") if synced and state]
    applied = ["running applying", "verified_success applied"]
    expected = {"read": ["verified_success"], "held": ["awaiting_approval held", *applied]}
    assert durable == expected.get(name, applied)


def test_intent_to_write_directly_is_durable(supervisors, site):
    supervisor = supervisors.run(site, request(python(APPEND)), unsafe_local=True)
    assert ["running", True] in supervisor.notes("committed")


async def test_a_half_applied_set_is_rolled_forward(supervisors, site):
    task = crash(supervisors, site, "committed running applying")
    (site.workspace / "gone.txt").unlink()
    async with site.kernel() as agent:
        assert ending(await status(agent, task)) == ("verified_success", None)
    assert files(site) == COMMAND.after


async def test_an_edit_made_after_the_crash_is_kept_and_the_task_is_parked(supervisors, site):
    task = crash(supervisors, site, "committed running applying")
    site.put("a.txt", "a person's")
    async with site.kernel() as agent:
        assert ending(await status(agent, task)) == PARKED
    assert files(site) == BEFORE | {"a.txt": "a person's"}
    [receipt] = chain(site, "receipt")
    assert "changes" not in receipt
    assert receipt["undoable"] is False


async def test_an_applied_set_is_looked_at_and_not_applied_again(supervisors, site):
    task = crash(supervisors, site, "committed verifying applied")
    site.put("a.txt", "old")
    async with site.kernel() as agent:
        assert ending(await status(agent, task)) == ("partial", None)
    assert files(site)["a.txt"] == "old"


async def test_a_supervisor_that_is_already_up_recovers_what_another_leaves(supervisors, site):
    async with site.kernel() as agent:
        task = crash(supervisors, site, "committed running applying")
        assert ending(await status(agent, task)) == ("verified_success", None)


async def test_an_interrupted_read_says_so_until_it_runs_again(supervisors, site):
    task = crash(supervisors, site, "sent read", file("read", "a.txt"))
    async with site.kernel() as agent:
        assert ending(await status(agent, task)) == ("planned", "interrupted_read_ready_for_retry")
        assert ending(await agent.execute(task, wait_seconds=0)) == ("running", None)
        assert (await status(agent, task, 60))["output"]["content"] == "old"


async def test_a_cancellation_that_a_dead_supervisor_never_heard_still_ends_the_read(supervisors, site):
    site.put("a.txt")
    async with site.kernel() as agent:
        stopped = supervisors.stop_at("sent read", site, request(file("read", "a.txt")))
        [task] = stopped.notes("planned")
        await agent.kernel.cancel(task["id"], CALLER)
        stopped.send(signal.SIGKILL).ended()
        assert ending(await status(agent, task)) == ("cancelled", "task_cancelled")


@pytest.mark.parametrize(
    "damage",
    [
        lambda site: flip_a_bit(site, "change_sets", "sealed_manifest"),
        lambda site: flip_a_bit(site, "change_chunks", "sealed_chunk"),
        lambda site: flip_a_bit(site, "tasks", "sealed_progress"),
    ],
    ids=["manifest", "content", "progress"],
)
async def test_a_damaged_journal_parks_the_task(supervisors, site, damage):
    task = crash(supervisors, site, "committed running applying")
    damage(site)
    async with site.kernel() as agent:
        assert ending(await status(agent, task)) == PARKED
    assert files(site) == BEFORE


async def test_a_lost_journal_is_not_taken_to_mean_that_nothing_landed(supervisors, site):
    task = crash(supervisors, site, "committed verifying applied")
    sql(site, "DELETE FROM change_sets")
    async with site.kernel() as agent:
        assert ending(await status(agent, task)) == PARKED


async def test_one_unreadable_orphan_stops_neither_a_start_nor_the_recovery_of_another(supervisors, site):
    COMMAND.prepare(site)
    first = supervisors.stop_at("committed running", site, request(file("read", "a.txt")))
    flip_a_bit(site, "plans", "sealed_plan")
    crash(supervisors, site, "committed running applying")
    first.send(signal.SIGKILL).ended()
    async with site.kernel() as agent:
        assert [task["status"] for task in tasks(site)] == ["running", "verified_success"]
        with refused("payload_corrupt"):
            await status(agent, tasks(site)[0])


@pytest.mark.parametrize(
    ("flag", "ended"),
    [("--applied", ("verified_success", None)), ("--not-applied", ("failed", "resolved_not_applied"))],
)
def test_resolve_settles_a_parked_task_once(supervisors, site, flag, ended):
    task = crash_writing_directly(supervisors, site)
    resolved = site.cli("resolve", task["id"][:8], flag)
    assert resolved.returncode == 0, resolved.stderr
    assert ending(json.loads(resolved.stdout)) == ended
    parked, settled = chain(site, "receipt")
    assert (parked["status"], parked["error"]) == PARKED
    assert settled["evidence"][-1]["strength"] == "attested"
    assert [decision["approver"] for decision in chain(site, "decision")] == ["cli:operator"]
    assert f"task_not_recovery_required:{ended[0]}" in site.cli("resolve", task["id"], flag).stderr
    assert files(site)["runs"] == "x"


RAN, NEVER = {"type": "file_exists", "path": "runs"}, {"type": "file_exists", "path": "never"}
LOST_RESULT = {"type": "exit_code", "value": 0}


@pytest.mark.parametrize(
    ("predicates", "ended"),
    [
        ([], ("recovery_required", "reconciliation_not_declared")),
        ([RAN], ("verified_success", None)),
        ([NEVER], ("failed", "reconciliation_confirms_effect_not_applied")),
        ([RAN, NEVER], ("recovery_required", "reconciliation_inconclusive")),
        ([LOST_RESULT], ("recovery_required", "reconciliation_inconclusive")),
    ],
)
async def test_executing_a_parked_task_only_looks(supervisors, site, predicates, ended):
    task = crash_writing_directly(supervisors, site, reconciliation=predicates)
    async with site.kernel() as agent:
        assert ending(await agent.execute(task)) == ended
    assert files(site)["runs"] == "x"
    guarantee = "reconciliation-required" if predicates else "at-most-once"
    assert chain(site, "receipt")[-1]["executionGuarantee"] == guarantee
