"""A damaged database gives a code, and nothing runs that could not be recorded."""

import random
from contextlib import suppress

import pytest

from melra.contract.errors import MelraError
from melra.store.store import open_store
from tests.support.records import chain, files, refused, sql, status
from tests.support.site import CALLER, file

WRITE = file("write", "a", content="x")


async def fill(site):
    async with site.kernel() as agent:
        return (await agent.ok(file("mkdir", "d")))["task"], await agent.plan(WRITE)


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"not a database" * 100, lambda data: data[:5000], lambda data: data[:100] + data[:99:-1]],
    ids=["replaced", "cut short", "scrambled"],
)
@pytest.mark.sqlite
async def test_a_damaged_file_is_left_as_it_is_and_the_fix_works(site, damage):
    await fill(site)
    path = site.home / "melra.sqlite"
    path.write_bytes(damaged := damage(path.read_bytes()))
    with refused("store_corrupt"):
        await fill(site)
    assert path.read_bytes() == damaged
    path.rename(site.folder / "aside")
    await fill(site)
    assert len(chain(site, "receipt")) == 1


@pytest.mark.parametrize(
    "damage",
    [
        "document = '{}'",
        "document = {garbled}",
        "revision = revision + 1",
        "document = json_set(document, '$.id', 'another')",
        "status = 'running'",
    ],
)
async def test_a_damaged_task_does_not_run_and_others_still_do(site, damage):
    _, task = await fill(site)
    damage = damage.replace("{garbled}", "chr(255)" if site.database else "CAST(x'ff' AS TEXT)")
    sql(site, f"UPDATE tasks SET {damage} WHERE id = ?", task["id"])
    async with site.kernel() as agent:
        with refused("store_corrupt"):
            await agent.execute(task)
        assert files(site) == {}
        await agent.ok(WRITE)


async def test_a_damaged_certificate_is_refused(site):
    task, _ = await fill(site)
    sql(site, "UPDATE tasks SET certificate = '{'")
    async with site.kernel() as agent:
        with refused("store_corrupt"):
            await agent.kernel.receipts(CALLER, task["id"], None)


@pytest.mark.parametrize(
    ("damage", "code"),
    [
        ("DELETE FROM chain_heads", "head_invalid"),
        (
            """UPDATE chain_heads SET signed_head = json_set(signed_head, '$.chain.sequence', 1)""",
            "signature_invalid",
        ),
        (
            "INSERT INTO chain_entries (chain, sequence, type, workspace, owner, line)"
            " SELECT chain, max(sequence) + 1, 'x', '', '', '' FROM chain_entries GROUP BY chain",
            "head_invalid",
        ),
    ],
    ids=["no head", "edited head", "entry past the head"],
)
async def test_nothing_starts_that_could_not_be_given_a_receipt(site, damage, code):
    async with site.kernel() as agent:
        await agent.ok(file("mkdir", "d"))
        task = await agent.plan(WRITE)
        sql(site, damage)
        with refused(code):
            await agent.execute(task)
        assert files(site) == {}
        assert (await status(agent, task))["task"] == task


@pytest.mark.slow
@pytest.mark.sqlite
async def test_damage_to_any_page_gives_a_coded_error_or_none(site):
    ended, waiting = await fill(site)
    path, chance, codes = site.home / "melra.sqlite", random.Random(1), set()
    whole = path.read_bytes()
    used = [offset for offset, byte in enumerate(whole) if byte]

    def use(records):
        for task_id in (ended["id"], waiting["id"]):
            with suppress(MelraError):
                task = records.tasks.get(task_id)
                records.tasks.progress(task_id)
                records.tasks.cancel_requested(task_id)
                records.tasks.certificate(task_id)
                records.tasks.plan(task)
                records.journal.find(task_id)
                records.chain.authentic(task_id, "receipt")
                records.leases.acquire(task_id, "", "")
        records.chain.last_policy(str(site.workspace))
        records.chain.add("note", "", "", {})

    for _ in range(400):
        data = bytearray(whole)
        for offset in chance.sample(used, 12):
            data[offset] ^= 1 << chance.randrange(8)
        for file_of_the_store in site.home.glob("melra.sqlite*"):
            file_of_the_store.unlink()
        path.write_bytes(data)
        try:
            async with open_store(site.home, {}, create=False) as store:
                await store.write(use, durable=False)
        except MelraError as error:
            codes.add(error.code)
    assert "store_corrupt" in codes
