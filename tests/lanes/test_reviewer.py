"""A reviewer reads and runs commands, and changes nothing."""

import pytest

from tests.lanes.team import REVIEWER, script
from tests.support.jobs import start
from tests.support.site import command, file, http, sh

READ_ONLY = "lane_read_only"


@pytest.mark.parametrize(
    "operation",
    [
        file("write", "src/api/a.py", content="x"),
        file("mkdir", "node_modules"),
        file("delete", "README.md"),
        start("true"),
        sh("echo x > README.md", writes=["README.md"]),
    ],
    ids=["write", "scratch", "delete", "job", "direct"],
)
async def test_no_change_is_even_planned(team, operation):
    await team.refuses(REVIEWER, operation, READ_ONLY, at_plan=True)


async def test_nothing_is_undone(team):
    async with team.agent(None) as writer:
        wrote = await writer.ok(file("write", "README.md", content="theirs"))
    undo = {"kind": "history", "action": "undo", "taskId": wrote["task"]["id"]}
    await team.refuses(REVIEWER, undo, READ_ONLY, at_plan=True)


async def test_nothing_is_sent_that_could_change_the_world(team):
    """These are only planned."""
    credential = {"source": {"env": "TOKEN"}, "inject": {"header": "X-Token"}, "hosts": ["private.invalid"]}
    team.site.use_preset("coding", allowLocalhost=True, credentials={"token": credential})
    check = {
        "type": "http_resource_matches",
        "url": "https://private.invalid/",
        "path": "status",
        "value": 200,
    }
    requests = [
        (sh("true", hosts=["open.invalid"]), []),
        (sh("true", ports=[8123]), []),
        (sh("true", hosts=["private.invalid"], credentials=["token"]), []),
        (http("https://open.invalid/", "POST"), []),
        (http("https://private.invalid/"), []),
        (sh("true"), [check]),
    ]
    async with team.agent(REVIEWER) as reviewer, team.agent(None) as control:
        for operation, evidence in requests:
            refused = await reviewer.plan(operation, requiredEvidence=evidence)
            assert (refused["status"], refused["policyDecision"]["reason"]) == ("policy_blocked", READ_ONLY)
            assert (await control.plan(operation, requiredEvidence=evidence))["status"] != "policy_blocked"
        assert (await reviewer.plan(http("https://open.invalid/")))["status"] != "policy_blocked"


async def test_what_a_command_writes_is_thrown_away(team):
    writes = script(
        "mkdir node_modules; echo built > node_modules/x; cat node_modules/x; touch ~/.cache/left; "
        "echo x > README.md; git commit -qam x; git tag x"
    )
    before = team.state()
    async with team.agent(REVIEWER) as reviewer:
        assert (await reviewer.ok(file("read", "README.md")))["output"]["content"] == "read me\n"
        assert (await reviewer.ok(command("git", "log", "--format=%s")))["output"]["stdout"] == "first\n"
        done = await reviewer.ok(writes)
    assert done["output"]["stdout"] == "built\n"
    assert "thrown away" in done["output"]["discarded"]
    assert (done["receipt"]["changes"], done["receipt"]["footprint"]["lane"]) == ([], {"writable": []})
    assert team.state() == before
    assert not list(team.site.home.glob("workspaces/*/caches/*/left"))

    async with team.agent(None) as control:
        assert "discarded" not in (await control.ok(writes))["output"]
    assert (team.api / "node_modules/x").exists()
    assert list(team.site.home.glob("workspaces/*/caches/*/left"))
