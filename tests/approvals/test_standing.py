"""A standing approval covers what the operator was told that it would, and nothing else."""

import json
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest
import trio

from melra.cli.approve import approve
from melra.contract.errors import MelraError
from melra.contract.times import now, stamp
from melra.serve.approving import see_through
from melra.serve.tool import Session
from tests.approvals.helpers import ALICE, BOB, HELD, complaint, lasting, office, printed, write
from tests.support.records import chain, refused, sql
from tests.support.site import file, python


async def test_it_covers_the_like_for_one_caller(site):
    async with office(site) as here:
        assert not await here.is_covered(write())
        await here.do(write(), terms=lasting())
        assert await here.is_covered(write(content="other"))
        for operation in (write("b.txt"), file("delete", "a.txt")):
            assert not await here.is_covered(operation)
        for caller in (BOB, replace(ALICE, boundary="none"), replace(ALICE, boundary="jail")):
            assert not await here.is_covered(write(), caller)

    elsewhere = site.folder / "elsewhere"
    elsewhere.mkdir()
    for change, covered in (
        ({"MELRA_MODE": "developer"}, False),
        ({"MELRA_MODE": "enforced", "MELRA_WORKSPACE": str(elsewhere)}, False),
        ({"MELRA_MODE": "enforced"}, True),
    ):
        site.extra_environment = change
        async with office(site) as restarted:
            assert await restarted.is_covered(write()) == covered


async def test_a_command_gets_no_other_arguments_and_no_more_reach(site):
    site.set_policy(sandbox={"hidden": [".env"]})
    site.put(".env", "TOKEN=1")
    (site.workspace / "out").mkdir()
    async with office(site) as here:
        await here.do(python("pass"), terms=lasting())
        assert await here.is_covered(python("pass", timeoutMs=100_000))
        for other in (python("pass", "x"), python("pass", env={"A": "1"}), python("pass", cwd="out")):
            assert not await here.is_covered(other)

        await here.do(python("0"), terms=lasting(target="command:python3"))
        assert await here.is_covered(python("pass", "x"))
        for more in ({"hosts": ["api.localhost:9"]}, {"writes": ["out"]}, {"reveal": [".env"]}):
            assert not await here.is_covered(python("pass", **more)), more


async def test_it_goes_by_where_a_path_really_leads(site):
    site.put("src/a.txt")
    site.put("secret/a.txt", "kept")
    link = site.workspace / "link"
    link.symlink_to("src")
    async with office(site) as here:
        await here.do(write("link/a.txt"), terms=lasting())
        assert await here.is_covered(write("link/a.txt"))
        planned = await here.plan(write("link/a.txt"))
        link.unlink()
        link.symlink_to("secret")
        assert (await here.execute(planned)).task.policy_decision.reason == "footprint_changed"
        assert not await here.is_covered(write("link/a.txt"))

        with refused("standing_approval_target_mismatch"):
            await here.do(write("b.txt"), terms=lasting(target="src/*"))
        await here.do(write("src/b.txt"), terms=lasting(target="src/*"))
        (site.workspace / "src/out").symlink_to("../secret")
        assert await here.is_covered(write("src/deep/c.txt"))
        for path in ("src/out/a.txt", "src/../secret/a.txt"):
            assert not await here.is_covered(write(path))
    assert (site.workspace / "secret/a.txt").read_text() == "kept"


async def test_it_never_covers_a_protected_path_or_a_held_set(site):
    async with office(site) as here:
        assert (await here.do(write(".mcp.json", "1"), terms=lasting(target="*"))).receipt["success"]
        held = (await here.execute(await here.plan(write(".mcp.json", "2")))).task
        assert held.hold.paths == [".mcp.json"]
        with refused("approval_awaiting_operator"):
            await here.execute(held)
        with refused("standing_approval_not_for_held_changes"):
            await here.approve(held, lasting())

        held = (await here.do(python(HELD), terms=lasting())).task
        with refused("approval_awaiting_operator"):
            await here.execute(held)
    assert (site.workspace / ".mcp.json").read_text() == "1"


async def test_policy_still_wins(site):
    async with office(site) as here:
        await here.do(write(), terms=lasting(times=2))
        planned = await here.plan(write())
        site.set_policy(mutations="deny")
        assert (await here.execute(planned)).task.status == "policy_blocked"
        site.set_policy()
        assert await here.is_covered(write())


async def test_racing_executions_never_overspend(site):
    async def attempt(supervisor, task):
        try:
            ends.append((await supervisor.execute(task)).task.status)
        except MelraError as error:
            ends.append(error.code)

    ends = []
    async with office(site) as one, office(site) as other:
        await one.do(write(), terms=lasting(times=4))
        planned = [await one.plan(write(content=str(number))) for number in range(10)]
        async with trio.open_nursery() as nursery:
            for supervisor, task in zip((one, other) * 5, planned, strict=True):
                nursery.start_soon(attempt, supervisor, task)
    assert sorted(ends) == ["approval_awaiting_operator"] * 7 + ["verified_success"] * 3


async def test_one_that_loses_the_last_use_asks_like_any_other(site):
    async with office(site) as here:
        await here.do(write(), terms=lasting(times=2))
        loser, winner = await here.plan(write()), await here.plan(write())

        async def overtaken(*arguments):
            await here.execute(winner)
            return await here.kernel.execute(*arguments)

        kernel = SimpleNamespace(needs_a_person=here.kernel.needs_a_person, execute=overtaken)
        told = await see_through(Session(kernel, ALICE, []), loser, 100, patient=False)
        assert told.task.status == "awaiting_approval"


async def test_denying_the_first_task_takes_it_back(site):
    async with office(site) as here:
        await here.approve(first := await here.plan(write()), lasting())
        await here.deny(await here.plan(write()))
        assert await here.is_covered(write())
        await here.deny(first)
        assert not await here.is_covered(write())
    assert [entry["decision"] for entry in chain(site, "decision")] == ["approve", "deny", "deny", "revoke"]


async def test_it_ends_in_time_whatever_its_lease_says(site, monkeypatch):
    async with office(site) as here:
        await here.do(write(), terms=lasting(minutes=10))
        sql(site, "UPDATE leases SET expires_at = '2999-01-01T00:00:00.000Z'")
        assert await here.is_covered(write())
        monkeypatch.setattr("melra.store.sharing.now", lambda: now() + timedelta(minutes=11))
        assert not await here.is_covered(write())
        assert await here.operator.standing() == []


async def test_editing_the_database_makes_and_widens_none(site):
    async with office(site) as here:
        await here.do(write(), terms=lasting(times=2))
        sql(site, "UPDATE standing_approvals SET owner = ?", BOB.owner)
        assert not await here.is_covered(write(), BOB)
        sql(site, "UPDATE standing_approvals SET owner = ?", ALICE.owner)
        assert await here.is_covered(write())

        sql(site, "UPDATE standing_approvals SET uses = 1")
        assert not await here.is_covered(write())
        sql(site, "UPDATE standing_approvals SET id = 'copy', uses = 0")
        sql(site, "UPDATE leases SET resource = 'approval:copy' WHERE resource LIKE 'approval:%'")
        assert not await here.is_covered(write())
        assert len(await here.operator.inbox()) == 3


async def test_the_command_line_grants_lists_and_revokes(site):
    async with office(site) as here:
        task = await here.plan(write("src/a.txt"))
        flags = ("--for", "1h30m", "--times", "5", "--target", "src/*")
        terms = printed(site.cli("approve", task.id, "--yes", *flags))["decision"]["standing"]
        assert (
            stamp(now() + timedelta(minutes=80)) < terms["expiresAt"] < stamp(now() + timedelta(minutes=91))
        )
        await here.execute(task)
        assert await here.is_covered(write("src/b.txt"))
        assert printed(site.cli("approve", "--list")) == {"standing": [terms | {"uses": 2}]}
        assert complaint(site.cli("approve", "--revoke", "zz")) == "standing_approval_not_found"
        assert printed(site.cli("approve", "--revoke", terms["id"][:8])) == {"revoked": [terms["id"]]}
        await here.deny(await here.plan(write()))
        assert not await here.is_covered(write("src/b.txt"))
    assert chain(site, "receipt")[-1]["policyDecision"]["approval"]["standingId"] == terms["id"]

    (export := site.folder / "export").write_text(site.cli("export", "--all").stdout)
    assert '"revoke"' in export.read_text()
    assert site.cli("verify", export).returncode == 0
    assert json.loads(site.cli("export", task.id).stdout)["receipts"]
    printed(site.cli("prune", "--before", stamp()))
    assert chain(site, "decision") == []
    assert site.cli("verify").returncode == 0


@pytest.mark.parametrize(
    "flags",
    [{"duration": "31d"}, {"duration": "soon"}, {"times": 0}, {"target": "*"}, {"times": 2, "deny": True}],
)
def test_terms_that_make_no_sense_are_refused(flags):
    with refused("usage"):
        approve("3f2a", **flags)
