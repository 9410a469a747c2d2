"""In developer mode the person is asked through their client, in both eras of the protocol."""

import json
from contextlib import asynccontextmanager

import mcp_types as types
import pytest
from mcp import Client, StdioServerParameters

from tests.approvals.helpers import HELD, enforce, write
from tests.support.records import chain, tasks
from tests.support.site import MELRA, call

YES = types.ElicitResult(action="accept", content={"approve": True})
NO = types.ElicitResult(action="accept", content={"approve": False})
EMPTY = types.ElicitResult(action="accept", content={})
DECLINE, CANCEL = types.ElicitResult(action="decline"), types.ElicitResult(action="cancel")
ERAS = pytest.mark.parametrize("era", ["legacy", "auto"])


class Person:
    def __init__(self):
        self.answers = []
        self.asked = []

    async def __call__(self, _context, question):
        self.asked.append(question.message)
        return self.answers.pop(0)


@asynccontextmanager
async def at_a_client(site, era):
    environment, person = {"MELRA_HARNESS_TOOLS": "1", **site.environment}, Person()
    server = StdioServerParameters(command=MELRA, args=["serve"], env=environment)
    async with Client(server, mode=era, elicitation_callback=person) as client:
        yield client, person


@ERAS
async def test_the_persons_answer_decides(developer_site, era):
    site = developer_site
    target = site.put("a.txt", "old\n")

    async def outcome(answer, content):
        person.answers = [answer]
        return await call(client, "write_file", path="a.txt", content=content)

    async with at_a_client(site, era) as (client, person):
        assert (await outcome(YES, "new\n"))["status"] == "verified_success"
        assert "  | -old\n  | +new\n" in person.asked[0]
        for refusal in (NO, DECLINE):
            assert (await outcome(refusal, "denied"))["error"] == "approval_denied"
        for silence in (CANCEL, EMPTY):
            asked = await outcome(silence, "by phrase")
            assert (asked["status"], target.read_text()) == ("approval_required", "new\n")
        await call(client, "approve", taskId=asked["taskId"], phrase=asked["phrase"])
        assert target.read_text() == "by phrase"
        assert (await outcome(YES, "long\n" * 2000))["status"] == "approval_required"
        assert len(person.asked) == 5

        planned = await call(client, "melra_plan", goal="test", operation=write())
        person.answers = [CANCEL, YES]
        refusal = await client.call_tool("melra_execute", {"taskId": planned["id"]})
        assert refusal.content[0].text == "approval_required"
        assert (await call(client, "melra_execute", taskId=planned["id"]))["receipt"]["success"]

        person.answers = [YES, YES]
        done = await call(client, "run_command", command="python3", args=["-c", HELD])
        assert (done["status"], (site.workspace / "runs").read_text()) == ("verified_success", "x")
        assert "b/.mcp.json" in person.asked[-1]

        person.answers = [YES, CANCEL]
        held = await call(client, "run_command", command="python3", args=["-c", HELD.replace("{}", "[]")])
        assert (held["paths"], "+[]" in held["diff"]) == ([".mcp.json"], True)
        await call(client, "approve", taskId=held["taskId"], phrase=held["phrase"])
        assert (site.workspace / "runs").read_text() == "xx"
    assert len(tasks(site)) == 9
    approvals = [receipt["policyDecision"]["approval"] for receipt in chain(site, "receipt")]
    assert [each["channel"] for each in approvals] == ["elicitation", "in_band", *["elicitation"] * 3]
    assert approvals[0]["approver"].startswith("mcp:")


@ERAS
@pytest.mark.parametrize("why_not", ["enforced", "turned off", "no capability"])
async def test_nobody_is_asked(developer_site, era, why_not):
    site = enforce(developer_site) if why_not == "enforced" else developer_site
    if why_not == "no capability":
        async with site.mcp(era) as client:
            asked = await call(client, "write_file", path="a.txt", content="")
    else:
        site.extra_environment["MELRA_ELICITATION"] = "0" if why_not == "turned off" else "1"
        async with at_a_client(site, era) as (client, person):
            person.answers = [YES]
            asked = await call(client, "write_file", path="a.txt", content="")
        assert person.asked == []
    assert (asked["status"], "phrase" in asked) == ("approval_required", why_not != "enforced")


async def test_an_answer_counts_once_and_only_for_its_own_question(developer_site):
    site = developer_site

    async def send(path, tool="write_file", **answer):
        arguments = {"path": path, "content": ""} if tool == "write_file" else {"path": path}
        return await client.session.call_tool(tool, arguments, allow_input_required=True, **answer)

    async def answered(path, state, tool="write_file"):
        return (await send(path, tool, request_state=state, input_responses={"approve": YES})).content[0].text

    async with at_a_client(site, "auto") as (client, _):
        unasked = await send("unasked.txt", input_responses={"approve": YES})
        assert isinstance(unasked, types.InputRequiredResult)
        assert (
            await answered("unasked.txt", unasked.request_state, "delete_file") == "approval_question_unknown"
        )
        assert await answered("unasked.txt", "made up") == "approval_question_unknown"

        state = (await send("shown.txt")).request_state
        assert json.loads(await answered("swapped.txt", state))["status"] == "verified_success"
        assert await answered("shown.txt", state) == "approval_question_unknown"
    assert [path.name for path in site.workspace.iterdir()] == ["shown.txt"]
    assert len(tasks(site)) == 2
