import os
import subprocess
from pathlib import Path

import psutil
import pytest

from melra.kernel import runs
from melra.store.holder import Holder
from melra.store.store import open_store
from tests.support.records import refused, sql, until
from tests.support.site import python

PAST, FUTURE = "2000", "2999"


def acquire(records):
    return records.leases.acquire("task:a", "/workspace", "uid:1")


async def test_a_lease_has_one_holder_and_each_new_one_a_higher_fence(site):
    async with open_store(site.home, site.environment, create=True) as store:
        first = await store.write(acquire)
        assert await store.write(acquire) is None
        assert await store.write(lambda records: records.leases.acquire("task:b", "/workspace", "uid:1"))
        await store.write(lambda records: records.leases.release(first))
        sql(site, "DELETE FROM leases")
    async with open_store(site.home, site.environment, create=True) as store:
        assert (await store.write(acquire)).fence > first.fence + 1


@pytest.mark.parametrize(
    ("holder", "expiry", "kept"),
    [
        ("pid = pid", PAST, True),
        ("start_time = start_time - 1", FUTURE, False),
        ("pid = 1 << 23", FUTURE, False),
        ("boot_id = 'an earlier boot'", FUTURE, False),
        ("pid_namespace = 1", FUTURE, True),
        ("pid_namespace = 1", PAST, False),
        ("host = 'another', boot_id = 'its own'", FUTURE, True),
        ("host = 'another', boot_id = 'its own'", PAST, False),
    ],
)
async def test_expiry_decides_only_for_a_holder_that_cannot_be_seen(site, holder, expiry, kept):
    async with open_store(site.home, site.environment, create=True) as store:
        await store.write(acquire)
        sql(site, f"UPDATE leases SET {holder}, expires_at = ?", expiry)
        assert (await store.write(acquire) is None) == kept


async def test_a_holder_that_was_replaced_can_neither_write_nor_renew_nor_release(site):
    async with open_store(site.home, site.environment, create=True) as store:
        old = await store.write(acquire)
        sql(site, "UPDATE leases SET host = 'another', expires_at = ?", PAST)
        new = await store.write(acquire)
        with refused("lease_lost"):
            await store.write(lambda records: records.leases.require(old))
        assert not await store.write(lambda records: records.leases.renew(old))
        await store.write(lambda records: records.leases.release(old))
        await store.write(lambda records: records.leases.require(new))
        assert await store.write(lambda records: records.leases.renew(new))


async def test_a_running_task_keeps_renewing_its_lease(site, monkeypatch):
    monkeypatch.setattr(runs, "RENEW_SECONDS", 0)
    async with site.kernel() as agent:
        await agent.execute(await agent.plan(python("import time; time.sleep(600)")), wait_seconds=0)
        sql(site, "UPDATE leases SET expires_at = ?", PAST)
        await until(lambda: sql(site, "SELECT 1 FROM leases WHERE expires_at > ?", PAST))


def holder_of(pid):
    start_time = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19])
    return Holder.of_this_process("host")._replace(pid=pid, start_time=start_time)


async def test_a_killed_process_is_dead_even_before_it_is_reaped():
    me = Holder.of_this_process("host")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        other = holder_of(child.pid)
        assert me.sees_alive(other) is True
        child.kill()
        await until(lambda: psutil.Process(child.pid).status() == psutil.STATUS_ZOMBIE)
        assert me.sees_alive(other) is False


def test_a_process_that_proc_will_not_show_is_out_of_sight_and_not_dead(monkeypatch):
    me, other = Holder.of_this_process("host"), holder_of(os.getppid())
    assert me.sees_alive(other) is True

    def hidden(_):
        raise PermissionError

    monkeypatch.setattr(Path, "read_bytes", hidden)
    assert me.sees_alive(other) is None


def test_a_proc_that_numbers_another_namespaces_processes_is_not_believed(monkeypatch):
    me = Holder.of_this_process("host")
    other = me._replace(pid=1 << 23)
    assert me.sees_alive(other) is False
    monkeypatch.setattr(os, "getpid", lambda: me.pid + 1)
    assert me.sees_alive(other) is None
