"""The journal's limits on size and age."""

import sqlite3
from contextlib import closing
from datetime import timedelta

from melra.contract.times import now
from tests.effects.test_undo import NIGHT, undo
from tests.support.site import file
from tests.support.trees import error_of, refusal_of, script

LIMIT = {"maxBytes": 10_000}


def kept_bytes(site):
    with closing(sqlite3.connect(site.home / "melra.sqlite")) as database:
        return database.execute("SELECT total(length(sealed_chunk)) FROM change_chunks").fetchone()[0]


async def test_the_oldest_sets_make_room_and_an_undo_that_needs_one_is_refused(site):
    site.use_preset("coding", journal=LIMIT)
    async with site.kernel() as agent:
        tasks = [await agent.ok(file("write", name, content=name * 4000)) for name in "abc"]
    async with site.kernel() as agent:
        assert 8000 < kept_bytes(site) < 10_000
        assert refusal_of(await agent.plan(undo(tasks[0]))) == "changes_expired"
        assert refusal_of(await agent.plan(NIGHT)) == "changes_expired"
        await agent.ok(undo(tasks[1]))


async def test_a_set_is_kept_for_its_days(site, monkeypatch):
    site.use_preset("coding", journal={"maxAgeDays": 2})
    async with site.kernel() as agent:
        done = await agent.ok(file("write", "a", content="a"))
    for days, reason in ((1, "undoable_change"), (3, "changes_expired")):
        monkeypatch.setattr("melra.workspace.retention.now", lambda days=days: now() + timedelta(days))
        async with site.kernel() as agent:
            assert (await agent.plan(undo(done)))["policyDecision"]["reason"] == reason
    assert kept_bytes(site) == 0


async def test_a_set_too_large_to_undo_is_denied_under_ci_and_waits_under_coding(site):
    large = site.put("large", "x" * 20_000)
    site.use_preset("ci", journal=LIMIT)
    async with site.kernel() as agent:
        small = await agent.ok(file("write", "a", content="a"))
        for removal in (script("rm large"), file("delete", "large")):
            denied = await agent.do(removal)
            assert error_of(denied, "policy_blocked") == "approval_unavailable:changes_cannot_be_undone"
    site.use_preset("coding", journal=LIMIT)
    async with site.kernel() as agent:
        held = (await agent.do(script("rm large")))["task"]
        assert (held["hold"]["reason"], large.exists()) == ("changes_cannot_be_undone", True)
        done = await agent.execute(held)
        assert (done["receipt"]["undoable"], large.exists()) == (False, False)
        # Which of the two depends on whether the journal has been measured since.
        assert refusal_of(await agent.plan(undo(done))) in ("undo_not_available", "changes_expired")
    async with site.kernel() as agent:
        assert kept_bytes(site) < 100
        await agent.ok(undo(small))
