"""What is refused at plan time. Each refusal names its node, and stores nothing."""

import pytest

from melra.contract.errors import MelraError
from melra.contract.workflow import MAX_NODES
from tests.support.records import refused, sql
from tests.support.site import command, file, http, request
from tests.support.workflows import INFO, client, node, op, undo, write

EXIT = {"type": "exit_code", "value": 0}
SAVE = node("checkpoint", "save")


def chain(length):
    return [node("checkpoint", f"n{each}", *([f"n{each - 1}"] if each else [])) for each in range(length)]


def gate(*after, name="x"):
    return node("approval", name, *after, forNodeId="a")


def loops(count):
    return [node("bounded_loop", f"l{n}", body=[request(INFO)] * 50, maxIterations=100) for n in range(count)]


REFUSED = [
    ("workflow_node_id_duplicate", "x", [op("x", INFO), op("x", INFO)]),
    ("workflow_dependency_cycle", "x", [op("a", INFO, "x"), op("x", INFO, "a"), op("b", INFO, "a")]),
    ("workflow_dependency_cycle", "n", [node("checkpoint", "n0", "n499"), *chain(MAX_NODES)[1:]]),
    ("workflow_dependency_missing:x:gone", "x", [op("x", INFO, "gone")]),
    ("workflow_node_self_dependency:x", "x", [op("x", INFO, "x")]),
    ("workflow_approval_target_missing:x", "x", [gate()]),
    ("workflow_approval_must_precede_target:x", "x", [gate(), op("a", INFO)]),
    ("workflow_approval_must_precede_target:x", "x", [gate(), op("b", INFO, "x"), op("a", INFO, "x", "b")]),
    ("workflow_approval_duplicate:x", "x", [gate(name="g"), gate(), op("a", INFO, "g", "x")]),
    ("workflow_compensation_target_missing:x", "x", [undo("x", "gone", INFO)]),
    ("workflow_compensation_target_not_operation:x", "x", [SAVE, undo("x", "save", INFO)]),
    ("workflow_condition_source_missing:x", "x", [node("condition", "x", sourceNodeId="a", predicate=EXIT)]),
    (
        "workflow_condition_source_not_operation:x",
        "x",
        [SAVE, node("condition", "x", sourceNodeId="save", predicate=EXIT)],
    ),
    ("workflow_too_large:n500", "n500", chain(MAX_NODES + 1)),
    ("workflow_too_large:l2", "l2", loops(3)),
    ("workflow_too_large:w19", "w19", [op(f"w{n}", write("a", "x" * 200_000)) for n in range(21)]),
    ("request_invalid", "x", [SAVE, node("bounded_loop", "x", body=[request(INFO)], maxIterations=101)]),
    ("request_invalid", "x", [op("x", {"kind": "file", "action": "read"})]),
    ("request_invalid", "x", [op("x", INFO | {"size": float("nan")})]),
    ("workflow_idempotency_key_refused:x", "x", [op("x", INFO, idempotencyKey="k")]),
    ("workflow_policy_blocked:x", "x", [op("x", command("curl"))]),
    ("workflow_policy_blocked:x", "x", [op("a", INFO), op("x", command("curl", "{{output:a:arch}}"), "a")]),
    ("workflow_policy_blocked:x", "x", [op("a", INFO), op("x", write("../up", "{{output:a:arch}}"), "a")]),
    ("workflow_policy_blocked:x", "x", [op("a", INFO), undo("x", "a", write("../up"))]),
    ("workflow_policy_blocked:x", "x", [op("x", http("http://localhost:9/"))]),
    ("workflow_policy_blocked:x", "x", [op("x", INFO, constraints=["be nice"])]),
    (
        "verification_path_outside_workspace",
        "x",
        [
            node(
                "delegation",
                "x",
                assignee="a",
                goal="g",
                requiredEvidence=[{"type": "file_exists", "path": "/etc"}],
            )
        ],
    ),
    ("workflow_reference_invalid:x", "x", [op("x", write("a", "{{output:gone:size}}"))]),
    ("workflow_reference_invalid:x", "x", [op("a", INFO), op("x", write("a", "{{output:a:arch}}"))]),
    ("workflow_reference_invalid:x", "x", [op("a", INFO), op("x", write("a", "{{output:a:arch|up}}"), "a")]),
    ("workflow_reference_invalid:x", "x", [SAVE, op("x", write("a", "{{output:save:size}}"), "save")]),
]


async def test_a_bad_definition_is_refused_naming_its_node(careful):
    careful.set_policy(allowLocalhost=False, allowedDomains=[])
    async with client(careful) as agent:
        for code, name, nodes in REFUSED:
            with refused(code) as caught:
                await agent.plan(*nodes)
            assert f" {name}" in caught.value.cause, code
    for table in ("workflow_runs", "workflow_definitions", "tasks"):
        assert not sql(careful, f"SELECT * FROM {table}")


async def test_the_largest_definitions_are_taken(site):
    async with client(site) as agent:
        assert (await agent.plan(*loops(2), id="loops"))["status"] == "planned"
        run = await agent.go(await agent.plan(*reversed(chain(MAX_NODES))))
    assert (run["status"], run["stateVersion"]) == ("verified_complete", 2 * MAX_NODES + 4)


async def test_a_request_nested_without_end_is_refused(site):
    async with client(site) as agent:
        for depth in (100, 400, 900, 5000):
            nested = []
            for _ in range(depth):
                nested = [nested]
            with refused("request_invalid"):
                await agent.plan(op("x", INFO | {"deep": nested}))


async def test_what_an_earlier_step_may_make_is_not_missed_at_plan_time(site):
    async with client(site) as agent:
        nodes = op("make", write("new")), op("move", file("move", "new", destination="moved"), "make")
        assert (await agent.go(await agent.plan(*nodes)))["status"] == "verified_complete"


async def test_an_approval_node_is_refused_where_nobody_is_asked(site):
    site.use_preset("ci")
    async with client(site) as agent:
        await agent.plan(op("a", INFO), id="control")
        with pytest.raises(MelraError, match=r"workflow_policy_blocked:a.*approval_unavailable"):
            await agent.plan(gate(), op("a", INFO, "x"))


async def test_a_stored_definition_starts_a_new_run_and_cannot_be_changed(site):
    nothing = {"type": "result_equals", "path": "a", "value": None}
    nodes = (
        op("a", INFO, requiredEvidence=[nothing]),
        node("condition", "c", sourceNodeId="a", predicate=nothing),
    )
    async with client(site) as agent:
        assert (await agent.plan(*nodes))["id"] != (await agent.plan(*nodes))["id"]
        with refused("workflow_definition_conflict"):
            await agent.plan(SAVE)
        await agent.plan(SAVE, version=2)
