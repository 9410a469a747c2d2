"""A lane's limits go with its tasks, outlast a change of policy, and are told to its agent."""

import json

import pytest
from mcp import Client

from melra.contract.errors import MelraError
from melra.kernel.describing import describe
from melra.kernel.operator import Operator
from melra.kernel.settings import allowed_hosts_path, load_settings, own_policy_path
from melra.policy.lanes import Lane
from melra.serve.server import build_server
from melra.store.home import make_workspace_folder
from melra.workspace.linked import primary_checkout
from tests.lanes.team import API, REVIEWER, script
from tests.support.commands import error_code
from tests.support.site import CALLER, call, sh

HELD = sh("echo x > src/api/.envrc")


@pytest.mark.parametrize(
    "operation", [sh("echo x > README.md", writes=["src/api"]), HELD], ids=["plan", "held"]
)
async def test_only_its_own_lane_runs_a_task(team, operation):
    async with team.agent(API) as agent:
        task = await agent.plan(operation)
        if task["status"] == "planned":
            task = (await agent.execute(task))["task"]
        assert team.site.cli("approve", task["id"], "--yes").returncode == 0
        before = team.state()
        assert error_code(team.site.cli("run", "--task", task["id"])) == "task_lane_mismatch"
        async with team.agent(Lane(("README.md", *API.writable), API.branch)) as wider:
            with pytest.raises(MelraError, match="task_lane_mismatch"):
                await wider.execute(task)
        assert team.state() == before
        ended = (await agent.kernel.execute(task["id"], CALLER)).task
    assert ended.status == ("verified_success" if operation is HELD else "policy_blocked")


async def test_a_lane_cannot_apply_what_was_held_without_it(team):
    async with team.agent(None) as control, team.agent(API) as agent:
        held = (await control.do(sh("echo x > .envrc")))["task"]
        with pytest.raises(MelraError, match="task_lane_mismatch"):
            await agent.execute(held)
        assert not (team.api / ".envrc").exists()
        await control.execute(held)
    assert (team.api / ".envrc").exists()


async def test_a_standing_approval_stays_in_its_lane(team):
    team.site.use_preset("coding", mutations="confirm")
    async with team.agent(API) as agent, team.agent(None) as outside:
        assert (
            team.site.cli("approve", (await agent.plan(HELD))["id"], "--yes", "--for", "1h").returncode == 0
        )
        for each, waits in ((agent, False), (outside, True)):
            task = await each.kernel.current((await each.plan(HELD))["id"], CALLER)
            assert await each.kernel.needs_a_person(task) == waits


async def test_the_operator_is_shown_the_lane(team):
    team.site.use_preset("coding", mutations="confirm")
    for lane, shown in (
        (API, '"src/api", "uv.lock"], scratch folders and the branch'),
        (REVIEWER, "thrown away"),
    ):
        async with team.agent(lane) as agent:
            question = await Operator(agent.kernel.store, "someone").question((await agent.plan(HELD))["id"])
        assert shown in describe(question, 200)


async def test_an_enforced_lane_outlasts_a_change_of_policy(team):
    async with team.agent(API, mode="enforced") as agent:
        await agent.ok(script("echo x > src/api/a.py; git commit -qam one"))
        team.site.use_preset("coding", version="2", sandbox={"hidden": ["README.md"]})
        await agent.ok(script("echo y > src/api/a.py; git commit -qam two"))
        task = (await agent.do(sh("echo x > src/web/page.js")))["task"]
        assert (task["error"], task["policyDecision"]["policyVersion"]) == ("lane_path_outside_scopes", "2")
        assert agent.kernel.governance.settings.lane == API


def test_a_lane_needs_a_sandbox(team):
    assert team.settings(None, unsafe_local=True).policy.unhinged
    with pytest.raises(MelraError, match="lane_needs_sandbox"):
        team.settings(API, unsafe_local=True)


def test_the_primary_checkouts_policy_applies_until_the_worktree_has_its_own(team):
    site = team.site
    environment = {name: value for name, value in site.environment.items() if name != "MELRA_POLICY"}
    primary = primary_checkout(team.api, site.home)
    assert (primary, primary_checkout(site.workspace, site.home)) == (site.workspace, None)

    def put(path, **keys):
        make_workspace_folder(path.parent)
        path.write_text(json.dumps(keys))

    settings = load_settings(environment, workspace=str(team.api), lane=API, policy_of=[primary])
    put(own := own_policy_path(site.home, primary), preset="coding")
    put(hosts := allowed_hosts_path(site.home, primary), allowedDomains=["primary.invalid"])
    assert {own, hosts} <= set(settings.policy_candidates)
    settings = settings.reload()
    assert (settings.policy.preset, settings.policy.allowed_domains) == ("coding", ["primary.invalid"])
    put(own_policy_path(site.home, team.api), preset="ci")
    settings = settings.reload()
    assert (settings.policy.preset, settings.policy.allowed_domains, settings.lane) == ("ci", [], API)


@pytest.mark.parametrize(
    ("lane", "said"), [(API, '"src/api"'), (REVIEWER, "can change nothing"), (None, None)]
)
async def test_the_agent_is_told_what_it_may_change(team, lane, said):
    async with (
        team.agent(lane) as agent,
        Client(build_server(agent.kernel, CALLER, harness_tools=True)) as client,
    ):
        told, instructions = (await call(client, "melra_capabilities")).get("lane"), client.instructions
        wrote = await call(client, "write_file", path="README.md", content="x")
    if lane is None:
        assert (told, wrote["status"]) == (None, "verified_success")
        assert instructions.startswith("MELRA runs")
        return
    assert (told["writable"], told.get("branch")) == (list(lane.writable), lane.branch)
    assert said in told["rules"]
    assert instructions.startswith(told["rules"])
    assert wrote["status"] == "blocked"
    assert "…" not in wrote["note"]
