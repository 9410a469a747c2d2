"""Look at a site's store and workspace from outside, and tamper with the store."""

import json
import sqlite3
from contextlib import closing, contextmanager

import pytest
import trio

from melra.contract.errors import MelraError
from melra.receipts.checking import check_chain
from melra.store.keys import trusted_keys
from tests.support.site import CALLER, Site

# A command that shows each run of it.
APPEND = "open('runs', 'a').write('x')"


def new_site(folder):
    folder.mkdir()
    return Site(folder)


def connect(site):
    return closing(sqlite3.connect(site.home / "melra.sqlite", isolation_level=None, timeout=30))


def sql(site, statement, *parameters):
    if getattr(site, "database", None):
        return site.database.sql(statement, *parameters)
    with connect(site) as connection:
        return connection.execute(statement, parameters).fetchall()


def flip_a_bit(site, table, column):
    for (sealed,) in sql(site, f"SELECT {column} FROM {table} WHERE {column} IS NOT NULL"):
        damaged = sealed[:-1] + bytes([sealed[-1] ^ 1])
        sql(site, f"UPDATE {table} SET {column} = ? WHERE {column} = ?", damaged, sealed)


def tasks(site):
    found = (json.loads(row[0]) for row in sql(site, "SELECT document FROM tasks ORDER BY rowid"))
    return [{name: value for name, value in task.items() if name != "mac"} for task in found]


def stored_bytes(site):
    if site.database:
        return site.database.stored_bytes()
    return b"".join(path.read_bytes() for path in site.home.glob("melra.sqlite*"))


def chain(site, kind):
    """The entries of one kind, once the whole chain has been verified."""
    lines = [row[0] for row in sql(site, "SELECT line FROM chain_entries ORDER BY sequence")]
    [(head,)] = sql(site, "SELECT signed_head FROM chain_heads")
    check_chain(lines, head, trusted_keys(site.home))
    return [entry for entry in map(json.loads, lines) if entry["type"] == kind]


def files(site):
    found = (path for path in site.workspace.rglob("*") if path.is_file())
    return {str(path.relative_to(site.workspace)): path.read_text() for path in found}


async def status(agent, task, wait_seconds=0):
    return (await agent.kernel.status(task["id"], CALLER, wait_seconds)).present()


async def until(condition):
    with trio.fail_after(90):
        while not condition():  # noqa: ASYNC110  # What is awaited happens in another process.
            await trio.sleep(0.005)


def ending(done):
    return done["task"]["status"], done["task"].get("error")


@contextmanager
def refused(code):
    with pytest.raises(MelraError) as caught:
        yield caught
    assert caught.value.code == code, caught.value
    assert caught.value.cause
    assert caught.value.fix
