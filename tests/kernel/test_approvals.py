"""An approval covers one action, once, for a while."""

from datetime import timedelta

import pytest

from melra.contract import times
from melra.contract.canonical import digest
from melra.kernel import approvals
from melra.kernel.approvals import Answer
from melra.kernel.operator import Operator
from tests.support.records import APPEND, chain, ending, files, flip_a_bit, refused, sql, status
from tests.support.site import CALLER, file, python

WRITE = file("write", "a", content="x")
PROTECTED = python(f"{APPEND}; open('.envrc', 'w').write('line')")


def answer_to(task):
    return Answer(task["approval"]["phrase"], task["approval"]["approvalId"])


async def execute(agent, task, answer=None):
    return (await agent.kernel.execute(task["id"], CALLER, answer)).present()


async def approve(agent, task):
    operator = Operator(agent.kernel.store, "cli:ana")
    return await operator.approve(await operator.question(task["id"]))


@pytest.fixture
def later(monkeypatch):
    def move_the_clock(**distance):
        moment = times.now() + timedelta(**distance)
        for module in (times, approvals):
            monkeypatch.setattr(module, "now", lambda: moment)

    return move_the_clock


async def test_the_phrase_comes_from_the_digest_of_the_task_and_its_operation(site):
    async with site.kernel() as agent:
        task = await agent.plan(WRITE)
    expected = digest({"taskId": task["id"], "operation": WRITE | {"encoding": "utf8", "recursive": False}})
    assert task["approval"]["actionDigest"] == expected
    assert task["approval"]["phrase"] == f"APPROVE {expected[:12]}"
    assert files(site) == {}


async def test_a_wrong_answer_runs_nothing_and_does_not_spend_the_challenge(site):
    async with site.kernel() as agent:
        task, twin = await agent.plan(WRITE), await agent.plan(WRITE)
        right, others = answer_to(task), answer_to(twin)
        wrong_phrases = (right.phrase.lower(), right.phrase + " ", right.phrase[:-1], "é", others.phrase)
        for answer, code in [
            (None, "approval_required"),
            (others, "approval_id_mismatch"),
            (Answer(right.phrase, others.approval_id), "approval_id_mismatch"),
            (Answer(others.phrase), "approval_phrase_mismatch"),
            *((Answer(phrase, right.approval_id), "approval_phrase_mismatch") for phrase in wrong_phrases),
        ]:
            with refused(code):
                await execute(agent, task, answer)
        assert ((await status(agent, task))["task"], files(site)) == (task, {})
        assert ending(await execute(agent, task, right)) == ("verified_success", None)


async def test_an_approvals_id_can_be_in_upper_case_as_a_tasks_can(site):
    async with site.kernel() as agent:
        task = await agent.plan(WRITE)
        answer = Answer(task["approval"]["phrase"], task["approval"]["approvalId"].upper())
        assert ending(await execute(agent, task, answer)) == ("verified_success", None)


async def test_an_approval_cannot_be_used_twice(site):
    async with site.kernel() as agent:
        task = await agent.plan(python(APPEND))
        await agent.execute(task)
        with refused("task_not_executable:verified_success"):
            await agent.execute(task)
    assert files(site) == {"runs": "x"}


async def test_a_challenge_expires_for_the_agent_and_for_the_operator(site, later):
    async with site.kernel() as agent:
        in_time, late = await agent.plan(file("mkdir", "d")), await agent.plan(WRITE)
        later(minutes=4)
        assert ending(await agent.execute(in_time)) == ("verified_success", None)
        later(minutes=2)
        with refused("approval_expired"):
            await agent.execute(late)
        with refused("approval_expired"):
            await approve(agent, late)
    assert files(site) == {}


async def test_an_operators_approval_lasts_one_lifetime_from_when_it_was_given(site, later):
    async with site.kernel() as agent:
        in_time, late = await agent.plan(file("mkdir", "d")), await agent.plan(WRITE)
        later(minutes=4)
        for task in (in_time, late):
            await approve(agent, task)
        later(minutes=4)
        assert ending(await execute(agent, in_time)) == ("verified_success", None)
        later(minutes=2)
        with refused("approval_expired"):
            await execute(agent, late)


async def test_an_operators_approval_runs_nothing_and_covers_one_task(site):
    async with site.kernel() as agent:
        task, twin = await agent.plan(WRITE), await agent.plan(WRITE)
        decision = await approve(agent, task)
        assert files(site) == {}
        with refused("approval_already_decided"):
            await approve(agent, task)
        with refused("approval_required"):
            await execute(agent, twin)
        done = await execute(agent, task)
    how = {name: decision[name] for name in ("renderDigest", "decidedAt")}
    assert done["receipt"]["policyDecision"]["approval"] == how | {
        "baseSha256": "absent",
        "channel": "out_of_band",
        "approver": "cli:ana",
    }
    assert done["certificate"]["approvalChannel"] == "out_of_band"


async def test_an_operators_no_cancels_the_task(site):
    async with site.kernel() as agent:
        task, operator = await agent.plan(WRITE), Operator(agent.kernel.store, "cli:ana")
        assert (await operator.deny(await operator.question(task["id"]))).error == "approval_denied"
        with refused("task_not_executable:cancelled"):
            await agent.execute(task)
        with refused("task_not_awaiting_approval:cancelled"):
            await approve(agent, task)
    assert [entry["decision"] for entry in chain(site, "decision")] == ["deny"]


async def test_writing_to_the_database_is_not_enough_to_approve(site):
    async with site.kernel() as agent:
        approved, task = await agent.plan(file("mkdir", "d")), await agent.plan(WRITE)
        await approve(agent, approved)
        sql(site, "UPDATE chain_entries SET task_id = ? WHERE type = 'decision'", task["id"])
        with refused("approval_required"):
            await execute(agent, task)
        sql(site, "UPDATE chain_entries SET line = replace(line, ?, ?)", approved["id"], task["id"])
        with refused("signature_invalid"):
            await execute(agent, task)
        planned = "status = 'planned', document = json_set(document, '$.status', 'planned')"
        sql(site, f"UPDATE tasks SET {planned}")
        if site.database:
            with refused("store_corrupt"):
                await execute(agent, task)
        else:
            assert ending(await execute(agent, task)) == ("awaiting_approval", None)
    assert files(site) == {}


@pytest.mark.parametrize(
    ("field", "code"),
    [
        ("$.approval.actionDigest", "approval_action_digest_mismatch"),
        ("$.policyDecision.reason", "approval_render_mismatch"),
    ],
)
async def test_a_task_that_changed_after_its_approval_does_not_run(site, field, code):
    async with site.kernel() as agent:
        task = await agent.plan(WRITE)
        await approve(agent, task)
        sql(site, "UPDATE tasks SET document = json_set(document, ?, 'other')", field)
        # In a fleet the task itself is vouched for.
        with refused("store_corrupt" if site.database else code):
            await execute(agent, task)
    assert files(site) == {}


async def test_a_held_set_needs_an_approval_of_its_own_and_its_command_runs_once(site):
    async with site.kernel() as agent:
        task = await agent.plan(PROTECTED)
        await approve(agent, task)
        held = await execute(agent, task)
        assert (held["task"]["hold"]["paths"], files(site)) == ([".envrc"], {})
        assert "+line" in held["diff"]
        for answer, code in [
            (None, "approval_required"),
            (answer_to(task), "approval_id_mismatch"),
            (Answer(answer_to(task).phrase), "approval_phrase_mismatch"),
        ]:
            with refused(code):
                await execute(agent, task, answer)
        assert ending(await agent.execute(held["task"])) == ("verified_success", None)
    assert files(site) == {"runs": "x", ".envrc": "line"}


async def test_cancelling_a_held_set_discards_it_and_leaves_a_receipt(site):
    async with site.kernel() as agent:
        held = (await agent.do(PROTECTED))["task"]
        assert sql(site, "SELECT state FROM change_sets") == [("held",)]
        await agent.kernel.cancel(held["id"], CALLER)
    [receipt] = chain(site, "receipt")
    assert (receipt["status"], receipt["changes"], files(site)) == ("cancelled", [], {})
    assert not sql(site, "SELECT task_id FROM change_sets UNION SELECT task_id FROM change_chunks")


@pytest.mark.parametrize(
    ("table", "column"),
    [("change_sets", "sealed_manifest"), ("change_chunks", "sealed_chunk"), ("tasks", "sealed_progress")],
)
async def test_a_held_set_that_was_tampered_with_fails_and_does_not_land(site, table, column):
    async with site.kernel() as agent:
        held = (await agent.do(PROTECTED))["task"]
        flip_a_bit(site, table, column)
        assert ending(await agent.execute(held)) == ("failed", "payload_corrupt")
    assert files(site) == {}
