"""Expiry, supersession, retention and the quota."""

from datetime import timedelta

import pytest

from melra.contract import times
from melra.memory import changing
from melra.memory.operator import Selection, choose_all, forget_chosen
from melra.store import memories, memory_shelf
from melra.store.database import StoreUnavailable
from tests.memory.remembering import CLEARED, Mind, identity, memory, values
from tests.support.records import chain, ending, sql


@pytest.fixture
def days_pass(monkeypatch):
    def skip(days):
        real = times.now

        def later():
            return real() + timedelta(days=days)

        monkeypatch.setattr(times, "now", later)
        monkeypatch.setattr(changing, "now", later)

    return skip


async def test_an_expired_record_is_hidden_at_once_and_removed_by_the_next_put(site, mind, days_pass):
    soon = times.now() + timedelta(days=2)
    stored = await mind.put("door code", expiresAt=soon.astimezone().isoformat())
    assert stored["expiresAt"] == times.stamp(soon)
    assert values(await mind.search("door")) == ["door code"]
    days_pass(3)
    assert await mind.search("door", includeSuperseded=True) == await mind.list() == []
    supersede = memory("put", key="k", value="v", supersedesId=stored["id"])
    assert await mind.blocked(supersede) == "memory_supersedes_target_invalid"
    assert (await mind.put("new"))["compacted"] == {"expired": 1, "superseded": 0, "evicted": 0}
    assert sql(site, "SELECT count(*) FROM memories") == [(1,)]


async def test_a_superseded_record_is_history_and_cannot_change(mind):
    old = (await mind.put("port 80"))["id"]
    new = (await mind.put("port 443", supersedesId=old))["id"]
    assert values(await mind.search("port")) == values(await mind.list()) == ["port 443"]
    current, former = await mind.search("port", includeSuperseded=True)
    assert (current["supersedesId"], former["supersededById"]) == (old, new)
    put = memory("put", key="k", value="port 8080")
    assert await mind.blocked(put | {"id": old}) == "memory_superseded_record_immutable"
    assert await mind.blocked(put | {"supersedesId": old}) == "memory_supersedes_target_invalid"
    await mind.ok(put | {"id": new, "supersedesId": old})
    await mind.ok(memory("delete", id=new))
    assert (await mind.list(), values(await mind.list(includeSuperseded=True))) == ([], ["port 80"])


async def test_age_removes_what_was_superseded_and_nothing_current(site, mind, days_pass):
    site.use_preset("coding", memoryRetention={"maxAgeDays": 5})
    await mind.put("new", supersedesId=(await mind.put("old"))["id"])
    days_pass(4)
    assert (await mind.put("day 4"))["compacted"]["superseded"] == 0
    days_pass(2)
    assert (await mind.put("day 6"))["compacted"]["superseded"] == 1
    assert values(await mind.list(includeSuperseded=True)) == ["day 6", "day 4", "new"]


async def test_a_full_scope_loses_the_superseded_and_then_the_oldest_of_that_owner(site, mind):
    site.use_preset("coding", memoryRetention={"maxPerScope": 3})
    other = Mind(mind.kernel, "jail:other")
    await other.put("theirs")
    await mind.put("a")
    await mind.put("c", supersedesId=(await mind.put("b"))["id"])
    assert (await mind.put("d"))["compacted"]["evicted"] == 1
    assert values(await mind.list(includeSuperseded=True)) == ["d", "c", "a"]
    await mind.put("e")
    assert (values(await mind.list()), values(await other.list())) == (["e", "d", "c"], ["theirs"])


@pytest.mark.parametrize("interrupted", [False, True])
async def test_a_large_scope_is_cleared_at_once_and_emptied_in_batches(site, mind, monkeypatch, interrupted):
    def rows():
        tables = ("memory_terms", "memories", "memory_shelves")
        return [sql(site, f"SELECT count(*) FROM {table}")[0][0] for table in tables]

    async def no_room(_):
        raise StoreUnavailable("store_full", "The disk is full.", "Free some space.")

    monkeypatch.setattr(memories, "_TERMS_PER_PURGE", 10)
    monkeypatch.setattr(memories, "_RECORDS_PER_PURGE", 2)
    for number in range(5):
        await mind.put(f"old note {number}")
    with monkeypatch.context() as patch:
        if interrupted:
            patch.setattr(changing, "purge", no_room)
        assert (await mind.ok(memory("clear"), requiredEvidence=CLEARED))["cleared"] == 5
    assert list(map(bool, rows())) == [interrupted] * 3
    assert await mind.search("note") == await mind.kernel.store.read(Selection().addresses) == []
    await mind.put("new note")
    assert (values(await mind.search("note")), rows()[1:]) == (["new note"], [1, 1])


@pytest.mark.parametrize("limit", [{"records": 2}, {"shelves": 2}, {"bytes": 12_000}])
async def test_past_the_quota_nothing_is_stored_or_lost_and_others_go_on(site, mind, monkeypatch, limit):
    monkeypatch.setattr(changing, "QUOTA", changing.QUOTA._replace(**limit))
    one, two, three = (Mind(mind.kernel, identity=identity(f"agent:{name}")) for name in "abc")
    put = memory("put", key="k", value="x" * 5000, scope="task")
    first, _ = await one.ok(put), await two.ok(put)
    assert ending(await three.do(put)) == ("failed", "memory_full")
    assert sql(site, "SELECT count(*), sum(records) FROM memory_shelves") == [(2, 2)]
    await Mind(mind.kernel, "jail:other").ok(put)
    await one.ok(memory("delete", id=first["id"], scope="task"))
    await three.ok(put)


@pytest.fixture
def long_note(monkeypatch):
    """Two of these fit in a batch, and three do not."""
    monkeypatch.setattr(memory_shelf, "_TERMS_PER_BATCH", 250)
    return " ".join(f"w{number}" for number in range(100))


@pytest.mark.parametrize("kind", ["expired", "superseded", "evicted"])
async def test_a_put_removes_few_records_if_they_are_large(site, mind, long_note, days_pass, kind):
    await mind.put("oldest")
    expiry = {"expiresAt": times.stamp(times.now() + timedelta(days=1))} if kind == "expired" else {}
    for _ in range(5):
        stored = await mind.put(long_note, **expiry)
        if kind != "expired":
            await mind.put("short", supersedesId=stored["id"])
    if kind == "evicted":
        site.use_preset("coding", memoryRetention={"maxPerScope": 7})
    else:
        days_pass(31)
    assert [(await mind.put("new"))["compacted"][kind] for _ in range(2)] == [2, 2]
    assert values(await mind.list())[-1] == "oldest"


async def test_large_records_are_forgotten_a_few_at_a_time(site, mind, long_note):
    ids = [(await mind.put(long_note))["id"] for _ in range(5)]
    store = mind.kernel.store
    chosen = await store.read(lambda records: choose_all(records, Selection(), only_expired=False))
    assert await forget_chosen(store, chosen, "cli:ana") == 5
    batches = [each["memoryIds"] for each in chain(site, "decision")]
    assert list(map(len, batches)) == [2, 2, 1]
    assert {each for batch in batches for each in batch} == set(ids)
    assert sql(site, "SELECT * FROM memory_terms") == []
