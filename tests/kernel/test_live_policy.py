"""An edit to the policy file counts at once, in a supervisor that is running."""

import pytest
import trio

from melra.effects.terminal import running
from tests.support.records import chain, ending, files, refused, tasks
from tests.support.site import command, file, sh

WRITE = file("write", "a", content="x")


async def test_a_task_planned_before_a_tightening_is_blocked(site):
    async with site.kernel() as agent:
        before, after = await agent.plan(file("write", "b", content="x")), await agent.plan(WRITE)
        assert ending(await agent.execute(before)) == ("verified_success", None)
        site.set_policy(mutations="deny")
        assert (await agent.execute(after))["task"]["policyDecision"]["reason"] == "mutations_disabled"
        assert agent.kernel.description["policy"]["mutations"] == "deny"
    assert files(site) == {"b": "x"}
    first, second = (entry["policyDigest"] for entry in chain(site, "policy"))
    assert (chain(site, "receipt")[0]["policyDigest"], chain(site, "denial")[0]["policyDigest"]) == (
        first,
        second,
    )


async def test_new_sandbox_settings_reach_warm_executors(site):
    site.put("secret", "s")
    tools = site.folder / "tools"
    tools.mkdir()
    (tools / "note").write_text("hello")
    async with site.kernel(warm=True) as agent:
        assert (await agent.ok(command("ls")))["output"]["stdout"] == "secret\n"
        assert (await agent.do(command("cat", str(tools / "note"))))["output"]["exitCode"] == 1
        site.set_policy(sandbox={"hidden": ["secret"], "readOnly": [str(tools)]})
        assert (await agent.ok(command("ls")))["output"]["stdout"] == ""
        assert (await agent.ok(file("list", ".")))["output"]["entries"] == []
        assert (await agent.plan(file("read", "secret")))["policyDecision"]["reason"] == "path_hidden"
        assert (await agent.ok(command("cat", str(tools / "note"))))["output"]["stdout"] == "hello"


async def test_nothing_is_decided_while_the_file_is_broken(site):
    async with site.kernel() as agent:
        task = await agent.plan(WRITE)
        (site.folder / "policy.json").write_text('{"mutations": "deny"')
        for _ in range(2):
            with refused("policy_malformed"):
                await agent.execute(task)
        site.set_policy()
        assert ending(await agent.execute(task)) == ("verified_success", None)


async def test_the_sandbox_cannot_be_turned_off_without_a_restart(site):
    async with site.kernel() as agent:
        for change in ({"unhinged": True}, {"sandbox": {"backend": "none"}}):
            site.set_policy(**change)
            with refused("policy_needs_restart"):
                await agent.plan(WRITE)


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"version": "2"}, "verified_success"),
        ({"mutations": "deny"}, "policy_blocked"),
        ({"mutations": "confirm"}, "awaiting_approval"),
        ({"sandbox": {"protected": ["a"]}}, "awaiting_approval"),
    ],
)
async def test_an_edit_made_while_a_command_runs_decides_on_its_changes(site, monkeypatch, change, status):
    async def edit_the_policy(*_):
        site.use_preset("coding", **change)

    site.use_preset("coding")
    # The first thing that follows the command's end.
    monkeypatch.setattr(running, "keep_caches", edit_the_policy)
    async with site.kernel() as agent:
        done = await agent.do(sh("printf x > a"))
    assert (done["task"]["status"], files(site)) == (
        status,
        {"a": "x"} if status == "verified_success" else {},
    )


@pytest.mark.parametrize(
    ("name", "stored"), [("COLOUR", "COLOUR"), ("ghp_" + "Zq8" * 12, "[REDACTED_GITHUB_TOKEN]")]
)
async def test_the_reason_for_a_late_denial_is_stored_redacted(site, monkeypatch, name, stored):
    async def reserve_every_variable(*_):
        site.use_preset("coding", reservedEnvironment=["*"])

    site.use_preset("coding")
    monkeypatch.setattr(running, "keep_caches", reserve_every_variable)
    async with site.kernel() as agent:
        await agent.do(sh("printf x > a") | {"env": {name: "1"}})
    [task] = tasks(site)
    assert task["policyDecision"]["reason"] == f"environment_variable_not_allowed:{stored}"


async def test_a_raised_limit_on_the_journal_counts_at_once(site):
    site.use_preset("coding", journal={"maxBytes": 1 << 20})
    site.put("large", "x" * (3 << 20))
    async with site.kernel() as agent:
        site.use_preset("coding")
        task = (await agent.ok(file("delete", "large")))["task"]
        # Long enough for retention to have looked.
        await trio.sleep(0.6)
        await agent.ok({"kind": "history", "action": "undo", "taskId": task["id"]})
