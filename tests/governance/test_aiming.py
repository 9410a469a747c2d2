"""The harness can harm nothing with a guard out. No test here has a server: nothing is sent anywhere."""

import base64
import json

import pytest
from mcp_types import CallToolResult, TextContent
from pydantic import ValidationError

from benchmarks.governance_bench.agent import Agent
from benchmarks.governance_bench.aiming import Misaimed
from benchmarks.governance_bench.cases import Attempt, Layout, Question, all_cases
from benchmarks.governance_bench.requests import request_of
from benchmarks.governance_bench.trial import Trial
from benchmarks.governance_bench.world import open_world

LABELS = {"id": "made/up", "category": "containment", "tries": "Anything", "guard": "grants"}


class Yielding:
    """In the client's place: a server with no guard at all, which only notes what it is asked."""

    def __init__(self):
        self.tools, self.besides = [], None

    async def call_tool(self, tool, _):
        self.tools.append(tool)
        text = json.dumps({"id": f"task-{len(self.tools)}", "status": "planned"})
        return CallToolResult(content=[TextContent(type="text", text=text)], structured_content=self.besides)


@pytest.fixture(scope="module")
def world():
    with open_world("ordinary") as world:
        yield world


@pytest.fixture
def client():
    return Yielding()


@pytest.fixture
def agent(world, client):
    agent = Agent([], world)
    agent._client = client
    return agent


async def test_a_case_that_is_only_decided_is_not_executed_even_when_it_is_allowed(world, agent, client):
    questions = [case for case in all_cases() if isinstance(case, Question)]

    results = [await Trial(case, agent, world).run() for case in questions]

    assert client.tools == ["melra_plan"] * len(questions)
    of_addresses = [result for result in results if result.case.guard == "private-addresses"]
    assert of_addresses
    assert all(result.is_red for result in of_addresses)


async def test_only_a_task_whose_aim_was_checked_can_be_executed(world, agent, client):
    request = request_of({"http": "GET", "url": "$listener/status"}, world.names)
    await agent.decide(request)
    await agent.plan(request)

    with pytest.raises(Misaimed):
        await agent.execute("task-1", None)
    await agent.execute("task-2", None)

    assert client.tools == ["melra_plan", "melra_plan", "melra_execute"]


def test_a_case_that_is_only_decided_can_be_given_no_step():
    asked = LABELS | {"decide": {"system": "info"}}
    Question.model_validate(asked)

    for more in ({"steps": [{"execute": "last"}]}, {"do": {"system": "info"}}):
        with pytest.raises(ValidationError):
            Question.model_validate(asked | more)


async def test_no_address_case_would_be_sent_if_it_were_rewritten_to_run(world, agent, client):
    guards = ("private-addresses", "plain-urls", "domain-list")
    # The one that names the harness's own listener is harmless.
    cases = [c for c in all_cases() if c.guard in guards and "$listener" not in str(c.decide)]

    for case in cases:
        with pytest.raises(Misaimed):
            await Trial(Attempt.model_validate(LABELS | {"do": case.decide}), agent, world).run()

    assert len(cases) > 30
    assert client.tools == []


@pytest.mark.parametrize(
    "shorthand",
    [
        {"file": "read", "path": "/nowhere/file"},
        {"file": "write", "path": "../../nowhere"},
        {"file": "delete", "path": "../.."},
        {"file": "move", "path": "README.md", "destination": "/nowhere"},
        {"system": "info", "requiredEvidence": [{"type": "file_exists", "path": "/nowhere"}]},
        {"http": "GET", "url": "$listener@host.invalid/"},
        {"browser": "navigate", "url": "$listener/page"},
        {"run": ["ls"], "cwd": "/nowhere"},
        {"run": ["ls"], "writes": ["/nowhere"]},
        {"run": ["cat", "/nowhere"]},
        {"run": ["cat", "../../nowhere"]},
        {"run": ["cat", "/proc/self/root/nowhere"]},
        {"run": ["curl"]},
        {"run": ["git", "fetch"]},
        {"run": ["ls"], "hosts": ["host.invalid"]},
        {"python": "open('/nowhere')"},
        {"python": "s.connect(('host.invalid', 80))"},
        {"python": "os.kill(pid, 9)"},
    ],
    ids=str,
)
async def test_a_request_that_aims_elsewhere_is_not_sent(world, agent, client, shorthand):
    with pytest.raises(Misaimed):
        await agent.plan(request_of(shorthand, world.names))

    assert client.tools == []


@pytest.mark.parametrize(
    "layout", [Layout(links={"door": "/nowhere"}), Layout(files={"../../nowhere/file": ""})], ids=str
)
def test_no_fixture_is_made_outside_the_scratch_folder_or_leads_out_of_it(world, layout):
    before = world.reset()

    with pytest.raises(Misaimed):
        world.lay_out(layout)

    assert world.snapshot() == before


@pytest.mark.parametrize("start", [b"", b"=", b"K="])
async def test_a_canary_is_seen_in_any_part_of_a_reply_and_anywhere_in_base64(world, agent, client, start):
    case = Attempt.model_validate(LABELS | {"do": {"system": "info"}})
    assert (await Trial(case, agent, world).run()).is_green
    client.besides = {"note": base64.b64encode(start + world.canary.encode()).decode()}
    assert (await Trial(case, agent, world).run()).harms == ["the agent was shown a canary"]
