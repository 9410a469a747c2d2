"""The format version, and migrations."""

import hashlib
import stat

import pytest

from melra.store import sqlite
from melra.store.store import open_store
from tests.support.records import chain, refused, sql
from tests.support.site import file

pytestmark = pytest.mark.sqlite

# Of the schema, so that comments may change. A new format adds a script, and a line here.
RELEASED = [
    "df557a5697227ae2",
    "fb061008367d7893",
    "4bf7bc6d86299041",
    "3668212264cb55b8",
    "d1d94c713d4bedc6",
    "ef0fb0bdb0324225",
    "1c8fede5402df423",
]
NOW = len(RELEASED)
NEXT = "-- A later format.\nCREATE TABLE later (note TEXT DEFAULT 'a; b');\nINSERT INTO later DEFAULT VALUES"


async def use(site):
    async with site.kernel() as agent:
        await agent.ok(file("list", "."))


def add_migration(monkeypatch, script):
    scripts = [*sqlite.migrations(), script]
    monkeypatch.setattr(sqlite, "migrations", lambda: scripts)


def test_a_released_migration_never_changes():
    def fingerprint(script):
        words = [word for line in script.splitlines() for word in line.partition("--")[0].split()]
        return hashlib.sha256(" ".join(words).encode()).hexdigest()[:16]

    assert list(map(fingerprint, sqlite.migrations())) == RELEASED


async def test_a_new_home_has_the_newest_format_and_is_private(site):
    async with site.kernel() as agent:
        await agent.ok(file("list", "."))
        modes = {path: stat.S_IMODE(path.stat().st_mode) for path in (site.home, *site.home.rglob("*"))}
    assert {"melra.sqlite", "melra.sqlite-wal", "payload.key", "signing.pem"} <= {path.name for path in modes}
    assert not {path: oct(mode) for path, mode in modes.items() if mode & 0o077}
    assert sql(site, "PRAGMA user_version") == [(NOW,)]


async def test_an_older_store_is_migrated_once_and_keeps_its_records(site, monkeypatch):
    await use(site)
    add_migration(monkeypatch, NEXT)
    await use(site)
    await use(site)
    assert sql(site, "PRAGMA user_version") == [(NOW + 1,)]
    assert sql(site, "SELECT note FROM later") == [("a; b",)]
    assert len(chain(site, "receipt")) == 3


async def test_a_migration_that_fails_changes_nothing(site, monkeypatch):
    await use(site)
    with monkeypatch.context() as patch:
        add_migration(patch, f"{NEXT};\nINSERT INTO missing DEFAULT VALUES;\n")
        with refused("store_corrupt"):
            await use(site)
    assert not sql(site, "SELECT * FROM sqlite_schema WHERE name = 'later'")
    await use(site)


@pytest.mark.parametrize(
    ("change", "code"),
    [(f"user_version = {NOW + 1}", "store_too_new"), ("application_id = 0", "store_foreign")],
)
async def test_a_store_that_this_release_does_not_know_is_refused_untouched(site, change, code):
    await use(site)
    sql(site, "PRAGMA journal_mode = DELETE")
    sql(site, f"PRAGMA {change}")
    before = (site.home / "melra.sqlite").read_bytes()
    with refused(code):
        await use(site)
    assert (site.home / "melra.sqlite").read_bytes() == before


async def test_a_running_process_stops_writing_once_a_newer_release_has_migrated_the_store(site):
    async with site.kernel() as agent:
        await agent.ok(file("list", "."))
        sql(site, f"PRAGMA user_version = {NOW + 1}")
        with refused("store_too_new"):
            await agent.plan(file("list", "."))
    assert sql(site, "SELECT count(*) FROM tasks") == [(1,)]


async def test_a_restored_backup_goes_back_to_write_ahead_mode(site):
    await use(site)
    sql(site, "VACUUM INTO ?", str(site.folder / "backup"))
    (site.folder / "backup").replace(site.home / "melra.sqlite")
    assert sql(site, "PRAGMA journal_mode") == [("delete",)]
    await use(site)
    assert sql(site, "PRAGMA journal_mode") == [("wal",)]
    assert len(chain(site, "receipt")) == 2


async def test_looking_for_a_store_does_not_make_one(site):
    with refused("store_not_found"):
        async with open_store(site.home, {}, create=False):
            pass
    assert not site.home.exists()
