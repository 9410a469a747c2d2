"""A failed run undoes what it has done, the last thing first."""

from tests.support.records import files, tasks
from tests.support.site import CALLER, file
from tests.support.workflows import INFO, answers, client, log, logged, node, op, statuses, undo, write

FAILS = file("read", "missing")


def undone(*names):
    return [undo(f"un{name}", name, log(f"un{name}")) for name in names]


async def test_compensations_run_in_the_reverse_of_the_order_in_which_targets_finished(site):
    # Neither the order of the names, nor that of the definition.
    steps = op("a", log("a"), "z"), op("z", log("z")), op("m", log("m"), "a"), op("bad", FAILS, "m")
    async with client(site) as agent:
        run = await agent.go(
            await agent.plan(*steps, op("late", log("late"), "bad"), *undone("a", "m", "late", "bad", "z"))
        )
    assert logged(site) == ["z", "a", "m", "unm", "una", "unz"]
    assert (run["status"], run["error"][:6]) == ("failed", "ENOENT")
    assert statuses(run) == {
        **dict.fromkeys(("a", "z", "m", "una", "unm", "unz"), "compensated"),
        "bad": "failed",
        "late": "pending",
        "unlate": "skipped",
        "unbad": "skipped",
    }


async def test_a_run_that_succeeds_skips_them_even_if_a_node_follows_one(site):
    async with client(site) as agent:
        run = await agent.go(await agent.plan(op("z", log("z")), *undone("z"), op("b", log("b"), "unz")))
    assert (run["status"], statuses(run)["unz"], logged(site)) == ("verified_complete", "skipped", ["z", "b"])


async def test_a_compensation_needs_its_approval_and_the_run_has_not_failed_until_then(careful):
    async with client(careful) as agent:
        run = await agent.go(await agent.plan(op("a", log("a")), op("bad", FAILS, "a"), *undone("a")))
        run = await agent.go(run, answers(run))
        assert (run["status"], statuses(run)["una"]) == ("awaiting_approval", "awaiting_approval")
        run = await agent.go(run, answers(run))
    assert (run["status"], logged(careful)) == ("failed", ["a", "una"])


async def test_a_compensation_that_fails_stops_the_rest_and_parks_the_run(site):
    steps = op("a", log("a")), op("b", log("b"), "a"), op("bad", FAILS, "b")
    async with client(site) as agent:
        run = await agent.go(
            await agent.plan(*steps, *undone("a"), undo("unb", "b", file("delete", "missing")))
        )
        assert (run["status"], run["error"]) == ("recovery_required", "workflow_compensation_incomplete:unb")
        assert await agent.go(run) == run
        assert (await agent.workflows.cancel(run["id"])).status == "cancelled"
    assert logged(site) == ["a", "b"]


async def test_a_failure_withdraws_open_questions_and_undoes_a_task_that_ran_behind_the_runs_back(careful):
    ask = node("human_input", "ask", prompt="?")
    async with client(careful) as agent:
        run = await agent.go(
            await agent.plan(op("a", log("a")), op("b", log("b")), op("c", log("c")), ask, *undone("b", "c"))
        )
        await agent.kernel.cancel(run["nodes"]["a"]["taskIds"][0], CALLER)
        await agent.direct.execute({"id": run["nodes"]["b"]["taskIds"][0], **run["nodes"]["b"]})
        run = await agent.finish(await agent.go(run))
    assert logged(careful) == ["b", "unb"]
    assert (statuses(run)["c"], statuses(run)["ask"], run["status"]) == ("cancelled", "cancelled", "failed")
    assert "awaiting_approval" not in [task["status"] for task in tasks(careful)]


async def test_a_compensation_can_undo_its_targets_change_set(site):
    reverse = {"kind": "history", "action": "undo", "taskId": "{{output:a:taskId}}"}
    async with client(site) as agent:
        run = await agent.plan(op("a", write("new")), op("bad", FAILS, "a"), undo("una", "a", reverse))
        assert statuses(await agent.finish(run))["a"] == "compensated"
    assert files(site) == {"log": "$"}


async def test_cancel_does_not_compensate(site):
    async with client(site) as agent:
        run = await agent.plan(op("a", log("a")), op("b", INFO, "a"), *undone("a"))
        await agent.advance(run)
        await agent.workflows.cancel(run["id"])
        run = await agent.go(run)
    assert (run["status"], logged(site)) == ("cancelled", ["a"])
    assert statuses(run) == {"a": "verified_complete", "b": "cancelled", "una": "cancelled"}


async def test_tasks_that_were_executed_by_their_ids_are_undone_in_the_reverse_of_that_order(careful):
    steps = op("a", log("a")), op("b", log("b")), op("c", log("c")), op("bad", FAILS, "a", "b", "c")
    async with client(careful) as agent:
        run = await agent.go(await agent.plan(*steps, *undone("a", "b", "c")))
        for name in "cb":
            await agent.direct.execute({"id": run["nodes"][name]["taskIds"][0], **run["nodes"][name]})
        await agent.finish(run)
    assert logged(careful) == ["c", "b", "a", "una", "unb", "unc"]


async def test_a_no_is_heard_before_a_yes_starts_anything(careful):
    async with client(careful) as agent:
        run = await agent.go(await agent.plan(op("a", log("a")), op("z", log("z"))))
        await agent.kernel.cancel(run["nodes"]["z"]["taskIds"][0], CALLER)
        run = await agent.go(run, answers(run))
    assert (statuses(run), logged(careful)) == ({"a": "cancelled", "z": "failed"}, [])


async def test_a_compensation_does_not_run_with_an_answer_that_was_never_given(site):
    ask = node("human_input", "ask", "bad", prompt="?")
    una = undo("una", "a", log("{{output:ask:value}}")) | {"dependsOn": ["ask"]}
    async with client(site) as agent:
        run = await agent.go(await agent.plan(op("a", log("a")), op("bad", FAILS, "a"), ask, una))
    assert (run["nodes"]["una"].get("error"), logged(site)) == ("workflow_reference_unresolved:una", ["a"])
