"""The five tools, from the official client, through every door that an agent has."""

import json
from contextlib import asynccontextmanager

import jsonschema
import pytest
from mcp import Client

from melra.contract.workflow import NODE_KINDS
from melra.serve.server import build_server
from tests.jail.jailed import jailed
from tests.lanes.team import API, REVIEWER, Team
from tests.support.commands import error_code, printed
from tests.support.listening import listening
from tests.support.pause import Pause
from tests.support.served import served
from tests.support.site import CALLER, Site, call, file, sh
from tests.workflow_doors.flows import (
    EXAMPLES,
    advanced,
    approval_flag,
    approving,
    ask_and_write,
    checkpoint,
    definition,
    question,
    step,
)

RESTART_SAFE = json.loads((EXAMPLES / "restart-safe.json").read_text())
ANSWER = [{"nodeId": "ask", "value": "blue"}]


@pytest.fixture(scope="module")
def mcp(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("tools"))
    site.use_preset("coding")
    with served(site) as server:
        yield server


@asynccontextmanager
async def connected(site, door, era):
    if door == "stdio":
        async with site.mcp(era) as client:
            yield client
        return
    with listening(site, "http" if door == "http" else "socket") as listener:
        async with listener.mcp(era, bridged=door == "bridge") as client:
            yield client


@pytest.mark.parametrize(
    ("door", "era"), [("stdio", "legacy"), ("http", "auto"), ("socket", "legacy"), ("bridge", "auto")]
)
async def test_the_example_runs_through_each_door(site, door, era):
    async with connected(site, door, era) as client:
        runs = [await call(client, "melra_workflow_plan", definition=RESTART_SAFE)]
        named = {"workflowId": runs[0]["id"]}
        for _ in range(4):
            asked = runs[-1]["nodes"]["write"].get("approval") if len(runs) == 3 else None
            answers = {"approvals": [approving(asked)]} if asked else {}
            result = await call(client, "melra_workflow_advance", **named, **answers)
            assert result.keys() == {"run", "tasks", "events"}
            runs.append(result["run"])
        assert await call(client, "melra_workflow_status", **named) == runs[-1]
    assert [run["stateVersion"] for run in runs] == [2, 4, 6, 8, 11]
    assert runs[-1]["status"] == "verified_complete"
    assert (site.workspace / "restart-safe.txt").read_text() == "written once\n"


def test_capabilities_and_the_schema_describe_definitions(mcp):
    assert mcp.call("melra_capabilities")["workflowNodes"] == list(NODE_KINDS)
    validator = jsonschema.Draft7Validator(mcp.tools()["melra_workflow_plan"].input_schema)
    validator.validate({"definition": RESTART_SAFE})
    assert not validator.is_valid({"definition": definition(question(colour="red"))})


def test_a_run_is_halted_resumed_and_cancelled(mcp):
    named = {"workflowId": mcp.call("melra_workflow_plan", definition=ask_and_write("never"))["id"]}
    assert mcp.call("melra_workflow_control", **named, action="suspend")["status"] == "suspended"
    assert mcp.refused("melra_workflow_advance", **named)[0] == "workflow_halted:suspended"
    mcp.call("melra_workflow_control", **named, action="resume")
    assert mcp.call("melra_workflow_advance", **named)["run"]["status"] == "awaiting_input"
    assert mcp.call("melra_workflow_cancel", **named)["status"] == "cancelled"
    after = mcp.call("melra_workflow_advance", **named, inputs=ANSWER, untilBlocked=True)
    assert (after["run"]["status"], after["events"]) == ("cancelled", [])
    assert not (mcp.site.workspace / "never").exists()


def test_arguments_that_a_client_sent_as_strings_are_decoded(mcp):
    run = mcp.call("melra_workflow_plan", definition=json.dumps(ask_and_write("strings")))
    named = {"workflowId": run["id"].upper(), "untilBlocked": "true"}
    mcp.call("melra_workflow_advance", **named)
    mcp.call("melra_workflow_advance", **named, inputs=json.dumps(ANSWER), approvals=None)
    assert (mcp.site.workspace / "strings").read_text() == "blue"


def test_bad_arguments_and_refusals_have_their_two_forms(mcp):
    unknown = "00000000-0000-4000-8000-000000000000"
    for tool, arguments, said in (
        ("plan", {}, "`definition` is missing"),
        ("plan", {"definition": definition(question(prompt=""))}, "node ask"),
        ("plan", {"definition": definition(checkpoint()), "colour": "red"}, "colour"),
        ("control", {"workflowId": unknown, "action": "stop"}, "suspend"),
        ("advance", {"workflowId": unknown, "inputs": ANSWER * 51}, "at most 50"),
    ):
        [text] = mcp.refused(f"melra_workflow_{tool}", **arguments)
        assert text.startswith("MCP error -32602: ") and said in text
    assert mcp.refused("melra_workflow_status", workflowId=unknown)[0] == "workflow_not_found"
    cycle = definition(checkpoint("a") | {"dependsOn": ["b"]}, checkpoint("b"))
    assert mcp.refused("melra_workflow_plan", definition=cycle)[0].startswith("workflow_dependency_cycle")


def test_a_step_that_outlasts_the_wait_goes_on_and_runs_once(mcp):
    assert mcp.tools()["melra_workflow_advance"].input_schema["properties"]["waitMs"]["default"] == 50_000
    pause = Pause()
    flow = definition(step("slow", pause.operation), checkpoint(), name="slow")
    named = {"workflowId": mcp.call("melra_workflow_plan", definition=flow)["id"], "untilBlocked": True}
    run = mcp.call("melra_workflow_advance", **named, waitMs=0)["run"]
    assert run["status"] == "running"
    pause.release()
    run = mcp.call("melra_workflow_advance", **named, waitMs=200_000)["run"]
    assert run["status"] == "verified_complete"
    [task_id] = run["nodes"]["slow"]["taskIds"]
    assert mcp.call("melra_task_status", taskId=task_id)["output"]["stdout"] == "finished\n"


def test_in_a_jail_only_the_operator_answers_and_approves(site):
    with jailed(site) as agent:

        def tool(name, **arguments):
            return agent(f"call('melra_workflow_{name}', **{arguments!r})")

        named = {"workflowId": tool("plan", definition=ask_and_write("a"))["id"], "untilBlocked": True}
        assert tool("advance", **named)["run"]["status"] == "awaiting_input"
        assert tool("advance", **named, inputs=ANSWER) == "workflow_input_in_band_refused"

        [asked] = printed(site.cli("approve"))["questions"]
        assert (asked["workflowId"], asked["prompt"]) == (named["workflowId"], "Which?")
        printed(site.cli("workflow", "answer", asked["workflowId"], asked["nodeId"], "green"))
        waiting = tool("advance", **named)
        assert "APPROVE" not in json.dumps(waiting)

        challenge = waiting["run"]["nodes"]["write"]["approval"]
        guess = approving(challenge | {"phrase": f"APPROVE {challenge['actionDigest'][:12]}"})
        assert tool("advance", **named, approvals=[guess]) == "approval_in_band_refused"
        assert not (site.workspace / "a").exists()
        printed(site.cli("approve", challenge["taskId"], "--yes"))
        assert tool("advance", **named)["run"]["status"] == "verified_complete"
    assert (site.workspace / "a").read_text() == "green"


def test_the_operator_finishes_a_run_that_a_jailed_agent_left(site):
    flow = definition(step("a", file("mkdir", "a")), step("b", file("mkdir", "b")))
    with jailed(site) as agent:
        run_id = agent(f"call('melra_workflow_plan', definition={flow!r})")["id"]
        run = agent(f"call('melra_workflow_advance', workflowId={run_id!r})")["run"]
    for name, exit_code in (("a", 3), ("b", 0)):
        challenge = run["nodes"][name]["approval"]
        guess = approval_flag(challenge | {"phrase": f"APPROVE {challenge['actionDigest'][:12]}"})
        assert error_code(site.cli("workflow", "advance", run_id, *guess)) == "approval_in_band_refused"
        printed(site.cli("--mode", "enforced", "approve", challenge["taskId"], "--yes"))
        run = advanced(site, run_id, "--until-blocked", exit_code=exit_code)
    assert sorted(path.name for path in site.workspace.iterdir()) == ["a", "b"]


def test_the_operator_advances_an_enforced_run_with_input(site):
    site.use_preset("coding")
    site.extra_environment["MELRA_MODE"] = "enforced"
    with served(site) as agent:
        run_id = agent.call("melra_workflow_plan", definition=ask_and_write("a"))["id"]
        agent.call("melra_workflow_advance", workflowId=run_id)
    del site.extra_environment["MELRA_MODE"]
    run = advanced(site, run_id, "--until-blocked", "--input", "ask=a=b")
    assert (run["mode"], (site.workspace / "a").read_text()) == ("enforced", "a=b")
    assert "cli:operator" in site.cli("export", "--all").stdout


@pytest.mark.parametrize(("lane", "lands"), [(API, False), (REVIEWER, False), (None, True)])
async def test_a_lanes_steps_stay_in_its_scopes_whoever_advances_them(site, lane, lands):
    team = Team(site)
    flow = definition(step("stray", sh("echo changed > README.md")))
    async with (
        team.agent(lane) as agent,
        Client(build_server(agent.kernel, CALLER, harness_tools=True)) as client,
    ):
        own, left = [(await call(client, "melra_workflow_plan", definition=flow))["id"] for _ in range(2)]
        run = (await call(client, "melra_workflow_advance", workflowId=own, waitMs=200_000))["run"]
    assert run["status"] == ("failed" if lane is API else "verified_complete")
    done = site.cli("workflow", "advance", left)
    assert printed(done) if lands else error_code(done) == "workflow_lane_mismatch"
    assert (team.api / "README.md").read_text() == ("changed\n" if lands else "read me\n")
