"""Move a home's SQLite store into a fleet.

1. With SQLite's write lock held, every row is copied and read back, in one PostgreSQL transaction.
2. The home records its fleet, and the SQLite file is marked as moved. Nothing can write to it after that.
3. The transaction lists the host, numbers its tasks for the index, and commits.

So a kill before 2 has changed nothing, and a kill after it leaves a file that can only be copied again.
"""

import sqlite3
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path

from melra.contract.errors import MelraError
from melra.receipts.checking import check_chain
from melra.store.chain import ChainEntries, KnownHead
from melra.store.checking import check_store
from melra.store.holder import Holder
from melra.store.home import database_path
from melra.store.keys import Keys, open_keys
from melra.store.leases import Leases
from melra.store.membership import SITE_VARIABLE, Membership, choose_site
from melra.store.postgres.copying import Copier
from melra.store.postgres.database import TAKE_TURN, PostgresDatabase, find_fleet
from melra.store.postgres.hosts import Hosts, remember_membership
from melra.store.postgres.line import Duplicate
from melra.store.postgres.sharing import MAC_PURPOSE, FleetSharing
from melra.store.postgres.transaction import Transaction
from melra.store.sealing import Sealer
from melra.store.sharing import Sharing
from melra.store.sqlite import BUSY_SECONDS, MOVED, SqliteDatabase, migrations
from melra.store.store import Store

_NUMBER_TASKS = (
    "INSERT INTO task_numbers (number, task_id)"
    " SELECT (SELECT coalesce(max(number), 0) FROM task_numbers)"
    " + row_number() OVER (ORDER BY created_at, id), id"
    " FROM tasks WHERE NOT EXISTS (SELECT 1 FROM task_numbers WHERE task_id = tasks.id)"
)


async def move(
    url: str, home: Path, environment: Mapping[str, str]
) -> tuple[Membership, dict[str, int] | None]:
    """Returns the rows of each table, or None if the home had been moved already."""
    await _check_source(home, environment)
    keys = open_keys(home, environment, create=False)
    site = choose_site(home, environment, keys.host_id)
    with closing(PostgresDatabase(url)) as target:
        await target.connect()
        fleet = find_fleet(target, home, create=True) or ""
        membership = Membership(target.address.without_password, fleet, site)
        try:
            return membership, target.unlocked(lambda into: _move(into, home, keys, membership))
        except Duplicate as error:
            raise MelraError(
                "move_conflict",
                f"The site {site} has some of this home's records already. {error.cause} Nothing was moved.",
                f"Give this home a site of its own, by leaving {SITE_VARIABLE} unset.",
            ) from None
        except sqlite3.Error as error:
            cause = f"{database_path(home)} could not be moved ({error})."
            raise MelraError("move_failed", cause, "Stop its supervisors, and run this again.") from None


async def _check_source(home: Path, environment: Mapping[str, str]) -> None:
    """The fleet would vouch for whatever is there. This also completes any rotation."""
    with closing(SqliteDatabase(database_path(home))) as source:
        try:
            await source.migrate()
        except MelraError as error:
            if error.code == "store_moved":
                return
            raise
        store = Store(source, open_keys(home, environment, create=False), home)
        await store.read(lambda records: records.tasks.require_sound())
        await store.read(lambda records: check_store(records, store.keys.trusted))


def _move(target: Transaction, home: Path, keys: Keys, membership: Membership) -> dict[str, int] | None:
    # The fleet goes on meanwhile, since no row of this home is anybody else's.
    target.execute("SET LOCAL idle_in_transaction_session_timeout = '10min'")
    target.execute("SELECT pg_advisory_xact_lock(hashtext(?))", (keys.host_id,))
    hosts = Hosts(target, keys.sealer, membership.fleet)
    connection = sqlite3.connect(database_path(home), timeout=BUSY_SECONDS, isolation_level=None)
    with closing(connection) as source:
        is_listed = keys.host_id in hosts.public_keys()
        source.execute("BEGIN IMMEDIATE")
        version = source.execute("PRAGMA user_version").fetchone()[0]
        if is_listed and version >= MOVED:
            remember_membership(home, membership)
            return None
        if is_listed or version % MOVED != len(migrations()):
            raise MelraError(
                "move_conflict",
                f"The fleet has this host already, or another release began to move {database_path(home)}.",
                "Finish with that release. If the home is a copy of one that was moved, do not use it.",
            )
        _require_idle(source, keys)
        mac_key = keys.sealer.derive(MAC_PURPOSE)
        sharing = FleetSharing(target, membership.site, keys.host_id, mac_key)
        rows = Copier(source, target, _former_sealers(home, keys), keys, sharing).copy_all()
        chain = ChainEntries(target, keys, KnownHead(), sharing)
        for name in ChainEntries(source, keys, KnownHead(), Sharing()).chains():
            check_chain(chain.lines(name), chain.signed_head(name), keys.trusted)
        remember_membership(home, membership)
        source.execute(f"PRAGMA user_version = {MOVED + version % MOVED}")
        source.execute("COMMIT")
    target.execute("SET LOCAL idle_in_transaction_session_timeout = '5s'")
    target.execute(TAKE_TURN)
    # Again, since another first host may have come meanwhile with another key.
    hosts.public_keys()
    hosts.enrol(keys.host_id, keys.trusted.pem)
    # Only in its turn, since every host takes the next number.
    target.execute(_NUMBER_TASKS)
    target.announce()
    return rows


def _require_idle(source: sqlite3.Connection, keys: Keys) -> None:
    leases = Leases(source, Holder.of_this_process(keys.host_id), Sharing())
    for resource, pid in list(source.execute("SELECT resource, pid FROM leases WHERE host <> ''")):
        if leases.is_held(resource):
            cause = f"Process {pid} is at work on {resource}, so nothing was moved."
            raise MelraError("move_busy", cause, "Stop this home's supervisors, and run this again.")


def _former_sealers(home: Path, keys: Keys) -> list[Sealer]:
    """The fleet's key, and the home's own if MELRA_PAYLOAD_KEY has taken its place."""
    with suppress(MelraError):
        return [open_keys(home, {}, create=False).sealer, keys.sealer]
    return [keys.sealer]
