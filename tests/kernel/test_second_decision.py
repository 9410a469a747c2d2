"""Policy is decided at plan and again at execute."""

from datetime import UTC, datetime

import pytest

from melra.kernel import admission
from tests.support.records import APPEND, chain, ending, files, sql
from tests.support.site import CALLER, file, python

WRITE = file("write", "a", content="x")
GRANT = {"id": "g", "capability": "*", "effects": ["read", "mutate"]}


async def planned(site, operation, **options):
    async with site.kernel(**options) as agent:
        return await agent.plan(operation)


async def executed(site, task):
    async with site.kernel() as agent:
        return await agent.execute(task)


def reason(done):
    return done["task"]["status"], done["task"]["policyDecision"]["reason"]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, ("verified_success", "explicit_approval_required")),
        ({"mutations": "deny"}, ("policy_blocked", "mutations_disabled")),
        ({"allowedCommands": []}, ("policy_blocked", "command_not_allowlisted")),
        ({"version": "2"}, ("policy_blocked", "capability_policy_version_mismatch:g")),
        (
            {"capabilities": [GRANT | {"effects": ["read"]}]},
            ("policy_blocked", "capability_not_granted:terminal.run"),
        ),
    ],
)
async def test_an_approval_does_not_outlast_the_policy_that_asked_for_it(site, change, expected):
    policy = {"capabilities": [GRANT | {"policyVersion": "1"}]}
    site.set_policy(**policy)
    task = await planned(site, python(APPEND))
    site.set_policy(**policy | change)
    assert reason(await executed(site, task)) == expected
    assert files(site) == ({} if change else {"runs": "x"})


async def test_a_denial_at_plan_has_no_certificate_and_one_at_execute_has(site):
    task = await planned(site, WRITE)
    site.set_policy(mutations="deny")
    late, early = await executed(site, task), await executed(site, await planned(site, WRITE))
    assert (late.keys(), early.keys()) == ({"task", "certificate"}, {"task"})
    assert late["certificate"]["result"] == "POLICY_BLOCKED"
    assert [denial["taskId"] for denial in chain(site, "denial")] == [task["id"], early["task"]["id"]]


async def test_a_blocked_task_stays_blocked_when_policy_relents(site):
    site.set_policy(mutations="deny")
    task = await planned(site, WRITE)
    site.set_policy()
    assert reason(await executed(site, task)) == ("policy_blocked", "mutations_disabled")


async def test_a_held_set_is_decided_on_again(site):
    held = await executed(site, await planned(site, python("open('.envrc', 'w')")))
    site.set_policy(mutations="deny")
    done = await executed(site, held["task"])
    assert reason(done) == ("policy_blocked", "mutations_disabled")
    assert (done["receipt"]["changes"], files(site)) == ([], {})


async def test_the_receipt_names_the_policy_under_which_the_effect_ran(site):
    task = await planned(site, WRITE)
    site.set_policy(version="2")
    done = await executed(site, task)
    _, loaded = chain(site, "policy")
    assert done["receipt"]["policyDigest"] == loaded["policyDigest"]
    assert done["receipt"]["policyDecision"]["policyVersion"] == done["certificate"]["policyVersion"] == "2"


async def test_what_was_planned_unsafely_is_blocked_under_a_real_policy(site):
    done = await executed(site, await planned(site, WRITE, unsafe_local=True))
    assert (reason(done), files(site)) == (("policy_blocked", "footprint_changed"), {})


async def test_what_was_planned_under_a_laxer_policy_must_be_approved(site):
    site.set_policy(mutations="allow")
    task = await planned(site, WRITE)
    site.set_policy()
    asked = await executed(site, task)
    assert (ending(asked), files(site)) == (("awaiting_approval", None), {})
    assert ending(await executed(site, asked["task"])) == ("verified_success", None)


@pytest.mark.parametrize("operation", [WRITE, python(APPEND)])
async def test_what_was_approved_for_a_sandbox_does_not_run_without_one(site, operation):
    task = await planned(site, operation)
    async with site.kernel(unsafe_local=True) as agent:
        assert reason(await agent.execute(task)) == ("policy_blocked", "footprint_changed")


async def test_a_link_that_is_repointed_after_the_plan_does_not_carry_the_approval(site):
    site.put("meant")
    site.put("other")
    link = site.workspace / "a"
    link.symlink_to("meant")
    async with site.kernel() as agent:
        task = await agent.plan(WRITE)
        link.unlink()
        link.symlink_to("other")
        assert reason(await agent.execute(task)) == ("policy_blocked", "footprint_changed")
        assert files(site)["other"] == ""
        await agent.ok(WRITE)
    assert files(site)["other"] == "x"


async def test_a_grant_that_expires_after_the_plan_no_longer_covers_it(site, monkeypatch):
    site.set_policy(capabilities=[GRANT | {"validUntil": "2999-01-01T00:00:00Z"}])
    async with site.kernel() as agent:
        await agent.ok(file("mkdir", "d"))
        task = await agent.plan(WRITE)
        monkeypatch.setattr(admission, "now", lambda: datetime(2999, 1, 1, tzinfo=UTC))
        assert reason(await agent.execute(task)) == ("policy_blocked", "capability_expired:g")


async def test_only_verified_success_spends_a_grant_and_a_restart_does_not_refill_it(site):
    site.set_policy(capabilities=[GRANT | {"maxOperations": 1}])
    async with site.kernel() as agent:
        assert ending(await agent.do(file("read", "missing")))[0] == "failed"
        missed = await agent.do(WRITE, requiredEvidence=[{"type": "file_absent", "path": "a"}])
        assert ending(missed)[0] == "partial"
        held = await agent.do(python("open('.envrc', 'w')"))
        assert (await agent.plan(WRITE))["status"] == "policy_blocked"
        await agent.kernel.cancel(held["task"]["id"], CALLER)
        await agent.ok(WRITE)
    assert reason({"task": await planned(site, WRITE)}) == ("policy_blocked", "capability_usage_exhausted:g")


async def test_a_held_set_lands_on_the_use_that_its_command_reserved(site):
    site.set_policy(capabilities=[GRANT | {"maxOperations": 1}])
    async with site.kernel() as agent:
        held = await agent.do(python("open('.envrc', 'w')"))
        assert ending(await agent.execute(held["task"])) == ("verified_success", None)
    assert sql(site, "SELECT count(*) FROM grant_uses") == [(1,)]


@pytest.mark.parametrize(
    ("operation", "granted"),
    [
        (file("write", "src/new", content=""), True),
        (file("write", "src/../new", content=""), False),
        (file("write", "src/link", content=""), False),
        (file("move", "src/a", destination="src/b"), True),
        (file("move", "src/a", destination="b"), False),
        (file("move", "outside", destination="src/b"), False),
    ],
)
async def test_a_grants_target_is_matched_against_where_paths_really_lead(site, operation, granted):
    site.put("src/a")
    site.put("outside")
    (site.workspace / "src/link").symlink_to("../outside")
    site.set_policy(capabilities=[GRANT | {"target": "src/*"}])
    expected = (
        "explicit_approval_required" if granted else f"capability_not_granted:file.{operation['action']}"
    )
    assert (await planned(site, operation))["policyDecision"]["reason"] == expected


async def test_a_job_is_blocked_by_losing_a_scratch_folder_and_not_by_gaining_one(site):
    site.use_preset("coding")
    site.put("node_modules/a")
    start = python("pass", action="start")
    async with site.kernel() as agent:
        first, second = await agent.plan(start), await agent.plan(start)
        site.put("__pycache__/a")
        assert (await agent.execute(first))["receipt"]["footprint"]["scratch"] == ["node_modules"]
        site.git("init")
        site.git("add", "node_modules")
        assert reason(await agent.execute(second)) == ("policy_blocked", "footprint_changed")
