"""Who may answer a run, and who may see it."""

import json
from dataclasses import replace
from functools import partial

import pytest

from melra.contract.request import Principal
from melra.contract.task import Challenge
from melra.kernel.caller import Caller
from melra.kernel.operator import Operator
from melra.workflows import service
from melra.workflows.operator import WorkflowOperator
from tests.approvals.helpers import ALICE, BOB, enforce
from tests.support.records import chain, refused
from tests.support.site import file, sh
from tests.support.workflows import INFO, Client, client, log, logged, node, op

ASKS = (
    node("human_input", "ask", prompt="Which?", choices=["a", "b"]),
    node("delegation", "hand", "ask", assignee="ana", goal="Look"),
    node("approval", "gate", "hand", forNodeId="act"),
    op("act", log("{{output:ask:value}}"), "gate"),
)


async def test_in_enforced_mode_only_the_operator_answers_and_approves(site):
    async with client(enforce(site)) as agent:
        desk, operator = (
            WorkflowOperator(agent.kernel.store, "cli:olga"),
            Operator(agent.kernel.store, "cli:olga"),
        )
        run = await agent.plan(*ASKS)
        with refused("workflow_input_not_awaited:ask"):
            await desk.answer(run["id"], "ask", "a")
        for name, value in ("ask", "a"), ("hand", "done"):
            run = await agent.go(run)
            with refused("workflow_input_in_band_refused"):
                await agent.advance(run, inputs={name: value})
            assert [question.node_id for question in await desk.questions()] == [name]
            await desk.answer(run["id"], name, value)
            assert await desk.questions() == []
        with refused("workflow_input_already_given:ask"):
            await desk.answer(run["id"], "ask", "b")

        advanced = await agent.advance(run, until_blocked=True)
        said = json.dumps([advanced, await agent.status(run)])
        assert "APPROVE" not in said
        assert "phrase" not in said
        asked = Challenge.model_validate(advanced["run"]["nodes"]["gate"]["approval"])
        with refused("approval_in_band_refused"):
            await agent.advance(run, [{"approvalId": asked.approval_id, "phrase": asked.phrase}])
        assert ((await agent.go(run))["status"], logged(site)) == ("awaiting_approval", [])
        await operator.approve(await operator.question(asked.task_id))
        assert ((await agent.go(run))["status"], logged(site)) == ("verified_complete", ["a"])
    signed = [(each["decision"], each.get("nodeId"), each["approver"]) for each in chain(site, "decision")]
    assert signed == [
        ("answer", "ask", "cli:olga"),
        ("answer", "hand", "cli:olga"),
        ("approve", None, "cli:olga"),
    ]


async def test_in_developer_mode_the_agent_answers_and_still_no_event_has_a_phrase(site):
    async with client(site) as agent:
        run = await agent.go(await agent.plan(*ASKS), inputs={"ask": "b", "hand": "done"})
        assert run["nodes"]["gate"]["approval"]["phrase"].startswith("APPROVE")
        assert "APPROVE" not in json.dumps(
            [each.to_json() for each in await agent.workflows.events_after(run["id"])]
        )
        assert "APPROVE" not in json.dumps(
            (await agent.workflows.status(run["id"])).present(with_phrase=False)
        )
        await agent.finish(run)
    assert logged(site) == ["b"]


async def test_an_enforced_run_cannot_be_answered_through_a_developer_supervisor(site):
    async with client(enforce(site)) as agent:
        run = await agent.go(await agent.plan(*ASKS))
    site.extra_environment.clear()
    async with client(site) as agent:
        with refused("workflow_mode_mismatch"):
            await agent.advance(run, inputs={"ask": "a"})


@pytest.mark.parametrize(
    ("planned", "advanced", "claimed"),
    [("user", "user", "user"), ("none", "user", "none"), ("user", "none", "none")],
)
async def test_a_receipt_claims_only_a_boundary_that_the_planner_was_behind(site, planned, advanced, claimed):
    async with client(site) as agent:
        run = await Client(agent.kernel, replace(ALICE, boundary=planned)).plan(op("a", INFO))
        await Client(agent.kernel, replace(ALICE, boundary=advanced)).go(run)
    assert [receipt["boundary"] for receipt in chain(site, "receipt")] == [claimed]


async def test_a_run_is_its_owners_and_its_workspaces_alone(site):
    async def finds_nothing(stranger):
        runs = stranger.workflows
        for call in (
            *(runs.status, runs.advance, runs.cancel, runs.definition, runs.events_after, runs.starting_with),
            partial(runs.control, action="pause"),
        ):
            with refused("workflow_not_found"):
                await call(run["id"])
        assert (await runs.latest(), await runs.counts()) == ([], {})
        # Nor does its definition stand in the way of theirs.
        await stranger.plan(op("other", INFO))

    async with client(site) as agent:
        alice = Client(agent.kernel, ALICE)
        run = await alice.plan(op("a", INFO))
        await finds_nothing(Client(agent.kernel, BOB))
        assert (await alice.workflows.starting_with(run["id"][:8].upper())).state_version == 2
    (site.folder / "elsewhere").mkdir()
    site.extra_environment["MELRA_WORKSPACE"] = str(site.folder / "elsewhere")
    async with client(site) as agent:
        await finds_nothing(Client(agent.kernel, ALICE))


async def test_an_oauth_client_heads_the_identity_of_every_step_whoever_advances(site):
    async with client(site) as agent:
        signed_in = Client(agent.kernel, Caller("oauth:1", client=Principal(kind="harness", id="app#1")))
        await Client(agent.kernel, Caller("oauth:1")).go(await signed_in.plan(op("a", INFO)))
    assert [each["principal"] for each in chain(site, "receipt")] == ["harness:app#1/agent:local"]


async def test_a_shared_supervisor_limits_each_callers_open_runs(site, monkeypatch):
    monkeypatch.setattr(service, "MAX_OPEN_RUNS", 2)
    async with client(site) as agent:
        alice = Client(agent.kernel, ALICE)
        first, _ = [await alice.plan(op("a", INFO)) for _ in range(2)]
        with refused("too_many_open_workflows"):
            await alice.plan(op("a", INFO))
        await Client(agent.kernel, BOB).plan(op("a", INFO))
        await alice.go(first)
        await alice.plan(op("a", INFO))


async def test_a_run_is_not_advanced_under_another_policy_file(site):
    """Or its owner would read, in a step's output, what only the other policy lets be read."""
    site.put(".env", "secret")
    site.put("name", ".env")
    nodes = op("a", file("read", "name")), op("b", file("read", "{{output:a:content}}"), "a")
    async with client(site) as agent:
        run = await agent.plan(*nodes)
    site.extra_environment["MELRA_POLICY"] = ""
    async with client(site) as operator:
        with refused("workflow_policy_mismatch"):
            await operator.go(run)
        # A run of its own follows the workspace to a new policy file.
        own = await operator.plan(*nodes)
        (site.home / "policy.json").write_text("{}")
        assert (await operator.go(own))["status"] == "verified_complete"
    site.extra_environment.clear()
    async with client(site) as agent:
        assert (await agent.go(run))["error"] == "workflow_policy_blocked:b"


async def test_a_run_is_advanced_with_no_policy_only_if_it_was_planned_so(site):
    outside = site.folder / "outside"
    step = op("a", sh(f"touch {outside}"))
    async with client(site) as agent:
        run = await agent.plan(step)
    site.extra_environment["MELRA_UNHINGED"] = "1"
    async with client(site) as operator:
        with refused("workflow_policy_mismatch"):
            await operator.go(run)
        assert not outside.exists()
        own, left = await operator.plan(step), await operator.plan(op("a", INFO), id="left")
        await operator.go(own)
        assert outside.exists()
    site.extra_environment.clear()
    async with client(site) as agent:
        assert (await agent.go(left))["status"] == "verified_complete"
