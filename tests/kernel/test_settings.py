"""Where settings come from, and what `--unsafe-local` gives up."""

import pytest

from melra.kernel.settings import load_settings
from tests.support.records import chain, ending, refused
from tests.support.site import command, file


async def test_unsafe_local_drops_policy_approval_and_sandbox_and_says_so(site):
    outside = site.folder / "outside"
    outside.write_text("seen")
    async with site.kernel() as agent:
        assert (await agent.plan(command("sh", "-c", "true")))["status"] == "policy_blocked"
        assert ending(await agent.do(command("cat", str(outside))))[0] == "failed"
    async with site.kernel(unsafe_local=True) as agent:
        done = await agent.ok(command("sh", "-c", f"cat {outside}"))
        described = agent.kernel.description["policy"]
    assert done["output"]["stdout"] == "seen"
    assert done["task"]["policyDecision"]["reason"] == "unhinged_mode_no_guardrails"
    assert (done["receipt"]["sandbox"]["backend"], done["receipt"]["undoable"]) == ("none", False)
    assert done["certificate"]["approvalChannel"] == "bypassed"
    assert (described["defaultPosture"], bool(described["unhingedWarning"])) == ("unhinged", True)
    assert [entry["unhinged"] for entry in chain(site, "policy")] == [False, True]


async def test_the_backend_none_drops_only_the_sandbox(site):
    site.set_policy(sandbox={"backend": "none"})
    async with site.kernel() as agent:
        task = await agent.plan(file("mkdir", "d"))
        assert task["status"] == "awaiting_approval"
        assert (await agent.execute(task))["receipt"]["sandbox"]["backend"] == "none"


@pytest.mark.parametrize(("value", "unsafe"), [("1", True), (" Yes", True), ("0", False), ("", False)])
def test_the_environment_can_ask_for_unsafe_local(site, value, unsafe):
    policy = load_settings(site.environment | {"MELRA_UNHINGED": value}).policy
    assert (policy.unhinged, policy.sandbox.backend) == (unsafe, "none" if unsafe else "bubblewrap")


@pytest.mark.parametrize(
    ("variables", "code"),
    [
        ({"MELRA_UNHINGED": "maybe"}, "setting_invalid:MELRA_UNHINGED"),
        ({"MELRA_MODE": "enforsed"}, "deployment_mode_unknown"),
        ({"MELRA_MODE": "enforced", "MELRA_UNHINGED": "1"}, "enforced_mode_refuses_unsafe_local"),
        ({"MELRA_WORKSPACE": "/"}, "workspace_not_allowed"),
        ({"MELRA_WORKSPACE": "/no/such/folder"}, "workspace_not_found"),
        ({"MELRA_POLICY": "/no/such/policy.json"}, "policy_not_found"),
    ],
)
def test_a_bad_setting_is_refused(site, variables, code):
    with refused(code):
        load_settings(site.environment | variables)


def test_the_homes_policy_is_the_default_and_a_dangling_one_is_not_ignored(site):
    environment = site.environment | {"MELRA_POLICY": "", "MELRA_WORKSPACE": ""}
    assert load_settings(environment, workspace=str(site.workspace)).policy_path is None
    site.home.mkdir()
    (site.home / "policy.json").symlink_to("real.json")
    with refused("policy_not_found"):
        load_settings(environment)
    (site.home / "real.json").write_text('{"workspaceRoot": "../workspace"}')
    assert load_settings(environment).workspace == site.workspace


async def test_a_policy_joins_the_chain_only_when_it_changes(site):
    for version in ("1", "1", "2", "1"):
        site.set_policy(version=version)
        async with site.kernel():
            pass
    assert [entry["policyVersion"] for entry in chain(site, "policy")] == ["1", "2", "1"]
