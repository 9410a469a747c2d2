"""What each kind of node does, and what an advance is."""

import pytest

from melra.kernel.operator import Operator
from tests.support.records import refused, tasks
from tests.support.site import CALLER, file, request, sh
from tests.support.workflows import INFO, answers, client, log, logged, node, op, statuses, write


def kinds(advanced):
    return [event["type"].removeprefix("workflow.") for event in advanced["events"]]


async def test_one_process_counts_events_as_the_contract_does(careful):
    async with client(careful) as agent:
        run = await agent.plan(
            op("inspect", INFO), op("write", write("a"), "inspect"), node("checkpoint", "save", "write")
        )
        seen = [(run["stateVersion"], run["status"])]
        for _ in range(5):
            advanced = await agent.advance(run, answers(run))
            run = advanced["run"]
            seen.append((run["stateVersion"], run["status"], *kinds(advanced)))
        assert run == await agent.status(run)
    assert seen == [
        (2, "planned"),
        (4, "running", "status_changed", "node_changed"),
        (6, "awaiting_approval", "node_changed", "status_changed"),
        (8, "running", "node_changed", "status_changed"),
        (11, "verified_complete", "node_changed", "checkpoint_saved", "status_changed"),
        (11, "verified_complete"),
    ]


async def test_a_wave_is_the_waiting_nodes_or_else_the_ready_ones_by_id(site):
    async with client(site) as agent:
        ask = node("human_input", "ask", prompt="Go?")
        run = await agent.plan(op("z", log("z")), op("b", log("b")), op("next", log("next"), "b"), ask)
        await agent.advance(run)
        assert (await agent.advance(run))["events"] == []
        await agent.advance(run, inputs={"ask": "yes"})
        assert logged(site) == ["b", "z"]
        assert (await agent.advance(run))["run"]["status"] == "verified_complete"
    assert logged(site) == ["b", "z", "next"]


async def test_an_approval_node_asks_though_policy_would_not_and_only_when_its_target_could_run(site):
    async with client(site) as agent:
        gate = node("approval", "gate", forNodeId="ship")
        run = await agent.go(
            await agent.plan(gate, op("test", log("test")), op("ship", log("ship"), "gate", "test"))
        )
        assert statuses(run) == {"gate": "awaiting_approval", "test": "verified_complete", "ship": "pending"}
        assert logged(site) == ["test"]
        run = await agent.go(run, answers(run))
    assert (run["status"], logged(site)) == ("verified_complete", ["test", "ship"])
    assert run["nodes"]["gate"]["taskIds"] == run["nodes"]["ship"]["taskIds"] == [tasks(site)[-1]["id"]]


async def test_an_operators_no_fails_the_run(site):
    async with client(site) as agent:
        run = await agent.go(
            await agent.plan(node("approval", "gate", forNodeId="a"), op("a", log("a"), "gate"))
        )
        operator = Operator(agent.kernel.store, "cli:olga")
        await operator.deny(await operator.question(run["nodes"]["gate"]["taskIds"][0]))
        run = await agent.go(run)
    assert (run["status"], run["error"], logged(site)) == ("failed", "approval_denied", [])


async def test_a_wrong_answer_changes_nothing_and_a_spent_one_may_be_sent_again(careful):
    async with client(careful) as agent:
        run = await agent.go(await agent.plan(op("a", log("a")), op("b", log("b"), "a")))
        [answer] = answers(run)
        with refused("approval_phrase_mismatch"):
            await agent.advance(run, [answer | {"phrase": "APPROVE it"}])
        with refused("approval_id_mismatch"):
            await agent.advance(run, [answer | {"approvalId": run["id"]}])
        assert await agent.status(run) == run
        run = await agent.go(run, [answer])
        assert await agent.go(run, [answer]) == run
    assert (run["status"], logged(careful)) == ("awaiting_approval", ["a"])


async def test_a_challenge_that_has_lapsed_is_put_anew_for_the_same_task(careful):
    async with client(careful) as agent:
        run = await agent.go(await agent.plan(op("a", log("a"))))

        def expire(records):
            task = records.tasks.get(run["nodes"]["a"]["taskIds"][0])
            records.tasks.replace(
                task, task.revised(approval=task.approval.model_copy(update={"expires_at": "2000"}))
            )

        await agent.kernel.store.write(expire)
        again = await agent.go(run, answers(run))
        assert (again["nodes"]["a"]["error"], logged(careful)) == ("approval_expired", [])
        assert (await agent.go(again, answers(again)))["status"] == "verified_complete"
    assert (len(tasks(careful)), logged(careful)) == (1, ["a"])


async def test_held_changes_wait_for_their_own_approval_and_the_command_runs_once(site):
    async with client(site) as agent:
        held = op("a", sh("echo x >> runs; echo {} > .mcp.json; printf said"))
        run = await agent.go(await agent.plan(held, op("b", log("{{output:a:stdout}}"), "a")))
        assert run["status"] == "awaiting_approval"
        await agent.finish(run)
    assert ((site.workspace / "runs").read_text(), logged(site)) == ("x\n", ["said"])


@pytest.mark.parametrize(("word", "expected"), [("yes", ["t1", "t2"]), ("no", ["f"])])
async def test_a_condition_runs_one_list_in_order(site, word, expected):
    site.put("word", word)
    choice = node(
        "condition",
        "choose",
        sourceNodeId="read",
        predicate={"type": "result_equals", "path": "content", "value": "yes"},
        whenTrue=[request(log("t1")), request(log("t2"))],
        whenFalse=[request(log("f"))],
    )
    async with client(site) as agent:
        run = await agent.go(await agent.plan(choice, op("read", file("read", "word"))))
    assert (run["status"], logged(site)) == ("verified_complete", expected)


async def test_a_conditions_choice_stands_though_its_steps_change_what_was_tested(careful):
    choice = node(
        "condition",
        "choose",
        sourceNodeId="a",
        predicate={"type": "file_absent", "path": "flag"},
        whenTrue=[request(write("flag")), request(log("true"))],
        whenFalse=[request(log("false"))],
    )
    async with client(careful) as agent:
        await agent.finish(await agent.plan(op("a", INFO), choice))
    assert logged(careful) == ["true"]


@pytest.mark.parametrize(("text", "rounds"), [("r r r $", 3), ("never", 5)])
async def test_a_loop_ends_at_its_predicate_or_at_its_cap(careful, text, rounds):
    body = [request(log("r")), request(file("read", "log"))]
    until = {"type": "result_contains", "path": "content", "value": text}
    async with client(careful) as agent:
        run = await agent.finish(
            await agent.plan(node("bounded_loop", "l", body=body, maxIterations=5, until=until))
        )
    state = run["nodes"]["l"]
    assert (run["status"], state["iterations"], len(state["taskIds"])) == (
        "verified_complete",
        rounds,
        2 * rounds,
    )
    assert logged(careful) == ["r"] * rounds


async def test_branches_run_together_and_each_in_order(site):
    # Each waits for the other, so one after the other they would never end.
    site.put("meet/.keep")

    def meet(mine, other):
        script = f"touch meet/{mine}; until [ -e meet/{other} ]; do sleep 0.01; done"
        return request(sh(script, writes=["meet"], timeoutMs=100_000))

    branches = [[meet("a", "b"), request(log("1")), request(log("2"))], [meet("b", "a")]]
    async with client(site) as agent:
        run = await agent.go(await agent.plan(node("parallel", "p", branches=branches)))
        assert len(answers(run)) == 2
        run = await agent.go(run, answers(run))
    assert (run["status"], logged(site)) == ("verified_complete", ["1", "2"])


async def test_a_failed_branch_withdraws_what_the_others_wait_for(careful):
    branches = [[request(log("a"))], [request(log("b")), request(log("c"))]]
    async with client(careful) as agent:
        run = await agent.go(await agent.plan(node("parallel", "p", branches=branches)))
        await agent.kernel.cancel(run["nodes"]["p"]["taskIds"][0], CALLER)
        run = await agent.go(run, answers(run))
    assert (run["status"], run["error"], logged(careful)) == ("failed", "workflow_task_cancelled:p", [])
    assert [task["status"] for task in tasks(careful)] == ["cancelled"] * 2


async def test_an_input_is_checked_before_anything_changes(site):
    ask = node("human_input", "ask", prompt="Where?", choices=["here", "far away"], maxLength=5)
    async with client(site) as agent:
        run = await agent.go(
            await agent.plan(ask, node("human_input", "more", "ask", prompt="And?"), op("a", INFO))
        )
        assert (run["status"], run["nodes"]["ask"]["prompt"]) == ("awaiting_input", "Where?")
        for inputs, code in (
            ({"ask": "far away"}, "workflow_input_too_long:ask"),
            ({"ask": "there"}, "workflow_input_not_a_choice:ask"),
            ({"ask": "here", "a": "x"}, "workflow_input_not_awaited:a"),
        ):
            with refused(code):
                await agent.advance(run, inputs=inputs)
        assert await agent.status(run) == run
        assert (await agent.go(run, inputs={"ask": "here"}))["nodes"]["ask"]["input"] == "here"


@pytest.mark.parametrize("done", [True, False])
async def test_a_delegation_is_believed_only_with_its_evidence(site, done):
    evidence = [
        {"type": "result_equals", "path": "value", "value": "ok"},
        {"type": "file_exists", "path": "report"},
    ]
    async with client(site) as agent:
        run = await agent.go(
            await agent.plan(
                node("delegation", "d", assignee="ana", goal="Report", requiredEvidence=evidence)
            )
        )
        assert run["nodes"]["d"]["prompt"] == "ana: Report"
        if done:
            site.put("report")
        run = await agent.go(run, inputs={"d": "ok"})
    expected = ("verified_complete", None) if done else ("failed", "workflow_delegation_unverified:d")
    assert (run["status"], run.get("error")) == expected


async def test_policy_decides_again_when_a_step_is_reached(site):
    async with client(site) as agent:
        run = await agent.plan(op("a", log("a")), op("b", INFO, "a"))
        site.use_preset("coding", mutations="deny")
        run = await agent.go(run)
    assert (run["error"], statuses(run)) == ("workflow_policy_blocked:a", {"a": "failed", "b": "pending"})
    assert "mutations_disabled" in run["nodes"]["a"]["advice"]["cause"]


async def test_a_definitions_budget_is_for_requests_that_have_none(site):
    async with client(site) as agent:
        nodes = op("a", INFO), op("b", INFO, budget={"maxRetries": 1})
        await agent.go(await agent.plan(*nodes, budget={"maxRetries": 7}))
    assert [task["request"]["budget"]["maxRetries"] for task in tasks(site)] == [7, 1]


@pytest.mark.parametrize(
    ("target", "error", "words"),
    [
        (".env", "workflow_predicate_inconclusive:c", []),
        ("../policy.json", "workflow_predicate_inconclusive:c", []),
        ("missing", None, ["false"]),
    ],
)
async def test_a_path_that_may_not_be_looked_at_is_not_a_no(site, target, error, words):
    site.put(".env", "secret")
    there = {"type": "file_exists", "path": "link"}
    choice = node("condition", "c", sourceNodeId="a", predicate=there, whenFalse=[request(log("false"))])
    async with client(site) as agent:
        run = await agent.plan(op("a", INFO), choice)
        (site.workspace / "link").symlink_to(target)
        run = await agent.go(run)
    assert (run.get("error"), logged(site)) == (error, words)


async def test_a_branch_that_fails_with_no_task_still_holds_the_others_back(site):
    branches = [[request(log("a"))], [request(log("{{output:info:missing}}"))]]
    async with client(site) as agent:
        run = await agent.go(
            await agent.plan(op("info", INFO), node("parallel", "p", "info", branches=branches))
        )
    assert (run["error"], run["nodes"]["p"]["taskIds"]) == ("workflow_reference_unresolved:p", [])
